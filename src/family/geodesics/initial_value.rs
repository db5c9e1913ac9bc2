//! The geodesic with a given initial velocity, by numerical integration.
//!
//! In natural parameters the geodesic equation is `θ'' = -g⁻¹ g' θ' / 2`, where `g'` is the derivative of the
//! metric along `θ'`.

use super::numerical::HessianMetric;
use crate::numeric::linalg::add_scaled;
use crate::numeric::ode::Integrator;
use crate::numeric::{Buffer, zeros};
use crate::{Error, ErrorKind, Result};

/// The limits on the relative error estimate of a step. The second is used if rounding prevents the first.
const TOLERANCES: [f64; 2] = [1e-10, 1e-7];
const MAX_STEP_COUNT: usize = 5000;
const MIN_RELATIVE_STEP_SIZE: f64 = 1e-12;

/// The natural parameters at time 1 on the geodesic from `start` with `velocity`.
pub(super) fn integrate(
    metric: &dyn HessianMetric,
    start: &[f64],
    velocity: &[f64],
) -> Result<Buffer> {
    integrate_to_tolerance(metric, start, velocity, TOLERANCES[0])
        .or_else(|_| integrate_to_tolerance(metric, start, velocity, TOLERANCES[1]))
}

fn integrate_to_tolerance(
    metric: &dyn HessianMetric,
    start: &[f64],
    velocity: &[f64],
    tolerance: f64,
) -> Result<Buffer> {
    if velocity.iter().all(|&v| v == 0.0) {
        return Ok(Buffer::from(start));
    }
    let (dim, speed) = (start.len(), metric.compute_norm(start, velocity));
    let initial_step_size = (0.25 / speed).min(1.0);
    let integrator = Integrator {
        field: &|state, step_size, out| {
            write_derivative(metric, state, 0.02 * step_size, out).is_some()
        },
        measure_error: &|end, error, step_size| {
            if !metric.contains(&end[..dim]) {
                return f64::NAN;
            }
            let compute_norm = |v| metric.compute_norm(&end[..dim], v);
            (compute_norm(&error[..dim]) / step_size + compute_norm(&error[dim..]))
                / speed
                / tolerance
        },
        level_count: 4,
        initial_step_size,
        min_step_size: MIN_RELATIVE_STEP_SIZE * initial_step_size,
        max_step_count: MAX_STEP_COUNT,
    };
    let mut state = [start, velocity].concat();
    match integrator.integrate(&mut state) {
        Ok(()) => Ok(Buffer::from(&state[..dim])),
        Err(failure) if failure.is_step_too_small => Err(Error::boundary(format!(
            "at time {:.6} of 1, the geodesic leaves the domain of the family, \
             or its metric becomes singular to working precision",
            failure.time
        ))),
        Err(_) => {
            let reason = format!(
                "the numerical geodesic of length {speed:e} needs more than {MAX_STEP_COUNT} steps"
            );
            Err(Error::new(ErrorKind::Unsupported, reason))
        }
    }
}

/// Writes the time derivative of `state`, which is a position and then a velocity, or returns `None` outside the
/// domain. The metric is differentiated by sixth-order central differences, `spacing` apart in time.
fn write_derivative(
    metric: &dyn HessianMetric,
    state: &[f64],
    spacing: f64,
    out: &mut [f64],
) -> Option<()> {
    let dim = state.len() / 2;
    let (position, velocity) = state.split_at(dim);
    metric.contains(position).then_some(())?;
    let (mut force, mut product) = (zeros(dim), zeros(dim));
    for (multiple, weight) in [(1.0, 0.75), (2.0, -0.15), (3.0, 1.0 / 60.0)] {
        for sign in [1.0, -1.0] {
            let mut displaced = Buffer::from(position);
            add_scaled(&mut displaced, sign * multiple * spacing, velocity);
            metric.contains(&displaced).then_some(())?;
            metric.multiply(&displaced, velocity, &mut product);
            add_scaled(&mut force, -0.5 * sign * weight / spacing, &product);
        }
    }
    out[..dim].copy_from_slice(velocity);
    metric.solve(position, &force, &mut out[dim..]).ok()
}
