//! The von Mises filter.

use std::fmt;
use std::sync::Arc;

use super::rectified::apply_message;
use super::{ConditionalDensity, ConditionalSampler, Dynamics, Emission, Step};
use crate::Result;
use crate::distributions::{VonMises, wrap_angle};
use crate::error::{in_range, require_positive};
use crate::family::{Generative, Parametrized, Standard};
use crate::filtering::ConditionalWidths;
use crate::geometry::Point;
use crate::numeric::{Dual, SeededRng, call_on_duals};

/// An angle that is von Mises about a function `h` of another, with concentration `λ`: the dynamics
/// or the emission of a model whose belief is a [`VonMises`] distribution.
///
/// The prediction from `(μ, κ)` has mean `h(μ)` and `1/κ' = h'(μ)²/κ + 1/λ`, which is close if both
/// concentrations are large. The update is exact if `h` is a rotation, and otherwise takes `h` to be
/// linear near `μ`.
///
/// ```
/// use goal::prelude::*;
///
/// let turning = Circular::new(|angle| angle + 0.5, 100.0)?;
/// let compass = Circular::new(|angle| angle, 20.0)?;
/// let model = StateSpace::new(VonMises::with(0.0, 0.0)?, turning, compass)?;
/// let track = model.filter(&[2.5, 3.0, -2.783])?;
/// assert_relative_eq!(track.means()[2], -2.783, epsilon = 1e-3);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone)]
pub struct Circular {
    function: Arc<dyn Fn(Dual) -> Dual + Send + Sync>,
    concentration: f64,
}

impl fmt::Debug for Circular {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Circular")
            .field("concentration", &self.concentration)
            .finish_non_exhaustive()
    }
}

impl Circular {
    /// The map with the function `h`, which is differentiated automatically.
    pub fn new(
        h: impl Fn(Dual) -> Dual + Send + Sync + 'static,
        concentration: f64,
    ) -> Result<Self> {
        require_positive("the concentration", concentration)?;
        Ok(Self { function: Arc::new(h), concentration })
    }

    /// Returns `h(angle)` and `h'(angle)`.
    fn evaluate(&self, angle: f64) -> Result<(f64, f64)> {
        let Dual { re, eps, .. } = call_on_duals(|| (self.function)(Dual::new(angle, 1.0)))?;
        Ok((in_range("the function's value", re)?, in_range("the function's derivative", eps)?))
    }

    fn log_density(&self, angle: f64, x: &[f64]) -> Result<f64> {
        Ok(VonMises.log_density(&[self.evaluate(angle)?.0, self.concentration], x))
    }
}

impl Dynamics<Point<Standard, VonMises>> for Circular {
    fn predict(&self, _: Step<'_>, belief: &mut Point<Standard, VonMises>) -> Result<()> {
        let (mean, derivative) = self.evaluate(belief.coords()[0])?;
        let dispersion =
            crate::numeric::special::times(derivative * derivative, belief.concentration().recip());
        *belief = VonMises::with(mean, (dispersion + self.concentration.recip()).recip())?;
        Ok(())
    }
}

impl Emission<Point<Standard, VonMises>> for Circular {
    fn width(&self) -> usize {
        1
    }

    fn update(
        &self,
        _: Step<'_>,
        belief: &mut Point<Standard, VonMises>,
        x: &[f64],
    ) -> Result<f64> {
        let mean = belief.coords()[0];
        let (expected, derivative) = self.evaluate(mean)?;
        let angle_offset =
            if derivative == 0.0 { 0.0 } else { wrap_angle(x[0] - expected) / derivative };
        let ((sin, cos), weight) =
            ((mean + angle_offset).sin_cos(), self.concentration * derivative * derivative);
        apply_message(belief, &[weight * cos, weight * sin], |z| self.log_density(z[0], x))
    }
}

impl ConditionalSampler for Circular {
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths { state: 1, input: 0, draw: 1 }
    }

    fn draw(
        &self,
        _: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        VonMises.draw_many(&[0.0, self.concentration], rng, out);
        (states.iter().zip(out))
            .try_for_each(|(&z, x)| self.evaluate(z).map(|(mean, _)| *x = wrap_angle(mean + *x)))
    }
}

impl ConditionalDensity for Circular {
    fn add_log_weights(
        &self,
        _: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        (states.iter().zip(out))
            .try_for_each(|(&z, out)| self.log_density(z, x).map(|log_density| *out += log_density))
    }
}
