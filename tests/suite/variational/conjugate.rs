//! A target in the family is recovered, with its normalizing constant.

use goal::prelude::*;
use goal::variational::Approximation;

#[track_caller]
fn assert_exact<F: Variational>(
    found: goal::Result<Approximation<F>>,
    expected: &Point<Standard, F>,
    log_evidence: f64,
) {
    let found = found.unwrap();
    let divergence = found.distribution.relative_entropy(expected).unwrap();
    assert!(
        divergence < 1e-4 * expected.manifold().width() as f64,
        "{expected:?}: divergence {divergence}; {found}"
    );
    assert!(found.is_reliable() && found.effective_fraction > 0.99, "{expected:?}: {found}");
    assert_relative_eq!(found.elbo, log_evidence, epsilon = 2e-3);
    assert_relative_eq!(found.log_evidence, log_evidence, epsilon = 2e-3);
}

#[test]
fn one_column_targets_are_recovered_at_any_scale() {
    for (mean, variance) in [(0.0, 1.0), (1e6, 1e-4), (-3e-6, 1e-14), (5.0, 1e12)] {
        let found =
            Normal.approximate(|x| symbolic::Normal::new(mean, variance).log_density(x) + 7.0);
        assert_exact(found, &Normal::with(mean, variance).unwrap(), 7.0);
    }
    for (shape, rate) in [(2.0, 3.0), (0.05, 1.0), (0.5, 1e-6), (5000.0, 3.0), (1e7, 1e12)] {
        let found = Gamma.approximate(|x| symbolic::Gamma::new(shape, rate).log_density(x));
        assert_exact(found, &Gamma::with(shape, rate).unwrap(), 0.0);
    }
    for (alpha, beta) in [(2.0, 5.0), (0.5, 0.1), (3.0, 1e6), (4e5, 7e5)] {
        let found = Beta.approximate(|x| symbolic::Beta::new(alpha, beta).log_density(x));
        assert_exact(found, &Beta::with(alpha, beta).unwrap(), 0.0);
    }
    let found = LogNormal.approximate(|x| symbolic::LogNormal::new(9.0, 0.3).log_density(x));
    assert_exact(found, &LogNormal::with(9.0, 0.3).unwrap(), 0.0);
    let found = Exponential.approximate(|x| -1e5 * x);
    assert_exact(found, &Exponential::with(1e5).unwrap(), -1e5_f64.ln());
}

#[test]
fn a_dirichlet_posterior_is_recovered() {
    let counts = [0.0, 12.0, 3.0, 9000.0, 1.0];
    let expected = Dirichlet::with(counts.map(|count| count + 0.3)).unwrap();
    let found = Dirichlet::new(5)
        .approximate(|p| symbolic::Dirichlet::new([0.3; 5]).log_density(p) + p.ln().dot(counts));
    let compute_log_beta = |alpha: &[f64]| {
        alpha.iter().map(|&x| Scalar::ln_gamma(x)).sum::<f64>()
            - Scalar::ln_gamma(alpha.iter().sum::<f64>())
    };
    assert_exact(
        found,
        &expected,
        compute_log_beta(expected.coords()) - compute_log_beta(&[0.3; 5]),
    );
}

/// A normal whose standard deviations span `10^±spread`, with correlations up to `correlation`.
fn create_normal(
    size: usize,
    spread: f64,
    correlation: f64,
    seed: u64,
) -> (DVector<f64>, DMatrix<f64>) {
    let mut rng = seeded(seed);
    let scales = DVector::from_fn(size, |_, _| 10_f64.powf(spread * rng.random_range(-1.0..1.0)));
    let mean = scales.map(|scale| scale * rng.random_range(-30.0..30.0));
    (
        mean,
        DMatrix::from_fn(size, size, |i, j| {
            scales[i] * scales[j] * correlation.powi(i.abs_diff(j) as i32)
        }),
    )
}

fn check_correlated_normals(size: usize, seed: u64) {
    for (spread, correlation) in [(0.0, 0.5), (6.0, 0.9), (1.0, 0.999)] {
        let (mean, covariance) = create_normal(size, spread, correlation, seed);
        let log_joint = |x| symbolic::MultivariateNormal::new(&mean, &covariance).log_density(x);
        let target = MultivariateNormal::with(&mean, &covariance).unwrap();
        let full = MultivariateNormal::new(size).approximate(log_joint).unwrap();
        let tolerance = 3e-4 * size as f64 + 1e-5 * (size * size) as f64;
        assert!(
            full.distribution.relative_entropy(&target).unwrap() < tolerance && full.is_reliable(),
            "{full}"
        );

        // The best diagonal normal has the target's mean and its conditional variances.
        let variances = covariance.clone().cholesky().unwrap().inverse().diagonal().map(f64::recip);
        let compute_divergence = |mean: &DVector<f64>, variances: &DVector<f64>| {
            MultivariateNormal::with(mean, &DMatrix::from_diagonal(variances))
                .unwrap()
                .relative_entropy(&target)
                .unwrap()
        };
        let diagonal = MultivariateNormal::diagonal(size).approximate(log_joint).unwrap();
        let divergence =
            compute_divergence(&diagonal.distribution.mean(), &diagonal.distribution.variance());
        let deficit = divergence - compute_divergence(&mean, &variances);
        assert!(
            deficit < 10.0 * tolerance,
            "{spread} {correlation}: deficit {deficit}; {diagonal}"
        );
        assert!((diagonal.elbo + divergence).abs() < 5.0 * diagonal.standard_error, "{diagonal}");
        assert!(correlation < 0.99 || !diagonal.is_reliable(), "{diagonal}");
    }
}

