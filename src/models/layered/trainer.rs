//! Training any stack of layers.

use rand::Rng;

use super::batch::LayerBatch;
use super::centring::Centring;
use super::contrast::Contrast;
use super::fitting::read_training_rows;
use super::layer::{LayerLayout, Layered, read_visible};
use super::normalizer::log_likelihood;
use super::rectifier::RectifierTrainer;
use super::stack::Stack;
use crate::data::{Observations, Support};
use crate::family::Natural;
use crate::geometry::{Cotangent, Point};
use crate::gibbs::{Ais, Method, Plan, Rows, Sampling, TrainOptions, Trained, Trainer, train};
use crate::harmonium::ErasedFamily;
use crate::layered::logistic::sample_from_probabilities;
use crate::numeric::{Real, SeededRng, substream, zeros};
use crate::optimize::UNKNOWN_COST;
use crate::simd::noise::seeds;
use crate::{Error, ErrorKind, Result};

struct LayeredTrainer<'a, H, T: Real> {
    rows: &'a Rows<T>,
    centring: Centring<'a, T>,
    has_intensities: bool,
    weight_decay: f64,
    contrast: Contrast<T>,
    /// For `Method::Rectified`, the trainer and the weight of the rectification error.
    rectifier_trainer: Option<(RectifierTrainer<H, T>, f64)>,
}

/// Loads the rows with the indices `batch` into `visible`, or draws from them if they are intensities.
pub(super) fn load_batch<T: Real>(
    rows: &Rows<T>,
    batch: &[usize],
    has_intensities: bool,
    visible: &mut LayerBatch<T>,
    rng: &mut SeededRng,
) {
    visible.load(rows.width, batch.iter().map(|&index| rows.row(index)));
    if has_intensities {
        let mut seeds = seeds(rng);
        (0..batch.len())
            .for_each(|chain| sample_from_probabilities(visible.chain_mut(chain), &mut seeds));
        visible.update_bitmask();
    }
}

/// Up to `count` evenly spaced `rows` to score, or fixed draws from them if they are intensities.
pub(super) fn select_scored_rows<T: Real>(
    rows: &Rows<T>,
    count: usize,
    has_intensities: bool,
) -> Rows<T> {
    let mut rows = rows.thinned(count);
    if has_intensities {
        sample_from_probabilities(&mut rows.values, &mut seeds(&mut substream(0, 0)));
    }
    rows
}

impl<H: Layered, T: Real> Trainer<H, T> for LayeredTrainer<'_, H, T> {
    fn differential(
        &mut self,
        model: &Point<Natural, H, T>,
        batch: &[usize],
        learning_rate_factor: f64,
        rng: &mut SeededRng,
    ) -> Result<Cotangent<Natural, H, T>> {
        let (stack, mut df) =
            (Stack::new(model.manifold(), model.coords())?, zeros(model.coords().len()));
        load_batch(self.rows, batch, self.has_intensities, self.contrast.visible(&stack), rng);
        match &mut self.rectifier_trainer {
            Some((rectifier_trainer, weight)) => rectifier_trainer.add_differential(
                &stack,
                &mut self.contrast,
                (*weight, learning_rate_factor),
                &mut df,
            )?,
            None => self.contrast.add_differential(&stack, &mut df)?,
        }
        self.centring.update(&self.contrast.clamped, learning_rate_factor == 1.0);
        self.centring.centre(&mut df, model.coords(), self.weight_decay);
        Cotangent::finite(model.manifold(), df)
    }

    fn undo_centring(&self, step: &mut [T]) {
        self.centring.undo(step);
    }

    fn score(&self, model: &Point<Natural, H, T>) -> Result<f64> {
        let row_count = if model.manifold().layer_count() > 2 { 64 } else { 512 };
        let rows = select_scored_rows(self.rows, row_count, self.has_intensities);
        let stack = Stack::new(model.manifold(), model.coords())?;
        if !stack.is_bounded() {
            return Ok(0.0);
        }
        let total = log_likelihood(&stack, &rows, &Ais::with_low_precision())?
            .finite("the log-likelihood")?;
        Ok(total.value / rows.total_weight() + self.rows.base / self.rows.total_weight())
    }
}

/// The statistics of `data`, or their probabilities if it holds those.
pub(super) fn read_rows<T: Real>(
    layer: &dyn ErasedFamily,
    data: &(impl Observations + ?Sized),
    has_intensities: bool,
) -> Result<Rows<T>> {
    match (has_intensities, layer.is_bits()) {
        (false, _) => read_visible(layer, data),
        (true, true) => {
            Rows::read(data, layer.column_count(), |_| Support::interval(0.0, 1.0), None)
        }
        (true, false) => {
            Err(Error::new(ErrorKind::Unsupported, "intensities need Bernoulli visible units"))
        }
    }
}

/// The standard deviation of each visible statistic at the data's means; at least 1 for a discrete layer.
pub(super) fn compute_statistic_scales<T: Real>(
    layer: &dyn ErasedFamily,
    rows: &Rows<T>,
) -> Result<Vec<f64>> {
    let (minimum, [_, deviations]) =
        (f64::from(layer.range(0).is_discrete()), layer.matched(&rows.means())?);
    Ok(deviations.into_iter().map(|deviation| deviation.max(minimum)).collect())
}

