//! Handwritten digits as rows of pixels.

use std::io::Read;
use std::path::Path;

use goal::prelude::*;

use super::shipped::DIGITS;
use super::source::Source;
use super::{CliError, Result};

pub struct Images {
    pub name: &'static str,
    pub side: usize,
    /// The pixels of the training images and of the test images, from 0 to 1.
    pub sets: [Vec<f32>; 2],
}

impl Images {
    /// The 8 × 8 digits, on from half the full intensity. The first 1,500 are for training.
    pub fn digits() -> Result<Self> {
        let table =
            Source { file: None, columns: Vec::new(), separator: ',' }.load(Some(&DIGITS))?;
        let mut train: Vec<f32> = table.cells.iter().map(|&x| f32::from(x >= 8.0)).collect();
        let test = train.split_off(1500 * 64);
        Ok(Self { name: "digits", side: 8, sets: [train, test] })
    }

    /// MNIST, from a directory with its two compressed files of images.
    pub fn mnist(directory: &Path) -> Result<Self> {
        let read = |set: &str| -> Result<Vec<f32>> {
            let pixels =
                read_idx(&directory.join(format!("{set}-images-idx3-ubyte.gz")), &[28, 28])?;
            Ok(pixels.iter().map(|&pixel| f32::from(pixel) / 255.0).collect())
        };
        Ok(Self { name: "MNIST", side: 28, sets: [read("train")?, read("t10k")?] })
    }

    pub fn train(&self) -> RowMajor<'_, f32> {
        RowMajor::new(&self.sets[0], self.side * self.side)
    }

    pub fn test(&self) -> RowMajor<'_, f32> {
        RowMajor::new(&self.sets[1], self.side * self.side)
    }

    /// The average test image's share of a total.
    pub fn per_test_image(&self) -> f64 {
        (self.side * self.side) as f64 / self.sets[1].len() as f64
    }

    /// The first rows of `images` side by side, in a square of up to 5 × 5.
    pub fn tile(&self, images: &DMatrix<f64>) -> DMatrix<f64> {
        let (across, pitch) = (images.nrows().isqrt().min(5), self.side + 1);
        DMatrix::from_fn(across * pitch - 1, across * pitch - 1, |i, j| {
            match (i % pitch, j % pitch) {
                (row, column) if row.max(column) == self.side => f64::NAN,
                (row, column) => images[(i / pitch * across + j / pitch, row * self.side + column)],
            }
        })
    }
}

/// The digits that MNIST's training images and test images show.
pub fn mnist_labels(directory: &Path) -> Result<[Vec<u8>; 2]> {
    let read = |set: &str| read_idx(&directory.join(format!("{set}-labels-idx1-ubyte.gz")), &[]);
    Ok([read("train")?, read("t10k")?])
}

/// The bytes of a compressed IDX file whose items have this shape.
fn read_idx(path: &Path, shape: &[u32]) -> Result<Vec<u8>> {
    let (refuse, mut bytes) = (
        |reason: String| CliError::bad_file(format!("cannot read {}: {reason}", path.display())),
        Vec::new(),
    );
    let file = std::fs::File::open(path);
    file.and_then(|file| flate2::read::GzDecoder::new(file).read_to_end(&mut bytes))
        .map_err(|error| refuse(error.to_string()))?;
    let (cells, size) =
        (bytes.split_off((8 + 4 * shape.len()).min(bytes.len())), shape.iter().product::<u32>());
    let header = [&[2049 + shape.len() as u32, cells.len() as u32 / size], shape].concat();
    if !header.iter().flat_map(|word| word.to_be_bytes()).eq(bytes)
        || cells.len() % size as usize > 0
    {
        return Err(refuse(format!(
            "it is not a whole IDX file of items with the shape {shape:?}"
        )));
    }
    Ok(cells)
}
