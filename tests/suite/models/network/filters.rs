use goal::network::{BeliefParameterization, RecurrentCell};
use goal::population::RectifiedCode;
use goal::prelude::*;

use super::{assert_gradient, uniform};
use crate::support::*;

pub fn build_short_options() -> NetworkOptions<'static> {
    NetworkOptions::new().max_iterations(2).steps_per_epoch(4)
}

/// Through two sequences with a missing step, from parameters that are all in use.
/// It returns how far the loss is from the mean negative log-likelihood.
fn check_gradient<C: RecurrentCell>(
    learner: NeuralFilter<C>,
    data: &DMatrix<f64>,
    jitter: f64,
) -> f64 {
    let filter = learner.fit_with(data, build_short_options()).unwrap().model;
    let coords = uniform(filter.parameters().coords().len(), 1, 0) * jitter
        + DVector::from_column_slice(filter.parameters().coords());
    let moved = |coords: &[f64]| {
        filter.with_parameters(&filter.parameters().manifold().cartesian(coords).unwrap()).unwrap()
    };
    let mut rows = data.rows(0, 9).into_owned();
    rows.row_mut(2).fill(f64::NAN);
    let series = Series::new(&rows.with_missing()).unwrap().split(&[6, 3]).unwrap();
    let (value, df) = moved(coords.as_slice()).backpropagate(&series).unwrap();
    assert_gradient(coords.as_slice(), df.coords(), |coords| {
        moved(coords).backpropagate(&series).unwrap().0
    });
    (value + moved(coords.as_slice()).log_likelihood(&series).unwrap() / 9.0).abs()
}

/// With an exactly rectified emission, the loss is the mean negative log-likelihood.
pub fn assert_gradients_match<C: RecurrentCell>(
    learner: NeuralFilter<C>,
    data: &DMatrix<f64>,
    jitter: f64,
) {
    assert!(check_gradient(learner, data, jitter) < 1e-11);
}

fn responses<S: BeliefParameterization>(
    code: &PopulationCode<S>,
    stimuli: &DMatrix<f64>,
) -> (RectifiedCode<S>, DMatrix<f64>) {
    (code.rectify(stimuli).unwrap(), code.respond(stimuli, &mut seeded(0)).unwrap())
}

fn place_cells() -> PopulationCode<Normal> {
    PopulationCode::gaussian(&(-7..=7).map(f64::from).collect::<Vec<_>>(), 2.0, 1.3).unwrap()
}

#[test]
fn recurrent_value_gradients_match_finite_differences() {
    let ring = PopulationCode::von_mises(&[0.0, 1.3, 2.5, 3.8, 5.0], 0.7, 1.0).unwrap();
    let (arm, counts) = responses(&ring.beside(&place_cells()).unwrap(), &uniform(60, 2, 0));
    check_gradient(NeuralFilter::direct(&arm.likelihood).hidden(&[3, 2]), &counts, 0.3);
    check_gradient(NeuralFilter::efmlp(&arm.likelihood).hidden(&[3]), &counts, 0.3);
    let classes =
        PopulationCode::categorical(&dmatrix![1.0, 0.2, 0.5; 0.1, 0.9, 0.4; 0.3, 0.3, 2.0])
            .unwrap();
    let (colours, counts) =
        responses(&classes, &DMatrix::from_fn(60, 1, |t, _| (t / 2 % 3) as f64));
    assert_gradients_match(NeuralFilter::direct(&colours.likelihood).hidden(&[3]), &counts, 0.3);
    for encoding in [Encoding::naive(&colours), Encoding::orthogonal(&colours)] {
        assert_gradients_match(
            NeuralFilter::rates(&colours, &encoding.unwrap()).unwrap().hidden(&[4]),
            &counts,
            0.05,
        );
    }
    let plane = Likelihood::linear(
        &Normal::with(0.0, 0.5).unwrap(),
        MultivariateNormal::new(2),
        &dmatrix![1.0, 0.3],
    )
    .unwrap();
    assert_gradients_match(NeuralFilter::direct(&plane).hidden(&[3]), &uniform(60, 1, 0), 0.3);
    let bits = uniform(60, 4, 0).map(|x| f64::from(x > 0.0));
    assert_gradients_match(NeuralFilter::temporal_rbm(4, 3), &bits, 0.5);
    assert_gradients_match(
        NeuralFilter::rnn_rbm(4, 3, 2).hidden(&[2]).gradient(Gradient::Exact),
        &bits,
        0.5,
    );
}

