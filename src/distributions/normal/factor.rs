//! Formulas in a mean and the lower Cholesky factor `L` of a covariance.

use nalgebra::{DMatrix, Dim, Matrix, Storage};
use rand::Rng;

use crate::error::{require_count, require_finite};
use crate::numeric::linalg::{add_scaled, cholesky, diagonal, dot, invert_factored, solve_lower};
use crate::numeric::special::{HALF_LN_TAU, scale_divergence};
use crate::numeric::{Buffer, zeros};
use crate::simd::{Block, elementwise::fill, linear::add_combinations, noise::fill_normal};
use crate::{Error, ErrorKind, Result};

/// The relative amount by which a second moment may be below the squared mean, through rounding
/// to `f32`, and still count as a point on the boundary.
pub(super) const MOMENT_TOLERANCE: f64 = 1e-6;

pub(super) fn create_zero_variance_error(column: usize) -> Error {
    Error::boundary("the mean parameters leave no variance, to working precision").at_column(column)
}

/// Rejects a caller's covariance that is not square, finite and symmetric.
pub(crate) fn require_symmetric<D: Dim>(
    covariance: &Matrix<f64, D, D, impl Storage<f64, D, D>>,
) -> Result<()> {
    let d = covariance.nrows();
    require_count("columns in the covariance", d, covariance.ncols())?;
    for (i, j) in (0..d).flat_map(|j| (0..d).map(move |i| (i, j))) {
        require_finite(format_args!("covariance[({i}, {j})]"), covariance[(i, j)])?;
    }
    for (i, j) in (0..d).flat_map(|j| (j + 1..d).map(move |i| (i, j))) {
        let (below, above) = (covariance[(i, j)], covariance[(j, i)]);
        let scale = covariance[(i, i)].abs().sqrt() * covariance[(j, j)].abs().sqrt();
        let name = format_args!("for symmetry, covariance[({i}, {j})]");
        Error::require((below - above).abs() <= 1e-8 * scale, name, below, above)?;
    }
    Ok(())
}

/// The lower Cholesky factor of a caller's covariance, which must be symmetric and positive definite.
pub(crate) fn compute_validated_cholesky<D: Dim>(
    covariance: &Matrix<f64, D, D, impl Storage<f64, D, D>>,
) -> Result<Buffer> {
    require_symmetric(covariance)?;
    let mut lower: Buffer = covariance.iter().copied().collect();
    cholesky(&mut lower, covariance.nrows(), f64::EPSILON).map_err(|column| {
        Error::new(ErrorKind::InvalidParameter, "the covariance is not positive definite")
            .at_column(column)
    })?;
    Ok(lower)
}

/// Entry `(i, j)` of `L Lᵀ`.
pub(crate) fn covariance_entry(lower: &[f64], d: usize, i: usize, j: usize) -> f64 {
    lower.chunks_exact(d).take(i.min(j) + 1).map(|column| column[i] * column[j]).sum()
}

/// `(L Lᵀ)⁻¹`.
pub(crate) fn inverse(lower: &[f64], d: usize) -> DMatrix<f64> {
    DMatrix::from_vec(d, d, invert_factored(lower, d).into_vec())
}

/// `log det(L Lᵀ)`.
pub(crate) fn log_determinant(lower: &[f64], d: usize) -> f64 {
    2.0 * diagonal(lower, d).map(f64::ln).sum::<f64>()
}

/// `tr(Q⁻¹P) - log det(Q⁻¹P) - d`, from the Cholesky factors `p` and `q`: a sum of terms that are never negative,
/// over the entries of `L_q⁻¹ L_p`.
pub(crate) fn compute_covariance_divergence(p: &[f64], q: &[f64], d: usize) -> f64 {
    let terms = p.chunks_exact(d).enumerate().map(|(j, column)| {
        let mut ratio = Buffer::from(column);
        solve_lower(q, &mut ratio);
        scale_divergence(ratio[j] * ratio[j], 1.0) + dot(&ratio[j + 1..], &ratio[j + 1..])
    });
    terms.sum()
}

/// `log((2π)^(d/2) det L)`.
pub(crate) fn log_normalizer(lower: &[f64], d: usize) -> f64 {
    diagonal(lower, d).map(f64::ln).sum::<f64>() + HALF_LN_TAU * d as f64
}

/// `|L⁻¹(x - mean)|² / 2`.
pub(crate) fn compute_half_squared_distance(lower: &[f64], mean: &[f64], x: &[f64]) -> f64 {
    let mut whitened = Buffer::from(x);
    add_scaled(&mut whitened, -1.0, mean);
    solve_lower(lower, &mut whitened);
    0.5 * dot(&whitened, &whitened)
}

/// The gradient of minus the relative entropy of `target` from `p`, each a mean and then a factor.
///
/// With `u = L⁻¹(μ' - μ)` and `B = L⁻¹L'`, it is `L⁻ᵀu`, and the lower triangle of `L⁻ᵀ(BBᵀ + uuᵀ - I)`.
pub(crate) fn write_gradient(d: usize, target: &[f64], p: &[f64], gradient: &mut [f64]) {
    let (mean, lower) = p.split_at(d);
    let mut whitened = Buffer::from(target);
    add_scaled(&mut whitened[..d], -1.0, mean);
    whitened.chunks_exact_mut(d).for_each(|column| solve_lower(lower, column));
    gradient[..d].copy_from_slice(&whitened[..d]);
    for (j, column) in gradient[d..].chunks_exact_mut(d).enumerate() {
        column.fill(0.0);
        column[j] = -1.0;
        for term in whitened.chunks_exact(d).take(j + 2) {
            add_scaled(&mut column[j..], term[j], &term[j..]);
        }
    }
    for (index, column) in gradient.chunks_exact_mut(d).enumerate() {
        for i in (index.saturating_sub(1)..d).rev() {
            let factor = &lower[i * d..][..d];
            column[i] = (column[i] - dot(&factor[i + 1..], &column[i + 1..])) / factor[i];
        }
    }
}

/// Fills `out`, a column-major matrix of `mean.len()` columns, with one draw in each row.
pub(crate) fn draw<R: Rng + ?Sized>(lower: &[f64], mean: &[f64], rng: &mut R, out: &mut [f64]) {
    const BLOCK_ROW_COUNT: usize = 256;
    let (d, row_count) = (mean.len(), out.len() / mean.len());
    if row_count == 1 {
        let mut noise = zeros(d);
        fill_normal(rng, &mut noise);
        out.copy_from_slice(mean);
        return (lower.chunks_exact(d).zip(noise))
            .for_each(|(column, z)| add_scaled(out, z, column));
    }
    let (columns, mut noise, mut draws) =
        ((0..d).collect::<Vec<_>>(), Block::default(), Block::default());
    for first_row in (0..row_count).step_by(BLOCK_ROW_COUNT) {
        let block_row_count = BLOCK_ROW_COUNT.min(row_count - first_row);
        noise.reshape(block_row_count, d);
        draws.reshape(block_row_count, d);
        fill_normal(rng, noise.values_mut().0);
        (0..d).for_each(|j| fill(draws.column_mut(j), mean[j]));
        add_combinations(&noise, &columns, lower, &mut draws);
        for (j, column) in out.chunks_exact_mut(row_count).enumerate() {
            column[first_row..first_row + block_row_count]
                .copy_from_slice(&draws.column(j)[..block_row_count]);
        }
    }
}
