//! The conjugate prior of a normal's mean.

use nalgebra::{DMatrix, DMatrixView, Dim, Matrix1};

use super::PosteriorPredictive;
use super::conjugate::{Conjugate, conjugate_pairs};
use crate::distributions::normal::factor::inverse;
use crate::distributions::{Known, KnownVarianceNormal, MultivariateNormal, Normal};
use crate::error::require_count;
use crate::family::{Parametrized, Standard, SufficientStatistics};
use crate::geometry::Point;
use crate::numeric::linalg::{add_scaled, cholesky, solve_factored};
use crate::{Error, Result};

type NormalPrior<D> = Point<Standard, MultivariateNormal<D>>;
type ScalarNormalPrior = Point<Standard, Normal>;

conjugate_pairs!([D: Dim] NormalPrior<D> => MultivariateNormal<D, Known>, [] ScalarNormalPrior => KnownVarianceNormal);

/// Returns the lower Cholesky factor of `matrix`, or an error if it is not positive definite.
pub(super) fn compute_cholesky(mut matrix: DMatrix<f64>) -> Result<DMatrix<f64>> {
    let d = matrix.nrows();
    cholesky(matrix.as_mut_slice(), d, 0.0)
        .map(|()| matrix)
        .map_err(|_| Error::overflow("a covariance's condition"))
}

/// Returns `L Lᵀ` for the column-major `d × d` factor `lower`.
pub(super) fn expand_cholesky(lower: &[f64], d: usize) -> DMatrix<f64> {
    let lower = DMatrixView::from_slice(lower, d, d);
    lower * lower.transpose()
}

impl<D: Dim> Conjugate<MultivariateNormal<D, Known>> for NormalPrior<D> {
    fn check_family(&self, family: &MultivariateNormal<D, Known>) -> Result<()> {
        require_count("columns in the prior", family.d(), self.manifold().d())
    }

    fn update_with_statistics(
        &self,
        family: &MultivariateNormal<D, Known>,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
    ) -> Result<Self> {
        let (d, (mean, lower)) = (family.d(), self.coords().split_at(family.d()));
        let precision = compute_cholesky(
            inverse(lower, d) + inverse(family.factor(), d) * (sums.unit * sums.weight),
        )?;
        let mut shift: Vec<f64> = (0..d)
            .map(|j| sums.unit * (sums.values[j] + sums.weight * (centre[j] - mean[j])))
            .collect();
        solve_factored(family.factor(), &mut shift);
        solve_factored(precision.as_slice(), &mut shift);
        add_scaled(&mut shift, 1.0, mean);
        shift.extend(&compute_cholesky(inverse(precision.as_slice(), d))?);
        Point::rounded(*self.manifold(), &shift)
    }

    fn write_mode(&self, p: &mut [f64]) -> Result<()> {
        p.copy_from_slice(&self.coords()[..p.len()]);
        Ok(())
    }

    fn log_density_at(&self, p: &[f64]) -> f64 {
        self.manifold().log_density(self.coords(), p)
    }
}

impl<D: Dim> PosteriorPredictive<NormalPrior<D>> for MultivariateNormal<D, Known> {
    type Predictive = NormalPrior<D>;

    fn predict(&self, prior: &NormalPrior<D>) -> Result<NormalPrior<D>> {
        prior.check_family(self)?;
        let (d, (mean, lower)) = (self.d(), prior.coords().split_at(self.d()));
        let lower =
            compute_cholesky(expand_cholesky(lower, d) + expand_cholesky(self.factor(), d))?;
        Point::rounded(*prior.manifold(), &[mean, lower.as_slice()].concat())
    }
}

impl Conjugate<KnownVarianceNormal> for ScalarNormalPrior {
    fn update_with_statistics(
        &self,
        family: &KnownVarianceNormal,
        centre: &[f64],
        sums: SufficientStatistics<'_>,
    ) -> Result<Self> {
        let prior =
            MultivariateNormal::with(&Matrix1::new(self.mean()), &Matrix1::new(self.variance()))?;
        let posterior = prior.update_with_statistics(&family.0, centre, sums)?;
        Normal::with(posterior.mean()[0], posterior.variance()[0])
    }

    fn write_mode(&self, p: &mut [f64]) -> Result<()> {
        p[0] = self.mean();
        Ok(())
    }

    fn log_density_at(&self, p: &[f64]) -> f64 {
        Normal.log_density(self.coords(), p)
    }
}

impl PosteriorPredictive<ScalarNormalPrior> for KnownVarianceNormal {
    type Predictive = ScalarNormalPrior;

    fn predict(&self, prior: &ScalarNormalPrior) -> Result<ScalarNormalPrior> {
        Normal::with(prior.mean(), prior.variance() + self.0.factor()[0].powi(2))
    }
}
