//! The separator and the header of a CSV file, from its first records.

use std::collections::BTreeMap;

use csv::StringRecord;

use super::records::{Record, read_records};
use super::values::{is_number, parse_value};
use crate::{Error, Result};

const SAMPLE_RECORD_COUNT: usize = 128;

/// The first records that are not empty, and which of them is the header.
#[derive(Clone, Debug)]
pub(super) struct FileLayout {
    pub separator: u8,
    sample: Vec<Record>,
    header_index: usize,
    /// The column names, with an empty one for a column of row names that the file's header omits.
    pub header: StringRecord,
}

impl FileLayout {
    /// Detects the layout of `text`. A comma as `separator` means auto-detection: the candidate that
    /// gives the largest fraction of numeric fields is used.
    pub fn detect(text: &str, separator: u8) -> Result<Self> {
        let candidates: &[u8] = if separator == b',' { b"\t;,|" } else { &[] };
        let layouts = candidates.iter().filter_map(|&candidate| Self::new(text, candidate).ok());
        let tables = layouts.filter(|layout| {
            layout.header.len() > 1
                && layout
                    .body()
                    .all(|record| record.values.len() > 1 || !is_number(&record.values[0]))
        });
        let best = tables
            .min_by(|a, b| b.compute_numeric_fraction().total_cmp(&a.compute_numeric_fraction()));
        let single_column = || {
            Self::new(text, b'\t')
                .ok()
                .filter(|layout| separator == b',' && layout.is_single_decimal_comma_column())
        };
        best.filter(|best| {
            best.separator != b',' || best.header_index == 0 && !best.header[0].is_empty()
        })
        .or_else(single_column)
        .map_or_else(|| Self::new(text, separator), Ok)
    }

    /// Whether the file is one named column of numbers with decimal commas, and not `index,value` pairs.
    fn is_single_decimal_comma_column(&self) -> bool {
        let get_values =
            || self.body().map(|record| &record.values[0]).filter(|text| is_number(text));
        let integer_parts =
            get_values().filter_map(|text| text.split_once(',')).map(|parts| parts.0);
        self.header.len() == 1
            && !self.header[0].contains(',')
            && get_values().any(|text| text.contains(','))
            && get_values().all(|text| !text.contains(['.', '"']))
            && !are_consecutive_integers(integer_parts)
    }

    /// Whether the file has one column with spaces in its header and in a row, so spaces may be the separator.
    pub fn could_have_spaces(&self) -> bool {
        self.header.len() == 1
            && self.header[0].contains(' ')
            && self.body().any(|record| record.values[0].contains(' '))
    }

    /// Whether there are several columns, and every sampled row has the header's width and a number.
    pub fn is_numeric_table(&self) -> bool {
        let mut rows = self.body().filter(|record| !record.has_comment_mark());
        self.header.len() > 1
            && rows.all(|record| self.has_width_of(record) && record.values.iter().any(is_number))
    }

    /// Whether `record` is a comment, in a file whose labels do not begin with `#`.
    pub fn is_comment(&self, record: &Record) -> bool {
        record.has_comment_mark()
            && 2 * self.body().filter(|record| record.has_comment_mark()).count()
                <= self.body().count()
    }

    /// The layout of `text` with this `separator`. The header is the first record that is not a title and
    /// fits the most frequent width of the numeric rows, or by default the first record.
    fn new(text: &str, separator: u8) -> Result<Self> {
        let records = read_records(text, separator)
            .filter(|record| !record.as_ref().is_ok_and(Record::is_empty));
        let mut records = records.take(SAMPLE_RECORD_COUNT);
        let first = records.next().ok_or_else(|| Error::bad_file("the file is empty"))??;
        // A later error is reported when the rows are read.
        let sample: Vec<Record> =
            std::iter::once(first).chain(records.map_while(Result::ok)).collect();
        let mut width_frequencies = BTreeMap::new();
        for record in sample.iter().filter(|record| record.values.iter().any(is_number)) {
            *width_frequencies.entry(record.values.len()).or_insert(0) += 1;
        }
        let width = width_frequencies
            .into_iter()
            .max_by_key(|entry| entry.1)
            .map_or(sample[0].values.len(), |entry| entry.0);
        let layout = Self { separator, header: sample[0].values.clone(), header_index: 0, sample };
        let is_header = |layout: &Self| {
            let has_width =
                |record: &Record| record.values.len() == width && layout.has_width_of(record);
            let header_record = layout.header_record();
            let is_title = layout.body().next().is_some_and(|next| {
                let is_detached = header_record.has_comment_mark()
                    || width == 1 && next.line > header_record.line + 1;
                let is_narrower = layout.count_named() == 1 && next.count_filled() > 1;
                header_record.has_comment_mark() && layout.is_comment(next)
                    || is_detached
                        && next
                            .values
                            .iter()
                            .all(|value| value.is_empty() || parse_value(value).is_none())
                    || is_narrower && width > 1 && next.values.iter().all(|value| !is_number(value))
            });
            !is_title && layout.body().any(has_width)
        };
        let alternative = layout.list_alternatives().find(is_header);
        Ok(alternative
            .filter(|alternative| {
                alternative.header_index == 0
                    || !alternative.looks_like_data()
                    || layout.count_named() == 1
                        && alternative.header.iter().any(|name| !is_number(name))
            })
            .unwrap_or(layout))
    }

