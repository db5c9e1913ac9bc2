//! A table of visits, validated and turned into the inputs of the filter.

use std::borrow::{Borrow, BorrowMut};

use super::structure::{
    ANY_STATE, FIRST_LABEL, NO_EXACT_STATE, Structure, create_parameter_error, to_mask,
};
use crate::data::{
    ColumnKind, Dataset, Observations, OutsideRows, Recoded, Schema, SequenceLayout, Series,
    Support, append_values, locate_in_table, reject_weights,
};
use crate::error::require_count;
use crate::family::Estimable;
use crate::filtering::{
    ContinuousChain, DiscreteBelief, Emission, SequenceDataset, Table, compute_intervals,
};
use crate::{Error, ErrorKind, Result};

/// The checked data of a multistate model.
pub struct Visits<'a> {
    /// The measurements, or the times if there are none, with the inputs of a [`ContinuousChain`].
    pub(super) series: SequenceDataset<'a>,
    /// Added to the filter's log-likelihood, it conditions on each first observed state.
    pub(super) log_likelihood_offset: f64,
}

impl<'a> Borrow<Dataset<'a>> for Visits<'a> {
    fn borrow(&self) -> &Dataset<'a> {
        &self.series.data
    }
}

impl<'a> BorrowMut<Dataset<'a>> for Visits<'a> {
    fn borrow_mut(&mut self) -> &mut Dataset<'a> {
        &mut self.series.data
    }
}

/// The time and state columns, row by row.
pub(super) struct VisitRows {
    /// The time since the previous row, or zero if the likelihood has no transition into this one.
    pub intervals: Vec<f64>,
    codes: Vec<usize>,
    /// Whether the row is the entry into an exact state.
    is_jump: Vec<bool>,
    log_likelihood_offset: f64,
}

pub(super) fn get_schema(data: &(impl Observations + ?Sized)) -> Result<&Schema> {
    if data.coded_shape()?.0 == 0 {
        return Err(Error::degenerate("the data have no rows"));
    }
    let reason = "a multistate model reads its columns by name, so it needs a `Frame`";
    data.column_schema().ok_or_else(|| Error::new(ErrorKind::ShapeMismatch, reason))
}

fn get_layout(data: &(impl Observations + ?Sized)) -> Result<SequenceLayout> {
    let row_count = data.coded_shape()?.0;
    Ok(data.sequence_layout().cloned().unwrap_or_else(|| SequenceLayout::of(vec![row_count])))
}

/// The values of the column `name`, as numbers or as codes of the levels of `kind`.
pub(super) fn read_column(
    data: &(impl Observations + ?Sized),
    name: &str,
    kind: ColumnKind,
) -> Result<Vec<f64>> {
    let (table, mut values) =
        (Recoded::new(data, Some(&Schema::new([(name.to_owned(), kind)])))?, Vec::new());
    append_values(&table, (0..table.table_shape()?.0, 1), &mut values);
    Ok(values)
}

/// A copy of `data` with one more column, and its name. As the response of a regression, that column is missing in
/// the rows that begin no interval, so those need no inputs.
pub(super) fn append_response(
    data: &(impl Observations + ?Sized),
    intervals: &[f64],
) -> Result<(Series, String)> {
    let (schema, name) = (get_schema(data)?, String::from("(at risk)"));
    if intervals.iter().all(|&interval| interval == 0.0) {
        return Err(create_no_interval_error());
    }
    let (width, mut source) = (schema.column_count(), Vec::new());
    append_values(data, (0..intervals.len(), width), &mut source);
    let responses =
        intervals[1..].iter().chain(&[0.0]).map(|&next| if next > 0.0 { 1.0 } else { f64::NAN });
    let rows = source.chunks_exact(width).zip(responses);
    let columns = schema.names().iter().cloned().zip(schema.kinds().iter().cloned());
    let table = Series {
        values: rows.flat_map(|(row, response)| row.iter().copied().chain([response])).collect(),
        width: width + 1,
        declares_missing: true,
        sequence_layout: get_layout(data)?,
        schema: Some(Schema::new(columns.chain([(name.clone(), ColumnKind::Numeric)]))),
    };
    Ok((table, name))
}

