//! Removing the passes that would only copy or scale an adjoint.

use std::ops::Range;

use super::operation::AdjointAlias;
use super::program::{Address, AdjointSource, Instruction};

/// The index of the instruction whose result contains `address`.
fn find_producer(instructions: &[Instruction], address: Address) -> Option<usize> {
    let Address::Variable { offset } = address else { return None };
    instructions.partition_point(|instruction| instruction.output.start <= offset).checked_sub(1)
}

/// Sets the `adjoint` of each instruction whose only consumer would write a multiple of existing values to it.
pub(super) fn alias_adjoints(instructions: &mut [Instruction], result: Address) {
    let mut use_counts = vec![0_usize; instructions.len()];
    let addresses =
        instructions.iter().flat_map(|instruction| instruction.operands).chain([result]);
    addresses
        .filter_map(|address| find_producer(instructions, address))
        .for_each(|index| use_counts[index] += 1);
    for consumer_index in (0..instructions.len()).rev() {
        let (earlier, later) = instructions.split_at_mut(consumer_index);
        let consumer = &mut later[0];
        for index in 0..2 {
            let Some(producer) =
                find_producer(earlier, consumer.operands[index]).filter(|&i| use_counts[i] == 1)
            else {
                continue;
            };
            let (producer, length) =
                (&mut earlier[producer], consumer.step.operands[index].get_range(0).len());
            if length == 1
                || length != producer.output.len()
                || consumer.step.call_count > 1
                || !producer.step.operation.accepts_scale()
            {
                continue;
            }
            let (source, weight) =
                match (consumer.step.operation.get_adjoint_alias(index), consumer.adjoint) {
                    (None, _) => continue,
                    (Some(AdjointAlias::Adjoint(weight)), AdjointSource::Own) => {
                        (AdjointSource::Adjoints { offset: consumer.output.start }, weight)
                    }
                    (Some(AdjointAlias::Adjoint(weight)), source) => (source, weight),
                    (Some(AdjointAlias::Operand(other, weight)), _) => {
                        (AdjointSource::Values(consumer.operands[other]), weight)
                    }
                    (Some(AdjointAlias::Saved), _) => {
                        (AdjointSource::Saved { offset: consumer.saved_offset }, 1.0)
                    }
                };
            (producer.adjoint, consumer.alias_weights[index]) = (source, Some(weight));
        }
    }
}

/// The ranges of the adjoints that are not aliases, with neighbours merged. The first is that of the input.
pub(super) fn find_accumulated_ranges(
    instructions: &[Instruction],
    input_length: usize,
) -> Vec<Range<usize>> {
    let (mut ranges, mut current) = (Vec::new(), 0..input_length);
    for Instruction { output, .. } in
        instructions.iter().filter(|x| matches!(x.adjoint, AdjointSource::Own))
    {
        if output.start > current.end + 64 {
            ranges.push(std::mem::replace(&mut current, output.clone()));
        }
        current.end = output.end;
    }
    ranges.push(current);
    ranges
}
