//! Filters, smoothers and the fits of time series.

mod approximate;
mod bad_input;
mod continuous;
mod counts;
mod dynamics;
mod finite;
mod fitting;
pub mod hard_cases;
mod multistate;
mod normal;
mod pairwise;
#[path = "../../../../examples/common/pendulum.rs"]
mod pendulum;
mod structural;
mod unscented;

use goal::filtering::NormalTrack;
use goal::numeric::SeededRng;
use goal::prelude::*;

/// A copy of `data` with about this share of its cells missing.
fn with_missing_values(data: &DMatrix<f64>, fraction: f64, seed: u64) -> DMatrix<f64> {
    let mut rng = seeded(seed);
    data.map(|x| if rng.random::<f64>() < fraction { f64::NAN } else { x })
}

fn rows_of(matrix: DMatrix<f64>) -> Vec<f64> {
    matrix.transpose().as_slice().to_vec()
}

fn means_of(track: &NormalTrack) -> Vec<f64> {
    rows_of(track.means())
}

fn covariances_of(track: &NormalTrack) -> Vec<f64> {
    track
        .steps()
        .flat_map(|(_, covariance)| covariance.iter().copied().collect::<Vec<_>>())
        .collect()
}

fn normals(means: &[f64], variances: &[f64]) -> Vec<Point<Standard, Normal>> {
    means.iter().zip(variances).map(|(&m, &v)| Normal::with(m, v).unwrap()).collect()
}
