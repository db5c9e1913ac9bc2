//! The default search, against EM from the parameters that generated the data.

use std::ops::ControlFlow;

use goal::prelude::*;

use crate::support::*;

fn draw_vector(length: usize, scale: f64, rng: &mut impl Rng) -> DVector<f64> {
    let normal = Normal::with(0.0, scale * scale).unwrap();
    DVector::from_fn(length, |_, _| rng.sample(&normal))
}

fn draw_matrix(row_count: usize, column_count: usize, rng: &mut impl Rng) -> DMatrix<f64> {
    let cells = draw_vector(row_count * column_count, 1.0, rng);
    DMatrix::from_column_slice(row_count, column_count, cells.as_slice())
}

fn mix_evenly<F: Estimable>(components: &[Point<Standard, F>]) -> Point<Standard, Mixture<F>> {
    Mixture::with(vec![1.0 / components.len() as f64; components.len()], components).unwrap()
}

fn chain_evenly<F: Estimable>(states: &[Point<Standard, F>]) -> HiddenMarkov<F> {
    let count = states.len();
    let transitions =
        DMatrix::from_fn(count, count, |i, j| 0.1 / count as f64 + 0.9 * f64::from(i == j));
    Hmm::with(vec![1.0 / count as f64; count], &transitions, states).unwrap()
}

/// How far the default fit of a sample from `truth` ends below EM from `truth`.
fn compute_deficit<F: Estimable + Generative>(
    truth: &Point<Standard, F>,
    row_count: usize,
    rng: &mut impl Rng,
) -> f64 {
    let data = truth.sample(row_count, rng).unwrap();
    truth.refit(&data).unwrap().log_likelihood - truth.manifold().fit(&data).unwrap().log_likelihood
}

/// No search finds every optimum, so one of the data sets may miss.
#[track_caller]
fn assert_small_deficits(seed_count: u64, max_deficit: f64, compute: impl Fn(u64) -> f64) {
    let deficits: Vec<f64> = (10..10 + seed_count).map(compute).collect();
    let reached_count = deficits.iter().filter(|&&deficit| deficit <= max_deficit).count();
    assert!(reached_count + 1 >= deficits.len(), "{deficits:?}");
}

#[test]
fn parallel_elongated_clusters_are_separated() {
    assert_small_deficits(6, 0.1, |seed| {
        let rng = &mut seeded(seed);
        let covariance = DMatrix::repeat(5, 5, 400.0) + DMatrix::identity(5, 5);
        let components: Vec<_> = (0..4)
            .map(|_| MultivariateNormal::with(&draw_vector(5, 3.0, rng), &covariance).unwrap())
            .collect();
        compute_deficit(&mix_evenly(&components), 400, rng)
    });
}

#[test]
fn many_components_and_many_columns_reach_the_optimum() {
    for (column_count, component_count, scale) in [(12, 48, 2.5), (300, 8, 0.4)] {
        assert_small_deficits(3, 1.0, |seed| {
            let (rng, variances) = (&mut seeded(seed), DVector::repeat(column_count, 1.0));
            let components: Vec<_> = (0..component_count)
                .map(|_| draw_vector(column_count, scale, rng))
                .map(|mean| MultivariateNormal::with_variances(&mean, &variances).unwrap())
                .collect();
            compute_deficit(&mix_evenly(&components), 100 * component_count, rng)
        });
    }
}

#[test]
fn sparse_counts_reach_the_optimum() {
    let (column_count, word_count) = (250, 24);
    let draw_frequencies = |seed| {
        let (rng, mut all) = (&mut seeded(seed), Vec::new());
        for _ in 0..6 {
            let rates = draw_vector(column_count, 1.0, rng)
                .map_with_location(|column, _, x| x.exp() / (column + 10) as f64);
            all.push((&rates / rates.sum()).as_slice().to_vec());
        }
        all.into_iter()
    };
    assert_small_deficits(4, 2.0, |seed| {
        let components: Vec<_> =
            draw_frequencies(seed).map(|p| Multinomial::with(word_count, p).unwrap()).collect();
        compute_deficit(&mix_evenly(&components), 800, &mut seeded(seed + 100))
    });
    assert_small_deficits(4, 2.0, |seed| {
        let to_presence = |p: f64| Bernoulli::with(-(-p * word_count as f64).exp_m1()).unwrap();
        let components: Vec<_> = draw_frequencies(seed)
            .map(|p| Replicated::join(&p.into_iter().map(to_presence).collect::<Vec<_>>()).unwrap())
            .collect();
        compute_deficit(&mix_evenly(&components), 800, &mut seeded(seed + 100))
    });
}

#[test]
fn a_rare_tight_cluster_beside_a_broad_one_is_found() {
    assert_small_deficits(4, 1.0, |seed| {
        let data = blobs(&[(&[0.0], 1.0, 60_000), (&[-4.0], 0.01, 20)], seed);
        let components = [Normal::with(0.0, 1.0).unwrap(), Normal::with(-4.0, 1e-4).unwrap()];
        let truth = Mixture::with([0.9997, 0.0003], &components).unwrap();
        truth.refit(&data).unwrap().log_likelihood
            - truth.manifold().fit(&data).unwrap().log_likelihood
    });
}

