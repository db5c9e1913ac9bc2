//! The rows below the header of a CSV file: data, empty rows, totals and notes.

mod summaries;

use std::collections::HashMap;

use summaries::{SUMMARY_LABELS, SummaryRow, TOTAL_LABELS};

use super::labels::LabelEncoder;
use super::layout::FileLayout;
use super::records::{Record, read_records};
use super::values::{DecimalMarks, is_number, parse_value};
use crate::data::ColumnKind;
use crate::data::schema::is_null_word;
use crate::{Error, Result};

/// The selected columns of the non-empty rows.
#[derive(Default)]
pub(super) struct Body {
    /// Row-major, with one value for each selected column.
    pub values: Vec<f64>,
    /// The line number of each row.
    pub lines: Vec<u64>,
    /// The index of each row's label in the column that names the sequences.
    pub sequences: Vec<usize>,
    /// The kind of each selected column.
    pub kinds: Vec<ColumnKind>,
    /// The labels of each selected column that is categorical. Its `values` are NaN until `read` ends.
    encoders: Vec<Option<LabelEncoder>>,
    /// The index of the file's first column among the selected ones, if it is categorical.
    first_label_index: Option<usize>,
    /// The line numbers of the records that have all their fields, all of them empty.
    empty_lines: Vec<u64>,
    comment_lines: Vec<u64>,
    /// For each row, the value in the file's first column, or `None` for text.
    keys: Vec<Option<f64>>,
    /// The number of text fields in each of the file's columns.
    text_counts: Vec<usize>,
    /// The first row whose first value is a word.
    first_word_row: Option<usize>,
    summaries: Vec<SummaryRow>,
    sequence_indices: HashMap<String, usize>,
    marks: DecimalMarks,
}

/// The columns to read, and the one that names the sequences.
#[derive(Clone, Copy)]
pub(super) struct ColumnRequest<'a> {
    pub layout: &'a FileLayout,
    pub columns: &'a [usize],
    /// One flag for each of `columns`.
    pub is_categorical: &'a [bool],
    pub sequence_column: Option<usize>,
}

impl ColumnRequest<'_> {
    /// The file's indices of the selected columns that are categorical, or of the others.
    fn iter_columns(&self, is_categorical: bool) -> impl Iterator<Item = usize> {
        let flagged = self.columns.iter().zip(self.is_categorical);
        flagged.filter(move |(_, flag)| **flag == is_categorical).map(|(column, _)| *column)
    }
}

impl Body {
    /// Parses the records of `text` below the header. Skips comments, empty rows, trailing notes and
    /// verified summary rows, and rejects lines that are ambiguous.
    pub fn read(text: &str, request: ColumnRequest<'_>) -> Result<Self> {
        let (layout, width) = (request.layout, request.layout.header.len());
        let mut body = Self {
            text_counts: vec![0; width],
            kinds: vec![ColumnKind::Numeric; request.columns.len()],
            encoders: request
                .is_categorical
                .iter()
                .map(|flag| flag.then(LabelEncoder::default))
                .collect(),
            first_label_index: (0..request.columns.len())
                .find(|&index| request.columns[index] == 0 && request.is_categorical[index]),
            ..Self::default()
        };
        let mut notes: Vec<Record> = Vec::new();
        for record in read_records(text, layout.separator) {
            let record = record?;
            if record.line <= layout.header_record().line {
                continue;
            }
            if layout.is_comment(&record) {
                if record.values.len() == width
                    && (body.first_label_index.is_some() || record.values.iter().any(is_number))
                {
                    let reason = "begins with '#', and could be a comment or a row: remove the line or the '#'";
                    return Err(Error::bad_file(format!("line {} {reason}", record.line)));
                }
                body.comment_lines.push(record.line);
                continue;
            }
            let is_detached = || {
                !notes.is_empty() || body.lines.last().is_some_and(|last| record.line > last + 1)
            };
            // A lone pair of quotes is a value, which a blank line need not be.
            if record.is_empty() && !(width == 1 && record.is_quoted) {
                body.empty_lines
                    .extend((width > 1 && record.values.len() >= width).then_some(record.line));
            } else if (width > 1 || is_detached())
                && (!record.values[0].starts_with(|c: char| c.is_ascii_digit()) || is_detached())
                && parse_value(&record.values[0]).is_none()
                && record.count_filled() == 1
                && !body
                    .first_label_index
                    .and_then(|index| body.encoders[index].as_ref())
                    .is_some_and(|labels| width == 1 || labels.contains(&record.values[0]))
            {
                notes.push(record);
            } else {
                notes
                    .drain(..)
                    .chain([record])
                    .try_for_each(|record| body.push(&record, request))?;
            }
        }
        // Lines of text below the table are notes, unless they could be rows with nothing but a label.
        let follows_table =
            |note: &Record| body.lines.last().is_none_or(|last| note.line == last + 1);
        let has_row_labels =
            body.text_counts[0] > body.summaries.len() || body.first_label_index.is_some();
        if has_row_labels && notes.first().is_some_and(follows_table) {
            notes.iter().try_for_each(|record| body.push(record, request))?;
        }
        body.marks.check(layout.separator, layout.separator != b',' || width == 1)?;
        let is_missing = |key: &Option<f64>| key.is_some_and(f64::is_nan);
        if let [first, second, ..] = &body.keys[..]
            && layout.header[0].is_empty()
            && is_missing(first)
            && !is_missing(second)
        {
            let reason =
                "has no index, as a second line of names has: keep just one line above the numbers";
            return Err(Error::bad_file(format!("line {} {reason}", body.lines[0])));
        }
        body.remove_summaries(request)?;
        for (index, encoder) in body.encoders.iter().enumerate() {
            if let Some(encoder) = encoder {
                let codes = body.values.iter_mut().skip(index).step_by(request.columns.len());
                body.kinds[index] = encoder.finish(body.lines.len(), codes);
            }
        }
        Ok(body)
    }

