//! From a partition of the rows to a mixture that EM can start from.

use std::ops::ControlFlow;

use super::features::FeatureMatrix;
use super::kmeans::Partitioner;
use super::{DynMixture, SPARSE_SMOOTHING};
use crate::Result;
use crate::data::{Dataset, Subsample};
use crate::family::batch::component::DynComponent;
use crate::family::batch::{Block, Passes, estimate_precisely};
use crate::family::{StartGenerator, SufficientStatistics};
use crate::numeric::{Real, parallel};
use crate::simd::softmax::rescale;

/// The fraction of each row that a start spreads over all the components. With it no start is
/// singular, or has a probability of zero that EM could never leave.
const LABEL_SMOOTHING: f64 = 0.01;

/// The same, for the starts in which an outlier must not influence every component.
const MIN_LABEL_SMOOTHING: f64 = 1e-30;

/// The steps that fit a component to its rows, if its M step is a Newton step.
const NEWTON_STEP_COUNT: usize = 4;

/// The fewest distinct rows on which a component of `family` is not spurious: three for each of its own
/// parameters of a column, and a few more.
pub(super) fn get_min_row_count<T: Real>(family: &DynComponent<T>) -> usize {
    4 + 3 * (family.dim() - family.count_shared_parameters()) / family.column_count()
}

impl<T: Real> DynMixture<T> {
    /// Whether the data are high-dimensional and discrete, and the components have no latent variables.
    pub(crate) fn is_sparse(&self, data: &Dataset<'_, T>) -> bool {
        self.component().dim() >= 16 && !self.component().needs_start() && data.is_discrete()
    }

    /// The smoothing of the `labels` of the start with this `index`.
    pub(crate) fn select_label_smoothing(
        &self,
        data: &Dataset<'_, T>,
        labels: &[usize],
        index: usize,
    ) -> f64 {
        let mut counts = vec![0; self.component_count()];
        labels.iter().for_each(|&label| counts[label] += 1);
        let has_small_part =
            counts.iter().any(|&count| count < get_min_row_count(self.component()));
        let has_counts =
            (0..data.width()).any(|j| self.component().column_support(j).is_discrete());
        match index % 4 {
            _ if self.is_sparse(data) => SPARSE_SMOOTHING,
            2 => MIN_LABEL_SMOOTHING,
            _ if has_small_part || has_counts => LABEL_SMOOTHING,
            _ => MIN_LABEL_SMOOTHING,
        }
    }

    /// The M step of `model`, which has this mixture's coordinates and sums, from a partition. The sums are
    /// first centred at `pooled`, the fit of all the rows.
    pub(crate) fn estimate_from_labels(
        &self,
        model: &DynComponent<T>,
        data: &Dataset<'_, T>,
        pooled: &[f64],
        labels: &[usize],
        smoothing: f64,
    ) -> Result<Vec<f64>> {
        let step_count = if self.component().has_newton_step() { NEWTON_STEP_COUNT } else { 1 };
        (0..step_count).try_fold(self.repeat_component(pooled), |p, _| {
            self.step_from_labels(model, data, &p, labels, smoothing)
        })
    }

