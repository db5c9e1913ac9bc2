//! Variational Bayesian logistic regression, by the default call.

use goal::prelude::*;

use crate::case::{Case, Result};
use crate::manifolds::read_matrix;

/// The nodes and weights of Gauss-Hermite quadrature for the standard normal (Golub and Welsch, 1969).
fn compute_quadrature(count: usize) -> Vec<(f64, f64)> {
    let jacobi = DMatrix::from_fn(count, count, |i, j| {
        if i.abs_diff(j) == 1 { (i.max(j) as f64).sqrt() } else { 0.0 }
    });
    let decomposition = jacobi.symmetric_eigen();
    (0..count)
        .map(|k| (decomposition.eigenvalues[k], decomposition.eigenvectors[(0, k)].powi(2)))
        .collect()
}

pub fn fit(case: &Case, kind: &str) -> Result<(f64, f64)> {
    let (d, prior_variance) = (case.size("d")?, case.hyper("prior_sd")?.powi(2));
    let (x, y) = (read_matrix(case, "x", d)?, case.array("y")?);
    let log_joint = |w: Var| {
        symbolic::Normal::new(0.0, prior_variance).log_density(w)
            + symbolic::Bernoulli::new((&x * w).logistic()).log_density(&y)
    };
    let (seconds, mean, covariance) = if kind == "diagonal" {
        let (seconds, found) =
            case.time(|| MultivariateNormal::diagonal(d).approximate(log_joint))?;
        found.map(|found| (seconds, found.distribution.mean(), found.distribution.covariance()))?
    } else {
        let (seconds, found) = case.time(|| MultivariateNormal::new(d).approximate(log_joint))?;
        found.map(|found| (seconds, found.distribution.mean(), found.distribution.covariance()))?
    };
    let (logits, variances) = (&x * &mean, (&x * &covariance).component_mul(&x).column_sum());
    let quadrature = compute_quadrature(64);
    let compute_term = |i: usize| {
        let terms = quadrature
            .iter()
            .map(|(node, weight)| weight * (logits[i] + variances[i].sqrt() * node).softplus());
        y[i] * logits[i] - terms.sum::<f64>()
    };
    let prior = MultivariateNormal::with(
        &DVector::zeros(d),
        &DMatrix::from_diagonal_element(d, d, prior_variance),
    )?;
    let divergence = MultivariateNormal::with(&mean, &covariance)?.relative_entropy(&prior)?;
    Ok((seconds, (0..y.len()).map(compute_term).sum::<f64>() - divergence))
}
