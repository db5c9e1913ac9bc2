//! Matrix products.

use fearless_simd::f64x4;

use super::indexing::Transpose;
use crate::Result;
use crate::autodiff::Var;
use crate::autodiff::operation::{Frame, Operands, Operation, Shape};
use crate::linalg::{MatrixView, add_product, multiply};
use crate::simd::dispatch::*;
use crate::simd::tile::unrolled;

/// The product of two operands, each of which may be transposed.
#[derive(Clone, Copy)]
struct Product {
    is_transposed: [bool; 2],
    /// For stacks of equal depth of square matrices of size 2, 3 or 4, that size. One call then handles
    /// the whole stack.
    small_size: Option<usize>,
}

/// A factor in a product: some values, and whether to transpose the matrices in them.
type Factor<'a> = (&'a [f64], bool);

impl Product {
    /// Writes `a b` to `out`, which has `rows` rows, or adds it times `scale` if there is one.
    fn multiply(
        self,
        out: &mut [f64],
        rows: usize,
        a: Factor<'_>,
        b: Factor<'_>,
        scale: Option<f64>,
    ) {
        if let Some(size) = self.small_size {
            return multiply_small_matrices(size, out, a, b, scale);
        }
        let (inner, columns) = (a.0.len() / rows, out.len() / rows);
        let a = MatrixView { values: a.0, rows, columns: inner, is_transposed: a.1 };
        let b = MatrixView { values: b.0, rows: inner, columns, is_transposed: b.1 };
        match scale {
            Some(scale) => add_product(out, scale, a, b),
            None => multiply(out, a, b),
        }
    }
}

impl Operation for Product {
    fn name(&self) -> &'static str {
        "a matrix product"
    }

    fn is_per_matrix(&self) -> bool {
        self.small_size.is_none()
    }

    fn get_left_transposition(&self) -> Option<bool> {
        self.small_size.is_none().then_some(self.is_transposed[0])
    }

    fn accepts_scale(&self) -> bool {
        true
    }

    fn forward(&self, [a, b]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        let rows = if self.is_transposed[0] { a.columns } else { a.rows };
        self.multiply(
            out,
            rows,
            (a.values, self.is_transposed[0]),
            (b.values, self.is_transposed[1]),
            None,
        );
        Ok(())
    }

    fn backward(&self, index: usize, frame: &Frame<'_>, out: &mut [f64]) {
        // For `C = A B`, `Ā = C̄ Bᵀ` and `B̄ = Aᵀ C̄`. A transposed operand gets the transpose of that.
        let is_transposed = self.is_transposed[index];
        let adjoint = (frame.adjoint, is_transposed);
        let other =
            (frame.operands[1 - index].values, self.is_transposed[1 - index] == is_transposed);
        let (a, b) =
            if (index == 0) != is_transposed { (adjoint, other) } else { (other, adjoint) };
        self.multiply(out, frame.operands[index].rows, a, b, Some(frame.scale));
    }
}

plain_kernel!(
    /// `Product::multiply` for stacks of `size × size` matrices.
    fn multiply_small_matrices(
        simd: S,
        size: usize,
        out: &mut [f64],
        a: Factor<'_>,
        b: Factor<'_>,
        scale: Option<f64>,
    ) {
        match size {
            2 => multiply_each::<S, 2>(simd, out, a, b, scale),
            3 => multiply_each::<S, 3>(simd, out, a, b, scale),
            _ => multiply_each::<S, 4>(simd, out, a, b, scale),
        }
    }
);

#[inline(always)]
fn multiply_each<S: Simd, const N: usize>(
    simd: S,
    out: &mut [f64],
    a: Factor<'_>,
    b: Factor<'_>,
    scale: Option<f64>,
) {
    let factors = a.0.chunks_exact(N * N).zip(b.0.chunks_exact(N * N));
    for (out, (left, right)) in out.chunks_exact_mut(N * N).zip(factors) {
        let columns = unrolled!(N, |k| {
            let column = match a.1 {
                true => unrolled!(4, |i| left[i.min(N - 1) * N + k]),
                false => unrolled!(4, |i| left[(k * N + i).min(N * N - 1)]),
            };
            f64x4::from_slice(simd, &column)
        });
        for j in 0..N {
            let mut sum = f64x4::splat(simd, 0.0);
            for k in 0..N {
                sum =
                    columns[k].mul_add(if b.1 { right[k * N + j] } else { right[j * N + k] }, sum);
            }
            let (out, sum) = (&mut out[j * N..][..N], &sum.as_slice()[..N]);
            match scale {
                Some(scale) => out.iter_mut().zip(sum).for_each(|(out, sum)| *out += scale * sum),
                None => out.copy_from_slice(sum),
            }
        }
    }
}

impl Var {
    /// The `*` operator.
    #[track_caller]
    pub(super) fn multiply(self, other: Self) -> Self {
        if self.shape.matrix_length() == 1 || other.shape.matrix_length() == 1 {
            return self.component_mul(other);
        }
        let Some(depth) =
            self.shape.common_depth(other.shape).filter(|_| self.ncols() == other.nrows())
        else {
            return self.fail_mismatch("a matrix product", other);
        };
        let shape = Shape { rows: self.nrows(), columns: other.ncols(), depth };
        if shape == Shape::SCALAR {
            return self.compute_product_trace(other);
        }
        let split_transpose =
            |x: Self| x.match_operation().map_or((x, false), |(Transpose, [x, _])| (x, true));
        let ((a, is_a_transposed), (b, is_b_transposed)) =
            (split_transpose(self), split_transpose(other));
        let is_small = shape == self.shape && shape == other.shape && shape.rows <= 4;
        let product = Product {
            is_transposed: [is_a_transposed, is_b_transposed],
            small_size: is_small.then_some(shape.rows),
        };
        a.apply(product, Some(b), shape)
    }

    /// The two factors, if this is a matrix product.
    #[track_caller]
    pub(super) fn match_factors(self) -> Option<[Self; 2]> {
        let (Product { is_transposed, .. }, [a, b]) = self.match_operation()?;
        Some([
            if is_transposed[0] { a.transpose() } else { a },
            if is_transposed[1] { b.transpose() } else { b },
        ])
    }

    /// `trace(self other)`, without the product.
    #[track_caller]
    pub(super) fn compute_product_trace(self, other: Self) -> Self {
        let (scale, left) = self.split_scale();
        match left.match_factors() {
            // `trace((Xᵀ A) Y)` is `X · (A Y)`, which may be a quadratic form.
            Some([a, b]) if b.is_constant() && a.transpose().is_same(other) => {
                other.dot(b * other) * scale
            }
            _ => left.transpose().dot(other) * scale,
        }
    }
}
