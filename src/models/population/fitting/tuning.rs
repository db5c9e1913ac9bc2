//! Tuning curves on the statistic of a stimulus family.

use std::fmt;

use nalgebra::DMatrix;

use super::design::Design;
use super::dispersion::estimate_dispersions;
use crate::data::Observations;
use crate::distributions::Poisson;
use crate::error::{in_range, require_non_negative};
use crate::family::ExponentialFamily;
use crate::numeric::linalg::{add_scaled, dot};
use crate::population::codes::{compute_log_base_measures, read_trials};
use crate::population::kernels::scaled_exp;
use crate::population::trials::{GroupSums, Trials};
use crate::population::{Neuron, PopulationCode, Responses};
use crate::regression::pooled::{CumulantFunction, PooledData, PooledFit, PooledRegression};
use crate::{Error, Result};

/// The regression of every neuron's count on the statistic of a stimulus family.
///
/// [`VonMises`](crate::distributions::VonMises) gives von Mises curves,
/// [`Normal`](crate::distributions::Normal) Gaussian ones, [`Harmonics`](crate::population::Harmonics)
/// several harmonics, and [`Categorical`](crate::distributions::Categorical) a rate for each class.
///
/// ```
/// use goal::prelude::*;
///
/// let (truth, mut rng) = (PopulationCode::von_mises(&[0.0, 2.0], 1.0, 5.0)?, seeded(0));
/// let angles = VonMises::with(0.0, 0.0)?.sample(2000, &mut rng)?;
/// let counts = truth.respond(&angles, &mut rng)?;
///
/// let fit = Tuning::of(VonMises).fit(&angles, &counts)?;
/// let errors = (fit.model.coefficients() - truth.coefficients()).component_div(&fit.standard_errors);
/// assert!(errors.amax() < 4.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "PoissonRegressor")]
pub struct Tuning<S, N = Poisson> {
    stimulus: S,
    neuron: N,
    penalty: f64,
}

/// Fitted tuning curves and their standard errors. Printing it gives a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TuningFit<S, N = Poisson> {
    /// The code.
    pub model: PopulationCode<S, N>,
    /// Its log-likelihood: the total over the rows and neurons, with every constant and no penalty.
    pub log_likelihood: f64,
    /// The standard error of each of its [`coefficients`](PopulationCode::coefficients). They are those
    /// of the neurons' family, times the root of the dispersion.
    pub standard_errors: DMatrix<f64>,
    /// Each neuron's residual variance over the variance of its family, and at least 1. For a Poisson
    /// neuron it is the Fano factor. Bernoulli and Conway-Maxwell-Poisson neurons have 1.
    pub dispersions: Vec<f64>,
    /// The neurons whose likelihood has no maximum, as when one never fires, or never for some class.
    /// Each was fitted with one more trial, of half a spike, spread over the stimuli.
    pub unbounded: Vec<usize>,
    /// The statistics that are linearly dependent on earlier ones over the stimuli, as for a class that never
    /// occurs. Their coefficients are 0, with infinite standard errors.
    pub undetermined: Vec<usize>,
}

impl<S: ExponentialFamily> Tuning<S> {
    /// Poisson neurons, with no penalty.
    pub fn of(stimulus: S) -> Self {
        Self { stimulus, neuron: Poisson, penalty: 0.0 }
    }
}

impl<S: ExponentialFamily, N: Neuron> Tuning<S, N> {
    /// Neurons of another family. A Conway-Maxwell-Poisson neuron gets a dispersion of its own,
    /// under the weak prior `ν e^-ν`.
    pub fn neurons<M: Neuron>(self, neuron: M) -> Tuning<S, M> {
        Tuning { stimulus: self.stimulus, neuron, penalty: self.penalty }
    }

    /// Subtracts `penalty / 2` times the squares of a neuron's coefficients, except its bias, from
    /// its total log-likelihood.
    #[must_use]
    pub fn penalty(self, penalty: f64) -> Self {
        Self { penalty, ..self }
    }

