//! A model's parameters as people read them: named, and in ordinary units.

use std::f64::consts::PI;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Estimable, FlooredVariance, Standard};
use crate::data::Schema;
use crate::geometry::{Point, Transition};
use crate::numeric::Real;
use crate::numeric::special::{log_probabilities, logistic};

/// Whether the data identify a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It has a standard error.
    Identified,
    /// Its estimate is at an edge of its range, such as a probability or a variance of zero.
    Boundary,
    /// Other values fit the data just as well.
    NotIdentified,
}

/// The range of a parameter, and the map onto it from an unconstrained real value, `free`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Range {
    Real,
    Angle,
    Positive,
    Probability,
    Correlation,
}

impl Range {
    /// Maps the unconstrained value `free` into the range.
    pub fn value(self, free: f64) -> f64 {
        match self {
            Self::Real | Self::Angle => free,
            Self::Positive => free.exp(),
            Self::Probability => logistic(free),
            Self::Correlation => free.tanh(),
        }
    }

    /// The derivative of `value`.
    pub fn derivative(self, free: f64) -> f64 {
        match self {
            Self::Real | Self::Angle => 1.0,
            Self::Positive => free.exp(),
            Self::Probability => log_probabilities(free).iter().sum::<f64>().exp(),
            Self::Correlation => free.cosh().powi(-2),
        }
    }

    /// `to - from` for unconstrained values. For an angle it is wrapped to between -π and π.
    pub fn change(self, from: f64, to: f64) -> f64 {
        match to - from {
            _ if to == from => 0.0,
            change if self == Self::Angle && change.abs() > PI => {
                (change + PI).rem_euclid(2.0 * PI) - PI
            }
            change => change,
        }
    }
}

/// One line of a table of estimates, as [`Estimable::describe`](super::Estimable::describe) lists them.
/// Its constructor says what range its interval must keep to.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantity {
    pub(crate) name: &'static str,
    /// The components or states that it belongs to, innermost first.
    owners: SmallVec<(&'static str, usize), 1>,
    columns: SmallVec<usize, 2>,
    indices: SmallVec<usize, 2>,
    /// The schema that names its column and its level, and the index of that column in it.
    labels: Option<(Schema, usize)>,
    /// Subscripts in words, such as the name of an input, which follow the others.
    text: Option<Arc<str>>,
    pub(crate) range: Range,
    pub(crate) value: f64,
    /// The unconstrained value, which `range` maps to `value`.
    pub(crate) free: f64,
    /// Its status before the information matrix is examined.
    pub(crate) standing: Standing,
    /// The number of columns, from each of `columns` on, whose variance floor determines it.
    floor_column_count: usize,
}

/// The parameters that the variance floor determines in every family that has them. A family marks any other with
/// [`Quantity::with_floor_columns`].
const FLOORED_NAMES: [&str; 10] = [
    "variance",
    "covariance",
    "variance_of_log",
    "uniqueness",
    "concentration",
    "shape",
    "alpha",
    "beta",
    "emission_variance",
    "emission_correlation",
];

impl Quantity {
    fn new(name: &'static str, range: Range, value: f64, free: f64) -> Self {
        let standing = if free.is_finite() { Standing::Identified } else { Standing::Boundary };
        let (owners, columns, indices, labels, text) = Default::default();
        let floor_column_count = usize::from(FLOORED_NAMES.contains(&name));
        Self {
            name,
            owners,
            columns,
            indices,
            labels,
            text,
            range,
            value,
            free,
            standing,
            floor_column_count,
        }
    }

    /// Any number.
    pub fn real(name: &'static str, value: f64) -> Self {
        Self::new(name, Range::Real, value, value)
    }

    /// An angle in radians.
    pub fn angle(name: &'static str, value: f64) -> Self {
        Self::new(name, Range::Angle, value, value)
    }

    /// A number that is never negative.
    pub fn positive(name: &'static str, value: f64) -> Self {
        Self::new(name, Range::Positive, value, value.ln())
    }

    /// A number from -1 to 1.
    pub fn correlation(name: &'static str, value: f64) -> Self {
        Self::new(name, Range::Correlation, value, value.atanh())
    }

    /// The probability with this logit.
    pub fn of_logit(name: &'static str, logit: f64) -> Self {
        Self::new(name, Range::Probability, logistic(logit), logit)
    }

    /// The probability with this logarithm.
    pub fn of_log_probability(name: &'static str, log: f64) -> Self {
        Self::new(name, Range::Probability, log.exp(), log - (-log.exp_m1()).ln())
    }

    /// The same, with the data column `column` as one more subscript.
    #[must_use]
    pub fn column(mut self, column: usize) -> Self {
        self.columns.push(column);
        self
    }

    /// The same, with one more subscript that is not a column, such as a category.
    #[must_use]
    pub fn index(mut self, index: usize) -> Self {
        self.indices.push(index);
        self
    }

