//! What variational Bayes needs from a family and its conjugate prior.

use std::fmt::Debug;

use super::conjugate::Conjugate;
use super::log_dirichlet;
use crate::Result;
use crate::family::{Estimable, SufficientStatistics};
use crate::numeric::special::{digamma_deficit, normalize_logs};

/// Sums with a smaller total weight leave the prior unchanged.
const MIN_WEIGHT: f64 = 1e-100;

/// The location and scales of one column of the data, which determine a default prior.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ColumnSummary {
    /// The total weight of the observed values.
    pub weight: f64,
    /// Their mean.
    pub mean: f64,
    /// Their variance.
    pub variance: f64,
    /// Their pooled variance within the clusters of a k-means partition of the rows.
    pub within_variance: f64,
}

/// The terms that one posterior `q` contributes to the ELBO.
#[derive(Clone, Copy, Debug, Default)]
pub struct VariationalTerms {
    /// `E_q[log p(x | θ)]` minus the surrogate's log-density, which is the same for every `x`.
    pub log_offset: f64,
    /// The relative entropy of `q` from the prior.
    pub divergence: f64,
}

impl std::ops::Add for VariationalTerms {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            log_offset: self.log_offset + other.log_offset,
            divergence: self.divergence + other.divergence,
        }
    }
}

/// A family with a conjugate prior, whose mixtures and hidden Markov models have `fit_variational`.
///
/// The methods represent a posterior by the `count` of rows behind it and by its `mean`: the standard
/// coordinates of the member with the expected rates, probabilities, means and precisions.
/// `docs/bayes.md` lists the families and their priors.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no conjugate prior, so variational Bayes cannot fit it",
    note = "`select_size` chooses the number of components for any family"
)]
pub trait ConjugateFamily: Estimable {
    /// The type of the prior and of the posterior.
    type Prior: Clone + Debug + Send + Sync;

    /// A weak prior for data with these `columns`.
    fn create_default_prior(&self, columns: &[ColumnSummary]) -> Result<Self::Prior>;

    /// Rejects a `prior` whose size differs from the family's.
    fn validate_prior(&self, prior: &Self::Prior) -> Result<()>;

    /// Writes the `mean` of the posterior, given `sums` about `centre`. Their weight may be zero.
    fn write_posterior_mean(
        &self,
        prior: &Self::Prior,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        mean: &mut [f64],
    ) -> Result<()>;

    /// The posterior with this `mean`, after `count` rows.
    fn create_posterior(
        &self,
        prior: &Self::Prior,
        mean: &[f64],
        count: f64,
    ) -> Result<Self::Prior>;

    /// Writes the `surrogate` of that posterior: the member whose density is proportional to
    /// `exp E[log p(x | θ)]`.
    fn write_surrogate(
        &self,
        prior: &Self::Prior,
        mean: &[f64],
        count: f64,
        surrogate: &mut [f64],
    ) -> Result<VariationalTerms>;
}

/// The expectations of a conjugate prior, in the terms of [`ConjugateFamily`].
pub(super) trait Expectations<F>: Conjugate<F> {
    fn create_default(family: &F, columns: &[ColumnSummary]) -> Result<Self>;

    fn write_mean(&self, mean: &mut [f64]) -> Result<()> {
        self.write_interior_point(mean)
    }

    /// The posterior of this prior that has the given `mean`, after `count` rows.
    fn create_posterior(&self, family: &F, mean: &[f64], count: f64) -> Result<Self>;

    /// Writes the surrogate, and returns its log-offset.
    fn write_surrogate(&self, family: &F, surrogate: &mut [f64]) -> f64;
}

pub(super) fn write_posterior_mean<F, P: Expectations<F>>(
    family: &F,
    prior: &P,
    centre: &[f64],
    sums: SufficientStatistics<'_>,
    mean: &mut [f64],
) -> Result<()> {
    match sums.weight < MIN_WEIGHT {
        true => prior.write_mean(mean),
        false => prior.update_with_statistics(family, centre, sums)?.write_mean(mean),
    }
}

/// The log-ratio of the posterior to the prior is a log-likelihood of `count` rows plus a constant. Its
/// expectation, the relative entropy, is therefore its value at the surrogate plus `count` log-offsets.
pub(super) fn write_surrogate<F, P: Expectations<F>>(
    family: &F,
    prior: &P,
    mean: &[f64],
    count: f64,
    surrogate: &mut [f64],
) -> Result<VariationalTerms> {
    let posterior = prior.create_posterior(family, mean, count)?;
    let log_offset = posterior.write_surrogate(family, surrogate);
    let log_ratio = posterior.log_density_at(surrogate) - prior.log_density_at(surrogate);
    Ok(VariationalTerms { log_offset, divergence: log_ratio + count * log_offset })
}

/// Writes the normalized expected log-probabilities under a Dirichlet distribution, and returns the log-offset.
pub(super) fn write_dirichlet_surrogate(concentrations: &[f64], surrogate: &mut [f64]) -> f64 {
    let total: f64 = concentrations.iter().sum();
    let total_deficit = digamma_deficit(total);
    for (log, &alpha) in surrogate.iter_mut().zip(concentrations) {
        *log = (alpha / total).ln() - digamma_deficit(alpha) + total_deficit;
    }
    normalize_logs(surrogate)
}

/// [`ConjugateFamily::write_surrogate`] for the `counts` of a label, under a symmetric Dirichlet prior.
pub(crate) fn write_label_surrogate(
    concentration: f64,
    counts: &[f64],
    surrogate: &mut [f64],
) -> VariationalTerms {
    let posterior: Vec<f64> = counts.iter().map(|count| concentration + count).collect();
    let log_offset = write_dirichlet_surrogate(&posterior, surrogate);
    let log_ratio = log_dirichlet(&posterior, surrogate)
        - log_dirichlet(&vec![concentration; counts.len()], surrogate);
    VariationalTerms { log_offset, divergence: log_ratio + counts.iter().sum::<f64>() * log_offset }
}

/// Implements [`ConjugateFamily`] for each family, from the [`Expectations`] of its prior.
macro_rules! conjugate_families {
    ($([$($generics:tt)*] $prior:ty => $family:ty),* $(,)?) => {$(
        impl<$($generics)*> super::ConjugateFamily for $family {
            type Prior = $prior;

            fn create_default_prior(&self, columns: &[ColumnSummary]) -> Result<$prior> {
                Expectations::create_default(self, columns)
            }

            fn validate_prior(&self, prior: &$prior) -> Result<()> {
                prior.check_family(self)
            }

            fn write_posterior_mean(&self, prior: &$prior, centre: &[f64], sums: SufficientStatistics<'_>, mean: &mut [f64]) -> Result<()> {
                super::variational::write_posterior_mean(self, prior, centre, sums, mean)
            }

            fn create_posterior(&self, prior: &$prior, mean: &[f64], count: f64) -> Result<$prior> {
                Expectations::create_posterior(prior, self, mean, count)
            }

            fn write_surrogate(&self, prior: &$prior, mean: &[f64], count: f64, surrogate: &mut [f64]) -> Result<super::VariationalTerms> {
                super::variational::write_surrogate(self, prior, mean, count, surrogate)
            }
        }
    )*};
}

pub(super) use conjugate_families;
