//! Grid search over model sizes.

use std::fmt;

use super::validation::require_fold_count;
use super::{CrossValidation, cross_validate};
use crate::data::{DataView, Observations};
use crate::fitting::{Fit, LatentModel};
use crate::numeric::parallel;
use crate::optimize::Stop;
use crate::{Error, ErrorKind, Result};

/// An information criterion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Criterion {
    /// Akaike's, which aims at the best predictions, and tends to larger models.
    Aic,
    /// The Bayesian one, which finds the true size given enough data.
    Bic,
    /// The integrated completed likelihood, [`Fit::icl`], which prefers well separated clusters. It is only for
    /// mixtures.
    Icl,
}

impl Criterion {
    fn get_name(self) -> &'static str {
        match self {
            Self::Aic => "AIC",
            Self::Bic => "BIC",
            Self::Icl => "ICL",
        }
    }

    /// Its value for `fit`, without the likelihood gain of narrow components.
    pub(super) fn compute_loss<M>(self, fit: &Fit<M>) -> Result<f64> {
        let value = match self {
            Self::Aic => fit.aic(),
            Self::Bic => fit.bic(),
            Self::Icl => fit.icl()?,
        };
        Ok(value + 2.0 * fit.compute_spurious_gain())
    }
}

/// One row of a [`Selection`]'s table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Candidate<M, S = usize> {
    /// The argument that the closure was called with.
    pub size: S,
    /// The fit, or why the data cannot support this size.
    pub fit: Result<Fit<M>>,
    /// Its cross-validation, if the choice was by that.
    pub held_out: Option<CrossValidation>,
    /// Whether [`select_structure`](super::select_structure) gave it only a short search, as it was no contender.
    pub is_screened: bool,
}

/// The preferred size and its fit, beside all that were tried. Printing it gives the table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection<M, S = usize> {
    /// The preferred size.
    pub size: S,
    /// Its fit.
    pub fit: Fit<M>,
    /// Every size, in the order given.
    pub table: Vec<Candidate<M, S>>,
    /// The index of the preferred size in `table`.
    preferred: usize,
    /// The name of the selection criterion, for display.
    rule: &'static str,
}

/// Fits each of `sizes`, in parallel, and prefers the one with the lowest BIC.
///
/// A size that the data cannot support stays in the table with its error. The likelihood gain of
/// [`narrow`](Fit::narrow) components is excluded. The table marks a fit that has more parameters
/// than the one before it and a lower likelihood, which [`select_size`](super::select_size) avoids.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.3, 0.7], &[Poisson::with(2.0)?, Poisson::with(15.0)?])?;
/// let counts = truth.sample(500, &mut seeded(0))?;
///
/// let choice = select(1..=4, |k| Mixture::of(Poisson, k).fit(&counts))?;
/// println!("{choice}");
/// assert_eq!((choice.size, choice.fit.model.components().len()), (2, 2));
/// # Ok::<(), goal::Error>(())
/// ```
#[doc(alias = "sweep", alias = "model_selection")]
pub fn select<M: Clone + Send, S: Clone + Send>(
    sizes: impl IntoIterator<Item = S>,
    fit: impl Fn(S) -> Result<Fit<M>> + Sync,
) -> Result<Selection<M, S>> {
    select_by(Criterion::Bic, sizes, fit)
}

/// [`select`] by any criterion.
pub fn select_by<M: Clone + Send, S: Clone + Send>(
    criterion: Criterion,
    sizes: impl IntoIterator<Item = S>,
    fit: impl Fn(S) -> Result<Fit<M>> + Sync,
) -> Result<Selection<M, S>> {
    let rule = criterion.get_name();
    let fit_size = |size| match fit(size)? {
        fit if fit.report.stop == Stop::EarlyStopped => {
            let reason = format!(
                "a fit that stopped early has no {rule}: compare the sizes on held-out rows"
            );
            Err(Error::new(ErrorKind::Unsupported, reason))
        }
        fit => criterion.compute_loss(&fit).map(|_| (fit, None)),
    };
    run_grid_search(rule, sizes, fit_size, |fit, _| {
        criterion.compute_loss(fit).unwrap_or(f64::INFINITY)
    })
}

