//! Fits to data in memory.

use std::borrow::{Borrow, BorrowMut};

use super::initializer::{RandomStarts, StartSource, Starts};
use super::{
    DataSource, DataUsage, EStepRequest, EStepResult, EmProblem, Fit, FitOptions, Initializer,
    LatentModel, Objective, OnSample, Problem, SearchProblem, SharedPrior, StepOutputs, search,
    search_from,
};
use crate::data::{Dataset, Observations, RowSample, locate_in_table};
use crate::family::{SearchStrategy, SufficientStatistics};
use crate::numeric::{SeededRng, parallel, seeded};
use crate::optimize::{DEFAULT_TOLERANCE, Monitor, Report, Stop};
use crate::{Error, ErrorKind, Result};

type Strategy<'a, M> = Box<dyn SearchStrategy<<M as LatentModel>::Real> + 'a>;

/// Data in memory, and the search strategy on them.
pub(crate) struct InMemory<'a, 'd, M: LatentModel> {
    pub data: &'a M::Data<'d>,
    strategy: Option<Strategy<'a, M>>,
    starts: Option<&'a dyn StartSource<M>>,
}

pub(crate) type MemoryProblem<'a, 'd, M> = Problem<'a, M, InMemory<'a, 'd, M>>;

impl<M: LatentModel> DataSource<M> for InMemory<'_, '_, M> {
    fn get_context(&self) -> SufficientStatistics<'_> {
        SufficientStatistics::to_come(self.data.borrow())
    }

    fn run_e_step(&self, model: &M, request: EStepRequest<'_>) -> Result<EStepResult> {
        model.e_step(self.data, request)
    }

    fn score_points(&self, model: &M, points: &[Vec<f64>]) -> Vec<f64> {
        parallel::map(points, |p| {
            model.compute_mean_log_likelihood(self.data, p).unwrap_or(f64::NEG_INFINITY)
        })
    }

    fn supports_single_precision(&self, model: &M) -> bool {
        model.supports_single_precision(self.data)
    }
}

impl<'a, 'd: 'a, M: LatentModel> MemoryProblem<'a, 'd, M> {
    /// The problem of a fit from a given start, or from scratch if there are `starts`.
    pub fn new(
        objective: &'a Objective<M>,
        data: &'a M::Data<'d>,
        starts: Option<&'a dyn StartSource<M>>,
    ) -> Self {
        let model = &objective.model;
        let strategy = model.search_strategy(data).or_else(|| {
            let starts = starts?;
            Some(Box::new(RandomStarts { starts, template: model, data }))
        });
        Self { objective, source: InMemory { data, strategy, starts } }
    }

    /// Fits from scratch. `extra_start` is tried in addition to the generated starts.
    pub fn solve(
        &self,
        extra_start: Option<&[f64]>,
        options: &mut FitOptions<'_>,
    ) -> Result<Fit<Vec<f64>>> {
        let (Some(starts), Some(strategy)) = (self.source.starts, self.strategy()) else {
            return Err(Error::no_maximum());
        };
        if self.model().has_latent_variables() {
            return Ok(self.search_labels(search(self, strategy, extra_start, options)?, options));
        }
        let create_start = || starts.create_start(self.model(), self.source.data, &mut seeded(0));
        let start = match options.monitor.run_task(self.step_cost(), create_start) {
            Err(error)
                if error.kind() == ErrorKind::DegenerateData && self.objective.prior.is_some() =>
            {
                starts.create_fallback_start(self.source.data).ok_or(error)?
            }
            start => start?,
        };
        let start = options.monitor.run_task(self.step_cost(), || self.adapt_to_prior(start))?;
        let is_closed_form = self.objective.prior.as_ref().is_none_or(|prior| prior.is_conjugate);
        if self.data().has_missing() || !is_closed_form {
            return search_from(self, &start, options);
        }
        let objective =
            options.monitor.run_task(self.step_cost(), || self.mean_objective(&start))?;
        let trace = vec![objective * self.data().total_weight()];
        Fit::at(self, start, Report { trace, stop: Stop::Converged })
    }
}

