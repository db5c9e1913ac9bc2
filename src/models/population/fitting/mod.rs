//! Fitting codes to recordings.

mod design;
mod dispersion;
mod factor;
mod maps;
mod mixture;
mod tuning;

pub use factor::FactorTuning;
pub(super) use factor::{MAX_CORRELATED_COUNT, Scatter};
pub use maps::RateMaps;
pub(super) use maps::{
    build_kernels, compute_local_averages, list_bandwidths, smooth_across_headings,
};
pub use mixture::MixtureTuning;
pub(super) use tuning::fit_penalized_rates;
pub use tuning::{Tuning, TuningFit};
