//! Selection of a tracker's settings by cross-validation on blocks of time.

use std::sync::{Arc, Mutex};

use nalgebra::DMatrix;

use super::hyperparameters::{Smoothing, TrialFold, TuningHyperparameters, prepare_folds};
use super::motion::Trajectory;
use super::occupancy::estimate_occupancy_prior;
use super::status::FitStatus;
use super::tempering::Tempering;
use super::tracker::filter_sequences;
use super::{Decoder, Noise, Tracker};
use crate::Result;
use crate::filtering::MarkovChain;
use crate::numeric::parallel;
use crate::population::Grid;
use crate::population::trials::Trials;

/// `[weight of the scores, noise scale of a step, bandwidth in cells, kernel weight between headings]`.
type Settings = [f64; 4];

const INITIAL_SETTINGS: Settings = [0.35, 1.5, 0.8, 0.1];
const RANGES: [[f64; 2]; 4] = [[0.01, 2.0], [0.4, 16.0], [0.2, 30.0], [0.005, 1.0]];

struct TrackerSearch<'a> {
    states: Grid,
    path: Trajectory<'a>,
    cells: &'a [Option<usize>],
    starts: Vec<bool>,
    blocks: Vec<std::ops::Range<usize>>,
    folds: Vec<TrialFold>,
    trials: &'a Trials,
    /// Each fold's most recent noise scale and chain. Most consecutive settings have the same noise scale.
    chains: Vec<Mutex<Option<CachedChain>>>,
    status: &'a FitStatus,
    /// The outcome with the highest score so far, which a cancelled fit returns.
    best_outcome: Mutex<Option<ScoredSettings>>,
}

type CachedChain = (f64, Arc<MarkovChain>);

#[derive(Clone, Copy)]
struct ScoredSettings {
    settings: Settings,
    factors: Option<usize>,
    prior_fraction: f64,
    /// The log-posterior of the true cells.
    score: f64,
}

fn to_hyperparameters(settings: Settings, factors: Option<usize>) -> TuningHyperparameters {
    let smoothing = Smoothing { bandwidth: settings[2], leak: settings[3] };
    factors.map_or(TuningHyperparameters::Maps(smoothing), |factors| {
        TuningHyperparameters::Factors(smoothing, factors)
    })
}

