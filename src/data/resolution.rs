//! The resolution of each column, and the variance floor that follows from it.
//!
//! The floor is a function of a sample whose rows depend on the row count alone. So it is the same
//! for data in memory, in chunks and on several ranks, and it scales with the units of a column.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use super::{Dataset, SamplePlan};
use crate::Result;
use crate::numeric::{Real, parallel};

/// The window length of the local medians of differences, with which `find_step` detects a narrow cluster.
const DIFFERENCE_WINDOW: usize = 7;

/// A point mass has at least this fraction of the weight, and this multiple of the median value's weight.
const MIN_POINT_MASS_FRACTION: f64 = 0.02;
const MIN_POINT_MASS_RATIO: f64 = 10.0;

/// The floor is at most this fraction of the column's variance, as it is for an even mix of two values.
const MAX_VARIANCE_FRACTION: f64 = 1.0 / 3.0;

/// A frequent value, such as the limit of a sensor, which represents an interval of this `width`.
#[derive(Clone, Copy, Debug)]
struct PointMass {
    value: f64,
    width: f64,
}

#[derive(Clone, Debug, Default)]
struct ColumnResolution {
    min_variance: f64,
    /// The variance at which a normal on each rounded value has no higher likelihood than a smooth density.
    smoothing_variance: f64,
    point_masses: Vec<PointMass>,
    /// The value, if the column has only one.
    constant: Option<f64>,
}

impl ColumnResolution {
    /// From the finite `(value, weight)` pairs of a sample that has `sampled_fraction` of the rows. The
    /// floor is the quantization variance `step² / 12`.
    fn from_sample(mut sample: Vec<(f64, f64)>, sampled_fraction: f64) -> Self {
        let sample_count = sample.len();
        sample.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        // Values that differ by the rounding error of arithmetic count as equal.
        sample.dedup_by(|next, first| {
            let is_equal = next.0 - first.0 <= 4.0 * f64::EPSILON * first.0.abs();
            first.1 += if is_equal { next.1 } else { 0.0 };
            is_equal
        });
        if sample.len() < 2 {
            let value = sample.first().map_or(0.0, |entry| entry.0);
            let step = 1e-3 * if value == 0.0 { 1.0 } else { value.abs() };
            let min_variance = (step * step).clamp(1e-280, 1e280);
            return Self { min_variance, constant: Some(value), ..Self::default() };
        }
        let total_weight: f64 = sample.iter().map(|entry| entry.1).sum();
        let average = |term: &dyn Fn(f64) -> f64| {
            sample.iter().map(|&(x, weight)| weight / total_weight * term(x)).sum::<f64>()
        };
        let mean = average(&|x| x);
        let variance = average(&|x| (x - mean).powi(2));
        let point_masses = find_point_masses(&sample, total_weight);
        // If no value repeats, the other rows lie between those of the sample.
        let step =
            find_step(&sample) * if sample.len() == sample_count { sampled_fraction } else { 1.0 };
        let min_variance = (step * step / 12.0).min(MAX_VARIANCE_FRACTION * variance);
        let smoothing_variance = (step * step / 2.0).min(MAX_VARIANCE_FRACTION * variance);
        Self { min_variance, smoothing_variance, point_masses, constant: None }
    }
}

/// Estimates the quantization step of a sorted `sample`: the median difference between adjacent values,
/// capped at 3 times the smallest median in a window of differences.
fn find_step(sample: &[(f64, f64)]) -> f64 {
    let mut differences: Vec<f64> = sample.array_windows().map(|[a, b]| b.0 - a.0).collect();
    let window = DIFFERENCE_WINDOW.min(differences.len());
    let windowed_count = differences.len() / window * window;
    let medians = differences[..windowed_count]
        .chunks_exact_mut(window)
        .map(|window| *window.select_nth_unstable_by((window.len() - 1) / 2, f64::total_cmp).1);
    let min_median = medians.fold(f64::INFINITY, f64::min);
    let middle = (differences.len() - 1) / 2;
    differences.select_nth_unstable_by(middle, f64::total_cmp).1.min(3.0 * min_median)
}

