//! The posterior of one sequence: its smoothed moments, its sites, and their importance weights.

use super::adjoint::Adjoint;
use super::data::SequenceSummary;
use super::forward::{ForwardPass, Likelihoods, SequenceInputs};
use super::system::System;
use crate::Result;
use crate::emission::{
    Correction, ExpectedTerms, ImportanceWeights, ScalarSites, Site, SiteOptions, SiteStep,
    guess_predictor, maximize_bound, pad_terms,
};
use crate::numeric::SeededRng;
use crate::numeric::linalg::dot;
use crate::regression::{Density, PredictorRows, ResponseKind, TermsRequest};
use crate::simd::noise::fill_normal;
use crate::simd::rows::{SparseVector, add_outer_product, combine_rows};

/// The mean and the variance at each step.
#[derive(Clone, Default)]
pub(super) struct Moments {
    pub means: Vec<f64>,
    pub variances: Vec<f64>,
}

/// The smoothed moments of the predictor, and then of each of the `probes` that `pass` recorded.
pub(super) fn smooth(system: &System, pass: &ForwardPass, probes: &[SparseVector]) -> Vec<Moments> {
    let step_count = pass.scores.len();
    let mut all_moments =
        vec![
            Moments { means: vec![0.0; step_count], variances: vec![0.0; step_count] };
            1 + probes.len()
        ];
    let (mut adjoint, mut columns) =
        (Adjoint::new(system, pass, pass.width), vec![0.0; pass.width]);
    // The variances given the diffuse states.
    let (mut variances, mut product) = (vec![0.0; 1 + probes.len()], vec![0.0; system.stride]);
    for step in (0..step_count).rev() {
        adjoint.project(step);
        pass.write_scores(step, &mut adjoint.scores);
        let gain = pass.get_gain(step);
        let shrinkage = gain.shrinkage;
        variances[0] = shrinkage * (gain.variance - shrinkage * adjoint.quadratic_form);
        for (row, moments) in all_moments.iter_mut().enumerate() {
            let covariance = &pass.get_covariance(step, row)[..system.size];
            if row == 0 {
                let pairs = adjoint.scores.iter().zip(&adjoint.projected_gradients);
                columns
                    .iter_mut()
                    .zip(pairs)
                    .for_each(|(out, (score, x))| *out = gain.variance * score + shrinkage * x);
            } else {
                combine_rows(covariance, &adjoint.gradients, &mut columns);
                if !adjoint.is_steady {
                    combine_rows(covariance, &adjoint.filtered, &mut product);
                    let filtered_variance =
                        crate::simd::rows::dot_sparse(&probes[row - 1], covariance);
                    variances[row] = filtered_variance - dot(covariance, &product[..system.size]);
                }
            }
            columns.iter_mut().zip(pass.get_mean(step, row)).for_each(|(out, mean)| *out += mean);
            moments.means[step] = columns[0];
            moments.variances[step] = variances[row].max(0.0) + dot(&columns[1..], &columns[1..]);
        }
        if step > 0 {
            adjoint.undo_update(step);
            adjoint.undo_prediction(step);
        }
    }
    all_moments
}

/// One sequence under a model.
pub(super) struct SequenceProblem<'a> {
    pub system: &'a System,
    pub kind: &'a ResponseKind,
    pub shapes: &'a [f64],
    pub rows: &'a PredictorRows,
    pub sequence: &'a SequenceSummary,
    pub known_terms: Vec<f64>,
}

/// The Gaussian posterior of a sequence.
pub(super) struct SequencePosterior {
    pub pass: ForwardPass,
    /// The log-likelihood, or its lower bound.
    pub bound: f64,
    /// These are empty if the response is normal.
    pub sites: Vec<f64>,
    pub predictors: Moments,
    /// The expected score and information of each shape.
    pub shape_terms: Vec<[f64; 2]>,
    /// The sum of the expected log-weights.
    expected_log_weight: f64,
}

