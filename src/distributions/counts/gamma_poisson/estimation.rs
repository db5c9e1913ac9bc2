//! The sums of the negative binomial, and its Newton step in the dispersion.

use super::kernel::GammaPoissonKernel;
use super::{GammaPoisson, get_scale, write_coordinates};
use crate::Result;
use crate::distributions::latent_scale::{LatentScale, ScaleStatistics};
use crate::family::batch::{Kernel, Layout, combine_member_kernels};
use crate::family::*;
use crate::numeric::Real;

/// The sums are of 1, of the three coordinates of the E step, of the count and its squared deviation from the
/// mean, and of the log-probability's two derivatives in the dispersion.
const SUM_COUNT: usize = 8;

impl Estimable for GammaPoisson {
    crate::family::verified_normalization!();

    fn sum_count(&self) -> usize {
        SUM_COUNT
    }

    fn has_newton_step(&self) -> bool {
        true
    }

    /// A latent mean of zero marks the first pass.
    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre.copy_from_slice(&[x[0].max(1.0), 0.0, 0.0]);
    }

    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let [_, previous_mean, latent_mean, dispersion, mean, square, score, curvature] =
            std::array::from_fn::<_, SUM_COUNT, _>(|i| sums.values[i] / sums.values[0]);
        let (shift, inflation) = (mean - previous_mean, 1.0 + previous_mean * dispersion);
        let statistics = ScaleStatistics {
            scale: LatentScale { mean: latent_mean, dispersion },
            relative_mean: (1.0 + mean * dispersion) / inflation,
            score,
            curvature,
        };
        if sums.keeps_latents && latent_mean > 0.0 {
            write_coordinates(mean, statistics.estimate_by_em(), p);
            return Ok(EstimateStatus::Done);
        }
        let variance = square - shift * shift;
        let dispersion = if mean * mean == 0.0 {
            0.0
        } else if latent_mean == 0.0 || shift * shift > variance {
            // The derivatives were taken too far from the new mean, so this is the method of moments.
            ((variance - mean) / (mean * mean)).max(0.0)
        } else {
            let score = score - 0.5 * (shift / inflation).powi(2);
            ScaleStatistics { score, ..statistics }.estimate_by_newton(mean.recip())
        };
        write_coordinates(mean, LatentScale { mean: 1.0, dispersion }, p);
        Ok(EstimateStatus::Done)
    }

    /// A missing count has a score of zero, and adds no information about the dispersion.
    fn expected_sums(&self, p: &[f64], _: &[f64], out: &mut [f64]) {
        let variance = p[0] * (1.0 + p[0] * p[2]);
        out.copy_from_slice(&[1.0, p[0], p[1], p[2], p[0], variance, 0.0, 0.0]);
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        let variance = p[0] * (1.0 + p[0] * p[2]);
        let mean_score = if variance > 0.0 { (target[0] - p[0]) / variance } else { 0.0 };
        gradient.copy_from_slice(&[mean_score, 0.0, get_scale(p).compute_score(get_scale(target))]);
        true
    }

    fn compute_narrowing_gain(&self, _: &[f64], _: &[f64]) -> f64 {
        0.0
    }

    /// The variance-stabilizing transform at a size of 4.
    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push((0.25 * x[0]).sqrt().asinh());
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        out.extend([p[0], p[2]]);
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend([Quantity::positive("mean", p[0]), Quantity::positive("size", p[2].recip())]);
    }

    /// The latent mean is redundant. It follows the mean in the proportion that leaves no information latent.
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        if index == 0 {
            p[1] *= 1.0 + change * p[2] / (1.0 + p[0] * p[2]);
        }
        if index != 1 {
            p[index] += change;
        }
    }

    fn mismatch(&self, reference: &[f64], p: &[f64]) -> f64 {
        let [reference, p] = [reference, p].map(|p| [p[0], (p[0] * (1.0 + p[0] * p[2])).sqrt()]);
        let square = (p[0] - reference[0]).powi(2) + (p[1] - reference[1]).powi(2);
        square / (p[1].powi(2) + reference[1].powi(2) + f64::MIN_POSITIVE)
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        combine_member_kernels(layout, |column, p, _| {
            Box::new(GammaPoissonKernel::new(column, [p[0], p[1], p[2]]))
        })
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        Box::new(batch::MissingDataKernel::new(self, layout))
    }

    fn count_redundant_dimensions(&self) -> usize {
        1
    }
}
