//! Elementwise functions of one column, and table lookup.

use super::dispatch::*;
use super::math::{RUN, exp_above, fraction_bits, ln, min_exponent};
use super::tile::{load_run, store_run, unrolled};

/// The elements in one chunk: a multiple of `RUN` vectors at every level.
const UNROLL_LENGTH: usize = 64;

/// Writes `f(x)` to `out`, which has the length of `x`, and returns whether every result is finite.
#[inline(always)]
pub(crate) fn map<S: Simd, T: Real>(
    simd: S,
    x: &[T],
    out: &mut [T],
    f: impl Fn(Lanes<T, S>) -> Lanes<T, S>,
) -> bool {
    map_runs::<S, T>(
        simd,
        x,
        out,
        #[inline(always)]
        |x| unrolled!(RUN, |v| f(x[v])),
    )
}

/// [`map`] for a formula that takes a run of vectors.
#[inline(always)]
pub(crate) fn map_runs<S: Simd, T: Real>(
    simd: S,
    x: &[T],
    out: &mut [T],
    f: impl Fn([Lanes<T, S>; RUN]) -> [Lanes<T, S>; RUN],
) -> bool {
    /// Writes `f(x)` to `out`, and makes `nan_accumulator` NaN if a result is not finite.
    #[inline(always)]
    fn map_chunk<S: Simd, T: Real>(
        x: &[T; UNROLL_LENGTH],
        out: &mut [T; UNROLL_LENGTH],
        f: &impl Fn([Lanes<T, S>; RUN]) -> [Lanes<T, S>; RUN],
        nan_accumulator: &mut Lanes<T, S>,
    ) {
        // Zero times a result is NaN just when the result is not finite.
        let mut sum = constant::<S, T>(nan_accumulator.token(), 0.0);
        for offset in (0..UNROLL_LENGTH).step_by(RUN * lanes::<S, T>()) {
            let y = f(load_run::<S, T, RUN>(nan_accumulator.token(), x, offset));
            (0..RUN).for_each(
                #[inline(always)]
                |v| sum = y[v].mul_add(T::of(0.0), sum),
            );
            store_run::<S, T, RUN>(y, out, offset);
        }
        *nan_accumulator += sum;
    }
    let mut nan_accumulator = constant::<S, T>(simd, 0.0);
    let ((chunks, remainder), (out_chunks, out_remainder)) =
        (x.as_chunks::<UNROLL_LENGTH>(), out.as_chunks_mut::<UNROLL_LENGTH>());
    for (x, out) in chunks.iter().zip(out_chunks) {
        map_chunk::<S, T>(x, out, &f, &mut nan_accumulator);
    }
    if let Some(&first) = remainder.first() {
        let (mut padded, mut results) = ([first; UNROLL_LENGTH], [first; UNROLL_LENGTH]);
        padded[..remainder.len()].copy_from_slice(remainder);
        map_chunk::<S, T>(&padded, &mut results, &f, &mut nan_accumulator);
        out_remainder.copy_from_slice(&results[..remainder.len()]);
    }
    nan_accumulator.simd_eq(T::of(0.0)).all_true()
}

/// `y` in the lanes where `mask` is true, and NaN elsewhere.
#[inline(always)]
pub(crate) fn mask_with_nan<S: Simd, T: Real>(
    mask: <Lanes<T, S> as SimdBase<S>>::Mask,
    y: Lanes<T, S>,
) -> Lanes<T, S> {
    mask.select(y, constant::<S, T>(y.token(), f64::NAN))
}

kernel!(
    /// Writes `table[x]`, or NaN where `x` is not a valid index, and returns whether all results are finite.
    /// The last entry of `table` must be NaN.
    pub(crate) fn look_up(simd: S, x: &[T], table: &[T], out: &mut [T]) -> bool {
        let nan_index = table.len() - 1;
        if let [value_at_zero, value_at_one, _] = *table {
            return map::<S, T>(
                simd,
                x,
                out,
                #[inline(always)]
                |x| {
                    let is_one = x.simd_eq(T::of(1.0));
                    mask_with_nan::<S, T>(
                        is_one | x.simd_eq(T::of(0.0)),
                        is_one.select(splat(simd, value_at_one), splat(simd, value_at_zero)),
                    )
                },
            );
        }
        // Adding `shift` leaves an integer in the low bits, which is faster than a cast.
        let shift = T::of((1_u64 << fraction_bits::<T>()) as f64);
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| {
                let is_index = x.simd_ge(T::of(0.0))
                    & x.simd_lt(T::of(nan_index as f64))
                    & (x + shift - shift).simd_eq(x);
                let shifted = is_index.select(x, constant::<S, T>(simd, nan_index as f64)) + shift;
                let mut result = x;
                for lane in 0..lanes::<S, T>() {
                    result[lane] = table[shifted[lane].low_bits().min(nan_index)];
                }
                result
            },
        )
    }
);

kernel!(
    /// Writes `log x` for positive `x`.
    pub(crate) fn write_ln(simd: S, x: &[T], out: &mut [T]) {
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| ln::<S, T>(x),
        );
    }
);

kernel!(
    /// Writes `eˣ`.
    pub(crate) fn write_exp(simd: S, x: &[T], out: &mut [T]) {
        let bound = T::of(-min_exponent::<T>());
        let all_finite = map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| mask_with_nan::<S, T>(x.abs().simd_le(bound), exp_above::<S, T>(x, -bound)),
        );
        if !all_finite {
            (out.iter_mut().zip(x))
                .filter(|(out, _)| !out.is_finite())
                .for_each(|(out, x)| *out = x.exp());
        }
    }
);
