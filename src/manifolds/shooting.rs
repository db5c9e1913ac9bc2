//! Logarithms that have no closed form: Newton's method on the initial velocity of a geodesic.

use nalgebra::DMatrix;

use super::dense::{scale, write_product, write_sum};
use crate::geometry::{Cartesian, Geodesic, fill_standard_normal};
use crate::linalg::vector::{add_scaled, dot};
use crate::numeric::seeded;
use crate::{Error, ErrorKind, Result};

const MAX_ITERATION_COUNT: usize = 60;
const MAX_KRYLOV_DIMENSION: usize = 30;
const MAX_HALVING_COUNT: i32 = 30;

/// Relative to the size of the points: the chord at which iteration stops, and the largest that is accepted
/// once rounding prevents progress.
const TOLERANCES: [f64; 2] = [1e-15, 1e-10];

/// An orthonormal basis that spans the columns of two matrices, and so every geodesic between them.
/// Shooting in it costs the same for any number of rows.
pub(super) struct ReducedBasis {
    basis: DMatrix<f64>,
    /// The two matrices in this basis.
    pub matrices: [Vec<f64>; 2],
}

impl ReducedBasis {
    pub fn new(first: &[f64], second: &[f64], rows: usize) -> Self {
        let stacked = DMatrix::from_vec(rows, 2 * first.len() / rows, [first, second].concat());
        let (basis, reduced) = stacked.qr().unpack();
        let (first, second) = reduced.as_slice().split_at(reduced.len() / 2);
        Self { basis, matrices: [first.to_vec(), second.to_vec()] }
    }

    /// The number of rows of a matrix in this basis.
    pub fn dimension(&self) -> usize {
        self.basis.ncols()
    }

    /// Writes the matrix that is `reduced` in this basis.
    pub fn expand(&self, reduced: &[f64], out: &mut [f64]) {
        write_product(out, self.basis.as_slice(), reduced, self.basis.nrows());
    }
}

/// The problem of finding a geodesic from `from` to `to`.
pub(super) struct Shooting<'a, M> {
    /// Its `displacement` must be the projection of the chord onto the tangent space. Its `log` is not used.
    pub manifold: M,
    pub from: &'a [f64],
    pub to: &'a [f64],
    /// The Frobenius distance from a point to `to`.
    pub measure_chord: &'a dyn Fn(&[f64]) -> f64,
    /// The Frobenius norm of the points.
    pub magnitude: f64,
}

/// A geodesic from `from`.
pub(super) struct Trial {
    pub velocity: Vec<f64>,
    /// False if the iteration met a symmetry that it had to break at random, so that there are other solutions.
    pub is_unique: bool,
    end: Vec<f64>,
    chord: f64,
}

