//! The prior of a mixture, from that of its components.

use nalgebra::Dim;

use super::{Mixture, estimate_each};
use crate::bayes::{log_dirichlet, log_fractions};
use crate::error::require_finite;
use crate::family::{Estimable, EstimateStatus, Prior, SufficientStatistics};
use crate::{Error, Result};

/// A prior for a [`Mixture`], a tied one, or a hidden Markov model.
///
/// ```
/// use goal::prelude::*;
///
/// let prior = MixturePrior { components: Gamma::with(2.0, 0.1)?, concentration: 2.0 };
/// let fit = Mixture::of(Poisson, 2).fit_with_prior(&[0, 0, 0, 9, 12], &prior, FitOptions::new())?;
/// assert!(fit.model.components()[0].rate() > 0.3);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct MixturePrior<P> {
    /// The prior of each component, independently.
    pub components: P,
    /// Each concentration of the Dirichlet prior of the weights, or of each row of transitions: 1 is flat.
    /// A posterior mode needs at least 1, and variational Bayes any positive value.
    pub concentration: f64,
}

impl<P> MixturePrior<P> {
    pub(crate) fn validate_concentration(&self) -> Result<()> {
        require_finite("the concentration", self.concentration)?;
        let concentration = self.concentration;
        Error::require(concentration >= 1.0, "`concentration`", concentration, "at least 1")
    }

    pub(crate) fn compute_weight_log_density(&self, log_weights: &[f64]) -> f64 {
        log_dirichlet(&vec![self.concentration; log_weights.len()], log_weights)
    }

    /// Writes the posterior mode of the weights, given each component's total responsibility.
    pub(crate) fn estimate_weights(
        &self,
        totals: SufficientStatistics<'_>,
        log_weights: &mut [f64],
    ) {
        let counts =
            totals.values.iter().map(|total| totals.unit * total + (self.concentration - 1.0));
        log_fractions(counts, log_weights);
    }
}

impl<F: Estimable, K: Dim, P: Prior<F>> Prior<Mixture<F, K>> for MixturePrior<P> {
    fn check(&self, mixture: &Mixture<F, K>) -> Result<()> {
        self.validate_concentration()?;
        self.components.check(mixture.observable())
    }

    fn log_density(&self, mixture: &Mixture<F, K>, p: &[f64]) -> f64 {
        let (components, log_weights) = mixture.split(p);
        let within: f64 =
            components.map(|p| self.components.log_density(mixture.observable(), p)).sum();
        within + self.compute_weight_log_density(log_weights)
    }

    fn estimate(
        &self,
        mixture: &Mixture<F, K>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let ((component_sums, totals), (components, log_weights)) =
            (mixture.split_sums(centre, sums), mixture.split_mut(p));
        self.estimate_weights(totals, log_weights);
        estimate_each(component_sums, components, |centre, sums, p| {
            self.components.estimate(mixture.observable(), centre, sums, p)
        })
    }
}
