//! The product of a belief with `exp(Q t)`, and its derivatives by the generator `Q`.
//!
//! With `λ` the largest exit rate, `M = Q + λI` has no negative entry, and `exp(Q t) = e^(-λt) Σ (M t)ⁿ / n!`. Nothing is
//! subtracted, so every probability has a small relative error. If `λt` is large, the series gives the matrix of a
//! short interval, which is then squared. The derivatives are those of the same operations, in reverse mode.

use std::cell::RefCell;

use super::ContinuousChain;
use super::belief::{decode_log_probability, encode_log_probability};
use crate::simd::dispatch::*;
use crate::simd::panel::{AlignedBuffer, LINE};
use crate::simd::states::{MIN_LINEAR_PROBABILITY, UNDERFLOW_THRESHOLD};
use crate::{Error, Result};

/// The largest `λt` for which the series is summed over the whole interval.
const MAX_SERIES_EXPONENT: f64 = 256.0;

/// The largest `λt` of the short interval whose matrix is squared.
const MAX_BASE_EXPONENT: f64 = 0.25;

/// The largest `λt`, which bounds the number of squarings.
const MAX_EXPONENT: f64 = 1e30;

/// One interval in each lane. Value `j` of lane `l` is at `j * lanes + l` in each list.
#[derive(Clone, Copy)]
pub(super) struct Intervals<'a> {
    pub chain: &'a ContinuousChain,
    pub lanes: usize,
    /// The step's inputs.
    pub input: &'a [f64],
    /// The rate of each transition.
    pub rates: &'a [f64],
    /// The encoded belief at the start.
    pub belief: &'a [f64],
    /// The smoothed probabilities at the end, in a backward pass.
    pub smoothed: Option<&'a [f64]>,
}

impl Intervals<'_> {
    /// Writes the encoded belief at the end to `out`. A backward pass instead writes the smoothed probabilities at
    /// the start, the expected count of each transition, and each rate times the expected time in its source state.
    pub fn propagate(self, out: &mut [f64]) -> Result<()> {
        thread_local!(static WORKSPACE: RefCell<AlignedBuffer> = RefCell::default());
        WORKSPACE.with_borrow_mut(|workspace| {
            for first_lane in (0..self.lanes).step_by(LINE) {
                let underflow_lanes = match self.lanes {
                    1 => Arithmetic::<1, false>::propagate(&self, 0, workspace, out)?,
                    _ => propagate_line(&self, first_lane, workspace, out)?,
                };
                for lane in crate::filtering::for_each_lane(underflow_lanes) {
                    Arithmetic::<1, true>::propagate(&self, first_lane + lane, workspace, out)?;
                }
            }
            Ok(())
        })
    }
}

plain_kernel!(
    fn propagate_line(
        _simd: S,
        intervals: &Intervals<'_>,
        first_lane: usize,
        workspace: &mut AlignedBuffer,
        out: &mut [f64],
    ) -> Result<u32> {
        Arithmetic::<LINE, false>::propagate(intervals, first_lane, workspace, out)
    }
);

/// The array whose entry at `$lane` is `$value`. Unlike a closure, it is always inlined into a kernel.
macro_rules! map_lanes {
    (|$lane:ident| $value:expr) => {{
        let mut values = [0.0; N];
        #[allow(clippy::needless_range_loop)]
        for $lane in 0..N {
            values[$lane] = $value;
        }
        values
    }};
}

/// The operations on `N` lanes of non-negative numbers, which are stored as logarithms if `IS_LOG`.
struct Arithmetic<'a, const N: usize, const IS_LOG: bool> {
    transitions: &'a [[usize; 2]],
    /// The entries of `M h` for the series' interval `h`: one for each transition, and then the diagonal.
    entries: &'a [[f64; N]],
    /// `e^(-λh)`.
    scale: [f64; N],
    /// The terms of the last series, one vector after another.
    terms: &'a mut [[f64; N]],
}

