//! Compressed sparse rows, and their two products with a dense matrix.

use std::ops::Range;
use std::sync::Arc;

use fearless_simd::f64x4;

use super::dispatch::*;

/// The dense matrices are row-major, in groups of this many columns.
pub(crate) const GROUP_LENGTH: usize = 4;

/// The non-zero values of a table, row after row. The columns of each row are ascending.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SparseStorage {
    /// The index of each row's first value, and then the number of values.
    pub offsets: Vec<usize>,
    pub columns: Vec<u32>,
    pub values: Vec<f64>,
}

impl SparseStorage {
    /// No rows, with memory for `value_count` values.
    pub fn with_capacity(value_count: usize) -> Self {
        let (columns, values) = (Vec::with_capacity(value_count), Vec::with_capacity(value_count));
        Self { offsets: vec![0], columns, values }
    }
}

/// Consecutive rows of a shared [`SparseStorage`].
#[derive(Clone, Debug)]
pub(crate) struct SparseRows {
    storage: Arc<SparseStorage>,
    range: Range<usize>,
}

impl SparseRows {
    pub fn new(storage: SparseStorage) -> Self {
        Self { range: 0..storage.offsets.len() - 1, storage: Arc::new(storage) }
    }

    pub fn row_count(&self) -> usize {
        self.range.len()
    }

    pub fn value_count(&self) -> usize {
        self.storage.offsets[self.range.end] - self.storage.offsets[self.range.start]
    }

    /// The columns and the values of the row with this `index`.
    #[inline(always)]
    pub fn get_row(&self, index: usize) -> (&[u32], &[f64]) {
        let offsets = &self.storage.offsets[self.range.start + index..];
        let entries = offsets[0]..offsets[1];
        (&self.storage.columns[entries.clone()], &self.storage.values[entries])
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (&[u32], &[f64])> {
        (0..self.row_count()).map(|index| self.get_row(index))
    }

    /// Writes the row with this `index` to `out`, which is zero except in `nonzero_columns`, and updates those.
    pub fn expand_row(&self, index: usize, out: &mut [f64], nonzero_columns: &mut Vec<u32>) {
        nonzero_columns.drain(..).for_each(|column| out[column as usize] = 0.0);
        let (columns, values) = self.get_row(index);
        columns.iter().zip(values).for_each(|(&column, &value)| out[column as usize] = value);
        nonzero_columns.extend(columns);
    }

    /// Some of the rows, without a copy.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let range = self.range.start + rows.start..self.range.start + rows.end;
        Self { storage: self.storage.clone(), range }
    }

    /// A copy of the rows with these `indices`, in which `transform` has changed the values of each.
    pub fn map_rows(&self, indices: &[usize], transform: &dyn Fn(&mut [f64])) -> Self {
        let value_count = indices.iter().map(|&index| self.get_row(index).0.len()).sum();
        let mut copy = SparseStorage::with_capacity(value_count);
        for (columns, values) in indices.iter().map(|&index| self.get_row(index)) {
            let start = copy.values.len();
            copy.columns.extend(columns);
            copy.values.extend(values);
            copy.offsets.push(copy.values.len());
            transform(&mut copy.values[start..]);
        }
        Self::new(copy)
    }
}

#[inline(always)]
fn add_scaled_groups<S: Simd>(simd: S, out: &mut [f64], scale: f64, source: &[f64]) {
    let (groups, scale) = (out.as_chunks_mut::<GROUP_LENGTH>().0, f64x4::splat(simd, scale));
    for (out, source) in groups.iter_mut().zip(source.as_chunks::<GROUP_LENGTH>().0) {
        f64x4::from_slice(simd, source)
            .mul_add(scale, f64x4::from_slice(simd, out))
            .store_slice(out);
    }
}

plain_kernel!(
    /// `out[i] += Σ_j x[i][j] table[j]`, where each row of `table` and of `out` has `length` values.
    pub(crate) fn add_sparse_product(
        simd: S,
        x: &SparseRows,
        table: &[f64],
        length: usize,
        out: &mut [f64],
    ) {
        for ((columns, values), out) in x.iter().zip(out.chunks_exact_mut(length)) {
            for (&column, &value) in columns.iter().zip(values) {
                add_scaled_groups(simd, out, value, &table[column as usize * length..][..length]);
            }
        }
    }
);

plain_kernel!(
    /// `out[j] += Σ_i x[i][j] weights[i]`, where each row of `weights` and of `out` has `length` values.
    pub(crate) fn add_transposed_sparse_product(
        simd: S,
        x: &SparseRows,
        weights: &[f64],
        length: usize,
        out: &mut [f64],
    ) {
        for ((columns, values), weights) in x.iter().zip(weights.chunks_exact(length)) {
            for (&column, &value) in columns.iter().zip(values) {
                add_scaled_groups(
                    simd,
                    &mut out[column as usize * length..][..length],
                    value,
                    weights,
                );
            }
        }
    }
);
