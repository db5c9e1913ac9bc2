//! Factor models, and the mixtures made from them.

use goal::prelude::*;
use goal::tied::Tying;
use proptest::prelude::*;

use crate::family::laws::random_point;
use crate::support::*;

fn wine() -> DMatrix<f64> {
    table("data/wine.csv").columns(0, 13).into()
}

fn digits() -> DMatrix<f64> {
    table("data/digits.csv").columns(0, 64).into()
}

pub fn random_factors(d: usize, q: usize, seed: u64) -> Point<Standard, FactorAnalysis> {
    let mut rng = seeded(seed);
    let mut draw =
        |count, low, high| (0..count).map(|_| rng.random_range(low..high)).collect::<Vec<f64>>();
    let loadings = DMatrix::from_vec(d, q, draw(d * q, -2.0, 2.0));
    FactorAnalysis::with(&draw(d, -3.0, 3.0), &loadings, &draw(d, 0.2, 1.5)).unwrap()
}

fn covariance(data: &DMatrix<f64>) -> DMatrix<f64> {
    let mean = data.row_mean();
    let centred = data.map_with_location(|_, j, x| x - mean[j]);
    centred.tr_mul(&centred) / data.nrows() as f64
}

#[test]
fn default_fits_reach_the_optimum_from_every_seed() {
    let (wine, digits) = (wine(), digits());
    for seed in 0..20 {
        let options = || FitOptions::new().seed(seed);
        for (factors, best, parameters) in [(2, -3477.043, 51), (3, -3414.136, 62)] {
            let fit = FactorAnalysis::of(13, factors).fit_with(&wine, options()).unwrap();
            assert_abs_diff_eq!(fit.log_likelihood, best, epsilon = 0.01);
            assert_abs_diff_eq!(
                fit.model.log_likelihood(&wine).unwrap(),
                fit.log_likelihood,
                epsilon = 1e-5
            );
            assert!(fit.report.converged() && fit.parameters() == parameters);
        }
        let fit = ProbabilisticPca::of(64, 10).fit_with(&digits, options()).unwrap();
        assert_abs_diff_eq!(fit.log_likelihood, -287508.73, epsilon = 0.01);
    }
    let single = FactorAnalysis::of(Const::<13>, Const::<2>).fit(&wine.cast::<f32>()).unwrap();
    assert_abs_diff_eq!(single.log_likelihood, -3477.043, epsilon = 0.01);
}

pub fn fit_hard_case(case: &serde_json::Value) {
    let noiseless = if case["id"] == "factor-heywood" { vec![0] } else { vec![] };
    let (data, factors) = (data_of(case), number(&case["given"]["factors"]) as usize);
    for seed in 0..5 {
        let fit = FactorAnalysis::of(data.ncols(), factors)
            .fit_with(&data, FitOptions::new().seed(seed))
            .unwrap();
        check(case, "log_likelihood", &[fit.log_likelihood]);
        check(case, "noise_variances", fit.model.uniquenesses().as_slice());
        assert!(fit.report.converged());
        assert_eq!(fit.noiseless_columns, noiseless);
    }
}

#[test]
fn units_and_origins_change_only_the_scale() {
    let (wine, unit) = (wine(), |j: usize| 10_f64.powi(2 * j as i32 - 12));
    let rescaled = wine.map_with_location(|_, j, x| (x + 1e5) * unit(j));
    let [plain, other] =
        [wine, rescaled].map(|data| FactorAnalysis::of(13, 3).fit(&data).unwrap().model);
    let loadings = other.loadings().map_with_location(|j, _, x| x / unit(j));
    assert_close(loadings.as_slice(), plain.loadings().as_slice(), 2e-3);
    let rotated =
        |p: &Point<Standard, FactorAnalysis>| p.varimax().unwrap().standardized_loadings();
    assert_close(rotated(&other).as_slice(), rotated(&plain).as_slice(), 1e-3);
}

#[test]
fn varimax_recovers_a_simple_structure() {
    let simple = dmatrix![3.0, 0.0; 2.0, 0.0; 2.5, 0.0; 0.0, 1.0; 0.0, 0.7];
    let turned = &simple * dmatrix![0.6, -0.8; 0.8, 0.6];
    let model = FactorAnalysis::with(&[0.0; 5], &turned, &[1.0; 5]).unwrap();
    assert_close(model.varimax().unwrap().loadings().as_slice(), simple.as_slice(), 1e-9);
}

