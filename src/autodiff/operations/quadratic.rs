//! Quadratic forms `X · (A X)` with a constant `A`. One product gives both the value and the gradient.

use crate::Result;
use crate::autodiff::Var;
use crate::autodiff::operation::{Frame, Operands, Operation, Shape};
use crate::linalg::SymmetricMatrix;
use crate::linalg::vector::{add_scaled, dot};

/// It holds `A + Aᵀ`, and saves the product of that with `X`.
struct QuadraticForm(SymmetricMatrix);

impl Operation for QuadraticForm {
    fn name(&self) -> &'static str {
        "a quadratic form"
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn count_saved(&self, shape: Shape) -> usize {
        shape.length()
    }

    fn estimate_extra_cost(&self) -> usize {
        self.0.size().pow(2)
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        self.0.multiply(x.values, saved);
        out[0] = 0.5 * dot(x.values, saved);
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        add_scaled(out, frame.adjoint[0], frame.saved);
    }
}

impl Var {
    /// `self · product`, if `product` is a constant matrix times `self`.
    #[track_caller]
    pub(super) fn match_quadratic_form(self, product: Self) -> Option<Self> {
        let [matrix, _] =
            product.match_factors().filter(|[a, x]| x.is_same(self) && a.depth() == 1)?;
        let sum =
            matrix.read_constant(|values| SymmetricMatrix::add_transpose(values, self.nrows()))?;
        Some(self.apply(QuadraticForm(sum), None, Shape::SCALAR))
    }
}