impl<M: LatentModel> SearchProblem<M::Real> for MemoryProblem<'_, '_, M> {
    fn data(&self) -> &Dataset<'_, M::Real> {
        self.source.data.borrow()
    }

    fn strategy(&self) -> Option<&dyn SearchStrategy<M::Real>> {
        self.source.strategy.as_deref()
    }

    fn step_cost(&self) -> usize {
        self.model().step_cost(self.source.data)
    }

    fn mean_objective(&self, p: &[f64]) -> Result<f64> {
        Ok(self.add_penalty(p, self.model().compute_mean_log_likelihood(self.source.data, p)?))
    }

    fn adapt_to_prior(&self, mut start: Vec<f64>) -> Result<Vec<f64>> {
        self.leave_boundary(&mut start);
        match self.objective.prior {
            Some(_) => Ok(self.step(&self.select_labels(start), StepOutputs::Next)?.next),
            None => Ok(start),
        }
    }

    fn lowers_prior(&self, p: &[f64], relabelled: &[f64]) -> bool {
        self.compare_priors(relabelled, p).is_lt()
    }

    fn sample(
        &self,
        size: usize,
        rng: &mut SeededRng,
        monitor: &Monitor<'_>,
        run: OnSample<'_, M::Real>,
    ) -> Result<()> {
        let draw_sample = || RowSample::draw(self.data(), size, M::IS_SERIES, rng);
        let sample = monitor.run_task(4 * self.step_cost(), draw_sample)?;
        let table = sample.view();
        let data = bind_sample(self.model(), &table, self.data())?;
        let objective = self.objective.with_data_size(data.borrow().get_size())?;
        run(&MemoryProblem::new(&objective, &data, self.source.starts), &sample.rows)
    }
}

/// Binds a `sample` of `full_data` for many passes, with the variance floor of `full_data`.
pub(crate) fn bind_sample<'s, M: LatentModel>(
    model: &M,
    sample: &'s impl Observations,
    full_data: &Dataset<'_, M::Real>,
) -> Result<M::Data<'s>> {
    let mut data = model.bind(sample)?;
    model.prepare_data(&mut data, DataUsage::ManyPasses)?;
    get_dataset_mut::<M>(&mut data).resolution = full_data.resolution.clone();
    Ok(data)
}

pub(crate) fn get_dataset_mut<'a, 'd, M: LatentModel>(
    data: &'a mut M::Data<'d>,
) -> &'a mut Dataset<'d, M::Real> {
    data.borrow_mut()
}

/// The arguments of a fit other than the model and the data.
pub(crate) struct FitSettings<'a, M> {
    pub prior: Option<SharedPrior<M>>,
    pub options: FitOptions<'a>,
}

impl<'a, M> From<FitOptions<'a>> for FitSettings<'a, M> {
    fn from(options: FitOptions<'a>) -> Self {
        Self { prior: None, options }
    }
}

/// Adds the line and the column's name to `error` if `model` has a schema, and the sequence and the step if it is
/// a series model.
pub(crate) fn locate_error<M: LatentModel>(
    model: &M,
    data: &(impl Observations + ?Sized),
    error: Error,
) -> Error {
    let error = locate_in_table(data, model.column_schema(), error);
    match data.sequence_layout() {
        _ if !M::IS_SERIES => error,
        Some(layout) => layout.add_location(error),
        None => error.row().map_or(error.clone(), |row| error.at_step(Some(0), row)),
    }
}

/// Binds `data` for estimation, with a variance floor if the model needs one and `options` allow it.
pub(crate) fn bind_for_fit<'d, M: LatentModel>(
    model: &M,
    data: &'d (impl Observations + ?Sized),
    usage: DataUsage,
    options: &FitOptions<'_>,
) -> Result<M::Data<'d>> {
    // A covariance matrix has no values from which to estimate the resolution of its columns.
    let has_floor =
        options.method.has_variance_floor && model.needs_floor() && data.as_covariance().is_none();
    let mut bound = model.bind(data)?;
    let cost = model.step_cost(&bound);
    let prepared = options.monitor.run_task(cost, || {
        bound.borrow().require_every_column()?;
        bound.borrow().reject_degrees()?;
        model.prepare_data(&mut bound, usage)?;
        if has_floor { get_dataset_mut::<M>(&mut bound).estimate_resolution() } else { Ok(()) }
    });
    prepared.map(|()| bound).map_err(|error| locate_error(model, data, error))
}

/// The initialization of a fit.
pub(crate) enum Origin<'a, M> {
    /// From the model's current coordinates.
    Given,
    /// From generated starts, and from an optional extra start.
    Scratch(&'a dyn StartSource<M>, Option<Vec<f64>>),
}

/// Fits a model with the structure of `model` to `data`.
pub(crate) fn fit_in_memory<M: LatentModel>(
    model: &M,
    origin: Origin<'_, M>,
    data: &(impl Observations + ?Sized),
    FitSettings { prior, mut options }: FitSettings<'_, M>,
) -> Result<Fit<M>> {
    options.check_for(model.coordinates().len())?;
    let is_iterative =
        matches!(origin, Origin::Given) || model.has_latent_variables() || data.declares_missing();
    let usage = if is_iterative { DataUsage::ManyPasses } else { DataUsage::OnePass };
    let bound = bind_for_fit(model, data, usage, &options)?;
    let rebind = || model.bind(data);
    let fit = run_fit(model, origin, &bound, &rebind, prior.as_ref(), &mut options);
    fit.map_err(|error| locate_error(model, data, error))?.with_model(model, prior)
}

