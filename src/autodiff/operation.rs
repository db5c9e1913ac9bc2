//! The interface of a differentiable operation.

use std::any::Any;
use std::fmt;

use crate::Result;
use crate::linalg::MatrixView;

/// The size of a stack of `depth` matrices, which are stored one after another, column by column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shape {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

impl Shape {
    pub const SCALAR: Self = Self { rows: 1, columns: 1, depth: 1 };

    /// A stack of the same depth, of matrices of another size.
    pub fn resize(self, rows: usize, columns: usize) -> Self {
        Self { rows, columns, ..self }
    }

    pub fn matrix_length(self) -> usize {
        self.rows.saturating_mul(self.columns)
    }

    pub fn length(self) -> usize {
        self.matrix_length().saturating_mul(self.depth)
    }

    /// The depth of a result from two stacks, of which one of depth 1 is repeated.
    pub fn common_depth(self, other: Self) -> Option<usize> {
        (self.depth == other.depth || self.depth.min(other.depth) == 1)
            .then(|| self.depth.max(other.depth))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.depth != 1 {
            write!(f, "a stack of {} of ", self.depth)?;
        }
        write!(f, "{} x {}", self.rows, self.columns)
    }
}

/// The operands of one call. The second is empty for an operation that has only one.
pub(super) type Operands<'a> = [MatrixView<'a>; 2];

/// What the backward pass knows about one call.
pub(super) struct Frame<'a> {
    pub operands: Operands<'a>,
    pub output: &'a [f64],
    /// What the forward pass saved.
    pub saved: &'a [f64],
    /// The derivative of the loss with respect to `output`, divided by `scale`.
    pub adjoint: &'a [f64],
    /// It is 1 unless the operation `accepts_scale`.
    pub scale: f64,
}

/// Values that an operand's adjoint is a multiple of. If nothing else uses that operand, the backward pass
/// reads them in its place.
#[derive(Clone, Copy)]
pub(super) enum AdjointAlias {
    /// The result's adjoint, times a number.
    Adjoint(f64),
    /// The values of the operand with this index, times a number and the adjoint of the scalar result.
    Operand(usize, f64),
    /// The saved values, times the adjoint of the scalar result.
    Saved,
}

/// A function of one or two matrices, with its analytic adjoint.
pub(super) trait Operation: Any + Send + Sync {
    /// The name that errors give it.
    fn name(&self) -> &'static str;

    /// Whether it is called once for each matrix of a stack. Otherwise one call gets all the values.
    fn is_per_matrix(&self) -> bool {
        true
    }

    /// The number of values that each call saves for the backward pass, given its first operand's `shape`.
    fn count_saved(&self, _shape: Shape) -> usize {
        0
    }

    /// Whether each column of its one operand gives one result, and saves a column. A batch is then one call,
    /// which gets an empty `saved` if no gradient is needed.
    fn is_columnwise(&self) -> bool {
        false
    }

    /// The approximate number of arithmetic operations on data that it owns, for each column of its operand.
    fn estimate_extra_cost(&self) -> usize {
        0
    }

    /// Whether `backward` multiplies by the frame's `scale`.
    fn accepts_scale(&self) -> bool {
        false
    }

    /// What `backward` adds for operand `index`, if that has the size of the result or the result is a scalar.
    fn get_adjoint_alias(&self, _index: usize) -> Option<AdjointAlias> {
        None
    }

    /// If this is a matrix product, whether its first operand is transposed.
    fn get_left_transposition(&self) -> Option<bool> {
        None
    }

    /// Writes the result to `out`.
    fn forward(&self, operands: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()>;

    /// Adds the derivative of the loss with respect to operand `index` to `out`.
    fn backward(&self, index: usize, frame: &Frame<'_>, out: &mut [f64]);
}
