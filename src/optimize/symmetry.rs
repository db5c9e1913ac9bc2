//! A test of the coordinates whose partial derivatives are exactly 0, which no gradient step changes.
//!
//! A symmetry of the loss keeps them at 0 at a saddle or a maximum, and so does an incomplete differential.

use super::problem::{Iterate, Problem};
use crate::linalg::vector::dot;
use crate::numeric::seeded;
use crate::simd::noise::fill_normal;

const MAX_AXIS_COUNT: usize = 8;
const MAX_LENGTH_COUNT: usize = 12;
/// As a fraction of a coordinate. It is not round, so that a step does not end at another stationary point.
const INITIAL_LENGTH: f64 = 0.37;
/// The ratio of consecutive lengths.
const LENGTH_RATIO: f64 = 8.0;
/// The longest step, if shorter ones do not change the loss.
const MAX_LENGTH: f64 = 1e6;

/// The effect on the loss of steps along the coordinates with zero partial derivatives.
pub(super) enum ProbeResult {
    /// There are no such coordinates, or the loss does not depend on them.
    Constant,
    /// Every step that changed the loss raised it.
    Increase,
    /// The trial iterate has a lower loss.
    Decrease,
    /// The loss decreases along a direction in which the differential remains 0.
    WrongDifferential,
}

/// Finite steps from `current`, whose iterates are written to `trial`.
pub(super) struct ZeroPartialProbe<'a, 'p, 'm> {
    pub problem: &'a mut Problem<'p, 'm>,
    pub current: &'a Iterate,
    pub trial: &'a mut Iterate,
    /// The largest change in the loss that is negligible.
    pub tolerance: f64,
}

impl ZeroPartialProbe<'_, '_, '_> {
    /// Probes a random combination of the coordinates, and then some of them separately.
    pub fn run(&mut self, seed: u64) -> ProbeResult {
        let Iterate { point, gradient, .. } = self.current;
        let indices = Vec::from_iter((0..point.len()).filter(|&index| gradient[index] == 0.0));
        if indices.is_empty() {
            return ProbeResult::Constant;
        }
        let build_direction = |indices: &[usize], weights: &[f64]| {
            let mut direction = vec![0.0; point.len()];
            for (&index, weight) in indices.iter().zip(weights) {
                direction[index] = weight * point[index].abs().max(1.0);
            }
            direction
        };
        let mut weights = vec![1.0; indices.len()];
        if indices.len() > 1 {
            fill_normal(&mut seeded(seed), &mut weights);
        }
        let result = self.probe_direction(build_direction(&indices, &weights), MAX_LENGTH);
        // An omitted partial derivative is still 0 after that step, whose other coordinates can hide its effect.
        let omitted =
            Vec::from_iter(indices.iter().copied().filter(|&i| self.trial.gradient[i] == 0.0));
        if (1..indices.len()).contains(&omitted.len()) {
            let end = self.trial.clone();
            match self.probe_direction(build_direction(&omitted, &weights), INITIAL_LENGTH) {
                ProbeResult::Constant | ProbeResult::Increase => *self.trial = end,
                decrease => return decrease,
            }
        }
        if indices.len() == 1 || !matches!(result, ProbeResult::Increase) {
            return result;
        }
        (indices.iter().step_by(indices.len().div_ceil(MAX_AXIS_COUNT)))
            .map(|&index| self.probe_direction(build_direction(&[index], &[1.0]), INITIAL_LENGTH))
            .find(|result| matches!(result, ProbeResult::Decrease | ProbeResult::WrongDifferential))
            .unwrap_or(result)
    }

    /// Tries both signs of `direction`. The length grows up to `max_length` while the loss is constant, and
    /// shrinks until the increase is negligible or quadratic.
    fn probe_direction(&mut self, mut direction: Vec<f64>, max_length: f64) -> ProbeResult {
        self.problem.space.project(&self.current.point, &mut direction);
        if direction.iter().all(|&x| x == 0.0) {
            return ProbeResult::Constant;
        }
        let (mut length, mut previous_increase) = (INITIAL_LENGTH, None);
        for _ in 0..MAX_LENGTH_COUNT {
            let mut increase = 0.0;
            for step in [length, -length] {
                let change = self.compute_change(&direction, step);
                if change < -self.tolerance {
                    return self.classify_decrease(&direction, step, change);
                }
                increase += 0.5 * change;
            }
            let is_constant = increase <= self.tolerance;
            let is_quadratic =
                |previous: f64| (previous / increase / LENGTH_RATIO.powi(2) - 1.0).abs() < 0.1;
            match previous_increase {
                _ if self.problem.monitor.is_cancelled() => break,
                None if is_constant && length >= max_length => return ProbeResult::Constant,
                None if is_constant => length *= LENGTH_RATIO.powi(2),
                Some(previous) if is_constant || is_quadratic(previous) => break,
                _ => (length, previous_increase) = (length / LENGTH_RATIO, Some(increase)),
            }
        }
        ProbeResult::Increase
    }

    /// The change in the loss after `step * direction`, or infinity if it cannot be evaluated.
    fn compute_change(&mut self, direction: &[f64], step: f64) -> f64 {
        let Self { problem, current, trial, .. } = self;
        let is_evaluated = !problem.monitor.poll()
            && problem.space.try_retract(&current.point, direction, step, &mut trial.point)
            && problem.evaluate(trial).is_ok()
            && trial.gradient.iter().all(|partial| partial.is_finite());
        if is_evaluated { trial.loss - current.loss } else { f64::INFINITY }
    }

    /// Tests the differential against the `change` after `step * direction`, and keeps the trial iterate.
    fn classify_decrease(&mut self, direction: &[f64], step: f64, change: f64) -> ProbeResult {
        if dot(&self.trial.gradient, direction) != 0.0 {
            return ProbeResult::Decrease;
        }
        // The step may have ended in a flat minimum. A third value of the loss with derivative 0 excludes that.
        let end = self.trial.clone();
        let midpoint_change = self.compute_change(direction, 0.5 * step);
        let is_wrong = midpoint_change.is_finite()
            && midpoint_change != 0.0
            && midpoint_change != change
            && dot(&self.trial.gradient, direction) == 0.0;
        *self.trial = end;
        if is_wrong { ProbeResult::WrongDifferential } else { ProbeResult::Decrease }
    }
}
