//! The expectations and default parameters of each conjugate prior, for variational Bayes.

use nalgebra::{DMatrix, DVector, Dim};

use super::conjugate::Conjugate;
use super::means::{compute_cholesky, expand_cholesky};
use super::variational::{Expectations, conjugate_families, write_dirichlet_surrogate};
use super::{ColumnSummary, NormalInverseGamma, NormalInverseWishart};
use crate::distributions::normal::factor::{compute_half_squared_distance, inverse};
use crate::distributions::*;
use crate::family::{Standard, SufficientStatistics};
use crate::geometry::Point;
use crate::numeric::special::{digamma_deficit, logistic};
use crate::{Error, Result};

/// The shapes of the default gamma, beta and Dirichlet priors, which are those of Jeffreys' priors.
const DEFAULT_SHAPE: f64 = 0.5;

conjugate_families!(
    [] Point<Standard, Gamma> => Poisson,
    [] Point<Standard, Beta> => Bernoulli,
    [] Point<Standard, Beta> => Binomial,
    [K: Dim] Point<Standard, Dirichlet> => Categorical<K>,
    [] NormalInverseWishart => Normal,
    [D: Dim] NormalInverseWishart => MultivariateNormal<D>,
    [D: Dim] NormalInverseGamma => MultivariateNormal<D, Isotropic>,
    [] Point<Standard, Normal> => KnownVarianceNormal,
    [D: Dim] Point<Standard, MultivariateNormal<D>> => MultivariateNormal<D, Known>,
);

impl Expectations<Poisson> for Point<Standard, Gamma> {
    fn create_default(_: &Poisson, columns: &[ColumnSummary]) -> Result<Self> {
        let mean = columns[0].mean + DEFAULT_SHAPE / columns[0].weight;
        Gamma::with(DEFAULT_SHAPE, DEFAULT_SHAPE / mean)
    }

    fn create_posterior(&self, _: &Poisson, mean: &[f64], count: f64) -> Result<Self> {
        Gamma::with(mean[0] * (self.rate() + count), self.rate() + count)
    }

    fn write_surrogate(&self, _: &Poisson, surrogate: &mut [f64]) -> f64 {
        // The exact rate underflows for a shape below 0.002, where the prior's log-density would be infinite.
        const MIN_RATE: f64 = 1e-300;
        let deficit = digamma_deficit(self.shape());
        surrogate[0] = (self.mean() * (-deficit).exp()).max(MIN_RATE);
        self.mean() * (-deficit).exp_m1()
    }
}

/// Implements the beta prior's expectations for each `$family`. `$trials` maps the family to its number of trials.
macro_rules! impl_beta_expectations {
    ($($family:ty: $trials:expr),*) => {$(
        impl Expectations<$family> for Point<Standard, Beta> {
            fn create_default(_: &$family, _: &[ColumnSummary]) -> Result<Self> {
                Beta::with(DEFAULT_SHAPE, DEFAULT_SHAPE)
            }

            fn create_posterior(&self, family: &$family, mean: &[f64], count: f64) -> Result<Self> {
                let total = self.alpha() + self.beta() + $trials(family) * count;
                Beta::with(total * logistic(mean[0]), total * logistic(-mean[0]))
            }

            fn write_surrogate(&self, family: &$family, surrogate: &mut [f64]) -> f64 {
                let mut log_probabilities = [0.0; 2];
                let log_offset = write_dirichlet_surrogate(self.coords(), &mut log_probabilities);
                surrogate[0] = log_probabilities[0] - log_probabilities[1];
                $trials(family) * log_offset
            }
        }
    )*};
}

impl_beta_expectations!(Bernoulli: |_| 1.0, Binomial: |family: &Binomial| family.trials() as f64);

impl<K: Dim> Expectations<Categorical<K>> for Point<Standard, Dirichlet> {
    fn create_default(family: &Categorical<K>, _: &[ColumnSummary]) -> Result<Self> {
        Dirichlet::with(vec![DEFAULT_SHAPE; family.categories()])
    }

    fn create_posterior(&self, _: &Categorical<K>, mean: &[f64], count: f64) -> Result<Self> {
        let total = self.coords().iter().sum::<f64>() + count;
        Dirichlet::with(mean.iter().map(|log| total * log.exp()).collect::<Vec<_>>())
    }

