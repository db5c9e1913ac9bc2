//! Bad targets and options.

use std::ops::ControlFlow;

use goal::prelude::*;

#[test]
fn a_target_with_less_support_than_the_family_is_an_error() {
    let error = Normal.approximate(|x| symbolic::Gamma::new(2.0, 1.0).log_density(x)).unwrap_err();
    assert!(
        error.reason().contains("must be positive") && error.reason().contains("support"),
        "{error}"
    );
}

#[test]
fn a_target_that_cannot_be_normalized_is_an_error() {
    let errors = [
        Normal.approximate(|x| x).unwrap_err(),
        Normal.approximate(|x| x.square()).unwrap_err(),
        Normal.approximate(|_| Var::from(0.0)).unwrap_err(),
        Gamma.approximate(|x| x.ln()).unwrap_err(),
        LogNormal.approximate(|x| -x.ln() - x).unwrap_err(),
        Beta.approximate(|x| -2.0 * x.ln()).unwrap_err(),
        MultivariateNormal::new(3).approximate(|x| -x.rows(0, 2).norm_squared()).unwrap_err(),
        MultivariateNormal::new(2).approximate(|x| -x.sum().square()).unwrap_err(),
    ];
    for error in errors {
        assert!(
            error.kind() == ErrorKind::DegenerateData && error.reason().contains("prior"),
            "{error}"
        );
    }
    // Here the ELBO grows only slowly with the sample.
    assert!(!Normal.approximate(|x| -x.softplus()).is_ok_and(|found| found.is_reliable()));
}

#[test]
fn invalid_sizes_and_options_are_rejected() {
    let log_joint = |x: Var| -x.norm_squared();
    for size in [0, 3000, usize::MAX] {
        assert_eq!(
            MultivariateNormal::new(size).approximate(log_joint).unwrap_err().kind(),
            ErrorKind::InvalidParameter
        );
    }
    let options = VariationalOptions::new().elbo_tolerance(f64::NAN);
    assert_eq!(
        Normal.approximate_with(log_joint, options).unwrap_err().kind(),
        ErrorKind::InvalidParameter
    );
    assert_eq!(Dirichlet::new(3).approximate(|x| x).unwrap_err().kind(), ErrorKind::ShapeMismatch);
}

#[test]
fn the_callback_cancels() {
    let options = VariationalOptions::new().on_progress(|_| ControlFlow::Break(()));
    let found = MultivariateNormal::new(4)
        .approximate_with(|x| -(x - 50.0).powi(4).sum(), options)
        .unwrap();
    assert!(found.report.stop == Stop::Cancelled && !found.is_reliable());
}
