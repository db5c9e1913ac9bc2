//! Priors over the parameters of a whole model.

use std::fmt;
use std::sync::Arc;

use super::{ExpectedStatistics, LatentModel, apply_probability_floor};
use crate::family::{Estimable, EstimateStatus, Prior, Standard, SufficientStatistics};
use crate::geometry::Point;
use crate::numeric::Real;
use crate::optimize::{SearchAxis, maximize_by_differences};
use crate::{Error, Result};

/// The numerical M step evaluates its objective about 100 times for each coordinate.
const MAX_COORDINATE_COUNT: usize = 512;

/// A prior over the parameters of the model `M`. `docs/bayes.md` lists them.
///
/// Only the density is required. `Kind` distinguishes the [`Prior`]s of families from others, and is inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a prior for `{M}`",
    note = "a `ParameterPrior` serves every model"
)]
pub trait ModelPrior<M: LatentModel, Kind = ()>: Clone + Send + Sync + 'static {
    /// Whether its M step is exact and keeps every variance from zero. The variance floor then applies only
    /// to the starts.
    const IS_CONJUGATE: bool = false;

    /// Rejects a `model` that it does not apply to.
    fn validate(&self, _model: &M) -> Result<()> {
        Ok(())
    }

    /// The log-density at the coordinates `p` of `model`.
    fn log_density_at(&self, model: &M, p: &[f64]) -> f64;

    /// [`LatentModel::m_step`] for the posterior mode. The default maximizes numerically.
    fn m_step(
        &self,
        model: &M,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        maximize_numerically(model, &|p| self.log_density_at(model, p), statistics, next)
    }
}

/// The `Kind` of a [`ModelPrior`] that is the [`Prior`] of a family.
#[derive(Debug)]
pub enum OfFamily {}

#[diagnostic::do_not_recommend]
impl<F: Estimable, T: Real, P> ModelPrior<Point<Standard, F, T>, OfFamily> for P
where
    P: Prior<F> + Clone + Send + 'static,
{
    const IS_CONJUGATE: bool = true;

    fn validate(&self, model: &Point<Standard, F, T>) -> Result<()> {
        self.check(model.manifold())
    }

    fn log_density_at(&self, model: &Point<Standard, F, T>, p: &[f64]) -> f64 {
        self.log_density(model.manifold(), p)
    }

    fn m_step(
        &self,
        model: &Point<Standard, F, T>,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.estimate(model.manifold(), statistics.centre, statistics.sums, next)
    }
}

/// The M step under a non-conjugate prior: maximizes the expected log-likelihood plus `log_prior` by L-BFGS,
/// and writes the mode to `next`. It reads only the `statistics`, not the data.
fn maximize_numerically<M: LatentModel>(
    model: &M,
    log_prior: &dyn Fn(&[f64]) -> f64,
    mut statistics: ExpectedStatistics<'_>,
    next: &mut [f64],
) -> Result<EstimateStatus> {
    let indices = model.list_free_indices();
    Error::require(
        indices.len() <= MAX_COORDINATE_COUNT,
        "the number of coordinates",
        indices.len(),
        format_args!("at most {MAX_COORDINATE_COUNT} for a prior that is not conjugate"),
    )?;
    statistics.sums = SufficientStatistics { keeps_latents: true, ..statistics.sums };
    if model.m_step(statistics, next)? == EstimateStatus::Recentre {
        return Ok(EstimateStatus::Recentre);
    }
    let maximum = next.to_vec();
    let constrain = |q: &mut [f64]| {
        model.project_to_constraints(q) && {
            model.apply_floor(statistics.sums.floor, q);
            true
        }
    };
    let evaluate = |mut q: Vec<f64>| {
        let SufficientStatistics { unit, weight, .. } = statistics.sums;
        let total = constrain(&mut q).then(|| {
            model.expected_log_likelihood(statistics, &maximum, &q) + log_prior(&q) / unit
        });
        total.map_or(f64::NEG_INFINITY, |total| (total / weight).max(f64::NEG_INFINITY))
    };
    let mut start = maximum.clone();
    indices.iter().for_each(|&index| start[index] = statistics.p[index]);
    if evaluate(maximum.clone()) > evaluate(start.clone()) {
        start.copy_from_slice(&maximum);
    }
    if evaluate(start.clone()) == f64::NEG_INFINITY {
        apply_probability_floor(&mut start, &[], |q| model.project_to_constraints(q));
    }
    // A rate that was raised from zero has many orders of magnitude to grow.
    let create_axis =
        |index: usize| SearchAxis { index, is_scale: (1e-40..1e-30).contains(&start[index]) };
    let axes: Vec<_> = indices.into_iter().map(create_axis).collect();
    let objective = |points: Vec<Vec<f64>>| points.into_iter().map(evaluate).collect();
    let reason = "the prior's density is zero at both the start and the maximum-likelihood estimate: \
                  its support must include one of them";
    let mode = maximize_by_differences(&start, &axes, &objective);
    next.copy_from_slice(&mode.ok_or_else(|| Error::degenerate(reason))?);
    constrain(next);
    let reference = next.to_vec();
    model.align(&reference, next);
    Ok(EstimateStatus::Done)
}

type MStep<M> =
    dyn Fn(&M, ExpectedStatistics<'_>, &mut [f64]) -> Result<EstimateStatus> + Send + Sync;
type LogDensity<M> = dyn Fn(&M, &[f64]) -> f64 + Send + Sync;
type Validator<M> = dyn Fn(&M) -> Result<()> + Send + Sync;

/// A type-erased [`ModelPrior`].
#[derive(Clone)]
pub(crate) struct SharedPrior<M> {
    pub is_conjugate: bool,
    pub validate: Arc<Validator<M>>,
    pub log_density: Arc<LogDensity<M>>,
    pub m_step: Arc<MStep<M>>,
}

impl<M: LatentModel> SharedPrior<M> {
    pub fn new<Kind, P: ModelPrior<M, Kind>>(prior: &P) -> Self {
        let [for_validation, for_density, for_m_step] = [(); 3].map(|()| prior.clone());
        Self {
            is_conjugate: P::IS_CONJUGATE,
            validate: Arc::new(move |model| for_validation.validate(model)),
            log_density: Arc::new(move |model, p| for_density.log_density_at(model, p)),
            m_step: Arc::new(move |model, statistics, next| {
                for_m_step.m_step(model, statistics, next)
            }),
        }
    }
}

impl<M> fmt::Debug for SharedPrior<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedPrior").finish_non_exhaustive()
    }
}
