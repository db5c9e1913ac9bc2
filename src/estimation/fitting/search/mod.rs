//! The search for the optimum: starts and moves until they agree, on a subsample first if the data are large.

mod effort;
mod moves;
mod subsampling;

use self::effort::SURPLUS_BUDGET;
use super::multistart::{MultiStart, RestartState, SearchLog};
use super::result::{build_fit, describe_spurious, get_agreement_tolerance, reject_point_mass};
use super::{Fit, FitOptions, SearchProblem};
use crate::data::{FloorScope, Resolution};
use crate::family::{FlooredVariance, Narrow, SearchStrategy, StartPolicy};
use crate::numeric::{Real, parallel};
use crate::{ErrorKind, Result};

/// The search begins on a subsample if the data have this many times its rows.
const MIN_SUBSAMPLING_RATIO: usize = 6;

/// Until the best candidate is known, a run stops when an iteration gains less than this many nats,
/// times the square root of the coordinate count, or a fortieth of that count if it is more.
const SEARCH_TOLERANCE: f64 = 2e-3;

/// The maximum number of concurrent runs, and of stored candidates.
const MAX_BATCH_SIZE: usize = 64;

/// Fits from scratch. `extra_start` is tried in addition to the starts of `strategy`.
pub(crate) fn search<T: Real>(
    problem: &dyn SearchProblem<T>,
    strategy: &dyn SearchStrategy<T>,
    extra_start: Option<&[f64]>,
    options: &mut FitOptions<'_>,
) -> Result<Fit<Vec<f64>>> {
    let resolution = problem.data().resolution.as_deref().filter(|_| !options.method.is_subproblem);
    retry_with_noise_floor(resolution, || {
        let mut search = Search::new(problem, strategy, options, SearchLog::default());
        search.multistart.run_task(4, || strategy.validate_data(problem.data()))?;
        if let Some(start) = extra_start {
            search.run_batch(vec![Ok(start.to_vec())], 0)?;
        }
        let row_count = problem.data().rows();
        match strategy
            .get_subsample_size(problem.data())
            .filter(|size| row_count > MIN_SUBSAMPLING_RATIO * size)
        {
            Some(size) => search.run_on_subsample(size, options)?,
            None => search.run_starts(options)?,
        }
        search.finish(options)?;
        build_fit(search.multistart, search.candidates, true)
    })
}

/// Fits from one given start.
pub(crate) fn search_from<T: Real>(
    problem: &dyn SearchProblem<T>,
    start: &[f64],
    options: &mut FitOptions<'_>,
) -> Result<Fit<Vec<f64>>> {
    let fit = retry_with_noise_floor(problem.data().resolution.as_deref(), || {
        let mut multistart =
            MultiStart::new(problem, options, SearchLog { start_count: 1, ..SearchLog::default() });
        let candidates = multistart.create_candidates(vec![Ok(start.to_vec())], 1, false)?;
        let candidates = multistart.run(
            candidates,
            f64::NEG_INFINITY,
            options.get_tolerance(problem.data().rows(), start.len()),
        )?;
        build_fit(multistart, candidates, false)
    })?;
    // A single start has no alternative optimum, so a component that collapsed to the floor is an error.
    let floored_at_start =
        if fit.narrow.is_empty() { Vec::new() } else { problem.apply_floor(&mut start.to_vec()) };
    let is_floored = |floored: &[FlooredVariance], narrow: &Narrow| {
        floored.iter().any(|variance| variance.component == Some(narrow.component))
    };
    let has_collapsed = |narrow: &&Narrow| {
        !narrow.is_outlying
            && is_floored(&fit.floored_variances, narrow)
            && !is_floored(&floored_at_start, narrow)
    };
    match fit.narrow.iter().find(has_collapsed) {
        Some(narrow) => Err(describe_spurious(narrow)),
        None => Ok(fit),
    }
}

