//! The iterations of `minimize`, until it converges or finds that the loss has noise.

use std::mem::swap;

use super::iteration::{Advance, Iteration, Outcome, run_iterations};
use super::line_search::LineSearch;
use super::noise::{continue_with_averages, detect_noise};
use super::probe::{Tolerances, find_coordinate_descent};
use super::problem::{Iterate, Problem};
use super::region::Region;
use super::rule::Rule;
use super::symmetry::{ProbeResult, ZeroPartialProbe};
use super::{Lbfgs, MinimizeOptions, Schedule, Stop};
use crate::error::in_range;
use crate::linalg::vector::dot;
use crate::{Error, Result};

/// The first iteration that takes more evaluations than this is followed by a test for noise.
const MAX_USUAL_EVALUATION_COUNT: usize = 8;

/// How an optimizer's steps get their length by default.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StepControl {
    Fixed,
    LineSearch,
    TrustRegion,
}

/// Minimizes from `start`.
pub(super) fn run_descent(
    problem: &mut Problem<'_, '_>,
    rule: &mut dyn Rule,
    control: StepControl,
    start: Vec<f64>,
    options: &MinimizeOptions<'_>,
) -> Result<Outcome> {
    options.check_settings()?;
    let settings = options.method;
    let (batch_size, is_constant) = (settings.batch_size, settings.schedule == Schedule::Constant);
    Error::require(
        batch_size.is_none(),
        "the batch size",
        batch_size,
        "unset without `minimize_in_batches`",
    )?;
    let is_trust_region = control == StepControl::TrustRegion;
    Error::require(
        !is_trust_region
            || settings.line_search != Some(true) && is_constant && settings.clip.is_none(),
        "`(line_search, schedule, clip)`",
        (settings.line_search, settings.schedule, settings.clip),
        "the defaults with `TrustRegion`",
    )?;
    let start = problem.evaluate_start(start)?;
    let (initial_loss, precision) = (start.loss, problem.space.precision());
    let mut run = DescentRun {
        uses_line_search: settings
            .line_search
            .unwrap_or(control == StepControl::LineSearch && is_constant),
        region: is_trust_region.then(|| Region::new(settings.gradient_tolerance.unwrap_or(0.0))),
        direction: vec![0.0; start.point.len()],
        buffers: [start.clone(), start.clone()],
        current: start.clone(),
        pending_step: None,
        pending_iterate: None,
        has_wrong_differential: false,
        cancellation_scale: 0.0,
        has_noise: None,
        start,
        problem,
        rule,
        options,
    };
    let mut report = run_iterations(&mut run, initial_loss, precision, options)?;
    if run.has_wrong_differential && report.converged() {
        report.stop = Stop::Stalled;
    }
    let has_noise = matches!(report.stop, Stop::Converged | Stop::Stalled) && run.test_noise();
    let (mut last, mut standard_error) = (run.current, None);
    if has_noise {
        // Differences of noisy gradients say nothing about the Hessian unless the steps are long.
        let rule: &mut dyn Rule = if is_trust_region { &mut Lbfgs::new() } else { rule };
        standard_error =
            Some(continue_with_averages(problem, rule, &mut last, &mut report, options)?);
    }
    Ok(Outcome { last, report, standard_error })
}

struct DescentRun<'a, 'p, 'm, 'o> {
    problem: &'a mut Problem<'p, 'm>,
    rule: &'a mut dyn Rule,
    options: &'a MinimizeOptions<'o>,
    uses_line_search: bool,
    region: Option<Region>,
    start: Iterate,
    current: Iterate,
    /// The first receives the next iterate.
    buffers: [Iterate; 2],
    direction: Vec<f64>,
    /// A descent step that was found after the optimizer stopped. It is the next direction.
    pending_step: Option<Vec<f64>>,
    /// A point with a lower loss that was found after the optimizer stopped. It is the next iterate.
    pending_iterate: Option<Iterate>,
    /// Whether the loss decreases along coordinates whose partial derivatives remain 0.
    has_wrong_differential: bool,
    /// The assumed size of terms that cancel in the loss. It is 0 until a step fails.
    cancellation_scale: f64,
    /// The result of the last test for noise.
    has_noise: Option<bool>,
}

impl DescentRun<'_, '_, '_, '_> {
    /// Whether the loss is known to have noise, after one more evaluation if it was not.
    fn test_noise(&mut self) -> bool {
        let has_noise = self.has_noise == Some(true)
            || (self.uses_line_search || self.region.is_some())
                && !self.options.monitor.is_cancelled()
                && detect_noise(self.problem, &self.current, &mut self.buffers[1]);
        *self.has_noise.insert(has_noise)
    }

    /// The change in the loss below which derivatives decide whether a step is a decrease.
    fn estimate_rounding_error(&self) -> f64 {
        let (precision, loss) = (self.problem.space.precision(), self.current.loss.abs());
        match self.options.method.gradient_tolerance {
            Some(_) => 4096.0 * precision * loss.max(self.cancellation_scale),
            None => 16.0 * precision * loss,
        }
    }

