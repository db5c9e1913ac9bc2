//! Data sets in the forms that callers hold them.

use nalgebra::{Dim, Dyn, Matrix, MatrixView, RawStorage, U1};

use super::{CovarianceMatrix, DataView, Element, Row, Schema, SequenceLayout, SparseTable};
use crate::error::require_count;
use crate::numeric::{Real, require_size};
use crate::simd::{Block, prefetch::PrefetchRange, transpose::transpose};
use crate::{Error, ErrorKind, Result};

/// A table with one observation per row.
///
/// Slices, arrays and `Vec`s of [`Row`]s are tables, and so are nalgebra matrices, their views and
/// [`RowMajor`], and with the `ndarray` feature, that crate's arrays and views. A flat list of numbers is a table of one column.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a table of observations",
    note = "pass a slice, array or `Vec` of numbers or of rows, a nalgebra matrix, or `RowMajor`"
)]
pub trait Observations: Sync {
    /// The type of a model fitted to these data.
    type Real: Real;

    /// The numbers of rows and columns, or an error if the rows are ragged or a column is categorical.
    fn table_shape(&self) -> Result<(usize, usize)>;

    /// [`table_shape`](Self::table_shape) for a caller that does not take categorical codes for numbers.
    #[doc(hidden)]
    fn coded_shape(&self) -> Result<(usize, usize)> {
        self.table_shape()
    }

    /// The names and levels of the columns, if the table has them.
    #[doc(hidden)]
    fn column_schema(&self) -> Option<&Schema> {
        None
    }

    /// The schema of the caller's table, whose columns an error indexes. It differs from `column_schema` after recoding.
    #[doc(hidden)]
    fn source_schema(&self) -> Option<&Schema> {
        self.column_schema()
    }

    /// The line of the file that `row` was read from, if it is known.
    #[doc(hidden)]
    fn find_line(&self, _row: usize) -> Option<u64> {
        None
    }

    /// Fills the rows of `block`, excluding its padding, from row `first` on. `scratch` is free for any use.
    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, scratch: &mut Vec<T>);

    /// Calls `read` with the values, if they are one contiguous column of `T`s.
    fn with_column<T: Real, Out>(&self, _read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
        None
    }

    /// Calls `read` with the values, if they are contiguous `T`s in row-major order.
    #[doc(hidden)]
    fn with_values<T: Real, Out>(&self, _read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
        None
    }

    /// The covariance that these data hold in place of rows.
    #[doc(hidden)]
    fn as_covariance(&self) -> Option<&CovarianceMatrix> {
        None
    }

    /// The same rows without a copy, if they are sparse.
    #[doc(hidden)]
    fn to_sparse(&self) -> Option<SparseTable> {
        None
    }

    /// The weights of the rows, if they are not all 1.
    fn row_weights(&self) -> Option<&[f64]> {
        None
    }

    /// Whether NaN marks a missing value, and is not an error.
    fn declares_missing(&self) -> bool {
        false
    }

    /// The sequences and inputs of a [`Series`](super::Series).
    fn sequence_layout(&self) -> Option<&SequenceLayout> {
        None
    }

    /// The same rows, with each NaN declared missing. Fits and densities then integrate those values
    /// out, which is right if whether a value is missing does not depend on its own value.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let rows = [[1.0, 2.0], [3.0, f64::NAN], [f64::NAN, 4.0]];
    /// let family = Replicated::new(Poisson, 2);
    /// assert_relative_eq!(family.fit(&rows.with_missing())?.model.mean()[1], 3.0, epsilon = 1e-6);
    /// assert_eq!(family.fit(&rows).unwrap_err().kind(), ErrorKind::NonFiniteInput);
    /// # Ok::<(), goal::Error>(())
    /// ```
    fn with_missing(&self) -> DataView<'_, Self> {
        let mut view = DataView::new(self);
        view.declares_missing = true;
        view
    }

    /// The same rows, each with `weights[row]` times its log-likelihood. Zero leaves a row out.
    ///
    /// Weights that are all integers are counts. Any others are relative: criteria and standard errors then
    /// take Kish's effective sample size, and do not depend on their scale.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let (counts, frequencies) = ([0, 1, 2], [5.0, 3.0, 2.0]);
    /// let fit = Poisson.fit(&counts.weighted(&frequencies))?;
    /// assert_relative_eq!(fit.model.rate(), 0.7, epsilon = 1e-12);
    /// # Ok::<(), goal::Error>(())
    /// ```
    fn weighted<'a>(&'a self, weights: &'a [f64]) -> DataView<'a, Self> {
        let mut view = DataView::new(self).with_weights(weights);
        view.has_duplicate_weights = self.row_weights().is_some();
        view
    }
}

