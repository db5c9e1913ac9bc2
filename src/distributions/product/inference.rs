//! Choosing the family of each column of a frame.

use std::collections::HashSet;

use super::{ColumnFamily, Product};
use crate::data::{ColumnKind, Frame};
use crate::error::require_count;
use crate::{Error, ErrorKind, Result};

/// The integers from 1 up to at most this are taken for the codes of a category.
const MAX_CODE: f64 = 10.0;

/// A column with more levels than this is categorical only if the caller says so.
const MAX_INFERRED_LEVEL_COUNT: usize = 100;

/// A column is an identifier if it has this many values or more, and all are distinct. With twice as many
/// levels, it is one if it has under two values for each.
const MIN_IDENTIFIER_COUNT: usize = 6;

/// Integers that never repeat are an identifier if they are at least this fraction of those in their range.
const MIN_IDENTIFIER_DENSITY: f64 = 0.8;

impl Product {
    /// The product with these `families`: one for each column of `frame`, or one for all of them.
    ///
    /// The levels of a categorical column are the labels or numbers that occur in it. A text column with another
    /// family is an error, and so are a categorical column of identifiers and two columns with the same name.
    pub fn new(frame: &Frame, families: &[ColumnFamily]) -> Result<Self> {
        require_unique_names(frame)?;
        let column_count = frame.names().len();
        let families = families.repeat(if families.len() == 1 { column_count } else { 1 });
        require_count("families, one for each column", column_count, families.len())?;
        let create_kind = |(column, family): (usize, &ColumnFamily)| match family {
            ColumnFamily::Categorical => create_levels(frame, column),
            _ if frame.schema().levels(column).is_some() => Err(frame.create_text_error(column)),
            _ => Ok(ColumnKind::Numeric),
        };
        let kinds = families.iter().enumerate().map(create_kind).collect::<Result<Vec<_>>>()?;
        Ok(Self::from_schema(frame.schema().with_kinds(kinds), &families))
    }

    /// The product whose families suit the columns of `frame`. Printing it lists them.
    ///
    /// | The column holds | Family |
    /// |---|---|
    /// | Labels | categorical |
    /// | 0 and 1 | Bernoulli |
    /// | Each integer from 1 to at most 10, or at most two distinct numbers | categorical |
    /// | Other counts, of which the smallest is 0 or 1 | Poisson, or negative binomial if the variance is over twice the mean |
    /// | Any other numbers | normal |
    ///
    /// A column that looks like an identifier is an error: labels that rarely repeat, more than 100 levels, or
    /// integers that never repeat and fill at least 80% of their range.
    pub fn infer(frame: &Frame) -> Result<Self> {
        Self::infer_with(frame, &[])
    }

    /// [`infer`](Self::infer), except for the columns that `overrides` gives a family by name.
    pub fn infer_with(frame: &Frame, overrides: &[(&str, ColumnFamily)]) -> Result<Self> {
        let mut families = vec![None; frame.names().len()];
        for &(name, family) in overrides {
            let previous = families[frame.schema().find_column(name)?].replace(family);
            Error::require(
                previous.is_none(),
                format_args!("the number of families for '{name}'"),
                2,
                1,
            )?;
        }
        let resolve = |(column, family): (usize, Option<_>)| {
            family.map_or_else(|| infer_family(frame, column), Ok)
        };
        Self::new(
            frame,
            &families.into_iter().enumerate().map(resolve).collect::<Result<Vec<_>>>()?,
        )
    }
}

fn require_unique_names(frame: &Frame) -> Result<()> {
    let mut names = HashSet::new();
    frame.names().iter().position(|name| !names.insert(name)).map_or(Ok(()), |column| {
        let reason = "an earlier column has the same name, and a `Product` matches columns by name: rename one, or leave it out";
        Err(frame.schema().create_error(ErrorKind::InvalidParameter, (None, column), reason))
    })
}

fn count_observed(frame: &Frame, column: usize) -> usize {
    frame.iter_column(column).filter(|x| !x.is_nan()).count()
}

fn create_column_error(frame: &Frame, column: usize, reason: &str) -> Error {
    frame.schema().create_error(ErrorKind::DegenerateData, (None, column), reason)
}

/// The levels of the categorical `column`. Fails if there are none, or if they are identifiers.
fn create_levels(frame: &Frame, column: usize) -> Result<ColumnKind> {
    let kind = frame.create_observed_kind(column)?;
    let (level_count, value_count) =
        (kind.levels().map_or(0, <[_]>::len), count_observed(frame, column));
    let is_identifier = level_count >= MIN_IDENTIFIER_COUNT && level_count == value_count
        || level_count >= 2 * MIN_IDENTIFIER_COUNT && value_count < 2 * level_count;
    if level_count == 0 {
        return Err(create_column_error(frame, column, "every value is missing"));
    } else if is_identifier {
        let reason = format!(
            "{level_count} of its {value_count} values are distinct, so it is an identifier or a measurement, \
             and not a category: leave it out, or give it another family"
        );
        return Err(create_column_error(frame, column, &reason));
    }
    Ok(kind)
}

fn infer_family(frame: &Frame, column: usize) -> Result<ColumnFamily> {
    let (distinct, is_categorical) =
        (frame.list_distinct(column), frame.schema().levels(column).is_some());
    let (Some(&min), Some(&max)) = (distinct.first(), distinct.last()) else {
        return Err(create_column_error(frame, column, "every value is missing"));
    };
    let is_integer = distinct.iter().all(|x| x.fract() == 0.0);
    let is_consecutive = is_integer && max - min + 1.0 == distinct.len() as f64;
    let is_identifier = match is_categorical {
        true => distinct.len() > MAX_INFERRED_LEVEL_COUNT,
        false => {
            is_integer
                && distinct.len() as f64 >= MIN_IDENTIFIER_DENSITY * (max - min + 1.0)
                && distinct.len() == count_observed(frame, column)
                && distinct.len() >= MIN_IDENTIFIER_COUNT
        }
    };
    Ok(match () {
        () if is_identifier => {
            let reason = format!(
                "it has {} distinct values in {} rows, and looks like an identifier: leave it out, or name its family",
                distinct.len(),
                frame.row_count()
            );
            return Err(create_column_error(frame, column, &reason));
        }
        () if is_categorical => ColumnFamily::Categorical,
        () if is_integer && min >= 0.0 && max <= 1.0 => ColumnFamily::Bernoulli,
        () if distinct.len() <= 2 || is_consecutive && min == 1.0 && max <= MAX_CODE => {
            ColumnFamily::Categorical
        }
        () if is_integer && (0.0..=1.0).contains(&min) => select_count_family(frame, column),
        () => ColumnFamily::Normal,
    })
}

fn select_count_family(frame: &Frame, column: usize) -> ColumnFamily {
    let (counts, row_count) =
        (frame.iter_column(column).filter(|x| !x.is_nan()), count_observed(frame, column) as f64);
    let mean = counts.clone().sum::<f64>() / row_count;
    let variance = counts.map(|count| (count - mean).powi(2)).sum::<f64>() / row_count;
    if variance > 2.0 * mean { ColumnFamily::NegativeBinomial } else { ColumnFamily::Poisson }
}
