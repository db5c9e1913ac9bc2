//! Chains of regressions, against the enumeration of their paths.

use goal::Result;

use super::*;
use crate::support::{
    assert_close, assert_error, build_free_initial_options, sample_standard_normal,
};

/// Autoregressive sequences of `length` steps, whose first state and transitions depend on `z`.
fn simulate_chain(sequence_count: usize, length: usize, seed: u64) -> Result<Series> {
    let (mut state, mut y) = (0.0, 0.0);
    let frame = simulate(["y", "z", "state"], (sequence_count * length, seed), |row, rng| {
        let z = sample_standard_normal(rng);
        state = draw_logistic(if row % length < 2 { z } else { 4.0 * state - 2.0 + z }, rng);
        y = if state == 0.0 { -0.4 * y } else { 2.0 + 0.3 * y } + 0.7 * sample_standard_normal(rng);
        [y, z, state]
    });
    Series::new(&frame)?.split(&vec![length; sequence_count])
}

/// The joint density of each path of the states after the first row, whose bits are the index.
fn enumerate_paths(model: &GlmHmmModel<Glm<Normal>>, rows: &[[f64; 2]]) -> Vec<f64> {
    let get = |name: String| model.parameter(&name).unwrap();
    let get_logistic = |prefix: &str, z: f64| {
        logistic(get(format!("{prefix},intercept]")) + get(format!("{prefix},z]")) * z)
    };
    let compute_joint = |path: usize| {
        let compute_factor = |t: usize| {
            let (state, previous) = (path >> (t - 1) & 1, (path << 1) >> (t - 1) & 1);
            let second = match (t, model.parameter("transition[0,1]")) {
                (1, Ok(leaving)) => leaving / (leaving + get("transition[1,0]".into())),
                (_, Ok(_)) => get(format!("transition[{previous},1]")),
                (1, _) => get_logistic("initial_coefficient[1", rows[t][1]),
                _ => get_logistic(&format!("transition_coefficient[{previous},1"), rows[t][1]),
            };
            let [intercept, slope, variance] =
                ["coefficient[intercept]", "coefficient[lag(y,1)]", "variance"]
                    .map(|name| get(format!("state[{state}].{name}")));
            let density =
                compute_normal_density(rows[t][0], intercept + slope * rows[t - 1][0], variance);
            [1.0 - second, second][state] * if density.is_nan() { 1.0 } else { density }
        };
        (1..rows.len()).map(compute_factor).product()
    };
    (0..1 << (rows.len() - 1)).map(compute_joint).collect()
}

fn create_classes() -> [GlmHmm<Glm<Normal>>; 2] {
    let class = GlmHmm::of(Glm::of(Normal, "y ~ lag(y, 1)"), 2);
    [class.clone().stationary(), class.with_transition_inputs("z").with_initial_inputs("z")]
}

#[test]
fn inference_matches_enumeration() -> Result<()> {
    let series = simulate_chain(60, 12, 1)?;
    let rows = [
        [0.3, f64::NAN],
        [1.4, 0.5],
        [1.0, -1.0],
        [f64::NAN, 2.0],
        [2.5, 0.1],
        [1.2, -0.4],
        [0.9, 0.0],
        [-0.2, 1.0],
    ];
    let frame = Frame::new(["y", "z"], &rows)?;
    for (class, parameter_count) in create_classes().into_iter().zip([8, 12]) {
        let fit = class.fit(&series)?;
        assert_eq!((fit.parameters(), fit.observations), (parameter_count, 660.0));
        assert_maximum(&fit.model, &series);
        assert!(
            fit.standard_errors(&series)?.parameters().iter().all(|x| x.standard_error.is_some())
        );

        let (model, joints) = (&fit.model, enumerate_paths(&fit.model, &rows));
        let total: f64 = joints.iter().sum();
        let marginals = (0..7).map(|bit| {
            joints
                .iter()
                .enumerate()
                .filter(|path| path.0 >> bit & 1 == 1)
                .map(|path| path.1 / total)
                .sum()
        });
        let smoothed = model.smooth(&frame)?;
        assert_close(
            &smoothed.probabilities().column(1).as_slice()[1..],
            &Vec::from_iter(marginals),
            1e-10,
        );
        let (best, joint) = joints.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1)).unwrap();
        let path = model.viterbi(&frame)?;
        assert_eq!(path.states[1..], Vec::from_iter((0..7).map(|bit| best >> bit & 1)));
        assert_close(
            &[path.log_joint, smoothed.log_likelihood, model.log_likelihood(&frame)?],
            &[joint.ln(), total.ln(), total.ln()],
            1e-10,
        );

        let (mut filter, filtered) = (model.online()?, model.filter(&frame)?);
        for (row, expected) in rows.iter().zip(filtered.steps()) {
            let row = &row[..model.column_names().len()];
            assert_error(
                filter.step(vec![f64::INFINITY; row.len()]),
                ErrorKind::NonFiniteInput,
                &["'y'"],
            );
            filter.step(row)?;
            assert_close(&filter.belief().probabilities(), expected, 1e-10);
        }
        assert_close(
            &[filter.log_likelihood(), model.online()?.run(&frame)?],
            &[total.ln(); 2],
            1e-10,
        );
    }
    Ok(())
}

