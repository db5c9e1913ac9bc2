//! Closed-form Fisher-Rao geometries of the built-in families.

mod dense;
mod flat;
mod hyperbolic;
mod lift;
mod product;
mod sphere;

pub(super) use dense::DenseNormalGeometry;
pub(super) use flat::{ConstantMetric, Line};
pub(super) use hyperbolic::HalfSpaces;
pub(super) use product::{Factor, ProductGeometry};
pub(super) use sphere::{Orthant, mix_log_probabilities, mix_logits};

/// The Euclidean norm, without overflow or underflow of the squares.
fn compute_norm(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::hypot)
}
