//! Training a filter in continuous time: Euler steps that end at the spikes, in the one training loop.

use super::bayes::BeliefRepresentation;
use super::continuous::SpikeCell;
use super::direct::Direct;
use super::discount_filter::{MAX_STEP_COUNT, select_discount};
use super::unrolled::EncodedObservations;
use super::{BeliefParameterization, ContinuousFilter, NeuralFilter, RecurrentCell};
use crate::error::require_positive;
use crate::geometry::{Cartesian, Euclidean, Evaluation};
use crate::multistate::SpikeModel;
use crate::network::NetworkOptions;
use crate::numeric::linalg::add_scaled;
use crate::numeric::require_size;
use crate::optimize::{Report, UNKNOWN_COST};
use crate::population::RectifiedCode;
use crate::{Error, ErrorKind, Result};

/// The number of Euler steps in a silence that lasts for one time scale.
const STEPS_PER_TIME_SCALE: f64 = 12.0;

/// The kind of [`NeuralFilter`] that [`NeuralFilter::continuous`] creates.
#[derive(Clone, Debug)]
pub struct ContinuousTime<S>(SpikeCell<S>);

/// A filter that has been trained on spike times.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ContinuousFit<S> {
    /// The filter after the last epoch, or after the best one if spikes were held out.
    pub model: ContinuousFilter<S>,
    /// As in a [`FilterFit`](super::FilterFit), where a step is an Euler step.
    pub report: Report,
}

impl<S: BeliefParameterization> NeuralFilter<ContinuousTime<S>> {
    /// A filter in continuous time, for neurons whose rates per unit of time are the tuning curves of `code`.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let (chain, rates) = (ContinuousChain::new(&matrix![-1.0, 1.0; 1.0, -1.0])?, dmatrix![9.0, 1.0; 2.0, 6.0]);
    /// let exact = SpikeModel::new(chain.stationary()?, chain, &rates.transpose())?;
    /// let spikes = exact.sample(500.0, &mut seeded(0))?.spikes;
    ///
    /// let code = PopulationCode::categorical(&rates)?.rectify(&[0, 1])?;
    /// let filter = NeuralFilter::continuous(&code).fit(&spikes, 0.0, 500.0)?.model;
    /// assert!(filter.log_likelihood(&spikes, 0.0, 500.0)? > exact.log_likelihood(&spikes, 0.0, 500.0)? - 10.0);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn continuous(code: &RectifiedCode<S>) -> Self {
        let discrete = NeuralFilter::direct(&code.likelihood);
        discrete.with_cell(ContinuousTime(discrete.cell.clone()))
    }

    /// Learns to predict the `spikes`, which are in order and are all those between the times `start` and `end`.
    pub fn fit(&self, spikes: &[(f64, usize)], start: f64, end: f64) -> Result<ContinuousFit<S>> {
        self.fit_with(spikes, start, end, NetworkOptions::new())
    }

    /// [`fit`](Self::fit) with other settings. There are at most 20 epochs.
    pub fn fit_with(
        &self,
        spikes: &[(f64, usize)],
        start: f64,
        end: f64,
        options: NetworkOptions<'_>,
    ) -> Result<ContinuousFit<S>> {
        let mut class = self.with_cell(self.cell.0.clone());
        class.validate_configuration(0)?;
        let (observations, calibration) = options.monitor.run_task(UNKNOWN_COST, || {
            let recording = Recording::new(&self.cell.0, spikes, start, end)?;
            let time_scale = recording.estimate_time_scale()?;
            let observations = recording.encode(time_scale)?;
            // The gradient reaches back over about one time scale.
            let steps_per_scale = observations.starts.len() as f64 * time_scale / (end - start);
            class.window = (steps_per_scale as usize).clamp(16, 256);
            let direct = Direct::new(class.cell.belief(), Some(time_scale));
            class.cell.coding = BeliefRepresentation::Direct(direct);
            Result::Ok((observations, recording.bin_messages(time_scale)))
        })?;
        let fit = class.fit_encoded(&observations, &calibration, options)?;
        Ok(ContinuousFit { model: ContinuousFilter::new(fit.model)?, report: fit.report })
    }
}

impl<S: BeliefParameterization> ContinuousFilter<S> {
    /// The loss that training minimizes, with its differential in the [`parameters`](Self::parameters): the negative
    /// log-likelihood of `spikes`, approximated by Euler steps. A circuit from [`beck`](Self::beck) has none.
    pub fn backpropagate(
        &self,
        spikes: &[(f64, usize)],
        start: f64,
        end: f64,
    ) -> Result<Evaluation<Cartesian, Euclidean>> {
        let cell = &self.network.cell;
        let time_scale = cell.coding.get_time_scale().ok_or_else(|| {
            Error::new(
                ErrorKind::Unsupported,
                "Beck's circuit has no training loss in continuous time",
            )
        })?;
        let observations = Recording::new(cell, spikes, start, end)?.encode(time_scale)?;
        let (loss, differential) = self.network.backpropagate_encoded(&observations)?;
        let step_count = observations.starts.len() as f64;
        Ok((loss * step_count, differential * step_count))
    }
}

