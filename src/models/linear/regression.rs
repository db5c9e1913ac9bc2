//! The M step of one linear map: a regression of its residuals.
//!
//! The regressors are the map's source, the constant 1 and the inputs. Summing residuals, and not the
//! values themselves, avoids cancellation when the noise is small relative to the values.

use nalgebra::{DMatrix, DMatrixView, DVector};

use crate::filtering::{Linear, semidefinite_factor};
use crate::numeric::linalg::solve_semidefinite;

const MAX_PENDING_STEPS: usize = 128;

/// The lower Cholesky factor of `sums`, which is semidefinite up to rounding. It is NaN if factorization fails.
pub(super) fn compute_cholesky_factor(sums: &DMatrix<f64>) -> DMatrix<f64> {
    semidefinite_factor(sums, f64::INFINITY).unwrap_or_else(|_| sums * f64::NAN)
}

/// The coordinates of a map.
#[derive(Clone)]
pub(super) struct LinearGaussianParameters {
    /// The matrix, the offset and the control matrix, concatenated horizontally.
    pub coefficients: DMatrix<f64>,
    /// The lower Cholesky factor of the noise covariance.
    pub lower: DMatrix<f64>,
    /// The Cholesky factor of the regressors' covariance, and their mean as a last column. Its product with
    /// its transpose is their second moment, which weights changes in the coefficients.
    pub regressor_factor: DMatrix<f64>,
}

/// Which of a map's coordinates are fitted.
pub(super) struct FreeParameterMask {
    /// The indices of the free columns of the coefficients.
    pub columns: Vec<usize>,
    /// The rows that have noise. In the others the matrix is part of the model's structure.
    pub rows: Vec<usize>,
    pub shape: (usize, usize),
    pub noise: bool,
    pub correlations: bool,
}

impl FreeParameterMask {
    /// The `(row, column)` index of each free coefficient.
    pub fn coefficients(&self) -> impl Iterator<Item = (usize, usize)> {
        let entries = self.columns.iter().flat_map(|&j| (0..self.shape.0).map(move |i| (i, j)));
        entries.filter(|(i, j)| *j >= self.shape.1 || self.rows.binary_search(i).is_ok())
    }

    /// The number of free parameters, including those of the noise.
    pub fn count(&self) -> usize {
        let row_count = self.rows.len();
        let noise_count =
            if self.correlations { row_count * (row_count + 1) / 2 } else { row_count };
        self.coefficients().count() + noise_count * usize::from(self.noise)
    }
}

impl LinearGaussianParameters {
    pub fn of(map: &Linear, input_count: usize) -> Self {
        let (row_count, n) = map.shape();
        let mut coefficients = map.matrix().resize_horizontally(n + 1 + input_count, 0.0);
        map.offset().into_iter().for_each(|offset| coefficients.set_column(n, &offset));
        map.control().into_iter().for_each(|control| {
            coefficients.view_mut((0, n + 1), (row_count, input_count)).copy_from(&control)
        });
        Self {
            coefficients,
            lower: map.noise_factor(),
            regressor_factor: DMatrix::zeros(n + 1 + input_count, n + 2 + input_count),
        }
    }

    /// The three matrices, in the order in which they are packed as coordinates.
    pub fn parts(&mut self) -> [&mut DMatrix<f64>; 3] {
        [&mut self.coefficients, &mut self.lower, &mut self.regressor_factor]
    }

    /// The `given` map, with these values for what is free.
    pub fn map(&self, given: &Linear, free: &FreeParameterMask) -> Linear {
        let (n, end) = (given.shape().1, self.coefficients.ncols());
        let get_free_columns = |start: usize, end: usize| {
            free.columns
                .contains(&start)
                .then(|| self.coefficients.columns_range(start..end).into_owned())
        };
        let (matrix, offset, control) =
            (get_free_columns(0, n), get_free_columns(n, n + 1), get_free_columns(n + 1, end));
        given.with_replaced_parts([
            matrix.as_ref(),
            free.noise.then_some(&self.lower),
            offset.as_ref(),
            control.as_ref(),
        ])
    }

    /// The mean of the regressors.
    pub fn regressor_mean(&self) -> &[f64] {
        let entries = self.regressor_factor.as_slice();
        &entries[entries.len() - self.regressor_factor.nrows()..]
    }

    /// The relative entropy of independent noise with these `variances` from this noise, where that is `free`.
    pub fn compute_noise_divergence(&self, variances: &[f64], free: &FreeParameterMask) -> f64 {
        let mut independent = self.clone();
        for j in (0..variances.len()).filter(|&j| free.noise && self.lower[(j, j)] > 0.0) {
            independent.lower.column_mut(j).fill(0.0);
            independent.lower[(j, j)] = variances[j].sqrt();
        }
        independent.divergence(self)
    }

