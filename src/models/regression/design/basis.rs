//! The well-conditioned basis in which a design's coefficients are fitted, and the detection of aliased columns.
//!
//! Each column is centred on its median, which an outlier does not move, and scaled. One that is nearly a combination of earlier ones is also orthogonalized
//! against them, so the normal equations keep the accuracy of a QR decomposition.

use super::columns::{DesignColumn, SourceBlock};
use crate::numeric::linalg::dot;
use crate::simd::Block;
use crate::simd::dispatch::*;
use crate::simd::elementwise::{add_times, replace_missing, scale_and_shift};
use crate::simd::linear::add_weighted_gram;
use crate::{Error, Result};

/// A column is orthogonalized if earlier ones leave less than this fraction of its variance.
const MIN_PIVOT: f64 = 1e-3;

/// A residual is taken for zero below this multiple of its rounding error, or below `MIN_RESIDUAL`.
const ROUNDING_MARGIN: f64 = 64.0;
const MIN_RESIDUAL: f64 = 1e-11;

const MEDIAN_SAMPLE_COUNT: usize = 31;

/// `(x - shift) scale - Σ weight z[index]`, for the design's column `x` and earlier columns `z` of the basis.
#[derive(Clone, Debug, PartialEq)]
pub struct BasisColumn {
    /// The index of `x`.
    pub source: usize,
    pub shift: f64,
    pub scale: f64,
    pub indices: Vec<usize>,
    pub weights: Vec<f64>,
    /// The largest magnitude in the sample that it was fitted to.
    pub extent: f64,
    /// The typical distance of a value from the median, among those that differ from it.
    pub spread: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Basis {
    /// Those whose coefficients are shared come last, so that sharing means the same in both bases.
    pub columns: Vec<BasisColumn>,
}

/// A basis, and what else its sample shows.
pub(super) struct FittedBasis {
    pub basis: Basis,
    /// For each aliased column, the combination that is zero in the sample, scaled so that 1 is its tolerance.
    pub relations: Vec<BasisColumn>,
    /// The coefficients of the best approximation of the constant 1.
    pub unit_coefficients: Vec<f64>,
}

plain_kernel!(
    /// `out = (x - shift) scale`.
    fn write_standardized(_simd: S, x: &[f64], shift: f64, scale: f64, out: &mut [f64]) {
        out.iter_mut().zip(x).for_each(|(out, x)| *out = (x - shift) * scale);
    }
);

impl BasisColumn {
    /// The column `source` of the design as it is, which has these `values`.
    pub(super) fn create_identity(source: usize, values: &[f64]) -> Self {
        let (indices, weights) = Default::default();
        let mut column =
            Self { source, shift: 0.0, scale: 1.0, indices, weights, extent: 0.0, spread: 0.0 };
        column.measure(values);
        column
    }

    fn measure(&mut self, values: &[f64]) {
        let median = estimate_median(values.iter().copied());
        let distances = values.iter().map(|x| (x - median).abs());
        self.extent = get_extent(values);
        self.spread = Some(estimate_median(
            distances
                .filter(|&distance| distance > 0.0)
                .take(MEDIAN_SAMPLE_COUNT)
                .collect::<Vec<_>>()
                .into_iter(),
        ))
        .filter(|&spread| spread > 0.0)
        .unwrap_or(self.extent);
    }

    /// Writes its values to column `target` of `out`, where the basis begins at `first`. A missing value is 0.
    pub(super) fn write_values(
        &self,
        (columns, source): (&[DesignColumn], SourceBlock<'_>),
        has_missing: bool,
        out: &mut Block<f64>,
        (first, target): (usize, usize),
    ) {
        let (row_count, column) = (out.padded_rows(), &columns[self.source]);
        let (values, stride) = out.values_mut();
        let (earlier, out) = values.split_at_mut(target * stride);
        let out = &mut out[..row_count];
        match column.as_table_column().filter(|_| !has_missing) {
            Some(j) => write_standardized(source.batch.x.column(j), self.shift, self.scale, out),
            None => crate::numeric::with_scratch([row_count], |[values]| {
                column.write_values(source, values);
                replace_missing(values, self.shift, 0.0, out);
                scale_and_shift(out, self.scale, 0.0);
            }),
        }
        for (index, weight) in self.indices.iter().zip(&self.weights) {
            add_times(-weight, &earlier[(first + index) * stride..][..row_count], out);
        }
    }
}

impl Basis {
    /// The indices of the design's columns, in the order of the basis.
    pub(super) fn list_order(columns: &[DesignColumn]) -> Vec<usize> {
        let mut order = Vec::from_iter(0..columns.len());
        order.sort_by_key(|&j| columns[j].is_shared);
        order
    }

