//! Probabilities of a finite number of states, for one segment of a series or for several.
//!
//! State `i` of lane `l` is at index `i * lanes + l`. A value holds a probability if that is zero or at
//! least [`MIN_LINEAR_PROBABILITY`], and otherwise its logarithm, which is negative. So the typical step
//! takes no logarithms, and no probability is ever lost to underflow.

use fearless_simd::{f64x8, u64x8};

use super::dense::{load_line, next_run_length, store_line};
use super::dispatch::*;
use super::math::{RUN, exp_above, exp_above_run, ln_normal, reciprocals};
use super::panel::{LINE, View};
use super::tile::{load_run, store_run, unrolled, with_size};

/// The product of two probabilities above this does not underflow.
pub(crate) const MIN_LINEAR_PROBABILITY: f64 = 1e-140;

/// A sum above this is exact without the terms below [`MIN_LINEAR_PROBABILITY`].
pub(crate) const UNDERFLOW_THRESHOLD: f64 = 1e-120;

/// The log-density of an observation under each state, and the stride from one state's to the next.
/// For a single lane they have the layout of the values, with minus infinity in the padding.
pub(crate) type Scores<'a> = (&'a [f64], usize);

/// The maximum number of lanes. The other valid counts are [`LINE`] and 1.
pub(crate) const MAX_LANE_COUNT: usize = 4 * LINE;

/// Runs `$body` with `ROW` as the number of values that are visited together: those of one state, or
/// for a single lane, a line of states.
macro_rules! with_row_length {
    ($lanes:ident, $body:expr) => {
        with_size!(ROW = $lanes.max(LINE), [8, 32], $body)
    };
}

/// Replaces the vector `$old` at `$offset` in `$values` by `$new`.
macro_rules! update_vector {
    ($simd:ident, $values:expr, $offset:ident, |$old:ident| $new:expr) => {{
        let $old = load::<S, f64>($simd, &$values[..], $offset);
        store::<S, f64>($new, &mut $values[..], $offset)
    }};
}

/// If `lanes` is 1, so that `row` holds a line of states, sets all its entries to their maximum.
#[inline(always)]
fn broadcast_max<S: Simd>(simd: S, lanes: usize, row: &mut [f64]) {
    if lanes == 1 {
        store_line(f64x8::splat(simd, load_line(simd, row, 0).reduce_max()), row, 0);
    }
}

/// If `lanes` is 1, sets all the entries of `row` to their sum.
#[inline(always)]
fn broadcast_sum<S: Simd>(simd: S, lanes: usize, row: &mut [f64]) {
    if lanes == 1 {
        store_line(f64x8::splat(simd, load_line(simd, row, 0).reduce_sum()), row, 0);
    }
}

/// Sums one value per lane. If `lanes` is 1, that value has been broadcast over `row`.
#[inline(always)]
fn sum_over_lanes<S: Simd>(simd: S, lanes: usize, row: &[f64]) -> f64 {
    let mut sum = constant::<S, f64>(simd, 0.0);
    for offset in vectors::<S, f64>(row.len()) {
        sum += load::<S, f64>(simd, row, offset);
    }
    if lanes == 1 { row[0] } else { sum.reduce_sum() }
}

/// The scores of row `i`: those of state `i` in every lane, or for a single lane, line `i` of the states.
#[inline(always)]
fn get_score_row<const ROW: usize>((scores, stride): Scores<'_>, lanes: usize, i: usize) -> &[f64] {
    &scores[i * if lanes == 1 { ROW } else { stride }..][..ROW]
}

plain_kernel!(
    /// Bayes' rule: multiplies the probabilities in `values` by `exp(scores)` and normalizes each lane.
    /// Returns the log-evidence summed over the lanes, which is not finite on failure. `scratch` is
    /// overwritten, and has the length of `values`.
    pub(crate) fn add_log_weights(
        simd: S,
        values: &mut [f64],
        lanes: usize,
        scores: Scores<'_>,
        scratch: &mut [f64],
    ) -> f64 {
        with_row_length!(lanes, add_row_log_weights::<S, ROW>(simd, values, lanes, scores, scratch))
    }
);

