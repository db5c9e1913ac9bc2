//! The Weibull distribution.

mod estimation;

use std::f64::consts::{EULER_GAMMA, PI};

use rand::Rng;

use crate::data::Support;
use crate::error::require_positive;
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{exp_m1_mx, ln_factorial, ln_ratio, times};
use crate::numeric::{Real, Scalar, zeros};
use crate::simd::column::{write_exp, write_ln};
use crate::simd::elementwise::scale_and_shift;
use crate::simd::noise::fill_uniform;
use crate::{Error, ErrorKind, Result};

/// A positive number with shape `k` and scale `λ`, for which `P(X > x) = exp(-(x/λ)ᵏ)`.
///
/// ```
/// use goal::prelude::*;
///
/// let data = Weibull::with(2.5, 300.0)?.sample(20_000, &mut seeded(0))?;
/// let fit = Weibull.fit(&data)?;
/// assert_relative_eq!(fit.model.shape(), 2.5, epsilon = 0.05);
/// assert_relative_eq!(fit.model.survival(300.0)?, (-1.0_f64).exp(), epsilon = 0.01);
/// # Ok::<(), goal::Error>(())
/// ```
///
/// The standard coordinates are the shape and the scale. With a free shape this is not an exponential family, so
/// it has no [`Natural`] chart: that, the Fisher information and the geodesics are
/// [`Unsupported`](ErrorKind::Unsupported) errors. The [`Mean`] chart is the expectation of `(log x, log² x)`,
/// which determines the distribution but is not a sufficient statistic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Weibull;

/// The standard deviation of `log x` at a shape of 1: `π / √6`.
const LOG_DEVIATION: f64 = PI / 2.449_489_742_783_178;

impl Weibull {
    /// The distribution with this shape and scale.
    pub fn with(shape: f64, scale: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [shape, scale])
    }
}

impl<T: Real> Point<Standard, Weibull, T> {
    /// The shape. The hazard rate falls with `x` if it is below 1, and rises if it is above.
    pub fn shape(&self) -> T {
        self.coords()[0]
    }

    /// The scale, below which a fraction `1 - 1/e` of the values lie.
    pub fn scale(&self) -> T {
        self.coords()[1]
    }
}

/// `z = k log(x/λ)`, the logarithm of the cumulative hazard.
fn compute_log_hazard(p: &[f64], x: f64) -> f64 {
    p[0] * if (x - p[1]).abs() < 0.5 * p[1] {
        ((x - p[1]) / p[1]).ln_1p()
    } else {
        ln_ratio(x, p[1])
    }
}

fn reject_natural_chart() -> Result<()> {
    let reason = "the Weibull distribution is not an exponential family in its shape, so it has no \
                  natural parameters, Fisher information in them, or geodesics";
    Err(Error::new(ErrorKind::Unsupported, reason))
}

impl Manifold for Weibull {
    fn dim(&self) -> usize {
        2
    }
}

impl ExponentialFamily for Weibull {
    fn support(&self, _: usize) -> Support {
        Support::POSITIVE
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0].ln(), x[0].ln().powi(2)]);
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_natural(&self, _: &[f64]) -> bool {
        false
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        crate::distributions::Normal.is_mean(eta)
    }
}

impl Legendre for Weibull {
    fn log_partition<S: Scalar>(&self, _: &[S]) -> S {
        f64::INFINITY.into()
    }
}

impl DuallyFlat for Weibull {
    fn backward(&self, _: &[f64], _: &mut [f64]) -> Result<()> {
        reject_natural_chart()
    }
}

impl Parametrized for Weibull {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_positive("the shape", p[0]).and_then(|()| require_positive("the scale", p[1]))
    }

    fn standard_from_natural(&self, _: &[f64], p: &mut [f64]) {
        p.fill(f64::NAN);
    }

    fn standard_to_natural(&self, _: &[f64], _: &mut [f64]) -> Result<()> {
        reject_natural_chart()
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        crate::distributions::Normal.standard_from_mean(eta, p)?;
        let shape = LOG_DEVIATION / p[1].sqrt();
        p.copy_from_slice(&[shape, (eta[0] + EULER_GAMMA / shape).exp()]);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        let mean_log = p[1].ln() - EULER_GAMMA / p[0];
        eta.copy_from_slice(&[mean_log, mean_log * mean_log + (LOG_DEVIATION / p[0]).powi(2)]);
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        if x[0] == 0.0 {
            return ln_ratio(p[0], p[1]) + times(p[0] - 1.0, f64::NEG_INFINITY);
        }
        let z = compute_log_hazard(p, x[0]);
        ln_ratio(p[0], x[0]) + z - z.exp()
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(EULER_GAMMA * (1.0 - p[0].recip()) + ln_ratio(p[1], p[0]) + 1.0)
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let ratio = q[0] / p[0];
        let shape_term = match ratio - 1.0 {
            excess if excess.abs() < 0.5 => xsf::lgam1p(excess) + EULER_GAMMA * excess,
            excess => xsf::gammaln(ratio) + EULER_GAMMA * excess,
        };
        exp_m1_mx(compute_log_hazard(q, p[1]) + ln_factorial(ratio)) + shape_term.max(0.0)
    }

    fn interpolate_mean(&self, _: &[f64], _: &[f64], _: f64, _: &mut [f64]) -> Result<()> {
        reject_natural_chart()
    }
}

impl Generative for Weibull {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let mut scratch = zeros(out.len());
        fill_uniform(rng, &mut scratch);
        write_ln(&scratch, out);
        scale_and_shift(out, -1.0, 0.0);
        write_ln(out, &mut scratch);
        scale_and_shift(&mut scratch, p[0].recip(), 0.0);
        write_exp(&scratch, out);
        scale_and_shift(out, p[1], 0.0);
    }
}

scalar_valued!(Weibull);

impl Moments for Weibull {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[1] * ln_factorial(p[0].recip()).exp();
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        const ZETA_3: f64 = 1.202_056_903_159_594_3;
        let inverse = p[0].recip();
        // `log(E[x²] / E[x]²)`, by its series where the two terms cancel.
        let log_ratio = match inverse < 1e-5 {
            true => (LOG_DEVIATION.powi(2) - 2.0 * ZETA_3 * inverse) * inverse * inverse,
            false => ln_factorial(2.0 * inverse) - 2.0 * ln_factorial(inverse),
        };
        self.write_mean(p, out);
        if out[0].is_finite() {
            let mean = out[0];
            out[0] = mean * (mean * log_ratio.exp_m1());
        }
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = p[1] * (1.0 - p[0].recip()).max(0.0).powf(p[0].recip());
        Ok(())
    }
}

impl Cumulative for Weibull {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        -(-compute_log_hazard(p, x).exp()).exp_m1()
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        (-compute_log_hazard(p, x).exp()).exp()
    }

    fn closed_form_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(p[1] * (-tail.to_log_survival(probability)).powf(p[0].recip()))
    }
}
