//! Hidden Markov models, against enumeration and against the recursions in logarithms.

use goal::prelude::*;
use proptest::prelude::*;

use super::*;
use crate::support::*;

fn log_sum(logs: impl Iterator<Item = f64> + Clone) -> f64 {
    let top = logs.clone().fold(f64::NEG_INFINITY, f64::max);
    if top.is_finite() { top + logs.map(|log| (log - top).exp()).sum::<f64>().ln() } else { top }
}

/// A model's logarithms on one sequence.
struct Logs {
    first: Vec<f64>,
    moves: DMatrix<f64>,
    scores: DMatrix<f64>,
}

impl Logs {
    fn of<F: Estimable>(model: &HiddenMarkov<F>, data: &DMatrix<f64>) -> Self {
        let score = |state: &Point<Standard, F>| {
            DVector::from_vec(state.log_densities(&data.with_missing()).unwrap())
        };
        Self {
            first: model.initial().probabilities().iter().map(|p| p.ln()).collect(),
            moves: model.transition().map(f64::ln),
            scores: DMatrix::from_columns(
                &model.components().iter().map(score).collect::<Vec<_>>(),
            ),
        }
    }

    fn joint(&self, path: &[usize]) -> f64 {
        let moves: f64 = path.windows(2).map(|pair| self.moves[(pair[0], pair[1])]).sum();
        self.first[path[0]]
            + moves
            + path.iter().enumerate().map(|(t, &z)| self.scores[(t, z)]).sum::<f64>()
    }

    fn paths(&self) -> Vec<Vec<usize>> {
        let (steps, k) = self.scores.shape();
        (0..k.pow(steps as u32))
            .map(|code| (0..steps).map(|t| code / k.pow(t as u32) % k).collect())
            .collect()
    }

    /// The filtered logarithms and the total, with `merge` as the sum.
    fn forward(&self, merge: impl Fn(Vec<f64>) -> f64) -> (DMatrix<f64>, f64) {
        let (mut logs, mut total, k) = (self.scores.clone(), 0.0, self.first.len());
        for t in 0..logs.nrows() {
            for j in 0..k {
                logs[(t, j)] += if t == 0 {
                    self.first[j]
                } else {
                    merge((0..k).map(|i| logs[(t - 1, i)] + self.moves[(i, j)]).collect())
                };
            }
            let evidence = merge(row(&logs, t));
            logs.row_mut(t).add_scalar_mut(-evidence);
            total += evidence;
        }
        (logs, total)
    }

    /// The smoothed probabilities, and the expected number of each move.
    fn backward(&self, filtered: &DMatrix<f64>) -> (DMatrix<f64>, DMatrix<f64>) {
        let (mut logs, k) = (filtered.clone(), self.first.len());
        let mut counts = DMatrix::zeros(k, k);
        for t in (1..logs.nrows()).rev() {
            let mut pairs =
                DMatrix::from_fn(k, k, |i, j| filtered[(t - 1, i)] + self.moves[(i, j)]);
            for (j, mut column) in pairs.column_iter_mut().enumerate() {
                let predicted = log_sum(column.as_slice().iter().copied());
                column.add_scalar_mut(if predicted.is_finite() {
                    logs[(t, j)] - predicted
                } else {
                    0.0
                });
            }
            (0..k).for_each(|i| logs[(t - 1, i)] = log_sum(pairs.row(i).iter().copied()));
            counts += pairs.map(f64::exp);
        }
        (logs.map(f64::exp), counts)
    }
}

/// A chain with some forbidden moves, which stays put with about the probability `stickiness`.
fn random_model(k: usize, stickiness: f64, spacing: f64, seed: u64) -> HiddenMarkov<Normal> {
    let mut rng = seeded(seed);
    let mut transition = DMatrix::from_fn(k, k, |i, j| {
        if j != i && j != (i + 1) % k && rng.random::<f64>() < 0.3 {
            0.0
        } else {
            rng.random_range(0.05..1.0)
        }
    });
    for (i, mut row) in transition.row_iter_mut().enumerate() {
        row *= (1.0 - stickiness) / row.sum();
        row[i] += stickiness;
    }
    let means: Vec<f64> = (0..k).map(|i| spacing * i as f64).collect();
    let variances: Vec<f64> = (0..k).map(|_| rng.random_range(0.9..1.1)).collect();
    Hmm::with(row(&transition, 0), &transition, &normals(&means, &variances)).unwrap()
}

