//! The gamma family.

use rand::Rng;

use super::draw_gamma;
use super::gamma_kernels::{score_centred, score_uncentred, write_centred_statistics};
use crate::data::Support;
use crate::error::{in_range, require_positive};
use crate::family::batch::{Block, CentredStatistics, ColumnFormula, Scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{
    deviance, digamma_deficit, ln_factorial, ln_gamma_excess, ln_ratio, scale_divergence, times,
    trigamma_excess,
};
use crate::numeric::{Real, Scalar};
use crate::simd::column::write_ln;
use crate::simd::math::select_by_precision;
use crate::{Error, Result};

/// A positive number with shape `a` and rate `b`: `s(x) = (log x, x)`, `θ = (a - 1, -b)`, `h = 1`
/// and `ψ = log Γ(a) - a log b`.
///
/// The standard coordinates are the shape and the rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gamma;

impl Gamma {
    /// The distribution with this shape and rate (not scale). Its mean is `shape / rate`.
    pub fn with(shape: f64, rate: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [shape, rate])
    }
}

impl<T: Real> Point<Standard, Gamma, T> {
    /// The shape.
    pub fn shape(&self) -> T {
        self.coords()[0]
    }

    /// The rate.
    pub fn rate(&self) -> T {
        self.coords()[1]
    }
}

/// The shape at which `log E[x] - E[log x]` is `difference`, by Newton's method on its reciprocal.
pub(crate) fn solve_shape(difference: f64) -> f64 {
    let mut shape = if difference > 3.0 {
        difference.recip()
    } else {
        (3.0 - difference + ((difference - 3.0).powi(2) + 24.0 * difference).sqrt())
            / (12.0 * difference)
    };
    for _ in 0..50 {
        let change = (difference - digamma_deficit(shape)) / trigamma_excess(shape);
        shape /= 1.0 + change;
        if change.abs() < 1e-9 {
            break;
        }
    }
    shape
}

/// The relative entropy between gamma distributions with equal means and the shapes `p` and `q`.
pub(crate) fn shape_divergence(p: f64, q: f64) -> f64 {
    (q - p) * digamma_deficit(p) + (ln_gamma_excess(q) - ln_gamma_excess(p))
}

impl Manifold for Gamma {
    fn dim(&self) -> usize {
        2
    }
}

impl ExponentialFamily for Gamma {
    fn support(&self, _: usize) -> Support {
        Support::POSITIVE
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0].ln(), x[0]]);
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[0] > -1.0 && theta[1] < 0.0
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta[0] <= eta[1].ln() + 1e-6 * (1.0 + eta[0].abs())
    }

    fn reference(&self, theta: &mut [f64]) {
        theta.copy_from_slice(&[1.0, -1.0]);
    }
}

impl Legendre for Gamma {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        (theta[0] + 1.0).ln_gamma() - (theta[0] + 1.0) * (-theta[1]).ln()
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        covariance_mul(theta[0] + 1.0, -theta[1], v, out);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        let (shape, rate) = (theta[0] + 1.0, -theta[1]);
        out[0] = (shape * w[0] - rate * w[1]) / trigamma_excess(shape);
        out[1] = rate / shape * (rate * w[1] - out[0]);
        Ok(())
    }
}

/// Writes the covariance of `(log x, x)`, which is the Fisher information, times `v` to `out`.
fn covariance_mul(shape: f64, rate: f64, v: &[f64], out: &mut [f64]) {
    out.copy_from_slice(&[
        xsf::trigamma(shape) * v[0] + v[1] / rate,
        (v[0] + shape * v[1] / rate) / rate,
    ]);
}

impl DuallyFlat for Gamma {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        dual_potential_via_entropy(self, eta, 0.0)
    }
}