/// A long sequence is cut into segments that are filtered side by side.
#[test]
fn long_sequences_match_the_online_filter() -> Result<()> {
    for length in [700, 9000] {
        let series = simulate_chain(1, length, 2)?;
        let model = GlmHmm::of(Glm::of(Normal, "y ~ lag(y, 1)"), 2)
            .with_transition_inputs("z")
            .fit_with(&series, build_free_initial_options())?
            .model;
        assert_maximum(&model, &series);
        assert_close(&[model.online()?.run(&series)?], &[model.log_likelihood(&series)?], 1e-10);
        let (path, modes) = (model.viterbi(&series)?.states, model.smooth(&series)?.modes());
        assert!(path.iter().zip(&modes).filter(|(a, b)| a == b).count() > length * 97 / 100);
        assert_close(&[model.transitions(&series)?[5].sum()], &[2.0], 1e-12);
    }
    Ok(())
}

#[test]
fn a_model_without_inputs_equals_the_plain_one() -> Result<()> {
    let counts = crate::support::table("data/earthquakes.csv").column(1).into_owned();
    for is_stationary in [false, true] {
        let (mut plain, mut regressed, mut family) = (
            Hmm::of(Poisson, 3),
            GlmHmm::of(Glm::of(Poisson, "x0 ~ 1"), 3),
            GlmHmm::of(Poisson, 3),
        );
        if is_stationary {
            (plain, regressed, family) =
                (plain.stationary(), regressed.stationary(), family.stationary());
        }
        let (expected, regressed, family) =
            (plain.fit(&counts)?, regressed.fit(&counts)?, family.fit(&counts)?);
        assert_close(
            &[regressed.log_likelihood, regressed.bic(), family.bic()],
            &[expected.log_likelihood, expected.bic(), expected.bic()],
            1e-6,
        );
    }
    Ok(())
}

#[test]
fn known_states_give_the_logistic_regressions_of_the_transitions() -> Result<()> {
    let series = simulate_chain(1, 800, 3)?;
    let model = GlmHmm::of(Glm::of(Normal, "y ~ 1"), 2)
        .with_transition_inputs("z")
        .with_labels("state")
        .fit(&series)?
        .model;
    let expected = Glm::of(Bernoulli, "state ~ z * lag(state, 1)").fit(&series)?.model;
    assert_close(
        &[model.parameter("transition_coefficient[0,1,z]")?],
        &[expected.coefficient("z")?],
        1e-5,
    );
    Ok(())
}

/// statsmodels' best of many starts. Its default start ends 44 nats lower.
#[test]
fn the_taylor_rule_has_its_best_known_optimum() -> Result<()> {
    let frame = Csv::read(concat!(env!("CARGO_MANIFEST_DIR"), "/data/taylor_rule.csv"))?.table()?;
    let class = GlmHmm::of(Glm::of(Normal, "rate ~ .").with_shared_dispersion(), 3).stationary();
    for seed in 0..3 {
        let fit = class.fit_with(&frame, FitOptions::new().seed(seed))?;
        assert_abs_diff_eq!(fit.log_likelihood, -180.80562, epsilon = 1e-4);
        assert_eq!(fit.parameters(), 19);
    }
    Ok(())
}

#[test]
fn cross_validation_masks_blocks_of_a_series() -> Result<()> {
    let series = simulate_chain(2, 300, 4)?;
    let score = |k| {
        cross_validate(&series, 3, |rows| {
            GlmHmm::of(Glm::of(Normal, "y ~ lag(y, 1)"), k).with_transition_inputs("z").fit(rows)
        })
    };
    assert!(score(2)?.mean_log_likelihood > score(1)?.mean_log_likelihood + 0.05);
    Ok(())
}
