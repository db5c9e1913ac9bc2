//! Rows in time order: several sequences, and their control inputs.

use super::{Observations, Recoded, RowMajor, Schema, read_row};
use crate::error::require_count;
use crate::numeric::Real;
use crate::simd::Block;
use crate::{Error, Result};

/// A copy of some sequences, end to end, with their control inputs if they have any.
///
/// Any table is already one sequence without inputs. A model with no notion of time reads a
/// `Series` as a plain table.
///
/// ```
/// use goal::prelude::*;
///
/// let joined = Series::join(&[vec![1.0, 2.0, 3.0], vec![7.0, 8.0]])?;
/// assert_eq!(joined, Series::new(&[1, 2, 3, 7, 8])?.split(&[3, 2])?);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub(crate) values: Vec<f64>,
    pub(crate) width: usize,
    pub(crate) declares_missing: bool,
    pub(crate) sequence_layout: SequenceLayout,
    /// The names and levels of the columns, if the sequences are frames.
    pub(crate) schema: Option<Schema>,
}

/// Where the sequences of a table end, and each row's inputs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SequenceLayout {
    pub(crate) lengths: Vec<usize>,
    pub(crate) inputs: Vec<f64>,
    pub(crate) input_width: usize,
}

impl SequenceLayout {
    pub(crate) fn of(lengths: Vec<usize>) -> Self {
        Self { lengths, ..Self::default() }
    }

    pub(crate) fn input(&self, row: usize) -> &[f64] {
        &self.inputs[row * self.input_width..][..self.input_width]
    }

    /// The rows of each sequence.
    pub(crate) fn sequences(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length)..*end))
    }

    /// The layout of some consecutive `rows`.
    pub(crate) fn slice(&self, rows: &std::ops::Range<usize>) -> Self {
        let overlaps = self
            .sequences()
            .map(|sequence| sequence.start.max(rows.start)..sequence.end.min(rows.end));
        Self {
            lengths: overlaps.map(|overlap| overlap.len()).filter(|&length| length > 0).collect(),
            inputs: self.inputs[rows.start * self.input_width..rows.end * self.input_width]
                .to_vec(),
            input_width: self.input_width,
        }
    }

    /// Adds the sequence and the step to an error that names a row.
    pub(crate) fn add_location(&self, error: Error) -> Error {
        let location = error.row().and_then(|row| {
            let (index, rows) =
                self.sequences().enumerate().find(|(_, rows)| rows.contains(&row))?;
            Some((index, row - rows.start))
        });
        location.map_or(error.clone(), |(sequence, step)| error.at_step(Some(sequence), step))
    }
}

pub(crate) fn reject_weights(table: &(impl Observations + ?Sized)) -> Result<()> {
    let reason = "the steps of a series cannot be weighted: mark a step as missing to leave it out";
    super::reject_row_weights(table, reason)
}

/// Appends `rows` of `table`, which has `width` columns, to `values` in row-major order, unvalidated.
pub(crate) fn append_values(
    table: &(impl Observations + ?Sized),
    (rows, width): (std::ops::Range<usize>, usize),
    values: &mut Vec<f64>,
) {
    const BLOCK_ROW_COUNT: usize = 256;
    let (mut block, mut scratch) = (Block::<f64>::default(), Vec::new());
    for first in rows.clone().step_by(BLOCK_ROW_COUNT).filter(|_| width > 0) {
        block.reshape(BLOCK_ROW_COUNT.min(rows.end - first), width);
        table.read_rows(first, &mut block, &mut scratch);
        (0..block.rows()).for_each(|i| values.extend((0..width).map(|j| block.column(j)[i])));
    }
}

impl Series {
    /// One sequence.
    pub fn new(table: &(impl Observations + ?Sized)) -> Result<Self> {
        Self::join(&[table])
    }

