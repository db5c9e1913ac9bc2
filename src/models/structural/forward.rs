//! The filter of one sequence under a sparse system, at a cost per step of the square of the state's size.
//!
//! The mean has several *columns*, which share one covariance: that of the data, then its derivative in each diffuse
//! first state, and then in each coefficient. The diffuse states are integrated out afterwards by generalized least
//! squares (de Jong, 1991), which is accurate even if the first steps barely determine them.

use std::ops::Range;

use super::system::System;
use crate::data::SequenceLayout;
use crate::emission::{ScalarSites, Site};
use crate::filtering::{BatchedBelief, Dynamics, Step, filter_steps};
use crate::linalg::{MatrixView, multiply};
use crate::numeric::linalg::{cholesky, dot, invert_lower, solve_factored, solve_lower};
use crate::numeric::special::HALF_LN_TAU;
use crate::regression::PredictorRows;
use crate::simd::rows::{
    SparseVector, add_outer_product, combine_sparse, dot_sparse, multiply_sparse, pad_row,
    transform_symmetric,
};
use crate::{Error, Result};

/// A covariance is in its steady state once a step changes it by less than this fraction of its largest entry.
pub(super) const STEADY_STATE_TOLERANCE: f64 = 1e-13;

/// Whether no entry of `a` differs from that of `b` by more than `STEADY_STATE_TOLERANCE` of the largest.
pub(super) fn have_converged(a: &[f64], b: &[f64]) -> bool {
    // The first entry rejects most steps.
    (a[0] - b[0]).abs() <= 10.0 * STEADY_STATE_TOLERANCE * a[0].abs() && {
        let tolerance = STEADY_STATE_TOLERANCE * a.iter().fold(0.0, |max: f64, x| max.max(x.abs()));
        a.iter().zip(b).all(|(a, b)| (a - b).abs() <= tolerance)
    }
}

/// The likelihood of each step of one sequence, as a function of its linear predictor.
#[derive(Clone, Copy)]
pub(super) enum Likelihoods<'a> {
    /// Normal responses, with NaN for a missing one.
    Normal {
        responses: &'a [f64],
        variance: f64,
    },
    Sites(&'a [f64]),
}

impl Likelihoods<'_> {
    /// The gain for a predictor of this prior `variance`. Its normalizer is NaN if the update cannot be represented.
    fn compute_gain(self, step: usize, variance: f64) -> Gain {
        /// A site that is narrower than this fraction of the prior variance is lost to rounding.
        const MIN_SHRINKAGE: f64 = 1e-13;
        match self {
            Self::Normal { responses, .. } if responses[step].is_nan() => {
                Gain { variance, precision: 0.0, shrinkage: 1.0, log_normalizer: 0.0 }
            }
            Self::Normal { variance: noise, .. } => {
                let precision = (variance + noise).recip();
                Gain {
                    variance,
                    precision,
                    shrinkage: noise * precision,
                    log_normalizer: HALF_LN_TAU - 0.5 * precision.ln(),
                }
            }
            Self::Sites(sites) => {
                let precision = sites.get_site(step).precision;
                let shrinkage = (1.0 + precision * variance).recip();
                let log_normalizer =
                    if shrinkage > MIN_SHRINKAGE { -0.5 * shrinkage.ln() } else { f64::NAN };
                Gain { variance, precision: precision * shrinkage, shrinkage, log_normalizer }
            }
        }
    }

    /// The log-evidence of a step without its normalizer, and its derivative in the prior `mean` of the predictor.
    fn evaluate(self, step: usize, mean: f64, gain: &Gain) -> [f64; 2] {
        match self {
            Self::Normal { .. } if gain.precision == 0.0 => [0.0; 2],
            Self::Normal { responses, .. } => {
                let score = (responses[step] - mean) * gain.precision;
                [-0.5 * score * (responses[step] - mean), score]
            }
            Self::Sites(sites) => {
                let site: Site = sites.get_site(step);
                let score = site.compute_score(mean) * gain.shrinkage;
                [
                    site.compute_expected_log(mean, 0.0)
                        + 0.5 * score * site.compute_score(mean) * gain.variance,
                    score,
                ]
            }
        }
    }

    fn is_constant(self, step: usize) -> bool {
        matches!(self, Self::Normal { responses, .. } if !responses[step].is_nan())
    }
}

