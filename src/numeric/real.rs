//! The two floating-point types that points and data are stored in.

use fearless_simd::SimdFloatElement;
use nalgebra::RealField;
use smallvec::SmallVec;

/// A vector that stores up to `INLINE_CAPACITY` numbers inline, so that small points never allocate.
pub(crate) type Buffer<T = f64> = SmallVec<T, INLINE_CAPACITY>;

const INLINE_CAPACITY: usize = 24;

#[inline]
pub(crate) fn zeros<T: Real>(count: usize) -> Buffer<T> {
    match count {
        ..=INLINE_CAPACITY => SmallVec::inline_with_length([T::of(0.0); INLINE_CAPACITY], count),
        _ => SmallVec::from_vec(vec![T::of(0.0); count]),
    }
}

#[inline]
pub(crate) fn filled<S: Clone, const N: usize>(value: S, count: usize) -> SmallVec<S, N> {
    std::iter::repeat_n(value, count).collect()
}

/// `f32` or `f64`.
pub trait Real: RealField + SimdFloatElement {
    /// The difference between 1 and the next number.
    const PRECISION: f64;

    /// The nearest number to `x`.
    fn of(x: f64) -> Self;

    /// The same number as an `f64`.
    fn f64(self) -> f64;

    /// The lowest 22 bits of the number as it is stored.
    #[doc(hidden)]
    fn low_bits(self) -> usize;

    /// Calls `read` with `values` as `f64`s, copying only if they are not.
    fn widened<R>(values: &[Self], read: impl FnOnce(&[f64]) -> R) -> R;

    /// Lets `write` fill `values` as `f64`s, copying only if they are not.
    fn written<R>(values: &mut [Self], write: impl FnOnce(&mut [f64]) -> R) -> R;
}

impl Real for f64 {
    const PRECISION: f64 = f64::EPSILON;

    #[inline(always)]
    fn of(x: f64) -> Self {
        x
    }

    #[inline(always)]
    fn f64(self) -> f64 {
        self
    }

    #[inline(always)]
    fn low_bits(self) -> usize {
        self.to_bits() as usize % (1 << 22)
    }

    #[inline(always)]
    fn widened<R>(values: &[Self], read: impl FnOnce(&[f64]) -> R) -> R {
        read(values)
    }

    #[inline(always)]
    fn written<R>(values: &mut [Self], write: impl FnOnce(&mut [f64]) -> R) -> R {
        write(values)
    }
}

impl Real for f32 {
    const PRECISION: f64 = f32::EPSILON as f64;

    #[inline(always)]
    fn of(x: f64) -> Self {
        x as f32
    }

    #[inline(always)]
    fn f64(self) -> f64 {
        self.into()
    }

    #[inline(always)]
    fn low_bits(self) -> usize {
        self.to_bits() as usize % (1 << 22)
    }

    #[inline]
    fn widened<R>(values: &[Self], read: impl FnOnce(&[f64]) -> R) -> R {
        let mut wide = zeros(values.len());
        (wide.iter_mut().zip(values)).for_each(|(wide, x)| *wide = x.f64());
        read(&wide)
    }

    #[inline]
    fn written<R>(values: &mut [Self], write: impl FnOnce(&mut [f64]) -> R) -> R {
        let mut wide = zeros(values.len());
        let result = write(&mut wide);
        (values.iter_mut().zip(&wide)).for_each(|(x, &wide)| *x = wide as f32);
        result
    }
}
