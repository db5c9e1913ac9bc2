//! Minimizing a Monte Carlo loss, by averaging more evaluations as the gradient approaches its standard error.

use std::mem::swap;

use super::iteration::describe_divergence;
use super::lbfgs::write_first_step;
use super::line_search::compute_derivative;
use super::problem::{Iterate, Problem, is_outside_domain};
use super::rule::Rule;
use super::{MinimizeOptions, Progress, Report, Stop};
use crate::Result;
use crate::linalg::vector::dot;

/// The fewest evaluations from which standard errors are estimated.
pub(super) const MIN_SAMPLE_COUNT: usize = 16;
const DEFAULT_MAX_SAMPLE_COUNT: usize = 1 << 14;
/// A run ends after this many times the maximum sample count, in evaluations.
const BUDGET_FACTOR: usize = 64;
const MAX_TRIAL_COUNT: usize = 40;

/// Whether a second evaluation at `current` differs by more than rounding error. `trial` is a buffer.
pub(super) fn detect_noise(
    problem: &mut Problem<'_, '_>,
    current: &Iterate,
    trial: &mut Iterate,
) -> bool {
    trial.point.copy_from_slice(&current.point);
    problem.evaluate(trial).is_ok()
        && (trial.loss - current.loss).abs() > 1e3 * problem.space.precision() * current.loss.abs()
}

/// The average of independent evaluations at one point, with its squared standard errors.
#[derive(Clone)]
struct Average {
    mean: Iterate,
    loss_variance: f64,
    gradient_variances: Vec<f64>,
}

impl Average {
    /// Each partial derivative's squared ratio to its standard error.
    fn compute_scores(&self) -> impl Iterator<Item = f64> {
        (self.mean.gradient.iter().zip(&self.gradient_variances))
            .map(|(g, variance)| if *g == 0.0 { 0.0 } else { g * g / variance })
    }
}

struct NoisyRun<'a, 'p, 'm> {
    problem: &'a mut Problem<'p, 'm>,
    sample_count: usize,
    current: Average,
    trial: Average,
    sample: Iterate,
    direction: Vec<f64>,
}

/// Continues a run from `current`, and returns the standard error of the last loss.
pub(super) fn continue_with_averages(
    problem: &mut Problem<'_, '_>,
    rule: &mut dyn Rule,
    current: &mut Iterate,
    report: &mut Report,
    options: &MinimizeOptions<'_>,
) -> Result<f64> {
    let gradient_variances = vec![0.0; current.point.len()];
    let average = Average { mean: current.clone(), loss_variance: 0.0, gradient_variances };
    let mut run = NoisyRun {
        problem,
        sample_count: MIN_SAMPLE_COUNT,
        current: average.clone(),
        trial: average,
        sample: current.clone(),
        direction: current.point.clone(),
    };
    rule.reset_state();
    report.stop = (run.iterate(rule, &mut report.trace, options))
        .map_err(|error| describe_divergence(error, report.trace.len()))?;
    report.trace.pop();
    report.trace.push(run.current.mean.loss);
    *current = run.current.mean;
    Ok(run.current.loss_variance.sqrt())
}

