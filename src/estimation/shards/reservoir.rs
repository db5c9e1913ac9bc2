//! A stratified sample of a stream whose length is not known.

use std::ops::Range;

use rand::RngExt;

use crate::Result;
use crate::data::{Observations, RowSample, append_values};
use crate::error::require_count;
use crate::numeric::{SeededRng, seeded};

/// One row from each stratum of the stream. When it is full, the strata are merged in pairs.
#[derive(Clone, Debug)]
pub(super) struct Reservoir {
    capacity: usize,
    column_count: usize,
    /// In the form that [`RowSample::from_records`] takes.
    records: Vec<f64>,
    /// The index in the stream of each record.
    rows: Vec<usize>,
    stratum_length: usize,
    /// The number of rows of the stream that have been consumed, sampled or not.
    consumed_row_count: usize,
    /// The index in the stream of the next row to sample.
    next_row: usize,
    rng: SeededRng,
}

impl Reservoir {
    pub fn new(capacity: usize, seed: u64) -> Self {
        Self {
            capacity: capacity.next_multiple_of(2),
            column_count: 0,
            records: Vec::new(),
            rows: Vec::new(),
            stratum_length: 1,
            consumed_row_count: 0,
            next_row: 0,
            rng: seeded(seed),
        }
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() == self.capacity
    }

    /// Samples from the validated `rows` of `table`, until they end or the reservoir is full. Returns the range
    /// that it consumed. A reservoir that is full on entry is halved first.
    pub fn add_rows(
        &mut self,
        table: &(impl Observations + ?Sized),
        rows: Range<usize>,
    ) -> Result<Range<usize>> {
        let layout = table.sequence_layout();
        if let Some(record_length) = self.records.len().checked_div(self.rows.len()) {
            let input_count = layout.map_or(0, |layout| layout.input_width);
            require_count("inputs", record_length - self.column_count - 2, input_count)?;
        }
        self.column_count = table.table_shape()?.1;
        let offset = self.consumed_row_count - rows.start;
        if self.is_full() {
            self.merge_strata();
        }
        while self.next_row < offset + rows.end && !self.is_full() {
            let row = self.next_row - offset;
            self.records.push(table.row_weights().map_or(1.0, |weights| weights[row]));
            append_values(table, (row..row + 1, self.column_count), &mut self.records);
            self.records.extend(layout.map_or(&[][..], |layout| layout.input(row)));
            self.records.push(0.0);
            self.rows.push(self.next_row);
            self.consumed_row_count = self.next_row + 1;
            self.select_next_row();
        }
        if !self.is_full() {
            self.consumed_row_count = offset + rows.end;
        }
        Ok(rows.start..self.consumed_row_count - offset)
    }

    /// Draws `next_row` uniformly from the next stratum.
    fn select_next_row(&mut self) {
        self.next_row =
            self.rows.len() * self.stratum_length + self.rng.random_range(0..self.stratum_length);
    }

    /// Merges adjacent strata in pairs, and keeps a random record of each pair.
    fn merge_strata(&mut self) {
        let record_length = self.records.len() / self.capacity;
        for to in 0..self.capacity / 2 {
            let from = 2 * to + usize::from(self.rng.random::<bool>());
            self.records
                .copy_within(from * record_length..(from + 1) * record_length, to * record_length);
            self.rows[to] = self.rows[from];
        }
        self.records.truncate(self.capacity / 2 * record_length);
        self.rows.truncate(self.capacity / 2);
        self.stratum_length *= 2;
        self.select_next_row();
    }

    pub fn to_rows(&self) -> RowSample {
        RowSample::from_records(&self.records, self.rows.clone(), self.column_count, false)
    }
}
