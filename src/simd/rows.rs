//! Small row-major matrices whose rows are padded to whole lines, for recursions in time with one lane.

use super::dense::{ROW_INDICES, load_line, store_line};
use super::dispatch::*;
use super::panel::LINE;
use super::tile::unrolled;
use super::transpose::transpose_square;

/// The nonzero entries of a vector, as `(index, value)`.
pub(crate) type SparseVector = Vec<(usize, f64)>;

/// The length of a padded row of `count` values.
pub(crate) fn pad_row(count: usize) -> usize {
    count.next_multiple_of(LINE)
}

/// `count` consecutive rows of a product that are copies of consecutive rows of its right factor.
#[derive(Clone, Debug)]
struct CopiedRows {
    to: usize,
    from: usize,
    count: usize,
}

/// A row of a product that is a combination of rows.
#[derive(Clone, Debug)]
struct CombinedRow {
    to: usize,
    entries: SparseVector,
}

/// A square matrix with few nonzero entries, most of which shift the state.
#[derive(Clone, Debug, Default)]
pub(crate) struct SparseMatrix {
    copied: Vec<CopiedRows>,
    combined: Vec<CombinedRow>,
}

impl SparseMatrix {
    /// The matrix of `size` rows with these `(row, column, value)` entries.
    pub fn new(size: usize, entries: impl Iterator<Item = (usize, usize, f64)>) -> Self {
        let mut rows = vec![SparseVector::new(); size];
        for (row, column, value) in entries.filter(|entry| entry.2 != 0.0) {
            rows[row].push((column, value));
        }
        let mut matrix = Self::default();
        for (to, entries) in rows.into_iter().enumerate() {
            match (&entries[..], matrix.copied.last_mut()) {
                (&[(from, 1.0)], Some(run))
                    if run.to + run.count == to && run.from + run.count == from =>
                {
                    run.count += 1;
                }
                (&[(from, 1.0)], _) => matrix.copied.push(CopiedRows { to, from, count: 1 }),
                _ => matrix.combined.push(CombinedRow { to, entries }),
            }
        }
        matrix
    }

    /// Writes its product with the vector `x`.
    pub fn multiply_vector(&self, x: &[f64], out: &mut [f64]) {
        for run in &self.copied {
            out[run.to..][..run.count].copy_from_slice(&x[run.from..][..run.count]);
        }
        self.combined.iter().for_each(|row| out[row.to] = dot_sparse(&row.entries, x));
    }
}

pub(crate) fn dot_sparse(entries: &[(usize, f64)], x: &[f64]) -> f64 {
    entries.iter().map(|&(index, value)| value * x[index]).sum()
}

/// Evaluates `$body` with `$width` as a constant if it is a few lines, so that loops over a row unroll.
macro_rules! with_width {
    ($width:ident = $value:expr => $body:expr) => {
        match $value {
            8 => {
                let $width = 8;
                $body
            }
            16 => {
                let $width = 16;
                $body
            }
            $width => $body,
        }
    };
}

#[inline(always)]
fn iter_lines(width: usize) -> impl Iterator<Item = usize> {
    (0..width / LINE).map(|line| line * LINE)
}

/// `out += scale x`.
#[inline(always)]
fn add_row<S: Simd>(simd: S, out: &mut [f64], scale: f64, x: &[f64], width: usize) {
    let (out, x) = (&mut out[..width], &x[..width]);
    for offset in iter_lines(width) {
        let sum = load_line(simd, x, offset).mul_add(scale, load_line(simd, out, offset));
        store_line(sum, out, offset);
    }
}

