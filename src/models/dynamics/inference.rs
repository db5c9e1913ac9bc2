//! The parts of latent dynamics, their posteriors and their samples.

use nalgebra::{DMatrix, DVector};
use rand::Rng;

use super::LatentDynamicsModel;
use super::data::Batch;
use super::expectation::{BatchPosterior, Expectation};
use super::parameters::{GaussianMap, Structure};
use crate::data::Observations;
use crate::emission::{
    GlmEmission, LikelihoodEstimate, ResponseDistribution, SiteStep, get_single_kind,
};
use crate::error::{in_range, require_count};
use crate::filtering::{
    ConditionalSampler, DiscreteBelief, Linear, MarkovChain, NormalBelief, NormalTrack,
    StateBelief, StateSpace, StateTrack, Step,
};
use crate::fitting::{LatentModel, locate_error};
use crate::numeric::seeded;
use crate::regression::GlmFamily;
use crate::{Error, ErrorKind, Result};

/// A run of a [`LatentDynamicsModel`], with one step in each row.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LatentSample {
    /// The observed columns.
    pub responses: DMatrix<f64>,
    /// The states.
    pub states: DMatrix<f64>,
    /// The regime of the transition into each step.
    pub regimes: Vec<usize>,
}

/// The columns of `matrix`, of `offset` and of `control`, with zeros for those that are absent.
fn join_columns(
    matrix: DMatrix<f64>,
    offset: Option<DVector<f64>>,
    control: Option<DMatrix<f64>>,
    input_count: usize,
) -> Result<DMatrix<f64>> {
    let (rows, size) = matrix.shape();
    let control = control.unwrap_or_else(|| DMatrix::zeros(rows, input_count));
    require_count("control inputs", input_count, control.ncols())?;
    let mut joined = matrix.resize_horizontally(size + 1 + input_count, 0.0);
    joined.set_column(size, &offset.unwrap_or_else(|| DVector::zeros(rows)));
    joined.columns_mut(size + 1, input_count).copy_from(&control);
    Ok(joined)
}

impl<F: GlmFamily> LatentDynamicsModel<F> {
    /// The model with this first state, the dynamics of each regime, the `chain` of the regimes and this `emission`.
    /// Each regime is equally likely at first, and every covariance must be positive definite.
    pub fn new(
        initial: &NormalBelief,
        regimes: &[Linear],
        chain: &MarkovChain,
        emission: &GlmEmission<F>,
    ) -> Result<Self> {
        require_count("regimes in the chain", regimes.len(), chain.states())?;
        let input_count =
            regimes.iter().map(|map| map.widths().input).fold(emission.widths().input, usize::max);
        let structure = Structure {
            kind: get_single_kind(emission.family())?,
            column_count: emission.widths().draw,
            size: initial.width(),
            input_count,
            mean_inputs: vec![0.0; input_count],
            regime_count: regimes.len(),
            is_static: false,
            is_initial_free: false,
        };
        structure.validate()?;
        let convert = |map: &Linear| {
            StateSpace::new(initial.clone(), map.clone(), emission.clone())?;
            Error::require(!map.is_time_varying(), "the dynamics", "varying in time", "constant")?;
            Ok(GaussianMap {
                coefficients: join_columns(map.matrix(), map.offset(), map.control(), input_count)?,
                covariance: map.noise(),
            })
        };
        let mut parameters = structure.create_default();
        parameters.regimes = regimes.iter().map(convert).collect::<Result<_>>()?;
        parameters.initial = GaussianMap {
            coefficients: DMatrix::from_column_slice(structure.size, 1, initial.mean_values()),
            covariance: initial.covariance(),
        };
        parameters.coefficients =
            join_columns(emission.matrix(), emission.offset(), emission.control(), input_count)?
                .transpose();
        parameters.shapes.copy_from_slice(&emission.list_shape_coordinates());
        parameters.chain.as_mut_slice()[regimes.len()..].copy_from_slice(chain.log_values());
        let model = Self { family: emission.family().clone(), structure, parameters, schema: None };
        model.with_coordinates(&model.coordinates())
    }

    /// The distribution of the first state.
    pub fn initial(&self) -> Result<NormalBelief> {
        NormalBelief::with(&self.parameters.get_initial_mean(), &self.parameters.initial.covariance)
    }

    /// The dynamics of each regime.
    pub fn dynamics(&self) -> Result<Vec<Linear>> {
        let Structure { size, input_count, .. } = self.structure;
        let convert = |GaussianMap { coefficients, covariance }: &GaussianMap| {
            let map = Linear::new(&coefficients.columns(0, size), covariance)?
                .with_offset(&coefficients.column(size))?;
            if input_count > 0 {
                map.with_control(&coefficients.columns(size + 1, input_count))
            } else {
                Ok(map)
            }
        };
        self.parameters.regimes.iter().map(convert).collect()
    }

