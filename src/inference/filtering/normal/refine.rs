//! Iterative refinement of a mean that lost accuracy to cancellation in an update.

use super::root::LinearGaussianView;
use crate::numeric::linalg::{dot, solve_semidefinite};
use crate::numeric::{Buffer, zeros};
use crate::simd::panel::{Panel, View, ViewMut};
use crate::simd::reflect::forward_substitute;

/// Refines the posterior mean, stored in `updated` below the observation's rows. `prior` is the prior mean.
///
/// The posterior residual should be `R S⁻¹` times the prior residual, where `R` and `S` are the covariances
/// of the noise and of the observation. Each round reduces the discrepancy by about 15 digits.
#[cold]
pub(super) fn refine_mean(
    (gains, inverses): (&Panel, &Panel),
    (map, x): (LinearGaussianView<'_>, &[f64]),
    write_mean: impl Fn(View<'_>, ViewMut<'_>),
    prior: View<'_>,
    [updated, predicted_x]: [&mut Panel; 2],
) {
    const ROUND_COUNT: usize = 21;
    let (m, n, lanes) = (map.matrix.shape.rows, prior.shape.rows, prior.shape.lanes);
    let residual = |predicted: &Panel, index: usize| {
        if x[index].is_nan() { 0.0 } else { predicted.column(0)[index] - x[index] }
    };
    predicted_x.reshape(m, 1, lanes);
    write_mean(prior, predicted_x.view_mut());
    let mut target_residuals = zeros::<f64>(m * lanes);
    for lane in 0..lanes {
        let innovation_factor: Buffer = gains.view().rows(0, m).lane(lane).collect();
        let mut weights: Buffer = (0..m).map(|i| residual(predicted_x, i * lanes + lane)).collect();
        solve_semidefinite(&innovation_factor, &mut weights);
        for (j, column) in innovation_factor.chunks_exact(m).enumerate().rev() {
            weights[j] =
                (weights[j] - dot(&column[j + 1..], &weights[j + 1..])) * inverses[(j, 0, lane)];
        }
        for column in (0..m).map(|j| &map.noise.lower.column(j)[..m]) {
            let coefficient = dot(column, &weights);
            column
                .iter()
                .enumerate()
                .for_each(|(i, entry)| target_residuals[i * lanes + lane] += coefficient * entry);
        }
    }
    for _ in 0..ROUND_COUNT {
        write_mean(updated.view().rows(m, n), predicted_x.view_mut());
        (0..m * lanes).for_each(|index| {
            updated.column_mut(0)[index] = residual(predicted_x, index) - target_residuals[index]
        });
        forward_substitute(&gains.view(), inverses, updated.column_mut(0));
    }
}
