//! The ELBO on a fixed sample, with its natural gradient, and importance weights.

use std::ops::Range;

use super::factor::{Block, Draws, FactorNoise, Factorization};
use super::noise::Noise;
use crate::Result;
use crate::autodiff::Program;
use crate::linalg::vector::{add_scaled, sum};
use crate::numeric::{parallel, with_scratch};

/// The pairs of draws that the log-joint is evaluated on at once.
const PAIRS_PER_BATCH: usize = 24;

/// Tasks have fixed ranges of pairs, so results do not depend on the number of threads.
const MAX_TASK_COUNT: usize = 16;
const MIN_TASK_COST: usize = 1 << 21;

/// A log-joint, and the draws of an approximation to average it over.
pub(super) struct Objective<'a> {
    pub log_joint: &'a Program,
    pub factors: &'a Factorization,
    pub noise: &'a Noise,
}

/// The draws of a batch. The slices hold all the draws of one block, and then those of the next.
struct Batch<'a> {
    normals: &'a [f64],
    exponentials: &'a [f64],
    inputs: &'a [f64],
    gradients: &'a [f64],
    log_joints: &'a [f64],
}

fn scale_range(range: &Range<usize>, factor: usize) -> Range<usize> {
    range.start * factor..range.end * factor
}

impl Batch<'_> {
    fn get_draws(&self, block: &Block) -> Draws<'_> {
        let count = self.log_joints.len();
        let (range, exponentials) =
            (scale_range(&block.inputs, count), scale_range(&block.exponentials, count));
        let noise = FactorNoise {
            normals: &self.normals[range.clone()],
            exponentials: &self.exponentials[exponentials],
        };
        Draws { noise, inputs: &self.inputs[range.clone()], gradients: &self.gradients[range] }
    }
}

