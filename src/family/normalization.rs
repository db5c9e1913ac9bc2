//! The check that a family on one column integrates to 1.

use std::f64::consts::TAU;

use super::Parametrized;
use crate::numeric::quadrature::integrate;
use crate::numeric::special::arg_max;
use crate::{Error, ErrorKind, Result};

const TOLERANCE: f64 = 1e-5;

/// The maximum number of terms that are summed on each side of the mode.
const MAX_TERM_COUNT: usize = 100_000;

/// Disables the normalization check for a built-in family, whose normalization the tests verify.
macro_rules! verified_normalization {
    () => {
        fn check_normalization(&self, _: &[f64]) -> crate::Result<()> {
            Ok(())
        }
    };
}

pub(crate) use verified_normalization;

/// Rejects a family whose total probability at the standard coordinates `p` is certainly not 1.
pub(super) fn check_total_probability(family: &impl Parametrized, p: &[f64]) -> Result<()> {
    let (support, is_discrete) = (family.support(0), family.support(0).is_discrete());
    let (low, high) = support.bounds();
    let log_density = |x: f64| {
        let x = if is_discrete { x.round() } else { x };
        let log = support.contains(x).then(|| family.log_density(p, &[x]));
        log.filter(|log| log.is_finite()).unwrap_or(f64::NEG_INFINITY)
    };
    let density = |x: f64| log_density(x).exp();
    let mode = find_mode(log_density, low, high);
    let has_period = |period: f64| {
        [0.3, 1.1].iter().all(|x| (log_density(x + period) - log_density(*x)).abs() < 1e-9)
    };
    let (total, error) = if is_discrete {
        sum_outward(density, mode.round(), low, high)
    } else {
        let intervals = if high - low < f64::INFINITY || !has_period(TAU) {
            [(mode, low), (mode, high)]
        } else {
            [(mode % TAU, mode % TAU - 0.5 * TAU), (mode % TAU, mode % TAU + 0.5 * TAU)]
        };
        // Between a finite end and the next float lies mass that no rule can sample.
        let get_unresolved_mass = |end: f64| {
            let spacing = (4.0 * f64::EPSILON * end.abs()).max(1e-250);
            if end.is_finite() {
                1e3 * spacing * density(end + spacing).max(density(end - spacing))
            } else {
                0.0
            }
        };
        intervals.into_iter().fold((0.0, 0.0), |(total, error), (start, end)| {
            let integral = integrate(density, start, end);
            (total + integral.value, error + 10.0 * integral.error + get_unresolved_mass(end))
        })
    };
    // A density with a period other than 2π has no finite integral over the real line.
    let is_periodic = total > 1e100 && density(1e100) > 0.0;
    if is_periodic || (total - 1.0).abs() <= TOLERANCE + error {
        return Ok(());
    }
    let reason = format!(
        "the total probability of {family:?} over {support} is {total:.6e} at the coordinates {p:?}, but must \
         be 1: check its `log_partition`, `log_base_measure` and `support`"
    );
    Err(Error::new(ErrorKind::InvalidParameter, reason))
}

/// The maximum on a geometric grid around 0, `low` and `high`, refined by repeated subdivision.
fn find_mode(log_density: impl Fn(f64) -> f64, low: f64, high: f64) -> f64 {
    let offsets = (-200..=200).map(|exponent| 2_f64.powi(exponent));
    let offsets = offsets.flat_map(|offset| [offset, -offset]).chain([0.0]);
    let mut grid: Vec<f64> =
        offsets.flat_map(|offset| [offset, low + offset, high + offset]).collect();
    grid.retain(|x| x.is_finite() && (low..=high).contains(x));
    grid.sort_by(f64::total_cmp);
    grid.dedup();
    // Among equal values, as of a periodic density, prefer the one nearest to zero, which is most accurate.
    let score = |x: &f64| log_density(*x) - 1e-6 * x.abs().ln_1p() - f64::from(x.abs() > 1e15);
    for _ in 0..20 {
        let best = arg_max(grid.iter().map(score));
        let (left, right) = (grid[best.saturating_sub(1)], grid[(best + 1).min(grid.len() - 1)]);
        grid = (0..=16).map(|index| left + (right - left) * f64::from(index) / 16.0).collect();
    }
    grid[0]
}

/// The sum of `density` over the integers on both sides of `mode`, and a bound on the truncated remainder.
fn sum_outward(density: impl Fn(f64) -> f64, mode: f64, low: f64, high: f64) -> (f64, f64) {
    let (mut total, mut remainder) = (density(mode), 0.0);
    for direction in [-1.0, 1.0] {
        let counts = (1..).map(|distance| mode + direction * f64::from(distance));
        let mut negligible_count = 0;
        for (index, count) in counts.take_while(|count| (low..=high).contains(count)).enumerate() {
            let term = density(count);
            total += term;
            negligible_count = if term < 1e-14 * total { negligible_count + 1 } else { 0 };
            if index == MAX_TERM_COUNT {
                // Past the bulk, this bounds any tail that falls faster than the power -1.001.
                let is_tail = term < 1e-3 * density(mode);
                remainder += if is_tail { 1e3 * term * index as f64 } else { f64::INFINITY };
                break;
            } else if negligible_count > 1000 {
                break;
            }
        }
    }
    (total, remainder.min(1.0 - total).max(0.0))
}
