//! Some whole sequences, laid out in the order that a pass reads them.
//!
//! The rows are cut into one segment for each lane. Step `s` of the sequence is then row `s` of every
//! segment, and its rows lie side by side.

use std::borrow::Cow;
use std::ops::Range;

use super::Step;
use crate::Result;
use crate::data::{Batch, Dataset, SequenceLayout};
use crate::simd::Block;
use crate::simd::panel::LINE;
use crate::simd::prefetch::fetch;

const STEP_BLOCK_ROWS: usize = 512;

static ONES: [f64; STEP_BLOCK_ROWS] = [1.0; STEP_BLOCK_ROWS];

/// Consecutive steps of an interleaved sequence.
#[derive(Default)]
pub struct StepBlock {
    pub(crate) x: Block<f64>,
    /// Zero for a missing row and for padding. The rest are equal, and average 1 over the data.
    pub(crate) weights: Cow<'static, [f64]>,
    /// `true` guarantees that no row has zero weight, except the padding at the end of the block.
    pub(crate) is_full: bool,
    pub(crate) steps: Range<usize>,
}

pub(crate) struct InterleavedSequence<'a> {
    data: Dataset<'a, f64>,
    pub rows: Range<usize>,
    pub lanes: usize,
    pub steps: usize,
    /// Empty unless the sequence is cached for many passes.
    blocks: Vec<StepBlock>,
    /// For each step, bit masks of the lanes in which a sequence begins and of those in which one ends.
    pub edges: Vec<[u32; 2]>,
    inputs: Vec<f64>,
    input_width: usize,
}

impl<'a> InterleavedSequence<'a> {
    /// Interleaves `rows`, whose sequences begin at the rows `starts`. Each padding step after the last row
    /// is a sequence of length 1 with nothing observed.
    pub fn new(
        data: &Dataset<'a, f64>,
        sequence_layout: &SequenceLayout,
        (rows, starts): (Range<usize>, &[usize]),
        lanes: usize,
    ) -> Self {
        // Where sequences are of one length, a little padding lets every segment begin with one.
        let (min_steps, input_width) = (rows.len().div_ceil(lanes), sequence_layout.input_width);
        let length = starts.get(1).map_or(1, |second| second - rows.start);
        let is_regular =
            starts.iter().enumerate().all(|(i, start)| start - rows.start == i * length);
        let steps = Some(min_steps.next_multiple_of(length))
            .filter(|&steps| lanes > 1 && is_regular && 7 * steps <= 8 * min_steps)
            .unwrap_or(min_steps);
        let (mut edges, mut inputs) = (vec![[0; 2]; steps], vec![0.0; steps * lanes * input_width]);
        for position in
            starts.iter().map(|start| start - rows.start).chain(rows.len()..=steps * lanes)
        {
            if position < steps * lanes {
                edges[position % steps][0] |= 1 << (position / steps);
            }
            if let Some(position) = position.checked_sub(1) {
                edges[position % steps][1] |= 1 << (position / steps);
            }
        }
        for (position, row) in rows.clone().enumerate().filter(|_| input_width > 0) {
            for (j, &input) in sequence_layout.input(row).iter().enumerate() {
                inputs[(position % steps * input_width + j) * lanes + position / steps] = input;
            }
        }
        Self {
            data: data.clone_without_cache(),
            rows,
            lanes,
            steps,
            blocks: Vec::new(),
            edges,
            inputs,
            input_width,
        }
    }

    /// The same sequence, with all its blocks loaded and cached.
    pub fn with_cache(mut self) -> Result<Self> {
        let mut blocks = Vec::new();
        self.read_blocks(0, |step_block| {
            blocks.push(std::mem::take(step_block));
            Ok(())
        })?;
        self.blocks = blocks;
        Ok(self)
    }

    /// Whether the blocks hold NaNs.
    pub fn has_missing(&self) -> bool {
        self.data.has_missing()
    }

    pub fn steps_per_block(&self) -> usize {
        STEP_BLOCK_ROWS >> self.lanes.trailing_zeros()
    }

    /// The block that holds a step, on a cached sequence.
    #[inline]
    pub fn load_block(&self, step: usize) -> &StepBlock {
        &self.blocks[step * self.lanes / STEP_BLOCK_ROWS]
    }