/// [`select`] by the held-out likelihood of [`cross_validate`]. The fits in the result are to all the data.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.3, 0.7], &[Poisson::with(2.0)?, Poisson::with(15.0)?])?;
/// let counts = truth.sample(500, &mut seeded(0))?;
///
/// let choice = select_held_out(1..=2, &counts, 5, |k, rest| Mixture::of(Poisson, k).fit(rest))?;
/// assert_eq!(choice.size, 2);
/// # Ok::<(), goal::Error>(())
/// ```
pub fn select_held_out<D: Observations + ?Sized, M: LatentModel, S: Clone + Send + Sync>(
    sizes: impl IntoIterator<Item = S>,
    data: &D,
    folds: usize,
    fit: impl Fn(S, &DataView<'_, D>) -> Result<Fit<M>> + Sync,
) -> Result<Selection<M, S>> {
    require_fold_count(folds)?;
    let fit_size = |size: S| {
        let full_fit = fit(size.clone(), &DataView::new(data))?;
        Ok((full_fit, Some(cross_validate(data, folds, |training| fit(size.clone(), training))?)))
    };
    run_grid_search("cross-validation", sizes, fit_size, |_, held_out| {
        held_out.map_or(f64::INFINITY, |score| -score.mean_log_likelihood)
    })
}

/// Collects `sizes`, and returns an error if there are none or more than 1024.
pub(super) fn collect_sizes<S>(sizes: impl IntoIterator<Item = S>) -> Result<Vec<S>> {
    const MAX_COUNT: usize = 1024;
    let sizes: Vec<S> = sizes.into_iter().take(MAX_COUNT + 1).collect();
    if sizes.is_empty() || sizes.len() > MAX_COUNT {
        let reason = format!("there must be from 1 to {MAX_COUNT} sizes to choose among");
        return Err(Error::new(ErrorKind::InvalidParameter, reason));
    }
    Ok(sizes)
}

/// `collect_sizes`, in ascending order and without duplicates.
pub(crate) fn collect_sorted_sizes(sizes: impl IntoIterator<Item = usize>) -> Result<Vec<usize>> {
    let mut sizes = collect_sizes(sizes)?;
    sizes.sort_unstable();
    sizes.dedup();
    Ok(sizes)
}

/// Calls `fit_size` on each of `sizes` in parallel, and selects the lowest `loss`. Errors that a size can
/// cause stay in the table, and any other is returned.
fn run_grid_search<M: Clone + Send, S: Clone + Send>(
    rule: &'static str,
    sizes: impl IntoIterator<Item = S>,
    fit_size: impl Fn(S) -> Result<(Fit<M>, Option<CrossValidation>)> + Sync,
    loss: impl Fn(&Fit<M>, Option<&CrossValidation>) -> f64,
) -> Result<Selection<M, S>> {
    let sizes = collect_sizes(sizes)?;
    let candidate = |size: S| match fit_size(size.clone()) {
        Ok((fit, held_out)) => Candidate { size, fit: Ok(fit), held_out, is_screened: false },
        Err(error) => Candidate { size, fit: Err(error), held_out: None, is_screened: false },
    };
    let table: Vec<_> = parallel::map(sizes, candidate);
    let errors = || table.iter().filter_map(|candidate| candidate.fit.as_ref().err());
    let is_caused_by_size = |error: &&Error| {
        matches!(error.kind(), ErrorKind::DegenerateData | ErrorKind::InvalidParameter)
    };
    if let Some(error) = errors().find(|error| !is_caused_by_size(error)) {
        return Err(error.clone());
    }
    let ranked = table.iter().enumerate().filter_map(|(index, candidate)| {
        let fit = candidate.fit.as_ref().ok()?;
        Some((loss(fit, candidate.held_out.as_ref()), index, fit))
    });
    // Of candidates that differ only by rounding, the first is preferred.
    match ranked
        .reduce(|best, next| if next.0 + 1e-10 * next.0.abs() < best.0 { next } else { best })
    {
        Some((f64::INFINITY, ..)) => Err(Error::new(
            ErrorKind::ImpossibleObservation,
            "at every size, some fit rules out a row that it has not seen: use a prior, or BIC",
        )),
        Some((_, preferred, fit)) => Ok(Selection {
            size: table[preferred].size.clone(),
            fit: fit.clone(),
            table,
            preferred,
            rule,
        }),
        None => Err(errors().next().map_or_else(Error::no_maximum, Error::clone)),
    }
}

impl<M> Selection<M> {
    /// Replaces each size, which is an index, by that one of `labels`, and marks the screened candidates.
    pub(super) fn relabel<S: Clone>(self, labels: &[S], is_screened: &[bool]) -> Selection<M, S> {
        let Self { size, fit, table, preferred, rule } = self;
        let table = table.into_iter().map(|Candidate { size, fit, held_out, .. }| Candidate {
            size: labels[size].clone(),
            fit,
            held_out,
            is_screened: is_screened[size],
        });
        Selection { size: labels[size].clone(), fit, table: table.collect(), preferred, rule }
    }
}

impl<M, S: fmt::Debug> fmt::Display for Selection<M, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<String> = self.table.iter().map(|row| format!("{:?}", row.size)).collect();
        let width = sizes.iter().map(|size| size.chars().count()).fold(4, usize::max);
        write!(
            f,
            "{:>width$} {:>10} {:>15} {:>14} {:>14}",
            "size", "parameters", "log-likelihood", "AIC", "BIC"
        )?;
        let has_icl = self.fit.icl().is_ok();
        if has_icl {
            write!(f, " {:>14}", "ICL")?;
        }
        if self.table[self.preferred].held_out.is_some() {
            write!(f, " {:>20}", "held out, per row")?;
        }
        // Structures are not all nested in each other, so their likelihoods need not rise.
        let is_nested = !self.table.iter().any(|row| row.is_screened);
        for (index, (row, size)) in self.table.iter().zip(sizes).enumerate() {
            write!(f, "\n{size:>width$} ")?;
            let fit = match &row.fit {
                Ok(fit) => fit,
                Err(error) => {
                    write!(f, "not fitted: {error}")?;
                    continue;
                }
            };
            write!(
                f,
                "{:>10} {:>15.3} {:>14.3} {:>14.3}",
                fit.parameters(),
                fit.log_likelihood,
                fit.aic(),
                fit.bic()
            )?;
            match fit.icl() {
                _ if !has_icl => {}
                Ok(icl) => write!(f, " {icl:>14.3}")?,
                Err(_) => write!(f, " {:>14}", "-")?,
            }
            if let Some(score) = &row.held_out {
                match score.mean_log_likelihood {
                    mean @ f64::NEG_INFINITY => write!(f, " {mean:>20}"),
                    mean => write!(f, " {mean:>11.4} ± {:.4}", score.standard_error),
                }?;
                score.write_notes(f, "  ")?;
            }
            f.write_str(if fit.report.converged() { "" } else { "  (not converged)" })?;
            f.write_str(if fit.narrow.is_empty() {
                ""
            } else {
                "  (flattered by a narrow component)"
            })?;
            let previous = self.table[..index].iter().rev().find_map(|row| row.fit.as_ref().ok());
            if row.is_screened {
                f.write_str("  (screened)")?;
            } else if is_nested
                && previous.is_some_and(|previous| {
                    previous.parameters() < fit.parameters()
                        && previous.log_likelihood > fit.log_likelihood + 0.01
                })
            {
                f.write_str("  (the likelihood fell)")?;
            }
            if index == self.preferred {
                write!(f, "  <- preferred by {}", self.rule)?;
            }
        }
        Ok(())
    }
}
