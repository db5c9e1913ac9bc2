//! Decoding over time, with the Bayes filter.

use std::fmt;

use nalgebra::DMatrix;

use super::status::FitStatus;
use super::tempering::Tempering;
use super::tracker_search::fit_tracker;
use super::{DecodeOptions, Decoder, Posteriors};
use crate::Result;
use crate::data::{Observations, Series, reject_weights};
use crate::distributions::Poisson;
use crate::error::require_count;
use crate::filtering::{
    DiscreteBelief, Filter, LogPotentials, MarkovChain, StateSpace, require_states,
};
use crate::population::codes::read_trials;
use crate::population::{Grid, Responses};

/// The hidden Markov model whose emissions are scores times `weight`. Its initial belief is the `prior`
/// over the cells, divided equally among the headings.
pub(super) fn model(
    chain: &MarkovChain,
    weight: f64,
    prior: &[f64],
) -> Result<StateSpace<DiscreteBelief, MarkovChain, LogPotentials>> {
    let states = chain.states();
    let mut emission = LogPotentials::new(states);
    emission.weight = weight;
    StateSpace::new(
        DiscreteBelief::with(Vec::from_iter(
            prior.iter().cycle().take(states).map(|p| p / (states / prior.len()) as f64),
        ))?,
        chain.clone(),
        emission,
    )
}

/// Sums the headings out of each step's state probabilities. The result has a row for each step and a
/// column for each cell.
fn marginalize_headings<'a>(
    steps: impl ExactSizeIterator<Item = &'a [f64]>,
    cell_count: usize,
) -> DMatrix<f64> {
    let mut probabilities = DMatrix::zeros(cell_count, steps.len());
    for (states, out) in steps.zip(probabilities.as_mut_slice().chunks_exact_mut(cell_count)) {
        states
            .chunks_exact(cell_count)
            .for_each(|term| crate::numeric::linalg::add_scaled(out, 1.0, term));
    }
    probabilities.transpose()
}

/// Filters or smooths `scores`, whose rows form sequences of these `lengths`. The result has a row for each
/// step and a column for each cell.
pub(super) fn filter_sequences(
    (chain, weight, prior): (&MarkovChain, f64, &[f64]),
    scores: &DMatrix<f64>,
    lengths: &[usize],
    use_smoother: bool,
) -> Result<DMatrix<f64>> {
    let (model, series) = (model(chain, weight, prior)?, Series::new(scores)?.split(lengths)?);
    let track = if use_smoother { model.smooth(&series) } else { model.filter(&series) }?;
    Ok(marginalize_headings(track.steps(), prior.len()))
}

/// Tracks a moving stimulus through rows of counts that are in order of time.
///
/// Pass a [`Series`] for several sequences. Each starts from the prior over the cells.
///
/// ```
/// use goal::prelude::*;
///
/// let path: Vec<f64> = (0..2000).map(|t| (f64::from(t) / 20.0).sin()).collect();
/// let neurons = PopulationCode::gaussian(&[-1.0, -0.5, 0.0, 0.5, 1.0], 0.1, 1.0)?;
/// let mut rng = seeded(0);
/// let (counts, later) = (neurons.respond(&path, &mut rng)?, neurons.respond(&path, &mut rng)?);
///
/// let tracker = Tracker::fit(&Grid::line(-1.0, 1.0, 20)?, &path, &counts)?;
/// assert!(tracker.filter(&later)?.assess(&path)?.median_error < 0.1);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tracker {
    /// Its readout scores every state.
    pub(super) decoder: Decoder,
    pub(super) chain: MarkovChain,
    /// If a tempering is `None`, the posterior is mixed with the prior by the decoder's `prior_fraction`.
    pub(super) filter_tempering: Option<Tempering>,
    pub(super) smoother_tempering: Option<Tempering>,
}

