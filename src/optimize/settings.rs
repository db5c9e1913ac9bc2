//! The options of `minimize`.

use super::noise::MIN_SAMPLE_COUNT;
use super::problem::Iterate;
use super::rule::Rule;
use super::space::Space;
use super::{Converges, Options, Schedule};
use crate::error::{require_non_negative, require_positive};
use crate::{Error, Result};

/// The settings of [`minimize_with`](super::minimize_with) and [`minimize_in_batches`](super::minimize_in_batches).
pub type MinimizeOptions<'a> = Options<'a, MinimizeSettings>;

/// The part of [`MinimizeOptions`] that fits do not have.
#[derive(Clone, Copy, Debug, Default)]
pub struct MinimizeSettings {
    pub(super) line_search: Option<bool>,
    pub(super) schedule: Schedule,
    pub(super) clip: Option<f64>,
    pub(super) batch_size: Option<usize>,
    pub(super) gradient_tolerance: Option<f64>,
    pub(super) max_sample_count: Option<usize>,
}

impl Converges for MinimizeSettings {}

impl MinimizeOptions<'_> {
    /// Whether a line search sets the length of each step. By default it does for descent methods,
    /// unless there is a schedule or there are batches.
    #[must_use]
    pub fn line_search(mut self, line_search: bool) -> Self {
        self.method.line_search = Some(line_search);
        self
    }

    /// Scales each step by a factor that changes over the run.
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.method.schedule = schedule;
        self
    }

    /// Scales down any differential whose coordinates have a Euclidean norm greater than `length`.
    #[must_use]
    pub fn clip(mut self, length: f64) -> Self {
        self.method.clip = Some(length);
        self
    }

    /// Sets the rows in each batch of [`minimize_in_batches`](super::minimize_in_batches). The default is 32.
    #[must_use]
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.method.batch_size = Some(rows);
        self
    }

    /// Converges exactly when the norm of the Riemannian gradient is at most `norm`. This replaces the tests on
    /// the loss, and works even where changes in the loss are below its rounding error.
    #[must_use]
    pub fn gradient_tolerance(mut self, norm: f64) -> Self {
        self.method.gradient_tolerance = Some(norm);
        self
    }

    /// Sets the most evaluations of a Monte Carlo loss that are averaged at one point, which is at least 16. The
    /// default is 16,384. A run ends once it has taken 64 times as many in all.
    #[must_use]
    pub fn max_sample_count(mut self, count: usize) -> Self {
        self.method.max_sample_count = Some(count);
        self
    }

    pub(super) fn check_settings(&self) -> Result<()> {
        let count = self.method.max_sample_count.unwrap_or(MIN_SAMPLE_COUNT);
        Error::require(
            count >= MIN_SAMPLE_COUNT,
            "`max_sample_count`",
            count,
            format_args!("at least {MIN_SAMPLE_COUNT}"),
        )?;
        require_non_negative(
            "the gradient tolerance",
            self.method.gradient_tolerance.unwrap_or(0.0),
        )?;
        self.method
            .clip
            .map_or(Ok(()), |length| require_positive("the length to clip at", length))?;
        self.method.schedule.check().and_then(|()| self.check())
    }

    /// Writes the step that `rule` proposes at `current`, after clipping the gradient.
    pub(super) fn write_direction(
        &self,
        rule: &mut dyn Rule,
        space: &dyn Space,
        current: &Iterate,
        out: &mut [f64],
    ) -> Result<()> {
        let Iterate { point, gradient, .. } = current;
        let compute_norm_ratio =
            |limit: f64| gradient.iter().fold(0.0, |norm, x| x.hypot(norm)) / limit;
        match self.method.clip.map(compute_norm_ratio).filter(|&norm_ratio| norm_ratio > 1.0) {
            Some(norm_ratio) => {
                let clipped = Vec::from_iter(gradient.iter().map(|x| x * norm_ratio.recip()));
                rule.write_direction(space, point, &clipped, out)
            }
            None => rule.write_direction(space, point, gradient, out),
        }
    }
}
