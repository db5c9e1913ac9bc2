//! The form of a data set whose blocks hold only the non-zero values.
//!
//! A data set always gives dense blocks, so any code can read it. Code that only passes blocks to kernels reads
//! [`Dataset::compressed`] instead, and builds its kernels for that.

use std::sync::Arc;

use super::{Dataset, TableSource};
use crate::Result;
use crate::data::{Observations, SparseTable};
use crate::numeric::Real;
use crate::simd::sparse::SparseRows;

/// The rows of a sparse block. Its sums are added to the totals once for each column that occurs in it.
const BLOCK_ROW_COUNT: usize = 2048;

/// Dense kernels are faster on fewer columns, or if more than this fraction of the values are non-zero.
const MIN_COLUMN_COUNT: usize = 32;
const MAX_DENSITY: f64 = 0.125;

impl<'a, T: Real> Dataset<'a, T> {
    /// Adds the compressed form of these rows, which `table` holds, if it is faster. Rows outside the support are
    /// left to the dense blocks, which report them.
    pub(crate) fn with_compressed_form(self, table: SparseTable) -> Self {
        let value_count = self.rows as f64 * self.width() as f64;
        let is_faster = size_of::<T>() == size_of::<f64>()
            && self.width() >= MIN_COLUMN_COUNT
            && table.nonzero_count() as f64 <= MAX_DENSITY * value_count;
        let required_sum = self.supports[0].get_required_sum();
        let is_in_support = |(columns, values): (&[u32], &[f64])| {
            columns.iter().zip(values).all(|(&j, &x)| self.supports[j as usize].contains(x))
                && required_sum.is_none_or(|sum| values.iter().sum::<f64>() == sum)
        };
        match is_faster && table.rows.iter().all(is_in_support) {
            true => self.attach_compressed_form(table.rows),
            false => self,
        }
    }

    fn attach_compressed_form(self, rows: SparseRows) -> Self {
        let block_rows = BLOCK_ROW_COUNT.min(self.rows);
        let compressed = Self { sparse_rows: Some(rows), block_rows, ..self.clone_without_cache() };
        Self { compressed: Some(Box::new(compressed)), ..self }
    }

    /// The same rows in sparse blocks if they have that form, and otherwise `self`.
    pub(crate) fn compressed(&self) -> &Self {
        self.compressed.as_deref().unwrap_or(self)
    }

    /// Whether its blocks hold [`SparseRows`] in place of columns.
    pub(crate) fn has_sparse_blocks(&self) -> bool {
        self.sparse_rows.is_some()
    }

    /// All the rows, if they have a compressed form.
    pub(crate) fn get_sparse_rows(&self) -> Option<&SparseRows> {
        self.compressed().sparse_rows.as_ref()
    }

    /// The number of values that a [`Subsample`](crate::data::Subsample) stores for each row. It stores none of a
    /// compressed row, since it can find that by its index.
    pub(crate) fn count_copied_columns(&self) -> usize {
        if self.get_sparse_rows().is_some() { 0 } else { self.width() }
    }

    /// A copy of the rows with these `indices` and `weights`, if they have a compressed form.
    pub(crate) fn select_sparse_rows<'b>(
        &self,
        indices: &[usize],
        weights: &'b [f64],
    ) -> Option<Result<Dataset<'b, T>>> {
        let rows = self.get_sparse_rows()?.map_rows(indices, &|_| {});
        let table = SparseTable { rows: rows.clone(), column_count: self.width() };
        let read = Arc::new(move |first, block: &mut _, scratch: &mut _| {
            table.read_rows(first, block, scratch)
        });
        let source =
            TableSource { read, shape: (indices.len(), self.width()), weights: Some(weights) };
        let subset =
            Dataset::from_source(source, self.width(), &|j| self.supports[j], self.outside, None);
        Some(subset.map(|subset| subset.attach_compressed_form(rows)))
    }
}
