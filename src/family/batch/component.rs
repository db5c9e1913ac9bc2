//! What passes over data and the search of a mixture need from a distribution.

use super::{Kernel, Layout};
use crate::Result;
use crate::data::{Dataset, Support};
use crate::family::{Estimable, EstimateStatus, SearchStrategy, SufficientStatistics};
use crate::numeric::Real;

/// A distribution of one row: a batch log-density, weighted statistics and an M step, with no natural
/// coordinates. Every [`Estimable`] family is one, and documents these methods.
///
/// It is dyn compatible, so that the initialization and search of mixtures are compiled once for all families.
pub(crate) trait Component<T: Real>: Sync {
    fn dim(&self) -> usize;
    fn count_redundant_dimensions(&self) -> usize;
    /// The number of its parameters that the components of a mixture share.
    fn count_shared_parameters(&self) -> usize;
    fn standard_count(&self) -> usize;
    fn sum_count(&self) -> usize;
    /// The number of observed columns.
    fn column_count(&self) -> usize;
    fn column_support(&self, column: usize) -> Support;
    fn latent_width(&self) -> usize;
    fn is_normal(&self) -> bool;
    fn has_newton_step(&self) -> bool;
    fn needs_start(&self) -> bool;

    /// Minus infinity outside the support.
    fn log_density(&self, p: &[f64], x: &[f64]) -> f64;
    fn create_kernel(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>>;
    fn e_step_from_covariance(
        &self,
        data: &Dataset<'_, T>,
        p: &[f64],
        centre: &[f64],
        needs_likelihood: bool,
    ) -> Option<(Vec<f64>, f64)>;
    fn centre_at(&self, x: &[f64], centre: &mut [f64]);
    fn estimate(
        &self,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus>;
    fn project_to_domain(&self, p: &mut [f64]) -> bool;

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>);
    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>);
    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64;
    fn search_strategy(&self) -> Option<Box<dyn SearchStrategy<T>>>;
}

pub(crate) type DynComponent<T> = dyn Component<T>;

/// Implements methods of `Component` by those of the same name in a family trait.
macro_rules! forward {
    ($($source:path { $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)* })*) => {$($(
        fn $name(&self, $($argument: $type),*) -> $output {
            <F as $source>::$name(self, $($argument),*)
        }
    )*)*};
}

impl<F: Estimable, T: Real> Component<T> for F {
    forward! {
        crate::geometry::Manifold {
            fn dim() -> usize;
        }
        crate::family::Parametrized {
            fn standard_count() -> usize;
            fn latent_width() -> usize;
            fn is_normal() -> bool;
            fn project_to_domain(p: &mut [f64]) -> bool;
        }
        Estimable {
            fn count_redundant_dimensions() -> usize;
            fn sum_count() -> usize;
            fn has_newton_step() -> bool;
            fn needs_start() -> bool;
            fn e_step_from_covariance(data: &Dataset<'_, T>, p: &[f64], centre: &[f64], needs_likelihood: bool) -> Option<(Vec<f64>, f64)>;
            fn centre_at(x: &[f64], centre: &mut [f64]) -> ();
            fn estimate(centre: &[f64], sums: SufficientStatistics<'_>, p: &mut [f64]) -> Result<EstimateStatus>;
            fn write_features(x: &[f64], out: &mut Vec<f64>) -> ();
            fn sort_key(p: &[f64], out: &mut Vec<f64>) -> ();
            fn compute_narrowing_gain(p: &[f64], reference: &[f64]) -> f64;
            fn search_strategy() -> Option<Box<dyn SearchStrategy<T>>>;
        }
    }

    fn count_shared_parameters(&self) -> usize {
        crate::family::count_shared_parameters(self)
    }

    fn column_count(&self) -> usize {
        crate::family::observed_width(self)
    }

    fn column_support(&self, column: usize) -> Support {
        self.support(self.observed_column(column))
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        crate::family::log_density_or_minus_infinity(self, p, x)
    }

    fn create_kernel(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        layout.kernel(self)
    }
}
