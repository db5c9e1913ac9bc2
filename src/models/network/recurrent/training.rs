//! Training a filter on observations alone.

use std::fmt;
use std::ops::Range;

use rand::RngExt;

use super::NeuralFilter;
use super::epochs::{FilterTraining, FilterTrainingPlan, score};
use super::learned::Hidden;
use super::unrolled::{EncodedObservations, Unrolled};
use super::{Gradient, LearnedFilter, RecurrentCell};
use crate::data::Observations;
use crate::distributions::Bernoulli;
use crate::geometry::{Cotangent, Euclidean, Manifold, Replicated};
use crate::network::architecture::shapes;
use crate::network::{Epochs, NetworkOptions, Spin};
use crate::numeric::{SeededRng, require_size, substream};
use crate::optimize::{
    self, Adam, EpochLimit, Report, Stochastic, Stop, UNKNOWN_COST, create_divergence_error,
};
use crate::{Error, ErrorKind, Result};

const EPOCH_COUNT: usize = 20;

/// The maximum number of time steps that a filter is validated on after each epoch, by default.
const MAX_VALIDATION_STEP_COUNT: usize = 4000;

/// A trained filter. Printing it gives a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FilterFit<C> {
    /// The filter after the last epoch, or after the best one if rows were held out.
    pub model: LearnedFilter<C>,
    /// The filter before training and after each epoch.
    pub epochs: Vec<LearnedFilter<C>>,
    /// For each of those, the log-likelihood per step of the validation rows, or for an RBM the
    /// pseudo-likelihood. The number of epochs is fixed. Training has converged if the last epoch changed
    /// the score by less than 0.01.
    pub report: Report,
}

impl<C> fmt::Display for FilterFit<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { trace, stop } = &self.report;
        let best = trace.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        write!(
            f,
            "{stop} after {} epochs; the score per step went from {:.4} to {best:.4} at best",
            trace.len() - 1,
            trace[0]
        )
    }
}

impl<C: RecurrentCell> NeuralFilter<C> {
    /// Learns to predict `data`: a table with one step in each row, or a [`Series`](crate::data::Series).
    /// The network reads any control inputs of the series as it predicts their row.
    pub fn fit(&self, data: &(impl Observations + ?Sized)) -> Result<FilterFit<C>> {
        self.fit_with(data, NetworkOptions::new())
    }

