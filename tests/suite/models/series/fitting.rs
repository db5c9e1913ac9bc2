//! Fits of hidden Markov models and linear systems.

use goal::prelude::*;
use proptest::prelude::*;

use super::*;
use crate::support::*;

fn regimes() -> HiddenMarkov<Normal> {
    let transition = matrix![0.9, 0.07, 0.03; 0.1, 0.8, 0.1; 0.0, 0.2, 0.8];
    Hmm::with([0.2, 0.5, 0.3], &transition, &normals(&[-2.0, 0.5, 4.0], &[1.0, 0.5, 2.0])).unwrap()
}

fn oscillator() -> Kalman {
    let turn = Linear::new(&dmatrix![0.8, -0.5; 0.5, 0.8], &dmatrix![0.3, 0.1; 0.1, 0.2]).unwrap();
    let noise = dmatrix![0.5, 0.2, 0.0; 0.2, 0.4, 0.1; 0.0, 0.1, 0.6];
    let sensors = Linear::new(&dmatrix![1.0, 0.0; 0.5, 2.0; -1.0, 1.0], &noise).unwrap();
    StateSpace::new(
        turn.stationary().unwrap(),
        turn,
        sensors.with_offset(&dvector![5.0, -3.0, 0.0]).unwrap(),
    )
    .unwrap()
}

/// Runs of these lengths, with about this share of their cells missing.
fn runs(
    lengths: &[usize],
    gaps: f64,
    seed: u64,
    mut sample: impl FnMut(usize, &mut SeededRng) -> goal::Result<DMatrix<f64>>,
) -> Series {
    let mut rng = seeded(seed);
    let tables: Vec<_> = lengths
        .iter()
        .map(|&steps| with_missing_values(&sample(steps, &mut rng).unwrap(), gaps, rng.next_u64()))
        .collect();
    Series::join(&tables.iter().map(Observations::with_missing).collect::<Vec<_>>()).unwrap()
}

#[track_caller]
fn assert_ascends(levels: impl Iterator<Item = f64>) {
    let levels: Vec<f64> = levels.collect();
    assert!(levels.windows(2).all(|pair| pair[1] >= pair[0] - 1e-9 * pair[0].abs()), "{levels:?}");
}

proptest! {
    #![proptest_config(seeded_cases(16))]

    #[test]
    fn hidden_markov_em_never_descends(lengths in prop::collection::vec(1..60_usize, 1..5), is_stationary: bool, seed: u64) {
        let series = runs(&[&lengths[..], &[80]].concat(), 0.2, seed, |steps, rng| regimes().sample(steps, rng));
        let mut start = Hmm::with([0.5, 0.5], &matrix![0.6, 0.4; 0.3, 0.7], &normals(&[-1.0, 1.0], &[4.0, 3.0])).unwrap();
        if is_stationary {
            start = start.with_stationary_start().unwrap();
        }
        let models = std::iter::successors(Some(start.clone()), |model| Some(model.em_step(&series).unwrap()));
        assert_ascends(models.take(8).map(|model| model.log_likelihood(&series).unwrap()));
        assert_ascends(start.refit(&series).unwrap().report.trace.into_iter());
    }

    #[test]
    fn linear_em_never_descends(lengths in prop::collection::vec(1..20_usize, 1..8), gaps in 0.0..0.4, seed: u64) {
        let lengths = [&lengths[..], &[40]].concat();
        let series = runs(&lengths, gaps, seed, |steps, rng| oscillator().sample(steps, rng));
        let series = series.with_inputs(&Normal::with(1.0, 1.0).unwrap().sample(lengths.iter().sum(), &mut seeded(seed)).unwrap()).unwrap();
        let truth = oscillator();
        let dynamics = truth.dynamics().clone().with_control(&dmatrix![1.0; 0.0]).unwrap();
        let start = StateSpace::new(truth.initial().clone(), dynamics, truth.emission().clone().with_control(&dmatrix![0.0; 1.0; 0.5]).unwrap()).unwrap();
        let models = std::iter::successors(Some(start), |model| Some(model.em_step(&series).unwrap()));
        assert_ascends(models.take(8).map(|model| model.log_likelihood(&series).unwrap()));
    }
}

