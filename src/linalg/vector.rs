//! Vector kernels on slices of any length.

use crate::simd::dispatch::*;
use crate::simd::tile::{load_run, unrolled};

/// Shorter slices do not repay the dispatch to a vector kernel.
const MIN_VECTOR_LENGTH: usize = 12;

/// The dot product of slices of equal length, inside a kernel.
#[inline(always)]
pub(super) fn dot_inline<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let lane_count = lanes::<S, f64>();
    let (mut a_runs, mut b_runs) = (a.chunks_exact(4 * lane_count), b.chunks_exact(4 * lane_count));
    let mut sums = [splat(simd, 0.0); 4];
    for (a, b) in (&mut a_runs).zip(&mut b_runs) {
        let (a, b) = (load_run::<S, f64, 4>(simd, a, 0), load_run::<S, f64, 4>(simd, b, 0));
        sums = unrolled!(4, |i| a[i].mul_add(b[i], sums[i]));
    }
    let (a, b) = (a_runs.remainder(), b_runs.remainder());
    let (a, b) = (a.chunks_exact(lane_count), b.chunks_exact(lane_count));
    let tail: f64 = a.remainder().iter().zip(b.remainder()).map(|(a, b)| a * b).sum();
    for (a, b) in a.zip(b) {
        sums[0] = load(simd, a, 0).mul_add(load(simd, b, 0), sums[0]);
    }
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum() + tail
}

/// `y += scale x`, inside a kernel.
#[inline(always)]
pub(super) fn add_scaled_inline<S: Simd>(simd: S, y: &mut [f64], scale: f64, x: &[f64]) {
    let lane_count = lanes::<S, f64>();
    let (mut y, mut x) = (y.chunks_exact_mut(lane_count), x.chunks_exact(lane_count));
    let tail = x.remainder();
    for (y, x) in (&mut y).zip(&mut x) {
        load(simd, x, 0).mul_add(scale, load(simd, y, 0)).store_slice(y);
    }
    y.into_remainder().iter_mut().zip(tail).for_each(|(y, x)| *y += scale * x);
}

/// Adds four `columns` of the length of `out` to it, each times its weight, inside a kernel.
#[inline(always)]
pub(super) fn add_four_inline<S: Simd>(
    simd: S,
    out: &mut [f64],
    weights: [f64; 4],
    columns: [&[f64]; 4],
) {
    let length = out.len();
    for offset in vectors::<S, f64>(length) {
        let mut sum = load::<S, f64>(simd, out, offset);
        for j in 0..4 {
            sum = load::<S, f64>(simd, columns[j], offset).mul_add(weights[j], sum);
        }
        store::<S, f64>(sum, out, offset);
    }
    for i in length - length % lanes::<S, f64>()..length {
        out[i] += (0..4).map(|j| columns[j][i] * weights[j]).sum::<f64>();
    }
}

/// Replaces `[x, y]` by `[cos x - sin y, sin x + cos y]`, inside a kernel.
#[inline(always)]
pub(super) fn rotate_inline<S: Simd>(simd: S, x: &mut [f64], y: &mut [f64], cos: f64, sin: f64) {
    let lane_count = lanes::<S, f64>();
    let (mut x, mut y) = (x.chunks_exact_mut(lane_count), y.chunks_exact_mut(lane_count));
    for (x, y) in (&mut x).zip(&mut y) {
        let (a, b) = (load::<S, f64>(simd, x, 0), load::<S, f64>(simd, y, 0));
        a.mul_sub(cos, b * sin).store_slice(x);
        a.mul_add(sin, b * cos).store_slice(y);
    }
    for (x, y) in x.into_remainder().iter_mut().zip(y.into_remainder()) {
        (*x, *y) = (cos * *x - sin * *y, sin * *x + cos * *y);
    }
}

/// The dot product of slices of equal length.
#[inline]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    plain_kernel!(
        fn dot_long(simd: S, a: &[f64], b: &[f64]) -> f64 {
            dot_inline(simd, a, b)
        }
    );
    match a.len() {
        ..MIN_VECTOR_LENGTH => a.iter().zip(b).map(|(a, b)| a * b).sum(),
        _ => dot_long(a, b),
    }
}

/// `y += scale x`, for slices of equal length.
#[inline]
pub(crate) fn add_scaled(y: &mut [f64], scale: f64, x: &[f64]) {
    plain_kernel!(
        fn add_scaled_long(simd: S, y: &mut [f64], scale: f64, x: &[f64]) {
            add_scaled_inline(simd, y, scale, x);
        }
    );
    match y.len() {
        ..MIN_VECTOR_LENGTH => y.iter_mut().zip(x).for_each(|(y, x)| *y += scale * x),
        _ => add_scaled_long(y, scale, x),
    }
}

/// `out += scale x y`, elementwise, for slices of equal length.
#[inline]
pub(crate) fn add_products(out: &mut [f64], scale: f64, x: &[f64], y: &[f64]) {
    #[inline(always)]
    fn add_each(out: &mut [f64], scale: f64, x: &[f64], y: &[f64]) {
        out.iter_mut().zip(x.iter().zip(y)).for_each(|(out, (x, y))| *out += scale * x * y);
    }
    plain_kernel!(
        fn add_products_long(_simd: S, out: &mut [f64], scale: f64, x: &[f64], y: &[f64]) {
            add_each(out, scale, x, y);
        }
    );
    match out.len() {
        ..MIN_VECTOR_LENGTH => add_each(out, scale, x, y),
        _ => add_products_long(out, scale, x, y),
    }
}

/// The sum of `values`.
#[inline]
pub(crate) fn sum(values: &[f64]) -> f64 {
    let (runs, remainder) = values.as_chunks::<16>();
    let sums = runs.iter().fold([0.0; 16], |sums, run| unrolled!(16, |i| sums[i] + run[i]));
    remainder.iter().sum::<f64>() + if runs.is_empty() { 0.0 } else { sums.iter().sum() }
}

/// A power of two near the largest magnitude in `values`, by which dividing is exact and avoids overflow
/// in sums of squares. `None` if a value is not finite.
pub(crate) fn find_scale(values: &[f64]) -> Option<f64> {
    const EXPONENT_MASK: u64 = 0x7ff << 52;
    let exponent = values.iter().fold(0, |max, x| max.max(x.to_bits() & EXPONENT_MASK));
    (exponent != EXPONENT_MASK).then(|| f64::from_bits(exponent).max(f64::MIN_POSITIVE))
}

/// The Euclidean norm, without overflow or underflow in the squares.
pub(crate) fn compute_norm(values: &[f64]) -> f64 {
    let square = dot(values, values);
    if (1e-280..1e280).contains(&square) {
        return square.sqrt();
    }
    find_scale(values).map_or(square, |scale| {
        scale * values.iter().map(|x| (x / scale).powi(2)).sum::<f64>().sqrt()
    })
}
