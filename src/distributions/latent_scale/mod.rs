//! A latent gamma variable `w` that multiplies a precision or a rate.
//!
//! With mean 1 and shape `a`, its posterior given a row is `Gamma(a + count, a + exposure)`. For Student's t those
//! are half the number of columns and half the squared distance, and for a Poisson count, the count and its mean.
//! The formulas are written in the dispersion `1 / a`, and hold at zero, where `w` is constant.

mod terms;

pub(super) use terms::{CountTerms, ExposureTerms, VectorTerms};

use super::positive::{shape_divergence, solve_shape};
use crate::error::require_positive;
use crate::numeric::Scalar;
use crate::numeric::special::{digamma_deficit, scale_divergence, trigamma_excess};
use crate::{Error, Result};

/// Below this dispersion, `w` is constant to working precision.
const MIN_DISPERSION: f64 = 1e-24;

/// Plain EM cannot leave a dispersion of zero. Its step there is the score times this, so that the gradient
/// can be recovered from it.
const BOUNDARY_STEP_LENGTH: f64 = 1e-100;

/// The largest factor by which a Newton step changes the offset dispersion.
const MAX_STEP_RATIO: f64 = 3.0;

/// The distribution of `w`. That of the observations does not depend on `mean`.
#[derive(Clone, Copy, Debug)]
pub(super) struct LatentScale {
    pub mean: f64,
    /// The reciprocal of the shape.
    pub dispersion: f64,
}

/// Averages over the rows: the scale under which the E step ran, and what it computed.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScaleStatistics {
    pub scale: LatentScale,
    /// The posterior mean of `w`, divided by its prior mean.
    pub relative_mean: f64,
    /// The first and second derivatives of the log-likelihood in the dispersion.
    pub score: f64,
    pub curvature: f64,
}

impl LatentScale {
    pub fn check(self) -> Result<()> {
        require_positive("the mean of the latent scale", self.mean)?;
        crate::error::require_non_negative("the dispersion of the latent scale", self.dispersion)
    }

    pub fn from_shape_and_rate(shape: f64, rate: f64) -> Self {
        Self { mean: shape / rate, dispersion: shape.recip() }
    }

    /// The shape and the rate. `limit_name` names the distribution of dispersion zero, which has neither.
    pub fn to_shape_and_rate(self, limit_name: &str) -> Result<[f64; 2]> {
        match self.dispersion.recip() {
            f64::INFINITY => {
                Err(Error::boundary(format!("{limit_name} has no natural parameters")))
            }
            shape => Ok([shape, shape / self.mean]),
        }
    }

    /// The scale with `E[w] = mean` and `E[log w] = mean_log`.
    pub fn from_moments(mean: f64, mean_log: f64) -> Result<Self> {
        match mean.ln() - mean_log {
            deficit if deficit > 0.0 => Ok(Self { mean, dispersion: solve_shape(deficit).recip() }),
            _ => Err(Error::boundary("the mean parameters leave the latent scale no variance")),
        }
    }

    /// `E[log w]`.
    pub fn compute_mean_log(self) -> f64 {
        self.mean.ln() - digamma_deficit(self.dispersion.recip())
    }

    pub fn compute_log_partition<S: Scalar>(shape: S, rate: S) -> S {
        shape.ln_gamma() - shape * rate.ln()
    }

    /// The mean of `self` over that of `other`. A constant `w` only restates the units, so then it is 1.
    pub fn compute_mean_ratio(self, other: Self) -> f64 {
        if other.dispersion < MIN_DISPERSION { 1.0 } else { self.mean / other.mean }
    }

    pub fn relative_entropy(self, other: Self) -> f64 {
        let [p, q] = [self.dispersion.recip(), other.dispersion.recip()];
        let shape_term = match [self, other].map(|scale| scale.dispersion < MIN_DISPERSION) {
            [true, true] => return 0.0,
            [true, false] | [false, true] => return f64::INFINITY,
            // Standard errors take differences between nearly equal shapes, where the closed form cancels.
            _ if (q - p).abs() < 1e-4 * p => {
                let node = p + (q - p) / 3.0;
                0.5 * (q - p).powi(2) * trigamma_excess(node) / node
            }
            _ => shape_divergence(p, q).max(0.0),
        };
        shape_term + q * scale_divergence(self.mean, other.mean)
    }

    /// The derivative in the dispersion of minus the relative entropy of `target` from `self`.
    pub fn compute_score(self, target: Self) -> f64 {
        if self.dispersion < MIN_DISPERSION {
            return target.dispersion / BOUNDARY_STEP_LENGTH;
        }
        let [deficit, target_deficit] =
            [self, target].map(|scale| digamma_deficit(scale.dispersion.recip()));
        (target_deficit - deficit + scale_divergence(target.mean, self.mean))
            / self.dispersion.powi(2)
    }

    /// Fills `out` with draws of `w`.
    pub fn draw<R: rand::Rng + ?Sized>(self, rng: &mut R, out: &mut [f64]) {
        match self.dispersion.recip() {
            _ if self.dispersion < MIN_DISPERSION => out.fill(self.mean),
            shape => super::positive::draw_gamma(shape, shape / self.mean, rng, out),
        }
    }
}

impl ScaleStatistics {
    /// The M step of plain EM, which slows down without limit as the dispersion tends to zero.
    pub fn estimate_by_em(self) -> LatentScale {
        let LatentScale { mean, dispersion } = self.scale;
        if dispersion < MIN_DISPERSION {
            return LatentScale { mean, dispersion: BOUNDARY_STEP_LENGTH * self.score.max(0.0) };
        }
        let deficit = digamma_deficit(dispersion.recip()) + dispersion.powi(2) * self.score
            - scale_divergence(self.relative_mean, 1.0);
        let is_valid = deficit > 0.0 && deficit.is_finite();
        let dispersion = if is_valid { solve_shape(deficit).recip() } else { dispersion };
        LatentScale { mean: mean * self.relative_mean, dispersion }
    }

    /// The dispersion after a Newton step on the log-likelihood itself. The step maximizes `-A / v - B log v`
    /// with the same two derivatives, for `v = dispersion + offset`, which is exact for a variance `v`.
    pub fn estimate_by_newton(self, offset: f64) -> f64 {
        let (dispersion, variance) = (self.scale.dispersion, self.scale.dispersion + offset);
        let slope = variance * self.score;
        let log_coefficient = -variance * variance * self.curvature - 2.0 * slope;
        let relative_change = match slope {
            _ if slope == 0.0 || !(slope + log_coefficient).is_finite() => return dispersion,
            _ if log_coefficient > 0.0 => slope / log_coefficient,
            _ => MAX_STEP_RATIO.copysign(slope),
        };
        let limits = [MAX_STEP_RATIO.recip() - 1.0, MAX_STEP_RATIO - 1.0];
        (dispersion + variance * relative_change.clamp(limits[0], limits[1])).max(0.0)
    }
}