#[test]
fn many_incomplete_sequences_recover_the_chain() {
    let lengths: Vec<usize> = (0..1500).map(|i| 1 + i % 37).collect();
    let (truth, series) =
        (regimes(), runs(&lengths, 0.15, 0, |steps, rng| regimes().sample(steps, rng)));
    let fit = Hmm::of(Normal, 3).fit(&series).unwrap();
    assert!(fit.report.converged() && fit.log_likelihood > truth.log_likelihood(&series).unwrap());
    assert_close(&[fit.log_likelihood], &[truth.refit(&series).unwrap().log_likelihood], 1e-8);
    assert_close(fit.model.transition().as_slice(), truth.transition().as_slice(), 0.02);
    assert_close(&fit.model.initial().probabilities(), &truth.initial().probabilities(), 0.05);
}

#[test]
fn fits_reach_the_optimum_near_the_truth() {
    fn compare<F: Estimable + Generative>(states: &[Point<Standard, F>], stay: f64, steps: usize) {
        let k = states.len();
        let transition =
            DMatrix::from_fn(
                k,
                k,
                |i, j| if i == j { stay } else { (1.0 - stay) / (k - 1) as f64 },
            );
        let truth = Hmm::with(vec![1.0 / k as f64; k], &transition, states).unwrap();
        for seed in 0..2 {
            let data = truth.sample(steps, &mut seeded(seed)).unwrap();
            let fit = Hmm::of(states[0].manifold().clone(), k).fit(&data).unwrap();
            let near = truth.refit(&data).unwrap().log_likelihood;
            assert!(fit.log_likelihood > near - 0.01, "{states:?} {seed}: {fit} {near}");
        }
    }
    compare(&normals(&[0.0, 0.0], &[1.0, 6.0]), 0.97, 800);
    compare(&normals(&[0.0, 0.7, 1.4], &[1.0; 3]), 0.99, 1500);
    compare(&normals(&[0.0, 2.0], &[1.0; 2]), 0.1, 400);
    compare(&[0.2, 0.8].map(|p| Bernoulli::with(p).unwrap()), 0.95, 600);
    compare(
        &[[1.0 / 6.0; 6], [0.1, 0.1, 0.1, 0.1, 0.1, 0.5]].map(|p| Categorical::with(p).unwrap()),
        0.95,
        1000,
    );
    compare(&[3.0, -2.0].map(|angle| VonMises::with(angle, 2.0).unwrap()), 0.9, 400);
    let mixture = |shift: f64| {
        Mixture::with([0.4, 0.6], &normals(&[shift, shift + 6.0], &[0.5, 1.0])).unwrap()
    };
    compare(&[mixture(0.0), mixture(3.0)], 0.95, 500);
}

#[test]
fn a_state_that_collapses_is_not_rewarded() {
    let mut data = regimes().sample(200, &mut seeded(0)).unwrap();
    data[77] = 9.0;
    let fit = Hmm::of(Normal, 4).fit(&data).unwrap();
    assert!(fit.model.components().iter().all(|state| state.variance() > 0.01), "{fit}");
    assert_eq!(Hmm::of(Normal, 2).fit(&[3.0; 50]).unwrap_err().kind(), ErrorKind::DegenerateData);
    assert_eq!(LocalLevel.fit(&[3.0; 50]).unwrap_err().kind(), ErrorKind::DegenerateData);
    let line: Vec<f64> = (0..50).map(f64::from).collect();
    let strict = LocalTrend.fit_with(&line, FitOptions::new().variance_floor(false));
    assert_eq!(strict.unwrap_err().kind(), ErrorKind::DegenerateData);
    assert_eq!(LocalTrend.fit(&line).unwrap().floored_variances.len(), 1);
}

