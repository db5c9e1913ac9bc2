//! Manifolds whose points are matrices.

use nalgebra::{DMatrix, Dim, Matrix, RawStorage};

use super::{Cartesian, Cotangent, Point, Smooth, Tangent, Vector};
use crate::error::require_finite;
use crate::numeric::{Buffer, Real};
use crate::{Error, ErrorKind, Result};

/// A manifold whose [`Cartesian`] coordinates are the elements of one matrix, column by column.
///
/// ```
/// use goal::prelude::*;
///
/// let circle = Sphere::new(2);
/// assert!(circle.point(&vector![3.0, 4.0]).is_err());
/// assert_relative_eq!(circle.project(&vector![3.0, 4.0])?.to_matrix(), dmatrix![0.6; 0.8]);
/// # Ok::<(), goal::Error>(())
/// ```
pub trait MatrixManifold: Smooth<Cartesian> {
    /// The numbers of rows and columns.
    fn matrix_shape(&self) -> (usize, usize);

    /// Replaces the finite elements of `matrix` by those of the nearest point. The default accepts only a
    /// matrix that is a point already.
    fn project_coordinates(&self, matrix: &mut [f64]) -> Result<()> {
        self.check(matrix)
    }

    /// The point `matrix`. Fails if it is off the manifold by more than rounding to `f32` explains.
    fn point<T: Real, R: Dim, C: Dim>(
        &self,
        matrix: &Matrix<T, R, C, impl RawStorage<T, R, C>>,
    ) -> Result<Point<Cartesian, Self, T>> {
        self.validate()?;
        Point::new(self.clone(), read_matrix("the matrix", self.matrix_shape(), matrix)?)
    }

    /// The point nearest to `matrix` in the Frobenius norm. Fails if `matrix` is rank-deficient.
    fn project<T: Real, R: Dim, C: Dim>(
        &self,
        matrix: &Matrix<T, R, C, impl RawStorage<T, R, C>>,
    ) -> Result<Point<Cartesian, Self, T>> {
        self.validate()?;
        let elements = read_matrix("the matrix", self.matrix_shape(), matrix)?;
        Point::computed(self.clone(), |manifold, out| {
            T::widened(&elements, |elements| out.copy_from_slice(elements));
            manifold.project_coordinates(out)
        })
    }

    /// The tangent `matrix`. [`Point::project_tangent`] projects it onto a point's tangent space.
    fn tangent<T: Real, R: Dim, C: Dim>(
        &self,
        matrix: &Matrix<T, R, C, impl RawStorage<T, R, C>>,
    ) -> Result<Tangent<Cartesian, Self, T>> {
        self.validate()?;
        Vector::new(self.clone(), read_matrix("the tangent", self.matrix_shape(), matrix)?)
    }

    /// The cotangent whose partial derivatives are `matrix`: the Euclidean gradient of a loss.
    fn cotangent<T: Real, R: Dim, C: Dim>(
        &self,
        matrix: &Matrix<T, R, C, impl RawStorage<T, R, C>>,
    ) -> Result<Cotangent<Cartesian, Self, T>> {
        self.validate()?;
        Vector::new(self.clone(), read_matrix("the cotangent", self.matrix_shape(), matrix)?)
    }
}

impl<M: MatrixManifold, T: Real> Point<Cartesian, M, T> {
    /// The point as a matrix.
    pub fn to_matrix(&self) -> DMatrix<T> {
        let (rows, columns) = self.manifold().matrix_shape();
        DMatrix::from_column_slice(rows, columns, self.coords())
    }
}

impl<V, M: MatrixManifold, T: Real> Vector<V, Cartesian, M, T> {
    /// The components as a matrix.
    pub fn to_matrix(&self) -> DMatrix<T> {
        let (rows, columns) = self.manifold().matrix_shape();
        DMatrix::from_column_slice(rows, columns, self.coords())
    }
}

/// The elements of `matrix`, column by column. Fails unless it has `expected_shape` and is finite.
pub(crate) fn read_matrix<T: Real, R: Dim, C: Dim>(
    name: &str,
    expected_shape: (usize, usize),
    matrix: &Matrix<T, R, C, impl RawStorage<T, R, C>>,
) -> Result<Buffer<T>> {
    require_shape(name, expected_shape, matrix.shape())?;
    let elements: Buffer<T> = matrix.iter().copied().collect();
    T::widened(&elements, |elements| require_finite_elements(name, elements, expected_shape.0))?;
    Ok(elements)
}

fn require_shape(name: &str, expected: (usize, usize), actual: (usize, usize)) -> Result<()> {
    if expected == actual {
        return Ok(());
    }
    let [expected, actual] =
        [expected, actual].map(|(rows, columns)| format!("{rows} x {columns}"));
    Err(Error::new(ErrorKind::ShapeMismatch, format!("{name} must be {expected}, but is {actual}")))
}

/// Fails with the row and column of the first element of the matrix `name` that is not finite.
pub(crate) fn require_finite_elements(name: &str, elements: &[f64], rows: usize) -> Result<()> {
    elements.iter().position(|x| !x.is_finite()).map_or(Ok(()), |index| {
        let (row, column) = (index % rows, index / rows);
        require_finite(format_args!("element ({row}, {column}) of {name}"), elements[index])
    })
}
