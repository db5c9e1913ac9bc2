//! The functions of a [`Scalar`], as methods of a [`Dual`](super::Dual).

use nalgebra::ComplexField;

use super::Scalar;

macro_rules! delegated {
    ($($name:ident($($argument:ident: $type:ty),*)),* $(,)?) => {$(
        #[doc = concat!("[`ComplexField::", stringify!($name), "`].")]
        #[inline]
        fn $name(self $(, $argument: $type)*) -> Self {
            ComplexField::$name(self $(, $argument)*)
        }
    )*};
}

macro_rules! piecewise_constant {
    ($($name:ident),*) => {$(
        #[doc = concat!("[`f64::", stringify!($name), "`], whose derivative is zero.")]
        #[inline]
        fn $name(self) -> Self {
            self.value().$name().into()
        }
    )*};
}

/// The methods of `f64`, for a [`Dual`](super::Dual). The prelude imports this in place of nalgebra's
/// `ComplexField`, whose versions of some of them panic or overflow on a dual number.
pub trait Elementary: Scalar {
    delegated! {
        abs(), signum(), recip(), sqrt(), cbrt(), powi(exponent: i32), hypot(other: Self),
        mul_add(factor: Self, term: Self), scale(factor: Self), unscale(divisor: Self),
        modulus(), modulus_squared(), exp(), exp2(), exp_m1(), ln(), ln_1p(), log(base: Self), log2(), log10(),
        sin(), cos(), tan(), asin(), acos(), atan(), sinc(), sinh(), cosh(), asinh(), acosh(), atanh(),
    }

    piecewise_constant!(floor, ceil, round, trunc);

    /// The fractional part.
    fn fract(self) -> Self {
        self - self.value().trunc()
    }

    /// The remainder from 0 to `modulus`. Use it in place of `%`, which a dual number lacks.
    fn rem_euclid(self, modulus: f64) -> Self {
        self.chain(self.value().rem_euclid(modulus), || [1.0, 0.0])
    }

    /// The hyperbolic tangent, at an argument of any size.
    fn tanh(self) -> Self {
        let (value, derivative) = (self.value().tanh(), self.value().cosh().powi(-2));
        self.chain(value, || [derivative, -2.0 * value * derivative])
    }

    /// The power of a positive base.
    fn powf(self, exponent: Self) -> Self {
        ComplexField::powf(self, exponent)
    }

    /// The sine and the cosine.
    fn sin_cos(self) -> (Self, Self) {
        ComplexField::sin_cos(self)
    }

    /// Whether the value is finite.
    fn is_finite(&self) -> bool {
        self.value().is_finite()
    }
}

impl Elementary for super::Dual {}
