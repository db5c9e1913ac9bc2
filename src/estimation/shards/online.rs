//! EM in one pass over a stream.

use super::PassTotals;
use super::sample::{StreamSample, get_sample_size};
use super::source::measure_chunk;
use super::statistics::maximize;
use crate::data::{DataView, Observations};
use crate::fitting::{EStepRequest, LatentModel, Objective, apply_probability_floor};
use crate::{ErrorKind, Result};

/// The window of the recent sums, as a fraction of the rows read so far.
const WINDOW_FRACTION: f64 = 1.0 / 128.0;

/// The number of M steps per window.
const UPDATES_PER_WINDOW: f64 = 4.0;

/// The weight of the long-run sums in each M step, so that a component with no recent rows does not collapse.
const LONG_RUN_FRACTION: f64 = 1e-3;

/// Online EM (Cappé and Moulines, 2009), from [`online_em`](crate::FittedModel::online_em). Its memory is bounded.
///
/// Each row is read once, under a model that follows the recent rows. The result comes from the average of
/// the sums, in which later rows count a little more. A sample of the stream is kept too. If EM on that
/// is clearly better there, as when the stream is sorted, it gives the result.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.3, 0.7], &[Poisson::with(2.0)?, Poisson::with(15.0)?])?;
/// let mut learner = Mixture::with([0.5, 0.5], &[Poisson::with(1.0)?, Poisson::with(9.0)?])?.online_em();
/// for seed in 0..100 {
///     learner.update(&truth.sample(1000, &mut seeded(seed))?)?;
/// }
/// assert_relative_eq!(learner.model()?.weights()[0], 0.3, epsilon = 0.01);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "partial_fit")]
pub struct OnlineEm<M> {
    /// The initial model. Its coordinates, `centre`, are the centre of all the sums.
    start: M,
    centre: Vec<f64>,
    stream_state: StreamState,
    has_sample: bool,
    /// `None` before the first row, and always unless `has_sample`.
    sample: Option<StreamSample>,
}

#[derive(Clone, Debug, Default)]
struct StreamState {
    /// The current standard coordinates.
    p: Vec<f64>,
    /// The totals of the rows since the last update.
    pending: PassTotals,
    /// The exponentially decayed totals, for the intermediate M steps.
    recent: PassTotals,
    /// The long-run totals, for the final estimate.
    average: PassTotals,
    /// The number and the total weight of the merged rows, which exclude `pending`.
    row_count: f64,
    weight: f64,
}

impl<M: LatentModel> OnlineEm<M> {
    pub(crate) fn new(start: &M, has_sample: bool) -> Self {
        let centre = start.coordinates();
        let stream_state = StreamState { p: centre.clone(), ..StreamState::default() };
        Self { start: start.clone(), has_sample, sample: None, stream_state, centre }
    }

    /// Learns from the next rows, or for a series model, from the next whole sequences. The result does not
    /// depend on how a table is split into chunks. After an error the state is unchanged.
    pub fn update(&mut self, chunk: &(impl Observations + ?Sized)) -> Result<()> {
        self.start.validate_for_chunks()?;
        let chunk = &crate::data::Recoded::new(chunk, self.start.column_schema())?;
        let size = measure_chunk(chunk)?;
        let capacity = get_sample_size(&self.start, size.column_count)?;
        let min_window_length =
            (8 * self.start.sum_count() / size.column_count.max(1)).max(512) as f64;
        let mut state = self.stream_state.clone();
        let mut first_row = 0;
        while first_row < size.row_count {
            let window_length = (WINDOW_FRACTION * state.row_count).max(min_window_length);
            let rows_until_update =
                (window_length / UPDATES_PER_WINDOW).ceil() - state.pending.data_size.row_count;
            let end = match M::IS_SERIES {
                true => size.row_count,
                false => size.row_count.min(first_row + rows_until_update as usize),
            };
            let totals = self
                .run_e_step(&DataView::from_row_range(chunk, first_row..end)?, &mut state.p)
                .map_err(|error| match first_row {
                    0 => error,
                    _ => error.map_row(|row| first_row + row),
                })?;
            state.pending.add(1.0, &totals, 0);
            first_row = end;
            if totals.data_size.row_count >= rows_until_update {
                state.merge_pending(window_length, self.start.has_latent_variables());
                let mut blended_totals = state.recent.clone();
                let ratio = blended_totals.data_size.row_count / state.average.data_size.row_count;
                blended_totals.add(LONG_RUN_FRACTION * ratio, &state.average, 0);
                // The M step can fail on too few or too similar rows. Keep `state.p` until the next update.
                if state.row_count >= min_window_length
                    && let Ok(p) = self.maximize(&state.p, &blended_totals, true)
                {
                    state.p = p;
                }
            }
        }
        if self.has_sample && size.has_weight {
            let sample =
                self.sample.get_or_insert_with(|| StreamSample::new(M::IS_SERIES, capacity, 0));
            let mut next_row = 0;
            while next_row < size.row_count {
                next_row = sample.add_rows(chunk, next_row..size.row_count)?.end;
            }
        }
        self.stream_state = state;
        Ok(())
    }

