//! A control problem, its two passes, and the finite-horizon linear-quadratic regulator.

use nalgebra::{DMatrix, DVector, Dim};

use super::cost::{compute_quadratic_form, get_column, subtract_states};
use super::limits::Limits;
use super::riccati::{DualFilter, Stage};
use super::{Controllable, FeedbackPolicy, QuadraticCost, require_horizon};
use crate::data::{Row, read_row};
use crate::error::{in_range, require_count};
use crate::filtering::{Linear, Step};
use crate::numeric::Buffer;
use crate::{Error, ErrorKind, Result};

/// Dynamics with control inputs, a [`QuadraticCost`], and any limits on the controls.
///
/// The control at step `t` leads to the state at step `t + 1`, so it is the input of row `t + 1` in a filter.
/// The noise of the dynamics is not used: it does not change the optimal policy of a linear system.
///
/// ```
/// use goal::control::{QuadraticCost, Regulator};
/// use goal::prelude::*;
///
/// let dynamics = Linear::new(&matrix![1.0], &matrix![0.0])?.with_control(&matrix![1.0])?;
/// let regulator = Regulator::new(dynamics, QuadraticCost::new(&matrix![1.0], &matrix![1.0])?)?;
/// let golden_ratio = 0.5 + 1.25_f64.sqrt();
/// assert_relative_eq!(regulator.solve_stationary()?.cost_matrix()[0], golden_ratio, epsilon = 1e-12);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "LQR", alias = "iLQR", alias = "LQG")]
pub struct Regulator<D> {
    pub(super) dynamics: D,
    pub(super) cost: QuadraticCost,
    pub(super) limits: Limits,
}

/// A run of the dynamics without noise.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Trajectory {
    /// A row for each step, from the start to the state after the last control.
    pub states: DMatrix<f64>,
    /// A row for each control, which is one fewer.
    pub controls: DMatrix<f64>,
    /// The total cost.
    pub cost: f64,
}

/// Writes the control of the step with an index, given its state.
pub(super) type ControlWriter<'a> = dyn FnMut(usize, &[f64], &mut [f64]) -> Result<()> + 'a;

/// States and controls with a column for each step, of which the first is `first_step`.
#[derive(Clone, Debug)]
pub(super) struct Reference {
    pub first_step: usize,
    pub states: DMatrix<f64>,
    pub controls: DMatrix<f64>,
}

impl Reference {
    pub fn to_trajectory(&self, cost: f64) -> Trajectory {
        Trajectory { states: self.states.transpose(), controls: self.controls.transpose(), cost }
    }
}

/// The optimum of the linear-quadratic problem near a reference trajectory.
pub(super) struct LocalSolution {
    /// The feedback about the reference.
    pub policy: FeedbackPolicy,
    /// The change to the reference's controls.
    pub changes: DMatrix<f64>,
    pub predicted_decrease: f64,
    /// The largest estimate of the relative rounding error in a gain.
    pub rounding_error: f64,
}

impl<D: Controllable> Regulator<D> {
    /// The problem with unlimited controls. `dynamics` get their control inputs from [`Linear::with_control`] or
    /// [`Nonlinear::with_inputs`](crate::filtering::Nonlinear::with_inputs).
    pub fn new(dynamics: D, cost: QuadraticCost) -> Result<Self> {
        let widths = dynamics.widths();
        require_count("columns in the next state", widths.state, widths.draw)?;
        require_count("rows in the state weight", widths.state, cost.state_size())?;
        require_count("control inputs in the dynamics", cost.control_size(), widths.input)?;
        Ok(Self { dynamics, cost, limits: Limits::create_unbounded(widths.input) })
    }

    /// The same problem, with control `i` between `lower[i]` and `upper[i]`. A limit may be infinite.
    pub fn with_limits(self, lower: impl AsRef<[f64]>, upper: impl AsRef<[f64]>) -> Result<Self> {
        let limits = Limits::new(lower.as_ref(), upper.as_ref(), self.cost.control_size())?;
        Ok(Self { limits, ..self })
    }

    /// Runs `policy` from `start` for `horizon` steps, without noise. Its controls are saturated at this problem's limits.
    pub fn simulate(
        &self,
        policy: &FeedbackPolicy,
        start: impl Row,
        horizon: usize,
    ) -> Result<Trajectory> {
        let start = self.read_start(start, horizon)?;
        require_count("controls in the policy", self.cost.control_size(), policy.controls.nrows())?;
        let (reference, cost) = self.roll_out((0, &start), horizon, &mut |step, state, out| {
            policy.compute_control(step, state).map(|u| out.copy_from_slice(u.as_slice()))
        })?;
        Ok(reference.to_trajectory(cost))
    }

    /// Validates `start` and `horizon`, and copies `start`.
    pub(super) fn read_start(&self, start: impl Row, horizon: usize) -> Result<Buffer> {
        self.require_horizon(horizon)?;
        read_row(start, self.cost.state_size()).map_err(|error| error.within("the state"))
    }

    pub(super) fn require_horizon(&self, horizon: usize) -> Result<()> {
        require_horizon(horizon, (self.cost.state_size() + 1) * (self.cost.control_size() + 1))
    }

    pub(super) fn reject_limits(&self) -> Result<()> {
        let reason = "the optimal policy under limits is not linear: call `plan` or `online`, or set \
                      the limits on the policy instead";
        self.limits.is_unbounded().then_some(()).ok_or(Error::new(ErrorKind::Unsupported, reason))
    }

