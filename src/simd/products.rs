//! Matrix products between layers of units. For binary inputs, the cost is proportional to the number of ones.

use super::dispatch::*;
use super::tile::{load_padded, split_into_groups, unrolled, with_size};
use super::transpose::transpose_square;

/// A weight matrix from `inputs` input units to `outputs` output units.
#[derive(Clone, Copy)]
pub(crate) struct WeightMatrix<'a, T> {
    pub values: &'a [T],
    pub inputs: usize,
    pub outputs: usize,
    /// The distance from one input to the next, and from one output to the next. One of them is 1.
    pub strides: [usize; 2],
}

/// The input vectors of a product, one for each column of the output.
#[derive(Clone, Copy)]
pub(crate) enum Inputs<'a, T> {
    /// Bit-packed binary inputs, and the number of words in each column.
    Bits(&'a [u64], usize),
    /// Real inputs, and the strides from one input to the next and from one column to the next.
    Numbers(&'a [T], [usize; 2]),
}

impl<T> Inputs<'_, T> {
    /// The inputs from `column` on.
    pub fn from(self, column: usize) -> Self {
        match self {
            Self::Bits(bits, words) => Self::Bits(&bits[column * words..], words),
            Self::Numbers(values, strides) => {
                Self::Numbers(&values[column * strides[1]..], strides)
            }
        }
    }
}

/// The maximum number of vectors in a tile of outputs. With 64 inputs, its weights fit in the L1 cache.
const MAX_TILE_VECTORS: usize = 12;

type PackedWeights<T, S> = [[Lanes<T, S>; MAX_TILE_VECTORS]; 64];

/// Loads `L` vectors, `stride` apart from `offset`, padded with zeros past the end of `values`.
#[inline(always)]
fn load_square<S: Simd, T: Real, const L: usize>(
    simd: S,
    values: &[T],
    offset: usize,
    stride: usize,
) -> [Lanes<T, S>; L] {
    match values.get(offset..offset + (L - 1) * stride + L) {
        Some(values) => unrolled!(L, |i| load::<S, T>(simd, values, i * stride)),
        None => unrolled!(L, |i| load_padded::<S, T>(simd, values, offset + i * stride)),
    }
}

/// Copies to `packed[i][v]` the weights from input `first_input + i`, for up to 64 inputs, to the `v`th of
/// `vector_count` vectors of outputs from `first_output`.
#[inline(always)]
fn pack_weights<S: Simd, T: Real>(
    simd: S,
    WeightMatrix { values, inputs, strides, .. }: WeightMatrix<'_, T>,
    (first_input, first_output, vector_count): (usize, usize, usize),
    packed: &mut PackedWeights<T, S>,
) {
    let (lane_count, input_count) = (lanes::<S, T>(), (inputs - first_input).min(64));
    if strides[1] == 1 {
        for (i, row) in packed[..input_count].iter_mut().enumerate() {
            let row_offset = (first_input + i) * strides[0] + first_output;
            for (v, out) in row[..vector_count].iter_mut().enumerate() {
                *out = load_padded::<S, T>(simd, values, row_offset + v * lane_count);
            }
        }
        return;
    }
    with_size!(L = lane_count, [2, 4, 8, 16] if L == lanes::<S, T>(), {
        for v in 0..vector_count.min(MAX_TILE_VECTORS) {
            for (i, rows) in
                packed.as_chunks_mut::<L>().0[..input_count.div_ceil(L)].iter_mut().enumerate()
            {
                let offset = (first_output + v * L) * strides[1] + first_input + i * L;
                let square = transpose_square(load_square::<S, T, L>(simd, values, offset, strides[1]));
                for j in 0..L {
                    rows[j][v] = square[j];
                }
            }
        }
    });
}

