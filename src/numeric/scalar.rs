//! Numbers that carry derivatives.

use nalgebra::RealField;
use num_dual::HyperDual64;
use num_traits::{NumAssignOps, NumOps};
use smallvec::SmallVec;

/// A number with one derivative, from `num-dual`. Its functions are those of [`Elementary`](super::Elementary).
///
/// It has no `%`: use `rem_euclid`. Inside a loss or a filter's function, `%` and the exponential of a
/// matrix with a norm over 2 are `Unsupported` errors.
pub type Dual = num_dual::Dual64;

/// `f64`, or a number that carries derivatives along with it.
///
/// A formula written for any `Scalar` can be differentiated exactly. Constants go on the right
/// (`x * 0.5`) or through `S::from`.
pub trait Scalar: RealField + Copy + From<f64> + NumOps<f64> + NumAssignOps<f64> {
    /// The number without its derivatives, for choosing between branches.
    fn value(self) -> f64;

    /// Applies a function by the chain rule, given its `value` at `self` and its first two `derivatives` there.
    fn chain(self, value: f64, derivatives: impl FnOnce() -> [f64; 2]) -> Self;

    /// `log Γ(x)`.
    fn ln_gamma(self) -> Self {
        let x = self.value();
        self.chain(xsf::gammaln(x), || [xsf::digamma(x), xsf::trigamma(x)])
    }

    /// `log(1 + eˣ)`, without overflow.
    fn softplus(self) -> Self {
        let x = self.value();
        self.chain(super::special::softplus(x), || {
            let (p, q) = (super::special::logistic(x), super::special::logistic(-x));
            [p, p * q]
        })
    }
}

impl Scalar for f64 {
    #[inline(always)]
    fn value(self) -> f64 {
        self
    }

    #[inline(always)]
    fn chain(self, value: f64, _: impl FnOnce() -> [f64; 2]) -> Self {
        value
    }
}

impl Scalar for Dual {
    fn value(self) -> f64 {
        self.re
    }

    fn chain(self, value: f64, derivatives: impl FnOnce() -> [f64; 2]) -> Self {
        Self::new(value, derivatives()[0] * self.eps)
    }
}

impl Scalar for HyperDual64 {
    fn value(self) -> f64 {
        self.re
    }

    fn chain(self, value: f64, derivatives: impl FnOnce() -> [f64; 2]) -> Self {
        let [first, second] = derivatives();
        let mixed = first * self.eps1eps2 + second * self.eps1 * self.eps2;
        Self::new(value, first * self.eps1, first * self.eps2, mixed)
    }
}

/// Writes the partial derivatives of `f` at `x`, with one call of `f` for each.
pub(crate) fn gradient(mut f: impl FnMut(&[Dual]) -> Dual, x: &[f64], out: &mut [f64]) {
    let mut duals: SmallVec<Dual, 8> = x.iter().map(|&x| x.into()).collect();
    for (i, out) in out.iter_mut().enumerate() {
        duals[i].eps = 1.0;
        *out = f(&duals).eps;
        duals[i].eps = 0.0;
    }
}

/// Writes the Hessian of `f` at `x` times `v`, with one call of `f` for each coordinate.
pub(crate) fn compute_hessian_product(
    f: impl Fn(&[HyperDual64]) -> HyperDual64,
    x: &[f64],
    v: &[f64],
    out: &mut [f64],
) {
    let mut duals: SmallVec<HyperDual64, 8> =
        (x.iter().zip(v)).map(|(&x, &v)| HyperDual64::new(x, 0.0, v, 0.0)).collect();
    for (i, out) in out.iter_mut().enumerate() {
        duals[i].eps1 = 1.0;
        *out = f(&duals).eps1eps2;
        duals[i].eps1 = 0.0;
    }
}
