//! A rectified harmonium as a directed model: a prior, and a likelihood given it.

use nalgebra::{DMatrix, DMatrixView};

use super::{Coupling, Exact, Full, Harmonium, Rectification, Rectified, Rectifies};
use crate::Result;
use crate::data::Row;
use crate::distributions::{Categorical, NormalFamily};
use crate::error::{require_all_finite, require_count};
use crate::family::{
    ExponentialFamily, Legendre, Mean, Moments, Natural, Parametrized, Standard, observed_width,
};
use crate::geometry::{Affine, AffineMap, Point, Transition, require_same};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::{Buffer, require_size, zeros};

/// `p(x | z)` with natural parameters `θ_x + Θ·s(z)`, for a pair of families that is rectified.
///
/// With the coupling [`Full`] it is rectified only approximately, as a population code is.
///
/// ```
/// use goal::prelude::*;
///
/// // x = z + noise of variance 1.
/// let sense = Likelihood::linear(&Normal::with(0.0, 1.0)?, Normal, &dmatrix![1.0])?;
/// let belief = Normal::with(0.0, 1.0)?.observe(&sense, &[1.0, 2.0, 3.0])?;
/// assert_relative_eq!(belief.posterior.mean(), 1.5, epsilon = 1e-12);
/// assert_relative_eq!(belief.posterior.variance(), 0.25, epsilon = 1e-12);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Likelihood<Obs, Lat, I = Exact> {
    pub(super) harmonium: Harmonium<Obs, Lat, I>,
    pub(super) bias: Vec<f64>,
    pub(super) interaction: Vec<f64>,
    pub(super) rectification: Rectification,
}

impl<Obs: Legendre, Lat: ExponentialFamily, I: Coupling<Obs, Lat>> Likelihood<Obs, Lat, I> {
    /// The family of `x`.
    pub fn observable(&self) -> &Obs {
        self.harmonium.observable()
    }

    /// The family of `z`.
    pub fn latent(&self) -> &Lat {
        self.harmonium.latent()
    }

    /// `s(x)·Θ - ρ`: what an observation adds to a prior's natural parameters.
    pub fn message(&self, x: impl Row) -> Result<Vec<f64>> {
        let message = self.compute_message(self.observable().sufficient_statistic(x)?.coords());
        message.into_iter().map(|x| crate::error::in_range("the message", x)).collect()
    }

    /// [`Self::message`], given the sufficient statistic `s(x)`.
    pub(crate) fn compute_message(&self, statistic: &[f64]) -> Buffer {
        let mut message: Buffer = self.rectification.rho.iter().map(|rho| -rho).collect();
        let columns = self.interaction.chunks_exact(self.harmonium.shape().0.max(1));
        (message.iter_mut().zip(columns)).for_each(|(sum, column)| *sum += dot(column, statistic));
        message
    }

    /// `θ_x·s - ρ₀`: the part of an observation's log-density that is the same under every prior.
    pub(crate) fn compute_constant_log_density(&self, statistic: &[f64]) -> f64 {
        dot(&self.bias, statistic) - self.rectification.constant
    }

    /// `ψ(θ_x + Θ·s) - ρ·s - ρ₀` at the latent `statistic`: the error of the rectification there.
    /// Overwrites `theta` with `θ_x + Θ·s`.
    pub(crate) fn compute_residual(&self, statistic: &[f64], theta: &mut Vec<f64>) -> f64 {
        theta.clone_from(&self.bias);
        let columns = self.interaction.chunks_exact(self.harmonium.shape().0.max(1));
        columns.zip(statistic).for_each(|(column, &s)| add_scaled(theta, s, column));
        self.observable().log_partition(theta)
            - dot(&self.rectification.rho, statistic)
            - self.rectification.constant
    }

