//! Conditioning a normal distribution in square-root form, by Householder reflections.
//!
//! Each row of `[pivots | free]` writes one variable in terms of independent standard normal ones,
//! so rotating the columns changes no distribution. Once the leading rows are zero in `free`, they
//! determine the variables of the `pivots` columns, and `free` is the other rows' conditional factor.

use fearless_simd::f64x8;

use super::dense::{
    ROW_INDICES, Unit, load_entry, load_line, load_unit, next_run_length, store_line, store_unit,
};
use super::dispatch::*;
use super::math::ln_normal;
use super::panel::{LINE, Panel, View, ViewMut};
use super::prefetch::PrefetchRange;
use super::tile::with_size;
use crate::numeric::special::HALF_LN_TAU;

/// A variance of at most this, which is near underflow, is treated as zero.
const MIN_VARIANCE: f64 = 1e-290;

/// A reflection's relative error is the precision times the square root of the ratio of a row's free
/// variance to its pivot's. Above the first ratio a single matrix swaps its pivot column, and above the
/// second a lane batch reports failure.
const MAX_PIVOT_RATIO: [f64; 2] = [1e6, 1e12];

/// A squared norm that is updated by subtraction may be smaller than its terms by at most this factor.
const MAX_CANCELLATION_RATIO: f64 = 8.0;

/// The working memory of [`reflect`].
#[derive(Debug, Default)]
pub(crate) struct HouseholderWorkspace {
    sums: Panel,
    /// Memory to prefetch during the reflections.
    pub prefetch_range: PrefetchRange,
}

/// The matrix `[pivots | free]` that [`reflect`] transforms in place.
pub(crate) struct ReflectionArray<'a> {
    /// Its leading rows are lower triangular, with a zero column for each zero on the diagonal, and
    /// they stay so.
    pub pivots: ViewMut<'a>,
    pub free: ViewMut<'a>,
    /// For each leading row, the largest variance that is treated as rounding error. It may be empty.
    pub floors: &'a [f64],
}

/// Eliminates the leading rows of `free`, and updates `pivots`, by Householder reflections, leaving arbitrary
/// numbers in those rows. Writes to `inverses` the reciprocals of the new diagonal, zero for zero.
/// Returns false if a variance is not finite, or if a lane batch exceeds `MAX_PIVOT_RATIO`.
#[inline]
pub(crate) fn reflect(
    array: &mut ReflectionArray<'_>,
    inverses: &mut Panel,
    workspace: &mut HouseholderWorkspace,
) -> bool {
    plain_kernel!(
        fn reflect_single(
            simd: S,
            array: &mut ReflectionArray<'_>,
            inverses: &mut Panel,
            workspace: &mut HouseholderWorkspace,
        ) -> bool {
            reflect_rows::<S, Lanes<f64, S>, false>(simd, array, inverses, workspace)
        }
    );
    plain_kernel!(
        fn reflect_batched(
            simd: S,
            array: &mut ReflectionArray<'_>,
            inverses: &mut Panel,
            workspace: &mut HouseholderWorkspace,
        ) -> bool {
            reflect_rows::<S, f64x8<S>, true>(simd, array, inverses, workspace)
        }
    );
    (if array.free.shape.lanes == 1 { reflect_single } else { reflect_batched })(
        array, inverses, workspace,
    )
}

/// The reflection that moves one row into its pivot.
#[derive(Clone, Copy)]
struct Reflection<U> {
    pivot: U,
    /// The new pivot, and its reciprocal. Both are zero if the row's variance is at most the floor.
    length: U,
    inverse: U,
    /// `-1 / (pivot + length)`, or zero if `length` is zero.
    update_scale: U,
}

impl<U> Reflection<U> {
    #[inline(always)]
    fn new<S: Simd>(simd: S, pivot: U, variance: U, floor: f64) -> Self
    where
        U: Unit<S>,
    {
        let (varies, length) = (variance.simd_gt(floor), variance.sqrt());
        let (zero, one) = (U::splat(simd, 0.0), U::splat(simd, 1.0));
        Self {
            pivot,
            length: varies.select(length, zero),
            inverse: varies.select(one / length, zero),
            update_scale: varies.select(-one / (pivot + length), zero),
        }
    }

