//! `Σ f(X w)` for a constant `X`: the costly term of a generalized linear model.
//!
//! A block of rows gives its part of both the value and the gradient while it is in the cache, so `X` is read
//! from memory once, and `X w` is never stored.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use super::transcendental::Transcendental;
use crate::Result;
use crate::autodiff::Var;
use crate::autodiff::operation::{Frame, Operands, Operation, Shape};
use crate::linalg::vector::{add_scaled, sum};
use crate::linalg::{add_columns, transpose};
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;
use crate::simd::gemm::{self, LeftOperand};
use crate::simd::tile::unrolled;

/// With fewer columns in `X`, the general product is faster.
const MIN_WIDTH: usize = 16;

/// Tasks have fixed ranges of rows, so results do not depend on the number of threads.
const MAX_TASK_COUNT: usize = 8;
const MIN_TASK_COST: usize = 1 << 22;

/// For each column `w` of its operand, `Σ function(X w)`. It saves the gradients.
struct LinearModel {
    function: Transcendental,
    /// `X`, row by row.
    rows: Vec<f64>,
    width: usize,
    /// Alternate passes run backward, and so begin with the rows that are still in the cache.
    is_reversed: AtomicBool,
}

plain_kernel!(
    /// Adds `currentᵀ derivatives` to `gradient`, and writes `next weights` to `predictors`. One loop does both,
    /// so that memory delivers `next` while `current` comes from the cache. The row count is a multiple of 4.
    fn advance_block(
        simd: S,
        blocks: [&[f64]; 2],
        derivatives: &[f64],
        weights: &[f64],
        gradient: &mut [f64],
        predictors: &mut [f64],
    ) {
        let (width, gradient) = (weights.len(), &mut gradient[..weights.len()]);
        let [current, next] = blocks.map(|block| block.chunks_exact(4 * width));
        let vectors_by_group =
            derivatives.as_chunks::<4>().0.iter().zip(predictors.as_chunks_mut::<4>().0);
        for ((current, next), (derivatives, predictors)) in current.zip(next).zip(vectors_by_group)
        {
            let current = unrolled!(4, |i| &current[i * width..][..width]);
            let next = unrolled!(4, |i| &next[i * width..][..width]);
            let mut sums = [splat::<S, f64>(simd, 0.0); 4];
            for offset in vectors::<S, f64>(width) {
                let (weights, mut total) =
                    (load::<S, f64>(simd, weights, offset), load::<S, f64>(simd, gradient, offset));
                for i in 0..4 {
                    sums[i] = load::<S, f64>(simd, next[i], offset).mul_add(weights, sums[i]);
                    total = load::<S, f64>(simd, current[i], offset).mul_add(derivatives[i], total);
                }
                store::<S, f64>(total, gradient, offset);
            }
            *predictors = unrolled!(4, |i| sums[i].reduce_sum());
            for j in width - width % lanes::<S, f64>()..width {
                for i in 0..4 {
                    predictors[i] += next[i][j] * weights[j];
                    gradient[j] += current[i][j] * derivatives[i];
                }
            }
        }
    }
);

impl LinearModel {
    /// Adds the terms of `rows` to `value`, and to `gradient` unless it is empty.
    fn add_vector_terms(
        &self,
        rows: &[f64],
        weights: &[f64],
        value: &mut f64,
        gradient: &mut [f64],
    ) {
        let row_count = ((1 << 13) / self.width).next_multiple_of(4).max(4);
        with_scratch([row_count; 3], |[predictors, values, derivatives]| {
            let mut blocks = rows.chunks(row_count * self.width).peekable();
            let mut has_predictors = false;
            while let Some(block) = blocks.next() {
                let count = block.len() / self.width;
                let (predictors, derivatives) =
                    (&mut predictors[..count], &mut derivatives[..count]);
                if !has_predictors {
                    gemm::apply(block, weights, predictors);
                }
                self.function.write(predictors, &mut values[..count], derivatives);
                *value += sum(&values[..count]);
                let next =
                    blocks.peek().filter(|next| next.len() == block.len() && !gradient.is_empty());
                has_predictors = next.is_some();
                match next {
                    Some(next) => {
                        advance_block([block, next], derivatives, weights, gradient, predictors)
                    }
                    None if gradient.is_empty() => {}
                    None => add_columns(block, derivatives, gradient),
                }
            }
        });
    }

    /// The same for row-major `weights` and `gradients`, with a column for each of `values`.
    fn add_matrix_terms(
        &self,
        rows: &[f64],
        weights: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) {
        const ROW_COUNT: usize = 96;
        let stride = values.len();
        with_scratch([ROW_COUNT * stride, gradients.len()], |[predictors, product]| {
            for block in rows.chunks(ROW_COUNT * self.width) {
                let predictors = &mut predictors[..block.len() / self.width * stride];
                gemm::multiply(LeftOperand::Rows(block), weights, None, predictors, stride);
                self.function.add_column_sums(predictors, values);
                if !gradients.is_empty() {
                    gemm::multiply(
                        LeftOperand::Columns(block, self.width),
                        predictors,
                        None,
                        product,
                        stride,
                    );
                    add_scaled(gradients, 1.0, product);
                }
            }
        });
    }

