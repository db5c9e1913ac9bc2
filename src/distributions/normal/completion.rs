//! The missing values of a correlated normal, given the others.
//!
//! With `Λ` the precision and `m` the missing columns, they have covariance `Λₘₘ⁻¹` and mean
//! `μₘ - Λₘₘ⁻¹ Λₘₒ (xₒ - μₒ)`. So only a matrix the size of the missing values is factorized.

use std::sync::Arc;

use nalgebra::DMatrix;

use super::factor;
use crate::family::Imputer;
use crate::family::batch::{Block, Kernel, MissingPatternCache};
use crate::numeric::linalg::{cholesky, dot, solve_factored};
use crate::numeric::special::HALF_LN_TAU;
use crate::numeric::{Buffer, Real, zeros};
use crate::simd::elementwise::count_missing_values;

/// The conditional distribution of the `missing` columns, except its mean, which depends on the row.
struct MissingConditional {
    missing: Vec<usize>,
    /// The Cholesky factor of `Λₘₘ`. `covariance` is `Λₘₘ⁻¹`.
    lower: Buffer,
    covariance: DMatrix<f64>,
    /// Minus the log-density at the mean.
    log_volume: f64,
}

/// Imputes the missing values of rows under one normal distribution.
struct Completion {
    mean: Vec<f64>,
    precision: DMatrix<f64>,
    patterns: MissingPatternCache<MissingConditional>,
}

impl Completion {
    fn new(mean: &[f64], lower: &[f64]) -> Self {
        let precision = factor::inverse(lower, mean.len());
        Self { mean: mean.to_vec(), precision, patterns: MissingPatternCache::default() }
    }

    /// The conditional distribution of the NaN entries of `x`, cached by their pattern.
    fn get_conditional(&mut self, x: &[f64]) -> Arc<MissingConditional> {
        let (d, precision) = (x.len(), self.precision.as_slice());
        self.patterns.of(x, |missing| {
            let m = missing.len();
            let mut lower: Buffer = (0..m * m)
                .map(|index| precision[missing[index / m] * d + missing[index % m]])
                .collect();
            if cholesky(&mut lower, m, 0.0).is_err() {
                lower.fill(f64::NAN);
            }
            let log_volume = 2.0 * HALF_LN_TAU * m as f64 - factor::log_normalizer(&lower, m);
            (
                MissingConditional {
                    missing: missing.to_vec(),
                    covariance: factor::inverse(&lower, m),
                    lower,
                    log_volume,
                },
                2 * m * m,
            )
        })
    }

    /// Writes the conditional mean into the missing values of `x`. `deviation` is scratch of the same length.
    fn complete(&mut self, x: &mut [f64], deviation: &mut [f64]) -> Arc<MissingConditional> {
        let (d, conditional) = (x.len(), self.get_conditional(x));
        (deviation.iter_mut().zip(&*x).zip(&self.mean))
            .for_each(|((out, x), mean)| *out = if x.is_nan() { 0.0 } else { x - mean });
        conditional
            .missing
            .iter()
            .for_each(|&j| x[j] = dot(&self.precision.as_slice()[j * d..][..d], deviation));
        let shift = &mut deviation[..conditional.missing.len()];
        shift.iter_mut().zip(&conditional.missing).for_each(|(shift, &j)| *shift = x[j]);
        solve_factored(&conditional.lower, shift);
        (conditional.missing.iter().zip(&*shift))
            .for_each(|(&j, shift)| x[j] = self.mean[j] - shift);
        conditional
    }
}

/// The [`Imputer`] of the normal with this `mean` and the Cholesky factor `lower` of its covariance.
pub(crate) fn imputer<'a>(mean: &'a [f64], lower: &'a [f64]) -> Imputer<'a> {
    let (mut completion, log_normalizer) =
        (Completion::new(mean, lower), factor::log_normalizer(lower, mean.len()));
    Box::new(move |x, variance| {
        let mut log_volume = 0.0;
        if x.iter().any(|x| x.is_nan()) {
            let conditional = completion.complete(x, &mut zeros(x.len()));
            (conditional.missing.iter().enumerate())
                .for_each(|(i, &j)| variance[j] = conditional.covariance[(i, i)]);
            log_volume = conditional.log_volume;
        }
        log_volume - factor::compute_half_squared_distance(lower, mean, x) - log_normalizer
    })
}

/// The kernel of one distribution on rows with missing values. It imputes conditional means, runs the kernel
/// for complete rows, and corrects the scores and sums for the conditional covariance.
pub(crate) struct Completed<T: Real> {
    completion: Completion,
    column: usize,
    kernel: Box<dyn Kernel<T>>,
    /// Whether the sums include the outer products.
    has_outer_products: bool,
    /// The distribution's columns of the current block, after imputation, and then `missing_counts`.
    x: Block<T>,
    /// Each row's number of missing values.
    missing_counts: Vec<T>,
    incomplete_rows: Vec<(usize, Arc<MissingConditional>)>,
}

impl<T: Real> Completed<T> {
    /// `kernel` reads from column 0.
    pub fn new(
        column: usize,
        mean: &[f64],
        lower: &[f64],
        kernel: Box<dyn Kernel<T>>,
        has_outer_products: bool,
    ) -> Self {
        let completion = Completion::new(mean, lower);
        Self {
            completion,
            column,
            kernel,
            has_outer_products,
            x: Block::default(),
            missing_counts: Vec::new(),
            incomplete_rows: Vec::new(),
        }
    }
}

impl<T: Real> Kernel<T> for Completed<T> {
    fn load(&mut self, x: &Block<T>) {
        let d = self.completion.mean.len();
        let (mut row, mut scratch) = (zeros::<f64>(d), zeros::<f64>(d));
        let (row, scratch) = (&mut row[..], &mut scratch[..]);
        self.x.reshape(x.rows(), d + 1);
        (0..d).for_each(|j| self.x.column_mut(j).copy_from_slice(x.column(self.column + j)));
        self.incomplete_rows.clear();
        count_missing_values(&self.x, 0..d, &mut self.missing_counts);
        self.x.column_mut(d).copy_from_slice(&self.missing_counts);
        let (values, stride) = self.x.values_mut();
        for i in (0..x.padded_rows()).filter(|&i| self.missing_counts[i] > T::of(0.0)) {
            row.iter_mut()
                .zip(values[i..].iter().step_by(stride))
                .for_each(|(out, x)| *out = x.f64());
            let conditional = self.completion.complete(row, scratch);
            conditional.missing.iter().for_each(|&j| values[j * stride + i] = T::of(row[j]));
            self.incomplete_rows.push((i, conditional));
        }
        self.kernel.load(&self.x);
    }

    fn score(&mut self, _: &Block<T>, out: &mut Block<T>) {
        self.kernel.score(&self.x, out);
        (self.incomplete_rows.iter())
            .for_each(|(i, conditional)| out.column_mut(0)[*i] += T::of(conditional.log_volume));
    }

    fn accumulate(&mut self, _: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        self.kernel.accumulate(&self.x, weights, sums);
        for (row, conditional) in self.incomplete_rows.iter().filter(|_| self.has_outer_products) {
            let products = &mut sums[self.completion.mean.len()..];
            let weight = weights.column(0)[*row].f64();
            for (a, &i) in conditional.missing.iter().enumerate() {
                for (b, &j) in conditional.missing[..=a].iter().enumerate() {
                    products[i * (i + 1) / 2 + j] += weight * conditional.covariance[(b, a)];
                }
            }
        }
    }
}
