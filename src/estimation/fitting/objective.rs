//! The EM step, generic over the model, the prior and the data source.

use super::model::subtract_gradients;
use super::{
    Diagnostics, EStepRequest, EStepResult, EmProblem, EmProgress, EmStep, ExpectedStatistics, Fit,
    FitContext, LatentModel, SharedPrior, StepOutputs,
};
use crate::data::DataSize;
use crate::error::{in_range, require_count};
use crate::family::batch::{Estimation, estimate_precisely};
use crate::family::{FlooredVariance, SufficientStatistics, VarianceFloor};
use crate::numeric::Real;
use crate::numeric::linalg::add_scaled;
use crate::{Error, Result};

/// A model that is configured for a fit, with its prior.
#[derive(Clone)]
pub(crate) struct Objective<M> {
    pub model: M,
    pub prior: Option<SharedPrior<M>>,
    has_default_prior: bool,
}

impl<M: LatentModel> Objective<M> {
    pub fn new(
        model: &M,
        prior: Option<&SharedPrior<M>>,
        data_size: DataSize,
        has_default_prior: bool,
    ) -> Result<Self> {
        let model = model.configure(FitContext { data_size, has_default_prior })?;
        prior.map_or(Ok(()), |prior| (prior.validate)(&model))?;
        Ok(Self { model, prior: prior.cloned(), has_default_prior })
    }

    /// The same objective, on other data.
    pub fn with_data_size(&self, data_size: DataSize) -> Result<Self> {
        Self::new(&self.model, self.prior.as_ref(), data_size, self.has_default_prior)
    }

    /// The log-density of the caller's prior.
    pub fn compute_log_prior(&self, p: &[f64]) -> Option<f64> {
        self.prior.as_ref().map(|prior| (prior.log_density)(&self.model, p))
    }

    /// The sum of the log-densities of the model's default prior and the caller's prior.
    fn compute_penalty(&self, p: &[f64]) -> f64 {
        self.model.compute_default_log_prior(p) + self.compute_log_prior(p).unwrap_or(0.0)
    }

    /// The M step from `p`. `compute_sums` returns the E step's sums for a given centre: first `centre`, and
    /// then a better one if the M step asks to recentre. `context` has their weight, precision and floor.
    pub fn maximize(
        &self,
        p: &[f64],
        centre: &[f64],
        context: SufficientStatistics<'_>,
        compute_sums: &mut dyn FnMut(&[f64]) -> Result<Vec<f64>>,
    ) -> Result<Estimation> {
        let estimation =
            estimate_precisely(centre, context, compute_sums, &|centre, sums, next| {
                require_count("sums from `e_step`", self.model.sum_count(), sums.values.len())?;
                let statistics = ExpectedStatistics { p, centre, sums };
                match &self.prior {
                    Some(prior) => (prior.m_step)(&self.model, statistics, next),
                    None => self.model.m_step(statistics, next),
                }
            })?;
        match estimation.p.iter().position(|x| x.is_nan()) {
            Some(index) => {
                Err(Error::degenerate(format!("the M step made coordinate {index} NaN")))
            }
            None => Ok(estimation),
        }
    }

    /// Validates the result of a search, and sets its log-likelihood, log-prior and parameter count. Without
    /// `log_likelihood`, that is the search's objective minus the log-priors.
    pub fn finalize(&self, fit: &mut Fit<Vec<f64>>, log_likelihood: Option<f64>) -> Result<()> {
        let default_log_prior = self.model.compute_default_log_prior(&fit.model);
        fit.report.trace.iter_mut().for_each(|objective| *objective -= default_log_prior);
        let log_likelihood =
            log_likelihood.unwrap_or_else(|| fit.log_likelihood - self.compute_penalty(&fit.model));
        fit.log_likelihood = in_range("the log-likelihood", log_likelihood)?;
        fit.log_prior = self.compute_log_prior(&fit.model);
        fit.parameter_count = self.model.parameter_count();
        self.model.validate_result(&fit.model)
    }
}

/// Data in memory, or in chunks.
pub(crate) trait DataSource<M> {
    /// The weight, precision and floor of an E step's statistics on these data, with no `values`.
    fn get_context(&self) -> SufficientStatistics<'_>;

    fn run_e_step(&self, model: &M, request: EStepRequest<'_>) -> Result<EStepResult>;

    /// The mean log-likelihood of each point, which is minus infinity where it fails.
    fn score_points(&self, model: &M, points: &[Vec<f64>]) -> Vec<f64>;

    fn supports_single_precision(&self, _model: &M) -> bool {
        false
    }
}

/// An objective on some data.
pub(crate) struct Problem<'a, M, S> {
    pub objective: &'a Objective<M>,
    pub source: S,
}