/// Validated spikes from `start` to `end`, and the cell that encodes them.
struct Recording<'a, S> {
    cell: &'a SpikeCell<S>,
    tuning: Vec<f64>,
    spikes: &'a [(f64, usize)],
    start: f64,
    end: f64,
}

impl<'a, S: BeliefParameterization> Recording<'a, S> {
    fn new(
        cell: &'a SpikeCell<S>,
        spikes: &'a [(f64, usize)],
        start: f64,
        end: f64,
    ) -> Result<Self> {
        SpikeModel::run_pass(cell.sizes().observed, spikes, &[start, end], |_, _| Ok(()))?;
        require_positive("the duration of the recording", end - start)?;
        Ok(Self { cell, tuning: cell.list_tuning(), spikes, start, end })
    }

    /// The bias of `neuron`, and its weights.
    fn get_tuning(&self, neuron: usize) -> (f64, &[f64]) {
        let width = self.cell.belief().dim() + 1;
        (self.tuning[neuron * width], &self.tuning[neuron * width + 1..][..width - 1])
    }

    /// The messages of the first bins of this `width`, of which there are at most `MAX_STEP_COUNT`.
    fn bin_messages(&self, width: f64) -> Vec<f64> {
        let rho = &self.cell.emission.rectification().rho;
        let bin_count = (((self.end - self.start) / width) as usize).clamp(1, MAX_STEP_COUNT);
        let mut messages: Vec<f64> = rho.repeat(bin_count).iter().map(|rho| -rho * width).collect();
        let bins = self
            .spikes
            .iter()
            .map(|&(time, neuron)| (((time - self.start) / width) as usize, neuron));
        for (bin, neuron) in bins.take_while(|&(bin, _)| bin < bin_count) {
            add_scaled(&mut messages[bin * rho.len()..], 1.0, self.get_tuning(neuron).1);
        }
        messages
    }

    /// The time constant of the best filter that only forgets. It is at least the mean interval between spikes.
    fn estimate_time_scale(&self) -> Result<f64> {
        const MIN_BIN_COUNT: f64 = 100.0;
        require_size("the number of spikes", self.spikes.len())?;
        let duration = self.end - self.start;
        let mut width = duration / self.spikes.len() as f64;
        require_positive("the mean interval between spikes", width)?;
        loop {
            let (discount, _) =
                select_discount(self.cell.belief(), &self.bin_messages(width), None)?;
            // The discounts near 1 are coarsely spaced, so wider bins give a better estimate.
            if discount < 0.95 || 8.0 * width * MIN_BIN_COUNT > duration {
                return Ok(duration.min(width / (1.0 - discount)));
            }
            width *= 8.0;
        }
    }

    /// One step for each spike and for the end, with each interval divided into steps of a maximum duration. Only
    /// the last step of an interval is shorter, so that no earlier prediction depends on the time of the next spike.
    fn encode(&self, time_scale: f64) -> Result<EncodedObservations> {
        let (rectification, max_duration) =
            (self.cell.emission.rectification(), time_scale / STEPS_PER_TIME_SCALE);
        let max_step_count = ((self.end - self.start) / max_duration) as usize;
        require_size(
            "the number of steps times the size of a message",
            max_step_count
                .saturating_add(self.spikes.len() + 1)
                .saturating_mul(rectification.rho.len() + 1),
        )?;
        let (mut values, mut constants, mut previous_time) = (Vec::new(), Vec::new(), self.start);
        let mut push_step = |duration: f64, neuron: Option<usize>| {
            let (bias, weights) = neuron.map_or((0.0, &[][..]), |neuron| self.get_tuning(neuron));
            let offset = values.len();
            values.extend(rectification.rho.iter().map(|rho| -rho * duration));
            add_scaled(&mut values[offset..], 1.0, weights);
            values.push(duration / time_scale);
            constants.push(bias - rectification.constant * duration);
        };
        let events = self.spikes.iter().map(|&(time, neuron)| (time, Some(neuron)));
        for (time, neuron) in events.chain([(self.end, None)]) {
            let interval = time - std::mem::replace(&mut previous_time, time);
            let full_count = (interval / max_duration).floor();
            (0..full_count as usize).for_each(|_| push_step(max_duration, None));
            push_step(interval - full_count * max_duration, neuron);
        }
        let starts = (0..constants.len()).map(|step| step == 0).collect();
        Ok(EncodedObservations { values, starts, constants, controls: Vec::new() })
    }
}
