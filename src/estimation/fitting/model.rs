//! The interface between a model and everything that estimates its parameters.

use std::borrow::{Borrow, BorrowMut};

use nalgebra::DMatrix;

use super::{EStepRequest, EStepResult, ExpectedStatistics};
use crate::data::{DataSize, Dataset, Observations, VarianceFloor};
use crate::family::{EstimateStatus, FlooredVariance, Quantity, SearchStrategy};
use crate::numeric::Real;
use crate::optimize::BatchObjective;
use crate::{ErrorKind, Result};

/// A model that expectation-maximization can fit. `docs/extending.md` implements one.
///
/// Every such model has the methods of [`FittedModel`](crate::FittedModel). The methods here work on
/// coordinates, named `p` or `q`: `self` gives only the structure, such as the number of components.
/// Those with a default are optional, and add speed or diagnostics.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a model that EM can fit",
    note = "a family, such as `Poisson`, has `fit`; a distribution, such as `Poisson::with(1.0)?`, has `refit`",
    note = "a model of your own implements `goal::fitting::LatentModel`"
)]
pub trait LatentModel: Clone + Send + Sync + 'static {
    /// The precision in which it reads data: `f64`, unless it has kernels for `f32`.
    type Real: Real;

    /// The checked data: [`Dataset`], or a type that adds a cache to one.
    type Data<'a>: BorrowMut<Dataset<'a, Self::Real>> + Send + Sync;

    /// Whether the rows are steps in time. Chunks and samples then keep them in order.
    const IS_SERIES: bool = false;

    /// Whether [`expected_log_likelihood`](Self::expected_log_likelihood) has the gradient of the
    /// log-likelihood. If not, standard errors take differences of the log-likelihood itself.
    const HAS_FISHER_IDENTITY: bool = true;

    /// Checks the shape of `data`, usually by [`Dataset::bind`].
    fn bind<'a>(&self, data: &'a (impl Observations + ?Sized)) -> Result<Self::Data<'a>>;

    /// Its coordinates.
    fn coordinates(&self) -> Vec<f64>;

    /// The model with this structure and the coordinates `p`.
    fn with_coordinates(&self, p: &[f64]) -> Result<Self>;

    /// The number of parameters, for information criteria.
    fn parameter_count(&self) -> usize;

    /// The length of [`EStepResult::sums`].
    fn sum_count(&self) -> usize;

    /// The E step: sums over the rows, which add over chunks, and the log-likelihood.
    fn e_step(&self, data: &Self::Data<'_>, request: EStepRequest<'_>) -> Result<EStepResult>;

    /// The M step: writes the coordinates that maximize the expected log-likelihood to `next`. An error of
    /// the kind `DegenerateData` ends only the restart in which it occurs.
    fn m_step(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &mut [f64],
    ) -> Result<EstimateStatus>;

    /// The expected log-likelihood of the complete data at `q`, up to a term without `q`. It is a sum over
    /// the rows, as the `statistics` are. `maximum` is the M step from them.
    fn expected_log_likelihood(
        &self,
        statistics: ExpectedStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64;

    /// Restores the constraints after arithmetic on `p`, such as weights that sum to 1, and returns whether
    /// `p` is then valid.
    fn project_to_constraints(&self, p: &mut [f64]) -> bool;

    /// The named parameters at `p`, for standard errors and a [`ParameterPrior`](super::ParameterPrior).
    fn describe(&self, p: &[f64]) -> Vec<Quantity>;

    /// [`project_to_constraints`](Self::project_to_constraints), without any costly constraint that the E step does
    /// not need and the M step restores.
    fn project_for_e_step(&self, p: &mut [f64]) -> bool {
        self.project_to_constraints(p)
    }

    /// The log-likelihood at `p`, per unit of weight. It is minus infinity if a row has probability zero.
    fn compute_mean_log_likelihood(&self, data: &Self::Data<'_>, p: &[f64]) -> Result<f64> {
        match self.e_step(data, EStepRequest::at(p)) {
            Err(error) if error.kind() == ErrorKind::ImpossibleObservation => Ok(f64::NEG_INFINITY),
            result => Ok(result?.mean_log_likelihood),
        }
    }

    /// [`bind`](Self::bind) for scoring, where a row outside the support may have probability zero.
    fn bind_for_scoring<'a>(
        &self,
        data: &'a (impl Observations + ?Sized),
    ) -> Result<Self::Data<'a>> {
        self.bind(data)
    }

    /// Puts `data` in the form that suits this `usage`.
    fn prepare_data(&self, data: &mut Self::Data<'_>, usage: DataUsage) -> Result<()> {
        if usage == DataUsage::OnePass { Ok(()) } else { data.borrow_mut().cache_if_small() }
    }

    /// Whether it can take its E step from the covariance of complete rows, as a factor model does.
    fn supports_covariance_input(&self) -> bool {
        false
    }

    /// The same model, set up for one fit. Every method but `e_step` is then called on the result.
    fn configure(&self, _context: FitContext) -> Result<Self> {
        Ok(self.clone())
    }

    /// The log-density at `p` of a prior that the M step includes by default.
    fn compute_default_log_prior(&self, _p: &[f64]) -> f64 {
        0.0
    }

    /// Whether it has latent variables. If not, one M step fits complete data.
    fn has_latent_variables(&self) -> bool {
        true
    }

    /// Whether its M step is a Newton step, which may overshoot. See [`Estimable::has_newton_step`](crate::family::Estimable::has_newton_step).
    /// Such a model gets one start, unless it has a [`search_strategy`](Self::search_strategy).
    fn has_newton_step(&self) -> bool {
        false
    }

    /// Whether a fit estimates a variance floor for [`apply_floor`](Self::apply_floor) and the M step.
    fn needs_floor(&self) -> bool {
        false
    }

    /// Raises the variances of `p` to `floor`, and lists those that are then at it.
    fn apply_floor(&self, _floor: VarianceFloor<'_>, _p: &mut [f64]) -> Vec<FlooredVariance> {
        Vec::new()
    }

    /// The gradient of the objective per unit of weight at `statistics.p`, given the step to `next`. It
    /// accelerates EM by quasi-Newton steps. With `None`, SQUAREM does, which needs `divergence`.
    fn compute_gradient(
        &self,
        statistics: ExpectedStatistics<'_>,
        next: &[f64],
    ) -> Option<Vec<f64>> {
        // The gradient at `next` is zero, or else minus that of the prior.
        Some(subtract_gradients(self, statistics.p, next, &|q| {
            self.expected_log_likelihood(statistics, next, q) / statistics.sums.weight
        }))
    }

    /// The relative entropy of `p` from `q` per row, over the observed and latent variables, or 0 if it is
    /// not known.
    fn divergence(&self, _p: &[f64], _q: &[f64]) -> f64 {
        0.0
    }

    /// A point that EM from `p` cannot reach, found by evaluating the `objective` itself.
    fn refine_directly(
        &self,
        _p: &[f64],
        _progress: EmProgress,
        _objective: BatchObjective<'_>,
    ) -> Option<Vec<f64>> {
        None
    }

    /// Whether [`e_step`](Self::e_step) can run faster on `data` in `f32`, on request.
    fn supports_single_precision(&self, _data: &Self::Data<'_>) -> bool {
        false
    }

    /// The approximate number of operations in one EM step. A core does about four million in a millisecond.
    fn step_cost(&self, data: &Self::Data<'_>) -> usize {
        data.borrow().rows().saturating_mul(16 * self.sum_count()).saturating_add(4000)
    }

    /// The model-specific starts and moves. Without them, the search calls
    /// [`create_start`](super::Initializer::create_start) until several restarts agree.
    fn search_strategy<'a>(
        &'a self,
        _data: &'a Self::Data<'_>,
    ) -> Option<Box<dyn SearchStrategy<Self::Real> + 'a>> {
        None
    }

    /// Rejects the result `p` of a fit, for a fault that EM cannot detect.
    fn validate_result(&self, _p: &[f64]) -> Result<()> {
        Ok(())
    }

    /// What a fit reports about its result `p`. `compute_sums` runs the E step at a point, and returns its sums in units
    /// of observations.
    #[doc(hidden)]
    fn diagnose(
        &self,
        _p: &[f64],
        _compute_sums: &dyn Fn(&[f64]) -> Result<Vec<f64>>,
    ) -> Result<Diagnostics> {
        Ok(Diagnostics::default())
    }

    /// The log-likelihood at `p` and its Monte Carlo standard error, if the E step gives only a lower bound.
    #[doc(hidden)]
    fn correct_log_likelihood(
        &self,
        _data: &Self::Data<'_>,
        _p: &[f64],
    ) -> Result<Option<[f64; 2]>> {
        Ok(None)
    }

    /// The gain of an iteration, in nats, at which a fit has converged unless the caller sets a tolerance. The default
    /// of 0 leaves the usual tolerance.
    #[doc(hidden)]
    fn get_negligible_gain(&self) -> f64 {
        0.0
    }

    /// The information matrix of the coordinates at `p`, per unit of weight, if there is a formula for it.
    /// Standard errors otherwise take differences of the gradient.
    fn compute_information(
        &self,
        _data: &Self::Data<'_>,
        _p: &[f64],
    ) -> Result<Option<DMatrix<f64>>> {
        Ok(None)
    }

    /// Whether a copy of all the rows of some chunks has the likelihood of those chunks. It does not if a row's
    /// meaning depends on its chunk.
    fn can_merge_chunks(&self) -> bool {
        true
    }

    /// Rejects a model whose E step depends on the position of a row in the whole data.
    fn validate_for_chunks(&self) -> Result<()> {
        Ok(())
    }

    /// The values of `data` that the likelihood conditions on, as after a diffuse start.
    fn count_conditioned_values(&self, _data: &Self::Data<'_>) -> Result<ValueCounts> {
        Ok(ValueCounts::default())
    }

    /// The indices of the coordinates that a fit may change.
    fn list_free_indices(&self) -> Vec<usize> {
        (0..self.coordinates().len()).collect()
    }

    /// The maximum number of directions among those coordinates that the data can identify.
    fn identifiable_count(&self) -> usize {
        self.parameter_count()
    }

    /// Adds `change` to `p[index]`, and adjusts any coordinates whose estimates are strongly correlated with it.
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        p[index] += change;
    }

    /// Relabels or rotates the latent variables of `p` to match those of `reference`.
    fn align(&self, _reference: &[f64], _p: &mut [f64]) {}

    /// The names and levels of the observed columns, by which [`bind`](Self::bind) matches a frame.
    #[doc(hidden)]
    fn column_schema(&self) -> Option<&crate::data::Schema> {
        None
    }

    /// A description of its type and sizes. MPI ranks and merged statistics must agree on it.
    fn describe_structure(&self) -> String {
        format!("{} with {} sums", std::any::type_name::<Self>(), self.sum_count())
    }
}

