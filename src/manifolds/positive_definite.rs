//! Symmetric positive definite matrices, and their affine-invariant metric.
//!
//! The formulas work in the frame of the Cholesky factor `L` of a point, in which a tangent `V` is
//! `L⁻¹ V L⁻ᵀ`. So their accuracy does not depend on the scales of the columns.

use std::fmt::Debug;

use nalgebra::{Dim, Dyn};

use super::dense::{
    apply_congruence, exponentiate, scale, write_outer_products, write_product, write_sum,
};
use super::{BuresWasserstein, CONSTRAINT_TOLERANCE};
use crate::geometry::{
    Cartesian, Charted, Geodesic, Manifold, MatrixManifold, RandomPoint, Riemannian, Smooth,
    require_finite_elements,
};
use crate::linalg::vector::compute_norm;
use crate::linalg::{
    MatrixView, compose_symmetric, decompose_singular, decompose_symmetric, factor_cholesky,
    solve_triangular, symmetrize,
};
use crate::numeric::linalg::invert_lower;
use crate::numeric::{IntoDim, require_size, with_scratch};
use crate::{Error, ErrorKind, Result};

/// The symmetric positive definite `D × D` matrices, under the metric `G`. Tangents are symmetric matrices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PositiveDefinite<D = Dyn, G = AffineInvariant> {
    size: D,
    metric: G,
}

/// The metric `tr(X⁻¹ U X⁻¹ V)` of [`PositiveDefinite`], under which `X ↦ A X Aᵀ` preserves distances.
///
/// Singular matrices are infinitely far away. The retraction is the exponential map, and the transport is
/// the isometry between the frames of the Cholesky factors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AffineInvariant;

impl<D: Dim> PositiveDefinite<D> {
    /// The `size × size` matrices, under the affine-invariant metric.
    pub fn new(size: impl IntoDim<Dim = D>) -> Self {
        Self { size: size.into_dim(), metric: AffineInvariant }
    }

    /// The same matrices under the Bures-Wasserstein metric.
    pub fn bures_wasserstein(self) -> PositiveDefinite<D, BuresWasserstein> {
        PositiveDefinite { size: self.size, metric: BuresWasserstein }
    }
}

impl<D: Dim, G> PositiveDefinite<D, G> {
    /// The number of rows and of columns.
    pub fn size(&self) -> usize {
        self.size.value()
    }
}

impl<D: Dim, G: Copy + Debug + PartialEq + Send + Sync + 'static> Manifold
    for PositiveDefinite<D, G>
{
    fn dim(&self) -> usize {
        self.size().saturating_mul(self.size().saturating_add(1)) / 2
    }

    fn validate(&self) -> Result<()> {
        require_size("the size of the matrices", self.size())
    }
}

impl<D: Dim, G> Charted<Cartesian> for PositiveDefinite<D, G>
where
    Self: Manifold,
{
    fn coordinate_count(&self) -> usize {
        self.size().saturating_pow(2)
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        check(x, self.size())
    }
}

impl<D: Dim, G> MatrixManifold for PositiveDefinite<D, G>
where
    Self: Smooth<Cartesian>,
{
    fn matrix_shape(&self) -> (usize, usize) {
        (self.size(), self.size())
    }

    /// The cone is open, so there is a nearest point only if the symmetric part is positive definite.
    fn project_coordinates(&self, matrix: &mut [f64]) -> Result<()> {
        symmetrize(matrix, self.size());
        check(matrix, self.size())
    }
}

impl<D: Dim, G> RandomPoint for PositiveDefinite<D, G>
where
    Self: Manifold,
{
    /// The exponential of a symmetric Gaussian matrix, whose eigenvalues are mostly between -1.5 and 1.5.
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        symmetrize(noise, self.size());
        scale(noise, (self.size() as f64).sqrt().recip());
        exponentiate(noise, self.size()).map(|()| symmetrize(noise, self.size()))
    }
}

impl<D: Dim> Smooth<Cartesian> for PositiveDefinite<D> {
    fn project_tangent(&self, _at: &[f64], vector: &mut [f64]) {
        symmetrize(vector, self.size());
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        exp(at, tangent, out, self.size())
    }

    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        self.log(from, to, out)
    }

    fn transport(&self, from: &[f64], to: &[f64], tangent: &mut [f64]) -> Result<()> {
        change_frame(from, to, false, tangent, self.size())
    }

    fn transport_cotangent(&self, from: &[f64], to: &[f64], cotangent: &mut [f64]) -> Result<()> {
        change_frame(to, from, true, cotangent, self.size())
    }

    fn precondition(&self, at: &[f64], cotangent: &mut [f64]) -> Result<()> {
        apply_congruence(MatrixView::new(at, self.size()), cotangent);
        Ok(())
    }
}

impl<D: Dim> Riemannian<Cartesian> for PositiveDefinite<D> {
    fn lower(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        lower(at, tangent, out, self.size())
    }

    fn map_noise_to_tangent(&self, at: &[f64], noise: &mut [f64]) -> Result<()> {
        with_scratch([at.len()], |[factor]| {
            write_cholesky(at, self.size(), factor)?;
            apply_congruence(MatrixView::new(factor, self.size()), noise);
            Ok(())
        })
    }
}