#[test]
fn held_parts_stay_as_they_are() {
    let (start, data) = (regimes(), regimes().sample(500, &mut seeded(0)).unwrap());
    let fit = start.clone().holding(&[Part::State(1), Part::Initial]).refit(&data).unwrap().model;
    assert_eq!(fit.components()[1], start.components()[1]);
    assert_ne!(fit.components()[0], start.components()[0]);
    assert_eq!(fit.initial().probabilities(), start.initial().probabilities());
    assert_eq!(fit.transition()[(2, 0)], 0.0);
    let fit = start.clone().holding(&[Part::Transition]).refit(&data).unwrap().model;
    assert_eq!(fit.transition(), start.transition());

    let (start, data) = (oscillator(), oscillator().sample(200, &mut seeded(0)).unwrap());
    let fit = start
        .clone()
        .holding(&[Part::Emission, Part::TransitionNoise, Part::Offsets])
        .refit(&data)
        .unwrap()
        .model;
    assert_eq!(fit.emission().matrix(), start.emission().matrix());
    assert_eq!(fit.emission().offset(), start.emission().offset());
    assert_eq!(fit.dynamics().noise(), start.dynamics().noise());
    assert_ne!(fit.dynamics().matrix(), start.dynamics().matrix());
}

#[test]
fn a_linear_fit_is_a_maximum() {
    let series = runs(&[150, 1, 90], 0.2, 0, |steps, rng| oscillator().sample(steps, rng));
    let fit = LinearSystem::of(3, 2).fit(&series).unwrap();
    assert!(
        fit.report.converged()
            && fit.log_likelihood > oscillator().log_likelihood(&series).unwrap()
    );
    let (model, mut rng) = (&fit.model, seeded(0));
    assert_close(&[model.log_likelihood(&series).unwrap()], &[fit.log_likelihood], 1e-12);
    for _ in 0..20 {
        let mut displace =
            |matrix: DMatrix<f64>| matrix.map(|x| x + 1e-3 * rng.random_range(-1.0..1.0));
        let (a, c, r) = (
            displace(model.dynamics().matrix()),
            displace(model.emission().matrix()),
            displace(model.emission().noise()),
        );
        let emission = Linear::new(&c, &r.symmetric_part())
            .unwrap()
            .with_offset(&model.emission().offset().unwrap())
            .unwrap();
        // The first state's covariance is what the dynamics accumulate in three steps.
        let q = model.dynamics().noise();
        let covariance = &a * (&a * &q * a.transpose() + &q) * a.transpose() + &q;
        let other = StateSpace::new(
            NormalBelief::with(&model.initial().mean(), &covariance.symmetric_part()).unwrap(),
            Linear::new(&a, &model.dynamics().noise()).unwrap(),
            emission,
        )
        .unwrap();
        assert!(other.log_likelihood(&series).unwrap() < fit.log_likelihood);
    }
    let diagonal = LinearSystem::of(3, 2).diagonal().fit(&series).unwrap();
    assert!(
        diagonal.model.emission().noise()[(0, 1)] == 0.0
            && diagonal.log_likelihood < fit.log_likelihood
    );
}

/// The best of a grid of variance ratios, zero included, each at its best scale.
fn best_on_a_grid(data: &DMatrix<f64>, spent: usize, model: impl Fn(&[f64]) -> f64) -> f64 {
    let levels = [0.0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0];
    let count = (data.nrows() - spent) as f64;
    let profile = |code: usize| {
        let ratios: Vec<f64> =
            (0..=spent).map(|j| levels[code / 8_usize.pow(j as u32) % 8]).collect();
        let at = |scale: f64| model(&ratios.iter().map(|ratio| ratio * scale).collect::<Vec<_>>());
        // The likelihood is `c - count log(s) / 2 - squares / 2s` in the scale `s`.
        let squares = 4.0 * (at(2.0) - at(1.0)) + 2.0 * count * 2_f64.ln();
        at(squares / count)
    };
    (1..8_usize.pow(spent as u32 + 1)).map(profile).fold(f64::NEG_INFINITY, f64::max)
}