/// A wandering position in some `unit`, and the spikes of place cells.
fn sample_contrastive_posterior(steps: usize, seed: u64) -> (DVector<f64>, DMatrix<f64>) {
    let (walk, mut rng) = (Linear::new(&matrix![0.98], &matrix![0.02]).unwrap(), seeded(seed));
    let path = DVector::from_iterator(
        steps,
        walk.chain(0.0, &mut rng).unwrap().take(steps).map(|state| state.unwrap()[0]),
    );
    let counts = place_cells().respond(&path, &mut rng).unwrap();
    (path, counts)
}

/// The mean log-density of the path under the Kalman filter.
fn best_score(code: &RectifiedCode<Normal>, (path, counts): &(DVector<f64>, DMatrix<f64>)) -> f64 {
    let (mut belief, mut total) = (Normal::with(0.0, 0.5).unwrap(), 0.0);
    for step in 0..path.len() {
        let posterior = belief.observe(&code.likelihood, &counts.rows(step, 1)).unwrap().posterior;
        total += posterior.log_density(path[step]).unwrap();
        belief =
            Normal::with(0.98 * posterior.mean(), 0.9604 * posterior.variance() + 0.02).unwrap();
    }
    total / path.len() as f64
}

fn score<C: RecurrentCell<Belief = Normal>>(
    filter: &LearnedFilter<C>,
    path: &DVector<f64>,
    counts: &DMatrix<f64>,
) -> f64 {
    let track = filter.filter(counts).unwrap();
    assert_eq!(track.improper(), 0);
    track
        .beliefs()
        .zip(path)
        .map(|(belief, &x)| belief.unwrap().log_density(x).unwrap())
        .sum::<f64>()
        / path.len() as f64
}

#[test]
fn learned_filters_approach_the_kalman_filter_in_any_units() {
    let (training, later) =
        (sample_contrastive_posterior(20_000, 0).1, sample_contrastive_posterior(5000, 1));
    let code = place_cells().rectify(&[-1.0, 0.0, 1.0]).unwrap();
    let (best, options) = (best_score(&code, &later), || NetworkOptions::new().steps_per_epoch(40));
    for (unit, origin) in [(1.0, 0.0), (250.0, 4000.0), (1e-4, 0.0)] {
        let peaks: Vec<f64> = (-7..=7).map(|i| origin + unit * f64::from(i)).collect();
        let code = PopulationCode::gaussian(&peaks, 2.0 * unit * unit, 1.3)
            .unwrap()
            .rectify(&peaks[6..9])
            .unwrap();
        let filter =
            NeuralFilter::direct(&code.likelihood).fit_with(&training, options()).unwrap().model;
        let actual = score(&filter, &later.0.map(|x| origin + unit * x), &later.1) + unit.ln();
        assert!(actual > best - 0.015, "{actual} against {best}");
    }
    for learner in [
        NeuralFilter::efmlp(&code.likelihood),
        NeuralFilter::direct(&code.likelihood).gradient(Gradient::Contrastive).window(1),
    ] {
        let actual =
            score(&learner.fit_with(&training, options()).unwrap().model, &later.0, &later.1);
        assert!(actual > best - 0.06, "{actual} against {best}");
    }
    let rates =
        NeuralFilter::rates(&code, &Encoding::orthogonal(&code).unwrap()).unwrap().hidden(&[50]);
    let actual = score(
        &rates
            .fit_with(&training, NetworkOptions::new().rate(1e-3).steps_per_epoch(500))
            .unwrap()
            .model,
        &later.0,
        &later.1,
    );
    assert!(actual > best - 0.1, "{actual} against {best}");

    let beck = LearnedFilter::beck(&code, -1.0, 1.0, 0.02).unwrap();
    assert!(score(&beck, &later.0, &later.1) > best - 0.03);
    let (start, few) = (beck.parameters(), later.1.rows(0, 4));
    let loss = |coords: &[f64]| {
        -beck
            .with_parameters(&start.manifold().cartesian(coords).unwrap())
            .unwrap()
            .log_likelihood(&few)
            .unwrap()
            / 4.0
    };
    let direction = uniform(start.coords().len(), 1, 0) * 1e-4;
    let slope =
        DVector::from_column_slice(beck.backpropagate(&few).unwrap().1.coords()).dot(&direction);
    assert_gradient(&[0.0], &[slope], |step| {
        loss((DVector::from_column_slice(start.coords()) + &direction * step[0]).as_slice())
    });
}