    /// Calls `add_terms` on ranges of rows, with zeroed `results`, and writes the sum of those.
    fn sum_over_rows(
        &self,
        cost: usize,
        results: &mut [f64],
        add_terms: impl Fn(&[f64], &mut [f64]) + Sync,
    ) {
        let task_count = (cost / MIN_TASK_COST).min(MAX_TASK_COUNT);
        results.fill(0.0);
        if task_count < 2 {
            return add_terms(&self.rows, results);
        }
        let (length, task_length) =
            (results.len(), (self.rows.len() / self.width).div_ceil(task_count) * self.width);
        with_scratch([task_count * length], |[partial_results]| {
            partial_results.fill(0.0);
            if rayon::current_num_threads() > 1 {
                let tasks =
                    self.rows.par_chunks(task_length).zip(partial_results.par_chunks_mut(length));
                tasks.for_each(|(rows, results)| add_terms(rows, results));
            } else {
                let tasks = self.rows.chunks(task_length).zip(partial_results.chunks_mut(length));
                match self.is_reversed.fetch_not(Ordering::Relaxed) {
                    true => tasks.rev().for_each(|(rows, results)| add_terms(rows, results)),
                    false => tasks.for_each(|(rows, results)| add_terms(rows, results)),
                }
            }
            partial_results.chunks(length).for_each(|partial| add_scaled(results, 1.0, partial));
        });
    }
}

impl Operation for LinearModel {
    fn name(&self) -> &'static str {
        if self.function == Transcendental::Exp { "exp" } else { "softplus" }
    }

    fn is_columnwise(&self) -> bool {
        true
    }

    fn count_saved(&self, shape: Shape) -> usize {
        shape.matrix_length()
    }

    fn estimate_extra_cost(&self) -> usize {
        self.rows.len() + 32 * self.rows.len() / self.width
    }

    fn forward(
        &self,
        [weights, _]: &Operands<'_>,
        out: &mut [f64],
        saved: &mut [f64],
    ) -> Result<()> {
        let (width, count, gradient_length) = (self.width, out.len(), saved.len() / out.len());
        if count <= 2 {
            for (index, (weights, out)) in weights.values.chunks_exact(width).zip(out).enumerate() {
                with_scratch([gradient_length + 1], |[results]| {
                    self.sum_over_rows(16 * self.rows.len(), results, |rows, results| {
                        let (gradient, value) = results.split_at_mut(gradient_length);
                        self.add_vector_terms(rows, weights, &mut value[0], gradient);
                    });
                    saved[index * gradient_length..][..gradient_length]
                        .copy_from_slice(&results[..gradient_length]);
                    *out = results[gradient_length];
                });
            }
            return Ok(());
        }
        let stride = count.next_multiple_of(8);
        with_scratch(
            [width * stride, width * stride, (gradient_length + 1) * stride],
            |[padded, transposed, results]| {
                padded.fill(0.0);
                padded[..weights.values.len()].copy_from_slice(weights.values);
                transpose(padded, width, transposed);
                self.sum_over_rows(self.rows.len() * stride / 8, results, |rows, results| {
                    let (values, gradients) = results.split_at_mut(stride);
                    self.add_matrix_terms(rows, transposed, values, gradients);
                });
                out.copy_from_slice(&results[..count]);
                if !saved.is_empty() {
                    transpose(&results[stride..], stride, padded);
                    saved.copy_from_slice(&padded[..saved.len()]);
                }
            },
        );
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        let columns = out.chunks_exact_mut(self.width).zip(frame.saved.chunks_exact(self.width));
        columns
            .zip(frame.adjoint)
            .for_each(|((out, gradient), &adjoint)| add_scaled(out, adjoint, gradient));
    }
}

impl Var {
    /// The factors `X` and `W`, if this is a constant matrix times a variable one, and neither is a stack.
    #[track_caller]
    pub(super) fn match_linear_map(self) -> Option<[Self; 2]> {
        self.match_factors().filter(|[matrix, _]| matrix.is_constant() && self.depth() == 1)
    }

    /// `Σ function(self)`, if this is a wide constant matrix times a variable one.
    #[track_caller]
    pub(super) fn match_linear_model(self, function: Transcendental) -> Option<Self> {
        let [matrix, weights] =
            self.match_linear_map().filter(|[matrix, _]| matrix.ncols() >= MIN_WIDTH)?;
        let rows = matrix.read_constant(|values| {
            let mut rows = vec![0.0; values.len()];
            transpose(values, matrix.nrows(), &mut rows);
            rows
        })?;
        let model = LinearModel {
            function,
            rows,
            width: matrix.ncols(),
            is_reversed: AtomicBool::new(false),
        };
        Some(weights.apply(model, None, Shape::SCALAR.resize(1, weights.ncols())).sum())
    }
}
