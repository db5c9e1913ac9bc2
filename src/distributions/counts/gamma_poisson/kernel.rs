//! The E step on one block, from lookup tables for small counts and asymptotic series for large ones.

use super::compute_log_probability;
use crate::distributions::latent_scale::{CountTerms, ExposureTerms, VectorTerms};
use crate::family::batch::{Block, ColumnFormula, Kernel, create_table_scorer};
use crate::numeric::linalg::add_scaled;
use crate::numeric::special::{HALF_LN_TAU, ln_gamma_excess};
use crate::simd::dispatch::*;
use crate::simd::elementwise::{add_constant, add_times, fill, multiply, weighted_sum};
use crate::simd::math::{excess_over_ln, ln};

/// From this count on, two terms of each asymptotic series are exact to working precision.
const MIN_LARGE_COUNT: f64 = 1024.0;

/// The log-probability of `count` if `order` is 0, and otherwise its derivative of that order in the dispersion.
fn compute_derivative(terms: &CountTerms, mean: f64, order: usize, count: f64) -> f64 {
    match order.checked_sub(1) {
        None => compute_log_probability(terms, mean, count),
        Some(index) => {
            terms.compute_derivatives(count)[index]
                + ExposureTerms::new(terms, count, mean).derivatives[index]
        }
    }
}

/// The kernel of one distribution.
pub(super) struct GammaPoissonKernel<T: Real> {
    column: usize,
    p: [f64; 3],
    terms: CountTerms,
    /// `compute_derivative` of each order, for small counts.
    tables: [ColumnFormula<T>; 3],
    /// The same by the series, and then the counts. They are those of the current block if `has_series`.
    series: Block<f64>,
    has_series: bool,
    scratch: Block<T>,
}

impl<T: Real> GammaPoissonKernel<T> {
    pub fn new(column: usize, p: [f64; 3]) -> Self {
        let (terms, mean) = (CountTerms::new(p[2]), p[0]);
        let tables = std::array::from_fn(|order| {
            let compute = move |count| compute_derivative(&terms, mean, order, count);
            create_table_scorer(MIN_LARGE_COUNT - 1.0, compute)
        });
        let (series, scratch) = Default::default();
        Self { column, p, terms, tables, series, has_series: false, scratch }
    }

    /// Writes `compute_derivative` of this `order` to the first column of `scratch`.
    fn write_derivative(&mut self, x: &Block<T>, order: usize) {
        let (counts, out) = (x.column(self.column), self.scratch.column_mut(0));
        if self.tables[order](counts, out) {
            return;
        }
        let is_large = |count: &T| count.f64() >= MIN_LARGE_COUNT && self.p[0].is_normal();
        if !self.has_series && counts.iter().any(is_large) {
            self.series.reshape(counts.len(), 4);
            (self.series.column_mut(3).iter_mut().zip(counts)).for_each(|(out, x)| *out = x.f64());
            write_series(self.p[0], &self.terms, &mut self.series);
            self.has_series = true;
        }
        for (i, (out, count)) in out.iter_mut().zip(counts).enumerate() {
            if is_large(count) {
                *out = T::of(self.series.column(order)[i]);
            } else if !out.is_finite() {
                *out = T::of(compute_derivative(&self.terms, self.p[0], order, count.f64()));
            }
        }
    }
}

impl<T: Real> Kernel<T> for GammaPoissonKernel<T> {
    fn load(&mut self, x: &Block<T>) {
        self.scratch.reshape(x.rows(), 2);
        self.has_series = false;
    }

    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        self.write_derivative(x, 0);
        add_times(T::of(1.0), self.scratch.column(0), out.column_mut(0));
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        let (counts, weights) = (x.column(self.column), weights.column(0));
        let (storage, stride) = self.scratch.values_mut();
        let (values, squares) = storage.split_at_mut(stride);
        let (values, squares) = (&mut values[..counts.len()], &mut squares[..counts.len()]);
        fill(values, T::of(1.0));
        let [mean, latent_mean, dispersion] = self.p;
        let total = weighted_sum(values, weights);
        add_scaled(&mut sums[..4], total, &[1.0, mean, latent_mean, dispersion]);
        values.copy_from_slice(counts);
        add_constant(values, T::of(-mean));
        squares.copy_from_slice(values);
        multiply(values, squares);
        sums[4] += weighted_sum(counts, weights);
        sums[5] += weighted_sum(squares, weights);
        for order in [1, 2] {
            self.write_derivative(x, order);
            sums[5 + order] += weighted_sum(self.scratch.column(0), weights);
        }
    }
}

