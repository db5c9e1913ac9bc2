//! Logarithms and exponentials of sums, differences and ratios.

use crate::numeric::Scalar;

/// `log(2π) / 2`.
pub(crate) const HALF_LN_TAU: f64 = 0.918_938_533_204_672_8;

/// `log(1 + eˣ)`.
#[inline]
pub(crate) fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// `1 / (1 + e⁻ˣ)`.
#[inline]
pub(crate) fn logistic(x: f64) -> f64 {
    let exponential = (-x.abs()).exp();
    (if x < 0.0 { exponential } else { 1.0 }) / (1.0 + exponential)
}

/// `log(p / (1 - p))`, accurate near one half too.
pub(crate) fn logit(p: f64) -> f64 {
    xsf::logit(p)
}

/// The log-probabilities of failure and of success at the log-odds `logit`.
#[inline]
pub(crate) fn log_probabilities(logit: f64) -> [f64; 2] {
    let correction = (-logit.abs()).exp().ln_1p();
    [-logit.max(0.0) - correction, logit.min(0.0) - correction]
}

/// `a b`, but zero if `a` is zero even for an infinite `b`, as in `0 log 0`.
#[inline]
pub(crate) fn times(a: f64, b: f64) -> f64 {
    if a == 0.0 { 0.0 } else { a * b }
}

/// `eˣ - 1 - x`.
pub(crate) fn exp_m1_mx(x: f64) -> f64 {
    if x.abs() > 0.25 {
        return x.exp_m1() - x;
    }
    let series = (3..=14).rfold(1.0, |tail, k| 1.0 + tail * x / f64::from(k));
    0.5 * x * x * series
}

/// `excess - log(1 + excess)`, without cancellation near zero.
#[inline]
pub(crate) fn excess_over_ln(excess: f64) -> f64 {
    if excess.abs() > 0.1 {
        return excess - excess.ln_1p();
    }
    let ratio = excess / (2.0 + excess);
    let tail = (1..8).rfold(0.0, |tail, k| (tail + 2.0 / f64::from(2 * k + 1)) * ratio * ratio);
    ratio * (excess - tail)
}

/// `x log(x / m) + m - x`: the relative entropy of Poisson rates, and half the Poisson deviance.
#[inline]
pub(crate) fn deviance(x: f64, m: f64) -> f64 {
    if (m - x).abs() < 0.1 * x {
        return x * excess_over_ln((m - x) / x);
    }
    times(x, ln_ratio(x, m)) + (m - x)
}

/// `log(a / b)`, also where the quotient is out of range.
#[inline]
pub(crate) fn ln_ratio(a: f64, b: f64) -> f64 {
    match a / b {
        ratio if ratio.is_normal() => ratio.ln(),
        _ => a.ln() - b.ln(),
    }
}

/// `a / b - 1 - log(a / b)`: the divergence between two scales.
pub(crate) fn scale_divergence(a: f64, b: f64) -> f64 {
    if (a - b).abs() < 0.1 * b {
        return excess_over_ln((a - b) / b);
    }
    (a - b) / b - ln_ratio(a, b)
}

/// One outcome's term of a relative entropy, `p log(p / q) + q - p`, from `log_p` and `log_q`.
/// The terms are non-negative, so their sum has no cancellation.
pub(crate) fn outcome_divergence(log_p: f64, log_q: f64) -> f64 {
    match log_q - log_p {
        _ if log_p == f64::NEG_INFINITY => log_q.exp(),
        f64::NEG_INFINITY => f64::INFINITY,
        difference if difference > 1.0 => log_q.exp() - log_p.exp() * (1.0 + difference),
        difference => log_p.exp() * exp_m1_mx(difference),
    }
}

/// The index of the largest value, the first of any that tie.
pub(crate) fn arg_max(values: impl IntoIterator<Item = f64>) -> usize {
    let larger = |best: (usize, f64), next: (usize, f64)| if next.1 > best.1 { next } else { best };
    let start = (0, f64::NEG_INFINITY);
    values.into_iter().enumerate().fold(start, larger).0
}

/// `log Σ eˣ` as two terms, the largest `x` and a correction, so that a tiny correction is not rounded away.
pub(crate) fn log_sum_exp<S: Scalar>(values: impl Iterator<Item = S> + Clone) -> (S, S) {
    let max_index = arg_max(values.clone().map(S::value));
    let largest = (values.clone().nth(max_index)).unwrap_or(f64::NEG_INFINITY.into());
    if largest.value().is_infinite() {
        return (largest, 0.0.into());
    }
    let others = (values.enumerate())
        .filter(|&(i, _)| i != max_index)
        .fold(S::from(0.0), |sum, (_, x)| sum + (x - largest).exp());
    (largest, others.ln_1p())
}

/// Shifts logarithms so that their exponentials sum to 1, and returns the shift.
pub(crate) fn normalize_logs(log_values: &mut [f64]) -> f64 {
    let (largest, correction) = log_sum_exp(log_values.iter().copied());
    log_values.iter_mut().for_each(|x| *x = (*x - largest) - correction);
    largest + correction
}

/// Samples an index in proportion to the unnormalized `probabilities`, given a `uniform` draw from 0 to 1.
pub(crate) fn sample_index(probabilities: &[f64], uniform: f64) -> usize {
    let mut remaining_mass = uniform * probabilities.iter().sum::<f64>();
    let is_selected = |probability: &f64| {
        remaining_mass -= probability;
        remaining_mass < 0.0
    };
    probabilities
        .iter()
        .position(is_selected)
        .unwrap_or_else(|| arg_max(probabilities.iter().copied()))
}
