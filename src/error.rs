//! The crate's one error type.

use std::fmt;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as a value to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A parameter, size, row weight or option is outside its allowed range.
    InvalidParameter,
    /// The data hold a NaN or an infinity.
    NonFiniteInput,
    /// The data hold a value that the family cannot produce.
    OutsideSupport,
    /// The data are empty, or the likelihood has no finite maximum on them.
    DegenerateData,
    /// The model gives an observation probability zero, so it has no posterior.
    ImpossibleObservation,
    /// Two sizes that must agree do not: ragged rows, or points of different manifolds.
    ShapeMismatch,
    /// The point lies on the edge of its manifold, where the answer does not exist.
    Boundary,
    /// The answer exists, but is outside the range of the floating-point type.
    Overflow,
    /// The family has no way to compute the answer.
    Unsupported,
    /// A file or a chunk of data cannot be read or written, or does not hold what was asked for.
    BadFile,
    /// The computation ended before it had a result: the progress callback cancelled it, or an MPI rank panicked.
    Cancelled,
}

impl ErrorKind {
    /// The kind in snake case, for logs and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::InvalidParameter => "invalid_parameter",
            Self::NonFiniteInput => "non_finite_input",
            Self::OutsideSupport => "outside_support",
            Self::DegenerateData => "degenerate_data",
            Self::ImpossibleObservation => "impossible_observation",
            Self::ShapeMismatch => "shape_mismatch",
            Self::Boundary => "boundary",
            Self::Overflow => "overflow",
            Self::Unsupported => "unsupported",
            Self::BadFile => "bad_file",
            Self::Cancelled => "cancelled",
        }
    }
}

/// A failure with its kind, its cause and, where there is one, its location. Indices count from 0, and lines from 1.
///
/// ```
/// use goal::prelude::*;
///
/// let error = Poisson.fit(&[3.0, 1.5, 4.0]).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::OutsideSupport);
/// assert_eq!((error.row(), error.column()), (Some(1), Some(0)));
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    reason: String,
    component: Option<usize>,
    sequence: Option<usize>,
    step: Option<usize>,
    row: Option<usize>,
    column: Option<usize>,
    line: Option<u64>,
    column_name: Option<String>,
}

