//! The filter and the smoother of a normal chain in natural parameters.
//!
//! A site adds to those parameters, and so does the expected log-density of a transition whose regime is uncertain,
//! which is not that of any linear map.

use std::ops::Range;

use super::data::Batch;
use super::parameters::{Potential, Structure, count_triangle, iter_triangle};
use crate::Result;
use crate::filtering::{BatchedBelief, Dynamics, Step, filter_steps};
use crate::numeric::special::HALF_LN_TAU;
use crate::numeric::{Buffer, zeros};
use crate::simd::rows::{combine_rows, multiply_rows, pad_row, sweep_pivots};

/// The number of values that [`StateRecords`] has for each step.
pub(super) fn get_record_length(size: usize) -> usize {
    (2 * size + 1) * pad_row(size)
}

/// For each step, two matrices and a vector, in padded rows whose padding is arbitrary.
///
/// After the forward pass they are `S`, `G` and `c`, where the state given the next one is `c - Gᵀ next` plus noise of
/// covariance `S`. After the backward pass they are the state's covariance, that of the next state with it, and its mean.
pub(super) struct StateRecords {
    pub size: usize,
    pub stride: usize,
    pub values: Vec<f64>,
    /// The entropy of the posterior of all the states.
    pub entropy: f64,
}

/// A normal belief in natural parameters.
#[derive(Clone)]
struct NaturalBelief {
    /// The rows of the precision, and then the linear term.
    parameters: Vec<f64>,
    /// The same for the previous state and this one, after the previous one is eliminated.
    joint: Vec<f64>,
    /// The log-determinant of the previous state's precision given this one.
    log_determinant: f64,
    pivot_row: Vec<f64>,
}

impl BatchedBelief for NaturalBelief {}

impl NaturalBelief {
    /// Adds the belief to the first variables of `joint`, and eliminates them.
    #[inline]
    fn eliminate(&mut self, size: usize) {
        let (stride, width) = (pad_row(size), self.pivot_row.len());
        for (i, row) in self.parameters.chunks_exact(stride).enumerate() {
            let target = &mut self.joint[if i < size { i } else { 2 * size } * width..][..size];
            target.iter_mut().zip(row).for_each(|(out, x)| *out += x);
        }
        self.log_determinant = sweep_pivots(&mut self.joint, size, &mut self.pivot_row);
    }
}

/// The natural parameters of each regime's transition, in the layout of `NaturalBelief::joint`.
pub(super) struct Transitions {
    size: usize,
    precisions: Vec<f64>,
    /// For each regime, the linear term for a unit of the constant and of each input.
    linear_terms: Vec<f64>,
    initial: Vec<f64>,
}

impl Transitions {
    pub fn new(structure: &Structure, initial: &Potential, regimes: &[Potential]) -> Self {
        let (n, regressor_count, width) =
            (structure.size, structure.regressor_count(), pad_row(2 * structure.size));
        let states = || (0..n).chain(regressor_count..regressor_count + n);
        let list_rows = |rows: &[usize], sign: f64| -> Vec<f64> {
            let get_row = |regime: &Potential, i: usize| {
                let entries =
                    states().map(|j| sign * regime.form[(i, j)]).chain(std::iter::repeat(0.0));
                entries.take(width).collect::<Vec<_>>()
            };
            regimes
                .iter()
                .flat_map(|regime| rows.iter().flat_map(|&i| get_row(regime, i)))
                .collect()
        };
        let mut first = vec![0.0; (n + 1) * pad_row(n)];
        for (i, row) in first.chunks_exact_mut(pad_row(n)).enumerate() {
            (0..n).for_each(|j| {
                row[j] =
                    if i < n { initial.form[(1 + i, 1 + j)] } else { -initial.form[(0, 1 + j)] }
            });
        }
        Self {
            size: n,
            precisions: list_rows(&Vec::from_iter(states()), 1.0),
            linear_terms: list_rows(&Vec::from_iter(n..regressor_count), -1.0),
            initial: first,
        }
    }
}

/// The transitions, averaged over the probabilities of the regimes that end each site.
struct ExpectedTransitions<'a> {
    transitions: &'a Transitions,
    sites: &'a [f64],
    site_length: usize,
}

