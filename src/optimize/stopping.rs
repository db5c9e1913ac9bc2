//! Stopping rules, progress reports and the options shared by iterative methods.

use std::fmt;
use std::ops::ControlFlow;

use super::Monitor;
use crate::error::require_non_negative;
use crate::{Error, Result};

/// Why an iteration ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Progress fell below the tolerance, or below rounding error.
    Converged,
    /// It reached `max_iterations`. The result is the best so far, not an optimum.
    IterationLimit,
    /// It took all of its planned steps. Training by Gibbs sampling has no test of convergence.
    Completed,
    /// A network's training ended when its score stopped improving, which is on held-out rows if it had any.
    /// The result is not a maximum of the likelihood, so it has no information criterion.
    EarlyStopped,
    /// The callback asked to stop. The result is the best so far.
    Cancelled,
    /// No step lowers the loss, though its differential says that one should. The differential
    /// may be wrong, the loss may not be differentiable, or the minimum may be on the domain's boundary.
    Stalled,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Converged => "converged",
            Self::IterationLimit => "stopped at the iteration limit, not converged",
            Self::Completed => "completed",
            Self::EarlyStopped => "stopped early to avoid overfitting",
            Self::Cancelled => "cancelled, not converged",
            Self::Stalled => "stalled, not converged",
        })
    }
}

/// The argument of the progress callback after each iteration. Printing it gives one line.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The iterations done so far.
    pub iteration: usize,
    /// The total number of iterations, if that is known in advance.
    pub planned: Option<usize>,
    /// The current objective. For a fit, it is the log-likelihood of the best restart. Training by Gibbs
    /// sampling does not know it.
    pub objective: Option<f64>,
    /// The restarts that are still being improved.
    pub running: usize,
}

impl Progress {
    /// The progress of a single run whose number of iterations is not known in advance.
    pub(crate) fn at(iteration: usize, objective: f64) -> Self {
        Self { iteration, planned: None, objective: Some(objective), running: 1 }
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "iteration {}", self.iteration)?;
        self.planned.map_or(Ok(()), |planned| write!(f, " of {planned}"))?;
        self.objective.map_or(Ok(()), |objective| write!(f, ": {objective:.3}"))?;
        if self.running > 1 { write!(f, ", {} running", self.running) } else { Ok(()) }
    }
}

/// The objective trace and termination reason of an iterative method.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The objective at the start and after each iteration. The last is that of the result.
    pub trace: Vec<f64>,
    /// Why it ended.
    pub stop: Stop,
}

impl Report {
    /// Whether the result is an optimum, to the tolerance.
    pub fn converged(&self) -> bool {
        self.stop == Stop::Converged
    }

    /// The number of iterations.
    pub fn iterations(&self) -> usize {
        self.trace.len().saturating_sub(1)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} after {} iterations", self.stop, self.iterations())
    }
}

pub(crate) const DEFAULT_TOLERANCE: f64 = 1e-11;

/// The settings of an iteration: those that all share, and those of the `Method`.
pub struct Options<'a, Method> {
    pub(crate) tolerance: f64,
    pub(crate) max_iterations: usize,
    pub(crate) seed: u64,
    pub(crate) method: Method,
    pub(crate) monitor: Monitor<'a>,
}

impl<Method: Default> Default for Options<'_, Method> {
    fn default() -> Self {
        Self {
            tolerance: DEFAULT_TOLERANCE,
            max_iterations: 2000,
            seed: 0,
            method: Method::default(),
            monitor: Monitor::default(),
        }
    }
}

impl<'a, Method> Options<'a, Method> {
    /// The defaults.
    pub fn new() -> Self
    where
        Method: Default,
    {
        Self::default()
    }

    /// Sets the seed of every random choice. The default is 0, so results repeat.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Calls `callback` on the caller's thread after each iteration, and at least twice a second in
    /// between, with the last progress. `Break` cancels.
    #[must_use]
    pub fn on_progress(self, callback: impl FnMut(&Progress) -> ControlFlow<()> + 'a) -> Self {
        Self { monitor: Monitor::new(callback), ..self }
    }

    /// The same settings, with the same callback.
    pub(crate) fn duplicate(&self) -> Self
    where
        Method: Copy,
    {
        Self { monitor: self.monitor.clone(), ..*self }
    }

    /// A function that creates the same settings on any thread, with no callback.
    pub(crate) fn create_factory<'b>(
        &self,
    ) -> impl Fn() -> Options<'b, Method> + Sync + use<'b, Method>
    where
        Method: Copy + Sync,
    {
        let Self { tolerance, max_iterations, seed, method, monitor: _ } = *self;
        move || Options { tolerance, max_iterations, seed, method, monitor: Monitor::default() }
    }

    pub(crate) fn check(&self) -> Result<()> {
        require_non_negative("the tolerance", self.tolerance)?;
        let limit = self.max_iterations;
        Error::require(limit > 0, "`max_iterations`", limit, "at least 1")
    }

    /// Passes `progress` to the callback, and returns whether the computation is cancelled.
    pub(crate) fn report_progress(&mut self, progress: Progress) -> bool {
        self.monitor.report(progress)
    }
}

/// A method that stops by a test of convergence, and not after a set number of steps.
#[diagnostic::on_unimplemented(
    message = "this method has no `tolerance` and no `max_iterations`",
    note = "for training, call `steps`; for variational inference, call `elbo_tolerance`"
)]
pub trait Converges {}

impl<Method> Options<'_, Method> {
    /// Sets the largest improvement per iteration that is negligible. The default is 1e-11; a fit measures
    /// it in nats per row, and `minimize` as a fraction of the loss or of its total decrease, if less.
    #[must_use]
    pub fn tolerance(self, tolerance: f64) -> Self
    where
        Method: Converges,
    {
        Self { tolerance, ..self }
    }

    /// Sets the iteration limit. The default is 2000.
    #[must_use]
    pub fn max_iterations(self, max_iterations: usize) -> Self
    where
        Method: Converges,
    {
        Self { max_iterations, ..self }
    }
}

/// The stopping rule: counts consecutive iterations with a negligible improvement, or with no new best.
#[derive(Clone, Debug, Default)]
pub(crate) struct Convergence {
    small_improvement_count: usize,
    stalled_count: usize,
}

impl Convergence {
    /// A single small improvement can occur between an accelerated step and its correction.
    const MAX_SMALL_IMPROVEMENT_COUNT: usize = 2;
    /// This many consecutive iterations with no new best objective indicate that rounding error dominates.
    const MAX_STALLED_COUNT: usize = 6;

    /// Records one iteration, and returns whether the method has converged.
    pub fn observe(&mut self, is_improvement_small: bool, is_new_best: bool) -> bool {
        self.small_improvement_count =
            if is_improvement_small { self.small_improvement_count + 1 } else { 0 };
        self.stalled_count = if is_new_best { 0 } else { self.stalled_count + 1 };
        self.small_improvement_count >= Self::MAX_SMALL_IMPROVEMENT_COUNT
            || self.stalled_count >= Self::MAX_STALLED_COUNT
    }
}
