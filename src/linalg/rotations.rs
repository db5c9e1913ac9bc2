//! Plane rotations that turn one orthonormal basis toward the eigenvectors of several symmetric matrices.

use super::vector::rotate_inline;
use super::{MatrixView, decompose_symmetric, multiply, set_identity};
use crate::Result;
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;

/// Above this ratio of diagonal entries, a tridiagonal reduction loses half the digits of the small eigenvalues.
const MAX_DIAGONAL_RATIO: f64 = 1e8;

/// An orthonormal basis `D`, and its product with each symmetric matrix `Sₖ`.
pub(crate) struct JointBasis {
    size: usize,
    /// `size`, padded with zeros to whole vectors.
    stride: usize,
    /// For each basis vector `d`: `d`, and then each `Sₖ d`.
    panels: Vec<f64>,
}

impl JointBasis {
    /// The `basis` of `size` vectors, for the concatenated `matrices`.
    pub fn new(basis: &[f64], matrices: &[f64], size: usize) -> Self {
        let stride = size.next_multiple_of(8);
        let panel_length = stride * (1 + matrices.len() / basis.len());
        let mut panels = vec![0.0; size * panel_length];
        let mut store = |index: usize, columns: &[f64]| {
            (panels.chunks_exact_mut(panel_length).zip(columns.chunks_exact(size))).for_each(
                |(panel, column)| panel[index * stride..][..size].copy_from_slice(column),
            );
        };
        store(0, basis);
        with_scratch([basis.len()], |[product]| {
            for (index, matrix) in matrices.chunks_exact(basis.len()).enumerate() {
                multiply(product, MatrixView::new(matrix, size), MatrixView::new(basis, size));
                store(index + 1, product);
            }
        });
        Self { size, stride, panels }
    }

    fn iter_panels(&self) -> impl Iterator<Item = &[f64]> {
        self.panels.chunks_exact(self.panels.len() / self.size)
    }

    /// Writes `D`.
    pub fn write_basis(&self, basis: &mut [f64]) {
        (basis.chunks_exact_mut(self.size).zip(self.iter_panels()))
            .for_each(|(vector, panel)| vector.copy_from_slice(&panel[..self.size]));
    }

    /// Writes the diagonal of each `DᵀSₖD`.
    pub fn write_diagonals(&self, diagonals: &mut [f64]) {
        for (i, panel) in self.iter_panels().enumerate() {
            let (vector, products) = panel.split_at(self.stride);
            for (k, product) in products.chunks_exact(self.stride).enumerate() {
                diagonals[k * self.size + i] = crate::numeric::linalg::dot(vector, product);
            }
        }
    }

    /// One cycle of exact coordinate descent on the Stiefel manifold, with a rotation in each plane of two basis
    /// vectors. It lowers the sum of the diagonals times `weights`, and returns the largest rotation's sine.
    pub fn sweep(&mut self, weights: &[f64]) -> f64 {
        rotate_planes(&mut self.panels, self.size, weights, self.stride)
    }
}

plain_kernel!(
    /// The body of [`JointBasis::sweep`].
    fn rotate_planes(
        simd: S,
        panels: &mut [f64],
        size: usize,
        weights: &[f64],
        stride: usize,
    ) -> f64 {
        let (panel_length, zero) = (panels.len() / size, splat(simd, 0.0));
        let mut max_sine = 0.0_f64;
        for i in 0..size {
            let (first, later) = panels[i * panel_length..].split_at_mut(panel_length);
            for (second, j) in later.chunks_exact_mut(panel_length).zip(i + 1..) {
                // The cost in this plane is `dᵢᵀT dᵢ` plus a constant, for a weighted sum `T` of the matrices.
                let (mut off_diagonal, mut difference) = (zero, zero);
                for offset in (0..stride).step_by(lanes::<S, f64>()) {
                    let (mut first_sum, mut second_sum) = (zero, zero);
                    let (mut start, mut index) = (offset + stride, 0);
                    while index < weights.len() {
                        let weight = weights[index + i] - weights[index + j];
                        first_sum = load::<S, f64>(simd, first, start).mul_add(weight, first_sum);
                        second_sum =
                            load::<S, f64>(simd, second, start).mul_add(weight, second_sum);
                        (start, index) = (start + stride, index + size);
                    }
                    let first_vector = load::<S, f64>(simd, first, offset);
                    off_diagonal = first_vector.mul_add(second_sum, off_diagonal);
                    difference += load::<S, f64>(simd, second, offset)
                        .mul_sub(second_sum, first_vector * first_sum);
                }
                let (off_diagonal, difference) =
                    (off_diagonal.reduce_sum(), difference.reduce_sum());
                let (x, y) = (difference.abs(), 2.0 * off_diagonal * difference.signum());
                let x = x + (x * x + y * y).sqrt();
                let scale = (x * x + y * y).sqrt().recip();
                if !scale.is_normal() {
                    continue;
                }
                let (cos, sin) = (x * scale, y * scale);
                // The lower eigenvalue of `T` must go to the first vector.
                let [cos, sin] =
                    if difference.is_sign_negative() { [-sin, cos] } else { [cos, sin] };
                max_sine = max_sine.max(sin.abs());
                rotate_inline(simd, first, second, cos, sin);
            }
        }
        max_sine
    }
);

/// [`decompose_symmetric`] of a whole positive semidefinite matrix, whose small eigenvalues keep their relative
/// accuracy when its rows differ in scale. Such a matrix takes Jacobi's method.
pub(crate) fn decompose_graded(matrix: &mut [f64], eigenvalues: &mut [f64]) -> Result<()> {
    const MAX_SWEEP_COUNT: usize = 30;
    let size = eigenvalues.len();
    let diagonal = || matrix.iter().step_by(size + 1).copied();
    let largest = diagonal().fold(0.0, f64::max);
    if !largest.is_finite() || diagonal().all(|x| x == 0.0 || x * MAX_DIAGONAL_RATIO >= largest) {
        return decompose_symmetric(matrix, eigenvalues);
    }
    let mut identity = vec![0.0; matrix.len()];
    set_identity(&mut identity, size);
    let mut basis = JointBasis::new(&identity, matrix, size);
    // Descending weights sort the eigenvalues into ascending order.
    let weights: Vec<f64> = (0..size).map(|i| -(i as f64) / largest).collect();
    // The convergence is quadratic, so one sweep after the rotations become small reaches rounding error.
    (0..MAX_SWEEP_COUNT).find(|_| basis.sweep(&weights) < 1e-6);
    basis.sweep(&weights);
    basis.write_diagonals(eigenvalues);
    basis.write_basis(matrix);
    Ok(())
}
