//! The parts of a mixture's M step and projection that act on all the components together.

use std::slice::ChunksExactMut;

use crate::Result;
use crate::family::batch::Site;
use crate::family::{Couplings, EstimateStatus, SufficientStatistics, VarianceFloor};

/// A component's centre and sums.
pub(super) type Part<'a> = (&'a [f64], SufficientStatistics<'a>);

fn restrict_part<'a>(&(centre, sums): &Part<'a>, site: Site) -> Part<'a> {
    (&centre[site.coordinate..], sums.at_column(site.column, &sums.values[site.sum..]))
}

fn restrict_components<'a>(components: &'a mut [&mut [f64]], site: Site) -> Vec<&'a mut [f64]> {
    components.iter_mut().map(|component| &mut component[site.coordinate..]).collect()
}

/// Estimates the coupled coordinates of the `components`.
pub(super) fn estimate_jointly(
    couplings: &Couplings,
    parts: &[Part<'_>],
    components: ChunksExactMut<'_, f64>,
) -> Result<EstimateStatus> {
    let mut components: Vec<_> = components.collect();
    couplings.iter().try_fold(EstimateStatus::Done, |worst, (site, coupling)| {
        let parts: Vec<_> = parts.iter().map(|part| restrict_part(part, *site)).collect();
        let status =
            coupling.estimate_jointly(&parts, &mut restrict_components(&mut components, *site));
        Ok(worst.max(status.map_err(|error| match error.column() {
            Some(_) => error.at_column(site.column),
            None => error,
        })?))
    })
}

/// Moves the `components` onto the constraints and above `floor`, and returns whether that was possible.
pub(super) fn project_jointly(
    couplings: &Couplings,
    floor: VarianceFloor<'_>,
    components: ChunksExactMut<'_, f64>,
) -> bool {
    if couplings.is_empty() {
        return true;
    }
    let mut components: Vec<_> = components.collect();
    couplings.iter().all(|(site, coupling)| {
        let mut components = restrict_components(&mut components, *site);
        coupling.project_jointly(floor.skip_columns(site.column), &mut components).is_ok()
    })
}

/// The sum of one component's residuals over the `couplings`.
pub(super) fn compute_residual(
    couplings: &Couplings,
    part: Part<'_>,
    maximum: &[f64],
    q: &[f64],
) -> f64 {
    let residuals = couplings.iter().map(|(site, coupling)| {
        let (centre, sums) = restrict_part(&part, *site);
        coupling.compute_residual(centre, sums, &maximum[site.coordinate..], &q[site.coordinate..])
    });
    residuals.sum()
}
