//! KL control of a finite chain.

use nalgebra::{DMatrix, Dim, Matrix, Storage};

use super::{require_horizon, require_step};
use crate::data::SequenceLayout;
use crate::distributions::Categorical;
use crate::error::require_count;
use crate::family::Standard;
use crate::filtering::{DiscreteBelief, MarkovChain, filter_steps};
use crate::geometry::Point;
use crate::numeric::special::normalize_logs;
use crate::{Error, ErrorKind, Result};

/// The optimal policy of a linearly solvable Markov decision process.
///
/// The controller chooses each step's transition probabilities. It pays the cost of every state that it visits, plus
/// the relative entropy of its choice from the passive chain's. The optimum is the passive chain conditioned on
/// an observation of log-likelihood `-cost` at every step.
///
/// ```
/// use goal::control::KlPolicy;
/// use goal::prelude::*;
///
/// let passive = MarkovChain::new(&matrix![0.5, 0.5; 0.5, 0.5])?;
/// let policy = KlPolicy::solve(&passive, [3.0_f64.ln(), 0.0], 10)?;
/// assert_relative_eq!(policy.compute_transition(0)?.transition()[(0, 1)], 0.75, epsilon = 1e-12);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "LMDP")]
pub struct KlPolicy {
    pub(super) passive: MarkovChain,
    /// The cost-to-go, with a row for each state and a column for each step.
    pub(super) values: DMatrix<f64>,
}

/// Rejects a `cost` that is neither infinity nor of magnitude at most `limit`.
pub(super) fn require_cost(cost: f64, limit: f64) -> Result<()> {
    let expected = format_args!("infinity, or of magnitude at most {limit:e}");
    Error::require(cost.abs() <= limit || cost == f64::INFINITY, "a cost", cost, expected)
}

impl KlPolicy {
    /// The policy for `horizon` transitions, in which state `i` costs `costs[i]` at each of the `horizon + 1` steps.
    /// A cost of infinity forbids a state.
    pub fn solve(passive: &MarkovChain, costs: impl AsRef<[f64]>, horizon: usize) -> Result<Self> {
        let costs = costs.as_ref();
        require_count("costs, one for each state", passive.states(), costs.len())?;
        Self::run_backward_pass(passive, horizon, &|_, state| costs[state])
    }

    /// Like [`solve`](Self::solve), with a row of `costs` for each step. The last row is the terminal cost.
    pub fn solve_varying<R: Dim, C: Dim>(
        passive: &MarkovChain,
        costs: &Matrix<f64, R, C, impl Storage<f64, R, C>>,
    ) -> Result<Self> {
        require_count("columns of costs, one for each state", passive.states(), costs.ncols())?;
        let horizon = costs.nrows().saturating_sub(1);
        Self::run_backward_pass(passive, horizon, &|step, state| costs[(step, state)])
    }

    /// Filters the transposed chain from the last step to the first. Its unnormalized belief is `exp(-cost-to-go)`.
    fn run_backward_pass(
        passive: &MarkovChain,
        horizon: usize,
        get_cost: &dyn Fn(usize, usize) -> f64,
    ) -> Result<Self> {
        let state_count = passive.states();
        require_horizon(horizon, state_count)?;
        for (step, state) in (0..=horizon).flat_map(|t| (0..state_count).map(move |i| (t, i))) {
            require_cost(get_cost(step, state), 1e100)
                .map_err(|error| error.at_row(step).at_column(state))?;
        }
        let transposed = DMatrix::from_row_slice(state_count, state_count, passive.log_values());
        let transposed = MarkovChain::of_log_probabilities(transposed.as_slice());
        let mut log_scale = (state_count as f64).ln();
        let uniform = DiscreteBelief::of_log_probabilities(&vec![-log_scale; state_count]);
        let mut values = DMatrix::zeros(state_count, horizon + 1);
        let (sequence, layout) = (0..horizon + 1, SequenceLayout::of(vec![horizon + 1]));
        let sequences = (std::slice::from_ref(&sequence), &layout);
        filter_steps(&uniform, &transposed, sequences, |index, _, belief| {
            let step = horizon - index;
            let log_evidence = belief.update_single_lane(|state| -get_cost(step, state));
            if !log_evidence.is_finite() {
                let reason = "every path from this step has an infinite cost";
                return Err(Error::new(ErrorKind::InvalidParameter, reason));
            }
            log_scale += log_evidence;
            (values.column_mut(step).iter_mut().zip(belief.log_values()))
                .for_each(|(value, log_probability)| *value = -log_probability - log_scale);
            Ok(log_evidence)
        })
        .map_err(|error| error.map_row(|index| horizon - index))?;
        Ok(Self { passive: passive.clone(), values })
    }

    /// The number of transitions.
    pub fn horizon(&self) -> usize {
        self.values.ncols() - 1
    }

    /// The least expected cost from each step on, with a row for each step and a column for each state. It includes
    /// that step's cost, and is infinite where a forbidden state cannot be avoided.
    #[doc(alias = "value_function")]
    pub fn costs_to_go(&self) -> DMatrix<f64> {
        self.values.transpose()
    }

    /// The distribution of the state that follows `state` at `step`. If the cost of every successor is infinite, it
    /// is the passive one.
    pub fn compute_next_distribution(
        &self,
        step: usize,
        state: usize,
    ) -> Result<Point<Standard, Categorical>> {
        let state_count = self.passive.states();
        require_step(step, self.horizon())?;
        let expected = format_args!("below {state_count}");
        Error::require(state < state_count, "the state", state, expected)?;
        let log_probabilities = self.compute_log_probabilities(step, state);
        Ok(Point::new_unchecked(Categorical::new(state_count), log_probabilities[..].into()))
    }

    /// The controlled chain from `step` to the next, which [`Filter::step_by`](crate::filtering::Filter::step_by) takes.
    pub fn compute_transition(&self, step: usize) -> Result<MarkovChain> {
        require_step(step, self.horizon())?;
        let rows = (0..self.passive.states()).flat_map(|i| self.compute_log_probabilities(step, i));
        Ok(MarkovChain::of_log_probabilities(&rows.collect::<Vec<_>>()))
    }

    fn compute_log_probabilities(&self, step: usize, state: usize) -> Vec<f64> {
        let state_count = self.passive.states();
        let passive = &self.passive.log_values()[state * state_count..][..state_count];
        let next_values = self.values.column(step + 1);
        let mut controlled: Vec<f64> =
            passive.iter().zip(&next_values).map(|(log, value)| log - value).collect();
        if normalize_logs(&mut controlled).is_finite() { controlled } else { passive.to_vec() }
    }
}
