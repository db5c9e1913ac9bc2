//! Cells that are declared missing.

use goal::prelude::*;
use proptest::prelude::*;

use crate::family::laws::random_point;
use crate::models::factor::random_factors;
use crate::support::*;

const GAP: f64 = f64::NAN;

fn remove_values(data: &DMatrix<f64>, fraction: f64, seed: u64) -> DMatrix<f64> {
    let mut rng = seeded(seed);
    data.map(|x| if rng.random::<f64>() < fraction { GAP } else { x })
}

/// The log-density of a row's present cells, from the marginal normal.
fn marginal(mean: &DVector<f64>, covariance: &DMatrix<f64>, x: &[f64]) -> f64 {
    let retained: Vec<usize> = (0..x.len()).filter(|&j| !x[j].is_nan()).collect();
    if retained.is_empty() {
        return 0.0;
    }
    let p = MultivariateNormal::with(
        &mean.select_rows(&retained),
        &covariance.select_rows(&retained).select_columns(&retained),
    );
    p.unwrap().log_density(retained.iter().map(|&j| x[j]).collect::<Vec<_>>()).unwrap()
}

fn matches_the_marginal<F: Estimable + Generative + Moments>(
    p: &Point<Standard, F>,
    mean: DVector<f64>,
    covariance: DMatrix<f64>,
) {
    let data = remove_values(&p.sample(90, &mut seeded(1)).unwrap(), 0.4, 2);
    let expected: Vec<f64> =
        (0..90).map(|i| marginal(&mean, &covariance, &row(&data, i))).collect();
    assert_close(&p.log_densities(&data.with_missing()).unwrap(), &expected, 1e-9);
    let single: Vec<f64> = p
        .cast::<f32>()
        .unwrap()
        .log_densities(&data.with_missing())
        .unwrap()
        .into_iter()
        .map(f64::from)
        .collect();
    assert_close(&single, &expected, 1e-3);
    // The log-density of one gap given the rest is a parabola, with the imputed peak and width.
    let filled = p.impute(&data.with_missing()).unwrap();
    for (i, j) in
        (0..20).flat_map(|i| (0..mean.len()).map(move |j| (i, j))).filter(|&at| data[at].is_nan())
    {
        let [below, at, above] = [-1.0, 0.0, 1.0].map(|step| {
            let mut x = row(&data, i);
            x[j] = filled.mean[(i, j)] + step;
            marginal(&mean, &covariance, &x)
        });
        assert_close(
            &[above, 1.0 / (2.0 * at - above - below)],
            &[below, filled.variance[(i, j)]],
            1e-7,
        );
    }
}

/// EM climbs, and ends where the likelihood's slope is zero along every natural coordinate.
fn finds_a_stationary_point<F: Estimable + Generative>(truth: Point<Standard, F>) {
    let data = remove_values(&truth.sample(400, &mut seeded(3)).unwrap(), 0.25, 4);
    let (data, family) = (data.with_missing(), truth.manifold());
    let fit = family.fit_with(&data, FitOptions::new().restarts(4)).unwrap();
    assert!(fit.log_likelihood > truth.log_likelihood(&data).unwrap(), "{family:?}");
    assert!(fit.report.trace.windows(2).all(|pair| pair[1] >= pair[0] - 1e-8));
    let theta = fit.model.to::<Natural>().unwrap();
    for i in 0..family.dim() {
        let [below, above] = [-1e-5, 1e-5].map(|step| {
            let mut moved = theta.coords().to_vec();
            moved[i] += step;
            family.natural(moved).unwrap().log_likelihood(&data).unwrap()
        });
        assert!(
            ((above - below) / 2e-5).abs() < 0.2,
            "{family:?}, coordinate {i}: {}",
            (above - below) / 2e-5
        );
    }
}

fn standard<F: Parametrized>(family: F, seed: u64) -> Point<Standard, F> {
    random_point(&family, seed).to().unwrap()
}

