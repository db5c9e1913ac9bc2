//! The cases of `reference/hard-cases.json`.

use goal::prelude::*;
use serde_json::Value;

use crate::family::reference::{Check, check_densities, with_family};
use crate::support::*;

fn components(case: &Value) -> usize {
    number(&case["given"]["components"]) as usize
}

type Reader<F> = fn(&Point<Standard, F>) -> Vec<f64>;

fn check_fit<F: Estimable>(
    case: &Value,
    fit: &Fit<Point<Standard, Mixture<F>>>,
    parts: &[(&str, Reader<F>)],
) {
    assert!(fit.report.converged());
    check(case, "log_likelihood", &[fit.log_likelihood]);
    if case["expected"].get("weights").is_some() {
        check(case, "weights", &fit.model.weights());
        for (key, read) in parts {
            check(case, key, &fit.model.components().iter().flat_map(read).collect::<Vec<_>>());
        }
    }
}

macro_rules! normal_parts {
    () => {
        &[
            ("means", |p| p.mean().as_slice().to_vec()),
            ("covariances", |p| p.covariance().as_slice().to_vec()),
        ]
    };
}

pub fn mixture_fit(case: &Value) {
    let (table, k) = (data_of(case), components(case));
    for seed in 0..5 {
        let options = FitOptions::new().seed(seed);
        if case["given"]["covariance"] == "diagonal" {
            let fit = Mixture::of(MultivariateNormal::diagonal(2), k).fit_with(&table, options);
            check_fit(case, &fit.unwrap(), normal_parts!());
        } else if case["given"].get("weight_column").is_some() {
            let (data, weights) = (table.columns(0, 2), table.column(2));
            let fit = Mixture::of(MultivariateNormal::new(2), k)
                .fit_with(&data.weighted(weights.as_slice()), options);
            check_fit(case, &fit.unwrap(), normal_parts!());
        } else {
            let fit =
                Mixture::of(MultivariateNormal::new(table.ncols()), k).fit_with(&table, options);
            check_fit(case, &fit.unwrap(), normal_parts!());
        }
    }
}

#[track_caller]
pub fn check_error(case: &Value, error: &goal::Error) {
    assert_eq!(error.kind().as_str(), case["error"], "{}: {error}", case["id"]);
    for (key, got) in [("row", error.row()), ("column", error.column())] {
        if let Some(expected) = case["error_at"].get(key) {
            assert_eq!(got, Some(number(expected) as usize), "{}: {error}", case["id"]);
        }
    }
}

pub fn check_mixture_error(case: &Value) {
    let table = data_of(case);
    for seed in 0..20 {
        let mixture = Mixture::of(MultivariateNormal::new(table.ncols()), components(case));
        let strict = FitOptions::new().seed(seed).variance_floor(false);
        check_error(case, &mixture.fit_with(&table, strict).unwrap_err());
        let fit = mixture.fit_with(&table, FitOptions::new().seed(seed));
        if case.get("or_else").is_none() {
            check_error(case, &fit.unwrap_err());
            continue;
        }
        let fit = fit.unwrap();
        assert!(fit.log_likelihood.is_finite() && !fit.floored_variances.is_empty(), "{fit}");
        assert!(fit.model.components().iter().all(|p| p.covariance().cholesky().is_some()));
    }
}

pub fn mixture_far_point(case: &Value) {
    let given = |key: &str| numbers(&case["given"][key]);
    let parts: Vec<_> = given("means")
        .iter()
        .zip(given("variances"))
        .map(|(&m, v)| Normal::with(m, v).unwrap())
        .collect();
    let (model, points) =
        (Mixture::with(given("weights"), &parts).unwrap(), numbers(&case["points"]));
    check(case, "log_density", &model.log_densities(&points).unwrap());
    check(
        case,
        "log_density",
        &points.iter().map(|&x| model.log_density(x).unwrap()).collect::<Vec<_>>(),
    );
    check(case, "posterior", model.posteriors(&points).unwrap().transpose().as_slice());
    check(
        case,
        "posterior",
        &points
            .iter()
            .flat_map(|&x| model.posterior(x).unwrap().probabilities())
            .collect::<Vec<_>>(),
    );
}

pub fn poisson_zero_column(case: &Value) {
    let table = data_of(case);
    let fit =
        Mixture::of(Replicated::new(Poisson, table.ncols()), components(case)).fit(&table).unwrap();
    check_fit(case, &fit, &[("rates", |p| p.factors().iter().map(|p| p.rate()).collect())]);
    assert_eq!(fit.model.components()[0].factors()[1].rate(), 0.0);
}