#[test]
fn correlated_normals_are_recovered() {
    check_correlated_normals(12, 0);
}

#[test]
#[ignore = "slow"]
fn slow_correlated_normals_are_recovered_in_hundreds_of_dimensions() {
    check_correlated_normals(200, 1);
}

#[test]
fn an_isotropic_normal_has_the_mean_precision() {
    let found = MultivariateNormal::isotropic(3)
        .approximate(|x| symbolic::Normal::new(2.0, [1.0, 0.5, 0.2]).log_density(x));
    assert_relative_eq!(
        found.unwrap().distribution.coords(),
        &[2.0, 2.0, 2.0, 3.0 / 8.0][..],
        epsilon = 1e-3
    );
}

#[test]
fn products_give_tuples_vectors_and_stacks() {
    let (shapes, concentrations) =
        ([1.5, 40.0, 0.7], [dvector![2.0, 3.0, 4.0], dvector![50.0, 1.0, 0.5]]);
    let family = Pair(Replicated::new(Gamma, 3), Pair(Replicated::new(Dirichlet::new(3), 2), Beta));
    let found = family.approximate(|(rates, (proportions, probability))| {
        symbolic::Gamma::new(shapes, 2.0).log_density(rates)
            + symbolic::Dirichlet::new(Var::stack(&concentrations)).log_density(proportions)
            + symbolic::Beta::new(3.0, 1.0).log_density(probability)
    });
    let rates = Replicated::join(&shapes.map(|shape| Gamma::with(shape, 2.0).unwrap())).unwrap();
    let proportions =
        Replicated::join(&concentrations.map(|alpha| Dirichlet::with(alpha.as_slice()).unwrap()))
            .unwrap();
    assert_exact(
        found,
        &Pair::join(&rates, &Pair::join(&proportions, &Beta::with(3.0, 1.0).unwrap())),
        0.0,
    );
}

#[test]
fn a_normal_and_a_gamma_reach_the_fixed_point_of_coordinate_ascent() {
    let data = Normal::with(300.0, 25.0).unwrap().sample(15, &mut seeded(3)).unwrap();
    let found = Pair(Normal, Gamma).approximate(|(mean, precision)| {
        symbolic::Normal::new(mean, precision.recip()).log_density(&data)
            + symbolic::Normal::new(0.0, 1e6).log_density(mean)
            + symbolic::Gamma::new(1.0, 2.0).log_density(precision)
    });
    let (count, shape, mut rate) = (15.0, 8.5, 1.0);
    let (mut mean, mut variance) = (0.0, 0.0);
    for _ in 0..100 {
        variance = 1.0 / (1e-6 + count * shape / rate);
        mean = variance * data.sum() * shape / rate;
        rate = 2.0 + 0.5 * (data.add_scalar(-mean).norm_squared() + count * variance);
    }
    let expected =
        Pair::join(&Normal::with(mean, variance).unwrap(), &Gamma::with(shape, rate).unwrap());
    assert!(found.unwrap().distribution.relative_entropy(&expected).unwrap() < 2e-3);
}

#[test]
#[ignore = "slow"]
fn slow_extreme_shapes_are_recovered_from_every_seed() {
    for seed in 0..40 {
        let options = || VariationalOptions::new().seed(seed);
        let found =
            Gamma.approximate_with(|x| symbolic::Gamma::new(0.05, 1.0).log_density(x), options());
        assert!(
            found.unwrap().distribution.relative_entropy(&Gamma::with(0.05, 1.0).unwrap()).unwrap()
                < 1e-3
        );
        for (alpha, beta) in [(0.05, 0.05), (0.5, 1e8), (1e8, 1e8)] {
            let found = Beta
                .approximate_with(|x| symbolic::Beta::new(alpha, beta).log_density(x), options());
            assert!(
                found
                    .unwrap()
                    .distribution
                    .relative_entropy(&Beta::with(alpha, beta).unwrap())
                    .unwrap()
                    < 1e-3
            );
        }
    }
}