#[test]
fn variances_on_the_boundary_are_found() {
    let noise = Normal::with(0.0, 1.0).unwrap();
    for (seed, sums) in (0..6).flat_map(|seed| (0..3).map(move |sums| (seed, sums))) {
        let mut data = noise.sample(80, &mut seeded(seed)).unwrap();
        (0..sums).for_each(|_| (1..80).for_each(|t| data[t] += data[t - 1]));
        let (level, trend) = (LocalLevel.fit(&data).unwrap(), LocalTrend.fit(&data).unwrap());
        let best = best_on_a_grid(&data, 1, |v| {
            LocalLevel::with(v[0], v[1]).unwrap().log_likelihood(&data).unwrap()
        });
        assert!(
            level.report.converged() && level.log_likelihood > best - 1e-3,
            "{seed} {sums}: {level} {best}"
        );
        let best = best_on_a_grid(&data, 2, |v| {
            LocalTrend::with(v[0], v[1], v[2]).unwrap().log_likelihood(&data).unwrap()
        });
        assert!(
            trend.report.converged() && trend.log_likelihood > best - 1e-3,
            "{seed} {sums}: {trend} {best}"
        );
    }
}

#[test]
fn the_thread_count_changes_nothing() {
    let series = runs(&[20_000, 300, 17_000], 0.0, 0, |steps, rng| regimes().sample(steps, rng));
    let on = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| {
            let fit = Hmm::of(Normal, 3).fit_with(&series, FitOptions::new().restarts(4)).unwrap();
            (fit.log_likelihood, fit.model.sample_paths(&series, 2, &mut seeded(0)).unwrap())
        })
    };
    assert!(on(1) == on(3));
}

#[test]
fn coefficients_move_under_little_or_no_noise() {
    let inputs: Vec<f64> = (0..300).map(|t| (f64::from(t) / 9.0).sin()).collect();
    let map = |factor, noise| Linear::new(&matrix![factor], &matrix![noise]).unwrap();
    let start = NormalBelief::with(&vector![0.0], &matrix![1.0]).unwrap();
    for noise in [0.0, 1e-12, 1e-6] {
        let driven = |gain| {
            let dynamics = map(0.9, noise).with_control(&matrix![gain]).unwrap();
            StateSpace::new(start.clone(), dynamics, map(1.0, 1.0)).unwrap()
        };
        let run = driven(2.0).sample_joint_with_inputs(&inputs, &mut seeded(0)).unwrap();
        let series = Series::new(&run.column(0)).unwrap().with_inputs(&inputs).unwrap();
        let fit = driven(1.0).holding(&[Part::Transition, Part::Emission]).refit(&series).unwrap();
        assert!(
            fit.report.converged()
                && fit.log_likelihood > driven(2.0).log_likelihood(&series).unwrap()
        );
        assert_abs_diff_eq!(fit.model.dynamics().control().unwrap()[0], 2.0, epsilon = 0.05);
    }

    let arma = |phi, theta: f64, mean| {
        let dynamics =
            Linear::new(&matrix![phi, 1.0; 0.0, 0.0], &matrix![1.0, theta; theta, theta * theta])
                .unwrap();
        let emission = Linear::new(&matrix![1.0, 0.0], &matrix![0.0])
            .unwrap()
            .with_offset(&vector![mean])
            .unwrap();
        StateSpace::new(dynamics.stationary().unwrap(), dynamics, emission).unwrap()
    };
    let data = arma(0.5, 0.6, 10.0).sample(400, &mut seeded(0)).unwrap();
    let fit = arma(0.1, 0.1, 0.0).refit(&data).unwrap();
    assert!(fit.log_likelihood > arma(0.5, 0.6, 10.0).log_likelihood(&data).unwrap(), "{fit}");
}