impl NoisyRun<'_, '_, '_> {
    /// Averages evaluations at the point of `trial`, by Welford's recurrence. Cancellation cuts it short.
    fn evaluate_trial(&mut self) -> Result<()> {
        let (Average { mean, loss_variance, gradient_variances }, sample) =
            (&mut self.trial, &mut self.sample);
        sample.point.copy_from_slice(&mean.point);
        (mean.loss, *loss_variance) = (0.0, 0.0);
        mean.gradient.fill(0.0);
        gradient_variances.fill(0.0);
        let mut count = 0.0;
        while count < 2.0 || count < self.sample_count as f64 && !self.problem.monitor.poll() {
            self.problem.evaluate(sample)?;
            count += 1.0;
            let weight = 1.0 / count;
            let update = |mean: &mut f64, squares: &mut f64, x: f64| {
                let deviation = x - *mean;
                *mean += deviation * weight;
                *squares += deviation * (x - *mean);
            };
            update(&mut mean.loss, loss_variance, sample.loss);
            (mean.gradient.iter_mut().zip(&mut *gradient_variances).zip(&sample.gradient))
                .for_each(|((mean, squares), &x)| update(mean, squares, x));
        }
        gradient_variances
            .iter_mut()
            .chain([loss_variance])
            .for_each(|x| *x /= count * (count - 1.0));
        Ok(())
    }

    /// Replaces the average at the current point by a new one.
    fn resample(&mut self) -> Result<()> {
        self.trial.mean.point.copy_from_slice(&self.current.mean.point);
        self.evaluate_trial()?;
        swap(&mut self.current, &mut self.trial);
        Ok(())
    }

    /// Moves along `direction` to where the averaged derivative is near 0, trying `step` first. Returns the
    /// estimated best step, or `None` if the point did not move. Values only veto a step: near a minimum,
    /// their differences are far below their noise.
    fn search_line(&mut self, mut step: f64) -> Result<Option<f64>> {
        let space = self.problem.space;
        let initial_derivative = dot(&self.current.mean.gradient, &self.direction);
        let max_loss = self.current.mean.loss
            + 6.0 * self.current.loss_variance.sqrt()
            + 16.0 * space.precision() * self.current.mean.loss.abs();
        let (mut lower_bound, mut upper_bound) = (0.0, f64::INFINITY);
        for _ in 0..if initial_derivative < 0.0 { MAX_TRIAL_COUNT } else { 0 } {
            let Ok(fraction) = space.retract(
                &self.current.mean.point,
                &self.direction,
                step,
                &mut self.trial.mean.point,
            ) else {
                break;
            };
            step *= fraction;
            let ratio = match self.evaluate_trial() {
                Err(error) if !is_outside_domain(&error) => return Err(error),
                _ if self.problem.monitor.is_cancelled() => break,
                Ok(()) if self.trial.mean.loss <= max_loss => {
                    compute_derivative(
                        self.problem,
                        &self.current.mean,
                        &self.trial.mean,
                        &self.direction,
                    ) / initial_derivative
                }
                _ => f64::NAN,
            };
            let secant_step = step / (1.0 - ratio).max(0.1);
            let is_bracket_closed = fraction < 1.0 || upper_bound < 1.5 * lower_bound;
            if ratio.abs() <= 0.6 || is_bracket_closed && ratio > -1.0 {
                swap(&mut self.current, &mut self.trial);
                return Ok(Some(secant_step.min(3.0 * step)));
            } else if ratio > 0.0 {
                lower_bound = step;
            } else {
                upper_bound = step;
            }
            step = match (lower_bound, upper_bound) {
                (_, f64::INFINITY) => secant_step,
                (0.0, _) if ratio.is_nan() => 0.1 * step,
                (0.0, _) => secant_step.max(0.01 * step),
                _ => (lower_bound * upper_bound).sqrt(),
            };
        }
        Ok(None)
    }

    /// Sets `direction` to descend the partial derivatives that are significant on their own, which the noise
    /// in coordinates of another scale can hide. Returns whether there are any.
    fn select_significant_coordinates(&mut self) -> Result<bool> {
        let (space, Iterate { point, gradient, .. }) = (self.problem.space, &self.current.mean);
        let min_score = 9.0 + 4.0 * (point.len() as f64).ln();
        let selected = gradient.iter().zip(self.current.compute_scores());
        let mut selected =
            Vec::from_iter(selected.map(|(&g, score)| if score > min_score { g } else { 0.0 }));
        space.project(point, &mut selected);
        write_first_step(space, point, &selected, &mut self.direction)?;
        Ok(selected.iter().any(|&g| g != 0.0))
    }

    /// Whether the gradient's norm is at most `tolerance`, with a margin of two standard errors.
    fn is_gradient_within(&self, tolerance: f64) -> Result<bool> {
        let (space, Iterate { point, gradient, .. }) = (self.problem.space, &self.current.mean);

        let norm = space.compute_norm(point, gradient)?;
        // The metric may mix coordinates, so one sample's deviation gives its ratio to the Euclidean norm.
        let deviation =
            Vec::from_iter(self.sample.gradient.iter().zip(gradient).map(|(a, b)| a - b));
        let ratio = space.compute_norm(point, &deviation)?
            / dot(&deviation, &deviation).sqrt().max(f64::MIN_POSITIVE);
        Ok(norm + 2.0 * ratio * self.current.gradient_variances.iter().sum::<f64>().sqrt()
            <= tolerance)
    }

    fn iterate(
        &mut self,
        rule: &mut dyn Rule,
        trace: &mut Vec<f64>,
        options: &MinimizeOptions<'_>,
    ) -> Result<Stop> {
        let (space, monitor) = (self.problem.space, self.problem.monitor);
        let max_sample_count = options.method.max_sample_count.unwrap_or(DEFAULT_MAX_SAMPLE_COUNT);
        let max_evaluation_count = max_sample_count
            .saturating_mul(BUDGET_FACTOR)
            .saturating_add(self.problem.evaluation_count);
        // The first step to try along the optimizer's direction, and along the significant coordinates.
        let (mut optimizer_step, mut coordinate_step) = (1.0, 1.0);
        let mut failure_count = 0;
        self.resample()?;
        loop {
            let Average { mean, loss_variance, gradient_variances } = &self.current;
            let (loss, standard_error) = (mean.loss, loss_variance.sqrt());
            if monitor.is_cancelled() {
                return Ok(Stop::Cancelled);
            } else if let Some(tolerance) = options.method.gradient_tolerance
                && self.is_gradient_within(tolerance)?
            {
                return Ok(Stop::Converged);
            } else if trace.len() > options.max_iterations
                || self.problem.evaluation_count >= max_evaluation_count
            {
                return Ok(Stop::IterationLimit);
            }
            // A step removes the measured gradient and leaves its error, so the ratio is about 2 at best.
            let is_significant =
                dot(&mean.gradient, &mean.gradient) > 4.0 * gradient_variances.iter().sum::<f64>();
            let mut is_stationary = false;
            let step = if is_significant {
                options.write_direction(rule, space, mean, &mut self.direction)?;
                let step = self.search_line(optimizer_step)?;
                if step.is_some() {
                    rule.transport_state(&self.trial.mean.point, &self.current.mean.point);
                }
                step.inspect(|&step| optimizer_step = step)
            } else if self.select_significant_coordinates()? {
                let slope = dot(&self.current.mean.gradient, &self.direction).abs();
                let step =
                    self.search_line(coordinate_step)?.inspect(|&step| coordinate_step = step);
                // A coordinate without noise stays significant, until its decrease is negligible.
                is_stationary = step.is_some_and(|step| {
                    step * slope < 1e-2 * standard_error / (self.sample_count as f64).sqrt()
                });
                step
            } else {
                is_stationary = true;
                None
            };
            failure_count = if step.is_none() && !is_stationary { failure_count + 1 } else { 0 };
            let loss_scale = loss.abs().min((trace[0] - loss).abs());
            let is_precise = options.method.gradient_tolerance.is_none()
                && standard_error <= options.tolerance.sqrt() * loss_scale;
            if monitor.is_cancelled() {
                return Ok(Stop::Cancelled);
            } else if is_stationary && (is_precise || self.sample_count == max_sample_count) {
                return Ok(options
                    .method
                    .gradient_tolerance
                    .map_or(Stop::Converged, |_| Stop::Stalled));
            } else if failure_count == 4 {
                return Ok(Stop::Stalled);
            } else if is_stationary || failure_count > 0 {
                if failure_count > 0 {
                    rule.reset_state();
                }
                self.sample_count = self.sample_count.saturating_mul(4).min(max_sample_count);
                self.resample()?;
            }
            trace.push(self.current.mean.loss);
            monitor.report(Progress::at(trace.len() - 1, self.current.mean.loss));
        }
    }
}