#[inline(always)]
fn add_row_log_weights<S: Simd, const ROW: usize>(
    simd: S,
    values: &mut [f64],
    lanes: usize,
    scores: Scores<'_>,
    scratch: &mut [f64],
) -> f64 {
    let [zero, one, negative_infinity] =
        unrolled!(3, |i| constant::<S, f64>(simd, [0.0, 1.0, f64::NEG_INFINITY][i]));
    let (values, scratch) = (values.as_chunks_mut::<ROW>().0, scratch.as_chunks_mut::<ROW>().0);
    // A state's joint probability is a factor times the exponential of an exponent.
    macro_rules! factor {
        ($values:ident, $offset:ident) => {{
            let value = load::<S, f64>(simd, $values, $offset);
            value.simd_gt(zero).select(value, one)
        }};
    }
    macro_rules! exponent {
        ($values:ident, $scores:expr, $offset:ident) => {{
            let value = load::<S, f64>(simd, $values, $offset);
            value
                .simd_eq(zero)
                .select(negative_infinity, value.min(zero) + load::<S, f64>(simd, $scores, $offset))
        }};
    }
    let (mut maxima, mut totals) = ([f64::NEG_INFINITY; ROW], [0.0; ROW]);
    for (i, (values, scratch)) in values.iter().zip(&mut *scratch).enumerate() {
        let scores = get_score_row::<ROW>(scores, lanes, i);
        for offset in vectors::<S, f64>(ROW) {
            let exponent = exponent!(values, scores, offset);
            store::<S, f64>(exponent, scratch, offset);
            update_vector!(simd, maxima, offset, |max| exponent.simd_gt(max).select(exponent, max));
        }
    }
    broadcast_max(simd, lanes, &mut maxima);
    let (flat_scratch, vector_length) =
        (scratch.as_flattened_mut(), super::dispatch::lanes::<S, f64>());
    let run_end = flat_scratch.len() / (RUN * vector_length) * RUN * vector_length;
    for offset in (0..run_end).step_by(RUN * vector_length) {
        let exponents = load_run::<S, f64, RUN>(simd, flat_scratch, offset);
        let shifted_exponents = unrolled!(RUN, |v| exponents[v]
            - load::<S, f64>(simd, &maxima, (offset + v * vector_length) % ROW));
        store_run::<S, f64, RUN>(
            exp_above_run::<S, f64, RUN>(shifted_exponents, -650.0),
            flat_scratch,
            offset,
        );
    }
    for offset in (run_end..flat_scratch.len()).step_by(vector_length) {
        update_vector!(simd, flat_scratch, offset, |exponent| exp_above::<S, f64>(
            exponent - load::<S, f64>(simd, &maxima, offset % ROW),
            -650.0
        ));
    }
    for (values, scratch) in values.iter().zip(&mut *scratch) {
        for offset in vectors::<S, f64>(ROW) {
            update_vector!(simd, scratch, offset, |exponential| exponential
                * factor!(values, offset));
            update_vector!(simd, totals, offset, |total| total
                + load::<S, f64>(simd, scratch, offset));
        }
    }
    broadcast_sum(simd, lanes, &mut totals);
    let mut scales = totals;
    for offset in vectors::<S, f64>(ROW) {
        update_vector!(simd, scales, offset, |total| one / total);
        update_vector!(simd, totals, offset, |total| ln_normal::<S, f64>(total));
    }
    for (i, (values, scratch)) in values.iter_mut().zip(&*scratch).enumerate() {
        for offset in vectors::<S, f64>(ROW) {
            let mut value =
                load::<S, f64>(simd, scratch, offset) * load::<S, f64>(simd, &scales, offset);
            if value.simd_lt(MIN_LINEAR_PROBABILITY).any_true() {
                let exponent = exponent!(values, get_score_row::<ROW>(scores, lanes, i), offset);
                let is_tiny =
                    value.simd_lt(MIN_LINEAR_PROBABILITY) & exponent.simd_gt(negative_infinity);
                if is_tiny.any_true() {
                    let log_correction = ln_normal::<S, f64>(factor!(values, offset))
                        - load::<S, f64>(simd, &totals, offset);
                    value = is_tiny.select(
                        (exponent - load::<S, f64>(simd, &maxima, offset)) + log_correction,
                        value,
                    );
                }
            }
            store::<S, f64>(value, values, offset);
        }
    }
    sum_over_lanes(simd, lanes, &maxima) + sum_over_lanes(simd, lanes, &totals)
}

