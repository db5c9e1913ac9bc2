//! Standardized features of the rows, on which k-means computes the initial partitions.

use std::ops::ControlFlow;

use nalgebra::DMatrix;
use rand::{Rng, RngExt};

use crate::Result;
use crate::data::Dataset;
use crate::family::batch::component::DynComponent;
use crate::numeric::Real;
use crate::numeric::linalg::sorted_symmetric_eigen;
use crate::simd::Block;
use crate::simd::elementwise::{add_product_of, multiply, scale_and_shift, weighted_sum};
use crate::simd::linear::{add_combinations, add_weighted_sums};

/// Features of each row, with mean 0 and a scale that no column's units affect.
pub(crate) struct FeatureMatrix {
    /// Every block but the last has the same number of rows.
    pub blocks: Vec<Block<f32>>,
    /// For each block, one column of weights. They sum to 1 in all.
    pub weights: Vec<Block<f32>>,
    /// The indices of the columns.
    pub columns: Vec<usize>,
}

pub(super) fn create_block(row_count: usize, column_count: usize) -> Block<f32> {
    let mut block = Block::default();
    block.reshape(row_count, column_count);
    block
}

/// An origin and a factor that bring a column into the range of `f32`, from its first values.
#[derive(Clone, Copy, Default)]
struct ColumnScale {
    origin: Option<f64>,
    factor: Option<f64>,
}

impl ColumnScale {
    /// Writes the shifted and scaled `values` to `out`, with 0 where the weight is 0. The origin and the factor
    /// are set by the first call that can determine them.
    fn convert<V: Real, T: Real>(&mut self, values: &[V], weights: &[T], out: &mut [f32]) {
        let observed_values = || {
            let entries = values.iter().zip(weights).map(|(x, weight)| (x.f64(), weight.f64()));
            entries.filter(|&(x, weight)| weight > 0.0 && !x.is_nan()).map(|entry| entry.0)
        };
        if self.origin.is_none() {
            let mut first_values: Vec<f64> = observed_values().take(9).collect();
            first_values.sort_unstable_by(f64::total_cmp);
            self.origin = first_values.get(first_values.len() / 2).copied();
        }
        let origin = self.origin.unwrap_or(0.0);
        if self.factor.is_none() {
            self.factor =
                observed_values().map(|x| (x - origin).abs().recip()).find(|x| x.is_normal());
        }
        let factor = self.factor.unwrap_or(0.0);
        for (out, (x, weight)) in out.iter_mut().zip(values.iter().zip(weights)) {
            let scaled = ((x.f64() - origin) * factor).clamp(-1e17, 1e17) as f32;
            *out = if weight.f64() > 0.0 { scaled } else { 0.0 };
        }
    }
}

impl FeatureMatrix {
    /// The family's clustering features of each row. A missing value is replaced by the column's mean.
    pub fn new<T: Real>(family: &DynComponent<T>, data: &Dataset<'_, T>) -> Result<Self> {
        let mut features = Vec::new();
        family.write_features(&data.first_row()?, &mut features);
        let column_count = features.len();
        let mut scales = vec![ColumnScale::default(); column_count];
        let mut matrix =
            Self { blocks: Vec::new(), weights: Vec::new(), columns: (0..column_count).collect() };
        let (mut raw_features, mut row) = (Block::<f64>::default(), vec![0.0; data.width()]);
        data.scan(|batch| {
            let (row_count, weights) = (batch.x.rows(), batch.weights.column(0));
            let weights = &weights[..row_count];
            let mut block = create_block(row_count, column_count);
            if family.is_normal() {
                for (j, scale) in scales.iter_mut().enumerate() {
                    scale.convert(batch.x.column(j), weights, block.column_mut(j));
                }
            } else {
                raw_features.reshape(row_count, column_count);
                for i in 0..row_count {
                    batch.x.read_row(i, 0, &mut row);
                    features.clear();
                    family.write_features(&row, &mut features);
                    raw_features.set_rows(i..i + 1, &features);
                }
                for (j, scale) in scales.iter_mut().enumerate() {
                    scale.convert(raw_features.column(j), weights, block.column_mut(j));
                }
            }
            let mut block_weights = create_block(row_count, 1);
            (block_weights.column_mut(0).iter_mut().zip(weights))
                .for_each(|(out, weight)| *out = (weight.f64() / data.rows() as f64) as f32);
            matrix.blocks.push(block);
            matrix.weights.push(block_weights);
            Ok(ControlFlow::Continue(()))
        })?;
        matrix.standardize(&scales, data.has_missing(), data.is_discrete());
        Ok(matrix)
    }

