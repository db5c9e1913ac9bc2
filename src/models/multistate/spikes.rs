//! The exact filter for the spike times of Poisson neurons whose rates depend on a finite state.
//!
//! Between spikes the belief is multiplied by `exp((Q - Λ) t)`, where `Λ` is the diagonal matrix of each state's total
//! firing rate. At a spike it is multiplied by that neuron's rates.

use nalgebra::{DMatrix, Dim, Matrix, Storage};
use rand::{Rng, RngExt};

use crate::data::{SequenceLayout, Series};
use crate::error::{in_range, require_count, require_finite, require_non_negative};
use crate::filtering::{
    CodedEmission, ContinuousChain, DiscreteBelief, Filter, StateBelief, StateSpace, StateTrack,
    compute_intervals,
};
use crate::numeric::special::sample_index;
use crate::numeric::{require_size, seeded};
use crate::{Error, ErrorKind, Result};

/// A [`ContinuousChain`] that is seen through Poisson neurons. A spike is a pair of a time and a neuron's index.
///
/// ```
/// use goal::filtering::ContinuousChain;
/// use goal::multistate::SpikeModel;
/// use goal::prelude::*;
///
/// let chain = ContinuousChain::new(&matrix![-1.0, 1.0; 1.0, -1.0])?;
/// let model = SpikeModel::new(chain.stationary()?, chain, &matrix![20.0, 1.0; 1.0, 20.0])?;
/// let spikes = [(0.05, 0), (0.12, 0), (0.81, 1), (0.9, 1)];
/// assert_eq!(model.smooth(&spikes, &[0.0, 0.2, 0.8, 1.0])?.modes(), [0, 0, 1, 1]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "MMPP", alias = "MarkovModulatedPoisson", alias = "Snyder")]
pub struct SpikeModel {
    chain: ContinuousChain,
    rates: DMatrix<f64>,
    /// Its code is 0 for a time with no spike, and otherwise 1 plus the neuron's index.
    model: StateSpace<DiscreteBelief, ContinuousChain, CodedEmission>,
}

/// A simulation of a [`SpikeModel`] from time 0.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SpikeSample {
    /// The time and the neuron of each spike, in order.
    pub spikes: Vec<(f64, usize)>,
    /// The time of each entry into a state, with that state.
    pub path: Vec<(f64, usize)>,
}

impl std::fmt::Debug for SpikeModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SpikeModel")
            .field("chain", &self.chain)
            .field("rates", &self.rates)
            .finish_non_exhaustive()
    }
}

impl SpikeModel {
    /// The model in which neuron `n` fires at `rates[(state, n)]`, and the state at the first time has the
    /// distribution `initial`.
    pub fn new<K: Dim, N: Dim>(
        initial: DiscreteBelief,
        chain: ContinuousChain,
        rates: &Matrix<f64, K, N, impl Storage<f64, K, N>>,
    ) -> Result<Self> {
        require_count("rows of rates, one for each state", chain.states(), rates.nrows())?;
        require_size("the number of neurons", rates.ncols())?;
        let rates = DMatrix::from_iterator(rates.nrows(), rates.ncols(), rates.iter().copied());
        for (index, &rate) in rates.iter().enumerate() {
            require_non_negative(
                format_args!("rates[({}, {})]", index % rates.nrows(), index / rates.nrows()),
                rate,
            )?;
        }
        let mut dynamics = chain.clone();
        dynamics.input_count = ContinuousChain::DESIGN_START;
        dynamics.killing_rates = rates
            .row_iter()
            .map(|row| in_range("a state's total rate", row.sum()))
            .collect::<Result<_>>()?;
        let log_likelihoods = std::iter::repeat_n(0.0, chain.states())
            .chain(rates.iter().map(|rate| rate.ln()))
            .collect();
        let model =
            StateSpace::new(initial, dynamics, CodedEmission { log_likelihoods, columns: None })?;
        Ok(Self { chain, rates, model })
    }

