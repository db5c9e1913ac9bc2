//! The outer iteration of trust regions: the radius, the acceptance of steps, and saddle points.

use super::iteration::Advance;
use super::line_search::compute_derivative;
use super::problem::{Iterate, Problem};
use super::rule::Rule;
use super::subproblem::{QuadraticModel, Truncation};
use crate::Result;
use crate::linalg::vector::dot;
use crate::numeric::seeded;
use crate::simd::noise::fill_normal;

const MAX_TRIAL_COUNT: usize = 60;
/// The length of the finite differences of gradients, as a fraction of the radius.
const DIFFERENCE_FRACTION: f64 = 1e-6;

/// The state of trust regions. Lengths are in the metric.
pub(super) struct Region {
    radius: f64,
    /// The length of the last step whose decrease exceeded the rounding error.
    verified_length: f64,
    /// The largest such length, or 0 if there was no such step.
    max_verified_length: f64,
    max_gradient_norm: f64,
    /// 0 if there is none.
    gradient_tolerance: f64,
}

impl Region {
    pub fn new(gradient_tolerance: f64) -> Self {
        Self {
            radius: 1.0,
            verified_length: 1.0,
            max_verified_length: 0.0,
            max_gradient_norm: 0.0,
            gradient_tolerance,
        }
    }

    /// Restores the radius, after it has collapsed or the iterate was moved by other means.
    pub fn reset_radius(&mut self) {
        self.radius = self.radius.max(self.verified_length);
    }

    /// Shrinks the radius until a step from `current` is accepted, and leaves its iterate in `next`.
    pub fn take_step(
        &mut self,
        problem: &mut Problem<'_, '_>,
        rule: &mut dyn Rule,
        current: &Iterate,
        rounding_error: f64,
        [next, trial]: &mut [Iterate; 2],
    ) -> Result<Advance> {
        let space = problem.space;
        let norm = space.compute_norm(&current.point, &current.gradient)?;
        self.max_gradient_norm = self.max_gradient_norm.max(norm);
        // This forcing term gives superlinear convergence at any scale of the loss.
        let relative_residual = (norm / self.max_gradient_norm)
            .sqrt()
            .max(0.5 * self.gradient_tolerance / norm)
            .min(0.1);
        let max_product_count = space.dim().saturating_mul(4).clamp(1, 2000);
        let mut model = QuadraticModel {
            problem,
            rule,
            centre: current,
            trial,
            raw_gradient: Vec::new(),
            difference_length: 0.0,
        };
        // A small radius makes every decrease small, which is no evidence of convergence.
        let (mut predicted_decrease, mut first_decrease) = (norm * self.verified_length, None);
        // Rounding error in the loss can imitate a large curvature. Steps that reach a minimum reduce the gradient.
        let is_gradient_reduced = norm < 0.1 * self.max_gradient_norm;
        let min_prediction =
            if is_gradient_reduced { 0.0 } else { norm * self.max_verified_length };
        predicted_decrease = predicted_decrease.max(min_prediction);
        for _ in 0..if norm > 0.0 { MAX_TRIAL_COUNT } else { 0 } {
            model.difference_length = DIFFERENCE_FRACTION * self.radius;
            let truncation =
                Truncation { radius: self.radius, relative_residual, max_product_count };
            let solution = model.solve(&current.gradient, &truncation)?;
            let model_decrease = solution.model_decrease;
            if !solution.is_truncated {
                predicted_decrease = min_prediction.max(2.0 * model_decrease);
            }
            let is_inside = space.try_retract(&current.point, &solution.step, 1.0, &mut next.point);
            if next.point == current.point || model.problem.monitor.poll() {
                break;
            }
            let is_finite = is_inside && model.problem.try_evaluate(next)?;
            let mut decrease = if is_finite { current.loss - next.loss } else { f64::NEG_INFINITY };
            let is_verified = decrease > rounding_error;
            // Below the rounding error, derivatives measure the decrease, unless far longer steps contradicted them.
            let is_consistent =
                *first_decrease.get_or_insert(model_decrease) <= 1e6 * rounding_error;
            if model_decrease <= rounding_error && !is_consistent {
                break;
            } else if model_decrease <= rounding_error && decrease >= -rounding_error {
                let final_derivative =
                    compute_derivative(model.problem, current, next, &solution.step);
                decrease = -0.5 * (dot(&current.gradient, &solution.step) + final_derivative);
            }
            let ratio = decrease / model_decrease;
            self.radius = match ratio {
                0.75.. if solution.is_truncated => 2.0 * self.radius,
                0.25.. => self.radius.min(1e3 * solution.length),
                _ => 0.25 * solution.length,
            };
            if ratio > 0.1 {
                if is_verified {
                    self.verified_length = solution.length;
                    self.max_verified_length = self.max_verified_length.max(solution.length);
                }
                return Ok(Advance { loss: Some(next.loss), predicted_decrease });
            }
        }
        Ok(Advance { loss: None, predicted_decrease })
    }

    /// Whether a step from `current` along negative curvature lowers the loss by more than `min_decrease`. Its
    /// iterate is left in `trial`. Conjugate gradients cannot reduce a random residual without meeting such curvature.
    pub fn find_saddle_descent(
        &mut self,
        problem: &mut Problem<'_, '_>,
        rule: &mut dyn Rule,
        current: &Iterate,
        (min_decrease, seed): (f64, u64),
        trial: &mut Iterate,
    ) -> Result<bool> {
        let (space, mut residual) = (problem.space, vec![0.0; current.point.len()]);
        if space.dim() == 0 {
            return Ok(false);
        }
        fill_normal(&mut seeded(seed), &mut residual);
        space.project(&current.point, &mut residual);
        let truncation = Truncation {
            radius: f64::INFINITY,
            relative_residual: 1e-2 / (space.dim() as f64).sqrt(),
            max_product_count: space.dim().saturating_mul(2).min(100),
        };
        let difference_length = DIFFERENCE_FRACTION * self.radius.max(self.verified_length);
        let mut model = QuadraticModel {
            problem,
            rule,
            centre: current,
            trial,
            raw_gradient: Vec::new(),
            difference_length,
        };
        let solution = model.solve(&residual, &truncation)?;
        let unit_decrease = solution.model_decrease;
        if !solution.is_truncated || unit_decrease <= 0.0 {
            return Ok(false);
        }
        let sign = -dot(&current.gradient, &solution.step).signum();
        let min_length = (4.0 * min_decrease / unit_decrease).sqrt();
        let mut length = (4.0 * min_length).max(1.0);
        for _ in 0..20 {
            if length <= min_length || problem.monitor.poll() {
                break;
            } else if space.try_retract(
                &current.point,
                &solution.step,
                sign * length,
                &mut trial.point,
            ) && problem.try_evaluate(trial)?
                && current.loss - trial.loss > 0.25 * unit_decrease * length * length
            {
                (self.radius, self.verified_length) = (length, length);
                return Ok(true);
            }
            length *= 0.25;
        }
        Ok(false)
    }
}
