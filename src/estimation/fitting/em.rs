//! Accelerated expectation-maximization from one start.

use super::quasi_newton::QuasiNewton;
use super::squarem::Squarem;
use super::{EmProblem, EmProgress, EmStep, FitOptions, StepOutputs};
use crate::optimize::{Convergence, Progress, Report, Stop};
use crate::{Error, ErrorKind, Result};

/// An accelerated iteration has up to this many quasi-Newton steps.
const STEPS_PER_ITERATION: usize = 3;

/// Steps are not extrapolated while each EM gain is below this fraction of the previous one.
const MAX_PLAIN_GAIN_RATIO: f64 = 0.02;

/// Steps in `f32` cannot resolve a smaller gain than this, in nats per row.
const SINGLE_PRECISION_TOLERANCE: f64 = 1e-6;

/// A point `p`, its mean objective and gradient, and the result `next` of one EM step from it.
#[derive(Clone)]
pub(super) struct EmEvaluation {
    pub p: Vec<f64>,
    pub objective: f64,
    pub next: Vec<f64>,
    pub gradient: Option<Vec<f64>>,
}

/// An EM step failed from the point `p`.
pub(super) struct StepFailure {
    pub p: Vec<f64>,
    pub error: Error,
}

/// Evaluates the EM steps of one iteration, and counts them.
pub(super) struct Evaluator<'a> {
    pub problem: &'a dyn EmProblem,
    is_single_precision: bool,
    step_count: usize,
}

impl Evaluator<'_> {
    fn evaluate(&mut self, p: Vec<f64>) -> Result<EmEvaluation, StepFailure> {
        self.step_count += 1;
        let outputs =
            if self.is_single_precision { StepOutputs::SinglePrecision } else { StepOutputs::All };
        match self.problem.step(&p, outputs) {
            Ok(EmStep { next, objective, gradient }) => {
                Ok(EmEvaluation { p, objective, next, gradient })
            }
            Err(error) => Err(StepFailure { p, error }),
        }
    }

    /// Evaluates the step from `current`. A Newton step is shortened until it does not lower the objective.
    fn evaluate_next(&mut self, current: &EmEvaluation) -> Result<EmEvaluation, StepFailure> {
        const MAX_SHORTENING_COUNT: i32 = 8;
        let Some(tolerance) = self.problem.get_overshoot_tolerance() else {
            return self.evaluate(current.next.clone());
        };
        let tolerance =
            if self.is_single_precision { SINGLE_PRECISION_TOLERANCE } else { tolerance };
        let min_objective = current.objective - tolerance * (1.0 + current.objective.abs());
        let shorten = |length: f64| {
            let coordinates = current.p.iter().zip(&current.next);
            let interpolate = |(&from, &to): (&f64, &f64)| match from + length * (to - from) {
                x if x.is_finite() => x,
                _ => to,
            };
            coordinates.map(interpolate).collect()
        };
        for count in 0..=MAX_SHORTENING_COUNT {
            let trial = match count {
                0 => Some(current.next.clone()),
                _ => self.project(shorten(0.3_f64.powi(count))),
            };
            match trial.map(|p| self.evaluate(p)) {
                Some(Ok(evaluation)) if evaluation.objective >= min_objective => {
                    return Ok(evaluation);
                }
                Some(Err(failure)) if failure.error.kind() != ErrorKind::ImpossibleObservation => {
                    return Err(failure);
                }
                _ => {}
            }
        }
        Ok(current.clone())
    }

    /// Evaluates a trial point `p`. An error only rejects the trial, so it is discarded.
    pub fn try_evaluate(&mut self, p: Vec<f64>) -> Option<EmEvaluation> {
        self.evaluate(p).ok()
    }

    /// Projects `p` onto the constraints and the variance floor. `None` if it is not then a valid model.
    pub fn project(&self, mut p: Vec<f64>) -> Option<Vec<f64>> {
        self.problem.project_to_constraints(&mut p).then(|| {
            self.problem.apply_floor(&mut p);
            p
        })
    }

    /// The change in a mean `objective` that the order of summation can cause.
    pub fn get_rounding_error(&self, objective: f64) -> f64 {
        let precision = if self.is_single_precision { 1e-9 } else { 32.0 * f64::EPSILON };
        precision * (1.0 + objective.abs())
    }
}

/// The settings of one iteration. `tolerance` is the gain per row at which the run has converged.
#[derive(Clone, Copy)]
pub(super) struct IterationSettings<'a> {
    pub accelerate: bool,
    pub tolerance: f64,
    /// The model-specific accelerated step from a point. If there is one, the tolerance is raised to
    /// `proposal_tolerance`.
    pub propose_step: &'a dyn Fn(&[f64]) -> Option<Vec<f64>>,
    pub proposal_tolerance: f64,
}

