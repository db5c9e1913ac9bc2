//! The `LatentModel`, `Initializer` and `Bootstrap` implementations of a mixture with noise.
//!
//! The coordinates are those of the mixture, and then the logit of the noise weight.

use super::passes::{get_inner_mut, split_logit};
use super::search::NoiseSearch;
use super::{
    MIN_NOISE_LOGIT, NoiseRegion, NoisyMixture, WithNoise, list_continuous_supports, scale_weights,
};
use crate::data::{Dataset, Observations, Schema, Series};
use crate::distributions::Bernoulli;
use crate::family::{
    Estimable, EstimateStatus, FlooredVariance, Generative, Parametrized, Quantity, SearchStrategy,
    Standing, SufficientStatistics, VarianceFloor,
};
use crate::fitting::{
    DataUsage, EStepRequest, EStepResult, ExpectedStatistics, Initializer, LatentModel,
    create_strategy_start,
};
use crate::mixture::HeldMixture;
use crate::mixture::forwarding::forward_data_methods;
use crate::numeric::special::{log_probabilities, logistic};
use crate::numeric::{Real, SeededRng};
use crate::uncertainty::Bootstrap;
use crate::{Error, ErrorKind, Result};

/// The statistics of the mixture, whose weight is its total responsibility, and that total of the noise.
fn split_statistics(statistics: ExpectedStatistics<'_>) -> (ExpectedStatistics<'_>, f64) {
    let (values, totals) = statistics.sums.values.split_at(statistics.sums.values.len() - 2);
    let sums = SufficientStatistics { weight: totals[0], ..statistics.sums.part(values) };
    let (p, centre) = (split_logit(statistics.p).0, split_logit(statistics.centre).0);
    (ExpectedStatistics { p, centre, sums }, totals[1])
}

/// Raises the noise logit of `p` to `MIN_NOISE_LOGIT`, and returns whether it was finite.
fn project_logit(p: &mut [f64]) -> bool {
    let Some(noise_logit) = p.last_mut() else { return false };
    let is_finite = noise_logit.is_finite();
    *noise_logit = noise_logit.max(MIN_NOISE_LOGIT);
    is_finite
}

impl<F: Estimable> NoisyMixture<F> {
    /// The parameters at `p` that `clusters` describes, and then the noise weight.
    pub(super) fn list_quantities(&self, clusters: &impl LatentModel, p: &[f64]) -> Vec<Quantity> {
        let mut quantities = clusters.describe(&scale_weights(p, self.clusters.manifold().k()));
        let noise_logit = split_logit(p).1;
        let standing =
            if noise_logit > MIN_NOISE_LOGIT { Standing::Identified } else { Standing::Boundary };
        quantities.push(Quantity::of_logit("noise_weight", noise_logit).with_standing(standing));
        quantities
    }
}

impl<F: Estimable> LatentModel for NoisyMixture<F> {
    type Real = f64;
    type Data<'a> = Dataset<'a>;

    forward_data_methods!(clusters);

    fn coordinates(&self) -> Vec<f64> {
        [self.clusters.coords(), &[self.noise_logit]].concat()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        crate::error::require_count("coordinates", self.clusters.coords().len() + 1, p.len())?;
        let (inner, noise_logit) = split_logit(p);
        Self::new(self.clusters.with_coordinates(inner)?, noise_logit, self.region.clone())
    }

    /// As in mclust, the noise has two: its weight and its volume.
    fn parameter_count(&self) -> usize {
        self.clusters.parameter_count() + 2
    }

    fn sum_count(&self) -> usize {
        self.clusters.sum_count() + 2
    }

    fn e_step(&self, data: &Dataset<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        match request.is_single_precision.then(|| data.get_single_precision()).flatten() {
            Some(copy) => self.create_passes().run_e_step(copy, request, true),
            None => self.create_passes().run_e_step(data, request, true),
        }
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let (inner, noise_total) = split_statistics(statistics);
        if inner.sums.weight == 0.0 {
            return Err(Error::degenerate("every row belongs to the noise"));
        }
        next[inner.p.len()] = (noise_total.ln() - inner.sums.weight.ln()).max(MIN_NOISE_LOGIT);
        self.clusters.m_step(inner, get_inner_mut(next))
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let ((inner, noise_total), (maximum, maximum_logit)) =
            (split_statistics(statistics), split_logit(maximum));
        let [log_weights, maximum_log_weights] =
            [split_logit(q).1, maximum_logit].map(log_probabilities);
        self.clusters.expected_log_likelihood(inner, maximum, split_logit(q).0)
            + inner.sums.weight * (log_weights[0] - maximum_log_weights[0])
            + noise_total * (log_weights[1] - maximum_log_weights[1])
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        project_logit(p) && self.clusters.project_to_constraints(get_inner_mut(p))
    }

