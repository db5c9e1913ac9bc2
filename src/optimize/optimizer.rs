//! The trait that every optimizer implements.

use super::rule::Rule;
use crate::Result;
use crate::geometry::{Cotangent, Point, Smooth, Tangent, require_same};
use crate::numeric::Real;

/// The result of one step.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct OptimizerStep {
    /// The fraction of the proposed step that was taken: 1, unless it would have left the domain.
    pub fraction: f64,
}

/// An update rule that decreases a loss on `M`, in the chart `C`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot optimize a point of `{M}` in the `{C}` chart",
    note = "steps need a `Smooth` chart, such as `Natural` or `Mean`; `NaturalGradient` also needs a metric"
)]
pub trait Optimizer<C, M: Smooth<C>, T: Real = f64> {
    /// Whether every proposed step is a descent direction, so that a line search can set its length.
    const IS_DESCENT_METHOD: bool = false;

    /// Whether `minimize` takes trust-region steps in place of calling `direction`.
    #[doc(hidden)]
    const IS_TRUST_REGION: bool = false;

    /// The step that the rule proposes from `point`, where the loss has the differential `df`. On a
    /// curved manifold `df` need not be projected, and the result is in the tangent space.
    fn direction(
        &mut self,
        point: &Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>>;

    /// Discards the accumulated state. [`minimize`](super::minimize) calls this when the steps have become
    /// negligible at a point that is not a minimum.
    fn reset(&mut self) {}

    /// Moves the accumulated state to the tangent space at `to`. [`step`](Self::step) and
    /// [`minimize`](super::minimize) call this after each move on a manifold that may be curved.
    fn transport(&mut self, _from: &Point<C, M, T>, _to: &Point<C, M, T>) {}

    /// The optimizer's own implementation on slices, if it has one.
    #[doc(hidden)]
    fn as_rule(&mut self) -> Option<&mut dyn Rule> {
        None
    }

    /// The user's Hessian-vector product, if there is one.
    #[doc(hidden)]
    fn multiply_hessian(
        &mut self,
        _point: &Point<C, M, T>,
        _tangent: &[f64],
    ) -> Option<Result<Cotangent<C, M, T>>> {
        None
    }

    /// Takes the proposed step, shortened to stay in the domain. An error leaves `point` unchanged.
    fn step(
        &mut self,
        point: &mut Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<OptimizerStep> {
        take_step(self, point, df)
    }

    /// An infinite iterator over `start` and the points after each step. It ends after an error.
    fn descend<F>(self, start: Point<C, M, T>, differential: F) -> Descent<Self, F, C, M, T>
    where
        Self: Sized,
        F: FnMut(&Point<C, M, T>) -> Result<Cotangent<C, M, T>>,
    {
        Descent { optimizer: self, differential, point: Some(start), started: false }
    }
}

/// The default of [`Optimizer::step`].
pub(super) fn take_step<C, M: Smooth<C>, T: Real>(
    optimizer: &mut (impl Optimizer<C, M, T> + ?Sized),
    point: &mut Point<C, M, T>,
    df: &Cotangent<C, M, T>,
) -> Result<OptimizerStep> {
    require_same(point.manifold(), df.manifold())?;
    let direction = optimizer.direction(point, df)?;
    let previous = (!point.manifold().is_boundless()).then(|| point.clone());
    let fraction = point.retract(&direction, 1.0)?;
    if let Some(previous) = previous {
        optimizer.transport(&previous, point);
    }
    Ok(OptimizerStep { fraction })
}

/// The iterator of [`Optimizer::descend`].
#[derive(Clone)]
#[must_use = "a descent takes no step until it is iterated"]
pub struct Descent<O, F, C, M, T: Real> {
    optimizer: O,
    differential: F,
    point: Option<Point<C, M, T>>,
    started: bool,
}

impl<O, F, C, M: Smooth<C>, T: Real> Iterator for Descent<O, F, C, M, T>
where
    O: Optimizer<C, M, T>,
    F: FnMut(&Point<C, M, T>) -> Result<Cotangent<C, M, T>>,
{
    type Item = Result<Point<C, M, T>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut point = self.point.take()?;
        if std::mem::replace(&mut self.started, true) {
            let step_result =
                (self.differential)(&point).and_then(|df| self.optimizer.step(&mut point, &df));
            if let Err(error) = step_result {
                return Some(Err(error));
            }
        }
        self.point = Some(point.clone());
        Some(Ok(point))
    }

    /// An error in one of the first `n` items is returned, not skipped.
    fn nth(&mut self, n: usize) -> Option<Self::Item> {
        for _ in 0..n {
            if let Err(error) = self.next()? {
                return Some(Err(error));
            }
        }
        self.next()
    }
}
