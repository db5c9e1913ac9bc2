//! The greedy search for a texture's filters.

use std::fmt;

use nalgebra::DMatrix;

use super::family::MAX_FILTER_COUNT;
use super::filter::{Image, require_level_count};
use super::potentials::{CHAIN_LIFETIME, Candidate, ChainPool};
use super::sampler::ImageChains;
use super::{Filter, Texture, create_filter_bank};
use crate::family::Natural;
use crate::geometry::{Manifold, Point};
use crate::gibbs::{Method, Plan, Sweeper, TrainOptions};
use crate::numeric::{SeededRng, parallel, substream};
use crate::optimize::Stop;
use crate::{Error, ErrorKind, Result};

/// The search for a texture's filters and potentials.
#[derive(Clone, Debug)]
#[doc(alias = "FRAME", alias = "filter pursuit")]
pub struct MinimaxEntropy {
    level_count: usize,
    candidates: Option<Vec<Filter>>,
    max_filter_count: usize,
    synthesis_shape: [usize; 2],
}

/// One stage of the search. A distance is the total variation between two histograms, from 0 to 1.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection {
    /// The filter that was added.
    pub filter: Filter,
    /// The distance between its responses to the data and to the previous model's samples.
    pub distance_before: f64,
    /// The average distance over all the candidates, for the training chains at the end of the stage.
    pub mean_distance_after: f64,
}

/// A fitted texture. Printing it lists the stages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TextureFit {
    /// The model, on images of the synthesis shape.
    pub model: Point<Natural, Texture>,
    /// The stages, in order.
    pub selections: Vec<Selection>,
    /// The average distance over all the candidates, for new samples of `model` after 100 sweeps from white noise.
    pub mean_distance: f64,
    /// Whether it was `Completed`, or `Cancelled` by the callback.
    pub stop: Stop,
}

impl fmt::Display for TextureFit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<30}{:>16}{:>22}", "filter", "its distance", "mean distance after")?;
        self.selections.iter().try_for_each(
            |Selection { filter, distance_before, mean_distance_after }| {
                write!(
                    f,
                    "\n{:<30}{distance_before:>16.3}{mean_distance_after:>22.3}",
                    filter.name()
                )
            },
        )?;
        write!(f, "\nnew samples have a mean distance of {:.3}", self.mean_distance)
    }
}

impl MinimaxEntropy {
    /// A search for up to 8 filters from [`create_filter_bank`], for images with the grey levels from 0 to
    /// `level_count - 1`. There may be up to 16 levels.
    pub fn new(level_count: usize) -> Self {
        Self { level_count, candidates: None, max_filter_count: 8, synthesis_shape: [48, 48] }
    }

    /// Sets the filters to choose from.
    #[must_use]
    pub fn candidates(self, candidates: Vec<Filter>) -> Self {
        Self { candidates: Some(candidates), ..self }
    }

    /// Sets the maximum number of filters.
    #[must_use]
    pub fn max_filters(self, max_filter_count: usize) -> Self {
        Self { max_filter_count, ..self }
    }

    /// Sets the rows and columns of the images that are sampled while fitting. The default is 48 by 48.
    #[must_use]
    pub fn synthesis_shape(self, synthesis_shape: [usize; 2]) -> Self {
        Self { synthesis_shape, ..self }
    }

    /// Fits a model of the texture in `image`. Each stage adds the candidate whose histogram the current model
    /// reproduces worst, and refits all the potentials. The search ends early if every histogram is reproduced.
    pub fn fit(&self, image: &DMatrix<f64>) -> Result<TextureFit> {
        self.fit_with(image, TrainOptions::new())
    }

