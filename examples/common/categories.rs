//! Text columns: as groups of rows, and as treatment-coded inputs.

use goal::data::Column;
use goal::prelude::*;

use super::shipped::Shipped;
use super::source::Source;
use super::table::Table;
use super::{CliError, Result};

/// A text input with more levels than this is probably an identifier.
const MAX_LEVEL_COUNT: usize = 256;

/// A response and its inputs, with no missing value.
pub struct Design {
    pub response: Table,
    /// The name of each column of `matrix`: `intercept`, an input's name, or `input[level]`.
    pub names: Vec<String>,
    pub matrix: DMatrix<f64>,
}

impl Source {
    /// Reads one table for each label in the column `group`, in alphabetical order, with no missing value.
    pub fn load_groups(&self, shipped: &Shipped, group: &str) -> Result<Vec<(String, Table)>> {
        let (title, csv) = self.open(Some(shipped))?;
        let (mut columns, group) = (self.chosen(&csv, Some(shipped))?, group.index_in(&csv)?);
        columns.retain(|&column| column != group);
        if columns.is_empty() {
            return Err(CliError::bad_flag("--group names the only column that is chosen"));
        }
        let frame = csv.with_categorical([group])?.columns([&columns[..], &[group]].concat())?;
        let (table, width) = (Table::with_codes(title, &frame), columns.len());
        frame.select_columns(&frame.names()[..width])?.table_shape()?;
        table.require_complete()?;
        let codes = table.column(width);
        let select_group = |(label, code): (&String, u32)| {
            let rows = (0..codes.len()).filter(|&row| codes[row] == f64::from(code));
            (label.clone(), table.part(rows, 0..width))
        };
        Ok(frame.schema().levels(width).into_iter().flatten().zip(0..).map(select_group).collect())
    }

    /// Reads the column `response`, and `inputs`, which by default are all the other chosen columns. A text
    /// input has an indicator for each level but the alphabetically first.
    pub fn load_design(
        &self,
        shipped: &Shipped,
        response: &str,
        inputs: &[String],
    ) -> Result<Design> {
        let (title, csv) = self.open(Some(shipped))?;
        let response_column = response.index_in(&csv)?;
        let input_columns: Vec<usize> = match inputs {
            [] => self.chosen(&csv, None)?.into_iter().filter(|&j| j != response_column).collect(),
            _ => inputs.iter().map(|name| name.index_in(&csv)).collect::<goal::Result<_>>()?,
        };
        if input_columns.contains(&response_column) {
            return Err(CliError::bad_flag(format!("--inputs includes the response '{response}'")));
        }
        let frame = csv.columns([&[response_column], &input_columns[..]].concat())?;
        frame.select_columns([response])?.table_shape()?;
        let table = Table::with_codes(title, &frame);
        table.require_complete()?;
        let response = table.part(0..table.len(), 0..1);

        let mut columns = vec![("intercept".to_owned(), vec![1.0; response.len()])];
        for (column, name) in frame.names().iter().enumerate().skip(1) {
            let values = table.column(column);
            let Some(levels) = frame.schema().levels(column) else {
                columns.push((name.clone(), values));
                continue;
            };
            let quantity = format_args!("the number of levels in column '{name}'");
            let limit = format_args!("at most {MAX_LEVEL_COUNT}");
            goal::Error::require(levels.len() <= MAX_LEVEL_COUNT, quantity, levels.len(), limit)?;
            for (code, label) in levels.iter().enumerate().skip(1) {
                let indicator = values.iter().map(|&value| f64::from(value == code as f64));
                columns.push((format!("{name}[{label}]"), indicator.collect()));
            }
        }
        let (names, values): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        if let Some(j) = (0..names.len()).find(|&j| names[..j].contains(&names[j])) {
            return Err(CliError::bad_flag(format!("two coefficients are named '{}'", names[j])));
        }
        let matrix = DMatrix::from_vec(response.len(), names.len(), values.concat());
        Ok(Design { response, names, matrix })
    }
}
