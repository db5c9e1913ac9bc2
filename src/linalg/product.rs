//! Matrix products, with either factor transposed.

use rayon::prelude::*;

use super::vector::{add_four_inline, add_scaled, add_scaled_inline};
use super::{MatrixView, transpose};
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;
use crate::simd::gemm::{self, LeftOperand};
use crate::simd::tile::unrolled;

/// A product with at most this many multiplications uses scalar loops.
const MAX_SCALAR_COST: usize = 64;

/// The minimum number of matrix elements in one parallel task of a matrix-vector product.
const ELEMENTS_PER_TASK: usize = 1 << 18;

/// `out = a b`.
pub(crate) fn multiply(out: &mut [f64], a: MatrixView<'_>, b: MatrixView<'_>) {
    if out.len() * a.columns <= MAX_SCALAR_COST {
        out.fill(0.0);
        return add_scalar_product(out, 1.0, a, b);
    } else if b.columns == 1 {
        return multiply_vector(out, a, b.values);
    } else if a.rows == 1 {
        return multiply_vector(out, b.transpose(), a.values);
    } else if !a.is_transposed {
        // The kernel is row-major, so it computes `outᵀ = bᵀ aᵀ`.
        let left = match b.is_transposed {
            true => LeftOperand::Columns(b.values, b.columns),
            false => LeftOperand::Rows(b.values),
        };
        return gemm::multiply(left, a.values, None, out, a.rows);
    } else if !b.is_transposed && is_tall(a.columns, a.rows.max(b.columns)) {
        return write_tall_inner_products(out, a.values, b.values, a.columns);
    }
    // The kernel needs a column-major left factor. Transposing `a` or the result gives one.
    if a.values.len() <= b.values.len() + out.len() {
        return with_column_major(a, |a| multiply(out, a, b));
    }
    with_scratch([out.len()], |[product]| {
        with_column_major(b.transpose(), |left| multiply(product, left, a.transpose()));
        transpose(product, b.columns, out);
    });
}

/// `out += scale a b`.
pub(crate) fn add_product(out: &mut [f64], scale: f64, a: MatrixView<'_>, b: MatrixView<'_>) {
    if out.len() * a.columns <= MAX_SCALAR_COST {
        return add_scalar_product(out, scale, a, b);
    }
    with_scratch([out.len()], |[product]| {
        multiply(product, a, b);
        add_scaled(out, scale, product);
    });
}

/// Whether `Aᵀ B` is faster by dot products of columns than by transposing a factor. `column_count` is that of
/// the wider factor.
fn is_tall(row_count: usize, column_count: usize) -> bool {
    column_count <= 64 && row_count >= 4 * column_count.max(4)
}

/// Calls `read` with `matrix` in column-major order.
fn with_column_major(matrix: MatrixView<'_>, read: impl FnOnce(MatrixView<'_>)) {
    if !matrix.is_transposed {
        return read(matrix);
    }
    with_scratch([matrix.values.len()], |[copy]| {
        transpose(matrix.values, matrix.columns, copy);
        read(MatrixView::new(copy, matrix.rows));
    });
}

fn add_scalar_product(out: &mut [f64], scale: f64, a: MatrixView<'_>, b: MatrixView<'_>) {
    let (a_strides, b_strides) = (a.strides(), b.strides());
    for j in 0..b.columns {
        for i in 0..a.rows {
            let terms = (0..a.columns).map(|k| {
                a.values[i * a_strides[0] + k * a_strides[1]]
                    * b.values[k * b_strides[0] + j * b_strides[1]]
            });
            out[j * a.rows + i] += scale * terms.sum::<f64>();
        }
    }
}