/// Runs `fit`, and if it collapses, runs it again with the floor extended to noise variances. The first
/// attempt omits that floor because a noise variance of zero can be a finite optimum.
pub(crate) fn retry_with_noise_floor(
    resolution: Option<&Resolution>,
    mut fit: impl FnMut() -> Result<Fit<Vec<f64>>>,
) -> Result<Fit<Vec<f64>>> {
    match fit() {
        Err(error)
            if error.kind() == ErrorKind::DegenerateData
                && resolution.is_some_and(|resolution| {
                    resolution.set_scope(FloorScope::Noise) != FloorScope::Noise
                }) =>
        {
            fit()
        }
        result => result,
    }
}

/// The state of a multi-start search on one problem.
struct Search<'a, 'm, T: Real> {
    multistart: MultiStart<'a, 'm, T>,
    strategy: &'a dyn SearchStrategy<T>,
    policy: StartPolicy,
    /// See [`SearchStrategy::has_close_optima`].
    has_close_optima: bool,
    /// The runs that have stopped, best first.
    candidates: Vec<RestartState>,
    /// Whether the best candidate has a component that fits only noise.
    has_surplus_component: bool,
    /// Whether every move from the best candidate would lower the objective by far.
    is_decisive: bool,
    seed: u64,
    proposal_count: u64,
    min_tolerance: f64,
    is_subproblem: bool,
    max_speculative_count: usize,
}

impl<'a, 'm, T: Real> Search<'a, 'm, T> {
    fn new(
        problem: &'a dyn SearchProblem<T>,
        strategy: &'a dyn SearchStrategy<T>,
        options: &FitOptions<'m>,
        log: SearchLog,
    ) -> Self {
        Self {
            multistart: MultiStart::new(problem, options, log),
            strategy,
            policy: strategy.start_policy(problem.data()),
            has_close_optima: !options.method.is_subproblem
                && strategy.has_close_optima(problem.data()),
            candidates: Vec::new(),
            has_surplus_component: false,
            is_decisive: false,
            seed: options.seed,
            proposal_count: 0,
            min_tolerance: options.tolerance,
            is_subproblem: options.method.is_subproblem,
            max_speculative_count: options.method.max_speculative_count,
        }
    }

    fn best_score(&self) -> f64 {
        self.candidates.first().map_or(f64::NEG_INFINITY, RestartState::score)
    }

    /// The gain per row at which a run stops during the search. See `SEARCH_TOLERANCE`.
    fn get_tolerance(&self, coordinate_count: usize) -> f64 {
        let row_count = self.multistart.problem.data().rows() as f64;
        (SEARCH_TOLERANCE * (coordinate_count as f64).sqrt().max(coordinate_count as f64 / 40.0)
            / row_count)
            .max(self.min_tolerance)
    }

    /// The least difference in score between `candidate` and a distinct optimum.
    fn get_resolution(&self, candidate: &RestartState) -> f64 {
        let tolerance = self.get_tolerance(candidate.run.point().len());
        get_agreement_tolerance(self.multistart.problem, candidate).max(3.0 * tolerance)
    }

    /// Generates and runs batches of starts, up to `options`' restart count or else until `is_complete`.
    fn run_starts(&mut self, options: &FitOptions<'_>) -> Result<()> {
        let (strategy, data, seed) = (self.strategy, self.multistart.problem.data(), self.seed);
        let generate_start =
            self.multistart.run_task(64, || strategy.prepare_starts(data, seed))?;
        let fixed_count = options.method.restarts.filter(|_| self.policy != StartPolicy::Single);
        loop {
            let start_count = self.multistart.log.start_count;
            let is_cancelled =
                self.multistart.monitor.is_cancelled() && !self.candidates.is_empty();
            let batch_size = match fixed_count {
                Some(count) if is_cancelled || start_count == count => break,
                Some(count) => (count - start_count).min(MAX_BATCH_SIZE),
                None if self.is_complete() => break,
                None => (start_count / 2).clamp(1, 8),
            };
            let first_index = options.method.first_start_index + start_count;
            let indices = first_index..first_index + batch_size;
            let starts = self
                .multistart
                .run_task(64 * batch_size, || parallel::map(indices, &generate_start));
            self.multistart.log.start_count += batch_size;
            self.multistart.cost += (4 * batch_size * self.multistart.problem.step_cost()) as f64;
            self.run_batch(starts, 1)?;
        }
        let log = &self.multistart.log;
        reject_point_mass(data, &log.collapsed, log.start_count)
    }

