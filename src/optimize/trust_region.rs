//! The trust-region optimizer, as users configure it.

use super::Optimizer;
use crate::geometry::{Cotangent, Point, Smooth, Tangent};
use crate::numeric::Real;
use crate::{Error, ErrorKind, Result};

/// Newton's method within a trust region, by truncated conjugate gradients (Absil, Baker and Gallivan, 2007).
///
/// A Hessian-vector product is a difference of transported gradients, unless [`hessian`](Self::hessian) gives
/// it. Before converging it searches for negative curvature, so it leaves saddle points. It evaluates the loss
/// to take a step, so it runs only in [`minimize`](super::minimize) and [`minimize_with`](super::minimize_with).
///
/// ```
/// use goal::prelude::*;
///
/// let saddle = Euclidean::new(2).cartesian([0.0, 0.0])?;
/// let found = minimize(saddle, TrustRegion::new(), |p| p.loss(|x| x[0] * x[0] + x[1].cos()))?;
/// assert_relative_eq!(found.loss, -1.0, epsilon = 1e-12);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TrustRegion<H = ()> {
    hessian: H,
}

/// The closure that was passed to [`TrustRegion::hessian`].
#[derive(Clone, Copy, Debug)]
pub struct HessianProduct<F>(F);

impl TrustRegion {
    /// Trust regions with Hessian-vector products by finite differences.
    pub fn new() -> Self {
        Self { hessian: () }
    }

    /// Sets the Hessian-vector product: the derivative along a tangent of the partial derivatives that the loss
    /// returns. The term from the manifold's curvature is added to it.
    pub fn hessian<C, M: Smooth<C>, F>(self, product: F) -> TrustRegion<HessianProduct<F>>
    where
        F: FnMut(&Point<C, M>, &Tangent<C, M>) -> Result<Cotangent<C, M>>,
    {
        TrustRegion { hessian: HessianProduct(product) }
    }
}

fn create_step_error() -> Error {
    let reason = "`TrustRegion` evaluates the loss to take a step, so it runs only in `minimize` and `minimize_with`";
    Error::new(ErrorKind::Unsupported, reason)
}

impl<C, M: Smooth<C>, T: Real> Optimizer<C, M, T> for TrustRegion {
    const IS_TRUST_REGION: bool = true;

    fn direction(
        &mut self,
        _: &Point<C, M, T>,
        _: &Cotangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>> {
        Err(create_step_error())
    }
}

impl<C, M: Smooth<C>, F> Optimizer<C, M> for TrustRegion<HessianProduct<F>>
where
    F: FnMut(&Point<C, M>, &Tangent<C, M>) -> Result<Cotangent<C, M>>,
{
    const IS_TRUST_REGION: bool = true;

    fn direction(&mut self, _: &Point<C, M>, _: &Cotangent<C, M>) -> Result<Tangent<C, M>> {
        Err(create_step_error())
    }

    fn multiply_hessian(
        &mut self,
        point: &Point<C, M>,
        tangent: &[f64],
    ) -> Option<Result<Cotangent<C, M>>> {
        let tangent = Tangent::finite(point.manifold(), tangent.into());
        Some(tangent.and_then(|tangent| (self.hessian.0)(point, &tangent)))
    }
}
