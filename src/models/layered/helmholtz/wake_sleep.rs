//! The wake-sleep algorithm (Hinton, Dayan, Frey and Neal, 1995), and its reweighted form (Bornschein and
//! Bengio, 2015).
//!
//! The wake phase draws hidden units for the data, and fits the generative weights to them. The sleep phase
//! draws from the generative network, and fits the recognition weights. Both are the delta rule.

use rand::{Rng, RngExt};

use super::{HelmholtzMachine, Networks};
use crate::data::Observations;
use crate::family::{Natural, sample_size};
use crate::geometry::{Cotangent, Pair, Point};
use crate::gibbs::{Ais, Method, Rows, TrainOptions, Trained, Trainer, train};
use crate::layered::batch::LayerBatch;
use crate::layered::fitting::{initialize_model, read_training_rows};
use crate::layered::products::{Direction, OuterProductWorkspace};
use crate::layered::stack::{LayerBatches, Stack};
use crate::layered::trainer::{get_default_plan, load_batch, select_scored_rows};
use crate::layered::{Contrast, DeepHarmonium, Layered};
use crate::numeric::special::sample_index;
use crate::numeric::{Real, SeededRng, require_size, seeded, substream, zeros};
use crate::simd::products::blend;
use crate::simd::softmax::exponentiate_from_maximum;
use crate::{Error, ErrorKind, Result};

/// The default number of draws of a row's hidden units.
const IMPORTANCE_SAMPLE_COUNT: usize = 8;

/// The generative and the recognition parameters.
type BothNetworks = Pair<DeepHarmonium, DeepHarmonium>;

/// Estimates the differentials of both phases. It keeps its memory and any chains from one batch to the next.
struct WakeSleep<T: Real> {
    sample_count: usize,
    /// The chains of the top RBM, if there is one.
    contrast: Option<Contrast<T>>,
    /// The batch, and then its hidden units.
    wake: LayerBatches<T>,
    /// The proposals of the wake phase, and then the draws of the sleep phase.
    draws: LayerBatches<T>,
    scratch_batch: LayerBatch<T>,
    outer: OuterProductWorkspace<T>,
}

impl<T: Real> WakeSleep<T> {
    fn new(
        family: &DeepHarmonium,
        [sample_count, batch_size]: [usize; 2],
        contrast: Option<Contrast<T>>,
    ) -> Result<Self> {
        require_size("the number of importance samples", sample_count)?;
        let width = crate::family::ExponentialFamily::width(family).max(64);
        sample_size(sample_count.saturating_mul(batch_size), width)?;
        let [wake, draws] =
            [(); 2].map(|()| (0..family.layer_count()).map(|_| LayerBatch::empty()).collect());
        let (scratch_batch, outer) = (LayerBatch::empty(), OuterProductWorkspace::new());
        Ok(Self { sample_count, contrast, wake, draws, scratch_batch, outer })
    }

    /// Gives each row of `self.wake[0]` one of `sample_count` proposals, chosen by their importance weights.
    fn draw_hidden_units(&mut self, networks: &Networks<'_, T>, rng: &mut SeededRng) -> Result<()> {
        let Self { sample_count, wake, draws, scratch_batch, .. } = self;
        let rows = (0..wake[0].chains() * *sample_count).map(|i| wake[0].chain(i / *sample_count));
        draws[0].load(wake[0].dim(), rows);
        let mut log_weights = networks.propose(draws, scratch_batch, rng)?;
        let select_chain = |(row, weights): (usize, &mut [f64])| {
            exponentiate_from_maximum(weights);
            row * weights.len() + sample_index(weights, rng.random())
        };
        let chains =
            Vec::from_iter(log_weights.chunks_mut(*sample_count).enumerate().map(select_chain));
        for k in 1..=networks.top_index {
            wake[k].load(draws[k].dim(), chains.iter().map(|&chain| draws[k].chain(chain)));
        }
        Ok(())
    }

