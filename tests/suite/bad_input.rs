//! Bad input gets an error that says what and where.

use goal::prelude::*;
use proptest::prelude::*;

use crate::support::*;

#[track_caller]
pub fn assert_rejected<T: std::fmt::Debug>(
    result: goal::Result<T>,
    kind: ErrorKind,
    place: (Option<usize>, Option<usize>),
    words: &str,
) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), (error.row(), error.column())), (kind, place), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

pub const NOWHERE: (Option<usize>, Option<usize>) = (None, None);

#[test]
fn the_first_bad_value_is_reported() {
    let mixture = Mixture::of(Replicated::new(Poisson, 3), 2);
    for (value, kind) in [
        (f64::NAN, ErrorKind::NonFiniteInput),
        (f64::INFINITY, ErrorKind::NonFiniteInput),
        (-1.0, ErrorKind::OutsideSupport),
        (0.5, ErrorKind::OutsideSupport),
    ] {
        for (rows, bad) in [(10, 0), (10, 9), (300_000, 140_001)] {
            let mut data = DMatrix::from_fn(rows, 3, |i, j| ((i + j) % 5) as f64);
            (data[(bad, 1)], data[(rows - 1, 2)]) = (value, value);
            assert_rejected(mixture.fit(&data), kind, (Some(bad), Some(1)), &value.to_string());
        }
    }
}

#[test]
fn scoring_gives_minus_infinity_outside_the_support() {
    let model =
        Mixture::with([0.5, 0.5], &[Poisson::with(1.0).unwrap(), Poisson::with(4.0).unwrap()])
            .unwrap();
    let logs = model.log_densities(&[-1.0, 2.0, 2.5]).unwrap();
    assert_eq!(
        [
            logs[0],
            logs[2],
            model.log_density(0.5).unwrap(),
            model.log_likelihood(&[1, -1]).unwrap()
        ],
        [f64::NEG_INFINITY; 4]
    );
    assert_close(&[logs[1]], &[model.log_density(2).unwrap()], 1e-14);
    assert_rejected(
        model.log_densities(&[1.0, f64::NAN]),
        ErrorKind::NonFiniteInput,
        (Some(1), Some(0)),
        "NaN",
    );
    assert_rejected(model.log_density(f64::NAN), ErrorKind::NonFiniteInput, (None, Some(0)), "NaN");
    assert_rejected(
        model.posteriors(&[1, -1]),
        ErrorKind::OutsideSupport,
        (Some(1), Some(0)),
        "-1",
    );
    assert_eq!(
        Normal::with(0.0, 1e-200).unwrap().log_densities(&[1e200]).unwrap(),
        [f64::NEG_INFINITY]
    );
}

#[test]
fn an_impossible_row_has_no_posterior() {
    let model =
        Mixture::with([0.5, 0.5], &[Poisson::with(0.0).unwrap(), Poisson::with(0.0).unwrap()])
            .unwrap();
    assert_eq!(model.log_densities(&[0, 3]).unwrap(), [0.0, f64::NEG_INFINITY]);
    assert_rejected(
        model.posterior(3),
        ErrorKind::ImpossibleObservation,
        NOWHERE,
        "probability zero",
    );
    assert_rejected(
        model.classify(&[0, 3]),
        ErrorKind::ImpossibleObservation,
        (Some(1), None),
        "probability zero",
    );
    assert_rejected(
        model.em_step(&[0, 0, 3]),
        ErrorKind::ImpossibleObservation,
        (Some(2), None),
        "probability zero",
    );
    assert_rejected(
        model.refit(&[0, 0, 3]),
        ErrorKind::ImpossibleObservation,
        (Some(2), None),
        "probability zero",
    );
}

