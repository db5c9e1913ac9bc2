//! The rows of each component, on which moves are evaluated.

use std::ops::ControlFlow;

use rand::RngExt;

use super::DynMixture;
use super::starts::get_min_row_count;
use crate::Result;
use crate::data::{Dataset, Subsample};
use crate::family::batch::Block;
use crate::numeric::special::arg_max;
use crate::numeric::{Real, substream};
use crate::simd::math::min_exponent;

/// A component's rows are thinned to about this many, so that memory does not grow with the data.
const MAX_COMPONENT_ROWS: usize = 4096;

/// Rows are thinned in runs of this length, which keeps the order of a time series.
const THINNING_RUN_LENGTH: usize = 32;

/// The limits on the number of rows of lowest density that are kept, which is otherwise from a sixteenth
/// of all to a quarter: among many components, a missing one is less conspicuous.
const OUTLYING_COUNT_LIMITS: [usize; 2] = [384, 8192];

/// A draw of each row's component from its posterior. A component's rows then have its own distribution,
/// which they would not if each row were assigned to its likeliest component.
pub(crate) struct Assignment {
    pub groups: Vec<Subsample>,
    /// For each component, the one that overlaps it most.
    pub neighbours: Vec<usize>,
    /// The nats that deleting each component would cost, unless the rows are a time series.
    pub deletion_costs: Option<Vec<f64>>,
    /// The average probability that a row gives to other components than its own.
    pub overlap: f64,
    /// The rows of lowest density, and the log-density of each.
    pub outlying: Subsample,
    pub outlying_log_densities: Vec<f64>,
}

/// The `count` rows of lowest log-density so far.
struct LowestRows {
    count: usize,
    threshold: f64,
    /// (log-density, row index, weight, values).
    entries: Vec<(f64, usize, f64, Vec<f64>)>,
}

impl LowestRows {
    fn discard_highest(&mut self) {
        if self.entries.len() > self.count {
            self.threshold =
                self.entries.select_nth_unstable_by(self.count, |a, b| a.0.total_cmp(&b.0)).1.0;
            self.entries.truncate(self.count);
        }
    }
}

