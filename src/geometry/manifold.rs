//! The manifold traits: charts, transitions and metrics.

use std::fmt::Debug;

use crate::numeric::Real;
use crate::simd::elementwise::all_finite;
use crate::{Error, ErrorKind, Result};

/// A space of points. The value holds its sizes and any fixed constants.
pub trait Manifold: Clone + PartialEq + Debug + Send + Sync + 'static {
    /// The number of degrees of freedom. Composites saturate rather than overflow.
    fn dim(&self) -> usize;

    /// Rejects invalid sizes and constants. Runs before any point is constructed.
    fn validate(&self) -> Result<()> {
        Ok(())
    }
}

/// The manifold has coordinates in the chart `C`.
#[diagnostic::on_unimplemented(message = "`{Self}` has no `{C}` chart")]
pub trait Charted<C>: Manifold {
    /// The number of coordinates, which may exceed [`Manifold::dim`].
    fn coordinate_count(&self) -> usize {
        self.dim()
    }

    /// Rejects coordinates outside the domain. The error names the invalid one.
    fn check(&self, x: &[f64]) -> Result<()> {
        crate::error::require_all_finite("coordinate", x)
    }
}

/// A point can take steps in the chart `C`.
///
/// The defaults suit a chart with one free coordinate per dimension. A manifold whose coordinates satisfy
/// constraints, such as a sphere, overrides [`project_tangent`](Self::project_tangent) and
/// [`retract`](Self::retract), and every optimizer then works on it.
#[diagnostic::on_unimplemented(
    message = "a point of `{Self}` cannot take steps in the `{C}` chart",
    note = "convert a distribution with `.to::<Natural>()` or `.to::<Mean>()` first"
)]
pub trait Smooth<C>: Charted<C> {
    /// Whether a step may end at `x`: inside the domain, and not on its edge. A step also ends
    /// only where [`check`](Charted::check) passes.
    fn is_interior<T: Real>(&self, x: &[T]) -> bool {
        all_finite(x)
    }

    /// Projects `vector` onto the tangent space at `at`, orthogonally under the dot product of coordinates
    /// whatever the metric is. So it also removes the part of a cotangent that no tangent can detect.
    fn project_tangent(&self, _at: &[f64], _vector: &mut [f64]) {}

    /// Writes a point that equals `at + tangent` to first order. After an error, or if the result is not
    /// interior, the caller tries a shorter step.
    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        out.iter_mut().zip(at.iter().zip(tangent)).for_each(|(out, (x, v))| *out = x + v);
        Ok(())
    }

    /// Writes a tangent at `from` that [`retract`](Self::retract)s to `to`, to first order.
    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        out.iter_mut().zip(from.iter().zip(to)).for_each(|(out, (from, to))| *out = to - from);
        self.project_tangent(from, out);
        Ok(())
    }

    /// Vector transport: maps `tangent` linearly from the tangent space at `from` to the one at `to`.
    fn transport(&self, _from: &[f64], to: &[f64], tangent: &mut [f64]) -> Result<()> {
        self.project_tangent(to, tangent);
        Ok(())
    }

    /// [`transport`](Self::transport) for a cotangent. If the transport preserves a metric other than the
    /// dot product, this is its inverse transpose.
    fn transport_cotangent(&self, from: &[f64], to: &[f64], cotangent: &mut [f64]) -> Result<()> {
        self.transport(from, to, cotangent)
    }

    /// Turns a projected `cotangent` into the gradient that optimizers follow. The default keeps its
    /// coordinates. A manifold with another metric applies the inverse of that metric.
    fn precondition(&self, _at: &[f64], _cotangent: &mut [f64]) -> Result<()> {
        Ok(())
    }

    /// Whether it is known that both transports are `project_tangent`. An optimizer may then project a
    /// combination of old vectors once, in place of transporting each of them at every step.
    #[doc(hidden)]
    fn transports_by_projection(&self) -> bool {
        self.is_boundless()
    }

    /// Whether it is known that all finite coordinates are interior, and that the methods above are the
    /// defaults.
    #[doc(hidden)]
    fn is_boundless(&self) -> bool {
        false
    }
}

/// The change of coordinates from chart `C` to chart `D`.
#[diagnostic::on_unimplemented(message = "`{Self}` has no transition from `{C}` to `{D}`")]
pub trait Transition<C, D>: Charted<D> {
    /// Whether `C` and `D` are one chart, so that there is nothing to copy or check.
    const IS_IDENTITY: bool = false;

    /// Writes the coordinates in `D`, or fails if the point is outside the domain of `D`.
    fn transition(&self, from: &[f64], to: &mut [f64]) -> Result<()>;
}

/// A metric, expressed in the chart `C`. The default is the dot product of the coordinates of tangents.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no metric in the `{C}` chart",
    note = "a network's metric depends on its inputs: use `NaturalGradient::new(rate).over(&x)`",
    note = "`Lbfgs`, `Adam` and `GradientDescent` need no metric"
)]
pub trait Riemannian<C>: Smooth<C> {
    /// Writes the metric at `at` times `tangent`.
    fn lower(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        out.copy_from_slice(tangent);
        self.project_tangent(at, out);
        Ok(())
    }

    /// Writes the inverse of the metric at `at` times `cotangent`, which need not be projected.
    fn raise(&self, at: &[f64], cotangent: &[f64], out: &mut [f64]) -> Result<()> {
        out.copy_from_slice(cotangent);
        self.project_tangent(at, out);
        self.precondition(at, out)
    }

    /// Maps `noise`, which holds independent standard normal numbers, linearly to a random tangent at `at`.
    /// The default projects it, which is isotropic if the metric is the dot product.
    fn map_noise_to_tangent(&self, at: &[f64], noise: &mut [f64]) -> Result<()> {
        self.project_tangent(at, noise);
        Ok(())
    }
}

/// A chart whose coordinates pair with those of another by the dot product.
pub trait DualChart {
    /// The other chart.
    type Dual;
}

/// Fails with `ShapeMismatch` unless the manifolds are equal, which their types alone do not guarantee.
#[inline]
pub(crate) fn require_same<M: Manifold>(expected: &M, actual: &M) -> Result<()> {
    if expected == actual {
        return Ok(());
    }
    let reason = format!("expected a point of {expected:?}, but found one of {actual:?}");
    Err(Error::new(ErrorKind::ShapeMismatch, reason))
}
