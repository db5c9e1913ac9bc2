//! The cost of merging two components and the gain from splitting one, each on their own rows.

use super::DynMixture;
use super::features::FeatureMatrix;
use super::kmeans::Partitioner;
use super::starts::get_min_row_count;
use crate::Result;
use crate::data::{Dataset, Subsample};
use crate::family::batch::Passes;
use crate::numeric::Real;

/// The maximum number of EM steps that evaluate one split.
const MAX_SPLIT_STEP_COUNT: usize = 10;

/// Takes the mean objective at each point of EM, and returns whether to continue.
pub(crate) type StepObserver<'a> = &'a mut dyn FnMut(f64) -> bool;

/// How the rows of a model depend on each other: not at all in a mixture, or through a Markov chain.
pub(crate) trait RowDependence<T: Real>: Sync {
    /// The features of `subset` by which to split it.
    fn smooth_features(
        &self,
        features: FeatureMatrix,
        _subset: &Subsample,
        _seed: u64,
    ) -> FeatureMatrix {
        features
    }

    /// EM for the two components of `pair` on `subset`, which `subset_data` holds. The result begins with that
    /// mixture's coordinates.
    fn fit_pair(
        &self,
        pair: &DynMixture<T>,
        _subset: &Subsample,
        subset_data: &Dataset<'_, T>,
        start: Vec<f64>,
        observer: StepObserver<'_>,
    ) -> Result<Vec<f64>> {
        iterate_em(&|p| Passes::new(pair, subset_data).step(p, true), start, observer)
    }
}

pub(crate) struct IndependentRows;

impl<T: Real> RowDependence<T> for IndependentRows {}

/// Gives the next point of EM, and the mean objective at the given one.
type EmMap<'a> = &'a dyn Fn(&[f64]) -> Result<(Vec<f64>, f64)>;

/// Runs EM steps from `p` until `observer` returns false.
pub(crate) fn iterate_em(
    step: EmMap<'_>,
    mut p: Vec<f64>,
    observer: StepObserver<'_>,
) -> Result<Vec<f64>> {
    loop {
        let (next, objective) = step(&p)?;
        if !observer(objective) {
            return Ok(next);
        }
        p = next;
    }
}

/// Evaluates changes to the components of a model.
pub(super) struct LocalEvaluator<'a, T: Real> {
    pub mixture: &'a DynMixture<T>,
    pub data: &'a Dataset<'a, T>,
    pub dependence: &'a dyn RowDependence<T>,
    pub seed: u64,
}

/// New coordinates for one component or for a mixture of two, and their log-likelihood gain in nats.
pub(super) struct LocalChange {
    pub p: Vec<f64>,
    pub gain: f64,
}

impl<T: Real> LocalEvaluator<'_, T> {
    /// The spurious gain of a second component that is due to the weights above 1 in the thinned `subset`.
    fn estimate_sampling_bias(&self, subset: &Subsample) -> f64 {
        let inflation = subset.weights.iter().map(|weight| weight * weight).sum::<f64>()
            / subset.weights.iter().sum::<f64>();
        0.75 * (inflation - 1.0).max(0.0) * self.mixture.component().dim() as f64
    }

    /// One component in place of the two of `pair`, whose rows `subset` has. The gain is negative.
    pub fn merge(&self, pair: Vec<f64>, subset: &Subsample) -> Result<LocalChange> {
        subset.with_dataset(self.data, |subset_data| {
            let merged = self.mixture.fit_component(subset_data, self.seed)?;
            let merged_objective =
                Passes::new(self.mixture.component(), subset_data).average_log_density(&merged)?;
            let (mut pair_objective, mut step_count) = (merged_objective, 0);
            // If the pair collapses on these rows, its best objective so far is used.
            drop(self.dependence.fit_pair(
                &*self.mixture.resize(2),
                subset,
                subset_data,
                pair,
                &mut |objective| {
                    step_count += 1;
                    pair_objective = pair_objective.max(objective);
                    step_count < 2
                        && (objective - merged_objective) * subset_data.total_weight()
                            < 4.0 * self.mixture.component().dim() as f64
                },
            ));
            let cost = (pair_objective - merged_objective) * subset_data.total_weight()
                - self.estimate_sampling_bias(subset);
            Ok(LocalChange { p: merged, gain: -cost.max(0.0) })
        })
    }

    /// Two components in place of `component`, whose rows `subset` has. EM stops early if it is clear that
    /// they will gain less than `min_gain`.
    pub fn split(
        &self,
        component: &[f64],
        subset: &Subsample,
        min_gain: f64,
        seed: u64,
    ) -> Result<Option<LocalChange>> {
        if subset.rows.len() < get_min_row_count(self.mixture.component()).min(8) {
            return Ok(None);
        }
        subset.with_dataset(self.data, |subset_data| {
            let (single, pair) =
                (Passes::new(self.mixture.component(), subset_data), self.mixture.resize(2));
            let pooled = single.step(component, false)?.0;
            let single_objective = single.average_log_density(&pooled)?;
            let features = self.dependence.smooth_features(
                FeatureMatrix::for_partition(self.mixture.component(), subset_data, 2, seed)?,
                subset,
                seed,
            );
            let labels = Partitioner::new(features, 2, pair.is_sparse(subset_data), seed)
                .partition(seed as usize % 3);
            let smoothing = pair.select_label_smoothing(subset_data, &labels, 0);
            let start = pair.start_from_labels(subset_data, &pooled, &labels, smoothing, seed)?;
            let (mut gain, mut step_count) = (f64::NEG_INFINITY, 0);
            let mut p =
                self.dependence.fit_pair(&*pair, subset, subset_data, start, &mut |objective| {
                    let previous_gain = std::mem::replace(
                        &mut gain,
                        (objective - single_objective) * subset_data.total_weight(),
                    );
                    step_count += 1;
                    let increase = gain - previous_gain;
                    step_count < MAX_SPLIT_STEP_COUNT
                        && increase > 0.01
                        && gain + 20.0 * increase > min_gain
                })?;
            p.truncate(2 * (component.len() + 1));
            // A component with too few rows is spurious: it gains only by its small variance.
            let min_fraction =
                pair.split(&p).1.iter().fold(1.0, |minimum: f64, log| minimum.min(log.exp()));
            let has_enough_rows = subset_data.is_discrete()
                || min_fraction * subset.rows.len() as f64
                    >= (2 * self.mixture.component().dim() / subset_data.width()) as f64;
            Ok(has_enough_rows
                .then(|| LocalChange { p, gain: gain - self.estimate_sampling_bias(subset) }))
        })
    }

    /// A fit from scratch in place of a `component` that has latent variables, and so local optima.
    pub fn refit(&self, component: &[f64], subset: &Subsample) -> Result<LocalChange> {
        subset.with_dataset(self.data, |subset_data| {
            let passes = Passes::new(self.mixture.component(), subset_data);
            let refitted = self.mixture.fit_component(subset_data, self.seed)?;
            let current = passes.steps(component.to_vec(), 3)?;
            let gain =
                passes.average_log_density(&refitted)? - passes.average_log_density(&current)?;
            Ok(LocalChange { p: refitted, gain: gain * subset_data.total_weight() })
        })
    }
}
