//! The filter, one observation at a time.

use super::passes::{InitialBelief, advance};
use super::{Dynamics, Emission, PredictiveEmission, StateBelief, StateSpace, Step};
use crate::data::{Observations, Row, Series, Support, find_violation, require_whole_groups};
use crate::error::{in_range, require_count};
use crate::numeric::{Buffer, require_size};
use crate::{Error, Result};

/// A running filter, from [`StateSpace::online`]. Its memory is constant, and after the first steps a step
/// of a small model allocates nothing. A call that fails leaves it unchanged.
#[derive(Clone, Debug)]
pub struct Filter<B, D, E> {
    pub(crate) model: StateSpace<B, D, E>,
    belief: B,
    /// A step updates this copy of `belief`, so that an error leaves `belief` unchanged.
    buffer: B,
    steps: usize,
    /// Whether the next step begins a sequence.
    is_sequence_start: bool,
    log_likelihood: f64,
    input: Vec<f64>,
    x: Vec<f64>,
    groups: Vec<usize>,
}

/// All that a [`Filter`] holds besides its model. It can be saved even if the model cannot, and
/// [`StateSpace::resume`] continues from it.
#[derive(Clone, Debug)]
pub struct FilterState<B> {
    pub(super) belief: B,
    pub(super) steps: usize,
    pub(super) log_likelihood: f64,
    pub(super) input: Vec<f64>,
}

impl<B: StateBelief, D: Dynamics<B> + Clone, E: Emission<B> + Clone> StateSpace<B, D, E> {
    /// A filter before its first observation.
    pub fn online(&self) -> Filter<B, D, E> {
        let belief = self.initial.clone();
        let start = FilterState { belief, steps: 0, log_likelihood: 0.0, input: Vec::new() };
        Filter::from_state(self.clone(), start)
    }

    /// A filter that continues from the [`state`](Filter::state) of another.
    pub fn resume(&self, state: FilterState<B>) -> Result<Filter<B, D, E>> {
        Filter::from_validated_state(self.clone(), state)
    }

    /// The distribution of each of the next `steps` observations after the last sequence of `data`.
    pub fn forecast(
        &self,
        data: &(impl Observations + ?Sized),
        steps: usize,
    ) -> Result<Vec<E::Forecast>>
    where
        E: PredictiveEmission<B>,
    {
        let mut filter = self.online();
        filter.run(data)?;
        filter.forecast(steps)
    }
}

impl<B: StateBelief, D: Dynamics<B>, E: Emission<B>> Filter<B, D, E> {
    fn from_state(model: StateSpace<B, D, E>, state: FilterState<B>) -> Self {
        let FilterState { belief, steps, log_likelihood, input } = state;
        Self {
            buffer: belief.clone(),
            belief,
            steps,
            is_sequence_start: steps == 0,
            log_likelihood,
            input,
            x: vec![0.0; model.emission.width()],
            groups: model.emission.list_missing_groups(),
            model,
        }
    }

    /// Like `from_state`, after validating `state` against `model`.
    pub(super) fn from_validated_state(
        model: StateSpace<B, D, E>,
        state: FilterState<B>,
    ) -> Result<Self> {
        let (initial, belief) = (&model.initial, &state.belief);
        model.dynamics.check(belief).map_err(|error| error.within("the dynamics"))?;
        model.emission.check(belief).map_err(|error| error.within("the emission"))?;
        require_count("numbers in the belief", initial.summary_len(), belief.summary_len())?;
        if !state.input.is_empty() {
            require_count("control inputs", model.inputs(), state.input.len())?;
        }
        Ok(Self::from_state(model, state))
    }

    /// Its belief, its counts and its inputs, without its model.
    pub fn state(&self) -> FilterState<B> {
        FilterState {
            belief: self.belief.clone(),
            steps: self.steps,
            log_likelihood: self.log_likelihood,
            input: self.input.clone(),
        }
    }

    /// The belief about the latest state, or before any step, about the first.
    pub fn belief(&self) -> &B {
        &self.belief
    }

    /// The log-density of the observations so far.
    pub fn log_likelihood(&self) -> f64 {
        self.log_likelihood
    }

    /// The steps taken so far.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// Takes in the next observation, and returns its log-density given the earlier ones.
    pub fn step(&mut self, x: impl Row) -> Result<f64> {
        self.process_observation(x, false, None)
    }

    /// [`step`](Self::step), where NaN marks a missing value.
    pub fn step_with_missing(&mut self, x: impl Row) -> Result<f64> {
        self.process_observation(x, true, None)
    }

    /// Advances by one step with nothing observed.
    pub fn skip(&mut self) -> Result<()> {
        self.x.clear();
        self.x.resize(self.model.emission.width(), f64::NAN);
        self.advance(true, None).map(drop)
    }

    /// Sets the control inputs of the steps that follow.
    pub fn set_input(&mut self, input: impl Row) -> Result<()> {
        let input = crate::data::read_row(input, self.model.inputs());
        let input = input.map_err(|error| error.within("the inputs").at_step(None, self.steps))?;
        self.input.clear();
        self.input.extend_from_slice(&input);
        Ok(())
    }

    /// [`step`](Self::step) with other `dynamics` and another `emission`, for matrices that only become
    /// available at that step.
    pub fn step_by(&mut self, dynamics: &D, emission: &E, x: impl Row) -> Result<f64> {
        let validation = dynamics.check(&self.belief).and_then(|()| emission.check(&self.belief));
        validation.map_err(|error| error.at_step(None, self.steps))?;
        self.process_observation(x, false, Some((dynamics, emission)))
    }

