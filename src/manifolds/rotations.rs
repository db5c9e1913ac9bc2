//! The special orthogonal group.

use std::array::from_fn;

use nalgebra::{Dim, Dyn};

use super::dense::{
    exponentiate, scale, write_inner_products, write_outer_products, write_product, write_sum,
};
use super::{CONSTRAINT_TOLERANCE, CUT_LOCUS_TOLERANCE, Logarithm, orthonormal};
use crate::geometry::{
    Cartesian, Charted, Geodesic, Manifold, MatrixManifold, RandomPoint, Riemannian, Smooth,
};
use crate::linalg::vector::compute_norm;
use crate::linalg::{decompose_singular, factor_lu};
use crate::numeric::{IntoDim, Real, divide_or, require_size, with_scratch};
use crate::{Error, Result};

/// The orthogonal `D × D` matrices with determinant 1, under the Frobenius metric.
///
/// In 2 and 3 dimensions the distance is √2 times the angle of the relative rotation. A tangent at `X` is
/// `X Ω`, with `Ω` skew-symmetric. The retraction is the QR factorization.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rotations<D = Dyn>(D);

impl<D: Dim> Rotations<D> {
    /// The `size × size` rotation matrices.
    pub fn new(size: impl IntoDim<Dim = D>) -> Self {
        Self(size.into_dim())
    }
}

impl<D: Dim> Manifold for Rotations<D> {
    fn dim(&self) -> usize {
        self.0.value().saturating_mul(self.0.value().saturating_sub(1)) / 2
    }

    fn validate(&self) -> Result<()> {
        require_size("the size of the matrices", self.0.value())
    }
}

impl<D: Dim> Charted<Cartesian> for Rotations<D> {
    fn coordinate_count(&self) -> usize {
        self.0.value().saturating_pow(2)
    }

    #[inline]
    fn check(&self, x: &[f64]) -> Result<()> {
        let is_valid = match self.0.value() {
            2 => is_planar_rotation(load(x)),
            3 => is_spatial_rotation(load(x)),
            _ => false,
        };
        if is_valid { Ok(()) } else { check(x, self.0.value()) }
    }
}

impl<D: Dim> Smooth<Cartesian> for Rotations<D> {
    #[inline]
    fn is_interior<T: Real>(&self, x: &[T]) -> bool {
        // A short slice does not repay the default's dispatch to a vector kernel.
        x.iter().fold(true, |is_finite, x| is_finite & x.is_finite())
    }

    #[inline]
    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        match self.0.value() {
            2 => project_fixed_size::<2>(at, vector),
            3 => project_fixed_size::<3>(at, vector),
            size => orthonormal::project_tangent(at, vector, size),
        }
    }

    #[inline]
    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        match self.0.value() {
            2 => {
                let [cos, sin] = normalize(from_fn(|i| at[i] + tangent[i]));
                out.copy_from_slice(&[cos, sin, -sin, cos]);
            }
            3 => {
                let (at, tangent) = (load::<3>(at), load::<3>(tangent));
                let [a, b] = from_fn(|j| from_fn(|i| at[j][i] + tangent[j][i]));
                let (first, second) = (normalize(a), normalize(cross(cross(a, b), a)));
                out.copy_from_slice([first, second, cross(first, second)].as_flattened());
            }
            size => return orthonormal::retract(at, tangent, out, size),
        }
        Ok(())
    }

    fn transports_by_projection(&self) -> bool {
        true
    }
}

impl<D: Dim> Riemannian<Cartesian> for Rotations<D> {}

impl<D: Dim> Geodesic<Cartesian> for Rotations<D> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        exp(at, tangent, out, self.0.value())
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        write_log(from, to, out, self.0.value())?
            .require_unique("the points differ by a rotation of angle π")
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        with_scratch([from.len()], |[log]| Ok(write_log(from, to, log, self.0.value())?.distance))
    }
}

impl<D: Dim> MatrixManifold for Rotations<D> {
    fn matrix_shape(&self) -> (usize, usize) {
        (self.0.value(), self.0.value())
    }

    fn project_coordinates(&self, matrix: &mut [f64]) -> Result<()> {
        let is_reflection = has_negative_determinant(matrix, self.0.value());
        orthonormal::project_polar(matrix, self.0.value(), is_reflection)
    }
}

impl<D: Dim> RandomPoint for Rotations<D> {
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        self.project_coordinates(noise)
    }
}

/// The columns of an `N × N` matrix.
#[inline(always)]
fn load<const N: usize>(matrix: &[f64]) -> [[f64; N]; N] {
    let matrix = &matrix[..N * N];
    from_fn(|j| from_fn(|i| matrix[j * N + i]))
}

#[inline(always)]
fn dot<const N: usize>(a: [f64; N], b: [f64; N]) -> f64 {
    (0..N).map(|i| a[i] * b[i]).sum()
}

