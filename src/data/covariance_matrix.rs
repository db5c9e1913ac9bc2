//! A covariance or correlation matrix as data.
//!
//! It is stored as a small table with exactly that mean and covariance, and the same total weight. A model whose
//! likelihood depends only on those is fitted to the table, by the code that fits any rows.

use nalgebra::{DMatrix, DVector, Dim, Matrix, RawStorage};

use super::Observations;
use super::covariance::MAX_COLUMN_COUNT;
use crate::error::{require_all_finite, require_count};
use crate::numeric::Real;
use crate::numeric::linalg::{cholesky, sorted_symmetric_eigen};
use crate::simd::Block;
use crate::{Error, ErrorKind, Result};

/// The error in a correlation that is attributed to floating-point arithmetic, in `f32` at worst.
const ARITHMETIC_TOLERANCE: f64 = 1e-6;

/// The table has up to this many rows, so that the search's tolerances for each row are those of real data.
const MAX_ROW_COUNT: usize = 1024;

/// A covariance or correlation matrix with its number of observations, in place of the rows.
///
/// Factor analysis, probabilistic PCA and canonical correlation analysis take it in `fit`, `select_size`,
/// `standard_errors` and `bic`. A call that needs the rows themselves is `Unsupported`.
///
/// ```
/// use goal::prelude::*;
///
/// let correlations = matrix![1.0, 0.72, 0.63; 0.72, 1.0, 0.56; 0.63, 0.56, 1.0];
/// let data = CovarianceMatrix::from_correlations(&correlations, 200)?;
/// let fit = FactorAnalysis::of(3, 1).fit(&data)?;
/// assert_relative_eq!(fit.model.loadings(), dmatrix![0.9; 0.8; 0.7], epsilon = 1e-4);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "covmat")]
pub struct CovarianceMatrix {
    pub(crate) rows: EquivalentRows,
    observation_count: usize,
    adjustment: f64,
}

/// Weighted rows with a given mean and covariance. Row `i` is `mean` plus row `i % m` of the `m` `deviations`.
#[derive(Clone, Debug)]
pub(crate) struct EquivalentRows {
    mean: Vec<f64>,
    deviations: DMatrix<f64>,
    /// Integers that sum to the number of observations.
    weights: Vec<f64>,
}

impl CovarianceMatrix {
    /// From a covariance with the divisor `observation_count - 1`, as R's `cov` and `numpy.cov` give it.
    /// A fit equals the fit to the rows.
    pub fn from_unbiased<R: Dim, C: Dim>(
        covariance: &Matrix<f64, R, C, impl RawStorage<f64, R, C>>,
        observation_count: usize,
    ) -> Result<Self> {
        let scale = 1.0 - (observation_count as f64).recip();
        Self::new(copy_square_matrix(covariance)?, observation_count, scale)
    }

    /// From a covariance with the divisor `observation_count`. A fit equals the fit to the rows.
    pub fn from_maximum_likelihood<R: Dim, C: Dim>(
        covariance: &Matrix<f64, R, C, impl RawStorage<f64, R, C>>,
        observation_count: usize,
    ) -> Result<Self> {
        Self::new(copy_square_matrix(covariance)?, observation_count, 1.0)
    }

    /// From correlations, with ones on the diagonal. Each column of the data has variance 1, with the divisor
    /// `observation_count`.
    pub fn from_correlations<R: Dim, C: Dim>(
        correlations: &Matrix<f64, R, C, impl RawStorage<f64, R, C>>,
        observation_count: usize,
    ) -> Result<Self> {
        let matrix = copy_square_matrix(correlations)?;
        for (j, &entry) in matrix.diagonal().iter().enumerate() {
            let is_one = (entry - 1.0).abs() <= ARITHMETIC_TOLERANCE;
            Error::require(is_one, "a diagonal entry of `correlations`", entry, "1")
                .map_err(|error| error.at_row(j).at_column(j))?;
        }
        Self::new(matrix, observation_count, 1.0)
    }

    /// The same data with this mean for each column. The default is zero, and affects only the fitted mean.
    pub fn with_mean(mut self, mean: &[f64]) -> Result<Self> {
        require_count("means", self.column_count(), mean.len())?;
        require_all_finite("mean", mean)?;
        self.rows.mean = mean.to_vec();
        Ok(self)
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        self.rows.mean.len()
    }

    /// The number of observations.
    pub fn observation_count(&self) -> usize {
        self.observation_count
    }

