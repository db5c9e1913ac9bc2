//! Small dense algebra on slices. Matrices are stored column by column.

use nalgebra::DMatrix;

use super::{Buffer, Scalar, zeros};

#[inline]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    /// The minimum length at which `dot_in_lanes` is faster than a scalar loop.
    const MIN_VECTOR_LENGTH: usize = 32;
    match a.len().min(b.len()) {
        length @ MIN_VECTOR_LENGTH.. => dot_in_lanes(&a[..length], &b[..length]),
        _ => a.iter().zip(b).map(|(a, b)| a * b).sum(),
    }
}

/// The dot product with eight independent accumulators, which the compiler keeps in vector registers.
fn dot_in_lanes(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_remainder), (b, b_remainder)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let sums = a
        .iter()
        .zip(b)
        .fold([0.0; 8], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]));
    sums.iter().sum::<f64>() + a_remainder.iter().zip(b_remainder).map(|(a, b)| a * b).sum::<f64>()
}

/// `y += scale x`.
#[inline]
pub(crate) fn add_scaled(y: &mut [f64], scale: f64, x: &[f64]) {
    y.iter_mut().zip(x).for_each(|(y, x)| *y += scale * x);
}

/// `out += A B`, where `out` and `a` have `rows` rows, and `b(i, j)` is entry `(i, j)` of `B`.
#[inline]
pub(crate) fn add_product(
    out: &mut [f64],
    a: &[f64],
    rows: usize,
    b: impl Fn(usize, usize) -> f64,
) {
    let inner_dimension = a.len() / rows;
    for l in 0..out.len() / rows {
        let out = &mut out[l * rows..][..rows];
        (0..inner_dimension).for_each(|k| add_scaled(out, b(k, l), &a[k * rows..][..rows]));
    }
}

/// `out += Aᵀ B`, where `a` and `b` have `rows` rows.
#[inline]
pub(crate) fn add_inner_products(out: &mut [f64], a: &[f64], b: &[f64], rows: usize) {
    let a_column_count = a.len() / rows;
    for l in 0..b.len() / rows {
        (0..a_column_count).for_each(|k| {
            out[l * a_column_count + k] += dot(&a[k * rows..][..rows], &b[l * rows..][..rows])
        });
    }
}

/// Returns `(L Lᵀ)⁻¹` for the `d × d` Cholesky factor `lower`.
pub(crate) fn invert_factored(lower: &[f64], d: usize) -> Buffer {
    let (mut inverse_factor, mut inverse) = (zeros(d * d), zeros(d * d));
    invert_lower(lower, d, &mut inverse_factor);
    add_inner_products(&mut inverse, &inverse_factor, &inverse_factor, d);
    inverse
}

/// Replaces a symmetric matrix, of which the lower triangle is read, by its lower Cholesky factor.
///
/// Fails with the index of the first column whose pivot is at most `tolerance` times its diagonal
/// entry. The test is relative, so it does not depend on the scales of the columns.
pub(crate) fn cholesky<S: Scalar>(a: &mut [S], d: usize, tolerance: f64) -> Result<(), usize> {
    cholesky_with(a, d, tolerance, |factored_columns, column| {
        let j = d - column.len();
        for factored_column in factored_columns.chunks_exact(d) {
            let multiplier = factored_column[j];
            (column.iter_mut().zip(&factored_column[j..])).for_each(|(x, &l)| *x -= l * multiplier);
        }
    })
}

/// [`cholesky`], where `eliminate` subtracts the earlier columns' terms from a column, from its diagonal down.
#[inline]
pub(crate) fn cholesky_with<S: Scalar>(
    a: &mut [S],
    d: usize,
    tolerance: f64,
    eliminate: impl Fn(&[S], &mut [S]),
) -> Result<(), usize> {
    for j in 0..d {
        let (factored_columns, remaining_columns) = a.split_at_mut(j * d);
        let (above, column) = remaining_columns[..d].split_at_mut(j);
        let variance = column[0].value();
        eliminate(factored_columns, column);
        let pivot = column[0].value();
        if !(pivot > tolerance * variance && pivot > 0.0 && pivot.is_finite()) {
            return Err(j);
        }
        let root = column[0].sqrt();
        column.iter_mut().for_each(|x| *x /= root);
        column[0] = root;
        above.fill(0.0.into());
    }
    Ok(())
}

/// Replaces `x` by `L⁻¹ x`.
#[inline]
pub(crate) fn solve_lower<S: Scalar>(lower: &[S], x: &mut [S]) {
    let d = x.len();
    for (j, column) in lower.chunks_exact(d.max(1)).enumerate() {
        if x[j].is_zero() {
            continue;
        }
        let solved = x[j] / column[j];
        x[j] = solved;
        (x[j + 1..].iter_mut().zip(&column[j + 1..])).for_each(|(x, &l)| *x -= l * solved);
    }
}

