//! Validated counts, in blocks that are processed in parallel.

use std::ops::Range;

use nalgebra::{DMatrix, DVector};
use rand::seq::SliceRandom;

use crate::data::{Observations, Support, reject_row_weights};
use crate::numeric::SeededRng;
use crate::numeric::special::ln_factorial;
use crate::population::Responses;
use crate::population::responses::validate_counts;
use crate::{Error, Result};

/// A block takes whole sequences until it has this many rows.
const MIN_BLOCK_ROW_COUNT: usize = 256;

/// The bound's terms are of the size of `count ln count`, and cancel. Up to this count, its rounding error is negligible.
const MAX_COUNT: u64 = 1 << 24;

/// Consecutive rows. A missing row has zero counts and a duration of zero.
pub(super) struct SpikeBlock {
    /// A column for each row.
    pub counts: DMatrix<f64>,
    pub durations: DVector<f64>,
    /// The lengths of its sequences, which are 1 if the rows are independent.
    pub lengths: Vec<usize>,
}

pub(super) struct Spikes {
    pub blocks: Vec<SpikeBlock>,
    /// Whether some sequence has more than one row.
    pub is_series: bool,
    /// Each neuron's total count.
    pub totals: DVector<f64>,
    /// The number of rows that are not missing, and their mean duration.
    pub observed_count: f64,
    pub mean_duration: f64,
    pub log_base_measure: f64,
}

impl Spikes {
    /// `neuron_count` is the expected number of columns, if it is known.
    pub fn read(counts: &(impl Responses + ?Sized), neuron_count: Option<usize>) -> Result<Self> {
        let table = counts.count_table();
        reject_row_weights(table, "the rows of a latent code cannot be weighted")?;
        let data = validate_counts(counts, neuron_count, Support::up_to(MAX_COUNT))?;
        let (values, width) = (data.to_rows()?, data.width());
        let get_row = |row: usize| {
            let duration = counts.exposure().map_or(1.0, |durations| durations[row]);
            let counts = &values[row * width..][..width];
            (counts, if counts[0].is_nan() { 0.0 } else { duration })
        };
        let rows = (0..data.rows()).map(get_row);
        let spikes = match table.sequence_layout() {
            Some(layout) => Self::collect(width, rows, layout.lengths.iter().copied()),
            None => Self::collect(width, rows, std::iter::repeat_n(1, data.rows())),
        };
        if spikes.observed_count == 0.0 {
            return Err(Error::degenerate("every row of counts is missing"));
        }
        crate::error::in_range("the total exposure", spikes.mean_duration).map(|_| spikes)
    }

    /// Copies `rows` of counts and a duration, which form sequences of these `lengths`.
    fn collect<'a>(
        neuron_count: usize,
        mut rows: impl Iterator<Item = (&'a [f64], f64)>,
        lengths: impl Iterator<Item = usize>,
    ) -> Self {
        let (mut blocks, mut totals) = (Vec::new(), DVector::zeros(neuron_count));
        let [mut observed_count, mut total_duration, mut log_base_measure] = [0.0; 3];
        let mut remaining = lengths.filter(|&length| length > 0).peekable();
        while remaining.peek().is_some() {
            let (mut lengths, mut row_count) = (Vec::new(), 0);
            while let Some(length) = remaining.next_if(|_| row_count < MIN_BLOCK_ROW_COUNT) {
                lengths.push(length);
                row_count += length;
            }
            let (mut counts, mut durations) =
                (DMatrix::zeros(neuron_count, row_count), DVector::zeros(row_count));
            let block_rows = rows.by_ref().take(row_count).enumerate();
            for (index, (row, duration)) in block_rows.filter(|(_, row)| row.1 > 0.0) {
                counts.column_mut(index).copy_from_slice(row);
                durations[index] = duration;
                observed_count += 1.0;
                total_duration += duration;
                log_base_measure += row.iter().sum::<f64>() * duration.ln()
                    - row.iter().filter(|&&n| n > 1.0).map(|&n| ln_factorial(n)).sum::<f64>();
            }
            totals += counts.column_sum();
            blocks.push(SpikeBlock { counts, durations, lengths });
        }
        let is_series = blocks.iter().any(|block| block.lengths.len() < block.counts.ncols());
        let mean_duration = total_duration / observed_count;
        Self { blocks, is_series, totals, observed_count, mean_duration, log_base_measure }
    }

    pub fn count_rows(&self) -> usize {
        self.blocks.iter().map(|block| block.counts.ncols()).sum()
    }

    /// Random windows of up to `window_length` consecutive rows, until they hold `row_count` rows. Each is a sequence.
    /// Windows with no observed row are left out.
    pub fn sample_windows(
        &self,
        row_count: usize,
        window_length: usize,
        rng: &mut SeededRng,
    ) -> Self {
        let mut windows: Vec<(&SpikeBlock, Range<usize>)> = Vec::new();
        for block in &self.blocks {
            let mut end = 0;
            for length in &block.lengths {
                end += length;
                let firsts = (end - length..end).step_by(window_length);
                windows.extend(firsts.map(|first| (block, first..end.min(first + window_length))));
            }
        }
        windows.retain(|(block, rows)| rows.clone().any(|row| block.durations[row] > 0.0));
        windows.shuffle(rng);
        let mut taken_count = 0;
        windows.retain(|(_, rows)| {
            taken_count += rows.len();
            taken_count - rows.len() < row_count
        });
        let width = self.totals.len();
        let rows = windows.iter().flat_map(|(block, rows)| {
            (rows.clone())
                .map(|row| (&block.counts.as_slice()[row * width..][..width], block.durations[row]))
        });
        Self::collect(width, rows, windows.iter().map(|(_, rows)| rows.len()))
    }
}