    fn write_surrogate(&self, _: &Categorical<K>, surrogate: &mut [f64]) -> f64 {
        write_dirichlet_surrogate(self.coords(), surrogate)
    }
}

/// The column means, and the largest strength, up to 1, at which a component's mean may vary as the data do.
fn select_location(columns: &[ColumnSummary]) -> (Vec<f64>, f64) {
    let ratios = columns.iter().map(|column| column.within_variance / column.variance);
    (columns.iter().map(|column| column.mean).collect(), ratios.fold(1.0, f64::min))
}

fn require_variation(within_variance: f64) -> Result<()> {
    match within_variance > 0.0 {
        true => Ok(()),
        false => Err(Error::degenerate("the values do not vary, so they give the prior no scale")),
    }
}

impl NormalInverseWishart {
    /// The prior whose expected precision is the inverse of the within-cluster variances.
    fn create_for_columns(columns: &[ColumnSummary]) -> Result<Self> {
        for (j, column) in columns.iter().enumerate() {
            require_variation(column.within_variance).map_err(|error| error.at_column(j))?;
        }
        let ((mean, strength), degrees) = (select_location(columns), columns.len() as f64 + 1.0);
        let scales = DVector::from_fn(columns.len(), |j, _| degrees * columns[j].within_variance);
        Self::new(&mean, strength, degrees, &DMatrix::from_diagonal(&scales))
    }

    /// The posterior after `count` rows with this `mean`, whose expected precision is the inverse of
    /// `lower lowerᵀ`.
    fn create_from_moments(&self, mean: &[f64], lower: &[f64], count: f64) -> Self {
        let (d, degrees) = (mean.len(), self.degrees + count);
        let lower = DMatrix::from_column_slice(d, d, lower) * degrees.sqrt();
        let mean = DVector::from_column_slice(mean);
        Self { mean, strength: self.strength + count, degrees, lower }
    }

    fn compute_log_offset(&self) -> f64 {
        let compute_term = |j: usize| {
            (-(j as f64) / self.degrees).ln_1p()
                - digamma_deficit(0.5 * (self.degrees - j as f64))
                - self.strength.recip()
        };
        0.5 * (0..self.mean.len()).map(compute_term).sum::<f64>()
    }

    fn write_dense_mean(&self, mean: &mut [f64]) {
        let (location, lower) = mean.split_at_mut(self.mean.len());
        location.copy_from_slice(self.mean.as_slice());
        let scale = self.degrees.sqrt();
        lower.iter_mut().zip(self.lower.as_slice()).for_each(|(out, entry)| *out = entry / scale);
    }

    fn write_scalar_mean(&self, mean: &mut [f64]) {
        mean.copy_from_slice(&[self.mean[0], self.lower[0].powi(2) / self.degrees]);
    }
}

impl<D: Dim> Expectations<MultivariateNormal<D>> for NormalInverseWishart {
    fn create_default(_: &MultivariateNormal<D>, columns: &[ColumnSummary]) -> Result<Self> {
        Self::create_for_columns(columns)
    }

    fn write_mean(&self, mean: &mut [f64]) -> Result<()> {
        self.write_dense_mean(mean);
        Ok(())
    }

    fn create_posterior(
        &self,
        _: &MultivariateNormal<D>,
        mean: &[f64],
        count: f64,
    ) -> Result<Self> {
        let (location, lower) = mean.split_at(self.mean.len());
        Ok(self.create_from_moments(location, lower, count))
    }

    fn write_surrogate(&self, _: &MultivariateNormal<D>, surrogate: &mut [f64]) -> f64 {
        self.write_dense_mean(surrogate);
        self.compute_log_offset()
    }
}

impl Expectations<Normal> for NormalInverseWishart {
    fn create_default(_: &Normal, columns: &[ColumnSummary]) -> Result<Self> {
        Self::create_for_columns(columns)
    }

    fn write_mean(&self, mean: &mut [f64]) -> Result<()> {
        self.write_scalar_mean(mean);
        Ok(())
    }

    fn create_posterior(&self, _: &Normal, mean: &[f64], count: f64) -> Result<Self> {
        Ok(self.create_from_moments(&mean[..1], &[mean[1].sqrt()], count))
    }

