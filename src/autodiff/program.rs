//! Compiling an expression graph to a list of instructions.

use std::ops::Range;
use std::panic::Location;
use std::sync::Mutex;

use super::Var;
use super::aliases::{alias_adjoints, find_accumulated_ranges};
use super::graph::{NodeKind, check_size, locate, record};
use super::step::Step;
use crate::Result;
use crate::numeric::require_size;

/// The number of `f64`s in a cache line.
pub(super) const LINE_LENGTH: usize = 8;

/// Where the values of a node begin.
#[derive(Clone, Copy)]
pub(super) enum Address {
    Constant {
        index: usize,
    },
    /// An offset into the workspace's values, and into their adjoints.
    Variable {
        offset: usize,
    },
    Absent,
}

/// Where the adjoint of a result is read. Unless it is `Own`, the first element of its own range is its scale.
#[derive(Clone, Copy)]
pub(super) enum AdjointSource {
    Own,
    Adjoints { offset: usize },
    Values(Address),
    Saved { offset: usize },
}

/// A step, with the addresses of its values.
pub(super) struct Instruction {
    pub step: Step,
    pub operands: [Address; 2],
    pub output: Range<usize>,
    pub saved_offset: usize,
    pub adjoint: AdjointSource,
    /// For an operand whose adjoint is an alias, the factor on this result's scale or scalar adjoint.
    pub alias_weights: [Option<f64>; 2],
    pub location: &'static Location<'static>,
}

/// A scalar function of a vector. Each result lies after its operands in the workspace.
pub(crate) struct Program {
    pub(super) instructions: Vec<Instruction>,
    pub(super) constants: Vec<Vec<f64>>,
    /// The ranges of adjoints that operations add to.
    pub(super) accumulated_ranges: Vec<Range<usize>>,
    pub(super) result: Address,
    pub(super) value_count: usize,
    pub(super) saved_count: usize,
    /// One for each thread that has evaluated it at the same time.
    pub(super) workspaces: Mutex<Vec<Vec<f64>>>,
}

/// Reserves `length` values after the first `count`, on a cache line if they fill one. Returns their offset.
fn reserve(count: &mut usize, length: usize) -> usize {
    let offset = if length < LINE_LENGTH { *count } else { count.next_multiple_of(LINE_LENGTH) };
    *count = offset + length;
    offset
}

impl Program {
    /// Records `function` of a vector of `input_length` values, and drops the nodes that it does not use.
    #[track_caller]
    pub fn compile(input_length: usize, function: impl FnOnce(Var) -> Var) -> Result<Self> {
        let mut function = Some(function);
        Self::compile_erased(input_length, &mut |input| function.take().map_or(input, |f| f(input)))
    }

    #[track_caller]
    fn compile_erased(input_length: usize, function: &mut dyn FnMut(Var) -> Var) -> Result<Self> {
        let nodes = record(input_length, function)?;
        let mut is_used = vec![false; nodes.len()];
        is_used[nodes.len() - 1] = true;
        for (index, node) in nodes.iter().enumerate().rev() {
            let sources = match node.kind {
                NodeKind::View(source, _) if is_used[index] => [Some(source), None],
                NodeKind::Operation(_, first, second) if is_used[index] => [Some(first), second],
                _ => [None; 2],
            };
            sources.into_iter().flatten().for_each(|source| is_used[source.index] = true);
        }
        let (mut instructions, mut constants) = (Vec::new(), Vec::new());
        let (mut value_count, mut saved_count) = (input_length, 0);
        let mut addresses: Vec<Address> = Vec::with_capacity(nodes.len());
        for (node, is_used) in nodes.into_iter().zip(is_used) {
            addresses.push(match node.kind {
                _ if !is_used => Address::Absent,
                NodeKind::Input => Address::Variable { offset: 0 },
                NodeKind::Constant(values) => {
                    constants.push(values);
                    Address::Constant { index: constants.len() - 1 }
                }
                NodeKind::View(source, start) => match addresses[source.index] {
                    Address::Variable { offset } => Address::Variable { offset: offset + start },
                    _ => unreachable!("a view of a constant is a constant"),
                },
                NodeKind::Operation(operation, first, second) => {
                    check_size(node.shape).map_err(|error| locate(error, node.location))?;
                    let step = Step::new(operation, first, second, node.shape);
                    let offset = reserve(&mut value_count, node.shape.length());
                    let saved_offset =
                        reserve(&mut saved_count, step.call_count * step.saved_length);
                    let second = second.map_or(Address::Absent, |var| addresses[var.index]);
                    let (operands, output) =
                        ([addresses[first.index], second], offset..value_count);
                    instructions.push(Instruction {
                        step,
                        operands,
                        output,
                        saved_offset,
                        adjoint: AdjointSource::Own,
                        alias_weights: [None; 2],
                        location: node.location,
                    });
                    Address::Variable { offset }
                }
            });
        }
        require_size(
            "the number of intermediate values in the function",
            value_count + saved_count,
        )?;
        let (result, value_count) =
            (addresses[addresses.len() - 1], value_count.next_multiple_of(LINE_LENGTH));
        alias_adjoints(&mut instructions, result);
        Ok(Self {
            accumulated_ranges: find_accumulated_ranges(&instructions, input_length),
            instructions,
            constants,
            result,
            value_count,
            saved_count,
            workspaces: Mutex::default(),
        })
    }

    /// The approximate number of arithmetic operations in one evaluation.
    pub fn estimate_cost(&self) -> usize {
        let constant_count: usize = self.constants.iter().map(Vec::len).sum();
        let get_cost = |Instruction { step, .. }: &Instruction| {
            256 + step.operation.estimate_extra_cost() * step.operands[0].columns
        };
        constant_count
            + 16 * self.value_count
            + self.instructions.iter().map(get_cost).sum::<usize>()
    }
}
