//! Points, with their charts, and the manifolds of vectors, maps and products.

use nalgebra::Dim;

use super::{Size, Storable, kind, saved};
use crate::family::{Mean, Natural, Standard};
use crate::geometry::{
    Affine, Cartesian, Charted, Euclidean, Manifold, Map, Pair, Point, Polar, Replicated, Tensor,
};
use crate::numeric::{MAX_SIZE, Real};
use crate::{Error, Result, storable};

/// Returns `manifold` if it is valid and its dimension is at most `MAX_SIZE`, so its sizes cannot overflow.
pub(crate) fn checked<M: Manifold>(manifold: M) -> Result<M> {
    manifold.validate()?;
    let (dim, limit) = (manifold.dim(), format_args!("at most {MAX_SIZE}"));
    Error::require(dim <= MAX_SIZE, "the dimension", dim, limit).map(|()| manifold)
}

/// A chart whose points can be saved.
pub trait NamedChart {
    /// Its name in files, which must never change.
    fn kind() -> String;
}

macro_rules! named_charts {
    ($($chart:ty = $name:literal),*) => {$(
        impl NamedChart for $chart {
            fn kind() -> String {
                $name.to_owned()
            }
        }
    )*};
}

named_charts!(
    Standard = "Standard",
    Natural = "Natural",
    Mean = "Mean",
    Cartesian = "Cartesian",
    Polar = "Polar"
);

impl<C: NamedChart, D: NamedChart> NamedChart for Map<C, D> {
    fn kind() -> String {
        kind!("Map", C, D)
    }
}

storable! {
    [C: NamedChart, M: Charted<C> + Storable, T: Real + Storable]
    Point<C, M, T> = kind!("Point", C, M, T);
    |point| { manifold = point.manifold(), coordinates: Vec<T> = point.coords().to_vec() }
    Self::new(manifold, coordinates)
}

saved!([C, M, T] Point<C, M, T>);

storable! {
    [D: Dim] Euclidean<D> = "Euclidean";
    |space| { dimension: Size<D> = space.dim() }
    checked(Self::new(dimension))
}

macro_rules! maps {
    ($($map:ident = $name:literal),*) => {$(
        storable! {
            [In: Manifold + Storable, Out: Manifold + Storable] $map<In, Out> = kind!($name, In, Out);
            |map| { input = map.0, output = map.1 }
            checked(Self(input, output))
        }
    )*};
}

maps!(Tensor = "Tensor", Affine = "Affine");

storable! {
    [A: Manifold + Storable, B: Manifold + Storable] Pair<A, B> = kind!("Pair", A, B);
    |pair| { first = pair.0, second = pair.1 }
    checked(Self(first, second))
}

storable! {
    [M: Manifold + Storable, N: Dim] Replicated<M, N> = kind!("Replicated", M);
    |product| { factor = product.factor(), copies: Size<N> = product.copies() }
    checked(Self::new(factor, copies))
}