impl Parametrized for Gamma {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_positive("the shape", p[0]).and_then(|()| require_positive("the rate", p[1]))
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p.copy_from_slice(&[theta[0] + 1.0, -theta[1]]);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        theta.copy_from_slice(&[p[0] - 1.0, -p[1]]);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let difference = eta[1].ln() - eta[0];
        if difference <= 0.0 {
            return Err(Error::boundary(
                "the mean parameters leave no variance, to working precision",
            ));
        }
        p[0] = solve_shape(difference);
        p[1] = p[0] / eta[1];
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        eta.copy_from_slice(&[ln_ratio(p[0], p[1]) - digamma_deficit(p[0]), p[0] / p[1]]);
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        covariance_mul(p[0], p[1], v, out);
        Ok(())
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let (shape, rate, x) = (p[0], p[1], x[0]);
        if shape < 12.0 || !(rate * x).is_normal() {
            return times(shape - 1.0, x.ln()) - rate * x + shape * rate.ln() - xsf::gammaln(shape);
        }
        -deviance(shape, rate * x) - ln_gamma_excess(shape) - x.ln()
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(ln_gamma_excess(p[0]) + ln_ratio(p[0], p[1]) + (p[0] - 1.0) * digamma_deficit(p[0]))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        q[0] * scale_divergence(p[0] / q[0] * q[1], p[1]) + shape_divergence(p[0], q[0]).max(0.0)
    }
}

/// The shape at which the variance is at `floor`. A shape below 1 cannot collapse, so it is not limited.
fn get_max_shape(floor: VarianceFloor<'_>, mean: f64) -> f64 {
    (mean / floor.min_variance(0, mean) * mean).max(1.0)
}

/// With `e = x / centre - 1`, the sums are of `e` and of `e - log(1 + e)`. This keeps
/// `log E[x] - E[log x]` accurate for nearly constant data.
impl Estimable for Gamma {
    crate::family::verified_normalization!();

    /// A change of the shape keeps the mean.
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        p[1] += if index == 0 { change * (p[1] / p[0]) } else { 0.0 };
        p[index] += change;
    }

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend([Quantity::positive("shape", p[0]), Quantity::positive("rate", p[1])]);
        out.push(Quantity::positive("mean", p[0] / p[1]));
    }

    fn centre_at(&self, x: &[f64], centre: &mut [f64]) {
        centre.copy_from_slice(&[x[0], 1.0]);
    }

    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let [shift, mean_log_excess] = [0, 1].map(|i| sums.values[i] / sums.weight);
        in_range("the ratio of two values", shift + mean_log_excess)?;
        // Far below the centre, `shift` rounds to -1, so the ratio of mean to centre comes from the logarithms.
        let ratio = if shift > 1e-4 - 1.0 {
            1.0 + shift
        } else {
            (shift - mean_log_excess).exp().max(1.0 + shift)
        };
        let (mean, shift_log_excess) = (
            round_centre_mean(centre, sums.precision) * ratio,
            crate::numeric::special::excess_over_ln(shift.max(-1.0)),
        );
        let max_shape = get_max_shape(sums.floor, mean);
        let difference = (mean_log_excess - shift_log_excess).max(if max_shape.is_finite() {
            digamma_deficit(max_shape)
        } else {
            f64::NEG_INFINITY
        });
        let has_cancellation =
            shift_log_excess * sums.precision.powf(0.2) > difference || shift < 1e-4 - 1.0;
        if has_cancellation && sums.can_recentre {
            p.copy_from_slice(&[mean, 1.0]);
            return Ok(EstimateStatus::Recentre);
        }
        if has_cancellation || difference <= sums.precision.powi(2) {
            return Err(Error::no_maximum().at_column(0));
        }
        p[0] = solve_shape(difference);
        p[1] = in_range("the rate", p[0] / mean)?;
        Ok(EstimateStatus::Done)
    }

    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let (mean, mut inverse_shape) = (p[0] / p[1], p[0].recip());
        if FlooredVariance::raise(&mut inverse_shape, get_max_shape(floor, mean).recip()) {
            p.copy_from_slice(&[inverse_shape.recip(), (inverse_shape * mean).recip()]);
            floored.push(FlooredVariance::in_column(0));
        }
    }

    fn expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        out[0] = p[0] / p[1] / (centre[0] / centre[1]) - 1.0;
        out[1] = crate::numeric::special::excess_over_ln(out[0]) + digamma_deficit(p[0]);
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        0.5 * ln_ratio(p[0], reference[0].max(1.0)).max(0.0)
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x[0].ln());
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        out.extend([p[0] / p[1], p[0]]);
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        self.standard_to_natural(p, theta).ok()?;
        (estimate_term_size(p) < largest_term).then(|| p[0] * p[1].ln() - xsf::gammaln(p[0]))
    }

    fn block_statistics<T: Real>(
        &self,
        x: &Block<T>,
        column: usize,
        out: &mut Block<T>,
        first_out_column: usize,
    ) {
        write_ln(x.column(column), out.column_mut(first_out_column));
        out.column_mut(first_out_column + 1).copy_from_slice(x.column(column));
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        Box::new(|_, _, _| {})
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        let (shape, rate) = (p[0], p[1]);
        Some(if estimate_term_size(p) < select_by_precision::<T, _>(300.0, 30.0) {
            let constants =
                [shape - 1.0, -rate, shape * rate.ln() - xsf::gammaln(shape)].map(T::of);
            Box::new(move |x, out| score_uncentred(x, constants, out))
        } else {
            let constants = [shape / rate, -shape, -ln_gamma_excess(shape)];
            Box::new(move |x, out| score_centred(x, constants, out))
        })
    }

    fn centred_statistics<T: Real>(&self, centre: &[f64]) -> Option<CentredStatistics<T>> {
        let mean = round_centre_mean(centre, T::PRECISION);
        Some(Box::new(move |x, out| write_centred_statistics(x, mean, out)))
    }
}