    /// [`fit`](Self::fit) with other settings. There are at most 20 epochs.
    pub fn fit_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: NetworkOptions<'_>,
    ) -> Result<FilterFit<C>> {
        let input_count = data.sequence_layout().map_or(0, |layout| layout.input_width);
        options.settings()?;
        self.validate_configuration(input_count)?;
        let read = || EncodedObservations::read(&self.cell, input_count, data);
        let observations = options.monitor.run_task(UNKNOWN_COST, read)?;
        self.fit_encoded(&observations, &observations.values, options)
    }

    /// Trains on `observations`, after `RecurrentCell::prepare` on the encodings `calibration`.
    pub(super) fn fit_encoded(
        &self,
        observations: &EncodedObservations,
        calibration: &[f64],
        options: NetworkOptions<'_>,
    ) -> Result<FilterFit<C>> {
        let (settings, mut rng) = (options.settings()?, substream(options.seed, 0));
        let (monitor, input_scales) =
            (options.monitor.clone(), observations.compute_input_scales()?);
        let filter = monitor.run_task(UNKNOWN_COST, || {
            self.initialize_filter(calibration, input_scales, &mut rng)
        })?;
        let score_rows = |filter: &LearnedFilter<C>, rows: &Range<usize>| {
            monitor.run_task(UNKNOWN_COST, || score(filter, observations, rows.clone()))
        };
        let (plan, row_count) =
            (self.build_plan(settings, observations.starts.len()), observations.starts.len());
        let (probe_rows, epochs) =
            (0..plan.rows.min(MAX_VALIDATION_STEP_COUNT), options.max_iterations.min(EPOCH_COUNT));
        let validation_rows =
            if plan.rows < row_count { plan.rows..row_count } else { probe_rows.clone() };
        let mut training = FilterTraining {
            class: self,
            observations,
            validation_rows: validation_rows.clone(),
            epoch_count: epochs,
            epoch: 0,
            trace: vec![score_rows(&filter, &validation_rows)?],
            unrolled: Unrolled::new(&filter, 0..plan.rows, plan.chains, self.window)?,
            gradient: Cotangent::new(
                *filter.parameters.manifold(),
                vec![0.0; filter.parameters.coords().len()],
            )?,
            adam: Adam::new(plan.rate),
            gibbs: None,
            history: vec![filter.clone()],
            filter,
            plan,
            rng,
        };
        let stop = optimize::train(&mut training, EpochLimit::Planned(epochs), &monitor)?;
        let FilterTraining { history, trace, .. } = training;
        let mut report = Report { trace, stop };
        let score_probe_rows = |epoch: usize| match validation_rows == probe_rows {
            true => Ok(report.trace[epoch]),
            false => score_rows(&history[epoch], &probe_rows),
        };
        if report.stop != Stop::Cancelled {
            let [before, after] = [score_probe_rows(0)?, score_probe_rows(history.len() - 1)?];
            if after < before - 0.5 && (!self.is_classic || after.is_infinite()) {
                return Err(create_divergence_error(
                    "epoch",
                    epochs,
                    format_args!("the score per step fell from {before:.2e} to {after:.2e}"),
                ));
            }
        }
        let (last_epoch, trace) = (history.len() - 1, &report.trace);
        let best_epoch = if plan.rows < row_count {
            // An improvement of under two nats in total may be noise, so the untrained filter is then preferred.
            let penalty = |epoch: usize| f64::from(epoch > 0) * 2.0 / validation_rows.len() as f64;
            crate::numeric::special::arg_max(
                trace.iter().enumerate().map(|(epoch, score)| score - penalty(epoch)),
            )
        } else {
            last_epoch
        };
        report.stop = match report.stop {
            Stop::Completed if best_epoch < last_epoch => Stop::EarlyStopped,
            Stop::Completed if (trace[last_epoch] - trace[last_epoch - 1]).abs() >= 0.01 => {
                Stop::IterationLimit
            }
            stop => stop,
        };
        Ok(FilterFit { model: history[best_epoch].clone(), epochs: history, report })
    }

    /// Rejects sizes that are zero or too large, and a gradient that the cell cannot compute.
    pub(super) fn validate_configuration(&self, input_count: usize) -> Result<()> {
        let sizes = self.cell.sizes();
        self.cell.belief().validate()?;
        require_size("the window", self.window)?;
        require_size("the number of columns", sizes.observed)?;
        require_size("the size of the state", sizes.features)?;
        self.hidden
            .iter()
            .try_for_each(|&units| require_size("the size of a hidden layer", units))?;
        let layers = self.build_hidden_layers();
        let weights = shapes(sizes.features + input_count, &layers, sizes.outputs)
            .map(|[inputs, outputs]| (inputs + 1).saturating_mul(outputs));
        require_size(
            "the parameters of all the epochs",
            weights.fold(sizes.shared, usize::saturating_add).saturating_mul(EPOCH_COUNT),
        )?;
        match self.gradient {
            Gradient::Exact => self.cell.require_evidence(),
            _ if C::SUPPORTS_CONTRASTIVE => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "a learned emission has no contrastive gradient",
            )),
        }
    }

    /// The hidden layers: logistic units if `is_classic`, and otherwise `tanh` units.
    fn build_hidden_layers(&self) -> Hidden {
        match self.is_classic {
            true => (
                Vec::new(),
                self.hidden.iter().map(|&units| Replicated::new(Bernoulli, units)).collect(),
            ),
            false => (
                self.hidden.iter().map(|&units| Replicated::new(Spin, units)).collect(),
                Vec::new(),
            ),
        }
    }

    /// A filter with random initial weights. Unless `is_classic`, the last layer's weights are zero, so it
    /// outputs the bias from `RecurrentCell::prepare`.
    fn initialize_filter(
        &self,
        encodings: &[f64],
        input_scales: Vec<[f64; 2]>,
        rng: &mut SeededRng,
    ) -> Result<LearnedFilter<C>> {
        let (mut cell, hidden, sizes) =
            (self.cell.clone(), self.build_hidden_layers(), self.cell.sizes());
        let (mut bias, mut coords) = (vec![0.0; sizes.outputs], Vec::new());
        let shared = cell.estimate_shared(encodings, rng)?;
        let initial = cell.prepare(encodings, &mut bias)?;
        let mut sample_normal =
            |deviation: f64| deviation * rng.sample::<f64, _>(rand_distr::StandardNormal);
        for (index, [inputs, outputs]) in
            shapes(sizes.features + input_scales.len(), &hidden, sizes.outputs).enumerate()
        {
            let is_last = index == self.hidden.len();
            let deviation =
                if self.is_classic { 0.003 } else { f64::from(!is_last) / (inputs as f64).sqrt() };
            // With zero biases, `tanh` units could represent only odd functions.
            let bias_deviation = if self.is_classic { deviation } else { f64::from(!is_last) };
            coords.extend(
                (0..outputs)
                    .map(|j| if is_last { bias[j] } else { 0.0 } + sample_normal(bias_deviation)),
            );
            coords.extend((0..inputs * outputs).map(|_| sample_normal(deviation)));
        }
        coords.extend(
            (0..sizes.shared).map(|j| shared.get(j).copied().unwrap_or_else(|| sample_normal(0.1))),
        );
        Ok(LearnedFilter {
            cell,
            hidden,
            parameters: Euclidean::new(coords.len()).cartesian(coords)?,
            initial,
            input_scales,
        })
    }

    /// Resolves the defaults of `settings` for a series of `rows` steps, and reserves the validation rows.
    fn build_plan(&self, settings: Stochastic<Epochs>, rows: usize) -> FilterTrainingPlan {
        let chains = settings.batch_size.unwrap_or(if self.is_classic {
            16
        } else {
            (128 / self.window).max(8)
        });
        let (rows_per_batch, is_sampled) = (
            chains.saturating_mul(self.window),
            self.gradient == Gradient::Contrastive || C::IS_RBM,
        );
        let steps = settings.model_options.steps.unwrap_or(match self.is_classic {
            true => 2000,
            false => (4 * rows / rows_per_batch).clamp(50, if is_sampled { 200 } else { 600 }),
        });
        // A few passes over the rows cannot overfit them, so no validation rows are needed then.
        let pass_count = EPOCH_COUNT as f64 * steps as f64 * rows_per_batch as f64 / rows as f64;
        let validation_row_count = match settings.model_options.validation {
            Some(fraction) => (fraction * rows as f64).ceil() as usize,
            None if pass_count > 8.0 && rows >= 10 && !self.is_classic => {
                (rows / 5).min(MAX_VALIDATION_STEP_COUNT)
            }
            None => 0,
        };
        // On a short series the weight decay keeps the filter near its initial parameters.
        let default_decay =
            f64::from(!self.is_classic && !C::IS_RBM) * 100.0 / (rows as f64).powf(1.5);
        let rate = settings.rate.unwrap_or(if self.is_classic { 2e-4 } else { 0.007 });
        FilterTrainingPlan {
            chains,
            steps,
            rate,
            decay: settings.weight_decay.unwrap_or(default_decay),
            rows: (rows - validation_row_count).max(1),
        }
    }
}
