//! The joint M step of normal components, from their sums to their coordinates.

use super::ConstrainedNormal;
use super::orientation::{CovarianceProblem, SweepPolicy};
use super::structure::Sharing;
use super::variances::AxisMoments;
use crate::distributions::normal::{factor, floor, spread};
use crate::family::*;
use crate::linalg::{MatrixView, multiply};
use crate::numeric::Buffer;
use crate::numeric::linalg::{cholesky, dot};
use crate::{Error, ErrorKind, Result};

/// The minimum weight of a component. It is positive, so that an empty component gets the shared parameters.
const MIN_WEIGHT: f64 = 1e-100;

/// The moments of all the components. A covariance has the length of a component's coordinates after the mean.
struct SampleMoments {
    weights: Buffer,
    covariances: Vec<f64>,
    floors: Vec<f64>,
}

impl ConstrainedNormal {
    /// The number of coordinates of a covariance.
    fn covariance_length(&self) -> usize {
        self.standard_count() - self.column_count
    }

    /// Writes the covariance of the component `p`.
    fn write_covariance(&self, p: &[f64], out: &mut [f64]) {
        let scale = &p[self.column_count..][..out.len()];
        if self.is_rotated() {
            let lower = MatrixView::new(scale, self.column_count);
            multiply(out, lower, lower.transpose());
        } else {
            out.copy_from_slice(scale);
        }
    }

    /// Writes the sample covariance of `sums`, which have a positive weight.
    fn write_sample_covariance(&self, sums: SufficientStatistics<'_>, out: &mut [f64]) {
        let (d, scale) = (self.column_count, sums.weight.recip());
        let shifts: Buffer = sums.values[..d].iter().map(|sum| sum * scale).collect();
        out.fill(0.0);
        for i in 0..d {
            if self.is_rotated() {
                for (j, sum) in sums.values[d + i * (i + 1) / 2..][..=i].iter().enumerate() {
                    let entry = sum * scale - shifts[i] * shifts[j];
                    (out[j * d + i], out[i * d + j]) = (entry, entry);
                }
            } else {
                let variance = sums.values[d + i] * scale - shifts[i] * shifts[i];
                out[i % out.len()] += variance * (out.len() as f64 / d as f64);
            }
        }
    }

    /// The variance of `column` in a `covariance`.
    fn get_variance(&self, covariance: &[f64], column: usize) -> f64 {
        let stride = if self.is_rotated() { self.column_count + 1 } else { 1 };
        covariance[column * stride % covariance.len()]
    }

    /// Appends the floors of a component. `min_fraction` of a variance is lost to rounding in a rotation.
    fn append_floors(
        &self,
        floor: VarianceFloor<'_>,
        min_fraction: f64,
        (mean, covariance): (&[f64], &[f64]),
        out: &mut Vec<f64>,
    ) {
        let (floor, start) = (self.adapt_floor(floor), out.len());
        match self.structure.shape() {
            _ if !floor.is_active() => out.resize(start + covariance.len().min(mean.len()), 0.0),
            Sharing::Identity => out.push(floor.min_shared_variance(mean)),
            _ if self.is_rotated() => {
                let min_fraction = min_fraction * mean.len() as f64;
                out.extend(floor::get_min_variances(floor, mean, covariance, min_fraction));
            }
            _ => out.extend(mean.iter().enumerate().map(|(j, &x)| floor.min_variance(j, x))),
        }
    }