    /// Fits a basis to `sample`, which has the values of `columns` in the order of `list_order`, and `weights` that
    /// sum to 1. Unless it is to `orthogonalize`, only constant columns are dropped.
    pub(super) fn fit(
        columns: &[DesignColumn],
        (mut sample, weights): (Block<f64>, &[f64]),
        orthogonalize: bool,
    ) -> Result<FittedBasis> {
        let (order, width) = (Self::list_order(columns), columns.len());
        let row_count = sample.rows();
        let intercept = order.iter().position(|&j| columns[j].is_intercept());
        let (mut candidates, mut rounding_errors) = (Vec::new(), Vec::new());
        for (j, &source) in order.iter().enumerate() {
            let is_centred = intercept.is_some_and(|intercept| intercept < j);
            let magnitude = get_extent(sample.column(j));
            if !(magnitude < 1e150 && (magnitude == 0.0 || magnitude > 1e-150)) {
                return Err(Error::overflow(&format!(
                    "the square of the input '{}'",
                    columns[source].name
                )));
            }
            let values = sample.column_mut(j);
            let origin = estimate_median(values[..row_count].iter().copied());
            let compute_mean =
                || origin + values.iter().zip(weights).map(|(x, w)| w * (x - origin)).sum::<f64>();
            let shift = match is_centred {
                true if orthogonalize => origin,
                // A penalty applies to the coefficients of standardized columns.
                true => compute_mean(),
                false => 0.0,
            };
            scale_and_shift(values, 1.0, -shift);
            let norm = compute_norm(values, weights);
            let scale = norm.max(f64::EPSILON * magnitude).max(1e-150).recip();
            scale_and_shift(values, scale, 0.0);
            rounding_errors.push(f64::EPSILON * magnitude * scale);
            candidates.push(BasisColumn {
                source,
                shift,
                scale,
                indices: vec![],
                weights: vec![],
                extent: 0.0,
                spread: 0.0,
            });
        }
        let mut factorization =
            Factorization { sample, weights, kept: Vec::new(), rows: Vec::new() };
        let mut gram = vec![0.0; if orthogonalize { width * width } else { 0 }];
        if orthogonalize {
            add_weighted_gram(
                &factorization.sample,
                0..width,
                weights,
                &mut Block::default(),
                width,
                &mut gram,
            );
        }
        let (mut basis, mut relations) = (Self::default(), Vec::new());
        for (j, mut column) in candidates.into_iter().enumerate() {
            let get_product =
                |(&i, earlier): (&usize, &BasisColumn)| match earlier.indices.is_empty() {
                    true => gram[i * width + j],
                    false => factorization.compute_product(i, j),
                };
            let mut row: Vec<f64> = match orthogonalize {
                true => factorization.kept.iter().zip(&basis.columns).map(get_product).collect(),
                false => Vec::new(),
            };
            factorization.solve_lower(&mut row);
            let mut pivot = factorization.compute_product(j, j) - dot(&row, &row);
            if pivot < MIN_PIVOT.max((ROUNDING_MARGIN * rounding_errors[j]).powi(2)) {
                column.weights =
                    if orthogonalize { factorization.orthogonalize(j) } else { Vec::new() };
                column.indices = (0..column.weights.len()).collect();
                let terms = column.weights.iter().zip(&factorization.kept);
                let inherited: f64 =
                    terms.map(|(weight, &i)| weight.abs() * rounding_errors[i]).sum();
                let error = rounding_errors[j] + inherited;
                let (norm, tolerance) = (
                    factorization.compute_product(j, j).sqrt(),
                    MIN_RESIDUAL.max(ROUNDING_MARGIN * error),
                );
                column.scale /= norm.max(tolerance);
                column.weights.iter_mut().for_each(|weight| *weight /= norm.max(tolerance));
                if norm <= tolerance {
                    relations.push(column);
                    continue;
                }
                scale_and_shift(factorization.sample.column_mut(j), norm.recip(), 0.0);
                // The rounding of a column that is kept is part of its values, and later columns may repeat it.
                (rounding_errors[j], pivot) = (error / norm, 1.0);
                row.fill(0.0);
            }
            column.measure(&factorization.sample.column(j)[..row_count]);
            row.push(pivot.sqrt());
            factorization.kept.push(j);
            factorization.rows.extend(orthogonalize.then_some(row));
            basis.columns.push(column);
        }
        let position = basis
            .columns
            .iter()
            .position(|column| columns[column.source].is_intercept() && column.indices.is_empty());
        let unit_coefficients = match position {
            None if orthogonalize => factorization.regress(&vec![1.0; weights.len()]),
            _ => (0..basis.columns.len()).map(|j| f64::from(Some(j) == position)).collect(),
        };
        Ok(FittedBasis { basis, relations, unit_coefficients })
    }

