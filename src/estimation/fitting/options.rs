//! The settings of a fit by EM.

use crate::numeric::MAX_SIZE;
use crate::optimize::{Converges, DEFAULT_TOLERANCE, Options};
use crate::{Error, Result};

/// The settings of a fit. The defaults are meant to need no change.
///
/// ```
/// use goal::prelude::*;
/// use std::ops::ControlFlow;
///
/// let data = [0.1, -0.3, 0.2, 0.5, -0.1, 9.8, 10.1, 10.4, 9.7, 10.0];
/// let options = FitOptions::new().seed(7).restarts(10).on_progress(|progress| {
///     eprintln!("{progress}");
///     ControlFlow::Continue(())
/// });
/// let fit = Mixture::of(Normal, 2).fit_with(&data, options)?;
/// assert_eq!(fit.restarts.started, 10);
/// # Ok::<(), goal::Error>(())
/// ```
pub type FitOptions<'a> = Options<'a, EmSettings>;

/// The part of [`FitOptions`] that only fits have.
#[derive(Clone, Copy, Debug)]
pub struct EmSettings {
    pub(crate) restarts: Option<usize>,
    pub(super) accelerate: bool,
    pub(crate) has_variance_floor: bool,
    pub(crate) has_initial_prior: bool,
    /// Whether it fits one component for another search, which needs only a rough optimum.
    pub(super) is_subproblem: bool,
    /// The index of the first start. It selects the method of initialization.
    pub(super) first_start_index: usize,
    /// The maximum number of speculative moves from one optimum.
    pub(super) max_speculative_count: usize,
}

impl Default for EmSettings {
    fn default() -> Self {
        Self {
            restarts: None,
            accelerate: true,
            has_variance_floor: true,
            has_initial_prior: true,
            is_subproblem: false,
            first_start_index: 0,
            max_speculative_count: 8,
        }
    }
}

impl Converges for EmSettings {}

impl FitOptions<'_> {
    /// Sets the number of starts. By default the search adds starts until several agree, or its budget
    /// is exhausted.
    #[must_use]
    pub fn restarts(mut self, restarts: usize) -> Self {
        self.method.restarts = Some(restarts);
        self
    }

    /// With `false`, an iteration is one plain EM step. By default it is an accelerated cycle of
    /// about three, which converges much faster and also never decreases the objective.
    #[must_use]
    pub fn accelerate(mut self, accelerate: bool) -> Self {
        self.method.accelerate = accelerate;
        self
    }

    /// With `false`, no variance is held at the resolution of its column. A component that collapses
    /// then ends its restart, and data on which all do are an error.
    #[must_use]
    #[doc(alias = "strict", alias = "reg_covar")]
    pub fn variance_floor(mut self, has_variance_floor: bool) -> Self {
        self.method.has_variance_floor = has_variance_floor;
        self
    }

    /// With `false`, a hidden Markov model's initial distribution is the maximum-likelihood one, which for one
    /// sequence is a point mass. By default each state has one pseudo-count there, so no probability is zero.
    #[must_use]
    #[doc(alias = "startprob_prior", alias = "free")]
    pub fn initial_prior(mut self, has_initial_prior: bool) -> Self {
        self.method.has_initial_prior = has_initial_prior;
        self
    }

    /// The gain per row at which EM has converged. In a large model the last gains are spread over thousands of
    /// coordinates, so the default rises toward [`get_max_tolerance`](Self::get_max_tolerance).
    pub(crate) fn get_tolerance(&self, row_count: usize, coordinate_count: usize) -> f64 {
        let gain = 1e-14 * (coordinate_count as f64).powi(3);
        (gain / row_count as f64)
            .max(self.tolerance)
            .min(self.get_max_tolerance(row_count, coordinate_count))
    }

    /// The caller's tolerance, or by default the gain of a step of about 0.002 standard errors in each coordinate.
    pub(super) fn get_max_tolerance(&self, row_count: usize, coordinate_count: usize) -> f64 {
        let gain = 3e-6 * coordinate_count as f64;
        match self.tolerance == DEFAULT_TOLERANCE {
            true => self.tolerance.max(gain / row_count as f64),
            false => self.tolerance,
        }
    }

    /// The options of a rough fit within another search: one start, a loose tolerance and few iterations.
    pub(crate) fn for_subproblem() -> Self {
        let mut options = Self::new().restarts(1).tolerance(1e-3).max_iterations(10);
        options.method.is_subproblem = true;
        options
    }

    /// These options for a first fit of one among many models: only the start with this index, and no
    /// speculative moves.
    pub(crate) fn for_screening(mut self, start_index: usize) -> Self {
        self.method.first_start_index = start_index;
        self.method.is_subproblem = true;
        self.tolerance = self.tolerance.max(1e-5);
        self.restarts(1)
    }

    /// The same options, with at most `count` speculative moves from one optimum.
    pub(crate) fn with_max_speculative_count(mut self, count: usize) -> Self {
        self.method.max_speculative_count = self.method.max_speculative_count.min(count);
        self
    }

    /// Validates the settings for a model with `coordinate_count` coordinates.
    pub(crate) fn check_for(&self, coordinate_count: usize) -> Result<()> {
        let (restarts, max_restarts) =
            (self.method.restarts.unwrap_or(1), MAX_SIZE / coordinate_count.max(1 << 12));
        Error::require(
            (1..=max_restarts).contains(&restarts),
            "the number of restarts",
            restarts,
            format_args!("from 1 to {max_restarts}"),
        )?;
        self.check()
    }
}
