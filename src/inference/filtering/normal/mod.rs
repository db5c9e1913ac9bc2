//! A state that is a vector, with a normal belief about it.
//!
//! The belief is `z = m + F u`, where `u` is standard normal. Prediction and update both rotate the
//! columns of such a square root, so no covariance is ever subtracted from another or inverted. For
//! smoothing, the previous step's `u` is appended as extra rows.

mod belief;
mod continuous;
mod diffuse;
mod linear;
mod noise;
mod nonlinear;
mod rectified;
mod refine;
mod root;
mod smoothing;
#[cfg(feature = "serde")]
mod stored;
mod tails;
mod track;
mod unscented;

pub use belief::NormalBelief;
pub use continuous::ContinuousLinear;
pub use linear::Linear;
pub(crate) use noise::semidefinite_factor;
pub use nonlinear::{Integrator, Nonlinear};
pub(crate) use smoothing::GaussianSmootherState;
pub use track::NormalTrack;
