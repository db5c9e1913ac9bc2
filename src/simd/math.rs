//! Elementary functions of vectors, accurate to about two units in the last place.
//!
//! Each is a long chain of dependent operations, and a processor looks ahead over only two or three such
//! chains. So the `_run` forms interleave the operations of [`RUN`] independent vectors.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, TAU};

use super::dispatch::*;
use super::tile::unrolled;
use super::wide::{self, is_wide_double};

/// The number of vectors whose operations are interleaved.
pub(crate) const RUN: usize = 4;

/// `double` for `f64` and `single` for `f32`.
#[inline(always)]
pub(crate) const fn select_by_precision<T: Real, V: Copy>(double: V, single: V) -> V {
    if size_of::<T>() == 8 { double } else { single }
}

/// The number of stored bits in a significand.
#[inline(always)]
pub(crate) const fn fraction_bits<T: Real>() -> u32 {
    select_by_precision::<T, _>(52, 23)
}

/// Adding this constant rounds to an integer, and leaves that integer in the low bits.
#[inline(always)]
pub(crate) const fn get_rounding_constant<T: Real>() -> f64 {
    1.5 * (1_u64 << fraction_bits::<T>()) as f64
}

/// The minimum argument of `exp`. Below it, results approach the subnormal range, which is slow.
#[inline(always)]
pub(crate) const fn min_exponent<T: Real>() -> f64 {
    select_by_precision::<T, _>(-707.5, -86.5)
}

/// `log 2` as a high part whose small multiples are exact, and a low part.
const LN_2_PARTS: [f64; 2] = [0.693_359_375, -2.121_944_400_546_905_8e-4];

/// Chebyshev fits of `(eˣ - 1 - x) / x²` for `|x| ≤ log(2) / 2`, accurate to 2e-17 and 8e-9 in `eˣ`.
const EXP_DOUBLE: &[f64] = &[
    0.500_000_000_000_000_1,
    0.166_666_666_666_666_69,
    0.041_666_666_666_624_164,
    0.008_333_333_333_330_065,
    0.001_388_888_891_719_671_9,
    1.984_126_986_304_054_5e-4,
    2.480_152_132_236_869_2e-5,
    2.755_726_848_031_002_4e-6,
    2.762_007_587_998_336_7e-7,
    2.510_037_583_256_123_4e-8,
];
const EXP_SINGLE: &[f64] =
    &[0.5, 0.166_665_770_3, 0.041_666_554_66, 0.008_363_173_075, 0.001_392_617_612];

/// The same for `|x| ≤ log(2) / 32`, accurate to 3e-17.
const EXP_FINE: &[f64] = &[
    0.5,
    0.166_666_666_653_011_44,
    0.041_666_666_664_959_766,
    0.008_333_449_724_528_355,
    0.001_388_903_437_769_301_2,
];

/// `Σ coefficients[k] xᵏ`. The even and odd terms are summed separately, which halves the dependency chain.
#[inline(always)]
fn evaluate_polynomial<S: Simd, T: Real, const N: usize>(
    x: [Lanes<T, S>; N],
    coefficients: &[f64],
) -> [Lanes<T, S>; N] {
    let (broadcast, square) = (
        #[inline(always)]
        |k: f64| constant::<S, T>(x[0].token(), k),
        unrolled!(N, |i| x[i] * x[i]),
    );
    // With an odd number of terms, the constant one is left for last.
    let (constant_term, pairs) = coefficients.as_rchunks::<2>();
    let (pairs, mut sums) =
        (&pairs[..pairs.len() - 1], unrolled!(2, |j| [broadcast(pairs[pairs.len() - 1][j]); N]));
    // In a loop that it can unroll, the compiler finishes one vector before it begins the next.
    let pairs = if N > 1 && pairs.len() > 3 { std::hint::black_box(pairs) } else { pairs };
    for pair in pairs.iter().rev() {
        sums =
            unrolled!(2, |j| unrolled!(N, |i| sums[j][i].mul_add(square[i], broadcast(pair[j]))));
    }
    let sum = unrolled!(N, |i| sums[1][i].mul_add(x[i], sums[0][i]));
    unrolled!(N, |i| if let [constant_term] = *constant_term {
        sum[i].mul_add(x[i], broadcast(constant_term))
    } else {
        sum[i]
    })
}

