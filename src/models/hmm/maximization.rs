//! A hidden Markov model's coordinates, and its M step.
//!
//! The coordinates are those of a mixture, whose weights are the state occupancies (fractions of the rows);
//! then the log-probabilities of the first state; then those of the transitions, row by row. The sums
//! are that mixture's, then the initial-state counts, and then the transition counts.

use std::borrow::Cow;

use super::HiddenMarkov;
use super::stationary::maximize_with_stationary_start;
use crate::family::{
    Estimable, EstimateStatus, Estimator, Parametrized, SufficientStatistics,
    count_shared_parameters,
};
use crate::filtering::{MarkovChain, Part};
use crate::fitting::ExpectedStatistics;
use crate::mixture::Mixture;
use crate::numeric::special::times;
use crate::{Error, ErrorKind, Result};

/// The three parts of the coordinates, or of the sums.
pub(super) struct HmmParts<'a> {
    pub mixture: &'a [f64],
    pub initial: &'a [f64],
    pub transitions: &'a [f64],
}

/// Writes `log(count / total)` for each of `counts` to `out`, which is unchanged if the total is zero.
pub(crate) fn write_log_fractions(counts: &[f64], out: &mut [f64]) {
    let total: f64 = counts.iter().sum();
    if total > 0.0 {
        out.iter_mut().zip(counts).for_each(|(log, count)| *log = (count / total).ln());
    }
}

impl<F: Estimable> HiddenMarkov<F> {
    pub(super) fn mixture(&self) -> Mixture<F> {
        Mixture::of(self.emission.family.clone(), self.dynamics.states())
    }

