//! Reading CSV files.

mod body;
mod labels;
mod layout;
mod records;
mod values;

use std::path::Path;
use std::sync::Arc;

use body::{Body, ColumnRequest};
use labels::classify_columns;
use layout::FileLayout;
use records::{collapse_spaces, decode_text, normalize_text};
use values::is_number;

use super::schema::find_name;
use super::{Frame, Schema, SequenceLayout};
use crate::{Error, ErrorKind, Result};

/// A CSV file with a header, from which columns can be taken.
///
/// It reads what pandas, R and spreadsheets write; `docs/fitting.md` lists the forms. Ambiguous input
/// is a [`BadFile`](ErrorKind::BadFile) error that names the line. A column of text with no numbers is
/// categorical; see `docs/tables.md`.
///
/// ```
/// use goal::prelude::*;
///
/// let csv = Csv::parse("value,spikes\na,3\nb,NA\nc,5\n", ',')?;
/// assert_relative_eq!(Poisson.fit(&csv.columns(["spikes"])?)?.model.rate(), 4.0, epsilon = 1e-6);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "read_csv")]
pub struct Csv {
    text: Arc<str>,
    layout: FileLayout,
    /// Whether the header could be a row of data, and no name has confirmed it.
    is_header_ambiguous: bool,
    /// The indices of the columns that are declared categorical.
    categorical_columns: Vec<usize>,
}

/// A column of a [`Csv`]: its index from 0, or its name, in any letter case if that is unambiguous.
pub trait Column {
    /// Its index in this file.
    fn index_in(&self, csv: &Csv) -> Result<usize>;

    /// Its name, if it is given by one.
    fn as_name(&self) -> Option<&str> {
        None
    }
}

impl Column for usize {
    fn index_in(&self, csv: &Csv) -> Result<usize> {
        let count = csv.layout.header.len();
        Error::require(*self < count, "a column's index", self, format_args!("below {count}"))?;
        if csv.is_header_ambiguous {
            return Err(csv.create_header_error("looks like a row of data: add a line of column names, or choose the columns by name"));
        } else if *self == 0 && csv.layout.header[0].is_empty() {
            return Err(Error::bad_file(format!(
                "column 0 is unnamed in the header on line {}, and probably holds row names: choose columns from \
                 index 1, or name it",
                csv.layout.header_record().line
            )));
        } else if csv.layout.header[*self].is_empty() {
            return Err(csv.create_header_error(&format!(
                "its value {} is empty: name that column, or choose other columns",
                self + 1
            )));
        }
        Ok(*self)
    }
}

impl Column for str {
    fn index_in(&self, csv: &Csv) -> Result<usize> {
        find_column(&csv.layout, self).map_err(|count| {
            let (line, names) = (csv.layout.header_record().line, csv.names());
            let reason = format!(
                "the header on line {line} has {count} columns named '{self}'; it reads {names:?}"
            );
            Error::new(ErrorKind::InvalidParameter, reason)
        })
    }

    fn as_name(&self) -> Option<&str> {
        Some(self)
    }
}

/// The index of the column with this name, or else the number of columns that have it.
fn find_column(layout: &FileLayout, name: &str) -> Result<usize, usize> {
    find_name(Vec::from_iter(&layout.header).into_iter(), name)
}

impl Column for String {
    fn index_in(&self, csv: &Csv) -> Result<usize> {
        self.as_str().index_in(csv)
    }

    fn as_name(&self) -> Option<&str> {
        Some(self)
    }
}

impl<C: Column + ?Sized> Column for &C {
    fn index_in(&self, csv: &Csv) -> Result<usize> {
        (**self).index_in(csv)
    }

    fn as_name(&self) -> Option<&str> {
        (**self).as_name()
    }
}

/// How the rows of a frame are grouped into sequences.
enum RowLayout<'a> {
    Independent,
    Steps,
    SequencesBy(&'a dyn Column),
}