/// The scalars of a step that do not depend on the responses.
#[derive(Clone, Copy)]
pub(super) struct Gain {
    /// The prior variance of the predictor.
    pub variance: f64,
    /// The precision of the innovation, which is zero at a missing step.
    pub precision: f64,
    /// The filtered variance of the predictor over its prior variance.
    pub shrinkage: f64,
    log_normalizer: f64,
}

/// A normal belief in covariance form, whose mean has several columns.
#[derive(Clone)]
struct AugmentedBelief {
    means: Vec<f64>,
    predicted: Vec<f64>,
    filtered: Vec<f64>,
    /// Whether `predicted` equals that of the step before, so that `filtered` and the gain do too.
    is_steady: bool,
    /// Whether the last update was by the same likelihood as at any other observed step.
    was_constant: bool,
    next_means: Vec<f64>,
    scratch: [Vec<f64>; 2],
}

impl BatchedBelief for AugmentedBelief {}

impl Dynamics<AugmentedBelief> for System {
    #[inline]
    fn predict(&self, step: Step<'_>, belief: &mut AugmentedBelief) -> Result<()> {
        const FLUSH_INTERVAL: usize = 16;
        let AugmentedBelief { means, next_means, scratch: [scratch, next], .. } = belief;
        multiply_sparse(&self.transition, means, means.len() / self.size, next_means);
        std::mem::swap(means, next_means);
        if step.index.is_multiple_of(FLUSH_INTERVAL) {
            // The derivatives decay, and subnormal numbers are slow.
            means.iter_mut().for_each(|x| *x = if x.abs() < 1e-150 { 0.0 } else { *x });
        }
        if !belief.is_steady {
            transform_symmetric(&self.transition, &belief.filtered, self.stride, scratch, next);
            self.noise.iter().for_each(|&(i, j, x)| next[i * self.stride + j] += x);
            belief.is_steady = belief.was_constant && have_converged(next, &belief.predicted);
            std::mem::swap(next, &mut belief.predicted);
        }
        Ok(())
    }
}

/// One sequence, as the filter reads it.
#[derive(Clone, Copy)]
pub(super) struct SequenceInputs<'a> {
    pub likelihoods: Likelihoods<'a>,
    /// The offset plus the regression, at each step.
    pub known_terms: &'a [f64],
    /// The rows and the index of this sequence's first, if the coefficients' score and information are needed.
    pub design: Option<(&'a PredictorRows, usize)>,
    /// Linear functions of the state whose filtered moments are recorded.
    pub probes: &'a [SparseVector],
}

/// The records of a forward pass, with the diffuse states integrated out.
///
/// The first column of a mean is then at the posterior mean of those states. The next ones are a factor of the
/// covariance that their uncertainty adds, and the rest are zero.
pub(super) struct ForwardPass {
    /// The padded number of columns.
    pub width: usize,
    /// For each step, the prior mean of the predictor, and then the filtered mean of each probe.
    means: Vec<f64>,
    /// For each step, the derivative of its log-evidence in the first column of that prior mean.
    pub scores: Vec<f64>,
    /// For each step, an index into `gains`. Steps in the steady state share one.
    pub gain_indices: Vec<usize>,
    pub gains: Vec<Gain>,
    /// For each gain, the prior covariance of the state with the predictor, and then the filtered one with each probe.
    covariances: Vec<f64>,
    row_count: usize,
    stride: usize,
    /// The log-likelihood under a flat prior of density 1 on the diffuse states.
    pub log_likelihood: f64,
    pub coefficient_scores: Vec<f64>,
    pub coefficient_information: Vec<f64>,
}

