//! The epochs of `minimize_in_batches`.

use std::mem::swap;

use rand::seq::SliceRandom;

use super::iteration::{Advance, Iteration, Outcome, run_iterations};
use super::probe::{Tolerances, find_coordinate_descent};
use super::problem::{Iterate, Problem, require_finite_loss};
use super::rule::Rule;
use super::space::Space;
use super::{MinimizeOptions, estimate_shuffle_cost};
use crate::error::in_range;
use crate::linalg::vector::{add_scaled, dot};
use crate::numeric::{require_size, seeded};
use crate::{Error, Result};

/// Given a point and the indices of a batch, returns their average loss and writes its partial derivatives.
type BatchLoss<'a> = dyn FnMut(&[f64], &[usize], &mut [f64]) -> Result<f64> + 'a;

/// Minimizes from `start`, and returns the last iterate with its loss over all rows.
pub(super) fn run_batches(
    space: &dyn Space,
    loss: &mut BatchLoss<'_>,
    row_count: usize,
    rule: &mut dyn Rule,
    start: Vec<f64>,
    options: &MinimizeOptions<'_>,
) -> Result<Outcome> {
    options.check_settings()?;
    let batch_size = options.method.batch_size.unwrap_or(32);
    require_size("the number of rows", row_count)?;
    require_size("the batch size", batch_size)?;
    Error::require(
        options.method.line_search != Some(true),
        "the line search",
        "on",
        "off with batches",
    )?;
    let mut rng = seeded(options.seed);
    let mut run = BatchRun {
        space,
        loss,
        rule,
        options,
        batch_size,
        shuffle: &mut |order| {
            options.monitor.run_task(estimate_shuffle_cost(row_count), || order.shuffle(&mut rng));
        },
        order: Vec::from_iter(0..row_count),
        current: Iterate::new(start.clone()),
        start,
    };
    let start = run.with_all_rows(|problem, start, _| problem.evaluate_start(start.to_vec()))?;
    let mut report = run_iterations(&mut run, start.loss, space.precision(), options)?;
    if report.iterations() == 0 {
        return Ok(Outcome { last: start, report, standard_error: None });
    }
    run.with_all_rows(|problem, _, current| problem.evaluate(current))?;
    report.trace.pop();
    report.trace.push(run.current.loss);
    Ok(Outcome { last: run.current, report, standard_error: None })
}

struct BatchRun<'a, 'l, 'o> {
    space: &'a dyn Space,
    loss: &'a mut BatchLoss<'l>,
    rule: &'a mut dyn Rule,
    options: &'a MinimizeOptions<'o>,
    batch_size: usize,
    shuffle: &'a mut dyn FnMut(&mut [usize]),
    order: Vec<usize>,
    start: Vec<f64>,
    current: Iterate,
}

impl BatchRun<'_, '_, '_> {
    /// Calls `task` with the problem whose loss averages all rows, the starting point and the current iterate.
    fn with_all_rows<R>(
        &mut self,
        task: impl FnOnce(&mut Problem<'_, '_>, &[f64], &mut Iterate) -> R,
    ) -> R {
        let (all_rows, monitor) = (Vec::from_iter(0..self.order.len()), &self.options.monitor);
        let mut batch_gradient = vec![0.0; self.start.len()];
        let loss = &mut |point: &[f64], gradient: &mut [f64]| {
            gradient.fill(0.0);
            all_rows.chunks(self.batch_size).try_fold(0.0, |total, batch| {
                monitor.poll();
                let loss = require_finite_loss((self.loss)(point, batch, &mut batch_gradient)?)?;
                let weight = batch.len() as f64 / all_rows.len() as f64;
                add_scaled(gradient, weight, &batch_gradient);
                Ok(total + weight * loss)
            })
        };
        task(&mut Problem::new(self.space, loss, monitor), &self.start, &mut self.current)
    }
}

impl Iteration for BatchRun<'_, '_, '_> {
    fn advance(&mut self, index: usize) -> Result<Advance> {
        let Self { space, options, current, order, .. } = self;
        (self.shuffle)(order);
        let (mut direction, mut next_point) = (current.point.clone(), current.point.clone());
        let (mut average, mut predicted_decrease, mut time) = (0.0, 0.0, index as f64);
        for batch in order.chunks(self.batch_size) {
            options.monitor.poll();
            let loss =
                require_finite_loss((self.loss)(&current.point, batch, &mut current.gradient)?)?;
            space.project(&current.point, &mut current.gradient);
            options.write_direction(self.rule, *space, current, &mut direction)?;
            let factor = options.method.schedule.factor(time, options.max_iterations as f64);
            space.retract(&current.point, &direction, factor, &mut next_point)?;
            self.rule.transport_state(&current.point, &next_point);
            swap(&mut current.point, &mut next_point);
            let weight = batch.len() as f64 / order.len() as f64;
            (average, time) = (average + weight * loss, time + weight);
            predicted_decrease += in_range("the slope", dot(&current.gradient, &direction))?.abs();
            if options.monitor.is_cancelled() {
                break;
            }
        }
        Ok(Advance { loss: Some(average), predicted_decrease })
    }

    fn is_minimum(&mut self, tolerances: Option<Tolerances>) -> Result<bool> {
        let Some(tolerances) = tolerances else { return Ok(true) };
        self.with_all_rows(|problem, start, current| {
            problem.evaluate(current)?;
            Ok(find_coordinate_descent(problem, start, current, tolerances).is_none())
        })
    }

    fn compute_gradient_norm(&mut self) -> Result<f64> {
        self.with_all_rows(|problem, _, current| problem.evaluate(current))?;
        self.space.compute_norm(&self.current.point, &self.current.gradient)
    }
}
