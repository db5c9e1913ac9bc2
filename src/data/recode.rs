//! A table in a model's terms: its columns matched by name, and its levels by label.

use std::collections::HashMap;

use super::schema::{is_null_word, quote_list};
use super::{ColumnKind, Observations, RowMajor, Schema, SequenceLayout, append_values};
use crate::error::require_count;
use crate::numeric::Real;
use crate::simd::Block;
use crate::{Error, ErrorKind, Result};

/// The code of an unknown label in a row of weight zero. It is outside the support of every categorical family.
const UNKNOWN_CODE: f64 = -1.0;

/// A numeric table with the columns and codes of a target schema.
pub(crate) struct Recoded<'a, D: ?Sized> {
    table: &'a D,
    /// The shape, if the table was matched to a schema.
    shape: Option<(usize, usize)>,
    /// The row-major values, if they differ from those of `table`.
    values: Option<Vec<f64>>,
}

impl<'a, D: Observations + ?Sized> Recoded<'a, D> {
    /// Matches `table` to `target`. If either has no schema, the columns are matched by position, and a
    /// categorical column of `table` makes `table_shape` fail.
    pub fn new(table: &'a D, target: Option<&Schema>) -> Result<Self> {
        let Some((source, target)) = table.column_schema().zip(target) else {
            return Ok(Self { table, shape: None, values: None });
        };
        let (row_count, column_count) = table.coded_shape()?;
        let rows = SourceRows {
            schema: source,
            row_count,
            weights: table.row_weights(),
            append: &|rows, values| append_values(table, (rows, column_count), values),
            find_line: &|row| table.find_line(row),
        };
        Ok(Self {
            table,
            shape: Some((row_count, target.column_count())),
            values: rows.recode(target)?,
        })
    }
}

impl<D: Observations + ?Sized> Observations for Recoded<'_, D> {
    type Real = D::Real;

    fn table_shape(&self) -> Result<(usize, usize)> {
        self.shape.map_or_else(|| self.table.table_shape(), Ok)
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, scratch: &mut Vec<T>) {
        match &self.values {
            Some(values) => RowMajor::new(values, block.width()).read_rows(first, block, scratch),
            None => self.table.read_rows(first, block, scratch),
        }
    }

    fn source_schema(&self) -> Option<&Schema> {
        self.table.source_schema()
    }

    fn find_line(&self, row: usize) -> Option<u64> {
        self.table.find_line(row)
    }

    fn as_covariance(&self) -> Option<&super::CovarianceMatrix> {
        self.table.as_covariance()
    }

    fn to_sparse(&self) -> Option<super::SparseTable> {
        self.table.to_sparse().filter(|_| self.values.is_none())
    }

    fn row_weights(&self) -> Option<&[f64]> {
        self.table.row_weights()
    }

    fn declares_missing(&self) -> bool {
        self.table.declares_missing()
    }

    fn sequence_layout(&self) -> Option<&SequenceLayout> {
        self.table.sequence_layout()
    }
}

/// Adds the line and the column's name to an `error` from a model with `schema`, and makes its column an index
/// into `table`. It is idempotent, and has no effect if neither the model nor the error has column names.
pub(crate) fn locate_in_table(
    table: &(impl Observations + ?Sized),
    schema: Option<&Schema>,
    error: Error,
) -> Error {
    let line = error.row().and_then(|row| table.find_line(row));
    add_source_location(table.source_schema(), line, schema, error)
}

/// The part of `locate_in_table` that is not generic.
fn add_source_location(
    source: Option<&Schema>,
    line: Option<u64>,
    target: Option<&Schema>,
    error: Error,
) -> Error {
    let error = match target {
        Some(target) => target.add_column_name(error),
        None if error.column_name().is_some() => error,
        None => return error,
    };
    let column = source.zip(error.column_name()).and_then(|(source, name)| {
        let index = source.find_column(name).ok()?;
        Some((index, &source.names()[index]))
    });
    match column {
        Some((index, name)) => error.at_line(line).at_named_column(index, name),
        None => error.at_line(line),
    }
}

/// A type-erased table with a schema.
struct SourceRows<'a> {
    schema: &'a Schema,
    row_count: usize,
    weights: Option<&'a [f64]>,
    append: &'a dyn Fn(std::ops::Range<usize>, &mut Vec<f64>),
    find_line: &'a dyn Fn(usize) -> Option<u64>,
}

/// The conversion of a source column's values to a target column's.
enum ValueMap {
    Identity,
    /// The target code or number of each source code.
    Codes(Vec<Option<f64>>),
    /// (number, target code), sorted by number.
    Numbers(Vec<(f64, f64)>),
}

impl ValueMap {
    /// `None` if the target has no level for `value`, which is not NaN.
    fn convert(&self, value: f64) -> Option<f64> {
        match self {
            Self::Identity => Some(value),
            Self::Codes(codes) => codes.get(value as usize).copied().flatten(),
            Self::Numbers(numbers) => find_number(numbers, value),
        }
    }
}

