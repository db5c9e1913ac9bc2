//! Importance weights that correct a lower bound of the log-likelihood.
//!
//! Paths are drawn backwards in time from the Gaussian posterior, and resampled as their weights spread. The variance
//! of the estimate then grows only linearly with the length of a sequence.

use std::fmt;

use rand::RngExt;

use crate::numeric::SeededRng;
use crate::numeric::special::normalize_logs;

/// A log-likelihood that is estimated by importance sampling.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LikelihoodEstimate {
    /// The estimate, with every constant.
    pub log_likelihood: f64,
    /// Its Monte Carlo standard error, which is 0 if the responses are normal.
    pub standard_error: f64,
    /// The evidence lower bound of the Gaussian approximation, which a fit maximizes.
    pub lower_bound: f64,
}

impl fmt::Display for LikelihoodEstimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { log_likelihood, standard_error, lower_bound } = self;
        write!(f, "{log_likelihood:.3} ± {standard_error:.3} (lower bound {lower_bound:.3})")
    }
}

/// A sum of independent estimates of log-likelihoods minus their bounds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Correction {
    pub value: f64,
    pub variance: f64,
}

impl Correction {
    pub fn add(&mut self, other: Self) {
        self.value += other.value;
        self.variance += other.variance;
    }
}

impl LikelihoodEstimate {
    /// The total over independent `parts` of the data, each with its lower bound and its correction.
    pub(crate) fn from_parts(parts: &[(f64, Correction)]) -> crate::Result<Self> {
        let lower_bound: f64 = parts.iter().map(|part| part.0).sum();
        let mut correction = Correction::default();
        parts.iter().for_each(|part| correction.add(part.1));
        let log_likelihood =
            crate::error::in_range("the log-likelihood", lower_bound + correction.value)?;
        Ok(Self { log_likelihood, standard_error: correction.variance.sqrt(), lower_bound })
    }
}

/// The weights of independent groups of particles, along one sequence.
pub(crate) struct ImportanceWeights {
    /// The caller adds each step's log-weights, minus their expectation.
    pub log_weights: Vec<f64>,
    /// For each group, the logarithm of its estimate up to the last resampling.
    log_estimates: [f64; Self::GROUP_COUNT],
    ancestors: Vec<usize>,
    row: Vec<f64>,
}

impl ImportanceWeights {
    pub const GROUP_COUNT: usize = 16;

    pub fn new(particle_count: usize) -> Self {
        Self {
            log_weights: vec![0.0; particle_count],
            log_estimates: [0.0; Self::GROUP_COUNT],
            ancestors: vec![0; particle_count],
            row: vec![0.0; particle_count],
        }
    }

    fn get_group_size(&self) -> usize {
        self.log_weights.len() / Self::GROUP_COUNT
    }

    /// Moves each group's mean weight into its estimate, and leaves log-weights that are normalized.
    fn normalize(&mut self) {
        let size = self.get_group_size();
        for (log_weights, estimate) in
            self.log_weights.chunks_exact_mut(size).zip(&mut self.log_estimates)
        {
            *estimate += normalize_logs(log_weights) - (size as f64).ln();
        }
    }

    /// Resamples each group systematically if the weights have spread. `states` has a value for each particle in each row.
    pub fn resample(&mut self, rng: &mut SeededRng, states: &mut [&mut [f64]]) {
        const MAX_LOG_WEIGHT_VARIANCE: f64 = 0.5;
        let (size, count) = (self.get_group_size(), self.log_weights.len() as f64);
        let mean = self.log_weights.iter().sum::<f64>() / count;
        let scatter: f64 = self.log_weights.iter().map(|log| (log - mean).powi(2)).sum();
        if scatter < MAX_LOG_WEIGHT_VARIANCE * count {
            return;
        }
        self.normalize();
        for (group, ancestors) in self.ancestors.chunks_exact_mut(size).enumerate() {
            let (offset, mut index) = (rng.random::<f64>(), group * size);
            let mut cumulative_weight = self.log_weights[index].exp();
            for (rank, ancestor) in ancestors.iter_mut().enumerate() {
                while cumulative_weight * (size as f64) < rank as f64 + offset
                    && index + 1 < (group + 1) * size
                {
                    index += 1;
                    cumulative_weight += self.log_weights[index].exp();
                }
                *ancestor = index;
            }
        }
        self.log_weights.fill(0.0);
        for row in states.iter_mut().flat_map(|rows| rows.chunks_exact_mut(self.ancestors.len())) {
            self.row.copy_from_slice(row);
            row.iter_mut()
                .zip(&self.ancestors)
                .for_each(|(out, &ancestor)| *out = self.row[ancestor]);
        }
    }

    /// Ends the sequence, and resets the weights. A group's estimate is unbiased and close to log-normal, so the mean
    /// of the logarithms is raised by half their variance.
    pub fn finish_sequence(&mut self) -> Correction {
        self.normalize();
        self.log_weights.fill(0.0);
        let (estimates, count) =
            (std::mem::take(&mut self.log_estimates), Self::GROUP_COUNT as f64);
        let mean = estimates.iter().sum::<f64>() / count;
        let variance =
            estimates.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
        Correction {
            value: mean + 0.5 * variance * (1.0 - count.recip()),
            variance: variance / count + 0.5 * variance * variance / (count - 1.0),
        }
    }
}
