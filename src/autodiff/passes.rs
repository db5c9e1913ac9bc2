//! The forward and backward passes of a program, for one input or a batch.
//!
//! Each instruction runs for every input of a batch before the next instruction does. The products of a
//! constant matrix with all their vectors are then one matrix product.

use super::graph::locate;
use super::operation::Frame;
use super::program::{Address, AdjointSource, Instruction, LINE_LENGTH, Program};
use crate::numeric::parallel::lock;
use crate::simd::dispatch::*;
use crate::simd::elementwise::all_finite;
use crate::{Error, ErrorKind, Result};

/// The maximum number of values in the workspace of a batch: 64 MiB.
const MAX_BATCH_VALUE_COUNT: usize = 1 << 23;

/// The values of all nodes, their adjoints, and what operations saved, for one input after another.
pub(super) struct Workspace<'a> {
    pub input_count: usize,
    pub has_gradients: bool,
    pub values: &'a mut [f64],
    pub adjoints: &'a mut [f64],
    pub saved: &'a mut [f64],
}

plain_kernel!(
    /// Copies `source` to `out`, and returns whether it is finite.
    fn copy_and_check(_simd: S, source: &[f64], out: &mut [f64]) -> bool {
        let mut flags = 0;
        for (out, &x) in out.iter_mut().zip(source) {
            *out = x;
            // Adding 1 to an exponent of all ones carries into the sign bit.
            flags |= x.abs().to_bits() + (1 << 52);
        }
        flags >> 63 == 0
    }
);

impl Program {
    /// The value at `input`. Also writes the `gradient`, if there is one. Fails if either is not finite.
    pub fn evaluate(&self, input: &[f64], gradient: Option<&mut [f64]>) -> Result<f64> {
        let mut value = [0.0];
        self.evaluate_batch(input, &mut value, gradient).map(|()| value[0])
    }

    /// [`evaluate`](Self::evaluate) for consecutive `inputs`, one for each of `results`.
    pub fn evaluate_batch(
        &self,
        inputs: &[f64],
        results: &mut [f64],
        mut gradients: Option<&mut [f64]>,
    ) -> Result<()> {
        let (input_length, workspace_length) =
            (inputs.len() / results.len(), 2 * self.value_count + self.saved_count);
        let is_batched = results.len() > 1 && self.has_batch_instruction();
        let batch_size = if is_batched {
            (MAX_BATCH_VALUE_COUNT / workspace_length).clamp(1, results.len())
        } else {
            1
        };
        let mut buffer = lock(&self.workspaces).pop().unwrap_or_default();
        if buffer.len() < batch_size * workspace_length + LINE_LENGTH {
            buffer = vec![0.0; batch_size * workspace_length + LINE_LENGTH];
        }
        let start = buffer.as_ptr().align_offset(64).min(LINE_LENGTH);
        let result = results.chunks_mut(batch_size).enumerate().try_for_each(|(index, results)| {
            let range = index * batch_size * input_length
                ..(index * batch_size + results.len()) * input_length;
            let (values, remainder) =
                buffer[start..].split_at_mut(results.len() * self.value_count);
            let (adjoints, saved) = remainder.split_at_mut(values.len());
            let workspace = &mut Workspace {
                input_count: results.len(),
                has_gradients: gradients.is_some(),
                values,
                adjoints,
                saved,
            };
            self.run_forward(&inputs[range.clone()], workspace, results)?;
            gradients
                .as_mut()
                .map_or(Ok(()), |gradients| self.run_backward(workspace, &mut gradients[range]))
        });
        lock(&self.workspaces).push(buffer);
        result
    }

    /// The values from `address` on.
    #[inline]
    fn resolve<'a>(&'a self, address: Address, values: &'a [f64]) -> &'a [f64] {
        match address {
            Address::Constant { index } => &self.constants[index],
            Address::Variable { offset } => &values[offset..],
            Address::Absent => &[],
        }
    }

