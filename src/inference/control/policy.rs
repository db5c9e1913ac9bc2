//! Linear feedback about a reference trajectory.

use nalgebra::{DMatrix, DVector};

use super::cost::{get_column, subtract_states};
use super::limits::Limits;
use super::require_step;
use crate::Result;
use crate::data::{Row, read_row};
use crate::error::in_range;

/// The control `uₜ = ūₜ - Kₜ (x - x̄ₜ)` for the state `x`, saturated at any limits. Angles in `x - x̄ₜ` are wrapped
/// to within ±π.
#[derive(Clone, Debug, PartialEq)]
pub struct FeedbackPolicy {
    /// `x̄`, `ū` and the column-major `K`, each with a column for each step.
    pub(super) states: DMatrix<f64>,
    pub(super) controls: DMatrix<f64>,
    pub(super) gains: DMatrix<f64>,
    pub(super) cost_matrix: DMatrix<f64>,
    pub(super) limits: Limits,
    pub(super) angles: Vec<usize>,
    /// Whether the one column serves every step.
    pub(super) is_stationary: bool,
}

impl FeedbackPolicy {
    /// The number of steps, or `None` if the policy is stationary.
    pub fn horizon(&self) -> Option<usize> {
        (!self.is_stationary).then(|| self.controls.ncols())
    }

    /// The gain `K` at `step`, with a row for each control.
    pub fn get_gain(&self, step: usize) -> Result<DMatrix<f64>> {
        let gain = get_column(&self.gains, self.get_index(step)?);
        Ok(DMatrix::from_column_slice(self.controls.nrows(), self.states.nrows(), gain))
    }

    /// The solution `P` of the Riccati equation at step 0. With no target or offset, the least cost from the
    /// state `x` is `xᵀ P x`, plus a constant from the noise.
    pub fn cost_matrix(&self) -> &DMatrix<f64> {
        &self.cost_matrix
    }

    /// The same policy, saturated at these limits. Its gains do not account for them.
    pub fn with_limits(self, lower: impl AsRef<[f64]>, upper: impl AsRef<[f64]>) -> Result<Self> {
        let limits = Limits::new(lower.as_ref(), upper.as_ref(), self.controls.nrows())?;
        Ok(Self { limits, ..self })
    }

    /// The control to apply to `state` at `step`, which leads to the state at `step + 1`.
    pub fn compute_control(&self, step: usize, state: impl Row) -> Result<DVector<f64>> {
        let state = read_row(state, self.states.nrows()).map_err(|e| e.within("the state"))?;
        let index = self.get_index(step)?;
        let mut control = self.controls.column(index).into_owned();
        self.add_feedback(index, &state, control.as_mut_slice());
        in_range("the control", control.sum())?;
        self.limits.saturate(control.as_mut_slice());
        Ok(control)
    }

    /// Subtracts `K (state - x̄)` of the column `index` from `control`.
    pub(super) fn add_feedback(&self, index: usize, state: &[f64], control: &mut [f64]) {
        let deviation = subtract_states(state, get_column(&self.states, index), &self.angles);
        let gain = get_column(&self.gains, index);
        crate::numeric::linalg::add_product(control, gain, control.len(), |j, _| -deviation[j]);
    }

    fn get_index(&self, step: usize) -> Result<usize> {
        self.horizon().map_or(Ok(0), |horizon| require_step(step, horizon).map(|()| step))
    }
}
