//! A series validated against an emission, and split into batches for parallel processing.

use std::borrow::{Borrow, BorrowMut};
use std::ops::{ControlFlow, Range};
use std::sync::OnceLock;

use super::{Emission, InterleavedSequence};
use crate::data::{
    Dataset, Observations, OutsideRows, Schema, SequenceLayout, Support, reject_weights,
};
use crate::error::require_count;
use crate::numeric::parallel;
use crate::{Error, Result};

/// A batch takes whole sequences until it has this many rows.
const MIN_BATCH_ROWS: usize = 1 << 14;

const PREFIX_ROW_COUNT: usize = 128;

struct SequenceBatch<'a> {
    rows: Range<usize>,
    /// The first row of each sequence.
    starts: Vec<usize>,
    /// Lazily built layouts of the rows: `[multi-lane, single-lane]`.
    sequences: [OnceLock<Result<InterleavedSequence<'a>>>; 2],
}

pub struct SequenceDataset<'a> {
    pub(crate) data: Dataset<'a, f64>,
    pub(crate) sequence_layout: SequenceLayout,
    batches: Vec<SequenceBatch<'a>>,
    /// For a single sequence: its first `PREFIX_ROW_COUNT` rows, and the remaining rows.
    prefix_and_suffix: [OnceLock<Result<InterleavedSequence<'a>>>; 2],
    is_cached: bool,
    /// Set by `get_values`.
    values: OnceLock<Result<Vec<f64>>>,
}

impl<'a> Borrow<Dataset<'a>> for SequenceDataset<'a> {
    fn borrow(&self) -> &Dataset<'a> {
        &self.data
    }
}

impl<'a> BorrowMut<Dataset<'a>> for SequenceDataset<'a> {
    fn borrow_mut(&mut self) -> &mut Dataset<'a> {
        &mut self.data
    }
}

impl<'a> SequenceDataset<'a> {
    /// Validates `data` against the columns of `emission` and against `input_count` control inputs.
    pub(crate) fn bind<B>(
        emission: &impl Emission<B>,
        input_count: usize,
        data: &'a (impl Observations + ?Sized),
    ) -> Result<Self> {
        Self::new(
            data,
            emission.column_schema(),
            &emission.list_missing_groups(),
            |j| emission.support(j),
            input_count,
        )
    }

    /// Like `bind`. `groups` has the sizes of the groups of adjacent columns that can only be missing together.
    pub(crate) fn new(
        data: &'a (impl Observations + ?Sized),
        schema: Option<&Schema>,
        groups: &[usize],
        support: impl Fn(usize) -> Support,
        input_count: usize,
    ) -> Result<Self> {
        reject_weights(data)?;
        let append_hint = |error: Error| {
            error.append_reason("; a row is one step, and `Series::join` makes several sequences")
        };
        let (rows, column_count) = data.coded_shape().map_err(append_hint)?;
        let sequence_layout =
            data.sequence_layout().cloned().unwrap_or_else(|| SequenceLayout::of(vec![rows]));
        require_count("control inputs", input_count, sequence_layout.input_width)?;
        let (width, groups) =
            (groups.iter().sum(), data.declares_missing().then(|| groups.to_vec()));
        if rows > 0 && data.column_schema().is_none() {
            require_count("columns", width, column_count).map_err(append_hint)?;
        }
        let mut data =
            Dataset::with_schema(data, schema, width, support, OutsideRows::Reject, groups)
                .map_err(|error| sequence_layout.add_location(error))?;
        if data.has_missing() && !data.has_partial_rows() && data.require_every_column().is_ok() {
            data = data.filled();
        }
        Ok(Self::from_dataset(data, sequence_layout))
    }

    /// The rows of `data`, with the sequences and inputs of `sequence_layout`.
    pub(crate) fn from_dataset(data: Dataset<'a, f64>, sequence_layout: SequenceLayout) -> Self {
        let mut batches: Vec<SequenceBatch> = Vec::new();
        for rows in sequence_layout.sequences().filter(|rows| !rows.is_empty()) {
            match batches.last_mut().filter(|batch| batch.rows.len() < MIN_BATCH_ROWS) {
                Some(batch) => {
                    batch.starts.push(rows.start);
                    batch.rows.end = rows.end;
                }
                None => batches.push(SequenceBatch {
                    starts: vec![rows.start],
                    rows,
                    sequences: Default::default(),
                }),
            }
        }
        Self {
            data,
            sequence_layout,
            batches,
            prefix_and_suffix: Default::default(),
            is_cached: false,
            values: OnceLock::new(),
        }
    }

