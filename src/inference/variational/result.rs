//! The result of variational inference.

use std::fmt;

use crate::family::Standard;
use crate::geometry::Point;
use crate::optimize::Report;

/// The nearest member of the family `F` to a density, with its ELBO and checks on its accuracy.
///
/// The statistics come from fresh draws. They cannot reveal a mode that no draw reaches.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Approximation<F> {
    /// The distribution `q` that minimizes the relative entropy `D(q ‖ target)`.
    pub distribution: Point<Standard, F>,
    /// The evidence lower bound `E[log_joint - log q]`, in nats.
    pub elbo: f64,
    /// The Monte Carlo standard error of `elbo`.
    pub standard_error: f64,
    /// The log of the target's integral, by importance sampling. Its excess over `elbo` estimates the relative
    /// entropy. It is too low unless the approximation [`is_reliable`](Self::is_reliable).
    pub log_evidence: f64,
    /// The tail index `k̂` of the importance weights. Above 0.7, the target has much more mass than `q` in
    /// some region, so the variances of `q` are probably too small.
    pub pareto_shape: f64,
    /// The effective sample size of the importance weights, as a fraction of the draws. It is 1 if `q` is exact.
    pub effective_fraction: f64,
    /// The sample ELBO at each iteration, and the termination reason.
    pub report: Report,
}

impl<F> Approximation<F> {
    /// Whether the optimization converged, `pareto_shape` is at most 0.7, and `effective_fraction` is at
    /// least 0.05. Otherwise, try a richer family or another parameterization.
    pub fn is_reliable(&self) -> bool {
        self.report.converged() && self.pareto_shape <= 0.7 && self.effective_fraction >= 0.05
    }
}

impl<F> fmt::Display for Approximation<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "ELBO {:.4} ± {:.4}; {}", self.elbo, self.standard_error, self.report)?;
        write!(
            f,
            "log evidence {:.4}; Pareto shape {:.2}; effective sample size {:.0}%: {}",
            self.log_evidence,
            self.pareto_shape,
            100.0 * self.effective_fraction,
            if self.is_reliable() { "reliable" } else { "not reliable" }
        )
    }
}