#[test]
fn mixtures_inside_states_reach_the_optimum() {
    assert_small_deficits(5, 1.0, |seed| {
        let rng = &mut seeded(seed);
        let mut draw_state = |_| {
            let (centre, variances) = (draw_vector(6, 3.0, rng), DVector::repeat(6, 1.0));
            let means = (0..3).map(|_| &centre + draw_vector(6, 1.5, rng));
            let create = |mean| MultivariateNormal::with_variances(&mean, &variances).unwrap();
            mix_evenly(&means.map(create).collect::<Vec<_>>())
        };
        let states: Vec<_> = (0..3).map(&mut draw_state).collect();
        let truth = chain_evenly(&states);
        let data = truth.sample(1800, rng).unwrap();
        let fit = Hmm::of(*states[0].manifold(), 3).fit(&data).unwrap();
        truth.refit(&data).unwrap().log_likelihood - fit.log_likelihood
    });
}

#[test]
fn many_weak_factors_reach_the_best_of_many_starts() {
    assert_small_deficits(3, 0.01, |seed| {
        let rng = &mut seeded(seed);
        let loadings = draw_matrix(20, 12, rng).map_with_location(|_, j, x| x / (1 + j) as f64);
        let truth = FactorAnalysis::with(&[0.0; 20], &loadings, &[1.0; 20]).unwrap();
        let (data, family) = (truth.sample(1500, rng).unwrap(), FactorAnalysis::of(20, 8));
        let thorough = family.fit_with(&data, FitOptions::new().restarts(24).seed(1)).unwrap();
        thorough.log_likelihood - family.fit(&data).unwrap().log_likelihood
    });
}

#[test]
fn a_linear_fit_does_not_depend_on_cancelling_an_unstable_mode() {
    for seed in 0..4 {
        let noise = draw_vector(100, 0.7, &mut seeded(seed));
        let mut series = vec![0.0, 0.0];
        for step in 2..100 {
            series.push(series[step - 1] - 0.25 * series[step - 2] + noise[step]);
        }
        let fit = LinearSystem::of(1, 2).fit(&series).unwrap();
        let truth = Normal::with(0.0, 0.49).unwrap().log_likelihood(noise.as_slice()).unwrap();
        assert!(fit.log_likelihood < truth + 14.0, "seed {seed}: {fit}, {truth} at the truth");
        series[0] += 0.01;
        let perturbed = fit.model.log_likelihood(&series).unwrap();
        assert_abs_diff_eq!(perturbed, fit.log_likelihood, epsilon = 1.0);
    }
}

#[test]
fn the_likelihood_never_falls_as_the_size_grows() {
    fn assert_rising<M>(selection: goal::Result<goal::selection::Selection<M>>) {
        let table = selection.unwrap().table;
        let values: Vec<f64> =
            table.into_iter().map(|row| row.fit.unwrap().log_likelihood).collect();
        assert!(values.array_windows().all(|[a, b]| *b > a - 1e-6), "{values:?}");
    }
    let (data, wine) = (iris(), table("data/wine.csv").columns(0, 13).into_owned());
    let earthquakes = table("data/earthquakes.csv").columns(1, 1).into_owned();
    assert_rising(select_size(1..=9, &data, |k| Mixture::of(MultivariateNormal::diagonal(4), k)));
    assert_rising(select_size(1..=6, &wine, |q| FactorAnalysis::of(13, q)));
    assert_rising(select_size(1..=6, &earthquakes, |k| Hmm::of(Poisson, k)));
    assert_rising(select_size(1..=3, &earthquakes, |q| LinearSystem::of(1, q)));
}

#[test]
fn select_marks_a_fall_in_the_likelihood() {
    // The larger model is fitted to data in larger units, whose density is lower.
    let fit = |k: usize| Mixture::of(MultivariateNormal::new(4), k).fit(&(iris() * k as f64));
    assert!(select(2..=3, fit).unwrap().to_string().contains("the likelihood fell"));
}

#[test]
fn a_higher_spurious_optimum_is_reported() {
    let truth = mix_evenly(&[Normal::with(0.0, 1.0).unwrap(), Normal::with(3.5, 1.0).unwrap()]);
    let mut data = truth.sample(60, &mut seeded(0)).unwrap().as_slice().to_vec();
    data.extend([-1.5, -1.50001, -1.50002, -1.50003]);
    let fit = truth.manifold().fit_with(&data, FitOptions::new().restarts(300)).unwrap();
    assert!(fit.narrow.is_empty());
    assert!(fit.restarts.spurious_log_likelihood.unwrap() > fit.log_likelihood);
    assert!(fit.to_string().contains("a higher optimum"), "{fit}");
}

#[test]
fn effort_follows_difficulty() {
    let data = blobs(&[(&[0.0, 0.0], 1.0, 2000), (&[20.0, 0.0], 1.0, 2000)], 0);
    let easy = Mixture::of(MultivariateNormal::new(2), 2).fit(&data).unwrap();
    let hard = Mixture::of(MultivariateNormal::new(4), 5).fit(&iris()).unwrap();
    assert_eq!(easy.restarts.agreed, easy.restarts.started);
    assert!(2 * easy.restarts.started < hard.restarts.started, "{easy}\n{hard}");
    assert!(easy.to_string().contains("restarts agreed"));
}

#[test]
fn a_callback_can_cancel_before_the_first_iteration_ends() {
    let data = blobs(&[(&[0.0; 8], 1.0, 20_000)], 0);
    let options = FitOptions::new().on_progress(|_| ControlFlow::Break(()));
    let fit = Mixture::of(MultivariateNormal::new(8), 12).fit_with(&data, options).unwrap();
    assert_eq!((fit.report.stop, fit.restarts.started), (Stop::Cancelled, 1));
}
