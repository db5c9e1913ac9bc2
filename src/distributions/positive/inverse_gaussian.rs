//! The inverse Gaussian family.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use rand::Rng;

use crate::data::Support;
use crate::error::{in_range, require_positive};
use crate::family::batch::{Block, CentredStatistics, ColumnFormula, Scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{HALF_LN_TAU, ln_ratio, scale_divergence};
use crate::numeric::{Real, Scalar, zeros};
use crate::simd::column::{map, mask_with_nan, write_ln};
use crate::simd::dispatch::*;
use crate::simd::elementwise::{add_times, scale_and_shift};
use crate::simd::math::{ln_normal, min_positive};
use crate::simd::noise::{fill_normal, fill_uniform};
use crate::{Error, Result};

/// A positive number with mean `μ` and shape `λ`, whose variance is `μ³/λ`: `s(x) = (x, 1/x)`,
/// `θ = (-λ/(2μ²), -λ/2)`, `h = (2πx³)^(-1/2)` and `ψ = -λ/μ - log(λ)/2`.
///
/// It is the time at which a Brownian motion with drift first reaches a level. The standard coordinates are
/// the mean and the shape.
///
/// ```
/// use goal::prelude::*;
///
/// let times = InverseGaussian::with(2.0, 5.0)?.sample(100_000, &mut seeded(0))?;
/// assert_relative_eq!(InverseGaussian.fit(&times)?.model.shape(), 5.0, epsilon = 0.1);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "Wald")]
pub struct InverseGaussian;

impl InverseGaussian {
    /// The distribution with the mean `μ` and the shape `λ`.
    pub fn with(mean: f64, shape: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [mean, shape])
    }
}

impl<T: Real> Point<Standard, InverseGaussian, T> {
    /// The shape `λ`, which has the units of the data.
    pub fn shape(&self) -> T {
        self.coords()[1]
    }
}

impl Manifold for InverseGaussian {
    fn dim(&self) -> usize {
        2
    }
}

impl ExponentialFamily for InverseGaussian {
    fn support(&self, _: usize) -> Support {
        Support::POSITIVE
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0], x[0].recip()]);
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        -HALF_LN_TAU - 1.5 * x[0].ln()
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[0] < 0.0 && theta[1] < 0.0
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta[0] > 0.0 && eta[0] * eta[1] >= 1.0 - 1e-6
    }

    fn reference(&self, theta: &mut [f64]) {
        theta.fill(-1.0);
    }
}

impl Legendre for InverseGaussian {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        (theta[0] * theta[1]).sqrt() * -2.0 - (theta[1] * -2.0).ln() * 0.5
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }
}

impl DuallyFlat for InverseGaussian {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }
}

impl Parametrized for InverseGaussian {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_positive("the mean", p[0]).and_then(|()| require_positive("the shape", p[1]))
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p.copy_from_slice(&[(-theta[1]).sqrt() / (-theta[0]).sqrt(), -2.0 * theta[1]]);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        theta.copy_from_slice(&[-0.5 * (p[1] / p[0]) / p[0], -0.5 * p[1]]);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let inverse_shape = eta[1] - eta[0].recip();
        if inverse_shape <= 0.0 {
            let reason = "the mean parameters leave no variance, to working precision";
            return Err(Error::boundary(reason));
        }
        p.copy_from_slice(&[eta[0], inverse_shape.recip()]);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        eta.copy_from_slice(&[p[0], p[0].recip() + p[1].recip()]);
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        if x[0] == 0.0 {
            return f64::NEG_INFINITY;
        }
        0.5 * (p[1].ln() - standardize(p, x[0]).powi(2)) + self.log_base_measure(x)
    }

    /// `E[log x] = log μ - eᶻ E₁(z)`, with `z = 2λ/μ`.
    fn entropy(&self, p: &[f64]) -> Result<f64> {
        let z = 2.0 * p[1] / p[0];
        Ok(HALF_LN_TAU + 0.5 * (1.0 - p[1].ln()) + 1.5 * (p[0].ln() - xsf::scaled_exp1(z) / z))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        0.5 * (scale_divergence(q[1], p[1]) + standardize(q, p[0]).powi(2))
    }
}

/// `(x/μ - 1) √(λ/x)`, whose square is chi-squared with one degree of freedom.
fn standardize(p: &[f64], x: f64) -> f64 {
    (x - p[0]) / p[0] / x.sqrt() * p[1].sqrt()
}

