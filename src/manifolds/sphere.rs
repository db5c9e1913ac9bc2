//! The unit sphere.

use nalgebra::{Dim, Dyn};

use super::dense::{scale, write_sum};
use super::{CONSTRAINT_TOLERANCE, CUT_LOCUS_TOLERANCE, Logarithm};
use crate::error::require_all_finite;
use crate::geometry::{
    Cartesian, Charted, Geodesic, Manifold, MatrixManifold, RandomPoint, Riemannian, Smooth,
};
use crate::linalg::vector::{add_scaled, compute_norm, dot, find_scale};
use crate::numeric::{IntoDim, divide_or, require_size, with_scratch};
use crate::{Error, Result};

/// The unit vectors with `D` elements. Distances are angles, and the retraction normalizes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sphere<D = Dyn>(D);

impl<D: Dim> Sphere<D> {
    /// The unit vectors with `length` elements, so `Sphere::new(3)` has dimension 2.
    pub fn new(length: impl IntoDim<Dim = D>) -> Self {
        Self(length.into_dim())
    }
}

impl<D: Dim> Manifold for Sphere<D> {
    fn dim(&self) -> usize {
        self.0.value().saturating_sub(1)
    }

    fn validate(&self) -> Result<()> {
        require_size("the length of the vectors", self.0.value())
    }
}

impl<D: Dim> Charted<Cartesian> for Sphere<D> {
    fn coordinate_count(&self) -> usize {
        self.0.value()
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        check(x)
    }
}

impl<D: Dim> Smooth<Cartesian> for Sphere<D> {
    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        project_tangent(at, vector);
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        write_sum(out, at, 1.0, tangent);
        normalize(out)
    }

    fn transports_by_projection(&self) -> bool {
        true
    }
}

impl<D: Dim> Riemannian<Cartesian> for Sphere<D> {}

impl<D: Dim> Geodesic<Cartesian> for Sphere<D> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        exp(at, tangent, out)
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        write_log(from, to, out).require_unique("the points are antipodal")
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        Ok(with_scratch([from.len()], |[log]| write_log(from, to, log).distance))
    }
}

impl<D: Dim> MatrixManifold for Sphere<D> {
    fn matrix_shape(&self) -> (usize, usize) {
        (self.0.value(), 1)
    }

    fn project_coordinates(&self, matrix: &mut [f64]) -> Result<()> {
        let magnitude = find_scale(matrix).unwrap_or(1.0);
        scale(matrix, magnitude.recip());
        normalize(matrix)
    }
}

impl<D: Dim> RandomPoint for Sphere<D> {
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        normalize(noise)
    }
}

fn check(x: &[f64]) -> Result<()> {
    if (dot(x, x) - 1.0).abs() <= CONSTRAINT_TOLERANCE {
        return Ok(());
    }
    require_all_finite("coordinate", x)?;
    Error::require(false, "the norm of a point on the sphere", compute_norm(x), "1")
}

fn project_tangent(at: &[f64], vector: &mut [f64]) {
    add_scaled(vector, -dot(at, vector), at);
}

fn normalize(vector: &mut [f64]) -> Result<()> {
    let norm = crate::error::in_range("the norm of the vector", compute_norm(vector))?;
    Error::require(norm > 0.0, "the vector is rank-deficient: its norm", norm, "positive")?;
    scale(vector, norm.recip());
    Ok(())
}

fn exp(at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
    let angle = compute_norm(tangent);
    out.fill(0.0);
    add_scaled(out, angle.cos(), at);
    add_scaled(out, divide_or(angle.sin(), angle, 1.0), tangent);
    normalize(out)
}

pub(super) fn write_log(from: &[f64], to: &[f64], out: &mut [f64]) -> Logarithm {
    // Subtracting the nearer of `from` and its antipode is exact where the projection would cancel.
    let cos = dot(from, to);
    write_sum(out, to, -cos.signum(), from);
    project_tangent(from, out);
    project_tangent(from, out);
    let sin = compute_norm(out);
    let distance = sin.atan2(cos);
    scale(out, divide_or(distance, sin, 1.0));
    Logarithm { distance, is_unique: cos > 0.0 || sin > CUT_LOCUS_TOLERANCE }
}
