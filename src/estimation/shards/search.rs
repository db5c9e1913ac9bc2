//! Fits to chunks: the multi-start search on a sample, and then EM on all the rows.

use std::borrow::Borrow;

use super::Shards;
use super::coordinator::Coordinator;
use super::sample::get_sample_size;
use super::source::PassRequest;
use super::worker::Worker;
use crate::data::{Covariance, Dataset, SamplePlan};
use crate::fitting::{
    DataSource, DataUsage, EmProblem, Fit, FitOptions, FitSettings, LatentModel, MemoryProblem,
    Objective, Problem, StartSource, apply_probability_floor, get_dataset_mut,
    retry_with_noise_floor, run_em, search_from,
};
use crate::optimize::Stop;
use crate::{ErrorKind, Result};

/// The sample of a series consists of runs of this many steps.
const RUN_LENGTH: usize = 256;

/// Fits a model with the structure of `model`: from scratch if there are `starts`, and otherwise from `model`.
pub(crate) fn fit_in_chunks<M: LatentModel>(
    model: &M,
    starts: Option<&dyn StartSource<M>>,
    chunks: impl Shards,
    FitSettings { prior, mut options }: FitSettings<'_, M>,
) -> Result<Fit<M>> {
    model.validate_for_chunks()?;
    let worker = Worker::new(model);
    let monitor = options.monitor.clone();
    let fit = chunks.serve(
        &model.describe_structure(),
        &|request, arguments, chunk, first_row| {
            worker.handle_request(request, arguments, chunk, first_row)
        },
        &|| _ = monitor.poll(),
        &mut |sender| {
            options.check_for(model.coordinates().len())?;
            let sender = &mut |request, arguments: &[f64]| sender(request, arguments);
            let mut coordinator = Coordinator::new(sender)?;
            if options.method.has_variance_floor && model.needs_floor() {
                coordinator.estimate_resolution::<M::Real>()?;
            }
            let has_default_prior = options.method.has_initial_prior;
            let objective =
                Objective::new(model, prior.as_ref(), coordinator.data_size, has_default_prior)?;
            let problem = ChunkedProblem { objective: &objective, source: &coordinator };
            let fit = problem.add_diagnostics(problem.solve(starts, &mut options)?)?;
            Ok(Fit {
                effective_observations: coordinator.effective_size,
                scored_fraction: coordinator.value_counts.get_scored_fraction(),
                ..fit
            })
        },
    )?;
    fit.with_model(model, prior)
}

/// Floors the zero probabilities of `p`, a fit to `sample`, so that no row outside the sample is impossible.
pub(super) fn remove_zero_probabilities<M: LatentModel>(
    model: &M,
    sample: &Dataset<'_, M::Real>,
    mut p: Vec<f64>,
) -> Vec<f64> {
    if sample.has_discrete_column() {
        apply_probability_floor(&mut p, &[], |p| model.project_to_constraints(p));
    }
    p
}

type ChunkedProblem<'a, 'c, M> = Problem<'a, M, &'a Coordinator<'c>>;

impl<M: LatentModel> ChunkedProblem<'_, '_, M> {
    /// Runs EM on all the rows, from the coordinates `start`.
    fn run_from(&self, start: &[f64], options: &FitOptions<'_>) -> Result<Fit<Vec<f64>>> {
        let total_weight = self.source.data_size.total_weight;
        let tolerance = options.get_tolerance(self.source.row_count(), start.len());
        let options = &mut options.duplicate().tolerance(tolerance);
        let mut fit = retry_with_noise_floor(self.source.resolution.as_deref(), || {
            let (p, report) = run_em(self, start.to_vec(), total_weight, options)?;
            let floored_variances = self.apply_floor(&mut p.clone());
            let objective = report.trace[report.iterations()];
            Ok(Fit {
                floored_variances,
                ..Fit::from_single_start(p, objective, total_weight, report)
            })
        })?;
        self.objective.finalize(&mut fit, None).map(|()| fit)
    }

