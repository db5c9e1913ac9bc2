//! The start of a learned emission: the directions of the observations that the previous step best predicts.
//!
//! Each row of `encodings` is an observation followed by a 1, or all zeros if it is missing.

use nalgebra::DMatrix;
use rand::RngExt;

use crate::error::in_range;
use crate::numeric::SeededRng;
use crate::numeric::linalg::add_scaled;
use crate::{Error, Result};

const MAX_ROW_COUNT: usize = 50_000;
const ITERATION_COUNT: usize = 8;

/// The mean and the standard deviation of each of `column_count` columns, and the number of observed rows.
pub(super) fn compute_column_moments(
    encodings: &[f64],
    column_count: usize,
) -> Result<(Vec<[f64; 2]>, f64)> {
    let rows = encodings.chunks_exact(column_count + 1).filter(|row| row[column_count] > 0.0);
    let (row_count, [mut means, mut variances]) =
        (rows.clone().count() as f64, [(); 2].map(|()| vec![0.0; column_count]));
    let first = rows.clone().next().ok_or_else(|| Error::degenerate("every step is missing"))?;
    // The sums are about the first row, so a constant column has a variance of exactly zero.
    for row in rows.clone() {
        (0..column_count).for_each(|j| means[j] += (row[j] - first[j]) / row_count);
    }
    add_scaled(&mut means, 1.0, first);
    for row in rows {
        (0..column_count).for_each(|j| variances[j] += (row[j] - means[j]).powi(2) / row_count);
    }
    let get_moments = |j: usize| {
        let variance =
            in_range("the variance", variances[j]).map_err(|error| error.at_column(j))?;
        Ok([means[j], variance.sqrt()])
    };
    Ok(((0..column_count).map(get_moments).collect::<Result<_>>()?, row_count))
}

/// A matrix `L` with `rank` columns, for which `L Lᵀ` approximates the covariance of consecutive rows after their
/// standardization by `scales`. Independent noise adds nothing to that covariance.
pub(super) fn estimate_loadings(
    encodings: &[f64],
    scales: &[[f64; 2]],
    rank: usize,
    rng: &mut SeededRng,
) -> DMatrix<f64> {
    let column_count = scales.len();
    let rows = encodings.chunks_exact(column_count + 1).filter(|row| row[column_count] > 0.0);
    let standardized = rows.take(MAX_ROW_COUNT).flat_map(|row| row.iter().zip(scales));
    let values: Vec<f64> = standardized.map(|(x, [centre, scale])| (x - centre) / scale).collect();
    let pair_count = values.len() / column_count - 1;
    let series = DMatrix::from_vec(column_count, pair_count + 1, values);
    let (earlier, later) = (series.columns(0, pair_count), series.columns(1, pair_count));
    let mut sample_matrix = || {
        DMatrix::from_fn(column_count, rank, |_, _| {
            rng.sample::<f64, _>(rand_distr::StandardNormal)
        })
    };
    // This is subspace iteration for the left singular vectors of the covariance.
    let (mut basis, mut singular_values) = (sample_matrix().qr().q(), Vec::new());
    for _ in 0..ITERATION_COUNT {
        let image = earlier * later.tr_mul(&basis) / pair_count.max(1) as f64;
        singular_values = image.column_iter().map(|column| column.norm()).collect();
        basis = (later * earlier.tr_mul(&image)).qr().q();
    }
    // The noise separates any coordinates of the state beyond the rank of the covariance.
    let mut loadings = sample_matrix() * (0.02 / (column_count as f64).sqrt());
    for (j, value) in singular_values.into_iter().enumerate() {
        loadings.column_mut(j).axpy(value.sqrt(), &basis.column(j), 1.0);
    }
    loadings
}
