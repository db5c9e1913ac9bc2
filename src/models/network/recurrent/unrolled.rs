//! Backpropagation through time: several chains, unrolled over a window of steps.

use std::ops::Range;

use super::discount_filter::compute_mean_and_deviation;
use super::{Chains, LearnedFilter, RecurrentCell, Sizes, StepGradients, StepInputs};
use crate::Result;
use crate::data::{Dataset, Observations, OutsideRows, SequenceLayout, reject_weights};
use crate::error::{in_range, require_count};
use crate::network::passes::NetworkWorkspace;
use crate::numeric::linalg::add_scaled;
use crate::numeric::require_size;

/// A series encoded by `RecurrentCell::encode_observation`. `values` holds one encoding per step, row-major.
pub(super) struct EncodedObservations {
    pub values: Vec<f64>,
    /// Whether each step begins a sequence.
    pub starts: Vec<bool>,
    /// For each step, the term of its log-density that does not depend on the prediction.
    pub constants: Vec<f64>,
    /// The control inputs of each step, row-major.
    pub controls: Vec<f64>,
}

impl EncodedObservations {
    /// Validates `data`, which must have `input_count` control inputs, and encodes each of its rows with `cell`.
    pub fn read(
        cell: &impl RecurrentCell,
        input_count: usize,
        data: &(impl Observations + ?Sized),
    ) -> Result<Self> {
        reject_weights(data)?;
        let (Sizes { observed, encoding, .. }, rows) = (cell.sizes(), data.table_shape()?.0);
        let sequence_layout =
            data.sequence_layout().cloned().unwrap_or_else(|| SequenceLayout::of(vec![rows]));
        require_count("control inputs", input_count, sequence_layout.input_width)?;
        require_size(
            "the number of steps times the size of a message",
            rows.max(1).saturating_mul(encoding),
        )?;
        let mut encodings = Self {
            values: vec![0.0; rows * encoding],
            starts: vec![false; rows],
            constants: vec![0.0; rows],
            controls: sequence_layout.inputs.clone(),
        };
        sequence_layout
            .sequences()
            .filter(|rows| !rows.is_empty())
            .for_each(|rows| encodings.starts[rows.start] = true);
        let mut scratch = Vec::new();
        let scan_result =
            Dataset::<f64>::new(data, observed, |j| cell.support(j), OutsideRows::Reject).and_then(
                |data| {
                    data.require_every_column()?;
                    data.scan_rows(|row, x, _| {
                        let out = &mut encodings.values[row * encoding..][..encoding];
                        encodings.constants[row] = cell.encode_observation(x, &mut scratch, out);
                        let total = encodings.constants[row] + out.iter().sum::<f64>();
                        in_range("an observation's message", total)
                            .map_err(|error| error.at_row(row))?;
                        Ok(std::ops::ControlFlow::Continue(()))
                    })
                },
            );
        scan_result.map(|()| encodings).map_err(|error| sequence_layout.add_location(error))
    }

    /// The mean and the standard deviation of each control input. That of a constant input is replaced by 1.
    pub fn compute_input_scales(&self) -> Result<Vec<[f64; 2]>> {
        let input_count = self.controls.len() / self.starts.len();
        let compute_scale = |j: usize| {
            let values = self.controls.chunks_exact(input_count).map(|row| row[j]);
            let [centre, deviation] = compute_mean_and_deviation(values);
            in_range(&format!("the variance of input {j}"), deviation)?;
            Ok([centre, if deviation > 1e-9 * centre.abs() { deviation } else { 1.0 }])
        };
        (0..input_count).map(compute_scale).collect()
    }

    fn get_encoding(&self, step: usize) -> &[f64] {
        let width = self.values.len() / self.starts.len();
        &self.values[step * width..][..width]
    }
}

/// The buffers of truncated backpropagation through time. Row `t * chain_count + c` holds chain `c` at
/// step `t` of the window.
pub(super) struct Unrolled {
    sizes: Sizes,
    pub passes: NetworkWorkspace<f64>,
    /// The time steps that the chains cycle through. `indices` holds each chain's next time step.
    rows: Range<usize>,
    indices: Vec<usize>,
    /// For each row: its time step in the series, and whether its state was reset there.
    visits: Vec<(usize, bool)>,
    /// The state before each row, and then each chain's state after the window.
    states: Vec<f64>,
    inputs: Vec<f64>,
    /// For each chain, the loss's gradient in its next state, its current state, and the network's inputs.
    gradients: [Vec<f64>; 3],
    /// The sum of `StepGradients::shared` over the window.
    derived_gradient: Vec<f64>,
    is_first_step: bool,
}

impl Unrolled {
    /// Allocates `chains` chains of `window` steps, whose starts are evenly spaced over `rows`.
    pub fn new<C: RecurrentCell>(
        filter: &LearnedFilter<C>,
        rows: Range<usize>,
        chains: usize,
        window: usize,
    ) -> Result<Self> {
        let (sizes, row_count) = (filter.cell.sizes(), chains.saturating_mul(window));
        let max_width = filter.shapes().flatten().fold(sizes.state, usize::max);
        require_size(
            "the chains times the window times the widest layer",
            row_count.saturating_mul(4 * max_width),
        )?;
        Ok(Self {
            sizes,
            passes: filter.passes(),
            indices: (0..chains).map(|chain| rows.start + chain * rows.len() / chains).collect(),
            rows,
            visits: vec![(0, false); row_count],
            states: vec![0.0; (row_count + chains) * sizes.state],
            inputs: vec![0.0; row_count * filter.network_width()],
            gradients: [sizes.state, sizes.state, filter.network_width()]
                .map(|width| vec![0.0; chains * width]),
            derived_gradient: vec![0.0; sizes.derived],
            is_first_step: true,
        })
    }

