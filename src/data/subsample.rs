//! A small weighted sample that represents a large data set.

use std::ops::ControlFlow;
use std::sync::Arc;

use rand::{Rng, RngExt};

use super::{Batch, Dataset, Observations, RowMajor, Split};
use crate::Result;
use crate::numeric::Real;
use crate::simd::{Block, quadratic};

/// Rows drawn from a data set, in row-major order, with their indices in it and their importance weights.
/// Compressed rows have no `values`.
#[derive(Clone, Default)]
pub(crate) struct Subsample {
    pub values: Vec<f64>,
    pub weights: Vec<f64>,
    pub rows: Vec<usize>,
}

impl Subsample {
    pub fn push(&mut self, row: usize, values: impl IntoIterator<Item = f64>, weight: f64) {
        self.values.extend(values);
        self.weights.push(weight);
        self.rows.push(row);
    }

    /// The rows of both, in the order of the data.
    pub fn merge(&self, other: &Self) -> Self {
        let mut entries: Vec<(&Self, usize)> = [self, other]
            .into_iter()
            .flat_map(|source| (0..source.rows.len()).map(move |i| (source, i)))
            .collect();
        entries.sort_by_key(|&(source, i)| source.rows[i]);
        let width = (self.values.len() + other.values.len()) / entries.len().max(1);
        let mut merged =
            Self { values: Vec::with_capacity(entries.len() * width), ..Self::default() };
        for (source, i) in entries {
            merged.push(
                source.rows[i],
                source.values[i * width..][..width].iter().copied(),
                source.weights[i],
            );
        }
        merged
    }

    /// Every `stride`th row, with its weight multiplied by `stride`.
    pub fn thin(&self, stride: usize) -> Self {
        let (width, mut thinned) = (self.values.len() / self.rows.len().max(1), Self::default());
        for i in (0..self.rows.len()).step_by(stride) {
            thinned.push(
                self.rows[i],
                self.values[i * width..][..width].iter().copied(),
                stride as f64 * self.weights[i],
            );
        }
        thinned
    }

    /// The length of each run of consecutive rows.
    pub fn get_run_lengths(&self) -> Vec<usize> {
        self.rows.chunk_by(|a, b| a + 1 == *b).map(<[usize]>::len).collect()
    }

    /// These rows of `source` as a cached data set in `f32`.
    pub fn to_single_precision<T: Real>(
        &self,
        source: &Dataset<'_, T>,
    ) -> Result<Dataset<'_, f32>> {
        let width = source.width();
        let read = move |first: usize, block: &mut Block<f32>, scratch: &mut Vec<f32>| {
            RowMajor::new(&self.values, width).read_rows(first, block, scratch);
        };
        source.create_cached(Arc::new(read), self.rows.len(), Some(&self.weights))
    }

    /// Calls `run` with these rows of `source` as a data set.
    pub fn with_dataset<T: Real, R>(
        &self,
        source: &Dataset<'_, T>,
        run: impl FnOnce(&Dataset<'_, T>) -> Result<R>,
    ) -> Result<R> {
        if let Some(subset) = source.select_sparse_rows(&self.rows, &self.weights) {
            return run(&subset?);
        }
        let values = RowMajor::new(&self.values, source.width());
        let rows = values.weighted(&self.weights);
        run(&source.with_rows(&rows)?.with_cache()?)
    }
}

