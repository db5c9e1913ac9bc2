//! Stochastic descent on the negative log-likelihood.

use std::fmt;

use super::{Rows, TrainOptions};
use crate::family::{ExponentialFamily, Natural, sample_size};
use crate::geometry::{Cotangent, Point};
use crate::numeric::{Real, SeededRng, substream};
use crate::optimize::{
    self, Adam, EpochLimit, EpochResult, Monitor, Optimizer, Schedule, Stop, Training,
    UNKNOWN_COST, create_divergence_error, estimate_shuffle_cost, estimate_step_cost,
};
use crate::{Error, Result};

/// The settings of one run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub steps: usize,
    pub batch_size: usize,
    pub sweeps: usize,
    pub rate: f64,
    pub weight_decay: f64,
}

/// A trained model. Training has no test of convergence: it takes a set number of steps. Printing it gives a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trained<M> {
    /// The model after the last step.
    pub model: M,
    /// Under [`Method::Rectified`](super::Method::Rectified), its sampler.
    pub rectifier: Option<Rectifier<M>>,
    /// The steps that were taken to train this model, after any earlier stages.
    pub steps: usize,
    /// Whether it was `Completed`, or `Cancelled` by the callback.
    pub stop: Stop,
    /// The copies that [`TrainOptions::checkpoints`] asked for, each with its number of steps.
    pub checkpoints: Vec<(usize, M)>,
}

/// A directed model that is close to a harmonium, and is sampled in one pass.
///
/// It has the harmonium's interactions and visible bias, and hidden biases of its own. It offers no
/// likelihood, since treating the harmonium as exactly rectified overstates that by the divergence.
#[derive(Clone, Debug)]
pub struct Rectifier<M> {
    pub(crate) model: M,
    /// Only its hidden biases are used.
    pub(crate) biases: M,
}

impl<M> Trained<M> {
    /// Applies `convert` to the model, the rectifier and each checkpoint.
    pub(crate) fn map_models<N>(self, convert: impl Fn(M) -> Result<N>) -> Result<Trained<N>> {
        let Self { model, rectifier, steps, stop, checkpoints } = self;
        let rectifier = rectifier.map(|Rectifier { model, biases }| {
            Ok::<_, Error>(Rectifier { model: convert(model)?, biases: convert(biases)? })
        });
        let checkpoints = checkpoints
            .into_iter()
            .map(|(step, model)| Ok((step, convert(model)?)))
            .collect::<Result<_>>()?;
        Ok(Trained {
            model: convert(model)?,
            rectifier: rectifier.transpose()?,
            steps,
            stop,
            checkpoints,
        })
    }
}

impl<M> fmt::Display for Trained<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} after {} steps", self.stop, self.steps)
    }
}

/// The model-specific part of training.
pub(crate) trait Trainer<F, T: Real>: Send {
    /// The differential of the penalized loss on the rows with the indices `batch`. `learning_rate_factor` is
    /// the current learning rate divided by the initial one.
    fn differential(
        &mut self,
        model: &Point<Natural, F, T>,
        batch: &[usize],
        learning_rate_factor: f64,
        rng: &mut SeededRng,
    ) -> Result<Cotangent<Natural, F, T>>;

    /// Converts `step` from the centred coordinates of the last differential to natural coordinates.
    fn undo_centring(&self, step: &mut [T]);

    /// The optimizer, at the initial learning `rate`.
    fn create_optimizer(&self, rate: f64) -> Adam<T> {
        Adam::new(rate)
    }

    /// A rough log-likelihood per row.
    fn score(&self, model: &Point<Natural, F, T>) -> Result<f64>;
}

