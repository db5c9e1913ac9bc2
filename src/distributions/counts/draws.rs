//! Drawing counts.

use rand::{Rng, RngExt};
use rand_distr::{Exp1, Open01};

use super::summation::UnimodalFunction;
use crate::numeric::Buffer;
use crate::simd::noise::fill_uniform;

/// Fills `out` with `offset` plus indices drawn in proportion to the exponentials of `log_weights`, whose
/// maximum must be near 0.
pub(super) fn sample_indices<R: Rng + ?Sized>(
    offset: f64,
    log_weights: impl Iterator<Item = f64>,
    rng: &mut R,
    out: &mut [f64],
) {
    let mut total = 0.0;
    let running_total = |log: f64| {
        total += log.exp();
        total
    };
    let cumulative: Buffer = log_weights.map(running_total).collect();
    let search =
        |threshold: f64| cumulative.partition_point(|&partial_sum| partial_sum < threshold);
    fill_uniform(rng, out);
    if out.len() < 64 {
        return out.iter_mut().for_each(|draw| *draw = offset + search(*draw * total) as f64);
    }
    // Guide table: the index at which the linear search starts, for each equal-probability bucket.
    let bucket_count = (16 * cumulative.len()).min(out.len() / 16).next_power_of_two();
    let guide_table: Vec<u32> =
        (0..bucket_count).map(|i| search(i as f64 / bucket_count as f64 * total) as u32).collect();
    for draw in out {
        let (mut index, threshold) =
            (guide_table[(*draw * bucket_count as f64) as u32 as usize], *draw * total);
        while cumulative[index as usize] < threshold {
            index += 1;
        }
        *draw = offset + f64::from(index);
    }
}

impl<F: Fn(f64) -> f64> UnimodalFunction<F> {
    /// Fills `out` by inversion from a table of all but 1e-19 of the mass. Returns `false`, without
    /// drawing, if `out` is too short to amortize the table.
    pub fn draw_from_table<R: Rng + ?Sized>(&self, rng: &mut R, out: &mut [f64]) -> bool {
        if out.len() < 128 {
            return false;
        }
        let (left_extent, right_extent, log_mode) =
            (self.find_extent(-1.0, 50.0), self.find_extent(1.0, 50.0), (self.log)(self.mode));
        let (min_count, length) = (self.mode - left_extent + 1.0, left_extent + right_extent - 1.0);
        let is_worthwhile = length <= out.len() as f64 / 2.0;
        if is_worthwhile {
            sample_indices(
                min_count,
                (0..length as u32).map(|i| (self.log)(min_count + f64::from(i)) - log_mode),
                rng,
                out,
            );
        }
        is_worthwhile
    }

    /// Fills `out` by rejection sampling. The logarithm must be concave. The envelope is flat around the
    /// mode, and in the tails follows the chord from the mode, which by concavity is an upper bound.
    pub fn draw_log_concave<R: Rng + ?Sized>(&self, rng: &mut R, out: &mut [f64]) {
        let log_mode = (self.log)(self.mode);
        if !log_mode.is_finite() {
            // Callers report this as an overflow.
            return out.fill(f64::NAN);
        }
        let log_ratio = |x: f64| {
            if (0.0..=self.last).contains(&x) {
                (self.log)(x) - log_mode
            } else {
                f64::NEG_INFINITY
            }
        };
        // (direction, distance to the tail, decrease of the logarithm per step, the tail's mass).
        let tails = [-1.0, 1.0].map(|sign| {
            let extent = self.find_extent(sign, 1.0);
            let decay_rate = -log_ratio(self.mode + sign * extent) / extent;
            (sign, extent, decay_rate, (-decay_rate * extent).exp() / -(-decay_rate).exp_m1())
        });
        let flat_mass = tails[0].1 + tails[1].1 - 1.0;
        out.fill_with(|| {
            loop {
                let threshold =
                    rng.sample::<f64, _>(Open01) * (flat_mass + tails[0].3 + tails[1].3);
                let (x, log_envelope) = if threshold < flat_mass {
                    (self.mode - tails[0].1 + 1.0 + threshold.floor(), 0.0)
                } else {
                    let (sign, extent, decay_rate, _) =
                        tails[usize::from(threshold > flat_mass + tails[0].3)];
                    let steps = extent + (rng.sample::<f64, _>(Exp1) / decay_rate).floor();
                    (self.mode + sign * steps, -decay_rate * steps)
                };
                if log_ratio(x) - log_envelope >= -rng.sample::<f64, _>(Exp1) {
                    break x;
                }
            }
        });
    }
}
