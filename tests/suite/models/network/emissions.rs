//! Learned emissions, and the control inputs of learned filters.

use goal::network::{BeliefParameterization, EmissionCell, EmissionColumn, RecurrentCell};
use goal::prelude::*;

use super::filters::{assert_gradients_match, build_short_options};
use super::{assert_gradient, create_colour_rates, create_colour_transition, uniform};
use crate::support::*;

fn create_learner<N: EmissionColumn<S>, S: BeliefParameterization>(
    column: N,
    column_count: usize,
    state: S,
) -> NeuralFilter<EmissionCell<N, S>> {
    NeuralFilter::new(Replicated::new(column, column_count), state).unwrap()
}

/// A filter after a few steps of training, with every parameter perturbed by at most `jitter`.
fn create_perturbed_filter<C: RecurrentCell>(
    learner: NeuralFilter<C>,
    data: &impl Observations,
    jitter: f64,
) -> LearnedFilter<C> {
    let filter = learner.hidden(&[3]).fit_with(data, build_short_options()).unwrap().model;
    let coords = uniform(filter.parameters().coords().len(), 1, 1) * jitter
        + DVector::from_column_slice(filter.parameters().coords());
    replace_parameters(&filter, coords.as_slice())
}

fn replace_parameters<C: RecurrentCell>(
    filter: &LearnedFilter<C>,
    coords: &[f64],
) -> LearnedFilter<C> {
    filter.with_parameters(&filter.parameters().manifold().cartesian(coords).unwrap()).unwrap()
}

fn sample_path(
    dynamics: &impl ConditionalSampler,
    step_count: usize,
    rng: &mut impl Rng,
) -> Vec<f64> {
    dynamics.chain(0.0, rng).unwrap().take(step_count).map(|state| state.unwrap()[0]).collect()
}

fn sample_small_counts() -> DMatrix<f64> {
    uniform(60, 3, 0).map(|x| (2.0 * x + 1.5).floor().max(0.0))
}

#[test]
fn emission_gradients_match_finite_differences() {
    let (counts, values) = (sample_small_counts(), uniform(60, 3, 0).add_scalar(2.0) * 5.0);
    let (plane, arm) = (MultivariateNormal::new(2), Pair(VonMises, Normal));
    assert_gradients_match(create_learner(Poisson, 3, Normal).hidden(&[3]), &counts, 0.3);
    assert_gradients_match(
        create_learner(Poisson, 3, Categorical::new(3)).hidden(&[3]),
        &counts,
        0.3,
    );
    assert_gradients_match(create_learner(Poisson, 3, arm).hidden(&[3]), &counts, 0.3);
    assert_gradients_match(create_learner(Poisson, 3, plane).hidden(&[3]), &counts, 0.3);
    assert_gradients_match(create_learner(Normal, 3, plane).hidden(&[3]), &values, 0.3);
    assert_gradients_match(
        create_learner(Normal, 3, Categorical::new(2)).hidden(&[3]),
        &values,
        0.3,
    );
    let bits = counts.map(|count| f64::from(count > 1.0));
    assert_gradients_match(
        create_learner(Bernoulli, 3, Categorical::new(2)).hidden(&[3]),
        &bits,
        0.3,
    );
}

#[test]
fn the_gradient_is_right_where_a_posterior_would_be_improper() {
    let counts = sample_small_counts();
    let filter = create_perturbed_filter(create_learner(Poisson, 3, Normal), &counts, 0.1);
    // With three narrow tuning curves at the origin, silence takes more precision than the prediction has.
    let mut coords = filter.parameters().coords().to_vec();
    let network_size = coords.len() - 9;
    coords[network_size..].copy_from_slice(&[3.0, 0.1, -3.0].repeat(3));
    let (filter, rows) =
        (replace_parameters(&filter, &coords), [[0, 0, 0], [30, 20, 25], [0, 1, 0]]);
    let mut online = filter.online().unwrap();
    let prediction = online.belief().distribution().unwrap();
    online.step(rows[0]).unwrap();
    assert_eq!(online.belief().distribution().unwrap(), prediction);
    assert_gradient(&coords, filter.backpropagate(&rows).unwrap().1.coords(), |coords| {
        -replace_parameters(&filter, coords).log_likelihood(&rows).unwrap() / 3.0
    });
}

/// The first step's evidence under `filter`, and by a sum over the `states`, each of which has this `weight`: the
/// variational bound, and the log-density.
fn integrate_first_step<N: EmissionColumn<S>, S: BeliefParameterization>(
    filter: &LearnedFilter<EmissionCell<N, S>>,
    x: &[f64],
    states: impl Iterator<Item = f64>,
    weight: f64,
) -> [f64; 3] {
    let (mut online, emission) = (filter.online().unwrap(), filter.emission().unwrap());
    let prediction = online.belief().distribution().unwrap();
    let evidence = online.step(x).unwrap();
    let (posterior, mut bound, mut density) = (online.belief().distribution().unwrap(), 0.0, 0.0);
    for z in states {
        let joint =
            prediction.log_density(z).unwrap() + emission.at(z).unwrap().log_density(x).unwrap();
        let log_posterior = posterior.log_density(z).unwrap();
        bound += weight * log_posterior.exp() * (joint - log_posterior);
        density += weight * joint.exp();
    }
    [evidence, bound, density.ln()]
}