    /// [`fit`](Self::fit) with other settings for each stage. The batch size is the number of chains.
    pub fn fit_with(&self, image: &DMatrix<f64>, options: TrainOptions<'_>) -> Result<TextureFit> {
        /// A distance that is too small to be worth a filter.
        const MIN_DISTANCE: f64 = 0.02;
        /// The number of final stages, which add no filter and take shorter steps.
        const REFINEMENT_COUNT: usize = 3;
        let (plan, rng) = (self.validate(&options)?, &mut substream(options.seed, 0));
        let candidates = self.create_candidates(&Image::read(image, self.level_count)?)?;
        let measure_distances = |images: &[Image]| {
            let distances =
                parallel::map(&candidates, |candidate| candidate.measure_distance(images));
            (distances.iter().sum::<f64>() / distances.len() as f64, distances)
        };
        let synthesize =
            |model: &Point<Natural, Texture>, sweep_count: usize, rng: &mut SeededRng| {
                let mut chains =
                    ImageChains::start(model.manifold(), model.coords(), plan.batch_size, rng);
                (0..sweep_count)
                    .take_while(|_| !options.monitor.poll())
                    .try_for_each(|_| chains.sweep(1.0, rng))?;
                Ok::<_, Error>(Vec::from_iter(
                    (0..plan.batch_size).map(|chain| chains.get_image(chain).clone()),
                ))
            };
        let (mut selected, mut selections) = (Vec::<&Candidate>::new(), Vec::new());
        let mut model = self.extend_model(&[&candidates[0]], &[])?;
        let mut pool = ChainPool { images: synthesize(&model, 0, rng)?, sweep_count: 0 };
        let (mut mean_distance, mut distances) = measure_distances(&pool.images);
        while selected.len() < self.max_filter_count && !options.monitor.is_cancelled() {
            let is_unused = |candidate: &Candidate| {
                !selected.iter().any(|other| std::ptr::eq(*other, candidate))
            };
            // Far from the data every distance is near 1, so a smaller filter, which is cheaper, gets precedence.
            let get_priority = |(candidate, distance): &(&Candidate, f64)| {
                distance / (candidate.filter.list_taps().count() as f64).powf(0.15)
            };
            let unused = candidates
                .iter()
                .zip(distances)
                .filter(|&(candidate, distance)| distance >= MIN_DISTANCE && is_unused(candidate));
            let Some((candidate, distance_before)) =
                unused.max_by(|a, b| get_priority(a).total_cmp(&get_priority(b)))
            else {
                break;
            };
            let theta = if selected.is_empty() { &[] } else { model.coords() };
            selected.push(candidate);
            model = pool.train_potentials(
                self.extend_model(&selected, theta)?,
                &selected,
                (plan, &options),
                rng,
            )?;
            let mixed =
                pool.list_mixed_chains().into_iter().map(|chain| pool.images[chain].clone());
            (mean_distance, distances) = measure_distances(&Vec::from_iter(mixed));
            selections.push(Selection {
                filter: candidate.filter.clone(),
                distance_before,
                mean_distance_after: mean_distance,
            });
        }
        let (mut best, plan) = (model.clone(), Plan { rate: plan.rate / 5.0, ..plan });
        for stage in (0..REFINEMENT_COUNT)
            .take_while(|_| !selected.is_empty() && !options.monitor.is_cancelled())
        {
            model = pool.train_potentials(model, &selected, (plan, &options), rng)?;
            let (distance, _) = measure_distances(&synthesize(&model, CHAIN_LIFETIME, rng)?);
            if stage == 0 || distance < mean_distance {
                (best, mean_distance) = (model.clone(), distance);
            }
        }
        let stop = if options.monitor.is_cancelled() { Stop::Cancelled } else { Stop::Completed };
        Ok(TextureFit { model: best, selections, mean_distance, stop })
    }

    fn validate(&self, options: &TrainOptions<'_>) -> Result<Plan> {
        require_level_count(self.level_count)?;
        let (count, range) = (self.max_filter_count, format_args!("from 1 to {MAX_FILTER_COUNT}"));
        Error::require((1..=MAX_FILTER_COUNT).contains(&count), "`max_filters`", count, range)?;
        let settings = options.method.model_options;
        let is_persistent = settings.method.is_none_or(|method| method == Method::Persistent);
        if !is_persistent || settings.has_intensities || settings.checkpoints > 0 {
            let reason =
                "a texture takes only `Method::Persistent`, and no intensities or checkpoints";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let plan = options.plan(Plan {
            steps: 150,
            batch_size: 4,
            sweeps: 1,
            rate: 1.0,
            weight_decay: 0.0,
        })?;
        let pixel_count = self.synthesis_shape[0].saturating_mul(self.synthesis_shape[1]);
        crate::family::sample_size(plan.batch_size.saturating_mul(count), pixel_count).map(|_| plan)
    }

    /// The candidates that were given, or else the default ones that are at most half as large as the images.
    fn create_candidates(&self, image: &Image) -> Result<Vec<Candidate>> {
        let shape = [0, 1].map(|axis| image.shape[axis].min(self.synthesis_shape[axis]));
        let is_small =
            |filter: &Filter| filter.require_within(shape.map(|side| side.div_ceil(2))).is_ok();
        let filters = match &self.candidates {
            Some(filters) => filters.clone(),
            None => create_filter_bank()?.into_iter().filter(is_small).collect(),
        };
        Error::require(!shape.contains(&0), "the shape of an image", shape, "at least [1, 1]")?;
        crate::numeric::require_size("the number of candidate filters", filters.len())?;
        filters.iter().try_for_each(|filter| filter.require_within(shape))?;
        Ok(parallel::map(filters, |filter| Candidate::new(filter, image, self.level_count)))
    }

    /// The model with the filters of `selected`, whose parameters are `theta` and then zeros.
    fn extend_model(
        &self,
        selected: &[&Candidate],
        theta: &[f64],
    ) -> Result<Point<Natural, Texture>> {
        let filters = selected
            .iter()
            .map(|candidate| (candidate.filter.clone(), candidate.bins.thresholds.clone()));
        let (family, mut theta) =
            (Texture::new(self.synthesis_shape, self.level_count, filters)?, theta.to_vec());
        theta.resize(family.dim(), 0.0);
        Point::new(family, theta)
    }
}
