//! The forward and backward passes through a network's layers, on batches stored row after row.

use std::ops::Range;

use super::Layers;
use super::architecture::{Activation, shapes};
use crate::network::transfer::{activate, scale_by_derivative};
use crate::numeric::Real;
use crate::simd::gemm::{LeftOperand, apply, multiply};
use crate::simd::products::{add_transposed, blend};

/// One affine map, and its row-major buffers for the current batch.
#[derive(Clone, Debug)]
struct Stage<T> {
    inputs: usize,
    outputs: usize,
    /// The index of its bias in the weight vector. Its matrix follows.
    weight_offset: usize,
    /// Its outputs, overwritten by their activations if the activation is elementwise.
    values: Vec<T>,
    /// The activations, if the activation is not elementwise. Otherwise empty.
    means: Vec<T>,
    /// The differential of the loss in its outputs.
    residuals: Vec<T>,
}

impl<T> Stage<T> {
    /// This stage's bias and matrix within `weights`.
    fn split_weights<'a, X>(&self, weights: &'a [X]) -> (&'a [X], &'a [X]) {
        weights[self.weight_offset..][..(self.inputs + 1) * self.outputs].split_at(self.outputs)
    }

    fn activations(&self) -> &[T] {
        if self.means.is_empty() { &self.values } else { &self.means }
    }
}

/// The working memory of a network. Once it has room for a batch, a pass allocates nothing.
#[derive(Clone, Debug)]
pub(super) struct NetworkWorkspace<T> {
    stages: Vec<Stage<T>>,
    ones: Vec<T>,
    transposed: Vec<T>,
    changes: Vec<T>,
}

