//! Quadratic costs of states and controls.

use nalgebra::{DMatrix, DVector, Dim, Matrix, Storage};

use crate::data::{Row, read_row};
use crate::distributions::wrap_angle;
use crate::error::{require_count, require_finite};
use crate::filtering::semidefinite_factor;
use crate::numeric::linalg::dot;
use crate::numeric::require_size;
use crate::{Error, ErrorKind, Result};

/// The cost `Σₜ (eₜᵀ Q eₜ + uₜᵀ R uₜ) + eᵀ Q_f e`, for the controls `uₜ` and the states' errors `eₜ` from their targets.
/// The last term is that of the state after the last control.
#[derive(Clone, Debug, PartialEq)]
pub struct QuadraticCost {
    /// The lower triangular factors of `Q`, `R` and `Q_f`.
    pub(super) state_factor: DMatrix<f64>,
    pub(super) control_factor: DMatrix<f64>,
    pub(super) terminal_factor: DMatrix<f64>,
    /// A column for each step. The last also serves all later steps.
    pub(super) targets: DMatrix<f64>,
    pub(super) angles: Vec<usize>,
}

/// Validates the symmetric, positive semidefinite matrix `name`, and returns its lower triangular factor.
fn factorize_weight<N: Dim>(
    name: &str,
    weight: &Matrix<f64, N, N, impl Storage<f64, N, N>>,
) -> Result<DMatrix<f64>> {
    let size = weight.nrows();
    require_size(&format!("the size of {name}"), size)?;
    require_count(&format!("columns in {name}"), size, weight.ncols())?;
    let weight = DMatrix::from_iterator(size, size, weight.iter().copied());
    for (i, j) in (0..size).flat_map(|j| (0..size).map(move |i| (i, j))) {
        let (entry, name) = (weight[(i, j)], format_args!("entry ({i}, {j}) of {name}"));
        Error::require(entry.abs() < 1e150, name, entry, "of magnitude below 1e150")?;
        let scale = (weight[(i, i)] * weight[(j, j)]).abs().sqrt();
        let is_asymmetric = (entry - weight[(j, i)]).abs() > 1e-8 * scale;
        Error::require(!is_asymmetric, name, entry, format_args!("equal to entry ({j}, {i})"))?;
    }
    semidefinite_factor(&((&weight + weight.transpose()) * 0.5), 1e-10).map_err(|column| {
        let reason = format!("{name} is not positive semidefinite: see its column {column}");
        Error::new(ErrorKind::InvalidParameter, reason)
    })
}

/// Rejects an index in `angles` that is not below `state_size`.
pub(super) fn require_angles(angles: &[usize], state_size: usize) -> Result<()> {
    angles.iter().try_for_each(|&column| {
        let expected = format_args!("below {state_size}");
        Error::require(column < state_size, "an angle's column", column, expected)
    })
}

/// `state - reference`, with the entries at the indices `angles` wrapped to within ±π.
pub(super) fn subtract_states(state: &[f64], reference: &[f64], angles: &[usize]) -> DVector<f64> {
    let mut difference = DVector::from_fn(state.len(), |i, _| state[i] - reference[i]);
    angles.iter().for_each(|&i| difference[i] = wrap_angle(difference[i]));
    difference
}

/// `xᵀ L Lᵀ x`, for the factor `L`.
pub(super) fn compute_quadratic_form(factor: &DMatrix<f64>, x: &[f64]) -> f64 {
    factor.as_slice().chunks_exact(x.len()).map(|column| dot(column, x).powi(2)).sum()
}

/// The column of `matrix` at `index`.
pub(super) fn get_column(matrix: &DMatrix<f64>, index: usize) -> &[f64] {
    &matrix.as_slice()[index * matrix.nrows()..][..matrix.nrows()]
}

impl QuadraticCost {
    /// The cost with the positive semidefinite `state_weight` `Q` and the positive definite `control_weight` `R`.
    /// The target is zero, and the terminal weight is `Q`.
    pub fn new<N: Dim, M: Dim>(
        state_weight: &Matrix<f64, N, N, impl Storage<f64, N, N>>,
        control_weight: &Matrix<f64, M, M, impl Storage<f64, M, M>>,
    ) -> Result<Self> {
        let state_factor = factorize_weight("the state weight", state_weight)?;
        let control_factor = factorize_weight("the control weight", control_weight)?;
        if let Some(column) = control_factor.diagonal().iter().position(|&entry| entry == 0.0) {
            let reason = format!("the control weight is singular: see its column {column}");
            return Err(Error::new(ErrorKind::InvalidParameter, reason));
        }
        let targets = DMatrix::zeros(state_factor.nrows(), 1);
        let terminal_factor = state_factor.clone();
        Ok(Self { state_factor, control_factor, terminal_factor, targets, angles: Vec::new() })
    }

    /// The same cost, with the positive semidefinite `weight` `Q_f` on the last state.
    pub fn with_terminal_weight<N: Dim>(
        self,
        weight: &Matrix<f64, N, N, impl Storage<f64, N, N>>,
    ) -> Result<Self> {
        require_count("rows in the terminal weight", self.state_size(), weight.nrows())?;
        Ok(Self { terminal_factor: factorize_weight("the terminal weight", weight)?, ..self })
    }

    /// The same cost, with this `target` at every step.
    #[doc(alias = "setpoint")]
    pub fn with_target(self, target: impl Row) -> Result<Self> {
        let target = read_row(target, self.state_size()).map_err(|e| e.within("the target"))?;
        Ok(Self { targets: DMatrix::from_column_slice(target.len(), 1, &target), ..self })
    }

    /// The same cost, with a row of `targets` for each step from step 0. The last row also serves all later steps.
    #[doc(alias = "tracking")]
    pub fn with_targets<R: Dim, C: Dim>(
        self,
        targets: &Matrix<f64, R, C, impl Storage<f64, R, C>>,
    ) -> Result<Self> {
        require_size("the number of targets", targets.nrows())?;
        require_count("columns in the targets", self.state_size(), targets.ncols())?;
        let targets = DMatrix::from_fn(targets.ncols(), targets.nrows(), |i, t| targets[(t, i)]);
        for (index, &value) in targets.iter().enumerate() {
            let (row, column) = (index / targets.nrows(), index % targets.nrows());
            require_finite("a target", value).map_err(|e| e.at_row(row).at_column(column))?;
        }
        Ok(Self { targets, ..self })
    }

    /// The same cost, in which these `columns` of the state are angles in radians. Their errors are wrapped to
    /// within ±π.
    pub fn with_angles(self, columns: impl IntoIterator<Item = usize>) -> Result<Self> {
        let angles: Vec<usize> = columns.into_iter().take(1 << 16).collect();
        require_angles(&angles, self.state_size()).map(|()| Self { angles, ..self })
    }

    pub(super) fn state_size(&self) -> usize {
        self.state_factor.nrows()
    }

    pub(super) fn control_size(&self) -> usize {
        self.control_factor.nrows()
    }

    pub(super) fn get_target(&self, step: usize) -> &[f64] {
        get_column(&self.targets, step.min(self.targets.ncols() - 1))
    }

    /// The error of `state` from the target of `step`.
    pub(super) fn compute_error(&self, step: usize, state: &[f64]) -> DVector<f64> {
        subtract_states(state, self.get_target(step), &self.angles)
    }
}