impl ForwardPass {
    pub fn new(system: &System, inputs: SequenceInputs<'_>) -> Result<Self> {
        let (rank, step_count) = (system.diffuse_states.len(), inputs.known_terms.len());
        let column_count = 1 + rank + inputs.design.map_or(0, |design| design.0.width);
        let (width, stride, row_count) =
            (pad_row(column_count), system.stride, 1 + inputs.probes.len());
        let record_length = step_count.saturating_mul(row_count * width.max(stride));
        crate::numeric::require_size(
            "the number of steps times the size of the state",
            record_length,
        )?;
        let mut pass = Self {
            width,
            means: vec![0.0; step_count * row_count * width],
            scores: Vec::new(),
            gain_indices: Vec::with_capacity(step_count),
            gains: Vec::new(),
            covariances: Vec::with_capacity(step_count * row_count * stride),
            row_count,
            stride,
            log_likelihood: 0.0,
            coefficient_scores: Vec::new(),
            coefficient_information: Vec::new(),
        };
        let (square, means) = (vec![0.0; stride * stride], vec![0.0; system.size * width]);
        let mut initial = AugmentedBelief {
            next_means: means.clone(),
            means,
            predicted: square.clone(),
            filtered: square.clone(),
            is_steady: false,
            was_constant: false,
            scratch: [square.clone(), square],
        };
        system.initial.iter().for_each(|&(i, j, x)| initial.predicted[i * stride + j] = x);
        (1..)
            .zip(&system.diffuse_states)
            .for_each(|(column, state)| initial.means[state * width + column] = 1.0);
        // Row `i` has the sum of column `i` of the predictor's mean times the score of each column.
        let (mut gram, mut scores) = (vec![0.0; column_count * width], vec![0.0; width]);
        let steps = (std::slice::from_ref(&(0..step_count)).to_vec(), SequenceLayout::default());
        filter_steps(&initial, system, (&steps.0, &steps.1), |step, _: &Range<usize>, belief| {
            let gain = pass.update_covariance(system, &inputs, step, belief);
            let (predictor, probe_means) =
                pass.means[step * row_count * width..].split_at_mut(width);
            combine_sparse(&system.loading, &belief.means, predictor);
            predictor[0] += inputs.known_terms[step];
            if let Some((rows, first)) = inputs.design {
                predictor[1 + rank..]
                    .iter_mut()
                    .zip(rows.get_design(first + step))
                    .for_each(|(mean, x)| *mean += x);
            }
            scores
                .iter_mut()
                .zip(&*predictor)
                .for_each(|(score, mean)| *score = -gain.precision * mean);
            scores[0] = inputs.likelihoods.evaluate(step, predictor[0], &gain)[1];
            let covariance =
                &pass.covariances[pass.covariances.len() - row_count * stride..][..system.size];
            add_outer_product(None, 1.0, covariance, &scores, &mut belief.means);
            add_outer_product(None, 1.0, &predictor[1..column_count], &scores, &mut gram[width..]);
            for (probe, mean) in inputs.probes.iter().zip(probe_means.chunks_exact_mut(width)) {
                combine_sparse(probe, &belief.means, mean);
            }
            Ok(gain.log_normalizer)
        })?;
        pass.integrate_diffuse_states(&gram, rank, inputs.likelihoods)?;
        Ok(pass)
    }

    /// Updates the covariance of `belief`, records it, and returns the gain.
    #[inline]
    fn update_covariance(
        &mut self,
        system: &System,
        inputs: &SequenceInputs<'_>,
        step: usize,
        belief: &mut AugmentedBelief,
    ) -> Gain {
        belief.was_constant = inputs.likelihoods.is_constant(step);
        belief.is_steady &= belief.was_constant;
        if !belief.is_steady {
            let start = self.covariances.len();
            self.covariances.resize(start + self.row_count * self.stride, 0.0);
            let (covariance, probe_covariances) =
                self.covariances[start..].split_at_mut(self.stride);
            combine_sparse(&system.loading, &belief.predicted, covariance);
            let gain =
                inputs.likelihoods.compute_gain(step, dot_sparse(&system.loading, covariance));
            add_outer_product(
                Some(&belief.predicted),
                -gain.precision,
                &covariance[..system.size],
                covariance,
                &mut belief.filtered,
            );
            for (probe, out) in
                inputs.probes.iter().zip(probe_covariances.chunks_exact_mut(self.stride))
            {
                combine_sparse(probe, &belief.filtered, out);
            }
            self.gains.push(gain);
        }
        self.gain_indices.push(self.gains.len() - 1);
        self.gains[self.gains.len() - 1]
    }

