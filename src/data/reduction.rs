//! One parallel pass over a data set.
//!
//! The rows are halved recursively down to a size that depends only on the job, and the halves' sums
//! are added in that fixed order. So the result is independent of the number of threads, and only one
//! set of sums per level of the tree is alive.

use std::ops::Range;
use std::sync::Mutex;

use super::{Batch, Dataset};
use crate::Result;
use crate::numeric::{Real, linalg::add_scaled, parallel::lock};

/// The minimum number of operations in a task, to amortize the cost of waking a thread.
const MIN_TASK_COST: usize = 1 << 18;

/// Adds a block to the sums, and writes its rows to the given segment of each output column.
pub(crate) type Visitor<'v, T, Out = T> =
    Box<dyn FnMut(&Batch<T>, &mut [f64], &mut [&mut [Out]]) -> Result<()> + Send + 'v>;

/// A visitor with the buffer that its blocks are read into.
type BlockWorker<'v, T, Out> = (Visitor<'v, T, Out>, Batch<T>);

/// The shared state of a parallel map-reduce over the blocks of `data`.
struct BlockReduction<'s, 'v, T: Real, Out> {
    data: &'s Dataset<'s, T>,
    sum_count: usize,
    blocks_per_task: usize,
    new_visitor: &'s (dyn Fn() -> Result<Visitor<'v, T, Out>> + Sync),
    /// Workers that later tasks can reuse.
    idle: Mutex<Vec<BlockWorker<'v, T, Out>>>,
}

impl<T: Real> Dataset<'_, T> {
    /// Visits every block, and returns `sum_count` sums. `outputs` have one value for each row, and
    /// `cost_per_row` is the approximate number of operations. The error is that of the earliest block.
    pub(crate) fn sweep<'v, Out: Send>(
        &self,
        cost_per_row: usize,
        sum_count: usize,
        outputs: Vec<&mut [Out]>,
        new_visitor: &(dyn Fn() -> Result<Visitor<'v, T, Out>> + Sync),
    ) -> Result<Vec<f64>> {
        let rows_per_task = MIN_TASK_COST / cost_per_row.max(1);
        let reduction = BlockReduction {
            data: self,
            sum_count,
            blocks_per_task: rows_per_task.div_ceil(self.block_rows()).max(8),
            new_visitor,
            idle: Mutex::new(Vec::new()),
        };
        let sums = reduction
            .reduce_recursively(0..self.blocks(), outputs)
            .map_err(|error| self.locate_error(error))?;
        self.finish_pass();
        Ok(sums)
    }
}

impl<T: Real, Out: Send> BlockReduction<'_, '_, T, Out> {
    /// Returns the sums over `blocks`, whose halves run in parallel. `outputs` cover exactly their rows.
    fn reduce_recursively(
        &self,
        blocks: Range<usize>,
        outputs: Vec<&mut [Out]>,
    ) -> Result<Vec<f64>> {
        if blocks.len() <= self.blocks_per_task {
            return self.reduce_sequentially(blocks, outputs);
        }
        let half = blocks.len() / 2;
        let (left, right) = (outputs.into_iter())
            .map(|column| column.split_at_mut(half * self.data.block_rows()))
            .unzip();
        let left = || self.reduce_recursively(blocks.start..blocks.start + half, left);
        let right = || self.reduce_recursively(blocks.start + half..blocks.end, right);
        let (left, right) = match rayon::current_num_threads() {
            1 => (Ok(left()?), right()),
            _ => rayon::join(left, right),
        };
        let mut sums = left?;
        add_scaled(&mut sums, 1.0, &right?);
        Ok(sums)
    }

    /// Returns the sums over `blocks`, computed on this thread with an idle or a new worker.
    fn reduce_sequentially(
        &self,
        blocks: Range<usize>,
        mut outputs: Vec<&mut [Out]>,
    ) -> Result<Vec<f64>> {
        let idle = || lock(&self.idle);
        let reused = idle().pop();
        let (mut visitor, mut buffer) = match reused {
            Some(worker) => worker,
            None => ((self.new_visitor)()?, Batch::default()),
        };
        let mut sums = vec![0.0; self.sum_count];
        for index in blocks {
            let batch = self.data.batch(index, &mut buffer)?;
            visitor(batch, &mut sums, &mut outputs)?;
            for column in &mut outputs {
                *column = &mut std::mem::take(column)[batch.x.rows()..];
            }
        }
        idle().push((visitor, buffer));
        Ok(sums)
    }
}
