//! The probability of each state.

use nalgebra::{DMatrix, Dim};

use crate::Result;
use crate::distributions::Categorical;
use crate::family::{Generative, Standard};
use crate::filtering::history::History;
use crate::filtering::recursion::{ForwardCache, for_each_lane};
use crate::filtering::{BatchedBelief, StateBelief};
use crate::geometry::Point;
use crate::numeric::SeededRng;
use crate::numeric::special::arg_max;
use crate::simd::panel::{AlignedBuffer, LINE};
use crate::simd::prefetch::PrefetchRange;
use crate::simd::states::{MAX_LANE_COUNT, MIN_LINEAR_PROBABILITY, Scores, add_log_weights, rank};

/// A categorical belief about a finite state. Tiny probabilities are stored as logarithms, so none underflows.
#[derive(Debug)]
pub struct DiscreteBelief {
    /// The number of states.
    pub(super) count: usize,
    pub(super) lanes: usize,
    /// State `i` of lane `l` is at `i * lanes + l`, encoded as by `encode_log_probability`.
    pub(super) values: AlignedBuffer,
    /// Viterbi backpointers, non-empty only in max-product mode. In that mode `values` holds the
    /// log-probability of the best path to each state.
    pub(super) backpointers: Vec<u16>,
    /// The last prediction, if it is stored so that the backward pass need not recompute it.
    pub(super) prediction: Option<AlignedBuffer>,
    pub(super) scratch: [AlignedBuffer; 2],
    /// The memory that the next history record will occupy.
    pub(super) prefetch_range: PrefetchRange,
}

/// The length of a buffer for `state_count` states in `lanes` lanes, padded to a multiple of `LINE`.
pub(super) fn padded_len(state_count: usize, lanes: usize) -> usize {
    (state_count * lanes).next_multiple_of(LINE)
}

/// Encodes a log-probability: as the probability if that is zero or at least `MIN_LINEAR_PROBABILITY`,
/// and otherwise as the logarithm itself, which is negative.
pub(super) fn encode_log_probability(log_probability: f64) -> f64 {
    Some(log_probability.exp())
        .filter(|&p| p >= MIN_LINEAR_PROBABILITY || log_probability == f64::NEG_INFINITY)
        .unwrap_or(log_probability)
}

/// Decodes a value from `encode_log_probability` to a log-probability.
pub(super) fn decode_log_probability(value: f64) -> f64 {
    if value < 0.0 { value } else { value.ln() }
}

/// Decodes a value from `encode_log_probability` to a probability.
pub(super) fn decode_probability(value: f64) -> f64 {
    if value < 0.0 { value.exp() } else { value }
}

/// One lane of `values`.
pub(super) fn read_lane(
    values: &[f64],
    (state_count, lanes): (usize, usize),
    lane: usize,
) -> impl Iterator<Item = f64> + Clone {
    (0..state_count).map(move |i| values[i * lanes + lane])
}

pub(super) fn write_lane(
    values: &mut [f64],
    lanes: usize,
    lane: usize,
    lane_values: impl IntoIterator<Item = f64>,
) {
    lane_values.into_iter().enumerate().for_each(|(i, value)| values[i * lanes + lane] = value);
}

impl Clone for DiscreteBelief {
    fn clone(&self) -> Self {
        Self {
            values: self.values.clone(),
            backpointers: self.backpointers.clone(),
            prediction: self.prediction.clone(),
            scratch: self.scratch.clone(),
            prefetch_range: PrefetchRange::default(),
            ..*self
        }
    }

    fn clone_from(&mut self, source: &Self) {
        if self.values.len() != source.values.len() {
            self.scratch.clone_from(&source.scratch);
        }
        self.values.clone_from(&source.values);
        self.backpointers.clone_from(&source.backpointers);
        self.prediction.clone_from(&source.prediction);
        (self.count, self.lanes) = (source.count, source.lanes);
    }
}

impl<K: Dim> From<&Point<Standard, Categorical<K>>> for DiscreteBelief {
    fn from(distribution: &Point<Standard, Categorical<K>>) -> Self {
        Self::of_log_probabilities(distribution.coords())
    }
}

impl DiscreteBelief {
    /// The belief with these probabilities, which must sum to 1.
    pub fn with(probabilities: impl AsRef<[f64]>) -> Result<Self> {
        Ok(Self::from(&Categorical::with(probabilities)?))
    }

    pub(crate) fn of_log_probabilities(log_values: &[f64]) -> Self {
        Self::from_encoded(
            log_values.len(),
            1,
            log_values.iter().map(|&log| encode_log_probability(log)),
            false,
        )
    }

    /// The belief with the encoded `values` of `state_count` states, replicated into each of `lanes`.
    pub(super) fn from_encoded(
        state_count: usize,
        lanes: usize,
        values: impl Iterator<Item = f64>,
        is_max_product: bool,
    ) -> Self {
        let mut elements = AlignedBuffer::zeros(padded_len(state_count, lanes));
        let scratch = [elements.clone(), elements.clone()];
        elements
            .chunks_exact_mut(lanes)
            .zip(values)
            .for_each(|(elements, value)| elements.fill(value));
        let backpointers = vec![0; if is_max_product { elements.len() } else { 0 }];
        Self {
            count: state_count,
            lanes,
            values: elements,
            backpointers,
            prediction: None,
            scratch,
            prefetch_range: PrefetchRange::default(),
        }
    }

    #[inline]
    pub(super) fn is_max_product(&self) -> bool {
        !self.backpointers.is_empty()
    }