/// `out = a x`. Tasks have a fixed size, so the result does not depend on the number of threads.
fn multiply_vector(out: &mut [f64], a: MatrixView<'_>, x: &[f64]) {
    let is_parallel = a.values.len() >= 2 * ELEMENTS_PER_TASK && rayon::current_num_threads() > 1;
    if a.is_transposed || a.rows == 1 {
        if !is_parallel {
            return gemm::apply(a.values, x, out);
        }
        let rows_per_task = ELEMENTS_PER_TASK.div_ceil(a.columns).next_multiple_of(4);
        let tasks =
            a.values.par_chunks(rows_per_task * a.columns).zip(out.par_chunks_mut(rows_per_task));
        return tasks.for_each(|(rows, out)| gemm::apply(rows, x, out));
    }
    let columns_per_task = ELEMENTS_PER_TASK.div_ceil(a.rows).next_multiple_of(32);
    if a.columns <= columns_per_task {
        out.fill(0.0);
        return add_columns(a.values, x, out);
    }
    with_scratch([a.columns.div_ceil(columns_per_task) * a.rows], |[partial_sums]| {
        let run_task = |(index, sum): (usize, &mut [f64])| {
            let x = x.chunks(columns_per_task).nth(index).unwrap_or_default();
            sum.fill(0.0);
            add_columns(&a.values[index * columns_per_task * a.rows..], x, sum);
        };
        match is_parallel {
            true => partial_sums.par_chunks_mut(a.rows).enumerate().for_each(run_task),
            false => partial_sums.chunks_mut(a.rows).enumerate().for_each(run_task),
        }
        out.fill(0.0);
        partial_sums.chunks(a.rows).for_each(|sum| add_scaled(out, 1.0, sum));
    });
}

plain_kernel!(
    /// `out = Aᵀ B`, where `a` and `b` have `rows` rows, by dot products of columns in 3 × 3 tiles. A partial
    /// tile repeats its last column.
    fn write_tall_inner_products(simd: S, out: &mut [f64], a: &[f64], b: &[f64], rows: usize) {
        let (a_count, b_count) = (a.len() / rows, b.len() / rows);
        for j in (0..b_count).step_by(3) {
            let right = unrolled!(3, |l| &b[(j + l).min(b_count - 1) * rows..][..rows]);
            for i in (0..a_count).step_by(3) {
                let left = unrolled!(3, |k| &a[(i + k).min(a_count - 1) * rows..][..rows]);
                let mut sums = [splat(simd, 0.0); 9];
                for offset in vectors::<S, f64>(rows) {
                    let x = unrolled!(3, |k| load::<S, f64>(simd, left[k], offset));
                    let y = unrolled!(3, |l| load::<S, f64>(simd, right[l], offset));
                    sums = unrolled!(9, |index| x[index % 3].mul_add(y[index / 3], sums[index]));
                }
                let mut totals = unrolled!(9, |index| sums[index].reduce_sum());
                for row in rows - rows % lanes::<S, f64>()..rows {
                    totals = unrolled!(9, |index| totals[index]
                        + left[index % 3][row] * right[index / 3][row]);
                }
                for (l, totals) in totals.as_chunks::<3>().0.iter().enumerate().take(b_count - j) {
                    (out[(j + l) * a_count + i..].iter_mut().zip(totals).take(a_count - i))
                        .for_each(|(out, total)| *out = *total);
                }
            }
        }
    }
);

plain_kernel!(
    /// Adds the first columns of `matrix` to `out`, each times one of `weights`.
    pub(crate) fn add_columns(simd: S, matrix: &[f64], weights: &[f64], out: &mut [f64]) {
        let rows = out.len();
        let (groups, remainder) = weights.as_chunks::<4>();
        for (weights, group) in groups.iter().zip(matrix.chunks_exact(4 * rows)) {
            let columns = unrolled!(4, |j| &group[j * rows..][..rows]);

            add_four_inline(simd, out, *weights, columns);
        }
        for (&weight, column) in remainder.iter().zip(matrix.chunks(rows).skip(4 * groups.len())) {
            add_scaled_inline(simd, out, weight, column);
        }
    }
);