plain_kernel!(
    /// Adds `scores` to `log_densities` and subtracts each lane's maximum. Returns the sum of the maxima.
    pub(crate) fn rank(
        simd: S,
        log_densities: &mut [f64],
        lanes: usize,
        scores: Scores<'_>,
    ) -> f64 {
        let negative_infinity = constant::<S, f64>(simd, f64::NEG_INFINITY);
        with_row_length!(lanes, {
            let (log_densities, mut maxima) =
                (log_densities.as_chunks_mut::<ROW>().0, [f64::NEG_INFINITY; ROW]);
            for (i, log_densities) in log_densities.iter_mut().enumerate() {
                let scores = get_score_row::<ROW>(scores, lanes, i);
                for offset in vectors::<S, f64>(ROW) {
                    let log = load::<S, f64>(simd, log_densities, offset)
                        + load::<S, f64>(simd, scores, offset);
                    let log = log.simd_gt(negative_infinity).select(log, negative_infinity);
                    store::<S, f64>(log, log_densities, offset);
                    update_vector!(simd, maxima, offset, |maximum| maximum.max(log));
                }
            }
            broadcast_max(simd, lanes, &mut maxima);
            for log_densities in log_densities {
                for offset in vectors::<S, f64>(ROW) {
                    update_vector!(simd, log_densities, offset, |log| log
                        - load::<S, f64>(simd, &maxima, offset));
                }
            }
            sum_over_lanes(simd, lanes, &maxima)
        })
    }
);

plain_kernel!(
    /// Writes the probabilities in `values` to `out`, with zero for those that are stored as logarithms.
    pub(crate) fn write_thresholded(simd: S, values: &[f64], out: &mut [f64]) {
        for (values, out) in values.as_chunks::<LINE>().0.iter().zip(out.as_chunks_mut::<LINE>().0)
        {
            store_line(load_line(simd, values, 0).max(0.0), out, 0);
        }
    }
);

plain_kernel!(
    /// Whether any of `sums` is below `UNDERFLOW_THRESHOLD`.
    pub(crate) fn has_underflow(simd: S, sums: &[f64]) -> bool {
        let mut minimum = f64x8::splat(simd, 1.0);
        for sums in sums.as_chunks::<LINE>().0 {
            minimum = minimum.min(load_line(simd, sums, 0));
        }
        minimum.simd_lt(UNDERFLOW_THRESHOLD).any_true()
    }
);

plain_kernel!(
    /// Writes `numerators / denominators`, and zero where the denominator is below `UNDERFLOW_THRESHOLD`.
    /// Returns whether any such numerator was positive.
    pub(crate) fn divide(
        simd: S,
        numerators: &[f64],
        denominators: &[f64],
        out: &mut [f64],
    ) -> bool {
        let ([zero, one], vector_length) =
            (unrolled!(2, |i| constant::<S, f64>(simd, i as f64)), lanes::<S, f64>());
        let (mut dropped_sum, vector_count) = (zero, out.len() / vector_length);
        // The two halves share their divisions, and may overlap by a vector.
        for i in 0..vector_count.div_ceil(2) {
            let offsets = [i * vector_length, (i + vector_count / 2) * vector_length];
            let divisors = unrolled!(2, |v| load::<S, f64>(simd, denominators, offsets[v]));
            let inverses = reciprocals::<S, f64, 2>(unrolled!(2, |v| divisors[v]
                .simd_lt(UNDERFLOW_THRESHOLD)
                .select(one, divisors[v])));
            for v in 0..2 {
                let (numerator, underflows) = (
                    load::<S, f64>(simd, numerators, offsets[v]),
                    divisors[v].simd_lt(UNDERFLOW_THRESHOLD),
                );
                dropped_sum += underflows.select(numerator, zero);
                store::<S, f64>(underflows.select(zero, numerator * inverses[v]), out, offsets[v]);
            }
        }
        dropped_sum.simd_gt(zero).any_true()
    }
);

