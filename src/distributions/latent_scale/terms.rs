//! The terms of a row's log-density, and of its derivatives in the dispersion.

use super::MIN_DISPERSION;
use crate::numeric::special::{
    BERNOULLI, MIN_ASYMPTOTIC_ARGUMENT, digamma_deficit, excess_over_ln, ln_gamma_excess,
    trigamma_excess,
};
use crate::simd::dispatch::*;
use crate::simd::math::{ln, select_by_precision};

/// Where the posterior mean of `w` is this near 1, the terms of a row come from `CUBIC_REMAINDER`.
const MAX_SERIES_EXCESS: f64 = 0.05;

/// The Taylor coefficients of `(log(1 + e) - e + e² / 2) / e³` in `-e`.
const CUBIC_REMAINDER: [f64; 12] = {
    let (mut coefficients, mut k) = ([0.0; 12], 0);
    while k < coefficients.len() {
        coefficients[k] = 1.0 / (k + 3) as f64;
        k += 1;
    }
    coefficients
};

/// The terms of a row's log-density that depend only on its count, at one dispersion.
#[derive(Clone, Copy)]
pub(crate) struct CountTerms {
    pub dispersion: f64,
    pub shape: f64,
    /// `ln_gamma_excess` of the shape.
    log_gamma_excess: f64,
}

impl CountTerms {
    pub fn new(dispersion: f64) -> Self {
        let shape = dispersion.recip();
        Self { dispersion, shape, log_gamma_excess: ln_gamma_excess(shape) }
    }

    /// `log Γ(a + count) - log Γ(a)`, without the terms `x log x - x` of each.
    pub fn compute_log_term(&self, count: f64) -> f64 {
        match self.dispersion < MIN_DISPERSION {
            true => -0.5 * (count * self.dispersion).ln_1p(),
            false => ln_gamma_excess(self.shape + count) - self.log_gamma_excess,
        }
    }

    /// The first two derivatives of `compute_log_term` in the dispersion.
    pub fn compute_derivatives(&self, count: f64) -> [f64; 2] {
        let Self { dispersion, shape, .. } = *self;
        if shape < MIN_ASYMPTOTIC_ARGUMENT {
            let first = shape * shape * (digamma_deficit(shape + count) - digamma_deficit(shape));
            let change = trigamma_excess(shape + count) / (1.0 + count * dispersion)
                - trigamma_excess(shape);
            return [first, shape * (shape * shape * change - 2.0 * first)];
        }
        // The asymptotic series, in `q = a / (a + count)`. `decrease` is `(1 - qⁿ) a`.
        let q = (1.0 + count * dispersion).recip();
        let first_decrease = count * q * (1.0 + q);
        let (mut decrease, mut dispersion_power, mut q_power) = (first_decrease, 1.0, q * q * q);
        let mut derivatives = [-0.5 * count * q, 0.5 * (count * q).powi(2)];
        for (bernoulli, n) in BERNOULLI.iter().zip((2..).step_by(2).map(f64::from)) {
            let coefficient = bernoulli / n * dispersion_power;
            derivatives[0] -= coefficient * dispersion * decrease;
            derivatives[1] -= coefficient * ((n - 2.0) * decrease + n * count * q_power);
            decrease = first_decrease + q * q * decrease;
            dispersion_power *= dispersion * dispersion;
            q_power *= q * q;
        }
        derivatives
    }
}

/// The terms of a row's log-density that depend on its exposure.
pub(crate) struct ExposureTerms {
    /// The posterior mean `1 + e` of `w`.
    pub weight: f64,
    /// `a (e - log(1 + e))`.
    pub divergence: f64,
    /// The rest of the log-density's first two derivatives in the dispersion.
    pub derivatives: [f64; 2],
}

impl ExposureTerms {
    pub fn new(terms: &CountTerms, count: f64, exposure: f64) -> Self {
        let CountTerms { dispersion, shape, .. } = *terms;
        let [numerator, denominator] = [count, exposure].map(|x| 1.0 + x * dispersion);
        let (weight, residual) = (numerator / denominator, (count - exposure) / denominator);
        let (excess, square) = (residual * dispersion, residual * residual);
        if excess.abs() < MAX_SERIES_EXCESS {
            let remainder = CUBIC_REMAINDER.iter().rfold(0.0, |tail, c| c - excess * tail);
            let factor = 0.5 - excess * remainder;
            let curvature = square * (2.0 * residual * remainder - count / numerator);
            let derivatives = [square * factor, curvature];
            return Self { weight, divergence: residual * excess * factor, derivatives };
        }
        let divergence =
            shape * if excess > -0.5 { excess_over_ln(excess) } else { excess - weight.ln() };
        let score = shape * divergence;
        let derivatives = [score, shape * (square / numerator - 2.0 * score)];
        Self { weight, divergence, derivatives }
    }
}

/// [`ExposureTerms`] for a vector of rows.
pub(crate) struct VectorTerms<S: Simd, T: Real> {
    pub weight: Lanes<T, S>,
    /// `a e`.
    pub residual: Lanes<T, S>,
    /// `a log(1 + e)`.
    pub log_term: Lanes<T, S>,
    pub derivatives: [Lanes<T, S>; 2],
    /// `a / (a + count)` and `a / (a + exposure)`.
    pub fractions: [Lanes<T, S>; 2],
}

impl<S: Simd, T: Real> VectorTerms<S, T> {
    #[inline(always)]
    pub fn new([dispersion, shape]: [T; 2], count: Lanes<T, S>, exposure: Lanes<T, S>) -> Self {
        let numerator = count.mul_add(dispersion, T::of(1.0));
        let denominator = exposure.mul_add(dispersion, T::of(1.0));
        let inverse_product = (numerator * denominator).recip();
        let fractions = [denominator * inverse_product, numerator * inverse_product];
        let (weight, residual) = (numerator * fractions[1], (count - exposure) * fractions[1]);
        let (excess, square) = (residual * dispersion, residual * residual);
        let mut remainder = constant::<S, T>(count.token(), 0.0);
        for &coefficient in CUBIC_REMAINDER[..select_by_precision::<T, _>(12, 6)].iter().rev() {
            remainder = remainder.mul_add(-excess, T::of(coefficient));
        }
        let factor = remainder.mul_add(-excess, T::of(0.5));
        let is_near = excess.abs().simd_lt(T::of(MAX_SERIES_EXCESS));
        let log_weight = ln::<S, T>(weight);
        let score = is_near.select(square * factor, (excess - log_weight) * shape * shape);
        let curvature = is_near.select(
            square * ((residual + residual) * remainder - count * fractions[0]),
            (square * fractions[0] - score - score) * shape,
        );
        let log_term = is_near.select(residual - residual * excess * factor, log_weight * shape);
        Self { weight, residual, log_term, derivatives: [score, curvature], fractions }
    }
}
