//! How a stimulus moves over a grid, learned from a recorded path.
//!
//! The hidden state is a cell and a heading: along each axis, backwards, stationary or forwards. That gives
//! the stimulus momentum, and lets a neuron's tuning depend on the direction of travel.

use nalgebra::DMatrix;

use crate::Result;
use crate::filtering::MarkovChain;
use crate::population::Grid;
use crate::population::axis::{Axis, AxisKind, evaluate_gaussian_kernel};
use crate::population::trials::Trials;

/// Headings are omitted if the number of states would exceed this.
const MAX_STATE_COUNT: usize = 1 << 10;

/// The probability of a jump to a uniformly random state, which lets the filter recover from an error.
const JUMP_PROBABILITY: f64 = 1e-6;

/// A recorded path of the stimulus, with the cell and the heading of each row.
pub(super) struct Trajectory<'a> {
    grid: &'a Grid,
    cells: &'a [Option<usize>],
    heading_count: usize,
    /// For each row: its heading, and its displacement from the previous row along each axis. It is `None` at
    /// the start of a sequence, or if either stimulus is missing.
    steps: Vec<Option<(usize, Vec<f64>)>>,
    stationary_heading: usize,
    /// Each cell's probability before any counts are seen.
    pub prior: Vec<f64>,
}

impl<'a> Trajectory<'a> {
    /// `cells` holds each row's cell, and `starts` whether the row begins a sequence. A heading has one
    /// base-3 digit for each axis of equal cells.
    pub fn new(
        grid: &'a Grid,
        trials: &Trials,
        cells: &'a [Option<usize>],
        starts: &[bool],
        prior: Vec<f64>,
    ) -> Self {
        let stimuli: Vec<_> = trials.stimuli.rows().collect();
        let displacements = (0..stimuli.len()).map(|row| {
            let (from, to) =
                (stimuli[row.checked_sub(1).filter(|_| !starts[row])?]?, stimuli[row]?);
            Some(
                grid.axes
                    .iter()
                    .enumerate()
                    .map(|(j, axis)| axis.offset(from[j], to[j]))
                    .collect::<Vec<_>>(),
            )
        });
        let displacements: Vec<_> = displacements.collect();
        let continuous_axes: Vec<_> =
            (0..grid.axes.len()).filter(|&j| grid.axes[j].edges.is_some()).collect();
        let heading_count = 3_usize.saturating_pow(continuous_axes.len() as u32);
        let continuous_axes = if grid.cells().saturating_mul(heading_count) <= MAX_STATE_COUNT {
            continuous_axes
        } else {
            Vec::new()
        };
        // A displacement of at most half the root mean square counts as stationary.
        let thresholds: Vec<_> = (continuous_axes.iter())
            .map(|&j| {
                (
                    j,
                    0.5 * mean(
                        displacements
                            .iter()
                            .flatten()
                            .map(|displacement| displacement[j] * displacement[j]),
                    )
                    .sqrt(),
                )
            })
            .collect();
        let heading = |displacement: &[f64]| {
            let digit = |&(j, threshold): &(usize, f64)| {
                usize::from(displacement[j] >= -threshold)
                    + usize::from(displacement[j] > threshold)
            };
            thresholds.iter().fold(0, |heading, threshold| 3 * heading + digit(threshold))
        };
        let heading_count = 3_usize.pow(continuous_axes.len() as u32);
        let steps = displacements
            .into_iter()
            .map(|displacement| {
                displacement.map(|displacement| (heading(&displacement), displacement))
            })
            .collect();
        Self { grid, cells, heading_count, steps, stationary_heading: heading_count / 2, prior }
    }

    /// The grid of states (cells by headings), and the state of each row.
    pub fn build_state_grid(&self) -> Result<(Grid, Vec<Option<usize>>)> {
        let heading =
            |row: usize| self.steps[row].as_ref().map_or(self.stationary_heading, |step| step.0);
        let state = |row: usize| Some(self.cells[row]? + self.grid.cells() * heading(row));
        Ok((
            self.grid.by(&Grid::classes(self.heading_count)?)?,
            (0..self.cells.len()).map(state).collect(),
        ))
    }

