//! The result of one pass over some rows, which is additive across chunks.

use std::borrow::Borrow;

use super::source::measure_chunk;
use crate::Result;
use crate::data::{BaseMeasureCache, DataSize, Dataset, Observations};
use crate::fitting::{DataUsage, EStepRequest, LatentModel, get_dataset_mut, locate_error};
use crate::numeric::Real;
use crate::numeric::linalg::add_scaled;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PassTotals {
    pub(crate) data_size: DataSize,
    pub(crate) log_likelihood: f64,
    /// In units of observations. It may be empty if no row has weight. The layout depends on the request.
    pub(crate) sums: Vec<f64>,
}

impl PassTotals {
    /// The totals of `data`, from `sums` computed with row weights normalized to a mean of 1.
    pub(super) fn from_relative<T: Real>(data: &Dataset<'_, T>, mut sums: Vec<f64>) -> Self {
        let data_size = data.get_size();
        sums.iter_mut().for_each(|sum| *sum *= data_size.total_weight / data_size.row_count);
        Self { data_size, log_likelihood: 0.0, sums }
    }

    /// The totals of rows that have no weight.
    pub(super) fn with_zero_weight(row_count: usize) -> Self {
        let mut totals = Self::default();
        totals.data_size.row_count = row_count as f64;
        totals
    }

    /// The E step of `model` on one `chunk`.
    pub(super) fn from_e_step<M: LatentModel>(
        model: &M,
        chunk: &(impl Observations + ?Sized),
        request: EStepRequest<'_>,
        base_measures: BaseMeasureCache,
    ) -> Result<Self> {
        let chunk_size = measure_chunk(chunk)?;
        if !chunk_size.has_weight {
            return Ok(Self::with_zero_weight(chunk_size.row_count));
        }
        let mut data = model.bind(chunk)?;
        if data.borrow().total_weight() == 0.0 {
            return Ok(Self::with_zero_weight(chunk_size.row_count));
        }
        model.prepare_data(&mut data, DataUsage::OnePass)?;
        get_dataset_mut::<M>(&mut data).base_measures = base_measures;
        let result =
            model.e_step(&data, request).map_err(|error| locate_error(model, chunk, error))?;
        let mut totals = Self::from_relative(data.borrow(), result.sums);
        totals.log_likelihood = result.mean_log_likelihood * totals.data_size.total_weight;
        totals.data_size.sequence_count *= f64::from(M::IS_SERIES);
        Ok(totals)
    }

    /// Adds `scale` times `other`. The sums of `other` are added from index `offset`, growing `self.sums`.
    pub(super) fn add(&mut self, scale: f64, other: &Self, offset: usize) {
        self.data_size.add_scaled(scale, other.data_size);
        self.log_likelihood += scale * other.log_likelihood;
        self.sums.resize(self.sums.len().max(offset + other.sums.len()), 0.0);
        add_scaled(&mut self.sums[offset..], scale, &other.sums);
    }

    pub(super) fn scaled(&self, scale: f64) -> Self {
        let mut scaled = Self::default();
        scaled.add(scale, self, 0);
        scaled
    }
}