/// The part of a fit that is not generic over the table type. `rebind` binds the rows again, without
/// reducing them to a covariance.
fn run_fit<'d, M: LatentModel>(
    model: &M,
    origin: Origin<'_, M>,
    data: &M::Data<'d>,
    rebind: &(dyn Fn() -> Result<M::Data<'d>> + Sync),
    prior: Option<&SharedPrior<M>>,
    options: &mut FitOptions<'_>,
) -> Result<Fit<Vec<f64>>> {
    let dataset = data.borrow();
    let objective =
        Objective::new(model, prior, dataset.get_size(), options.method.has_initial_prior)?;
    let model = &objective.model;
    if options.tolerance == DEFAULT_TOLERANCE {
        options.tolerance =
            DEFAULT_TOLERANCE.max(model.get_negligible_gain() / dataset.rows() as f64);
    }
    let mut fit = match origin {
        Origin::Given => {
            search_from(&MemoryProblem::new(&objective, data, None), &model.coordinates(), options)?
        }
        Origin::Scratch(starts, mut extra_start) => {
            extra_start.take_if(|start| !model.project_to_constraints(start));
            MemoryProblem::new(&objective, data, Some(starts))
                .solve(extra_start.as_deref(), options)?
        }
    };
    fit.scored_fraction = model.count_conditioned_values(data)?.get_scored_fraction();
    let compute_loss =
        || model.search_strategy(data)?.compute_classification_loss(&fit.model, dataset);
    fit.classification_loss =
        options.monitor.run_task(model.step_cost(data), compute_loss).transpose()?;
    // A covariance loses accuracy in a small noise variance, and subtracting a log-prior may cancel.
    let needs_pass = dataset.covariance.is_some() || prior.is_some();
    let score =
        || Ok(model.compute_mean_log_likelihood(&rebind()?, &fit.model)? * dataset.total_weight());
    let log_likelihood = options.monitor.run_task(
        model.step_cost(data).max(dataset.rows().saturating_mul(dataset.width())),
        || needs_pass.then(score).transpose(),
    )?;
    let correct = || model.correct_log_likelihood(data, &fit.model);
    let corrected = options.monitor.run_task(model.step_cost(data).saturating_mul(8), correct)?;
    fit.log_likelihood_error = corrected.map(|[_, error]| error);
    objective.finalize(&mut fit, corrected.map(|[value, _]| value).or(log_likelihood))?;
    let source = InMemory::<M> { data, strategy: None, starts: None };
    Problem { objective: &objective, source }.add_diagnostics(fit)
}

/// Fits the class `initializer` from scratch, and from the fit of a `smaller` class if there is one.
pub(crate) fn fit_from_scratch<I: Initializer, D: Observations + ?Sized>(
    initializer: &I,
    data: &D,
    smaller: Option<&I::Model<D::Real>>,
    settings: FitSettings<'_, I::Model<D::Real>>,
) -> Result<Fit<I::Model<D::Real>>> {
    let template = initializer
        .create_template_for::<D::Real>(data)
        .map_err(|error| locate_in_table(data, None, error))?;
    let extra_start = smaller.and_then(|smaller| initializer.embed(&template, smaller));
    let starts = Starts::<I, D::Real>::new(initializer);
    fit_in_memory(&template, Origin::Scratch(&starts, extra_start), data, settings)
}

/// The model after `step_count` unaccelerated EM steps from `model`, with no prior or variance floor.
pub(crate) fn run_em_steps<M: LatentModel>(
    model: &M,
    data: &(impl Observations + ?Sized),
    step_count: usize,
) -> Result<M> {
    let usage = if step_count > 1 { DataUsage::ManyPasses } else { DataUsage::OnePass };
    let bound = bind_for_fit(model, data, usage, &FitOptions::new().variance_floor(false))?;
    let objective = Objective::new(model, None, bound.borrow().get_size(), false)?;
    let problem = Problem {
        objective: &objective,
        source: InMemory::<M> { data: &bound, strategy: None, starts: None },
    };
    let step = |p: Vec<f64>, _| problem.step(&p, StepOutputs::Next).map(|step| step.next);
    model.with_coordinates(&(0..step_count).try_fold(objective.model.coordinates(), step)?)
}
