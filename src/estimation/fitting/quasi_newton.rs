//! L-BFGS with the EM step as its preconditioner (after Jamshidian and Jennrich, 1997).
//!
//! The EM step is the gradient times the inverse information of the complete data. That matrix is the initial
//! inverse Hessian, and by linearity its product with a difference of gradients is a difference of EM steps.

use std::collections::VecDeque;

use super::em::{EmEvaluation, Evaluator};
use crate::numeric::linalg::{add_scaled, dot};

const MAX_HISTORY_LENGTH: usize = 16;
/// Limits the history length times the coordinate count, although 5 secants are always allowed.
const MAX_HISTORY_SIZE: usize = 1 << 17;
/// The maximum number of objective evaluations in one line search.
const MAX_TRIAL_COUNT: usize = 3;

/// The changes over one step.
struct Secant {
    displacement: Vec<f64>,
    gradient_decrease: Vec<f64>,
    em_step_decrease: Vec<f64>,
    /// `displacement · gradient_decrease`.
    curvature: f64,
}

#[derive(Default)]
pub(super) struct QuasiNewton {
    history: VecDeque<Secant>,
    /// The length of the next step, if the objective was convex along the last.
    expanded_length: Option<f64>,
}

/// `to - from`, with zero for a coordinate on the boundary.
fn subtract_finite(to: &[f64], from: &[f64]) -> Vec<f64> {
    let difference =
        |(to, from): (&f64, &f64)| if (to - from).is_finite() { to - from } else { 0.0 };
    to.iter().zip(from).map(difference).collect()
}

impl QuasiNewton {
    /// A backtracking line search along the L-BFGS direction, for a point no lower than `current`. Returns `None`
    /// if there is no history to extrapolate from, or if the search fails, which clears the history.
    pub fn extrapolate(
        &mut self,
        evaluator: &mut Evaluator<'_>,
        current: &EmEvaluation,
    ) -> Option<EmEvaluation> {
        if self.history.is_empty() && self.expanded_length.is_none() {
            return None;
        }
        let gradient = current.gradient.as_ref()?;
        let em_step = subtract_finite(&current.next, &current.p);
        let direction = self.compute_direction(gradient, &em_step);
        let derivative = dot(gradient, &direction);
        // A probability that tends to zero takes long steps with negligible gain, so it takes the plain EM step.
        let min_contribution = 1e-12 * dot(gradient, &em_step) / gradient.len() as f64;
        let mut length = self.expanded_length.unwrap_or(1.0);
        let mut trial_count = 0;
        while derivative > 0.0 && length > 1e-3 && trial_count < MAX_TRIAL_COUNT {
            let coordinate = |i: usize| match current.p[i] + length * direction[i] {
                x if x.is_finite()
                    && (em_step[i].abs() < 0.1
                        || (gradient[i] * em_step[i]).abs() >= min_contribution)
                    && current.next[i].is_finite() =>
                {
                    x
                }
                _ => current.next[i],
            };
            let Some(trial) = evaluator.project((0..gradient.len()).map(coordinate).collect())
            else {
                length *= 0.5;
                continue;
            };
            trial_count += 1;
            let trial = evaluator.try_evaluate(trial);
            let gain = trial
                .as_ref()
                .map_or(f64::NEG_INFINITY, |trial| trial.objective - current.objective);
            if gain >= -evaluator.get_rounding_error(current.objective) {
                self.expanded_length = Some(length);
                return trial;
            }
            let predicted_gain = length * derivative;
            length *= (0.5 * predicted_gain / (predicted_gain - gain)).clamp(0.1, 0.5);
        }
        *self = Self::default();
        None
    }

    /// The L-BFGS two-loop recursion, with `em_step` as the initial inverse Hessian times `gradient`.
    fn compute_direction(&self, gradient: &[f64], em_step: &[f64]) -> Vec<f64> {
        let (mut residual, mut direction) = (gradient.to_vec(), em_step.to_vec());
        let mut coefficients = Vec::with_capacity(self.history.len());
        for secant in self.history.iter().rev() {
            let coefficient = dot(&secant.displacement, &residual) / secant.curvature;
            add_scaled(&mut residual, -coefficient, &secant.gradient_decrease);
            add_scaled(&mut direction, -coefficient, &secant.em_step_decrease);
            coefficients.push(coefficient);
        }
        if let Some(last) = self.history.back() {
            let scale =
                (last.curvature / dot(&last.gradient_decrease, &last.em_step_decrease)).max(1.0);
            direction.iter_mut().for_each(|x| *x *= scale);
        }
        for (secant, coefficient) in self.history.iter().zip(coefficients.into_iter().rev()) {
            let correction = dot(&secant.gradient_decrease, &direction) / secant.curvature;
            add_scaled(&mut direction, coefficient - correction, &secant.displacement);
        }
        direction
    }

    /// Adds the secant of an accepted step to the history. If the objective is not concave along it, doubles
    /// the next step length instead.
    pub fn record_step(&mut self, from: &EmEvaluation, to: &EmEvaluation) {
        let (Some(old_gradient), Some(new_gradient)) = (&from.gradient, &to.gradient) else {
            return;
        };
        let displacement = subtract_finite(&to.p, &from.p);
        let gradient_decrease = subtract_finite(old_gradient, new_gradient);
        let em_step_decrease = subtract_finite(
            &subtract_finite(&from.next, &from.p),
            &subtract_finite(&to.next, &to.p),
        );
        let curvature = dot(&displacement, &gradient_decrease);
        let is_concave = curvature > 1e-3 * dot(&displacement, old_gradient).abs()
            && dot(&gradient_decrease, &em_step_decrease) > 0.0;
        let length = self.expanded_length.take().unwrap_or(1.0);
        if !is_concave {
            self.expanded_length = Some((2.0 * length).min(1e6));
            return;
        }
        if self.history.len()
            >= (MAX_HISTORY_SIZE / displacement.len()).clamp(5, MAX_HISTORY_LENGTH)
        {
            self.history.pop_front();
        }
        self.history.push_back(Secant {
            displacement,
            gradient_decrease,
            em_step_decrease,
            curvature,
        });
    }
}