    fn project_for_e_step(&self, p: &mut [f64]) -> bool {
        project_logit(p) && self.clusters.project_for_e_step(get_inner_mut(p))
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        self.list_quantities(&self.clusters, p)
    }

    fn compute_mean_log_likelihood(&self, data: &Dataset<'_>, p: &[f64]) -> Result<f64> {
        Ok(self.create_passes().run_e_step(data, EStepRequest::at(p), false)?.mean_log_likelihood)
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        self.clusters.apply_floor(floor, get_inner_mut(p))
    }

    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        let (next, next_logit) = split_logit(next);
        let mut gradient = self.clusters.compute_gradient(split_statistics(statistics).0, next)?;
        gradient.iter_mut().for_each(|x| *x *= logistic(-next_logit));
        gradient.push(logistic(next_logit) - logistic(split_logit(statistics.p).1));
        Some(gradient)
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        let ((p, p_logit), (q, q_logit)) = (split_logit(p), split_logit(q));
        logistic(-p_logit) * self.clusters.divergence(p, q)
            + Bernoulli.relative_entropy(&[p_logit], &[q_logit])
    }

    fn step_cost(&self, data: &Dataset<'_>) -> usize {
        self.clusters.step_cost(data).saturating_add(data.rows().saturating_mul(12))
    }

    fn search_strategy<'a>(
        &'a self,
        data: &'a Dataset<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        Some(Box::new(NoiseSearch {
            inner: self.clusters.search_strategy(data)?,
            passes: self.create_passes(),
            project: Box::new(|p| self.clusters.project_to_constraints(p)),
            row_count: data.rows(),
        }))
    }

    fn validate_result(&self, p: &[f64]) -> Result<()> {
        self.clusters.validate_result(split_logit(p).0)
    }

    fn list_free_indices(&self) -> Vec<usize> {
        let mut indices = self.clusters.list_free_indices();
        indices.push(self.clusters.coords().len());
        indices
    }

    fn identifiable_count(&self) -> usize {
        self.clusters.identifiable_count() + 1
    }

    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        match index + 1 < p.len() {
            true => self.clusters.displace(get_inner_mut(p), index, change),
            false => p[index] += change,
        }
    }

    fn align(&self, reference: &[f64], p: &mut [f64]) {
        self.clusters.align(split_logit(reference).0, get_inner_mut(p));
    }

    fn describe_structure(&self) -> String {
        format!("{} with noise in {:?}", self.clusters.describe_structure(), self.region)
    }
}

impl<F: Estimable> Initializer for WithNoise<F> {
    type Model<T: Real> = NoisyMixture<F>;
    const MAY_HAVE_INPUTS: bool = false;

    fn create_template<T: Real>(&self, _: usize) -> Result<NoisyMixture<F>> {
        let reason = "the default noise region needs the data in memory: give one with `in_region`";
        let region =
            self.region.clone().ok_or_else(|| Error::new(ErrorKind::Unsupported, reason))?;
        NoisyMixture::new(
            HeldMixture::create_template(&self.family, self.has_equal_weights)?,
            0.0,
            region,
        )
    }

    fn create_template_for<T: Real>(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<NoisyMixture<F>> {
        if self.region.is_some() {
            return self.create_template::<T>(0);
        }
        let clusters = HeldMixture::create_template(&self.family, self.has_equal_weights)?;
        let supports = list_continuous_supports(&self.family)?;
        let data = clusters.bind(data)?;
        let region =
            NoiseRegion::enclose(&data, &supports).map_err(|error| data.locate_error(error))?;
        NoisyMixture::new(clusters, 0.0, region)
    }

    fn create_start<T: Real>(
        &self,
        template: &NoisyMixture<F>,
        data: &Dataset<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        create_strategy_start(template, data, rng)
    }

    fn embed<T: Real>(
        &self,
        template: &NoisyMixture<F>,
        smaller: &NoisyMixture<F>,
    ) -> Option<Vec<f64>> {
        let mut p = template.clusters.embed_smaller(&smaller.clusters)?;
        p.push(smaller.noise_logit);
        Some(p)
    }
}

impl<F: Estimable + Generative> Bootstrap for NoisyMixture<F> {
    fn simulate_replicate(
        &self,
        _: &(impl Observations + ?Sized),
        row_count: usize,
        rng: &mut SeededRng,
    ) -> Result<Series> {
        Series::new(&self.sample(row_count, rng)?)
    }
}
