//! The geodesic methods of a distribution.

use super::{FisherRaoGeometry, create_domain_exit_error, interpolate_linearly};
use crate::error::{in_range, require_finite};
use crate::family::{Natural, Parametrized, Standard};
use crate::geometry::{Geodesic, Manifold, Point, Transition, require_same};
use crate::numeric::{Buffer, Real, zeros};
use crate::{Error, ErrorKind, Result};

/// Fails if `family` has latent columns.
fn require_observed_metric(family: &impl Parametrized) -> Result<()> {
    if family.latent_width() == 0 {
        return Ok(());
    }
    let reason = "geodesics are not available once latent variables are summed out: \
                  the family's metric and charts are those of the joint distribution";
    Err(Error::new(ErrorKind::Unsupported, reason))
}

fn create_geometry(family: &impl Parametrized) -> Result<Box<dyn FisherRaoGeometry>> {
    require_observed_metric(family).map(|()| family.create_fisher_rao_geometry())
}

/// Fails unless the computed coordinates `p` are valid, which only overflow can prevent.
fn require_in_range(family: &impl Parametrized, p: &[f64]) -> Result<()> {
    family.check_standard(p).map_err(|error| Error::overflow(&format!("a parameter ({error})")))
}

fn compute_standard(family: &impl Parametrized, theta: &[f64]) -> Result<Buffer> {
    let mut p = zeros(family.standard_count());
    family.standard_from_natural(theta, &mut p);
    require_in_range(family, &p).map(|()| p)
}

#[diagnostic::do_not_recommend]
impl<F: Parametrized> Geodesic<Natural> for F {
    fn exp(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        let mut end = zeros(self.standard_count());
        create_geometry(self)?.exp(&compute_standard(self, at)?, tangent, &mut end)?;
        require_in_range(self, &end)?;
        self.standard_to_natural(&end, out)
    }

    fn log(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        let geometry = create_geometry(self)?;
        geometry.log(&compute_standard(self, from)?, &compute_standard(self, to)?, out)
    }

    fn distance(&self, from: &[f64], to: &[f64]) -> Result<f64> {
        let geometry = create_geometry(self)?;
        geometry.distance(&compute_standard(self, from)?, &compute_standard(self, to)?)
    }
}

impl<C, F: Manifold, T: Real> Point<C, F, T> {
    /// The length of the shortest path to `other` under the Fisher metric.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// assert_eq!(Poisson::with(0.0)?.fisher_rao_distance(&Poisson::with(9.0)?)?, 6.0);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn fisher_rao_distance<D>(&self, other: &Point<D, F, T>) -> Result<f64>
    where
        F: Parametrized + Transition<C, Standard> + Transition<D, Standard>,
    {
        require_same(self.manifold(), other.manifold())?;
        let geometry = create_geometry(self.manifold())?;
        let distance = self.read_standard(|p| other.read_standard(|q| geometry.distance(p, q)))?;
        in_range("the distance", distance)
    }

    /// The distribution at `time` on the shortest path under the Fisher metric, which is here at time 0 and
    /// at `other` at time 1. Other times extrapolate, and fail with `Boundary` outside the domain.
    pub fn fisher_rao_geodesic<D>(
        &self,
        other: &Point<D, F, T>,
        time: f64,
    ) -> Result<Point<Standard, F, T>>
    where
        F: Parametrized + Transition<C, Standard> + Transition<D, Standard>,
    {
        self.interpolate_by(other, time, |family, p, q, time, out| {
            family.create_fisher_rao_geometry().interpolate(p, q, time, out)
        })
    }

    /// The distribution at `time` on the straight line to `other` in natural parameters: the normalized
    /// `p(x)^(1 - time) q(x)^time`. Fails with `Boundary` if it or an end has no natural parameters.
    pub fn exponential_geodesic<D>(
        &self,
        other: &Point<D, F, T>,
        time: f64,
    ) -> Result<Point<Standard, F, T>>
    where
        F: Parametrized + Transition<C, Standard> + Transition<D, Standard>,
    {
        self.interpolate_by(other, time, |family, p, q, time, out| {
            let [mut from, mut to, mut theta] = [(); 3].map(|()| zeros(family.dim()));
            family.standard_to_natural(p, &mut from)?;
            family.standard_to_natural(q, &mut to)?;
            interpolate_linearly(&from, &to, time, &mut theta);
            if !theta.iter().all(|x| x.is_finite()) {
                return Err(Error::overflow("a natural parameter"));
            }
            if !family.is_natural(&theta) {
                return Err(create_domain_exit_error());
            }
            family.standard_from_natural(&theta, out);
            Ok(())
        })
    }

    /// The distribution at `time` on the straight line to `other` in mean parameters: the member of the family
    /// with the moments of the mixture `(1 - time) p + time q`. Fails with `Boundary` outside the domain.
    pub fn mixture_geodesic<D>(
        &self,
        other: &Point<D, F, T>,
        time: f64,
    ) -> Result<Point<Standard, F, T>>
    where
        F: Parametrized + Transition<C, Standard> + Transition<D, Standard>,
    {
        self.interpolate_by(other, time, F::interpolate_mean)
    }

    /// Calls `interpolate` from the end that is nearer to `time`, which limits the rounding error.
    fn interpolate_by<D>(
        &self,
        other: &Point<D, F, T>,
        time: f64,
        interpolate: impl Fn(&F, &[f64], &[f64], f64, &mut [f64]) -> Result<()>,
    ) -> Result<Point<Standard, F, T>>
    where
        F: Parametrized + Transition<C, Standard> + Transition<D, Standard>,
    {
        require_same(self.manifold(), other.manifold())?;
        require_observed_metric(self.manifold())?;
        require_finite("the time", time)?;
        Point::computed(self.manifold().clone(), |family, out| {
            self.read_standard(|p| {
                other.read_standard(|q| {
                    let (p, q, time) = if time > 0.5 { (q, p, 1.0 - time) } else { (p, q, time) };
                    if time == 0.0 || p == q {
                        out.copy_from_slice(p);
                        return Ok(());
                    }
                    interpolate(family, p, q, time, out)
                })
            })
        })
    }
}
