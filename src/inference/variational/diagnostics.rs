//! The ELBO, its standard error and the checks on an approximation, from importance weights.

use crate::linalg::vector::sum;

/// Statistics of the log-joint minus the approximation's log-density, over antithetic pairs of draws.
#[derive(Clone, Copy, Debug)]
pub(super) struct Diagnostics {
    pub elbo: f64,
    pub standard_error: f64,
    pub log_evidence: f64,
    pub effective_fraction: f64,
    pub pareto_shape: f64,
}

fn compute_mean(values: &[f64]) -> f64 {
    sum(values) / values.len() as f64
}

/// The standard error of the mean of `log_weights`, of which adjacent pairs are dependent.
pub(super) fn compute_standard_error(log_weights: &[f64]) -> f64 {
    let (mean, pairs) = (compute_mean(log_weights), log_weights.as_chunks::<2>().0);
    let square_sum: f64 = pairs.iter().map(|[a, b]| (0.5 * (a + b) - mean).powi(2)).sum();
    (square_sum / (pairs.len() * (pairs.len() - 1)) as f64).sqrt()
}

impl Diagnostics {
    pub fn new(log_weights: &[f64]) -> Self {
        let maximum = log_weights.iter().fold(f64::MIN, |maximum, &x| maximum.max(x));
        let mut weights = Vec::from_iter(log_weights.iter().map(|x| (x - maximum).exp()));
        let (mean_weight, square_sum) =
            (compute_mean(&weights), weights.iter().map(|x| x * x).sum::<f64>());
        Self {
            elbo: compute_mean(log_weights),
            standard_error: compute_standard_error(log_weights),
            log_evidence: maximum + mean_weight.ln(),
            effective_fraction: mean_weight * mean_weight * weights.len() as f64 / square_sum,
            pareto_shape: estimate_pareto_shape(&mut weights),
        }
    }
}

/// The shape of a generalized Pareto distribution that is fitted to the largest `weights`, of which the
/// maximum is 1. The tail length and the prior are those of Pareto-smoothed importance sampling, and the
/// estimator is that of Zhang and Stephens (2009).
fn estimate_pareto_shape(weights: &mut [f64]) -> f64 {
    /// The fit ignores the scale of the tail, so it would report a heavy one for nearly equal weights. Below
    /// this value, Hill's estimate is used, which does not.
    const MIN_FITTED_SHAPE: f64 = 0.1;
    let tail_length =
        (3.0 * (weights.len() as f64).sqrt()).min(0.2 * weights.len() as f64) as usize;
    let (_, &mut threshold, tail) =
        weights.select_nth_unstable_by(weights.len() - tail_length - 1, f64::total_cmp);
    let hill_estimate = tail.iter().map(|x| (x / threshold).ln()).sum::<f64>() / tail_length as f64;
    if hill_estimate < MIN_FITTED_SHAPE {
        return hill_estimate;
    }
    tail.sort_by(f64::total_cmp);
    tail.iter_mut().for_each(|x| *x -= threshold);
    let (count, largest, quartile) =
        (tail_length as f64, tail[tail_length - 1], tail[tail_length / 4].max(1e-300));
    let compute_shape = |rate: f64| tail.iter().map(|x| (-rate * x).ln_1p()).sum::<f64>() / count;
    let grid_size = 30 + count.sqrt() as usize;
    let grid = Vec::from_iter((0..grid_size).map(|index| {
        let rate = largest.recip()
            + (1.0 - (grid_size as f64 / (index as f64 + 0.5)).sqrt()) / (3.0 * quartile);
        let shape = compute_shape(rate);
        (rate, count * ((-rate / shape).ln() - shape - 1.0))
    }));
    let maximum = grid.iter().fold(f64::MIN, |maximum, point| maximum.max(point.1));
    let (weighted_sum, total) =
        grid.iter().fold((0.0, 0.0), |(weighted_sum, total), (rate, log_likelihood)| {
            let weight = (log_likelihood - maximum).exp().max(0.0);
            (weighted_sum + rate * weight, total + weight)
        });
    (count * compute_shape(weighted_sum / total) + 5.0) / (count + 10.0)
}
