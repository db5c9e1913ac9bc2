//! The named parameters of a hidden Markov model.

use super::HiddenMarkov;
use super::search::permute_chain;
use crate::family::{Estimable, Parametrized, Quantity, Standing};
use crate::filtering::Part;

impl<F: Estimable> HiddenMarkov<F> {
    /// Permutes the states of `p` to match those of `reference`, unless constraints distinguish the states.
    pub(super) fn align_states(&self, reference: &[f64], p: &mut [f64]) {
        let mixture = self.mixture();
        let (states, chain) = p.split_at_mut(mixture.standard_count());
        if self.constraints.fixed_parts.is_empty()
            && self.dynamics.log_values().iter().all(|log| log.is_finite())
        {
            permute_chain(chain, &mixture.match_labels(reference, states));
        }
        mixture.align_components(reference, states);
    }

    /// The parameters at `p` that a fit may change.
    pub(super) fn list_parameters(&self, p: &[f64]) -> Vec<Quantity> {
        let (mixture, parts) = (self.mixture(), self.split(p));
        let k = mixture.k();
        let mut out = Vec::new();
        for (state, p) in mixture.split(parts.mixture).0.enumerate() {
            if !self.is_state_fixed(state) {
                Quantity::describe_with_prefix(&mut out, ("state", state), |out| {
                    mixture.observable().describe(p, out)
                });
            }
        }
        if k > 1 && !self.constraints.holds(Part::Transition) {
            out.extend(parts.transitions.iter().enumerate().map(|(index, &log)| {
                Quantity::of_log_probability("transition", log).index(index / k).index(index % k)
            }));
        }
        for state in (0..k).filter(|_| k > 1 && self.is_initial_free()) {
            let initial =
                Quantity::of_log_probability("initial", parts.initial[state]).index(state);
            out.push(match self.is_initial_identified() {
                true => initial,
                false => initial.with_standing(Standing::NotIdentified),
            });
        }
        out
    }
}
