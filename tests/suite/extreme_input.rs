//! Empty, huge, tiny, non-finite, constant and mismatched inputs get an answer with no NaN, or an error.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::panic::Location;

use goal::prelude::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::bad_input::generate_extreme_value;
use crate::support::seeded_cases;

thread_local! {
    /// The number of calls of `assert_no_nan_or_error` on each line that had a value.
    static SUCCESS_COUNTS: RefCell<BTreeMap<u32, usize>> = RefCell::default();
}

/// Properties that also fail if one of their calls returns an error in every case.
macro_rules! properties {
    ($(fn $name:ident($($parameter:pat in $strategy:expr),* $(,)?) $body:block)*) => {$(
        #[test]
        fn $name() {
            SUCCESS_COUNTS.take();
            proptest!(seeded_cases(300), |($($parameter in $strategy),*)| $body);
            let counts = SUCCESS_COUNTS.take();
            assert!(!counts.is_empty() && counts.values().all(|&count| count > 0), "{counts:?}");
        }
    )*};
}

/// The value, if there is one. It must hold no NaN, and an error must say something.
#[track_caller]
fn assert_no_nan_or_error<T: Debug>(result: goal::Result<T>) -> Option<T> {
    let line = Location::caller().line();
    SUCCESS_COUNTS
        .with_borrow_mut(|counts| *counts.entry(line).or_default() += usize::from(result.is_ok()));
    match &result {
        Ok(value) => assert!(!format!("{value:?}").contains("NaN"), "{value:?}"),
        Err(error) => assert!(!error.reason().is_empty()),
    }
    result.ok()
}

