//! The posterior of each state jointly with the next one.

use nalgebra::{DMatrix, Dim};

use super::history::StepRecord;
use super::{
    BackwardRecursion, BatchedBelief, DiscreteBelief, DiscreteSmootherState, Dynamics, Emission,
    GaussianSmootherState, MarkovChain, NormalBelief, StateBelief, StateSpace,
};
use crate::data::Observations;
use crate::{Error, Result};

/// The discrete smoother, whose summary is the matrix of pairwise marginals, by column.
struct PairwiseSmoother<'a> {
    smoother: DiscreteSmootherState<'a>,
    chain: &'a MarkovChain,
    lane_count: usize,
    marginals: Vec<f64>,
}

impl BatchedBelief for PairwiseSmoother<'_> {
    fn lane(&self, lane: usize) -> Vec<f64> {
        self.smoother.lane(lane)
    }

    fn set_lane(&mut self, lane: usize, values: &[f64]) {
        self.smoother.set_lane(lane, values);
    }

    fn agree(&self, a: &[f64], b: &[f64]) -> bool {
        self.smoother.agree(a, b)
    }
}

impl BackwardRecursion for PairwiseSmoother<'_> {
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        self.smoother.step_back(record, ends)?;
        let (state_count, lane_count) = (self.chain.states(), self.lane_count);
        for (entry, lanes) in self.marginals.chunks_exact_mut(lane_count).enumerate() {
            let (from, to) = (entry % state_count, entry / state_count);
            let filtered = &self.smoother.filtered[from * lane_count..];
            let ratios = &self.smoother.ratios[to * lane_count..];
            for (marginal, (filtered, ratio)) in lanes.iter_mut().zip(filtered.iter().zip(ratios)) {
                *marginal = filtered * self.chain.plain(from, to) * ratio;
            }
        }
        for term in &self.smoother.underflow_terms {
            self.marginals[(term.to * state_count + term.from) * lane_count + term.lane] +=
                term.probability;
        }
        Ok(())
    }

    fn summary(&self) -> &[f64] {
        &self.marginals
    }
}

impl<E: Emission<DiscreteBelief>> StateSpace<DiscreteBelief, MarkovChain, E> {
    /// For each step `t`, the matrix of `p(zₜ = i, zₜ₊₁ = j | data)`. It is zero at the last step of a sequence,
    /// so the sum of the matrices is the expected number of each transition.
    #[doc(alias = "xi", alias = "two_slice")]
    pub fn pairwise_marginals(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Vec<DMatrix<f64>>> {
        let (chain, state_count) = (&self.dynamics, self.dynamics.states());
        let entry_count = state_count * state_count;
        let create_smoother = |lane_count| PairwiseSmoother {
            smoother: DiscreteSmootherState::new(chain, lane_count),
            chain,
            lane_count,
            marginals: vec![0.0; entry_count * lane_count],
        };
        let (entries, _): (Vec<f64>, _) =
            self.smooth_by(&self.bind(data)?, (&self.initial, entry_count), create_smoother)?;
        let to_matrix = |entries| DMatrix::from_column_slice(state_count, state_count, entries);
        Ok(entries.chunks_exact(entry_count).map(to_matrix).collect())
    }
}

impl<N: Dim, D: Dynamics<NormalBelief<N>>, E: Emission<NormalBelief<N>>>
    StateSpace<NormalBelief<N>, D, E>
{
    /// For each step `t`, the matrix `Cov(zₜ₊₁, zₜ | data)`. It is zero at the last step of a sequence.
    /// Fails if the data leave a state diffuse.
    #[doc(alias = "lag_one", alias = "smoothed_state_autocov")]
    pub fn cross_covariances(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Vec<DMatrix<f64>>> {
        let (series, size) = (self.bind(data)?, self.initial.width());
        let offset = size + size * size;
        let summary_length = offset + size * size;
        let create_smoother = |lane_count| GaussianSmootherState::new(size, lane_count, true);
        let (summaries, _): (Vec<f64>, _) =
            self.smooth_by(&series, (&self.initial, summary_length), create_smoother)?;
        if let Some(index) = summaries.iter().position(|entry| !entry.is_finite()) {
            let error = Error::degenerate(
                "the smoothed state has no finite covariance, as when the data leave it diffuse",
            );
            return Err(series.sequence_layout.add_location(error.at_row(index / summary_length)));
        }
        let to_matrix =
            |summary: &[f64]| DMatrix::from_column_slice(size, size, &summary[offset..]);
        Ok(summaries.chunks_exact(summary_length).map(to_matrix).collect())
    }
}
