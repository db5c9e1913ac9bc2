//! Every operation: its value against nalgebra or `f64`, and its gradient against finite differences.

use goal::prelude::*;

pub type Matrix = DMatrix<f64>;

pub fn draw_matrix(rows: usize, columns: usize, seed: u64) -> Matrix {
    let mut rng = seeded(seed + (rows * 100 + columns) as u64);
    Matrix::from_fn(rows, columns, |_, _| rng.random_range(-1.0..1.0))
}

fn draw_positive_definite(size: usize, seed: u64) -> Matrix {
    let root = draw_matrix(size, size, seed);
    &root * root.transpose() + Matrix::identity(size, size)
}

fn to_matrix(value: f64) -> Matrix {
    dmatrix![value]
}

/// Compares a random linear function of `function` with the same of `reference`, at the matrices `inputs`.
#[track_caller]
pub fn assert_operation<const N: usize>(
    inputs: [&Matrix; N],
    function: impl FnOnce([Var; N]) -> Var,
    reference: impl Fn([Matrix; N]) -> Matrix,
) {
    let coordinates: Vec<f64> = inputs.iter().flat_map(|input| input.iter().copied()).collect();
    let get_offset = |index: usize| inputs[..index].iter().map(|input| input.len()).sum::<usize>();
    let evaluate_reference = |x: &[f64]| {
        reference(std::array::from_fn(|i| {
            Matrix::from_column_slice(
                inputs[i].nrows(),
                inputs[i].ncols(),
                &x[get_offset(i)..][..inputs[i].len()],
            )
        }))
    };
    let expected = evaluate_reference(&coordinates);
    let weights = draw_matrix(expected.nrows(), expected.ncols(), 99);
    let point = Euclidean::new(coordinates.len()).cartesian(&coordinates).unwrap();
    let loss = Loss::new(&point, |x| {
        let operands = std::array::from_fn(|i| {
            x.rows(get_offset(i), inputs[i].len()).reshape(inputs[i].nrows(), inputs[i].ncols())
        });
        function(operands).unstack().dot(&weights)
    });
    let (value, df) = loss.unwrap().evaluate(&point).unwrap();
    assert_relative_eq!(value, expected.dot(&weights), epsilon = 1e-11, max_relative = 1e-11);
    for index in (0..coordinates.len()).step_by(coordinates.len() / 40 + 1) {
        let evaluate_at = |step: f64| {
            let mut displaced = coordinates.clone();
            displaced[index] += step;
            evaluate_reference(&displaced).dot(&weights)
        };
        let [short, long] =
            [1e-5, 2e-5].map(|step| (evaluate_at(step) - evaluate_at(-step)) / (2.0 * step));
        let difference = (4.0 * short - long) / 3.0;
        assert_relative_eq!(df.coords()[index], difference, epsilon = 1e-6, max_relative = 1e-6);
    }
}

