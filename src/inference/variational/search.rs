//! Maximizing the ELBO on one sample after another.

use std::cell::Cell;
use std::ops::ControlFlow;

use super::factor::Factorization;
use super::noise::Noise;
use super::objective::Objective;
use super::start::{choose_start, draw_start};
use crate::autodiff::Program;
use crate::error::in_range;
use crate::geometry::{Cartesian, Cotangent, Point, Tangent};
use crate::linalg::vector::dot;
use crate::numeric::{SeededRng, seeded};
use crate::optimize::{Lbfgs, MinimizeOptions, Monitor, Optimizer, Progress, minimize_with};
use crate::{Error, ErrorKind, Result};

/// The pairs of draws that find the location and the scales.
pub(super) const INITIAL_PAIR_COUNT: usize = 4;

const MAX_START_COUNT: usize = 6;
const STAGNATION_WINDOW: usize = 20;

/// A stage ends at the first iteration after this many evaluations, or a tenth of them if it starts near a maximum.
const MAX_EVALUATION_COUNT: usize = 2500;

/// L-BFGS, whose history outlives one minimization.
struct Resumed<'a>(&'a mut Lbfgs);

impl Optimizer<Cartesian, Factorization> for Resumed<'_> {
    const IS_DESCENT_METHOD: bool = true;

    fn direction(
        &mut self,
        point: &Point<Cartesian, Factorization>,
        df: &Cotangent<Cartesian, Factorization>,
    ) -> Result<Tangent<Cartesian, Factorization>> {
        let direction = self.0.direction(point, df)?;
        // Without a history, the natural gradient has about the right length unless it is large.
        let magnitude = df.coords().iter().fold(0.0, |max, x| x.abs().max(max));
        Ok(if self.0.is_empty() { direction * magnitude.min(1.0) } else { direction })
    }

    fn reset(&mut self) {
        *self.0 = Lbfgs::new();
    }
}

/// The sample ELBO at some parameters, with its natural gradient.
struct Evaluated {
    parameters: Vec<f64>,
    elbo: f64,
    gradient: Vec<f64>,
}

/// The gains, in nats, below which a stage ends.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// The gain that the natural gradient promises.
    pub gradient: f64,
    /// The gain over `STAGNATION_WINDOW` iterations. The gradient does not vanish if the log-joint has kinks.
    pub stagnation: f64,
}

/// The result of one stage.
pub(super) struct Stage {
    /// The increase in the sample ELBO, plus the increase that the last gradient promises.
    pub gain: f64,
    pub is_cancelled: bool,
    /// Whether it ended within its limit on evaluations.
    pub is_complete: bool,
    /// The approximate number of arithmetic operations.
    cost: usize,
}

/// The state that passes from one stage to the next.
pub(super) struct Search<'a, 'm> {
    log_joint: &'a Program,
    factors: Factorization,
    parameters: Vec<f64>,
    optimizer: Lbfgs,
    rng: SeededRng,
    monitor: Monitor<'m>,
    trace: Vec<f64>,
}

impl<'a, 'm> Search<'a, 'm> {
    /// Starts at the standard coordinates `start`, or else near the origin with the relaxation of `factors`.
    pub fn new(
        log_joint: &'a Program,
        factors: &Factorization,
        start: Option<&[f64]>,
        seed: u64,
        monitor: Monitor<'m>,
    ) -> Result<Self> {
        let (factors, mut rng) =
            (if start.is_some() { factors.clone() } else { factors.relax() }, seeded(seed));
        let parameters = match start {
            Some(start) => factors.collect_parameters(|_, block, out| {
                block.factor.convert_from_standard(&start[block.standard.clone()], out);
            }),
            None => choose_start(log_joint, &factors, &mut rng).map_err(describe_draw_error)?,
        };
        Ok(Self {
            log_joint,
            factors,
            parameters,
            optimizer: Lbfgs::new(),
            rng,
            monitor,
            trace: Vec::new(),
        })
    }

    pub fn estimate_pair_cost(&self) -> usize {
        Objective::estimate_pair_cost(self.log_joint, &self.factors)
    }

