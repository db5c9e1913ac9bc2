//! Products of manifolds. Coordinates are those of the factors, one after another.

use nalgebra::{Dim, Dyn};

use super::{Charted, Manifold, Point, Transition, require_same};
use crate::numeric::{Buffer, IntoDim, Real, require_size};
use crate::{Error, Result};

/// Marks a chart that a product inherits from its factors.
///
/// The charts of exponential families do without it: a product of families is a family.
pub trait Componentwise {}

/// The product of two manifolds. Of two families, it is the family in which they are independent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair<A, B>(pub A, pub B);

/// `N` copies of one manifold. Of a family, it is the family of `N` independent columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Replicated<M, N = Dyn> {
    factor: M,
    copies: N,
}

impl<M: Manifold, N: Dim> Replicated<M, N> {
    /// `copies` copies of `factor`.
    pub fn new(factor: M, copies: impl IntoDim<Dim = N>) -> Self {
        Self { factor, copies: copies.into_dim() }
    }

    /// The manifold that is copied.
    pub fn factor(&self) -> &M {
        &self.factor
    }

    /// The number of copies.
    pub fn copies(&self) -> usize {
        self.copies.value()
    }

    /// Splits `values` into one slice of equal length for each copy.
    pub(crate) fn split_factors<'a, X>(
        &self,
        values: &'a [X],
    ) -> impl Iterator<Item = &'a [X]> + use<'a, X, M, N> {
        let factor_length = values.len() / self.copies();
        (0..self.copies()).map(move |i| &values[i * factor_length..][..factor_length])
    }

    pub(crate) fn split_factors_mut<'a, X>(
        &self,
        values: &'a mut [X],
    ) -> std::slice::ChunksExactMut<'a, X> {
        values.chunks_exact_mut((values.len() / self.copies()).max(1))
    }
}

/// Prefixes an error with the `index` of the factor that caused it.
pub(super) fn name_factor(index: usize) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("factor {index}"))
}

impl<A: Manifold, B: Manifold> Manifold for Pair<A, B> {
    fn dim(&self) -> usize {
        self.0.dim().saturating_add(self.1.dim())
    }

    fn validate(&self) -> Result<()> {
        self.0.validate().and_then(|()| self.1.validate())
    }
}

impl<M: Manifold, N: Dim> Manifold for Replicated<M, N> {
    fn dim(&self) -> usize {
        self.factor.dim().saturating_mul(self.copies())
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of copies", self.copies())?;
        self.factor.validate()
    }
}

impl<C: Componentwise, A: Charted<C>, B: Charted<C>> Charted<C> for Pair<A, B> {
    fn coordinate_count(&self) -> usize {
        (self.0.coordinate_count()).saturating_add(self.1.coordinate_count())
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        let (a, b) = x.split_at(self.0.coordinate_count());
        self.0.check(a).map_err(name_factor(0))?;
        self.1.check(b).map_err(name_factor(1))
    }
}

impl<C: Componentwise, M: Charted<C>, N: Dim> Charted<C> for Replicated<M, N> {
    fn coordinate_count(&self) -> usize {
        self.factor.coordinate_count().saturating_mul(self.copies())
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        (self.split_factors(x).enumerate())
            .try_for_each(|(index, x)| self.factor.check(x).map_err(name_factor(index)))
    }
}

impl<C: Componentwise, D: Componentwise, A, B> Transition<C, D> for Pair<A, B>
where
    A: Charted<C> + Transition<C, D>,
    B: Transition<C, D>,
{
    fn transition(&self, from: &[f64], to: &mut [f64]) -> Result<()> {
        let from = from.split_at(Charted::<C>::coordinate_count(&self.0));
        let to = to.split_at_mut(Charted::<D>::coordinate_count(&self.0));
        self.0.transition(from.0, to.0)?;
        self.1.transition(from.1, to.1)
    }
}

impl<C: Componentwise, D: Componentwise, M: Transition<C, D>, N: Dim> Transition<C, D>
    for Replicated<M, N>
{
    fn transition(&self, from: &[f64], to: &mut [f64]) -> Result<()> {
        (self.split_factors(from).zip(self.split_factors_mut(to)))
            .try_for_each(|(from, to)| self.factor.transition(from, to))
    }
}

impl<A: Manifold, B: Manifold> Pair<A, B> {
    /// The point whose factors are `first` and `second`.
    pub fn join<C, T: Real>(first: &Point<C, A, T>, second: &Point<C, B, T>) -> Point<C, Self, T> {
        let coords = first.coords().iter().chain(second.coords()).copied();
        Point::new_unchecked(
            Pair(first.manifold().clone(), second.manifold().clone()),
            coords.collect(),
        )
    }
}

impl<C, A: Charted<C>, B: Manifold, T: Real> Point<C, Pair<A, B>, T> {
    /// The two factors.
    pub fn split(&self) -> (Point<C, A, T>, Point<C, B, T>) {
        let Pair(a, b) = self.manifold().clone();
        let (first, second) = self.coords().split_at(a.coordinate_count());
        (
            Point::new_unchecked(a, Buffer::from(first)),
            Point::new_unchecked(b, Buffer::from(second)),
        )
    }
}

impl<M: Manifold> Replicated<M> {
    /// The point whose factors are `factors`, which must be points of one manifold.
    pub fn join<C, T: Real>(factors: &[Point<C, M, T>]) -> Result<Point<C, Self, T>> {
        Error::require(!factors.is_empty(), "the number of copies", 0, "at least 1")?;
        let factor = factors[0].manifold();
        (factors.iter()).try_for_each(|other| require_same(factor, other.manifold()))?;
        let coords = factors.iter().flat_map(Point::coords).copied();
        Ok(Point::new_unchecked(Self::new(factor.clone(), factors.len()), coords.collect()))
    }
}

impl<C, M: Manifold, N: Dim, T: Real> Point<C, Replicated<M, N>, T> {
    /// The factors, in order.
    pub fn factors(&self) -> Vec<Point<C, M, T>> {
        let product = self.manifold();
        let factor = |coords| Point::new_unchecked(product.factor.clone(), Buffer::from(coords));
        product.split_factors(self.coords()).map(factor).collect()
    }
}