/// The default training settings for `layouts` on `rows`.
pub(super) fn get_default_plan<T: Real>(
    layouts: &[LayerLayout<'_>],
    rows: &Rows<T>,
    options: &TrainOptions<'_>,
) -> Plan {
    let Sampling { method, steps: step_count, .. } = options.method.model_options;
    let row_count = rows.total_weight().clamp(rows.len() as f64, 1e12) as usize;
    let hidden_unit_count: usize = layouts[1..].iter().map(LayerLayout::count_reached_units).sum();
    // Each position of a convolution is one more sample of its gradient.
    let step_divisor =
        layouts[1].patches.map_or(1, |patches| patches.position_count.isqrt().min(16));
    let batch_size = if row_count < 10_000 { 32 } else { 128 };
    // A shorter schedule than the default needs a higher rate to move the weights as far.
    let max_rate =
        0.01 * (20_000.0 / step_count.unwrap_or(usize::MAX).clamp(1, 20_000) as f64).sqrt();
    Plan {
        steps: (240 * row_count / batch_size * hidden_unit_count.clamp(64, 512) / 512)
            .clamp(20_000, 200_000)
            / step_divisor,
        batch_size,
        sweeps: if method == Some(Method::Rectified) { 10 } else { 3 },
        rate: (0.065 / (hidden_unit_count as f64).sqrt()).min(max_rate)
            * step_divisor.min(3) as f64,
        weight_decay: if layouts[0].layer.is_bits() {
            (row_count as f64).recip().min(1e-3)
        } else {
            0.0
        },
    }
}

/// Trains from `model`, with rectifiers that begin at `biases` if the method has any.
pub(super) fn train_layers<H: Layered, T: Real>(
    model: Point<Natural, H, T>,
    biases: Option<Point<Natural, H, T>>,
    rows: &Rows<T>,
    options: &TrainOptions<'_>,
) -> Result<Trained<Point<Natural, H, T>>> {
    let (family, mut rng) = (model.manifold().clone(), substream(options.seed, 3));
    let layouts = family.layouts();
    let is_bits = layouts[0].layer.is_bits();
    // Gibbs chains do not mix between well-separated modes, so persistent chains need Metropolis jumps.
    let is_bounded = Stack::new(&family, model.coords())?.is_bounded();
    // With only Bernoulli layers, a jump costs more than a step's sweeps, and the chains mix better unaided.
    let jump_period = if layouts.iter().all(|layout| layout.layer.is_bits()) { 8 } else { 1 };
    let default_method = if is_bounded { Method::Persistent } else { Method::Contrastive };
    let method = options.method.model_options.method.unwrap_or(default_method);
    let scales = if is_bits {
        Vec::new()
    } else {
        options
            .monitor
            .run_task(UNKNOWN_COST, || compute_statistic_scales(layouts[0].layer, rows))?
    };
    let plan = options.plan(get_default_plan(&layouts, rows, options))?;
    let biases = match (method, biases) {
        (Method::Rectified, None) => {
            Some(options.monitor.run_task(UNKNOWN_COST, || model.rectifier(&mut rng))?.biases)
        }
        (method, biases) => biases.filter(|_| method == Method::Rectified),
    };
    options.retry_at_lower_rates(plan, |plan| {
        let contrast = match method {
            Method::Persistent | Method::Variational if is_bounded => {
                Contrast::with_jumps(plan.sweeps, jump_period, &mut rng)
            }
            Method::Persistent | Method::Variational => Contrast::persistent(plan.sweeps, &mut rng),
            Method::MeanField => Contrast::mean_field(plan.sweeps),
            Method::Contrastive | Method::Rectified => Contrast::contrastive(plan.sweeps, &mut rng),
        };
        let mut trainer = LayeredTrainer {
            rows,
            centring: Centring::new(layouts.clone(), scales.clone()),
            has_intensities: options.method.model_options.has_intensities,
            weight_decay: plan.weight_decay,
            contrast: if method == Method::Variational { contrast.variational() } else { contrast },
            rectifier_trainer: biases.clone().map(|biases| {
                (
                    RectifierTrainer::new(biases, plan.rate),
                    options.method.model_options.rectification.unwrap_or(3.0),
                )
            }),
        };
        let trained = train(model.clone(), rows, &mut trainer, (plan, options))?;
        Ok(Trained {
            rectifier: trainer
                .rectifier_trainer
                .map(|(rectifier_trainer, _)| rectifier_trainer.finish(&trained.model)),
            ..trained
        })
    })
}

impl<H: Layered, T: Real> Point<Natural, H, T> {
    /// Trains by stochastic gradients from this model.
    pub fn refit(&self, data: &(impl Observations + ?Sized)) -> Result<Trained<Self>> {
        self.refit_with(data, TrainOptions::new())
    }

    /// [`refit`](Self::refit) with other settings.
    pub fn refit_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: TrainOptions<'_>,
    ) -> Result<Trained<Self>> {
        train_layers(
            self.clone(),
            None,
            &read_training_rows(self.manifold(), data, &options)?,
            &options,
        )
    }
}

/// The family's reference biases, with normal interactions of this standard deviation.
pub(super) fn sample_initial_parameters<H: Layered, T: Real>(
    family: &H,
    deviation: f64,
    rng: &mut (impl Rng + ?Sized),
) -> Result<Point<Natural, H, T>> {
    crate::error::require_non_negative("the standard deviation", deviation)?;
    let mut theta = vec![0.0; Point::<Natural, H, T>::count_validated_coordinates(family)?];
    family.reference(&mut theta);
    for layout in family.layouts() {
        crate::simd::noise::fill_normal(rng, &mut theta[layout.interaction.clone()]);
        theta[layout.interaction].iter_mut().for_each(|x| *x *= deviation);
    }
    Point::rounded(family.clone(), &theta)
}
