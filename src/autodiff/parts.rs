//! What a loss sees of a point.

use nalgebra::Dim;

use super::Var;
use crate::geometry::{Cartesian, Charted, MatrixManifold, Pair, Replicated};

/// A manifold whose points a [`Loss`](super::Loss) sees as named parts, and not as coordinates.
///
/// | Manifold | Parts |
/// |---|---|
/// | `Euclidean`, `Sphere`, `Hyperbolic` | A column vector |
/// | Other matrix manifolds, and `FixedRank` | The matrix |
/// | A family, in the `Natural` chart or in `FisherRao` | A struct of its usual parameters |
/// | `Pair` | A tuple |
/// | `Replicated` | Those of the factor, with a stack for each matrix and a vector for each number |
#[diagnostic::on_unimplemented(
    message = "a loss cannot name the parts of `{Self}` in the `{C}` chart",
    note = "convert a distribution with `.to::<Natural>()`, or use `Loss::from_coordinates`"
)]
pub trait Differentiable<C>: Charted<C> {
    /// The argument of the loss.
    type Parts;

    /// The parts, given a stack with one column vector of `coordinates` for each copy of the manifold.
    fn to_parts(&self, coordinates: Var) -> Self::Parts;
}

#[diagnostic::do_not_recommend]
impl<M: MatrixManifold> Differentiable<Cartesian> for M {
    type Parts = Var;

    fn to_parts(&self, coordinates: Var) -> Var {
        let (rows, columns) = self.matrix_shape();
        coordinates.reshape(rows, columns)
    }
}

impl<C, A: Differentiable<C>, B: Differentiable<C>> Differentiable<C> for Pair<A, B>
where
    Self: Charted<C>,
{
    type Parts = (A::Parts, B::Parts);

    fn to_parts(&self, coordinates: Var) -> Self::Parts {
        let (first, second) = coordinates.split_rows(self.0.coordinate_count());
        (self.0.to_parts(first), self.1.to_parts(second))
    }
}

impl<C, M: Differentiable<C>, N: Dim> Differentiable<C> for Replicated<M, N>
where
    Self: Charted<C>,
{
    type Parts = M::Parts;

    fn to_parts(&self, coordinates: Var) -> M::Parts {
        self.factor().to_parts(coordinates.split_into_stack(self.copies()))
    }
}
