//! Deep harmoniums: chains in which each layer's latent side is the next harmonium.
//!
//! If every layer is rectified so is the whole, and it is a directed chain from the top down.

use nalgebra::{DMatrix, Dim};
use rand::Rng;

use super::{Rectified, Rectifies};
use crate::distributions::{Categorical, MultivariateNormal, Normal};
use crate::family::{ExponentialFamily, Generative, Legendre, Natural, sample_size};
use crate::geometry::Point;
use crate::numeric::{Scalar, zeros};
use crate::{Error, Result};

/// Only the bottom layer of the latent harmonium is coupled to `X`.
impl<X: Legendre, Y: Rectifies<X>, Z: Rectifies<Y>> Rectifies<X> for Rectified<Y, Z> {
    fn coupled(&self, observable: &X) -> (usize, usize) {
        self.observable().coupled(observable)
    }

    fn rectify<S: Scalar>(
        &self,
        observable: &X,
        bias: &[S],
        interaction: &[S],
        rho: &mut [S],
    ) -> Option<S> {
        let (observable_part, upper_layers_part) = rho.split_at_mut(self.observable().dim());
        upper_layers_part.fill(0.0.into());
        self.observable().rectify(observable, bias, interaction, observable_part)
    }
}

/// A family that can be sampled in one pass, from the top layer down.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a chain of families that can be sampled")]
pub trait Ancestral: Legendre {
    /// Fills `out` as [`Generative::draw_many`] does, given natural parameters.
    fn draw_chain<R: Rng + ?Sized>(&self, theta: &[f64], rng: &mut R, out: &mut [f64]);
}

/// `draw_many` at the natural parameters `theta`. Fills `out` with NaN if they are invalid.
fn draw_natural<R: Rng + ?Sized>(
    family: &impl Generative,
    theta: &[f64],
    rng: &mut R,
    out: &mut [f64],
) {
    let mut p = zeros(family.standard_count());
    family.standard_from_natural(theta, &mut p);
    if family.check_standard(&p).is_ok() {
        family.draw_many(&p, rng, out)
    } else {
        out.fill(f64::NAN)
    }
}

macro_rules! top_layers {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Ancestral for $type {
            fn draw_chain<R: Rng + ?Sized>(&self, theta: &[f64], rng: &mut R, out: &mut [f64]) {
                draw_natural(self, theta, rng, out);
            }
        }
    )*};
}

top_layers!([] Normal, [Q: Dim] MultivariateNormal<Q>, [K: Dim] Categorical<K>);

impl<Obs: Generative, Lat: Rectifies<Obs> + Ancestral> Ancestral for Rectified<Obs, Lat> {
    fn draw_chain<R: Rng + ?Sized>(&self, theta: &[f64], rng: &mut R, out: &mut [f64]) {
        let (row_count, parts) = (out.len() / self.width(), self.parts(theta));
        let Some((prior, _)) = self.compute_prior_parameters(theta) else {
            return out.fill(f64::NAN);
        };
        let (observable_draws, latent_draws) =
            out.split_at_mut(row_count * self.observable().width());
        self.latent().draw_chain(&prior, rng, latent_draws);
        let (mut x, mut z, mut statistic) =
            (zeros(self.observable().width()), zeros(self.latent().width()), zeros(prior.len()));
        for row in 0..row_count {
            (z.iter_mut().enumerate()).for_each(|(j, z)| *z = latent_draws[j * row_count + row]);
            self.latent().statistic(&z, &mut statistic);
            let likelihood =
                self.compute_likelihood_parameters(parts.observable, parts.interaction, &statistic);
            draw_natural(self.observable(), &likelihood, rng, &mut x);
            (x.iter().enumerate()).for_each(|(j, &x)| observable_draws[j * row_count + row] = x);
        }
    }
}

impl<F: Ancestral> Point<Natural, F> {
    /// `count` exact draws of every layer, one in each row, with the bottom layer's columns first.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// // A label picks the mean of z, and x is z plus noise.
    /// let clusters = Likelihood::table(&[Normal::with(-3.0, 1.0)?, Normal::with(3.0, 1.0)?])?;
    /// let top = clusters.join(&Categorical::with([0.25, 0.75])?)?;
    /// let sense = Likelihood::linear(&Normal::with(0.0, 0.5)?, Normal, &dmatrix![1.0])?;
    /// let deep = sense.under(top.manifold())?.join(&top)?;
    ///
    /// assert_relative_eq!(deep.split()?.1, top, epsilon = 1e-12);
    /// let draws = deep.sample_chain(20_000, &mut seeded(0))?;
    /// assert_relative_eq!(draws.column(0).mean(), 1.5, epsilon = 0.1);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn sample_chain<R: Rng + ?Sized>(&self, count: usize, rng: &mut R) -> Result<DMatrix<f64>> {
        let width = self.manifold().width();
        sample_size(count, width)?;
        let mut draws = DMatrix::zeros(count, width);
        if count > 0 {
            self.manifold().draw_chain(self.coords(), rng, draws.as_mut_slice());
        }
        draws
            .iter()
            .all(|x: &f64| x.is_finite())
            .then_some(draws)
            .ok_or_else(|| Error::overflow("a draw"))
    }
}
