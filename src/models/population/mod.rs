//! Population codes: models of neurons' spike counts given a stimulus, and decoders of the stimulus.
//!
//! | To | Use |
//! |---|---|
//! | Decode recorded trials, with a calibrated posterior | [`Decoder`] on a [`Grid`] |
//! | Follow a stimulus in time | [`Tracker`] |
//! | Fit tuning curves, with standard errors | [`Tuning`], [`RateMaps`] |
//! | Learn tuning curves and a latent variable with no stimulus | [`LatentTuning`] |
//! | Model correlated or overdispersed counts | [`FactorTuning`], [`MixtureTuning`] |
//! | Simulate a code, rectify it, or hold beliefs in rates | [`PopulationCode`], [`Encoding`] |
//!
//! `docs/populations.md` is the guide.

mod axis;
mod codes;
mod decoding;
mod fitting;
mod grid;
mod harmonics;
pub(crate) mod kernels;
mod latent;
mod origin;
mod responses;
#[cfg(feature = "serde")]
mod stored;
mod trials;

#[cfg(feature = "serde")]
pub(crate) use codes::require_coding;
pub use codes::{
    Code, Encoding, FactorCode, MixtureCode, Neuron, PopulationCode, RectifiedCode, Residual,
};
pub use decoding::{
    Assessment, Coverage, DecodeOptions, Decoder, Noise, Posteriors, Tracker, Tracking,
};
pub use fitting::{FactorTuning, MixtureTuning, RateMaps, Tuning, TuningFit};
pub use grid::Grid;
pub use harmonics::Harmonics;
pub use latent::{
    Alignment, BoundGradient, LatentCode, LatentPosterior, LatentSpace, LatentTuning, align_angles,
};
pub use responses::{Exposed, Responses};
