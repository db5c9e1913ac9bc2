//! Gradient descent, plain and with momentum.

use std::borrow::Cow;

use super::Optimizer;
use super::space::convert_into;
use crate::error::{require_count, require_positive};
use crate::geometry::{Cotangent, Point, Smooth, Tangent, require_same};
use crate::numeric::{Buffer, Real, with_scratch, zeros};
use crate::{Error, Result};

/// Moves by `-rate df` on a flat chart, and by `-rate` times the Riemannian gradient on a curved manifold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GradientDescent {
    pub(super) rate: f64,
}

impl GradientDescent {
    /// Descent at a positive `rate`.
    pub fn new(rate: f64) -> Self {
        Self { rate }
    }
}

impl<C, M: Smooth<C>, T: Real> Optimizer<C, M, T> for GradientDescent {
    const IS_DESCENT_METHOD: bool = true;

    fn direction(
        &mut self,
        point: &Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>> {
        require_positive("the rate", self.rate)?;
        let gradient = compute_gradient(point, df)?;
        Tangent::finite(df.manifold(), gradient.iter().map(|&g| g * T::of(-self.rate)).collect())
    }
}

/// Moves by a velocity `v`, which each step updates to `decay v - rate df`.
#[derive(Clone, Debug, PartialEq)]
pub struct Momentum<T = f64> {
    pub(super) rate: f64,
    pub(super) decay: f64,
    pub(super) velocity: Buffer<T>,
}

impl<T: Real> Momentum<T> {
    /// Momentum at a positive `rate`, keeping the fraction `decay` of its velocity, typically 0.9.
    pub fn new(rate: f64, decay: f64) -> Self {
        Self { rate, decay, velocity: Buffer::new() }
    }
}

/// The coordinates of `df` after projection and preconditioning.
fn compute_gradient<'a, C, M: Smooth<C>, T: Real>(
    point: &Point<C, M, T>,
    df: &'a Cotangent<C, M, T>,
) -> Result<Cow<'a, [T]>> {
    let manifold = point.manifold();
    require_same(manifold, df.manifold())?;
    if manifold.is_boundless() {
        return Ok(Cow::Borrowed(df.coords()));
    }
    let mut gradient = df.coords().to_vec();
    T::written(&mut gradient, |gradient| {
        convert_into(df.coords(), gradient);
        point.read(|at| {
            manifold.project_tangent(at, gradient);
            manifold.precondition(at, gradient)
        })
    })?;
    Ok(Cow::Owned(gradient))
}

/// Transports the tangent that an optimizer has accumulated, or zeroes it if transport fails.
pub(super) fn transport_state<C, M: Smooth<C>, T: Real>(
    from: &Point<C, M, T>,
    to: &Point<C, M, T>,
    tangent: &mut [T],
) {
    if tangent.len() != to.coords().len() || from.manifold() != to.manifold() {
        return;
    }
    with_scratch([tangent.len()], |[widened]| {
        convert_into(tangent, widened);
        match from.read(|start| to.read(|end| to.manifold().transport(start, end, widened))) {
            Ok(()) => convert_into(widened, tangent),
            Err(_) => tangent.fill(T::of(0.0)),
        }
    });
}

pub(super) fn require_decay(name: &str, decay: f64) -> Result<()> {
    Error::require((0.0..1.0).contains(&decay), name, decay, "at least 0 and less than 1")
}

/// Allocates `count` zeros in `state` at an optimizer's first step, and rejects another `count` afterwards.
pub(super) fn ensure_state_size<T: Real>(state: &mut Buffer<T>, count: usize) -> Result<()> {
    if state.is_empty() {
        *state = zeros(count);
    }
    require_count("coordinates, as at the optimizer's first step", state.len(), count)
}

impl<C, M: Smooth<C>, T: Real> Optimizer<C, M, T> for Momentum<T> {
    fn direction(
        &mut self,
        point: &Point<C, M, T>,
        df: &Cotangent<C, M, T>,
    ) -> Result<Tangent<C, M, T>> {
        require_positive("the rate", self.rate)?;
        require_decay("the decay", self.decay)?;
        ensure_state_size(&mut self.velocity, df.coords().len())?;
        let gradient = compute_gradient(point, df)?;
        let (decay, rate) = (T::of(self.decay), T::of(self.rate));
        let velocity = (self.velocity.iter().zip(&*gradient)).map(|(&v, &g)| decay * v - rate * g);
        let direction = Tangent::finite(df.manifold(), velocity.collect())?;
        self.velocity.copy_from_slice(direction.coords());
        Ok(direction)
    }

    fn transport(&mut self, from: &Point<C, M, T>, to: &Point<C, M, T>) {
        transport_state(from, to, &mut self.velocity);
    }
}
