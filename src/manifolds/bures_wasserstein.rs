//! The Bures-Wasserstein metric on positive definite matrices (Bhatia, Jain and Lim, 2019).

use nalgebra::Dim;

use super::PositiveDefinite;
use super::dense::{
    apply_congruence, scale, solve_sylvester, write_inner_products, write_outer_products,
    write_product, write_sum,
};
use super::positive_definite::write_cholesky;
use crate::geometry::{Cartesian, Geodesic, Riemannian, Smooth};
use crate::linalg::vector::{add_scaled, compute_norm};
use crate::linalg::{MatrixView, decompose_singular, factor_cholesky, symmetrize, transpose};
use crate::numeric::with_scratch;
use crate::{Error, Result};

/// The metric of [`PositiveDefinite`] whose distance is the 2-Wasserstein distance between centered normal
/// distributions with those covariances.
///
/// Singular matrices are at a finite distance, so `exp` fails with `Boundary` on a long tangent toward them.
/// The retraction adds the tangent, and the transport is the identity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BuresWasserstein;

impl<D: Dim> Smooth<Cartesian> for PositiveDefinite<D, BuresWasserstein> {
    fn project_tangent(&self, _at: &[f64], vector: &mut [f64]) {
        symmetrize(vector, self.size());
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        write_sum(out, at, 1.0, tangent);
        symmetrize(out, self.size());
        Ok(())
    }

    /// Applies `G ↦ 2 (X G + G X)`.
    fn precondition(&self, at: &[f64], cotangent: &mut [f64]) -> Result<()> {
        with_scratch([at.len()], |[product]| {
            write_product(product, at, cotangent, self.size());
            symmetrize(product, self.size());
            cotangent.iter_mut().zip(product).for_each(|(out, x)| *out = 4.0 * *x);
        });
        Ok(())
    }

    fn transports_by_projection(&self) -> bool {
        true
    }
}

impl<D: Dim> Riemannian<Cartesian> for PositiveDefinite<D, BuresWasserstein> {
    fn lower(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        solve_lyapunov(at, tangent, out, self.size()).map(|()| scale(out, 0.5))
    }
}

impl<D: Dim> Geodesic<Cartesian> for PositiveDefinite<D, BuresWasserstein> {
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

/// Writes the solution `S` of `X S + S X = tangent`.
fn solve_lyapunov(at: &[f64], tangent: &[f64], out: &mut [f64], size: usize) -> Result<()> {
    with_scratch([at.len(), at.len(), size], |[factor, vectors, values]| {
        // Jacobi rotations of `Lᵀ` find the small eigenvalues of a badly scaled matrix accurately.
        write_cholesky(at, size, out)?;
        transpose(out, size, factor);
        decompose_singular(factor, values, vectors)?;
        values.iter_mut().for_each(|x| *x *= *x);
        out.copy_from_slice(tangent);
        solve_sylvester((vectors, values), (vectors, values), out);
        symmetrize(out, size);
        Ok(())
    })
}

/// Writes `(I + S) X (I + S)`, where `X S + S X = tangent`.
fn exp(at: &[f64], tangent: &[f64], out: &mut [f64], size: usize) -> Result<()> {
    with_scratch([at.len()], |[map]| {
        solve_lyapunov(at, tangent, map, size)?;
        map.iter_mut().step_by(size + 1).for_each(|x| *x += 1.0);
        out.copy_from_slice(at);
        apply_congruence(MatrixView::new(map, size), out);
        factor_cholesky(map, size)
            .map_err(|_| Error::boundary("the geodesic reaches a singular matrix before time 1"))
    })
}

/// Writes the logarithm `D Lᵀ + L Dᵀ` and returns the distance `‖D‖`. `L` is the Cholesky factor of `from`,
/// and `L + D` is the factor of `to` that is nearest to it.
fn write_log(from: &[f64], to: &[f64], out: &mut [f64], size: usize) -> Result<f64> {
    let length = from.len();
    with_scratch([length, length, length, length, size], |[factor, other, left, right, values]| {
        write_cholesky(from, size, factor)?;
        write_cholesky(to, size, other)?;
        write_inner_products(left, other, factor, size);
        decompose_singular(left, values, right)?;
        write_outer_products(out, left, right, size);
        let difference = left;
        write_product(difference, other, out, size);
        add_scaled(difference, -1.0, factor);
        write_outer_products(out, difference, factor, size);
        symmetrize(out, size);
        scale(out, 2.0);
        Ok(compute_norm(difference))
    })
}