    /// Moves from the relaxation of `factors` to `factors`.
    pub fn extend_factors(&mut self, factors: &Factorization) {
        let relaxed = std::mem::replace(&mut self.factors, factors.clone());
        self.parameters = factors.collect_parameters(|index, block, out| {
            block
                .factor
                .extend_relaxed(&self.parameters[relaxed.blocks[index].parameters.clone()], out);
        });
        if relaxed.sizes.parameters != factors.sizes.parameters {
            self.optimizer = Lbfgs::new();
        }
    }

    /// Maximizes the ELBO on a few draws from the current parameters, and then from random ones until the cost
    /// reaches `max_cost`. Keeps the result that is best on other draws.
    pub fn compare_starts(&mut self, tolerance: Tolerance, max_cost: usize) -> Result<()> {
        let mut cost = self.run_stage(INITIAL_PAIR_COUNT, tolerance, false)?.cost;
        if cost > max_cost / 2 {
            return Ok(());
        }
        let (log_joint, factors) = (self.log_joint, self.factors.clone());
        let noise =
            Noise::draw(factors.sizes, 8 * INITIAL_PAIR_COUNT, &mut self.rng).match_moments();
        let score = |parameters: &[f64]| {
            Objective { log_joint, factors: &factors, noise: &noise }
                .score(parameters)
                .unwrap_or(f64::MIN)
        };
        let (mut best_score, mut best) = (
            score(&self.parameters),
            (self.parameters.clone(), self.optimizer.clone(), self.trace.clone()),
        );
        for _ in 1..MAX_START_COUNT {
            if cost > max_cost || self.monitor.is_cancelled() {
                break;
            }
            self.parameters = draw_start(&factors, &mut self.rng);
            (self.optimizer, self.trace) = (Lbfgs::new(), Vec::new());
            let Ok(stage) = self.run_stage(INITIAL_PAIR_COUNT, tolerance, false) else { continue };
            cost += stage.cost;
            let new_score = score(&self.parameters);
            if new_score > best_score {
                (best_score, best) = (
                    new_score,
                    (self.parameters.clone(), self.optimizer.clone(), self.trace.clone()),
                );
            }
        }
        (self.parameters, self.optimizer, self.trace) = best;
        Ok(())
    }

    /// [`maximize`](Self::maximize), which fails if the scale grows without bound.
    pub fn run_stage(
        &mut self,
        pair_count: usize,
        tolerance: Tolerance,
        is_anchored: bool,
    ) -> Result<Stage> {
        let start = self.parameters.clone();
        let result = self.maximize(pair_count, tolerance, is_anchored);
        let result = result.and_then(|stage| self.check_bounded().map(|()| stage));
        if result.is_err() && is_anchored {
            // A poor control variate can make the sample ELBO unbounded.
            (self.parameters, self.optimizer) = (start, Lbfgs::new());
            return self.run_stage(pair_count, tolerance, false);
        }
        result
    }

    fn check_bounded(&self) -> Result<()> {
        if self.factors.is_degenerate(&self.parameters) {
            Err(create_unbounded_error())
        } else {
            Ok(())
        }
    }

