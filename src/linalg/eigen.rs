//! The symmetric eigendecomposition: Householder reduction to tridiagonal form, then implicit QL steps.

use super::vector::{add_scaled_inline, dot_inline, find_scale, rotate_inline};
use super::{MatrixView, multiply, symmetrize};
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;
use crate::{Error, Result};

/// Replaces a symmetric matrix, of which the lower triangle is read, by its eigenvectors, and writes its
/// `eigenvalues` in ascending order. Fails if an element is not finite.
pub(crate) fn decompose_symmetric(matrix: &mut [f64], eigenvalues: &mut [f64]) -> Result<()> {
    let size = eigenvalues.len();
    let scale = find_scale(matrix).ok_or_else(|| Error::overflow("an element of the matrix"))?;
    // Columns are padded with zeros to whole vectors.
    let (stride, inverse_scale) = (size.next_multiple_of(8), scale.recip());
    let lengths = [stride * size, stride * size, stride, size, size];
    with_scratch(lengths, |[reflectors, vectors, work, factors, subdiagonal]| {
        reflectors.fill(0.0);
        for j in 0..size {
            for i in j..size {
                let element = matrix[j * size + i] * inverse_scale;
                (reflectors[j * stride + i], reflectors[i * stride + j]) = (element, element);
            }
        }
        tridiagonalize(reflectors, work, factors, eigenvalues, subdiagonal);
        accumulate_reflectors(reflectors, factors, vectors);
        diagonalize(eigenvalues, subdiagonal, vectors);
        let order = factors;
        order.iter_mut().enumerate().for_each(|(index, x)| *x = index as f64);
        subdiagonal.copy_from_slice(eigenvalues);
        order
            .sort_unstable_by(|&a, &b| subdiagonal[a as usize].total_cmp(&subdiagonal[b as usize]));
        for (j, index) in order.iter().map(|&index| index as usize).enumerate() {
            eigenvalues[j] = subdiagonal[index] * scale;
            matrix[j * size..][..size].copy_from_slice(&vectors[index * stride..][..size]);
        }
    });
    Ok(())
}

/// Writes `V diag(eigenvalues) Vᵀ`, where the columns of `V` are `vectors`.
pub(crate) fn compose_symmetric(vectors: &[f64], eigenvalues: &[f64], out: &mut [f64]) {
    let size = vectors.len() / eigenvalues.len();
    with_scratch([vectors.len()], |[scaled]| {
        for ((scaled, vector), eigenvalue) in
            scaled.chunks_exact_mut(size).zip(vectors.chunks_exact(size)).zip(eigenvalues)
        {
            scaled.iter_mut().zip(vector).for_each(|(scaled, x)| *scaled = eigenvalue * x);
        }
        multiply(out, MatrixView::new(scaled, size), MatrixView::new(vectors, size).transpose());
    });
    symmetrize(out, size);
}

plain_kernel!(
    /// Reduces `matrix`, whose columns have the length of `work`. Column `k` becomes the vector `v` of the
    /// reflection `I - factors[k] v vᵀ`.
    fn tridiagonalize(
        simd: S,
        matrix: &mut [f64],
        work: &mut [f64],
        factors: &mut [f64],
        diagonal: &mut [f64],
        subdiagonal: &mut [f64],
    ) {
        let (size, stride, lane_count) = (diagonal.len(), work.len(), lanes::<S, f64>());
        let end = size.next_multiple_of(lane_count);
        for k in 0..size {
            let (v, trailing) = matrix[k * stride..].split_at_mut(stride);
            let (start, first) = ((k + 1) / lane_count * lane_count, v.get(k + 1).copied());
            diagonal[k] = v[k];
            v[..stride.min(k + 2)].fill(0.0);
            let (first, tail_square) = (first.unwrap_or(0.0), dot_inline(simd, v, v));
            (subdiagonal[k], factors[k]) = (first, 0.0);
            if tail_square < 1e-290 {
                continue;
            }
            let norm = (first * first + tail_square).sqrt().copysign(first);
            (subdiagonal[k], v[k + 1]) = (-norm, first + norm);
            factors[k] = (norm * v[k + 1]).recip();
            work.fill(0.0);
            for (j, column) in (k + 1..).zip(trailing.chunks_exact(stride)) {
                work[j] = factors[k] * dot_inline(simd, &column[start..end], &v[start..end]);
            }
            let correction = -0.5 * factors[k] * dot_inline(simd, work, v);
            add_scaled_inline(simd, work, correction, v);
            for (j, column) in (k + 1..).zip(trailing.chunks_exact_mut(stride)) {
                let sources = v[start..end]
                    .chunks_exact(lane_count)
                    .zip(work[start..end].chunks_exact(lane_count));
                let (v_weight, work_weight) = (-work[j], -v[j]);
                for (out, (v, work)) in column[start..end].chunks_exact_mut(lane_count).zip(sources)
                {
                    let sum = load(simd, v, 0).mul_add(v_weight, load(simd, out, 0));
                    load(simd, work, 0).mul_add(work_weight, sum).store_slice(out);
                }
            }
        }
    }
);

