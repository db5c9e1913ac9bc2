//! The Grassmann manifold of subspaces.

use nalgebra::{Dim, Dyn};

use super::dense::{scale, write_inner_products, write_outer_products, write_product, write_sum};
use super::{CUT_LOCUS_TOLERANCE, Logarithm, orthonormal};
use crate::geometry::{
    Cartesian, Charted, Geodesic, Manifold, MatrixManifold, RandomPoint, Riemannian, Smooth,
};
use crate::linalg::vector::{add_scaled, compute_norm};
use crate::linalg::{
    MatrixView, add_product, decompose_singular, factor_lu, set_identity, solve_lu,
};
use crate::numeric::{IntoDim, divide_or, with_scratch};
use crate::{Error, Result};

/// The subspaces of one dimension. A point is stored as any orthonormal basis, in the columns of a matrix.
///
/// The distance is the norm of the principal angles, so it is 0 between two bases of one subspace, although
/// `==` compares the bases. A loss must depend only on the subspace. A tangent belongs to one basis, to whose
/// columns it is orthogonal. The retraction is the QR factorization.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grassmann<R = Dyn, C = Dyn> {
    rows: R,
    columns: C,
}

impl<R: Dim, C: Dim> Grassmann<R, C> {
    /// The subspaces of dimension `columns` in a space of dimension `rows`.
    pub fn new(rows: impl IntoDim<Dim = R>, columns: impl IntoDim<Dim = C>) -> Self {
        Self { rows: rows.into_dim(), columns: columns.into_dim() }
    }
}

impl<R: Dim, C: Dim> Manifold for Grassmann<R, C> {
    fn dim(&self) -> usize {
        let (rows, columns) = self.matrix_shape();
        rows.saturating_sub(columns).saturating_mul(columns)
    }

    fn validate(&self) -> Result<()> {
        orthonormal::validate_shape(self.rows.value(), self.columns.value())
    }
}

impl<R: Dim, C: Dim> Charted<Cartesian> for Grassmann<R, C> {
    fn coordinate_count(&self) -> usize {
        self.rows.value().saturating_mul(self.columns.value())
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        orthonormal::check(x, self.rows.value())
    }
}

impl<R: Dim, C: Dim> MatrixManifold for Grassmann<R, C> {
    fn matrix_shape(&self) -> (usize, usize) {
        (self.rows.value(), self.columns.value())
    }

    fn project_coordinates(&self, matrix: &mut [f64]) -> Result<()> {
        orthonormal::project_polar(matrix, self.rows.value(), false)
    }
}

impl<R: Dim, C: Dim> RandomPoint for Grassmann<R, C> {
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        self.project_coordinates(noise)
    }
}

impl<R: Dim, C: Dim> Riemannian<Cartesian> for Grassmann<R, C> {}

impl<R: Dim, C: Dim> Smooth<Cartesian> for Grassmann<R, C> {
    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        orthonormal::retract(at, tangent, out, self.rows.value())
    }

    fn transports_by_projection(&self) -> bool {
        true
    }

    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        project_tangent(at, vector, self.rows.value());
    }

    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        invert_retraction(from, to, out, self.rows.value())
    }
}

impl<R: Dim, C: Dim> Geodesic<Cartesian> for Grassmann<R, C> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        exp(at, tangent, out, self.rows.value())
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        write_log(from, to, out, self.rows.value())?.require_unique(ORTHOGONAL_SUBSPACES)
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        with_scratch(
            [from.len()],
            |[log]| Ok(write_log(from, to, log, self.rows.value())?.distance),
        )
    }
}

const ORTHOGONAL_SUBSPACES: &str = "a principal angle between the subspaces is π/2";

fn project_tangent(at: &[f64], vector: &mut [f64], rows: usize) {
    let columns = at.len() / rows;
    with_scratch([columns * columns], |[products]| {
        write_inner_products(products, at, vector, rows);
        add_product(vector, -1.0, MatrixView::new(at, rows), MatrixView::new(products, columns));
    });
}

/// Writes `Y (Xᵀ Y)⁻¹ - X`, which does not depend on the basis `Y` of `to`.
fn invert_retraction(from: &[f64], to: &[f64], out: &mut [f64], rows: usize) -> Result<()> {
    let columns = from.len() / rows;
    with_scratch([columns * columns, columns * columns, columns], |[products, inverse, pivots]| {
        write_inner_products(products, from, to, rows);
        factor_lu(products, pivots).map_err(|_| Error::boundary(ORTHOGONAL_SUBSPACES))?;
        set_identity(inverse, columns);
        solve_lu(products, pivots, false, inverse);
        write_product(out, to, inverse, rows);
        add_scaled(out, -1.0, from);
        Ok(())
    })
}

/// Writes `(X W cos S + U sin S) Wᵀ`, where `tangent = U S Wᵀ` (Edelman, Arias and Smith, 1998).
fn exp(at: &[f64], tangent: &[f64], out: &mut [f64], rows: usize) -> Result<()> {
    let columns = at.len() / rows;
    let lengths = [at.len(), at.len(), columns, columns * columns];
    with_scratch(lengths, |[left, rotated, angles, right]| {
        left.copy_from_slice(tangent);
        decompose_singular(left, angles, right)?;
        write_product(rotated, at, right, rows);
        for ((x, u), angle) in
            rotated.chunks_exact_mut(rows).zip(left.chunks_exact(rows)).zip(&*angles)
        {
            scale(x, angle.cos());
            add_scaled(x, angle.sin(), u);
        }
        write_outer_products(out, rotated, right, columns);
        orthonormal::orthonormalize(out, rows)
    })
}

/// Writes the logarithm, from the principal angles and vectors.
fn write_log(from: &[f64], to: &[f64], out: &mut [f64], rows: usize) -> Result<Logarithm> {
    let columns = from.len() / rows;
    let lengths = [columns * columns, columns, columns * columns, from.len()];
    with_scratch(lengths, |[left, cosines, right, directions]| {
        write_inner_products(left, from, to, rows);
        decompose_singular(left, cosines, right)?;
        // The sines come from the residual of `to`, so that small angles are accurate too.
        write_sum(out, to, -1.0, from);
        project_tangent(from, out, rows);
        project_tangent(from, out, rows);
        write_product(directions, out, right, rows);
        let mut distance = 0.0_f64;
        for (direction, &cos) in directions.chunks_exact_mut(rows).zip(&*cosines) {
            let sin = compute_norm(direction);
            let angle = sin.atan2(cos);
            scale(direction, divide_or(angle, sin, 1.0));
            distance = distance.hypot(angle);
        }
        write_outer_products(out, directions, left, columns);
        Ok(Logarithm { distance, is_unique: cosines.iter().all(|&cos| cos > CUT_LOCUS_TOLERANCE) })
    })
}