proptest! {
    #![proptest_config(seeded_cases(6))]

    #[test]
    fn normal_missing_values_are_integrated_out(seed: u64) {
        let p = standard(MultivariateNormal::new(4), seed);
        matches_the_marginal(&p, p.mean(), p.covariance());
        let known = MultivariateNormal::known(&p.covariance()).unwrap().with_mean(&p.mean()).unwrap();
        matches_the_marginal(&known, p.mean(), p.covariance());
        let p = standard(MultivariateNormal::diagonal(4), seed);
        matches_the_marginal(&p, p.mean(), p.covariance());
        let p = standard(MultivariateNormal::isotropic(4), seed);
        matches_the_marginal(&p, p.mean(), p.covariance());
        let p = standard(FactorAnalysis::of(5, 2), seed);
        matches_the_marginal(&p, p.mean(), p.covariance().unwrap());
    }

    #[test]
    fn a_mixture_of_counts_marginalizes_a_missing_value(seed: u64) {
        let p = standard(Mixture::of(Pair(Binomial::new(4), Pair(Poisson, Categorical::new(3))), 3), seed);
        let masses: Vec<f64> = (0..=4).map(|x| p.density([x, 2, 1]).unwrap()).collect();
        let total: f64 = masses.iter().sum();
        let moment = |power| masses.iter().zip(0..).map(|(mass, x)| mass * f64::from(x).powi(power)).sum::<f64>() / total;
        let rows = [[GAP, 2.0, 1.0], [GAP; 3]];
        assert_close(&p.log_densities(&rows.with_missing()).unwrap(), &[total.ln(), 0.0], 1e-10);
        assert_close(&row(&p.posteriors(&rows.with_missing()).unwrap(), 1), &p.weights(), 1e-10);
        let filled = p.impute(&rows.with_missing()).unwrap();
        assert_close(&row(&filled.mean, 0), &[moment(1), 2.0, 1.0], 1e-10);
        assert_close(&row(&filled.variance, 0), &[moment(2) - moment(1).powi(2), 0.0, 0.0], 1e-10);
    }

    #[test]
    fn expected_sums_estimate_their_own_distribution(seed: u64) {
        // A column that is nearly all gaps leaves a step of EM nearly where it was.
        fn check<F: Estimable + Generative>(family: F, seed: u64) {
            let p = standard(Pair(Poisson, family), seed);
            let mut data = p.sample(2, &mut seeded(seed)).unwrap();
            data.row_mut(1).columns_mut(1, p.manifold().width() - 1).fill(GAP);
            let next = p.em_step(&data.weighted(&[1e-12, 1.0]).with_missing()).unwrap();
            assert!(next.split().1.relative_entropy(&p.split().1).unwrap() < 1e-10, "{p:?}");
        }
        check(Gamma, seed);
        check(VonMises, seed);
        check(VonMisesFisher::new(3), seed);
        check(LogNormal, seed);
        check(InverseGaussian, seed);
        check(Wishart::new(2), seed);
        check(Beta, seed);
        check(Dirichlet::new(3), seed);
        check(Multinomial::new(5, 3), seed);
        check(Pair(Geometric, Pair(Exponential, Bernoulli)), seed);
    }
}

#[test]
fn fits_with_missing_values_are_optima() {
    let apart = |centre: f64| {
        MultivariateNormal::with(
            &dvector![centre, 0.0, -centre],
            &dmatrix![1.0, 0.5, 0.2; 0.5, 1.0, 0.0; 0.2, 0.0, 2.0],
        )
        .unwrap()
    };
    finds_a_stationary_point(apart(1.0));
    finds_a_stationary_point(Mixture::with([0.4, 0.6], &[apart(-2.0), apart(2.0)]).unwrap());
    finds_a_stationary_point(TiedMixture::with([0.4, 0.6], &[apart(-2.0), apart(2.0)]).unwrap());
    let axial = |centre: f64| {
        MultivariateNormal::with_variances(&dvector![centre, -centre], &dvector![1.0, 0.5]).unwrap()
    };
    finds_a_stationary_point(Mixture::with([0.4, 0.6], &[axial(-2.0), axial(2.0)]).unwrap());
    finds_a_stationary_point(standard(Pair(Gamma, Pair(VonMises, Categorical::new(3))), 0));
    finds_a_stationary_point(random_factors(7, 1, 0));
}

