//! The geodesics of `FixedRank`, by numerical integration and shooting in the factors.

use nalgebra::Dim;

use super::dense::scale;
use super::factors::Layout;
use super::shooting::{ReducedBasis, Shooting};
use super::{FixedRank, Logarithm};
use crate::geometry::{Cartesian, Geodesic};
use crate::linalg::vector::compute_norm;
use crate::numeric::ode::Integrator;
use crate::numeric::with_scratch;
use crate::{Error, Result};

/// The limit on the estimated error of one step, relative to each column of the factors.
const STEP_TOLERANCE: f64 = 1e-11;

impl<R: Dim, C: Dim, K: Dim> Geodesic<Cartesian> for FixedRank<R, C, K> {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        exp(self.layout(), at, tangent, out)
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        write_log(self.layout(), from, to, out)?
            .require_unique("several geodesics of equal length join the matrices")
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        with_scratch([from.len()], |[log]| Ok(write_log(self.layout(), from, to, log)?.distance))
    }
}

/// The acceleration `L'' Rᵀ + 2 L' R'ᵀ + L R''ᵀ` of a geodesic is normal to the manifold, so `(L'', R'')` is
/// the projection of `-2 L' R'ᵀ`. A state is the factors and then their velocity.
fn exp(layout: Layout, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
    let length = at.len();
    let field = |state: &[f64], _step_size: f64, slope: &mut [f64]| {
        let ((position, velocity), slope) = (state.split_at(length), slope.split_at_mut(length));
        slope.0.copy_from_slice(velocity);
        layout.pull_back(position, &[(velocity, velocity)], slope.1);
        scale(slope.1, -2.0);
        layout.apply_inverse_metric(position, slope.1, false).is_ok()
    };
    let measure_error = |state: &[f64], error: &[f64], _step_size: f64| {
        let [position, velocity, position_error, velocity_error] =
            [&state[..length], &state[length..], &error[..length], &error[length..]]
                .map(|part| layout.compute_column_norms(part));
        let ratios = (0..position.len())
            .map(|j| (position_error[j] + velocity_error[j]) / (position[j] + velocity[j]));
        ratios.sum::<f64>() / STEP_TOLERANCE
    };
    let mut state = [at, tangent].concat();
    let integrator = Integrator {
        field: &field,
        measure_error: &measure_error,
        level_count: 5,
        initial_step_size: 1.0,
        min_step_size: 1e-9,
        max_step_count: 1000,
    };
    integrator.integrate(&mut state).map_err(|failure| {
        Error::boundary(format!(
            "at time {:.6} of 1, the geodesic reaches a matrix of lower rank",
            failure.time
        ))
    })?;
    out.copy_from_slice(&state[..length]);
    Ok(())
}

fn write_log(layout: Layout, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<Logarithm> {
    let bases = [0, 1].map(|side| {
        ReducedBasis::new(layout.split(from)[side], layout.split(to)[side], layout.lengths[side])
    });
    let manifold = FixedRank::new(bases[0].dimension(), bases[1].dimension(), layout.rank);
    let [reduced_from, reduced_to] =
        [0, 1].map(|index| bases.each_ref().map(|basis| &basis.matrices[index][..]).concat());
    let mut negated_target = vec![0.0; manifold.rows() * manifold.columns()];
    manifold.layout().add_dense(&[(&reduced_to, &reduced_to)], &mut negated_target);
    scale(&mut negated_target, -1.0);
    let measure_chord = &|end: &[f64]| {
        let mut chord = negated_target.clone();
        manifold.layout().add_dense(&[(end, end)], &mut chord);
        compute_norm(&chord)
    };
    let magnitude = compute_norm(&negated_target).max(measure_chord(&reduced_from));
    let problem =
        Shooting { manifold, from: &reduced_from, to: &reduced_to, measure_chord, magnitude };
    let solution = problem.solve(vec![0.0; reduced_from.len()], true)?;
    for (side, out) in layout.split_mut(out).into_iter().enumerate() {
        bases[side].expand(manifold.layout().split(&solution.velocity)[side], out);
    }
    let distance = problem.compute_norm(&reduced_from, &solution.velocity)?;
    let mut start = vec![0.0; negated_target.len()];
    manifold.layout().add_dense(&[(&reduced_from, &reduced_from)], &mut start);
    let upper_bound = compute_norm(&start) + compute_norm(&negated_target);
    if distance > upper_bound {
        return Err(Error::boundary(format!(
            "shooting found a geodesic of length {distance:e}, which is not the shortest path: one \
             that passes near the zero matrix has length {upper_bound:e}"
        )));
    }
    Ok(Logarithm { distance, is_unique: solution.is_unique })
}