impl<D: Dim> Geodesic<Cartesian> for PositiveDefinite<D> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        exp(at, tangent, out, self.size())
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        write_log(from, to, out, self.size()).map(drop)
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        with_scratch([from.len()], |[log]| write_log(from, to, log, self.size()))
    }
}

fn check(x: &[f64], size: usize) -> Result<()> {
    require_finite_elements("the matrix", x, size)?;
    for j in 0..size {
        for i in j + 1..size {
            let (below, above) = (x[j * size + i], x[i * size + j]);
            let magnitude = || x[i * size + i].abs().sqrt() * x[j * size + j].abs().sqrt();
            if below != above && (below - above).abs() > CONSTRAINT_TOLERANCE * magnitude() {
                let reason = format!(
                    "the matrix must be symmetric, but element ({i}, {j}) is {below:?} and \
                     element ({j}, {i}) is {above:?}"
                );
                return Err(Error::new(ErrorKind::InvalidParameter, reason));
            }
        }
    }
    with_scratch([x.len()], |[factor]| write_cholesky(x, size, factor))
}

/// Writes the lower Cholesky factor of `matrix`. The error has the smallest eigenvalue.
pub(super) fn write_cholesky(matrix: &[f64], size: usize, out: &mut [f64]) -> Result<()> {
    out.copy_from_slice(matrix);
    let Err(column) = factor_cholesky(out, size) else { return Ok(()) };
    let mut eigenvalues = vec![0.0; size];
    out.copy_from_slice(matrix);
    decompose_symmetric(out, &mut eigenvalues)?;
    let reason = format!(
        "the matrix must be positive definite, but is rank-deficient or indefinite at column \
         {column}: its eigenvalues range from {:?} to {:?}",
        eigenvalues[0],
        eigenvalues[size - 1]
    );
    Err(Error::new(ErrorKind::InvalidParameter, reason))
}

/// Writes the Cholesky `factor` of `at` and its `inverse`, and maps `tangent` into that frame.
fn whiten(
    at: &[f64],
    size: usize,
    [factor, inverse]: [&mut [f64]; 2],
    tangent: &mut [f64],
) -> Result<()> {
    write_cholesky(at, size, factor)?;
    invert_lower(factor, size, inverse);
    apply_congruence(MatrixView::new(inverse, size), tangent);
    Ok(())
}

fn lower(at: &[f64], tangent: &[f64], out: &mut [f64], size: usize) -> Result<()> {
    with_scratch([at.len(); 2], |[factor, inverse]| {
        out.copy_from_slice(tangent);
        whiten(at, size, [factor, inverse], out)?;
        apply_congruence(MatrixView::new(inverse, size).transpose(), out);
        Ok(())
    })
}

/// Applies the congruence with `L_to L_from⁻¹`, or with its transpose if `is_transposed`.
fn change_frame(
    from: &[f64],
    to: &[f64],
    is_transposed: bool,
    vector: &mut [f64],
    size: usize,
) -> Result<()> {
    with_scratch([from.len(); 3], |[factor, inverse, map]| {
        write_cholesky(from, size, factor)?;
        invert_lower(factor, size, inverse);
        write_cholesky(to, size, factor)?;
        write_product(map, factor, inverse, size);
        let map = MatrixView::new(map, size);
        apply_congruence(if is_transposed { map.transpose() } else { map }, vector);
        Ok(())
    })
}

/// Writes `B Bᵀ`, where `B = L exp(L⁻¹ V L⁻ᵀ / 2)`.
fn exp(at: &[f64], tangent: &[f64], out: &mut [f64], size: usize) -> Result<()> {
    with_scratch([at.len(); 2], |[factor, root]| {
        out.copy_from_slice(tangent);
        whiten(at, size, [factor, root], out)?;
        scale(out, 0.5);
        exponentiate(out, size)?;
        write_product(root, factor, out, size);
        write_outer_products(out, root, root, size);
        symmetrize(out, size);
        Ok(())
    })
}

/// Writes the logarithm `L log(L⁻¹ Y L⁻ᵀ) Lᵀ`, and returns its norm.
fn write_log(from: &[f64], to: &[f64], out: &mut [f64], size: usize) -> Result<f64> {
    /// The eigenvalues of the difference lose this factor in relative accuracy at most.
    const MAX_CONDITION_NUMBER: f64 = 1e3;
    with_scratch([from.len(), from.len(), from.len(), size], |[factor, work, vectors, values]| {
        // The difference keeps nearly equal points accurate.
        write_sum(vectors, to, -1.0, from);
        whiten(from, size, [factor, work], vectors)?;
        if decompose_symmetric(vectors, values).is_ok()
            && 1.0 + values[size - 1].max(0.0) < MAX_CONDITION_NUMBER * (1.0 + values[0])
        {
            values.iter_mut().for_each(|x| *x = x.ln_1p());
        } else {
            // The singular values of `L⁻¹ L_to` keep the small eigenvalues of distant points accurate.
            write_cholesky(to, size, vectors)?;
            solve_triangular(factor, size, false, vectors);
            decompose_singular(vectors, values, work)?;
            values.iter_mut().for_each(|x| *x = 2.0 * x.ln());
        }
        write_product(work, factor, vectors, size);
        compose_symmetric(work, values, out);
        Ok(compute_norm(values))
    })
}
