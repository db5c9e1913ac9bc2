//! A mixture in standard coordinates, where nothing is subtracted from another component.

use nalgebra::Dim;

use super::Mixture;
use super::natural::scaled;
use crate::family::*;
use crate::numeric::linalg::add_scaled;
use crate::numeric::special::{log_sum_exp, times};
use crate::numeric::{Buffer, zeros};
use crate::{Error, Result};

impl<F: Parametrized, K: Dim> DuallyFlat for Mixture<F, K> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }
}

impl<F: Parametrized, K: Dim> Parametrized for Mixture<F, K> {
    fn standard_count(&self) -> usize {
        self.observable().standard_count().saturating_add(1).saturating_mul(self.k())
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        let (components, log_weights) = self.split(p);
        for (k, component) in components.enumerate() {
            self.observable().check_standard(component).map_err(|error| error.at_component(k))?;
        }
        self.latent().check_standard(log_weights)
    }

    fn renormalize(&self, p: &mut [f64]) {
        let (components, log_weights) = self.split_mut(p);
        components.for_each(|component| self.observable().renormalize(component));
        self.latent().renormalize(log_weights);
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        let (components, log_weights) = self.split_mut(p);
        for (component, theta) in components.zip(self.unpack_natural(theta)) {
            self.observable().standard_from_natural(&theta, component);
        }
        self.latent().standard_from_natural(&self.compute_natural_prior(theta), log_weights);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        let (components, log_weights) = self.split(p);
        let mut thetas = vec![zeros(self.observable().dim()); self.k()];
        for (k, (component, theta)) in components.zip(&mut thetas).enumerate() {
            self.observable()
                .standard_to_natural(component, theta)
                .map_err(|error| error.at_component(k))?;
        }
        self.pack_natural(&thetas, theta);
        self.parts_mut(theta).latent.fill(0.0);
        let rho = self.compute_natural_prior(theta);
        let bias = self.parts_mut(theta).latent;
        self.latent().standard_to_natural(log_weights, bias)?;
        add_scaled(bias, -1.0, &rho);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        let (components, log_weights) = self.split_mut(p);
        for (k, (component, (weight, weighted_mean))) in
            components.zip(self.unpack_mean(eta, 1.0)).enumerate()
        {
            let eta = scaled(weight.recip(), &weighted_mean);
            if !(weight > 0.0 && self.observable().is_mean(&eta)) {
                return Err(
                    Error::boundary("the mean parameters leave it no distribution").at_component(k)
                );
            }
            self.observable()
                .standard_from_mean(&eta, component)
                .map_err(|error| error.at_component(k))?;
        }
        self.latent().standard_from_mean(self.parts(eta).latent, log_weights)
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        let (components, log_weights) = self.split(p);
        let weighted_means = components.zip(log_weights).map(|(component, log_weight)| {
            let mut eta = zeros(self.observable().dim());
            self.observable().standard_to_mean(component, &mut eta);
            (log_weight.exp(), scaled(log_weight.exp(), &eta))
        });
        self.pack_mean(weighted_means, eta);
    }

    fn latent_width(&self) -> usize {
        self.observable().latent_width() + 1
    }

    fn observed_column(&self, index: usize) -> usize {
        self.observable().observed_column(index)
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let (largest, log_shifted_sum) =
            log_sum_exp(self.joint_log_densities(p, x).iter().copied());
        largest + log_shifted_sum
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let (p, q) = (self.split(p), self.split(q));
        let within = (p.0.zip(q.0).zip(p.1)).map(|((p, q), log_weight)| {
            times(log_weight.exp(), self.observable().relative_entropy(p, q))
        });
        within.sum::<f64>() + self.latent().relative_entropy(p.1, q.1)
    }
}

impl<F: Parametrized, K: Dim> Mixture<F, K> {
    /// `log p(x, k)` for each component `k`.
    pub(super) fn joint_log_densities(&self, p: &[f64], x: &[f64]) -> Buffer {
        let (components, log_weights) = self.split(p);
        let joint =
            |(component, log_weight)| self.observable().log_density(component, x) + log_weight;
        components
            .zip(log_weights)
            .map(joint)
            .map(|log_density: f64| log_density.max(f64::NEG_INFINITY))
            .collect()
    }
}
