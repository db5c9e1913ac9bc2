//! K-fold cross-validation.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::fmt;

use super::folds::Fold;
use super::scores::{Score, score};
use crate::data::{DataView, Observations, Recoded};
use crate::fitting::{Fit, LatentModel};
use crate::numeric::parallel;
use crate::{Error, Result};

/// How well each fold was predicted from the others. Printing it gives a summary.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CrossValidation {
    /// The held-out log-likelihood per observation. Higher is better. It is minus infinity if some fit gives a
    /// scored row zero probability.
    pub mean_log_likelihood: f64,
    /// The standard error of that mean, from the variance between folds.
    pub standard_error: f64,
    /// Each fold's total log-likelihood, and its number of observations.
    pub folds: Vec<(f64, f64)>,
    /// The number of rows that were not scored: those with zero probability and a label or symbol that no other
    /// fold has.
    pub unscored_row_count: usize,
}

impl CrossValidation {
    /// Writes a note, after `separator`, if the score is minus infinity, and another if rows were not scored.
    pub(super) fn write_notes(&self, f: &mut fmt::Formatter<'_>, separator: &str) -> fmt::Result {
        if self.mean_log_likelihood == f64::NEG_INFINITY {
            write!(f, "{separator}(a held-out row has probability zero)")?;
        }
        match self.unscored_row_count {
            0 => Ok(()),
            1 => write!(f, "{separator}(1 row not scored: no other fold has its label)"),
            count => {
                write!(f, "{separator}({count} rows not scored: no other fold has their labels)")
            }
        }
    }
}

impl fmt::Display for CrossValidation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "held-out log-likelihood {:.4}", self.mean_log_likelihood)?;
        if self.mean_log_likelihood.is_finite() {
            write!(f, " ± {:.4}", self.standard_error)?;
        }
        write!(f, " per observation, in {} folds", self.folds.len())?;
        self.write_notes(f, " ")
    }
}

pub(crate) fn require_fold_count(fold_count: usize) -> Result<()> {
    const MAX_FOLD_COUNT: usize = 1 << 16;
    Error::require(
        (2..=MAX_FOLD_COUNT).contains(&fold_count),
        "the number of folds",
        fold_count,
        format_args!("from 2 to {MAX_FOLD_COUNT}"),
    )
}

/// Splits `data` into `folds` folds, and scores each under the model that `fit` estimates from the others.
///
/// Independent rows are assigned at random, and the same way each time. A time series is cut into blocks
/// of steps, each of which is scored given all the steps before and after it.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.5, 0.5], &[Poisson::with(2.0)?, Poisson::with(15.0)?])?;
/// let counts = truth.sample(500, &mut seeded(0))?;
///
/// let one = cross_validate(&counts, 5, |rest| Poisson.fit(rest))?;
/// let two = cross_validate(&counts, 5, |rest| Mixture::of(Poisson, 2).fit(rest))?;
/// assert!(two.mean_log_likelihood > one.mean_log_likelihood + 1.0);
/// # Ok::<(), goal::Error>(())
/// ```
pub fn cross_validate<D: Observations + ?Sized, M: LatentModel>(
    data: &D,
    folds: usize,
    fit: impl Fn(&DataView<'_, D>) -> Result<Fit<M>> + Sync,
) -> Result<CrossValidation> {
    require_fold_count(folds)?;
    let score_fold = |index: usize| {
        let mut fold = match M::IS_SERIES {
            true => Fold::mask_block(data, index, folds)?,
            false => Fold::assign_randomly(data, index, folds)?,
        };
        let add_location =
            |error: Error| error.within(format_args!("the fit without fold {index}"));
        let model = fit(&fold.training).map_err(add_location)?.model;
        let baseline = if M::IS_SERIES { score(&model, &fold.training)? } else { Score::default() };
        let compute_score = |scored: &DataView<'_, D>| -> Result<(f64, f64)> {
            let is_empty = scored
                .row_weights()
                .is_some_and(|weights| weights.iter().all(|&weight| weight == 0.0));
            let total = if is_empty { Score::default() } else { score(&model, scored)? };
            Ok((
                total.log_likelihood - baseline.log_likelihood,
                total.observation_count - baseline.observation_count,
            ))
        };
        match compute_score(&fold.scored)? {
            (f64::NEG_INFINITY, _) => {
                let rows = find_unpredictable_rows(&model, data, &fold)?;
                fold.exclude_rows(&rows);
                Ok((compute_score(&fold.scored)?, rows.len()))
            }
            score => Ok((score, 0)),
        }
    };
    let (scores, unscored_counts): (Vec<_>, Vec<usize>) =
        parallel::map(0..folds, score_fold).into_iter().collect::<Result<_>>()?;
    summarize_folds(scores, unscored_counts.iter().sum())
}

/// The held-out rows of `fold` that have a symbol that its training rows lack, and zero probability under `model`.
fn find_unpredictable_rows<D: Observations + ?Sized>(
    model: &impl LatentModel,
    data: &D,
    fold: &Fold<'_, D>,
) -> Result<BTreeSet<usize>> {
    let columns = model.bind_for_scoring(&fold.scored)?.borrow().list_finite_columns();
    let mut rows =
        fold.find_rows_with_unseen_values(&Recoded::new(data, model.column_schema())?, &columns)?;
    // An unseen value can have a positive probability, as under a binomial family.
    rows.retain(|&row| {
        DataView::from_row_range(data, row..row + 1)
            .and_then(|view| score(model, &view))
            .is_ok_and(|score| score.log_likelihood == f64::NEG_INFINITY)
    });
    Ok(rows)
}

/// Pools each fold's (log-likelihood, observation count) into a mean and its standard error.
pub(crate) fn summarize_folds(
    folds: Vec<(f64, f64)>,
    unscored_row_count: usize,
) -> Result<CrossValidation> {
    let (total, total_count) =
        folds.iter().fold((0.0, 0.0), |sum, fold| (sum.0 + fold.0, sum.1 + fold.1));
    if total_count == 0.0 && unscored_row_count > 0 {
        return Err(Error::degenerate(
            "every row has a label that no other fold has, so none can be scored",
        ));
    }
    let (mean, fold_count) = (
        Score { log_likelihood: total, observation_count: total_count }.get_mean()?,
        folds.len() as f64,
    );
    let squared_residual_sum: f64 = folds
        .iter()
        .map(|(total, fold_size)| ((total - mean * fold_size) / total_count).powi(2))
        .sum();
    let standard_error = if mean.is_finite() {
        (squared_residual_sum * fold_count / (fold_count - 1.0)).sqrt()
    } else {
        f64::INFINITY
    };
    Ok(CrossValidation { mean_log_likelihood: mean, standard_error, folds, unscored_row_count })
}
