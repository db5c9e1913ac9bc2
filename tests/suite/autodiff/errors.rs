//! Errors in a loss name their cause and their line.

use goal::prelude::*;

fn evaluate(function: impl FnOnce(Var) -> Var) -> goal::Result<f64> {
    let point = Euclidean::new(4).cartesian([0.0, 1.0, -2.0, 3.0])?;
    Ok(Loss::new(&point, function)?.evaluate(&point)?.0)
}

#[track_caller]
fn assert_failure(kind: ErrorKind, cause: &str, function: impl FnOnce(Var) -> Var) {
    let error = evaluate(function).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(cause) && error.to_string().contains(file!()), "{error}");
}

#[test]
fn size_mismatches_are_errors() {
    type Function = fn(Var) -> Var;
    let cases: [(&str, Function); _] = [
        ("4 x 1 and 4 x 1 do not match for a matrix product", |x| x * x),
        ("4 x 1 and 1 x 4", |x| (x + x.transpose()).cholesky().row(9).inverse().sum()),
        ("a dot product", |x| x.dot([1.0, 2.0])),
        ("must return one number", |x| x),
        ("square matrix", |x| x.log_determinant()),
        ("element 4 is outside 4 x 1", |x| x.element(4)),
        ("outside 4 x 1", |x| x.rows(usize::MAX, 2).sum()),
        ("row 7", |x| x.select_rows(&[7]).sum()),
        ("matrix 1", |x| x.matrix(1).sum()),
        ("(0, 1)", |x| x.select_elements(&[(0, 1)])),
        ("reshape", |x| x.reshape(3, 1).sum()),
        ("component_div", |x| (x / x).sum()),
        ("a solve", |x| x.reshape(2, 2).solve(x).sum()),
        ("a stack", |x| Var::stack([x, x.transpose()]).sum()),
        ("a stack of 3", |x| (Var::stack([x, x]) + Var::stack([x, x, x])).sum()),
        ("no matrices", |_| Var::vstack(&[])),
    ];
    for (cause, function) in cases {
        assert_failure(ErrorKind::ShapeMismatch, cause, function);
    }
}

#[test]
fn an_error_names_the_line_of_its_expression() {
    let (error, line) = (evaluate(|x| x.ln().sum()).unwrap_err(), line!());
    assert!(error.reason().contains(&format!("{}:{line}:", file!())), "{error}");
}

#[test]
fn non_finite_values_and_singular_matrices_name_their_operation() {
    assert_failure(ErrorKind::NonFiniteInput, "element 0 of the result of `ln` is -inf", |x| {
        x.ln().sum()
    });
    assert_failure(ErrorKind::NonFiniteInput, "`exp` is inf", |x| (x * 400.0).exp().sum());
    assert_failure(ErrorKind::NonFiniteInput, "`sqrt` is NaN", |x| x.sqrt().softplus().sum());
    assert_failure(ErrorKind::NonFiniteInput, "`sqrt` is NaN", |x| {
        x.sqrt().reshape(2, 2).symmetric_exp().sum()
    });
    assert_failure(ErrorKind::NonFiniteInput, "derivative of `sqrt`", |x| x.element(0).sqrt());
    assert_failure(ErrorKind::NonFiniteInput, "row 2, column 0", |x| {
        x.dot([1.0, 1.0, f64::NAN, 1.0])
    });
    assert_failure(ErrorKind::Boundary, "not positive definite", |x| {
        x.reshape(2, 2).cholesky().sum()
    });
    assert_failure(ErrorKind::Boundary, "positive definite", |x| {
        x.reshape(2, 2).symmetric_ln().norm()
    });
    assert_failure(ErrorKind::Boundary, "singular", |x| (x * x.transpose()).inverse().sum());
    assert_failure(ErrorKind::Boundary, "rank-deficient", |x| {
        x.repeat_columns(2).polar_factor().sum()
    });
}

#[test]
fn an_asymmetric_constant_is_not_symmetrized() {
    let factor = dmatrix![4.0, 3.0; 0.0, 4.0];
    assert_failure(ErrorKind::InvalidParameter, "not symmetric", |_| {
        Var::from(&factor).cholesky().sum()
    });
    assert_failure(ErrorKind::InvalidParameter, "not symmetric", |_| {
        Var::from(&factor).symmetric_ln().sum()
    });
}

#[test]
fn empty_and_oversized_matrices_are_rejected() {
    assert_failure(ErrorKind::InvalidParameter, "0 x 1", |x| x.rows(0, 0).sum());
    assert_failure(ErrorKind::InvalidParameter, "0 x 1", |x| x.select_rows(&[]).sum());
    assert_failure(ErrorKind::InvalidParameter, "size", |x| x.repeat_rows(usize::MAX).sum());
    assert_failure(ErrorKind::InvalidParameter, "size", |_| Var::identity(1 << 20).sum());
    assert_failure(ErrorKind::InvalidParameter, "size", |x| {
        let long = x.repeat_rows(1 << 14);
        (long * long.transpose()).sum()
    });
}

#[test]
fn a_var_from_another_loss_is_rejected_and_losses_may_nest() {
    let mut escaped = Var::from(1.0);
    assert_failure(ErrorKind::InvalidParameter, "only inside", |x| x.sum() + escaped);
    let nested = evaluate(|x| {
        escaped = x.sum();
        x.sum() * evaluate(|x| x.norm_squared()).unwrap()
    });
    assert_eq!(nested, Ok(2.0 * 14.0));
    assert_failure(ErrorKind::InvalidParameter, "only inside", |x| x.sum() + escaped);
}