impl<T: Real> DynMixture<T> {
    /// Assigns the rows under `p`, unless a `path` of a hidden Markov model gives their labels.
    pub(crate) fn assign_rows(
        &self,
        p: &[f64],
        data: &Dataset<'_, T>,
        path: Option<&[usize]>,
        seed: u64,
    ) -> Result<Assignment> {
        let data = data.compressed();
        let (k, width, rng) =
            (self.component_count(), data.count_copied_columns(), &mut substream(seed, 0));
        let max_rows = MAX_COMPONENT_ROWS.max(8 * get_min_row_count(self.component())) as f64;
        // The steps of a series cannot be weighted, so all its states are thinned alike.
        let get_weight =
            |log_weight: &f64| if path.is_some() { 1.0 / k as f64 } else { log_weight.exp() };
        let sampling_rates: Vec<f64> = self
            .split(p)
            .1
            .iter()
            .map(|log_weight| (max_rows / data.rows() as f64 / get_weight(log_weight)).min(1.0))
            .collect();
        let (mut groups, mut overlaps) = (vec![Subsample::default(); k], vec![0.0_f32; k * k]);
        for ((group, rate), log_weight) in
            groups.iter_mut().zip(&sampling_rates).zip(self.split(p).1)
        {
            group
                .values
                .reserve((1.1 * rate * log_weight.exp() * data.rows() as f64) as usize * width);
        }
        let outlying_count = (data.rows() * (1 + k / 32).min(4) / 16)
            .clamp(OUTLYING_COUNT_LIMITS[0], OUTLYING_COUNT_LIMITS[1]);
        let mut lowest =
            LowestRows { count: outlying_count, threshold: f64::INFINITY, entries: Vec::new() };
        let (mut posterior, mut log_densities) = (self.create_posterior(p, data), Block::default());
        let (mut thinning_draw, mut overlap) = (0.0, 0.0);
        // Deleting a component renormalizes the weights of the others.
        let get_renormalization =
            |log_weight: &f64| data.rows() as f64 * (-log_weight.exp()).ln_1p();
        let mut deletion_costs: Vec<f64> =
            self.split(p).1.iter().map(get_renormalization).collect();
        data.scan(|batch| {
            log_densities.reshape(batch.x.rows(), 1);
            log_densities.fill(0.0);
            posterior.infer(&batch.x, min_exponent::<T>(), log_densities.column_mut(0));
            posterior.components.add_deferred(&batch.x, log_densities.column_mut(0));
            let (responsibilities, stride) = posterior.responsibilities.values();
            for i in 0..batch.x.rows() {
                let (row, weight) = (batch.first + i, batch.weights.column(0)[i].f64());
                if row % THINNING_RUN_LENGTH == 0 {
                    thinning_draw = rng.random::<f64>();
                }
                if weight == 0.0 {
                    continue;
                }
                let values = || (0..width).map(|j| batch.x.column(j)[i].f64());
                let probabilities =
                    || responsibilities[i..].iter().step_by(stride).map(|x| x.f64());
                let mut remainder = rng.random::<f64>() / posterior.scales.column(0)[i].f64();
                let label = path.map(|path| path[row]).or_else(|| {
                    probabilities().position(|probability| {
                        remainder -= probability;
                        remainder < 0.0
                    })
                });
                let label = label.unwrap_or_else(|| arg_max(probabilities()));
                if thinning_draw < sampling_rates[label] {
                    groups[label].push(row, values(), weight / sampling_rates[label]);
                    let (mut runner_up, mut runner_up_probability, mut other_probability) =
                        ((label + 1) % k, 0.0, f64::MIN_POSITIVE);
                    for (c, probability) in probabilities().enumerate().filter(|&(c, _)| c != label)
                    {
                        other_probability += probability;
                        if probability > runner_up_probability {
                            (runner_up, runner_up_probability) = (c, probability);
                        }
                    }
                    overlaps[label * k + runner_up] +=
                        (weight * (0.01 + runner_up_probability)) as f32;
                    overlap += weight / sampling_rates[label]
                        * other_probability
                        * posterior.scales.column(0)[i].f64()
                        / data.rows() as f64;
                    // The row loses `-log(1 - r)`, and was drawn with probability `r`.
                    let odds =
                        (responsibilities[label * stride + i].f64() / other_probability).max(1e-30);
                    deletion_costs[label] +=
                        weight / sampling_rates[label] * odds.ln_1p() * (1.0 + odds.recip());
                }
                let log_density = log_densities.column(0)[i].f64();
                if log_density < lowest.threshold {
                    lowest.entries.push((log_density, row, weight, values().collect()));
                }
            }
            if lowest.entries.len() >= 2 * outlying_count {
                lowest.discard_highest();
            }
            Ok(ControlFlow::Continue(()))
        })?;
        lowest.discard_highest();
        lowest.entries.sort_unstable_by_key(|entry| entry.1);
        let (mut outlying, mut outlying_log_densities) = (Subsample::default(), Vec::new());
        for (log_density, row, weight, values) in lowest.entries {
            outlying.push(row, values, weight);
            outlying_log_densities.push(log_density);
        }
        let find_neighbour = |(component, overlaps): (usize, &[f32])| {
            arg_max(
                overlaps
                    .iter()
                    .enumerate()
                    .map(|(c, &overlap)| if c == component { -1.0 } else { overlap.into() }),
            )
        };
        let neighbours = overlaps.chunks_exact(k).enumerate().map(find_neighbour).collect();
        let deletion_costs = path.is_none().then_some(deletion_costs);
        Ok(Assignment {
            groups,
            neighbours,
            deletion_costs,
            overlap,
            outlying,
            outlying_log_densities,
        })
    }
}
