//! A prior on the noise of a factor model.

use nalgebra::Dim;

use super::FactorModel;
use crate::Result;
use crate::bayes::NoisePrior;
use crate::distributions::Axial;
use crate::family::{EstimateStatus, Prior, SufficientStatistics};

impl<S: Axial, D: Dim, Q: Dim> Prior<FactorModel<S, D, Q>> for NoisePrior {
    fn check(&self, model: &FactorModel<S, D, Q>) -> Result<()> {
        self.validate_sizes(model.sizes().0, 0)
    }

    fn log_density(&self, model: &FactorModel<S, D, Q>, p: &[f64]) -> f64 {
        let view = model.view(p);
        let ratios = self.column_variances.iter().enumerate().map(|(j, mode)| mode / view.noise(j));
        0.5 * self.strength * ratios.map(|ratio| ratio.ln() + 1.0 - ratio).sum::<f64>()
    }

    fn estimate(
        &self,
        model: &FactorModel<S, D, Q>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        model.run_shared_m_step(&[(centre, sums)], true, Some(self), p)
    }
}
