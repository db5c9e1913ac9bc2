//! Regression: generalized linear models, alone and as the components of mixtures and hidden Markov models.
//!
//! ```
//! use goal::prelude::*;
//!
//! let rows = [[1.0, 0.0], [2.0, 1.0], [2.0, 2.0], [6.0, 3.0], [9.0, 4.0]];
//! let frame = Frame::new(["count", "dose"], &rows)?;
//! let fit = Glm::of(Poisson, "count ~ dose").fit(&frame)?;
//! println!("{}", fit.summary(&frame)?);
//! assert_relative_eq!(fit.model.coefficient("dose")?, 0.56, epsilon = 0.01);
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! `docs/regression.md` is the guide, and has the syntax of formulas.

mod classes;
mod design;
mod filter;
mod latent;
mod linear;
mod model;
mod path;
#[cfg(feature = "population")]
pub(crate) mod pooled;
mod prediction;
mod predictor;
mod residuals;
mod response;
#[cfg(feature = "serde")]
mod stored;
mod system;

pub use classes::{Component, Glm, GlmHmm, GlmMixture};
pub use design::quote_name;
pub use filter::GlmFilter;
pub use linear::Penalty;
pub use model::{
    GlmHmmModel, GlmMixtureModel, GlmModel, Latent, Markov, Mixed, RegressionModel, Single,
};
pub use path::PenaltyPath;
pub(crate) use predictor::{LinearPredictor, PredictorRows};
pub use residuals::ResidualKind;
pub(crate) use response::{Density, ResponseKind, RowParameters, Terms, TermsRequest};
pub use response::{
    CustomResponse, GlmFamily, Hurdle, LinkFunction, Prediction, ResponseFamily, ZeroInflated,
    ZeroModified,
};
