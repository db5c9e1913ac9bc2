//! A copy of a data set, row by row, to draw batches from.

use std::ops::ControlFlow;

use rand::RngExt;
use rand::seq::SliceRandom;

use crate::Result;
use crate::data::{Dataset, Observations, OutsideRows, Support, find_violation};
use crate::family::sample_size;
use crate::numeric::{Real, SeededRng};

/// The number of features, and a function that writes the features of a row.
type FeatureMap<'a> = (usize, &'a dyn Fn(&[f64], &mut [f64]));

/// The rows of positive weight, in row-major order.
pub(crate) struct Rows<T> {
    pub values: Vec<T>,
    pub width: usize,
    pub weights: Vec<f64>,
    /// The total log of the base measure, where the values are statistics that have one.
    pub base: f64,
}

impl<T: Real> Rows<T> {
    /// Checks and copies the rows of `data`, or their `features`.
    pub fn read(
        data: &(impl Observations + ?Sized),
        columns: usize,
        support: impl Fn(usize) -> Support,
        features: Option<FeatureMap<'_>>,
    ) -> Result<Self> {
        // Fast path: contiguous rows are validated in place, which matters most for wide rows.
        let copy = |values: &[T]| {
            let is_valid =
                |row: &[T]| T::widened(row, |row| find_violation(row, &support, true).is_none());
            values.chunks_exact(columns).all(is_valid).then(|| Self::of(values.to_vec(), columns))
        };
        let (row_count, column_count) = data.table_shape()?;
        let can_copy_directly =
            features.is_none() && column_count == columns && sample_size(row_count, columns)? > 0;
        if let Some(rows) = can_copy_directly.then(|| data.with_values(copy)).flatten() {
            return Ok(rows);
        }
        let data = Dataset::<f64>::new(data, columns, support, OutsideRows::Reject)?;
        data.require_every_column()?;
        let width = features.map_or(columns, |features| features.0);
        let mut rows = Self::of(Vec::with_capacity(sample_size(data.rows(), width)?), width);
        let (mut feature_values, mean_weight) =
            (vec![0.0; width], data.total_weight() / data.rows() as f64);
        data.scan_rows(|row, x, weight| {
            features.iter().for_each(|features| features.1(x, &mut feature_values));
            let row_start = rows.values.len();
            rows.values.extend(
                if features.is_some() { &feature_values } else { x }.iter().map(|&x| T::of(x)),
            );
            if !crate::simd::elementwise::all_finite(&rows.values[row_start..]) {
                return Err(crate::Error::overflow("a statistic").at_row(row));
            }
            rows.weights.push(weight * mean_weight);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    /// These rows, each of weight 1.
    pub fn of(values: Vec<T>, width: usize) -> Self {
        Self { weights: vec![1.0; values.len() / width], values, width, base: 0.0 }
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn total_weight(&self) -> f64 {
        self.weights.iter().sum()
    }

    pub fn row(&self, index: usize) -> &[T] {
        &self.values[index * self.width..][..self.width]
    }

    pub fn means(&self) -> Vec<f64> {
        let (mut means, total) = (vec![0.0; self.width], self.total_weight());
        for (row, weight) in self.values.chunks_exact(self.width).zip(&self.weights) {
            means.iter_mut().zip(row).for_each(|(mean, x)| *mean += x.f64() * (weight / total));
        }
        means
    }

    /// The log-odds of a 1 in each column, with a pseudo-count of 0.5 for each value.
    pub fn log_odds(&self) -> Vec<f64> {
        let count = self.len() as f64;
        self.means().iter().map(|p| ((count * p + 0.5) / (count * (1.0 - p) + 0.5)).ln()).collect()
    }

    /// Up to `count` evenly spaced rows.
    pub fn thinned(&self, count: usize) -> Self {
        let indices = || (0..self.len()).step_by(self.len().div_ceil(count));
        let values = indices().flat_map(|index| self.row(index)).copied().collect();
        Self {
            values,
            base: 0.0,
            width: self.width,
            weights: indices().map(|index| self.weights[index]).collect(),
        }
    }

    /// The distinct values of the first `columns` columns, each with the total weight of its rows.
    pub fn distinct(&self, columns: usize) -> Self {
        let (mut order, prefix): (Vec<usize>, _) =
            ((0..self.len()).collect(), |index: &usize| &self.row(*index)[..columns]);
        order.sort_by(|a, b| prefix(a).partial_cmp(prefix(b)).unwrap_or(std::cmp::Ordering::Equal));
        let groups = || order.chunk_by(|a, b| prefix(a) == prefix(b));
        Self {
            values: groups().flat_map(|group| prefix(&group[0])).copied().collect(),
            base: 0.0,
            width: columns,
            weights: groups()
                .map(|group| group.iter().map(|&index| self.weights[index]).sum())
                .collect(),
        }
    }

    /// An infinite iterator of row indices, reshuffled at each pass. A pass repeats each row in proportion
    /// to its weight, by systematic resampling.
    pub fn shuffled(&self, mut rng: SeededRng) -> impl Iterator<Item = usize> {
        let (mean_weight, mut order) = (self.total_weight() / self.len() as f64, Vec::new());
        std::iter::from_fn(move || {
            while order.is_empty() {
                let mut cumulative_count: f64 = rng.random();
                for (index, weight) in self.weights.iter().enumerate() {
                    cumulative_count += weight / mean_weight;
                    order.extend(std::iter::repeat_n(index, cumulative_count as usize));
                    cumulative_count = cumulative_count.fract();
                }
                order.shuffle(&mut rng);
            }
            order.pop()
        })
    }
}
