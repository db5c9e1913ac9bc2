//! The filter's step, and the forward and backward passes over an interleaved sequence.
//!
//! With several lanes, a segment needs the final belief of the previous segment. A filter's dependence on its
//! initial belief decays, so a short warm-up over the end of each segment gives an estimate. The estimates are
//! accepted only if the full pass then ends every segment at its estimate, to rounding error.

use std::ops::Range;

use super::history::{History, StepRecord};
use super::recursion::{EmissionScorer, ForwardCache, for_each_lane};
use super::{
    BackwardRecursion, BatchedBelief, Dynamics, Emission, InterleavedSequence, StateBelief,
    StateSpace, Step,
};
use crate::error::in_range;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, PartialEq)]
enum PassDirection {
    Forward,
    Backward,
}

/// Runs `pass` over all the steps, with each lane of `state` beginning where the adjacent lane ends.
/// `pass` may be called several times, first on a warm-up range. Fails if the boundaries do not agree.
fn run_segments<S: BatchedBelief, R>(
    sequence: &InterleavedSequence<'_>,
    direction: PassDirection,
    state: &mut S,
    mut pass: impl FnMut(&mut S, Range<usize>) -> Result<R>,
) -> Result<R> {
    const MAX_ATTEMPT_COUNT: usize = 2;
    let (steps, steps_per_block) = (sequence.steps, sequence.steps_per_block());
    if sequence.lanes == 1 || sequence.edges[0][0].count_ones() as usize == sequence.lanes {
        return pass(state, 0..steps);
    }
    let warm_up_len = (3 * steps.isqrt()).max(48);
    let (warm_up, source_lanes, shift) = match direction {
        PassDirection::Forward => (
            steps.saturating_sub(warm_up_len) / steps_per_block * steps_per_block..steps,
            0..sequence.lanes - 1,
            1,
        ),
        PassDirection::Backward => {
            (0..warm_up_len.next_multiple_of(steps_per_block).min(steps), 1..sequence.lanes, -1)
        }
    };
    pass(state, warm_up)?;
    for _ in 0..MAX_ATTEMPT_COUNT {
        let guesses: Vec<_> = source_lanes.clone().map(|lane| (lane, state.lane(lane))).collect();
        guesses
            .iter()
            .for_each(|(lane, guess)| state.set_lane(lane.wrapping_add_signed(shift), guess));
        let result = pass(state, 0..steps)?;
        if guesses.iter().all(|(lane, guess)| state.agree(guess, &state.lane(*lane))) {
            return Ok(result);
        }
    }
    Err(Error::new(ErrorKind::Unsupported, "the filter does not forget its start"))
}

