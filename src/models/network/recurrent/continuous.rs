//! Filters of spike times, whose network gives the belief's rate of change.

use std::cell::RefCell;

use super::bayes::BeliefRepresentation;
use super::learned::create_improper_error;
use super::{
    BayesCell, BeliefParameterization, CellBelief, LearnedFilter, LearnedTrack, RecurrentCell,
};
use crate::distributions::Poisson;
use crate::family::Standard;
use crate::filtering::{Dynamics, Emission, Filter, StateSpace, Step};
use crate::geometry::{Cartesian, Euclidean, Point, Replicated};
use crate::multistate::SpikeModel;
use crate::network::links::is_proper;
use crate::network::passes::NetworkWorkspace;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::ode::Integrator;
use crate::numeric::{Buffer, zeros};
use crate::{Error, ErrorKind, Result};

pub(super) type SpikeCell<S> = BayesCell<Replicated<Poisson>, S>;

/// The error allowed in one step of the integrator, in the Fisher metric of the belief.
const TOLERANCE: f64 = 1e-5;

/// The maximum number of steps of the integrator between two times.
const MAX_STEP_COUNT: usize = 100_000;

/// A filter of spike times. Between spikes a network gives the belief's rate of change, and a spike adds its neuron's
/// weights to the natural parameters. A spike is a pair of a time and a neuron's index.
///
/// [`NeuralFilter::continuous`](super::NeuralFilter::continuous) learns one, and [`beck`](Self::beck) builds one from
/// linear dynamics.
#[derive(Clone, Debug)]
pub struct ContinuousFilter<S> {
    /// Its parameters. Its own steps in discrete time serve only for training.
    pub(super) network: LearnedFilter<SpikeCell<S>>,
    /// For each neuron, the bias of its log-rate and then its weight on each statistic of the state.
    pub(super) tuning: Vec<f64>,
}

/// The dynamics and the emission of a [`ContinuousFilter`], on the inputs of `SpikeModel::create_input`. A belief's
/// state is its natural parameters or firing rates, and then the expected number of spikes in the last interval.
#[derive(Clone, Debug)]
struct SpikeSteps<S>(ContinuousFilter<S>);

impl<S: BeliefParameterization> ContinuousFilter<S> {
    pub(super) fn new(network: LearnedFilter<SpikeCell<S>>) -> Result<Self> {
        let is_continuous = match &network.cell.coding {
            BeliefRepresentation::Rates(rates) => rates.is_quadratic,
            coding => coding.get_time_scale().is_some(),
        };
        let is_valid = is_continuous && network.input_scales.is_empty();
        Error::require(is_valid, "the network", "in discrete time", "in continuous time")?;
        Ok(Self { tuning: network.cell.list_tuning(), network })
    }

    /// The network's weights.
    pub fn parameters(&self) -> &Point<Cartesian, Euclidean> {
        self.network.parameters()
    }

    /// The same filter with other weights.
    pub fn with_parameters(&self, parameters: &Point<Cartesian, Euclidean>) -> Result<Self> {
        Ok(Self { network: self.network.with_parameters(parameters)?, tuning: self.tuning.clone() })
    }

    /// The belief at each of the increasing `times`, given the `spikes` up to it. The spikes are in order, and the
    /// recording lasts from the first of the times to the last.
    pub fn filter(&self, spikes: &[(f64, usize)], times: &[f64]) -> Result<LearnedTrack<S>> {
        SpikeModel::run_pass(self.neuron_count(), spikes, times, |series, steps| {
            Ok(self.build_state_space()?.filter(series)?.select_steps(steps))
        })
    }

    /// The log-density of the `spikes`, which are all those between the times `start` and `end`, if each neuron fires
    /// at its expected rate under the belief. That is normalized however roughly the code is rectified.
    pub fn log_likelihood(&self, spikes: &[(f64, usize)], start: f64, end: f64) -> Result<f64> {
        SpikeModel::run_pass(self.neuron_count(), spikes, &[start, end], |series, _| {
            self.build_state_space()?.log_likelihood(series)
        })
    }

    /// A filter at the time `start`.
    pub fn online(&self, start: f64) -> Result<OnlineSpikeFilter<S>> {
        let filter = self.build_state_space()?.online();
        let mut filter = OnlineSpikeFilter { filter, time: start };
        filter.advance_to(start).map(|_| filter)
    }

    fn family(&self) -> &S {
        self.network.cell.belief()
    }

    fn neuron_count(&self) -> usize {
        self.network.cell.sizes().observed
    }

