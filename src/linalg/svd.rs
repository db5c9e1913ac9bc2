//! The thin singular value decomposition, by one-sided Jacobi rotations (Hestenes, 1958).

use super::set_identity;
use super::vector::{dot_inline, find_scale, rotate_inline};
use crate::simd::dispatch::*;
use crate::{Error, Result};

/// Factors a matrix with at least as many rows as columns as `U diag(singular_values) Vᵀ`. `U` replaces
/// `matrix`, and `V` is written to `right`. The singular values are in no particular order. A column of `U`
/// is meaningless if its singular value is below 1e-60 of the largest. Fails if an element is not finite.
pub(crate) fn decompose_singular(
    matrix: &mut [f64],
    singular_values: &mut [f64],
    right: &mut [f64],
) -> Result<()> {
    let rows = matrix.len() / singular_values.len();
    let scale = find_scale(matrix).ok_or_else(|| Error::overflow("an element of the matrix"))?;
    let inverse_scale = scale.recip();
    matrix.iter_mut().for_each(|x| *x *= inverse_scale);
    set_identity(right, singular_values.len());
    orthogonalize_columns(matrix, singular_values, right);
    for (column, value) in matrix.chunks_exact_mut(rows).zip(singular_values) {
        let norm = value.sqrt();
        let inverse_norm = if norm > 0.0 { norm.recip() } else { 0.0 };
        column.iter_mut().for_each(|x| *x *= inverse_norm);
        *value = norm * scale;
    }
    Ok(())
}

plain_kernel!(
    /// Rotates pairs of columns of `matrix`, and of `right`, until those of `matrix` are orthogonal. Writes
    /// their squared norms.
    fn orthogonalize_columns(simd: S, matrix: &mut [f64], squares: &mut [f64], right: &mut [f64]) {
        /// Convergence is quadratic, and takes about ten sweeps.
        const MAX_SWEEP_COUNT: usize = 60;
        let (columns, rows) = (squares.len(), matrix.len() / squares.len());
        let tolerance = f64::EPSILON * (rows as f64).sqrt();
        for _ in 0..MAX_SWEEP_COUNT {
            let mut has_converged = true;
            for j in 0..columns {
                let (earlier, current) = matrix.split_at_mut(j * rows);
                let (earlier_right, current_right) = right.split_at_mut(j * columns);
                let (y, y_right) = (&mut current[..rows], &mut current_right[..columns]);
                squares[j] = dot_inline(simd, y, y);
                let pairs =
                    earlier.chunks_exact_mut(rows).zip(earlier_right.chunks_exact_mut(columns));
                for (i, (x, x_right)) in pairs.enumerate() {
                    let product = dot_inline(simd, x, y);
                    if product.abs() <= tolerance * (squares[i] * squares[j]).sqrt() + 1e-150 {
                        continue;
                    }
                    has_converged = false;
                    let half_difference = 0.5 * (squares[j] - squares[i]);
                    let root = (half_difference * half_difference + product * product).sqrt();
                    let tan = product / (half_difference + root.copysign(half_difference));
                    let cos = (1.0 + tan * tan).sqrt().recip();
                    rotate_inline(simd, x, y, cos, cos * tan);
                    rotate_inline(simd, x_right, y_right, cos, cos * tan);
                    squares[i] = (squares[i] - tan * product).max(0.0);
                    squares[j] = (squares[j] + tan * product).max(0.0);
                }
            }
            if has_converged {
                break;
            }
        }
    }
);
