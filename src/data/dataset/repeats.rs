//! The distinct rows of categorical data, weighted by their frequencies.

use std::ops::ControlFlow;

use foldhash::HashMap;

use super::{Dataset, MAX_CACHED_VALUE_COUNT, OutsideRows};
use crate::Result;
use crate::data::{Observations, RowMajor};
use crate::numeric::Real;

/// From this many rows on, the scan for repeated rows ends if fewer than one in `MAX_ROWS_PER_REPEAT` has repeated.
const MIN_SCANNED_ROW_COUNT: usize = 256;
const MAX_ROWS_PER_REPEAT: usize = 32;

impl<T: Real> Dataset<'_, T> {
    /// Whether there are several columns, and one has finitely many values, as a category or a flag does.
    pub(crate) fn has_categories(&self) -> bool {
        self.width() > 1 && !self.list_finite_columns().is_empty()
    }

    /// Sets `distinct_rows` if the data are discrete, have categories, and a third or more of their rows are repeats.
    pub(crate) fn collapse_repeated_rows(&mut self) -> Result<()> {
        let is_categorical = self.is_discrete() && self.has_categories();
        if !is_categorical
            || self.outside != OutsideRows::Reject
            || self.get_sparse_rows().is_some()
        {
            return Ok(());
        }
        let max_count =
            (self.rows - self.rows.div_ceil(3)).min(MAX_CACHED_VALUE_COUNT / (self.width() + 1));
        let (mut indices, mut key) = (HashMap::<Vec<u64>, usize>::default(), Vec::new());
        let (mut values, mut weights) = (Vec::new(), Vec::new());
        let (mut scanned_count, mut is_worthwhile) = (0, false);
        self.scan_rows(|_, x, weight| {
            key.clear();
            key.extend(x.iter().map(|x| x.to_bits()));
            if let Some(&index) = indices.get(&key) {
                weights[index] += weight;
            } else {
                indices.insert(key.clone(), weights.len());
                values.extend_from_slice(x);
                weights.push(weight);
            }
            scanned_count += 1;
            let has_repeats =
                MAX_ROWS_PER_REPEAT * (scanned_count - weights.len()) >= scanned_count;
            is_worthwhile = weights.len() <= max_count
                && (has_repeats || scanned_count < MIN_SCANNED_ROW_COUNT);
            Ok(if is_worthwhile { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        if is_worthwhile {
            let table = RowMajor::new(&values, self.width());
            let distinct_rows =
                self.with_rows(&table.weighted(&weights))?.with_cache()?.into_detached();
            self.distinct_rows = Some(Box::new(distinct_rows));
        }
        Ok(())
    }
}
