//! The infinite-horizon regulator: the algebraic Riccati equation, by policy iteration.

use nalgebra::DMatrix;

use super::riccati::{DualFilter, Stage};
use super::{Controllable, FeedbackPolicy, Regulator};
use crate::error::in_range;
use crate::filtering::semidefinite_factor;
use crate::linalg::sum_congruences;
use crate::{Error, ErrorKind, Result};

fn create_unstable_error() -> Error {
    let reason = "the Riccati equation has no stabilizing solution: the controls cannot reach a mode that \
                  does not decay, or the state weight omits a mode on the unit circle";
    Error::new(ErrorKind::InvalidParameter, reason)
}

impl<D: Controllable> Regulator<D> {
    /// The stabilizing policy with the least average cost over an infinite horizon. Nonlinear dynamics are
    /// linearized at the target, with zero control.
    ///
    /// It is `Unsupported` if the controls have limits, or if the target or the matrix varies in time.
    #[doc(alias = "dlqr", alias = "dare")]
    pub fn solve_stationary(&self) -> Result<FeedbackPolicy> {
        self.reject_limits()?;
        let (cost, n, m) = (&self.cost, self.cost.state_size(), self.cost.control_size());
        if cost.targets.ncols() > 1 || self.dynamics.varies_in_time() {
            let reason =
                "a stationary policy needs one target, and dynamics that are constant in time";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let (target, zeros) = (cost.get_target(0), vec![0.0; n.max(m)]);
        let (jacobian, defect) = self.linearize(0, [target, &zeros[..m], target])?;
        let stage = Stage {
            jacobian: &jacobian,
            defect: &zeros[..n],
            error: &zeros[..n],
            control: &zeros[..m],
        };
        let (gain, cost_matrix) = self.iterate_policies(&stage)?;

        // If the target is not an equilibrium, the cost-to-go has the linear term `2 (linear_term - P defect)·δx`.
        let (control_matrix, closed_loop) = (jacobian.columns(n, m), close_loop(&jacobian, &gain));
        let linear_term = (DMatrix::identity(n, n) - closed_loop.transpose())
            .lu()
            .solve(&(&cost_matrix * defect));
        let hessian = &cost.control_factor * cost.control_factor.transpose()
            + control_matrix.tr_mul(&(&cost_matrix * control_matrix));
        let control = linear_term
            .and_then(|linear_term| hessian.lu().solve(&-control_matrix.tr_mul(&linear_term)));
        let control = control.ok_or_else(create_unstable_error)?;
        in_range("the control at the target", control.sum())?;
        Ok(FeedbackPolicy {
            states: cost.targets.clone(),
            controls: DMatrix::from_column_slice(m, 1, control.as_slice()),
            gains: DMatrix::from_column_slice(m * n, 1, gain.as_slice()),
            cost_matrix,
            limits: self.limits.clone(),
            angles: cost.angles.clone(),
            is_stationary: true,
        })
    }

    /// The cost matrix of the feedback `gain` over an infinite horizon, or `None` if it does not stabilize.
    fn evaluate_gain(&self, stage: &Stage<'_>, gain: &DMatrix<f64>) -> Option<DMatrix<f64>> {
        let (state_factor, gain_factor) =
            (&self.cost.state_factor, gain.tr_mul(&self.cost.control_factor));
        let weight =
            state_factor * state_factor.transpose() + &gain_factor * gain_factor.transpose();
        let sum = sum_congruences(&close_loop(stage.jacobian, gain).transpose(), weight)?;
        sum.sum().is_finite().then(|| (&sum + sum.transpose()) * 0.5)
    }

    /// The cost matrix of some stabilizing gain. Under a large terminal weight, the Riccati recursion finds one in
    /// about as many steps as the state has columns.
    fn find_stabilizing_cost(&self, stage: &Stage<'_>) -> Result<DMatrix<f64>> {
        let (n, m) = (stage.error.len(), stage.control.len());
        let unit_scale = self.cost.control_factor.amax() / stage.jacobian.columns(n, m).amax();
        let scale = Some(1e3 * unit_scale).filter(|scale| scale.is_finite()).unwrap_or(1.0);
        let terminal_factor = DMatrix::identity(n, n) * scale;
        let mut filter =
            DualFilter::new((&self.cost, &self.limits), &terminal_factor, stage.error, 0.0);
        for step_count in 1..=(4 * n).max((1 << 16) / (n * n)).next_power_of_two() {
            let gain = filter.step_back(stage).map_err(|_| create_unstable_error())?.gain;
            if step_count.is_power_of_two()
                && let Some(cost_matrix) = self.evaluate_gain(stage, &gain)
            {
                return Ok(cost_matrix);
            }
        }
        Err(create_unstable_error())
    }

    /// The optimal gain and its cost matrix. Policy iteration is Newton's method on the Riccati equation.
    fn iterate_policies(&self, stage: &Stage<'_>) -> Result<(DMatrix<f64>, DMatrix<f64>)> {
        const MAX_ITERATION_COUNT: usize = 200;
        let mut cost_matrix = self.find_stabilizing_cost(stage)?;
        let (negligible_cost, mut last_change) = (1e-60 * cost_matrix.amax(), f64::INFINITY);
        for _ in 0..MAX_ITERATION_COUNT {
            let factor = semidefinite_factor(&cost_matrix, f64::INFINITY)
                .map_err(|_| create_unstable_error())?;
            let mut filter = DualFilter::new((&self.cost, &self.limits), &factor, stage.error, 0.0);
            let gain = filter.step_back(stage)?.gain;
            let next = self.evaluate_gain(stage, &gain).ok_or_else(create_unstable_error)?;
            // Each column's change is relative to its own cost, so that the units of the state do not matter.
            let changes = cost_matrix.diagonal().zip_map(&next.diagonal(), |old, new| {
                if old > negligible_cost { (old - new).abs() / old } else { 0.0 }
            });
            let change = changes.max();
            // Convergence is quadratic, so a small change that does not shrink is rounding error.
            if change <= 1e-13 || (change >= last_change && change <= 1e-6) {
                return Ok((gain, next));
            }
            (cost_matrix, last_change) = (next, change);
        }
        Err(create_unstable_error())
    }
}

/// `A - B gain`, where `jacobian` is `[A B]`.
fn close_loop(jacobian: &DMatrix<f64>, gain: &DMatrix<f64>) -> DMatrix<f64> {
    let (m, n) = gain.shape();
    jacobian.columns(0, n) - jacobian.columns(n, m) * gain
}
