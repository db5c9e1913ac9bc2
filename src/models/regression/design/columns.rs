//! The columns that the terms of a formula expand to.

use std::collections::HashSet;
use std::sync::Arc;

use super::formula::{MAX_COLUMN_COUNT, Term, Transform, Variable, sort_term};
use super::smooth::{CardinalSpline, create_raised_cosine};
use crate::data::{Batch, Schema};
use crate::numeric::linalg::add_scaled;
use crate::simd::elementwise::multiply;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug)]
enum Function {
    Power(i32),
    Log,
    Indicator(f64),
    Spline(Arc<CardinalSpline>),
    /// A weighted sum of the values at consecutive lags.
    Filter {
        first_lag: usize,
        weights: Arc<[f64]>,
    },
}

/// A function of one column of the model's schema.
#[derive(Clone, Debug)]
struct Factor {
    column: usize,
    function: Function,
}

/// A block of the table, with what lags need.
#[derive(Clone, Copy)]
pub(super) struct SourceBlock<'a> {
    pub batch: &'a Batch<f64>,
    /// All the values of each column that is lagged.
    pub histories: &'a [Vec<f64>],
    /// The rows of the block whose lags would precede their sequence.
    pub presample_rows: &'a [usize],
}

impl Factor {
    fn write_values(&self, source: SourceBlock<'_>, out: &mut [f64]) {
        let values = source.batch.x.column(self.column);
        let pairs = out.iter_mut().zip(values);
        match &self.function {
            Function::Power(1) => pairs.for_each(|(out, x)| *out = *x),
            Function::Power(exponent) => pairs.for_each(|(out, x)| *out = x.powi(*exponent)),
            Function::Log => pairs.for_each(|(out, x)| *out = x.ln()),
            // The product keeps a missing value missing.
            Function::Indicator(code) => {
                pairs.for_each(|(out, x)| *out = f64::from(x == code) + 0.0 * x)
            }
            Function::Spline(spline) => pairs.for_each(|(out, x)| *out = spline.evaluate(*x)),
            Function::Filter { first_lag, weights } => {
                let (first, row_count) = (source.batch.first, source.batch.x.rows());
                out.fill(0.0);
                for (lag, &weight) in (*first_lag..).zip(&**weights).filter(|term| *term.1 != 0.0) {
                    let skipped_count = lag.saturating_sub(first).min(row_count);
                    let lagged = &source.histories[self.column][first.saturating_sub(lag)..];
                    add_scaled(
                        &mut out[skipped_count..row_count],
                        weight,
                        &lagged[..row_count - skipped_count],
                    );
                }
                source.presample_rows.iter().for_each(|&row| out[row] = f64::NAN);
            }
        }
    }
}

/// One column of a design, in the user's units: a product of factors.
#[derive(Clone, Debug)]
pub struct DesignColumn {
    pub name: Arc<str>,
    /// Whether the components of a mixture share its coefficient.
    pub is_shared: bool,
    factors: Vec<Factor>,
}

impl DesignColumn {
    /// The table's `column` as it is. All but the first are shared.
    pub(super) fn of_table_column(column: usize) -> Self {
        Self {
            name: "".into(),
            is_shared: column > 0,
            factors: vec![Factor { column, function: Function::Power(1) }],
        }
    }

    pub fn is_intercept(&self) -> bool {
        self.factors.is_empty()
    }

    /// The column of the table that it equals, if there is one.
    pub(super) fn as_table_column(&self) -> Option<usize> {
        match self.factors[..] {
            [Factor { column, function: Function::Power(1) }] => Some(column),
            _ => None,
        }
    }

    /// Each column of the table that it reads, with the lags at which it does.
    pub(super) fn list_sources(&self) -> impl Iterator<Item = (usize, std::ops::Range<usize>)> {
        self.factors.iter().map(|factor| match &factor.function {
            Function::Filter { first_lag, weights } => {
                (factor.column, *first_lag..first_lag + weights.len())
            }
            _ => (factor.column, 0..1),
        })
    }

    /// Writes its values, with NaN where one is missing.
    pub(super) fn write_values(&self, source: SourceBlock<'_>, out: &mut [f64]) {
        let Some((first, others)) = self.factors.split_first() else { return out.fill(1.0) };
        first.write_values(source, out);
        for factor in others {
            crate::numeric::with_scratch([out.len()], |[values]| {
                factor.write_values(source, values);
                multiply(values, out);
            });
        }
    }
}

/// What the columns of a term depend on.
pub(super) struct Expansion<'a> {
    pub schema: &'a Schema,
    /// The knots of each spline.
    pub knots: &'a dyn Fn(&Variable) -> &'a [f64],
    /// Whether the components share a term.
    pub is_shared: &'a dyn Fn(&Term) -> bool,
}