pub(super) fn create_no_interval_error() -> Error {
    Error::degenerate(
        "no sequence has two observed visits, so the data have no information about the rates",
    )
}

/// Adds the sequence, the step, the line and the column `name` to an `error` in a row of `data`.
fn locate_in_column(data: &(impl Observations + ?Sized), name: &str, error: Error) -> Error {
    let error = locate_in_table(data, None, error.at_named_column(0, name));
    get_layout(data).map_or(error.clone(), |layout| layout.add_location(error))
}

impl Structure {
    /// Reads the times and the states, and rejects a sequence of states that no path explains. If the likelihood
    /// `is_conditional`, a sequence begins at its first observed state.
    pub fn read_visits(
        &self,
        data: &(impl Observations + ?Sized),
        is_conditional: bool,
    ) -> Result<VisitRows> {
        get_schema(data)?;
        reject_weights(data)?;
        let layout = get_layout(data)?;
        require_count(
            "control inputs (a multistate model reads its inputs from columns)",
            0,
            layout.input_width,
        )?;
        let intervals =
            compute_intervals(&read_column(data, &self.time_column, ColumnKind::Numeric)?, &layout);
        let intervals =
            intervals.map_err(|error| locate_in_column(data, &self.time_column, error))?;
        let (codes, is_jump) = (vec![ANY_STATE; intervals.len()], vec![false; intervals.len()]);
        let mut rows = VisitRows { intervals, codes, is_jump, log_likelihood_offset: 0.0 };
        let Some(name) = &self.state_column else { return Ok(rows) };
        let labels = read_column(data, name, ColumnKind::Categorical(self.list_labels().into()))?;
        let (masks, reachable) = (self.list_masks(), self.list_reachable_states());
        for sequence in layout.sequences() {
            // The states that are possible at the last row that had a label.
            let mut previous = (!is_conditional).then_some(masks[NO_EXACT_STATE]);
            for row in sequence.clone() {
                if previous.is_none() {
                    rows.intervals[row] = 0.0;
                }
                if labels[row].is_nan() {
                    continue;
                }
                rows.codes[row] = FIRST_LABEL + labels[row] as usize;
                let mask = masks[rows.codes[row]];
                let Some(from) = previous else {
                    rows.log_likelihood_offset +=
                        (self.states.len() as f64 / f64::from(mask.count_ones())).ln();
                    previous = Some(mask);
                    continue;
                };
                let sources =
                    reachable.iter().enumerate().filter(|(state, _)| from >> state & 1 == 1);
                let possible = sources.fold(0, |possible, (_, targets)| possible | targets);
                rows.is_jump[row] =
                    self.exact_states.contains(&(labels[row] as usize)) && from != mask;
                let possible =
                    if rows.is_jump[row] { self.find_successors(possible) } else { possible };
                let [source, target] = [from, mask].map(|mask| move || self.quote_states(mask));
                let reason = if row == sequence.start && from & mask == 0 {
                    format!("a sequence of hidden states cannot begin in the exact {}", target())
                } else if possible & mask == 0 {
                    format!(
                        "the model forbids the change from {} to {}: no path of allowed transitions leads there",
                        source(),
                        target()
                    )
                } else {
                    previous = Some(possible & mask);
                    continue;
                };
                return Err(locate_in_column(
                    data,
                    name,
                    Error::new(ErrorKind::ImpossibleObservation, reason).at_row(row),
                ));
            }
        }
        Ok(rows)
    }

