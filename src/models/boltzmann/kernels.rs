//! Sweeps of a Boltzmann machine.

// Counted loops unroll reliably, and index several arrays at once.
#![allow(clippy::needless_range_loop)]

use fearless_simd::{i32x16, u64x8};

use crate::simd::dispatch::*;
use crate::simd::math::{get_rounding_constant, ln_normal};
use crate::simd::noise::{Seeds, Streams, fill_from};
use crate::simd::tile::unrolled;

kernel!(
    /// Fills `out`, a multiple of 16 long, with logistic draws of this scale.
    pub(crate) fn fill_logistic(simd: S, seeds: &mut Seeds, scale: T, out: &mut [T]) {
        fill_from::<S, T>(simd, seeds, out);
        for values in out.chunks_exact_mut(lanes::<S, T>()) {
            let u = load::<S, T>(simd, values, 0);
            (ln_normal::<S, T>(u / (-u + T::of(1.0))) * scale).store_slice(values);
        }
    }
);

kernel!(
    /// Fills `out`, a multiple of 16 long, with Gumbel draws of this scale.
    pub(crate) fn fill_gumbel(simd: S, seeds: &mut Seeds, scale: T, out: &mut [T]) {
        fill_from::<S, T>(simd, seeds, out);
        for values in out.chunks_exact_mut(lanes::<S, T>()) {
            (ln_normal::<S, T>(-ln_normal::<S, T>(load::<S, T>(simd, values, 0))) * -scale)
                .store_slice(values);
        }
    }
);

/// The number of units that are tested for a flip at once.
pub(crate) const CHUNK_SIZE: usize = 32;

/// Fixed-point values for one chunk of units.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct FixedPointChunk(pub [i32; CHUNK_SIZE]);

/// Dense couplings in fixed point. Their sums take half the memory, and accumulate no rounding error.
#[derive(Default)]
pub(crate) struct FixedPointCouplings {
    /// For each unit, the increments of all fields when that unit turns on.
    pub rows: Vec<FixedPointChunk>,
    /// The fixed-point representation of 1, chosen so that no field exceeds 2²⁸ in magnitude.
    pub scale: f64,
}

/// Rounds `x` to the nearest integer, clamped to ±2³⁰.
#[inline(always)]
pub(crate) fn round_to_fixed_point(x: f64) -> i32 {
    const LIMIT: f64 = (1 << 30) as f64;
    (x.clamp(-LIMIT, LIMIT) + get_rounding_constant::<f64>()).to_bits() as i32
}

