//! The interface between EM and one part of a model.

use std::fmt::Debug;

use crate::Result;
use crate::data::VarianceFloor;
use crate::family::{EstimateStatus, FlooredVariance, Quantity};
use crate::fitting::ExpectedStatistics;

/// Parameters whose terms in EM's expected log-likelihood are separate from the others'. The methods are those of
/// [`LatentModel`](crate::fitting::LatentModel), on the part's own coordinates and sums.
pub trait ModelPart: Debug + Send + Sync {
    fn coordinate_count(&self) -> usize;

    fn sum_count(&self) -> usize;

    fn parameter_count(&self) -> usize;

    /// The M step. `next` begins as a copy of `statistics.p`.
    fn maximize(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus>;

    /// The expected log-likelihood plus the log-prior, in the units of the sums.
    fn compute_expected_objective(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64;

    /// Writes the gradient of the objective per unit of weight, and returns whether there is one.
    fn write_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
        gradient: &mut [f64],
    ) -> bool;

    fn compute_log_prior(&self, _p: &[f64]) -> f64 {
        0.0
    }

    fn compute_divergence(&self, _p: &[f64], _q: &[f64]) -> f64 {
        0.0
    }

    fn project(&self, p: &mut [f64]) -> bool;

    fn apply_floor(&self, _floor: VarianceFloor<'_>, _p: &mut [f64]) -> Vec<FlooredVariance> {
        Vec::new()
    }

    fn list_free_indices(&self, p: &[f64]) -> Vec<usize>;

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>);

    /// Relabels the components, so that the new `i` is the old `order[i]`.
    fn permute(&self, p: &mut [f64], order: &[usize]);
}