/// The gradient of `function` at `p` minus that at `next`, by central differences within the constraints.
pub(super) fn subtract_gradients(
    model: &impl LatentModel,
    p: &[f64],
    next: &[f64],
    function: &dyn Fn(&[f64]) -> f64,
) -> Vec<f64> {
    let evaluate = |point: &[f64], index: usize, change: f64| {
        let mut q = point.to_vec();
        q[index] += change;
        if model.project_to_constraints(&mut q) { function(&q) } else { f64::NAN }
    };
    let compute_entry = |index: usize| {
        let step = 0.1 * (next[index] - p[index]);
        let [at_p, at_next] =
            [p, next].map(|point| evaluate(point, index, step) - evaluate(point, index, -step));
        Some((at_p - at_next) / (2.0 * step)).filter(|entry| entry.is_finite()).unwrap_or(0.0)
    };
    (0..p.len()).map(compute_entry).collect()
}

/// The access pattern for which [`LatentModel::prepare_data`] prepares the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataUsage {
    /// One E step.
    OnePass,
    /// Many E steps.
    ManyPasses,
    /// Many E steps whose differences are taken, which needs `f64`.
    Differences,
}

/// The argument of [`LatentModel::configure`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FitContext {
    /// The amount of data, over all the chunks.
    pub data_size: DataSize,
    /// Whether the M step is to include the model's default prior.
    pub has_default_prior: bool,
}

