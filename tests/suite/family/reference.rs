//! The points of `reference/families.json`, which were computed to 50 digits.

use goal::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

/// Something to do with a distribution of any family, built from the reference's parameters.
pub trait Check {
    fn run<F: Estimable + Generative>(
        &self,
        build: impl Fn(&Value) -> goal::Result<Point<Standard, F>>,
    );
}

/// Runs `check` with the constructor of the named family.
pub fn with_family(name: &str, check: &impl Check) {
    match name {
        "bernoulli" => check.run(|p| match p.get("logit") {
            Some(logit) => Bernoulli::with_logit(number(logit)),
            None => Bernoulli::with(number(&p["p"])),
        }),
        "categorical" => check.run(|p| match p.get("logits") {
            Some(logits) => Categorical::with_logits(numbers(logits)),
            None => Categorical::with(numbers(&p["probabilities"])),
        }),
        "poisson" => check.run(|p| Poisson::with(number(&p["rate"]))),
        "normal" => check.run(|p| Normal::with(number(&p["mean"]), number(&p["variance"]))),
        "multivariate_normal" => check.run(|p| {
            MultivariateNormal::with(
                &DVector::from_vec(numbers(&p["mean"])),
                &square(&p["covariance"]),
            )
        }),
        "binomial" => check.run(|p| match p.get("logit") {
            Some(logit) => Binomial::with_logit(number(&p["trials"]) as u64, number(logit)),
            None => Binomial::with(number(&p["trials"]) as u64, number(&p["p"])),
        }),
        "conway_maxwell_poisson" => {
            check.run(|p| ConwayMaxwellPoisson::with(number(&p["rate"]), number(&p["dispersion"])))
        }
        "geometric" => check.run(|p| Geometric::with(number(&p["p"]))),
        "negative_binomial" => {
            check.run(|p| NegativeBinomial::with(number(&p["r"]), number(&p["p"])))
        }
        "exponential" => check.run(|p| Exponential::with(number(&p["rate"]))),
        "gamma" => check.run(|p| Gamma::with(number(&p["shape"]), number(&p["rate"]))),
        "beta" => check.run(|p| Beta::with(number(&p["alpha"]), number(&p["beta"]))),
        "dirichlet" => check.run(|p| Dirichlet::with(numbers(&p["concentrations"]))),
        "von_mises" => {
            check.run(|p| VonMises::with(number(&p["mean"]), number(&p["concentration"])))
        }
        "von_mises_fisher" => check.run(|p| {
            VonMisesFisher::with(
                &DVector::from_vec(numbers(&p["direction"])),
                number(&p["concentration"]),
            )
        }),
        _ => panic!("no family is called {name}"),
    }
}

/// A case's parameters together with its family's constants.
fn merged(case: &Value, key: &str) -> Value {
    let mut all = case["fixed"].as_object().cloned().unwrap_or_default();
    all.extend(case[key].as_object().unwrap().clone());
    all.into()
}

/// The reference lists all of `x xᵀ`, and the crate one triangle with the other's θ added in.
fn packed(case: &Value) -> Value {
    let mut case = case.clone();
    if case["family"] != "multivariate_normal" {
        return case;
    }
    let d = number(&case["fixed"]["dimension"]) as usize;
    let triangle =
        (0..d).flat_map(|i| (i..d).map(move |j| (d + i * d + j, if i == j { 1.0 } else { 2.0 })));
    let retained: Vec<(usize, f64)> = (0..d).map(|i| (i, 1.0)).chain(triangle).collect();
    for part in ["expected", "tolerance"] {
        let all = case[part].clone();
        case[part]["natural"] =
            retained.iter().map(|&(i, times)| times * number(&all["natural"][i])).collect();
        case[part]["mean"] = retained.iter().map(|&(i, _)| all["mean"][i].clone()).collect();
        case[part]["fisher"] = retained
            .iter()
            .map(|&(i, _)| {
                json!(retained.iter().map(|&(j, _)| &all["fisher"][i][j]).collect::<Vec<_>>())
            })
            .collect();
    }
    case
}

pub fn check_densities<F: Estimable>(case: &Value, p: &Point<Standard, F>) {
    let points: Vec<Vec<f64>> = case["points"].as_array().unwrap().iter().map(numbers).collect();
    let one_by_one: Vec<f64> = points.iter().map(|x| p.log_density(x).unwrap()).collect();
    check(case, "log_density", &one_by_one);
    check(case, "log_density", &p.log_densities(&points).unwrap());
    if points[0].len() == 1 {
        check(case, "log_density", &p.log_densities(&points.concat()).unwrap());
    }
    // A long batch takes other paths: tables, whole blocks.
    let many: Vec<&Vec<f64>> = points.iter().cycle().take(700 * points.len()).collect();
    check(case, "log_density", &p.log_densities(&many).unwrap()[699 * points.len()..]);
    check(case, "entropy", &[p.entropy().unwrap()]);
}

struct AllQuantities(Value);

impl Check for AllQuantities {
    fn run<F: Estimable>(&self, build: impl Fn(&Value) -> goal::Result<Point<Standard, F>>) {
        let case = &self.0;
        let (p, neighbour) = (
            build(&merged(case, "parameters")).unwrap(),
            build(&merged(case, "neighbour")).unwrap(),
        );
        check_densities(case, &p);
        check(case, "kl_to_neighbour", &[p.relative_entropy(&neighbour).unwrap()]);
        check(case, "mean", p.to::<Mean>().unwrap().coords());
        let theta = p.to::<Natural>().unwrap();
        check(case, "natural", theta.coords());
        check(case, "log_partition", &[theta.log_partition().unwrap()]);
        if case["expected"].get("fisher").is_some() {
            check(case, "fisher", p.fisher_information().unwrap().as_slice());
        }
    }
}

#[test]
fn all_89_points() {
    let cases = cases("families.json");
    assert_eq!(cases.len(), 89);
    // Every failure is shown, not only the first.
    let passes = |case: &&Value| {
        std::panic::catch_unwind(|| {
            with_family(case["family"].as_str().unwrap(), &AllQuantities(packed(case)))
        })
        .is_ok()
    };
    assert_eq!(cases.iter().filter(passes).count(), 89);
}