#[test]
fn the_evidence_matches_quadrature_and_enumeration() {
    let (counts, values) = (sample_small_counts(), uniform(60, 3, 0).add_scalar(2.0) * 5.0);
    let line = || (-1500..=1500).map(|i| 0.01 * f64::from(i));
    let filter = create_perturbed_filter(create_learner(Poisson, 3, Normal), &counts, 0.4);
    let [evidence, bound, exact] = integrate_first_step(&filter, &[2.0, 0.0, 1.0], line(), 0.01);
    assert_close(&[evidence], &[bound], 1e-9);
    assert!(bound < exact, "{bound} against {exact}");

    let filter =
        create_perturbed_filter(create_learner(Poisson, 3, Categorical::new(3)), &counts, 0.4);
    let [evidence, bound, exact] =
        integrate_first_step(&filter, &[2.0, 0.0, 1.0], (0..3).map(f64::from), 1.0);
    assert_close(&[evidence, bound], &[exact; 2], 1e-10);

    let (filter, x) = (
        create_perturbed_filter(create_learner(Normal, 3, Normal), &values, 0.4),
        [9.0, 12.0, 7.0],
    );
    let [evidence, bound, exact] = integrate_first_step(&filter, &x, line(), 0.01);
    assert_close(&[evidence, bound], &[exact; 2], 1e-9);
    // The rectification of the exported emission is in the units of the data too.
    let mut online = filter.online().unwrap();
    let update =
        online.belief().distribution().unwrap().observe(&filter.emission().unwrap(), &[x]).unwrap();
    online.step(x).unwrap();
    assert_close(update.posterior.coords(), online.belief().distribution().unwrap().coords(), 1e-9);
    assert_close(&[update.log_evidence], &[exact], 1e-9);
}

/// The held-out log-likelihood per step with a learned emission, less that with the true one.
fn measure_emission_gap<S: BeliefParameterization>(
    (neurons, stimuli): (&PopulationCode<S>, &[f64]),
    dynamics: &impl ConditionalSampler,
    step_count: usize,
    options: impl Fn() -> NetworkOptions<'static>,
    seed: u64,
) -> f64 {
    let mut rng = seeded(seed);
    let [training, held_out] = [step_count, 10_000]
        .map(|count| neurons.respond(&sample_path(dynamics, count, &mut rng), &mut rng).unwrap());
    let given = NeuralFilter::direct(&neurons.rectify(stimuli).unwrap().likelihood);
    let learned = create_learner(Poisson, neurons.neurons(), neurons.stimulus().clone());
    let given = given.fit_with(&training, options().seed(seed)).unwrap().model;
    let learned = learned.fit_with(&training, options().seed(seed)).unwrap().model;
    (learned.log_likelihood(&held_out).unwrap() - given.log_likelihood(&held_out).unwrap())
        / 10_000.0
}

fn assert_emissions_are_learned(
    step_count: usize,
    options: fn() -> NetworkOptions<'static>,
    seed: u64,
) {
    let peaks: Vec<f64> = (0..10).map(|i| 14.0 * f64::from(i) / 9.0 - 7.0).collect();
    let place_cells = PopulationCode::gaussian(&peaks, 2.0, 2.0).unwrap();
    let walk = Linear::new(&matrix![0.98], &matrix![0.02]).unwrap();
    let colour_cells = PopulationCode::categorical(&create_colour_rates()).unwrap();
    let chain = MarkovChain::new(&create_colour_transition()).unwrap();
    let gaps = [
        measure_emission_gap((&place_cells, &[-1.0, 0.0, 1.0]), &walk, step_count, options, seed),
        measure_emission_gap((&colour_cells, &[0.0, 1.0, 2.0]), &chain, step_count, options, seed),
    ];
    assert!(gaps.iter().all(|gap| gap.abs() < 0.02), "seed {seed}: {gaps:?}");
}

#[test]
fn a_learned_emission_predicts_as_well_as_the_true_one() {
    assert_emissions_are_learned(20_000, || NetworkOptions::new().steps_per_epoch(40), 0);
}

#[test]
#[ignore = "trains 12 filters with the default options"]
fn slow_learned_emissions_predict_as_well_as_the_true_ones_by_default() {
    (1..4).for_each(|seed| assert_emissions_are_learned(20_000, NetworkOptions::new, seed));
}

