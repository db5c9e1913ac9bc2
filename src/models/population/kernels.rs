//! SIMD kernels for firing rates and posteriors over a grid. Slice lengths are multiples of the lane count.

use crate::simd::dispatch::*;
use crate::simd::elementwise::update;
use crate::simd::math::{exp_above, ln_normal, min_exponent, select_by_precision};

kernel!(
    /// `out = scales e^out`, with the exponent clamped to avoid overflow.
    pub(crate) fn scaled_exp(simd: S, scales: &[T], out: &mut [T]) {
        let maximum = constant::<S, T>(simd, select_by_precision::<T, _>(700.0, 85.0));
        // With this lower limit, products with the result are not subnormal.
        let minimum = T::of(0.5 * min_exponent::<T>());
        update::<S, T>(
            simd,
            scales,
            out,
            #[inline(always)]
            |out, scale| scale * exp_above::<S, T>(out.min(maximum), minimum),
        );
    }
);

kernel!(
    /// `out = √(scales x)`.
    pub(crate) fn scaled_roots(simd: S, x: &[T], scales: &[T], out: &mut [T]) {
        for offset in vectors::<S, T>(out.len()) {
            store::<S, T>(
                (load::<S, T>(simd, x, offset) * load::<S, T>(simd, scales, offset)).sqrt(),
                out,
                offset,
            );
        }
    }
);

kernel!(
    /// `out = log(floor + scales out)`, for a `floor` that is positive and not subnormal.
    pub(crate) fn write_floored_log(simd: S, scales: &[T], floor: T, out: &mut [T]) {
        update::<S, T>(
            simd,
            scales,
            out,
            #[inline(always)]
            |out, scale| ln_normal::<S, T>(out.mul_add(scale, floor)),
        );
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_values, create_vector, get_value, get_weight, kernel_test};

    kernel_test!(rate_kernels_match_formulas, |n, d, k| {
        let (length, get_rate) = (16 * d, |i| get_weight(i, 0) * get_value(i, 0).exp());
        let scales = create_vector::<T>(length, |i| get_weight(i, 0));
        let (mut rates, mut roots) =
            (create_vector::<T>(length, |i| get_value(i, 0)), scales.clone());
        scaled_exp(&scales, &mut rates);
        assert_values::<T>(&rates, length, get_rate);
        scaled_roots(&rates, &scales, &mut roots);
        assert_values::<T>(&roots, length, |i| (get_weight(i, 0) * get_rate(i)).sqrt());
        write_floored_log(&scales, T::of(0.125), &mut rates);
        assert_values::<T>(&rates, length, |i| (0.125 + get_weight(i, 0) * get_rate(i)).ln());
        rates.fill(T::of(1e4));
        scaled_exp(&scales, &mut rates);
        assert!(rates.iter().all(|rate| rate.f64().is_finite()) && rates[1].f64() > 1e36);
    });
}
