//! The epoch loop of mini-batch training with Adam.

use super::{Monitor, Progress, Stop, create_divergence_error};
use crate::Result;

/// The model-specific operations that `train` calls.
pub(crate) trait Training: Send {
    /// Prepares the `epoch`, counted from 1, and returns its number of steps.
    fn begin_epoch(&mut self, epoch: usize) -> usize;

    /// The operations in the next step, for [`Monitor::run_task`].
    fn estimate_step_cost(&self) -> usize;

    /// Takes the step with this `index` in the epoch. An error means that training has diverged.
    fn take_step(&mut self, index: usize) -> Result<()>;

    /// Evaluates the `epoch`, which is incomplete if `monitor` is cancelled.
    fn end_epoch(&mut self, epoch: usize, monitor: &Monitor<'_>) -> Result<EpochResult>;
}

#[derive(Default)]
pub(crate) struct EpochResult {
    /// The objective to report to the progress callback.
    pub objective: Option<f64>,
    pub stops_early: bool,
}

/// The number of epochs.
#[derive(Clone, Copy)]
pub(crate) enum EpochLimit {
    /// Exactly this number of epochs, of one step each. Errors call them steps.
    Steps(usize),
    /// Exactly this number of epochs.
    Planned(usize),
    /// At most this number of epochs.
    AtMost(usize),
}

/// Runs epochs until `limit`, early stopping or cancellation.
pub(crate) fn train(
    training: &mut dyn Training,
    limit: EpochLimit,
    monitor: &Monitor<'_>,
) -> Result<Stop> {
    let (unit, max_count, planned) = match limit {
        EpochLimit::Steps(count) => ("step", count, Some(count)),
        EpochLimit::Planned(count) => ("epoch", count, Some(count)),
        EpochLimit::AtMost(count) => ("epoch", count, None),
    };
    for epoch in 1..=max_count {
        for index in 0..training.begin_epoch(epoch) {
            if monitor.is_cancelled() {
                break;
            }
            monitor
                .run_task(training.estimate_step_cost(), || training.take_step(index))
                .map_err(|error| create_divergence_error(unit, epoch, error.reason()))?;
        }
        let EpochResult { objective, stops_early } = training.end_epoch(epoch, monitor)?;
        if monitor.report(Progress { iteration: epoch, planned, objective, running: 1 }) {
            return Ok(Stop::Cancelled);
        } else if stops_early {
            return Ok(Stop::EarlyStopped);
        }
    }
    Ok(if planned.is_some() { Stop::Completed } else { Stop::IterationLimit })
}