#[test]
fn online_steps_match_the_batch_and_allocate_nothing() {
    let ((_, mut counts), code) =
        (sample_contrastive_posterior(200, 0), place_cells().rectify(&[-1.0, 0.0, 1.0]).unwrap());
    counts.rows_mut(20, 100).fill(0.0);
    let filter = NeuralFilter::direct(&code.likelihood)
        .fit_with(&counts, build_short_options())
        .unwrap()
        .model;
    let (track, mut online) = (filter.filter(&counts).unwrap(), filter.online().unwrap());
    for (step, belief) in track.beliefs().enumerate() {
        let allocations =
            allocation_counter::measure(|| assert!(online.step(counts.row(step)).is_ok()))
                .count_total;
        assert!(step < 3 || allocations == 0);
        assert_eq!(online.belief().distribution().unwrap(), belief.unwrap());
    }
    assert_close(&[online.log_likelihood()], &[track.log_likelihood.unwrap()], 1e-12);

    // The first step's evidence is the integral over its prediction.
    let mut online = filter.online().unwrap();
    let prior = online.belief().distribution().unwrap();
    assert_close(
        &[online.step(counts.row(0)).unwrap()],
        &[prior.observe(&code.likelihood, &counts.rows(0, 1)).unwrap().log_evidence],
        1e-4,
    );
}

/// A ball that crosses twelve pixels and back, with one pixel in fifty flipped.
fn simulate_bouncing_ball(steps: usize, seed: u64) -> DMatrix<f64> {
    let mut rng = seeded(seed);
    DMatrix::from_fn(steps, 12, |t, i| {
        let place = ((t + 7 * seed as usize) % 20).abs_diff(10);
        f64::from((place..place + 2).contains(&i) != rng.random_bool(0.02))
    })
}

#[test]
fn temporal_rbms_outperform_a_static_one_on_held_out_sequences() {
    let [training, later] = [0..20, 20..25].map(|seeds| {
        Series::join(&seeds.map(|seed| simulate_bouncing_ball(100, seed)).collect::<Vec<_>>())
            .unwrap()
    });
    let still =
        Rbm::of(12, 8).fit(&training).unwrap().model.estimate_log_likelihood(&later).unwrap().value;
    for learner in [NeuralFilter::temporal_rbm(12, 8), NeuralFilter::rnn_rbm(12, 4, 12)] {
        let actual = learner
            .fit_with(&training, NetworkOptions::new().steps_per_epoch(30))
            .unwrap()
            .model
            .log_likelihood(&later)
            .unwrap();
        assert!(actual > still + 500.0, "{actual} against {still}");
    }
    let large = NeuralFilter::temporal_rbm(12, 30)
        .fit_with(&training, build_short_options())
        .unwrap()
        .model;
    assert_eq!(
        large.filter(&later).map(|track| (track.log_likelihood, track.means().unwrap().shape())),
        Ok((None, (500, 30)))
    );
    assert_error(large.log_likelihood(&later), ErrorKind::Unsupported, &["16 hidden"]);
}

#[test]
fn bad_input_and_divergence_are_errors() {
    let ((_, counts), code) =
        (sample_contrastive_posterior(300, 0), place_cells().rectify(&[-1.0, 0.0, 1.0]).unwrap());
    let (learner, mut bad) = (NeuralFilter::direct(&code.likelihood), counts.clone());
    bad[(40, 2)] = -1.0;
    assert_error(learner.fit(&bad), ErrorKind::OutsideSupport, &["step 40, column 2"]);
    assert_error(learner.fit(&counts.columns(0, 3)), ErrorKind::ShapeMismatch, &["15 columns"]);
    assert_error(learner.clone().window(0).fit(&counts), ErrorKind::InvalidParameter, &["window"]);
    assert_error(
        learner.fit_with(&counts, build_short_options().rate(1e3)),
        ErrorKind::Overflow,
        &["diverged"],
    );
    let rates = NeuralFilter::rates(&code, &Encoding::orthogonal(&code).unwrap()).unwrap();
    assert_error(
        rates.fit_with(&counts, build_short_options().rate(1e3)),
        ErrorKind::Overflow,
        &["diverged"],
    );
    let silent =
        learner.fit_with(&DMatrix::<f64>::zeros(50, 15), build_short_options()).unwrap().model;
    assert_eq!(silent.filter(&counts).unwrap().improper(), 0);
    // Untrained, orthogonal rates predict a flat belief, which silence leaves improper.
    let young = &rates.fit_with(&counts, build_short_options()).unwrap().epochs[0];
    let zeros = vec![0.0; young.parameters().coords().len()];
    let flat =
        young.with_parameters(&young.parameters().manifold().cartesian(zeros).unwrap()).unwrap();
    let track = flat.filter(&[[0; 15]; 3]).unwrap();
    assert_eq!(track.improper(), track.beliefs().filter(Result::is_err).count());
    assert_eq!(track.log_likelihood.is_none(), flat.log_likelihood(&[[0; 15]; 3]).is_err());
    let other = PopulationCode::gaussian(&[0.0; 15].map(|_| seeded(0).random::<f64>()), 9.0, 1.0)
        .unwrap()
        .rectify(&[-1.0, 0.0, 1.0])
        .unwrap();
    assert_error(
        NeuralFilter::rates(&other, &Encoding::orthogonal(&code).unwrap()),
        ErrorKind::InvalidParameter,
        &["encoding"],
    );
}

