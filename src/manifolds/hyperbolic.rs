//! Hyperbolic space, as a hyperboloid.
//!
//! The Minkowski product cancels catastrophically far from the origin. So the formulas use only the
//! spatial coordinates, and take inner products after a Lorentz boost to the origin.

use nalgebra::{Dim, Dyn};

use super::dense::{scale, write_sum};
use crate::error::{in_range, require_all_finite};
use crate::geometry::{
    Cartesian, Charted, Geodesic, Manifold, MatrixManifold, RandomPoint, Riemannian, Smooth,
};
use crate::linalg::vector::{add_scaled, compute_norm, dot};
use crate::numeric::{IntoDim, divide_or, require_size, with_scratch};
use crate::{Error, Result};

/// The largest relative error in coordinate 0. The Minkowski product multiplies it by the squared coordinates.
const TIME_TOLERANCE: f64 = 4.0 * f32::EPSILON as f64;

/// The space of dimension `D` with curvature -1: the vectors with `x₀ = √(1 + x₁² + … + x_D²)`.
///
/// The metric is `-u₀v₀ + u₁v₁ + … + u_D v_D`. The retraction is the exponential map, and the transport is
/// parallel. At a distance `r` from the origin `[1, 0, …]`, the coordinates resolve distances of about
/// `1e-16 exp(r)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hyperbolic<D = Dyn>(D);

impl<D: Dim> Hyperbolic<D> {
    /// The space of dimension `dim`, whose points have `dim + 1` coordinates.
    pub fn new(dim: impl IntoDim<Dim = D>) -> Self {
        Self(dim.into_dim())
    }
}

impl<D: Dim> Manifold for Hyperbolic<D> {
    fn dim(&self) -> usize {
        self.0.value()
    }

    fn validate(&self) -> Result<()> {
        require_size("the dimension", self.dim())
    }
}

impl<D: Dim> Charted<Cartesian> for Hyperbolic<D> {
    fn coordinate_count(&self) -> usize {
        self.dim().saturating_add(1)
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        check(x)
    }
}

impl<D: Dim> Smooth<Cartesian> for Hyperbolic<D> {
    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        Frame::new(at).project(vector);
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        Frame::new(at).exp(tangent, out)
    }

    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        self.log(from, to, out)
    }

    fn transport(&self, from: &[f64], to: &[f64], tangent: &mut [f64]) -> Result<()> {
        Frame::new(from).transport(Frame::new(to), tangent);
        Ok(())
    }

    fn transport_cotangent(&self, from: &[f64], to: &[f64], cotangent: &mut [f64]) -> Result<()> {
        let (from, to) = (Frame::new(from), Frame::new(to));
        from.raise(cotangent);
        from.transport(to, cotangent);
        to.lower(cotangent);
        Ok(())
    }

    fn precondition(&self, at: &[f64], cotangent: &mut [f64]) -> Result<()> {
        Frame::new(at).raise(cotangent);
        Ok(())
    }
}

impl<D: Dim> Riemannian<Cartesian> for Hyperbolic<D> {
    fn lower(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        out.copy_from_slice(tangent);
        Frame::new(at).lower(out);
        Ok(())
    }

    fn map_noise_to_tangent(&self, at: &[f64], noise: &mut [f64]) -> Result<()> {
        Frame::new(at).boost_from_origin(noise);
        Ok(())
    }
}

impl<D: Dim> Geodesic<Cartesian> for Hyperbolic<D> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        Frame::new(at).exp(tangent, out)
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        let distance = Frame::new(from).write_direction(Frame::new(to), out);
        scale(out, divide_or(distance, distance.sinh(), 1.0));
        Ok(())
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        Ok(Frame::new(from).compute_distance(Frame::new(to)))
    }
}

impl<D: Dim> MatrixManifold for Hyperbolic<D> {
    fn matrix_shape(&self) -> (usize, usize) {
        (self.coordinate_count(), 1)
    }

    fn project_coordinates(&self, matrix: &mut [f64]) -> Result<()> {
        project_point(matrix)
    }
}

impl<D: Dim> RandomPoint for Hyperbolic<D> {
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        noise[0] = Frame::new(noise).time;
        Ok(())
    }
}

fn check(x: &[f64]) -> Result<()> {
    require_all_finite("coordinate", x)?;
    let Frame { time: expected, radius, .. } = Frame::new(x);
    // Far from the origin, rounding alone can put a point outside the light cone.
    let is_timelike =
        x[0] >= radius * (1.0 - 64.0 * f64::EPSILON) || x.iter().all(|&x| f64::from(x as f32) == x);
    Error::require(
        is_timelike && (x[0] / expected - 1.0).abs() <= TIME_TOLERANCE,
        "coordinate 0 of a point on the hyperboloid",
        x[0],
        format_args!("{expected:?}, the square root of 1 plus the others' sum of squares"),
    )
}

/// Replaces `x` by the nearest point, whose spatial norm is the root of the squared distance's derivative.
fn project_point(x: &mut [f64]) -> Result<()> {
    let (time, norm) = (x[0], compute_norm(&x[1..]));
    let expected = "at most 2 for the nearest point to be unique, since the others are 0";
    Error::require(norm > 0.0 || time <= 2.0, "coordinate 0", time, expected)?;
    // Bisecting the bit patterns takes at most 64 steps at any scale.
    let (mut low, mut high) = (0, (0.5 * norm + 0.5 * time.abs()).to_bits());
    while high - low > 1 {
        let radius = f64::from_bits(low.midpoint(high));
        match 2.0 * radius - time * (radius / radius.hypot(1.0)) < norm {
            true => low = radius.to_bits(),
            false => high = radius.to_bits(),
        }
    }
    x[1..].iter_mut().for_each(|x| *x = divide_or(*x, norm, 0.0) * f64::from_bits(high));
    x[0] = Frame::new(x).time;
    Ok(())
}