    /// Given another row's `old_entry` in the pivot column and the dot `product` of the two rows' free parts,
    /// returns its new entry, and the multiple of this row's free part to add to its free part.
    #[inline(always)]
    fn apply<S: Simd>(self, old_entry: U, product: U) -> (U, U)
    where
        U: Unit<S>,
    {
        let new_entry = old_entry.mul_add(self.pivot, product) * self.inverse;
        (new_entry, (old_entry + new_entry) * self.update_scale)
    }
}

/// The body of `reflect`. A unit `U` is one SIMD vector of a column: consecutive rows, or one row of every lane
/// if `IS_BATCHED`. Each pass computes the dot products of rows `i` and `next` with all later rows, derives both
/// reflections from them, and applies the two in one update, since stores are the bottleneck. If deriving the
/// second would lose precision, the pass applies only the first.
#[inline(always)]
fn reflect_rows<S: Simd, U: Unit<S>, const IS_BATCHED: bool>(
    simd: S,
    ReflectionArray { pivots, free, floors }: &mut ReflectionArray<'_>,
    inverses: &mut Panel,
    HouseholderWorkspace { sums, prefetch_range }: &mut HouseholderWorkspace,
) -> bool {
    let (mut pivots, mut free) = (pivots.view_mut(), free.view_mut());
    let (lanes, unit_length) = (if IS_BATCHED { LINE } else { 1 }, U::LEN);
    let (pivot_count, width, stride) = (pivots.shape.columns, free.shape.columns, free.stride);
    let unit_count = (free.shape.rows * lanes).div_ceil(unit_length);
    if sums.shape.lanes != lanes || sums.shape.rows < free.shape.rows {
        sums.reshape(free.shape.rows, 2, lanes);
    }
    inverses.reshape(pivot_count, 1, lanes);
    let (column_length, zero, inverses) =
        (unit_count * unit_length, U::splat(simd, 0.0), inverses.column_mut(0));
    let (first_sums, second_sums) = sums.values[..2 * column_length].split_at_mut(column_length);
    let floor = |i: usize| floors.get(i).map_or(MIN_VARIANCE, |x| x.max(MIN_VARIANCE));
    let max_ratio = MAX_PIVOT_RATIO[usize::from(IS_BATCHED)];
    macro_rules! load_at_row {
        ($column:expr, $row:expr) => {
            load_entry::<S, U, IS_BATCHED>(simd, $column, $row * lanes)
        };
    }
    macro_rules! store_at_row {
        ($column:expr, $row:expr, $value:expr) => {
            $column[$row * lanes..][..lanes].copy_from_slice(&$value.as_slice()[..lanes])
        };
    }
    // Runs `$body` on runs of `V` units, from the one that holds `$row` to the end of the column.
    macro_rules! tiles {
        ($row:expr, |$tile_offset:ident| $body:expr) => {
            let mut unit = $row * lanes / unit_length;
            while unit < unit_count {
                let max_run_length = if IS_BATCHED {
                    1
                } else if const { is_wide::<S>() } {
                    12
                } else {
                    6
                };
                let ($tile_offset, run) =
                    (unit * unit_length, next_run_length(unit_count - unit, max_run_length));
                if IS_BATCHED {
                    const V: usize = 1;
                    $body
                } else if const { is_wide::<S>() } {
                    with_size!(V = run, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12], $body);
                } else {
                    with_size!(V = run, [1, 2, 3, 4, 5, 6], $body);
                }
                unit += run;
            }
        };
    }
    let (mut i, mut is_accurate, mut may_swap) = (0, true, !IS_BATCHED);
    while i < pivot_count {
        let next = (i + 1).min(pivot_count - 1);
        // The dot products of each row of `free` with rows `i` and `next`.
        tiles!(i, |tile_offset| {
            let mut totals = [[zero; V]; 2];
            let mut prefetcher = prefetch_range.split_evenly(width, 4 * V * unit_length / LINE);
            for j in 0..width {
                prefetcher.advance(simd);
                let column = &free.values[j * stride..][..column_length];
                let (terms, run) = (
                    [load_at_row!(column, i), load_at_row!(column, next)],
                    &column[tile_offset..][..V * unit_length],
                );
                for v in 0..V {
                    let value = load_unit::<S, U>(simd, run, v * unit_length);
                    totals[0][v] = value.mul_add(terms[0], totals[0][v]);
                    totals[1][v] = value.mul_add(terms[1], totals[1][v]);
                }
            }
            for v in 0..V {
                store_unit(
                    totals[0][v],
                    &mut first_sums[tile_offset..][..V * unit_length],
                    v * unit_length,
                );
                store_unit(
                    totals[1][v],
                    &mut second_sums[tile_offset..][..V * unit_length],
                    v * unit_length,
                );
            }
        });
        let (pivot, free_variance) =
            (load_at_row!(pivots.column(i), i), load_at_row!(first_sums, i));
        let (pivot_square, variance) = (pivot * pivot, pivot.mul_add(pivot, free_variance));
        let exceeds_ratio =
            free_variance.simd_gt(pivot_square * max_ratio) & variance.simd_gt(floor(i));
        if may_swap && exceeds_ratio.any_true() {
            swap_pivot_column(pivots.view_mut(), free.view_mut(), i);
            may_swap = false;
            continue;
        }
        is_accurate &= variance.simd_lt(f64::INFINITY).all_true()
            && !(IS_BATCHED && (exceeds_ratio & pivot_square.simd_gt(0.0)).any_true());
        let first = Reflection::new(simd, pivot, variance, floor(i));

        // Row `next` gets `multiplier` times row `i` added. Its dot products are updated, unless they cancel.
        let (row_dot_product, next_square) =
            (load_at_row!(first_sums, next), load_at_row!(second_sums, next));
        let (subdiagonal, multiplier) =
            first.apply(load_at_row!(pivots.column(i), next), row_dot_product);
        let (updated_dot_product, pivot) = (
            multiplier.mul_add(free_variance, row_dot_product),
            load_at_row!(pivots.column(next), next),
        );
        let next_free_variance =
            multiplier.mul_add(row_dot_product + updated_dot_product, next_square);
        let (pivot_square, variance) = (pivot * pivot, pivot.mul_add(pivot, next_free_variance));
        let can_fuse = (multiplier * multiplier)
            .mul_add(free_variance, next_square)
            .simd_le(variance * MAX_CANCELLATION_RATIO)
            & next_free_variance.simd_le(pivot_square * max_ratio)
            & variance.simd_lt(f64::INFINITY);
        let last = if next > i && can_fuse.all_true() { next } else { i };
        let second =
            if last > i { Reflection::new(simd, pivot, variance, floor(next)) } else { first };

        // The reflected rows are left as they are in `free`, so that every tile can read them there.
        tiles!(last + 1, |tile_offset| {
            let mut scales = [[zero; V]; 2];
            for v in 0..V {
                let offset = tile_offset + v * unit_length;
                let is_below =
                    load_unit::<S, U>(simd, &ROW_INDICES, 0).simd_gt(last as f64 - offset as f64);
                macro_rules! scale {
                    ($reflection:ident, $j:ident, $product:expr) => {{
                        let column = &mut pivots.values[$j * pivots.stride..][..column_length];
                        let old_entry = load_unit::<S, U>(simd, column, offset);
                        let (mut new_entry, mut scale) = $reflection.apply(old_entry, $product);
                        if !IS_BATCHED && v == 0 {
                            (new_entry, scale) =
                                (is_below.select(new_entry, zero), is_below.select(scale, zero));
                        }
                        store_unit(new_entry, column, offset);
                        scale
                    }};
                }
                let product = load_unit::<S, U>(simd, first_sums, offset);
                scales[0][v] = scale!(first, i, product);
                if last > i {
                    let product =
                        multiplier.mul_add(product, load_unit::<S, U>(simd, second_sums, offset));
                    scales[1][v] =
                        scale!(second, next, scales[0][v].mul_add(updated_dot_product, product));
                    scales[0][v] = multiplier.mul_add(scales[1][v], scales[0][v]);
                }
            }
            for j in 0..width {
                let column = &mut free.values[j * stride..][..column_length];
                let (terms, run) = (
                    [load_at_row!(column, i), load_at_row!(column, last)],
                    &mut column[tile_offset..][..V * unit_length],
                );
                for v in 0..V {
                    let value = scales[0][v]
                        .mul_add(terms[0], load_unit::<S, U>(simd, run, v * unit_length));
                    store_unit(scales[1][v].mul_add(terms[1], value), run, v * unit_length);
                }
            }
        });
        store_at_row!(pivots.column_mut(i), i, first.length);
        store_at_row!(inverses, i, first.inverse);
        if last > i {
            store_at_row!(pivots.column_mut(i), next, subdiagonal);
            store_at_row!(pivots.column_mut(next), next, second.length);
            store_at_row!(inverses, next, second.inverse);
        }
        (i, may_swap) = (last + 1, !IS_BATCHED);
    }
    is_accurate
}