#[test]
fn short_series_give_a_safe_filter() {
    let sense =
        Likelihood::linear(&Normal::with(0.0, 1.0).unwrap(), Normal, &dmatrix![1.0]).unwrap();
    let [decay, noise] = [[0.9, 0.3], [1.0, 1.0]]
        .map(|[slope, variance]| Linear::new(&matrix![slope], &matrix![variance]).unwrap());
    let truth =
        StateSpace::new(NormalBelief::with(&vector![0.0], &matrix![1.6]).unwrap(), decay, noise)
            .unwrap();
    let later = truth.sample(2000, &mut seeded(99)).unwrap();
    for (seed, steps) in (0..).zip([10, 20, 40, 60, 60, 60, 200]) {
        let filter = NeuralFilter::direct(&sense)
            .fit(&truth.sample(steps, &mut seeded(seed)).unwrap())
            .unwrap()
            .model;
        let gap = (truth.log_likelihood(&later).unwrap() - filter.log_likelihood(&later).unwrap())
            / 2000.0;
        assert!(gap < 0.5, "{steps} steps: {gap}");
    }
}

#[test]
fn a_turning_angle_is_as_easy_as_a_still_one() {
    let peaks: Vec<f64> = (0..12).map(|i| f64::from(30 * i).to_radians()).collect();
    let neurons = PopulationCode::von_mises(&peaks, 1.0, 0.5).unwrap();
    let [still, turning] = [0.0, 2.0].map(|drift| {
        let (steps, mut angle) = (uniform(3000, 1, 0), 0.0);
        let path = steps.map(|step| {
            angle += drift + 0.17 * step;
            angle
        });
        let counts = neurons.respond(&path, &mut seeded(0)).unwrap();
        let filter = NeuralFilter::direct(&neurons.rectify(&peaks).unwrap().likelihood)
            .fit(&counts)
            .unwrap()
            .model;
        filter
            .filter(&counts)
            .unwrap()
            .beliefs()
            .zip(&path)
            .map(|(belief, &x)| belief.unwrap().log_density(x).unwrap())
            .sum::<f64>()
            / 3000.0
    });
    assert!(turning > still - 0.15, "{turning} against {still}");
}

#[test]
fn a_rough_rectification_does_not_inflate_the_likelihood() {
    // All the neurons prefer two directions, so the sum of their tuning curves is far from a sinusoid.
    let code = PopulationCode::von_mises(&[0.0, 0.1, 0.2, 3.0, 3.1], 3.0, 0.4).unwrap();
    let angles: Vec<f64> = (0..600).map(|step| 0.05 * f64::from(step)).collect();
    let counts = code.respond(&angles, &mut seeded(0)).unwrap();
    let rectified = code.rectify(&angles).unwrap();
    let filter = NeuralFilter::direct(&rectified.likelihood)
        .fit_with(&counts, build_short_options())
        .unwrap()
        .model;

    let mut maxima = vec![f64::NEG_INFINITY; 600];
    for degrees in 0..360 {
        let logs =
            code.at(f64::from(degrees).to_radians()).unwrap().log_densities(&counts).unwrap();
        maxima.iter_mut().zip(logs).for_each(|(maximum, log)| *maximum = maximum.max(log));
    }
    let (observed, upper_bound) =
        (filter.log_likelihood(&counts).unwrap(), maxima.iter().sum::<f64>());
    let uncorrected = -600.0 * filter.backpropagate(&counts).unwrap().0;
    assert!(
        observed < upper_bound && upper_bound < uncorrected,
        "{observed} {upper_bound} {uncorrected}"
    );
}