    fn build_state_space(&self) -> Result<StateSpace<CellBelief<S>, SpikeSteps<S>, SpikeSteps<S>>> {
        let (family, initial) = (self.family(), &self.network.initial);
        let mut state = vec![0.0; family.dim()];
        match &self.network.cell.coding {
            BeliefRepresentation::Rates(rates) => state = initial[..rates.neurons()].to_vec(),
            _ => family.natural_of(&initial[self.network.network_width()..], &mut state),
        }
        let theta = self.decode(&state).ok_or_else(create_improper_error)?;
        state.push(0.0);
        let vectors = [state, Vec::new(), Vec::new(), theta.to_vec()];
        let (belief, steps) =
            (CellBelief::of(family.clone(), vectors, false), SpikeSteps(self.clone()));
        StateSpace::new(belief, steps.clone(), steps)
    }

    /// The linear map from a `state`, or a change in one, to natural parameters.
    fn project(&self, state: &[f64]) -> Buffer {
        let mut theta = zeros(self.family().dim());
        match &self.network.cell.coding {
            BeliefRepresentation::Rates(rates) => {
                let columns = rates.decoder.as_slice().chunks_exact(theta.len());
                columns.zip(state).for_each(|(column, &rate)| add_scaled(&mut theta, rate, column));
            }
            _ => add_scaled(&mut theta, 1.0, state),
        }
        theta
    }

    /// The natural parameters of `state`, if they are proper.
    fn decode(&self, state: &[f64]) -> Option<Buffer> {
        Some(self.project(state)).filter(|theta| is_proper(self.family(), theta))
    }

    /// `log ∫ rate(z) exp(θ·s(z)) h(z) dz` for the neuron with this `tuning`: the log of its expected rate, plus `ψ(θ)`.
    fn compute_log_moment(&self, theta: &[f64], tuning: &[f64]) -> f64 {
        let mut tilted = Buffer::from(theta);
        add_scaled(&mut tilted, 1.0, &tuning[1..]);
        match is_proper(self.family(), &tilted) {
            true => tuning[0] + self.family().log_partition(&tilted),
            false => f64::INFINITY,
        }
    }

    /// Writes the time derivative of `state` while no neuron spikes. `None` if its belief is improper.
    fn write_velocity(
        &self,
        state: &[f64],
        (passes, features): (&mut NetworkWorkspace<f64>, &mut Vec<f64>),
        out: &mut [f64],
    ) -> Option<()> {
        let (family, network, theta) = (self.family(), &self.network, self.decode(state)?);
        let (total_rate, out) = out.split_last_mut()?;
        let psi = family.log_partition(&theta);
        let neurons = self.tuning.chunks_exact(theta.len() + 1);
        *total_rate =
            neurons.map(|tuning| (self.compute_log_moment(&theta, tuning) - psi).exp()).sum();
        match &network.cell.coding {
            BeliefRepresentation::Direct(direct) => {
                let mut coordinates = zeros(family.free_count());
                family.coordinates_of(&theta, &mut coordinates);
                features.clear();
                direct.emit_features(&coordinates, &coordinates, |x| features.push(x));
                passes.forward(&network.hidden, network.parameters.coords(), features, 0);
                direct.write_velocity(family, &coordinates, passes.output(0), out);
                add_scaled(out, -1.0, &network.cell.emission.rectification().rho);
            }
            BeliefRepresentation::Rates(rates) => {
                features.resize(rates.features(), 0.0);
                rates.hold(state.iter().copied(), features);
                passes.forward(&network.hidden, network.parameters.coords(), features, 0);
                out.copy_from_slice(passes.output(0));
                add_scaled(out, 1.0, rates.bias.as_slice());
            }
            BeliefRepresentation::Means(_) => return None,
        }
        Some(())
    }

    /// The ratio to `TOLERANCE` of the `error` in the state `end`, or NaN if that is improper.
    fn measure_error(&self, end: &[f64], error: &[f64]) -> f64 {
        let Some(theta) = self.decode(end) else { return f64::NAN };
        let (theta_error, mut product) = (self.project(error), zeros(theta.len()));
        self.family().fisher_mul(&theta, &theta_error, &mut product);
        let count_error = error[end.len() - 1] / (1.0 + end[end.len() - 1].abs());
        // The metric vanishes where a category is certain, which is where a step that overshoots may end.
        let pairs = theta_error.iter().zip(&theta);
        let relative_error: f64 =
            pairs.map(|(error, theta)| error.abs() / (1.0 + theta.abs())).sum();
        (dot(&theta_error, &product).abs().sqrt() + count_error.abs()) / TOLERANCE
            + relative_error / 1e-3
    }
}

impl<S: BeliefParameterization> SpikeCell<S> {
    /// The table of `ContinuousFilter::tuning`.
    pub(super) fn list_tuning(&self) -> Vec<f64> {
        let (interaction, mut tuning) = (self.emission.interaction(), Vec::new());
        for (weights, &bias) in interaction.row_iter().zip(self.emission.bias()) {
            tuning.push(bias);
            tuning.extend(weights.iter());
        }
        tuning
    }
}

