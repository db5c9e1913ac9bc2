//! Tempering of a tracker's posteriors, so that they are calibrated on rows later than the training rows.

use nalgebra::DMatrix;

use super::calibration::evaluate_jeffreys_prior;
use crate::numeric::parallel;
use crate::numeric::special::logistic;

/// The credible sets of this level must have that coverage overall, and `MIN_BLOCK_COVERAGE` in each time block.
const LEVEL: f64 = 0.9;
const MIN_BLOCK_COVERAGE: f64 = 0.85;
const MIN_BLOCK_LENGTH: usize = 200;
const MAX_BLOCK_COUNT: usize = 5;

/// A posterior `p` is mixed with `q ∝ prior (p / prior)^¼` with weight `wide_share`, and the result with the
/// prior with weight `prior_share`. That makes its tails heavier, and changes its median little.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tempering {
    pub wide_share: f64,
    pub prior_share: f64,
}

impl Tempering {
    /// Tempers the `probabilities`, which have a row for each step and a column for each cell.
    pub fn apply(self, probabilities: &mut DMatrix<f64>, prior: &[f64]) {
        let widen = |p: f64, prior: f64| prior * (p / prior).sqrt().sqrt();
        let mut totals = vec![0.0; probabilities.nrows()];
        for (column, &prior) in probabilities.column_iter().zip(prior) {
            totals.iter_mut().zip(column).for_each(|(total, &p)| *total += widen(p, prior));
        }
        for (mut column, &prior) in probabilities.column_iter_mut().zip(prior) {
            for (p, total) in column.iter_mut().zip(&totals) {
                let widened =
                    (1.0 - self.wide_share) * *p + self.wide_share * widen(*p, prior) / total;
                *p = (1.0 - self.prior_share) * widened + self.prior_share * prior;
            }
        }
    }

    /// Finds the `prior_share` that maximizes the log-posterior of the true cells by grid search, and returns
    /// both. `probabilities` holds the `[posterior, prior]` of each row's true cell.
    pub fn fit_prior_share(probabilities: &[[f64; 2]]) -> (f64, f64) {
        let evaluate = |logit: f64| {
            let prior_fraction = logistic(logit);
            let log_posteriors = probabilities
                .iter()
                .map(|[p, prior]| ((1.0 - prior_fraction) * p + prior_fraction * prior).ln());
            (prior_fraction, log_posteriors.sum::<f64>() - evaluate_jeffreys_prior(logit).0)
        };
        let candidates = (-14..=6).map(|doubled_logit| evaluate(0.5 * f64::from(doubled_logit)));
        candidates.reduce(|a, b| if b.1 > a.1 { b } else { a }).unwrap_or_default()
    }

    /// The tempering that maximizes the posterior of the true `cells`, among those with enough coverage.
    /// Errors are autocorrelated, so the worst block predicts later coverage better than the average does.
    pub fn fit(probabilities: &DMatrix<f64>, cells: &[usize], prior: &[f64]) -> Self {
        let block_count = (cells.len() / MIN_BLOCK_LENGTH).clamp(1, MAX_BLOCK_COUNT);
        let compute_coverage = |are_covered: &[bool]| {
            are_covered.iter().filter(|&&hit| hit).count() as f64 / are_covered.len() as f64
        };
        let evaluate = |index: i32| {
            let (wide_share, mut tempered) = (0.05 * f64::from(index), probabilities.clone());
            Self { wide_share, prior_share: 0.0 }.apply(&mut tempered, prior);
            let true_cell_probabilities: Vec<_> = cells
                .iter()
                .enumerate()
                .map(|(row, &cell)| [tempered[(row, cell)], prior[cell]])
                .collect();
            let (prior_share, score) = Self::fit_prior_share(&true_cell_probabilities);
            Self { wide_share: 0.0, prior_share }.apply(&mut tempered, prior);
            let is_covered = |(row, &cell): (usize, &usize)| {
                tempered.row(row).iter().filter(|&&p| p > tempered[(row, cell)]).sum::<f64>()
                    < LEVEL
            };
            let are_covered: Vec<bool> = cells.iter().enumerate().map(is_covered).collect();
            let blocks = are_covered.chunks(are_covered.len().div_ceil(block_count).max(1));
            let margins = blocks.map(|block| compute_coverage(block) - MIN_BLOCK_COVERAGE);
            let margin = margins.fold((compute_coverage(&are_covered) - LEVEL).min(0.0), f64::min);
            (Self { wide_share, prior_share }, (margin, score))
        };
        let candidates: Vec<_> = parallel::map(0..=8, evaluate);
        let best = candidates.into_iter().reduce(|a, b| if b.1 > a.1 { b } else { a });
        best.map_or(Self { wide_share: 0.0, prior_share: 0.0 }, |best| best.0)
    }
}
