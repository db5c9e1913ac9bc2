//! The small matrices of a recursion in time.
//!
//! A step depends on the one before, so rows of data cannot fill the lanes as they do in a
//! [`Block`](super::Block). A panel fills them in one of two ways: with the rows of one matrix, or
//! with the same entry of [`LINE`] matrices, each from its own segment of a series. A column is a
//! run of whole lines either way, so one kernel serves both.

use std::ops::{Deref, DerefMut, Index, IndexMut, Range};

use super::block::CACHE_LINE;

/// The number of `f64`s in a cache line.
pub(crate) const LINE: usize = CACHE_LINE / size_of::<f64>();

/// A buffer of `f64`s aligned to a cache line.
#[derive(Debug, Default)]
pub(crate) struct AlignedBuffer {
    storage: Vec<f64>,
    used: Range<usize>,
}

impl AlignedBuffer {
    pub fn zeros(count: usize) -> Self {
        let mut values = Self::default();
        values.resize(count);
        values
    }

    /// Sets the length to `count`, reusing the allocation if it is large enough. The contents are arbitrary.
    #[inline]
    fn resize(&mut self, count: usize) {
        if self.storage.len() < count + LINE {
            self.storage = vec![0.0; count + LINE];
            self.used.start = self.storage.as_ptr().align_offset(CACHE_LINE).min(LINE);
        }
        self.used.end = self.used.start + count;
    }
}

impl Clone for AlignedBuffer {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        copy.clone_from(self);
        copy
    }

    #[inline]
    fn clone_from(&mut self, source: &Self) {
        self.resize(source.len());
        self.copy_from_slice(source);
    }
}

impl Deref for AlignedBuffer {
    type Target = [f64];

    #[inline(always)]
    fn deref(&self) -> &[f64] {
        &self.storage[self.used.clone()]
    }
}

impl DerefMut for AlignedBuffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f64] {
        &mut self.storage[self.used.clone()]
    }
}

/// The sizes of a panel, whose entries are `lanes` numbers each: 1 or [`LINE`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    pub rows: usize,
    pub columns: usize,
    pub lanes: usize,
}

impl Shape {
    /// The number of cache lines in a column.
    #[inline(always)]
    pub fn lines(self) -> usize {
        (self.rows * self.lanes).div_ceil(LINE)
    }
}

/// A column-major matrix. The padding at the end of a column holds finite numbers.
///
/// Kernels write whole lines. So writing a row range of one matrix overwrites up to seven rows below it,
/// and such ranges must be written from the top down.
#[derive(Debug, Default)]
pub(crate) struct Panel<C = AlignedBuffer> {
    pub(super) values: C,
    pub(super) stride: usize,
    pub shape: Shape,
}

pub(crate) type View<'a> = Panel<&'a [f64]>;
pub(crate) type ViewMut<'a> = Panel<&'a mut [f64]>;

impl<C: Clone> Clone for Panel<C> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { values: self.values.clone(), ..*self }
    }

    #[inline]
    fn clone_from(&mut self, source: &Self) {
        self.values.clone_from(&source.values);
        (self.stride, self.shape) = (source.stride, source.shape);
    }
}

impl Copy for View<'_> {}

impl<'a> View<'a> {
    /// A one-lane view of column-major `values` with no padding. Unless `rows` is a multiple of `LINE`, it
    /// is valid only as the right operand of a product.
    #[inline(always)]
    pub fn from_unpadded(values: &'a [f64], rows: usize, columns: usize) -> Self {
        Self { values, stride: rows, shape: Shape { rows, columns, lanes: 1 } }
    }
}

impl Panel {
    /// The matrix with entries `entry(i, j)`, repeated in each of `lanes` lanes.
    pub fn from_fn(
        (rows, columns): (usize, usize),
        lanes: usize,
        entry: impl Fn(usize, usize) -> f64,
    ) -> Self {
        let mut panel = Self::default();
        panel.reshape(rows, columns, lanes);
        for (i, j) in (0..columns).flat_map(|j| (0..rows).map(move |i| (i, j))) {
            panel.column_mut(j)[i * lanes..][..lanes].fill(entry(i, j));
        }
        panel
    }

    /// Changes the shape, keeping the memory. A new shape is all zeros.
    #[inline]
    pub fn reshape(&mut self, rows: usize, columns: usize, lanes: usize) {
        let shape = Shape { rows, columns, lanes };
        if self.shape != shape {
            (self.shape, self.stride) =
                (shape, (shape.lines() + usize::from(lanes == 1 && columns > 0)) * LINE);
            self.values.resize(self.stride * columns);
            self.values.fill(0.0);
        }
    }