    /// One step of EM from `p`, with `labels` in place of the responsibilities.
    fn step_from_labels(
        &self,
        model: &DynComponent<T>,
        data: &Dataset<'_, T>,
        p: &[f64],
        labels: &[usize],
        smoothing: f64,
    ) -> Result<Vec<f64>> {
        let (family, k) = (self.component(), self.component_count());
        let data = data.compressed();
        let mut compute_centred_sums = |centre: &[f64]| {
            let mut kernel = self.create_component_kernel(p, centre, data);
            let (mut log_densities, mut responsibilities) = (Block::default(), Block::default());
            let mut sums = vec![0.0; self.sum_count()];
            let (component_sums, totals) = sums.split_at_mut(k * family.sum_count());
            data.scan(|batch| {
                responsibilities.reshape(batch.x.rows(), k);
                responsibilities.fill(smoothing / k as f64);
                let (values, stride) = responsibilities.values_mut();
                for (i, label) in labels[batch.first..][..batch.x.rows()].iter().enumerate() {
                    values[label * stride + i] += T::of(1.0 - smoothing);
                }
                rescale(&mut responsibilities, batch.weights.column(0), totals);
                kernel.load(&batch.x);
                if family.latent_width() > 0 {
                    log_densities.reshape(batch.x.rows(), k);
                    kernel.score(&batch.x, &mut log_densities);
                }
                kernel.accumulate(&batch.x, &responsibilities, component_sums);
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(sums)
        };
        let context = SufficientStatistics::to_come(data);
        let estimation =
            estimate_precisely(p, context, &mut compute_centred_sums, &|centre, sums, p| {
                model.estimate(centre, sums, p)
            });
        Ok(estimation?.p)
    }

    /// The mixture whose components are all `component`.
    pub(crate) fn repeat_component(&self, component: &[f64]) -> Vec<f64> {
        [
            component.repeat(self.component_count()),
            vec![-(self.component_count() as f64).ln(); self.component_count()],
        ]
        .concat()
    }

    /// This mixture from a partition. A component with latent variables is fitted to its own rows, or if
    /// they are too few, is `pooled`.
    pub(crate) fn start_from_labels(
        &self,
        data: &Dataset<'_, T>,
        pooled: &[f64],
        labels: &[usize],
        smoothing: f64,
        seed: u64,
    ) -> Result<Vec<f64>> {
        const MAX_PART_ROWS: usize = 1 << 13;
        if self.component().search_strategy().is_none() {
            return self.estimate_from_labels(self, data, pooled, labels, smoothing);
        }
        let (mut parts, mut weights) =
            (vec![Subsample::default(); self.component_count()], vec![1.0; self.component_count()]);
        let stride = data.rows().div_ceil(MAX_PART_ROWS * self.component_count());
        data.scan_rows(|row, x, weight| {
            weights[labels[row]] += weight;
            if row % stride == 0 {
                parts[labels[row]].push(row, x.iter().copied(), weight);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let fit = |part: &Subsample| {
            let fitted = part.with_dataset(data, |rows| self.fit_component(rows, seed));
            fitted.unwrap_or_else(|_| pooled.to_vec())
        };
        let total_weight: f64 = weights.iter().sum();
        let mut p = parallel::map(&parts, fit).concat();
        p.extend(weights.iter().map(|weight| (weight / total_weight).ln()));
        Ok(p)
    }

    /// [`start_from_labels`](Self::start_from_labels), refined where EM would rarely reassign rows.
    pub(super) fn start_from_partition(
        &self,
        data: &Dataset<'_, T>,
        pooled: &[f64],
        labels: &[usize],
        smoothing: f64,
        seed: u64,
    ) -> Result<Vec<f64>> {
        const MAX_RELABELLING_COUNT: usize = 4;
        let mut start = self.start_from_labels(data, pooled, labels, smoothing, seed)?;
        let mut labels = labels.to_vec();
        for _ in (0..MAX_RELABELLING_COUNT).filter(|_| self.needs_relabelling(data)) {
            let change_count = self.relabel_rows(&start, data, &mut labels)?;
            if change_count > 0 {
                start = self.start_from_labels(data, pooled, &labels, smoothing, seed)?;
            }
            if change_count <= self.component_count() {
                break;
            }
        }
        Ok(self.anneal_if_sparse(start, data))
    }

    /// A generator of starts, each of which `build` makes from the pooled fit, labels, a smoothing and a seed.
    pub(crate) fn prepare_partitioned_starts<'a>(
        &'a self,
        data: &'a Dataset<'_, T>,
        seed: u64,
        build: impl Fn(&[f64], &[usize], f64, u64) -> Result<Vec<f64>> + Send + Sync + 'a,
    ) -> Result<StartGenerator<'a>> {
        let pooled = Passes::new(self.component(), data).estimate_initial()?;
        let features =
            FeatureMatrix::for_partition(self.component(), data, self.component_count(), seed)?;
        let partitioner =
            Partitioner::new(features, self.component_count(), self.is_sparse(data), seed);
        Ok(Box::new(move |index| {
            let labels = partitioner.partition(index);
            let smoothing = self.select_label_smoothing(data, &labels, index);
            build(&pooled, &labels, smoothing, seed.wrapping_add(index as u64))
        }))
    }
}