    /// Prefetches the rows of `step`, if the blocks are cached and there are several lanes.
    #[inline]
    pub fn prefetch_step(&self, step: usize) {
        if let Some(step_block) = self
            .blocks
            .get(step * self.lanes / STEP_BLOCK_ROWS)
            .filter(|step_block| self.lanes > 1 && step < step_block.steps.end)
        {
            (0..step_block.x.width())
                .for_each(|j| fetch(&step_block.x.column(j)[step_block.rows(step, self.lanes)]));
        }
    }

    /// Calls `visit` on each block, from the one that begins at `first_step`.
    pub fn for_each_block(
        &self,
        first_step: usize,
        mut visit: impl FnMut(&StepBlock) -> Result<()>,
    ) -> Result<()> {
        match self.blocks.is_empty() {
            true => self.read_blocks(first_step, |step_block| visit(step_block)),
            false => self.blocks[first_step / self.steps_per_block()..].iter().try_for_each(visit),
        }
    }

    /// Loads the blocks from the dataset, starting at `first_step`, and calls `visit` on each.
    fn read_blocks(
        &self,
        first_step: usize,
        mut visit: impl FnMut(&mut StepBlock) -> Result<()>,
    ) -> Result<()> {
        // Enough rows to amortize each load, and few enough for all the lanes' rows to stay in the CPU cache.
        let steps_per_load =
            self.steps_per_block() * (64 / self.data.width()).clamp(1, self.lanes.min(16));
        let (mut lane_batches, mut step_block) =
            ((0..self.lanes).map(|_| Batch::default()).collect::<Vec<_>>(), StepBlock::default());
        for first_step in (first_step..self.steps).step_by(steps_per_load) {
            let end = self.steps.min(first_step + steps_per_load);
            for (lane, batch) in lane_batches.iter_mut().enumerate() {
                load_padded(
                    &self.data,
                    self.row(lane, first_step)..self.row(lane, end),
                    self.rows.end,
                    batch,
                )?;
            }
            let is_full = self.row(self.lanes - 1, end) <= self.rows.end
                && self.data.total_weight() == self.data.rows() as f64;
            for block_start in (first_step..end).step_by(self.steps_per_block()) {
                step_block.fill(
                    &lane_batches,
                    block_start..end.min(block_start + self.steps_per_block()),
                    first_step,
                    is_full,
                );
                visit(&mut step_block)?;
            }
        }
        Ok(())
    }

    /// The dataset row of `lane` at `step`. For padding it is beyond `self.rows`.
    #[inline]
    pub fn row(&self, lane: usize, step: usize) -> usize {
        self.rows.start + lane * self.steps + step
    }

    /// The index of `step` in lane 0, and its inputs, with input `j` of lane `l` at `j * lanes + l`.
    #[inline]
    pub fn step(&self, step: usize) -> Step<'_> {
        let len = self.input_width * self.lanes;
        Step { index: self.row(0, step), input: &self.inputs[step * len..][..len] }
    }

    /// Copies each lane's `width` values of `summary` (at `j * lanes + lane`) to its row at `step` in the
    /// row-major `out`, which covers `self.rows`. `direction` is that of the pass, 1 or -1, for prefetching.
    #[inline]
    pub fn scatter<X: StepOutput>(
        &self,
        (step, direction): (usize, isize),
        summary: &[f64],
        out: &mut [X],
        width: usize,
    ) {
        if self.lanes == 1 {
            return X::copy(&summary[..width], &mut out[step * width..][..width]);
        }
        let (summary, lanes) = (&summary[..width * self.lanes], self.lanes);
        let mut offset = step * width;
        // The hardware prefetcher tracks fewer streams than there are lanes.
        let (prefetch_distance, should_prefetch) =
            (direction * width.max(2 * LINE) as isize, width > 1 || step % LINE == 0);
        for lane in 0..lanes {
            if should_prefetch {
                fetch(
                    out.get(offset.wrapping_add_signed(prefetch_distance)..)
                        .and_then(|out| out.get(..width))
                        .unwrap_or_default(),
                );
            }
            // The last segments may end early.
            let Some(row) = out.get_mut(offset..offset + width) else { break };
            match row {
                [only] => *only = X::from_f64(summary[lane]),
                _ if lanes == LINE => (row.iter_mut().zip(summary.as_chunks::<LINE>().0))
                    .for_each(|(out, values)| *out = X::from_f64(values[lane % LINE])),
                _ => (0..width).for_each(|j| row[j] = X::from_f64(summary[j * lanes + lane])),
            }
            offset += self.steps * width;
        }
    }
}

