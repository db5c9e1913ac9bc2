//! The sums of one shard, to be merged with those of others.

use super::PassTotals;
use crate::data::Observations;
use crate::error::in_range;
use crate::family::SufficientStatistics;
use crate::fitting::{EStepRequest, LatentModel, Objective};
use crate::{Error, ErrorKind, Result};

/// The expected sufficient statistics of some data under a model, from [`statistics`](crate::FittedModel::statistics).
///
/// Those of different shards under one model merge, and can be saved in between. Maximizing them is one
/// step of EM on all the shards. For a family with nothing latent or missing, that is the whole fit.
///
/// ```
/// use goal::prelude::*;
///
/// let guess = Normal::with(0.0, 1.0)?;
/// let mut statistics = guess.statistics(&[1.0, 2.0])?;
/// statistics.merge(&guess.statistics(&[6.0])?)?;
/// assert_relative_eq!(statistics.maximize()?, Normal.fit(&[1.0, 2.0, 6.0])?.model, epsilon = 1e-12);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Statistics<M> {
    pub(crate) model: M,
    pub(super) totals: PassTotals,
}

impl<M: LatentModel> Statistics<M> {
    pub(crate) fn new(model: &M, shard: &(impl Observations + ?Sized)) -> Result<Self> {
        model.validate_for_chunks()?;
        let p = model.coordinates();
        let mut totals =
            PassTotals::from_e_step(model, shard, EStepRequest::at(&p), Default::default())?;
        totals.sums.resize(model.sum_count(), 0.0);
        totals.sums.iter().try_for_each(|&sum| in_range("a sum", sum).map(drop))?;
        Ok(Self { model: model.clone(), totals })
    }

    /// The model under which the statistics were computed.
    pub fn model(&self) -> &M {
        &self.model
    }

    /// The total log-likelihood of the data under that model.
    pub fn log_likelihood(&self) -> f64 {
        self.totals.log_likelihood
    }

    /// The number of rows that are not wholly missing, or the sum of their weights.
    pub fn observations(&self) -> f64 {
        self.totals.data_size.total_weight
    }

    /// Adds the statistics of another shard, which must be under the same model.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        let identify = |model: &M| (model.describe_structure(), model.coordinates());
        if identify(&self.model) != identify(&other.model) {
            let reason =
                "statistics merge only if they were taken under one model, and these were not";
            return Err(Error::new(ErrorKind::ShapeMismatch, reason));
        }
        self.totals.add(1.0, &other.totals, 0);
        Ok(())
    }

    /// The M step: the model that maximizes the expected log-likelihood of these statistics.
    pub fn maximize(&self) -> Result<M> {
        let p = self.model.coordinates();
        let objective = Objective::new(&self.model, None, self.totals.data_size, false)?;
        self.model.with_coordinates(&maximize(&objective, &p, &p, &self.totals, false)?)
    }
}

/// The M step from `p` on `totals`, whose sums are about `centre`. It cannot recentre, having no data.
pub(super) fn maximize<M: LatentModel>(
    objective: &Objective<M>,
    p: &[f64],
    centre: &[f64],
    totals: &PassTotals,
    keeps_latents: bool,
) -> Result<Vec<f64>> {
    totals.data_size.require_observations()?;
    let context = SufficientStatistics::from_data_size::<M::Real>(totals.data_size);
    let context = SufficientStatistics { keeps_latents, ..context };
    let estimation = objective.maximize(p, centre, context, &mut |_| Ok(totals.sums.clone()));
    estimation.map(|estimation| estimation.p).map_err(|error| match error.kind() {
        ErrorKind::DegenerateData => error.append_reason(
            "; or else the rows lie too far from the model that their sums were taken about, and a fit to a few \
             of them would make a better one",
        ),
        _ => error,
    })
}
