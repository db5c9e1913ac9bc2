//! The log-probabilities of counts whose variance is too large for a lookup table.

use crate::family::batch::ColumnFormula;
use crate::numeric::Real;
use crate::numeric::special::HALF_LN_TAU;
use crate::simd::column::{map, mask_with_nan};
use crate::simd::dispatch::*;
use crate::simd::math::{excess_over_ln, ln_normal};

/// From this variance on, the formula is used instead of a lookup table.
pub(super) const MAX_TABULATED_VARIANCE: f64 = 1e4;

/// The Poisson log-probability of a count `x` at `rate`. With `complement = [total, other_rate, offset]`,
/// it adds `offset` and the Poisson log-probability of `total - x` at `other_rate`, as a binomial needs.
pub(super) fn formula<T: Real>(rate: f64, complement: Option<[f64; 3]>) -> ColumnFormula<T> {
    Box::new(move |x, out| score(x, rate, complement, out))
}

/// The saddle-point form of the Poisson log-probability, for integer `x` from 300 up, and otherwise NaN.
#[inline(always)]
fn log_poisson<S: Simd, T: Real>(x: Lanes<T, S>, rate: f64) -> Lanes<T, S> {
    let (reciprocal, rate) = (x.recip(), T::of(rate));
    let deviance =
        x * excess_over_ln::<S, T>((-x + rate) * reciprocal, ln_normal::<S, T>(reciprocal * rate));
    let stirling = (reciprocal * reciprocal).mul_add(T::of(-1.0 / 360.0), T::of(1.0 / 12.0));
    let stirling_terms =
        ln_normal::<S, T>(x).mul_add(T::of(0.5), stirling.mul_add(reciprocal, T::of(HALF_LN_TAU)));
    let is_large_count =
        x.simd_ge(T::of(300.0)) & x.simd_le(T::of(super::MAX_COUNT)) & x.simd_eq(x.floor());
    mask_with_nan::<S, T>(is_large_count, -(deviance + stirling_terms))
}

kernel!(
    fn score(simd: S, x: &[T], rate: f64, complement: Option<[f64; 3]>, out: &mut [T]) -> bool {
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| match complement {
                None => log_poisson::<S, T>(x, rate),
                Some([total, other_rate, offset]) => {
                    log_poisson::<S, T>(x, rate)
                        + log_poisson::<S, T>(-x + T::of(total), other_rate)
                        + T::of(offset)
                }
            },
        )
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_scores, create_vector, kernel_test, sum_over};

    kernel_test!(score_matches_poisson_and_binomial_products, |n, d, k| {
        let log_poisson =
            |x: f64, rate: f64| sum_over(x as usize, |j| (rate / (j + 1) as f64).ln()) - rate;
        let x = create_vector::<T>(n, |i| (300 + 3 * i) as f64);
        assert_scores(
            x.clone(),
            &[299.0, 400.5],
            |x, out| score(x, 400.0, None, out),
            |x| log_poisson(x, 400.0),
        );
        let complement = Some([1000.0, 600.0, -log_poisson(1000.0, 1000.0)]);
        let log_binomial = |x: f64| {
            let log_coefficient =
                sum_over(x as usize, |j| ((1000 - j) as f64 / (j + 1) as f64).ln());
            log_coefficient + x * 0.4_f64.ln() + (1000.0 - x) * 0.6_f64.ln()
        };
        assert_scores(x, &[701.0], |x, out| score(x, 400.0, complement, out), log_binomial);
    });
}
