//! Natural gradient descent.

use super::Optimizer;
use crate::error::{require_non_negative, require_positive};
use crate::geometry::{Cotangent, Point, Riemannian, Smooth, Tangent, require_same};
use crate::numeric::Real;
use crate::numeric::linalg::{add_scaled, conjugate_gradients};
use crate::{Error, Result};

/// The relative residual of conjugate gradients. A damped direction is approximate, so this suffices.
const TOLERANCE: f64 = 1e-8;
const MAX_PRODUCT_COUNT: usize = 250;

/// Moves by `-rate G⁻¹ df` for the metric `G`: the same direction in every chart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NaturalGradient {
    pub(super) rate: f64,
    pub(super) damping: Option<f64>,
}

impl NaturalGradient {
    /// Descent at a positive `rate`. On a cross-entropy, a rate of 1 is Newton's method.
    pub fn new(rate: f64) -> Self {
        Self { rate, damping: None }
    }

    /// Solves with `G + damping I` instead, by at most 250 steps of conjugate gradients.
    ///
    /// That needs only products with the metric, so its memory is linear in the dimension, and it
    /// bounds the step where the metric is nearly singular. The direction then depends on the chart.
    #[must_use]
    pub fn damping(self, damping: f64) -> Self {
        Self { damping: Some(damping), ..self }
    }

    /// Sets `damping`, unless one is already set.
    pub(crate) fn with_default_damping(self, damping: f64) -> Self {
        self.damping(self.damping.unwrap_or(damping))
    }

    /// Returns `-rate (G + damping I)⁻¹ df`, where `apply_metric(v, out)` writes `G v` to `out`.
    pub(crate) fn solve<C, M: Smooth<C>, T: Real>(
        &self,
        df: &Cotangent<C, M, T>,
        mut apply_metric: impl FnMut(&[f64], &mut [f64]) -> Result<()>,
    ) -> Result<Tangent<C, M, T>> {
        let (damping, mut metric_result) = (self.damping.unwrap_or(0.0), Ok(()));
        require_positive("the rate", self.rate)?;
        require_non_negative("the damping", damping)?;
        let gradient = Tangent::computed(df.manifold(), |out| {
            let product = |v: &[f64], image: &mut [f64]| {
                metric_result = metric_result.clone().and_then(|()| apply_metric(v, image));
                add_scaled(image, damping, v);
            };
            let relative_residual = T::widened(df.coords(), |df| {
                conjugate_gradients(product, df, out, TOLERANCE, MAX_PRODUCT_COUNT)
            });
            metric_result.and(
                relative_residual
                    .map(drop)
                    .ok_or_else(|| Error::boundary("the damped metric is singular")),
            )
        });
        Ok(gradient? * -self.rate)
    }
}

impl<C, M: Riemannian<C>, T: Real> Optimizer<C, M, T> for NaturalGradient {
    const IS_DESCENT_METHOD: bool = true;

    fn direction(
        &mut self,
        point: &Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>> {
        require_same(point.manifold(), df.manifold())?;
        if self.damping.is_none() {
            require_positive("the rate", self.rate)?;
            return Ok(point.sharp(df)? * -self.rate);
        }
        let df = point.project_tangent(df)?;
        point.read(|coordinates| {
            self.solve(&df, |v, image| point.manifold().lower(coordinates, v, image))
        })
    }
}
