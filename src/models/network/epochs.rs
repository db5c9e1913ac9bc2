//! The steps and epochs of a network's training, with early stopping.

use std::ops::RangeInclusive;

use rand::seq::SliceRandom;

use super::scaling::NetworkTrainer;
use super::{Examples, Layers, Output};
use crate::Result;
use crate::family::ExponentialFamily;
use crate::numeric::{Real, SeededRng};
use crate::optimize::{
    Adam, EpochResult, Monitor, Training, create_divergence_error, estimate_shuffle_cost,
};
use crate::simd::products::blend;

/// The learning rate is halved after this many epochs of insufficient improvement, and training ends at the
/// last halving. More halvings are allowed if the loss has fallen by many loss units.
const PLATEAU_EPOCH_COUNT: usize = 3;
const MAX_HALVING_COUNT: usize = 4;

/// Draws full mini-batches of row indices, and reshuffles `order` when too few remain.
pub(super) struct BatchSampler<'a> {
    pub order: &'a mut [usize],
    pub next_index: usize,
    pub batch_size: usize,
    pub rng: SeededRng,
}

impl BatchSampler<'_> {
    fn needs_shuffle(&self) -> bool {
        self.next_index + self.batch_size > self.order.len()
    }

    fn draw_batch(&mut self) -> &[usize] {
        if self.needs_shuffle() {
            self.order.shuffle(&mut self.rng);
            self.next_index = 0;
        }
        self.next_index += self.batch_size;
        &self.order[self.next_index - self.batch_size..self.next_index]
    }
}

/// Detects plateaus of the validation loss.
pub(super) struct EarlyStopping {
    initial_loss: f64,
    best_loss: f64,
    /// The best loss at the last sufficient improvement.
    reference_loss: f64,
    loss_unit: f64,
    tolerance: f64,
    stalled_epoch_count: usize,
}

impl EarlyStopping {
    pub fn new(loss: f64, loss_unit: f64, tolerance: f64) -> Self {
        Self {
            initial_loss: loss,
            best_loss: loss,
            reference_loss: loss,
            loss_unit,
            tolerance,
            stalled_epoch_count: 0,
        }
    }

    /// Records the validation `loss` of an epoch, and returns whether to stop training.
    fn record_loss(&mut self, loss: f64) -> bool {
        self.best_loss = self.best_loss.min(loss);
        let improvement = (self.initial_loss - self.best_loss) / self.loss_unit;
        let min_improvement = self.loss_unit * (5e-4 * improvement.min(2.0)).max(self.tolerance);
        if self.best_loss < self.reference_loss - min_improvement {
            self.reference_loss = self.best_loss;
            self.stalled_epoch_count -= self.stalled_epoch_count % PLATEAU_EPOCH_COUNT;
        } else {
            self.stalled_epoch_count += 1;
        }
        self.halving_count()
            >= MAX_HALVING_COUNT + (0.5 * improvement.log2()).clamp(0.0, 10.0) as usize
    }

    fn halving_count(&self) -> usize {
        self.stalled_epoch_count / PLATEAU_EPOCH_COUNT
    }
}

pub(super) struct NetworkTraining<'a, In, Out, H, T: Real> {
    pub trainer: NetworkTrainer<In, Out, H, T>,
    pub adam: Adam<T>,
    pub rate: f64,
    pub decay: f64,
    pub sampler: BatchSampler<'a>,
    pub examples: &'a Examples<In, Out, T>,
    pub batch: Examples<In, Out, T>,
    pub validation: Examples<In, Out, T>,
    /// The limits on the steps in an epoch.
    pub epoch_length: RangeInclusive<usize>,
    pub step_cost: usize,
    pub validation_cost: usize,
    /// The sum of the batch losses in this epoch, and their number.
    pub loss_sum: f64,
    pub step_count: usize,
    /// The loss of a network that ignores its inputs.
    pub baseline_loss: f64,
    pub best_weights: Vec<T>,
    /// The weights averaged over an epoch, which reduces the mini-batch noise.
    pub average_weights: Vec<T>,
    pub early_stopping: EarlyStopping,
    pub total_weight: f64,
    pub trace: Vec<f64>,
}

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> Training
    for NetworkTraining<'_, In, Out, H, T>
{
    fn begin_epoch(&mut self, epoch: usize) -> usize {
        (self.loss_sum, self.step_count) = (0.0, 0);
        (50 * epoch).clamp(*self.epoch_length.start(), *self.epoch_length.end())
    }

    fn estimate_step_cost(&self) -> usize {
        let shuffled_count = usize::from(self.sampler.needs_shuffle()) * self.sampler.order.len();
        self.step_cost.saturating_add(estimate_shuffle_cost(shuffled_count))
    }

    fn take_step(&mut self, index: usize) -> Result<()> {
        self.examples.gather(self.sampler.draw_batch(), &mut self.batch);
        self.loss_sum += self.trainer.step(&mut self.adam, &self.batch, self.decay)?;
        self.step_count += 1;
        if index.is_multiple_of(8) {
            let fraction = ((index / 8 + 1) as f64).recip();
            let weights = self.trainer.scaled.coords();
            blend(&mut self.average_weights, T::of(1.0 - fraction), T::of(fraction), weights);
        }
        Ok(())
    }

    fn end_epoch(&mut self, epoch: usize, monitor: &Monitor<'_>) -> Result<EpochResult> {
        let (mean_loss, baseline) = (self.loss_sum / self.step_count as f64, self.baseline_loss);
        if !monitor.is_cancelled() && mean_loss > baseline + 10.0 * self.early_stopping.loss_unit {
            let cause =
                format!("the loss per row rose from {baseline:.2e} to over {mean_loss:.2e}");
            return Err(create_divergence_error("epoch", epoch, cause));
        }
        let validate = || self.trainer.loss(Some(&self.average_weights), &self.validation, false);
        let loss = monitor.run_task(self.validation_cost, validate).unwrap_or(f64::INFINITY);
        if loss < self.early_stopping.best_loss {
            self.best_weights.copy_from_slice(&self.average_weights);
        }
        let stops_early = self.early_stopping.record_loss(loss);
        self.adam.set_rate(self.rate / f64::from(1 << self.early_stopping.halving_count()));
        let objective = -self.early_stopping.best_loss * self.total_weight;
        self.trace.push(objective);
        Ok(EpochResult { objective: Some(objective), stops_early })
    }
}
