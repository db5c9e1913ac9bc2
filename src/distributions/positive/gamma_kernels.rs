//! The vector kernels of the gamma family.

use crate::family::batch::Block;
use crate::numeric::Real;
use crate::simd::column::{map, map_runs, mask_with_nan};
use crate::simd::dispatch::*;
use crate::simd::math::{RUN, excess_over_ln, ln, ln_normal, ln_run, min_positive};
use crate::simd::tile::unrolled;

kernel!(
    /// Writes the log-density of `x`. `constants` is `[shape - 1, -rate, shape log(rate) - log Γ(shape)]`.
    pub(super) fn score_uncentred(simd: S, x: &[T], constants: [T; 3], out: &mut [T]) -> bool {
        let [power, coefficient, offset] = constants;
        map_runs::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| {
                let log_values = ln_run::<S, T, RUN>(x);
                unrolled!(RUN, |v| {
                    let log_density =
                        log_values[v].mul_add(power, x[v].mul_add(coefficient, offset));
                    mask_with_nan::<S, T>(x[v].simd_ge(min_positive::<T>()), log_density)
                })
            },
        )
    }
);

/// `e`, `e - log(1 + e)` and `log x`, for `e = x / mean - 1`.
#[inline(always)]
fn compute_deviations<S: Simd, T: Real>(
    x: Lanes<T, S>,
    [mean, log_mean]: [T; 2],
) -> [Lanes<T, S>; 3] {
    let (excess, ratio, log) = ((x - mean) / mean, x / mean, ln::<S, T>(x));
    // A difference of logarithms loses accuracy, so it is used only where the ratio is out of range.
    let in_range = ratio.simd_ge(min_positive::<T>()) & ratio.is_finite();
    [
        excess,
        excess_over_ln::<S, T>(excess, in_range.select(ln_normal::<S, T>(ratio), log - log_mean)),
        log,
    ]
}

kernel!(
    /// Writes the log-density of `x` without cancellation at large shapes. `constants` is
    /// `[mean, -shape, -ln_gamma_excess(shape)]`.
    pub(super) fn score_centred(simd: S, x: &[T], constants: [f64; 3], out: &mut [T]) -> bool {
        let mean_and_log = [constants[0], constants[0].ln()].map(T::of);
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| {
                let [_, log_excess, log] = compute_deviations::<S, T>(x, mean_and_log);
                mask_with_nan::<S, T>(
                    x.simd_gt(T::of(0.0)),
                    log_excess.mul_add(T::of(constants[1]), T::of(constants[2])) - log,
                )
            },
        )
    }
);

kernel!(
    /// Writes `e = x / mean - 1` and `e - log(1 + e)` to columns 0 and 1 of `out`.
    pub(super) fn write_centred_statistics(simd: S, x: &[T], mean: f64, out: &mut Block<T>) {
        let mean_and_log = [mean, mean.ln()].map(T::of);
        for offset in vectors::<S, T>(x.len()) {
            let [excess, log_excess, _] =
                compute_deviations::<S, T>(load(simd, x, offset), mean_and_log);
            store::<S, T>(excess, out.column_mut(0), offset);
            store::<S, T>(log_excess, out.column_mut(1), offset);
        }
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{
        assert_block, assert_scores, create_block, create_vector, kernel_test,
    };

    kernel_test!(scores_and_statistics_match_formulas, |n, d, k| {
        // The shape is 4 and the rate is 2, so the mean is 2 and Γ(shape) is 6.
        let log_density = |x: f64| (16.0 / 6.0 * x.powi(3) * (-2.0 * x).exp()).ln();
        let get_input = |i: usize| 0.125 * (i + 1) as f64;
        let (x, constants) =
            (create_vector::<T>(n, get_input), [3.0, -2.0, (16.0_f64 / 6.0).ln()].map(T::of));
        assert_scores(
            x.clone(),
            &[0.0, -1.0],
            |x, out| score_uncentred(x, constants, out),
            log_density,
        );
        let constants = [2.0, -4.0, (256.0_f64 / 6.0).ln() - 4.0];
        assert_scores(x, &[0.0, -1.0], |x, out| score_centred(x, constants, out), log_density);
        let mut out = create_block::<T>(n, 2, |_, _| f64::NAN);
        write_centred_statistics(&create_vector(out.padded_rows(), get_input), 2.0, &mut out);
        assert_block(&out, |i, j| {
            let excess = get_input(i) / 2.0 - 1.0;
            [excess, excess - excess.ln_1p()][j]
        });
    });
}
