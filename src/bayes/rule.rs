//! Bayes' rule, and its form for rectified likelihoods.

use nalgebra::Dim;

use crate::data::{Dataset, Observations, OutsideRows};
use crate::distributions::Categorical;
use crate::error::{in_range, require_count};
use crate::family::{Estimable, Moments, Natural, Standard};
use crate::geometry::{Point, require_same};
use crate::harmonium::{Coupling, Likelihood, evidence};
use crate::numeric::linalg::add_scaled;
use crate::numeric::special::normalize_logs;
use crate::{Error, Result};

/// The posterior and the log-evidence after some observations.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Belief<P> {
    /// The posterior, of the same type as the prior.
    pub posterior: P,
    /// The log-density of all the observations so far, under the first prior.
    pub log_evidence: f64,
}

/// A likelihood under which a prior of type `P` has a posterior of that type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a likelihood that keeps `{P}` in its family"
)]
pub trait BayesianUpdate<P> {
    /// The posterior given rows that are independent under this likelihood.
    fn compute_posterior(
        &self,
        prior: &P,
        data: &(impl Observations + ?Sized),
    ) -> Result<Belief<P>>;
}

impl<P> Belief<P> {
    /// Updates the posterior with the rows of `data`. `likelihood` may differ from that of earlier rows.
    pub fn observe(
        &self,
        likelihood: &(impl BayesianUpdate<P> + ?Sized),
        data: &(impl Observations + ?Sized),
    ) -> Result<Self>
    where
        P: Clone,
    {
        if data.table_shape()?.0 == 0 {
            return Ok(self.clone());
        }
        let Self { posterior, log_evidence } =
            likelihood.compute_posterior(&self.posterior, data)?;
        Ok(Self {
            posterior,
            log_evidence: in_range("the evidence", self.log_evidence + log_evidence)?,
        })
    }
}

impl<F: Clone> Point<Standard, F> {
    /// Bayes' rule with this prior: the posterior given the rows, and their evidence. The
    /// [`bayes`](crate::bayes) module lists the likelihoods.
    pub fn observe(
        &self,
        likelihood: &(impl BayesianUpdate<Self> + ?Sized),
        data: &(impl Observations + ?Sized),
    ) -> Result<Belief<Self>> {
        Belief { posterior: self.clone(), log_evidence: 0.0 }.observe(likelihood, data)
    }
}

/// Each row adds `s(x)·Θ - ρ` to the prior's natural parameters.
impl<Obs: Estimable, Lat: Moments, I: Coupling<Obs, Lat>> BayesianUpdate<Point<Standard, Lat>>
    for Likelihood<Obs, Lat, I>
{
    fn compute_posterior(
        &self,
        prior: &Point<Standard, Lat>,
        data: &(impl Observations + ?Sized),
    ) -> Result<Belief<Point<Standard, Lat>>> {
        let (observable, latent) = (self.observable(), prior.manifold());
        require_same(self.latent(), latent)?;
        let total_weight = Dataset::<f64>::new(
            data,
            observable.width(),
            |j| observable.support(j),
            OutsideRows::Reject,
        )?
        .total_weight();
        if total_weight == 0.0 {
            return Ok(Belief { posterior: prior.clone(), log_evidence: 0.0 });
        }
        let (statistic, mut theta) =
            (observable.average_statistic(data)?, prior.to::<Natural>()?.coords().to_vec());
        add_scaled(&mut theta, total_weight, &self.compute_message(statistic.coords()));
        let posterior = latent.natural(theta)?.to::<Standard>()?;
        let log_evidence = evidence(prior, &posterior, |z| self.at(z)?.log_likelihood(data))?;
        Ok(Belief { posterior, log_evidence })
    }
}

type CategoricalPrior<K> = Point<Standard, Categorical<K>>;

/// One distribution for each category. Probabilities and rates of zero are exact here.
impl<F: Estimable, K: Dim> BayesianUpdate<CategoricalPrior<K>> for [Point<Standard, F>] {
    fn compute_posterior(
        &self,
        prior: &CategoricalPrior<K>,
        data: &(impl Observations + ?Sized),
    ) -> Result<Belief<CategoricalPrior<K>>> {
        require_count("distributions, one for each category", prior.coords().len(), self.len())?;
        let log_joint = |(likelihood, log_prior): (&Point<Standard, F>, &f64)| {
            Ok(log_prior + likelihood.log_likelihood(data)?)
        };
        let mut log_posterior =
            self.iter().zip(prior.coords()).map(log_joint).collect::<Result<Vec<_>>>()?;
        let log_evidence = normalize_logs(&mut log_posterior);
        if !log_evidence.is_finite() {
            return Err(Error::impossible());
        }
        Ok(Belief { posterior: Point::rounded(*prior.manifold(), &log_posterior)?, log_evidence })
    }
}

macro_rules! delegate_update_to_slice {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<F: Estimable, K: Dim, $($generics)*> BayesianUpdate<CategoricalPrior<K>> for $type {
            fn compute_posterior(&self, prior: &CategoricalPrior<K>, data: &(impl Observations + ?Sized)) -> Result<Belief<CategoricalPrior<K>>> {
                self[..].compute_posterior(prior, data)
            }
        }
    )*};
}

delegate_update_to_slice!([] Vec<Point<Standard, F>>, [const N: usize] [Point<Standard, F>; N]);
