//! Mixtures of population codes, which are mixtures of regressions that share their slopes.

use super::design::{Design, MAX_TERM_COUNT};
use super::tuning::{fit_curves, get_cumulants, with_second_statistic};
use crate::data::{Dataset, Observations, OutsideRows, RowMajor, Support};
use crate::distributions::Poisson;
use crate::family::ExponentialFamily;
use crate::fitting::{Fit, FitOptions, search, search_from};
use crate::numeric::linalg::dot;
use crate::population::codes::{compute_log_base_measures, read_trials};
use crate::population::{MixtureCode, Neuron, PopulationCode, Responses};
use crate::regression::pooled::{PooledData, PooledMixture, PooledRegression, PooledRows};
use crate::{Error, Result};

/// The precision of the prior on each coefficient. It keeps the coefficients of a silent neuron finite.
const RIDGE: f64 = 0.01;

/// Tuning with hidden states: a [`MixtureCode`] in which neuron `i` has the natural parameter
/// `θᵢ + Θᵢ·s(x) + gᵢₖ` in state `k`.
///
/// Each coefficient of the standardized statistic has a normal prior of standard deviation 10.
///
/// ```
/// use goal::prelude::*;
///
/// let calm = PopulationCode::von_mises(&[0.0, 2.0, 4.0], 1.0, 2.0)?;
/// let truth = MixtureCode::new(&[0.7, 0.3], &[calm.clone(), calm.with_gains(&[4.0; 3])?])?;
/// let mut rng = seeded(0);
/// let angles = VonMises::with(0.0, 0.0)?.sample(1000, &mut rng)?;
/// let counts = truth.respond(&angles, &mut rng)?;
///
/// let fit = MixtureTuning::of(VonMises, Poisson, 2).fit(&angles, &counts)?;
/// assert_relative_eq!(fit.model.weights()[0], 0.7, epsilon = 0.05);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct MixtureTuning<S, N = Poisson> {
    stimulus: S,
    neuron: N,
    states: usize,
}

impl<S: ExponentialFamily, N: Neuron> MixtureTuning<S, N> {
    /// The mixtures of this many states.
    pub fn of(stimulus: S, neuron: N, states: usize) -> Self {
        Self { stimulus, neuron, states }
    }

    /// Fits by EM from several starts. The states are in order of their mean gain.
    ///
    /// Conway-Maxwell-Poisson neurons are initialized from the best Poisson mixture. They sum a series for
    /// each distinct stimulus, so round a continuous one to a few dozen values first.
    pub fn fit(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<Fit<MixtureCode<S, N>>> {
        self.fit_with(stimuli, counts, FitOptions::new().tolerance(1e-8))
    }

    /// [`fit`](Self::fit) with other settings.
    pub fn fit_with(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
        mut options: FitOptions<'_>,
    ) -> Result<Fit<MixtureCode<S, N>>> {
        let trials = read_trials((&self.stimulus, self.neuron, None), stimuli, counts)?;
        let (design, groups) = Design::of(&self.stimulus, &trials, 0.0)?;
        let (states, max_state_count) = (
            self.states,
            (MAX_TERM_COUNT - design.terms.ncols()).min(trials.list_usable_rows().len()),
        );
        Error::require(
            (1..=max_state_count).contains(&states),
            "the number of states",
            states,
            format_args!("from 1 to {max_state_count}"),
        )?;
        crate::numeric::require_size(
            "the size of the design",
            design.terms.nrows() * states * (design.terms.ncols() + states),
        )?;
        options.check_for(trials.neurons() * (design.terms.ncols() + states))?;
        let rows = RowMajor::new(trials.counts.as_slice(), trials.neurons());
        let rows = rows.weighted(&trials.weights);
        let data = Dataset::new(&rows, trials.neurons(), |_| Support::REALS, OutsideRows::Reject)?
            .with_cache()?;
        let (term_count, total_weight) = (design.terms.ncols(), data.total_weight());
        let ridge = vec![RIDGE; term_count];
        let count_sums = design.sum_weighted_counts(&trials, &groups);
        let sums = with_second_statistic(self.neuron, &trials, count_sums.clone());
        let create_mixture = |cumulants, sums, constant, baseline| {
            let pooled = PooledData {
                terms: &design.terms,
                ridge: &ridge,
                exposure: &design.exposure,
                sums,
                total_weight,
            };
            let rows = PooledRows {
                responses: &data,
                groups: &groups,
                exposure: &trials.durations,
                constant,
            };
            PooledRegression::new(cumulants, pooled, states).map(|regression| PooledMixture {
                regression,
                rows,
                baseline,
            })
        };
        let constant = dot(&compute_log_base_measures(self.neuron, &trials), &trials.weights);
        let has_dispersion = self.neuron.dim() > 1;
        let baseline = match has_dispersion {
            false => fit_curves(self.neuron, &design, &sums, total_weight)?.parameters,
            true => fit_curves(Poisson, &design, &count_sums, total_weight)?.parameters,
        };
        let mixture =
            create_mixture(get_cumulants(self.neuron), &sums, constant, baseline.clone())?;
        let mut fit = if has_dispersion {
            let constant = dot(&compute_log_base_measures(Poisson, &trials), &trials.weights);
            let poisson = create_mixture(None, &count_sums, constant, baseline)?;
            let poisson_fit = search(&poisson, &poisson, None, &mut options)?;
            let add_dispersion = |k| {
                poisson
                    .regression
                    .unpack(&poisson_fit.model, k)
                    .resize_vertically(term_count + 1, -1.0)
            };
            let log_weights = poisson.regression.get_log_weights(&poisson_fit.model);
            let start = mixture
                .regression
                .pack(&Vec::from_iter((0..states).map(add_dispersion)), log_weights);
            Fit { restarts: poisson_fit.restarts, ..search_from(&mixture, &start, &mut options)? }
        } else {
            search(&mixture, &mixture, None, &mut options)?
        };
        crate::family::SearchStrategy::sort_components(&mixture, &mut fit.model);
        let build_component = |k: usize| {
            let p = mixture.regression.unpack(&fit.model, k);
            let coefficients = p.rows(0, term_count).into_owned();
            let (dim, centred) =
                (self.stimulus.dim(), design.compute_centred_coefficients(&coefficients));
            let mut original_coefficients = (&design.to_original_basis * coefficients)
                .resize_vertically(dim + self.neuron.dim(), 0.0);
            original_coefficients.rows_range_mut(dim + 1..).copy_from(&p.rows_range(term_count..));
            PopulationCode::new(
                self.stimulus.clone(),
                self.neuron,
                &original_coefficients.transpose(),
            )
            .map(|code| code.with_centred(centred))
        };
        let weights: Vec<f64> =
            mixture.regression.get_log_weights(&fit.model).iter().map(|log| log.exp()).collect();
        let model = MixtureCode::new(
            &weights,
            &(0..states).map(build_component).collect::<Result<Vec<_>>>()?,
        )?;
        let log_prior = mixture.regression.compute_log_prior(&fit.model);
        (fit.log_likelihood, fit.log_prior) = (fit.log_likelihood - log_prior, Some(log_prior));
        fit.effective_observations = fit.observations;
        Ok(fit
            .of(model, states - 1 + trials.neurons() * (sums.nrows() + states - 1))
            .scale_weights(trials.weight_unit))
    }
}