impl<M: Geodesic<Cartesian>> Shooting<'_, M> {
    /// Takes short steps from the initial `velocity`, so that from 0 it finds a short geodesic. `is_unique` is
    /// false if `velocity` is one of several symmetric choices.
    pub fn solve(&self, velocity: Vec<f64>, is_unique: bool) -> Result<Trial> {
        let (mut current, mut rng) = (self.shoot(velocity, is_unique)?, seeded(0));
        for _ in 0..MAX_ITERATION_COUNT {
            let mut residual = self.compute_displacement(&current.end, self.to)?;
            let (norm, chord) = (self.compute_norm(&current.end, &residual)?, current.chord);
            if chord <= TOLERANCES[0] * self.magnitude {
                break;
            }
            let is_accepted = chord <= TOLERANCES[1] * self.magnitude;
            if norm <= 1e-12 * chord {
                current.is_unique = false;
                fill_standard_normal(&mut residual, &mut rng);
                self.manifold.project_tangent(&current.end, &mut residual);
            }
            // Near a saddle point of the chord, the residual is much shorter than the remaining path.
            let norm = self.compute_norm(&current.end, &residual)?;
            scale(&mut residual, norm.clamp(0.25 * chord, chord) / norm);
            let step = self.solve_newton_step(&current, residual)?;
            let speed = self.compute_norm(self.from, &current.velocity)?;
            let max_norm = (2.0 * chord).max(0.1 * speed);
            let length = (max_norm / self.compute_norm(self.from, &step)?).min(1.0);
            let next = (0..if is_accepted { 1 } else { MAX_HALVING_COUNT }).find_map(|halvings| {
                let fraction = length * 0.5_f64.powi(halvings);
                let velocity = self.add_step(&current.velocity, fraction, &step).ok()?;
                self.shoot(velocity, current.is_unique).ok().filter(|next| next.chord < chord)
            });
            match next {
                Some(next) => current = next,
                None => break,
            }
            if is_accepted && current.chord > 0.5 * chord {
                break;
            }
        }
        if current.chord <= TOLERANCES[1] * self.magnitude {
            return Ok(current);
        }
        let reason = format!(
            "shooting for the logarithm did not converge: the best geodesic ends {:.3e} from the \
             target, so the points are too far apart or near the cut locus",
            current.chord
        );
        Err(Error::new(ErrorKind::Boundary, reason))
    }

    /// `velocity + fraction step`. A short step changes the speed linearly, as in polar coordinates: near a
    /// conjugate point the end hardly depends on the direction, and an error in the speed would dominate.
    fn add_step(&self, velocity: &[f64], fraction: f64, step: &[f64]) -> Result<Vec<f64>> {
        let mut sum = velocity.to_vec();
        add_scaled(&mut sum, fraction, step);
        let speed = self.compute_norm(self.from, velocity)?;
        if fraction * self.compute_norm(self.from, step)? < 0.5 * speed {
            let new_speed = dot(&self.lower(self.from, velocity)?, &sum) / speed;
            let factor = new_speed / self.compute_norm(self.from, &sum)?;
            scale(&mut sum, factor);
        }
        Ok(sum)
    }

    fn shoot(&self, mut velocity: Vec<f64>, is_unique: bool) -> Result<Trial> {
        self.manifold.project_tangent(self.from, &mut velocity);
        let end = self.compute_end(&velocity)?;
        Ok(Trial { chord: (self.measure_chord)(&end), velocity, is_unique, end })
    }

    fn compute_end(&self, velocity: &[f64]) -> Result<Vec<f64>> {
        let mut end = vec![0.0; velocity.len()];
        self.manifold.exp(self.from, velocity, &mut end).map(|()| end)
    }

    fn compute_displacement(&self, from: &[f64], to: &[f64]) -> Result<Vec<f64>> {
        let mut displacement = vec![0.0; from.len()];
        self.manifold.displacement(from, to, &mut displacement).map(|()| displacement)
    }

    fn lower(&self, at: &[f64], tangent: &[f64]) -> Result<Vec<f64>> {
        let mut lowered = vec![0.0; at.len()];
        self.manifold.lower(at, tangent, &mut lowered).map(|()| lowered)
    }

    pub fn compute_norm(&self, at: &[f64], tangent: &[f64]) -> Result<f64> {
        Ok(dot(tangent, &self.lower(at, tangent)?).max(0.0).sqrt())
    }

    /// The change of velocity that moves the end by `residual`, by the generalized conjugate residual method.
    /// The derivative of `exp` comes from differences. Transport back along the geodesic is the preconditioner.
    fn solve_newton_step(&self, current: &Trial, mut residual: Vec<f64>) -> Result<Vec<f64>> {
        let Trial { velocity, end, chord, .. } = current;
        let mut path = vec![end.clone()];
        for time in [0.75, 0.5, 0.25, 0.0] {
            path.push(self.compute_end(&Vec::from_iter(velocity.iter().map(|v| time * v)))?);
        }
        let spacing = 1e-7 * self.compute_norm(self.from, velocity)? + 1e-10 * self.magnitude;
        let relative_tolerance = (chord / self.magnitude).clamp(1e-4, 0.03);
        let tolerance = relative_tolerance * self.compute_norm(end, &residual)?;
        let (mut step, mut perturbed) = (vec![0.0; end.len()], vec![0.0; end.len()]);
        // Directions, their orthonormal images under the derivative, and the images lowered.
        let mut history: Vec<[Vec<f64>; 3]> = Vec::new();
        while history.len() < MAX_KRYLOV_DIMENSION && self.compute_norm(end, &residual)? > tolerance
        {
            let mut direction = residual.clone();
            for [later, earlier] in path.array_windows() {
                self.manifold.transport(later, earlier, &mut direction)?;
            }
            let factor = spacing / self.compute_norm(self.from, &direction)?;
            scale(&mut direction, factor);
            write_sum(&mut perturbed, velocity, 1.0, &direction);
            let Ok(perturbed_end) = self.compute_end(&perturbed) else { break };
            let mut image = self.compute_displacement(end, &perturbed_end)?;
            for [old_direction, old_image, old_lowered] in &history {
                let overlap = dot(old_lowered, &image);
                add_scaled(&mut image, -overlap, old_image);
                add_scaled(&mut direction, -overlap, old_direction);
            }
            let norm = self.compute_norm(end, &image)?;
            if norm <= 1e-6 * spacing {
                break;
            }
            [&mut direction, &mut image].into_iter().for_each(|x| scale(x, norm.recip()));
            let lowered = self.lower(end, &image)?;
            let weight = dot(&lowered, &residual);
            add_scaled(&mut step, weight, &direction);
            add_scaled(&mut residual, -weight, &image);
            history.push([direction, image, lowered]);
        }
        Ok(step)
    }
}