impl TrackerSearch<'_> {
    /// The probability of each cell at each step of `fold` whose stimulus is known, and the true cells.
    fn track(
        &self,
        fold: &TrialFold,
        chain: &MarkovChain,
        (weight, hyperparameters): (f64, TuningHyperparameters),
        smooths: bool,
    ) -> Result<(DMatrix<f64>, Vec<usize>)> {
        self.status.check_cancellation()?;
        let mut scores = fold.compute_scores(&self.states, hyperparameters)?;
        (0..fold.rows.len())
            .filter(|&i| self.trials.is_missing[fold.rows[i]])
            .for_each(|i| scores.row_mut(i).fill(0.0));
        let lengths: Vec<_> =
            fold.rows.chunk_by(|_, &next| !self.starts[next]).map(<[usize]>::len).collect();
        let probabilities =
            filter_sequences((chain, weight, &self.path.prior), &scores, &lengths, smooths)?;
        let labelled_steps =
            fold.rows.iter().enumerate().filter_map(|(step, &row)| Some((step, self.cells[row]?)));
        let (steps, cells): (Vec<_>, Vec<_>) = labelled_steps.unzip();
        Ok((
            if steps.len() < probabilities.nrows() {
                probabilities.select_rows(&steps)
            } else {
                probabilities
            },
            cells,
        ))
    }

    /// The `[posterior, prior]` of the true cell at each step of fold `fold_index`.
    fn compute_true_cell_probabilities(
        &self,
        fold_index: usize,
        settings: Settings,
        factors: Option<usize>,
    ) -> Result<Vec<[f64; 2]>> {
        self.status.check_cancellation()?;
        let (fold, block) = (&self.folds[fold_index], &self.blocks[fold_index]);
        let lock_cache = || parallel::lock(&self.chains[fold_index]);
        let cached = lock_cache().clone().filter(|cached| cached.0 == settings[1]);
        let chain = match cached {
            Some((_, chain)) => chain,
            None => Arc::new(self.path.estimate_chain(|row| !block.contains(&row), settings[1])?),
        };
        *lock_cache() = Some((settings[1], chain.clone()));
        let (probabilities, cells) =
            self.track(fold, &chain, (settings[0], to_hyperparameters(settings, factors)), false)?;
        Ok(cells
            .into_iter()
            .enumerate()
            .map(|(step, cell)| [probabilities[(step, cell)], self.path.prior[cell]])
            .collect())
    }

    /// The tempering of the filter and of the smoother on the later half of the rows, under a fit to the
    /// earlier half. Blocks in the middle would hide how the tuning drifts with time.
    fn calibrate_forward(
        &self,
        best: ScoredSettings,
        row_states: &[Option<usize>],
        max_step_count: usize,
    ) -> Result<[Option<Tempering>; 2]> {
        let rows = self.trials.list_usable_rows();
        let halves = <[_; 2]>::from(rows.split_at(rows.len() / 2)).map(<[usize]>::to_vec);
        let select_end = |rows: &[usize]| {
            let end = rows[rows.len() - 1] + 1;
            (rows[0].max(end.saturating_sub(max_step_count))..end).collect()
        };
        let problem = (&self.states, self.trials, row_states);
        let (_, folds) =
            prepare_folds(problem, &halves, best.factors.is_some(), select_end, self.status)?;
        let chain = self.path.estimate_chain(|row| row < halves[1][0], best.settings[1])?;
        let fit_tempering = |smooths: bool| {
            let model = (best.settings[0], to_hyperparameters(best.settings, best.factors));
            let (probabilities, cells) = self.track(&folds[1], &chain, model, smooths)?;
            Ok::<_, crate::Error>(Tempering::fit(&probabilities, &cells, &self.path.prior))
        };
        let (filter, smoother) = (fit_tempering(false)?, fit_tempering(true)?);
        // The smoother accumulates the errors of two passes, so its `wide_share` is at least the filter's.
        let wide_share = smoother.wide_share.max(filter.wide_share);
        Ok([Some(filter), Some(Tempering { wide_share, ..smoother })])
    }

    /// Cross-validates `settings`, and records the result in `best_outcome` and `status`. `factors` is
    /// `None` for Poisson noise.
    fn evaluate(&self, settings: Settings, factors: Option<usize>) -> Result<ScoredSettings> {
        let true_cell_probabilities: Vec<_> = parallel::map(0..self.folds.len(), |fold| {
            self.compute_true_cell_probabilities(fold, settings, factors)
        });
        let true_cell_probabilities =
            true_cell_probabilities.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let (prior_fraction, score) = Tempering::fit_prior_share(&true_cell_probabilities);
        let outcome = ScoredSettings { settings, factors, prior_fraction, score };
        let mut best = parallel::lock(&self.best_outcome);
        *best = Some(best.map_or(outcome, |best| select_better(best, outcome)));
        self.status.record_candidate(outcome.score);
        Ok(outcome)
    }

    /// Coordinate search: multiplies or divides one setting at a time by `ratio`, while the score improves by
    /// more than 1 nat.
    fn improve(&self, mut best: ScoredSettings, ratio: f64) -> Result<ScoredSettings> {
        for (index, [low, high]) in RANGES.into_iter().enumerate() {
            let before = best.settings;
            for ratio in [ratio, ratio.recip()] {
                while (low..=high).contains(&(best.settings[index] * ratio)) {
                    let mut settings = best.settings;
                    settings[index] *= ratio;
                    match self.evaluate(settings, best.factors)? {
                        outcome if outcome.score > best.score + 1.0 => best = outcome,
                        _ => break,
                    }
                }
                if best.settings != before {
                    break;
                }
            }
        }
        Ok(best)
    }
}

