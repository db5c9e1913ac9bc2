//! The importance weights of paths from the Gaussian posterior of the states.

use super::data::Batch;
use super::expectation::{BatchPosterior, Expectation};
use super::parameters::{count_triangle, iter_triangle, unpack_symmetric};
use super::smoother::StateRecords;
use crate::emission::{Correction, ExpectedTerms, ImportanceWeights, SiteStep};
use crate::numeric::SeededRng;
use crate::numeric::linalg::{cholesky, dot};
use crate::regression::TermsRequest;
use crate::simd::elementwise::{add_constant, add_product_of, add_times, fill, scale_and_shift};
use crate::simd::noise::fill_normal;
use crate::simd::rows::{combine_rows, multiply_rows};
use crate::{Error, Result};

impl Expectation<'_> {
    /// The sum of the expected logarithms of the `sites`, under the smoothed `records`.
    fn sum_expected_sites(&self, sites: &[f64], records: &StateRecords) -> f64 {
        let n = self.structure.size;
        let compute_term = |(step, site): (usize, &[f64])| {
            let (mean, covariance) = (records.get_mean(step), records.get_record(step));
            let compute_entry = |((i, j), x): ((usize, usize), &f64)| {
                x * (mean[i] * mean[j] + covariance[i * records.stride + j])
                    * if i == j { 0.5 } else { 1.0 }
            };
            dot(&site[count_triangle(n)..], mean)
                - iter_triangle(n).zip(site).map(compute_entry).sum::<f64>()
        };
        sites.chunks_exact(self.structure.site_length()).enumerate().map(compute_term).sum()
    }

    /// The log-likelihood of `batch` minus its bound, for a model with one regime, from `particle_count` paths.
    pub fn estimate_correction(
        &self,
        batch: &Batch,
        fitted: &SiteStep<BatchPosterior>,
        particle_count: usize,
        rng: &mut SeededRng,
    ) -> Result<Correction> {
        let (n, kind, column_count) =
            (self.structure.size, &self.structure.kind, self.structure.column_count);
        let mut records =
            StateRecords::filter(&self.transitions, batch, &fitted.sites, Vec::new())?;
        let (mut weights, mut correction) =
            (ImportanceWeights::new(particle_count), Correction::default());
        // The states, and the standard normal draws of the step before, with a row for each entry.
        let [mut states, mut draws, mut products] =
            [2, 1, 1].map(|count| vec![0.0; count * n * particle_count]);
        let [mut predictors, mut y] = [(); 2].map(|()| vec![0.0; particle_count]);
        let (trials, mut workspace) =
            (vec![kind.get_fixed_trials(); particle_count], ExpectedTerms::default());
        let mut map = vec![0.0; 2 * n * n];
        for steps in &batch.sequences {
            for step in steps.clone().rev() {
                let (record, (gain, lower)) = (records.get_record(step), map.split_at_mut(n * n));
                for (i, j) in (0..n * n).map(|entry| (entry / n, entry % n)) {
                    (gain[i * n + j], lower[i * n + j]) =
                        (-record[(n + i) * records.stride + j], record[i * records.stride + j]);
                }
                cholesky(lower, n, 0.0).map_err(|_| {
                    Error::overflow("the posterior variance").at_row(batch.first_row + step)
                })?;
                fill_normal(rng, &mut states[n * particle_count..]);
                multiply_rows(&map, [1, n], 2 * n, &states, particle_count, &mut draws);
                draws
                    .chunks_exact_mut(particle_count)
                    .zip(records.get_mean(step))
                    .for_each(|(row, &mean)| add_constant(row, mean));
                states[..draws.len()].copy_from_slice(&draws);

                let site = &fitted.sites[step * self.structure.site_length()..];
                multiply_rows(
                    unpack_symmetric(n, site).as_slice(),
                    [n, 1],
                    n,
                    &draws,
                    particle_count,
                    &mut products,
                );
                for (i, product) in products.chunks_exact_mut(particle_count).enumerate() {
                    scale_and_shift(product, 0.5, -site[count_triangle(n) + i]);
                    add_product_of(
                        product,
                        &draws[i * particle_count..][..particle_count],
                        &mut weights.log_weights,
                    );
                }
                for column in 0..column_count {
                    let (response, shapes) = (
                        batch.get_response(step, column, column_count),
                        self.parameters.shapes.column(column),
                    );
                    if response.is_nan() {
                        continue;
                    }
                    let coefficients = self.parameters.coefficients.column(column);
                    let (loadings, others) = coefficients.as_slice().split_at(n);
                    combine_rows(loadings, &draws, &mut predictors);
                    add_constant(
                        &mut predictors,
                        others.iter().zip(batch.iter_known(step)).map(|(a, b)| a * b).sum(),
                    );
                    fill(&mut y, response);
                    let request = TermsRequest {
                        y: &y,
                        trials: &trials,
                        eta: &predictors,
                        zero_logits: &[],
                        shapes: shapes.as_slice(),
                    };
                    add_times(
                        1.0,
                        workspace.compute_at_points(kind, request).log_density(),
                        &mut weights.log_weights,
                    );
                }
                if step > steps.start {
                    weights.resample(rng, &mut [&mut states[..draws.len()]]);
                }
            }
            correction.add(weights.finish_sequence());
        }
        records.smooth(batch);
        correction.value -= fitted.posterior.expected_log_density
            - batch.base_measure
            - self.sum_expected_sites(&fitted.sites, &records);
        Ok(correction)
    }
}
