//! Gaussian sites, and the iteration that fits them.

use crate::Result;
use crate::regression::{LinkFunction, ResponseKind};

/// The evidence lower bound under some sites, and the sites that its natural gradient points to.
pub(crate) struct SiteStep<P> {
    pub bound: f64,
    pub sites: Vec<f64>,
    pub target: Vec<f64>,
    pub posterior: P,
}

/// When the iteration on the sites stops.
#[derive(Clone, Copy)]
pub(crate) struct SiteOptions {
    /// It stops after a step that gains at most this many nats, or at most `min_gain_fraction` of the earlier steps' gain.
    pub tolerance: f64,
    pub min_gain_fraction: f64,
    pub max_evaluation_count: usize,
}

impl SiteOptions {
    pub fn new(tolerance: f64) -> Self {
        Self { tolerance, min_gain_fraction: 0.0, max_evaluation_count: 500 }
    }
}

/// Natural-gradient ascent from the sites `start`, with backtracking.
pub(crate) fn maximize_bound<P>(
    start: Vec<f64>,
    options: SiteOptions,
    evaluate: &mut dyn FnMut(Vec<f64>) -> Result<SiteStep<P>>,
) -> Result<SiteStep<P>> {
    const MIN_STEP_LENGTH: f64 = 1e-4;
    let (mut current, mut length) = (evaluate(start)?, 1.0);
    let first_bound = current.bound;
    for _ in 0..options.max_evaluation_count {
        let pairs = current.sites.iter().zip(&current.target);
        let trial = evaluate(pairs.map(|(from, to)| from + length * (to - from)).collect());
        let gain = trial.as_ref().map_or(f64::NAN, |trial| trial.bound - current.bound);
        let tolerance = options.tolerance + 1e-15 * current.bound.abs();
        // After a very poor start, the earlier gain says nothing about the remaining one.
        let max_gain = tolerance
            + options.min_gain_fraction
                * (current.bound - first_bound).min(1e-3 * current.bound.abs());
        let has_converged = (-tolerance..=max_gain).contains(&gain);
        match trial {
            Ok(trial) if gain >= -tolerance => (current, length) = (trial, (1.5 * length).min(1.0)),
            _ => length *= 0.4,
        }
        if has_converged || length < MIN_STEP_LENGTH {
            break;
        }
    }
    Ok(current)
}

/// The fraction of its step that a site's precision takes, where its predictor has this posterior `variance`.
///
/// The expected information rises with the variance, so a full step oscillates once that exceeds about 2.
pub(crate) fn compute_damping(kind: &ResponseKind, variance: f64) -> f64 {
    if kind.link == LinkFunction::Identity { 1.0 } else { (1.0 + 0.25 * variance).recip() }
}

/// The factor `exp(score d - precision d² / 2)`, where `d` is the linear predictor minus `centre`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Site {
    pub centre: f64,
    pub score: f64,
    pub precision: f64,
}

impl Site {
    /// The expected logarithm of the factor, for a predictor of this `mean` and `variance`.
    pub fn compute_expected_log(self, mean: f64, variance: f64) -> f64 {
        let deviation = mean - self.centre;
        self.score * deviation - 0.5 * self.precision * (deviation * deviation + variance)
    }

    /// The derivative of its logarithm at `predictor`.
    pub fn compute_score(self, predictor: f64) -> f64 {
        self.score - self.precision * (predictor - self.centre)
    }
}

/// A flat list of sites, one for each response.
pub(crate) trait ScalarSites {
    fn get_site(&self, index: usize) -> Site;

    fn set_site(&mut self, index: usize, site: Site);
}

impl ScalarSites for [f64] {
    fn get_site(&self, index: usize) -> Site {
        let [centre, score, precision] = self.as_chunks().0[index];
        Site { centre, score, precision }
    }

    fn set_site(&mut self, index: usize, site: Site) {
        self.as_chunks_mut().0[index] = [site.centre, site.score, site.precision];
    }
}

impl<P> SiteStep<P> {
    /// The step from scalar `sites`, before [`add_response`](Self::add_response). `log_normalizer` is the logarithm
    /// of the integral of the prior times the sites.
    pub fn from_scalar_sites(sites: Vec<f64>, log_normalizer: f64, posterior: P) -> Self {
        Self { bound: log_normalizer, target: sites.clone(), sites, posterior }
    }

    /// Adds the response of site `index`, whose predictor has this posterior mean and variance, and which has these
    /// expected `terms`: its log-density, score and information.
    pub fn add_response(
        &mut self,
        kind: &ResponseKind,
        index: usize,
        [mean, variance]: [f64; 2],
        [log_density, score, information]: [f64; 3],
    ) {
        let site = self.sites.get_site(index);
        self.bound += log_density - site.compute_expected_log(mean, variance);
        let precision =
            site.precision + compute_damping(kind, variance) * (information - site.precision);
        self.sites.set_site(index, Site { centre: mean, score: site.compute_score(mean), ..site });
        self.target.set_site(index, Site { centre: mean, score, precision });
    }
}
