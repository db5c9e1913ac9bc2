//! The `hmm-*` and `kalman-*` cases of `reference/hard-cases.json`, and the published figures.

use goal::prelude::*;
use serde_json::Value;

use super::*;
use crate::support::*;

/// Many copies of some sequences. A series of a few hundred rows or more goes through the vector lanes.
fn repeated(cells: &[f64], width: usize, lengths: &[usize], copies: usize) -> Series {
    let cells = cells.repeat(copies);
    Series::new(&RowMajor::new(&cells, width).with_missing())
        .unwrap()
        .split(&lengths.repeat(copies))
        .unwrap()
}

const COPIES: [usize; 3] = [1, 601, 4500];

pub fn hidden_markov_inference(case: &Value) {
    for copies in COPIES {
        let given = &case["given"];
        let (initial, transition) = (numbers(&given["initial"]), square(&given["transition"]));
        let states = normals(&numbers(&given["means"]), &numbers(&given["variances"]));
        let model = Hmm::with(&initial, &transition, &states).unwrap();
        let sequences = case["sequences"].as_array().unwrap();
        let lengths: Vec<usize> = sequences.iter().map(|one| numbers(one).len()).collect();
        let (series, rows) =
            (repeated(&numbers(&case["sequences"]), 1, &lengths, copies), lengths.iter().sum());

        check(case, "log_likelihood", &[model.log_likelihood(&series).unwrap() / copies as f64]);
        let posterior = rows_of(model.smooth(&series).unwrap().probabilities());
        posterior.chunks(rows * states.len()).for_each(|copy| check(case, "posterior", copy));
        let path: Vec<f64> =
            model.viterbi(&series).unwrap().states.iter().map(|&z| z as f64).collect();
        path.chunks(rows).for_each(|copy| check(case, "viterbi", copy));

        if case["expected"].get("next_initial").is_none() {
            continue;
        }
        let next = model.em_step(&series).unwrap();
        let means: Vec<f64> = next.components().iter().map(|state| state.mean()).collect();
        let (moves, first) = (rows_of(next.transition()), next.initial().probabilities());
        for (before, after) in
            initial.iter().zip(&first).chain(rows_of(transition).iter().zip(&moves))
        {
            assert!(*before != 0.0 || *after == 0.0);
        }
        assert_close(next.transition().column_sum().as_slice(), &vec![1.0; states.len()], 1e-12);
        assert!(means.iter().all(|mean| mean.is_finite()));
        // The reference leaves a state that is never visited as `null`.
        let visited =
            numbers(&case["expected"]["next_means"]).iter().filter(|mean| !mean.is_nan()).count();
        let mut case = case.clone();
        for key in ["next_transition", "next_means"] {
            case["expected"][key].as_array_mut().unwrap().truncate(visited);
        }
        let case = &case;
        check(case, "next_initial", &first);
        check(case, "next_transition", &moves[..visited * states.len()]);
        check(case, "next_means", &means[..visited]);
    }
}

pub fn impossible_observation(case: &Value) {
    let given = &case["given"];
    let symbols = numbers(&given["emission"]);
    let states: Vec<_> = symbols.chunks(3).map(|row| Categorical::with(row).unwrap()).collect();
    let model =
        Hmm::with(numbers(&given["initial"]), &square(&given["transition"]), &states).unwrap();
    let sequence = numbers(&case["sequences"]);
    for copies in COPIES {
        let series = repeated(&sequence, 1, &[sequence.len()], copies);
        check(case, "log_likelihood", &[model.log_likelihood(&series).unwrap()]);
        for error in [
            model.filter(&series).unwrap_err(),
            model.smooth(&series).unwrap_err(),
            model.viterbi(&series).unwrap_err(),
            model.em_step(&series).unwrap_err(),
            model.refit(&series).unwrap_err(),
            model.sample_paths(&series, 1, &mut seeded(0)).unwrap_err(),
            model.online().run(&series).unwrap_err(),
        ] {
            assert_eq!(error.kind().as_str(), case["error"]);
            assert_eq!((error.sequence(), error.step()), (Some(0), Some(3)), "{error}");
        }
    }
}

