//! Columns of independent 0/1 units, from their log-odds.
//!
//! Each column is one chain's units, padded to whole vectors.

use crate::simd::dispatch::*;
use crate::simd::math::{exp_above, ln_normal, select_by_precision};
use crate::simd::noise::{Seeds, fill_from};

/// Log-odds large enough that the probability rounds to exactly 1.
pub(crate) const SATURATED_LOG_ODDS: f64 = 1e30;

/// `e^-|x|`, or zero where later products with it could be subnormal.
#[inline(always)]
fn exp_negative_abs<S: Simd, T: Real>(x: Lanes<T, S>) -> Lanes<T, S> {
    exp_above::<S, T>(-x.abs(), T::of(select_by_precision::<T, _>(-660.0, -60.0)))
}

/// The first `count` units of `column`, padded to whole vectors with log-odds of probability 0.
#[inline(always)]
fn pad_column<S: Simd, T: Real>(column: &mut [T], count: usize) -> &mut [T] {
    let column = &mut column[..count.next_multiple_of(lanes::<S, T>())];
    column[count..].fill(T::of(-SATURATED_LOG_ODDS));
    column
}

kernel!(
    /// Replaces log-odds by probabilities.
    pub(crate) fn activate(simd: S, column: &mut [T], count: usize) {
        for values in pad_column::<S, T>(column, count).chunks_exact_mut(lanes::<S, T>()) {
            let (x, one) = (load::<S, T>(simd, values, 0), constant::<S, T>(simd, 1.0));
            let minority_odds = exp_negative_abs::<S, T>(x);
            (x.simd_lt(T::of(0.0)).select(minority_odds, one) / (one + minority_odds))
                .store_slice(values);
        }
    }
);

kernel!(
    /// Replaces log-odds by draws, which it also writes as `bits`.
    pub(crate) fn sample_from_log_odds(
        simd: S,
        column: &mut [T],
        count: usize,
        seeds: &mut Seeds,
        bits: &mut [u64],
    ) {
        let (zero, one, mut noise) =
            (constant::<S, T>(simd, 0.0), constant::<S, T>(simd, 1.0), [T::of(0.0); 256]);
        let lane_count = lanes::<S, T>();
        for (values, bits) in
            pad_column::<S, T>(column, count).chunks_mut(256).zip(bits.chunks_mut(4))
        {
            fill_from::<S, T>(simd, seeds, &mut noise[..values.len().next_multiple_of(16)]);
            for ((values, noise), word) in values.chunks_mut(64).zip(noise.chunks(64)).zip(bits) {
                *word = 0;
                for (v, (values, noise)) in values
                    .chunks_exact_mut(lane_count)
                    .zip(noise.chunks_exact(lane_count))
                    .enumerate()
                {
                    let (x, u) = (load::<S, T>(simd, values, 0), load::<S, T>(simd, noise, 0));
                    let minority_odds = exp_negative_abs::<S, T>(x);
                    // The less likely value has the probability `minority_odds / (1 + minority_odds)`.
                    let is_on =
                        u.mul_add(minority_odds, u).simd_lt(minority_odds) ^ x.simd_ge(zero);
                    is_on.select(one, zero).store_slice(values);
                    *word |= is_on.to_bitmask() << (v * lane_count);
                }
            }
        }
    }
);

kernel!(
    /// Writes the units that are 1 as `bits`, and returns whether the others are all 0.
    pub(crate) fn mark_ones(simd: S, column: &mut [T], count: usize, bits: &mut [u64]) -> bool {
        let (lane_count, mut non_binary_mask) = (lanes::<S, T>(), 0);
        let column = &mut column[..count.next_multiple_of(lane_count)];
        column[count..].fill(T::of(0.0));
        for (values, word) in column.chunks(64).zip(bits) {
            *word = 0;
            for (v, values) in values.chunks_exact(lane_count).enumerate() {
                let x = load::<S, T>(simd, values, 0);
                *word |= x.simd_eq(T::of(1.0)).to_bitmask() << (v * lane_count);
                non_binary_mask |= (!(x.simd_eq(T::of(1.0)) | x.simd_eq(T::of(0.0)))).to_bitmask();
            }
        }
        non_binary_mask == 0
    }
);

