//! Slices, selections, transposes and concatenations.

use crate::Result;
use crate::autodiff::Var;
use crate::autodiff::graph::{NodeKind, add_node, check_size, fail, fail_shape, read_node};
use crate::autodiff::operation::{Frame, Operands, Operation, Shape};
use crate::linalg::transpose;
use crate::linalg::vector::add_scaled;
use crate::numeric::with_scratch;

/// Copies `run_length` consecutive values from each of the offsets `starts`.
struct Gather {
    starts: Vec<u32>,
    run_length: usize,
}

/// Runs `$body` with `$length` as a constant if it is a common small one, so that its loops unroll.
macro_rules! specialize_length {
    ($length:ident, $body:expr) => {
        specialize_length!($length, [1, 2, 3, 4, 5, 6, 8, 9], $body)
    };
    ($length:ident, [$($value:literal),*], $body:expr) => {
        match $length {
            $($value => {
                let $length: usize = $value;
                $body
            })*
            _ => $body,
        }
    };
}

pub(super) use specialize_length;

impl Operation for Gather {
    fn name(&self) -> &'static str {
        "a selection of elements"
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn accepts_scale(&self) -> bool {
        true
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        let length = self.run_length;
        specialize_length!(length, {
            for (out, &start) in out.chunks_exact_mut(length).zip(&self.starts) {
                out.copy_from_slice(&x.values[start as usize..][..length]);
            }
        });
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        let length = self.run_length;
        specialize_length!(length, {
            for (adjoint, &start) in frame.adjoint.chunks_exact(length).zip(&self.starts) {
                add_scaled(&mut out[start as usize..][..length], frame.scale, adjoint);
            }
        });
    }
}

#[derive(Clone, Copy)]
pub(super) struct Transpose;

impl Operation for Transpose {
    fn name(&self) -> &'static str {
        "transpose"
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        transpose(x.values, x.rows, out);
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        with_scratch([out.len()], |[transposed]| {
            transpose(frame.adjoint, frame.operands[0].columns, transposed);
            add_scaled(out, 1.0, transposed);
        });
    }
}

/// The columns of one matrix, and then those of another.
struct Concatenate;

impl Operation for Concatenate {
    fn name(&self) -> &'static str {
        "a concatenation"
    }

    fn forward(&self, [x, y]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        let (first, second) = out.split_at_mut(x.values.len());
        first.copy_from_slice(x.values);
        second.copy_from_slice(y.values);
        Ok(())
    }

    fn backward(&self, index: usize, frame: &Frame<'_>, out: &mut [f64]) {
        add_scaled(out, 1.0, &frame.adjoint[index * frame.operands[0].values.len()..][..out.len()]);
    }
}

impl Var {
    /// The transpose.
    #[track_caller]
    pub fn transpose(self) -> Self {
        match self.match_operation() {
            Some((Transpose, [x, _])) => x,
            _ if self.shape.matrix_length() == 1 => self,
            _ => self.apply(Transpose, None, self.shape.resize(self.ncols(), self.nrows())),
        }
    }

    /// The same elements, in column-major order, as a matrix of another size.
    #[track_caller]
    pub fn reshape(self, rows: usize, columns: usize) -> Self {
        match rows.saturating_mul(columns) == self.shape.matrix_length() {
            true => self.alias(0, self.shape.resize(rows, columns)),
            false => fail_shape(format!("cannot reshape {} to {rows} x {columns}", self.shape)),
        }
    }

    /// The block of size `(rows, columns)` from the element at `start`, as in nalgebra.
    #[track_caller]
    pub fn view(self, start: (usize, usize), (rows, columns): (usize, usize)) -> Self {
        let (shape, stride) = (self.shape.resize(rows, columns), self.nrows());
        if start.0.saturating_add(rows) > stride || start.1.saturating_add(columns) > self.ncols() {
            return fail_shape(format!(
                "a block of {rows} x {columns} at {start:?} is outside {}",
                self.shape
            ));
        }
        let offset = start.1.saturating_mul(stride).saturating_add(start.0);
        if self.depth() == 1 && (columns == 1 || rows == stride) {
            return self.alias(offset, shape);
        }
        self.gather_from_each(shape, rows, |j| offset + j * stride)
    }

    /// `count` rows from row `first`.
    #[track_caller]
    pub fn rows(self, first: usize, count: usize) -> Self {
        self.view((first, 0), (count, self.ncols()))
    }

    /// `count` columns from column `first`.
    #[track_caller]
    pub fn columns(self, first: usize, count: usize) -> Self {
        self.view((0, first), (self.nrows(), count))
    }

    /// One row.
    #[track_caller]
    pub fn row(self, index: usize) -> Self {
        self.rows(index, 1)
    }

    /// One column.
    #[track_caller]
    pub fn column(self, index: usize) -> Self {
        self.columns(index, 1)
    }