pub fn hidden_markov_on_a_small_scale(case: &Value) {
    let fit = Hmm::of(Normal, 2).fit_with(&data_of(case), build_free_initial_options()).unwrap();
    let states = fit.model.components();
    assert!(fit.report.converged());
    check(case, "log_likelihood", &[fit.log_likelihood]);
    check(case, "transition", &rows_of(fit.model.transition()));
    check(case, "means", &[states[0].mean(), states[1].mean()]);
    check(case, "covariances", &[states[0].variance(), states[1].variance()]);
}

pub fn kalman_inference(case: &Value) {
    for copies in COPIES {
        let given = &case["given"];
        let (mean, noise) = (
            DVector::from_vec(numbers(&given["initial_mean"])),
            square(&given["observation_covariance"]),
        );
        let (n, m, cells) = (mean.len(), noise.nrows(), numbers(&case["observations"]));
        let model = StateSpace::new(
            NormalBelief::with(&mean, &square(&given["initial_covariance"])).unwrap(),
            Linear::new(&square(&given["transition"]), &square(&given["process_covariance"]))
                .unwrap(),
            Linear::new(&DMatrix::from_row_slice(m, n, &numbers(&given["observation"])), &noise)
                .unwrap(),
        )
        .unwrap();
        let rows = cells.len() / m;
        let series = repeated(&cells, m, &[rows], copies);
        for (name, track) in
            [("filtered", model.filter(&series)), ("smoothed", model.smooth(&series))]
        {
            let track = track.unwrap();
            check(case, "log_likelihood", &[track.log_likelihood / copies as f64]);
            means_of(&track)
                .chunks(rows * n)
                .for_each(|copy| check(case, &format!("{name}_means"), copy));
            (covariances_of(&track).chunks(rows * n * n))
                .for_each(|copy| check(case, &format!("{name}_covariances"), copy));
        }
    }
}

pub fn local_level_of_large_values(case: &Value) {
    let fit = LocalLevel.fit(&data_of(case)).unwrap();
    assert!(fit.report.converged());
    check(case, "log_likelihood", &[fit.log_likelihood]);
    check(case, "level_variance", fit.model.dynamics().noise().as_slice());
    check(case, "observation_variance", fit.model.emission().noise().as_slice());
}

fn second_column(name: &str) -> Vec<f64> {
    table(&format!("data/{name}.csv")).column(1).iter().copied().collect()
}

/// The likelihoods and rates are those of Zucchini and MacDonald (2009), and the paths hmmlearn's.
#[test]
fn hmm_fit_reaches_earthquake_optimum_for_all_seeds() {
    let counts = second_column("earthquakes");
    let optima: [(f64, f64, &[f64], &str, f64); 2] = [
        (
            -341.8787,
            -342.31827,
            &[15.4207, 26.0182],
            "00000111111111111110000000000000001111111111111111110000010000000000111111111000000000000000000000000000000",
            -346.62526,
        ),
        (
            -328.5275,
            -329.46028,
            &[13.1338, 19.7132, 29.7097],
            "00000222222111111110000111111111111111111122222222211111111111111111222111111111100000000000000000000000000",
            -335.43367,
        ),
    ];
    for ((free, stationary, rates, path, log_joint), seed) in
        optima.into_iter().flat_map(|one| (0..20).map(move |seed| (one, seed)))
    {
        let (models, options) =
            (Hmm::of(Poisson, rates.len()), || build_free_initial_options().seed(seed));
        let fit = models.fit_with(&counts, options()).unwrap();
        assert!(fit.report.converged());
        assert_abs_diff_eq!(fit.log_likelihood, free, epsilon = 1e-4);
        assert_close(
            &fit.model.components().iter().map(|state| state.rate()).collect::<Vec<_>>(),
            rates,
            1e-4,
        );
        let best = fit.model.viterbi(&counts).unwrap();
        assert_eq!(best.states.iter().map(usize::to_string).collect::<String>(), path);
        assert_abs_diff_eq!(best.log_joint, log_joint, epsilon = 1e-3);
        if seed < 4 {
            let fit = models.stationary().fit_with(&counts, options()).unwrap();
            assert_abs_diff_eq!(fit.log_likelihood, stationary, epsilon = 1e-4);
        }
    }
}

