//! The progress callback in decoders, networks, Gibbs training and `minimize`.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::time::Duration;

use goal::ErrorKind;
use goal::optimize::{Options, Progress};
use goal::prelude::*;

use crate::support::*;

/// So many steps that a test ends only if it is cancelled within an epoch.
const MANY_STEPS: usize = 1 << 24;

type Log = RefCell<Vec<Progress>>;

fn record_into(log: &Log) -> impl FnMut(&Progress) -> ControlFlow<()> {
    |progress| {
        log.borrow_mut().push(*progress);
        ControlFlow::Continue(())
    }
}

fn cancel_if(condition: bool) -> ControlFlow<()> {
    if condition { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
}

/// Sleeps for longer than the heartbeat interval, so that the next poll calls the callback.
fn wait_until_heartbeat_is_due() {
    std::thread::sleep(Duration::from_millis(250));
}

/// Options whose callback cancels at the first poll.
fn cancel_at_first_poll<'a, M>(options: Options<'a, M>) -> Options<'a, M> {
    let options = options.on_progress(|progress| cancel_if(progress.iteration == 0));
    wait_until_heartbeat_is_due();
    options
}

fn simulate_recording(row_count: usize) -> (Grid, Vec<f64>, DMatrix<f64>) {
    let path: Vec<f64> = (0..row_count).map(|t| (t as f64 / 20.0).sin()).collect();
    let peaks: Vec<f64> = (-6..=6).map(|i| f64::from(i) / 6.0).collect();
    let neurons = PopulationCode::gaussian(&peaks, 0.1, 3.0).unwrap();
    let counts = neurons.respond(&path, &mut seeded(0)).unwrap();
    (Grid::line(-1.0, 1.0, 16).unwrap(), path, counts)
}

fn create_bits() -> Vec<[u8; 4]> {
    [[1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, 0]].repeat(20)
}

#[test]
fn a_callback_does_not_change_a_decoder_or_a_tracker() {
    let ((grid, path, counts), log) = (simulate_recording(400), Log::default());
    let options = DecodeOptions::new().on_progress(record_into(&log));
    let check_log = |has_objective: bool| {
        let reports = log.take();
        assert_eq!((reports[0].iteration, reports[0].objective), (0, None));
        assert!(reports.is_sorted_by_key(|progress| progress.iteration));
        assert!(reports.is_sorted_by_key(|progress| progress.objective));
        let last = reports.last().unwrap();
        assert!(last.iteration > 0 && last.objective.is_some() == has_objective, "{last}");
    };

    let decoder = Decoder::fit_with(&grid, &path, &counts, options.clone()).unwrap();
    assert_eq!(decoder, Decoder::fit(&grid, &path, &counts).unwrap());
    check_log(true);

    let [actual, expected] = [options.clone(), DecodeOptions::new()].map(|options| {
        Decoder::cross_validate(&grid, &path, &counts, 3, options).unwrap().probabilities()
    });
    assert_eq!(actual, expected);
    check_log(false);

    let [actual, expected] = [options, DecodeOptions::new()].map(|options| {
        let tracker = Tracker::fit_with(&grid, &path, &counts, options).unwrap();
        tracker.filter(&counts).unwrap().probabilities()
    });
    assert_eq!(actual, expected);
    check_log(true);
}

#[test]
fn cancelling_before_any_candidate_is_a_typed_error() {
    let ((grid, path, counts), call_count) = (simulate_recording(100), Cell::new(0));
    let create_options = || {
        DecodeOptions::new().on_progress(|_| {
            call_count.update(|count| count + 1);
            ControlFlow::Break(())
        })
    };
    for result in [
        Decoder::fit_with(&grid, &path, &counts, create_options()).map(drop),
        Decoder::cross_validate(&grid, &path, &counts, 3, create_options()).map(drop),
        Tracker::fit_with(&grid, &path, &counts, create_options()).map(drop),
    ] {
        assert_error(result, ErrorKind::Cancelled, &["cancelled"]);
    }
    assert_eq!(call_count.get(), 3);
}

/// The assertions hold for any number of candidates that complete before the cancellation arrives.
#[test]
fn cancelling_after_a_candidate_returns_a_usable_model() {
    let (grid, path, counts) = simulate_recording(4000);
    let create_options =
        || DecodeOptions::new().on_progress(|progress| cancel_if(progress.iteration > 0));
    let decoder = Decoder::fit_with(&grid, &path, &counts, create_options()).unwrap();
    let tracker = Tracker::fit_with(&grid, &path, &counts, create_options()).unwrap();
    for posteriors in [decoder.decode(&counts), tracker.filter(&counts)] {
        let assessment = posteriors.unwrap().assess(&path).unwrap();
        assert!(assessment.median_error < 0.15, "{assessment}");
    }
}

#[test]
fn a_decoder_with_a_callback_rejects_bad_input() {
    let ((grid, path, mut counts), log) = (simulate_recording(100), Log::default());
    counts[(7, 2)] = -1.0;
    let options = DecodeOptions::new().on_progress(record_into(&log));
    let result = Decoder::fit_with(&grid, &path, &counts, options);
    assert_error(result, ErrorKind::OutsideSupport, &["row 7"]);
}

