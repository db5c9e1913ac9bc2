//! Uniform and normal draws in bulk.
//!
//! The caller's generator seeds one xoshiro256++ generator in each lane. Short requests, for which
//! seeding would dominate, take their draws from the caller's generator itself.

use std::f64::consts::{FRAC_PI_2, PI};

use fearless_simd::{f32x16, f64x8, u32x16, u64x8};
use rand::{Rng, RngExt};
use rand_distr::{Open01, StandardNormal};

use super::dispatch::*;
use super::math::{RUN, ln_run, root, sin_run};
use super::tile::{load_run, store_run, unrolled};

const MIN_VECTOR_LENGTH: usize = 48;

/// The four state words of eight generators. It is eight at every level, so draws are the same on any CPU.
pub(crate) type Seeds = [[u64; 8]; 4];

pub(crate) fn seeds<R: Rng + ?Sized>(rng: &mut R) -> Seeds {
    [(); 4].map(|()| [(); 8].map(|()| rng.next_u64()))
}

/// The generators, in registers.
pub(crate) struct Streams<S: Simd>([u64x8<S>; 4]);

impl<S: Simd> Streams<S> {
    #[inline(always)]
    pub fn new(simd: S, seeds: &Seeds) -> Self {
        Self(unrolled!(4, |i| u64x8::from_slice(simd, &seeds[i])))
    }

    #[inline(always)]
    pub fn next(&mut self) -> u64x8<S> {
        let [a, b, c, d] = self.0;
        let (sum, c, mixed) = (a + d, c ^ a, d ^ b);
        self.0 = [a ^ mixed, b ^ c, c ^ (b << 17), (mixed << 45) | (mixed >> 19)];
        ((sum << 23) | (sum >> 41)) + a
    }

    #[inline(always)]
    pub fn save(self, seeds: &mut Seeds) {
        for i in 0..4 {
            self.0[i].store_slice(&mut seeds[i]);
        }
    }
}

/// Fills `out` with draws that lie strictly between 0 and 1.
pub(crate) fn fill_uniform<R: Rng + ?Sized>(rng: &mut R, out: &mut [f64]) {
    if out.len() < MIN_VECTOR_LENGTH {
        return out.fill_with(|| rng.sample(Open01));
    }
    dispatch_fill_uniform(&mut seeds(rng), out);
}

fn dispatch_fill_uniform(seeds: &mut Seeds, out: &mut [f64]) {
    with_level!(simd => fill_from(simd, seeds, out));
}

/// Fills `out` with uniform draws strictly between 0 and 1, and advances the generator states in `seeds`.
#[inline(always)]
pub(crate) fn fill_from<S: Simd, T: Real>(simd: S, seeds: &mut Seeds, out: &mut [T]) {
    let (mut streams, mut draws) = (Streams::new(simd, seeds), [T::of(0.0); 16]);
    let chunk_length = 64 / size_of::<T>();
    for chunk in out.chunks_mut(chunk_length) {
        // Maps a value in [1, 2) to the midpoint of one of 2⁵² or 2²³ equal subintervals of (0, 1).
        if chunk_length == 8 {
            let values = f64x8::from_bits((streams.next() >> 12) | 1_f64.to_bits())
                - (1.0 - 0.5 * f64::EPSILON);
            for i in 0..8 {
                draws[i] = T::of(values[i]);
            }
        } else {
            let bits: u32x16<S> = streams.next().bitcast();
            let values =
                f32x16::from_bits((bits >> 9) | 1_f32.to_bits()) - (1.0 - 0.5 * f32::EPSILON);
            for i in 0..16 {
                draws[i] = T::of(values[i].into());
            }
        }
        match chunk.len() {
            full if full == chunk_length => {
                chunk[..chunk_length].copy_from_slice(&draws[..chunk_length])
            }
            short => chunk.copy_from_slice(&draws[..short]),
        }
    }
    streams.save(seeds);
}

