//! The E step of a factor model from the sample covariance, with the statistics layout of `kernel.rs`.

use super::FactorParameters;
use super::inference::invert_precision;
use crate::data::Covariance;
use crate::numeric::linalg::{add_inner_products, add_product, add_scaled, dot};
use crate::numeric::{Buffer, zeros};
use crate::simd::{Block, linear::add_combinations};

/// Writes the mean sufficient statistics under `p`, centred on `centre`, to `sums`. Returns the mean
/// log-likelihood if `computes_likelihood`, and otherwise 0.
pub(super) fn run_e_step(
    sample: &Covariance,
    p: &FactorParameters<'_>,
    centre: &FactorParameters<'_>,
    computes_likelihood: bool,
    sums: &mut [f64],
) -> f64 {
    let ((d, q), [mut table, prior_precision, precision]) = (p.sizes(), p.precisions());
    let (covariance, compute_log_volume) = invert_precision(&precision, q);
    // The factors' posterior mean is their prior mean, plus `gain` transposed times `x - E[x]`.
    let (mut gain, mut cross) = (zeros(d * q), Block::default());
    add_product(&mut gain, &table, d, |k, l| covariance[l * q + k]);
    let (gain, table) = (&gain[..], &mut table[..]);
    (0..q).for_each(|k| (0..d).for_each(|j| table[j * q + k] = gain[k * d + j]));
    cross.reshape(d, q);
    add_combinations(&sample.matrix, &sample.columns, table, &mut cross);
    (0..q).for_each(|k| table[k * d..][..d].copy_from_slice(&cross.column(k)[..d]));
    // That mean's covariance with the columns and with itself, and its average.
    let (cross, mut posterior_scatter, mut z) =
        (&*table, zeros(q * q), Buffer::from(&p.prior[..q]));
    add_inner_products(&mut posterior_scatter, gain, cross, d);
    write_mean_residual(sample, p, &z, &mut sums[..d]);
    add_inner_products(&mut z, gain, &sums[..d], d);

    let write_statistics =
        |origin: &FactorParameters<'_>, posterior_scatter: &[f64], sums: &mut [f64]| {
            let (r, remainder) = sums.split_at_mut(d);
            let (squares, remainder) = remainder.split_at_mut(d);
            let (residual_cross, remainder) = remainder.split_at_mut(d * q);
            let (v, products) = remainder.split_at_mut(q);
            write_mean_residual(sample, origin, &z, r);
            residual_cross.copy_from_slice(cross);
            add_product(residual_cross, origin.columns, d, |k, l| -posterior_scatter[l * q + k]);
            (0..d).for_each(|j| squares[j] = sample.variances[j] + r[j] * r[j]);
            for k in 0..q {
                let [residual_cross, cross, loadings] =
                    [&*residual_cross, cross, origin.columns].map(|matrix| &matrix[k * d..][..d]);
                (0..d).for_each(|j| squares[j] -= (residual_cross[j] + cross[j]) * loadings[j]);
                v[k] = z[k] - origin.prior[k];
                (0..=k).for_each(|l| {
                    products[k * (k + 1) / 2 + l] = posterior_scatter[l * q + k] + v[k] * v[l]
                });
            }
            add_product(residual_cross, r, d, |_, k| v[k]);
        };
    let mut mean_log_likelihood = 0.0;
    if computes_likelihood {
        write_statistics(p, &posterior_scatter, sums);
        let (v, (prior_volume, volumes)) = (&sums[(2 + q) * d..][..q], p.log_volumes());
        let noise_term: f64 = (0..d).map(|j| sums[d + j] / p.noise(j)).sum();
        let prior_term: f64 =
            prior_precision.chunks_exact(q).zip(v).map(|(column, x)| x * dot(column, v)).sum();
        mean_log_likelihood = -0.5
            * (noise_term + prior_term + dot(&prior_precision, &posterior_scatter))
            - prior_volume
            - volumes.sum::<f64>()
            - compute_log_volume();
    }
    add_scaled(&mut posterior_scatter, 1.0, &covariance);
    write_statistics(centre, &posterior_scatter, sums);
    mean_log_likelihood
}

/// Writes the sample mean minus `μ + W z` to `out`.
fn write_mean_residual(sample: &Covariance, p: &FactorParameters<'_>, z: &[f64], out: &mut [f64]) {
    out.copy_from_slice(&sample.mean);
    add_scaled(out, -1.0, p.observable);
    add_product(out, p.columns, out.len(), |k, _| -z[k]);
}
