//! The backward map of any family, by damped Newton steps on `ψ(θ) - θ·η`.

use super::Legendre;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::zeros;
use crate::{Error, Result};

/// Far from the solution a step at least doubles a scale or adds 1 to a logarithm, so this many steps
/// span the whole range of `f64`.
const MAX_STEP_COUNT: usize = 1500;

/// Improves `theta` until its forward map is `eta`.
pub(crate) fn solve<F: Legendre>(family: &F, eta: &[f64], theta: &mut [f64]) -> Result<()> {
    solve_with_max_step(family, eta, theta, f64::INFINITY)
}

/// [`solve`], in steps that change no coordinate by more than `max_step`.
pub(crate) fn solve_with_max_step<F: Legendre>(
    family: &F,
    eta: &[f64],
    theta: &mut [f64],
    max_step: f64,
) -> Result<()> {
    let create_boundary_error =
        || Error::boundary("no finite natural parameters have these mean parameters");
    let expected = "natural parameters inside the domain: override `reference`";
    Error::require(family.is_natural(theta), "the family's reference", &*theta, expected)?;
    let loss = |theta: &[f64]| family.log_partition(theta) - dot(theta, eta);
    let (mut gradient, mut step, mut trial) =
        (zeros(eta.len()), zeros(eta.len()), zeros(eta.len()));
    let (mut current_loss, mut previous_decrement) = (loss(theta), f64::INFINITY);
    for _ in 0..MAX_STEP_COUNT {
        family.forward(theta, &mut gradient);
        add_scaled(&mut gradient, -1.0, eta);
        family.fisher_solve(theta, &gradient, &mut step).map_err(|_| create_boundary_error())?;
        let decrement = dot(&gradient, &step);
        let term_magnitude: f64 = theta.iter().zip(eta).map(|(a, b)| (a * b).abs()).sum();
        let rounding_error = 8.0 * f64::EPSILON * (term_magnitude + current_loss.abs());
        // Towards the boundary the decrement vanishes too, but the steps stay long.
        let is_short_step = dot(&step, &step).sqrt() <= 1e-4 * (1.0 + dot(theta, theta).sqrt());
        if is_short_step
            && decrement <= rounding_error.max(1e-12)
            && decrement >= 0.25 * previous_decrement
        {
            return Ok(());
        }
        previous_decrement = decrement;
        let mut step_size = step.iter().fold(1.0, |size: f64, x| size.min(max_step / x.abs()));
        loop {
            trial.copy_from_slice(theta);
            add_scaled(&mut trial, -step_size, &step);
            if trial.iter().all(|x| x.is_finite()) && family.is_natural(&trial) {
                let trial_loss = loss(&trial);
                if trial_loss <= current_loss - 1e-4 * step_size * decrement + rounding_error {
                    current_loss = trial_loss;
                    break;
                }
            }
            step_size *= 0.5;
            if step_size == 0.0 {
                return Err(create_boundary_error());
            }
        }
        theta.copy_from_slice(&trial);
    }
    Err(create_boundary_error())
}
