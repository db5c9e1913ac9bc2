//! The intervals between the steps of a series, which dynamics in continuous time read as an input.

use crate::data::{Observations, SequenceLayout, Series};
use crate::error::{in_range, require_count, require_non_negative};
use crate::{Error, ErrorKind, Result};

#[inline]
pub(super) fn require_interval(interval: f64) -> Result<()> {
    require_non_negative("the interval", interval)
}

/// For each row, its time minus that of the previous row, or zero at the start of a sequence.
pub(crate) fn compute_intervals(times: &[f64], layout: &SequenceLayout) -> Result<Vec<f64>> {
    if let Some(row) = times.iter().position(|time| !time.is_finite()) {
        let reason = format!("every row needs a finite time, but this one has {}", times[row]);
        return Err(Error::new(ErrorKind::NonFiniteInput, reason).at_row(row));
    }
    let mut intervals = vec![0.0; times.len()];
    for row in layout.sequences().flat_map(|rows| rows.skip(1)) {
        let (previous, time) = (times[row - 1], times[row]);
        if time <= previous {
            let reason =
                format!("times must increase within a sequence, but {time} follows {previous}");
            return Err(Error::new(ErrorKind::InvalidParameter, reason).at_row(row));
        }
        intervals[row] =
            in_range("the interval", time - previous).map_err(|error| error.at_row(row))?;
    }
    Ok(intervals)
}

impl Series {
    /// The same rows, observed at these `times`, which must increase within each sequence. Their only control input
    /// is then the interval since the previous row. Call it after [`split`](Self::split).
    pub fn with_times(mut self, times: &(impl Observations + ?Sized)) -> Result<Self> {
        let (row_count, times) = (self.coded_shape()?.0, Self::new(times)?);
        require_count("columns of times", 1, times.width)?;
        require_count("times, one for each row", row_count, times.values.len())?;
        let layout = &mut self.sequence_layout;
        require_count("control inputs besides the times", 0, layout.input_width)?;
        let intervals = compute_intervals(&times.values, layout);
        layout.inputs = intervals.map_err(|error| layout.add_location(error))?;
        layout.input_width = 1;
        Ok(self)
    }
}
