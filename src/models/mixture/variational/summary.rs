//! The column statistics from which the default prior takes its location and scale.

use std::ops::ControlFlow;

use crate::Result;
use crate::bayes::ColumnSummary;
use crate::data::Dataset;
use crate::error::in_range;
use crate::family::batch::component::DynComponent;
use crate::mixture::{FeatureMatrix, Partitioner};

/// The partition depends on the data alone, so that fits with any seed and size have the same prior.
const MAX_CLUSTER_COUNT: usize = 16;
const MIN_ROWS_PER_CLUSTER: usize = 4;

/// Weighted sums of the values of one column in one cluster, about the first of them.
#[derive(Clone, Copy, Default)]
struct CentredSums {
    origin: f64,
    weight: f64,
    sum: f64,
    square_sum: f64,
}

impl CentredSums {
    fn add_value(&mut self, x: f64, weight: f64) {
        if self.weight == 0.0 {
            self.origin = x;
        }
        self.weight += weight;
        self.sum += weight * (x - self.origin);
        self.square_sum += weight * (x - self.origin).powi(2);
    }

    fn compute_mean(&self) -> f64 {
        self.origin + self.sum / self.weight
    }

    fn compute_scatter(&self) -> f64 {
        (self.square_sum - self.sum * (self.sum / self.weight)).max(0.0)
    }
}

/// Summarizes the observed values of each column. No variance is below the floor of its column.
pub(super) fn summarize_columns(
    family: &DynComponent<f64>,
    data: &Dataset<'_>,
) -> Result<Vec<ColumnSummary>> {
    let cluster_count = match data.is_discrete() {
        true => 1,
        false => (data.rows() / MIN_ROWS_PER_CLUSTER).clamp(1, MAX_CLUSTER_COUNT),
    };
    let labels = match cluster_count {
        1 => vec![0; data.rows()],
        _ => Partitioner::new(FeatureMatrix::new(family, data)?, cluster_count, false, 0)
            .partition(0),
    };
    let width = data.width();
    let mut sums = vec![CentredSums::default(); cluster_count * width];
    data.scan_rows(|row, x, weight| {
        let entries = sums[labels[row] * width..].iter_mut().zip(x);
        entries.filter(|(_, x)| !x.is_nan()).for_each(|(sums, &x)| sums.add_value(x, weight));
        Ok(ControlFlow::Continue(()))
    })?;
    let summarize = |column: usize| {
        let (mut between, mut within_scatter) = (CentredSums::default(), 0.0);
        for cluster in sums[column..].iter().step_by(width).filter(|sums| sums.weight > 0.0) {
            between.add_value(cluster.compute_mean(), cluster.weight);
            within_scatter += cluster.compute_scatter();
        }
        in_range("the variance", within_scatter + between.square_sum)
            .map_err(|error| error.at_column(column))?;
        let mean = between.compute_mean();
        let min_variance = data.variance_floor().for_selection().min_variance(column, mean);
        let within_variance = (within_scatter / between.weight).max(min_variance);
        Ok(ColumnSummary {
            weight: between.weight * data.total_weight() / data.rows() as f64,
            mean,
            variance: within_variance + between.compute_scatter() / between.weight,
            within_variance,
        })
    };
    (0..width).map(summarize).collect()
}

/// Divides each variance within clusters by `factor`, down to the floor of its column. Returns whether any changed.
pub(super) fn narrow_columns(
    columns: &mut [ColumnSummary],
    factor: f64,
    data: &Dataset<'_>,
) -> bool {
    let mut has_changed = false;
    for (index, column) in columns.iter_mut().enumerate().filter(|_| !data.is_discrete()) {
        let min_variance = data.variance_floor().for_selection().min_variance(index, column.mean);
        has_changed |= column.within_variance > min_variance;
        column.within_variance = (column.within_variance / factor).max(min_variance);
    }
    has_changed
}
