//! The sums of the Weibull distribution, and its Newton step. They are in `z = k log(x/λ)`, at the coordinates
//! of the E step, where `eᶻ` would be a standard exponential.

use std::f64::consts::EULER_GAMMA;

use super::{LOG_DEVIATION, Weibull, compute_log_hazard};
use crate::family::batch::{Block, Kernel, Layout, MissingDataKernel, combine_member_kernels};
use crate::family::*;
use crate::numeric::Real;
use crate::numeric::linalg::add_scaled;
use crate::numeric::special::ln_factorial;
use crate::simd::column::write_ln;
use crate::simd::dispatch::*;
use crate::simd::elementwise::{fill, weighted_sum};
use crate::simd::math::{exp_above, min_exponent};
use crate::{Error, Result};

/// The sums are of 1, of the shape and the scale of the E step, and of `z`, `eᶻ`, `z eᶻ` and `z² eᶻ`.
const SUM_COUNT: usize = 7;

/// The shape of the first pass, at which no ratio of two values makes `eᶻ` overflow.
const INITIAL_SHAPE: f64 = 0.25;

/// The largest factor by which one step multiplies the shape.
const MAX_SHAPE_RATIO: f64 = 1e6;

/// The averages of the terms in `z`.
#[derive(Clone, Copy)]
struct HazardMoments {
    mean: f64,
    /// The average of `eᶻ`.
    mean_hazard: f64,
    /// The mean and the variance of `z`, with the rows weighted by `eᶻ`.
    tilted_mean: f64,
    tilted_variance: f64,
}

impl HazardMoments {
    /// The factor `t` on the shape that maximizes the profile log-likelihood `log t + t mean - K(t)`, for
    /// `K(t) = log E[exp(t z)]` expanded to second order about 1.
    fn solve_profile(self) -> f64 {
        let linear = (self.tilted_mean - self.mean).max(0.0) - self.tilted_variance;
        let root = (linear * linear + 4.0 * self.tilted_variance).sqrt();
        match linear < 0.0 {
            true => (root - linear) / (2.0 * self.tilted_variance),
            false => 2.0 / (root + linear),
        }
    }

    /// The value of `z` at the best scale for the factor `t` on the shape: `K(t) / t`, within the bounds that
    /// the convexity of `K` implies.
    fn estimate_offset(self, t: f64) -> f64 {
        let (log_hazard, change) = (self.mean_hazard.ln(), t - 1.0);
        let offset =
            (log_hazard + change * (self.tilted_mean + 0.5 * change * self.tilted_variance)) / t;
        if t < 1.0 { offset.min(log_hazard).max(self.mean) } else { offset.max(log_hazard) }
    }

    /// The factor on the shape, and the `z` of the scale, of the distribution under which the score has the same
    /// expectation as in the data. The equation for the reciprocal factor is monotone, and has one root.
    fn match_score(self) -> (f64, f64) {
        let hazard = self.mean_hazard;
        let constant = (1.0 - hazard) * hazard.ln() - self.mean + hazard * self.tilted_mean;
        let mut inverse = 1.0;
        for _ in 0..100 {
            let digamma = xsf::digamma(1.0 + inverse);
            let residual = constant
                - (1.0 - hazard) * ln_factorial(inverse)
                - inverse * (EULER_GAMMA + hazard * digamma);
            let slope = digamma + EULER_GAMMA + hazard * inverse * xsf::trigamma(1.0 + inverse);
            let change = (residual / slope).max(-0.9 * inverse);
            inverse += change;
            if change.abs() < 1e-9 * inverse || inverse * MAX_SHAPE_RATIO < 1.0 {
                break;
            }
        }
        (inverse.recip(), hazard.ln() - ln_factorial(inverse))
    }
}

/// The shape at which the variance is about that of `floor`. A shape below 1 cannot collapse, so it is not limited.
fn get_max_shape(floor: VarianceFloor<'_>, scale: f64) -> f64 {
    (LOG_DEVIATION * scale / floor.min_variance(0, scale).sqrt()).max(1.0)
}

impl Estimable for Weibull {
    crate::family::verified_normalization!();

    fn sum_count(&self) -> usize {
        SUM_COUNT
    }

