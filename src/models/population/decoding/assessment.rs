//! The accuracy and calibration of posteriors, given the true stimuli.

use std::fmt;

use super::Posteriors;
use super::posteriors::count_credible_cells;
use crate::data::Observations;
use crate::error::require_count;
use crate::population::grid::NearestCells;
use crate::{Error, Result};

const LEVELS: [f64; 10] = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95];

/// A calibration report. Compute it on rows that the decoder was not fitted to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Assessment {
    /// The rows whose stimulus is known.
    pub rows: usize,
    /// How many of them are off the grid. Each is scored at its nearest cell, and is a miss in the accuracy and
    /// the coverage if it is over a cell's width beyond the grid.
    pub off_grid_count: usize,
    /// How many of the rows have the true cell as their likeliest.
    pub correct: usize,
    /// `correct / rows`.
    pub accuracy: f64,
    /// The mean probability of the likeliest cell. A calibrated decoder's equals its accuracy.
    pub mean_top_posterior: f64,
    /// The mean log-probability of the true cell. A uniform posterior has `-log cells`.
    pub mean_log_posterior: f64,
    /// The median distance from the posterior median to the stimulus. On a circle it is the shorter arc.
    pub median_error: f64,
    /// The credible sets at the levels 0.1, 0.2, ..., 0.9 and 0.95.
    pub coverage: Vec<Coverage>,
}

/// How often the [credible sets](Posteriors::credible_set) of one level hold the true cell.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Coverage {
    /// The level.
    pub level: f64,
    /// The sets' mean probability, which is above the level because they hold whole cells.
    pub claimed: f64,
    /// The fraction of the rows whose set contains the true cell. A calibrated decoder's equals `claimed`.
    pub observed: f64,
}

impl Posteriors {
    /// Scores the posteriors against the true `stimuli`. Rows whose stimulus is missing are left out.
    pub fn assess(&self, stimuli: &(impl Observations + ?Sized)) -> Result<Assessment> {
        require_count(
            "stimuli, one for each posterior",
            self.log_probabilities.nrows(),
            stimuli.table_shape()?.0,
        )?;
        let NearestCells { stimuli, cells, off_grid_count } = self.grid.locate_nearest(stimuli)?;
        let medians = self.medians();
        let (mut correct, mut top_posterior_sum, mut log_posterior_sum, mut errors) =
            (0, 0.0, 0.0, Vec::new());
        let mut coverage_sums = [[0.0; 2]; LEVELS.len()];
        for (row, (x, cell)) in stimuli
            .rows()
            .zip(cells)
            .enumerate()
            .filter_map(|(row, (x, cell))| Some((row, x.zip(cell)?)))
        {
            let ranked = self.rank_cells(row);
            let rank = ranked
                .iter()
                .position(|ranked| ranked.0 == cell)
                .filter(|_| !self.grid.is_far_from(x))
                .unwrap_or(ranked.len());
            correct += usize::from(rank == 0);
            top_posterior_sum += ranked[0].1;
            log_posterior_sum += self.log_probabilities[(row, cell)];
            for (&level, sums) in LEVELS.iter().zip(&mut coverage_sums) {
                let size = count_credible_cells(&ranked, level);
                *sums = [sums[0] + ranked[size - 1].1, sums[1] + f64::from(rank < size)];
            }
            let offsets = self
                .grid
                .axes
                .iter()
                .enumerate()
                .map(|(j, axis)| axis.offset(medians[(row, j)], x[j]));
            errors.push(offsets.fold(0.0, f64::hypot));
        }
        let (rows, row_count) = (errors.len(), errors.len() as f64);
        if rows == 0 {
            return Err(Error::degenerate("every stimulus is missing"));
        }
        errors.sort_unstable_by(f64::total_cmp);
        let coverage = |(&level, [claimed, observed]): (&f64, [f64; 2])| Coverage {
            level,
            claimed: claimed / row_count,
            observed: observed / row_count,
        };
        Ok(Assessment {
            rows,
            off_grid_count,
            correct,
            accuracy: correct as f64 / row_count,
            mean_top_posterior: top_posterior_sum / row_count,
            mean_log_posterior: log_posterior_sum / row_count,
            median_error: errors[(rows - 1) / 2].midpoint(errors[rows / 2]),
            coverage: LEVELS.iter().zip(coverage_sums).map(coverage).collect(),
        })
    }
}

impl fmt::Display for Assessment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (accuracy_percent, confidence_percent) =
            (100.0 * self.accuracy, 100.0 * self.mean_top_posterior);
        writeln!(
            f,
            "{accuracy_percent:.1}% right and {confidence_percent:.1}% sure, on {} rows",
            self.rows
        )?;
        if self.off_grid_count > 0 {
            writeln!(f, "stimuli off the grid: {}", self.off_grid_count)?;
        }
        let error = format!("{:.3e}", self.median_error).parse().unwrap_or(self.median_error);
        write!(f, "median error {error}, mean log posterior {:.4}", self.mean_log_posterior)?;
        for Coverage { level, claimed, observed } in
            self.coverage.iter().filter(|entry| [0.5, 0.9].contains(&entry.level))
        {
            let [level, claimed, observed] =
                [level, claimed, observed].map(|fraction| 100.0 * fraction);
            write!(
                f,
                "\n{level:.0}% sets claim {claimed:.1}% and hold the truth {observed:.1}% of the time"
            )?;
        }
        Ok(())
    }
}
