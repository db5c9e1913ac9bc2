//! The variance floor of a full covariance `Σ`: the constraint `Σ ⪰ D`, for a diagonal `D`.

use nalgebra::DMatrix;

use crate::data::VarianceFloor;
use crate::family::{FlooredVariance, SufficientStatistics};
use crate::numeric::linalg::{cholesky, invert_lower};
use crate::numeric::{Buffer, zeros};

/// A column is reported if its squared weight in the directions at the floor is at least this.
const MIN_REPORTED_FRACTION: f64 = 0.01;

/// The diagonal of `D`. It is at least `min_fraction` of each variance, which rounding error requires.
pub(crate) fn get_min_variances(
    floor: VarianceFloor<'_>,
    mean: &[f64],
    covariance: &[f64],
    min_fraction: f64,
) -> Buffer {
    let d = mean.len();
    let min_variance =
        |j: usize| floor.min_variance(j, mean[j]).max(min_fraction * covariance[j * (d + 1)]);
    (0..d).map(min_variance).collect()
}

/// The fraction of a variance below which a conditional variance is lost in sums of this `precision`.
pub(crate) fn get_min_fraction(precision: f64) -> f64 {
    256.0 * precision
}

/// The fraction of a variance below which a conditional variance counts as zero if `sums` has missing values, and
/// otherwise 0. With them EM converges slowly to a singular covariance, and stalls far above rounding error.
pub(crate) fn get_missing_data_tolerance(sums: SufficientStatistics<'_>) -> f64 {
    if sums.has_missing { 0.1 * sums.precision.sqrt() } else { 0.0 }
}

/// Whether the `covariance`, of which the lower triangle is read, is strictly above the floor.
pub(crate) fn is_above_floor(covariance: &[f64], min_variances: &[f64]) -> bool {
    let d = min_variances.len();
    let mut excess = Buffer::from(covariance);
    for (variance, min_variance) in excess.iter_mut().step_by(d + 1).zip(min_variances) {
        *variance -= (1.0 + FlooredVariance::TOLERANCE) * min_variance;
    }
    cholesky(&mut excess, d, 0.0).is_ok()
}

/// Replaces `covariance` by the Cholesky factor of the constrained maximum-likelihood covariance, and
/// returns the columns that are at the floor. `None` if a factorization fails.
///
/// That raises the eigenvalues of `D^(-1/2) Σ D^(-1/2)` to 1. They can span twelve orders of magnitude, so
/// this works in the basis where `Σ + D = I`. There `D` has eigenvalues `μ` up to 1, and the result has
/// `max(μ, 1 - μ)`.
pub(crate) fn factor_at_floor(covariance: &mut [f64], min_variances: &[f64]) -> Option<Vec<usize>> {
    let d = min_variances.len();
    covariance.iter_mut().step_by(d + 1).zip(min_variances).for_each(|(x, floor)| *x += floor);
    cholesky(covariance, d, 0.0).ok()?;
    let mut inverse = zeros(d * d);
    invert_lower(covariance, d, &mut inverse);
    let floor_root = DMatrix::from_fn(d, d, |i, j| inverse[j * d + i] * min_variances[j].sqrt());
    let eigen = (&floor_root * floor_root.transpose()).try_symmetric_eigen(f64::EPSILON, 64 * d)?;
    let (values, vectors) = (eigen.eigenvalues, eigen.eigenvectors);
    let scaled = vectors.map_with_location(|_, k, x| x * values[k].max(1.0 - values[k]));
    let mut raised = scaled * vectors.transpose();
    cholesky(raised.as_mut_slice(), d, 0.0).ok()?;
    let factor = DMatrix::from_column_slice(d, d, covariance) * raised;
    covariance.copy_from_slice(factor.as_slice());

    let directions = vectors.transpose() * floor_root;
    let active_directions = || (0..d).filter(|&k| values[k] >= 0.5 - FlooredVariance::TOLERANCE);
    let fraction =
        |j: usize| active_directions().map(|k| directions[(k, j)].powi(2) / values[k]).sum::<f64>();
    Some((0..d).filter(|&j| fraction(j) >= MIN_REPORTED_FRACTION).collect())
}

/// Raises the covariance with the Cholesky factor `lower` to the floor, and returns the columns there.
pub(crate) fn raise_factor(
    floor: VarianceFloor<'_>,
    mean: &[f64],
    lower: &mut [f64],
) -> Vec<usize> {
    let d = mean.len();
    let mut covariance = zeros(d * d);
    for (k, factor) in lower.chunks_exact(d).enumerate() {
        for j in k..d {
            let column = &mut covariance[j * (d + 1)..(j + 1) * d];
            crate::numeric::linalg::add_scaled(column, factor[j], &factor[j..]);
        }
    }
    let min_variances =
        get_min_variances(floor, mean, &covariance, get_min_fraction(floor.precision()));
    if is_above_floor(&covariance, &min_variances) {
        return Vec::new();
    }
    let columns = factor_at_floor(&mut covariance, &min_variances);
    columns.inspect(|_| lower.copy_from_slice(&covariance)).unwrap_or_default()
}