#[test]
fn elementwise_functions_match_f64() {
    type Case = (fn(Var) -> Var, fn(f64) -> f64);
    let cases: [Case; _] = [
        (Var::exp, f64::exp),
        (Var::exp_m1, f64::exp_m1),
        (Var::ln_1p, f64::ln_1p),
        (Var::sin, f64::sin),
        (Var::cos, f64::cos),
        (Var::tanh, f64::tanh),
        (Var::atan, f64::atan),
        (Var::acos, f64::acos),
        (Var::abs, f64::abs),
        (Var::square, |x| x * x),
        (|x| (x + 2.0).acosh(), |x| (x + 2.0).acosh()),
        (|x| (x + 1.0).ln(), |x| (x + 1.0).ln()),
        (|x| (x + 1.0).sqrt(), |x| (x + 1.0).sqrt()),
        (|x| (x - 1.0).recip(), |x| (x - 1.0).recip()),
        (|x| (x + 1.0).powf(-1.3), |x| (x + 1.0).powf(-1.3)),
        (|x| (x + 1.0).ln_gamma(), |x| Scalar::ln_gamma(x + 1.0)),
        (|x| (x + 2.0).digamma() - (x + 1.0).digamma(), |x| (x + 1.0).recip()),
        (|x| (0..6).map(|k| x.powi(k)).sum(), |x| (0..6).map(|k| x.powi(k)).sum()),
        (|x| (30.0 * x).softplus(), |x| (30.0 * x).exp().ln_1p()),
        (|x| (1000.0 * x).softplus(), |x| (1000.0 * x).softplus()),
        (|x| (9.0 * x).logistic(), |x| 1.0 / (1.0 + (-9.0 * x).exp())),
        (|x| (1000.0 * x).logistic().ln(), |x| -(-1000.0 * x).softplus()),
        (|x| (-x.logistic()).ln_1p(), |x| (1.0 - 1.0 / (1.0 + (-x).exp())).ln()),
        (|x| x.exp().ln_1p() + (1000.0 * x).exp().ln(), |x| x.exp().ln_1p() + 1000.0 * x),
        (|x| (800.0 * x - 800.0).exp(), |x| (800.0 * x - 800.0).exp()),
        (|x| x.map(|x| x.sinh() * 2.0), |x| 2.0 * x.sinh()),
        (|x| 3.0 - 2.0 * (-x / 4.0 + 1.0), |x| 1.0 + 0.5 * x),
        (|x| x.component_max(0.1) + x.component_min(-0.2), |x| x.max(0.1) + x.min(-0.2)),
    ];
    for (function, reference) in cases {
        for (rows, columns) in [(1, 1), (3, 2), (37, 1)] {
            let x = draw_matrix(rows, columns, 0) * 0.9;
            assert_operation([&x], |[x]| function(x), |[x]| x.map(reference));
            assert_operation(
                [&x],
                |[x]| (2.0 * function(x)).sum(),
                |[x]| to_matrix(2.0 * x.map(reference).sum()),
            );
        }
    }
}

#[test]
fn sums_of_softplus_keep_their_relative_precision() {
    for (length, shift) in [(5, -60.0), (3000, -60.0), (3000, 0.0)] {
        let x = draw_matrix(length, 1, 0).add_scalar(shift);
        let point = Euclidean::new(length).point(&x).unwrap();
        let value = Loss::new(&point, |x| x.softplus().sum()).unwrap().value(&point).unwrap();
        assert_relative_eq!(
            value,
            x.map(|x| x.exp().ln_1p()).sum(),
            epsilon = 0.0,
            max_relative = 1e-13
        );
    }
}

#[test]
fn arithmetic_and_reductions_match_nalgebra() {
    for (rows, columns) in [(1, 1), (2, 3), (19, 5)] {
        let (a, b, number) = (
            draw_matrix(rows, columns, 1),
            draw_matrix(rows, columns, 2).add_scalar(2.0),
            to_matrix(0.7),
        );
        assert_operation([&a, &b], |[a, b]| 2.0 * a - b * 3.0 + a, |[a, b]| (a - b) * 3.0);
        assert_operation([&a], |[x]| &b - x + &a, |[x]| &b - x + &a);
        assert_operation(
            [&a, &b],
            |[a, b]| a.component_mul(b).component_mul(a),
            |[a, b]| a.component_mul(&b).component_mul(&a),
        );
        assert_operation([&a, &b], |[a, b]| a.component_div(b), |[a, b]| a.component_div(&b));
        assert_operation(
            [&a, &b],
            |[a, b]| a.component_max(b - 2.0),
            |[a, b]| a.sup(&b.add_scalar(-2.0)),
        );
        assert_operation([&a, &number], |[a, s]| s - 2.0 * a, |[a, s]| (a * -2.0).add_scalar(s[0]));
        assert_operation([&a, &number], |[a, s]| s * a + a / s, |[a, s]| a * (s[0] + 1.0 / s[0]));
        assert_operation([&a, &number], |[a, s]| (s * a).mean(), |[a, s]| s * a.mean());
        assert_operation(
            [&a, &b],
            |[a, b]| (-a).component_mul(b).sum(),
            |[a, b]| to_matrix(-a.dot(&b)),
        );
        assert_operation(
            [&a],
            |[a]| (2.0 * a).dot(a) + (3.0 * a).norm(),
            |[a]| to_matrix(2.0 * a.dot(&a) + 3.0 * a.norm()),
        );
        assert_operation(
            [&a],
            |[a]| a.row_sum(),
            |[a]| Matrix::from_row_slice(1, columns, a.row_sum().as_slice()),
        );
        assert_operation([&a], |[a]| a.column_sum(), |[a]| a * Matrix::repeat(columns, 1, 1.0));
        assert_operation(
            [&a],
            |[a]| (a + 1000.0).log_sum_exp(),
            |[a]| to_matrix(1000.0 + a.map(f64::exp).sum().ln()),
        );
        assert_operation(
            [&a],
            |[a]| a.column_log_sum_exp(),
            |[a]| (a.map(f64::exp) * Matrix::repeat(columns, 1, 1.0)).map(f64::ln),
        );
    }
}

