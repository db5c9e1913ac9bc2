//! The built-in families.
//!
//! A family is a value, such as `Poisson` or `MultivariateNormal::new(3)`. Its `with` constructor
//! makes one of its distributions from ordinary parameters, and its `fit` makes one from data.
//! [`Pair`](crate::geometry::Pair) and [`Replicated`](crate::geometry::Replicated) make products,
//! and [`Product`] makes one at run time from the columns of a frame.
//! `docs/families.md` lists them side by side.
//!
//! ```
//! use goal::prelude::*;
//!
//! // A height, then three counts.
//! let family = Pair(Normal, Replicated::new(Poisson, 3));
//! let fit = family.fit(&[[1.7, 0.0, 2.0, 5.0], [1.9, 1.0, 4.0, 3.0]])?;
//! let (height, counts) = fit.model.split();
//! assert_relative_eq!(height.mean(), 1.8);
//! assert_relative_eq!(counts.factors()[2].rate(), 4.0);
//! # Ok::<(), goal::Error>(())
//! ```

mod counts;
mod directions;
mod geodesics;
mod latent_scale;
mod marginals;
pub(crate) mod normal;
mod pair;
mod positive;
mod product;
mod quadratic;
mod replicated;
#[cfg(feature = "serde")]
pub(crate) mod stored;
mod student;
pub mod symbolic;
mod wishart;

pub use counts::*;
pub use directions::*;
pub use normal::*;
pub use positive::*;
pub use product::{ColumnFamily, Product};
pub(crate) use student::append_degrees;
pub use student::{MultivariateStudentT, StudentT};
pub use wishart::Wishart;

/// Implements [`Valued`](crate::family::Valued) for a family whose `self.columns` is a `D: Dim`.
macro_rules! vector_valued {
    ([$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> $crate::family::Valued for $type
        where
            Self: $crate::family::Parametrized,
            nalgebra::DefaultAllocator: nalgebra::allocator::Allocator<D>,
        {
            type Value<T: $crate::numeric::Real> = nalgebra::OVector<T, D>;

            fn value<T: $crate::numeric::Real>(&self, values: &[f64]) -> Self::Value<T> {
                nalgebra::OVector::from_fn_generic(self.columns, nalgebra::U1, |i, _| T::of(values[i]))
            }
        }
    };
}

use vector_valued;