impl Error {
    /// An error with no location.
    #[cold]
    pub fn new(kind: ErrorKind, reason: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            reason: reason.into(),
            component: None,
            sequence: None,
            step: None,
            row: None,
            column: None,
            line: None,
            column_name: None,
        }))
    }

    /// Returns `Ok` if `is_valid`, and otherwise an error that the parameter `name` must be `expected`.
    ///
    /// ```
    /// let error = goal::Error::require(false, "rate", -1.0, "positive").unwrap_err();
    /// assert_eq!(error.to_string(), "rate must be positive, but is -1.0");
    /// ```
    #[inline]
    pub fn require(
        is_valid: bool,
        name: impl fmt::Display,
        value: impl fmt::Debug,
        expected: impl fmt::Display,
    ) -> Result<()> {
        if is_valid {
            return Ok(());
        }
        let reason = format!("{name} must be {expected}, but is {value:?}");
        Err(Self::new(ErrorKind::InvalidParameter, reason))
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause in words, without the location.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// The row of the data that caused the error.
    pub fn row(&self) -> Option<usize> {
        self.0.row
    }

    /// The sequence that caused the error, in a time series.
    pub fn sequence(&self) -> Option<usize> {
        self.0.sequence
    }

    /// The step that caused the error, within its sequence. The [`row`](Self::row) counts over all sequences.
    pub fn step(&self) -> Option<usize> {
        self.0.step
    }

    /// The column of the data that caused the error.
    pub fn column(&self) -> Option<usize> {
        self.0.column
    }

    /// The line of the file that holds the [`row`](Self::row), if a frame was matched to a model by name.
    pub fn line(&self) -> Option<u64> {
        self.0.line
    }

    /// The name of the [`column`](Self::column), if the error is from a frame or a model with named columns.
    pub fn column_name(&self) -> Option<&str> {
        self.0.column_name.as_deref()
    }

    /// The mixture component or hidden state that caused the error.
    pub fn component(&self) -> Option<usize> {
        self.0.component
    }

    /// Sets the row.
    #[must_use]
    pub fn at_row(mut self, row: usize) -> Self {
        self.0.row = Some(row);
        self
    }

    /// Sets the column, or adds `column` as an offset to one that is already set, so that products can nest.
    #[must_use]
    pub fn at_column(mut self, column: usize) -> Self {
        self.0.column = Some(column + self.0.column.unwrap_or(0));
        self
    }

    /// Sets the component.
    #[must_use]
    pub fn at_component(mut self, component: usize) -> Self {
        self.0.component = Some(component);
        self
    }

    /// Sets the line, unless `line` is `None`.
    pub(crate) fn at_line(mut self, line: Option<u64>) -> Self {
        self.0.line = line.or(self.0.line);
        self
    }

    /// Replaces the index and the name of the column.
    pub(crate) fn at_named_column(mut self, column: usize, name: &str) -> Self {
        (self.0.column, self.0.column_name) = (Some(column), Some(name.to_owned()));
        self
    }

    pub(crate) fn at_step(mut self, sequence: Option<usize>, step: usize) -> Self {
        (self.0.sequence, self.0.step) = (sequence, Some(step));
        self
    }

    /// Maps the row, if there is one, through `renumber`, and clears the sequence and step, which are then stale.
    pub(crate) fn map_row(mut self, renumber: impl FnOnce(usize) -> usize) -> Self {
        if let Some(row) = self.0.row {
            (self.0.row, self.0.sequence, self.0.step) = (Some(renumber(row)), None, None);
        }
        self
    }

    /// Offsets the row by the chunk's `first_row`. An error with no row, or with a step, is prefixed with the
    /// chunk's `index` instead.
    pub(crate) fn in_chunk(self, index: usize, first_row: usize) -> Self {
        match self.0.row.filter(|_| self.0.step.is_none()) {
            Some(row) => self.at_row(first_row + row),
            None => self.within(format_args!("chunk {index}")),
        }
    }

    /// Prefixes the reason with "in `context`,", to identify the argument or chunk that caused the error.
    pub(crate) fn within(mut self, context: impl fmt::Display) -> Self {
        self.0.reason = format!("in {context}, {}", self.0.reason);
        self
    }

    pub(crate) fn append_reason(mut self, suffix: &str) -> Self {
        self.0.reason += suffix;
        self
    }

    /// A copy with another `reason` and no component. It keeps the column only if `with_column`.
    pub(crate) fn with_reason(&self, reason: String, with_column: bool) -> Self {
        let column = self.0.column.filter(|_| with_column);
        let column_name = self.0.column_name.clone().filter(|_| with_column);
        Self(Box::new(Details { reason, component: None, column, column_name, ..*self.0 }))
    }

    pub(crate) fn bad_file(reason: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadFile, reason)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(
            ErrorKind::Cancelled,
            "the progress callback cancelled the fit before it had a result",
        )
    }

    pub(crate) fn degenerate(reason: impl Into<String>) -> Self {
        Self::new(ErrorKind::DegenerateData, reason)
    }

    pub(crate) fn no_maximum() -> Self {
        Self::degenerate(
            "the values vary too little for this family, so the likelihood has no finite maximum",
        )
    }

    pub(crate) fn boundary(reason: impl Into<String>) -> Self {
        Self::new(ErrorKind::Boundary, reason)
    }

    pub(crate) fn singular_metric() -> Self {
        Self::boundary("the metric is singular to working precision")
    }

    pub(crate) fn overflow(name: &str) -> Self {
        let reason = format!("{name} is outside the range of the floating-point type");
        Self::new(ErrorKind::Overflow, reason)
    }

    pub(crate) fn impossible() -> Self {
        let reason = "the model gives this observation probability zero";
        Self::new(ErrorKind::ImpossibleObservation, reason)
    }
}

/// For sending an error to another process.
#[cfg(feature = "mpi")]
impl Error {
    /// Serializes to the reason and the codes `[kind, component, sequence, step, row, column]`. A location
    /// is its index plus 1, or 0 if there is none. The line and the column's name become part of the reason.
    pub(crate) fn to_codes(&self) -> (Vec<u64>, String) {
        let Details { kind, component, sequence, step, row, column, .. } = *self.0;
        let locations = [component, sequence, step, row, column]
            .map(|location| location.map_or(0, |index| index as u64 + 1));
        let details = Details {
            line: self.0.line,
            column_name: self.0.column_name.clone(),
            ..*Self::new(kind, self.reason()).0
        };
        ([&[kind as u64], &locations[..]].concat(), Self(Box::new(details)).to_string())
    }

