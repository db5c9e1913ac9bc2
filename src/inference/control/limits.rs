//! Limits on the controls, and the minimum of a quadratic within them.

use nalgebra::{DMatrix, DVector};

use crate::error::require_count;
use crate::{Error, Result};

/// A lower and an upper limit for each control. They may be infinite.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Limits {
    pub lower: Vec<f64>,
    pub upper: Vec<f64>,
}

/// The minimum of a quadratic within limits.
pub(super) struct BoxMinimum {
    pub point: DVector<f64>,
    /// The indices of the coordinates that no limit holds.
    pub free: Vec<usize>,
}

/// Solves `hessian x = right` on the rows and columns `free`. The other rows of the result are zero.
pub(super) fn solve_free_rows(
    hessian: &DMatrix<f64>,
    free: &[usize],
    right: &DMatrix<f64>,
) -> Result<DMatrix<f64>> {
    let mut solution = DMatrix::zeros(right.nrows(), right.ncols());
    if !free.is_empty() {
        let block = DMatrix::from_fn(free.len(), free.len(), |i, j| hessian[(free[i], free[j])]);
        let error = || Error::overflow("the ratio of the cost-to-go to the control weight");
        let mut rows = right.select_rows(free);
        block.cholesky().ok_or_else(error)?.solve_mut(&mut rows);
        free.iter().zip(rows.row_iter()).for_each(|(&i, row)| solution.set_row(i, &row));
    }
    Ok(solution)
}

impl Limits {
    pub fn new(lower: &[f64], upper: &[f64], control_size: usize) -> Result<Self> {
        require_count("lower limits, one for each control", control_size, lower.len())?;
        require_count("upper limits, one for each control", control_size, upper.len())?;
        for (i, (&low, &high)) in lower.iter().zip(upper).enumerate() {
            let is_valid = low <= high && low < f64::INFINITY && high > f64::NEG_INFINITY;
            let name = format_args!("the limits of control {i}");
            Error::require(is_valid, name, [low, high], "an interval that holds a finite value")?;
        }
        Ok(Self { lower: lower.to_vec(), upper: upper.to_vec() })
    }

    pub fn create_unbounded(control_size: usize) -> Self {
        let [lower, upper] = [f64::NEG_INFINITY, f64::INFINITY].map(|x| vec![x; control_size]);
        Self { lower, upper }
    }

    pub fn is_unbounded(&self) -> bool {
        self.lower.iter().chain(&self.upper).all(|limit| limit.is_infinite())
    }

    pub fn saturate(&self, control: &mut [f64]) {
        (control.iter_mut().enumerate())
            .for_each(|(i, value)| *value = value.clamp(self.lower[i], self.upper[i]));
    }

    /// Minimizes `kᵀ hessian k + 2 gradient·k` with `control + k` within the limits, by the primal active-set method.
    /// `control` must be within them.
    pub fn minimize_quadratic(
        &self,
        hessian: &DMatrix<f64>,
        gradient: &DMatrix<f64>,
        control: &[f64],
    ) -> Result<BoxMinimum> {
        let size = control.len();
        let get_range = |i: usize| (self.lower[i] - control[i], self.upper[i] - control[i]);
        let (mut point, mut free) = (DMatrix::<f64>::zeros(size, 1), Vec::from_iter(0..size));
        let mut current_gradient = gradient.clone();
        // Every iterate is feasible and no higher than the last, so a cycle from rounding error may end at any one.
        for _ in 0..8 * size {
            let direction = -solve_free_rows(hessian, &free, &current_gradient)?;
            let get_limit = |i: usize| match get_range(i) {
                (lower, _) if direction[i] < 0.0 => lower,
                (_, upper) => upper,
            };
            let lengths = (free.iter().filter(|&&i| direction[i] != 0.0))
                .map(|&i| (i, ((get_limit(i) - point[i]) / direction[i]).max(0.0)));
            let blocking = lengths.filter(|pair| pair.1 < 1.0).min_by(|a, b| a.1.total_cmp(&b.1));
            point += &direction * blocking.map_or(1.0, |pair| pair.1);
            if let Some((index, _)) = blocking {
                point[index] = get_limit(index);
                free.retain(|&i| i != index);
            } else if free.len() == size {
                break;
            }
            current_gradient = gradient + hessian * &point;
            let can_descend = |&i: &usize| match get_range(i) {
                (_, upper) if current_gradient[i] < 0.0 => point[i] < upper,
                (lower, _) => current_gradient[i] > 0.0 && point[i] > lower,
            };
            if blocking.is_none() {
                let constrained = (0..size).filter(|i| !free.contains(i));
                let released = constrained.filter(can_descend).max_by(|&i, &j| {
                    (current_gradient[i].powi(2) / hessian[(i, i)])
                        .total_cmp(&(current_gradient[j].powi(2) / hessian[(j, j)]))
                });
                let Some(index) = released else { break };
                free.push(index);
            }
        }
        Ok(BoxMinimum { point: point.column(0).into(), free })
    }
}