    /// Becomes a copy of `source`.
    #[inline]
    pub fn assign(&mut self, source: View<'_>) {
        self.reshape(source.shape.rows, source.shape.columns, source.shape.lanes);
        super::dense::copy(self.view_mut(), source);
    }
}

impl<C: Deref<Target = [f64]>> Panel<C> {
    /// A panel over `values`, whose columns are consecutive and each padded to whole lines.
    #[inline(always)]
    pub fn over(values: C, shape: Shape) -> Self {
        Self { values, stride: shape.lines() * LINE, shape }
    }

    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        Panel { values: &self.values, stride: self.stride, shape: self.shape }
    }

    /// One column, padding included.
    #[inline(always)]
    pub fn column(&self, j: usize) -> &[f64] {
        &self.values[j * self.stride..][..self.shape.lines() * LINE]
    }

    /// One lane's entries, column by column.
    pub fn lane(&self, lane: usize) -> impl Iterator<Item = f64> {
        let Shape { rows, columns, .. } = self.shape;
        (0..columns).flat_map(move |j| (0..rows).map(move |i| self[(i, j, lane)]))
    }

    /// Appends the columns to `values`, each padded to whole lines.
    #[inline]
    pub fn append_to(&self, values: &mut Vec<f64>) {
        if self.stride == self.shape.lines() * LINE {
            return values.extend_from_slice(&self.values[..self.stride * self.shape.columns]);
        }
        (0..self.shape.columns).for_each(|j| values.extend_from_slice(self.column(j)));
    }

    /// The sum of the squares of row `i`, in the first lane.
    pub fn row_squared_norm(&self, i: usize) -> f64 {
        (0..self.shape.columns).map(|j| self[(i, j)].powi(2)).sum()
    }
}

impl<C: DerefMut<Target = [f64]>> Panel<C> {
    #[inline(always)]
    pub fn view_mut(&mut self) -> ViewMut<'_> {
        Panel { values: &mut self.values, stride: self.stride, shape: self.shape }
    }

    #[inline(always)]
    pub fn column_mut(&mut self, j: usize) -> &mut [f64] {
        &mut self.values[j * self.stride..][..self.shape.lines() * LINE]
    }

    /// Sets the entries of `lane` in column-major order, consuming at most one item of `values` for each.
    pub fn set_lane(&mut self, lane: usize, values: &mut impl Iterator<Item = f64>) {
        let Shape { rows, columns, .. } = self.shape;
        for ((i, j), x) in (0..columns).flat_map(|j| (0..rows).map(move |i| (i, j))).zip(values) {
            self[(i, j, lane)] = x;
        }
    }
}

macro_rules! impl_subviews {
    ($type:ident $($mutable:ident)?) => {
        impl $type<'_> {
            /// The view of `rows` rows starting at row `first`.
            #[inline(always)]
            pub fn rows(self, first: usize, rows: usize) -> Self {
                let start = (first * self.shape.lanes).min(self.values.len());
                let shape = Shape { rows, ..self.shape };
                Panel { values: &$($mutable)? self.values[start..], stride: self.stride, shape }
            }

            /// The rows from `first` on.
            #[inline(always)]
            pub fn rows_from(self, first: usize) -> Self {
                let rows = self.shape.rows - first;
                self.rows(first, rows)
            }

            #[inline(always)]
            pub fn columns(self, range: Range<usize>) -> Self {
                let start = (range.start * self.stride).min(self.values.len());
                let shape = Shape { columns: range.len(), ..self.shape };
                Panel { values: &$($mutable)? self.values[start..], stride: self.stride, shape }
            }
        }
    };
}

impl_subviews!(View);
impl_subviews!(ViewMut mut);

macro_rules! impl_indexing {
    ($($type:ty: |$index:pat_param| ($i:ident, $j:ident, $lane:expr);)*) => {$(
        impl<C: Deref<Target = [f64]>> Index<$type> for Panel<C> {
            type Output = f64;

            #[inline(always)]
            fn index(&self, $index: $type) -> &f64 {
                &self.values[$j * self.stride + $i * self.shape.lanes + $lane]
            }
        }

        impl<C: DerefMut<Target = [f64]>> IndexMut<$type> for Panel<C> {
            #[inline(always)]
            fn index_mut(&mut self, $index: $type) -> &mut f64 {
                &mut self.values[$j * self.stride + $i * self.shape.lanes + $lane]
            }
        }
    )*};
}

impl_indexing! {
    (usize, usize): |(i, j)| (i, j, 0);
    (usize, usize, usize): |(i, j, lane)| (i, j, lane);
}
