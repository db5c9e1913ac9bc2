//! What filters and their fits reject, and how they say so.

use goal::prelude::*;

use super::*;
use crate::support::assert_error;

fn counts() -> HiddenMarkov<Poisson> {
    let states = [0.0, 5.0].map(|rate| Poisson::with(rate).unwrap());
    Hmm::with([0.0, 1.0], &matrix![1.0, 0.0; 0.5, 0.5], &states).unwrap()
}

#[test]
fn invalid_parameters_are_reported() {
    let (invalid, states) = (ErrorKind::InvalidParameter, normals(&[0.0, 1.0], &[1.0; 2]));
    assert_error(
        MarkovChain::new(&matrix![0.5, 0.5; 0.3, 0.6]),
        invalid,
        &["row 1 of the transition matrix", "sum"],
    );
    assert_error(
        MarkovChain::new(&matrix![1.5, -0.5; 0.5, 0.5]),
        invalid,
        &["row 0 of the transition matrix"],
    );
    assert_error(
        MarkovChain::new(&dmatrix![0.5, 0.5]),
        ErrorKind::ShapeMismatch,
        &["transition matrix"],
    );
    assert_error(
        MarkovChain::new(&matrix![1.0, 0.0; 0.0, 1.0]).unwrap().stationary(),
        invalid,
        &["stationary"],
    );
    assert_error(
        Hmm::with([0.5, 0.6], &matrix![0.5, 0.5; 0.5, 0.5], &states),
        invalid,
        &["initial distribution"],
    );
    assert_error(Hmm::with([1.0], &matrix![1.0], &states), ErrorKind::ShapeMismatch, &["emission"]);
    let identity = matrix![1.0, 0.0; 0.0, 1.0];
    assert_error(
        Linear::new(&identity, &matrix![1.0, 2.0; 2.0, 1.0]),
        invalid,
        &["noise", "semidefinite"],
    );
    assert_error(
        Linear::new(&identity, &matrix![1.0, 0.5; 0.0, 1.0]),
        invalid,
        &["noise", "symmetry"],
    );
    assert_error(Linear::new(&matrix![f64::NAN], &matrix![1.0]), invalid, &["matrix"]);
    assert_error(Linear::new(&matrix![1.0], &matrix![f64::INFINITY]), invalid, &["noise"]);
    assert_error(
        Linear::varying(&[matrix![1.0]], &[matrix![1.0], matrix![-1.0]]),
        invalid,
        &["step 1"],
    );
    assert_error(Linear::new(&identity, &identity).unwrap().stationary(), invalid, &["stationary"]);
    assert_error(NormalBelief::with(&vector![0.0], &matrix![-1.0]), invalid, &["covariance"]);
    assert_error(LocalLevel::with(1.0, -1.0), invalid, &["level's variance"]);
    assert_error(
        Nonlinear::ode(|_, _| {}, &matrix![1.0], 0.0, Integrator::Euler),
        invalid,
        &["time step"],
    );
    assert_error(Circular::new(|angle| angle, -1.0), invalid, &["concentration"]);
    assert_error(counts().holding(&[Part::State(2)]).refit(&[1, 2]), invalid, &["State(2)"]);
}

#[test]
fn oversized_requests_are_rejected_at_once() {
    let (invalid, data) = (ErrorKind::InvalidParameter, [1.0, 2.0, 3.0]);
    for size in [0, 1 << 20, usize::MAX] {
        assert_error(Hmm::of(Normal, size).fit(&data), invalid, &["states"]);
        assert_error(LinearSystem::of(1, size).fit(&data), invalid, &["state"]);
        assert_error(NormalBelief::diffuse(size), invalid, &["size"]);
    }
    assert_error(counts().forecast(&data, usize::MAX), invalid, &["forecast"]);
    assert_error(counts().sample(usize::MAX, &mut seeded(0)), invalid, &[]);
    assert_error(counts().sample_paths(&data, usize::MAX, &mut seeded(0)), invalid, &[]);
    assert_error(counts().with_particles(usize::MAX, &mut seeded(0)), invalid, &["particles"]);
    assert_error(counts().with_particles(0, &mut seeded(0)), invalid, &["particles"]);
}

#[test]
fn invalid_values_are_located() {
    for (bad, kind) in [
        (f64::NAN, ErrorKind::NonFiniteInput),
        (f64::INFINITY, ErrorKind::NonFiniteInput),
        (-1.0, ErrorKind::OutsideSupport),
        (0.5, ErrorKind::OutsideSupport),
    ] {
        for length in [9, 700, 40_000] {
            let mut second = vec![3.0; length];
            (second[length / 2], second[length - 1]) = (bad, bad);
            let series = Series::join(&[vec![1.0, 2.0], second]).unwrap();
            for error in [
                counts().smooth(&series).unwrap_err(),
                Hmm::of(Poisson, 2).fit(&series).unwrap_err(),
                counts().online().run(&series).unwrap_err(),
            ] {
                assert_eq!(
                    (error.kind(), error.sequence(), error.step()),
                    (kind, Some(1), Some(length / 2)),
                    "{error}"
                );
            }
        }
    }
    let (model, shape) = (LocalLevel::with(1.0, 1.0).unwrap(), ErrorKind::ShapeMismatch);
    assert_error(model.filter(&[[1.0, 2.0]]), shape, &["columns"]);
    assert_error(model.filter(&[0.0; 0]), ErrorKind::DegenerateData, &[]);
    assert_error(
        model.filter(&[1.0, 2.0].weighted(&[1.0, 2.0])),
        ErrorKind::Unsupported,
        &["weighted"],
    );
    assert_error(
        model.filter(&Series::new(&[1.0]).unwrap().with_inputs(&[1.0]).unwrap()),
        shape,
        &["inputs"],
    );
    assert_error(Series::new(&[1.0, 2.0]).unwrap().split(&[1, 2]), shape, &["rows"]);
    assert_error(
        Series::new(&[1.0]).unwrap().with_inputs(&[f64::NAN]),
        ErrorKind::NonFiniteInput,
        &["input 0"],
    );
    assert_error(LocalLevel.fit(&[1.0]), ErrorKind::DegenerateData, &["at least 3"]);
    assert_error(
        Hmm::of(Normal, 2).fit(&[f64::NAN; 9].with_missing()),
        ErrorKind::DegenerateData,
        &[],
    );
}

