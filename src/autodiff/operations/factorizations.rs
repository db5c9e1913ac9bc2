//! The Cholesky factor, solves and log-determinants.

use crate::autodiff::Var;
use crate::autodiff::operation::{Frame, Operands, Operation, Shape};
use crate::linalg::vector::add_scaled;
use crate::linalg::{
    MatrixView, add_product, factor_cholesky, factor_lu, multiply, set_identity, solve_lu,
    solve_triangular, symmetrize, transpose,
};
use crate::numeric::with_scratch;
use crate::{Error, Result};

#[derive(Clone, Copy)]
struct Cholesky;

impl Operation for Cholesky {
    fn name(&self) -> &'static str {
        "cholesky"
    }

    fn forward(&self, [a, _]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        out.copy_from_slice(a.values);
        symmetrize(out, a.rows);
        factor_cholesky(out, a.rows).map_err(|column| {
            Error::boundary(format!(
                "the matrix of `cholesky` is not positive definite at column {column}"
            ))
        })
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        // `Ā = L⁻ᵀ S L⁻¹ / 2`, where the symmetric `S` has the lower triangle of `Lᵀ L̄` (Murray, 2016).
        let (size, lower) = (frame.operands[0].rows, frame.output);
        with_scratch([out.len(); 2], |[first, second]| {
            multiply(
                first,
                MatrixView::new(lower, size).transpose(),
                MatrixView::new(frame.adjoint, size),
            );
            for j in 0..size {
                (j + 1..size).for_each(|i| first[i * size + j] = first[j * size + i]);
            }
            solve_triangular(lower, size, true, first);
            transpose(first, size, second);
            solve_triangular(lower, size, true, second);
            add_scaled(out, 0.5, second);
        });
    }
}

/// Copies the square matrix `a` to `saved`, and replaces it there by its LU factors and pivots.
fn save_lu(a: MatrixView<'_>, saved: &mut [f64], operation: &str) -> Result<()> {
    let (factors, pivots) = saved.split_at_mut(a.values.len());
    factors.copy_from_slice(a.values);
    factor_lu(factors, pivots).map_err(|column| {
        Error::boundary(format!("the matrix of {operation} is singular at column {column}"))
    })
}

/// `A⁻¹ B`, for one structure of `A`.
#[derive(Clone, Copy, PartialEq)]
enum Solve {
    General,
    /// The lower triangle, or its transpose.
    Triangular {
        is_transposed: bool,
    },
}

impl Solve {
    /// Replaces `columns` by the solution for `a`, or for its transpose if `is_adjoint`.
    fn solve(self, a: MatrixView<'_>, saved: &[f64], is_adjoint: bool, columns: &mut [f64]) {
        match self {
            Self::General => {
                solve_lu(&saved[..a.values.len()], &saved[a.values.len()..], is_adjoint, columns)
            }
            Self::Triangular { is_transposed } => {
                solve_triangular(a.values, a.rows, is_transposed != is_adjoint, columns)
            }
        }
    }
}

impl Operation for Solve {
    fn name(&self) -> &'static str {
        if *self == Self::General { "solve" } else { "solve_lower_triangular" }
    }

    fn count_saved(&self, shape: Shape) -> usize {
        if *self == Self::General { shape.matrix_length() + shape.rows } else { 0 }
    }

    fn forward(&self, &[a, b]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        if *self == Self::General {
            save_lu(a, saved, "`solve` or `inverse`")?;
        } else if let Some(column) = a.values.iter().step_by(a.rows + 1).position(|&x| x == 0.0) {
            return Err(Error::boundary(format!(
                "the triangular matrix is singular at column {column}"
            )));
        }
        out.copy_from_slice(b.values);
        self.solve(a, saved, false, out);
        Ok(())
    }

    fn backward(&self, index: usize, frame: &Frame<'_>, out: &mut [f64]) {
        // For `X = A⁻¹ B`, `B̄ = A⁻ᵀ X̄` and `Ā = -B̄ Xᵀ`.
        let (a, size) = (frame.operands[0], frame.operands[0].rows);
        with_scratch([frame.adjoint.len(), out.len()], |[solved, product]| {
            solved.copy_from_slice(frame.adjoint);
            self.solve(a, frame.saved, true, solved);
            let (solved, x) = (MatrixView::new(solved, size), MatrixView::new(frame.output, size));
            match *self {
                _ if index == 1 => add_scaled(out, 1.0, solved.values),
                Self::General => add_product(out, -1.0, solved, x.transpose()),
                Self::Triangular { is_transposed } => {
                    let (left, right) = if is_transposed { (x, solved) } else { (solved, x) };
                    multiply(product, left, right.transpose());
                    for (j, (out, product)) in
                        out.chunks_exact_mut(size).zip(product.chunks_exact(size)).enumerate()
                    {
                        add_scaled(&mut out[j..], -1.0, &product[j..]);
                    }
                }
            }
        });
    }
}

