//! The default candidates for a texture's filters.

use std::f64::consts::PI;

use nalgebra::{DMatrix, dmatrix};

use super::Filter;
use crate::Result;

/// The magnitude to which the largest weight of a kernel is scaled before rounding.
const PEAK_WEIGHT: f64 = 4.0;

/// Samples `profile(row, column)` about the centre of a square with this `radius`, and rounds it to integers.
fn round_kernel(radius: usize, profile: impl Fn(f64, f64) -> f64) -> DMatrix<i32> {
    let (side, centre) = (2 * radius + 1, radius as f64);
    let kernel = DMatrix::from_fn(side, side, |i, j| profile(i as f64 - centre, j as f64 - centre));
    let scale = PEAK_WEIGHT / kernel.amax();
    kernel.map(|weight| (scale * weight).round() as i32)
}

/// The default candidates, of up to 13 × 13 pixels: the intensity, differences at distances of 1 and 2, and at
/// several scales, local means, Laplacians of a Gaussian, and even Gabor filters in six orientations.
pub fn create_filter_bank() -> Result<Vec<Filter>> {
    let mut kernels = vec![
        ("intensity".to_owned(), dmatrix![1]),
        ("horizontal difference".to_owned(), dmatrix![-1, 1]),
        ("vertical difference".to_owned(), dmatrix![-1; 1]),
        ("falling difference".to_owned(), dmatrix![-1, 0; 0, 1]),
        ("rising difference".to_owned(), dmatrix![0, 1; -1, 0]),
        ("horizontal difference at 2".to_owned(), dmatrix![-1, 0, 1]),
        ("vertical difference at 2".to_owned(), dmatrix![-1; 0; 1]),
        ("Laplacian".to_owned(), dmatrix![0, -1, 0; -1, 4, -1; 0, -1, 0]),
    ];
    for radius in [2, 4, 6] {
        let (side, deviation) = (2 * radius + 1, 0.4 * radius as f64);
        let compute_square = |y: f64, x: f64| (x * x + y * y) / (2.0 * deviation * deviation);
        let disc = round_kernel(radius, |y, x| f64::from(y.hypot(x) <= radius as f64 + 0.3));
        kernels.push((format!("mean {side}"), disc.map(i32::signum)));
        let laplacian = |y, x| (1.0 - compute_square(y, x)) * (-compute_square(y, x)).exp();
        kernels.push((format!("Laplacian of a Gaussian {side}"), round_kernel(radius, laplacian)));
        for degrees in (0..180).step_by(30) {
            let (sine, cosine) = f64::from(degrees).to_radians().sin_cos();
            let gabor = |y: f64, x: f64| {
                let phase = 2.0 * PI * (x * cosine - y * sine) / (1.5 * radius as f64 + 0.5);
                (-0.6 * compute_square(y, x)).exp() * phase.cos()
            };
            kernels.push((format!("Gabor {side} at {degrees}°"), round_kernel(radius, gabor)));
        }
    }
    kernels.into_iter().map(|(name, kernel)| Filter::new(name, kernel)).collect()
}