    /// Its full name, such as `component[1].mean[0]`, or with a product's labels, `probability[smokes,No]`.
    pub fn full_name(&self) -> String {
        self.label(|column| column.to_string())
    }

    /// Its value, in ordinary units.
    pub fn value(&self) -> f64 {
        self.value
    }

    pub(crate) fn with_text(self, text: Option<Arc<str>>) -> Self {
        Self { text, ..self }
    }

    pub(crate) fn with_standing(self, standing: Standing) -> Self {
        Self { standing, ..self }
    }

    /// The same, which is determined by a variance at the floor in any of `column_count` consecutive columns.
    pub(crate) fn with_floor_columns(self, column_count: usize) -> Self {
        Self { floor_column_count: column_count, ..self }
    }

    /// Whether this is a scale parameter that `variance` determines.
    pub(crate) fn depends_on(&self, variance: &FlooredVariance) -> bool {
        let component = self.owners.last().map(|owner| owner.1);
        let covers_column =
            |&first: &usize| (first..first + self.floor_column_count).contains(&variance.column);
        self.floor_column_count > 0
            && (variance.component.is_none() || variance.component == component)
            && (self.columns.is_empty() || self.columns.iter().any(covers_column))
    }

    /// The minimum number of columns that the data must have: the largest column subscript plus 1.
    pub(crate) fn column_count(&self) -> usize {
        self.columns.iter().max().map_or(0, |last| last + 1)
    }

    /// Names its subscripts by the column of `schema` with the index `column`.
    pub(crate) fn set_labels(&mut self, schema: &Schema, column: usize) {
        self.labels = Some((schema.clone(), column));
    }

    /// The label of its category, if it has one.
    pub(crate) fn level(&self) -> Option<&str> {
        let (schema, column) = self.labels.as_ref()?;
        schema.label(*column, *self.indices.first()? as f64)
    }

    /// Its full name, in which `column_name` names each column that has no name of its own.
    pub(crate) fn label(&self, column_name: impl Fn(usize) -> String) -> String {
        let owners = self.owners.iter().rev().map(|(kind, index)| format!("{kind}[{index}]."));
        let name_column = |&j: &usize| match &self.labels {
            Some((schema, column)) => schema.names()[*column].clone(),
            None => column_name(j),
        };
        let name_index =
            |index: &usize| self.level().map_or_else(|| index.to_string(), str::to_owned);
        let subscripts: Vec<String> = self
            .columns
            .iter()
            .map(name_column)
            .chain(self.indices.iter().map(name_index))
            .chain(self.text.as_deref().map(str::to_owned))
            .collect();
        let name = owners.collect::<String>() + self.name;
        if subscripts.is_empty() { name } else { format!("{name}[{}]", subscripts.join(",")) }
    }

    /// Calls `describe` to append the quantities of one factor of a product, and offsets their columns by
    /// `first_column`. A quantity with no column gets `first_column`.
    pub(crate) fn describe_with_offset(
        out: &mut Vec<Self>,
        first_column: usize,
        describe: impl FnOnce(&mut Vec<Self>),
    ) {
        let start = out.len();
        describe(out);
        for Self { columns, .. } in &mut out[start..] {
            columns.extend(columns.is_empty().then_some(0));
            columns.iter_mut().for_each(|column| *column += first_column);
        }
    }

    /// Calls `describe` to append quantities, and prefixes their labels with `owner`, such as `component[1]`.
    pub(crate) fn describe_with_prefix(
        out: &mut Vec<Self>,
        owner: (&'static str, usize),
        describe: impl FnOnce(&mut Vec<Self>),
    ) {
        let start = out.len();
        describe(out);
        out[start..].iter_mut().for_each(|quantity| quantity.owners.push(owner));
    }
}

/// Writes a line for each quantity, to the formatter's precision or else to about seven digits.
pub(crate) fn list(quantities: &[Quantity], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for (i, quantity) in quantities.iter().enumerate() {
        write!(f, "{}{} = ", if i > 0 { "\n" } else { "" }, quantity.full_name())?;
        match f.precision() {
            Some(decimal_count) => write!(f, "{:.decimal_count$}", quantity.value),
            None if (quantity.value as f32).is_normal() => write!(f, "{:?}", quantity.value as f32),
            None => write!(f, "{:?}", quantity.value),
        }?;
    }
    Ok(())
}

/// A distribution's parameters in ordinary units, one on each line, whatever its chart.
impl<C, F: Estimable + Transition<C, Standard>, T: Real> fmt::Display for Point<C, F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut quantities = Vec::new();
        let described = self.read_standard(|p| {
            self.manifold().describe(p, &mut quantities);
            Ok(())
        });
        if let Err(error) = described {
            return write!(f, "{self:?} ({error})");
        }
        list(&quantities, f)
    }
}
