//! A sample of some chunks, from which a class derives the structure of its model.

use std::collections::HashSet;
use std::ops::Range;

use crate::data::{DataView, Observations, Series, append_values};
use crate::{Error, ErrorKind, Result};

/// Rows are sampled in runs of this length, so that lagged values remain.
const RUN_LENGTH: usize = 512;

/// Above this many values in evenly spaced runs, every other run is dropped.
const MAX_VALUE_COUNT: usize = 1 << 22;

#[derive(Default)]
pub(super) struct TemplateSample {
    /// Every `2^thinning_count`th run.
    spaced_runs: Vec<Series>,
    thinning_count: u32,
    run_count: usize,
    /// The other runs that have a new label, or the first variation in a column.
    novel_runs: Vec<Series>,
    /// For each column, its labels so far, or its first two distinct numbers.
    seen: Vec<HashSet<String>>,
    /// The groups of the chunks so far.
    groups: HashSet<String>,
}

impl TemplateSample {
    pub fn add_chunk(&mut self, table: &impl Observations) -> Result<()> {
        let (row_count, width) = table.coded_shape()?;
        self.seen.resize(width.max(self.seen.len()), HashSet::new());
        for first in (0..row_count).step_by(RUN_LENGTH) {
            let rows = first..row_count.min(first + RUN_LENGTH);
            let is_novel = self.record_values(table, (rows.clone(), width));
            let is_spaced = self.run_count.trailing_zeros() >= self.thinning_count;
            self.run_count += 1;
            if !is_novel && !is_spaced {
                continue;
            }
            let mut view = DataView::from_row_range(table, rows)?;
            let weights = view.weights.take().unwrap_or_default();
            let weightless = (0..weights.len()).filter(|&row| weights[row] == 0.0);
            view.masked_rows.extend(weightless.map(|row| row..row + 1));
            let run = Series::new(&view)?;
            self.novel_runs.extend((is_novel && self.run_count > 1).then(|| run.clone()));
            self.spaced_runs.extend(is_spaced.then_some(run));
            if self.spaced_runs.len() * RUN_LENGTH * width > MAX_VALUE_COUNT.max(8 * width * width)
            {
                self.spaced_runs =
                    std::mem::take(&mut self.spaced_runs).into_iter().step_by(2).collect();
                self.thinning_count += 1;
            }
        }
        Ok(())
    }

    /// Records the values in the column `name`, and fails if an earlier chunk had one. Without names, the columns
    /// are `x0`, `x1` and so on.
    pub fn add_groups(&mut self, table: &impl Observations, name: &str) -> Result<()> {
        let (schema, (row_count, width)) = (table.column_schema(), table.coded_shape()?);
        let column = match schema {
            Some(schema) => Some(schema.find_column(name)?),
            None => (0..width).find(|column| format!("x{column}") == name),
        };
        let Some(column) = column else { return Ok(()) };
        let (levels, mut codes) = (schema.and_then(|schema| schema.levels(column)), HashSet::new());
        for first in (0..row_count).step_by(RUN_LENGTH) {
            let mut values = Vec::new();
            append_values(table, (first..row_count.min(first + RUN_LENGTH), width), &mut values);
            for (row, value) in
                (first..).zip(values.iter().skip(column).step_by(width).map(|x| x + 0.0))
            {
                if value.is_nan() || !codes.insert(value.to_bits()) {
                    continue;
                }
                let label = levels.and_then(|levels| levels.get(value as usize).cloned());
                if let Some(group) = self.groups.replace(label.unwrap_or_else(|| value.to_string()))
                {
                    let reason = format!(
                        "the group {group:?} is also in an earlier chunk, but a chunk must hold whole groups"
                    );
                    return Err(Error::new(ErrorKind::InvalidParameter, reason)
                        .at_row(row)
                        .at_named_column(column, name));
                }
            }
        }
        Ok(())
    }

    /// Adds the values of `rows` to `seen`, and returns whether that changed.
    fn record_values(
        &mut self,
        table: &impl Observations,
        (rows, width): (Range<usize>, usize),
    ) -> bool {
        /// A column with more labels than this is an identifier.
        const MAX_LABEL_COUNT: usize = 1 << 12;
        let (mut values, mut is_novel) = (Vec::new(), false);
        append_values(table, (rows, width), &mut values);
        for (column, seen) in self.seen.iter_mut().enumerate().take(width) {
            let levels = table.column_schema().and_then(|schema| schema.levels(column));
            for value in values.iter().skip(column).step_by(width).filter(|x| !x.is_nan()) {
                is_novel |= match levels.and_then(|levels| levels.get(*value as usize)) {
                    Some(label) if seen.len() < MAX_LABEL_COUNT => {
                        !seen.contains(label) && seen.insert(label.clone())
                    }
                    None if seen.len() < 2 => seen.insert(value.to_string()),
                    _ => break,
                };
            }
        }
        is_novel
    }

    pub fn finish(mut self) -> Result<Series> {
        if self.thinning_count > 0 {
            self.spaced_runs.append(&mut self.novel_runs);
        }
        Series::join(&self.spaced_runs)
    }
}
