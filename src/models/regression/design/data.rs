//! A table that is bound to an encoding: which rows are scored, and their groups, sequences and lags.

use std::borrow::{Borrow, BorrowMut};
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, OnceLock};

use super::columns::{DesignColumn, SourceBlock};
use super::{DesignRole, Encoding};
use crate::data::{
    Batch, ColumnKind, Dataset, Observations, OutsideRows, SequenceLayout, Support, locate_in_table,
};
use crate::filtering::SequenceDataset;
use crate::{Error, ErrorKind, Result};

/// What a row is used for.
#[derive(Clone, Copy, PartialEq)]
pub enum RowUse {
    /// It has weight, a response and all its lags.
    Scored,
    /// It is the first of its group, or the first of its sequence after the presample.
    First,
    /// A transition leads into it, and it is not wholly missing.
    Transition,
    /// Its lags would precede its sequence.
    Presample,
}

#[derive(Clone, Copy, Default)]
pub(super) struct RowFlags(u8);

impl RowFlags {
    pub fn has(self, usage: RowUse) -> bool {
        self.0 >> usage as u8 & 1 == 1
    }

    fn set(&mut self, usage: RowUse, is_set: bool) {
        self.0 = self.0 & !(1 << usage as u8) | u8::from(is_set) << usage as u8;
    }
}

/// What encoding a block needs to know about the whole table.
#[derive(Default)]
pub struct RowSummary {
    /// Empty if the rows are independent and all are scored.
    pub(super) flags: Vec<RowFlags>,
    /// The caller's weights, or none.
    pub(super) weights: Vec<f64>,
    /// For each column, all its values if it is lagged.
    pub(super) histories: Vec<Vec<f64>>,
    pub(super) has_missing: bool,
    /// The index of each row's group, if there are groups.
    pub groups: Vec<usize>,
    pub group_count: usize,
}

impl RowSummary {
    pub fn has_use(&self, row: usize, usage: RowUse) -> bool {
        self.flags.get(row).map_or(usage == RowUse::Scored, |flags| flags.has(usage))
    }

    pub(super) fn list_presample_rows(&self, batch: &Batch<f64>) -> Vec<usize> {
        let flags = self.flags.iter().skip(batch.first).take(batch.x.rows());
        flags.enumerate().filter(|row| row.1.has(RowUse::Presample)).map(|row| row.0).collect()
    }