kernel!(
    /// One Gibbs sweep: sets each unit in `values` to `levels[1]` if its field is at least its `noise`, and
    /// otherwise to `levels[0]`, and updates `fields`. If the comparison is within the fixed-point rounding
    /// error, it uses `compute_exact_field(unit, values)`.
    pub(crate) fn sweep_dense(
        simd: S,
        fixed_couplings: &FixedPointCouplings,
        levels: [T; 2],
        noise: &[T],
        fields: &mut [FixedPointChunk],
        values: &mut [T],
        compute_exact_field: &dyn Fn(usize, &[T]) -> T,
    ) {
        let (chunk_count, units) = (fields.len(), fixed_couplings.rows.len() / fields.len());
        let (tolerance, load_half) = (
            units as i32 / 2 + 2,
            #[inline(always)]
            |chunk: &[i32; CHUNK_SIZE], h: usize| i32x16::from_slice(simd, &chunk[16 * h..][..16]),
        );
        for (chunk, noise) in noise.as_chunks::<CHUNK_SIZE>().0.iter().enumerate().take(chunk_count)
        {
            let (mut thresholds, mut were_on, first_unit) =
                ([0; CHUNK_SIZE], 0, chunk * CHUNK_SIZE);
            for (threshold, (noise, &value)) in
                thresholds.iter_mut().zip(noise.iter().zip(&values[first_unit..][..CHUNK_SIZE]))
            {
                *threshold = round_to_fixed_point(noise.f64() * fixed_couplings.scale)
                    + if value > T::of(0.0) { tolerance } else { -tolerance };
            }
            for offset in vectors::<S, T>(CHUNK_SIZE) {
                were_on |= load::<S, T>(simd, values, first_unit + offset)
                    .simd_gt(T::of(0.0))
                    .to_bitmask()
                    << offset;
            }
            let mut margins =
                unrolled!(2, |h| load_half(&fields[chunk].0, h) - load_half(&thresholds, h));
            let mut unvisited = u64::MAX >> (64 - CHUNK_SIZE.min(units - first_unit));
            // Only a flip changes the fields, so skip to the next candidate for a flip.
            loop {
                let are_on =
                    margins[0].simd_ge(0).to_bitmask() | margins[1].simd_ge(0).to_bitmask() << 16;
                let flip_candidates = (are_on ^ were_on) & unvisited;
                if flip_candidates == 0 {
                    break;
                }
                let i = flip_candidates.trailing_zeros() as usize % CHUNK_SIZE;
                let old_state = (were_on >> i & 1) as usize;
                unvisited &= flip_candidates ^ flip_candidates.wrapping_neg();
                let is_close = (fields[chunk].0[i] - thresholds[i]).abs() <= 2 * tolerance;
                if is_close
                    && usize::from(compute_exact_field(first_unit + i, values) >= noise[i])
                        == old_state
                {
                    continue;
                }
                let (row, sign) = (
                    &fixed_couplings.rows[(first_unit + i) * chunk_count..][..chunk_count],
                    i32x16::splat(simd, -(old_state as i32)),
                );
                for h in 0..2 {
                    margins[h] = (margins[h] - sign) + (load_half(&row[chunk].0, h) ^ sign);
                }
                values[first_unit + i] = levels[1 - old_state];
                for (fields, row) in fields.iter_mut().zip(row) {
                    for h in 0..2 {
                        ((load_half(&fields.0, h) - sign) + (load_half(&row.0, h) ^ sign))
                            .store_slice(&mut fields.0[16 * h..][..16]);
                    }
                }
            }
        }
    }
);

