//! The product of two dense row-major matrices with no padding.
//!
//! A row's last vector may extend into the next row. Tiles are stored in an order that overwrites
//! those lanes, so no width needs a mask.

use rayon::prelude::*;

use super::dispatch::*;
use super::tile::{load_padded, load_run, split_into_groups, sum_lanes, unrolled, with_size};
use crate::numeric::with_typed_scratch;

/// The left factor of a product.
#[derive(Clone, Copy)]
pub(crate) enum LeftOperand<'a, T> {
    /// Row-major values.
    Rows(&'a [T]),
    /// Column-major values, and the stride from one column to the next.
    Columns(&'a [T], usize),
}

/// `out = a b`, plus `bias` on each row. `b` and `out` have `width` columns.
#[inline]
pub(crate) fn multiply<T: Real>(
    a: LeftOperand<'_, T>,
    b: &[T],
    bias: Option<&[T]>,
    out: &mut [T],
    width: usize,
) {
    /// The minimum number of multiplications for each thread.
    const MIN_PARALLEL_COST: usize = 1 << 21;
    match a {
        LeftOperand::Rows(a) | LeftOperand::Columns(a, _) if b.len() == width => {
            return write_outer_product(&a[..out.len() / width], b, bias, out);
        }
        LeftOperand::Rows(a) if width == 1 => {
            apply(a, b, out);
            return bias
                .into_iter()
                .for_each(|bias| out.iter_mut().for_each(|out| *out += bias[0]));
        }
        _ => {}
    }
    let cost = (out.len() / width).saturating_mul(b.len());
    if cost < 2 * MIN_PARALLEL_COST || rayon::current_num_threads() == 1 {
        return multiply_serial(a, b, bias, out, width);
    }
    let (rows, depth) = (out.len() / width, b.len() / width);
    let rows_per_chunk = rows
        .div_ceil(rayon::current_num_threads().min(cost / MIN_PARALLEL_COST))
        .next_multiple_of(6);
    out.par_chunks_mut(rows_per_chunk * width).enumerate().for_each(|(chunk_index, out)| {
        let a = match a {
            LeftOperand::Rows(values) => {
                LeftOperand::Rows(&values[chunk_index * rows_per_chunk * depth..])
            }
            LeftOperand::Columns(values, stride) => {
                LeftOperand::Columns(&values[chunk_index * rows_per_chunk..], stride)
            }
        };
        multiply_serial(a, b, bias, out, width);
    });
}

/// Stores the lanes of `value` that fit in `out[offset..]`. The fixed-length loop avoids a `memcpy` call.
#[inline(always)]
pub(crate) fn store_clipped<S: Simd, T: Real>(value: Lanes<T, S>, out: &mut [T], offset: usize) {
    if let Some(out) = out.get_mut(offset..offset + lanes::<S, T>()) {
        return value.store_slice(out);
    }
    for lane in 0..lanes::<S, T>() - 1 {
        let Some(out) = out.get_mut(offset + lane) else { break };
        *out = std::hint::black_box(value.as_slice())[lane];
    }
}

/// `V` vectors of each row of `b`, starting at `first_column`.
struct RightPanel<'a, T> {
    b: &'a [T],
    width: usize,
    first_column: usize,
    /// A contiguous copy of those vectors, or empty if the product is too small to benefit from one.
    packed: &'a [T],
}

