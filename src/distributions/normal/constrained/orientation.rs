//! The covariances of greatest likelihood under a structure with rotated axes.

use super::structure::{CovarianceStructure, Sharing};
use super::variances::AxisMoments;
use crate::Result;
use crate::distributions::normal::factor::log_determinant;
use crate::linalg::{JointBasis, MatrixView, add_product, compose_symmetric, decompose_graded};
use crate::numeric::linalg::{add_scaled, dot};

/// How closely a shared orientation is optimized.
#[derive(Clone, Copy)]
pub(super) enum SweepPolicy {
    /// Until a sweep gains little beside the earlier ones. EM continues from there in its next step.
    Adaptive,
    /// A fixed number of sweeps, which is a smooth function of the sample covariances.
    Fixed,
}

/// Each component's share of the weight, sample covariance and floor of each column.
pub(super) struct CovarianceProblem<'a> {
    pub structure: CovarianceStructure,
    pub weights: &'a [f64],
    pub samples: &'a [f64],
    pub column_floors: &'a [f64],
}

/// The variances along the axes of each component.
struct AxisVariances {
    samples: Vec<f64>,
    floors: Vec<f64>,
    fitted: Vec<f64>,
}

impl CovarianceProblem<'_> {
    fn column_count(&self) -> usize {
        self.column_floors.len() / self.weights.len()
    }

    /// Writes the `covariances`, and returns whether one is at its floor. A shared orientation is improved from
    /// that of the Cholesky factors `start`, which may be zero.
    pub fn solve(
        &self,
        start: &[&[f64]],
        policy: SweepPolicy,
        covariances: &mut [f64],
    ) -> Result<bool> {
        let (d, zeros) = (self.column_count(), vec![0.0; self.column_floors.len()]);
        let mut variances =
            AxisVariances { samples: zeros.clone(), floors: zeros.clone(), fitted: zeros };
        let axes = if self.structure.orientation() == Sharing::Varying {
            let mut axes = self.samples.to_vec();
            (axes.chunks_exact_mut(d * d).zip(variances.samples.chunks_exact_mut(d)))
                .try_for_each(|(matrix, eigenvalues)| decompose_graded(matrix, eigenvalues))?;
            self.estimate_variances(&axes, &mut variances);
            axes
        } else {
            let mut axes = self.combine_covariances(start);
            decompose_graded(&mut axes, &mut variances.fitted[..d])?;
            self.rotate_shared_axes(policy, &mut axes, &mut variances);
            axes
        };
        let components = covariances.chunks_exact_mut(d * d).zip(variances.fitted.chunks_exact(d));
        for ((covariance, variances), axes) in components.zip(axes.chunks_exact(d * d).cycle()) {
            compose_symmetric(axes, variances, covariance);
        }
        Ok(self.get_moments(&variances).is_floored(&variances.fitted))
    }

    /// A matrix whose eigenvectors are the shared axes. With an equal shape they are the best ones for the volumes
    /// of `start`. Otherwise they are those of `start`, where unequal coefficients separate equal eigenvalues.
    fn combine_covariances(&self, start: &[&[f64]]) -> Vec<f64> {
        let d = self.column_count();
        let mut sum = vec![0.0; d * d];
        for (k, (lower, sample)) in start.iter().zip(self.samples.chunks_exact(d * d)).enumerate() {
            let log_volume = log_determinant(lower, d) / d as f64;
            let inverse_volume = Some((-log_volume).exp()).filter(|x| x.is_normal());
            match inverse_volume {
                Some(inverse_volume) if self.structure.shape() == Sharing::Varying => {
                    let scale = inverse_volume / (k as f64 + std::f64::consts::E);
                    let lower = MatrixView::new(&lower[..d * d], d);
                    add_product(&mut sum, scale, lower, lower.transpose());
                }
                Some(inverse_volume) if self.structure.volume() == Sharing::Varying => {
                    add_scaled(&mut sum, self.weights[k] * inverse_volume, sample);
                }
                _ => add_scaled(&mut sum, self.weights[k], sample),
            }
        }
        sum
    }

    /// Writes the best `variances` along `axes`. The floor of an axis is the variance along it of independent
    /// errors with the floors of the columns.
    fn estimate_variances(&self, axes: &[f64], variances: &mut AxisVariances) {
        let d = self.column_count();
        let squares: Vec<f64> = axes.iter().map(|x| x * x).collect();
        let components =
            self.column_floors.chunks_exact(d).zip(squares.chunks_exact(d * d).cycle());
        for (floors, (column_floors, squares)) in
            variances.floors.chunks_exact_mut(d).zip(components)
        {
            (floors.iter_mut().zip(squares.chunks_exact(d)))
                .for_each(|(floor, axis)| *floor = dot(axis, column_floors));
        }
        let AxisVariances { samples, floors, fitted } = variances;
        AxisMoments { weights: self.weights, sample_variances: samples, floors }
            .estimate(self.structure, fitted);
    }

    fn get_moments<'a>(&'a self, variances: &'a AxisVariances) -> AxisMoments<'a> {
        AxisMoments {
            weights: self.weights,
            sample_variances: &variances.samples,
            floors: &variances.floors,
        }
    }

    /// Alternates between the `variances` and a sweep of rotations of the `axes` (after Flury and Gautschi, 1986).
    fn rotate_shared_axes(
        &self,
        policy: SweepPolicy,
        axes: &mut [f64],
        variances: &mut AxisVariances,
    ) {
        const MIN_RELATIVE_GAIN: f64 = 0.1;
        let d = self.column_count();
        let mut basis = JointBasis::new(axes, self.samples, d);
        basis.write_diagonals(&mut variances.samples);
        self.estimate_variances(axes, variances);
        let max_sweep_count = match policy {
            _ if self.structure.shape() == Sharing::Equal => return,
            SweepPolicy::Adaptive => 50,
            SweepPolicy::Fixed => 1,
        };
        let first_cost = self.get_moments(variances).compute_cost(&variances.fitted);
        let mut cost = first_cost;
        for _ in 0..max_sweep_count {
            let precisions =
                variances.fitted.iter().enumerate().map(|(i, x)| self.weights[i / d] / x);
            basis.sweep(&precisions.collect::<Vec<_>>());
            basis.write_basis(axes);
            basis.write_diagonals(&mut variances.samples);
            self.estimate_variances(axes, variances);
            let previous_cost = cost;
            cost = self.get_moments(variances).compute_cost(&variances.fitted);
            if previous_cost - cost <= MIN_RELATIVE_GAIN * (first_cost - cost) + 1e-15 * cost.abs()
            {
                break;
            }
        }
    }
}
