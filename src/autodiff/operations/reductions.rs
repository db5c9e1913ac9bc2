//! Sums, dot products and norms.

use super::arithmetic::{Affine, Binary, Formula};
use super::functions::Square;
use super::transcendental::Transcendental;
use crate::Result;
use crate::autodiff::Var;
use crate::autodiff::operation::{AdjointAlias, Frame, Operands, Operation, Shape};
use crate::linalg::vector::{add_scaled, dot, sum};
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;
use crate::simd::elementwise::add_constant;
use crate::simd::tile::{load_run, unrolled};

/// A function from all the elements of its operands to one number.
#[derive(Clone, Copy, PartialEq)]
enum Reduction {
    Sum,
    Dot,
    SumOfSquares,
    SumOfSoftplus,
}

impl Operation for Reduction {
    fn name(&self) -> &'static str {
        match self {
            Self::Sum | Self::SumOfSoftplus => "sum",
            Self::Dot => "dot",
            Self::SumOfSquares => "norm_squared",
        }
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn count_saved(&self, shape: Shape) -> usize {
        if *self == Self::SumOfSoftplus { shape.length() } else { 0 }
    }

    fn get_adjoint_alias(&self, index: usize) -> Option<AdjointAlias> {
        match self {
            Self::Sum => None,
            Self::Dot => Some(AdjointAlias::Operand(1 - index, 1.0)),
            Self::SumOfSquares => Some(AdjointAlias::Operand(0, 2.0)),
            Self::SumOfSoftplus => Some(AdjointAlias::Saved),
        }
    }

    fn forward(&self, [x, y]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        out[0] = match self {
            Self::Sum => sum(x.values),
            Self::Dot => dot(x.values, y.values),
            Self::SumOfSquares => dot(x.values, x.values),
            Self::SumOfSoftplus => Transcendental::Softplus.write_sum(x.values, saved),
        };
        Ok(())
    }

    fn backward(&self, index: usize, frame: &Frame<'_>, out: &mut [f64]) {
        let adjoint = frame.adjoint[0];
        match self {
            Self::Sum => add_constant(out, adjoint),
            Self::Dot => add_scaled(out, adjoint, frame.operands[1 - index].values),
            Self::SumOfSquares => add_scaled(out, 2.0 * adjoint, frame.operands[0].values),
            Self::SumOfSoftplus => add_scaled(out, adjoint, frame.saved),
        }
    }
}

/// `Σ (x + shift)²`, for a constant number.
struct SquaredDistance {
    shift: f64,
}

plain_kernel!(
    fn sum_shifted_squares(simd: S, x: &[f64], shift: f64) -> f64 {
        let runs = x.chunks_exact(4 * lanes::<S, f64>());
        let tail: f64 = runs.remainder().iter().map(|x| (x + shift).powi(2)).sum();
        let mut sums = [splat::<S, f64>(simd, 0.0); 4];
        for run in runs {
            let run = load_run::<S, f64, 4>(simd, run, 0);
            sums = unrolled!(4, |i| (run[i] + shift).mul_add(run[i] + shift, sums[i]));
        }
        ((sums[0] + sums[1]) + (sums[2] + sums[3])).reduce_sum() + tail
    }
);

plain_kernel!(
    fn add_shifted(_simd: S, out: &mut [f64], scale: f64, x: &[f64], shift: f64) {
        out.iter_mut().zip(x).for_each(|(out, x)| *out += scale * (x + shift));
    }
);

impl Operation for SquaredDistance {
    fn name(&self) -> &'static str {
        "norm_squared"
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        out[0] = sum_shifted_squares(x.values, self.shift);
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        add_shifted(out, 2.0 * frame.adjoint[0], frame.operands[0].values, self.shift);
    }
}

/// `log Σ eˣ` over each column. It saves the softmax.
struct LogSumExp;

impl Operation for LogSumExp {
    fn name(&self) -> &'static str {
        "log_sum_exp"
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn count_saved(&self, shape: Shape) -> usize {
        shape.length()
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        with_scratch([saved.len(); 2], |[centred, derivatives]| {
            let columns = x.values.chunks_exact(x.rows).zip(centred.chunks_exact_mut(x.rows));
            for ((column, centred), maximum) in columns.zip(&mut *out) {
                *maximum = column.iter().fold(f64::MIN, |maximum, &x| maximum.max(x));
                centred.iter_mut().zip(column).for_each(|(centred, x)| *centred = x - *maximum);
            }
            Transcendental::Exp.write(centred, saved, derivatives);
        });
        for (weights, out) in saved.chunks_exact_mut(x.rows).zip(out) {
            let total = sum(weights);
            weights.iter_mut().for_each(|weight| *weight *= total.recip());
            *out += total.ln();
        }
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        let rows = frame.operands[0].rows;
        let columns = out.chunks_exact_mut(rows).zip(frame.saved.chunks_exact(rows));
        columns
            .zip(frame.adjoint)
            .for_each(|((out, weights), &adjoint)| add_scaled(out, adjoint, weights));
    }
}

/// A caller's function of a matrix, which also writes its gradient. It saves that gradient.
struct Custom<F>(F);

impl<F: Fn(&[f64], &mut [f64]) -> Result<f64> + Send + Sync + 'static> Operation for Custom<F> {
    fn name(&self) -> &'static str {
        "reduce_with"
    }

    fn count_saved(&self, shape: Shape) -> usize {
        shape.matrix_length()
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        saved.fill(0.0);
        self.0(x.values, saved).map(|value| out[0] = value)
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        add_scaled(out, frame.adjoint[0], frame.saved);
    }
}