/// Finds the frequent values in a `sample` of distinct `(value, weight)` pairs. The width of each is the
/// range of the nearest other values with the same total weight, so that its density is similar to theirs.
fn find_point_masses(sample: &[(f64, f64)], total_weight: f64) -> Vec<PointMass> {
    let mut candidates =
        sample.iter().filter(|entry| entry.1 >= MIN_POINT_MASS_FRACTION * total_weight).peekable();
    if candidates.peek().is_none() {
        return Vec::new();
    }
    let mut weights: Vec<f64> = sample.iter().map(|entry| entry.1).collect();
    let median_weight = *weights.select_nth_unstable_by((sample.len() - 1) / 2, f64::total_cmp).1;
    let create_point_mass = |&(value, weight): &(f64, f64)| {
        let others = sample.iter().filter(|entry| entry.0 != value);
        let mut distances: Vec<(f64, f64)> =
            others.map(|&(x, weight)| ((x - value).abs(), weight)).collect();
        distances.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let mut remaining_weight = weight.min(0.25 * (total_weight - weight));
        let last = distances.iter().find(|entry| {
            remaining_weight -= entry.1;
            remaining_weight <= 1e-9 * weight
        });
        PointMass { value, width: last.map_or(0.0, |last| last.0 - distances[0].0) }
    };
    candidates
        .filter(|entry| entry.1 >= MIN_POINT_MASS_RATIO * median_weight)
        .map(create_point_mass)
        .collect()
}

/// What the floor applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FloorScope {
    None,
    /// The variance of each column within a component.
    Columns,
    /// The noise of factor models and linear systems too.
    Noise,
}

/// The resolution of every column of a data set.
#[derive(Debug)]
pub(crate) struct Resolution {
    columns: Vec<ColumnResolution>,
    precision: f64,
    scope: Mutex<FloorScope>,
}

impl Resolution {
    /// The rows from which the resolution of `row_count` rows is estimated.
    pub fn plan_sample(row_count: usize, column_count: usize) -> SamplePlan {
        SamplePlan::new(((1 << 17) / column_count).clamp(256, 2048), row_count, 0)
    }

    /// From the records of that sample, each a weight and then a row. `compute_variances` gives the mean
    /// squared deviation of each whole column from a given row.
    ///
    /// There is no resolution if every column is constant.
    pub fn estimate<T: Real>(
        plan: SamplePlan,
        records: &[f64],
        compute_variances: impl FnOnce(&[f64]) -> Result<Vec<f64>>,
    ) -> Result<Option<Arc<Self>>> {
        let column_count = records.len() / plan.size - 1;
        let estimate_column = |column: usize| {
            let entries =
                records.chunks_exact(column_count + 1).map(|row| (row[1 + column], row[0]));
            ColumnResolution::from_sample(
                entries.filter(|&(x, weight)| x.is_finite() && weight > 0.0).collect(),
                plan.size as f64 / plan.row_count as f64,
            )
        };
        let mut columns: Vec<_> = match records.len() {
            ..8192 => (0..column_count).map(estimate_column).collect(),
            _ => parallel::map(0..column_count, estimate_column),
        };
        if columns.iter().any(|column| column.constant.is_some()) {
            // A column may vary too rarely for the sample to show it.
            let origin: Vec<f64> =
                columns.iter().map(|column| column.constant.unwrap_or(0.0)).collect();
            for (column, variance) in columns.iter_mut().zip(compute_variances(&origin)?) {
                let is_varying = |value: f64| variance > (4.0 * T::PRECISION * value).powi(2);
                if column.constant.is_some_and(is_varying) {
                    let min_variance = MAX_VARIANCE_FRACTION * variance;
                    *column = ColumnResolution { min_variance, ..ColumnResolution::default() };
                }
            }
        }
        let has_variation = columns.iter().any(|column| column.constant.is_none());
        let scope = Mutex::new(FloorScope::Columns);
        Ok(has_variation.then(|| Arc::new(Self { columns, precision: T::PRECISION, scope })))
    }

    pub fn floor(&self) -> VarianceFloor<'_> {
        let scope = *parallel::lock(&self.scope);
        VarianceFloor {
            columns: if scope == FloorScope::None { &[] } else { &self.columns },
            precision: self.precision,
            bounds_noise: scope == FloorScope::Noise,
            has_point_masses: true,
            is_smoothing: false,
        }
    }

    /// Sets the scope for all the data sets that share this resolution, and returns the previous one.
    pub fn set_scope(&self, scope: FloorScope) -> FloorScope {
        std::mem::replace(&mut parallel::lock(&self.scope), scope)
    }
}

/// The minimum variance of a component in each of some columns. The default is no floor.
#[derive(Clone, Copy, Debug, Default)]
pub struct VarianceFloor<'a> {
    columns: &'a [ColumnResolution],
    precision: f64,
    bounds_noise: bool,
    has_point_masses: bool,
    is_smoothing: bool,
}

