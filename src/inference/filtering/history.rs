//! The records that a forward pass stores for the backward pass.

use crate::simd::panel::LINE;
use crate::simd::prefetch::{PrefetchRange, fetch};

/// A record for each step: its own values, values that consecutive steps may share, and Viterbi backpointers.
#[derive(Default)]
pub struct History {
    per_step: Arena,
    shared: Arena,
    per_step_len: usize,
    steps: usize,
    /// The start and end of each step's part of `shared`. Empty if nothing is shared.
    shared_ranges: Vec<[usize; 2]>,
    choices: Vec<u16>,
    choices_len: usize,
}

/// An append-only buffer whose contents begin at index `start`, on a cache line boundary.
#[derive(Default)]
struct Arena {
    values: Vec<f64>,
    start: usize,
}

impl Arena {
    /// Clears the buffer and reserves `capacity` values. The reserved memory is not written.
    fn restart(&mut self, capacity: usize) {
        self.values.clear();
        self.values.reserve(capacity + LINE);
        self.start = self.values.as_ptr().align_offset(LINE * size_of::<f64>()).min(LINE);
        self.values.resize(self.start, 0.0);
    }
}

/// One step of a history.
#[derive(Clone, Copy)]
pub struct StepRecord<'a> {
    pub per_step: &'a [f64],
    pub shared: &'a [f64],
    pub choices: &'a [u16],
    /// The `per_step` and `shared` parts of the previous step, or of this one at step 0.
    pub earlier: [&'a [f64]; 2],
    /// The `per_step` part of the next step. Empty at the last step.
    pub later: &'a [f64],
    /// The inputs of the step, which the backward pass sets.
    pub input: &'a [f64],
}

impl History {
    /// Clears the history, for a pass of `steps` steps.
    pub fn restart(&mut self, steps: usize) {
        (self.steps, self.per_step_len) = (steps, 0);
        self.shared_ranges.clear();
        self.choices.clear();
    }

    /// Begins a step's record with the concatenated `parts`, padded to `len`, which is the same at every
    /// step. Returns the memory of the next record, for prefetching.
    #[inline]
    pub fn push(&mut self, parts: &[&[f64]], len: usize) -> PrefetchRange {
        if self.per_step_len == 0 {
            self.per_step.restart(self.steps * len);
            self.per_step_len = len;
        }
        let end = self.per_step.values.len() + len;
        parts.iter().for_each(|part| self.per_step.values.extend_from_slice(part));
        self.per_step.values.resize(end, 0.0);
        PrefetchRange::behind(&self.per_step.values[end - len..], 1, 0).begin()
    }

    /// Reuses the previous step's shared part for this step. Returns `false` if there is none.
    #[inline]
    pub fn reuse_shared(&mut self) -> bool {
        self.shared_ranges.last().copied().map(|last| self.shared_ranges.push(last)).is_some()
    }

    /// Stores and returns a new shared part, which `append` writes. `len` is an estimate of its length.
    #[inline]
    pub fn store_shared(&mut self, len: usize, append: impl FnOnce(&mut Vec<f64>)) -> &[f64] {
        const MAX_RESERVED_LENGTH: usize = 1 << 27;
        if self.shared_ranges.is_empty() {
            self.shared.restart((self.steps * len).min(MAX_RESERVED_LENGTH));
        }
        let start = self.shared.values.len();
        append(&mut self.shared.values);
        self.shared_ranges.push([start, self.shared.values.len()]);
        &self.shared.values[start..]
    }

    /// Appends `len` backpointers to the step, for the caller to write. `len` is the same at every step.
    #[inline]
    pub fn choices(&mut self, len: usize) -> &mut [u16] {
        let start = self.choices.len();
        self.choices.reserve(self.steps * len - start);
        self.choices.resize(start + len, 0);
        self.choices_len = len;
        &mut self.choices[start..]
    }

    /// The record of a step. It prefetches earlier ones, since processors do not prefetch backwards.
    #[inline(always)]
    pub fn get_record(&self, step: usize) -> StepRecord<'_> {
        const PREFETCH_DISTANCE: usize = 3;
        let per_step = |step: usize| {
            &self.per_step.values[self.per_step.start + step * self.per_step_len..]
                [..self.per_step_len]
        };
        let choices = |step: usize| &self.choices[step * self.choices_len..][..self.choices_len];
        let shared = |step: usize| match self.shared_ranges.get(step) {
            Some(&[start, end]) => &self.shared.values[start..end],
            None => &[],
        };
        let [prefetched_step, previous_step] =
            [PREFETCH_DISTANCE, 1].map(|distance| step.saturating_sub(distance));
        let (earlier, later) = (
            [per_step(previous_step), shared(previous_step)],
            if step + 1 < self.steps { per_step(step + 1) } else { &[] },
        );
        fetch(per_step(prefetched_step));
        fetch(shared(prefetched_step));
        fetch(choices(prefetched_step));
        StepRecord {
            per_step: per_step(step),
            shared: shared(step),
            choices: choices(step),
            earlier,
            later,
            input: &[],
        }
    }
}
