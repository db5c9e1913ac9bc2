//! The family of an angle whose statistic has several harmonics.

use std::sync::Arc;

use crate::data::Support;
use crate::family::ExponentialFamily;
use crate::geometry::Manifold;
use crate::numeric::require_size;
use crate::{Error, Result};

/// An angle `x` in radians, with the statistic `(cos kx, sin kx)` for each listed order `k`.
///
/// Order 1 alone is von Mises tuning to a direction, and order 2 alone is tuning to an orientation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Harmonics(pub(super) Arc<[u16]>);

impl Harmonics {
    /// The family with these orders, which must differ and be positive.
    pub fn new(orders: impl IntoIterator<Item = u16>) -> Self {
        Self(orders.into_iter().take(1 << 16).collect())
    }
}

impl Manifold for Harmonics {
    fn dim(&self) -> usize {
        2 * self.0.len()
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of harmonics", self.0.len())?;
        let mut orders = self.0.to_vec();
        orders.sort_unstable();
        let is_valid = orders[0] > 0 && orders.is_sorted_by(|a, b| a < b);
        Error::require(is_valid, "the list of harmonics", &self.0, "positive, without repeats")
    }
}

impl ExponentialFamily for Harmonics {
    fn support(&self, _: usize) -> Support {
        Support::ANGLES
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        let angle = crate::distributions::wrap_angle(x[0]);
        for (&order, [cos, sin]) in self.0.iter().zip(out.as_chunks_mut().0) {
            (*sin, *cos) = (f64::from(order) * angle).sin_cos();
        }
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        -std::f64::consts::TAU.ln()
    }
}