    /// Adds the differentials for the batch in `self.wake[0]` to the two halves of `df`.
    fn add_differential(
        &mut self,
        networks: &Networks<'_, T>,
        df: &mut [T],
        rng: &mut SeededRng,
    ) -> Result<()> {
        self.draw_hidden_units(networks, rng)?;
        let Self { contrast, wake, draws, scratch_batch, outer, .. } = self;
        let Networks { generative, recognition, top_index } = networks;
        let (generative_df, recognition_df) = df.split_at_mut(df.len() / 2);
        let directed_count = top_index + usize::from(contrast.is_none());
        if let Some(contrast) = contrast {
            let top = networks.get_top();
            contrast.visible(&top).assign(&wake[*top_index]);
            contrast.add_differential(&top, generative_df)?;
            draws[*top_index].assign(&contrast.free[0]);
        }
        generative.sample_below(directed_count, wake[0].chains(), draws, rng)?;

        let mut rule = DeltaRule { residuals: scratch_batch, outer };
        for k in 0..directed_count {
            rule.add((generative, Direction::Downward), k, (wake, 1.0), generative_df)?;
        }
        // Reweighted draws approximate the posterior on the data, so they also train the recognition weights.
        let phases = [&*draws, &*wake].into_iter().take(self.sample_count);
        let weight = (phases.len() as f64).recip();
        for (layers, k) in phases.flat_map(|layers| (1..=*top_index).map(move |k| (layers, k))) {
            rule.add((recognition, Direction::Upward), k, (layers, weight), recognition_df)?;
        }
        Ok(())
    }
}

/// The working memory of the gradient of one directed layer.
struct DeltaRule<'a, T: Real> {
    residuals: &'a mut LayerBatch<T>,
    outer: &'a mut OuterProductWorkspace<T>,
}

impl<T: Real> DeltaRule<'_, T> {
    /// Adds to `df` `weight` times the differential of the mean negative log-density of `layers[k]`, given the
    /// layer that precedes it in `direction`.
    fn add(
        &mut self,
        (stack, direction): (&Stack<'_, T>, Direction),
        k: usize,
        (layers, weight): (&[LayerBatch<T>], f64),
        df: &mut [T],
    ) -> Result<()> {
        let (residuals, chains) = (&mut *self.residuals, layers[k].chains());
        let parents = match direction {
            Direction::Upward => [Some(&layers[k - 1]), None],
            Direction::Downward => [None, layers.get(k + 1)],
        };
        stack.write_input(k, parents, chains, residuals);
        residuals.expect(stack.layer(k))?;
        for chain in 0..chains {
            blend(residuals.chain_mut(chain), T::of(1.0), T::of(-1.0), layers[k].chain(chain));
        }
        let weight = weight / chains as f64;
        residuals.add_total(weight, &mut df[stack.layer_list[k].layout.bias.clone()]);
        let (pair, upper) = match parents {
            [Some(below), _] => ([below, &*residuals], k),
            [_, Some(above)] => ([&*residuals, above], k + 1),
            [None, None] => return Ok(()),
        };
        self.outer.add(&[(pair, weight)], &stack.layer_list[upper].layout, df);
        Ok(())
    }
}

struct WakeSleepTrainer<'a> {
    rows: &'a Rows<f32>,
    has_intensities: bool,
    weight_decay: f64,
    wake_sleep: WakeSleep<f32>,
}

impl WakeSleepTrainer<'_> {
    fn get_networks<'a>(
        &self,
        model: &'a Point<Natural, BothNetworks, f32>,
    ) -> Result<Networks<'a, f32>> {
        let halves = model.coords().split_at(model.coords().len() / 2);
        Networks::new(&model.manifold().0, halves.into(), self.wake_sleep.contrast.is_some())
    }
}

impl Trainer<BothNetworks, f32> for WakeSleepTrainer<'_> {
    fn differential(
        &mut self,
        model: &Point<Natural, BothNetworks, f32>,
        batch: &[usize],
        _: f64,
        rng: &mut SeededRng,
    ) -> Result<Cotangent<Natural, BothNetworks, f32>> {
        let (networks, mut df) = (self.get_networks(model)?, zeros(model.coords().len()));
        load_batch(self.rows, batch, self.has_intensities, &mut self.wake_sleep.wake[0], rng);
        self.wake_sleep.add_differential(&networks, &mut df, rng)?;
        for range in networks.generative.layer_list.iter().map(|layer| &layer.layout.interaction) {
            blend(
                &mut df[range.clone()],
                1.0,
                self.weight_decay as f32,
                &model.coords()[range.clone()],
            );
        }
        Cotangent::finite(model.manifold(), df)
    }

    fn undo_centring(&self, _: &mut [f32]) {}

    fn score(&self, model: &Point<Natural, BothNetworks, f32>) -> Result<f64> {
        let rows = select_scored_rows(self.rows, 64, self.has_intensities);
        let total =
            self.get_networks(model)?.compute_log_likelihood(&rows, &Ais::with_low_precision())?;
        Ok(total.value / rows.total_weight())
    }
}

