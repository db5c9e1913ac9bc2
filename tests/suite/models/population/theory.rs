use std::f64::consts::{PI, TAU};

use goal::prelude::*;
use proptest::prelude::{prop_assert, proptest};

use super::space_angles_evenly;
use crate::support::*;

#[test]
fn tuning_curves_have_their_shapes() {
    let bell = PopulationCode::gaussian(&[-1.0, 2.0], 0.5, 3.0).unwrap();
    let ring = PopulationCode::von_mises(&[0.5, 1.0, 4.0], 1.5, 2.0).unwrap();
    let (bells, rings) = (bell.rates(0.3).unwrap(), ring.rates(-2.0).unwrap());
    assert_close(bells.as_slice(), &[3.0 * (-1.69_f64).exp(), 3.0 * (-2.89_f64).exp()], 1e-14);
    assert_close(&[rings[2]], &[2.0 * (1.5 * 6.0_f64.cos()).exp()], 1e-14);
    let table = dmatrix![1.0, 2.0, 3.0; 0.5, 0.1, 9.0];
    let classes = PopulationCode::categorical(&table).unwrap();
    (0..3).for_each(|k| {
        assert_close(classes.rates(k).unwrap().as_slice(), table.column(k).as_slice(), 1e-14)
    });

    let both = bell.beside(&ring).unwrap().rates([0.3, -2.0]).unwrap();
    assert_close(both.as_slice(), &[bells.as_slice(), rings.as_slice()].concat(), 1e-14);
    let conjunctive = bell.times(&ring).unwrap().rates([0.3, -2.0]).unwrap();
    assert_close(conjunctive.as_slice(), (bells * rings.transpose()).as_slice(), 1e-14);
}

#[test]
fn fisher_information_matches_the_closed_forms() {
    let code = PopulationCode::gaussian(&[-1.0, 0.5, 2.0], 0.7, 3.0).unwrap();
    let rates = code.rates(0.2).unwrap();
    let exact: f64 = [-1.0, 0.5, 2.0]
        .iter()
        .zip(&rates)
        .map(|(peak, rate)| rate * ((0.2 - peak) / 0.7_f64).powi(2))
        .sum();
    let ring = PopulationCode::von_mises(&[1.0], 2.0, 1.5).unwrap();
    let around = ring.rates(0.4).unwrap()[0] * (2.0 * 0.6_f64.sin()).powi(2);
    let joint = code.beside(&ring).unwrap().fisher_information([0.2, 0.4]).unwrap();
    assert_close(joint.as_slice(), &[exact, 0.0, 0.0, around], 1e-9);

    let plane = MultivariateNormal::known(&matrix![1.0, 0.0; 0.0, 1.0]).unwrap();
    let neuron = PopulationCode::new(plane, Binomial::new(7), &dmatrix![0.0, 2.0, -1.0]).unwrap();
    assert_close(
        neuron.fisher_information([1.0, 2.0]).unwrap().as_slice(),
        &[7.0, -3.5, -3.5, 1.75],
        1e-9,
    );
}

#[test]
fn spike_trains_follow_their_rates() {
    let (code, mut rng) = (PopulationCode::von_mises(&[0.0], 1.0, 50.0).unwrap(), seeded(0));
    let times = &code.spike_times(&[0.0, PI], 100.0, &mut rng).unwrap()[0];
    let early = times.partition_point(|&time| time < 100.0);
    assert!(times.is_sorted() && times[times.len() - 1] < 200.0);
    for (count, mean) in
        [(early, 5000.0 * 1.0_f64.exp()), (times.len() - early, 5000.0 / 1.0_f64.exp())]
    {
        assert!((count as f64 - mean).abs() < 4.0 * mean.sqrt());
    }
    let line = MultivariateNormal::known(&matrix![1.0]).unwrap();
    let neuron = PopulationCode::new(line, Bernoulli, &dmatrix![-1.0, 2.0]).unwrap();
    assert_close(&[neuron.respond(&[0.5; 10_000], &mut rng).unwrap().mean()], &[0.5], 0.015);
}