#[inline(always)]
fn cross(a: [f64; 3], b: [f64; 3]) -> [f64; 3] {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

#[inline(always)]
fn normalize<const N: usize>(vector: [f64; N]) -> [f64; N] {
    let inverse_norm = dot(vector, vector).sqrt().recip();
    vector.map(|x| x * inverse_norm)
}

/// Whether the `errors` are so small that the general check passes.
#[inline(always)]
fn is_negligible<const N: usize>(errors: [f64; N]) -> bool {
    dot(errors, errors) <= (0.1 * CONSTRAINT_TOLERANCE).powi(2)
}

#[inline]
fn is_planar_rotation([a, b]: [[f64; 2]; 2]) -> bool {
    is_negligible([dot(a, a) - 1.0, a[0] - b[1], a[1] + b[0]])
}

#[inline]
fn is_spatial_rotation([a, b, c]: [[f64; 3]; 3]) -> bool {
    let [x, y, z] = cross(a, b);
    is_negligible([dot(a, a) - 1.0, dot(b, b) - 1.0, dot(a, b), x - c[0], y - c[1], z - c[2]])
}

/// Replaces `vector` by `X skew(Xᵀ V)`.
#[inline]
fn project_fixed_size<const N: usize>(at: &[f64], vector: &mut [f64]) {
    let (x, v) = (load::<N>(at), load::<N>(vector));
    let mut projected = [[0.0; N]; N];
    for j in 0..N {
        for k in 0..j {
            let skew = 0.5 * (dot(x[k], v[j]) - dot(x[j], v[k]));
            projected[j] = from_fn(|i| projected[j][i] + skew * x[k][i]);
            projected[k] = from_fn(|i| projected[k][i] - skew * x[j][i]);
        }
    }
    vector.copy_from_slice(projected.as_flattened());
}

fn check(x: &[f64], size: usize) -> Result<()> {
    orthonormal::check(x, size)?;
    Error::require(!has_negative_determinant(x, size), "the determinant of a rotation", -1, "1")
}

pub(super) fn has_negative_determinant(matrix: &[f64], size: usize) -> bool {
    with_scratch([matrix.len(), size], |[factors, pivots]| {
        factors.copy_from_slice(matrix);
        let is_regular = factor_lu(factors, pivots).is_ok();
        let changes_sign = |&j: &usize| (pivots[j] != j as f64) != (factors[j * size + j] < 0.0);
        is_regular && (0..size).filter(changes_sign).count() % 2 == 1
    })
}

fn exp(at: &[f64], tangent: &[f64], out: &mut [f64], size: usize) -> Result<()> {
    with_scratch([at.len()], |[generator]| {
        write_inner_products(out, at, tangent, size);
        for (index, skew) in generator.iter_mut().enumerate() {
            *skew = 0.5 * (out[index] - out[index % size * size + index / size]);
        }
        exponentiate(generator, size)?;
        write_product(out, at, generator, size);
        orthonormal::orthonormalize(out, size)
    })
}

/// Writes the logarithm between orthogonal matrices with equal determinants.
///
/// The singular values of `Y + X` and `Y - X` are twice the cosines and sines of half the angles, so every
/// angle from 0 to π is accurate. The polar factor of `Y + X` is the midpoint of the geodesic.
pub(super) fn write_log(
    from: &[f64],
    to: &[f64],
    out: &mut [f64],
    size: usize,
) -> Result<Logarithm> {
    let lengths = [from.len(), size, from.len(), from.len()];
    with_scratch(lengths, |[left, cosines, right, chords]| {
        write_sum(left, to, 1.0, from);
        decompose_singular(left, cosines, right)?;
        write_sum(out, to, -1.0, from);
        write_product(chords, out, right, size);
        let mut distance = 0.0_f64;
        for ((column, chord), &cos) in
            left.chunks_exact_mut(size).zip(chords.chunks_exact(size)).zip(&*cosines)
        {
            let sin = compute_norm(chord);
            let angle = 2.0 * sin.atan2(cos);
            scale(column, divide_or(2.0 * angle, sin, 2.0));
            distance = distance.hypot(angle);
        }
        // For nearly equal points the chord is the logarithm to working precision, without cancellation.
        if distance > 1e-6 {
            write_outer_products(out, left, right, size);
        }
        orthonormal::project_tangent(from, out, size);
        orthonormal::project_tangent(from, out, size);
        // If an angle is π to within the rounding of the points, the polar factor may be a reflection.
        let is_consistent = (compute_norm(out) - distance).abs() <= 1e-3;
        let is_unique = is_consistent && cosines.iter().all(|&cos| cos > CUT_LOCUS_TOLERANCE);
        Ok(Logarithm { distance, is_unique })
    })
}
