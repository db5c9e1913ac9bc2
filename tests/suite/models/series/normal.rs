//! Kalman filters, against the joint normal distribution of a whole series.

use goal::filtering::{Dynamics, Emission, StateBelief};
use goal::prelude::*;
use proptest::prelude::*;

use super::*;
use crate::support::*;

type Matrix = DMatrix<f64>;

/// One linear map, with a matrix and a noise for each step.
#[derive(Clone)]
struct Parts {
    matrices: Vec<Matrix>,
    noises: Vec<Matrix>,
    offset: DVector<f64>,
    control: Matrix,
}

fn random(rows: usize, columns: usize, rng: &mut SeededRng) -> Matrix {
    DMatrix::from_fn(rows, columns, |_, _| rng.random_range(-1.0..1.0))
}

fn covariance(size: usize, rank: usize, rng: &mut SeededRng) -> Matrix {
    let root = random(size, rank, rng);
    &root * root.transpose()
}

impl Parts {
    fn random(
        (rows, columns): (usize, usize),
        rank: usize,
        steps: usize,
        rng: &mut SeededRng,
    ) -> Self {
        Self {
            matrices: (0..steps)
                .map(|_| random(rows, columns, rng) / (columns as f64).sqrt())
                .collect(),
            noises: (0..steps).map(|_| covariance(rows, rank, rng)).collect(),
            offset: random(rows, 1, rng).column(0).into(),
            control: random(rows, 2, rng),
        }
    }

    fn map(&self) -> Linear {
        let map = Linear::varying(&self.matrices, &self.noises).unwrap();
        map.with_offset(&self.offset).unwrap().with_control(&self.control).unwrap()
    }

    /// The same map as one that varies, which is never frozen or cut into stretches.
    fn spelled_out(&self, steps: usize) -> Self {
        Self { matrices: vec![self.matrices[0].clone(); steps], ..self.clone() }
    }

    /// Adds the map's variable at step `t` to a joint distribution that has its source at `from`.
    fn extend(
        &self,
        (mean, joint): &mut (DVector<f64>, Matrix),
        t: usize,
        from: usize,
        inputs: &Matrix,
    ) {
        let (matrix, noise) =
            (&self.matrices[t % self.matrices.len()], &self.noises[t % self.noises.len()]);
        let ((rows, n), old) = (matrix.shape(), mean.len());
        let mut lift = Matrix::identity(old + rows, old);
        lift.view_mut((old, from), (rows, n)).copy_from(matrix);
        (*mean, *joint) = (&lift * &*mean, &lift * &*joint * lift.transpose());
        let (mut shifted, mut widened) =
            (mean.rows_mut(old, rows), joint.view_mut((old, old), (rows, rows)));
        shifted += &self.offset + &self.control * inputs.row(t).transpose();
        widened += noise;
    }
}

struct System {
    mean: DVector<f64>,
    covariance: Matrix,
    dynamics: Parts,
    emission: Parts,
}

impl System {
    fn random(n: usize, m: usize, rank: usize, varies_for: usize, seed: u64) -> Self {
        let rng = &mut seeded(seed);
        Self {
            mean: random(n, 1, rng).column(0).into(),
            covariance: covariance(n, rank.max(1), rng),
            dynamics: Parts::random((n, n), rank, varies_for, rng),
            emission: Parts::random((m, n), m + 2, varies_for, rng),
        }
    }

    fn model(&self) -> Kalman {
        let initial = NormalBelief::with(&self.mean, &self.covariance).unwrap();
        StateSpace::new(initial, self.dynamics.map(), self.emission.map()).unwrap()
    }

    /// Observations with gaps, and their inputs.
    fn run(&self, steps: usize, gaps: f64, seed: u64) -> (Matrix, Matrix) {
        let inputs = random(steps, 2, &mut seeded(seed));
        let joint = self.model().sample_joint_with_inputs(&inputs, &mut seeded(seed)).unwrap();
        (
            with_missing_values(&joint.columns(0, self.emission.offset.len()).into(), gaps, seed),
            inputs,
        )
    }

