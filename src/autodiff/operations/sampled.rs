//! Some elements of a matrix product, without the others.

use fearless_simd::f64x4;

use super::indexing::specialize_length;
use crate::Result;
use crate::autodiff::Var;
use crate::autodiff::graph::{check_size, fail};
use crate::autodiff::operation::{Frame, Operands, Operation, Shape};
use crate::linalg::MatrixView;
use crate::numeric::with_scratch;
use crate::simd::dispatch::*;

/// Four consecutive elements of a column.
type Quad = [f64; 4];

/// For each pair `[i, j]`, the dot product of column `i` of one operand and column `j` of the other.
struct SampledProduct(Vec<[u32; 2]>);

/// Calls `task` with a copy of `matrix` whose columns are padded with zeros to a multiple of four rows.
fn with_padded<R>(matrix: MatrixView<'_>, task: impl FnOnce(&mut [Quad]) -> R) -> R {
    let (rows, stride) = (matrix.rows, matrix.rows.next_multiple_of(4));
    with_scratch([stride * matrix.columns], |[padded]| {
        padded.fill(0.0);
        specialize_length!(rows, {
            (padded.chunks_exact_mut(stride).zip(matrix.values.chunks_exact(rows)))
                .for_each(|(padded, column)| padded[..rows].copy_from_slice(column));
        });
        task(padded.as_chunks_mut().0)
    })
}

impl Operation for SampledProduct {
    fn name(&self) -> &'static str {
        "select_elements"
    }

    fn accepts_scale(&self) -> bool {
        true
    }

    fn forward(&self, &[a, b]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        with_padded(a, |left| {
            with_padded(b, |right| write_dots(&self.0, a.rows.div_ceil(4), left, right, out))
        });
        Ok(())
    }

    fn backward(&self, index: usize, frame: &Frame<'_>, out: &mut [f64]) {
        let (other, rows) = (frame.operands[1 - index], frame.operands[index].rows);
        let stride = rows.next_multiple_of(4);
        with_scratch([out.len() / rows * stride], |[sums]| {
            sums.fill(0.0);
            with_padded(other, |other| {
                scatter_columns(
                    &self.0,
                    index,
                    stride / 4,
                    other,
                    frame.adjoint,
                    sums.as_chunks_mut().0,
                )
            });
            for (out, sums) in out.chunks_exact_mut(rows).zip(sums.chunks_exact(stride)) {
                out.iter_mut().zip(sums).for_each(|(out, sum)| *out += frame.scale * sum);
            }
        });
    }
}

plain_kernel!(
    /// The forward pass, for columns of `length` quads.
    fn write_dots(
        simd: S,
        pairs: &[[u32; 2]],
        length: usize,
        a: &[Quad],
        b: &[Quad],
        out: &mut [f64],
    ) {
        specialize_length!(length, [1, 2, 3], {
            for (out, &[i, j]) in out.iter_mut().zip(pairs) {
                let mut sum = f64x4::splat(simd, 0.0);
                for (a, b) in a[i as usize * length..][..length]
                    .iter()
                    .zip(&b[j as usize * length..][..length])
                {
                    sum = f64x4::from_slice(simd, a).mul_add(f64x4::from_slice(simd, b), sum);
                }
                *out = sum.reduce_sum();
            }
        });
    }
);

plain_kernel!(
    /// For each pair, adds its weight times column `pair[1 - index]` of `source` to column `pair[index]` of `out`.
    fn scatter_columns(
        simd: S,
        pairs: &[[u32; 2]],
        index: usize,
        length: usize,
        source: &[Quad],
        weights: &[f64],
        out: &mut [Quad],
    ) {
        // Sorted pairs repeat a column of `out`. Alternating between distant pairs keeps the additions independent.
        const STREAM_COUNT: usize = 4;
        let (index, stream_length) = (index & 1, pairs.len().div_ceil(STREAM_COUNT));
        specialize_length!(length, [1, 2, 3], {
            for offset in 0..stream_length {
                for stream in 0..STREAM_COUNT {
                    let position = stream * stream_length + offset;
                    let (Some(pair), Some(&weight)) = (pairs.get(position), weights.get(position))
                    else {
                        continue;
                    };
                    let source = &source[pair[1 - index] as usize * length..][..length];
                    for (out, source) in
                        out[pair[index] as usize * length..][..length].iter_mut().zip(source)
                    {
                        f64x4::from_slice(simd, source)
                            .mul_add(weight, f64x4::from_slice(simd, out))
                            .store_slice(out);
                    }
                }
            }
        });
    }
);

impl Var {
    /// The elements of `self other` at `positions`, which must be inside it.
    #[track_caller]
    pub(super) fn sample_product(self, other: Self, positions: &[(usize, usize)]) -> Self {
        if let Err(error) = check_size(self.shape).and_then(|()| check_size(other.shape)) {
            return fail(error);
        }
        let pairs = positions.iter().map(|&(i, j)| [i as u32, j as u32]).collect();
        self.transpose().apply(
            SampledProduct(pairs),
            Some(other),
            Shape::SCALAR.resize(positions.len(), 1),
        )
    }
}
