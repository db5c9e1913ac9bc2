//! The normalizer of `exp(κ cos θ)` on the unit sphere in `d` dimensions, and its derivatives.
//!
//! With `ν = d/2`, the normalizer is `₀F₁(; ν; κ²/4)` and the mean of `cos θ` is the Bessel ratio
//! `A = I_ν(κ) / I_(ν-1)(κ)`. It obeys `A' = 1 - A² - (d-1) A/κ`, which gives its series in `1/κ`.

use super::HALF_LN_TAU;

/// The moments of `cos θ` at one concentration.
#[derive(Clone, Copy)]
pub(crate) struct CosineMoments {
    /// The mean resultant length `A`, and `1 - A`.
    pub length: f64,
    pub deficit: f64,
    /// The variance along the mean direction, `A'`, and across it, `A/κ`.
    pub along: f64,
    pub across: f64,
}

/// The terms `cₙ κ⁻ⁿ` of `1 - A`, from `n = 1`, if `κ` is large enough for them.
fn asymptotic_terms(d: f64, kappa: f64) -> Option<[f64; 24]> {
    (kappa > 30.0 + 4.0 * d).then(|| {
        let mut terms = [0.0; 24];
        terms[0] = 0.5 * (d - 1.0) / kappa;
        for i in 1..terms.len() {
            let square: f64 = (0..i).map(|j| terms[j] * terms[i - 1 - j]).sum();
            terms[i] = 0.5 * ((i as f64 + 1.0 - d) * terms[i - 1] / kappa + square);
        }
        terms
    })
}

/// The moments of `cos θ` in `d` dimensions at the concentration `kappa`.
pub(crate) fn resultant(d: f64, kappa: f64) -> CosineMoments {
    if let Some(terms) = asymptotic_terms(d, kappa) {
        let deficit: f64 = terms.iter().rev().sum();
        let along = terms.iter().zip(1..).map(|(term, n)| f64::from(n) * term).sum::<f64>() / kappa;
        return CosineMoments {
            length: 1.0 - deficit,
            deficit,
            along,
            across: (1.0 - deficit) / kappa,
        };
    }
    let across = if kappa < 1e-8 { d.recip() } else { xsf::iv_ratio(0.5 * d, kappa) / kappa };
    let length = across * kappa;
    let deficit = if length < 0.5 { 1.0 - length } else { xsf::iv_ratio_c(0.5 * d, kappa) };
    CosineMoments { length, deficit, along: deficit * (1.0 + length) - (d - 1.0) * across, across }
}

/// Returns the log-normalizer, and the log-normalizer minus `kappa`.
pub(crate) fn log_normalizer(d: f64, kappa: f64) -> (f64, f64) {
    let order = 0.5 * d;
    if let Some(terms) = asymptotic_terms(d, kappa) {
        let tail: f64 =
            terms[1..].iter().zip(1..).map(|(term, n)| term * kappa / f64::from(n)).sum();
        let constant = xsf::gammaln(order) + (order - 1.0) * std::f64::consts::LN_2 - HALF_LN_TAU;
        let scaled = constant - 0.5 * (d - 1.0) * kappa.ln() + tail;
        return (scaled + kappa, scaled);
    }
    const LARGE_ARGUMENT: f64 = 1e250;
    let (mut term, mut series_sum, mut rescaling_count, mut k) = (1.0, 0.0, 0.0, 0.0);
    while term > 1e-18 * series_sum {
        term *= 0.25 * kappa * kappa / ((k + 1.0) * (order + k));
        (series_sum, k) = (series_sum + term, k + 1.0);
        if series_sum > LARGE_ARGUMENT * 1e30 {
            (term, series_sum, rescaling_count) =
                (term / LARGE_ARGUMENT, series_sum / LARGE_ARGUMENT, rescaling_count + 1.0);
        }
    }
    let unscaled = f64::ln_1p(series_sum) + rescaling_count * LARGE_ARGUMENT.ln();
    (unscaled, unscaled - kappa)
}

/// The `κ` whose `A` is `length`, where `deficit` is `1 - length`. Newton's method runs on `log(A / (1-A))`,
/// which is nearly linear in `log κ`, from the approximation of Banerjee et al. (2005).
pub(crate) fn concentration(d: f64, length: f64, deficit: f64) -> f64 {
    let mut kappa = length * (d - length * length) / (deficit * (1.0 + length));
    for _ in 0..if (1e-8..1e100).contains(&kappa) { 20 } else { 0 } {
        let moments = resultant(d, kappa);
        let step = (length / moments.length * (moments.deficit / deficit)).ln()
            * moments.across
            * moments.deficit
            / moments.along;
        kappa *= step.exp();
        if step.abs() < 1e-9 {
            break;
        }
    }
    kappa
}
