//! Geodesics: the exponential map, its inverse, and distances.

use super::{Point, Riemannian, Tangent, require_same};
use crate::error::{in_range, require_finite};
use crate::numeric::linalg::dot;
use crate::numeric::{Real, zeros};
use crate::{Error, Result};

/// A metric whose geodesics can be computed, in the chart `C`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no geodesics in the `{C}` chart",
    note = "convert a distribution with `.to::<Natural>()`, or call `fisher_rao_distance`"
)]
pub trait Geodesic<C>: Riemannian<C> {
    /// Writes the point that the geodesic from `at` with velocity `tangent` reaches at time 1.
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()>;

    /// Writes the velocity at `from` of the shortest geodesic that reaches `to` at time 1. Fails with
    /// `Boundary` on the cut locus, where that geodesic is not unique.
    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()>;

    /// The length of the shortest geodesic. The default is the norm of [`log`](Self::log).
    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        let (mut velocity, mut lowered) = (zeros(from.len()), zeros(from.len()));
        self.log(from, to, &mut velocity)?;
        self.lower(from, &velocity, &mut lowered)?;
        Ok(dot(&velocity, &lowered).max(0.0).sqrt())
    }
}

impl<C, M: super::Manifold, T: Real> Point<C, M, T> {
    /// The exponential map: the point that the geodesic with velocity `tangent` reaches at time 1. Fails if
    /// `tangent` is not in the tangent space here.
    pub fn exp(&self, tangent: &Tangent<C, M, T>) -> Result<Self>
    where
        M: Geodesic<C>,
    {
        self.require_tangent(tangent)?;
        Self::computed(self.manifold().clone(), |m, out| {
            self.read(|at| T::widened(tangent.coords(), |v| m.exp(at, v, out)))
        })
    }

    /// The logarithmic map, which inverts [`exp`](Self::exp). Fails with `Boundary` if `other` is on the cut
    /// locus, as the antipode on a sphere is.
    pub fn log(&self, other: &Self) -> Result<Tangent<C, M, T>>
    where
        M: Geodesic<C>,
    {
        let m = self.manifold();
        require_same(m, other.manifold())?;
        Tangent::computed(m, |out| self.read(|from| other.read(|to| m.log(from, to, out))))
    }

    /// The length of the shortest geodesic to `other`.
    pub fn distance(&self, other: &Self) -> Result<f64>
    where
        M: Geodesic<C>,
    {
        let m = self.manifold();
        require_same(m, other.manifold())?;
        in_range("the distance", self.read(|from| other.read(|to| m.distance(from, to)))?)
    }

    /// The point at `time` on the shortest geodesic that is here at time 0 and at `other` at time 1.
    pub fn geodesic(&self, other: &Self, time: f64) -> Result<Self>
    where
        M: Geodesic<C>,
    {
        require_finite("the time", time)?;
        self.exp(&(self.log(other)? * time))
    }

    /// The inner product of two tangents under the metric here.
    pub fn inner_product(&self, a: &Tangent<C, M, T>, b: &Tangent<C, M, T>) -> Result<f64>
    where
        M: Riemannian<C>,
    {
        self.flat(a)?.pair(b).map(T::f64)
    }

    /// The length of `tangent` under the metric here.
    pub fn norm(&self, tangent: &Tangent<C, M, T>) -> Result<f64>
    where
        M: Riemannian<C>,
    {
        Ok(self.inner_product(tangent, tangent)?.max(0.0).sqrt())
    }

    /// Fails unless `tangent` is in the tangent space here, to the precision of `f32`.
    pub(crate) fn require_tangent(&self, tangent: &Tangent<C, M, T>) -> Result<()>
    where
        M: super::Smooth<C>,
    {
        let projected = self.project_tangent(tangent)?;
        let pairs = tangent.coords().iter().zip(projected.coords());
        let (size, residual) = pairs.fold((0.0, 0.0), |(size, residual), (&v, &projected)| {
            (v.f64().abs().max(size), (v - projected).f64().abs().max(residual))
        });
        let rounding_error =
            64.0 * T::PRECISION * self.coords().iter().fold(0.0, |max, x| x.f64().abs().max(max));
        Error::require(
            residual <= 1e-5 * size + rounding_error,
            "the component of the vector outside this point's tangent space",
            residual,
            "0, as after `project_tangent` or `transport`",
        )
    }
}
