//! What training reaches.

use std::ops::ControlFlow;

use goal::prelude::*;

use super::*;
use crate::support::*;

fn digits() -> [DMatrix<f64>; 2] {
    let pixels = table("data/digits.csv").columns(0, 64).map(|x| f64::from(x >= 8.0));
    [pixels.rows(0, 1500).into_owned(), pixels.rows(1500, 297).into_owned()]
}

fn build_short_options() -> TrainOptions<'static> {
    TrainOptions::new().steps(3000)
}

#[test]
#[ignore = "statistical simulation"]
fn slow_each_method_learns_the_digits() {
    let [train, test] = digits();
    for (method, least) in
        [(Method::Contrastive, -19.6), (Method::Persistent, -18.6), (Method::Rectified, -20.1)]
    {
        let fit = Rbm::of(64, 16).fit_with(&train, TrainOptions::new().method(method)).unwrap();
        let score = fit.model.estimate_log_likelihood(&test).unwrap();
        assert!(score.is_exact() && score.value / 297.0 > least, "{method:?}: {score}");
        assert_eq!(fit.rectifier.is_some(), method == Method::Rectified);
        assert!(
            fit.rectifier
                .is_none_or(|rectifier| rectifier.divergence(&Ais::new()).unwrap().value < 0.3)
        );
    }
}

#[test]
#[ignore = "statistical simulation"]
fn slow_deep_models_learn_the_digits() {
    let ([train, test], family) = (digits(), DeepHarmonium::of(64, &[12, 6]));
    let network = family.fit_greedily(&train, build_short_options()).unwrap().model;
    assert!(network.estimate_log_likelihood(&test).unwrap().value / 297.0 > -21.0);
    for method in [Method::Persistent, Method::Rectified] {
        let fit = family.fit_with(&train, build_short_options().method(method)).unwrap();
        assert!(fit.model.estimate_log_likelihood(&test).unwrap().value / 297.0 > -21.0);
        assert!(
            fit.rectifier
                .is_none_or(|rectifier| rectifier.divergence(&Ais::new()).unwrap().value < 0.6)
        );
    }
}

#[test]
fn hidden_units_learn_parity() {
    let even = [[-1, -1, -1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]].repeat(100);
    let score = |units| {
        let fit = Boltzmann::spins(Graph::complete(units).unwrap()).fit(&even).unwrap();
        fit.model.estimate_log_likelihood(&even).unwrap().value / 400.0
    };
    assert_abs_diff_eq!(score(3), -8_f64.ln(), epsilon = 1e-3);
    assert_abs_diff_eq!(score(6), -4_f64.ln(), epsilon = 0.02);
}

#[test]
#[ignore = "statistical simulation"]
fn slow_a_machine_too_large_to_sum_matches_its_datas_moments() {
    let truth = sample_natural_point(&Boltzmann::binary(Graph::complete(17).unwrap()), 0.7, 0)
        .exact()
        .unwrap();
    let data = truth.sample(5000, &mut seeded(0)).unwrap();
    let fit =
        Boltzmann::binary(Graph::complete(17).unwrap()).fit(&data).unwrap().model.exact().unwrap();
    assert_close(
        fit.to::<Mean>().unwrap().coords(),
        truth.manifold().average_statistic(&data).unwrap().coords(),
        0.01,
    );
}

#[test]
fn any_harmonium_trains_from_a_start() {
    let rates = |rates: [f64; 2]| {
        Replicated::join(&rates.map(|rate| Poisson::with(rate).unwrap())).unwrap()
    };
    let truth = Mixture::with([0.3, 0.7], &[rates([1.0, 4.0]), rates([3.0, 1.0])]).unwrap();
    let data = truth.sample(2000, &mut seeded(0)).unwrap();
    let start =
        Harmonium::new(Replicated::new(Poisson, 2), Bernoulli).random(0.1, &mut seeded(0)).unwrap();
    let model = start.refit_with(&data, build_short_options()).unwrap().model;
    assert!(
        model.estimate_log_likelihood(&data).unwrap().value
            > truth.log_likelihood(&data).unwrap() - 2.0
    );
}

#[test]
fn weights_and_intensities_are_frequencies() {
    let on = |model: Point<Natural, Rbm>| model.estimate_log_likelihood(&[1]).unwrap().value.exp();
    assert_abs_diff_eq!(
        on(Rbm::of(1, 1)
            .fit_with(&[0, 1].weighted(&[9.0, 1.0]), build_short_options())
            .unwrap()
            .model),
        0.1,
        epsilon = 0.02
    );
    assert_abs_diff_eq!(
        on(Rbm::of(1, 1).fit_with(&[0.1, 0.5], build_short_options().intensities()).unwrap().model),
        0.3,
        epsilon = 0.02
    );
}

#[test]
fn the_thread_count_changes_nothing() {
    let data = DMatrix::from_fn(300, 320, |i, j| f32::from((i * j + j / 3) % 5 == 0));
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            let model = Rbm::of(320, 300)
                .fit_with(&data, TrainOptions::new().steps(4).batch_size(150))
                .unwrap()
                .model;
            (model.estimate_log_likelihood_with(&data, &Ais::new().temperatures(5)).unwrap(), model)
        })
    };
    assert!(on(1) == on(3));
}

#[test]
fn training_can_be_watched_and_cancelled() {
    let [train, _] = digits();
    let options = || {
        build_short_options().checkpoints(30).on_progress(|progress| {
            assert_eq!(progress.planned, (progress.iteration > 0).then_some(3000));
            if progress.iteration < 250 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })
    };
    let fit = Rbm::of(64, 4).fit_with(&train, options()).unwrap();
    assert_eq!(
        (fit.stop, fit.steps, fit.checkpoints.iter().map(|retained| retained.0).collect()),
        (Stop::Cancelled, 250, vec![100, 200])
    );
    assert!(
        DeepHarmonium::of(64, &[4, 3])
            .fit_with(&train, options().method(Method::Rectified))
            .unwrap()
            .stop
            == Stop::Cancelled
    );
}