/// One filter step: predicts, or resets to `restart` in the lanes of the bit mask `starts`, and then calls
/// `update`. Returns the log-evidence from `update`.
#[inline]
pub(super) fn advance<B: BatchedBelief + Clone>(
    dynamics: &impl Dynamics<B>,
    (step, starts): (Step<'_>, u32),
    belief: &mut B,
    restart: InitialBelief<'_, B>,
    update: impl FnOnce(&mut B) -> Result<f64>,
) -> Result<f64> {
    match restart {
        InitialBelief::Whole(initial) if starts != 0 => belief.clone_from(initial),
        InitialBelief::Whole(_) => dynamics.predict(step, belief)?,
        InitialBelief::Lanes(initial) => {
            dynamics.predict(step, belief)?;
            for_each_lane(starts).for_each(|lane| belief.set_lane(lane, initial));
        }
    }
    let evidence = update(belief)?;
    if evidence.is_finite() { Ok(evidence) } else { Err(Error::impossible()) }
}

impl<B: StateBelief, D: Dynamics<B>, E: Emission<B>> StateSpace<B, D, E> {
    pub(crate) fn select_lane_count(&self, rows: usize) -> usize {
        let supports_batches = self.dynamics.supports_batches() && self.emission.supports_batches();
        if supports_batches { self.initial.select_lane_count(rows) } else { 1 }
    }

    /// Filters `sequence` from `initial`, and returns its log-likelihood. `visit(step, belief)` is called after
    /// each update. A step may be visited more than once, and only its last visit is valid.
    pub(super) fn forward(
        &self,
        sequence: &InterleavedSequence<'_>,
        initial: &B,
        mut visit: impl FnMut(usize, &mut B),
    ) -> Result<f64> {
        let (mut belief, values) = (initial.clone(), initial.lane(0));
        let restart = if sequence.lanes == 1 {
            InitialBelief::Whole(initial)
        } else {
            InitialBelief::Lanes(&values)
        };
        belief.widen(sequence.lanes);
        let mut scorer = self.emission.observer(sequence.has_missing());
        let total = run_segments(sequence, PassDirection::Forward, &mut belief, |belief, steps| {
            let mut total = 0.0;
            sequence.for_each_block(steps.start, |step_block| {
                let mut evidence = scorer.load(step_block);
                for step_index in step_block.steps.clone() {
                    let (step, rows) =
                        (sequence.step(step_index), step_block.rows(step_index, sequence.lanes));
                    let update = |belief: &mut B| scorer.update(step, belief, step_block, rows);
                    evidence += advance(
                        &self.dynamics,
                        (step, sequence.edges[step_index][0]),
                        belief,
                        restart,
                        update,
                    )
                    .map_err(|error| error.at_row(step.index))?;
                    visit(step_index, belief);
                    sequence.prefetch_step(step_index + sequence.steps_per_block());
                }
                total += evidence;
                Ok(())
            })?;
            Ok(total)
        });
        in_range("the log-likelihood", total?)
    }

    /// Filters an interleaved sequence, and returns its history and log-likelihood.
    pub(crate) fn store_forward_pass(
        &self,
        sequence: &InterleavedSequence<'_>,
        initial: &B,
    ) -> Result<(History, f64)>
    where
        B: ForwardCache,
    {
        initial.require_history_size(sequence.steps)?;
        let (mut initial, mut history) = (initial.clone(), History::default());
        initial.store_forward_pass();
        let mut has_begun = false;
        let log_likelihood = self.forward(sequence, &initial, |step, belief| {
            if step == 0 {
                history.restart(sequence.steps);
                has_begun = true;
            }
            if has_begun {
                belief.record(&mut history, sequence.edges[step][1]);
            }
        })?;
        Ok((history, log_likelihood))
    }
}

/// The belief at the start of a sequence.
pub(super) enum InitialBelief<'a, B> {
    /// For a single lane: the belief itself.
    Whole(&'a B),
    /// For several lanes: the values to pass to `set_lane`.
    Lanes(&'a [f64]),
}

impl<B> Clone for InitialBelief<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for InitialBelief<'_, B> {}

/// Runs `recursion` backwards over `history`. `visit(result, recursion, step)` accumulates into a result
/// from `create_result`, which is created again if the pass is repeated.
pub(crate) fn backward<M: BackwardRecursion, R>(
    (sequence, history): (&InterleavedSequence<'_>, &History),
    mut recursion: M,
    create_result: impl Fn() -> R,
    mut visit: impl FnMut(&mut R, &M, usize),
) -> Result<R> {
    run_segments(sequence, PassDirection::Backward, &mut recursion, |recursion, steps| {
        let (mut result, is_full_pass) = (create_result(), steps.len() == sequence.steps);
        for step_index in steps.rev() {
            let input = sequence.step(step_index).input;
            let record = StepRecord { input, ..history.get_record(step_index) };
            (recursion.step_back(record, sequence.edges[step_index][1]))
                .map_err(|error| error.at_row(sequence.row(0, step_index)))?;
            if is_full_pass {
                visit(&mut result, recursion, step_index);
            }
        }
        Ok(result)
    })
}
