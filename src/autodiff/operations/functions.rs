//! Elementwise functions.

use super::arithmetic::Affine;
use super::transcendental::Transcendental;
use crate::autodiff::Var;
use crate::autodiff::operation::{Frame, Operands, Operation, Shape};
use crate::linalg::vector::add_products;
use crate::numeric::{Dual, call_on_duals};
use crate::simd::dispatch::*;
use crate::{Error, ErrorKind, Result};

/// `x²`.
#[derive(Clone, Copy)]
pub(super) struct Square;

impl Operation for Square {
    fn name(&self) -> &'static str {
        "square"
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn accepts_scale(&self) -> bool {
        true
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], _: &mut [f64]) -> Result<()> {
        plain_kernel!(
            fn write_squares(_simd: S, x: &[f64], out: &mut [f64]) {
                out.iter_mut().zip(x).for_each(|(out, x)| *out = x * x);
            }
        );
        write_squares(x.values, out);
        Ok(())
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        add_products(out, 2.0 * frame.scale, frame.adjoint, frame.operands[0].values);
    }
}

/// A function that writes its values and its derivatives.
trait Function: Send + Sync + 'static {
    fn write(&self, x: &[f64], values: &mut [f64], derivatives: &mut [f64]) -> Result<()>;
}

impl Function for Transcendental {
    fn write(&self, x: &[f64], values: &mut [f64], derivatives: &mut [f64]) -> Result<()> {
        Transcendental::write(*self, x, values, derivatives);
        Ok(())
    }
}

/// A function from a number to its value and its derivative.
struct Pointwise<F>(F);

impl<F: Fn(f64) -> [f64; 2] + Send + Sync + 'static> Function for Pointwise<F> {
    fn write(&self, x: &[f64], values: &mut [f64], derivatives: &mut [f64]) -> Result<()> {
        for (&x, (value, derivative)) in x.iter().zip(values.iter_mut().zip(derivatives)) {
            [*value, *derivative] = self.0(x);
        }
        Ok(())
    }
}

/// A caller's function on dual numbers.
struct OnDuals<F>(F);

impl<F: Function> Function for OnDuals<F> {
    fn write(&self, x: &[f64], values: &mut [f64], derivatives: &mut [f64]) -> Result<()> {
        call_on_duals(|| self.0.write(x, values, derivatives))?
    }
}

/// An elementwise function with its name. It saves its derivatives.
#[derive(Clone, Copy)]
struct Unary<F>(&'static str, F);

impl<F: Function> Operation for Unary<F> {
    fn name(&self) -> &'static str {
        self.0
    }

    fn is_per_matrix(&self) -> bool {
        false
    }

    fn count_saved(&self, shape: Shape) -> usize {
        shape.length()
    }

    fn accepts_scale(&self) -> bool {
        true
    }

    fn forward(&self, [x, _]: &Operands<'_>, out: &mut [f64], saved: &mut [f64]) -> Result<()> {
        self.1.write(x.values, out, saved)
    }

    fn backward(&self, _: usize, frame: &Frame<'_>, out: &mut [f64]) {
        add_products(out, frame.scale, frame.adjoint, frame.saved);
    }
}

/// The identity function, which fails at an element outside a domain.
struct DomainCheck<F> {
    name: &'static str,
    expected: String,
    is_valid: F,
    kind: ErrorKind,
    shape: Shape,
}

impl<F: Fn(f64) -> bool + Send + Sync + 'static> Function for DomainCheck<F> {
    fn write(&self, x: &[f64], values: &mut [f64], derivatives: &mut [f64]) -> Result<()> {
        if let Some(index) = x.iter().position(|&x| !(self.is_valid)(x)) {
            let reason = format!("{} must be {}, but is {:?}", self.name, self.expected, x[index]);
            return Err(self.shape.locate_element(Error::new(self.kind, reason), index));
        }
        values.copy_from_slice(x);
        derivatives.fill(1.0);
        Ok(())
    }
}

/// Defines methods from formulas for the value and the derivative.
macro_rules! pointwise_methods {
    ($($(#[$doc:meta])* $name:ident: |$x:ident| $formula:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Self {
            self.map_pointwise(stringify!($name), |$x| $formula)
        }
    )*};
}

impl Var {
    pointwise_methods! {
        /// `1 / x` of each element.
        recip: |x| [x.recip(), -x.recip() * x.recip()];
        /// The square root of each element.
        sqrt: |x| [x.sqrt(), 0.5 / x.sqrt()];
        /// The absolute value of each element, with a derivative of 0 at 0.
        abs: |x| [x.abs(), if x == 0.0 { 0.0 } else { x.signum() }];
        /// `eˣ - 1` of each element.
        exp_m1: |x| [x.exp_m1(), x.exp()];
        /// The sine of each element.
        sin: |x| [x.sin(), x.cos()];
        /// The cosine of each element.
        cos: |x| [x.cos(), -x.sin()];
        /// The hyperbolic tangent of each element.
        tanh: |x| [x.tanh(), x.cosh().powi(-2)];
        /// The arccosine of each element.
        acos: |x| [x.acos(), -((1.0 - x) * (1.0 + x)).sqrt().recip()];
        /// The inverse hyperbolic cosine of each element.
        acosh: |x| [x.acosh(), ((x - 1.0) * (x + 1.0)).sqrt().recip()];
        /// The arctangent of each element.
        atan: |x| [x.atan(), (1.0 + x * x).recip()];
        /// `log Γ(x)` of each element.
        ln_gamma: |x| [xsf::gammaln(x), xsf::digamma(x)];
        /// The derivative of `log Γ(x)` at each element.
        digamma: |x| [xsf::digamma(x), xsf::trigamma(x)];
    }

