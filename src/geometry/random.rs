//! Random points and tangents.

use nalgebra::Dim;
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;

use super::{
    Cartesian, Charted, Euclidean, Manifold, Pair, Point, Replicated, Riemannian, Tangent,
};
use crate::error::in_range;
use crate::linalg::vector::dot;
use crate::numeric::{Real, zeros};
use crate::{Error, Result};

/// A manifold with a default distribution of points, which is uniform if the manifold is compact.
pub trait RandomPoint: Charted<Cartesian> {
    /// Replaces `noise`, which holds independent standard normal numbers, by the coordinates of a point.
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()>;

    /// A random point.
    fn random_point(&self, rng: &mut impl Rng) -> Result<Point<Cartesian, Self>> {
        Point::computed(self.clone(), |manifold, out| {
            fill_standard_normal(out, rng);
            manifold.map_noise_to_point(out)
        })
    }
}

pub(crate) fn fill_standard_normal(out: &mut [f64], rng: &mut dyn Rng) {
    out.fill_with(|| rng.sample(StandardNormal));
}

impl<D: Dim> RandomPoint for Euclidean<D> {
    fn map_noise_to_point(&self, _noise: &mut [f64]) -> Result<()> {
        Ok(())
    }
}

impl<A: RandomPoint, B: RandomPoint> RandomPoint for Pair<A, B> {
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        let (first, second) = noise.split_at_mut(self.0.coordinate_count());
        self.0.map_noise_to_point(first).and_then(|()| self.1.map_noise_to_point(second))
    }
}

impl<M: RandomPoint, N: Dim> RandomPoint for Replicated<M, N> {
    fn map_noise_to_point(&self, noise: &mut [f64]) -> Result<()> {
        self.split_factors_mut(noise).try_for_each(|noise| self.factor().map_noise_to_point(noise))
    }
}

impl<C, M: Manifold, T: Real> Point<C, M, T> {
    /// A random tangent here, with norm 1 under the metric. Fails if the manifold has dimension 0.
    ///
    /// Its direction is uniform if the metric is the dot product, affine-invariant or hyperbolic.
    pub fn random_tangent(&self, rng: &mut impl Rng) -> Result<Tangent<C, M, T>>
    where
        M: Riemannian<C>,
    {
        let m = self.manifold();
        Error::require(m.dim() > 0, "the dimension", 0, "at least 1 for a unit tangent")?;
        Tangent::computed(m, |out| {
            let mut lowered = zeros(out.len());
            fill_standard_normal(out, rng);
            self.read(|at| {
                m.map_noise_to_tangent(at, out).and_then(|()| m.lower(at, out, &mut lowered))
            })?;
            let norm = in_range("the norm of the tangent", dot(out, &lowered).sqrt())?;
            out.iter_mut().for_each(|x| *x /= norm);
            Ok(())
        })
    }
}
