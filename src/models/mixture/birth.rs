//! Birth moves: a new component for a small cluster among the rows of lowest density.
//!
//! Each candidate `f` is fitted by EM as `(1 - α) p + α f`, with the current density `p` fixed.

use std::ops::ControlFlow;

use super::DynMixture;
use super::assignment::Assignment;
use super::features::FeatureMatrix;
use super::kmeans::run_kmeans;
use super::starts::get_min_row_count;
use crate::Result;
use crate::data::Dataset;
use crate::family::batch::component::DynComponent;
use crate::family::batch::{Block, Layout, Passes};
use crate::family::{EstimateStatus, SufficientStatistics};
use crate::numeric::special::{logistic, softplus};
use crate::numeric::{Real, substream};

/// There are at most this many candidates, and one more for every two components.
const BASE_CANDIDATE_COUNT: usize = 32;
const EM_STEP_COUNT: usize = 8;

/// A candidate component, its mixing weight, and its log-likelihood gain in nats.
pub(super) struct Birth {
    pub component: Vec<f64>,
    pub weight: f64,
    pub gain: f64,
}

/// The candidate of highest gain among those with enough rows not to be spurious.
pub(super) fn find_birth<T: Real>(
    parent: &DynMixture<T>,
    data: &Dataset<'_, T>,
    assignment: &Assignment,
    seed: u64,
) -> Result<Option<Birth>> {
    let (outlying, total_weight) = (&assignment.outlying, data.rows() as f64);
    let family = parent.component();
    let min_row_count = get_min_row_count(family);
    let candidate_count = (outlying.rows.len() / (2 * min_row_count))
        .min(BASE_CANDIDATE_COUNT + assignment.groups.len() / 2);
    if candidate_count == 0 {
        return Ok(None);
    }
    outlying.with_dataset(data, |outlier_data| {
        let mixture = parent.resize(candidate_count);
        let labels = run_kmeans(
            &FeatureMatrix::new(family, outlier_data)?,
            candidate_count,
            &mut substream(seed, 1),
        );
        let pooled = Passes::new(family, outlier_data).estimate_initial()?;
        let start =
            mixture.estimate_from_labels(&*mixture, outlier_data, &pooled, &labels, 1e-4)?;
        let (components, log_weights) = mixture.split(&start);
        let create_candidate = |(component, log_weight): (&[f64], &f64)| {
            let weight = 0.5 * log_weight.exp() * outlier_data.total_weight() / total_weight;
            Birth { component: component.to_vec(), weight, gain: 0.0 }
        };
        let mut candidates: Vec<Birth> =
            components.zip(log_weights).map(create_candidate).collect();
        for step in 0..EM_STEP_COUNT {
            if candidates.is_empty() {
                break;
            }
            candidates = run_em_step(family, outlier_data, assignment, candidates, total_weight)?;
            // Half of the candidates are dropped at each later step.
            candidates.sort_by(|a, b| b.gain.total_cmp(&a.gain));
            candidates.truncate(if step < 2 {
                candidate_count
            } else {
                candidates.len().div_ceil(2)
            });
        }
        let average_weight = outlier_data.total_weight() / outlier_data.rows() as f64;
        Ok(candidates
            .into_iter()
            .find(|birth| birth.weight * total_weight >= min_row_count as f64 * average_weight))
    })
}

/// One EM step of each candidate, with its gain before the step. One that collapses is dropped.
fn run_em_step<T: Real>(
    family: &DynComponent<T>,
    outlier_data: &Dataset<'_, T>,
    assignment: &Assignment,
    candidates: Vec<Birth>,
    total_weight: f64,
) -> Result<Vec<Birth>> {
    const MIN_LOG_ODDS: f64 = -12.0;
    let candidate_count = candidates.len();
    let p: Vec<f64> = candidates.iter().flat_map(|birth| &birth.component).copied().collect();
    let layout = Layout::for_components(family, candidate_count, &p, &p);
    let mut kernel = family.create_kernel(&layout.with_missing_values(outlier_data.has_missing()));
    let mut sums = vec![0.0; candidate_count * family.sum_count()];
    let (mut weights, mut gains) = (vec![0.0; candidate_count], vec![0.0; candidate_count]);
    let (mut scores, mut base_measures) = (Block::default(), Block::default());
    outlier_data.scan(|batch| {
        for (block, width) in [(&mut scores, candidate_count), (&mut base_measures, 1)] {
            block.reshape(batch.x.rows(), width);
            block.fill(0.0);
        }
        kernel.load(&batch.x);
        kernel.score(&batch.x, &mut scores);
        kernel.add_deferred(&batch.x, base_measures.column_mut(0));
        let rows = batch.first..batch.first + batch.x.rows();
        let (row_weights, current_log_densities) =
            (&assignment.outlying.weights[rows.clone()], &assignment.outlying_log_densities[rows]);
        for (c, birth) in candidates.iter().enumerate() {
            let prior_log_odds = (birth.weight / (1.0 - birth.weight)).ln();
            let (values, padding) = scores.column_mut(c).split_at_mut(batch.x.rows());
            padding.fill(T::of(0.0));
            for (i, value) in values.iter_mut().enumerate() {
                let log_odds = prior_log_odds + value.f64() + base_measures.column(0)[i].f64()
                    - current_log_densities[i];
                *value = T::of(0.0);
                if log_odds > MIN_LOG_ODDS {
                    *value = T::of(row_weights[i] * logistic(log_odds));
                    weights[c] += value.f64();
                    gains[c] += row_weights[i] * softplus(log_odds);
                }
            }
        }
        kernel.accumulate(&batch.x, &scores, &mut sums);
        Ok(ControlFlow::Continue(()))
    })?;
    let update = |(c, birth): (usize, Birth)| {
        let sums = SufficientStatistics {
            weight: weights[c],
            ..SufficientStatistics::over(
                outlier_data,
                &sums[c * family.sum_count()..][..family.sum_count()],
            )
        };
        let mut component = birth.component.clone();
        let is_estimated = weights[c] > 2.0
            && family.estimate(&birth.component, sums, &mut component) == Ok(EstimateStatus::Done);
        let gain = gains[c] + total_weight * (-birth.weight).ln_1p();
        is_estimated.then_some(Birth {
            component,
            weight: (weights[c] / total_weight).min(0.5),
            gain,
        })
    };
    Ok(candidates.into_iter().enumerate().filter_map(update).collect())
}
