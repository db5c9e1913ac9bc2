//! The state that a decoder's worker threads share with the thread of the progress callback.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::numeric::parallel;
use crate::optimize::{Monitor, Progress};
use crate::{Error, Result};

/// The progress of a fit, and whether it is cancelled.
pub(super) struct FitStatus {
    /// Whether the best candidate's score is reported, and that candidate is returned after cancellation.
    pub tracks_best: bool,
    is_cancelled: AtomicBool,
    progress: Mutex<Progress>,
}

impl FitStatus {
    /// The status of a single fit.
    pub fn new() -> Self {
        let progress = Progress { iteration: 0, planned: None, objective: None, running: 1 };
        Self {
            tracks_best: true,
            is_cancelled: AtomicBool::new(false),
            progress: Mutex::new(progress),
        }
    }

    /// The status of one fit for each fold. Their scores are not comparable, and all must complete.
    pub fn for_cross_validation() -> Self {
        Self { tracks_best: false, ..Self::new() }
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    /// Returns a `Cancelled` error if the fit is cancelled.
    pub fn check_cancellation(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Counts one candidate model, whose held-out log-posterior is `score`.
    pub fn record_candidate(&self, score: f64) {
        let mut progress = parallel::lock(&self.progress);
        progress.iteration += 1;
        if self.tracks_best {
            progress.objective = Some(progress.objective.map_or(score, |best| best.max(score)));
        }
    }

    /// Runs `fit`. With a `monitor` it runs on another thread, while this one reports its progress and
    /// forwards a cancellation.
    pub fn run_fit<R: Send>(
        &self,
        monitor: Option<&Monitor<'_>>,
        fit: impl FnOnce(&Self) -> Result<R> + Send,
    ) -> Result<R> {
        let Some(monitor) = monitor else { return fit(self) };
        let mut reported_iteration = None;
        let mut synchronize = || {
            let progress = *parallel::lock(&self.progress);
            if reported_iteration.replace(progress.iteration) != Some(progress.iteration) {
                monitor.report(progress);
            }
            self.is_cancelled.store(monitor.is_cancelled(), Ordering::Relaxed);
        };
        synchronize();
        self.check_cancellation()?;
        let (mut fit, mut result) = (Some(fit), None);
        monitor.poll_during(&mut || result = fit.take().map(|fit| fit(self)), &mut synchronize);
        synchronize();
        result.expect("`poll_during` calls its task")
    }
}
