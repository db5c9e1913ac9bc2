//! The three parts of a state-space model.

use nalgebra::DVector;

use super::BatchedBelief;
use super::recursion::{EmissionScorer, RowwiseScorer};
use crate::Result;
use crate::data::{Row, Support, read_row};
use crate::error::require_count;
use crate::numeric::{SeededRng, seeded};

/// One time step of a series.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Step<'a> {
    /// The row of the data, counted through all the sequences.
    pub index: usize,
    /// That row's control inputs.
    pub input: &'a [f64],
}

/// A filter's distribution over the hidden state.
pub trait StateBelief: BatchedBelief + Clone + Send + Sync {
    /// The beliefs at every step of a series.
    type Track;

    /// The number of columns in a state.
    fn width(&self) -> usize;

    /// Whether a column is an angle.
    fn is_angle(&self, _column: usize) -> bool {
        false
    }

    /// Fills `out` with independent states, one after another.
    fn draw(&self, rng: &mut SeededRng, out: &mut [f64]) -> Result<()>;

    /// The number of values that a track stores for each step.
    fn summary_len(&self) -> usize;

    /// Writes those `summary_len` values to `out`.
    fn summarize(&mut self, out: &mut [f64]);

    /// Builds the track from the concatenated `summaries` of all the steps.
    fn track(&self, summaries: Vec<f64>, log_likelihood: f64) -> Self::Track;
}

/// A transition, as it acts on a belief of type `B`.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot carry a `{B}` from one step to the next")]
#[doc(alias = "transition")]
pub trait Dynamics<B>: Sync {
    /// Rejects a belief of the wrong size.
    fn check(&self, _belief: &B) -> Result<()> {
        Ok(())
    }

    /// The number of control inputs that it reads. With none, it ignores any that the emission reads.
    fn inputs(&self) -> usize {
        0
    }

    /// Replaces the belief about the state before `step` by the one about the state at it.
    fn predict(&self, step: Step<'_>, belief: &mut B) -> Result<()>;

    /// Whether `predict` takes a [`BatchedBelief`] of beliefs.
    #[doc(hidden)]
    fn supports_batches(&self) -> bool {
        false
    }
}

/// A likelihood of observations, as it acts on a belief of type `B`.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot update a `{B}` by an observation")]
pub trait Emission<B>: Sync {
    /// The number of columns in an observation.
    fn width(&self) -> usize;

    /// The values that a column may take.
    fn support(&self, _column: usize) -> Support {
        Support::REALS
    }

    /// The names and levels of the columns, by which a frame is matched to the emission.
    #[doc(hidden)]
    fn column_schema(&self) -> Option<&crate::data::Schema> {
        None
    }

    /// The sizes of the groups of adjacent columns that can only be missing together.
    fn list_missing_groups(&self) -> Vec<usize> {
        vec![self.width()]
    }

    /// Rejects a belief of the wrong size.
    fn check(&self, _belief: &B) -> Result<()> {
        Ok(())
    }

    /// The number of control inputs that it reads. With none, it ignores any that the dynamics read.
    fn inputs(&self) -> usize {
        0
    }

    /// Applies Bayes' rule, and returns the log-density of `x` under the prior. The values of `x` are
    /// in the support, or NaN where some of them are missing.
    fn update(&self, step: Step<'_>, belief: &mut B, x: &[f64]) -> Result<f64>;

    /// Whether `update` takes a [`BatchedBelief`] of beliefs.
    #[doc(hidden)]
    fn supports_batches(&self) -> bool {
        false
    }

    /// Creates the scorer that applies `update` to whole blocks of a series.
    #[doc(hidden)]
    fn observer(&self, _has_missing: bool) -> impl EmissionScorer<B> {
        RowwiseScorer::new(self)
    }
}

/// An emission with a formula for the predictive distribution of an observation.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no formula for the next observation given a `{B}`",
    note = "`Filter::skip` moves the belief about the state ahead"
)]
pub trait PredictiveEmission<B>: Emission<B> {
    /// That distribution.
    type Forecast;

    /// The distribution of the observation at `step`, given the belief about its state.
    fn forecast(&self, step: Step<'_>, belief: &B) -> Result<Self::Forecast>;
}

/// The numbers of columns of a [`ConditionalSampler`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConditionalWidths {
    /// In the state that it conditions on.
    pub state: usize,
    /// In the control inputs.
    pub input: usize,
    /// In a draw.
    pub draw: usize,
}

/// A transition or an emission that can be drawn from. A finite state is its index.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be simulated")]
pub trait ConditionalSampler: Sync {
    /// Its numbers of columns.
    fn widths(&self) -> ConditionalWidths;

    /// Rejects a value that is not a valid state.
    fn check_state(&self, _state: &[f64]) -> Result<()> {
        Ok(())
    }

    /// Writes one draw for each of `states`. Both lists hold one row after another.
    fn draw(
        &self,
        step: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()>;

    /// The endless Markov chain that begins with `start`.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let cycle = MarkovChain::new(&matrix![0.0, 1.0; 1.0, 0.0])?;
    /// let states = cycle.chain(0, &mut seeded(0))?.take(3).collect::<goal::Result<Vec<_>>>()?;
    /// assert_eq!(states, [dvector![0.0], dvector![1.0], dvector![0.0]]);
    /// # Ok::<(), goal::Error>(())
    /// ```
    fn chain(
        &self,
        start: impl Row,
        rng: &mut (impl rand::Rng + ?Sized),
    ) -> Result<impl Iterator<Item = Result<DVector<f64>>>> {
        let ConditionalWidths { state: width, input: inputs, draw: draw_width } = self.widths();
        require_count("columns in the next state", width, draw_width)?;
        require_count("control inputs", inputs, 0)?;
        let (start, mut rng, mut index) = (read_row(start, width)?, seeded(rng.next_u64()), 0);
        self.check_state(&start)?;
        let next = move |state: &Result<DVector<f64>>| {
            let (state, mut next) = (state.as_ref().ok()?, DVector::zeros(width));
            index += 1;
            let step = Step { index, input: &[] };
            let drawn =
                super::simulate::draw(self, step, state.as_slice(), &mut rng, next.as_mut_slice());
            Some(drawn.map(|()| next).map_err(|error| error.at_step(None, index)))
        };
        Ok(std::iter::successors(Some(Ok(DVector::from_column_slice(&start))), next))
    }
}

/// An emission whose density can be computed at given states.
#[diagnostic::on_unimplemented(message = "`{Self}` has no density to weigh particles by")]
pub trait ConditionalDensity: ConditionalSampler {
    /// The values that a column of an observation may take.
    fn support(&self, _column: usize) -> Support {
        Support::REALS
    }

    /// The sizes of the groups of adjacent columns that can only be missing together.
    fn list_missing_groups(&self) -> Vec<usize> {
        vec![self.widths().draw]
    }

    /// Adds `log p(x | state)` to `out`, for each of `states`.
    fn add_log_weights(
        &self,
        step: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()>;
}
