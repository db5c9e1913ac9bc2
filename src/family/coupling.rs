//! Constraints that tie the components of a mixture to each other.

use super::batch::Site;
use super::{Estimable, EstimateStatus, SufficientStatistics, VarianceFloor};
use crate::Result;

/// A constraint between the components of a mixture, or the states of a hidden Markov model, such as an equal
/// volume. A family lists its own in [`Estimable::list_couplings`].
///
/// Each slice of coordinates or sums begins with those of the coupled family, and may continue past them.
pub trait Coupling {
    /// The number of one component's parameters that all the components share.
    fn count_shared_parameters(&self) -> usize;

    /// [`Estimable::estimate`] for all the `components` together, given the centre and sums of each. A
    /// component's weight may be zero.
    fn estimate_jointly(
        &self,
        parts: &[(&[f64], SufficientStatistics<'_>)],
        components: &mut [&mut [f64]],
    ) -> Result<EstimateStatus>;

    /// Moves valid `components` onto the constraint and above `floor`, by a smooth and idempotent map.
    fn project_jointly(
        &self,
        floor: VarianceFloor<'_>,
        components: &mut [&mut [f64]],
    ) -> Result<()>;

    /// One component's part of [`Estimable::compute_constraint_residual`].
    fn compute_residual(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64;
}

/// Couplings, each with the site at which its family begins in a component.
pub type Couplings = Vec<(Site, Box<dyn Coupling>)>;

/// The couplings between components from `family`.
pub(crate) fn collect_couplings(family: &impl Estimable) -> Couplings {
    let mut couplings = Vec::new();
    family.list_couplings(Site::default(), &mut couplings);
    couplings
}

/// The number of parameters that components from `family` share.
pub(crate) fn count_shared_parameters(family: &impl Estimable) -> usize {
    collect_couplings(family).iter().map(|(_, coupling)| coupling.count_shared_parameters()).sum()
}