    /// The Markov chain of the regimes.
    pub fn chain(&self) -> MarkovChain {
        MarkovChain::of_log_probabilities(
            &self.parameters.chain.as_slice()[self.structure.regime_count..],
        )
    }

    /// The map from the state to the responses.
    pub fn emission(&self) -> Result<GlmEmission<F>> {
        let (Structure { size, input_count, .. }, coefficients) =
            (&self.structure, self.parameters.coefficients.transpose());
        let emission = GlmEmission::new(self.family.clone(), &coefficients.columns(0, *size))?
            .with_offset(&coefficients.column(*size))?;
        let emission = emission.with_shape_coordinates(self.parameters.shapes.as_slice());
        if *input_count > 0 {
            emission.with_control(&coefficients.columns(size + 1, *input_count))
        } else {
            Ok(emission)
        }
    }

    /// The same model as a [`StateSpace`], which has `filter`, `online`, `forecast` and `with_particles`. It fails if
    /// there are several regimes.
    pub fn to_state_space(&self) -> Result<StateSpace<NormalBelief, Linear, GlmEmission<F>>> {
        match <[Linear; 1]>::try_from(self.dynamics()?) {
            Ok([dynamics]) => StateSpace::new(self.initial()?, dynamics, self.emission()?),
            Err(_) => Err(Error::new(
                ErrorKind::Unsupported,
                "a switching model has no single dynamics: `sample_future` forecasts it",
            )),
        }
    }

