//! The two loops of L-BFGS, as vector kernels that pass over the direction once for each pair.

use std::collections::VecDeque;

use super::lbfgs::SecantPair;
use crate::simd::dispatch::*;
use crate::simd::tile::{load_run, unrolled};

/// `y += scale x`, and then `y · z`.
#[inline(always)]
fn add_scaled_and_dot<S: Simd>(simd: S, y: &mut [f64], scale: f64, x: &[f64], z: &[f64]) -> f64 {
    let lane_count = lanes::<S, f64>();
    let mut y_runs = y.chunks_exact_mut(4 * lane_count);
    let (x_runs, z_runs) = (x.chunks_exact(4 * lane_count), z.chunks_exact(4 * lane_count));
    let (x_rest, z_rest) = (x_runs.remainder(), z_runs.remainder());
    let mut sums = [splat(simd, 0.0); 4];
    for ((y, x), z) in (&mut y_runs).zip(x_runs).zip(z_runs) {
        let (old, x, z) = (
            load_run::<S, f64, 4>(simd, y, 0),
            load_run::<S, f64, 4>(simd, x, 0),
            load_run::<S, f64, 4>(simd, z, 0),
        );
        let new = unrolled!(4, |i| x[i].mul_add(scale, old[i]));
        sums = unrolled!(4, |i| new[i].mul_add(z[i], sums[i]));
        for (y, new) in y.chunks_exact_mut(lane_count).zip(new) {
            new.store_slice(y);
        }
    }
    let mut tail = 0.0;
    for ((y, x), z) in y_runs.into_remainder().iter_mut().zip(x_rest).zip(z_rest) {
        *y += scale * x;
        tail += *y * z;
    }
    ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum() + tail
}

plain_kernel!(
    /// The loop from the newest pair, which updates `cotangent` and writes each pair's coefficient to `alphas`.
    /// `product` is `cotangent` times the newest step.
    pub(super) fn run_first_loop(
        simd: S,
        pairs: &VecDeque<SecantPair>,
        product: f64,
        cotangent: &mut [f64],
        alphas: &mut [f64],
    ) {
        let mut product = product;
        for (index, (pair, alpha)) in pairs.iter().zip(alphas).enumerate() {
            *alpha = product / pair.curvature;
            let next_step = &pairs.get(index + 1).unwrap_or(pair).step;
            product = add_scaled_and_dot(simd, cotangent, -*alpha, &pair.change, next_step);
        }
    }
);

plain_kernel!(
    /// The loop from the oldest pair, which updates `tangent`. `product` is `tangent` times the oldest change.
    pub(super) fn run_second_loop(
        simd: S,
        pairs: &VecDeque<SecantPair>,
        product: f64,
        tangent: &mut [f64],
        alphas: &[f64],
    ) {
        let mut product = product;
        for (index, (pair, alpha)) in pairs.iter().zip(alphas).enumerate().rev() {
            let next_change = &pairs[index.saturating_sub(1)].change;
            product = add_scaled_and_dot(
                simd,
                tangent,
                alpha - product / pair.curvature,
                &pair.step,
                next_change,
            );
        }
    }
);
