//! Helmholtz machines and belief networks, against enumeration.

use super::*;
use crate::support::*;

const SIZES: [usize; 3] = [3, 3, 2];

type Parameters = Point<Natural, DeepHarmonium>;

fn split_layers(state: &[f64]) -> [DVector<f64>; 3] {
    [&state[..3], &state[3..6], &state[6..]].map(DVector::from_column_slice)
}

fn list_states() -> impl Iterator<Item = Vec<f64>> {
    (0..256).map(|state| (0..8).map(|unit| f64::from(state >> unit & 1)).collect())
}

fn compute_log_mass(units: &DVector<f64>, bias: &[f64], input: DVector<f64>) -> f64 {
    let log_odds = input + DVector::from_column_slice(bias);
    log_odds.dot(units) - log_odds.map(|x| x.exp().ln_1p()).sum()
}

/// `log p(x, h)`, from the definition.
fn compute_generative_log_mass(p: &Parameters, has_undirected_top: bool, state: &[f64]) -> f64 {
    let (biases, weights, [x, first, second]) = (p.biases(), p.interactions(), split_layers(state));
    let compute_top_weight = |state: &[f64]| {
        let [_, first, second] = split_layers(state);
        let pairs = first.iter().chain(&second).zip(biases[1].iter().chain(biases[2]));
        (pairs.map(|(h, bias)| h * bias).sum::<f64>() + first.dot(&(weights[1] * &second))).exp()
    };
    let prior = if has_undirected_top {
        (8.0 * compute_top_weight(state)
            / list_states().map(|state| compute_top_weight(&state)).sum::<f64>())
        .ln()
    } else {
        compute_log_mass(&second, biases[2], DVector::zeros(2))
            + compute_log_mass(&first, biases[1], weights[1] * &second)
    };
    prior + compute_log_mass(&x, biases[0], weights[0] * first)
}

/// `log q(h | x)` of the layers below the top RBM, if there is one.
fn compute_recognition_log_mass(q: &Parameters, has_undirected_top: bool, state: &[f64]) -> f64 {
    let (biases, weights, layers) = (q.biases(), q.interactions(), split_layers(state));
    let compute_term =
        |k: usize| compute_log_mass(&layers[k], biases[k], weights[k - 1].tr_mul(&layers[k - 1]));
    (1..3 - usize::from(has_undirected_top)).map(compute_term).sum()
}

fn create_machine(has_undirected_top: bool) -> HelmholtzMachine {
    let family = DeepHarmonium::of(SIZES[0], &SIZES[1..]);
    let (generative, recognition) =
        (sample_natural_point(&family, 1.2, 1), sample_natural_point(&family, 0.4, 2));
    HelmholtzMachine::new(generative, recognition, has_undirected_top).unwrap()
}

fn differentiate(p: &Parameters, compute_loss: impl Fn(&Parameters) -> f64) -> Vec<f64> {
    let evaluate = |index: usize, step: f64| {
        let mut theta = p.coords().to_vec();
        theta[index] += step;
        compute_loss(&p.manifold().natural(theta).unwrap())
    };
    (0..p.coords().len()).map(|i| (evaluate(i, 1e-5) - evaluate(i, -1e-5)) / 2e-5).collect()
}

fn compute_marginal(p: &Parameters, has_undirected_top: bool, x: &[f64]) -> f64 {
    let states = list_states().filter(|state| state.starts_with(x));
    states.map(|state| compute_generative_log_mass(p, has_undirected_top, &state).exp()).sum()
}

#[test]
fn likelihood_and_samples_match_enumeration() {
    for has_undirected_top in [false, true] {
        let (machine, images) = (
            create_machine(has_undirected_top),
            Vec::from_iter(list_states().take(8).map(|x| x[..3].to_vec())),
        );
        let logs = Vec::from_iter(
            images
                .iter()
                .map(|x| compute_marginal(machine.generative(), has_undirected_top, x).ln()),
        );
        let score = machine.estimate_log_likelihood(&images).unwrap();
        assert!(score.is_exact());
        assert_close(&[score.value], &[logs.iter().sum()], 1e-12);
        let ais = Ais::new().chains(4000).temperatures(20).always();
        assert_covers(
            machine.estimate_log_likelihood_with(&images, &ais).unwrap(),
            score.value,
            0.15,
        );
        let marginal = Enumeration { states: images, statistics: DMatrix::zeros(0, 0), logs };
        marginal.assert_law(&machine.sample(20_000, 20, &mut seeded(0)).unwrap(), &[]);
    }
}

