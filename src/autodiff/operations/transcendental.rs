//! Vector kernels for the values and derivatives of the exponential, the logarithm and their relatives.

use crate::linalg::vector::add_scaled;
use crate::numeric::special::{logistic, softplus};
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;
use crate::simd::math::{RUN, exp_run, ln_run, reciprocals};
use crate::simd::tile::{load_run, store_run, unrolled};

/// The magnitude up to which `exp_run` gives a normal number.
const MAX_EXPONENT: f64 = 700.0;

/// The length of a run of the widest vectors.
const MAX_RUN_LENGTH: usize = 8 * RUN;

type Run<S> = [Lanes<f64, S>; RUN];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transcendental {
    Exp,
    Ln,
    Softplus,
    Logistic,
}

impl Transcendental {
    /// The value and the derivative at any `x`.
    fn evaluate(self, x: f64) -> [f64; 2] {
        match self {
            Self::Exp => [x.exp(); 2],
            Self::Ln => [x.ln(), x.recip()],
            Self::Softplus => [softplus(x), logistic(x)],
            Self::Logistic => [logistic(x), logistic(x) * logistic(-x)],
        }
    }

    /// Replaces each element of a row-major `matrix` by the derivative there, and adds the values in each column
    /// to `sums`. The number of columns is a multiple of 8.
    pub fn add_column_sums(self, matrix: &mut [f64], sums: &mut [f64]) {
        if self == Self::Softplus {
            return add_softplus_sums(matrix, sums);
        }
        with_scratch([matrix.len(); 2], |[x, values]| {
            x.copy_from_slice(matrix);
            self.write(x, values, matrix);
            values.chunks_exact(sums.len()).for_each(|row| add_scaled(sums, 1.0, row));
        });
    }

    /// Returns the sum of the values at `x`, and writes the `derivatives`.
    pub fn write_sum(self, x: &[f64], derivatives: &mut [f64]) -> f64 {
        let (length, mut sums, mut values) = (x.len() / 8 * 8, [0.0; 8], [0.0; 8]);
        derivatives[..length].copy_from_slice(&x[..length]);
        self.add_column_sums(&mut derivatives[..length], &mut sums);
        self.write(&x[length..], &mut values[..x.len() - length], &mut derivatives[length..]);
        sums.iter().chain(&values).sum()
    }

    /// Writes the value and the derivative at each element of `x`.
    pub fn write(self, x: &[f64], values: &mut [f64], derivatives: &mut [f64]) {
        if x.len() >= 4 {
            return write_runs(self, x, values, derivatives);
        }
        for index in 0..x.len() {
            [values[index], derivatives[index]] = self.evaluate(x[index]);
        }
    }
}

/// Whether all of `x` lie between `low` and `high`.
#[inline(always)]
fn is_within(x: &[f64], low: f64, high: f64) -> bool {
    x.iter().fold(true, |is_valid, &x| is_valid & (x >= low) & (x <= high))
}

/// `e^-|x|`, the reciprocal of 1 plus that, and the logistic function of `x`.
#[inline(always)]
fn compute_logistic<S: Simd>(simd: S, x: Run<S>) -> [Run<S>; 3] {
    let one = splat::<S, f64>(simd, 1.0);
    let tail = exp_run::<S, f64, RUN>(unrolled!(RUN, |i| (-x[i].abs()).max(-MAX_EXPONENT)));
    let inverse = reciprocals::<S, f64, RUN>(unrolled!(RUN, |i| tail[i] + one));
    [tail, inverse, unrolled!(RUN, |i| x[i].simd_ge(0.0).select(one, tail[i]) * inverse[i])]
}

