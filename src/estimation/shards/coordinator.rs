//! The side of a fit that sends requests to the chunks and takes every decision.

use std::cell::RefCell;
use std::sync::Arc;

use super::PassTotals;
use super::source::{PassRequest, RequestSender};
use crate::data::{DataSize, Resolution, RowSample, SamplePlan, WeightSums, require_observed};
use crate::error::in_range;
use crate::family::SufficientStatistics;
use crate::fitting::{DataSource, EStepRequest, EStepResult, LatentModel, ValueCounts};
use crate::numeric::Real;
use crate::{Error, ErrorKind, Result};

/// Sends pass requests, and holds the sizes of the data from the first pass.
pub(super) struct Coordinator<'a> {
    sender: RefCell<RequestSender<'a>>,
    pub data_size: DataSize,
    pub effective_size: f64,
    pub value_counts: ValueCounts,
    pub column_count: usize,
    input_count: usize,
    pub resolution: Option<Arc<Resolution>>,
}

impl<'a> Coordinator<'a> {
    /// Runs the `CountRows` pass. Fails if there are no observations, or if some column is never observed.
    pub fn new(sender: RequestSender<'a>) -> Result<Self> {
        let PassTotals { data_size, sums, .. } = sender(PassRequest::CountRows, &[])?;
        data_size.require_observations()?;
        let (counts, columns) = sums.split_at(6);
        let weights =
            WeightSums { total: counts[0], squares: counts[1], fractional_count: counts[2] };
        let effective_size = weights.get_relative_size().unwrap_or(data_size.total_weight);
        require_observed(columns.iter().map(|&chunk_count| chunk_count > 0.0))?;
        Ok(Self {
            sender: RefCell::new(sender),
            data_size,
            effective_size: in_range("the square of a row's weight", effective_size)?,
            value_counts: ValueCounts {
                conditioned: counts[3] as usize,
                observed: counts[4] as usize,
            },
            column_count: columns.len(),
            input_count: (counts[5] / data_size.total_weight).round() as usize,
            resolution: None,
        })
    }

    pub fn row_count(&self) -> usize {
        self.data_size.row_count as usize
    }

    /// Estimates the resolution of data of type `T`, as a fit in memory does.
    pub fn estimate_resolution<T: Real>(&mut self) -> Result<()> {
        let plan = Resolution::plan_sample(self.row_count(), self.column_count);
        let records = self.read_records(PassRequest::Sample, plan, 0)?;
        self.resolution = Resolution::estimate::<T>(plan, &records, |origin| {
            let sums = self.send_request(PassRequest::SquaredDeviations, origin)?.sums;
            Ok(sums.into_iter().map(|sum| sum / self.data_size.total_weight).collect())
        })?;
        Ok(())
    }

    /// A record for each row of `plan`. A chunk with no weight sends none, so its records are zero.
    fn read_records(
        &self,
        request: PassRequest,
        plan: SamplePlan,
        context_length: usize,
    ) -> Result<Vec<f64>> {
        let mut records = self.send_request(request, &plan.to_numbers())?.sums;
        records.resize(plan.size * (1 + self.column_count + context_length), 0.0);
        Ok(records)
    }

    /// Reads the rows of `plan`, with weights rescaled to sum to the total weight of the data.
    pub fn read_sample(&self, plan: SamplePlan, is_series: bool) -> Result<RowSample> {
        let records =
            self.read_records(PassRequest::SampleWithContext, plan, self.input_count + 1)?;
        let rows = (0..plan.size).map(|index| plan.get_row(index)).collect();
        let sample = RowSample::from_records(&records, rows, self.column_count, is_series);
        Ok(sample.with_total_weight(self.data_size.total_weight))
    }

    /// Runs one pass over all chunks. Fails if its row count or total weight differs from the first pass.
    pub fn send_request(&self, request: PassRequest, arguments: &[f64]) -> Result<PassTotals> {
        let totals = self.sender.borrow_mut()(request, arguments)?;
        let (expected, actual) = (self.data_size, totals.data_size);
        if actual.row_count == expected.row_count
            && (actual.total_weight - expected.total_weight).abs() <= 1e-6 * expected.total_weight
        {
            return Ok(totals);
        }
        let reason = format!(
            "the first pass gave {} rows of weight {}, and a later one {} of weight {}: the closure must start \
             the same chunks anew each time",
            expected.row_count, expected.total_weight, actual.row_count, actual.total_weight
        );
        Err(Error::new(ErrorKind::ShapeMismatch, reason))
    }
}

impl<M: LatentModel> DataSource<M> for &Coordinator<'_> {
    fn get_context(&self) -> SufficientStatistics<'_> {
        SufficientStatistics {
            can_recentre: true,
            floor: self.resolution.as_deref().map(Resolution::floor).unwrap_or_default(),
            ..SufficientStatistics::from_data_size::<M::Real>(self.data_size)
        }
    }

    fn run_e_step(&self, _: &M, request: EStepRequest<'_>) -> Result<EStepResult> {
        let totals =
            self.send_request(PassRequest::EStep, &[request.p, request.centre].concat())?;
        let mean_log_likelihood = totals.log_likelihood / self.data_size.total_weight;
        Ok(EStepResult { mean_log_likelihood, sums: totals.sums })
    }

    /// A failed pass scores minus infinity here, and the next E step reports its error.
    fn score_points(&self, _: &M, points: &[Vec<f64>]) -> Vec<f64> {
        let Some(first_point) = points.first() else { return Vec::new() };
        let arguments = [vec![first_point.len() as f64], points.concat()].concat();
        match self.send_request(PassRequest::Score, &arguments) {
            Ok(totals) => totals.sums.iter().map(|sum| sum / self.data_size.total_weight).collect(),
            Err(_) => vec![f64::NEG_INFINITY; points.len()],
        }
    }
}