    /// Writes the covariance coordinates of `components` that best fit `moments`, starting from those of `start`.
    /// Returns whether one is at its floor. A Cholesky pivot of at most `tolerance` times its variance is an error.
    fn fit_covariances(
        &self,
        moments: &SampleMoments,
        (start, policy): (&[&[f64]], SweepPolicy),
        tolerance: f64,
        components: &mut [&mut [f64]],
    ) -> Result<bool> {
        let (d, length) = (self.column_count, self.covariance_length());
        let SampleMoments { weights, covariances: samples, floors } = moments;
        let mut covariances = vec![0.0; samples.len()];
        let is_floored = if self.is_rotated() {
            let problem = CovarianceProblem {
                structure: self.structure,
                weights,
                samples,
                column_floors: floors,
            };
            problem.solve(start, policy, &mut covariances)?
        } else {
            let moments = AxisMoments { weights, sample_variances: samples, floors };
            moments.estimate(self.structure, &mut covariances);
            moments.is_floored(&covariances)
        };
        for (k, (p, covariance)) in
            components.iter_mut().zip(covariances.chunks_exact(length)).enumerate()
        {
            let scale = &mut p[d..][..length];
            scale.copy_from_slice(covariance);
            let singular_column = match self.is_rotated() {
                true => cholesky(scale, d, tolerance).err(),
                false => {
                    scale.iter().position(|variance| !(variance.is_normal() && *variance > 0.0))
                }
            };
            if let Some(column) = singular_column {
                let reason = format!(
                    "the {} covariance is singular: the values are constant or a linear function of the earlier \
                     columns, or there are too few rows, so the likelihood has no finite maximum",
                    self.structure
                );
                return Err(Error::degenerate(reason).at_column(column).at_component(k));
            }
        }
        Ok(is_floored)
    }

    /// `tr(S Σ⁻¹)`, for the covariance `S` and that of the component `p`.
    fn compute_trace(&self, covariance: &[f64], p: &[f64]) -> f64 {
        let (d, scale) = (self.column_count, &p[self.column_count..][..covariance.len()]);
        match self.is_rotated() {
            true => dot(factor::inverse(scale, d).as_slice(), covariance),
            false => {
                (0..d).map(|j| self.get_variance(covariance, j) / self.get_variance(scale, j)).sum()
            }
        }
    }

    /// `Σₖ nₖ (log det Σₖ + tr(Sₖ Σₖ⁻¹))`, which the M step minimizes.
    fn compute_cost(&self, moments: &SampleMoments, components: &[&mut [f64]]) -> f64 {
        let (d, length) = (self.column_count, self.covariance_length());
        let samples = moments.covariances.chunks_exact(length).zip(&moments.weights);
        let costs = components.iter().zip(samples).map(|(p, (sample, weight))| {
            let log_determinant: f64 = match self.is_rotated() {
                true => factor::log_determinant(&p[d..], d),
                false => (0..d).map(|j| self.get_variance(&p[d..][..length], j).ln()).sum(),
            };
            weight * (log_determinant + self.compute_trace(sample, p))
        });
        costs.sum()
    }

    /// Restores the covariances of `centres`, raised to `floor`, if they fit `moments` better. At the floor, the
    /// M step is only approximate, and could otherwise lower the likelihood.
    fn restore_if_better(
        &self,
        moments: &SampleMoments,
        floor: VarianceFloor<'_>,
        centres: &[&[f64]],
        components: &mut [&mut [f64]],
    ) {
        let (d, length) = (self.column_count, self.standard_count());
        let mut previous: Vec<f64> = Vec::with_capacity(length * centres.len());
        for (p, centre) in components.iter().zip(centres) {
            previous.extend(p[..d].iter().chain(&centre[d..length]));
        }
        let mut previous: Vec<_> = previous.chunks_exact_mut(length).collect();
        if self.project_jointly(floor, &mut previous).is_ok()
            && self.compute_cost(moments, &previous) < self.compute_cost(moments, components)
        {
            components
                .iter_mut()
                .zip(previous)
                .for_each(|(p, previous)| p[..length].copy_from_slice(previous));
        }
    }
}

impl Coupling for ConstrainedNormal {
    fn count_shared_parameters(&self) -> usize {
        self.structure.count_shared_parameters(self.column_count)
    }

