//! A finite chain whose transition probabilities are multinomial-logistic in the inputs of each step.

use super::DiscreteBelief;
use super::belief::{decode_probability, padded_len, read_lane, write_lane};
use crate::Result;
use crate::filtering::history::StepRecord;
use crate::filtering::recursion::for_each_lane;
use crate::filtering::{BackwardRecursion, BatchedBelief, Dynamics, Step};
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;
use crate::simd::math::exp_above;
use crate::simd::states::MAX_LANE_COUNT;

/// The least logit relative to its row's largest. No predicted probability then underflows.
const MIN_LOGIT: f64 = -250.0;

/// A step has `2 * width` inputs: those of the transition into it, and then those of the transition out of it.
#[derive(Clone, Debug)]
pub(crate) struct LogitChain {
    pub state_count: usize,
    pub width: usize,
    /// The `width` coefficients of each transition, row-major.
    pub coefficients: Vec<f64>,
}

plain_kernel!(
    /// Writes the probability of `from → to` in each lane to `out[(from * k + to) * lane_count..]`. `out` is
    /// padded to whole vectors.
    fn write_transitions(
        simd: S,
        chain: &LogitChain,
        input: &[f64],
        lane_count: usize,
        out: &mut [f64],
    ) {
        let row_length = chain.state_count * lane_count;
        out.fill(0.0);
        let entries =
            out.chunks_exact_mut(lane_count).zip(chain.coefficients.chunks_exact(chain.width));
        for (logits, coefficients) in entries {
            for (coefficient, values) in coefficients.iter().zip(input.chunks_exact(lane_count)) {
                logits.iter_mut().zip(values).for_each(|(logit, x)| *logit += coefficient * x);
            }
        }
        for row in out.chunks_exact_mut(row_length).take(chain.state_count) {
            let mut maxima = [f64::NEG_INFINITY; MAX_LANE_COUNT];
            for logits in row.chunks_exact(lane_count) {
                maxima.iter_mut().zip(logits).for_each(|(max, logit)| *max = max.max(*logit));
            }
            for logits in row.chunks_exact_mut(lane_count) {
                logits
                    .iter_mut()
                    .zip(maxima)
                    .for_each(|(logit, max)| *logit = (*logit - max).max(MIN_LOGIT));
            }
        }
        for offset in vectors::<S, f64>(out.len()) {
            store::<S, f64>(
                exp_above::<S, f64>(load::<S, f64>(simd, out, offset), 2.0 * MIN_LOGIT),
                out,
                offset,
            );
        }
        for row in out.chunks_exact_mut(row_length).take(chain.state_count) {
            let mut totals = [0.0; MAX_LANE_COUNT];
            for values in row.chunks_exact(lane_count) {
                totals.iter_mut().zip(values).for_each(|(total, x)| *total += x);
            }
            for values in row.chunks_exact_mut(lane_count) {
                values.iter_mut().zip(totals).for_each(|(x, total)| *x /= total);
            }
        }
    }
);

impl LogitChain {
    /// Writes to `pairs` the joint probabilities of the encoded belief `values` and the next state, and to
    /// `predicted` their sums over the former.
    fn write_pairs(
        &self,
        (values, lanes): (&[f64], usize),
        input: &[f64],
        pairs: &mut [f64],
        predicted: &mut [f64],
    ) {
        let row_length = self.state_count * lanes;
        write_transitions(self, input, lanes, pairs);
        predicted[..row_length].fill(0.0);
        for (row, values) in
            pairs.chunks_exact_mut(row_length).zip(values[..row_length].chunks_exact(lanes))
        {
            for (pairs, predicted) in
                row.chunks_exact_mut(lanes).zip(predicted.chunks_exact_mut(lanes))
            {
                for ((pair, predicted), value) in pairs.iter_mut().zip(predicted).zip(values) {
                    // A probability that is stored as a logarithm is negligible beside `MIN_LOGIT`.
                    *pair *= value.max(0.0);
                    *predicted += *pair;
                }
            }
        }
    }

