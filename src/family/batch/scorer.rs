//! Scoring and summing under one distribution.

use crate::numeric::{Real, zeros};
use crate::simd::{Block, column::look_up, elementwise::add_times};

/// Adds a function of each row of a block, read from the given column on, to an output column.
pub type Scorer<T> = Box<dyn FnMut(&Block<T>, usize, &mut [T]) + Send>;

/// Writes the log-density of each value of one column, and returns whether all are finite.
///
/// The values are not checked. A formula must give something that is not finite for a value outside
/// the support, and may for any value that it cannot compute accurately: those are then scored one by one.
pub type ColumnFormula<T> = Box<dyn FnMut(&[T], &mut [T]) -> bool + Send>;

/// Writes statistics about one distribution's centre, from a column of a block to those of another.
pub type CentredStatistics<T> = Box<dyn Fn(&[T], &mut Block<T>) + Send>;

/// Evaluates `f` one row at a time.
pub(crate) fn row_scorer<T: Real>(
    width: usize,
    f: impl Fn(&[f64]) -> f64 + Send + 'static,
) -> Scorer<T> {
    let mut row = zeros(width);
    Box::new(move |x, column, out| {
        for (i, out) in out[..x.rows()].iter_mut().enumerate() {
            x.read_row(i, column, &mut row);
            *out += T::of(f(&row));
        }
    })
}

/// Evaluates `formula` on each of `width` columns, and `exact` wherever its result is not finite.
pub(crate) fn create_formula_scorer<T: Real>(
    width: usize,
    mut formula: ColumnFormula<T>,
    exact: impl Fn(f64) -> f64 + Send + 'static,
) -> Scorer<T> {
    let mut values = Block::default();
    Box::new(move |x, first_column, out| {
        values.reshape(x.rows(), 1);
        for elements in (first_column..first_column + width).map(|j| x.column(j)) {
            let values = values.column_mut(0);
            if !formula(elements, values) {
                let non_finite =
                    values.iter_mut().zip(elements).filter(|(value, _)| !value.is_finite());
                non_finite.for_each(|(value, element)| *value = T::of(exact(element.f64())));
            }
            add_times(T::of(1.0), values, out);
        }
    })
}

/// A formula for counts up to `max_count`, from a lookup table of `f` that grows on demand. Values that are not
/// in the table give NaN.
pub(crate) fn create_table_scorer<T: Real>(
    max_count: f64,
    f: impl Fn(f64) -> f64 + Send + 'static,
) -> ColumnFormula<T> {
    const MAX_TABLE_LENGTH: f64 = 65_536.0;
    let (mut table, mut evaluated_count, max_length) =
        (vec![T::of(f64::NAN)], 0.0, MAX_TABLE_LENGTH.min(max_count + 1.0));
    Box::new(move |x, out| {
        evaluated_count += x.len() as f64;
        if table.len() > 1 && look_up(x, &table, out) {
            return true;
        }
        // The table never costs more than evaluating each value so far would have.
        let eligible_counts =
            x.iter().map(|x| x.f64()).filter(|&x| x < max_length.min(evaluated_count));
        let new_length = (eligible_counts.fold(1.0, f64::max) + 1.0).min(max_length) as usize;
        let old_length = table.len() - 1;
        table.splice(
            old_length..old_length,
            (old_length..new_length).map(|count| T::of(f(count as f64))),
        );
        look_up(x, &table, out)
    })
}