impl<T: Real> Dataset<'_, T> {
    /// Copies the rows of positive weight to `fold_count` folds, in runs of `run_length`.
    pub(crate) fn split_into_folds(
        &self,
        fold_count: usize,
        run_length: usize,
    ) -> Result<Vec<Subsample>> {
        let mut folds = vec![Subsample::default(); fold_count];
        let width = self.count_copied_columns();
        folds
            .iter_mut()
            .for_each(|fold| fold.values.reserve((self.rows() / fold_count + run_length) * width));
        self.scan_rows(|row, x, weight| {
            let fold = Split::Runs(run_length).get_fold(row, self.rows(), fold_count);
            folds[fold].push(row, x[..width].iter().copied(), weight);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(folds)
    }
}

/// The cap on a row's priority, so that one outlier cannot dominate the sampling probabilities.
const MAX_PRIORITY: f64 = 1000.0;

/// Takes a block, a row in it, and that row's weight and priority.
type RowVisitor<'a, T> = &'a mut dyn FnMut(&Batch<T>, usize, f64, f64);

/// Draws about `size` rows. Half of the probability is uniform, and half is proportional to the absolute
/// priority that `prioritize` writes to its column, so that a small group of outliers is not missed.
pub(crate) fn subsample<T: Real>(
    data: &Dataset<'_, T>,
    size: usize,
    rng: &mut impl Rng,
    mut prioritize: impl FnMut(&Batch<T>, &mut Block<T>),
) -> Result<Subsample> {
    let mut priorities = Block::default();
    let mut for_each_row = |visit: RowVisitor<'_, T>| {
        data.scan(|batch| {
            priorities.reshape(batch.x.rows(), 1);
            priorities.fill(0.0);
            prioritize(batch, &mut priorities);
            for (i, (weight, priority)) in
                batch.weights.column(0).iter().zip(priorities.column(0)).enumerate()
            {
                visit(batch, i, weight.f64(), priority.f64().abs().min(MAX_PRIORITY));
            }
            Ok(ControlFlow::Continue(()))
        })
    };
    let mut total_priority = f64::MIN_POSITIVE;
    for_each_row(&mut |_, _, weight, priority| total_priority += weight * priority)?;
    let mut drawn = Subsample::default();
    let uniform = (data.rows() as f64).recip();
    for_each_row(&mut |batch, i, weight, priority| {
        let probability =
            (0.5 * size as f64 * weight * (uniform + priority / total_priority)).min(1.0);
        if probability > 0.0 && rng.random::<f64>() < probability {
            let values = (0..data.width()).map(|j| batch.x.column(j)[i].f64());
            drawn.push(batch.first + i, values, weight / probability);
        }
    })?;
    Ok(drawn)
}

/// Priority by squared distance from the mean, in standard deviations.
pub(crate) fn priority_by_distance<T: Real>(
    data: &Dataset<'_, T>,
) -> Result<impl FnMut(&Batch<T>, &mut Block<T>)> {
    let columns: Vec<usize> = (0..data.width()).collect();
    let (means, variances) = column_moments(&data.filled())?;
    let scales_and_shifts: Vec<T> = (means.iter().zip(&variances))
        .flat_map(|(mean, variance)| match variance.is_normal() {
            true => [1.0, -mean].map(|x| T::of(x / (variance * means.len() as f64).sqrt())),
            false => [T::of(0.0); 2],
        })
        .collect();
    Ok(move |batch: &Batch<T>, out: &mut Block<T>| {
        quadratic::subtract_present_squares(&batch.x, &columns, &scales_and_shifts, out)
    })
}

/// The mean and variance of each column, computed relative to the first row to avoid cancellation.
pub(crate) fn column_moments<T: Real>(data: &Dataset<'_, T>) -> Result<(Vec<f64>, Vec<f64>)> {
    let width = data.width();
    let columns = &Vec::from_iter(0..width)[..];
    let centre: Vec<T> = data.first_row()?.into_iter().map(T::of).collect();
    let indices: Vec<[usize; 2]> = columns.iter().map(|&j| [j, width + j]).collect();
    let sums = data.sweep::<T>(width, 2 * width, Vec::new(), &|| {
        Ok(Box::new(|batch, sums, _| {
            quadratic::add_centred_moments(
                &batch.x,
                (columns, false),
                &centre,
                &batch.weights,
                (&indices, 0),
                sums,
            );
            Ok(())
        }))
    })?;
    let average = |j: usize| sums[j] / data.rows() as f64;
    let moments =
        |j: usize| (centre[j].f64() + average(j), average(width + j) - average(j).powi(2));
    Ok((0..width).map(moments).map(|(mean, variance)| (mean, variance.max(0.0))).unzip())
}
