//! Tangents and cotangents.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Mul, Neg};

use approx::{AbsDiffEq, RelativeEq, UlpsEq};

use super::point::{comparisons, dot};
use super::{Manifold, Point, Smooth, require_same};
use crate::error::{require_all_finite, require_count};
use crate::numeric::{Buffer, Real, zeros};
use crate::simd::elementwise::all_finite;
use crate::{Error, Result};

/// Marks a [`Tangent`].
#[derive(Debug)]
pub enum Contravariant {}

/// Marks a [`Cotangent`].
#[derive(Debug)]
pub enum Covariant {}

/// A direction to move in. Only a tangent moves a point.
pub type Tangent<C, M, T = f64> = Vector<Contravariant, C, M, T>;

/// A differential: the rate at which a function changes in each direction. Losses produce these.
pub type Cotangent<C, M, T = f64> = Vector<Covariant, C, M, T>;

/// The value of a loss at a point, and its differential there.
pub type Evaluation<C, M, T = f64> = (f64, Cotangent<C, M, T>);

/// A [`Tangent`] or a [`Cotangent`].
///
/// It stores its manifold and chart but not its base point, so that momentum can be reused across steps.
/// On a curved manifold, [`Point::transport`] moves it from one base point to another.
pub struct Vector<V, C, M, T = f64> {
    components: Point<C, M, T>,
    variance: PhantomData<fn() -> V>,
}

/// Whether `error` is the one that [`Vector::new`] returns for a component that is not finite.
pub(crate) fn is_non_finite_component(error: &Error) -> bool {
    error.reason().starts_with("component") && error.reason().contains(" must be finite")
}

impl<V, C, M: Smooth<C>, T: Real> Vector<V, C, M, T> {
    /// The vector with these components, which must be finite.
    pub fn new(manifold: M, coords: impl AsRef<[T]>) -> Result<Self> {
        let coords = coords.as_ref();
        let count = Point::<C, M, T>::count_validated_coordinates(&manifold)?;
        require_count("components", count, coords.len())?;
        if !all_finite(coords) {
            T::widened(coords, |x| require_all_finite("component", x))?;
        }
        Ok(Self::new_unchecked(manifold, Buffer::from(coords)))
    }

    /// The vector whose components `write` computes in `f64`.
    pub(crate) fn computed(
        manifold: &M,
        write: impl FnOnce(&mut [f64]) -> Result<()>,
    ) -> Result<Self> {
        let mut coords = zeros(manifold.coordinate_count());
        T::written(&mut coords, write)?;
        Self::finite(manifold, coords)
    }

    /// The vector with the computed components `coords`, or an overflow error if one is not finite.
    pub(crate) fn finite(manifold: &M, coords: Buffer<T>) -> Result<Self> {
        match all_finite(&coords) {
            true => Ok(Self::new_unchecked(manifold.clone(), coords)),
            false => Err(Error::overflow("a derivative or a step")),
        }
    }

    /// The components, which must be left finite.
    pub(crate) fn coords_mut(&mut self) -> &mut [T] {
        self.components.coords_mut()
    }

    /// The sum of two vectors of one manifold.
    pub fn plus(&self, other: &Self) -> Result<Self> {
        require_same(self.manifold(), other.manifold())?;
        let sums = self.coords().iter().zip(other.coords()).map(|(&a, &b)| a + b);
        Self::finite(self.manifold(), sums.collect())
    }
}

impl<V, C, M: Manifold, T: Real> Vector<V, C, M, T> {
    pub(crate) fn new_unchecked(manifold: M, coords: Buffer<T>) -> Self {
        Self { components: Point::new_unchecked(manifold, coords), variance: PhantomData }
    }

    /// The manifold that the vector belongs to.
    pub fn manifold(&self) -> &M {
        self.components.manifold()
    }

    /// The components in the chart's basis.
    pub fn coords(&self) -> &[T] {
        self.components.coords()
    }

    fn matches(&self, other: &Self, is_close: impl Fn(&T, &T) -> bool) -> bool {
        self.components.matches(&other.components, is_close)
    }
}

impl<C, M: Manifold, T: Real> Cotangent<C, M, T> {
    /// The rate of change along `tangent`. This needs no metric, and is the same in every chart.
    pub fn pair(&self, tangent: &Tangent<C, M, T>) -> Result<T> {
        require_same(self.manifold(), tangent.manifold())?;
        dot(self.coords(), tangent.coords())
    }
}

impl<V, C, M: Manifold, T: Real> Mul<f64> for Vector<V, C, M, T> {
    type Output = Self;

    fn mul(self, scale: f64) -> Self {
        let scaled = self.coords().iter().map(|&x| x * T::of(scale)).collect();
        Self::new_unchecked(self.manifold().clone(), scaled)
    }
}

impl<V, C, M: Manifold, T: Real> Neg for Vector<V, C, M, T> {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1.0
    }
}

impl<V, C, M: Clone, T: Real> Clone for Vector<V, C, M, T> {
    fn clone(&self) -> Self {
        Self { components: self.components.clone(), variance: PhantomData }
    }
}

impl<V, C, M: fmt::Debug, T: Real> fmt::Debug for Vector<V, C, M, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a vector of {:?}", self.components)
    }
}

comparisons!([V, C, M: Manifold, T: Real] Vector<V, C, M, T>);
