//! The prior of one axis over time, and the posterior under it.

use nalgebra::DMatrix;

use super::space::Quadrature;
use super::{iterate_columns, iterate_columns_mut};
use crate::Result;
use crate::data::{RowMajor, Series};
use crate::filtering::{DiscreteBelief, LogPotentials, MarkovChain, StateSpace};
use crate::numeric::linalg::dot;
use crate::numeric::special::normalize_logs;

/// The probability that a step draws the state from the prior again. It keeps the filter from underflowing.
const JUMP_PROBABILITY: f64 = 1e-6;

/// The posterior of one axis over some rows.
pub(super) struct AxisPosterior {
    /// A column for each row.
    pub probabilities: DMatrix<f64>,
    pub log_normalizer: f64,
    /// The derivative of `log_normalizer` by the logarithm of the steps' concentration.
    pub concentration_score: f64,
}

/// A Markov chain on the nodes: von Mises steps on a circle, and on a line an autoregression that preserves the prior.
pub(super) struct NodeChain {
    model: StateSpace<DiscreteBelief, MarkovChain, LogPotentials>,
    /// The derivative of each transition's log-probability by the logarithm of the concentration.
    scores: Vec<f64>,
    /// The Fisher information of one step for that logarithm.
    pub information: f64,
}

impl NodeChain {
    pub fn new(quadrature: &Quadrature, concentration: f64) -> Result<Self> {
        let Quadrature { space, nodes, prior, .. } = quadrature;
        let (node_count, precision) = (nodes.len(), 1.0 + concentration);
        // The log-density of a step and its derivative, both up to terms in `from` alone.
        let evaluate_step = |from: f64, to: f64| match space.is_line() {
            true => {
                let coupling = (concentration * precision).sqrt();
                let derivative = (concentration / precision).sqrt() * (0.5 + concentration);
                let half_square = 0.5 * to * to;
                (
                    coupling * from * to - precision * half_square,
                    derivative * from * to - concentration * half_square,
                )
            }
            false => [concentration * (to - from).cos(); 2].into(),
        };
        let (mut log_transitions, mut scores, mut information) = (Vec::new(), Vec::new(), 0.0);
        for (&from, &weight) in nodes.iter().zip(prior) {
            let (mut steps, derivatives): (Vec<f64>, Vec<f64>) =
                nodes.iter().map(|&to| evaluate_step(from, to)).unzip();
            normalize_logs(&mut steps);
            steps.iter_mut().for_each(|step| *step = step.exp());
            let mean_derivative = dot(&steps, &derivatives);
            for to in 0..node_count {
                let local = (1.0 - JUMP_PROBABILITY) * steps[to];
                let probability = local + JUMP_PROBABILITY * prior[to];
                let score = (derivatives[to] - mean_derivative) * local / probability;
                information += weight * probability * score * score;
                log_transitions.push(probability.ln());
                scores.push(score);
            }
        }
        let model = StateSpace::new(
            DiscreteBelief::of_log_probabilities(prior.map(f64::ln).as_slice()),
            MarkovChain::of_log_probabilities(&log_transitions),
            LogPotentials::new(node_count),
        )?;
        Ok(Self { model, scores, information })
    }

    /// The posterior under `potentials`, which have a column for each row, in sequences of these `lengths`. The
    /// maximum of each column must be about 0.
    pub fn smooth(&self, mut potentials: DMatrix<f64>, lengths: &[usize]) -> Result<AxisPosterior> {
        // Jumps bound every prediction below, so this floor changes nothing but spares the filter its logarithms.
        potentials.apply(|potential| *potential = potential.max(-200.0));
        let (node_count, row_count) = potentials.shape();
        let series =
            Series::new(&RowMajor::new(potentials.as_slice(), node_count))?.split(lengths)?;
        let (summaries, log_normalizer) =
            self.model.smooth_with_transition_statistic(&series, &self.scores)?;
        let summaries = DMatrix::from_vec(node_count + 1, row_count, summaries);
        (iterate_columns_mut(&mut potentials).zip(iterate_columns(&summaries)))
            .for_each(|(out, summary)| out.copy_from_slice(&summary[..node_count]));
        let concentration_score = summaries.row(node_count).sum();
        Ok(AxisPosterior { probabilities: potentials, log_normalizer, concentration_score })
    }
}