/// Trains from `start` in `f32`, and converts the result to `T`.
fn train_machine<T: Real>(
    start: HelmholtzMachine<f32>,
    rows: &Rows<f32>,
    options: &TrainOptions<'_>,
) -> Result<Trained<HelmholtzMachine<T>>> {
    let HelmholtzMachine { generative, recognition, has_undirected_top } = start;
    let (family, settings) = (generative.manifold(), options.method.model_options);
    let plan = options.plan(get_default_plan(&family.layouts(), rows, options))?;
    let mut rng = substream(options.seed, 3);
    let contrast = match settings.method {
        None | Some(Method::Persistent) => Contrast::with_jumps(plan.sweeps, 8, &mut rng),
        Some(Method::Contrastive) => Contrast::contrastive(plan.sweeps, &mut rng),
        Some(method) => {
            let reason =
                format!("wake-sleep takes `Persistent` or `Contrastive`, not `{method:?}`");
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
    };
    let sizes = [settings.importance_samples.unwrap_or(IMPORTANCE_SAMPLE_COUNT), plan.batch_size];
    let mut trainer = WakeSleepTrainer {
        rows,
        has_intensities: settings.has_intensities,
        weight_decay: plan.weight_decay,
        wake_sleep: WakeSleep::new(family, sizes, has_undirected_top.then_some(contrast))?,
    };
    let coordinates = [generative.coords(), recognition.coords()].concat();
    let model = Point::new(Pair(family.clone(), family.clone()), coordinates)?;
    train(model, rows, &mut trainer, (plan, options))?.map_models(|model| {
        let (generative, recognition) = model.coords().split_at(model.coords().len() / 2);
        let convert = |half: &[f32]| Point::new(family.clone(), half)?.cast();
        HelmholtzMachine::new(convert(generative)?, convert(recognition)?, has_undirected_top)
    })
}

impl DeepHarmonium {
    /// A Helmholtz machine with these layers and independent top units, trained by wake-sleep.
    pub fn fit_wake_sleep<D: Observations + ?Sized>(
        &self,
        data: &D,
    ) -> Result<Trained<HelmholtzMachine<D::Real>>> {
        self.fit_wake_sleep_with(data, TrainOptions::new())
    }

    /// [`fit_wake_sleep`](Self::fit_wake_sleep) with other settings.
    pub fn fit_wake_sleep_with<D: Observations + ?Sized>(
        &self,
        data: &D,
        options: TrainOptions<'_>,
    ) -> Result<Trained<HelmholtzMachine<D::Real>>> {
        let rows = read_training_rows(self, data, &options)?;
        let [start, _] = initialize_model(self, &rows, options.seed)?;
        train_machine(HelmholtzMachine::new(start.clone(), start, false)?, &rows, &options)
    }
}

impl<T: Real> HelmholtzMachine<T> {
    /// Trains by wake-sleep from this machine.
    pub fn refit(&self, data: &(impl Observations + ?Sized)) -> Result<Trained<Self>> {
        self.refit_with(data, TrainOptions::new())
    }

    /// [`refit`](Self::refit) with other settings.
    pub fn refit_with(
        &self,
        data: &(impl Observations + ?Sized),
        options: TrainOptions<'_>,
    ) -> Result<Trained<Self>> {
        let rows = read_training_rows(self.generative.manifold(), data, &options)?;
        let (generative, recognition) = (self.generative.cast()?, self.recognition.cast()?);
        let start = HelmholtzMachine::new(generative, recognition, self.has_undirected_top)?;
        train_machine(start, &rows, &options)
    }

    /// The differentials of one step of wake-sleep on `batch`, for the generative and the recognition parameters.
    ///
    /// Each row compares `importance_samples` draws. With 1, the first is the differential of the negative
    /// variational bound, and as they grow it tends to that of the negative log-likelihood. A top RBM takes
    /// CD-`sweeps`.
    pub fn estimate_differentials(
        &self,
        batch: &(impl Observations + ?Sized),
        importance_samples: usize,
        sweeps: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<[Cotangent<Natural, DeepHarmonium, T>; 2]> {
        crate::data::reject_row_weights(batch, "a batch cannot be weighted")?;
        require_size("the number of sweeps", sweeps)?;
        let (family, networks) = (self.generative.manifold(), self.get_networks()?);
        let rows = crate::layered::layer::read_visible::<T>(networks.generative.layer(0), batch)?;
        let contrast = self.has_undirected_top.then(|| Contrast::contrastive(sweeps, rng));
        let mut wake_sleep = WakeSleep::new(family, [importance_samples, rows.len()], contrast)?;
        wake_sleep.wake[0].load(rows.width, rows.values.chunks(rows.width));
        let mut df = vec![T::of(0.0); 2 * self.generative.coords().len()];
        wake_sleep.add_differential(&networks, &mut df, &mut seeded(rng.next_u64()))?;
        let recognition_df = df.split_off(df.len() / 2);
        Ok([
            Cotangent::finite(family, df.into())?,
            Cotangent::finite(family, recognition_df.into())?,
        ])
    }
}
