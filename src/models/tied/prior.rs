//! Priors for tied mixtures, and for normals whose columns are independent.

use nalgebra::Dim;

use super::tying::{ExtraScatter, pool_normals};
use super::{HierarchicalMixture, TiedMixture, Tying};
use crate::Result;
use crate::bayes::{NoisePrior, NormalInverseWishart};
use crate::distributions::{Axial, MultivariateNormal, NormalFamily};
use crate::error::require_count;
use crate::family::{Estimable, EstimateStatus, Prior, SufficientStatistics};
use crate::mixture::MixturePrior;
use crate::numeric::linalg::add_scaled;

/// A normal-inverse-Wishart prior on `component_count` means and their one covariance, restricted to `family`.
struct SharedCovariancePrior<'a, F> {
    prior: &'a NormalInverseWishart,
    family: &'a F,
    component_count: usize,
}

impl<F: Estimable> SharedCovariancePrior<'_, F> {
    /// The scale matrix in the layout of the family's sums, and the prior's weight in pseudo-observations.
    fn get_scatter(&self) -> ExtraScatter {
        let (d, scale) = (self.family.width(), self.prior.scale());
        let is_diagonal = self.family.sum_count() == 2 * d;
        let entries =
            (0..d).flat_map(|i| (if is_diagonal { i } else { 0 }..=i).map(move |j| (i, j)));
        let sums = std::iter::repeat_n(0.0, d).chain(entries.map(|entry| scale[entry])).collect();
        ExtraScatter { sums, weight: self.prior.degrees() + (d + 1 + self.component_count) as f64 }
    }

    /// The log-density of the `components`, relative to that at the mode.
    fn compute_log_density(&self, components: &[f64]) -> f64 {
        let (d, component_length) = (self.family.width(), self.family.standard_count());
        let ExtraScatter { sums, weight } = self.get_scatter();
        let context = SufficientStatistics::with_total_weight::<f64>(weight, false);
        let mut mode = vec![0.0; component_length];
        if self
            .family
            .estimate(&vec![0.0; component_length], context.part(&sums), &mut mode)
            .is_err()
        {
            return f64::NAN;
        }
        let scale = &components[d..component_length];
        let centred = [self.prior.mean().as_slice(), scale].concat();
        let distances = components
            .chunks_exact(component_length)
            .map(|p| self.family.relative_entropy(&centred, p));
        -weight * self.family.relative_entropy(&mode, &[&mode[..d], scale].concat())
            - self.prior.strength() * distances.sum::<f64>()
    }

    /// Writes the posterior mode to `p`. Each of `parts` is a component's centre and sums, to which the prior
    /// adds `strength` pseudo-observations at its mean.
    fn estimate(
        &self,
        parts: &[(&[f64], SufficientStatistics<'_>)],
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let unit = parts[0].1.unit;
        let strength = self.prior.strength() / unit;
        let mut point_mass = self.prior.mean().as_slice().to_vec();
        point_mass.resize(self.family.standard_count(), 0.0);
        let augment = |(centre, sums): &(&[f64], SufficientStatistics<'_>)| {
            let mut added = vec![0.0; sums.values.len()];
            self.family.expected_sums(&point_mass, centre, &mut added);
            let mut values = sums.values.to_vec();
            add_scaled(&mut values, strength, &added);
            values
        };
        let values: Vec<Vec<f64>> = parts.iter().map(augment).collect();
        let parts = parts.iter().zip(&values).map(|(&(centre, sums), values)| {
            (centre, SufficientStatistics { weight: sums.weight + strength, values, ..sums })
        });
        let mut scatter = self.get_scatter();
        scatter.sums.iter_mut().for_each(|sum| *sum /= unit);
        scatter.weight = scatter.weight / unit - self.component_count as f64 * strength;
        pool_normals(self.family, &parts.collect::<Vec<_>>(), Some(scatter), p)
    }
}

/// The prior restricted to diagonal or isotropic covariances. Its log-density is relative to its mode.
impl<D: Dim, S: Axial> Prior<MultivariateNormal<D, S>> for NormalInverseWishart {
    fn check(&self, family: &MultivariateNormal<D, S>) -> Result<()> {
        require_count("columns in the prior", family.d(), self.mean().len())
    }

    fn log_density(&self, family: &MultivariateNormal<D, S>, p: &[f64]) -> f64 {
        SharedCovariancePrior { prior: self, family, component_count: 1 }.compute_log_density(p)
    }

    fn estimate(
        &self,
        family: &MultivariateNormal<D, S>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        SharedCovariancePrior { prior: self, family, component_count: 1 }
            .estimate(&[(centre, sums)], p)
    }
}

/// The prior applies once to the shared covariance, and to each mean. The log-density is relative to its mode.
impl<F: Tying + NormalFamily, K: Dim> Prior<TiedMixture<F, K>>
    for MixturePrior<NormalInverseWishart>
{
    fn check(&self, tied: &TiedMixture<F, K>) -> Result<()> {
        self.validate_concentration()?;
        require_count("columns in the prior", tied.family().width(), self.components.mean().len())
    }

    fn log_density(&self, tied: &TiedMixture<F, K>, p: &[f64]) -> f64 {
        let component_count = tied.0.k();
        let (components, log_weights) = p.split_at(p.len() - component_count);
        let prior = SharedCovariancePrior {
            prior: &self.components,
            family: tied.family(),
            component_count,
        };
        prior.compute_log_density(components) + self.compute_weight_log_density(log_weights)
    }

    fn estimate(
        &self,
        tied: &TiedMixture<F, K>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let component_count = tied.0.k();
        let (parts, totals) = tied.0.split_sums(centre, sums);
        let (components, log_weights) = p.split_at_mut(p.len() - component_count);
        self.estimate_weights(totals, log_weights);
        SharedCovariancePrior { prior: &self.components, family: tied.family(), component_count }
            .estimate(&parts.collect::<Vec<_>>(), components)
    }
}

/// The prior applies once to the shared noise.
impl<S: Axial, D: Dim, Q: Dim, K: Dim> Prior<HierarchicalMixture<S, D, Q, K>>
    for MixturePrior<NoisePrior>
{
    fn check(&self, tied: &HierarchicalMixture<S, D, Q, K>) -> Result<()> {
        self.validate_concentration().and_then(|()| self.components.check(tied.family()))
    }

    fn log_density(&self, tied: &HierarchicalMixture<S, D, Q, K>, p: &[f64]) -> f64 {
        self.components.log_density(tied.family(), p)
            + self.compute_weight_log_density(tied.0.split(p).1)
    }

    fn estimate(
        &self,
        tied: &HierarchicalMixture<S, D, Q, K>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let (parts, totals) = tied.0.split_sums(centre, sums);
        let (components, log_weights) = p.split_at_mut(p.len() - tied.0.k());
        self.estimate_weights(totals, log_weights);
        tied.family().run_shared_m_step(
            &parts.collect::<Vec<_>>(),
            true,
            Some(&self.components),
            components,
        )
    }
}