impl Expansion<'_> {
    /// The columns of `terms`. A category has an indicator for each level but its first, or for every level if the
    /// rest of its term is not in the model.
    pub fn expand_terms(&self, terms: &[Term]) -> Result<Vec<DesignColumn>> {
        let mut spanned: HashSet<Term> = terms.iter().map(|term| sort_term(term)).collect();
        let mut columns = Vec::new();
        for term in terms {
            let mut products = vec![(Vec::new(), Vec::new())];
            for variable in term {
                let rest: Term = term.iter().copied().filter(|other| other != variable).collect();
                let has_reference = self.schema.levels(variable.column).is_none()
                    || !spanned.insert(sort_term(&rest));
                let factors = self.expand_variable(variable, has_reference)?;
                let count = columns.len() + products.len() * factors.len();
                let limit = format_args!("at most {MAX_COLUMN_COUNT}");
                Error::require(
                    count <= MAX_COLUMN_COUNT,
                    "the number of columns in the design",
                    count,
                    limit,
                )
                .map_err(|error| self.schema.add_column_name(error.at_column(variable.column)))?;
                let extend =
                    |(name, function): &(String, Function),
                     (names, product): &(Vec<String>, Vec<Factor>)| {
                        let factor = Factor { column: variable.column, function: function.clone() };
                        (
                            [&names[..], std::slice::from_ref(name)].concat(),
                            [&product[..], &[factor]].concat(),
                        )
                    };
                let pairs = factors
                    .iter()
                    .flat_map(|factor| products.iter().map(move |product| (factor, product)));
                products = pairs.map(|(factor, product)| extend(factor, product)).collect();
            }
            columns.extend(products.into_iter().map(|(names, factors)| DesignColumn {
                name: if names.is_empty() { "intercept".into() } else { names.join(":").into() },
                is_shared: (self.is_shared)(term),
                factors,
            }));
        }
        let mut names = HashSet::new();
        match columns.iter().find(|column| !names.insert(&column.name)) {
            Some(DesignColumn { name, .. }) => Err(Error::new(
                ErrorKind::InvalidParameter,
                format!("two columns of the design are named '{name}'"),
            )),
            None => Ok(columns),
        }
    }

    /// The name and the function of each column of `variable`.
    fn expand_variable(
        &self,
        variable: &Variable,
        has_reference: bool,
    ) -> Result<Vec<(String, Function)>> {
        let name = &self.schema.names()[variable.column];
        let create_power = |exponent: usize| match exponent {
            1 => (name.clone(), Function::Power(1)),
            _ => (format!("{name}^{exponent}"), Function::Power(exponent as i32)),
        };
        Ok(match (variable.transform, self.schema.levels(variable.column)) {
            (Transform::Identity | Transform::Factor, Some(levels)) => {
                // The only level keeps its column, so that the fit names it as aliased.
                let coded =
                    levels.iter().zip(0..).skip(usize::from(has_reference && levels.len() > 1));
                coded
                    .map(|(level, code)| {
                        (format!("{name}[{level}]"), Function::Indicator(f64::from(code)))
                    })
                    .collect()
            }
            (Transform::Lags { first, last }, levels)
                if levels.is_none_or(|levels| levels.len() <= 2) =>
            {
                let create_lag = |lag: usize| {
                    (
                        format!("lag({name},{lag})"),
                        Function::Filter { first_lag: lag, weights: [1.0].into() },
                    )
                };
                (first..=last).map(create_lag).collect()
            }
            (Transform::History { length, column_count }, levels)
                if levels.is_none_or(|levels| levels.len() <= 2) =>
            {
                let create_filter = |index: usize| {
                    let weights = create_raised_cosine(length, column_count, index).into();
                    (
                        format!("history({name})[{index}]"),
                        Function::Filter { first_lag: 1, weights },
                    )
                };
                (0..column_count).map(create_filter).collect()
            }
            (_, Some(_)) => return Err(create_label_error(self.schema, variable.column)),
            (Transform::Log, _) => vec![(format!("log({name})"), Function::Log)],
            (Transform::Polynomial { degree }, _) => (1..=degree).map(create_power).collect(),
            (Transform::Spline { .. }, _) => {
                let knots = (self.knots)(variable);
                if knots.len() < 2 || !knots.is_sorted_by(|a, b| a < b) {
                    let reason = "a spline needs a column with at least two distinct values";
                    return Err(self.schema.create_error(
                        ErrorKind::DegenerateData,
                        (None, variable.column),
                        reason,
                    ));
                }
                let create_spline = |index: usize| {
                    (
                        format!("spline({name})[{index}]"),
                        Function::Spline(Arc::new(CardinalSpline::new(knots, index))),
                    )
                };
                (1..knots.len()).map(create_spline).collect()
            }
            _ => vec![create_power(1)],
        })
    }
}

/// The error for a categorical `column` where the model needs numbers.
pub(super) fn create_label_error(schema: &Schema, column: usize) -> Error {
    let levels = crate::data::quote_list(schema.levels(column).unwrap_or_default());
    let reason =
        format!("the model needs numbers in this column, but it holds the labels {levels}");
    schema.create_error(ErrorKind::BadFile, (None, column), &reason)
}
