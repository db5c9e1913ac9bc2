//! Checks whether a variance computed from centred sums is accurate.

use crate::family::{EstimateStatus, SufficientStatistics};
use crate::{Error, Result};

/// Classifies the `variance` of a column whose `mean` is `shift` from the centre of the sums: accurate,
/// in need of recentring, or degenerate (an error).
pub(super) fn classify_variance(
    sums: &SufficientStatistics<'_>,
    mean: f64,
    shift: f64,
    variance: f64,
) -> Result<EstimateStatus> {
    if !(mean.is_finite() && variance.is_finite()) {
        return Err(Error::overflow("the square of a value, or of its distance from the others,"));
    }
    // Cancellation against `shift²` may lose a fifth of the digits, or three fifths if the rows
    // cannot be read again.
    let max_lost_fraction = if sums.can_recentre { 0.2 } else { 0.6 };
    let has_cancellation = shift * shift > variance
        && shift * shift * sums.precision.powf(max_lost_fraction) > variance;
    if has_cancellation && sums.can_recentre {
        return Ok(EstimateStatus::Recentre);
    }
    let min_variance = if sums.precision > f64::EPSILON { 1e-34 } else { 1e-300 };
    if has_cancellation || variance <= (sums.precision * mean).powi(2).max(min_variance) {
        return Err(Error::degenerate(
            "the values do not vary measurably, so the likelihood has no finite maximum",
        ));
    }
    Ok(EstimateStatus::Done)
}
