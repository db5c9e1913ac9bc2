//! The decoder of single trials.

use std::fmt;

use nalgebra::DMatrix;

use super::calibration::{HeldOutRows, ScoreDifferences, calibrate};
use super::hyperparameters::TuningHyperparameters;
use super::selection::select_decoder;
use super::status::FitStatus;
use super::{DecodeOptions, Noise, Posteriors};
use crate::data::Split;
use crate::data::{Observations, RowMajor};
use crate::distributions::Poisson;
use crate::error::{require_count, require_each, require_positive};
use crate::numeric::parallel;
use crate::population::codes::{Readout, read_trials};
use crate::population::kernels::write_floored_log;
use crate::population::{Code, Grid, Responses};
use crate::simd::Block;
use crate::simd::elementwise::{add_times, scale_and_shift};
use crate::simd::math::min_exponent;
use crate::simd::softmax::{exponentiate, subtract_largest};
use crate::{Error, Result};

/// Turns each row of spike counts into a posterior over the cells of a [`Grid`].
///
/// ```
/// use goal::prelude::*;
///
/// let angles: Vec<f64> = (0..400).map(|i| f64::from(45 * i).to_radians()).collect();
/// let neurons = PopulationCode::von_mises(&angles[..8], 1.0, 3.0)?;
/// let mut rng = seeded(0);
/// let (counts, later) = (neurons.respond(&angles, &mut rng)?, neurons.respond(&angles, &mut rng)?);
///
/// let decoder = Decoder::fit(&Grid::among_angles(&angles)?, &angles, &counts)?;
/// let report = decoder.decode(&later)?.assess(&angles)?;
/// assert!(report.accuracy > 0.8);
/// assert_relative_eq!(report.mean_top_posterior, report.accuracy, epsilon = 0.06);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Decoder {
    pub(super) grid: Grid,
    pub(super) readout: Readout,
    /// The factor that multiplies the scores: an inverse temperature.
    pub(super) weight: f64,
    /// The weight of the prior when it is mixed into each posterior.
    pub(super) prior_fraction: f64,
    pub(super) prior: Vec<f64>,
    /// The models that a fit selected, each with its weight in the readout.
    pub(super) models: Vec<(f64, TuningHyperparameters)>,
}

impl Decoder {
    /// An uncalibrated decoder with a uniform prior.
    pub(super) fn of(grid: &Grid, readout: Readout) -> Self {
        Self {
            grid: grid.clone(),
            readout,
            weight: 1.0,
            prior_fraction: 0.0,
            prior: Self::build_uniform_prior(grid),
            models: Vec::new(),
        }
    }

    /// Makes decoding require an exposure if the `training` counts had one, since the rates are in its units.
    pub(super) fn with_exposure_requirement(
        mut self,
        training: &(impl Responses + ?Sized),
    ) -> Self {
        self.readout.needs_exposure = training.exposure().is_some();
        self
    }

    pub(super) fn build_uniform_prior(grid: &Grid) -> Vec<f64> {
        vec![(grid.cells() as f64).recip(); grid.cells()]
    }

