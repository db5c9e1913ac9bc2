//! Maximizing a function that has no gradient and whose coordinates have unknown scales.

use super::{Lbfgs, MinimizeOptions, minimize_with};
use crate::Error;
use crate::error::in_range;
use crate::geometry::{Cartesian, Cotangent, Euclidean, Point};
use crate::numeric::linalg::dot;

/// Evaluates a function at several points, in one pass over the data chunks. The value is minus infinity
/// outside the function's domain.
pub type BatchObjective<'a> = &'a dyn Fn(Vec<Vec<f64>>) -> Vec<f64>;

/// The step of the differences, in units over which the objective has a curvature of about 1.
const FINITE_DIFFERENCE_STEP: f64 = 1e-4;

/// The log of the minimum factor on a scale in one run. A scale that rounded to zero would count as fixed.
const MIN_LOG_SCALE_FACTOR: f64 = -20.0;

/// A smaller increase in the objective is treated as zero.
const MIN_IMPROVEMENT: f64 = 1e-11;

/// A coordinate that is free to change.
#[derive(Clone, Copy)]
pub(crate) struct SearchAxis {
    pub index: usize,
    /// Whether it is positive and may approach zero.
    pub is_scale: bool,
}

/// A coordinate, with the state of the finite-difference search for its `unit`.
struct ScaledAxis {
    axis: SearchAxis,
    step: f64,
    step_factor: f64,
    was_too_short: Option<bool>,
    /// The change over which the objective has a curvature of 1, once it is known.
    unit: Option<f64>,
    /// A step that increases the objective where that is convex, as at a variance of nearly zero; else 0.
    shift: f64,
}

impl ScaledAxis {
    /// Given the changes in the objective at `-step` (`below`) and `+step` (`above`), sets `unit` if their
    /// second difference is in the usable range, and otherwise rescales `step`.
    fn update(&mut self, below: f64, above: f64) {
        let second_difference = (above + below).abs();
        if (1e-9..1e-4).contains(&second_difference) {
            self.unit = Some(self.step / second_difference.sqrt());
            self.shift = if above + below > 0.0 { self.step.copysign(above - below) } else { 0.0 };
            return;
        }
        let is_too_short = second_difference < 1e-9;
        if self.was_too_short.replace(is_too_short) == Some(!is_too_short) {
            self.step_factor = self.step_factor.sqrt();
        }
        self.step *= if is_too_short { self.step_factor } else { self.step_factor.recip() };
    }

    /// The coordinate that is `x` units from `origin`.
    fn displace(&self, origin: f64, x: f64) -> f64 {
        let unit = self.unit.unwrap_or(0.0);
        // Near zero, a likelihood is smoother in the logarithm of a scale.
        match self.axis.is_scale && self.shift == 0.0 && unit < 1e3 * origin {
            true => origin + origin * (unit * x / origin).max(MIN_LOG_SCALE_FACTOR).exp_m1(),
            false => origin + (self.shift + unit * x),
        }
    }
}

/// Returns a copy of `p` with `change` added to coordinate `index`.
fn displace_coordinate(p: &[f64], index: usize, change: f64) -> Vec<f64> {
    let mut p = p.to_vec();
    p[index] += change;
    p
}

/// Finds the `unit` of each of `axes` at `p`, and drops those for which none is found. `improvement` is
/// the objective minus its value at `p`.
fn find_units(p: &[f64], axes: &[SearchAxis], improvement: BatchObjective<'_>) -> Vec<ScaledAxis> {
    const MAX_ROUND_COUNT: usize = 24;
    let create_axis = |&axis: &SearchAxis| {
        let step = 1e-3 * if p[axis.index] == 0.0 { 1.0 } else { p[axis.index].abs() };
        ScaledAxis { axis, step, step_factor: 100.0, was_too_short: None, unit: None, shift: 0.0 }
    };
    let mut axes: Vec<_> =
        axes.iter().filter(|axis| p[axis.index].is_finite()).map(create_axis).collect();
    for _ in 0..MAX_ROUND_COUNT {
        let pending: Vec<_> = axes.iter_mut().filter(|axis| axis.unit.is_none()).collect();
        if pending.is_empty() {
            break;
        }
        let points = pending.iter().flat_map(|scaled| {
            [-scaled.step, scaled.step]
                .map(|change| displace_coordinate(p, scaled.axis.index, change))
        });
        let improvements = improvement(points.collect());
        for (axis, &[below, above]) in pending.into_iter().zip(improvements.as_chunks().0) {
            axis.update(below, above);
        }
    }
    axes.retain(|axis| axis.unit.is_some());
    axes
}