    /// The mean and covariance of each state and then its observation, given the cells of `data`,
    /// and the log-density of those.
    fn condition(&self, data: &Matrix, inputs: &Matrix) -> (DVector<f64>, Matrix, f64) {
        let (n, m) = (self.mean.len(), data.ncols());
        let mut law = (self.mean.clone(), self.covariance.clone());
        for t in 0..inputs.nrows() {
            if t > 0 {
                self.dynamics.extend(&mut law, t, (t - 1) * (n + m), inputs);
            }
            self.emission.extend(&mut law, t, t * (n + m), inputs);
        }
        let ((mut mean, mut joint), mut total) = (law, 0.0);
        for (at, x) in rows_of(data.clone()).into_iter().enumerate().filter(|(_, x)| !x.is_nan()) {
            let i = at / m * (n + m) + n + at % m;
            let (miss, variance, across) =
                (x - mean[i], joint[(i, i)], joint.column(i).into_owned());
            total += Normal::with(0.0, variance).unwrap().log_density(miss).unwrap();
            mean += &across * (miss / variance);
            joint -= &across * across.transpose() / variance;
        }
        (mean, joint, total)
    }
}

fn series(data: &Matrix, inputs: &Matrix) -> Series {
    Series::new(&data.with_missing()).unwrap().with_inputs(inputs).unwrap()
}

#[track_caller]
fn assert_same(a: &NormalTrack, b: &NormalTrack, tolerance: f64) {
    assert_close(&means_of(a), &means_of(b), tolerance);
    assert_close(&covariances_of(a), &covariances_of(b), tolerance);
}

proptest! {
    #![proptest_config(seeded_cases(40))]

    #[test]
    fn short_series_agree_with_the_joint_distribution(
        n in prop_oneof![3 => 1..5_usize, 1 => 5..20_usize],
        m in prop_oneof![3 => 1..4_usize, 1 => 4..12_usize],
        rank in 0..22_usize,
        steps in 1..7_usize,
        varies: bool,
        seed: u64,
    ) {
        let system = System::random(n, m, rank % (n + 2), if varies { steps + 1 } else { 1 }, seed);
        let ((data, inputs), model) = (system.run(steps + 1, 0.3, seed), system.model());
        let (known, known_inputs) = (data.rows(0, steps).into_owned(), inputs.rows(0, steps).into_owned());
        let (filtered, smoothed) = (model.filter(&series(&known, &known_inputs)).unwrap(), model.smooth(&series(&known, &known_inputs)).unwrap());
        let (whole, mut filter) = (system.condition(&known, &inputs), model.online());
        let compare = |law: &(DVector<f64>, Matrix, f64), at: usize, mean: DVector<f64>, covariance: Matrix| {
            assert_close(mean.as_slice(), law.0.rows(at, mean.len()).as_slice(), 1e-9);
            assert_close(covariance.as_slice(), law.1.view((at, at), covariance.shape()).into_owned().as_slice(), 1e-9);
        };
        for t in 0..steps {
            let so_far = system.condition(&data.rows(0, t + 1).into(), &inputs);
            filter.set_input(row(&inputs, t)).unwrap();
            filter.step_with_missing(row(&data, t)).unwrap();
            compare(&so_far, t * (n + m), filter.belief().mean(), filter.belief().covariance());
            for (law, (mean, covariance)) in [(&so_far, filtered.at(t).unwrap()), (&whole, smoothed.at(t).unwrap())] {
                compare(law, t * (n + m), mean.into(), covariance.into());
            }
        }
        assert_close(&[filtered.log_likelihood, smoothed.log_likelihood, filter.log_likelihood()], &[whole.2; 3], 1e-10);
        let next = &filter.forecast_with_inputs(&inputs.rows(steps, 1)).unwrap()[0];
        compare(&whole, steps * (n + m) + n, next.mean(), next.covariance());
    }

    #[test]
    fn long_series_agree_with_their_plain_recursion(
        n in prop_oneof![3 => 1..5_usize, 1 => 5..16_usize],
        m in 1..6_usize,
        rank in 0..18_usize,
        steps in 300..2500_usize,
        gaps in prop_oneof![Just(0.0), Just(0.002), Just(0.3)],
        seed: u64,
    ) {
        let mut system = System::random(n, m, rank % (n + 2), 1, seed);
        let stretch = system.dynamics.matrices[0].norm();
        system.dynamics.matrices[0] /= stretch;
        let ((data, inputs), model) = (system.run(steps, gaps, seed), system.model());
        (system.dynamics, system.emission) = (system.dynamics.spelled_out(steps), system.emission.spelled_out(steps));
        let series = series(&data, &inputs).split(&[steps / 3, 1, steps - steps / 3 - 1]).unwrap();
        let (fast, plain) = (model.smooth(&series).unwrap(), system.model().smooth(&series).unwrap());
        assert_same(&fast, &plain, 1e-9);
        assert_close(&[fast.log_likelihood], &[plain.log_likelihood], 1e-11);
        assert_same(&model.filter(&series).unwrap(), &system.model().filter(&series).unwrap(), 1e-9);
    }

    #[test]
    fn a_diffuse_start_is_the_limit_of_a_wide_one(n in 1..5_usize, m in 1..4_usize, flats in 1..5_usize, seed: u64) {
        let (mut system, flats) = (System::random(n, m, n + 1, 1, seed), flats.min(n));
        system.dynamics.matrices[0] += Matrix::identity(n, n);
        let ((data, inputs), model) = (system.run(14, 0.15, seed), system.model());
        let diffuse = model.initial().forgetting(0..flats).unwrap();
        let exact = StateSpace::new(diffuse, model.dynamics().clone(), model.emission().clone()).unwrap();
        (0..flats).for_each(|j| system.covariance[(j, j)] += 1e18);
        let (wide, series) = (system.model(), series(&data, &inputs));
        assert_same(&exact.smooth(&series).unwrap(), &wide.smooth(&series).unwrap(), 1e-6);
        // Once the state is fixed, both give each later step the same density.
        let early = self::series(&data.rows(0, 9).into(), &inputs.rows(0, 9).into());
        let gain = |model: &Kalman| model.log_likelihood(&series).unwrap() - model.log_likelihood(&early).unwrap();
        assert_close(&[gain(&exact)], &[gain(&wide)], 1e-6);
    }
}