    /// Reads the lagged columns and the groups, and sets the flags.
    fn scan_table(
        &mut self,
        encoding: &Encoding,
        table: &Dataset<'_>,
        needs_all_inputs: bool,
    ) -> Result<()> {
        let (row_count, lags) = (table.rows(), encoding.list_lags());
        self.flags = vec![RowFlags::default(); row_count];
        self.histories = vec![Vec::new(); table.width()];
        let (mut is_blank, mut labels) = (vec![false; row_count], Vec::new());
        table.scan(|batch| {
            let get_column = |j: usize| &batch.x.column(j)[..batch.x.rows()];
            for (column, _) in &lags {
                self.histories[*column].truncate(batch.first);
                self.histories[*column].extend(get_column(*column));
            }
            labels.extend(encoding.group.iter().flat_map(|&column| get_column(column)));
            for (i, row) in (batch.first..batch.first + batch.x.rows()).enumerate() {
                let is_observed = |j: usize| !self.has_missing || !batch.x.column(j)[i].is_nan();
                is_blank[row] = !(0..table.width()).any(is_observed);
                let has_response = encoding.responses.iter().copied().any(is_observed);
                let is_scored =
                    (has_response || needs_all_inputs) && table.get_row_weight(row) > 0.0;
                self.flags[row].set(RowUse::Scored, is_scored);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let max_lag = encoding.get_max_lag();
        for sequence in table.list_sequences() {
            for (step, row) in sequence.enumerate() {
                let flags = &mut self.flags[row];
                flags.set(RowUse::Presample, step < max_lag);
                flags.set(RowUse::Scored, flags.has(RowUse::Scored) && step >= max_lag);
                flags.set(RowUse::First, encoding.is_series && step == max_lag);
                flags.set(
                    RowUse::Transition,
                    encoding.is_series && step > max_lag && !is_blank[row],
                );
            }
        }
        for (column, lags) in lags.iter().filter(|_| self.has_missing) {
            let missing_rows =
                self.histories[*column].iter().enumerate().filter(|row| row.1.is_nan());
            for (row, _) in missing_rows {
                if !is_blank[row] && !encoding.responses.contains(column) {
                    return Err(create_missing_input_error(row, *column));
                }
                let affected = self.flags.iter_mut().skip(row + lags.start).take(lags.len());
                affected.for_each(|flags| flags.set(RowUse::Scored, false));
            }
        }
        self.assign_groups(&labels);
        if self.has_missing { self.require_inputs(encoding, table, &is_blank) } else { Ok(()) }
    }

    /// Numbers the distinct `labels` in order, and marks the first scored row of each.
    fn assign_groups(&mut self, labels: &[f64]) {
        let mut indices: HashMap<u64, (usize, bool), foldhash::fast::RandomState> =
            HashMap::default();
        for (label, flags) in labels.iter().zip(&mut self.flags) {
            let count = indices.len();
            let (index, has_first) =
                indices.entry((label + 0.0).to_bits()).or_insert((count, false));
            flags.set(
                RowUse::First,
                flags.has(RowUse::Scored) && !std::mem::replace(has_first, true),
            );
            self.groups.push(*index);
        }
        self.group_count = indices.len();
    }

    /// Rejects the first missing value that a row needs.
    fn require_inputs(
        &self,
        encoding: &Encoding,
        table: &Dataset<'_>,
        is_blank: &[bool],
    ) -> Result<()> {
        let fixed = encoding
            .offsets
            .iter()
            .chain(&encoding.exposures)
            .chain(&encoding.trials)
            .chain(&encoding.group);
        let mut needs: Vec<(usize, RowUse)> =
            fixed.map(|&column| (column, RowUse::Scored)).collect();
        for design in &encoding.designs {
            let sources = design.columns.iter().flat_map(DesignColumn::list_sources);
            needs.extend(
                sources
                    .filter(|source| source.1.start == 0)
                    .map(|source| (source.0, encoding.get_row_use(design.role))),
            );
        }
        needs.dedup();
        table.scan(|batch| {
            let find_missing = |&(column, usage): &(usize, RowUse)| {
                let mut rows = (batch.first..).zip(&batch.x.column(column)[..batch.x.rows()]);
                let is_needed = |row: usize| {
                    self.has_use(row, usage) && (usage == RowUse::Scored || !is_blank[row])
                };
                rows.find(|&(row, x)| x.is_nan() && is_needed(row)).map(|(row, _)| (row, column))
            };
            match needs.iter().filter_map(find_missing).min() {
                Some((row, column)) => Err(create_missing_input_error(row, column)),
                None => Ok(ControlFlow::Continue(())),
            }
        })
    }
}

fn create_missing_input_error(row: usize, column: usize) -> Error {
    let reason = "the input is missing: fill it in, or drop the row with `drop_incomplete_rows`";
    Error::new(ErrorKind::NonFiniteInput, reason).at_row(row).at_column(column)
}

/// The checked data of a regression model.
pub struct RegressionData<'a> {
    /// The columns of the model's schema. Its total weight is that of the scored rows.
    pub(crate) table: Dataset<'a>,
    pub(crate) encoded: Dataset<'a>,
    pub(crate) rows: Arc<RowSummary>,
    encoding: Arc<Encoding>,
    series: OnceLock<Result<SequenceDataset<'a>>>,
    /// The coordinates and the result of the last E step.
    pub(crate) last_pass: Mutex<Option<(Vec<f64>, crate::fitting::EStepResult)>>,
}

impl<'a> Borrow<Dataset<'a>> for RegressionData<'a> {
    fn borrow(&self) -> &Dataset<'a> {
        &self.table
    }
}

impl<'a> BorrowMut<Dataset<'a>> for RegressionData<'a> {
    fn borrow_mut(&mut self) -> &mut Dataset<'a> {
        &mut self.table
    }
}

