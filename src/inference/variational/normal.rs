//! Normal factors.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};
use std::sync::Arc;

use super::factor::{Draws, Factor, FactorNoise, MAX_MAGNITUDE, Sizes};
use crate::linalg::vector::{add_products, add_scaled, dot, sum};
use crate::linalg::{
    MatrixView, add_product, factor_cholesky, multiply, solve_triangular, transpose,
};
use crate::numeric::special::HALF_LN_TAU;
use crate::numeric::with_scratch;

/// Subtracts the log-density of each draw of `size` values, whose factor has this `log_determinant`.
fn subtract_normal_log_densities(
    normals: &[f64],
    size: usize,
    log_determinant: f64,
    out: &mut [f64],
) {
    for (out, noise) in out.iter_mut().zip(normals.chunks_exact(size)) {
        *out += 0.5 * dot(noise, noise) + log_determinant + HALF_LN_TAU * size as f64;
    }
}

fn compute_entropy(size: usize, log_determinant: f64) -> f64 {
    log_determinant + (0.5 + HALF_LN_TAU) * size as f64
}

/// Independent normals. The parameters are the means, and then the logs of the standard deviations.
#[derive(Clone, Copy, Debug)]
pub(super) struct AxialFactor {
    pub size: usize,
    pub is_variance_shared: bool,
    /// Whether the latent variables are the exponentials of the draws.
    pub is_log_normal: bool,
}

impl AxialFactor {
    pub fn diagonal(size: usize) -> Self {
        Self { size, is_variance_shared: false, is_log_normal: false }
    }

    fn count_scales(&self) -> usize {
        if self.is_variance_shared { 1 } else { self.size }
    }

    /// The index of the scale of value `index`.
    fn get_scale_index(&self, index: usize) -> usize {
        self.size + index.min(self.count_scales() - 1)
    }

    /// The length of a unit change in a log scale, under the Fisher metric.
    fn get_scale_length(&self) -> f64 {
        (2.0 * (self.size / self.count_scales()) as f64).sqrt()
    }

    fn compute_log_determinant(&self, at: &[f64]) -> f64 {
        sum(&at[self.size..]) * (self.size / self.count_scales()) as f64
    }
}

impl Factor for AxialFactor {
    fn get_sizes(&self) -> Sizes {
        let count = self.size + self.count_scales();
        Sizes {
            dimension: count,
            parameters: count,
            standard: count,
            inputs: self.size,
            exponentials: 0,
        }
    }

    fn write_start(&self, scale: f64, noise: &[f64], out: &mut [f64]) {
        out.fill(scale.ln());
        out.iter_mut().zip(noise).for_each(|(mean, noise)| *mean = scale * noise);
    }

    fn convert_to_standard(&self, at: &[f64], out: &mut [f64]) {
        out.copy_from_slice(at);
        out[self.size..].iter_mut().for_each(|x| *x = (2.0 * *x).exp());
    }

    fn convert_from_standard(&self, standard: &[f64], out: &mut [f64]) {
        out.copy_from_slice(standard);
        out[self.size..].iter_mut().for_each(|x| *x = 0.5 * x.ln());
    }

    /// The exponentials of the draws overflow.
    fn is_degenerate(&self, at: &[f64]) -> bool {
        self.is_log_normal
            && (0..self.size)
                .any(|j| at[j].abs() + at[self.get_scale_index(j)].exp() > MAX_MAGNITUDE.ln())
    }

    fn push_log_scales(&self, at: &[f64], out: &mut Vec<f64>) {
        out.extend(&at[self.size..]);
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) {
        out.copy_from_slice(at);
        (0..self.size).for_each(|j| out[j] += at[self.get_scale_index(j)].exp() * tangent[j]);
        add_scaled(&mut out[self.size..], self.get_scale_length().recip(), &tangent[self.size..]);
    }

    fn update_scale(&self, gradient: &[f64], parameters: &mut [f64]) {
        for (log_scale, gradient) in parameters.iter_mut().zip(gradient).skip(self.size) {
            let precision_ratio = 1.0 - 2.0 * gradient / self.get_scale_length();
            *log_scale -= if precision_ratio > 0.0 { 0.5 * precision_ratio.ln() } else { 0.0 };
        }
    }

