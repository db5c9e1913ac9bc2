//! Simple loops over whole columns.

use super::dispatch::*;

/// `out = f(out, x)`, for columns of a block.
#[inline(always)]
pub(crate) fn update<S: Simd, T: Real>(
    simd: S,
    x: &[T],
    out: &mut [T],
    f: impl Fn(Lanes<T, S>, Lanes<T, S>) -> Lanes<T, S>,
) {
    let lane_count = lanes::<S, T>();
    for (out, x) in out.chunks_exact_mut(lane_count).zip(x.chunks_exact(lane_count)) {
        f(load(simd, out, 0), load(simd, x, 0)).store_slice(out);
    }
}

kernel!(
    pub(crate) fn fill(_simd: S, out: &mut [T], value: T) {
        out.fill(value);
    }
);

kernel!(
    pub(crate) fn add_constant(_simd: S, out: &mut [T], value: T) {
        out.iter_mut().for_each(|out| *out += value);
    }
);

kernel!(
    /// `out += scale x`, for columns of a block.
    pub(crate) fn add_times(simd: S, scale: T, x: &[T], out: &mut [T]) {
        update::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |out, x| x.mul_add(scale, out),
        );
    }
);

kernel!(
    /// `out += a b`.
    pub(crate) fn add_product_of(simd: S, a: &[T], b: &[T], out: &mut [T]) {
        for offset in vectors::<S, T>(out.len()) {
            let sum = load::<S, T>(simd, a, offset)
                .mul_add(load::<S, T>(simd, b, offset), load::<S, T>(simd, out, offset));
            store::<S, T>(sum, out, offset);
        }
    }
);

kernel!(
    /// `out = shift + scale out`.
    pub(crate) fn scale_and_shift(_simd: S, out: &mut [T], scale: T, shift: T) {
        out.iter_mut().for_each(|x| *x = shift + scale * *x);
    }
);

kernel!(
    /// `out = a b`.
    pub(crate) fn write_product(_simd: S, a: &[T], b: &[T], out: &mut [T]) {
        out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (&a, &b))| *out = a * b);
    }
);

kernel!(
    /// `out *= x`.
    pub(crate) fn multiply(simd: S, x: &[T], out: &mut [T]) {
        update::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |out, x| out * x,
        );
    }
);

kernel!(
    /// Turns NaN and everything below `minimum` into minus infinity.
    pub(crate) fn floor_to_infinity(_simd: S, out: &mut [T], minimum: T) {
        let infinity = T::of(f64::NEG_INFINITY);
        out.iter_mut().for_each(|x| *x = if *x >= minimum { *x } else { infinity });
    }
);

kernel!(
    /// `Σ weights x` for columns of a block, skipping the rows of weight zero even if `x` is not finite there.
    pub(crate) fn weighted_sum(simd: S, x: &[T], weights: &[T]) -> f64 {
        let zero = constant::<S, T>(simd, 0.0);
        let mut sum = zero;
        for offset in vectors::<S, T>(x.len()) {
            let weight = load(simd, weights, offset);
            sum += weight.simd_gt(zero).select(weight * load(simd, x, offset), zero);
        }
        sum.reduce_sum().f64()
    }
);

kernel!(
    /// Whether every value of the block column `x` lies in `range`. `requires_integer` also rejects fractions,
    /// `is_open` excludes the endpoints, and `allows_missing` accepts NaN.
    pub(crate) fn all_within(
        simd: S,
        x: &[T],
        range: [T; 2],
        requires_integer: bool,
        is_open: bool,
        allows_missing: bool,
    ) -> bool {
        let [low, high] = range;
        let mut all_valid = splat(simd, low).simd_ge(low);
        for x in x.chunks_exact(lanes::<S, T>()) {
            let x = load(simd, x, 0);
            let mut is_valid = if is_open {
                x.simd_gt(low) & x.simd_lt(high)
            } else {
                x.simd_ge(low) & x.simd_le(high)
            };
            if requires_integer {
                is_valid &= x.simd_eq(x.floor());
            }
            all_valid &= if allows_missing { is_valid | !x.simd_eq(x) } else { is_valid };
        }
        all_valid.all_true()
    }
);

