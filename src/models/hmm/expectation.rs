//! The E step: the expected state and transition counts, given a series.

use super::HiddenMarkov;
use crate::Result;
use crate::family::Estimable;
use crate::family::batch::{Block, Kernel};
use crate::filtering::{
    BackwardRecursion, DiscreteBelief, DiscreteSmootherState, Dynamics, Emission,
    InterleavedSequence, MarkovChain, SequenceDataset, StateSpace, StepBlock, backward,
    for_each_lane,
};
use crate::fitting::EStepResult;
use crate::numeric::linalg::add_scaled;
use crate::simd::linear::add_weighted_sums;
use crate::simd::softmax::rescale;

#[derive(Clone)]
pub(crate) struct ChainStatistics {
    /// The layout of a mixture: each state's statistics, then each state's total weight of observed rows.
    pub sums: Vec<f64>,
    /// The expected count of each transition, row-major.
    pub transitions: Vec<f64>,
    /// The number of sequences that begin in each state.
    initial_counts: Vec<f64>,
    pub log_likelihood: f64,
}

/// Buffers a block of steps of the backward pass, and sums it by matrix products.
struct StatisticsAccumulator {
    expected: ChainStatistics,
    kernel: Box<dyn Kernel<f64>>,
    /// See [`EmissionStatistics::must_score`].
    must_score: bool,
    states: Vec<usize>,
    /// The smoothed probabilities, then the filtered probabilities and the ratios whose products give
    /// the transition counts.
    blocks: [Block<f64>; 3],
    products: Vec<f64>,
}

impl StatisticsAccumulator {
    #[inline]
    fn add_step(
        &mut self,
        smoother: &DiscreteSmootherState<'_>,
        sequence: &InterleavedSequence<'_>,
        step: usize,
    ) {
        let (k, lanes, step_block) = (self.states.len(), sequence.lanes, sequence.load_block(step));
        sequence.prefetch_step(step);
        if step + 1 == step_block.steps.end {
            for block in &mut self.blocks {
                block.reshape(step_block.x.rows(), k);
                (0..k).for_each(|state| block.column_mut(state)[step_block.x.rows()..].fill(0.0));
            }
        }
        for (block, values) in
            self.blocks.iter_mut().zip([smoother.summary(), &smoother.filtered, &smoother.ratios])
        {
            block.set_rows(step_block.rows(step, lanes), values);
        }
        for term in &smoother.underflow_terms {
            self.expected.transitions[term.from * k + term.to] += term.probability;
        }
        for lane in for_each_lane(sequence.edges[step][0])
            .filter(|&lane| sequence.row(lane, step) < sequence.rows.end)
        {
            (0..k).for_each(|state| {
                self.expected.initial_counts[state] += smoother.summary()[state * lanes + lane]
            });
        }
        if step == step_block.steps.start {
            self.accumulate_block(step_block);
        }
    }

    /// Adds the buffered steps to the transition products and to the emission statistics.
    fn accumulate_block(&mut self, step_block: &StepBlock) {
        let ([responsibilities, filtered, ratios], k) = (&mut self.blocks, self.states.len());
        add_weighted_sums(ratios, &self.states, filtered, &self.states, k, &mut self.products);
        let totals_start = self.expected.sums.len() - k;
        let (sums, totals) = self.expected.sums.split_at_mut(totals_start);
        rescale(responsibilities, &step_block.weights, totals);
        self.kernel.load(&step_block.x);
        if self.must_score {
            self.kernel.score(&step_block.x, ratios);
        }
        self.kernel.accumulate(&step_block.x, responsibilities, sums);
    }
}

/// How an E step sums the statistics of the states' distributions.
pub(crate) struct EmissionStatistics<'a> {
    /// The length of [`ChainStatistics::sums`].
    pub sum_count: usize,
    /// Its argument is whether the blocks hold NaNs.
    pub create_kernel: &'a (dyn Fn(bool) -> Box<dyn Kernel<f64>> + Sync),
    /// Whether the kernel must score a block before it sums it.
    pub must_score: bool,
}

/// The expected statistics of `series` under `model`, whose dynamics are the constant `chain`.
pub(crate) fn sum_chain_statistics(
    model: &StateSpace<
        DiscreteBelief,
        impl Dynamics<DiscreteBelief>,
        impl Emission<DiscreteBelief>,
    >,
    chain: &MarkovChain,
    series: &SequenceDataset<'_>,
    emission: &EmissionStatistics<'_>,
) -> Result<ChainStatistics> {
    let k = chain.states();
    let empty = ChainStatistics {
        sums: vec![0.0; emission.sum_count],
        transitions: vec![0.0; k * k],
        initial_counts: vec![0.0; k],
        log_likelihood: 0.0,
    };
    let batches =
        series.each::<(), _>(&|rows| model.select_lane_count(rows), &mut [], &|sequence, _| {
            let (history, log_likelihood) = model.store_forward_pass(sequence, &model.initial)?;
            let create_accumulator = || StatisticsAccumulator {
                expected: ChainStatistics { log_likelihood, ..empty.clone() },
                kernel: (emission.create_kernel)(sequence.has_missing()),
                must_score: emission.must_score,
                states: (0..k).collect(),
                blocks: Default::default(),
                products: vec![0.0; k * k],
            };
            let smoother = DiscreteSmootherState::new(chain, sequence.lanes);
            let add_step =
                |accumulator: &mut StatisticsAccumulator,
                 smoother: &DiscreteSmootherState<'_>,
                 step| { accumulator.add_step(smoother, sequence, step) };
            let StatisticsAccumulator { mut expected, products, .. } =
                backward((sequence, &history), smoother, create_accumulator, add_step)?;
            for (index, (count, product)) in
                expected.transitions.iter_mut().zip(products).enumerate()
            {
                *count += chain.plain(index / k, index % k) * product;
            }
            Ok(expected)
        })?;
    Ok(batches.into_iter().fold(empty.clone(), |mut total, batch| {
        add_scaled(&mut total.sums, 1.0, &batch.sums);
        add_scaled(&mut total.transitions, 1.0, &batch.transitions);
        add_scaled(&mut total.initial_counts, 1.0, &batch.initial_counts);
        ChainStatistics { log_likelihood: total.log_likelihood + batch.log_likelihood, ..total }
    }))
}

impl<F: Estimable> HiddenMarkov<F> {
    /// The E step under this model, with each state's statistics centred on its coordinates in `centres`.
    pub(super) fn run_e_step(
        &self,
        series: &SequenceDataset<'_>,
        centres: &[f64],
    ) -> Result<EStepResult> {
        let family = &self.emission.family;
        let emission = EmissionStatistics {
            sum_count: (family.sum_count() + 1) * self.dynamics.states(),
            create_kernel: &|has_missing| self.emission.kernel(centres, has_missing),
            must_score: family.latent_width() > 0,
        };
        let total = sum_chain_statistics(self, &self.dynamics, series, &emission)?;
        let total_weight = series.data.total_weight();
        let scale = series.data.rows() as f64 / total_weight;
        let counts =
            total.initial_counts.iter().chain(&total.transitions).map(|count| count * scale);
        let sums = total.sums.iter().copied().chain(counts).collect();
        Ok(EStepResult { mean_log_likelihood: total.log_likelihood / total_weight, sums })
    }
}