/// `eˣ` for `x` that does not overflow, and 0 for NaN or `x` below `minimum`.
#[inline(always)]
pub(crate) fn exp_above<S: Simd, T: Real>(x: Lanes<T, S>, minimum: T) -> Lanes<T, S> {
    exp_above_run::<S, T, 1>([x], minimum)[0]
}

#[inline(always)]
pub(crate) fn exp_above_run<S: Simd, T: Real, const N: usize>(
    x: [Lanes<T, S>; N],
    minimum: T,
) -> [Lanes<T, S>; N] {
    let (values, zero) = (exp_run::<S, T, N>(x), constant::<S, T>(x[0].token(), 0.0));
    unrolled!(N, |i| x[i].simd_ge(minimum).select(values[i], zero))
}

/// `eˣ`, where that is neither subnormal nor too large.
#[inline(always)]
pub(crate) fn exp_run<S: Simd, T: Real, const N: usize>(x: [Lanes<T, S>; N]) -> [Lanes<T, S>; N] {
    // `eˣ = 2ⁿ eʳ`. With AVX-512's table lookup, `n` is in sixteenths, and `eʳ` needs half the terms.
    let (table_bits, coefficients) = match const { is_wide_double::<S, T>() } {
        true => (4, EXP_FINE),
        false => (0, select_by_precision::<T, _>(EXP_DOUBLE, EXP_SINGLE)),
    };
    let rounder = T::of(get_rounding_constant::<T>() / f64::from(1 << table_bits));
    let shifted = unrolled!(N, |i| x[i].mul_add(T::of(LOG2_E), rounder));
    let power = unrolled!(N, |i| shifted[i] - rounder);
    let remainder = unrolled!(N, |i| power[i].mul_add(T::of(-LN_2_PARTS[0]), x[i]));
    let remainder = unrolled!(N, |i| power[i].mul_add(T::of(-LN_2_PARTS[1]), remainder[i]));
    let tail = evaluate_polynomial::<S, T, N>(remainder, coefficients);
    unrolled!(N, |i| {
        let base = wide::exp2_sixteenths::<S, T>(shifted[i])
            .unwrap_or(constant::<S, T>(x[0].token(), 1.0));
        let scale = base.to_bits() + (shifted[i].to_bits() << (fraction_bits::<T>() - table_bits));
        let scale = Lanes::<T, S>::from_bits(scale);
        tail[i].mul_add(remainder[i] * remainder[i], remainder[i]).mul_add(scale, scale)
    })
}

/// `1 / x` for each vector, by a single division, which takes as long as dozens of multiplications. In each
/// lane, the product of all the `x` must be a normal floating-point number.
#[inline(always)]
pub(crate) fn reciprocals<S: Simd, T: Real, const N: usize>(
    x: [Lanes<T, S>; N],
) -> [Lanes<T, S>; N] {
    let mut out = x;
    for i in 1..N {
        out[i] = out[i - 1] * x[i];
    }
    let mut inverse = constant::<S, T>(x[0].token(), 1.0) / out[N - 1];
    for i in (1..N).rev() {
        (out[i], inverse) = (inverse * out[i - 1], inverse * x[i]);
    }
    out[0] = inverse;
    out
}

/// `√x` for `x` that is zero or a normal floating-point number. With AVX-512, refining the hardware
/// estimate is several times faster than the square-root instruction.
#[inline(always)]
pub(crate) fn root<S: Simd, T: Real>(x: Lanes<T, S>) -> Lanes<T, S> {
    let Some(inverse) = wide::estimate_inverse_sqrt::<S, T>(x.max(min_positive::<T>())) else {
        return x.sqrt();
    };
    let estimate = x * inverse;
    let error = (-estimate).mul_add(inverse, T::of(1.0));
    let series = error.mul_add(T::of(0.3125), T::of(0.375)).mul_add(error, T::of(0.5));
    (estimate * error).mul_add(series, estimate)
}

/// Chebyshev fits of `(2 atanh(r) - 2r) / r³` in `r²`, for `r` up to `(√2 - 1) / (√2 + 1)`.
const ATANH_DOUBLE: &[f64] = &[
    0.666_666_666_666_667,
    0.399_999_999_998_995_05,
    0.285_714_286_259_754_87,
    0.222_222_111_347_950_8,
    0.181_828_891_252_617_23,
    0.153_317_216_005_560_42,
    0.146_164_496_850_434_06,
];
const ATANH_SINGLE: &[f64] = &[0.666_666_850_4, 0.399_887_805_7, 0.295_799_493_9];

