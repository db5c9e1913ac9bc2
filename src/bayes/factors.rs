//! Variational Bayes for families with independent factors, from that of each factor.

use nalgebra::Dim;

use super::{ColumnSummary, ConjugateFamily, NormalInverseWishart, VariationalTerms};
use crate::Result;
use crate::distributions::{Diagonal, MultivariateNormal, Normal};
use crate::error::require_count;
use crate::family::{SufficientStatistics, observed_width};
use crate::geometry::{Pair, Replicated};

/// One prior for each factor.
impl<F: ConjugateFamily, N: Dim> ConjugateFamily for Replicated<F, N> {
    type Prior = Vec<F::Prior>;

    fn create_default_prior(&self, columns: &[ColumnSummary]) -> Result<Self::Prior> {
        let create_prior = |(i, columns): (usize, &[ColumnSummary])| {
            let prior = self.factor().create_default_prior(columns);
            prior.map_err(|error| error.at_column(i * columns.len()))
        };
        self.split_factors(columns).enumerate().map(create_prior).collect()
    }

    fn validate_prior(&self, prior: &Self::Prior) -> Result<()> {
        require_count("priors, one for each factor", self.copies(), prior.len())?;
        prior.iter().try_for_each(|prior| self.factor().validate_prior(prior))
    }

    fn write_posterior_mean(
        &self,
        prior: &Self::Prior,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        mean: &mut [f64],
    ) -> Result<()> {
        let inputs = self.split_factors(centre).zip(self.split_factors(sums.values));
        (prior.iter().zip(inputs).zip(self.split_factors_mut(mean))).try_for_each(
            |((prior, (centre, values)), mean)| {
                self.factor().write_posterior_mean(prior, centre, sums.part(values), mean)
            },
        )
    }

    fn create_posterior(
        &self,
        prior: &Self::Prior,
        mean: &[f64],
        count: f64,
    ) -> Result<Self::Prior> {
        let factors = prior.iter().zip(self.split_factors(mean));
        factors.map(|(prior, mean)| self.factor().create_posterior(prior, mean, count)).collect()
    }

    fn write_surrogate(
        &self,
        prior: &Self::Prior,
        mean: &[f64],
        count: f64,
        surrogate: &mut [f64],
    ) -> Result<VariationalTerms> {
        (prior.iter().zip(self.split_factors(mean)).zip(self.split_factors_mut(surrogate)))
            .try_fold(VariationalTerms::default(), |total, ((prior, mean), surrogate)| {
                Ok(total + self.factor().write_surrogate(prior, mean, count, surrogate)?)
            })
    }
}

impl<A: ConjugateFamily, B: ConjugateFamily> ConjugateFamily for Pair<A, B> {
    type Prior = (A::Prior, B::Prior);

    fn create_default_prior(&self, columns: &[ColumnSummary]) -> Result<Self::Prior> {
        let (first, second) = columns.split_at(observed_width(&self.0));
        let second = self.1.create_default_prior(second);
        Ok((
            self.0.create_default_prior(first)?,
            second.map_err(|error| error.at_column(first.len()))?,
        ))
    }

    fn validate_prior(&self, prior: &Self::Prior) -> Result<()> {
        self.0.validate_prior(&prior.0).and_then(|()| self.1.validate_prior(&prior.1))
    }

    fn write_posterior_mean(
        &self,
        prior: &Self::Prior,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        mean: &mut [f64],
    ) -> Result<()> {
        let (n, (first, second)) =
            (self.0.standard_count(), sums.values.split_at(self.0.sum_count()));
        self.0.write_posterior_mean(&prior.0, &centre[..n], sums.part(first), &mut mean[..n])?;
        self.1.write_posterior_mean(&prior.1, &centre[n..], sums.part(second), &mut mean[n..])
    }

    fn create_posterior(
        &self,
        prior: &Self::Prior,
        mean: &[f64],
        count: f64,
    ) -> Result<Self::Prior> {
        let (first, second) = mean.split_at(self.0.standard_count());
        Ok((
            self.0.create_posterior(&prior.0, first, count)?,
            self.1.create_posterior(&prior.1, second, count)?,
        ))
    }

    fn write_surrogate(
        &self,
        prior: &Self::Prior,
        mean: &[f64],
        count: f64,
        surrogate: &mut [f64],
    ) -> Result<VariationalTerms> {
        let n = self.0.standard_count();
        Ok(self.0.write_surrogate(&prior.0, &mean[..n], count, &mut surrogate[..n])?
            + self.1.write_surrogate(&prior.1, &mean[n..], count, &mut surrogate[n..])?)
    }
}

/// Reorders the `d` first-order and `d` second-order `values` of a diagonal normal into a pair for each column.
fn interleave_columns(values: &[f64]) -> Vec<f64> {
    let (first, second) = values.split_at(values.len() / 2);
    first.iter().zip(second).flat_map(|(&first, &second)| [first, second]).collect()
}

/// Calls `write` on a buffer in the order of `interleave_columns`, and copies that to `out`.
fn write_interleaved<R>(out: &mut [f64], write: impl FnOnce(&mut [f64]) -> R) -> R {
    let (d, mut pairs) = (out.len() / 2, vec![0.0; out.len()]);
    let result = write(&mut pairs);
    for (j, pair) in pairs.as_chunks::<2>().0.iter().enumerate() {
        [out[j], out[d + j]] = *pair;
    }
    result
}

/// One univariate prior for each column.
impl<D: Dim> ConjugateFamily for MultivariateNormal<D, Diagonal> {
    type Prior = Vec<NormalInverseWishart>;

    fn create_default_prior(&self, columns: &[ColumnSummary]) -> Result<Self::Prior> {
        Replicated::new(Normal, self.d()).create_default_prior(columns)
    }

    fn validate_prior(&self, prior: &Self::Prior) -> Result<()> {
        Replicated::new(Normal, self.d()).validate_prior(prior)
    }

    fn write_posterior_mean(
        &self,
        prior: &Self::Prior,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        mean: &mut [f64],
    ) -> Result<()> {
        let (family, [centre, values]) =
            (Replicated::new(Normal, self.d()), [centre, sums.values].map(interleave_columns));
        write_interleaved(mean, |mean| {
            family.write_posterior_mean(prior, &centre, sums.part(&values), mean)
        })
    }

    fn create_posterior(
        &self,
        prior: &Self::Prior,
        mean: &[f64],
        count: f64,
    ) -> Result<Self::Prior> {
        Replicated::new(Normal, self.d()).create_posterior(prior, &interleave_columns(mean), count)
    }

    fn write_surrogate(
        &self,
        prior: &Self::Prior,
        mean: &[f64],
        count: f64,
        surrogate: &mut [f64],
    ) -> Result<VariationalTerms> {
        let (family, mean) = (Replicated::new(Normal, self.d()), interleave_columns(mean));
        write_interleaved(surrogate, |out| family.write_surrogate(prior, &mean, count, out))
    }
}
