//! Cross-validated EM steps (Shinozaki and Ostendorf, 2008), for sparse counts.
//!
//! A sparse row is likely under a component mostly because that was fitted to it, so plain EM rarely reassigns
//! it. Here each fold of the rows is assigned by the estimate from the other folds.

use super::DynMixture;
use crate::Result;
use crate::data::Dataset;
use crate::family::SufficientStatistics;
use crate::family::batch::Passes;
use crate::numeric::Real;
use crate::numeric::linalg::add_scaled;

/// The cross-validated steps shrink each component toward the whole data by this fraction.
pub(crate) const SPARSE_SMOOTHING: f64 = 0.55;
const STEP_COUNT: usize = 6;

/// The E step: maps a fold index and coordinates to that fold's sums, in units of the average row weight.
type FoldExpectation<'a> = &'a dyn Fn(usize, &[f64]) -> Result<Vec<f64>>;

/// The M step: maps the current coordinates, the sums and a smoothing fraction to the next coordinates.
type SmoothedMaximization<'a> = &'a dyn Fn(&[f64], Vec<f64>, f64) -> Result<Vec<f64>>;

/// The E and M steps of EM, on rows that are divided into folds.
pub(crate) struct FoldedEm<'a> {
    pub fold_count: usize,
    pub expect: FoldExpectation<'a>,
    pub maximize: SmoothedMaximization<'a>,
}

impl FoldedEm<'_> {
    /// Takes cross-validated steps from `p`, and returns the estimate from all the folds.
    pub fn anneal(&self, p: &[f64], smoothing: f64) -> Result<Vec<f64>> {
        let mut fold_sums =
            (0..self.fold_count).map(|fold| (self.expect)(fold, p)).collect::<Result<Vec<_>>>()?;
        let add_folds = |fold_sums: &[Vec<f64>], excluded: Option<usize>| {
            let mut total = vec![0.0; fold_sums[0].len()];
            let included = fold_sums.iter().enumerate().filter(|&(fold, _)| Some(fold) != excluded);
            included.for_each(|(_, sums)| add_scaled(&mut total, 1.0, sums));
            total
        };
        for _ in 0..STEP_COUNT {
            for fold in 0..self.fold_count {
                let mut sums = add_folds(&fold_sums, Some(fold));
                // A small multiple of the fold's own sums keeps a nonzero probability for values that only it has.
                add_scaled(&mut sums, 1e-6, &fold_sums[fold]);
                fold_sums[fold] = (self.expect)(fold, &(self.maximize)(p, sums, smoothing)?)?;
            }
        }
        (self.maximize)(p, add_folds(&fold_sums, None), 0.4 * smoothing)
    }
}

impl<T: Real> DynMixture<T> {
    /// Redistributes this `fraction` of each component's sums evenly over all components. They must share a centre.
    pub(crate) fn smooth_sums(&self, sums: &mut [f64], fraction: f64) {
        let (k, sum_count) = (self.component_count(), self.component().sum_count());
        let (components, totals) = sums.split_at_mut(k * sum_count);
        for (sums, sum_count) in [(components, sum_count), (&mut totals[..k], 1)] {
            let mut shared = vec![0.0; sum_count];
            sums.chunks_exact(sum_count)
                .for_each(|sums| add_scaled(&mut shared, fraction / k as f64, sums));
            for sums in sums.chunks_exact_mut(sum_count) {
                sums.iter_mut()
                    .zip(&shared)
                    .for_each(|(sum, shared)| *sum = (1.0 - fraction) * *sum + shared);
            }
        }
    }

    /// The start `p` after cross-validated steps, if the data are sparse counts and the folds allow them.
    pub(super) fn anneal_if_sparse(&self, p: Vec<f64>, data: &Dataset<'_, T>) -> Vec<f64> {
        (self.is_sparse(data) && self.component_count() > 1)
            .then(|| self.anneal(&p, data))
            .and_then(Result::ok)
            .unwrap_or(p)
    }

    fn anneal(&self, p: &[f64], data: &Dataset<'_, T>) -> Result<Vec<f64>> {
        let fold_count = 8;
        let folds = data.split_into_folds(fold_count, 1)?;
        let sparse_folds: Vec<Dataset<'_, T>> = (folds.iter())
            .filter_map(|fold| data.select_sparse_rows(&fold.rows, &fold.weights))
            .collect::<Result<_>>()?;
        let dense_folds: Vec<Dataset<'_, f32>> = (folds[sparse_folds.len()..].iter())
            .map(|fold| fold.to_single_precision(data))
            .collect::<Result<_>>()?;
        let centre = self.repeat_component(&p[..self.component().standard_count()]);
        let centre: Vec<f64> = centre.iter().map(|&x| f64::from(x as f32)).collect();
        let expect = |fold: usize, p: &[f64]| {
            let weights = &folds[fold].weights;
            let mean_row_weight = weights.iter().sum::<f64>() / weights.len() as f64;
            let sums = match sparse_folds.get(fold) {
                Some(rows) => Passes::new(self, rows).sums_about(p, &centre),
                None => self.sum_in_single_precision(&dense_folds[fold], p, &centre),
            };
            Ok(sums?.into_iter().map(|sum| mean_row_weight * sum).collect())
        };
        let maximize = |_: &[f64], mut sums: Vec<f64>, smoothing: f64| {
            self.smooth_sums(&mut sums, smoothing);
            let context = SufficientStatistics {
                precision: f32::PRECISION,
                ..SufficientStatistics::over(data, &[])
            };
            let mut next = centre.clone();
            self.estimate(&centre, context.part(&sums), &mut next).map(|_| next)
        };
        FoldedEm { fold_count, expect: &expect, maximize: &maximize }.anneal(p, SPARSE_SMOOTHING)
    }
}
