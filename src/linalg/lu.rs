//! The LU factorization with partial pivoting.

use super::vector::{add_scaled, dot};

/// Replaces a square matrix by its factors `L`, with an implied unit diagonal, and `U`. Step `j` swaps rows
/// `j` and `pivots[j]`; the indices are `f64`s so that they fit in a scratch buffer. Fails with the first
/// column that is a combination of the earlier ones to working precision.
pub(crate) fn factor_lu(matrix: &mut [f64], pivots: &mut [f64]) -> Result<(), usize> {
    let size = pivots.len();
    for j in 0..size {
        let magnitude = |i: &usize| matrix[j * size + i].abs();
        let row = (j..size).max_by(|a, b| magnitude(a).total_cmp(&magnitude(b))).unwrap_or(j);
        pivots[j] = row as f64;
        matrix.chunks_exact_mut(size).for_each(|column| column.swap(j, row));
        let subtracted: f64 =
            (0..j).map(|k| (matrix[k * size + j] * matrix[j * size + k]).abs()).sum();
        let (column, later_columns) = matrix[j * size..].split_at_mut(size);
        let pivot = column[j];
        if !(pivot.is_finite() && pivot.abs() > 4.0 * f64::EPSILON * subtracted) {
            return Err(j);
        }
        column[j + 1..].iter_mut().for_each(|x| *x /= pivot);
        for later in later_columns.chunks_exact_mut(size) {
            let multiplier = later[j];
            add_scaled(&mut later[j + 1..], -multiplier, &column[j + 1..]);
        }
    }
    Ok(())
}

/// Replaces each column `x` of `columns` by `A⁻¹ x`, or by `A⁻ᵀ x` if `is_transposed`, given the results of
/// [`factor_lu`] for `A`.
pub(crate) fn solve_lu(factors: &[f64], pivots: &[f64], is_transposed: bool, columns: &mut [f64]) {
    let size = pivots.len();
    let factor_columns = || factors.chunks_exact(size).enumerate();
    for x in columns.chunks_exact_mut(size) {
        if is_transposed {
            for (j, column) in factor_columns() {
                x[j] = (x[j] - dot(&column[..j], &x[..j])) / column[j];
            }
            for (j, column) in factor_columns().rev() {
                x[j] -= dot(&column[j + 1..], &x[j + 1..]);
            }
            (0..size).rev().for_each(|j| x.swap(j, pivots[j] as usize));
        } else {
            (0..size).for_each(|j| x.swap(j, pivots[j] as usize));
            for (j, column) in factor_columns() {
                let solved = x[j];
                add_scaled(&mut x[j + 1..], -solved, &column[j + 1..]);
            }
            for (j, column) in factor_columns().rev() {
                let solved = x[j] / column[j];
                x[j] = solved;
                add_scaled(&mut x[..j], -solved, &column[..j]);
            }
        }
    }
}
