//! Functions of symmetric matrices, and the polar factor.
//!
//! Their adjoints never divide by a difference of eigenvalues or of singular values, so they hold where
//! those repeat.

use crate::autodiff::Var;
use crate::autodiff::graph::fail;
use crate::autodiff::operation::{Frame, Operands, Operation, Shape};
use crate::error::require_finite;
use crate::linalg::vector::add_scaled;
use crate::linalg::{
    MatrixView, add_product, compose_symmetric, decompose_singular, decompose_symmetric, multiply,
    symmetrize,
};
use crate::numeric::with_scratch;
use crate::{Error, Result};

/// Writes the eigenvectors and the eigenvalues of the symmetric part of `a`.
fn decompose(a: MatrixView<'_>, vectors: &mut [f64], eigenvalues: &mut [f64]) -> Result<()> {
    vectors.copy_from_slice(a.values);
    symmetrize(vectors, a.rows);
    decompose_symmetric(vectors, eigenvalues)
}

/// A function of a symmetric matrix, which acts on its eigenvalues.
#[derive(Clone, Copy, PartialEq)]
enum MatrixFunction {
    Exp,
    Ln,
    Power(f64),
}

impl MatrixFunction {
    fn evaluate(self, x: f64) -> f64 {
        match self {
            Self::Exp => x.exp(),
            Self::Ln => x.ln(),
            Self::Power(exponent) => x.powf(exponent),
        }
    }

    /// `(f(high) - f(low)) / (high - low)` without cancellation, or its limit. `values` are `f` of both.
    fn compute_divided_difference(self, [low, high]: [f64; 2], values: [f64; 2]) -> f64 {
        let difference = high - low;
        match self {
            Self::Exp if difference == 0.0 => values[1],
            Self::Exp => -values[1] * (-difference).exp_m1() / difference,
            Self::Ln if difference == 0.0 => low.recip(),
            Self::Power(exponent) if difference == 0.0 => exponent * values[0] / low,
            _ if difference > low => (values[1] - values[0]) / difference,
            Self::Ln => (difference / low).ln_1p() / difference,
            Self::Power(exponent) => {
                values[0] * (exponent * (difference / low).ln_1p()).exp_m1() / difference
            }
        }
    }

    /// Fails if the function is not differentiable at the `smallest` eigenvalue.
    fn check_domain(self, smallest: f64) -> Result<()> {
        match self == Self::Exp || smallest > 0.0 {
            true => Ok(()),
            false => Err(Error::boundary(format!(
                "the matrix of `{}` must be positive definite, but has the eigenvalue {smallest:?}",
                self.name()
            ))),
        }
    }
}

/// It saves the eigenvectors, the eigenvalues and their images.
impl Operation for MatrixFunction {
    fn name(&self) -> &'static str {
        match self {
            Self::Exp => "symmetric_exp",
            Self::Ln => "symmetric_ln",
            Self::Power(_) => "symmetric_powf",
        }
    }

    fn count_saved(&self, shape: Shape) -> usize {
        shape.matrix_length() + 2 * shape.rows
    }

    fn forward(&self, &[a, _]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        let (vectors, spectra) = saved.split_at_mut(out.len());
        let (eigenvalues, images) = spectra.split_at_mut(a.rows);
        decompose(a, vectors, eigenvalues)?;
        self.check_domain(eigenvalues[0])?;
        images.iter_mut().zip(eigenvalues).for_each(|(image, x)| *image = self.evaluate(*x));
        compose_symmetric(vectors, images, out);
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        // `Ā = V (D ∘ Vᵀ F̄ V) Vᵀ`, for the divided differences `D` (the Daleckii-Krein formula).
        let (size, (vectors, spectra)) = (frame.operands[0].rows, frame.saved.split_at(out.len()));
        let (vectors, (eigenvalues, images)) =
            (MatrixView::new(vectors, size), spectra.split_at(size));
        with_scratch([out.len(); 2], |[half, rotated]| {
            multiply(half, MatrixView::new(frame.adjoint, size), vectors);
            multiply(rotated, vectors.transpose(), MatrixView::new(half, size));
            for j in 0..size {
                for i in j..size {
                    let weight = self.compute_divided_difference(
                        [eigenvalues[j], eigenvalues[i]],
                        [images[j], images[i]],
                    );
                    let element = 0.5 * weight * (rotated[j * size + i] + rotated[i * size + j]);
                    (rotated[j * size + i], rotated[i * size + j]) = (element, element);
                }
            }
            multiply(half, vectors, MatrixView::new(rotated, size));
            add_product(out, 1.0, MatrixView::new(half, size), vectors.transpose());
        });
    }
}

/// The eigenvalues, which must be in the domain of an optional function. It saves the eigenvectors.
struct Eigenvalues(Option<MatrixFunction>);

impl Operation for Eigenvalues {
    fn name(&self) -> &'static str {
        "symmetric_eigenvalues"
    }

    fn count_saved(&self, shape: Shape) -> usize {
        shape.matrix_length()
    }

    fn forward(&self, &[a, _]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        decompose(a, saved, out)?;
        self.0.map_or(Ok(()), |function| function.check_domain(out[0]))
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        with_scratch([out.len()], |[gradient]| {
            compose_symmetric(frame.saved, frame.adjoint, gradient);
            add_scaled(out, 1.0, gradient);
        });
    }
}

