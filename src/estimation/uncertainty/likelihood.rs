//! The objective of a fit, as standard errors use it.

use std::borrow::Borrow;

use nalgebra::DMatrix;

use crate::Result;
use crate::data::Observations;
use crate::family::batch::{Estimation, estimate_precisely};
use crate::family::{Quantity, Standing, SufficientStatistics};
use crate::fitting::{
    DataSource, DataUsage, Diagnostics, EStepRequest, EmProblem, ExpectedStatistics, FitOptions,
    LatentModel, MemoryProblem, Objective, SearchProblem, SharedPrior, StepOutputs, bind_for_fit,
    select_floor_scope,
};

/// A function of the coordinates that has the gradient of the mean objective at some point.
pub(super) type Surrogate<'a> = Box<dyn Fn(&[f64]) -> f64 + Sync + 'a>;

/// A [`MemoryProblem`] with its model type erased.
pub(super) trait LikelihoodFunction: Sync {
    fn problem(&self) -> &dyn EmProblem;

    fn row_count(&self) -> usize;

    fn compute_effective_size(&self) -> Result<f64>;

    fn mean_objective(&self, p: &[f64]) -> Result<f64>;

    fn list_free_indices(&self) -> Vec<usize>;

    fn identifiable_count(&self) -> usize;

    /// See [`LatentModel::compute_information`].
    fn compute_information(&self, p: &[f64]) -> Result<Option<DMatrix<f64>>>;

    fn diagnose(&self, p: &[f64]) -> Result<Diagnostics>;

    /// EM's expected log-likelihood at `p` plus the log-prior, which does not read the data again. It is
    /// `None` if the model has none with the right gradient.
    fn build_surrogate(&self, p: &[f64]) -> Option<Result<Surrogate<'_>>>;

    /// The named parameters of `p`, after aligning its latent labels to those of `reference`.
    fn describe(&self, reference: &[f64], p: &[f64]) -> Vec<Quantity>;

    /// A copy of `p` with `change` added to coordinate `index`, projected onto the constraints. `None` if the
    /// result is outside the domain.
    fn displace_checked(&self, p: &[f64], index: usize, change: f64) -> Option<Vec<f64>>;

    /// [`describe`](Self::describe), with those that the variance floor determines marked as on the boundary.
    fn describe_with_floor(&self, reference: &[f64], p: &[f64]) -> Vec<Quantity> {
        let floored = self.problem().apply_floor(&mut p.to_vec());
        let mut quantities = self.describe(reference, p);
        for quantity in &mut quantities {
            if floored.iter().any(|variance| quantity.depends_on(variance)) {
                quantity.standing = Standing::Boundary;
            }
        }
        quantities
    }
}

impl<M: LatentModel> LikelihoodFunction for MemoryProblem<'_, '_, M> {
    fn problem(&self) -> &dyn EmProblem {
        self
    }

    fn row_count(&self) -> usize {
        self.data().rows()
    }

    fn compute_effective_size(&self) -> Result<f64> {
        // A posterior mode balances the prior against the weights as they are, so its curvature must too.
        match self.objective.prior {
            Some(_) => Ok(self.data().total_weight()),
            None => self.data().compute_effective_size(),
        }
    }

    fn mean_objective(&self, p: &[f64]) -> Result<f64> {
        SearchProblem::mean_objective(self, p)
    }

    fn list_free_indices(&self) -> Vec<usize> {
        self.model().list_free_indices()
    }

    fn identifiable_count(&self) -> usize {
        self.model().identifiable_count()
    }

    fn compute_information(&self, p: &[f64]) -> Result<Option<DMatrix<f64>>> {
        let information = self.model().compute_information(self.source.data, p)?;
        Ok(information.filter(|_| self.objective.prior.is_none()))
    }

    fn diagnose(&self, p: &[f64]) -> Result<Diagnostics> {
        MemoryProblem::diagnose(self, p)
    }

    fn build_surrogate(&self, p: &[f64]) -> Option<Result<Surrogate<'_>>> {
        let model = M::HAS_FISHER_IDENTITY.then(|| self.model())?;
        let context = SufficientStatistics { keeps_latents: true, ..self.get_context() };
        let mut compute_sums = |centre: &[f64]| {
            let mut request = EStepRequest::at(p);
            (request.centre, request.needs_log_likelihood) = (centre, false);
            Ok(self.source.run_e_step(model, request)?.sums)
        };
        let estimation =
            estimate_precisely(p, context, &mut compute_sums, &|centre, sums, next| {
                model.m_step(ExpectedStatistics { p, centre, sums }, next)
            });
        let Estimation { p: mut maximum, centre, sums } = match estimation {
            Ok(estimation) => estimation,
            // Only the prior gives these data a maximum.
            Err(_) if self.objective.prior.is_some() => return None,
            Err(error) => return Some(Err(error)),
        };
        // Rounding can leave a probability of 1e-16 where `p` has zero, which is infinitely far from it.
        maximum.iter_mut().zip(p).filter(|(_, x)| x.is_infinite()).for_each(|(out, x)| *out = *x);
        let p = p.to_vec();
        Some(Ok(Box::new(move |q| {
            let statistics =
                ExpectedStatistics { p: &p, centre: &centre, sums: context.part(&sums) };
            let log_prior = self.objective.compute_log_prior(q).unwrap_or(0.0) / context.unit;
            (model.expected_log_likelihood(statistics, &maximum, q) + log_prior) / context.weight
        })))
    }

    fn describe(&self, reference: &[f64], p: &[f64]) -> Vec<Quantity> {
        let mut p = p.to_vec();
        self.model().align(reference, &mut p);
        self.model().describe(&p)
    }

    fn displace_checked(&self, p: &[f64], index: usize, change: f64) -> Option<Vec<f64>> {
        let mut p = p.to_vec();
        self.model().displace(&mut p, index, change);
        (p[index].is_finite() && self.project_to_constraints(&mut p)).then_some(p)
    }
}

type ProblemTask<'a, M, R> = dyn Fn(&MemoryProblem<'_, '_, M>, Vec<f64>) -> Result<R> + 'a;

/// Binds `data`, reconstructs the problem that `model` was fitted to, and calls `run` with that problem and
/// the model's coordinates.
pub(super) fn with_problem<M: LatentModel, R>(
    model: &M,
    prior: Option<&SharedPrior<M>>,
    data: &(impl Observations + ?Sized),
    run: &ProblemTask<'_, M, R>,
) -> Result<R> {
    let data = bind_for_fit(model, data, DataUsage::Differences, &FitOptions::new())?;
    let configure = |has_default_prior| {
        Objective::new(model, prior, data.borrow().get_size(), has_default_prior)
    };
    let objectives = [configure(true)?, configure(false)?];
    let [with_default, without_default] =
        objectives.each_ref().map(|objective| MemoryProblem::new(objective, &data, None));
    let mut p = with_default.model().coordinates();
    with_default.project_to_constraints(&mut p);
    select_floor_scope(&with_default, &p);
    // Infer whether the fit used the default prior: its objective is the one whose EM step changes `p` least.
    let measure_step = |problem: &MemoryProblem<'_, '_, M>| {
        let step = problem.step(&p, StepOutputs::Next);
        step.map_or(f64::INFINITY, |step| problem.divergence(&step.next, &p))
    };
    let has_default_prior = with_default.model().compute_default_log_prior(&p) != 0.0
        && measure_step(&with_default) <= measure_step(&without_default);
    run(if has_default_prior { &with_default } else { &without_default }, p)
}
