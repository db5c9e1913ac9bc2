//! A borrowed view of a table, with weights, missing values and a row range.

use std::borrow::Cow;
use std::ops::Range;

use super::{CovarianceMatrix, Observations, Schema, SequenceLayout, SparseTable};
use crate::error::require_count;
use crate::numeric::Real;
use crate::simd::Block;
use crate::{Error, ErrorKind, Result};

/// The rows of a table, with their weights, missing values, sequence lengths and inputs.
///
/// [`weighted`](Observations::weighted) and [`with_missing`](Observations::with_missing) return one, and a
/// cross-validation passes one to its closure. It copies no values.
#[derive(Debug)]
pub struct DataView<'a, D: ?Sized> {
    table: &'a D,
    /// The rows of `table` that are visible, or `None` for all.
    rows: Option<Range<usize>>,
    pub(crate) weights: Option<Cow<'a, [f64]>>,
    pub(crate) declares_missing: bool,
    /// The rows that read as missing.
    pub(crate) masked_rows: Vec<Range<usize>>,
    pub(crate) sequence_layout: Option<Cow<'a, SequenceLayout>>,
    /// Whether `weights` overrides those of `table`, which is an error.
    pub(super) has_duplicate_weights: bool,
}

impl<'a, D: Observations + ?Sized> DataView<'a, D> {
    /// All of `table`.
    pub(crate) fn new(table: &'a D) -> Self {
        Self {
            table,
            rows: None,
            weights: table.row_weights().map(Cow::Borrowed),
            declares_missing: table.declares_missing(),
            masked_rows: Vec::new(),
            sequence_layout: table.sequence_layout().map(Cow::Borrowed),
            has_duplicate_weights: false,
        }
    }

    /// Some consecutive `rows` of `table`.
    pub(crate) fn from_row_range(table: &'a D, rows: Range<usize>) -> Result<Self> {
        let row_count = table.coded_shape()?.0;
        if rows.len() == row_count {
            return Ok(Self::new(table));
        }
        let weights = table.row_weights();
        weights.map_or(Ok(()), |weights| require_count("row weights", row_count, weights.len()))?;
        Ok(Self {
            weights: weights.map(|weights| Cow::Borrowed(&weights[rows.clone()])),
            sequence_layout: table.sequence_layout().map(|layout| Cow::Owned(layout.slice(&rows))),
            rows: Some(rows),
            ..Self::new(table)
        })
    }

    /// The same rows, with these weights in place of any others.
    pub(crate) fn with_weights(self, weights: impl Into<Cow<'a, [f64]>>) -> Self {
        Self { weights: Some(weights.into()), ..self }
    }

    /// The shape of the view, given that of its table.
    fn restrict_shape(&self, (row_count, column_count): (usize, usize)) -> Result<(usize, usize)> {
        if self.has_duplicate_weights {
            let reason = "the rows have weights already: multiply the two sets into one";
            return Err(Error::new(ErrorKind::InvalidParameter, reason));
        }
        Ok((self.rows.as_ref().map_or(row_count, Range::len), column_count))
    }
}

impl<D: Observations + ?Sized> Observations for DataView<'_, D> {
    type Real = D::Real;

    fn table_shape(&self) -> Result<(usize, usize)> {
        self.table.table_shape().and_then(|shape| self.restrict_shape(shape))
    }

    fn coded_shape(&self) -> Result<(usize, usize)> {
        self.table.coded_shape().and_then(|shape| self.restrict_shape(shape))
    }

    fn column_schema(&self) -> Option<&Schema> {
        self.table.column_schema()
    }

    fn source_schema(&self) -> Option<&Schema> {
        self.table.source_schema()
    }

    fn find_line(&self, row: usize) -> Option<u64> {
        self.table.find_line(self.rows.as_ref().map_or(0, |rows| rows.start) + row)
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, scratch: &mut Vec<T>) {
        let offset = self.rows.as_ref().map_or(0, |rows| rows.start);
        self.table.read_rows(offset + first, block, scratch);
        for rows in &self.masked_rows {
            let [start, end] =
                [rows.start, rows.end].map(|row| row.saturating_sub(first).min(block.rows()));
            (0..block.width()).for_each(|j| block.column_mut(j)[start..end].fill(T::of(f64::NAN)));
        }
    }

    fn as_covariance(&self) -> Option<&CovarianceMatrix> {
        self.table.as_covariance().filter(|_| self.weights.is_none())
    }

    fn to_sparse(&self) -> Option<SparseTable> {
        let table = self.table.to_sparse().filter(|_| self.masked_rows.is_empty())?;
        Some(table.slice(self.rows.clone().unwrap_or(0..table.row_count())))
    }

    fn row_weights(&self) -> Option<&[f64]> {
        self.weights.as_deref()
    }

    fn declares_missing(&self) -> bool {
        self.declares_missing || !self.masked_rows.is_empty()
    }

    fn sequence_layout(&self) -> Option<&SequenceLayout> {
        self.sequence_layout.as_deref()
    }
}