    /// The largest change in a correlation that made the matrix positive semidefinite, which is usually zero.
    ///
    /// Rounding can give a nearly singular matrix a negative eigenvalue. It is set to zero if that changes no
    /// entry by more than one unit of the last decimal, and no correlation by more than 0.01.
    pub fn adjustment(&self) -> f64 {
        self.adjustment
    }

    /// `variance_scale` times `matrix` is the covariance with the divisor `observation_count`.
    fn new(matrix: DMatrix<f64>, observation_count: usize, variance_scale: f64) -> Result<Self> {
        let is_valid = (2..=1 << 53).contains(&(observation_count as u64));
        Error::require(is_valid, "`observation_count`", observation_count, "from 2 to 2⁵³")?;
        let (standard_deviations, correlations) = standardize(&matrix)?;
        let rounding_unit = find_rounding_unit(&matrix);
        let get_tolerance = |i: usize, j: usize| {
            let unit = rounding_unit / standard_deviations[i] / standard_deviations[j];
            unit.clamp(ARITHMETIC_TOLERANCE, 0.01)
        };
        let (root, adjustment) = compute_root(&correlations, observation_count, &get_tolerance)?;
        let root =
            root.map_with_location(|j, _, x| x * standard_deviations[j] * variance_scale.sqrt());
        let rows = EquivalentRows::new(&root, observation_count);
        Ok(Self { rows, observation_count, adjustment })
    }
}

fn copy_square_matrix<R: Dim, C: Dim>(
    matrix: &Matrix<f64, R, C, impl RawStorage<f64, R, C>>,
) -> Result<DMatrix<f64>> {
    let size = matrix.ncols();
    require_count("rows in the square matrix", size, matrix.nrows())?;
    Error::require(
        (1..=MAX_COLUMN_COUNT).contains(&size),
        "the size of the matrix",
        size,
        format_args!("from 1 to {MAX_COLUMN_COUNT}"),
    )?;
    Ok(DMatrix::from_fn(size, size, |i, j| matrix[(i, j)]))
}

/// The standard deviations and correlations of a covariance `matrix`, which must be finite and symmetric.
fn standardize(matrix: &DMatrix<f64>) -> Result<(DVector<f64>, DMatrix<f64>)> {
    let size = matrix.nrows();
    let create_error = |kind, i, j, reason| Err(Error::new(kind, reason).at_row(i).at_column(j));
    let indices = || (0..size).flat_map(|i| (0..size).map(move |j| (i, j)));
    if let Some((i, j)) = indices().find(|&index| !matrix[index].is_finite()) {
        let reason = format!("the matrix must be finite, but has {}", matrix[(i, j)]);
        return create_error(ErrorKind::NonFiniteInput, i, j, reason);
    }
    if let Some(j) = (0..size).find(|&j| matrix[(j, j)] < f64::MIN_POSITIVE) {
        let reason = format!("a variance must be positive, but is {}", matrix[(j, j)]);
        return create_error(ErrorKind::InvalidParameter, j, j, reason);
    }
    let deviations = matrix.diagonal().map(f64::sqrt);
    let scaled = matrix.map_with_location(|i, j, x| x / deviations[i] / deviations[j]);
    for (i, j) in indices().filter(|(i, j)| i < j) {
        let reason = if (scaled[(i, j)] - scaled[(j, i)]).abs() > ARITHMETIC_TOLERANCE {
            let [entry, transposed] = [matrix[(i, j)], matrix[(j, i)]];
            format!(
                "the matrix is not symmetric: this entry is {entry}, but ({j}, {i}) is {transposed}"
            )
        } else if scaled[(i, j)].abs() > 1.01 {
            let correlation = scaled[(i, j)];
            format!("the matrix is not positive semidefinite: this correlation is {correlation}")
        } else {
            continue;
        };
        return create_error(ErrorKind::InvalidParameter, i, j, reason);
    }
    Ok((deviations, scaled.symmetric_part()))
}

/// The largest power of ten from 1 to 1e-5 of which every entry is a multiple, or else 0.
fn find_rounding_unit(matrix: &DMatrix<f64>) -> f64 {
    let is_unit = |unit: &f64| matrix.iter().all(|x| (x / unit - (x / unit).round()).abs() < 1e-6);
    [1.0, 0.1, 1e-2, 1e-3, 1e-4, 1e-5].into_iter().find(is_unit).unwrap_or(0.0)
}

