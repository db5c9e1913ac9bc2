//! The prior of a hidden Markov model, which is that of a mixture.

use super::HiddenMarkov;
use crate::Result;
use crate::family::{Estimable, EstimateStatus, Prior};
use crate::filtering::Part;
use crate::fitting::{ExpectedStatistics, ModelPrior};
use crate::mixture::MixturePrior;

/// Each state has the components' prior, and each row of the transition matrix that of the weights.
impl<F: Estimable, P: Prior<F> + Clone + Send + 'static> ModelPrior<HiddenMarkov<F>>
    for MixturePrior<P>
{
    const IS_CONJUGATE: bool = true;

    fn validate(&self, model: &HiddenMarkov<F>) -> Result<()> {
        self.check(&model.mixture())
    }

    fn log_density_at(&self, model: &HiddenMarkov<F>, p: &[f64]) -> f64 {
        let (mixture, parts) = (model.mixture(), model.split(p));
        let states = mixture.split(parts.mixture).0.enumerate();
        let states = states
            .filter(|&(state, _)| !model.is_state_fixed(state))
            .map(|(_, p)| self.components.log_density(mixture.observable(), p));
        let model_rows = model.dynamics.log_values().chunks_exact(mixture.k());
        let rows = parts.transitions.chunks_exact(mixture.k()).zip(model_rows).map(
            |(row, model_values)| {
                let possible = row
                    .iter()
                    .zip(model_values)
                    .filter(|(_, model_values)| model_values.is_finite());
                self.compute_weight_log_density(&possible.map(|(&log, _)| log).collect::<Vec<_>>())
            },
        );
        states.chain(rows.filter(|_| !model.constraints.holds(Part::Transition))).sum()
    }

    fn m_step(
        &self,
        model: &HiddenMarkov<F>,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let mixture = model.mixture();
        let estimate =
            |centre: &[f64], sums: crate::family::SufficientStatistics<'_>, p: &mut [f64]| {
                self.estimate(&mixture, centre, sums, p)
            };
        model.maximize(statistics, &estimate, self.concentration - 1.0, next)
    }
}
