//! The iterative linear-quadratic regulator: Gauss-Newton steps on a trajectory, within the controls' limits.

use nalgebra::{DMatrix, Dim, Matrix, Storage};
use rand::RngExt;

use super::cost::get_column;
use super::regulator::{LocalSolution, Reference};
use super::{Controllable, FeedbackPolicy, Regulator, Trajectory};
use crate::data::Row;
use crate::error::{require_count, require_finite};
use crate::numeric::{SeededRng, substream};
use crate::optimize::{Converges, Options, Progress, Report, Stop};
use crate::{Error, ErrorKind, Result};

/// The relative tolerance at which starts are compared.
pub(super) const SCREENING_TOLERANCE: f64 = 1e-4;

/// The settings of [`Regulator::plan_with`]. The tolerance is a fraction of the cost.
pub type PlanOptions<'a> = Options<'a, PlanSettings>;

/// The part of [`PlanOptions`] that only plans have.
#[derive(Clone, Copy, Debug)]
pub struct PlanSettings {
    start_count: usize,
}

impl Default for PlanSettings {
    fn default() -> Self {
        Self { start_count: 16 }
    }
}

impl Converges for PlanSettings {}

impl PlanOptions<'_> {
    /// Sets the number of starts. The default is 16. A convex problem uses only one.
    #[must_use]
    pub fn restarts(mut self, start_count: usize) -> Self {
        self.method.start_count = start_count;
        self
    }
}

/// A locally optimal trajectory, and the feedback that keeps a disturbed system near it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The states, the controls and their cost.
    pub trajectory: Trajectory,
    /// The feedback about `trajectory`. A control that is held at a limit has no gain.
    pub policy: FeedbackPolicy,
    /// The cost at each iteration of the best start, and why it stopped.
    pub report: Report,
}

/// A trajectory, and the costs of the iterations that led to it. The last is its own.
pub(super) struct Candidate {
    reference: Reference,
    trace: Vec<f64>,
}

impl Candidate {
    pub fn new((reference, cost): (Reference, f64)) -> Self {
        Self { reference, trace: vec![cost] }
    }

    fn get_cost(&self) -> f64 {
        self.trace[self.trace.len() - 1]
    }
}

impl<D: Controllable> Regulator<D> {
    /// The best trajectory of `horizon` steps from the state `start` that a search from several sequences of
    /// controls finds.
    pub fn plan(&self, start: impl Row, horizon: usize) -> Result<Plan> {
        self.plan_with(start, horizon, PlanOptions::new())
    }

    /// [`plan`](Self::plan) with other settings.
    pub fn plan_with(
        &self,
        start: impl Row,
        horizon: usize,
        options: PlanOptions<'_>,
    ) -> Result<Plan> {
        let (start, start_count) = (self.read_start(start, horizon)?, options.method.start_count);
        options.check()?;
        let is_valid = (1..=1 << 16).contains(&start_count);
        Error::require(is_valid, "the number of restarts", start_count, "from 1 to 65536")?;
        let tolerance = options.tolerance.max(SCREENING_TOLERANCE);
        let screening = options
            .duplicate()
            .tolerance(tolerance)
            .max_iterations(options.max_iterations.min(100));
        let feedback = self.solve_at_targets(horizon);
        let run_start = |index: usize| {
            let rng = &mut substream(options.seed, index);
            let mut candidate = match index {
                0 => self.complete_by_feedback(&start, &DMatrix::zeros(0, 0), &feedback)?,
                1 => self.draw_start(&start, horizon, 0.0, rng)?,
                _ if index % 2 == 1 => self.draw_start(&start, horizon, 1.0, rng)?,
                // A shorter plan reaches the target early, where a long one may settle for a late approach.
                _ => {
                    let length = (horizon as f64 * rng.random_range(0.125..0.667)).ceil() as usize;
                    let mut prefix = self.draw_start(&start, length, 1.0, rng)?;
                    self.iterate(&mut prefix, &screening)?;
                    self.complete_by_feedback(&start, &prefix.reference.controls, &feedback)?
                }
            };
            self.iterate(&mut candidate, &screening).map(|_| candidate)
        };
        let mut best = run_start(0);
        let is_convex = self.dynamics.is_linear() && self.cost.angles.is_empty();
        for index in 1..start_count {
            if options.monitor.is_cancelled() || (is_convex && best.is_ok()) {
                break;
            }
            // A start that overflows is dropped, unless all do.
            match (run_start(index), &best) {
                (Ok(new), Ok(old)) if new.get_cost() >= old.get_cost() => {}
                (Ok(new), _) => best = Ok(new),
                (Err(error), _) if error.kind() != ErrorKind::Overflow => return Err(error),
                (Err(_), _) => {}
            }
        }
        self.finish_plan(best?, &options)
    }

    /// The local optimum that is reached from `controls`, which have a row for each step. They are first saturated at
    /// the limits.
    #[doc(alias = "warm_start")]
    pub fn plan_from<R: Dim, C: Dim>(
        &self,
        start: impl Row,
        controls: &Matrix<f64, R, C, impl Storage<f64, R, C>>,
        options: PlanOptions<'_>,
    ) -> Result<Plan> {
        let start = self.read_start(start, controls.nrows())?;
        require_count("columns of controls", self.cost.control_size(), controls.ncols())?;
        options.check()?;
        let rollout = self.roll_out((0, &start), controls.nrows(), &mut |step, _, out| {
            out.iter_mut().enumerate().try_for_each(|(i, out)| {
                *out = controls[(step, i)];
                require_finite("a control", *out).map_err(|error| error.at_column(i))
            })
        })?;
        self.finish_plan(Candidate::new(rollout), &options)
    }

