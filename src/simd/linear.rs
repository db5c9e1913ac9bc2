//! The matrix products of an exponential family: parameters by statistics, back, and the information matrix.

use super::Block;
use super::dispatch::*;
use super::tile::{
    compute_cross_tile, fold_columns, max_tile_width, split_into_groups, unrolled, with_size,
};

kernel!(
    /// `out[c] += Σ_j table[j][c] x[columns[j]]`.
    pub(crate) fn add_combinations(
        simd: S,
        x: &Block<T>,
        columns: &[usize],
        table: &[T],
        out: &mut Block<T>,
    ) {
        fold_columns::<S, T, 1>(
            simd,
            x,
            columns,
            table,
            out,
            #[inline(always)]
            |sum, x, [coefficient]| x.mul_add(coefficient, sum),
        );
    }
);

kernel!(
    /// `sums[c * stride + indices[j]] += Σ_rows weights[c] x[columns[j]]`.
    pub(crate) fn add_weighted_sums(
        simd: S,
        x: &Block<T>,
        columns: &[usize],
        weights: &Block<T>,
        indices: &[usize],
        stride: usize,
        sums: &mut [f64],
    ) {
        let groups = split_into_groups(weights.width(), max_tile_width::<S>());
        for (columns, indices) in columns.chunks(4).zip(indices.chunks(4)) {
            let values = unrolled!(4, |j| x.column(columns[j.min(columns.len() - 1)]));
            for (first_component, size) in groups.clone() {
                with_size!(C = size, [1, 2, 3, 4, 5] if C <= max_tile_width::<S>(), {
                    let weights = unrolled!(C, |c| weights.column(first_component + c));
                    let tile = compute_cross_tile::<S, T, C>(simd, (weights, values), &x.prefetch_range);
                    for c in 0..C {
                        for (j, index) in indices.iter().enumerate() {
                            sums[(first_component + c) * stride + index] += tile[c][j];
                        }
                    }
                });
            }
        }
    }
);

kernel!(
    /// `sums[i * stride + j] += Σ_rows weights x[columns.start + i] x[columns.start + j]`, for `i ≤ j`. Some entries
    /// below the diagonal change too. `scratch` is overwritten.
    pub(crate) fn add_weighted_gram(
        simd: S,
        x: &Block<T>,
        columns: std::ops::Range<usize>,
        weights: &[T],
        scratch: &mut Block<T>,
        stride: usize,
        sums: &mut [f64],
    ) {
        let width = columns.len();
        scratch.reshape(x.rows(), max_tile_width::<S>());
        for (first, size) in split_into_groups(width, max_tile_width::<S>()) {
            for i in 0..size {
                let factors = x.column(columns.start + first + i).iter().zip(weights);
                (scratch.column_mut(i).iter_mut().zip(factors))
                    .for_each(|(out, (&x, &w))| *out = x * w);
            }
            with_size!(C = size, [1, 2, 3, 4, 5] if C <= max_tile_width::<S>(), {
                let weighted = unrolled!(C, |i| scratch.column(i));
                for start in (first..width).step_by(4) {
                    let values = unrolled!(4, |j| x.column(columns.start + (start + j).min(width - 1)));
                    let tile = compute_cross_tile::<S, T, C>(simd, (weighted, values), &x.prefetch_range);
                    for i in 0..C {
                        let out = &mut sums[(first + i) * stride..][start..width];
                        out.iter_mut().zip(tile[i]).for_each(|(out, sum)| *out += sum);
                    }
                }
            });
        }
    }
);
