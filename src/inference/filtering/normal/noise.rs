//! Normal noise whose covariance may be singular.

use nalgebra::{DMatrix, Dim, Matrix, Storage};

use crate::distributions::normal::factor::{
    compute_half_squared_distance, log_normalizer, require_symmetric,
};
use crate::numeric::special::arg_max;
use crate::numeric::{Buffer, SeededRng, require_size, zeros};
use crate::simd::dense::{clear_rows, set_diagonal};
use crate::simd::noise::fill_normal;
use crate::simd::panel::Panel;
use crate::simd::reflect::{HouseholderWorkspace, ReflectionArray, reflect};
use crate::{Error, ErrorKind, Result};

/// A pivoted Cholesky factor `G` with `G Gᵀ = covariance`, or the index of a column that is not semidefinite.
///
/// Each step pivots on the column with the largest fraction of its variance remaining, which is stable at
/// any rank and scale-invariant. A remainder within `tolerance`, relative to the variances, counts as zero.
fn compute_pivoted_cholesky(
    covariance: &DMatrix<f64>,
    tolerance: f64,
) -> Result<DMatrix<f64>, usize> {
    let (n, mut remainder) = (covariance.nrows(), covariance.clone());
    let scales = covariance.diagonal().map(|variance| variance.abs().sqrt());
    let mut root = DMatrix::zeros(n, n);
    for k in 0..n {
        let remaining_fraction = |j: usize| {
            if scales[j] > 0.0 { remainder[(j, j)] / scales[j] / scales[j] } else { 0.0 }
        };
        let j = arg_max((0..n).map(remaining_fraction));
        if remaining_fraction(j) <= 4.0 * n as f64 * f64::EPSILON {
            break;
        }
        let column = remainder.column(j) / remainder[(j, j)].sqrt();
        remainder.ger(-1.0, &column, &column, 1.0);
        remainder.row_mut(j).fill(0.0);
        remainder.column_mut(j).fill(0.0);
        root.set_column(k, &column);
    }
    let has_remainder =
        |j: &usize| (0..n).any(|i| remainder[(i, *j)].abs() > tolerance * scales[i] * scales[*j]);
    (0..n).find(has_remainder).map_or(Ok(root), Err)
}

/// Reusable workspace that converts a covariance factor to lower triangular form.
#[derive(Debug, Default)]
pub(super) struct Triangulator {
    root: Panel,
    lower: Panel,
    inverses: Panel,
    floors: Vec<f64>,
    workspace: HouseholderWorkspace,
}

impl Triangulator {
    /// The lower triangular factor of `G Gᵀ`, with a zero column for each zero on its diagonal.
    /// `g(i, j)` gives the entries of the `n × column_count` matrix `G`.
    pub fn triangularize(
        &mut self,
        (n, column_count): (usize, usize),
        g: impl Fn(usize, usize) -> f64,
    ) -> &Panel {
        let Self { root, lower, inverses, floors, workspace } = self;
        root.reshape(n, column_count, 1);
        lower.reshape(n, n, 1);
        (0..column_count).for_each(|j| (0..n).for_each(|i| root[(i, j)] = g(i, j)));
        set_diagonal(lower.view_mut(), 0.0);
        floors.clear();
        floors.extend((0..n).map(|i| 1e-28 * root.row_squared_norm(i)));
        let array =
            &mut ReflectionArray { pivots: lower.view_mut(), free: root.view_mut(), floors };
        reflect(array, inverses, workspace);
        lower
    }
}

/// The lower triangular Cholesky factor of a semidefinite `covariance`, or the index of a column that is not
/// semidefinite to within `tolerance`.
pub(crate) fn semidefinite_factor(
    covariance: &DMatrix<f64>,
    tolerance: f64,
) -> Result<DMatrix<f64>, usize> {
    let (root, mut work) =
        (compute_pivoted_cholesky(covariance, tolerance)?, Triangulator::default());
    let lower = work.triangularize(root.shape(), |i, j| root[(i, j)]);
    Ok(DMatrix::from_fn(root.nrows(), root.nrows(), |i, j| lower[(i, j)]))
}

/// The Cholesky factor of a noise covariance.
#[derive(Clone, Debug)]
pub(super) struct NoiseFactor {
    /// From a [`Triangulator`].
    pub lower: Panel,
    pub is_singular: bool,
    is_diagonal: bool,
}

