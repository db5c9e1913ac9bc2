//! From flags to the columns of a CSV file.

use std::path::PathBuf;

use goal::data::{Column, Csv, Frame};

use super::shipped::Shipped;
use super::table::Table;
use super::{CliError, Result};

/// The flags of the examples that take a file.
#[derive(clap::Args)]
pub struct Source {
    /// A CSV file with a header [default: data that ship with the crate]
    pub file: Option<PathBuf>,
    /// The columns to use, by name [default: all of a file's]
    #[arg(long, value_delimiter = ',')]
    pub columns: Vec<String>,
    /// The character between cells, or \t for a tab. A comma also stands for a tab, a semicolon or a bar
    #[arg(long, default_value_t = ',', value_parser = |text: &str| text.replace("\\t", "\t").parse::<char>())]
    pub separator: char,
}

impl Source {
    pub fn load(&self, shipped: Option<&Shipped>) -> Result<Table> {
        let (title, csv) = self.open(shipped)?;
        Table::new(title, &csv.columns(self.chosen(&csv, shipped)?)?)
    }

    /// Reads the columns with these `names`, or if there are none, the chosen ones. They may hold text.
    pub fn load_frame(&self, shipped: &Shipped, names: &[String]) -> Result<(Table, Frame)> {
        let (title, csv) = self.open(Some(shipped))?;
        let mut columns = if names.is_empty() { self.chosen(&csv, None)? } else { Vec::new() };
        append_columns(&csv, names, &mut columns)?;
        let frame = csv.columns(columns)?;
        Ok((Table::with_codes(title, &frame), frame))
    }

    /// Reads steps in time. Rows with the same text in the column `sequence` are one sequence.
    pub fn load_series(&self, shipped: Option<&Shipped>, sequence: Option<&str>) -> Result<Table> {
        let (title, csv) = self.open(shipped)?;
        Table::new(title, &read_steps(&csv, self.chosen(&csv, shipped)?, sequence)?)
    }

    /// Reads one response as steps in time, and then the columns with these `names`.
    pub fn load_response(&self, shipped: &Shipped, names: &[String]) -> Result<(String, Frame)> {
        let (title, csv) = self.open(Some(shipped))?;
        let mut others = Vec::new();
        append_columns(&csv, names, &mut others)?;
        let mut columns = self.chosen(&csv, Some(shipped))?;
        columns.retain(|column| !others.contains(column));
        if columns.len() != 1 {
            let names = csv.names().join(", ");
            return Err(CliError::bad_flag(format!(
                "the model is of one column that is not an input: choose among {names} with --columns"
            )));
        }
        Ok((title, csv.steps([columns, others].concat())?))
    }

    /// Reads counts as steps in time. By default they are in `n0`, `n1` and so on.
    pub fn load_counts(&self, shipped: &Shipped, sequence: Option<&str>) -> Result<Table> {
        let (title, csv) = self.open(Some(shipped))?;
        Table::new(title, &read_steps(&csv, self.choose_counts(&csv, shipped, None)?, sequence)?)
    }

    /// The columns of counts, other than `excluded`.
    fn choose_counts(
        &self,
        csv: &Csv,
        shipped: &Shipped,
        excluded: Option<usize>,
    ) -> Result<Vec<usize>> {
        let (mut chosen, names) = (self.chosen(csv, Some(shipped))?, csv.names());
        let is_unit = |name: &str| {
            name.strip_prefix(['n', 'N']).is_some_and(|rest| rest.parse::<u32>().is_ok())
        };
        chosen.retain(|&j| Some(j) != excluded && (!self.columns.is_empty() || is_unit(names[j])));
        if chosen.is_empty() {
            return Err(CliError::bad_flag(
                "no column is named n0, n1, ...: list the counts in --columns",
            ));
        }
        Ok(chosen)
    }

    /// Reads the column `stimulus`, and the counts, which by default are in `n0`, `n1` and so on.
    pub fn load_spikes(
        &self,
        shipped: &Shipped,
        stimulus: &str,
        sequence: Option<&str>,
    ) -> Result<[Table; 2]> {
        let (title, csv) = self.open(Some(shipped))?;
        let first = stimulus.index_in(&csv)?;
        let mut chosen = self.choose_counts(&csv, shipped, Some(first))?;
        if sequence.is_some_and(|name| name.index_in(&csv) == Ok(first)) {
            return Err(CliError::bad_flag("--sequence and --stimulus name the same column"));
        }
        chosen.insert(0, first);
        let table = Table::new(title, &read_steps(&csv, chosen, sequence)?)?;
        let (rows, width) = (0..table.len(), table.names.len());
        Ok([table.part(rows.clone(), 0..1), table.part(rows, 1..width)])
    }

    pub(super) fn open(&self, shipped: Option<&Shipped>) -> Result<(String, Csv)> {
        match (&self.file, shipped) {
            (Some(path), _) => {
                let title = path.file_name().unwrap_or_default().to_string_lossy().into();
                let flagged = |error: goal::Error| CliError {
                    message: error.to_string().replace("as the separator", "as --separator"),
                    ..error.into()
                };
                let csv = Csv::read_with(path, self.separator).map_err(flagged)?;
                Ok((title, csv.with_header_naming(&self.columns)))
            }
            (None, Some(shipped)) => Ok((shipped.name.into(), Csv::parse(shipped.text, ',')?)),
            (None, None) => {
                Err(CliError::bad_flag("no shipped data suit these flags: give a FILE"))
            }
        }
    }

    pub(super) fn chosen(&self, csv: &Csv, shipped: Option<&Shipped>) -> goal::Result<Vec<usize>> {
        match shipped.filter(|_| self.file.is_none()) {
            _ if !self.columns.is_empty() => {
                self.columns.iter().map(|name| name.index_in(csv)).collect()
            }
            Some(shipped) => Ok(shipped.columns.clone().collect()),
            None => Ok(csv.data_columns()),
        }
    }
}

/// Appends the index of each of `names` that `columns` does not have yet.
pub(super) fn append_columns(csv: &Csv, names: &[String], columns: &mut Vec<usize>) -> Result<()> {
    for name in names {
        let index = name.index_in(csv)?;
        columns.extend(Some(index).filter(|index| !columns.contains(index)));
    }
    Ok(())
}

/// Reads the `chosen` columns as steps in time, in one sequence for each label in the column `sequence`.
pub(super) fn read_steps(
    csv: &Csv,
    mut chosen: Vec<usize>,
    sequence: Option<&str>,
) -> Result<Frame> {
    let Some(label) = sequence.map(|name| name.index_in(csv)).transpose()? else {
        return Ok(csv.steps(chosen)?);
    };
    chosen.retain(|&j| j != label);
    if chosen.is_empty() {
        return Err(CliError::bad_flag("--sequence names the only column that is chosen"));
    }
    Ok(csv.sequences(chosen, label)?)
}
