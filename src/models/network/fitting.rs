//! Training a network: Adam on mini-batches, with early stopping.

use rand::seq::SliceRandom;

use super::epochs::{BatchSampler, EarlyStopping, NetworkTraining};
use super::regression::maximize_likelihood;
use super::scaling::{NetworkTrainer, Standardization};
use super::{Examples, Layers, Network, NetworkOptions, Output, Weights};
use crate::Result;
use crate::data::{Observations, compute_effective_size};
use crate::family::ExponentialFamily;
use crate::fitting::Fit;
use crate::geometry::{Manifold, Point};
use crate::numeric::{Real, substream};
use crate::optimize::{self, Adam, EpochLimit, Report, UNKNOWN_COST, estimate_step_cost};

type Fitted<In, Out, H, T> = Result<Fit<Weights<In, Out, H, T>>>;

/// With fewer rows, no validation set is held out by default, since both sets would be too small.
const MIN_ROWS_FOR_VALIDATION: usize = 20;

impl<In: ExponentialFamily, Out: Output, H: Layers> Network<In, Out, H> {
    /// The weights under which the targets `y` are likeliest given the inputs `x`, short of overfitting.
    /// With no hidden layer they are the exact maximum, if there is one.
    ///
    /// The inputs and targets may be in any units. Inputs of type `f32` give `f32` weights, which train
    /// twice as fast.
    pub fn fit<D: Observations + ?Sized>(
        &self,
        x: &D,
        y: &(impl Observations + ?Sized),
    ) -> Fitted<In, Out, H, D::Real> {
        self.fit_with(x, y, NetworkOptions::new())
    }

    /// [`fit`](Self::fit) with other settings.
    pub fn fit_with<D: Observations + ?Sized>(
        &self,
        x: &D,
        y: &(impl Observations + ?Sized),
        options: NetworkOptions<'_>,
    ) -> Fitted<In, Out, H, D::Real> {
        let examples =
            options.monitor.run_task(UNKNOWN_COST, || self.read_training_examples(x, y))?;
        train(self, examples, None, options)
    }
}

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> Weights<In, Out, H, T> {
    /// Continues training from these weights. If they do worse than ignoring the inputs, the last layer is reset.
    pub fn refit(
        &self,
        x: &(impl Observations + ?Sized),
        y: &(impl Observations + ?Sized),
    ) -> Result<Fit<Self>> {
        self.refit_with(x, y, NetworkOptions::new())
    }

    /// [`refit`](Self::refit) with other settings.
    pub fn refit_with(
        &self,
        x: &(impl Observations + ?Sized),
        y: &(impl Observations + ?Sized),
        options: NetworkOptions<'_>,
    ) -> Result<Fit<Self>> {
        let (examples, given) = options.monitor.run_task(UNKNOWN_COST, || {
            (self.manifold().read_training_examples(x, y), self.read(<[f64]>::to_vec))
        });
        train(self.manifold(), examples?, Some(given), options)
    }
}