    /// Fits all the neurons, by Newton's method. `counts` has a row for each row of `stimuli`.
    pub fn fit(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<TuningFit<S, N>> {
        require_non_negative("the penalty", self.penalty)?;
        let trials = read_trials((&self.stimulus, self.neuron, None), stimuli, counts)?;
        let (design, groups) = Design::of(&self.stimulus, &trials, self.penalty)?;
        let sums = with_second_statistic(
            self.neuron,
            &trials,
            design.sum_weighted_counts(&trials, &groups),
        );
        let curves = fit_curves(self.neuron, &design, &sums, trials.weights.iter().sum())?;

        let dispersions = self.estimate_dispersions(&trials, &design, &groups, &curves.parameters);
        let (term_count, dispersion_count) = (design.terms.ncols(), self.neuron.dim() - 1);
        let mut to_original_basis = design.to_original_basis.clone().resize(
            self.stimulus.dim() + 1 + dispersion_count,
            term_count + dispersion_count,
            0.0,
        );
        if dispersion_count > 0 {
            to_original_basis[(self.stimulus.dim() + 1, term_count)] = 1.0;
        }
        let mut standard_errors =
            DMatrix::repeat(trials.neurons(), to_original_basis.nrows(), f64::INFINITY);
        for (i, information) in curves.information.iter().enumerate() {
            let covariance =
                information.clone().cholesky().ok_or_else(|| create_no_fit_error(i))?.inverse();
            let variances =
                (&to_original_basis * covariance).component_mul(&to_original_basis).column_sum();
            for j in
                (0..variances.len()).filter(|j| !design.undetermined.contains(&j.wrapping_sub(1)))
            {
                standard_errors[(i, j)] = (variances[j].max(0.0) * dispersions[i]).sqrt();
            }
        }
        let constant = dot(&compute_log_base_measures(self.neuron, &trials), &trials.weights);
        Ok(TuningFit {
            model: PopulationCode::new(
                self.stimulus.clone(),
                self.neuron,
                &(to_original_basis * &curves.parameters).transpose(),
            )?
            .with_centred(design.compute_centred_coefficients(&curves.parameters)),
            log_likelihood: in_range(
                "the log-likelihood",
                (curves.log_likelihood + constant) * trials.weight_unit,
            )?,
            standard_errors,
            dispersions,
            unbounded: curves.separated,
            undetermined: design.undetermined,
        })
    }

    /// Each neuron's overdispersion under `p`, which has a column of coefficients for each neuron.
    fn estimate_dispersions(
        &self,
        trials: &Trials,
        design: &Design,
        groups: &[Option<usize>],
        p: &DMatrix<f64>,
    ) -> Vec<f64> {
        let (neuron_count, term_count) = (trials.neurons(), design.terms.ncols());
        if self.neuron.dim() > 1 || self.neuron.support(0).bounds().1 == 1.0 {
            return vec![1.0; neuron_count];
        }
        let coefficients = p.transpose();
        estimate_dispersions(trials, term_count as f64, |row, means, variances| {
            means.fill(0.0);
            for (j, column) in coefficients.as_slice().chunks_exact(neuron_count).enumerate() {
                add_scaled(
                    means,
                    groups[row].map_or(0.0, |group| design.terms[(group, j)]),
                    column,
                );
            }
            if N::IS_POISSON {
                variances.fill(1.0);
                scaled_exp(variances, means);
                return variances.copy_from_slice(means);
            }
            for (mean, variance) in means.iter_mut().zip(variances).take(neuron_count) {
                let (_, means, covariance) = self.neuron.cumulants([*mean, 0.0]);
                (*mean, *variance) = (means[0], covariance[0]);
            }
        })
    }
}

/// Adds a row for the sum of each neuron's second statistic, if it has one.
pub(super) fn with_second_statistic(
    neuron: impl Neuron,
    trials: &Trials,
    sums: DMatrix<f64>,
) -> DMatrix<f64> {
    let (terms, mut statistic) = (sums.nrows(), [0.0; 2]);
    let mut sums = sums.resize_vertically(terms + neuron.dim() - 1, 0.0);
    for row in (0..trials.len()).filter(|_| neuron.dim() > 1) {
        for (i, &count) in trials.response(row).iter().enumerate() {
            neuron.statistic(&[count], &mut statistic);
            sums[(terms, i)] += trials.weights[row] * statistic[1];
        }
    }
    sums
}

/// The cumulants of `neuron`, unless it is Poisson, which has a kernel of its own.
pub(super) fn get_cumulants<N: Neuron>(neuron: N) -> Option<CumulantFunction> {
    (!N::IS_POISSON).then(|| std::sync::Arc::new(move |theta| neuron.cumulants(theta)) as _)
}

fn create_no_fit_error(neuron: usize) -> Error {
    Error::degenerate("this neuron's tuning curve has no best fit: add a penalty").at_column(neuron)
}

/// Fits each column of `sums`. A neuron whose likelihood has no maximum is fitted with one pseudo-trial, and listed
/// as separated.
pub(super) fn fit_curves<N: Neuron>(
    neuron: N,
    design: &Design,
    sums: &DMatrix<f64>,
    total_weight: f64,
) -> Result<PooledFit> {
    let (terms, exposure) = (&design.terms, &design.exposure[..]);
    let (total_exposure, max_count) = (exposure.iter().sum::<f64>(), neuron.support(0).bounds().1);
    let pseudo_rate = 0.5 * total_weight / total_exposure;
    // The pseudo-trial's count is 0 or 1, or in a family with a dispersion sometimes 2.
    let pseudo_term_sums =
        (0..terms.ncols()).map(|j| pseudo_rate * dot(terms.column(j).as_slice(), exposure));
    let pseudo_sums: Vec<f64> = pseudo_term_sums.chain([0.1 * total_weight]).collect();
    let add_pseudo_trial = |sums: &[f64]| {
        let mut sums: Vec<f64> =
            sums.iter().map(|sum| sum * total_weight / (total_weight + 1.0)).collect();
        add_scaled(&mut sums, (total_weight + 1.0).recip(), &pseudo_sums);
        sums
    };
    let bound = terms.amax();
    let create_start = |sums: &DMatrix<f64>| {
        let mut start =
            DMatrix::from_fn(sums.nrows(), sums.ncols(), |j, _| -f64::from(j == terms.ncols()));
        for (mut p, sums) in start.column_iter_mut().zip(sums.column_iter()) {
            let mean = add_pseudo_trial(sums.as_slice())[0] / total_exposure;
            p[0] = if max_count < 1e15 { (mean / (max_count - mean)).ln() } else { mean.ln() };
            // With normal terms, Poisson coefficients would be the spike-triggered averages. That saves a step or two.
            if N::IS_POISSON || neuron.dim() > 1 {
                let averages = sums.rows_range(1..terms.ncols()) / sums[0];
                let averages = &averages / (averages.lp_norm(1) * bound / 8.0).max(1.0);
                p[0] -= 0.5 * averages.norm_squared();
                p.rows_range_mut(1..terms.ncols()).copy_from(&averages);
            }
        }
        start
    };
    let mut unbounded = Vec::from_iter((0..sums.ncols()).filter(|&i| sums[(0, i)] == 0.0));
    loop {
        let mut regularized = sums.clone();
        for &i in &unbounded {
            regularized.column_mut(i).copy_from_slice(&add_pseudo_trial(sums.column(i).as_slice()));
        }
        let data =
            PooledData { terms, ridge: &design.ridge, exposure, sums: &regularized, total_weight };
        let fit = PooledRegression::new(get_cumulants(neuron), data, 1)?
            .fit(create_start(&regularized))?;
        if let Some(&neuron) = fit.separated.iter().find(|i| unbounded.contains(i)) {
            return Err(create_no_fit_error(neuron));
        } else if fit.separated.is_empty() {
            let log_likelihood = fit.log_likelihood + fit.parameters.dot(&(sums - &regularized));
            return Ok(PooledFit { log_likelihood, separated: unbounded, ..fit });
        }
        unbounded.extend(fit.separated);
        unbounded.sort_unstable();
    }
}

/// Fits ridge-penalized Poisson tuning curves to `group_sums`, which has a group for each of `stimuli`.
/// Returns the rates, with a row for each neuron and a column for each stimulus.
pub(in crate::models::population) fn fit_penalized_rates(
    family: &impl ExponentialFamily,
    stimuli: &[f64],
    group_sums: &GroupSums,
) -> Result<DMatrix<f64>> {
    const PENALTY: f64 = 1.0;
    let stimuli: Vec<&[f64]> = stimuli.chunks_exact(family.width()).collect();
    let design = Design::new(family, &stimuli, group_sums.exposure.as_slice().to_vec(), PENALTY)?;
    let curves = fit_curves(
        Poisson,
        &design,
        &(&group_sums.sums * &design.terms).transpose(),
        group_sums.rows,
    )?;
    let mut rates = (&design.terms * curves.parameters).transpose().map(f64::exp);
    // A neuron with no maximum, such as one that never fired, gets a constant rate.
    for (i, mut rates) in
        rates.row_iter_mut().enumerate().filter(|(i, _)| curves.separated.contains(i))
    {
        rates.fill((group_sums.sums.row(i).sum() + 0.5) / group_sums.exposure.sum());
    }
    Ok(rates)
}

impl<S: ExponentialFamily, N: Neuron> fmt::Display for TuningFit<S, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (neurons, terms) = self.standard_errors.shape();
        write!(
            f,
            "log-likelihood {:.3} ({neurons} neurons, {terms} coefficients each)",
            self.log_likelihood
        )?;
        if !self.unbounded.is_empty() {
            write!(
                f,
                "\nthe likelihood has no maximum for neurons {:?}, counting from 0",
                self.unbounded
            )?;
        }
        if !self.undetermined.is_empty() {
            write!(
                f,
                "\nthe stimuli do not determine statistics {:?}, counting from 0",
                self.undetermined
            )?;
        }
        Ok(())
    }
}
