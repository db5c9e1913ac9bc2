//! Population codes, their fits, and decoding.

mod bad_input;
mod decoding;
mod fitting;
mod latent_bound;
mod latent_fitting;
mod recordings;
mod theory;

use std::f64::consts::TAU;

use goal::prelude::*;

fn space_angles_evenly(count: usize) -> Vec<f64> {
    (0..count).map(|i| TAU * i as f64 / count as f64).collect()
}

/// `rows` angles that cycle through `count` directions.
fn directions(count: usize, rows: usize) -> Vec<f64> {
    space_angles_evenly(count).into_iter().cycle().take(rows).collect()
}

/// Neurons with uneven peaks and gains, which all scale together from trial to trial.
fn build_latent_state_code(neurons: usize, seed: u64) -> MixtureCode<VonMises> {
    let mut rng = seeded(seed);
    let peaks: Vec<f64> = (0..neurons).map(|_| rng.random_range(0.0..TAU)).collect();
    let gains: Vec<f64> = (0..neurons).map(|_| rng.random_range(1.0..5.0)).collect();
    let code = PopulationCode::von_mises(&peaks, 0.5, 1.0).unwrap().with_gains(&gains).unwrap();
    let state = |gain: f64| {
        let own: Vec<f64> = peaks.iter().map(|peak| gain.powf(1.0 + peak.cos())).collect();
        code.with_gains(&own).unwrap()
    };
    MixtureCode::new(&[0.3, 0.5, 0.2], &[state(0.4), state(1.0), state(2.5)]).unwrap()
}
