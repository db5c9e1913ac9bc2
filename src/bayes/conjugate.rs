//! Generic code for conjugate priors: the posterior, the evidence and the posterior mode.

use super::Belief;
use crate::data::{Dataset, Observations, OutsideRows};
use crate::family::batch::Passes;
use crate::family::{Estimable, Standard, SufficientStatistics};
use crate::geometry::Point;
use crate::{Error, Result};

/// A prior over the parameters of `F` whose posterior, given sufficient statistics, is of the same type.
pub(super) trait Conjugate<F>: Clone {
    /// Rejects a family whose dimension differs from that of the prior.
    fn check_family(&self, _family: &F) -> Result<()> {
        Ok(())
    }

    /// Returns the posterior given the sufficient statistics `sums`, which are taken relative to `centre`.
    fn update_with_statistics(
        &self,
        family: &F,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
    ) -> Result<Self>;

    /// Writes the mode as standard coordinates of `F`, or fails if the density is unbounded.
    fn write_mode(&self, p: &mut [f64]) -> Result<()>;

    /// Writes a high-density point in the interior of the domain, as standard coordinates of `F`.
    fn write_interior_point(&self, p: &mut [f64]) -> Result<()> {
        self.write_mode(p)
    }

    /// Writes any standard coordinates of `F` that describe the data behind `sums`, and are not parameters.
    fn write_data_coordinates(_sums: SufficientStatistics<'_>, _p: &mut [f64]) {}

    /// The log-density of the prior at the standard coordinates `p` of `F`.
    fn log_density_at(&self, p: &[f64]) -> f64;
}

/// A family whose next observation has a closed form, with its parameters drawn from `P`.
#[diagnostic::on_unimplemented(message = "`{P}` is not a conjugate prior for `{Self}`")]
pub trait PosteriorPredictive<P> {
    /// The distribution of that observation.
    type Predictive;

    /// Integrates the parameters out.
    fn predict(&self, prior: &P) -> Result<Self::Predictive>;
}

impl<P> Point<Standard, P> {
    /// The distribution of an observation from `family`, with its parameters drawn from this one.
    pub fn predictive<F: PosteriorPredictive<Self>>(&self, family: &F) -> Result<F::Predictive> {
        family.predict(self)
    }
}

/// Returns the posterior of `prior` given the rows of `data`, and their log marginal likelihood.
pub(super) fn compute_posterior<F: Estimable, P: Conjugate<F>>(
    family: &F,
    prior: &P,
    data: &(impl Observations + ?Sized),
) -> Result<Belief<P>> {
    let mut interior_point = vec![0.0; Point::<Standard, F>::count_validated_coordinates(family)?];
    prior.check_family(family)?;
    let data =
        Dataset::<f64>::new(data, family.width(), |j| family.support(j), OutsideRows::Reject)?
            .filled();
    if data.total_weight() == 0.0 {
        return Ok(Belief { posterior: prior.clone(), log_evidence: 0.0 });
    }
    let passes = Passes::new(family, &data);
    let (centre, sums) = passes.sum_complete_statistics()?;
    let posterior =
        prior.update_with_statistics(family, &centre, SufficientStatistics::over(&data, &sums))?;
    // Bayes' rule holds at every point. A high-density one gives the evidence without cancellation.
    posterior.write_interior_point(&mut interior_point)?;
    let log_likelihood = passes.average_log_density(&interior_point)? * data.total_weight();
    let log_evidence = log_likelihood + prior.log_density_at(&interior_point)
        - posterior.log_density_at(&interior_point);
    Ok(Belief { posterior, log_evidence })
}

/// Rejects a `shape` below 1, for which the density is infinite at the boundary.
pub(crate) fn require_bounded(shape: f64) -> Result<()> {
    Error::require(
        shape >= 1.0,
        "for the prior to have a mode, each of its shapes",
        shape,
        "at least 1",
    )
}

/// Implements Bayes' rule and the posterior mode for a [`Conjugate`] pair.
macro_rules! conjugate_pairs {
    ($([$($generics:tt)*] $prior:ty => $family:ty),* $(,)?) => {$(
        impl<$($generics)*> super::BayesianUpdate<$prior> for $family {
            fn compute_posterior(&self, prior: &$prior, data: &(impl crate::data::Observations + ?Sized)) -> Result<super::Belief<$prior>> {
                super::conjugate::compute_posterior(self, prior, data)
            }
        }

        impl<$($generics)*> crate::family::Prior<$family> for $prior {
            fn check(&self, family: &$family) -> Result<()> {
                self.check_family(family)?;
                let count = crate::family::Parametrized::standard_count(family);
                Conjugate::<$family>::write_mode(self, &mut vec![0.0; count])
            }

            fn log_density(&self, _: &$family, p: &[f64]) -> f64 {
                Conjugate::<$family>::log_density_at(self, p)
            }

            fn estimate(&self, family: &$family, centre: &[f64], sums: SufficientStatistics<'_>, p: &mut [f64]) -> Result<crate::family::EstimateStatus> {
                Conjugate::<$family>::write_mode(&self.update_with_statistics(family, centre, sums)?, p)?;
                <Self as Conjugate<$family>>::write_data_coordinates(sums, p);
                Ok(crate::family::EstimateStatus::Done)
            }
        }
    )*};
}

pub(super) use conjugate_pairs;