    /// Maximizes the ELBO on `pair_count` new pairs of draws. If `is_anchored`, the current parameters serve as the control variate.
    fn maximize(
        &mut self,
        pair_count: usize,
        tolerance: Tolerance,
        is_anchored: bool,
    ) -> Result<Stage> {
        let Self { log_joint, factors, parameters, optimizer, rng, monitor, trace } = self;
        let evaluation_count = Cell::new(0);
        let noise = Noise::draw(factors.sizes, pair_count, rng).match_moments();
        let (objective, anchor) = (
            Objective { log_joint, factors, noise: &noise },
            is_anchored.then_some(&parameters[..]),
        );
        let cost = pair_count.saturating_mul(Objective::estimate_pair_cost(log_joint, factors));
        let evaluate = |parameters: Vec<f64>| {
            let mut gradient = vec![0.0; parameters.len()];
            evaluation_count.update(|count| count + 1);
            let elbo = monitor
                .run_task(cost, || objective.evaluate(&parameters, anchor, &mut gradient))?;
            in_range("the ELBO's gradient", dot(&gradient, &gradient))?;
            Ok(Evaluated { parameters, elbo: in_range("the ELBO", elbo)?, gradient })
        };
        let mut current = evaluate(parameters.clone()).map_err(describe_draw_error)?;
        let initial_elbo = current.elbo;
        while !monitor.is_cancelled()
            && let Some(better) = improve_scales(factors, &current, evaluate)
        {
            current = better;
        }
        let start = Point::new(factors.clone(), &current.parameters)?;
        let loss = |point: &Point<Cartesian, Factorization>| {
            if point.coords() != current.parameters {
                current = evaluate(point.coords().to_vec())?;
            }
            Ok((-current.elbo, -Cotangent::new(factors.clone(), &current.gradient)?))
        };
        let max_evaluation_count = MAX_EVALUATION_COUNT / if is_anchored { 10 } else { 1 };
        let mut losses = Vec::new();
        let report_progress = |progress: &Progress| {
            let loss = progress.objective.unwrap_or(-initial_elbo);
            losses.resize(progress.iteration, loss);
            let is_stagnant = losses
                .iter()
                .nth_back(STAGNATION_WINDOW)
                .is_some_and(|earlier| earlier - loss < tolerance.stagnation);
            let is_cancelled =
                monitor.report(Progress::at(trace.len() + progress.iteration, -loss));
            match is_cancelled || is_stagnant || evaluation_count.get() > max_evaluation_count {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        let options = MinimizeOptions::new()
            .gradient_tolerance((2.0 * tolerance.gradient).sqrt())
            .on_progress(report_progress);
        optimizer.discard_last_point();
        let found =
            minimize_with(start, Resumed(optimizer), loss, options).map_err(|error| match error
                .kind()
            {
                ErrorKind::Overflow => create_unbounded_error(),
                _ => error,
            })?;
        parameters.copy_from_slice(found.point.coords());
        trace.extend(found.report.trace.iter().map(|loss| -loss));
        let gain =
            -found.loss - initial_elbo + tolerance.gradient.min(0.5 * found.gradient_norm.powi(2));
        let is_complete = evaluation_count.get() <= max_evaluation_count;
        Ok(Stage {
            gain,
            is_complete,
            is_cancelled: monitor.is_cancelled(),
            cost: cost.saturating_mul(evaluation_count.get()),
        })
    }

    /// The log importance weights of `pair_count` independent pairs of draws.
    pub fn draw_log_weights(&mut self, pair_count: usize) -> Result<Vec<f64>> {
        let noise = Noise::draw(self.factors.sizes, pair_count, &mut self.rng);
        let (objective, parameters) = (
            Objective { log_joint: self.log_joint, factors: &self.factors, noise: &noise },
            &self.parameters,
        );
        let cost = pair_count.saturating_mul(self.estimate_pair_cost());
        self.monitor
            .run_task(cost, || objective.compute_log_weights(parameters))
            .map_err(describe_draw_error)
    }

    /// The standard coordinates, and the sample ELBO at each iteration.
    pub fn finish(self) -> (Vec<f64>, Vec<f64>) {
        (self.factors.convert_to_standard(&self.parameters), self.trace)
    }
}

/// The result of a full natural gradient step in the scales, if that is large and raises the ELBO by at least
/// 0.1 nats. Far from the optimum, it does the work of many iterations.
fn improve_scales(
    factors: &Factorization,
    current: &Evaluated,
    evaluate: impl Fn(Vec<f64>) -> Result<Evaluated>,
) -> Option<Evaluated> {
    if 0.5 * dot(&current.gradient, &current.gradient) <= 1.0 {
        return None;
    }
    let mut parameters = current.parameters.clone();
    for block in &*factors.blocks {
        block.factor.update_scale(
            &current.gradient[block.parameters.clone()],
            &mut parameters[block.parameters.clone()],
        );
    }
    (parameters != current.parameters)
        .then(|| evaluate(parameters).ok())?
        .filter(|next| next.elbo > current.elbo + 0.1)
}

pub(super) fn create_unbounded_error() -> Error {
    Error::degenerate(
        "the sample ELBO has no stable maximum: give every latent variable a proper prior, and check that \
         `log_joint` is continuous, and is not dominated by rounding error or by rare draws of this family",
    )
}

fn describe_draw_error(error: Error) -> Error {
    error.append_reason("; `log_joint` must be finite wherever the family has support")
}
