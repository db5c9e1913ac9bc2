use goal::prelude::*;

use super::uniform;
use crate::support::*;

/// Targets whose mean and noise both depend on the input, and their true log-likelihood per row.
fn sample_heteroscedastic_data(rows: usize, seed: u64) -> (DMatrix<f64>, DVector<f64>, f64) {
    let (x, mut rng) = (uniform(rows, 2, seed), seeded(seed));
    let law = |i: usize| {
        Normal::with((3.0 * x[(i, 0)]).sin() * x[(i, 1)], (0.2 + 0.1 * x[(i, 1)]).powi(2)).unwrap()
    };
    let y = DVector::from_fn(rows, |i, _| rng.sample(law(i)));
    let best = (0..rows).map(|i| law(i).log_density(y[i]).unwrap()).sum::<f64>() / rows as f64;
    (x, y, best)
}

#[test]
fn a_default_fit_is_near_the_truth_in_any_units() {
    let ((x, y, _), (later, answers, best)) =
        (sample_heteroscedastic_data(3000, 0), sample_heteroscedastic_data(3000, 1));
    for (scale, shift) in [(1.0, 0.0), (1e4, -3e6), (1e-7, 1.0)] {
        let [x, later] = [&x, &later].map(|x| x.map(|x| scale * x + shift));
        let [y, answers] = [&y, &answers].map(|y| y.map(|y| scale * y - shift));
        let fit = Network::of(Features(2), &[24], Normal).fit(&x, &y).unwrap();
        assert!(fit.report.stop == Stop::EarlyStopped && fit.report.trace.is_sorted());
        assert!(!fit.to_string().contains("IC"), "{fit}");
        assert_close(
            &[fit.model.conditional_log_likelihood(&x, &y).unwrap()],
            &[fit.log_likelihood],
            1e-6,
        );
        let actual =
            fit.model.conditional_log_likelihood(&later, &answers).unwrap() / 3000.0 + scale.ln();
        assert!(actual > best - 0.04, "{actual} against {best}");
    }
}

#[test]
fn pure_noise_is_not_learned() {
    let (x, y) = (uniform(400, 20, 0), uniform(400, 1, 1));
    let fit = Network::of(Features(20), &[100], Normal).fit(&x, &y).unwrap();
    let (later, answers) = (uniform(2000, 20, 2), uniform(2000, 1, 3));
    let flat = Normal.fit(&y).unwrap().model.log_likelihood(&answers).unwrap();
    assert!(fit.model.conditional_log_likelihood(&later, &answers).unwrap() > flat - 0.03 * 2000.0);
}

#[test]
fn a_mixture_density_network_finds_both_branches() {
    let (x, noise) = (
        uniform(2000, 1, 0),
        Normal::with(0.0, 0.01).unwrap().sample(2000, &mut seeded(1)).unwrap(),
    );
    let y = DVector::from_fn(2000, |i, _| x[i] + [1.0, 1.0, -1.0][i % 3] + noise[i]);
    let full = Network::of(Features(1), &[8], Mixture::of(Normal, 2)).fit(&x, &y).unwrap();
    let tied =
        Network::of(Features(1), &[8], Conditional(Mixture::of(Normal, 2))).fit(&x, &y).unwrap();
    for actual in [full.model.at(0.5).unwrap(), tied.model.at(0.5).unwrap()] {
        assert_close(
            &actual.components().iter().map(|component| component.mean()).collect::<Vec<_>>(),
            &[-0.5, 1.5],
            0.03,
        );
        assert_close(&actual.weights(), &[1.0 / 3.0, 2.0 / 3.0], 0.05);
    }
}

#[test]
fn digits_are_read_from_scratch_and_from_rbms() {
    let data = table("data/digits.csv");
    let (pixels, labels) = (data.columns(0, 64).map(|x| f32::from(x >= 8.0)), data.column(64));
    let (x, y, later) = (pixels.rows(0, 1500), labels.rows(0, 1500), pixels.rows(1500, 297));
    let right = |guesses: Vec<usize>| {
        guesses.iter().zip(labels.iter().skip(1500)).filter(|(a, b)| **a as f64 == **b).count()
    };
    let fit = Network::of(Features(64), &[40], Categorical::new(10)).fit(&x, &y).unwrap();
    assert!(right(fit.model.classify(&later).unwrap()) > 250);

    let stack = DeepHarmonium::of(64, &[40, 30])
        .fit_greedily(&x, TrainOptions::new().steps(1000))
        .unwrap()
        .model;
    let start = Network::from_rbms(&stack, Categorical::new(10)).unwrap();
    assert_relative_eq!(
        start.activations(&later).unwrap(),
        stack.features(&later).unwrap(),
        epsilon = 1e-5
    );
    assert!(right(start.refit(&x, &y).unwrap().model.classify(&later).unwrap()) > 250);
}

