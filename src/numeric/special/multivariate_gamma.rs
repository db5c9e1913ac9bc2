//! The multivariate gamma function `Γ_d(a) = π^(d(d-1)/4) Π Γ(a - j/2)`, over `j` in `0..d`, and its derivatives,
//! with their leading asymptotic terms subtracted.

use std::f64::consts::PI;

use super::{digamma_deficit, ln_gamma_excess, trigamma_excess};
use crate::numeric::Scalar;

/// `log Γ_d(a)`.
pub(crate) fn ln_multigamma<S: Scalar>(a: S, d: usize) -> S {
    let constant = 0.25 * (d * (d - 1)) as f64 * PI.ln();
    (0..d).fold(constant.into(), |sum: S, j| sum + (a - 0.5 * j as f64).ln_gamma())
}

/// The sum over `j` of `term(j/2, log(1 - j/(2a)))`.
fn sum_over_offsets(a: f64, d: usize, term: impl Fn(f64, f64) -> f64) -> f64 {
    let compute_log_ratio = |offset: f64| {
        if offset < 0.5 * a { (-offset / a).ln_1p() } else { ((a - offset) / a).ln() }
    };
    (0..d).map(|j| 0.5 * j as f64).map(|offset| term(offset, compute_log_ratio(offset))).sum()
}

/// `log Γ_d(a) - d (a log a - a)`.
pub(crate) fn ln_multigamma_excess(a: f64, d: usize) -> f64 {
    sum_over_offsets(a, d, |offset, log_ratio| {
        ln_gamma_excess(a - offset) + (a - offset) * log_ratio + offset * (1.0 + (PI / a).ln())
    })
}

/// Minus the derivative of [`ln_multigamma_excess`]: `d log a - Σ ψ(a - j/2)`.
pub(crate) fn multidigamma_deficit(a: f64, d: usize) -> f64 {
    sum_over_offsets(a, d, |offset, log_ratio| digamma_deficit(a - offset) - log_ratio)
}

/// The second derivative of [`ln_multigamma_excess`]: `Σ ψ'(a - j/2) - d/a`.
pub(crate) fn multitrigamma_excess(a: f64, d: usize) -> f64 {
    sum_over_offsets(a, d, |offset, _| (trigamma_excess(a - offset) + offset / a) / (a - offset))
}