#[track_caller]
fn assert_follows_the_recursions<F: Estimable>(model: &HiddenMarkov<F>, data: &DMatrix<f64>) {
    let (logs, series) = (Logs::of(model, data), data.with_missing());
    let (filtered, total) = logs.forward(|terms| log_sum(terms.into_iter()));
    let (smoothed, counts) = logs.backward(&filtered);
    let best = logs.forward(|terms| terms.into_iter().fold(f64::NEG_INFINITY, f64::max)).1;
    assert_close(&[model.log_likelihood(&series).unwrap()], &[total], 1e-11);
    assert_close(
        model.filter(&series).unwrap().probabilities().as_slice(),
        filtered.map(f64::exp).as_slice(),
        1e-9,
    );
    assert_close(
        model.smooth(&series).unwrap().probabilities().as_slice(),
        smoothed.as_slice(),
        1e-9,
    );
    let path = model.viterbi(&series).unwrap();
    assert_close(&[path.log_joint, logs.joint(&path.states)], &[best; 2], 1e-11);
    let next = model.clone().holding(&[Part::Emission]).em_step(&series).unwrap().transition();
    for (i, counts) in counts.row_iter().enumerate().filter(|(_, counts)| counts.sum() > 1e-6) {
        assert_close(&row(&next, i), (counts / counts.sum()).as_slice(), 1e-8);
    }
}

proptest! {
    #![proptest_config(seeded_cases(24))]

    #[test]
    fn short_series_agree_with_enumeration(k in 1..5_usize, steps in 1..6_usize, seed: u64) {
        let model = random_model(k, 0.3, 1.5, seed);
        let data = with_missing_values(&model.sample(steps, &mut seeded(seed)).unwrap(), 0.2, seed);
        let (logs, series) = (Logs::of(&model, &data), data.with_missing());
        let paths = logs.paths();
        let total = log_sum(paths.iter().map(|path| logs.joint(path)));
        let marginals = DMatrix::from_fn(steps, k, |t, z| {
            paths.iter().filter(|path| path[t] == z).map(|path| (logs.joint(path) - total).exp()).sum()
        });
        let track = model.smooth(&series).unwrap();
        assert_close(&[track.log_likelihood], &[total], 1e-12);
        assert_close(track.probabilities().as_slice(), marginals.as_slice(), 1e-12);
        let best = paths.iter().map(|path| logs.joint(path)).fold(f64::NEG_INFINITY, f64::max);
        assert_close(&[logs.joint(&model.viterbi(&series).unwrap().states)], &[best], 1e-12);
    }

    #[test]
    fn long_series_agree_with_the_recursions(
        k in 1..12_usize,
        steps in prop_oneof![500..1200_usize, 8100..9000_usize],
        stickiness in prop_oneof![Just(0.0), Just(0.9), Just(0.9999)],
        spacing in prop_oneof![Just(0.02), Just(2.0), Just(40.0)],
        gaps in prop_oneof![Just(0.0), Just(0.3)],
        seed: u64,
    ) {
        let model = random_model(k, stickiness, spacing, seed);
        let mut data = with_missing_values(&model.sample(steps, &mut seeded(seed)).unwrap(), gaps, seed);
        (data[steps / 3], data[steps / 3 + 1]) = (300.0, -300.0);
        assert_follows_the_recursions(&model, &data);
    }

    #[test]
    fn one_step_at_a_time_equals_the_whole(k in 1..10_usize, seed: u64) {
        let model = random_model(k, 0.5, 1.0, seed);
        let data = with_missing_values(&model.sample(40, &mut seeded(seed)).unwrap(), 0.2, seed);
        let (track, mut filter) = (model.filter(&data.with_missing()).unwrap(), model.online());
        for (&x, expected) in data.iter().zip(track.steps()) {
            filter.step_with_missing(x).unwrap();
            assert_close(&filter.belief().probabilities(), expected, 1e-12);
        }
        assert_close(&[filter.log_likelihood()], &[track.log_likelihood], 1e-12);
    }

    #[test]
    fn the_stationary_distribution_is_left_as_it_is(k in 1..9_usize, seed: u64) {
        let model = random_model(k, 0.7, 1.0, seed);
        let law = DVector::from_vec(model.dynamics().stationary().unwrap().probabilities());
        assert_close(model.transition().tr_mul(&law).as_slice(), law.as_slice(), 1e-14);
        assert_close(&[law.sum()], &[1.0], 1e-14);
    }
}

