//! The square-root Kalman recursion.
//!
//! The factors do not depend on the observed values. Once they repeat to rounding error under the same
//! matrices and missing values (the steady state), they are cached, and a step only updates the mean.

use super::diffuse::{eliminate, write_diffuse_product};
use super::noise::{NoiseFactor, Triangulator};
use super::refine::refine_mean;
use crate::error::in_range;
use crate::numeric::Buffer;
use crate::simd::dense::{Product, clear_rows, copy, multiply, rows_agree, set_diagonal};
use crate::simd::elementwise::all_finite;
use crate::simd::panel::{Panel, View, ViewMut};
use crate::simd::reflect::{
    HouseholderWorkspace, ReflectionArray, forward_substitute, log_density_at_mean, reflect,
};
use crate::{Error, Result};

/// Two factors are considered equal if they agree to this tolerance, relative to each row.
pub(super) const STEADY_STATE_TOLERANCE: f64 = 2e-14;

/// The cache key of a map: `[map id, matrix index, noise index]`. `None` disables caching.
pub(super) type TransitionId = Option<[u64; 3]>;

/// A variable that is `matrix` times the state, plus noise and a constant.
#[derive(Clone, Copy)]
pub(super) struct LinearGaussianView<'a> {
    /// `matrix` and the noise factor `lower` have as many lanes as the belief.
    pub matrix: View<'a>,
    pub lower: View<'a>,
    pub noise: &'a NoiseFactor,
    pub key: TransitionId,
}

/// The sizes of a `Root`, and the validity of its cached factors.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RootStatus {
    pub n: usize,
    pub lanes: usize,
    /// No later factor has more columns than this.
    pub max_column_count: usize,
    /// The number of trailing columns that are diffuse, and not standard normal.
    pub diffuse_count: usize,
    /// Whether the panels have extra rows for the previous step's coordinates `u`, which smoothing needs.
    pub stores_backward_map: bool,
    /// If the current factor is `filtered`, the index of the state's first row in it. Otherwise it is `predicted`.
    filtered_from: Option<usize>,
    /// The map under which `predicted` follows from `filtered`.
    predicted_by: TransitionId,
    /// The map under which `filtered` and `gains` follow from `predicted`.
    updated_by: TransitionId,
    /// The log-density of the observation at its predicted mean, summed over the lanes.
    log_density_at_mean: f64,
    /// Whether a factor has been recomputed since the last `take_change`.
    is_new: bool,
    /// Whether the current factor was `filtered` at the last `take_change`.
    was_filtered: bool,
}

/// A normal belief in square-root form, with its cached factors. The rows of each panel are, in order: the
/// observation's (if any), the state's, and those of the previous step's coordinates.
#[derive(Debug, Default)]
pub(super) struct Root {
    pub status: RootStatus,
    pub mean: Panel,
    predicted: Panel,
    filtered: Panel,
    /// The factor of the previous coordinates' covariance conditional on the state.
    conditional_factor: Panel,
    /// The Cholesky factor of the innovation covariance, and below it the Kalman gain times that factor.
    gains: Panel,
    /// The reciprocals of the diagonal of `gains`, with zero for zero.
    inverses: Panel,
    /// The observation for which `filtered` was computed. Only its pattern of NaNs is used.
    missing: Panel,
    /// For each observed row, the variance that counts as rounding error. Empty unless the noise is singular.
    floors: Vec<f64>,
    pub scratch: RootWorkspace,
}

#[derive(Debug, Default)]
pub(super) struct RootWorkspace {
    mean: Panel,
    factor: Panel,
    residual: Panel,
    inverses: Panel,
    triangulator: Triangulator,
    /// Callers also use the following three.
    pub workspace: HouseholderWorkspace,
    pub buffer: Panel,
    pub linearization: Panel,
}

impl Clone for Root {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.clone_from(self);
        copy
    }

    fn clone_from(&mut self, source: &Self) {
        self.status = source.status;
        self.mean.clone_from(&source.mean);
        self.predicted.clone_from(&source.predicted);
        self.filtered.clone_from(&source.filtered);
        self.conditional_factor.clone_from(&source.conditional_factor);
        self.gains.clone_from(&source.gains);
        self.inverses.clone_from(&source.inverses);
        self.missing.clone_from(&source.missing);
        self.floors.clone_from(&source.floors);
    }
}