    /// Takes a step for each row. In a [`Series`], each sequence after the first restarts from the initial belief.
    pub fn run(&mut self, data: &(impl Observations + ?Sized)) -> Result<()>
    where
        Self: Clone,
    {
        let schema = self.model.emission.column_schema();
        let table = crate::data::Recoded::new(data, schema)?;
        let (series, mut filter) = (Series::new(&table)?, self.clone());
        let sequence_layout = &series.sequence_layout;
        for (sequence, rows) in sequence_layout.sequences().enumerate() {
            for row in rows.clone() {
                if sequence_layout.input_width > 0 {
                    filter.set_input(sequence_layout.input(row))?;
                }
                let x = &series.values[row * series.width..][..series.width];
                filter.is_sequence_start |= sequence > 0 && row == rows.start;
                let result = filter.process_observation(x, series.declares_missing, None);
                result.map_err(|error| {
                    let error = crate::data::locate_in_table(data, schema, error.at_row(row));
                    sequence_layout.add_location(error)
                })?;
            }
        }
        *self = filter;
        Ok(())
    }

    /// The distribution of each of the next `steps` observations, under the current inputs.
    pub fn forecast(&self, steps: usize) -> Result<Vec<E::Forecast>>
    where
        E: PredictiveEmission<B>,
    {
        const MAX_STEP_COUNT: usize = 1 << 20;
        let limit = format_args!("at most {MAX_STEP_COUNT}");
        Error::require(steps <= MAX_STEP_COUNT, "the number of steps to forecast", steps, limit)?;
        require_size(
            "the size of a forecast",
            steps.max(1).saturating_mul(self.belief.summary_len()),
        )?;
        self.forecast_steps(std::iter::repeat_n(&self.input[..], steps))
    }

    /// Like [`forecast`](Self::forecast), with one step for each row of `inputs`.
    pub fn forecast_with_inputs(
        &self,
        inputs: &(impl Observations + ?Sized),
    ) -> Result<Vec<E::Forecast>>
    where
        E: PredictiveEmission<B>,
    {
        let future = Series::new(inputs)?.into_inputs()?;
        self.forecast_steps((0..future.lengths[0]).map(|row| future.input(row)))
    }

    fn forecast_steps<'a>(
        &self,
        inputs: impl Iterator<Item = &'a [f64]>,
    ) -> Result<Vec<E::Forecast>>
    where
        E: PredictiveEmission<B>,
    {
        let (model, mut belief) = (&self.model, self.belief.clone());
        let forecast = |(offset, input): (usize, &[f64])| {
            let (step, starts) =
                (Step { index: self.steps + offset, input }, self.is_sequence_start && offset == 0);
            require_count("control inputs", model.inputs(), input.len())
                .and_then(|()| {
                    let restart = InitialBelief::Whole(&model.initial);
                    advance(&model.dynamics, (step, starts.into()), &mut belief, restart, |_| {
                        Ok(0.0)
                    })
                })
                .and_then(|_| model.emission.forecast(step, &belief))
                .map_err(|error| error.at_step(None, step.index))
        };
        inputs.enumerate().map(forecast).collect()
    }

    /// Copies `x` to `self.x`, and calls `advance`.
    fn process_observation(
        &mut self,
        x: impl Row,
        allows_missing: bool,
        overrides: Option<(&D, &E)>,
    ) -> Result<f64> {
        let width = overrides.map_or(&self.model.emission, |overrides| overrides.1).width();
        require_count("columns", width, x.width())
            .map_err(|error| error.at_step(None, self.steps))?;
        self.x.resize(width, 0.0);
        x.write(&mut self.x);
        self.advance(allows_missing, overrides)
    }

    /// Validates `self.x`, takes one filter step, and returns the log-density of `self.x`. `overrides` replaces
    /// the model's dynamics and emission.
    fn advance(&mut self, allows_missing: bool, overrides: Option<(&D, &E)>) -> Result<f64> {
        let (dynamics, emission) =
            overrides.unwrap_or((&self.model.dynamics, &self.model.emission));
        let (step, x) = (Step { index: self.steps, input: &self.input }, &self.x[..]);
        let missing_count =
            if allows_missing { x.iter().filter(|x| x.is_nan()).count() } else { 0 };
        let mut attempt = || {
            require_count(
                "control inputs",
                dynamics.inputs().max(emission.inputs()),
                step.input.len(),
            )?;
            let violation = if missing_count == 0 {
                find_violation(x, |j| emission.support(j), true)
            } else {
                require_whole_groups(&self.groups, x)?;
                let with_placeholders: Buffer =
                    x.iter().map(|&x| if x.is_nan() { 0.0 } else { x }).collect();
                find_violation(
                    &with_placeholders,
                    |j| if x[j].is_nan() { Support::REALS } else { emission.support(j) },
                    true,
                )
            };
            violation.map_or(Ok(()), |violation| Err(violation.error()))?;
            self.buffer.clone_from(&self.belief);
            let update = |belief: &mut B| {
                if missing_count < x.len() { emission.update(step, belief, x) } else { Ok(0.0) }
            };
            let restart = InitialBelief::Whole(&self.model.initial);
            let evidence = advance(
                dynamics,
                (step, self.is_sequence_start.into()),
                &mut self.buffer,
                restart,
                update,
            )?;
            Ok((evidence, in_range("the log-likelihood", self.log_likelihood + evidence)?))
        };
        let (evidence, total) =
            attempt().map_err(|error: Error| error.at_step(None, self.steps))?;
        std::mem::swap(&mut self.belief, &mut self.buffer);
        (self.steps, self.log_likelihood, self.is_sequence_start) = (self.steps + 1, total, false);
        Ok(evidence)
    }
}