/// Swaps pivot column `i` with the column of `free` whose entry in row `i` has the largest magnitude, so
/// that a huge column does not destroy the precision of the small ones.
#[cold]
fn swap_pivot_column(mut pivots: ViewMut<'_>, mut free: ViewMut<'_>, i: usize) {
    let largest =
        crate::numeric::special::arg_max((0..free.shape.columns).map(|j| free[(i, j)].abs()));
    let sign = free[(i, largest)].signum();
    for (pivot, other) in
        pivots.column_mut(i)[i..].iter_mut().zip(&mut free.column_mut(largest)[i..])
    {
        (*pivot, *other) = (sign * *other, *pivot);
    }
}

plain_kernel!(
    /// Forward substitution: adds to `column` the combination of `pivots` that zeroes its leading rows.
    /// Returns the sum of the squared coefficients over all the lanes. `inverses` is from `reflect`.
    pub(crate) fn forward_substitute(
        simd: S,
        pivots: &View<'_>,
        inverses: &Panel,
        column: &mut [f64],
    ) -> f64 {
        let (pivots, lanes, inverses) = (*pivots, pivots.shape.lanes, inverses.column(0));
        let mut squares = f64x8::splat(simd, 0.0);
        for i in 0..pivots.shape.columns {
            let scale = match lanes {
                1 => f64x8::splat(simd, -column[i] * inverses[i]),
                _ => -load_line(simd, column, i * LINE) * load_line(simd, inverses, i * LINE),
            };
            squares = scale.mul_add(scale, squares);
            let pivot = pivots.column(i);
            for offset in (i * lanes / LINE..pivots.shape.lines()).map(|line| line * LINE) {
                let value =
                    load_line(simd, pivot, offset).mul_add(scale, load_line(simd, column, offset));
                store_line(value, column, offset);
            }
        }
        if lanes == 1 { squares[0] } else { squares.reduce_sum() }
    }
);

plain_kernel!(
    /// The log-density of a normal at its mean, summed over the lanes, from the reciprocals of its
    /// factor's diagonal. Zeros in `inverses` are skipped.
    pub(crate) fn log_density_at_mean(simd: S, inverses: &Panel) -> f64 {
        let (inverses, zero) = (inverses.column(0), constant::<S, f64>(simd, 0.0));
        let mut sum = zero;
        for offset in vectors::<S, f64>(inverses.len()) {
            let inverse = load::<S, f64>(simd, inverses, offset);
            sum += inverse.simd_gt(zero).select(ln_normal::<S, f64>(inverse) - HALF_LN_TAU, zero);
        }
        sum.reduce_sum()
    }
);
