//! Means, variances, modes, cumulative distributions and samplers, against one another.

use std::f64::consts::PI;

use goal::prelude::*;

use crate::bad_input::{NOWHERE, assert_rejected};
use crate::support::*;

/// The largest gap between the sample's cumulative distribution and the exact one, which exceeds
/// `2.5 / √n` once in 100,000 times.
fn assert_follows<F: Cumulative>(p: &Point<Standard, F>, mut draws: Vec<f64>) {
    draws.sort_by(f64::total_cmp);
    let n = draws.len();
    // A draw that has rounded to an end of its range says nothing of where it lay.
    let (low, high) = p.manifold().support(0).bounds();
    let exact = |x: &&f64| {
        p.manifold().support(0).is_discrete() || low + 1e-300 < **x && **x < high - 1e-12
    };
    for &x in draws.iter().step_by(n / 50).filter(exact) {
        let gap = draws.partition_point(|&draw| draw <= x) as f64 / n as f64 - p.cdf(x).unwrap();
        assert!(gap.abs() < 2.5 / (n as f64).sqrt(), "{p:?} at {x:e}: off by {gap}");
    }
}

fn samples_match<F: Estimable + Generative + Cumulative + Moments<Value<f64> = f64>>(
    p: goal::Result<Point<Standard, F>>,
) {
    let (p, rng) = (p.unwrap(), &mut seeded(0));
    let batch = p.sample(200_003, rng).unwrap();
    assert_follows(&p, batch.as_slice().to_vec());
    assert_follows(&p, (0..5000).map(|_| rng.sample(&p)).collect());
    assert_follows(
        &p,
        (0..200).flat_map(|_| p.sample(37, rng).unwrap().as_slice().to_vec()).collect(),
    );
    if std::any::type_name::<F>().ends_with("VonMises") {
        return assert_abs_diff_eq!(
            batch.map(|x| 1.0 - (x - p.mean()).cos()).mean(),
            p.variance(),
            epsilon = 0.02 * p.variance() + 1e-15
        );
    }
    let deviations = batch.map(|x| x - p.mean());
    assert!(
        deviations.mean().abs() <= 5.0 * (p.variance() / 2e5).sqrt() + 1e-10 * p.mean().abs(),
        "{p:?}"
    );
    let squares = deviations.map(|x| x * x);
    assert!(
        (squares.mean() - p.variance()).abs() <= 6.0 * (squares.variance() / 2e5).sqrt(),
        "{p:?}"
    );
    let few = &batch.as_slice()[..3000];
    assert_close(
        &p.log_densities(few).unwrap(),
        &few.iter().map(|&x| p.log_density(x).unwrap()).collect::<Vec<_>>(),
        1e-7,
    );
    if let Ok(mode) = p.mode() {
        let highest = p.log_densities(&batch).unwrap().into_iter().fold(f64::MIN, f64::max);
        assert!(p.log_density(mode).unwrap() >= highest - 1e-9, "{p:?}");
    }
}

#[test]
#[ignore = "statistical simulation"]
fn slow_counts_at_every_scale() {
    for rate in [0.0, 0.01, 7.5, 300.0, 1e6, 1e9, 1e14] {
        samples_match(Poisson::with(rate));
    }
    for (trials, p) in
        [(1, 0.9), (20, 0.3), (5000, 0.99), (1_000_000_000, 2e-9), (1_000_000_000, 0.6), (7, 1.0)]
    {
        samples_match(Binomial::with(trials, p));
    }
    for (successes, p) in [(2.5, 0.4), (0.05, 0.01), (3.0, 1e-9), (1e6, 0.5), (4.0, 1.0)] {
        samples_match(NegativeBinomial::with(successes, p));
    }
    for (rate, dispersion) in
        [(3.5, 1.0), (0.9, 0.0), (0.9999, 1e-5), (2.0, 50.0), (50.0, 0.5), (1e4, 0.5), (0.0, 1.0)]
    {
        samples_match(ConwayMaxwellPoisson::with(rate, dispersion));
    }
    [0.25, 1e-12, 1.0].into_iter().for_each(|p| samples_match(Geometric::with(p)));
    samples_match(Bernoulli::with(0.3));
    samples_match(Categorical::with([0.0, 0.5, 0.0, 0.1, 0.4, 0.0]));
}