/// The shape at which the variance is at `floor`. A shape below the mean cannot collapse, so it is not limited.
fn get_max_shape(floor: VarianceFloor<'_>, mean: f64) -> f64 {
    mean * (mean / floor.min_variance(0, mean) * mean).max(1.0)
}

/// With `r = x / centre`, the sums are of `r` and of `(r - 1)² / r`. This keeps `E[1/x] - 1/E[x]` accurate for
/// nearly constant data.
impl Estimable for InverseGaussian {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend([Quantity::positive("mean", p[0]), Quantity::positive("shape", p[1])]);
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre.fill(x[0]);
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let origin =
            if sums.precision > f64::EPSILON { (centre[0] as f32).into() } else { centre[0] };
        let [ratio, mean_deviance] = [0, 1].map(|i| sums.values[i] / sums.weight);
        in_range("the ratio of two values", ratio + mean_deviance)?;
        let (mean, shift_deviance) = (origin * ratio, (ratio - 1.0) * ((ratio - 1.0) / ratio));
        let difference =
            (mean_deviance - shift_deviance).max(origin / get_max_shape(sums.floor, mean));
        let has_cancellation = shift_deviance * sums.precision.powf(0.2) > difference;
        if has_cancellation && sums.can_recentre {
            p.fill(mean);
            return Ok(EstimateStatus::Recentre);
        }
        if has_cancellation || difference <= sums.precision.powi(2) {
            return Err(Error::no_maximum().at_column(0));
        }
        p.copy_from_slice(&[mean, in_range("the shape", origin / difference)?]);
        Ok(EstimateStatus::Done)
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let mut inverse_shape = p[1].recip();
        if FlooredVariance::raise(&mut inverse_shape, get_max_shape(floor, p[0]).recip()) {
            p[1] = inverse_shape.recip();
            floored.push(FlooredVariance::in_column(0));
        }
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        gradient[0] = p[1] / p[0] * ((target[0] - p[0]) / p[0]) / p[0];
        gradient[1] = 0.5 * (1.0 - p[1] / target[1] - standardize(p, target[0]).powi(2)) / p[1];
        true
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        let ratio = p[0] / centre[0];
        out.copy_from_slice(&[ratio, (ratio - 1.0).powi(2) / ratio + centre[0] / p[1]]);
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        0.5 * ln_ratio(p[1] / p[0], (reference[1] / reference[0]).max(1.0)).max(0.0)
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x[0].ln());
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        self.standard_to_natural(p, theta).ok()?;
        (2.0 * p[1] / p[0] < largest_term).then(|| p[1] / p[0] + 0.5 * p[1].ln())
    }

    fn block_statistics<T: Real>(
        &self,
        x: &Block<T>,
        column: usize,
        out: &mut Block<T>,
        first_output: usize,
    ) {
        out.column_mut(first_output).copy_from_slice(x.column(column));
        (out.column_mut(first_output + 1).iter_mut().zip(x.column(column)))
            .for_each(|(out, &x)| *out = T::of(1.0) / x);
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        let mut terms = Block::default();
        Box::new(move |x, column, out| {
            terms.reshape(x.rows(), 1);
            write_ln(x.column(column), terms.column_mut(0));
            scale_and_shift(terms.column_mut(0), T::of(1.5), T::of(HALF_LN_TAU));
            add_times(T::of(-1.0), terms.column(0), out);
        })
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        let constants = [p[0], p[0].recip(), -0.5 * p[1] / p[0], 0.5 * p[1].ln() - HALF_LN_TAU];
        Some(Box::new(move |x, out| score(x, constants.map(T::of), out)))
    }

    fn centred_statistics<T: Real>(&self, centre: &[f64]) -> Option<CentredStatistics<T>> {
        let origin = T::of(centre[0]);
        Some(Box::new(move |x, out| write_centred_statistics(x, origin, out)))
    }
}

kernel!(
    /// Writes the log-density of `x`. `constants` is `[μ, 1/μ, -λ/(2μ), log(λ/(2π))/2]`.
    fn score(simd: S, x: &[T], constants: [T; 4], out: &mut [T]) -> bool {
        let [mean, inverse_mean, coefficient, offset] = constants;
        map::<S, T>(
            simd,
            x,
            out,
            #[inline(always)]
            |x| {
                let deviance = (x - mean) * inverse_mean * ((x - mean) / x);
                let log_term = ln_normal::<S, T>(x) * T::of(1.5);
                let is_regular = x.simd_ge(min_positive::<T>()) & x.is_finite();
                mask_with_nan::<S, T>(is_regular, deviance.mul_add(coefficient, offset) - log_term)
            },
        )
    }
);