    /// Runs the forward pass over the next window. A chain's state is reset at the start of each sequence,
    /// and whenever `should_restart` returns true.
    pub fn forward<C: RecurrentCell>(
        &mut self,
        filter: &LearnedFilter<C>,
        encodings: &EncodedObservations,
        mut should_restart: impl FnMut() -> bool,
    ) {
        let (chain_count, Sizes { state: width, features, .. }) = (self.indices.len(), self.sizes);
        let (weights, shared) = filter.parameters.coords().split_at(self.passes.size());
        let (input_count, network_width) = (filter.input_scales.len(), filter.network_width());
        self.states.copy_within(self.visits.len() * width.., 0);
        for first_row in (0..self.visits.len()).step_by(chain_count) {
            for (row, index) in (first_row..).zip(&mut self.indices) {
                let (state, step) = (&mut self.states[row * width..][..width], *index);
                let is_sequence_start =
                    self.is_first_step || encodings.starts[step] || step == self.rows.start;
                self.visits[row] = (step, should_restart() || is_sequence_start);
                if self.visits[row].1 {
                    state.copy_from_slice(&filter.initial);
                    (!is_sequence_start)
                        .then(|| filter.cell.restart(encodings.get_encoding(step - 1), state));
                }
                let inputs = &mut self.inputs[row * network_width..][..network_width];
                let controls = &encodings.controls[step * input_count..][..input_count];
                inputs[..features].copy_from_slice(&state[..features]);
                filter.write_controls(
                    if is_sequence_start { &[] } else { controls },
                    &mut inputs[features..],
                );
                *index = if step + 1 == self.rows.end { self.rows.start } else { step + 1 };
            }
            self.is_first_step = false;
            self.passes.forward(
                &filter.hidden,
                weights,
                &self.inputs[first_row * network_width..][..chain_count * network_width],
                first_row,
            );
            for row in first_row..first_row + chain_count {
                let (earlier_states, later_states) =
                    self.states.split_at_mut((row + chain_count) * width);
                let (state, encoding) = (
                    &earlier_states[row * width..][..width],
                    encodings.get_encoding(self.visits[row].0),
                );
                filter.cell.advance(
                    StepInputs { shared, state, output: self.passes.output(row), encoding },
                    &mut later_states[..width],
                );
            }
        }
    }

    /// The sum of `evaluate` over the rows of the last window.
    pub fn total<C: RecurrentCell>(
        &self,
        filter: &LearnedFilter<C>,
        encodings: &EncodedObservations,
        evaluate: impl Fn(StepInputs<'_>) -> f64,
    ) -> f64 {
        let shared = &filter.parameters.coords()[self.passes.size()..];
        let rows = self.visits.iter().zip(self.states.chunks_exact(self.sizes.state)).enumerate();
        rows.map(|(row, (visit, state))| {
            evaluate(StepInputs {
                shared,
                state,
                output: self.passes.output(row),
                encoding: encodings.get_encoding(visit.0),
            })
        })
        .sum()
    }

    /// Writes the gradient of the last window's total loss to `out`: network weights, then shared parameters.
    pub fn backward<C: RecurrentCell>(
        &mut self,
        filter: &LearnedFilter<C>,
        encodings: &EncodedObservations,
        mut gibbs: Option<&mut Chains>,
        out: &mut [f64],
    ) -> Result<()> {
        let (chain_count, Sizes { state: width, features, .. }) = (self.indices.len(), self.sizes);
        let (weights, shared) = filter.parameters.coords().split_at(self.passes.size());
        let ((weight_gradient, shared_gradient), [next_gradient, state_gradient, input_gradient]) =
            (out.split_at_mut(weights.len()), &mut self.gradients);
        self.derived_gradient.fill(0.0);
        next_gradient.fill(0.0);
        for first_row in (0..self.visits.len()).step_by(chain_count).rev() {
            state_gradient.fill(0.0);
            for (row, (next_gradient, state_gradient)) in (first_row..)
                .zip(next_gradient.chunks_exact(width).zip(state_gradient.chunks_exact_mut(width)))
            {
                let ((output, output_gradient), state) =
                    (self.passes.ends(row..row + 1), &self.states[row * width..][..width]);
                output_gradient.fill(0.0);
                let step_inputs = StepInputs {
                    shared,
                    state,
                    output,
                    encoding: encodings.get_encoding(self.visits[row].0),
                };
                let gradients = StepGradients {
                    shared: &mut self.derived_gradient,
                    state: state_gradient,
                    output: output_gradient,
                };
                filter.cell.descend(step_inputs, next_gradient, gibbs.as_deref_mut(), gradients)?;
            }
            self.passes.backward(
                &filter.hidden,
                weights,
                first_row..first_row + chain_count,
                (first_row > 0).then_some(input_gradient),
            );
            for (row, (state_gradient, input_gradient)) in (first_row..).zip(
                state_gradient
                    .chunks_exact_mut(width)
                    .zip(input_gradient.chunks_exact(filter.network_width())),
            ) {
                if self.visits[row].1 {
                    state_gradient.fill(0.0)
                } else {
                    add_scaled(state_gradient, 1.0, &input_gradient[..features])
                }
            }
            std::mem::swap(next_gradient, state_gradient);
        }
        self.passes.gradient(&self.inputs, weight_gradient);
        filter.cell.pull_back_shared(shared, &self.derived_gradient, shared_gradient);
        Ok(())
    }
}
