//! A state-space model, and inference over a whole series.

use nalgebra::DMatrix;
use rand::Rng;

use super::history::History;
use super::interleaved::StepOutput;
use super::recursion::ForwardCache;
use super::{
    BackwardRecursion, Constraints, Dynamics, Emission, InterleavedSequence, SequenceDataset,
    Smoothable, StateBelief, Step, backward,
};
use crate::data::Observations;
use crate::error::require_count;
use crate::numeric::{parallel, require_size, substream};
use crate::{Error, ErrorKind, Result};

/// A Markov chain of hidden states, each of which gives an observation.
///
/// Its methods take any table, with one step in each row, or a [`Series`](crate::data::Series) for
/// several sequences or control inputs. `with_missing()` declares NaNs missing; the chain still moves
/// on at a missing step. Everything is computed in `f64`.
#[derive(Clone, Debug)]
pub struct StateSpace<B, D, E> {
    pub(crate) initial: B,
    pub(crate) dynamics: D,
    pub(crate) emission: E,
    pub(crate) constraints: Constraints,
}

impl<B, D, E> StateSpace<B, D, E> {
    /// The model whose first state, the one behind the first observation, has the distribution `initial`.
    pub fn new(initial: B, dynamics: D, emission: E) -> Result<Self>
    where
        B: StateBelief,
        D: Dynamics<B>,
        E: Emission<B>,
    {
        dynamics.check(&initial).map_err(|error| error.within("the dynamics"))?;
        emission.check(&initial).map_err(|error| error.within("the emission"))?;
        if dynamics.inputs().min(emission.inputs()) > 0 {
            require_count("control inputs in the emission", dynamics.inputs(), emission.inputs())?;
        }
        Ok(Self { initial, dynamics, emission, constraints: Constraints::default() })
    }

    /// The belief about the first state.
    pub fn initial(&self) -> &B {
        &self.initial
    }

    /// The transition.
    pub fn dynamics(&self) -> &D {
        &self.dynamics
    }

    /// The likelihood of an observation.
    pub fn emission(&self) -> &E {
        &self.emission
    }
}

/// Allocates a row-major buffer with `width` values for each step of `series`.
fn allocate_output<X: Clone + Default>(
    series: &SequenceDataset<'_>,
    width: usize,
) -> Result<Vec<X>> {
    let size = series.data.rows().saturating_mul(width);
    require_size("the number of steps times the size of a belief", size)?;
    Ok(vec![X::default(); size])
}

