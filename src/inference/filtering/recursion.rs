//! The traits that the passes over a whole series need from a model, beyond one step of the filter.

use super::history::{History, StepRecord};
use super::interleaved::StepBlock;
use super::{Dynamics, Emission, Step};
use crate::Result;
use crate::numeric::SeededRng;

/// A belief that can hold a batch of beliefs, one in each SIMD lane.
///
/// A long series is then cut into segments that are filtered side by side. A belief of your own
/// needs only `impl BatchedBelief for Yours {}`, which keeps it to one lane.
pub trait BatchedBelief {
    /// The number of lanes to use for a series of this many rows.
    fn select_lane_count(&self, _rows: usize) -> usize {
        1
    }

    /// Replicates the belief into this many lanes.
    fn widen(&mut self, _lanes: usize) {}

    /// The parameters of one lane.
    fn lane(&self, _lane: usize) -> Vec<f64> {
        Vec::new()
    }

    /// Overwrites one lane with parameters that [`lane`](Self::lane) returned.
    fn set_lane(&mut self, _lane: usize, _values: &[f64]) {}

    /// Whether two lanes' values differ only by rounding.
    fn agree(&self, a: &[f64], b: &[f64]) -> bool {
        a == b
    }
}

/// The indices of the set bits in the mask `lanes`.
pub(crate) fn for_each_lane(mut lanes: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize)?;
        lanes &= lanes - 1;
        Some(lane)
    })
}

/// An emission with its working memory.
pub trait EmissionScorer<B> {
    /// Does the work that a block's steps share, and returns any log-density that `update` omits.
    fn load(&mut self, _block: &StepBlock) -> f64 {
        0.0
    }

    /// [`Emission::update`] by the block's `rows`, one for each lane.
    fn update(
        &mut self,
        step: Step<'_>,
        belief: &mut B,
        step_block: &StepBlock,
        rows: std::ops::Range<usize>,
    ) -> Result<f64>;
}

pub(super) struct RowwiseScorer<'a, E: ?Sized> {
    emission: &'a E,
    x: Vec<f64>,
}

impl<'a, E: ?Sized> RowwiseScorer<'a, E> {
    pub fn new(emission: &'a E) -> Self {
        Self { emission, x: Vec::new() }
    }
}

impl<B, E: Emission<B> + ?Sized> EmissionScorer<B> for RowwiseScorer<'_, E> {
    #[inline]
    fn update(
        &mut self,
        step: Step<'_>,
        belief: &mut B,
        step_block: &StepBlock,
        rows: std::ops::Range<usize>,
    ) -> Result<f64> {
        let weights = &step_block.weights[rows.clone()];
        if weights == [0.0] {
            return Ok(0.0);
        }
        let lanes = rows.len();
        self.x.resize(step_block.x.width() * lanes, 0.0);
        for j in 0..step_block.x.width() {
            let values = step_block.x.column(j)[rows.clone()].iter().zip(weights);
            for (out, (&x, &weight)) in self.x[j * lanes..].iter_mut().zip(values) {
                *out = if weight > 0.0 { x } else { f64::NAN };
            }
        }
        self.emission.update(step, belief, &self.x)
    }
}

/// A belief that can record its forward pass for a backward pass.
#[diagnostic::on_unimplemented(message = "a `{Self}` can be filtered, but not smoothed")]
pub trait ForwardCache {
    /// Enables storing the values that `record` needs. Called before the forward pass.
    fn store_forward_pass(&mut self) {}

    /// Rejects a history of `step_count` steps that would be too large.
    fn require_history_size(&self, _step_count: usize) -> Result<()> {
        Ok(())
    }

    /// Appends the current step to `history`. `ends` is the bit mask of the lanes in which a sequence ends there.
    fn record(&mut self, history: &mut History, ends: u32);
}

/// The state of a backward pass, which moves from each step to the previous one.
pub trait BackwardRecursion: BatchedBelief {
    /// Moves to the step of `record`. `ends` is the bit mask of the lanes in which a sequence ends there.
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()>;

    /// The result at that step, with value `j` of lane `l` at `j * lanes + l`.
    fn summary(&self) -> &[f64];
}

/// Dynamics that can be followed backwards, for smoothing and for drawing whole paths.
#[diagnostic::on_unimplemented(
    message = "a `{B}` under `{Self}` can be filtered, but not smoothed",
    note = "smoothing needs a `DiscreteBelief`, a `NormalBelief`, or `Particles` whose dynamics are a `ConditionalDensity`"
)]
pub trait Smoothable<B: ForwardCache>: Dynamics<B> {
    /// Creates the smoothing recursion, whose summaries have the layout of the belief's.
    #[doc(hidden)]
    fn smoother(&self, initial: &B, lanes: usize) -> impl BackwardRecursion;

    /// Creates the single-lane backward sampler, whose summaries are sampled states.
    #[doc(hidden)]
    fn sampler(&self, initial: &B, rng: SeededRng) -> impl BackwardRecursion;
}