    fn estimate_jointly(
        &self,
        parts: &[(&[f64], SufficientStatistics<'_>)],
        components: &mut [&mut [f64]],
    ) -> Result<EstimateStatus> {
        let (d, length, context) = (self.column_count, self.covariance_length(), parts[0].1);
        let missing_data_tolerance = floor::get_missing_data_tolerance(context);
        let min_fraction =
            floor::get_min_fraction(context.floor.precision()).max(2.0 * missing_data_tolerance);
        let mut covariances = vec![0.0; length * parts.len()];
        let (mut floors, mut status) = (Vec::new(), EstimateStatus::Done);
        let outputs = components.iter_mut().zip(covariances.chunks_exact_mut(length));
        for (k, (&(centre, sums), (p, covariance))) in parts.iter().zip(outputs).enumerate() {
            p[..d + length].copy_from_slice(&centre[..d + length]);
            if sums.weight == 0.0 {
                self.write_covariance(centre, covariance);
            } else {
                self.write_sample_covariance(sums, covariance);
                for j in 0..d {
                    let shift = sums.values[j] / sums.weight;
                    p[j] += shift;
                    let floor = sums.floor.min_variance(j, p[j]);
                    let variance = self.get_variance(covariance, j);
                    let variance = if variance < floor { floor } else { variance };
                    match spread::classify_variance(&sums, p[j], shift, variance) {
                        Ok(column_status) => status = status.max(column_status),
                        // The other components may determine this variance.
                        Err(error)
                            if error.kind() == ErrorKind::DegenerateData
                                && variance.is_finite() => {}
                        Err(error) => return Err(error.at_column(j).at_component(k)),
                    }
                }
            }
            self.append_floors(sums.floor, min_fraction, (&p[..d], covariance), &mut floors);
        }
        if status == EstimateStatus::Recentre {
            return Ok(status);
        }
        let weights = || parts.iter().map(|(_, sums)| sums.weight.max(MIN_WEIGHT));
        let total_weight: f64 = weights().sum();
        let weights = weights().map(|weight| weight / total_weight).collect();
        let moments = SampleMoments { weights, covariances, floors };
        let centres: Vec<&[f64]> = parts.iter().map(|part| part.0).collect();
        let start: Vec<&[f64]> = centres.iter().map(|centre| &centre[d..]).collect();
        let tolerance = missing_data_tolerance.max(64.0 * context.precision);
        if self.fit_covariances(&moments, (&start, SweepPolicy::Adaptive), tolerance, components)? {
            self.restore_if_better(&moments, context.floor, &centres, components);
        }
        Ok(status)
    }

    /// The M step on the components' own covariances, with equal weights.
    fn project_jointly(
        &self,
        floor: VarianceFloor<'_>,
        components: &mut [&mut [f64]],
    ) -> Result<()> {
        let (d, length, count) = (self.column_count, self.covariance_length(), components.len());
        let (mut covariances, mut floors) = (vec![0.0; length * count], Vec::new());
        let min_fraction = floor::get_min_fraction(floor.precision());
        let mut scales = Vec::with_capacity(covariances.len());
        for (p, covariance) in components.iter().zip(covariances.chunks_exact_mut(length)) {
            self.write_covariance(p, covariance);
            self.append_floors(floor, min_fraction, (&p[..d], covariance), &mut floors);
            scales.extend(&p[d..][..length]);
        }
        let weights = crate::numeric::filled(1.0 / count as f64, count);
        let start: Vec<&[f64]> = scales.chunks_exact(length).collect();
        let moments = SampleMoments { weights, covariances, floors };
        self.fit_covariances(&moments, (&start, SweepPolicy::Fixed), f64::EPSILON, components)
            .map(drop)
    }

    /// `-n tr((S - Σ) Q⁻¹) / 2`, for the sample covariance `S`, that of `maximum` and that of `q`.
    fn compute_residual(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        maximum: &[f64],
        q: &[f64],
    ) -> f64 {
        if sums.weight == 0.0 {
            return 0.0;
        }
        let mut excess = vec![0.0; self.covariance_length()];
        let mut fitted = excess.clone();
        self.write_sample_covariance(sums, &mut excess);
        self.write_covariance(maximum, &mut fitted);
        crate::numeric::linalg::add_scaled(&mut excess, -1.0, &fitted);
        -0.5 * sums.weight * self.compute_trace(&excess, q)
    }
}