pub fn natural_gradient_leaves_domain(case: &Value) {
    let given = |key: &str| number(&case["given"][key]);
    let target = Normal.fit(&numbers(&case["points"])).unwrap().model.to::<Mean>().unwrap();
    let mut q = Normal::with(given("mean"), given("variance")).unwrap().to::<Natural>().unwrap();
    let mut optimizer = NaturalGradient::new(given("step_size"));
    let first = optimizer.direction(&q, &q.cross_entropy_differential(&target).unwrap()).unwrap();
    check(case, "first_direction", first.coords());
    for iteration in 0..200 {
        let df = q.cross_entropy_differential(&target).unwrap();
        let step = optimizer.step(&mut q, &df).unwrap();
        assert!(iteration > 0 || step.fraction < 1.0);
        assert!(q.coords()[1] < 0.0);
    }
    let actual = q.to::<Standard>().unwrap();
    check(case, "mean", &[actual.mean()]);
    check(case, "variance", &[actual.variance()]);
}

fn each_item<C: Check>(case: &Value, check: impl Fn(&Value) -> C) {
    let items = case["items"].as_array().unwrap();
    items.iter().for_each(|item| with_family(item["family"].as_str().unwrap(), &check(item)));
    assert!(!items.is_empty());
}

struct Refused(Value);

impl Check for Refused {
    fn run<F: Estimable>(&self, build: impl Fn(&Value) -> goal::Result<Point<Standard, F>>) {
        assert_eq!(
            build(&self.0["parameters"]).unwrap_err().kind(),
            ErrorKind::InvalidParameter,
            "{}",
            self.0
        );
    }
}

pub fn invalid_parameters(case: &Value) {
    each_item(case, |item| Refused(item.clone()));
}

struct OnTheBoundary(Value);

impl Check for OnTheBoundary {
    fn run<F: Estimable>(&self, build: impl Fn(&Value) -> goal::Result<Point<Standard, F>>) {
        check_densities(&self.0, &build(&self.0["parameters"]).unwrap());
    }
}

pub fn boundary_parameters(case: &Value) {
    each_item(case, |item| OnTheBoundary(item.clone()));
}

struct Sampled(Value);

impl Check for Sampled {
    fn run<F: Estimable + Generative>(
        &self,
        build: impl Fn(&Value) -> goal::Result<Point<Standard, F>>,
    ) {
        let statistic = |x: f64| match self.0["statistic"].as_str().unwrap() {
            "x[0]^2" => x * x,
            "(2 x - 1)^2" => (2.0 * x - 1.0).powi(2),
            "cos(x - 1)" => (x - 1.0).cos(),
            "1e15 x^2" => 1e15 * x * x,
            "x" => x,
            "(x - 1e9)^2 / 1e9" => (x - 1e9).powi(2) / 1e9,
            other => panic!("no statistic is called {other}"),
        };
        let (p, rng) = (build(&self.0["parameters"]).unwrap(), &mut seeded(0));
        let singly: Vec<_> =
            (0..20_000).map(|_| p.sample(1, rng).unwrap().row(0).into_owned()).collect();
        for draws in [p.sample(20_000, rng).unwrap(), DMatrix::from_rows(&singly)] {
            assert!(
                draws
                    .column_iter()
                    .enumerate()
                    .all(|(j, column)| column.iter().all(|&x| p.manifold().support(j).contains(x)))
            );
            check(&self.0, "average", &[draws.column(0).map(statistic).mean()]);
        }
    }
}

pub fn sampling_extremes(case: &Value) {
    each_item(case, |item| Sampled(item.clone()));
}

pub fn von_mises_identical(case: &Value) {
    check_error(case, &VonMises.fit(&data_of(case)).unwrap_err());
}

pub fn von_mises_across_cut(case: &Value) {
    let fit = VonMises.fit(&data_of(case)).unwrap();
    check(case, "mean", &[fit.model.mean()]);
    check(case, "concentration", &[fit.model.concentration()]);
    check(case, "log_likelihood", &[fit.log_likelihood]);
}

pub fn gamma_nearly_constant(case: &Value) {
    let fit = Gamma.fit(&data_of(case)).unwrap();
    check(case, "shape", &[fit.model.shape()]);
    check(case, "rate", &[fit.model.rate()]);
    check(case, "log_likelihood", &[fit.log_likelihood]);
}