    /// The forward pass from the state `start` at `first_step`. `write_control(index, state, out)` writes each
    /// control, which is then saturated. Returns the trajectory and its cost.
    pub(super) fn roll_out(
        &self,
        (first_step, start): (usize, &[f64]),
        horizon: usize,
        write_control: &mut ControlWriter<'_>,
    ) -> Result<(Reference, f64)> {
        let (n, m, cost) = (start.len(), self.cost.control_size(), &self.cost);
        let (mut states, mut controls) =
            (DMatrix::zeros(n, horizon + 1), DMatrix::zeros(m, horizon));
        states.column_mut(0).copy_from_slice(start);
        let mut total = 0.0;
        for (index, control) in controls.as_mut_slice().chunks_exact_mut(m).enumerate() {
            let (state, next) = states.as_mut_slice()[index * n..][..2 * n].split_at_mut(n);
            let step = first_step + index;
            let mut advance = || {
                write_control(index, state, control)?;
                self.limits.saturate(control);
                let error = cost.compute_error(step, state);
                total += compute_quadratic_form(&cost.state_factor, error.as_slice())
                    + compute_quadratic_form(&cost.control_factor, control);
                in_range("the cost", total)?;
                self.dynamics.write_next_state(
                    Step { index: step + 1, input: control },
                    state,
                    next,
                )
            };
            advance().map_err(|error| error.at_step(None, step))?;
        }
        let error = cost.compute_error(first_step + horizon, get_column(&states, horizon));
        total += compute_quadratic_form(&cost.terminal_factor, error.as_slice());
        Ok((Reference { first_step, states, controls }, in_range("the cost", total)?))
    }

    /// The Jacobian at `state` and `control`, and the next state's difference from `next`.
    pub(super) fn linearize(
        &self,
        step: usize,
        [state, control, next]: [&[f64]; 3],
    ) -> Result<(DMatrix<f64>, DVector<f64>)> {
        let (step, mut actual) = (Step { index: step + 1, input: control }, next.to_vec());
        self.dynamics.write_next_state(step, state, &mut actual)?;
        let jacobian = self.dynamics.compute_jacobian(step, state)?;
        require_count("rows in the Jacobian", state.len(), jacobian.nrows())?;
        require_count("columns in the Jacobian", state.len() + control.len(), jacobian.ncols())?;
        Ok((jacobian, subtract_states(&actual, next, &self.cost.angles)))
    }

    /// The backward pass along `reference`, with `damping` times the control weight as a cost on changes of control.
    pub(super) fn solve_near(&self, reference: &Reference, damping: f64) -> Result<LocalSolution> {
        let Reference { first_step, states, controls } = reference;
        let (cost, (m, horizon)) = (&self.cost, controls.shape());
        let error = cost.compute_error(first_step + horizon, get_column(states, horizon));
        let mut filter =
            DualFilter::new((cost, &self.limits), &cost.terminal_factor, error.as_slice(), damping);
        let (mut changes, mut gains) =
            (DMatrix::zeros(m, horizon), DMatrix::zeros(m * states.nrows(), horizon));
        let (mut predicted_decrease, mut rounding_error) = (0.0, 0.0_f64);
        for index in (0..horizon).rev() {
            let (step, control) = (first_step + index, get_column(controls, index));
            let [state, next] = [index, index + 1].map(|index| get_column(states, index));
            let solution =
                self.linearize(step, [state, control, next]).and_then(|(jacobian, defect)| {
                    let error = cost.compute_error(step, state);
                    let (defect, error) = (defect.as_slice(), error.as_slice());
                    filter.step_back(&Stage { jacobian: &jacobian, defect, error, control })
                });
            let solution = solution.map_err(|error| error.at_step(None, step))?;
            changes.set_column(index, &solution.change);
            gains.column_mut(index).copy_from_slice(solution.gain.as_slice());
            predicted_decrease += solution.decrease;
            rounding_error = rounding_error.max(solution.rounding_error);
        }
        let policy = FeedbackPolicy {
            states: states.columns(0, horizon).into_owned(),
            controls: controls.clone(),
            gains,
            cost_matrix: filter.compute_cost_matrix()?,
            limits: self.limits.clone(),
            angles: cost.angles.clone(),
            is_stationary: false,
        };
        Ok(LocalSolution { policy, changes, predicted_decrease, rounding_error })
    }

    /// The optimal policy for the dynamics linearized at the targets.
    pub(super) fn solve_at_targets(&self, horizon: usize) -> Result<FeedbackPolicy> {
        let (n, m) = (self.cost.state_size(), self.cost.control_size());
        let states = DMatrix::from_fn(n, horizon + 1, |i, step| self.cost.get_target(step)[i]);
        let mut controls = DMatrix::zeros(m, horizon);
        controls.as_mut_slice().chunks_exact_mut(m).for_each(|u| self.limits.saturate(u));
        let LocalSolution { policy, changes, rounding_error, .. } =
            self.solve_near(&Reference { first_step: 0, states, controls }, 0.0)?;
        if rounding_error > 1e-3 {
            return Err(Error::boundary(format!(
                "over a horizon of {horizon}, the cost of a direction that the controls cannot reach grows so large \
                 that the gains are lost to rounding; shorten the horizon, or remove that direction's cost"
            )));
        }
        Ok(FeedbackPolicy { controls: policy.controls + changes, ..policy })
    }
}

impl<N: Dim> Regulator<Linear<N, N>> {
    /// The optimal policy for `horizon` steps, from any state. It is `Unsupported` if the controls have limits.
    pub fn solve(&self, horizon: usize) -> Result<FeedbackPolicy> {
        self.reject_limits()?;
        self.require_horizon(horizon)?;
        self.solve_at_targets(horizon)
    }
}
