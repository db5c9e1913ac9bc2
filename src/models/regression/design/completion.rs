//! Tables that lack columns which a call does not need, such as the responses of a prediction.

use super::Encoding;
use crate::Result;
use crate::data::{Observations, Recoded, Schema, SequenceLayout, Series, append_values};

impl Encoding {
    /// A copy of `data` in the columns of the schema, with missing values in those that it lacks, or `None` if it
    /// lacks none. It may lack the labels, and if it is `for_prediction`, the groups and any response that is not
    /// lagged. A prediction always gets a copy, since it ignores weights and the values of those columns.
    pub fn complete_table(
        &self,
        data: &(impl Observations + ?Sized),
        for_prediction: bool,
    ) -> Result<Option<Series>> {
        let (schema, lags) = (self.adopt_group_labels(data.column_schema()), self.list_lags());
        let (row_count, given_count) = data.coded_shape()?;
        let is_unused = |&j: &usize| {
            let is_optional = self.group == Some(j) || self.responses.contains(&j);
            for_prediction && is_optional && lags.iter().all(|lag| lag.0 != j)
        };
        let is_optional = |&j: &usize| is_unused(&j) || self.label == Some(j);
        let is_read = |j: &usize| match data.column_schema() {
            Some(table) => {
                !is_optional(j) || !is_unused(j) && table.find_column(&schema.names()[*j]).is_ok()
            }
            None => !is_optional(j) || given_count == schema.column_count(),
        };
        let columns: Vec<usize> = (0..schema.column_count()).filter(is_read).collect();
        if columns.len() == schema.column_count() && !for_prediction {
            return Ok(None);
        }
        let mut given = Vec::new();
        if !columns.is_empty() {
            let subset = Schema::new(
                columns.iter().map(|&j| (schema.names()[j].clone(), schema.kinds()[j].clone())),
            );
            let mut view = crate::data::DataView::new(data);
            view.weights = view.weights.filter(|_| !for_prediction);
            let table = Recoded::new(&view, Some(&subset))?;
            crate::error::require_count("columns", columns.len(), table.table_shape()?.1)?;
            append_values(&table, (0..row_count, columns.len()), &mut given);
        }
        let width = schema.column_count();
        let mut values = vec![f64::NAN; row_count * width];

        for (row, given) in
            values.chunks_exact_mut(width).zip(given.chunks_exact(columns.len().max(1)))
        {
            columns
                .iter()
                .zip(given)
                .filter(|(j, _)| !is_unused(j))
                .for_each(|(&j, &x)| row[j] = x);
        }
        // A prediction does not depend on the groups, so each row is its own.
        for column in self.group.into_iter().filter(|_| for_prediction) {
            (0..row_count).for_each(|row| values[row * width + column] = row as f64);
        }
        let sequence_layout =
            data.sequence_layout().cloned().unwrap_or_else(|| SequenceLayout::of(vec![row_count]));
        Ok(Some(Series { values, width, declares_missing: true, sequence_layout, schema: None }))
    }
}