    fn write_displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) {
        for (j, out) in out.iter_mut().enumerate() {
            let scale = if j < self.size {
                (-from[self.get_scale_index(j)]).exp()
            } else {
                self.get_scale_length()
            };
            *out = (to[j] - from[j]) * scale;
        }
    }

    fn write_inputs(&self, at: &[f64], noise: FactorNoise<'_>, out: &mut [f64]) {
        with_scratch([self.size], |[scales]| {
            scales
                .iter_mut()
                .enumerate()
                .for_each(|(j, scale)| *scale = at[self.get_scale_index(j)].exp());
            for (out, noise) in
                out.chunks_exact_mut(self.size).zip(noise.normals.chunks_exact(self.size))
            {
                out.copy_from_slice(&at[..self.size]);
                add_products(out, 1.0, scales, noise);
            }
        });
    }

    fn subtract_log_densities(
        &self,
        at: &[f64],
        noise: FactorNoise<'_>,
        inputs: &[f64],
        out: &mut [f64],
    ) {
        subtract_normal_log_densities(
            noise.normals,
            self.size,
            self.compute_log_determinant(at),
            out,
        );
        if self.is_log_normal {
            out.iter_mut()
                .zip(inputs.chunks_exact(self.size))
                .for_each(|(out, logs)| *out += sum(logs));
        }
    }

    fn accumulate(&self, _: &[f64], _: Option<&[f64]>, draws: Draws<'_>, sums: &mut [f64]) -> f64 {
        let (gradient_sums, product_sums) = sums.split_at_mut(self.size);
        for (gradient, noise) in
            draws.gradients.chunks_exact(self.size).zip(draws.noise.normals.chunks_exact(self.size))
        {
            add_scaled(gradient_sums, 1.0, gradient);
            match self.is_variance_shared {
                true => product_sums[0] += dot(gradient, noise),
                false => add_products(product_sums, 1.0, gradient, noise),
            }
        }
        0.0
    }

    fn finish_gradient(&self, at: &[f64], _: Option<&[f64]>, averages: &mut [f64]) -> f64 {
        // The entropy of a log-normal has the mean of its logarithm as one more term.
        let (mean_weight, length) = (f64::from(self.is_log_normal), self.get_scale_length());
        for (j, x) in averages.iter_mut().enumerate() {
            *x = match j < self.size {
                true => (*x + mean_weight) * at[self.get_scale_index(j)].exp(),
                false => *x * at[j].exp() / length + 0.5 * length,
            };
        }
        compute_entropy(self.size, self.compute_log_determinant(at))
            + mean_weight * sum(&at[..self.size])
    }
}

/// A normal with a full covariance. The parameters are the mean `m` and the lower Cholesky factor `L`.
///
/// A tangent `(a, B)` leads to `m + L a` and `L T`. Below its diagonal `T` is `B`, and on it `exp(B / √2)`.
#[derive(Clone, Copy, Debug)]
pub(super) struct DenseFactor {
    pub size: usize,
}

impl DenseFactor {
    fn get_cholesky<'a>(&self, at: &'a [f64]) -> MatrixView<'a> {
        MatrixView::new(&at[self.size..], self.size)
    }

    fn map_diagonal(&self, parameters: &mut [f64], function: impl Fn(f64) -> f64) {
        parameters[self.size..].iter_mut().step_by(self.size + 1).for_each(|x| *x = function(*x));
    }

    fn compute_log_determinant(&self, at: &[f64]) -> f64 {
        at[self.size..].iter().step_by(self.size + 1).map(|x| x.ln()).sum()
    }
}

impl Factor for DenseFactor {
    fn get_sizes(&self) -> Sizes {
        let count = self.size * (self.size + 1);
        Sizes {
            dimension: (count + 2 * self.size) / 2,
            parameters: count,
            standard: count,
            inputs: self.size,
            exponentials: 0,
        }
    }

    fn get_relaxation(&self) -> Option<Arc<dyn Factor>> {
        Some(Arc::new(AxialFactor::diagonal(self.size)))
    }

    fn extend_relaxed(&self, relaxed: &[f64], out: &mut [f64]) {
        out[..self.size].copy_from_slice(&relaxed[..self.size]);
        let diagonal = out[self.size..].iter_mut().step_by(self.size + 1);
        diagonal.zip(&relaxed[self.size..]).for_each(|(out, log_scale)| *out = log_scale.exp());
    }

    fn write_start(&self, scale: f64, noise: &[f64], out: &mut [f64]) {
        add_scaled(&mut out[..self.size], scale, noise);
        self.map_diagonal(out, |_| scale);
    }

