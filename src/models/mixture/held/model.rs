//! The `LatentModel`, `Initializer` and `Bootstrap` implementations of a mixture with holds.

use std::borrow::Cow;

use super::holds::HoldExtent;
use super::search::HeldSearch;
use super::{EqualWeights, HeldMixture};
use crate::Result;
use crate::data::{Dataset, Observations, Schema, Series};
use crate::family::{
    Estimable, EstimateStatus, FlooredVariance, Generative, Quantity, SearchStrategy, VarianceFloor,
};
use crate::fitting::{
    DataUsage, EStepRequest, EStepResult, ExpectedStatistics, Initializer, LatentModel,
    create_strategy_start,
};
use crate::geometry::Manifold;
use crate::mixture::forwarding::forward_data_methods;
use crate::numeric::{Real, SeededRng};
use crate::uncertainty::Bootstrap;

impl<F: Estimable> HeldMixture<F> {
    /// The mixture's own M step, except that a component that is held whole is not estimated.
    fn estimate_without_holds(
        &self,
        mut statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let extents = &self.holds.extents;
        // A partly held component is derived from the plain M step, and not from a Newton step.
        statistics.sums.keeps_latents |= extents.contains(&HoldExtent::Partial);
        let sums = statistics.sums;
        if !extents.contains(&HoldExtent::Whole) {
            return self.mixture.m_step(statistics, next);
        }
        // A component with no weight keeps its parameters.
        let mut values = sums.values.to_vec();
        (values[sums.values.len() - extents.len()..].iter_mut().zip(extents))
            .filter(|(_, extent)| **extent == HoldExtent::Whole)
            .for_each(|(total, _)| *total = 0.0);
        let status = self
            .mixture
            .m_step(ExpectedStatistics { sums: sums.part(&values), ..statistics }, next)?;
        self.estimate_weights(statistics, next).map(|()| status)
    }

    /// Writes the estimate of the weights without holds.
    fn estimate_weights(&self, statistics: ExpectedStatistics<'_>, p: &mut [f64]) -> Result<()> {
        let family = self.mixture.manifold();
        let totals = family.split_sums(statistics.centre, statistics.sums).1;
        family.latent().estimate(&[], totals, family.split_mut(p).1).map(drop)
    }

    /// The M step without holds, given `maximum`, the M step within them. The mixture states its expected
    /// log-likelihood in terms of this point.
    fn compute_target<'a>(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &'a [f64],
    ) -> Result<Cow<'a, [f64]>> {
        let mut target = Cow::Borrowed(maximum);
        if self.holds.extents.contains(&HoldExtent::Partial) {
            self.estimate_without_holds(statistics, target.to_mut())?;
        } else if !self.holds.parts.is_empty() {
            self.estimate_weights(statistics, target.to_mut())?;
        }
        Ok(target)
    }

    /// Applies `project`, a projection of the mixture, and keeps the held values. Returns whether `p` is valid.
    fn project_within_holds(&self, p: &mut [f64], project: &dyn Fn(&mut [f64]) -> bool) -> bool {
        self.holds.restore(self.mixture.coords(), p);
        let is_valid = project(p);
        // Normalizing may have rounded the held values.
        self.holds.restore(self.mixture.coords(), p);
        is_valid
    }
}

impl<F: Estimable> LatentModel for HeldMixture<F> {
    type Real = f64;
    type Data<'a> = Dataset<'a>;

    forward_data_methods!(mixture);

    fn coordinates(&self) -> Vec<f64> {
        self.mixture.coordinates()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        Ok(Self { mixture: self.mixture.with_coordinates(p)?, holds: self.holds.clone() })
    }

    fn parameter_count(&self) -> usize {
        let family = self.mixture.manifold();
        let dimension_count = family.dim() - family.count_redundant_dimensions();
        dimension_count
            .saturating_sub(self.holds.dimension_count)
            .min(self.mixture.parameter_count())
    }

    fn sum_count(&self) -> usize {
        LatentModel::sum_count(&self.mixture)
    }

