//! The values that a row may take.

use std::fmt;

use super::constraint::{ConstraintViolation, RowConstraint};
use crate::numeric::Real;
use crate::simd::Block;
use crate::simd::elementwise::all_within;
use crate::{Error, ErrorKind};

/// The tolerance on the sum of a model's probabilities: enough for values rounded to `f32`.
pub(crate) const SUM_TOLERANCE: f64 = 1e-6;

/// The tolerance on each proportion or unit-vector coordinate in data: half of the fourth decimal.
pub(crate) const ROUNDING_TOLERANCE: f64 = 5.01e-5;

/// The values that one column of a family may take: a range of real numbers or of integers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Support {
    low: f64,
    high: f64,
    is_integer: bool,
    open: bool,
    excludes_zero: bool,
    is_angle: bool,
    constraint: Option<RowConstraint>,
}

impl Support {
    /// Every finite number.
    pub const REALS: Self = Self::interval(f64::NEG_INFINITY, f64::INFINITY);

    /// Every finite number, as an angle in radians. A fit rejects values that look like degrees.
    pub const ANGLES: Self = Self { is_angle: true, ..Self::REALS };

    /// The numbers above 0.
    pub const POSITIVE: Self = Self::interval(0.0, f64::INFINITY).open();

    /// The numbers between 0 and 1.
    pub const UNIT: Self = Self::interval(0.0, 1.0).open();

    /// 0, 1, 2 and so on, up to 2⁵³, below which an `f64` represents every integer.
    pub const COUNTS: Self = Self::up_to(1 << 53);

    /// -1 and 1.
    pub const SIGNS: Self =
        Self { is_integer: true, excludes_zero: true, ..Self::interval(-1.0, 1.0) };

    /// The finite numbers from `low` to `high`, both included.
    pub const fn interval(low: f64, high: f64) -> Self {
        Self {
            low,
            high,
            is_integer: false,
            open: false,
            excludes_zero: false,
            is_angle: false,
            constraint: None,
        }
    }

    /// The integers from 0 to `last`.
    pub const fn up_to(last: u64) -> Self {
        Self { is_integer: true, ..Self::interval(0.0, last as f64) }
    }

    /// The same range, where the statistic is infinite at the ends. A row there is scored by the
    /// density's limit, and cannot be fitted.
    #[must_use]
    pub const fn open(self) -> Self {
        Self { open: true, ..self }
    }

    /// For the first of `columns` columns that must sum to `total`.
    #[must_use]
    pub const fn summing_to(self, total: f64, columns: usize) -> Self {
        Self {
            constraint: Some(RowConstraint::Sum {
                columns,
                power: 1,
                total,
                is_exact: self.is_integer,
            }),
            ..self
        }
    }

    /// For the first of `columns` columns that must be a vector of length 1.
    #[must_use]
    pub const fn of_unit_length(self, columns: usize) -> Self {
        Self {
            constraint: Some(RowConstraint::Sum {
                columns,
                power: 2,
                total: 1.0,
                is_exact: self.is_integer,
            }),
            ..self
        }
    }

    /// For a number of successes, whose number of trials is in the next column.
    pub(crate) const fn at_most_next_column(self) -> Self {
        Self { constraint: Some(RowConstraint::AtMostNext), ..self }
    }

    /// The sum that this column and some later ones must have, if there is one.
    pub(super) fn get_required_sum(self) -> Option<f64> {
        match self.constraint? {
            RowConstraint::Sum { total, .. } => Some(total),
            _ => None,
        }
    }

    /// For the first of `order²` columns that must be a symmetric, positive definite matrix.
    pub(crate) const fn of_positive_definite_matrix(self, order: usize) -> Self {
        Self { constraint: Some(RowConstraint::PositiveDefinite { order }), ..self }
    }

    /// Whether only integers are allowed, so that densities are probabilities.
    pub fn is_discrete(self) -> bool {
        self.is_integer
    }

    /// Whether the values are angles in radians.
    pub(crate) fn is_angle(self) -> bool {
        self.is_angle
    }

    /// Whether this is the first of some columns with a joint constraint, such as a fixed sum.
    pub(crate) fn has_row_constraint(self) -> bool {
        self.constraint.is_some()
    }

    /// The two ends of the range.
    pub fn bounds(self) -> (f64, f64) {
        (self.low, self.high)
    }

    /// Whether `x` is in the range or on an end of it.
    #[inline]
    pub fn contains(self, x: f64) -> bool {
        let within = self.low <= x && x <= self.high && x.is_finite();
        within && (!self.is_integer || (x as i64) as f64 == x && !(self.excludes_zero && x == 0.0))
    }

