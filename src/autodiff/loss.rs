//! A compiled loss on a manifold.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Differentiable, Program, Var};
use crate::geometry::{Cotangent, Evaluation, Manifold, Point, Smooth, require_same};
use crate::numeric::Real;
use crate::optimize::{Lbfgs, MinimizeOptions, Minimum, Stop, TrustRegion, minimize_with};
use crate::{Error, Result};

/// A function on the manifold `M`, compiled for reverse-mode differentiation in the chart `C`.
///
/// It owns copies of its constants. Threads may share it, and a clone is cheap.
pub struct Loss<C, M> {
    manifold: M,
    program: Arc<Program>,
    chart: PhantomData<fn() -> C>,
}

impl<C, M: Smooth<C>> Loss<C, M> {
    /// Compiles `function`, for the manifold and the chart of `point`.
    ///
    /// `function` is called once, with the symbolic [`Parts`](Differentiable::Parts) of a point: a matrix,
    /// a tuple for a product, or a family's named parameters. Fails if sizes in it do not match, or a
    /// constant is not finite.
    #[track_caller]
    pub fn new<T: Real>(
        point: &Point<C, M, T>,
        function: impl FnOnce(M::Parts) -> Var,
    ) -> Result<Self>
    where
        M: Differentiable<C>,
    {
        Self::from_coordinates(point, |coordinates| {
            function(point.manifold().to_parts(coordinates))
        })
    }

    /// [`new`](Self::new) for a `function` of the vector of raw coordinates, on any manifold.
    #[track_caller]
    pub fn from_coordinates<T: Real>(
        point: &Point<C, M, T>,
        function: impl FnOnce(Var) -> Var,
    ) -> Result<Self> {
        let program = Arc::new(Program::compile(point.coords().len(), function)?);
        Ok(Self { manifold: point.manifold().clone(), program, chart: PhantomData })
    }

    /// The value at `point`, without the differential.
    pub fn value<T: Real>(&self, point: &Point<C, M, T>) -> Result<f64> {
        require_same(&self.manifold, point.manifold())?;
        point.read(|x| self.program.evaluate(x, None))
    }

    /// The value and the differential at `point`: the pair that [`minimize`](crate::optimize::minimize) takes.
    ///
    /// If either is not finite, or a matrix is singular, the error names the operation and its line.
    pub fn evaluate<T: Real>(&self, point: &Point<C, M, T>) -> Result<Evaluation<C, M, T>> {
        require_same(&self.manifold, point.manifold())?;
        let mut value = 0.0;
        let df = Cotangent::computed(&self.manifold, |out| {
            point.read(|x| self.program.evaluate(x, Some(out))).map(|result| value = result)
        })?;
        Ok((value, df))
    }

    /// [`evaluate`](Self::evaluate) into an existing cotangent, which an error sets to zero. After the first
    /// call, this allocates nothing.
    pub fn evaluate_into(&self, point: &Point<C, M>, df: &mut Cotangent<C, M>) -> Result<f64> {
        require_same(&self.manifold, point.manifold())?;
        require_same(&self.manifold, df.manifold())?;
        let result = self.program.evaluate(point.coords(), Some(df.coords_mut()));
        result.inspect_err(|_: &Error| df.coords_mut().fill(0.0))
    }
}

impl<C, M: Manifold, T: Real> Point<C, M, T> {
    /// Minimizes `function` from this point, by L-BFGS on a [`Loss`]. After more than 100 iterations, trust
    /// regions refine the result.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let start = Euclidean::new(2).cartesian([-1.2, 1.0])?;
    /// let found = start.minimize(|p| {
    ///     let (x, y) = (p.element(0), p.element(1));
    ///     100.0 * (y - x * x).square() + (x - 1.0).square()
    /// })?;
    /// assert_relative_eq!(found.point.coords(), &[1.0, 1.0][..], epsilon = 1e-8);
    /// # Ok::<(), goal::Error>(())
    /// ```
    #[track_caller]
    pub fn minimize(&self, function: impl FnOnce(M::Parts) -> Var) -> Result<Minimum<C, M, T>>
    where
        M: Differentiable<C> + Smooth<C>,
    {
        self.minimize_with(function, MinimizeOptions::new())
    }

    /// [`minimize`](Self::minimize) with other settings, which apply to each of the two solvers.
    #[track_caller]
    pub fn minimize_with(
        &self,
        function: impl FnOnce(M::Parts) -> Var,
        options: MinimizeOptions<'_>,
    ) -> Result<Minimum<C, M, T>>
    where
        M: Differentiable<C> + Smooth<C>,
    {
        /// A longer run indicates an ill-conditioned loss, on which L-BFGS may stop short of the minimum.
        const MAX_TRUSTED_ITERATIONS: usize = 100;
        let loss = Loss::new(self, function)?;
        let evaluate = |point: &Self| loss.evaluate(point);
        let first = minimize_with(self.clone(), Lbfgs::new(), evaluate, options.duplicate())?;
        if first.report.iterations() <= MAX_TRUSTED_ITERATIONS
            || first.report.stop == Stop::Cancelled
        {
            return Ok(first);
        }
        let Ok(mut second) =
            minimize_with(first.point.clone(), TrustRegion::new(), evaluate, options)
        else {
            return Ok(first);
        };
        second.report.trace.splice(..1, first.report.trace.iter().copied());
        Ok(if second.report.converged() || second.loss < first.loss && !first.report.converged() {
            second
        } else {
            first
        })
    }
}

impl<C, M: Clone> Clone for Loss<C, M> {
    fn clone(&self) -> Self {
        Self { manifold: self.manifold.clone(), program: self.program.clone(), chart: PhantomData }
    }
}

impl<C, M: fmt::Debug> fmt::Debug for Loss<C, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a loss on {:?}", self.manifold)
    }
}
