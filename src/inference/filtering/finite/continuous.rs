//! A finite Markov chain in continuous time.

use nalgebra::{DMatrix, Dim, Matrix, Storage};
use rand::{Rng, RngExt};

use super::belief::{decode_log_probability, decode_probability, padded_len};
use super::chain::require_state;
use super::uniformization::Intervals;
use super::{BestPath, DiscreteBelief, MarkovChain};
use crate::data::Observations;
use crate::error::{require_count, require_non_negative};
use crate::filtering::intervals::require_interval;
use crate::filtering::{
    ConditionalSampler, ConditionalWidths, Dynamics, Emission, StateSpace, Step,
};
use crate::numeric::linalg::add_scaled;
use crate::numeric::special::sample_index;
use crate::numeric::{SeededRng, with_scratch};
use crate::simd::dispatch::*;
use crate::simd::math::exp_run;
use crate::{Error, Result};

/// A Markov chain on the states `0, 1, ...` that can jump at any time.
///
/// As dynamics it has one control input, the interval since the previous step, which
/// [`Series::with_times`](crate::data::Series::with_times) supplies.
///
/// ```
/// use goal::filtering::{ContinuousChain, Table};
/// use goal::prelude::*;
///
/// let chain = ContinuousChain::new(&matrix![-0.5, 0.5; 2.0, -2.0])?;
/// assert_eq!(chain.mean_sojourn_times(), [2.0, 0.5]);
///
/// let counts = Table::new(&[Poisson::with(1.0)?, Poisson::with(9.0)?])?;
/// let model = StateSpace::new(chain.stationary()?, chain, counts)?;
/// let series = Series::new(&[0, 11, 4, 4])?.with_times(&[0.0, 1.5, 1.51, 20.0])?;
/// assert_eq!(model.viterbi(&series)?.states, [0, 1, 1, 0]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "CTMC", alias = "MarkovJumpProcess")]
pub struct ContinuousChain {
    state_count: usize,
    /// The source and the target of each transition that is allowed.
    pub(crate) transitions: Vec<[usize; 2]>,
    /// The rate of each transition; or with a design, the coefficients of each log-rate in turn.
    parameters: Vec<f64>,
    /// For each state, the rate of events that are known not to occur within an interval. It may be empty.
    pub(crate) killing_rates: Vec<f64>,
    /// The inputs are the interval; then optionally 1 if a jump ends it, and the code of a
    /// [`CodedEmission`](super::CodedEmission); and then optionally the design.
    pub(crate) input_count: usize,
}

plain_kernel!(
    fn exponentiate(simd: S, values: &mut [f64]) {
        for offset in vectors::<S, f64>(values.len()) {
            store::<S, f64>(
                exp_run::<S, f64, 1>([load::<S, f64>(simd, values, offset)])[0],
                values,
                offset,
            );
        }
    }
);

impl ContinuousChain {
    /// The index of the design among the inputs.
    pub(crate) const DESIGN_START: usize = 3;

    /// The chain that jumps from `i` to `j` at the rate `generator[(i, j)]`. A rate of zero forbids that jump. Each
    /// diagonal entry is minus the sum of its row's rates, or else all of them are zero.
    pub fn new<K: Dim>(generator: &Matrix<f64, K, K, impl Storage<f64, K, K>>) -> Result<Self> {
        const MAX_STATE_COUNT: usize = 256;
        let k = generator.nrows();
        let limit = format_args!("from 1 to {MAX_STATE_COUNT}");
        Error::require((1..=MAX_STATE_COUNT).contains(&k), "the number of states", k, limit)?;
        require_count("columns in the generator", k, generator.ncols())?;
        let has_diagonal = (0..k).any(|i| generator[(i, i)] != 0.0);
        let (mut transitions, mut rates) = (Vec::new(), Vec::new());
        for from in 0..k {
            let first = rates.len();
            for to in (0..k).filter(|&to| to != from && generator[(from, to)] != 0.0) {
                require_non_negative(
                    format_args!("generator[({from}, {to})]"),
                    generator[(from, to)],
                )?;
                transitions.push([from, to]);
                rates.push(generator[(from, to)]);
            }
            let total = crate::error::in_range("an exit rate", rates[first..].iter().sum())?;
            Error::require(
                !has_diagonal || (generator[(from, from)] + total).abs() <= 1e-6 * total,
                format_args!("generator[({from}, {from})]"),
                generator[(from, from)],
                format_args!("minus the sum of its row's rates, {:?}", 0.0 - total),
            )?;
        }
        Ok(Self::from_parts(k, transitions, rates, 1))
    }

