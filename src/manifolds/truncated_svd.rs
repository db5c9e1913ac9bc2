//! The leading singular triplets of a dense matrix, by subspace iteration.

use super::dense::{require_rank, scale, write_inner_products, write_product};
use crate::Result;
use crate::geometry::fill_standard_normal;
use crate::linalg::decompose_singular;
use crate::linalg::vector::{add_scaled, compute_norm};
use crate::numeric::seeded;

/// Writes the factors `U √S` and then `V √S` of the best approximation to `matrix` that has rank `rank`.
/// Fails if `matrix` has a lower rank.
///
/// The subspace doubles whenever convergence is slow, and the result is exact once it is the whole space.
pub(super) fn factor_low_rank(
    matrix: &[f64],
    rows: usize,
    rank: usize,
    out: &mut [f64],
) -> Result<()> {
    const OVERSAMPLING: usize = 8;
    const ITERATIONS_PER_WIDTH: usize = 20;
    let (columns, mut rng) = (matrix.len() / rows, seeded(0));
    let (max_width, size) = (rows.min(columns), rows.max(columns));
    let (mut width, mut right) = (rank + OVERSAMPLING, Vec::new());
    loop {
        width = width.min(max_width);
        let known_length = right.len();
        right.resize(columns * width, 0.0);
        fill_standard_normal(&mut right[known_length..], &mut rng);
        let (mut basis, mut left) = (vec![0.0; rows * width], vec![0.0; rows * width]);
        let (mut values, mut rotation) = (vec![0.0; width], vec![0.0; width * width]);
        write_product(&mut basis, matrix, &right, rows);
        for iteration in 0..ITERATIONS_PER_WIDTH {
            find_range(&mut basis, &mut values, &mut rotation)?;
            write_inner_products(&mut right, matrix, &basis, rows);
            let largest = find_range(&mut right, &mut values, &mut rotation)?;
            write_product(&mut left, &basis, &rotation, rows);
            write_product(&mut basis, matrix, &right, rows);
            let mut order = Vec::from_iter(0..width);
            order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
            let has_converged = order[..rank].iter().all(|&j| {
                let mut residual = basis[j * rows..][..rows].to_vec();
                add_scaled(&mut residual, -values[j], &left[j * rows..][..rows]);
                compute_norm(&residual) <= 16.0 * f64::EPSILON * (size as f64).sqrt() * largest
            });
            if has_converged || (width == max_width && iteration > 0) {
                require_rank(&values, rank, size)?;
                let (left_out, right_out) = out.split_at_mut(rows * rank);
                for (out, vectors, length) in
                    [(left_out, &left, rows), (right_out, &right, columns)]
                {
                    for (column, &j) in out.chunks_exact_mut(length).zip(&order) {
                        column.copy_from_slice(&vectors[j * length..][..length]);
                        scale(column, values[j].sqrt());
                    }
                }
                return Ok(());
            }
        }
        width *= 2;
    }
}

/// Replaces `matrix` by its left singular vectors, with zeros in place of those that are rounding noise.
/// Returns the largest singular value.
fn find_range(matrix: &mut [f64], values: &mut [f64], right: &mut [f64]) -> Result<f64> {
    decompose_singular(matrix, values, right)?;
    let largest = values.iter().fold(0.0, |max: f64, &x| max.max(x));
    (matrix.chunks_exact_mut(matrix.len() / values.len()).zip(&*values))
        .filter(|&(_, &value)| value <= 1e-30 * largest)
        .for_each(|(column, _)| column.fill(0.0));
    Ok(largest)
}