    /// Rejects a basis that `fit` could not have made for `columns`.
    pub fn validate(&self, columns: &[DesignColumn]) -> Result<()> {
        let mut order = Self::list_order(columns).into_iter();
        let is_valid = |(j, column): (usize, &BasisColumn)| {
            let numbers = [column.shift, column.scale, column.extent, column.spread];
            order.any(|source| source == column.source)
                && column.indices.len() == column.weights.len()
                && column.indices.iter().all(|&index| index < j)
                && numbers.iter().chain(&column.weights).all(|x| x.is_finite())
        };
        match !self.columns.is_empty() && self.columns.iter().enumerate().all(is_valid) {
            true => Ok(()),
            false => Err(Error::bad_file("a basis does not suit the columns of its design")),
        }
    }

    /// Converts the coefficients of the basis to those of the design's `columns`, in the same order.
    pub fn convert_to_design(&self, columns: &[DesignColumn], coefficients: &mut [f64]) {
        let mut intercept_change = 0.0;
        for (j, column) in self.columns.iter().enumerate().rev() {
            let coefficient = coefficients[j];
            column
                .indices
                .iter()
                .zip(&column.weights)
                .for_each(|(&i, weight)| coefficients[i] -= coefficient * weight);
            coefficients[j] *= column.scale;
            intercept_change -= coefficients[j] * column.shift;
            if columns[column.source].is_intercept() {
                coefficients[j] += intercept_change;
            }
        }
    }
}

/// The median of about `MEDIAN_SAMPLE_COUNT` evenly spaced `values`, or 0 if there are none.
fn estimate_median(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let step = (values.len() / MEDIAN_SAMPLE_COUNT) | 1;
    let mut sample: Vec<f64> = values.step_by(step).collect();
    let middle = sample.len() / 2;
    if sample.is_empty() { 0.0 } else { *sample.select_nth_unstable_by(middle, f64::total_cmp).1 }
}

plain_kernel!(
    fn get_extent(_simd: S, values: &[f64]) -> f64 {
        // The bits of a magnitude have its order, and an integer maximum vectorizes.
        f64::from_bits(values.iter().map(|x| x.abs().to_bits()).max().unwrap_or(0))
    }
);

fn compute_norm(values: &[f64], weights: &[f64]) -> f64 {
    compute_weighted_product(values, values, weights).sqrt()
}

plain_kernel!(
    /// `Σ a b weights`, for columns of a block.
    fn compute_weighted_product(simd: S, a: &[f64], b: &[f64], weights: &[f64]) -> f64 {
        let mut sum = constant::<S, f64>(simd, 0.0);
        for offset in vectors::<S, f64>(a.len()) {
            let weighted = load::<S, f64>(simd, a, offset) * load::<S, f64>(simd, weights, offset);
            sum = weighted.mul_add(load::<S, f64>(simd, b, offset), sum);
        }
        sum.reduce_sum()
    }
);

/// A Cholesky factorization of the Gram matrix of the columns that are kept, which grows a row at a time.
struct Factorization<'a> {
    sample: Block<f64>,
    weights: &'a [f64],
    /// The columns of `sample` that are in the basis.
    kept: Vec<usize>,
    rows: Vec<Vec<f64>>,
}

impl Factorization<'_> {
    fn compute_product(&self, i: usize, j: usize) -> f64 {
        compute_weighted_product(self.sample.column(i), self.sample.column(j), self.weights)
    }

    fn solve_lower(&self, x: &mut [f64]) {
        for (i, row) in self.rows.iter().enumerate() {
            x[i] = (x[i] - dot(&row[..i], &x[..i])) / row[i];
        }
    }

    /// The least-squares coefficients of `values` on the columns that are kept.
    fn regress(&self, values: &[f64]) -> Vec<f64> {
        let compute_product =
            |&i: &usize| compute_weighted_product(self.sample.column(i), values, self.weights);
        let mut x: Vec<f64> = self.kept.iter().map(compute_product).collect();
        self.solve_lower(&mut x);
        for (i, row) in self.rows.iter().enumerate().rev() {
            x[i] /= row[i];
            let (earlier, solved) = x.split_at_mut(i);
            crate::numeric::linalg::add_scaled(earlier, -solved[0], &row[..i]);
        }
        x
    }

    /// Replaces column `j` by its residual on those that are kept, and returns their coefficients.
    fn orthogonalize(&mut self, j: usize) -> Vec<f64> {
        let mut residual = self.sample.column(j).to_vec();
        let mut total = vec![0.0; self.kept.len()];
        // The second pass removes the rounding error of the first.
        for _ in 0..2 {
            for ((coefficient, total), &i) in
                self.regress(&residual).into_iter().zip(&mut total).zip(&self.kept)
            {
                add_times(-coefficient, self.sample.column(i), &mut residual);
                *total += coefficient;
            }
        }
        self.sample.column_mut(j).copy_from_slice(&residual);
        total
    }
}
