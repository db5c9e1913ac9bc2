//! Products, copies and comparisons of panels.

use fearless_simd::f64x8;

use super::dispatch::*;
use super::panel::{LINE, View, ViewMut};
use super::prefetch::{PrefetchRange, Prefetcher};
use super::tile::{unrolled, with_size};
use super::transpose::transpose_square;

/// The vector type of a panel kernel: a whole line of a lane batch, or a native vector of one matrix's rows.
pub(super) trait Unit<S: Simd>: SimdFloat<S, Element = f64> {}

impl<S: Simd, U: SimdFloat<S, Element = f64>> Unit<S> for U {}

pub(super) const ROW_INDICES: [f64; LINE] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];

#[inline(always)]
pub(super) fn load_unit<S: Simd, U: Unit<S>>(simd: S, values: &[f64], offset: usize) -> U {
    U::from_slice(simd, &values[offset..offset + U::LEN])
}

#[inline(always)]
pub(super) fn store_unit<S: Simd, U: Unit<S>>(unit: U, values: &mut [f64], offset: usize) {
    unit.store_slice(&mut values[offset..offset + U::LEN]);
}

#[inline(always)]
pub(super) fn load_line<S: Simd>(simd: S, values: &[f64], offset: usize) -> f64x8<S> {
    load_unit(simd, values, offset)
}

pub(super) use store_unit as store_line;

/// Loads the matrix entry at `offset`: one value per lane if `IS_BATCHED`, or else one broadcast value.
#[inline(always)]
pub(super) fn load_entry<S: Simd, U: Unit<S>, const IS_BATCHED: bool>(
    simd: S,
    values: &[f64],
    offset: usize,
) -> U {
    if IS_BATCHED { load_unit(simd, values, offset) } else { U::splat(simd, values[offset]) }
}

/// The length of the next run, at most `max_length`, of `remaining` items. The last two runs are balanced.
#[inline(always)]
pub(super) fn next_run_length(remaining: usize, max_length: usize) -> usize {
    match remaining {
        _ if remaining <= max_length => remaining,
        _ if remaining <= 2 * max_length => remaining.div_ceil(2),
        _ => max_length,
    }
}

/// Defines a kernel that receives its arguments by reference, the first mutably if it is marked `mut`.
/// Copying a view that was just written stalls the processor for longer than a small product takes.
macro_rules! panel_kernel {
    ($(#[$doc:meta])* $vis:vis fn $name:ident($simd:ident: S $(, mut $first:ident: $first_type:ty)?; $($arg:ident: $type:ty),*) $(-> $out:ty)? $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name($(mut $first: $first_type,)? $($arg: $type),*) $(-> $out)? {
            plain_kernel!(fn run_by_reference($simd: S $(, $first: &mut $first_type)? $(, $arg: &$type)*) $(-> $out)? {
                // Fields behind a reference would be read again after every store.
                $(let $first = &mut $first.view_mut();)?
                $(let $arg = *$arg;)*
                $body
            });
            run_by_reference($(&mut $first,)? $(&$arg),*)
        }
    };
}

/// The options of `multiply`.
#[derive(Clone, Copy)]
pub(crate) struct Product<'a> {
    /// Use the transpose of `b`.
    pub transposed: bool,
    /// Add to `out`.
    pub adds: bool,
    /// Only the lower triangle of `out` is required. Entries above the diagonal may be left unchanged.
    pub lower: bool,
    /// Memory to prefetch during the product.
    pub prefetch_range: Option<&'a PrefetchRange>,
}

impl Product<'_> {
    pub const PLAIN: Self =
        Self { transposed: false, adds: false, lower: false, prefetch_range: None };
    pub const ADDED: Self = Self { adds: true, ..Self::PLAIN };
    pub const OUTER: Self = Self { transposed: true, ..Self::PLAIN };
    pub const SYMMETRIC: Self = Self { lower: true, ..Self::OUTER };
}

/// `out = a b`, as modified by `options`. A `b` with one lane is broadcast to all the lanes of `a`.
#[inline(always)]
pub(crate) fn multiply(out: ViewMut<'_>, a: View<'_>, b: View<'_>, options: Product<'_>) {
    panel_kernel!(fn multiply_single(simd: S, mut out: ViewMut<'_>; a: View<'_>, b: View<'_>, options: Product<'_>) {
        multiply_tiles::<S, Lanes<f64, S>, false>(simd, out, &a, &b, &options)
    });
    panel_kernel!(fn multiply_batched(simd: S, mut out: ViewMut<'_>; a: View<'_>, b: View<'_>, options: Product<'_>) {
        multiply_tiles::<S, f64x8<S>, true>(simd, out, &a, &b, &options)
    });
    if b.shape.lanes == 1 {
        multiply_single(out, a, b, options)
    } else {
        multiply_batched(out, a, b, options)
    }
}

