//! The distribution of one column of a family on several.

use nalgebra::constraint::{DimEq, ShapeConstraint};
use nalgebra::{Dim, U1};

use super::normal::factor::covariance_entry;
use super::*;
use crate::family::{Cumulative, Marginal, Tail, observed_width};
use crate::geometry::Replicated;
use crate::numeric::special::log_sum_exp;
use crate::{Error, ErrorKind, Result};

/// Implements [`Marginal`] for a covariance structure, given the variance of column `j`. With one column, or a
/// number of columns that is known only at run time, the family is also [`Cumulative`].
macro_rules! impl_normal_marginal {
    ([$($generics:tt)*] $structure:ty, |$family:ident, $p:ident, $j:ident| $variance:expr) => {
        impl<$($generics)*> MultivariateNormal<D, $structure> {
            /// The mean and the variance of column `j`.
            fn get_column_moments(&self, $p: &[f64], $j: usize) -> [f64; 2] {
                let $family = self;
                [$p[$j], $variance]
            }
        }

        impl<$($generics)*> Marginal for MultivariateNormal<D, $structure> {
            type Column = Normal;

            fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Normal> {
                out.extend(self.get_column_moments(p, column));
                Ok(Normal)
            }
        }

        impl<$($generics)*> Cumulative for MultivariateNormal<D, $structure>
        where
            ShapeConstraint: DimEq<D, U1>,
        {
            fn cumulative(&self, p: &[f64], x: f64) -> f64 {
                Normal.cumulative(&self.get_column_moments(p, 0), x)
            }

            fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
                Normal.upper_cumulative(&self.get_column_moments(p, 0), x)
            }

            fn closed_form_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
                Normal.closed_form_quantile(&self.get_column_moments(p, 0), probability, tail)
            }
        }
    };
}

impl_normal_marginal!([D: Dim, S: Axial] S, |family, p, j| p[family.get_variance_index(j)]);
impl_normal_marginal!([D: Dim] Dense, |family, p, j| covariance_entry(&p[family.d()..], family.d(), j, j));
impl_normal_marginal!([D: Dim] Known, |family, p, j| covariance_entry(family.factor(), family.d(), j, j));

/// The `values` at every index but `column`.
fn iter_other_columns(values: &[f64], column: usize) -> impl Iterator<Item = f64> + Clone {
    values[..column].iter().chain(&values[column + 1..]).copied()
}

impl<D: Dim> Marginal for Dirichlet<D> {
    type Column = Beta;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Beta> {
        out.extend([p[column], iter_other_columns(p, column).sum()]);
        Ok(Beta)
    }
}

impl<D: Dim> Marginal for Multinomial<D> {
    type Column = Binomial;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Binomial> {
        let (largest, correction) = log_sum_exp(iter_other_columns(p, column));
        out.push(p[column] - (largest + correction));
        Ok(Binomial::new(self.trials()))
    }
}

impl<F: Cumulative, N: Dim> Marginal for Replicated<F, N> {
    type Column = F;

    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<F> {
        if observed_width(self.factor()) != 1 {
            let reason = "each factor has several columns: select one of `factors()` first";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        let length = self.factor().standard_count();
        out.extend(&p[column * length..][..length]);
        Ok(self.factor().clone())
    }
}
