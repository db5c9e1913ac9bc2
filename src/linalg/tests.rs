//! The routines, against nalgebra's products and the definitions of the decompositions.

use nalgebra::{DMatrix, DVector};
use rand::RngExt;

use super::*;
use crate::numeric::seeded;

fn draw_matrix(rows: usize, columns: usize) -> DMatrix<f64> {
    let mut rng = seeded((rows * 1000 + columns) as u64);
    DMatrix::from_fn(rows, columns, |_, _| rng.random_range(-1.0..1.0))
}

fn assert_close(actual: &DMatrix<f64>, expected: &DMatrix<f64>) {
    let error = (actual - expected).amax();
    assert!(error <= 1e-11 * expected.amax(), "error {error} at shape {:?}", actual.shape());
}

#[test]
fn products_match_nalgebra_in_every_layout() {
    let sizes = [1, 2, 3, 9, 37];
    let shapes =
        sizes.iter().flat_map(|&m| sizes.iter().flat_map(move |&k| sizes.map(|n| [m, k, n])));
    // Whole and partial tiles of `write_tall_inner_products`, with and without a remainder of rows.
    let tall_shapes = [[3, 16, 3], [4, 17, 2], [5, 64, 7], [2, 203, 11]];
    for [m, k, n] in shapes.chain(tall_shapes).chain([[701, 803, 1], [1, 701, 803], [150, 170, 19]])
    {
        let (a, b) = (draw_matrix(m, k), draw_matrix(k, n));
        let (a_transposed, b_transposed, expected) = (a.transpose(), b.transpose(), &a * &b);
        for left in [
            MatrixView::new(a.as_slice(), m),
            MatrixView::new(a_transposed.as_slice(), k).transpose(),
        ] {
            for right in [
                MatrixView::new(b.as_slice(), k),
                MatrixView::new(b_transposed.as_slice(), n).transpose(),
            ] {
                let mut out = DMatrix::repeat(m, n, f64::NAN);
                multiply(out.as_mut_slice(), left, right);
                add_product(out.as_mut_slice(), 2.0, left, right);
                assert_close(&out, &(&expected * 3.0));
            }
        }
    }
}

/// Square matrices of full and of low rank, with repeated, graded and extreme elements.
fn create_square_matrices() -> impl Iterator<Item = DMatrix<f64>> {
    [1, 2, 3, 4, 7, 8, 9, 33].into_iter().flat_map(|size| {
        let (dense, column) = (draw_matrix(size, size), draw_matrix(size, 1));
        let graded =
            DMatrix::from_fn(size, size, |i, j| dense[(i, j)] * 1e-6_f64.powi((i + j) as i32));
        let identity = DMatrix::identity(size, size);
        let rank_one = &column * column.transpose();
        [
            &dense * 1e200,
            &dense * 1e-200,
            dense,
            graded,
            &rank_one + &identity,
            rank_one,
            &identity * 0.0,
            identity,
        ]
    })
}

#[test]
fn eigenvectors_are_orthonormal_and_reconstruct_the_matrix() {
    for matrix in create_square_matrices() {
        let (symmetric, size) = (&matrix + matrix.transpose(), matrix.nrows());
        let (mut vectors, mut values, mut out) = (symmetric.clone(), vec![0.0; size], matrix);
        decompose_symmetric(vectors.as_mut_slice(), &mut values).unwrap();
        compose_symmetric(vectors.as_slice(), &values, out.as_mut_slice());
        assert!(values.is_sorted());
        assert_close(&out, &symmetric);
        assert_close(&vectors.tr_mul(&vectors), &DMatrix::identity(size, size));
    }
}

#[test]
fn singular_vectors_reconstruct_the_matrix() {
    for matrix in create_square_matrices().chain([draw_matrix(41, 5)]) {
        let size = matrix.ncols();
        let (mut left, mut values, mut right) =
            (matrix.clone(), DVector::zeros(size), DMatrix::zeros(size, size));
        decompose_singular(left.as_mut_slice(), values.as_mut_slice(), right.as_mut_slice())
            .unwrap();
        assert_close(&(&left * DMatrix::from_diagonal(&values) * right.transpose()), &matrix);
        assert_close(&right.tr_mul(&right), &DMatrix::identity(size, size));
        if values.min() > 1e-60 * values.max() {
            assert_close(&left.tr_mul(&left), &DMatrix::identity(size, size));
        }
    }
}

#[test]
fn solves_invert_products() {
    for size in [1, 2, 5, 19, 24, 37, 43] {
        let (matrix, expected) = (draw_matrix(size, size), draw_matrix(size, 21));
        let (mut factors, mut pivots) = (matrix.clone(), vec![0.0; size]);
        factor_lu(factors.as_mut_slice(), &mut pivots).unwrap();
        let mut lower = matrix.tr_mul(&matrix) + DMatrix::identity(size, size);
        let expected_lower = lower.clone().cholesky().unwrap().l();
        factor_cholesky(lower.as_mut_slice(), size).unwrap();
        assert_close(&lower, &expected_lower);
        for is_transposed in [false, true] {
            let apply =
                |a: &DMatrix<f64>| if is_transposed { a.tr_mul(&expected) } else { a * &expected };
            let (mut general, mut triangular) = (apply(&matrix), apply(&lower));
            solve_lu(factors.as_slice(), &pivots, is_transposed, general.as_mut_slice());
            solve_triangular(lower.as_slice(), size, is_transposed, triangular.as_mut_slice());
            assert_close(&general, &expected);
            assert_close(&triangular, &expected);
        }
    }
    assert_eq!(factor_lu(&mut [0.1, 0.3, 0.7, 2.1], &mut [0.0; 2]), Err(1));
}

/// The determinant of `G A G` is known however much the diagonal `G` varies, and involves every eigenvalue.
#[test]
fn graded_eigenvalues_keep_their_relative_accuracy() {
    for size in [2, 5, 9, 20] {
        let factor = draw_matrix(size, 2 * size);
        let core = &factor * factor.transpose();
        let scales = draw_matrix(size, 1).map(|x| 1e12_f64.powf(x));
        let matrix = core.map_with_location(|i, j, x| x * scales[i] * scales[j]);
        let (mut vectors, mut values) = (matrix.clone(), DVector::zeros(size));
        decompose_graded(vectors.as_mut_slice(), values.as_mut_slice()).unwrap();
        assert!(values.as_slice().is_sorted());
        let expected = core.determinant().ln() + 2.0 * scales.map(f64::ln).sum();
        assert!((values.map(f64::ln).sum() - expected).abs() < 1e-9);
        let composed = &vectors * DMatrix::from_diagonal(&values) * vectors.transpose();
        assert_close(&composed.map_with_location(|i, j, x| x / scales[i] / scales[j]), &core);
    }
}