#[test]
fn a_diffuse_start_without_noise_is_least_squares() {
    let (model, values) = (LocalTrend::with(2.0, 0.0, 0.0).unwrap(), [1.0, 2.5, 2.0, 4.5, 5.0]);
    let track = model.smooth(&values).unwrap();
    let (mean, covariance) = track.at(2).unwrap();
    assert_close(mean.as_slice(), &[3.0, 1.0], 1e-13);
    assert_close(covariance.into_owned().as_slice(), &[2.0 / 5.0, 0.0, 0.0, 2.0 / 10.0], 1e-13);
    assert_eq!(model.filter(&values).unwrap().variances()[(0, 1)], f64::INFINITY);
}

#[test]
fn an_autoregression_has_no_observation_noise() {
    let (a, b, variance) = (0.5, 0.3, 2.0);
    let dynamics =
        Linear::new(&matrix![a, b; 1.0, 0.0], &matrix![variance, 0.0; 0.0, 0.0]).unwrap();
    let emission = Linear::new(&matrix![1.0, 0.0], &matrix![0.0]).unwrap();
    let model = StateSpace::new(dynamics.stationary().unwrap(), dynamics, emission).unwrap();
    let x = model.sample(3000, &mut seeded(0)).unwrap();
    let spread = variance * (1.0 - b) / ((1.0 + b) * ((1.0 - b) * (1.0 - b) - a * a));
    let first = MultivariateNormal::with(
        &vector![0.0, 0.0],
        &(matrix![1.0, a / (1.0 - b); a / (1.0 - b), 1.0] * spread),
    );
    let shock = Normal::with(0.0, variance).unwrap();
    let later: f64 = x
        .as_slice()
        .windows(3)
        .map(|w| shock.log_density(w[2] - a * w[1] - b * w[0]).unwrap())
        .sum();
    let track = model.smooth(&x).unwrap();
    assert_close(
        &[track.log_likelihood],
        &[first.unwrap().log_density([x[0], x[1]]).unwrap() + later],
        1e-12,
    );
    assert_close(track.means().column(0).as_slice(), x.as_slice(), 1e-12);
    assert!(track.variances().rows(1, 2999).amax() < 1e-20);
}

#[test]
fn sampled_paths_follow_the_posterior() {
    const DRAWS: usize = 20_000;
    let (system, steps) = (System::random(2, 1, 1, 1, 5), 3);
    let (data, inputs) = system.run(steps, 0.0, 5);
    let paths =
        system.model().sample_paths(&series(&data, &inputs), DRAWS, &mut seeded(0)).unwrap();
    let (mean, joint, _) = system.condition(&data, &inputs);
    let states: Vec<usize> = (0..steps).flat_map(|t| [3 * t, 3 * t + 1]).collect();
    let (mean, joint) =
        (mean.select_rows(&states), joint.select_rows(&states).select_columns(&states));
    let misses = Matrix::from_fn(2 * steps, DRAWS, |i, draw| paths[draw][(i / 2, i % 2)] - mean[i]);
    let (scale, error) = (joint.amax(), 4.5 / (DRAWS as f64).sqrt());
    assert!(misses.column_mean().amax() < error * scale.sqrt());
    assert!((&misses * misses.transpose() / DRAWS as f64 - joint).amax() < 1.5 * error * scale);
}

