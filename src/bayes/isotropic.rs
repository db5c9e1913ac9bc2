//! The conjugate prior of an isotropic normal's mean and variance.

use nalgebra::{DVector, Dim};

use super::conjugate::{Conjugate, conjugate_pairs};
use crate::Result;
use crate::distributions::{Gamma, Isotropic, MultivariateNormal, Normal};
use crate::error::{require_all_finite, require_count, require_positive};
use crate::family::{Parametrized, SufficientStatistics};
use crate::numeric::require_size;

/// The variance `v` is inverse-gamma with shape `a` and scale `b`, and `μ` given `v` is `N(m, v I / κ)`.
#[derive(Clone, Debug, PartialEq)]
pub struct NormalInverseGamma {
    pub(super) mean: DVector<f64>,
    pub(super) strength: f64,
    pub(super) shape: f64,
    pub(super) scale: f64,
}

conjugate_pairs!([D: Dim] NormalInverseGamma => MultivariateNormal<D, Isotropic>);

impl NormalInverseGamma {
    /// The prior with mean `m`, `κ = strength` pseudo-observations, `a = shape` and `b = scale`.
    pub fn new(mean: &[f64], strength: f64, shape: f64, scale: f64) -> Result<Self> {
        require_size("the number of columns", mean.len())?;
        require_all_finite("mean", mean)?;
        require_positive("the strength", strength)?;
        require_positive("the shape", shape)?;
        require_positive("the scale", scale)?;
        Ok(Self { mean: DVector::from_column_slice(mean), strength, shape, scale })
    }

    /// `m`.
    pub fn mean(&self) -> &DVector<f64> {
        &self.mean
    }

    /// `κ`.
    pub fn strength(&self) -> f64 {
        self.strength
    }

    /// `a`.
    pub fn shape(&self) -> f64 {
        self.shape
    }

    /// `b`.
    pub fn scale(&self) -> f64 {
        self.scale
    }

    /// Writes the standard coordinates of the normal with the mean `m` and this `variance`.
    pub(super) fn write_coordinates(&self, variance: f64, p: &mut [f64]) {
        p[..self.mean.len()].copy_from_slice(self.mean.as_slice());
        p[self.mean.len()] = variance;
    }
}

impl<D: Dim> Conjugate<MultivariateNormal<D, Isotropic>> for NormalInverseGamma {
    fn check_family(&self, family: &MultivariateNormal<D, Isotropic>) -> Result<()> {
        require_count("columns in the prior", family.d(), self.mean.len())
    }

    fn update_with_statistics(
        &self,
        _: &MultivariateNormal<D, Isotropic>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
    ) -> Result<Self> {
        let (d, count) = (self.mean.len(), sums.unit * sums.weight);
        let (strength, mut mean, mut scale) =
            (self.strength + count, self.mean.clone(), self.scale);
        for (j, mean) in mean.iter_mut().enumerate() {
            let shift = sums.values[j] / sums.weight;
            let difference = centre[j] - *mean + shift;
            let scatter = sums.unit * sums.values[d + j] - count * shift * shift;
            scale += 0.5 * (scatter + self.strength * count / strength * difference * difference);
            *mean += difference * count / strength;
        }
        Self::new(mean.as_slice(), strength, self.shape + 0.5 * d as f64 * count, scale)
    }

    fn write_mode(&self, p: &mut [f64]) -> Result<()> {
        self.write_coordinates(self.scale / (self.shape + 0.5 * self.mean.len() as f64 + 1.0), p);
        Ok(())
    }

    fn log_density_at(&self, p: &[f64]) -> f64 {
        let variance = p[self.mean.len()];
        let log_normals = (self.mean.iter().zip(p))
            .map(|(&mean, &x)| Normal.log_density(&[mean, variance / self.strength], &[x]));
        let log_gamma = Gamma.log_density(&[self.shape, self.scale], &[variance.recip()]);
        log_normals.sum::<f64>() + log_gamma - 2.0 * variance.ln()
    }
}