kernel!(
    /// Adds the product of `weights` and each column of `inputs` to that column of `out`, whose columns are
    /// `stride` apart. If there is a `bias`, each column is overwritten with `bias` plus the product.
    pub(crate) fn add_product(
        simd: S,
        weights: WeightMatrix<'_, T>,
        inputs: Inputs<'_, T>,
        bias: Option<&[T]>,
        out: &mut [T],
        stride: usize,
    ) {
        let (lane_count, mut packed) =
            (lanes::<S, T>(), [[constant::<S, T>(simd, 0.0); MAX_TILE_VECTORS]; 64]);
        let max_vector_count = if const { is_wide::<S>() } { 8 } else { MAX_TILE_VECTORS };
        for (first_vector, vector_count) in
            split_into_groups(weights.outputs.div_ceil(lane_count), max_vector_count)
        {
            // A layer may have more units than are coupled.
            let used_lane_count = weights.outputs - (first_vector + vector_count - 1) * lane_count;
            let mask =
                load_padded::<S, T>(simd, &[T::of(1.0); 16][..used_lane_count.min(lane_count)], 0);
            for word in 0..weights.inputs.div_ceil(64) {
                let input_count = (weights.inputs - 64 * word).min(64);
                pack_weights::<S, T>(
                    simd,
                    weights,
                    (64 * word, first_vector * lane_count, vector_count),
                    &mut packed,
                );
                for row in
                    packed[..if used_lane_count < lane_count { input_count } else { 0 }].iter_mut()
                {
                    row[vector_count - 1] *= mask;
                }
                with_size!(V = vector_count, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12] if V <= 8 || !is_wide::<S>(), {
                    let bias = bias.filter(|_| word == 0);
                    let bias_vectors = unrolled!(V, |v| load_padded::<S, T>(
                        simd,
                        bias.unwrap_or(weights.values),
                        (first_vector + v) * lane_count
                    ));
                    for (c, column) in out.chunks_mut(stride).enumerate() {
                        let column = &mut column[first_vector * lane_count..][..V * lane_count];
                        let mut sums = match bias {
                            Some(_) => bias_vectors,
                            None => unrolled!(V, |v| load::<S, T>(simd, column, v * lane_count)),
                        };
                        match inputs {
                            Inputs::Bits(bits, words) => {
                                let mut remaining_bits = bits[c * words + word] & u64::MAX >> (64 - input_count);
                                while remaining_bits != 0 {
                                    let row = &packed[remaining_bits.trailing_zeros() as usize % 64];
                                    for v in 0..V {
                                        sums[v] += row[v];
                                    }
                                    remaining_bits &= remaining_bits - 1;
                                }
                            }
                            Inputs::Numbers(values, [input_stride, column_stride]) => {
                                for (i, row) in packed[..input_count].iter().enumerate() {
                                    let x = splat(simd, values[c * column_stride + (64 * word + i) * input_stride]);
                                    for v in 0..V {
                                        sums[v] = row[v].mul_add(x, sums[v]);
                                    }
                                }
                            }
                        }
                        for v in 0..V {
                            store::<S, T>(sums[v], column, v * lane_count);
                        }
                    }
                });
            }
        }
    }
);

kernel!(
    /// `out[j * rows + i] += values[i * stride + j]`, for each `i` below `rows` and each column `j` of `out`.
    pub(crate) fn add_transposed(simd: S, values: &[T], stride: usize, rows: usize, out: &mut [T]) {
        let columns = out.len() / rows;
        with_size!(L = lanes::<S, T>(), [2, 4, 8, 16] if L == lanes::<S, T>(), {
            // A band of the source stays in the cache while its columns are written.
            for band in (0..rows / L * L).step_by(64) {
                for left in (0..columns).step_by(L) {
                    for top in (band..(band + 64).min(rows / L * L)).step_by(L) {
                        let square = transpose_square(load_square::<S, T, L>(
                            simd,
                            values,
                            top * stride + left,
                            stride,
                        ));
                        let out = &mut out[left * rows + top..];
                        for j in 0..L {
                            if let Some(out) = out.get_mut(j * rows..j * rows + L) {
                                (load::<S, T>(simd, out, 0) + square[j]).store_slice(out);
                            }
                        }
                    }
                }
            }
            for i in rows / L * L..rows {
                (0..columns).for_each(|j| out[j * rows + i] += values[i * stride + j]);
            }
        });
    }
);

kernel!(
    /// `y = y_scale y + x_scale x`, for slices of any length.
    pub(crate) fn blend(_simd: S, y: &mut [T], y_scale: T, x_scale: T, x: &[T]) {
        y.iter_mut().zip(x).for_each(|(y, &x)| *y = y_scale * *y + x_scale * x);
    }
);

kernel!(
    /// The dot product of slices of any length.
    pub(crate) fn inner(simd: S, a: &[T], b: &[T]) -> f64 {
        let (chunk_length, length) = (4 * lanes::<S, T>(), a.len().min(b.len()));
        let (a, b) =
            (a[..length].chunks_exact(chunk_length), b[..length].chunks_exact(chunk_length));
        let remainder_sum: f64 =
            a.remainder().iter().zip(b.remainder()).map(|(a, b)| a.f64() * b.f64()).sum();
        let mut sums = [constant::<S, T>(simd, 0.0); 4];
        for (a, b) in a.zip(b) {
            for v in 0..4 {
                sums[v] = load::<S, T>(simd, a, v * chunk_length / 4)
                    .mul_add(load::<S, T>(simd, b, v * chunk_length / 4), sums[v]);
            }
        }
        remainder_sum
            + ((sums[0] + sums[1]) + (sums[2] + sums[3]))
                .as_slice()
                .iter()
                .map(|x| x.f64())
                .sum::<f64>()
    }
);
