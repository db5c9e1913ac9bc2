//! The exponential family of waiting times.

use rand::Rng;

use crate::data::Support;
use crate::distributions::geodesics::Line;
use crate::error::{in_range, require_positive};
use crate::family::batch::{ColumnFormula, Scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{ln_ratio, scale_divergence};
use crate::numeric::{Real, Scalar, zeros};
use crate::simd::column::{map, mask_with_nan, write_ln};
use crate::simd::dispatch::*;
use crate::simd::noise::fill_uniform;
use crate::{Error, Result};

/// A waiting time with rate `λ`: `s(x) = x`, `θ = -λ`, `h = 1` and `ψ = -log λ`.
///
/// The standard coordinate is the rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exponential;

impl Exponential {
    /// The distribution with this rate. Its mean is `1 / rate`.
    pub fn with(rate: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [rate])
    }
}

impl<T: Real> Point<Standard, Exponential, T> {
    /// The rate.
    pub fn rate(&self) -> T {
        self.coords()[0]
    }
}

impl Manifold for Exponential {
    fn dim(&self) -> usize {
        1
    }
}

impl ExponentialFamily for Exponential {
    fn support(&self, _: usize) -> Support {
        Support::interval(0.0, f64::INFINITY)
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = x[0];
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[0] < 0.0
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta[0] >= 0.0
    }
}

impl Legendre for Exponential {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        -(-theta[0]).ln()
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        eta[0] = -theta[0].recip();
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        out[0] = v[0] / theta[0] / theta[0];
    }
}

impl DuallyFlat for Exponential {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }
}

impl Parametrized for Exponential {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_positive("the rate", p[0])
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p[0] = -theta[0];
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        theta[0] = -p[0];
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        p[0] = eta[0].recip();
        in_range("", p[0])
            .map(drop)
            .map_err(|_| Error::boundary("a mean of 0 needs an infinite rate"))
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        eta[0] = p[0].recip();
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        p[0].ln() - p[0] * x[0]
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(1.0 - p[0].ln())
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        scale_divergence(q[0], p[0])
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(Line::Exponential)
    }
}

impl Estimable for Exponential {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.push(Quantity::positive("rate", p[0]));
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        ln_ratio(p[0], reference[0]).max(0.0)
    }

    /// The cube root makes a waiting time nearly normal.
    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x[0].cbrt());
    }

    fn statistic_is_identity(&self) -> bool {
        true
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        Box::new(|_, _, _| {})
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        let (coefficient, offset) = (T::of(-p[0]), T::of(p[0].ln()));
        Some(Box::new(move |x, out| score(x, coefficient, offset, out)))
    }
}

kernel!(
    /// Writes the log-density `coefficient * x + offset`, or a non-finite value where `x` is negative.
    fn score(simd: S, x: &[T], coefficient: T, offset: T, out: &mut [T]) -> bool {
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| mask_with_nan::<S, T>(x.simd_ge(T::of(0.0)), x.mul_add(coefficient, offset)),
        )
    }
);

impl Generative for Exponential {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let mut uniforms = zeros(out.len());
        fill_uniform(rng, &mut uniforms);
        write_ln(&uniforms, out);
        out.iter_mut().for_each(|x| *x /= -p[0]);
    }
}

scalar_valued!(Exponential);

impl Moments for Exponential {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0].recip();
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0].powi(-2);
    }

    fn write_mode(&self, _: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = 0.0;
        Ok(())
    }
}

impl Cumulative for Exponential {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        -(-p[0] * x).exp_m1()
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        (-p[0] * x).exp()
    }

    fn closed_form_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(-tail.to_log_survival(probability) / p[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{assert_scores, create_vector, kernel_test};

    kernel_test!(score_matches_density, |n, d, k| {
        let (x, offset) = (create_vector::<T>(n, |i| 0.25 * i as f64), T::of(1.5_f64.ln()));
        let log_density = |x: f64| (1.5 * (-1.5 * x).exp()).ln();
        assert_scores(x, &[-0.25], |x, out| score(x, T::of(-1.5), offset, out), log_density);
    });
}
