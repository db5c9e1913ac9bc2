//! The geometry of a family that has no closed forms. The solvers are compiled once, on [`HessianMetric`].

use super::boundary_value::BoundaryValueProblem;
use super::{FisherRaoGeometry, initial_value};
use crate::family::{Legendre, Parametrized};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{Buffer, zeros};
use crate::{Error, Result};

/// The part of [`Legendre`] that the solvers use.
pub(super) trait HessianMetric {
    /// Whether `theta` is finite and in the domain.
    fn contains(&self, theta: &[f64]) -> bool;
    fn write_mean(&self, theta: &[f64], eta: &mut [f64]);
    fn multiply(&self, theta: &[f64], v: &[f64], out: &mut [f64]);
    fn solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()>;
}

impl dyn HessianMetric + '_ {
    /// The length of the tangent `v` at `theta`. It is NaN if the metric is not finite.
    pub(super) fn compute_norm(&self, theta: &[f64], v: &[f64]) -> f64 {
        let mut lowered = zeros(v.len());
        self.multiply(theta, v, &mut lowered);
        dot(v, &lowered).abs().sqrt()
    }
}

impl<F: Legendre> HessianMetric for F {
    fn contains(&self, theta: &[f64]) -> bool {
        theta.iter().all(|x| x.is_finite()) && self.is_natural(theta)
    }

    fn write_mean(&self, theta: &[f64], eta: &mut [f64]) {
        self.forward(theta, eta);
    }

    fn multiply(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        self.fisher_mul(theta, v, out);
    }

    fn solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        self.fisher_solve(theta, w, out)
    }
}

/// The restriction of a rotation-invariant metric to a linear subspace, which contains its own geodesics.
struct Subspace<'a> {
    metric: &'a dyn HessianMetric,
    /// Orthonormal vectors.
    basis: Vec<Buffer>,
}

impl<'a> Subspace<'a> {
    /// The span of `vectors`, of which at least one is not zero.
    fn new(metric: &'a dyn HessianMetric, vectors: [&[f64]; 2]) -> Self {
        let compute_length = |v: &[f64]| v.iter().fold(0.0, |length: f64, x| length.hypot(*x));
        let mut basis: Vec<Buffer> = Vec::new();
        for vector in vectors {
            let mut residual = Buffer::from(vector);
            // The second pass removes the rounding error of the first.
            for axis in basis.iter().chain(&basis) {
                let projection = dot(axis, &residual);
                add_scaled(&mut residual, -projection, axis);
            }
            let length = compute_length(&residual);
            if length > f64::EPSILON * compute_length(vector) {
                basis.push(residual.iter().map(|x| x / length).collect());
            }
        }
        Self { metric, basis }
    }

    fn embed(&self, coordinates: &[f64]) -> Buffer {
        let mut vector = zeros(self.basis[0].len());
        self.basis.iter().zip(coordinates).for_each(|(axis, &x)| add_scaled(&mut vector, x, axis));
        vector
    }

    fn project(&self, vector: &[f64]) -> Buffer {
        self.basis.iter().map(|axis| dot(axis, vector)).collect()
    }

    /// Writes the projection of the vector that `write` computes, and returns the result of `write`.
    fn write_projected<R>(&self, out: &mut [f64], write: impl FnOnce(&mut [f64]) -> R) -> R {
        let mut vector = zeros(self.basis[0].len());
        let result = write(&mut vector);
        out.copy_from_slice(&self.project(&vector));
        result
    }
}

impl HessianMetric for Subspace<'_> {
    fn contains(&self, theta: &[f64]) -> bool {
        self.metric.contains(&self.embed(theta))
    }

    fn write_mean(&self, theta: &[f64], eta: &mut [f64]) {
        self.write_projected(eta, |eta| self.metric.write_mean(&self.embed(theta), eta));
    }

    fn multiply(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        let (theta, v) = (self.embed(theta), self.embed(v));
        self.write_projected(out, |out| self.metric.multiply(&theta, &v, out));
    }

    fn solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        self.write_projected(out, |out| self.metric.solve(&self.embed(theta), &self.embed(w), out))
    }
}

/// Geodesics from the forward map and the Fisher metric alone.
pub(crate) struct NumericalGeometry<F> {
    pub family: F,
    /// Whether `ψ` depends only on `|θ|`. Every geodesic is then solved in a plane.
    pub is_rotation_invariant: bool,
}

/// A solver of a [`BoundaryValueProblem`] whose result is a vector in natural coordinates.
type VectorSolver<'a> = &'a dyn Fn(&BoundaryValueProblem<'_>) -> Result<Buffer>;

impl<F: Parametrized> NumericalGeometry<F> {
    fn compute_natural(&self, p: &[f64]) -> Result<Buffer> {
        let mut theta = zeros(self.family.dim());
        self.family.standard_to_natural(p, &mut theta)?;
        match self.family.contains(&theta) {
            true => Ok(theta),
            false => Err(Error::overflow("a natural parameter")),
        }
    }

    /// Calls `solve` with the problem between `p` and `q`, and the subspace that it is restricted to.
    fn solve_between<R>(
        &self,
        p: &[f64],
        q: &[f64],
        solve: impl FnOnce(&BoundaryValueProblem<'_>, Option<&Subspace<'_>>) -> Result<R>,
    ) -> Result<R> {
        let (from, to) = (self.compute_natural(p)?, self.compute_natural(q)?);
        if !self.is_rotation_invariant || from.iter().chain(&to).all(|&x| x == 0.0) {
            return solve(&BoundaryValueProblem { metric: &self.family, from, to }, None);
        }
        let plane = Subspace::new(&self.family, [&from, &to]);
        let (from, to) = (plane.project(&from), plane.project(&to));
        solve(&BoundaryValueProblem { metric: &plane, from, to }, Some(&plane))
    }

    fn solve_vector(&self, p: &[f64], q: &[f64], solve: VectorSolver<'_>) -> Result<Buffer> {
        self.solve_between(p, q, |problem, plane| {
            let vector = solve(problem)?;
            Ok(plane.map(|plane| plane.embed(&vector)).unwrap_or(vector))
        })
    }
}

impl<F: Parametrized> FisherRaoGeometry for NumericalGeometry<F> {
    fn exp(&self, p: &[f64], velocity: &[f64], out: &mut [f64]) -> Result<()> {
        let end = initial_value::integrate(&self.family, &self.compute_natural(p)?, velocity)?;
        self.family.standard_from_natural(&end, out);
        Ok(())
    }

    fn log(&self, p: &[f64], q: &[f64], velocity: &mut [f64]) -> Result<()> {
        velocity.copy_from_slice(&self.solve_vector(p, q, &|problem| problem.solve_velocity())?);
        Ok(())
    }

    fn distance(&self, p: &[f64], q: &[f64]) -> Result<f64> {
        self.solve_between(p, q, |problem, _| problem.solve_distance())
    }

    fn interpolate(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        let theta = self.solve_vector(p, q, &|problem| problem.solve_position(time))?;
        self.family.standard_from_natural(&theta, out);
        Ok(())
    }
}
