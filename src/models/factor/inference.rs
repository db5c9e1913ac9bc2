//! The factors' posterior given some columns, in time linear in the number of columns.
//!
//! With `P` the prior's precision and `u = x - E[x]`, it has covariance `G = (P + WᵀΨ⁻¹W)⁻¹`, and
//! its mean lies `v = G WᵀΨ⁻¹u` from the prior's. Then `-2 log p(x)` is a constant plus
//! `rᵀΨ⁻¹r + vᵀPv`, where `r = u - Wv`: two sums of squares, which cannot cancel.

use std::sync::Arc;

use nalgebra::{DMatrix, DVector};

use super::FactorParameters;
use crate::family::Imputer;
use crate::family::batch::MissingPatternCache;
use crate::numeric::Buffer;
use crate::numeric::linalg::{add_inner_products, cholesky, diagonal, invert_factored};
use crate::numeric::special::HALF_LN_TAU;

/// The terms of the posterior that depend only on which columns are `missing`.
pub(super) struct PatternPosterior {
    pub missing: Vec<usize>,
    /// `G`.
    pub covariance: DMatrix<f64>,
    pub log_normalizer: f64,
}

pub(super) struct Inference {
    pub means: Vec<f64>,
    pub loadings: DMatrix<f64>,
    pub noise: Vec<f64>,
    /// `WᵀΨ⁻¹`.
    pub projection: DMatrix<f64>,
    pub prior_precision: DMatrix<f64>,
    pub complete: Arc<PatternPosterior>,
    /// `P + WᵀΨ⁻¹W`, and the terms of the normalizer: the prior's, and each column's.
    precision: DMatrix<f64>,
    pub log_prior_volume: f64,
    pub log_volumes: Vec<f64>,
    patterns: MissingPatternCache<PatternPosterior>,
}

/// Returns `G`, the inverse of the `q` by `q` `precision`, and a closure that computes
/// `½ log det precision`. Both are NaN if the Cholesky factorization fails.
pub(super) fn invert_precision(
    precision: &[f64],
    q: usize,
) -> (Buffer, impl FnOnce() -> f64 + use<>) {
    let mut lower = Buffer::from(precision);
    if cholesky(&mut lower, q, 0.0).is_err() {
        lower.fill(f64::NAN);
    }
    (invert_factored(&lower, q), move || diagonal(&lower, q).map(f64::ln).sum())
}

fn create_pattern_posterior(
    precision: &DMatrix<f64>,
    missing: &[usize],
    log_volume: f64,
) -> PatternPosterior {
    let (q, (covariance, compute_log_volume)) =
        (precision.nrows(), invert_precision(precision.as_slice(), precision.nrows()));
    let covariance = DMatrix::from_column_slice(q, q, &covariance);
    PatternPosterior {
        missing: missing.to_vec(),
        covariance,
        log_normalizer: log_volume + compute_log_volume(),
    }
}

impl FactorParameters<'_> {
    /// `Ψ⁻¹W`, `P` and `P + WᵀΨ⁻¹W`.
    pub(super) fn precisions(&self) -> [Buffer; 3] {
        let ((d, q), mut scaled) = (self.sizes(), Buffer::from(self.columns));
        let values = scaled.as_mut_slice();
        for j in 0..d {
            let precision = self.noise(j).recip();
            (0..q).for_each(|k| values[k * d + j] *= precision);
        }
        let prior = invert_factored(&self.prior[q..], q);
        let mut posterior = prior.clone();
        add_inner_products(&mut posterior, &scaled, self.columns, d);
        [scaled, prior, posterior]
    }

    /// The normalizer's terms from the prior, and from each column.
    pub(super) fn log_volumes(&self) -> (f64, impl Iterator<Item = f64>) {
        let (d, q) = self.sizes();
        let columns = (0..d).map(|j| 0.5 * self.noise(j).ln() + HALF_LN_TAU);
        (diagonal(&self.prior[q..], q).map(f64::ln).sum(), columns)
    }
}

impl Inference {
    pub fn new(p: &FactorParameters<'_>) -> Self {
        let ((d, q), [scaled, prior, posterior]) = (p.sizes(), p.precisions());
        let ((log_prior_volume, columns), precision) =
            (p.log_volumes(), DMatrix::from_column_slice(q, q, &posterior));
        let log_volumes: Vec<f64> = columns.collect();
        let log_volume = log_prior_volume + log_volumes.iter().sum::<f64>();
        Self {
            means: p.means(),
            loadings: p.loadings.into(),
            complete: Arc::new(create_pattern_posterior(&precision, &[], log_volume)),
            noise: (0..d).map(|j| p.noise(j)).collect(),
            projection: DMatrix::from_row_slice(q, d, &scaled),
            prior_precision: DMatrix::from_column_slice(q, q, &prior),
            precision,
            log_prior_volume,
            log_volumes,
            patterns: MissingPatternCache::default(),
        }
    }

    /// The cached posterior terms for the pattern of missing (NaN) values in `x`.
    pub fn get_pattern_posterior(&mut self, x: &[f64]) -> Arc<PatternPosterior> {
        if !x.iter().any(|x| x.is_nan()) {
            return self.complete.clone();
        }
        self.patterns.of(x, |missing| {
            let add_column_terms =
                |mut precision: DMatrix<f64>,
                 sign: f64,
                 columns: &mut dyn Iterator<Item = usize>| {
                    for j in columns {
                        let column = self.projection.column(j);
                        precision.syger(sign * self.noise[j], &column, &column, 1.0);
                    }
                    precision
                };
            let observed = || (0..x.len()).filter(|&j| !x[j].is_nan());
            // Subtracting the missing columns' terms is faster, unless it causes cancellation.
            let mut precision =
                add_column_terms(self.precision.clone(), -1.0, &mut missing.iter().copied());
            if (0..precision.nrows()).any(|k| precision[(k, k)] < 1e-3 * self.precision[(k, k)]) {
                precision = add_column_terms(self.prior_precision.clone(), 1.0, &mut observed());
            }
            let log_volume =
                self.log_prior_volume + observed().map(|j| self.log_volumes[j]).sum::<f64>();
            (create_pattern_posterior(&precision, missing, log_volume), self.precision.len())
        })
    }

    /// Returns `v` and the log-density of the observed values of `x`, whose missing pattern is `posterior`'s.
    pub fn infer(&self, posterior: &PatternPosterior, x: &[f64]) -> (DVector<f64>, f64) {
        let u = DVector::from_fn(
            x.len(),
            |j, _| if x[j].is_nan() { 0.0 } else { x[j] - self.means[j] },
        );
        let v = &posterior.covariance * (&self.projection * &u);
        let mut residual = u - &self.loadings * &v;
        posterior.missing.iter().for_each(|&j| residual[j] = 0.0);
        let squares: f64 = residual.iter().zip(&self.noise).map(|(r, noise)| r / noise * r).sum();
        let log_density =
            -0.5 * (squares + v.dot(&(&self.prior_precision * &v))) - posterior.log_normalizer;
        (v, log_density)
    }

    pub fn into_imputer<'a>(mut self) -> Imputer<'a> {
        Box::new(move |x, variance| {
            let posterior = self.get_pattern_posterior(x);
            let (v, log_density) = self.infer(&posterior, x);
            for &j in &posterior.missing {
                let row = self.loadings.row(j).transpose();
                x[j] = self.means[j] + row.dot(&v);
                variance[j] = self.noise[j] + row.dot(&(&posterior.covariance * &row));
            }
            log_density
        })
    }
}
