//! The Riccati recursion, as the square-root Kalman filter of the dual system.
//!
//! Near a reference trajectory, the cost-to-go is a quadratic form in `(δu, δx, 1)`. Its matrix is the covariance of
//! a normal belief. A prediction by the transposed dynamics, with the step's cost as the noise, is the Bellman backup.
//! A noiseless observation of `δu` takes the Schur complement, which minimizes over `δu`. A control at a limit is a
//! missing value in that observation.

use nalgebra::{DMatrix, DVector};

use super::QuadraticCost;
use super::limits::{BoxMinimum, Limits, solve_free_rows};
use crate::error::in_range;
use crate::filtering::{Dynamics, Emission, Linear, NormalBelief, Step};
use crate::{Error, Result};

/// One step of the problem near the reference trajectory: `δx' = jacobian (δx, δu) + defect`.
pub(super) struct Stage<'a> {
    pub jacobian: &'a DMatrix<f64>,
    pub defect: &'a [f64],
    /// The reference state's error from its target.
    pub error: &'a [f64],
    /// The reference control.
    pub control: &'a [f64],
}

/// The optimal `δu = change - gain δx` of one step.
pub(super) struct StageSolution {
    pub change: DVector<f64>,
    pub gain: DMatrix<f64>,
    /// The decrease in the quadratic cost that `change` gives.
    pub decrease: f64,
    /// An estimate of the relative rounding error in `gain`.
    pub rounding_error: f64,
}

pub(super) struct DualFilter<'a> {
    cost: &'a QuadraticCost,
    limits: &'a Limits,
    belief: NormalBelief,
    /// The noiseless observation of `δu`.
    selector: Linear,
    /// The transposed dynamics. Its last row holds the later step's `change`, which fixes the controls at a limit.
    transition: DMatrix<f64>,
    cost_factor: DMatrix<f64>,
    /// `1 + damping`, where `damping` times the control weight is an extra cost on `δu`.
    control_scale: f64,
}

/// Writes the factor of the cost `|factorᵀ (δ + reference)|²` to the columns of `out` from `offset`.
fn write_cost_factor(
    out: &mut DMatrix<f64>,
    offset: usize,
    factor: &DMatrix<f64>,
    reference: &[f64],
) {
    let last_row = out.nrows() - 1;
    out.view_mut((offset, offset), factor.shape()).copy_from(factor);
    for (j, column) in factor.as_slice().chunks_exact(reference.len()).enumerate() {
        out[(last_row, offset + j)] = crate::numeric::linalg::dot(column, reference);
    }
}

impl<'a> DualFilter<'a> {
    /// The recursion at its last step, whose cost is `|terminal_factorᵀ (δx + error)|²`.
    pub fn new(
        (cost, limits): (&'a QuadraticCost, &'a Limits),
        terminal_factor: &DMatrix<f64>,
        error: &[f64],
        damping: f64,
    ) -> Self {
        let (control_size, size) = (cost.control_size(), cost.control_size() + error.len() + 1);
        let [mut cost_factor, mut transition] = [(); 2].map(|()| DMatrix::zeros(size, size));
        write_cost_factor(&mut cost_factor, control_size, terminal_factor, error);
        transition[(size - 1, size - 1)] = 1.0;
        let belief = NormalBelief::of_factor(&vec![0.0; size], &cost_factor, 0);
        let selector = Linear::from_factor(
            &DMatrix::identity(control_size, size),
            &DMatrix::zeros(control_size, control_size),
        );
        let control_scale = 1.0 + damping;
        Self { cost, limits, belief, selector, transition, cost_factor, control_scale }
    }

    /// Moves the cost-to-go back over `stage`, and returns the optimal control there.
    pub fn step_back(&mut self, stage: &Stage<'_>) -> Result<StageSolution> {
        const STEP: Step<'_> = Step { index: 0, input: &[] };
        let (m, n) = (stage.control.len(), stage.error.len());
        let Self { cost, transition, cost_factor, belief, .. } = self;
        transition.view_mut((0, m), (m, n)).tr_copy_from(&stage.jacobian.columns(n, m));
        transition.view_mut((m, m), (n, n)).tr_copy_from(&stage.jacobian.columns(0, n));
        transition.view_mut((m + n, m), (1, n)).copy_from_slice(stage.defect);
        write_cost_factor(cost_factor, 0, &cost.control_factor, stage.control);
        write_cost_factor(cost_factor, m, &cost.state_factor, stage.error);
        cost_factor.view_mut((0, 0), (m, m)).scale_mut(self.control_scale.sqrt());
        cost_factor.view_mut((m + n, 0), (1, m)).unscale_mut(self.control_scale.sqrt());
        // Each control's effect on the factor of the cost-to-go, if none of its terms cancelled.
        let row_norms = belief.factor().rows(m, n).map(|x| x * x).column_sum().map(f64::sqrt);
        let effect_bounds = stage.jacobian.columns(n, m).abs().tr_mul(&row_norms);
        let create_overflow_error = |_| Error::overflow("the cost-to-go");
        let dynamics: Linear = Linear::from_factor(transition, cost_factor);
        dynamics.predict(STEP, belief).map_err(create_overflow_error)?;

        let factor = belief.factor();
        let control_rows = (&factor * factor.rows(0, m).transpose()).transpose();
        let [hessian, coupling, gradient] = [(0, m), (m, n), (m + n, 1)]
            .map(|(first, count)| control_rows.columns(first, count).into_owned());
        let ratios = (0..m).map(|i| effect_bounds[i].powi(2) / hessian[(i, i)]);
        let rounding_error = f64::EPSILON * ratios.fold(0.0, f64::max);
        let BoxMinimum { point: change, free } =
            self.limits.minimize_quadratic(&hessian, &gradient, stage.control)?;
        let gain = solve_free_rows(&hessian, &free, &coupling)?;
        let decrease = -change.dot(&(&hessian * &change)) - 2.0 * change.dot(&gradient.column(0));
        in_range("the cost-to-go", decrease + gain.sum())?;

        if !free.is_empty() {
            let mut observation = vec![f64::NAN; m];
            free.iter().for_each(|&i| observation[i] = 0.0);
            self.selector.update(STEP, belief, &observation).map_err(create_overflow_error)?;
        }
        (0..m)
            .for_each(|i| transition[(m + n, i)] = if free.contains(&i) { 0.0 } else { change[i] });
        Ok(StageSolution { change, gain, decrease, rounding_error })
    }

    /// The matrix of the current cost-to-go's quadratic term in `δx`.
    pub fn compute_cost_matrix(&self) -> Result<DMatrix<f64>> {
        let factor = self.belief.factor();
        let state_rows = factor.rows(self.cost.control_size(), self.cost.state_size());
        let matrix = state_rows * state_rows.transpose();
        in_range("the cost-to-go", matrix.trace()).map(|_| matrix)
    }
}
