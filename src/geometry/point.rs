//! A point of a manifold, in a chart.

use std::fmt;
use std::marker::PhantomData;

use approx::{AbsDiffEq, RelativeEq, UlpsEq};

use super::{Charted, DualChart, Manifold, Transition, require_same};
use crate::error::{in_range, require_count};
use crate::numeric::{Buffer, MAX_SIZE, Real, zeros};
use crate::{Error, Result};

/// A point of the manifold `M`, with coordinates of type `T` in the chart `C`.
///
/// A point is always valid: its constructors check the coordinates, and no method moves it out of
/// the domain. Up to 24 coordinates are held without allocating.
pub struct Point<C, M, T = f64> {
    manifold: M,
    coords: Buffer<T>,
    chart: PhantomData<fn() -> C>,
}

impl<C, M: Manifold, T: Real> Point<C, M, T> {
    /// The point with these raw coordinates. Each manifold documents its charts' layouts.
    pub fn new(manifold: M, coords: impl AsRef<[T]>) -> Result<Self>
    where
        M: Charted<C>,
    {
        let coords = coords.as_ref();
        require_count("coordinates", Self::count_validated_coordinates(&manifold)?, coords.len())?;
        T::widened(coords, |x| manifold.check(x))?;
        Ok(Self::new_unchecked(manifold, Buffer::from(coords)))
    }

    /// The number of coordinates, once the manifold is known to be valid and not too large.
    #[inline]
    pub(crate) fn count_validated_coordinates(manifold: &M) -> Result<usize>
    where
        M: Charted<C>,
    {
        manifold.validate()?;
        let count = manifold.coordinate_count();
        let limit = format_args!("at most {MAX_SIZE}");
        Error::require(count <= MAX_SIZE, "the number of coordinates", count, limit)?;
        Ok(count)
    }

    /// The point whose coordinates `write` computes from valid input. They can then be invalid
    /// only by leaving the range of `T`.
    #[inline]
    pub(crate) fn computed(
        manifold: M,
        write: impl FnOnce(&M, &mut [f64]) -> Result<()>,
    ) -> Result<Self>
    where
        M: Charted<C>,
    {
        let mut coords = zeros(Self::count_validated_coordinates(&manifold)?);
        T::written(&mut coords, |x| write(&manifold, x))?;
        T::widened(&coords, |x| manifold.check(x))
            .map_err(|error| Error::overflow(&format!("the result ({error})")))?;
        Ok(Self::new_unchecked(manifold, coords))
    }

    #[inline]
    pub(crate) fn new_unchecked(manifold: M, coords: Buffer<T>) -> Self {
        Self { manifold, coords, chart: PhantomData }
    }

    /// The manifold that the point lies on.
    pub fn manifold(&self) -> &M {
        &self.manifold
    }

    /// The raw coordinates.
    pub fn coords(&self) -> &[T] {
        &self.coords
    }

    /// The mutable coordinates. The caller must keep them inside the domain.
    pub(crate) fn coords_mut(&mut self) -> &mut [T] {
        &mut self.coords
    }

    pub(super) fn set_coords(&mut self, coords: Buffer<T>) {
        self.coords = coords;
    }

    /// Calls `read` with the coordinates as `f64`s.
    #[inline]
    pub(crate) fn read<R>(&self, read: impl FnOnce(&[f64]) -> R) -> R {
        T::widened(&self.coords, read)
    }

    /// The same point in the chart `D`. Fails outside the domain of `D`, such as natural parameters
    /// for a probability of zero, and where a coordinate overflows.
    #[inline]
    pub fn to<D>(&self) -> Result<Point<D, M, T>>
    where
        M: Transition<C, D>,
    {
        let transition = |m: &M, to: &mut [f64]| self.read(|from| m.transition(from, to));
        Point::computed(self.manifold.clone(), transition)
    }

    /// The same point with coordinates of type `U`. Fails if rounding takes it out of the domain.
    pub fn cast<U: Real>(&self) -> Result<Point<C, M, U>>
    where
        M: Charted<C>,
    {
        self.read(|from| Point::rounded(self.manifold.clone(), from))
    }

    /// The point with these valid coordinates, rounded to `T`.
    pub(crate) fn rounded(manifold: M, coords: &[f64]) -> Result<Self>
    where
        M: Charted<C>,
    {
        Self::computed(manifold, |_, to| {
            to.copy_from_slice(coords);
            Ok(())
        })
    }

    /// The dual pairing, such as `θ · η` between natural and mean parameters.
    pub fn dot(&self, other: &Point<C::Dual, M, T>) -> Result<T>
    where
        C: DualChart,
    {
        require_same(&self.manifold, &other.manifold)?;
        dot(&self.coords, &other.coords)
    }
}

/// The dot product, accumulated in `f64`. Fails if the result is not finite in `T`.
pub(super) fn dot<T: Real>(a: &[T], b: &[T]) -> Result<T> {
    let sum = T::of(a.iter().zip(b).map(|(a, b)| a.f64() * b.f64()).sum());
    in_range("the pairing", sum.f64()).and(Ok(sum))
}

impl<C, M: Clone, T: Real> Clone for Point<C, M, T> {
    fn clone(&self) -> Self {
        Self { manifold: self.manifold.clone(), coords: self.coords.clone(), chart: PhantomData }
    }
}

impl<C, M: fmt::Debug, T: Real> fmt::Debug for Point<C, M, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = std::any::type_name::<C>();
        let unqualified_segments =
            name.split_inclusive(['<', ' ']).flat_map(|part| part.rsplit("::").next());
        let chart: String = unqualified_segments.collect();
        write!(f, "{:?} in {chart} {:?}", self.manifold, self.coords.as_slice())
    }
}

impl<C, M: Manifold, T: Real> Point<C, M, T> {
    /// Whether the manifolds are equal, and each pair of coordinates is equal or `is_close`.
    pub(super) fn matches(&self, other: &Self, is_close: impl Fn(&T, &T) -> bool) -> bool {
        let mut pairs = self.coords.iter().zip(&other.coords);
        self.manifold == other.manifold && pairs.all(|(a, b)| a == b || is_close(a, b))
    }
}

/// Equality and approx's comparisons, for a type with a `matches` method.
macro_rules! comparisons {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.matches(other, |_, _| false)
            }
        }

        impl<$($generics)*> AbsDiffEq for $type {
            type Epsilon = T;

            fn default_epsilon() -> T {
                T::default_epsilon()
            }

            fn abs_diff_eq(&self, other: &Self, epsilon: T) -> bool {
                self.matches(other, |a, b| a.abs_diff_eq(b, epsilon))
            }
        }

        impl<$($generics)*> RelativeEq for $type {
            fn default_max_relative() -> T {
                T::default_max_relative()
            }

            fn relative_eq(&self, other: &Self, epsilon: T, max_relative: T) -> bool {
                self.matches(other, |a, b| a.relative_eq(b, epsilon, max_relative))
            }
        }

        impl<$($generics)*> UlpsEq for $type {
            fn default_max_ulps() -> u32 {
                T::default_max_ulps()
            }

            fn ulps_eq(&self, other: &Self, epsilon: T, max_ulps: u32) -> bool {
                self.matches(other, |a, b| a.ulps_eq(b, epsilon, max_ulps))
            }
        }
    };
}

pub(super) use comparisons;

comparisons!([C, M: Manifold, T: Real] Point<C, M, T>);
