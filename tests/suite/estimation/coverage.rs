//! In a thousand simulations, each 95% interval must hold its true value 92% to 98% of the time.

use goal::prelude::*;
use goal::uncertainty::Uncertainty;
use rayon::prelude::*;

use super::{CHAIN, MIXTURE, two_normals, two_rates};

fn assert_coverage(
    truths: &[(String, f64)],
    simulate: impl Fn(u64) -> goal::Result<Uncertainty> + Sync,
) {
    let tables: Vec<_> = (0..1000).into_par_iter().map(|seed| simulate(seed).unwrap()).collect();
    for (name, truth) in truths {
        let covers = |table: &&Uncertainty| {
            table
                .get(name)
                .unwrap()
                .interval
                .is_some_and(|[low, high]| (low..=high).contains(truth))
        };
        let count = tables.iter().filter(covers).count();
        println!("{name} {count}");
        assert!((920..=980).contains(&count), "{name}: {count}");
    }
}

fn named(names: &[&str], values: &[f64]) -> Vec<(String, f64)> {
    names.iter().map(ToString::to_string).zip(values.iter().copied()).collect()
}

fn few_restarts() -> FitOptions<'static> {
    FitOptions::new().restarts(2)
}

#[test]
#[ignore = "statistical simulation"]
fn slow_mixture_intervals_have_nominal_coverage() {
    let x = [0.35, 0.0, 1.0, 4.0, 2.0];
    assert_coverage(&named(&MIXTURE, &x), |seed| {
        let data = two_normals(&x).sample(1000, &mut seeded(seed))?;
        Mixture::of(Normal, 2).fit_with(&data, few_restarts())?.model.standard_errors(&data)
    });
}

#[test]
#[ignore = "statistical simulation"]
fn slow_hmm_intervals_have_nominal_coverage() {
    let x = [2.0, 7.0, 0.1, 0.2];
    assert_coverage(&named(&CHAIN, &x), |seed| {
        let data = two_rates(&x, &[1.0, 0.0]).sample(600, &mut seeded(seed))?;
        Hmm::of(Poisson, 2).fit_with(&data, few_restarts())?.model.standard_errors(&data)
    });
}

#[test]
#[ignore = "statistical simulation"]
fn slow_factor_model_intervals_have_nominal_coverage() {
    // `WᵀΨ⁻¹W` is diagonal, and each factor's standardized loadings have a positive sum.
    let loadings = dmatrix![2.0, -0.5; 2.0, -0.5; 2.0, -0.5; 1.0, 1.0; 1.0, 1.0; 1.0, 1.0];
    let truth = FactorAnalysis::with(&[3.0; 6], &loadings, &[0.5; 6]).unwrap();
    let column = |j: usize| {
        let own = [0, 1].map(|k| (format!("loading[{j},{k}]"), loadings[(j, k)]));
        own.into_iter().chain([(format!("mean[{j}]"), 3.0), (format!("uniqueness[{j}]"), 0.5)])
    };
    assert_coverage(&(0..6).flat_map(column).collect::<Vec<_>>(), |seed| {
        let data = truth.sample(500, &mut seeded(seed))?;
        FactorAnalysis::of(6, 2).fit_with(&data, few_restarts())?.model.standard_errors(&data)
    });
}
