//! The numbers of a file, and their lines and columns in errors.

use std::ops::Range;

use goal::data::Frame;
use goal::prelude::{DMatrix, ErrorKind, Observations, RowMajor, Series, Support};

use super::{CliError, Result};

#[derive(Default)]
pub struct Table {
    pub title: String,
    pub names: Vec<String>,
    /// Row by row, with NaN for a missing cell.
    pub cells: Vec<f64>,
    /// Whether the cells are angles in radians that the file has in degrees.
    pub in_degrees: bool,
    /// The line of the file that each row is on.
    pub(super) lines: Vec<u64>,
    /// The sequence that each row is in, numbered as they first appear.
    sequences: Vec<usize>,
}

impl Table {
    /// The numbers of `frame`. A categorical column is an error.
    pub fn new(title: String, frame: &Frame) -> Result<Self> {
        frame.table_shape()?;
        Ok(Self::with_codes(title, frame))
    }

    /// The values of `frame`, with the codes of its categorical columns.
    pub fn with_codes(title: String, frame: &Frame) -> Self {
        let runs = frame.lengths().into_iter().enumerate();
        Self {
            title,
            names: frame.names().to_vec(),
            cells: frame.cells().to_vec(),
            in_degrees: false,
            lines: frame.lines().to_vec(),
            sequences: runs
                .flat_map(|(index, length)| std::iter::repeat_n(index, length))
                .collect(),
        }
    }

    pub fn rows(&self) -> RowMajor<'_, f64> {
        RowMajor::new(&self.cells, self.names.len())
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn part(&self, rows: impl Iterator<Item = usize> + Clone, columns: Range<usize>) -> Self {
        let select_columns = |row: usize| &self.cells[row * self.names.len()..][columns.clone()];
        Self {
            title: self.title.clone(),
            names: self.names[columns.clone()].to_vec(),
            cells: rows.clone().flat_map(select_columns).copied().collect(),
            in_degrees: self.in_degrees,
            lines: rows.clone().map(|row| self.lines[row]).collect(),
            sequences: rows.map(|row| self.sequences[row]).collect(),
        }
    }

    /// Converts degrees to radians, or rejects radians that look like degrees.
    pub fn read_as_angles(&mut self, in_degrees: bool) -> Result<()> {
        self.in_degrees = in_degrees;
        if !in_degrees {
            return self.require_radians();
        }
        self.cells.iter_mut().for_each(|angle| *angle = angle.to_radians());
        Ok(())
    }

    /// Rejects angles in radians that look like degrees.
    pub fn require_radians(&self) -> Result<()> {
        let is_beyond =
            |angle: &f64| angle.abs() > 2.0 * std::f64::consts::TAU && angle.is_finite();
        let Some(cell) = self.cells.iter().position(is_beyond) else { return Ok(()) };
        let reason = format!(
            "{} is over two turns in radians: pass --degrees, or wrap the angles",
            self.cells[cell]
        );
        Err(self.explain_cell(goal::Error::new(ErrorKind::OutsideSupport, reason), cell))
    }

    /// Rejects a table with no rows, or with a missing or infinite value.
    pub fn require_complete(&self) -> Result<()> {
        if self.is_empty() {
            return Err(self.explain(goal::Error::new(ErrorKind::DegenerateData, "it has no rows")));
        }
        let Some(cell) = self.cells.iter().position(|x| !x.is_finite()) else { return Ok(()) };
        let reason = if self.cells[cell].is_nan() {
            "the value is missing"
        } else {
            "the value is infinite"
        };
        Err(self.explain_cell(goal::Error::new(ErrorKind::NonFiniteInput, reason), cell))
    }

    /// Rejects a value outside `support`.
    pub fn require_support(&self, support: Support) -> Result<()> {
        let Some(cell) = self.cells.iter().position(|&x| !support.contains(x)) else {
            return Ok(());
        };
        let reason = format!("{} is outside the family's support, {support}", self.cells[cell]);
        Err(self.explain_cell(goal::Error::new(ErrorKind::OutsideSupport, reason), cell))
    }

    /// The rows, minus their mean. A constant column is exactly 0. Fails if a variance overflows.
    pub fn center_columns(&self) -> Result<DMatrix<f64>> {
        let mut matrix = DMatrix::from_row_slice(self.len(), self.names.len(), &self.cells);
        for (index, mut column) in matrix.column_iter_mut().enumerate() {
            column.add_scalar_mut(-column[0]);
            column.add_scalar_mut(-column.mean());
            if !column.norm_squared().is_finite() {
                let error = goal::Error::new(ErrorKind::Overflow, "the variance overflows f64");
                return Err(self.explain(error.at_column(index)));
            }
        }
        Ok(matrix)
    }

    fn lengths(&self) -> Vec<usize> {
        self.sequences.chunk_by(|a, b| a == b).map(<[usize]>::len).collect()
    }

    pub fn series(&self) -> Result<Series> {
        let series = Series::new(&self.rows().with_missing());
        series.and_then(|series| series.split(&self.lengths())).map_err(|error| self.explain(error))
    }

    /// The size of the series, in words.
    pub fn extent(&self) -> String {
        let missing = self.cells.iter().filter(|x| x.is_nan()).count();
        let (steps, sequences) = (self.lines.len(), self.lengths().len());
        format!("steps: {steps}, sequences: {sequences}, missing cells: {missing}")
    }

    /// A value for each row, put back in the order of the file.
    pub fn in_file_order<T: Copy>(&self, values: &[T]) -> Vec<T> {
        let mut rows: Vec<_> = self.lines.iter().zip(values).collect();
        rows.sort_by_key(|row| row.0);
        rows.into_iter().map(|row| *row.1).collect()
    }

    /// A cell's value in the units of the file, with degrees from 0 to 360.
    pub fn in_own_units(&self, value: f64) -> f64 {
        if self.in_degrees { value.to_degrees().rem_euclid(360.0) } else { value }
    }

    pub fn column(&self, index: usize) -> Vec<f64> {
        self.cells
            .iter()
            .skip(index)
            .step_by(self.names.len())
            .map(|&x| self.in_own_units(x))
            .collect()
    }

    /// [`explain`](Self::explain) for an error at index `cell` of `cells`.
    fn explain_cell(&self, error: goal::Error, cell: usize) -> CliError {
        self.explain(error.at_row(cell / self.names.len()).at_column(cell % self.names.len()))
    }

    /// The library's error, with its row and column as they are in the file.
    pub fn explain(&self, error: goal::Error) -> CliError {
        let line = error.line().or_else(|| error.row().map(|row| self.lines[row]));
        let name =
            error.column_name().or_else(|| error.column().map(|column| &*self.names[column]));
        let line = line.map(|line| format!("line {line}"));
        let column = name.map(|name| format!("column '{name}'"));
        let place: Vec<String> =
            [Some(self.title.clone()), line, column].into_iter().flatten().collect();
        CliError { message: format!("{}: {}", place.join(", "), error.reason()), ..error.into() }
    }
}
