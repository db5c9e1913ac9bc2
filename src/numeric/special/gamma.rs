//! The gamma function and its derivatives, with their leading asymptotic terms subtracted.
//!
//! In densities, entropies and divergences those terms cancel between large numbers. Formulas written in
//! the remainders keep their precision at arguments of any size.

use std::sync::LazyLock;

use super::{HALF_LN_TAU, deviance, times};

/// The Bernoulli numbers `B₂, B₄, ...`. Their series are accurate to 1e-17 from `MIN_ASYMPTOTIC_ARGUMENT`.
pub(crate) const BERNOULLI: [f64; 8] = [
    1.0 / 6.0,
    -1.0 / 30.0,
    1.0 / 42.0,
    -1.0 / 30.0,
    5.0 / 66.0,
    -691.0 / 2730.0,
    7.0 / 6.0,
    -3617.0 / 510.0,
];
pub(crate) const MIN_ASYMPTOTIC_ARGUMENT: f64 = 12.0;

/// `Σ weight(n) Bₙ x⁻ⁿ` over even `n` from 2.
#[inline]
fn sum_bernoulli_series(x: f64, weight: impl Fn(f64) -> f64) -> f64 {
    let inverse_square = (x * x).recip();
    (BERNOULLI.iter().enumerate())
        .rfold(0.0, |tail, (i, b)| (tail + b * weight(2.0 * (i + 1) as f64)) * inverse_square)
}

/// `log Γ(x + 1)`.
#[inline]
pub(crate) fn ln_factorial(x: f64) -> f64 {
    static LOG_FACTORIALS: LazyLock<[f64; 1024]> =
        LazyLock::new(|| std::array::from_fn(|k| xsf::gammaln(k as f64 + 1.0)));
    match LOG_FACTORIALS.get(x as usize) {
        Some(&tabulated) if (x as usize) as f64 == x => tabulated,
        _ if x < 0.2 => xsf::lgam1p(x),
        _ => xsf::gammaln(x + 1.0),
    }
}

/// `log Γ(a) - (a log a - a)`.
pub(crate) fn ln_gamma_excess(a: f64) -> f64 {
    if a < MIN_ASYMPTOTIC_ARGUMENT {
        return xsf::gammaln(a) - a * a.ln() + a;
    }
    HALF_LN_TAU - 0.5 * a.ln() + a * sum_bernoulli_series(a, |n| 1.0 / (n * (n - 1.0)))
}

/// `log a - ψ(a)`, for the digamma function `ψ`.
pub(crate) fn digamma_deficit(a: f64) -> f64 {
    if a < MIN_ASYMPTOTIC_ARGUMENT {
        a.ln() - xsf::digamma(a)
    } else {
        0.5 / a + sum_bernoulli_series(a, f64::recip)
    }
}

/// `a ψ'(a) - 1`.
pub(crate) fn trigamma_excess(a: f64) -> f64 {
    if a < MIN_ASYMPTOTIC_ARGUMENT {
        a * xsf::trigamma(a + 1.0) + a.recip() - 1.0
    } else {
        0.5 / a + sum_bernoulli_series(a, |_| 1.0)
    }
}

/// `ψ(a + b) - ψ(a)` and `ψ'(a) - ψ'(a + b)`, however small `b` is beside `a`.
pub(crate) fn compute_polygamma_differences(mut a: f64, b: f64) -> [f64; 2] {
    let mut differences = [0.0; 2];
    while a < MIN_ASYMPTOTIC_ARGUMENT {
        let digamma_term = b / (a + b) / a;
        differences = [
            differences[0] + digamma_term,
            differences[1] + digamma_term * (a.recip() + (a + b).recip()),
        ];
        a += 1.0;
    }
    let log_ratio = (b / a).ln_1p();
    // `1 - (a + b)⁻ⁿ / a⁻ⁿ`.
    let relative_decrease = |n: f64| -(-n * log_ratio).exp_m1();
    differences[0] += log_ratio
        + 0.5 / a * relative_decrease(1.0)
        + sum_bernoulli_series(a, |n| relative_decrease(n) / n);
    differences[1] += (relative_decrease(1.0)
        + 0.5 / a * relative_decrease(2.0)
        + sum_bernoulli_series(a, |n| relative_decrease(n + 1.0)))
        / a;
    differences
}

/// `x log λ - λ - log x!` for any real `x ≥ 0`, in Loader's saddle-point form. The rate comes
/// with its logarithm, which is used if the rate itself has underflowed.
#[inline]
pub(crate) fn log_poisson(x: f64, rate: f64, log_rate: f64) -> f64 {
    if x < MIN_ASYMPTOTIC_ARGUMENT || !rate.is_normal() {
        return times(x, log_rate) - rate - ln_factorial(x);
    }
    -deviance(x, rate)
        - 0.5 * x.ln()
        - HALF_LN_TAU
        - x * sum_bernoulli_series(x, |n| 1.0 / (n * (n - 1.0)))
}

/// The multinomial log-probability of `values`: pairs `(count, log_p)` whose counts sum to `trials`.
/// Independent Poisson counts are multinomial given their sum, and in that form nothing cancels.
pub(crate) fn log_multinomial(trials: f64, values: impl IntoIterator<Item = (f64, f64)>) -> f64 {
    let (log_trials, mut sum, mut nonzero_count, mut single_category_term) =
        (trials.ln(), 0.0, 0, 0.0);
    for (count, log_p) in values {
        sum += log_poisson(count, trials * log_p.exp(), log_trials + log_p);
        if count > 0.0 {
            (nonzero_count, single_category_term) = (nonzero_count + 1, count * log_p);
        }
    }
    if nonzero_count > 1 {
        sum - log_poisson(trials, trials, log_trials)
    } else {
        single_category_term
    }
}