    /// The chain with these fields, which are not validated.
    pub(crate) fn from_parts(
        state_count: usize,
        transitions: Vec<[usize; 2]>,
        parameters: Vec<f64>,
        input_count: usize,
    ) -> Self {
        Self { state_count, transitions, parameters, killing_rates: Vec::new(), input_count }
    }

    /// The number of states.
    pub fn states(&self) -> usize {
        self.state_count
    }

    /// The rate of a jump from the state of each row to that of each column. Each row sums to zero.
    #[doc(alias = "qmatrix", alias = "intensity")]
    pub fn generator(&self) -> DMatrix<f64> {
        let mut generator = DMatrix::zeros(self.state_count, self.state_count);
        for (&[from, to], &rate) in self.transitions.iter().zip(&self.parameters) {
            generator[(from, to)] = rate;
            generator[(from, from)] -= rate;
        }
        generator
    }

    /// The probability of being in the state of each column, `interval` after being in that of each row.
    #[doc(alias = "pmatrix", alias = "expm")]
    pub fn transition(&self, interval: f64) -> Result<DMatrix<f64>> {
        let k = self.state_count;
        let mut probabilities = DMatrix::zeros(k, k);
        self.visit_rows(&[interval], 1, |from, row| {
            (0..k).for_each(|to| probabilities[(from, to)] = decode_probability(row[to]).min(1.0));
        })?;
        Ok(probabilities)
    }

    /// The mean duration of one stay in each state, which is infinite for an absorbing one.
    pub fn mean_sojourn_times(&self) -> Vec<f64> {
        self.generator().diagonal().iter().map(|rate| rate.abs().recip()).collect()
    }

    /// The stationary distribution. It is an error if there are several.
    pub fn stationary(&self) -> Result<DiscreteBelief> {
        // It depends only on the ratios of the off-diagonal entries.
        let log_values = self.generator().transpose().map(|rate| rate.max(0.0).ln());
        MarkovChain::of_log_probabilities(log_values.as_slice()).stationary()
    }

