//! The search over the labels of components, for a prior that distinguishes them.

use std::cmp::Ordering;

use super::{Fit, FitOptions, LatentModel, MemoryProblem, SearchProblem, search_from};
use crate::optimize::Stop;

/// The maximum number of relabellings of one optimum that EM is run from.
const MAX_RUN_COUNT: usize = 16;

/// The least increase in the log-posterior, in nats, that counts as a better optimum.
const MIN_IMPROVEMENT: f64 = 0.01;

/// Orders two log-densities, which are equal if they differ only by rounding.
fn compare_log_priors(a: f64, b: f64) -> Ordering {
    let differs = (a - b).abs() > 1e-9 * (1.0 + a.abs().min(b.abs()));
    if differs { a.total_cmp(&b) } else { Ordering::Equal }
}

impl<M: LatentModel> MemoryProblem<'_, '_, M> {
    /// The log-density of a prior that may depend on the labels. No conjugate one does.
    fn compute_labelled_log_prior(&self, p: &[f64]) -> Option<f64> {
        self.objective.prior.as_ref().filter(|prior| !prior.is_conjugate)?;
        self.objective.compute_log_prior(p)
    }

    /// Compares the prior densities at `p` and `q`.
    pub(super) fn compare_priors(&self, p: &[f64], q: &[f64]) -> Ordering {
        let log_priors = self.compute_labelled_log_prior(p).zip(self.compute_labelled_log_prior(q));
        log_priors.map_or(Ordering::Equal, |(a, b)| compare_log_priors(a, b))
    }

    /// The relabellings of `p` that have another prior density, with the highest first.
    fn list_relabellings(&self, p: &[f64]) -> Vec<Vec<f64>> {
        let mut best: Vec<(f64, Vec<f64>)> = Vec::new();
        if let Some((strategy, current)) = self.strategy().zip(self.compute_labelled_log_prior(p)) {
            strategy.visit_relabellings(p, &mut |q| {
                if let Some(log_prior) = self.compute_labelled_log_prior(&q)
                    && log_prior.is_finite()
                    && compare_log_priors(log_prior, current).is_ne()
                {
                    best.insert(best.partition_point(|other| other.0 >= log_prior), (log_prior, q));
                    best.truncate(MAX_RUN_COUNT);
                }
            });
        }
        best.into_iter().map(|(_, q)| q).collect()
    }

    /// Relabels `start` greedily for as long as that raises its prior density.
    pub(super) fn select_labels(&self, mut start: Vec<f64>) -> Vec<f64> {
        // In their conventional order and signs, factors are most likely to satisfy a bounded prior.
        if let Some(strategy) = self.strategy()
            && self.compute_labelled_log_prior(&start) == Some(f64::NEG_INFINITY)
        {
            strategy.sort_components(&mut start);
        }
        while let Some(best) = self.list_relabellings(&start).into_iter().next()
            && self.compare_priors(&best, &start).is_gt()
        {
            start = best;
        }
        start
    }

    /// Runs EM from the relabellings of `fit`, and repeats from any that reaches a better optimum.
    pub(super) fn search_labels(
        &self,
        mut fit: Fit<Vec<f64>>,
        options: &mut FitOptions<'_>,
    ) -> Fit<Vec<f64>> {
        let mut starts = self.list_relabellings(&fit.model).into_iter();
        while let Some(start) = starts.next() {
            if options.monitor.is_cancelled() {
                fit.report.stop = Stop::Cancelled;
                break;
            }
            if let Ok(other) = search_from(self, &start, options)
                && other.log_likelihood > fit.log_likelihood + MIN_IMPROVEMENT
                && other.narrow.len() <= fit.narrow.len()
            {
                fit = Fit { restarts: fit.restarts, ..other };
                fit.restarts.moves += 1;
                starts = self.list_relabellings(&fit.model).into_iter();
            }
        }
        fit
    }
}