#[test]
fn shapes() {
    let plane = MultivariateNormal::new(2);
    assert_rejected(
        plane.fit(&vec![vec![1.0, 2.0], vec![3.0]]),
        ErrorKind::ShapeMismatch,
        (Some(1), None),
        "expected 2 columns",
    );
    assert_rejected(
        plane.fit(&RowMajor::new(&[1.0; 5], 2)),
        ErrorKind::ShapeMismatch,
        (Some(2), None),
        "found 1",
    );
    assert_rejected(
        plane.fit(&RowMajor::new(&[1.0; 5], 0)),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "width",
    );
    assert_rejected(plane.fit(&[[1.0; 3]; 4]), ErrorKind::ShapeMismatch, NOWHERE, "found 3");
    assert_rejected(
        plane.fit(&DMatrix::<f64>::zeros(0, 2)),
        ErrorKind::DegenerateData,
        NOWHERE,
        "no rows",
    );
    let (two, three) =
        (Categorical::with([0.5; 2]).unwrap(), Categorical::with([0.5, 0.25, 0.25]).unwrap());
    assert_rejected(two.relative_entropy(&three), ErrorKind::ShapeMismatch, NOWHERE, "Dyn(3)");
    assert_rejected(
        Mixture::with([0.5, 0.5], &[two, three]),
        ErrorKind::ShapeMismatch,
        NOWHERE,
        "Dyn(3)",
    );
}

#[test]
fn sizes() {
    let data = [1.0, 2.0, 4.0];
    assert_rejected(
        Mixture::of(Normal, 0).fit(&data),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "but is 0",
    );
    assert_rejected(
        MultivariateNormal::new(0).fit(&data),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "columns",
    );
    assert_rejected(
        Replicated::new(Poisson, 0).natural([]),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "copies",
    );
    assert_rejected(
        Mixture::of(Normal, usize::MAX).fit(&data),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "268435456",
    );
    assert_rejected(
        Mixture::of(MultivariateNormal::new(100_000), 9).fit(&data),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "268435456",
    );
    assert_rejected(
        Normal::with(0.0, 1.0).unwrap().sample(usize::MAX, &mut seeded(0)),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "268435456",
    );
    assert_rejected(
        Mixture::of(Poisson, 3).fit(&[1, 1, 2, 2]),
        ErrorKind::DegenerateData,
        NOWHERE,
        "have 2",
    );
}

#[test]
fn weights_and_options() {
    let data = [1.0, 2.0, 4.0];
    assert_rejected(
        Normal.fit(&data.weighted(&[1.0, -1.0, 1.0])),
        ErrorKind::InvalidParameter,
        (Some(1), None),
        "weight",
    );
    assert_rejected(
        Normal.fit(&data.weighted(&[1.0, 1.0, f64::NAN])),
        ErrorKind::InvalidParameter,
        (Some(2), None),
        "weight",
    );
    assert_rejected(
        Normal.fit(&data.weighted(&[1.0])),
        ErrorKind::ShapeMismatch,
        NOWHERE,
        "weights",
    );
    assert_rejected(
        Normal.fit(&data.weighted(&[0.0; 3])),
        ErrorKind::DegenerateData,
        NOWHERE,
        "weight zero",
    );
    let fit = |options| Mixture::of(Normal, 1).fit_with(&data, options);
    assert_rejected(
        fit(FitOptions::new().restarts(0)),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "restarts",
    );
    assert_rejected(
        fit(FitOptions::new().max_iterations(0)),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "iterations",
    );
    assert_rejected(
        fit(FitOptions::new().tolerance(f64::NAN)),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "tolerance",
    );
}

#[test]
fn data_with_no_finite_maximum() {
    let collinear: Vec<[f64; 3]> = (0..50)
        .map(|i| (f64::from(i).sin(), f64::from(i).cos()))
        .map(|(a, b)| [a, b, 0.3 * a - b])
        .collect();
    assert_rejected(
        Mixture::of(MultivariateNormal::new(3), 2)
            .fit_with(&collinear, crate::support::build_strict_options()),
        ErrorKind::DegenerateData,
        (None, Some(2)),
        "linear function",
    );
    let family = Pair(Poisson, Replicated::new(Normal, 2));
    assert_rejected(
        family.fit(&[[1.0, 0.1, 0.7], [2.0, 0.2, 0.7]]),
        ErrorKind::DegenerateData,
        (None, Some(2)),
        "do not vary",
    );
    assert_rejected(Normal.fit(&[1e200, -1e200]), ErrorKind::Overflow, (None, Some(0)), "square");
    assert_eq!(
        MultivariateNormal::isotropic(2).fit(&[[1.0, 5.0], [3.0, 5.0]]).unwrap().model.coords(),
        [2.0, 5.0, 0.5]
    );
}

