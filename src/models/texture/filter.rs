//! Linear filters with integer weights, and the histograms of their responses.

use nalgebra::DMatrix;

use crate::{Error, ErrorKind, Result};

/// The maximum number of grey levels.
pub(super) const MAX_LEVEL_COUNT: usize = 16;

/// The maximum number of rows or columns of a kernel, and the maximum magnitude of a weight.
const MAX_KERNEL_SIDE: usize = 31;
const MAX_WEIGHT: u32 = 15;

/// A linear filter. Its weights are small integers, so that its responses are exact and can index a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    name: String,
    kernel: DMatrix<i32>,
}

impl Filter {
    /// The filter whose response at a position is the sum of `kernel` times the patch that begins there. The kernel
    /// has up to 31 rows and columns, and weights from -15 to 15.
    pub fn new(name: impl Into<String>, kernel: DMatrix<i32>) -> Result<Self> {
        let (shape, limit) = (kernel.shape(), format_args!("at most {MAX_KERNEL_SIDE} each way"));
        Error::require(
            shape.0.max(shape.1) <= MAX_KERNEL_SIDE,
            "the shape of a kernel",
            shape,
            limit,
        )?;
        let largest = kernel.iter().map(|weight| weight.unsigned_abs()).max().unwrap_or(0);
        let (name_of_largest, range) =
            ("the largest magnitude of a weight", format_args!("from 1 to {MAX_WEIGHT}"));
        Error::require((1..=MAX_WEIGHT).contains(&largest), name_of_largest, largest, range)?;
        Ok(Self { name: name.into(), kernel })
    }

    /// Its name in reports.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its weights.
    pub fn kernel(&self) -> &DMatrix<i32> {
        &self.kernel
    }

    /// The row, column and value of each weight that is not zero.
    pub(super) fn list_taps(&self) -> impl Iterator<Item = (usize, usize, i32)> {
        let (height, weights) = (self.kernel.nrows(), self.kernel.iter().enumerate());
        weights.filter(|tap| *tap.1 != 0).map(move |(i, &weight)| (i % height, i / height, weight))
    }

    /// The lowest and the highest response to images with `level_count` levels.
    pub(super) fn get_response_range(&self, level_count: usize) -> [i32; 2] {
        [i32::min, i32::max].map(|clip| {
            self.kernel.iter().map(|&w| clip(w, 0)).sum::<i32>() * (level_count as i32 - 1)
        })
    }

    /// Fails unless the kernel fits in an image of `shape`.
    pub(super) fn require_within(&self, shape: [usize; 2]) -> Result<()> {
        let (name, size) = (&self.name, <[usize; 2]>::from(self.kernel.shape()));
        let limit = format_args!("at least {size:?}, the shape of the filter {name:?}");
        Error::require(
            size[0] <= shape[0] && size[1] <= shape[1],
            "the shape of an image",
            shape,
            limit,
        )
    }

    /// The response at each position, row by row. If the image `wraps`, a patch begins at every pixel. Otherwise
    /// only those that fit count.
    pub(super) fn compute_responses(&self, image: &Image, wraps: bool) -> Vec<i32> {
        let [height, width] = image.shape;
        let margins = if wraps { (1, 1) } else { self.kernel.shape() };
        let (row_count, column_count) = (height + 1 - margins.0, width + 1 - margins.1);
        let mut responses = vec![0; row_count * column_count];
        for (row, out) in responses.chunks_mut(column_count).enumerate() {
            for (top, left, weight) in self.list_taps() {
                let (before, after) =
                    image.pixels[(row + top) % height * width..][..width].split_at(left);
                let (head, tail) = out.split_at_mut(after.len().min(column_count));
                for (out, pixels) in [(head, after), (tail, before)] {
                    out.iter_mut()
                        .zip(pixels)
                        .for_each(|(out, &level)| *out += weight * i32::from(level));
                }
            }
        }
        responses
    }
}

/// Grey levels, row by row.
#[derive(Clone)]
pub(super) struct Image {
    pub shape: [usize; 2],
    pub pixels: Vec<u8>,
}