    /// Fits a calibrated decoder. `counts` has a row for each row of `stimuli`.
    ///
    /// The tuning, the noise and the calibration are all chosen on five folds of these rows. The
    /// folds are cyclic. If adjacent rows are correlated, as time bins are, pass the counts as a
    /// [`Series`](crate::data::Series), and the folds are contiguous blocks instead.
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
        let DecodeOptions { noise, monitor } = options;
        FitStatus::new().run_fit(monitor.as_ref(), |status| {
            let trials = read_trials((grid, Poisson, None), stimuli, counts)?;
            select_decoder(
                (grid, &trials, &grid.find_cells(&trials.stimuli)?),
                &trials.list_usable_rows(),
                noise,
                status,
            )
            .map(|decoder| decoder.with_exposure_requirement(counts))
        })
    }

    /// The posterior of every row under a decoder that was fitted without it. A row's fold is its
    /// index modulo `folds`, or in a [`Series`](crate::data::Series), one of that many blocks.
    /// If the stimuli have the same period as the folds, each cell's rows are assigned cyclically instead.
    pub fn cross_validate(
        grid: &Grid,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
        folds: usize,
        options: DecodeOptions<'_>,
    ) -> Result<Posteriors> {
        let DecodeOptions { noise, monitor } = options;
        FitStatus::for_cross_validation().run_fit(monitor.as_ref(), |status| {
            Self::decode_folds(grid, stimuli, counts, folds, noise, status)
        })
    }

    /// The body of `cross_validate`: fits a decoder without each fold in parallel, and decodes that fold.
    fn decode_folds(
        grid: &Grid,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
        fold_count: usize,
        noise: Option<Noise>,
        status: &FitStatus,
    ) -> Result<Posteriors> {
        let trials = read_trials((grid, Poisson, None), stimuli, counts)?;
        let (cells, rows) = (grid.find_cells(&trials.stimuli)?, trials.len());
        let limit = format_args!("from 2 to the number of rows, {rows}");
        Error::require((2..=rows).contains(&fold_count), "the number of folds", fold_count, limit)?;
        crate::numeric::require_size(
            "the number of rows times that of cells",
            rows * grid.cells(),
        )?;
        let fold_indices = assign_folds(&cells, fold_count, trials.sequence_layout.is_some());
        let fold_of = |row: usize| fold_indices[row];
        let decode = |fold: usize| {
            status.check_cancellation()?;
            let training: Vec<_> =
                trials.list_usable_rows().into_iter().filter(|&row| fold_of(row) != fold).collect();
            let fold_rows: Vec<_> = (0..rows).filter(|&row| fold_of(row) == fold).collect();
            let mut counts = trials.counts.select_columns(&fold_rows);
            (0..fold_rows.len())
                .filter(|&i| trials.is_missing[fold_rows[i]])
                .for_each(|i| counts.column_mut(i).fill(f64::NAN));
            let durations: Vec<_> = fold_rows.iter().map(|&row| trials.durations[row]).collect();
            let (counts, decoder) = (
                RowMajor::new(counts.as_slice(), trials.neurons()),
                select_decoder((grid, &trials, &cells), &training, noise, status)?,
            );
            Ok((fold_rows, decoder.decode(&counts.with_missing().exposed(&durations))?))
        };
        let mut log_posteriors = DMatrix::zeros(rows, grid.cells());
        for fold in parallel::map::<_, Result<_>>(0..fold_count, decode) {
            let (fold_rows, posteriors) = fold?;
            fold_rows
                .iter()
                .zip(posteriors.log_probabilities.row_iter())
                .for_each(|(&row, posterior)| log_posteriors.set_row(row, &posterior));
        }
        Ok(Posteriors { grid: grid.clone(), log_probabilities: log_posteriors })
    }

    /// Bayes' rule with `code` as the true model, evaluated at the centres of the cells.
    ///
    /// That is exact for simulated neurons. Recorded ones need [`calibrate`](Self::calibrate) too.
    pub fn exact(code: &impl Code, grid: &Grid) -> Result<Self> {
        code.readout(grid).map(|readout| Self::of(grid, readout))
    }

    /// The same decoder, calibrated on rows that its code was not fitted to.
    pub fn calibrate(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<Self> {
        let scores = self.readout.compute_scores(counts)?;
        require_count(
            "stimuli, one for each row of counts",
            scores.nrows(),
            stimuli.table_shape()?.0,
        )?;
        let cells = self.grid.locate_nearest(stimuli)?.cells;
        let (rows, cells): (Vec<_>, Vec<_>) = (0..cells.len())
            .filter_map(|row| Some((row, cells[row].filter(|&cell| self.prior[cell] > 0.0)?)))
            .unzip();
        if rows.is_empty() {
            return Err(Error::degenerate("every stimulus is missing"));
        }
        let calibration = calibrate(
            &[&ScoreDifferences::new(&[scores.select_rows(&rows)], &cells)],
            &HeldOutRows { weights: vec![1.0; rows.len()], cells, prior: self.prior.clone() },
            &FitStatus::new(),
        )?;
        Ok(Self {
            weight: calibration.weights[0],
            prior_fraction: calibration.prior_fraction,
            ..self.clone()
        })
    }

    /// The same decoder with a prior in proportion to these `weights`, in place of its own. A weight
    /// of zero rules a cell out.
    pub fn with_prior(&self, weights: &[f64]) -> Result<Self> {
        require_count("weights, one for each cell", self.grid.cells(), weights.len())?;
        let total: f64 = weights.iter().sum();
        require_each("weight", weights, |name, weight| {
            crate::error::require_non_negative(name, weight)
        })?;
        require_positive("the sum of the weights", total)?;
        let prior: Vec<f64> = weights.iter().map(|weight| weight / total).collect();
        require_each("prior", &prior, |name, p| {
            Error::require(p == 0.0 || p > 1e-200, name, p, "0 or above 1e-200")
        })?;
        Ok(Self { prior, ..self.clone() })
    }

    /// The grid of candidate stimuli.
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// The posterior given each row of `counts`. A row that is missing gets the prior.
    #[doc(alias = "predict_proba")]
    pub fn decode(&self, counts: &(impl Responses + ?Sized)) -> Result<Posteriors> {
        let log_probabilities = self.readout.map_scores(counts, |scores, scratch_block, out| {
            self.normalize(scores, scratch_block, out)
        })?;
        Ok(Posteriors { grid: self.grid.clone(), log_probabilities })
    }

    /// Converts a block of `scores` to calibrated log-posteriors, and writes cell `c`'s column to `out[c]`.
    fn normalize(
        &self,
        scores: &mut Block<f64>,
        scratch_block: &mut Block<f64>,
        out: &mut [&mut [f64]],
    ) {
        let (rows, padded) = (scores.rows(), scores.padded_rows());
        scratch_block.reshape(rows, 2);
        scratch_block.fill(0.0);
        let (scratch_block, stride) = scratch_block.values_mut();
        let (log_totals, scales) = scratch_block.split_at_mut(stride);
        let (log_totals, scales) = (&mut log_totals[..padded], &mut scales[..padded]);
        for (cell, prior) in self.prior.iter().enumerate() {
            scale_and_shift(scores.column_mut(cell), self.weight, prior.ln());
        }
        // With no prior mixed in, a probability may underflow, so keep its logarithm in `out`.
        if self.prior_fraction == 0.0 {
            subtract_largest(scores);
            (0..out.len())
                .for_each(|cell| out[cell][..rows].copy_from_slice(&scores.column(cell)[..rows]));
        }
        exponentiate(scores, 0.9 * min_exponent::<f64>(), log_totals, scales);
        scale_and_shift(scales, 1.0 - self.prior_fraction, 0.0);
        for (cell, prior) in self.prior.iter().enumerate() {
            let (column, out) = (scores.column_mut(cell), &mut out[cell][..rows]);
            if *prior == 0.0 {
                column.fill(f64::NEG_INFINITY);
            } else if self.prior_fraction == 0.0 {
                column[..rows].copy_from_slice(out);
                add_times(-1.0, log_totals, column);
            } else {
                write_floored_log(scales, self.prior_fraction * prior, column);
            }
            out.copy_from_slice(&column[..rows]);
        }
    }
}

