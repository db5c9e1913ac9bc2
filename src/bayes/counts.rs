//! The conjugate priors of rates and probabilities.

use nalgebra::Dim;

use super::PosteriorPredictive;
use super::conjugate::{Conjugate, conjugate_pairs, require_bounded};
use crate::distributions::*;
use crate::error::require_count;
use crate::family::{Parametrized, Standard, SufficientStatistics};
use crate::geometry::Point;
use crate::numeric::special::{softplus, times};
use crate::{Error, Result};

type GammaPrior = Point<Standard, Gamma>;
type BetaPrior = Point<Standard, Beta>;
type DirichletPrior<D> = Point<Standard, Dirichlet<D>>;

conjugate_pairs!([] GammaPrior => Poisson, [] BetaPrior => Bernoulli, [] BetaPrior => Binomial, [D: Dim, K: Dim] DirichletPrior<D> => Categorical<K>);

impl Conjugate<Poisson> for GammaPrior {
    fn update_with_statistics(
        &self,
        _: &Poisson,
        _: &[f64],
        sums: SufficientStatistics<'_>,
    ) -> Result<Self> {
        Gamma::with(
            self.shape() + sums.unit * sums.values[0],
            self.rate() + sums.unit * sums.weight,
        )
    }

    fn write_mode(&self, p: &mut [f64]) -> Result<()> {
        p[0] = (self.shape() - 1.0) / self.rate();
        require_bounded(self.shape())
    }

    fn write_interior_point(&self, p: &mut [f64]) -> Result<()> {
        p[0] = self.mean();
        Ok(())
    }

    fn log_density_at(&self, p: &[f64]) -> f64 {
        Gamma.log_density(self.coords(), p)
    }
}

impl PosteriorPredictive<GammaPrior> for Poisson {
    type Predictive = Point<Standard, NegativeBinomial>;

    fn predict(&self, prior: &GammaPrior) -> Result<Self::Predictive> {
        crate::family::ExponentialFamily::mean(
            &NegativeBinomial::new(prior.shape()),
            [prior.mean()],
        )?
        .to()
    }
}

/// The Dirichlet log-density at log-probabilities, which may be minus infinity.
pub(crate) fn log_dirichlet(concentrations: &[f64], log_probabilities: &[f64]) -> f64 {
    // It is the density at the mean, times powers of the ratios to the mean.
    let total: f64 = concentrations.iter().sum();
    let mean: Vec<f64> = concentrations.iter().map(|alpha| alpha / total).collect();
    let powers = (concentrations.iter().zip(log_probabilities).zip(&mean))
        .map(|((alpha, log), mean)| times(alpha - 1.0, log - mean.ln()));
    powers.sum::<f64>()
        + if log_probabilities.len() > 1 {
            Dirichlet::new(log_probabilities.len()).log_density(concentrations, &mean)
        } else {
            0.0
        }
}

/// Writes `log(count / total)` for each of `counts`, or uniform log-probabilities if all are zero.
pub(crate) fn log_fractions(counts: impl Iterator<Item = f64> + Clone, out: &mut [f64]) {
    let (total, uniform) = (counts.clone().sum::<f64>(), (out.len() as f64).recip());
    (out.iter_mut().zip(counts))
        .for_each(|(out, count)| *out = if total > 0.0 { count / total } else { uniform }.ln());
}

/// Implements the beta prior for each `$family`. `$trials` maps the family to its number of trials.
macro_rules! impl_beta_prior {
    ($($family:ty: $trials:expr),*) => {$(
        impl Conjugate<$family> for BetaPrior {
            fn update_with_statistics(&self, family: &$family, _: &[f64], sums: SufficientStatistics<'_>) -> Result<Self> {
                let failures = ($trials(family) * sums.weight - sums.values[0]).max(0.0);
                Beta::with(self.alpha() + sums.unit * sums.values[0], self.beta() + sums.unit * failures)
            }

            fn write_mode(&self, p: &mut [f64]) -> Result<()> {
                p[0] = ((self.alpha() - 1.0) / (self.beta() - 1.0)).ln();
                require_bounded(self.alpha().min(self.beta()))
            }

            fn write_interior_point(&self, p: &mut [f64]) -> Result<()> {
                p[0] = self.alpha().ln() - self.beta().ln();
                Ok(())
            }

            fn log_density_at(&self, p: &[f64]) -> f64 {
                log_dirichlet(self.coords(), &[-p[0], p[0]].map(|x| -softplus(x)))
            }
        }
    )*};
}

impl_beta_prior!(Bernoulli: |_| 1.0, Binomial: |family: &Binomial| family.trials() as f64);

impl PosteriorPredictive<BetaPrior> for Bernoulli {
    type Predictive = Point<Standard, Bernoulli>;

    fn predict(&self, prior: &BetaPrior) -> Result<Self::Predictive> {
        Bernoulli::with_logit(prior.alpha().ln() - prior.beta().ln())
    }
}

/// The beta-binomial is not an exponential family, so the result is a categorical over `0..=trials`.
impl PosteriorPredictive<BetaPrior> for Binomial {
    type Predictive = Point<Standard, Categorical>;

    fn predict(&self, prior: &BetaPrior) -> Result<Self::Predictive> {
        const MAX_TRIAL_COUNT: u64 = 1 << 24;
        Error::require(
            self.trials() <= MAX_TRIAL_COUNT,
            "the number of trials",
            self.trials(),
            format_args!("at most {MAX_TRIAL_COUNT}"),
        )?;
        let (n, mut logits) = (self.trials() as f64, vec![0.0]);
        for k in 0..self.trials() as usize {
            let x = k as f64;
            logits.push(
                logits[k] + ((n - x) / (x + 1.0)).ln() + (prior.alpha() + x).ln()
                    - (prior.beta() + (n - x - 1.0)).ln(),
            );
        }
        Categorical::with_logits(logits)
    }
}

impl<D: Dim, K: Dim> Conjugate<Categorical<K>> for DirichletPrior<D> {
    fn check_family(&self, family: &Categorical<K>) -> Result<()> {
        require_count(
            "concentrations, one for each category",
            family.categories(),
            self.coords().len(),
        )
    }

    fn update_with_statistics(
        &self,
        _: &Categorical<K>,
        _: &[f64],
        sums: SufficientStatistics<'_>,
    ) -> Result<Self> {
        let counts =
            self.coords().iter().zip(sums.values).map(|(alpha, count)| alpha + sums.unit * count);
        Point::new(*self.manifold(), counts.collect::<Vec<_>>())
    }

    fn write_mode(&self, p: &mut [f64]) -> Result<()> {
        log_fractions(self.coords().iter().map(|alpha| alpha - 1.0), p);
        self.coords().iter().copied().try_for_each(require_bounded)
    }

    fn write_interior_point(&self, p: &mut [f64]) -> Result<()> {
        log_fractions(self.coords().iter().copied(), p);
        Ok(())
    }

    fn log_density_at(&self, p: &[f64]) -> f64 {
        log_dirichlet(self.coords(), p)
    }
}

impl<D: Dim, K: Dim> PosteriorPredictive<DirichletPrior<D>> for Categorical<K> {
    type Predictive = Point<Standard, Self>;

    fn predict(&self, prior: &DirichletPrior<D>) -> Result<Self::Predictive> {
        prior.check_family(self)?;
        Point::computed(*self, |_, p| Conjugate::<Self>::write_interior_point(prior, p))
    }
}
