//! A table with named columns, some of which may be categorical.

mod columns;
mod rows;

use std::fmt;

use super::{ColumnKind, Observations, RowMajor, Schema, SequenceLayout, Series};
use crate::error::require_count;
use crate::numeric::Real;
use crate::simd::Block;
use crate::{Error, ErrorKind, Result};

/// Named columns of numbers or of labels: a table whose empty values are declared missing.
///
/// A frame with a categorical column is data only for a model built on a
/// [`Product`](crate::distributions::Product). Any other model rejects it. Printing a frame gives CSV text.
///
/// ```
/// use goal::prelude::*;
///
/// let frame = Frame::new(["dose", "weight"], &[[10.0, 61.0], [30.0, 74.0], [10.0, 58.0]])?;
/// let light = frame.with_categorical(["dose"])?.filter_values("weight", |weight| weight < 70.0)?;
/// assert_eq!(light.labels("dose")?, [Some("10"), Some("10")]);
/// assert_eq!(light.lines(), [1, 3]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "DataFrame")]
pub struct Frame {
    schema: Schema,
    values: Vec<f64>,
    lines: Vec<u64>,
    has_missing: bool,
    sequence_layout: Option<SequenceLayout>,
}

impl Frame {
    /// A copy of a numeric `table`, with a name for each column. NaN is missing, and lines count the rows from 1.
    pub fn new(
        names: impl IntoIterator<Item = impl Into<String>>,
        table: &(impl Observations + ?Sized),
    ) -> Result<Self> {
        let column_count = table.table_shape()?.1;
        let names = names.into_iter().take(column_count + 1);
        Self::from_codes(&Schema::new(names.map(|name| (name.into(), ColumnKind::Numeric))), table)
    }

    /// The frame with the names and labels of `schema`, from a `table` that holds codes in the categorical
    /// columns, as a model's samples, modes and imputed values do.
    pub fn from_codes(schema: &Schema, table: &(impl Observations + ?Sized)) -> Result<Self> {
        super::reject_row_weights(table, "a frame has no weights: call `weighted` on the frame")?;
        let shape = table.table_shape()?;
        Self::from_series(schema, shape, Series::new(table)?, table.sequence_layout().is_some())
    }

    fn from_series(
        schema: &Schema,
        (row_count, width): (usize, usize),
        series: Series,
        has_sequences: bool,
    ) -> Result<Self> {
        crate::numeric::require_size("the number of columns", width)?;
        require_count("columns, one for each name", schema.column_count(), width)?;
        require_count("inputs in a frame", 0, series.sequence_layout.input_width)?;
        for (index, &code) in series.values.iter().enumerate().filter(|(_, code)| !code.is_nan()) {
            let column = index % width;
            if let Some(levels) = schema.levels(column)
                && schema.label(column, code).is_none()
            {
                let reason =
                    format!("{code} is not the code of one of its {} levels", levels.len());
                let error = schema.create_error(ErrorKind::OutsideSupport, (None, column), &reason);
                return Err(error.at_row(index / width));
            }
        }
        let layout = has_sequences.then_some(series.sequence_layout);
        Ok(Self::from_parts(
            schema.clone(),
            series.values,
            (1..=row_count as u64).collect(),
            layout,
        ))
    }

    /// The frame with these row-major `values`, which are not validated.
    pub(crate) fn from_parts(
        schema: Schema,
        values: Vec<f64>,
        lines: Vec<u64>,
        sequence_layout: Option<SequenceLayout>,
    ) -> Self {
        let has_missing = values.iter().any(|x| x.is_nan());
        Self { schema, values, lines, has_missing, sequence_layout }
    }

    /// The names of the columns, and the levels of the categorical ones.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    /// The names of the columns.
    pub fn names(&self) -> &[String] {
        self.schema.names()
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.lines.len()
    }

    /// The values, row after row, with NaN where one is missing. A categorical column holds codes.
    #[doc(alias = "values")]
    pub fn cells(&self) -> &[f64] {
        &self.values
    }

    /// The line of the file that each row is on, counted from 1. An error's [`row`](Error::row) indexes it.
    pub fn lines(&self) -> &[u64] {
        &self.lines
    }

    /// The length of each sequence. Independent rows count as one.
    pub fn lengths(&self) -> Vec<usize> {
        self.sequence_layout
            .as_ref()
            .map_or_else(|| vec![self.lines.len()], |sequence| sequence.lengths.clone())
    }

    /// The values or codes of the column with this index.
    pub(crate) fn iter_column(&self, column: usize) -> impl Iterator<Item = f64> + Clone {
        self.iter_rows().map(move |row| row[column])
    }

    fn iter_rows(&self) -> std::slice::ChunksExact<'_, f64> {
        self.values.chunks_exact(self.schema.column_count())
    }

    /// The error for the categorical `column`, where numbers are expected.
    pub(crate) fn create_text_error(&self, column: usize) -> Error {
        let first_row = self.iter_column(column).position(|code| !code.is_nan());
        self.schema.create_text_error(first_row.map(|row| self.lines[row]), column)
    }
}

impl Observations for Frame {
    type Real = f64;

    fn table_shape(&self) -> Result<(usize, usize)> {
        match self.schema.find_categorical() {
            Some(column) => Err(self.create_text_error(column)),
            None => self.coded_shape(),
        }
    }

    fn coded_shape(&self) -> Result<(usize, usize)> {
        Ok((self.row_count(), self.schema.column_count()))
    }

    fn column_schema(&self) -> Option<&Schema> {
        Some(&self.schema)
    }

    fn find_line(&self, row: usize) -> Option<u64> {
        self.lines.get(row).copied()
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, scratch: &mut Vec<T>) {
        RowMajor::new(&self.values, self.schema.column_count()).read_rows(first, block, scratch);
    }

    fn declares_missing(&self) -> bool {
        self.has_missing
    }

    fn sequence_layout(&self) -> Option<&SequenceLayout> {
        self.sequence_layout.as_ref()
    }
}

/// Writes `text` as a CSV field, in quotes if a reader could split it or take it for a comment.
fn write_field(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    match text.contains([',', ';', '|', '\t', '"', '\n', '\r', '#']) {
        true => write!(f, "\"{}\"", text.replace('"', "\"\"")),
        false => f.write_str(text),
    }
}

/// CSV text with a header, labels in place of codes, and `NA` for a missing value.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (column, name) in self.names().iter().enumerate() {
            f.write_str(if column > 0 { "," } else { "" })?;
            write_field(f, name)?;
        }
        for (column, value) in self.iter_rows().flat_map(|row| row.iter().enumerate()) {
            f.write_str(if column > 0 { "," } else { "\n" })?;
            match self.schema.label(column, *value) {
                Some(label) => write_field(f, label),
                None if value.is_nan() => f.write_str("NA"),
                None => value.fmt(f),
            }?;
        }
        Ok(())
    }
}
