//! Components from a family with no inputs. Their coordinates and sums are those of its mixture.

use std::fmt::Debug;
use std::sync::Arc;

use super::ModelPart;
use crate::Result;
use crate::data::VarianceFloor;
use crate::family::batch::{Block, Kernel, Layout};
use crate::family::{
    Estimable, EstimateStatus, FlooredVariance, Parametrized, Quantity, SearchStrategy, Standard,
    count_identifiable_parameters, count_shared_parameters, observed_width,
};
use crate::fitting::ExpectedStatistics;
use crate::geometry::Point;
use crate::mixture::Mixture;
use crate::numeric::special::times;
use crate::regression::design::{FixedColumn, Responses};
use crate::simd::elementwise::weighted_sum;

/// A type-erased family.
pub trait PlainFamily: Debug + Send + Sync {
    fn describe_responses(&self) -> Responses;

    /// `count` components, whose parameters belong to an `owner` such as `state[1]`.
    fn create_components(
        &self,
        count: usize,
        owner: &'static str,
    ) -> Result<Arc<dyn PlainComponents>>;
}

impl<F: Estimable> PlainFamily for F {
    fn describe_responses(&self) -> Responses {
        let mut missing_groups = Vec::new();
        self.list_missing_groups(&mut missing_groups);
        let supports =
            (0..observed_width(self)).map(|j| self.support(self.observed_column(j))).collect();
        Responses::Plain { schema: self.column_schema().cloned(), supports, missing_groups }
    }

    fn create_components(
        &self,
        count: usize,
        owner: &'static str,
    ) -> Result<Arc<dyn PlainComponents>> {
        let mixture = Mixture::of(self.clone(), count);
        Point::<Standard, _>::count_validated_coordinates(&mixture)?;
        Ok(Arc::new(MixtureComponents { mixture, owner }))
    }
}

pub trait PlainComponents: ModelPart {
    fn create_kernel(&self, p: &[f64], centre: &[f64], has_missing: bool) -> Box<dyn Kernel<f64>>;

    /// The starts and moves of the mixture with constant weights.
    fn create_strategy(&self) -> Option<Box<dyn SearchStrategy<f64>>>;

    fn compute_sort_key(&self, p: &[f64], component: usize) -> Vec<f64>;

    fn displace(&self, p: &mut [f64], index: usize, change: f64);

    fn check_normalization(&self, p: &[f64]) -> Result<()>;
}

/// The mixture's weights are the components' shares of the rows, and are not parameters.
#[derive(Debug)]
struct MixtureComponents<F: Estimable> {
    mixture: Mixture<F>,
    owner: &'static str,
}

/// A family's kernel, which also sums each component's weight.
struct TotallingKernel {
    kernel: Box<dyn Kernel<f64>>,
    totals_start: usize,
}

impl Kernel<f64> for TotallingKernel {
    fn load(&mut self, x: &Block<f64>) {
        self.kernel.load(x);
    }

    fn score(&mut self, x: &Block<f64>, out: &mut Block<f64>) {
        self.kernel.score(x, out);
    }

    fn accumulate(&mut self, x: &Block<f64>, weights: &Block<f64>, sums: &mut [f64]) {
        let (sums, totals) = sums.split_at_mut(self.totals_start);
        self.kernel.accumulate(x, weights, sums);
        (0..weights.width())
            .for_each(|c| totals[c] += weighted_sum(weights.column(c), FixedColumn::Ones.get(x)));
    }

    fn add_deferred(&mut self, x: &Block<f64>, out: &mut [f64]) {
        self.kernel.add_deferred(x, out);
    }
}

impl<F: Estimable> PlainComponents for MixtureComponents<F> {
    fn create_kernel(&self, p: &[f64], centre: &[f64], has_missing: bool) -> Box<dyn Kernel<f64>> {
        let (family, count) = (self.mixture.observable(), self.mixture.k());
        let layout = Layout::new(family, count, FixedColumn::COUNT, p, centre)
            .with_missing_values(has_missing);
        Box::new(TotallingKernel {
            kernel: layout.kernel(family),
            totals_start: count * family.sum_count(),
        })
    }

    fn create_strategy(&self) -> Option<Box<dyn SearchStrategy<f64>>> {
        self.mixture.search_strategy()
    }

    fn compute_sort_key(&self, p: &[f64], component: usize) -> Vec<f64> {
        let (family, mut key) = (self.mixture.observable(), Vec::new());
        family.sort_key(
            &p[component * family.standard_count()..][..family.standard_count()],
            &mut key,
        );
        key
    }

    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        self.mixture.displace(p, index, change);
    }

    fn check_normalization(&self, p: &[f64]) -> Result<()> {
        self.mixture.check_normalization(p)
    }
}

impl<F: Estimable> ModelPart for MixtureComponents<F> {
    fn coordinate_count(&self) -> usize {
        self.mixture.standard_count()
    }

    fn sum_count(&self) -> usize {
        Estimable::sum_count(&self.mixture)
    }

    fn parameter_count(&self) -> usize {
        let (family, count) = (self.mixture.observable(), self.mixture.k());
        count * count_identifiable_parameters(family)
            - (count - 1) * count_shared_parameters(family)
    }

    fn maximize(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let status = self.mixture.estimate(statistics.centre, statistics.sums, next)?;
        let count = self.mixture.k();
        let totals = &statistics.sums.values[statistics.sums.values.len() - count..];
        crate::hmm::write_log_fractions(totals, self.mixture.split_mut(next).1);
        Ok(status)
    }

    fn compute_expected_objective(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        let (mixture, sums) = (&self.mixture, statistics.sums);
        let components = mixture
            .split(maximum)
            .0
            .zip(mixture.split(q).0)
            .zip(&sums.values[sums.values.len() - mixture.k()..]);
        let divergence: f64 = components
            .map(|((best, q), &total)| times(total, mixture.observable().relative_entropy(best, q)))
            .sum();
        mixture.compute_constraint_residual(statistics.centre, sums, maximum, q) - divergence
    }

    fn write_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
        gradient: &mut [f64],
    ) -> bool {
        let has_gradient = self.mixture.write_gradient(next, statistics.p, gradient);
        self.mixture.split_mut(gradient).1.fill(0.0);
        has_gradient
    }

    fn compute_divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        let (components, log_shares) = self.mixture.split(p);
        let terms = components.zip(self.mixture.split(q).0).zip(log_shares);
        terms
            .map(|((p, q), log)| times(log.exp(), self.mixture.observable().relative_entropy(p, q)))
            .sum()
    }

    fn project(&self, p: &mut [f64]) -> bool {
        self.mixture.project_to_constraints(p)
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        let mut floored = Vec::new();
        self.mixture.apply_floor(floor, p, &mut floored);
        floored
    }

    fn list_free_indices(&self, p: &[f64]) -> Vec<usize> {
        (0..p.len() - self.mixture.k()).collect()
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        for (index, component) in self.mixture.split(p).0.enumerate() {
            Quantity::describe_with_prefix(out, (self.owner, index), |out| {
                self.mixture.observable().describe(component, out)
            });
        }
    }

    fn permute(&self, p: &mut [f64], order: &[usize]) {
        let (components, log_shares) = self.mixture.split(p);
        let components: Vec<&[f64]> = components.collect();
        let permuted: Vec<f64> = order
            .iter()
            .flat_map(|&old| components[old])
            .chain(order.iter().map(|&old| &log_shares[old]))
            .copied()
            .collect();
        p.copy_from_slice(&permuted);
    }
}
