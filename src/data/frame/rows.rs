//! Selecting rows of a frame.

use super::Frame;
use crate::data::SequenceLayout;
use crate::{Error, Result};

impl Frame {
    /// The rows with these indices, in this order. The levels are unchanged, even if one no longer occurs.
    ///
    /// Two rows of a sequence stay in one sequence only if they were and remain adjacent.
    pub fn select_rows(&self, rows: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (row_count, max_count) =
            (self.row_count(), crate::numeric::MAX_SIZE / self.names().len());
        let check_index = |(position, row): (usize, usize)| {
            Error::require(
                position < max_count,
                "the number of rows",
                position + 1,
                format_args!("at most {max_count}"),
            )?;
            Error::require(row < row_count, "a row's index", row, format_args!("below {row_count}"))
                .map(|()| row)
        };
        Ok(self
            .copy_rows(&rows.into_iter().enumerate().map(check_index).collect::<Result<Vec<_>>>()?))
    }

    /// The rows whose value in the numeric column `name` is not missing and satisfies `predicate`.
    #[doc(alias = "filter")]
    pub fn filter_values(
        &self,
        name: &str,
        mut predicate: impl FnMut(f64) -> bool,
    ) -> Result<Self> {
        Ok(self.retain_rows(self.values(name)?.into_iter().map(|x| !x.is_nan() && predicate(x))))
    }

    /// The rows whose label in the categorical column `name` is not missing and satisfies `predicate`.
    pub fn filter_labels(
        &self,
        name: &str,
        mut predicate: impl FnMut(&str) -> bool,
    ) -> Result<Self> {
        Ok(self.retain_rows(
            self.labels(name)?.into_iter().map(|label| label.is_some_and(&mut predicate)),
        ))
    }

    /// The rows that have no missing value.
    #[must_use]
    #[doc(alias = "dropna", alias = "complete_cases")]
    pub fn drop_incomplete_rows(&self) -> Self {
        self.retain_rows(self.iter_rows().map(|row| !row.iter().any(|x| x.is_nan())))
    }

    /// Splits into the rows before `row` and those from `row` on, as for training and testing.
    pub fn split_at(&self, row: usize) -> Result<(Self, Self)> {
        let row_count = self.row_count();
        let expected = format_args!("at most {row_count}");
        Error::require(row <= row_count, "the row to split at", row, expected)?;
        Ok((
            self.copy_rows(&Vec::from_iter(0..row)),
            self.copy_rows(&Vec::from_iter(row..row_count)),
        ))
    }

    /// The rows for which `flags` yields `true`.
    fn retain_rows(&self, flags: impl Iterator<Item = bool>) -> Self {
        self.copy_rows(&Vec::from_iter(
            flags.zip(0..).filter_map(|(flag, row)| flag.then_some(row)),
        ))
    }

    fn copy_rows(&self, rows: &[usize]) -> Self {
        let width = self.schema.column_count();
        let select_layout = |layout: &SequenceLayout| {
            let starts: Vec<usize> = layout.sequences().map(|rows| rows.start).collect();
            let is_continued =
                |a: &usize, b: &usize| a + 1 == *b && starts.binary_search(b).is_err();
            SequenceLayout::of(rows.chunk_by(is_continued).map(<[usize]>::len).collect())
        };
        Self::from_parts(
            self.schema.clone(),
            rows.iter().flat_map(|row| &self.values[row * width..][..width]).copied().collect(),
            rows.iter().map(|&row| self.lines[row]).collect(),
            self.sequence_layout.as_ref().map(select_layout),
        )
    }
}
