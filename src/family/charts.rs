//! The three charts of a family, and their geometry.

use super::{DuallyFlat, ExponentialFamily, Legendre, Parametrized};
use crate::error::require_all_finite;
use crate::geometry::{Charted, DualChart, Riemannian, Smooth, Transition};
use crate::numeric::{Buffer, Real, zeros};
use crate::simd::elementwise::all_finite;
use crate::{Error, Result};

/// The natural parameters `θ`, in which log-densities are linear and Bayes' rule is a sum.
#[derive(Debug)]
pub enum Natural {}

/// The mean parameters `η = E[s(x)]`, in which averaging data is linear.
#[derive(Debug)]
pub enum Mean {}

/// The parameters that a distribution is kept in: constructors and fits return these.
///
/// The other two charts lose digits (with mean 1e8 and variance 1, `E[x²]` rounds to 1e16), and
/// natural parameters cannot reach a probability of zero. This chart does neither. It stores
/// probabilities as logarithms, so that they can be exactly zero or as small as `e^-1e308`, and
/// covariances as Cholesky factors. Accessors such as `probability` and `covariance` convert.
///
/// It may have more coordinates than dimensions, so optimizers cannot step in it:
///
/// ```compile_fail,E0277
/// # use goal::prelude::*;
/// Normal::with(0.0, 1.0)?.differential(|x| x[0])?;
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Debug)]
pub enum Standard {}

impl DualChart for Natural {
    type Dual = Mean;
}

impl DualChart for Mean {
    type Dual = Natural;
}

/// Unless `is_valid`, returns a domain error for `name` that lists the first 12 coordinates of `x`.
fn require_in_domain(
    family: &impl ExponentialFamily,
    is_valid: bool,
    name: &str,
    x: &[f64],
) -> Result<()> {
    let (prefix, ellipsis) = (&x[..x.len().min(12)], if x.len() > 12 { "..." } else { "" });
    let domain = format_args!("in the domain of {family:?}");
    Error::require(is_valid, name, format_args!("{prefix:?}{ellipsis}"), domain)
}

#[inline]
pub(super) fn check_natural(family: &impl ExponentialFamily, theta: &[f64]) -> Result<()> {
    require_all_finite("natural parameter", theta)?;
    require_in_domain(family, family.is_natural(theta), "the natural parameters", theta)
}

#[diagnostic::do_not_recommend]
impl<F: ExponentialFamily> Charted<Natural> for F {
    #[inline]
    fn check(&self, theta: &[f64]) -> Result<()> {
        check_natural(self, theta)
    }
}

#[diagnostic::do_not_recommend]
impl<F: ExponentialFamily> Charted<Mean> for F {
    #[inline]
    fn check(&self, eta: &[f64]) -> Result<()> {
        require_all_finite("mean parameter", eta)?;
        require_in_domain(self, self.is_mean(eta), "the mean parameters", eta)
    }
}

#[diagnostic::do_not_recommend]
impl<F: Parametrized> Charted<Standard> for F {
    fn coordinate_count(&self) -> usize {
        self.standard_count()
    }

    #[inline]
    fn check(&self, p: &[f64]) -> Result<()> {
        self.check_standard(p)
    }
}

#[diagnostic::do_not_recommend]
impl<F: ExponentialFamily> Smooth<Natural> for F {
    fn is_boundless(&self) -> bool {
        self.is_unconstrained()
    }

    fn is_interior<T: Real>(&self, theta: &[T]) -> bool {
        all_finite(theta)
            && (self.is_unconstrained() || T::widened(theta, |theta| self.is_natural(theta)))
    }
}

fn compute_natural(family: &impl DuallyFlat, eta: &[f64]) -> Result<Buffer> {
    let mut theta = zeros(eta.len());
    family.backward(eta, &mut theta)?;
    Ok(theta)
}

#[diagnostic::do_not_recommend]
impl<F: DuallyFlat> Smooth<Mean> for F {
    fn is_interior<T: Real>(&self, eta: &[T]) -> bool {
        let is_inside = |eta: &[f64]| {
            self.is_mean(eta) && compute_natural(self, eta).is_ok_and(|theta| all_finite(&theta))
        };
        all_finite(eta) && T::widened(eta, is_inside)
    }
}

#[diagnostic::do_not_recommend]
impl<F: Legendre> Riemannian<Natural> for F {
    fn lower(&self, theta: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        self.fisher_mul(theta, tangent, out);
        Ok(())
    }

    fn raise(&self, theta: &[f64], cotangent: &[f64], out: &mut [f64]) -> Result<()> {
        self.fisher_solve(theta, cotangent, out)
    }
}

/// The metric in mean coordinates is the inverse of the one in natural coordinates.
#[diagnostic::do_not_recommend]
impl<F: DuallyFlat> Riemannian<Mean> for F {
    fn lower(&self, eta: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        self.fisher_solve(&compute_natural(self, eta)?, tangent, out)
    }

    fn raise(&self, eta: &[f64], cotangent: &[f64], out: &mut [f64]) -> Result<()> {
        self.fisher_mul(&compute_natural(self, eta)?, cotangent, out);
        Ok(())
    }
}

macro_rules! transitions {
    ($($bound:ident: $from:ident => $to:ident $(as $identity:literal)?, |$family:pat, $x:ident, $y:ident| $convert:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<F: $bound> Transition<$from, $to> for F {
            $(const IS_IDENTITY: bool = $identity;)?

            #[inline]
            fn transition(&self, $x: &[f64], $y: &mut [f64]) -> Result<()> {
                let $family = self;
                $convert;
                Ok(())
            }
        }
    )*};
}

transitions! {
    ExponentialFamily: Natural => Natural as true, |_, x, y| y.copy_from_slice(x);
    ExponentialFamily: Mean => Mean as true, |_, x, y| y.copy_from_slice(x);
    Parametrized: Standard => Standard as true, |_, x, y| y.copy_from_slice(x);
    Legendre: Natural => Mean, |family, x, y| family.forward(x, y);
    DuallyFlat: Mean => Natural, |family, x, y| family.backward(x, y)?;
    Parametrized: Natural => Standard, |family, x, y| family.standard_from_natural(x, y);
    Parametrized: Standard => Natural, |family, x, y| family.standard_to_natural(x, y)?;
    Parametrized: Mean => Standard, |family, x, y| family.standard_from_mean(x, y)?;
    Parametrized: Standard => Mean, |family, x, y| family.standard_to_mean(x, y);
}
