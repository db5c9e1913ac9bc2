//! Adam's update.

use fearless_simd::{f32x8, f64x8};

use super::dense::{load_line, store_line};
use super::dispatch::*;
use super::math::{RUN, reciprocals, select_by_precision};
use super::tile::{load_run, unrolled};

kernel!(
    /// The sum of the squares of `df`, in the precision of `T`.
    pub(crate) fn sum_squares(simd: S, df: &[T]) -> f64 {
        let (runs, mut sums) =
            (df.chunks_exact(8 * lanes::<S, T>()), [constant::<S, T>(simd, 0.0); 8]);
        let remainder_sum: f64 = runs.remainder().iter().map(|g| g.f64() * g.f64()).sum();
        for run in runs {
            let g = load_run::<S, T, 8>(simd, run, 0);
            sums = unrolled!(8, |v| g[v].mul_add(g[v], sums[v]));
        }
        let total = sums[1..].iter().fold(
            sums[0],
            #[inline(always)]
            |total, &sum| total + sum,
        );
        T::of(remainder_sum + total.reduce_sum().f64()).f64()
    }
);

kernel!(
    /// Updates the moments `m` (`averages`) and `v` (`squares`) with `df`, and adds `rate m / (√v + epsilon)`
    /// to `out`. `scales` is `[rate, epsilon]`.
    pub(crate) fn update(
        _simd: S,
        df: &[T],
        decays: [f64; 2],
        scales: [f64; 2],
        averages: &mut [T],
        squares: &mut [T],
        out: &mut [T],
    ) {
        let (old_weights, new_weights) =
            (decays.map(T::of), decays.map(|decay| T::of(1.0 - decay)));
        let [rate, epsilon] = scales.map(T::of);
        // Averages that decay into subnormal numbers would make every later step slow.
        let flush_threshold = T::of(select_by_precision::<T, _>(1e-290, 1e-30));
        let flush_to_zero =
            |x: T| if x > flush_threshold || x < -flush_threshold { x } else { T::of(0.0) };
        for (((&g, m), v), out) in df.iter().zip(averages).zip(squares).zip(out) {
            *m = flush_to_zero(old_weights[0] * *m + new_weights[0] * g);
            *v = flush_to_zero(old_weights[1] * *v + new_weights[1] * g * g);
            *out += rate * *m / (v.sqrt() + epsilon);
        }
    }
);

/// The largest square that [`update_narrow`] can take.
pub(crate) const MAX_NARROW_SQUARE: f64 = 1e37;

/// The slice lengths of [`update_narrow`] must be multiples of this.
pub(crate) const NARROW_RUN: usize = 8 * RUN;

plain_kernel!(
    /// [`update`] in `f64`, for numbers whose squares fit in `f32`.
    ///
    /// Divider throughput is the bottleneck, and a square root takes a third as long in `f32`. One Heron step
    /// restores the precision of that root `s`, in the same division: `m / (√v + e) = 2 m s / (s (s + 2e) + v)`.
    pub(crate) fn update_narrow(
        simd: S,
        df: &[f64],
        decays: [f64; 2],
        scales: [f64; 2],
        averages: &mut [f64],
        squares: &mut [f64],
        out: &mut [f64],
    ) {
        const BLOCK: usize = 256;
        let (new_weights, [rate, epsilon]) =
            (decays.map(|decay| 1.0 - decay), scales.map(|scale| 2.0 * scale));
        let zero = f64x8::splat(simd, 0.0);
        let mut roots = [f32x8::splat(simd, 0.0); BLOCK / 8];
        let moments = averages.chunks_mut(BLOCK).zip(squares.chunks_mut(BLOCK));
        // Two short loops keep more lines in flight than one long one.
        for ((df, (averages, squares)), out) in
            df.chunks(BLOCK).zip(moments).zip(out.chunks_mut(BLOCK))
        {
            let moments = iter_lines_mut(averages).zip(iter_lines_mut(squares));
            for ((g, (average, square)), root) in
                df.as_chunks::<8>().0.iter().zip(moments).zip(&mut roots)
            {
                let g = f64x8::from_slice(simd, g);
                let m = f64x8::from_slice(simd, average).mul_add(decays[0], g * new_weights[0]);
                let v = f64x8::from_slice(simd, square)
                    .mul_add(decays[1], (g * new_weights[1]).mul_add(g, MAX_NARROW_SQUARE.recip()));
                m.abs().simd_gt(1e-150).select(m, zero).store_slice(average);
                v.store_slice(square);
                let (low, high) = v.split();
                *root = low.narrow(high).sqrt();
            }
            let moments = averages
                .as_chunks::<NARROW_RUN>()
                .0
                .iter()
                .zip(squares.as_chunks::<NARROW_RUN>().0);
            for ((out, (m, v)), roots) in out
                .as_chunks_mut::<NARROW_RUN>()
                .0
                .iter_mut()
                .zip(moments)
                .zip(roots.as_chunks::<RUN>().0)
            {
                let fractions = unrolled!(RUN, |i| {
                    let (low, high) = roots[i].widen();
                    let s = low.combine(high);
                    [
                        load_line(simd, m, 8 * i) * s,
                        s.mul_add(s + epsilon, load_line(simd, v, 8 * i)),
                    ]
                });
                // With narrower vectors, separate divisions are as fast as a shared one.
                let quotients = if const { is_wide::<S>() } {
                    let denominators =
                        unrolled!(RUN, |i| load::<S, f64>(simd, fractions[i][1].as_slice(), 0));
                    let inverses = reciprocals::<S, f64, RUN>(denominators);
                    unrolled!(RUN, |i| fractions[i][0] * load_line(simd, inverses[i].as_slice(), 0))
                } else {
                    unrolled!(RUN, |i| fractions[i][0] / fractions[i][1])
                };
                for (i, quotient) in quotients.into_iter().enumerate() {
                    store_line(quotient.mul_add(rate, load_line(simd, out, 8 * i)), out, 8 * i);
                }
            }
        }
    }
);

#[inline(always)]
fn iter_lines_mut(values: &mut [f64]) -> impl Iterator<Item = &mut [f64; 8]> {
    values.as_chunks_mut().0.iter_mut()
}
