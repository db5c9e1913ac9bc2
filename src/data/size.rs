//! The amount of data, in a form that adds over chunks.

use super::Dataset;
use crate::numeric::Real;
use crate::{Error, Result};

/// The amount of data. Online EM discounts old rows, so the counts need not be integers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct DataSize {
    /// The number of rows.
    pub row_count: f64,
    /// The sum of the weights of the rows that are not wholly missing.
    pub total_weight: f64,
    /// The number of sequences that have rows.
    pub sequence_count: f64,
    /// The number of rows in the chunks where some row is missing in part.
    pub incomplete_row_count: f64,
}

impl DataSize {
    pub(crate) fn require_observations(&self) -> Result<()> {
        match self.total_weight > 0.0 {
            true => Ok(()),
            false => Err(Error::degenerate("there are no observations")),
        }
    }

    pub(crate) fn add_scaled(&mut self, scale: f64, other: Self) {
        self.row_count += scale * other.row_count;
        self.total_weight += scale * other.total_weight;
        self.sequence_count += scale * other.sequence_count;
        self.incomplete_row_count += scale * other.incomplete_row_count;
    }
}

impl<T: Real> Dataset<'_, T> {
    pub(crate) fn get_size(&self) -> DataSize {
        let row_count = self.rows() as f64;
        DataSize {
            row_count,
            total_weight: self.total_weight(),
            sequence_count: self.list_sequences().len() as f64,
            incomplete_row_count: if self.has_partial_rows() { row_count } else { 0.0 },
        }
    }
}
