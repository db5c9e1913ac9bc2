//! Networks, and the filters that are learned with them.

mod continuous;
mod emissions;
mod filters;
mod fitting;
mod gradients;

use goal::prelude::*;

use crate::support::*;

/// Checks a differential against central differences, in each coordinate.
#[track_caller]
fn assert_gradient(at: &[f64], differential: &[f64], loss: impl Fn(&[f64]) -> f64) {
    let slope = |j: usize| {
        let moved = |step: f64| {
            let mut coords = at.to_vec();
            coords[j] += step;
            loss(&coords)
        };
        (moved(1e-6) - moved(-1e-6)) / 2e-6
    };
    assert!(differential.iter().any(|slope| slope.abs() > 1e-4));
    assert_close(differential, &(0..at.len()).map(slope).collect::<Vec<_>>(), 2e-6);
}

/// The rates of ten neurons, with a column for each of three colours.
fn create_colour_rates() -> DMatrix<f64> {
    let blue = DVector::from_fn(10, |i, _| (0.4 * i as f64 - 5.0).exp());
    DMatrix::from_fn(10, 3, |i, colour| [blue[9 - i], blue.mean(), blue[i]][colour])
}

fn create_colour_transition() -> nalgebra::Matrix3<f64> {
    matrix![0.8, 0.15, 0.05; 0.25, 0.5, 0.25; 0.05, 0.15, 0.8]
}

fn uniform(rows: usize, columns: usize, seed: u64) -> DMatrix<f64> {
    let mut rng = seeded(seed);
    DMatrix::from_fn(rows, columns, |_, _| rng.random_range(-1.0..1.0))
}