    /// Replaces NaN by the column's mean, and scales each column to mean 0 and variance 1. If `is_discrete`, the
    /// average variance is added to each column's before scaling, so that a rare count does not dominate.
    fn standardize(&mut self, scales: &[ColumnScale], has_missing: bool, is_discrete: bool) {
        let mut variances = Vec::new();
        let mut squares = Block::default();
        for j in 0..self.columns.len() {
            let mut mean = 0.0;
            if has_missing {
                let entries = self.blocks.iter().zip(&self.weights).flat_map(|(block, weights)| {
                    block.column(j).iter().zip(weights.column(0)).filter(|entry| !entry.0.is_nan())
                });
                let (sum, total) = entries
                    .fold((0.0, f32::MIN_POSITIVE), |(sum, total), (x, weight)| {
                        (sum + x * weight, total + weight)
                    });
                let values = self.blocks.iter_mut().flat_map(|block| block.column_mut(j));
                values.filter(|x| x.is_nan()).for_each(|x| *x = sum / total);
            }
            for (block, weights) in self.blocks.iter().zip(&self.weights) {
                mean += weighted_sum(block.column(j), weights.column(0));
            }
            let mut variance = 0.0;
            for (block, weights) in self.blocks.iter_mut().zip(&self.weights) {
                scale_and_shift(block.column_mut(j), 1.0, -mean as f32);
                squares.reshape(block.rows(), 1);
                squares.column_mut(0).copy_from_slice(block.column(j));
                multiply(block.column(j), squares.column_mut(0));
                variance += weighted_sum(squares.column(0), weights.column(0));
            }
            variances.push(variance);
        }
        let factors = || scales.iter().map(|scale| scale.factor.unwrap_or(1.0));
        let original_variances =
            variances.iter().zip(factors()).map(|(variance, factor)| variance / factor / factor);
        let pooled =
            if is_discrete { original_variances.sum::<f64>() / scales.len() as f64 } else { 0.0 };
        for (j, (variance, factor)) in variances.into_iter().zip(factors()).enumerate() {
            let inverse = (variance + pooled * factor * factor).sqrt().recip() as f32;
            let inverse = if inverse.is_finite() { inverse } else { 0.0 };
            self.blocks
                .iter_mut()
                .for_each(|block| scale_and_shift(block.column_mut(j), inverse, 0.0));
        }
    }

    pub fn row_count(&self) -> usize {
        self.blocks.iter().map(Block::rows).sum()
    }

    pub fn get_row(&self, row: usize) -> impl Iterator<Item = f32> {
        let block_rows = self.blocks[0].rows();
        let block = &self.blocks[row / block_rows];
        self.columns.iter().map(move |&j| block.column(j)[row % block_rows])
    }

    /// The same rows, with the `column_count` features that `write` makes of each block's.
    fn map_blocks(
        &self,
        column_count: usize,
        write: impl Fn(&Block<f32>, &mut Block<f32>),
    ) -> Self {
        let map = |block: &Block<f32>| {
            let mut out = create_block(block.rows(), column_count);
            write(block, &mut out);
            out
        };
        let copy = |weights: &Block<f32>| {
            let mut out = create_block(weights.rows(), 1);
            out.column_mut(0).copy_from_slice(weights.column(0));
            out
        };
        Self {
            blocks: self.blocks.iter().map(map).collect(),
            weights: self.weights.iter().map(copy).collect(),
            columns: (0..column_count).collect(),
        }
    }

    /// A stratified random sample of about `row_count` rows, or `None` if that is over half of the rows.
    pub fn thin(&self, row_count: usize, rng: &mut impl Rng) -> Option<Self> {
        let stride = Some(self.row_count() / row_count).filter(|&stride| stride > 1)?;
        let rows: Vec<usize> = (0..self.row_count() / stride)
            .map(|i| i * stride + rng.random_range(0..stride))
            .collect();
        let block_rows = self.blocks[0].rows();
        let gather = |source: &[Block<f32>], rows: &[usize]| {
            let mut out = create_block(rows.len(), source[0].width());
            for (i, row) in rows.iter().enumerate() {
                let (block, row) = (&source[row / block_rows], row % block_rows);
                (0..block.width()).for_each(|j| out.column_mut(j)[i] = block.column(j)[row]);
            }
            out
        };
        let [blocks, weights] = [&self.blocks, &self.weights]
            .map(|source| rows.chunks(block_rows).map(|rows| gather(source, rows)).collect());
        Some(Self { blocks, weights, columns: self.columns.clone() })
    }

