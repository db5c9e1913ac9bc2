//! The budget of a search, and its stopping rule.

use super::{RestartState, Search};
use crate::family::StartPolicy;
use crate::numeric::Real;

/// The search ends after this many starts.
const MAX_START_COUNT: usize = 256;

/// The minimum number of starts for a model that has no moves.
const MIN_INDEPENDENT_START_COUNT: usize = 16;

/// An optimum within this many nats of the best suggests that there are more.
const CLOSE_DIFFERENCE: f64 = 10.0;
/// If there is such an optimum, a cheap search continues until this many restarts agree on the best.
const MULTIMODAL_AGREEMENT_COUNT: usize = 24;

/// Up to 24 starts are always made if one step of them all takes no more operations than this.
const NEGLIGIBLE_COST: usize = 200_000;

/// The operations that a search may use while its starts disagree: a base for each squared coordinate, within
/// `BUDGET_LIMITS`, or about `BUDGET_STEP_COUNT` EM steps if that is more.
const BUDGET_PER_SQUARED_COORDINATE: f64 = 3e3;
const BUDGET_LIMITS: [f64; 2] = [6e6, 2e8];
const BUDGET_STEP_COUNT: f64 = 300.0;

/// With a surplus component the optima differ only in the noise that they fit, so the budget is smaller.
pub(super) const SURPLUS_BUDGET: f64 = 5e7;
const SURPLUS_STEPS_PER_STATE: f64 = 3.0;

/// For a model with close optima: the least budget, the least number of starts within it, and the number of
/// restarts that must agree if there is a competing optimum. That is lower, as its starts differ more.
const CLOSE_OPTIMA_BUDGET: f64 = 4e8;
const CLOSE_OPTIMA_START_COUNT: usize = 10;
const CLOSE_OPTIMA_AGREEMENT_COUNT: usize = 16;

impl<T: Real> Search<'_, '_, T> {
    /// Whether the total score of `candidate` is less than `CLOSE_DIFFERENCE` nats below the best.
    pub(super) fn is_close(&self, candidate: &RestartState) -> bool {
        let row_count = self.multistart.problem.data().rows() as f64;
        (self.best_score() - candidate.score()) * row_count < CLOSE_DIFFERENCE
    }

    fn get_min_budget(&self) -> f64 {
        if self.has_close_optima { CLOSE_OPTIMA_BUDGET } else { 0.0 }
    }

    /// The factor on the budgets. With few rows for each coordinate, a small model has many more optima.
    fn get_budget_factor(&self, coordinate_count: usize) -> f64 {
        let problem = self.multistart.problem;
        let is_small = problem.step_cost() < 1_000_000;
        if is_small && problem.data().rows() < 4 * coordinate_count { 6.0 } else { 1.0 }
    }

    /// The operations that remain for starts and speculative moves. It is negative if the budget is exceeded.
    pub(super) fn get_remaining_budget(
        &self,
        coordinate_count: usize,
        has_surplus_component: bool,
    ) -> f64 {
        let factor = self.get_budget_factor(coordinate_count);
        let base = (factor * BUDGET_PER_SQUARED_COORDINATE * (coordinate_count as f64).powi(2))
            .clamp(BUDGET_LIMITS[0], BUDGET_LIMITS[1]);
        let step_cost = self.multistart.problem.step_cost() as f64;
        let surplus_step_count =
            (SURPLUS_STEPS_PER_STATE * self.strategy.state_count() as f64).min(BUDGET_STEP_COUNT);
        let budget = match has_surplus_component {
            true => base.min(factor * SURPLUS_BUDGET).max(surplus_step_count * step_cost),
            // A small problem has the base alone, which then bounds its time.
            false => base.max(BUDGET_STEP_COUNT * step_cost - SURPLUS_BUDGET),
        };
        budget.max(self.get_min_budget()) - self.multistart.cost
    }

    /// Whether to stop adding starts: enough agree on the best optimum, the budget or the start limit is
    /// reached, or the fit is cancelled.
    pub(super) fn is_complete(&self) -> bool {
        let start_count = self.multistart.log.start_count;
        let Some(best) = self.candidates.first() else {
            let max_count = match self.policy {
                StartPolicy::Single => 1,
                _ if self.multistart.cost > BUDGET_LIMITS[1] => 8,
                _ => MAX_START_COUNT,
            };
            return start_count >= max_count;
        };
        let min_start_count = match self.policy {
            _ if self.strategy.is_only_optimum(best.run.point()) => return true,
            StartPolicy::Single => return start_count > 0,
            StartPolicy::Adaptive(_) if self.has_close_optima => CLOSE_OPTIMA_START_COUNT,
            StartPolicy::Adaptive(min_start_count) => min_start_count,
            StartPolicy::Independent if start_count < MIN_INDEPENDENT_START_COUNT => {
                return self.multistart.monitor.is_cancelled();
            }
            StartPolicy::Independent => MIN_INDEPENDENT_START_COUNT,
        };
        let min_score = best.score() - self.get_resolution(best);
        let agreeing = self.candidates.iter().filter(|candidate| candidate.score() >= min_score);
        let agreed_count: usize = agreeing.map(|candidate| candidate.restart_count).sum();
        let factor = self.get_budget_factor(best.run.point().len());
        let is_cheap = self.multistart.cost < (factor * SURPLUS_BUDGET).max(self.get_min_budget());
        let is_competing_optimum = |candidate: &RestartState| {
            candidate.score() < min_score && (factor > 1.0 || self.is_close(candidate))
        };
        let has_agreement = match is_cheap {
            true if self.candidates.iter().any(is_competing_optimum) => {
                agreed_count
                    >= if self.has_close_optima {
                        CLOSE_OPTIMA_AGREEMENT_COUNT
                    } else {
                        MULTIMODAL_AGREEMENT_COUNT
                    }
            }
            true => {
                agreed_count >= 3
                    && start_count >= min_start_count
                    && 2 * agreed_count > start_count.min(12)
            }
            false => {
                agreed_count >= min_start_count.min(2)
                    || self.is_decisive && self.multistart.cost > 2.0 * SURPLUS_BUDGET
            }
        };
        let has_budget =
            self.get_remaining_budget(best.run.point().len(), self.has_surplus_component) > 0.0;
        let has_budget = has_budget && (is_cheap || !self.has_surplus_component);
        let step_cost = self.multistart.problem.step_cost().max(1);
        let has_negligible_cost = start_count < (NEGLIGIBLE_COST / step_cost).min(24);
        let has_agreement = has_agreement && !has_negligible_cost;
        let needs_start = match self.has_surplus_component {
            true => start_count < 2 && step_cost < NEGLIGIBLE_COST,
            false => start_count < 2 || has_negligible_cost,
        };
        has_agreement
            || start_count >= MAX_START_COUNT
            || !has_budget && !needs_start
            || self.multistart.monitor.is_cancelled()
    }
}
