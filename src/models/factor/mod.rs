//! Factor models: the rectified harmoniums of independent normal columns and a normal latent vector.

mod canonical;
mod condensed;
mod criteria;
mod family;
mod goodness_of_fit;
mod inference;
mod interpretation;
mod kernel;
mod missing;
mod point;
mod prior;
mod regression;
mod rotation;
mod search;

use nalgebra::{DMatrixView, Dim, Dyn};

pub use canonical::{CanonicalCorrelation, CanonicalModel, CanonicalPairs};
pub use goodness_of_fit::ChiSquaredTest;
pub use point::FactorScores;

use crate::distributions::{Axial, Diagonal, Isotropic, MultivariateNormal};
use crate::geometry::Manifold;
use crate::harmonium::Rectified;
use crate::numeric::IntoDim;

/// `x = μ + W z + noise`, with `Q` normal factors `z` and independent noise on each of `D` columns.
///
/// The standard coordinates are `μ`, the noise variances, the loadings `W` by column, and those of
/// the factors' prior. A fit makes that prior `N(0, I)`. `docs/factors.md` has the details.
pub type FactorModel<S, D = Dyn, Q = Dyn> =
    Rectified<MultivariateNormal<D, S>, MultivariateNormal<Q>>;

/// The [`FactorModel`] in which each column has its own noise variance.
///
/// ```
/// use goal::prelude::*;
///
/// let loadings = dmatrix![2.0; 1.0; -1.0; 0.5];
/// let truth = FactorAnalysis::with(&[0.0; 4], &loadings, &[0.5, 1.0, 0.2, 0.1])?;
/// let data = truth.sample(20_000, &mut seeded(0))?;
///
/// let fit = FactorAnalysis::of(4, 1).fit(&data)?;
/// assert_relative_eq!(fit.model.loadings(), loadings, epsilon = 0.05);
/// assert_eq!(fit.model.scores(&data)?.mean.shape(), (20_000, 1));
/// # Ok::<(), goal::Error>(())
/// ```
pub type FactorAnalysis<D = Dyn, Q = Dyn> = FactorModel<Diagonal, D, Q>;

/// The [`FactorModel`] in which the columns share one noise variance.
#[doc(alias = "PPCA")]
pub type ProbabilisticPca<D = Dyn, Q = Dyn> = FactorModel<Isotropic, D, Q>;

impl<D: Dim, Q: Dim> FactorAnalysis<D, Q> {
    /// The family with this many columns and factors.
    pub fn of(columns: impl IntoDim<Dim = D>, factors: impl IntoDim<Dim = Q>) -> Self {
        Self::coupled(MultivariateNormal::diagonal(columns), MultivariateNormal::new(factors))
    }
}

impl<D: Dim, Q: Dim> ProbabilisticPca<D, Q> {
    /// The family with this many columns and factors.
    pub fn of(columns: impl IntoDim<Dim = D>, factors: impl IntoDim<Dim = Q>) -> Self {
        Self::coupled(MultivariateNormal::isotropic(columns), MultivariateNormal::new(factors))
    }
}

/// A view of the standard coordinates, split into named slices.
struct FactorParameters<'a> {
    /// `μ` and then the noise variances.
    observable: &'a [f64],
    loadings: DMatrixView<'a, f64>,
    /// The loadings as a column-major slice.
    columns: &'a [f64],
    /// The prior's mean and then its Cholesky factor.
    prior: &'a [f64],
}

impl FactorParameters<'_> {
    fn sizes(&self) -> (usize, usize) {
        self.loadings.shape()
    }

    fn noise(&self, column: usize) -> f64 {
        self.observable[(self.sizes().0 + column).min(self.observable.len() - 1)]
    }

    fn prior_mean(&self) -> DMatrixView<'_, f64> {
        DMatrixView::from_slice(self.prior, self.sizes().1, 1)
    }

    fn prior_factor(&self) -> DMatrixView<'_, f64> {
        let q = self.sizes().1;
        DMatrixView::from_slice(&self.prior[q..], q, q)
    }

    /// The mean of each column.
    fn means(&self) -> Vec<f64> {
        let shift = self.loadings * self.prior_mean();
        shift.iter().zip(self.observable).map(|(shift, offset)| shift + offset).collect()
    }

    /// The variance of each column.
    fn variances(&self) -> Vec<f64> {
        let scaled_loadings = self.loadings * self.prior_factor();
        scaled_loadings
            .row_iter()
            .enumerate()
            .map(|(j, row)| row.norm_squared() + self.noise(j))
            .collect()
    }
}

impl<S: Axial, D: Dim, Q: Dim> FactorModel<S, D, Q> {
    /// The numbers of columns and of factors.
    fn sizes(&self) -> (usize, usize) {
        (self.observable().d(), self.latent().d())
    }

    /// The index range of the loadings in the standard coordinates.
    fn loading_range(&self) -> std::ops::Range<usize> {
        let ((d, q), start) = (self.sizes(), self.observable().dim());
        start..start + d * q
    }

    fn view<'a>(&self, p: &'a [f64]) -> FactorParameters<'a> {
        let ((d, q), range) = (self.sizes(), self.loading_range());
        FactorParameters {
            observable: &p[..range.start],
            prior: &p[range.end..][..q * (q + 1)],
            columns: &p[range.clone()],
            loadings: DMatrixView::from_slice(&p[range], d, q),
        }
    }

    /// Standard coordinates with a standard normal prior.
    fn assemble(&self, mean: &[f64], noise: &[f64], loadings: &[f64]) -> Vec<f64> {
        let q = self.sizes().1;
        [mean, noise, loadings, &vec![0.0; q], nalgebra::DMatrix::identity(q, q).as_slice()]
            .concat()
    }
}

/// The minimum noise variance of a fit, as a fraction of the column's variance. Below it, the
/// rounding error of the likelihood at this `precision` exceeds any improvement.
fn get_min_uniqueness(precision: f64) -> f64 {
    if precision > f64::EPSILON { 1e-5 } else { 1e-7 }
}
