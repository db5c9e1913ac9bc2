//! Linear dynamics behind responses of any family: the Poisson linear dynamical system, its switching form, and factor
//! analysis of counts.
//!
//! ```
//! use goal::prelude::*;
//!
//! let turn = Linear::new(&matrix![0.9, -0.3; 0.3, 0.9], &matrix![0.1, 0.0; 0.0, 0.1])?;
//! let tuning = DMatrix::from_fn(12, 2, |neuron, axis| (neuron as f64 + 1.6 * axis as f64).cos());
//! let truth = StateSpace::new(turn.stationary()?, turn, GlmEmission::new(Poisson, &tuning)?)?;
//! let spikes = truth.sample(1000, &mut seeded(0))?;
//!
//! let fit = LatentDynamics::of(Poisson, 2).fit(&spikes)?;
//! assert_relative_eq!(fit.model.dynamics()?[0].matrix().trace(), 1.8, epsilon = 0.05);
//! let trajectory = fit.model.smooth(&spikes)?.means();
//! assert_eq!(trajectory.shape(), (1000, 2));
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! `docs/counts.md` is the guide.

mod class;
mod data;
mod expectation;
mod importance;
mod inference;
mod labels;
mod maximization;
mod model;
mod parameters;
mod regimes;
mod responses;
mod search;
mod smoother;
#[cfg(feature = "serde")]
mod stored;

pub use class::LatentDynamics;
pub use inference::LatentSample;
pub use model::LatentDynamicsModel;
