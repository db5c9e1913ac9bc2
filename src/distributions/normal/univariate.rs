//! The normal families on one column.

use nalgebra::{Const, Matrix1};

use super::{Known, MultivariateNormal};
use crate::Result;
use crate::error::require_positive;
use crate::family::{Cumulative, Standard, Tail, delegate_family};
use crate::geometry::Point;

/// A real number: `s(x) = (x, x²)`, `θ = (μ/v, -1/(2v))`, `h = (2π)^(-1/2)` and
/// `ψ = μ²/(2v) + log(v)/2`.
///
/// The standard coordinates are the mean `μ` and the variance `v`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "Gaussian")]
pub struct Normal;

delegate_family!(Normal, |_| MultivariateNormal::diagonal(Const::<1>));

impl Normal {
    /// The distribution with this mean and variance (not standard deviation).
    pub fn with(mean: f64, variance: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [mean, variance])
    }

    /// The family of all means with this variance.
    pub fn known_variance(variance: f64) -> Result<KnownVarianceNormal> {
        require_positive("the variance", variance)?;
        MultivariateNormal::known(&Matrix1::new(variance)).map(KnownVarianceNormal)
    }
}

impl Cumulative for Normal {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        xsf::ndtr((x - p[0]) / p[1].sqrt())
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        xsf::ndtr((p[0] - x) / p[1].sqrt())
    }

    fn closed_form_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(p[0] + p[1].sqrt() * tail.invert_normal(probability))
    }
}

/// The family of [`Normal::known_variance`]: `s(x) = x`, `θ = μ/v`, `h = N(0, v)` and `ψ = vθ²/2`.
///
/// The standard coordinate is the mean.
#[derive(Clone, Debug, PartialEq)]
pub struct KnownVarianceNormal(pub(crate) MultivariateNormal<Const<1>, Known>);

delegate_family!(KnownVarianceNormal, |family| family.0);

impl KnownVarianceNormal {
    /// The distribution with this mean.
    pub fn with_mean(&self, mean: f64) -> Result<Point<Standard, Self>> {
        Point::new(self.clone(), [mean])
    }
}

impl Cumulative for KnownVarianceNormal {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        xsf::ndtr((x - p[0]) / self.0.factor()[0])
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        xsf::ndtr((p[0] - x) / self.0.factor()[0])
    }

    fn closed_form_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(p[0] + self.0.factor()[0] * tail.invert_normal(probability))
    }
}
