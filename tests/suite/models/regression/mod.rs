//! Regressions, alone and in mixtures and chains.

mod bad_input;
mod chains;
mod coverage;
mod designs;
mod mixtures;
mod penalties;
mod single;

use goal::prelude::*;

fn load_reference() -> Frame {
    Csv::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference/regression.csv"))
        .unwrap()
        .table()
        .unwrap()
}

/// The frame whose rows `draw_row` returns for each index.
fn simulate<const N: usize>(
    names: [&str; N],
    (row_count, seed): (usize, u64),
    mut draw_row: impl FnMut(usize, &mut goal::numeric::SeededRng) -> [f64; N],
) -> Frame {
    let mut rng = seeded(seed);
    Frame::new(names, &Vec::from_iter((0..row_count).map(|row| draw_row(row, &mut rng)))).unwrap()
}

fn draw_poisson(rate: f64, rng: &mut impl Rng) -> f64 {
    Poisson::with(rate).unwrap().sample(1, rng).unwrap()[0]
}

fn draw_logistic(logit: f64, rng: &mut impl Rng) -> f64 {
    f64::from(rng.random_bool(logistic(logit)))
}

fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn compute_normal_density(y: f64, mean: f64, variance: f64) -> f64 {
    (-0.5 * (y - mean).powi(2) / variance).exp() / (std::f64::consts::TAU * variance).sqrt()
}

fn list_values<C: goal::regression::Component, L: goal::regression::Latent>(
    model: &goal::regression::RegressionModel<C, L>,
) -> Vec<f64> {
    model.parameters().iter().map(Quantity::value).collect()
}

/// Asserts that no small change of one coordinate raises the log-likelihood of `model`.
#[track_caller]
fn assert_maximum<M: goal::fitting::LatentModel>(model: &M, data: &impl Observations) {
    let best = model.mean_log_likelihood(data).unwrap();
    for (index, change) in
        model.list_free_indices().into_iter().flat_map(|index| [(index, -1e-3), (index, 1e-3)])
    {
        let mut p = model.coordinates();
        p[index] += change;
        model.project_to_constraints(&mut p);
        let value = model.with_coordinates(&p).unwrap().mean_log_likelihood(data).unwrap();
        assert!(value < best + 1e-10, "coordinate {index} gains {:e}", value - best);
    }
}