/// The fold index of each row. If cyclic folds would leave over a tenth of the rows in cells that occur in
/// only one fold, the rows are sorted by cell before they are assigned.
fn assign_folds(cells: &[Option<usize>], fold_count: usize, in_blocks: bool) -> Vec<usize> {
    let row_count = cells.len();
    let split = if in_blocks { Split::Blocks } else { Split::Cyclic };
    let mut fold_indices: Vec<_> =
        (0..row_count).map(|row| split.get_fold(row, row_count, fold_count)).collect();
    let mut order = Vec::from_iter(0..row_count);
    order.sort_by_key(|&row| cells[row]);
    let is_in_one_fold = |cell_rows: &&[usize]| {
        cell_rows.len() > 2
            && cell_rows.iter().all(|&row| fold_indices[row] == fold_indices[cell_rows[0]])
    };
    let single_fold_row_count: usize = order
        .chunk_by(|&a, &b| cells[a] == cells[b])
        .filter(is_in_one_fold)
        .map(<[usize]>::len)
        .sum();
    if !in_blocks && 10 * single_fold_row_count > row_count {
        order.iter().enumerate().for_each(|(position, &row)| {
            fold_indices[row] = split.get_fold(position, row_count, fold_count)
        });
    }
    fold_indices
}

/// The models that were chosen, and the calibration.
impl fmt::Display for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} neurons, {} cells", self.readout.neurons, self.grid.cells())?;
        for (weight, hyperparameters) in &self.models {
            writeln!(f, "weight {:.3}: {hyperparameters}", weight * self.weight)?;
        }
        if self.models.is_empty() {
            writeln!(f, "weight {:.3}: the given code", self.weight)?;
        }
        write!(f, "{:.2}% of each posterior is the prior", 100.0 * self.prior_fraction)
    }
}