/// A point, with the boost that maps the origin to it. The slices of vectors include coordinate 0.
#[derive(Clone, Copy)]
struct Frame<'a> {
    time: f64,
    space: &'a [f64],
    /// The norm of `space`.
    radius: f64,
}

impl<'a> Frame<'a> {
    fn new(point: &'a [f64]) -> Self {
        let radius = compute_norm(&point[1..]);
        Self { time: radius.hypot(1.0), space: &point[1..], radius }
    }

    /// Adds `weight (space · v) space` to the spatial part `v` of `vector`, and returns `space · v`.
    fn stretch(self, weight: f64, vector: &mut [f64]) -> f64 {
        let product = dot(self.space, &vector[1..]);
        add_scaled(&mut vector[1..], weight * product, self.space);
        product
    }

    fn boost_from_origin(self, tangent: &mut [f64]) {
        tangent[0] = self.stretch((1.0 + self.time).recip(), tangent);
    }

    fn boost_to_origin(self, tangent: &mut [f64]) {
        self.stretch(-self.time.recip() / (1.0 + self.time), tangent);
        tangent[0] = 0.0;
    }

    /// Removes the component along the Euclidean normal `[-time, space]`.
    fn project(self, vector: &mut [f64]) {
        let normal_norm = self.time.hypot(self.radius);
        let component = (dot(self.space, &vector[1..]) - self.time * vector[0]) / normal_norm;
        vector[0] += component / normal_norm * self.time;
        add_scaled(&mut vector[1..], -component / normal_norm, self.space);
    }

    /// The spatial part of a boost is symmetric, so the metric is two boosts to the origin.
    fn lower(self, tangent: &mut [f64]) {
        self.boost_to_origin(tangent);
        self.boost_to_origin(tangent);
        self.project(tangent);
    }

    fn raise(self, cotangent: &mut [f64]) {
        let time_component = cotangent[0];
        add_scaled(&mut cotangent[1..], time_component / self.time, self.space);
        self.boost_from_origin(cotangent);
        self.boost_from_origin(cotangent);
    }

    /// Computes `cosh(t) x + sinh(t) v / t` along `space` and across it, since the former can cancel.
    fn exp(self, tangent: &[f64], out: &mut [f64]) -> Result<()> {
        let inverse_radius = divide_or(1.0, self.radius, 0.0);
        let along = dot(self.space, &tangent[1..]) * inverse_radius;
        write_sum(&mut out[1..], &tangent[1..], -along * inverse_radius, self.space);
        let (radial_speed, lateral_speed) = (along / self.time, compute_norm(&out[1..]));
        let length = radial_speed.hypot(lateral_speed);
        // The length minus the speed toward the origin.
        let excess = match radial_speed < 0.0 {
            true => lateral_speed * (lateral_speed / (length - radial_speed)),
            false => length + radial_speed,
        };
        let sinhc = divide_or(length.sinh(), length, 1.0);
        let end_along = match length < 1.0 {
            true => self.radius * length.cosh() + along * sinhc,
            false => (self.radius.asinh() - length).sinh() + self.time * sinhc * excess,
        };
        scale(&mut out[1..], sinhc);
        add_scaled(&mut out[1..], end_along * inverse_radius, self.space);
        out[0] = in_range("the end of the geodesic", Frame::new(out).time)?;
        Ok(())
    }

    /// The hyperbolic law of haversines, whose two terms are not negative.
    fn compute_distance(self, other: Self) -> f64 {
        let radial = (0.5 * (self.radius.asinh() - other.radius.asinh())).sinh();
        let chords = (self.space.iter().zip(other.space))
            .map(|(&x, &y)| divide_or(x, self.radius, 0.0) - divide_or(y, other.radius, 0.0));
        let chord = chords.map(|x| x * x).sum::<f64>().sqrt();
        2.0 * radial.hypot(0.5 * chord * self.radius.sqrt() * other.radius.sqrt()).asinh()
    }

    /// Writes the tangent toward `other` whose norm is the `sinh` of the distance, and returns the distance.
    fn write_direction(self, other: Self, out: &mut [f64]) -> f64 {
        let distance = self.compute_distance(other);
        write_sum(&mut out[1..], other.space, -1.0, self.space);
        add_scaled(&mut out[1..], -2.0 * (0.5 * distance).sinh().powi(2), self.space);
        out[0] = dot(self.space, &out[1..]) / self.time;
        distance
    }

    /// Parallel transport: `v + ⟨y, v⟩ (x + y) / (1 + cosh d)`.
    fn transport(self, destination: Self, tangent: &mut [f64]) {
        let weight = with_scratch([tangent.len(); 2], |[direction, boosted]| {
            let distance = self.write_direction(destination, direction);
            boosted.copy_from_slice(tangent);
            self.boost_to_origin(direction);
            self.boost_to_origin(boosted);
            dot(direction, boosted) / (1.0 + distance.cosh())
        });
        add_scaled(&mut tangent[1..], weight, self.space);
        add_scaled(&mut tangent[1..], weight, destination.space);
        tangent[0] = dot(destination.space, &tangent[1..]) / destination.time;
    }
}