    /// Solves for the first `rank` columns after the data's, given the `gram` of all the columns, and transforms the
    /// records. The log-likelihood is then summed from the residuals, so a large level causes no cancellation.
    fn integrate_diffuse_states(
        &mut self,
        gram: &[f64],
        rank: usize,
        likelihoods: Likelihoods<'_>,
    ) -> Result<()> {
        let (old_width, width) = (self.width, pad_row(1 + rank));
        let get_information = |i: usize, j: usize| -gram[(1 + i) * old_width + 1 + j];
        let mut lower: Vec<f64> =
            (0..rank * rank).map(|index| get_information(index % rank, index / rank)).collect();
        cholesky(&mut lower, rank, 1e-14).map_err(|_| Error::impossible())?;
        let mut estimates: Vec<f64> = (1..=rank).map(|i| gram[i * old_width]).collect();
        solve_factored(&lower, &mut estimates);

        let coefficients = rank..gram.len() / old_width - 1;
        let mut projections: Vec<Vec<f64>> = coefficients
            .clone()
            .map(|i| (0..rank).map(|j| get_information(i, j)).collect())
            .collect();
        for (i, projection) in coefficients.clone().zip(&mut projections) {
            self.coefficient_scores.push(gram[(1 + i) * old_width] - dot(projection, &estimates));
            solve_lower(&lower, projection);
        }
        for (i, left) in coefficients.clone().zip(&projections) {
            let row = coefficients
                .clone()
                .zip(&projections)
                .map(|(j, right)| get_information(i, j) - dot(left, right));
            self.coefficient_information.extend(row);
        }

        let (mut inverse, mut transform) = (vec![0.0; rank * rank], vec![0.0; width * old_width]);
        invert_lower(&lower, rank, &mut inverse);
        transform[0] = 1.0;
        for (j, column) in transform.chunks_exact_mut(width).skip(1).take(rank).enumerate() {
            column[0] = estimates[j];
            column[1 + j..=rank].copy_from_slice(&inverse[j * rank + j..(j + 1) * rank]);
        }
        let mut means = vec![0.0; self.means.len() / old_width * width];
        multiply(
            &mut means,
            MatrixView::new(&transform, width),
            MatrixView::new(&self.means, old_width),
        );
        (self.means, self.width) = (means, width);

        self.log_likelihood = (0..rank).map(|i| HALF_LN_TAU - lower[i * (rank + 1)].ln()).sum();
        self.scores.reserve(self.gain_indices.len());
        for step in 0..self.gain_indices.len() {
            let gain = self.get_gain(step);
            let [log_evidence, score] =
                likelihoods.evaluate(step, self.get_mean(step, 0)[0], &gain);
            self.log_likelihood += log_evidence - gain.log_normalizer;
            self.scores.push(score);
        }
        if self.log_likelihood.is_finite() { Ok(()) } else { Err(Error::impossible()) }
    }

    #[inline]
    pub fn get_gain(&self, step: usize) -> Gain {
        self.gains[self.gain_indices[step]]
    }

    /// The prior mean of the predictor if `row` is 0, and otherwise the filtered mean of probe `row - 1`.
    #[inline]
    pub fn get_mean(&self, step: usize, row: usize) -> &[f64] {
        &self.means[(step * self.row_count + row) * self.width..][..self.width]
    }

    /// The covariance of the state with what `get_mean` returns.
    #[inline]
    pub fn get_covariance(&self, step: usize, row: usize) -> &[f64] {
        &self.covariances[(self.gain_indices[step] * self.row_count + row) * self.stride..]
            [..self.stride]
    }

    /// Writes the score of each column at `step`.
    #[inline]
    pub fn write_scores(&self, step: usize, out: &mut [f64]) {
        let precision = self.get_gain(step).precision;
        out.iter_mut()
            .zip(self.get_mean(step, 0))
            .for_each(|(score, mean)| *score = -precision * mean);
        out[0] = self.scores[step];
    }
}
