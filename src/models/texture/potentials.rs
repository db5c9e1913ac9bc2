//! Maximum entropy for given filters: the potentials whose samples have the data's histograms.
//!
//! The best potentials often lie near a phase transition, where a chain's histograms depend on its history. So the
//! chains restart from white noise in turn, as a synthesis does.

use super::filter::{Bins, Image};
use super::sampler::ImageChains;
use super::{Filter, Texture};
use crate::Result;
use crate::family::Natural;
use crate::geometry::{Cotangent, Point};
use crate::gibbs::{Plan, Rows, Sweeper, TrainOptions, Trainer, train};
use crate::numeric::SeededRng;
use crate::optimize::Adam;

/// The number of sweeps after which a chain restarts, and the number before it counts.
pub(super) const CHAIN_LIFETIME: usize = 100;
const BURN_IN_SWEEP_COUNT: usize = 20;

/// A filter, with the histogram of its responses to the data.
pub(super) struct Candidate {
    pub filter: Filter,
    pub bins: Bins,
    frequencies: Vec<f64>,
}

impl Candidate {
    pub fn new(filter: Filter, image: &Image, level_count: usize) -> Self {
        let mut responses = filter.compute_responses(image, false);
        let bins = Bins::cover(&mut responses, filter.get_response_range(level_count));
        let mut frequencies = vec![0.0; bins.len()];
        bins.add_counts(&responses, (responses.len() as f64).recip(), &mut frequencies);
        Self { filter, bins, frequencies }
    }

    /// The total variation between the data's histogram and that of `images`, which wrap around.
    pub fn measure_distance(&self, images: &[Image]) -> f64 {
        let mut differences = self.frequencies.clone();
        for image in images {
            let weight = -1.0 / (images.len() * image.pixels.len()) as f64;
            self.bins.add_counts(
                &self.filter.compute_responses(image, true),
                weight,
                &mut differences,
            );
        }
        0.5 * differences.iter().map(|x| x.abs()).sum::<f64>()
    }
}

/// The chains that persist from one stage to the next.
pub(super) struct ChainPool {
    pub images: Vec<Image>,
    /// The number of sweeps since the start of the first stage.
    pub sweep_count: usize,
}

impl ChainPool {
    /// The number of sweeps since `chain` was due to restart. The restarts are evenly staggered.
    fn get_age(&self, chain: usize) -> usize {
        (self.sweep_count + chain * CHAIN_LIFETIME / self.images.len()) % CHAIN_LIFETIME
    }

    /// The chains that are past their burn-in, or all if none is.
    pub fn list_mixed_chains(&self) -> Vec<usize> {
        let chains = 0..self.images.len();
        let mixed = Vec::from_iter(
            chains.clone().filter(|&chain| self.get_age(chain) >= BURN_IN_SWEEP_COUNT),
        );
        if mixed.is_empty() { chains.collect() } else { mixed }
    }

    /// Trains `model`, which has the filters of `selected`, for one stage.
    pub fn train_potentials(
        &mut self,
        model: Point<Natural, Texture>,
        selected: &[&Candidate],
        (plan, options): (Plan, &TrainOptions<'_>),
        rng: &mut SeededRng,
    ) -> Result<Point<Natural, Texture>> {
        let family = model.manifold().clone();
        let mut chains = ImageChains::start(&family, model.coords(), self.images.len(), rng);
        self.images.iter().enumerate().for_each(|(chain, image)| chains.set_image(chain, image));
        let seed = rand::Rng::next_u64(rng);
        let mut trainer = HistogramTrainer {
            pool: self,
            chains,
            selected,
            plan,
            rng: crate::numeric::seeded(seed),
        };
        // The data enter only through their histograms, so every batch is the same.
        let model = train(model, &Rows::of(vec![0.0], 1), &mut trainer, (plan, options))?.model;
        let HistogramTrainer { pool, chains, .. } = trainer;
        pool.images
            .iter_mut()
            .zip(0..)
            .for_each(|(image, chain)| image.clone_from(chains.get_image(chain)));
        Ok(model)
    }
}

struct HistogramTrainer<'a> {
    pool: &'a mut ChainPool,
    chains: ImageChains<'a>,
    selected: &'a [&'a Candidate],
    plan: Plan,
    /// The loop's generator would repeat in every stage.
    rng: SeededRng,
}

impl Trainer<Texture, f64> for HistogramTrainer<'_> {
    /// Each bin's difference in frequency is divided by its mean frequency, which approximates its variance.
    fn differential(
        &mut self,
        model: &Point<Natural, Texture>,
        _: &[usize],
        _: f64,
        _: &mut SeededRng,
    ) -> Result<Cotangent<Natural, Texture>> {
        const MIN_FREQUENCY: f64 = 0.01;
        let Self { pool, chains, plan, rng, .. } = self;
        crate::gibbs::require_summable(model.coords())?;
        chains.set_parameters(model.coords());
        for _ in 0..plan.sweeps {
            pool.sweep_count += 1;
            (0..pool.images.len())
                .filter(|&chain| pool.get_age(chain) == 0)
                .for_each(|chain| chains.restart(chain, rng));
            chains.sweep(1.0, rng)?;
        }
        let (mixed, mut df) = (pool.list_mixed_chains(), vec![0.0; model.coords().len()]);
        mixed
            .iter()
            .for_each(|&chain| chains.add_frequencies(chain, 1.0 / mixed.len() as f64, &mut df));
        let targets = self.selected.iter().flat_map(|candidate| &candidate.frequencies);
        for ((df, target), weight) in df.iter_mut().zip(targets).zip(model.coords()) {
            *df = (*df - target + plan.weight_decay * weight)
                / (0.5 * (*df + target) + MIN_FREQUENCY);
        }
        Cotangent::finite(model.manifold(), df.into())
    }

    /// One pixel enters a filter's potential once for each tap, so a large filter takes short steps.
    fn undo_centring(&self, mut step: &mut [f64]) {
        for Candidate { filter, bins, .. } in self.selected {
            let scale = (filter.list_taps().count() as f64).powf(-0.8);
            step.split_off_mut(..bins.len()).into_iter().flatten().for_each(|x| *x *= scale);
        }
    }

    /// Plain gradient descent. Steps of a fixed length would keep the chains oscillating between phases.
    fn create_optimizer(&self, rate: f64) -> Adam {
        const EPSILON: f64 = 1e3;
        Adam::new(EPSILON * rate).decays(0.0, 0.999).epsilon(EPSILON)
    }

    /// The potentials of a finite family cannot diverge in a finite number of bounded steps.
    fn score(&self, _: &Point<Natural, Texture>) -> Result<f64> {
        Ok(0.0)
    }
}
