//! Derivatives by finite differences, and the check of automatic ones against them.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{Dual, gradient};
use crate::{Error, ErrorKind, Result};

/// Calls a user's `function` of dual numbers, and converts the panic of an unsupported operation to an error.
#[inline]
pub(crate) fn call_on_duals<R>(function: impl FnOnce() -> R) -> Result<R> {
    catch_unwind(AssertUnwindSafe(function)).map_err(|payload| {
        let is_from_dual = |text: &&str| *text == "not implemented" || text.ends_with("on a dual number");
        if !payload.downcast_ref::<&str>().is_some_and(is_from_dual) {
            resume_unwind(payload);
        }
        let reason = "the function uses an operation that a dual number lacks: write `rem_euclid` for `%`, \
                      take `floor` and the like from the prelude, and for the exponential of a large matrix, \
                      square that of its half";
        Error::new(ErrorKind::Unsupported, reason)
    })
}

/// Writes the gradient of a user's `function` at `x`, and returns its value.
///
/// A decomposition that skips a zero also skips its derivative, as an SVD does at repeated singular values.
/// So the gradient is checked against differences along one direction.
pub(crate) fn write_checked_gradient(
    mut function: impl FnMut(&[Dual]) -> Dual,
    x: &[f64],
    out: &mut [f64],
) -> Result<f64> {
    call_on_duals(|| {
        let (mut value, mut is_finite) = (0.0, true);
        let record_value = |x: &[Dual]| {
            let y = function(x);
            (value, is_finite) = (y.re, is_finite && y.re.is_finite() && y.eps.is_finite());
            y
        };
        gradient(record_value, x, out);
        let reason = match is_finite {
            false => "the function or its derivative is not finite at this point",
            true if contradicts_differences(&mut function, x, value, out) => {
                "the automatic derivative contradicts the function's values at this point, as that of an \
                 SVD or an eigendecomposition does at a diagonal matrix or at repeated values"
            }
            true => return Ok(value),
        };
        Err(Error::new(ErrorKind::NonFiniteInput, reason))
    })?
}

/// Whether `function` is smooth at `x` and its finite differences disagree with `gradient`.
/// `value` is `function(x)`.
fn contradicts_differences(
    function: &mut impl FnMut(&[Dual]) -> Dual,
    x: &[f64],
    value: f64,
    gradient: &[f64],
) -> bool {
    const RELATIVE_STEP: f64 = 1e-7;
    let min_magnitude = x.iter().map(|x| x.abs()).filter(|&x| x > 0.0).fold(1.0, f64::min);
    // Irrational ratios between the steps keep errors in different coordinates from cancelling.
    let get_step = |index: usize| {
        RELATIVE_STEP
            * x[index].abs().max(min_magnitude)
            * (1.0 + (0.618_034 * index as f64).fract())
    };
    let terms = || gradient.iter().enumerate().map(|(index, partial)| partial * get_step(index));
    let expected: f64 = terms().sum();
    let tolerance = 1e-4 * terms().map(f64::abs).sum::<f64>() + 64.0 * f64::EPSILON * value.abs();
    let mut compute_discrepancy = |factor: f64| {
        let displace = |index: usize| Dual::from(x[index] + factor * get_step(index));
        let displaced: smallvec::SmallVec<Dual, 8> = (0..x.len()).map(displace).collect();
        (function(&displaced).re - value) / factor - expected
    };
    let forward_discrepancy = compute_discrepancy(1.0);
    // At a nondifferentiable point, or with noise, the discrepancy depends on the step's sign and length.
    forward_discrepancy.abs() > tolerance
        && forward_discrepancy != -expected
        && [-1.0, 7.0].into_iter().all(|factor| {
            (compute_discrepancy(factor) - forward_discrepancy).abs()
                < 0.02 * forward_discrepancy.abs()
        })
}

/// A central difference, and the rounding error in it.
#[derive(Clone, Copy)]
pub(crate) struct Difference {
    pub value: f64,
    pub rounding_error: f64,
}

/// The limit of the central differences that `compute_difference` gives for a step, by Richardson
/// extrapolation. The step is scaled from `step` to minimize the truncation plus rounding error.
/// Returns `None` if the extrapolation converges at no step.
pub(crate) fn extrapolate_differences(
    step: f64,
    mut compute_difference: impl FnMut(f64) -> Option<Difference>,
) -> Option<f64> {
    const RATIO: f64 = 4.0;
    const MAX_LEVEL: i32 = 24;
    let mut differences = std::collections::BTreeMap::new();
    // The estimate from three steps, with its truncation error and its rounding error.
    let mut estimate = |level: i32| {
        let mut get_difference = |level: i32| {
            *differences
                .entry(level)
                .or_insert_with(|| compute_difference(step * RATIO.powi(level)))
        };
        let [short, middle, long] =
            [get_difference(level)?, get_difference(level + 1)?, get_difference(level + 2)?];
        let eliminate =
            |short: f64, long: f64, order| short + (short - long) / (RATIO.powi(order) - 1.0);
        let fourth_order = eliminate(short.value, middle.value, 2);
        let value = eliminate(fourth_order, eliminate(middle.value, long.value, 2), 4);
        Some((value, (value - fourth_order).abs(), short.rounding_error))
    };
    let (first_level, (mut best, truncation, rounding)) =
        (-MAX_LEVEL..=0).rev().find_map(|level| {
            let is_resolved = |&(value, truncation, rounding): &(f64, f64, f64)| {
                truncation <= 1e-9 * value.abs() + rounding
            };
            Some((level, estimate(level).filter(is_resolved)?))
        })?;
    let mut min_error = truncation + rounding;
    for level in first_level + 1..MAX_LEVEL {
        match (min_error > 1e-12 * best.abs()).then(|| estimate(level)).flatten() {
            Some((value, truncation, rounding)) if truncation + rounding < min_error => {
                (best, min_error) = (value, truncation + rounding);
            }
            _ => break,
        }
    }
    Some(best)
}
