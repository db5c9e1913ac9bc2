//! Limited-memory BFGS (Nocedal, 1980).

use std::collections::VecDeque;
use std::mem::take;

use super::Optimizer;
use super::rule::{Rule, compute_direction};
use super::space::Space;
use super::two_loop::{run_first_loop, run_second_loop};
use crate::error::require_count;
use crate::geometry::{Cotangent, Point, Smooth, Tangent};
use crate::linalg::vector::dot;
use crate::numeric::{Real, with_scratch};
use crate::{Error, Result};

/// Moves by a Newton step, with the Hessian estimated from the last few steps.
///
/// It needs the line search of [`minimize`](super::minimize).
#[derive(Clone, Debug, PartialEq)]
pub struct Lbfgs {
    pub(super) memory: usize,
    /// The latest point and differential.
    pub(super) last: Option<[Vec<f64>; 2]>,
    /// Newest first.
    pub(super) pairs: VecDeque<SecantPair>,
}

/// A step, which is a tangent, and the change in the differential over it, which is a cotangent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct SecantPair {
    pub step: Vec<f64>,
    pub change: Vec<f64>,
    /// `step · change`, which is positive.
    pub curvature: f64,
}

impl SecantPair {
    /// Sets `curvature`, and returns whether it is positive enough to keep the Hessian estimate definite.
    fn update_curvature(&mut self) -> bool {
        let Self { step, change, curvature } = self;
        *curvature = dot(step, change);
        *curvature > 1e-12 * dot(step, step).sqrt() * dot(change, change).sqrt()
    }
}

impl Default for Lbfgs {
    fn default() -> Self {
        Self { memory: 10, last: None, pairs: VecDeque::new() }
    }
}

impl Lbfgs {
    /// L-BFGS with a history of 10 steps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of steps in the history.
    #[must_use]
    pub fn memory(self, memory: usize) -> Self {
        Self { memory, ..self }
    }

    /// Whether it has no curvature pair, so that the length of its direction is arbitrary.
    pub(crate) fn is_empty(&self) -> bool {
        self.pairs.is_empty()
    }

    /// Prepares for a slightly different loss: keeps the curvature pairs, and drops the last differential.
    pub(crate) fn discard_last_point(&mut self) {
        self.last = None;
    }

    /// Moves the history to `at`, and adds the pair of the move from the last point. If `is_embedded`, that pair
    /// is left unprojected.
    pub(super) fn update_history(
        &mut self,
        space: &dyn Space,
        at: &[f64],
        gradient: &[f64],
        is_embedded: bool,
    ) -> Result<()> {
        let Some([last_point, last_gradient]) = &mut self.last else {
            self.last = Some([at.to_vec(), gradient.to_vec()]);
            return Ok(());
        };
        require_count("coordinates, as at the optimizer's first step", last_point.len(), at.len())?;
        // Otherwise one projection of the direction stands for that of every pair.
        if !space.transports_by_projection() {
            self.pairs.retain_mut(|pair| {
                let is_transported = space.transport(last_point, at, &mut pair.step).is_ok()
                    && space.transport_cotangent(last_point, at, &mut pair.change).is_ok();
                pair.curvature = dot(&pair.step, &pair.change);
                is_transported && pair.curvature > 0.0
            });
        }
        // The new pair takes the buffers of the last point, which takes those of the oldest pair.
        let mut pair =
            SecantPair { step: take(last_point), change: take(last_gradient), curvature: 0.0 };
        let is_transported = if is_embedded {
            pair.step.iter_mut().zip(at).for_each(|(step, x)| *step = x - *step);
            true
        } else {
            with_scratch([at.len()], |[backward_step]| {
                let is_transported = space.displacement(at, &pair.step, backward_step).is_ok()
                    && space.transport_cotangent(&pair.step, at, &mut pair.change).is_ok();
                pair.step
                    .iter_mut()
                    .zip(backward_step)
                    .for_each(|(step, backward)| *step = -*backward);
                is_transported
            })
        };
        pair.change.iter_mut().zip(gradient).for_each(|(change, g)| *change = g - *change);
        if is_transported && pair.update_curvature() {
            self.pairs.push_front(pair);
            pair = self.pairs.drain(self.memory.min(self.pairs.len())..).next().unwrap_or_default();
        }
        at.clone_into(&mut pair.step);
        gradient.clone_into(&mut pair.change);
        self.last = Some([pair.step, pair.change]);
        Ok(())
    }
}

/// Writes the steepest descent direction, scaled so that no coordinate moves by more than about 1 in the metric.
pub(super) fn write_first_step(
    space: &dyn Space,
    at: &[f64],
    gradient: &[f64],
    out: &mut [f64],
) -> Result<()> {
    // Dividing by the largest partial derivative keeps the products in range.
    let scale = gradient.iter().fold(f64::MIN_POSITIVE, |max, g| g.abs().max(max)).recip();
    out.iter_mut().zip(gradient).for_each(|(out, g)| *out = -g * scale);
    space.precondition(at, out)?;
    let max_square =
        out.iter().zip(gradient).fold(0.0, |max, (v, g)| (v * (g * scale)).abs().max(max));
    if max_square > 0.0 {
        out.iter_mut().for_each(|x| *x /= max_square.sqrt());
    }
    Ok(())
}

impl Rule for Lbfgs {
    fn write_direction(
        &mut self,
        space: &dyn Space,
        at: &[f64],
        gradient: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        Error::require(self.memory > 0, "the memory", self.memory, "at least 1")?;
        let is_embedded = space.is_embedded(at, gradient);
        self.update_history(space, at, gradient, is_embedded)?;
        let Some(newest) = self.pairs.front() else {
            return write_first_step(space, at, gradient, out);
        };
        with_scratch([self.pairs.len(), at.len()], |[alphas, raised_change]| {
            out.iter_mut().zip(gradient).for_each(|(out, g)| *out = -g);
            run_first_loop(&self.pairs, dot(&newest.step, out), out, alphas);
            let change_square = if is_embedded {
                dot(&newest.change, &newest.change)
            } else {
                space.project(at, out);
                space.precondition(at, out)?;
                raised_change.copy_from_slice(&newest.change);
                space.precondition(at, raised_change)?;
                dot(&newest.change, raised_change).abs()
            };
            let scale = newest.curvature / change_square;
            out.iter_mut().for_each(|x| *x *= scale);
            run_second_loop(
                &self.pairs,
                dot(&self.pairs[self.pairs.len() - 1].change, out),
                out,
                alphas,
            );
            space.project(at, out);
            Ok(())
        })
    }

    fn reset_state(&mut self) {
        *self = Self::new().memory(self.memory);
    }
}

impl<C, M: Smooth<C>, T: Real> Optimizer<C, M, T> for Lbfgs {
    const IS_DESCENT_METHOD: bool = true;

    fn reset(&mut self) {
        self.reset_state();
    }

    fn direction(
        &mut self,
        point: &Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>> {
        compute_direction(self, point, df)
    }

    fn as_rule(&mut self) -> Option<&mut dyn Rule> {
        Some(self)
    }
}
