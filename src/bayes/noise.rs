//! The conjugate prior of the noise in a linear map.

use crate::Result;
use crate::error::{require_count, require_each, require_positive};

/// A prior on the noise variances of a factor model or a linear system, which bounds them away from zero.
///
/// It counts as `strength` more rows whose residuals are independent and have the given variances. Its
/// log-density is given relative to that at those variances, which are its mode.
///
/// ```
/// use goal::prelude::*;
///
/// let flows = [1120, 1160, 963, 1210, 1160, 1160, 813, 1230, 1370, 1140, 995, 935, 1110, 994];
/// let prior = NoisePrior::new(4.0, &[15_000.0])?.with_state_variances(&[1500.0])?;
/// let fit = LocalLevel.fit_with_prior(&flows, &prior, FitOptions::new())?;
/// assert!(fit.model.dynamics().noise()[0] > 1000.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct NoisePrior {
    pub(crate) strength: f64,
    pub(crate) column_variances: Vec<f64>,
    pub(crate) state_variances: Option<Vec<f64>>,
}

fn require_variances(name: &str, variances: &[f64]) -> Result<()> {
    require_each(name, variances, |name, variance| require_positive(name, variance))
}

impl NoisePrior {
    /// The prior with `strength` pseudo-observations, and a noise variance for each column.
    pub fn new(strength: f64, column_variances: &[f64]) -> Result<Self> {
        require_positive("the strength", strength)?;
        require_variances("column_variances", column_variances)?;
        Ok(Self { strength, column_variances: column_variances.to_vec(), state_variances: None })
    }

    /// Adds a prior of the same strength on the process noise of a linear system.
    pub fn with_state_variances(self, state_variances: &[f64]) -> Result<Self> {
        require_variances("state_variances", state_variances)?;
        Ok(Self { state_variances: Some(state_variances.to_vec()), ..self })
    }

    /// Rejects a model of other sizes. A factor model has a state of size 0.
    pub(crate) fn validate_sizes(&self, column_count: usize, state_size: usize) -> Result<()> {
        require_count("column variances in the prior", column_count, self.column_variances.len())?;
        self.state_variances.as_ref().map_or(Ok(()), |variances| {
            require_count("state variances in the prior", state_size, variances.len())
        })
    }
}
