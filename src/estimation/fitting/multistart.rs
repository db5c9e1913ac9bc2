//! Concurrent runs of EM, with pruning of those that are unlikely to reach the best objective.

use super::em::{EmRun, IterationSettings, StepFailure};
use super::{FitOptions, SearchProblem};
use crate::family::Narrow;
use crate::numeric::{Real, parallel};
use crate::optimize::{Monitor, Progress, Stop};
use crate::{Error, ErrorKind, Result};

/// Prune a run if its objective, extrapolated linearly over this many iterations, stays below the best.
const EXTRAPOLATION_ITERATIONS: f64 = 15.0;

/// No run is pruned before this many iterations.
const MIN_ITERATIONS_BEFORE_PRUNING: usize = 3;

/// A run that has not collapsed.
pub(super) struct RestartState {
    pub run: EmRun,
    /// The number of restarts that led to it.
    pub restart_count: usize,
    /// The number of accepted moves, such as split-merge proposals, that led to it.
    pub move_count: usize,
    /// `None` while it is running, or if it was pruned.
    pub stop: Option<Stop>,
    /// Its spurious components, which are detected when it stops.
    pub spurious: Vec<Narrow>,
}

impl RestartState {
    /// The mean objective minus the log-likelihood gain of spurious components.
    pub fn score(&self) -> f64 {
        self.run.objective()
            - self.spurious.iter().map(|narrow| narrow.log_likelihood_gain).sum::<f64>()
    }

    fn should_prune(&self, best_score: f64) -> bool {
        match self.run.trace[..] {
            [.., earlier, _, latest]
                if self.run.iteration_count >= MIN_ITERATIONS_BEFORE_PRUNING =>
            {
                latest + EXTRAPOLATION_ITERATIONS * 0.5 * (latest - earlier).max(0.0) < best_score
            }
            _ => false,
        }
    }
}

/// The counters and failures of a search. They carry over from a subsample to the full data.
#[derive(Default)]
pub(super) struct SearchLog {
    pub start_count: usize,
    pub pruned_count: usize,
    pub round_count: usize,
    /// The error of each restart that collapsed.
    pub collapsed: Vec<Error>,
    /// The highest mean objective of a run that stopped with a spurious component.
    pub max_spurious_objective: Option<f64>,
}

/// Advances candidates on one problem.
pub(super) struct MultiStart<'a, 'm, T: Real> {
    pub problem: &'a dyn SearchProblem<T>,
    pub monitor: Monitor<'m>,
    pub log: SearchLog,
    /// The number of operations used so far on this problem.
    pub cost: f64,
    /// The best objective of a finished candidate, for the callback.
    best_objective: f64,
    accelerate: bool,
    max_iterations: usize,
}

impl<'a, 'm, T: Real> MultiStart<'a, 'm, T> {
    pub fn new(
        problem: &'a dyn SearchProblem<T>,
        options: &FitOptions<'m>,
        log: SearchLog,
    ) -> Self {
        Self {
            problem,
            monitor: options.monitor.clone(),
            log,
            cost: 0.0,
            best_objective: f64::NEG_INFINITY,
            accelerate: options.method.accelerate,
            max_iterations: options.max_iterations,
        }
    }

    /// Runs a `task` that costs about `step_count` EM steps, while the monitor keeps calling the callback.
    pub fn run_task<R: Send>(&self, step_count: usize, task: impl FnOnce() -> R + Send) -> R {
        self.monitor.run_task(self.problem.step_cost().saturating_mul(step_count), task)
    }

