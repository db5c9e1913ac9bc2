//! A mixture in natural coordinates: its rectification, forward map and metric.
//!
//! In terms of each component's own parameters and the prior's, the metric is block diagonal, with
//! each component's metric scaled by its weight. The formulas change to those terms and back.

use nalgebra::Dim;
use smallvec::SmallVec;

use super::Mixture;
use crate::Result;
use crate::distributions::Categorical;
use crate::family::{Legendre, Parametrized};
use crate::geometry::Manifold;
use crate::harmonium::Rectifies;
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{Buffer, Scalar, filled, zeros};

/// The parameters of component `k`: the bias, plus column `k` unless `k` is the last.
fn compute_component_theta<S: Scalar>(bias: &[S], interaction: &[S], k: usize) -> SmallVec<S, 24> {
    let mut theta = SmallVec::from(bias);
    (theta.iter_mut().zip(&interaction[k * bias.len()..]))
        .for_each(|(theta, &shift)| *theta += shift);
    theta
}

/// The weights and, for each component, its natural and mean parameters.
struct Unpacked {
    prior: Buffer,
    weights: Buffer,
    thetas: Vec<Buffer>,
    etas: Vec<Buffer>,
}

impl<F: Legendre, K: Dim> Mixture<F, K> {
    /// The natural parameters of each component, from a point or a tangent `theta` in natural coordinates.
    pub(super) fn unpack_natural(&self, theta: &[f64]) -> Vec<Buffer> {
        let parts = self.parts(theta);
        (0..self.k())
            .map(|k| compute_component_theta(parts.observable, parts.interaction, k))
            .collect()
    }

    /// The inverse of `unpack_natural`, which leaves the latent bias alone.
    pub(super) fn pack_natural(&self, components: &[Buffer], theta: &mut [f64]) {
        let (parts, last) = (self.parts_mut(theta), &components[self.k() - 1]);
        parts.observable.copy_from_slice(last);
        for (column, component) in
            parts.interaction.chunks_exact_mut(last.len().max(1)).zip(components)
        {
            column.copy_from_slice(component);
            add_scaled(column, -1.0, last);
        }
    }

    /// Each component's weight and weighted mean parameters, from a point (`total` 1) or a
    /// cotangent (`total` 0) in the layout of the statistic.
    pub(super) fn unpack_mean(&self, eta: &[f64], total: f64) -> Vec<(f64, Buffer)> {
        let (parts, dim) = (self.parts(eta), self.observable().dim());
        let weighted_mean = |(k, &weight): (usize, &f64)| {
            (weight, Buffer::from(&parts.interaction[k * dim..][..dim]))
        };
        let mut weighted_means: Vec<_> =
            parts.latent.iter().enumerate().map(weighted_mean).collect();
        let mut last = (total, Buffer::from(parts.observable));
        for (weight, weighted_mean) in &weighted_means {
            last.0 -= weight;
            add_scaled(&mut last.1, -1.0, weighted_mean);
        }
        weighted_means.push(last);
        weighted_means
    }

    /// The inverse of `unpack_mean`.
    pub(super) fn pack_mean(
        &self,
        weighted_means: impl Iterator<Item = (f64, Buffer)>,
        eta: &mut [f64],
    ) {
        let parts = self.parts_mut(eta);
        parts.observable.fill(0.0);
        for (k, (weight, weighted_mean)) in weighted_means.enumerate() {
            add_scaled(parts.observable, 1.0, &weighted_mean);
            if k < parts.latent.len() {
                parts.latent[k] = weight;
                parts.interaction[k * weighted_mean.len()..][..weighted_mean.len()]
                    .copy_from_slice(&weighted_mean);
            }
        }
    }

    /// The prior's natural parameters, or NaN outside the domain.
    pub(super) fn compute_natural_prior(&self, theta: &[f64]) -> Buffer {
        let prior = self.compute_prior_parameters(theta).map(|(prior, _)| prior);
        prior.unwrap_or_else(|| filled(f64::NAN, self.k() - 1))
    }

    fn unpack(&self, theta: &[f64]) -> Unpacked {
        let (prior, mut weights) = (self.compute_natural_prior(theta), zeros(self.k()));
        self.latent().standard_from_natural(&prior, &mut weights);
        weights.iter_mut().for_each(|log: &mut f64| *log = log.exp());
        let thetas = self.unpack_natural(theta);
        let forward = |theta: &Buffer| {
            let mut eta = zeros(theta.len());
            self.observable().forward(theta, &mut eta);
            eta
        };
        Unpacked { prior, weights, etas: thetas.iter().map(forward).collect(), thetas }
    }
}

