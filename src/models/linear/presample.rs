//! The first state of a system that is fitted to few sequences.
//!
//! Its mean is free. Its deviation from that mean is what the dynamics accumulate over `n + 1` unobserved
//! steps, for a state of size `n`. With fewer steps the covariance can be singular while later states are
//! not. The mean can then fit the first values exactly, or cancel a mode in which the filter is unstable, and
//! the likelihood has spurious maxima or none.

use nalgebra::DMatrix;

use super::regression::{LinearGaussianParameters, ResidualMoments, compute_cholesky_factor};
use crate::numeric::linalg::solve_semidefinite;

/// The state covariance after each presample step.
fn accumulate_covariances(dynamics: &LinearGaussianParameters) -> Vec<DMatrix<f64>> {
    let n = dynamics.lower.nrows();
    let (matrix, noise) =
        (dynamics.coefficients.columns(0, n), &dynamics.lower * dynamics.lower.transpose());
    let advance =
        |covariance: &DMatrix<f64>| Some(matrix * covariance * matrix.transpose() + &noise);
    std::iter::successors(Some(noise.clone()), advance)
        .take(count_presample_steps(dynamics))
        .collect()
}

/// Beyond this many steps, an unstable system's covariance could lose all precision.
const MAX_STEP_COUNT: usize = 16;

pub(super) fn count_presample_steps(dynamics: &LinearGaussianParameters) -> usize {
    dynamics.lower.nrows().min(MAX_STEP_COUNT) + 1
}

/// The factor of the first state's covariance.
pub(super) fn compute_initial_factor(dynamics: &LinearGaussianParameters) -> DMatrix<f64> {
    accumulate_covariances(dynamics)
        .pop()
        .map_or_else(|| dynamics.lower.clone(), |covariance| compute_cholesky_factor(&covariance))
}

/// Adds the unobserved steps of `sequence_count` sequences to the moments of the `transitions`, given the
/// `scatter` of their first states about the mean. Their residuals are from `centre_matrix`. Returns the
/// scatter of the earliest presample state, which is pure noise.
pub(super) fn add_presample_steps(
    dynamics: &LinearGaussianParameters,
    centre_matrix: &DMatrix<f64>,
    scatter: &DMatrix<f64>,
    sequence_count: f64,
    transitions: &mut ResidualMoments,
) -> DMatrix<f64> {
    let matrix = dynamics.coefficients.columns(0, scatter.nrows()).into_owned();
    let mut later_scatter = scatter.clone();
    for [earlier, later] in accumulate_covariances(dynamics).array_windows().rev() {
        // The smoother's gain is `J = P Aᵀ P'⁻¹`, which is `(L⁻¹ A P)ᵀ L⁻¹` for `P' = L Lᵀ`.
        let lower = compute_cholesky_factor(later);
        let whiten = |mut columns: DMatrix<f64>| {
            (columns.as_mut_slice().chunks_exact_mut(lower.nrows()))
                .for_each(|column| solve_semidefinite(lower.as_slice(), column));
            columns
        };
        let gain = whiten(&matrix * earlier)
            .tr_mul(&whiten(DMatrix::identity(lower.nrows(), lower.nrows())));
        let cross = &later_scatter * gain.transpose();
        let excess = &later_scatter - later * sequence_count;
        let earlier_scatter = earlier * sequence_count + &gain * excess * gain.transpose();
        transitions.add_covariances(
            centre_matrix,
            earlier_scatter.as_view(),
            Some([later_scatter.as_view(), cross.as_view()]),
        );
        transitions.count += sequence_count;
        later_scatter = earlier_scatter;
    }
    later_scatter
}
