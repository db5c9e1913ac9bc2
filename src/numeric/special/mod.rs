//! Special functions, in forms that avoid cancellation.

pub(crate) mod bessel;
mod elementary;
mod gamma;
mod multivariate_gamma;

pub(crate) use elementary::*;
pub(crate) use gamma::*;
pub(crate) use multivariate_gamma::*;