    pub(super) fn validate_held_parts(&self) -> Result<()> {
        let states = || 0..self.dynamics.states();
        if count_shared_parameters(&self.emission.family) > 0
            && !states().all(|state| self.is_state_fixed(state))
            && let Some(state) = states().find(|&state| self.is_state_fixed(state))
        {
            let reason = format!(
                "state {state} cannot be held alone, since it shares parameters with the other states"
            );
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        self.constraints.fixed_parts.iter().try_for_each(|&part| match part {
            Part::Initial if !self.constraints.ties_start => Ok(()),
            Part::Transition | Part::Emission => Ok(()),
            Part::State(state) if state < self.dynamics.states() => Ok(()),
            _ => Err(part.create_unknown_error("this hidden Markov model")),
        })
    }

    pub(super) fn split<'p>(&self, p: &'p [f64]) -> HmmParts<'p> {
        let k = self.dynamics.states();
        let (mixture, chain) = p.split_at(p.len() - k * (k + 1));
        HmmParts { mixture, initial: &chain[..k], transitions: &chain[k..] }
    }

    /// Whether the emission parameters of `state` are fixed during a fit.
    pub(super) fn is_state_fixed(&self, state: usize) -> bool {
        [Part::Emission, Part::State(state)].into_iter().any(|part| self.constraints.holds(part))
    }

    pub(super) fn is_initial_free(&self) -> bool {
        !self.constraints.ties_start && !self.constraints.holds(Part::Initial)
    }

    pub(super) fn is_initial_identified(&self) -> bool {
        self.is_initial_free() && self.constraints.fit.data_size.sequence_count > 1.0
    }

    /// The pseudo-count of each initial state: 1 under the default prior, and 0 if its probability is zero.
    pub(super) fn initial_pseudo_counts(&self) -> impl Iterator<Item = f64> {
        let has_prior = self.constraints.fit.has_initial_prior && self.is_initial_free();
        self.initial.log_values().map(move |log| f64::from(has_prior && log.is_finite()))
    }

    /// The weight of the initial state's terms in the objective, per unit of data weight.
    fn compute_initial_weight(&self) -> f64 {
        let size = self.constraints.fit.data_size;
        (size.sequence_count + self.initial_pseudo_counts().sum::<f64>()) / size.total_weight
    }

    /// The counts of the first states and then of the transitions, in units of `sums`. Each transition that
    /// is possible gets this `pseudo_count`.
    fn count_chain(&self, sums: SufficientStatistics<'_>, pseudo_count: f64) -> Vec<f64> {
        let parts = self.split(sums.values);
        let pseudo_counts =
            self.dynamics.log_values().iter().map(|log| f64::from(log.is_finite()) * pseudo_count);
        let counts = parts.initial.iter().chain(parts.transitions);
        let pseudo_counts = self.initial_pseudo_counts().chain(pseudo_counts);
        counts.zip(pseudo_counts).map(|(count, extra)| count + extra / sums.unit).collect()
    }

    /// The M step, which writes `next`. `estimate` is the mixture's M step, and `pseudo_count` is added to
    /// each possible transition.
    pub(super) fn maximize(
        &self,
        ExpectedStatistics { p, centre, sums }: ExpectedStatistics<'_>,
        estimate: &dyn Estimator,
        pseudo_count: f64,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let k = self.dynamics.states();
        let mixture_sums = self.split(sums.values).mixture;
        let totals_start = mixture_sums.len() - k;
        // A state with no rows keeps its parameters.
        let mut masked_sums = Cow::Borrowed(mixture_sums);
        for state in (0..k).filter(|&state| self.is_state_fixed(state)) {
            masked_sums.to_mut()[totals_start + state] = 0.0;
        }
        next.copy_from_slice(p);
        let (mixture, chain) = next.split_at_mut(p.len() - k * (k + 1));
        let status = estimate(&centre[..mixture.len()], sums.part(&masked_sums), mixture)?;
        let fractions_start = mixture.len() - k;
        write_log_fractions(&mixture_sums[totals_start..], &mut mixture[fractions_start..]);
        let (initial, transitions) = chain.split_at_mut(k);
        let counts = self.count_chain(sums, pseudo_count);
        let (initial_counts, counts) = counts.split_at(k);
        if self.is_initial_free() {
            write_log_fractions(initial_counts, initial);
        }
        match (self.constraints.holds(Part::Transition), self.constraints.ties_start) {
            (true, _) => {}
            (false, true) => maximize_with_stationary_start(counts, initial_counts, transitions),
            (false, false) => (counts.chunks_exact(k).zip(transitions.chunks_exact_mut(k)))
                .for_each(|(counts, row)| write_log_fractions(counts, row)),
        }
        Ok(status)
    }

    /// EM's Q function at `q` minus its value at `maximum`: a negated, weighted sum of relative entropies.
    pub(super) fn compute_expected_log_likelihood(
        &self,
        ExpectedStatistics { centre, sums, .. }: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> Result<f64> {
        let mixture = self.mixture();
        let (k, chain_start) = (mixture.k(), mixture.standard_count());
        let counts = self.count_chain(sums, 0.0);
        let mut best_chain = Cow::Borrowed(&maximum[chain_start..]);
        let mut chain = Cow::Borrowed(&q[chain_start..]);
        if self.constraints.ties_start {
            // The chain's terms are maximal at the normalized counts, regardless of the stationarity constraint.
            (counts.chunks_exact(k).zip(best_chain.to_mut().chunks_exact_mut(k)))
                .for_each(|(counts, row)| write_log_fractions(counts, row));
            let stationary =
                MarkovChain::of_log_probabilities(self.split(q).transitions).stationary()?;
            chain.to_mut().splice(..k, stationary.log_values());
        }
        let mixture_sums = self.split(sums.values).mixture;
        let states = (mixture.split(maximum).0.zip(mixture.split(q).0))
            .zip(&mixture_sums[mixture_sums.len() - k..])
            .map(|((best, q), &total)| {
                times(total, mixture.observable().relative_entropy(best, q))
            });
        let rows = (best_chain.chunks_exact(k).zip(chain.chunks_exact(k)))
            .zip(counts.chunks_exact(k))
            .map(|((best, q), counts)| {
                times(counts.iter().sum(), mixture.latent().relative_entropy(best, q))
            });
        let residual =
            mixture.compute_constraint_residual(centre, sums.part(mixture_sums), maximum, q);
        Ok(residual - states.chain(rows).sum::<f64>())
    }

    /// The relative entropy between `p` and `q` per row: that of each state's emission and transitions,
    /// weighted by its occupancy in `p`, plus that of the initial state.
    pub(super) fn compute_divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        let (p, q, mixture) = (self.split(p), self.split(q), self.mixture());
        let (categorical, family, k) = (mixture.latent(), mixture.observable(), mixture.k());
        let (states, log_fractions) = mixture.split(p.mixture);
        let emissions =
            states.zip(mixture.split(q.mixture).0).map(|(p, q)| family.relative_entropy(p, q));
        let transitions = (p.transitions.chunks_exact(k).zip(q.transitions.chunks_exact(k)))
            .map(|(p, q)| categorical.relative_entropy(p, q));
        let state_terms = emissions
            .zip(transitions)
            .zip(log_fractions)
            .map(|((a, b), log)| times(log.exp(), a + b));
        state_terms.sum::<f64>()
            + self.compute_initial_weight() * categorical.relative_entropy(p.initial, q.initial)
    }

    /// The gradient of the mean objective at `p`, given the EM step to `next`.
    pub(super) fn compute_step_gradient(&self, p: &[f64], next: &[f64]) -> Option<Vec<f64>> {
        let mixture = self.mixture();
        let (chain_start, k) = (mixture.standard_count(), mixture.k());
        let mut gradient = vec![0.0; p.len()];
        if self.constraints.ties_start
            || !mixture.write_gradient(
                &next[..chain_start],
                &p[..chain_start],
                &mut gradient[..chain_start],
            )
        {
            return None;
        }
        // A state's occupancy is not a parameter, but is the weight of that state's transitions.
        gradient[chain_start - k..chain_start].fill(0.0);
        let size = self.constraints.fit.data_size;
        let initial_row_fraction = size.sequence_count / size.total_weight;
        let state_weights = next[chain_start - k..chain_start]
            .iter()
            .map(|log| log.exp() * (1.0 - initial_row_fraction));
        for (row, weight) in
            std::iter::once(self.compute_initial_weight()).chain(state_weights).enumerate()
        {
            let entries = chain_start + row * k..chain_start + (row + 1) * k;
            entries.for_each(|i| gradient[i] = weight * (next[i].exp() - p[i].exp()));
        }
        Some(gradient)
    }
}
