//! The likelihood of a given model on some data.

use std::borrow::Borrow;

use crate::data::Observations;
use crate::fitting::{FitContext, LatentModel, bic, create_no_icl_error, locate_error};
use crate::numeric::special::times;
use crate::{Error, Result};

/// A total log-likelihood, and the number of observations that it sums over.
#[derive(Clone, Copy, Default)]
pub(crate) struct Score {
    pub log_likelihood: f64,
    pub observation_count: f64,
}

impl Score {
    /// The log-likelihood per observation. Fails if there are no observations.
    pub fn get_mean(self) -> Result<f64> {
        match self.observation_count > 0.0 {
            true => Ok(self.log_likelihood / self.observation_count),
            false => Err(Error::degenerate("every value is missing")),
        }
    }
}

/// The total log-likelihood of `model` on `data`, and the total weight of the rows.
pub(crate) fn score<M: LatentModel>(
    model: &M,
    data: &(impl Observations + ?Sized),
) -> Result<Score> {
    let bound_data = model.bind_for_scoring(data)?;
    let observation_count = bound_data.borrow().total_weight();
    let mean = model.compute_mean_log_likelihood(&bound_data, &model.coordinates());
    let mean = mean.map_err(|error| locate_error(model, data, error))?;
    Ok(Score { log_likelihood: times(observation_count, mean), observation_count })
}

/// The BIC of `model` on `data`, with the effective sample size as the number of observations.
pub(crate) fn compute_bic<M: LatentModel>(
    model: &M,
    data: &(impl Observations + ?Sized),
) -> Result<f64> {
    let bound_data = model.bind(data)?;
    let data_size = bound_data.borrow().get_size();
    data_size.require_observations()?;
    let model = model.configure(FitContext { data_size, has_default_prior: false })?;
    let mean = model.compute_mean_log_likelihood(&bound_data, &model.coordinates())?;
    let scored_fraction = model.count_conditioned_values(&bound_data)?.get_scored_fraction();
    let sample_size = bound_data.borrow().compute_effective_size()?;
    Ok(bic(mean / scored_fraction * sample_size, model.parameter_count(), sample_size))
}

/// The ICL of `model` on `data`, with the sample size of `compute_bic`.
pub(crate) fn compute_icl<M: LatentModel>(
    model: &M,
    data: &(impl Observations + ?Sized),
) -> Result<f64> {
    let bound_data = model.bind(data)?;
    let dataset = bound_data.borrow();
    let strategy = model.search_strategy(&bound_data).ok_or_else(create_no_icl_error)?;
    let loss = strategy.compute_classification_loss(&model.coordinates(), dataset);
    let loss = loss.ok_or_else(create_no_icl_error)??;
    Ok(compute_bic(model, data)? + 2.0 * dataset.compute_effective_size()? * loss)
}
