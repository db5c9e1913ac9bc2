//! From the components' log-densities to a mixture's, and to responsibilities.

use super::Block;
use super::dispatch::*;
use super::math::{RUN, exp_above, exp_above_run, ln_run, min_exponent, reciprocals};
use super::tile::{load_run, store_run, unrolled};

kernel!(
    /// Replaces each entry `x` of `log_densities` by `exp(x - max)` for its row's `max`, or by zero if `x - max`
    /// is below `minimum`. Adds the row's log-sum-exp to `log_totals`, and writes 1 / its new sum to `scales`.
    ///
    /// NaN counts as minus infinity: it arises only from overflow, far from a component.
    pub(crate) fn exponentiate(
        simd: S,
        log_densities: &mut Block<T>,
        minimum: f64,
        log_totals: &mut [T],
        scales: &mut [T],
    ) {
        let rows = log_densities.padded_rows();
        let (elements, stride) = log_densities.values_mut();
        let one = constant::<S, T>(simd, 1.0);
        for offset in (0..rows).step_by(RUN * lanes::<S, T>()) {
            let mut largest = [constant::<S, T>(simd, f64::NEG_INFINITY); RUN];
            for column in elements.chunks_exact(stride) {
                let values = load_run::<S, T, RUN>(simd, column, offset);
                largest =
                    unrolled!(RUN, |v| values[v].simd_gt(largest[v]).select(values[v], largest[v]));
            }
            // The exponentials need every register, so the maxima and the totals are spilled to memory.
            let mut spilled = [largest, [constant::<S, T>(simd, 0.0); RUN]];
            for column in elements.chunks_exact_mut(stride) {
                let (values, [largest, total]) = (
                    load_run::<S, T, RUN>(simd, column, offset),
                    std::hint::black_box(&mut spilled),
                );
                let exponentials = exp_above_run::<S, T, RUN>(
                    unrolled!(RUN, |v| values[v] - largest[v]),
                    T::of(minimum),
                );
                *total = unrolled!(RUN, |v| total[v] + exponentials[v]);
                store_run::<S, T, RUN>(exponentials, column, offset);
            }
            // Only an impossible row totals less than 1, and its `largest` is minus infinity.
            let ([largest, _], total) = (spilled, unrolled!(RUN, |v| spilled[1][v].max(one)));
            store_run::<S, T, RUN>(reciprocals::<S, T, RUN>(total), scales, offset);
            let (previous, log_sums) =
                (load_run::<S, T, RUN>(simd, log_totals, offset), ln_run::<S, T, RUN>(total));
            let updated = unrolled!(RUN, |v| previous[v] + (largest[v] + log_sums[v]));
            store_run::<S, T, RUN>(updated, log_totals, offset);
        }
    }
);

kernel!(
    /// Multiplies each column `c` of `responsibilities` by `scales` elementwise, and adds its sum to `totals[c]`.
    pub(crate) fn rescale(
        simd: S,
        responsibilities: &mut Block<T>,
        scales: &[T],
        totals: &mut [f64],
    ) {
        for (c, total) in totals.iter_mut().enumerate() {
            let column = responsibilities.column_mut(c);
            let mut sum = [constant::<S, T>(simd, 0.0); RUN];
            for offset in (0..column.len()).step_by(RUN * lanes::<S, T>()) {
                let values = load_run::<S, T, RUN>(simd, column, offset);
                let scale = load_run::<S, T, RUN>(simd, scales, offset);
                let scaled = unrolled!(RUN, |v| values[v] * scale[v]);
                sum = unrolled!(RUN, |v| sum[v] + scaled[v]);
                store_run::<S, T, RUN>(scaled, column, offset);
            }
            *total += ((sum[0] + sum[1]) + (sum[2] + sum[3])).reduce_sum().f64();
        }
    }
);

kernel!(
    /// Subtracts from each row of finite `log_densities` its maximum.
    pub(crate) fn subtract_largest(simd: S, log_densities: &mut Block<T>) {
        let rows = log_densities.padded_rows();
        let (values, stride) = log_densities.values_mut();
        for offset in vectors::<S, T>(rows) {
            let mut largest = load::<S, T>(simd, values, offset);
            for column in values.chunks_exact(stride) {
                largest = largest.max(load::<S, T>(simd, column, offset));
            }
            for column in values.chunks_exact_mut(stride) {
                store::<S, T>(load::<S, T>(simd, column, offset) - largest, column, offset);
            }
        }
    }
);

kernel!(
    /// Writes to `indices` the column of each row's maximum in `scores`, the first if several tie.
    pub(crate) fn find_largest(simd: S, scores: &Block<T>, indices: &mut [T]) {
        let (elements, stride) = scores.values();
        for offset in (0..scores.padded_rows()).step_by(RUN * lanes::<S, T>()) {
            let mut largest = load_run::<S, T, RUN>(simd, elements, offset);
            let mut index = constant::<S, T>(simd, 0.0);
            let mut best = [index; RUN];
            for column in elements.chunks_exact(stride).skip(1) {
                let values = load_run::<S, T, RUN>(simd, column, offset);
                index += T::of(1.0);
                best = unrolled!(RUN, |v| values[v].simd_gt(largest[v]).select(index, best[v]));
                largest = unrolled!(RUN, |v| values[v].max(largest[v]));
            }
            store_run::<S, T, RUN>(best, indices, offset);
        }
    }
);

plain_kernel!(
    /// Replaces each of the finite `values` by `exp(value - maximum)`. Returns the maximum and the sum of the results.
    pub(crate) fn exponentiate_from_maximum(simd: S, values: &mut [f64]) -> [f64; 2] {
        let vector_end = values.len() - values.len() % lanes::<S, f64>();
        let (mut maxima, mut sums) =
            (constant::<S, f64>(simd, f64::NEG_INFINITY), constant::<S, f64>(simd, 0.0));
        for offset in vectors::<S, f64>(values.len()) {
            maxima = maxima.max(load::<S, f64>(simd, values, offset));
        }
        let candidates = maxima.as_slice().iter().chain(&values[vector_end..]);
        let maximum = candidates.copied().fold(f64::NEG_INFINITY, f64::max);
        for offset in vectors::<S, f64>(values.len()) {
            let differences = load::<S, f64>(simd, values, offset) - maximum;
            let weights = exp_above::<S, f64>(differences, min_exponent::<f64>());
            store::<S, f64>(weights, values, offset);
            sums += weights;
        }
        values[vector_end..].iter_mut().for_each(|x| *x = (*x - maximum).exp());
        [maximum, sums.as_slice().iter().chain(&values[vector_end..]).sum()]
    }
);