impl<M: LatentModel, S: DataSource<M>> Problem<'_, M, S> {
    pub fn model(&self) -> &M {
        &self.objective.model
    }

    /// The source's context, without the variance floor if the prior is conjugate.
    pub fn get_context(&self) -> SufficientStatistics<'_> {
        let context = self.source.get_context();
        match self.objective.prior.as_ref().is_some_and(|prior| prior.is_conjugate) {
            true => SufficientStatistics { floor: VarianceFloor::default(), ..context },
            false => context,
        }
    }

    /// See [`LatentModel::diagnose`].
    pub fn diagnose(&self, p: &[f64]) -> Result<Diagnostics> {
        self.model().diagnose(p, &|q| {
            let sums = self.source.run_e_step(self.model(), EStepRequest::at(q))?.sums;
            let unit = self.source.get_context().unit;
            Ok(sums.into_iter().map(|sum| sum * unit).collect())
        })
    }

    /// Adds the model's diagnostics to a finalized `fit`.
    pub fn add_diagnostics(&self, fit: Fit<Vec<f64>>) -> Result<Fit<Vec<f64>>> {
        let Diagnostics { aliased, separated, parameter_count, .. } = self.diagnose(&fit.model)?;
        let parameter_count = parameter_count.unwrap_or(fit.parameter_count);
        Ok(Fit { aliased, separated, parameter_count, ..fit })
    }

    /// The mean objective at `p`, given the mean log-likelihood there.
    pub fn add_penalty(&self, p: &[f64], mean_log_likelihood: f64) -> f64 {
        let SufficientStatistics { unit, weight, .. } = self.source.get_context();
        mean_log_likelihood + self.objective.compute_penalty(p) / (unit * weight)
    }
}

impl<M: LatentModel, S: DataSource<M>> EmProblem for Problem<'_, M, S> {
    fn step(&self, p: &[f64], outputs: StepOutputs) -> Result<EmStep> {
        let mut context = self.get_context();
        let is_single_precision = outputs == StepOutputs::SinglePrecision;
        if is_single_precision {
            context.precision = f32::PRECISION;
        }
        let mut mean_log_likelihood = None;
        let estimation = self.objective.maximize(p, p, context, &mut |centre| {
            let needs_log_likelihood =
                outputs != StepOutputs::Next && mean_log_likelihood.is_none();
            let request = EStepRequest { p, centre, needs_log_likelihood, is_single_precision };
            let result = self.source.run_e_step(self.model(), request)?;
            mean_log_likelihood.get_or_insert(result.mean_log_likelihood);
            Ok(result.sums)
        })?;
        let Estimation { p: next, centre, sums } = estimation;
        if outputs == StepOutputs::Next {
            return Ok(EmStep { next, objective: 0.0, gradient: None });
        }
        let statistics = ExpectedStatistics { p, centre: &centre, sums: context.part(&sums) };
        // A Newton step does not determine the gradient, but the plain M step from the same sums does.
        let plain_step = self.model().has_newton_step().then(|| {
            let context =
                SufficientStatistics { keeps_latents: true, can_recentre: false, ..context };
            self.objective.maximize(p, &centre, context, &mut |_| Ok(sums.clone()))
        });
        let target = match &plain_step {
            Some(Ok(estimation)) => &estimation.p,
            _ => &next,
        };
        let has_target = plain_step.as_ref().is_none_or(Result::is_ok);
        let mut gradient = self.model().compute_gradient(statistics, target).filter(|_| has_target);
        if let Some(gradient) = &mut gradient
            && let Some(prior) = self.objective.prior.as_ref().filter(|prior| !prior.is_conjugate)
        {
            // The model's gradient includes the prior's gradient at `next`, so replace that by the one at `p`.
            let log_prior = |q: &[f64]| (prior.log_density)(self.model(), q);
            let correction = subtract_gradients(self.model(), p, target, &log_prior);
            add_scaled(gradient, (context.unit * context.weight).recip(), &correction);
        }
        let objective = self.add_penalty(p, mean_log_likelihood.unwrap_or_default());
        Ok(EmStep { next, objective, gradient })
    }

    fn supports_single_precision(&self) -> bool {
        self.source.supports_single_precision(self.model())
    }

    /// A numerical M step under a prior is one of plain EM, which cannot raise a dispersion from zero. Those
    /// coordinates are the zeros to which the constraints return a negative value.
    fn leave_boundary(&self, p: &mut [f64]) {
        const INTERIOR_DISPERSION: f64 = 0.05;
        if self.objective.prior.is_none() || !self.model().has_newton_step() {
            return;
        }
        for index in self.model().list_free_indices() {
            if p[index].abs() < 1e-24 {
                let mut outside = p.to_vec();
                outside[index] = -INTERIOR_DISPERSION;
                if self.project_to_constraints(&mut outside) && outside[index] == 0.0 {
                    p[index] = INTERIOR_DISPERSION;
                }
            }
        }
    }

    fn get_overshoot_tolerance(&self) -> Option<f64> {
        self.model().has_newton_step().then(|| 64.0 * self.source.get_context().precision)
    }

    fn refine_directly(&self, p: &[f64], progress: EmProgress) -> Option<Vec<f64>> {
        self.model().refine_directly(p, progress, &|points| {
            let scores = self.source.score_points(self.model(), &points);
            points.iter().zip(scores).map(|(p, score)| self.add_penalty(p, score)).collect()
        })
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.model().divergence(p, q)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        self.model().project_to_constraints(p)
    }

    fn project_for_e_step(&self, p: &mut [f64]) -> bool {
        self.model().project_for_e_step(p)
    }

    fn apply_floor(&self, p: &mut [f64]) -> Vec<FlooredVariance> {
        self.model().apply_floor(self.get_context().floor, p)
    }
}
