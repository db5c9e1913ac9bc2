//! The factors' posterior for a block of rows that each have their own missing values, in `f64`.
//!
//! Each row's precision is the prior's plus a term for each observed value, so one matrix product
//! computes all of them.

use super::inference::Inference;
use crate::family::batch::Block;
use crate::numeric::Real;
use crate::simd::elementwise::{add_product_of, fill, mark_missing, multiply, scale_and_shift};
use crate::simd::inversion::{invert_rows, packed};
use crate::simd::linear::{add_combinations, add_weighted_sums};

/// The `(row, column)` indices of the lower triangle of a `q` by `q` matrix, row by row.
pub(super) fn list_lower_triangle(q: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..q).flat_map(|k| (0..=k).map(move |l| (k, l)))
}

#[derive(Default)]
pub(super) struct RowPosteriors {
    indices: Vec<usize>,
    /// For each column, its term of the precision.
    terms: Vec<f64>,
    /// Indicator masks (1 or 0) of the missing values and of the observed values.
    missing: Block<f64>,
    observed: Block<f64>,
    /// Each row's `G`, packed.
    pub covariances: Block<f64>,
    pub log_normalizers: Block<f64>,
    scratch: [Block<f64>; 2],
}

fn copy_to_f64<T: Real>(from: &[T], to: &mut [f64]) {
    to.iter_mut().zip(from).for_each(|(to, x)| *to = x.f64());
}

impl RowPosteriors {
    pub fn new(inference: &Inference) -> Self {
        let (d, q) = inference.loadings.shape();
        let term = |j| {
            list_lower_triangle(q)
                .map(move |(k, l)| inference.projection[(k, j)] * inference.loadings[(j, l)])
        };
        Self {
            indices: (0..d).collect(),
            terms: (0..d).flat_map(term).collect(),
            ..Self::default()
        }
    }

    /// Writes each row's `v` to `factors`. The model's columns of `x` begin at `first_column`.
    /// `deviations` holds `x - E[x]`, with zeros for the missing values.
    pub fn infer<T: Real>(
        &mut self,
        inference: &Inference,
        (x, first_column): (&Block<T>, usize),
        deviations: &Block<T>,
        factors: &mut Block<T>,
    ) {
        let ((d, q), [deviations_f64, projected]) = (inference.loadings.shape(), &mut self.scratch);
        // The padding too must be finite, and is longer in `f32`.
        let rows = x.padded_rows();
        for (block, width) in [
            (&mut self.missing, d),
            (&mut self.observed, d),
            (&mut *deviations_f64, d),
            (&mut *projected, q),
            (&mut self.covariances, q * (q + 1) / 2),
            (&mut self.log_normalizers, 1),
        ] {
            block.reshape(rows, width);
        }
        for j in 0..d {
            T::widened(x.column(first_column + j), |values| {
                mark_missing(values, self.missing.column_mut(j))
            });
            self.observed.column_mut(j).copy_from_slice(self.missing.column(j));
            scale_and_shift(self.observed.column_mut(j), -1.0, 1.0);
            copy_to_f64(deviations.column(j), deviations_f64.column_mut(j));
        }
        list_lower_triangle(q).for_each(|entry| {
            fill(
                self.covariances.column_mut(packed(entry.0, entry.1)),
                inference.prior_precision[entry],
            )
        });
        add_combinations(&self.observed, &self.indices, &self.terms, &mut self.covariances);
        self.log_normalizers.fill(inference.log_prior_volume);
        add_combinations(
            &self.observed,
            &self.indices,
            &inference.log_volumes,
            &mut self.log_normalizers,
        );
        invert_rows(&mut self.covariances, q, self.log_normalizers.column_mut(0));
        projected.fill(0.0);
        add_combinations(deviations_f64, &self.indices, inference.projection.as_slice(), projected);
        for k in 0..q {
            let v = deviations_f64.column_mut(0);
            v.fill(0.0);
            (0..q).for_each(|l| {
                add_product_of(self.covariances.column(packed(k, l)), projected.column(l), v)
            });
            factors.column_mut(k).iter_mut().zip(v).for_each(|(out, v)| *out = T::of(*v));
        }
    }

    /// Sets the entries of `residuals` to zero where the value is missing.
    pub fn clear_missing<T: Real>(&self, residuals: &mut Block<T>) {
        for j in 0..residuals.width() {
            (residuals.column_mut(j).iter_mut().zip(self.observed.column(j)))
                .for_each(|(x, &mask)| *x *= T::of(mask));
        }
    }

    /// Returns the weighted sum of the packed `G` over all rows, and a table whose value `entry * d + j`
    /// sums that entry over the rows in which column `j` is missing. The table's last `d` values sum the
    /// `weights` of those rows.
    pub fn sum_covariances<T: Real>(&mut self, weights: &[T]) -> (Vec<f64>, Vec<f64>) {
        let (entry_count, d, [weighted, weight_block]) =
            (self.covariances.width(), self.indices.len(), &mut self.scratch);
        weight_block.reshape(weights.len(), 1);
        copy_to_f64(weights, weight_block.column_mut(0));
        weighted.reshape(weights.len(), entry_count + 1);
        for entry in 0..=entry_count {
            weighted.column_mut(entry).copy_from_slice(weight_block.column(0));
            if entry < entry_count {
                multiply(self.covariances.column(entry), weighted.column_mut(entry));
            }
        }
        let (mut total, mut missing_sums, entry_indices): (_, _, Vec<_>) =
            (vec![0.0; entry_count], vec![0.0; (entry_count + 1) * d], (0..entry_count).collect());
        add_weighted_sums(
            &self.covariances,
            &entry_indices,
            weight_block,
            &entry_indices,
            0,
            &mut total,
        );
        add_weighted_sums(
            &self.missing,
            &self.indices,
            weighted,
            &self.indices,
            d,
            &mut missing_sums,
        );
        (total, missing_sums)
    }
}
