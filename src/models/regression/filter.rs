//! The online filter of a regression whose component is a Markov chain.

use std::ops::ControlFlow;

use super::design::{DesignRole, FixedColumn, RegressionData};
use super::system::Transitions;
use super::{Component, GlmHmmModel};
use crate::Result;
use crate::data::{Observations, Row, RowMajor, append_values, locate_in_table};
use crate::filtering::{DiscreteBelief, Dynamics, Filter, KernelEmission};

/// Filters one sequence a step at a time, and keeps the rows that its lags need. An error leaves it unchanged.
#[derive(Clone)]
pub struct GlmFilter<C> {
    model: GlmHmmModel<C>,
    filter: Filter<DiscreteBelief, Transitions, KernelEmission>,
    input_count: usize,
    /// The latest rows, up to one more than the longest lag, in the model's columns.
    history: Vec<f64>,
    step_count: usize,
}

impl<C: Component> GlmHmmModel<C> {
    /// A filter before its first step.
    pub fn online(&self) -> Result<GlmFilter<C>> {
        let chain = self.system.create_chain_model(&self.p, true)?;
        let (filter, input_count) = (chain.online(), chain.dynamics().inputs());
        Ok(GlmFilter {
            model: self.clone(),
            filter,
            input_count,
            history: Vec::new(),
            step_count: 0,
        })
    }
}

impl<C: Component> GlmFilter<C> {
    /// Takes in the next row, and returns the log-density of its responses given the earlier rows. It has the
    /// model's [`column_names`](super::RegressionModel::column_names), with codes for labels and NaN for a missing response.
    pub fn step(&mut self, row: impl Row) -> Result<f64> {
        let (width, mut rows) = (self.model.column_names().len(), self.history.clone());
        crate::error::require_count("columns", width, row.width())?;
        rows.resize(self.history.len() + width, 0.0);
        row.write(&mut rows[self.history.len()..]);
        let log_density = self.advance(&rows).map_err(|error| error.at_row(self.step_count))?;
        let kept_count = (self.model.system.encoding.get_max_lag() + 1) * width;
        self.history = rows.split_off(rows.len().saturating_sub(kept_count));
        self.step_count += 1;
        Ok(log_density)
    }

    /// Filters the last of `rows`, unless it only supplies lags.
    fn advance(&mut self, rows: &[f64]) -> Result<f64> {
        let encoding = &self.model.system.encoding;
        let table = RowMajor::new(rows, encoding.schema.column_count());
        let table = table.with_missing();
        let data = RegressionData::bind(encoding, &table, false)?;
        let mut x = vec![0.0; encoding.width()];
        data.encoded.scan(|batch| {
            batch.x.read_row(batch.x.rows() - 1, 0, &mut x);
            Ok(ControlFlow::Continue(()))
        })?;
        if self.step_count < encoding.get_max_lag() {
            return Ok(0.0);
        }
        x[FixedColumn::GateWeight as usize] = f64::from(self.filter.steps() == 0);
        if let Some((_, columns)) =
            encoding.find_design(DesignRole::Transitions).filter(|_| self.input_count > 0)
        {
            self.filter.set_input(x[columns].repeat(2))?;
        }
        self.filter.step_with_missing(x)
    }

    /// Takes in each row of `data`, whose columns are matched as in a fit, and returns their total log-density.
    pub fn run(&mut self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        crate::data::reject_weights(data)?;
        let (encoding, mut values) = (self.model.system.encoding.clone(), Vec::new());
        match encoding.complete_table(data, false)? {
            Some(table) => values = table.values,
            None => {
                let table = crate::data::Recoded::new(data, Some(&encoding.schema))?;
                let (row_count, width) = table.table_shape()?;
                crate::error::require_count("columns", encoding.schema.column_count(), width)?;
                append_values(&table, (0..row_count, width), &mut values);
            }
        }
        let (mut filter, mut total) = (self.clone(), 0.0);
        for (index, row) in values.chunks_exact(encoding.schema.column_count()).enumerate() {
            total += filter.step(row).map_err(|error| {
                locate_in_table(data, Some(&encoding.schema), error.at_row(index))
            })?;
        }
        *self = filter;
        Ok(total)
    }

    /// The belief about the latest state. Before the first row that has all its lags, it is uniform.
    pub fn belief(&self) -> &DiscreteBelief {
        self.filter.belief()
    }

    /// The log-density of the responses so far.
    pub fn log_likelihood(&self) -> f64 {
        self.filter.log_likelihood()
    }
}
