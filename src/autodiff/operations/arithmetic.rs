//! The arithmetic operators, and the other elementwise operations on two operands.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub, SubAssign};

use nalgebra::{Dim, Matrix, RawStorage};

use crate::Result;
use crate::autodiff::Var;
use crate::autodiff::graph::fail_shape;
use crate::autodiff::operation::{AdjointAlias, Frame, Operands, Operation, Shape};
use crate::linalg::vector::{add_products, add_scaled, dot, sum};
use crate::simd::dispatch::*;

/// `scale x + shift`, for constant numbers.
#[derive(Clone, Copy)]
pub(super) struct Affine {
    pub scale: f64,
    pub shift: f64,
}

impl Operation for Affine {
    fn name(&self) -> &'static str {
        "arithmetic with a number"
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn accepts_scale(&self) -> bool {
        true
    }

    fn get_adjoint_alias(&self, _: usize) -> Option<AdjointAlias> {
        Some(AdjointAlias::Adjoint(self.scale))
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        write_affine(x.values, self.scale, self.shift, out);
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        add_scaled(out, self.scale * frame.scale, frame.adjoint);
    }
}

plain_kernel!(
    fn write_affine(_simd: S, x: &[f64], scale: f64, shift: f64, out: &mut [f64]) {
        out.iter_mut().zip(x).for_each(|(out, x)| *out = scale * x + shift);
    }
);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Formula {
    /// The sum of the operands, each times a constant weight.
    Sum([f64; 2]),
    Product,
}

/// A `formula` of two operands. The second has the size of the first, or is one number.
#[derive(Clone, Copy)]
pub(super) struct Binary {
    pub formula: Formula,
    is_per_matrix: bool,
}

impl Operation for Binary {
    fn name(&self) -> &'static str {
        if self.formula == Formula::Product { "component_mul" } else { "+ or -" }
    }

    fn is_per_matrix(&self) -> bool {
        self.is_per_matrix
    }

    fn accepts_scale(&self) -> bool {
        true
    }

    fn get_adjoint_alias(&self, index: usize) -> Option<AdjointAlias> {
        let Formula::Sum(weights) = self.formula else { return None };
        Some(AdjointAlias::Adjoint(weights[index]))
    }

    fn forward(&self, [x, y]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        match (self.formula, x.values, y.values) {
            (Formula::Sum([a, b]), [x], [y]) => out[0] = a * x + b * y,
            (Formula::Product, [x], [y]) => out[0] = x * y,
            (Formula::Sum([a, b]), x, [y]) => write_affine(x, a, b * y, out),
            (Formula::Product, x, [y]) => write_affine(x, *y, 0.0, out),
            (formula, x, y) => write_formula(formula, x, y, out),
        }
        Ok(())
    }

    fn backward(&self, index: usize, frame: &Frame<'_>, out: &mut [f64]) {
        let (Frame { adjoint, scale, .. }, other) = (frame, frame.operands[1 - index].values);
        match (self.formula, out.len() == adjoint.len(), other) {
            (Formula::Sum(weights), true, _) => add_scaled(out, scale * weights[index], adjoint),
            (Formula::Sum(weights), false, _) => out[0] += scale * weights[index] * sum(adjoint),
            (Formula::Product, true, [number]) => add_scaled(out, scale * number, adjoint),
            (Formula::Product, true, _) => add_products(out, *scale, adjoint, other),
            (Formula::Product, false, _) => out[0] += scale * dot(adjoint, other),
        }
    }
}

plain_kernel!(
    fn write_formula(_simd: S, formula: Formula, x: &[f64], y: &[f64], out: &mut [f64]) {
        let elements = out.iter_mut().zip(x.iter().zip(y));
        match formula {
            Formula::Sum([a, b]) => elements.for_each(|(out, (x, y))| *out = a * x + b * y),
            Formula::Product => elements.for_each(|(out, (x, y))| *out = x * y),
        }
    }
);

/// The elementwise maximum of operands of one size. At a tie, the first gets the derivative.
struct Maximum;

impl Operation for Maximum {
    fn name(&self) -> &'static str {
        "component_max"
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn forward(&self, [x, y]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        for (out, (&x, &y)) in out.iter_mut().zip(x.values.iter().zip(y.values)) {
            *out = if x >= y || x.is_nan() { x } else { y };
        }
        Ok(())
    }

    fn backward(&self, index: usize, frame: &Frame<'_>, out: &mut [f64]) {
        let pairs = frame.operands[0].values.iter().zip(frame.operands[1].values);
        for ((out, &adjoint), (x, y)) in out.iter_mut().zip(frame.adjoint).zip(pairs) {
            *out += if (x >= y) == (index == 0) { adjoint } else { 0.0 };
        }
    }
}

impl Var {
    /// The elementwise product.
    #[track_caller]
    pub fn component_mul(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match (self.to_number(), other.to_number()) {
            (_, Some(scale)) => self.scale_and_shift(scale, 0.0),
            (Some(scale), _) => other.scale_and_shift(scale, 0.0),
            _ if self.is_same(other) => self.square(),
            _ => self.combine(Formula::Product, other),
        }
    }

    /// The elementwise quotient.
    #[track_caller]
    pub fn component_div(self, other: impl Into<Self>) -> Self {
        self.component_mul(other.into().recip())
    }

