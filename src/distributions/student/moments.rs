//! Sampling, moments and imputation.

use rand::Rng;

use super::DynamicStudentT;
use super::family::compute_log_kernel;
use crate::Result;
use crate::distributions::latent_scale::CountTerms;
use crate::distributions::normal::{completion, factor};
use crate::family::{Generative, Imputer};
use crate::numeric::{Buffer, zeros};

impl Generative for DynamicStudentT {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let (d, (normal, scale)) = (self.d(), self.split(p));
        let row_count = out.len() / (d + 1);
        let (values, weights) = out.split_at_mut(row_count * d);
        factor::draw(&normal[d..], &zeros(d), rng, values);
        scale.draw(rng, weights);
        let multipliers: Buffer = weights.iter().map(|w| (scale.mean / w).sqrt()).collect();
        for (column, location) in values.chunks_exact_mut(row_count.max(1)).zip(normal) {
            column.iter_mut().zip(&multipliers).for_each(|(x, factor)| *x = location + *x * factor);
        }
    }
}

/// `E[1 / w]` given a row's `count` and `exposure`, for a prior mean of 1.
fn compute_variance_factor(dispersion: f64, count: f64, exposure: f64) -> f64 {
    (1.0 + exposure * dispersion) / (1.0 + (count - 1.0) * dispersion).max(0.0)
}

impl DynamicStudentT {
    pub(super) fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&p[..self.d()]);
    }

    pub(super) fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        let factor = compute_variance_factor(self.split(p).1.dispersion, 0.0, 0.0);
        for (j, out) in out.iter_mut().enumerate() {
            *out = if factor.is_finite() {
                factor * self.compute_scale_entry(p, j, j)
            } else {
                factor
            };
        }
    }

    pub(super) fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        self.write_mean(p, out);
        Ok(())
    }

    /// The missing values have the conditional mean of a normal, and a multiple of its conditional variance.
    pub(super) fn create_imputer(self, p: &[f64]) -> Imputer<'_> {
        let (normal, scale) = self.split(p);
        let ((location, lower), terms) =
            (normal.split_at(self.d()), CountTerms::new(scale.dispersion));
        let mut impute_normal = completion::imputer(location, lower);
        Box::new(move |x, variance| {
            let count = 0.5 * x.iter().filter(|x| !x.is_nan()).count() as f64;
            let select_location =
                |(x, location): (&f64, &f64)| if x.is_nan() { *x } else { *location };
            let mut central_row: Buffer = x.iter().zip(location).map(select_location).collect();
            let log_peak = impute_normal(&mut central_row, variance);
            impute_normal(x, variance);
            let exposure = factor::compute_half_squared_distance(lower, location, x);
            let factor = compute_variance_factor(terms.dispersion, count, exposure);
            variance.iter_mut().filter(|x| **x > 0.0).for_each(|x| *x *= factor);
            log_peak + compute_log_kernel(&terms, count, normal, x)
        })
    }
}