    fn write_surrogate(&self, _: &Normal, surrogate: &mut [f64]) -> f64 {
        self.write_scalar_mean(surrogate);
        self.compute_log_offset()
    }
}

impl<D: Dim> Expectations<MultivariateNormal<D, Isotropic>> for NormalInverseGamma {
    fn create_default(
        _: &MultivariateNormal<D, Isotropic>,
        columns: &[ColumnSummary],
    ) -> Result<Self> {
        let within_variance =
            columns.iter().map(|column| column.within_variance).sum::<f64>() / columns.len() as f64;
        require_variation(within_variance)?;
        let pooled: Vec<_> =
            columns.iter().map(|&column| ColumnSummary { within_variance, ..column }).collect();
        let (mean, strength) = select_location(&pooled);
        Self::new(&mean, strength, 1.0, within_variance)
    }

    fn write_mean(&self, mean: &mut [f64]) -> Result<()> {
        self.write_coordinates(self.scale / self.shape, mean);
        Ok(())
    }

    fn create_posterior(
        &self,
        family: &MultivariateNormal<D, Isotropic>,
        mean: &[f64],
        count: f64,
    ) -> Result<Self> {
        let (d, strength) = (family.d(), self.strength + count);
        let shape = self.shape + 0.5 * d as f64 * count;
        Self::new(&mean[..d], strength, shape, shape * mean[d])
    }

    fn write_surrogate(&self, _: &MultivariateNormal<D, Isotropic>, surrogate: &mut [f64]) -> f64 {
        self.write_coordinates(self.scale / self.shape, surrogate);
        -0.5 * self.mean.len() as f64 * (digamma_deficit(self.shape) + self.strength.recip())
    }
}

impl<D: Dim> Expectations<MultivariateNormal<D, Known>> for Point<Standard, MultivariateNormal<D>> {
    fn create_default(
        family: &MultivariateNormal<D, Known>,
        columns: &[ColumnSummary],
    ) -> Result<Self> {
        let mut covariance = expand_cholesky(family.factor(), family.d());
        columns.iter().enumerate().for_each(|(j, column)| covariance[(j, j)] += column.variance);
        let mut p: Vec<f64> = columns.iter().map(|column| column.mean).collect();
        p.extend(&compute_cholesky(covariance)?);
        Point::new(MultivariateNormal { columns: family.columns, structure: Dense }, p)
    }

    fn create_posterior(
        &self,
        family: &MultivariateNormal<D, Known>,
        mean: &[f64],
        count: f64,
    ) -> Result<Self> {
        let d = family.d();
        let precision = inverse(&self.coords()[d..], d) + inverse(family.factor(), d) * count;
        let lower = compute_cholesky(inverse(compute_cholesky(precision)?.as_slice(), d))?;
        Point::new(*self.manifold(), [mean, lower.as_slice()].concat())
    }

    fn write_surrogate(&self, family: &MultivariateNormal<D, Known>, surrogate: &mut [f64]) -> f64 {
        let (mean, lower) = self.coords().split_at(family.d());
        surrogate.copy_from_slice(mean);
        let origin = vec![0.0; mean.len()];
        let columns = lower.chunks_exact(mean.len());
        -columns.map(|x| compute_half_squared_distance(family.factor(), &origin, x)).sum::<f64>()
    }
}

impl Expectations<KnownVarianceNormal> for Point<Standard, Normal> {
    fn create_default(family: &KnownVarianceNormal, columns: &[ColumnSummary]) -> Result<Self> {
        Normal::with(columns[0].mean, columns[0].variance + family.0.factor()[0].powi(2))
    }

    fn create_posterior(
        &self,
        family: &KnownVarianceNormal,
        mean: &[f64],
        count: f64,
    ) -> Result<Self> {
        let precision = self.variance().recip() + count / family.0.factor()[0].powi(2);
        Normal::with(mean[0], precision.recip())
    }

    fn write_surrogate(&self, family: &KnownVarianceNormal, surrogate: &mut [f64]) -> f64 {
        surrogate[0] = self.mean();
        -0.5 * self.variance() / family.0.factor()[0].powi(2)
    }
}