#[test]
fn products_match_nalgebra_with_either_factor_transposed() {
    for [m, k, n] in
        [[1, 4, 1], [4, 1, 3], [3, 3, 3], [2, 2, 2], [4, 4, 4], [17, 9, 1], [1, 9, 17], [11, 13, 7]]
    {
        let (a, b) = (draw_matrix(m, k, 1), draw_matrix(k, n, 2));
        let (a_transposed, b_transposed) = (a.transpose(), b.transpose());
        assert_operation([&a, &b], |[a, b]| a * b, |[a, b]| a * b);
        assert_operation(
            [&a_transposed, &b],
            |[a, b]| a.transpose() * b,
            |[a, b]| a.transpose() * b,
        );
        assert_operation(
            [&a, &b_transposed],
            |[a, b]| a * b.transpose(),
            |[a, b]| a * b.transpose(),
        );
        assert_operation(
            [&a_transposed, &b_transposed],
            |[a, b]| a.transpose() * b.transpose(),
            |[a, b]| (b * a).transpose(),
        );
        assert_operation([&b], |[x]| &a * x, |[x]| &a * x);
        assert_operation([&a], |[x]| x * x.transpose(), |[x]| &x * x.transpose());
        assert_operation(
            [&a, &a_transposed],
            |[a, b]| (-(a * b)).trace(),
            |[a, b]| to_matrix(-(a * b).trace()),
        );
        let positions = [(m - 1, 0), (0, n - 1), (m - 1, 0)];
        assert_operation(
            [&a, &b_transposed],
            |[a, b]| (a * b.transpose()).select_elements(&positions),
            |[a, b]| {
                let product = a * b.transpose();
                Matrix::from_iterator(3, 1, positions.map(|position| product[position]))
            },
        );
    }
}

#[test]
fn quadratic_forms_of_an_asymmetric_matrix_match_nalgebra() {
    for (size, columns) in [(2, 1), (8, 1), (29, 1), (5, 5), (29, 2), (29, 7), (70, 13)] {
        let (a, x) = (draw_matrix(size, size, 1), draw_matrix(size, columns, 2));
        let reference = |[x]: [Matrix; 1]| to_matrix(x.dot(&(&a * &x)));
        assert_operation([&x], |[x]| x.dot(&a * x), reference);
        assert_operation([&x], |[x]| (x.transpose() * &a * x).trace(), reference);
        assert_operation([&x], |[x]| (x.transpose() * (&a * x)).trace(), reference);
    }
}

#[test]
fn generalized_linear_terms_match_nalgebra() {
    for [rows, width, count] in
        [[5, 3, 1], [1, 17, 1], [203, 17, 1], [203, 31, 2], [203, 31, 11], [530, 1001, 1]]
    {
        let (x, w, y) = (
            draw_matrix(rows, width, 1) * 0.2,
            draw_matrix(width, count, 2),
            draw_matrix(rows, count, 3),
        );
        assert_operation(
            [&w],
            |[w]| (&x * w).softplus().sum(),
            |[w]| to_matrix((&x * w).map(Scalar::softplus).sum()),
        );
        assert_operation(
            [&w],
            |[w]| (&x * w).exp().mean(),
            |[w]| to_matrix((&x * w).map(f64::exp).mean()),
        );
        assert_operation([&w], |[w]| (&x * w).dot(&y), |[w]| to_matrix((&x * w).dot(&y)));
    }
}

