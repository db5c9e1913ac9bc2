//! Beck's circuit, and learned filters of spike times.

use std::f64::consts::TAU;

use goal::network::{BeliefParameterization, ContinuousFilter};
use goal::population::RectifiedCode;
use goal::prelude::nalgebra::{Matrix2, Matrix3, Vector2};
use goal::prelude::*;

use super::filters::build_short_options;
use super::{assert_gradient, create_colour_rates, create_colour_transition, uniform};
use crate::support::*;

type Plane = MultivariateNormal<Const<2>>;

/// The covariance of each tuning curve.
const TUNING: Matrix2<f64> = matrix![1.5, 0.4; 0.4, 1.2];

/// The peaks of the tuning curves, on a grid so wide and fine that the curves have a constant sum.
fn list_peaks() -> Vec<Vector2<f64>> {
    (0..625).map(|i| vector![f64::from(i / 25 - 12), f64::from(i % 25 - 12)]).collect()
}

fn create_plane_code(gain: f64) -> RectifiedCode<Plane> {
    let (peaks, family) = (list_peaks(), MultivariateNormal::new(Const::<2>));
    let rows = peaks.iter().flat_map(|peak| {
        let curve = Plane::with(peak, &TUNING).unwrap().to::<Natural>().unwrap();
        [&[gain.ln() - 0.5 * peak.dot(&(TUNING.try_inverse().unwrap() * peak))], curve.coords()]
            .concat()
    });
    let code =
        PopulationCode::new(family, Poisson, &DMatrix::from_row_iterator(625, 6, rows)).unwrap();
    let flat = Rectification { rho: vec![0.0; 5], constant: code.rates([0.0, 0.0]).unwrap().sum() };
    code.rectify_as(&flat, &[[0.0, 0.0]]).unwrap()
}

fn create_oscillator() -> (ContinuousLinear<Const<2>>, Point<Standard, Plane>) {
    let dynamics =
        ContinuousLinear::new(&matrix![-0.3, 1.0; -2.0, -0.5], &matrix![0.4, 0.1; 0.1, 0.7]);
    let prior = Plane::with(&vector![0.5, -0.3], &matrix![0.8, 0.2; 0.2, 0.6]).unwrap();
    (dynamics.unwrap().with_offset(&vector![0.3, -0.2]).unwrap(), prior)
}

/// Eight spikes, at multiples of 0.25, of neurons whose peaks are near the origin.
fn list_spikes() -> Vec<(f64, usize)> {
    (1..).map(|i| 0.25 * f64::from(i)).zip([312, 338, 313, 287, 286, 311, 336, 312]).collect()
}

/// The Kalman filter's belief after each spike, which is a measurement at its neuron's peak, and the log-density.
fn run_kalman_filter() -> (Vec<Vec<f64>>, f64) {
    let (dynamics, prior) = create_oscillator();
    let (initial, sensor) = (
        NormalBelief::with(&prior.mean(), &prior.covariance()).unwrap(),
        Linear::new(&Matrix2::identity(), &TUNING).unwrap(),
    );
    let mut filter =
        StateSpace::new(initial, dynamics.discretize(0.25).unwrap(), sensor).unwrap().online();
    filter.skip().unwrap();
    let beliefs = list_spikes().into_iter().map(|(_, neuron)| {
        filter.step(list_peaks()[neuron]).unwrap();
        [filter.belief().mean().as_slice(), filter.belief().covariance().as_slice()].concat()
    });
    (beliefs.collect(), filter.log_likelihood())
}

fn list_moments(belief: goal::Result<Point<Standard, Plane>>) -> Vec<f64> {
    belief
        .map(|belief| [belief.mean().as_slice(), belief.covariance().as_slice()].concat())
        .unwrap()
}

#[test]
fn becks_circuit_in_continuous_time_is_the_kalman_filter() {
    let ((dynamics, prior), spikes, (expected, log_density)) =
        (create_oscillator(), list_spikes(), run_kalman_filter());
    let circuit = ContinuousFilter::beck(&create_plane_code(1.0), &dynamics, &prior).unwrap();
    let times: Vec<f64> = (0..=8).map(|i| 0.25 * f64::from(i)).collect();
    let track = circuit.filter(&spikes, &times).unwrap();
    assert_close(
        &track.beliefs().skip(1).flat_map(list_moments).collect::<Vec<_>>(),
        &expected.concat(),
        1e-5,
    );
    // The spikes are a Poisson process whose rate is the integral of one tuning curve, marked by the peaks.
    let rate = TAU * TUNING.determinant().sqrt();
    let expected_log_likelihood = log_density + 8.0 * rate.ln() - 2.0 * rate;
    assert_close(
        &[circuit.log_likelihood(&spikes, 0.0, 2.0).unwrap()],
        &[expected_log_likelihood],
        1e-6,
    );

    let mut online = circuit.online(0.0).unwrap();
    for &(time, neuron) in &spikes {
        online.step(time, neuron).unwrap();
    }
    assert_error(online.step(1.0, 0), ErrorKind::InvalidParameter, &["previous"]);
    assert_close(&[online.log_likelihood()], &[expected_log_likelihood], 1e-6);
    online.advance_to(60.0).unwrap();
    let stationary = dynamics.stationary().unwrap();
    assert_close(
        &list_moments(online.belief()),
        &[stationary.mean().as_slice(), stationary.covariance().as_slice()].concat(),
        1e-5,
    );
}

