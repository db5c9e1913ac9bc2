//! The likelihood-ratio test of a factor model against an unrestricted covariance.

use std::fmt;

use nalgebra::Dim;

use super::FactorModel;
use crate::data::Observations;
use crate::distributions::{Axial, MultivariateNormal};
use crate::family::{Standard, count_identifiable_parameters};
use crate::fitting::{Fit, FitOptions};
use crate::geometry::{Manifold, Point};
use crate::numeric::Real;
use crate::uncertainty::require_maximum;
use crate::{Fittable, FittedModel, Result};

/// The test that a model has enough factors. A small p-value says that it has too few.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct ChiSquaredTest {
    /// Twice the log-likelihood ratio against an unrestricted covariance, with Bartlett's correction.
    pub statistic: f64,
    /// The number of covariances less the number of parameters that describe them.
    pub degrees_of_freedom: i64,
    /// The probability of a larger statistic. It is `None` if `degrees_of_freedom` is not positive, since the
    /// model then has as many parameters as the covariance.
    pub p_value: Option<f64>,
}

impl fmt::Display for ChiSquaredTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { statistic, degrees_of_freedom, p_value } = self;
        write!(f, "chi-squared {statistic:.2} on {degrees_of_freedom} degrees of freedom, ")?;
        match p_value {
            Some(p_value) if *p_value < 1e-3 => write!(f, "p-value {p_value:.2e}"),
            Some(p_value) => write!(f, "p-value {p_value:.4}"),
            None => write!(f, "so there is no p-value"),
        }
    }
}

impl<S: Axial, D: Dim, Q: Dim, T: Real> Point<Standard, FactorModel<S, D, Q>, T> {
    /// Tests this model against a normal with any covariance, as R's `factanal` does. `data` are the rows or
    /// the [`CovarianceMatrix`](crate::data::CovarianceMatrix) that it was fitted to.
    ///
    /// A singular covariance has no likelihood ratio, and is `DegenerateData`. If the model is not a maximum of
    /// the likelihood of `data`, the error is `InvalidParameter`.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let loadings = dmatrix![1.0, 0.0; 1.0, 0.0; 1.0, 0.0; 0.0, 1.0; 0.0, 1.0; 0.0, 1.0];
    /// let data = FactorAnalysis::with(&[0.0; 6], &loadings, &[0.5; 6])?.sample(300, &mut seeded(0))?;
    /// let test = FactorAnalysis::of(6, 1).fit(&data)?.model.test_goodness_of_fit(&data)?;
    /// assert_eq!(test.degrees_of_freedom, 9);
    /// assert!(test.p_value.is_some_and(|p_value| p_value < 1e-6));
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[doc(alias = "chi_squared", alias = "bartlett")]
    pub fn test_goodness_of_fit(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<ChiSquaredTest> {
        fn summarize<M>(fit: Fit<M>) -> (f64, f64) {
            (fit.log_likelihood / fit.observations, fit.effective_observations)
        }
        let mean_log_likelihood = self.mean_log_likelihood(data)?;
        let (column_count, factor_count) = self.manifold().sizes();
        let unrestricted = MultivariateNormal::new(column_count);
        let options = FitOptions::new().variance_floor(false);
        let (maximum, sample_size) = match data.as_covariance() {
            Some(matrix) => unrestricted.fit_with(&matrix.rows, options).map(summarize),
            None => unrestricted.fit_with(data, options).map(summarize),
        }
        .map_err(|error| error.within("the unrestricted covariance"))?;
        require_maximum(self, data)?;
        let (d, q) = (column_count as f64, factor_count as f64);
        // Bartlett's (1950) correction, which for one noise variance is that of sphericity in `d - q` dimensions.
        let correction = match S::IS_VARIANCE_SHARED {
            true => q + (2.0 * (d - q) + 1.0 + 2.0 / (d - q).max(1.0)) / 6.0,
            false => (2.0 * d + 5.0) / 6.0 + 2.0 * q / 3.0,
        };
        let multiplier = (sample_size - 1.0 - correction).max(0.0);
        let statistic = 2.0 * multiplier * (maximum - mean_log_likelihood).max(0.0);
        let degrees_of_freedom =
            unrestricted.dim() as i64 - count_identifiable_parameters(self.manifold()) as i64;
        let p_value = (degrees_of_freedom > 0)
            .then(|| xsf::gammaincc(0.5 * degrees_of_freedom as f64, 0.5 * statistic));
        Ok(ChiSquaredTest { statistic, degrees_of_freedom, p_value })
    }
}
