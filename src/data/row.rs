//! Elements and rows.

use std::any::Any;

use nalgebra::{Dim, Matrix, RawStorage};

use crate::error::require_count;
use crate::numeric::{Buffer, Real, zeros};
use crate::{Error, ErrorKind, Result};

/// A value of data: a float, an integer or a `bool`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a value of data: a float, an integer or a `bool`",
    note = "for several sequences, pass `&Series::join(&sequences)?`"
)]
pub trait Element: Copy + Send + Sync + 'static {
    /// The type of a model fitted to such values: `f32` for `f32`, and `f64` for the rest.
    type Real: Real;

    /// The value as a float.
    fn to_real<T: Real>(self) -> T;

    /// The same values, if they are `T`s already.
    fn as_reals<T: Real>(values: &[Self]) -> Option<&[T]> {
        let identity: fn(&[Self]) -> &[Self] = |values| values;
        let cast = (&identity as &dyn Any).downcast_ref::<fn(&[Self]) -> &[T]>();
        cast.map(|cast| cast(values))
    }
}

/// One observation: a number, or an array, slice, `Vec` or nalgebra vector of them.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not one observation",
    note = "an observation is a number, or an array, slice, `Vec` or nalgebra vector of numbers",
    note = "a missing value is a NaN, in data that are passed as `data.with_missing()`"
)]
pub trait Row: Sync {
    /// The type of its values.
    type Element: Element;

    /// The number of values, if the type fixes it.
    const WIDTH: Option<usize> = None;

    /// The number of values.
    fn width(&self) -> usize;

    /// Writes the values to `out`, which has their length.
    fn write<T: Real>(&self, out: &mut [T]);

    /// The values of `_rows` as one row-major slice, if they are contiguous in memory.
    fn flatten(_rows: &[Self]) -> Option<&[Self::Element]>
    where
        Self: Sized,
    {
        None
    }
}

macro_rules! impl_element {
    ($real:ty: $($type:ty),* => |$x:ident| $wide:expr) => {$(
        impl Element for $type {
            type Real = $real;

            #[inline(always)]
            fn to_real<T: Real>(self) -> T {
                let $x = self;
                T::of($wide)
            }
        }

        impl Row for $type {
            type Element = Self;
            const WIDTH: Option<usize> = Some(1);

            fn width(&self) -> usize {
                1
            }

            #[inline]
            fn write<T: Real>(&self, out: &mut [T]) {
                out[0] = self.to_real();
            }

            fn flatten(rows: &[Self]) -> Option<&[Self]> {
                Some(rows)
            }
        }
    )*};
}

impl_element!(f32: f32 => |x| x.into());
impl_element!(f64: f64 => |x| x);
impl_element!(f64: bool, u8, u16, u32, i8, i16, i32 => |x| x.into());
impl_element!(f64: u64, usize, i64, isize => |x| x as f64);

impl<E: Element> Row for [E] {
    type Element = E;

    fn width(&self) -> usize {
        self.len()
    }

    #[inline]
    fn write<T: Real>(&self, out: &mut [T]) {
        (out.iter_mut().zip(self)).for_each(|(out, value)| *out = value.to_real());
    }
}

impl<E: Element, const N: usize> Row for [E; N] {
    type Element = E;
    const WIDTH: Option<usize> = Some(N);

    fn width(&self) -> usize {
        N
    }

    #[inline]
    fn write<T: Real>(&self, out: &mut [T]) {
        self[..].write(out);
    }

    fn flatten(rows: &[Self]) -> Option<&[E]> {
        Some(rows.as_flattened())
    }
}

impl<E: Element> Row for Vec<E> {
    type Element = E;

    fn width(&self) -> usize {
        self.len()
    }

    #[inline]
    fn write<T: Real>(&self, out: &mut [T]) {
        self[..].write(out);
    }
}

impl<R: Row + ?Sized> Row for &R {
    type Element = R::Element;
    const WIDTH: Option<usize> = R::WIDTH;

    fn width(&self) -> usize {
        R::width(self)
    }

    #[inline]
    fn write<T: Real>(&self, out: &mut [T]) {
        R::write(self, out);
    }
}

impl<E: Element, R: Dim, C: Dim, S: RawStorage<E, R, C> + Sync> Row for Matrix<E, R, C, S> {
    type Element = E;

    fn width(&self) -> usize {
        self.len()
    }

    #[inline]
    fn write<T: Real>(&self, out: &mut [T]) {
        (out.iter_mut().zip(self.iter())).for_each(|(out, value)| *out = value.to_real());
    }
}

/// Copies the values of `row`, after validating that there are `width` of them and that all are finite.
#[inline]
pub(crate) fn read_row(row: impl Row, width: usize) -> Result<Buffer> {
    require_count("columns", width, row.width())?;
    let mut values = zeros::<f64>(width);
    row.write(&mut values);
    match values.iter().position(|x| !x.is_finite()) {
        Some(column) => Err(create_non_finite_error(values[column]).at_column(column)),
        None => Ok(values),
    }
}

pub(super) fn create_non_finite_error(value: f64) -> Error {
    let advice = "; if it is missing, use `with_missing`, or in a filter `step_with_missing`";
    let reason =
        format!("{value} is not a finite number{}", if value.is_nan() { advice } else { "" });
    Error::new(ErrorKind::NonFiniteInput, reason)
}
