//! The distribution of a response given its linear predictors.

mod custom;
mod density;
mod families;
mod link;
mod terms;
mod zeros;

pub use custom::CustomResponse;
#[cfg(feature = "population")]
pub(super) use custom::DynResponse;
pub(crate) use density::{Density, ResponseKind};
pub(super) use density::{Shape, Zeros};
pub use families::{GlmFamily, Prediction, ResponseFamily, RowParameters};
pub use link::LinkFunction;
pub(crate) use terms::{Terms, TermsRequest};
pub use zeros::{Hurdle, ZeroInflated, ZeroModified};