plain_kernel!(
    /// Resamples the bits of `out` (a multiple of 8 words) that are set in the mask `free`. A bit with `k` of
    /// its four `neighbours` set is set with probability `probabilities[k] / 2⁶⁴`.
    ///
    /// Each bit compares a random number with its probability from the most significant binary digit down.
    /// Each digit decides half of the undecided bits.
    pub(crate) fn resample_bits(
        simd: S,
        neighbours: [&[u64]; 4],
        probabilities: [u64; 5],
        free: &[u64],
        seeds: &mut Seeds,
        out: &mut [u64],
    ) {
        let (mut streams, zero) = (Streams::new(simd, seeds), u64x8::splat(simd, 0));
        for (index, out) in out.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let [a, b, c, d] =
                unrolled!(4, |k| u64x8::from_slice(simd, &neighbours[k][8 * index..][..8]));
            let (odd, all) = (a ^ b ^ c ^ d, a & b & c & d);
            let two = (a & b) ^ (c & d) ^ ((a ^ b) & (c ^ d));
            let count_masks = [!(a | b | c | d), odd & !two, two & !odd, odd & two, all];
            let mut undecided = u64x8::from_slice(simd, &free[8 * index..][..8]);
            let mut result = u64x8::from_slice(simd, out) & !undecided;
            for digit in (0..64).rev() {
                let mut probability_digits = zero;
                for k in 0..5 {
                    if probabilities[k] >> digit & 1 == 1 {
                        probability_digits |= count_masks[k];
                    }
                }
                let differs = (streams.next() ^ probability_digits) & undecided;
                (result, undecided) =
                    (result | (differs & probability_digits), undecided ^ differs);
                if digit < 55 && undecided.simd_eq(zero).all_true() {
                    break;
                }
            }
            result.store_slice(out);
        }
        streams.save(seeds);
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{
        assert_values, create_seeds, create_vector, draw_uniforms, draw_words, get_value,
        kernel_test, sum_over,
    };

    kernel_test!(noise_matches_quantile_functions, |n, d, k| {
        let (mut out, uniforms) = (vec![T::of(0.0); 16 * d], draw_uniforms::<T>(16 * d));
        fill_logistic(&mut create_seeds(), T::of(1.5), &mut out);
        assert_values::<T>(&out, 16 * d, |i| 1.5 * (uniforms[i].ln() - (-uniforms[i]).ln_1p()));
        fill_gumbel(&mut create_seeds(), T::of(1.5), &mut out);
        assert_values::<T>(&out, 16 * d, |i| -1.5 * (-uniforms[i].ln()).ln());
    });

    kernel_test!(dense_sweep_matches_sequential_updates, |n, d, k| {
        let length = n.next_multiple_of(CHUNK_SIZE);
        let get_coupling = |i, j| if i == j || i >= n { 0.0 } else { get_value(i + j, i * j) };
        let compute_field =
            |i: usize, values: &[T]| T::of(sum_over(n, |j| get_coupling(i, j) * values[j].f64()));
        let create_chunks = |entry: &dyn Fn(usize) -> i32| {
            let create_chunk = |first| FixedPointChunk(std::array::from_fn(|i| entry(first + i)));
            Vec::from_iter((0..length).step_by(CHUNK_SIZE).map(create_chunk))
        };
        // The small scale makes rounding errors large, so that the exact field decides many units.
        for (off, scale) in [(0.0, 1e6), (-1.0, 1e6), (0.0, 3.3)] {
            let quantize = |x: f64| (x * scale).round() as i32;
            let get_increment = |i, j| quantize((1.0 - off) * get_coupling(i, j));
            let create_fields = |values: &[T]| {
                create_chunks(&|i| {
                    let on_units = (0..n).filter(|&j| values[j].f64() == 1.0);
                    quantize(off * sum_over(n, |j| get_coupling(i, j)))
                        + on_units.map(|j| get_increment(i, j)).sum::<i32>()
                })
            };
            let rows = (0..n).flat_map(|j| create_chunks(&|i| get_increment(i, j))).collect();
            let (levels, noise) =
                ([off, 1.0].map(T::of), create_vector::<T>(length, |i| get_value(i, 2)));
            let mut values = Vec::from_iter((0..length).map(|i| levels[usize::from(i % 3 == 1)]));
            let (mut fields, mut expected) = (create_fields(&values), values.clone());
            for i in 0..n {
                expected[i] = levels[usize::from(compute_field(i, &expected) >= noise[i])];
            }
            let couplings = FixedPointCouplings { rows, scale };
            sweep_dense(&couplings, levels, &noise, &mut fields, &mut values, &compute_field);
            assert_eq!(values, expected);
            assert!(fields.iter().zip(create_fields(&expected)).all(|(a, b)| a.0 == b.0));
        }
    });

    #[test]
    fn resampled_bits_match_integer_comparisons() {
        let words = draw_words(3 * 64 * 8);
        let [a, b, c, d, free, initial] = std::array::from_fn(|k| &words[1000 + 24 * k..][..24]);
        let probabilities = [0, u64::MAX / 7, u64::MAX / 3, u64::MAX / 5 * 4, u64::MAX];
        let (mut out, mut expected, mut offset) = (initial.to_vec(), initial.to_vec(), 0);
        resample_bits([a, b, c, d], probabilities, free, &mut create_seeds(), &mut out);
        for first in [0, 8, 16] {
            // Eight words consume at least 10 digits, and as many as their longest comparison needs.
            let mut digit_count = 10;
            for (i, bit) in (first..first + 8).flat_map(|i| (0..64).map(move |bit| (i, bit))) {
                if free[i] >> bit & 1 == 1 {
                    let count: u64 = [a, b, c, d].iter().map(|x| x[i] >> bit & 1).sum();
                    let digits = (0..64).map(|k| words[offset + 8 * k + i % 8] >> bit & 1);
                    let (draw, probability) =
                        (digits.fold(0, |x, digit| x << 1 | digit), probabilities[count as usize]);
                    expected[i] = expected[i] & !(1 << bit) | u64::from(draw < probability) << bit;
                    digit_count =
                        digit_count.max((draw ^ probability).leading_zeros() as usize + 1);
                }
            }
            offset += 8 * digit_count;
        }
        assert_eq!(out, expected);
    }
}