plain_kernel!(
    /// `Transcendental::write` in vectors, except for runs that are outside the range of the vector formulas.
    fn write_runs(
        simd: S,
        function: Transcendental,
        x: &[f64],
        values: &mut [f64],
        derivatives: &mut [f64],
    ) {
        let (run_length, one) = (RUN * lanes::<S, f64>(), splat::<S, f64>(simd, 1.0));
        let (low, high) = match function {
            Transcendental::Ln => (f64::MIN_POSITIVE, f64::MAX),
            _ => (-MAX_EXPONENT, MAX_EXPONENT),
        };
        let mut padded = [1.0; MAX_RUN_LENGTH];
        for start in (0..x.len()).step_by(run_length) {
            let length = run_length.min(x.len() - start);
            if length < run_length {
                padded[..length].copy_from_slice(&x[start..]);
            }
            let source =
                if length < run_length { &padded[..run_length] } else { &x[start..][..run_length] };
            if !is_within(source, low, high) {
                for index in start..start + length {
                    [values[index], derivatives[index]] = function.evaluate(x[index]);
                }
                continue;
            }
            let x = load_run::<S, f64, RUN>(simd, source, 0);
            let results = match function {
                Transcendental::Exp => [exp_run::<S, f64, RUN>(x); 2],
                Transcendental::Ln => [ln_run::<S, f64, RUN>(x), unrolled!(RUN, |i| one / x[i])],
                Transcendental::Logistic | Transcendental::Softplus => {
                    let [tail, inverse, logistic] = compute_logistic::<S>(simd, x);
                    if function == Transcendental::Logistic {
                        [logistic, unrolled!(RUN, |i| tail[i] * inverse[i] * inverse[i])]
                    } else {
                        // The last term restores the digits of `tail` that adding 1 rounds off.
                        let sum = unrolled!(RUN, |i| tail[i] + one);
                        let log = ln_run::<S, f64, RUN>(sum);
                        let error: Run<S> = unrolled!(RUN, |i| tail[i] - (sum[i] - one));
                        let log = unrolled!(RUN, |i| error[i].mul_add(inverse[i], log[i]));
                        [unrolled!(RUN, |i| x[i].max(0.0) + log[i]), logistic]
                    }
                }
            };
            for (run, out) in results.into_iter().zip([&mut *values, &mut *derivatives]) {
                if length == run_length {
                    store_run::<S, f64, RUN>(run, out, start);
                } else {
                    store_run::<S, f64, RUN>(run, &mut padded, 0);
                    out[start..].copy_from_slice(&padded[..length]);
                }
            }
        }
    }
);

plain_kernel!(
    /// `Transcendental::add_column_sums` for softplus. The terms `log(1 + e^-|x|)` are summed as the logarithm
    /// of a product, which is kept as its excess over 1.
    fn add_softplus_sums(simd: S, matrix: &mut [f64], sums: &mut [f64]) {
        /// Each factor is at most 2, so a product of this many is finite.
        const BLOCK_ROW_COUNT: usize = 960;
        let (stride, zero) = (sums.len(), splat::<S, f64>(simd, 0.0));
        for block in matrix.chunks_mut(BLOCK_ROW_COUNT * stride) {
            for column in vectors::<S, f64>(stride) {
                let (mut excess, mut positive_sum) = (zero, zero);
                for rows in block.chunks_mut(RUN * stride) {
                    let x = unrolled!(RUN, |i| match rows.get(i * stride + column..) {
                        Some(row @ [_, ..]) => load::<S, f64>(simd, row, 0),
                        _ => zero - MAX_EXPONENT,
                    });
                    let [tail, _, logistic] = compute_logistic::<S>(simd, x);
                    // A NaN in `x` passes through these selections.
                    let positive = unrolled!(RUN, |i| x[i].simd_lt(0.0).select(zero, x[i]));
                    positive_sum += (positive[0] + positive[1]) + (positive[2] + positive[3]);
                    let pairs =
                        unrolled!(2, |i| tail[i].mul_add(tail[i + 2], tail[i] + tail[i + 2]));
                    let product = pairs[0].mul_add(pairs[1], pairs[0] + pairs[1]);
                    excess = excess.mul_add(product, excess + product);
                    for i in 0..RUN {
                        if let Some(row @ [_, ..]) = rows.get_mut(i * stride + column..) {
                            store::<S, f64>(logistic[i], row, 0);
                        }
                    }
                }
                let sum = excess + 1.0;
                let log = ln_run::<S, f64, 1>([sum])[0] + (excess - (sum - 1.0)) / sum;
                store::<S, f64>(
                    load::<S, f64>(simd, sums, column) + (log + positive_sum),
                    sums,
                    column,
                );
            }
        }
    }
);
