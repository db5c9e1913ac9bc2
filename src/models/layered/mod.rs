//! Harmoniums that have no exact inference, as layers that are sampled in turn.
//!
//! ```
//! use goal::prelude::*;
//!
//! // Either the first three units are on, or the last three.
//! let data = [[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]].repeat(50);
//! let rbm = Rbm::of(6, 2).fit_with(&data, TrainOptions::new().steps(2000))?.model;
//!
//! let score = rbm.estimate_log_likelihood(&data)?;
//! assert!(score.is_exact() && score.value / 100.0 > -1.2);
//! # Ok::<(), goal::Error>(())
//! ```

mod batch;
mod belief_network;
mod centring;
mod chains;
mod contrast;
mod convolution;
mod deep;
mod features;
mod fitting;
mod helmholtz;
mod layer;
pub(crate) mod logistic;
mod mean_field;
mod normalizer;
mod products;
mod rectifier;
mod stack;
#[cfg(feature = "serde")]
mod stored;
mod trainer;

pub use belief_network::BeliefNetwork;
pub use contrast::Contrast;
pub use convolution::Convolution;
pub use deep::DeepHarmonium;
pub use fitting::Rbm;
pub use helmholtz::HelmholtzMachine;
pub use layer::Layered;
pub use mean_field::LayerMeans;