    /// The belief about the state at the first time.
    pub fn initial(&self) -> &DiscreteBelief {
        self.model.initial()
    }

    /// The chain of the hidden state.
    pub fn chain(&self) -> &ContinuousChain {
        &self.chain
    }

    /// The firing rates, with a row for each state and a column for each neuron.
    pub fn rates(&self) -> &DMatrix<f64> {
        &self.rates
    }

    /// The inputs of the step from `previous_time` to `time`, at which `neuron` spikes if there is one: the
    /// interval, a zero, and the code of the spike.
    pub(crate) fn create_input(
        neuron_count: usize,
        [previous_time, time]: [f64; 2],
        neuron: Option<usize>,
    ) -> Result<[f64; 3]> {
        require_finite("a time", time)?;
        Error::require(
            time >= previous_time,
            "a time",
            time,
            format_args!("at least the previous one, {previous_time}"),
        )?;
        if let Some(neuron) = neuron.filter(|&neuron| neuron >= neuron_count) {
            let reason = format!("there is no neuron {neuron}: the model has {neuron_count}");
            return Err(Error::new(ErrorKind::OutsideSupport, reason));
        }
        Ok([
            in_range("the interval", time - previous_time)?,
            0.0,
            neuron.map_or(0.0, |neuron| neuron as f64 + 1.0),
        ])
    }

    /// Runs `pass` on a step for the start, each spike and each of `times`, and gives it the steps of those times.
    /// An error's row is the index of a spike.
    pub(crate) fn run_pass<R>(
        neuron_count: usize,
        spikes: &[(f64, usize)],
        times: &[f64],
        pass: impl FnOnce(&Series, &[usize]) -> Result<R>,
    ) -> Result<R> {
        require_size("the number of times", times.len())?;
        compute_intervals(times, &SequenceLayout::of(vec![times.len()]))
            .map_err(|error| error.within("the times"))?;
        let (mut inputs, mut time_steps) = (vec![[0.0; 3]], Vec::new());
        let (mut previous_time, mut spike_count) = (times[0], 0);
        for &time in times {
            while let Some(&(spike_time, neuron)) =
                spikes.get(spike_count).filter(|spike| spike.0 <= time)
            {
                let input =
                    Self::create_input(neuron_count, [previous_time, spike_time], Some(neuron));
                inputs.push(input.map_err(|error| error.within("the spikes").at_row(spike_count))?);
                (previous_time, spike_count) = (spike_time, spike_count + 1);
            }
            time_steps.push(inputs.len());
            inputs.push(Self::create_input(
                neuron_count,
                [std::mem::replace(&mut previous_time, time), time],
                None,
            )?);
        }
        if let Some(&(time, _)) = spikes.get(spike_count) {
            Error::require(
                false,
                "a spike's time",
                time,
                format_args!("at most the last time, {previous_time}"),
            )
            .map_err(|error| error.at_row(spike_count))?;
        }
        let (values, lengths) = (vec![0.0; inputs.len()], vec![inputs.len()]);
        let sequence_layout =
            SequenceLayout { lengths, inputs: inputs.into_flattened(), input_width: 3 };
        let series =
            Series { values, width: 1, declares_missing: false, sequence_layout, schema: None };
        let find_spike = |step: usize| {
            (step - time_steps.partition_point(|&other| other < step)).saturating_sub(1)
        };
        pass(&series, &time_steps).map_err(|error| error.map_row(find_spike))
    }

    fn select_steps(&self, track: &StateTrack, steps: &[usize]) -> StateTrack {
        let selected =
            track.steps().enumerate().filter(|(step, _)| steps.binary_search(step).is_ok());
        self.initial()
            .track(selected.flat_map(|step| step.1).copied().collect(), track.log_likelihood)
    }

    /// The log-density of the `spikes`, which are in order and are all those between the times `start` and `end`.
    pub fn log_likelihood(&self, spikes: &[(f64, usize)], start: f64, end: f64) -> Result<f64> {
        Self::run_pass(self.rates.ncols(), spikes, &[start, end], |series, _| {
            self.model.log_likelihood(series)
        })
    }