    /// The layouts with each sampled record as the header, from the current header on.
    pub fn list_alternatives(&self) -> impl Iterator<Item = Self> {
        (self.header_index..self.sample.len()).map(|header_index| {
            let values = &self.sample[header_index].values;
            // R's `write.table` quotes the row names, and gives them no field in the header.
            let has_row_names = self.sample.get(header_index + 1).is_some_and(|next| {
                next.values.len() == values.len() + 1
                    && (next.is_quoted
                        || values.len() > 1
                            && (self.separator != b','
                                || are_consecutive_integers(
                                    self.sample[header_index + 1..]
                                        .iter()
                                        .map(|record| &record.values[0]),
                                )))
                    && is_number(&next.values[values.len()])
                        | next.values.iter().skip(1).any(is_number)
                    && self.sample[header_index + 1..].iter().any(|record| {
                        record.values.get(values.len()).is_some_and(|value| !value.is_empty())
                    })
            });
            // NumPy writes a `#` before the header.
            let first_name =
                values[0].strip_prefix('#').map(str::trim_start).filter(|name| !name.is_empty());
            let names = [first_name.unwrap_or(&values[0])].into_iter().chain(values.iter().skip(1));
            let header = has_row_names.then_some("").into_iter().chain(names).collect();
            Self { header_index, header, ..self.clone() }
        })
    }

    pub fn header_record(&self) -> &Record {
        &self.sample[self.header_index]
    }

    /// The sampled records below the header.
    fn body(&self) -> impl Iterator<Item = &Record> {
        self.sample[self.header_index + 1..].iter()
    }

    fn count_named(&self) -> usize {
        self.header.iter().filter(|name| !name.is_empty()).count()
    }

    /// Whether `record` has as many fields as the header, ignoring trailing empty fields in either.
    pub fn has_width_of(&self, record: &Record) -> bool {
        let (header, values) = (&self.header, &record.values);
        header.iter().skip(values.len()).chain(values.iter().skip(header.len())).all(str::is_empty)
    }

    /// The fraction of the sampled fields below the header that `parse_value` accepts.
    fn compute_numeric_fraction(&self) -> f64 {
        let values = || self.body().flat_map(|record| &record.values);
        values().filter(|value| parse_value(value).is_some()).count() as f64
            / values().count().max(1) as f64
    }

    /// Whether `column` is the index that pandas or R writes, or the result of a trailing separator.
    pub fn is_padding(&self, column: usize) -> bool {
        let is_blank = |record: &Record| record.values.get(column).is_none_or(str::is_empty);
        match &self.header[column] {
            "" => self.header.iter().take(column).all(str::is_empty) || self.body().all(is_blank),
            name => name == "Unnamed: 0",
        }
    }

    /// Whether the header has a number, and no name above a column of numbers.
    pub fn looks_like_data(&self) -> bool {
        let get_column =
            |column: usize| self.body().filter_map(move |record| record.values.get(column));
        let is_name = |(column, name)| {
            parse_value(name).is_none()
                && get_column(column).any(is_number)
                && get_column(column).filter(|value| parse_value(value).is_none()).count() <= 1
        };
        let has_index = self.header[0].is_empty()
            && self.header.len() > 1
            && get_column(0).all(|value| !value.is_empty());
        let names = || self.header.iter().skip(usize::from(has_index));
        // pandas numbers the columns that have no names. Data would not be integers in the first row only.
        let has_fractions = |column: usize| {
            get_column(column).all(|value| !is_number(value) || value.contains('.'))
        };
        let is_numbered = names().zip(0..).all(|(name, index)| name.parse() == Ok(index))
            && (has_index || self.header.len() > 1 && (0..self.header.len()).all(has_fractions));
        let has_row_labels = has_index && get_column(0).all(|value| !is_number(value));
        !is_numbered
            && !has_row_labels
            && self.header.iter().any(is_number)
            && !self.header.iter().enumerate().any(is_name)
    }
}

/// Whether there are three `texts` or more, and they are consecutive integers.
fn are_consecutive_integers<'a>(texts: impl Iterator<Item = &'a str>) -> bool {
    let integers: Option<Vec<i32>> = texts.map(|text| text.parse().ok()).collect();
    integers.is_some_and(|integers| {
        integers.len() > 2 && integers.array_windows().all(|[a, b]| b.checked_sub(*a) == Some(1))
    })
}
