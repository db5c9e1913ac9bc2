//! The derivative of a loss along a tangent, by central differences whose step adapts to the loss.

use super::problem::is_outside_domain;
use super::space::Space;
use crate::{Error, ErrorKind, Result};

/// Returns the loss at a point.
pub(super) type ValueFunction<'a> = dyn FnMut(&[f64]) -> Result<f64> + 'a;

/// The finite differences of a loss at 0, ±1 and ±2 times `step`.
#[derive(Clone, Copy)]
pub(super) struct Stencil {
    pub step: f64,
    /// The derivative, to fourth order.
    pub derivative: f64,
    /// The size of the first and second differences.
    pub signal: f64,
    /// The size of the third and fourth differences, from truncation or from rounding.
    residual: f64,
    /// The least rounding error in one value.
    pub rounding_error: f64,
}

impl Stencil {
    /// The error as a fraction of the signal. A constant loss is preferred to one that is not resolved.
    fn estimate_relative_error(&self) -> f64 {
        if self.signal > 0.0 { (self.residual + self.rounding_error) / self.signal } else { 0.1 }
    }
}

/// A loss near one point.
pub(super) struct Neighbourhood<'a, 'f> {
    pub space: &'a dyn Space,
    pub function: &'a mut ValueFunction<'f>,
    pub at: &'a [f64],
    pub value: f64,
    max_coordinate: f64,
    displaced: Vec<f64>,
}

impl<'a, 'f> Neighbourhood<'a, 'f> {
    /// `value` is `function(at)`.
    pub fn new(
        space: &'a dyn Space,
        function: &'a mut ValueFunction<'f>,
        at: &'a [f64],
        value: f64,
    ) -> Self {
        let max_coordinate = at.iter().fold(0.0, |max, x| x.abs().max(max));
        Self { space, function, at, value, max_coordinate, displaced: at.to_vec() }
    }

    /// Fails if a second evaluation gives another value.
    pub fn require_deterministic(&mut self) -> Result<()> {
        let (first, second) = (self.value, (self.function)(self.at)?);
        if (first - second).abs() <= 1e3 * self.space.precision() * first.abs() {
            return Ok(());
        }
        let reason = format!(
            "finite differences need a deterministic loss, but two evaluations at one point gave {first} and \
             {second}: seed the generator inside the loss"
        );
        Err(Error::new(ErrorKind::Unsupported, reason))
    }

    /// A first step along the coordinate `index`. It is a power of two, so that it adds without rounding.
    pub fn guess_step(&self, index: usize) -> f64 {
        let scale = self.at[index].abs().max(1e-3 * self.max_coordinate);
        let scale = if scale.is_normal() { scale } else { 1.0 };
        (scale * self.space.precision().powf(0.25)).log2().round().exp2()
    }

    /// The stencil along the retraction of `tangent`, or `None` if it leaves the domain.
    pub fn evaluate_stencil(&mut self, tangent: &[f64], step: f64) -> Result<Option<Stencil>> {
        let (mut changes, mut magnitude) = ([2.0, -2.0, 1.0, -1.0], 0.0);
        for change in &mut changes {
            if !self.space.try_retract(self.at, tangent, *change * step, &mut self.displaced) {
                return Ok(None);
            }
            match (self.function)(&self.displaced) {
                Ok(value) if value.is_finite() => {
                    (*change, magnitude) = (value - self.value, value.abs().max(magnitude));
                }
                Err(error) if !is_outside_domain(&error) => return Err(error),
                _ => return Ok(None),
            }
        }
        let [far_above, far_below, above, below] = changes;
        let (first, second) = (0.5 * (above - below), above + below);
        let (third, fourth) =
            (0.5 * (far_above - far_below) - 2.0 * first, far_above + far_below - 4.0 * second);
        Ok(Some(Stencil {
            step,
            derivative: (first - third / 6.0) / step,
            signal: first.abs() + second.abs(),
            residual: third.abs() + fourth.abs(),
            rounding_error: self.space.precision() * magnitude,
        }))
    }

    /// The first stencil that resolves the loss in a search from `step`, or else the most accurate one. The
    /// components of `tangent` are at most about 1.
    pub fn find_stencil(&mut self, tangent: &[f64], mut step: f64) -> Result<Stencil> {
        const RATIO: f64 = 16.0;
        const MAX_LEVEL_COUNT: usize = 12;
        let max_rounding_ratio = 8.0 * self.space.precision().sqrt();
        let is_resolved = |stencil: &Stencil| {
            stencil.residual < 3e-3 * stencil.signal
                && stencil.rounding_error <= max_rounding_ratio * stencil.signal
        };
        let first = loop {
            match self.evaluate_stencil(tangent, step)? {
                Some(stencil) if is_resolved(&stencil) => return Ok(stencil),
                Some(stencil) => break stencil,
                None if step.is_normal() => step /= RATIO,
                None => {
                    return Err(Error::boundary(
                        "every finite difference leaves the domain of the loss",
                    ));
                }
            }
        };
        let (mut best, max_step) = (first, 1e4 * self.max_coordinate.max(1.0));
        let is_rounding = |stencil: &Stencil| stencil.residual <= 64.0 * stencil.rounding_error;
        // A large residual is usually truncation error, but may be rounding error after cancellation.
        for is_growing in [false, true] {
            let mut last = first;
            for _ in 0..MAX_LEVEL_COUNT {
                let step = match is_growing {
                    true if last.signal == 0.0 => last.step * RATIO.powi(3),
                    true => last.step * RATIO,
                    false if is_rounding(&last) => break,
                    false => last.step / RATIO,
                };
                if step > max_step {
                    break;
                }
                let Some(stencil) = self.evaluate_stencil(tangent, step)? else { break };
                if is_resolved(&stencil) {
                    return Ok(stencil);
                } else if stencil.estimate_relative_error() < 0.5 * best.estimate_relative_error() {
                    best = stencil;
                } else if best.estimate_relative_error() < 0.03 {
                    break;
                }
                last = stencil;
            }
        }
        Ok(best)
    }
}
