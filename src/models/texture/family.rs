//! Textures as an exponential family, whose statistic is the histograms of some filters' responses.

use std::sync::Arc;

use nalgebra::DMatrix;
use rand::Rng;

use super::filter::{Bins, Filter, Image, require_level_count};
use super::sampler::ImageChains;
use crate::data::{Observations, Support};
use crate::family::{ExponentialFamily, Natural};
use crate::geometry::{Manifold, Point};
use crate::gibbs::{Ais, Estimate, Rows, Sampled, Sweeper};
use crate::numeric::linalg::dot;
use crate::numeric::{Real, SeededRng};
use crate::{Error, Result};

/// The maximum number of pixels in a synthesized image, and of filters.
const MAX_PIXEL_COUNT: usize = 1 << 22;
pub(super) const MAX_FILTER_COUNT: usize = 64;

/// The Markov random fields `p(x) ∝ exp(Σ_f Σ_position λ_f(response))` on images whose opposite sides are joined.
///
/// Each potential `λ_f` is constant within a bin of its filter's responses, and the natural parameters are those
/// values. They do not depend on the shape of the image. A row of the family is an image, row by row.
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "FRAME")]
pub struct Texture {
    pub(super) shape: [usize; 2],
    pub(super) level_count: usize,
    pub(super) features: Arc<[(Filter, Bins)]>,
}

impl Texture {
    /// The family on images of `shape` rows and columns, with the grey levels from 0 to `level_count - 1`. Each
    /// filter comes with the ascending responses at which its second and later bins begin.
    pub fn new(
        shape: [usize; 2],
        level_count: usize,
        filters: impl IntoIterator<Item = (Filter, Vec<i32>)>,
    ) -> Result<Self> {
        let features =
            filters.into_iter().map(|(filter, thresholds)| (filter, Bins { thresholds }));
        let family = Self { shape, level_count, features: features.collect() };
        family.validate().map(|()| family)
    }

    /// The numbers of rows and columns of an image.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// The number of grey levels.
    pub fn level_count(&self) -> usize {
        self.level_count
    }

    /// Each filter, and the thresholds between its bins.
    pub fn filters(&self) -> impl ExactSizeIterator<Item = (&Filter, &[i32])> {
        self.features.iter().map(|(filter, bins)| (filter, &bins.thresholds[..]))
    }

    /// Splits `coordinates` into a part for each filter.
    pub(super) fn split<'a, X>(&self, mut coordinates: &'a [X]) -> impl Iterator<Item = &'a [X]> {
        self.features
            .iter()
            .map(move |(_, bins)| coordinates.split_off(..bins.len()).unwrap_or_default())
    }

    fn compute_log_weight(&self, theta: &[f64], x: &[f64]) -> f64 {
        let mut statistic = vec![0.0; theta.len()];
        self.statistic(x, &mut statistic);
        dot(theta, &statistic)
    }
}

impl Manifold for Texture {
    fn dim(&self) -> usize {
        self.features.iter().map(|(_, bins)| bins.len()).sum()
    }

    fn validate(&self) -> Result<()> {
        require_level_count(self.level_count)?;
        let counts = [
            ("pixels", self.width(), MAX_PIXEL_COUNT),
            ("filters", self.features.len(), MAX_FILTER_COUNT),
        ];
        for (name, count, limit) in counts {
            let (name, range) =
                (format_args!("the number of {name}"), format_args!("from 1 to {limit}"));
            Error::require((1..=limit).contains(&count), name, count, range)?;
        }
        self.features.iter().try_for_each(|(filter, Bins { thresholds })| {
            let name = format_args!("the thresholds of the filter {:?}", filter.name());
            Error::require(thresholds.is_sorted_by(|a, b| a < b), name, thresholds, "ascending")?;
            filter.require_within(self.shape)
        })
    }
}

impl ExponentialFamily for Texture {
    fn width(&self) -> usize {
        self.shape[0].saturating_mul(self.shape[1])
    }

    fn support(&self, _: usize) -> Support {
        Support::up_to(self.level_count as u64 - 1)
    }

    fn statistic(&self, x: &[f64], mut out: &mut [f64]) {
        let image =
            Image { shape: self.shape, pixels: x.iter().map(|&level| level as u8).collect() };
        out.fill(0.0);
        for (filter, bins) in &*self.features {
            let counts = out.split_off_mut(..bins.len()).unwrap_or_default();
            bins.add_counts(&filter.compute_responses(&image, true), 1.0, counts);
        }
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_unconstrained(&self) -> bool {
        true
    }
}

impl Sampled for Texture {
    fn sweeper<'a, T: Real>(
        &'a self,
        theta: &'a [T],
        chains: usize,
        rng: &mut SeededRng,
    ) -> Result<Box<dyn Sweeper + 'a>> {
        crate::gibbs::require_summable(theta)?;
        crate::family::sample_size(chains.saturating_mul(self.features.len()), self.width())?;
        Ok(Box::new(T::widened(theta, |theta| ImageChains::start(self, theta, chains, rng))))
    }

    /// It is always estimated, which is practical only for small images.
    fn normalizer<T: Real>(&self, theta: &[T], ais: &Ais) -> Result<Estimate> {
        T::widened(theta, |theta| {
            ais.anneal_from_uniform(self, theta, self.level_count, &|x| {
                self.compute_log_weight(theta, x)
            })
        })
    }

    fn score<T: Real>(
        &self,
        theta: &[T],
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        let rows = Rows::<f64>::read(data, self.width(), |column| self.support(column), None)?;
        let images = rows.values.chunks(rows.width).zip(&rows.weights);
        let total = T::widened(theta, |theta| {
            images.map(|(x, weight)| weight * self.compute_log_weight(theta, x)).sum()
        });
        Ok(Estimate::exact(total) - self.normalizer(theta, ais)? * rows.total_weight())
    }
}

impl<T: Real> Point<Natural, Texture, T> {
    /// The potential of each filter, with a value for each of its bins.
    pub fn potentials(&self) -> Vec<&[T]> {
        self.manifold().split(self.coords()).collect()
    }

    /// The same potentials on images of another `shape`.
    pub fn with_shape(&self, shape: [usize; 2]) -> Result<Self> {
        Point::new(Texture { shape, ..self.manifold().clone() }, self.coords())
    }

    /// An image of `shape`, after `sweeps` Gibbs sweeps from white noise. It can be tiled without seams.
    pub fn synthesize(
        &self,
        shape: [usize; 2],
        sweeps: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<DMatrix<f64>> {
        let model = self.with_shape(shape)?;
        let mut gibbs = model.gibbs(1, rng)?;
        gibbs.sweep(sweeps)?;
        Ok(DMatrix::from_row_slice(shape[0], shape[1], gibbs.state(0)?))
    }
}
