//! The backward pass of a finite chain:
//!
//! `p(zₜ = i | all data) = p(zₜ = i | x₀..xₜ) Σⱼ Aᵢⱼ p(zₜ₊₁ = j | all data) / p(zₜ₊₁ = j | x₀..xₜ)`.

use super::belief::{
    decode_log_probability, decode_probability, padded_len, read_lane, write_lane,
};
use super::chain::apply_transition;
use super::paths::DiscreteBackwardSampler;
use super::{DiscreteBelief, MarkovChain};
use crate::Result;
use crate::filtering::history::StepRecord;
use crate::filtering::recursion::for_each_lane;
use crate::filtering::{BackwardRecursion, BatchedBelief, Smoothable};
use crate::numeric::special::normalize_logs;
use crate::numeric::{Buffer, SeededRng};
use crate::simd::elementwise;
use crate::simd::panel::AlignedBuffer;
use crate::simd::prefetch::PrefetchRange;
use crate::simd::states::{UNDERFLOW_THRESHOLD, divide, normalize, write_thresholded};

/// The smoothed probabilities at one step. Those below `MIN_LINEAR_PROBABILITY` are flushed to zero,
/// which does not affect the rest of the pass.
pub(crate) struct DiscreteSmootherState<'a> {
    chain: &'a MarkovChain,
    lanes: usize,
    smoothed: AlignedBuffer,
    next_smoothed: AlignedBuffer,
    predicted: AlignedBuffer,
    /// The posterior probability of the transition `i → j` is `filtered[i] Aᵢⱼ ratios[j]`, plus any that
    /// `underflow_terms` lists.
    pub filtered: AlignedBuffer,
    pub ratios: AlignedBuffer,
    pub underflow_terms: Vec<TransitionTerm>,
}

/// The posterior probability of a transition, where it had to be computed in logarithms.
pub(crate) struct TransitionTerm {
    pub from: usize,
    pub to: usize,
    pub lane: usize,
    pub probability: f64,
}

impl<'a> DiscreteSmootherState<'a> {
    pub fn new(chain: &'a MarkovChain, lanes: usize) -> Self {
        let zeros = || AlignedBuffer::zeros(padded_len(chain.states(), lanes));
        let (next_smoothed, predicted, filtered, ratios) = (zeros(), zeros(), zeros(), zeros());
        let mut smoothed = zeros();
        smoothed[..chain.states() * lanes].fill(1.0);
        Self {
            chain,
            lanes,
            smoothed,
            next_smoothed,
            predicted,
            filtered,
            ratios,
            underflow_terms: Vec::new(),
        }
    }

    /// Adds to `smoothed`, in log space, the terms of the next states whose predicted probability underflows.
    /// `values` is the encoded filtered belief.
    #[cold]
    fn recompute_in_log_space(&mut self, values: &[f64]) {
        let (k, lanes) = (self.chain.states(), self.lanes);
        for (to, lane) in (0..k).flat_map(|to| (0..lanes).map(move |lane| (to, lane))) {
            let next_smoothed = self.next_smoothed[to * lanes + lane];
            if next_smoothed == 0.0 || self.predicted[to * lanes + lane] >= UNDERFLOW_THRESHOLD {
                continue;
            }
            let log_values: Buffer =
                read_lane(values, (k, lanes), lane).map(decode_log_probability).collect();
            let mut log_conditionals: Buffer =
                self.chain.list_incoming_log_probabilities(&log_values, to).collect();
            if normalize_logs(&mut log_conditionals).is_finite() {
                for (&from, log_conditional) in
                    self.chain.predecessors[to].iter().zip(log_conditionals)
                {
                    self.smoothed[from * lanes + lane] += next_smoothed * log_conditional.exp();
                    self.underflow_terms.push(TransitionTerm {
                        from,
                        to,
                        lane,
                        probability: next_smoothed * log_conditional.exp(),
                    });
                }
            }
        }
    }
}

impl BatchedBelief for DiscreteSmootherState<'_> {
    fn lane(&self, lane: usize) -> Vec<f64> {
        read_lane(&self.smoothed, (self.chain.states(), self.lanes), lane).collect()
    }

    fn set_lane(&mut self, lane: usize, values: &[f64]) {
        write_lane(&mut self.smoothed, self.lanes, lane, values.iter().copied());
    }

    fn agree(&self, a: &[f64], b: &[f64]) -> bool {
        a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-13)
    }
}

impl BackwardRecursion for DiscreteSmootherState<'_> {
    #[inline]
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        let (k, lanes, len) = (self.chain.states(), self.lanes, self.filtered.len());
        let (values, prefetch_range) =
            (&record.per_step[..len], PrefetchRange::over(record.earlier[0]).defer_if_long());
        std::mem::swap(&mut self.smoothed, &mut self.next_smoothed);
        for_each_lane(ends)
            .for_each(|lane| write_lane(&mut self.next_smoothed, lanes, lane, (0..k).map(|_| 0.0)));
        write_thresholded(values, &mut self.filtered);
        let stored_prediction = record.later.get(len..2 * len);
        if stored_prediction.is_none() {
            apply_transition(
                &self.chain.forward,
                (&self.filtered, lanes),
                &mut self.predicted,
                &prefetch_range,
            );
        }
        let has_underflow = divide(
            &self.next_smoothed,
            stored_prediction.unwrap_or(&self.predicted),
            &mut self.ratios,
        );
        apply_transition(
            &self.chain.backward,
            (&self.ratios, lanes),
            &mut self.smoothed,
            &prefetch_range,
        );
        elementwise::multiply(&self.filtered, &mut self.smoothed);
        self.underflow_terms.clear();
        if has_underflow {
            stored_prediction
                .into_iter()
                .for_each(|stored_prediction| self.predicted.copy_from_slice(stored_prediction));
            self.recompute_in_log_space(values);
        }
        for lane in for_each_lane(ends) {
            write_lane(
                &mut self.smoothed,
                lanes,
                lane,
                read_lane(values, (k, lanes), lane).map(decode_probability),
            );
        }
        normalize(&mut self.smoothed, lanes);
        Ok(())
    }

    #[inline]
    fn summary(&self) -> &[f64] {
        &self.smoothed
    }
}

impl Smoothable<DiscreteBelief> for MarkovChain {
    fn smoother(&self, _: &DiscreteBelief, lanes: usize) -> impl BackwardRecursion {
        DiscreteSmootherState::new(self, lanes)
    }

    fn sampler(&self, _: &DiscreteBelief, rng: SeededRng) -> impl BackwardRecursion {
        DiscreteBackwardSampler { chain: self, state: [0.0], rng, probabilities: Vec::new() }
    }
}
