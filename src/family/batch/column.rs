//! Scoring a one-column table directly from its slice, without copying it into blocks.

use super::ColumnFormula;
use crate::Result;
use crate::data::find_violation;
use crate::family::{Estimable, log_density_or_minus_infinity};
use crate::numeric::{Real, parallel};

/// The values in one task, and in one call of the formula.
const VALUES_PER_TASK: usize = 1 << 15;
const VALUES_PER_CALL: usize = 1 << 11;

/// Writes the log-density of each of `values`, or returns `None` if the family has no formula.
pub(crate) fn score_column<F: Estimable, T: Real>(
    family: &F,
    p: &[f64],
    values: &[T],
    out: &mut [T],
) -> Option<Result<()>> {
    let score = |formula: &mut ColumnFormula<T>, first_row: usize, out: &mut [T]| {
        for (first_row, out) in
            (first_row..).step_by(VALUES_PER_CALL).zip(out.chunks_mut(VALUES_PER_CALL))
        {
            if formula(&values[first_row..][..out.len()], out) {
                continue;
            }
            for (row, out) in (first_row..).zip(out).filter(|(_, out)| !out.is_finite()) {
                let x = [values[row].f64()];
                match find_violation(&x, |j| family.support(j), false) {
                    Some(violation) if !x[0].is_finite() => {
                        return Err(violation.error().at_row(row));
                    }
                    _ => *out = T::of(log_density_or_minus_infinity(family, p, &x)),
                }
            }
        }
        Ok(())
    };
    let mut formula = family.column_formula(p)?;
    if values.len() < 4 * VALUES_PER_TASK || rayon::current_num_threads() == 1 {
        return Some(score(&mut formula, 0, out));
    }
    let tasks = out.chunks_mut(VALUES_PER_TASK).enumerate();
    let results = parallel::map_with(
        tasks,
        || family.column_formula(p),
        |formula, (i, out)| {
            formula.as_mut().map(|formula| score(formula, i * VALUES_PER_TASK, out))
        },
    );
    results.into_iter().collect::<Option<Vec<_>>>().map(|results| results.into_iter().collect())
}
