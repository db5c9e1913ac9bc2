//! Double-exponential quadrature (Takahasi and Mori, 1974).

use std::f64::consts::FRAC_PI_2;

/// The `value` of an integral, and as its `error` the change in the last refinement.
#[derive(Clone, Copy)]
pub(crate) struct Integral {
    pub value: f64,
    pub error: f64,
}

/// The integral of a non-negative `function` between `start` and `end`, of which `end` may be infinite.
/// A peak of any width is resolved if it lies at a finite end, which is never evaluated.
pub(crate) fn integrate(function: impl Fn(f64) -> f64, start: f64, end: f64) -> Integral {
    const LIMIT: f64 = 6.0;
    const MIN_LEVEL: i32 = 4;
    const MAX_LEVEL: i32 = 10;
    let length = end - start;
    let evaluate = |t: f64| {
        let (exponent, derivative) = (FRAC_PI_2 * t.sinh(), FRAC_PI_2 * t.cosh());
        let (x, weight) = if length.is_infinite() {
            (start + exponent.exp().copysign(length), exponent.exp() * derivative)
        } else {
            let fraction = (1.0 + (2.0 * exponent.abs()).exp()).recip();
            let x = if t < 0.0 { start + length * fraction } else { end - length * fraction };
            (x, 2.0 * length.abs() * fraction * (1.0 - fraction) * derivative)
        };
        if x == start || x == end { 0.0 } else { weight * function(x) }
    };
    let mut integral =
        Integral { value: (-6..=6).map(|t| evaluate(f64::from(t))).sum(), error: 0.0 };
    for level in 1..=MAX_LEVEL {
        let step = 0.5_f64.powi(level);
        let nodes =
            (0..(LIMIT / step) as u32).map(|index| -LIMIT + step * f64::from(2 * index + 1));
        let value = 0.5 * integral.value + step * nodes.map(evaluate).sum::<f64>();
        integral = Integral { value, error: (value - integral.value).abs() };
        if level >= MIN_LEVEL && integral.error <= 1e-9 * value {
            break;
        }
    }
    integral
}

/// The sum of a non-negative `term` over the integers from `first` to `last`, in either direction. Once the
/// terms are negligible they must remain so.
///
/// If many terms are not negligible, those far from both ends are summed by the Euler-Maclaurin formula, for
/// which `term` must extend smoothly to real numbers. The relative error is then about 1e-13.
pub(crate) fn sum_terms(term: &dyn Fn(f64) -> f64, first: f64, last: f64) -> f64 {
    const END_TERM_COUNT: f64 = 512.0;
    const MAX_NEGLIGIBLE_COUNT: u32 = 8;
    let (direction, count) = ((last - first).signum(), (last - first).abs() + 1.0);
    let direct_count = if count > 8.0 * END_TERM_COUNT { END_TERM_COUNT } else { count };
    let (mut sum, mut negligible_count) = (0.0, 0);
    for index in 0..direct_count as u32 {
        let value = term(first + direction * f64::from(index));
        sum += value;
        negligible_count = if value <= 1e-18 * sum { negligible_count + 1 } else { 0 };
        if negligible_count == MAX_NEGLIGIBLE_COUNT {
            return sum;
        }
    }
    if direct_count == count {
        return sum;
    }
    let offset = direction * (END_TERM_COUNT - 0.5);
    let (start, end) = (first + offset, last - offset);
    let compute_difference = |x: f64| term(x + 0.5 * direction) - term(x - 0.5 * direction);
    let last_terms = (0..END_TERM_COUNT as u32).map(|i| term(last - direction * f64::from(i)));
    sum + integrate(term, start, end).value
        + (compute_difference(start) - compute_difference(end)) / 24.0
        + last_terms.sum::<f64>()
}
