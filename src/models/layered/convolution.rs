//! Convolutional interactions: one small matrix, applied to every patch of an image.

use std::fmt;
use std::sync::OnceLock;

use super::products::Direction;
use crate::error::require_count;
use crate::numeric::{Real, require_size};
use crate::simd::products::{Inputs, WeightMatrix, add_product};
use crate::{Error, Result};

/// The maximum number of values in all the patches of one image.
const MAX_PATCH_VALUE_COUNT: usize = 1 << 26;

/// The number of positions in one matrix product, whose operands then stay in the cache.
const POSITIONS_PER_PRODUCT: usize = 128;

/// An interaction between two layers of a [`DeepHarmonium`](super::DeepHarmonium) that is the same at every
/// position of an image.
///
/// ```
/// use goal::prelude::*;
///
/// // Images of 6 × 6 pixels with one horizontal or vertical line.
/// let draw_line = |k: usize| (0..36).map(move |i| u8::from([i / 6, 6 + i % 6].contains(&k)));
/// let images = Vec::from_iter((0..12).map(|k| Vec::from_iter(draw_line(k))));
///
/// let family = DeepHarmonium::convolutional([6, 6], &[Convolution::new(4, [3, 3]).wrapped()])?;
/// let model = family.fit_with(&images, TrainOptions::new().steps(200))?.model;
/// assert_eq!(model.interactions()[0].shape(), (9, 4));
/// assert_eq!(model.features(&images)?.shape(), (12, 6 * 6 * 4));
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Convolution {
    pub(super) filter_count: usize,
    pub(super) kernel_shape: [usize; 2],
    pub(super) stride: usize,
    pub(super) wraps: bool,
}

impl Convolution {
    /// `filter_count` filters of `kernel_shape` rows and columns, at every position where they fit in the image.
    pub fn new(filter_count: usize, kernel_shape: [usize; 2]) -> Self {
        Self { filter_count, kernel_shape, stride: 1, wraps: false }
    }

    /// Keeps only every `stride`th row and column of positions.
    #[must_use]
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Joins the opposite sides of the image, so that a patch begins at every pixel.
    #[must_use]
    pub fn wrapped(self) -> Self {
        Self { wraps: true, ..self }
    }

    /// The numbers of rows and columns of positions, in an image of `image_shape`.
    pub fn compute_output_shape(&self, image_shape: [usize; 2]) -> Result<[usize; 2]> {
        require_size("the number of filters", self.filter_count)?;
        require_size("the stride", self.stride)?;
        let fits = (0..2).all(|axis| (1..=image_shape[axis]).contains(&self.kernel_shape[axis]));
        let range = format_args!("from [1, 1] to the image's {image_shape:?}");
        Error::require(fits, "the shape of the kernel", self.kernel_shape, range)?;
        let get_margin = |axis: usize| if self.wraps { 0 } else { self.kernel_shape[axis] - 1 };
        Ok([0, 1].map(|axis| (image_shape[axis] - get_margin(axis)).div_ceil(self.stride)))
    }
}

/// A convolution on images of one shape.
pub struct Patches {
    pub(super) convolution: Convolution,
    pub(super) input_shape: [usize; 2],
    channel_count: usize,
    output_width: usize,
    pub(super) position_count: usize,
    /// For each position, the index in the lower layer of each value of its patch. It is built on first use.
    indices: OnceLock<Vec<u32>>,
}

/// The working memory of the products with [`Patches`].
#[derive(Default)]
pub(super) struct PatchWorkspace<T> {
    patches: Vec<T>,
    products: Vec<T>,
}

impl PartialEq for Patches {
    fn eq(&self, other: &Self) -> bool {
        (self.convolution, self.input_shape) == (other.convolution, other.input_shape)
    }
}

impl fmt::Debug for Patches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {:?}", self.convolution, self.input_shape)
    }
}

impl Patches {
    /// Checks that `convolution` maps `input_count` statistics, as an image of `input_shape`, to `output_count`.
    pub(super) fn new(
        convolution: Convolution,
        input_shape: [usize; 2],
        [input_count, output_count]: [usize; 2],
    ) -> Result<Self> {
        let [output_height, output_width] = convolution.compute_output_shape(input_shape)?;
        let pixel_count = input_shape[0].saturating_mul(input_shape[1]);
        Error::require(
            input_count.is_multiple_of(pixel_count) && input_count <= MAX_PATCH_VALUE_COUNT,
            "the number of statistics in the lower layer",
            input_count,
            format_args!("a multiple of its {pixel_count} pixels, up to {MAX_PATCH_VALUE_COUNT}"),
        )?;
        let (channel_count, position_count) =
            (input_count / pixel_count, output_height * output_width);
        require_count(
            &format!("hidden statistics, one for each filter at {position_count} positions"),
            position_count.saturating_mul(convolution.filter_count),
            output_count,
        )?;
        let indices = OnceLock::new();
        let patches =
            Self { convolution, input_shape, channel_count, output_width, position_count, indices };
        let value_count = patches.get_shape().0.saturating_mul(position_count);
        let limit = format_args!("at most {MAX_PATCH_VALUE_COUNT}");
        let name = "the number of values in all the patches";
        Error::require(value_count <= MAX_PATCH_VALUE_COUNT, name, value_count, limit)
            .map(|()| patches)
    }

    /// The numbers of values in a patch and of filters, which are the shape of the interaction matrix.
    pub(super) fn get_shape(&self) -> (usize, usize) {
        let Convolution { kernel_shape: [rows, columns], filter_count, .. } = self.convolution;
        (rows * columns * self.channel_count, filter_count)
    }

