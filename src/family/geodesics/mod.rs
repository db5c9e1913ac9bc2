//! Geodesics of a family: Fisher-Rao, exponential and mixture.

mod boundary_value;
mod initial_value;
mod numerical;
mod path;
mod point;

pub(crate) use numerical::NumericalGeometry;

use crate::numeric::zeros;
use crate::{Error, Result};

/// The geodesics of a family's Fisher metric, which
/// [`create_fisher_rao_geometry`](super::Parametrized::create_fisher_rao_geometry) returns.
///
/// `p`, `q` and `out` are standard coordinates. A `velocity` is a rate of change of the natural parameters.
pub trait FisherRaoGeometry {
    /// Writes the point that the geodesic from `p` with `velocity` reaches at time 1. Fails with `Boundary`
    /// if it leaves the domain.
    fn exp(&self, p: &[f64], velocity: &[f64], out: &mut [f64]) -> Result<()>;

    /// Writes the velocity at `p` of the shortest geodesic that reaches `q` at time 1.
    fn log(&self, p: &[f64], q: &[f64], velocity: &mut [f64]) -> Result<()>;

    /// The length of the shortest geodesic.
    fn distance(&self, p: &[f64], q: &[f64]) -> Result<f64>;

    /// Writes the point at `time` on that geodesic. `time` may be outside `[0, 1]`.
    fn interpolate(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()>;
}

/// The error for a geodesic that is outside the domain at the requested time.
pub(crate) fn create_domain_exit_error() -> Error {
    Error::boundary("the geodesic leaves the domain of the family")
}

/// Writes `(1 - time) from + time to`.
pub(crate) fn interpolate_linearly(from: &[f64], to: &[f64], time: f64, out: &mut [f64]) {
    for (out, (from, to)) in out.iter_mut().zip(from.iter().zip(to)) {
        *out = from + time * (to - from);
    }
}

/// The default of [`Parametrized::interpolate_mean`](super::Parametrized::interpolate_mean).
pub(super) fn interpolate_via_mean(
    family: &impl super::Parametrized,
    p: &[f64],
    q: &[f64],
    time: f64,
    out: &mut [f64],
) -> Result<()> {
    let [mut from, mut to, mut eta] = [(); 3].map(|()| zeros(family.dim()));
    family.standard_to_mean(p, &mut from);
    family.standard_to_mean(q, &mut to);
    interpolate_linearly(&from, &to, time, &mut eta);
    if !eta.iter().all(|x| x.is_finite()) {
        return Err(Error::overflow("a mean parameter"));
    }
    if !family.is_mean(&eta) {
        return Err(create_domain_exit_error());
    }
    family.standard_from_mean(&eta, out)
}
