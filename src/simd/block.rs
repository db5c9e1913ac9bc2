//! The matrix that kernels work on.

use super::prefetch::PrefetchRange;
use super::sparse::SparseRows;
use crate::numeric::Real;

pub(super) const CACHE_LINE: usize = 64;

/// A few hundred rows of a table, stored by column.
///
/// Columns start on cache lines and are padded to whole register tiles, so kernels need no remainder
/// loop. In a block of data the padding repeats a real row, and has weight zero.
#[derive(Debug)]
pub struct Block<T> {
    storage: Vec<T>,
    start: usize,
    stride: usize,
    width: usize,
    rows: usize,
    padded_rows: usize,
    /// The memory of the next block's rows, if the reader has set it.
    pub(crate) prefetch_range: PrefetchRange,
    /// The rows of a sparse block, which has no columns.
    pub(crate) sparse_rows: Option<SparseRows>,
}

impl<T: Real> Default for Block<T> {
    fn default() -> Self {
        Self {
            storage: Vec::new(),
            start: 0,
            stride: 0,
            width: 0,
            rows: 0,
            padded_rows: 0,
            prefetch_range: PrefetchRange::default(),
            sparse_rows: None,
        }
    }
}

impl<T: Real> Block<T> {
    /// The padded row count is a multiple of this: four of the widest vectors.
    pub(crate) const TILE: usize = 4 * CACHE_LINE / size_of::<T>();

    /// Changes the shape, keeping the memory. The contents are then arbitrary, if it is a new shape.
    pub fn reshape(&mut self, rows: usize, width: usize) {
        let line_length = CACHE_LINE / size_of::<T>();
        (self.rows, self.width) = (rows, width);
        self.padded_rows = rows.next_multiple_of(Self::TILE);
        // An odd number of lines spreads the columns over all the sets of the cache.
        self.stride = self.padded_rows + line_length;
        let required_length = width * self.stride + line_length;
        if self.storage.len() < required_length {
            self.storage = vec![T::of(0.0); required_length];
            self.start = self.storage.as_ptr().align_offset(CACHE_LINE).min(line_length);
        }
    }

    /// The number of real rows.
    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The length of a column, padding included.
    #[inline(always)]
    pub fn padded_rows(&self) -> usize {
        self.padded_rows
    }

    /// The number of columns.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    /// One column, padding included.
    #[inline(always)]
    pub fn column(&self, index: usize) -> &[T] {
        &self.storage[self.start + index * self.stride..][..self.padded_rows]
    }

    /// One column, padding included.
    #[inline(always)]
    pub fn column_mut(&mut self, index: usize) -> &mut [T] {
        &mut self.storage[self.start + index * self.stride..][..self.padded_rows]
    }

    /// Copies the values of `row`, from column `first` on, into `out`.
    #[inline]
    pub fn read_row(&self, row: usize, first: usize, out: &mut [f64]) {
        (out.iter_mut().zip(first..)).for_each(|(out, j)| *out = self.column(j)[row].f64());
    }

    /// Sets `rows` from `values`, which is column-major with `rows.len()` values in each column.
    #[inline]
    pub(crate) fn set_rows(&mut self, rows: std::ops::Range<usize>, values: &[T]) {
        let (width, (block_values, stride)) = (self.width, self.values_mut());
        match rows.len() {
            1 => (0..width).for_each(|j| block_values[j * stride + rows.start] = values[j]),
            count => super::elementwise::copy_runs(
                values,
                count,
                &mut block_values[rows.start..],
                stride,
            ),
        }
    }

    /// Sets every value.
    pub fn fill(&mut self, value: f64) {
        super::elementwise::fill(self.values_mut().0, T::of(value));
    }

    /// The column-major storage, and the stride from one column to the next.
    #[inline(always)]
    pub(crate) fn values(&self) -> (&[T], usize) {
        let values = &self.storage[self.start..][..self.width * self.stride];
        (values, self.stride)
    }

    #[inline(always)]
    pub(crate) fn values_mut(&mut self) -> (&mut [T], usize) {
        let values = &mut self.storage[self.start..][..self.width * self.stride];
        (values, self.stride)
    }
}
