//! Conversion between row-major and column-major layouts.

use super::Block;
use super::block::CACHE_LINE;
use super::dense::{load_line, store_line};
use super::dispatch::*;
use super::panel::LINE;
use super::prefetch::prefetch_address;
use super::tile::{unrolled, with_size};

kernel!(
    /// Fills `out` from the start of the row-major `rows`.
    pub(crate) fn transpose(simd: S, rows: &[T], out: &mut Block<T>) {
        with_size!(L = lanes::<S, T>(), [2, 4, 8, 16] if L == lanes::<S, T>(), transpose_by_squares::<S, T, L>(simd, rows, out));
    }
);

/// The body of `transpose`, in `L × L` squares with a scalar loop for the remaining rows.
#[inline(always)]
fn transpose_by_squares<S: Simd, T: Real, const L: usize>(simd: S, rows: &[T], out: &mut Block<T>) {
    let (row_count, width) = (out.rows(), out.width());
    let (values, stride) = out.values_mut();
    if width == 1 {
        return values[..row_count].copy_from_slice(&rows[..row_count]);
    }
    // A square that extends past the last column reads into the next rows. Those values are not stored.
    let vectorized_row_count = row_count.min(rows.len().saturating_sub(L) / width) / L * L;
    let prefetch_distance = (L * width * size_of::<T>()).max(6144);
    for top in (0..vectorized_row_count).step_by(L) {
        for left in (0..width).step_by(L) {
            let (columns, remaining_columns) = (&mut values[left * stride..], width - left);
            // Each square of a band of rows prefetches its part of a later band.
            let address = rows.as_ptr().addr()
                + prefetch_distance
                + (top * width + left * L) * size_of::<T>();
            for line in 0..(L * L * size_of::<T>()).div_ceil(CACHE_LINE) {
                prefetch_address(simd, address + line * CACHE_LINE);
            }
            let source = &rows[top * width + left..][..(L - 1) * width + L];
            let square = transpose_square(unrolled!(L, |i| load::<S, T>(simd, source, i * width)));
            for j in 0..L {
                if j < remaining_columns {
                    store::<S, T>(square[j], columns, j * stride + top);
                }
            }
        }
    }
    for i in vectorized_row_count..row_count {
        for (j, &value) in rows[i * width..][..width].iter().enumerate() {
            values[j * stride + i] = value;
        }
    }
}

plain_kernel!(
    /// Writes `out[i * stride + j] = columns[j][i]`.
    pub(crate) fn interleave(simd: S, columns: [&[f64]; LINE], out: &mut [f64], stride: usize) {
        let row_count = columns[0].len();
        for top in (0..row_count / LINE).map(|square| square * LINE) {
            let square = transpose_square(unrolled!(LINE, |j| load_line(simd, columns[j], top)));
            for i in 0..LINE {
                store_line(square[i], out, (top + i) * stride);
            }
        }
        for i in row_count / LINE * LINE..row_count {
            (0..LINE).for_each(|j| out[i * stride + j] = columns[j][i]);
        }
    }
);

/// Transposes the `L × L` matrix whose rows are the vectors of `square`.
#[inline(always)]
pub(super) fn transpose_square<S: Simd, V: SimdBase<S>, const L: usize>(
    mut square: [V; L],
) -> [V; L] {
    for _ in 0..L.ilog2() {
        let previous = square;
        for i in 0..L / 2 {
            (square[2 * i], square[2 * i + 1]) = previous[i].interleave(previous[i + L / 2]);
        }
    }
    square
}
