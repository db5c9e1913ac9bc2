//! Making a mixture with noise, reading it, and inferring the source of a row.

use std::fmt;

use nalgebra::{DMatrix, DVector, Dim};
use rand::Rng;

use super::passes::NoisePasses;
use super::{MIN_NOISE_LOGIT, NoiseRegion, NoisyMixture, list_continuous_supports};
use crate::data::Observations;
use crate::family::{Estimable, Generative, Standard};
use crate::fitting::LatentModel;
use crate::geometry::Point;
use crate::mixture::{HeldMixture, Mixture, MixturePart};
use crate::numeric::special::{arg_max, logistic, logit};
use crate::numeric::{Real, require_size, seeded};
use crate::selection::score;
use crate::{Error, Result};

/// The posterior probabilities of each row under a [`NoisyMixture`]. Those of one row sum to 1.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NoisePosteriors {
    /// The probability of each component (in columns) for each observation (in rows).
    pub components: DMatrix<f64>,
    /// The probability that each observation is noise.
    pub noise: DVector<f64>,
}

impl<F: Estimable, K: Dim, T: Real> Point<Standard, Mixture<F, K>, T> {
    /// The distribution that is uniform in `region` with probability `weight`, and is otherwise this mixture.
    pub fn with_noise(&self, weight: f64, region: NoiseRegion) -> Result<NoisyMixture<F>> {
        let is_valid = weight < 1.0 && logit(weight) >= MIN_NOISE_LOGIT;
        Error::require(is_valid, "the noise weight", weight, "at least 1e-13 and below 1")?;
        NoisyMixture::new(self.holding(&[])?, logit(weight), region)
    }
}

impl<F: Estimable> NoisyMixture<F> {
    pub(super) fn new(
        clusters: HeldMixture<F>,
        noise_logit: f64,
        region: NoiseRegion,
    ) -> Result<Self> {
        region.validate_supports(&list_continuous_supports(clusters.manifold())?)?;
        let is_valid = noise_logit.is_finite() && noise_logit >= MIN_NOISE_LOGIT;
        let expected = format_args!("finite and at least {MIN_NOISE_LOGIT}");
        Error::require(is_valid, "the logit of the noise weight", noise_logit, expected)?;
        Ok(Self { clusters, noise_logit, region })
    }

    pub(super) fn create_passes<T: Real>(&self) -> NoisePasses<'_, T> {
        NoisePasses { mixture: self.clusters.manifold(), region: &self.region }
    }

    /// The weight of the noise. A fit to data without noise gives a small one, and never less than about 1e-13.
    pub fn noise_weight(&self) -> f64 {
        logistic(self.noise_logit)
    }

    /// The weight of each component. They sum to 1 minus the [`noise_weight`](Self::noise_weight).
    pub fn weights(&self) -> Vec<f64> {
        self.clusters
            .weights()
            .into_iter()
            .map(|weight| weight * logistic(-self.noise_logit))
            .collect()
    }

    /// The components. After a fit from scratch they are in order of their first column's mean.
    pub fn components(&self) -> Vec<Point<Standard, F>> {
        self.clusters.components()
    }

    /// The distribution of the rows that are not noise.
    pub fn mixture(&self) -> &Point<Standard, Mixture<F>> {
        self.clusters.mixture()
    }

    /// The region of the noise, which a `refit` keeps.
    pub fn region(&self) -> &NoiseRegion {
        &self.region
    }

    /// The same model, in which a `refit` keeps `parts` of the [`mixture`](Self::mixture) fixed. The noise weight
    /// stays free.
    pub fn holding(&self, parts: &[MixturePart<'_>]) -> Result<Self> {
        Ok(Self { clusters: self.clusters.holding(parts)?, ..self.clone() })
    }

    /// The most probable component of each observation, or `None` where noise is more probable than any.
    #[doc(alias = "predict")]
    pub fn classify(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<Option<usize>>> {
        let (data, component_count) = (self.bind_for_scoring(data)?, self.clusters.manifold().k());
        let mut labels = vec![None; data.rows()];
        self.create_passes().visit_posteriors(
            &self.coordinates(),
            &data,
            0,
            vec![&mut labels],
            &|posterior, _, out| {
                for (row, label) in out[0][..posterior.batch.x.rows()].iter_mut().enumerate() {
                    *label = Some(arg_max(posterior.get_row(row))).filter(|&k| k < component_count);
                }
            },
        )?;
        Ok(labels)
    }

    /// The probability of each component, and of the noise, for each observation.
    #[doc(alias = "responsibilities", alias = "predict_proba")]
    pub fn posteriors(&self, data: &(impl Observations + ?Sized)) -> Result<NoisePosteriors> {
        let (data, component_count) = (self.bind_for_scoring(data)?, self.clusters.manifold().k());
        require_size(
            "the number of posterior probabilities",
            data.rows().saturating_mul(component_count),
        )?;
        let (mut components, mut noise) =
            (DMatrix::zeros(data.rows(), component_count), DVector::zeros(data.rows()));
        let columns =
            components.as_mut_slice().chunks_exact_mut(data.rows()).chain([noise.as_mut_slice()]);
        self.create_passes().visit_posteriors(
            &self.coordinates(),
            &data,
            0,
            columns.collect(),
            &|posterior, _, out| {
                let row_count = posterior.batch.x.rows();
                for (k, out) in out.iter_mut().enumerate() {
                    out[..row_count]
                        .copy_from_slice(&posterior.probabilities.column(k)[..row_count]);
                }
            },
        )?;
        Ok(NoisePosteriors { components, noise })
    }

    /// The log-density of each row. Row weights play no part.
    pub fn log_densities(&self, data: &(impl Observations + ?Sized)) -> Result<Vec<f64>> {
        let data = self.bind_for_scoring(data)?;
        let mut values = vec![0.0; data.rows()];
        self.create_passes().visit_posteriors(
            &self.coordinates(),
            &data,
            0,
            vec![&mut values],
            &|posterior, _, out| {
                let row_count = posterior.batch.x.rows();
                out[0][..row_count].copy_from_slice(&posterior.log_densities[..row_count]);
            },
        )?;
        Ok(values)
    }

    /// The total log-density of the rows, each counted by its weight.
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        Ok(score(self, data)?.log_likelihood)
    }

    /// `count` independent observations, one in each row.
    pub fn sample<R: Rng + ?Sized>(&self, count: usize, rng: &mut R) -> Result<DMatrix<f64>>
    where
        F: Generative,
    {
        let mut rows = self.mixture().sample(count, rng)?;
        self.region.replace_rows(self.noise_weight(), &mut seeded(rng.next_u64()), &mut rows);
        Ok(rows)
    }
}

/// Its parameters in ordinary units, one on each line.
impl<F: Estimable> fmt::Display for NoisyMixture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::family::list(&self.list_quantities(self.mixture(), &self.coordinates()), f)
    }
}
