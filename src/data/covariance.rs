//! The sample mean and covariance, which are sufficient statistics of complete data for a factor model.

use super::Dataset;
use crate::Result;
use crate::numeric::Real;
use crate::simd::elementwise::weighted_sum;
use crate::simd::{Block, triangular::add_scatter};

/// Beyond this many columns the matrix would exceed the CPU caches, so the rows are used instead.
pub(super) const MAX_COLUMN_COUNT: usize = 2048;

pub(crate) struct Covariance {
    pub mean: Vec<f64>,
    /// The matrix, with the number of rows as its divisor.
    pub matrix: Block<f64>,
    /// The diagonal of `matrix`.
    pub variances: Vec<f64>,
    /// The column indices `0..d`.
    pub columns: Vec<usize>,
}

impl Covariance {
    /// Whether complete data with this shape should be replaced by their covariance.
    pub fn is_worthwhile(row_count: usize, column_count: usize) -> bool {
        column_count <= MAX_COLUMN_COUNT.min(row_count)
    }

    /// From the `sums` that [`scatter`](Dataset::scatter) returns for `centre`, and the rows' `total_weight`.
    pub fn new(centre: &[f64], sums: &[f64], total_weight: f64) -> Self {
        let (d, average) = (centre.len(), |i: usize| sums[i] / total_weight);
        let mut matrix = Block::default();
        matrix.reshape(d, d);
        for (i, j) in (0..d).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let entry = average(d + i * (i + 1) / 2 + j) - average(i) * average(j);
            (matrix.column_mut(j)[i], matrix.column_mut(i)[j]) = (entry, entry);
        }
        Self {
            mean: (0..d).map(|j| centre[j] + average(j)).collect(),
            variances: (0..d).map(|j| matrix.column(j)[j]).collect(),
            matrix,
            columns: (0..d).collect(),
        }
    }
}

impl<T: Real> Dataset<'_, T> {
    /// Sets `self.covariance`, if no row is partly missing and `Covariance::is_worthwhile` holds.
    pub(crate) fn summarize(&mut self) -> Result<()> {
        if !self.has_partial_rows() && Covariance::is_worthwhile(self.rows(), self.width()) {
            let centre = self.estimate_centre()?;
            let sums = self.scatter(&centre)?;
            self.covariance = Some(Covariance::new(&centre, &sums, self.rows() as f64));
        }
        Ok(())
    }

    /// The mean of the first block that has any weight, rounded to `T`.
    pub(crate) fn estimate_centre(&self) -> Result<Vec<f64>> {
        let mut centre = Vec::new();
        self.filled().scan(|batch| {
            let weights = batch.weights.column(0);
            let total: f64 = weights.iter().map(|weight| weight.f64()).sum();
            if total == 0.0 {
                return Ok(std::ops::ControlFlow::Continue(()));
            }
            let mean = |j| T::of(weighted_sum(batch.x.column(j), weights) / total).f64();
            centre.extend((0..self.width()).map(mean));
            Ok(std::ops::ControlFlow::Break(()))
        })?;
        Ok(centre)
    }

    /// The weighted sums of `x - centre`, followed by the lower triangle of its outer product, row by row.
    pub(crate) fn scatter(&self, centre: &[f64]) -> Result<Vec<f64>> {
        let sum_count = self.width() * (self.width() + 3) / 2;
        let centre = &centre.iter().map(|&x| T::of(x)).collect::<Vec<_>>();
        self.filled().sweep::<T>(sum_count, sum_count, Vec::new(), &|| {
            let mut scratch = Block::default();
            Ok(Box::new(move |batch, sums, _| {
                add_scatter(&batch.x, 0, centre, batch.weights.column(0), &mut scratch, sums);
                Ok(())
            }))
        })
    }
}
