//! The first three family traits: the statistic, the log-partition function and its dual.

use super::{Mean, Natural, newton, read_supported};
use crate::Result;
use crate::data::{Dataset, Observations, OutsideRows, Row, Schema, Support};
use crate::geometry::{Manifold, Point};
use crate::numeric::linalg::{add_scaled, dot, solve_by_products};
use crate::numeric::{Scalar, compute_hessian_product, gradient, zeros};

/// A family with densities proportional to `h(x) exp(θ·s(x))`. Its `dim` is the length of `s`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an exponential family")]
pub trait ExponentialFamily: Manifold {
    /// The number of columns in an observation.
    fn width(&self) -> usize {
        1
    }

    /// The values that a column may take.
    fn support(&self, column: usize) -> Support;

    /// The names and levels of the observed columns, by which a frame is matched to the family.
    #[doc(hidden)]
    fn column_schema(&self) -> Option<&Schema> {
        None
    }

    /// Writes the sufficient statistic `s(x)`.
    fn statistic(&self, x: &[f64], out: &mut [f64]);

    /// `log h(x)`.
    fn log_base_measure(&self, x: &[f64]) -> f64;

    /// Whether the finite `theta` can be normalized.
    fn is_natural(&self, _theta: &[f64]) -> bool {
        true
    }

    /// Whether every column is an independent 0 or 1 that is its own statistic, for vector kernels.
    #[doc(hidden)]
    fn is_logistic(&self) -> bool {
        false
    }

    /// Whether it is known that all finite natural parameters can be normalized.
    #[doc(hidden)]
    fn is_unconstrained(&self) -> bool {
        self.is_logistic()
    }

    /// A copy in which any size that is a `Const` is a `Dyn`, by which an erased family is identified.
    #[doc(hidden)]
    fn with_dynamic_sizes(&self) -> Box<dyn std::any::Any> {
        Box::new(self.clone())
    }

    /// Whether the finite `eta` can be an average of statistics, those on the boundary included.
    fn is_mean(&self, _eta: &[f64]) -> bool {
        true
    }

    /// Writes some natural parameters inside the domain, for searches to start from. The default
    /// is the first valid one of some simple patterns of 0, -1 and 1.
    fn reference(&self, theta: &mut [f64]) {
        for (first_half_value, second_half_value) in
            [(0.0, 0.0), (0.0, -1.0), (-1.0, -1.0), (1.0, -1.0), (-1.0, 1.0), (1.0, 1.0)]
        {
            let half = theta.len() / 2;
            theta[..half].fill(first_half_value);
            theta[half..].fill(second_half_value);
            if self.is_natural(theta) {
                return;
            }
        }
    }

    /// The distribution with these natural parameters.
    fn natural(&self, theta: impl AsRef<[f64]>) -> Result<Point<Natural, Self>> {
        Point::new(self.clone(), theta)
    }

    /// The distribution with these mean parameters.
    fn mean(&self, eta: impl AsRef<[f64]>) -> Result<Point<Mean, Self>> {
        Point::new(self.clone(), eta)
    }

    /// The average of `s(x)` over the rows: the mean parameters of greatest likelihood.
    fn average_statistic(&self, data: &(impl Observations + ?Sized)) -> Result<Point<Mean, Self>> {
        Point::computed(self.clone(), |_, average| {
            let data = Dataset::<f64>::with_schema(
                data,
                self.column_schema().filter(|schema| schema.column_count() == self.width()),
                self.width(),
                |j| self.support(j),
                OutsideRows::Reject,
                data.declares_missing().then(|| vec![self.width()]),
            )?;
            data.require_every_column()?;
            let mut statistic = zeros(self.dim());
            data.scan_rows(|_, x, weight| {
                self.statistic(x, &mut statistic);
                add_scaled(average, weight / data.rows() as f64, &statistic);
                Ok(std::ops::ControlFlow::Continue(()))
            })
        })
    }

    /// `s(x)`, as the mean parameters of a distribution with all of its mass on `x`.
    fn sufficient_statistic(&self, x: impl Row) -> Result<Point<Mean, Self>> {
        Point::computed(self.clone(), |_, out| {
            self.statistic(&read_supported(self, x)?, out);
            Ok(())
        })
    }
}

/// A family whose log-partition function `ψ` can be computed.
///
/// The defaults differentiate `ψ`, with one call for each coordinate.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no tractable log-partition function",
    note = "a model is built on a family, such as `Poisson`, and not on a distribution, such as `Poisson::with(1.0)?`"
)]
pub trait Legendre: ExponentialFamily {
    /// `ψ(θ)`.
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S;

    /// Writes the forward map `η = ∇ψ(θ) = E[s]`.
    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        gradient(|theta| self.log_partition(theta), theta, eta);
    }

    /// Writes the Fisher metric `∇²ψ(θ) = Cov[s]` times `v`.
    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        compute_hessian_product(|theta| self.log_partition(theta), theta, v, out);
    }

    /// Writes the inverse of the Fisher metric times `w`.
    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        solve_by_products(|v, out| self.fisher_mul(theta, v, out), w, out)
    }
}

/// A family whose forward map can be inverted.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no backward map",
    note = "a `Legendre` family gets one from `impl DuallyFlat for {Self} {{}}`"
)]
pub trait DuallyFlat: Legendre {
    /// Writes the backward map `θ = ∇φ(η)`, which fails on the boundary. The default is Newton's
    /// method from the [`reference`](ExponentialFamily::reference).
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        self.reference(theta);
        newton::solve(self, eta, theta)
    }

    /// `φ(η) = θ·η - ψ(θ)`: the negative entropy relative to the base measure.
    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        let mut theta = zeros(eta.len());
        self.backward(eta, &mut theta)?;
        Ok(dot(&theta, eta) - self.log_partition(&theta))
    }
}