kernel!(
    /// Writes `r = x / origin` and `(r - 1)² / r` to columns 0 and 1 of `out`.
    fn write_centred_statistics(simd: S, x: &[T], origin: T, out: &mut Block<T>) {
        let scale = T::of(1.0) / origin;
        for offset in vectors::<S, T>(x.len()) {
            let x: Lanes<T, S> = load(simd, x, offset);
            store::<S, T>(x * scale, out.column_mut(0), offset);
            store::<S, T>((x - origin) * scale * ((x - origin) / x), out.column_mut(1), offset);
        }
    }
);

impl Generative for InverseGaussian {
    crate::family::one_of_many!();

    /// Michael, Schucany and Haas (1976): a random one of the two values with a chi-squared draw's deviance.
    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let mut uniforms = zeros(out.len());
        fill_normal(rng, out);
        fill_uniform(rng, &mut uniforms);
        let (mean, scale) = (p[0], 0.5 * p[0] / p[1]);
        for (x, uniform) in out.iter_mut().zip(&uniforms) {
            let excess = scale * *x * *x;
            let ratio = 1.0 + excess + (excess * (2.0 + excess)).sqrt();
            *x = if uniform * (1.0 + ratio) < 1.0 { mean * ratio } else { mean / ratio };
        }
    }
}

scalar_valued!(InverseGaussian);

impl Moments for InverseGaussian {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0];
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0] / p[1] * p[0] * p[0];
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        let skew = 1.5 * p[0] / p[1];
        out[0] = p[0] / (skew.hypot(1.0) + skew);
        Ok(())
    }
}

/// With `a, b = (x/μ ∓ 1) √(λ/(2x))`, the two tails are `exp(-a²) (erfcx(∓a) ± erfcx(b)) / 2`.
fn compute_tail(p: &[f64], x: f64, tail: Tail) -> f64 {
    let (a, half_width) = (FRAC_1_SQRT_2 * standardize(p, x), (0.5 * p[1]).sqrt() / x.sqrt());
    let (factor, midpoint) = (0.5 * (-a * a).exp(), a + half_width);
    if factor == 0.0 {
        return f64::from(tail.sign() * a > 0.0);
    }
    let reflected = xsf::erfcx(midpoint + half_width);
    match tail {
        Tail::Lower => 0.5 * xsf::erfc(-a) + factor * reflected,
        // The difference would cancel, so Gauss's three-point rule integrates the derivative of `erfcx`.
        Tail::Upper if half_width < 0.005 * midpoint.max(1.0) => {
            let decrease = |t: f64| FRAC_2_SQRT_PI - 2.0 * t * xsf::erfcx(t);
            let offset = half_width * 0.6_f64.sqrt();
            let sides = decrease(midpoint - offset) + decrease(midpoint + offset);
            factor * half_width * (5.0 * sides + 8.0 * decrease(midpoint)) / 9.0
        }
        Tail::Upper if a > 0.0 => factor * (xsf::erfcx(a) - reflected),
        Tail::Upper => 0.5 * xsf::erfc(a) - factor * reflected,
    }
}

impl Cumulative for InverseGaussian {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_tail(p, x, Tail::Lower)
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_tail(p, x, Tail::Upper)
    }

    /// The standardized value is approximately normal.
    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        let scaled = 0.5 * tail.invert_normal(probability) * (p[0] / p[1]).sqrt();
        Some(p[0] * (2.0 * scaled.asinh()).exp())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::{
        assert_block, assert_scores, create_block, create_vector, kernel_test,
    };

    kernel_test!(score_and_statistics_match_formulas, |n, d, k| {
        // The mean is 2 and the shape is 2π.
        let pi = std::f64::consts::PI;
        let log_density = |x: f64| -1.5 * x.ln() - pi * (x - 2.0).powi(2) / (4.0 * x);
        let get_input = |i: usize| 0.125 * (i + 1) as f64;
        let (x, constants) = (create_vector::<T>(n, get_input), [2.0, 0.5, -0.5 * pi, 0.0]);
        assert_scores(x, &[0.0, -1.0], |x, out| score(x, constants.map(T::of), out), log_density);
        let mut out = create_block::<T>(n, 2, |_, _| f64::NAN);
        write_centred_statistics(
            &create_vector(out.padded_rows(), get_input),
            T::of(2.0),
            &mut out,
        );
        assert_block(&out, |i, j| {
            let ratio = get_input(i) / 2.0;
            [ratio, (ratio - 1.0).powi(2) / ratio][j]
        });
    });
}