    /// The inverse of `to_codes`.
    pub(crate) fn from_codes(codes: &[u64], reason: &str) -> Option<Self> {
        use ErrorKind::*;
        let kinds = [
            InvalidParameter,
            NonFiniteInput,
            OutsideSupport,
            DegenerateData,
            ImpossibleObservation,
            ShapeMismatch,
            Boundary,
            Overflow,
            Unsupported,
            Cancelled,
        ];
        let (&kind, locations) = codes.split_first()?;
        let kind = kinds.into_iter().find(|&candidate| candidate as u64 == kind).unwrap_or(BadFile);
        let [component, sequence, step, row, column] =
            std::array::from_fn(|i| (locations[i] as usize).checked_sub(1));
        Some(Self(Box::new(Details {
            kind,
            reason: reason.into(),
            component,
            sequence,
            step,
            row,
            column,
            line: None,
            column_name: None,
        })))
    }
}

/// Returns a `ShapeMismatch` error unless `actual == expected`. `item_name` is the plural of what is counted.
#[inline]
pub(crate) fn require_count(item_name: &str, expected: usize, actual: usize) -> Result<()> {
    if expected == actual {
        return Ok(());
    }
    let reason = format!("expected {expected} {item_name}, but found {actual}");
    Err(Error::new(ErrorKind::ShapeMismatch, reason))
}

#[inline]
pub(crate) fn require_finite(name: impl fmt::Display, value: f64) -> Result<()> {
    Error::require(value.is_finite(), name, value, "finite")
}

#[inline]
pub(crate) fn require_positive(name: impl fmt::Display, value: f64) -> Result<()> {
    let is_valid = value > 0.0 && value.is_finite();
    Error::require(is_valid, name, value, "positive and finite")
}

#[inline]
pub(crate) fn require_non_negative(name: impl fmt::Display, value: f64) -> Result<()> {
    let is_valid = value >= 0.0 && value.is_finite();
    Error::require(is_valid, name, value, "finite and not negative")
}

#[inline]
pub(crate) fn require_probability(name: impl fmt::Display, value: f64) -> Result<()> {
    Error::require((0.0..=1.0).contains(&value), name, value, "between 0 and 1")
}

/// Applies one of the checks above to each value, naming the failure `name[index]`.
#[inline]
pub(crate) fn require_each(
    name: &str,
    values: &[f64],
    check: impl Fn(Indexed<'_>, f64) -> Result<()>,
) -> Result<()> {
    let has_subscript = values.len() > 1;
    (values.iter().enumerate())
        .try_for_each(|(i, &x)| check(Indexed(name, has_subscript.then_some(i)), x))
}

/// A name with a subscript, formatted only if a check fails.
pub(crate) struct Indexed<'a>(&'a str, Option<usize>);

impl fmt::Display for Indexed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)?;
        self.1.map_or(Ok(()), |index| write!(f, "[{index}]"))
    }
}

pub(crate) fn require_all_finite(name: &str, values: &[f64]) -> Result<()> {
    require_each(name, values, |name, x| require_finite(name, x))
}

/// Returns `value` if it is finite, and otherwise an overflow error for the quantity `name`.
#[inline]
pub(crate) fn in_range(name: &str, value: f64) -> Result<f64> {
    match value.is_finite() {
        true => Ok(value),
        false => Err(Error::overflow(name)),
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let locations = [
            ("component", self.0.component),
            ("sequence", self.0.sequence),
            ("step", self.0.step),
            ("row", self.0.row.filter(|_| self.0.step.is_none())),
        ];
        let labels: Vec<String> = (locations.iter())
            .filter_map(|(name, index)| index.map(|index| format!("{name} {index}")))
            .chain(self.0.line.map(|line| format!("line {line}")))
            .chain(match &self.0.column_name {
                Some(name) => Some(format!("column '{name}'")),
                None => self.0.column.map(|index| format!("column {index}")),
            })
            .collect();
        if !labels.is_empty() {
            write!(f, "{}: ", labels.join(", "))?;
        }
        f.write_str(&self.0.reason)
    }
}

/// Reads as a sentence, since `main` and `unwrap` print this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}
