//! Matrices of a fixed rank, stored as two factors.

use nalgebra::{DMatrix, Dim, Dyn, Matrix, RawStorage};

use super::dense::{scale, write_inner_products, write_product};
use super::factors::{FACTOR_NAMES, Layout, Term};
use super::truncated_svd::factor_low_rank;
use crate::autodiff::{Differentiable, Var};
use crate::geometry::{
    Cartesian, Charted, Cotangent, Manifold, Point, RandomPoint, Riemannian, Smooth, Tangent,
    read_matrix, require_same,
};
use crate::numeric::{IntoDim, Real, require_size};
use crate::{Error, Result};

/// The `R × C` matrices of rank `K`, under the Frobenius metric.
///
/// The coordinates of `X = L Rᵀ` are the `rows × rank` factor `L` and then the `columns × rank` factor `R`,
/// each column by column, and no step forms `X`. A loss must depend only on `X`. The distance between two
/// factorizations of one matrix is 0, although `==` compares the factors. A tangent `(dL, dR)` belongs to one
/// factorization, and is the matrix `dL Rᵀ + L dRᵀ`. The retraction adds it to the factors.
///
/// Geodesics are integrated numerically, and logarithms are found by shooting. Matrices of lower rank are at
/// a finite distance, so both can fail between distant points.
///
/// ```
/// use goal::prelude::*;
///
/// let point = FixedRank::new(2, 3, 1).project(&dmatrix![3.0, 0.0, 0.0; 0.0, 1.0, 0.0])?;
/// assert_relative_eq!(point.to_matrix(), dmatrix![3.0, 0.0, 0.0; 0.0, 0.0, 0.0], epsilon = 1e-12);
/// let (left, right) = point.to_factors();
/// assert_eq!((left.shape(), right.shape()), ((2, 1), (3, 1)));
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FixedRank<R = Dyn, C = Dyn, K = Dyn> {
    rows: R,
    columns: C,
    rank: K,
}

impl<R: Dim, C: Dim, K: Dim> FixedRank<R, C, K> {
    /// The `rows × columns` matrices whose rank is exactly `rank`.
    pub fn new(
        rows: impl IntoDim<Dim = R>,
        columns: impl IntoDim<Dim = C>,
        rank: impl IntoDim<Dim = K>,
    ) -> Self {
        Self { rows: rows.into_dim(), columns: columns.into_dim(), rank: rank.into_dim() }
    }

    /// The number of rows of the matrices.
    pub fn rows(&self) -> usize {
        self.rows.value()
    }

    /// The number of columns of the matrices.
    pub fn columns(&self) -> usize {
        self.columns.value()
    }

    /// The rank of the matrices.
    pub fn rank(&self) -> usize {
        self.rank.value()
    }

    /// The point `left rightᵀ`. Fails unless both factors have independent columns.
    pub fn point_from_factors<T: Real, R1: Dim, C1: Dim, R2: Dim, C2: Dim>(
        &self,
        left: &Matrix<T, R1, C1, impl RawStorage<T, R1, C1>>,
        right: &Matrix<T, R2, C2, impl RawStorage<T, R2, C2>>,
    ) -> Result<Point<Cartesian, Self, T>> {
        self.validate()?;
        let left = read_matrix(FACTOR_NAMES[0], (self.rows(), self.rank()), left)?;
        let right = read_matrix(FACTOR_NAMES[1], (self.columns(), self.rank()), right)?;
        Point::new(*self, [&left[..], &right[..]].concat())
    }

    /// The point `matrix`. Fails unless it has this rank, to the precision of `f32`.
    pub fn point<T: Real, R1: Dim, C1: Dim>(
        &self,
        matrix: &Matrix<T, R1, C1, impl RawStorage<T, R1, C1>>,
    ) -> Result<Point<Cartesian, Self, T>> {
        self.with_elements(matrix, |elements| {
            Point::computed(*self, |_, out| self.layout().factor_exactly(elements, out))
        })
    }

    /// The point nearest to `matrix`: its truncated singular value decomposition, with `Lᵀ L = Rᵀ R`. Fails
    /// if `matrix` has a lower rank.
    pub fn project<T: Real, R1: Dim, C1: Dim>(
        &self,
        matrix: &Matrix<T, R1, C1, impl RawStorage<T, R1, C1>>,
    ) -> Result<Point<Cartesian, Self, T>> {
        self.with_elements(matrix, |elements| {
            Point::computed(*self, |_, out| {
                factor_low_rank(elements, self.rows(), self.rank(), out)
            })
        })
    }

    /// Calls `read` with the validated elements of a `rows × columns` matrix.
    fn with_elements<T: Real, R1: Dim, C1: Dim, Output>(
        &self,
        matrix: &Matrix<T, R1, C1, impl RawStorage<T, R1, C1>>,
        read: impl FnOnce(&[f64]) -> Result<Output>,
    ) -> Result<Output> {
        self.validate()?;
        T::widened(&read_matrix("the matrix", (self.rows(), self.columns()), matrix)?, read)
    }