    /// The product with `basis`, which has a row for each feature.
    fn project(&self, basis: &DMatrix<f64>) -> Self {
        let table: Vec<f32> = basis.transpose().iter().map(|&x| x as f32).collect();
        self.map_blocks(basis.ncols(), |block, out| {
            add_combinations(block, &self.columns, &table, out)
        })
    }

    /// The covariance of the features times `basis`.
    fn multiply_covariance(&self, basis: &DMatrix<f64>) -> DMatrix<f64> {
        let mut product = DMatrix::zeros(basis.nrows(), basis.ncols());
        let projected = self.project(basis);
        for ((block, weights), mut scores) in
            self.blocks.iter().zip(&self.weights).zip(projected.blocks)
        {
            (0..basis.ncols()).for_each(|k| multiply(weights.column(0), scores.column_mut(k)));
            add_weighted_sums(
                block,
                &self.columns,
                &scores,
                &self.columns,
                basis.nrows(),
                product.as_mut_slice(),
            );
        }
        product
    }

    /// The leading `count` principal components, by subspace iteration.
    pub fn compute_principal_components(
        &self,
        count: usize,
        iteration_count: usize,
        rng: &mut impl Rng,
    ) -> Self {
        let width = self.columns.len();
        let mut basis = DMatrix::from_fn(width, width.min(count + count / 4 + 3), |_, _| {
            rng.random::<f64>() - 0.5
        });
        let sample = self.thin((32 * width).max(2048), rng);
        for _ in 0..iteration_count {
            basis = sample.as_ref().unwrap_or(self).multiply_covariance(&basis).qr().q();
        }
        let reduced = self.project(&basis);
        let identity = DMatrix::identity(basis.ncols(), basis.ncols());
        let (_, axes) =
            sorted_symmetric_eigen(reduced.multiply_covariance(&identity).symmetric_part());
        reduced.project(&axes.columns(0, count).into())
    }

    /// The whitened features: their covariance is the identity, except in directions of negligible variance.
    pub fn whiten(&self) -> Self {
        let identity = DMatrix::identity(self.columns.len(), self.columns.len());
        let (variances, axes) =
            sorted_symmetric_eigen(self.multiply_covariance(&identity).symmetric_part());
        self.project(&axes.map_with_location(|_, k, x| x / (variances[k].max(0.0) + 1e-5).sqrt()))
    }

    /// Scales each row to length 1.
    pub fn normalize_rows(&mut self) {
        for block in &mut self.blocks {
            let mut factors = vec![f32::MIN_POSITIVE; block.padded_rows()];
            self.columns
                .iter()
                .for_each(|&j| add_product_of(block.column(j), block.column(j), &mut factors));
            factors.iter_mut().for_each(|x| *x = x.sqrt().recip());
            self.columns.iter().for_each(|&j| multiply(&factors, block.column_mut(j)));
        }
    }

    /// The average of each row with those within `radius` of it in its sequence. The sequences have
    /// these `lengths`.
    pub fn compute_moving_average(&self, radius: usize, lengths: &[usize]) -> Self {
        let mut windows = Vec::new();
        for &length in lengths {
            let (start, end) = (windows.len(), windows.len() + length);
            windows.extend(
                (start..end)
                    .map(|row| row.saturating_sub(radius).max(start)..end.min(row + radius + 1)),
            );
        }
        let mut averaged = self.map_blocks(self.columns.len(), |_, _| {});
        let mut prefix_sums = Vec::new();
        for &j in &self.columns {
            prefix_sums.clear();
            prefix_sums.push(0.0);
            let mut total = 0.0;
            for block in &self.blocks {
                prefix_sums.extend(block.column(j)[..block.rows()].iter().map(|&x| {
                    total += f64::from(x);
                    total
                }));
            }
            for (block, windows) in
                averaged.blocks.iter_mut().zip(windows.chunks(self.blocks[0].rows()))
            {
                for (out, window) in block.column_mut(j).iter_mut().zip(windows) {
                    *out = (prefix_sums[window.end] - prefix_sums[window.start]) as f32
                        / window.len() as f32;
                }
            }
        }
        averaged
    }
}