impl Csv {
    /// Reads a file with commas, tabs, semicolons, bars or spaces between its values.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        Self::read_with(path, ',')
    }

    /// [`read`](Self::read) with this `separator`. A comma means that it is detected automatically.
    pub fn read_with(path: impl AsRef<Path>, separator: char) -> Result<Self> {
        let create_read_error =
            |error| Error::bad_file(format!("cannot read {}: {error}", path.as_ref().display()));
        Self::parse(&decode_text(std::fs::read(&path).map_err(create_read_error)?), separator)
    }

    /// The file with this text, and a separator as [`read_with`](Self::read_with) takes it.
    pub fn parse(text: &str, separator: char) -> Result<Self> {
        Error::require(separator.is_ascii(), "the separator", separator, "ASCII")?;
        let (mut text, declared) = normalize_text(text)?;
        let separator = declared.unwrap_or(separator);
        let mut layout = FileLayout::detect(&text, separator as u8)?;
        if separator == ' ' || separator == ',' && layout.could_have_spaces() {
            let collapsed = collapse_spaces(&text);
            let spaced = FileLayout::detect(&collapsed, b' ')?;
            if separator == ' ' || spaced.is_numeric_table() {
                (text, layout) = (collapsed, spaced);
            }
        }
        let text: Arc<str> = text.into();
        let csv = Self {
            is_header_ambiguous: layout.looks_like_data(),
            text,
            layout,
            categorical_columns: Vec::new(),
        };
        let (header, is_quoted) = (&csv.layout.header, csv.layout.header_record().is_quoted);
        let other_separator = header[0].chars().find(|&c| ",;\t|".contains(c) && c != separator);
        if let Some(other_separator) = other_separator
            .filter(|&c| header.len() == 1 && separator != ',' && (c != ',' || !is_quoted))
        {
            return Err(csv.create_header_error(&format!(
                "has {other_separator:?} between its names: pass that as the separator"
            )));
        }
        if csv.is_header_ambiguous && header.iter().all(is_number) {
            return Err(csv.create_header_error("holds only numbers: add a line of column names"));
        }
        Ok(csv)
    }

    /// The names in the header.
    pub fn names(&self) -> Vec<&str> {
        self.layout.header.iter().collect()
    }

    /// The same file, whose header is the first line that has all these `names`, if one does. The calls that
    /// take names do this themselves.
    #[must_use]
    pub fn with_header_naming(&self, names: &[impl AsRef<str>]) -> Self {
        let has_names = |layout: &FileLayout| {
            !names.is_empty() && names.iter().all(|name| find_column(layout, name.as_ref()).is_ok())
        };
        let is_header = |(index, layout): &(usize, FileLayout)| {
            (*index == 0 || !layout.header.iter().any(is_number)) && has_names(layout)
        };
        match self.layout.list_alternatives().enumerate().find(is_header) {
            Some((_, layout)) => Self { layout, is_header_ambiguous: false, ..self.clone() },
            None => self.clone(),
        }
    }

    /// The indices of all the columns but an unnamed index, as pandas and R write, and empty unnamed ones.
    pub fn data_columns(&self) -> Vec<usize> {
        (0..self.layout.header.len()).filter(|&column| !self.layout.is_padding(column)).collect()
    }

    /// The [`data_columns`](Self::data_columns), as independent rows.
    pub fn table(&self) -> Result<Frame> {
        self.columns(self.data_columns())
    }

    /// Some columns, such as `["age", "height"]` or `2..6`, as independent rows. Empty rows are skipped.
    pub fn columns(&self, columns: impl IntoIterator<Item = impl Column>) -> Result<Frame> {
        self.read_frame(columns, RowLayout::Independent)
    }

    /// Some columns, as the steps of one sequence.
    ///
    /// An empty row inside the table is a missing step if it has a value for each of the file's columns, as a
    /// blank line in a file of one column does. It is skipped if the first column counts the steps without it.
    pub fn steps(&self, columns: impl IntoIterator<Item = impl Column>) -> Result<Frame> {
        self.read_frame(columns, RowLayout::Steps)
    }

    /// Some columns, as sequences. The rows with the same text in the column `by` form one sequence.
    pub fn sequences(
        &self,
        columns: impl IntoIterator<Item = impl Column>,
        by: impl Column,
    ) -> Result<Frame> {
        self.read_frame(columns, RowLayout::SequencesBy(&by))
    }

    /// The same file, in which these `columns` are categorical even if some or all of their labels are numbers.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let csv = Csv::parse("children\n0\n3 or more\n1\n0\n", ',')?;
    /// assert!(csv.table().is_err());
    /// let frame = csv.with_categorical(["children"])?.table()?;
    /// assert_eq!(frame.levels("children")?, ["0", "1", "3 or more"]);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn with_categorical(&self, columns: impl IntoIterator<Item = impl Column>) -> Result<Self> {
        let (mut csv, columns) = self.resolve_columns(columns, None)?;
        csv.categorical_columns.extend(columns);
        Ok(csv)
    }

    fn create_header_error(&self, problem: &str) -> Error {
        Error::bad_file(format!(
            "line {} must be the header, but {problem}",
            self.layout.header_record().line
        ))
    }

    /// The file with the header that names `columns` and `label`, and the indices of `columns` in it.
    fn resolve_columns(
        &self,
        columns: impl IntoIterator<Item = impl Column>,
        label: Option<&dyn Column>,
    ) -> Result<(Self, Vec<usize>)> {
        // `take` bounds an unbounded range, which then fails at its first index beyond the header.
        let columns: Vec<_> = columns.into_iter().take(self.text.len() + 2).collect();
        Error::require(!columns.is_empty(), "the number of columns", 0, "at least 1")?;
        let names: Vec<&str> = columns
            .iter()
            .map(Column::as_name)
            .chain(label.map(Column::as_name))
            .flatten()
            .collect();
        let csv = if names.is_empty() { self.clone() } else { self.with_header_naming(&names) };
        let indices = columns.iter().map(|column| column.index_in(&csv)).collect::<Result<_>>()?;
        Ok((csv, indices))
    }

    /// Resolves `columns` against the header, parses the body, and groups its rows as `row_layout` specifies.
    fn read_frame(
        &self,
        columns: impl IntoIterator<Item = impl Column>,
        row_layout: RowLayout<'_>,
    ) -> Result<Frame> {
        let by = if let RowLayout::SequencesBy(by) = row_layout { Some(by) } else { None };
        let (csv, columns) = self.resolve_columns(columns, by)?;
        csv.read_columns(&columns, row_layout, by.map(|by| by.index_in(&csv)).transpose()?)
    }

    /// Parses the body as numbers, and if that fails, with its text columns as categorical.
    fn read_body(&self, columns: &[usize], sequence_column: Option<usize>) -> Result<Body> {
        let (layout, declared) = (&self.layout, &self.categorical_columns);
        let read = |is_categorical: &[bool]| {
            Body::read(
                &self.text,
                ColumnRequest { layout, columns, is_categorical, sequence_column },
            )
        };
        let is_declared: Vec<bool> =
            columns.iter().map(|column| declared.contains(column)).collect();
        match read(&is_declared) {
            Ok(body) if !body.lines.is_empty() => Ok(body),
            result => match classify_columns(&self.text, layout, columns, declared)? {
                is_categorical if is_categorical == is_declared => result,
                is_categorical => read(&is_categorical),
            },
        }
    }

    /// The part of `read_frame` that is not generic.
    fn read_columns(
        &self,
        columns: &[usize],
        row_layout: RowLayout<'_>,
        sequence_column: Option<usize>,
    ) -> Result<Frame> {
        let (layout, width) = (&self.layout, columns.len());
        let mut body = self.read_body(columns, sequence_column)?;
        if let RowLayout::Steps = row_layout {
            body.insert_missing_steps(layout, width)?;
        }
        let Body { mut values, mut lines, sequences, kinds, .. } = body;
        let mut lengths = vec![lines.len(); usize::from(!lines.is_empty())];
        if sequence_column.is_some() {
            let mut rows = Vec::from_iter(0..lines.len());
            rows.sort_by_key(|&row| sequences[row]);
            lengths =
                rows.chunk_by(|&a, &b| sequences[a] == sequences[b]).map(<[usize]>::len).collect();
            values = rows.iter().flat_map(|row| &values[row * width..][..width]).copied().collect();
            lines = rows.iter().map(|&row| lines[row]).collect();
        }
        let names = columns.iter().map(|&column| layout.header[column].to_owned());
        let sequence_layout =
            (!matches!(row_layout, RowLayout::Independent)).then(|| SequenceLayout::of(lengths));
        Ok(Frame::from_parts(Schema::new(names.zip(kinds)), values, lines, sequence_layout))
    }
}
