//! Numbers, sizes and random streams.
//!
//! Formulas run in `f64` whatever a point stores. [`Real`] is the type of storage and of the vector
//! kernels, and [`Scalar`] is the type of a formula that will be differentiated.

mod assignment;
mod differences;
mod elementary;
pub(crate) mod linalg;
pub(crate) mod ode;
pub(crate) mod parallel;
pub(crate) mod quadrature;
mod random;
mod real;
mod scalar;
mod scratch;
mod size;
pub(crate) mod special;

pub(crate) use assignment::assign;
pub(crate) use differences::{
    Difference, call_on_duals, extrapolate_differences, write_checked_gradient,
};
pub use elementary::Elementary;
pub(crate) use random::substream;
pub use random::{SeededRng, seeded};
pub use real::Real;
pub(crate) use real::{Buffer, filled, zeros};
pub use scalar::{Dual, Scalar};
pub(crate) use scalar::{compute_hessian_product, gradient};
pub(crate) use scratch::{with_scratch, with_typed_scratch};
pub(crate) use size::require_size;
pub use size::{IntoDim, MAX_SIZE};

/// `numerator / denominator`, or `limit` if `denominator` is 0.
#[inline]
pub(crate) fn divide_or(numerator: f64, denominator: f64, limit: f64) -> f64 {
    if denominator == 0.0 { limit } else { numerator / denominator }
}