impl NoiseFactor {
    /// Validates and factorizes `covariance`.
    pub fn new<D: Dim>(covariance: &Matrix<f64, D, D, impl Storage<f64, D, D>>) -> Result<Self> {
        const MAX_VARIANCE: f64 = 1e280;
        require_size("the size of a covariance", covariance.nrows())?;
        require_symmetric(covariance)?;
        Error::require(
            covariance.amax() < MAX_VARIANCE,
            "a covariance",
            covariance.amax(),
            "below 1e280",
        )?;
        let n = covariance.nrows();
        let covariance = DMatrix::from_fn(n, n, |i, j| covariance[(i.max(j), i.min(j))]);
        let lower = semidefinite_factor(&covariance, 1e-10).map_err(|column| {
            let reason =
                format!("the covariance is not positive semidefinite: see its column {column}");
            Error::new(ErrorKind::InvalidParameter, reason)
        })?;
        Ok(Self::of_factor(&lower))
    }

    /// The noise with a factor such as a [`Triangulator`] gives.
    pub fn of_factor(lower: &DMatrix<f64>) -> Self {
        let n = lower.nrows();
        Self {
            lower: Panel::from_fn((n, n), 1, |i, j| lower[(i, j)]),
            is_singular: (0..n).any(|j| lower[(j, j)] == 0.0),
            is_diagonal: (0..n).all(|j| (j + 1..n).all(|i| lower[(i, j)] == 0.0)),
        }
    }

    pub fn width(&self) -> usize {
        self.lower.shape.rows
    }

    pub fn factor(&self) -> DMatrix<f64> {
        DMatrix::from_iterator(self.width(), self.width(), self.lower.lane(0))
    }

    /// Converts `out`, a copy of this factor, to the factor of the rows in which `x` is not NaN.
    pub fn remove_missing_rows(&self, x: &Panel, out: &mut Panel, work: &mut Triangulator) {
        let (n, lanes) = (self.width(), x.shape.lanes);
        clear_rows(out.view_mut(), x.view());
        // The result is already triangular, unless an observed row depends on a missing row above it.
        let (values, is_missing) =
            (&x.column(0)[..n * lanes], |i: usize, lane: usize| x[(i, 0, lane)].is_nan());
        let pairs = values.iter().zip(&values[lanes..]);
        if self.is_diagonal
            || !pairs.fold(false, |any, (above, below)| any | (above.is_nan() & !below.is_nan()))
        {
            return;
        }
        for lane in (0..lanes)
            .filter(|&lane| (1..n).any(|i| is_missing(i - 1, lane) && !is_missing(i, lane)))
        {
            let lower = work.triangularize((n, n), |i, j| {
                if is_missing(i, lane) { 0.0 } else { self.lower[(i, j)] }
            });
            (0..n).for_each(|j| (j..n).for_each(|i| out[(i, j, lane)] = lower[(i, j)]));
        }
    }

    /// Adds a draw to each row of `out`.
    pub fn add_noise(&self, rng: &mut SeededRng, out: &mut [f64]) {
        let (n, mut standard_normals) = (self.width(), zeros(out.len()));
        fill_normal(rng, &mut standard_normals);
        for (row, standard_normals) in out.chunks_exact_mut(n).zip(standard_normals.chunks_exact(n))
        {
            (0..n).for_each(|j| {
                crate::numeric::linalg::add_scaled(row, standard_normals[j], self.lower.column(j))
            });
        }
    }

    /// The log-density of the non-NaN values of `x`, as a function of the mean of all of `x`.
    pub fn create_log_density(&self, x: &[f64]) -> Result<impl Fn(&[f64]) -> f64 + use<>> {
        let (observed, mut lower): (Vec<usize>, _) =
            ((0..x.len()).filter(|&i| !x[i].is_nan()).collect(), self.lower.clone());
        self.remove_missing_rows(
            &Panel::from_fn((x.len(), 1), 1, |i, _| x[i]),
            &mut lower,
            &mut Triangulator::default(),
        );
        if observed.iter().any(|&i| lower[(i, i)] == 0.0) {
            let reason =
                "an observation whose noise is singular has no density to weigh particles by";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let lower: Buffer = observed
            .iter()
            .flat_map(|&j| observed.iter().map(move |&i| (i, j)))
            .map(|index| lower[index])
            .collect();
        let (x, constant): (Buffer, _) =
            (observed.iter().map(|&i| x[i]).collect(), log_normalizer(&lower, observed.len()));
        Ok(move |mean: &[f64]| {
            let mean: Buffer = observed.iter().map(|&i| mean[i]).collect();
            (-compute_half_squared_distance(&lower, &mean, &x) - constant).max(f64::NEG_INFINITY)
        })
    }
}
