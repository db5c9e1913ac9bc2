//! The `LatentModel`, `Bootstrap` and `ModelPrior` implementations of a linear system.

use std::ops::Range;

use nalgebra::{DMatrix, Dim};

use super::Kalman;
use super::search::LinearSearch;
use super::structure::{InitialMode, LinearStructure, resized};
use crate::bayes::NoisePrior;
use crate::data::{Observations, Series};
use crate::family::{EstimateStatus, FlooredVariance, Quantity, SearchStrategy, VarianceFloor};
use crate::filtering::{NormalBelief, SequenceDataset};
use crate::fitting::{
    DataUsage, EStepRequest, EStepResult, EmProgress, ExpectedStatistics, FitContext, LatentModel,
    ModelPrior, ValueCounts,
};
use crate::numeric::SeededRng;
use crate::optimize::BatchObjective;
use crate::uncertainty::{Bootstrap, simulate_series};
use crate::{Error, ErrorKind, Result};

impl<M: Dim, N: Dim> LatentModel for Kalman<M, N> {
    type Real = f64;
    type Data<'a> = SequenceDataset<'a>;
    const IS_SERIES: bool = true;
    /// Fisher's identity fails if a noise is singular, because the states' support depends on the parameters.
    const HAS_FISHER_IDENTITY: bool = false;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<SequenceDataset<'a>> {
        SequenceDataset::bind::<NormalBelief<N>>(&self.emission, self.inputs(), data)
    }

    fn coordinates(&self) -> Vec<f64> {
        LinearStructure::of(self).given_parameters.pack()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        let structure = LinearStructure::of(self);
        Ok(resized(&structure.assemble(&structure.unpack(p))))
    }

    /// The first state of a single sequence is not counted.
    fn parameter_count(&self) -> usize {
        let structure = LinearStructure::of(self);
        let is_single = self.constraints.fit.data_size.sequence_count == 1.0;
        structure.count_identifiable()
            - structure.count_initial_parameters() * usize::from(is_single)
    }

    fn sum_count(&self) -> usize {
        let (m, n) = self.emission.shape();
        super::expectation::count_sums(m, n, self.inputs())
    }

    fn e_step(&self, data: &SequenceDataset<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        LinearStructure::of(self).run_e_step(data, request)
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        LinearStructure::of(self).run_m_step(statistics, None, next)
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        LinearStructure::of(self).compute_expected_log_likelihood(statistics, maximum, q)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        LinearStructure::of(self).project_to_constraints(p)
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        LinearStructure::of(self).list_parameters(p)
    }

    fn compute_mean_log_likelihood(&self, data: &SequenceDataset<'_>, p: &[f64]) -> Result<f64> {
        let structure = LinearStructure::of(self);
        Ok(structure.assemble(&structure.unpack(p)).score(data)? / data.data.total_weight())
    }

    fn prepare_data(&self, data: &mut SequenceDataset<'_>, _: DataUsage) -> Result<()> {
        data.enable_cache();
        data.get_values().map(drop)
    }

    fn configure(&self, context: FitContext) -> Result<Self> {
        let mut model = self.clone();
        model.constraints.fit.data_size = context.data_size;
        model.constraints.fit.structure = None;
        let structure = LinearStructure::of(&model);
        structure.validate()?;
        if structure.initial_mode == InitialMode::Tied {
            let mut parameters = structure.given_parameters.clone();
            structure.tie_initial_factor(&mut parameters);
            model.initial = structure.assemble(&parameters).initial.resized();
        }
        model.constraints.fit.structure = Some(LinearStructure::of(&model));
        Ok(model)
    }

    fn needs_floor(&self) -> bool {
        true
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        let structure = LinearStructure::of(self);
        let mut parameters = structure.unpack(p);
        let floored = structure.raise_emission_noise(floor, &mut parameters.emission.lower);
        if !floored.is_empty() {
            p.copy_from_slice(&parameters.pack());
        }
        floored
    }

    fn compute_gradient(&self, _: ExpectedStatistics<'_>, _: &[f64]) -> Option<Vec<f64>> {
        None
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        let structure = LinearStructure::of(self);
        let (p, q) = (structure.unpack(p), structure.unpack(q));
        let size = self.constraints.fit.data_size;
        size.sequence_count / size.total_weight * p.initial.divergence(&q.initial)
            + p.dynamics.divergence(&q.dynamics)
            + p.emission.divergence(&q.emission)
    }

    fn refine_directly(
        &self,
        p: &[f64],
        progress: EmProgress,
        objective: BatchObjective<'_>,
    ) -> Option<Vec<f64>> {
        LinearStructure::of(self).refine_with_lbfgs(p, progress, objective)
    }

    fn step_cost(&self, series: &SequenceDataset<'_>) -> usize {
        let (m, n) = self.emission.shape();
        series.data.rows().saturating_mul((m + n).pow(2) + 3000)
    }

    fn search_strategy<'a>(
        &'a self,
        series: &'a SequenceDataset<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        Some(Box::new(LinearSearch { structure: LinearStructure::of(self), series }))
    }

    fn validate_for_chunks(&self) -> Result<()> {
        let is_varying = self.dynamics.is_time_varying() || self.emission.is_time_varying();
        let reason = "a model whose matrices vary in time needs its whole series at once";
        if is_varying { Err(Error::new(ErrorKind::Unsupported, reason)) } else { Ok(()) }
    }

    fn count_conditioned_values(&self, series: &SequenceDataset<'_>) -> Result<ValueCounts> {
        count_values(series, self.initial.diffuse_rank())
    }

    fn list_free_indices(&self) -> Vec<usize> {
        let structure = LinearStructure::of(self);
        let n = self.dynamics.shape().0;
        let is_free =
            |index: &usize| structure.initial_mode == InitialMode::Free && index % n >= index / n;
        let initial_factor = (0..n * n).filter(is_free).map(|index| n + index);
        structure.list_axes().into_iter().map(|axis| axis.index).chain(initial_factor).collect()
    }

    fn identifiable_count(&self) -> usize {
        LinearStructure::of(self).count_identifiable()
    }

    fn describe_structure(&self) -> String {
        let (m, n) = self.emission.shape();
        format!(
            "a linear system with {m} columns, {} inputs and a state of size {n}",
            self.inputs()
        )
    }
}