/// A flat slice that holds one row after another, as C and NumPy arrays do.
#[derive(Clone, Copy, Debug)]
pub struct RowMajor<'a, E> {
    values: &'a [E],
    width: usize,
}

impl<'a, E: Element> RowMajor<'a, E> {
    /// Reads `values` as rows of `width` values.
    pub fn new(values: &'a [E], width: usize) -> Self {
        Self { values, width }
    }
}

impl<E: Element> Observations for RowMajor<'_, E> {
    type Real = E::Real;

    fn table_shape(&self) -> Result<(usize, usize)> {
        require_size("the width of a row", self.width)?;
        let (row_count, remainder) =
            (self.values.len() / self.width, self.values.len() % self.width);
        if remainder > 0 {
            require_count("columns", self.width, remainder)
                .map_err(|error| error.at_row(row_count))?;
        }
        Ok((row_count, self.width))
    }

    fn with_column<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
        read(E::as_reals(self.values).filter(|_| self.width == 1)?)
    }

    fn with_values<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
        read(E::as_reals(self.values)?)
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, scratch: &mut Vec<T>) {
        let values = &self.values[first * self.width..];
        let (current, remaining) = values.split_at(block.rows() * self.width);
        block.prefetch_range =
            PrefetchRange::behind(current, usize::from(!remaining.is_empty()), 0);
        match E::as_reals(values) {
            Some(values) => transpose(values, block),
            None if self.width == 1 => values.write(block.column_mut(0)),
            None => fill_by_rows(block, scratch, |buffer| values.write(buffer)),
        }
    }
}

/// Fills `block` by transposing `scratch`, which `write` fills in row-major order.
pub(super) fn fill_by_rows<T: Real>(
    block: &mut Block<T>,
    scratch: &mut Vec<T>,
    write: impl FnOnce(&mut [T]),
) {
    let size = block.rows() * block.width();
    // The padding lets the last rows be read as full SIMD vectors.
    scratch.resize(size + Block::<T>::TILE, T::of(0.0));
    write(&mut scratch[..size]);
    transpose(scratch, block);
}

impl<R: Row> Observations for [R] {
    type Real = <R::Element as Element>::Real;

    fn table_shape(&self) -> Result<(usize, usize)> {
        if let Some(width) = R::WIDTH {
            return Ok((self.len(), width));
        }
        let width = self.first().map_or(0, Row::width);
        for (index, row) in self.iter().enumerate() {
            require_count("columns", width, row.width()).map_err(|error| error.at_row(index))?;
        }
        Ok((self.len(), width))
    }

    fn with_column<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
        read(Element::as_reals(R::flatten(self).filter(|_| R::WIDTH == Some(1))?)?)
    }

    fn with_values<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
        read(Element::as_reals(R::flatten(self)?)?)
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, scratch: &mut Vec<T>) {
        let width = block.width();
        if let Some(values) = R::flatten(self) {
            return RowMajor::new(values, width).read_rows(first, block, scratch);
        } else if width == 1 {
            let rows = &self[first..][..block.rows()];
            let values = block.column_mut(0).iter_mut().zip(rows);
            return values.for_each(|(value, row)| row.write(std::slice::from_mut(value)));
        }
        fill_by_rows(block, scratch, |buffer| {
            let rows = buffer.chunks_exact_mut(width).zip(&self[first..]);
            rows.for_each(|(out, row)| row.write(out));
        });
    }
}

