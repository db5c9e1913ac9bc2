//! Backward passes that give a state path of a finite chain: Viterbi backtracking and posterior sampling.

use rand::RngExt;

use super::belief::decode_log_probability;
use super::{DiscreteBelief, MarkovChain};
use crate::Result;
use crate::data::Observations;
use crate::filtering::history::StepRecord;
use crate::filtering::recursion::for_each_lane;
use crate::filtering::{
    BackwardRecursion, BatchedBelief, Dynamics, Emission, SequenceDataset, StateSpace,
};
use crate::numeric::SeededRng;
use crate::numeric::special::sample_index;

/// Draws each state given the next.
pub(super) struct DiscreteBackwardSampler<'a> {
    pub chain: &'a MarkovChain,
    pub state: [f64; 1],
    pub rng: SeededRng,
    pub probabilities: Vec<f64>,
}

impl BatchedBelief for DiscreteBackwardSampler<'_> {}

impl BackwardRecursion for DiscreteBackwardSampler<'_> {
    fn step_back(
        &mut self,
        StepRecord { per_step: values, .. }: StepRecord<'_>,
        ends: u32,
    ) -> Result<()> {
        let to = self.state[0] as usize;
        let log_transition =
            |from: usize| if ends == 0 { self.chain.log_transition(from, to) } else { 0.0 };
        self.probabilities.clear();
        self.probabilities.extend(
            (0..self.chain.states())
                .map(|from| decode_log_probability(values[from]) + log_transition(from)),
        );
        let max_log =
            self.probabilities.iter().fold(f64::NEG_INFINITY, |max_log, &log| max_log.max(log));
        self.probabilities.iter_mut().for_each(|log| *log = (*log - max_log).exp());
        self.state[0] = sample_index(&self.probabilities, self.rng.random()) as f64;
        Ok(())
    }

    fn summary(&self) -> &[f64] {
        &self.state
    }
}

/// Follows the backpointers of a max-product belief, in each lane.
struct ViterbiBacktracker {
    states: Vec<f64>,
    previous_states: Vec<u16>,
}

impl BatchedBelief for ViterbiBacktracker {
    fn lane(&self, lane: usize) -> Vec<f64> {
        vec![self.previous_states[lane].into()]
    }

    fn set_lane(&mut self, lane: usize, values: &[f64]) {
        self.previous_states[lane] = values[0] as u16;
    }
}

impl BackwardRecursion for ViterbiBacktracker {
    #[inline]
    fn step_back(&mut self, StepRecord { choices, .. }: StepRecord<'_>, ends: u32) -> Result<()> {
        let lanes = self.states.len();
        for_each_lane(ends)
            .for_each(|lane| self.previous_states[lane] = choices[choices.len() - lanes + lane]);
        for (lane, (state, previous_states)) in
            self.states.iter_mut().zip(&mut self.previous_states).enumerate()
        {
            (*state, *previous_states) =
                ((*previous_states).into(), choices[usize::from(*previous_states) * lanes + lane]);
        }
        Ok(())
    }

    #[inline]
    fn summary(&self) -> &[f64] {
        &self.states
    }
}

/// The likeliest sequence of states.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BestPath {
    /// The state at each step.
    pub states: Vec<usize>,
    /// The log-density of that path and the observations together.
    pub log_joint: f64,
}

impl<E: Emission<DiscreteBelief>> StateSpace<DiscreteBelief, MarkovChain, E> {
    /// The likeliest path through each sequence. It is the filter with a maximum in place of the sum.
    #[doc(alias = "decode", alias = "predict")]
    pub fn viterbi(&self, data: &(impl Observations + ?Sized)) -> Result<BestPath> {
        self.find_best_path(&self.bind(data)?)
    }
}

impl<D: Dynamics<DiscreteBelief>, E: Emission<DiscreteBelief>> StateSpace<DiscreteBelief, D, E> {
    pub(crate) fn find_best_path(&self, series: &SequenceDataset<'_>) -> Result<BestPath> {
        let backtracker = |lanes| ViterbiBacktracker {
            states: vec![0.0; lanes],
            previous_states: vec![0; lanes],
        };
        let (initial, max_log) = self.initial.to_max_product();
        let (states, log_joint) = self.smooth_by(series, (&initial, 1), backtracker)?;
        Ok(BestPath { states, log_joint: log_joint + max_log * series.sequences() as f64 })
    }
}
