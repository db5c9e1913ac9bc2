//! A loss on a [`Space`], with its types erased.

use super::Monitor;
use super::space::Space;
use crate::geometry::is_non_finite_component;
use crate::simd::elementwise::all_finite;
use crate::{Error, ErrorKind, Result};

/// Returns the loss at its first argument, and writes the partial derivatives to its second.
pub(super) type LossFunction<'a> = dyn FnMut(&[f64], &mut [f64]) -> Result<f64> + 'a;

/// A point with the loss and its projected differential there.
#[derive(Clone)]
pub(super) struct Iterate {
    pub point: Vec<f64>,
    pub loss: f64,
    pub gradient: Vec<f64>,
}

impl Iterate {
    /// An iterate whose loss is yet to be evaluated.
    pub fn new(point: Vec<f64>) -> Self {
        Self { loss: 0.0, gradient: vec![0.0; point.len()], point }
    }
}

pub(super) struct Problem<'a, 'm> {
    pub space: &'a dyn Space,
    pub loss: &'a mut LossFunction<'a>,
    pub monitor: &'a Monitor<'m>,
    pub evaluation_count: usize,
}

impl<'a, 'm> Problem<'a, 'm> {
    pub fn new(
        space: &'a dyn Space,
        loss: &'a mut LossFunction<'_>,
        monitor: &'a Monitor<'m>,
    ) -> Self {
        Self { space, loss, monitor, evaluation_count: 0 }
    }

    /// Sets the loss and the gradient of `iterate`. Fails if the loss is not finite.
    pub fn evaluate(&mut self, iterate: &mut Iterate) -> Result<()> {
        self.evaluation_count += 1;
        iterate.loss = require_finite_loss((self.loss)(&iterate.point, &mut iterate.gradient)?)?;
        self.space.project(&iterate.point, &mut iterate.gradient);
        Ok(())
    }

    /// [`evaluate`](Self::evaluate) at a trial point. Returns `false` if a shorter step should be tried.
    pub fn try_evaluate(&mut self, iterate: &mut Iterate) -> Result<bool> {
        match self.evaluate(iterate) {
            Ok(()) => Ok(true),
            Err(error) if is_outside_domain(&error) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The first iterate, or an error that says why the loss is unusable at `point`.
    pub fn evaluate_start(&mut self, point: Vec<f64>) -> Result<Iterate> {
        let mut start = Iterate::new(point);
        let result = self.evaluate(&mut start).and_then(|()| match all_finite(&start.gradient) {
            true => Ok(start),
            false => Err(Error::new(ErrorKind::Overflow, "the differential is not finite")),
        });
        result.map_err(|error| match is_outside_domain(&error) && error.row().is_none() {
            true => error.within("the evaluation of the loss at the starting point"),
            false => error,
        })
    }
}

/// Whether `error` means that the loss is undefined at one point, and may be defined at another.
pub(super) fn is_outside_domain(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Overflow | ErrorKind::NonFiniteInput | ErrorKind::Boundary)
        || is_non_finite_component(error)
}

pub(super) fn require_finite_loss(loss: f64) -> Result<f64> {
    match loss.is_finite() {
        true => Ok(loss),
        false => {
            Err(Error::new(ErrorKind::Overflow, format!("the loss is not finite: it is {loss}")))
        }
    }
}