#[test]
fn joined_series_keep_their_sequences_and_inputs() {
    let series = |x: &[f64], lengths: &[usize]| {
        Series::new(x).unwrap().split(lengths).unwrap().with_inputs(x).unwrap()
    };
    let parts = [series(&[1.0, 2.0, 3.0], &[1, 2]), series(&[4.0], &[1])];
    assert_eq!(Series::join(&parts).unwrap(), series(&[1.0, 2.0, 3.0, 4.0], &[1, 2, 1]));
    assert_eq!(Series::new(&parts[0]).unwrap(), parts[0]);
    assert!(Series::join(&[parts[0].clone(), Series::new(&[1.0]).unwrap()]).is_err());
}

#[test]
fn a_diffuse_start_spends_a_value_of_every_sequence() {
    assert_eq!(
        LocalLevel
            .fit(&Series::new(&[1, 5, 2, 8]).unwrap().split(&[1; 4]).unwrap())
            .unwrap_err()
            .kind(),
        ErrorKind::DegenerateData
    );
}

#[test]
fn trials_of_one_length_give_together_what_they_give_alone() {
    for (length, count, last) in
        [(14, 3, 12), (50, 23, 50), (40, 61, 7), (37, 225, 37), (20, 440, 95)]
    {
        let mut rng = seeded(count);
        let lengths = || (0..count).map(move |i| if i + 1 < count { length } else { last });
        let trials: Vec<_> =
            lengths().map(|steps| oscillator().sample(steps, &mut rng).unwrap()).collect();
        let together = oscillator().smooth(&Series::join(&trials).unwrap()).unwrap().means();
        let alone = trials.iter().flat_map(|trial| {
            oscillator().smooth(trial).unwrap().means().transpose().as_slice().to_vec()
        });
        assert_close(together.transpose().as_slice(), &alone.collect::<Vec<_>>(), 1e-10);

        let trials: Vec<_> =
            lengths().map(|steps| regimes().sample(steps, &mut rng).unwrap()).collect();
        let series = Series::join(&trials).unwrap();
        let together = regimes().smooth(&series).unwrap().probabilities();
        let alone = trials.iter().flat_map(|trial| {
            regimes().smooth(trial).unwrap().probabilities().transpose().as_slice().to_vec()
        });
        assert_close(together.transpose().as_slice(), &alone.collect::<Vec<_>>(), 1e-10);
        let alone: Vec<_> =
            trials.iter().flat_map(|trial| regimes().viterbi(trial).unwrap().states).collect();
        assert_eq!(regimes().viterbi(&series).unwrap().states, alone);
    }
}

#[test]
fn one_sequence_rules_out_no_first_state() {
    let mut rng = seeded(0);
    let training: Vec<f64> = (0..300)
        .map(|step| f64::from(step / 15 % 3 * 9) + sample_standard_normal(&mut rng))
        .collect();
    let fit = Hmm::of(Normal, 3).fit(&training).unwrap();
    let chunked = fit.model.refit_chunks(|| [&training], FitOptions::new()).unwrap();
    for model in [&fit.model, &fit.model.refit(&training).unwrap().model, &chunked.model] {
        assert_close(model.initial().probabilities().as_slice(), &[0.5, 0.25, 0.25], 1e-6);
        assert_eq!(model.viterbi(&[18.2, 17.5]).unwrap().states, [2, 2]);
    }
    assert_close(&[fit.log_likelihood], &[fit.model.log_likelihood(&training).unwrap()], 1e-12);
    let free = Hmm::of(Normal, 3).fit_with(&training, build_free_initial_options()).unwrap();
    assert_close(&[free.log_likelihood - fit.log_likelihood], &[2_f64.ln()], 1e-5);
}
