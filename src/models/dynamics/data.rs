//! Responses that are bound to latent dynamics, in the layout of the kernels.

use std::borrow::{Borrow, BorrowMut};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use super::parameters::Structure;
use crate::Result;
use crate::data::{Dataset, Observations, Schema, SequenceLayout};
use crate::emission::pad_terms;
use crate::filtering::SequenceDataset;
use crate::fitting::DataUsage;
use crate::numeric::require_size;

/// The responses of this many steps go through the kernels together.
pub(super) const BLOCK_LENGTH: usize = 128;

/// A batch takes whole sequences until it has this many steps.
const MIN_BATCH_LENGTH: usize = 1024;

/// Some consecutive sequences, whose sites are fitted together. Its steps count from 0.
pub(super) struct Batch {
    pub first_row: usize,
    pub sequences: Vec<Range<usize>>,
    pub layout: SequenceLayout,
    /// For each block of steps, a padded column for each response. NaN is missing.
    pub blocks: Vec<Vec<f64>>,
    /// The terms of the log-density that have no parameter.
    pub base_measure: f64,
}

impl Batch {
    fn new(
        structure: &Structure,
        values: &[f64],
        rows: Range<usize>,
        layout: SequenceLayout,
    ) -> Self {
        let (width, mut base_measure) = (structure.column_count, 0.0);
        let trials = [structure.kind.get_fixed_trials(); BLOCK_LENGTH];
        let transpose = |values: &[f64]| {
            let length = pad_terms(values.len() / width);
            let (mut block, mut totals) = (vec![f64::NAN; length * width], [0.0; BLOCK_LENGTH]);
            for (j, column) in block.chunks_exact_mut(length).enumerate() {
                column
                    .iter_mut()
                    .zip(values[j..].iter().step_by(width))
                    .for_each(|(out, y)| *out = *y);
                structure.kind.density.add_base_measure(column, &trials, &mut totals);
            }
            base_measure += totals.iter().sum::<f64>();
            block
        };
        let blocks = values[rows.start * width..rows.end * width]
            .chunks(BLOCK_LENGTH * width)
            .map(transpose)
            .collect();
        Self {
            first_row: rows.start,
            sequences: layout.sequences().collect(),
            layout,
            blocks,
            base_measure,
        }
    }

    pub fn step_count(&self) -> usize {
        self.sequences.last().map_or(0, |steps| steps.end)
    }

    /// The constant 1, and then the inputs of `step`.
    pub fn iter_known(&self, step: usize) -> impl Iterator<Item = f64> + Clone {
        [1.0].into_iter().chain(self.layout.input(step).iter().copied())
    }

    /// The response in `column` at `step`.
    pub fn get_response(&self, step: usize, column: usize, column_count: usize) -> f64 {
        let block = &self.blocks[step / BLOCK_LENGTH];
        block[column * (block.len() / column_count) + step % BLOCK_LENGTH]
    }
}

/// The sites of each batch at the best point that a run of EM has reached.
pub(super) struct WarmStart {
    pub bound: f64,
    pub sites: Vec<Vec<f64>>,
}

/// The checked data of latent dynamics.
pub struct LatentDynamicsData<'a> {
    pub(super) table: Dataset<'a>,
    pub(super) batches: Vec<Batch>,
    pub(super) usage: DataUsage,
    /// By the index of the run's start. A run's steps are sequential, so no result depends on the threads.
    pub(super) warm_starts: Mutex<HashMap<u64, WarmStart>>,
}

impl<'a> LatentDynamicsData<'a> {
    pub(super) fn bind(
        structure: &Structure,
        schema: Option<&Schema>,
        data: &'a (impl Observations + ?Sized),
    ) -> Result<Self> {
        let support = structure.kind.get_support();
        let series = SequenceDataset::new(
            data,
            schema,
            &vec![1; structure.column_count],
            |_| support,
            structure.input_count,
        )?;
        series.data.get_size().require_observations()?;
        let row_count = series.data.rows();
        require_size(
            "the number of steps times the size of a step's posterior",
            row_count.saturating_mul(super::smoother::get_record_length(structure.size)),
        )?;
        let (values, mut layout) = (series.get_values()?, series.sequence_layout.clone());
        if structure.is_static {
            layout.lengths = vec![1; row_count];
        }
        let (mut batches, mut rows, mut lengths) = (Vec::new(), 0..0, Vec::new());
        for &length in layout.lengths.iter().filter(|&&length| length > 0) {
            rows.end += length;
            lengths.push(length);
            if rows.len() >= MIN_BATCH_LENGTH || rows.end == row_count {
                let inputs = layout.inputs
                    [rows.start * layout.input_width..rows.end * layout.input_width]
                    .to_vec();
                let layout = SequenceLayout {
                    lengths: std::mem::take(&mut lengths),
                    inputs,
                    input_width: layout.input_width,
                };
                batches.push(Batch::new(structure, values, rows.clone(), layout));
                rows.start = rows.end;
            }
        }
        Ok(Self {
            table: series.data,
            batches,
            usage: DataUsage::OnePass,
            warm_starts: Mutex::default(),
        })
    }
}

impl<'a> Borrow<Dataset<'a>> for LatentDynamicsData<'a> {
    fn borrow(&self) -> &Dataset<'a> {
        &self.table
    }
}

impl<'a> BorrowMut<Dataset<'a>> for LatentDynamicsData<'a> {
    fn borrow_mut(&mut self) -> &mut Dataset<'a> {
        &mut self.table
    }
}