    fn has_newton_step(&self) -> bool {
        true
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre.copy_from_slice(&[INITIAL_SHAPE, x[0]]);
    }

    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let [_, shape, scale, mean, mean_hazard, first, second] =
            std::array::from_fn::<_, SUM_COUNT, _>(|i| sums.values[i] / sums.values[0]);
        let tilted_mean = first / mean_hazard;
        let tilted_variance = (second / mean_hazard - tilted_mean * tilted_mean).max(0.0);
        let moments = HazardMoments { mean, mean_hazard, tilted_mean, tilted_variance };
        let max_ratio = (get_max_shape(sums.floor, scale) / shape).min(MAX_SHAPE_RATIO);
        let (ratio, offset) = if !(mean_hazard.is_normal() && second.is_finite()) {
            // The rows are too far from the scale for `eᶻ`, so the next step uses a smaller shape.
            (0.125, mean)
        } else {
            let matched = sums.keeps_latents.then(|| moments.match_score());
            matched.filter(|&(ratio, _)| ratio <= max_ratio).unwrap_or_else(|| {
                let ratio = moments.solve_profile().min(max_ratio);
                (ratio, moments.estimate_offset(ratio))
            })
        };
        p.copy_from_slice(&[shape * ratio, scale * (offset / shape).exp()]);
        crate::error::in_range("the scale", p[1].ln())?;
        if !sums.floor.is_active() && p[0] * sums.precision > 0.01 {
            return Err(Error::no_maximum().at_column(0));
        }
        Ok(EstimateStatus::Done)
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let max_shape = get_max_shape(floor, p[1]);
        if FlooredVariance::raise(&mut p[0].recip(), max_shape.recip()) {
            p[0] = p[0].min(max_shape);
            floored.push(FlooredVariance::in_column(0));
        }
    }

    fn expected_sums(&self, p: &[f64], _: &[f64], out: &mut [f64]) {
        let first = 1.0 - EULER_GAMMA;
        let second = first * first + LOG_DEVIATION * LOG_DEVIATION - 1.0;
        out.copy_from_slice(&[1.0, p[0], p[1], -EULER_GAMMA, 1.0, first, second]);
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        let (offset, inverse) = (compute_log_hazard(p, target[1]), p[0] / target[0]);
        let mean_hazard = (offset + ln_factorial(inverse)).exp();
        let tilted_mean = offset + inverse * xsf::digamma(1.0 + inverse);
        gradient[0] = (1.0 + offset - EULER_GAMMA * inverse - mean_hazard * tilted_mean) / p[0];
        gradient[1] = (mean_hazard - 1.0) * p[0] / p[1];
        gradient.iter().all(|x| x.is_finite())
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        (p[0] / reference[0].max(1.0)).ln().max(0.0)
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x[0].ln());
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        out.extend([p[1], p[0]]);
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend([Quantity::positive("shape", p[0]), Quantity::positive("scale", p[1])]);
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        combine_member_kernels(layout, |column, p, _| {
            Box::new(WeibullKernel { column, p: [p[0], p[1]], terms: Block::default() })
        })
    }

    fn missing_data_kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        Box::new(MissingDataKernel::new(self, layout))
    }
}

/// The kernel of one distribution.
struct WeibullKernel<T: Real> {
    column: usize,
    p: [f64; 2],
    /// The log-density, `z`, `eᶻ`, `z eᶻ` and `z² eᶻ` of each row, and a column of ones.
    terms: Block<T>,
}

impl<T: Real> Kernel<T> for WeibullKernel<T> {
    fn load(&mut self, x: &Block<T>) {
        self.terms.reshape(x.rows(), 6);
        write_ln(x.column(self.column), self.terms.column_mut(0));
        write_terms(self.p[0], self.p[1].ln(), &mut self.terms);
    }

    fn score(&mut self, _: &Block<T>, out: &mut Block<T>) {
        crate::simd::elementwise::add_times(T::of(1.0), self.terms.column(0), out.column_mut(0));
    }

    fn accumulate(&mut self, _: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        fill(self.terms.column_mut(5), T::of(1.0));
        let sum_column = |j: usize| weighted_sum(self.terms.column(j), weights.column(0));
        add_scaled(&mut sums[..3], sum_column(5), &[1.0, self.p[0], self.p[1]]);
        (1..5).for_each(|j| sums[2 + j] += sum_column(j));
    }
}

kernel!(
    /// Replaces `log x` in column 0 of `terms` by the log-density, and writes `z`, `eᶻ`, `z eᶻ` and `z² eᶻ` after it.
    fn write_terms(simd: S, shape: f64, log_scale: f64, terms: &mut Block<T>) {
        let (log_shape, rounded_log_scale) = (T::of(shape.ln()), T::of(log_scale));
        let correction = T::of(shape * (rounded_log_scale.f64() - log_scale));
        let (bound, infinity) =
            (T::of(-min_exponent::<T>()), constant::<S, T>(simd, f64::INFINITY));
        for offset in vectors::<S, T>(terms.padded_rows()) {
            let log = load::<S, T>(simd, terms.column(0), offset);
            let z = (log - rounded_log_scale).mul_add(T::of(shape), correction);
            let hazard = z.simd_le(bound).select(exp_above::<S, T>(z, -bound), infinity);
            store::<S, T>(z - hazard - log + log_shape, terms.column_mut(0), offset);
            store::<S, T>(z, terms.column_mut(1), offset);
            store::<S, T>(hazard, terms.column_mut(2), offset);
            store::<S, T>(z * hazard, terms.column_mut(3), offset);
            store::<S, T>(z * z * hazard, terms.column_mut(4), offset);
        }
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_block, create_block, kernel_test};

    kernel_test!(terms_match_formulas, |n, d, k| {
        let get_value = |i: usize| 0.125 * (1 + i % 40) as f64;
        let mut terms = create_block::<T>(n, 5, |i, _| get_value(i).ln());
        write_terms(2.0, 3.0_f64.ln(), &mut terms);
        assert_block(&terms, |i, j| {
            let hazard = (get_value(i) / 3.0).powi(2);
            let (density, z) = (2.0 * get_value(i) / 9.0 * (-hazard).exp(), hazard.ln());
            [density.ln(), z, hazard, z * hazard, z * z * hazard][j]
        });
    });
}
