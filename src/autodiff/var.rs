//! The symbolic matrix that a loss is written on, and its constants.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;

use nalgebra::{Dim, Matrix, RawStorage};

use super::graph::{NodeKind, add_node, fail, fail_shape, read_node};
use super::operation::{Operation, Shape};
use crate::simd::elementwise::all_finite;
use crate::{Error, ErrorKind};

/// A symbolic matrix inside a [`Loss`](super::Loss), or a stack of matrices of one size.
///
/// - `*` is the matrix product, as in nalgebra. `+`, `-` and the `component_*` methods need equal sizes.
///   In all of them, a 1 x 1 operand acts as a number. `/` takes only such a divisor.
/// - Numbers, slices and nalgebra matrices convert to constants, which the loss copies.
/// - An operation acts on each matrix of a stack, and repeats an operand that is not a stack. `sum`, `mean`,
///   `dot` and the norms reduce the whole stack.
/// - A size mismatch does not panic: [`Loss::new`](super::Loss::new) returns it, with the line of the
///   expression.
#[derive(Clone, Copy)]
#[must_use]
pub struct Var {
    pub(super) graph_id: u64,
    pub(super) index: usize,
    pub(super) shape: Shape,
    /// The graph is thread-local.
    not_send: PhantomData<*const ()>,
}

impl Var {
    /// The result of an operation that failed. It is in no graph.
    pub(super) const INVALID: Self = Self::new(0, 0, Shape::SCALAR);

    pub(super) const fn new(graph_id: u64, index: usize, shape: Shape) -> Self {
        Self { graph_id, index, shape, not_send: PhantomData }
    }

    /// The number of rows.
    pub fn nrows(self) -> usize {
        self.shape.rows
    }

    /// The number of columns.
    pub fn ncols(self) -> usize {
        self.shape.columns
    }

    /// The number of matrices in the stack, which is 1 for a plain matrix.
    pub fn depth(self) -> usize {
        self.shape.depth
    }

    /// The number of elements in the whole stack.
    pub(crate) fn length(self) -> usize {
        self.shape.length()
    }

    /// The constant `size × size` identity matrix.
    #[track_caller]
    pub fn identity(size: usize) -> Self {
        Self::from_fn(size, size, |i, j| f64::from(i == j))
    }

    /// The constant matrix whose element in row `i` and column `j` is `element(i, j)`.
    #[track_caller]
    pub fn from_fn(
        rows: usize,
        columns: usize,
        mut element: impl FnMut(usize, usize) -> f64,
    ) -> Self {
        let shape = Shape { rows, columns, depth: 1 };
        if let Err(error) = super::graph::check_size(shape) {
            return fail(error);
        }
        let mut values = Vec::with_capacity(shape.length());
        (0..columns).for_each(|j| values.extend((0..rows).map(|i| element(i, j))));
        Self::create_constant(values, shape)
    }

    #[track_caller]
    pub(super) fn create_constant(values: Vec<f64>, shape: Shape) -> Self {
        if all_finite(&values) {
            return add_node(NodeKind::Constant(values), shape);
        }
        let index = values.iter().position(|x| !x.is_finite()).unwrap_or(0);
        let error =
            Error::new(ErrorKind::NonFiniteInput, format!("a constant is {}", values[index]));
        fail(shape.locate_element(error, index))
    }

    /// The result of `operation`, which has the given `shape`, on this and an optional `second` operand.
    #[track_caller]
    pub(super) fn apply(
        self,
        operation: impl Operation,
        second: Option<Self>,
        shape: Shape,
    ) -> Self {
        add_node(NodeKind::Operation(Box::new(operation), self, second), shape)
    }

    /// If this is the result of an operation of type `O`, returns that operation and its operands. With one
    /// operand, both are the same.
    pub(super) fn match_operation<O: Operation + Copy>(self) -> Option<(O, [Self; 2])> {
        read_node(self, |kind| {
            let NodeKind::Operation(operation, first, second) = kind else { return None };
            let operation: &dyn Any = &**operation;
            Some((*operation.downcast_ref()?, [*first, second.unwrap_or(*first)]))
        })
    }

    /// Calls `read` with the values, if this is a constant. `read` must not create a `Var`.
    pub(crate) fn read_constant<R>(self, read: impl FnOnce(&[f64]) -> R) -> Option<R> {
        read_node(self, |kind| match kind {
            NodeKind::Constant(values) => Some(read(values)),
            _ => None,
        })
    }