    /// The square of each element.
    #[track_caller]
    pub fn square(self) -> Self {
        self.apply(Square, None, self.shape)
    }

    /// Each element to an integer power.
    #[track_caller]
    pub fn powi(self, exponent: i32) -> Self {
        self.powf(exponent.into())
    }

    /// Each element to a real power.
    #[track_caller]
    pub fn powf(self, exponent: f64) -> Self {
        match exponent {
            0.0 => self.scale_and_shift(0.0, 1.0),
            2.0 => self.square(),
            3.0 => self.square().component_mul(self),
            4.0 => self.square().square(),
            _ => self.map_pointwise("powf", move |x| {
                [x.powf(exponent), exponent * x.powf(exponent - 1.0)]
            }),
        }
    }

    /// The exponential of each element.
    #[track_caller]
    pub fn exp(self) -> Self {
        self.apply(Unary("exp", Transcendental::Exp), None, self.shape)
    }

    /// The natural logarithm of each element. That of an `exp` or a `logistic` does not underflow.
    #[track_caller]
    pub fn ln(self) -> Self {
        if let Some((Affine { scale, shift: 1.0 }, [x, _])) = self.match_operation() {
            return (x * scale).ln_1p();
        }
        match self.match_transcendental() {
            Some((Transcendental::Exp, x)) => x,
            Some((Transcendental::Logistic, x)) => -(-x).softplus(),
            _ => self.apply(Unary("ln", Transcendental::Ln), None, self.shape),
        }
    }

    /// `log(1 + x)` of each element.
    #[track_caller]
    pub fn ln_1p(self) -> Self {
        let (scale, unscaled) = self.split_scale();
        match (scale, unscaled.match_transcendental()) {
            (1.0, Some((Transcendental::Exp, x))) => x.softplus(),
            (-1.0, Some((Transcendental::Logistic, x))) => -x.softplus(),
            _ => self.map_pointwise("ln_1p", |x| [x.ln_1p(), (1.0 + x).recip()]),
        }
    }

    /// `log(1 + eˣ)` of each element, without overflow.
    #[track_caller]
    pub fn softplus(self) -> Self {
        self.apply(Unary("softplus", Transcendental::Softplus), None, self.shape)
    }

    /// `1 / (1 + e⁻ˣ)` of each element.
    #[track_caller]
    #[doc(alias = "sigmoid")]
    pub fn logistic(self) -> Self {
        self.apply(Unary("logistic", Transcendental::Logistic), None, self.shape)
    }

    /// Any `function` of each element, written on dual numbers. It may branch on its argument.
    #[track_caller]
    pub fn map(self, function: impl Fn(Dual) -> Dual + Send + Sync + 'static) -> Self {
        let evaluate = move |x| {
            let y = function(Dual::new(x, 1.0));
            [y.re, y.eps]
        };
        self.apply(Unary("map", OnDuals(Pointwise(evaluate))), None, self.shape)
    }

    /// Applies `function`, which gives its value and its derivative, to each element.
    #[track_caller]
    pub(crate) fn map_pointwise(
        self,
        name: &'static str,
        function: impl Fn(f64) -> [f64; 2] + Send + Sync + 'static,
    ) -> Self {
        self.apply(Unary(name, Pointwise(function)), None, self.shape)
    }

    /// The same values, with an error that `name` must be `expected` at an element that is not valid. Its
    /// kind is `constant_kind` for a constant, and otherwise `Boundary`, from which a line search retreats.
    #[track_caller]
    pub(crate) fn require(
        self,
        (name, expected): (&'static str, String),
        constant_kind: ErrorKind,
        is_valid: impl Fn(f64) -> bool + Send + Sync + 'static,
    ) -> Self {
        let kind = if self.is_constant() { constant_kind } else { ErrorKind::Boundary };
        let check = DomainCheck { name, expected, is_valid, kind, shape: self.shape };
        self.apply(Unary(name, check), None, self.shape)
    }

    /// The argument, if this is the result of `logistic`.
    pub(crate) fn match_logit(self) -> Option<Self> {
        self.match_transcendental()
            .filter(|found| found.0 == Transcendental::Logistic)
            .map(|found| found.1)
    }

    /// Whether this is the result of `exp`, `softplus` or `logistic`, which are never negative.
    pub(crate) fn is_non_negative(self) -> bool {
        self.match_transcendental().is_some_and(|(function, _)| function != Transcendental::Ln)
    }

    /// The function and its argument, if this is its result or a slice of that.
    #[track_caller]
    pub(super) fn match_transcendental(self) -> Option<(Transcendental, Self)> {
        if let Some((source, offset)) = self.match_view() {
            let (function, x) = source.match_transcendental()?;
            return Some((function, x.alias(offset, self.shape)));
        }
        self.match_operation().map(|(Unary(_, function), [x, _])| (function, x))
    }
}
