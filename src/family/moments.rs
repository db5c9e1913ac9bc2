//! Summaries of a distribution in the units of its observations.

use super::{Imputer, Parametrized, Standard, observed_width};
use crate::Result;
use crate::geometry::{Manifold, Point};
use crate::numeric::{Real, zeros};

/// A family that says what Rust type one observation has.
#[diagnostic::on_unimplemented(
    message = "`{Self}` needs `Valued` and `Moments` to have a mean, a variance and a mode",
    note = "`to::<Mean>()` gives the mean of the statistic without them"
)]
pub trait Valued: Parametrized {
    /// A number for a family on one column, a vector for one on several, and a tuple or `Vec` of
    /// the factors' values for a product.
    type Value<T: Real>;

    /// Converts the observed columns `values` to a [`Value`](Self::Value).
    fn value<T: Real>(&self, values: &[f64]) -> Self::Value<T>;
}

/// Implements [`Valued`] for a family on one column.
macro_rules! scalar_valued {
    ($type:ty $(, $($generics:tt)*)?) => {
        impl$(<$($generics)*>)? $crate::family::Valued for $type {
            type Value<T: $crate::numeric::Real> = T;

            #[inline]
            fn value<T: $crate::numeric::Real>(&self, values: &[f64]) -> T {
                T::of(values[0])
            }
        }
    };
}

pub(crate) use scalar_valued;

/// A family that knows the mean, variance and mode of each column.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no formulas for its mean, variance and mode"
)]
pub trait Moments: Valued {
    /// Writes the mean of each column.
    fn write_mean(&self, p: &[f64], out: &mut [f64]);

    /// Writes the variance of each column.
    fn write_variance(&self, p: &[f64], out: &mut [f64]);

    /// Writes the likeliest row, or one of them if a few tie.
    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()>;

    /// Whether a column is an angle, whose mean and variance are circular.
    fn is_angle(&self, _column: usize) -> bool {
        false
    }

    /// Fills the missing values of rows. The default is for columns that are missing all together.
    fn imputer<'a>(&'a self, p: &'a [f64]) -> Imputer<'a> {
        Box::new(move |x, variance| {
            if !x.iter().any(|x| x.is_nan()) {
                return self.log_density(p, x);
            }
            self.write_mean(p, x);
            self.write_variance(p, variance);
            0.0
        })
    }
}

impl<F: Manifold, T: Real> Point<Standard, F, T> {
    /// Calls `write` with the family, the coordinates and a row to fill, and converts that row to `F::Value`.
    #[inline]
    fn compute_summary(&self, write: impl FnOnce(&F, &[f64], &mut [f64])) -> F::Value<T>
    where
        F: Valued,
    {
        let mut values = zeros(observed_width(self.manifold()));
        self.read(|p| write(self.manifold(), p, &mut values));
        self.manifold().value(&values)
    }

    /// The mean of an observation. For an angle it is the mean direction, above -π and up to π.
    pub fn mean(&self) -> F::Value<T>
    where
        F: Moments,
    {
        self.compute_summary(F::write_mean)
    }

    /// The variance of each column. For an angle it is the circular variance, `1 - E[cos(x - μ)]`.
    pub fn variance(&self) -> F::Value<T>
    where
        F: Moments,
    {
        self.compute_summary(F::write_variance)
    }

    /// The likeliest observation, or one of them if a few tie. It is an error if the density is
    /// flat, or unbounded in more than one place.
    pub fn mode(&self) -> Result<F::Value<T>>
    where
        F: Moments,
    {
        let mut outcome = Ok(());
        let mode = self.compute_summary(|family, p, out| outcome = family.write_mode(p, out));
        outcome.map(|()| mode)
    }
}