#[test]
fn reals_at_every_scale() {
    for (shape, rate) in
        [(2.5, 1.5), (1.0, 1e-9), (0.3, 1e9), (0.002, 1.0), (1e6, 3.0), (1e15, 1.0)]
    {
        samples_match(Gamma::with(shape, rate));
    }
    for (alpha, beta) in
        [(2.0, 5.0), (0.5, 0.5), (0.002, 0.003), (1e6, 1e6), (2.0, 1e12), (0.5, 3.0)]
    {
        samples_match(Beta::with(alpha, beta));
    }
    for (mean, concentration) in
        [(0.5, 2.5), (3.1, 0.4), (-3.1, 0.6), (1.0, 0.0), (PI, 40.0), (0.0, 1e12)]
    {
        samples_match(VonMises::with(mean, concentration));
    }
    samples_match(Normal::with(1e3, 0.01));
    samples_match(Normal::known_variance(4.0).unwrap().with_mean(-1.0));
    samples_match(Exponential::with(1e-3));
    samples_match(LogNormal::with(2.0, 0.3));
    samples_match(InverseGaussian::with(2.0, 0.7));
    samples_match(InverseGaussian::with(1e-6, 1e3));
}

#[test]
fn normal_draws_have_normal_tails_and_no_correlation() {
    let draws = Normal::with(0.0, 1.0).unwrap().sample(4_000_000, &mut seeded(0)).unwrap();
    let beyond = draws.iter().filter(|x| x.abs() > 4.0).count() as f64;
    assert_abs_diff_eq!(beyond, 253.4, epsilon = 5.0 * 253.4_f64.sqrt());
    for lag in [1, 8, 1024, 2048, 32_768] {
        let pairs = || draws.iter().zip(&draws.as_slice()[lag..]);
        assert_abs_diff_eq!(
            pairs().map(|(a, b)| a * b).sum::<f64>() / 4e6,
            0.0,
            epsilon = 5.0 / 2000.0
        );
        assert_abs_diff_eq!(
            pairs().map(|(a, b)| (a * b).powi(2)).sum::<f64>() / (4e6 - lag as f64),
            1.0,
            epsilon = 0.01
        );
    }
}

#[test]
fn samples_ignore_the_number_of_threads() {
    let p = Pair::join(&Gamma::with(2.0, 1.0).unwrap(), &Poisson::with(3.0).unwrap());
    let on = |threads| {
        rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
            .install(|| p.sample(300_000, &mut seeded(0)).unwrap())
    };
    assert_eq!(on(1), on(3));
}

fn columns_match<F: Generative + Moments<Value<f64> = DVector<f64>>>(
    p: goal::Result<Point<Standard, F>>,
) {
    let p = p.unwrap();
    let draws = p.sample(100_000, &mut seeded(0)).unwrap();
    for (j, column) in draws.column_iter().enumerate() {
        let deviations = column.map(|x| x - p.mean()[j]);
        assert!(deviations.mean().abs() <= 5.0 * (p.variance()[j] / 1e5).sqrt() + 1e-15, "{p:?}");
        assert_relative_eq!(
            deviations.norm_squared() / 1e5,
            p.variance()[j],
            max_relative = 0.06,
            epsilon = 1e-30
        );
    }
    let highest =
        (0..2000).map(|i| p.log_density(row(&draws, i)).unwrap()).fold(f64::MIN, f64::max);
    assert!(
        highest.is_finite() && p.log_density(p.mode().unwrap()).unwrap() >= highest - 1e-9,
        "{p:?}"
    );
    assert!(p.log_density(seeded(1).sample(&p)).unwrap().is_finite());
}

#[test]
fn vectors() {
    columns_match(Multinomial::with(17, [0.1, 0.0, 0.55, 0.35]));
    columns_match(Multinomial::with(1_000_000_000_000, [0.2, 0.8, 0.0]));
    columns_match(Dirichlet::with([2.0, 3.0, 1.5]));
    columns_match(MultivariateNormal::with(&dvector![1.0, -2.0], &dmatrix![2.0, 0.5; 0.5, 1.0]));
    for concentration in [1e-9, 4.0, 1e12] {
        columns_match(VonMisesFisher::with(&dvector![0.6, 0.0, -0.8], concentration));
        columns_match(VonMisesFisher::with(&dvector![0.6, 0.8], concentration));
    }
}

#[test]
fn multinomial_entropy_and_mode_match_enumeration() {
    let p = Multinomial::with(30, [0.07, 0.61, 0.32]).unwrap();
    let outcomes = (0..=30).flat_map(|a| (0..=30 - a).map(move |b| [a, b, 30 - a - b]));
    let logs: Vec<f64> = outcomes.map(|x| p.log_density(x).unwrap()).collect();
    let actual = [
        logs.iter().map(|log| log.exp()).sum(),
        logs.iter().map(|log| -log * log.exp()).sum(),
        logs.iter().fold(f64::MIN, |a, &b| a.max(b)),
    ];
    assert_close(
        &actual,
        &[1.0, p.entropy().unwrap(), p.log_density(p.mode().unwrap()).unwrap()],
        1e-12,
    );
}

