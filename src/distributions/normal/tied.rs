//! The kernel of normal components that share a full covariance.
//!
//! With `u = x - origin` and `δ = μ - origin`, a score is `-uᵀΣ⁻¹u/2 + uᵀΣ⁻¹δ - δᵀΣ⁻¹δ/2`: one distance
//! for all the components, and one matrix product. The scatter is likewise taken once, about the origin.

use std::f64::consts::FRAC_1_SQRT_2;

use super::factor;
use crate::family::batch::{Block, Kernel, Layout};
use crate::numeric::linalg::{add_scaled, dot, invert_lower, solve_factored};
use crate::numeric::{Real, zeros};
use crate::simd::elementwise::{add_constant, add_times, fill, replace_missing, weighted_sum};
use crate::simd::linear::{add_combinations, add_weighted_sums};
use crate::simd::math::select_by_precision;
use crate::simd::triangular;

pub(super) struct TiedKernel<T: Real> {
    first_column: usize,
    sum_stride: usize,
    /// The average of the components' means.
    origin: Vec<T>,
    zeros: Vec<T>,
    indices: Vec<usize>,
    /// `L⁻¹ / √2` as a packed triangle, for the Cholesky factor `L` of `Σ`.
    whitening: Vec<T>,
    /// `Σ⁻¹δ`, at `column * component_count + component`.
    coefficients: Vec<T>,
    /// `-δᵀΣ⁻¹δ/2` minus the log-normalizer, for each component.
    offsets: Vec<T>,
    /// Each component's centre minus the origin.
    centres: Vec<f64>,
    deviations: Block<T>,
    /// A scratch column: the common distance in `score`, and the row weights in `accumulate`.
    shared: Block<T>,
    scratch: Block<T>,
}

impl<T: Real> TiedKernel<T> {
    /// `None` unless the layout is tied, and its means are close enough for the terms not to cancel.
    pub fn new(d: usize, layout: &Layout<'_>) -> Option<Self> {
        let &[site] = layout.sites() else { return None };
        if !layout.is_tied() {
            return None;
        }
        let component_count = layout.components();
        let lower = &layout.coordinates(0, site)[d..][..d * d];
        let mut origin = vec![0.0; d];
        (0..component_count).for_each(|c| {
            add_scaled(&mut origin, 1.0 / component_count as f64, layout.coordinates(c, site))
        });
        origin.iter_mut().for_each(|x| *x = T::of(*x).f64());
        let from_origin =
            |mean: &[f64]| Vec::from_iter(mean.iter().zip(&origin).map(|(x, o)| x - o));
        let mut coefficients = vec![T::of(0.0); d * component_count];
        let (mut offsets, mut centres) = (Vec::new(), Vec::new());
        let log_normalizer = factor::log_normalizer(lower, d);
        for c in 0..component_count {
            let shift = from_origin(layout.coordinates(c, site));
            let mut precision_shift = shift.clone();
            solve_factored(lower, &mut precision_shift);
            let squared_distance = dot(&shift, &precision_shift);
            let centre_distance = 2.0
                * factor::compute_half_squared_distance(
                    lower,
                    &origin,
                    &layout.centre(c, site)[..d],
                );
            let max_distance = select_by_precision::<T, _>(2e3, 2e2);
            if !(squared_distance < max_distance && centre_distance < max_distance) {
                return None;
            }
            (0..d).for_each(|j| coefficients[j * component_count + c] = T::of(precision_shift[j]));
            offsets.push(T::of(-0.5 * squared_distance - log_normalizer));
            centres.extend(from_origin(layout.centre(c, site)));
        }
        let (mut inverse, mut whitening) = (zeros(d * d), Vec::new());
        invert_lower(lower, d, &mut inverse);
        triangular::pack_lower(&inverse, d, FRAC_1_SQRT_2, &mut whitening);
        Some(Self {
            first_column: site.column,
            sum_stride: layout.sum_stride(),
            origin: origin.into_iter().map(T::of).collect(),
            zeros: vec![T::of(0.0); d],
            indices: (0..d).collect(),
            whitening,
            coefficients,
            offsets,
            centres,
            deviations: Block::default(),
            shared: Block::default(),
            scratch: Block::default(),
        })
    }
}

impl<T: Real> Kernel<T> for TiedKernel<T> {
    fn load(&mut self, x: &Block<T>) {
        self.deviations.reshape(x.rows(), self.origin.len());
        self.shared.reshape(x.rows(), 1);
        for (j, &origin) in self.origin.iter().enumerate() {
            let column = x.column(self.first_column + j);
            replace_missing(column, origin, T::of(0.0), self.deviations.column_mut(j));
        }
    }

    fn score(&mut self, _: &Block<T>, out: &mut Block<T>) {
        let (distances, zero) = (self.shared.column_mut(0), T::of(0.0));
        fill(distances, zero);
        triangular::subtract_distances(
            &self.deviations,
            0,
            &self.zeros,
            &self.whitening,
            zero,
            distances,
        );
        add_combinations(&self.deviations, &self.indices, &self.coefficients, out);
        for (c, &offset) in self.offsets.iter().enumerate() {
            add_constant(out.column_mut(c), offset);
            add_times(T::of(1.0), distances, out.column_mut(c));
        }
    }

    /// Adds the second moments of all the components to the sums of the first, since only their total is used.
    fn accumulate(&mut self, _: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        let (d, component_count) = (self.origin.len(), self.offsets.len());
        let mut first_moments = vec![0.0; d * component_count];
        add_weighted_sums(
            &self.deviations,
            &self.indices,
            weights,
            &self.indices,
            d,
            &mut first_moments,
        );
        let row_weights = self.shared.column_mut(0);
        fill(row_weights, T::of(0.0));
        (0..component_count).for_each(|c| add_times(T::of(1.0), weights.column(c), row_weights));
        let previous_sums = sums[..d].to_vec();
        triangular::add_scatter(
            &self.deviations,
            0,
            &self.zeros,
            row_weights,
            &mut self.scratch,
            sums,
        );
        sums[..d].copy_from_slice(&previous_sums);

        fill(row_weights, T::of(1.0));
        let components = first_moments.chunks_exact_mut(d).zip(self.centres.chunks_exact(d));
        for (c, (moments, centre)) in components.enumerate() {
            let weight = weighted_sum(row_weights, weights.column(c));
            // Centring at `δ` reduces the scatter by `δaᵀ + aδᵀ`, where `a = Σ w (u - δ/2)`.
            add_scaled(moments, -0.5 * weight, centre);
            for i in 0..d {
                let row =
                    sums[d + i * (i + 1) / 2..][..=i].iter_mut().zip(centre.iter().zip(&*moments));
                row.for_each(|(sum, (x, a))| *sum -= centre[i] * a + moments[i] * x);
            }
            add_scaled(moments, -0.5 * weight, centre);
            add_scaled(&mut sums[c * self.sum_stride..][..d], 1.0, moments);
        }
    }
}
