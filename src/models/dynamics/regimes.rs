//! The posterior of the regimes given that of the states, and the moments of each regime's transitions.

use nalgebra::DMatrix;

use super::data::Batch;
use super::parameters::{Parameters, Potential, Structure};
use super::smoother::StateRecords;
use crate::Result;
use crate::data::{RowMajor, Series};
use crate::filtering::{DiscreteBelief, LogPotentials, MarkovChain, StateSpace};
use crate::linalg::vector::add_scaled;
use crate::numeric::linalg::dot;
use crate::simd::rows::{add_outer_product, combine_rows, pad_row};

/// The posterior of the regimes in one batch.
pub(super) struct RegimePosterior {
    /// For each step, the probability of each regime.
    pub probabilities: Vec<f64>,
    /// The expected counts, in the layout of `Parameters::chain`.
    pub counts: DMatrix<f64>,
    /// Minus its relative entropy from the prior.
    pub log_ratio: f64,
}

/// The smoothed moments of `v`: the previous state, 1, the inputs, and the state.
pub(super) struct PairMoments<'a> {
    pub structure: &'a Structure,
    pub batch: &'a Batch,
    pub records: &'a StateRecords,
}

impl PairMoments<'_> {
    fn get_length(&self) -> usize {
        self.structure.regressor_count() + self.structure.size
    }

    /// Calls `visit` with each step that has a transition, the padded mean of `v`, and its covariances.
    fn visit_transitions(&self, mut visit: impl FnMut(usize, &[f64], &[f64])) {
        let (n, mut mean) = (self.structure.size, vec![0.0; pad_row(self.get_length())]);
        for step in self.batch.sequences.iter().flat_map(|steps| steps.start + 1..steps.end) {
            mean[..n].copy_from_slice(self.records.get_mean(step - 1));
            mean[n..].iter_mut().zip(self.batch.iter_known(step)).for_each(|(out, x)| *out = x);
            mean[self.structure.regressor_count()..][..n]
                .copy_from_slice(self.records.get_mean(step));
            visit(
                step,
                &mean,
                &self.records.get_record(step - 1)[..(3 * n + 1) * self.records.stride],
            );
        }
    }

    /// Each entry of the covariance of `v` that is not zero, with its index in the covariances of `visit_transitions`.
    fn iter_covariance_entries(&self) -> impl Iterator<Item = ((usize, usize), usize)> {
        let (n, stride, first) =
            (self.structure.size, self.records.stride, self.structure.regressor_count());
        (0..n * n).flat_map(move |entry| {
            let (i, j) = (entry / n, entry % n);
            let get_index = |row: usize| (row + i) * stride + j;
            [
                ((i, j), get_index(0)),
                ((first + i, j), get_index(n)),
                ((j, first + i), get_index(n)),
                ((first + i, first + j), get_index(2 * n + 1)),
            ]
        })
    }

    /// For each regime, the sum of the expected `v vᵀ` times its entry of `probabilities`.
    pub fn sum_moments(&self, probabilities: &[f64]) -> Vec<DMatrix<f64>> {
        let (length, count) = (self.get_length(), probabilities.len() / self.batch.step_count());
        let covariance_length = (3 * self.structure.size + 1) * self.records.stride;
        let mut sums =
            vec![[vec![0.0; length * pad_row(length)], vec![0.0; covariance_length]]; count];
        self.visit_transitions(|step, mean, covariances| {
            for ([products, totals], &probability) in
                sums.iter_mut().zip(&probabilities[step * count..]).filter(|pair| *pair.1 > 1e-16)
            {
                add_outer_product(None, probability, &mean[..length], mean, products);
                add_scaled(totals, probability, covariances);
            }
        });
        let assemble = |[products, totals]: &[Vec<f64>; 2]| {
            let mut moments =
                DMatrix::from_fn(length, length, |i, j| products[i * pad_row(length) + j]);
            self.iter_covariance_entries()
                .for_each(|(entry, index)| moments[entry] += totals[index]);
            moments
        };
        sums.iter().map(assemble).collect()
    }

    /// The sum of the expected `v vᵀ` over the first steps, where `v` is 1 and the state.
    pub fn sum_initial_moments(&self) -> DMatrix<f64> {
        let n = self.structure.size;
        let mut moments = DMatrix::zeros(n + 1, n + 1);
        for steps in &self.batch.sequences {
            let (mean, covariance) =
                (self.records.get_mean(steps.start), self.records.get_record(steps.start));
            moments[(0, 0)] += 1.0;
            for i in 0..n {
                moments[(0, 1 + i)] += mean[i];
                moments[(1 + i, 0)] += mean[i];
                (0..n).for_each(|j| {
                    moments[(1 + j, 1 + i)] +=
                        mean[i] * mean[j] + covariance[i * self.records.stride + j]
                });
            }
        }
        moments
    }

    /// For each step, the expected log-density of its transition in each regime. It is zero at a first step.
    fn compute_log_potentials(&self, regimes: &[Potential]) -> Vec<f64> {
        let (length, width) = (self.get_length(), pad_row(self.get_length()));
        let lay_out = |regime: &Potential| {
            let mut weights = vec![0.0; (3 * self.structure.size + 1) * self.records.stride];
            self.iter_covariance_entries()
                .for_each(|(entry, index)| weights[index] += regime.form[entry]);
            (regime.form.clone().resize_vertically(width, 0.0), weights, regime.constant)
        };
        let (forms, mut product) = (Vec::from_iter(regimes.iter().map(lay_out)), vec![0.0; width]);
        let mut log_potentials = vec![0.0; self.batch.step_count() * regimes.len()];
        self.visit_transitions(|step, mean, covariances| {
            for (out, (form, weights, constant)) in
                log_potentials[step * regimes.len()..].iter_mut().zip(&forms)
            {
                combine_rows(&mean[..length], form.as_slice(), &mut product);
                *out = constant - 0.5 * (dot(&product, mean) + dot(weights, covariances));
            }
        });
        log_potentials
    }

    /// The smoother of the chain of `parameters`, with the expected log-densities of the `regimes` as its emission.
    pub fn smooth_regimes(
        &self,
        parameters: &Parameters,
        regimes: &[Potential],
    ) -> Result<RegimePosterior> {
        if regimes.len() == 1 {
            let counts = parameters.chain.map(|_| 0.0);
            return Ok(RegimePosterior {
                probabilities: vec![1.0; self.batch.step_count()],
                counts,
                log_ratio: 0.0,
            });
        }
        RegimePosterior::new(parameters, self.batch, &self.compute_log_potentials(regimes))
    }
}