    /// The elementwise maximum.
    #[track_caller]
    pub fn component_max(self, other: impl Into<Self>) -> Self {
        let other = other.into();
        match self.find_common_shape(other) {
            Some(shape) => self.expand(shape).apply(Maximum, Some(other.expand(shape)), shape),
            None => self.fail_mismatch("an elementwise maximum or minimum", other),
        }
    }

    /// The elementwise minimum.
    #[track_caller]
    pub fn component_min(self, other: impl Into<Self>) -> Self {
        -(-self).component_max(-other.into())
    }

    /// This as a constant number times another node.
    pub(super) fn split_scale(self) -> (f64, Self) {
        match self.match_operation() {
            Some((Affine { scale, shift: 0.0 }, [x, _])) => (scale, x),
            _ => (1.0, self),
        }
    }

    #[track_caller]
    pub(super) fn scale_and_shift(self, scale: f64, shift: f64) -> Self {
        let (inner_scale, x) = self.split_scale();
        match (scale * inner_scale, shift) {
            (1.0, 0.0) => x,
            (scale, shift) => x.apply(Affine { scale, shift }, None, x.shape),
        }
    }

    /// `self + sign other`.
    #[track_caller]
    fn add_signed(self, sign: f64, other: Self) -> Self {
        match (self.to_number(), other.to_number()) {
            (_, Some(shift)) => self.scale_and_shift(1.0, sign * shift),
            (Some(shift), _) => other.scale_and_shift(sign, shift),
            _ => {
                let ((a, x), (b, y)) = (self.split_scale(), other.split_scale());
                x.combine(Formula::Sum([a, sign * b]), y)
            }
        }
    }

    /// The number of elements in an elementwise result of `operands`. Records an error for `operation` if
    /// their sizes do not match.
    #[track_caller]
    pub(crate) fn count_broadcast_elements(operation: &str, operands: &[Self]) -> f64 {
        let mut result = operands[0];
        for &operand in operands {
            match result.find_common_shape(operand) {
                Some(shape) => result.shape = shape,
                None => result = result.fail_mismatch(operation, operand),
            }
        }
        result.length() as f64
    }

    /// The shape of an elementwise result, if the sizes match.
    fn find_common_shape(self, other: Self) -> Option<Shape> {
        let (a, b) = (self.shape, other.shape);
        let larger = if a.matrix_length() == 1 { b } else { a };
        (b.matrix_length() == 1 || (larger.rows, larger.columns) == (b.rows, b.columns))
            .then_some(Shape { depth: a.common_depth(b)?, ..larger })
    }

    #[track_caller]
    fn combine(self, formula: Formula, other: Self) -> Self {
        let Some(shape) = self.find_common_shape(other) else {
            let name = if formula == Formula::Product {
                "an elementwise product"
            } else {
                "a sum or a difference"
            };
            return self.fail_mismatch(name, other);
        };
        // A number goes second.
        let is_swapped = (self.shape.matrix_length(), self.depth())
            < (other.shape.matrix_length(), other.depth());
        let (x, y, formula) = match formula {
            _ if !is_swapped => (self, other, formula),
            Formula::Sum([a, b]) => (other, self, Formula::Sum([b, a])),
            Formula::Product => (other, self, formula),
        };
        let is_per_matrix = x.shape != y.shape && y.shape != Shape::SCALAR;
        x.apply(Binary { formula, is_per_matrix }, Some(y), shape)
    }

    #[track_caller]
    fn divide(self, divisor: Self) -> Self {
        match divisor.shape.matrix_length() {
            1 => self.component_div(divisor),
            _ => fail_shape(format!(
                "a divisor must be one number, but its size is {}: use `component_div` or `solve`",
                divisor.shape
            )),
        }
    }
}

/// Implements an operator for a `Var` on the left, and for one on the right of a number or a matrix.
macro_rules! operators {
    ($($trait:ident, $method:ident, |$a:ident, $b:ident| $result:expr;)*) => {$(
        impl<Rhs: Into<Var>> $trait<Rhs> for Var {
            type Output = Var;

            #[track_caller]
            fn $method(self, other: Rhs) -> Var {
                let ($a, $b) = (self, other.into());
                $result
            }
        }

        operators!(@left $trait, $method, [] f64);
        operators!(@left $trait, $method, [R: Dim, C: Dim, S: RawStorage<f64, R, C>] Matrix<f64, R, C, S>);
        operators!(@left $trait, $method, [R: Dim, C: Dim, S: RawStorage<f64, R, C>] &Matrix<f64, R, C, S>);
    )*};
    (@left $trait:ident, $method:ident, [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> $trait<Var> for $type {
            type Output = Var;

            #[track_caller]
            fn $method(self, other: Var) -> Var {
                $trait::$method(Var::from(self), other)
            }
        }
    };
}

operators! {
    Add, add, |a, b| a.add_signed(1.0, b);
    Sub, sub, |a, b| a.add_signed(-1.0, b);
    Mul, mul, |a, b| a.multiply(b);
    Div, div, |a, b| a.divide(b);
}

macro_rules! assignments {
    ($($trait:ident, $method:ident, $operator:tt;)*) => {$(
        impl<Rhs: Into<Var>> $trait<Rhs> for Var {
            #[track_caller]
            fn $method(&mut self, other: Rhs) {
                *self = *self $operator other;
            }
        }
    )*};
}

assignments! {
    AddAssign, add_assign, +;
    SubAssign, sub_assign, -;
    MulAssign, mul_assign, *;
}

impl Neg for Var {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.scale_and_shift(-1.0, 0.0)
    }
}

impl Sum for Var {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::from(0.0), Add::add)
    }
}