impl Var {
    /// A number that `function` computes from a matrix, for an operation that is missing here. It gets the
    /// elements in column-major order, and a slice of zeros in which to write its partial derivatives.
    #[track_caller]
    pub fn reduce_with(
        self,
        function: impl Fn(&[f64], &mut [f64]) -> Result<f64> + Send + Sync + 'static,
    ) -> Self {
        self.apply(Custom(function), None, self.shape.resize(1, 1))
    }

    /// The sum of all the elements.
    #[track_caller]
    pub fn sum(self) -> Self {
        let (scale, x) = self.split_scale();
        let total = if x.shape == Shape::SCALAR {
            x
        } else if let Some((Square, [root, _])) = x.match_operation() {
            root.norm_squared()
        } else if let Some((function @ (Transcendental::Softplus | Transcendental::Exp), argument)) =
            x.match_transcendental()
            && let Some(total) = argument.match_linear_model(function)
        {
            total
        } else if let Some((Transcendental::Softplus, argument)) = x.match_transcendental() {
            argument.apply(Reduction::SumOfSoftplus, None, Shape::SCALAR)
        } else if let Some((Binary { formula: Formula::Product, .. }, [a, b])) = x.match_operation()
            && (a.shape == b.shape || b.shape == Shape::SCALAR)
        {
            if a.shape == b.shape { a.dot(b) } else { a.sum() * b }
        } else {
            x.apply(Reduction::Sum, None, Shape::SCALAR)
        };
        total.scale_and_shift(scale, 0.0)
    }

    /// The mean of all the elements.
    #[track_caller]
    pub fn mean(self) -> Self {
        self.sum() / self.length() as f64
    }

    /// The sum of the products of corresponding elements. The sizes must be equal.
    #[track_caller]
    pub fn dot(self, other: impl Into<Self>) -> Self {
        let ((a, x), (b, y)) = (self.split_scale(), other.into().split_scale());
        let total = if x.shape != y.shape {
            x.fail_mismatch("a dot product", y)
        } else if x.is_same(y) {
            x.norm_squared()
        } else if let Some(form) = x.match_quadratic_form(y).or_else(|| y.match_quadratic_form(x)) {
            form
        } else if let Some(term) = x.match_linear_term(y).or_else(|| y.match_linear_term(x)) {
            term
        } else {
            x.apply(Reduction::Dot, Some(y), Shape::SCALAR)
        };
        total.scale_and_shift(a * b, 0.0)
    }

    /// `(Xᵀ self) · W`, if this is a constant and `product` is a constant `X` times `W`.
    #[track_caller]
    fn match_linear_term(self, product: Self) -> Option<Self> {
        let [matrix, weights] = self.is_constant().then(|| product.match_linear_map())??;
        Some((self.transpose() * matrix).transpose().dot(weights))
    }

    /// The sum of the squares of all the elements.
    #[track_caller]
    pub fn norm_squared(self) -> Self {
        let (scale, x) = self.split_scale();
        if let Some((Affine { scale: sign @ (1.0 | -1.0), shift }, [x, _])) = x.match_operation() {
            return x.apply(SquaredDistance { shift: sign * shift }, None, Shape::SCALAR)
                * scale
                * scale;
        }
        let x = x.match_spectrum().unwrap_or(x);
        x.apply(Reduction::SumOfSquares, None, Shape::SCALAR) * scale * scale
    }

    /// The Euclidean, or Frobenius, norm. Its derivative at 0 is 0.
    #[track_caller]
    pub fn norm(self) -> Self {
        (self.norm_squared())
            .map_pointwise("norm", |x| [x.sqrt(), if x == 0.0 { 0.0 } else { 0.5 / x.sqrt() }])
    }

    /// The sum of the rows, which is a row vector.
    #[track_caller]
    pub fn row_sum(self) -> Self {
        Self::from_fn(1, self.nrows(), |_, _| 1.0) * self
    }

    /// The sum of the columns, which is a column vector.
    #[track_caller]
    pub fn column_sum(self) -> Self {
        self * Self::from_fn(self.ncols(), 1, |_, _| 1.0)
    }

    /// The trace of a square matrix.
    #[track_caller]
    pub fn trace(self) -> Self {
        let (scale, x) = self.require_square("trace").split_scale();
        let trace = match x.match_factors() {
            Some([a, b]) if x.depth() == 1 => a.compute_product_trace(b),
            _ => x.match_spectrum().unwrap_or_else(|| x.diagonal()).row_sum(),
        };
        trace.scale_and_shift(scale, 0.0)
    }

    /// `log Σ eˣ` over the elements of a matrix, without overflow.
    #[track_caller]
    pub fn log_sum_exp(self) -> Self {
        self.reshape(self.shape.matrix_length(), 1).row_log_sum_exp()
    }

    /// `log Σ eˣ` over the rows, which is a row vector as for [`row_sum`](Self::row_sum).
    #[track_caller]
    pub fn row_log_sum_exp(self) -> Self {
        self.apply(LogSumExp, None, self.shape.resize(1, self.ncols()))
    }

    /// `log Σ eˣ` over the columns, which is a column vector.
    #[track_caller]
    pub fn column_log_sum_exp(self) -> Self {
        self.transpose().row_log_sum_exp().transpose()
    }
}
