//! `fit`: the optimum, and the truth about how it was found.

use std::ops::ControlFlow;

use goal::prelude::*;

use crate::support::*;

pub fn assert_optimum_found<F: Estimable>(family: F, k: usize, data: &DMatrix<f64>, optimum: f64) {
    for seed in 0..20 {
        let fit =
            Mixture::of(family.clone(), k).fit_with(data, FitOptions::new().seed(seed)).unwrap();
        assert!(
            fit.report.converged() && (fit.log_likelihood - optimum).abs() < 0.01,
            "seed {seed}: {fit}"
        );
    }
}

#[test]
fn published_optima_for_every_seed() {
    assert_optimum_found(MultivariateNormal::new(4), 3, &iris(), -180.185);
    assert_optimum_found(MultivariateNormal::diagonal(4), 3, &iris(), -306.860);
    assert_optimum_found(MultivariateNormal::isotropic(4), 3, &iris(), -384.314);
    assert_optimum_found(
        MultivariateNormal::diagonal(13),
        3,
        &table("data/wine.csv").columns(0, 13).into(),
        -3294.262,
    );
    let earthquakes = table("data/earthquakes.csv").columns(1, 1).into();
    assert_optimum_found(Poisson, 2, &earthquakes, -360.369);
    assert_optimum_found(Poisson, 3, &earthquakes, -356.849);
    assert_optimum_found(VonMises, 2, &table("data/turtles.csv").map(f64::to_radians), -105.410);
    assert_optimum_found(VonMises, 2, &table("data/wind.csv").columns(1, 1).into(), -370.441);
}

#[test]
fn many_restarts_reward_no_collapse() {
    let fit = Mixture::of(MultivariateNormal::new(4), 3)
        .fit_with(&iris(), FitOptions::new().restarts(6000).variance_floor(false))
        .unwrap();
    assert_abs_diff_eq!(fit.log_likelihood, -180.185, epsilon = 0.01);
    let collapsed = &fit.restarts.collapsed;
    assert!(collapsed.iter().any(|error| error.reason().contains("6 distinct rows")));
    assert!(collapsed.iter().any(|error| error.reason().contains("no finite maximum")));
    assert!(collapsed.iter().all(|error| error.component().is_some()));
    assert!(fit.narrow.is_empty());
}

#[test]
fn a_tight_cluster_of_many_rows_is_kept() {
    for (centre, sd) in [([8.0, 8.0], 1e-7), ([0.3, -0.2], 1e-4), ([0.3, -0.2], 1e-2)] {
        let data = blobs(&[(&[0.0, 0.0], 1.0, 300), (&centre, sd, 40)], 1);
        let fit = Mixture::of(MultivariateNormal::new(2), 2).fit(&data).unwrap();
        assert_relative_eq!(
            fit.model.components()[1].covariance()[(0, 0)].sqrt(),
            sd,
            max_relative = 0.4
        );
        assert_abs_diff_eq!(fit.model.weights()[1], 40.0 / 340.0, epsilon = 0.01);
        assert!(fit.narrow.is_empty());
    }
}

#[test]
fn a_small_cluster_far_away_is_kept_and_reported() {
    let data = blobs(&[(&[0.0, 0.0], 1.0, 200), (&[300.0, 0.0], 0.02, 6)], 2);
    let fit = Mixture::of(MultivariateNormal::new(2), 2).fit(&data).unwrap();
    assert_eq!(
        (fit.narrow[0].component, &fit.narrow[0].rows[..]),
        (1, &[200, 201, 202, 203, 204, 205][..])
    );
}

#[test]
fn a_rare_cluster_in_large_data_is_found() {
    let data = blobs(
        &[(&[0.0, 0.0], 1.0, 100_000), (&[5.0, 0.0], 1.0, 100_000), (&[40.0, 40.0], 1.0, 25)],
        3,
    );
    let fit = Mixture::of(MultivariateNormal::new(2), 3).fit(&data).unwrap();
    assert_relative_eq!(fit.model.weights()[2], 25.0 / 200_025.0, max_relative = 1e-6);
    assert!(fit.report.converged());
}

#[test]
fn a_rare_cluster_between_large_ones_is_found() {
    let parts: [(&[f64], _, _); 3] =
        [(&[0.0; 5], 1.0, 100_000), (&[20.0; 5], 1.0, 100_000), (&[4.0; 5], 1.0, 20)];
    let [first, third] = [1, 3].map(|seed| blobs(&parts, seed));
    let lost_in_the_samples = [(&first, 10), (&first, 18), (&third, 3), (&third, 5)];
    for (data, seed) in (0..6).map(|seed| (&first, seed)).chain(lost_in_the_samples) {
        let fit = Mixture::of(MultivariateNormal::new(5), 3)
            .fit_with(data, FitOptions::new().seed(seed))
            .unwrap();
        assert_relative_eq!(fit.model.weights()[1], 20.0 / 200_020.0, max_relative = 0.01);
    }
}

