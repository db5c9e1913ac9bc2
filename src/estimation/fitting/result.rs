//! Builds a fit, or an error, from a finished search.

use std::collections::HashMap;
use std::ops::ControlFlow;

use super::multistart::{MultiStart, RestartState};
use super::{Fit, Restarts, SearchProblem};
use crate::data::Dataset;
use crate::family::{Narrow, StartPolicy};
use crate::numeric::Real;
use crate::optimize::{Report, Stop};
use crate::{Error, Result};

/// Restarts agree if their log-likelihoods are this close, in nats.
const AGREEMENT_TOLERANCE: f64 = 0.01;

/// The largest difference from the score of `candidate` that counts as the same optimum.
pub(super) fn get_agreement_tolerance<T: Real>(
    problem: &dyn SearchProblem<T>,
    candidate: &RestartState,
) -> f64 {
    let precision = if candidate.run.is_single_precision() { f32::PRECISION } else { T::PRECISION };
    (AGREEMENT_TOLERANCE / problem.data().rows() as f64)
        .max(4.0 * precision * (1.0 + candidate.score().abs()))
}

/// Returns an error if most of the `start_count` restarts `collapsed` onto one row that is repeated in at
/// least 2% of the data. The data then have a point mass, and the remaining optima describe them badly.
pub(super) fn reject_point_mass<T: Real>(
    data: &Dataset<'_, T>,
    collapsed: &[Error],
    start_count: usize,
) -> Result<()> {
    let Some((error, collapse_count)) = find_most_frequent(collapsed)
        .filter(|&(_, collapse_count)| 2 * collapse_count > start_count && !data.is_discrete())
    else {
        return Ok(());
    };
    let (mut repeated_row, mut copy_weight) = (Vec::new(), 0.0);
    data.scan_rows(|row, x, weight| {
        if Some(row) == error.row() {
            repeated_row = x.to_vec();
        }
        copy_weight += if repeated_row.iter().map(|x| x.to_bits()).eq(x.iter().map(|x| x.to_bits()))
        {
            weight
        } else {
            0.0
        };
        Ok(ControlFlow::Continue(()))
    })?;
    let fraction = copy_weight / data.rows() as f64;
    if copy_weight < 2.0 || fraction < 0.02 {
        return Ok(());
    }
    let reason = format!(
        "this row and its copies are {:.0}% of the data, and {collapse_count} of {start_count} restarts collapsed \
         onto them, where the likelihood has no finite maximum; if the values are \
         rounded, use fewer components or a discrete family, and if it is a placeholder, remove it",
        100.0 * fraction
    );
    Err(error.with_reason(reason, false))
}

/// The first of the errors whose row is named most often, and how often.
fn find_most_frequent(errors: &[Error]) -> Option<(&Error, usize)> {
    let mut counts = HashMap::new();
    errors.iter().for_each(|error| *counts.entry(error.row()).or_insert(0) += 1);
    errors.iter().rev().map(|error| (error, counts[&error.row()])).max_by_key(|&(_, count)| count)
}

/// The fit of the first of the `candidates`. If it `is_from_scratch`, its components are sorted,
/// unless the prior depends on their order.
pub(super) fn build_fit<T: Real>(
    multistart: MultiStart<'_, '_, T>,
    candidates: Vec<RestartState>,
    is_from_scratch: bool,
) -> Result<Fit<Vec<f64>>> {
    let MultiStart { problem, monitor, log, .. } = multistart;
    let total_weight = problem.data().total_weight();
    let Some((best, others)) = candidates.split_first() else {
        return Err(summarize_collapses(&log.collapsed));
    };
    let tolerance = get_agreement_tolerance(problem, best);
    let mut restarts = Restarts {
        started: log.start_count,
        agreed: best.restart_count,
        pruned_count: log.pruned_count,
        moves: best.move_count,
        collapsed: log.collapsed,
        spurious_log_likelihood: (log.max_spurious_objective)
            .filter(|&objective| objective > best.run.objective() + tolerance)
            .map(|objective| objective * total_weight),
        is_multimodal: is_from_scratch
            && problem.strategy().is_some_and(|strategy| {
                strategy.start_policy(problem.data()) != StartPolicy::Single
                    && !strategy.is_only_optimum(best.run.point())
            }),
    };
    for candidate in others {
        if best.score() - candidate.score() <= tolerance {
            restarts.agreed += candidate.restart_count;
        } else if let Some(narrow) = candidate.spurious.first() {
            restarts.collapsed.extend(vec![describe_spurious(narrow); candidate.restart_count]);
        }
    }
    let (mut p, mut narrow) = (best.run.point().to_vec(), best.spurious.clone());
    if let Some(strategy) = problem.strategy().filter(|_| is_from_scratch) {
        let mut sorted = p.clone();
        strategy.sort_components(&mut sorted);
        if !problem.lowers_prior(&p, &sorted) {
            p = sorted;
        }
        if !narrow.is_empty() {
            let find = || strategy.find_degenerate_components(&p, problem.data());
            narrow = monitor.run_task(problem.step_cost(), find)?;
        }
    }
    let trace = best.run.trace.iter().map(|objective| objective * total_weight).collect();
    let stop = best.stop.filter(|_| !monitor.is_cancelled()).unwrap_or(Stop::Cancelled);
    Ok(Fit { restarts, narrow, ..Fit::at(problem, p, Report { trace, stop })? })
}

/// The error that reports a spurious component, at its first row.
pub(super) fn describe_spurious(narrow: &Narrow) -> Error {
    let reason = format!(
        "spurious component: it is near-singular and has only {} distinct rows",
        narrow.rows.len()
    );
    let error = Error::degenerate(reason).at_component(narrow.component);
    narrow.rows.first().map_or(error.clone(), |&row| error.at_row(row))
}

/// Summarizes the `errors` of the collapsed restarts in one error, at their most frequent row.
fn summarize_collapses(errors: &[Error]) -> Error {
    match find_most_frequent(errors) {
        Some((error, _)) if errors.len() == 1 || error.row().or(error.component()).is_none() => {
            error.clone()
        }
        Some((error, _)) => {
            let reason = format!(
                "all {} restarts collapsed, most often in the component that held this row: {}. \
                 Unless the row is an outlier, the data are too few or too coarse for the model: \
                 try fewer components or a simpler family",
                errors.len(),
                error.reason()
            );
            error.with_reason(reason, true)
        }
        None => Error::degenerate("every start collapsed"),
    }
}
