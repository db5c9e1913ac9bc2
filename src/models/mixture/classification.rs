//! The classification loss, which the integrated completed likelihood adds to the BIC.

use super::DynMixture;
use super::kernel::Posterior;
use crate::Result;
use crate::data::Dataset;
use crate::family::batch::{Block, Layout};
use crate::numeric::Real;
use crate::simd::math::min_exponent;

/// The weighted sum of `-ln` of `probabilities`, each of which is at least the reciprocal of a component count.
pub(super) fn sum_negative_logs<T: Real>(probabilities: &[T], weights: &[T]) -> f64 {
    // A run of equal weights needs one logarithm, and a product of this length cannot underflow.
    const RUN_LENGTH: usize = 16;
    let sum_run = |(probabilities, weights): (&[T], &[T])| -> f64 {
        if weights.iter().all(|&weight| weight == weights[0]) {
            return weights[0].f64() * probabilities.iter().map(|x| x.f64()).product::<f64>().ln();
        }
        probabilities.iter().zip(weights).map(|(x, weight)| weight.f64() * x.f64().ln()).sum()
    };
    -probabilities.chunks(RUN_LENGTH).zip(weights.chunks(RUN_LENGTH)).map(sum_run).sum::<f64>()
}

impl<T: Real> DynMixture<T> {
    /// The mean over the rows of `-ln` of the largest posterior probability of a component. It is faster for
    /// components that are known to share a covariance if `is_tied`.
    pub(crate) fn measure_classification_loss(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
        is_tied: bool,
    ) -> Result<f64> {
        if self.component_count() == 1 {
            return Ok(0.0);
        }
        let data = data.compressed();
        let sums = data.sweep::<T>(self.dim(), 1, Vec::new(), &|| {
            let layout = Layout::for_components(self.component(), self.component_count(), p, p)
                .with_blocks_of(data)
                .with_tied_covariance(is_tied);
            let mut posterior =
                Posterior::new(self.component().create_kernel(&layout), self.split(p).1);
            let mut log_densities = Block::default();
            Ok(Box::new(move |batch, sums, _| {
                log_densities.reshape(batch.x.rows(), 1);
                log_densities.fill(0.0);
                posterior.infer(&batch.x, min_exponent::<T>(), log_densities.column_mut(0));
                // The largest unnormalized responsibility is 1, so a row's scale is its largest probability.
                sums[0] += sum_negative_logs(posterior.scales.column(0), batch.weights.column(0));
                Ok(())
            }))
        })?;
        Ok(sums[0] / data.rows() as f64)
    }
}