    /// Runs `starts`, and then tries moves from the best result. Each start counts as `restart_count` restarts.
    fn run_batch(&mut self, starts: Vec<Result<Vec<f64>>>, restart_count: usize) -> Result<()> {
        let problem = self.multistart.problem;
        let adapt = |start: Result<Vec<f64>>| problem.adapt_to_prior(start?);
        let starts =
            self.multistart.run_task(starts.len(), || starts.into_iter().map(adapt).collect());
        let candidates = self.multistart.create_candidates(starts, restart_count, true)?;
        self.run_candidates(candidates)
    }

    /// Runs `candidates` to the search tolerance, improves the best by moves, and inserts them all.
    fn run_candidates(&mut self, candidates: Vec<RestartState>) -> Result<()> {
        let Some(first) = candidates.first() else { return Ok(()) };
        let tolerance = self.get_tolerance(first.run.point().len());
        let mut candidates =
            self.multistart.run(candidates, self.best_score(), tolerance)?.into_iter();
        if let Some(best) = candidates.next() {
            let best = self.improve(best)?;
            self.insert(best);
        }
        candidates.for_each(|candidate| self.insert(candidate));
        Ok(())
    }

    /// Inserts `candidate` in order of score, or merges it with an equal optimum. A pruned one is only counted.
    fn insert(&mut self, candidate: RestartState) {
        if candidate.stop.is_none() {
            self.multistart.log.pruned_count += candidate.restart_count;
            return;
        }
        let resolution = 0.1 * self.get_resolution(&candidate);
        let is_same = |other: &&mut RestartState| {
            (other.score() - candidate.score()).abs() < resolution
                && other.spurious.len() == candidate.spurious.len()
        };
        match self.candidates.iter_mut().find(is_same) {
            Some(same) => same.restart_count += candidate.restart_count,
            None => {
                let index =
                    self.candidates.partition_point(|other| other.score() >= candidate.score());
                self.candidates.insert(index, candidate);
                self.candidates.truncate(MAX_BATCH_SIZE);
            }
        }
    }

    /// Converges the best candidate fully, and then the next if that one collapses or is no longer the best.
    fn finish(&mut self, options: &FitOptions<'_>) -> Result<()> {
        let mut finished: Vec<RestartState> = Vec::new();
        while let Some(next) = self.candidates.first() {
            let resolution = self.get_resolution(next);
            if finished.first().is_some_and(|best| best.score() + resolution >= next.score()) {
                break;
            }
            let min_score = next.score() - resolution;
            let (row_count, coordinate_count) =
                (self.multistart.problem.data().rows(), next.run.point().len());
            // The data do not determine a surplus component, so an expensive search uses the looser tolerance.
            let tolerance =
                match self.has_surplus_component && self.multistart.cost > SURPLUS_BUDGET {
                    true => options.get_max_tolerance(row_count, coordinate_count),
                    false => options.get_tolerance(row_count, coordinate_count),
                };
            let agreeing_count =
                self.candidates.partition_point(|candidate| candidate.score() >= min_score);
            let agreeing: Vec<RestartState> = self.candidates.drain(..agreeing_count).collect();
            let restart_count = agreeing.iter().map(|candidate| candidate.restart_count).sum();
            if let Some(best) = agreeing.into_iter().next()
                && let Some(best) =
                    self.multistart.finish(RestartState { restart_count, ..best }, tolerance)?
            {
                finished.push(self.move_to_boundary(best, tolerance)?);
            }
            finished.sort_by(|a, b| b.score().total_cmp(&a.score()));
        }
        self.candidates.splice(0..0, finished);
        Ok(())
    }
}