impl Objective<'_> {
    /// The approximate number of arithmetic operations for one pair of draws.
    pub fn estimate_pair_cost(log_joint: &Program, factors: &Factorization) -> usize {
        2 * (log_joint.estimate_cost()
            + factors.sizes.parameters
            + 32 * (factors.sizes.inputs + factors.sizes.exponentials))
    }

    /// The sample ELBO at `at`. Writes its natural gradient.
    pub fn evaluate(
        &self,
        at: &[f64],
        anchor: Option<&[f64]>,
        gradient: &mut [f64],
    ) -> Result<f64> {
        let get_anchor = |block: &Block| anchor.map(|anchor| &anchor[block.parameters.clone()]);
        let task_results = self.run_tasks(|pairs| {
            let (mut total, mut sums) = (0.0, vec![0.0; at.len()]);
            self.for_each_batch(at, pairs, true, &mut |batch| {
                total += sum(batch.log_joints);
                for block @ Block { factor, parameters, .. } in &*self.factors.blocks {
                    let sums = &mut sums[parameters.clone()];
                    total += factor.accumulate(
                        &at[parameters.clone()],
                        get_anchor(block),
                        batch.get_draws(block),
                        sums,
                    );
                }
            })?;
            Ok((total, sums))
        })?;
        let (weight, mut elbo) = (0.5 / self.noise.pair_count as f64, 0.0);
        gradient.fill(0.0);
        for (total, sums) in task_results {
            elbo += weight * total;
            add_scaled(gradient, weight, &sums);
        }
        for block @ Block { factor, parameters, .. } in &*self.factors.blocks {
            elbo += factor.finish_gradient(
                &at[parameters.clone()],
                get_anchor(block),
                &mut gradient[parameters.clone()],
            );
        }
        Ok(elbo)
    }

    /// The log-joint minus the approximation's log-density at each draw. The draws of a pair are adjacent.
    pub fn compute_log_weights(&self, at: &[f64]) -> Result<Vec<f64>> {
        let task_results = self.run_tasks(|pairs| {
            let mut log_weights = Vec::with_capacity(2 * pairs.len());
            self.for_each_batch(at, pairs, false, &mut |batch| {
                let start = log_weights.len();
                log_weights.extend_from_slice(batch.log_joints);
                for block in &*self.factors.blocks {
                    let (Draws { noise, inputs, .. }, at) =
                        (batch.get_draws(block), &at[block.parameters.clone()]);
                    block.factor.subtract_log_densities(
                        at,
                        noise,
                        inputs,
                        &mut log_weights[start..],
                    );
                }
            })?;
            Ok(log_weights)
        })?;
        Ok(task_results.concat())
    }

    /// The sample ELBO, without its gradient.
    pub fn score(&self, at: &[f64]) -> Result<f64> {
        self.compute_log_weights(at).map(|weights| sum(&weights) / weights.len() as f64)
    }

    fn run_tasks<R: Send>(
        &self,
        task: impl Fn(Range<usize>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (pair_count, pair_cost) =
            (self.noise.pair_count, Self::estimate_pair_cost(self.log_joint, self.factors));
        let length = pair_count
            .div_ceil(MAX_TASK_COUNT)
            .max(MIN_TASK_COST / pair_cost)
            .next_multiple_of(PAIRS_PER_BATCH);
        let ranges =
            (0..pair_count).step_by(length).map(|start| start..pair_count.min(start + length));
        parallel::map(ranges, task).into_iter().collect()
    }

    /// Evaluates the log-joint, and its gradient if `has_gradients`, and passes each batch to `visit`.
    fn for_each_batch(
        &self,
        at: &[f64],
        pairs: Range<usize>,
        has_gradients: bool,
        visit: &mut dyn FnMut(&Batch<'_>),
    ) -> Result<()> {
        let (blocks, sizes) = (&*self.factors.blocks, self.factors.sizes);
        pairs.clone().step_by(PAIRS_PER_BATCH).try_for_each(|first_pair| {
            let count = 2 * PAIRS_PER_BATCH.min(pairs.end - first_pair);
            let length = sizes.inputs * count;
            let lengths =
                [length, sizes.exponentials * count, length, length, length, length, count];
            with_scratch(
                lengths,
                |[
                    normals,
                    exponentials,
                    inputs,
                    gradients,
                    joint_inputs,
                    joint_gradients,
                    log_joints,
                ]| {
                    for block in blocks {
                        let range = scale_range(&block.inputs, count);
                        let (normals, exponentials) = (
                            &mut normals[range.clone()],
                            &mut exponentials[scale_range(&block.exponentials, count)],
                        );
                        self.copy_noise(block, first_pair, normals, exponentials);
                        let inputs = &mut inputs[range];
                        block.factor.write_inputs(
                            &at[block.parameters.clone()],
                            FactorNoise { normals, exponentials },
                            inputs,
                        );
                        for (joint, inputs) in joint_inputs
                            .chunks_exact_mut(sizes.inputs)
                            .zip(inputs.chunks_exact(block.inputs.len()))
                        {
                            joint[block.inputs.clone()].copy_from_slice(inputs);
                        }
                    }
                    self.log_joint.evaluate_batch(
                        joint_inputs,
                        log_joints,
                        has_gradients.then_some(&mut *joint_gradients),
                    )?;
                    for block in blocks.iter().filter(|_| has_gradients) {
                        let columns = gradients[scale_range(&block.inputs, count)]
                            .chunks_exact_mut(block.inputs.len());
                        for (gradient, joint) in
                            columns.zip(joint_gradients.chunks_exact(sizes.inputs))
                        {
                            gradient.copy_from_slice(&joint[block.inputs.clone()]);
                        }
                    }
                    visit(&Batch { normals, exponentials, inputs, gradients, log_joints });
                    Ok(())
                },
            )
        })
    }

    /// Writes the noise of `block` for the draws from pair `first_pair` on.
    fn copy_noise(
        &self,
        block: &Block,
        first_pair: usize,
        normals: &mut [f64],
        exponentials: &mut [f64],
    ) {
        let sizes = self.factors.sizes;
        for (draw, out) in (2 * first_pair..).zip(normals.chunks_exact_mut(block.inputs.len())) {
            let (source, sign) = (
                &self.noise.normals[draw / 2 * sizes.inputs..],
                if draw % 2 == 0 { 1.0 } else { -1.0 },
            );
            out.iter_mut().zip(&source[block.inputs.clone()]).for_each(|(out, x)| *out = sign * x);
        }
        for (draw, out) in
            (2 * first_pair..).zip(exponentials.chunks_exact_mut(block.exponentials.len().max(1)))
        {
            out.copy_from_slice(
                &self.noise.exponentials[draw * sizes.exponentials..][block.exponentials.clone()],
            );
        }
    }
}
