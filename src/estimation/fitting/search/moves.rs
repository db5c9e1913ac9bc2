//! Local search from an optimum, by the moves that the model proposes, such as split-merge.

use super::effort::SURPLUS_BUDGET;
use super::{RestartState, Search};
use crate::Result;
use crate::family::{MoveEffort, StartPolicy};
use crate::numeric::Real;

/// The fixed cost of proposing moves, in operations for each component.
const PROPOSAL_COST_PER_STATE: f64 = 4e5;

impl<T: Real> Search<'_, '_, T> {
    /// Applies moves to `candidate` while they increase its score, and returns the last optimum.
    pub(super) fn improve(&mut self, mut candidate: RestartState) -> Result<RestartState> {
        let (strategy, problem) = (self.strategy, self.multistart.problem);
        let coordinate_count = candidate.run.point().len();
        for _ in 0..2 * strategy.state_count() + 4 {
            let margin = candidate.score() - self.best_score();
            let matches_best = margin.abs() <= self.get_resolution(&candidate);
            if matches_best
                || self.policy == StartPolicy::Single
                || self.multistart.monitor.is_cancelled()
            {
                break;
            }
            let is_best = margin > 0.0;
            let is_same = |other: &RestartState| {
                (other.score() - candidate.score()).abs() <= self.get_resolution(other)
            };
            let is_new_close_optimum =
                self.is_close(&candidate) && !self.candidates.iter().any(is_same);
            let count_moves_in_budget = |search: &Self, has_surplus_component| {
                let budget = search.get_remaining_budget(coordinate_count, has_surplus_component);
                let count = (budget / (30 * problem.step_cost()) as f64).ceil() as usize;
                count.min(search.max_speculative_count)
            };
            self.proposal_count += 1;
            let seed = self.seed ^ (self.proposal_count << 32);
            let effort = match count_moves_in_budget(self, false) {
                _ if !(is_best || is_new_close_optimum) || self.is_subproblem => {
                    MoveEffort::Minimal
                }
                count if 30.0 * (problem.step_cost() as f64) < SURPLUS_BUDGET => {
                    MoveEffort::Exhaustive(count)
                }
                count => MoveEffort::Plausible(count),
            };
            let p = candidate.run.point();
            let mut proposals = self
                .multistart
                .run_task(64, || strategy.propose_moves(p, problem.data(), seed, effort))?;
            self.multistart.cost += 6.0 * problem.step_cost() as f64
                + PROPOSAL_COST_PER_STATE * strategy.state_count() as f64;
            if is_best {
                self.has_surplus_component = proposals.has_surplus_component;
                self.is_decisive = proposals.is_decisive;
            }
            let mut improved = self.try_moves(&candidate, proposals.significant)?;
            let (is_cheap, mut attempt_count) = (matches!(effort, MoveEffort::Exhaustive(_)), 0);
            while improved.is_none() && !proposals.speculative.is_empty() {
                let count = count_moves_in_budget(self, proposals.has_surplus_component)
                    .min(1 + usize::from(is_cheap));
                attempt_count += 1;
                if count == 0 || !is_cheap && proposals.has_surplus_component && attempt_count > 3 {
                    break;
                }
                let starts =
                    proposals.speculative.drain(..count.min(proposals.speculative.len())).collect();
                improved = self.try_moves(&candidate, starts)?;
            }
            let Some(improved) = improved else { break };
            let RestartState { restart_count, move_count, .. } = candidate;
            let gain = (improved.score() - candidate.score()) * problem.data().rows() as f64;
            candidate = RestartState { restart_count, move_count: move_count + 1, ..improved };
            // Stop if the gain is small relative to the sampling noise in one component's fit.
            let noise = (coordinate_count as f64 / strategy.state_count() as f64).sqrt();
            if is_best && !is_cheap && gain < 0.25 * noise {
                break;
            }
        }
        Ok(candidate)
    }

    /// The best run from `starts`, if it ends higher than `candidate`.
    fn try_moves(
        &mut self,
        candidate: &RestartState,
        starts: Vec<Vec<f64>>,
    ) -> Result<Option<RestartState>> {
        let min_score = candidate.score() + self.get_resolution(candidate);
        let tolerance = self.get_tolerance(candidate.run.point().len());
        let (strategy, data) = (self.strategy, self.multistart.problem.data());
        let refine = |start| Ok(strategy.refine_start(start, data));
        let starts =
            self.multistart.run_task(8 * starts.len(), || starts.into_iter().map(refine).collect());
        let trials = self.multistart.create_candidates(starts, 0, true)?;
        let is_higher = |trial: &RestartState| trial.stop.is_some() && trial.score() > min_score;
        Ok(self.multistart.run(trials, min_score, tolerance)?.into_iter().find(is_higher))
    }

    /// Moves a converged `candidate` onto a boundary that it approaches, unless that lowers its score by
    /// `tolerance` or more.
    pub(super) fn move_to_boundary(
        &mut self,
        mut candidate: RestartState,
        tolerance: f64,
    ) -> Result<RestartState> {
        for _ in 0..=self.strategy.state_count() {
            let starts = self.strategy.propose_boundary_points(candidate.run.point());
            let trials = self.multistart.create_candidates(
                starts.into_iter().map(Ok).collect(),
                0,
                false,
            )?;
            let min_score = candidate.score() - tolerance;
            let is_higher =
                |trial: &RestartState| trial.stop.is_some() && trial.score() > min_score;
            let trials = self.multistart.run(trials, min_score, tolerance)?;
            let Some(accepted) = trials.into_iter().find(is_higher) else { break };
            let RestartState { restart_count, move_count, .. } = candidate;
            candidate = RestartState { restart_count, move_count: move_count + 1, ..accepted };
        }
        Ok(candidate)
    }
}