#[test]
fn charts_reject_unrepresentable_points() {
    assert_rejected(
        Bernoulli::with(1.0).unwrap().to::<Natural>(),
        ErrorKind::Boundary,
        NOWHERE,
        "0 or 1",
    );
    assert_rejected(
        Normal::with(1e8, 1.0).unwrap().to::<Mean>().unwrap().to::<Standard>(),
        ErrorKind::Boundary,
        (None, Some(0)),
        "no variance",
    );
    assert_rejected(
        Poisson.natural([800.0]).unwrap().to::<Mean>(),
        ErrorKind::Overflow,
        NOWHERE,
        "range",
    );
    assert_rejected(
        Normal::with(0.0, 1e-60).unwrap().cast::<f32>(),
        ErrorKind::Overflow,
        NOWHERE,
        "variance",
    );
    assert_rejected(
        Normal.natural([0.0, 1.0]),
        ErrorKind::InvalidParameter,
        NOWHERE,
        "natural parameters",
    );
    assert_rejected(Bernoulli.mean([1.5]), ErrorKind::InvalidParameter, NOWHERE, "mean parameters");
    assert_rejected(
        Mixture::with([1.0], &[Poisson::with(1.0).unwrap()]).unwrap().entropy(),
        ErrorKind::Unsupported,
        NOWHERE,
        "latent",
    );
}

pub fn generate_extreme_value() -> impl Strategy<Value = f64> {
    let special =
        [0.0, 1.0, 2.0, 3.0, -1.0, 0.5, 1e-310, 1e-160, 1e-30, 1e15, 1e30, 1e160, -1e308, f64::MAX];
    prop_oneof![3 => (0..5).prop_map(f64::from), 2 => 0.0..1.0, 1 => prop::sample::select(special.to_vec())]
}

pub fn assert_finite_or_error<F: Estimable>(family: F, cells: &[f64], k: usize) {
    fn attempt<F: Estimable, D: Observations>(family: &F, data: &D) {
        if let Ok(fit) = family.fit_with(data, FitOptions::new().restarts(3).max_iterations(50)) {
            assert!(fit.log_likelihood.is_finite(), "{fit:?}");
            assert!(fit.model.log_densities(data).unwrap().iter().all(|log| !log.f64().is_nan()));
        }
    }
    let cells = &cells[..cells.len() / family.width() * family.width()];
    let single: Vec<f32> = cells.iter().map(|&x| x as f32).collect();
    attempt(&family, &RowMajor::new(cells, family.width()));
    attempt(&Mixture::of(family.clone(), k), &RowMajor::new(cells, family.width()));
    attempt(&Mixture::of(family.clone(), k), &RowMajor::new(&single, family.width()));
}

proptest! {
    #![proptest_config(seeded_cases(400))]

    #[test]
    fn awkward_data_never_panic_or_give_nan(cells in prop::collection::vec(generate_extreme_value(), 0..30), k in 1..5_usize) {
        let counts: Vec<f64> = cells.iter().map(|x| x.abs().min(1e15).floor()).collect();
        assert_finite_or_error(Normal, &cells, k);
        assert_finite_or_error(MultivariateNormal::new(2), &cells, k);
        assert_finite_or_error(MultivariateNormal::isotropic(3), &cells, k);
        assert_finite_or_error(Normal::known_variance(1.0).unwrap(), &cells, k);
        assert_finite_or_error(Replicated::new(Poisson, 2), &counts, k);
        assert_finite_or_error(NegativeBinomial::new(0.5), &counts, k);
        assert_finite_or_error(ConwayMaxwellPoisson, &counts, k.min(2));
        assert_finite_or_error(VonMises, &cells, k);
        let positive: Vec<f64> = cells.iter().map(|x| x.abs()).filter(|&x| x > 0.0).collect();
        assert_finite_or_error(Gamma, &positive, k);
        assert_finite_or_error(Pair(Exponential, LogNormal), &positive, k);
        assert_finite_or_error(Beta, &positive.iter().map(|x| x / (1.0 + x)).collect::<Vec<_>>(), k);
        assert_finite_or_error(Pair(Bernoulli, Categorical::new(3)), &counts.iter().map(|x| x % 2.0).collect::<Vec<_>>(), k);
    }
}
