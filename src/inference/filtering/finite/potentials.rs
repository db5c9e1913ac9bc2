//! An emission for log-likelihoods that were computed elsewhere.

use super::DiscreteBelief;
use crate::Result;
use crate::error::require_count;
use crate::filtering::{Emission, Step};

/// An emission whose observation is already a log-likelihood for each state, or any finite log-potential.
///
/// A [`StateSpace`](crate::filtering::StateSpace) with it is the E step of a hidden Markov model of your own.
/// Its `log_likelihood` is the chain's log-normalizer. A log-potential of -1e30 rules a state out.
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "forward_backward")]
pub struct LogPotentials {
    state_count: usize,
    /// The factor on each log-potential.
    pub(crate) weight: f64,
}

impl LogPotentials {
    /// The emission of a table with a row for each step and a column for each of `state_count` states.
    pub fn new(state_count: usize) -> Self {
        Self { state_count, weight: 1.0 }
    }
}

impl Emission<DiscreteBelief> for LogPotentials {
    fn width(&self) -> usize {
        self.state_count
    }

    fn check(&self, belief: &DiscreteBelief) -> Result<()> {
        require_count("states", belief.probabilities().len(), self.state_count)
    }

    fn update(
        &self,
        _: Step<'_>,
        belief: &mut DiscreteBelief,
        log_potentials: &[f64],
    ) -> Result<f64> {
        Ok(belief.update_single_lane(|state| self.weight * log_potentials[state]))
    }
}
