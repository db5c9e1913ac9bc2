//! Gamma draws, by the method of Marsaglia and Tsang (2000).

use rand::Rng;
use rand_distr::Distribution;

use crate::numeric::zeros;
use crate::simd::column::write_ln;
use crate::simd::dispatch::*;
use crate::simd::elementwise::scale_and_shift;
use crate::simd::math::{RUN, excess_over_ln, exp_above_run, ln_run, min_exponent, min_positive};
use crate::simd::noise::{fill_by_rejection, fill_uniform};
use crate::simd::tile::{load_run, store_run, unrolled};

/// Fills `out` with draws from the gamma distribution with this `shape` and `rate`.
pub(crate) fn draw_gamma<R: Rng + ?Sized>(shape: f64, rate: f64, rng: &mut R, out: &mut [f64]) {
    if shape < 1.0 {
        let (log_scale, mut log_values) = (-rate.ln(), zeros(out.len()));
        draw_log_gamma(shape, rng, &mut log_values);
        scale_and_shift(&mut log_values, 1.0, log_scale);
        return crate::simd::column::write_exp(&log_values, out);
    }
    // rand_distr's acceptance test cancels at huge shapes.
    match rand_distr::Gamma::new(shape, 1.0).ok().filter(|_| out.len() < 16 && shape < 1e8) {
        Some(sampler) => out.fill_with(|| sampler.sample(rng)),
        None => fill_by_rejection(rng, out, true, |normals, uniforms| {
            propose_draws(shape - 1.0 / 3.0, normals, uniforms)
        }),
    }
    match rate.recip() {
        scale if scale.is_normal() => out.iter_mut().for_each(|x| *x *= scale),
        _ => out.iter_mut().for_each(|x| *x /= rate),
    }
}

/// Fills `out` with the logarithms of draws at rate 1, which do not underflow however small `shape` is.
pub(super) fn draw_log_gamma<R: Rng + ?Sized>(shape: f64, rng: &mut R, out: &mut [f64]) {
    // For `shape < 1`, a draw is a Gamma(shape + 1) draw times a uniform draw to the power 1 / shape.
    let mut draws = zeros(out.len());
    draw_gamma(if shape < 1.0 { shape + 1.0 } else { shape }, 1.0, rng, &mut draws);
    write_ln(&draws, out);
    if shape < 1.0 {
        let mut log_values = zeros(out.len());
        fill_uniform(rng, &mut draws);
        write_ln(&draws, &mut log_values);
        (out.iter_mut().zip(&log_values))
            .for_each(|(out, log)| *out = (*out + log / shape).max(f64::MIN));
    }
}

kernel!(
    /// Replaces standard `normals` by gamma draws at rate 1, or by NaN where the test against `uniforms`
    /// rejects them. `offset_shape` is the shape minus 1/3.
    fn propose_draws(simd: S, offset_shape: f64, normals: &mut [T], uniforms: &[T]) {
        let scale = T::of((9.0 * offset_shape).sqrt().recip());
        let run_length = RUN * lanes::<S, T>();
        for (normals, uniforms) in
            normals.chunks_exact_mut(run_length).zip(uniforms.chunks_exact(run_length))
        {
            let normal = load_run::<S, T, RUN>(simd, normals, 0);
            let root = unrolled!(RUN, |v| normal[v].mul_add(scale, T::of(1.0)));
            let cube = unrolled!(RUN, |v| root[v] * root[v] * root[v]);
            let log_values = ln_run::<S, T, RUN>(cube);
            let mut penalty = unrolled!(RUN, |v| cube[v] - T::of(1.0) - log_values[v]);
            // The rounding error of that difference is multiplied by `offset_shape`.
            if offset_shape > 1e3 {
                penalty = unrolled!(RUN, |v| {
                    let step = normal[v] * scale;
                    excess_over_ln::<S, T>(
                        step * (step + T::of(3.0)).mul_add(step, T::of(3.0)),
                        log_values[v],
                    )
                });
            }
            let log_acceptance = unrolled!(RUN, |v| (normal[v] * T::of(0.5))
                .mul_sub(normal[v], penalty[v] * T::of(offset_shape)));
            let (probability, uniform) = (
                exp_above_run::<S, T, RUN>(log_acceptance, T::of(min_exponent::<T>())),
                load_run::<S, T, RUN>(simd, uniforms, 0),
            );
            let accepted = unrolled!(RUN, |v| {
                let accepted =
                    cube[v].simd_gt(min_positive::<T>()) & uniform[v].simd_lt(probability[v]);
                crate::simd::column::mask_with_nan::<S, T>(accepted, cube[v] * T::of(offset_shape))
            });
            store_run::<S, T, RUN>(accepted, normals, 0);
        }
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_values, create_vector, draw_uniforms, get_value, kernel_test};

    kernel_test!(proposals_match_marsaglia_and_tsang, |n, d, k| {
        let (length, uniforms) = (64 * d, draw_uniforms::<T>(64 * d));
        for offset_shape in [0.75_f64, 5.0, 2000.0] {
            let mut draws = create_vector::<T>(length, |i| 3.0 * get_value(i, 0));
            propose_draws(offset_shape, &mut draws, &create_vector(length, |i| uniforms[i]));
            assert_values::<T>(&draws, length, |i| {
                let normal = 3.0 * get_value(i, 0);
                let cube = (1.0 + normal / (9.0 * offset_shape).sqrt()).powi(3);
                let log_acceptance =
                    0.5 * normal * normal + offset_shape * (1.0 - cube + cube.ln());
                if uniforms[i].ln() < log_acceptance { offset_shape * cube } else { f64::NAN }
            });
        }
    });
}
