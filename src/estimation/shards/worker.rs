//! The side of a fit that holds the chunks.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Mutex;

use super::PassTotals;
use super::source::{ChunkResponse, PassRequest};
use crate::Result;
use crate::data::{BaseMeasureCache, Observations, SamplePlan, WeightSums};
use crate::fitting::{DataUsage, EStepRequest, LatentModel};
use crate::numeric::parallel::lock;

pub(super) struct Worker<'a, M> {
    model: &'a M,
    /// Keyed by each chunk's first row and number of rows.
    caches: Mutex<HashMap<(usize, usize), BaseMeasureCache>>,
}

impl<'a, M: LatentModel> Worker<'a, M> {
    pub fn new(model: &'a M) -> Self {
        Self { model, caches: Mutex::default() }
    }

    /// The shared base-measure cache of one chunk, or a temporary one beyond `MAX_CACHE_COUNT` chunks.
    fn get_cache(&self, first_row: usize, row_count: usize) -> BaseMeasureCache {
        const MAX_CACHE_COUNT: usize = 1 << 12;
        let mut caches = lock(&self.caches);
        match caches.len() < MAX_CACHE_COUNT || caches.contains_key(&(first_row, row_count)) {
            true => caches.entry((first_row, row_count)).or_default().clone(),
            false => BaseMeasureCache::default(),
        }
    }

    /// The response to a `request` with these `arguments`, of the `chunk` that begins at `first_row`.
    pub fn handle_request(
        &self,
        request: PassRequest,
        arguments: &[f64],
        chunk: &impl Observations,
        first_row: usize,
    ) -> Result<ChunkResponse> {
        if request != PassRequest::EStep {
            return self.summarize_chunk(request, arguments, self.model.bind(chunk)?, first_row);
        }
        let (p, centre) = arguments.split_at(arguments.len() / 2);
        let request = EStepRequest { centre, ..EStepRequest::at(p) };
        let cache = self.get_cache(first_row, chunk.coded_shape()?.0);
        Ok(PassTotals::from_e_step(self.model, chunk, request, cache)?.into())
    }

    /// Handles every request except `EStep`, on a chunk that is bound to the model.
    fn summarize_chunk(
        &self,
        request: PassRequest,
        arguments: &[f64],
        mut bound_data: M::Data<'_>,
        first_row: usize,
    ) -> Result<ChunkResponse> {
        if request == PassRequest::Score {
            self.model.prepare_data(&mut bound_data, DataUsage::OnePass)?;
        }
        let data = bound_data.borrow();
        let with_sums = |sums| PassTotals { data_size: data.get_size(), log_likelihood: 0.0, sums };
        let totals = match request {
            _ if data.total_weight() == 0.0 => PassTotals::with_zero_weight(data.rows()),
            PassRequest::Sample | PassRequest::SampleWithContext => {
                let needs_context = request == PassRequest::SampleWithContext;
                let plan = SamplePlan::from_numbers(arguments);
                let records = plan.read_records(data, first_row, needs_context)?;
                return Ok(ChunkResponse {
                    offset: records.offset,
                    totals: with_sums(records.values),
                });
            }
            PassRequest::SquaredDeviations => {
                PassTotals::from_relative(data, data.sum_squared_deviations(arguments)?)
            }
            PassRequest::Scatter => PassTotals::from_relative(data, data.scatter(arguments)?),
            PassRequest::Score => {
                let points = arguments[1..].chunks_exact(arguments[0] as usize);
                let scores = points.map(|p| self.model.compute_mean_log_likelihood(&bound_data, p));
                let scores = scores.map(|score| score.unwrap_or(f64::NEG_INFINITY));
                with_sums(scores.map(|score| score * data.total_weight()).collect())
            }
            PassRequest::CountRows | PassRequest::EStep => {
                data.reject_degrees()?;
                let WeightSums { total, squares, fractional_count } = data.sum_weights()?;
                let value_counts = self.model.count_conditioned_values(&bound_data)?;
                let counts = [
                    total,
                    squares,
                    fractional_count,
                    value_counts.conditioned as f64,
                    value_counts.observed as f64,
                    data.input_count() as f64 * data.total_weight(),
                ];
                with_sums(
                    counts.into_iter().chain(data.find_observed_columns().map(f64::from)).collect(),
                )
            }
        };
        Ok(totals.into())
    }
}
