//! The conjugate prior of a normal's mean and covariance.

use std::f64::consts::LN_2;

use nalgebra::{DMatrix, DVector, Dim};

use super::conjugate::{Conjugate, conjugate_pairs};
use super::means::{compute_cholesky, expand_cholesky};
use super::{BayesianUpdate, Belief, StudentT};
use crate::data::Observations;
use crate::distributions::normal::factor::{
    compute_half_squared_distance, compute_validated_cholesky, log_determinant, log_normalizer,
};
use crate::distributions::{MultivariateNormal, Normal};
use crate::error::{require_all_finite, require_count, require_positive};
use crate::family::SufficientStatistics;
use crate::numeric::linalg::{dot, solve_lower};
use crate::numeric::special::ln_multigamma;
use crate::numeric::{Buffer, require_size};
use crate::{Error, Result};

/// `Σ` is inverse-Wishart with `ν` degrees of freedom and scale `Ψ`, and `μ` given `Σ` is
/// `N(m, Σ / κ)`.
#[derive(Clone, Debug, PartialEq)]
pub struct NormalInverseWishart {
    pub(super) mean: DVector<f64>,
    pub(super) strength: f64,
    pub(super) degrees: f64,
    /// The Cholesky factor of `Ψ`.
    pub(super) lower: DMatrix<f64>,
}

conjugate_pairs!([D: Dim] NormalInverseWishart => MultivariateNormal<D>, [] NormalInverseWishart => Normal);

impl NormalInverseWishart {
    /// The prior with mean `m`, `κ = strength` pseudo-observations, `ν = degrees` and `Ψ = scale`.
    /// On `d` columns `ν` must exceed `d - 1`, and the mode of the covariance is `Ψ / (ν + d + 2)`.
    pub fn new(mean: &[f64], strength: f64, degrees: f64, scale: &DMatrix<f64>) -> Result<Self> {
        let d = mean.len();
        require_size("the number of columns", d)?;
        require_all_finite("mean", mean)?;
        require_positive("the strength", strength)?;
        let is_valid = degrees > (d - 1) as f64 && degrees.is_finite();
        Error::require(
            is_valid,
            "the degrees of freedom",
            degrees,
            format_args!("finite and above {}", d - 1),
        )?;
        require_count("rows in the scale", d, scale.nrows())?;
        let lower = DMatrix::from_column_slice(d, d, &compute_validated_cholesky(scale)?);
        Ok(Self { mean: DVector::from_column_slice(mean), strength, degrees, lower })
    }

    /// `m`.
    pub fn mean(&self) -> &DVector<f64> {
        &self.mean
    }

    /// `κ`.
    pub fn strength(&self) -> f64 {
        self.strength
    }

    /// `ν`.
    pub fn degrees(&self) -> f64 {
        self.degrees
    }

    /// `Ψ`.
    pub fn scale(&self) -> DMatrix<f64> {
        expand_cholesky(self.lower.as_slice(), self.mean.len())
    }

    /// Bayes' rule with this prior: the posterior given the rows, and their evidence.
    pub fn observe(
        &self,
        family: &impl BayesianUpdate<Self>,
        data: &(impl Observations + ?Sized),
    ) -> Result<Belief<Self>> {
        Belief { posterior: self.clone(), log_evidence: 0.0 }.observe(family, data)
    }

    /// The distribution of the next observation.
    pub fn predictive(&self) -> StudentT {
        let degrees = self.degrees - (self.mean.len() - 1) as f64;
        let lower = &self.lower * ((1.0 + self.strength.recip()) / degrees).sqrt();
        StudentT { location: self.mean.clone(), degrees, lower }
    }

    /// Returns the posterior. `sums.values` holds the `d` weighted sums of `x - centre`, and then the lower
    /// triangle of those of its outer product, row by row.
    fn update_parameters(&self, centre: &[f64], sums: SufficientStatistics<'_>) -> Result<Self> {
        let (d, observation_count) = (self.mean.len(), sums.unit * sums.weight);
        let (shift, strength) = (
            DVector::from_fn(d, |j, _| sums.values[j] / sums.weight),
            self.strength + observation_count,
        );
        let difference = DVector::from_fn(d, |j, _| centre[j] - self.mean[j]) + &shift;
        let scale_increment = DMatrix::from_fn(d, d, |i, j| {
            let scatter = sums.unit * sums.values[d + i.max(j) * (i.max(j) + 1) / 2 + i.min(j)];
            scatter - observation_count * shift[i] * shift[j]
                + self.strength * observation_count / strength * difference[i] * difference[j]
        });
        let lower = compute_cholesky(self.scale() + scale_increment)?;
        Ok(Self {
            mean: &self.mean + difference * (observation_count / strength),
            strength,
            degrees: self.degrees + observation_count,
            lower,
        })
    }

    /// The Cholesky factor of the covariance at the mode.
    fn compute_mode_factor(&self) -> DMatrix<f64> {
        &self.lower / (self.degrees + self.mean.len() as f64 + 2.0).sqrt()
    }

    /// The log-density at the normal with this `mean`, whose covariance has the Cholesky factor `lower`.
    fn log_density(&self, mean: &[f64], lower: &[f64]) -> f64 {
        let (d, size) = (mean.len(), mean.len() as f64);
        let log_normal = 0.5 * size * self.strength.ln()
            - log_normalizer(lower, d)
            - self.strength * compute_half_squared_distance(lower, self.mean.as_slice(), mean);
        let whitened_squared_norm = |column: &[f64]| {
            let mut column = Buffer::from(column);
            solve_lower(lower, &mut column);
            dot(&column, &column)
        };
        let trace: f64 = self.lower.as_slice().chunks_exact(d).map(whitened_squared_norm).sum();
        let log_gamma = ln_multigamma(0.5 * self.degrees, d);
        let determinant_terms = self.degrees
            * (log_determinant(self.lower.as_slice(), d) - size * LN_2)
            - (self.degrees + size + 1.0) * log_determinant(lower, d);
        log_normal + 0.5 * (determinant_terms - trace) - log_gamma
    }
}

impl<D: Dim> Conjugate<MultivariateNormal<D>> for NormalInverseWishart {
    fn check_family(&self, family: &MultivariateNormal<D>) -> Result<()> {
        require_count("columns in the prior", family.d(), self.mean.len())
    }

    fn update_with_statistics(
        &self,
        _: &MultivariateNormal<D>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
    ) -> Result<Self> {
        self.update_parameters(centre, sums)
    }

    fn write_mode(&self, p: &mut [f64]) -> Result<()> {
        p.copy_from_slice(&[self.mean.as_slice(), self.compute_mode_factor().as_slice()].concat());
        Ok(())
    }

    fn log_density_at(&self, p: &[f64]) -> f64 {
        self.log_density(&p[..self.mean.len()], &p[self.mean.len()..])
    }
}

impl Conjugate<Normal> for NormalInverseWishart {
    fn check_family(&self, _: &Normal) -> Result<()> {
        require_count("columns in the prior", 1, self.mean.len())
    }

    fn update_with_statistics(
        &self,
        _: &Normal,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
    ) -> Result<Self> {
        self.update_parameters(centre, sums)
    }

    fn write_mode(&self, p: &mut [f64]) -> Result<()> {
        p.copy_from_slice(&[self.mean[0], self.compute_mode_factor()[0].powi(2)]);
        Ok(())
    }

    fn log_density_at(&self, p: &[f64]) -> f64 {
        self.log_density(&p[..1], &[p[1].sqrt()])
    }
}
