//! Mean field for deep harmoniums, and in training.

use super::*;
use crate::support::*;

#[test]
fn layer_bound_matches_enumeration_under_the_factorized_posterior() {
    for hidden in [&[3][..], &[3, 2], &[2, 2, 2], &[2, 1, 2, 1]] {
        let p = sample_natural_point(&DeepHarmonium::of(3, hidden), 1.5, 5);
        let (enumeration, x) = (Enumeration::of(&p), [1.0, 0.0, 1.0]);
        let posterior = p.mean_field(&[x]).unwrap();
        let means = Vec::from_iter(posterior.means.iter().flatten().copied());
        let compute_bound = |means: &[f64]| {
            let states = enumeration.states.iter().zip(&enumeration.logs);
            let terms = states.filter(|(state, _)| state.starts_with(&x)).map(|(state, log)| {
                let factors = state[3..]
                    .iter()
                    .zip(means)
                    .map(|(h, mean)| h * mean + (1.0 - h) * (1.0 - mean));
                let probability: f64 = factors.product();
                probability * (log - probability.ln())
            });
            terms.sum::<f64>()
        };
        assert_close(&[posterior.lower_bound], &[compute_bound(&means)], 1e-10);
        let gap = enumeration.given(&x).0 - posterior.lower_bound;
        assert!(if hidden.len() == 1 { gap.abs() < 1e-12 } else { gap > 0.0 });
        for (unit, step) in (0..means.len()).flat_map(|unit| [(unit, 1e-3), (unit, -1e-3)]) {
            let mut perturbed = means.clone();
            perturbed[unit] += step;
            assert!(compute_bound(&perturbed) < posterior.lower_bound);
        }
    }
}

#[test]
fn variational_differential_is_that_of_the_bound() {
    let family = DeepHarmonium::of(3, &[3, 2]);
    let (p, data) = (sample_natural_point(&family, 0.8, 6), [[1, 0, 1], [0, 0, 1]]);
    let compute_loss = |index: usize, step: f64| {
        let mut theta = p.coords().to_vec();
        theta[index] += step;
        let q = family.natural(theta).unwrap();
        q.estimate_log_partition().unwrap().value - q.mean_field(&data).unwrap().lower_bound / 2.0
    };
    let expected = Vec::from_iter(
        (0..family.dim()).map(|i| (compute_loss(i, 1e-5) - compute_loss(i, -1e-5)) / 2e-5),
    );
    let mut contrast = Contrast::contrastive(15, &mut seeded(0)).variational();
    assert_close(
        contrast.differential(&p, &data.repeat(20_000)).unwrap().coords(),
        &expected,
        0.015,
    );
}

#[test]
fn contrastive_mean_field_is_exact_for_independent_layers() {
    let (family, data) = (DeepHarmonium::of(3, &[2, 2]), vec![vec![1.0, 0.0, 1.0], vec![0.0; 3]]);
    let biases = family.random(0.0, &mut seeded(0)).unwrap();
    let theta = [&[0.5, -1.0, 2.0], &biases.coords()[3..]].concat();
    let p = family.natural(theta).unwrap();
    let expected = Enumeration::of(&p).differential(&data, 0);
    assert_close(
        Contrast::mean_field(2).differential(&p, &data).unwrap().coords(),
        expected.as_slice(),
        1e-12,
    );
}

#[test]
fn mean_field_methods_train_boltzmann_machines() {
    let graph = Graph::complete(6).unwrap();
    // Mean field needs moderate couplings, and one between spins is four times as strong as one between bits.
    for (family, size) in [
        (Boltzmann::binary(graph.clone()), 1.0),
        (Boltzmann::spins(graph.clone()), 0.25),
        (Boltzmann::potts(graph, 3), 0.6),
    ] {
        let truth = sample_natural_point(&family, size, 7);
        let data =
            truth.exact().unwrap().sample(2000, &mut seeded(0)).unwrap().columns(0, 5).into_owned();
        let fit = |method, steps| {
            let options = TrainOptions::new().method(method).steps(steps);
            family
                .fit_with(&data, options)
                .unwrap()
                .model
                .estimate_log_likelihood(&data)
                .unwrap()
                .value
        };
        let (start, best) =
            (fit(Method::Persistent, 1), truth.estimate_log_likelihood(&data).unwrap().value);
        for (method, fraction) in [(Method::Variational, 0.9), (Method::MeanField, 0.5)] {
            let gain = (fit(method, 400) - start) / (best - start);
            assert!(gain > fraction, "{family:?} {method:?}: {gain}");
        }
    }
}