/// Counts the observed values, and those that a diffuse start conditions on: up to `diffuse_rank` per sequence.
pub(super) fn count_values(
    series: &SequenceDataset<'_>,
    diffuse_rank: usize,
) -> Result<ValueCounts> {
    let (values, width) = (series.get_values()?, series.data.width());
    let count_observed = |rows: Range<usize>| {
        values[rows.start * width..rows.end * width].iter().filter(|x| !x.is_nan()).count()
    };
    let mut counts = ValueCounts::default();
    for count in series.sequence_layout.sequences().map(count_observed) {
        counts.observed += count;
        counts.conditioned += count.min(diffuse_rank);
    }
    Ok(counts)
}

/// A diffuse start is drawn as the smoothed first state.
impl<M: Dim, N: Dim> Bootstrap for Kalman<M, N> {
    fn simulate_replicate(
        &self,
        data: &(impl Observations + ?Sized),
        _: usize,
        rng: &mut SeededRng,
    ) -> Result<Series> {
        let smoothed = self.initial.is_diffuse().then(|| self.smooth(data)).transpose()?;
        let means = smoothed.map(|posterior| posterior.means().transpose());
        let get_initial = |row: usize| match &means {
            Some(means) => {
                let factor = DMatrix::zeros(means.nrows(), means.nrows());
                NormalBelief::of_factor(means.column(row).as_slice(), &factor, 0)
            }
            None => self.initial.clone(),
        };
        simulate_series(self, self.bind(data)?.sequence_layout, get_initial, rng)
    }
}

impl<M: Dim, N: Dim> ModelPrior<Kalman<M, N>> for NoisePrior {
    const IS_CONJUGATE: bool = true;

    fn validate(&self, model: &Kalman<M, N>) -> Result<()> {
        let (m, n) = model.emission.shape();
        self.validate_sizes(m, n)
    }

    fn log_density_at(&self, model: &Kalman<M, N>, p: &[f64]) -> f64 {
        let structure = LinearStructure::of(model);
        let parameters = structure.unpack(p);
        let state_divergence = self.state_variances.as_ref().map_or(0.0, |variances| {
            parameters.dynamics.compute_noise_divergence(variances, &structure.free_dynamics)
        });
        let column_divergence = parameters
            .emission
            .compute_noise_divergence(&self.column_variances, &structure.free_emission);
        -self.strength * (state_divergence + column_divergence)
    }

    fn m_step(
        &self,
        model: &Kalman<M, N>,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        LinearStructure::of(model).run_m_step(statistics, Some(self), next)
    }
}