/// `step_count` steps of a state that an input drives, seen in two columns, and the Kalman filter's log-likelihood.
fn sample_controlled_series(
    step_count: usize,
    [unit, origin]: [f64; 2],
    seed: u64,
) -> (Series, f64) {
    let (mut rng, inputs, mut state) = (seeded(seed), uniform(step_count, 1, seed + 100), 0.0);
    let rows: Vec<[f64; 2]> = (0..step_count)
        .map(|t| {
            state = 0.8 * state + inputs[t] + 0.3 * sample_standard_normal(&mut rng);
            [state, -0.5 * state].map(|mean| mean + 0.5 * sample_standard_normal(&mut rng))
        })
        .collect();
    let dynamics =
        Linear::new(&matrix![0.8], &matrix![0.09]).unwrap().with_control(&matrix![1.0]).unwrap();
    let sensor = Linear::new(&matrix![1.0; -0.5], &matrix![0.25, 0.0; 0.0, 0.25]).unwrap();
    let prior = NormalBelief::with(&vector![0.0], &matrix![1.2]).unwrap();
    let series = Series::new(&rows).unwrap().with_inputs(&inputs).unwrap();
    let exact = StateSpace::new(prior, dynamics, sensor).unwrap().log_likelihood(&series).unwrap();
    let rows: Vec<_> = rows.iter().map(|row| row.map(|x| origin + unit * x)).collect();
    let series =
        Series::new(&rows).unwrap().with_inputs(&inputs.map(|u| origin + unit * u)).unwrap();
    (series, exact - 2.0 * step_count as f64 * unit.ln())
}

#[test]
fn filters_with_inputs_approach_the_kalman_filter_in_any_units() {
    let options = || NetworkOptions::new().steps_per_epoch(40);
    for units in [[1.0, 0.0], [1e-4, 3.0], [250.0, 4000.0]] {
        let (training, (held_out, exact)) = (
            sample_controlled_series(10_000, units, 0).0,
            sample_controlled_series(3000, units, 1),
        );
        let filter =
            create_learner(Normal, 2, Normal).fit_with(&training, options()).unwrap().model;
        let gap = (exact - filter.log_likelihood(&held_out).unwrap()) / 3000.0;
        assert!(gap.abs() < 0.02, "{units:?}: {gap}");
    }
}

#[test]
fn inputs_reach_the_gradient_and_the_online_filter() {
    let (values, inputs) = (uniform(9, 1, 0), uniform(9, 2, 1));
    let series = Series::new(&values).unwrap().with_inputs(&inputs).unwrap();
    let sequences = series.clone().split(&[6, 3]).unwrap();
    let emission =
        Likelihood::linear(&Normal::with(0.0, 0.5).unwrap(), Normal, &dmatrix![1.0]).unwrap();
    for learner in [NeuralFilter::direct(&emission), NeuralFilter::efmlp(&emission)] {
        let filter = create_perturbed_filter(learner, &sequences, 0.3);
        assert_gradient(
            filter.parameters().coords(),
            filter.backpropagate(&sequences).unwrap().1.coords(),
            |coords| -replace_parameters(&filter, coords).log_likelihood(&sequences).unwrap() / 9.0,
        );
        let mut online = filter.online().unwrap();
        for step in 0..9 {
            online.set_input(inputs.row(step)).unwrap();
            online.step(values[step]).unwrap();
        }
        assert_close(&[online.log_likelihood()], &[filter.log_likelihood(&series).unwrap()], 1e-12);
        assert_error(filter.filter(&values), ErrorKind::ShapeMismatch, &["control inputs"]);
        assert_error(filter.backpropagate(&values), ErrorKind::ShapeMismatch, &["control inputs"]);
    }
}

#[test]
fn bad_input_to_a_learned_emission_is_an_error() {
    let (learner, mut counts) = (create_learner(Poisson, 3, Normal), sample_small_counts());
    let contrastive = learner.clone().gradient(Gradient::Contrastive);
    assert_error(contrastive.fit(&counts), ErrorKind::Unsupported, &["contrastive"]);
    assert_error(learner.fit(&counts.columns(0, 2)), ErrorKind::ShapeMismatch, &["3 columns"]);
    let inputs = uniform(60, 1, 0) * 1e300;
    let series = Series::new(&counts).unwrap().with_inputs(&inputs).unwrap();
    assert_error(learner.fit(&series), ErrorKind::Overflow, &["input 0"]);
    counts.column_mut(1).fill(4.0);
    assert_error(
        create_learner(Normal, 3, Normal).fit(&counts),
        ErrorKind::DegenerateData,
        &["column 1"],
    );
    counts[(40, 2)] = 0.5;
    assert_error(learner.fit(&counts), ErrorKind::OutsideSupport, &["step 40, column 2"]);
    assert_error(
        NeuralFilter::new(Replicated::new(Poisson, 0), Normal),
        ErrorKind::InvalidParameter,
        &[],
    );
    assert_error(
        NeuralFilter::new(Replicated::new(Poisson, 3), Categorical::new(1 << 20)),
        ErrorKind::InvalidParameter,
        &["statistics"],
    );
    for row_count in [1, 2, 50] {
        let filter = learner
            .fit_with(&DMatrix::<f64>::zeros(row_count, 3), build_short_options())
            .unwrap()
            .model;
        assert!(filter.log_likelihood(&sample_small_counts()).unwrap().is_finite());
    }
}