    /// The number of hidden statistics that interact with a pixel far from the border.
    pub(super) fn count_reached_units(&self) -> usize {
        let Convolution { kernel_shape, filter_count, stride, .. } = self.convolution;
        let overlap_count: usize = kernel_shape.iter().map(|side| side.div_ceil(stride)).product();
        filter_count * overlap_count.min(self.position_count)
    }

    /// The number of images in one parallel task.
    pub(super) fn get_group_size(&self) -> usize {
        ((1 << 16) / (self.get_shape().0 * self.position_count)).max(1)
    }

    fn get_indices(&self) -> &[u32] {
        let Convolution { kernel_shape: [height, width], stride, .. } = self.convolution;
        let [image_height, image_width] = self.input_shape;
        let list_patch = |position: usize| {
            let (top, left) =
                (position / self.output_width * stride, position % self.output_width * stride);
            let get_pixel = move |k| {
                (top + k / width) % image_height * image_width + (left + k % width) % image_width
            };
            let pixels = (0..height * width).map(get_pixel);
            pixels.flat_map(|pixel| pixel * self.channel_count..(pixel + 1) * self.channel_count)
        };
        self.indices.get_or_init(|| {
            (0..self.position_count).flat_map(list_patch).map(|i| i as u32).collect()
        })
    }

    /// For each value of a patch, the average over the positions of that element of `image`.
    pub(super) fn average_over_positions(&self, image: &[f64]) -> Vec<f64> {
        let (mut means, count) = (vec![0.0; self.get_shape().0], self.position_count as f64);
        for patch in self.get_indices().chunks(means.len()) {
            means.iter_mut().zip(patch).for_each(|(mean, &i)| *mean += image[i as usize] / count);
        }
        means
    }

    /// For each run of positions, the indices of its patches and its range in the upper layer.
    fn list_runs(&self) -> impl Iterator<Item = (&[u32], std::ops::Range<usize>)> {
        let (patch_size, filter_count) = self.get_shape();
        let runs = self.get_indices().chunks(POSITIONS_PER_PRODUCT * patch_size).enumerate();
        runs.map(move |(run, indices)| {
            let start = run * POSITIONS_PER_PRODUCT * filter_count;
            (indices, start..start + indices.len() / patch_size * filter_count)
        })
    }

    /// Adds to `out` the input that one layer's statistics `input` give the other through `filters`.
    pub(super) fn convolve<T: Real>(
        &self,
        filters: &[T],
        direction: Direction,
        input: &[T],
        out: &mut [T],
        PatchWorkspace { patches, products }: &mut PatchWorkspace<T>,
    ) {
        let ((patch_size, filter_count), weights) =
            (self.get_shape(), direction.orient(filters, self.get_shape()));
        for (indices, units) in self.list_runs() {
            let position_count = units.len() / filter_count;
            if direction == Direction::Upward {
                gather_patches(input, indices, patches);
                let inputs = Inputs::Numbers(patches, [1, patch_size]);
                let columns = multiply(weights, inputs, position_count, products);
                for (out, column) in out[units].chunks_mut(filter_count).zip(columns) {
                    out.iter_mut().zip(column).for_each(|(out, &x)| *out += x);
                }
            } else {
                let inputs = Inputs::Numbers(&input[units], [1, filter_count]);
                let columns = multiply(weights, inputs, position_count, products);
                for (patch, column) in indices.chunks(patch_size).zip(columns) {
                    patch.iter().zip(column).for_each(|(&i, &x)| out[i as usize] += x);
                }
            }
        }
    }

    /// Adds to the filters `out` the sum over the positions of `weight` times the outer product of the patch of
    /// `below` and the units of `above`.
    pub(super) fn add_outer_product<T: Real>(
        &self,
        [below, above]: [&[T]; 2],
        weight: f64,
        out: &mut [T],
        PatchWorkspace { patches, products }: &mut PatchWorkspace<T>,
    ) {
        let (patch_size, filter_count) = self.get_shape();
        for (indices, units) in self.list_runs() {
            gather_patches(below, indices, patches);
            let (inputs, strides) = (units.len() / filter_count, [patch_size, 1]);
            let weights = WeightMatrix { values: patches, inputs, outputs: patch_size, strides };
            let activations = Inputs::Numbers(&above[units], [filter_count, 1]);
            let columns = multiply(weights, activations, filter_count, products);
            for (filter, column) in out.chunks_mut(patch_size).zip(columns) {
                filter.iter_mut().zip(column).for_each(|(out, &x)| *out += T::of(weight) * x);
            }
        }
    }
}

fn gather_patches<T: Copy>(image: &[T], indices: &[u32], patches: &mut Vec<T>) {
    patches.clear();
    patches.extend(indices.iter().map(|&i| image[i as usize]));
}

/// The product of `weights` and each of the `column_count` `inputs`, padded to whole vectors in `buffer`.
fn multiply<'a, T: Real>(
    weights: WeightMatrix<'_, T>,
    inputs: Inputs<'_, T>,
    column_count: usize,
    buffer: &'a mut Vec<T>,
) -> std::slice::Chunks<'a, T> {
    let stride = weights.outputs.next_multiple_of(16);
    buffer.resize(column_count * stride, T::of(0.0));
    add_product(weights, inputs, Some(&[]), buffer, stride);
    buffer.chunks(stride)
}