fn select_better(a: ScoredSettings, b: ScoredSettings) -> ScoredSettings {
    if b.score > a.score { b } else { a }
}

/// Selects the noise model and the settings by cross-validation, and fits a tracker to all the `trials`.
pub(super) fn fit_tracker(
    grid: &Grid,
    trials: &Trials,
    noise: Option<Noise>,
    status: &FitStatus,
) -> Result<Tracker> {
    let (cells, noises) =
        (grid.find_cells(&trials.stimuli)?, Noise::list_candidates(noise, trials.neurons())?);
    let mut starts = vec![false; trials.len() + 1];
    trials
        .sequence_layout
        .iter()
        .flat_map(|sequence_layout| sequence_layout.sequences())
        .for_each(|rows| starts[rows.start] = true);
    let folds = trials.split_into_folds(&trials.list_usable_rows(), &cells, true);
    let prior = estimate_occupancy_prior(grid.cells(), &cells, &folds);
    let path = Trajectory::new(grid, trials, &cells, &starts, prior);
    let (states, row_states) = path.build_state_grid()?;
    let span = |rows: &[usize]| rows[0]..rows[rows.len() - 1] + 1;
    // The cost of one filter step is quadratic in the number of states.
    let max_step_count = ((1 << 25) / states.cells().pow(2)).clamp(64, 2000);
    let select_prefix = |rows: &[usize]| span(rows).take(max_step_count).collect();
    let (training, held_out) = prepare_folds(
        (&states, trials, &row_states),
        &folds,
        noises.contains(&Noise::Correlated),
        select_prefix,
        status,
    )?;
    let blocks = folds.iter().map(|rows| span(rows)).collect();
    let chains = folds.iter().map(|_| Mutex::default()).collect();
    let tracker_search = TrackerSearch {
        chains,
        states,
        path,
        cells: &cells,
        starts,
        blocks,
        folds: held_out,
        trials,
        status,
        best_outcome: Mutex::default(),
    };

    let search = |noise: &Noise| {
        let factors = match noise {
            Noise::Poisson => vec![None],
            Noise::Correlated => TuningHyperparameters::list_factor_counts(trials.neurons())
                .into_iter()
                .map(Some)
                .collect(),
        };
        let first = tracker_search.evaluate(INITIAL_SETTINGS, factors[0])?;
        let first = factors[1..].iter().try_fold(first, |best, &count| {
            tracker_search
                .evaluate(INITIAL_SETTINGS, count)
                .map(|candidate| select_better(best, candidate))
        })?;
        tracker_search.improve(first, 2.0)
    };
    let best = search(&noises[0]).and_then(|first| {
        noises[1..].iter().try_fold(first, |best, noise| {
            search(noise).map(|candidate| select_better(best, candidate))
        })
    });
    let best @ ScoredSettings { settings, factors, prior_fraction, .. } =
        match best.and_then(|best| tracker_search.improve(best, 2.0_f64.sqrt())) {
            Err(error) if status.is_cancelled() => {
                parallel::lock(&tracker_search.best_outcome).ok_or(error)?
            }
            outcome => outcome?,
        };
    let [filter_tempering, smoother_tempering] =
        match tracker_search.calibrate_forward(best, &row_states, 5 * max_step_count) {
            Err(_) if status.is_cancelled() => [None; 2],
            temperings => temperings?,
        };
    let (hyperparameters, prior) =
        (to_hyperparameters(settings, factors), tracker_search.path.prior.clone());
    let decoder = Decoder::of(grid, training.fit_readout(&tracker_search.states, hyperparameters)?);
    Ok(Tracker {
        decoder: Decoder {
            weight: settings[0],
            prior_fraction,
            prior,
            models: vec![(1.0, hyperparameters)],
            ..decoder
        },
        filter_tempering,
        smoother_tempering,
        chain: tracker_search.path.estimate_chain(|_| true, settings[1])?,
    })
}