/// Returns two factors whose product is `log(1 + excess) - excess`, for `1 + excess` between √½ and √2.
#[inline(always)]
fn ln_1p_mx<S: Simd, T: Real, const N: usize>(excess: [Lanes<T, S>; N]) -> [[Lanes<T, S>; N]; 2] {
    let divisors = unrolled!(N, |i| excess[i] + T::of(2.0));
    // With narrower vectors, division is not the bottleneck.
    let ratio = if const { N > 1 && is_wide_double::<S, T>() } {
        let inverses = reciprocals::<S, T, N>(divisors);
        unrolled!(N, |i| excess[i] * inverses[i])
    } else {
        unrolled!(N, |i| excess[i] / divisors[i])
    };
    let square = unrolled!(N, |i| ratio[i] * ratio[i]);
    let tail = evaluate_polynomial::<S, T, N>(
        square,
        select_by_precision::<T, _>(ATANH_DOUBLE, ATANH_SINGLE),
    );
    [ratio, unrolled!(N, |i| square[i].mul_sub(tail[i], excess[i]))]
}

/// `log x` for positive `x` that is not subnormal.
#[inline(always)]
pub(crate) fn ln_normal<S: Simd, T: Real>(x: Lanes<T, S>) -> Lanes<T, S> {
    ln_run::<S, T, 1>([x])[0]
}

#[inline(always)]
pub(crate) fn ln_run<S: Simd, T: Real, const N: usize>(x: [Lanes<T, S>; N]) -> [Lanes<T, S>; N] {
    let simd = x[0].token();
    let sqrt_half_bits = constant::<S, T>(simd, FRAC_1_SQRT_2).to_bits();
    let (one, rounder) = (
        constant::<S, T>(simd, 1.0).to_bits(),
        constant::<S, T>(simd, get_rounding_constant::<T>()),
    );
    // Splits x into a power of two and a factor between √½ and √2.
    let biased_exponent =
        unrolled!(N, |i| (x[i].to_bits() + (one - sqrt_half_bits)) >> fraction_bits::<T>());
    let excess = unrolled!(N, |i| {
        Lanes::<T, S>::from_bits(
            x[i].to_bits() + one - (biased_exponent[i] << fraction_bits::<T>()),
        ) - T::of(1.0)
    });
    let [ratio, cofactor] = ln_1p_mx::<S, T, N>(excess);
    unrolled!(N, |i| {
        let power = Lanes::<T, S>::from_bits(biased_exponent[i] + rounder.to_bits())
            - (rounder + T::of(select_by_precision::<T, _>(1023.0, 127.0)));
        power.mul_add(T::of(LN_2), ratio[i].mul_add(cofactor[i], excess[i]))
    })
}

/// The smallest number that is not subnormal.
#[inline(always)]
pub(crate) fn min_positive<T: Real>() -> T {
    T::of(select_by_precision::<T, _>(f64::MIN_POSITIVE, f32::MIN_POSITIVE as f64))
}

/// `log x` for any positive, finite `x`.
#[inline(always)]
pub(crate) fn ln<S: Simd, T: Real>(x: Lanes<T, S>) -> Lanes<T, S> {
    let is_subnormal = x.simd_lt(min_positive::<T>());
    let log = ln_normal::<S, T>(is_subnormal.select(x * T::of((1_u64 << 60) as f64), x));
    is_subnormal.select(log - T::of(60.0 * LN_2), log)
}

/// `excess - log`, where `log` is `log(1 + excess)`. Near zero it uses a series, to avoid cancellation.
#[inline(always)]
pub(crate) fn excess_over_ln<S: Simd, T: Real>(
    excess: Lanes<T, S>,
    log: Lanes<T, S>,
) -> Lanes<T, S> {
    let [[ratio], [cofactor]] = ln_1p_mx::<S, T, 1>([excess]);
    excess.abs().simd_lt(T::of(0.29)).select(-ratio * cofactor, excess - log)
}

