//! The `LatentModel` implementation of a hidden Markov model.

use super::HiddenMarkov;
use super::search::HmmSearch;
use crate::Result;
use crate::data::Observations;
use crate::distributions::Categorical;
use crate::family::{
    Estimable, EstimateStatus, FlooredVariance, Parametrized, Quantity, SearchStrategy,
    VarianceFloor, count_identifiable_parameters, count_shared_parameters, is_discrete,
};
use crate::filtering::{DiscreteBelief, MarkovChain, Part, SequenceDataset, StateSpace, Table};
use crate::fitting::{
    DataUsage, EStepRequest, EStepResult, ExpectedStatistics, FitContext, LatentModel,
};
use crate::numeric::special::times;

/// Normalizes each row of `state_count` log-probabilities in `chain`, and returns whether none is NaN.
fn project_chain(chain: &mut [f64], state_count: usize) -> bool {
    let family = Categorical::new(state_count);
    chain.chunks_exact_mut(state_count).for_each(|row| family.renormalize(row));
    !chain.iter().any(|log| log.is_nan())
}

impl<F: Estimable> LatentModel for HiddenMarkov<F> {
    type Real = f64;
    type Data<'a> = SequenceDataset<'a>;
    const IS_SERIES: bool = true;

    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<SequenceDataset<'a>> {
        let mut series = SequenceDataset::bind(&self.emission, 0, data)?;
        series.enable_cache();
        Ok(series)
    }

    fn column_schema(&self) -> Option<&crate::data::Schema> {
        self.emission.family.column_schema()
    }

    fn coordinates(&self) -> Vec<f64> {
        let k = self.dynamics.states();
        let log_fractions = vec![-(k as f64).ln(); k];
        let initial = self.initial.distribution();
        [
            &self.emission.coordinates,
            &log_fractions[..],
            initial.coords(),
            self.dynamics.log_values(),
        ]
        .concat()
    }

    fn with_coordinates(&self, p: &[f64]) -> Result<Self> {
        let parts = self.split(p);
        let dynamics = match self.constraints.holds(Part::Transition) {
            true => self.dynamics.clone(),
            false => MarkovChain::of_log_probabilities(parts.transitions),
        };
        let initial = match self.is_initial_free() {
            true => DiscreteBelief::of_log_probabilities(parts.initial),
            false if self.constraints.ties_start => dynamics.stationary()?,
            false => self.initial.clone(),
        };
        let coordinates = parts.mixture[..self.emission.coordinates.len()].to_vec();
        let emission = Table::from_coordinates(self.emission.family.clone(), coordinates);
        Ok(StateSpace { initial, dynamics, emission, constraints: self.constraints.without_fit() })
    }

    /// One sequence cannot identify the distribution of its first state, so that is not counted.
    fn parameter_count(&self) -> usize {
        let k = self.dynamics.states();
        let free_state_count = (0..k).filter(|&state| !self.is_state_fixed(state)).count();
        let transition_count =
            self.dynamics.log_values().iter().filter(|log| log.is_finite()).count() - k;
        let initial_count = self.initial.log_values().filter(|log| log.is_finite()).count() - 1;
        free_state_count * count_identifiable_parameters(&self.emission.family)
            - free_state_count.saturating_sub(1) * count_shared_parameters(&self.emission.family)
            + transition_count * usize::from(!self.constraints.holds(Part::Transition))
            + initial_count * usize::from(self.is_initial_identified())
    }

    fn sum_count(&self) -> usize {
        let k = self.dynamics.states();
        (self.emission.family.sum_count() + k + 2) * k
    }

    fn e_step(&self, data: &SequenceDataset<'_>, request: EStepRequest<'_>) -> Result<EStepResult> {
        self.with_coordinates(request.p)?.run_e_step(data, request.centre)
    }

    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus> {
        let mixture = self.mixture();
        self.maximize(statistics, &|centre, sums, p| mixture.estimate(centre, sums, p), 0.0, next)
    }

    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        self.compute_expected_log_likelihood(statistics, maximum, q).unwrap_or(f64::NAN)
    }

    fn project_to_constraints(&self, p: &mut [f64]) -> bool {
        let mixture = self.mixture();
        let (states, chain) = p.split_at_mut(mixture.standard_count());
        project_chain(chain, mixture.k()) && mixture.project_to_constraints(states)
    }

    fn project_for_e_step(&self, p: &mut [f64]) -> bool {
        let mixture = self.mixture();
        let (states, chain) = p.split_at_mut(mixture.standard_count());
        project_chain(chain, mixture.k()) && mixture.project_to_domain(states)
    }

    fn describe(&self, p: &[f64]) -> Vec<Quantity> {
        self.list_parameters(p)
    }

    fn compute_mean_log_likelihood(&self, data: &SequenceDataset<'_>, p: &[f64]) -> Result<f64> {
        Ok(self.with_coordinates(p)?.score(data)? / data.data.total_weight())
    }

    fn prepare_data(&self, _: &mut SequenceDataset<'_>, _: DataUsage) -> Result<()> {
        Ok(())
    }

    fn configure(&self, context: FitContext) -> Result<Self> {
        self.validate_held_parts()?;
        let mut model = self.clone();
        model.constraints.fit.data_size = context.data_size;
        model.constraints.fit.has_initial_prior = context.has_default_prior;
        Ok(model)
    }

    fn compute_default_log_prior(&self, p: &[f64]) -> f64 {
        let terms = self.initial_pseudo_counts().zip(self.split(p).initial);
        terms.map(|(count, &log)| times(count, log)).sum()
    }

    fn has_newton_step(&self) -> bool {
        self.emission.family.has_newton_step()
    }

    fn needs_floor(&self) -> bool {
        !is_discrete(&self.emission.family)
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) -> Vec<FlooredVariance> {
        let mixture = self.mixture();
        let component_size = self.emission.family.standard_count();
        let mut floored = Vec::new();
        mixture.apply_floor(floor, &mut p[..mixture.standard_count()], &mut floored);
        for state in (0..mixture.k()).filter(|&state| self.is_state_fixed(state)) {
            p[state * component_size..][..component_size].copy_from_slice(
                &self.emission.coordinates[state * component_size..][..component_size],
            );
            floored.retain(|variance| variance.component != Some(state));
        }
        floored
    }

    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        self.compute_step_gradient(statistics.p, next)
    }

    fn divergence(&self, p: &[f64], q: &[f64]) -> f64 {
        self.compute_divergence(p, q)
    }

    fn step_cost(&self, series: &SequenceDataset<'_>) -> usize {
        // Each time step has an overhead, which is largest in a series too short to fill the SIMD lanes.
        let (k, data) = (self.dynamics.states(), &series.data);
        let emission_cost = self.emission.family.dim().min(8 * data.width().pow(2));
        let row_cost = (emission_cost + k + 20) * k + 40;
        let fixed_cost = 900 * data.rows().min(512) + 100 * self.mixture().standard_count();
        data.rows().saturating_mul(row_cost).saturating_add(fixed_cost)
    }

    fn search_strategy<'a>(
        &'a self,
        series: &'a SequenceDataset<'_>,
    ) -> Option<Box<dyn SearchStrategy<f64> + 'a>> {
        Some(Box::new(HmmSearch { model: self, mixture: Box::new(self.mixture()), series }))
    }

    fn validate_result(&self, p: &[f64]) -> Result<()> {
        self.mixture().check_normalization(self.split(p).mixture)
    }

    fn list_free_indices(&self) -> Vec<usize> {
        let (k, component_size) = (self.dynamics.states(), self.emission.family.standard_count());
        let chain_start = k * (component_size + 1);
        let states =
            (0..k * component_size).filter(|index| !self.is_state_fixed(index / component_size));
        let initial = (chain_start..chain_start + k).filter(|_| self.is_initial_identified());
        let transitions = (chain_start + k..chain_start + k * (k + 1))
            .filter(|_| !self.constraints.holds(Part::Transition));
        states.chain(initial).chain(transitions).collect()
    }

    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        self.mixture().displace(p, index, change);
    }

    fn align(&self, reference: &[f64], p: &mut [f64]) {
        self.align_states(reference, p);
    }

    fn describe_structure(&self) -> String {
        let (k, family) = (self.dynamics.states(), &self.emission.family);
        format!("a hidden Markov model with {k} states of {family:?}")
    }
}
