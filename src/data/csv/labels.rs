//! The categorical columns of a CSV file: which they are, and their levels.

use std::collections::HashMap;

use super::layout::FileLayout;
use super::records::read_records;
use super::values::{is_missing_label, is_number, parse_value};
use crate::data::ColumnKind;
use crate::{Error, Result};

/// The labels of one column, coded in order of first occurrence.
#[derive(Default)]
pub(super) struct LabelEncoder {
    indices: HashMap<String, usize>,
    /// For each row, the index of its label.
    rows: Vec<Option<usize>>,
}

impl LabelEncoder {
    pub fn push(&mut self, text: &str) {
        let next_index = self.indices.len();
        self.rows.push(match self.indices.get(text) {
            Some(&index) => Some(index),
            None if is_missing_label(text) => None,
            None => Some(*self.indices.entry(text.to_owned()).or_insert(next_index)),
        });
    }

    pub fn contains(&self, text: &str) -> bool {
        self.indices.contains_key(text)
    }

    pub fn has_label_in(&self, row: usize) -> bool {
        self.rows[row].is_some()
    }

    /// Writes the code of each of the first `row_count` rows to `out`, and returns the kind with their levels.
    pub fn finish<'a>(
        &self,
        row_count: usize,
        out: impl Iterator<Item = &'a mut f64>,
    ) -> ColumnKind {
        let rows = &self.rows[..row_count];
        let mut labels = vec![None; rows.iter().flatten().max().map_or(0, |last| last + 1)];
        for (label, &index) in &self.indices {
            labels.get_mut(index).into_iter().for_each(|entry| {
                // Labels that differ only by a non-breaking space look the same, so they are one level.
                *entry = Some(label.replace(['\u{a0}', '\u{202f}'], " "));
            });
        }
        let (kind, codes) =
            ColumnKind::encode(&Vec::from_iter(labels.iter().map(Option::as_deref)));
        out.zip(rows).for_each(|(out, index)| *out = index.map_or(f64::NAN, |index| codes[index]));
        kind
    }
}

/// The number of fields of one type in a column, and the line and the text of the first.
#[derive(Clone, Default)]
struct FieldCount {
    count: usize,
    first: Option<(u64, String)>,
}

/// Whether each of `columns` holds text and no number. The words `true`, `false` and `inf` count as neither.
///
/// A column with some numbers among more text is an error that names the first number. With more numbers than
/// text the column is numeric, and reading it fails at the text. The `declared` columns are always categorical.
pub(super) fn classify_columns(
    text: &str,
    layout: &FileLayout,
    columns: &[usize],
    declared: &[usize],
) -> Result<Vec<bool>> {
    let mut counts = vec![[FieldCount::default(), FieldCount::default()]; columns.len()];
    // Reading the rows reports a malformed record.
    let records = read_records(text, layout.separator).map_while(Result::ok);
    for record in records.filter(|record| record.line > layout.header_record().line) {
        if layout.is_comment(&record) || !layout.has_width_of(&record) {
            continue;
        }
        for (&column, [numbers, words]) in columns.iter().zip(&mut counts) {
            let field = record.values.get(column).unwrap_or("");
            let fields = match parse_value(field) {
                None => words,
                _ if field.contains(|c: char| c.is_ascii_digit()) && is_number(field) => numbers,
                _ => continue,
            };
            fields.count += 1;
            fields.first.get_or_insert_with(|| (record.line, field.to_owned()));
        }
    }
    let is_categorical = |(column, [numbers, words]): (&usize, &[FieldCount; 2])| match (
        &numbers.first,
        &words.first,
    ) {
        _ if declared.contains(column) => Ok(true),
        (Some((line, number)), Some((word_line, word))) if words.count > numbers.count => {
            Err(Error::bad_file(format!(
                "line {line}, column '{}': {number:?} is a number, but {word:?} on line {word_line} is not a \
                     number; correct one, or declare the column with `Csv::with_categorical`",
                &layout.header[*column]
            )))
        }
        (number, word) => Ok(number.is_none() && word.is_some()),
    };
    columns.iter().zip(&counts).map(is_categorical).collect()
}
