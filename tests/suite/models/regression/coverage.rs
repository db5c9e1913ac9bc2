//! The coverage of 95% intervals, on simulations.

use goal::uncertainty::Uncertainty;
use rayon::prelude::*;

use super::*;
use crate::support::sample_standard_normal;

/// Asserts that the intervals of each parameter in `truth` cover it in 92% to 98% of the replicates.
fn check_coverage(
    truth: &[(&str, f64)],
    compute_errors: impl Fn(u64) -> goal::Result<Uncertainty> + Sync,
) {
    const REPLICATE_COUNT: u64 = 1000;
    let tables: Vec<Uncertainty> =
        (0..REPLICATE_COUNT).into_par_iter().map(|seed| compute_errors(seed).unwrap()).collect();
    for (name, value) in truth {
        let covers = |table: &&Uncertainty| {
            table.get(name).unwrap().interval.is_some_and(|[low, high]| (low..high).contains(value))
        };
        let coverage = tables.iter().filter(covers).count() as f64 / REPLICATE_COUNT as f64;
        println!("{name}: {coverage}");
        assert!((0.92..=0.98).contains(&coverage), "{name}: {coverage}");
    }
}

#[test]
#[ignore = "a simulation"]
fn slow_intervals_of_a_glm_cover() {
    let create_counts = |seed| {
        simulate(["y", "x"], (400, seed), |_, rng| {
            let x = sample_standard_normal(rng);
            let gain = Gamma::with(2.0, 2.0).unwrap().sample(1, rng).unwrap()[0];
            [draw_poisson(gain * (1.0 + 0.5 * x).exp(), rng), x]
        })
    };
    let truth = [("coefficient[intercept]", 1.0), ("coefficient[x]", 0.5), ("size", 2.0)];
    check_coverage(&truth, |seed| {
        Glm::of(GammaPoisson, "y ~ x")
            .fit(&create_counts(seed))?
            .standard_errors(&create_counts(seed))
    });
    check_coverage(&truth[..2], |seed| {
        Glm::of(Poisson, "y ~ x")
            .fit(&create_counts(seed))?
            .model
            .robust_standard_errors(&create_counts(seed))
    });
}

#[test]
#[ignore = "a simulation"]
fn slow_intervals_of_a_mixture_cover() {
    let truth = [
        ("component[0].coefficient[intercept]", 0.0),
        ("component[0].coefficient[x]", -1.0),
        ("component[0].variance", 1.0),
        ("component[1].coefficient[x]", 1.0),
        ("component[1].variance", 0.25),
        ("weight_coefficient[1,z]", 1.0),
    ];
    check_coverage(&truth, |seed| {
        let frame = simulate(["y", "x", "z"], (400, seed), |_, rng| {
            let [x, z, noise] = [(); 3].map(|()| sample_standard_normal(rng));
            [if draw_logistic(z, rng) == 0.0 { noise - x } else { 1.5 + x + 0.5 * noise }, x, z]
        });
        GlmMixture::of(Glm::of(Normal, "y ~ x"), 2)
            .with_weight_inputs("z")
            .fit(&frame)?
            .standard_errors(&frame)
    });
}

#[test]
#[ignore = "a simulation"]
fn slow_intervals_of_a_glm_hmm_cover() {
    let truth = [
        ("state[0].coefficient[intercept]", -1.0),
        ("state[0].coefficient[x]", 0.3),
        ("state[1].coefficient[intercept]", 1.0),
        ("state[1].coefficient[x]", 3.0),
        ("transition[0,1]", 0.03),
        ("transition[1,0]", 0.03),
    ];
    check_coverage(&truth, |seed| {
        let mut is_engaged = seed % 2 == 0;
        let frame = simulate(["y", "x"], (3000, seed), |_, rng| {
            is_engaged ^= rng.random_bool(0.03);
            let x = sample_standard_normal(rng);
            [draw_logistic(if is_engaged { 1.0 + 3.0 * x } else { 0.3 * x - 1.0 }, rng), x]
        });
        let fit = GlmHmm::of(Glm::of(Bernoulli, "y ~ x"), 2)
            .fit_with(&frame, FitOptions::new().restarts(3))?;
        fit.standard_errors(&frame)
    });
}
