//! The levels and the knots that a model takes from the values of a table.

use std::collections::{BTreeSet, HashSet};

use super::formula::{MAX_COLUMN_COUNT, Transform, Variable};
use super::smooth::select_knots;
use super::{DesignRole, Encoding, Plan};
use crate::data::{Observations, Schema};
use crate::regression::response::Density;
use crate::simd::Block;
use crate::{Error, Result};

/// What the structure of a model takes from the values of a table.
#[derive(Clone, Debug, Default)]
pub struct TableSummary {
    /// The names of all the table's columns, which are `x0`, `x1` and so on unless it `has_names`.
    pub names: Vec<String>,
    pub has_names: bool,
    /// The levels of each column that the model reads. A numeric one has none.
    pub levels: Vec<Vec<String>>,
    /// For each of those columns, how many of its last levels occur in no row that has weight and a response.
    pub unscored_level_counts: Vec<usize>,
    pub knots: Vec<Vec<f64>>,
}

/// Returns the finite values of each column of a table, which are empty unless it is listed. With `true`, it reads
/// only the rows that have weight and a response.
type ColumnReader<'a> = &'a dyn Fn(&[usize], bool) -> Vec<Vec<f64>>;

/// The distinct `values`, in increasing order.
fn list_distinct(values: &[f64]) -> Vec<f64> {
    // Adding zero turns -0 into 0.
    let distinct: HashSet<u64, foldhash::fast::RandomState> =
        values.iter().map(|x| (x + 0.0).to_bits()).collect();
    let mut distinct: Vec<f64> = distinct.into_iter().map(f64::from_bits).collect();
    distinct.sort_unstable_by(f64::total_cmp);
    distinct
}

