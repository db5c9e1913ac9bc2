//! Saving a shard's statistics.

use super::{PassTotals, Statistics};
use crate::data::DataSize;
use crate::error::{require_all_finite, require_count, require_finite, require_non_negative};
use crate::fitting::LatentModel;
use crate::saving::{Storable, kind, saved};
use crate::storable;

saved!([M] Statistics<M>);

storable! {
    [M: LatentModel + Storable] Statistics<M> = kind!("Statistics", M);
    |statistics| {
        model: M = statistics.model,
        rows = statistics.totals.data_size.row_count,
        observations = statistics.totals.data_size.total_weight,
        sequences = statistics.totals.data_size.sequence_count,
        rows_beside_gaps = statistics.totals.data_size.incomplete_row_count,
        log_likelihood = statistics.totals.log_likelihood,
        sums: Vec<f64> = statistics.totals.sums,
    }
    {
        let data_size = DataSize {
            row_count: rows,
            total_weight: observations,
            sequence_count: sequences,
            incomplete_row_count: rows_beside_gaps,
        };
        [rows, observations, sequences, rows_beside_gaps].into_iter().try_for_each(|x| require_non_negative("a count", x))?;
        require_finite("the log-likelihood", log_likelihood)?;
        require_count("sums", model.sum_count(), sums.len())?;
        require_all_finite("sums", &sums)?;
        Ok(Self { model, totals: PassTotals { data_size, log_likelihood, sums } })
    }
}
