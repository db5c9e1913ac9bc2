//! The upper tail of a distribution that has a formula only for the lower one.

use super::{Tail, Univariate};
use crate::numeric::quadrature::{integrate, sum_terms};

/// `P(X > x)`, from the density wherever `1 - P(X ≤ x)` has lost digits.
pub(super) fn compute_upper_tail(distribution: &dyn Univariate, x: f64) -> f64 {
    const MIN_ACCURATE_COMPLEMENT: f64 = 1e-3;
    const MAX_CDF_ERROR: f64 = 1e-9;
    let complement = 1.0 - distribution.compute_tail(x, Tail::Lower);
    if complement >= MIN_ACCURATE_COMPLEMENT || complement.is_nan() {
        return complement;
    }
    let (support, (low, high)) = (distribution.support(), distribution.get_range());
    // NaN comes only from overflow, far out in the tail.
    let get_log_density = |x: f64| distribution.log_density(x).max(f64::NEG_INFINITY);
    let mass = if support.is_discrete() {
        let get_term = |x: f64| match support.contains(x.round()) {
            true => get_log_density(x).exp(),
            false => 0.0,
        };
        sum_terms(&get_term, x + 1.0, high)
    } else if high.is_finite() {
        let is_wrapped = support.is_angle() && !(low..=high).contains(&x);
        let x = if is_wrapped { high - (high - x).rem_euclid(high - low) } else { x };
        integrate(|x| get_log_density(x).exp(), x, high).value
    } else {
        // In units of `|x|`, a density that falls as a power neither underflows nor outlasts the nodes.
        let scale = if x == 0.0 { 1.0 } else { x.abs() };
        let integrand = |t: f64| (get_log_density(x + scale * t) + scale.ln()).exp();
        integrate(integrand, 0.0, f64::INFINITY).value
    };
    // The sum misses a distant second mode, or a pole at the end of the range, which the complement includes.
    if (mass - complement).abs() <= MAX_CDF_ERROR { mass } else { complement }
}