impl Image {
    /// Checks that every entry of `matrix` is a level below `level_count`.
    pub fn read(matrix: &DMatrix<f64>, level_count: usize) -> Result<Self> {
        let read_level = |(index, &x): (usize, &f64)| {
            if (0.0..level_count as f64).contains(&x) && x.fract() == 0.0 {
                return Ok(x as u8);
            }
            let highest = level_count - 1;
            let reason =
                format!("{x} is not a grey level from 0 to {highest}; `quantize` makes those");
            let error = Error::new(
                if x.is_finite() { ErrorKind::OutsideSupport } else { ErrorKind::NonFiniteInput },
                reason,
            );
            Err(error.at_row(index / matrix.ncols()).at_column(index % matrix.ncols()))
        };
        let pixels =
            matrix.transpose().iter().enumerate().map(read_level).collect::<Result<_>>()?;
        Ok(Self { shape: matrix.shape().into(), pixels })
    }
}

/// The bins of a filter's responses. Bin `k` begins at `thresholds[k - 1]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Bins {
    pub thresholds: Vec<i32>,
}

impl Bins {
    /// Up to `MAX_BIN_COUNT` bins of equal width between the extreme quantiles of `responses`, and one beyond each.
    /// The outer ones keep a model from responses that the data never have.
    pub fn cover(responses: &mut [i32], [lowest, highest]: [i32; 2]) -> Self {
        const MAX_BIN_COUNT: u32 = 13;
        let tail_count = responses.len() / 200;
        let [low, high] = [tail_count, responses.len() - 1 - tail_count]
            .map(|i| *responses.select_nth_unstable(i).1);
        let width = ((high - low + 1) as u32).div_ceil(MAX_BIN_COUNT) as i32;
        let thresholds = (low..=high + width).step_by(width as usize);
        Self { thresholds: thresholds.filter(|&x| lowest < x && x <= highest).collect() }
    }

    pub fn len(&self) -> usize {
        self.thresholds.len() + 1
    }

    pub fn find_bin(&self, response: i32) -> usize {
        self.thresholds.iter().map(|&threshold| usize::from(threshold <= response)).sum()
    }

    /// Adds `weight` times the number of `responses` in each bin to `out`.
    pub fn add_counts(&self, responses: &[i32], weight: f64, out: &mut [f64]) {
        let mut remaining = responses.len();
        for (out, threshold) in out.iter_mut().zip(self.thresholds.iter().chain(&[i32::MAX])) {
            let above =
                responses.iter().map(|response| u32::from(response >= threshold)).sum::<u32>()
                    as usize;
            *out += weight * (std::mem::replace(&mut remaining, above) - above) as f64;
        }
    }
}

pub(super) fn require_level_count(level_count: usize) -> Result<()> {
    let range = format_args!("from 2 to {MAX_LEVEL_COUNT}");
    Error::require(
        (2..=MAX_LEVEL_COUNT).contains(&level_count),
        "the number of grey levels",
        level_count,
        range,
    )
}

/// Maps the range of `image` linearly onto the grey levels from 0 to `level_count - 1`, in equal intervals.
pub fn quantize(image: &DMatrix<f64>, level_count: usize) -> Result<DMatrix<f64>> {
    require_level_count(level_count)?;
    if let Some(index) = image.iter().position(|x| !x.is_finite()) {
        let error = Error::new(
            ErrorKind::NonFiniteInput,
            format!("a pixel is {}, but must be finite", image[index]),
        );
        return Err(error.at_row(index % image.nrows()).at_column(index / image.nrows()));
    }
    if image.iter().all(|&x| x == image[0]) {
        return Err(Error::degenerate("the image has fewer than two different values"));
    }
    // Halving keeps the range finite.
    let (low, range) = (image.min() / 2.0, image.max() / 2.0 - image.min() / 2.0);
    Ok(image.map(|x| {
        ((x / 2.0 - low) / range * level_count as f64).floor().min(level_count as f64 - 1.0)
    }))
}