impl Plan<'_> {
    /// The names of the columns of `table`, and whether they are its own.
    pub fn list_table_names(table: &(impl Observations + ?Sized)) -> Result<(Vec<String>, bool)> {
        let (row_count, column_count) = table.coded_shape()?;
        if row_count == 0 {
            return Err(Error::degenerate("the data have no rows"));
        }
        Ok(match table.column_schema() {
            Some(schema) => (schema.names().to_vec(), true),
            None => ((0..column_count).map(|j| format!("x{j}")).collect(), false),
        })
    }

    /// Finds the levels and the knots in `table`.
    pub fn summarize_table(&self, table: &(impl Observations + ?Sized)) -> Result<TableSummary> {
        let (row_count, column_count) = table.coded_shape()?;
        let read_columns = |columns: &[usize], needs_response: bool| {
            let mut values = vec![Vec::new(); column_count];
            let (mut block, mut scratch) = (Block::<f64>::default(), Vec::new());
            for first in (0..row_count).step_by(256).filter(|_| !columns.is_empty()) {
                block.reshape(256.min(row_count - first), column_count);
                table.read_rows(first, &mut block, &mut scratch);
                let is_scored = |&i: &usize| {
                    table.row_weights().and_then(|weights| weights.get(first + i)) != Some(&0.0)
                        && self
                            .responses
                            .iter()
                            .any(|&j| !block.column(self.selected[j])[i].is_nan())
                };
                let rows =
                    Vec::from_iter((0..block.rows()).filter(|i| !needs_response || is_scored(i)));
                for &j in columns {
                    values[j]
                        .extend(rows.iter().map(|&i| block.column(j)[i]).filter(|x| x.is_finite()));
                }
            }
            values
        };
        let (names, has_names) = Self::list_table_names(table)?;
        let has_unscored_rows = table.declares_missing() || table.row_weights().is_some();
        let summary =
            self.find_levels_and_knots(table.column_schema(), has_unscored_rows, &read_columns)?;
        Ok(TableSummary { names, has_names, ..summary })
    }

    /// Whether `column` is an input of the responses' predictors, and enters every design only through its levels.
    fn is_component_factor(&self, column: usize) -> bool {
        let is_factor =
            |x: &Variable| matches!(x.transform, Transform::Identity | Transform::Factor);
        let designs = self
            .designs
            .iter()
            .filter(|design| matches!(design.0, DesignRole::Mean | DesignRole::Zeros));
        designs.flat_map(|design| design.1.iter().flatten()).any(|x| x.column == column)
            && self.iter_variables().filter(|x| x.column == column).all(is_factor)
    }

    /// The summary, without its names.
    fn find_levels_and_knots(
        &self,
        table: Option<&Schema>,
        has_unscored_rows: bool,
        read_columns: ColumnReader<'_>,
    ) -> Result<TableSummary> {
        let get_labels = |j: usize| table.and_then(|table| table.levels(self.selected[j]));
        let get_density = |j: usize| {
            Some(&self.kinds.get(self.responses.iter().position(|&column| column == j)?)?.density)
        };
        let factors: HashSet<usize> = self
            .iter_variables()
            .filter(|x| x.transform == Transform::Factor)
            .map(|x| x.column)
            .collect();
        let is_observed = |&j: &usize| match get_density(j) {
            Some(Density::Binomial { trials: Some(1) }) => {
                get_labels(j).is_some_and(|labels| labels.len() > 2)
            }
            Some(density) => matches!(density, Density::Categorical { .. }),
            None if self.responses.contains(&j)
                || self.group == Some(j)
                || self.label == Some(j) =>
            {
                false
            }
            None => factors.contains(&j) || get_labels(j).is_some(),
        };
        let (categorical, splines) =
            (Vec::from_iter((0..self.selected.len()).filter(is_observed)), self.list_splines());
        let needed = categorical.iter().copied().chain(splines.iter().map(|spline| spline.column));
        let values = read_columns(
            &Vec::from_iter(needed.map(|j| self.selected[j]).collect::<BTreeSet<_>>()),
            false,
        );
        let is_checked =
            |j: usize| has_unscored_rows && table.is_some() && self.is_component_factor(j);
        let checked = categorical.iter().filter(|&&j| is_checked(j)).map(|&j| self.selected[j]);
        let scored_values = read_columns(&Vec::from_iter(checked), true);
        let mut unscored_level_counts = vec![0; self.selected.len()];
        let mut levels: Vec<Vec<String>> =
            (0..self.selected.len()).map(|j| get_labels(j).unwrap_or_default().to_vec()).collect();
        for j in categorical {
            let mut distinct = list_distinct(&values[self.selected[j]]);
            if is_checked(j) {
                // A level with no data comes last, so that it is not the reference and its own column is aliased.
                let scored = list_distinct(&scored_values[self.selected[j]]);
                distinct.retain(|x| scored.binary_search_by(|other| other.total_cmp(x)).is_err());
                unscored_level_counts[j] = distinct.len();
                distinct = [scored, distinct].concat();
            }
            if table.is_none() {
                // Without names there is no recoding, so the values are the codes.
                let count =
                    distinct.last().map_or(0.0, |last| (last + 1.0).min(MAX_COLUMN_COUNT as f64));
                distinct = (0..count as u32).map(f64::from).collect();
            }
            let create_label = |x: &f64| {
                get_labels(j).map_or_else(|| x.to_string(), |labels| labels[*x as usize].clone())
            };
            levels[j] = distinct.iter().map(create_label).collect();
            if levels[j].is_empty() {
                return Err(Error::degenerate("every value is missing")
                    .at_named_column(self.selected[j], &self.names[j]));
            }
        }
        self.group.iter().for_each(|&j| levels[j].clear());
        let find_knots = |spline: &Variable| match spline.transform {
            Transform::Spline { column_count } => {
                select_knots(values[self.selected[spline.column]].clone(), column_count)
            }
            _ => Vec::new(),
        };
        let knots = splines.iter().map(find_knots).collect();
        Ok(TableSummary { levels, unscored_level_counts, knots, ..TableSummary::default() })
    }

    /// Selects this plan's levels and knots from the `summary` of an `encoding` that has all its columns and splines.
    pub fn restrict_summary(&self, encoding: &Encoding, summary: TableSummary) -> TableSummary {
        let names = encoding.schema.names();
        let sources: Vec<usize> = self
            .names
            .iter()
            .filter_map(|name| names.iter().position(|other| other == name))
            .collect();
        let find_knots = |spline: &Variable| {
            let spline = Variable { column: sources[spline.column], ..*spline };
            summary.knots[encoding.splines.partition_point(|other| *other < spline)].clone()
        };
        TableSummary {
            levels: sources.iter().map(|&j| summary.levels[j].clone()).collect(),
            unscored_level_counts: sources
                .iter()
                .map(|&j| summary.unscored_level_counts[j])
                .collect(),
            knots: self.list_splines().iter().map(find_knots).collect(),
            ..summary
        }
    }
}
