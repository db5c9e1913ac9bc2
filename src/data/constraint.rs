//! Constraints between consecutive columns of a row.

use super::ROUNDING_TOLERANCE;
use crate::numeric::linalg::cholesky;
use crate::numeric::{Buffer, Real};
use crate::simd::Block;
use crate::simd::determinants::write_log_determinants;
use crate::simd::elementwise::{all_within, write_power_sums};

/// A matrix whose pivot is at most this fraction of its diagonal entry is singular to working precision.
const MIN_PIVOT_FRACTION: f64 = 1e-13;

/// A constraint on the columns from some column on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RowConstraint {
    /// The values in `columns` columns, each raised to `power`, must sum to `total`.
    Sum { columns: usize, power: i32, total: f64, is_exact: bool },
    /// The value, a number of successes, must not exceed the next one.
    AtMostNext,
    /// The `order²` values must be a symmetric, positive definite matrix.
    PositiveDefinite { order: usize },
}

/// How a row violates a [`RowConstraint`].
#[derive(Clone, Copy)]
pub(crate) enum ConstraintViolation {
    Sum { actual: f64, power: i32, expected: f64 },
    AboveNext { value: f64, next: f64 },
    Asymmetric { indices: (usize, usize), values: [f64; 2] },
    NotPositiveDefinite { index: usize },
}

/// The allowed range of a sum, including the rounding tolerance.
fn get_sum_range(columns: usize, power: i32, total: f64, is_exact: bool) -> [f64; 2] {
    let tolerance = match power {
        _ if is_exact => 0.0,
        1 => ROUNDING_TOLERANCE * columns as f64 * total,
        _ => 2.0 * ROUNDING_TOLERANCE * (columns as f64).sqrt(),
    };
    [total - tolerance, total + tolerance]
}

/// The indices `(i, j)` below the diagonal of a matrix.
fn iter_lower_indices(order: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..order).flat_map(move |j| (j + 1..order).map(move |i| (i, j)))
}

/// Whether two mirrored `entries` differ by more than rounding to `f32`, relative to their `diagonal` entries.
#[inline]
fn is_asymmetric(entries: [f64; 2], diagonal: [f64; 2]) -> bool {
    let difference = 1e6 * (entries[0] - entries[1]);
    difference != 0.0 && (difference / diagonal[0]) * (difference / diagonal[1]) > 1.0
}

impl RowConstraint {
    /// Whether it certainly holds in every row of `x`, from `column` on. NaN is accepted if `allows_missing`.
    pub fn holds_in_block<T: Real>(
        self,
        x: &Block<T>,
        column: usize,
        allows_missing: bool,
        scratch: &mut Vec<T>,
    ) -> bool {
        match self {
            Self::Sum { columns, power, total, is_exact } => {
                scratch.resize(x.padded_rows(), T::of(0.0));
                write_power_sums(x, column..column + columns, power == 2, scratch);
                let range = get_sum_range(columns, power, total, is_exact).map(T::of);
                all_within(scratch, range, false, false, allows_missing)
            }
            Self::PositiveDefinite { order } => {
                let get_entry = |i: usize, j: usize| x.column(column + j * order + i);
                let is_symmetric = iter_lower_indices(order).all(|(i, j)| {
                    let columns = [(i, j), (j, i), (i, i), (j, j)].map(|(i, j)| get_entry(i, j));
                    columns[0] == columns[1]
                        || (0..x.padded_rows()).all(|row| {
                            let [below, above, first, second] =
                                columns.map(|column| column[row].f64());
                            !is_asymmetric([below, above], [first, second])
                        })
                });
                // The margin leaves every doubtful matrix to `find_violation`.
                scratch.resize(x.padded_rows(), T::of(0.0));
                write_log_determinants(x, column, order, 1e3 * MIN_PIVOT_FRACTION, scratch);
                is_symmetric
                    && (scratch.iter().zip(x.column(column))).all(|(log, first)| {
                        log.is_finite() || allows_missing && first.f64().is_nan()
                    })
            }
            Self::AtMostNext => {
                !x.column(column).iter().zip(x.column(column + 1)).any(|(value, next)| value > next)
            }
        }
    }

    /// The violation, if any, by the `values` from the constraint's first column on.
    pub fn find_violation(self, values: &[f64]) -> Option<ConstraintViolation> {
        match self {
            Self::Sum { columns, power, total, is_exact } => {
                let actual: f64 = values[..columns].iter().map(|x| x.powi(power)).sum();
                let [low, high] = get_sum_range(columns, power, total, is_exact);
                (!(low..=high).contains(&actual)).then_some(ConstraintViolation::Sum {
                    actual,
                    power,
                    expected: total,
                })
            }
            Self::PositiveDefinite { order } => {
                let get_entry = |i: usize, j: usize| values[j * order + i];
                let asymmetry = iter_lower_indices(order).find_map(|(i, j)| {
                    let values = [get_entry(i, j), get_entry(j, i)];
                    is_asymmetric(values, [get_entry(i, i), get_entry(j, j)])
                        .then_some(ConstraintViolation::Asymmetric { indices: (i, j), values })
                });
                asymmetry.or_else(|| {
                    let mut lower = Buffer::from(&values[..order * order]);
                    let index = cholesky(&mut lower, order, MIN_PIVOT_FRACTION).err()?;
                    Some(ConstraintViolation::NotPositiveDefinite { index })
                })
            }
            Self::AtMostNext => (values[0] > values[1])
                .then_some(ConstraintViolation::AboveNext { value: values[0], next: values[1] }),
        }
    }
}

impl std::fmt::Display for ConstraintViolation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Sum { actual, power, expected } => {
                let subject = if power == 2 { "the squares of the values" } else { "the values" };
                write!(f, "{subject} from here on must sum to {expected}, but sum to {actual}")
            }
            Self::Asymmetric { indices: (i, j), values: [below, above] } => write!(
                f,
                "the matrix from here on must be symmetric, but its entries ({i}, {j}) and ({j}, {i}) are \
                 {below:?} and {above:?}"
            ),
            Self::NotPositiveDefinite { index } => write!(
                f,
                "the matrix from here on must be positive definite, but its leading {0} × {0} block is \
                 singular or indefinite",
                index + 1
            ),
            Self::AboveNext { value, next } => write!(
                f,
                "{value} successes exceed the {next} trials in the next column; if that column holds \
                 failures, use `Binomial::successes_and_failures`"
            ),
        }
    }
}