    /// One element of a vector, or of a matrix in column-major order.
    #[track_caller]
    pub fn element(self, index: usize) -> Self {
        let x = self.require_indices("element", &[index], self.shape.matrix_length());
        if x.is_same(Self::INVALID) {
            return x;
        }
        self.view((index % self.nrows(), index / self.nrows()), (1, 1))
    }

    /// The column vector of the elements at these `(row, column)` positions. Of a product, such as a point
    /// of `FixedRank`, only those elements are computed.
    #[track_caller]
    pub fn select_elements(self, positions: &[(usize, usize)]) -> Self {
        if let Some(position) =
            positions.iter().find(|&&(i, j)| i >= self.nrows() || j >= self.ncols())
        {
            return fail_shape(format!("the position {position:?} is outside {}", self.shape));
        }
        if let Some([a, b]) = self.match_factors()
            && self.depth() == 1
            && positions.len() < self.length()
        {
            return a.sample_product(b, positions);
        }
        let shape = self.shape.resize(positions.len(), 1);
        self.gather_from_each(shape, 1, |k| positions[k].0 + positions[k].1 * self.nrows())
    }

    /// The rows with these `indices`, which may repeat.
    #[track_caller]
    pub fn select_rows(self, indices: &[usize]) -> Self {
        let (x, count) = (self.require_indices("row", indices, self.nrows()), indices.len());
        let get_start = |k: usize| indices[k % count] + k / count * x.nrows();
        x.gather_from_each(self.shape.resize(count, self.ncols()), 1, get_start)
    }

    /// The columns with these `indices`, which may repeat.
    #[track_caller]
    pub fn select_columns(self, indices: &[usize]) -> Self {
        let x = self.require_indices("column", indices, self.ncols());
        x.gather_from_each(self.shape.resize(self.nrows(), indices.len()), self.nrows(), |k| {
            indices[k] * self.nrows()
        })
    }

    /// The stack of this stack's matrices with these `indices`, which may repeat.
    #[track_caller]
    pub fn select_matrices(self, indices: &[usize]) -> Self {
        let (x, length) =
            (self.require_indices("matrix", indices, self.depth()), self.shape.matrix_length());
        match *indices {
            [index] => x.alias(index.saturating_mul(length), Shape { depth: 1, ..self.shape }),
            _ => x.gather(Shape { depth: indices.len(), ..self.shape }, length, |k| {
                indices[k] * length
            }),
        }
    }

    /// One matrix of a stack.
    #[track_caller]
    pub fn matrix(self, index: usize) -> Self {
        self.select_matrices(&[index])
    }

    /// The diagonal of a square matrix, as a column vector.
    #[track_caller]
    pub fn diagonal(self) -> Self {
        let x = self.require_square("diagonal");
        x.gather_from_each(x.shape.resize(x.nrows(), 1), 1, |i| i * (x.nrows() + 1))
    }

    /// The diagonal matrix with this column vector on its diagonal.
    #[track_caller]
    pub fn to_diagonal_matrix(self) -> Self {
        self.reshape(self.nrows(), 1)
            .repeat_columns(self.nrows())
            .component_mul(Self::identity(self.nrows()))
    }

    /// The matrix with zeros above the diagonal.
    #[track_caller]
    pub fn lower_triangle(self) -> Self {
        self.component_mul(Self::from_fn(self.nrows(), self.ncols(), |i, j| f64::from(i >= j)))
    }

    /// `count` copies side by side, such as a column vector for each column of a matrix.
    #[track_caller]
    pub fn repeat_columns(self, count: usize) -> Self {
        let shape = self.shape.resize(self.nrows(), self.ncols().saturating_mul(count));
        self.gather_from_each(shape, self.shape.matrix_length(), |_| 0)
    }

    /// `count` copies one above another, such as a row vector for each row of a matrix.
    #[track_caller]
    pub fn repeat_rows(self, count: usize) -> Self {
        let shape = self.shape.resize(self.nrows().saturating_mul(count), self.ncols());
        self.gather_from_each(shape, self.nrows(), |k| k / count * self.nrows())
    }

    /// The `blocks` side by side.
    #[track_caller]
    pub fn hstack(blocks: &[Self]) -> Self {
        let (x, y) = match blocks {
            [] => return fail_shape("there are no matrices to concatenate".into()),
            [block] => return *block,
            _ => (
                Self::hstack(&blocks[..blocks.len() / 2]),
                Self::hstack(&blocks[blocks.len() / 2..]),
            ),
        };
        match x.shape.common_depth(y.shape).filter(|_| x.nrows() == y.nrows()) {
            Some(depth) => x.apply(
                Concatenate,
                Some(y),
                Shape { rows: x.nrows(), columns: x.ncols().saturating_add(y.ncols()), depth },
            ),
            None => x.fail_mismatch("a concatenation", y),
        }
    }

