//! The families whose distributions can share parameters.

use std::ops::Range;

use nalgebra::Dim;

use crate::Result;
use crate::distributions::{Axial, MultivariateNormal, Normal};
use crate::factor::FactorModel;
use crate::family::{
    Estimable, EstimateStatus, ExponentialFamily, FeatureWriter, Parametrized, SufficientStatistics,
};
use crate::geometry::Manifold;
use crate::numeric::linalg::{add_scaled, solve_lower};

/// A family with some parameters for the components of a [`TiedMixture`](super::TiedMixture) to share.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no parameters that can be tied",
    note = "normal families and factor models have"
)]
pub trait Tying: Estimable {
    /// The natural coordinates that differ between components.
    fn varying(&self) -> Range<usize>;

    /// The standard coordinates that are the same for all.
    fn shared(&self) -> Range<usize>;

    /// The names that [`Estimable::describe`] gives to what is shared.
    const SHARED_NAMES: &[&str];

    /// [`Estimable::estimate`] for all the components, given each one's centre and sums. A
    /// component's weight may be zero.
    fn pool(
        &self,
        parts: &[(&[f64], SufficientStatistics<'_>)],
        p: &mut [f64],
    ) -> Result<EstimateStatus>;

    /// Returns a function that maps a row to features, standardized by the shared parameters of component `p`.
    fn create_feature_writer(&self, p: &[f64]) -> FeatureWriter;

    /// Whether EM converges slowly in a component's unshared parameters, so that `refine` is worth a pass.
    const NEEDS_REFINEMENT: bool = false;

    /// Optimizes the unshared parameters of the component `p`, given the `sums` of its rows.
    fn refine(&self, _sums: SufficientStatistics<'_>, _p: &mut [f64]) -> Option<()> {
        None
    }

    /// Converts `components` to a canonical form, which does not depend on the start.
    fn standardize(&self, _components: &mut [f64]) {}
}

/// What a prior adds to the sums of squares about the means, and to their weight.
pub(super) struct ExtraScatter {
    pub sums: Vec<f64>,
    pub weight: f64,
}

/// The M step of tied normals: writes each component's mean and the pooled within-component covariance to
/// `p`. Each of `parts` is a component's centre and sums, and `extra` is a prior's contribution.
pub(super) fn pool_normals(
    family: &impl Estimable,
    parts: &[(&[f64], SufficientStatistics<'_>)],
    extra: Option<ExtraScatter>,
    p: &mut [f64],
) -> Result<EstimateStatus> {
    let (d, component_length) = (family.width(), family.standard_count());
    let (origin, mut shift) = (vec![0.0; component_length], vec![0.0; component_length]);
    let (mut within, mut between, mut weight) =
        (vec![0.0; family.sum_count()], vec![0.0; family.sum_count()], 0.0);
    for ((centre, sums), p) in parts.iter().zip(p.chunks_exact_mut(component_length)) {
        (0..d).for_each(|j| shift[j] = sums.values[j] / sums.weight.max(f64::MIN_POSITIVE));
        (0..d).for_each(|j| p[j] = centre[j] + shift[j]);
        family.expected_sums(&shift, &origin, &mut between);
        add_scaled(&mut within, 1.0, sums.values);
        add_scaled(&mut within, -sums.weight, &between);
        weight += sums.weight;
    }
    if let Some(extra) = extra {
        add_scaled(&mut within, 1.0, &extra.sums);
        weight += extra.weight;
    }
    within[..d].fill(0.0);
    let (sums, mut pooled) = (SufficientStatistics { weight, ..parts[0].1.part(&within) }, origin);
    match family.estimate(
        &p[..component_length],
        SufficientStatistics { can_recentre: false, ..sums },
        &mut pooled,
    ) {
        Err(_) if sums.can_recentre => return Ok(EstimateStatus::Recentre),
        result => result?,
    };
    let mut centre_divergence = 0.0;
    for ((centre, part), p) in parts.iter().zip(p.chunks_exact_mut(component_length)) {
        p[d..].copy_from_slice(&pooled[d..]);
        pooled[..d].copy_from_slice(&centre[..d]);
        centre_divergence += part.weight / weight * family.relative_entropy(p, &pooled);
    }
    Ok(if sums.can_recentre && centre_divergence * sums.precision.powf(0.2) > 1.0 {
        EstimateStatus::Recentre
    } else {
        EstimateStatus::Done
    })
}

/// Whitens rows, given a `scale` that is a Cholesky factor, or the variances. A missing value becomes `mean`.
fn create_whitener(mean: Vec<f64>, scale: Vec<f64>) -> FeatureWriter {
    Box::new(move |x, out| {
        let start = out.len();
        out.extend(x.iter().zip(&mean).map(|(x, mean)| if x.is_nan() { 0.0 } else { x - mean }));
        match scale.len() > mean.len() {
            true => solve_lower(&scale, &mut out[start..]),
            false => out[start..]
                .iter_mut()
                .zip(scale.iter().cycle())
                .for_each(|(x, variance)| *x /= variance.sqrt()),
        }
    })
}

macro_rules! tied_covariance {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Tying for $type {
            const SHARED_NAMES: &[&str] = &["variance", "covariance"];

            fn varying(&self) -> Range<usize> {
                0..self.width()
            }

            fn shared(&self) -> Range<usize> {
                self.width()..self.standard_count()
            }

            fn pool(&self, parts: &[(&[f64], SufficientStatistics<'_>)], p: &mut [f64]) -> Result<EstimateStatus> {
                pool_normals(self, parts, None, p)
            }

            fn create_feature_writer(&self, p: &[f64]) -> FeatureWriter {
                create_whitener(p[..self.width()].to_vec(), p[self.width()..].to_vec())
            }
        }
    )*};
}

tied_covariance!([] Normal, [D: Dim] MultivariateNormal<D>, [D: Dim, S: Axial] MultivariateNormal<D, S>);

impl<S: Axial, D: Dim, Q: Dim> Tying for FactorModel<S, D, Q> {
    const SHARED_NAMES: &[&str] = &["uniqueness", "loading"];

    fn varying(&self) -> Range<usize> {
        self.dim() - self.latent().dim()..self.dim()
    }

    fn shared(&self) -> Range<usize> {
        0..self.standard_count() - self.latent().standard_count()
    }

    fn pool(
        &self,
        parts: &[(&[f64], SufficientStatistics<'_>)],
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        self.run_shared_m_step(parts, true, None, p)
    }

    fn create_feature_writer(&self, p: &[f64]) -> FeatureWriter {
        self.create_factor_scorer(p)
    }

    const NEEDS_REFINEMENT: bool = true;

    fn refine(&self, sums: SufficientStatistics<'_>, p: &mut [f64]) -> Option<()> {
        self.deconvolve(sums, p)
    }

    fn standardize(&self, components: &mut [f64]) {
        let rotation = self.compute_principal_axes(components);
        components.chunks_exact_mut(self.standard_count()).for_each(|p| self.rotate(p, &rotation));
    }
}
