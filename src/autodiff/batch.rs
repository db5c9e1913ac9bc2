//! Instructions that run once for a whole batch of inputs.

use super::passes::Workspace;
use super::program::{Address, Instruction, Program};
use crate::Result;
use crate::linalg::vector::add_scaled;
use crate::linalg::{MatrixView, multiply};
use crate::numeric::with_scratch;

impl Program {
    /// Whether a batch is faster than its inputs one by one.
    pub(super) fn has_batch_instruction(&self) -> bool {
        self.instructions
            .iter()
            .any(|x| x.step.operation.is_columnwise() || self.match_linear_map(x).is_some())
    }

    /// Runs the forward pass of `instruction` for all the inputs, and returns true, if it can do so in one call.
    pub(super) fn run_batch_forward(
        &self,
        instruction: &Instruction,
        workspace: &mut Workspace<'_>,
    ) -> Result<bool> {
        let (Instruction { step, output, saved_offset, .. }, count) =
            (instruction, workspace.input_count);
        let linear_map = (count > 1).then(|| self.match_linear_map(instruction)).flatten();
        let (offset, rows, length) = match (linear_map, instruction.operands[0]) {
            (Some((matrix, offset)), _) => (offset, matrix.columns, matrix.columns),
            (_, Address::Variable { offset }) if step.operation.is_columnwise() => {
                (offset, step.operands[0].rows, step.operands[0].get_range(0).len())
            }
            _ => return Ok(false),
        };
        let saved_length = if workspace.has_gradients { step.saved_length } else { 0 };
        with_scratch(
            [length * count, output.len() * count, saved_length * count],
            |[operands, results, saved]| {
                for (operand, values) in operands
                    .chunks_exact_mut(length)
                    .zip(workspace.values.chunks_exact(self.value_count))
                {
                    operand.copy_from_slice(&values[offset..][..length]);
                }
                let operands = MatrixView::new(operands, rows);
                match linear_map {
                    Some((matrix, _)) => multiply(results, matrix, operands),
                    None => step.operation.forward(
                        &[operands, MatrixView::new(&[], 1)],
                        results,
                        saved,
                    )?,
                }
                for (index, result) in results.chunks_exact(output.len()).enumerate() {
                    workspace.values[index * self.value_count..][output.clone()]
                        .copy_from_slice(result);
                    workspace.saved[index * self.saved_count + saved_offset..][..saved_length]
                        .copy_from_slice(&saved[index * saved_length..][..saved_length]);
                }
                Ok(true)
            },
        )
    }

    /// The same for the backward pass.
    pub(super) fn run_batch_backward(
        &self,
        instruction: &Instruction,
        workspace: &mut Workspace<'_>,
    ) -> bool {
        let count = workspace.input_count;
        let Some((matrix, offset)) =
            (count > 1).then(|| self.match_linear_map(instruction)).flatten()
        else {
            return false;
        };
        let Workspace { values, adjoints, saved, .. } = workspace;
        with_scratch(
            [matrix.rows * count, matrix.columns * count, count],
            |[columns, products, scales]| {
                for (index, column) in columns.chunks_exact_mut(matrix.rows).enumerate() {
                    let start = index * self.value_count;
                    let own = &adjoints[start + instruction.output.start..];
                    let (scale, adjoint) = self.resolve_adjoint(
                        instruction,
                        &values[start..],
                        &saved[index * self.saved_count..],
                        own,
                    );
                    column.copy_from_slice(&adjoint[..matrix.rows]);
                    scales[index] = scale;
                }
                multiply(products, matrix.transpose(), MatrixView::new(columns, matrix.rows));
                for (index, product) in products.chunks_exact(matrix.columns).enumerate() {
                    add_scaled(
                        &mut adjoints[index * self.value_count + offset..][..matrix.columns],
                        scales[index],
                        product,
                    );
                }
            },
        );
        true
    }

    /// If `instruction` multiplies a large constant matrix by a vector, that matrix and the vector's offset.
    fn match_linear_map(
        &self,
        Instruction { step, operands, output, .. }: &Instruction,
    ) -> Option<(MatrixView<'_>, usize)> {
        /// Copying the vectors costs more than it saves if the matrix has fewer rows or columns.
        const MIN_SIZE: usize = 6;
        let [Address::Constant { index }, Address::Variable { offset }] = *operands else {
            return None;
        };
        let is_transposed =
            step.operation.get_left_transposition().filter(|_| step.call_count == 1)?;
        let matrix = MatrixView::new(&self.constants[index], step.operands[0].rows);
        let matrix = if is_transposed { matrix.transpose() } else { matrix };
        (matrix.rows == output.len() && matrix.rows.min(matrix.columns) >= MIN_SIZE)
            .then_some((matrix, offset))
    }
}