/// The state of EM from one start.
pub(super) struct EmRun {
    current: EmEvaluation,
    /// The mean objective at the start and after each iteration, in the current precision.
    pub trace: Vec<f64>,
    pub iteration_count: usize,
    /// The cost of all its steps, in steps of the data's precision.
    pub cost: f64,
    is_single_precision: bool,
    /// The estimated EM gain before the last step of `take_quasi_newton_steps`.
    last_em_gain: f64,
    /// Whether the last step was a plain EM step that reduced the gain by a factor of 4. The total gain of
    /// all later steps is then close to that of the next.
    is_converging_fast: bool,
    quasi_newton: QuasiNewton,
    squarem: Squarem,
    convergence: Convergence,
}

impl EmRun {
    /// Evaluates `start` after applying the variance floor. With `may_use_single_precision`, steps run in `f32`
    /// if the problem supports it.
    pub fn new(
        problem: &dyn EmProblem,
        mut start: Vec<f64>,
        may_use_single_precision: bool,
    ) -> Result<Self, StepFailure> {
        problem.leave_boundary(&mut start);
        problem.apply_floor(&mut start);
        let mut evaluator = Evaluator { problem, is_single_precision: true, step_count: 0 };
        let approximate = (may_use_single_precision && problem.supports_single_precision())
            .then(|| evaluator.try_evaluate(start.clone()))
            .flatten();
        evaluator.is_single_precision = approximate.is_some();
        let current = approximate.map_or_else(|| evaluator.evaluate(start), Ok)?;
        Ok(Self {
            trace: vec![current.objective],
            current,
            iteration_count: 0,
            cost: 1.0,
            is_single_precision: evaluator.is_single_precision,
            last_em_gain: f64::INFINITY,
            is_converging_fast: false,
            quasi_newton: QuasiNewton::default(),
            squarem: Squarem::default(),
            convergence: Convergence::default(),
        })
    }

    pub fn point(&self) -> &[f64] {
        &self.current.p
    }

    pub fn objective(&self) -> f64 {
        self.current.objective
    }

    pub fn is_single_precision(&self) -> bool {
        self.is_single_precision
    }

    /// Resets the convergence test, so that the run can continue to a lower tolerance.
    pub fn resume(&mut self) {
        self.convergence = Convergence::default();
    }

    /// Like `resume`, but switches from `f32` to the data's precision, which restarts the trace.
    pub fn resume_in_full_precision(&mut self, problem: &dyn EmProblem) -> Result<(), StepFailure> {
        self.resume();
        if std::mem::take(&mut self.is_single_precision) {
            let mut evaluator = Evaluator { problem, is_single_precision: false, step_count: 0 };
            self.current = evaluator.evaluate(self.current.p.clone())?;
            self.trace = vec![self.current.objective];
            self.cost += 1.0;
        }
        Ok(())
    }

    /// One iteration: a plain step, or a cycle of about three. Returns whether it has converged.
    pub fn advance(
        &mut self,
        problem: &dyn EmProblem,
        mut settings: IterationSettings<'_>,
    ) -> Result<bool, StepFailure> {
        let is_single_precision = self.is_single_precision;
        if is_single_precision {
            settings.tolerance = settings
                .tolerance
                .max(SINGLE_PRECISION_TOLERANCE * (1.0 + 0.03 * self.objective().abs()));
        }
        let mut evaluator = Evaluator { problem, is_single_precision, step_count: 0 };
        let outcome = self.iterate(&mut evaluator, settings);
        self.cost += evaluator.step_count as f64 * if is_single_precision { 0.5 } else { 1.0 };
        self.iteration_count += 1;
        match outcome {
            Err(_) if is_single_precision => self.resume_in_full_precision(problem).map(|()| false),
            outcome => outcome,
        }
    }

    /// The body of `advance`: EM or accelerated steps, then the model's own proposals, then the convergence test.
    fn iterate(
        &mut self,
        evaluator: &mut Evaluator<'_>,
        settings: IterationSettings<'_>,
    ) -> Result<bool, StepFailure> {
        let problem = evaluator.problem;
        let (previous_objective, mut tolerance) = (self.objective(), settings.tolerance);
        let (em_gain, is_stationary) = match self.current.gradient {
            Some(_) if settings.accelerate => self.take_quasi_newton_steps(evaluator, tolerance)?,
            _ => (self.take_squarem_cycle(evaluator, settings)?, false),
        };
        if settings.accelerate {
            if let Some(proposal) = (settings.propose_step)(self.point()) {
                tolerance = tolerance.max(settings.proposal_tolerance);
                self.accept_if_higher(evaluator, proposal);
            }
            let progress = EmProgress {
                iteration_count: self.trace.len(),
                has_stalled: self.objective() - previous_objective <= tolerance,
            };
            if let Some(refined) = problem.refine_directly(self.point(), progress) {
                self.accept_if_higher(evaluator, refined);
            }
        }
        let objective = self.objective();
        // An M step gains at least `em_gain`. Where the objective does not show that, `em_gain` is rounding error.
        let is_new_best = self.trace.iter().all(|&earlier| objective > earlier + 0.01 * tolerance);
        self.trace.push(objective);
        let gain = (objective - previous_objective).max(em_gain);
        Ok(self.convergence.observe(gain <= tolerance, is_new_best) || is_stationary)
    }