    /// Leaves the next iterate in the first buffer.
    fn find_step(&mut self, index: usize) -> Result<Advance> {
        if let Some(iterate) = self.pending_iterate.take() {
            let (loss, predicted_decrease) = (Some(iterate.loss), self.current.loss - iterate.loss);
            self.buffers[0] = iterate;
            return Ok(Advance { loss, predicted_decrease });
        }
        let (space, options) = (self.problem.space, self.options);
        let rounding_error = self.estimate_rounding_error();
        let Self { problem, rule, current, buffers, direction, .. } = self;
        match (self.pending_step.take(), &mut self.region) {
            (Some(step), _) => *direction = step,
            (None, Some(region)) => {
                return region.take_step(problem, *rule, current, rounding_error, buffers);
            }
            (None, None) => options.write_direction(*rule, space, current, direction)?,
        }
        let slope = in_range("the slope", dot(&current.gradient, direction))?;
        let factor = options.method.schedule.factor(index as f64, options.max_iterations as f64);
        if factor != 1.0 {
            direction.iter_mut().for_each(|x| *x *= factor);
        }
        if !self.uses_line_search {
            space.retract(&current.point, direction, 1.0, &mut buffers[0].point)?;
            problem.evaluate(&mut buffers[0])?;
            return Ok(Advance { loss: Some(buffers[0].loss), predicted_decrease: slope.abs() });
        }
        let search = LineSearch { rounding_error, is_exact: rule.needs_exact_search() };
        let step = search.search(problem, current, direction, factor * slope, buffers)?;
        let length = step.filter(|step| step.meets_curvature).map_or(1.0, |step| step.length);
        Ok(Advance {
            loss: step.map(|_| buffers[0].loss),
            predicted_decrease: length * slope.abs(),
        })
    }

    /// An iterate with a lower loss, if the current one is found to be a saddle or a maximum.
    fn find_lower_iterate(&mut self, tolerances: Option<Tolerances>) -> Result<Option<Iterate>> {
        let (rounding_error, seed) = (self.estimate_rounding_error(), self.options.seed);
        let Self { problem, rule, current, start, buffers: [_, trial], .. } = self;
        let loss_scale = current.loss.abs().max(problem.space.precision() * start.loss.abs());
        let min_decrease =
            Tolerances { relative: self.options.tolerance, loss_scale, rounding_error }
                .compute_min_decrease();
        let result = tolerances.map_or(ProbeResult::Constant, |tolerances| {
            let tolerance = tolerances.compute_min_decrease();
            ZeroPartialProbe { problem, current, trial, tolerance }.run(seed)
        });
        let is_lower =
            match (result, &mut self.region) {
                (ProbeResult::Decrease, _) => true,
                (ProbeResult::WrongDifferential, _) => {
                    self.has_wrong_differential = true;
                    false
                }
                (ProbeResult::Constant, None) => false,
                // The negative curvature at a saddle may be along none of the probed directions.
                (_, region) => (region.as_mut().unwrap_or(&mut Region::new(0.0)))
                    .find_saddle_descent(problem, *rule, current, (min_decrease, seed), trial)?,
            };
        Ok(is_lower.then(|| trial.clone()))
    }

    fn reset_optimizer(&mut self) {
        self.rule.reset_state();
        self.region.iter_mut().for_each(Region::reset_radius);
    }
}

impl Iteration for DescentRun<'_, '_, '_, '_> {
    fn advance(&mut self, index: usize) -> Result<Advance> {
        let evaluation_limit = self.problem.evaluation_count + MAX_USUAL_EVALUATION_COUNT;
        let mut advance = self.find_step(index)?;
        let is_unusual = advance.loss.is_none() || self.problem.evaluation_count > evaluation_limit;
        if is_unusual && self.has_noise.is_none() && self.test_noise() {
            return Ok(Advance { loss: None, ..advance });
        }
        if advance.loss.is_none() && self.options.method.gradient_tolerance.is_some() {
            // A loss near 0 may be a difference of large terms, with their rounding error.
            self.cancellation_scale = self.start.loss.abs();
            self.reset_optimizer();
            advance = self.find_step(index)?;
        }
        if advance.loss.is_some() {
            self.rule.transport_state(&self.current.point, &self.buffers[0].point);
            swap(&mut self.current, &mut self.buffers[0]);
        }
        Ok(advance)
    }

    fn is_minimum(&mut self, tolerances: Option<Tolerances>) -> Result<bool> {
        if self.has_noise == Some(true) {
            return Ok(true);
        }
        let Self { problem, current, start, .. } = self;
        let step = tolerances.and_then(|tolerances| {
            find_coordinate_descent(problem, &start.point, current, tolerances)
        });
        if step.is_none() {
            self.pending_iterate = self.find_lower_iterate(tolerances)?;
        }
        if step.is_none() && self.pending_iterate.is_none() || self.test_noise() {
            return Ok(true);
        }
        self.reset_optimizer();
        self.pending_step = step.filter(|_| self.uses_line_search || self.region.is_some());
        Ok(false)
    }

    fn compute_gradient_norm(&mut self) -> Result<f64> {
        self.problem.space.compute_norm(&self.current.point, &self.current.gradient)
    }
}