macro_rules! delegate_observations {
    ([$($generics:tt)*] $type:ty => $inner:ty) => {
        impl<$($generics)*> Observations for $type {
            type Real = <$inner as Observations>::Real;

            fn table_shape(&self) -> Result<(usize, usize)> {
                <$inner>::table_shape(self)
            }

            fn coded_shape(&self) -> Result<(usize, usize)> {
                <$inner>::coded_shape(self)
            }

            fn column_schema(&self) -> Option<&Schema> {
                <$inner>::column_schema(self)
            }

            fn find_line(&self, row: usize) -> Option<u64> {
                <$inner>::find_line(self, row)
            }

            fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, scratch: &mut Vec<T>) {
                <$inner as Observations>::read_rows(self, first, block, scratch);
            }

            fn with_column<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
                <$inner>::with_column(self, read)
            }

            fn with_values<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
                <$inner>::with_values(self, read)
            }

            fn as_covariance(&self) -> Option<&CovarianceMatrix> {
                <$inner>::as_covariance(self)
            }

            fn to_sparse(&self) -> Option<SparseTable> {
                <$inner>::to_sparse(self)
            }

            fn row_weights(&self) -> Option<&[f64]> {
                <$inner>::row_weights(self)
            }

            fn declares_missing(&self) -> bool {
                <$inner>::declares_missing(self)
            }

            fn sequence_layout(&self) -> Option<&SequenceLayout> {
                <$inner>::sequence_layout(self)
            }
        }
    };
}

delegate_observations!([R: Row] Vec<R> => [R]);
delegate_observations!([R: Row, const N: usize] [R; N] => [R]);
delegate_observations!([D: Observations + ?Sized] &D => D);

impl<E, R: Dim, C: Dim, S> Observations for Matrix<E, R, C, S>
where
    E: Element + nalgebra::Scalar,
    S: RawStorage<E, R, C> + Sync,
{
    type Real = E::Real;

    fn table_shape(&self) -> Result<(usize, usize)> {
        Ok(self.shape())
    }

    fn with_column<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
        (self.ncols() == 1)
            .then(|| with_contiguous(self, 0, |values| read(E::as_reals(values)?)))??
    }

    fn read_rows<T: Real>(&self, first: usize, block: &mut Block<T>, _: &mut Vec<T>) {
        let row_count = block.rows();
        for j in 0..block.width() {
            let copied = with_contiguous(self, j, |column| {
                let (values, out) =
                    (&column[first..first + row_count], &mut block.column_mut(j)[..row_count]);
                match E::as_reals(values) {
                    Some(values) => out.copy_from_slice(values),
                    None => values.write(out),
                }
                if j == 0 {
                    let run_count = if first + row_count < self.nrows() { self.ncols() } else { 0 };
                    block.prefetch_range =
                        PrefetchRange::behind(values, run_count, self.strides().1);
                }
            });
            if copied.is_none() {
                (0..row_count)
                    .for_each(|i| block.column_mut(j)[i] = self[(first + i, j)].to_real());
            }
        }
    }
}

/// Calls `read` with a `column` of `matrix`, if its values are contiguous.
fn with_contiguous<E, R: Dim, C: Dim, S: RawStorage<E, R, C>, Out>(
    matrix: &Matrix<E, R, C, S>,
    column: usize,
    read: impl FnOnce(&[E]) -> Out,
) -> Option<Out> {
    (matrix.strides().0 == 1 && !matrix.is_empty()).then(|| {
        let view = matrix.view_with_steps((0, column), (matrix.nrows(), 1), (0, 0));
        read(MatrixView::<E, Dyn, U1, U1, Dyn>::from(&view).as_slice())
    })
}

pub(crate) fn reject_row_weights(table: &(impl Observations + ?Sized), reason: &str) -> Result<()> {
    table.row_weights().map_or(Ok(()), |_| Err(Error::new(ErrorKind::Unsupported, reason)))
}
