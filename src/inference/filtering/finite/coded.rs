//! An emission whose observation is a code among a step's inputs, such as a known state or a neuron that spiked.

use std::ops::Range;

use super::scorer::BlockEmissionScorer;
use super::{DiscreteBelief, KernelEmission};
use crate::Result;
use crate::filtering::interleaved::StepBlock;
use crate::filtering::recursion::EmissionScorer;
use crate::filtering::{Emission, Step};

/// The emission of a [`ContinuousChain`](super::ContinuousChain) that has a code in each step's inputs.
#[derive(Clone)]
pub(crate) struct CodedEmission {
    /// For each code in turn, its log-likelihood under each state. It is zero for code 0, which padding steps have.
    pub log_likelihoods: Vec<f64>,
    /// The emission of the columns in a pass over a series. Without it they are ignored.
    pub columns: Option<KernelEmission>,
}

impl CodedEmission {
    /// The index of the code among the inputs.
    const INPUT_INDEX: usize = 2;
}

impl Emission<DiscreteBelief> for CodedEmission {
    fn width(&self) -> usize {
        self.columns.as_ref().map_or(1, |columns| columns.width)
    }

    fn update(&self, step: Step<'_>, belief: &mut DiscreteBelief, _: &[f64]) -> Result<f64> {
        let (k, lanes) = (belief.count, belief.lanes);
        let codes = &step.input[Self::INPUT_INDEX * lanes..][..lanes];
        let get_scores = |code: f64| &self.log_likelihoods[code as usize * k..][..k];
        if let [code] = *codes {
            return Ok(belief.update_single_lane(|state| get_scores(code)[state]));
        }
        let mut scores = std::mem::take(&mut belief.scratch[1]);
        for (lane, &code) in codes.iter().enumerate() {
            super::belief::write_lane(&mut scores, lanes, lane, get_scores(code).iter().copied());
        }
        let evidence = belief.update_with_scores((&scores, lanes));
        belief.scratch[1] = scores;
        Ok(evidence)
    }

    fn supports_batches(&self) -> bool {
        true
    }

    fn observer(&self, _: bool) -> impl EmissionScorer<DiscreteBelief> {
        CodedScorer {
            emission: self,
            columns: self.columns.as_ref().map(KernelEmission::create_scorer),
        }
    }
}

struct CodedScorer<'a> {
    emission: &'a CodedEmission,
    columns: Option<BlockEmissionScorer>,
}

impl EmissionScorer<DiscreteBelief> for CodedScorer<'_> {
    fn load(&mut self, step_block: &StepBlock) -> f64 {
        self.columns.as_mut().map_or(0.0, |scorer| scorer.load(step_block))
    }

    fn update(
        &mut self,
        step: Step<'_>,
        belief: &mut DiscreteBelief,
        step_block: &StepBlock,
        rows: Range<usize>,
    ) -> Result<f64> {
        let evidence = self.emission.update(step, belief, &[])?;
        match &mut self.columns {
            Some(scorer) if evidence.is_finite() => {
                Ok(evidence + scorer.update(step, belief, step_block, rows)?)
            }
            _ => Ok(evidence),
        }
    }
}