impl SequenceProblem<'_> {
    /// This sequence's part of a `column` of the rows, padded for the kernels.
    fn pad_column(&self, column: &[f64], padding: f64) -> Vec<f64> {
        let mut values = column[self.sequence.rows.clone()].to_vec();
        values.resize(pad_terms(values.len()), padding);
        values
    }

    /// Filters with these `probes`, and if it `needs_coefficients`, with a column for each of those.
    pub fn solve(
        &self,
        probes: &[SparseVector],
        needs_coefficients: bool,
    ) -> Result<SequencePosterior> {
        let responses = &self.rows.responses[self.sequence.rows.clone()];
        let inputs = SequenceInputs {
            likelihoods: Likelihoods::Normal { responses, variance: self.system.noise_variance },
            known_terms: &self.known_terms,
            design: needs_coefficients.then_some((self.rows, self.sequence.rows.start)),
            probes,
        };
        let result = match self.kind.density {
            Density::Normal => ForwardPass::new(self.system, inputs).map(SequencePosterior::new),
            _ => self.fit_sites(inputs),
        };
        let mut posterior =
            result.map_err(|error| error.map_row(|step| self.sequence.rows.start + step))?;
        posterior.bound += self.sequence.log_constant;
        Ok(posterior)
    }

    fn fit_sites(&self, inputs: SequenceInputs<'_>) -> Result<SequencePosterior> {
        let (step_count, mut workspace) = (self.known_terms.len(), ExpectedTerms::default());
        let (y, trials) = (
            self.pad_column(&self.rows.responses, f64::NAN),
            self.pad_column(&self.rows.trials, 1.0),
        );
        let guess = |(&y, &trials): (&f64, &f64)| match y.is_nan() {
            true => 0.0,
            false => guess_predictor(self.kind, y, trials, self.sequence.mean_response),
        };
        let centres: Vec<f64> = y.iter().zip(&trials).map(guess).collect();
        let request = TermsRequest {
            y: &y,
            trials: &trials,
            eta: &centres,
            zero_logits: &[],
            shapes: self.shapes,
        };
        let (terms, mut start) =
            (workspace.compute_at_points(self.kind, request), vec![0.0; 3 * step_count]);
        for (step, &centre) in centres.iter().enumerate().take(step_count) {
            start.set_site(
                step,
                Site { centre, score: terms.score(0)[step], precision: terms.information(0)[step] },
            );
        }
        let result =
            maximize_bound(start, SiteOptions::new(1e-13 * step_count as f64), &mut |sites| {
                let pass = ForwardPass::new(
                    self.system,
                    SequenceInputs { likelihoods: Likelihoods::Sites(&sites), ..inputs },
                )?;
                let mut predictors = smooth(self.system, &pass, &[]).swap_remove(0);
                [&mut predictors.means, &mut predictors.variances]
                    .into_iter()
                    .for_each(|column| column.resize(y.len(), 0.0));
                let terms = workspace.compute(
                    self.kind,
                    TermsRequest { eta: &predictors.means, ..request },
                    &predictors.variances,
                );
                let mut site_step = SiteStep::from_scalar_sites(
                    sites.clone(),
                    pass.log_likelihood,
                    SequencePosterior::new(pass),
                );
                for step in (0..step_count).filter(|&step| !y[step].is_nan()) {
                    let (mean, variance) = (predictors.means[step], predictors.variances[step]);
                    let prior = self.sequence.get_prior(step);
                    let log_density =
                        terms.log_density()[step] + prior.compute_expected_log(mean, variance);
                    let score = terms.score(0)[step] + prior.compute_score(mean);
                    let step_terms =
                        [log_density, score, terms.information(0)[step] + prior.precision];
                    site_step.add_response(self.kind, step, [mean, variance], step_terms);
                }
                let sum_terms = |shape: usize| {
                    [terms.score(shape), terms.information(shape)].map(|column| column.iter().sum())
                };
                let posterior = &mut site_step.posterior;
                posterior.shape_terms = (1..=self.shapes.len()).map(sum_terms).collect();
                posterior.expected_log_weight = site_step.bound - posterior.bound;
                (posterior.bound, posterior.sites, posterior.predictors) =
                    (site_step.bound, sites, predictors);
                if site_step.bound.is_finite() {
                    Ok(site_step)
                } else {
                    Err(crate::Error::impossible())
                }
            })?;
        Ok(result.posterior)
    }

    /// The log-likelihood minus its bound, from paths of the simulation smoother of de Jong and Shephard (1995).
    pub fn estimate_correction(
        &self,
        posterior: &SequencePosterior,
        rng: &mut SeededRng,
    ) -> Correction {
        const PARTICLE_COUNT: usize = 32 * ImportanceWeights::GROUP_COUNT;
        let (system, pass, rank) = (self.system, &posterior.pass, self.system.diffuse_states.len());
        let (mut adjoint, mut weights) =
            (Adjoint::new(system, pass, PARTICLE_COUNT), ImportanceWeights::new(PARTICLE_COUNT));
        let mut diffuse_draws = vec![0.0; rank * PARTICLE_COUNT];
        fill_normal(rng, &mut diffuse_draws);
        let [mut predictors, mut draws, mut y, mut trials] =
            [(); 4].map(|()| vec![0.0; PARTICLE_COUNT]);
        let (mut workspace, mut direction) = (ExpectedTerms::default(), vec![0.0; system.stride]);
        for (step, row) in self.sequence.rows.clone().enumerate().rev() {
            let (gain, mean) = (pass.get_gain(step), pass.get_mean(step, 0));
            let shrinkage = gain.shrinkage;
            combine_rows(&mean[1..=rank], &diffuse_draws, &mut predictors);
            adjoint.project(step);
            for ((predictor, score), projection) in
                predictors.iter_mut().zip(&mut adjoint.scores).zip(&adjoint.projected_gradients)
            {
                *score = pass.scores[step] - gain.precision * *predictor;
                *predictor += mean[0] + gain.variance * *score + shrinkage * projection;
            }
            let variance = shrinkage * (gain.variance - shrinkage * adjoint.quadratic_form);
            let is_observed = !self.rows.responses[row].is_nan();
            // The later draws may determine the predictor. Otherwise it is drawn, and the adjoint is conditioned on it.
            if is_observed && variance > 1e-9 * shrinkage * gain.variance {
                fill_normal(rng, &mut draws);
                crate::simd::elementwise::add_times(variance.sqrt(), &draws, &mut predictors);
                direction
                    .iter_mut()
                    .zip(&adjoint.projected_information)
                    .for_each(|(out, x)| *out = -shrinkage * x);
                system.loading.iter().for_each(|&(state, z)| direction[state] += z);
                add_outer_product(
                    None,
                    variance.sqrt().recip(),
                    &direction[..system.size],
                    &draws,
                    &mut adjoint.gradients,
                );
                add_outer_product(
                    None,
                    variance.recip(),
                    &direction[..system.size],
                    &direction,
                    &mut adjoint.filtered,
                );
                adjoint.project(step);
            }
            adjoint.undo_update(step);
            if is_observed {
                y.fill(self.rows.responses[row]);
                trials.fill(self.rows.trials[row]);
                let request = TermsRequest {
                    y: &y,
                    trials: &trials,
                    eta: &predictors,
                    zero_logits: &[],
                    shapes: self.shapes,
                };
                let log_densities = workspace.compute_at_points(self.kind, request).log_density();
                let (site, prior) = (posterior.sites.get_site(step), self.sequence.get_prior(step));
                for ((log_weight, log_density), &eta) in
                    weights.log_weights.iter_mut().zip(log_densities).zip(&predictors)
                {
                    *log_weight += log_density + prior.compute_expected_log(eta, 0.0)
                        - site.compute_expected_log(eta, 0.0);
                }
            }
            if step > 0 {
                weights.resample(rng, &mut [&mut adjoint.gradients, &mut diffuse_draws]);
                adjoint.undo_prediction(step);
            }
        }
        let mut correction = weights.finish_sequence();
        correction.value -= posterior.expected_log_weight;
        correction
    }
}

impl SequencePosterior {
    fn new(pass: ForwardPass) -> Self {
        let (sites, predictors, shape_terms) = Default::default();
        Self {
            bound: pass.log_likelihood,
            pass,
            sites,
            predictors,
            shape_terms,
            expected_log_weight: 0.0,
        }
    }
}
