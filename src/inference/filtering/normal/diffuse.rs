//! Diffuse directions, in which the variance is infinite: the last columns of a factor.
//!
//! They are exact, and not a large variance. An observed value that depends on one eliminates it,
//! and adds nothing to the log-likelihood.

use crate::numeric::special::arg_max;
use crate::simd::panel::{Panel, View, ViewMut};

/// The sum of `terms`, or zero if they cancel to within rounding error. Any residue in a diffuse direction
/// would be multiplied by an infinite variance.
fn sum_with_cancellation(terms: impl Iterator<Item = f64>) -> f64 {
    let (sum, absolute_sum) = terms
        .fold((0.0, 0.0), |(sum, absolute_sum), term: f64| (sum + term, absolute_sum + term.abs()));
    if sum.abs() <= 1e-11 * absolute_sum { 0.0 } else { sum }
}

/// Writes `a b` to the leading rows of `out`, with exact zeros where the terms cancel.
#[inline]
pub(super) fn write_diffuse_product(a: View<'_>, b: View<'_>, mut out: ViewMut<'_>) {
    for j in 0..b.shape.columns {
        for i in 0..a.shape.rows {
            out[(i, j)] =
                sum_with_cancellation((0..a.shape.columns).map(|k| a[(i, k)] * b[(k, j)]));
        }
    }
}

/// Gaussian elimination: solves each observed row that has a diffuse part for one diffuse coordinate, and
/// substitutes that into the rows below. The row's noise then takes that coordinate's column of `free`.
/// Returns the remaining number of diffuse directions.
pub(super) fn eliminate(
    pivots: &mut Panel,
    free: &mut Panel,
    mut diffuse_count: usize,
    residual: &mut Panel,
) -> usize {
    let (rows, columns) = (free.shape.rows, free.shape.columns);
    for i in 0..pivots.shape.columns {
        let first_diffuse = columns - diffuse_count;
        let pivot_column =
            first_diffuse + arg_max((first_diffuse..columns).map(|j| free[(i, j)].abs()));
        if diffuse_count == 0 || free[(i, pivot_column)] == 0.0 {
            continue;
        }
        for k in 0..rows {
            (free[(k, first_diffuse)], free[(k, pivot_column)]) =
                (free[(k, pivot_column)], free[(k, first_diffuse)]);
        }
        for k in i + 1..rows {
            let multiplier = free[(k, first_diffuse)] / free[(i, first_diffuse)];
            (0..first_diffuse).for_each(|j| free[(k, j)] -= multiplier * free[(i, j)]);
            (first_diffuse + 1..columns).for_each(|j| {
                free[(k, j)] =
                    sum_with_cancellation([free[(k, j)], -multiplier * free[(i, j)]].into_iter())
            });
            (0..=i).for_each(|j| pivots[(k, j)] -= multiplier * pivots[(i, j)]);
            residual[(k, 0)] -= multiplier * residual[(i, 0)];
            free[(k, first_diffuse)] = std::mem::take(&mut pivots[(k, i)]);
        }
        (0..columns).for_each(|j| free[(i, j)] = 0.0);
        (0..=i).for_each(|j| pivots[(i, j)] = 0.0);
        (residual[(i, 0)], diffuse_count) = (0.0, diffuse_count - 1);
    }
    diffuse_count
}

/// Writes to `out` the covariance with the lower triangle `lower`, and ±∞ wherever `diffuse diffuseᵀ` is nonzero.
pub(super) fn write_covariance(lower: &mut Panel, diffuse: View<'_>, out: &mut [f64]) {
    let (n, lanes) = (lower.shape.rows, lower.shape.lanes);
    crate::simd::dense::symmetrize(lower.view_mut());
    match lanes {
        1 => (0..n).for_each(|j| out[j * n..][..n].copy_from_slice(&lower.column(j)[..n])),
        _ => crate::simd::dense::copy(Panel::over(&mut *out, lower.shape), lower.view()),
    }
    if diffuse.shape.columns == 0 {
        return;
    }
    for (i, j) in (0..n).flat_map(|j| (0..n).map(move |i| (i, j))) {
        let diffuse_entry = sum_with_cancellation(
            (0..diffuse.shape.columns).map(|k| diffuse[(i, k)] * diffuse[(j, k)]),
        );
        if diffuse_entry != 0.0 {
            out[j * n + i] = diffuse_entry * f64::INFINITY;
        }
    }
}