    /// The relative entropy from `other`.
    pub fn divergence(&self, other: &Self) -> f64 {
        let whiten = |mut change: DMatrix<f64>| {
            let rows = change.nrows();
            change
                .as_mut_slice()
                .chunks_exact_mut(rows)
                .for_each(|column| solve_semidefinite(other.lower.as_slice(), column));
            change
        };
        let (shift, scale_change) = (
            whiten((&self.coefficients - &other.coefficients) * &self.regressor_factor),
            whiten(&self.lower - &other.lower),
        );
        // Use a Taylor series near zero, where `x - ln(1 + x)` suffers cancellation.
        let log_term =
            |x: f64| if x.abs() < 1e-4 { x * x * (0.5 - x / 3.0) } else { x - x.ln_1p() };
        0.5 * (shift.norm_squared() + scale_change.norm_squared())
            + scale_change.diagonal().map(log_term).sum()
    }
}

/// Squared residuals that have no regressors, and their number.
pub(super) struct ExtraResiduals {
    pub scatter: DMatrix<f64>,
    pub count: f64,
}

impl ExtraResiduals {
    pub fn new(size: usize) -> Self {
        Self { scatter: DMatrix::zeros(size, size), count: 0.0 }
    }

    /// Adds `count` residuals whose entries are uncorrelated and have these `variances`.
    pub fn add_independent(&mut self, count: f64, variances: &[f64]) {
        variances
            .iter()
            .enumerate()
            .for_each(|(j, variance)| self.scatter[(j, j)] += count * variance);
        self.count += count;
    }
}

/// The expected second moments of the residual and then the regressors, summed over some steps.
pub(super) struct ResidualMoments {
    pub sums: DMatrix<f64>,
    pub count: f64,
    /// The origin that is subtracted from the regressors.
    centre: Vec<f64>,
    /// The index of the constant 1 among the regressors.
    constant: usize,
    /// The vectors of the steps that are not yet in `sums`, concatenated.
    pending: Vec<f64>,
}

impl ResidualMoments {
    pub fn new(rows: usize, constant: usize, centre: Vec<f64>) -> Self {
        let size = rows + centre.len();
        Self { sums: DMatrix::zeros(size, size), count: 0.0, centre, constant, pending: Vec::new() }
    }

    /// Adds a step's means.
    #[inline]
    pub fn add(&mut self, residual: &[f64], source: &[f64], input: &[f64]) {
        let regressors = source
            .iter()
            .chain(&[1.0])
            .chain(input)
            .zip(&self.centre)
            .map(|(x, centre)| x - centre);
        self.pending.extend_from_slice(residual);
        self.pending.extend(regressors);
        self.count += 1.0;
        if self.pending.len() >= MAX_PENDING_STEPS * self.sums.nrows() {
            self.flush();
        }
    }

    /// Adds the pending steps to the sums, by one matrix product.
    pub fn flush(&mut self) {
        let size = self.sums.nrows();
        let steps = DMatrixView::from_slice(&self.pending, size, self.pending.len() / size);
        self.sums.gemm(1.0, &steps, &steps.transpose(), 1.0);
        self.pending.clear();
    }

