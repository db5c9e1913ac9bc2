//! Ridge, lasso and elastic-net penalties, and the coordinate descent that solves for a lasso step.

use crate::Result;
use crate::error::{require_non_negative, require_probability};
use crate::numeric::linalg::add_scaled;

/// The penalty `strength (α Σ|β| + (1 - α) Σβ² / 2)` on half the mean deviance, as in glmnet.
///
/// `β` are the coefficients of the standardized columns, except the intercept, and `α` is `lasso_fraction`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Penalty {
    /// glmnet's `lambda`.
    pub strength: f64,
    /// 1 for the lasso, and 0 for ridge.
    pub lasso_fraction: f64,
}

impl Penalty {
    /// The penalty that shrinks every coefficient.
    pub fn ridge(strength: f64) -> Self {
        Self::elastic_net(strength, 0.0)
    }

    /// The penalty that sets some coefficients to zero.
    pub fn lasso(strength: f64) -> Self {
        Self::elastic_net(strength, 1.0)
    }

    /// A blend of the two.
    pub fn elastic_net(strength: f64, lasso_fraction: f64) -> Self {
        Self { strength, lasso_fraction }
    }

    pub(crate) fn validate(self) -> Result<()> {
        require_non_negative("the penalty's strength", self.strength)?;
        require_probability("the penalty's lasso fraction", self.lasso_fraction)
    }

    pub(crate) fn has_lasso(self) -> bool {
        self.lasso_fraction > 0.0
    }
}

/// The step `δ` that maximizes `gradient·δ - δᵀ information δ / 2 - Σ thresholds |p + δ|`.
pub(super) fn solve_lasso(
    information: &[f64],
    gradient: &[f64],
    thresholds: &[f64],
    p: &[f64],
) -> Vec<f64> {
    const MAX_SWEEP_COUNT: usize = 2000;
    let size = p.len();
    let (mut q, mut residual) = (p.to_vec(), gradient.to_vec());
    let (mut total_gain, mut is_full_sweep) = (0.0, true);
    for _ in 0..MAX_SWEEP_COUNT {
        let mut gain = 0.0;
        for (j, row) in information.chunks_exact(size).enumerate().filter(|(j, row)| row[*j] > 0.0)
        {
            if q[j] == 0.0 && !is_full_sweep {
                continue;
            }
            let target = residual[j] + row[j] * q[j];
            let next = (target.abs() - thresholds[j]).max(0.0).copysign(target) / row[j];
            if next != q[j] {
                add_scaled(&mut residual, q[j] - next, row);
                gain += row[j] * (next - q[j]).powi(2);
                q[j] = next;
            }
        }
        total_gain += gain;
        // The coefficients that are not zero converge first, and a full sweep then checks the others.
        let has_converged = gain <= 1e-9 * total_gain + 1e-18;
        if has_converged && is_full_sweep {
            break;
        }
        is_full_sweep = has_converged;
    }
    q.iter().zip(p).map(|(q, p)| q - p).collect()
}