#[test]
fn earthquake_em_traces() {
    let counts = second_column("earthquakes");
    for (rates, trace) in [
        (&[10.0, 30.0][..], [-413.27542, -343.76023, -343.13618]),
        (&[10.0, 20.0, 30.0], [-342.90781, -332.12143, -330.63689]),
    ] {
        let (k, states) = (
            rates.len(),
            rates.iter().map(|&rate| Poisson::with(rate).unwrap()).collect::<Vec<_>>(),
        );
        let transition =
            DMatrix::from_fn(k, k, |i, j| if i == j { 1.1 - 0.1 * k as f64 } else { 0.1 });
        let start = Hmm::with(vec![1.0 / k as f64; k], &transition, &states).unwrap();
        let plain =
            start.refit_with(&counts, build_free_initial_options().accelerate(false)).unwrap();
        for (steps, level) in trace.into_iter().enumerate() {
            let model = start.em_steps(&counts, steps).unwrap();
            assert_abs_diff_eq!(model.log_likelihood(&counts).unwrap(), level, epsilon = 1e-5);
            assert_abs_diff_eq!(plain.report.trace[steps], level, epsilon = 1e-5);
        }
    }
}

/// Durbin and Koopman (2012) give 15099 and 1469.1. The further digits are statsmodels'.
#[test]
fn local_level_reaches_nile_optimum_for_all_seeds() {
    let flows = second_column("nile");
    for seed in 0..20 {
        let fit = LocalLevel.fit_with(&flows, FitOptions::new().seed(seed)).unwrap();
        assert!(fit.report.converged());
        assert_abs_diff_eq!(fit.log_likelihood, -632.54563, epsilon = 1e-4);
        assert_relative_eq!(fit.model.emission().noise()[0], 15098.5, max_relative = 1e-3);
        assert_relative_eq!(fit.model.dynamics().noise()[0], 1469.2, max_relative = 1e-3);
    }
}

/// The figures are statsmodels'.
#[test]
fn the_nile_at_fixed_parameters() {
    let mut flows = second_column("nile");
    let walk = |variance| Linear::new(&matrix![1.0], &matrix![variance]).unwrap();
    let start = NormalBelief::with(&vector![0.0], &matrix![1e7]).unwrap();
    let model = StateSpace::new(start, walk(1469.1), walk(15099.0)).unwrap();
    let compare = |track: goal::Result<NormalTrack>,
                   level,
                   rows: &[usize],
                   means: &[f64],
                   variances: &[f64]| {
        let track = track.unwrap();
        assert_abs_diff_eq!(track.log_likelihood, level, epsilon = 1e-5);
        assert_close(track.means().select_rows(rows).as_slice(), means, 1e-8);
        assert_close(track.variances().select_rows(rows).as_slice(), variances, 1e-8);
    };
    let rows = [0, 27, 49, 99];
    compare(
        model.filter(&flows),
        -641.58558,
        &rows,
        &[1118.31146, 1133.12611, 849.070566, 798.370293],
        &[15076.2364, 4032.15821, 4032.15794, 4032.15794],
    );
    compare(
        model.smooth(&flows),
        -641.58558,
        &rows,
        &[1111.22026, 999.585117, 834.763259, 798.370293],
        &[4030.53277, 2326.75696, 2326.75687, 4032.15794],
    );
    flows[20..40].fill(f64::NAN);
    flows[60..80].fill(f64::NAN);
    compare(
        model.smooth(&flows.with_missing()),
        -389.62698,
        &[29, 69],
        &[903.420003, 837.177323],
        &[9715.00589, 9715.00555],
    );
}