#[test]
fn a_callback_does_not_change_a_network_or_a_learned_filter() {
    let ((_, path, counts), log) = (simulate_recording(200), Log::default());
    let create_options = || NetworkOptions::new().max_iterations(2).steps_per_epoch(5);
    let create_pair = || [create_options().on_progress(record_into(&log)), create_options()];

    let network = Network::of(Features(13), &[8], Normal);
    let [actual, expected] =
        create_pair().map(|options| network.fit_with(&counts, &path, options).unwrap());
    assert_eq!((actual.model, actual.report), (expected.model, expected.report));
    assert_eq!(log.take().last().unwrap().iteration, 2);

    let filter = NeuralFilter::temporal_rbm(4, 3);
    let [actual, expected] =
        create_pair().map(|options| filter.fit_with(&create_bits(), options).unwrap().report);
    assert_eq!(actual, expected);
    assert_eq!(log.take().last().unwrap().iteration, 2);
}

#[test]
fn a_network_and_a_learned_filter_are_cancelled_within_an_epoch() {
    let create_options = || {
        let options = NetworkOptions::new().max_iterations(1).steps_per_epoch(MANY_STEPS);
        options.on_progress(|progress| cancel_if(progress.iteration == 0))
    };
    // Small targets have a negative loss, so a partial sum of it must not count as divergence.
    let (_, path, counts) = simulate_recording(200);
    let targets: Vec<f64> = path.iter().map(|x| 1e-9 * x).collect();
    let network = Network::of(Features(13), &[8], Normal);
    let fit = network.fit_with(&counts, &targets, create_options()).unwrap();
    assert_eq!((fit.report.stop, fit.report.iterations()), (Stop::Cancelled, 1));
    let expected = fit.model.conditional_log_likelihood(&counts, &targets).unwrap();
    assert_close(&[fit.log_likelihood], &[expected], 1e-6);

    let fit = NeuralFilter::temporal_rbm(4, 3).fit_with(&create_bits(), create_options()).unwrap();
    assert_eq!((fit.report.stop, fit.epochs.len()), (Stop::Cancelled, 2));
}

#[test]
fn a_callback_does_not_change_gibbs_training() {
    let (bits, log) = (create_bits(), Log::default());
    // The larger batch makes each step run on another thread.
    for batch_size in [8, 1 << 15] {
        let create_options = || TrainOptions::new().steps(3).batch_size(batch_size);
        let create_pair = || [create_options().on_progress(record_into(&log)), create_options()];

        let [actual, expected] =
            create_pair().map(|options| Rbm::of(4, 3).fit_with(&bits, options).unwrap().model);
        assert_eq!(actual, expected);
        assert_eq!(log.take().last().unwrap().iteration, 3);

        let family = Boltzmann::binary(Graph::complete(6).unwrap());
        let [actual, expected] =
            create_pair().map(|options| family.fit_with(&bits, options).unwrap().model);
        assert_eq!(actual, expected);
        assert_eq!(log.take().last().unwrap().iteration, 3);
    }
}

#[test]
fn gibbs_training_is_cancelled_during_set_up() {
    let (bits, create_options) = (create_bits(), || cancel_at_first_poll(TrainOptions::new()));
    let rbm = Rbm::of(4, 3).fit_with(&bits, create_options()).unwrap();
    let refitted = rbm.model.refit_with(&bits, create_options()).unwrap();
    let family = Boltzmann::binary(Graph::complete(6).unwrap());
    let machine = family.fit_with(&bits, create_options()).unwrap();
    let family = DeepHarmonium::of(4, &[3, 2]);
    let deep = family.fit_with(&bits, create_options().method(Method::Rectified)).unwrap();
    let greedy = family.fit_greedily(&bits, create_options()).unwrap();
    assert_eq!(
        [rbm.stop, refitted.stop, machine.stop, deep.stop, greedy.stop],
        [Stop::Cancelled; 5]
    );
    assert_eq!([rbm.steps, refitted.steps, machine.steps, deep.steps, greedy.steps], [0; 5]);
}

#[test]
fn minimize_is_cancelled_within_a_line_search() {
    let (start, evaluation_count) = (Euclidean::new(1).cartesian([1.0]).unwrap(), Cell::new(0));
    let options = MinimizeOptions::new().on_progress(|_| cancel_if(evaluation_count.get() == 2));
    // The first trial overshoots, so the line search needs more.
    let loss = |point: &Point<Cartesian, Euclidean>| {
        evaluation_count.update(|count| count + 1);
        wait_until_heartbeat_is_due();
        point.loss(|x| x[0] * x[0])
    };
    let actual = minimize_with(start, GradientDescent::new(1e3), loss, options).unwrap();
    assert_eq!(
        (actual.report.stop, actual.loss, evaluation_count.get()),
        (Stop::Cancelled, 1.0, 2)
    );
}

#[test]
fn minimize_in_batches_is_cancelled_within_a_pass() {
    // A pass has 10 batches. The first pass and the last only measure the loss.
    for (slow_evaluation, expected_count) in [(3, 10), (13, 24)] {
        let (start, evaluation_count) = (Euclidean::new(1).cartesian([1.0]).unwrap(), Cell::new(0));
        let options = MinimizeOptions::new()
            .batch_size(1)
            .on_progress(|_| cancel_if(evaluation_count.get() >= slow_evaluation));
        let loss = |point: &Point<Cartesian, Euclidean>, _: &[usize]| {
            evaluation_count.update(|count| count + 1);
            if evaluation_count.get() == slow_evaluation {
                wait_until_heartbeat_is_due();
            }
            point.loss(|x| x[0] * x[0])
        };
        let actual = minimize_in_batches(start, Adam::new(0.1), 10, loss, options).unwrap();
        assert_eq!((actual.report.stop, evaluation_count.get()), (Stop::Cancelled, expected_count));
        assert_close(&[actual.loss], &[actual.point.coords()[0].powi(2)], 1e-12);
    }
}