/// The body of `multiply`, in tiles of `V` vectors by `C` columns of `out`. `IS_BATCHED` says whether `b`
/// has a separate matrix in each lane.
#[inline(always)]
fn multiply_tiles<S: Simd, U: Unit<S>, const IS_BATCHED: bool>(
    simd: S,
    out: &mut ViewMut<'_>,
    a: &View<'_>,
    b: &View<'_>,
    options: &Product<'_>,
) {
    let (size, width, depth) = (U::LEN, out.shape.columns, a.shape.columns);
    let unit_count = (out.shape.rows * out.shape.lanes).div_ceil(size);
    let (b_row_stride, b_column_stride) =
        if options.transposed { (b.stride, b.shape.lanes) } else { (b.shape.lanes, b.stride) };
    let zero = U::splat(simd, 0.0);
    let (a_values, a_stride, b_values) = (a.values, a.stride, b.values);
    // With one length for all the columns of `b`, a single bounds check covers them all.
    let span =
        (depth * b_row_stride + if IS_BATCHED { size } else { 1 }).saturating_sub(b_row_stride);
    macro_rules! tile {
        ($first_unit:ident, $first_column:ident) => {{
            let (mut offset, mut b_offset, run_length) = ($first_unit * size, 0, V * size);
            let (out_offset, mut sums) = ($first_column * out.stride + offset, [[zero; V]; C]);
            if options.adds {
                sums = unrolled!(C, |c| {
                    let column = &out.values[out_offset + c * out.stride..][..run_length];
                    unrolled!(V, |v| load_unit::<S, U>(simd, column, v * size))
                });
            }
            if depth > 0 {
                let b_columns =
                    unrolled!(C, |c| &b_values[($first_column + c) * b_column_stride..][..span]);
                let mut prefetcher = match options.prefetch_range {
                    Some(prefetch_range) => prefetch_range.split_evenly(depth, V * C * size / LINE),
                    None => Prefetcher::idle(a_values),
                };
                while b_offset < span {
                    prefetcher.advance(simd);
                    let column = &a_values[offset..offset + run_length];
                    let column = unrolled!(V, |v| load_unit::<S, U>(simd, column, v * size));
                    for c in 0..C {
                        let scale = load_entry::<S, U, IS_BATCHED>(simd, b_columns[c], b_offset);
                        for v in 0..V {
                            sums[c][v] = column[v].mul_add(scale, sums[c][v]);
                        }
                    }
                    (offset, b_offset) = (offset + a_stride, b_offset + b_row_stride);
                }
            }
            for c in 0..C {
                let column = &mut out.values[out_offset + c * out.stride..][..run_length];
                for v in 0..V {
                    store_unit(sums[c][v], column, v * size);
                }
            }
        }};
    }
    macro_rules! tiles {
        ([$($widths:literal),*], [$($heights:literal),*]) => {{
            let mut first_column = 0;
            while first_column < width {
                let columns = next_run_length(width - first_column, [$($widths),*].len());
                let mut first_unit = if options.lower { first_column * out.shape.lanes / size } else { 0 };
                while first_unit < unit_count {
                    let height = next_run_length(unit_count - first_unit, [$($heights),*].len());
                    with_size!(C = columns, [$($widths),*], {
 with_size!(V = height, [$($heights),*], tile!(first_unit, first_column))
});
                    first_unit += height;
                }
                first_column += columns;
            }
        }};
    }
    // Lane batches are small, and a simple tile is quick to set up.
    if IS_BATCHED {
        tiles!([1], [1, 2, 3, 4, 5, 6])
    } else if const { is_wide::<S>() } {
        tiles!([1, 2, 3, 4], [1, 2, 3, 4, 5])
    } else {
        tiles!([1, 2, 3, 4], [1, 2, 3])
    }
}