#[test]
fn a_failed_step_leaves_the_filter_as_it_was() {
    let stuck = Hmm::with([1.0, 0.0], &counts().transition(), &counts().components()).unwrap();
    let mut filter = stuck.online();
    filter.step(0).unwrap();
    let before =
        format!("{:?}", (filter.belief().probabilities(), filter.log_likelihood(), filter.steps()));
    assert_error(filter.step(3), ErrorKind::ImpossibleObservation, &["step 1"]);
    assert_error(filter.step(-3), ErrorKind::OutsideSupport, &["step 1"]);
    assert_error(filter.step([0, 0]), ErrorKind::ShapeMismatch, &["step 1"]);
    assert_error(filter.run(&[0, 0, 4]), ErrorKind::ImpossibleObservation, &["step 2"]);
    assert_eq!(
        before,
        format!("{:?}", (filter.belief().probabilities(), filter.log_likelihood(), filter.steps()))
    );

    let exact = LocalLevel::with(0.0, 0.0).unwrap();
    let mut filter = exact.online();
    filter.step(2.0).unwrap();
    assert_error(filter.step(2.1), ErrorKind::ImpossibleObservation, &["step 1"]);
    assert_error(filter.step(f64::NAN), ErrorKind::NonFiniteInput, &["step 1"]);
    assert_eq!(
        (filter.step(2.0).unwrap(), filter.belief().mean()[0], filter.steps()),
        (0.0, 2.0, 2)
    );
}

#[test]
fn divergence_is_an_error_and_never_a_nan() {
    let map = |factor| Linear::new(&matrix![factor], &matrix![1.0]).unwrap();
    let start = NormalBelief::with(&vector![1.0], &matrix![1.0]).unwrap();
    let unstable = StateSpace::new(start.clone(), map(1e3), map(0.0)).unwrap();
    assert_error(unstable.smooth(&[0.0; 2000]), ErrorKind::Overflow, &["step"]);
    assert_error(unstable.sample(2000, &mut seeded(0)), ErrorKind::Overflow, &["step"]);
    assert_error(unstable.forecast(&[0.0], 2000), ErrorKind::Overflow, &["step"]);
    let root =
        Nonlinear::new(Const::<1>, |z, to| to[0] = (z[0] - 5.0).sqrt(), &matrix![1.0]).unwrap();
    assert_error(
        StateSpace::new(start.clone(), root, map(1.0)).unwrap().filter(&[1.0, 1.0]),
        ErrorKind::Overflow,
        &["not finite", "step 1"],
    );
    let short = Linear::varying(&[matrix![1.0]; 2], &[matrix![1.0]]).unwrap();
    assert_error(
        StateSpace::new(start, map(1.0), short).unwrap().filter(&[0.0; 3]),
        ErrorKind::ShapeMismatch,
        &["step 2"],
    );
}

#[test]
fn a_far_outlier_is_an_ordinary_observation() {
    let model = LocalLevel::with(1.0, 1.0).unwrap();
    let track = model.smooth(&[0.0, 1e100]).unwrap();
    assert_relative_eq!(track.log_likelihood, -1e200 / 6.0, max_relative = 1e-12);
    assert_relative_eq!(track.means(), dmatrix![1e100 / 3.0; 2e100 / 3.0], max_relative = 1e-12);
}

#[test]
fn a_smoothed_state_that_overflows_is_an_error() {
    let fading =
        Linear::new(&matrix![0.9, 1e-320; 0.0, 1e-320], &matrix![1.0, 0.0; 0.0, 1.0]).unwrap();
    let first = NormalBelief::with(&vector![0.0, 0.0], &matrix![1.0, 0.0; 0.0, 1.0])
        .unwrap()
        .forgetting([1])
        .unwrap();
    let model =
        StateSpace::new(first, fading, Linear::new(&matrix![1.0, 0.0], &matrix![1.0]).unwrap())
            .unwrap();
    assert_error(model.smooth(&[1.0, 7.0, 0.0, 3.0]), ErrorKind::Overflow, &["step 0"]);
}

#[test]
fn the_error_for_sequences_passed_as_rows_suggests_join() {
    for rows in [vec![vec![1, 2, 3], vec![4, 5, 6]], vec![vec![1, 2, 3], vec![4]]] {
        assert_error(Hmm::of(Poisson, 2).fit(&rows), ErrorKind::ShapeMismatch, &["Series::join"]);
    }
}