    /// Prepares for many passes, by keeping a copy of the rows in the order that they are read.
    pub(crate) fn enable_cache(&mut self) {
        self.is_cached = true;
    }

    /// The values row by row, with NaN for a missing one.
    pub(crate) fn get_values(&self) -> Result<&[f64]> {
        let read_values = || {
            let mut values = vec![f64::NAN; self.data.rows() * self.data.width()];
            let copied = self.data.scan_rows(|row, x, _| {
                values[row * x.len()..][..x.len()].copy_from_slice(x);
                Ok(ControlFlow::Continue(()))
            });
            copied
                .map(|()| values)
                .map_err(|error| self.sequence_layout.add_location(self.data.locate_error(error)))
        };
        self.values.get_or_init(read_values).as_deref().map_err(Clone::clone)
    }

    /// The number of sequences that have any rows.
    pub(crate) fn sequences(&self) -> usize {
        self.batches.iter().map(|batch| batch.starts.len()).sum()
    }

    fn interleave_rows(
        &self,
        rows: Range<usize>,
        starts: &[usize],
        lanes: usize,
    ) -> Result<InterleavedSequence<'a>> {
        let sequence =
            InterleavedSequence::new(&self.data, &self.sequence_layout, (rows, starts), lanes);
        if self.is_cached { sequence.with_cache() } else { Ok(sequence) }
    }

    /// The first rows of the data in one lane, if they are one long sequence.
    pub(crate) fn get_prefix(&self) -> Option<&InterleavedSequence<'a>> {
        let is_long = self.sequences() == 1 && self.data.rows() >= 16 * PREFIX_ROW_COUNT;
        is_long
            .then(|| {
                self.prefix_and_suffix[0]
                    .get_or_init(|| self.interleave_rows(0..PREFIX_ROW_COUNT, &[0], 1))
            })?
            .as_ref()
            .ok()
    }

    /// The rows after the prefix, in `lanes` lanes. The layout of the first call is cached.
    pub(crate) fn get_suffix(&self, lanes: usize) -> Option<&InterleavedSequence<'a>> {
        self.prefix_and_suffix[1]
            .get_or_init(|| {
                self.interleave_rows(PREFIX_ROW_COUNT..self.data.rows(), &[PREFIX_ROW_COUNT], lanes)
            })
            .as_ref()
            .ok()
    }

    /// Runs `pass` in parallel on each batch and its rows of the row-major `out`, with
    /// `select_lane_count(row_count)` lanes. Returns one result per batch.
    ///
    /// A batch that fails in several lanes is retried in a single lane, which is always supported and
    /// reports the earliest error.
    pub(crate) fn each<X: Send, R: Send>(
        &self,
        select_lane_count: &(dyn Fn(usize) -> usize + Sync),
        mut out: &mut [X],
        pass: &(dyn Fn(&InterleavedSequence<'_>, &mut [X]) -> Result<R> + Sync),
    ) -> Result<Vec<R>> {
        let width = out.len() / self.data.rows();
        let mut split_off_output = |batch: &SequenceBatch<'a>| {
            out.split_off_mut(..batch.rows.len() * width).unwrap_or_default()
        };
        let tasks: Vec<_> =
            self.batches.iter().map(|batch| (batch, split_off_output(batch))).collect();
        let run_batch = |(batch, out): (&SequenceBatch<'a>, &mut [X])| {
            let mut run_with_lanes = |lanes: usize| {
                let sequence = batch.sequences[usize::from(lanes == 1)]
                    .get_or_init(|| self.interleave_rows(batch.rows.clone(), &batch.starts, lanes));
                pass(sequence.as_ref().map_err(Clone::clone)?, out)
            };
            match select_lane_count(batch.rows.len()) {
                1 => run_with_lanes(1),
                lanes => run_with_lanes(lanes).or_else(|_| run_with_lanes(1)),
            }
        };
        let results = parallel::map(tasks, run_batch);
        results
            .into_iter()
            .collect::<Result<_>>()
            .map_err(|error| self.sequence_layout.add_location(self.data.locate_error(error)))
    }
}
