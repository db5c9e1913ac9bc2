//! The Stiefel manifold of orthonormal frames.

use nalgebra::{DMatrix, Dim, Dyn};

use super::dense::{exponentiate, scale, write_inner_products, write_product, write_sum};
use super::rotations::{self, has_negative_determinant};
use super::shooting::{ReducedBasis, Shooting};
use super::{Logarithm, orthonormal, sphere};
use crate::geometry::{
    Cartesian, Charted, Geodesic, Manifold, MatrixManifold, RandomPoint, Riemannian, Smooth,
    fill_standard_normal,
};
use crate::linalg::vector::compute_norm;
use crate::numeric::{IntoDim, seeded, with_scratch};
use crate::{Error, Result};

/// The matrices with orthonormal columns, under the Frobenius metric. The retraction is the QR factorization.
///
/// The logarithm has no closed form, and is found by shooting. It is the shortest geodesic if its norm is
/// less than π; between points that are farther apart it may be a longer one, or fail to converge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stiefel<R = Dyn, C = Dyn> {
    rows: R,
    columns: C,
}

impl<R: Dim, C: Dim> Stiefel<R, C> {
    /// The `rows × columns` matrices with orthonormal columns. `columns` is at most `rows`.
    pub fn new(rows: impl IntoDim<Dim = R>, columns: impl IntoDim<Dim = C>) -> Self {
        Self { rows: rows.into_dim(), columns: columns.into_dim() }
    }
}

impl<R: Dim, C: Dim> Manifold for Stiefel<R, C> {
    fn dim(&self) -> usize {
        let (rows, columns) = self.matrix_shape();
        rows.saturating_mul(columns)
            .saturating_sub(columns.saturating_mul(columns.saturating_add(1)) / 2)
    }

    fn validate(&self) -> Result<()> {
        orthonormal::validate_shape(self.rows.value(), self.columns.value())
    }
}

impl<R: Dim, C: Dim> Charted<Cartesian> for Stiefel<R, C> {
    fn coordinate_count(&self) -> usize {
        self.rows.value().saturating_mul(self.columns.value())
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        orthonormal::check(x, self.rows.value())
    }
}

impl<R: Dim, C: Dim> MatrixManifold for Stiefel<R, C> {
    fn matrix_shape(&self) -> (usize, usize) {
        (self.rows.value(), self.columns.value())
    }

    fn project_coordinates(&self, matrix: &mut [f64]) -> Result<()> {
        orthonormal::project_polar(matrix, self.rows.value(), false)
    }
}

impl<R: Dim, C: Dim> RandomPoint for Stiefel<R, C> {
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        self.project_coordinates(noise)
    }
}

impl<R: Dim, C: Dim> Riemannian<Cartesian> for Stiefel<R, C> {}

impl<R: Dim, C: Dim> Smooth<Cartesian> for Stiefel<R, C> {
    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        orthonormal::retract(at, tangent, out, self.rows.value())
    }

    fn transports_by_projection(&self) -> bool {
        true
    }

    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        orthonormal::project_tangent(at, vector, self.rows.value());
    }
}

impl<R: Dim, C: Dim> Geodesic<Cartesian> for Stiefel<R, C> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        exp(at, tangent, out, self.rows.value())
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        write_log(from, to, out, self.rows.value())?.require_unique(OPPOSITE_COLUMNS)
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        with_scratch(
            [from.len()],
            |[log]| Ok(write_log(from, to, log, self.rows.value())?.distance),
        )
    }
}

const OPPOSITE_COLUMNS: &str = "a combination of the columns has opposite signs at the two points";

/// Writes `[X V] exp([[A, -Vᵀ V], [I, A]]) [I; 0] exp(-A)`, where `A = Xᵀ V` (Edelman, Arias and Smith, 1998).
fn exp(at: &[f64], tangent: &[f64], out: &mut [f64], rows: usize) -> Result<()> {
    let (columns, square) = (at.len() / rows, (at.len() / rows).pow(2));
    let lengths = [square, square, 4 * square, 2 * square, 2 * at.len()];
    with_scratch(lengths, |[skew, gram, generator, weights, stacked]| {
        write_inner_products(skew, at, tangent, rows);
        write_inner_products(gram, tangent, tangent, rows);
        // Dividing `V` by its norm balances the two off-diagonal blocks.
        let speed = compute_norm(gram).sqrt().max(1e-8);
        for (index, element) in generator.iter_mut().enumerate() {
            let (i, j) = (index % (2 * columns), index / (2 * columns));
            let block_index = j % columns * columns + i % columns;
            *element = match (i < columns, j < columns) {
                (true, false) => -gram[block_index] / speed,
                (false, true) => f64::from(i - columns == j) * speed,
                _ => skew[block_index],
            };
        }
        exponentiate(generator, 2 * columns)?;
        scale(skew, -1.0);
        exponentiate(skew, columns)?;
        write_product(weights, &generator[..2 * square], skew, 2 * columns);
        stacked[..at.len()].copy_from_slice(at);
        stacked[at.len()..].iter_mut().zip(tangent).for_each(|(out, v)| *out = v / speed);
        write_product(out, stacked, weights, rows);
        orthonormal::orthonormalize(out, rows)
    })
}

