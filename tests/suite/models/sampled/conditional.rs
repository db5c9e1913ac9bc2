//! Conditional RBMs with too many hidden units to enumerate.

use super::*;
use crate::support::*;

/// `log p(y)` for each of the 32 values of 5 visible units, with the hidden units summed out.
fn list_log_masses(rbm: &Point<Natural, Rbm>) -> Vec<f64> {
    let compute_log_weight = |state: usize| {
        let y = DVector::from_fn(5, |i, _| (state >> i & 1) as f64);
        let logits = rbm.interaction().tr_mul(&y) + DVector::from_column_slice(rbm.latent_bias());
        y.dot(&DVector::from_column_slice(rbm.observable_bias()))
            + logits.map(|x| x.exp().ln_1p()).sum()
    };
    let total: f64 = (0..32).map(|state| compute_log_weight(state).exp()).sum();
    (0..32).map(|state| compute_log_weight(state) - total.ln()).collect()
}

#[test]
fn pseudo_likelihood_and_its_gradient_match_enumeration() {
    let network = Network::of(Features(1), &[2], Conditional(Rbm::of(5, 21)));
    let coordinates = Vec::from_iter((0..network.dim()).map(|i| (i as f64).powi(2).sin()));
    let (x, y, state) = ([0.7], [[1, 0, 1, 1, 0]], 0b01101);
    let create_weights =
        |coordinates: &[f64]| goal::network::Weights::new(network.clone(), coordinates).unwrap();
    let compute_loss = |index: usize, step: f64| {
        let mut coordinates = coordinates.clone();
        coordinates[index] += step;
        let logs = list_log_masses(&create_weights(&coordinates).at(x[0]).unwrap());
        (0..5).map(|i| (logs[state ^ 1 << i] - logs[state]).exp().ln_1p()).sum::<f64>()
    };
    let weights = create_weights(&coordinates);
    let (loss, differential) = weights.backpropagate(&x, &y).unwrap();
    assert_close(&[loss], &[compute_loss(0, 0.0)], 1e-12);
    let expected =
        (0..network.dim()).map(|i| (compute_loss(i, 1e-5) - compute_loss(i, -1e-5)) / 2e-5);
    assert_close(differential.coords(), &Vec::from_iter(expected), 1e-7);

    let exact = list_log_masses(&weights.at(x[0]).unwrap())[state];
    let estimate = |ais| weights.estimate_conditional_log_likelihood(&x, &y, &ais).unwrap();
    assert_close(&[estimate(Ais::new()).value], &[exact], 1e-12);
    assert_covers(estimate(Ais::new().chains(1000).always()), exact, 0.1);
    assert_error(
        weights.conditional_log_likelihood(&x, &y),
        ErrorKind::Unsupported,
        &["estimate_conditional"],
    );
}

#[test]
fn fit_learns_dependent_bits_and_reports_the_likelihood() {
    // The first three bits copy one coin, and the last two copy the sign of the input. Each is wrong 5% of the time.
    let rng = &mut seeded(0);
    let x = Vec::from_iter((0..800).map(|_| rng.random_range(-1.0..1.0)));
    let y = Vec::from_iter(x.iter().map(|&x| {
        let coin = rng.random_bool(0.5);
        [coin, coin, coin, x > 0.0, x > 0.0].map(|bit| bit ^ rng.random_bool(0.05))
    }));
    let fit = Network::of(Features(1), &[4], Conditional(Rbm::of(5, 24))).fit(&x, &y).unwrap();
    let total = fit.model.estimate_conditional_log_likelihood(&x, &y, &Ais::new()).unwrap();
    // The entropy is 1.66, and independent bits give at best 2.48.
    assert!(total.is_exact() && total.value / 800.0 > -1.85, "{total}");
    assert_close(&[fit.log_likelihood], &[total.value], 0.05);
}

#[test]
fn temporal_rbm_of_any_size_has_a_likelihood() {
    let steps =
        Vec::from_iter((0..60).map(|step| [0, 1, 2, 3, 4].map(|unit| (step + unit) % 5 < 2)));
    let fit = |filter: NeuralFilter<goal::network::TemporalRbm>| {
        filter.fit_with(&steps, NetworkOptions::new().max_iterations(2)).unwrap().model
    };
    let small = fit(NeuralFilter::rnn_rbm(5, 3, 2));
    let total = small.estimate_log_likelihood(&steps, &Ais::new()).unwrap();
    assert_close(&[total.value], &[small.log_likelihood(&steps).unwrap()], 1e-10);

    // The probabilities of all 32 second steps sum to that of the first.
    let large = fit(NeuralFilter::temporal_rbm(5, 20));
    let score = |steps: &[[bool; 5]]| {
        large.estimate_log_likelihood(steps, &Ais::new()).unwrap().value.exp()
    };
    let masses =
        (0..32).map(|state| score(&[steps[0], [0, 1, 2, 3, 4].map(|unit| state >> unit & 1 == 1)]));
    assert_close(&[masses.sum::<f64>() / score(&steps[..1])], &[1.0], 1e-10);
}
