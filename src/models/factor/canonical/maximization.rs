//! The loadings and noise of greatest likelihood for a given covariance.

use nalgebra::DMatrix;
use rand::{Rng, RngExt};

use super::CanonicalCorrelation;
use super::inference::CanonicalPairs;
use crate::distributions::normal::factor::{inverse, log_determinant};
use crate::geometry::{Cartesian, Cotangent, Euclidean, Point};
use crate::numeric::linalg::{cholesky, sorted_symmetric_eigen};
use crate::optimize::{Lbfgs, MinimizeOptions, minimize_with};
use crate::{Error, Result};

impl CanonicalCorrelation {
    /// The Cholesky factor of the blocks on the diagonal of `covariance`.
    fn factorize_blocks(&self, covariance: &DMatrix<f64>) -> Result<DMatrix<f64>> {
        let d = self.column_count();
        let mut lower = DMatrix::zeros(d, d);
        self.list_noise_indices().for_each(|index| lower[index] = covariance[index]);
        cholesky(lower.as_mut_slice(), d, 0.0)
            .map_err(|column| Error::no_maximum().at_column(column))?;
        Ok(lower)
    }

    /// The maximum for data with this `mean` and `covariance`. Two blocks have a closed form. More have local
    /// maxima, and this is the one that is reached from `start`.
    pub(super) fn maximize(
        &self,
        mean: &[f64],
        covariance: &DMatrix<f64>,
        start: &[f64],
    ) -> Result<Vec<f64>> {
        let [first_size, _] = self.block_sizes[..] else {
            return self.maximize_locally(mean, covariance, start);
        };
        let (d, q) = (self.column_count(), self.factor_count);
        let pairs = CanonicalPairs::new(covariance, 0..first_size, first_size..d, q)?;
        let mut loadings = DMatrix::zeros(d, q);
        for (block, directions) in self.list_blocks().zip(&pairs.directions) {
            let product = covariance.view_range(block.clone(), block.clone()) * directions;
            let scaled = product.map_with_location(|_, k, x| x * pairs.correlations[k].sqrt());
            loadings.rows_range_mut(block).copy_from(&scaled);
        }
        let noise_root = self.factorize_blocks(&(covariance - &loadings * loadings.transpose()))?;
        Ok(self.pack(mean, &loadings, &noise_root))
    }

    /// L-BFGS on the loadings and the roots of the noise, in coordinates where each block has covariance `I`. A
    /// singular noise covariance is an interior point there, so it converges as fast as any other optimum.
    fn maximize_locally(
        &self,
        mean: &[f64],
        covariance: &DMatrix<f64>,
        start: &[f64],
    ) -> Result<Vec<f64>> {
        let (d, scales) = (self.column_count(), self.factorize_blocks(covariance)?);
        let whiten = |matrix: &DMatrix<f64>| scales.solve_lower_triangular_unchecked(matrix);
        let (target, (loadings, noise_root)) =
            (whiten(&whiten(covariance).transpose()), self.unpack(start));
        let origin = vec![0.0; d];
        let start = self.pack(&origin, &whiten(&loadings), &whiten(&noise_root));
        let space = Euclidean::new(start.len());
        let loss = |point: &Point<Cartesian, Euclidean>| {
            let (p, mut lower) = (point.coords(), self.compute_covariance(point.coords()));
            cholesky(lower.as_mut_slice(), d, 0.0)
                .map_err(|_| Error::boundary("the covariance is singular"))?;
            let precision = inverse(lower.as_slice(), d);
            let value = 0.5 * (log_determinant(lower.as_slice(), d) + precision.dot(&target));
            let residual = &precision - &precision * &target * &precision;
            let (loadings, noise_root) = self.unpack(p);
            let gradient = self.pack(&origin, &(&residual * loadings), &(&residual * noise_root));
            Ok((value, Cotangent::new(space, gradient)?))
        };
        let options = MinimizeOptions::new().gradient_tolerance(1e-8).max_iterations(500);
        let minimum = minimize_with(space.cartesian(start)?, Lbfgs::new(), loss, options)?;
        let (loadings, noise_root) = self.unpack(minimum.point.coords());
        Ok(self.pack(mean, &(&scales * loadings), &(&scales * noise_root)))
    }

    /// Random loadings, and noise that is a random fraction of each block's `covariance`.
    pub(super) fn create_random_point(
        &self,
        mean: &[f64],
        covariance: &DMatrix<f64>,
        rng: &mut impl Rng,
    ) -> Result<Vec<f64>> {
        let (d, q, scales) =
            (self.column_count(), self.factor_count, self.factorize_blocks(covariance)?);
        let loadings =
            DMatrix::from_fn(d, q, |_, _| (rng.random::<f64>() - 0.5) / (q as f64).sqrt());
        let mut noise_root = scales.clone();
        (self.list_blocks()).for_each(|block| {
            noise_root.columns_range_mut(block).scale_mut(rng.random_range(0.4..1.0))
        });
        Ok(self.pack(mean, &(scales * loadings), &noise_root))
    }

    /// Rotates the factors of `p` so that `WᵀΣ⁻¹W` is diagonal and descending, and gives each a positive sum of
    /// standardized loadings.
    pub(super) fn orient_factors(&self, p: &mut [f64]) {
        let (d, loadings, covariance) =
            (self.column_count(), self.unpack(p).0, self.compute_covariance(p));
        let deviations = covariance.diagonal().map(f64::sqrt);
        let Some(factorization) = covariance.cholesky() else { return };
        let information = loadings.tr_mul(&factorization.solve(&loadings));
        let mut rotated = loadings * sorted_symmetric_eigen(information).1;
        for mut column in rotated.column_iter_mut() {
            column *= column.component_div(&deviations).sum().signum();
        }
        p[d..][..rotated.len()].copy_from_slice(rotated.as_slice());
    }
}