/// `log |det A|`.
struct LogDeterminant;

impl Operation for LogDeterminant {
    fn name(&self) -> &'static str {
        "log_determinant"
    }

    fn count_saved(&self, shape: Shape) -> usize {
        Solve::General.count_saved(shape)
    }

    fn forward(&self, &[a, _]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        save_lu(a, saved, "`log_determinant`")?;
        out[0] = saved[..a.values.len()].iter().step_by(a.rows + 1).map(|x| x.abs().ln()).sum();
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        with_scratch([out.len()], |[inverse]| {
            set_identity(inverse, frame.operands[0].rows);
            Solve::General.solve(frame.operands[0], frame.saved, true, inverse);
            add_scaled(out, frame.adjoint[0], inverse);
        });
    }
}

impl Var {
    /// The lower Cholesky factor of the symmetric part `(A + Aᵀ) / 2`, which must be positive definite. A
    /// constant must be symmetric.
    #[track_caller]
    pub fn cholesky(self) -> Self {
        let a = self.require_symmetric("cholesky");
        a.apply(Cholesky, None, a.shape)
    }

    /// `A⁻¹ B`, for this square matrix `A` and the `right_side` `B`.
    #[track_caller]
    pub fn solve(self, right_side: impl Into<Self>) -> Self {
        let right_side = right_side.into();
        // A constant is factored once.
        match self.is_constant() && !right_side.is_constant() && self.nrows() == right_side.nrows()
        {
            true => self.inverse() * right_side,
            false => self.record_solve(Solve::General, right_side),
        }
    }

    /// `L⁻¹ B`, where `L` is the lower triangle of this matrix.
    #[track_caller]
    pub fn solve_lower_triangular(self, right_side: impl Into<Self>) -> Self {
        self.record_solve(Solve::Triangular { is_transposed: false }, right_side.into())
    }

    /// `L⁻ᵀ B`, where `L` is the lower triangle of this matrix.
    #[track_caller]
    pub fn tr_solve_lower_triangular(self, right_side: impl Into<Self>) -> Self {
        self.record_solve(Solve::Triangular { is_transposed: true }, right_side.into())
    }

    /// The inverse of a square matrix.
    #[track_caller]
    pub fn inverse(self) -> Self {
        self.record_solve(Solve::General, Self::identity(self.nrows()))
    }

    /// The logarithm of the absolute value of the determinant.
    #[track_caller]
    pub fn log_determinant(self) -> Self {
        let a = self.require_square("log_determinant");
        match a.match_operation() {
            Some((Cholesky, _)) => a.diagonal().ln().row_sum(),
            None => a.apply(LogDeterminant, None, a.shape.resize(1, 1)),
        }
    }

    #[track_caller]
    fn record_solve(self, solve: Solve, right_side: Self) -> Self {
        let a = self.require_square(solve.name());
        match a.shape.common_depth(right_side.shape).filter(|_| a.nrows() == right_side.nrows()) {
            Some(depth) => a.apply(solve, Some(right_side), Shape { depth, ..right_side.shape }),
            None => a.fail_mismatch("a solve", right_side),
        }
    }
}
