//! A test of a candidate minimum that depends neither on the optimizer nor on the scales of the coordinates.

use super::problem::{Iterate, Problem};

const MAX_PROBE_COUNT: usize = 16;

/// The thresholds below which a change is negligible.
#[derive(Clone, Copy)]
pub(super) struct Tolerances {
    /// As a fraction of a coordinate or of the loss.
    pub relative: f64,
    /// The size of the loss, or its decrease so far if that is less.
    pub loss_scale: f64,
    /// The rounding error of the loss.
    pub rounding_error: f64,
}

impl Tolerances {
    /// The smallest decrease in the loss that disproves convergence.
    pub fn compute_min_decrease(self) -> f64 {
        100.0 * (self.relative * self.loss_scale + self.rounding_error)
    }
}

/// A step from `current` along one projected coordinate axis that lowers the loss by more than the tolerance,
/// if one is found. The run began at `start`.
pub(super) fn find_coordinate_descent(
    problem: &mut Problem<'_, '_>,
    start: &[f64],
    current: &Iterate,
    tolerances: Tolerances,
) -> Option<Vec<f64>> {
    let Tolerances { relative, loss_scale, .. } = tolerances;
    let min_decrease = tolerances.compute_min_decrease();
    let get_magnitude = |index: usize| {
        let x = current.point[index];
        x.abs().max((x - start[index]).abs())
    };
    // The first-order change in the loss if a coordinate changed by its magnitude, or by 1 if that is more.
    let get_sensitivity =
        |index: usize| current.gradient[index].abs() * get_magnitude(index).max(1.0);
    let mut indices: Vec<usize> = (0..start.len())
        .filter(|&index| get_sensitivity(index) > (relative.sqrt() * loss_scale).max(min_decrease))
        .collect();
    indices.sort_by(|&a, &b| get_sensitivity(b).total_cmp(&get_sensitivity(a)));
    let stride = indices.len().div_ceil(MAX_PROBE_COUNT).max(1);
    indices.into_iter().step_by(stride).find_map(|index| {
        let partial = current.gradient[index];
        let length = (min_decrease / partial.abs()).max(100.0 * relative * get_magnitude(index));
        let (mut step, mut trial) = (vec![0.0; start.len()], current.clone());
        step[index] = -length.copysign(partial);
        problem.space.project(&current.point, &mut step);
        problem.space.retract(&current.point, &step, 1.0, &mut trial.point).ok()?;
        problem.evaluate(&mut trial).ok()?;
        (trial.loss < current.loss - 0.5 * length * partial.abs()).then_some(step)
    })
}