    /// Calls `task` on each batch of `data` with its fitted sites, and returns the results and the lower bound.
    fn map_batches<R: Send>(
        &self,
        data: &(impl Observations + ?Sized),
        task: impl Fn(&Expectation<'_>, &Batch, SiteStep<BatchPosterior>) -> Result<R> + Sync,
    ) -> Result<(Vec<R>, f64)> {
        let expectation = Expectation::new(&self.structure, &self.parameters)?;
        let results = expectation.map_batches(&self.bind(data)?, |batch, fitted| {
            Ok((fitted.bound, task(&expectation, batch, fitted)?))
        });
        let (bounds, results): (Vec<f64>, _) =
            results.map_err(|error| locate_error(self, data, error))?.into_iter().unzip();
        Ok((results, bounds.iter().sum()))
    }

    /// The posterior of each state, given its whole trial. The track's `log_likelihood` is the lower bound.
    #[doc(alias = "transform", alias = "scores")]
    pub fn smooth(&self, data: &(impl Observations + ?Sized)) -> Result<NormalTrack> {
        let size = self.structure.size;
        let (batches, bound) = self.map_batches(data, |expectation, batch, fitted| {
            let records = expectation.smooth_states(batch, &fitted.sites, Vec::new())?;
            let mut summaries = Vec::with_capacity(batch.step_count() * size * (size + 1));
            for step in 0..batch.step_count() {
                let covariance = records.get_record(step);
                summaries.extend(records.get_mean(step));
                summaries.extend(
                    (0..size * size)
                        .map(|entry| (entry / size, entry % size))
                        .map(|(i, j)| covariance[i.min(j) * records.stride + i.max(j)]),
                );
            }
            Ok(summaries)
        })?;
        Ok(NormalTrack::new(size, batches.concat(), bound))
    }

    /// The probability of each regime at each step, given its whole trial. The track's `log_likelihood` is the lower bound.
    #[doc(alias = "posteriors", alias = "classify")]
    pub fn smooth_regimes(&self, data: &(impl Observations + ?Sized)) -> Result<StateTrack> {
        let (batches, bound) = self.map_batches(data, |expectation, _, mut fitted| {
            Ok(Vec::from_iter(
                expectation.iter_probabilities(&mut fitted.target).map(|probability| *probability),
            ))
        })?;
        Ok(self.get_first_regime().track(batches.concat(), bound))
    }

    fn get_first_regime(&self) -> DiscreteBelief {
        DiscreteBelief::of_log_probabilities(self.parameters.chain.column(0).as_slice())
    }

    /// The posterior mean of each response's expectation, such as a firing rate per bin. For a missing value it is the
    /// prediction from the others, so marking some neurons as missing tests the model on them.
    #[doc(alias = "rates", alias = "impute", alias = "co_smoothing")]
    pub fn predict_means(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<f64>> {
        let (kind, column_count) = (&self.structure.kind, self.structure.column_count);
        let response = ResponseDistribution {
            kind: kind.clone(),
            trials: kind.get_fixed_trials(),
            shapes: Vec::new(),
        };
        let (batches, _) = self.map_batches(data, |expectation, batch, fitted| {
            let (records, mut means) = (
                expectation.smooth_states(batch, &fitted.sites, Vec::new())?,
                vec![0.0; batch.step_count() * column_count],
            );
            expectation.kernel.visit_predictors(
                batch,
                &records,
                |step, column, [mean, variance]| {
                    means[step * column_count + column] = response.compute_mean(mean, variance);
                },
            );
            in_range("a predicted mean", means.iter().sum()).map(|_| means)
        })?;
        let means = batches.concat();
        Ok(DMatrix::from_row_slice(means.len() / column_count, column_count, &means))
    }

    /// [`estimate_log_likelihood`](Self::estimate_log_likelihood) with a fixed seed.
    pub fn log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<f64> {
        let estimate =
            self.structure.estimate_log_likelihood(&self.parameters, &self.bind(data)?, 0);
        Ok(estimate.map_err(|error| locate_error(self, data, error))?.log_likelihood)
    }

    /// The log-likelihood by importance sampling, with its Monte Carlo error. With several regimes there is no
    /// correction, and it is the lower bound.
    pub fn estimate_log_likelihood(
        &self,
        data: &(impl Observations + ?Sized),
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<LikelihoodEstimate> {
        let estimate = self.structure.estimate_log_likelihood(
            &self.parameters,
            &self.bind(data)?,
            rng.next_u64(),
        );
        estimate.map_err(|error| locate_error(self, data, error))
    }

    /// One run of `steps` steps, for a model without inputs.
    pub fn sample(&self, steps: usize, rng: &mut (impl Rng + ?Sized)) -> Result<LatentSample> {
        self.simulate((&self.initial()?, &self.get_first_regime()), 0..steps, rng.next_u64())
    }

    /// `count` runs of the `steps` steps that follow the last trial of `data`, for a model without inputs.
    #[doc(alias = "forecast")]
    pub fn sample_future(
        &self,
        data: &(impl Observations + ?Sized),
        steps: usize,
        count: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Vec<LatentSample>> {
        crate::family::sample_size(
            steps.max(1),
            count.saturating_mul(self.structure.column_count + self.structure.size),
        )?;
        let (states, regimes) = (self.smooth(data)?, self.smooth_regimes(data)?);
        let last = states.steps().last().zip(regimes.steps().last());
        let ((mean, covariance), probabilities) = last.ok_or_else(Error::no_maximum)?;
        let start =
            (&NormalBelief::with(&mean, &covariance)?, &DiscreteBelief::with(probabilities)?);
        (0..count).map(|_| self.simulate(start, 1..steps + 1, rng.next_u64())).collect()
    }

    /// The `steps` of a run whose step 0 has the state and the regime of `start`.
    fn simulate(
        &self,
        start: (&NormalBelief, &DiscreteBelief),
        steps: std::ops::Range<usize>,
        seed: u64,
    ) -> Result<LatentSample> {
        let Structure { size, column_count, input_count, .. } = self.structure;
        require_count("control inputs, which `to_state_space` can sample with", input_count, 0)?;
        crate::family::sample_size(steps.len(), size + column_count)?;
        let (rng, dynamics, chain, emission) =
            (&mut seeded(seed), self.dynamics()?, self.chain(), self.emission()?);
        let (mut states, mut regimes) =
            (vec![0.0; (steps.end + 1) * size], vec![0.0; steps.end + 1]);
        start.0.draw(rng, &mut states[..size])?;
        start.1.draw(rng, &mut regimes[..1])?;
        for index in 1..steps.end {
            let (step, (previous, next)) = (
                Step { index, input: &[] },
                states[(index - 1) * size..][..2 * size].split_at_mut(size),
            );
            chain.draw(step, &[regimes[index - 1]], rng, &mut regimes[index..=index])?;
            dynamics[regimes[index] as usize].draw(step, previous, rng, next)?;
        }
        let (states, mut responses) =
            (&states[steps.start * size..steps.end * size], vec![0.0; steps.len() * column_count]);
        in_range("a sampled state", states.iter().sum())?;
        emission.draw(Step { index: 0, input: &[] }, states, rng, &mut responses)?;
        Ok(LatentSample {
            responses: DMatrix::from_row_slice(steps.len(), column_count, &responses),
            states: DMatrix::from_row_slice(steps.len(), size, states),
            regimes: regimes[steps].iter().map(|&regime| regime as usize).collect(),
        })
    }
}