/// Returns `A` with fewer than `observation_count` columns such that `A Aᵀ` is `correlations`, to within
/// `get_tolerance` in each entry, and the largest difference.
fn compute_root(
    correlations: &DMatrix<f64>,
    observation_count: usize,
    get_tolerance: &dyn Fn(usize, usize) -> f64,
) -> Result<(DMatrix<f64>, f64)> {
    let (size, mut lower) = (correlations.nrows(), correlations.clone());
    if size < observation_count && cholesky(lower.as_mut_slice(), size, 1e-12).is_ok() {
        return Ok((lower, 0.0));
    }
    let (eigenvalues, eigenvectors) = sorted_symmetric_eigen(correlations.clone());
    let truncate = |rank: usize| {
        let mut root = DMatrix::from_fn(size, rank, |j, k| {
            eigenvectors[(j, k)] * eigenvalues[k].max(0.0).sqrt()
        });
        root.row_iter_mut().for_each(|mut row| row /= row.norm().max(f64::MIN_POSITIVE));
        let errors = (&root * root.transpose() - correlations).abs();
        let is_close = (0..size).all(|j| (0..=j).all(|i| errors[(i, j)] <= get_tolerance(i, j)));
        is_close.then(|| (root, errors.max()))
    };
    if let Some(result) = truncate(size.min(observation_count - 1)) {
        return Ok(result);
    }
    if observation_count <= size && truncate(size).is_some() {
        let reason = format!(
            "the matrix has a rank above {}, which is the most that `observation_count` = {observation_count} allows",
            observation_count - 1
        );
        return Err(Error::new(ErrorKind::InvalidParameter, reason));
    }
    let mut shifted = correlations + DMatrix::from_diagonal_element(size, size, 1e-9);
    let column = cholesky(shifted.as_mut_slice(), size, 0.0).err().unwrap_or(size - 1);
    let reason = format!(
        "the matrix is not positive semidefinite: this column's correlations with the earlier ones are \
         inconsistent, and the smallest eigenvalue of the correlations is {:.3e}",
        eigenvalues[size - 1]
    );
    Err(Error::new(ErrorKind::InvalidParameter, reason).at_column(column))
}

impl EquivalentRows {
    /// Rows with mean zero and covariance `root rootᵀ`. `root` has fewer than `observation_count` columns.
    fn new(root: &DMatrix<f64>, observation_count: usize) -> Self {
        let (column_count, distinct_count) = (root.nrows(), root.ncols() + 1);
        let row_count = observation_count.min(MAX_ROW_COUNT.max(distinct_count));
        let (quotient, remainder) = (observation_count / row_count, observation_count % row_count);
        let weights: Vec<f64> =
            (0..row_count).map(|row| (quotient + usize::from(row < remainder)) as f64).collect();
        let root_fractions = DVector::from_fn(distinct_count, |i, _| {
            let total: f64 = weights[i..].iter().step_by(distinct_count).sum();
            (total / observation_count as f64).sqrt()
        });
        // The Householder reflection `I - v vᵀ / v₀` maps the first axis to `-root_fractions`, so its other
        // columns are orthonormal and have weighted mean zero.
        let mut v = root_fractions.clone();
        v[0] += 1.0;
        let shift = root * v.rows(1, root.ncols()) / v[0];
        let deviations = DMatrix::from_fn(distinct_count, column_count, |i, j| {
            let entry = if i == 0 { 0.0 } else { root[(j, i - 1)] };
            (entry - v[i] * shift[j]) / root_fractions[i]
        });
        Self { mean: vec![0.0; column_count], deviations, weights }
    }
}

impl Observations for EquivalentRows {
    type Real = f64;

    fn table_shape(&self) -> Result<(usize, usize)> {
        Ok((self.weights.len(), self.mean.len()))
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, _: &mut Vec<T>) {
        let (row_count, distinct_count) = (block.rows(), self.deviations.nrows());
        let columns = self.deviations.as_slice().chunks_exact(distinct_count);
        for (j, (column, mean)) in columns.zip(&self.mean).enumerate() {
            let deviations = column.iter().cycle().skip(first % distinct_count);
            (block.column_mut(j)[..row_count].iter_mut().zip(deviations))
                .for_each(|(out, deviation)| *out = T::of(mean + deviation));
        }
    }

    fn row_weights(&self) -> Option<&[f64]> {
        Some(&self.weights)
    }
}

impl Observations for CovarianceMatrix {
    type Real = f64;

    fn table_shape(&self) -> Result<(usize, usize)> {
        let reason = "this call needs the rows, but the data are a `CovarianceMatrix`, which only the \
                      likelihood of a factor model or of canonical correlation analysis can use";
        Err(Error::new(ErrorKind::Unsupported, reason))
    }

    fn read_rows<T: Real>(&self, _: usize, _: &mut Block<T>, _: &mut Vec<T>) {}

    fn as_covariance(&self) -> Option<&CovarianceMatrix> {
        Some(self)
    }
}
