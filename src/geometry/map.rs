//! Linear and affine maps between manifolds, which are manifolds themselves.

use std::marker::PhantomData;

use nalgebra::{DMatrix, DMatrixView};

use super::{Charted, Componentwise, DualChart, Manifold, Point, Smooth, require_same};
use crate::Result;
use crate::error::require_count;
use crate::numeric::{Buffer, Real};

/// The chart of a map that takes coordinates in `From` and gives coordinates in `To`.
#[derive(Debug)]
pub struct Map<From, To>(PhantomData<(From, To)>);

impl<From, To> Componentwise for Map<From, To> {}

/// A linear map from `In` in the chart `C` to `Out` in the chart `D`.
pub type LinearMap<C, In, D, Out, T = f64> = Point<Map<C, D>, Tensor<In, Out>, T>;

/// An affine map from `In` in the chart `C` to `Out` in the chart `D`.
pub type AffineMap<C, In, D, Out, T = f64> = Point<Map<C, D>, Affine<In, Out>, T>;

/// The tensor product of two manifolds: in a [`Map`] chart, the linear maps from `In` to `Out`.
///
/// The coordinates are a matrix with one column for each input, stored by column.
///
/// ```
/// use goal::prelude::*;
///
/// let (plane, line) = (Euclidean::new(Const::<2>), Euclidean::new(Const::<1>));
/// let sum = Tensor(plane, line).linear::<Cartesian, Cartesian>(&dmatrix![1.0, 1.0])?;
/// assert_eq!(sum.apply(&plane.cartesian([2.0, 3.0])?)?, line.cartesian([5.0])?);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tensor<In, Out>(pub In, pub Out);

/// The affine maps from `In` to `Out`. The coordinates are the offset, then those of a [`Tensor`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Affine<In, Out>(pub In, pub Out);

impl<In: Manifold, Out: Manifold> Manifold for Tensor<In, Out> {
    fn dim(&self) -> usize {
        self.0.dim().saturating_mul(self.1.dim())
    }

    fn validate(&self) -> Result<()> {
        self.0.validate().and_then(|()| self.1.validate())
    }
}

impl<In: Manifold, Out: Manifold> Manifold for Affine<In, Out> {
    fn dim(&self) -> usize {
        self.0.dim().saturating_add(1).saturating_mul(self.1.dim())
    }

    fn validate(&self) -> Result<()> {
        self.0.validate().and_then(|()| self.1.validate())
    }
}

impl<C, D, In: Smooth<C>, Out: Smooth<D>> Charted<Map<C, D>> for Tensor<In, Out> {}
impl<C, D, In: Smooth<C>, Out: Smooth<D>> Smooth<Map<C, D>> for Tensor<In, Out> {}
impl<C, D, In: Smooth<C>, Out: Smooth<D>> Charted<Map<C, D>> for Affine<In, Out> {}
impl<C, D, In: Smooth<C>, Out: Smooth<D>> Smooth<Map<C, D>> for Affine<In, Out> {}

impl<In: Manifold, Out: Manifold> Tensor<In, Out> {
    /// The linear map with this matrix, which has a row for each output.
    pub fn linear<C, D>(self, matrix: &DMatrix<f64>) -> Result<Point<Map<C, D>, Self>>
    where
        Self: Charted<Map<C, D>>,
    {
        require_count("rows", self.1.dim(), matrix.nrows())?;
        Point::new(self, matrix.as_slice())
    }

    /// The outer product: the map that takes `x` to `output` times `input.dot(x)`.
    pub fn outer<C: DualChart, D, T: Real>(
        input: &Point<C, In, T>,
        output: &Point<D, Out, T>,
    ) -> Result<Point<Map<C::Dual, D>, Self, T>>
    where
        Self: Charted<Map<C::Dual, D>>,
    {
        let tensor = Tensor(input.manifold().clone(), output.manifold().clone());
        Point::computed(tensor, |_, out| {
            let products = (input.coords().iter())
                .flat_map(|x| output.coords().iter().map(|y| x.f64() * y.f64()));
            out.iter_mut().zip(products).for_each(|(out, product)| *out = product);
            Ok(())
        })
    }
}

/// `offset + matrix x`, as a validated point of `manifold`. `matrix` is column-major.
fn apply_affine<D, Out: Charted<D>, T: Real>(
    manifold: &Out,
    offset: Option<&[T]>,
    matrix: &[T],
    x: &[T],
) -> Result<Point<D, Out, T>> {
    let mut y = offset.map_or_else(|| crate::numeric::zeros(manifold.dim()), Buffer::from);
    for (column, &x) in matrix.chunks_exact(manifold.dim().max(1)).zip(x) {
        y.iter_mut().zip(column).for_each(|(y, &entry)| *y += entry * x);
    }
    Point::new(manifold.clone(), y)
}

impl<C, D, In: Manifold, Out: Charted<D>, T: Real> Point<Map<C, D>, Tensor<In, Out>, T> {
    /// The image of `x`. Fails if it is outside the domain of the chart `D`.
    pub fn apply(&self, x: &Point<C, In, T>) -> Result<Point<D, Out, T>> {
        let Tensor(input, output) = self.manifold();
        require_same(input, x.manifold())?;
        apply_affine(output, None, self.coords(), x.coords())
    }

    /// The matrix, with a row for each output.
    pub fn matrix(&self) -> DMatrixView<'_, T> {
        let Tensor(input, output) = self.manifold();
        DMatrixView::from_slice(self.coords(), output.dim(), input.dim())
    }

    /// The adjoint map, which runs backwards between the dual charts.
    pub fn transpose(&self) -> LinearMap<D::Dual, Out, C::Dual, In, T>
    where
        C: DualChart,
        D: DualChart,
    {
        let Tensor(input, output) = self.manifold().clone();
        Point::new_unchecked(
            Tensor(output, input),
            Buffer::from(self.matrix().transpose().as_slice()),
        )
    }

    /// The affine map that adds `offset` to this one.
    pub fn offset_by(&self, offset: &Point<D, Out, T>) -> Result<AffineMap<C, In, D, Out, T>> {
        let Tensor(input, output) = self.manifold().clone();
        require_same(&output, offset.manifold())?;
        let coords = offset.coords().iter().chain(self.coords()).copied();
        Ok(Point::new_unchecked(Affine(input, output), coords.collect()))
    }
}

impl<C, D, In: Manifold, Out: Charted<D>, T: Real> Point<Map<C, D>, Affine<In, Out>, T> {
    /// The image of `x`. Fails if it is outside the domain of the chart `D`.
    pub fn apply(&self, x: &Point<C, In, T>) -> Result<Point<D, Out, T>> {
        let Affine(input, output) = self.manifold();
        require_same(input, x.manifold())?;
        apply_affine(output, Some(self.offset()), &self.coords()[output.dim()..], x.coords())
    }

    /// The offset's coordinates. Alone, they need not be in the domain of the chart `D`.
    pub fn offset(&self) -> &[T] {
        &self.coords()[..self.manifold().1.dim()]
    }

    /// The map without its offset.
    pub fn linear(&self) -> Point<Map<C, D>, Tensor<In, Out>, T> {
        let Affine(input, output) = self.manifold().clone();
        let matrix = Buffer::from(&self.coords()[output.dim()..]);
        Point::new_unchecked(Tensor(input, output), matrix)
    }
}
