//! Flat space, with Cartesian coordinates and, in the plane, polar ones.

use nalgebra::{Const, Dim, Dyn};

use super::{
    Charted, Componentwise, DualChart, Geodesic, Manifold, MatrixManifold, Point, Riemannian,
    Smooth, Transition,
};
use crate::error::{require_finite, require_non_negative};
use crate::numeric::{IntoDim, Real, require_size};
use crate::{Error, Result};

/// The space of `D` real numbers with the usual metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Euclidean<D = Dyn>(D);

/// Coordinates along perpendicular axes: those of flat space, or of the space that a curved manifold lies in.
#[derive(Debug)]
pub enum Cartesian {}

/// `[radius, angle]` in the plane `Euclidean<Const<2>>`, with the angle in radians.
#[derive(Debug)]
pub enum Polar {}

impl DualChart for Cartesian {
    type Dual = Self;
}

impl Componentwise for Cartesian {}
impl Componentwise for Polar {}

impl<D: Dim> Euclidean<D> {
    /// The space with `dim` axes.
    pub fn new(dim: impl IntoDim<Dim = D>) -> Self {
        Self(dim.into_dim())
    }

    /// The point with these Cartesian coordinates.
    pub fn cartesian(self, coords: impl AsRef<[f64]>) -> Result<Point<Cartesian, Self>> {
        Point::new(self, coords)
    }
}

type Plane = Euclidean<Const<2>>;

impl Plane {
    /// The point with these polar coordinates.
    pub fn polar(self, radius: f64, angle: f64) -> Result<Point<Polar, Self>> {
        Point::new(self, [radius, angle])
    }
}

impl<D: Dim> Manifold for Euclidean<D> {
    fn dim(&self) -> usize {
        self.0.value()
    }

    fn validate(&self) -> Result<()> {
        require_size("the dimension", self.dim())
    }
}

impl<D: Dim> Charted<Cartesian> for Euclidean<D> {}
impl<D: Dim> Smooth<Cartesian> for Euclidean<D> {
    fn is_boundless(&self) -> bool {
        true
    }
}

impl<D: Dim> Riemannian<Cartesian> for Euclidean<D> {}

impl<D: Dim> Geodesic<Cartesian> for Euclidean<D> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        Smooth::<Cartesian>::retract(self, at, tangent, out)
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        Smooth::<Cartesian>::displacement(self, from, to, out)
    }
}

impl<D: Dim> MatrixManifold for Euclidean<D> {
    fn matrix_shape(&self) -> (usize, usize) {
        (self.dim(), 1)
    }
}

impl Charted<Polar> for Plane {
    fn check(&self, x: &[f64]) -> Result<()> {
        require_non_negative("the radius", x[0])?;
        require_finite("the angle", x[1])
    }
}

impl Smooth<Polar> for Plane {
    fn is_interior<T: Real>(&self, x: &[T]) -> bool {
        x[0].f64() > 0.0 && x.iter().all(|x| x.is_finite())
    }
}

impl Riemannian<Polar> for Plane {
    fn lower(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        out.copy_from_slice(&[tangent[0], tangent[1] * at[0] * at[0]]);
        Ok(())
    }

    fn raise(&self, at: &[f64], cotangent: &[f64], out: &mut [f64]) -> Result<()> {
        if at[0] == 0.0 {
            return Err(Error::boundary("the polar metric is singular at the origin"));
        }
        out.copy_from_slice(&[cotangent[0], cotangent[1] / at[0] / at[0]]);
        Ok(())
    }
}

impl Transition<Cartesian, Polar> for Plane {
    fn transition(&self, from: &[f64], to: &mut [f64]) -> Result<()> {
        to.copy_from_slice(&[from[0].hypot(from[1]), from[1].atan2(from[0])]);
        Ok(())
    }
}

impl Transition<Polar, Cartesian> for Plane {
    fn transition(&self, from: &[f64], to: &mut [f64]) -> Result<()> {
        let (sin, cos) = from[1].sin_cos();
        to.copy_from_slice(&[from[0] * cos, from[0] * sin]);
        Ok(())
    }
}
