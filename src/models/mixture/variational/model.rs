//! The model, family and data behind a variational fit, with their types erased so that the fit is compiled once.

use std::borrow::Borrow;
use std::sync::OnceLock;

use crate::Result;
use crate::bayes::{ConjugateFamily, VariationalTerms};
use crate::data::{Dataset, RowSample, VarianceFloor};
use crate::family::batch::component::DynComponent;
use crate::family::{Estimable, Parametrized, SearchStrategy, Standard, SufficientStatistics};
use crate::fitting::{EStepRequest, EStepResult, LatentModel, bind_sample};
use crate::geometry::Point;
use crate::mixture::Mixture;
use crate::numeric::linalg::add_scaled;
use crate::numeric::zeros;

/// A mixture or a hidden Markov model. Its coordinates and sums are those of a mixture, followed in a series by
/// those of the first state and of each row of transitions.
pub(crate) trait StateModel: LatentModel<Real = f64> {
    type Family: Estimable;

    fn get_family(&self) -> &Self::Family;

    fn count_states(&self) -> usize;

    /// A template with `state_count` states, configured for `data`.
    fn resize(&self, state_count: usize, data: &Self::Data<'_>) -> Self;

    /// The E step at `p`, whose probabilities may sum to less than 1, with each state's entry of `log_offsets`
    /// added to its log-density. The log-likelihood is then the log-normalizer of the labels' posterior.
    fn run_unnormalized_e_step(
        &self,
        data: &Self::Data<'_>,
        p: &[f64],
        log_offsets: &[f64],
    ) -> Result<EStepResult>;
}

impl<F: Estimable> StateModel for Point<Standard, Mixture<F>> {
    type Family = F;

    fn get_family(&self) -> &F {
        self.manifold().observable()
    }

    fn count_states(&self) -> usize {
        self.manifold().k()
    }

    fn resize(&self, state_count: usize, _: &Dataset<'_>) -> Self {
        let mixture = Mixture::of(self.get_family().clone(), state_count);
        let coordinates = zeros(mixture.standard_count());
        Self::new_unchecked(mixture, coordinates)
    }

    fn run_unnormalized_e_step(
        &self,
        data: &Dataset<'_>,
        p: &[f64],
        log_offsets: &[f64],
    ) -> Result<EStepResult> {
        let mut p = p.to_vec();
        add_scaled(self.manifold().split_mut(&mut p).1, 1.0, log_offsets);
        self.e_step(data, EStepRequest::at(&p))
    }
}

type ModelCallback<'a> = &'a mut dyn FnMut(&dyn DynModel) -> Result<()>;

/// The methods of [`StateModel`], [`LatentModel`], [`Estimable`] and [`ConjugateFamily`] that a fit calls.
pub(super) trait DynModel: Sync {
    fn get_data(&self) -> &Dataset<'_>;
    fn get_component(&self) -> &DynComponent<f64>;
    fn is_series(&self) -> bool;
    fn get_max_state_count(&self) -> usize;
    fn get_step_cost(&self) -> usize;
    /// Calls `run` with the same model and prior on the rows of `sample`.
    fn bind_sample(&self, sample: &RowSample, run: ModelCallback<'_>) -> Result<()>;

    fn run_e_step(&self, p: &[f64], log_offsets: &[f64]) -> Result<EStepResult>;
    fn compute_divergence(&self, state_count: usize, p: &[f64], q: &[f64]) -> f64;
    /// The strategy of a maximum-likelihood fit with `state_count` states.
    fn create_strategy(&self, state_count: usize) -> Box<dyn SearchStrategy<f64> + '_>;

    fn compute_relative_entropy(&self, p: &[f64], q: &[f64]) -> f64;
    fn write_expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]);
    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]);

    fn write_posterior_mean(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        mean: &mut [f64],
    ) -> Result<()>;
    fn write_surrogate(
        &self,
        mean: &[f64],
        count: f64,
        out: &mut [f64],
    ) -> Result<VariationalTerms>;
}

/// A model with its data, and the prior of each component.
pub(super) struct BoundModel<'a, 'd, M: StateModel<Family: ConjugateFamily>> {
    template: &'a M,
    data: &'a M::Data<'d>,
    prior: &'a <M::Family as ConjugateFamily>::Prior,
    /// The templates that strategies borrow, indexed by the number of states.
    resized: Vec<OnceLock<M>>,
}

impl<'a, 'd, F: ConjugateFamily, M: StateModel<Family = F>> BoundModel<'a, 'd, M> {
    pub fn new(template: &'a M, data: &'a M::Data<'d>, prior: &'a F::Prior) -> Self {
        Self { template, data, prior, resized: vec![OnceLock::new(); template.count_states() + 1] }
    }
}

impl<F: ConjugateFamily, M: StateModel<Family = F>> DynModel for BoundModel<'_, '_, M> {
    fn get_data(&self) -> &Dataset<'_> {
        self.data.borrow()
    }

    fn get_component(&self) -> &DynComponent<f64> {
        self.template.get_family()
    }

    fn is_series(&self) -> bool {
        M::IS_SERIES
    }

    fn get_max_state_count(&self) -> usize {
        self.template.count_states()
    }

    fn get_step_cost(&self) -> usize {
        self.template.step_cost(self.data)
    }

    fn bind_sample(&self, sample: &RowSample, run: ModelCallback<'_>) -> Result<()> {
        let table = sample.view();
        let data = bind_sample(self.template, &table, self.get_data())?;
        run(&BoundModel::new(self.template, &data, self.prior))
    }

    fn run_e_step(&self, p: &[f64], log_offsets: &[f64]) -> Result<EStepResult> {
        let model = self.template.resize(log_offsets.len(), self.data);
        model.run_unnormalized_e_step(self.data, p, log_offsets)
    }

    fn compute_divergence(&self, state_count: usize, p: &[f64], q: &[f64]) -> f64 {
        self.template.resize(state_count, self.data).divergence(p, q)
    }

    fn create_strategy(&self, state_count: usize) -> Box<dyn SearchStrategy<f64> + '_> {
        let resize = || self.template.resize(state_count, self.data);
        let model = self.resized[state_count].get_or_init(resize);
        model.search_strategy(self.data).expect("mixtures and hidden Markov models have a strategy")
    }

    fn compute_relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        self.template.get_family().relative_entropy(p, q)
    }

    fn write_expected_sums(&self, p: &[f64], centre: &[f64], out: &mut [f64]) {
        self.template.get_family().expected_sums(p, centre, out);
    }

    fn apply_floor(&self, floor: VarianceFloor<'_>, p: &mut [f64]) {
        self.template.get_family().apply_floor(floor, p, &mut Vec::new());
    }

    fn write_posterior_mean(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        mean: &mut [f64],
    ) -> Result<()> {
        self.template.get_family().write_posterior_mean(self.prior, centre, sums, mean)
    }

    fn write_surrogate(
        &self,
        mean: &[f64],
        count: f64,
        out: &mut [f64],
    ) -> Result<VariationalTerms> {
        self.template.get_family().write_surrogate(self.prior, mean, count, out)
    }
}
