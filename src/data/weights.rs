//! The effective sample size of weighted rows.

use std::ops::ControlFlow;

use super::Dataset;
use crate::Result;
use crate::numeric::Real;

/// Sums over row weights, which merge by adding.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WeightSums {
    pub total: f64,
    pub squares: f64,
    /// The number of weights that are not integers.
    pub fractional_count: f64,
}

impl WeightSums {
    /// The sums of `weights`, in multiples of `unit` so that their squares stay in range.
    fn new(weights: impl Iterator<Item = f64>, unit: f64) -> Self {
        weights.fold(Self::default(), |sums, weight| Self {
            total: sums.total + weight / unit,
            squares: sums.squares + (weight / unit).powi(2),
            fractional_count: sums.fractional_count + f64::from(weight.fract() != 0.0),
        })
    }

    /// Kish's effective sample size, or `None` if all the weights are integers, and so are counts.
    pub fn get_relative_size(self) -> Option<f64> {
        (self.fractional_count > 0.0).then(|| self.total / self.squares * self.total)
    }
}

/// The number of observations that `weights` represent: their sum if all are integers, and otherwise
/// Kish's effective sample size.
pub(crate) fn compute_effective_size(weights: &[f64]) -> f64 {
    let max_weight = weights.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let sums = WeightSums::new(weights.iter().copied(), max_weight);
    sums.get_relative_size().unwrap_or_else(|| weights.iter().sum())
}

impl<T: Real> Dataset<'_, T> {
    /// The given row weights, if any. Those of fully missing rows are omitted.
    fn collect_weights(&self) -> Result<Option<Vec<f64>>> {
        let Some(weights) = self.weights else { return Ok(None) };
        if !self.is_excluded.is_empty() {
            let included = weights.iter().zip(&*self.is_excluded).filter(|row| !row.1);
            return Ok(Some(included.map(|row| *row.0).collect()));
        }
        if self.missing.as_ref().is_none_or(|missing| !missing.has_fully_missing_rows) {
            return Ok(Some(weights.to_vec()));
        }
        let mut observed_weights = Vec::new();
        self.scan_rows(|row, _, _| {
            observed_weights.push(weights[row]);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Some(observed_weights))
    }

    /// The number of observations, for criteria and standard errors.
    pub(crate) fn compute_effective_size(&self) -> Result<f64> {
        Ok(self
            .collect_weights()?
            .map_or(self.total_weight(), |weights| compute_effective_size(&weights)))
    }

    /// The weight sums of these rows, which add over chunks to give the effective sample size.
    pub(crate) fn sum_weights(&self) -> Result<WeightSums> {
        let (total, weights) = (self.total_weight(), self.collect_weights()?);
        let unweighted = WeightSums { total, squares: total, fractional_count: 0.0 };
        Ok(weights.map_or(unweighted, |weights| WeightSums::new(weights.into_iter(), 1.0)))
    }
}