#[test]
fn indexing_matches_nalgebra() {
    let (a, b, square) = (draw_matrix(5, 4, 1), draw_matrix(5, 4, 2), draw_matrix(4, 4, 3));
    assert_operation([&a], |[a]| a.transpose(), |[a]| a.transpose());
    assert_operation([&a], |[a]| a.view((1, 2), (3, 2)), |[a]| a.view((1, 2), (3, 2)).into());
    assert_operation([&a], |[a]| a.columns(1, 2), |[a]| a.columns(1, 2).into());
    assert_operation(
        [&a],
        |[a]| a.row(3) + a.column(1).element(2),
        |[a]| a.rows(3, 1).add_scalar(a[(2, 1)]),
    );
    assert_operation([&a], |[a]| a.select_rows(&[4, 0, 4]), |[a]| a.select_rows(&[4, 0, 4]));
    assert_operation([&a], |[a]| a.select_columns(&[3, 3, 1]), |[a]| a.select_columns(&[3, 3, 1]));
    assert_operation(
        [&a],
        |[a]| a.select_elements(&[(4, 1), (0, 3)]),
        |[a]| dmatrix![a[(4, 1)]; a[(0, 3)]],
    );
    assert_operation([&a], |[a]| a.lower_triangle(), |[a]| a.lower_triangle());
    assert_operation(
        [&a],
        |[a]| a.repeat_rows(2).repeat_columns(3),
        |[a]| Matrix::repeat(2, 3, 1.0).kronecker(&a),
    );
    assert_operation(
        [&square],
        |[a]| a.diagonal().to_diagonal_matrix(),
        |[a]| Matrix::from_diagonal(&a.diagonal()),
    );
    assert_operation([&square], |[a]| a.trace(), |[a]| to_matrix(a.trace()));
    assert_operation(
        [&a, &b],
        |[a, b]| Var::hstack(&[a, b, a]),
        |[a, b]| dmatrix![1.0, 0.0, 1.0].kronecker(&a) + dmatrix![0.0, 1.0, 0.0].kronecker(&b),
    );
    assert_operation(
        [&a, &b],
        |[a, b]| Var::vstack(&[a, b]),
        |[a, b]| dmatrix![1.0; 0.0].kronecker(&a) + dmatrix![0.0; 1.0].kronecker(&b),
    );
}

/// A function of the symmetric part of `a`, by nalgebra's eigendecomposition.
fn map_eigenvalues(a: Matrix, function: impl Fn(f64) -> f64) -> Matrix {
    let mut decomposition = symmetrize(a).symmetric_eigen();
    decomposition.eigenvalues.apply(|x| *x = function(*x));
    decomposition.recompose()
}

fn symmetrize(a: Matrix) -> Matrix {
    (a.transpose() + a) * 0.5
}

#[test]
fn factorizations_match_nalgebra() {
    for size in [1, 3, 14] {
        let (a, b) = (
            draw_positive_definite(size, 1) + draw_matrix(size, size, 4) * 0.2,
            draw_matrix(size, 2, 2),
        );
        let permuted = Matrix::from_fn(size, size, |i, j| a[((i + 1) % size, j)]);
        assert_operation([&a], |[a]| a.cholesky(), |[a]| symmetrize(a).cholesky().unwrap().l());
        assert_operation(
            [&a],
            |[a]| a.cholesky().log_determinant(),
            |[a]| to_matrix(0.5 * symmetrize(a).determinant().ln()),
        );
        assert_operation(
            [&permuted],
            |[a]| a.log_determinant(),
            |[a]| to_matrix(a.determinant().abs().ln()),
        );
        assert_operation([&permuted], |[a]| a.inverse(), |[a]| a.try_inverse().unwrap());
        assert_operation([&permuted, &b], |[a, b]| a.solve(b), |[a, b]| a.lu().solve(&b).unwrap());
        assert_operation(
            [&b],
            |[b]| Var::from(&a).solve(b),
            |[b]| a.clone().lu().solve(&b).unwrap(),
        );
        assert_operation(
            [&a, &b],
            |[a, b]| a.solve_lower_triangular(b),
            |[a, b]| a.solve_lower_triangular(&b).unwrap(),
        );
        assert_operation(
            [&a, &b],
            |[a, b]| a.tr_solve_lower_triangular(b),
            |[a, b]| a.tr_solve_lower_triangular(&b).unwrap(),
        );
    }
}