/// Writes the sum of `weight` times row `index` of `rows`, over the `(index, weight)` of `terms`.
#[inline(always)]
fn write_combination<S: Simd>(
    simd: S,
    terms: impl Iterator<Item = (usize, f64)> + Clone,
    (rows, width): (&[f64], usize),
    out: &mut [f64],
) {
    let zero = fearless_simd::f64x8::splat(simd, 0.0);
    for offset in (0..width / (2 * LINE)).map(|pair| pair * 2 * LINE) {
        let mut sums = [zero; 2];
        for (index, weight) in terms.clone() {
            let row = &rows[index * width + offset..][..2 * LINE];
            sums = unrolled!(2, |i| load_line(simd, row, i * LINE).mul_add(weight, sums[i]));
        }
        store_line(sums[0], out, offset);
        store_line(sums[1], out, offset + LINE);
    }
    if width % (2 * LINE) != 0 {
        let mut sum = zero;
        for (index, weight) in terms {
            sum = load_line(simd, rows, index * width + width - LINE).mul_add(weight, sum);
        }
        store_line(sum, out, width - LINE);
    }
}

#[inline(always)]
fn write_sparse_product<S: Simd>(
    simd: S,
    matrix: &SparseMatrix,
    (rows, width): (&[f64], usize),
    out: &mut [f64],
) {
    for run in &matrix.copied {
        let length = run.count * width;
        out[run.to * width..][..length].copy_from_slice(&rows[run.from * width..][..length]);
    }
    for row in &matrix.combined {
        let out = &mut out[row.to * width..][..width];
        write_combination(simd, row.entries.iter().copied(), (rows, width), out);
    }
}

#[inline(always)]
fn write_transpose<S: Simd>(simd: S, matrix: &[f64], width: usize, out: &mut [f64]) {
    for top in iter_lines(width) {
        for left in iter_lines(width) {
            let square = unrolled!(LINE, |i| load_line(simd, matrix, (top + i) * width + left));
            let square = transpose_square(square);
            for i in 0..LINE {
                store_line(square[i], out, (left + i) * width + top);
            }
        }
    }
}

plain_kernel!(
    /// `out = matrix rows`.
    pub(crate) fn multiply_sparse(
        simd: S,
        matrix: &SparseMatrix,
        rows: &[f64],
        width: usize,
        out: &mut [f64],
    ) {
        with_width!(width = width => write_sparse_product(simd, matrix, (rows, width), out));
    }
);

plain_kernel!(
    /// `out = matrix symmetric matrixᵀ`. All but `matrix` are `width × width`, with zeros as padding.
    pub(crate) fn transform_symmetric(
        simd: S,
        matrix: &SparseMatrix,
        symmetric: &[f64],
        width: usize,
        scratch: &mut [f64],
        out: &mut [f64],
    ) {
        with_width!(width = width => {
            write_sparse_product(simd, matrix, (symmetric, width), out);
            write_transpose(simd, out, width, scratch);
            write_sparse_product(simd, matrix, (scratch, width), out);
        });
    }
);

plain_kernel!(
    /// `out = weightsᵀ rows`, where `out` is one row.
    pub(crate) fn combine_sparse(simd: S, weights: &[(usize, f64)], rows: &[f64], out: &mut [f64]) {
        with_width!(width = out.len() => write_combination(simd, weights.iter().copied(), (rows, width), out));
    }
);

plain_kernel!(
    /// `out = weightsᵀ rows`, where `out` is one row.
    pub(crate) fn combine_rows(simd: S, weights: &[f64], rows: &[f64], out: &mut [f64]) {
        with_width!(width = out.len() => {
            write_combination(simd, weights.iter().copied().enumerate(), (rows, width), out);
        });
    }
);

plain_kernel!(
    /// `out = source + scale column rowᵀ`, in as many rows as `column` has. With no `source`, it adds to `out`.
    pub(crate) fn add_outer_product(
        simd: S,
        source: Option<&[f64]>,
        scale: f64,
        column: &[f64],
        row: &[f64],
        out: &mut [f64],
    ) {
        with_width!(width = row.len() => {
            let targets = out.chunks_exact_mut(width).zip(column);
            let Some(source) = source else {
                for (out, x) in targets {
                    add_row(simd, out, scale * x, row, width);
                }
                return;
            };
            for ((out, x), source) in targets.zip(source.chunks_exact(width)) {
                for offset in iter_lines(width) {
                    let sum = load_line(simd, row, offset).mul_add(scale * x, load_line(simd, source, offset));
                    store_line(sum, out, offset);
                }
            }
        });
    }
);