    /// Adds the covariances of some steps with one `matrix`: of the source, and unless it is
    /// observed, of the target and of the target with the source.
    pub fn add_covariances(
        &mut self,
        matrix: &DMatrix<f64>,
        source: DMatrixView<'_, f64>,
        target: Option<[DMatrixView<'_, f64>; 2]>,
    ) {
        let rows = matrix.nrows();
        let (mut residual_source_covariance, mut residual) =
            (-matrix * source, DMatrix::zeros(rows, rows));
        if let Some([target, cross]) = target {
            residual_source_covariance += cross;
            residual += target - matrix * cross.transpose();
        }
        residual -= &residual_source_covariance * matrix.transpose();
        for (position, block) in [
            ((0, 0), &residual),
            ((0, rows), &residual_source_covariance),
            ((rows, 0), &residual_source_covariance.transpose()),
            ((rows, rows), &source.into_owned()),
        ] {
            let mut sums = self.sums.view_mut(position, block.shape());
            sums += block;
        }
    }

    /// Adds the single step in `partial`, whose residual is known only at the indices where `is_observed`.
    /// The missing entries take their conditional moments under the noise `covariance`.
    pub fn add_completed(
        &mut self,
        partial: &Self,
        covariance: &DMatrix<f64>,
        is_observed: impl Fn(usize) -> bool,
    ) {
        let rows = covariance.nrows();
        let (observed, missing): (Vec<usize>, Vec<usize>) =
            (0..rows).partition(|&i| is_observed(i));
        let order = [&observed[..], &missing].concat();
        let lower = compute_cholesky_factor(&covariance.select_rows(&order).select_columns(&order));
        let (coefficients, conditional_factor) = regress_from_factor(&lower, observed.len());
        let mut completion = DMatrix::identity(self.sums.nrows(), self.sums.nrows());
        for (a, &i) in missing.iter().enumerate() {
            completion[(i, i)] = 0.0;
            observed
                .iter()
                .enumerate()
                .for_each(|(b, &j)| completion[(i, j)] = coefficients[(a, b)]);
            missing.iter().enumerate().for_each(|(b, &j)| {
                self.sums[(i, j)] += conditional_factor.row(a).dot(&conditional_factor.row(b))
            });
        }
        self.sums += &completion * &partial.sums * completion.transpose();
        self.count += 1.0;
    }

    /// Turns the residuals into those of coefficients that are greater by `change`.
    pub fn change_coefficients(&mut self, change: &DMatrix<f64>) {
        if change.iter().all(|&x| x == 0.0) {
            return;
        }
        let (size, rows) = (self.sums.nrows(), change.nrows());
        let mut transform = DMatrix::identity(size, size);
        transform.view_mut((0, rows), change.shape()).copy_from(&-change);
        let shift = change * DVector::from_column_slice(&self.centre);
        (0..rows).for_each(|i| transform[(i, rows + self.constant)] -= shift[i]);
        self.sums = &transform * &self.sums * transform.transpose();
    }

    /// The squared mean of the entry at `index` over its variance, or 0 if that mean is negligible beside the
    /// `origin` that it is measured from.
    pub fn compute_offset_ratio(&self, index: usize, origin: f64) -> f64 {
        let constant = self.sums.nrows() - self.centre.len() + self.constant;
        let mean = self.sums[(index, constant)] / self.count;
        let variance = (self.sums[(index, index)] / self.count - mean * mean).max(0.0);
        if mean.abs() > 1e-9 * origin.abs() { mean * mean / variance } else { 0.0 }
    }

    /// The largest `compute_offset_ratio` among the `free` regressors, or 0 if the offset is fixed.
    pub fn measure_cancellation(&self, free: &FreeParameterMask) -> f64 {
        let has_offset = free.columns.contains(&self.constant);
        let columns = free.columns.iter().filter(|&&j| has_offset && j != self.constant);
        columns
            .map(|&j| self.compute_offset_ratio(free.shape.0 + j, self.centre[j]))
            .fold(0.0, f64::max)
    }

    /// Writes the mean of the regressors to the last column of `map.regressor_factor`, if there are any steps.
    pub fn write_regressor_mean(&self, map: &mut LinearGaussianParameters) {
        let (rows, width) = map.coefficients.shape();
        if self.count > 0.0 {
            let mean = self.sums.column(rows + self.constant).rows(rows, width) / self.count;
            map.regressor_factor
                .set_column(width, &(mean + DVector::from_column_slice(&self.centre)));
        }
    }

    /// Sets the `free` parameters of `map` to their maximum-likelihood values. `extra` adds to the noise estimate.
    pub fn maximize(
        &self,
        map: &mut LinearGaussianParameters,
        free: &FreeParameterMask,
        extra: &ExtraResiduals,
    ) {
        let (rows, width) = map.coefficients.shape();
        let constant = self.constant;
        let order: Vec<usize> =
            free.columns.iter().map(|j| rows + j).chain(free.rows.iter().copied()).collect();
        let (changes, residual_factor) = regress_from_factor(
            &compute_cholesky_factor(&self.sums.select_rows(&order).select_columns(&order)),
            free.columns.len(),
        );
        let mut covariance = DMatrix::zeros(rows, rows);
        for (a, &i) in free.rows.iter().enumerate() {
            for (b, &j) in free.columns.iter().enumerate() {
                map.coefficients[(i, j)] += changes[(a, b)];
                map.coefficients[(i, constant)] -= changes[(a, b)] * self.centre[j];
            }
            for (b, &j) in
                free.rows.iter().enumerate().filter(|&(b, _)| free.correlations || a == b)
            {
                covariance[(i, j)] =
                    residual_factor.row(a).dot(&residual_factor.row(b)) + extra.scatter[(i, j)];
            }
        }
        if self.count == 0.0 {
            return;
        } else if free.noise {
            map.lower = compute_cholesky_factor(&(covariance / (self.count + extra.count)));
        }
        let second_moments = self.sums.view((rows, rows), (width, width)) / self.count;
        let mean = second_moments.column(constant).into_owned();
        map.regressor_factor
            .columns_mut(0, width)
            .copy_from(&compute_cholesky_factor(&(second_moments - &mean * mean.transpose())));
        self.write_regressor_mean(map);
    }
}

/// Given the Cholesky factor `lower` of a joint covariance, returns the coefficients of the regression of the
/// later variables on the first `regressor_count`, and the Cholesky factor of the residual covariance.
fn regress_from_factor(
    lower: &DMatrix<f64>,
    regressor_count: usize,
) -> (DMatrix<f64>, DMatrix<f64>) {
    let response_count = lower.nrows() - regressor_count;
    let mut coefficients =
        lower.view((regressor_count, 0), (response_count, regressor_count)).into_owned();
    for j in (0..regressor_count).rev() {
        let solved_terms = coefficients.columns_range(j + 1..)
            * lower.view((j + 1, j), (regressor_count - j - 1, 1));
        let inverse_pivot = if lower[(j, j)] > 0.0 { lower[(j, j)].recip() } else { 0.0 };
        coefficients
            .set_column(j, &((coefficients.column(j) - solved_terms.column(0)) * inverse_pivot));
    }
    (
        coefficients,
        lower
            .view((regressor_count, regressor_count), (response_count, response_count))
            .into_owned(),
    )
}