    /// The E step at `p`. If one of `rows` has zero probability, it floors the probabilities of `p` and retries.
    fn run_e_step(&self, rows: &impl Observations, p: &mut [f64]) -> Result<PassTotals> {
        let run = |p: &[f64]| {
            let request = EStepRequest { centre: &self.centre, ..EStepRequest::at(p) };
            PassTotals::from_e_step(&self.start, rows, request, Default::default())
        };
        match run(p) {
            Err(error) if error.kind() == ErrorKind::ImpossibleObservation => {
                apply_probability_floor(p, &self.centre, |p| self.start.project_to_constraints(p));
                run(p)
            }
            totals => totals,
        }
    }

    /// The M step from `p` on `totals`, whose sums are about `self.centre`.
    fn maximize(&self, p: &[f64], totals: &PassTotals, keeps_latents: bool) -> Result<Vec<f64>> {
        let objective = Objective::new(&self.start, None, totals.data_size, true)?;
        maximize(&objective, p, &self.centre, totals, keeps_latents)
    }

    /// The estimate from all the rows so far. It takes a few steps of EM on the sample.
    pub fn model(&self) -> Result<M> {
        let has_latents = self.start.has_latent_variables();
        let mut state = self.stream_state.clone();
        state.merge_pending(1.0, has_latents);
        let streamed = self.maximize(&state.p, &state.average, false).and_then(|p| {
            self.start.validate_result(&p)?;
            self.start.with_coordinates(&p)
        });
        // With nothing latent or missing, the sums are exact in any order.
        let is_exact = !has_latents && state.average.data_size.incomplete_row_count == 0.0;
        match self.sample.as_ref().filter(|_| !is_exact) {
            Some(sample) => sample.refit_if_better(&self.start, streamed),
            None => streamed,
        }
    }

    /// The number of rows so far that are not wholly missing, or the sum of their weights.
    pub fn observations(&self) -> f64 {
        self.stream_state.weight + self.stream_state.pending.data_size.total_weight
    }
}

impl StreamState {
    /// Merges `pending` into `average` and `recent`. The latter decays by 1/e every `window_length` rows.
    fn merge_pending(&mut self, window_length: f64, has_latents: bool) {
        let (pending, previous_row_count) = (std::mem::take(&mut self.pending), self.row_count);
        (self.row_count, self.weight) = (
            previous_row_count + pending.data_size.row_count,
            self.weight + pending.data_size.total_weight,
        );
        self.recent = self.recent.scaled((-pending.data_size.row_count / window_length).exp());
        self.recent.add(1.0, &pending, 0);
        // Early E steps used a worse model, so a row's weight grows as the square root of its index.
        if (has_latents || pending.data_size.incomplete_row_count > 0.0) && previous_row_count > 0.0
        {
            self.average = self.average.scaled((previous_row_count / self.row_count).sqrt());
        }
        self.average.add(1.0, &pending, 0);
    }
}