#[test]
fn becks_circuit_in_discrete_time_converges_to_the_kalman_filter() {
    let ((dynamics, prior), expected) = (create_oscillator(), run_kalman_filter().0.concat());
    let [coarse, fine] = [25, 250].map(|steps_per_spike: usize| {
        let (step, mut counts) =
            (0.25 / steps_per_spike as f64, DMatrix::<f64>::zeros(8 * steps_per_spike, 625));
        (1..)
            .zip(list_spikes())
            .for_each(|(i, (_, neuron))| counts[(i * steps_per_spike - 1, neuron)] = 1.0);
        let circuit =
            LearnedFilter::multivariate_beck(&create_plane_code(step), &dynamics, &prior, step);
        let track = circuit.unwrap().filter(&counts).unwrap();
        let actual = track
            .beliefs()
            .skip(steps_per_spike - 1)
            .step_by(steps_per_spike)
            .flat_map(list_moments);
        actual
            .zip(&expected)
            .map(|(actual, expected)| (actual - expected).abs())
            .fold(0.0, f64::max)
    });
    // The error of Euler's method is proportional to the step.
    assert!(fine < 2e-3 && (9.0..11.0).contains(&(coarse / fine)), "{coarse} and {fine}");
}

#[test]
fn silence_is_evidence_in_becks_circuit() {
    // The rates sum to about `ρ·s(x) + ρ₀`, so a still state's natural parameters fall by `ρ` per unit of time.
    let code = PopulationCode::gaussian(&[-3.0, 2.0], 1.0, 4.0)
        .unwrap()
        .rectify(&[-1.0, 0.0, 1.0])
        .unwrap();
    let (still, prior) = (
        ContinuousLinear::new(&matrix![0.0], &matrix![0.0]).unwrap(),
        Normal::with(0.0, 1.0).unwrap(),
    );
    let track = ContinuousFilter::beck(&code, &still, &prior)
        .unwrap()
        .filter(&[(0.3, 1)], &[0.0, 1.0])
        .unwrap();
    let expected = prior.observe(&code.likelihood, &[[0, 1]]).unwrap().posterior;
    assert_close(track.beliefs().last().unwrap().unwrap().coords(), expected.coords(), 1e-9);
}

/// Checks the gradient of the training loss, and returns its relative difference from the negative log-likelihood.
fn check_spike_gradient<S: BeliefParameterization>(code: &RectifiedCode<S>) -> f64 {
    let (mut rng, neuron_count) = (seeded(0), code.likelihood.observable().copies());
    let spikes: Vec<_> = (1..60)
        .map(|i| {
            (0.5 * f64::from(i) + rng.random_range(0.0..0.5), rng.random_range(0..neuron_count))
        })
        .collect();
    let learner = NeuralFilter::continuous(code).hidden(&[3]);
    let filter = learner.fit_with(&spikes, 0.0, 30.0, build_short_options()).unwrap().model;
    let coords = uniform(filter.parameters().coords().len(), 1, 0) * 0.3
        + DVector::from_column_slice(filter.parameters().coords());
    let replace_parameters = |coords: &[f64]| {
        filter.with_parameters(&filter.parameters().manifold().cartesian(coords).unwrap()).unwrap()
    };
    let (loss, differential) =
        replace_parameters(coords.as_slice()).backpropagate(&spikes[..5], 0.0, 3.0).unwrap();
    assert_gradient(coords.as_slice(), differential.coords(), |coords| {
        replace_parameters(coords).backpropagate(&spikes[..5], 0.0, 3.0).unwrap().0
    });
    (1.0 + replace_parameters(coords.as_slice()).log_likelihood(&spikes[..5], 0.0, 3.0).unwrap()
        / loss)
        .abs()
}

#[test]
fn spike_gradients_match_finite_differences() {
    // With an exact rectification, only the Euler steps separate the loss from the likelihood.
    let classes =
        PopulationCode::categorical(&dmatrix![1.0, 0.2, 0.5; 0.1, 0.9, 0.4; 0.3, 0.3, 2.0])
            .unwrap();
    assert!(check_spike_gradient(&classes.rectify(&[0, 1, 2]).unwrap()) < 0.01);
    let switch = PopulationCode::new(Bernoulli, Poisson, &dmatrix![0.0, 1.0; 0.5, -1.5]).unwrap();
    assert!(check_spike_gradient(&switch.rectify(&[0, 1]).unwrap()) < 0.01);
    let ring = PopulationCode::von_mises(&[0.0, 1.3, 2.5, 3.8, 5.0], 0.7, 0.2).unwrap();
    let line =
        PopulationCode::gaussian(&(-5..=5).map(f64::from).collect::<Vec<_>>(), 2.0, 0.3).unwrap();
    check_spike_gradient(&ring.beside(&line).unwrap().rectify(&uniform(60, 2, 0)).unwrap());
}