#[test]
fn wide_data_match_the_closed_form() {
    let data = random_factors(3000, 3, 1).sample(40, &mut seeded(2)).unwrap();
    let mean = data.row_mean();
    let centred = data.map_with_location(|_, j, x| x - mean[j]);
    let mut values: Vec<f64> =
        (&centred * centred.transpose() / 40.0).symmetric_eigenvalues().data.into();
    values.sort_by(|a, b| b.total_cmp(a));
    let fit = ProbabilisticPca::of(3000, 3).fit(&data).unwrap();
    assert_relative_eq!(
        fit.model.uniquenesses()[0],
        values[3..].iter().sum::<f64>() / 2997.0,
        max_relative = 1e-6
    );
}

#[test]
fn a_tiny_noise_keeps_its_likelihood() {
    let truth =
        ProbabilisticPca::with(&[0.0; 6], &random_factors(6, 2, 0).loadings(), 1e-12).unwrap();
    let data = truth.sample(300, &mut seeded(0)).unwrap();
    let fit = ProbabilisticPca::of(6, 2).fit(&data).unwrap();
    assert_close(&[fit.log_likelihood], &[fit.model.log_likelihood(&data).unwrap()], 1e-10);
    assert!(fit.log_likelihood > truth.log_likelihood(&data).unwrap());
}

#[test]
fn errors_report_their_cause() {
    let error = FactorAnalysis::of(4, 2).fit(&iris()).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidParameter && error.reason().contains("at most 1"));
    assert_eq!(
        ProbabilisticPca::of(4, 4).fit(&iris()).unwrap_err().kind(),
        ErrorKind::InvalidParameter
    );
    assert_eq!(
        ProbabilisticPca::of(4, 0).fit(&iris()).unwrap_err().kind(),
        ErrorKind::InvalidParameter
    );
    let error = FactorAnalysis::of(64, 2).fit_with(&digits(), build_strict_options()).unwrap_err();
    assert_eq!((error.kind(), error.column()), (ErrorKind::DegenerateData, Some(0)));
    let flat = DMatrix::from_fn(30, 5, |i, j| (i * i * j + i) as f64);
    assert_eq!(
        ProbabilisticPca::of(5, 2).fit_with(&flat, build_strict_options()).unwrap_err().kind(),
        ErrorKind::DegenerateData
    );
    let mut twins = wine();
    twins.set_column(5, &(twins.column(2) * 3.0));
    let error = FactorAnalysis::of(13, 2).fit_with(&twins, build_strict_options()).unwrap_err();
    assert_eq!((error.kind(), error.column()), (ErrorKind::DegenerateData, Some(5)), "{error}");
}

