//! From counts to a posterior over a grid.

mod assessment;
mod calibration;
mod decoder;
mod hyperparameters;
mod motion;
mod occupancy;
mod posteriors;
mod selection;
mod status;
#[cfg(feature = "serde")]
mod stored;
mod tempering;
mod tracker;
mod tracker_search;

pub use assessment::{Assessment, Coverage};
pub use decoder::Decoder;
pub use hyperparameters::{DecodeOptions, Noise};
pub use posteriors::Posteriors;
pub use tracker::{Tracker, Tracking};