    /// One sequence for each table. Their lengths may differ. A table that is a `Series` keeps its
    /// sequences and inputs. Frames with the same column names are matched by name, and their levels by label.
    pub fn join(tables: &[impl Observations]) -> Result<Self> {
        let declares_missing = tables.iter().any(Observations::declares_missing);
        let schemas: Option<Vec<_>> = tables.iter().map(Observations::column_schema).collect();
        let mut series = Self {
            schema: Schema::merge(&schemas.unwrap_or_default())?,
            values: Vec::new(),
            width: 0,
            declares_missing,
            sequence_layout: SequenceLayout::default(),
        };
        for (index, table) in tables.iter().enumerate() {
            let add_location =
                |error: Error| error.clone().at_step(Some(index), error.row().unwrap_or(0));
            reject_weights(table)?;
            let table = &Recoded::new(table, series.schema.as_ref()).map_err(add_location)?;
            let (rows, width) = table.table_shape().map_err(add_location)?;
            if series.values.is_empty() {
                series.width = width;
            } else if rows > 0 {
                require_count("columns", series.width, width).map_err(add_location)?;
            }
            append_values(table, (0..rows, width), &mut series.values);
            let (layout, joined) = (table.sequence_layout(), &mut series.sequence_layout);
            let input_width = layout.map_or(0, |layout| layout.input_width);
            if joined.lengths.iter().all(|&length| length == 0) {
                joined.input_width = input_width;
            } else if rows > 0 {
                require_count("control inputs", joined.input_width, input_width)
                    .map_err(add_location)?;
            }
            joined.lengths.extend(layout.map_or(&[rows][..], |layout| &layout.lengths));
            joined.inputs.extend(layout.iter().flat_map(|layout| &layout.inputs));
        }
        Ok(series)
    }

    /// The same rows, as sequences of these lengths.
    pub fn split(mut self, lengths: &[usize]) -> Result<Self> {
        let total = lengths.iter().fold(0, |total: usize, &length| total.saturating_add(length));
        require_count("rows, which is the sum of the lengths", total, self.rows())?;
        self.sequence_layout.lengths = lengths.to_vec();
        Ok(self)
    }

    /// The same rows, each with the row of `inputs` that acts on its state and its observation.
    #[doc(alias = "controls", alias = "exog")]
    pub fn with_inputs(mut self, inputs: &(impl Observations + ?Sized)) -> Result<Self> {
        let inputs = Self::new(inputs)?.into_inputs()?;
        require_count("rows of inputs", self.rows(), inputs.lengths[0])?;
        self.sequence_layout = SequenceLayout { lengths: self.sequence_layout.lengths, ..inputs };
        Ok(self)
    }

    /// Converts these rows to the control inputs of one sequence. Every value must be finite.
    pub(crate) fn into_inputs(self) -> Result<SequenceLayout> {
        self.table_shape()?;
        for (row, values) in self.values.chunks(self.width.max(1)).enumerate() {
            read_row(values, self.width).map_err(|error| {
                let reason = format!("input {}: {}", error.column().unwrap_or(0), error.reason());
                Error::new(error.kind(), reason).at_row(row)
            })?;
        }
        Ok(SequenceLayout {
            lengths: vec![self.rows()],
            input_width: self.width,
            inputs: self.values,
        })
    }

    fn rows(&self) -> usize {
        self.sequence_layout.lengths.iter().sum()
    }
}

impl Observations for Series {
    type Real = f64;

    fn table_shape(&self) -> Result<(usize, usize)> {
        match self.schema.as_ref().and_then(|schema| Some((schema, schema.find_categorical()?))) {
            Some((schema, column)) => Err(schema.create_text_error(None, column)),
            None => self.coded_shape(),
        }
    }

    fn coded_shape(&self) -> Result<(usize, usize)> {
        Ok((self.rows(), self.width))
    }

    fn column_schema(&self) -> Option<&Schema> {
        self.schema.as_ref()
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, scratch: &mut Vec<T>) {
        RowMajor::new(&self.values, self.width).read_rows(first, block, scratch);
    }

    fn declares_missing(&self) -> bool {
        self.declares_missing
    }

    fn sequence_layout(&self) -> Option<&SequenceLayout> {
        Some(&self.sequence_layout)
    }
}
