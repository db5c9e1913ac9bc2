//! Harmoniums, deep or not.

use goal::layered::Layered;
use goal::prelude::*;
use proptest::prelude::*;

use super::*;
use crate::support::*;

fn visible_rows(enumeration: &Enumeration, columns: usize) -> Vec<Vec<f64>> {
    let likely = enumeration
        .states
        .iter()
        .zip(&enumeration.given(&[]).1)
        .filter(|(_, probability)| **probability > 1e-4)
        .map(|(x, _)| x[..columns].to_vec())
        .collect::<Vec<_>>();
    (0..4).map(|i| likely[i * 7919 % likely.len()].clone()).collect()
}

pub(super) fn agrees_with_enumeration<H: Layered>(family: H, visible: usize) {
    assert!(family.layer_count() >= 2);
    let p = sample_natural_point(&family, 0.8, 3);
    let (enumeration, rng) = (Enumeration::of(&p), &mut seeded(0));
    let (data, ais) = (visible_rows(&enumeration, visible), Ais::new().temperatures(480).always());
    let (total, score) =
        (p.estimate_log_partition().unwrap(), p.estimate_log_likelihood(&data).unwrap());
    assert!(total.is_exact() && score.is_exact());
    assert_close(
        &[total.value, score.value],
        &[enumeration.given(&[]).0, enumeration.log_likelihood(&data)],
        1e-10,
    );
    assert_covers(p.estimate_log_partition_with(&ais).unwrap(), total.value, 0.02);
    assert_covers(
        p.cast::<f32>().unwrap().estimate_log_likelihood_with(&data, &ais).unwrap(),
        score.value,
        0.2,
    );

    let mut gibbs = p.gibbs(6000, rng).unwrap();
    gibbs.sweep(25).unwrap();
    enumeration.assert_law(&gibbs.states(), &[]);
    gibbs
        .set_states(&data[..1])
        .and_then(|()| gibbs.hold(0..visible))
        .and_then(|()| gibbs.sweep(15))
        .unwrap();
    enumeration.assert_law(&gibbs.states(), &data[0]);

    let (batch, expected): (Vec<_>, _) =
        (data.iter().cycle().take(20_000).collect(), enumeration.differential(&data, 0));
    assert_close(
        p.contrastive_divergence(&batch, 15, rng).unwrap().coords(),
        expected.as_slice(),
        0.05,
    );
    let mut persistent = Contrast::persistent(3, rng);
    let last = (0..6).map(|_| persistent.differential(&p, &batch).unwrap()).last().unwrap();
    assert_close(last.coords(), expected.as_slice(), 0.05);
}

#[test]
fn an_rbm_agrees_with_enumeration() {
    agrees_with_enumeration(Rbm::of(4, 3), 4);
    agrees_with_enumeration(Rbm::of(2, 5), 2);
}

#[test]
fn other_families_agree_with_enumeration() {
    agrees_with_enumeration(
        Harmonium::new(Replicated::new(Poisson, 2), Replicated::new(Bernoulli, 2)),
        2,
    );
    agrees_with_enumeration(
        Harmonium::new(Pair(Categorical::new(3), Binomial::new(3)), Binomial::new(2)),
        2,
    );
}

#[test]
fn deep_harmoniums_agree_with_enumeration() {
    agrees_with_enumeration(DeepHarmonium::of(3, &[2, 2]), 3);
    agrees_with_enumeration(DeepHarmonium::of(2, &[2, 1, 2]), 2);
}

#[test]
fn clamps_and_temperatures_change_the_distribution() {
    let p = sample_natural_point(&Rbm::of(3, 3), 2.0, 0);
    let mut gibbs = p.gibbs(10_000, &mut seeded(0)).unwrap();
    gibbs
        .clamp([(0, 1.0), (1, 0.0)])
        .and_then(|()| gibbs.anneal(Cooling::linear(2.0, 2.0, 20)?))
        .unwrap();
    let warm =
        p.manifold().natural(p.coords().iter().map(|x| x / 2.0).collect::<Vec<_>>()).unwrap();
    Enumeration::of(&warm).assert_law(&gibbs.states(), &[1.0, 0.0]);
}