#[test]
fn one_huge_count_gets_a_component_of_its_own() {
    let truth =
        Mixture::with([0.4, 0.6], &[Poisson::with(1.0).unwrap(), Poisson::with(9.0).unwrap()])
            .unwrap();
    let data = truth.sample(2000, &mut seeded(1)).unwrap().insert_row(2000, 1e12);
    let rates: Vec<f64> = Mixture::of(Poisson, 3)
        .fit(&data)
        .unwrap()
        .model
        .components()
        .iter()
        .map(|p| p.rate())
        .collect();
    assert_close(&rates, &[1.0, 9.0, 1e12], 0.05);
}

#[test]
fn a_component_that_dies_is_no_optimum() {
    let start = Mixture::with(
        [0.5, 0.5],
        &[Normal::with(2.0, 9.0).unwrap(), Normal::with(20.0, 1.0).unwrap()],
    )
    .unwrap();
    let error = start.refit(&blobs(&[(&[0.0], 1.0, 400), (&[5.0], 1.0, 600)], 1)).unwrap_err();
    assert_eq!((error.kind(), error.component()), (ErrorKind::DegenerateData, Some(1)));
}

#[test]
fn many_components_reach_the_optimum_nearest_the_truth() {
    for seed in 0..4 {
        let mut rng = seeded(seed);
        let mut part = |_| {
            let mean = DVector::from_fn(6, |_, _| rng.random_range(-4.0..4.0));
            MultivariateNormal::with_variances(
                &mean,
                &DVector::from_fn(6, |_, _| rng.random_range(0.1..1.0)),
            )
            .unwrap()
        };
        let weights: Vec<f64> = (1..=20).map(|k| f64::from(k) / 210.0).collect();
        let truth = Mixture::with(weights, &(0..20).map(&mut part).collect::<Vec<_>>()).unwrap();
        let data = truth.sample(12_000, &mut rng).unwrap();
        let fit = truth.manifold().fit(&data).unwrap();
        assert!(fit.log_likelihood > truth.refit(&data).unwrap().log_likelihood - 0.01, "{fit}");
    }
}

#[test]
fn units_change_nothing() {
    let (data, scales) = (iris(), [1e-9, 3.0, 1e7, 0.25]);
    let scaled = DMatrix::from_fn(150, 4, |i, j| (data[(i, j)] + 100.0) * scales[j]);
    // The first round shows the starts, and the result shows the whole search.
    let levels = |data: &DMatrix<f64>| {
        let mixture = Mixture::of(MultivariateNormal::new(4), 5);
        [1, 2000].map(|cap| {
            mixture
                .fit_with(data, FitOptions::new().restarts(2).max_iterations(cap))
                .unwrap()
                .log_likelihood
        })
    };
    let shift = 150.0 * scales.iter().map(|scale: &f64| scale.ln()).sum::<f64>();
    assert_close(&levels(&scaled).map(|level| level + shift), &levels(&data), 1e-7);
}

#[test]
fn the_report_is_truthful() {
    let (mixture, data) = (Mixture::of(MultivariateNormal::new(4), 3), iris());
    let fit = mixture.fit(&data).unwrap();
    let total: f64 = (0..150).map(|i| fit.model.log_density(row(&data, i)).unwrap()).sum();
    assert_close(&[fit.log_likelihood, *fit.report.trace.last().unwrap()], &[total; 2], 1e-12);
    assert!(fit.report.trace.windows(2).all(|pair| pair[1] >= pair[0] - 1e-10));
    assert_abs_diff_eq!(fit.bic(), 580.839, epsilon = 0.001);
    let restarts = &fit.restarts;
    assert!(
        restarts.agreed > 1
            && restarts.agreed + restarts.collapsed.len() + restarts.pruned_count
                <= restarts.started
    );

    let capped = mixture.fit_with(&data, FitOptions::new().max_iterations(2)).unwrap();
    assert_eq!((capped.report.stop, capped.report.iterations()), (Stop::IterationLimit, 2));
    assert_close(&[capped.log_likelihood], &[capped.model.log_likelihood(&data).unwrap()], 1e-12);
}