#[test]
fn differentials_match_finite_differences_of_enumerated_objectives() {
    let x = [1.0, 0.0, 1.0];
    for top in [false, true] {
        let machine = create_machine(top);
        let (p, q) = (machine.generative(), machine.recognition());
        let [wake, sleep] =
            machine.estimate_differentials(&[x].repeat(40_000), 1, 10, &mut seeded(0)).unwrap();
        // With a top RBM, the bound has the marginal of the first hidden layer.
        let compute_negative_bound = |p: &Parameters| {
            let states = list_states().filter(|state| state.starts_with(&x));
            let terms = states.map(|state| {
                let log_mass = compute_marginal(p, top, &state[..if top { 6 } else { 8 }]).ln();
                -compute_recognition_log_mass(q, top, &state).exp() * log_mass
            });
            terms.sum::<f64>() / if top { 4.0 } else { 1.0 }
        };
        assert_close(wake.coords(), &differentiate(p, compute_negative_bound), 0.015);
        let masses = Vec::from_iter(
            list_states().map(|state| (compute_generative_log_mass(p, top, &state).exp(), state)),
        );
        let compute_cross_entropy = |q: &Parameters| {
            masses
                .iter()
                .map(|(mass, state)| -mass * compute_recognition_log_mass(q, top, state))
                .sum()
        };
        assert_close(sleep.coords(), &differentiate(q, compute_cross_entropy), 0.015);

        let [reweighted, _] =
            machine.estimate_differentials(&[x].repeat(3000), 60, 10, &mut seeded(0)).unwrap();
        assert_close(
            reweighted.coords(),
            &differentiate(p, |p| -compute_marginal(p, top, &x).ln()),
            0.04,
        );
    }
}

#[test]
fn untying_a_belief_network_keeps_its_features() {
    let rbms = vec![
        sample_natural_point(&Rbm::of(3, 3), 1.0, 1),
        sample_natural_point(&Rbm::of(3, 2), 1.0, 2),
    ];
    let (network, images) = (BeliefNetwork::new(rbms.clone()).unwrap(), [[1, 0, 1], [0, 1, 1]]);
    assert_eq!(
        network.untie().unwrap().features(&images).unwrap(),
        network.features(&images).unwrap()
    );
    let single =
        BeliefNetwork::new(rbms[..1].to_vec()).unwrap().estimate_log_likelihood(&images).unwrap();
    assert_close(
        &[single.value],
        &[rbms[0].estimate_log_likelihood(&images).unwrap().value],
        1e-12,
    );
}

#[test]
fn wake_sleep_approaches_the_likelihood_of_the_true_machine() {
    let family = DeepHarmonium::of(8, &[3, 2]);
    let parameters = sample_natural_point(&family, 4.0, 3);
    let truth = HelmholtzMachine::new(parameters.clone(), parameters, false).unwrap();
    let data = truth.sample(2000, 0, &mut seeded(0)).unwrap();
    let score =
        |machine: &HelmholtzMachine| machine.estimate_log_likelihood(&data).unwrap().value / 2000.0;
    let fit = DeepHarmonium::of(8, &[5, 3])
        .fit_wake_sleep_with(&data, TrainOptions::new().steps(3000))
        .unwrap();
    assert!(score(&fit.model) > score(&truth) - 0.05, "{} {}", score(&fit.model), score(&truth));
}

#[test]
#[ignore = "trains for about a minute"]
fn slow_fine_tuning_raises_the_exact_test_likelihood_of_the_digits() {
    let pixels = table("data/digits.csv").columns(0, 64).map(|x| f64::from(x >= 8.0));
    let (train, test) = (pixels.rows(0, 1500).into_owned(), pixels.rows(1500, 297).into_owned());
    for seed in 10..13 {
        let options = || TrainOptions::new().seed(seed);
        let network =
            DeepHarmonium::of(64, &[12, 6]).fit_greedily(&train, options()).unwrap().model;
        let before = network.estimate_log_likelihood(&test).unwrap();
        let after = network
            .fine_tune_with(&train, options())
            .unwrap()
            .model
            .estimate_log_likelihood(&test)
            .unwrap();
        assert!(
            before.is_exact() && after.is_exact() && after.value > before.value,
            "{before} {after}"
        );
    }
}

#[test]
fn wake_sleep_rejects_bad_input() {
    let machine = create_machine(false);
    assert_error(machine.refit(&[[0, 2, 1]]), ErrorKind::OutsideSupport, &["column 1"]);
    assert_error(machine.refit(&[[0, 1]]), ErrorKind::ShapeMismatch, &["columns"]);
    let refit = |options| machine.refit_with(&[[0, 1, 1]], options);
    assert_error(
        refit(TrainOptions::new().importance_samples(0)),
        ErrorKind::InvalidParameter,
        &["importance"],
    );
    assert!(refit(TrainOptions::new().importance_samples(1 << 27)).is_err());
    assert_error(
        refit(TrainOptions::new().method(Method::Rectified)),
        ErrorKind::Unsupported,
        &["Rectified"],
    );
    let other = sample_natural_point(&DeepHarmonium::of(3, &[2]), 1.0, 0);
    assert_error(
        HelmholtzMachine::new(machine.generative().clone(), other, false),
        ErrorKind::ShapeMismatch,
        &["layers"],
    );
}
