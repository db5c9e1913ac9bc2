//! The matrix products between layers. For binary inputs, the cost is proportional to the number of ones.

use super::batch::LayerBatch;
use super::convolution::PatchWorkspace;
use super::layer::LayerLayout;
use crate::numeric::{Real, parallel};
use crate::simd::Block;
use crate::simd::products::{Inputs, WeightMatrix, add_product, add_transposed, blend};

/// The minimum number of multiplications per thread.
const MIN_PARALLEL_COST: usize = 1 << 22;

/// [`add_product`] on all threads. The result does not depend on how the columns are partitioned.
fn multiply_in_parallel<T: Real>(
    weights: WeightMatrix<'_, T>,
    inputs: Inputs<'_, T>,
    start: Option<&[T]>,
    out: &mut Block<T>,
) {
    let (columns, (values, stride)) = (out.width(), out.values_mut());
    let work = weights.inputs * weights.outputs * columns;
    let chunk_count = rayon::current_num_threads().min(work / MIN_PARALLEL_COST).min(columns / 16);
    if chunk_count < 2 {
        return add_product(weights, inputs, start, values, stride);
    }
    let chunk_width = columns.div_ceil(chunk_count);
    let chunks = values.chunks_mut(chunk_width * stride).enumerate();
    parallel::for_each(chunks, |(chunk_index, values)| {
        add_product(weights, inputs.from(chunk_index * chunk_width), start, values, stride)
    });
}

/// Which of two adjacent layers receives a product with their interaction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Upward,
    Downward,
}

impl Direction {
    /// The interaction `values` of this shape, as a map in this direction.
    pub fn orient<T>(self, values: &[T], (rows, columns): (usize, usize)) -> WeightMatrix<'_, T> {
        match self {
            Self::Upward => {
                WeightMatrix { values, inputs: rows, outputs: columns, strides: [1, rows] }
            }
            Self::Downward => {
                WeightMatrix { values, inputs: columns, outputs: rows, strides: [rows, 1] }
            }
        }
    }
}

/// For each chain, adds the product of an interaction and `input` to `out`, or writes it plus any `initial`.
pub(super) fn apply_interaction<T: Real>(
    (layout, interaction): (&LayerLayout<'_>, &[T]),
    direction: Direction,
    input: &LayerBatch<T>,
    mut initial: Option<&[T]>,
    out: &mut LayerBatch<T>,
) {
    let weights = direction.orient(interaction, layout.shape);
    let is_partial = weights.outputs < out.dim() || weights.inputs == 0 || layout.patches.is_some();
    if let Some(initial) = initial.take_if(|_| is_partial) {
        (0..out.chains()).for_each(|chain| out.chain_mut(chain).copy_from_slice(initial));
    }
    if let Some(patches) = layout.patches {
        let (group_size, (values, stride)) = (patches.get_group_size(), out.values.values_mut());
        return parallel::for_each(
            values.chunks_mut(group_size * stride).zip(0..),
            |(values, group)| {
                let mut workspace = PatchWorkspace::default();
                for (out, chain) in values.chunks_mut(stride).zip(group * group_size..) {
                    patches.convolve(
                        interaction,
                        direction,
                        input.chain(chain),
                        out,
                        &mut workspace,
                    );
                }
            },
        );
    }
    let (values, stride) = input.values.values();
    let inputs = input
        .bits()
        .map_or(Inputs::Numbers(values, [1, stride]), |(bits, words)| Inputs::Bits(bits, words));
    multiply_in_parallel(weights, inputs, initial, &mut out.values);
}

/// Two adjacent layers of some chains, and the weight of each chain.
pub(super) type OuterProductTerm<'a, T> = ([&'a LayerBatch<T>; 2], f64);

/// The working memory of sums of outer products.
pub(super) struct OuterProductWorkspace<T: Real> {
    scaled: Block<T>,
    sums: Block<T>,
    bits: Vec<u64>,
}

impl<T: Real> OuterProductWorkspace<T> {
    pub fn new() -> Self {
        Self { scaled: Block::default(), sums: Block::default(), bits: Vec::new() }
    }