fn cell() -> impl Strategy<Value = f64> {
    let non_finite = prop::sample::select(vec![f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
    prop_oneof![40 => generate_extreme_value(), 1 => non_finite]
}

/// Tables that are wild, tame but for their scale, tame but for one cell, or constant.
fn table() -> impl Strategy<Value = DMatrix<f64>> {
    let shape = (0..24_usize, 0..5_usize, 0..5);
    (shape, vec(cell(), 96), vec(0..4, 96)).prop_map(|((rows, columns, kind), wild, tame)| {
        DMatrix::from_fn(rows, columns, |i, j| match (kind, i * columns + j) {
            (0, at) | (2, at @ 3) => wild[at],
            (1, at) => wild[0] * f64::from(tame[at]),
            (2, at) => f64::from(tame[at]),
            (3, at) => f64::from(tame[at] % 2),
            _ => wild[0],
        })
    })
}

fn square() -> impl Strategy<Value = DMatrix<f64>> {
    (0..4_usize, vec(cell(), 9), any::<bool>()).prop_map(|(n, cells, is_diagonal)| {
        DMatrix::from_fn(
            n,
            n,
            |i, j| if is_diagonal && i != j { 0.0 } else { cells[i * j + i + j] },
        )
    })
}

fn build_short_options() -> FitOptions<'static> {
    FitOptions::new().restarts(2).max_iterations(20)
}

#[track_caller]
fn exercise_distribution<F: Estimable + Generative>(
    made: goal::Result<Point<Standard, F>>,
    x: f64,
) {
    let Some(p) = assert_no_nan_or_error(made) else { return };
    assert_no_nan_or_error(p.log_density(vec![x; p.manifold().width()]));
    assert_no_nan_or_error(p.sample(9, &mut seeded(0)));
    assert_no_nan_or_error(p.entropy());
    assert_no_nan_or_error(p.to::<Natural>());
    assert_no_nan_or_error(p.to::<Mean>());
}

properties! {
    fn distributions([a, b, x] in [cell(), cell(), cell()], list in vec(cell(), 0..4), spread in square()) {
        exercise_distribution(Bernoulli::with(a), x);
        exercise_distribution(Binomial::with(b as u64, a), x);
        exercise_distribution(Poisson::with(a), x);
        exercise_distribution(Geometric::with(a), x);
        exercise_distribution(NegativeBinomial::with(a, b), x);
        exercise_distribution(ConwayMaxwellPoisson::with(a, b), x);
        exercise_distribution(Normal::with(a, b), x);
        exercise_distribution(Exponential::with(a), x);
        exercise_distribution(Gamma::with(a, b), x);
        exercise_distribution(LogNormal::with(a, b), x);
        exercise_distribution(InverseGaussian::with(a, b), x);
        exercise_distribution(Wishart::with(a, &spread), x);
        exercise_distribution(Beta::with(a, b), x);
        exercise_distribution(Weibull::with(a, b), x);
        exercise_distribution(GammaPoisson::with(a, b), x);
        exercise_distribution(StudentT::with(x, a, b), x);
        exercise_distribution(VonMises::with(a, b), x);
        exercise_distribution(Categorical::with(&list), x);
        exercise_distribution(Categorical::with_logits(&list), x);
        exercise_distribution(Multinomial::with(a as u64, &list), x);
        exercise_distribution(Dirichlet::with(&list), x);
        let vector = DVector::from_column_slice(&list);
        exercise_distribution(VonMisesFisher::with(&vector.normalize(), a), x);
        exercise_distribution(MultivariateNormal::with(&vector, &spread), x);
        exercise_distribution(MultivariateNormal::with_variances(&vector, &spread.diagonal()), x);
        exercise_distribution(MultivariateNormal::with_variance(&vector, a), x);
        let parts: Vec<_> = [Normal::with(a, b), Normal::with(x, 1.0)].into_iter().flatten().collect();
        exercise_distribution(Mixture::with(&list, &parts), x);
        assert_no_nan_or_error(FactorAnalysis::with(&list, &spread.columns(0, spread.ncols().min(1)).into(), &list));
        assert_no_nan_or_error(NormalInverseWishart::new(&list, a, b, &spread));
    }

    fn series_models(
        [a, b] in [cell(), cell()],
        list in vec(cell(), 0..4),
        [matrix, noise] in [square(), square()],
        data in table(),
    ) {
        let data = data.with_missing();
        let vector = DVector::from_column_slice(&list);
        let map = Linear::new(&matrix, &noise);
        let belief = NormalBelief::with(&vector, &noise).or(NormalBelief::diffuse(matrix.nrows()));
        if let Some(model) = assert_no_nan_or_error(map.and_then(|map| StateSpace::new(belief?, map.clone(), map))) {
            assert_no_nan_or_error(model.smooth(&data));
            assert_no_nan_or_error(model.forecast(&data, 3));
            assert_no_nan_or_error(model.sample(5, &mut seeded(0)));
            assert_no_nan_or_error(model.refit_with(&data, build_short_options()));
        }
        if let Some(model) = assert_no_nan_or_error(LocalLevel::with(a, b)) {
            assert_no_nan_or_error(model.smooth(&data));
        }
        let states: Vec<_> = list.iter().flat_map(|&rate| Poisson::with(rate)).collect();
        let initial: Vec<f64> = list.iter().map(|x| x / list.iter().sum::<f64>()).collect();
        let transition = DMatrix::from_fn(matrix.nrows(), matrix.ncols(), |i, j| matrix[(i, j)] / matrix.row(i).sum());
        for (initial, transition) in [(&list, &matrix), (&initial, &transition)] {
            assert_no_nan_or_error(Hmm::with(initial, transition, &states));
        }
        let even = DMatrix::repeat(states.len(), states.len(), (states.len() as f64).recip());
        if let Some(model) = assert_no_nan_or_error(Hmm::with(&even.as_slice()[..states.len()], &even, &states)) {
            assert_no_nan_or_error(model.smooth(&data));
            assert_no_nan_or_error(model.viterbi(&data));
            assert_no_nan_or_error(model.refit_with(&data, build_short_options()));
        }
    }

    fn fits_of_tables(data in table(), weight in cell(), k in 0..4_usize, is_mismatched in prop::bool::weighted(0.1)) {
        let width = data.ncols() + usize::from(is_mismatched);
        let weights: Vec<f64> = (0..data.nrows()).map(|i| if i % 5 == k { weight } else { 1.0 }).collect();
        let incomplete = data.with_missing();
        let data = incomplete.weighted(&weights);
        if let Some(fit) = assert_no_nan_or_error(Mixture::of(MultivariateNormal::new(width), k).fit_with(&data, build_short_options())) {
            assert_no_nan_or_error(fit.model.standard_errors(&data));
            assert_no_nan_or_error(fit.model.impute(&incomplete));
        }
        assert_no_nan_or_error(Mixture::of(Replicated::new(Poisson, width), k).fit_with(&data, build_short_options()));
        assert_no_nan_or_error(TiedMixture::of(MultivariateNormal::new(width), k).fit_with(&data, build_short_options()));
        assert_no_nan_or_error(FactorAnalysis::of(width, k).fit_with(&data, build_short_options()));
        assert_no_nan_or_error(ProbabilisticPca::of(width, k).fit_with(&data, build_short_options()));
        assert_no_nan_or_error(HierarchicalMixture::of(ProbabilisticPca::of(width, 1), k).fit_with(&data, build_short_options()));
    }

    fn fits_of_series(data in table(), k in 0..4_usize) {
        let (width, data) = (data.ncols(), data.with_missing());
        assert_no_nan_or_error(Hmm::of(MultivariateNormal::diagonal(width), k).fit_with(&data, build_short_options()));
        assert_no_nan_or_error(Hmm::of(Poisson, k).fit_with(&data, build_short_options()));
        assert_no_nan_or_error(LinearSystem::of(width, k).fit_with(&data, build_short_options()));
        assert_no_nan_or_error(LocalLevel.fit_with(&data, build_short_options()));
        assert_no_nan_or_error(LocalTrend.fit_with(&data, build_short_options()));
    }

    fn training(data in table(), [rate, decay] in [cell(), cell()], k in 0..4_usize, is_tuned in any::<bool>()) {
        let (width, [rate, decay]) = (data.ncols(), if is_tuned { [rate, decay] } else { [0.01, 0.0] });
        let options = || TrainOptions::new().steps(10).rate(rate).weight_decay(decay);
        assert_no_nan_or_error(Rbm::of(width, k).fit_with(&data, options()));
        assert_no_nan_or_error(DeepHarmonium::of(width, &[k, 2]).fit_with(&data, options()));
        assert_no_nan_or_error(Graph::complete(width + k).and_then(|graph| Boltzmann::binary(graph).fit_with(&data, options())));
        assert_no_nan_or_error(Boltzmann::hebbian(&data));
        let options = NetworkOptions::new().max_iterations(2).rate(rate).weight_decay(decay);
        let targets: Vec<f64> = data.iter().rev().take(data.nrows()).copied().collect();
        if let Some(fit) = assert_no_nan_or_error(Network::of(Features(width), &[k], Normal).fit_with(&data, &targets, options)) {
            assert_no_nan_or_error(fit.model.means(&data));
        }
    }

    fn population_codes([a, b] in [cell(), cell()], list in vec(cell(), 0..4), counts in table(), k in 0..4_usize) {
        assert_no_nan_or_error(Grid::line(a, b, k));
        assert_no_nan_or_error(Grid::among(&list));
        assert_no_nan_or_error(Grid::among_angles(&list));
        assert_no_nan_or_error(Grid::spanning(&counts, k));
        assert_no_nan_or_error(Cooling::geometric(a, b, k));
        if let Some(code) = assert_no_nan_or_error(PopulationCode::gaussian(&list, a, b)) {
            assert_no_nan_or_error(code.respond(&list, &mut seeded(0)));
            assert_no_nan_or_error(code.rectify(&list));
        }
        if let Some(code) = assert_no_nan_or_error(PopulationCode::von_mises(&list, a, b)) {
            assert_no_nan_or_error(Grid::circle(k).and_then(|grid| Decoder::exact(&code, &grid)?.decode(&counts)));
        }
        let angles: Vec<f64> = (0..counts.nrows()).map(|i| if i == k { a } else { i as f64 }).collect();
        assert_no_nan_or_error(Tuning::of(VonMises).penalty(b).fit(&angles, &counts));
        assert_no_nan_or_error(FactorTuning::of(VonMises, k).fit(&angles, &counts));
    }

    fn minimizing([rate, scale] in [cell(), cell()], start in vec(cell(), 2)) {
        let Some(start) = assert_no_nan_or_error(Euclidean::new(2).cartesian(&start)) else { return Ok(()) };
        let loss = |p: &Point<Cartesian, Euclidean>| p.loss(|x| x[0] * x[0] * scale + x[1].powi(4));
        let options = || MinimizeOptions::new().max_iterations(20);
        assert_no_nan_or_error(minimize_with(start.clone(), Lbfgs::new(), loss, options()));
        assert_no_nan_or_error(minimize_with(start.clone(), GradientDescent::new(rate), loss, options()));
        assert_no_nan_or_error(minimize_with(start.clone(), Momentum::new(rate, scale), loss, options()));
        assert_no_nan_or_error(minimize_with(start, Adam::new(rate), loss, options()));
    }
}

#[test]
fn a_huge_dispersion_leaves_zeros_and_ones() {
    for dispersion in [1e3, 1e15, 1e30, f64::MAX] {
        let p = ConwayMaxwellPoisson::with(3.0, dispersion).unwrap();
        assert_relative_eq!(p.density(1).unwrap(), 0.75, epsilon = 1e-14);
        let mut rng = seeded(0);
        let ones: f64 = (0..4000).map(|_| rng.sample::<f64, _>(&p)).sum();
        assert_relative_eq!(ones / 4000.0, 0.75, epsilon = 0.03);
    }
}

#[test]
fn sizes_past_the_limits_are_rejected_before_memory_is_taken() {
    let data = DMatrix::from_fn(12, 3, |i, j| f64::from((i * 7 + j * i * i) % 5 < 2));
    let (column, rng) = (data.column(0).clone_owned(), || seeded(0));
    let normal = Normal::with(0.0, 1.0).unwrap();
    let level = StateSpace::new(
        NormalBelief::with(&dvector![0.0], &dmatrix![1.0]).unwrap(),
        Linear::new(&dmatrix![1.0], &dmatrix![1.0]).unwrap(),
        Linear::new(&dmatrix![1.0], &dmatrix![1.0]).unwrap(),
    )
    .unwrap();
    let rbm = Rbm::of(3, 2).random(0.1, &mut rng()).unwrap();
    macro_rules! assert_rejected {
        ($size:ident: $($call:expr,)*) => {
            for $size in [goal::numeric::MAX_SIZE + 1, 1 << 32, 1 << 40, 1 << 63, usize::MAX] {$(
                let mut is_refused = false;
                let taken = allocation_counter::measure(|| is_refused = $call.is_err()).bytes_max;
                assert!(is_refused && taken < 1 << 20, "{} at {}: {taken} bytes", stringify!($call), $size);
            )*}
        };
    }
    assert_rejected! { n:
        MultivariateNormal::new(n).fit(&data),
        Categorical::new(n).fit(&column),
        Replicated::new(Poisson, n).fit(&data),
        Mixture::of(MultivariateNormal::new(3), n).fit(&data),
        Mixture::of(Normal, 2).fit_with(&column, FitOptions::new().restarts(n)),
        TiedMixture::of(MultivariateNormal::new(3), n).fit(&data),
        FactorAnalysis::of(3, n).fit(&data),
        ProbabilisticPca::of(n, 1).fit(&data),
        HierarchicalMixture::of(ProbabilisticPca::of(3, 1), n).fit(&data),
        Hmm::of(Poisson, n).fit(&column),
        LinearSystem::of(3, n).fit(&data),
        NormalBelief::diffuse(n),
        normal.sample(n, &mut rng()),
        normal.bootstrap(&column, n, &mut rng()),
        cross_validate(&column, n, |rest| Normal.fit(rest)),
        level.sample(n, &mut rng()),
        level.forecast(&column, n),
        level.sample_paths(&column, n, &mut rng()),
        level.with_particles(n, &mut rng()),
        Graph::complete(n),
        Graph::torus(n, n),
        Graph::lattice(n, 2),
        Rbm::of(3, n).fit(&data),
        DeepHarmonium::of(3, &[2, n]).fit(&data),
        Rbm::of(3, 2).fit_with(&data, TrainOptions::new().batch_size(n)),
        rbm.gibbs(n, &mut rng()),
        rbm.estimate_log_partition_with(&Ais::new().chains(n)),
        Network::of(Features(3), &[n], Normal).fit(&data, &column),
        Grid::line(0.0, 1.0, n),
        Grid::classes(n),
        FactorTuning::of(VonMises, n).fit(&column, &data),
        MixtureTuning::of(VonMises, Poisson, n).fit(&column, &data),
    }
}
