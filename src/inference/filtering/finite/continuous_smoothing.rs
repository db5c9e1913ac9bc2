//! The backward passes of a finite chain in continuous time.

use rand::RngExt;

use super::belief::{decode_log_probability, decode_probability, read_lane, write_lane};
use super::{ContinuousChain, DiscreteBelief};
use crate::Result;
use crate::filtering::history::StepRecord;
use crate::filtering::recursion::for_each_lane;
use crate::filtering::{BackwardRecursion, BatchedBelief, Smoothable};
use crate::numeric::SeededRng;
use crate::numeric::special::{normalize_logs, sample_index};

/// The posterior of a step's state, and of the path from there to the next step.
pub(crate) struct ContinuousSmoother<'a> {
    chain: &'a ContinuousChain,
    lanes: usize,
    /// The smoothed probabilities, the expected count of each transition, and each rate times the expected time in
    /// its source state.
    summary: Vec<f64>,
    /// The inputs of the next step, which describe that interval. They are zero where a sequence ends.
    pub next_input: Vec<f64>,
    input: Vec<f64>,
    next_smoothed: Vec<f64>,
}

impl<'a> ContinuousSmoother<'a> {
    pub fn new(chain: &'a ContinuousChain, lanes: usize) -> Self {
        let (k, input) = (chain.states(), vec![0.0; chain.input_count * lanes]);
        let summary = vec![1.0 / k as f64; (k + 2 * chain.transitions.len()) * lanes];
        let (next_input, next_smoothed) = (input.clone(), vec![0.0; k * lanes]);
        Self { chain, lanes, summary, next_input, input, next_smoothed }
    }
}

impl BatchedBelief for ContinuousSmoother<'_> {
    fn lane(&self, lane: usize) -> Vec<f64> {
        let input = read_lane(&self.input, (self.chain.input_count, self.lanes), lane);
        read_lane(&self.summary, (self.chain.states(), self.lanes), lane).chain(input).collect()
    }

    fn set_lane(&mut self, lane: usize, values: &[f64]) {
        let (smoothed, input) = values.split_at(self.chain.states());
        write_lane(&mut self.summary, self.lanes, lane, smoothed.iter().copied());
        write_lane(&mut self.input, self.lanes, lane, input.iter().copied());
    }

    fn agree(&self, a: &[f64], b: &[f64]) -> bool {
        a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-13)
    }
}

impl BackwardRecursion for ContinuousSmoother<'_> {
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        let (k, lanes) = (self.chain.states(), self.lanes);
        std::mem::swap(&mut self.input, &mut self.next_input);
        self.input.copy_from_slice(&record.input[..self.next_input.len()]);
        self.next_smoothed.copy_from_slice(&self.summary[..k * lanes]);
        // The last step of a sequence is followed by an interval of length zero, with no observation.
        for lane in for_each_lane(ends) {
            let filtered = read_lane(record.per_step, (k, lanes), lane).map(decode_probability);
            write_lane(&mut self.next_smoothed, lanes, lane, filtered);
            write_lane(&mut self.next_input, lanes, lane, (0..self.chain.input_count).map(|_| 0.0));
        }
        let (input, smoothed) = ((&self.next_input[..], lanes), Some(&self.next_smoothed[..]));
        self.chain.propagate(input, record.per_step, smoothed, &mut self.summary)
    }

    fn summary(&self) -> &[f64] {
        &self.summary
    }
}

/// Draws each state given the next.
struct ContinuousBackwardSampler<'a> {
    chain: &'a ContinuousChain,
    state: [f64; 1],
    next_input: Vec<f64>,
    rng: SeededRng,
}

impl BatchedBelief for ContinuousBackwardSampler<'_> {}

impl BackwardRecursion for ContinuousBackwardSampler<'_> {
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        let filtered = &record.per_step[..self.chain.states()];
        let mut weights = Vec::from_iter(filtered.iter().copied().map(decode_log_probability));
        if ends == 0 {
            self.chain.visit_rows(&self.next_input, 1, |from, row| {
                weights[from] += decode_log_probability(row[self.state[0] as usize]);
            })?;
        }
        normalize_logs(&mut weights);
        weights.iter_mut().for_each(|weight| *weight = weight.exp());
        self.state[0] = sample_index(&weights, self.rng.random()) as f64;
        record.input.clone_into(&mut self.next_input);
        Ok(())
    }

    fn summary(&self) -> &[f64] {
        &self.state
    }
}

impl Smoothable<DiscreteBelief> for ContinuousChain {
    fn smoother(&self, _: &DiscreteBelief, lanes: usize) -> impl BackwardRecursion {
        ContinuousSmoother::new(self, lanes)
    }

    fn sampler(&self, _: &DiscreteBelief, rng: SeededRng) -> impl BackwardRecursion {
        ContinuousBackwardSampler { chain: self, state: [0.0], next_input: Vec::new(), rng }
    }
}