impl<const N: usize, const IS_LOG: bool> Arithmetic<'_, N, IS_LOG> {
    const ZERO: [f64; N] = [if IS_LOG { f64::NEG_INFINITY } else { 0.0 }; N];
    const ONE: [f64; N] = [if IS_LOG { 0.0 } else { 1.0 }; N];

    #[inline(always)]
    fn from_linear(x: [f64; N]) -> [f64; N] {
        if IS_LOG { x.map(f64::ln) } else { x }
    }

    #[inline(always)]
    fn to_linear(x: [f64; N]) -> [f64; N] {
        if IS_LOG { x.map(f64::exp) } else { x }
    }

    #[inline(always)]
    fn multiply(a: [f64; N], b: [f64; N]) -> [f64; N] {
        map_lanes!(|l| if IS_LOG { a[l] + b[l] } else { a[l] * b[l] })
    }

    /// `a / b`, and zero where `b` is.
    #[inline(always)]
    fn divide(a: [f64; N], b: [f64; N]) -> [f64; N] {
        let ratios = map_lanes!(|l| if IS_LOG { a[l] - b[l] } else { a[l] / b[l] });
        map_lanes!(|l| if b[l] > Self::ZERO[l] { ratios[l] } else { Self::ZERO[l] })
    }

    /// Adds `a b` to `sum`.
    #[inline(always)]
    fn accumulate(sum: &mut [f64; N], a: [f64; N], b: [f64; N]) {
        let (old, term) = (*sum, Self::multiply(a, b));
        *sum = map_lanes!(|l| match (old[l] - term[l]).abs() {
            _ if !IS_LOG => old[l] + term[l],
            distance if distance < 40.0 => old[l].max(term[l]) + (-distance).exp().ln_1p(),
            _ => old[l].max(term[l]),
        });
    }

    #[inline(always)]
    fn normalize(values: &mut [[f64; N]]) {
        let mut total = Self::ZERO;
        for &value in &*values {
            Self::accumulate(&mut total, value, Self::ONE);
        }
        let factor = Self::divide(Self::ONE, total);
        for value in values {
            *value = Self::multiply(*value, factor);
        }
    }

    /// Adds the product of the row vector `vector` with the row-major `matrix` to `out`.
    #[inline(always)]
    fn add_product(vector: &[[f64; N]], matrix: &[[f64; N]], out: &mut [[f64; N]]) {
        for (&factor, row) in vector.iter().zip(matrix.chunks_exact(out.len())) {
            for (out, &entry) in out.iter_mut().zip(row) {
                Self::accumulate(out, factor, entry);
            }
        }
    }

    /// Adds the product of the row-major `matrix` with the column `vector` to `out`.
    #[inline(always)]
    fn add_transposed_product(vector: &[[f64; N]], matrix: &[[f64; N]], out: &mut [[f64; N]]) {
        for (out, row) in out.iter_mut().zip(matrix.chunks_exact(vector.len())) {
            for (&factor, &entry) in vector.iter().zip(row) {
                Self::accumulate(out, factor, entry);
            }
        }
    }

    /// Replaces `vector` by its product with `exp(Q h)`, and returns the number of terms. The series ends at a term
    /// that is negligible in every entry, since `M ≥ 0` then makes all the later ones so.
    #[inline(always)]
    fn sum_series(&mut self, vector: &mut [[f64; N]]) -> usize {
        let (k, tolerance) = (vector.len(), Self::from_linear([0.5 * f64::EPSILON; N]));
        let (off_diagonal, diagonal) = self.entries.split_at(self.transitions.len());
        for (value, term) in vector.iter_mut().zip(&mut *self.terms) {
            *value = Self::multiply(*value, self.scale);
            *term = *value;
        }
        for n in 1..self.terms.len() / k {
            let (term, next) = self.terms[(n - 1) * k..(n + 1) * k].split_at_mut(k);
            for ((next, &term), &entry) in next.iter_mut().zip(&*term).zip(diagonal) {
                *next = Self::multiply(term, entry);
            }
            for (&[from, to], &entry) in self.transitions.iter().zip(off_diagonal) {
                Self::accumulate(&mut next[to], term[from], entry);
            }
            let factor = Self::from_linear([(n as f64).recip(); N]);
            for (next, sum) in next.iter_mut().zip(&mut *vector) {
                *next = Self::multiply(*next, factor);
                Self::accumulate(sum, *next, Self::ONE);
            }
            // The test costs as much as a third of a term, so only every third term has it.
            let mut is_negligible = n % 3 == 0;
            for (next, sum) in next.iter().zip(&*vector).take(if is_negligible { k } else { 0 }) {
                for (term, limit) in next.iter().zip(Self::multiply(*sum, tolerance)) {
                    is_negligible &= *term <= limit;
                }
            }
            if is_negligible {
                return n + 1;
            }
        }
        self.terms.len() / k
    }

    /// Differentiates the dot product of `weights` with the last series, which had `term_count` terms. Adds the
    /// derivatives by `entries` to `derivatives`, and writes those by the first term to `adjoint`.
    #[inline(always)]
    fn differentiate_series(
        &mut self,
        (term_count, weights): (usize, &[[f64; N]]),
        adjoint: &mut [[f64; N]],
        derivatives: &mut [[f64; N]],
    ) {
        let (k, diagonal_start) = (weights.len(), self.transitions.len());
        adjoint.copy_from_slice(weights);
        for n in (1..term_count).rev() {
            // Term `n` is no longer needed, so its memory holds the adjoint of its product with `M h`.
            let (term, scaled) = self.terms[(n - 1) * k..(n + 1) * k].split_at_mut(k);
            let factor = Self::from_linear([(n as f64).recip(); N]);
            for i in 0..k {
                scaled[i] = Self::multiply(adjoint[i], factor);
                adjoint[i] = weights[i];
                Self::accumulate(&mut adjoint[i], self.entries[diagonal_start + i], scaled[i]);
                Self::accumulate(&mut derivatives[diagonal_start + i], term[i], scaled[i]);
            }
            for (index, &[from, to]) in self.transitions.iter().enumerate() {
                Self::accumulate(&mut adjoint[from], self.entries[index], scaled[to]);
                Self::accumulate(&mut derivatives[index], term[from], scaled[to]);
            }
        }
    }

    /// Writes row `state` of `exp(Q h)` to `row`, and returns the number of terms.
    #[inline(always)]
    fn sum_row(&mut self, state: usize, row: &mut [[f64; N]]) -> usize {
        row.fill(Self::ZERO);
        row[state] = Self::ONE;
        self.sum_series(row)
    }

    /// [`Intervals::propagate`] on `N` lanes from `first_lane`. Returns the bit mask of those in which a
    /// probability underflows, whose results are invalid.
    #[inline(always)]
    fn propagate(
        intervals: &Intervals<'_>,
        first_lane: usize,
        workspace: &mut AlignedBuffer,
        out: &mut [f64],
    ) -> Result<u32> {
        let Intervals { chain, lanes, input, rates, belief, smoothed } = *intervals;
        let (k, transitions) = (chain.states(), &chain.transitions[..]);
        let (diagonal_start, entry_count) = (transitions.len(), transitions.len() + k);
        macro_rules! read {
            ($values:expr, $index:expr) => {{
                let values = &$values[$index * lanes + first_lane..][..N];
                map_lanes!(|l| values[l])
            }};
        }
        macro_rules! store {
            ($index:expr, $values:expr) => {
                out[$index * lanes + first_lane..][..N].copy_from_slice(&$values)
            };
        }
        let durations = read!(input, 0);
        let jumps = if chain.input_count > 1 { read!(input, 1) } else { [0.0; N] };

        grow(workspace, entry_count * N);
        let exit_rates = &mut workspace.as_chunks_mut::<N>().0[diagonal_start..entry_count];
        for (state, exit_rate) in exit_rates.iter_mut().enumerate() {
            *exit_rate = [chain.killing_rates.get(state).copied().unwrap_or(0.0); N];
        }
        for (index, &[from, _]) in transitions.iter().enumerate() {
            let rate = read!(rates, index);
            exit_rates[from] = map_lanes!(|l| exit_rates[from][l] + rate[l]);
        }
        let mut max_rates = [0.0f64; N];
        for exit_rate in &*exit_rates {
            max_rates = map_lanes!(|l| max_rates[l].max(exit_rate[l]));
        }
        let exponents = map_lanes!(|l| max_rates[l] * durations[l]);
        if !exponents.iter().all(|&exponent| exponent <= MAX_EXPONENT) {
            let reason = format!("a rate times the interval exceeds {MAX_EXPONENT:e}");
            return Err(Error::new(crate::ErrorKind::Overflow, reason));
        }
        let exponent = exponents.into_iter().fold(0.0, f64::max);
        let squaring_count = select_squaring_count(exponent, k, diagonal_start);
        let fraction = 0.5f64.powi(squaring_count as i32);
        let base_durations = map_lanes!(|l| durations[l] * fraction);

        let term_capacity = (k + 2 * (exponent * fraction) as usize + 40) * k;
        let matrix_capacity = if squaring_count > 0 { (squaring_count + 3) * k * k } else { 0 };
        let length = 2 * entry_count + 4 * k + term_capacity + matrix_capacity;
        grow(workspace, length * N);
        let mut remainder = workspace.as_chunks_mut::<N>().0;
        let [entries, derivatives, start, end, weights, adjoint, terms, matrices] =
            [entry_count, entry_count, k, k, k, k, term_capacity, matrix_capacity]
                .map(|length| remainder.split_off_mut(..length).unwrap_or_default());
        let base_duration = Self::from_linear(base_durations);
        for (index, entry) in entries.iter_mut().enumerate() {
            let rate = match index < diagonal_start {
                true => read!(rates, index),
                false => map_lanes!(|l| max_rates[l] - entry[l]),
            };
            *entry = Self::multiply(Self::from_linear(rate), base_duration);
        }
        let log_scale = map_lanes!(|l| -exponents[l] * fraction);
        let scale = if IS_LOG { log_scale } else { log_scale.map(f64::exp) };
        let mut series = Arithmetic::<N, IS_LOG> { transitions, entries, scale, terms };

        for (state, start) in start.iter_mut().enumerate() {
            let values = read!(belief, state);
            *start = match IS_LOG {
                true => values.map(decode_log_probability),
                false => map_lanes!(|l| values[l].max(0.0)),
            };
        }
        let (powers, matrix_adjoints) =
            matrices.split_at_mut(matrix_capacity.saturating_sub(2 * k * k));
        let mut term_count = 0;
        if squaring_count == 0 {
            end.copy_from_slice(start);
            term_count = series.sum_series(end);
        } else {
            powers.fill(Self::ZERO);
            for (state, row) in powers.chunks_exact_mut(k).take(k).enumerate() {
                series.sum_row(state, row);
            }
            for level in 0..squaring_count {
                let (power, square) = powers[level * k * k..].split_at_mut(k * k);
                for (row, out) in power.chunks_exact(k).zip(square.chunks_exact_mut(k)) {
                    Self::add_product(row, power, out);
                    // A squaring would otherwise double the rounding error of each row's sum.
                    if chain.killing_rates.is_empty() {
                        Self::normalize(out);
                    }
                }
            }
            end.fill(Self::ZERO);
            Self::add_product(start, &powers[squaring_count * k * k..], end);
        }

        // A small probability has underflowed, unless no path leads to its state.
        let mut underflow_lanes = 0;
        for (state, end) in end.iter().enumerate().filter(|_| !IS_LOG) {
            let values = read!(belief, state);
            for l in 0..N {
                underflow_lanes |=
                    u32::from((end[l] < UNDERFLOW_THRESHOLD) & (values[l] != 0.0)) << l;
            }
        }
        for &[from, to] in transitions.iter().filter(|_| !IS_LOG) {
            for l in 0..N {
                let is_reachable = (end[from][l] > 0.0) & (durations[l] > 0.0);
                underflow_lanes |=
                    u32::from((end[to][l] < UNDERFLOW_THRESHOLD) & is_reachable) << l;
            }
        }

        // Where a jump ends the interval, the prediction is the density of a jump into each state.
        let (predicted, jump_flags) = (&mut *adjoint, Self::from_linear(jumps));
        let no_jump_flags = Self::from_linear(map_lanes!(|l| 1.0 - jumps[l]));
        for (predicted, &end) in predicted.iter_mut().zip(&*end) {
            *predicted = Self::multiply(end, no_jump_flags);
        }
        let jump_transitions = if jumps == [0.0; N] { &[] } else { transitions };
        for (index, &[from, to]) in jump_transitions.iter().enumerate() {
            let rate = Self::multiply(Self::from_linear(read!(rates, index)), jump_flags);
            Self::accumulate(&mut predicted[to], end[from], rate);
        }
        let Some(smoothed) = smoothed else {
            for (state, &predicted) in predicted.iter().enumerate() {
                let is_tiny = |p: f64| (p > 0.0) & (p < MIN_LINEAR_PROBABILITY);
                let encoded = match predicted.iter().fold(false, |any, &p| any | is_tiny(p)) {
                    _ if IS_LOG => predicted.map(encode_log_probability),
                    true => predicted.map(|p| if is_tiny(p) { p.ln() } else { p }),
                    false => predicted,
                };
                store!(state, encoded);
            }
            return Ok(underflow_lanes);
        };

        let ratios = predicted;
        for (state, (ratio, weight)) in ratios.iter_mut().zip(&mut *weights).enumerate() {
            *ratio = Self::divide(Self::from_linear(read!(smoothed, state)), *ratio);
            *weight = Self::multiply(*ratio, no_jump_flags);
        }
        (0..diagonal_start).for_each(|index| store!(k + index, [0.0; N]));
        for (index, &[from, to]) in jump_transitions.iter().enumerate() {
            let rate = Self::multiply(Self::from_linear(read!(rates, index)), jump_flags);
            let weight = Self::multiply(rate, ratios[to]);
            Self::accumulate(&mut weights[from], weight, Self::ONE);
            store!(k + index, Self::to_linear(Self::multiply(end[from], weight)));
        }
        derivatives.fill(Self::ZERO);
        if squaring_count == 0 {
            series.differentiate_series((term_count, weights), adjoint, derivatives);
        } else {
            let (mut later, mut earlier) = matrix_adjoints.split_at_mut(k * k);
            for (index, entry) in later.iter_mut().enumerate() {
                *entry = Self::multiply(start[index / k], weights[index % k]);
            }
            for power in powers.chunks_exact(k * k).take(squaring_count).rev() {
                earlier.fill(Self::ZERO);
                for (i, row) in later.chunks_exact(k).enumerate() {
                    Self::add_transposed_product(row, power, &mut earlier[i * k..][..k]);
                    for (j, out) in earlier.chunks_exact_mut(k).enumerate() {
                        Self::add_product(&power[i * k + j..][..1], row, out);
                    }
                }
                std::mem::swap(&mut later, &mut earlier);
            }
            for (state, row) in later.chunks_exact(k).enumerate() {
                let term_count = series.sum_row(state, end);
                series.differentiate_series((term_count, row), adjoint, derivatives);
            }
            adjoint.fill(Self::ZERO);
            Self::add_transposed_product(weights, &powers[squaring_count * k * k..], adjoint);
        }
        for (adjoint, &start) in adjoint.iter_mut().zip(&*start) {
            *adjoint = Self::multiply(*adjoint, start);
        }
        Self::normalize(adjoint);
        for (state, &probability) in adjoint.iter().enumerate() {
            store!(state, Self::to_linear(probability));
        }
        for (index, &[from, _]) in transitions.iter().enumerate() {
            let (entry, jump_counts) = (series.entries[index], read!(out, k + index));
            let counts = Self::to_linear(Self::multiply(derivatives[index], entry));
            store!(k + index, map_lanes!(|l| counts[l] + jump_counts[l]));
            let exposure = Self::multiply(derivatives[diagonal_start + from], entry);
            store!(entry_count + index, Self::to_linear(exposure));
        }
        Ok(underflow_lanes)
    }
}

/// Extends `workspace` to at least `length` values, and keeps those that it has.
#[inline]
fn grow(workspace: &mut AlignedBuffer, length: usize) {
    if workspace.len() < length {
        let old = std::mem::replace(workspace, AlignedBuffer::zeros(length));
        workspace[..old.len()].copy_from_slice(&old);
    }
}

/// The number of squarings for `λt = exponent`. It is zero if the series on one vector needs fewer operations.
fn select_squaring_count(exponent: f64, state_count: usize, transition_count: usize) -> usize {
    if exponent <= 4.0 {
        return 0;
    }
    let (k, squaring_count) = (state_count as f64, (exponent / MAX_BASE_EXPONENT).log2().ceil());
    let term_cost = transition_count as f64 + 3.0 * k;
    let series_cost = (exponent + 9.0 * exponent.sqrt() + 8.0) * term_cost;
    let matrix_cost = 13.0 * k * term_cost + squaring_count * k * k * k;
    let prefers_series = exponent <= MAX_SERIES_EXPONENT && series_cost <= matrix_cost;
    if prefers_series { 0 } else { squaring_count as usize }
}