#[test]
fn a_gaussian_rbm_is_a_mixture() {
    let family = Harmonium::<_, _, FirstOrder>::coupled(MultivariateNormal::diagonal(2), Bernoulli);
    let p = family.with_biases(&[0.0, 0.0, -0.5, -0.5], &dmatrix![1.0; -2.0], &[-2.5]).unwrap();
    let normal =
        |x, y| MultivariateNormal::with_variances(&dvector![x, y], &dvector![1.0, 1.0]).unwrap();
    let mixture = Mixture::with([0.5, 0.5], &[normal(0.0, 0.0), normal(1.0, -2.0)]).unwrap();
    let data = mixture.sample(50, &mut seeded(0)).unwrap();
    assert_close(
        &[p.estimate_log_likelihood(&data).unwrap().value],
        &[mixture.log_likelihood(&data).unwrap()],
        1e-12,
    );
    let mut gibbs = p.gibbs(10_000, &mut seeded(0)).unwrap();
    gibbs.sweep(40).unwrap();
    assert_close(gibbs.states().row_mean().as_slice(), &[0.5, -1.0, 0.5], 0.05);
}

pub fn large_weights(case: &serde_json::Value) {
    let (given, points) = (&case["given"], numbers(&case["points"]));
    let weights = DMatrix::from_row_slice(4, 3, &numbers(&given["weights"]));
    let p = Rbm::of(4, 3)
        .with_biases(&numbers(&given["visible_bias"]), &weights, &numbers(&given["hidden_bias"]))
        .unwrap();
    check(case, "log_partition", &[p.estimate_log_partition().unwrap().value]);
    check(
        case,
        "log_density",
        &points
            .chunks(4)
            .map(|x| p.estimate_log_likelihood(&[x]).unwrap().value)
            .collect::<Vec<_>>(),
    );
    check(
        case,
        "hidden_means",
        p.features(&RowMajor::new(&points, 4)).unwrap().transpose().as_slice(),
    );
}

proptest! {
    #![proptest_config(seeded_cases(24))]

    /// Certain visible units take the chance out of a step, whatever the sizes.
    #[test]
    fn products_of_any_size_match_plain_matrices(visible in 1..200_usize, hidden in 1..150_usize, rows in 1..140_usize, seed: u64) {
        let (rng, family) = (&mut seeded(seed), Rbm::of(visible, hidden));
        let p = sample_natural_point(&family, 0.2, seed);
        let [data, fixed] = [rows, 1].map(|rows| DMatrix::from_fn(rows, visible, |_, _| f64::from(rng.random::<bool>())));
        let weights = p.interaction().into_owned();
        let p = family.with_biases(fixed.map(|x| 400.0 * x - 200.0).as_slice(), &weights, p.latent_bias()).unwrap();
        let means = |x: &DMatrix<f64>| (x * &weights).map_with_location(|_, j, x| 1.0 / (1.0 + (-x - p.latent_bias()[j]).exp()));
        let statistic = |x: &DMatrix<f64>| [x.row_mean().as_slice(), (x.tr_mul(&means(x)) / x.nrows() as f64).as_slice(), means(x).row_mean().as_slice()].concat();
        let expected: Vec<f64> = statistic(&fixed).iter().zip(statistic(&data)).map(|(a, b)| a - b).collect();
        assert_close(p.features(&data).unwrap().as_slice(), means(&data).as_slice(), 1e-13);
        assert_close(p.contrastive_divergence(&data, 1, rng).unwrap().coords(), &expected, 1e-12);
        let cells: Vec<f32> = data.transpose().iter().map(|&x| x as f32).collect();
        let single = p.cast::<f32>().unwrap().contrastive_divergence(&RowMajor::new(&cells, visible), 2, rng).unwrap();
        assert_close(&single.coords().iter().map(|&x| f64::from(x)).collect::<Vec<_>>(), &expected, 2e-5);
    }
}