#[test]
fn gains_give_the_sum_that_was_asked_for() {
    let sum = Rectification { rho: vec![1.6, -0.3], constant: 40.0 };
    let xs: Vec<f64> = (-20..=20).map(|i| f64::from(i) / 10.0).collect();
    let bell = PopulationCode::gaussian_summing_to(&sum, [-7.0, 7.0], 29, 0.5).unwrap();
    let ring = PopulationCode::von_mises_summing_to(&sum, 16, 1.5).unwrap();
    assert!(bell.rectify_as(&sum, &xs).unwrap().residual.largest < 1e-7);
    for actual in [
        bell.rectify(&xs).unwrap().likelihood.rectification(),
        ring.rectify(&xs).unwrap().likelihood.rectification(),
    ] {
        assert_close(&[actual.rho[0], actual.rho[1], actual.constant], &[1.6, -0.3, 40.0], 1e-7);
    }
    let steep = Rectification { rho: vec![9.0, 0.0], constant: 1.0 };
    assert_error(
        PopulationCode::von_mises_summing_to(&steep, 8, 1.0),
        ErrorKind::InvalidParameter,
        &["gain"],
    );
    // Three curves leave the third harmonic, of height 6 I₃(1.5).
    let few = PopulationCode::von_mises(&space_angles_evenly(3), 1.5, 1.0)
        .unwrap()
        .rectify(&space_angles_evenly(120))
        .unwrap();
    assert_close(&[few.residual.rms], &[6.0 * 0.080_774_113 / 2.0_f64.sqrt()], 1e-5);
}

proptest! {
    #![proptest_config(seeded_cases(24))]

    #[test]
    fn every_form_of_bayes_rule_agrees(seed in 0..1000_u64, mean in -PI..PI, sureness in 0.1..3.0) {
        let sum = Rectification { rho: vec![0.8, -0.5], constant: 9.0 };
        let code = PopulationCode::von_mises_summing_to(&sum, 20, 1.0).unwrap();
        let (rectified, prior) = (code.rectify(&space_angles_evenly(64)).unwrap(), VonMises::with(mean, sureness).unwrap());
        let response = code.respond(&[mean], &mut seeded(seed)).unwrap();
        let belief = prior.observe(&rectified.likelihood, &response).unwrap();

        let grid = Grid::among_angles(&space_angles_evenly(200)).unwrap();
        let heights = prior.log_densities(&space_angles_evenly(200)).unwrap().iter().map(|log| log.exp()).collect::<Vec<_>>();
        let exact = Decoder::exact(&code, &grid).unwrap().with_prior(&heights).unwrap().decode(&response).unwrap();
        let closed: Vec<f64> = belief.posterior.log_densities(&space_angles_evenly(200)).unwrap().iter().map(|log| log + (TAU / 200.0).ln()).collect();
        assert_close(exact.log_probabilities().as_slice(), &closed, 1e-9);
        let joint = space_angles_evenly(200).into_iter().zip(&heights).map(|(x, p)| p * code.at(x).unwrap().density(response.row(0)).unwrap());
        assert_close(&[belief.log_evidence], &[(joint.sum::<f64>() * TAU / 200.0).ln()], 1e-9);

        for encoding in [Encoding::naive(&rectified).unwrap(), Encoding::orthogonal(&rectified).unwrap()] {
            let rates = encoding.observe(encoding.encode(&prior).unwrap(), response.row(0)).unwrap();
            assert_close(encoding.decode(rates).unwrap().coords(), belief.posterior.to::<Natural>().unwrap().coords(), 1e-9);
        }
        prop_assert!(Encoding::orthogonal(&rectified).unwrap().decoder().column_sum().amax() < 1e-15);
    }
}
