//! Detection of angles that are in degrees instead of radians.

use std::f64::consts::TAU;
use std::ops::ControlFlow;

use super::{Dataset, Observations, OutsideRows, Support};
use crate::numeric::Real;
use crate::{Error, ErrorKind, Result};

/// The range of a column, while all its values could be degrees.
struct DegreeRange {
    column: usize,
    min: f64,
    max: f64,
}

impl DegreeRange {
    /// Extends the range by `angle`. Returns whether that is NaN, or lies within ±360 and has at most two
    /// decimals, up to `f32` rounding.
    fn include(&mut self, angle: f64) -> bool {
        (self.min, self.max) = (self.min.min(angle), self.max.max(angle));
        let hundredths = 100.0 * angle;
        angle.is_nan()
            || angle.abs() <= 360.0
                && (hundredths - hundredths.round()).abs() <= 1e-7 * hundredths.abs()
    }
}

impl<T: Real> Dataset<'_, T> {
    /// Rejects a column of angles that span over two turns, lie within ±360 and have at most two decimals.
    pub(crate) fn reject_degrees(&self) -> Result<()> {
        let columns = (0..self.width()).filter(|&column| self.supports[column] == Support::ANGLES);
        let mut ranges: Vec<_> = columns
            .map(|column| DegreeRange { column, min: f64::INFINITY, max: f64::NEG_INFINITY })
            .collect();
        if ranges.is_empty() {
            return Ok(());
        }
        self.scan_rows(|_, row, _| {
            ranges.retain_mut(|range| range.include(row[range.column]));
            Ok(if ranges.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let Some(DegreeRange { column, min, max }) =
            ranges.iter().find(|range| range.max - range.min > 2.0 * TAU)
        else {
            return Ok(());
        };
        let reason = format!(
            "round numbers from {} to {} look like degrees, but angles are in radians: convert them with `to_radians`",
            *min as f32, *max as f32
        );
        Err(Error::new(ErrorKind::OutsideSupport, reason).at_column(*column))
    }
}

/// Applies `Dataset::reject_degrees` to `data`, whose columns have these `supports`.
pub(crate) fn reject_degrees(
    data: &(impl Observations + ?Sized),
    supports: &[Support],
) -> Result<()> {
    if !supports.contains(&Support::ANGLES) {
        return Ok(());
    }
    Dataset::<f64>::new(data, supports.len(), |j| supports[j], OutsideRows::Reject)?
        .reject_degrees()
}