#[test]
fn a_large_table_with_missing_values_is_searched_by_samples() {
    let data = blobs(&[(&[0.0, 0.0, 0.0], 1.0, 9000), (&[6.0, 6.0, 6.0], 1.0, 3000)], 0);
    let fit = Mixture::of(MultivariateNormal::diagonal(3), 2)
        .fit(&remove_values(&data, 0.3, 1).with_missing())
        .unwrap();
    assert_close(&fit.model.weights(), &[0.75, 0.25], 0.01);
}

#[test]
fn a_blank_row_adds_nothing() {
    let (plain, padded) = (iris(), iris().insert_rows(0, 3, GAP));
    let fits =
        [&plain, &padded].map(|data| ProbabilisticPca::of(4, 2).fit(&data.with_missing()).unwrap());
    assert_close(
        &[fits[1].log_likelihood, fits[1].observations],
        &[fits[0].log_likelihood, 150.0],
        1e-10,
    );
    assert_abs_diff_eq!(fits[0].log_likelihood, -404.96278, epsilon = 1e-4);
    assert_close(
        &[Poisson.fit(&[GAP, 1.0, 4.0].with_missing()).unwrap().model.rate()],
        &[2.5],
        1e-15,
    );
}

#[test]
fn errors_report_their_location() {
    let place = |error: goal::Error| (error.kind(), error.row(), error.column());
    let family = MultivariateNormal::new(2);
    let empty = [[1.0, GAP], [2.0, GAP], [4.0, GAP]];
    assert_eq!(
        place(family.fit(&empty.with_missing()).unwrap_err()),
        (ErrorKind::DegenerateData, None, Some(1))
    );
    assert_eq!(
        place(family.fit(&empty).unwrap_err()),
        (ErrorKind::NonFiniteInput, Some(0), Some(1))
    );
    assert_eq!(
        place(Normal.fit(&[GAP].with_missing()).unwrap_err()),
        (ErrorKind::DegenerateData, None, Some(0))
    );
    assert_eq!(Normal::with(0.0, 1.0).unwrap().log_likelihood(&[GAP].with_missing()).unwrap(), 0.0);
    let counts = Replicated::new(Poisson, 2);
    assert_eq!(
        place(counts.fit(&[[GAP, 1.0], [-1.0, GAP]].with_missing()).unwrap_err()),
        (ErrorKind::OutsideSupport, Some(1), Some(0))
    );
    assert_eq!(
        place(counts.fit(&[[GAP, 1.0], [1.0, f64::INFINITY]].with_missing()).unwrap_err()),
        (ErrorKind::NonFiniteInput, Some(1), Some(1))
    );
    let shares = [[0.2, 0.3, 0.5], [0.5, GAP, GAP]];
    assert_eq!(
        place(Dirichlet::new(3).fit(&shares.with_missing()).unwrap_err()),
        (ErrorKind::Unsupported, Some(1), Some(0))
    );
}

#[test]
fn a_column_with_too_few_values_has_no_maximum() {
    for retained in [2, 3, 5] {
        let mut data = random_factors(6, 2, 0).sample(300, &mut seeded(1)).unwrap();
        data.column_mut(5).rows_mut(retained, 300 - retained).fill(GAP);
        let error = MultivariateNormal::new(6).fit(&data.with_missing()).unwrap_err();
        assert_eq!((error.kind(), error.column()), (ErrorKind::DegenerateData, Some(5)));
    }
}