impl Root {
    /// The belief with this `mean` and `factor`, whose last `diffuse_count` columns are diffuse.
    pub fn new(mean: Panel, factor: Panel, diffuse_count: usize) -> Self {
        let (n, lanes) = (mean.shape.rows, mean.shape.lanes);
        let status = RootStatus {
            n,
            lanes,
            max_column_count: factor.shape.columns.max(n + diffuse_count),
            diffuse_count,
            is_new: true,
            ..RootStatus::default()
        };
        Self { status, mean, predicted: factor, ..Self::default() }
    }

    /// The current factor: the state's rows, and those of the previous coordinates if they are stored.
    #[inline]
    pub fn factor(&self) -> View<'_> {
        match self.status.filtered_from {
            Some(first) => self.filtered.view().rows_from(first),
            None => self.predicted.view(),
        }
    }

    /// The state's rows of the current factor, for writing. Invalidates the cached factors.
    pub fn factor_mut(&mut self) -> ViewMut<'_> {
        let status = &mut self.status;
        (status.predicted_by, status.updated_by, status.is_new) = (None, None, true);
        match status.filtered_from {
            Some(first) => self.filtered.view_mut().rows(first, status.n),
            None => self.predicted.view_mut().rows(0, status.n),
        }
    }

    /// The factor `R` of the previous coordinates' covariance conditional on the state.
    pub fn conditional_factor(&self) -> View<'_> {
        let first = self.status.n.min(self.conditional_factor.shape.rows);
        self.conditional_factor.view().rows_from(first)
    }

    /// Whether the factor differs from what it was at the last call.
    #[inline]
    pub fn take_change(&mut self) -> bool {
        let (is_filtered, status) = (self.status.filtered_from.is_some(), &mut self.status);
        std::mem::take(&mut status.is_new)
            | (std::mem::replace(&mut status.was_filtered, is_filtered) != is_filtered)
    }

    /// Resets the workspace, which may hold non-finite values, and returns an overflow error for `what`.
    fn create_overflow_error(&mut self, what: &str) -> Error {
        self.scratch = RootWorkspace::default();
        Error::overflow(what)
    }

    /// The Kalman prediction by `map`. `write_mean(mean, out)` writes the predicted mean from the current one.
    #[inline]
    pub fn predict(
        &mut self,
        map: LinearGaussianView<'_>,
        write_mean: impl FnOnce(View<'_>, ViewMut<'_>),
    ) -> Result<()> {
        let RootStatus { n, lanes, filtered_from, predicted_by, .. } = self.status;
        if filtered_from.is_none() || map.key.is_none() || map.key != predicted_by {
            self.propagate_factor(map)?;
        }
        self.status.filtered_from = None;
        let next = &mut self.scratch.mean;
        next.reshape(self.predicted.shape.rows, 1, lanes);
        write_mean(self.mean.view().rows(0, n), next.view_mut().rows(0, n));
        set_diagonal(next.view_mut().rows_from(n), 0.0);
        std::mem::swap(&mut self.mean, next);
        if all_finite(self.mean.column(0)) {
            Ok(())
        } else {
            Err(self.create_overflow_error("the state's mean"))
        }
    }

    /// The covariance part of `predict`: computes `predicted` and `conditional_factor`.
    fn propagate_factor(&mut self, map: LinearGaussianView<'_>) -> Result<()> {
        let RootStatus { n, lanes, diffuse_count, stores_backward_map, filtered_from, .. } =
            self.status;
        let (mut conditional_factor, mut next) = (
            std::mem::take(&mut self.conditional_factor),
            std::mem::take(&mut self.scratch.factor),
        );
        let (factor, state_row_count) = (self.factor().rows(0, n), n);
        let (columns, normal_count) = (factor.shape.columns, factor.shape.columns - diffuse_count);
        let rows = state_row_count + if stores_backward_map { columns } else { 0 };
        conditional_factor.reshape(rows, columns, lanes);
        multiply(conditional_factor.view_mut().rows(0, n), map.matrix, factor, Product::PLAIN);
        set_diagonal(conditional_factor.view_mut().rows_from(state_row_count), 1.0);
        next.reshape(rows, n + diffuse_count, lanes);
        copy(next.view_mut(), map.lower);
        if diffuse_count > 0 {
            write_diffuse_product(
                map.matrix,
                factor.columns(normal_count..columns),
                conditional_factor.view_mut().columns(normal_count..columns),
            );
            copy(
                next.view_mut().columns(n..n + diffuse_count),
                conditional_factor.view().columns(normal_count..columns),
            );
            set_diagonal(conditional_factor.view_mut().columns(normal_count..columns), 0.0);
        }
        let array = &mut ReflectionArray {
            pivots: next.view_mut().columns(0..n),
            free: conditional_factor.view_mut().columns(0..normal_count),
            floors: &[],
        };
        let is_valid = reflect(array, &mut self.scratch.inverses, &mut self.scratch.workspace);
        if filtered_from.is_none()
            || !rows_agree(next.view(), self.predicted.view(), STEADY_STATE_TOLERANCE)
        {
            self.status.updated_by = None;
        }
        (self.status.predicted_by, self.status.is_new) = (filtered_from.and(map.key), true);
        (self.conditional_factor, self.scratch.factor) =
            (conditional_factor, std::mem::replace(&mut self.predicted, next));
        if is_valid { Ok(()) } else { Err(self.create_overflow_error("the state's variance")) }
    }

    /// The Kalman update by the observation `x` of `map`'s output, in which NaN is missing. `write_mean` is as
    /// in `predict`. Returns the log-density of `x`, summed over the lanes.
    #[inline]
    pub fn update(
        &mut self,
        map: LinearGaussianView<'_>,
        x: &[f64],
        write_mean: impl Fn(View<'_>, ViewMut<'_>),
    ) -> Result<f64> {
        if let Some(first_state_row) = self.status.filtered_from.take() {
            self.predicted.assign(self.filtered.view().rows_from(first_state_row));
            (self.status.predicted_by, self.status.updated_by) = (None, None);
        }
        let (n, lanes, m) = (self.status.n, self.status.lanes, map.matrix.shape.rows);
        let (first_state_row, residual) = (m, &mut self.scratch.residual);
        residual.reshape(first_state_row + self.mean.shape.rows, 1, lanes);
        write_mean(self.mean.view().rows(0, n), residual.view_mut().rows(0, m));
        copy(residual.view_mut().rows_from(first_state_row), self.mean.view());
        let values = residual.column_mut(0).iter_mut().zip(x);
        values.for_each(|(value, x)| *value = if x.is_nan() { 0.0 } else { *value - x });
        let has_same_pattern = || {
            self.missing
                .column(0)
                .iter()
                .zip(x)
                .fold(true, |same, (old, x)| same & (old.is_nan() == x.is_nan()))
        };
        let is_new = map.key.is_none() || map.key != self.status.updated_by || !has_same_pattern();
        let is_refinable = map.key.is_some() && self.status.diffuse_count == 0;
        if is_new {
            self.update_factor(map, x)?;
        }
        self.status.filtered_from = Some(first_state_row);
        let squared_distance = forward_substitute(
            &self.gains.view(),
            &self.inverses,
            self.scratch.residual.column_mut(0),
        );
        if map.noise.is_singular {
            self.require_consistent(map, x)?;
        }
        let pairs = self.mean.column(0)[..n * lanes]
            .iter()
            .zip(&self.scratch.residual.column(0)[m * lanes..]);
        if is_new
            && is_refinable
            && pairs.fold(false, |any, (old, new)| any | (new.abs() < 1e-8 * old.abs()))
        {
            let RootWorkspace { residual, buffer, .. } = &mut self.scratch;
            refine_mean(
                (&self.gains, &self.inverses),
                (map, x),
                write_mean,
                self.mean.view().rows(0, n),
                [residual, buffer],
            );
        }
        copy(self.mean.view_mut(), self.scratch.residual.view().rows_from(first_state_row));
        in_range("the log-density", self.status.log_density_at_mean - 0.5 * squared_distance)
            .map_err(|_| {
                self.scratch = RootWorkspace::default();
                Error::impossible()
            })
    }

    /// The covariance part of `update`: computes `filtered`, `gains` and `inverses` from `predicted`.
    fn update_factor(&mut self, map: LinearGaussianView<'_>, x: &[f64]) -> Result<()> {
        let (RootStatus { n, lanes, diffuse_count, .. }, m) = (self.status, map.matrix.shape.rows);
        let (first_state_row, columns) = (m, self.predicted.shape.columns);
        let (prior, filtered, gains) = (self.predicted.view(), &mut self.filtered, &mut self.gains);
        filtered.reshape(first_state_row + prior.shape.rows, columns, lanes);
        multiply(filtered.view_mut().rows(0, m), map.matrix, prior.rows(0, n), Product::PLAIN);
        copy(filtered.view_mut().rows_from(first_state_row), prior);
        gains.reshape(filtered.shape.rows, m, lanes);
        copy(gains.view_mut(), map.lower);
        let diffuse_columns = columns - diffuse_count..columns;
        write_diffuse_product(
            map.matrix,
            prior.rows(0, n).columns(diffuse_columns.clone()),
            filtered.view_mut().columns(diffuse_columns),
        );
        self.missing.reshape(m, 1, lanes);
        self.missing.column_mut(0)[..x.len()].copy_from_slice(x);
        clear_rows(filtered.view_mut(), self.missing.view());
        map.noise.remove_missing_rows(&self.missing, gains, &mut self.scratch.triangulator);
        if diffuse_count > 0 {
            self.status.diffuse_count =
                eliminate(gains, filtered, diffuse_count, &mut self.scratch.residual);
        }
        let (normal_count, mut variances) = (columns - self.status.diffuse_count, Buffer::new());
        self.floors.clear();
        if map.noise.is_singular {
            variances.extend(
                (0..n).map(|j| prior.columns(0..columns - diffuse_count).row_squared_norm(j)),
            );
            let magnitude =
                |i: usize| (0..n).map(|j| map.matrix[(i, j)].powi(2) * variances[j]).sum::<f64>();
            self.floors.extend(
                (0..m).map(|i| if gains[(i, i)] == 0.0 { 1e-22 * magnitude(i) } else { 0.0 }),
            );
        }
        let array = &mut ReflectionArray {
            pivots: gains.view_mut(),
            free: filtered.view_mut().columns(0..normal_count),
            floors: &self.floors,
        };
        if !reflect(array, &mut self.inverses, &mut self.scratch.workspace) {
            return Err(self.create_overflow_error("the observation's variance"));
        }
        // Zero the rows that a noiseless observation determines, which would otherwise keep rounding error.
        for (i, variance) in (first_state_row..).zip(variances) {
            if filtered.view().columns(0..normal_count).row_squared_norm(i) <= 1e-28 * variance {
                (0..normal_count).for_each(|j| filtered[(i, j)] = 0.0);
            }
        }
        let status = &mut self.status;
        (status.predicted_by, status.updated_by) = (None, map.key.filter(|_| diffuse_count == 0));
        (status.log_density_at_mean, status.is_new) = (log_density_at_mean(&self.inverses), true);
        Ok(())
    }

    /// Rejects an observed value that has zero predictive variance and differs from its prediction.
    fn require_consistent(&self, map: LinearGaussianView<'_>, x: &[f64]) -> Result<()> {
        for (i, x) in x.iter().enumerate().filter(|&(i, _)| self.inverses[(i, 0)] == 0.0) {
            let magnitudes =
                (0..self.status.n).map(|j| (map.matrix[(i, j)] * self.mean[(j, 0)]).abs());
            let tolerance =
                1e-9 * (x.abs() + magnitudes.sum::<f64>()) + 100.0 * self.floors[i].sqrt();
            if self.scratch.residual[(i, 0)].abs() > tolerance {
                return Err(Error::impossible().at_column(i));
            }
        }
        Ok(())
    }
}