    pub(super) fn layout(&self) -> Layout {
        Layout { lengths: [self.rows(), self.columns()], rank: self.rank() }
    }
}

impl<R: Dim, C: Dim, K: Dim, T: Real> Point<Cartesian, FixedRank<R, C, K>, T> {
    /// The factors `L` and `R` of the matrix `L Rᵀ`.
    pub fn to_factors(&self) -> (DMatrix<T>, DMatrix<T>) {
        let m = self.manifold();
        let (left, right) = self.coords().split_at(m.rows() * m.rank());
        (
            DMatrix::from_column_slice(m.rows(), m.rank(), left),
            DMatrix::from_column_slice(m.columns(), m.rank(), right),
        )
    }

    /// The dense matrix.
    pub fn to_matrix(&self) -> DMatrix<T> {
        self.read(|at| self.densify(&[(at, at)]))
    }

    /// The dense matrix of a `tangent` here.
    pub fn tangent_to_matrix(
        &self,
        tangent: &Tangent<Cartesian, FixedRank<R, C, K>, T>,
    ) -> Result<DMatrix<T>> {
        require_same(self.manifold(), tangent.manifold())?;
        Ok(self.read(|at| T::widened(tangent.coords(), |v| self.densify(&[(v, at), (at, v)]))))
    }

    /// The cotangent here of a loss whose derivatives in the elements of the dense matrix are `matrix`.
    /// [`sharp`](Self::sharp) turns it into the projection of `matrix` onto the tangent space.
    pub fn cotangent_from_matrix<R1: Dim, C1: Dim>(
        &self,
        matrix: &Matrix<T, R1, C1, impl RawStorage<T, R1, C1>>,
    ) -> Result<Cotangent<Cartesian, FixedRank<R, C, K>, T>> {
        let m = self.manifold();
        m.with_elements(matrix, |elements| {
            Cotangent::computed(m, |out| {
                self.read(|at| {
                    let (at, [left, right]) = (m.layout().split(at), m.layout().split_mut(out));
                    write_product(left, elements, at[1], m.rows());
                    write_inner_products(right, elements, at[0], m.rows());
                });
                Ok(())
            })
        })
    }

    fn densify(&self, terms: &[Term<'_>]) -> DMatrix<T> {
        let m = self.manifold();
        let mut matrix = DMatrix::zeros(m.rows(), m.columns());
        T::written(matrix.as_mut_slice(), |out| m.layout().add_dense(terms, out));
        matrix
    }
}

impl<R: Dim, C: Dim, K: Dim> Manifold for FixedRank<R, C, K> {
    fn dim(&self) -> usize {
        self.coordinate_count().saturating_sub(self.rank().saturating_pow(2))
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of rows", self.rows())?;
        require_size("the number of columns", self.columns())?;
        let (rank, max_rank) = (self.rank(), self.rows().min(self.columns()));
        let expected = format_args!("from 1 to {max_rank}");
        Error::require((1..=max_rank).contains(&rank), "the rank", rank, expected)
    }
}

impl<R: Dim, C: Dim, K: Dim> Charted<Cartesian> for FixedRank<R, C, K> {
    fn coordinate_count(&self) -> usize {
        self.rows().saturating_add(self.columns()).saturating_mul(self.rank())
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        self.layout().check(x)
    }
}

impl<R: Dim, C: Dim, K: Dim> Smooth<Cartesian> for FixedRank<R, C, K> {
    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        self.layout().remove_gauge(at, vector);
    }

    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        self.layout().project_difference(from, to, out)
    }

    fn precondition(&self, at: &[f64], cotangent: &mut [f64]) -> Result<()> {
        self.layout().apply_inverse_metric(at, cotangent, true)
    }

    fn transports_by_projection(&self) -> bool {
        true
    }
}

impl<R: Dim, C: Dim, K: Dim> Riemannian<Cartesian> for FixedRank<R, C, K> {
    fn lower(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        self.layout().pull_back(at, &[(tangent, at), (at, tangent)], out);
        Ok(())
    }
}

impl<R: Dim, C: Dim, K: Dim> RandomPoint for FixedRank<R, C, K> {
    /// Gaussian factors, scaled so that the elements of the matrix have variance 1.
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        scale(noise, (self.rank() as f64).powf(-0.25));
        Ok(())
    }
}

/// A loss sees the matrix. It is formed only if the loss needs more than `select_elements` of it.
impl<R: Dim, C: Dim, K: Dim> Differentiable<Cartesian> for FixedRank<R, C, K> {
    type Parts = Var;

    fn to_parts(&self, coordinates: Var) -> Var {
        let (left, right) = coordinates.split_rows(self.rows() * self.rank());
        left.reshape(self.rows(), self.rank())
            * right.reshape(self.columns(), self.rank()).transpose()
    }
}
