//! The loop of `minimize`, with its stopping rules.

use super::probe::Tolerances;
use super::problem::Iterate;
use super::{Convergence, DEFAULT_TOLERANCE, MinimizeOptions, Progress, Report, Stop};
use crate::{Error, ErrorKind, Result};

/// With a gradient tolerance, a run stalls after this many iterations that lower neither the gradient norm nor,
/// by more than its rounding error, the loss.
const MAX_STAGNANT_COUNT: usize = 100;

/// After a distant start, the decrease over this many iterations must be negligible.
const PLATEAU_ITERATION_COUNT: usize = 20;

/// The result of one iteration.
pub(super) struct Advance {
    /// The new loss, or `None` if no step was found.
    pub loss: Option<f64>,
    /// The decrease that the differential predicted, to first order.
    pub predicted_decrease: f64,
}

/// The result of a run.
pub(super) struct Outcome {
    pub last: Iterate,
    pub report: Report,
    /// That of the last loss, if it is an average.
    pub standard_error: Option<f64>,
}

/// The state of a run.
pub(super) trait Iteration {
    /// Performs the iteration with this `index`, counted from 0.
    fn advance(&mut self, index: usize) -> Result<Advance>;

    /// Confirms or rejects convergence, once the changes in the loss are within `tolerances`, or, without
    /// them, once the gradient is within its tolerance.
    fn is_minimum(&mut self, tolerances: Option<Tolerances>) -> Result<bool>;

    fn compute_gradient_norm(&mut self) -> Result<f64>;
}

/// Iterates until a stopping rule applies. `precision` is the machine epsilon of the coordinates.
pub(super) fn run_iterations(
    run: &mut dyn Iteration,
    initial_loss: f64,
    precision: f64,
    options: &MinimizeOptions<'_>,
) -> Result<Report> {
    let mut trace = vec![initial_loss];
    let mut test = StoppingTest {
        precision,
        tolerance: options.tolerance.max(precision),
        convergence: Convergence::default(),
        min_norm: f64::INFINITY,
        initial_loss,
        min_loss: initial_loss,
        stagnant_count: 0,
    };
    let gradient_tolerance = options.method.gradient_tolerance;
    if let Some(tolerance) = gradient_tolerance
        && run.compute_gradient_norm()? <= tolerance
        && run.is_minimum(None)?
    {
        return Ok(Report { trace, stop: Stop::Converged });
    }
    let stop = loop {
        if options.monitor.poll() {
            break Stop::Cancelled;
        }
        let (iteration, previous_loss) = (trace.len(), trace[trace.len() - 1]);
        let advance =
            run.advance(iteration - 1).map_err(|error| describe_divergence(error, iteration))?;
        if advance.loss.is_none() && options.monitor.is_cancelled() {
            break Stop::Cancelled;
        }
        let stop = match gradient_tolerance {
            Some(tolerance) => test.test_gradient(run, &advance, tolerance)?,
            None => test.test_loss(run, &advance, &trace)?,
        };
        if options.monitor.is_cancelled() && stop.is_some() {
            break Stop::Cancelled;
        } else if let (Some(stop), None) = (stop, advance.loss) {
            break stop;
        }
        trace.push(advance.loss.unwrap_or(previous_loss));
        if options.monitor.report(Progress::at(iteration, trace[iteration])) {
            break Stop::Cancelled;
        } else if let Some(stop) = stop {
            break stop;
        } else if iteration == options.max_iterations {
            break Stop::IterationLimit;
        }
    };
    Ok(Report { trace, stop })
}

pub(super) fn describe_divergence(error: Error, iteration: usize) -> Error {
    match error.kind() {
        ErrorKind::Overflow | ErrorKind::NonFiniteInput if error.row().is_none() => Error::new(
            ErrorKind::Overflow,
            format!("the descent diverged at iteration {iteration}: {error}"),
        ),
        _ => error,
    }
}

struct StoppingTest {
    precision: f64,
    tolerance: f64,
    convergence: Convergence,
    min_norm: f64,
    initial_loss: f64,
    min_loss: f64,
    stagnant_count: usize,
}

impl StoppingTest {
    fn test_gradient(
        &mut self,
        run: &mut dyn Iteration,
        advance: &Advance,
        tolerance: f64,
    ) -> Result<Option<Stop>> {
        let Some(loss) = advance.loss else { return Ok(Some(Stop::Stalled)) };
        let norm = run.compute_gradient_norm()?;
        let is_new_best = loss < self.min_loss - 1e3 * self.precision * loss.abs();
        // A loss near 0 may have the rounding error of terms as large as the initial loss.
        let is_fluctuating =
            loss > self.min_loss + 1e3 * self.precision * loss.abs().max(self.initial_loss.abs());
        let is_stagnant = norm >= self.min_norm && !is_new_best && !is_fluctuating;
        self.stagnant_count = if is_stagnant { self.stagnant_count + 1 } else { 0 };
        self.min_norm = self.min_norm.min(norm);
        if is_new_best {
            (self.min_loss, self.min_norm) = (loss, norm);
        }
        Ok(match norm <= tolerance && run.is_minimum(None)? {
            true => Some(Stop::Converged),
            false => (self.stagnant_count >= MAX_STAGNANT_COUNT).then_some(Stop::Stalled),
        })
    }

    fn test_loss(
        &mut self,
        run: &mut dyn Iteration,
        advance: &Advance,
        trace: &[f64],
    ) -> Result<Option<Stop>> {
        let Advance { loss, predicted_decrease } = *advance;
        let previous_loss = trace[trace.len() - 1];
        let total_decrease = (trace[0] - loss.unwrap_or(previous_loss)).abs();
        let tolerances = Tolerances {
            relative: self.tolerance,
            loss_scale: previous_loss.abs().min(total_decrease),
            rounding_error: 16.0 * self.precision * previous_loss.abs(),
        };
        let negligible_change = self.tolerance
            * (tolerances.loss_scale + self.tolerance * total_decrease)
            + tolerances.rounding_error;
        // If the loss levels off at a tiny fraction of its decrease, the optimizer's curvature is that of the steep
        // directions, and a few short steps do not exclude a narrow valley.
        let plateau_losses = 1e3 * self.tolerance.powi(2) * total_decrease
            ..DEFAULT_TOLERANCE.sqrt() * total_decrease;
        let is_unconfirmed_plateau = plateau_losses.contains(&previous_loss.abs())
            && trace[trace.len().saturating_sub(PLATEAU_ITERATION_COUNT)] - previous_loss
                > 2.0 * negligible_change;
        let has_stopped = loss.is_none_or(|loss| {
            let change = (previous_loss - loss).abs().max(predicted_decrease);
            self.convergence.observe(change <= negligible_change, true) && !is_unconfirmed_plateau
        });
        if !has_stopped {
            return Ok(None);
        }
        self.convergence = Convergence::default();
        // A loss near 0 may be a difference of terms as large as its decrease, with their rounding error. The recent
        // decrease bounds that, since a distant start says nothing about those terms.
        let recent_decrease = (trace[trace.len().saturating_sub(10)] - previous_loss).abs();
        let cancellation_error = self.precision * total_decrease.min(1e6 * recent_decrease);
        let is_stalled = loss.is_none()
            && predicted_decrease > 100.0 * negligible_change.max(cancellation_error);
        Ok(run.is_minimum(Some(tolerances))?.then_some(if is_stalled {
            Stop::Stalled
        } else {
            Stop::Converged
        }))
    }
}
