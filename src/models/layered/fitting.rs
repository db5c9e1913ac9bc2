//! Fitting from scratch. Layers of Bernoulli units are trained in `f32`, whose rounding is far below
//! the noise of the gradients.

use std::any::Any;

use rand::Rng;

use super::DeepHarmonium;
use super::centring::Centring;
use super::features::compute_top_means;
use super::layer::Layered;
use super::stack::Stack;
use super::trainer::{
    compute_statistic_scales, read_rows, sample_initial_parameters, train_layers,
};
use crate::Result;
use crate::data::{Observations, reject_degrees};
use crate::distributions::{Bernoulli, NormalFamily};
use crate::family::{Generative, Natural};
use crate::geometry::{Point, Replicated};
use crate::gibbs::{Method, Rows, TrainOptions, Trained};
use crate::harmonium::{Coupling, FirstOrder, Harmonium, LayerFamily};
use crate::numeric::{Real, substream};
use crate::optimize::UNKNOWN_COST;

/// The restricted Boltzmann machines: harmoniums of two layers of Bernoulli units.
#[doc(alias = "BernoulliRBM")]
pub type Rbm = Harmonium<Replicated<Bernoulli>, Replicated<Bernoulli>>;

pub(super) type PointF32<H> = Point<Natural, H, f32>;

impl Rbm {
    /// The RBMs with `visible` visible units and `hidden` hidden units.
    pub fn of(visible: usize, hidden: usize) -> Self {
        Self::new(Replicated::new(Bernoulli, visible), Replicated::new(Bernoulli, hidden))
    }
}

/// Trains from the best model of independent visible units.
fn train_from_scratch<H: Layered, T: Real>(
    family: &H,
    rows: &Rows<T>,
    options: &TrainOptions<'_>,
) -> Result<Trained<Point<Natural, H, T>>> {
    let seed = options.seed;
    let [model, biases] =
        options.monitor.run_task(UNKNOWN_COST, || initialize_model(family, rows, seed))?;
    train_layers(model, Some(biases), rows, options)
}

/// The initial model, and the initial biases of its rectifiers.
pub(super) fn initialize_model<H: Layered, T: Real>(
    family: &H,
    rows: &Rows<T>,
    seed: u64,
) -> Result<[Point<Natural, H, T>; 2]> {
    let mut theta = sample_initial_parameters::<H, f64>(family, 0.01, &mut substream(seed, 0))?
        .coords()
        .to_vec();
    let layouts = family.layouts();
    if layouts[0].layer.is_bits() {
        theta[..rows.width].copy_from_slice(&rows.log_odds());
    } else {
        let mut centring =
            Centring::new(layouts.clone(), compute_statistic_scales(layouts[0].layer, rows)?);
        centring.centres[0] = rows.means();
        centring.undo(&mut theta);
        theta[..rows.width].copy_from_slice(&layouts[0].layer.matched(&rows.means())?[0]);
    }
    // Sparse activation fits a large hidden layer equally well, and makes the products cheaper.
    for layout in layouts[1..].iter().filter(|layout| layout.layer.is_bits()) {
        let sparsity_offset = (layout.count_reached_units() as f64 / 25.0).max(1.0).ln();
        theta[layout.bias.clone()].iter_mut().for_each(|bias| *bias -= sparsity_offset);
    }
    let biases = sample_initial_parameters(family, 0.0, &mut substream(0, 0))?;
    Ok([Point::rounded(family.clone(), &theta)?, biases])
}

/// Checks the sizes of `family`, and reads its data.
pub(super) fn read_training_rows<T: Real>(
    family: &impl Layered,
    data: &(impl Observations + ?Sized),
    options: &TrainOptions<'_>,
) -> Result<Rows<T>> {
    Point::<Natural, _>::count_validated_coordinates(family)?;
    let (has_intensities, visible) =
        (options.method.model_options.has_intensities, family.layouts()[0].layer);
    reject_degrees(data, &Vec::from_iter((0..visible.column_count()).map(|j| visible.range(j))))?;
    options.monitor.run_task(UNKNOWN_COST, || read_rows(visible, data, has_intensities))
}

fn fit<H: Layered, D: Observations + ?Sized>(
    family: &H,
    data: &D,
    options: TrainOptions<'_>,
) -> Result<Trained<Point<Natural, H, D::Real>>> {
    match family.is_unconstrained() {
        true => cast_models(
            train_from_scratch::<H, f32>(
                family,
                &read_training_rows(family, data, &options)?,
                &options,
            )?,
            &options,
        ),
        false => cast_models(
            train_from_scratch::<H, f64>(
                family,
                &read_training_rows(family, data, &options)?,
                &options,
            )?,
            &options,
        ),
    }
}

/// Converts the model, its rectifier and its checkpoints to the precision `U`.
fn cast_models<H: Layered, T: Real, U: Real>(
    trained: Trained<Point<Natural, H, T>>,
    options: &TrainOptions<'_>,
) -> Result<Trained<Point<Natural, H, U>>> {
    options.monitor.run_task(UNKNOWN_COST, || trained.map_models(|model| model.cast()))
}

