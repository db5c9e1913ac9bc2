//! Finite Markov chains in continuous time: multistate models of panel data, and the filter for spike times.
//!
//! ```
//! use goal::multistate::Multistate;
//! use goal::prelude::*;
//!
//! // Two deaths in 10 years at risk.
//! let rows = [[0.0, 1.0], [3.0, 2.0], [0.0, 1.0], [5.0, 1.0], [0.0, 1.0], [2.0, 2.0]];
//! let visits = Frame::new(["years", "state"], &Series::new(&rows)?.split(&[2, 2, 2])?)?;
//! let fit = Multistate::of("state", "years").with_exact_state(2).fit(&visits)?;
//! assert_relative_eq!(fit.model.chain()?.generator()[(0, 1)], 0.2, epsilon = 1e-6);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! `docs/continuous.md` is the guide.

mod class;
mod fitting;
mod model;
mod rates;
mod sampling;
mod search;
mod spikes;
#[cfg(feature = "serde")]
mod stored;
mod structure;
mod visits;

pub use class::Multistate;
pub use model::MultistateModel;
pub use spikes::{SpikeFilter, SpikeModel, SpikeSample};
