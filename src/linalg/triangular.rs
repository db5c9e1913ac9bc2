//! The Cholesky factorization, and solves with triangular matrices.

use fearless_simd::f64x8;

use super::transpose;
use super::vector::{add_four_inline, add_scaled_inline, dot_inline};
use crate::numeric::linalg::{cholesky, cholesky_with};
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;
use crate::simd::tile::unrolled;

/// Smaller matrices do not repay the tiled kernels.
const MIN_TILED_SIZE: usize = 24;

/// The number of right-hand sides that are solved at once.
const PANEL_WIDTH: usize = 8;

/// Replaces a symmetric matrix, of which the lower triangle is read, by its lower Cholesky factor. Fails
/// with the first column whose pivot is not positive to working precision.
pub(crate) fn factor_cholesky(matrix: &mut [f64], size: usize) -> Result<(), usize> {
    match size {
        ..MIN_TILED_SIZE => cholesky(matrix, size, f64::EPSILON),
        _ => cholesky_with(matrix, size, f64::EPSILON, |factored, column| {
            eliminate_columns(factored, size, column)
        }),
    }
}

plain_kernel!(
    /// Subtracts from `out`, which is the end of a column, each of `factored` times its first element in that range.
    fn eliminate_columns(simd: S, factored: &[f64], size: usize, out: &mut [f64]) {
        let (first, groups) = (size - out.len(), factored.chunks_exact(4 * size));
        for column in groups.remainder().chunks_exact(size) {
            add_scaled_inline(simd, out, -column[first], &column[first..]);
        }
        for group in groups {
            let columns = unrolled!(4, |k| &group[k * size + first..][..out.len()]);
            add_four_inline(simd, out, unrolled!(4, |k| -columns[k][0]), columns);
        }
    }
);

/// Replaces each column `x` of `columns` by `L⁻¹ x`, or by `L⁻ᵀ x` if `is_transposed`. `L` is the lower triangle
/// of the `size × size` matrix `lower`.
pub(crate) fn solve_triangular(
    lower: &[f64],
    size: usize,
    is_transposed: bool,
    columns: &mut [f64],
) {
    if size < MIN_TILED_SIZE || columns.len() < PANEL_WIDTH * size {
        return solve_by_columns(lower, size, is_transposed, columns);
    }
    with_scratch([size * size, size * PANEL_WIDTH], |[rows, panel]| {
        // With its rows and columns reversed, `Lᵀ` is lower triangular too.
        match is_transposed {
            true => rows.iter_mut().zip(lower.iter().rev()).for_each(|(out, x)| *out = *x),
            false => transpose(lower, size, rows),
        }
        let get_row = |i: usize| if is_transposed { size - 1 - i } else { i };
        let panel = panel.as_chunks_mut::<PANEL_WIDTH>().0;
        for group in columns.chunks_mut(PANEL_WIDTH * size) {
            panel.fill([0.0; PANEL_WIDTH]);
            for (j, column) in group.chunks_exact(size).enumerate() {
                column.iter().enumerate().for_each(|(i, x)| panel[get_row(i)][j] = *x);
            }
            solve_panel(rows, panel);
            for (j, column) in group.chunks_exact_mut(size).enumerate() {
                column.iter_mut().enumerate().for_each(|(i, x)| *x = panel[get_row(i)][j]);
            }
        }
    });
}

plain_kernel!(
    /// Forward substitution with a row-major lower triangle, on a row-major `panel`, four rows at a time.
    fn solve_panel(simd: S, lower: &[f64], panel: &mut [[f64; PANEL_WIDTH]]) {
        let size = panel.len();
        for first in (0..size).step_by(4) {
            let (solved, current) = panel.split_at_mut(first);
            let count = current.len().min(4);
            let rows = unrolled!(4, |r| &lower[(first + r.min(count - 1)) * size..][..size]);
            let mut sums = unrolled!(4, |r| f64x8::from_slice(simd, &current[r.min(count - 1)]));
            for (k, x) in solved.iter().enumerate() {
                let x = -f64x8::from_slice(simd, x);
                sums = unrolled!(4, |r| x.mul_add(rows[r][k], sums[r]));
            }
            for r in 0..4 {
                if r < count {
                    let x = sums[r] * rows[r][first + r].recip();
                    x.store_slice(&mut current[r]);
                    sums = unrolled!(4, |later| x.mul_add(-rows[later][first + r], sums[later]));
                }
            }
        }
    }
);

plain_kernel!(
    /// `solve_triangular` for a small matrix or a few columns.
    fn solve_by_columns(
        simd: S,
        lower: &[f64],
        size: usize,
        is_transposed: bool,
        columns: &mut [f64],
    ) {
        // The columns of a group are independent, so their divisions overlap and they share loads of `lower`.
        for group in columns.chunks_mut(16 * size) {
            for step in 0..size {
                let j = if is_transposed { size - 1 - step } else { step };
                let (inverse_pivot, below) =
                    (lower[j * size + j].recip(), &lower[j * size + j + 1..(j + 1) * size]);
                for x in group.chunks_exact_mut(size) {
                    let (head, tail) = x.split_at_mut(j + 1);
                    if is_transposed {
                        head[j] = (head[j] - dot_inline(simd, below, tail)) * inverse_pivot;
                    } else {
                        head[j] *= inverse_pivot;
                        add_scaled_inline(simd, tail, -head[j], below);
                    }
                }
            }
        }
    }
);
