//! Reading and validating the blocks of a data set, and scanning its rows in order.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::Ordering;

use super::{Batch, Dataset, OutsideRows};
use crate::Result;
use crate::data::{Support, find_violation, read_row};
use crate::numeric::Real;
use crate::simd::elementwise::count_missing_values;

impl<T: Real> Dataset<'_, T> {
    /// Block `index`, read into `buffer` unless it is cached.
    pub(in crate::data) fn batch<'b>(
        &'b self,
        index: usize,
        buffer: &'b mut Batch<T>,
    ) -> Result<&'b Batch<T>> {
        if let Some(cached) = self.cached_blocks.get(index) {
            return Ok(cached);
        }
        self.load(self.block(index), buffer)?;
        Ok(buffer)
    }

    /// Visits the blocks in order, on this thread, until `visit` breaks.
    #[inline]
    pub(crate) fn scan(
        &self,
        mut visit: impl FnMut(&Batch<T>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.scan_with(&mut visit)
    }

    /// The body of `scan`, which is not monomorphized for each visitor.
    fn scan_with(&self, visit: &mut dyn FnMut(&Batch<T>) -> Result<ControlFlow<()>>) -> Result<()> {
        let mut buffer = Batch::default();
        for index in 0..self.blocks() {
            let flow = visit(self.batch(index, &mut buffer)?);
            if flow.map_err(|error| self.locate_error(error))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Visits each row of positive weight with its index and relative weight, until `visit` breaks.
    pub(crate) fn scan_rows(
        &self,
        mut visit: impl FnMut(usize, &[f64], f64) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut row = vec![0.0; self.width()];
        let mut nonzero_columns = Vec::new();
        self.compressed().scan(|batch| {
            for (i, weight) in batch.weights.column(0).iter().enumerate() {
                if weight.f64() > 0.0 {
                    match &batch.x.sparse_rows {
                        Some(rows) => rows.expand_row(i, &mut row, &mut nonzero_columns),
                        None => batch.x.read_row(i, 0, &mut row),
                    }
                    if visit(batch.first + i, &row, weight.f64())?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Runs a pass that only validates the values.
    pub(crate) fn check(&self) -> Result<()> {
        self.compressed()
            .sweep::<T>(self.width(), 0, Vec::new(), &|| Ok(Box::new(|_, _, _| Ok(()))))
            .map(drop)
    }

    /// A copy of the values, row after row.
    #[cfg(feature = "population")]
    pub(crate) fn to_rows(&self) -> Result<Vec<T>> {
        let (width, size) = (self.width(), self.rows.saturating_mul(self.width()));
        crate::numeric::require_size("the number of values in a table", size)?;
        let mut rows = vec![T::of(0.0); size];
        self.scan(|batch| {
            let ((values, stride), out) = (batch.x.values(), &mut rows[batch.first * width..]);
            crate::simd::products::add_transposed(
                values,
                stride,
                width,
                &mut out[..batch.x.rows() * width],
            );
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    /// The first row of positive weight. If values are missing, the first observed value of each column.
    pub(crate) fn first_row(&self) -> Result<Vec<f64>> {
        if let Some(missing) = &self.missing {
            return Ok(missing.first_observed.clone());
        }
        let mut first = Vec::new();
        self.scan_rows(|_, row, _| {
            first = row.to_vec();
            Ok(ControlFlow::Break(()))
        })?;
        Ok(first)
    }

    /// The rows of block `index`.
    pub(in crate::data) fn block(&self, index: usize) -> Range<usize> {
        index * self.block_rows..self.rows.min((index + 1) * self.block_rows)
    }

    /// Reads `rows` and their weights into `batch`, unvalidated. The padding repeats the first row.
    pub(in crate::data) fn read(&self, rows: Range<usize>, batch: &mut Batch<T>) {
        batch.first = rows.start;
        let rows = rows.len();
        batch.x.reshape(rows, self.width());
        (self.read)(batch.first, &mut batch.x, &mut batch.scratch);
        self.load_weights(batch);
        if let Some(missing) = self.missing.as_ref().filter(|_| self.fills_missing) {
            missing.fill(&mut batch.x, self.weights.map(|weights| &weights[batch.first..]));
        }
        if rows < batch.x.padded_rows() {
            for j in 0..self.width() {
                let (values, padding) = batch.x.column_mut(j).split_at_mut(rows);
                padding.fill(values[0]);
            }
        }
    }

    /// Reads `rows` into `batch`, and validates them against the supports.
    pub(crate) fn load(&self, rows: Range<usize>, batch: &mut Batch<T>) -> Result<()> {
        if let Some(derivation) = &self.derivation {
            return derivation.load(rows, self.width(), batch);
        }
        if let Some(sparse_rows) = &self.sparse_rows {
            batch.x.reshape(rows.len(), 0);
            (batch.first, batch.x.sparse_rows) = (rows.start, Some(sparse_rows.slice(rows)));
            self.load_weights(batch);
            return Ok(());
        }
        self.read(rows, batch);
        batch.outside.clear();
        let is_in_support = |(j, support): (usize, &Support)| {
            support.contains_all(&batch.x, j, self.has_missing(), &mut batch.scratch)
        };
        if self.checked.load(Ordering::Relaxed)
            || self.supports.iter().enumerate().all(is_in_support)
        {
            return Ok(());
        }
        self.handle_support_violations(batch).map_err(|error| self.locate_error(error))
    }

    /// Writes the relative weights of the rows in `batch`. Padding and fully missing rows get weight zero.
    fn load_weights(&self, batch: &mut Batch<T>) {
        let (rows, has_fully_missing) = (
            batch.x.rows(),
            self.missing.as_ref().is_some_and(|missing| missing.has_fully_missing_rows),
        );
        if self.weights.is_none() && !has_fully_missing && batch.weights.rows() == rows {
            return;
        }
        batch.weights.reshape(rows, 1);
        let (row_weights, padding) = batch.weights.column_mut(0).split_at_mut(rows);
        padding.fill(T::of(0.0));
        let average = self.total_weight / self.rows as f64;
        match self.weights {
            None => row_weights.fill(T::of(average.recip())),
            Some(weights) => (row_weights.iter_mut().zip(&weights[batch.first..]))
                .for_each(|(out, weight)| *out = T::of(weight / average)),
        }
        if has_fully_missing {
            count_missing_values(&batch.x, 0..self.width(), &mut batch.scratch);
            let rows = row_weights.iter_mut().zip(&batch.scratch);
            rows.filter(|(_, missing)| missing.f64() as usize == self.width())
                .for_each(|(out, _)| *out = T::of(0.0));
        }
    }

    /// The row-by-row path for a block with a value outside its support. Each such row is either an
    /// error, or is listed in `batch.outside` and replaced by placeholders.
    fn handle_support_violations(&self, batch: &mut Batch<T>) -> Result<()> {
        let mut row = vec![0.0; self.width()];
        for i in 0..batch.x.padded_rows() {
            batch.x.read_row(i, 0, &mut row);
            let is_missing = |j: usize| self.has_missing() && batch.x.column(j)[i].f64().is_nan();
            (0..row.len()).filter(|&j| is_missing(j)).for_each(|j| row[j] = 0.0);
            let support = |j| if is_missing(j) { Support::REALS } else { self.supports[j] };
            let Some(violation) = find_violation(&row, support, true) else {
                continue;
            };
            let index = batch.first + i;
            if i < batch.x.rows() && self.weights.is_none_or(|weights| weights[index] > 0.0) {
                if self.outside == OutsideRows::Reject {
                    return Err(violation.error().at_row(index));
                }
                read_row(&row, row.len()).map_err(|error| error.at_row(index))?;
            }
            if i < batch.x.rows() {
                batch.x.read_row(i, 0, &mut row);
                batch.outside.push((i, row.clone()));
            }
            (self.supports.iter().enumerate()).for_each(|(j, support)| {
                batch.x.column_mut(j)[i] = T::of(support.get_placeholder())
            });
        }
        self.has_placeholders.store(true, Ordering::Relaxed);
        Ok(())
    }
}
