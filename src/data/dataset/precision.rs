//! Copies and views of a data set in the other precision.

use std::sync::{Arc, OnceLock};

use super::{BlockReader, Dataset, TableSource};
use crate::Result;
use crate::data::column_moments;
use crate::numeric::Real;
use crate::simd::Block;

impl<'a, T: Real> Dataset<'a, T> {
    /// A cached copy in `f32`, if the data are small enough and `f32` resolves their deviations from the mean.
    pub(crate) fn get_single_precision(&self) -> Option<&Dataset<'static, f32>> {
        // Copying may run other tasks on this thread, so nothing may wait for it.
        if self.single_precision.get().is_none() {
            drop(self.single_precision.set(self.copy_to_single_precision().map(Box::new)));
        }
        self.single_precision.get()?.as_deref()
    }

    fn copy_to_single_precision(&self) -> Option<Dataset<'static, f32>> {
        const MAX_VALUE_COUNT: usize = 1 << 24;
        if size_of::<T>() == 4
            || self.compressed.is_some()
            || self.rows.saturating_mul(self.width() + 1) > MAX_VALUE_COUNT
        {
            return None;
        }
        let (means, variances) = column_moments(&self.filled()).ok()?;
        let is_representable = |(mean, variance): (&f64, &f64)| {
            mean * mean <= 1e4 * variance && (1e-20..1e20).contains(variance)
                || *mean == 0.0 && *variance == 0.0
        };
        if !means.iter().zip(&variances).all(is_representable) {
            return None;
        }
        let copy = self.create_cached(self.convert_reader(), self.rows, self.weights).ok()?;
        Some(copy.into_detached())
    }

    /// The same rows without their source. Every block must be cached, with its weights.
    pub(super) fn into_detached(self) -> Dataset<'static, T> {
        Dataset {
            error_locator: None,
            read: Arc::new(|_, _, _| {}),
            weights: None,
            sequence_layout: None,
            rows: self.rows,
            supports: self.supports,
            total_weight: self.total_weight,
            outside: self.outside,
            block_rows: self.block_rows,
            checked: self.checked,
            has_placeholders: self.has_placeholders,
            cached_blocks: self.cached_blocks,
            missing: self.missing,
            fills_missing: self.fills_missing,
            covariance: None,
            resolution: self.resolution,
            base_measures: self.base_measures,
            single_precision: OnceLock::new(),
            double_precision: None,
            compressed: None,
            sparse_rows: None,
            distinct_rows: None,
            derivation: None,
            is_excluded: self.is_excluded.clone(),
        }
    }

    /// A reader of the same rows in another precision.
    fn convert_reader<U: Real>(&self) -> BlockReader<'a, U> {
        let source = self.read.clone();
        Arc::new(move |first, block: &mut Block<U>, _: &mut Vec<U>| {
            let mut original = Block::default();
            original.reshape(block.rows(), block.width());
            source(first, &mut original, &mut Vec::new());
            for column in 0..block.width() {
                let pairs = block.column_mut(column).iter_mut().zip(original.column(column));
                pairs.for_each(|(out, x)| *out = U::of(x.f64()));
            }
        })
    }

    pub(crate) fn to_double_precision(&self) -> Result<Dataset<'a, f64>> {
        let shape = (self.rows, self.width());
        let source = TableSource { read: self.convert_reader(), shape, weights: self.weights };
        let groups = self.missing.as_ref().map(|missing| missing.groups.clone());
        Dataset::from_source(source, self.width(), &|j| self.supports[j], self.outside, groups)
    }
}