    /// The probability of each state at each of the increasing `times`, given the spikes up to it. The recording lasts
    /// from the first of them to the last.
    pub fn filter(&self, spikes: &[(f64, usize)], times: &[f64]) -> Result<StateTrack> {
        Self::run_pass(self.rates.ncols(), spikes, times, |series, steps| {
            Ok(self.select_steps(&self.model.filter(series)?, steps))
        })
    }

    /// Like [`filter`](Self::filter), given all the spikes.
    pub fn smooth(&self, spikes: &[(f64, usize)], times: &[f64]) -> Result<StateTrack> {
        Self::run_pass(self.rates.ncols(), spikes, times, |series, steps| {
            Ok(self.select_steps(&self.model.smooth(series)?, steps))
        })
    }

    /// A filter at the time `start`.
    pub fn online(&self, start: f64) -> Result<SpikeFilter> {
        let mut filter =
            SpikeFilter { model: self.clone(), filter: self.model.online(), time: start };
        filter.advance_to(start).map(|_| filter)
    }

    /// The states and the spikes from time 0 until `duration`.
    pub fn sample(&self, duration: f64, rng: &mut (impl Rng + ?Sized)) -> Result<SpikeSample> {
        const MAX_SPIKE_COUNT: f64 = 1e8;
        let (rng, totals) = (&mut seeded(rng.next_u64()), &self.model.dynamics.killing_rates);
        let path = self.chain.sample_path(
            sample_index(&self.initial().probabilities(), rng.random()),
            duration,
            rng,
        )?;
        let stays = path.iter().zip(path.iter().skip(1).map(|entry| entry.0).chain([duration]));
        let mean_count: f64 =
            stays.clone().map(|(&(start, state), end)| totals[state] * (end - start)).sum();
        Error::require(
            mean_count <= MAX_SPIKE_COUNT,
            "the expected number of spikes",
            mean_count,
            "at most 1e8",
        )?;
        let (rates, mut spikes) = (self.rates.transpose(), Vec::new());
        for (&(start, state), end) in stays {
            let mut elapsed = 0.0;
            while let next = elapsed + rng.sample::<f64, _>(rand_distr::Exp1) / totals[state]
                && next < end - start
            {
                elapsed = next;
                spikes.push((
                    (start + elapsed).min(end),
                    sample_index(rates.column(state).as_slice(), rng.random()),
                ));
            }
        }
        Ok(SpikeSample { spikes, path })
    }
}

/// A running filter of spike times, from [`SpikeModel::online`]. A call that fails leaves it unchanged.
#[derive(Clone)]
pub struct SpikeFilter {
    model: SpikeModel,
    filter: Filter<DiscreteBelief, ContinuousChain, CodedEmission>,
    time: f64,
}

impl SpikeFilter {
    /// Takes in the silence until `time`, and a spike of `neuron` then. Returns their log-density.
    pub fn step(&mut self, time: f64, neuron: usize) -> Result<f64> {
        self.process_event(time, Some(neuron))
    }

    /// Takes in the silence until `time`, and returns its log-probability.
    pub fn advance_to(&mut self, time: f64) -> Result<f64> {
        self.process_event(time, None)
    }

    fn process_event(&mut self, time: f64, neuron: Option<usize>) -> Result<f64> {
        self.filter.set_input(SpikeModel::create_input(
            self.model.rates.ncols(),
            [self.time, time],
            neuron,
        )?)?;
        self.filter.step(0.0).inspect(|_| self.time = time)
    }

    /// The belief about the state at the latest time.
    pub fn belief(&self) -> &DiscreteBelief {
        self.filter.belief()
    }

    /// The log-density of the spikes and silences so far.
    pub fn log_likelihood(&self) -> f64 {
        self.filter.log_likelihood()
    }
}