    pub(super) fn is_constant(self) -> bool {
        self.read_constant(|_| ()).is_some()
    }

    /// The value, if this is a constant number.
    pub(super) fn to_number(self) -> Option<f64> {
        self.read_constant(|values| values[0]).filter(|_| self.shape == Shape::SCALAR)
    }

    /// Whether both are the same node.
    pub(super) fn is_same(self, other: Self) -> bool {
        (self.graph_id, self.index) == (other.graph_id, other.index)
    }

    /// Records `error`, which `Loss::new` returns.
    #[track_caller]
    pub(crate) fn from_error(error: Error) -> Self {
        fail(error)
    }

    /// Records that `operation` cannot take this and `other`.
    #[track_caller]
    pub(crate) fn fail_mismatch(self, operation: &str, other: Self) -> Self {
        fail_shape(format!(
            "the sizes {} and {} do not match for {operation}",
            self.shape, other.shape
        ))
    }

    /// This matrix if it is square and, if it is a constant, symmetric. Otherwise an error for `operation`.
    #[track_caller]
    pub(super) fn require_symmetric(self, operation: &str) -> Self {
        let (matrix, size) = (self.require_square(operation), self.nrows());
        let is_asymmetric = |x: &[f64], index: usize| {
            let (start, i, j) = (index - index % (size * size), index % size, index / size % size);
            let scale =
                x[start + i * (size + 1)].abs().sqrt() * x[start + j * (size + 1)].abs().sqrt();
            (x[index] - x[start + i * size + j]).abs() > 1e-5 * scale.max(x[index].abs())
        };
        match matrix
            .read_constant(|x| (0..x.len()).find(|&index| is_asymmetric(x, index)))
            .flatten()
        {
            Some(index) => {
                let error = Error::new(
                    ErrorKind::InvalidParameter,
                    format!("the constant matrix of `{operation}` is not symmetric"),
                );
                fail(self.shape.locate_element(error, index))
            }
            None => matrix,
        }
    }

    /// This matrix if it is square, and otherwise an error for `operation`.
    #[track_caller]
    pub(super) fn require_square(self, operation: &str) -> Self {
        match self.nrows() == self.ncols() {
            true => self,
            false => fail_shape(format!(
                "`{operation}` needs a square matrix, but the size is {}",
                self.shape
            )),
        }
    }
}

impl Shape {
    /// Adds the row and the column of element `index` to `error`, unless this is a number.
    pub(super) fn locate_element(self, error: Error, index: usize) -> Error {
        match self.matrix_length() {
            1 => error,
            _ => error.at_row(index % self.rows).at_column(index / self.rows % self.columns),
        }
    }
}

impl fmt::Debug for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Var({})", self.shape)
    }
}

impl From<f64> for Var {
    #[track_caller]
    fn from(value: f64) -> Self {
        Self::create_constant(vec![value], Shape::SCALAR)
    }
}

/// A column vector.
impl From<&[f64]> for Var {
    #[track_caller]
    fn from(values: &[f64]) -> Self {
        Self::create_constant(values.to_vec(), Shape::SCALAR.resize(values.len(), 1))
    }
}

impl From<&Vec<f64>> for Var {
    #[track_caller]
    fn from(values: &Vec<f64>) -> Self {
        Self::from(values.as_slice())
    }
}

impl<const N: usize> From<&[f64; N]> for Var {
    #[track_caller]
    fn from(values: &[f64; N]) -> Self {
        Self::from(values.as_slice())
    }
}

impl<const N: usize> From<[f64; N]> for Var {
    #[track_caller]
    fn from(values: [f64; N]) -> Self {
        Self::from(values.as_slice())
    }
}

impl<R: Dim, C: Dim, S: RawStorage<f64, R, C>> From<&Matrix<f64, R, C, S>> for Var {
    #[track_caller]
    fn from(matrix: &Matrix<f64, R, C, S>) -> Self {
        let (rows, columns) = matrix.shape();
        let mut values = Vec::with_capacity(rows * columns);
        matrix.column_iter().for_each(|column| values.extend((0..rows).map(|i| column[i])));
        Self::create_constant(values, Shape { rows, columns, depth: 1 })
    }
}

impl<R: Dim, C: Dim, S: RawStorage<f64, R, C>> From<Matrix<f64, R, C, S>> for Var {
    #[track_caller]
    fn from(matrix: Matrix<f64, R, C, S>) -> Self {
        Self::from(&matrix)
    }
}