/// Fills `out` with standard normal draws.
pub(crate) fn fill_normal<R: Rng + ?Sized>(rng: &mut R, out: &mut [f64]) {
    for chunk in out.chunks_mut(2048) {
        let (bulk, remainder) = chunk.split_at_mut(chunk.len() / 64 * 64);
        if !bulk.is_empty() {
            fill_by_box_muller(&mut seeds(rng), bulk);
        }
        remainder.fill_with(|| rng.sample(StandardNormal));
    }
}

plain_kernel!(
    /// Fills `out`, whose length is a multiple of 64, with standard normal draws.
    fn fill_by_box_muller(simd: S, seeds: &mut Seeds, out: &mut [f64]) {
        let ((first, second), run_length) =
            (out.split_at_mut(out.len() / 2), RUN * lanes::<S, f64>());
        fill_from(simd, seeds, first);
        for (first, second) in
            first.chunks_exact_mut(run_length).zip(second.chunks_exact_mut(run_length))
        {
            let log_uniforms = ln_run::<S, f64, RUN>(load_run::<S, f64, RUN>(simd, first, 0));
            let radii = unrolled!(RUN, |v| root::<S, f64>(log_uniforms[v] * -2.0));
            fill_from(simd, seeds, second);
            let turns = load_run::<S, f64, RUN>(simd, second, 0);
            let angles = unrolled!(RUN, |v| turns[v].mul_add(2.0 * PI, -PI));
            // `cos a = sin c` for `c = π/2 - |a|`, and `|sin a| = sin(π/2 - |c|)`.
            let complements = unrolled!(RUN, |v| -angles[v].abs() + FRAC_PI_2);
            let cosines = sin_run::<S, f64, RUN>(complements);
            let sines =
                sin_run::<S, f64, RUN>(unrolled!(RUN, |v| -complements[v].abs() + FRAC_PI_2));
            store_run::<S, f64, RUN>(unrolled!(RUN, |v| radii[v] * cosines[v]), first, 0);
            let sine_draws = unrolled!(RUN, |v| radii[v] * sines[v].copysign(angles[v]));
            store_run::<S, f64, RUN>(sine_draws, second, 0);
        }
    }
);

/// Fills `out` by rejection sampling. `propose(draws, uniforms)` replaces `draws` by candidates, with NaN
/// for each rejection. The `draws` are standard normal if `from_normal`, and otherwise uniform.
pub(crate) fn fill_by_rejection<R: Rng + ?Sized>(
    rng: &mut R,
    mut out: &mut [f64],
    from_normal: bool,
    propose: impl Fn(&mut [f64], &[f64]),
) {
    let batch_size = (out.len() + out.len() / 2).next_multiple_of(RUN * 8).min(1024);
    let mut buffer = crate::numeric::zeros(2 * batch_size);
    let (candidates, uniforms) = buffer.split_at_mut(batch_size);
    while !out.is_empty() {
        if from_normal {
            fill_normal(rng, candidates)
        } else {
            fill_uniform(rng, candidates)
        }
        fill_uniform(rng, uniforms);
        propose(candidates, uniforms);
        let accepted_count = remove_nans(candidates).min(out.len());
        let (filled, unfilled) = out.split_at_mut(accepted_count);
        filled.copy_from_slice(&candidates[..accepted_count]);
        out = unfilled;
    }
}

kernel!(
    /// Moves the values that are not NaN to the front, and returns their count.
    fn remove_nans(simd: S, values: &mut [T]) -> usize {
        let mut accepted_count = 0;
        for offset in vectors::<S, T>(values.len()) {
            let run = load(simd, values, offset);
            let is_number = !run.is_nan();
            store::<S, T>(run.compress(is_number), values, accepted_count);
            accepted_count += is_number.to_bitmask().count_ones() as usize;
        }
        accepted_count
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{create_vector, kernel_test};

    kernel_test!(remove_nans_matches_filter, |n, d, k| {
        let mut values =
            create_vector::<T>(16 * d, |i| if i * i % 7 < 2 { f64::NAN } else { i as f64 });
        let expected = Vec::from_iter(values.iter().copied().filter(|x| !x.f64().is_nan()));
        let count = remove_nans(&mut values);
        assert_eq!(values[..count], expected);
    });
}
