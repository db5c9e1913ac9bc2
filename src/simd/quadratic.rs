//! Distances from a centre and moments about it, one column at a time.

use super::Block;
use super::dispatch::*;
use super::prefetch::PrefetchRange;
use super::tile::{
    UNROLL_LENGTH, fold_columns, split_into_chunks, split_into_groups, sum_lanes, unrolled,
    with_size,
};

kernel!(
    /// `out[c] -= Σ_j (a x[columns[j]] + b)²`, where `table[j][c]` is `[a, b]`.
    ///
    /// With `b = -a μ`, rounding `b` shifts the centre `μ` by less than one unit in its last place.
    pub(crate) fn subtract_squares(
        simd: S,
        x: &Block<T>,
        columns: &[usize],
        table: &[T],
        out: &mut Block<T>,
    ) {
        fold_columns::<S, T, 2>(
            simd,
            x,
            columns,
            table,
            out,
            #[inline(always)]
            |sum, x, [scale, shift]| {
                let standardized = x.mul_add(scale, shift);
                (-standardized).mul_add(standardized, sum)
            },
        );
    }
);

kernel!(
    /// [`subtract_squares`], leaving out the values that are NaN.
    pub(crate) fn subtract_present_squares(
        simd: S,
        x: &Block<T>,
        columns: &[usize],
        table: &[T],
        out: &mut Block<T>,
    ) {
        fold_columns::<S, T, 2>(
            simd,
            x,
            columns,
            table,
            out,
            #[inline(always)]
            |sum, x, [scale, shift]| {
                let standardized = x.mul_add(scale, shift);
                x.simd_eq(x).select((-standardized).mul_add(standardized, sum), sum)
            },
        );
    }
);

kernel!(
    /// Adds `Σ_rows w u` and `Σ_rows w u²` to `sums[c * stride + i]` for the two `i` in `indices[j]`,
    /// where `w` is `weights[c]` and `u` is `x[columns[j]] - centres[c][j]`. `columns` is paired
    /// with `has_missing`, which makes `u` zero for NaN, and `indices` is paired with `stride`.
    pub(crate) fn add_centred_moments(
        simd: S,
        x: &Block<T>,
        columns: (&[usize], bool),
        centres: &[T],
        weights: &Block<T>,
        indices: (&[[usize; 2]], usize),
        sums: &mut [f64],
    ) {
        let ((columns, has_missing), (indices, stride)) = (columns, indices);
        let component_groups =
            split_into_groups(weights.width(), if const { is_wide::<S>() } { 2 } else { 1 });
        for (first_column, width) in split_into_groups(columns.len(), 4) {
            with_size!(J = width, [1, 2, 3, 4], {
                let values = unrolled!(J, |j| x.column(columns[first_column + j]));
                for (first_component, size) in component_groups.clone() {
                    with_size!(C = size, [1, 2] if C == 1 || is_wide::<S>(), {
                        let tile_centres = unrolled!(C, |c| unrolled!(J, |j| centres
                            [(first_component + c) * columns.len() + first_column + j]));
                        let tile_columns = (unrolled!(C, |c| weights.column(first_component + c)), values);
                        let tile = match has_missing {
                            false => {
                                compute_moment_tile::<S, T, C, J, false>(simd, tile_columns, tile_centres, &x.prefetch_range)
                            }
                            true => {
                                compute_moment_tile::<S, T, C, J, true>(simd, tile_columns, tile_centres, &x.prefetch_range)
                            }
                        };
                        for c in 0..C {
                            let sums = &mut sums[(first_component + c) * stride..];
                            for (j, index) in indices[first_column..][..J].iter().enumerate() {
                                sums[index[0]] += tile[c][0][j];
                                sums[index[1]] += tile[c][1][j];
                            }
                        }
                    });
                }
            });
        }
    }
);

/// Returns `Σ_rows w u` at `[c][0][j]` and `Σ_rows w u²` at `[c][1][j]`, where `w` is `weights[c]` and `u`
/// is `values[j] - centres[c][j]`.
#[inline(always)]
fn compute_moment_tile<
    S: Simd,
    T: Real,
    const C: usize,
    const J: usize,
    const HAS_MISSING: bool,
>(
    simd: S,
    (weights, values): ([&[T]; C], [&[T]; J]),
    centres: [[T; J]; C],
    prefetch_range: &PrefetchRange,
) -> [[[f64; 4]; 2]; C] {
    let chunk_count = values[0].len() / UNROLL_LENGTH;
    let mut prefetcher =
        prefetch_range.split_evenly(chunk_count * UNROLL_LENGTH / lanes::<S, T>(), 2 * J * C);
    let (weights, values) =
        (split_into_chunks(weights, chunk_count), split_into_chunks(values, chunk_count));
    let mut sums = [[[constant::<S, T>(simd, 0.0); 4]; 2]; C];
    for chunk in 0..chunk_count {
        for offset in vectors::<S, T>(UNROLL_LENGTH) {
            prefetcher.advance(simd);
            let weight = unrolled!(C, |c| load(simd, &weights[c][chunk], offset));
            for j in 0..J {
                let value = load(simd, &values[j][chunk], offset);
                for c in 0..C {
                    let mut deviation = value - centres[c][j];
                    if HAS_MISSING {
                        deviation =
                            value.simd_eq(value).select(deviation, constant::<S, T>(simd, 0.0));
                    }
                    let weighted = deviation * weight[c];
                    sums[c][0][j] += weighted;
                    sums[c][1][j] = weighted.mul_add(deviation, sums[c][1][j]);
                }
            }
        }
    }
    unrolled!(C, |c| unrolled!(2, |order| sum_lanes::<S, T>(sums[c][order])))
}