plain_kernel!(
    /// Adds `scale` times each entry of `column` times `row` to that entry's row of `out`.
    pub(crate) fn add_sparse_outer_product(
        simd: S,
        scale: f64,
        column: &[(usize, f64)],
        row: &[f64],
        out: &mut [f64],
    ) {
        with_width!(width = row.len() => for &(index, x) in column {
            add_row(simd, &mut out[index * width..], scale * x, row, width);
        });
    }
);

plain_kernel!(
    /// Adds the elementwise product of each of `rows` with `factors` to `out`.
    pub(crate) fn add_row_products(simd: S, rows: &[f64], factors: &[f64], out: &mut [f64]) {
        with_width!(width = factors.len() => {
            for (out, row) in out.chunks_exact_mut(width).zip(rows.chunks_exact(width)) {
                for offset in iter_lines(width) {
                    let sum = load_line(simd, row, offset)
                        .mul_add(load_line(simd, factors, offset), load_line(simd, out, offset));
                    store_line(sum, out, offset);
                }
            }
        });
    }
);

plain_kernel!(
    /// `out = weights rows`, where each row of `out` and of `rows` has `width` values. `weights` has `count` columns,
    /// and the `strides` from one row to the next and from one column to the next.
    pub(crate) fn multiply_rows(
        simd: S,
        weights: &[f64],
        strides: [usize; 2],
        count: usize,
        rows: &[f64],
        width: usize,
        out: &mut [f64],
    ) {
        with_width!(width = width => for (i, out) in out.chunks_exact_mut(width).enumerate() {
            let terms = (0..count).map(|j| (j, weights[i * strides[0] + j * strides[1]]));
            write_combination(simd, terms, (rows, width), out);
        });
    }
);

plain_kernel!(
    /// Gauss-Jordan elimination of the first `count` variables of the symmetric `[A B; Bᵀ C]`, which may have further
    /// rows. The result is `[-A⁻¹ A⁻¹B; BᵀA⁻¹ C - BᵀA⁻¹B]`. Returns `log det A`, which is not finite unless `A` is
    /// positive definite. `pivot_row` is scratch memory of the length of a row.
    pub(crate) fn sweep_pivots(
        simd: S,
        matrix: &mut [f64],
        count: usize,
        pivot_row: &mut [f64],
    ) -> f64 {
        let (mut product, mut log_determinant) = (1.0, 0.0);
        with_width!(width = pivot_row.len() => for k in 0..count {
            let pivot = matrix[k * width + k];
            let inverse = pivot.recip();
            product *= pivot;
            if !(1e-100..1e100).contains(&product) {
                log_determinant += std::mem::replace(&mut product, 1.0).ln();
            }
            // Column `k` is cleared in each row before the update, which then writes its quotient there.
            let distances = load_line(simd, &ROW_INDICES, 0) - k as f64;
            let zero = fearless_simd::f64x8::splat(simd, 0.0);
            for offset in iter_lines(width) {
                let values = distances.simd_eq(-(offset as f64)).select(zero - 1.0, load_line(simd, matrix, k * width + offset));
                store_line(values * inverse, pivot_row, offset);
            }
            for row in matrix.chunks_exact_mut(width) {
                let factor = -row[k];
                for offset in iter_lines(width) {
                    let values = distances.simd_eq(-(offset as f64)).select(zero, load_line(simd, row, offset));
                    store_line(load_line(simd, pivot_row, offset).mul_add(factor, values), row, offset);
                }
            }
            matrix[k * width..][..width].copy_from_slice(&pivot_row[..width]);
        });
        log_determinant + product.ln()
    }
);