/// Maximizes `improvement` by L-BFGS from the origin, with central differences. Returns the best point.
fn run_lbfgs(dimension: usize, improvement: BatchObjective<'_>) -> Vec<f64> {
    const MAX_STALLED_COUNT: usize = 6;
    let space = Euclidean::new(dimension);
    let mut best_point = vec![0.0; dimension];
    let mut best_improvement = f64::NEG_INFINITY;
    let mut stalled_count = 0;
    // L-BFGS begins with a step of 1, but at a curvature of 1 the best step is the gradient. So its variables
    // are scaled by the first gradient.
    let mut scale: Option<f64> = None;
    let loss = |scaled: &Point<Cartesian, Euclidean>| {
        let x: Vec<f64> = scaled.coords().iter().map(|y| y * scale.unwrap_or(1.0)).collect();
        let value = in_range("the objective", improvement(vec![x.clone()])[0])?;
        stalled_count =
            if value > best_improvement + MIN_IMPROVEMENT { 0 } else { stalled_count + 1 };
        if value > best_improvement {
            (best_point, best_improvement) = (x.clone(), value);
        }
        let steps = [-FINITE_DIFFERENCE_STEP, FINITE_DIFFERENCE_STEP];
        let points =
            (0..dimension).flat_map(|index| steps.map(|step| displace_coordinate(&x, index, step)));
        let compute_derivative =
            |[below, above]: &[f64; 2]| (below - above) / (2.0 * FINITE_DIFFERENCE_STEP);
        let mut gradient: Vec<f64> =
            improvement(points.collect()).as_chunks().0.iter().map(compute_derivative).collect();
        // An error ends the search, which would take long to fail on rounding error by itself.
        if in_range("the gradient", dot(&gradient, &gradient))? < MIN_IMPROVEMENT
            || stalled_count > MAX_STALLED_COUNT
        {
            return Err(Error::no_maximum());
        }
        let max_derivative = gradient.iter().fold(0.0, |max, x| x.abs().max(max));
        let scale = *scale.get_or_insert(max_derivative.min(1.0));
        gradient.iter_mut().for_each(|derivative| *derivative *= scale);
        Ok((-value, Cotangent::new(space, gradient)?))
    };
    let options = MinimizeOptions::new().max_iterations(200);
    let _ = space
        .cartesian(vec![0.0; dimension])
        .and_then(|start| minimize_with(start, Lbfgs::new().memory(32), loss, options));
    best_point
}

/// The point that maximizes `objective` over `axes`, from `p`. `None` if the objective is not finite at `p`.
pub(crate) fn maximize_by_differences(
    p: &[f64],
    axes: &[SearchAxis],
    objective: BatchObjective<'_>,
) -> Option<Vec<f64>> {
    let initial_value = Some(objective(vec![p.to_vec()])[0]).filter(|value| value.is_finite())?;
    let improvement =
        |points| objective(points).into_iter().map(|value| value - initial_value).collect();
    let axes = find_units(p, axes, &improvement);
    let to_point = |x: Vec<f64>| {
        let mut q = p.to_vec();
        for (scaled, x) in axes.iter().zip(x) {
            q[scaled.axis.index] = scaled.displace(p[scaled.axis.index], x);
        }
        q
    };
    Some(to_point(run_lbfgs(axes.len(), &|points| {
        improvement(points.into_iter().map(to_point).collect())
    })))
}
