//! Finite Markov chains, and prediction by one.

use nalgebra::{DMatrix, Dim, Matrix, Storage};
use rand::RngExt;

use super::DiscreteBelief;
use super::belief::{decode_log_probability, encode_log_probability, read_lane};
use crate::Result;
use crate::data::Support;
use crate::distributions::Categorical;
use crate::error::require_count;
use crate::filtering::ConditionalWidths;
use crate::filtering::{ConditionalDensity, ConditionalSampler, Dynamics, Step};
use crate::numeric::special::{log_sum_exp, sample_index};
use crate::numeric::{Buffer, SeededRng};
use crate::simd::dense::{Product, multiply};
use crate::simd::panel::{LINE, Panel, Shape, View};
use crate::simd::prefetch::PrefetchRange;
use crate::simd::states::{
    MIN_LINEAR_PROBABILITY, UNDERFLOW_THRESHOLD, has_underflow, maximize, write_thresholded,
};

/// A Markov chain on the states `0, 1, ...`.
///
/// ```
/// use goal::prelude::*;
///
/// let weather = MarkovChain::new(&matrix![0.9, 0.1; 0.3, 0.7])?;
/// assert_relative_eq!(weather.stationary()?.probabilities()[0], 0.75, epsilon = 1e-15);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MarkovChain {
    /// The transition log-probabilities, at `from * states + to`.
    log_values: Vec<f64>,
    /// For each state, the states with a nonzero probability of a transition to it.
    pub(super) predecessors: Vec<Vec<usize>>,
    /// The transition probabilities at `(to, from)`, with zero for those below `MIN_LINEAR_PROBABILITY`.
    pub(super) forward: Panel,
    /// The transpose of `forward`, indexed by `(from, to)`.
    pub(super) backward: Panel,
    /// The log-probabilities at `(to, from)`, for Viterbi decoding.
    pub(super) log_forward: Panel,
}

/// Rejects a chain whose tables would take over a gigabyte.
pub(crate) fn require_states(count: usize) -> Result<()> {
    const MAX_STATE_COUNT: usize = 4096;
    crate::Error::require(
        (1..=MAX_STATE_COUNT).contains(&count),
        "the number of states",
        count,
        format_args!("from 1 to {MAX_STATE_COUNT}"),
    )
}

impl MarkovChain {
    /// The chain that moves from `i` to `j` with probability `transition[(i, j)]`. Rows sum to 1.
    pub fn new<K: Dim>(transition: &Matrix<f64, K, K, impl Storage<f64, K, K>>) -> Result<Self> {
        require_states(transition.nrows())?;
        require_count("columns in the transition matrix", transition.nrows(), transition.ncols())?;
        let mut log_values = Vec::with_capacity(transition.len());
        for (i, row) in transition.row_iter().enumerate() {
            let distribution = Categorical::with(row.iter().copied().collect::<Buffer>());
            let distribution = distribution
                .map_err(|error| error.within(format_args!("row {i} of the transition matrix")))?;
            log_values.extend(distribution.coords());
        }
        Ok(Self::of_log_probabilities(&log_values))
    }

    /// The chain with these row-major transition log-probabilities, which are not validated.
    pub(crate) fn of_log_probabilities(log_values: &[f64]) -> Self {
        let k = log_values.len().isqrt();
        let threshold =
            |log: &f64| Some(log.exp()).filter(|&p| p >= MIN_LINEAR_PROBABILITY).unwrap_or(0.0);
        let probabilities: Vec<f64> = log_values.iter().map(threshold).collect();
        let mut forward = Panel::from_fn((k, k), 1, |to, from| probabilities[from * k + to]);
        let mut log_forward = Panel::from_fn((k, k), 1, |to, from| log_values[from * k + to]);
        for from in 0..k {
            // The padding of a prediction must neither trigger the underflow check nor be a maximum.
            forward.column_mut(from)[k..].fill(1.0);
            log_forward.column_mut(from)[k..].fill(f64::NEG_INFINITY);
        }
        let predecessors =
            |to: usize| (0..k).filter(|from| log_values[from * k + to].is_finite()).collect();
        Self {
            log_values: log_values.to_vec(),
            predecessors: (0..k).map(predecessors).collect(),
            backward: Panel::from_fn((k, k), 1, |from, to| probabilities[from * k + to]),
            forward,
            log_forward,
        }
    }

    /// The number of states.
    pub fn states(&self) -> usize {
        self.predecessors.len()
    }

    /// The probability of moving from the state of each row to that of each column.
    pub fn transition(&self) -> DMatrix<f64> {
        DMatrix::from_row_iterator(
            self.states(),
            self.states(),
            self.log_values.iter().map(|log| log.exp()),
        )
    }

    pub(crate) fn log_values(&self) -> &[f64] {
        &self.log_values
    }

    /// The probability of the transition `from → to`, or zero if it is below `MIN_LINEAR_PROBABILITY`.
    pub(crate) fn plain(&self, from: usize, to: usize) -> f64 {
        self.backward[(from, to)]
    }

    pub(super) fn log_transition(&self, from: usize, to: usize) -> f64 {
        self.log_values[from * self.states() + to]
    }

