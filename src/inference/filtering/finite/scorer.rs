//! Emissions that a [`Kernel`] scores a block at a time.

use std::ops::Range;
use std::sync::Arc;

use super::DiscreteBelief;
use crate::Result;
use crate::family::batch::{Block, Kernel};
use crate::filtering::interleaved::StepBlock;
use crate::filtering::recursion::EmissionScorer;
use crate::filtering::{Emission, Step};
use crate::simd::elementwise::weighted_sum;

/// Computes the log-densities of a block of rows under every state, with the mixture kernel.
pub(super) struct BlockEmissionScorer {
    kernel: Box<dyn Kernel<f64>>,
    states: usize,
    log_offsets: Vec<f64>,
    scores: Block<f64>,
    /// The part of the log-density that is the same for every state.
    shared: Block<f64>,
}

impl BlockEmissionScorer {
    pub fn new(kernel: Box<dyn Kernel<f64>>, states: usize, log_offsets: Vec<f64>) -> Self {
        Self { kernel, states, log_offsets, scores: Block::default(), shared: Block::default() }
    }

    /// The log-density of the row `x` under each state.
    pub fn score_row(mut self, x: &[f64]) -> Vec<f64> {
        let mut row = Block::default();
        row.reshape(1, x.len());
        x.iter().enumerate().for_each(|(j, &x)| row.column_mut(j).fill(x));
        self.score(&row);
        (0..self.states)
            .map(|state| self.scores.column(state)[0] + self.shared.column(0)[0])
            .collect()
    }

    fn score(&mut self, x: &Block<f64>) {
        for (block, width) in [(&mut self.scores, self.states), (&mut self.shared, 1)] {
            block.reshape(x.rows(), width);
            block.fill(0.0);
        }
        for (state, &log_offset) in self.log_offsets.iter().enumerate() {
            self.scores.column_mut(state).fill(log_offset);
        }
        self.kernel.load(x);
        self.kernel.score(x, &mut self.scores);
        self.kernel.add_deferred(x, self.shared.column_mut(0));
    }
}

impl EmissionScorer<DiscreteBelief> for BlockEmissionScorer {
    fn load(&mut self, step_block: &StepBlock) -> f64 {
        self.score(&step_block.x);
        for state in (0..self.states).filter(|_| !step_block.is_full) {
            let rows = self.scores.column_mut(state).iter_mut().zip(step_block.weights.iter());
            rows.for_each(|(score, &weight)| *score = if weight > 0.0 { *score } else { 0.0 });
        }
        let weight = step_block.weights.iter().find(|&&weight| weight > 0.0);
        weight
            .map_or(0.0, |weight| weighted_sum(self.shared.column(0), &step_block.weights) / weight)
    }

    #[inline]
    fn update(
        &mut self,
        _: Step<'_>,
        belief: &mut DiscreteBelief,
        _: &StepBlock,
        rows: Range<usize>,
    ) -> Result<f64> {
        let (scores, stride) = self.scores.values();
        Ok(match rows.len() {
            1 => belief.update_single_lane(|state| scores[state * stride + rows.start]),
            _ => belief.update_with_scores((&scores[rows.start..], stride)),
        })
    }
}

/// The emission of any kernel, on rows of `width` columns that it validates itself.
#[derive(Clone)]
pub(crate) struct KernelEmission {
    pub create_kernel: Arc<dyn Fn() -> Box<dyn Kernel<f64>> + Send + Sync>,
    pub state_count: usize,
    pub width: usize,
}

impl KernelEmission {
    pub(super) fn create_scorer(&self) -> BlockEmissionScorer {
        BlockEmissionScorer::new((self.create_kernel)(), self.state_count, Vec::new())
    }
}

impl Emission<DiscreteBelief> for KernelEmission {
    fn width(&self) -> usize {
        self.width
    }

    fn list_missing_groups(&self) -> Vec<usize> {
        vec![1; self.width]
    }

    fn update(&self, _: Step<'_>, belief: &mut DiscreteBelief, x: &[f64]) -> Result<f64> {
        let scores = self.create_scorer().score_row(x);
        Ok(belief.update_single_lane(|state| scores[state]))
    }

    fn supports_batches(&self) -> bool {
        true
    }

    fn observer(&self, _: bool) -> impl EmissionScorer<DiscreteBelief> {
        self.create_scorer()
    }
}