/// Fits `network` to `examples`, from `initial_weights` if there are any. Without hidden layers it first tries
/// to maximize the likelihood directly; otherwise it runs Adam with early stopping.
fn train<In: ExponentialFamily, Out: Output, H: Layers, T: Real>(
    network: &Network<In, Out, H>,
    mut examples: Examples<In, Out, T>,
    initial_weights: Option<Vec<f64>>,
    options: NetworkOptions<'_>,
) -> Fitted<In, Out, H, T> {
    let (settings, mut rng) = (options.settings()?, substream(options.seed, 0));
    let monitor = options.monitor.clone();
    let standardization =
        monitor.run_task(UNKNOWN_COST, || Standardization::of(&mut examples, &mut rng))?;

    let (rows, total) = (examples.len(), examples.weights.iter().sum::<f64>());
    let effective_observations = compute_effective_size(&examples.weights);
    let build_fit = |mut coords: Vec<f64>, mut log_likelihood: f64, report: Report| {
        if network.output.require_exact_loss().is_err() {
            let weights: Weights<In, Out, H, T> = Point::rounded(network.clone(), &coords)?;
            log_likelihood += weights.estimate_loss_correction(&examples)?;
        }
        standardization.convert(
            &mut coords,
            network.shapes().next().map_or(1, |[_, outputs]| outputs),
            true,
        );
        let model = Point::rounded(network.clone(), &coords)?;
        Ok(Fit {
            effective_observations,
            parameter_count: coords.len(),
            ..Fit::from_single_start(model, log_likelihood, total, report)
        })
    };
    let supports = network.output.supports();
    let has_scale = network.output.sizes().driven > supports.len()
        && !supports.iter().all(|support| support.is_discrete());
    let can_interpolate = has_scale && rows <= network.input.dim() + 1;
    let has_exact_loss = network.output.require_exact_loss().is_ok();
    if network.hidden.depth() == 0
        && has_exact_loss
        && !can_interpolate
        && !options.has_stochastic_setting()
    {
        let examples_f64 = monitor.run_task(UNKNOWN_COST, || examples.to_double_precision());
        if let Some((coords, report)) = maximize_likelihood(
            network,
            &examples_f64,
            (&standardization, initial_weights.as_deref()),
            &options,
        )? {
            return build_fit(coords, report.trace[report.iterations()], report);
        }
    }
    let standardization = if has_scale {
        &standardization.damp_scales(&network.output, rows)?
    } else {
        &standardization
    };
    // With no rows held out, nothing else would keep a fitted scale from collapsing onto the targets.
    let augmented = (has_scale
        && rows < MIN_ROWS_FOR_VALIDATION
        && settings.model_options.validation.is_none())
    .then(|| examples.share_targets_with_neighbours());
    let training = augmented.as_ref().unwrap_or(&examples);
    let default_held_out_count =
        usize::from(rows >= MIN_ROWS_FOR_VALIDATION) * (rows / 5).min(rows / 20 + 1000).min(5000);
    let held_out_count =
        settings.model_options.validation.map_or(default_held_out_count, |fraction| {
            ((fraction * rows as f64).ceil() as usize).min(rows - 1)
        });
    let (mut order, validation, sample) = monitor.run_task(UNKNOWN_COST, || {
        let mut order = Vec::from_iter(0..training.len());
        order.shuffle(&mut rng);
        let validation = training.select(
            &order[..if held_out_count > 0 { held_out_count } else { order.len().min(5000) }],
        );
        let sample =
            training.select(&order[held_out_count..order.len().min(held_out_count + 5000)]);
        (order, validation, sample)
    });
    let order = &mut order[held_out_count..];
    let batch_size = settings
        .batch_size
        .unwrap_or((order.len() / 64).clamp(if augmented.is_some() { 64 } else { 32 }, 128))
        .min(order.len());
    // Short epochs detect overfitting early, and long ones let a small network get past plateaus.
    let max_epoch_length = (200_000_000 / batch_size / network.dim()).clamp(200, 1000);
    let pass_length = (order.len() / batch_size).min(1000);
    let max_input_count = network.shapes().map(|[inputs, _]| inputs).max().unwrap_or(1);
    let rate = settings.rate.unwrap_or((0.04 / (max_input_count as f64).sqrt()).min(0.01));
    let decay = settings.weight_decay.unwrap_or(0.1 / rows as f64);

    let unit_count = network.shapes().map(|[_, outputs]| outputs).sum();
    let estimate_cost = |row_count: usize| estimate_step_cost(row_count, network.dim(), unit_count);
    let (step_cost, validation_cost) =
        (estimate_cost(3 * batch_size), estimate_cost(validation.len()));

    let (mut trainer, baseline_loss) = monitor.run_task(UNKNOWN_COST, || -> Result<_> {
        let mut trainer = NetworkTrainer::new(
            network,
            standardization,
            initial_weights.as_deref().map(|initial_weights| (initial_weights, false)),
            &mut rng,
        )?;
        let baseline_loss = trainer.loss(None, &sample, false)?;
        if let Some(initial_weights) = initial_weights.as_deref() {
            let mut warm_start_trainer = NetworkTrainer::new(
                network,
                standardization,
                Some((initial_weights, true)),
                &mut rng,
            )?;
            if warm_start_trainer.loss(None, &sample, false).is_ok_and(|loss| loss < baseline_loss)
            {
                trainer = warm_start_trainer;
            }
        }
        Ok((trainer, baseline_loss))
    })?;
    // One outlier among the held-out rows must not decide which weights are best.
    let loss_unit = standardization.loss * (examples.targets.len() / rows) as f64;
    trainer.pass.max_row_loss = baseline_loss + 25.0 * loss_unit;
    let initial_loss =
        monitor.run_task(validation_cost, || trainer.loss(None, &validation, false))?;
    let weights = trainer.scaled.coords().to_vec();
    let mut training = NetworkTraining {
        trainer,
        adam: Adam::new(rate),
        rate,
        decay,
        sampler: BatchSampler { order, next_index: 0, batch_size, rng },
        examples: training,
        batch: examples.select(&[0]),
        validation,
        epoch_length: settings
            .model_options
            .steps
            .map_or(pass_length..=max_epoch_length.max(pass_length), |steps| steps..=steps),
        step_cost,
        validation_cost,
        loss_sum: 0.0,
        step_count: 0,
        baseline_loss,
        best_weights: weights.clone(),
        average_weights: weights,
        early_stopping: EarlyStopping::new(initial_loss, loss_unit, options.tolerance),
        total_weight: total,
        trace: vec![-initial_loss * total],
    };
    let stop =
        optimize::train(&mut training, EpochLimit::AtMost(options.max_iterations), &monitor)?;
    let NetworkTraining { mut trainer, best_weights: best, trace, .. } = training;
    trainer.pass.max_row_loss = f64::INFINITY;
    monitor.run_task(UNKNOWN_COST, || {
        let log_likelihood = -trainer.loss(Some(&best), &examples, false)? * total;
        let coords = best[..trainer.last]
            .iter()
            .map(|weight| weight.f64())
            .chain(trainer.unscale(&best))
            .collect();
        build_fit(coords, log_likelihood, Report { trace, stop })
    })
}
