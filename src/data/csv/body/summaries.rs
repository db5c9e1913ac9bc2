//! Rows of totals or means below the data.

use std::collections::HashMap;

use super::{Body, ColumnRequest};
use crate::data::csv::records::Record;
use crate::data::csv::values::{is_missing_label, is_number};
use crate::{Error, Result};

/// Labels that mark a row of totals.
pub(super) const TOTAL_LABELS: [&str; 8] =
    ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "totaal"];

/// Labels that can mark such a row, but can also be a category.
pub(super) const SUMMARY_LABELS: [&str; 4] = ["mean", "average", "all", "overall"];

/// A row whose label suggests that it summarizes the others.
pub(super) struct SummaryRow {
    pub row: usize,
    pub column: usize,
    pub label: String,
}

impl ColumnRequest<'_> {
    /// Whether the keyword `label` in `column` can mark `record` as a summary. Among categorical columns it is
    /// an ordinary label, unless it is the record's only one and there is a number that it could summarize.
    pub(super) fn could_mark_summary(&self, record: &Record, column: usize, label: &str) -> bool {
        let get_field = |column: usize| record.values.get(column).unwrap_or("");
        let is_total = TOTAL_LABELS.iter().any(|keyword| label.eq_ignore_ascii_case(keyword));
        !self.is_categorical.contains(&true)
            || self.iter_columns(true).all(|j| j == column || is_missing_label(get_field(j)))
                && (self.iter_columns(false).any(|j| is_number(get_field(j)))
                    || is_total && record.values.iter().any(is_number))
    }
}

impl Body {
    /// Whether each value of `row` is the sum or the mean of its column in the first `row_count` rows.
    fn summarizes(&self, row: usize, row_count: usize, width: usize) -> bool {
        let matches_summary = |(column, value): (usize, &f64)| {
            let preceding = self.values[..row_count * width]
                .iter()
                .skip(column)
                .step_by(width)
                .filter(|x| !x.is_nan());
            let (sum, count) = preceding.fold((0.0, 0.0), |(sum, count), x| (sum + x, count + 1.0));
            [sum, sum / count]
                .iter()
                .any(|summary: &f64| (summary - value).abs() <= 2e-3 * value.abs() + 1e-9)
        };
        let mut observed = self.values[row * width..][..width]
            .iter()
            .enumerate()
            .filter(|(_, value)| !value.is_nan());
        row_count > 1 && observed.all(matches_summary)
    }

    /// Whether each value of `row` is the exact sum of its column, and one is that of several smaller values.
    fn is_unlabelled_total(&self, row: usize, width: usize) -> bool {
        let get_column = |column: usize| {
            self.values[..row * width].iter().skip(column).step_by(width).filter(|x| x.abs() > 0.0)
        };
        let mut totals = self.values[row * width..][..width]
            .iter()
            .enumerate()
            .filter(|(_, total)| !total.is_nan());
        let is_sum = |(column, total): (usize, &f64)| {
            total.is_finite()
                && (get_column(column).sum::<f64>() - total).abs() <= 1e-9 * total.abs()
        };
        totals.clone().all(is_sum)
            && totals.any(|(column, total)| {
                get_column(column).count() > 3 && get_column(column).all(|x| x.abs() < total.abs())
            })
    }

    /// Removes the last rows if their labels and their values show that they are summaries. Any other
    /// row that seems to be one is an error.
    pub(super) fn remove_summaries(&mut self, request: ColumnRequest<'_>) -> Result<()> {
        let width = request.columns.len();
        let mut label_counts = HashMap::new();
        self.summaries
            .iter()
            .for_each(|summary| *label_counts.entry(&summary.label).or_insert(0) += 1);
        let is_unique = |summary: &SummaryRow| label_counts[&summary.label] == 1;
        let trailing = self.summaries.iter().rev().zip((0..self.lines.len()).rev());
        let first_trailing =
            trailing.take_while(|(summary, row)| summary.row == *row && is_unique(summary)).last();
        let data_row_count = first_trailing.map_or(self.lines.len(), |(_, row)| row);
        let are_verified = (data_row_count..self.lines.len())
            .all(|row| self.summarizes(row, data_row_count, width));
        let row_count = if are_verified { data_row_count } else { self.lines.len() };

        let is_suspect = |summary: &&SummaryRow| {
            let is_total = TOTAL_LABELS.contains(&&*summary.label)
                && (is_unique(summary) || summary.label == "subtotal");
            let is_level = request.iter_columns(true).any(|column| column == summary.column);
            summary.row < row_count
                && (is_total
                    || !is_level && self.text_counts[summary.column] <= self.summaries.len())
        };
        let find_anomalous_last_row = || {
            let (last, preceding) =
                self.keys[..row_count].split_last().filter(|(_, preceding)| preceding.len() > 2)?;
            if self.encoders.iter().flatten().any(|labels| labels.has_label_in(preceding.len())) {
                return None;
            }
            let is_present = |key: &Option<f64>| !key.is_some_and(f64::is_nan);
            let is_suspect = match last {
                None => self.text_counts[0] == 1 && preceding.iter().all(Option::is_some),
                Some(key) => {
                    key.is_nan()
                        && preceding.iter().all(is_present)
                        && self.values[preceding.len() * width..][..width]
                            .iter()
                            .any(|x| x.abs() > 0.0)
                        && self.summarizes(preceding.len(), preceding.len(), width)
                }
            };
            (is_suspect || self.is_unlabelled_total(preceding.len(), width))
                .then_some(preceding.len())
        };
        // A few trailing words below a first column of dates or numbers are a footer, not keys.
        let footer_row = self.first_word_row.filter(|&row| {
            self.first_label_index.is_none()
                && (3..row_count).contains(&row)
                && self.lines.len() - row == self.text_counts[0]
                && self.text_counts[0] <= (row / 2).min(8)
        });
        if let Some(row) = self
            .summaries
            .iter()
            .find(is_suspect)
            .map(|summary| summary.row)
            .or(footer_row)
            .or_else(find_anomalous_last_row)
        {
            let line = self.lines[row];
            return Err(Error::bad_file(format!(
                "line {line} looks like a row of totals or a note: remove it, or give it a label like the others"
            )));
        }
        self.values.truncate(row_count * width);
        self.lines.truncate(row_count);
        self.keys.truncate(row_count);
        self.sequences.truncate(row_count);
        Ok(())
    }
}
