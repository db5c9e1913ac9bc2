//! Shared latent factors, from a factor analysis of the residuals of the square roots.

use nalgebra::DMatrix;

use super::design::Design;
use crate::Fittable;
use crate::data::Observations;
use crate::distributions::Poisson;
use crate::factor::FactorAnalysis;
use crate::family::ExponentialFamily;
use crate::fitting::{Fit, FitOptions};
use crate::optimize::{Report, Stop};
use crate::population::codes::{SharedNoise, read_trials};
use crate::population::{FactorCode, Responses};
use crate::{Error, Result};

/// The covariance of more neurons would take over 128 MB.
pub(in crate::models::population) const MAX_CORRELATED_COUNT: usize = 1 << 12;

/// The covariance of the residual square roots, stored as `2 × neurons` synthetic rows with that covariance.
pub(in crate::models::population) struct Scatter(DMatrix<f64>);

impl Scatter {
    /// `products` is the sum of the residuals' outer products, which has `degrees_of_freedom`.
    ///
    /// Five pseudo-observations of independent noise keep a silent neuron's variance positive, and shrink
    /// the correlations of few trials. Their variance is the mean of the neuron's sample variance and 1/4,
    /// which is the variance of the square root of a Poisson count.
    pub fn new(mut products: DMatrix<f64>, degrees_of_freedom: f64) -> Result<Self> {
        const PRIOR_PSEUDO_COUNT: f64 = 5.0;
        let (neurons, degrees_of_freedom) = (products.nrows(), degrees_of_freedom.max(0.0));
        for i in 0..neurons {
            products[(i, i)] += PRIOR_PSEUDO_COUNT
                * 0.5
                * (products[(i, i)].max(0.0) / degrees_of_freedom.max(1.0) + 0.25);
        }
        let factor = (products / (degrees_of_freedom + PRIOR_PSEUDO_COUNT)).cholesky();
        let factor = factor.ok_or_else(|| {
            Error::degenerate("the counts are too large for their noise to be resolved")
        })?;
        let scaled_factor = factor.unpack().transpose() * (neurons as f64).sqrt();
        Ok(Self(DMatrix::from_fn(2 * neurons, neurons, |i, j| {
            [1.0, -1.0][i / neurons] * scaled_factor[(i % neurons, j)]
        })))
    }

    /// Fits a factor analysis with `factor_count` factors. With none, the noise is independent.
    pub fn fit_noise(
        &self,
        factor_count: usize,
        options: FitOptions<'_>,
    ) -> Result<(SharedNoise, Stop)> {
        let neurons = self.0.ncols();
        if factor_count == 0 {
            let variances = self.0.row_variance_tr();
            return Ok((
                SharedNoise { loadings: DMatrix::zeros(neurons, 0), variances },
                Stop::Converged,
            ));
        }
        let Fit { model, report, .. } =
            FactorAnalysis::of(neurons, factor_count).fit_with(&self.0, options)?;
        Ok((
            SharedNoise { loadings: model.loadings(), variances: model.uniquenesses() },
            report.stop,
        ))
    }
}

/// Tuning with correlated noise: a [`FactorCode`] on the statistic of a stimulus family.
///
/// The means are the least-squares fit of the square roots of the counts, and the noise is a factor
/// analysis of the residuals. It takes up to 4096 neurons.
#[derive(Clone, Debug, PartialEq)]
pub struct FactorTuning<S> {
    stimulus: S,
    factors: usize,
}

impl<S: ExponentialFamily> FactorTuning<S> {
    /// The codes with this many shared factors.
    pub fn of(stimulus: S, factors: usize) -> Self {
        Self { stimulus, factors }
    }

    /// Fits the code. `counts` has a row for each row of `stimuli`.
    ///
    /// The log-likelihood is that of the square roots. It is comparable between numbers of factors, but not
    /// with that of a model of the counts.
    pub fn fit(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<Fit<FactorCode<S>>> {
        Error::require(self.factors > 0, "the number of factors", 0, "at least 1")?;
        let trials = read_trials((&self.stimulus, Poisson, None), stimuli, counts)?;
        let (neurons, limit) = (trials.neurons(), format_args!("at most {MAX_CORRELATED_COUNT}"));
        Error::require(neurons <= MAX_CORRELATED_COUNT, "the number of neurons", neurons, limit)?;
        let (design, groups) = Design::of(&self.stimulus, &trials, 0.0)?;
        let (group_sums, products) = trials.sum_square_roots(
            &trials.list_usable_rows(),
            &groups,
            design.terms.nrows(),
            || false,
        );
        // The terms are orthonormal under the exposure.
        let sums = group_sums.sums * &design.terms;
        let means = &sums / group_sums.exposure.sum();
        let residuals = products - &means * sums.transpose();
        let scatter = Scatter::new(residuals.clone(), group_sums.rows - means.ncols() as f64)?;
        let (noise, stop) = scatter.fit_noise(self.factors, FitOptions::new())?;
        let log_likelihood = noise.log_likelihood(&residuals, group_sums.rows)?;
        let parameter_count =
            means.len() + neurons * (self.factors + 1) - self.factors * (self.factors - 1) / 2;
        let centred = design.compute_centred_coefficients(&means.transpose());
        let coefficients = means * design.to_original_basis.transpose();
        let code = FactorCode { stimulus: self.stimulus.clone(), coefficients, centred, noise };
        let report = Report { trace: vec![log_likelihood], stop };
        let fit = Fit::from_single_start(code, log_likelihood, group_sums.rows, report);
        Ok(Fit { parameter_count, ..fit }.scale_weights(trials.weight_unit))
    }
}