    /// Moves to `p`, with the variance floor applied, if its objective exceeds the current one.
    fn accept_if_higher(&mut self, evaluator: &mut Evaluator<'_>, mut p: Vec<f64>) {
        evaluator.problem.apply_floor(&mut p);
        if let Some(higher) =
            evaluator.try_evaluate(p).filter(|new| new.objective > self.objective())
        {
            self.current = higher;
        }
    }

    /// Takes up to `STEPS_PER_ITERATION` steps, each plain or extrapolated. Returns the estimated gain of the
    /// next EM step, and whether that is far below `tolerance`.
    fn take_quasi_newton_steps(
        &mut self,
        evaluator: &mut Evaluator<'_>,
        tolerance: f64,
    ) -> Result<(f64, bool), StepFailure> {
        const PLAIN_ITERATION_COUNT: usize = 1;
        let estimate_em_gain = |evaluation: &EmEvaluation| {
            let steps = evaluation.next.iter().zip(&evaluation.p).map(|(next, p)| next - p);
            let terms = steps
                .zip(evaluation.gradient.iter().flatten())
                .map(|(step, gradient)| step * gradient);
            0.5 * terms.filter(|term| term.is_finite()).sum::<f64>()
        };
        let mut em_gain = estimate_em_gain(&self.current);
        let is_stationary = |run: &Self, em_gain: f64| {
            em_gain <= tolerance * if run.is_converging_fast { 0.1 } else { 3e-3 }
        };
        let mut step_count = 0;
        while step_count < STEPS_PER_ITERATION
            && !(is_stationary(self, em_gain) && self.iteration_count + step_count > 0)
        {
            let is_plain = self.iteration_count < PLAIN_ITERATION_COUNT
                || em_gain < MAX_PLAIN_GAIN_RATIO * self.last_em_gain;
            let extrapolated = (!is_plain)
                .then(|| self.quasi_newton.extrapolate(evaluator, &self.current))
                .flatten();
            let is_em_step = extrapolated.is_none();
            let evaluation =
                extrapolated.map_or_else(|| evaluator.evaluate_next(&self.current), Ok)?;
            if self.iteration_count >= PLAIN_ITERATION_COUNT {
                self.quasi_newton.record_step(&self.current, &evaluation);
            }
            self.last_em_gain = em_gain;
            em_gain = estimate_em_gain(&evaluation);
            self.current = evaluation;
            self.is_converging_fast = is_em_step && em_gain < 0.25 * self.last_em_gain;
            step_count += 1;
        }
        Ok((em_gain, is_stationary(self, em_gain)))
    }

    /// Takes one EM step, and a SQUAREM extrapolation or second step if accelerating. Returns the gain of the
    /// first M step.
    fn take_squarem_cycle(
        &mut self,
        evaluator: &mut Evaluator<'_>,
        settings: IterationSettings<'_>,
    ) -> Result<f64, StepFailure> {
        let first_step = evaluator.evaluate_next(&self.current)?;
        // The M step gains exactly this, and unlike a difference of likelihoods it has no noise.
        let em_gain = evaluator.problem.divergence(&first_step.p, &self.current.p);
        // If so, even a step much longer than `max_step_length` would gain less than the tolerance.
        let is_negligible = 16.0 * self.squarem.max_step_length * em_gain < settings.tolerance;
        self.current = match settings.accelerate && !is_negligible {
            false => first_step,
            true => {
                match self.squarem.extrapolate(evaluator, &self.current, &first_step, em_gain) {
                    Some(extrapolated) => extrapolated,
                    None => evaluator.evaluate_next(&first_step)?,
                }
            }
        };
        Ok(em_gain)
    }
}

/// Runs EM from `start`, with no restarts or check for spurious components. `total_weight` is the sum of the
/// row weights, which scales the reported objectives.
pub(crate) fn run_em(
    problem: &dyn EmProblem,
    start: Vec<f64>,
    total_weight: f64,
    options: &mut FitOptions<'_>,
) -> Result<(Vec<f64>, Report)> {
    let settings = IterationSettings {
        accelerate: options.method.accelerate,
        tolerance: options.tolerance,
        propose_step: &|_| None,
        proposal_tolerance: 0.0,
    };
    let mut run = EmRun::new(problem, start, false).map_err(|failure| failure.error)?;
    let stop = loop {
        let has_converged = run.advance(problem, settings).map_err(|failure| failure.error)?;
        if options
            .report_progress(Progress::at(run.iteration_count, run.objective() * total_weight))
        {
            break Stop::Cancelled;
        } else if has_converged {
            break Stop::Converged;
        } else if run.iteration_count >= options.max_iterations {
            break Stop::IterationLimit;
        }
    };
    let trace = run.trace.iter().map(|objective| objective * total_weight).collect();
    Ok((run.current.p, Report { trace, stop }))
}