/// `U Vᵀ` for a matrix `U S Vᵀ` that is not wide. It saves `U`, `V` and `S`.
struct Polar;

impl Operation for Polar {
    fn name(&self) -> &'static str {
        "polar_factor"
    }

    fn count_saved(&self, shape: Shape) -> usize {
        shape.matrix_length() + shape.columns * (shape.columns + 1)
    }

    fn forward(&self, [a, _]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        let (left, remainder) = saved.split_at_mut(out.len());
        let (singular_values, right) = remainder.split_at_mut(a.columns);
        left.copy_from_slice(a.values);
        decompose_singular(left, singular_values, right)?;
        let threshold =
            f64::EPSILON * a.rows as f64 * singular_values.iter().fold(0.0, |max, x| x.max(max));
        if singular_values.iter().any(|&x| x <= threshold) {
            return Err(Error::boundary("the matrix of `polar_factor` is rank-deficient"));
        }
        multiply(out, MatrixView::new(left, a.rows), MatrixView::new(right, a.columns).transpose());
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        // With `G = Q̄ V` and `M = Uᵀ G`, `Ā = (U K + (G - U M) S⁻¹) Vᵀ`, for `Kᵢⱼ = (Mᵢⱼ - Mⱼᵢ) / (sᵢ + sⱼ)`.
        let MatrixView { rows, columns, .. } = frame.operands[0];
        let (left, remainder) = frame.saved.split_at(out.len());
        let (singular_values, right) = remainder.split_at(columns);
        let (left, right) = (MatrixView::new(left, rows), MatrixView::new(right, columns));
        with_scratch([out.len(), columns * columns, columns * columns], |[rotated, core, skew]| {
            multiply(rotated, MatrixView::new(frame.adjoint, rows), right);
            multiply(core, left.transpose(), MatrixView::new(rotated, rows));
            add_product(rotated, -1.0, left, MatrixView::new(core, columns));
            for (j, column) in rotated.chunks_exact_mut(rows).enumerate() {
                let scale = if rows == columns { 0.0 } else { singular_values[j].recip() };
                column.iter_mut().for_each(|x| *x *= scale);
                for i in 0..columns {
                    skew[j * columns + i] = (core[j * columns + i] - core[i * columns + j])
                        / (singular_values[i] + singular_values[j]);
                }
            }
            add_product(rotated, 1.0, left, MatrixView::new(skew, columns));
            add_product(out, 1.0, MatrixView::new(rotated, rows), right.transpose());
        });
    }
}

impl Var {
    /// The matrix exponential. This and the other `symmetric_*` methods act on `(A + Aᵀ) / 2`.
    #[track_caller]
    pub fn symmetric_exp(self) -> Self {
        self.map_spectrum(MatrixFunction::Exp)
    }

    /// The logarithm of a positive definite matrix.
    #[track_caller]
    pub fn symmetric_ln(self) -> Self {
        self.map_spectrum(MatrixFunction::Ln)
    }

    /// The square root of a positive definite matrix.
    #[track_caller]
    pub fn symmetric_sqrt(self) -> Self {
        self.symmetric_powf(0.5)
    }

    /// A real power of a positive definite matrix.
    #[track_caller]
    pub fn symmetric_powf(self, exponent: f64) -> Self {
        match require_finite("the exponent", exponent) {
            Ok(()) => self.map_spectrum(MatrixFunction::Power(exponent)),
            Err(error) => fail(error),
        }
    }

    /// The eigenvalues in ascending order, as a column vector. Where some are equal, the derivative is
    /// right for a loss that treats those alike.
    #[track_caller]
    pub fn symmetric_eigenvalues(self) -> Self {
        let a = self.require_symmetric("symmetric_eigenvalues");
        a.apply(Eigenvalues(None), None, a.shape.resize(a.nrows(), 1))
    }

    /// The nearest matrix with orthonormal columns, or rows if it is wide. The rank must be full.
    #[track_caller]
    pub fn polar_factor(self) -> Self {
        match self.nrows() >= self.ncols() {
            true => self.apply(Polar, None, self.shape),
            false => self.transpose().polar_factor().transpose(),
        }
    }

    #[track_caller]
    fn map_spectrum(self, function: MatrixFunction) -> Self {
        let a = self.require_symmetric(function.name());
        a.apply(function, None, a.shape)
    }

    /// The eigenvalues, if this is a function of a symmetric matrix. They are cheaper than the matrix.
    #[track_caller]
    pub(super) fn match_spectrum(self) -> Option<Self> {
        let (function, [a, _]) = self.match_operation()?;
        let eigenvalues = a.apply(Eigenvalues(Some(function)), None, a.shape.resize(a.nrows(), 1));
        Some(match function {
            MatrixFunction::Exp => eigenvalues.exp(),
            MatrixFunction::Ln => eigenvalues.ln(),
            MatrixFunction::Power(exponent) => eigenvalues.powf(exponent),
        })
    }
}
