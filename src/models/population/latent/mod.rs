//! Population codes with no stimulus: tuning curves and a latent variable, learned from the spikes alone.
//!
//! The posterior is that of a rectified code. Each axis of the latent variable gets the log-potential
//! `nᵀΘ s(z) - ρ(z)` from a row of counts `n`, where the rectification `ρ` stands for the sum of the tuning curves. So the
//! axes are independent under it, and every integral is over the nodes of one axis.

mod alignment;
mod bound;
mod chain;
mod code;
mod curves;
mod fit;
mod space;
mod spikes;
mod starts;
mod step;
#[cfg(feature = "serde")]
mod stored;

use nalgebra::DMatrix;

pub use alignment::{Alignment, align_angles};
pub use code::{BoundGradient, LatentCode, LatentPosterior};
pub use fit::LatentTuning;
pub use space::LatentSpace;

use crate::linalg::{self, MatrixView};

fn view_matrix(matrix: &DMatrix<f64>) -> MatrixView<'_> {
    MatrixView::new(matrix.as_slice(), matrix.nrows())
}

/// `a b`, by the vector kernel.
fn multiply(a: &DMatrix<f64>, b: &DMatrix<f64>) -> DMatrix<f64> {
    let mut out = DMatrix::zeros(a.nrows(), b.ncols());
    linalg::multiply(out.as_mut_slice(), view_matrix(a), view_matrix(b));
    out
}

/// `a bᵀ`, by the vector kernel.
fn multiply_transposed(a: &DMatrix<f64>, b: &DMatrix<f64>) -> DMatrix<f64> {
    let mut out = DMatrix::zeros(a.nrows(), b.nrows());
    linalg::multiply(out.as_mut_slice(), view_matrix(a), view_matrix(b).transpose());
    out
}

fn iterate_columns(matrix: &DMatrix<f64>) -> std::slice::ChunksExact<'_, f64> {
    matrix.as_slice().chunks_exact(matrix.nrows())
}

fn iterate_columns_mut(matrix: &mut DMatrix<f64>) -> std::slice::ChunksExactMut<'_, f64> {
    let row_count = matrix.nrows();
    matrix.as_mut_slice().chunks_exact_mut(row_count)
}