/// Trains an RBM for each pair of layers, from the lowest up, on draws of the last one's hidden units.
pub(super) fn stack_greedily(
    family: &DeepHarmonium,
    rows: &Rows<f32>,
    options: &mut TrainOptions<'_>,
) -> Result<Vec<Trained<PointF32<Rbm>>>> {
    family.require_dense("greedy training")?;
    let (mut stages, mut features, had_intensities) =
        (Vec::<Trained<PointF32<Rbm>>>::new(), None, options.method.model_options.has_intensities);
    for layout in &family.layouts()[1..] {
        if let Some(last) = stages.last() {
            let means = options.monitor.run_task(UNKNOWN_COST, || {
                let stack = Stack::new(last.model.manifold(), last.model.coords())?;
                compute_top_means(&stack, features.as_ref().unwrap_or(rows))
            })?;
            (features, options.method.model_options.has_intensities) = (Some(means), true);
        }
        let (rows, rbm) =
            (features.as_ref().unwrap_or(rows), Rbm::of(layout.shape.0, layout.shape.1));
        stages.push(train_from_scratch(&rbm, rows, options)?);
    }
    options.method.model_options.has_intensities = had_intensities;
    Ok(stages)
}

/// Stacks rectified RBMs into one harmonium, and trains the whole.
fn train_in_three_stages(
    family: &DeepHarmonium,
    rows: &Rows<f32>,
    options: &mut TrainOptions<'_>,
) -> Result<Trained<PointF32<DeepHarmonium>>> {
    let stages = stack_greedily(family, rows, options)?;
    let (mut theta, mut biases) =
        (stages[0].model.observable_bias().to_vec(), stages[0].model.observable_bias().to_vec());
    for (k, stage) in stages.iter().enumerate() {
        let rectifier_bias = stage.rectifier.iter().flat_map(|rectifier| rectifier.biases()[0]);
        // The next RBM's visible bias approximates this layer's marginal, which is its bias plus `ρ`.
        let marginal: Vec<f32> = stages.get(k + 1).map_or_else(
            || rectifier_bias.clone().copied().collect(),
            |next| next.model.observable_bias().to_vec(),
        );
        theta.extend(stage.model.interaction().iter());
        biases.resize(theta.len(), 0.0);
        theta.extend(
            marginal
                .iter()
                .zip(rectifier_bias)
                .zip(stage.model.latent_bias())
                .map(|((marginal, rectifier_bias), bias)| marginal - rectifier_bias + bias),
        );
        biases.extend(marginal);
    }
    let [model, biases] = [theta, biases].map(|coords| Point::new(family.clone(), coords));
    train_layers(model?, Some(biases?), rows, options)
}

macro_rules! fits {
    ([$($generics:tt)*] $type:ty, $fit:expr) => {
        impl<$($generics)*> $type {
            /// Trains by stochastic gradients, with settings that suit the sizes.
            pub fn fit<D: Observations + ?Sized>(&self, data: &D) -> Result<Trained<Point<Natural, Self, D::Real>>> {
                self.fit_with(data, TrainOptions::new())
            }

            /// [`fit`](Self::fit) with other settings.
            pub fn fit_with<D: Observations + ?Sized>(&self, data: &D, options: TrainOptions<'_>) -> Result<Trained<Point<Natural, Self, D::Real>>> {
                $fit(self, data, options)
            }
        }
    };
}

fits!([Obs: Generative, Lat: Generative] Harmonium<Obs, Lat>, fit);
fits!([Obs: Generative + NormalFamily, Lat: Generative] Harmonium<Obs, Lat, FirstOrder>, fit);
fits!([Obs: LayerFamily, Lat: LayerFamily] DeepHarmonium<Obs, Lat>, fit_deep);

/// [`fit`], or the three stages for dense Bernoulli layers that are to be rectified.
fn fit_deep<H: Layered, D: Observations + ?Sized>(
    family: &H,
    data: &D,
    mut options: TrainOptions<'_>,
) -> Result<Trained<Point<Natural, H, D::Real>>> {
    let is_rectified = options.method.model_options.method == Some(Method::Rectified);
    let bits = (family as &dyn Any).downcast_ref::<DeepHarmonium>();
    let Some(bits) = bits.filter(|bits| is_rectified && bits.patches.is_empty()) else {
        return fit(family, data, options);
    };
    let trained =
        train_in_three_stages(bits, &read_training_rows(bits, data, &options)?, &mut options)?;
    cast_models(trained.map_models(|model| Point::new(family.clone(), model.coords()))?, &options)
}

impl<Obs: Generative, Lat: Generative, I: Coupling<Obs, Lat>> Harmonium<Obs, Lat, I> {
    /// A start for training: the families' reference biases, and normal interactions of this standard deviation.
    pub fn random(
        &self,
        deviation: f64,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Point<Natural, Self>> {
        sample_initial_parameters(self, deviation, rng)
    }
}

impl<Obs: LayerFamily, Lat: LayerFamily> DeepHarmonium<Obs, Lat> {
    /// A start for training, as [`Harmonium::random`] makes.
    pub fn random(
        &self,
        deviation: f64,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Point<Natural, Self>> {
        sample_initial_parameters(self, deviation, rng)
    }
}