    /// The scale of the adjoint of `instruction`, and its values. `own` is the adjoints from its result on.
    #[inline]
    pub(super) fn resolve_adjoint<'a>(
        &'a self,
        instruction: &Instruction,
        values: &'a [f64],
        saved: &'a [f64],
        own: &'a [f64],
    ) -> (f64, &'a [f64]) {
        match instruction.adjoint {
            AdjointSource::Own => (1.0, own),
            AdjointSource::Adjoints { offset } => {
                (own[0], &own[offset - instruction.output.start..])
            }
            AdjointSource::Values(address) => (own[0], self.resolve(address, values)),
            AdjointSource::Saved { offset } => (own[0], &saved[offset..]),
        }
    }

    fn run_forward(
        &self,
        inputs: &[f64],
        workspace: &mut Workspace<'_>,
        results: &mut [f64],
    ) -> Result<()> {
        let Workspace { input_count, values, .. } = workspace;
        for (index, input) in inputs.chunks_exact(inputs.len() / *input_count).enumerate() {
            values[index * self.value_count..][..input.len()].copy_from_slice(input);
        }
        for instruction @ Instruction { step, operands, output, saved_offset, location, .. } in
            &self.instructions
        {
            if self.run_batch_forward(instruction, workspace)? {
                continue;
            }
            let Workspace { input_count, values, saved, .. } = workspace;
            for index in 0..*input_count {
                let (earlier, out) = values[index * self.value_count..].split_at_mut(output.start);
                let operands =
                    [self.resolve(operands[0], earlier), self.resolve(operands[1], earlier)];
                if let Err(error) = step.run_forward(
                    operands,
                    out,
                    &mut saved[index * self.saved_count + saved_offset..],
                ) {
                    return Err(self
                        .find_non_finite_value(earlier)
                        .unwrap_or_else(|| locate(error, location)));
                }
            }
        }
        for (result, values) in results.iter_mut().zip(workspace.values.chunks(self.value_count)) {
            *result = self.resolve(self.result, values)[0];
            if !result.is_finite() {
                let error = Error::new(
                    ErrorKind::NonFiniteInput,
                    format!("the function's value is {result}"),
                );
                return Err(self.find_non_finite_value(values).unwrap_or(error));
            }
        }
        Ok(())
    }

    fn run_backward(&self, workspace: &mut Workspace<'_>, gradients: &mut [f64]) -> Result<()> {
        self.propagate_adjoints(workspace, false)?;
        let length = gradients.len() / workspace.input_count;
        let mut is_finite = true;
        for (index, gradient) in gradients.chunks_exact_mut(length).enumerate() {
            is_finite &=
                copy_and_check(&workspace.adjoints[index * self.value_count..][..length], gradient);
        }
        if is_finite { Ok(()) } else { self.propagate_adjoints(workspace, true) }
    }

    /// The backward pass. If it `is_checked`, it fails at the first adjoint that is not finite.
    fn propagate_adjoints(&self, workspace: &mut Workspace<'_>, is_checked: bool) -> Result<()> {
        for adjoints in workspace.adjoints.chunks_exact_mut(self.value_count) {
            self.accumulated_ranges.iter().for_each(|range| adjoints[range.clone()].fill(0.0));
            if let Address::Variable { offset } = self.result {
                adjoints[offset] = 1.0;
            }
        }
        for instruction in self.instructions.iter().rev() {
            if !is_checked && self.run_batch_backward(instruction, workspace) {
                continue;
            }
            let Workspace { input_count, values, adjoints, saved, .. } = workspace;
            for index in 0..*input_count {
                let (start, saved) = (index * self.value_count, &saved[index * self.saved_count..]);
                self.add_operand_adjoints(
                    instruction,
                    &values[start..],
                    saved,
                    &mut adjoints[start..],
                    is_checked,
                )?;
            }
        }
        Ok(())
    }

    #[inline]
    fn add_operand_adjoints(
        &self,
        instruction: &Instruction,
        values: &[f64],
        saved: &[f64],
        adjoints: &mut [f64],
        is_checked: bool,
    ) -> Result<()> {
        let Instruction { step, operands: addresses, output, saved_offset, location, .. } =
            instruction;
        let (earlier, own) = adjoints.split_at_mut(output.start);
        let (scale, adjoint) = self.resolve_adjoint(instruction, values, saved, own);
        let operands = [self.resolve(addresses[0], values), self.resolve(addresses[1], values)];
        for call in 0..step.call_count {
            let frame = Frame {
                operands: step.get_operands(operands, call),
                output: &values[output.start + call * step.output_length..][..step.output_length],
                saved: &saved[saved_offset + call * step.saved_length..][..step.saved_length],
                scale,
                adjoint: &adjoint[call * step.output_length..][..step.output_length],
            };
            for (index, address) in addresses.iter().enumerate() {
                let Address::Variable { offset } = *address else { continue };
                if let Some(weight) = instruction.alias_weights[index] {
                    earlier[offset] = weight * if output.len() == 1 { adjoint[0] } else { scale };
                    continue;
                }
                let out = &mut earlier[offset..][step.operands[index].get_range(call)];
                step.operation.backward(index, &frame, out);
                if is_checked && !all_finite(out) {
                    let reason = format!(
                        "the derivative of `{}` is not finite at this point",
                        step.operation.name()
                    );
                    return Err(locate(Error::new(ErrorKind::NonFiniteInput, reason), location));
                }
            }
        }
        Ok(())
    }

    /// An error that names the first operation whose result in `values` is not finite.
    #[cold]
    fn find_non_finite_value(&self, values: &[f64]) -> Option<Error> {
        self.instructions.iter().find_map(|Instruction { step, output, location, .. }| {
            let (index, value) =
                values.get(output.clone())?.iter().enumerate().find(|(_, x)| !x.is_finite())?;
            let reason =
                format!("element {index} of the result of `{}` is {value}", step.operation.name());
            Some(locate(Error::new(ErrorKind::NonFiniteInput, reason), location))
        })
    }
}
