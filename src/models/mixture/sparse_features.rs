//! The clustering features of compressed counts: their leading principal subspace, found without a dense copy.

use std::ops::ControlFlow;

use nalgebra::{DMatrix, DVector};
use rand::RngExt;

use super::features::{FeatureMatrix, create_block};
use crate::Result;
use crate::data::Dataset;
use crate::family::batch::component::DynComponent;
use crate::numeric::linalg::sorted_symmetric_eigen;
use crate::numeric::{Real, substream};
use crate::simd::sparse::{
    GROUP_LENGTH, SparseRows, add_sparse_product, add_transposed_sparse_product,
};

/// The number of steps of subspace iteration.
const ITERATION_COUNT: usize = 8;

/// The features `(roots - means) scales`, in which only `roots` is stored for each row. As in a `FeatureMatrix`, the
/// average variance is added to each column's before scaling. A basis has a column for each feature.
struct ImplicitFeatures {
    roots: SparseRows,
    /// They sum to 1.
    weights: Vec<f64>,
    means: DVector<f64>,
    scales: DVector<f64>,
}

impl ImplicitFeatures {
    fn new(roots: SparseRows, weights: Vec<f64>, column_count: usize) -> Self {
        let [mut means, mut squares] = [0; 2].map(|_| DVector::<f64>::zeros(column_count));
        for ((columns, values), weight) in roots.iter().zip(&weights) {
            for (&column, x) in columns.iter().zip(values) {
                means[column as usize] += weight * x;
                squares[column as usize] += weight * x * x;
            }
        }
        let variances = squares.zip_map(&means, |square, mean| (square - mean * mean).max(0.0));
        let pooled = variances.mean().max(1e-100);
        let scales = variances.map(|variance| (variance + pooled).sqrt().recip());
        Self { roots, weights, means, scales }
    }

    fn scale_columns(&self, mut basis: DMatrix<f64>) -> DMatrix<f64> {
        let length = basis.nrows();
        for (column, scale) in basis.as_mut_slice().chunks_exact_mut(length).zip(&self.scales) {
            column.iter_mut().for_each(|x| *x *= scale);
        }
        basis
    }

    /// The coordinates of the rows in `basis`, with a column for each row.
    fn project(&self, basis: DMatrix<f64>) -> DMatrix<f64> {
        let table = self.scale_columns(basis);
        let (length, shift) = (table.nrows(), -(&table * &self.means));
        let mut scores = shift.as_slice().repeat(self.weights.len());
        add_sparse_product(&self.roots, table.as_slice(), length, &mut scores);
        DMatrix::from_vec(length, self.weights.len(), scores)
    }

    /// `basis` times the covariance of the features, with orthonormal rows where it has full rank.
    fn iterate(&self, basis: DMatrix<f64>) -> DMatrix<f64> {
        let (length, mut product) = (basis.nrows(), DMatrix::zeros(basis.nrows(), basis.ncols()));
        let mut scores = self.project(basis);
        for (scores, weight) in scores.as_mut_slice().chunks_exact_mut(length).zip(&self.weights) {
            scores.iter_mut().for_each(|x| *x *= weight);
        }
        // The weighted scores sum to zero, so the means drop out.
        add_transposed_sparse_product(
            &self.roots,
            scores.as_slice(),
            length,
            product.as_mut_slice(),
        );
        let product = self.scale_columns(product);
        let (values, vectors) = sorted_symmetric_eigen(&product * product.transpose());
        let min_value = (1e-14 * values[0]).max(f64::MIN_POSITIVE);
        let whitening = vectors.map_with_location(|_, k, x| x / values[k].max(min_value).sqrt());
        whitening.transpose() * product
    }
}

impl FeatureMatrix {
    /// The features by which to divide the rows into `part_count` parts. Those of compressed counts are the square
    /// roots, projected onto a few more principal axes than there are parts.
    pub(super) fn for_partition<T: Real>(
        family: &DynComponent<T>,
        data: &Dataset<'_, T>,
        part_count: usize,
        seed: u64,
    ) -> Result<Self> {
        let Some(rows) = data.get_sparse_rows() else { return Self::new(family, data) };
        let (mut row_weights, mut weights) = (Vec::new(), Vec::new());
        data.compressed().scan(|batch| {
            let mut block = create_block(batch.x.rows(), 1);
            for (out, weight) in
                block.column_mut(0).iter_mut().zip(&batch.weights.column(0)[..batch.x.rows()])
            {
                row_weights.push(weight.f64() / data.rows() as f64);
                *out = (weight.f64() / data.rows() as f64) as f32;
            }
            weights.push(block);
            Ok(ControlFlow::Continue(()))
        })?;
        // A family with fewer parameters than columns describes the proportions of a row, and not its total.
        let has_proportions = family.dim() < data.width();
        let roots = rows.map_rows(&Vec::from_iter(0..data.rows()), &|values| {
            let total = if has_proportions { values.iter().sum() } else { 1.0 };
            values.iter_mut().for_each(|x| *x = (*x / total).sqrt());
        });
        let features = ImplicitFeatures::new(roots, row_weights, data.width());

        let length = (part_count + part_count / 4 + 3).next_multiple_of(GROUP_LENGTH);
        let rng = &mut substream(seed, usize::MAX - 2);
        let start = DMatrix::from_fn(length, data.width(), |_, _| rng.random::<f64>() - 0.5);
        let scores =
            features.project((0..ITERATION_COUNT).fold(start, |basis, _| features.iterate(basis)));
        let copy_block = |scores: &[f64]| {
            let mut block = create_block(scores.len() / length, length);
            for (i, scores) in scores.chunks_exact(length).enumerate() {
                (0..length).for_each(|j| block.column_mut(j)[i] = scores[j] as f32);
            }
            block
        };
        let blocks = scores.as_slice().chunks(length * weights[0].rows()).map(copy_block).collect();
        Ok(Self { blocks, weights, columns: (0..length).collect() })
    }
}