    /// The distribution of `x` given `z`.
    pub fn at(&self, z: impl Row) -> Result<Point<Natural, Obs>> {
        let statistic = self.latent().sufficient_statistic(z)?;
        let theta = self.harmonium.compute_likelihood_parameters(
            &self.bias,
            &self.interaction,
            statistic.coords(),
        );
        Point::rounded(self.observable().clone(), &theta)
    }

    /// The solution of the rectification equation, which does not depend on the prior.
    pub fn rectification(&self) -> &Rectification {
        &self.rectification
    }

    /// `θ_x`.
    #[cfg(feature = "network")]
    pub(crate) fn bias(&self) -> &[f64] {
        &self.bias
    }

    /// `Θ`, with a row for each coupled observable statistic.
    pub fn interaction(&self) -> DMatrixView<'_, f64> {
        let (rows, columns) = self.harmonium.shape();
        DMatrixView::from_slice(&self.interaction, rows, columns)
    }
}

impl<Obs: Legendre, Lat: ExponentialFamily> Likelihood<Obs, Lat, Full> {
    /// The likelihood with the natural parameters that `map` gives, and an approximate `rectification`.
    pub(crate) fn approximate(
        map: &AffineMap<Mean, Lat, Natural, Obs>,
        rectification: Rectification,
    ) -> Self {
        let (Affine(latent, observable), bias) = (map.manifold().clone(), map.offset().to_vec());
        let interaction = map.coords()[bias.len()..].to_vec();
        Self { harmonium: Harmonium::new(observable, latent), bias, interaction, rectification }
    }
}

impl<Obs: Legendre, Lat: Rectifies<Obs>> Likelihood<Obs, Lat> {
    /// The likelihood with the bias `θ_x`, and an interaction with a row for each coupled
    /// observable statistic and a column for each latent one.
    pub fn new(
        bias: &Point<Natural, Obs>,
        latent: Lat,
        interaction: &DMatrix<f64>,
    ) -> Result<Self> {
        let harmonium = Rectified::coupled(bias.manifold().clone(), latent);
        Point::<Natural, _>::count_validated_coordinates(&harmonium)?;
        require_count("rows in the interaction", harmonium.shape().0, interaction.nrows())?;
        require_count("columns in the interaction", harmonium.shape().1, interaction.ncols())?;
        require_all_finite("interaction", interaction.as_slice())?;
        Self::from_parameters(harmonium, bias.coords().to_vec(), interaction.as_slice().to_vec())
    }

    fn from_parameters(
        harmonium: Rectified<Obs, Lat>,
        bias: Vec<f64>,
        interaction: Vec<f64>,
    ) -> Result<Self> {
        let rectification = harmonium.rectify(&bias, &interaction)?;
        Ok(Self { harmonium, bias, interaction, rectification })
    }

    /// The harmonium `p(x | z) p(z)`. Its marginal is the predictive distribution of `x`.
    pub fn join<C>(&self, prior: &Point<C, Lat>) -> Result<Point<Natural, Rectified<Obs, Lat>>>
    where
        Lat: Transition<C, Natural>,
    {
        require_same(self.latent(), prior.manifold())?;
        let mut latent_bias = prior.to::<Natural>()?.coords().to_vec();
        add_scaled(&mut latent_bias, -1.0, &self.rectification.rho);
        Point::rounded(
            self.harmonium.clone(),
            &[&self.bias[..], &self.interaction, &latent_bias].concat(),
        )
    }

    /// The same likelihood, for a `z` that is itself the observable side of a harmonium.
    pub fn under<Top: Rectifies<Lat>>(
        &self,
        top: &Rectified<Lat, Top>,
    ) -> Result<Likelihood<Obs, Rectified<Lat, Top>>> {
        require_same(self.latent(), top.observable())?;
        let harmonium = Rectified::coupled(self.observable().clone(), top.clone());
        Likelihood::from_parameters(harmonium, self.bias.clone(), self.interaction.clone())
    }
}