impl<S: BeliefParameterization> Dynamics<CellBelief<S>> for SpikeSteps<S> {
    fn inputs(&self) -> usize {
        3
    }

    fn predict(&self, step: Step<'_>, belief: &mut CellBelief<S>) -> Result<()> {
        let (filter, interval, state) = (&self.0, step.input[0], &mut belief.vectors[0]);
        state.last_mut().into_iter().for_each(|count| *count = 0.0);
        if interval == 0.0 {
            return Ok(());
        }
        let passes = belief.passes.get_or_insert_with(|| filter.network.passes());
        let workspace = RefCell::new((passes, &mut belief.scratch));
        let integrator = Integrator {
            field: &|state, step_size, out| {
                let (passes, features) = &mut *workspace.borrow_mut();
                let is_defined = filter.write_velocity(state, (passes, features), out).is_some();
                out.iter_mut().for_each(|derivative| *derivative *= interval);
                // The midpoint rule is unstable for larger changes, and its error estimate then fails.
                let mut pairs = out.iter().zip(state).take(state.len() - 1);
                is_defined
                    && pairs.all(|(derivative, x)| {
                        derivative.abs() * step_size <= 4.0 * (1.0 + x.abs())
                    })
            },
            measure_error: &|end, error, _| filter.measure_error(end, error),
            level_count: 3,
            initial_step_size: filter
                .network
                .cell
                .coding
                .get_time_scale()
                .map_or(1.0, |time_scale| 0.25 * time_scale / interval),
            min_step_size: f64::MIN_POSITIVE,
            max_step_count: MAX_STEP_COUNT,
        };
        integrator.integrate(state).map_err(|failure| match failure.is_step_too_small {
            true => Error::boundary(format!(
                "the belief diverges after {:e} of a silent interval of {interval:e}",
                failure.time * interval
            )),
            false => Error::new(
                ErrorKind::Unsupported,
                format!("a silent interval of {interval:e} needs over {MAX_STEP_COUNT} steps"),
            ),
        })
    }
}

impl<S: BeliefParameterization> Emission<CellBelief<S>> for SpikeSteps<S> {
    fn width(&self) -> usize {
        1
    }

    fn update(&self, step: Step<'_>, belief: &mut CellBelief<S>, _: &[f64]) -> Result<f64> {
        let (filter, [state, _, _, theta]) = (&self.0, &mut belief.vectors);
        let decode = |state: &[f64]| filter.decode(state).ok_or_else(create_improper_error);
        let mut evidence = -state[state.len() - 1];
        if let Some(neuron) = (step.input[2] as usize).checked_sub(1) {
            let (prior, width) = (decode(state)?, theta.len() + 1);
            let tuning = &filter.tuning[neuron * width..][..width];
            evidence +=
                filter.compute_log_moment(&prior, tuning) - filter.family().log_partition(&prior);
            match &filter.network.cell.coding {
                BeliefRepresentation::Rates(rates) => {
                    add_scaled(state, 1.0, rates.recoder.column(neuron).as_slice())
                }
                _ => add_scaled(state, 1.0, &tuning[1..]),
            }
        }
        theta.copy_from_slice(&decode(state)?);
        Ok(evidence)
    }
}

/// A running filter of spike times, from [`ContinuousFilter::online`]. A call that fails leaves it unchanged.
#[derive(Clone, Debug)]
pub struct OnlineSpikeFilter<S> {
    filter: Filter<CellBelief<S>, SpikeSteps<S>, SpikeSteps<S>>,
    time: f64,
}

impl<S: BeliefParameterization> OnlineSpikeFilter<S> {
    /// Takes in the silence until `time`, and a spike of `neuron` then. Returns their log-density.
    pub fn step(&mut self, time: f64, neuron: usize) -> Result<f64> {
        self.process_event(time, Some(neuron))
    }

    /// Takes in the silence until `time`, and returns its log-probability.
    pub fn advance_to(&mut self, time: f64) -> Result<f64> {
        self.process_event(time, None)
    }

    fn process_event(&mut self, time: f64, neuron: Option<usize>) -> Result<f64> {
        let neuron_count = self.filter.model.dynamics.0.neuron_count();
        self.filter.set_input(SpikeModel::create_input(
            neuron_count,
            [self.time, time],
            neuron,
        )?)?;
        self.filter.step(0.0).inspect(|_| self.time = time)
    }

    /// The belief about the state at the latest time.
    pub fn belief(&self) -> Result<Point<Standard, S>> {
        self.filter.belief().distribution()
    }

    /// The log-density of the spikes and silences so far.
    pub fn log_likelihood(&self) -> f64 {
        self.filter.log_likelihood()
    }
}
