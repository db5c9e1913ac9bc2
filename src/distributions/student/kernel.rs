//! The E step on one block: distances, the posterior of the latent scale, and a weighted scatter.

use std::f64::consts::FRAC_1_SQRT_2;

use super::DynamicStudentT;
use super::family::compute_log_kernel;
use crate::distributions::latent_scale::{CountTerms, LatentScale, VectorTerms};
use crate::distributions::normal::factor::log_normalizer;
use crate::family::batch::{Block, Kernel};
use crate::geometry::Manifold;
use crate::numeric::linalg::invert_lower;
use crate::numeric::{Buffer, zeros};
use crate::simd::dispatch::*;
use crate::simd::elementwise::{add_constant, add_times, all_finite, fill, multiply, weighted_sum};
use crate::simd::triangular::{add_scatter, pack_lower, subtract_distances};

/// The terms of each row, by their column in a block and their index after the sums of the normal. With `s` the
/// logarithm of a factor on the scale matrix, they are derivatives of the log-density, except the first.
pub(super) mod term {
    /// The posterior mean of the latent scale, over its prior mean.
    pub const WEIGHT: usize = 0;
    /// Minus the first derivative in `s`.
    pub const RESIDUAL: usize = 1;
    /// Minus the second derivative in `s`.
    pub const SCALE_INFORMATION: usize = 2;
    /// The mixed derivative in `s` and the dispersion.
    pub const CROSS_CURVATURE: usize = 3;
    /// The two derivatives in the dispersion.
    pub const SCORE: usize = 4;
    pub const CURVATURE: usize = 5;
    pub const COUNT: usize = 6;
}

/// The terms are followed by the sums of 1, and of the mean and the dispersion of the latent scale.
pub(super) const SCALE_SUM_COUNT: usize = term::COUNT + 3;

/// The dispersion after the first pass of a fit: 4 degrees of freedom.
const INITIAL_DISPERSION: f64 = 0.5;

/// The kernel of one distribution.
pub(super) struct StudentKernel<T: Real> {
    column: usize,
    /// Whether the column after the values has each row's number of imputed ones.
    has_missing_counts: bool,
    normal: Buffer,
    normal_sum_count: usize,
    scale: LatentScale,
    location: Vec<T>,
    centre: Vec<T>,
    /// The packed inverse of the Cholesky factor. It is empty in the first pass, whose rows all have weight 1.
    whitening: Vec<T>,
    log_normalizer: f64,
    count_terms: CountTerms,
    /// What a row adds to its log-density, score and curvature, by its number of missing values.
    constants: Vec<[T; 3]>,
    /// Minus half the squared distances, and half the numbers of observed columns.
    inputs: Block<T>,
    /// The columns of `term`, and then the log-densities.
    terms: Block<T>,
    scratch: Block<T>,
}

impl<T: Real> StudentKernel<T> {
    pub fn new(
        family: DynamicStudentT,
        column: usize,
        has_missing_counts: bool,
        [p, centre]: [&[f64]; 2],
    ) -> Self {
        let (d, (normal, mut scale)) = (family.d(), family.split(p));
        let mut whitening = Vec::new();
        if normal[d] == 0.0 {
            scale = LatentScale { mean: 1.0, dispersion: INITIAL_DISPERSION };
        } else {
            let mut inverse = zeros(d * d);
            invert_lower(&normal[d..], d, &mut inverse);
            pack_lower(&inverse, d, FRAC_1_SQRT_2, &mut whitening);
        }
        let (count_terms, log_normalizer) =
            (CountTerms::new(scale.dispersion), log_normalizer(&normal[d..], d));
        let compute_constants = |missing_count: usize| {
            let count = 0.5 * (d - missing_count) as f64;
            let [score, curvature] = count_terms.compute_derivatives(count);
            [count_terms.compute_log_term(count) - count - log_normalizer, score, curvature]
                .map(T::of)
        };
        let convert = |values: &[f64]| values[..d].iter().map(|&x| T::of(x)).collect();
        Self {
            column,
            has_missing_counts,
            normal: normal.into(),
            normal_sum_count: family.normal().dim(),
            scale,
            location: convert(normal),
            centre: convert(centre),
            whitening,
            log_normalizer,
            count_terms,
            constants: (0..=if has_missing_counts { d } else { 0 })
                .map(compute_constants)
                .collect(),
            inputs: Block::default(),
            terms: Block::default(),
            scratch: Block::default(),
        }
    }

    /// Scores the rows whose squared distance overflows, one by one.
    fn rescore_distant_rows(&mut self, x: &Block<T>) {
        let mut row = zeros(self.location.len());
        let log_densities = self.terms.column_mut(term::COUNT).iter_mut().enumerate();
        for (i, log_density) in log_densities.filter(|(_, log_density)| !log_density.is_finite()) {
            x.read_row(i, self.column, &mut row);
            let count = self.inputs.column(1)[i].f64();
            let log_kernel = compute_log_kernel(&self.count_terms, count, &self.normal, &row);
            *log_density = T::of((log_kernel - self.log_normalizer).max(f64::NEG_INFINITY));
        }
    }
}

