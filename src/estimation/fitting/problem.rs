//! The interface through which EM and the search access a model and its data.

use super::EmProgress;
use crate::Result;
use crate::data::{Dataset, FloorScope};
use crate::family::{FlooredVariance, SearchStrategy};
use crate::numeric::{Real, SeededRng};
use crate::optimize::Monitor;

/// A callback that takes the problem on a subsample, and the index in the full data of each sampled row.
pub(crate) type OnSample<'a, T> = &'a mut dyn FnMut(&dyn SearchProblem<T>, &[usize]) -> Result<()>;

/// What a step of EM computes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StepOutputs {
    /// Only the next point.
    Next,
    /// The next point, the objective and the gradient.
    All,
    /// All, in `f32`.
    SinglePrecision,
}

/// One step of EM from some point.
pub(crate) struct EmStep {
    pub next: Vec<f64>,
    /// The mean objective at that point, and its gradient if the model has one.
    pub objective: f64,
    pub gradient: Option<Vec<f64>>,
}

/// An objective that EM can maximize. `p` and `q` are the model's coordinates. The mean objective is the
/// log-likelihood plus the log-prior, per unit of weight.
pub(crate) trait EmProblem {
    fn step(&self, p: &[f64], outputs: StepOutputs) -> Result<EmStep>;

    fn supports_single_precision(&self) -> bool {
        false
    }

    /// Moves the start `p` off any boundary that the steps could not leave.
    fn leave_boundary(&self, _p: &mut [f64]) {}

    /// If a step can lower the objective, the relative decrease beyond which it is shortened.
    fn get_overshoot_tolerance(&self) -> Option<f64> {
        None
    }

    /// A point that EM cannot reach from `p`.
    fn refine_directly(&self, _p: &[f64], _progress: EmProgress) -> Option<Vec<f64>> {
        None
    }

    /// The relative entropy per row, over the observed and latent variables.
    fn divergence(&self, p: &[f64], q: &[f64]) -> f64;

    /// Restores the constraints after arithmetic on `p`, and returns whether `p` is then valid.
    fn project_to_constraints(&self, p: &mut [f64]) -> bool;

    /// [`project_to_constraints`](Self::project_to_constraints) for a point that only an E step reads.
    fn project_for_e_step(&self, p: &mut [f64]) -> bool {
        self.project_to_constraints(p)
    }

    /// Raises the variances of the model `p` to the floor, and lists those that are then at it.
    fn apply_floor(&self, _p: &mut [f64]) -> Vec<FlooredVariance> {
        Vec::new()
    }
}

/// An `EmProblem` whose data are in memory, so that it can be searched from many starts.
pub(crate) trait SearchProblem<T: Real>: EmProblem + Sync {
    fn data(&self) -> &Dataset<'_, T>;

    fn strategy(&self) -> Option<&dyn SearchStrategy<T>>;

    /// The approximate number of operations in one step. A core does about four million in a millisecond.
    fn step_cost(&self) -> usize;

    fn mean_objective(&self, p: &[f64]) -> Result<f64>;

    /// The start after one step under the prior, if there is one.
    fn adapt_to_prior(&self, start: Vec<f64>) -> Result<Vec<f64>> {
        Ok(start)
    }

    /// Whether `relabelled`, which has the likelihood of `p`, has a lower prior density.
    fn lowers_prior(&self, _p: &[f64], _relabelled: &[f64]) -> bool {
        false
    }

    /// Draws about `size` rows, with a bias to outlying ones, and calls `run` with the problem on them.
    fn sample(
        &self,
        _size: usize,
        _rng: &mut SeededRng,
        _monitor: &Monitor<'_>,
        _run: OnSample<'_, T>,
    ) -> Result<()> {
        Ok(())
    }
}

/// Replaces each zero in `p` by `exp(-80)` and each infinity by `±80`, unless `fixed` has the same value or
/// the constraints reject it. A fit to a subsample can otherwise give a row of the full data probability zero.
pub(crate) fn apply_probability_floor(
    p: &mut [f64],
    fixed: &[f64],
    project_to_constraints: impl Fn(&mut [f64]) -> bool,
) {
    const LOG_FLOOR: f64 = -80.0;
    let raise = |(index, &x): (usize, &f64)| match x {
        _ if fixed.get(index) == Some(&x) => None,
        0.0 => Some((index, LOG_FLOOR.exp())),
        _ => x.is_infinite().then_some((index, LOG_FLOOR.copysign(x))),
    };
    let changes: Vec<(usize, f64)> = p.iter().enumerate().filter_map(raise).collect();
    // Some zeros are structural, so a rejected group of changes is bisected.
    let mut groups = vec![&changes[..]];
    while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
        let mut raised = p.to_vec();
        group.iter().for_each(|&(index, x)| raised[index] = x);
        if project_to_constraints(&mut raised) {
            p.copy_from_slice(&raised);
        } else if group.len() > 1 {
            groups.extend(<[_; 2]>::from(group.split_at(group.len() / 2)));
        }
    }
}

/// Sets the scope of the variance floor to the strictest that the fitted model `p` satisfies.
pub(crate) fn select_floor_scope<T: Real>(problem: &dyn SearchProblem<T>, p: &[f64]) {
    let Some(resolution) = &problem.data().resolution else { return };
    for scope in [FloorScope::Noise, FloorScope::Columns, FloorScope::None] {
        resolution.set_scope(scope);
        let mut raised = p.to_vec();
        problem.apply_floor(&mut raised);
        if raised == p || problem.divergence(p, &raised) < 1e-8 {
            break;
        }
    }
}
