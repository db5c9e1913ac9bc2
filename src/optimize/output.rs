//! What a loss may return, and the gradient of one that returns only its value.

use super::problem::require_finite_loss;
use super::space::{Space, convert_into};
use super::stencil::{Neighbourhood, ValueFunction};
use crate::Result;
use crate::geometry::{Cotangent, Evaluation, Point, Smooth, require_same};
use crate::numeric::Real;

/// The value of a loss, and its differential if it has one.
type LossParts<C, M, T> = (f64, Option<Cotangent<C, M, T>>);

/// What the loss of [`minimize`](super::minimize) returns: its value and differential, or its value alone.
#[diagnostic::on_unimplemented(
    message = "a loss on `Point<{C}, {M}>` cannot return `{Self}`",
    note = "return `f64`, `Result<f64>`, or `Ok((value, df))` with a `Cotangent` of the same manifold and chart"
)]
pub trait LossOutput<C, M, T: Real = f64> {
    /// The value, and the differential if there is one.
    fn into_parts(self) -> Result<LossParts<C, M, T>>;
}

impl<C, M, T: Real> LossOutput<C, M, T> for f64 {
    fn into_parts(self) -> Result<LossParts<C, M, T>> {
        Ok((self, None))
    }
}

impl<C, M, T: Real> LossOutput<C, M, T> for Result<f64> {
    fn into_parts(self) -> Result<LossParts<C, M, T>> {
        self.map(|value| (value, None))
    }
}

impl<C, M, T: Real> LossOutput<C, M, T> for Result<Evaluation<C, M, T>> {
    fn into_parts(self) -> Result<LossParts<C, M, T>> {
        self.map(|(value, df)| (value, Some(df)))
    }
}

/// Calls `loss` on `point`, after setting its coordinates. Returns the value, and whether there was a
/// differential, which it writes to `gradient`. An empty `gradient` discards it.
pub(super) fn call_loss<C, M: Smooth<C>, T: Real, R: LossOutput<C, M, T>>(
    loss: impl FnOnce(&Point<C, M, T>) -> R,
    point: &mut Point<C, M, T>,
    coords: &[f64],
    gradient: &mut [f64],
) -> Result<(f64, bool)> {
    convert_into(coords, point.coords_mut());
    let (value, df) = loss(point).into_parts()?;
    if let Some(df) = &df {
        require_same(point.manifold(), df.manifold())?;
        convert_into(df.coords(), gradient);
    }
    Ok((value, df.is_some()))
}

/// Gradients by finite differences. It keeps each coordinate's step for the next point.
#[derive(Default)]
pub(super) struct NumericalGradient {
    steps: Vec<f64>,
}

impl NumericalGradient {
    /// Writes the projected differential of `function`, which has `value` at `at`.
    pub fn write(
        &mut self,
        space: &dyn Space,
        function: &mut ValueFunction<'_>,
        at: &[f64],
        value: f64,
        gradient: &mut [f64],
    ) -> Result<()> {
        let mut neighbourhood =
            Neighbourhood::new(space, function, at, require_finite_loss(value)?);
        if self.steps.is_empty() {
            neighbourhood.require_deterministic()?;
            self.steps.extend((0..at.len()).map(|index| neighbourhood.guess_step(index)));
        }
        let mut axis = vec![0.0; at.len()];
        for (index, (partial, step)) in gradient.iter_mut().zip(&mut self.steps).enumerate() {
            // The projection is symmetric, so this is the derivative that the projected differential holds.
            axis.fill(0.0);
            axis[index] = 1.0;
            space.project(at, &mut axis);
            if axis[index] < space.precision() {
                *partial = 0.0;
                continue;
            }
            let stencil = (neighbourhood.find_stencil(&axis, *step)).map_err(|error| {
                error.within(format_args!("the derivative along coordinate {index}"))
            })?;
            *partial = stencil.derivative;
            *step =
                if stencil.signal > 0.0 { stencil.step } else { neighbourhood.guess_step(index) };
        }
        Ok(())
    }
}
