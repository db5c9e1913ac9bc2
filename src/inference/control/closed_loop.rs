//! Simulation of a model whose inputs a controller chooses from the filter's beliefs.

use nalgebra::DMatrix;
use rand::Rng;

use crate::Result;
use crate::data::{Row, read_row};
use crate::family::sample_size;
use crate::filtering::{ConditionalSampler, Dynamics, Emission, StateBelief, StateSpace, Step};

/// A run of [`simulate_closed_loop`]. Each matrix has a row for each step.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ClosedLoop {
    /// The true states.
    pub states: DMatrix<f64>,
    /// The observations of those states.
    pub observations: DMatrix<f64>,
    /// The controls that were chosen after those observations. Each is the input of the next step.
    pub controls: DMatrix<f64>,
}

/// Simulates `model` for `step_count` steps, and filters its observations. After each, `controller(step, belief)`
/// returns the input of the next step. The input of step 0 is zero.
pub fn simulate_closed_loop<B, D, E, U: Row>(
    model: &StateSpace<B, D, E>,
    step_count: usize,
    rng: &mut (impl Rng + ?Sized),
    mut controller: impl FnMut(usize, &B) -> Result<U>,
) -> Result<ClosedLoop>
where
    B: StateBelief,
    D: Dynamics<B> + ConditionalSampler + Clone,
    E: Emission<B> + ConditionalSampler + Clone,
{
    let (observation_width, state_width) = (model.emission.widths().draw, model.initial.width());
    let (drawn_width, input_width) = (observation_width + state_width, model.inputs());
    let width = drawn_width + input_width;
    let mut values = vec![0.0; sample_size(step_count, width)?];
    let mut draw_step = model.create_simulator(&model.initial, 0, rng.next_u64());
    let (mut filter, mut input) = (model.online(), vec![0.0; input_width]);
    for (index, row) in values.chunks_exact_mut(width).enumerate() {
        draw_step(Step { index, input: &input }, &mut row[..drawn_width])?;
        filter.set_input(&input)?;
        filter.step(&row[..observation_width])?;
        let control = read_row(controller(index, filter.belief())?, input_width)
            .map_err(|error| error.within("the control").at_step(None, index))?;
        input.copy_from_slice(&control);
        row[drawn_width..].copy_from_slice(&control);
    }
    let select_columns =
        |first, count| DMatrix::from_fn(step_count, count, |t, j| values[t * width + first + j]);
    Ok(ClosedLoop {
        states: select_columns(observation_width, state_width),
        observations: select_columns(0, observation_width),
        controls: select_columns(drawn_width, input_width),
    })
}