impl Unpacked {
    /// The differential of `ρ` when the components' natural parameters change by `changes`.
    fn compute_rho_differential(&self, changes: &[Buffer]) -> Buffer {
        let log_partition_changes: Buffer =
            self.etas.iter().zip(changes).map(|(eta, change)| dot(eta, change)).collect();
        let last = log_partition_changes.len() - 1;
        log_partition_changes[..last]
            .iter()
            .map(|change| change - log_partition_changes[last])
            .collect()
    }
}

pub(super) fn scaled(scale: f64, x: &[f64]) -> Buffer {
    x.iter().map(|x| scale * x).collect()
}

impl<F: Legendre, K: Dim> Rectifies<F> for Categorical<K> {
    fn coupled(&self, observable: &F) -> (usize, usize) {
        (observable.dim(), self.dim())
    }

    /// `ρₖ = ψ(θ_x + Θₖ) - ψ(θ_x)` and `ρ₀ = ψ(θ_x)`.
    fn rectify<S: Scalar>(
        &self,
        observable: &F,
        bias: &[S],
        interaction: &[S],
        rho: &mut [S],
    ) -> Option<S> {
        let log_partition = |k: usize| {
            let theta = compute_component_theta(bias, interaction, k);
            let values: Buffer = theta.iter().map(|x| x.value()).collect();
            observable.is_natural(&values).then(|| observable.log_partition(&theta))
        };
        let constant = log_partition(self.dim())?;
        for (k, rho) in rho.iter_mut().enumerate() {
            *rho = log_partition(k)? - constant;
        }
        Some(constant)
    }

    fn joint_forward(joint: &Mixture<F, K>, theta: &[f64], eta: &mut [f64]) {
        let point = joint.unpack(theta);
        joint.pack_mean(
            (point.weights.iter().zip(&point.etas))
                .map(|(&weight, eta)| (weight, scaled(weight, eta))),
            eta,
        );
    }

    fn joint_fisher_mul(joint: &Mixture<F, K>, theta: &[f64], v: &[f64], out: &mut [f64]) {
        let (point, changes) = (joint.unpack(theta), joint.unpack_natural(v));
        let mut prior_change = point.compute_rho_differential(&changes);
        add_scaled(&mut prior_change, 1.0, joint.parts(v).latent);
        let mut weight_changes = zeros(joint.k() - 1);
        joint.latent().fisher_mul(&point.prior, &prior_change, &mut weight_changes);
        weight_changes.push(-weight_changes.iter().sum::<f64>());
        let weighted_mean_changes = (0..joint.k()).map(|k| {
            let mut weighted_mean_change = zeros(changes[k].len());
            joint.observable().fisher_mul(
                &point.thetas[k],
                &scaled(point.weights[k], &changes[k]),
                &mut weighted_mean_change,
            );
            add_scaled(&mut weighted_mean_change, weight_changes[k], &point.etas[k]);
            (weight_changes[k], weighted_mean_change)
        });
        joint.pack_mean(weighted_mean_changes, out);
    }

    fn joint_fisher_solve(
        joint: &Mixture<F, K>,
        theta: &[f64],
        w: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        let point = joint.unpack(theta);
        let change = |(k, (weight_change, mut weighted_mean_change)): (usize, (f64, Buffer))| {
            add_scaled(&mut weighted_mean_change, -weight_change, &point.etas[k]);
            let mut change = zeros(weighted_mean_change.len());
            joint.observable().fisher_solve(
                &point.thetas[k],
                &scaled(point.weights[k].recip(), &weighted_mean_change),
                &mut change,
            )?;
            Ok(change)
        };
        let changes = joint
            .unpack_mean(w, 0.0)
            .into_iter()
            .enumerate()
            .map(change)
            .collect::<Result<Vec<_>>>()?;
        joint.pack_natural(&changes, out);
        let latent = joint.parts_mut(out).latent;
        joint.latent().fisher_solve(&point.prior, joint.parts(w).latent, latent)?;
        add_scaled(latent, -1.0, &point.compute_rho_differential(&changes));
        Ok(())
    }
}