kernel!(
    /// Writes each row's sum over `columns`, of the squares if `squared`.
    pub(crate) fn write_power_sums(
        simd: S,
        x: &super::Block<T>,
        columns: std::ops::Range<usize>,
        squared: bool,
        out: &mut [T],
    ) {
        out.fill(T::of(0.0));
        for j in columns {
            update::<S, T>(
                simd,
                x.column(j),
                out,
                #[inline(always)]
                |sum, x| if squared { x.mul_add(x, sum) } else { sum + x },
            );
        }
    }
);

kernel!(
    pub(crate) fn all_finite(_simd: S, x: &[T]) -> bool {
        let infinity = T::of(f64::INFINITY);
        x.iter().fold(true, |finite, &x| finite & (-infinity < x) & (x < infinity))
    }
);

kernel!(
    /// Whether `|x| ≤ max_magnitude` for every value.
    pub(crate) fn is_within_magnitude(_simd: S, x: &[T], max_magnitude: T) -> bool {
        x.iter()
            .fold(true, |all_valid, &x| all_valid & (-max_magnitude <= x) & (x <= max_magnitude))
    }
);

kernel!(
    pub(crate) fn all_equal(_simd: S, x: &[T]) -> bool {
        x.first().is_none_or(|&first| x.iter().fold(true, |equal, &x| equal & (x == first)))
    }
);

kernel!(
    /// Writes each row's number of NaNs among `columns`.
    pub(crate) fn count_missing_values(
        simd: S,
        x: &super::Block<T>,
        columns: std::ops::Range<usize>,
        out: &mut Vec<T>,
    ) {
        out.clear();
        out.resize(x.padded_rows(), T::of(0.0));
        for j in columns {
            update::<S, T>(
                simd,
                x.column(j),
                out,
                #[inline(always)]
                |count, x| x.simd_eq(x).select(count, count + T::of(1.0)),
            );
        }
    }
);

kernel!(
    /// Writes `x - origin`, with `placeholder` for each NaN.
    pub(crate) fn replace_missing(simd: S, x: &[T], origin: T, placeholder: T, out: &mut [T]) {
        let placeholder = splat(simd, placeholder);
        update::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |_, x| x.simd_eq(x).select(x - origin, placeholder),
        );
    }
);

kernel!(
    /// Writes 1 where `x` is NaN, and 0 elsewhere.
    pub(crate) fn mark_missing(simd: S, x: &[T], out: &mut [T]) {
        let [zero, one] = [constant::<S, T>(simd, 0.0), constant::<S, T>(simd, 1.0)];
        update::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |_, x| x.simd_eq(x).select(zero, one),
        );
    }
);

kernel!(
    /// Adds both `terms` to `out` in the rows where `missing_counts` is zero.
    pub(crate) fn add_where(simd: S, missing_counts: &[T], terms: [&[T]; 2], out: &mut [T]) {
        for offset in vectors::<S, T>(out.len()) {
            let current = load(simd, out, offset);
            let updated = current + load(simd, terms[0], offset) + load(simd, terms[1], offset);
            store::<S, T>(
                load(simd, missing_counts, offset).simd_eq(T::of(0.0)).select(updated, current),
                out,
                offset,
            );
        }
    }
);

kernel!(
    /// Writes `weights` where `missing_counts` is zero, and 0 elsewhere. Returns the sum of the other weights.
    pub(crate) fn split_weights(
        simd: S,
        missing_counts: &[T],
        weights: &[T],
        out: &mut [T],
    ) -> f64 {
        let zero = constant::<S, T>(simd, 0.0);
        let mut missing_weight = zero;
        for offset in vectors::<S, T>(out.len()) {
            let (is_complete, weight) =
                (load(simd, missing_counts, offset).simd_eq(zero), load(simd, weights, offset));
            store::<S, T>(is_complete.select(weight, zero), out, offset);
            missing_weight += is_complete.select(zero, weight);
        }
        missing_weight.reduce_sum().f64()
    }
);

kernel!(
    /// Copies the `j`th run of `run_length` values to `out[j * stride..]`. A run must be whole vectors.
    pub(crate) fn copy_runs(
        simd: S,
        values: &[T],
        run_length: usize,
        out: &mut [T],
        stride: usize,
    ) {
        for (j, run) in values.chunks_exact(run_length).enumerate() {
            update::<S, T>(
                simd,
                run,
                &mut out[j * stride..][..run_length],
                #[inline(always)]
                |_, x| x,
            );
        }
    }
);