/// Computes `R` rows of the product from `first_row`, in the columns of `panel`, and stores them in `out`.
/// `depth` is the inner dimension, and `initial_sums` is the bias.
#[inline(always)]
fn multiply_tile<S: Simd, T: Real, const R: usize, const V: usize>(
    simd: S,
    (a, first_row, depth): (LeftOperand<'_, T>, usize, usize),
    panel: &RightPanel<'_, T>,
    initial_sums: [Lanes<T, S>; V],
    out: &mut [T],
) {
    let (lane_count, mut sums) = (lanes::<S, T>(), [initial_sums; R]);
    let RightPanel { b, width, first_column, packed } = *panel;
    let packed_rows = packed.chunks_exact(V * lane_count);
    macro_rules! add {
        ($left:expr, $right:expr) => {{
            let (left, right): ([T; R], [Lanes<T, S>; V]) = ($left, $right);
            for r in 0..R {
                let scale = splat(simd, left[r]);
                for v in 0..V {
                    sums[r][v] = right[v].mul_add(scale, sums[r][v]);
                }
            }
        }};
    }
    macro_rules! accumulate_over_depth {
        (|$k:ident| $left:expr) => {
            if const { R > 1 } && !packed.is_empty() {
                for ($k, right) in (0..depth).zip(packed_rows) {
                    add!($left, load_run::<S, T, V>(simd, right, 0));
                }
            } else {
                let (mut $k, mut offset) = (0, first_column);
                while $k < depth {
                    let Some(run) = b.get(offset..offset + V * lane_count) else { break };
                    add!($left, load_run::<S, T, V>(simd, run, 0));
                    ($k, offset) = ($k + 1, offset + width);
                }
                for $k in $k..depth {
                    add!(
                        $left,
                        unrolled!(V, |v| load_padded::<S, T>(
                            simd,
                            b,
                            first_column + $k * width + v * lane_count
                        ))
                    );
                }
            }
        };
    }
    match a {
        LeftOperand::Rows(values) => {
            let rows = unrolled!(R, |r| &values[(first_row + r) * depth..][..depth]);
            accumulate_over_depth!(|k| unrolled!(R, |r| rows[r][k]));
        }
        LeftOperand::Columns(values, stride)
            if const { R > 1 } && !packed.is_empty() && stride >= R =>
        {
            let (columns, last) = values[first_row..].split_at((depth - 1) * stride);
            for (column, right) in columns.chunks_exact(stride).zip(packed_rows) {
                add!(unrolled!(R, |r| column[r]), load_run::<S, T, V>(simd, right, 0));
            }
            add!(
                unrolled!(R, |r| last[r]),
                load_run::<S, T, V>(simd, packed, (depth - 1) * V * lane_count)
            );
        }
        LeftOperand::Columns(values, stride) => accumulate_over_depth!(|k| {
            let column = &values[k * stride + first_row..k * stride + first_row + R];
            unrolled!(R, |r| column[r])
        }),
    }
    store_tile::<S, T, R, V>(sums, out, first_row * width + first_column, width);
}

/// Stores the `R` rows of `sums` in `out`, `width` apart from `tile_offset`, clipped at the end of `out`.
#[inline(always)]
fn store_tile<S: Simd, T: Real, const R: usize, const V: usize>(
    sums: [[Lanes<T, S>; V]; R],
    out: &mut [T],
    tile_offset: usize,
    width: usize,
) {
    let lane_count = lanes::<S, T>();
    if let Some(out) = out.get_mut(tile_offset..tile_offset + (R - 1) * width + V * lane_count) {
        for r in 0..R {
            super::tile::store_run::<S, T, V>(sums[r], out, r * width);
        }
        return;
    }
    // Indexing `sums` directly here would force it into memory during the accumulation.
    let mut values = [[sums[0][0]; V]; R];
    let values = std::hint::black_box(&mut values);
    for r in 0..R {
        values[r] = unrolled!(V, |v| sums[r][v]);
    }
    for (index, &value) in values.as_flattened().iter().enumerate() {
        store_clipped::<S, T>(value, out, tile_offset + index / V * width + index % V * lane_count);
    }
}

/// `multiply` on the calling thread.
#[inline]
fn multiply_serial<T: Real>(
    a: LeftOperand<'_, T>,
    b: &[T],
    bias: Option<&[T]>,
    out: &mut [T],
    width: usize,
) {
    if out.len() <= 12 * width || b.len() <= 1 << 11 {
        return multiply_panels(a, b, bias, out, width, &mut []);
    }
    // A panel has at most four vectors of 64 bytes in each row.
    with_typed_scratch([b.len() / width * 256 / size_of::<T>()], |[buffer]| {
        multiply_panels(a, b, bias, out, width, buffer);
    });
}

kernel!(
    /// `multiply_serial`, which packs each panel of `b` into `buffer` unless that is empty.
    fn multiply_panels(
        simd: S,
        a: LeftOperand<'_, T>,
        b: &[T],
        bias: Option<&[T]>,
        out: &mut [T],
        width: usize,
        buffer: &mut [T],
    ) {
        let (lane_count, rows, depth) = (lanes::<S, T>(), out.len() / width, b.len() / width);
        let mut end = width.div_ceil(lane_count);
        let max_vector_count = if rows < 4 {
            8
        } else if const { is_wide::<S>() } {
            4
        } else {
            2
        };
        // Panels go from right to left, so later ones overwrite the lanes that extend past a row's end.
        while end > 0 {
            let vector_count = super::dense::next_run_length(end, max_vector_count);
            end -= vector_count;
            macro_rules! panel {
                ($packs:literal, |$panel:ident, $initial_sums:ident| $body:expr) => {{
                    let first_column = end * lane_count;
                    let packed_length =
                        if $packs { buffer.len().min(depth * V * lane_count) } else { 0 };
                    let packed = &mut buffer[..packed_length];
                    for (k, row) in packed.chunks_exact_mut(V * lane_count).enumerate() {
                        for v in 0..V {
                            let offset = first_column + k * width + v * lane_count;
                            store::<S, T>(
                                load_padded::<S, T>(simd, b, offset),
                                row,
                                v * lane_count,
                            );
                        }
                    }
                    let $panel = RightPanel { b, width, first_column, packed };
                    let $initial_sums = match bias {
                        Some(bias) => {
                            unrolled!(V, |v| load_padded::<S, T>(
                                simd,
                                bias,
                                first_column + v * lane_count
                            ))
                        }
                        None => [constant::<S, T>(simd, 0.0); V],
                    };
                    $body
                }};
            }
            if rows < 4 {
                with_size!(
                    V = vector_count,
                    [1, 2, 3, 4, 5, 6, 7, 8],
                    panel!(false, |panel, initial_sums| {
                        for first_row in 0..rows {
                            multiply_tile::<S, T, 1, V>(
                                simd,
                                (a, first_row, depth),
                                &panel,
                                initial_sums,
                                out,
                            );
                        }
                    })
                );
                continue;
            }
            with_size!(
                V = vector_count,
                [1, 2, 3, 4] if V <= 2 || is_wide::<S>(),
                panel!(true, |panel, initial_sums| {
                    // The last tile may cover some rows a second time.
                    let mut first_row = 0;
                    while first_row < rows {
                        if rows - first_row == 8 || rows - first_row <= 4 || rows < 6 {
                            multiply_tile::<S, T, 4, V>(
                                simd,
                                (a, first_row.min(rows - 4), depth),
                                &panel,
                                initial_sums,
                                out,
                            );
                            first_row += 4;
                        } else {
                            multiply_tile::<S, T, 6, V>(
                                simd,
                                (a, first_row.min(rows - 6), depth),
                                &panel,
                                initial_sums,
                                out,
                            );
                            first_row += 6;
                        }
                    }
                })
            );
        }
    }
);

kernel!(
    /// `out = a bᵀ` for two vectors, plus `bias` on each row.
    fn write_outer_product(simd: S, a: &[T], b: &[T], bias: Option<&[T]>, out: &mut [T]) {
        let (lane_count, width) = (lanes::<S, T>(), b.len());
        for (group_start, vector_count) in split_into_groups(width.div_ceil(lane_count), 6) {
            // Panels go from right to left, as in `multiply_serial`.
            let first_column =
                (width.div_ceil(lane_count) - group_start - vector_count) * lane_count;
            with_size!(V = vector_count, [1, 2, 3, 4, 5, 6], {
                let right =
                    unrolled!(V, |v| load_padded::<S, T>(simd, b, first_column + v * lane_count));
                let initial_sums = unrolled!(V, |v| load_padded::<S, T>(
                    simd,
                    bias.unwrap_or_default(),
                    first_column + v * lane_count
                ));
                for (i, &scale) in a.iter().enumerate() {
                    store_tile::<S, T, 1, V>(
                        [unrolled!(V, |v| right[v].mul_add(scale, initial_sums[v]))],
                        out,
                        i * width + first_column,
                        width,
                    );
                }
            });
        }
    }
);

kernel!(
    /// `out = matrix x`, for a finite matrix.
    pub(crate) fn apply(simd: S, matrix: &[T], x: &[T], out: &mut [T]) {
        let (lane_count, width, zero) = (lanes::<S, T>(), x.len(), constant::<S, T>(simd, 0.0));
        let last_offset = (width - 1) / lane_count * lane_count;
        let last_vector = load_padded::<S, T>(simd, x, last_offset);
        for (row_offset, out) in (0..).step_by(4 * width).zip(out.chunks_mut(4)) {
            let mut sums = [zero; 4];
            if let Some(rows) =
                matrix.get(row_offset..row_offset + 3 * width + last_offset + lane_count)
            {
                let rows = unrolled!(4, |r| &rows[r * width..][..last_offset + lane_count]);
                sums = unrolled!(4, |r| load::<S, T>(simd, rows[r], last_offset) * last_vector);
                for offset in vectors::<S, T>(last_offset) {
                    let x = load::<S, T>(simd, x, offset);
                    sums =
                        unrolled!(4, |r| load::<S, T>(simd, rows[r], offset).mul_add(x, sums[r]));
                }
            } else {
                for offset in vectors::<S, T>(last_offset + lane_count) {
                    let x = load_padded::<S, T>(simd, x, offset);
                    sums = unrolled!(4, |r| load_padded::<S, T>(
                        simd,
                        matrix,
                        row_offset + r * width + offset
                    )
                    .mul_add(x, sums[r]));
                }
            }
            out.iter_mut().zip(sum_lanes::<S, T>(sums)).for_each(|(out, sum)| *out = T::of(sum));
        }
    }
);

#[cfg(test)]
mod tests {
    use nalgebra::DMatrix;

    use super::*;

    /// Compares `multiply` and `apply` with nalgebra. Integer entries make every sum exact.
    fn assert_matches_nalgebra<T: Real>(rows: usize, depth: usize, width: usize) {
        let create_matrix = |r, c, seed| {
            DMatrix::from_fn(r, c, |i, j| T::of(((i * 7 + j * 13 + seed) % 11) as f64 - 5.0))
        };
        let (a, b, bias) = (
            create_matrix(depth, rows, 1),
            create_matrix(width, depth, 2),
            create_matrix(width, 1, 3),
        );
        let (mut expected, mut out) = (&b * &a, create_matrix(width, rows, 4));
        multiply(
            LeftOperand::Columns(a.transpose().as_slice(), rows),
            b.as_slice(),
            None,
            out.as_mut_slice(),
            width,
        );
        assert_eq!(out, expected);
        apply(b.transpose().as_slice(), &a.as_slice()[..depth], &mut out.as_mut_slice()[..width]);
        assert_eq!(out, expected);
        expected.column_iter_mut().for_each(|mut row| row += &bias);
        multiply(
            LeftOperand::Rows(a.as_slice()),
            b.as_slice(),
            Some(bias.as_slice()),
            out.as_mut_slice(),
            width,
        );
        assert_eq!(out, expected);
    }

    #[test]
    fn products_with_partial_tiles_are_exact() {
        for rows in (1..16).chain([131]) {
            for (depth, width) in [(1, 1), (3, 2), (17, 7), (2, 19), (40, 67), (260, 150)] {
                assert_matches_nalgebra::<f64>(rows, depth, width);
                assert_matches_nalgebra::<f32>(rows, depth, width);
            }
        }
    }
}