#[test]
fn products_give_their_factors_values() {
    let p = Pair::join(
        &Normal::with(1.0, 4.0).unwrap(),
        &Replicated::join(&[Poisson::with(2.5).unwrap()]).unwrap(),
    );
    assert_eq!(
        (p.mean(), p.variance(), p.mode().unwrap()),
        ((1.0, vec![2.5]), (4.0, vec![2.5]), (1.0, vec![2.0]))
    );
}

#[test]
fn boundaries_answer_where_they_can() {
    assert_eq!(Bernoulli::with(0.0).unwrap().fisher_information().unwrap()[0], 0.0);
    assert_eq!(
        Poisson::with(2.0).unwrap().relative_entropy(&Poisson::with(0.0).unwrap()).unwrap(),
        f64::INFINITY
    );
    assert_eq!(
        Poisson::with(0.0).unwrap().relative_entropy(&Poisson::with(2.0).unwrap()).unwrap(),
        2.0
    );
    assert_eq!(Geometric.fit(&[0, 0]).unwrap().model.probability(), 1.0);
    assert_eq!(
        Gamma::with(0.5, 1.0).unwrap().log_densities(&[0.0, -1.0]).unwrap(),
        [f64::INFINITY, f64::NEG_INFINITY]
    );
    let cdf = [-1.0, 2.5, f64::INFINITY, f64::NEG_INFINITY]
        .map(|x| Binomial::with(3, 0.5).unwrap().cdf(x).unwrap());
    assert_close(&cdf, &[0.0, 0.875, 1.0, 0.0], 1e-15);
    assert_rejected(Beta::with(0.5, 0.5).unwrap().mode(), ErrorKind::Boundary, NOWHERE, "corner");
    assert_rejected(
        VonMises::with(0.0, 0.0).unwrap().mode(),
        ErrorKind::Boundary,
        NOWHERE,
        "every direction",
    );
    assert_rejected(Geometric::with(0.0), ErrorKind::InvalidParameter, NOWHERE, "probability");
    assert_rejected(Binomial::with(0, 0.5), ErrorKind::InvalidParameter, NOWHERE, "trials");
    assert_rejected(
        Dirichlet::with([1.0, 0.0]),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "concentration[1]",
    );
    assert_rejected(
        VonMisesFisher::with(&dvector![1.0, 1.0], 1.0),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "length",
    );
}

#[test]
fn data_that_cannot_be_fitted_say_why() {
    let (outside, degenerate) = (ErrorKind::OutsideSupport, ErrorKind::DegenerateData);
    assert_rejected(Gamma.fit(&[1.0, 0.0]), outside, (Some(1), Some(0)), "edge");
    assert_rejected(Beta.fit(&[0.5, 1.0]), outside, (Some(1), Some(0)), "edge");
    assert_rejected(
        Dirichlet::new(2).fit(&[[0.5, 0.5], [0.5, 0.6]]),
        outside,
        (Some(1), Some(0)),
        "sum to 1.1",
    );
    assert_rejected(
        Pair(Normal, Multinomial::new(5, 2)).fit(&[[0, 2, 2]]),
        outside,
        (Some(0), Some(1)),
        "sum to 5",
    );
    assert_rejected(
        VonMisesFisher::new(2).fit(&[[3.0, 4.0]]),
        outside,
        (Some(0), Some(0)),
        "squares",
    );
    assert_rejected(Gamma.fit(&[0.3; 7]), degenerate, (None, Some(0)), "no finite maximum");
    assert_rejected(LogNormal.fit(&[0.3; 7]), degenerate, (None, Some(0)), "no finite maximum");
    assert_rejected(Beta.fit(&[0.3; 7]), degenerate, NOWHERE, "no finite maximum");
    assert_rejected(Exponential.fit(&[0, 0]), degenerate, NOWHERE, "no finite maximum");
    assert_rejected(
        ConwayMaxwellPoisson.fit(&[3, 4, 4, 3, 4]),
        degenerate,
        NOWHERE,
        "no finite maximum",
    );
    assert_rejected(
        VonMisesFisher::new(2).fit(&[[0.6, 0.8]; 3]),
        degenerate,
        NOWHERE,
        "no finite maximum",
    );
    assert_rejected(
        VonMises.fit(&[1.0, 1.0 + 2.0 * PI, 1.0 - 4.0 * PI]),
        degenerate,
        (None, Some(0)),
        "no finite maximum",
    );
}

/// The fit is at least as likely as the truth, and no further from it than sampling explains.
fn recovers<F: Estimable + Generative>(p: goal::Result<Point<Standard, F>>) {
    let p = p.unwrap();
    let data = p.sample(5000, &mut seeded(0)).unwrap();
    let fit = p.manifold().fit(&data).unwrap_or_else(|error| panic!("{p:?}: {error}"));
    let (gain, room) =
        (fit.log_likelihood - p.log_likelihood(&data).unwrap(), 8.0 + fit.parameters() as f64);
    assert!((-1e-3..room).contains(&gain) && fit.report.converged(), "{p:?}: {fit:?} gains {gain}");
}