#[test]
fn chains_that_never_forget_their_start() {
    let states = normals(&[0.0, 0.01, 0.02], &[1.0; 3]);
    let cycle = matrix![0.0, 1.0, 0.0; 0.0, 0.0, 1.0; 1.0, 0.0, 0.0];
    let onward = matrix![0.9995, 0.0005, 0.0; 0.0, 0.9995, 0.0005; 0.0, 0.0, 1.0];
    for transition in [cycle, onward, nalgebra::Matrix3::identity()] {
        let model = Hmm::with([0.5, 0.3, 0.2], &transition, &states).unwrap();
        assert_follows_the_recursions(&model, &model.sample(9001, &mut seeded(0)).unwrap());
    }
}

#[test]
fn many_states() {
    let model = random_model(77, 0.5, 0.7, 0);
    for steps in [30, 700] {
        assert_follows_the_recursions(&model, &model.sample(steps, &mut seeded(0)).unwrap());
    }
}

#[test]
fn mixtures_and_products_as_emissions() {
    let transition = matrix![0.9, 0.1; 0.2, 0.8];
    let mixture = |shift: f64| {
        Mixture::with([0.3, 0.7], &normals(&[shift, shift + 6.0], &[0.5, 1.0])).unwrap()
    };
    let model = Hmm::with([0.5, 0.5], &transition, &[mixture(0.0), mixture(3.0)]).unwrap();
    assert_follows_the_recursions(
        &model,
        &with_missing_values(&model.sample(900, &mut seeded(0)).unwrap(), 0.1, 0),
    );

    let pair = |rate, angle| {
        Pair::join(&Poisson::with(rate).unwrap(), &VonMises::with(angle, 3.0).unwrap())
    };
    let model = Hmm::with([0.5, 0.5], &transition, &[pair(2.0, 3.0), pair(5.0, -1.0)]).unwrap();
    let data = with_missing_values(&model.sample(900, &mut seeded(0)).unwrap(), 0.2, 0);
    assert_follows_the_recursions(&model, &data);
    let mut filter = model.online();
    filter.run(&data.with_missing()).unwrap();
    assert_close(
        &[filter.log_likelihood()],
        &[model.log_likelihood(&data.with_missing()).unwrap()],
        1e-12,
    );
}

#[test]
fn sampled_paths_follow_the_posterior() {
    const DRAWS: usize = 40_000;
    let (model, data) = (random_model(3, 0.2, 1.0, 1), dmatrix![0.3; 1.9; 1.0]);
    let (logs, total) = (Logs::of(&model, &data), model.log_likelihood(&data).unwrap());
    let drawn = model.sample_paths(&data, DRAWS, &mut seeded(0)).unwrap();
    for path in logs.paths() {
        let chance = (logs.joint(&path) - total).exp();
        let count = drawn
            .iter()
            .filter(|drawn| drawn.iter().zip(&path).all(|(&a, &b)| a == b as f64))
            .count();
        assert_abs_diff_eq!(
            count as f64 / DRAWS as f64,
            chance,
            epsilon = 4.5 * (chance / DRAWS as f64).sqrt()
        );
    }
}

#[test]
fn a_forecast_is_the_density_of_a_later_step() {
    let (model, data) = (random_model(3, 0.6, 2.0, 2), [0.2, 3.9, 4.4]);
    let longer = [0.2, 3.9, 4.4, f64::NAN, f64::NAN, 1.5];
    let gain = model.log_likelihood(&longer.with_missing()).unwrap()
        - model.log_likelihood(&data).unwrap();
    assert_close(&[model.forecast(&data, 3).unwrap()[2].log_density(1.5).unwrap()], &[gain], 1e-12);
}

#[test]
fn simulated_moves_have_the_chains_frequencies() {
    let model = random_model(3, 0.3, 5.0, 3);
    let run: Vec<_> = model.simulate(&mut seeded(0)).take(60_000).map(Result::unwrap).collect();
    let mut counts = DMatrix::<f64>::zeros(3, 3);
    run.windows(2).for_each(|pair| counts[(pair[0].0[0] as usize, pair[1].0[0] as usize)] += 1.0);
    for (i, counts) in counts.row_iter().enumerate() {
        assert_close((counts / counts.sum()).as_slice(), &row(&model.transition(), i), 0.015);
    }
    let miss = run.iter().map(|(z, x)| x[0] - 5.0 * z[0]).sum::<f64>() / run.len() as f64;
    assert!(miss.abs() < 0.02);
}
