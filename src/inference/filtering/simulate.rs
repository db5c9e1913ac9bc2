//! Drawing states and observations from a model.

use nalgebra::{DMatrix, DVector};
use rand::Rng;

use super::{ConditionalSampler, StateBelief, StateSpace, Step};
use crate::data::{Observations, Series};
use crate::error::require_count;
use crate::family::sample_size;
use crate::numeric::{SeededRng, seeded};
use crate::{Error, Result};

/// [`ConditionalSampler::draw`], with its inputs and its result checked.
pub(super) fn draw(
    part: &(impl ConditionalSampler + ?Sized),
    step: Step<'_>,
    states: &[f64],
    rng: &mut SeededRng,
    out: &mut [f64],
) -> Result<()> {
    if part.widths().input > 0 {
        require_count("control inputs", part.widths().input, step.input.len())?;
    }
    part.draw(step, states, rng, out)?;
    if out.iter().all(|x| x.is_finite()) { Ok(()) } else { Err(Error::overflow("a draw")) }
}

impl<B: StateBelief, D: ConditionalSampler, E: ConditionalSampler> StateSpace<B, D, E> {
    /// Returns a function that draws each step in turn into a row: the observation, and then the state.
    /// The state at `first_step` has the distribution `initial`.
    pub(crate) fn create_simulator<'a>(
        &'a self,
        initial: &'a B,
        first_step: usize,
        seed: u64,
    ) -> impl FnMut(Step<'_>, &mut [f64]) -> Result<()> {
        let (mut rng, mut previous_state) = (seeded(seed), vec![0.0; self.initial.width()]);
        move |step, row| {
            let (x, state) = row.split_at_mut(row.len() - previous_state.len());
            let state_result = match step.index == first_step {
                true => initial.draw(&mut rng, state),
                false => draw(&self.dynamics, step, &previous_state, &mut rng, state),
            };
            previous_state.copy_from_slice(state);
            (state_result.and_then(|()| draw(&self.emission, step, state, &mut rng, x)))
                .map_err(|error| error.at_step(None, step.index))
        }
    }

    /// An endless run of the model, as pairs of a state and its observation. It ends after an error,
    /// such as the overflow of an unstable system.
    pub fn simulate<R: Rng + ?Sized>(
        &self,
        rng: &mut R,
    ) -> impl Iterator<Item = Result<(DVector<f64>, DVector<f64>)>> + use<'_, B, D, E, R> {
        let (mut draw_step, width) =
            (self.create_simulator(&self.initial, 0, rng.next_u64()), self.emission.widths().draw);
        let mut row = vec![0.0; width + self.initial.width()];
        (0..).scan(false, move |has_failed, index| {
            let result = (!*has_failed).then(|| draw_step(Step { index, input: &[] }, &mut row))?;
            *has_failed = result.is_err();
            let (x, state) = row.split_at(width);
            Some(
                result.map(|()| (DVector::from_column_slice(state), DVector::from_column_slice(x))),
            )
        })
    }

    /// The observations of one run, with one step in each row.
    pub fn sample(&self, steps: usize, rng: &mut (impl Rng + ?Sized)) -> Result<DMatrix<f64>> {
        let width = self.emission.widths().draw;
        Ok(self.sample_joint(steps, rng)?.remove_columns(width, self.initial.width()))
    }

    /// Like [`sample`](Self::sample), with the state in the last columns.
    pub fn sample_joint(
        &self,
        steps: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<DMatrix<f64>> {
        self.sample_rows((&self.initial, 0..steps), |_| &[], rng.next_u64())
    }

    /// Like [`sample_joint`](Self::sample_joint), with one step for each row of `inputs`.
    pub fn sample_joint_with_inputs(
        &self,
        inputs: &(impl Observations + ?Sized),
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<DMatrix<f64>> {
        let sequence_layout = Series::new(inputs)?.into_inputs()?;
        self.sample_rows(
            (&self.initial, 0..sequence_layout.lengths[0]),
            |row| sequence_layout.input(row),
            rng.next_u64(),
        )
    }

    /// Draws a row `[observation | state]` for each of `steps`, with the control inputs `input(step)`.
    /// The first state has the distribution `initial`.
    pub(crate) fn sample_rows<'a>(
        &self,
        (initial, steps): (&B, std::ops::Range<usize>),
        input: impl Fn(usize) -> &'a [f64],
        seed: u64,
    ) -> Result<DMatrix<f64>> {
        let (mut draw_step, width) = (
            self.create_simulator(initial, steps.start, seed),
            self.emission.widths().draw + self.initial.width(),
        );
        let mut values = vec![0.0; sample_size(steps.len(), width)?];
        for (index, row) in steps.clone().zip(values.chunks_exact_mut(width)) {
            draw_step(Step { index, input: input(index) }, row)?;
        }
        Ok(DMatrix::from_row_slice(steps.len(), width, &values))
    }
}
