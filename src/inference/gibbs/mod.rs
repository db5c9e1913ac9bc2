//! Sampling, estimation and training for models with tractable conditionals and an intractable normalizer.
//!
//! Boltzmann machines, harmoniums and deep harmoniums are [`Sampled`]. Each has a [`Gibbs`] sampler, a
//! likelihood that says whether it is exact, and training by stochastic gradients. `docs/boltzmann.md` is
//! the guide.

mod cooling;
mod estimate;
mod options;
mod rows;
mod sampler;
mod training;

pub use cooling::Cooling;
pub use estimate::{Ais, Estimate};
pub use options::{Method, Sampling, TrainOptions};
pub(crate) use rows::Rows;
pub use sampler::{Gibbs, Sampled};
pub(crate) use sampler::{Sweeper, require_summable};
pub(crate) use training::{Plan, Trainer, train};
pub use training::{Rectifier, Trained};