/// A family whose statistic begins with its columns, so that a mean can be linear in them.
#[diagnostic::on_unimplemented(message = "a mean cannot be linear in a `{Self}`")]
pub trait Causes {}

impl<F: NormalFamily> Causes for F {}

impl<Obs: NormalFamily, Lat: Causes + Rectifies<Obs>> Likelihood<Obs, Lat> {
    /// `x = W z + noise`, where the `loadings` `W` have a column for each column of `z`.
    pub fn linear(
        noise: &Point<Standard, Obs>,
        latent: Lat,
        loadings: &DMatrix<f64>,
    ) -> Result<Self> {
        let d = noise.manifold().width();
        require_count("rows in the loadings", d, loadings.nrows())?;
        require_count("columns in the loadings", latent.width(), loadings.ncols())?;
        require_all_finite("loadings", loadings.as_slice())?;
        // The linear natural parameters are `Σ⁻¹` times the mean.
        let (mut interaction, mut p, mut theta) =
            (loadings.clone(), noise.coords().to_vec(), vec![0.0; noise.manifold().dim()]);
        for column in interaction.as_mut_slice().chunks_exact_mut(d) {
            p[..d].copy_from_slice(column);
            noise.manifold().standard_to_natural(&p, &mut theta)?;
            column.copy_from_slice(&theta[..d]);
        }
        Self::new(&noise.to()?, latent, &interaction)
    }
}

impl<Obs: Parametrized> Likelihood<Obs, Categorical> {
    /// The likelihood that gives each category its own distribution. A rate or probability of zero
    /// has no natural parameter: for those, pass the slice itself to `observe`.
    pub fn table(components: &[Point<Standard, Obs>]) -> Result<Self> {
        require_size("the number of categories", components.len())?;
        let last = components[components.len() - 1].to::<Natural>()?;
        let mut interaction = DMatrix::zeros(last.coords().len(), components.len() - 1);
        for (k, component) in components[..components.len() - 1].iter().enumerate() {
            require_same(last.manifold(), component.manifold())?;
            let natural = component.to::<Natural>().map_err(|error| error.at_component(k))?;
            (0..interaction.nrows())
                .for_each(|i| interaction[(i, k)] = natural.coords()[i] - last.coords()[i]);
        }
        Self::new(&last, Categorical::new(components.len()), &interaction)
    }
}

impl<Obs: Legendre, Lat: Rectifies<Obs>> Point<Natural, Rectified<Obs, Lat>> {
    /// The likelihood and the prior, which [`Likelihood::join`] puts together again. The prior of a
    /// deep harmonium splits in turn, and so on up its chain.
    pub fn split(&self) -> Result<(Likelihood<Obs, Lat>, Point<Natural, Lat>)> {
        let (harmonium, bias) = (self.manifold().clone(), self.observable_bias().to_vec());
        let interaction = harmonium.parts(self.coords()).interaction.to_vec();
        Ok((Likelihood::from_parameters(harmonium, bias, interaction)?, self.prior()?))
    }
}

/// The log marginal likelihood of the observation that updated `prior` to `posterior`, where
/// `log_likelihood(z)` is `log p(x | z)`.
///
/// Bayes' rule holds at every `z`. It is evaluated at the posterior mode or mean, to avoid cancellation.
pub(crate) fn evidence<Lat: Moments>(
    prior: &Point<Standard, Lat>,
    posterior: &Point<Standard, Lat>,
    log_likelihood: impl FnOnce(&[f64]) -> Result<f64>,
) -> Result<f64> {
    let latent = prior.manifold();
    let (mut z, width) = (zeros(latent.width()), observed_width(latent));
    if latent.write_mode(posterior.coords(), &mut z[..width]).is_err() {
        latent.write_mean(posterior.coords(), &mut z[..width]);
    }
    Ok(log_likelihood(&z)? + prior.log_density(&z[..width])?
        - posterior.log_density(&z[..width])?)
}
