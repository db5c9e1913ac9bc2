//! A search along one direction for a step that meets the Wolfe conditions.

use std::mem::swap;

use super::problem::{Iterate, Problem};
use crate::Result;
use crate::linalg::vector::dot;
use crate::numeric::with_scratch;

const MAX_TRIAL_COUNT: usize = 100;
/// After this many trials, an exact search accepts the weak Wolfe conditions.
const MAX_EXACT_TRIAL_COUNT: usize = 6;

/// A step with sufficient decrease.
#[derive(Clone, Copy)]
pub(super) struct AcceptedStep {
    /// As a multiple of the direction.
    pub length: f64,
    pub meets_curvature: bool,
}

/// The loss and its derivative at one step.
#[derive(Clone, Copy)]
struct Sample {
    step: f64,
    loss: f64,
    derivative: f64,
}

pub(super) struct LineSearch {
    /// Changes in the loss below this are not trusted.
    pub rounding_error: f64,
    /// Whether the derivative must fall to a tenth in magnitude, which interpolation achieves in about two trials.
    pub is_exact: bool,
}

impl LineSearch {
    /// Searches from `start` for a step that meets the Wolfe conditions, and leaves its iterate in `best`. If the
    /// domain ends or the monitor cancels first, that is the last step with sufficient decrease, if any.
    pub fn search(
        &self,
        problem: &mut Problem<'_, '_>,
        start: &Iterate,
        direction: &[f64],
        initial_derivative: f64,
        [best, trial]: &mut [Iterate; 2],
    ) -> Result<Option<AcceptedStep>> {
        let origin = Sample { step: 0.0, loss: start.loss, derivative: initial_derivative };
        let (mut lower, mut upper, mut step, mut accepted) = (origin, None, 1.0, None);
        for trial_index in 0..if initial_derivative < 0.0 { MAX_TRIAL_COUNT } else { 0 } {
            let Ok(fraction) =
                problem.space.retract(&start.point, direction, step, &mut trial.point)
            else {
                break;
            };
            step *= fraction;
            if upper.is_some() && trial.point == start.point
                || step <= lower.step
                || problem.monitor.poll()
            {
                break;
            }
            let derivative = match problem.try_evaluate(trial)? {
                true => compute_derivative(problem, start, trial, direction),
                false => f64::NAN,
            };
            let sample = Sample { step, loss: trial.loss, derivative };
            let is_decrease = self.is_decrease(origin, sample);
            if is_decrease {
                let meets_curvature = derivative >= 0.9 * initial_derivative;
                accepted = Some(AcceptedStep { length: step, meets_curvature });
                swap(best, trial);
                let is_close = !self.is_exact
                    || trial_index >= MAX_EXACT_TRIAL_COUNT
                    || derivative.abs() <= -0.1 * initial_derivative;
                if meets_curvature && is_close || fraction < 1.0 {
                    break;
                }
            }
            if is_decrease && derivative < 0.0 {
                lower = sample;
            } else {
                upper = Some(sample);
            }
            // A transported direction only approximates the path's velocity, so no step may meet both conditions.
            if upper.is_some_and(|upper| upper.step - lower.step < 1e-3 * lower.step) {
                break;
            }
            step = self.choose_step(origin, lower, upper);
        }
        Ok(accepted)
    }

    /// The Armijo condition. If the change in the loss is within rounding error, the derivative tests it.
    fn is_decrease(&self, origin: Sample, sample: Sample) -> bool {
        let predicted_change = sample.step * origin.derivative;
        sample.derivative.is_finite()
            && (sample.loss <= origin.loss + 1e-4 * predicted_change
                || sample.loss <= origin.loss + self.rounding_error
                    && -predicted_change <= self.rounding_error
                    && sample.derivative <= -0.9 * origin.derivative)
    }

    /// The next trial, beyond `lower` and before `upper`.
    fn choose_step(&self, origin: Sample, lower: Sample, upper: Option<Sample>) -> f64 {
        let Some(upper) = upper else {
            let factor = self.interpolate(origin, lower).filter(|&factor| factor > 1.0);
            return lower.step * factor.map_or(4.0, |factor| factor.clamp(1.05, 100.0));
        };
        let fraction =
            match self.interpolate(lower, upper).filter(|fraction| (0.0..1.0).contains(fraction)) {
                Some(fraction) => fraction.clamp(0.02, 0.95),
                None if lower.step == 0.0 => 0.3,
                None => 0.5,
            };
        lower.step + fraction * (upper.step - lower.step)
    }

    /// In an exact search, the minimum of the cubic through two samples, with `a` at 0 and `b` at 1. Where the
    /// values are too close to trust, it is the zero of the derivative's secant.
    fn interpolate(&self, a: Sample, b: Sample) -> Option<f64> {
        let (scale, change) = (-a.derivative * (b.step - a.step), b.loss - a.loss);
        let ratio = b.derivative / -a.derivative;
        let fraction = if scale <= 100.0 * self.rounding_error {
            (1.0 + ratio).recip()
        } else {
            let quadratic = 3.0 * change / scale + 2.0 - ratio;
            let cubic = ratio - 1.0 - 2.0 * change / scale;
            (quadratic + (quadratic * quadratic + 3.0 * cubic).sqrt()).recip()
        };
        (self.is_exact && fraction.is_finite()).then_some(fraction)
    }
}

/// The derivative of the loss at `end` along the transported `direction`, or NaN if transport fails.
pub(super) fn compute_derivative(
    problem: &Problem<'_, '_>,
    start: &Iterate,
    end: &Iterate,
    direction: &[f64],
) -> f64 {
    if problem.space.transports_by_projection() {
        return dot(&end.gradient, direction);
    }
    with_scratch([direction.len()], |[transported]| {
        transported.copy_from_slice(direction);
        let result = problem.space.transport(&start.point, &end.point, transported);
        result.map_or(f64::NAN, |()| dot(&end.gradient, transported))
    })
}
