//! Responses from any family whose linear predictor is normal: counts, binary outcomes and the rest.
//!
//! The likelihood of each response is replaced by a Gaussian *site* in its predictor. The sites maximize the evidence
//! lower bound, and importance weights correct that bound. `docs/counts.md` is the guide.

mod distribution;
mod expectation;
mod forecast;
mod importance;
mod linear;
mod sites;
#[cfg(feature = "serde")]
mod stored;

pub(crate) use distribution::ResponseDistribution;
pub(crate) use expectation::{ExpectedTerms, get_shape_bounds, guess_predictor, pad_terms};
pub use forecast::ResponseForecast;
pub use importance::LikelihoodEstimate;
pub(crate) use importance::{Correction, ImportanceWeights};
pub use linear::GlmEmission;
pub(crate) use linear::get_single_kind;
pub(crate) use sites::{ScalarSites, Site, SiteOptions, SiteStep, compute_damping, maximize_bound};