/// Follows a history backwards, and writes each step's summary to its row of `out`.
fn run_backward_pass<X: StepOutput>(
    forward_pass: (&InterleavedSequence<'_>, &History),
    recursion: impl BackwardRecursion,
    out: &mut [X],
) -> Result<()> {
    let (sequence, width) = (forward_pass.0, out.len() / forward_pass.0.rows.len());
    backward(
        forward_pass,
        recursion,
        || (),
        |(), recursion, step| sequence.scatter((step, -1), recursion.summary(), out, width),
    )
}

impl<B: StateBelief, D: Dynamics<B>, E: Emission<B>> StateSpace<B, D, E> {
    pub(crate) fn inputs(&self) -> usize {
        self.dynamics.inputs().max(self.emission.inputs())
    }

    pub(crate) fn bind<'a>(
        &self,
        data: &'a (impl Observations + ?Sized),
    ) -> Result<SequenceDataset<'a>> {
        SequenceDataset::bind(&self.emission, self.inputs(), data)
    }

    /// Runs `pass` on each batch of `series` with its rows of `out`, and returns the sum of the results.
    pub(crate) fn total<X: Send>(
        &self,
        series: &SequenceDataset<'_>,
        out: &mut [X],
        pass: impl Fn(&InterleavedSequence<'_>, &mut [X]) -> Result<f64> + Sync,
    ) -> Result<f64> {
        Ok(series.each(&|rows| self.select_lane_count(rows), out, &pass)?.into_iter().sum())
    }

    /// The log-likelihood, with a prefix filtered in one lane and the remainder in several: a diffuse belief
    /// cannot be batched, but is often proper after a few steps. `None` if that does not apply or fails.
    fn score_with_scalar_prefix(&self, series: &SequenceDataset<'_>) -> Option<f64> {
        let supports_batches = self.dynamics.supports_batches() && self.emission.supports_batches();
        let prefix = (supports_batches && self.select_lane_count(series.data.rows()) == 1)
            .then(|| series.get_prefix())??;
        let (mut belief, index) = (self.initial.clone(), prefix.steps);
        let prefix_log_likelihood =
            self.forward(prefix, &self.initial, |_, latest| belief.clone_from(latest)).ok()?;
        self.dynamics
            .predict(Step { index, input: series.sequence_layout.input(index) }, &mut belief)
            .ok()?;
        let lanes = Some(belief.select_lane_count(series.data.rows() - index))
            .filter(|&lanes| lanes > 1)?;
        Some(
            prefix_log_likelihood
                + self.forward(series.get_suffix(lanes)?, &belief, |_, _| {}).ok()?,
        )
    }

    /// The log-likelihood of `series`, which is minus infinity if an observation is impossible.
    pub(crate) fn score(&self, series: &SequenceDataset<'_>) -> Result<f64> {
        if let Some(total) = self.score_with_scalar_prefix(series) {
            return Ok(total);
        }
        match self.total::<()>(series, &mut [], |sequence, _| {
            self.forward(sequence, &self.initial, |_, _| {})
        }) {
            Err(error) if error.kind() == ErrorKind::ImpossibleObservation => Ok(f64::NEG_INFINITY),
            total => total,
        }
    }

    /// The log-density of all the observations, with every constant. It is minus infinity if the
    /// model rules them out.
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        self.score(&self.bind(data)?)
    }

    /// The log-likelihood per observed step, which can be compared between series of any length.
    #[doc(alias = "score")]
    pub fn mean_log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        let series = self.bind(data)?;
        series.data.get_size().require_observations()?;
        Ok(self.score(&series)? / series.data.total_weight())
    }

    /// The belief about each state, given the observations up to its own.
    pub fn filter(&self, data: &(impl Observations + ?Sized)) -> Result<B::Track> {
        self.filter_series(&self.bind(data)?)
    }

    pub(crate) fn filter_series(&self, series: &SequenceDataset<'_>) -> Result<B::Track> {
        let width = self.initial.summary_len();
        let mut summaries = allocate_output(series, width)?;
        let log_likelihood = self.total(series, &mut summaries, |sequence, out| {
            let mut summary = vec![0.0; width * sequence.lanes];
            self.forward(sequence, &self.initial, |step, belief| {
                belief.summarize(&mut summary);
                sequence.scatter((step, 1), &summary, out, width);
            })
        })?;
        Ok(self.initial.track(summaries, log_likelihood))
    }

    /// The belief about each state, given all the observations of its sequence.
    #[doc(alias = "predict_proba", alias = "posteriors")]
    pub fn smooth(&self, data: &(impl Observations + ?Sized)) -> Result<B::Track>
    where
        B: ForwardCache,
        D: Smoothable<B>,
    {
        let smoother = |lanes| self.dynamics.smoother(&self.initial, lanes);
        let (series, width) = (self.bind(data)?, self.initial.summary_len());
        let (summaries, log_likelihood): (Vec<f64>, _) =
            self.smooth_by(&series, (&self.initial, width), smoother)?;
        // A backward pass carries any NaN to the start of its sequence.
        for rows in series.sequence_layout.sequences().filter(|rows| !rows.is_empty()) {
            if summaries[rows.start * width..][..width].iter().any(|x| x.is_nan()) {
                return Err(series
                    .sequence_layout
                    .add_location(Error::overflow("the smoothed state").at_row(rows.start)));
            }
        }
        Ok(self.initial.track(summaries, log_likelihood))
    }

    /// Runs the forward pass from `initial`, and then the backward pass `create_recursion(lanes)`. Returns the
    /// first `width` values of each step's summary, row-major, and the log-likelihood.
    pub(crate) fn smooth_by<M: BackwardRecursion, X: StepOutput>(
        &self,
        series: &SequenceDataset<'_>,
        (initial, width): (&B, usize),
        create_recursion: impl Fn(usize) -> M + Sync,
    ) -> Result<(Vec<X>, f64)>
    where
        B: ForwardCache,
    {
        let mut summaries = allocate_output(series, width)?;
        let log_likelihood = self.total(series, &mut summaries, |sequence, out| {
            let (history, log_likelihood) = self.store_forward_pass(sequence, initial)?;
            run_backward_pass((sequence, &history), create_recursion(sequence.lanes), out)
                .map(|()| log_likelihood)
        })?;
        Ok((summaries, log_likelihood))
    }

    /// `count` independent paths of the state given the data, each with one step in each row.
    #[doc(alias = "ffbs", alias = "simulation_smoother")]
    pub fn sample_paths(
        &self,
        data: &(impl Observations + ?Sized),
        count: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Vec<DMatrix<f64>>>
    where
        B: ForwardCache,
        D: Smoothable<B>,
    {
        self.sample_paths_of(&self.bind(data)?, count, rng.next_u64())
    }

    pub(crate) fn sample_paths_of(
        &self,
        series: &SequenceDataset<'_>,
        count: usize,
        seed: u64,
    ) -> Result<Vec<DMatrix<f64>>>
    where
        B: ForwardCache,
        D: Smoothable<B>,
    {
        let (rows, width) = (series.data.rows(), self.initial.width());
        crate::family::sample_size(rows, width.saturating_mul(count))?;
        let batches = series.each::<(), _>(&|_| 1, &mut [], &|sequence, _| {
            let (history, _) = self.store_forward_pass(sequence, &self.initial)?;
            let draw = |path: usize| {
                let mut states = vec![0.0; sequence.rows.len() * width];
                let rng = substream(seed, path * rows + sequence.rows.start);
                let sampler = self.dynamics.sampler(&self.initial, rng);
                run_backward_pass((sequence, &history), sampler, &mut states).map(|()| states)
            };
            parallel::map(0..count, draw).into_iter().collect::<Result<Vec<_>>>()
        })?;
        let join = |path: usize| {
            DMatrix::from_row_iterator(
                rows,
                width,
                batches.iter().flat_map(|paths| &paths[path]).copied(),
            )
        };
        Ok((0..count).map(join).collect())
    }
}
