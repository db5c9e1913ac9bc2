//! Two families for network layers: real-valued features, and units whose activation is `tanh`.

use nalgebra::DVector;

use super::Link;
use crate::Result;
use crate::data::Support;
use crate::family::{
    Cumulative, DuallyFlat, ExponentialFamily, Legendre, Moments, Parametrized, Valued,
};
use crate::geometry::Manifold;
use crate::network::transfer::Transfer;
use crate::numeric::linalg::dot;
use crate::numeric::special::HALF_LN_TAU;
use crate::numeric::{Real, Scalar, require_size};

/// A given number of real values that are their own statistic: normals of variance 1, with `ψ = |θ|² / 2`.
///
/// As a network's input it takes the columns as they are. As a hidden layer it is linear, and as an
/// output its loss is half the squared error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Features(pub usize);

impl Manifold for Features {
    fn dim(&self) -> usize {
        self.0
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of features", self.0)
    }
}

impl ExponentialFamily for Features {
    fn width(&self) -> usize {
        self.0
    }

    fn support(&self, _: usize) -> Support {
        Support::REALS
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(x);
    }

    #[inline]
    fn log_base_measure(&self, x: &[f64]) -> f64 {
        -0.5 * dot(x, x) - HALF_LN_TAU * self.0 as f64
    }
}

impl Legendre for Features {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        theta.iter().fold(S::from(0.0), |sum, &theta| sum + theta * theta * 0.5)
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        eta.copy_from_slice(theta);
    }

    fn fisher_mul(&self, _: &[f64], v: &[f64], out: &mut [f64]) {
        out.copy_from_slice(v);
    }
}

impl DuallyFlat for Features {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        theta.copy_from_slice(eta);
        Ok(())
    }
}

impl Parametrized for Features {
    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        -self.loss(p, x, &mut crate::numeric::zeros(self.0))
    }
}

impl Valued for Features {
    type Value<T: Real> = DVector<T>;

    fn value<T: Real>(&self, values: &[f64]) -> DVector<T> {
        DVector::from_fn(self.0, |i, _| T::of(values[i]))
    }
}

impl Moments for Features {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out.copy_from_slice(p);
    }

    fn write_variance(&self, _: &[f64], out: &mut [f64]) {
        out.fill(1.0);
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        self.backward(p, out)
    }
}

impl Link for Features {
    fn transfer(&self) -> Option<Transfer> {
        Some(Transfer::Identity)
    }

    #[inline]
    fn loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        (differential.iter_mut().zip(free.iter().zip(y)))
            .for_each(|(out, (mean, y))| *out = mean - y);
        -self.log_base_measure(differential)
    }
}

/// A unit that is -1 or 1: `s(x) = x` and `ψ = log(2 cosh θ)`, so that its activation is `tanh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "tanh")]
pub struct Spin;

impl Manifold for Spin {
    fn dim(&self) -> usize {
        1
    }
}

impl ExponentialFamily for Spin {
    fn support(&self, _: usize) -> Support {
        Support::SIGNS
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = x[0];
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta[0].abs() <= 1.0
    }
}

impl Legendre for Spin {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        (theta[0] * 2.0).softplus() - theta[0]
    }
}

impl DuallyFlat for Spin {}

impl Parametrized for Spin {}

impl Cumulative for Spin {
    fn cumulative(&self, p: &[f64], _: f64) -> f64 {
        crate::numeric::special::logistic(-2.0 * p[0])
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        self.cumulative(&[-p[0]], x)
    }
}

impl Link for Spin {
    fn transfer(&self) -> Option<Transfer> {
        Some(Transfer::Tanh)
    }
}
