//! The E step of a factor model, on a block of rows.
//!
//! About a centre `(μ, W, m)`, let `r = x - μ - W z` and `v = z - m`. The sums are the expectations
//! of `r`, of its squares, of `r vᵀ` by column, of `v`, and of the lower triangle of `v vᵀ`.

use std::f64::consts::FRAC_1_SQRT_2;

use nalgebra::DMatrix;

use super::FactorParameters;
use super::inference::Inference;
use super::missing::{RowPosteriors, list_lower_triangle};
use crate::family::batch::{Block, Kernel};
use crate::numeric::linalg::{add_scaled, invert_lower};
use crate::numeric::{Real, zeros};
use crate::simd::elementwise::{add_constant, all_finite, multiply, replace_missing};
use crate::simd::inversion::packed;
use crate::simd::linear::{add_combinations, add_weighted_sums};
use crate::simd::{quadratic, triangular};

pub(super) struct FactorKernel<T: Real> {
    column: usize,
    inference: Inference,
    /// The identity index map `0..max(d, q)`.
    indices: Vec<usize>,
    /// `max(d, q)` zeros.
    origin: Vec<T>,
    sum_indices: Vec<[usize; 2]>,
    /// The coefficient tables of `G WᵀΨ⁻¹`, of `-W`, and of the two sums of squares.
    gain: Vec<T>,
    negated_loadings: Vec<T>,
    noise_scales: Vec<T>,
    whitening: Vec<T>,
    centre_loadings: DMatrix<f64>,
    /// The corrections that centre `r` and `v` on `centre` instead of `p`, or `None` if all are zero:
    /// the offset of `r`, the table of its derivative in `v`, and the offset of `v`.
    recentring: Option<[Vec<T>; 3]>,
    residuals: Block<T>,
    pub factors: Block<T>,
    missing: Option<RowPosteriors>,
    block_has_missing: bool,
    scratch: Block<T>,
}

fn scale_and_cast<T: Real>(values: &[f64], scale: f64) -> Vec<T> {
    values.iter().map(|x| T::of(scale * x)).collect()
}

impl<T: Real> FactorKernel<T> {
    pub fn new(
        column: usize,
        has_missing: bool,
        p: &FactorParameters<'_>,
        centre: &FactorParameters<'_>,
    ) -> Self {
        let ((d, q), inference) = (p.sizes(), Inference::new(p));
        let (mut inverse, mut whitening) = (zeros(q * q), Vec::new());
        invert_lower(&p.prior[q..], q, &mut inverse);
        triangular::pack_lower(&inverse, q, FRAC_1_SQRT_2, &mut whitening);
        let loading_difference = p.loadings - centre.loadings;
        let explained = centre.loadings * p.prior_mean();
        let constant: Vec<f64> = (0..d)
            .map(|j| T::of(inference.means[j]).f64() - centre.observable[j] - explained[j])
            .collect();
        let corrections = [
            &constant,
            loading_difference.as_slice(),
            (p.prior_mean() - centre.prior_mean()).as_slice(),
        ]
        .map(|x| scale_and_cast::<T>(x, 1.0));
        Self {
            column,
            missing: has_missing.then(|| RowPosteriors::new(&inference)),
            indices: (0..d.max(q)).collect(),
            origin: vec![T::of(0.0); d.max(q)],
            sum_indices: (0..d).map(|j| [j, d + j]).collect(),
            gain: scale_and_cast(
                (&inference.complete.covariance * &inference.projection).as_slice(),
                1.0,
            ),
            negated_loadings: scale_and_cast(inference.loadings.as_slice(), -1.0),
            noise_scales: inference
                .noise
                .iter()
                .flat_map(|v| [FRAC_1_SQRT_2 / v.sqrt(), 0.0].map(T::of))
                .collect(),
            whitening,
            centre_loadings: centre.loadings.into(),
            recentring: corrections.iter().flatten().any(|x| x.f64() != 0.0).then_some(corrections),
            inference,
            residuals: Block::default(),
            factors: Block::default(),
            block_has_missing: false,
            scratch: Block::default(),
        }
    }

    /// The posteriors of this block's rows, if any of them has missing values.
    pub fn row_posteriors(&self) -> Option<&RowPosteriors> {
        self.missing.as_ref().filter(|_| self.block_has_missing)
    }