/// Runs `plan.steps` steps of Adam with a linearly decaying learning rate. It is an error if the
/// log-likelihood ends far below its initial value.
pub(crate) fn train<F: ExponentialFamily, T: Real>(
    model: Point<Natural, F, T>,
    rows: &Rows<T>,
    trainer: &mut dyn Trainer<F, T>,
    (plan, options): (Plan, &TrainOptions<'_>),
) -> Result<Trained<Point<Natural, F, T>>> {
    let checkpoint_count = options.method.model_options.checkpoints.min(plan.steps);
    sample_size(checkpoint_count, model.coords().len())?;
    sample_size(plan.batch_size, model.manifold().width().max(64))?;
    let monitor = &options.monitor;
    // The scores only detect divergence, so a cancelled run skips them.
    let compute_score = |trainer: &mut dyn Trainer<F, T>, model: &Point<Natural, F, T>| {
        (!monitor.poll())
            .then(|| monitor.run_task(UNKNOWN_COST, move || trainer.score(model)))
            .transpose()
    };
    let before = compute_score(trainer, &model)?;
    let mut training = GibbsTraining {
        trained: Trained {
            model,
            rectifier: None,
            steps: 0,
            stop: Stop::Cancelled,
            checkpoints: Vec::new(),
        },
        adam: trainer.create_optimizer(plan.rate),
        trainer,
        plan,
        order: &mut rows.shuffled(substream(options.seed, 1)),
        row_count: rows.len(),
        rng: substream(options.seed, 2),
        checkpoint_count,
    };
    let stop = optimize::train(&mut training, EpochLimit::Steps(plan.steps), monitor)?;
    let GibbsTraining { trained, trainer, .. } = training;
    let after = compute_score(trainer, &trained.model)
        .map_err(|error| create_divergence_error("step", trained.steps, error.reason()))?;
    if let Some((before, after)) = before.zip(after)
        && after < before - 0.25 * before.abs() - 1.0
    {
        return Err(create_divergence_error(
            "step",
            trained.steps,
            format_args!("the log-likelihood per row fell from about {before:.2e} to {after:.2e}"),
        ));
    }
    Ok(Trained { stop: if monitor.is_cancelled() { Stop::Cancelled } else { stop }, ..trained })
}

struct GibbsTraining<'a, F, T: Real> {
    trained: Trained<Point<Natural, F, T>>,
    trainer: &'a mut dyn Trainer<F, T>,
    plan: Plan,
    adam: Adam<T>,
    order: &'a mut (dyn Iterator<Item = usize> + Send),
    row_count: usize,
    rng: SeededRng,
    checkpoint_count: usize,
}

impl<F: ExponentialFamily, T: Real> Training for GibbsTraining<'_, F, T> {
    fn begin_epoch(&mut self, _: usize) -> usize {
        1
    }

    fn estimate_step_cost(&self) -> usize {
        let (Plan { batch_size, sweeps, .. }, model) = (self.plan, &self.trained.model);
        // `order` shuffles all the rows at the start of each pass.
        let offset = self.trained.steps.wrapping_mul(batch_size) % self.row_count;
        let starts_pass = offset == 0 || offset + batch_size > self.row_count;
        let row_count = batch_size.saturating_mul(sweeps + 2);
        estimate_step_cost(row_count, model.coords().len(), model.manifold().width())
            .saturating_add(usize::from(starts_pass) * estimate_shuffle_cost(self.row_count))
    }

    fn take_step(&mut self, _: usize) -> Result<()> {
        let Trained { model, steps, checkpoints, .. } = &mut self.trained;
        let learning_rate_factor = Schedule::Linear.factor(*steps as f64, self.plan.steps as f64);
        let batch: Vec<usize> = self.order.take(self.plan.batch_size).collect();
        let df = self.trainer.differential(model, &batch, learning_rate_factor, &mut self.rng)?;
        let mut direction = self.adam.direction(model, &df)?;
        self.trainer.undo_centring(direction.coords_mut());
        model.retract(&direction, learning_rate_factor)?;
        *steps += 1;
        if checkpoints.len() < self.checkpoint_count * *steps / self.plan.steps {
            checkpoints.push((*steps, model.clone()));
        }
        Ok(())
    }

    fn end_epoch(&mut self, _: usize, _: &Monitor<'_>) -> Result<EpochResult> {
        Ok(EpochResult::default())
    }
}