/// `solve_lower` for a factor with a zero column at each zero on its diagonal. Sets `x` to zero there.
pub(crate) fn solve_semidefinite(lower: &[f64], x: &mut [f64]) {
    for (j, column) in lower.chunks_exact(x.len()).enumerate() {
        let solved = if column[j] > 0.0 { x[j] / column[j] } else { 0.0 };
        x[j] = solved;
        add_scaled(&mut x[j + 1..], -solved, &column[j + 1..]);
    }
}

/// Replaces `x` by `(L Lᵀ)⁻¹ x`.
pub(crate) fn solve_factored(lower: &[f64], x: &mut [f64]) {
    solve_lower(lower, x);
    for (j, column) in lower.chunks_exact(x.len().max(1)).enumerate().rev() {
        x[j] = (x[j] - dot(&column[j + 1..], &x[j + 1..])) / column[j];
    }
}

/// Writes `L⁻¹`.
pub(crate) fn invert_lower(lower: &[f64], d: usize, out: &mut [f64]) {
    for (j, column) in out.chunks_exact_mut(d.max(1)).enumerate() {
        column.fill(0.0);
        column[j] = 1.0;
        solve_lower(lower, column);
    }
}

/// The diagonal entries of the `d × d` matrix `a`.
pub(crate) fn diagonal<S: Copy>(a: &[S], d: usize) -> impl Iterator<Item = S> + Clone {
    a.iter().step_by(d + 1).copied()
}

/// The eigenvalues of a symmetric matrix, largest first, and their vectors.
pub(crate) fn sorted_symmetric_eigen(matrix: DMatrix<f64>) -> (Vec<f64>, DMatrix<f64>) {
    let decomposition = matrix.symmetric_eigen();
    let order = sort_descending(decomposition.eigenvalues.as_slice());
    (
        order.iter().map(|&k| decomposition.eigenvalues[k]).collect(),
        decomposition.eigenvectors.select_columns(&order),
    )
}

/// Returns the indices of `values`, in descending order of value.
pub(crate) fn sort_descending(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    order
}

/// Solves `A x = b` for a positive definite `A`, where `product(v, out)` writes `A v` to `out`.
///
/// Small systems are factorized, which ignores their scaling; large ones use conjugate gradients.
pub(crate) fn solve_by_products(
    mut product: impl FnMut(&[f64], &mut [f64]),
    b: &[f64],
    x: &mut [f64],
) -> crate::Result<()> {
    const MAX_DENSE_SIZE: usize = 64;
    let d = b.len();
    if d > MAX_DENSE_SIZE {
        let relative_residual = conjugate_gradients(product, b, x, 1e-13, 10 * d);
        return relative_residual
            .filter(|&relative_residual| relative_residual < 1e-6)
            .map(drop)
            .ok_or_else(crate::Error::singular_metric);
    }
    let (mut matrix, mut basis_vector) = (zeros(d * d), zeros(d));
    for (j, column) in matrix.chunks_exact_mut(d.max(1)).enumerate() {
        basis_vector[j] = 1.0;
        product(&basis_vector, column);
        basis_vector[j] = 0.0;
    }
    cholesky(&mut matrix, d, f64::EPSILON).map_err(|_| crate::Error::singular_metric())?;
    x.copy_from_slice(b);
    if d > 0 {
        solve_factored(&matrix, x);
    }
    Ok(())
}

/// Solves `A x = b` by conjugate gradients from zero, where `product(v, out)` writes `A v` to `out`.
/// Returns `|b - A x| / |b|`, or `None` if the first direction has no positive curvature.
pub(crate) fn conjugate_gradients(
    mut product: impl FnMut(&[f64], &mut [f64]),
    b: &[f64],
    x: &mut [f64],
    tolerance: f64,
    max_iterations: usize,
) -> Option<f64> {
    let (mut residual, mut direction, mut direction_product) =
        (b.to_vec(), b.to_vec(), vec![0.0; b.len()]);
    let initial_square = dot(b, b);
    let mut residual_square = initial_square;
    x.fill(0.0);
    for iteration in 0..max_iterations {
        if residual_square <= tolerance * tolerance * initial_square {
            break;
        }
        product(&direction, &mut direction_product);
        let step = residual_square / dot(&direction, &direction_product);
        if !(step > 0.0 && step.is_finite()) {
            if iteration == 0 {
                return None;
            }
            break;
        }
        add_scaled(x, step, &direction);
        add_scaled(&mut residual, -step, &direction_product);
        let previous_square = std::mem::replace(&mut residual_square, dot(&residual, &residual));
        (direction.iter_mut().zip(&residual))
            .for_each(|(d, r)| *d = r + residual_square / previous_square * *d);
    }
    Some(if residual_square == 0.0 { 0.0 } else { (residual_square / initial_square).sqrt() })
}
