//! Matrices with orthonormal columns: what `Stiefel`, `Grassmann` and `Rotations` share.

use super::CONSTRAINT_TOLERANCE;
use super::dense::{require_rank, scale, write_inner_products, write_outer_products, write_sum};
use crate::geometry::require_finite_elements;
use crate::linalg::{MatrixView, add_product, decompose_singular, factor_cholesky, symmetrize};
use crate::numeric::linalg::invert_lower;
use crate::numeric::{require_size, with_scratch};
use crate::{Error, ErrorKind, Result};

pub(super) fn validate_shape(rows: usize, columns: usize) -> Result<()> {
    require_size("the number of rows", rows)?;
    let expected = format_args!("from 1 to the number of rows, {rows}");
    Error::require((1..=rows).contains(&columns), "the number of columns", columns, expected)
}

/// Fails unless the columns of `x`, which has `rows` rows, are orthonormal.
pub(super) fn check(x: &[f64], rows: usize) -> Result<()> {
    let columns = x.len() / rows;
    with_scratch([columns * columns], |[gram]| {
        write_inner_products(gram, x, x, rows);
        gram.iter_mut().step_by(columns + 1).for_each(|x| *x -= 1.0);
        if gram.iter().all(|error| error.abs() <= CONSTRAINT_TOLERANCE) {
            return Ok(());
        }
        require_finite_elements("the matrix", x, rows)?;
        let index = (0..gram.len()).max_by(|&a, &b| gram[a].abs().total_cmp(&gram[b].abs()));
        let (i, j) = index.map_or((0, 0), |index| (index % columns, index / columns));
        let error = gram[j * columns + i];
        let violation = match i == j {
            true => format!("column {i} has norm {:?}", (error + 1.0).sqrt()),
            false => format!("columns {} and {} have dot product {error:?}", i.min(j), i.max(j)),
        };
        let reason = format!("the columns must be orthonormal, but {violation}");
        Err(Error::new(ErrorKind::InvalidParameter, reason))
    })
}

/// Subtracts `X sym(Xᵀ V)` from `vector`, which projects it onto the Stiefel manifold's tangent space.
pub(super) fn project_tangent(at: &[f64], vector: &mut [f64], rows: usize) {
    let columns = at.len() / rows;
    with_scratch([columns * columns], |[products]| {
        write_inner_products(products, at, vector, rows);
        symmetrize(products, columns);
        add_product(vector, -1.0, MatrixView::new(at, rows), MatrixView::new(products, columns));
    });
}

/// Writes the orthonormal factor of `at + tangent`.
pub(super) fn retract(at: &[f64], tangent: &[f64], out: &mut [f64], rows: usize) -> Result<()> {
    write_sum(out, at, 1.0, tangent);
    orthonormalize(out, rows)
}

/// Replaces `matrix` by the `Q` of its QR factorization. `R` has a positive diagonal, so `Q` is continuous.
///
/// It uses the Cholesky factor of the Gram matrix, and repeats that if the Gram matrix is ill-conditioned.
pub(super) fn orthonormalize(matrix: &mut [f64], rows: usize) -> Result<()> {
    const MAX_PASS_COUNT: usize = 3;
    /// The loss of orthogonality in one pass is about the condition number times `f64::EPSILON`.
    const MAX_CONDITION_NUMBER: f64 = 16.0;
    let columns = matrix.len() / rows;
    let lengths = [columns * columns, columns * columns, columns, matrix.len()];
    with_scratch(lengths, |[gram, inverse, squared_norms, copy]| {
        for _ in 0..MAX_PASS_COUNT {
            write_inner_products(gram, matrix, matrix, rows);
            (0..columns).for_each(|j| squared_norms[j] = gram[j * columns + j]);
            factor_cholesky(gram, columns).map_err(|column| {
                Error::boundary(format!("the step makes column {column} linearly dependent"))
            })?;
            invert_lower(gram, columns, inverse);
            copy.copy_from_slice(matrix);
            write_outer_products(matrix, copy, inverse, columns);
            // The diagonal of the inverse of the Gram matrix, after scaling its own diagonal to 1.
            let mut pairs = inverse.chunks_exact(columns).zip(&*squared_norms);
            if pairs.all(|(column, square)| {
                square * column.iter().map(|x| x * x).sum::<f64>() <= MAX_CONDITION_NUMBER
            }) {
                break;
            }
        }
        Ok(())
    })
}

/// Replaces `matrix = U S Vᵀ` by its polar factor `U Vᵀ`, the nearest matrix with orthonormal columns. If
/// `negates_smallest`, the column of `U` with the smallest singular value changes sign.
pub(super) fn project_polar(matrix: &mut [f64], rows: usize, negates_smallest: bool) -> Result<()> {
    let columns = matrix.len() / rows;
    with_scratch([matrix.len(), columns, columns * columns], |[left, values, right]| {
        left.copy_from_slice(matrix);
        decompose_singular(left, values, right)?;
        require_rank(values, columns, rows)?;
        if negates_smallest {
            let index = (0..columns).min_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(0);
            scale(&mut left[index * rows..][..rows], -1.0);
        }
        write_outer_products(matrix, left, right, columns);
        Ok(())
    })
}
