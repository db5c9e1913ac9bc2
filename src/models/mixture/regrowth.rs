//! A move that adds many components, lets EM adapt all the others, and merges as many again.
//!
//! Where clusters overlap, the rows of one component give a poor estimate of the gain of a split. Here many
//! splits are made, and those of lowest gain are the cheapest to merge again.

use super::DynMixture;
use super::local::LocalEvaluator;
use super::moves::Growth;
use crate::Result;
use crate::data::Dataset;
use crate::family::SufficientStatistics;
use crate::family::batch::{Passes, estimate_precisely};
use crate::numeric::Real;
use crate::numeric::special::normalize_logs;

/// With fewer components, single moves cover the possibilities.
const MIN_COMPONENT_COUNT: usize = 16;

/// The maximum number of components that are added.
const MAX_GROWTH_COUNT: usize = 16;

/// The EM steps after the splits, and after each round of merges.
const STEPS_AFTER_SPLITS: usize = 8;
const STEPS_AFTER_MERGES: usize = 2;

/// A mixture whose size changes, as the coordinates and the log-weight of each component.
type Components = Vec<(Vec<f64>, f64)>;

impl<T: Real> DynMixture<T> {
    fn to_components(&self, p: &[f64]) -> Components {
        let (components, log_weights) = self.split(p);
        components.map(<[f64]>::to_vec).zip(log_weights.iter().copied()).collect()
    }

    /// One EM step from `p`, in `f32` if the data allow it and it succeeds.
    fn run_fast_em_step(&self, p: &[f64], data: &Dataset<'_, T>) -> Result<Vec<f64>> {
        let estimation = data.get_single_precision().and_then(|data_f32| {
            let compute_centred_sums =
                &mut |centre: &[f64]| self.sum_in_single_precision(data_f32, p, centre);
            let context = SufficientStatistics::to_come(data_f32);
            estimate_precisely(p, context, compute_centred_sums, &|centre, sums, p| {
                self.estimate(centre, sums, p)
            })
            .ok()
        });
        match estimation {
            Some(estimation) => Ok(estimation.p),
            None => Ok(Passes::new(self, data).step(p, false)?.0),
        }
    }

    /// The optimum `p` after the best of the `growths` and as many merges.
    pub(super) fn regrow(
        &self,
        p: &[f64],
        growths: &[Growth],
        evaluator: &LocalEvaluator<'_, T>,
    ) -> Option<Vec<f64>> {
        if self.component_count() < MIN_COMPONENT_COUNT {
            return None;
        }
        let (data, mut components) = (evaluator.data, self.to_components(p));
        for growth in growths
            .iter()
            .filter(|growth| growth.merged.is_none())
            .take((self.component_count() / 4).min(MAX_GROWTH_COUNT))
        {
            let (source_coordinates, new_coordinates) =
                growth.components.split_at(growth.components.len() - components[0].0.len());
            let mut log_weight = growth.fraction.ln();
            if let Some(source) = growth.source {
                log_weight += components[source].1;
                components[source] = (
                    source_coordinates.to_vec(),
                    components[source].1 + (-growth.fraction).ln_1p(),
                );
            }
            components.push((new_coordinates.to_vec(), log_weight));
        }
        let mut step_count = STEPS_AFTER_SPLITS;
        'sizes: loop {
            let larger = self.resize(components.len());
            let (coordinates, mut log_weights): (Vec<_>, Vec<_>) = components.into_iter().unzip();
            normalize_logs(&mut log_weights);
            let mut p = [coordinates.concat(), log_weights].concat();
            if larger.component_count() == self.component_count() {
                return Some(p);
            }
            for _ in 0..std::mem::replace(&mut step_count, STEPS_AFTER_MERGES) {
                match larger.run_fast_em_step(&p, data) {
                    Ok(next) => p = next,
                    // A component that collapses is dropped in place of a merge.
                    Err(error) => {
                        components = larger.to_components(&p);
                        components.remove(error.component()?);
                        continue 'sizes;
                    }
                }
            }
            let assignment = larger.assign_rows(&p, data, None, evaluator.seed).ok()?;
            components = larger.to_components(&p);
            let (mut is_used, mut freed) = (vec![false; larger.component_count()], Vec::new());
            // Costlier merges are deferred to the next round, so that conflicting cheaper ones can compete.
            let max_merge_count =
                (larger.component_count() - self.component_count()).min(self.component_count() / 8);
            for merge in larger.evaluate_merges(&p, &assignment, evaluator) {
                if freed.len() < max_merge_count && !is_used[merge.target] && !is_used[merge.freed]
                {
                    let weight = components[merge.target].1.exp() + components[merge.freed].1.exp();
                    components[merge.target] = (merge.change.p, weight.ln());
                    (is_used[merge.target], is_used[merge.freed]) = (true, true);
                    freed.push(merge.freed);
                }
            }
            if freed.is_empty() {
                return None;
            }
            freed.sort_unstable();
            freed.into_iter().rev().for_each(|index| drop(components.remove(index)));
        }
    }
}