    fn e_step(&self, data: &Dataset<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        self.mixture.e_step(data, request)
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let (family, reference) = (self.mixture.manifold().observable(), self.mixture.coords());
        let status = self.estimate_without_holds(statistics, next)?;
        if status == EstimateStatus::Done || !statistics.sums.can_recentre {
            self.holds.constrain_components(family, reference, statistics.p, next)?;
            self.holds.restore(reference, next);
        }
        Ok(status)
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let target = self.compute_target(statistics, maximum);
        target
            .map_or(f64::NAN, |target| self.mixture.expected_log_likelihood(statistics, &target, q))
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.project_within_holds(p, &|p| self.mixture.project_to_constraints(p))
    }

    fn project_for_e_step(&self, p: &mut [f64]) -> bool {
        self.project_within_holds(p, &|p| self.mixture.project_for_e_step(p))
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        let mut quantities = self.mixture.describe(p);
        self.holds.remove_held(&mut quantities);
        quantities
    }

    fn compute_mean_log_likelihood(&self, data: &Dataset<'_>, p: &[f64]) -> Result<f64> {
        self.mixture.compute_mean_log_likelihood(data, p)
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        let mut floored = self.mixture.apply_floor(floor, p);
        self.holds.restore(self.mixture.coords(), p);
        floored.retain(|variance| !self.holds.holds_variance(variance.component, variance.column));
        floored
    }

    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        let target = self.compute_target(statistics, next).ok()?;
        let mut gradient = self.mixture.compute_gradient(statistics, &target)?;
        self.holds.project_gradient(statistics.p, &mut gradient);
        Some(gradient)
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.mixture.divergence(p, q)
    }

    fn step_cost(&self, data: &Dataset<'_>) -> usize {
        self.mixture.step_cost(data)
    }

    fn search_strategy<'a>(
        &'a self,
        data: &'a Dataset<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        let unconstrained = self.mixture.search_strategy(data)?;
        Some(Box::new(HeldSearch {
            unconstrained,
            holds: &self.holds,
            reference: self.mixture.coords(),
        }))
    }

    fn validate_result(&self, p: &[f64]) -> Result<()> {
        if self.holds.extents.iter().any(|&extent| extent != HoldExtent::None) {
            let [expected, actual] = [self.mixture.coords(), p].map(|p| self.mixture.describe(p));
            self.holds.validate_values(&expected, &actual)?;
        }
        self.mixture.validate_result(p)
    }

    fn list_free_indices(&self) -> Vec<usize> {
        self.mixture
            .list_free_indices()
            .into_iter()
            .filter(|&index| !self.holds.is_held[index])
            .collect()
    }

    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        self.mixture.displace(p, index, change);
    }

    /// Holds identify the components, unless relabelling leaves every held value as it is.
    fn align(&self, reference: &[f64], p: &mut [f64]) {
        let mut aligned = p.to_vec();
        self.mixture.align(reference, &mut aligned);
        let mut pairs = aligned.iter().zip(&*p).zip(&self.holds.is_held);
        if pairs.all(|((after, before), &is_held)| !is_held || after == before) {
            p.copy_from_slice(&aligned);
        }
    }

    fn describe_structure(&self) -> String {
        format!("{} holding {:?}", self.mixture.describe_structure(), self.holds.parts)
    }
}

impl<F: Estimable> Initializer for EqualWeights<F> {
    type Model<T: Real> = HeldMixture<F>;
    const MAY_HAVE_INPUTS: bool = false;

    fn create_template<T: Real>(&self, _: usize) -> Result<HeldMixture<F>> {
        HeldMixture::create_template(&self.0, true)
    }

    fn create_start<T: Real>(
        &self,
        template: &HeldMixture<F>,
        data: &Dataset<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        create_strategy_start(template, data, rng)
    }

    fn embed<T: Real>(
        &self,
        template: &HeldMixture<F>,
        smaller: &HeldMixture<F>,
    ) -> Option<Vec<f64>> {
        template.embed_smaller(smaller)
    }
}

impl<F: Estimable + Generative> Bootstrap for HeldMixture<F> {
    fn simulate_replicate(
        &self,
        data: &(impl Observations + ?Sized),
        row_count: usize,
        rng: &mut SeededRng,
    ) -> Result<Series> {
        self.mixture.simulate_replicate(data, row_count, rng)
    }
}