/// The mean of the distribution `centre`, rounded to `f32` if that is the kernel's `precision`.
fn round_centre_mean(centre: &[f64], precision: f64) -> f64 {
    let mean = centre[0] / centre[1];
    if precision > f64::EPSILON { (mean as f32).into() } else { mean }
}

/// The size of the terms of `θ·s(x)` near the mean.
fn estimate_term_size(p: &[f64]) -> f64 {
    p[0] * (1.0 + ln_ratio(p[0], p[1]).abs())
}

impl Generative for Gamma {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        draw_gamma(p[0], p[1], rng, out);
    }
}

scalar_valued!(Gamma);

impl Moments for Gamma {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0] / p[1];
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0] / p[1] / p[1];
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = (p[0] - 1.0).max(0.0) / p[1];
        Ok(())
    }
}

/// `log P(X ≤ x)` if `rate * x` underflows, where a small shape still has much of its mass.
fn compute_log_cdf_near_zero(p: &[f64], x: f64) -> Option<f64> {
    (p[1] * x < f64::MIN_POSITIVE).then(|| p[0] * (p[1].ln() + x.ln()) - ln_factorial(p[0]))
}

impl Cumulative for Gamma {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_log_cdf_near_zero(p, x).map_or_else(|| xsf::gammainc(p[0], p[1] * x), f64::exp)
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_log_cdf_near_zero(p, x)
            .map_or_else(|| xsf::gammaincc(p[0], p[1] * x), |log| -log.exp_m1())
    }

    /// Wilson and Hilferty's cube of a normal, or the inverse of the first term of the series about 0.
    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        let (shape, variance) = (p[0], (9.0 * p[0]).recip());
        let cube_root = 1.0 - variance + variance.sqrt() * tail.invert_normal(probability);
        let log_cdf = tail.opposite().to_log_survival(probability);
        let lower_bound = ((log_cdf + ln_factorial(shape)) / shape).exp();
        Some((shape * cube_root.powi(3)).max(lower_bound) / p[1])
    }
}