    /// Creates a candidate from each start whose first step succeeds. Each counts as `restart_count` restarts.
    pub fn create_candidates(
        &mut self,
        starts: Vec<Result<Vec<f64>>>,
        restart_count: usize,
        may_use_single_precision: bool,
    ) -> Result<Vec<RestartState>> {
        let problem = self.problem;
        let create = |start: Result<Vec<f64>>| {
            let run = start.and_then(|start| {
                EmRun::new(problem, start, may_use_single_precision)
                    .map_err(|failure| locate_failure(problem, failure))
            });
            run.map(|run| RestartState {
                run,
                restart_count,
                move_count: 0,
                stop: None,
                spurious: Vec::new(),
            })
            .map_err(|error| (error, restart_count))
        };
        self.cost += (starts.len() * problem.step_cost()) as f64;
        let outcomes = self.run_task(2 * starts.len(), || parallel::map(starts, create));
        self.discard_collapsed(outcomes)
    }

    /// Advances the candidates in rounds until each has stopped or is pruned, and sorts them, best first.
    /// A candidate is pruned if its extrapolated objective is below the best score or `min_score`.
    pub fn run(
        &mut self,
        mut candidates: Vec<RestartState>,
        min_score: f64,
        tolerance: f64,
    ) -> Result<Vec<RestartState>> {
        let Self { problem, accelerate, max_iterations, .. } = *self;
        loop {
            // A candidate that was pruned resumes if the best one collapses.
            let best_score = candidates.iter().map(RestartState::score).fold(min_score, f64::max);
            let is_running = |candidate: &RestartState| {
                candidate.stop.is_none() && !candidate.should_prune(best_score)
            };
            let running_count = candidates.iter().filter(|candidate| is_running(candidate)).count();
            if running_count == 0 {
                break;
            }
            let is_cancelled = self.monitor.is_cancelled();
            let advance = |mut candidate: RestartState| {
                let previous_cost = candidate.run.cost;
                let mut outcome = Ok(());
                if is_running(&candidate) {
                    let limits = RunLimits { accelerate, tolerance, max_iterations, is_cancelled };
                    outcome = advance_candidate(problem, &mut candidate, limits);
                }
                let (step_count, restart_count) =
                    (candidate.run.cost - previous_cost, candidate.restart_count);
                (step_count, outcome.map(|()| candidate).map_err(|error| (error, restart_count)))
            };
            let outcomes = self.run_task(8 * running_count, || match running_count {
                1 => candidates.into_iter().map(advance).collect(),
                _ => parallel::map(candidates, advance),
            });
            let (step_counts, outcomes): (Vec<f64>, Vec<_>) = outcomes.into_iter().unzip();
            self.cost += step_counts.iter().sum::<f64>() * problem.step_cost() as f64;
            candidates = self.discard_collapsed(outcomes)?;
            self.report_round(&candidates, running_count);
        }
        let spurious = candidates.iter().filter(|candidate| !candidate.spurious.is_empty());
        let objectives = spurious.map(|candidate| candidate.run.objective());
        self.log.max_spurious_objective =
            objectives.chain(self.log.max_spurious_objective).reduce(f64::max);
        candidates.sort_by(|a, b| b.score().total_cmp(&a.score()));
        Ok(candidates)
    }

    /// Continues a stopped `candidate` in the data's precision, to a lower `tolerance`. `None` if it collapses.
    pub fn finish(
        &mut self,
        mut candidate: RestartState,
        tolerance: f64,
    ) -> Result<Option<RestartState>> {
        let problem = self.problem;
        // A run that has been slow will take many more steps, which cost half as much in `f32`.
        if candidate.run.is_single_precision() && candidate.run.iteration_count > 4 {
            candidate.run.resume();
            let Some(advanced) = self.continue_run(candidate, tolerance)? else { return Ok(None) };
            candidate = advanced;
        }
        if let Err(failure) = self.run_task(2, || candidate.run.resume_in_full_precision(problem)) {
            let error = locate_failure(problem, failure);
            return Ok(self.discard_collapsed(vec![Err((error, candidate.restart_count))])?.pop());
        }
        self.continue_run(candidate, tolerance)
    }