    /// Searches on an in-memory sample, and continues from its optimum on all the rows unless that is already
    /// exact. A refit (no `starts`) skips the sample, unless the model can be fitted from the covariance.
    fn solve(
        &self,
        starts: Option<&dyn StartSource<M>>,
        options: &mut FitOptions<'_>,
    ) -> Result<Fit<Vec<f64>>> {
        let (model, coordinator) = (self.model(), self.source);
        let (row_count, column_count) = (coordinator.row_count(), coordinator.column_count);
        let uses_covariance = model.supports_covariance_input()
            && coordinator.data_size.incomplete_row_count == 0.0
            && Covariance::is_worthwhile(row_count, column_count);
        if starts.is_none() && !uses_covariance {
            return self.run_from(&model.coordinates(), options);
        }
        // With a covariance, the sample only supplies the centre of the scatter matrix.
        let sample_size = match uses_covariance {
            true => 2 * column_count + 256,
            false => get_sample_size(model, column_count)?,
        };
        let plan = SamplePlan::new(sample_size, row_count, options.seed as u32)
            .in_runs(if M::IS_SERIES { RUN_LENGTH } else { 1 });
        let sample = coordinator.read_sample(plan, M::IS_SERIES)?;
        let add_location = |error| sample.add_location(error);
        let table = sample.view();
        let mut data = model.bind(&table).map_err(add_location)?;
        data.borrow().require_every_column()?;
        let usage = if uses_covariance { DataUsage::OnePass } else { DataUsage::ManyPasses };
        model.prepare_data(&mut data, usage).map_err(add_location)?;
        let dataset = get_dataset_mut::<M>(&mut data);
        dataset.resolution = coordinator.resolution.clone();
        if uses_covariance {
            // With the covariance of all the rows, the optimum on the sample is that on the full data.
            let centre = dataset.estimate_centre().map_err(add_location)?;
            let scatter = coordinator.send_request(PassRequest::Scatter, &centre)?.sums;
            dataset.covariance =
                Some(Covariance::new(&centre, &scatter, coordinator.data_size.total_weight));
        }
        let is_final = uses_covariance || plan.size == row_count && model.can_merge_chunks();
        let min_tolerance = if is_final { 0.0 } else { 0.01 / plan.size as f64 };
        let sample_options =
            &mut options.duplicate().tolerance(options.tolerance.max(min_tolerance));
        let objective = self.objective.with_data_size(data.borrow().get_size())?;
        let problem = MemoryProblem::new(&objective, &data, starts);
        let fit = match starts {
            Some(_) => problem.solve(None, sample_options),
            None => search_from(&problem, &model.coordinates(), sample_options),
        };
        let mut fit = match fit {
            // A column may be constant in the sample only. Without latent variables, any valid start converges.
            Err(error)
                if error.kind() == ErrorKind::DegenerateData
                    && !is_final
                    && !model.has_latent_variables() =>
            {
                let start = starts.and_then(|starts| starts.create_fallback_start(&data));
                return self.run_from(&start.ok_or_else(|| add_location(error))?, options);
            }
            fit => fit.map_err(add_location)?,
        };
        fit.restarts.collapsed = fit.restarts.collapsed.into_iter().map(add_location).collect();
        if is_final || fit.report.stop == Stop::Cancelled {
            let mean = coordinator.score_points(model, std::slice::from_ref(&fit.model))[0];
            fit.observations = coordinator.data_size.total_weight;
            let log_likelihood = mean * fit.observations;
            return objective.finalize(&mut fit, Some(log_likelihood)).map(|()| fit);
        }
        let mut start = remove_zero_probabilities(model, data.borrow(), fit.model);
        model.project_to_constraints(&mut start);
        Ok(Fit { restarts: fit.restarts, ..self.run_from(&start, options)? })
    }
}