#[test]
fn without_hidden_layers_every_optimizer_finds_the_regression() {
    let x = uniform(200, 1, 0) * 3.0;
    let y =
        PopulationCode::von_mises(&[1.0], 1.0, 3.0).unwrap().respond(&x, &mut seeded(0)).unwrap();
    let exact = Tuning::of(VonMises).fit(&x, &y).unwrap().model.coefficients();
    let start = Network::new(VonMises, Poisson).random(&mut seeded(0)).unwrap();
    let natural =
        minimize(start.clone(), NaturalGradient::new(1.0).over(&x), |w| w.backpropagate(&x, &y))
            .unwrap();
    assert!(natural.report.iterations() < 15);
    for actual in [natural, minimize(start, Lbfgs::new(), |w| w.backpropagate(&x, &y)).unwrap()] {
        assert_close(actual.point.coords(), exact.as_slice(), 1e-6);
    }
}

#[test]
fn bad_input_is_rejected_with_its_row() {
    let (network, x, y) = (
        Network::of(Features(2), &[4], Poisson),
        uniform(60, 2, 0),
        DVector::from_fn(60, |i, _| (i % 4) as f64),
    );
    let spoiled = |at: usize, value: f64| {
        let (mut x, mut y) = (x.clone(), y.clone());
        *if at < 120 { &mut x[at] } else { &mut y[at - 120] } = value;
        network.fit(&x, &y)
    };
    assert_error(spoiled(67, f64::NAN), ErrorKind::NonFiniteInput, &["row 7, column 1", "input"]);
    assert_error(spoiled(129, 0.5), ErrorKind::OutsideSupport, &["row 9", "targets"]);
    assert_error(spoiled(129, f64::INFINITY), ErrorKind::NonFiniteInput, &["row 9", "targets"]);
    assert_error(network.fit(&x, &y.rows(0, 59)), ErrorKind::ShapeMismatch, &["60 targets", "59"]);
    assert_error(network.fit(&x.column(0), &y), ErrorKind::ShapeMismatch, &["2 columns"]);
    assert_error(
        network.fit_with(&x, &y, NetworkOptions::new().rate(1e3)),
        ErrorKind::Overflow,
        &["diverged", "lower rate"],
    );
    assert_error(
        Network::of(Features(2), &[4], Normal).fit(&x, &[1.5; 60]),
        ErrorKind::DegenerateData,
        &["targets"],
    );
    assert_error(
        Network::of(Features(2), &[0], Normal).fit(&x, &y),
        ErrorKind::InvalidParameter,
        &["hidden layer 0"],
    );
    assert_error(
        Network::of(Features(2), &[1 << 20, 1 << 20], Normal).fit(&x, &y),
        ErrorKind::InvalidParameter,
        &["at most"],
    );
    let weights = network.random(&mut seeded(0)).unwrap();
    assert_error(
        weights.predict(&[[0.0, 0.0], [f64::NAN, 0.0]].with_missing()),
        ErrorKind::NonFiniteInput,
        &["row 1"],
    );

    let (mut incomplete, mut weights_of_rows) = (y.clone(), [1.0; 60]);
    (incomplete[3], weights_of_rows[3]) = (f64::NAN, 0.0);
    let [a, b] = [
        weights.backpropagate(&x, &incomplete.with_missing()),
        weights.backpropagate(&x, &y.weighted(&weights_of_rows)),
    ];
    assert_eq!(a.unwrap(), b.unwrap());
    assert!(network.fit(&[[1.0, 1.0]], &[0]).unwrap().model.at([5.0, -5.0]).unwrap().rate() < 0.5);
}

/// A thousand noisy points on a sine, and the median error of some weights' means on it.
fn sine(frequency: f64) -> (Vec<f64>, Vec<f64>, impl Fn(&DMatrix<f64>) -> f64) {
    let (x, mut rng): (Vec<f64>, _) =
        ((0..1000).map(|i| f64::from(i * 377 % 1000) / 200.0).collect(), seeded(1));
    let y = x
        .iter()
        .map(|x| (frequency * x).sin() + rng.sample(Normal::with(0.0, 0.01).unwrap()))
        .collect();
    let truth: Vec<f64> = x.iter().map(|x| (frequency * x).sin()).collect();
    (x, y, move |means| {
        let mut errors: Vec<f64> =
            means.iter().zip(&truth).map(|(mean, truth)| (mean - truth).abs()).collect();
        *errors.select_nth_unstable_by(500, f64::total_cmp).1
    })
}