#[test]
#[ignore = "statistical simulation"]
fn slow_counts_and_measurements_need_no_tuning() {
    let rates = |a: f64, b: f64| {
        Replicated::join(&[a, b, a, b, 0.0].map(|rate| Poisson::with(rate).unwrap())).unwrap()
    };
    let normal = |x: f64| {
        MultivariateNormal::with_variances(&dvector![x, x, -x, x], &DVector::from_element(4, 0.09))
            .unwrap()
    };
    let (counts, reals) = (
        Mixture::with([0.5, 0.5], &[rates(80.0, 10.0), rates(10.0, 80.0)]).unwrap(),
        Mixture::with([0.5, 0.5], &[normal(0.95), normal(-0.95)]).unwrap(),
    );
    for (seed, hidden) in (0..).zip([2, 4, 12]) {
        let options = || TrainOptions::new().seed(seed).steps(4000);
        let data = counts.sample(500, &mut seeded(seed)).unwrap();
        let fit = Harmonium::new(Replicated::new(Poisson, 5), Replicated::new(Bernoulli, hidden))
            .fit_with(&data, options())
            .unwrap();
        let loss = (counts.log_likelihood(&data).unwrap()
            - fit.model.estimate_log_likelihood(&data).unwrap().value)
            / 500.0;
        assert!(loss < 0.3, "{loss}");
        let data = reals.sample(500, &mut seeded(seed)).unwrap();
        let family = Harmonium::<_, _, FirstOrder>::coupled(
            MultivariateNormal::diagonal(4),
            Replicated::new(Bernoulli, hidden),
        );
        let model = family.fit_with(&data, options()).unwrap().model;
        let loss = (reals.log_likelihood(&data).unwrap()
            - model.estimate_log_likelihood(&data).unwrap().value)
            / 500.0;
        assert!(loss < 0.3, "{loss}");
    }
}

#[test]
fn a_boltzmann_machine_is_refitted_from_where_it_is() {
    let rows = [[0, 0], [0, 1], [1, 0], [1, 1], [1, 1], [1, 1]];
    let start = Boltzmann::binary(Graph::complete(2).unwrap()).uniform(1.0, -2.0).unwrap();
    let step = start.refit_with(&rows, TrainOptions::new().steps(1)).unwrap();
    assert_close(step.model.coords(), start.coords(), 0.11);
    assert_eq!(step.to_string(), "completed after 1 steps");
    let fit = start.refit_with(&rows, TrainOptions::new().weight_decay(0.0)).unwrap();
    assert_close(fit.model.coords(), &[0.0, 0.0, 3_f64.ln()], 0.05);
}

#[test]
fn an_exact_fit_accepts_units_that_are_never_on_together() {
    let family = Boltzmann::binary(Graph::complete(3).unwrap()).exact().unwrap();
    let rows = [[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 0], [0, 0, 1], [1, 0, 0]];
    // The supremum gives each of the six rows a sixth.
    let deficit = -6.0 * 6_f64.ln() - family.fit(&rows).unwrap().log_likelihood;
    assert!((0.0..0.01).contains(&deficit), "{deficit}");
}

#[test]
#[ignore = "statistical simulation"]
fn slow_default_training_weighs_modes_that_no_chain_crosses() {
    let counts = [[12.0, 12.0, 1.0], [1.0, 2.0, 14.0]]
        .map(|rates| Replicated::join(&rates.map(|x| Poisson::with(x).unwrap())).unwrap());
    let truth = Mixture::with([0.85, 0.15], &counts).unwrap();
    let data = truth.sample(600, &mut seeded(0)).unwrap();
    let model =
        Harmonium::new(Replicated::new(Poisson, 3), Categorical::new(2)).fit(&data).unwrap().model;
    assert!(
        model.estimate_log_likelihood(&data).unwrap().value
            > truth.log_likelihood(&data).unwrap() - 30.0
    );

    let build_bits = |mode: usize| {
        let bits = Vec::from_iter(
            (0..40).map(|unit| Bernoulli::with([0.95, 0.05][(unit + mode) % 2]).unwrap()),
        );
        Replicated::join(&bits).unwrap()
    };
    let truth = Mixture::with([0.9, 0.1], &[build_bits(0), build_bits(1)]).unwrap();
    let data = truth.sample(600, &mut seeded(0)).unwrap();
    let model = Rbm::of(40, 8).fit(&data).unwrap().model;
    assert!(
        model.estimate_log_likelihood(&data).unwrap().value
            > truth.log_likelihood(&data).unwrap() - 30.0
    );
}

#[test]
fn default_rate_is_lowered_for_a_normal_hidden_layer() {
    let pixels = table("data/digits.csv").columns(26, 8).map(|x| f64::from(x >= 8.0));
    let hidden =
        vec![AnyFamily::new(MultivariateNormal::diagonal(2)), AnyFamily::new(Categorical::new(3))];
    let family = DeepHarmonium::new(Replicated::new(Bernoulli, 8), hidden);
    let model = family.fit_with(&pixels, TrainOptions::new().steps(5000)).unwrap().model;
    let independent = Replicated::new(Bernoulli, 8).fit(&pixels).unwrap().log_likelihood;
    assert!(model.estimate_log_likelihood(&pixels).unwrap().value > independent);
}
