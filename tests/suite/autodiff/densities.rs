//! Symbolic log-densities and named parts, against the library's own densities.

use goal::autodiff::Differentiable;
use goal::prelude::*;

type Matrix = DMatrix<f64>;

/// Compares `function` of the parts of `distribution` and of a sample with the sample's log-likelihood, and
/// its gradient with the score `Σ s(x) - n E[s]`.
#[track_caller]
fn assert_log_likelihood<F: Estimable + Generative + Differentiable<Natural>>(
    distribution: goal::Result<Point<Standard, F>>,
    function: impl FnOnce(F::Parts, &Matrix) -> Var,
) {
    let distribution = distribution.unwrap();
    let (data, point) =
        (distribution.sample(9, &mut seeded(1)).unwrap(), distribution.to::<Natural>().unwrap());
    let (value, df) =
        Loss::new(&point, |parts| function(parts, &data)).unwrap().evaluate(&point).unwrap();
    let score = point
        .cross_entropy_differential(&point.manifold().average_statistic(&data).unwrap())
        .unwrap()
        * -9.0;
    assert_relative_eq!(value, distribution.log_likelihood(&data).unwrap(), epsilon = 1e-10);
    assert_relative_eq!(df, score, epsilon = 1e-9, max_relative = 1e-9);
}

#[test]
fn one_column_densities_match_the_library() {
    assert_log_likelihood(Normal::with(1.0, 2.5), |p, x| p.log_density(x));
    assert_log_likelihood(Normal::known_variance(3.0).unwrap().with_mean(1.0), |p, x| {
        p.log_density(x)
    });
    assert_log_likelihood(LogNormal::with(1.0, 0.5), |p, x| p.log_density(x));
    assert_log_likelihood(InverseGaussian::with(1.5, 4.0), |p, x| p.log_density(x));
    assert_log_likelihood(Exponential::with(3.0), |p, x| p.log_density(x));
    assert_log_likelihood(Gamma::with(2.5, 3.0), |p, x| p.log_density(x));
    assert_log_likelihood(Beta::with(2.5, 0.7), |p, x| p.log_density(x));
    assert_log_likelihood(Bernoulli::with(0.3), |p, x| p.log_density(x));
    assert_log_likelihood(Binomial::with(7, 0.3), |p, x| p.log_density(x));
    assert_log_likelihood(Poisson::with(4.0), |p, x| p.log_density(x));
    assert_log_likelihood(NegativeBinomial::with(2.5, 0.3), |p, x| p.log_density(x));
    assert_log_likelihood(Geometric::with(0.3), |p, x| p.log_density(x));
    assert_log_likelihood(Categorical::with([0.2, 0.5, 0.3]), |p, x| p.log_density(x));
    assert_log_likelihood(ConwayMaxwellPoisson::with(3.0, 1.4), |p, x| p.log_likelihood(x));
    assert_log_likelihood(VonMises::with(0.7, 3.0), |p, x| {
        let mean = (p.theta.element(1) / p.theta.element(0)).atan();
        symbolic::VonMises::new(mean, p.theta.norm()).log_density(x)
    });
}

#[test]
fn vector_densities_match_the_library() {
    let (mean, covariance) =
        (dvector![1.0, -2.0, 0.5], dmatrix![2.0, 0.5, 0.1; 0.5, 1.0, -0.3; 0.1, -0.3, 3.0]);
    let sum_rows = |p: symbolic::Normal, x: &Matrix| {
        x.row_iter().map(|row| p.log_density(row.transpose())).sum()
    };
    assert_log_likelihood(MultivariateNormal::with(&mean, &covariance), |p, x| {
        p.log_density(x.transpose())
    });
    assert_log_likelihood(
        MultivariateNormal::known(&covariance).unwrap().with_mean(&mean),
        |p, x| p.log_density(x.transpose()),
    );
    assert_log_likelihood(
        MultivariateNormal::with_variances(&mean, &covariance.diagonal()),
        sum_rows,
    );
    assert_log_likelihood(MultivariateNormal::with_variance(&mean, 2.0), sum_rows);
    assert_log_likelihood(
        Replicated::join(&[Normal::with(1.0, 2.0).unwrap(), Normal::with(0.0, 3.0).unwrap()]),
        sum_rows,
    );
    assert_log_likelihood(Dirichlet::with([2.0, 0.6, 5.0]), |p, x| p.log_density(x.transpose()));
    assert_log_likelihood(Multinomial::with(6, [0.2, 0.5, 0.3]), |p, x| p.log_likelihood(x));
    let pair = Pair::join(&Poisson::with(2.0).unwrap(), &Gamma::with(2.0, 3.0).unwrap());
    assert_log_likelihood(Ok(pair), |(p, q), x| {
        p.log_density(x.column(0)) + q.log_density(x.column(1))
    });
}

fn evaluate(function: impl FnOnce(Var) -> Var) -> goal::Result<f64> {
    let point = Euclidean::new(2).cartesian([-900.0, 900.0])?;
    Ok(Loss::new(&point, function)?.evaluate(&point)?.0)
}

#[test]
fn links_do_not_underflow_and_weights_count() {
    assert_eq!(
        evaluate(|x| symbolic::Bernoulli::new(x.logistic()).log_density([1.0, 0.0])),
        Ok(-1800.0)
    );
    assert_eq!(
        evaluate(|x| symbolic::Poisson::new(x.element(0).exp()).log_density(1.0)),
        Ok(-900.0)
    );
    let member = |x: Var| symbolic::NaturalMember::new(Poisson, x.element(1) / 900.0);
    let weighted = evaluate(|x| member(x).log_likelihood(&[4.0, 1.0].weighted(&[2.0, 1.0])));
    assert_relative_eq!(
        weighted.unwrap(),
        evaluate(|x| member(x).log_likelihood(&[4.0, 4.0, 1.0])).unwrap(),
        epsilon = 1e-12
    );
}

#[test]
fn values_outside_a_domain_are_errors() {
    type Function = fn(Var) -> Var;
    let cases: [(ErrorKind, &str, Function); _] = [
        (ErrorKind::OutsideSupport, "row 1", |x| {
            symbolic::Bernoulli::new(x.logistic()).log_density([1.0, 2.0])
        }),
        (ErrorKind::OutsideSupport, "whole", |_| symbolic::Poisson::new(1.0).log_density(0.5)),
        (ErrorKind::OutsideSupport, "trials", |_| {
            symbolic::Binomial::new(3.0, 0.5).log_density(4.0)
        }),
        (ErrorKind::OutsideSupport, "sum", |_| {
            symbolic::Dirichlet::new([1.0, 1.0]).log_density([0.5, 0.6])
        }),
        (ErrorKind::InvalidParameter, "variance", |x| {
            symbolic::Normal::new(0.0, -1.0).log_density(x)
        }),
        (ErrorKind::Boundary, "the shape", |x| symbolic::Gamma::new(x, 1.0).log_density(1.0)),
        (ErrorKind::ShapeMismatch, "3 x 1", |x| {
            symbolic::Poisson::new(x.exp()).log_density([1.0; 3])
        }),
        (ErrorKind::ShapeMismatch, "categorical", |x| {
            symbolic::Categorical::new(x.repeat_columns(2)).log_density([1.0; 3])
        }),
    ];
    for (kind, cause, function) in cases {
        let error = evaluate(function).unwrap_err();
        assert!(
            error.kind() == kind
                && error.to_string().contains(cause)
                && error.reason().contains(file!()),
            "{error:?}"
        );
    }
}
