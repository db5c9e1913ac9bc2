//! Dense matrix operations that several manifolds share. None of them allocates.

use crate::linalg::vector::{add_scaled, compute_norm};
use crate::linalg::{MatrixView, multiply, set_identity, symmetrize};
use crate::numeric::{divide_or, with_scratch};
use crate::{Error, Result};

pub(super) fn scale(values: &mut [f64], factor: f64) {
    values.iter_mut().for_each(|x| *x *= factor);
}

/// `out = a + weight b`.
pub(super) fn write_sum(out: &mut [f64], a: &[f64], weight: f64, b: &[f64]) {
    out.iter_mut().zip(a.iter().zip(b)).for_each(|(out, (a, b))| *out = a + weight * b);
}

/// `out = Aᵀ B`, where `a` and `b` have `rows` rows.
pub(super) fn write_inner_products(out: &mut [f64], a: &[f64], b: &[f64], rows: usize) {
    multiply(out, MatrixView::new(a, rows).transpose(), MatrixView::new(b, rows));
}

/// `out = A Bᵀ`, where `a` and `b` have `columns` columns.
pub(super) fn write_outer_products(out: &mut [f64], a: &[f64], b: &[f64], columns: usize) {
    let [a, b] = [a, b].map(|values| MatrixView::new(values, values.len() / columns));
    multiply(out, a, b.transpose());
}

/// `out = A B`, where `a` has `rows` rows.
pub(super) fn write_product(out: &mut [f64], a: &[f64], b: &[f64], rows: usize) {
    let a = MatrixView::new(a, rows);
    multiply(out, a, MatrixView::new(b, a.columns));
}

/// Replaces the square `matrix` by the symmetric part of `factor matrix factorᵀ`.
pub(super) fn apply_congruence(factor: MatrixView<'_>, matrix: &mut [f64]) {
    let size = factor.rows;
    with_scratch([matrix.len()], |[product]| {
        multiply(product, factor, MatrixView::new(matrix, size));
        multiply(matrix, MatrixView::new(product, size), factor.transpose());
    });
    symmetrize(matrix, size);
}

/// Replaces a `size × size` matrix by its exponential, by scaling and squaring a Taylor polynomial.
pub(super) fn exponentiate(matrix: &mut [f64], size: usize) -> Result<()> {
    /// Beyond this norm, rounding errors in the matrix determine its exponential.
    const MAX_NORM: f64 = 1e15;
    let norm = compute_norm(matrix);
    if norm.is_nan() || norm > MAX_NORM {
        return Err(Error::overflow("the exponential of the tangent"));
    }
    let squaring_count = if norm > 0.5 { (2.0 * norm).log2().ceil() as i32 } else { 0 };
    let factor = 0.5_f64.powi(squaring_count);
    let (mut degree, mut remainder) = (1, 0.5 * (factor * norm).powi(2));
    while remainder > 0.25 * f64::EPSILON {
        degree += 1;
        remainder *= factor * norm / f64::from(degree + 1);
    }
    with_scratch([matrix.len(); 2], |[mut sum, mut product]| {
        // Horner's rule.
        product.copy_from_slice(matrix);
        for order in (1..=degree).rev() {
            set_identity(sum, size);
            add_scaled(sum, factor / f64::from(order), product);
            if order > 1 {
                write_product(product, matrix, sum, size);
            }
        }
        for _ in 0..squaring_count {
            write_product(product, sum, sum, size);
            std::mem::swap(&mut sum, &mut product);
        }
        matrix.copy_from_slice(sum);
    });
    Ok(())
}

/// The eigenvectors and eigenvalues of a positive definite matrix.
pub(super) type Eigensystem<'a> = (&'a [f64], &'a [f64]);

/// Replaces `matrix` by the solution `Z` of the Sylvester equation `A Z + Z B = matrix`. A component whose
/// eigenvalues have rounded to 0 or less is set to 0.
pub(super) fn solve_sylvester(a: Eigensystem<'_>, b: Eigensystem<'_>, matrix: &mut [f64]) {
    let size = a.1.len();
    with_scratch([matrix.len()], |[product]| {
        write_inner_products(product, a.0, matrix, size);
        write_product(matrix, product, b.0, size);
        for (column, b_value) in matrix.chunks_exact_mut(size).zip(b.1) {
            (column.iter_mut().zip(a.1))
                .for_each(|(x, a_value)| *x = divide_or(*x, (a_value + b_value).max(0.0), 0.0));
        }
        write_product(product, a.0, matrix, size);
        write_outer_products(matrix, product, b.0, size);
    });
}

/// Fails unless `rank` of the `singular_values` are distinguishable from 0, in a matrix whose larger
/// dimension is `size`.
pub(super) fn require_rank(singular_values: &[f64], rank: usize, size: usize) -> Result<()> {
    let largest = singular_values.iter().fold(0.0, |max: f64, &x| max.max(x));
    let threshold = 4.0 * f64::EPSILON * size as f64 * largest;
    let actual = singular_values.iter().filter(|&&x| x > threshold).count();
    let expected = format_args!("at least {rank}");
    Error::require(actual >= rank, "the matrix is rank-deficient: its rank", actual, expected)
}