impl VarianceFloor<'_> {
    /// Whether there is a floor.
    pub fn is_active(&self) -> bool {
        !self.columns.is_empty()
    }

    /// The floor in `column` for a component with this `mean` there, or zero if there is none.
    pub fn min_variance(&self, column: usize, mean: f64) -> f64 {
        let Some(column) = self.columns.get(column) else { return 0.0 };
        let point_masses = (column.point_masses.iter())
            .filter(|mass| self.has_point_masses && (mean - mass.value).abs() <= mass.width);
        let representable = (4.0 * self.precision * mean).powi(2);
        let min_variance = match self.is_smoothing {
            true => column.min_variance.max(column.smoothing_variance),
            false => column.min_variance,
        };
        point_masses
            .map(|mass| mass.width.powi(2) / 12.0)
            .fold(min_variance.max(representable), f64::max)
    }

    /// The floor of one variance that the columns with these `means` share.
    pub(crate) fn min_shared_variance(&self, means: &[f64]) -> f64 {
        let varying = || {
            let is_varying = |&(column, _): &(usize, &f64)| !self.is_constant(column);
            means.iter().enumerate().filter(is_varying)
        };
        match varying().count() {
            0 => self.min_variance(0, means[0]),
            count => {
                varying().map(|(j, &mean)| self.min_variance(j, mean)).sum::<f64>() / count as f64
            }
        }
    }

    pub(crate) fn is_constant(&self, column: usize) -> bool {
        self.columns.get(column).is_some_and(|column| column.constant.is_some())
    }

    /// The relative rounding error of the data.
    pub(crate) fn precision(&self) -> f64 {
        self.precision
    }

    /// Whether the floor applies to the noise of factor models and linear systems, and not only to
    /// the variance of a whole column. That is so only if the likelihood is otherwise unbounded.
    pub(crate) fn bounds_noise(&self) -> bool {
        self.bounds_noise
    }

    /// The floor of the columns from `first_column` on.
    #[must_use]
    pub fn skip_columns(self, first_column: usize) -> Self {
        Self { columns: self.columns.get(first_column..).unwrap_or_default(), ..self }
    }

    /// The floor of a variance that components with different means share.
    pub(crate) fn without_point_masses(self) -> Self {
        Self { has_point_masses: false, ..self }
    }

    /// The floor of a fit that selects the number of components. It is `step² / 2`, so that rounding does not
    /// favour a component on each value, and it does not depend on the mean.
    pub(crate) fn for_selection(self) -> Self {
        Self { is_smoothing: true, ..self.without_point_masses() }
    }
}

impl<T: Real> Dataset<'_, T> {
    /// Estimates the resolution, so that fits to these data and their subsets have a variance floor.
    pub(crate) fn estimate_resolution(&mut self) -> Result<()> {
        if self.is_discrete() {
            return Ok(());
        }
        let plan = Resolution::plan_sample(self.rows(), self.width());
        let records = plan.read_records(self, 0, false)?.values;
        self.resolution = Resolution::estimate::<T>(plan, &records, |origin| {
            let sums = self.sum_squared_deviations(origin)?;
            Ok(sums.into_iter().map(|sum| sum / self.rows() as f64).collect())
        })?;
        Ok(())
    }

    /// The first continuous column that has only one value, if the resolution has been estimated.
    pub(crate) fn find_constant_column(&self) -> Option<usize> {
        let floor = self.variance_floor();
        (0..self.width()).find(|&j| floor.is_constant(j) && !self.supports[j].is_discrete())
    }

    /// The weighted sum of the squared deviations of each column from `origin`, without missing values.
    pub(crate) fn sum_squared_deviations(&self, origin: &[f64]) -> Result<Vec<f64>> {
        let mut sums = vec![0.0; origin.len()];
        self.scan(|batch| {
            for (column, (sum, origin)) in sums.iter_mut().zip(origin).enumerate() {
                let entries = batch.x.column(column).iter().zip(batch.weights.column(0));
                let terms = entries.map(|(x, weight)| weight.f64() * (x.f64() - origin).powi(2));
                *sum += terms.filter(|term| !term.is_nan()).sum::<f64>();
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(sums)
    }

    pub(crate) fn variance_floor(&self) -> VarianceFloor<'_> {
        self.resolution.as_deref().map(Resolution::floor).unwrap_or_default()
    }
}