    /// The trajectory under the controls `prefix`, which has a column for each step, and then under `feedback`.
    fn complete_by_feedback(
        &self,
        start: &[f64],
        prefix: &DMatrix<f64>,
        feedback: &Result<FeedbackPolicy>,
    ) -> Result<Candidate> {
        let policy = feedback.as_ref().map_err(Error::clone)?;
        let rollout =
            self.roll_out((0, start), policy.controls.ncols(), &mut |step, state, out| {
                match step < prefix.ncols() {
                    true => out.copy_from_slice(get_column(prefix, step)),
                    false => out.copy_from_slice(policy.compute_control(step, state)?.as_slice()),
                }
                Ok(())
            });
        rollout.map(Candidate::new)
    }

    /// The trajectory under random controls that are constant over random intervals. With an `amplitude` of 1, a
    /// control costs at most about as much as the error at the start.
    fn draw_start(
        &self,
        start: &[f64],
        horizon: usize,
        amplitude: f64,
        rng: &mut SeededRng,
    ) -> Result<Candidate> {
        let (cost, error) = (&self.cost, self.cost.compute_error(0, start));
        let error_size = cost.state_factor.tr_mul(&error).norm()
            + cost.terminal_factor.tr_mul(&error).norm() / (horizon as f64).sqrt();
        let scale = amplitude * error_size * 0.1_f64.powf(rng.random());
        let switch_probability = (rng.random_range(2.0..12.0) / horizon as f64).min(1.0);
        let mut control = vec![0.0; cost.control_size()];
        let rollout = self.roll_out((0, start), horizon, &mut |step, _, out| {
            if step == 0 || rng.random_bool(switch_probability) {
                for (value, weights) in control.iter_mut().zip(cost.control_factor.row_iter()) {
                    *value = scale / weights.norm() * rng.random_range(-1.0..1.0);
                }
            }
            out.copy_from_slice(&control);
            Ok(())
        });
        rollout.map(Candidate::new)
    }

    /// Iterates from `candidate` under `options`, and adds the undamped feedback about the result.
    pub(super) fn finish_plan(
        &self,
        mut candidate: Candidate,
        options: &PlanOptions<'_>,
    ) -> Result<Plan> {
        let (stop, policy) = self.iterate(&mut candidate, options)?;
        let policy = match policy {
            Some(policy) => policy,
            None => self.solve_near(&candidate.reference, 0.0)?.policy,
        };
        let trajectory = candidate.reference.to_trajectory(candidate.get_cost());
        Ok(Plan { trajectory, policy, report: Report { trace: candidate.trace, stop } })
    }

    /// Improves `candidate` until a stopping rule applies. Also returns the undamped feedback about the result, if
    /// the last pass computed it.
    fn iterate(
        &self,
        candidate: &mut Candidate,
        options: &PlanOptions<'_>,
    ) -> Result<(Stop, Option<FeedbackPolicy>)> {
        const MAX_DAMPING: f64 = 1e12;
        let rounding_error = 4.0 * f64::EPSILON * candidate.reference.controls.ncols() as f64;
        let mut damping = 0.0;
        loop {
            let (iteration, cost) = (candidate.trace.len() - 1, candidate.get_cost());
            if options.monitor.report(Progress::at(iteration, cost)) {
                return Ok((Stop::Cancelled, None));
            } else if iteration >= options.max_iterations {
                return Ok((Stop::IterationLimit, None));
            }
            let solution = self.solve_near(&candidate.reference, damping)?;
            // Damping divides the predicted decrease by at most `1 + damping`.
            let max_decrease = solution.predicted_decrease * (1.0 + damping);
            if max_decrease <= options.tolerance.max(rounding_error) * cost {
                return Ok((Stop::Converged, (damping == 0.0).then_some(solution.policy)));
            }
            match self.search_line(&candidate.reference, cost, &solution)? {
                Some((reference, cost)) => {
                    candidate.reference = reference;
                    candidate.trace.push(cost);
                    damping = if damping > 1.0 { damping / 10.0 } else { 0.0 };
                }
                None if damping >= MAX_DAMPING => return Ok((Stop::Stalled, None)),
                None => damping = (100.0 * damping).max(1.0),
            }
        }
    }

    /// Halves the changes of `solution` until the trajectory costs sufficiently less than `cost`.
    fn search_line(
        &self,
        reference: &Reference,
        cost: f64,
        solution: &LocalSolution,
    ) -> Result<Option<(Reference, f64)>> {
        let start = (reference.first_step, get_column(&reference.states, 0));
        for length in (0..12).map(|halving_count| 0.5_f64.powi(halving_count)) {
            let rollout =
                self.roll_out(start, reference.controls.ncols(), &mut |index, state, out| {
                    out.copy_from_slice(get_column(&reference.controls, index));
                    crate::numeric::linalg::add_scaled(
                        out,
                        length,
                        get_column(&solution.changes, index),
                    );
                    solution.policy.add_feedback(index, state, out);
                    Ok(())
                });
            match rollout {
                Ok(trial) if trial.1 < cost - 0.3 * length * solution.predicted_decrease => {
                    return Ok(Some(trial));
                }
                Err(error) if error.kind() != ErrorKind::Overflow => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }
}
