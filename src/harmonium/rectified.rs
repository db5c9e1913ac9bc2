//! Rectification: when the likelihood's log-partition function is affine in the latent statistic.

use smallvec::SmallVec;

use super::{Coupling, Harmonium};
use crate::data::Row;
use crate::error::in_range;
use crate::family::{Legendre, Natural};
use crate::geometry::Point;
use crate::numeric::linalg::solve_by_products;
use crate::numeric::{Real, Scalar, compute_hessian_product, filled, gradient, zeros};
use crate::{Error, ErrorKind, Result};

/// The coupling under which a pair of families is always rectified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exact;

/// A harmonium whose prior is in its latent family, and so has an exact log-partition function.
#[doc(alias = "Conjugated")]
pub type Rectified<Obs, Lat> = Harmonium<Obs, Lat, Exact>;

/// A latent family that solves the rectification equation with `Obs`: for every `z`,
///
/// `ψ_x(θ_x + Θ·s(z)) = ρ·s(z) + ρ₀`.
///
/// The prior then has parameters `θ_z + ρ`, and the harmonium's `ψ` is `ψ_z(θ_z + ρ) + ρ₀`. The
/// trait is implemented on the latent family so that another crate may implement it for its own `Obs`.
#[doc(alias = "conjugation")]
#[diagnostic::on_unimplemented(
    message = "a latent `{Self}` does not rectify an observable `{Obs}`"
)]
pub trait Rectifies<Obs: Legendre>: Legendre {
    /// How many leading statistics of `observable` and of this family interact.
    fn coupled(&self, observable: &Obs) -> (usize, usize);

    /// Writes `ρ` and returns `ρ₀`, or `None` if some likelihood would leave its family.
    fn rectify<S: Scalar>(
        &self,
        observable: &Obs,
        bias: &[S],
        interaction: &[S],
        rho: &mut [S],
    ) -> Option<S>;

    /// The harmonium's [`Legendre::forward`], for a pair that has a closed form.
    fn joint_forward(joint: &Rectified<Obs, Self>, theta: &[f64], eta: &mut [f64]) {
        gradient(|theta| joint.log_partition(theta), theta, eta);
    }

    /// The harmonium's [`Legendre::fisher_mul`], for a pair that has a closed form.
    fn joint_fisher_mul(joint: &Rectified<Obs, Self>, theta: &[f64], v: &[f64], out: &mut [f64]) {
        compute_hessian_product(|theta| joint.log_partition(theta), theta, v, out);
    }

    /// The harmonium's [`Legendre::fisher_solve`], for a pair that has a closed form.
    fn joint_fisher_solve(
        joint: &Rectified<Obs, Self>,
        theta: &[f64],
        w: &[f64],
        out: &mut [f64],
    ) -> Result<()> {
        solve_by_products(|v, out| joint.fisher_mul(theta, v, out), w, out)
    }
}

impl<Obs: Legendre, Lat: Rectifies<Obs>> Rectified<Obs, Lat> {
    /// The prior's natural parameters `θ_z + ρ`, and `ρ₀`.
    pub(crate) fn compute_prior_parameters<S: Scalar>(
        &self,
        theta: &[S],
    ) -> Option<(SmallVec<S, 24>, S)> {
        let parts = self.parts(theta);
        let mut prior = filled(S::from(0.0), parts.latent.len());
        let constant = (self.latent()).rectify(
            self.observable(),
            parts.observable,
            parts.interaction,
            &mut prior,
        )?;
        (prior.iter_mut().zip(parts.latent)).for_each(|(rho, &bias)| *rho += bias);
        Some((prior, constant))
    }

    /// Solves the rectification equation of one likelihood.
    pub(super) fn rectify<T: Real>(
        &self,
        bias: &[f64],
        interaction: &[f64],
    ) -> Result<Rectification<T>> {
        let mut rho = zeros::<f64>(self.latent().dim());
        let Some(constant) = self.latent().rectify(self.observable(), bias, interaction, &mut rho)
        else {
            let reason = "some latent value takes the likelihood out of its family";
            return Err(Error::new(ErrorKind::InvalidParameter, reason));
        };
        let cast_checked =
            |x: f64| in_range("a rectification parameter", T::of(x).f64()).map(T::of);
        let rho = rho.into_iter().map(cast_checked).collect::<Result<_>>()?;
        Ok(Rectification { rho, constant: cast_checked(constant)? })
    }
}

impl<Obs: Legendre, Lat: Rectifies<Obs>> Coupling<Obs, Lat> for Exact {
    fn shape(observable: &Obs, latent: &Lat) -> (usize, usize) {
        latent.coupled(observable)
    }

    fn allows(harmonium: &Rectified<Obs, Lat>, theta: &[f64]) -> bool {
        harmonium.compute_prior_parameters(theta).is_some_and(|(prior, constant)| {
            constant.is_finite()
                && prior.iter().all(|x| x.is_finite())
                && harmonium.latent().is_natural(&prior)
        })
    }
}

impl<Obs: Legendre, Lat: Rectifies<Obs>> Legendre for Rectified<Obs, Lat> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        match self.compute_prior_parameters(theta) {
            Some((prior, constant)) => self.latent().log_partition(&prior) + constant,
            None => f64::INFINITY.into(),
        }
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        Lat::joint_forward(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        Lat::joint_fisher_mul(self, theta, v, out);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        Lat::joint_fisher_solve(self, theta, w, out)
    }
}

/// The solution of the rectification equation.
#[derive(Clone, Debug, PartialEq)]
pub struct Rectification<T = f64> {
    /// `ρ`, with one entry for each latent statistic.
    pub rho: Vec<T>,
    /// `ρ₀`.
    pub constant: T,
}

impl<Obs: Legendre, Lat: Rectifies<Obs>, T: Real> Point<Natural, Rectified<Obs, Lat>, T> {
    /// The rectification parameters.
    pub fn rectification(&self) -> Result<Rectification<T>> {
        let harmonium = self.manifold();
        self.read(|theta| {
            let parts = harmonium.parts(theta);
            harmonium.rectify(parts.observable, parts.interaction)
        })
    }

    /// The marginal `p(z)`.
    pub fn prior(&self) -> Result<Point<Natural, Lat, T>> {
        let rho = self.rectification()?.rho;
        let prior: Vec<T> =
            rho.iter().zip(self.latent_bias()).map(|(&rho, &bias)| rho + bias).collect();
        Point::new(self.manifold().latent().clone(), prior)
    }

    /// `log p(x)`, with `z` summed out, for an `x` in the support.
    pub fn marginal_log_density(&self, x: impl Row) -> Result<T> {
        Ok(self.unnormalized_log_density(x)? - self.log_partition()?)
    }
}
