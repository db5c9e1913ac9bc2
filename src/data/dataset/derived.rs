//! Data sets whose blocks are computed from those of another, such as the design matrix of a table.

use std::ops::Range;
use std::sync::Arc;

use super::{Batch, Dataset, TableSource};
use crate::Result;
use crate::data::Support;
use crate::numeric::Real;
use crate::simd::Block;

/// Writes the values and the weights of a derived block, which has its shape already, from a validated block.
pub(crate) type BlockTransform<'a, T> =
    Arc<dyn Fn(&Batch<T>, &mut Batch<T>) -> Result<()> + Send + Sync + 'a>;

#[derive(Clone)]
pub(super) struct Derivation<'a, T: Real> {
    pub source: Arc<Dataset<'a, T>>,
    transform: BlockTransform<'a, T>,
}

impl<T: Real> Derivation<'_, T> {
    pub fn load(&self, rows: Range<usize>, width: usize, batch: &mut Batch<T>) -> Result<()> {
        let mut source = batch.source.take().unwrap_or_default();
        batch.first = rows.start;
        batch.x.reshape(rows.len(), width);
        batch.weights.reshape(rows.len(), 1);
        self.source.load(rows, &mut source)?;
        (self.transform)(&source, batch)?;
        batch.x.prefetch_range = std::mem::take(&mut source.x.prefetch_range);
        batch.source = Some(source);
        Ok(())
    }
}

impl<'a, T: Real> Dataset<'a, T> {
    /// The data set of `width` columns that `transform` computes from these rows. Its values are not validated,
    /// and it supports only passes over its blocks.
    pub(crate) fn derive(&self, width: usize, transform: BlockTransform<'a, T>) -> Self {
        Self {
            derivation: Some(Derivation {
                source: Arc::new(self.clone_without_cache()),
                transform,
            }),
            supports: vec![Support::REALS; width],
            weights: None,
            total_weight: self.rows as f64,
            missing: None,
            ..self.clone_without_cache()
        }
    }

    /// The row ranges of about `row_count` rows, in whole blocks that are evenly spaced.
    pub(crate) fn list_spaced_blocks(&self, row_count: usize) -> Vec<Range<usize>> {
        let count = row_count.div_ceil(self.block_rows).min(self.blocks());
        (0..count).map(|index| self.block(index * self.blocks() / count)).collect()
    }

    /// A cached copy of those blocks, which supports only passes over them.
    pub(crate) fn copy_spaced_blocks(&self, row_count: usize) -> Result<Self> {
        let cached_blocks = self.load_blocks(self.list_spaced_blocks(row_count))?;
        let rows = cached_blocks.iter().map(|batch| batch.x.rows()).sum();
        Ok(Self { cached_blocks, rows, derivation: None, ..self.clone_without_cache() })
    }

    /// The first `width` columns.
    pub(crate) fn select_first_columns(&self, width: usize, groups: Vec<usize>) -> Result<Self> {
        let (read, source_width) = (self.read.clone(), self.width());
        let read_columns = move |first: usize, block: &mut Block<T>, scratch: &mut Vec<T>| {
            let mut source = Block::default();
            source.reshape(block.rows(), source_width);
            read(first, &mut source, scratch);
            (0..width).for_each(|j| block.column_mut(j).copy_from_slice(source.column(j)));
        };
        let source = TableSource {
            read: Arc::new(read_columns),
            shape: (self.rows, width),
            weights: self.weights,
        };
        let groups = self.has_missing().then_some(groups);
        Self::from_source(source, width, &|j| self.supports[j], self.outside, groups)
    }

    /// Leaves the rows for which `is_excluded` holds out of the total weight and the effective sample size.
    pub(crate) fn exclude_rows(&mut self, is_excluded: Vec<bool>) {
        let included = (0..self.rows).filter(|&row| !is_excluded[row]);
        self.total_weight = included.map(|row| self.get_row_weight(row)).sum();
        self.is_excluded = is_excluded.into();
    }

    /// The weight that the caller gave to `row`.
    pub(crate) fn get_row_weight(&self, row: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[row])
    }
}