/// What a pass writes for each step: numbers, or the indices of states.
pub(crate) trait StepOutput: Copy + Default + Send {
    fn from_f64(x: f64) -> Self;

    fn copy(from: &[f64], to: &mut [Self]) {
        to.iter_mut().zip(from).for_each(|(to, &x)| *to = Self::from_f64(x));
    }
}

impl StepOutput for f64 {
    #[inline(always)]
    fn from_f64(x: f64) -> Self {
        x
    }

    #[inline(always)]
    fn copy(from: &[f64], to: &mut [f64]) {
        to.copy_from_slice(from);
    }
}

impl StepOutput for usize {
    #[inline(always)]
    fn from_f64(x: f64) -> Self {
        // Adding the rounding constant puts the integer value in the low bits of the mantissa.
        crate::numeric::Real::low_bits(x + crate::simd::math::get_rounding_constant::<f64>())
    }
}

/// Loads the rows `requested` into `batch`. Rows from `end` on are copies of row `end - 1` with zero weight.
fn load_padded(
    data: &Dataset<'_, f64>,
    requested: Range<usize>,
    end: usize,
    batch: &mut Batch<f64>,
) -> Result<()> {
    if requested.end <= end {
        return data.load(requested, batch);
    }
    let mut loaded = Batch::default();
    data.load(requested.start.min(end - 1)..end, &mut loaded)?;
    let (loaded_count, last) = (end.saturating_sub(requested.start), loaded.x.rows() - 1);
    *batch = Batch::default();
    batch.x.reshape(requested.len(), data.width());
    batch.weights.reshape(requested.len(), 1);
    for j in 0..data.width() {
        (batch.x.column_mut(j).iter_mut().enumerate())
            .for_each(|(i, x)| *x = loaded.x.column(j)[i.min(last)]);
    }
    batch.weights.column_mut(0)[..loaded_count]
        .copy_from_slice(&loaded.weights.column(0)[..loaded_count]);
    Ok(())
}

impl StepBlock {
    /// Interleaves `steps` from `lane_batches`, which has one batch per lane, beginning at `first_step`.
    /// `is_full` guarantees that no row is missing.
    fn fill(
        &mut self,
        lane_batches: &[Batch<f64>],
        steps: Range<usize>,
        first_step: usize,
        is_full: bool,
    ) {
        let (batch_rows, rows) =
            (steps.start - first_step..steps.end - first_step, steps.len() * lane_batches.len());
        self.x.reshape(rows, lane_batches[0].x.width());
        for j in 0..self.x.width() {
            let (values, padding) = self.x.column_mut(j).split_at_mut(rows);
            interleave(lane_batches, |batch| &batch.x.column(j)[batch_rows.clone()], values);
            padding.fill(values[0]);
        }
        self.weights = if is_full && rows == STEP_BLOCK_ROWS {
            Cow::Borrowed(&ONES)
        } else {
            let mut weights = vec![0.0; self.x.padded_rows()];
            interleave(
                lane_batches,
                |batch| &batch.weights.column(0)[batch_rows.clone()],
                &mut weights[..rows],
            );
            Cow::Owned(weights)
        };
        (self.is_full, self.steps) = (is_full, steps);
    }

    /// The rows of one step.
    #[inline]
    pub(crate) fn rows(&self, step: usize, lanes: usize) -> Range<usize> {
        (step - self.steps.start) * lanes..(step + 1 - self.steps.start) * lanes
    }
}

/// Writes `values(batch)[i]` of lane `l` to `out[i * lanes + l]`. There is one lane or a multiple of `LINE`.
fn interleave<'a>(
    lane_batches: &'a [Batch<f64>],
    values: impl Fn(&'a Batch<f64>) -> &'a [f64],
    out: &mut [f64],
) {
    if let [batch] = lane_batches {
        return out.copy_from_slice(values(batch));
    }
    for (group, group_batches) in lane_batches.as_chunks::<LINE>().0.iter().enumerate() {
        let columns = group_batches.each_ref().map(&values);
        crate::simd::transpose::interleave(columns, &mut out[group * LINE..], lane_batches.len());
    }
}