#[test]
fn maximum_likelihood_at_the_extremes() {
    [(0.02, 1e5), (1e12, 1e-20), (3.0, 1e200)]
        .into_iter()
        .for_each(|(shape, rate)| recovers(Gamma::with(shape, rate)));
    [(0.02, 3.0), (1e7, 3e7), (2.0, 1e12), (0.3, 0.4)]
        .into_iter()
        .for_each(|(a, b)| recovers(Beta::with(a, b)));
    [(0.95, 0.0), (40.0, 0.4), (1e30, 12.0), (0.01, 2.0)]
        .into_iter()
        .for_each(|(a, b)| recovers(ConwayMaxwellPoisson::with(a, b)));
    [0.0, 3.0, 1e14].into_iter().for_each(|kappa| recovers(VonMises::with(PI, kappa)));
    [0.0, 80.0, 1e12]
        .into_iter()
        .for_each(|kappa| recovers(VonMisesFisher::with(&DVector::from_element(25, 0.2), kappa)));
    recovers(Dirichlet::with([0.03, 1.0, 1e6]));
    recovers(NegativeBinomial::with(0.1, 1e-9));
    recovers(Binomial::with(1 << 50, 0.3));
    recovers(LogNormal::with(300.0, 1e-10));
    for (degrees, scale) in [(1.9, 1e-6), (1e8, 1e6)] {
        recovers(Wishart::with(degrees, &(dmatrix![2.0, 0.3; 0.3, 0.7] * scale)));
    }
}

#[test]
fn every_family_mixes() {
    macro_rules! pairs {
        ($($a:expr, $b:expr;)*) => {$(recovers(Mixture::with([0.35, 0.65], &[$a.unwrap(), $b.unwrap()]));)*};
    }
    pairs! {
        Binomial::with(30, 0.2), Binomial::with(30, 0.5);
        Multinomial::with(12, [0.1, 0.2, 0.7]), Multinomial::with(12, [0.5, 0.5, 0.0]);
        Geometric::with(0.5), Geometric::with(0.02);
        NegativeBinomial::with(5.0, 0.7), NegativeBinomial::with(5.0, 0.1);
        ConwayMaxwellPoisson::with(2.0, 0.6), ConwayMaxwellPoisson::with(900.0, 2.0);
        Exponential::with(1.0), Exponential::with(0.02);
        Gamma::with(2.0, 1.0), Gamma::with(1e6, 1e5);
        Beta::with(2.0, 9.0), Beta::with(7.0, 0.8);
        Dirichlet::with([1.0, 2.0, 9.0]), Dirichlet::with([6.0, 0.5, 1.0]);
        LogNormal::with(0.0, 0.3), LogNormal::with(3.0, 1.0);
        InverseGaussian::with(1.0, 2.0), InverseGaussian::with(9.0, 1e7);
        Wishart::with(4.0, &dmatrix![1.0, 0.5; 0.5, 1.0]), Wishart::with(30.0, &dmatrix![0.2, -0.1; -0.1, 0.3]);
        VonMises::with(3.1, 8.0), VonMises::with(0.5, 2.0);
        VonMisesFisher::with(&dvector![1.0, 0.0, 0.0], 9.0), VonMisesFisher::with(&dvector![0.0, 0.6, 0.8], 30.0);
    }
}

#[test]
fn models_print_their_parameters() {
    let rates = [Poisson::with(0.5).unwrap(), Poisson::with(9.0).unwrap()];
    assert_eq!(Normal::with(0.1, 1e300).unwrap().to_string(), "mean = 0.1\nvariance = 1e300");
    let mixture = format!("{:.2}", Mixture::with([0.25, 0.75], &rates).unwrap());
    assert!(mixture.contains("component[1].weight = 0.75"), "{mixture}");
    let chain = Hmm::with([1.0, 0.0], &matrix![0.9, 0.1; 0.2, 0.8], &rates).unwrap().to_string();
    assert!(
        chain.contains("state[1].rate = 9.0\ntransition[0,0] = 0.9\ntransition[0,1] = 0.1"),
        "{chain}"
    );
}

#[test]
fn the_von_mises_distribution_function_keeps_its_lower_tail() {
    use std::f64::consts::PI;
    for (concentration, x) in [(50.0, -2.0), (300.0, -1.0), (5.0, -3.1), (20.0, -PI + 1e-6)] {
        let p = VonMises::with(0.0, concentration).unwrap();
        let step = (x + PI) / 20_000.0;
        let midpoints = (0..20_000).map(|index| -PI + (f64::from(index) + 0.5) * step);
        let expected: f64 = midpoints.map(|x| step * p.density(x).unwrap()).sum();
        assert_relative_eq!(p.cdf(x).unwrap(), expected, max_relative = 1e-4, epsilon = 0.0);
    }
}
