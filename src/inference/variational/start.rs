//! Initial parameters.

use rand::Rng;

use super::factor::Factorization;
use super::noise::Noise;
use super::objective::Objective;
use crate::Result;
use crate::autodiff::Program;

/// Parameters near the origin, at the scale with the highest sample ELBO among falling powers of 10.
pub(super) fn choose_start(
    log_joint: &Program,
    factors: &Factorization,
    rng: &mut impl Rng,
) -> Result<Vec<f64>> {
    let noise = Noise::draw(factors.sizes, 2, rng).match_moments();
    let objective = Objective { log_joint, factors, noise: &noise };
    // A symmetric density may have a saddle point at the origin.
    let offsets = draw_offsets(factors, 0.1, rng);
    let (mut best_scale, mut best_score) =
        (1.0, objective.score(&create_start(factors, 1.0, &offsets)));
    for scale in (1..16).map(|exponent| 0.1_f64.powi(exponent)) {
        match (&best_score, objective.score(&create_start(factors, scale, &offsets))) {
            (Ok(best), Ok(score)) if score > *best => (best_scale, best_score) = (scale, Ok(score)),
            (Ok(_), _) => break,
            (Err(_), Ok(score)) => (best_scale, best_score) = (scale, Ok(score)),
            (Err(_), Err(_)) => {}
        }
    }
    best_score.map(|_| create_start(factors, best_scale, &offsets))
}

/// Parameters whose draws vary little about a random location, a few units from the origin.
pub(super) fn draw_start(factors: &Factorization, rng: &mut impl Rng) -> Vec<f64> {
    create_start(factors, 0.1, &draw_offsets(factors, 20.0, rng))
}

fn draw_offsets(factors: &Factorization, deviation: f64, rng: &mut impl Rng) -> Vec<f64> {
    Noise::draw(factors.sizes, 1, rng).normals.iter().map(|x| deviation * x).collect()
}

fn create_start(factors: &Factorization, scale: f64, offsets: &[f64]) -> Vec<f64> {
    factors.collect_parameters(|_, block, out| {
        block.factor.write_start(scale, &offsets[block.inputs.clone()], out)
    })
}