/// Chebyshev fits of `(sin x - x) / x³` in `x²`, for `|x| ≤ π/2`.
const SIN_DOUBLE: &[f64] = &[
    -0.166_666_666_666_666_66,
    0.008_333_333_333_333_316,
    -1.984_126_984_125_488_5e-4,
    2.755_731_921_913_918_3e-6,
    -2.505_210_761_393_476e-8,
    1.605_897_711_407_467_3e-10,
    -7.643_963_965_925_357e-13,
    2.731_365_867_494_017e-15,
];
const SIN_SINGLE: &[f64] =
    &[-0.166_666_659_6, 0.008_333_241_864, -1.982_270_294e-4, 2.634_638_034e-6];

/// `sin x` for `|x| ≤ π/2`.
#[inline(always)]
pub(crate) fn sin_near_zero<S: Simd, T: Real>(x: Lanes<T, S>) -> Lanes<T, S> {
    sin_run::<S, T, 1>([x])[0]
}

#[inline(always)]
pub(crate) fn sin_run<S: Simd, T: Real, const N: usize>(x: [Lanes<T, S>; N]) -> [Lanes<T, S>; N] {
    let square = unrolled!(N, |i| x[i] * x[i]);
    let tail =
        evaluate_polynomial::<S, T, N>(square, select_by_precision::<T, _>(SIN_DOUBLE, SIN_SINGLE));
    unrolled!(N, |i| tail[i].mul_add(square[i] * x[i], x[i]))
}

/// Reduces the angle `x` to the range from -π to π, with an error below one unit in the last place of `x`.
#[inline(always)]
pub(crate) fn wrap<S: Simd, T: Real>(x: Lanes<T, S>) -> Lanes<T, S> {
    let turns = (x * T::of(TAU.recip())).round_ties_even();
    let wrapped = turns.mul_add(T::of(-TAU), x);
    // If one unit in the last place of `x` exceeds 2π, the result is meaningless but must be in range.
    wrapped.abs().simd_gt(T::of(3.2)).select(constant::<S, T>(x.token(), 0.0), wrapped)
}

/// `sin x` for `|x| ≤ π`.
#[inline(always)]
pub(crate) fn sin_wrapped<S: Simd, T: Real>(x: Lanes<T, S>) -> Lanes<T, S> {
    let folded = x
        .abs()
        .simd_gt(T::of(0.25 * TAU))
        .select(constant::<S, T>(x.token(), 0.5 * TAU).copysign(x) - x, x);
    sin_near_zero::<S, T>(folded)
}

/// `1 - cos x` for `|x| ≤ π`, without cancellation near 0.
#[inline(always)]
pub(crate) fn versine<S: Simd, T: Real>(x: Lanes<T, S>) -> Lanes<T, S> {
    let half = sin_near_zero::<S, T>(x * T::of(0.5));
    (half + half) * half
}

#[cfg(test)]
mod tests {
    use super::*;

    kernel!(
        fn write_exp_and_ln(simd: S, x: &[T], in_runs: bool, out: &mut [T]) {
            for offset in vectors::<S, T>(x.len()) {
                let (values, minimum) = (load(simd, x, offset), T::of(min_exponent::<T>()));
                let (exp, ln) = match in_runs {
                    true => (
                        exp_above_run::<S, T, RUN>([values; RUN], minimum)[1],
                        ln_run::<S, T, RUN>([values; RUN])[1],
                    ),
                    false => (exp_above::<S, T>(values, minimum), ln_normal::<S, T>(values)),
                };
                store::<S, T>(exp, out, offset);
                store::<S, T>(ln, out, x.len() + offset);
            }
        }
    );

    fn assert_accurate<T: Real>(in_runs: bool) {
        let bound = -min_exponent::<T>();
        let exponents = (0..1 << 16).map(|i| bound * (f64::from(i) / 32768.5 - 1.0).powi(3));
        let x: Vec<T> = exponents.flat_map(|log| [log, log.exp()]).map(T::of).collect();
        let mut out = vec![T::of(0.0); 2 * x.len()];
        write_exp_and_ln(&x, in_runs, &mut out);
        for i in (0..x.len()).step_by(2) {
            for (actual, expected) in
                [(out[i], x[i].f64().exp()), (out[x.len() + i + 1], x[i + 1].f64().ln())]
            {
                assert!(
                    (actual.f64() - expected).abs() <= 2.0 * T::PRECISION * expected.abs(),
                    "{actual} is not {expected}"
                );
            }
        }
    }

    #[test]
    fn exp_and_ln_match_the_standard_library() {
        for in_runs in [false, true] {
            assert_accurate::<f64>(in_runs);
            assert_accurate::<f32>(in_runs);
        }
    }
}