impl<T: Real> Kernel<T> for StudentKernel<T> {
    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        const CONSTANT_COLUMNS: [usize; 3] = [term::COUNT, term::SCORE, term::CURVATURE];
        let d = self.location.len();
        self.inputs.reshape(x.rows(), 2);
        self.terms.reshape(x.rows(), term::COUNT + 1);
        if self.whitening.is_empty() {
            self.terms.fill(0.0);
            return fill(self.terms.column_mut(term::WEIGHT), T::of(1.0));
        }
        let distances = self.inputs.column_mut(0);
        fill(distances, T::of(0.0));
        subtract_distances(x, self.column, &self.location, &self.whitening, T::of(0.0), distances);
        fill(self.inputs.column_mut(1), T::of(0.5 * d as f64));
        let missing_counts = self.has_missing_counts.then(|| x.column(self.column + d));
        if let Some(missing_counts) = missing_counts {
            add_times(T::of(-0.5), missing_counts, self.inputs.column_mut(1));
        }
        write_terms(&self.inputs, self.scale.dispersion, &mut self.terms);
        for (index, column) in CONSTANT_COLUMNS.into_iter().enumerate() {
            let values = self.terms.column_mut(column);
            match missing_counts {
                None => add_constant(values, self.constants[0][index]),
                Some(counts) => (values.iter_mut().zip(counts)).for_each(|(value, count)| {
                    *value += self.constants[count.f64() as usize][index]
                }),
            }
        }
        if !all_finite(self.terms.column(term::COUNT)) {
            self.rescore_distant_rows(x);
        }
        add_times(T::of(1.0), self.terms.column(term::COUNT), out.column_mut(0));
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        let (weights, (normal_sums, sums)) =
            (weights.column(0), sums.split_at_mut(self.normal_sum_count));
        (0..term::COUNT).for_each(|j| sums[j] += weighted_sum(self.terms.column(j), weights));
        let scaled_weights = self.inputs.column_mut(0);
        fill(scaled_weights, T::of(1.0));
        let total = weighted_sum(scaled_weights, weights);
        let constants = [1.0, self.scale.mean, self.scale.dispersion];
        sums[term::COUNT..].iter_mut().zip(constants).for_each(|(sum, x)| *sum += total * x);
        scaled_weights.copy_from_slice(weights);
        multiply(self.terms.column(term::WEIGHT), scaled_weights);
        add_scatter(x, self.column, &self.centre, scaled_weights, &mut self.scratch, normal_sums);
    }
}

kernel!(
    /// Writes the columns of `term` and the log-density, without their `CountTerms`. The columns of `inputs` are
    /// minus the exposures, and the counts.
    fn write_terms(simd: S, inputs: &Block<T>, dispersion: f64, out: &mut Block<T>) {
        let constants = [dispersion, dispersion.recip()].map(T::of);
        for offset in vectors::<S, T>(inputs.padded_rows()) {
            let exposure = -load::<S, T>(simd, inputs.column(0), offset);
            let count = load::<S, T>(simd, inputs.column(1), offset);
            let VectorTerms {
                weight,
                residual,
                log_term,
                derivatives: [score, curvature],
                fractions,
            } = VectorTerms::<S, T>::new(constants, count, exposure);
            let (numerator, damped_exposure) =
                (count.mul_add(constants[0], T::of(1.0)), exposure * fractions[1]);
            store::<S, T>(weight, out.column_mut(term::WEIGHT), offset);
            store::<S, T>(residual, out.column_mut(term::RESIDUAL), offset);
            store::<S, T>(
                damped_exposure * weight,
                out.column_mut(term::SCALE_INFORMATION),
                offset,
            );
            store::<S, T>(
                damped_exposure * residual,
                out.column_mut(term::CROSS_CURVATURE),
                offset,
            );
            store::<S, T>(score, out.column_mut(term::SCORE), offset);
            store::<S, T>(curvature, out.column_mut(term::CURVATURE), offset);
            // The product is NaN if the exposure has overflowed.
            let log_density = residual.mul_add(T::of(0.0), log_term * numerator);
            store::<S, T>(log_density, out.column_mut(term::COUNT), offset);
        }
    }
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{create_block, kernel_test};

    kernel_test!(terms_match_closed_forms, |n, d, k| {
        let (a, count) = (2.0 + (k % 3) as f64, 0.5 * d as f64);
        let get_exposure = |i: usize| 0.125 * (i % 40) as f64;
        let inputs = create_block::<T>(n, 2, |i, j| [-get_exposure(i), count][j]);
        let mut out = create_block::<T>(n, term::COUNT + 1, |_, _| f64::NAN);
        write_terms(&inputs, a.recip(), &mut out);
        for i in 0..n {
            let w = (a + count) / (a + get_exposure(i));
            let (u, score) = (a * (w - 1.0), a * a * (w - 1.0 - w.ln()));
            let damped = a * get_exposure(i) / (a + get_exposure(i));
            let curvature = a * (u * u * a / (a + count) - 2.0 * score);
            let expected = [w, u, damped * w, damped * u, score, curvature, (a + count) * w.ln()];
            // The closed forms multiply the rounding error of `w` by up to `a³`.
            let tolerance = 16.0 * a.powi(3) * T::PRECISION;
            for (j, expected) in expected.into_iter().enumerate() {
                let error = (out.column(j)[i].f64() - expected).abs();
                assert!(error <= tolerance * (1.0 + expected.abs()), "row {i}, term {j}: {error}");
            }
        }
    });
}
