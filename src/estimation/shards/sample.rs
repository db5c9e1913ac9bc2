//! A sample of a stream, on which the result of online EM is checked.

use std::ops::Range;

use super::reservoir::Reservoir;
use super::search::fit_in_chunks;
use crate::data::{DataView, Observations, RowSample, Series};
use crate::fitting::{FitOptions, LatentModel};
use crate::numeric::require_size;
use crate::selection::score;
use crate::{ErrorKind, Result};

/// The target number of values in a sample.
const MAX_VALUE_COUNT: usize = 1 << 20;
const MAX_ROW_COUNT: usize = 1 << 17;

/// The rows in a sample of data with `column_count` columns, which is more for a large `model`.
pub(super) fn get_sample_size(model: &impl LatentModel, column_count: usize) -> Result<usize> {
    let column_count = column_count.max(1);
    let min_row_count = (24 * model.parameter_count() / column_count).max(4096);
    let row_count = (MAX_VALUE_COUNT / column_count).min(MAX_ROW_COUNT).max(min_row_count);
    require_size("the number of values in a sample", row_count.saturating_mul(column_count + 1))?;
    Ok(row_count)
}

/// Whether the log-likelihood `gain` of a fit on its own sample exceeds what overfitting explains, which is
/// half a chi-square variable with `parameter_count` degrees of freedom.
pub(super) fn is_significant(gain: f64, parameter_count: usize) -> bool {
    let parameter_count = parameter_count as f64;
    gain > parameter_count + 5.0 * parameter_count.sqrt() + 5.0
}

/// The beginning of every `stride`th sequence of a stream.
#[derive(Clone, Debug, Default)]
pub(super) struct SequenceSample {
    capacity: usize,
    /// For each sampled prefix, its row range in the stream and its values.
    sequences: Vec<(Range<usize>, Series)>,
    row_count: usize,
    consumed_row_count: usize,
    consumed_sequence_count: usize,
    stride: usize,
}

impl SequenceSample {
    /// Adds a prefix of every `stride`th sequence of `chunk`, which has `row_count` rows. Above `capacity`
    /// rows, it drops every other sequence and doubles `stride`.
    fn extend(&mut self, chunk: &(impl Observations + ?Sized), row_count: usize) -> Result<()> {
        let sequences = match chunk.sequence_layout() {
            Some(layout) => layout.sequences().filter(|rows| !rows.is_empty()).collect(),
            None => std::iter::once(0..row_count).collect::<Vec<_>>(),
        };
        for Range { start, end } in sequences {
            if self.consumed_sequence_count.is_multiple_of(self.stride) {
                let length = (end - start).min(self.capacity / 32);
                let series = Series::new(&DataView::from_row_range(chunk, start..start + length)?)?;
                let first_row = self.consumed_row_count + start;
                self.sequences.push((first_row..first_row + length, series));
                self.row_count += length;
            }
            self.consumed_sequence_count += 1;
            if self.row_count > self.capacity {
                self.sequences =
                    std::mem::take(&mut self.sequences).into_iter().step_by(2).collect();
                self.row_count = self.sequences.iter().map(|(rows, _)| rows.len()).sum();
                self.stride *= 2;
            }
        }
        self.consumed_row_count += row_count;
        Ok(())
    }
}

/// A bounded sample of a stream: single rows for a table, and prefixes of sequences for a series.
#[derive(Clone, Debug)]
pub(super) enum StreamSample {
    Rows(Reservoir),
    Sequences(SequenceSample),
}

impl StreamSample {
    pub fn new(is_series: bool, capacity: usize, seed: u64) -> Self {
        match is_series {
            true => Self::Sequences(SequenceSample { capacity, stride: 1, ..Default::default() }),
            false => Self::Rows(Reservoir::new(capacity, seed)),
        }
    }

    /// Whether the reservoir is at capacity or, for a series, some row has been dropped.
    pub fn is_full(&self) -> bool {
        match self {
            Self::Rows(reservoir) => reservoir.is_full(),
            Self::Sequences(sample) => sample.row_count < sample.consumed_row_count,
        }
    }

    /// Samples from the validated `rows` of `chunk`, and returns the range that it consumed. For a table, it
    /// stops when the reservoir is full.
    pub fn add_rows(
        &mut self,
        chunk: &(impl Observations + ?Sized),
        rows: Range<usize>,
    ) -> Result<Range<usize>> {
        match self {
            Self::Rows(reservoir) => reservoir.add_rows(chunk, rows),
            Self::Sequences(sample) => sample.extend(chunk, rows.end).map(|()| rows),
        }
    }

    pub fn to_rows(&self) -> Result<RowSample> {
        match self {
            Self::Rows(reservoir) => Ok(reservoir.to_rows()),
            Self::Sequences(SequenceSample { sequences, .. }) => {
                let series: Vec<&Series> = sequences.iter().map(|(_, series)| series).collect();
                let rows = sequences.iter().flat_map(|(rows, _)| rows.clone()).collect();
                Ok(RowSample::of_series(Series::join(&series)?, rows))
            }
        }
    }

    /// Returns `streamed`, unless EM on the sample, from it or from `start`, scores significantly higher there.
    pub fn refit_if_better<M: LatentModel>(&self, start: &M, streamed: Result<M>) -> Result<M> {
        let sample = self.to_rows()?;
        let table = sample.view();
        let options = || FitOptions::new().tolerance(0.01 / sample.rows.len().max(1) as f64);
        let refit = |model: &M| fit_in_chunks(model, None, || [&table], options().into());
        let evaluate = |model: &M| {
            score(model, &table).map_or(f64::NEG_INFINITY, |score| score.log_likelihood)
        };
        let streamed_score = streamed.as_ref().map_or(f64::NEG_INFINITY, evaluate);
        let continued = match streamed.as_ref().map_err(Clone::clone).and_then(refit) {
            Err(error) if error.kind() == ErrorKind::OutsideSupport => return Err(error),
            continued => continued.ok(),
        };
        let is_better = |log_likelihood: f64, parameter_count| {
            let gain = (log_likelihood - streamed_score) / sample.get_weight_unit();
            is_significant(gain, parameter_count)
        };
        if continued.as_ref().is_some_and(|fit| {
            !is_better(fit.log_likelihood.max(evaluate(start)), fit.parameters())
        }) {
            return streamed;
        }
        let fits = continued.into_iter().chain(refit(start).ok());
        let best = fits.max_by(|a, b| a.log_likelihood.total_cmp(&b.log_likelihood));
        best.filter(|fit| is_better(fit.log_likelihood, fit.parameters()))
            .map_or(streamed, |fit| Ok(fit.model))
    }
}
