//! Values that the caller has declared missing.

use super::{Batch, Dataset};
use crate::numeric::Real;
use crate::simd::{Block, elementwise::count_missing_values};
use crate::{Error, ErrorKind, Result};

/// The result of an initial scan for the missing values of a data set.
#[derive(Clone)]
pub(super) struct MissingSummary {
    /// The sizes of the runs of columns that can only be missing together.
    pub groups: Vec<usize>,
    /// The first observed value of each column in a row of positive weight, or NaN if there is none.
    pub first_observed: Vec<f64>,
    /// Whether some row is missing in part.
    pub has_partial_rows: bool,
    /// Whether all the values of some row are missing.
    pub has_fully_missing_rows: bool,
    /// The total relative weight of the rows that are not fully missing.
    pub weight: f64,
}

impl MissingSummary {
    /// Scans `data`, which is not yet known to have missing values. `None` if it has none.
    pub fn scan_missing<T: Real>(
        data: &Dataset<'_, T>,
        groups: Vec<usize>,
    ) -> Result<Option<Self>> {
        let first_observed = vec![f64::NAN; data.width()];
        let mut missing = Self {
            groups,
            first_observed,
            has_partial_rows: false,
            has_fully_missing_rows: false,
            weight: 0.0,
        };
        let (mut batch, mut counts, mut has_missing) = (Batch::default(), Vec::new(), false);
        for index in 0..data.blocks() {
            data.read(data.block(index), &mut batch);
            let weights = &batch.weights.column(0)[..batch.x.rows()];
            count_missing_values(&batch.x, 0..data.width(), &mut counts);
            for (count, weight) in counts.iter().map(|count| count.f64() as usize).zip(weights) {
                has_missing |= count > 0;
                missing.has_fully_missing_rows |= count == data.width();
                missing.has_partial_rows |= 0 < count && count < data.width();
                missing.weight += if count < data.width() { weight.f64() } else { 0.0 };
            }
            for (j, first) in
                missing.first_observed.iter_mut().enumerate().filter(|(_, x)| x.is_nan())
            {
                let mut values = batch.x.column(j).iter().map(|x| x.f64()).zip(weights);
                *first =
                    values.find(|(x, w)| !x.is_nan() && w.f64() > 0.0).map_or(f64::NAN, |(x, _)| x);
            }
            missing.check_groups(&batch, &mut counts)?;
        }
        Ok(has_missing.then_some(missing))
    }

    /// Rejects a row of positive weight in which a group is partly missing. `counts` is a scratch buffer.
    fn check_groups<T: Real>(&self, batch: &Batch<T>, counts: &mut Vec<T>) -> Result<()> {
        let mut end = 0;
        for &size in &self.groups {
            end += size;
            if size == 1 {
                continue;
            }
            count_missing_values(&batch.x, end - size..end, counts);
            let is_partly_missing = |(count, weight): (&T, &T)| {
                !(count.f64() as usize).is_multiple_of(size) && weight.f64() > 0.0
            };
            if let Some(row) =
                counts.iter().zip(batch.weights.column(0)).position(is_partly_missing)
            {
                return Err(create_partial_group_error(end - size, size).at_row(batch.first + row));
            }
        }
        Ok(())
    }

    /// Forward-fills the missing values of `block`, which roughly preserves each column's distribution.
    /// Values in rows of weight zero are not propagated.
    pub fn fill<T: Real>(&self, block: &mut Block<T>, weights: Option<&[f64]>) {
        let rows = block.rows();
        for (j, &first) in self.first_observed.iter().enumerate() {
            let mut last = T::of(first);
            for (i, x) in block.column_mut(j)[..rows].iter_mut().enumerate() {
                if x.f64().is_nan() {
                    *x = last;
                } else if weights.is_none_or(|weights| weights[i] > 0.0) {
                    last = *x;
                }
            }
        }
    }
}

fn create_partial_group_error(first_column: usize, size: usize) -> Error {
    let reason = format!("here the {size} values from this one on can only be missing together");
    Error::new(ErrorKind::Unsupported, reason).at_column(first_column)
}

/// Rejects a row that lacks only part of one of the runs of columns with these sizes.
pub(crate) fn require_whole_groups(sizes: &[usize], x: &[f64]) -> Result<()> {
    let check = |first: usize, &size: &usize| {
        let missing = x[first..first + size].iter().filter(|x| x.is_nan()).count();
        if missing.is_multiple_of(size) {
            Ok(first + size)
        } else {
            Err(create_partial_group_error(first, size))
        }
    };
    sizes.iter().try_fold(0, check).map(drop)
}

impl<T: Real> Dataset<'_, T> {
    /// Whether the blocks hold NaNs.
    pub(crate) fn has_missing(&self) -> bool {
        self.missing.is_some() && !self.fills_missing
    }

    /// Whether some row has both missing and observed values, and these are not [`filled`](Self::filled).
    pub(crate) fn has_partial_rows(&self) -> bool {
        self.has_missing() && self.missing.as_ref().is_some_and(|missing| missing.has_partial_rows)
    }

    /// Whether each column has an observed value in some row of positive weight.
    pub(crate) fn find_observed_columns(&self) -> impl Iterator<Item = bool> {
        (0..self.width()).map(|j| {
            self.missing.as_ref().is_none_or(|missing| !missing.first_observed[j].is_nan())
        })
    }

    pub(crate) fn require_every_column(&self) -> Result<()> {
        require_observed(self.find_observed_columns()).map_err(|error| self.locate_error(error))
    }
}

/// Rejects a column with no observed value. `columns` yields whether each column has one.
pub(crate) fn require_observed(mut columns: impl Iterator<Item = bool>) -> Result<()> {
    let unobserved = columns.position(|is_observed| !is_observed);
    unobserved
        .map_or(Ok(()), |column| Err(Error::degenerate("every value is missing").at_column(column)))
}
