//! Targets outside the family, against the ELBO by quadrature.

use goal::prelude::*;

/// The integral of `function` from `low` to `high`, by the midpoint rule.
fn integrate(low: f64, high: f64, function: impl Fn(f64) -> f64) -> f64 {
    let step = (high - low) / 2000.0;
    (0..2000).map(|index| function(low + step * (f64::from(index) + 0.5))).sum::<f64>() * step
}

/// Checks a family of two parameters on one column. The integrals are over `t`, and `transform` gives `x` and `dx/dt`.
fn assert_optimal<F: Variational<Latent = Var>>(
    family: F,
    log_joint: impl Fn(Var) -> Var,
    reference: impl Fn(f64) -> f64,
    transform: impl Fn(f64) -> (f64, f64),
) {
    let compute_elbo = |q: &Point<Standard, F>| {
        integrate(-25.0, 25.0, |t| {
            let ((x, jacobian), log_density) =
                (transform(t), q.log_density(transform(t).0).unwrap());
            if log_density > -700.0 {
                log_density.exp() * (reference(x) - log_density) * jacobian
            } else {
                0.0
            }
        })
    };
    let mut best = None;
    for seed in 0..4 {
        let found =
            family.approximate_with(&log_joint, VariationalOptions::new().seed(seed)).unwrap();
        let elbo = compute_elbo(&found.distribution);
        let best = *best.get_or_insert_with(|| {
            let start = found.distribution.to::<Natural>().unwrap();
            let options = MinimizeOptions::new().gradient_tolerance(1e-5);
            let loss = |q: &Point<Natural, F>| -compute_elbo(&q.to().unwrap());
            -minimize_with(start, Lbfgs::new(), loss, options).unwrap().loss
        });
        assert!(
            found.report.converged() && best - elbo < 1.5e-3,
            "{family:?}: {elbo} is below {best}; {found}"
        );
        assert!(
            (found.elbo - elbo).abs() < 5.0 * found.standard_error + 2e-4,
            "{family:?}: {elbo}; {found}"
        );
    }
}

#[test]
fn normal_approximations_are_optimal() {
    let identity = |t| (t, 1.0);
    assert_optimal(Normal, |x| 2.0 * x - x.exp(), |x| 2.0 * x - x.exp(), identity);
    assert_optimal(Normal, |x| -(x - 1.0).abs(), |x| -(x - 1.0).abs(), identity);
    assert_optimal(Normal, |x| -2.0 * x.square().ln_1p(), |x| -2.0 * (x * x).ln_1p(), identity);
}

#[test]
fn gamma_and_beta_approximations_are_optimal() {
    let exponential = |t: f64| (t.exp(), t.exp());
    assert_optimal(Gamma, |x| -x.square(), |x| -x * x, exponential);
    assert_optimal(Gamma, |x| -x.ln().square(), |x| -x.ln().powi(2), exponential);
    assert_optimal(LogNormal, |x| 3.0 * x.ln() - x, |x| 3.0 * x.ln() - x, exponential);
    let logistic = |t: f64| (1.0 / (1.0 + (-t).exp()), 0.25 / (0.5 * t).cosh().powi(2));
    assert_optimal(Beta, |x| -20.0 * (x - 0.2).square(), |x| -20.0 * (x - 0.2).powi(2), logistic);
}

#[test]
fn heavy_tails_raise_the_pareto_shape() {
    let light = Normal.approximate(|x| -x.powi(4)).unwrap();
    let heavy = Normal.approximate(|x| -x.square().ln_1p()).unwrap();
    assert!(light.is_reliable() && light.pareto_shape < 0.3, "{light}");
    assert_relative_eq!(
        light.log_evidence,
        integrate(-5.0, 5.0, |x| (-x.powi(4)).exp()).ln(),
        epsilon = 0.02
    );
    assert!(heavy.pareto_shape > 0.5, "{heavy}");
}

#[test]
fn the_start_selects_a_mode() {
    let log_joint = |x: Var| Var::vstack(&[-(x - 8.0).square(), -(x + 8.0).square()]).log_sum_exp();
    assert_relative_eq!(
        Normal.approximate(log_joint).unwrap().distribution.mean().abs(),
        8.0,
        epsilon = 1e-3
    );
    for mean in [-5.0_f64, 5.0] {
        let found = Normal.approximate_from(
            &Normal::with(mean, 1.0).unwrap(),
            log_joint,
            VariationalOptions::new(),
        );
        assert_relative_eq!(
            found.unwrap().distribution.coords(),
            &[8.0 * mean.signum(), 0.5][..],
            epsilon = 1e-3
        );
    }
}

#[test]
fn a_poisson_regression_on_raw_inputs_is_stationary_on_any_thread_count() {
    let mut rng = seeded(5);
    let scales = [1.0, 1e3, 1e-3, 40.0, 1.0, 7.0, 1.0];
    let x: DMatrix<f64> =
        DMatrix::from_fn(
            300,
            7,
            |_, j| if j == 0 { 1.0 } else { scales[j] * rng.random_range(2.0..3.0) },
        );
    let y =
        DVector::from_fn(300, |i, _| rng.sample(Poisson::with((x[(i, 1)] / 4e3).exp()).unwrap()));
    let [found, parallel] = [1, 3].map(|count| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(count).build().unwrap();
        let log_joint = |w: Var| symbolic::Poisson::new((&x * w).exp()).log_density(&y);
        pool.install(|| MultivariateNormal::new(7).approximate(log_joint).unwrap())
    });
    assert_eq!(found.distribution, parallel.distribution);
    // The expected rates have a closed form, and with them the conditions for a maximum.
    let (mean, covariance) = (found.distribution.mean(), found.distribution.covariance());
    let rates = (&x * mean + 0.5 * (&x * &covariance).component_mul(&x).column_sum()).map(f64::exp);
    let whitened = &x * covariance.cholesky().unwrap().l();
    assert!(whitened.tr_mul(&(&y - &rates)).norm() < 0.02, "{found}");
    assert_relative_eq!(
        whitened.tr_mul(&(DMatrix::from_diagonal(&rates) * &whitened)),
        DMatrix::identity(7, 7),
        epsilon = 0.02
    );
}