impl<'a> RegressionData<'a> {
    /// Binds `data`. With `needs_all_inputs`, as for a prediction, a row is scored even if it has no response.
    pub(crate) fn bind(
        encoding: &Arc<Encoding>,
        data: &'a (impl Observations + ?Sized),
        needs_all_inputs: bool,
    ) -> Result<Self> {
        if encoding.is_series {
            crate::data::reject_weights(data)?;
        }
        let input_count = data.sequence_layout().map_or(0, |layout| layout.input_width);
        crate::error::require_count(
            "control inputs (a regression reads its inputs from columns)",
            0,
            input_count,
        )?;
        let schema = encoding.adopt_group_labels(data.column_schema());
        let groups = data.declares_missing().then(|| encoding.missing_groups.clone());
        let get_support = |column: usize| encoding.supports[column];
        let table = Dataset::with_schema(
            data,
            Some(&schema),
            schema.column_count(),
            get_support,
            OutsideRows::Reject,
            groups,
        )?;
        (encoding.require_positive_inputs(&table))
            .and_then(|()| Self::from_table(encoding, table, data.row_weights(), needs_all_inputs))
            .map_err(|error| locate_in_table(data, Some(&schema), error))
    }

    fn from_table(
        encoding: &Arc<Encoding>,
        mut table: Dataset<'a>,
        weights: Option<&[f64]>,
        needs_all_inputs: bool,
    ) -> Result<Self> {
        let weights = weights.unwrap_or_default().to_vec();
        let mut rows =
            RowSummary { weights, has_missing: table.has_missing(), ..RowSummary::default() };
        if rows.has_missing
            || encoding.is_series
            || encoding.group.is_some()
            || encoding.get_max_lag() > 0
        {
            rows.scan_table(encoding, &table, needs_all_inputs)?;
            table.exclude_rows(rows.flags.iter().map(|flags| !flags.has(RowUse::Scored)).collect());
        }
        let data = Self::from_parts(encoding.clone(), table, Arc::new(rows));
        data.reject_unscored_levels()?;
        data.require_constant_group_inputs().map(|()| data)
    }

    /// Rejects a scored row with a level for which training had no response, and so has no coefficient.
    fn reject_unscored_levels(&self) -> Result<()> {
        let counts = self.encoding.unscored_level_counts.iter().enumerate();
        for (column, &count) in counts.filter(|entry| *entry.1 > 0) {
            let levels = self.encoding.schema.levels(column).unwrap_or_default();
            self.table.scan(|batch| {
                let mut rows = (batch.first..).zip(&batch.x.column(column)[..batch.x.rows()]);
                let found = rows.find(|&(row, code)| {
                    code + count as f64 >= levels.len() as f64
                        && self.rows.has_use(row, RowUse::Scored)
                        && self.table.get_row_weight(row) > 0.0
                });
                let Some((row, &code)) = found else { return Ok(ControlFlow::Continue(())) };
                let label = levels.get(code as usize).map_or("", String::as_str);
                let reason = format!(
                    "no training row with the level {label:?} had a response and a positive weight"
                );
                Err(Error::new(ErrorKind::OutsideSupport, reason).at_row(row).at_column(column))
            })?;
        }
        Ok(())
    }

    fn from_parts(encoding: Arc<Encoding>, table: Dataset<'a>, rows: Arc<RowSummary>) -> Self {
        let transform = {
            let (encoding, rows) = (encoding.clone(), rows.clone());
            move |batch: &Batch<f64>, out: &mut Batch<f64>| encoding.encode_block(&rows, batch, out)
        };
        let encoded = table.derive(encoding.width(), Arc::new(transform));
        Self {
            table,
            encoded,
            rows,
            encoding,
            series: OnceLock::new(),
            last_pass: Mutex::default(),
        }
    }

    /// The same rows, under an `encoding` that differs only in its bases.
    pub(crate) fn with_encoding(self, encoding: &Arc<Encoding>) -> Self {
        Self::from_parts(encoding.clone(), self.table, self.rows)
    }