    /// The backward pass, whose summary is the smoothed probabilities, and then those of each pair of this state
    /// and the next, row-major.
    pub fn create_smoother(&self, lanes: usize) -> impl BackwardRecursion {
        let k = self.state_count;
        let mut summary = vec![0.0; k * lanes + padded_len(k * k, lanes)];
        summary[..k * lanes].fill(1.0 / k as f64);
        LogitSmoother { chain: self, lanes, summary, ratios: vec![0.0; k * lanes] }
    }
}

impl Dynamics<DiscreteBelief> for LogitChain {
    fn inputs(&self) -> usize {
        2 * self.width
    }

    fn predict(&self, step: Step<'_>, belief: &mut DiscreteBelief) -> Result<()> {
        let (k, lanes, is_max_product) = (self.state_count, belief.lanes, belief.is_max_product());
        let DiscreteBelief { values, backpointers, scratch: [_, predicted], .. } = belief;
        predicted.fill(if is_max_product { f64::NEG_INFINITY } else { 0.0 });
        with_scratch([padded_len(k * k, lanes)], |[pairs]| {
            if !is_max_product {
                return self.write_pairs((values, lanes), step.input, pairs, predicted);
            }
            write_transitions(self, step.input, lanes, pairs);
            for (from, row) in pairs.chunks_exact(k * lanes).take(k).enumerate() {
                for (index, probability) in row.iter().enumerate() {
                    let log_joint = values[from * lanes + index % lanes] + probability.ln();
                    if log_joint > predicted[index] {
                        (predicted[index], backpointers[index]) = (log_joint, from as u16);
                    }
                }
            }
        });
        std::mem::swap(values, predicted);
        Ok(())
    }

    fn supports_batches(&self) -> bool {
        true
    }
}

struct LogitSmoother<'a> {
    chain: &'a LogitChain,
    lanes: usize,
    summary: Vec<f64>,
    /// The smoothed probabilities of the next state over the predicted ones.
    ratios: Vec<f64>,
}

impl BatchedBelief for LogitSmoother<'_> {
    fn lane(&self, lane: usize) -> Vec<f64> {
        read_lane(&self.summary, (self.chain.state_count, self.lanes), lane).collect()
    }

    fn set_lane(&mut self, lane: usize, values: &[f64]) {
        write_lane(&mut self.summary, self.lanes, lane, values.iter().copied());
    }

    fn agree(&self, a: &[f64], b: &[f64]) -> bool {
        a.iter().zip(b).all(|(a, b)| (a - b).abs() <= 1e-12)
    }
}

impl BackwardRecursion for LogitSmoother<'_> {
    fn step_back(&mut self, record: StepRecord<'_>, ends: u32) -> Result<()> {
        let (k, lanes) = (self.chain.state_count, self.lanes);
        let (smoothed, pairs) = self.summary.split_at_mut(k * lanes);
        let input = &record.input[self.chain.width * lanes..];
        self.chain.write_pairs((record.per_step, lanes), input, pairs, &mut self.ratios);
        self.ratios.iter_mut().zip(&*smoothed).for_each(|(ratio, next)| *ratio = next / *ratio);
        for_each_lane(ends)
            .for_each(|lane| write_lane(&mut self.ratios, lanes, lane, (0..k).map(|_| 0.0)));
        smoothed.fill(0.0);
        for (row, smoothed) in
            pairs.chunks_exact_mut(k * lanes).zip(smoothed.chunks_exact_mut(lanes))
        {
            for (pairs, ratios) in row.chunks_exact_mut(lanes).zip(self.ratios.chunks_exact(lanes))
            {
                for ((pair, ratio), smoothed) in pairs.iter_mut().zip(ratios).zip(&mut *smoothed) {
                    *pair *= ratio;
                    *smoothed += *pair;
                }
            }
        }
        for lane in for_each_lane(ends) {
            let filtered = read_lane(record.per_step, (k, lanes), lane).map(decode_probability);
            write_lane(smoothed, lanes, lane, filtered);
        }
        Ok(())
    }

    fn summary(&self) -> &[f64] {
        &self.summary
    }
}