#[test]
fn spectral_functions_hold_at_repeated_eigenvalues() {
    let direction = draw_matrix(4, 1, 5);
    let nearly_repeated = Matrix::identity(3, 3) + draw_matrix(3, 3, 6) * 1e-13;
    let repeated = Matrix::identity(4, 4) * 2.0 + &direction * direction.transpose();
    for a in [
        draw_positive_definite(1, 0),
        draw_positive_definite(9, 1),
        Matrix::identity(3, 3),
        nearly_repeated,
        repeated,
    ] {
        assert_operation([&a], |[a]| (-a).symmetric_exp(), |[a]| symmetrize(-a).exp());
        assert_operation([&a], |[a]| a.symmetric_ln(), |[a]| map_eigenvalues(a, f64::ln));
        assert_operation([&a], |[a]| a.symmetric_sqrt(), |[a]| map_eigenvalues(a, f64::sqrt));
        assert_operation(
            [&a],
            |[a]| a.symmetric_powf(-1.0),
            |[a]| symmetrize(a).try_inverse().unwrap(),
        );
        assert_operation(
            [&a],
            |[a]| a.symmetric_sqrt().trace(),
            |[a]| to_matrix(map_eigenvalues(a, f64::sqrt).trace()),
        );
        assert_operation(
            [&a],
            |[a]| a.symmetric_ln().norm_squared(),
            |[a]| to_matrix(map_eigenvalues(a, f64::ln).norm_squared()),
        );
        assert_operation(
            [&a],
            |[a]| a.symmetric_eigenvalues().sin().sum(),
            |[a]| to_matrix(map_eigenvalues(a, f64::sin).trace()),
        );
    }
}

#[test]
fn polar_factors_hold_at_repeated_singular_values() {
    let orthonormal = draw_matrix(7, 3, 1).qr().q();
    for a in [
        draw_matrix(6, 3, 2),
        draw_matrix(2, 5, 3),
        draw_matrix(4, 4, 4),
        Matrix::identity(3, 3),
        orthonormal * 2.0,
    ] {
        assert_operation(
            [&a],
            |[a]| a.polar_factor(),
            |[a]| {
                let svd = a.svd(true, true);
                svd.u.unwrap() * svd.v_t.unwrap()
            },
        );
    }
}

#[test]
fn operations_on_stacks_act_on_each_matrix() {
    type Case = (fn(Var, Var) -> Var, fn(&Matrix, &Matrix) -> Matrix);
    let cases: [Case; _] = [
        (|a, b| a * b.transpose(), |a, b| a * b.transpose()),
        (|a, b| b.transpose() * a, |a, b| b.transpose() * a),
        (|a, b| b - a.component_mul(b), |a, b| b - a.component_mul(b)),
        (|a, b| a.trace() * b + b.trace() * a, |a, b| b * a.trace() + a * b.trace()),
        (
            |a, b| a.solve(b) + b.solve(a),
            |a, b| a.clone().lu().solve(b).unwrap() + b.clone().lu().solve(a).unwrap(),
        ),
        (
            |a, b| a.log_determinant() * b.log_sum_exp(),
            |a, b| to_matrix(a.determinant().ln() * b.map(f64::exp).sum().ln()),
        ),
        (
            |a, b| a.symmetric_ln().component_max(b.element(1)),
            |a, b| map_eigenvalues(a.clone(), f64::ln).map(|x| x.max(b[1])),
        ),
    ];
    for (function, reference) in cases {
        for size in [2, 3, 6] {
            let [a, b, c] = [1, 2, 3].map(|seed| draw_positive_definite(size, seed));
            let join = |first: Matrix, second: Matrix| {
                dmatrix![1.0, 0.0].kronecker(&first) + dmatrix![0.0, 1.0].kronecker(&second)
            };
            assert_operation(
                [&a, &b, &c],
                |[a, b, c]| function(Var::stack([a, b]), c),
                |[a, b, c]| join(reference(&a, &c), reference(&b, &c)),
            );
            assert_operation(
                [&a, &b, &c],
                |inputs| {
                    let stack = Var::stack(inputs);
                    function(
                        stack.select_matrices(&[2, 0]),
                        Var::stack([stack.matrix(1), stack.matrix(2)]),
                    )
                },
                |[a, b, c]| join(reference(&c, &b), reference(&a, &c)),
            );
        }
    }
}