/// The parts of `CountTerms::compute_derivatives` that vary with a large `count`, for `q = a / (a + count)`.
#[inline(always)]
fn compute_count_series<S: Simd>(
    dispersion: f64,
    count: Lanes<f64, S>,
    q: Lanes<f64, S>,
) -> [Lanes<f64, S>; 2] {
    let (damped, inverse, square) = (count * q, q * dispersion, q * q);
    let first = square * (inverse * inverse).mul_add(-1.0 / 120.0, 1.0 / 12.0) - damped * 0.5;
    let correction = square * inverse * (q - inverse * damped * 2.0) * (1.0 / 60.0);
    [first, damped * (damped * 0.5 - square * (1.0 / 6.0)) - correction]
}

/// The remainder of Stirling's formula for `log Γ`, from the `inverse` of a large argument.
#[inline(always)]
fn compute_stirling_series<S: Simd>(inverse: Lanes<f64, S>) -> Lanes<f64, S> {
    inverse * (inverse * inverse).mul_add(-1.0 / 360.0, 1.0 / 12.0)
}

plain_kernel!(
    /// Writes `compute_derivative` of orders 0 to 2 to those columns of `block`, for large counts in column 3.
    fn write_series(simd: S, mean: f64, terms: &CountTerms, block: &mut Block<f64>) {
        let CountTerms { dispersion, shape, .. } = *terms;
        let log_constant = match shape {
            f64::INFINITY => HALF_LN_TAU,
            _ => ln_gamma_excess(shape) + 0.5 * shape.ln(),
        };
        let splat = |x: f64| constant::<S, f64>(simd, x);
        let q = (1.0 + MIN_LARGE_COUNT * dispersion).recip();
        let series = compute_count_series::<S>(dispersion, splat(MIN_LARGE_COUNT), splat(q));
        let exact = terms.compute_derivatives(MIN_LARGE_COUNT);
        let constants = [exact[0] - series[0][0], exact[1] - series[1][0]];
        for offset in vectors::<S, f64>(block.padded_rows()) {
            let count = load::<S, f64>(simd, block.column(3), offset);
            let VectorTerms { weight, residual, derivatives, fractions: [q, _], .. } =
                VectorTerms::<S, f64>::new([dispersion, shape], count, splat(mean));
            let inverse = count.recip();
            let log_ratio = ln::<S, f64>(weight * mean * inverse);
            let deviances = count * excess_over_ln::<S, f64>(-residual * inverse, log_ratio)
                + derivatives[0] * dispersion;
            let stirling = compute_stirling_series::<S>(q * dispersion)
                - compute_stirling_series::<S>(inverse);
            let log_probability =
                ln::<S, f64>(q * inverse) * 0.5 + stirling - deviances - log_constant;
            store::<S, f64>(log_probability, block.column_mut(0), offset);
            let series = compute_count_series::<S>(dispersion, count, q);
            for j in 0..2 {
                let derivative = derivatives[j] + series[j] + constants[j];
                store::<S, f64>(derivative, block.column_mut(1 + j), offset);
            }
        }
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_match_scalar_formulas() {
        for (mean, dispersion) in [(2e3, 0.0), (2e3, 1e-5), (5.0, 0.05), (1e9, 0.5), (3e3, 40.0)] {
            let (terms, mut block) = (CountTerms::new(dispersion), Block::<f64>::default());
            block.reshape(32, 4);
            let get_count = |i: usize| (MIN_LARGE_COUNT * 1.6_f64.powi(i as i32)).round();
            block.column_mut(3).iter_mut().enumerate().for_each(|(i, x)| *x = get_count(i));
            write_series(mean, &terms, &mut block);
            for (i, order) in (0..32).flat_map(|i| (0..3).map(move |order| (i, order))) {
                let expected = compute_derivative(&terms, mean, order, get_count(i));
                approx::assert_relative_eq!(block.column(order)[i], expected, max_relative = 1e-10);
            }
        }
    }
}