impl FitContext {
    /// The context of a fit to `data` with no default prior.
    pub fn new<T: Real>(data: &Dataset<'_, T>) -> Self {
        Self { data_size: data.get_size(), has_default_prior: false }
    }
}

/// The result of [`LatentModel::diagnose`].
#[derive(Clone, Debug, Default)]
pub struct Diagnostics {
    /// See [`Fit::aliased`](super::Fit::aliased).
    pub aliased: Vec<String>,
    /// See [`Fit::separated`](super::Fit::separated).
    pub separated: Vec<String>,
    /// Coordinates that are so far out that standard errors leave them fixed.
    pub uninformed_indices: Vec<usize>,
    /// The number of parameters, if it depends on their values.
    pub parameter_count: Option<usize>,
}

/// The progress of a run of EM.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct EmProgress {
    /// The iterations so far.
    pub iteration_count: usize,
    /// Whether the last one gained less than the tolerance.
    pub has_stalled: bool,
}

/// The result of [`LatentModel::count_conditioned_values`].
#[derive(Clone, Copy, Debug, Default)]
pub struct ValueCounts {
    /// The values that the likelihood conditions on.
    pub conditioned: usize,
    /// All the observed values. It may be 0 if the likelihood never conditions on any.
    pub observed: usize,
}

impl ValueCounts {
    /// The fraction of the observed values that the likelihood scores.
    pub(crate) fn get_scored_fraction(self) -> f64 {
        (self.observed - self.conditioned).max(1) as f64 / self.observed.max(1) as f64
    }
}