    /// Estimates the Markov chain from the consecutive rows that satisfy `is_training_row`, with the standard
    /// deviation of a step multiplied by `noise_scale`. Each transition is weighted by its target cell's prior.
    pub fn estimate_chain(
        &self,
        is_training_row: impl Fn(usize) -> bool,
        noise_scale: f64,
    ) -> Result<MarkovChain> {
        let rows: Vec<_> = (1..self.steps.len())
            .filter(|&row| is_training_row(row) && is_training_row(row - 1))
            .collect();
        let pairs = rows.iter().filter_map(|&row| {
            Some((self.steps[row - 1].as_ref()?.0, self.steps[row].as_ref()?.0))
        });
        let heading_transitions = estimate_transition_matrix(self.heading_count, pairs);
        let estimate_cell_transitions = |heading: usize| {
            let heading_steps = || {
                rows.iter().filter_map(|&row| {
                    Some((row, self.steps[row].as_ref().filter(|step| step.0 == heading)?))
                })
            };
            let estimate_axis_transitions = |(j, axis): (usize, &Axis)| match axis.edges {
                Some(_) => {
                    let drift = mean(heading_steps().map(|(_, step)| step.1[j]));
                    let variance =
                        mean(heading_steps().map(|(_, step)| (step.1[j] - drift).powi(2)));
                    build_diffusion_matrix(
                        axis,
                        drift,
                        noise_scale * (variance + axis.spacing().powi(2) / 12.0).sqrt(),
                    )
                }
                None => {
                    let index = |row: usize| Some(self.grid.indices(self.cells[row]?).nth(j)?.1);
                    estimate_transition_matrix(
                        axis.len(),
                        heading_steps().filter_map(|(row, _)| index(row - 1).zip(index(row))),
                    )
                }
            };
            self.grid
                .axes
                .iter()
                .enumerate()
                .map(estimate_axis_transitions)
                .fold(DMatrix::repeat(1, 1, 1.0), |product, axis_matrix| {
                    axis_matrix.kronecker(&product)
                })
        };
        let (cell_transitions, cell_count): (Vec<_>, _) =
            ((0..self.heading_count).map(estimate_cell_transitions).collect(), self.grid.cells());
        let state_count = cell_count * self.heading_count;
        MarkovChain::new(&normalize_rows(DMatrix::from_fn(state_count, state_count, |from, to| {
            let probability = heading_transitions[(from / cell_count, to / cell_count)]
                * cell_transitions[to / cell_count][(from % cell_count, to % cell_count)];
            ((1.0 - JUMP_PROBABILITY) * probability + JUMP_PROBABILITY / state_count as f64)
                * self.prior[to % cell_count]
        })))
    }
}

/// The mean of `values`, or zero if there are none.
fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), x| (sum + x, count + 1.0));
    sum / f64::max(count, 1.0)
}

fn normalize_rows(mut weights: DMatrix<f64>) -> DMatrix<f64> {
    weights.row_iter_mut().for_each(|mut row| row /= row.sum());
    weights
}

/// The transition matrix estimated from `(from, to)` `pairs`, with a pseudo-count of `1 / state_count` each.
fn estimate_transition_matrix(
    state_count: usize,
    pairs: impl Iterator<Item = (usize, usize)>,
) -> DMatrix<f64> {
    let mut counts = DMatrix::repeat(state_count, state_count, (state_count as f64).recip());
    pairs.for_each(|pair| counts[pair] += 1.0);
    normalize_rows(counts)
}

/// The transition matrix of a normal step along `axis`. On a line, the step's mean is clamped to the ends.
fn build_diffusion_matrix(axis: &Axis, drift: f64, deviation: f64) -> DMatrix<f64> {
    let (centres, last) = (&axis.centres, axis.len() - 1);
    normalize_rows(DMatrix::from_fn(axis.len(), axis.len(), |from, to| {
        let target = centres[from] + drift;
        let target = if axis.shape == AxisKind::Line {
            target.clamp(centres[0], centres[last])
        } else {
            target
        };
        evaluate_gaussian_kernel(
            axis.offset(target, centres[to]) / deviation.max(0.1 * axis.spacing()),
        )
    }))
}
