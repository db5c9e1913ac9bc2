//! The changes of the state's basis that keep a linear model's structure, and so are not parameters.

use nalgebra::DMatrix;
use rand::RngExt;

use super::regression::{FreeParameterMask, LinearGaussianParameters};
use crate::numeric::seeded;

/// Larger states are not analysed, since the cost grows with the sixth power of the state size.
const MAX_STATE_SIZE: usize = 24;

/// The number of independent directions in which `z → (I + X) z + t` moves the free parameters of the
/// dynamics and the emission while it leaves the fixed ones as they are.
pub(super) fn count_symmetries(
    maps: [&LinearGaussianParameters; 2],
    free: [&FreeParameterMask; 2],
) -> usize {
    let n = maps[0].lower.nrows();
    let is_wholly_free =
        |free: &&FreeParameterMask| free.columns.contains(&0) && free.rows.len() == free.shape.0;
    if free.iter().all(is_wholly_free) && free[0].noise && free[0].correlations {
        return n * n + n * usize::from(free.iter().all(|free| free.columns.contains(&n)));
    } else if n > MAX_STATE_SIZE {
        return 0;
    }
    // Free parameters take random values, so that the ranks are the generic ones.
    let mut rng = seeded(0);
    let [mut dynamics, mut emission] = maps.map(|map| map.coefficients.clone());
    let mut noise = &maps[0].lower * maps[0].lower.transpose();
    let mut is_free = [&dynamics, &emission, &noise].map(|matrix| matrix.map(|_| false));
    for ((matrix, is_free), free) in
        [&mut dynamics, &mut emission].into_iter().zip(&mut is_free).zip(free)
    {
        free.coefficients()
            .for_each(|entry| (matrix[entry], is_free[entry]) = (rng.random_range(0.5..1.5), true));
    }
    let noisy_rows = if free[0].noise { &free[0].rows[..] } else { &[] };
    for (&i, &j) in noisy_rows.iter().flat_map(|i| noisy_rows.iter().map(move |j| (i, j))) {
        if i == j || free[0].correlations {
            (noise[(i, j)], is_free[2][(i, j)]) = (rng.random_range(0.5..1.5), true);
            noise[(j, i)] = noise[(i, j)];
        }
    }
    let compute_changes = |index: usize| {
        // `[X | t]`, padded with zeros to act on the state, the constant and the inputs.
        let mut generator = DMatrix::zeros(dynamics.ncols(), dynamics.ncols());
        generator[(index % n, index / n)] = 1.0;
        let x = generator.view((0, 0), (n, n));
        let mut dynamics_change = x * &dynamics - &dynamics * &generator;
        dynamics_change.column_mut(n).axpy(1.0, &generator.column(n).rows(0, n), 1.0);
        let changes =
            [dynamics_change, -&emission * &generator, x * &noise + &noise * x.transpose()];
        changes.iter().flatten().copied().collect::<Vec<f64>>()
    };
    let columns: Vec<Vec<f64>> = (0..n * (n + 1)).map(compute_changes).collect();
    let mut changes = DMatrix::from_vec(columns[0].len(), columns.len(), columns.concat());
    changes.row_iter_mut().for_each(|mut row| row /= row.amax().max(f64::MIN_POSITIVE));
    let total_rank = changes.rank(1e-9);
    for (mut row, _) in
        changes.row_iter_mut().zip(is_free.iter().flatten()).filter(|(_, is_free)| **is_free)
    {
        row.fill(0.0);
    }
    total_rank.saturating_sub(changes.rank(1e-9))
}
