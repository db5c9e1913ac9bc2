//! The row totals that a conditional family is sampled with.

use nalgebra::DMatrix;

use super::{Generative, observed_width};
use crate::data::{Dataset, Observations, Support, append_values, reject_row_weights};
use crate::{Error, ErrorKind, Result};

/// Rejects a family that cannot be sampled without `total_count` totals for each row.
pub(crate) fn require_no_totals(total_count: usize) -> Result<()> {
    let reason = "the family is conditional on the total of each row: use `sample_given_totals`";
    if total_count == 0 { Ok(()) } else { Err(Error::new(ErrorKind::Unsupported, reason)) }
}

/// Copies a caller's `totals`, which must be `total_count` columns of counts.
pub(crate) fn read_totals(
    totals: &(impl Observations + ?Sized),
    total_count: usize,
) -> Result<DMatrix<f64>> {
    if total_count == 0 {
        let reason = "the family is not conditional on a total: use `sample`";
        return Err(Error::new(ErrorKind::Unsupported, reason));
    }
    reject_row_weights(totals, "totals cannot have row weights")?;
    if totals.declares_missing() {
        return Err(Error::new(ErrorKind::Unsupported, "totals cannot have missing values"));
    }
    let (row_count, mut values) = (totals.table_shape()?.0, Vec::new());
    if row_count > 0 {
        let data = Dataset::<f64>::bind(totals, &vec![Support::COUNTS; total_count]);
        data.and_then(|data| data.check()).map_err(|error| error.within("the totals"))?;
        append_values(totals, (0..row_count, total_count), &mut values);
    }
    Ok(DMatrix::from_row_slice(row_count, total_count, &values))
}

/// The totals of `row_count` rows that represent the valid `data`, in order, and in proportion to any row
/// weights. Those of a missing value are 0.
pub(crate) fn extract_totals(
    family: &impl Generative,
    data: &(impl Observations + ?Sized),
    row_count: usize,
) -> Result<DMatrix<f64>> {
    let (mut values, mut totals) = (Vec::new(), Vec::new());
    if family.count_totals() > 0 {
        let (source_row_count, width) = (data.table_shape()?.0, observed_width(family));
        crate::error::require_count("columns", width, data.table_shape()?.1)?;
        append_values(data, (0..source_row_count, width), &mut values);
        let get_weight = |row: usize| data.row_weights().map_or(1.0, |weights| weights[row]);
        let total_weight: f64 = (0..source_row_count).map(get_weight).sum();
        let (mut cumulative_weight, mut copy_count) = (0.0, 0);
        for (row, x) in values.chunks_exact(width).enumerate() {
            cumulative_weight += get_weight(row);
            let end = (cumulative_weight / total_weight * row_count as f64).round() as usize;
            (copy_count..end).for_each(|_| family.append_totals(x, &mut totals));
            copy_count = end;
        }
        crate::error::require_count("totals", row_count * family.count_totals(), totals.len())?;
    }
    let totals = totals.into_iter().map(|total: f64| total.max(0.0));
    Ok(DMatrix::from_row_iterator(row_count, family.count_totals(), totals))
}