/// The share of the exact filter's gain in held-out log-likelihood over constant rates that a learned filter recovers.
fn measure_colour_gain(unit: f64, duration: f64, options: NetworkOptions<'_>, seed: u64) -> f64 {
    let (rates, mut rng) = (create_colour_rates() / unit, seeded(seed));
    let chain =
        ContinuousChain::new(&((create_colour_transition() - Matrix3::identity()) / unit)).unwrap();
    let exact = SpikeModel::new(chain.stationary().unwrap(), chain, &rates.transpose()).unwrap();
    let (training_end, end) = (duration * unit, 10_000.0 * unit);
    let [training, held_out] =
        [training_end, end].map(|end| exact.sample(end, &mut rng).unwrap().spikes);
    let code = PopulationCode::categorical(&rates).unwrap().rectify(&[0, 1, 2]).unwrap();
    let filter = NeuralFilter::continuous(&code)
        .fit_with(&training, 0.0, training_end, options.seed(seed))
        .unwrap()
        .model;
    let mean_rates = rates * DVector::from_vec(exact.initial().probabilities());
    let constant =
        held_out.iter().map(|spike| mean_rates[spike.1].ln()).sum::<f64>() - mean_rates.sum() * end;
    (filter.log_likelihood(&held_out, 0.0, end).unwrap() - constant)
        / (exact.log_likelihood(&held_out, 0.0, end).unwrap() - constant)
}

#[test]
fn a_learned_filter_of_spike_times_approaches_the_exact_one() {
    let gain = measure_colour_gain(1e-3, 30_000.0, NetworkOptions::new().steps_per_epoch(100), 0);
    assert!((0.95..1.02).contains(&gain), "{gain}");
}

#[test]
#[ignore = "trains three filters with the default options"]
fn slow_filters_of_spike_times_approach_the_exact_one_in_any_units() {
    for (seed, unit) in (1..).zip([1.0, 1e-6, 1e6]) {
        let gain = measure_colour_gain(unit, 50_000.0, NetworkOptions::new(), seed);
        assert!((0.95..1.02).contains(&gain), "unit {unit}: {gain}");
    }
}

#[test]
fn bad_spikes_and_dynamics_are_errors() {
    let code = PopulationCode::categorical(&dmatrix![9.0, 1.0; 1e-12, 6.0])
        .unwrap()
        .rectify(&[0, 1])
        .unwrap();
    let (learner, spikes) =
        (NeuralFilter::continuous(&code), [(0.1, 0), (0.4, 1), (0.4, 1), (0.7, 0)]);
    assert_error(learner.fit(&[], 0.0, 1.0), ErrorKind::InvalidParameter, &["number of spikes"]);
    assert_error(
        learner.fit(&[(0.0, 0)], 0.0, 0.0),
        ErrorKind::InvalidParameter,
        &["must increase"],
    );
    assert_error(
        learner.fit(&spikes, 0.0, 0.5),
        ErrorKind::InvalidParameter,
        &["row 3", "last time"],
    );
    assert_error(
        learner.fit(&[(0.4, 0), (0.1, 0)], 0.0, 1.0),
        ErrorKind::InvalidParameter,
        &["row 1"],
    );
    assert_error(
        learner.fit(&[(0.1, 0), (0.4, 2)], 0.0, 1.0),
        ErrorKind::OutsideSupport,
        &["row 1", "neuron 2"],
    );
    let filter = learner.fit_with(&spikes, 0.0, 1.0, build_short_options()).unwrap().model;
    // The second neuron all but rules out the first state, which must return in the silence.
    assert!(filter.log_likelihood(&spikes, 0.0, 1.0).unwrap() > -20.0);
    assert_error(
        filter.backpropagate(&spikes, 0.0, 1e12),
        ErrorKind::InvalidParameter,
        &["number of steps"],
    );
    assert_error(
        filter.log_likelihood(&spikes, 0.0, 1e12),
        ErrorKind::Unsupported,
        &["silent interval"],
    );

    let ((_, prior), plane) = (create_oscillator(), create_plane_code(1.0));
    let line = ContinuousLinear::new(&matrix![-1.0], &matrix![1.0]).unwrap();
    assert_error(
        ContinuousFilter::beck(&plane, &line, &prior),
        ErrorKind::ShapeMismatch,
        &["drift"],
    );
    let oscillator = create_oscillator().0;
    assert_error(
        LearnedFilter::multivariate_beck(&plane, &oscillator, &prior, 0.0),
        ErrorKind::InvalidParameter,
        &["step"],
    );
    let circuit = ContinuousFilter::beck(&plane, &oscillator, &prior).unwrap();
    assert_error(circuit.backpropagate(&[], 0.0, 1.0), ErrorKind::Unsupported, &["Beck"]);
}