plain_kernel!(
    /// Writes the product of the reflections that `tridiagonalize` left.
    fn accumulate_reflectors(simd: S, reflectors: &[f64], factors: &[f64], out: &mut [f64]) {
        let (size, lane_count) = (factors.len(), lanes::<S, f64>());
        let (stride, end) = (out.len() / size, size.next_multiple_of(lane_count));
        out.fill(0.0);
        out.iter_mut().step_by(stride + 1).for_each(|x| *x = 1.0);
        for k in (0..size).rev().filter(|&k| factors[k] != 0.0) {
            let start = (k + 1) / lane_count * lane_count;
            let v = &reflectors[k * stride..][start..end];
            for column in out[(k + 1) * stride..].chunks_exact_mut(stride) {
                let weight = -factors[k] * dot_inline(simd, v, &column[start..end]);
                add_scaled_inline(simd, &mut column[start..end], weight, v);
            }
        }
    }
);

plain_kernel!(
    /// Diagonalizes a tridiagonal matrix with a norm near 1, and applies the rotations to `vectors`.
    fn diagonalize(simd: S, diagonal: &mut [f64], subdiagonal: &mut [f64], vectors: &mut [f64]) {
        /// Convergence is cubic, and takes two or three steps for each eigenvalue.
        const MAX_STEP_COUNT: usize = 100;
        let (d, e) = (diagonal, subdiagonal);
        let (size, stride) = (d.len(), vectors.len() / d.len());
        let length = size.next_multiple_of(lanes::<S, f64>());
        for first in 0..size {
            'steps: for _ in 0..MAX_STEP_COUNT {
                let is_negligible = |&i: &usize| {
                    e[i].abs() <= 0.5 * f64::EPSILON * (d[i].abs() + d[i + 1].abs()) + 1e-40
                };
                let last = (first..size - 1).find(is_negligible).unwrap_or(size - 1);
                if last == first {
                    break;
                }
                // Wilkinson's shift.
                let ratio = (d[first + 1] - d[first]) / (2.0 * e[first]);
                let root = (ratio * ratio + 1.0).sqrt().copysign(ratio);
                let mut pivot = d[last] - d[first] + e[first] / (ratio + root);
                let (mut sin, mut cos, mut correction) = (1.0, 1.0, 0.0);
                for i in (first..last).rev() {
                    let (bulge, coupling) = (sin * e[i], cos * e[i]);
                    let norm = (bulge * bulge + pivot * pivot).sqrt();
                    e[i + 1] = norm;
                    if norm < 1e-150 {
                        (d[i + 1], e[i + 1], e[last]) = (d[i + 1] - correction, 0.0, 0.0);
                        continue 'steps;
                    }
                    (sin, cos) = (bulge / norm, pivot / norm);
                    let shifted = d[i + 1] - correction;
                    let sum = (d[i] - shifted) * sin + 2.0 * cos * coupling;
                    correction = sin * sum;
                    (d[i + 1], pivot) = (shifted + correction, cos * sum - coupling);
                    let (left, right) = vectors[i * stride..].split_at_mut(stride);
                    rotate_inline(simd, &mut left[..length], &mut right[..length], cos, sin);
                }
                (d[first], e[first], e[last]) = (d[first] - correction, pivot, 0.0);
            }
        }
    }
);