#[test]
fn outliers_and_odd_scales_do_not_spoil_a_fit() {
    let ((x, y, error), network) = (sine(1.0), Network::of(Features(1), &[16], Normal));
    let check = |name: &str, means: DMatrix<f64>| {
        assert!(error(&means) < 0.05, "{name}: {}", error(&means))
    };
    for row in 0..6 {
        let (mut inputs, mut targets) = (x.clone(), y.clone());
        *if row < 5 { &mut targets[row] } else { &mut inputs[row] } =
            if row < 5 { 99.0 } else { 9999.0 };
        check("an outlier", network.fit(&inputs, &targets).unwrap().model.means(&x).unwrap());
    }
    for scale in [1e-4, 1e6] {
        let fit = Network::of(Features(1), &[16], Features(1))
            .fit(&x, &(DVector::from(y.clone()) * scale))
            .unwrap();
        check("least squares", fit.model.means(&x).unwrap() / scale);
    }
    let shifted =
        network.fit(&x, &y).unwrap().model.refit(&x, &DVector::from(y).add_scalar(1000.0)).unwrap();
    check("a refit", shifted.model.means(&x).unwrap().add_scalar(-1000.0));
}

#[test]
fn precise_and_wiggly_targets_are_followed() {
    let (x, y, error) = sine(8.0);
    let actual = error(
        &Network::of(Features(1), &[32], Normal).fit(&x, &y).unwrap().model.means(&x).unwrap(),
    );
    assert!(actual < 0.05, "{actual}");
    let laws: Vec<_> =
        x.iter().map(|x| Poisson::with(1e4 * (2.0 * x.sin()).exp()).unwrap()).collect();
    let mut rng = seeded(0);
    let counts: Vec<f64> = laws.iter().map(|law| rng.sample(law)).collect();
    let best: f64 =
        laws.iter().zip(&counts).map(|(law, &count)| law.log_density(count).unwrap()).sum();
    let actual = Network::of(Features(1), &[16], Poisson).fit(&x, &counts).unwrap().log_likelihood;
    assert!(actual > best - 100.0, "{actual} against {best}");
}

#[test]
fn a_few_rows_are_all_learned() {
    for row_count in [10, 13, 16, 19] {
        let x: Vec<f64> = (0..row_count).map(|row| row as f64 / 3.0 - 2.0).collect();
        let y = DVector::from_fn(row_count, |row, _| x[row] * x[row]);
        let model = Network::of(Features(1), &[16], Normal).fit(&x, &y).unwrap().model;
        let mean_square = (model.means(&x).unwrap() - &y).norm_squared() / row_count as f64;
        assert!(mean_square < 0.1 * y.variance(), "{row_count} rows: {mean_square}");

        let (inputs, labels) = (uniform(row_count, 6, 0), Vec::from_iter(0..row_count));
        let family = Network::of(Features(6), &[32], Categorical::new(row_count));
        assert_eq!(family.fit(&inputs, &labels).unwrap().model.classify(&inputs).unwrap(), labels);
    }
}

#[test]
fn with_no_hidden_layer_the_score_equations_hold() {
    for (row_count, seed) in [(40, 0), (150, 1), (5000, 2)] {
        let (standard, mut rng) = (uniform(row_count, 3, seed), seeded(seed));
        let x =
            DMatrix::from_fn(row_count, 3, |i, j| [1e3, 1.0, 1e-2][j] * (standard[(i, j)] + 5.0));
        let get_rate = |row: usize| (1.0 + standard[(row, 0)] - 0.5 * standard[(row, 2)]).exp();
        let y = DVector::<f64>::from_fn(row_count, |row, _| {
            rng.sample(Poisson::with(get_rate(row)).unwrap())
        });
        let fit = Network::of(Features(3), &[], Poisson).fit(&x, &y).unwrap();
        assert!(fit.report.converged());
        let scores =
            standard.insert_column(0, 1.0).transpose() * (fit.model.means(&x).unwrap() - y);
        assert!(scores.amax() < 1e-5 * row_count as f64, "{scores}");
    }
}

#[test]
fn a_few_noisy_rows_do_not_collapse_the_variance() {
    for (row_count, seed) in
        [10, 15, 20, 30].into_iter().flat_map(|count| (0..5).map(move |seed| (count, seed)))
    {
        let mut rng = seeded(seed);
        let x: Vec<f64> = (0..row_count).map(|_| sample_standard_normal(&mut rng)).collect();
        let y: Vec<f64> = x.iter().map(|x| 3.0 * x + sample_standard_normal(&mut rng)).collect();
        let model = Network::of(Features(1), &[16], Normal).fit(&x, &y).unwrap().model;
        for input in [-3.0, -1.0, 0.0, 1.0, 3.0] {
            assert!(model.at(input).unwrap().variance() > 0.1, "{row_count} rows, seed {seed}");
        }
    }
}
