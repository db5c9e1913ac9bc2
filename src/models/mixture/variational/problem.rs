//! The variational update, as a step of EM whose objective is the ELBO.

use super::model::DynModel;
use super::posterior::PosteriorParts;
use crate::Result;
use crate::bayes::write_label_surrogate;
use crate::data::{Dataset, RowSample};
use crate::error::in_range;
use crate::family::{SearchStrategy, SufficientStatistics};
use crate::fitting::{EmProblem, EmProgress, EmStep, OnSample, SearchProblem, StepOutputs};
use crate::numeric::SeededRng;
use crate::optimize::Monitor;

/// The ELBO of a posterior with any number of components, which the length of its coordinates determines.
pub(super) struct VariationalProblem<'a> {
    pub model: &'a dyn DynModel,
    pub concentration: f64,
    /// Whether the update applies the variance floor.
    pub has_floor: bool,
    /// The strategy whose starts the search uses, which `run_with_starts` sets.
    pub start_strategy: Option<&'a dyn SearchStrategy<f64>>,
}

/// The arguments of the E step under a posterior, and its relative entropy from the prior.
pub(super) struct Surrogate {
    p: Vec<f64>,
    log_offsets: Vec<f64>,
    pub divergence: f64,
}

impl<'a> VariationalProblem<'a> {
    pub fn new(model: &'a dyn DynModel, concentration: f64, has_floor: bool) -> Self {
        Self { model, concentration, has_floor, start_strategy: None }
    }

    /// The number of components in the coordinates `p` of a posterior or of a model.
    pub fn count_components(&self, p: &[f64]) -> usize {
        let size = self.model.get_component().standard_count();
        match self.model.is_series() {
            // The positive root of `k (size + 1) + k (k + 1) = p.len()`.
            true => (((size + 2).pow(2) + 4 * p.len()).isqrt() - (size + 2)) / 2,
            false => p.len() / (size + 1),
        }
    }

    pub fn split_posterior(&self, p: &[f64]) -> PosteriorParts {
        let (k, size) = (self.count_components(p), self.model.get_component().standard_count());
        let (means, counts) = p.split_at(k * size);
        PosteriorParts {
            means: means.chunks_exact(size).map(<[f64]>::to_vec).collect(),
            counts: counts[..k].to_vec(),
            chain_counts: counts[k..].to_vec(),
        }
    }

    pub fn compute_surrogate(&self, posterior: &PosteriorParts) -> Result<Surrogate> {
        let (k, mut p) = (posterior.counts.len(), posterior.to_coordinates());
        let (mut log_offsets, mut divergence) = (Vec::with_capacity(k), 0.0);
        let components = p.chunks_exact_mut(posterior.means[0].len());
        for (index, (mean, out)) in posterior.means.iter().zip(components).enumerate() {
            let terms = self.model.write_surrogate(mean, posterior.counts[index], out);
            let terms = terms.map_err(|error| error.at_component(index))?;
            log_offsets.push(terms.log_offset);
            divergence += terms.divergence;
        }
        let label_counts = posterior.get_label_counts();
        let rows = p.rchunks_exact_mut(k).zip(label_counts.rchunks_exact(k));
        for (row, counts) in rows {
            let terms = write_label_surrogate(self.concentration, counts, row);
            row.iter_mut().for_each(|log| *log += terms.log_offset);
            divergence += terms.divergence;
        }
        Ok(Surrogate { p, log_offsets, divergence })
    }

    /// The E step under the model `p`, and then the conjugate update. Returns the coordinates of the posterior,
    /// and the E step's mean log-normalizer.
    pub fn update_posterior(&self, p: &[f64], log_offsets: &[f64]) -> Result<(Vec<f64>, f64)> {
        let (k, component) = (log_offsets.len(), self.model.get_component());
        let (size, sum_count) = (component.standard_count(), component.sum_count());
        let result = self.model.run_e_step(p, log_offsets)?;
        let (sums, counts) = result.sums.split_at(k * sum_count);
        let context = SufficientStatistics::over(self.model.get_data(), &[]);
        let mut next = vec![0.0; k * size];
        for (index, mean) in next.chunks_exact_mut(size).enumerate() {
            let values = &sums[index * sum_count..][..sum_count];
            let sums = SufficientStatistics { weight: counts[index], values, ..context };
            self.model
                .write_posterior_mean(&p[index * size..][..size], sums, mean)
                .map_err(|error| error.at_component(index))?;
            if self.has_floor && context.floor.is_active() {
                self.model.apply_floor(context.floor.for_selection(), mean);
            }
        }
        next.extend(counts.iter().map(|count| context.unit * count));
        Ok((next, result.mean_log_likelihood))
    }
}

impl EmProblem for VariationalProblem<'_> {
    fn step(&self, p: &[f64], _: StepOutputs) -> Result<EmStep> {
        let surrogate = self.compute_surrogate(&self.split_posterior(p))?;
        let (next, log_normalizer) = self.update_posterior(&surrogate.p, &surrogate.log_offsets)?;
        let objective = log_normalizer - surrogate.divergence / self.data().total_weight();
        Ok(EmStep { next, objective: in_range("the ELBO", objective)?, gradient: None })
    }

    fn refine_directly(&self, p: &[f64], _: EmProgress) -> Option<Vec<f64>> {
        self.find_better_merge(p)
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        let [p, q] = [p, q].map(|p| self.split_posterior(p).compute_mean_model(self.concentration));
        self.model.compute_divergence(self.count_components(&p), &p, &q)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let component = self.model.get_component();
        let size = component.standard_count();
        let (means, counts) = p.split_at_mut(self.count_components(p) * size);
        counts.iter_mut().for_each(|count| *count = count.max(0.0));
        means.chunks_exact_mut(size).all(|mean| component.project_to_domain(mean))
    }
}

impl SearchProblem<f64> for VariationalProblem<'_> {
    fn data(&self) -> &Dataset<'_> {
        self.model.get_data()
    }

    fn strategy(&self) -> Option<&dyn SearchStrategy<f64>> {
        Some(self)
    }

    fn step_cost(&self) -> usize {
        self.model.get_step_cost()
    }

    fn mean_objective(&self, p: &[f64]) -> Result<f64> {
        Ok(self.step(p, StepOutputs::All)?.objective)
    }

    /// The sample counts as its own effective size. At the weight of all the rows, its noise would keep components.
    fn sample(
        &self,
        size: usize,
        rng: &mut SeededRng,
        monitor: &Monitor<'_>,
        run: OnSample<'_, f64>,
    ) -> Result<()> {
        let draw_sample = || RowSample::draw(self.data(), size, self.model.is_series(), rng);
        let sample = monitor.run_task(4 * self.step_cost(), draw_sample)?;
        let total_weight = self.data().total_weight();
        let effective_size = self.data().rows() as f64 / sample.get_weight_unit();
        let sample = sample.with_total_weight(effective_size.min(total_weight));
        self.model.bind_sample(&sample, &mut |model| {
            let problem = VariationalProblem::new(model, self.concentration, self.has_floor);
            problem.run_with_starts(monitor, |problem| run(problem, &sample.rows))
        })
    }
}