kernel!(
    /// `Σ log(1 + eˣ)` over the units.
    pub(crate) fn sum_softplus(simd: S, column: &mut [T], count: usize) -> f64 {
        let mut total = 0.0;
        // No factor exceeds 2, so 64 can be multiplied without overflow before one logarithm.
        for chunk in pad_column::<S, T>(column, count).chunks(64 * lanes::<S, T>()) {
            let (mut sum, mut product) = (constant::<S, T>(simd, 0.0), constant::<S, T>(simd, 1.0));
            for values in chunk.chunks_exact(lanes::<S, T>()) {
                let x = load::<S, T>(simd, values, 0);
                (sum, product) = (
                    sum + x.max(T::of(0.0)),
                    product.mul_add(exp_negative_abs::<S, T>(x), product),
                );
            }
            total +=
                (sum + ln_normal::<S, T>(product)).as_slice().iter().map(|x| x.f64()).sum::<f64>();
        }
        total
    }
);

kernel!(
    /// Replaces probabilities by draws.
    pub(crate) fn sample_from_probabilities(simd: S, values: &mut [T], seeds: &mut Seeds) {
        let mut noise = [T::of(0.0); 256];
        for values in values.chunks_mut(256) {
            fill_from::<S, T>(simd, seeds, &mut noise[..values.len()]);
            values
                .iter_mut()
                .zip(&noise)
                .for_each(|(value, &u)| *value = if u < *value { T::of(1.0) } else { T::of(0.0) });
        }
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{
        assert_values, create_seeds, create_vector, draw_uniforms, get_value, kernel_test, sum_over,
    };

    fn get_log_odds(i: usize) -> f64 {
        get_value(i, 0) * if i % 13 == 5 { 500.0 } else { 3.0 }
    }

    fn get_probability(i: usize) -> f64 {
        1.0 / (1.0 + (-get_log_odds(i)).exp())
    }

    kernel_test!(probabilities_and_softplus_match_formulas, |n, d, k| {
        let mut column = create_vector::<T>(n * k + 16, get_log_odds);
        let expected = sum_over(n * k, |i| get_log_odds(i).exp().ln_1p());
        assert_values::<T>(&[sum_softplus(&mut column.clone(), n * k)], 1, |_| expected);
        activate(&mut column, n * k);
        assert_values::<T>(&column, n * k, get_probability);
    });

    kernel_test!(draws_and_bits_match_uniform_thresholds, |n, d, k| {
        let (count, uniforms) = (n * k, draw_uniforms::<T>(n * k));
        let mut values = create_vector::<T>(count, get_probability);
        sample_from_probabilities(&mut values, &mut create_seeds());
        assert_values::<T>(&values, count, |i| f64::from(uniforms[i] < get_probability(i)));
        // A uniform draw below the probability of the less likely value selects that value.
        let is_on = |i: usize| match get_probability(i) {
            probability if probability < 0.5 => uniforms[i] < probability,
            probability => uniforms[i] >= 1.0 - probability,
        };
        let mut expected_bits = vec![0; count.div_ceil(64)];
        (0..count).for_each(|i| expected_bits[i / 64] |= u64::from(is_on(i)) << (i % 64));
        let mut column = create_vector::<T>(count + 16, get_log_odds);
        let mut bits = vec![u64::MAX; expected_bits.len()];
        sample_from_log_odds(&mut column, count, &mut create_seeds(), &mut bits);
        assert_values::<T>(&column, count, |i| f64::from(is_on(i)));
        assert_eq!(bits, expected_bits);
        bits.fill(u64::MAX);
        column[count..].fill(T::of(0.5));
        assert!(mark_ones(&mut column, count, &mut bits));
        assert_eq!(bits, expected_bits);
        column[count - 1] = T::of(0.5);
        assert!(!mark_ones(&mut column, count, &mut bits));
    });
}