    /// The initial belief for Viterbi decoding, and the maximum log-probability, which is subtracted from it.
    /// Padding steps restart from this belief, so they then add zero to the total.
    pub(super) fn to_max_product(&self) -> (Self, f64) {
        let max_log = self.log_values().fold(f64::NEG_INFINITY, f64::max);
        (
            Self::from_encoded(self.count, 1, self.log_values().map(|log| log - max_log), true),
            max_log,
        )
    }

    pub(crate) fn log_values(&self) -> impl Iterator<Item = f64> {
        self.values[..self.count].iter().map(|&value| decode_log_probability(value))
    }

    /// The probability of each state.
    pub fn probabilities(&self) -> Vec<f64> {
        self.values[..self.count].iter().map(|&value| decode_probability(value)).collect()
    }

    /// The likeliest state, the first of any that tie.
    pub fn mode(&self) -> usize {
        arg_max(self.values[..self.count].iter().map(|value| value.max(0.0)))
    }

    /// The same belief as a distribution, whose coordinates are the log-probabilities.
    pub fn distribution(&self) -> Point<Standard, Categorical> {
        Point::new_unchecked(
            Categorical::new(self.count),
            self.log_values().map(|log| log.min(0.0)).collect(),
        )
    }

    /// Applies Bayes' rule with the log-likelihoods `scores`. Returns the log-evidence, summed over the lanes.
    #[inline]
    pub(super) fn update_with_scores(&mut self, scores: Scores<'_>) -> f64 {
        match self.is_max_product() {
            true => rank(&mut self.values, self.lanes, scores),
            false => add_log_weights(&mut self.values, self.lanes, scores, &mut self.scratch[0]),
        }
    }

    /// `update_with_scores` for a single lane, where `score(i)` is the log-likelihood of state `i`.
    #[inline]
    pub(crate) fn update_single_lane(&mut self, score: impl Fn(usize) -> f64) -> f64 {
        let mut scores = std::mem::take(&mut self.scratch[1]);
        for (i, out) in scores.iter_mut().enumerate() {
            *out = if i < self.count { score(i) } else { f64::NEG_INFINITY };
        }
        let evidence = self.update_with_scores((&scores, 0));
        self.scratch[1] = scores;
        evidence
    }
}

impl BatchedBelief for DiscreteBelief {
    fn select_lane_count(&self, rows: usize) -> usize {
        match rows {
            ..512 => 1,
            512..8192 => LINE,
            _ => MAX_LANE_COUNT,
        }
    }

    fn widen(&mut self, lanes: usize) {
        let wide =
            Self::from_encoded(self.count, lanes, self.lane(0).into_iter(), self.is_max_product());
        *self = Self { prediction: self.prediction.as_ref().map(|_| wide.values.clone()), ..wide };
    }

    fn lane(&self, lane: usize) -> Vec<f64> {
        read_lane(&self.values, (self.count, self.lanes), lane).collect()
    }

    fn set_lane(&mut self, lane: usize, values: &[f64]) {
        write_lane(&mut self.values, self.lanes, lane, values.iter().copied());
    }

    fn agree(&self, a: &[f64], b: &[f64]) -> bool {
        let min_scale = f64::from(self.is_max_product());
        a.iter()
            .zip(b)
            .all(|(a, b)| a == b || (a - b).abs() <= 1e-13 * a.abs().min(b.abs()).max(min_scale))
    }
}

impl ForwardCache for DiscreteBelief {
    /// Stores predictions only if there are many states, where recomputing them costs more than the memory.
    fn store_forward_pass(&mut self) {
        self.prediction = (self.count >= 24 && !self.is_max_product()).then(|| self.values.clone());
    }

    #[inline]
    fn record(&mut self, history: &mut History, ends: u32) {
        if !self.is_max_product() {
            let prediction = self.prediction.as_deref().unwrap_or_default();
            self.prefetch_range =
                history.push(&[&self.values, prediction], self.values.len() + prediction.len());
            return;
        }
        let (step_backpointers, final_states) =
            history.choices(self.values.len() + self.lanes).split_at_mut(self.values.len());
        step_backpointers.copy_from_slice(&self.backpointers);
        for lane in for_each_lane(ends) {
            final_states[lane] =
                arg_max(read_lane(&self.values, (self.count, self.lanes), lane)) as u16;
        }
    }
}

impl StateBelief for DiscreteBelief {
    type Track = StateTrack;

    fn width(&self) -> usize {
        1
    }

    fn draw(&self, rng: &mut SeededRng, out: &mut [f64]) -> Result<()> {
        Categorical::new(self.count).draw_many(self.distribution().coords(), rng, out);
        Ok(())
    }

    fn summary_len(&self) -> usize {
        self.count
    }

    fn summarize(&mut self, out: &mut [f64]) {
        out.iter_mut()
            .zip(self.values.iter())
            .for_each(|(out, &value)| *out = decode_probability(value));
    }

    fn track(&self, values: Vec<f64>, log_likelihood: f64) -> StateTrack {
        StateTrack { count: self.count, values, log_likelihood }
    }
}

/// The probability of each state at each step of a series.
#[derive(Clone, Debug)]
pub struct StateTrack {
    count: usize,
    values: Vec<f64>,
    /// The log-density of the observations.
    pub log_likelihood: f64,
}

impl StateTrack {
    /// The probabilities at each step in turn.
    pub fn steps(&self) -> impl ExactSizeIterator<Item = &[f64]> {
        self.values.chunks_exact(self.count)
    }

    /// The probabilities, with one step in each row and one state in each column.
    pub fn probabilities(&self) -> DMatrix<f64> {
        DMatrix::from_row_slice(self.steps().len(), self.count, &self.values)
    }

    /// The likeliest state at each step. Together they need not be a possible path.
    pub fn modes(&self) -> Vec<usize> {
        self.steps().map(|step| arg_max(step.iter().copied())).collect()
    }
}
