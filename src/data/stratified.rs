//! A stratified sample that does not depend on how the rows are divided into chunks.

use rand::RngExt;

use super::{Batch, Dataset};
use crate::Result;
use crate::numeric::{Real, substream};

/// `size` of `row_count` rows: one random run of `run_length` from each of several consecutive strata.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SamplePlan {
    pub size: usize,
    pub row_count: usize,
    run_length: usize,
    seed: u32,
}

/// The part of a sample that lies in one chunk of the rows.
pub(crate) struct SampleRecords {
    /// The offset of `values` in the records of the whole sample.
    pub offset: usize,
    /// For each row: its weight, its values, and then any context. A row outside the chunk has zeros.
    pub values: Vec<f64>,
}

impl SamplePlan {
    pub fn new(size: usize, row_count: usize, seed: u32) -> Self {
        Self { size: size.min(row_count), row_count, run_length: 1, seed }
    }

    /// The same plan in runs of consecutive rows. `run_length` must not exceed its size.
    pub fn in_runs(self, run_length: usize) -> Self {
        match self.size == self.row_count {
            true => self,
            false => Self { size: self.size / run_length * run_length, run_length, ..self },
        }
    }

    /// Serializes the plan, for `from_numbers`.
    pub fn to_numbers(self) -> [f64; 4] {
        [self.size as f64, self.row_count as f64, self.run_length as f64, self.seed.into()]
    }

    pub fn from_numbers(numbers: &[f64]) -> Self {
        Self::new(numbers[0] as usize, numbers[1] as usize, numbers[3] as u32)
            .in_runs(numbers[2] as usize)
    }

    /// The row of the data that has this `index` in the sample.
    pub fn get_row(&self, index: usize) -> usize {
        if self.size == self.row_count {
            return index;
        }
        let stratum = index / self.run_length;
        let [start, end] = [stratum, stratum + 1].map(|stratum| {
            ((stratum * self.run_length) as u128 * self.row_count as u128 / self.size as u128)
                as usize
        });
        substream(self.seed.into(), stratum).random_range(start..end + 1 - self.run_length)
            + index % self.run_length
    }

    /// Reads the records of the sampled rows in the chunk `data`, which begins at `first_row`. If
    /// `need_context`, each record ends with the row's inputs, and then 1 if it begins a sequence or a run.
    pub fn read_records<T: Real>(
        &self,
        data: &Dataset<'_, T>,
        first_row: usize,
        need_context: bool,
    ) -> Result<SampleRecords> {
        let get_index =
            |row: usize| (row as u128 * self.size as u128 / self.row_count as u128) as usize;
        let indices = get_index(first_row).saturating_sub(2 * self.run_length)
            ..self.size.min(get_index(first_row + data.rows()) + 2 * self.run_length);
        let context_length = if need_context { data.input_count() + 1 } else { 0 };
        let sequences = if need_context { data.list_sequences() } else { Vec::new() };
        let record_length = 1 + data.width() + context_length;
        let mut values = vec![0.0; indices.len() * record_length];
        // Where the sample is dense, one load serves several of its rows.
        let load_length = if self.row_count <= 32 * self.size { 256 } else { self.run_length };
        let mut batch = Batch::default();
        for (index, record) in indices.clone().zip(values.chunks_exact_mut(record_length)) {
            let row = self.get_row(index).checked_sub(first_row);
            let Some(row) = row.filter(|&row| row < data.rows()) else { continue };
            if row >= batch.first + batch.x.rows() {
                data.load(row..data.rows().min(row + load_length), &mut batch)?;
            }
            let relative_weight = batch.weights.column(0)[row - batch.first].f64();
            record[0] = relative_weight * data.total_weight() / data.rows() as f64;
            let (row_values, context) = record[1..].split_at_mut(data.width());
            batch.x.read_row(row - batch.first, 0, row_values);
            if let [inputs @ .., is_first] = context {
                inputs.copy_from_slice(data.get_inputs(row));
                let begins_run = self.run_length > 1 && index.is_multiple_of(self.run_length);
                let begins_sequence = sequences.binary_search_by_key(&row, |rows| rows.start);
                *is_first = f64::from(begins_run || begins_sequence.is_ok());
            }
        }
        Ok(SampleRecords { offset: indices.start * record_length, values })
    }
}
