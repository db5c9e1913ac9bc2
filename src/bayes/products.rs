//! Priors for products, from those of their factors.

use nalgebra::Dim;

use crate::Result;
use crate::family::{Estimable, EstimateStatus, Prior, SufficientStatistics};
use crate::geometry::{Pair, Replicated};

/// The same prior for each factor of a [`Replicated`] family, independently.
#[derive(Clone, Debug, PartialEq)]
pub struct Each<P>(pub P);

impl<F: Estimable, N: Dim, P: Prior<F>> Prior<Replicated<F, N>> for Each<P> {
    fn check(&self, family: &Replicated<F, N>) -> Result<()> {
        self.0.check(family.factor())
    }

    fn log_density(&self, family: &Replicated<F, N>, p: &[f64]) -> f64 {
        family.split_factors(p).map(|p| self.0.log_density(family.factor(), p)).sum()
    }

    fn estimate(
        &self,
        family: &Replicated<F, N>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        family.estimate_by(centre, sums, p, |centre, sums, p| {
            self.0.estimate(family.factor(), centre, sums, p)
        })
    }
}

/// Independent priors for the two factors of a [`Pair`].
impl<A: Estimable, B: Estimable, P: Prior<A>, Q: Prior<B>> Prior<Pair<A, B>> for (P, Q) {
    fn check(&self, family: &Pair<A, B>) -> Result<()> {
        self.0.check(&family.0).and_then(|()| self.1.check(&family.1))
    }

    fn log_density(&self, family: &Pair<A, B>, p: &[f64]) -> f64 {
        let (first, second) = p.split_at(family.0.standard_count());
        self.0.log_density(&family.0, first) + self.1.log_density(&family.1, second)
    }

    fn estimate(
        &self,
        family: &Pair<A, B>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        family.estimate_by(
            centre,
            sums,
            p,
            |centre, sums, p| self.0.estimate(&family.0, centre, sums, p),
            |centre, sums, p| self.1.estimate(&family.1, centre, sums, p),
        )
    }
}
