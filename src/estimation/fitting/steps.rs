//! The inputs and outputs of the E step and the M step.

use crate::data::{DataRow, Dataset};
use crate::family::SufficientStatistics;
use crate::numeric::Real;
use crate::{Error, ErrorKind, Result};

/// The arguments of an E step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EStepRequest<'a> {
    /// The coordinates under which to take expectations.
    pub p: &'a [f64],
    /// The coordinates of a model about which the sums may be taken, for accuracy. They are the same for all
    /// the sums that are added together, whereas in online EM `p` is not.
    pub centre: &'a [f64],
    /// Whether the caller reads the log-likelihood.
    pub needs_log_likelihood: bool,
    /// Whether to run in `f32`. It is set only for a model that supports that.
    pub is_single_precision: bool,
}

impl<'a> EStepRequest<'a> {
    /// The request for sums centred at `p` and the log-likelihood, in full precision.
    pub fn at(p: &'a [f64]) -> Self {
        Self { p, centre: p, needs_log_likelihood: true, is_single_precision: false }
    }
}

/// The result of an E step.
#[derive(Clone, Debug, PartialEq)]
pub struct EStepResult {
    /// The log-likelihood per unit of weight.
    pub mean_log_likelihood: f64,
    /// Sums over the rows, with weights that average 1.
    pub sums: Vec<f64>,
}

impl EStepResult {
    /// The E step of independent rows, on all threads. `add_row` adds the statistics of a row, times its
    /// weight, to `sum_count` sums, and returns its log-density.
    pub fn sum_rows<T: Real>(
        data: &Dataset<'_, T>,
        sum_count: usize,
        add_row: impl Fn(DataRow<'_>, &mut [f64]) -> f64 + Sync,
    ) -> Result<Self> {
        let mut sums = data.sum_rows(sum_count + 1, &|row, sums| {
            let log_density = add_row(row, &mut sums[..sum_count]);
            sums[sum_count] += row.weight * log_density;
            match log_density {
                f64::NEG_INFINITY => Err(Error::impossible().at_row(row.index)),
                _ if log_density.is_finite() => Ok(()),
                _ => {
                    let reason = format!("the model's log-density of this row is {log_density}");
                    Err(Error::new(ErrorKind::DegenerateData, reason).at_row(row.index))
                }
            }
        })?;
        let mean_log_likelihood = sums[sum_count] / data.rows() as f64;
        sums.truncate(sum_count);
        Ok(Self { mean_log_likelihood, sums })
    }
}

/// The sums of the E steps on all the data, which an M step takes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ExpectedStatistics<'a> {
    /// The current coordinates.
    pub p: &'a [f64],
    /// The [`centre`](EStepRequest::centre) of the sums.
    pub centre: &'a [f64],
    /// The sums and their total weight.
    pub sums: SufficientStatistics<'a>,
}

impl<'a> ExpectedStatistics<'a> {
    /// The sums in units of observations.
    pub(crate) fn list_totals(&self) -> Vec<f64> {
        self.sums.values.iter().map(|sum| sum * self.sums.unit).collect()
    }

    /// The total `gradient` per unit of weight, with zero for each coordinate that the step to `next` leaves as it is,
    /// because it is fixed or at a bound.
    pub(crate) fn project_gradient(&self, gradient: &[f64], next: &[f64]) -> Vec<f64> {
        let total_weight = self.sums.weight * self.sums.unit;
        let entries = gradient.iter().zip(self.p.iter().zip(next));
        entries.map(|(x, (from, to))| if from == to { 0.0 } else { x / total_weight }).collect()
    }

    /// The statistics of one E step on `data` at `p`, centred at `p`, for an EM loop of your own. The M step
    /// does not rescale latent variables.
    pub fn new<T: Real>(p: &'a [f64], result: &'a EStepResult, data: &'a Dataset<'_, T>) -> Self {
        let sums = SufficientStatistics::over(data, &result.sums);
        Self { p, centre: p, sums: SufficientStatistics { keeps_latents: true, ..sums } }
    }
}
