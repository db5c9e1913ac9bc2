//! A family as a curved manifold, so that it can be a factor beside other curved manifolds.

use super::{ExponentialFamily, Legendre, Natural, Parametrized, Standard};
use crate::Result;
use crate::geometry::{
    Cartesian, Charted, Geodesic, Manifold, Point, Riemannian, Smooth, Transition,
};
use crate::numeric::{Buffer, Real};

/// The family `F` under its Fisher metric, with the natural parameters as [`Cartesian`] coordinates.
///
/// Curved manifolds use that chart, so a `Pair` or a `Replicated` can combine them with this one. Optimizers
/// follow the natural gradient on it.
///
/// ```
/// use goal::prelude::*;
///
/// let position = Euclidean::new(2).cartesian([1.0, 2.0])?;
/// let point = Pair::join(&position, &Poisson::with(3.0)?.to_fisher_rao()?);
/// assert_relative_eq!(point.split().1.to_distribution()?.rate(), 3.0, epsilon = 1e-12);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FisherRao<F>(pub F);

impl<C, F: ExponentialFamily, T: Real> Point<C, F, T> {
    /// This distribution as a point of [`FisherRao`]. Fails if it has no natural parameters.
    pub fn to_fisher_rao(&self) -> Result<Point<Cartesian, FisherRao<F>, T>>
    where
        F: Transition<C, Natural>,
    {
        Point::computed(FisherRao(self.manifold().clone()), |FisherRao(family), theta| {
            self.read(|x| family.transition(x, theta))
        })
    }
}

impl<F: Parametrized, T: Real> Point<Cartesian, FisherRao<F>, T> {
    /// The distribution at this point. It inverts [`to_fisher_rao`](Point::to_fisher_rao).
    pub fn to_distribution(&self) -> Result<Point<Standard, F, T>> {
        Point::computed(self.manifold().0.clone(), |family, p| {
            self.read(|theta| family.standard_from_natural(theta, p));
            Ok(())
        })
    }
}

impl<F: ExponentialFamily> Manifold for FisherRao<F> {
    fn dim(&self) -> usize {
        self.0.dim()
    }

    fn validate(&self) -> Result<()> {
        self.0.validate()
    }
}

impl<F: ExponentialFamily> Charted<Cartesian> for FisherRao<F> {
    fn check(&self, theta: &[f64]) -> Result<()> {
        Charted::<Natural>::check(&self.0, theta)
    }
}

/// Steps and transports are those of the exponential connection, which is flat in these coordinates.
impl<F: Legendre> Smooth<Cartesian> for FisherRao<F> {
    fn is_interior<T: Real>(&self, theta: &[T]) -> bool {
        Smooth::<Natural>::is_interior(&self.0, theta)
    }

    fn precondition(&self, theta: &[f64], cotangent: &mut [f64]) -> Result<()> {
        self.0.fisher_solve(theta, &Buffer::from(&*cotangent), cotangent)
    }

    fn transports_by_projection(&self) -> bool {
        true
    }
}

impl<F: Legendre> Riemannian<Cartesian> for FisherRao<F> {
    fn lower(&self, theta: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        Riemannian::<Natural>::lower(&self.0, theta, tangent, out)
    }
}

impl<F: Parametrized> Geodesic<Cartesian> for FisherRao<F> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        Geodesic::<Natural>::exp(&self.0, at, tangent, out)
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        Geodesic::<Natural>::log(&self.0, from, to, out)
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        Geodesic::<Natural>::distance(&self.0, from, to)
    }
}
