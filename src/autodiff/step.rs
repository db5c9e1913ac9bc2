//! An operation on a stack, as a sequence of calls.

use std::ops::Range;

use rayon::prelude::*;

use super::Var;
use super::operation::{Operands, Operation, Shape};
use crate::Result;
use crate::linalg::MatrixView;

/// The part of an operand or a result that each call of an operation gets.
#[derive(Clone, Copy, Default)]
pub(super) struct CallLayout {
    pub rows: usize,
    pub columns: usize,
    /// The distance from one call's values to the next: 0 if the calls share them.
    stride: usize,
}

impl CallLayout {
    #[inline]
    pub fn get_range(self, call: usize) -> Range<usize> {
        call * self.stride..call * self.stride + self.rows * self.columns
    }
}

/// An operation, with the division of its values between calls.
pub(super) struct Step {
    pub operation: Box<dyn Operation>,
    pub call_count: usize,
    pub operands: [CallLayout; 2],
    /// The lengths for one call.
    pub output_length: usize,
    pub saved_length: usize,
}

impl Step {
    pub fn new(
        operation: Box<dyn Operation>,
        first: Var,
        second: Option<Var>,
        shape: Shape,
    ) -> Self {
        let call_count = if operation.is_per_matrix() { shape.depth } else { 1 };
        let create_layout = |Var { shape, .. }| match operation.is_per_matrix() {
            true => CallLayout {
                rows: shape.rows,
                columns: shape.columns,
                stride: if shape.depth == 1 { 0 } else { shape.matrix_length() },
            },
            false => {
                CallLayout { rows: shape.rows, columns: shape.columns * shape.depth, stride: 0 }
            }
        };
        let operands = [create_layout(first), second.map(create_layout).unwrap_or_default()];
        let (output_length, saved_length) =
            (shape.length() / call_count, operation.count_saved(first.shape));
        Self { operation, call_count, operands, output_length, saved_length }
    }

    /// The result for constant operands.
    pub fn evaluate(&self, operands: [&[f64]; 2]) -> Result<Vec<f64>> {
        let mut out = vec![0.0; self.call_count * self.output_length];
        self.run_forward(operands, &mut out, &mut vec![0.0; self.call_count * self.saved_length])?;
        Ok(out)
    }

    #[inline]
    pub fn get_operands<'a>(&self, values: [&'a [f64]; 2], call: usize) -> Operands<'a> {
        let get_view = |index: usize| {
            let layout @ CallLayout { rows, columns, .. } = self.operands[index];
            MatrixView {
                values: &values[index][layout.get_range(call)],
                rows,
                columns,
                is_transposed: false,
            }
        };
        [get_view(0), get_view(1)]
    }

    #[inline]
    pub fn run_forward(
        &self,
        operands: [&[f64]; 2],
        out: &mut [f64],
        saved: &mut [f64],
    ) -> Result<()> {
        if self.call_count > 1 && self.run_in_parallel(operands, out, saved) {
            return Ok(());
        }
        for call in 0..self.call_count {
            let out = &mut out[call * self.output_length..][..self.output_length];
            let saved = &mut saved[call * self.saved_length..][..self.saved_length];
            self.operation.forward(&self.get_operands(operands, call), out, saved).map_err(
                |error| {
                    if self.call_count == 1 {
                        error
                    } else {
                        error.within(format_args!("matrix {call} of the stack"))
                    }
                },
            )?;
        }
        Ok(())
    }

    /// Runs the forward calls on all threads, if they are large decompositions. Returns false if it does not, or
    /// if one fails: the serial loop then reports the first error.
    fn run_in_parallel(&self, operands: [&[f64]; 2], out: &mut [f64], saved: &mut [f64]) -> bool {
        const MIN_PARALLEL_COST: usize = 1 << 16;
        let cost = self
            .call_count
            .saturating_mul(self.saved_length)
            .saturating_mul(self.operands[0].columns);
        cost >= MIN_PARALLEL_COST && rayon::current_num_threads() > 1 && {
            let outputs =
                out[..self.call_count * self.output_length].par_chunks_mut(self.output_length);
            (outputs.zip(saved.par_chunks_mut(self.saved_length)).enumerate()).all(
                |(call, (out, saved))| {
                    self.operation.forward(&self.get_operands(operands, call), out, saved).is_ok()
                },
            )
        }
    }
}