impl RegimePosterior {
    /// The posterior of the chain of `parameters`, given each step's log-likelihood under each regime.
    pub fn new(parameters: &Parameters, batch: &Batch, log_potentials: &[f64]) -> Result<Self> {
        let (count, mut counts) = (parameters.regimes.len(), parameters.chain.map(|_| 0.0));
        let (initial, transitions) = parameters.chain.as_slice().split_at(count);
        let chain = StateSpace::new(
            DiscreteBelief::of_log_probabilities(initial),
            MarkovChain::of_log_probabilities(transitions),
            LogPotentials::new(count),
        )?;
        let series =
            Series::new(&RowMajor::new(log_potentials, count))?.split(&batch.layout.lengths)?;
        let track = chain.smooth(&series).map_err(|_| crate::Error::impossible())?;
        let probabilities: Vec<f64> = track.steps().flatten().copied().collect();
        let transition_counts: DMatrix<f64> = chain.pairwise_marginals(&series)?.iter().sum();
        counts.columns_mut(1, count).tr_copy_from(&transition_counts);
        for steps in &batch.sequences {
            add_scaled(
                &mut counts.as_mut_slice()[..count],
                1.0,
                &probabilities[steps.start * count..][..count],
            );
        }
        let log_ratio = track.log_likelihood - dot(&probabilities, log_potentials);
        Ok(Self { probabilities, counts, log_ratio })
    }
}