panel_kernel!(
    /// Copies `source` to the top left of `out`, and zeroes the remaining lines of those columns.
    pub(crate) fn copy(simd: S, mut out: ViewMut<'_>; source: View<'_>) {
        for j in 0..source.shape.columns {
            let source_lines = source.column(j).as_chunks::<LINE>().0;
            // One loop with a branch, since the compiler would turn two loops into `memcpy` and `memset`.
            for (line, out) in out.column_mut(j).as_chunks_mut::<LINE>().0.iter_mut().enumerate() {
                let value = match source_lines.get(line) {
                    Some(source_line) => load_line(simd, source_line, 0),
                    None => f64x8::splat(simd, 0.0),
                };
                store_line(value, out, 0);
            }
        }
    }
);

panel_kernel!(
    /// Writes `diagonal` on the diagonal, and zero elsewhere.
    pub(crate) fn set_diagonal(simd: S, mut out: ViewMut<'_>; diagonal: f64) {
        let (first, step) = get_row_indices(simd, out.shape.lanes);
        let (diagonal, zero) = (f64x8::splat(simd, diagonal), f64x8::splat(simd, 0.0));
        for j in 0..out.shape.columns {
            let mut rows = first;
            for line in out.column_mut(j).as_chunks_mut::<LINE>().0 {
                store_line(rows.simd_eq(j as f64).select(diagonal, zero), line, 0);
                rows += step;
            }
        }
    }
);

/// Returns the row index of each value in a column's first line, and the number of rows in a line.
#[inline(always)]
fn get_row_indices<S: Simd>(simd: S, lanes: usize) -> (f64x8<S>, f64) {
    match lanes {
        1 => (load_line(simd, &ROW_INDICES, 0), LINE as f64),
        _ => (f64x8::splat(simd, 0.0), 1.0),
    }
}

panel_kernel!(
    /// Zeroes the rows of `out` in which the column `marks` is NaN.
    pub(crate) fn clear_rows(simd: S, mut out: ViewMut<'_>; marks: View<'_>) {
        for offset in (0..marks.shape.lines()).map(|line| line * LINE) {
            let mark = load_line(simd, marks.values, offset);
            // Choosing between the old value and zero would be compiled to a slow masked store.
            let keep = mark.simd_eq(mark).select(f64x8::splat(simd, 1.0), f64x8::splat(simd, 0.0));
            for offset in (0..out.shape.columns).map(|j| j * out.stride + offset) {
                store_line(load_line(simd, out.values, offset) * keep, out.values, offset);
            }
        }
    }
);

panel_kernel!(
    /// Whether the shapes are equal, and no entries differ by more than `tolerance` times the largest
    /// magnitude in that row of `a`.
    pub(crate) fn rows_agree(simd: S; a: View<'_>, b: View<'_>, tolerance: f64) -> bool {
        if a.shape != b.shape {
            return false;
        }
        for offset in (0..a.shape.lines()).map(|line| line * LINE) {
            let [mut largest, mut difference] = [f64x8::splat(simd, 0.0); 2];
            for j in 0..a.shape.columns {
                let x = load_line(simd, a.values, j * a.stride + offset);
                largest = largest.max(x.abs());
                difference = difference.max((x - load_line(simd, b.values, j * b.stride + offset)).abs());
            }
            if !difference.simd_le(largest * tolerance).all_true() {
                return false;
            }
        }
        true
    }
);

panel_kernel!(
    /// Copies the lower triangle of a covariance to the upper one, and clamps to zero any variance that
    /// rounding made negative.
    pub(crate) fn symmetrize(simd: S, mut matrix: ViewMut<'_>;) {
        let (n, stride, lines) = (matrix.shape.rows, matrix.stride, matrix.shape.lines());
        let values = &mut *matrix.values;
        if matrix.shape.lanes > 1 {
            for j in 0..n {
                for i in j..n {
                    let value = load_line(simd, values, j * stride + i * LINE);
                    store_line(if i == j { value.max(0.0) } else { value }, values, i * stride + j * LINE);
                }
            }
            return;
        }
        for left in (0..lines).map(|line| line * LINE) {
            let end = n.min(left + LINE);
            for top in (end..n).step_by(LINE) {
                let square = transpose_square(unrolled!(LINE, |j| load_line(simd, values, (left + j) * stride + top)));
                for i in 0..LINE {
                    if top + i < n {
                        store_line(square[i], values, (top + i) * stride + left);
                    }
                }
            }
            for j in left..end {
                values[j * stride + j] = values[j * stride + j].max(0.0);
                (j + 1..end).for_each(|i| values[i * stride + j] = values[j * stride + i]);
            }
        }
    }
);