    /// For each predecessor `from` of `to`, `log_values[from]` plus the log-probability of `from → to`.
    pub(super) fn list_incoming_log_probabilities(
        &self,
        log_values: &[f64],
        to: usize,
    ) -> impl Iterator<Item = f64> + Clone {
        self.predecessors[to]
            .iter()
            .map(move |&from| log_values[from] + self.log_transition(from, to))
    }

    /// Recomputes in log space each entry of `predicted` below `UNDERFLOW_THRESHOLD`, from the encoded belief
    /// `previous`. `log_values` is scratch memory.
    #[cold]
    fn recompute_in_log_space(
        &self,
        previous: &[f64],
        lanes: usize,
        predicted: &mut [f64],
        log_values: &mut [f64],
    ) {
        for lane in 0..lanes {
            let mut has_log_values = false;
            for to in 0..self.states() {
                if predicted[to * lanes + lane] >= UNDERFLOW_THRESHOLD {
                    continue;
                }
                if !std::mem::replace(&mut has_log_values, true) {
                    let values = read_lane(previous, (self.states(), lanes), lane);
                    log_values
                        .iter_mut()
                        .zip(values)
                        .for_each(|(log, value)| *log = decode_log_probability(value));
                }
                let (largest, log_remainder) =
                    log_sum_exp(self.list_incoming_log_probabilities(log_values, to));
                predicted[to * lanes + lane] = encode_log_probability(largest + log_remainder);
            }
        }
    }
}

/// Writes to `out` the product of `matrix` with each lane of `values`.
#[inline]
pub(super) fn apply_transition(
    matrix: &Panel,
    (values, lanes): (&[f64], usize),
    out: &mut [f64],
    prefetch_range: &PrefetchRange,
) {
    let (a, b) = order_operands(matrix, values, lanes);
    let shape = Shape { rows: a.shape.lines() * LINE, columns: b.shape.rows, lanes: 1 };
    multiply(
        Panel::over(out, shape),
        a,
        b,
        Product { prefetch_range: Some(prefetch_range), ..Product::OUTER },
    );
}

/// The operands of `apply_transition`'s product `a bᵀ`. The columns of `a` are vectorized: it is
/// `matrix` for a single lane, and otherwise `values`.
#[inline]
fn order_operands<'a>(matrix: &'a Panel, values: &'a [f64], lanes: usize) -> (View<'a>, View<'a>) {
    let values = Panel::from_unpadded(values, lanes, matrix.shape.columns);
    if lanes == 1 { (matrix.view(), values) } else { (values, matrix.view()) }
}

impl Dynamics<DiscreteBelief> for MarkovChain {
    fn check(&self, belief: &DiscreteBelief) -> Result<()> {
        require_count("states", belief.count, self.states())
    }

    #[inline]
    fn predict(&self, _: Step<'_>, belief: &mut DiscreteBelief) -> Result<()> {
        let (
            is_max_product,
            DiscreteBelief {
                values,
                lanes,
                backpointers,
                prediction,
                scratch: [thresholded, predicted],
                prefetch_range,
                ..
            },
        ) = (belief.is_max_product(), belief);
        if is_max_product {
            let (a, b) = order_operands(&self.log_forward, values, *lanes);
            maximize(&a, &b, predicted, backpointers);
        } else {
            write_thresholded(values, thresholded);
            apply_transition(&self.forward, (thresholded, *lanes), predicted, prefetch_range);
            prediction.iter_mut().for_each(|prediction| prediction.copy_from_slice(predicted));
            if has_underflow(predicted) {
                self.recompute_in_log_space(values, *lanes, predicted, thresholded);
            }
        }
        std::mem::swap(values, predicted);
        Ok(())
    }

    fn supports_batches(&self) -> bool {
        true
    }
}

/// Rejects a number that is not the index of one of `count` states.
pub(super) fn require_state(state: f64, count: usize) -> Result<usize> {
    let states = Support::up_to(count as u64 - 1);
    crate::Error::require(
        states.contains(state),
        "a state",
        state,
        format_args!("among {states}"),
    )?;
    Ok(state as usize)
}

impl ConditionalSampler for MarkovChain {
    fn widths(&self) -> ConditionalWidths {
        ConditionalWidths { state: 1, input: 0, draw: 1 }
    }

    fn check_state(&self, state: &[f64]) -> Result<()> {
        require_state(state[0], self.states()).map(drop)
    }

    fn draw(
        &self,
        _: Step<'_>,
        states: &[f64],
        rng: &mut SeededRng,
        out: &mut [f64],
    ) -> Result<()> {
        for (&from, to) in states.iter().zip(out) {
            let probabilities = self.forward.column(require_state(from, self.states())?);
            *to = sample_index(&probabilities[..self.states()], rng.random()) as f64;
        }
        Ok(())
    }
}

impl ConditionalDensity for MarkovChain {
    fn support(&self, _: usize) -> Support {
        Support::up_to(self.states() as u64 - 1)
    }

    fn add_log_weights(
        &self,
        _: Step<'_>,
        states: &[f64],
        x: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let to = require_state(x[0], self.states())?;
        states.iter().zip(out).try_for_each(|(&from, out)| {
            require_state(from, self.states()).map(|from| *out += self.log_transition(from, to))
        })
    }
}
