//! The chart that distributions are kept in, and what is computed in it.

use super::charts::check_natural;
use super::geodesics::{FisherRaoGeometry, NumericalGeometry, interpolate_via_mean};
use super::{DuallyFlat, Standard};
use crate::geometry::Point;
use crate::numeric::linalg::dot;
use crate::numeric::zeros;
use crate::{Error, ErrorKind, Result};

/// A family with a [`Standard`] chart. By default that is the natural one.
///
/// Below, `p` and `q` are standard coordinates. A family that changes the chart overrides
/// `check_standard` and the conversions, and should state the rest in forms that do not cancel.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no `Standard` chart, so no normalized density",
    note = "a `DuallyFlat` family gets one from `impl Parametrized for {Self} {{}}`"
)]
pub trait Parametrized: DuallyFlat {
    /// The distribution with these standard coordinates. A built-in family's `with` is plainer.
    fn standard(&self, p: impl AsRef<[f64]>) -> Result<Point<Standard, Self>> {
        Point::new(self.clone(), p)
    }

    /// The number of standard coordinates.
    fn standard_count(&self) -> usize {
        self.dim()
    }

    /// Rejects coordinates that are not a valid distribution. The error names the invalid one.
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        check_natural(self, p)
    }

    /// Restores any constraint between coordinates, such as a sum of 1, after arithmetic on them.
    fn renormalize(&self, _p: &mut [f64]) {}

    /// [`renormalize`](Self::renormalize)s `p`, and returns whether it is then in the domain.
    fn project_to_domain(&self, p: &mut [f64]) -> bool {
        self.renormalize(p);
        self.check_standard(p).is_ok()
    }

    /// Writes the standard coordinates of `theta`.
    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p.copy_from_slice(theta);
    }

    /// Writes the natural parameters, which do not exist on the boundary.
    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        theta.copy_from_slice(p);
        Ok(())
    }

    /// Writes the standard coordinates of `eta`.
    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        self.backward(eta, p)
    }

    /// Writes the mean parameters.
    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        self.forward(p, eta);
    }

    /// Writes `Cov[s]` times `v`, for a family whose natural parameters would lose digits of it.
    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        let mut theta = zeros(self.dim());
        self.standard_to_natural(p, &mut theta)?;
        self.fisher_mul(&theta, v, out);
        Ok(())
    }

    /// Whether this is a normal family whose statistic begins with `x`, so that `ψ` is quadratic in
    /// those parameters.
    fn is_normal(&self) -> bool {
        false
    }

    /// The number of columns that are latent. Densities and data leave them out.
    fn latent_width(&self) -> usize {
        0
    }

    /// Where observed column `index` lies among all the columns.
    fn observed_column(&self, index: usize) -> usize {
        index
    }

    /// `log p(x)`, for observed columns `x` that are in the support.
    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let mut statistic = zeros(self.dim());
        self.statistic(x, &mut statistic);
        let terms =
            p.iter().zip(&statistic).map(|(&theta, &s)| crate::numeric::special::times(theta, s));
        terms.sum::<f64>() - self.log_partition(p) + self.log_base_measure(x)
    }

    /// `-E[log p(x)]`. There is no default, since it needs the expectation of `log h`.
    fn entropy(&self, _p: &[f64]) -> Result<f64> {
        Err(Error::new(ErrorKind::Unsupported, format!("{self:?} has no formula for its entropy")))
    }

    /// `E_p[log p - log q]` over all the columns, latent ones included.
    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let mut eta = zeros(self.dim());
        self.forward(p, &mut eta);
        let difference: Vec<f64> = p.iter().zip(q).map(|(p, q)| p - q).collect();
        (dot(&difference, &eta) - (self.log_partition(p) - self.log_partition(q))).max(0.0)
    }

    /// The geodesics of the Fisher metric. The default computes them numerically, from
    /// [`forward`](super::Legendre::forward) and [`fisher_mul`](super::Legendre::fisher_mul).
    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(NumericalGeometry { family: self.clone(), is_rotation_invariant: false })
    }

    /// Writes the standard coordinates of the mean parameters `(1 - time) η(p) + time η(q)`. Fails with
    /// `Boundary` if they are outside the domain.
    fn interpolate_mean(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        interpolate_via_mean(self, p, q, time, out)
    }
}

/// The number of observed columns: all the columns except the latent ones.
#[inline]
pub(crate) fn observed_width(family: &impl Parametrized) -> usize {
    family.width() - family.latent_width()
}

/// Whether every observed column holds whole numbers.
pub(crate) fn is_discrete(family: &impl Parametrized) -> bool {
    (0..observed_width(family)).all(|j| family.support(family.observed_column(j)).is_discrete())
}

/// The forward map of a family that has closed forms in its own standard chart.
#[inline]
pub(crate) fn forward_via_standard(family: &impl Parametrized, theta: &[f64], eta: &mut [f64]) {
    let mut p = zeros(family.standard_count());
    family.standard_from_natural(theta, &mut p);
    family.standard_to_mean(&p, eta);
}

/// The backward map of a family that has closed forms in its own standard chart.
#[inline]
pub(crate) fn backward_via_standard(
    family: &impl Parametrized,
    eta: &[f64],
    theta: &mut [f64],
) -> Result<()> {
    let mut p = zeros(family.standard_count());
    family.standard_from_mean(eta, &mut p)?;
    family.standard_to_natural(&p, theta)
}

/// The dual potential of a family whose `log h` is the constant `log_base_measure`.
pub(crate) fn dual_potential_via_entropy(
    family: &impl Parametrized,
    eta: &[f64],
    log_base_measure: f64,
) -> Result<f64> {
    let mut p = zeros(family.standard_count());
    family.standard_from_mean(eta, &mut p)?;
    Ok(-log_base_measure - family.entropy(&p)?)
}
