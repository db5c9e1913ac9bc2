//! Families with no curvature.

use std::sync::Arc;

use super::compute_norm;
use crate::Result;
use crate::family::{FisherRaoGeometry, create_domain_exit_error, interpolate_linearly};
use crate::numeric::linalg::{add_scaled, dot, solve_factored, solve_lower};
use crate::numeric::special::ln_ratio;
use crate::numeric::{Buffer, divide_or};

/// A one-parameter family, which is a line or a half-line in its arc length.
#[derive(Clone, Copy)]
pub(crate) enum Line {
    /// The arc length is `2 √rate`.
    Poisson,
    /// The arc length is `-log rate`.
    Exponential,
    /// The arc length is `scale asinh(e^(-logit / 2))`, where `scale` is `2 √r`.
    NegativeBinomial { scale: f64 },
}

impl Line {
    /// The derivative of the arc length with respect to `θ`, at the standard coordinate `p`.
    fn compute_derivative(self, p: f64) -> f64 {
        match self {
            Self::Poisson => p.sqrt(),
            Self::Exponential => p.recip(),
            Self::NegativeBinomial { scale } => {
                let root = (-0.5 * p).exp();
                0.5 * scale * root * root.hypot(1.0)
            }
        }
    }

    /// The signed arc length from `p` to `q`, without cancellation.
    fn compute_displacement(self, p: f64, q: f64) -> f64 {
        match self {
            _ if p == q => 0.0,
            Self::Poisson => (q - p) / (p.sqrt() + q.sqrt()) * 2.0,
            Self::Exponential if (p - q).abs() < 0.5 * q => ((p - q) / q).ln_1p(),
            Self::Exponential => ln_ratio(p, q),
            Self::NegativeBinomial { .. } if p < q => -self.compute_displacement(q, p),
            Self::NegativeBinomial { scale } => {
                let (x, y) = ((-0.5 * p).exp(), (-0.5 * q).exp());
                let denominator = x.hypot(1.0) + divide_or(x, y, 0.0) * y.hypot(1.0);
                scale * (y * -(q - p).exp_m1() / denominator).asinh()
            }
        }
    }

    /// Writes the point at the signed arc length `displacement` from `p`.
    fn displace(self, p: f64, displacement: f64, out: &mut [f64]) -> Result<()> {
        let require_inside =
            |arc: f64| (arc >= 0.0).then_some(arc).ok_or_else(create_domain_exit_error);
        out[0] = match self {
            Self::Poisson => require_inside(p.sqrt() + 0.5 * displacement)?.powi(2),
            Self::Exponential => p * (-0.5 * displacement).exp() * (-0.5 * displacement).exp(),
            Self::NegativeBinomial { scale } => {
                -2.0 * require_inside((-0.5 * p).exp().asinh() + displacement / scale)?.sinh().ln()
            }
        };
        Ok(())
    }
}

impl FisherRaoGeometry for Line {
    fn exp(&self, p: &[f64], velocity: &[f64], out: &mut [f64]) -> Result<()> {
        self.displace(p[0], velocity[0] * self.compute_derivative(p[0]), out)
    }

    fn log(&self, p: &[f64], q: &[f64], velocity: &mut [f64]) -> Result<()> {
        velocity[0] = self.compute_displacement(p[0], q[0]) / self.compute_derivative(p[0]);
        Ok(())
    }

    fn distance(&self, p: &[f64], q: &[f64]) -> Result<f64> {
        Ok(self.compute_displacement(p[0], q[0]).abs())
    }

    fn interpolate(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        self.displace(p[0], time * self.compute_displacement(p[0], q[0]), out)
    }
}

/// The means of a normal family whose covariance is fixed, with the Cholesky factor `lower`.
pub(crate) struct ConstantMetric {
    pub lower: Arc<[f64]>,
}

impl FisherRaoGeometry for ConstantMetric {
    fn exp(&self, p: &[f64], velocity: &[f64], out: &mut [f64]) -> Result<()> {
        out.copy_from_slice(p);
        (self.lower.chunks_exact(p.len()))
            .for_each(|column| add_scaled(out, dot(column, velocity), column));
        Ok(())
    }

    fn log(&self, p: &[f64], q: &[f64], velocity: &mut [f64]) -> Result<()> {
        velocity.copy_from_slice(q);
        add_scaled(velocity, -1.0, p);
        solve_factored(&self.lower, velocity);
        Ok(())
    }

    fn distance(&self, p: &[f64], q: &[f64]) -> Result<f64> {
        let mut whitened = Buffer::from(q);
        add_scaled(&mut whitened, -1.0, p);
        solve_lower(&self.lower, &mut whitened);
        Ok(compute_norm(whitened))
    }

    fn interpolate(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        interpolate_linearly(p, q, time, out);
        Ok(())
    }
}