#[test]
fn matrices_can_arrive_with_their_step() {
    let system = System::random(3, 2, 3, 5, 0);
    let ((data, inputs), at) = (system.run(5, 0.0, 0), |parts: &Parts, t: usize| {
        Parts {
            matrices: vec![parts.matrices[t].clone()],
            noises: vec![parts.noises[t].clone()],
            ..parts.clone()
        }
        .map()
    });
    let mut filter = system.model().online();
    for t in 0..5 {
        filter.set_input(row(&inputs, t)).unwrap();
        filter.step_by(&at(&system.dynamics, t), &at(&system.emission, t), row(&data, t)).unwrap();
    }
    assert_close(&[filter.log_likelihood()], &[system.condition(&data, &inputs).2], 1e-11);
}

#[test]
fn a_small_step_allocates_nothing() {
    fn allocations<B: StateBelief, D: Dynamics<B> + Clone, E: Emission<B> + Clone>(
        model: StateSpace<B, D, E>,
        rows: &[&[f64]],
    ) -> u64 {
        let mut filter = model.online();
        let mut run = || {
            (0..50).flat_map(|_| rows).for_each(|&x| assert!(filter.step_with_missing(x).is_ok()))
        };
        run();
        allocation_counter::measure(run).count_total
    }
    let gap = f64::NAN;
    let states = normals(&[0.0, 2.0], &[1.0; 2]);
    let hmm = Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.2, 0.8], &states).unwrap();
    assert_eq!(allocations(hmm, &[&[0.3], &[gap], &[900.0]]), 0);
    let plane =
        |x| MultivariateNormal::with(&vector![x, 0.0], &matrix![1.0, 0.5; 0.5, 1.0]).unwrap();
    let hmm =
        Hmm::with([0.5, 0.5], &matrix![0.9, 0.1; 0.2, 0.8], &[plane(0.0), plane(2.0)]).unwrap();
    assert_eq!(allocations(hmm, &[&[0.3, 1.0], &[gap, gap]]), 0);
    assert_eq!(
        allocations(LocalTrend::with(1.0, 0.1, 0.01).unwrap(), &[&[0.3], &[gap], &[2.0]]),
        0
    );
    let map = Linear::new(&matrix![0.9, 0.1; -0.1, 0.9], &matrix![1.0, 0.5; 0.5, 1.0]).unwrap();
    let kalman = StateSpace::new(map.stationary().unwrap(), map.clone(), map).unwrap();
    assert_eq!(allocations(kalman, &[&[0.3, 1.0], &[gap, 1.0], &[1.0, gap], &[gap, gap]]), 0);
    assert_eq!(allocations(super::pendulum::pendulum().unwrap(), &[&[0.3, 1.0], &[0.3, gap]]), 0);
    assert_eq!(allocations(super::approximate::build_circular_model(), &[&[0.3], &[0.5]]), 0);
}

#[test]
fn a_huge_predicted_mean_does_not_swamp_an_observation() {
    let map = |factor| Linear::new(&matrix![factor], &matrix![1.0]).unwrap();
    let start = NormalBelief::with(&vector![1.0], &matrix![1.0]).unwrap();
    let model =
        StateSpace::new(start, map(1.5), map(1.0).with_offset(&vector![5.0]).unwrap()).unwrap();
    for steps in [60, 90, 200, 700] {
        let mut data = vec![f64::NAN; steps];
        (data[0], data[steps - 1]) = (6.0, 7.0);
        assert_close(
            &[model.filter(&data.with_missing()).unwrap().means()[steps - 1]],
            &[2.0],
            1e-8,
        );
    }
}

#[test]
fn a_long_diffuse_series_scores_as_it_filters() {
    let mut data = Normal::with(0.0, 1.0).unwrap().sample(5003, &mut seeded(0)).unwrap();
    let model = LocalTrend::with(1.0, 0.3, 0.01).unwrap();
    for blank in [0, 127, 200] {
        data.rows_mut(0, blank).fill(f64::NAN);
        let (rows, mut filter) = (data.with_missing(), model.online());
        filter.run(&rows).unwrap();
        assert_relative_eq!(
            model.log_likelihood(&rows).unwrap(),
            filter.log_likelihood(),
            max_relative = 1e-12
        );
    }
}