    /// Appends the selected columns of `record` as a row, and records its labels and decimal marks.
    fn push(&mut self, record: &Record, request: ColumnRequest<'_>) -> Result<()> {
        let ColumnRequest { layout, columns, sequence_column, .. } = request;
        let (Record { line, values, .. }, header) = (record, &layout.header);
        if !layout.has_width_of(record) {
            return Err(Error::bad_file(format!(
                "line {line} has {} cells, but the header on line {} has {}: \
                 is the file cut off, or has it a title, a note or decimal commas?",
                values.len(),
                layout.header_record().line,
                header.len()
            )));
        }
        let mut label_column = None;
        for (column, text) in values.iter().enumerate().take(header.len()) {
            if text.starts_with(char::is_alphabetic) && parse_value(text).is_none() {
                self.text_counts[column] += 1;
                if column == 0 && text.len() > 2 {
                    self.first_word_row.get_or_insert(self.lines.len());
                }
                let label = text.trim_end_matches(':');
                let is_qualified_total =
                    label.get(..6).is_some_and(|start| start.eq_ignore_ascii_case("total "));
                if label_column.is_none()
                    && is_qualified_total
                        | TOTAL_LABELS
                            .iter()
                            .chain(&SUMMARY_LABELS)
                            .any(|keyword| label.eq_ignore_ascii_case(keyword))
                    && request.could_mark_summary(record, column, label)
                {
                    label_column = Some(column);
                    self.summaries.push(SummaryRow {
                        row: self.lines.len(),
                        column,
                        label: label.to_lowercase(),
                    });
                }
            } else if layout.separator != b',' && text.contains(',') && parse_value(text).is_some()
            {
                self.marks.observe(text, *line, None);
            }
        }
        let add_location = |column: usize, reason: &str| {
            Error::bad_file(format!("line {line}, column '{}': {reason}", &header[column]))
        };
        for (index, &column) in columns.iter().enumerate() {
            let text = values.get(column).unwrap_or("");
            if let Some(encoder) = &mut self.encoders[index] {
                encoder.push(text);
                self.values.push(f64::NAN);
                continue;
            }
            let value = parse_value(text).or((label_column == Some(column)).then_some(f64::NAN)).ok_or_else(|| {
                let advice = "write NA if it is missing, keep just one line above the numbers, choose other columns, \
                    or declare the column with `Csv::with_categorical`";
                add_location(column, &format!("{text:?} is not a number; {advice}"))
            })?;
            if value.is_nan() && is_null_word(text) {
                self.kinds[index] = ColumnKind::NumericWithNullWords;
            }
            self.values.push(value);
            self.marks.observe(text, *line, Some(index));
        }
        if let Some(column) = sequence_column {
            let name = values.get(column).unwrap_or("");
            if name.is_empty() && label_column.is_none() {
                return Err(add_location(column, "every row must name its sequence"));
            }
            let next_index = self.sequence_indices.len();
            self.sequences
                .push(*self.sequence_indices.entry(name.to_owned()).or_insert(next_index));
        }
        self.keys.push(parse_value(&values[0]));
        self.lines.push(*line);
        if let Some(column) = label_column.filter(|column| {
            request.iter_columns(false).any(|j| j == *column) && self.text_counts[*column] > 4
        }) {
            return Err(add_location(column, "the column holds text"));
        }
        Ok(())
    }

    /// Inserts a row of NaNs for each empty row inside the table. `width` is the number of selected columns.
    pub fn insert_missing_steps(&mut self, layout: &FileLayout, width: usize) -> Result<()> {
        let mut empty_lines = std::mem::take(&mut self.empty_lines);
        empty_lines.retain(|line| self.lines.last().is_some_and(|last| line < last));
        if layout.header.len() == 1 {
            if self.lines.len() > 3
                && self.lines.array_windows().all(|[line, next]| next - line == 2)
            {
                // The file is double-spaced.
                return Ok(());
            }
            empty_lines = self
                .lines
                .array_windows()
                .flat_map(|[line, next]| line + 1..*next)
                .filter(|line| self.comment_lines.binary_search(line).is_err())
                .collect();
        } else if let Some(line) = empty_lines.first() {
            let is_evenly_spaced = |[a, b, c]: &[Option<f64>; 3]| {
                a.zip(*b)
                    .zip(*c)
                    .is_some_and(|((a, b), c)| a != b && ((c - b) / (b - a) - 1.0).abs() < 1e-6)
            };
            if self.keys.len() > 3 && self.keys.array_windows().all(is_evenly_spaced) {
                // The first column is evenly spaced, so no step is missing.
                return Ok(());
            } else if self.first_label_index.is_none() && self.keys.iter().all(Option::is_none) {
                let reason = "is empty, and could be a missing step or a spacer: give it a label, or remove it";
                return Err(Error::bad_file(format!("line {line} {reason}")));
            }
        }
        if empty_lines.is_empty() {
            return Ok(());
        }
        let missing_row = vec![f64::NAN; width];
        let existing_rows = self.lines.iter().copied().zip(self.values.chunks_exact(width));
        let mut rows: Vec<(u64, &[f64])> = existing_rows
            .chain(empty_lines.into_iter().map(|line| (line, &missing_row[..])))
            .collect();
        rows.sort_by_key(|row| row.0);
        (self.lines, self.values) = (
            rows.iter().map(|row| row.0).collect(),
            rows.iter().flat_map(|row| row.1).copied().collect(),
        );
        Ok(())
    }
}
