//! One Bayes filter, for every kind of hidden state.
//!
//! A [`StateSpace`] model is a belief about the first state, [`Dynamics`] that propagate a belief by one
//! step, and an [`Emission`] that updates it with an observation. The filter alternates the two:
//!
//! `p(zₜ | x₀..xₜ) ∝ p(xₜ | zₜ) ∫ p(zₜ | zₜ₋₁) p(zₜ₋₁ | x₀..xₜ₋₁) dzₜ₋₁`
//!
//! | Belief | Dynamics | Emission | The filter's name |
//! |---|---|---|---|
//! | [`DiscreteBelief`] | [`MarkovChain`] or [`ContinuousChain`] | [`Table`] of any family | Forward algorithm |
//! | [`NormalBelief`] | [`Linear`] or [`ContinuousLinear`] | [`Linear`], or a rectified [`Likelihood`] | Kalman |
//! | [`NormalBelief`] | [`Nonlinear`] or [`Linear`] | [`Nonlinear`], or those above | Extended or unscented Kalman |
//! | A von Mises distribution | [`Circular`] | [`Circular`] | Von Mises |
//! | Any other distribution | Your own | A rectified [`Likelihood`], or your own | |
//! | [`Particles`] | Any [`ConditionalSampler`] | Any [`ConditionalDensity`] | Bootstrap particle |
//!
//! The first three and the last can also be smoothed. `docs/series.md` and `docs/continuous.md` are the guides.
//!
//! ```
//! use goal::prelude::*;
//!
//! // Position and velocity, of which the position is measured.
//! let motion = Linear::new(&matrix![1.0, 1.0; 0.0, 1.0], &matrix![0.0, 0.0; 0.0, 0.01])?;
//! let sensor = Linear::new(&matrix![1.0, 0.0], &matrix![0.25])?;
//! let model = StateSpace::new(NormalBelief::diffuse(Const::<2>)?, motion, sensor)?;
//!
//! let positions = [0.0, 2.0, 4.0, 6.0];
//! let mut filter = model.online();
//! for position in positions {
//!     filter.step(position)?;
//! }
//! assert_relative_eq!(filter.belief().mean(), vector![6.0, 2.0], epsilon = 1e-12);
//! assert_relative_eq!(model.smooth(&positions)?.means()[(0, 1)], 2.0, epsilon = 1e-12);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! Parts that do not fit together do not compile:
//!
//! ```compile_fail,E0277
//! # use goal::prelude::*;
//! let motion = Linear::new(&matrix![1.0], &matrix![1.0])?;
//! StateSpace::new(NormalBelief::diffuse(Const::<2>)?, motion.clone(), motion)?;
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! [`Likelihood`]: crate::harmonium::Likelihood

mod circular;
mod constraints;
mod dataset;
mod density;
mod finite;
mod history;
mod interleaved;
mod intervals;
mod model;
mod normal;
mod online;
mod pairwise;
mod particle_smoothing;
mod particles;
mod parts;
mod passes;
mod rectified;
mod recursion;
mod simulate;
mod steps;
#[cfg(feature = "serde")]
mod stored;

pub use circular::Circular;
pub(crate) use constraints::Constraints;
pub use constraints::Part;
pub(crate) use dataset::SequenceDataset;
pub use density::DensityEmission;
pub use finite::{
    BestPath, ContinuousChain, DiscreteBelief, LogPotentials, MarkovChain, StateTrack, Table,
};
pub(crate) use finite::{CodedEmission, ContinuousSmoother};
pub(crate) use finite::{DiscreteSmootherState, KernelEmission, LogitChain, require_states};
pub(crate) use interleaved::{InterleavedSequence, StepBlock};
pub(crate) use intervals::compute_intervals;
pub use model::StateSpace;
pub use normal::{ContinuousLinear, Integrator, Linear, Nonlinear, NormalBelief, NormalTrack};
pub(crate) use normal::{GaussianSmootherState, semidefinite_factor};
pub use online::{Filter, FilterState};
pub use particles::Particles;
pub use parts::{
    ConditionalDensity, ConditionalSampler, ConditionalWidths, Dynamics, Emission,
    PredictiveEmission, StateBelief, Step,
};
pub(crate) use passes::backward;
pub use rectified::Track;
pub use recursion::BatchedBelief;
pub(crate) use recursion::Smoothable;
pub(crate) use recursion::{BackwardRecursion, ForwardCache, for_each_lane};
pub(crate) use steps::filter_steps;