    fn convert_to_standard(&self, at: &[f64], out: &mut [f64]) {
        out.copy_from_slice(at);
    }

    fn convert_from_standard(&self, standard: &[f64], out: &mut [f64]) {
        out.copy_from_slice(standard);
    }

    /// A variable is determined by the earlier ones, to the precision of the covariance matrix.
    fn is_degenerate(&self, at: &[f64]) -> bool {
        let lower = &at[self.size..];
        (0..self.size).any(|i| {
            (0..i).any(|j| 1e-8 * lower[j * self.size + i].abs() > lower[i * self.size + i])
        })
    }

    fn push_log_scales(&self, at: &[f64], out: &mut Vec<f64>) {
        out.extend(at[self.size..].iter().step_by(self.size + 1).map(|x| x.ln()));
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) {
        with_scratch([at.len()], |[step]| {
            step.copy_from_slice(tangent);
            self.map_diagonal(step, |x| (x * FRAC_1_SQRT_2).exp());
            multiply(out, self.get_cholesky(at), MatrixView::new(step, self.size));
        });
        add_scaled(&mut out[..self.size], 1.0, &at[..self.size]);
    }

    fn update_scale(&self, gradient: &[f64], parameters: &mut [f64]) {
        // The new precision, whitened by `L`, is `P = I - S`, and `S` has the gradient as its lower triangle.
        // With rows and columns reversed, its Cholesky factor gives `P = Rᵀ R` for a lower `R`, and `L R⁻¹` is lower.
        let (size, gradient) = (self.size, &gradient[self.size..]);
        with_scratch([size * size; 2], |[reversed, solution]| {
            let is_factored = [1.0, 0.9, 0.5].into_iter().any(|rate| {
                for (index, out) in reversed.iter_mut().rev().enumerate() {
                    let (low, high) =
                        ((index % size).min(index / size), (index % size).max(index / size));
                    let element = -rate * gradient[low * size + high];
                    *out = if low == high { 1.0 + SQRT_2 * element } else { element };
                }
                factor_cholesky(reversed, size).is_ok()
            });
            if is_factored {
                transpose(&parameters[size..], size, solution);
                solution.reverse();
                solve_triangular(reversed, size, false, solution);
                solution.reverse();
                transpose(solution, size, &mut parameters[size..]);
            }
        });
    }

    fn write_displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) {
        out.copy_from_slice(to);
        add_scaled(&mut out[..self.size], -1.0, &from[..self.size]);
        solve_triangular(&from[self.size..], self.size, false, out);
        self.map_diagonal(out, |x| x.ln() * SQRT_2);
    }

    fn write_inputs(&self, at: &[f64], noise: FactorNoise<'_>, out: &mut [f64]) {
        multiply(out, self.get_cholesky(at), MatrixView::new(noise.normals, self.size));
        out.chunks_exact_mut(self.size).for_each(|out| add_scaled(out, 1.0, &at[..self.size]));
    }

    fn subtract_log_densities(
        &self,
        at: &[f64],
        noise: FactorNoise<'_>,
        _: &[f64],
        out: &mut [f64],
    ) {
        subtract_normal_log_densities(
            noise.normals,
            self.size,
            self.compute_log_determinant(at),
            out,
        );
    }

    fn accumulate(&self, _: &[f64], _: Option<&[f64]>, draws: Draws<'_>, sums: &mut [f64]) -> f64 {
        let (gradient_sums, product_sums) = sums.split_at_mut(self.size);
        draws
            .gradients
            .chunks_exact(self.size)
            .for_each(|gradient| add_scaled(gradient_sums, 1.0, gradient));
        let normals = MatrixView::new(draws.noise.normals, self.size);
        add_product(
            product_sums,
            1.0,
            MatrixView::new(draws.gradients, self.size),
            normals.transpose(),
        );
        0.0
    }

    fn finish_gradient(&self, at: &[f64], _: Option<&[f64]>, averages: &mut [f64]) -> f64 {
        with_scratch([at.len()], |[copy]| {
            copy.copy_from_slice(averages);
            multiply(averages, self.get_cholesky(at).transpose(), MatrixView::new(copy, self.size));
        });
        (averages[self.size..].chunks_exact_mut(self.size).enumerate())
            .for_each(|(j, column)| column[..j].fill(0.0));
        self.map_diagonal(averages, |x| (x + 1.0) * FRAC_1_SQRT_2);
        compute_entropy(self.size, self.compute_log_determinant(at))
    }
}
