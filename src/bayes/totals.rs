//! The conjugate priors of counts with a total for each row.

use nalgebra::Dim;

use super::conjugate::{Conjugate, conjugate_pairs, require_bounded};
use super::{log_dirichlet, log_fractions};
use crate::Result;
use crate::distributions::{Beta, ConditionalBinomial, ConditionalMultinomial, Dirichlet};
use crate::error::require_count;
use crate::family::{ExponentialFamily, Standard, SufficientStatistics};
use crate::geometry::Point;

/// Implements a `$prior` whose coordinates are a concentration for each of the sums of `$family`.
macro_rules! impl_count_prior {
    ([$($generics:tt)*] $prior:ty => $family:ty) => {
        conjugate_pairs!([$($generics)*] $prior => $family);

        impl<$($generics)*> Conjugate<$family> for $prior {
            fn check_family(&self, family: &$family) -> Result<()> {
                require_count("concentrations, one for each category", family.width(), self.coords().len())
            }

            fn update_with_statistics(&self, _: &$family, _: &[f64], sums: SufficientStatistics<'_>) -> Result<Self> {
                let counts = self.coords().iter().zip(sums.values).map(|(alpha, count)| alpha + sums.unit * count);
                Point::new(*self.manifold(), counts.collect::<Vec<_>>())
            }

            fn write_mode(&self, p: &mut [f64]) -> Result<()> {
                log_fractions(self.coords().iter().map(|alpha| alpha - 1.0), &mut p[..self.coords().len()]);
                self.coords().iter().copied().try_for_each(require_bounded)
            }

            fn write_interior_point(&self, p: &mut [f64]) -> Result<()> {
                log_fractions(self.coords().iter().copied(), &mut p[..self.coords().len()]);
                Ok(())
            }

            fn write_data_coordinates(sums: SufficientStatistics<'_>, p: &mut [f64]) {
                let total: f64 = sums.values.iter().sum();
                p[sums.values.len()] = if total > 0.0 { (total / sums.weight).ln() } else { 0.0 };
            }

            fn log_density_at(&self, p: &[f64]) -> f64 {
                log_dirichlet(self.coords(), &p[..self.coords().len()])
            }
        }
    };
}

impl_count_prior!([] Point<Standard, Beta> => ConditionalBinomial);
impl_count_prior!([D: Dim] Point<Standard, Dirichlet<D>> => ConditionalMultinomial);
