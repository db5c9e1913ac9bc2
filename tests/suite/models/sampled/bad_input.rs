//! What samplers and training reject, and how they say so.

use goal::prelude::*;

use super::*;
use crate::support::*;

const INVALID: ErrorKind = ErrorKind::InvalidParameter;

#[test]
fn couplings_and_graphs_are_checked() {
    let family = Boltzmann::binary(Graph::lattice(1, 3).unwrap());
    let with = |matrix| family.with_matrix([0.0; 3], &matrix);
    assert_error(
        with(dmatrix![0.0, 1.0, 0.0; 2.0, 0.0, 0.0; 0.0, 0.0, 0.0]),
        INVALID,
        &["(1, 0)", "symmetric"],
    );
    assert_error(
        with(dmatrix![0.0, 1.0, 0.0; 0.0, 0.0, 0.0; 0.0, 0.0, 0.0]),
        INVALID,
        &["(1, 0)", "symmetric"],
    );
    assert_error(with(DMatrix::identity(3, 3)), INVALID, &["(0, 0)", "no edge"]);
    assert_error(with(DMatrix::from_element(3, 3, f64::NAN)), INVALID, &["finite"]);
    assert_error(family.with([0.0; 3], [1.0]), ErrorKind::ShapeMismatch, &["couplings"]);
    assert_error(Graph::new(3, [(0, 1), (2, 3)]), INVALID, &["edge 1", "(2, 3)"]);
    assert_error(Graph::new(3, [(0, 1), (1, 2), (1, 0)]), INVALID, &["edge 2", "again"]);
    assert_error(Graph::torus(2, 5), INVALID, &["rows"]);
    assert_error(
        Boltzmann::potts(Graph::complete(2).unwrap(), 1).uniform(0.0, 0.0),
        INVALID,
        &["labels"],
    );
    assert_error(
        family.uniform(1e300, 0.0).unwrap().gibbs(1, &mut seeded(0)),
        ErrorKind::Overflow,
        &["1e20"],
    );
}

#[test]
fn a_rejected_call_leaves_a_sampler_as_it_was() {
    let magnet = Boltzmann::spins(Graph::complete(4).unwrap()).uniform(0.0, 0.1).unwrap();
    let [mut gibbs, mut twin] = [(); 2].map(|()| magnet.gibbs(3, &mut seeded(0)).unwrap());
    for temperature in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_error(gibbs.set_temperature(temperature), INVALID, &["temperature"]);
        assert_error(Cooling::geometric(1.0, temperature, 5), INVALID, &["last temperature"]);
    }
    assert_error(gibbs.clamp([(0, 1.0), (4, 1.0)]), INVALID, &["clamped unit", "is 4"]);
    assert_error(
        gibbs.clamp([(0, 1.0), (2, 0.0)]),
        ErrorKind::OutsideSupport,
        &["column 2", "-1 and 1"],
    );
    assert_error(
        gibbs.set_states(&[[1, 1], [1, 0], [1, 1]]),
        ErrorKind::OutsideSupport,
        &["row 1", "column 1"],
    );
    assert_error(gibbs.set_states(&[[1; 5]]), ErrorKind::ShapeMismatch, &["columns"]);
    assert_error(gibbs.set_states(&[[1; 4]; 2]), ErrorKind::ShapeMismatch, &["rows"]);
    assert_error(gibbs.state(3), INVALID, &["chain"]);
    assert_eq!(gibbs.record(20).unwrap(), twin.record(20).unwrap());
}

#[test]
fn data_that_are_not_binary_are_located() {
    let (rbm, machine) = (
        sample_natural_point(&Rbm::of(2, 2), 1.0, 0),
        Boltzmann::binary(Graph::complete(3).unwrap()),
    );
    for (bad, kind) in [
        (0.5, ErrorKind::OutsideSupport),
        (2.0, ErrorKind::OutsideSupport),
        (f64::NAN, ErrorKind::NonFiniteInput),
    ] {
        let (data, place) = ([[0.0, 1.0], [1.0, 1.0], [0.0, bad]], ["row 2", "column 1"]);
        assert_error(Rbm::of(2, 2).fit(&data), kind, &place);
        assert_error(machine.fit(&data), kind, &place);
        assert_error(rbm.estimate_log_likelihood(&data), kind, &place);
        assert_error(rbm.contrastive_divergence(&data[..], 1, &mut seeded(0)), kind, &place);
    }
    assert_error(
        Rbm::of(1, 2).fit_with(&[0.5, 1.5], TrainOptions::new().intensities()),
        ErrorKind::OutsideSupport,
        &["row 1"],
    );
    assert_error(Rbm::of(2, 2).fit(&[[0; 2]; 0]), ErrorKind::DegenerateData, &["no rows"]);
    assert_error(machine.fit(&[[0; 4]]), ErrorKind::ShapeMismatch, &["columns"]);
    assert_error(machine.fit_supervised(&[[0; 2]], 2, TrainOptions::new()), INVALID, &["inputs"]);
}

#[test]
fn oversized_requests_are_rejected_immediately() {
    for graph in [Graph::complete(25), Graph::complete(2000), Graph::torus(100, 100)] {
        let machine = Boltzmann::spins(graph.unwrap()).uniform(0.0, 0.0).unwrap();
        assert_error(machine.exact(), INVALID, &["exact sum"]);
        assert_error(
            machine.estimate_log_partition_with(&Ais::new().never()),
            INVALID,
            &["too large"],
        );
    }
    let rbm = sample_natural_point(&Rbm::of(64, 64), 0.1, 0);
    assert_error(
        rbm.estimate_log_likelihood_with(&[[0; 64]], &Ais::new().never()),
        INVALID,
        &["too large"],
    );
    for size in [0, usize::MAX] {
        assert_error(Graph::complete(size), INVALID, &["units"]);
        assert_error(Rbm::of(1, size).fit(&[0, 1]), INVALID, &[]);
        assert_error(DeepHarmonium::of(1, &[2, size]).fit(&[0, 1]), INVALID, &[]);
        assert_error(rbm.gibbs(size, &mut seeded(0)), INVALID, &["chains"]);
        assert_error(
            rbm.estimate_log_partition_with(&Ais::new().chains(size)),
            INVALID,
            &["chains"],
        );
        assert_error(
            Rbm::of(1, 1).fit_with(&[0, 1], TrainOptions::new().batch_size(size)),
            INVALID,
            &["batch"],
        );
    }
}

#[test]
fn divergence_is_reported() {
    let data = table("data/digits.csv").columns(0, 64).map(|x| f64::from(x >= 8.0));
    for rate in [300.0, 1e30] {
        let options = || TrainOptions::new().steps(50).rate(rate);
        assert_error(Rbm::of(64, 8).fit_with(&data, options()), ErrorKind::Overflow, &["diverged"]);
        assert_error(
            Boltzmann::binary(Graph::complete(64).unwrap()).fit_with(&data, options()),
            ErrorKind::Overflow,
            &["diverged"],
        );
    }
}

#[test]
fn calls_with_no_finite_result_are_errors() {
    let family = Boltzmann::binary(Graph::complete(3).unwrap()).exact().unwrap();
    let unbounded = Harmonium::new(Poisson, Poisson).natural([0.0, 0.04, 0.0]).unwrap();
    assert_error(unbounded.estimate_log_partition(), ErrorKind::Unsupported, &["unbounded"]);
    let magnet = family.uniform(0.0, 0.0).unwrap();
    assert_error(
        magnet.gibbs(1, &mut seeded(0)).unwrap().clamp([(1, 0.0), (1, 1.0)]),
        INVALID,
        &["unit 1", "two values"],
    );
}