    /// One path from the state `start` at time 0 until `duration`: that pair, and then the time and the new state
    /// of each jump.
    #[doc(alias = "gillespie")]
    pub fn sample_path(
        &self,
        start: usize,
        duration: f64,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Vec<(f64, usize)>> {
        const MAX_JUMP_COUNT: usize = 1 << 24;
        require_non_negative("duration", duration)?;
        let (mut time, mut state) = (0.0, require_state(start as f64, self.state_count)?);
        let (mut path, mut rates) = (Vec::new(), self.generator().transpose());
        let exit_rates = rates.diagonal().abs();
        rates.fill_diagonal(0.0);
        while time <= duration {
            let limit = format_args!("short enough for {MAX_JUMP_COUNT} jumps");
            Error::require(path.len() < MAX_JUMP_COUNT, "duration", duration, limit)?;
            path.push((time, state));
            if exit_rates[state] == 0.0 {
                break;
            }
            time += rng.sample::<f64, _>(rand_distr::Exp1) / exit_rates[state];
            state = sample_index(rates.column(state).as_slice(), rng.random());
        }
        Ok(path)
    }

    /// [`Intervals::propagate`] for the step with these inputs.
    pub(super) fn propagate(
        &self,
        (input, lanes): (&[f64], usize),
        belief: &[f64],
        smoothed: Option<&[f64]>,
        out: &mut [f64],
    ) -> Result<()> {
        const MAX_LOG_RATE: f64 = 690.0;
        input[..lanes].iter().try_for_each(|&interval| require_interval(interval))?;
        let design = input.get(Self::DESIGN_START * lanes..).unwrap_or_default();
        let design = &design[..self.input_count.saturating_sub(Self::DESIGN_START) * lanes];
        with_scratch([padded_len(self.transitions.len(), lanes)], |[rates]| {
            rates.fill(0.0);
            let rows = self.parameters.chunks_exact((design.len() / lanes).max(1));
            for (rates, parameters) in rates.chunks_exact_mut(lanes).zip(rows) {
                if design.is_empty() {
                    rates.fill(parameters[0]);
                }
                for (&coefficient, values) in parameters.iter().zip(design.chunks_exact(lanes)) {
                    add_scaled(rates, coefficient, values);
                }
            }
            if !design.is_empty() {
                if !rates.iter().fold(true, |is_valid, &log| is_valid & (log <= MAX_LOG_RATE)) {
                    return Err(Error::overflow("a transition rate"));
                }
                rates.iter_mut().for_each(|log| *log = log.max(-MAX_LOG_RATE));
                exponentiate(rates);
            }
            Intervals { chain: self, lanes, input, rates, belief, smoothed }.propagate(out)
        })
    }

    /// Calls `visit` with each state, and the encoded prediction from it in every lane.
    pub(super) fn visit_rows(
        &self,
        input: &[f64],
        lanes: usize,
        mut visit: impl FnMut(usize, &[f64]),
    ) -> Result<()> {
        with_scratch([self.state_count * lanes; 2], |[belief, row]| {
            (0..self.state_count).try_for_each(|from| {
                belief.fill(0.0);
                belief[from * lanes..][..lanes].fill(1.0);
                self.propagate((input, lanes), belief, None, row).map(|()| visit(from, row))
            })
        })
    }
}

impl Dynamics<DiscreteBelief> for ContinuousChain {
    fn check(&self, belief: &DiscreteBelief) -> Result<()> {
        require_count("states", belief.count, self.state_count)
    }

    fn inputs(&self) -> usize {
        self.input_count
    }

    fn predict(&self, step: Step<'_>, belief: &mut DiscreteBelief) -> Result<()> {
        let (lanes, is_max_product) = (belief.lanes, belief.is_max_product());
        let DiscreteBelief { values, backpointers, scratch: [_, predicted], .. } = belief;
        predicted.fill(if is_max_product { f64::NEG_INFINITY } else { 0.0 });
        if is_max_product {
            self.visit_rows(step.input, lanes, |from, row| {
                for (index, &entry) in row.iter().enumerate() {
                    let log_joint =
                        values[from * lanes + index % lanes] + decode_log_probability(entry);
                    if log_joint > predicted[index] {
                        (predicted[index], backpointers[index]) = (log_joint, from as u16);
                    }
                }
            })?;
        } else {
            self.propagate((step.input, lanes), values, None, predicted)?;
        }
        std::mem::swap(values, predicted);
        Ok(())
    }

    /// The matrices of a larger chain would exceed the cache in several lanes.
    fn supports_batches(&self) -> bool {
        self.state_count <= 16
    }
}

impl ConditionalSampler for ContinuousChain {
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths { state: 1, input: self.input_count, draw: 1 }
    }

    fn check_state(&self, state: &[f64]) -> Result<()> {
        require_state(state[0], self.state_count).map(drop)
    }

    fn draw(
        &self,
        step: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        let (k, mut rows) = (self.state_count, vec![Vec::new(); self.state_count]);
        for (&from, to) in states.iter().zip(out) {
            let from = require_state(from, k)?;
            if rows[from].is_empty() {
                let belief = Vec::from_iter((0..k).map(|state| f64::from(state == from)));
                rows[from].resize(k, 0.0);
                self.propagate((step.input, 1), &belief, None, &mut rows[from])?;
                rows[from].iter_mut().for_each(|entry| *entry = decode_probability(*entry));
            }
            *to = sample_index(&rows[from], rng.random()) as f64;
        }
        Ok(())
    }
}

impl<E: Emission<DiscreteBelief>> StateSpace<DiscreteBelief, ContinuousChain, E> {
    /// The likeliest states at the steps of each sequence, whatever the jumps between them.
    pub fn viterbi(&self, data: &(impl Observations + ?Sized)) -> Result<BestPath> {
        self.find_best_path(&self.bind(data)?)
    }
}
