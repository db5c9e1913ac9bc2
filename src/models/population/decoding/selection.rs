//! Selection of a decoder's models by cross-validation.

use super::calibration::{Calibration, HeldOutRows, ScoreDifferences, calibrate};
use super::hyperparameters::{TrialFold, TuningHyperparameters, prepare_folds};
use super::occupancy::estimate_occupancy_prior;
use super::status::FitStatus;
use super::{Decoder, Noise};
use crate::numeric::parallel;
use crate::population::Grid;
use crate::population::codes::Readout;
use crate::population::trials::Trials;
use crate::{Error, Result};

/// Only a few parameters are tuned on the held-out rows, so this many rows are enough.
const MAX_HELD_OUT_COUNT: usize = 4000;

struct ScoredHyperparameters {
    hyperparameters: TuningHyperparameters,
    margins: ScoreDifferences,
    calibration: Calibration,
}

struct CrossValidator<'a> {
    grid: &'a Grid,
    folds: Vec<TrialFold>,
    rows: HeldOutRows,
    status: &'a FitStatus,
}

/// The candidate with the lower loss, or `a` if they are equal or both are errors.
fn choose_better(
    a: Result<ScoredHyperparameters>,
    b: Result<ScoredHyperparameters>,
) -> Result<ScoredHyperparameters> {
    match (&a, &b) {
        (Ok(first), Ok(second)) if second.calibration.loss < first.calibration.loss => b,
        (Err(_), Ok(_)) => b,
        _ => a,
    }
}

impl CrossValidator<'_> {
    /// Scores each fold under the model fitted to the other folds, and calibrates those scores.
    fn cross_validate(
        &self,
        hyperparameters: TuningHyperparameters,
    ) -> Result<ScoredHyperparameters> {
        let scores = parallel::map(self.folds.iter(), |fold| {
            self.status.check_cancellation()?;
            fold.compute_scores(self.grid, hyperparameters)
        });
        let margins = ScoreDifferences::new(
            &scores.into_iter().collect::<Result<Vec<_>>>()?,
            &self.rows.cells,
        );
        let calibration = calibrate(&[&margins], &self.rows, self.status)?;
        self.status.record_candidate(-calibration.loss);
        Ok(ScoredHyperparameters { hyperparameters, margins, calibration })
    }

    /// The candidate with the lowest loss among those that can be fitted. Ties go to the earliest.
    fn select_best(&self, candidates: Vec<TuningHyperparameters>) -> Result<ScoredHyperparameters> {
        let results =
            parallel::map(candidates, |hyperparameters| self.cross_validate(hyperparameters));
        results.into_iter().reduce(choose_better).unwrap_or_else(|| Err(Error::no_maximum()))
    }

    /// Selects the smoothing with the median number of factors, and then the number of factors.
    fn select_best_correlated(&self, neurons: usize) -> Result<ScoredHyperparameters> {
        let factor_counts = TuningHyperparameters::list_factor_counts(neurons);
        let median_factor_count = factor_counts[factor_counts.len() / 2];
        // Each fold's noise is fitted here, once, before the smoothings share it.
        let candidates: Vec<_> = TuningHyperparameters::list_smoothings(self.grid)
            .map(|smoothing| TuningHyperparameters::Factors(smoothing, median_factor_count))
            .collect();
        parallel::for_each(self.folds.iter(), |fold| {
            if !self.status.is_cancelled() {
                drop(fold.training.fit_readout(self.grid, candidates[0]));
            }
        });
        let first = self.select_best(candidates)?;
        let TuningHyperparameters::Factors(smoothing, _) = first.hyperparameters else {
            return Ok(first);
        };
        let second = self.select_best(
            factor_counts
                .iter()
                .map(|&count| TuningHyperparameters::Factors(smoothing, count))
                .collect(),
        );
        if self.status.is_cancelled() { choose_better(Ok(first), second) } else { second }
    }
}

/// Fits a decoder to `rows`: the best model for each kind of noise, weighted by held-out decoding. After
/// cancellation it is the best candidate alone.
pub(super) fn select_decoder(
    (grid, trials, cells): (&Grid, &Trials, &[Option<usize>]),
    rows: &[usize],
    noise: Option<Noise>,
    status: &FitStatus,
) -> Result<Decoder> {
    let noises = Noise::list_candidates(noise, trials.neurons())?;
    let max_row_count = MAX_HELD_OUT_COUNT.min((1 << 22) / grid.cells());
    let subsample_rows = |fold_rows: &[usize]| {
        fold_rows.iter().step_by(rows.len().div_ceil(max_row_count)).copied().collect()
    };
    let folds = trials.split_into_folds(rows, cells, trials.sequence_layout.is_some());
    let prior = estimate_occupancy_prior(grid.cells(), cells, &folds);
    let (training, folds) = prepare_folds(
        (grid, trials, cells),
        &folds,
        noises.contains(&Noise::Correlated),
        subsample_rows,
        status,
    )?;
    let held_out = folds.iter().flat_map(|fold| &fold.rows);
    let (cells, weights) =
        held_out.filter_map(|&row| Some((cells[row]?, trials.weights[row]))).unzip();
    let validator =
        CrossValidator { grid, folds, rows: HeldOutRows { cells, weights, prior }, status };

    let mut best = Vec::new();
    for noise in &noises {
        let candidate = match noise {
            Noise::Poisson => {
                validator.select_best(TuningHyperparameters::list_poisson_models(grid))
            }
            Noise::Correlated => validator.select_best_correlated(trials.neurons()),
        };
        match candidate {
            Err(_) if status.is_cancelled() => break,
            candidate => best.push(candidate?),
        }
    }
    let margins: Vec<_> = best.iter().map(|candidate| &candidate.margins).collect();
    let pooled =
        status.check_cancellation().and_then(|()| calibrate(&margins, &validator.rows, status));
    let (Calibration { weights, prior_fraction, .. }, candidates) = match pooled {
        Err(error) if status.is_cancelled() && status.tracks_best => {
            let candidate = best.into_iter().map(Ok).fold(Err(error), choose_better)?;
            (candidate.calibration, vec![candidate.hyperparameters])
        }
        pooled => (pooled?, best.iter().map(|candidate| candidate.hyperparameters).collect()),
    };
    let models: Vec<_> = weights.into_iter().zip(candidates).collect();
    let readouts = models.iter().map(|&(weight, hyperparameters)| {
        Ok((weight, training.fit_readout(grid, hyperparameters)?))
    });
    let readout = Readout::pooled(&readouts.collect::<Result<Vec<_>>>()?);
    Ok(Decoder {
        prior_fraction,
        models,
        prior: validator.rows.prior,
        ..Decoder::of(grid, readout)
    })
}