proptest! {
    #![proptest_config(seeded_cases(12))]

    #[test]
    fn densities_and_scores_are_those_of_the_dense_normal(seed: u64) {
        let p = random_point(&FactorAnalysis::of(5, 2), seed).to::<Standard>().unwrap();
        let (data, sigma) = (p.sample(70, &mut seeded(seed)).unwrap(), p.covariance().unwrap());
        let expected = MultivariateNormal::with(&p.mean(), &sigma).unwrap().log_densities(&data).unwrap();
        assert_close(&p.log_densities(&data).unwrap(), &expected, 1e-10);
        assert_close(&[p.log_density(row(&data, 3)).unwrap()], &expected[3..4], 1e-10);
        let natural = p.to::<Natural>().unwrap();
        assert_close(&[natural.marginal_log_density(row(&data, 3)).unwrap()], &expected[3..4], 1e-9);
        let posterior = natural.posterior(row(&data, 3)).unwrap().to::<Standard>().unwrap();
        assert_close(&row(&p.scores(&data).unwrap().mean, 3), posterior.mean().as_slice(), 1e-9);
        assert_close(p.score_covariance().as_slice(), posterior.covariance().as_slice(), 1e-9);
        assert_close(p.to::<Mean>().unwrap().coords(), natural.to::<Mean>().unwrap().coords(), 1e-9);
        assert_close(p.to::<Mean>().unwrap().to::<Standard>().unwrap().coords(), p.coords(), 1e-7);
    }

    #[test]
    fn the_step_is_the_backward_map_of_the_expected_statistic(seed: u64) {
        let (p, data) = (random_factors(5, 2, seed), random_factors(5, 2, !seed).sample(60, &mut seeded(seed)).unwrap());
        let generic = p.to::<Natural>().unwrap().expected_statistic(&data).unwrap().to::<Standard>().unwrap();
        let stepped = p.em_step(&data).unwrap();
        assert_close(&stepped.log_densities(&data).unwrap(), &generic.log_densities(&data).unwrap(), 1e-8);
        assert_close(p.em_steps(&data, 2).unwrap().coords(), stepped.em_step(&data).unwrap().coords(), 1e-8);

        let (w, s) = (p.loadings(), covariance(&data));
        let b = w.transpose() * p.covariance().unwrap().try_inverse().unwrap();
        let expected = &s * b.transpose() * (p.score_covariance() + &b * &s * b.transpose()).try_inverse().unwrap();
        assert_close(p.classic_em_steps(&data, 1).unwrap().loadings().as_slice(), expected.as_slice(), 1e-8);
    }

    #[test]
    fn tied_steps_match_the_expected_statistic(seed: u64) {
        fn check<F: Tying + Generative>(family: F, seed: u64, is_identified: bool) {
            let mut p = random_point(&TiedMixture::of(family, 2), seed).to::<Standard>().unwrap();
            let data = p.sample(80, &mut seeded(seed)).unwrap();
            let next = p.em_step(&data).unwrap();
            if is_identified {
            let expected = p.untied().to::<Natural>().unwrap().expected_statistic(&data).unwrap();
                let dim = p.components()[0].manifold().dim();
                assert_close(&next.to::<Mean>().unwrap().coords()[..dim], &expected.coords()[..dim], 1e-9);
            }
            assert_close(next.to::<Natural>().unwrap().to::<Standard>().unwrap().coords(), next.coords(), 1e-7);
            for _ in 0..8 {
                let next = p.em_step(&data).unwrap();
                assert!(next.log_likelihood(&data).unwrap() >= p.log_likelihood(&data).unwrap() - 1e-9);
                p = next;
            }
        }
        check(MultivariateNormal::new(3), seed, true);
        check(MultivariateNormal::diagonal(3), seed, true);
        check(MultivariateNormal::isotropic(3), seed, true);
        check(FactorAnalysis::of(4, 2), seed, false);
    }
}

#[test]
fn a_tied_covariance_on_iris() {
    // The best of many restarts of scikit-learn, and mclust's model EEE.
    for (seed, offset) in [(0, 0.0), (1, 0.0), (2, 1e8)] {
        let family = TiedMixture::of(MultivariateNormal::new(4), 3);
        let fit =
            family.fit_with(&iris().add_scalar(offset), FitOptions::new().seed(seed)).unwrap();
        assert_abs_diff_eq!(fit.log_likelihood, -256.354, epsilon = 0.01);
        assert_eq!(fit.parameters(), 24);
    }
}

#[test]
fn mixtures_of_factor_analysers_outperform_the_truth() {
    for seed in 0..3 {
        let parts: Vec<_> = (0..3).map(|k| random_factors(8, 2, 3 * seed + k)).collect();
        let truth = Mixture::with([0.2, 0.3, 0.5], &parts).unwrap();
        let data = truth.sample(600, &mut seeded(seed)).unwrap();
        let fit = Mixture::of(FactorAnalysis::of(8, 2), 3).fit(&data).unwrap();
        let gain = fit.log_likelihood - truth.log_likelihood(&data).unwrap();
        assert!(0.0 < gain && gain < fit.parameters() as f64, "{gain}");
    }
}

#[test]
fn the_hierarchical_mixture_outperforms_reducing_and_then_clustering() {
    let digits = digits();
    let [training, held_out] = [false, true].map(|is_held_out| {
        digits.select_rows(
            &(0..digits.nrows()).filter(|i| (i % 5 == 0) == is_held_out).collect::<Vec<_>>(),
        )
    });
    let pca = ProbabilisticPca::of(64, 6).fit(&training).unwrap().model;
    let scores = pca.scores(&training).unwrap().mean;
    let clusters = Mixture::of(MultivariateNormal::new(6), 7).fit(&scores).unwrap().model;
    let staged = pca.with_clusters(&clusters).unwrap();
    let fit = HierarchicalMixture::of(ProbabilisticPca::of(64, 6), 7).fit(&training).unwrap();
    assert!(fit.report.converged());
    let joint = fit.model;
    assert!(joint.log_likelihood(&held_out).unwrap() > staged.log_likelihood(&held_out).unwrap());
    assert_close(joint.prior().mean().as_slice(), &[0.0; 6], 1e-3);
    let actual = joint.scores(&training).unwrap();
    assert_close(
        (actual.mean.component_mul(&actual.mean) + actual.variance).row_mean().as_slice(),
        &[1.0; 6],
        1e-2,
    );
}
