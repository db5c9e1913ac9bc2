//! The dynamics that a regulator can linearize.

use nalgebra::{DMatrix, Dim};

use crate::Result;
use crate::filtering::{ConditionalSampler, Linear, Nonlinear, Step};

/// Dynamics whose mean is a differentiable function of the previous state and of the control, which is `step.input`.
#[diagnostic::on_unimplemented(
    message = "a `Regulator` cannot control `{Self}`",
    note = "use a `Linear` or a `Nonlinear`; for a `MarkovChain`, use `KlPolicy`"
)]
pub trait Controllable: ConditionalSampler {
    /// Writes the mean of the state at `step`, given the previous `state`.
    fn write_next_state(&self, step: Step<'_>, state: &[f64], out: &mut [f64]) -> Result<()>;

    /// The Jacobian of that mean, with the state's columns and then the control's.
    fn compute_jacobian(&self, step: Step<'_>, state: &[f64]) -> Result<DMatrix<f64>>;

    /// Whether the mean is an affine function of the state and the control.
    fn is_linear(&self) -> bool {
        false
    }

    /// Whether the mean depends on `step.index`.
    fn varies_in_time(&self) -> bool {
        false
    }
}

impl<N: Dim> Controllable for Linear<N, N> {
    fn write_next_state(&self, step: Step<'_>, state: &[f64], out: &mut [f64]) -> Result<()> {
        self.require_matrix_at(step.index).map(|()| self.write_mean(step, state, out))
    }

    fn compute_jacobian(&self, step: Step<'_>, _: &[f64]) -> Result<DMatrix<f64>> {
        self.require_matrix_at(step.index)?;
        let mut jacobian = self.matrix_at(step.index);
        if let Some(control) = self.control() {
            jacobian.extend(control.column_iter());
        }
        Ok(jacobian)
    }

    fn is_linear(&self) -> bool {
        true
    }

    fn varies_in_time(&self) -> bool {
        self.has_varying_matrix()
    }
}

impl<N: Dim> Controllable for Nonlinear<N, N> {
    fn write_next_state(&self, step: Step<'_>, state: &[f64], out: &mut [f64]) -> Result<()> {
        self.write_mean(step, state, out)
    }

    fn compute_jacobian(&self, step: Step<'_>, state: &[f64]) -> Result<DMatrix<f64>> {
        let mut jacobian = DMatrix::zeros(state.len(), state.len() + step.input.len());
        for (j, mut column) in jacobian.column_iter_mut().enumerate() {
            let derivatives = self.evaluate(step, state, Some(j))?;
            column.iter_mut().zip(derivatives).for_each(|(out, dual)| *out = dual.eps);
        }
        Ok(jacobian)
    }
}