    /// Whether `column` of `x` is in the support in every row. NaN is accepted if `allows_missing`.
    pub(super) fn contains_all<T: Real>(
        self,
        x: &Block<T>,
        column: usize,
        allows_missing: bool,
        scratch: &mut Vec<T>,
    ) -> bool {
        let largest = T::max_value().map_or(f64::MAX, T::f64);
        let (low, high) = (self.low.max(-largest), self.high.min(largest));
        all_within(
            x.column(column),
            [T::of(low), T::of(high)],
            self.is_integer,
            self.open,
            allows_missing,
        ) && !(self.excludes_zero && x.column(column).contains(&T::of(0.0)))
            && self.constraint.is_none_or(|constraint| {
                constraint.holds_in_block(x, column, allows_missing, scratch)
            })
    }

    /// An allowed value, as a placeholder for one outside the support.
    pub(crate) fn get_placeholder(self) -> f64 {
        match self.high - self.low {
            _ if self.is_integer => self.low,
            length if length <= 2.0 => self.low + 0.5 * length,
            _ => 0_f64.max(self.low + 1.0).min(self.high - 1.0),
        }
    }
}

/// Why a row is outside the support.
#[derive(Clone, Copy)]
pub(crate) enum SupportViolation {
    /// (column, value, support).
    OutOfRange(usize, f64, Support),
    /// (column, value, what to do about it), at an open end of the range.
    OnBoundary(usize, f64, &'static str),
    /// (first column, violation).
    Constraint(usize, ConstraintViolation),
}

/// The first support violation in a row, counting the open ends of a range as one if `strict`.
#[inline]
pub(crate) fn find_violation(
    row: &[f64],
    support: impl Fn(usize) -> Support,
    strict: bool,
) -> Option<SupportViolation> {
    let mut constraint_violation = None;
    for (j, &x) in row.iter().enumerate() {
        let column_support = support(j);
        if !column_support.contains(x) {
            return Some(SupportViolation::OutOfRange(j, x, column_support));
        }
        if strict && column_support.open && (x == column_support.low || x == column_support.high) {
            return Some(SupportViolation::OnBoundary(j, x, select_remedy(&support, j)));
        }
        if let Some(constraint) =
            column_support.constraint.filter(|_| constraint_violation.is_none())
        {
            constraint_violation = (constraint.find_violation(&row[j..]))
                .map(|violation| SupportViolation::Constraint(j, violation));
        }
    }
    constraint_violation
}

/// What to do about a value at an open end of the range of `column`.
#[cold]
fn select_remedy(support: &dyn Fn(usize) -> Support, column: usize) -> &'static str {
    let get_constraint = |first: usize| match support(first).constraint? {
        RowConstraint::Sum { columns, .. } if column < first + columns => support(first).constraint,
        _ => None,
    };
    match ((0..=column).rev().find_map(get_constraint), support(column).bounds()) {
        (Some(_), _) => {
            "Shrink the k proportions of each of the n rows, as (x (n - 1) + 1/k) / n, or fit the counts \
             behind them with `Multinomial::any_total`"
        }
        (_, (0.0, 1.0)) => {
            "Shrink each of the n values, as (x (n - 1) + 0.5) / n, or fit the counts behind them with \
             `Binomial::successes_and_trials`"
        }
        (_, (0.0, f64::INFINITY)) => {
            "If it was rounded to 0, replace it by half the smallest positive value. If it is a true zero, \
             fit the positive rows alone, and the fraction of zeros with `Bernoulli`. If it marks a missing \
             value, replace it by NaN and use `with_missing`"
        }
        _ => "Replace it by a value inside the range, or remove the row",
    }
}

impl SupportViolation {
    pub fn error(self) -> Error {
        let (column, reason) = match self {
            SupportViolation::OutOfRange(j, x, _) if !x.is_finite() => {
                return super::row::create_non_finite_error(x).at_column(j);
            }
            SupportViolation::OutOfRange(j, x, support) if x.abs() >= 1e16 => {
                (j, format!("{x:e} is outside the family's support, {support}"))
            }
            SupportViolation::OutOfRange(j, x, support) => {
                (j, format!("{x} is outside the family's support, {support}"))
            }
            SupportViolation::OnBoundary(j, x, remedy) => {
                let cause =
                    "is on the edge of the family's support, where its statistic is infinite";
                (j, format!("{x} {cause}. {remedy}"))
            }
            SupportViolation::Constraint(j, violation) => (j, violation.to_string()),
        };
        Error::new(ErrorKind::OutsideSupport, reason).at_column(column)
    }
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numbers = if self.is_integer { "whole numbers" } else { "numbers" };
        match (self.low.is_finite(), self.high.is_finite()) {
            _ if Self { constraint: None, ..*self } == Self::COUNTS => {
                f.write_str("the counts 0, 1, 2, ... up to 2⁵³")
            }
            _ if self.excludes_zero => f.write_str("-1 and 1"),
            (true, true) => write!(f, "the {numbers} from {} to {}", self.low, self.high),
            (true, false) => write!(f, "the {numbers} from {} up", self.low),
            (false, true) => write!(f, "the {numbers} up to {}", self.high),
            (false, false) => f.write_str("the finite numbers"),
        }
    }
}