/// The number that `label` is read as in a numeric column.
fn parse_label(label: &str) -> Option<f64> {
    let flag = || label.to_lowercase().parse::<bool>().ok().map(f64::from);
    label.parse().ok().or_else(flag).filter(|number: &f64| !number.is_nan())
}

/// The code of `value` in the sorted `numbers`, if exactly one level is that number.
fn find_number(numbers: &[(f64, f64)], value: f64) -> Option<f64> {
    match &numbers[numbers.partition_point(|entry| entry.0 < value)..] {
        [_, second, ..] if second.0 == value => None,
        [first, ..] if first.0 == value => Some(first.1),
        _ => None,
    }
}

impl SourceRows<'_> {
    /// The row-major values in the terms of `target`, or `None` if they are already in those terms.
    fn recode(&self, target: &Schema) -> Result<Option<Vec<f64>>> {
        const BLOCK_ROW_COUNT: usize = 256;
        let sources = target.match_columns(self.schema)?;
        let create_map = |(&source, kind)| self.create_value_map(source, kind);
        let maps =
            sources.iter().zip(target.kinds()).map(create_map).collect::<Result<Vec<_>>>()?;
        let width = self.schema.column_count();
        if sources.iter().copied().eq(0..width)
            && maps.iter().all(|map| matches!(map, ValueMap::Identity))
        {
            return Ok(None);
        }
        let weight_count = self.weights.map_or(self.row_count, <[f64]>::len);
        require_count("row weights", self.row_count, weight_count)?;
        let (mut values, mut block) =
            (Vec::with_capacity(self.row_count * sources.len()), Vec::new());
        for first in (0..self.row_count).step_by(BLOCK_ROW_COUNT) {
            block.clear();
            (self.append)(first..self.row_count.min(first + BLOCK_ROW_COUNT), &mut block);
            for (x, row) in block.chunks_exact(width).zip(first..) {
                for (column, (&source, map)) in sources.iter().zip(&maps).enumerate() {
                    let value = x[source];
                    values.push(
                        match if value.is_nan() { Some(value) } else { map.convert(value) } {
                            Some(converted) => converted,
                            None if target.levels(column).is_some()
                                && self.weights.is_some_and(|weights| weights[row] == 0.0) =>
                            {
                                UNKNOWN_CODE
                            }
                            None => {
                                let levels = target.levels(column);
                                return Err(self.create_label_error((row, source), value, levels));
                            }
                        },
                    );
                }
            }
        }
        Ok(Some(values))
    }

    /// The conversion from the column with index `source` to a column of the kind `target`.
    fn create_value_map(&self, source: usize, target: &ColumnKind) -> Result<ValueMap> {
        let kind = &self.schema.kinds()[source];
        let levels = match (kind.levels(), target.levels()) {
            (None, None) => return Ok(ValueMap::Identity),
            (Some(labels), None) => {
                return Ok(ValueMap::Codes(
                    labels.iter().map(|label| parse_label(label)).collect(),
                ));
            }
            _ if kind == target => return Ok(ValueMap::Identity),
            (_, Some(levels)) => levels,
        };
        if *kind == ColumnKind::NumericWithNullWords
            && let Some(level) = levels.iter().find(|level| is_null_word(level))
        {
            let reason = format!(
                "it was read as numbers, among which the level {level:?} is a missing value: \
                 declare it with `Csv::with_categorical`"
            );
            return Err(self.schema.create_error(ErrorKind::BadFile, (None, source), &reason));
        }
        let codes = || levels.iter().zip((0..).map(f64::from));
        let mut numbers: Vec<_> =
            codes().filter_map(|(level, code)| Some((parse_label(level)?, code))).collect();
        numbers.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some(labels) = kind.levels() else { return Ok(ValueMap::Numbers(numbers)) };
        let codes: HashMap<_, _> = codes().collect();
        let find_code = |label: &String| {
            codes.get(label).copied().or_else(|| find_number(&numbers, parse_label(label)?))
        };
        Ok(ValueMap::Codes(labels.iter().map(find_code).collect()))
    }

    /// The error for the `value` at (row, column), which is not among the target's `levels`, or if there are none, is not a number.
    fn create_label_error(
        &self,
        (row, column): (usize, usize),
        value: f64,
        levels: Option<&[String]>,
    ) -> Error {
        let label =
            self.schema.label(column, value).map_or_else(|| value.to_string(), str::to_owned);
        let (kind, reason) = match levels.map(quote_list) {
            Some(levels) => (
                ErrorKind::OutsideSupport,
                format!("the label {label:?} is not among the known levels, {levels}"),
            ),
            None => (
                ErrorKind::BadFile,
                format!("{label:?} is not a number, but the model's column is numeric"),
            ),
        };
        let location = ((self.find_line)(row), column);
        self.schema.create_error(kind, location, &reason).at_row(row)
    }
}
