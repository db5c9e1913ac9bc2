//! The M step of factor models that share their loadings and noise: one linear regression.

use nalgebra::{DMatrix, DVector, Dim};

use super::inference::Inference;
use super::{FactorModel, get_min_uniqueness};
use crate::bayes::NoisePrior;
use crate::distributions::Axial;
use crate::family::{Estimable, EstimateStatus, Parametrized, SufficientStatistics, VarianceFloor};
use crate::numeric::linalg::sorted_symmetric_eigen;
use crate::numeric::linalg::{add_product, add_scaled, cholesky, invert_lower, solve_lower};
use crate::numeric::{Buffer, zeros};
use crate::{Error, Result};

/// The moments of the residuals `r = x - μ - W z` and the factors `z`, averaged over all components.
struct PooledMoments {
    /// `E[r]` (`d` values), `E[r²]` (`d` values), then `Cov(r, z)` (`d` by `q`, column-major).
    residuals: Vec<f64>,
    factor_mean: Buffer,
    /// `q` by `q`, with both triangles filled.
    factor_covariance: Buffer,
}

impl<S: Axial, D: Dim, Q: Dim> FactorModel<S, D, Q> {
    /// Merges the E-step statistics of all `components` into one set of moments, weighted by
    /// each component's total weight. A component is a pair: the standard coordinates that its
    /// statistics are centred on, and those statistics in the layout of `kernel.rs`.
    fn compute_pooled_moments(
        &self,
        components: &[(&[f64], SufficientStatistics<'_>)],
    ) -> PooledMoments {
        let ((d, q), inverse_total_weight) =
            (self.sizes(), components.iter().map(|(_, sums)| sums.weight).sum::<f64>().recip());
        let (prior_start, latent_start) = (self.loading_range().end, (2 + q) * d);
        let mut pooled = PooledMoments {
            residuals: vec![0.0; latent_start],
            factor_mean: zeros(q),
            factor_covariance: zeros(q * q),
        };
        let (residuals, factor_mean, factor_covariance) =
            (&mut pooled.residuals, &mut pooled.factor_mean[..], &mut pooled.factor_covariance[..]);
        for (centre, sums) in components {
            add_scaled(residuals, inverse_total_weight, sums.values);
            add_scaled(factor_mean, inverse_total_weight, &sums.values[latent_start..]);
            add_scaled(factor_mean, inverse_total_weight * sums.weight, &centre[prior_start..]);
        }
        for (centre, sums) in components {
            let (shift, (v_sums, v_products)) = (
                |k: usize| centre[prior_start + k] - factor_mean[k],
                sums.values[latent_start..].split_at(q),
            );
            add_product(&mut residuals[2 * d..], &sums.values[..d], d, |_, k| {
                inverse_total_weight * shift(k)
            });
            for k in 0..q {
                for l in 0..=k {
                    let centring_correction =
                        (sums.weight * shift(k) + v_sums[k]) * shift(l) + v_sums[l] * shift(k);
                    factor_covariance[l * q + k] += inverse_total_weight
                        * (v_products[k * (k + 1) / 2 + l] + centring_correction);
                    factor_covariance[k * q + l] = factor_covariance[l * q + k];
                }
            }
        }
        pooled
    }

    /// The M step: regresses the columns on the factors to estimate the offset `μ`, the loadings `W` and
    /// the noise variances that all `components` share. Each component is a `(centre, statistics)` pair,
    /// and a single factor model has one. Writes `standard_count()` coordinates per component to `p`.
    /// `noise_prior` shrinks the noise variances toward its mode.
    ///
    /// With `expand_parameters`, each component's factor prior is estimated too, and unless
    /// `keeps_latents` is set, the factors are rescaled to pooled mean 0 and covariance `I`. That is
    /// parameter-expanded EM (Liu, Rubin and Wu, 1998), which converges faster, and does not stall
    /// when a noise variance is zero.
    pub(crate) fn run_shared_m_step(
        &self,
        components: &[(&[f64], SufficientStatistics<'_>)],
        expand_parameters: bool,
        noise_prior: Option<&NoisePrior>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let ((d, q), loading_range, (centre, sums)) =
            (self.sizes(), self.loading_range(), components[0]);
        let PooledMoments { mut residuals, factor_mean, factor_covariance: mut lower } =
            self.compute_pooled_moments(components);
        let (r, remainder) = residuals.split_at_mut(d);
        let (mean_squares, cross) = remainder.split_at_mut(d);
        if !mean_squares.iter().all(|x| x.is_finite()) {
            return Err(Error::overflow("the square of a value's distance from the others"));
        }
        cholesky(&mut lower, q, sums.precision)
            .map_err(|_| Error::degenerate("a factor does not vary"))?;
        let (lower, factor_mean, mut whitening) = (&lower[..], &factor_mean[..], zeros(q * q));
        invert_lower(lower, q, &mut whitening);

        // `whitened_loadings` first holds the coefficients of `r` on the whitened factors. Adding the
        // centre's loadings then gives the coefficients of `x`.
        let mut workspace = vec![0.0; (3 + q) * d];
        let (noise, remainder) = workspace.split_at_mut(d);
        let (variances, remainder) = remainder.split_at_mut(d);
        let (means, whitened_loadings) = remainder.split_at_mut(d);
        add_product(whitened_loadings, cross, d, |k, l| whitening[k * q + l]);
        (0..d)
            .for_each(|j| (noise[j], means[j]) = (mean_squares[j] - r[j] * r[j], centre[j] + r[j]));
        add_squares(noise, -1.0, whitened_loadings);
        let loadings = cross;
        loadings.copy_from_slice(&centre[loading_range.clone()]);
        add_product(means, loadings, d, |k, _| factor_mean[k]);
        add_product(loadings, whitened_loadings, d, |k, l| whitening[l * q + k]);
        add_product(whitened_loadings, &centre[loading_range.clone()], d, |k, l| lower[l * q + k]);
        if let Some(NoisePrior { strength, column_variances, .. }) = noise_prior {
            let row_count = sums.unit * components.iter().map(|(_, sums)| sums.weight).sum::<f64>();
            let pairs = noise.iter_mut().zip(column_variances);
            pairs.for_each(|(noise, mode)| {
                *noise += strength / (row_count + strength) * (mode - *noise)
            });
        }
        variances.copy_from_slice(noise);
        add_squares(variances, 1.0, whitened_loadings);
        let status =
            self.constrain_noise_variances(&sums, means, [mean_squares, variances, noise])?;

        let (estimates_priors, prior_start) =
            (expand_parameters && status == EstimateStatus::Done, loading_range.end);
        let rescales = estimates_priors && !sums.keeps_latents;
        if !rescales {
            add_product(means, loadings, d, |k, _| -factor_mean[k]);
        }
        for ((centre, sums), p) in components.iter().zip(p.chunks_exact_mut(self.standard_count()))
        {
            p[..d].copy_from_slice(means);
            p[d..loading_range.start].copy_from_slice(&noise[..loading_range.start - d]);
            p[loading_range.clone()].copy_from_slice(if rescales {
                whitened_loadings
            } else {
                loadings
            });
            let (centre, prior) = (&centre[prior_start..], &mut p[prior_start..]);
            if !estimates_priors || sums.weight == 0.0 {
                prior.copy_from_slice(centre);
            } else if rescales && components.len() == 1 {
                prior.fill(0.0);
                prior[q..].iter_mut().step_by(q + 1).for_each(|x| *x = 1.0);
            } else {
                let sums = SufficientStatistics {
                    can_recentre: false,
                    precision: f64::EPSILON,
                    floor: VarianceFloor::default(),
                    ..sums.part(&sums.values[(2 + q) * d..])
                };
                self.latent()
                    .estimate(centre, sums, prior)
                    .map_err(|_| Error::degenerate("a cluster has no spread among the factors"))?;
                if rescales {
                    (0..q).for_each(|k| prior[k] -= factor_mean[k]);
                    prior.chunks_exact_mut(q).for_each(|vector| solve_lower(lower, vector));
                }
            }
        }
        Ok(status)
    }

    /// The lower bound that `floor` puts on the noise variance of `column`, given all column `means`.
    ///
    /// Unless `floor.bounds_noise()`, the floor applies to the column's total variance. The bound is then
    /// reduced by `explained_variance`, the variance due to the factors, and may be negative; a shared
    /// noise variance has the bound 0.
    pub(super) fn compute_min_noise_variance(
        &self,
        floor: VarianceFloor<'_>,
        means: &[f64],
        column: usize,
        explained_variance: f64,
    ) -> f64 {
        match (S::IS_VARIANCE_SHARED, floor.bounds_noise()) {
            (true, true) => floor.min_shared_variance(means),
            (true, false) => 0.0,
            (false, true) => floor.min_variance(column, means[column]),
            (false, false) => {
                floor.min_variance(column, means[column]) - explained_variance.max(0.0)
            }
        }
    }

    /// Applies the model's constraints to the estimated noise variances, in place. `column_moments` is
    /// `[mean squared residuals, total variances, noise variances]`, each with one value per column.
    ///
    /// A shared noise variance is averaged over the columns. Each noise variance is then raised to the
    /// variance floor and, if not shared, to the minimum uniqueness. Returns `Recentre` instead if
    /// cancellation made the estimate inaccurate, and an error if a shared noise variance or a column's
    /// total variance is numerically zero.
    fn constrain_noise_variances(
        &self,
        sums: &SufficientStatistics<'_>,
        means: &[f64],
        mut column_moments: [&mut [f64]; 3],
    ) -> Result<EstimateStatus> {
        for values in column_moments.iter_mut().filter(|_| S::IS_VARIANCE_SHARED) {
            let average = values.iter().sum::<f64>() / means.len() as f64;
            values.fill(average);
        }
        let ([mean_squares, variances, noise], cancellation_tolerance) =
            (column_moments, sums.precision.sqrt() * 32.0);
        if sums.can_recentre
            && (0..noise.len()).any(|j| {
                mean_squares[j] * cancellation_tolerance > noise[j]
                    && mean_squares[j] * cancellation_tolerance
                        > self.compute_min_noise_variance(
                            sums.floor,
                            means,
                            j,
                            variances[j] - noise[j],
                        )
            })
        {
            return Ok(EstimateStatus::Recentre);
        }
        let underflow_threshold = if sums.precision > f64::EPSILON { 1e-30 } else { 1e-280 };
        for (j, noise) in noise.iter_mut().enumerate() {
            let zero_threshold = (sums.precision * means[j]).powi(2).max(underflow_threshold);
            let min_noise =
                self.compute_min_noise_variance(sums.floor, means, j, variances[j] - *noise);
            if *noise < min_noise {
                variances[j] += min_noise - *noise;
                *noise = min_noise;
            }
            match S::IS_VARIANCE_SHARED {
                true if *noise <= zero_threshold.max(64.0 * sums.precision * variances[j]) => {
                    return Err(create_subspace_error(self.sizes().1));
                }
                true => {}
                false if variances[j] <= zero_threshold => {
                    return Err(Error::no_maximum().at_column(j));
                }
                false => *noise = noise.max(get_min_uniqueness(sums.precision) * variances[j]),
            }
        }
        Ok(EstimateStatus::Done)
    }

    /// Sets the factor prior in `p` to its optimum for the current loadings and noise, from `sums`
    /// centred on `p`. Returns `None`, with `p` unchanged, if a factorization fails.
    ///
    /// A complete row measures its factors with noise of covariance `(WᵀΨ⁻¹W)⁻¹`. The optimal prior has
    /// the covariance of those measurements minus the noise, with negative eigenvalues clamped to
    /// nearly zero. EM converges only slowly to such a zero.
    pub(crate) fn deconvolve(&self, sums: SufficientStatistics<'_>, p: &mut [f64]) -> Option<()> {
        let (q, inference) = (self.sizes().1, Inference::new(&self.view(p)));
        let PooledMoments { factor_mean, factor_covariance, .. } =
            self.compute_pooled_moments(&[(p, sums)]);
        let (factor_mean, factor_covariance) = (
            DVector::from_column_slice(&factor_mean),
            DMatrix::from_column_slice(q, q, &factor_covariance),
        );
        let information = &inference.projection * &inference.loadings;
        let lower = information.clone().cholesky()?.unpack();
        // This undoes the posterior's shrinkage, in units where the noise is `I`.
        let inverse_shrinkage =
            lower.solve_lower_triangular(&(information + &inference.prior_precision))?;
        let measurement_covariance = &inverse_shrinkage
            * (factor_covariance - &inference.complete.covariance)
            * inverse_shrinkage.transpose();
        let (eigenvalues, eigenvectors) = sorted_symmetric_eigen(
            measurement_covariance
                .iter()
                .all(|x| x.is_finite())
                .then_some(measurement_covariance)?,
        );
        let axes = eigenvectors.map_with_location(|_, k, x| {
            x * (eigenvalues[k] - 1.0).max(8.0 * sums.precision.sqrt()).sqrt()
        });
        let cholesky_factor =
            lower.tr_solve_lower_triangular(&axes)?.transpose().qr().r().transpose();
        let shift = lower.tr_solve_lower_triangular(
            &(inverse_shrinkage * (factor_mean - self.view(p).prior_mean())),
        )?;
        let (mean, prior_factor) = p[self.loading_range().end..].split_at_mut(q);
        add_scaled(mean, 1.0, shift.as_slice());
        prior_factor.copy_from_slice(cholesky_factor.as_slice());
        Some(())
    }
}

/// Adds `sign` times the sum of squares of row `j` of the column-major `matrix` to `out[j]`.
fn add_squares(out: &mut [f64], sign: f64, matrix: &[f64]) {
    for column in matrix.chunks_exact(out.len()) {
        out.iter_mut().zip(column).for_each(|(out, x)| *out += sign * x * x);
    }
}

/// The error for rows that lie in a subspace of dimension `factors`, so that the noise variance is zero.
pub(super) fn create_subspace_error(factors: usize) -> Error {
    Error::degenerate(format!(
        "to working precision the rows lie in {factors} dimensions, so no noise is left: use fewer \
         factors, or `f64` columns of like scale"
    ))
}
