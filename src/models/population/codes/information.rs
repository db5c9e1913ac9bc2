//! The Fisher information of a response about the stimulus.

use nalgebra::{DMatrix, DVector};

use super::{Neuron, PopulationCode};
use crate::data::Row;
use crate::error::in_range;
use crate::family::{ExponentialFamily, read_supported};
use crate::{Error, ErrorKind, Result};

impl<S: ExponentialFamily, N: Neuron> PopulationCode<S, N> {
    /// The Fisher information about the stimulus, `Σ Var[nᵢ] ∇θᵢ ∇θᵢᵀ`, in a window of length 1. Its
    /// inverse bounds the covariance of any unbiased decoder. The statistic must be smooth.
    pub fn fisher_information(&self, stimulus: impl Row) -> Result<DMatrix<f64>> {
        let (family, neuron_dim) = (self.stimulus(), self.neuron().dim());
        let x = read_supported(family, stimulus)?;
        let gradients = self.matrix().columns(1, family.dim()) * estimate_jacobian(family, &x)?;
        let theta = self.compute_natural_parameters(&x);
        self.compute_log_partition(&theta)?;
        let mut information = DMatrix::zeros(x.len(), x.len());
        for (i, theta) in theta.chunks_exact(neuron_dim).enumerate() {
            let variance = self.neuron().cumulants([theta[0], theta[neuron_dim - 1]]).2[0];
            information += gradients.row(i * neuron_dim).transpose()
                * gradients.row(i * neuron_dim)
                * variance;
        }
        in_range("the Fisher information", information.abs().sum()).map(|_| information)
    }
}

/// The Jacobian `∂s/∂x`, by Richardson extrapolation of central differences with two step sizes.
fn estimate_jacobian(family: &impl ExponentialFamily, x: &[f64]) -> Result<DMatrix<f64>> {
    let mut gradients = DMatrix::zeros(family.dim(), x.len());
    for j in 0..x.len() {
        let (low, high) = family.support(j).bounds();
        let step = 1e-4 * (1.0 + 1e-3 * x[j].abs()).min(x[j] - low).min(high - x[j]);
        let evaluate_shifted = |shift: f64| {
            let (mut shifted, mut statistic) = (x.to_vec(), DVector::zeros(family.dim()));
            shifted[j] += shift;
            family.statistic(&shifted, statistic.as_mut_slice());
            statistic
        };
        let derivative =
            |step: f64| (evaluate_shifted(step) - evaluate_shifted(-step)) / (2.0 * step);
        let estimates = (step > 0.0 && !family.support(j).is_discrete())
            .then(|| (derivative(step), derivative(2.0 * step)))
            .filter(|(fine, coarse)| (fine - coarse).norm() < 1e-3 * fine.norm());
        let Some((fine, coarse)) = estimates else {
            let reason =
                "the tuning curves have no derivative here, so there is no Fisher information";
            return Err(Error::new(ErrorKind::Unsupported, reason).at_column(j));
        };
        gradients.set_column(j, &((fine * 4.0 - coarse) / 3.0));
    }
    Ok(gradients)
}