impl Tracker {
    /// Learns the tuning and the dynamics, and calibrates the filter and the smoother on the second half of
    /// these rows under a fit to the first.
    ///
    /// Among equal cells the stimulus takes normal steps, whose drift follows a hidden heading. Among
    /// values or classes it moves with the observed transition frequencies. The grid may have 4096 cells.
    pub fn fit(
        grid: &Grid,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<Self> {
        Self::fit_with(grid, stimuli, counts, DecodeOptions::new())
    }

    /// [`fit`](Self::fit) with other settings.
    pub fn fit_with(
        grid: &Grid,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
        options: DecodeOptions<'_>,
    ) -> Result<Self> {
        require_states(grid.cells())?;
        reject_weights(counts.count_table())?;
        let DecodeOptions { noise, monitor } = options;
        let tracker = FitStatus::new().run_fit(monitor.as_ref(), |status| {
            fit_tracker(grid, &read_trials((grid, Poisson, None), stimuli, counts)?, noise, status)
        })?;
        Ok(Self { decoder: tracker.decoder.with_exposure_requirement(counts), ..tracker })
    }

    /// The tracker with a decoder's likelihood, and a chain that has a state for each of its cells.
    pub fn new(decoder: &Decoder, dynamics: &MarkovChain) -> Result<Self> {
        require_count("states, one for each cell", decoder.grid.cells(), dynamics.states())?;
        Ok(Self {
            decoder: Decoder {
                prior: Decoder::build_uniform_prior(&decoder.grid),
                ..decoder.clone()
            },
            chain: dynamics.clone(),
            filter_tempering: None,
            smoother_tempering: None,
        })
    }

    /// The posterior at each step, given the counts up to its own.
    pub fn filter(&self, counts: &(impl Responses + ?Sized)) -> Result<Posteriors> {
        self.compute_posteriors(counts, false)
    }

    /// The posterior at each step, given all the counts of its sequence.
    pub fn smooth(&self, counts: &(impl Responses + ?Sized)) -> Result<Posteriors> {
        self.compute_posteriors(counts, true)
    }

    /// A filter in its initial state, for counts that arrive as they are recorded.
    pub fn online(&self) -> Result<Tracking> {
        Ok(Tracking {
            decoder: self.decoder.clone(),
            tempering: self.filter_tempering,
            filter: model(&self.chain, self.decoder.weight, &self.decoder.prior)?.online(),
        })
    }

    fn compute_posteriors(
        &self,
        counts: &(impl Responses + ?Sized),
        use_smoother: bool,
    ) -> Result<Posteriors> {
        let (decoder, sequence_layout) = (&self.decoder, counts.count_table().sequence_layout());
        let scores = decoder.readout.compute_scores(counts)?;
        let lengths = sequence_layout.map_or_else(
            || vec![scores.nrows()],
            |sequence_layout| sequence_layout.lengths.clone(),
        );
        filter_sequences(
            (&self.chain, decoder.weight, &decoder.prior),
            &scores,
            &lengths,
            use_smoother,
        )
        .map(|probabilities| {
            temper_posteriors(
                decoder,
                if use_smoother { self.smoother_tempering } else { self.filter_tempering },
                probabilities,
            )
        })
    }
}

fn temper_posteriors(
    decoder: &Decoder,
    tempering: Option<Tempering>,
    mut probabilities: DMatrix<f64>,
) -> Posteriors {
    tempering
        .unwrap_or(Tempering { wide_share: 0.0, prior_share: decoder.prior_fraction })
        .apply(&mut probabilities, &decoder.prior);
    probabilities.apply(|p| *p = p.ln());
    Posteriors { grid: decoder.grid.clone(), log_probabilities: probabilities }
}

impl fmt::Display for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{} hidden states", self.decoder, self.chain.states())
    }
}

/// A running [`Tracker`].
#[derive(Clone, Debug)]
pub struct Tracking {
    pub(super) decoder: Decoder,
    pub(super) tempering: Option<Tempering>,
    pub(super) filter: Filter<DiscreteBelief, MarkovChain, LogPotentials>,
}

impl Tracking {
    /// Filters the next rows, which may be just one, and returns the posterior after each.
    pub fn advance(&mut self, counts: &(impl Responses + ?Sized)) -> Result<Posteriors> {
        let (scores, mut beliefs) = (self.decoder.readout.compute_scores(counts)?, Vec::new());
        for row in scores.row_iter() {
            self.filter.step(row)?;
            beliefs.push(self.filter.belief().probabilities());
        }
        Ok(temper_posteriors(
            &self.decoder,
            self.tempering,
            marginalize_headings(beliefs.iter().map(Vec::as_slice), self.decoder.grid.cells()),
        ))
    }
}