    /// Runs a stopped `candidate` to `tolerance`, unless it is at the iteration limit. `None` if it collapses.
    fn continue_run(
        &mut self,
        mut candidate: RestartState,
        tolerance: f64,
    ) -> Result<Option<RestartState>> {
        candidate.stop = candidate.stop.filter(|&stop| stop == Stop::IterationLimit);
        if candidate.stop.is_none() {
            candidate.spurious.clear();
        }
        Ok(self.run(vec![candidate], f64::NEG_INFINITY, tolerance)?.pop())
    }

    /// Counts a round, and reports the best total objective so far to the callback.
    fn report_round(&mut self, candidates: &[RestartState], running_count: usize) {
        self.log.round_count += 1;
        let finished = candidates.iter().filter(|candidate| candidate.stop.is_some());
        self.best_objective = finished.map(RestartState::score).fold(self.best_objective, f64::max);
        let objective =
            candidates.iter().map(RestartState::score).fold(self.best_objective, f64::max);
        if objective.is_finite() {
            let objective = objective * self.problem.data().total_weight();
            self.monitor.report(Progress {
                running: running_count,
                ..Progress::at(self.log.round_count, objective)
            });
        }
    }

    /// Logs and drops the runs that collapsed, and returns the others. Any other error ends the fit. Each error
    /// is paired with the `restart_count` of its run.
    fn discard_collapsed(
        &mut self,
        outcomes: Vec<Result<RestartState, (Error, usize)>>,
    ) -> Result<Vec<RestartState>> {
        let tolerates_collapse =
            self.problem.strategy().is_none_or(|strategy| strategy.survives_collapse());
        let mut candidates = Vec::with_capacity(outcomes.len());
        for outcome in outcomes {
            match outcome {
                Ok(candidate) => candidates.push(candidate),
                Err((error, restart_count))
                    if tolerates_collapse && error.kind() == ErrorKind::DegenerateData =>
                {
                    self.log.collapsed.extend(vec![error; restart_count]);
                }
                // A move (restart count 0) fitted to some rows may give another row probability zero.
                Err((error, 0)) if error.kind() == ErrorKind::ImpossibleObservation => {}
                Err((error, _)) => return Err(error),
            }
        }
        Ok(candidates)
    }
}

#[derive(Clone, Copy)]
struct RunLimits {
    accelerate: bool,
    tolerance: f64,
    max_iterations: usize,
    is_cancelled: bool,
}

/// Runs one iteration of `candidate`. If it stops, records the reason and its spurious components.
fn advance_candidate<T: Real>(
    problem: &dyn SearchProblem<T>,
    candidate: &mut RestartState,
    limits: RunLimits,
) -> Result<()> {
    let (strategy, run) = (problem.strategy(), &mut candidate.run);
    let settings = IterationSettings {
        accelerate: limits.accelerate,
        tolerance: limits.tolerance,
        propose_step: &|p| strategy?.propose_accelerated_step(p, problem.data()),
        // Such a proposal stops this far from the boundary, and EM would converge slowly over the remainder.
        proposal_tolerance: if run.is_single_precision() { f32::PRECISION } else { T::PRECISION }
            .sqrt(),
    };
    candidate.stop = if limits.is_cancelled {
        Some(Stop::Cancelled)
    } else if run.iteration_count >= limits.max_iterations {
        Some(Stop::IterationLimit)
    } else {
        let has_converged =
            run.advance(problem, settings).map_err(|failure| locate_failure(problem, failure))?;
        has_converged.then_some(Stop::Converged)
    };
    if let (Some(_), Some(strategy)) = (candidate.stop, strategy) {
        candidate.spurious = strategy.find_degenerate_components(run.point(), problem.data())?;
    }
    Ok(())
}

/// The error of a failed step. For a collapse, the strategy adds the row that caused it.
fn locate_failure<T: Real>(
    problem: &dyn SearchProblem<T>,
    StepFailure { p, error }: StepFailure,
) -> Error {
    match problem.strategy() {
        Some(strategy) if error.kind() == ErrorKind::DegenerateData => {
            strategy.add_error_row(&p, problem.data(), error)
        }
        _ => error,
    }
}