    /// Adds the terms of the factors' posterior covariance, and of the missing values' noise, to `sums`.
    fn add_posterior_covariance(&mut self, weights: &[T], sums: &mut [f64]) {
        let (d, q) = self.inference.loadings.shape();
        let covariance_sums = self
            .missing
            .as_mut()
            .filter(|_| self.block_has_missing)
            .map(|missing| missing.sum_covariances(weights));
        let total_covariance = match &covariance_sums {
            Some((total_covariance, _)) => {
                DMatrix::from_fn(q, q, |k, l| total_covariance[packed(k, l)])
            }
            None => {
                weights.iter().map(|weight| weight.f64()).sum::<f64>()
                    * &self.inference.complete.covariance
            }
        };
        let mut cross = -&self.centre_loadings * &total_covariance;
        let mut squares = -cross.component_mul(&self.centre_loadings).column_sum();
        // A missing value depends on the factors: its residual's derivative is `W` minus the centre's `W`.
        for (j, (_, missing_sums)) in (0..d).zip(covariance_sums.iter().cycle()) {
            let loading_row = self.inference.loadings.row(j);
            squares[j] += missing_sums[packed(q, 0) * d + j] * self.inference.noise[j];
            for k in 0..q {
                let cross_term: f64 =
                    (0..q).map(|l| loading_row[l] * missing_sums[packed(k, l) * d + j]).sum();
                squares[j] += cross_term * (loading_row[k] - 2.0 * self.centre_loadings[(j, k)]);
                cross[(j, k)] += cross_term;
            }
        }
        add_scaled(&mut sums[d..], 1.0, squares.as_slice());
        add_scaled(&mut sums[2 * d..], 1.0, cross.as_slice());
        (sums[(2 + q) * d + q..].iter_mut().zip(list_lower_triangle(q)))
            .for_each(|(sum, entry)| *sum += total_covariance[entry]);
    }
}

impl<T: Real> Kernel<T> for FactorKernel<T> {
    fn load(&mut self, x: &Block<T>) {
        let (d, q) = self.inference.loadings.shape();
        self.residuals.reshape(x.rows(), d);
        self.factors.reshape(x.rows(), q);
        for (j, &mean) in self.inference.means.iter().enumerate() {
            replace_missing(
                x.column(self.column + j),
                T::of(mean),
                T::of(0.0),
                self.residuals.column_mut(j),
            );
        }
        let has_missing = |j| !all_finite(x.column(self.column + j));
        self.block_has_missing = self.missing.is_some() && (0..d).any(has_missing);
        let mut missing = self.missing.as_mut().filter(|_| self.block_has_missing);
        if let Some(missing) = &mut missing {
            missing.infer(&self.inference, (x, self.column), &self.residuals, &mut self.factors);
        } else {
            self.factors.fill(0.0);
            add_combinations(&self.residuals, &self.indices[..d], &self.gain, &mut self.factors);
        }
        add_combinations(
            &self.factors,
            &self.indices[..q],
            &self.negated_loadings,
            &mut self.residuals,
        );
        missing.into_iter().for_each(|missing| missing.clear_missing(&mut self.residuals));
    }

    fn score(&mut self, _: &Block<T>, out: &mut Block<T>) {
        let ((d, q), log_normalizer) =
            (self.inference.loadings.shape(), self.inference.complete.log_normalizer);
        quadratic::subtract_squares(&self.residuals, &self.indices[..d], &self.noise_scales, out);
        let (offset, out) = (T::of(-log_normalizer), out.column_mut(0));
        triangular::subtract_distances(
            &self.factors,
            0,
            &self.origin[..q],
            &self.whitening,
            offset,
            out,
        );
        let row_normalizer =
            self.row_posteriors().map_or(&[][..], |missing| missing.log_normalizers.column(0));
        out.iter_mut()
            .zip(row_normalizer)
            .for_each(|(out, row_normalizer)| *out += T::of(log_normalizer - row_normalizer));
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        let (d, q) = self.inference.loadings.shape();
        if let Some([constant, loading_difference, shift]) = &self.recentring {
            add_combinations(
                &self.factors,
                &self.indices[..q],
                loading_difference,
                &mut self.residuals,
            );
            (0..d).for_each(|j| add_constant(self.residuals.column_mut(j), constant[j]));
            (0..q).for_each(|k| add_constant(self.factors.column_mut(k), shift[k]));
        }
        let (columns, row_weights) = (&self.indices[..d], weights.column(0));
        quadratic::add_centred_moments(
            &self.residuals,
            (columns, false),
            &self.origin[..d],
            weights,
            (&self.sum_indices, 0),
            sums,
        );
        triangular::add_scatter(
            &self.factors,
            0,
            &self.origin[..q],
            row_weights,
            &mut self.scratch,
            &mut sums[(2 + q) * d..],
        );
        self.scratch.reshape(x.rows(), q);
        for k in 0..q {
            self.scratch.column_mut(k).copy_from_slice(self.factors.column(k));
            multiply(row_weights, self.scratch.column_mut(k));
        }
        add_weighted_sums(&self.residuals, columns, &self.scratch, columns, d, &mut sums[2 * d..]);
        self.add_posterior_covariance(row_weights, sums);
    }
}