fn write_log(from: &[f64], to: &[f64], out: &mut [f64], rows: usize) -> Result<Logarithm> {
    let columns = from.len() / rows;
    if columns == rows {
        if has_negative_determinant(from, rows) != has_negative_determinant(to, rows) {
            return Err(Error::boundary(
                "no geodesic joins square matrices with determinants 1 and -1",
            ));
        }
        return rotations::write_log(from, to, out, rows);
    } else if columns == 1 {
        return Ok(sphere::write_log(from, to, out));
    }
    write_sum(out, to, -1.0, from);
    let mut is_unique = true;
    // A shorter chord's projection is the logarithm to working precision.
    if compute_norm(out) > 1e-8 {
        let mut basis = ReducedBasis::new(from, to, rows);
        let dimension = basis.dimension();
        basis.matrices.iter_mut().try_for_each(|x| orthonormal::orthonormalize(x, dimension))?;
        let [from, to] = &basis.matrices;
        let measure_chord =
            &|end: &[f64]| end.iter().zip(to).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt();
        let (manifold, magnitude) = (Stiefel::new(dimension, columns), (columns as f64).sqrt());
        let problem = Shooting { manifold, from, to, measure_chord, magnitude };
        let solution = problem.solve(vec![0.0; from.len()], true).or_else(|error| {
            let (velocity, is_unique) = estimate_log(from, to, dimension).map_err(|_| error)?;
            problem.solve(velocity, is_unique)
        })?;
        basis.expand(&solution.velocity, out);
        is_unique = solution.is_unique;
    }
    orthonormal::project_tangent(from, out, rows);
    Ok(Logarithm { distance: compute_norm(out), is_unique })
}

/// A start for shooting near the cut locus, and whether it is unique: the logarithm between the nearest
/// rotations whose first columns are the two points (Zimmermann, 2017).
fn estimate_log(from: &[f64], to: &[f64], rows: usize) -> Result<(Vec<f64>, bool)> {
    /// On the cut locus, moving `to` by this much selects one of the geodesics.
    const PERTURBATION: f64 = 1e-6;
    let (length, mut log) = (from.len(), vec![0.0; rows * rows]);
    let (start, codimension) = (complete_basis(from, rows), rows - length / rows);
    let mut write_estimate = |to: &[f64]| {
        let (mut end, mut alignment) = (complete_basis(to, rows), vec![0.0; codimension.pow(2)]);
        write_inner_products(&mut alignment, &end[length..], &start[length..], rows);
        let is_reflection = has_negative_determinant(&start, rows)
            ^ has_negative_determinant(&end, rows)
            ^ has_negative_determinant(&alignment, codimension);
        orthonormal::project_polar(&mut alignment, codimension, is_reflection)?;
        let complement = end[length..].to_vec();
        write_product(&mut end[length..], &complement, &alignment, rows);
        rotations::write_log(&start, &end, &mut log, rows)
    };
    let is_unique = write_estimate(to).is_ok_and(|log| log.is_unique);
    if !is_unique {
        let (mut noise, mut perturbed) = (to.to_vec(), to.to_vec());
        fill_standard_normal(&mut noise, &mut seeded(0));
        scale(&mut noise, PERTURBATION);
        orthonormal::retract(to, &noise, &mut perturbed, rows)?;
        write_estimate(&perturbed)?;
    }
    Ok((log[..length].to_vec(), is_unique))
}

/// An orthogonal matrix whose first columns are `frame`.
fn complete_basis(frame: &[f64], rows: usize) -> Vec<f64> {
    let mut padded = frame.to_vec();
    padded.resize(rows * rows, 0.0);
    let basis = DMatrix::from_vec(rows, rows, padded).qr().q();
    [frame, &basis.as_slice()[frame.len()..]].concat()
}