    /// The `blocks` one above another.
    #[track_caller]
    pub fn vstack(blocks: &[Self]) -> Self {
        match blocks.iter().find(|block| block.ncols() != blocks[0].ncols()) {
            Some(&block) => blocks[0].fail_mismatch("a concatenation", block),
            None => Self::hstack(&Vec::from_iter(blocks.iter().map(|block| block.transpose())))
                .transpose(),
        }
    }

    /// The stack of `matrices`, which have one size.
    #[track_caller]
    pub fn stack(matrices: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        let mut blocks: Vec<Self> = Vec::new();
        for matrix in matrices {
            blocks.push(matrix.into());
        }
        match blocks.iter().find(|block| block.shape != Shape { depth: 1, ..blocks[0].shape }) {
            Some(&block) => blocks[0].fail_mismatch("a stack", block),
            None if blocks.is_empty() => Self::hstack(&[]),
            None if blocks.iter().all(|block| block.is_constant()) => {
                let mut values = Vec::with_capacity(blocks.len() * blocks[0].length());
                blocks
                    .iter()
                    .for_each(|block| _ = block.read_constant(|x| values.extend_from_slice(x)));
                Self::create_constant(values, Shape { depth: blocks.len(), ..blocks[0].shape })
            }
            None => {
                Self::hstack(&blocks).alias(0, Shape { depth: blocks.len(), ..blocks[0].shape })
            }
        }
    }

    /// The matrices of a stack, side by side.
    #[track_caller]
    pub fn unstack(self) -> Self {
        self.alias(
            0,
            Shape {
                rows: self.nrows(),
                columns: self.ncols().saturating_mul(self.depth()),
                depth: 1,
            },
        )
    }

    /// The first `count` rows, and the others.
    #[track_caller]
    pub(crate) fn split_rows(self, count: usize) -> (Self, Self) {
        (self.rows(0, count), self.rows(count, self.nrows().saturating_sub(count)))
    }

    /// Cuts each column vector of a stack into `count` consecutive ones.
    #[track_caller]
    pub(crate) fn split_into_stack(self, count: usize) -> Self {
        self.alias(0, Shape { rows: self.nrows() / count, columns: 1, depth: self.depth() * count })
    }

    /// All the elements, as one column vector.
    #[track_caller]
    pub fn flatten(self) -> Self {
        self.alias(0, Shape::SCALAR.resize(self.length(), 1))
    }

    /// Repeats a number or a matrix to fill `shape`.
    #[track_caller]
    pub(super) fn expand(self, shape: Shape) -> Self {
        let (run_length, copies) =
            (self.shape.matrix_length(), shape.matrix_length() / self.shape.matrix_length());
        match self.shape == shape {
            true => self,
            false => self.gather(shape, run_length, |k| k / copies % self.depth() * run_length),
        }
    }

    /// Consecutive values from `offset`, which must exist, without a copy.
    #[track_caller]
    pub(super) fn alias(self, offset: usize, shape: Shape) -> Self {
        if let Some((source, start)) = self.match_view() {
            return source.alias(start.saturating_add(offset), shape);
        }
        if shape == self.shape { self } else { add_node(NodeKind::View(self, offset), shape) }
    }

    /// The node that this is a slice of, and the offset there.
    pub(super) fn match_view(self) -> Option<(Self, usize)> {
        read_node(self, |kind| match *kind {
            NodeKind::View(source, offset) => Some((source, offset)),
            _ => None,
        })
    }

    /// Copies runs of `run_length` values to fill `shape`. Run `k` begins at `get_start(k)`.
    #[track_caller]
    fn gather(self, shape: Shape, run_length: usize, get_start: impl Fn(usize) -> usize) -> Self {
        if self.is_same(Self::INVALID) {
            return self;
        } else if let Err(error) = check_size(shape).and_then(|()| check_size(self.shape)) {
            return fail(error);
        }
        let starts = (0..shape.length() / run_length).map(|k| get_start(k) as u32).collect();
        self.apply(Gather { starts, run_length }, None, shape)
    }

    /// [`gather`](Self::gather) with the same offsets in each matrix of the stack.
    #[track_caller]
    fn gather_from_each(
        self,
        shape: Shape,
        run_length: usize,
        get_start: impl Fn(usize) -> usize,
    ) -> Self {
        let run_count = shape.matrix_length() / run_length.max(1);
        self.gather(shape, run_length, |k| {
            k / run_count * self.shape.matrix_length() + get_start(k % run_count)
        })
    }

    /// This matrix, or an error if one of `indices` is not below `count`.
    #[track_caller]
    fn require_indices(self, name: &str, indices: &[usize], count: usize) -> Self {
        match indices.iter().find(|&&index| index >= count) {
            Some(index) => fail_shape(format!("{name} {index} is outside {}", self.shape)),
            None => self,
        }
    }
}
