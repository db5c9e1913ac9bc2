//! Smoothing a finite chain, with the expectation of one function of each transition.

use super::belief::padded_len;
use super::chain::apply_transition;
use super::{DiscreteBelief, DiscreteSmootherState, MarkovChain};
use crate::Result;
use crate::data::Observations;
use crate::filtering::history::StepRecord;
use crate::filtering::{BackwardRecursion, BatchedBelief, Emission, StateSpace};
use crate::numeric::linalg::dot;
use crate::simd::panel::{AlignedBuffer, Panel};
use crate::simd::prefetch::PrefetchRange;

/// The single-lane smoother, whose summary ends with the expected statistic of the next transition.
struct StatisticSmoother<'a> {
    smoother: DiscreteSmootherState<'a>,
    /// The statistic of each transition, at `from * states + to`.
    statistic: &'a [f64],
    /// The statistic times the transition's probability, at `(from, to)`.
    weighted_statistic: &'a Panel,
    product: AlignedBuffer,
    summary: Vec<f64>,
}

impl BatchedBelief for StatisticSmoother<'_> {}

impl BackwardRecursion for StatisticSmoother<'_> {
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        let Self { smoother, statistic, weighted_statistic, product, summary } = self;
        let state_count = summary.len() - 1;
        smoother.step_back(record, ends)?;
        let prefetch_range = PrefetchRange::default();
        apply_transition(weighted_statistic, (&smoother.ratios, 1), product, &prefetch_range);
        let underflow_terms = (smoother.underflow_terms.iter())
            .map(|term| term.probability * statistic[term.from * state_count + term.to]);
        summary[..state_count].copy_from_slice(&smoother.summary()[..state_count]);
        summary[state_count] =
            dot(&smoother.filtered[..state_count], product) + underflow_terms.sum::<f64>();
        Ok(())
    }

    fn summary(&self) -> &[f64] {
        &self.summary
    }
}

impl<E: Emission<DiscreteBelief>> StateSpace<DiscreteBelief, MarkovChain, E> {
    /// Returns a row for each step, and the log-likelihood. A row has the smoothed probabilities, and then the
    /// expectation of `statistic[from * states + to]` over the transition to the next step, or 0 if there is none.
    ///
    /// The emission must not support batches.
    pub(crate) fn smooth_with_transition_statistic(
        &self,
        data: &(impl Observations + ?Sized),
        statistic: &[f64],
    ) -> Result<(Vec<f64>, f64)> {
        let (chain, state_count) = (&self.dynamics, self.dynamics.states());
        let weighted_statistic = Panel::from_fn((state_count, state_count), 1, |from, to| {
            chain.plain(from, to) * statistic[from * state_count + to]
        });
        self.smooth_by(&self.bind(data)?, (&self.initial, state_count + 1), |_| StatisticSmoother {
            smoother: DiscreteSmootherState::new(chain, 1),
            statistic,
            weighted_statistic: &weighted_statistic,
            product: AlignedBuffer::zeros(padded_len(state_count, 1)),
            summary: vec![0.0; state_count + 1],
        })
    }
}