/// The index range of `rows` in a row-major buffer with `width` columns.
fn get_batch_range(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

/// Returns the first `size` elements of `buffer`, which is extended with zeros if it is shorter.
fn ensure_length<T: Real>(buffer: &mut Vec<T>, size: usize) -> &mut [T] {
    if buffer.len() < size {
        buffer.resize(size, T::of(0.0));
    }
    &mut buffer[..size]
}

type Jacobian = fn(&dyn Activation, &[f64], &[f64], &mut [f64]);

/// Calls `jacobian` (a layer's activation, Jacobian or transposed Jacobian) on each row of `free`, `v` and `out`.
fn for_each_row<T: Real>(
    layer: &dyn Activation,
    jacobian: Jacobian,
    free: &[T],
    v: &[T],
    out: &mut [T],
) {
    let rows = free.len() / layer.input_count();
    let (v, out) = (v.chunks_exact(v.len() / rows), out.chunks_exact_mut(out.len() / rows));
    for ((free, v), out) in free.chunks_exact(layer.input_count()).zip(v).zip(out) {
        T::widened(free, |free| {
            T::widened(v, |v| T::written(out, |out| jacobian(layer, free, v, out)))
        });
    }
}

impl<T: Real> NetworkWorkspace<T> {
    pub fn new(inputs: usize, hidden: &impl Layers, outputs: usize) -> Self {
        let stage = |end: &mut usize, [inputs, outputs]: [usize; 2]| {
            let weight_offset = std::mem::replace(end, *end + (inputs + 1) * outputs);
            Some(Stage {
                inputs,
                outputs,
                weight_offset,
                values: Vec::new(),
                means: Vec::new(),
                residuals: Vec::new(),
            })
        };
        let stages = shapes(inputs, hidden, outputs).scan(0, stage).collect();
        Self { stages, ones: Vec::new(), transposed: Vec::new(), changes: Vec::new() }
    }

    /// The number of weights.
    pub fn size(&self) -> usize {
        self.top().weight_offset + (self.top().inputs + 1) * self.top().outputs
    }

    fn top(&self) -> &Stage<T> {
        &self.stages[self.stages.len() - 1]
    }

    /// The outputs of the last layer for one row.
    pub fn output(&self, row: usize) -> &[T] {
        &self.top().values[get_batch_range(&(row..row + 1), self.top().outputs)]
    }

    /// The last layer's outputs for `rows`, and the buffer in which the caller writes the loss gradient in them.
    pub fn ends(&mut self, rows: Range<usize>) -> (&[T], &mut [T]) {
        let last = self.stages.len() - 1;
        let Stage { values, residuals, outputs, .. } = &mut self.stages[last];
        let range = get_batch_range(&rows, *outputs);
        (&values[range.clone()], &mut ensure_length(residuals, range.end)[range])
    }

    /// The activations of the last hidden layer for the first `rows`, if there is one.
    pub fn last_hidden(&self, rows: usize) -> Option<&[T]> {
        Some(&self.stages.iter().nth_back(1)?.activations()[..rows * self.top().inputs])
    }

    /// Runs the forward pass on the row-major inputs `x`, and stores the results from row `first_row` on.
    pub fn forward(&mut self, hidden: &impl Layers, weights: &[T], x: &[T], first_row: usize) {
        let rows = first_row..first_row + x.len() / self.stages[0].inputs;
        let mut layer_input = x;
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let ((bias, matrix), range) =
                (stage.split_weights(weights), get_batch_range(&rows, stage.outputs));
            let values = &mut ensure_length(&mut stage.values, range.end)[range];
            multiply(LeftOperand::Rows(layer_input), matrix, Some(bias), values, stage.outputs);
            let Some(layer) = hidden.layer(index) else { break };
            layer_input = match layer.elementwise() {
                Some(transfer) => {
                    activate(transfer, values);
                    values
                }
                None => {
                    let range = get_batch_range(&rows, layer.output_count());
                    let means = &mut ensure_length(&mut stage.means, range.end)[range];
                    for_each_row(
                        layer,
                        |layer, free, _, out| layer.activate(free, out),
                        values,
                        values,
                        means,
                    );
                    means
                }
            };
        }
    }

    /// Backpropagates the loss gradient of `rows` from the outputs through the hidden layers. It writes the
    /// gradient with respect to the inputs to any `input_gradient`.
    pub fn backward(
        &mut self,
        hidden: &impl Layers,
        weights: &[T],
        rows: Range<usize>,
        input_gradient: Option<&mut [T]>,
    ) {
        let Self { stages, transposed, changes, .. } = self;
        let mut backpropagate_stage = |stage: &Stage<T>, out: &mut [T]| {
            let (matrix, residuals) = (
                stage.split_weights(weights).1,
                &stage.residuals[get_batch_range(&rows, stage.outputs)],
            );
            if rows.len() < 4 {
                let row_pairs =
                    residuals.chunks_exact(stage.outputs).zip(out.chunks_exact_mut(stage.inputs));
                return row_pairs.for_each(|(residual, out)| apply(matrix, residual, out));
            }
            let transposed_matrix = if stage.outputs == 1 {
                matrix
            } else {
                let transposed_matrix = ensure_length(transposed, matrix.len());
                transposed_matrix.fill(T::of(0.0));
                add_transposed(matrix, stage.outputs, stage.inputs, transposed_matrix);
                transposed_matrix
            };
            multiply(LeftOperand::Rows(residuals), transposed_matrix, None, out, stage.inputs);
        };
        for (index, layer) in
            (0..hidden.depth()).rev().filter_map(|index| Some((index, hidden.layer(index)?)))
        {
            let [stage, next_stage, ..] = &mut stages[index..] else { break };
            let range = get_batch_range(&rows, stage.outputs);
            let (values, residuals) = (
                &stage.values[range.clone()],
                &mut ensure_length(&mut stage.residuals, range.end)[range],
            );
            if let Some(transfer) = layer.elementwise() {
                backpropagate_stage(next_stage, residuals);
                scale_by_derivative(transfer, values, residuals);
            } else {
                let changes = ensure_length(changes, rows.len() * next_stage.inputs);
                backpropagate_stage(next_stage, changes);
                for_each_row(
                    layer,
                    |layer, free, v, out| layer.pull(free, v, out),
                    values,
                    changes,
                    residuals,
                );
            }
        }
        input_gradient.into_iter().for_each(|out| backpropagate_stage(&stages[0], out));
    }

    /// Writes the differential in the weights, summed over the rows whose inputs were `x`.
    pub fn gradient(&mut self, x: &[T], out: &mut [T]) {
        let rows = x.len() / self.stages[0].inputs;
        self.ones.resize(rows, T::of(1.0));
        let mut layer_input = x;
        for stage in &self.stages {
            let (bias, matrix) = out[stage.weight_offset..][..(stage.inputs + 1) * stage.outputs]
                .split_at_mut(stage.outputs);
            let (residuals, inputs) =
                (&stage.residuals[..rows * stage.outputs], &layer_input[..rows * stage.inputs]);
            match rows {
                1 => bias.copy_from_slice(residuals),
                _ => multiply(LeftOperand::Rows(&self.ones), residuals, None, bias, stage.outputs),
            }
            match stage.outputs {
                1 => multiply(LeftOperand::Rows(residuals), inputs, None, matrix, stage.inputs),
                _ => multiply(
                    LeftOperand::Columns(inputs, stage.inputs),
                    residuals,
                    None,
                    matrix,
                    stage.outputs,
                ),
            }
            layer_input = stage.activations();
        }
    }

    /// After a forward pass of `x`, computes the directional derivative of the outputs along the weight change
    /// `v`, and stores it in the last stage's `residuals`.
    pub fn push_forward(&mut self, hidden: &impl Layers, weights: &[T], v: &[T], x: &[T]) {
        let (rows, mut layer_input) = (x.len() / self.stages[0].inputs, x);
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let (size, (bias, matrix), current_weights) =
                (rows * stage.outputs, stage.split_weights(v), stage.split_weights(weights).1);
            let output_tangent = ensure_length(&mut stage.residuals, size);
            multiply(
                LeftOperand::Rows(&layer_input[..rows * stage.inputs]),
                matrix,
                Some(bias),
                output_tangent,
                stage.outputs,
            );
            if index > 0 {
                let propagated_tangent = ensure_length(&mut self.transposed, size);
                multiply(
                    LeftOperand::Rows(&self.changes[..rows * stage.inputs]),
                    current_weights,
                    None,
                    propagated_tangent,
                    stage.outputs,
                );
                blend(output_tangent, T::of(1.0), T::of(1.0), propagated_tangent);
            }
            let Some(layer) = hidden.layer(index) else { break };
            let (values, changes) = (
                &stage.values[..size],
                ensure_length(&mut self.changes, rows * layer.output_count()),
            );
            match layer.elementwise() {
                Some(transfer) => {
                    changes.copy_from_slice(output_tangent);
                    scale_by_derivative(transfer, values, changes);
                }
                None => for_each_row(
                    layer,
                    |layer, free, v, out| layer.push(free, v, out),
                    values,
                    output_tangent,
                    changes,
                ),
            }
            layer_input = stage.activations();
        }
    }
}
