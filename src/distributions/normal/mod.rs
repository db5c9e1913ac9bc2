//! The normal families.

mod axial;
pub(crate) mod completion;
mod constrained;
mod dense;
pub(crate) mod factor;
pub(crate) mod floor;
mod known;
mod spread;
mod structure;
mod tied;
mod univariate;

use nalgebra::{Dim, Dyn};

use crate::family::Quantity;

pub use axial::{Axial, Diagonal, Isotropic};
pub use constrained::{ConstrainedNormal, CovarianceStructure};
pub use dense::Dense;
pub(crate) use dense::{
    compute_precision, compute_precision_factor, pack, triangle, unpack, unpack_matrix,
};
pub use known::Known;
pub use structure::NormalFamily;
pub use univariate::{KnownVarianceNormal, Normal};

/// The normal family on `D` columns, whose covariance has the structure `S`.
///
/// | Family | A distribution | `S` | Standard coordinates |
/// |---|---|---|---|
/// | [`new`](Self::new) | [`with`](Self::with) | [`Dense`] | mean, lower Cholesky factor by column |
/// | [`diagonal`](Self::diagonal) | [`with_variances`](Self::with_variances) | [`Diagonal`] | mean, variances |
/// | [`isotropic`](Self::isotropic) | [`with_variance`](Self::with_variance) | [`Isotropic`] | mean, variance |
/// | [`known`](Self::known) | [`with_mean`](Self::with_mean) | [`Known`] | mean |
///
/// ```
/// use goal::prelude::*;
///
/// let p = MultivariateNormal::with(&vector![1.0, -2.0], &matrix![2.0, 0.5; 0.5, 1.0])?;
/// let fit = MultivariateNormal::new(Const::<2>).fit(&p.sample(100_000, &mut seeded(0))?)?;
/// assert_relative_eq!(fit.model.covariance(), p.covariance(), epsilon = 0.05);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[doc(alias = "Gaussian")]
pub struct MultivariateNormal<D = Dyn, S = Dense> {
    pub(crate) columns: D,
    pub(crate) structure: S,
}

impl<D: Dim, S> MultivariateNormal<D, S> {
    /// The number of columns.
    #[inline]
    pub(crate) fn d(&self) -> usize {
        self.columns.value()
    }

    fn with_dynamic_width(&self) -> MultivariateNormal<Dyn, S>
    where
        S: Clone,
    {
        MultivariateNormal { columns: Dyn(self.d()), structure: self.structure.clone() }
    }

    /// Adds the index `column` to the name of `quantity`, unless the family has only one column.
    pub(crate) fn in_column(&self, column: usize, quantity: Quantity) -> Quantity {
        if self.d() == 1 { quantity } else { quantity.column(column) }
    }

    fn describe_means(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend((0..self.d()).map(|j| self.in_column(j, Quantity::real("mean", p[j]))));
    }
}

super::vector_valued!([D: Dim, S] MultivariateNormal<D, S>);

/// Implements `Moments` for a covariance structure, given the variance of column `j` and the imputer.
macro_rules! normal_moments {
    ([$($generics:tt)*] $type:ty, |$family:ident, $p:pat_param, $j:ident| $variance:expr, |$this:pat_param, $point:ident| $imputer:expr) => {
        impl<$($generics)*> Moments for $type
        where
            Self: Valued,
        {
            fn write_mean(&self, p: &[f64], out: &mut [f64]) {
                out.copy_from_slice(&p[..self.d()]);
            }

            fn write_variance(&self, $p: &[f64], out: &mut [f64]) {
                let $family = self;
                out.iter_mut().enumerate().for_each(|($j, out)| *out = $variance);
            }

            fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
                self.write_mean(p, out);
                Ok(())
            }

            fn imputer<'a>(&'a self, $point: &'a [f64]) -> Imputer<'a> {
                let $this = self;
                $imputer
            }
        }
    };
}

use normal_moments;
