//! A copy of some rows, for the initial stage of the restart search.

use rand::Rng;

use super::{Batch, DataView, Dataset, SequenceLayout, Series, priority_by_distance, subsample};
use crate::numeric::Real;
use crate::numeric::linalg::dot;
use crate::{Error, Result};

/// Rows of a table with their weights, or runs of a series.
pub(crate) struct RowSample {
    series: Series,
    weights: Option<Vec<f64>>,
    /// The index of each row in the whole data.
    pub rows: Vec<usize>,
}

impl RowSample {
    fn new(width: usize, input_width: usize, is_series: bool) -> Self {
        let sequence_layout = SequenceLayout { input_width, ..SequenceLayout::default() };
        let series = Series {
            values: Vec::new(),
            width,
            declares_missing: true,
            sequence_layout,
            schema: None,
        };
        Self { series, weights: (!is_series).then(Vec::new), rows: Vec::new() }
    }

    /// Appends a row, which begins a new sequence if `is_first`. In a series, weight zero marks it missing.
    fn push(&mut self, row: usize, weight: f64, values: &[f64], is_first: bool) {
        let lengths = &mut self.series.sequence_layout.lengths;
        match lengths.last_mut() {
            Some(length) if !is_first => *length += 1,
            _ => lengths.push(1),
        }
        let is_missing = self.weights.is_none() && weight == 0.0;
        self.series.values.extend(values.iter().map(|&x| if is_missing { f64::NAN } else { x }));
        self.weights.iter_mut().for_each(|weights| weights.push(weight));
        self.rows.push(row);
    }

    /// Draws about `size` rows of `data`, biased towards outliers. A series is sampled in short windows.
    pub fn draw<T: Real>(
        data: &Dataset<'_, T>,
        size: usize,
        is_series: bool,
        rng: &mut impl Rng,
    ) -> Result<Self> {
        const WINDOW_LENGTH: usize = 32;
        let size = if is_series { size / WINDOW_LENGTH } else { size };
        let drawn = subsample(data, size, rng, priority_by_distance(data)?)?;
        let mut sample = Self::new(data.width(), 0, is_series);
        sample.series.declares_missing = is_series || data.has_missing();
        if !is_series {
            sample.series.values = drawn.values;
            sample.series.sequence_layout.lengths = vec![drawn.rows.len()];
            return Ok(Self { weights: Some(drawn.weights), rows: drawn.rows, ..sample });
        }
        let sequences = data.list_sequences();
        let mut batch = Batch::default();
        let mut values = vec![0.0; data.width()];
        for row in drawn.rows {
            let sequence = &sequences[sequences.partition_point(|rows| rows.end <= row)];
            let window_start = row - (row - sequence.start) % WINDOW_LENGTH;
            if sample.rows.last().is_some_and(|&last| last >= window_start) {
                continue;
            }
            data.load(window_start..sequence.end.min(window_start + WINDOW_LENGTH), &mut batch)?;
            for (i, weight) in batch.weights.column(0)[..batch.x.rows()].iter().enumerate() {
                batch.x.read_row(i, 0, &mut values);
                sample.push(window_start + i, weight.f64(), &values, i == 0);
            }
        }
        Ok(sample)
    }

    /// From a record for each of `rows`: a weight, `width` values, any inputs, and 1 if it begins a sequence.
    pub fn from_records(records: &[f64], rows: Vec<usize>, width: usize, is_series: bool) -> Self {
        let record_length = records.len().checked_div(rows.len()).unwrap_or(width + 2);
        let mut sample = Self::new(width, record_length - width - 2, is_series);
        for (row, record) in rows.into_iter().zip(records.chunks_exact(record_length)) {
            sample.push(row, record[0], &record[1..=width], record[record_length - 1] > 0.0);
            sample.series.sequence_layout.inputs.extend(&record[1 + width..record_length - 1]);
        }
        sample
    }

    pub fn of_series(series: Series, rows: Vec<usize>) -> Self {
        Self { series, weights: None, rows }
    }

    /// The same rows of a table, with weights that sum to `total_weight`.
    pub fn with_total_weight(mut self, total_weight: f64) -> Self {
        let sum: f64 = self.weights.iter().flatten().sum();
        let scale = total_weight / sum.max(f64::MIN_POSITIVE);
        self.weights.iter_mut().flatten().for_each(|weight| *weight *= scale);
        self
    }

    /// The weight of one effective observation, `Σw² / Σw`.
    pub fn get_weight_unit(&self) -> f64 {
        self.weights
            .as_ref()
            .map_or(1.0, |weights| dot(weights, weights) / weights.iter().sum::<f64>())
    }

    pub fn view(&self) -> DataView<'_, Series> {
        let mut view = DataView::new(&self.series);
        view.weights = self.weights.as_deref().map(Into::into);
        view
    }

    /// Maps the row index of `error` from the sample to the full data.
    pub fn add_location(&self, error: Error) -> Error {
        error.map_row(|index| self.rows[index])
    }
}

impl<T: Real> Dataset<'_, T> {
    /// The size of a subsample that can represent these data, or `None` if their covariance or their compressed form
    /// is used instead.
    pub(crate) fn get_subsample_size(
        &self,
        parameter_count: usize,
        state_count: usize,
    ) -> Option<usize> {
        let size = (24 * parameter_count / self.width()).max(128 * state_count).max(4096);
        (self.covariance.is_none() && self.get_sparse_rows().is_none()).then_some(size)
    }
}
