//! An optimizer with its types erased.

use super::Optimizer;
use super::space::{Space, TypedSpace, convert_into};
use crate::Result;
use crate::geometry::{Cotangent, Point, Smooth, Tangent, require_same};
use crate::numeric::{Real, with_scratch};

/// The methods of [`Optimizer`] on slices. Each `gradient` is a projected differential.
pub trait Rule {
    fn write_direction(
        &mut self,
        space: &dyn Space,
        at: &[f64],
        gradient: &[f64],
        out: &mut [f64],
    ) -> Result<()>;

    fn transport_state(&mut self, _from: &[f64], _to: &[f64]) {}

    fn reset_state(&mut self);

    /// Whether the directions rely on each line search ending near its minimum.
    fn needs_exact_search(&self) -> bool {
        false
    }

    /// Writes the user's Hessian-vector product, and returns whether there is one.
    fn write_hessian_product(
        &mut self,
        _at: &[f64],
        _tangent: &[f64],
        _out: &mut [f64],
    ) -> Result<bool> {
        Ok(false)
    }
}

/// [`Optimizer::direction`] for an optimizer that is implemented as a [`Rule`].
pub(super) fn compute_direction<C, M: Smooth<C>, T: Real>(
    rule: &mut dyn Rule,
    point: &Point<C, M, T>,
    df: &Cotangent<C, M, T>,
) -> Result<Tangent<C, M, T>> {
    require_same(point.manifold(), df.manifold())?;
    let space = TypedSpace::<C, M, T>::new(point.manifold());
    Tangent::computed(point.manifold(), |out| {
        with_scratch([out.len(); 2], |[at, gradient]| {
            convert_into(point.coords(), at);
            convert_into(df.coords(), gradient);
            space.project(at, gradient);
            rule.write_direction(&space, at, gradient, out)
        })
    })
}

/// Calls `task` with the [`Rule`] of `optimizer`, on the manifold of `point`.
pub(super) fn with_rule<C, M: Smooth<C>, T: Real, R>(
    optimizer: &mut impl Optimizer<C, M, T>,
    point: &Point<C, M, T>,
    task: impl FnOnce(&mut dyn Rule) -> R,
) -> R {
    if let Some(rule) = optimizer.as_rule() {
        return task(rule);
    }
    let df = Cotangent::new_unchecked(point.manifold().clone(), point.coords().into());
    task(&mut OptimizerRule { optimizer, points: [point.clone(), point.clone()], df })
}

/// The [`Rule`] of any optimizer. `points` and `df` are buffers for its arguments.
struct OptimizerRule<'a, O, C, M, T> {
    optimizer: &'a mut O,
    points: [Point<C, M, T>; 2],
    df: Cotangent<C, M, T>,
}

impl<O: Optimizer<C, M, T>, C, M: Smooth<C>, T: Real> Rule for OptimizerRule<'_, O, C, M, T> {
    fn write_direction(
        &mut self,
        _: &dyn Space,
        at: &[f64],
        gradient: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        convert_into(at, self.points[0].coords_mut());
        convert_into(gradient, self.df.coords_mut());
        let direction = self.optimizer.direction(&self.points[0], &self.df)?;
        require_same(self.df.manifold(), direction.manifold())?;
        convert_into(direction.coords(), out);
        Ok(())
    }

    fn transport_state(&mut self, from: &[f64], to: &[f64]) {
        if !self.df.manifold().is_boundless() {
            convert_into(from, self.points[0].coords_mut());
            convert_into(to, self.points[1].coords_mut());
            self.optimizer.transport(&self.points[0], &self.points[1]);
        }
    }

    fn reset_state(&mut self) {
        self.optimizer.reset();
    }

    fn write_hessian_product(
        &mut self,
        at: &[f64],
        tangent: &[f64],
        out: &mut [f64],
    ) -> Result<bool> {
        convert_into(at, self.points[0].coords_mut());
        let Some(product) =
            self.optimizer.multiply_hessian(&self.points[0], tangent).transpose()?
        else {
            return Ok(false);
        };
        require_same(self.df.manifold(), product.manifold())?;
        convert_into(product.coords(), out);
        Ok(true)
    }
}
