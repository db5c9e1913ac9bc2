//! ndarray's arrays as tables and rows, read in place.

use ndarray::{ArrayBase, ArrayView2, Axis, Data, Ix1, Ix2};

use super::observations::fill_by_rows;
use super::{Element, Observations, Row, RowMajor};
use crate::Result;
use crate::numeric::Real;
use crate::simd::Block;

/// Fills `block` from `table`, starting at `first_row`, along the axis with the smaller stride.
fn read_rows<E: Element, T: Real>(
    table: ArrayView2<'_, E>,
    first_row: usize,
    block: &mut Block<T>,
    scratch: &mut Vec<T>,
) {
    if let Some(values) = table.as_slice() {
        return RowMajor::new(values, table.ncols()).read_rows(first_row, block, scratch);
    }
    let rows = table.slice_axis(Axis(0), (first_row..first_row + block.rows()).into());
    if rows.stride_of(Axis(0)).abs() <= rows.stride_of(Axis(1)).abs() {
        (rows.columns().into_iter().enumerate())
            .for_each(|(j, values)| values.write(block.column_mut(j)));
    } else {
        fill_by_rows(block, scratch, |buffer| {
            (buffer.chunks_exact_mut(rows.ncols()).zip(rows.rows()))
                .for_each(|(out, row)| row.write(out));
        });
    }
}

macro_rules! impl_observations {
    ($($axes:ty: |$array:ident| $table:expr;)*) => {$(
        impl<S: Data<Elem: Element> + Sync> Observations for ArrayBase<S, $axes> {
            type Real = <S::Elem as Element>::Real;

            fn table_shape(&self) -> Result<(usize, usize)> {
                let $array = self;
                Ok($table.dim())
            }

            fn read_rows<T: Real>(&self, first_row: usize, block: &mut Block<T>, scratch: &mut Vec<T>) {
                let $array = self;
                read_rows($table, first_row, block, scratch);
            }

            fn with_column<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
                let $array = self;
                ($table.ncols() == 1).then(|| self.with_values(read))?
            }

            fn with_values<T: Real, Out>(&self, read: impl FnOnce(&[T]) -> Option<Out>) -> Option<Out> {
                read(Element::as_reals(self.as_slice()?)?)
            }
        }
    )*};
}

impl_observations! {
    Ix1: |array| array.view().insert_axis(Axis(1));
    Ix2: |array| array.view();
}

impl<S: Data<Elem: Element> + Sync> Row for ArrayBase<S, Ix1> {
    type Element = S::Elem;

    fn width(&self) -> usize {
        self.len()
    }

    #[inline]
    fn write<T: Real>(&self, out: &mut [T]) {
        match self.as_slice() {
            Some(values) => values.write(out),
            None => out.iter_mut().zip(self).for_each(|(out, value)| *out = value.to_real()),
        }
    }
}