    /// The row-major design of the interval that each row begins. It is empty without inputs.
    fn read_design(
        &self,
        data: &(impl Observations + ?Sized),
        intervals: &[f64],
    ) -> Result<Vec<f64>> {
        let Some(predictor) =
            self.predictor.as_ref().filter(|_| intervals.iter().any(|&interval| interval > 0.0))
        else {
            return Ok(Vec::new());
        };
        let (table, _) = append_response(data, intervals)?;
        let (_, rows) =
            predictor.bind(&table).map_err(|error| locate_in_table(data, None, error))?;
        let is_unsupported = |row: usize| intervals[row + 1] > 0.0 && rows.offsets[row] != 0.0;
        match (0..intervals.len() - 1).any(is_unsupported) {
            true => Err(create_parameter_error("the inputs of the rates cannot have offsets")),
            false => Ok(rows.design),
        }
    }

    /// The number of inputs of the chain.
    pub fn input_count(&self) -> usize {
        ContinuousChain::DESIGN_START
            + self.predictor.as_ref().map_or(0, |predictor| predictor.width())
    }

    pub fn create_measurement_schema(&self, family: &impl Estimable) -> Schema {
        let columns =
            self.measurement_columns.iter().map(|name| (name.clone(), ColumnKind::Numeric));
        family.column_schema().cloned().unwrap_or_else(|| Schema::new(columns))
    }

    /// Binds `data`, whose measurements come from the `emission` of hidden states if there is one.
    pub fn bind<'a, F: Estimable>(
        &self,
        data: &'a (impl Observations + ?Sized),
        emission: Option<&Table<F>>,
    ) -> Result<Visits<'a>> {
        let mut rows = self.read_visits(data, emission.is_none())?;
        let table = match emission {
            Some(emission) => {
                let (schema, groups) = (
                    self.create_measurement_schema(&emission.family),
                    emission.list_missing_groups(),
                );
                let series = SequenceDataset::new(
                    data,
                    Some(&schema),
                    &groups,
                    |j| Emission::<DiscreteBelief>::support(emission, j),
                    0,
                )?;
                let (masks, exact) =
                    (self.list_masks(), to_mask(self.exact_states.iter().copied()));
                let mut measured_rows = Vec::new();
                series
                    .data
                    .for_each_row(|row| measured_rows.push(row.index))
                    .map_err(|error| series.data.locate_error(error))?;
                for row in measured_rows {
                    rows.codes[row] = rows.codes[row].max(NO_EXACT_STATE);
                    if let Some(name) =
                        self.state_column.as_ref().filter(|_| masks[rows.codes[row]] & exact != 0)
                    {
                        let reason = "an exact state emits nothing, so this row's measurements must be missing";
                        return Err(locate_in_column(
                            data,
                            name,
                            Error::new(ErrorKind::OutsideSupport, reason).at_row(row),
                        ));
                    }
                }
                series.data
            }
            None => {
                let schema = Schema::new([(self.time_column.clone(), ColumnKind::Numeric)]);
                let mut table = Dataset::with_schema(
                    data,
                    Some(&schema),
                    1,
                    |_| Support::REALS,
                    OutsideRows::Reject,
                    None,
                )?;
                table.exclude_rows(
                    rows.codes
                        .iter()
                        .zip(&rows.intervals)
                        .map(|(&code, &interval)| code == ANY_STATE || interval == 0.0)
                        .collect(),
                );
                table
            }
        };
        let (design, input_width) = (self.read_design(data, &rows.intervals)?, self.input_count());
        let mut inputs = vec![0.0; rows.intervals.len() * input_width];
        for (row, input) in inputs.chunks_exact_mut(input_width).enumerate() {
            let (fixed, row_design) = input.split_at_mut(ContinuousChain::DESIGN_START);
            fixed.copy_from_slice(&[
                rows.intervals[row],
                f64::from(rows.is_jump[row]),
                rows.codes[row] as f64,
            ]);
            if rows.intervals[row] > 0.0 {
                row_design
                    .copy_from_slice(&design[(row - 1) * row_design.len()..][..row_design.len()]);
            }
        }
        let mut series = SequenceDataset::from_dataset(
            table,
            SequenceLayout { inputs, input_width, ..get_layout(data)? },
        );
        series.enable_cache();
        Ok(Visits { series, log_likelihood_offset: rows.log_likelihood_offset })
    }
}