plain_kernel!(
    /// Scales each lane to sum to 1, and zeroes the probabilities below `MIN_LINEAR_PROBABILITY`.
    pub(crate) fn normalize(simd: S, values: &mut [f64], lanes: usize) {
        let (zero, one) = (constant::<S, f64>(simd, 0.0), constant::<S, f64>(simd, 1.0));
        with_row_length!(lanes, {
            let (values, mut scales) = (values.as_chunks_mut::<ROW>().0, [0.0; ROW]);
            for values in &*values {
                for offset in vectors::<S, f64>(ROW) {
                    update_vector!(simd, scales, offset, |total| total
                        + load::<S, f64>(simd, values, offset));
                }
            }
            broadcast_sum(simd, lanes, &mut scales);
            for offset in vectors::<S, f64>(ROW) {
                update_vector!(simd, scales, offset, |total| one / total);
            }
            for values in values {
                for offset in vectors::<S, f64>(ROW) {
                    let value = load::<S, f64>(simd, values, offset)
                        * load::<S, f64>(simd, &scales, offset);
                    store::<S, f64>(
                        value.simd_ge(MIN_LINEAR_PROBABILITY).select(value, zero),
                        values,
                        offset,
                    );
                }
            }
        })
    }
);

plain_kernel!(
    /// The max-plus product: writes to `out[(i, l)]` the maximum of `a[(i, j)] + b[(l, j)]` over `j`, and to
    /// `choices` the first such `j`. `b` has one lane. Both outputs have columns of `a.shape.lines()` lines.
    pub(crate) fn maximize(
        simd: S,
        a: &View<'_>,
        b: &View<'_>,
        out: &mut [f64],
        choices: &mut [u16],
    ) {
        let (a, b, lines) = (*a, *b, a.shape.lines());
        for l in 0..b.shape.rows {
            let mut top = 0;
            while top < lines {
                let height =
                    next_run_length(lines - top, if const { is_wide::<S>() } { 8 } else { 2 });
                with_size!(V = height, [1, 2, 3, 4, 5, 6, 7, 8] if V <= 2 || is_wide::<S>(), {
                    let column = |j: usize| &a.values[j * a.stride + top * LINE..][..V * LINE];
                    let mut best =
                        unrolled!(V, |v| load_line(simd, column(0), v * LINE) + b[(l, 0)]);
                    let mut best_indices = [u64x8::splat(simd, 0); V];
                    for j in 1..a.shape.columns {
                        let (column, term) = (column(j), b[(l, j)]);
                        for v in 0..V {
                            let sum = load_line(simd, column, v * LINE) + term;
                            best_indices[v] = sum
                                .simd_gt(best[v])
                                .select(u64x8::splat(simd, j as u64), best_indices[v]);
                            best[v] = best[v].max(sum);
                        }
                    }
                    let out_offset = (l * lines + top) * LINE;
                    let (out, choices) =
                        (&mut out[out_offset..][..V * LINE], &mut choices[out_offset..][..V * LINE]);
                    for v in 0..V {
                        store_line(best[v], out, v * LINE);
                        choices[v * LINE..][..LINE]
                            .copy_from_slice(&unrolled!(LINE, |i| best_indices[v][i] as u16));
                    }
                });
                top += height;
            }
        }
    }
);