#[test]
fn a_callback_sees_progress_and_can_cancel() {
    for rows in [100, 20_000] {
        let data = blobs(&[(&[0.0], 1.0, rows), (&[1.0], 2.0, rows)], 0);
        let mut seen = Vec::new();
        let options = FitOptions::new().on_progress(|progress| {
            seen.push(progress.iteration);
            if progress.iteration == 2 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let fit = Mixture::of(Normal, 3).fit_with(&data, options).unwrap();
        assert_eq!((fit.report.stop, seen), (Stop::Cancelled, vec![1, 2]));
        assert_close(&[fit.log_likelihood], &[fit.model.log_likelihood(&data).unwrap()], 1e-12);
    }
}

#[test]
fn acceleration_saves_steps_and_plain_iterations_are_em_steps() {
    let data = data_of(&hard_case("mixture-slow-convergence"));
    let start = Mixture::with(
        [0.5, 0.5],
        &[Normal::with(-1.0, 1.0).unwrap(), Normal::with(2.0, 1.0).unwrap()],
    )
    .unwrap();
    let plain = |cap| {
        start.refit_with(&data, FitOptions::new().accelerate(false).max_iterations(cap)).unwrap()
    };
    assert_relative_eq!(plain(7).model, start.em_steps(&data, 7).unwrap(), max_relative = 1e-12);
    let (slow, fast) = (plain(100_000), start.refit(&data).unwrap());
    assert!(fast.log_likelihood > slow.log_likelihood - 1e-6);
    assert!(3 * 3 * fast.report.iterations() < slow.report.iterations(), "{fast}\n{slow}");
}

#[test]
fn results_ignore_the_number_of_threads() {
    let data =
        blobs(&[(&[0.0; 5], 1.0, 30_000), (&[1.0; 5], 1.5, 20_000), (&[-2.0; 5], 1.0, 9000)], 0);
    let results = [1, 2, 5].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let fit = Mixture::of(MultivariateNormal::new(5), 3).fit(&data).unwrap();
            (fit.model.posteriors(&data).unwrap(), fit.model, fit.report, fit.restarts)
        })
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}

#[test]
fn weights_count_as_copies_whatever_their_scale() {
    let data = iris();
    let counts: Vec<f64> = (0..150).map(|i| f64::from(i % 3)).collect();
    let copies: Vec<Vec<f64>> = (0..150).flat_map(|i| vec![row(&data, i); i % 3]).collect();
    let mixture = Mixture::of(MultivariateNormal::diagonal(4), 2);
    let expected = mixture.fit(&copies).unwrap();
    for scale in [1.0, 1e-200, 1e200] {
        let weights: Vec<f64> = counts.iter().map(|count| count * scale).collect();
        let fit = mixture.fit(&data.weighted(&weights)).unwrap();
        assert_close(&[fit.log_likelihood / scale], &[expected.log_likelihood], 1e-9);
        assert_relative_eq!(fit.model, expected.model, max_relative = 1e-5);
    }
    let ignoring =
        Normal.fit(&[1e300, 1.0, 3.0, f64::NAN].weighted(&[0.0, 1.0, 1.0, 0.0])).unwrap();
    assert_eq!(ignoring.model, Normal::with(2.0, 1.0).unwrap());
}

#[test]
fn single_precision_data_give_a_single_precision_optimum() {
    let fit = Mixture::of(MultivariateNormal::new(Const::<4>), Const::<3>)
        .fit(&iris().cast::<f32>())
        .unwrap();
    let weights: Vec<f32> = fit.model.weights();
    assert_abs_diff_eq!(weights[0], 1.0 / 3.0, epsilon = 1e-4);
    assert_abs_diff_eq!(fit.log_likelihood, -180.185, epsilon = 0.01);
    assert!(fit.report.converged());
}

#[test]
fn mixtures_of_discrete_products_recover_their_parts() {
    let part = |p: f64, category: [f64; 3]| {
        let bits: Vec<_> = [p, 1.0 - p, p, 1.0, 0.0, p].map(|p| Bernoulli::with(p).unwrap()).into();
        Pair::join(&Replicated::join(&bits).unwrap(), &Categorical::with(category).unwrap())
    };
    let truth =
        Mixture::with([0.3, 0.7], &[part(0.1, [0.8, 0.2, 0.0]), part(0.9, [0.1, 0.9, 0.0])])
            .unwrap();
    let data = truth.sample(6000, &mut seeded(0)).unwrap().map(|x| x as u8);
    let fit = truth.manifold().fit(&data).unwrap();
    assert_abs_diff_eq!(
        fit.model.to::<Mean>().unwrap(),
        truth.to::<Mean>().unwrap(),
        epsilon = 0.02
    );
    assert!(fit.log_likelihood >= truth.log_likelihood(&data).unwrap() && fit.report.converged());
}