impl Dynamics<NaturalBelief> for ExpectedTransitions<'_> {
    #[inline]
    fn predict(&self, step: Step<'_>, belief: &mut NaturalBelief) -> Result<()> {
        let (n, width) = (self.transitions.size, belief.pivot_row.len());
        let probabilities =
            &self.sites[step.index * self.site_length..][count_triangle(n) + n..self.site_length];
        let (precision, linear_term) = belief.joint.split_at_mut(2 * n * width);
        combine_rows(probabilities, &self.transitions.precisions, precision);
        let mut weights = Buffer::new();
        for &probability in probabilities {
            weights.push(probability);
            weights.extend(step.input.iter().map(|input| probability * input));
        }
        combine_rows(&weights, &self.transitions.linear_terms, linear_term);
        belief.eliminate(n);
        for (row, source) in belief
            .parameters
            .chunks_exact_mut(pad_row(n))
            .zip(belief.joint[n * width..].chunks_exact(width))
        {
            row.iter_mut().zip(&source[n..2 * n]).for_each(|(out, x)| *out = *x);
        }
        Ok(())
    }
}

impl StateRecords {
    /// The forward pass over `batch` with these `sites`. It reuses the memory of `values`.
    pub fn filter(
        transitions: &Transitions,
        batch: &Batch,
        sites: &[f64],
        mut values: Vec<f64>,
    ) -> Result<Self> {
        let (n, site_length) = (transitions.size, sites.len() / batch.step_count());
        let (stride, width) = (pad_row(n), pad_row(2 * n));
        let initial = NaturalBelief {
            parameters: transitions.initial.clone(),
            joint: vec![0.0; (2 * n + 1) * width],
            log_determinant: 0.0,
            pivot_row: vec![0.0; width],
        };
        values.resize(batch.step_count() * get_record_length(n), 0.0);
        let mut record = |step: usize, belief: &NaturalBelief| {
            let record = &mut values[step * get_record_length(n)..][..get_record_length(n)];
            for (i, (out, row)) in
                record.chunks_exact_mut(stride).zip(belief.joint.chunks_exact(width)).enumerate()
            {
                let sign = if i < n { -1.0 } else { 1.0 };
                for (out, line) in out.as_chunks_mut::<8>().0.iter_mut().zip(row.as_chunks::<8>().0)
                {
                    *out = line.map(|x| sign * x);
                }
            }
            n as f64 * (HALF_LN_TAU + 0.5) - 0.5 * belief.log_determinant
        };
        let (dynamics, entries) = (
            ExpectedTransitions { transitions, sites, site_length },
            Vec::from_iter(iter_triangle(n)),
        );
        let entropy = filter_steps(
            &initial,
            &dynamics,
            (&batch.sequences, &batch.layout),
            |step, steps: &Range<usize>, belief| {
                let mut entropy = if step > steps.start { record(step - 1, belief) } else { 0.0 };
                let (precision, linear_term) = sites[step * site_length..].split_at(entries.len());
                for (&(i, j), x) in entries.iter().zip(precision) {
                    belief.parameters[i * stride + j] += x;
                    belief.parameters[j * stride + i] = belief.parameters[i * stride + j];
                }
                belief.parameters[n * stride..][..n]
                    .iter_mut()
                    .zip(linear_term)
                    .for_each(|(out, x)| *out += x);
                if step + 1 == steps.end {
                    belief.joint.fill(0.0);
                    belief.eliminate(n);
                    entropy += record(step, belief);
                }
                Ok(entropy)
            },
        )?;
        Ok(Self { size: n, stride, values, entropy })
    }

    /// The backward pass.
    pub fn smooth(&mut self, batch: &Batch) {
        let (n, stride, length) = (self.size, self.stride, get_record_length(self.size));
        let (mut product, mut square, mut shift) =
            (vec![0.0; n * stride], vec![0.0; n * stride], zeros(stride));
        for step in batch.sequences.iter().flat_map(|steps| (steps.start..steps.end - 1).rev()) {
            let (record, next) = self.values[step * length..][..2 * length].split_at_mut(length);
            let (covariance, others) = record.split_at_mut(n * stride);
            let (gain, mean) = others.split_at_mut(n * stride);
            multiply_rows(next, [stride, 1], n, gain, stride, &mut product);
            multiply_rows(gain, [1, stride], n, &product, stride, &mut square);
            combine_rows(&next[2 * n * stride..][..n], gain, &mut shift);
            mean.iter_mut().zip(&shift).for_each(|(mean, shift)| *mean -= shift);
            covariance.iter_mut().zip(&square).for_each(|(out, x)| *out += x);
            gain.iter_mut().zip(&product).for_each(|(out, x)| *out = -x);
        }
    }

    /// The first matrix of `step`, and all that follows it.
    #[inline]
    pub fn get_record(&self, step: usize) -> &[f64] {
        &self.values[step * get_record_length(self.size)..]
    }

    /// The vector of `step`.
    #[inline]
    pub fn get_mean(&self, step: usize) -> &[f64] {
        &self.get_record(step)[2 * self.size * self.stride..][..self.size]
    }
}