/// The probability that `rbm` gives the visible state `x`, given its hidden state `z`.
fn probability(rbm: &Point<Natural, Rbm>, x: &[f64], z: &[f64]) -> f64 {
    rbm.likelihood(z).unwrap().density(x).unwrap()
}

#[test]
fn rectifier_distribution_and_divergence_match_enumeration() {
    let p = sample_natural_point(&Rbm::of(3, 2), 2.5, 1);
    let (rectifier, enumeration) = (p.rectifier(&mut seeded(0)).unwrap(), Enumeration::of(&p));
    let divergence = |biases: &[f64]| {
        let top = Replicated::new(Bernoulli, 2).natural(biases).unwrap();
        let probabilities: Vec<f64> = enumeration
            .states
            .iter()
            .map(|s| top.density(&s[3..]).unwrap() * probability(&p, &s[..3], &s[3..]))
            .collect();
        (
            probabilities
                .iter()
                .zip(&enumeration.given(&[]).1)
                .map(|(q, p)| q * (q / p).ln())
                .sum::<f64>(),
            probabilities,
        )
    };
    let point = rectifier.biases()[0];
    let (exact, probabilities) = divergence(point);
    assert_covers(rectifier.divergence(&Ais::new()).unwrap(), exact, 0.01);
    for [a, b] in [[0.2, 0.0], [-0.2, 0.0], [0.0, 0.2], [0.0, -0.2]] {
        assert!(divergence(&[point[0] + a, point[1] + b]).0 > exact);
    }
    let (states, logs) = (
        enumeration.states.iter().step_by(4).map(|s| s[..3].to_vec()).collect(),
        probabilities.chunks(4).map(|c| c.iter().sum::<f64>().ln()).collect(),
    );
    Enumeration { states, logs, ..enumeration }
        .assert_law(&rectifier.sample(20_000, &mut seeded(0)).unwrap(), &[]);
}

#[test]
fn a_belief_network_agrees_with_enumeration() {
    let (lower, top) = (
        sample_natural_point(&Rbm::of(3, 2), 2.0, 1),
        sample_natural_point(&Rbm::of(2, 3), 1.0, 2),
    );
    let (above, mut enumeration) = (
        Enumeration::of(&top),
        Enumeration::of(&Replicated::new(Bernoulli, 3).natural([0.0; 3]).unwrap()),
    );
    let density = |x: &Vec<f64>| {
        above
            .states
            .iter()
            .zip(&above.given(&[]).1)
            .map(|(s, p)| p * probability(&lower, x, &s[..2]))
            .sum::<f64>()
            .ln()
    };
    enumeration.logs = enumeration.states.iter().map(density).collect();
    let network = BeliefNetwork::new(vec![lower, top]).unwrap();
    enumeration.assert_law(&network.sample(20_000, 20, &mut seeded(0)).unwrap(), &[]);
    let score = |ais| network.estimate_log_likelihood_with(&enumeration.states, &ais).unwrap();
    assert_close(&[score(Ais::new()).value], &[enumeration.logs.iter().sum()], 1e-12);
    assert_covers(score(Ais::new().temperatures(100).always()), enumeration.logs.iter().sum(), 1.0);
    assert_eq!(network.features(&enumeration.states).unwrap().shape(), (8, 3));
}

#[test]
fn layers_of_different_families_agree_with_enumeration() {
    let hidden = vec![
        AnyFamily::new(Replicated::new(Bernoulli, 2)),
        AnyFamily::new(Categorical::new(Const::<3>)),
        AnyFamily::new(Binomial::new(2)),
    ];
    assert_eq!(hidden[1].downcast(), Some(Categorical::new(3)));
    assert_eq!(hidden[1].downcast::<Poisson>(), None);
    assert_ne!(hidden[0], AnyFamily::new(Replicated::new(Bernoulli, 3)));
    agrees_with_enumeration(DeepHarmonium::new(Categorical::new(4), hidden), 1);
}