    /// Rejects an input of the mixing weights that varies within a group.
    fn require_constant_group_inputs(&self) -> Result<()> {
        let Some((design, _)) =
            self.encoding.find_design(DesignRole::Weights).filter(|_| self.rows.group_count > 0)
        else {
            return Ok(());
        };
        let mut columns: Vec<usize> = design
            .columns
            .iter()
            .flat_map(DesignColumn::list_sources)
            .map(|source| source.0)
            .collect();
        columns.dedup();
        let mut first_values = vec![f64::NAN; self.rows.group_count * columns.len()];
        self.table.scan_rows(|row, x, _| {
            let first_values = &mut first_values[self.rows.groups[row] * columns.len()..];
            for (first, &column) in first_values
                .iter_mut()
                .zip(&columns)
                .filter(|_| self.rows.has_use(row, RowUse::Scored))
            {
                if self.rows.has_use(row, RowUse::First) {
                    *first = x[column];
                } else if *first != x[column] && !x[column].is_nan() {
                    let reason = "an input of the mixing weights must be constant within a group";
                    return Err(Error::new(ErrorKind::InvalidParameter, reason)
                        .at_row(row)
                        .at_column(column));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Whether an encoded response can be NaN.
    pub(crate) fn has_unscored_responses(&self) -> bool {
        self.rows.has_missing || self.rows.flags.iter().any(|flags| !flags.has(RowUse::Scored))
    }

    /// Calls `visit` with the table's `rows`.
    pub(super) fn visit_source_block(
        &self,
        rows: std::ops::Range<usize>,
        buffer: &mut Batch<f64>,
        visit: &mut dyn FnMut(SourceBlock<'_>),
    ) -> Result<()> {
        self.table.load(rows, buffer)?;
        let presample_rows = self.rows.list_presample_rows(buffer);
        visit(SourceBlock {
            batch: buffer,
            histories: &self.rows.histories,
            presample_rows: &presample_rows,
        });
        Ok(())
    }

    /// The encoded rows as sequences, in which each presample row is one of its own. The inputs of a step are its
    /// row of the transitions' design, and then the next step's.
    pub(crate) fn get_series(&self) -> Result<&SequenceDataset<'a>> {
        let create_series = || {
            let max_lag = self.encoding.get_max_lag();
            let split = |rows: std::ops::Range<usize>| {
                std::iter::repeat_n(1, rows.len().min(max_lag))
                    .chain([rows.len().saturating_sub(max_lag)])
            };
            let mut layout = SequenceLayout::of(
                self.table.list_sequences().into_iter().flat_map(split).collect(),
            );
            if let Some((design, columns)) = self.encoding.find_design(DesignRole::Transitions) {
                let width = design.width();
                layout.input_width = 2 * width;
                layout.inputs = vec![0.0; 2 * width * self.table.rows()];
                self.encoded.scan(|batch| {
                    for (i, row) in (batch.first..batch.first + batch.x.rows()).enumerate() {
                        let start = 2 * width * row;
                        batch.x.read_row(
                            i,
                            columns.start,
                            &mut layout.inputs[start..start + width],
                        );
                        layout
                            .inputs
                            .copy_within(start..start + width, start.saturating_sub(width));
                    }
                    Ok(ControlFlow::Continue(()))
                })?;
            }
            let mut series =
                SequenceDataset::from_dataset(self.encoded.clone_without_cache(), layout);
            series.enable_cache();
            Ok(series)
        };
        self.series.get_or_init(create_series).as_ref().map_err(Clone::clone)
    }
}

impl Encoding {
    /// Validates `table` if it has an input of a logarithm, for which the default error would be about a family.
    fn require_positive_inputs(&self, table: &Dataset<'_>) -> Result<()> {
        let is_input = |column: usize| {
            !self.responses.contains(&column)
                && self.supports.get(column) == Some(&Support::POSITIVE)
        };
        if !(0..self.supports.len()).any(is_input) {
            return Ok(());
        }
        table.scan(|_| Ok(ControlFlow::Continue(()))).map_err(|error| {
            match error.kind() == ErrorKind::OutsideSupport && error.column().is_some_and(is_input)
            {
                true => error
                    .with_reason("an input of `log` or `exposure` must be positive".into(), true),
                false => error,
            }
        })
    }

    /// The model's schema, in which the column of groups has the labels of `table`, since new data have new groups.
    pub fn adopt_group_labels(&self, table: Option<&crate::data::Schema>) -> crate::data::Schema {
        let find_kind = |column: usize| -> Option<ColumnKind> {
            let table = table.filter(|_| self.group == Some(column))?;
            Some(table.kinds()[table.find_column(&self.schema.names()[column]).ok()?].clone())
        };
        let kinds = self.schema.kinds().iter().enumerate();
        self.schema.with_kinds(
            kinds.map(|(column, kind)| find_kind(column).unwrap_or_else(|| kind.clone())),
        )
    }
}