    /// Adds the terms' outer products to the interaction of `layout` among `coordinates`.
    pub fn add(
        &mut self,
        terms: &[OuterProductTerm<'_, T>],
        layout: &LayerLayout<'_>,
        coordinates: &mut [T],
    ) {
        let out = &mut coordinates[layout.interaction.clone()];
        let Some(patches) = layout.patches else { return self.add_dense(terms, layout.shape, out) };
        let chains = Vec::from_iter(terms.iter().flat_map(|&([below, above], weight)| {
            (0..below.chains()).map(move |chain| ([below.chain(chain), above.chain(chain)], weight))
        }));
        let sum_group = |chains: &[([&[T]; 2], f64)]| {
            let (mut sum, mut workspace) = (vec![T::of(0.0); out.len()], PatchWorkspace::default());
            for &(layers, weight) in chains {
                patches.add_outer_product(layers, weight, &mut sum, &mut workspace);
            }
            sum
        };
        for sum in parallel::map(chains.chunks(patches.get_group_size()), sum_group) {
            blend(out, T::of(1.0), T::of(1.0), &sum);
        }
    }

    /// Adds the terms' outer products to `out`, a matrix of this shape.
    fn add_dense(
        &mut self,
        terms: &[OuterProductTerm<'_, T>],
        (rows, columns): (usize, usize),
        out: &mut [T],
    ) {
        let is_binary = |side: &usize| terms.iter().all(|term| term.0[*side].bits().is_some());
        match ((0..2).find(is_binary), terms) {
            _ if out.is_empty() => {}
            (Some(0), _) => {
                self.sum_products(terms, 0, (rows, columns));
                let ((values, stride), chunk_width) = (
                    self.sums.values(),
                    (MIN_PARALLEL_COST / 32 / rows).max(1).next_multiple_of(64),
                );
                let chunks = out.chunks_mut(chunk_width * rows).enumerate();
                parallel::for_each(chunks, |(chunk_index, out)| {
                    add_transposed(&values[chunk_index * chunk_width..], stride, rows, out)
                });
            }
            (Some(_), _) | (None, [_]) => {
                self.sum_products(terms, 1, (columns, rows));
                let sums = out.chunks_exact_mut(rows).enumerate();
                sums.for_each(|(j, out)| blend(out, T::of(1.0), T::of(1.0), self.sums.column(j)));
            }
            (None, _) => {
                terms.chunks(1).for_each(|term| self.add_dense(term, (rows, columns), out))
            }
        }
    }

    /// Writes to column `u` of `self.sums` the weighted sum, over all chains, of unit `u` of layer `side` (0 is
    /// the lower) times the other layer's first `outputs` values, for `u < units`. Layer `side` must be
    /// binary, unless there is only one term.
    fn sum_products(
        &mut self,
        terms: &[OuterProductTerm<'_, T>],
        side: usize,
        (units, outputs): (usize, usize),
    ) {
        let inputs: usize = terms.iter().map(|term| term.0[0].chains()).sum();
        let words = inputs.div_ceil(64);
        self.scaled.reshape(outputs, inputs);
        self.sums.reshape(outputs, units);
        self.bits.clear();
        self.bits.resize(terms[0].0[side].dim() * words, 0);
        let chains =
            terms.iter().flat_map(|term| (0..term.0[0].chains()).map(move |chain| (term, chain)));
        for (input, ((layers, weight), chain)) in chains.enumerate() {
            blend(
                &mut self.scaled.column_mut(input)[..outputs],
                T::of(0.0),
                T::of(*weight),
                layers[1 - side].chain(chain),
            );
            let (bits, words_per_chain) = layers[side].bits().unwrap_or_default();
            for (word, mut remaining_bits) in
                bits[chain * words_per_chain..][..words_per_chain].iter().copied().enumerate()
            {
                while remaining_bits != 0 {
                    self.bits[(64 * word + remaining_bits.trailing_zeros() as usize) * words
                        + input / 64] |= 1 << (input % 64);
                    remaining_bits &= remaining_bits - 1;
                }
            }
        }
        let (values, stride) = self.scaled.values();
        let weights = WeightMatrix { values, inputs, outputs, strides: [stride, 1] };
        let (side_values, side_stride) = terms[0].0[side].values.values();
        let inputs = match terms[0].0[side].bits() {
            Some(_) => Inputs::Bits(&self.bits, words),
            None => Inputs::Numbers(side_values, [side_stride, 1]),
        };
        multiply_in_parallel(weights, inputs, Some(&[]), &mut self.sums);
    }
}
