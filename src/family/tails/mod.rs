//! Tail probabilities of a distribution on one column, and their inverses.

mod integration;
mod interpolation;
mod inversion;
mod univariate;

pub(crate) use univariate::{Univariate, require_one_column, round_quantile, tail_methods};

use super::{Parametrized, Standard, observed_width};
use crate::data::Support;
use crate::geometry::{Point, Transition};
use crate::numeric::{Buffer, Real};
use crate::{Error, Result};

/// One side of a value `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tail {
    /// `X ≤ x`.
    Lower,
    /// `X > x`.
    Upper,
}

impl Tail {
    /// The other tail.
    #[must_use]
    pub fn opposite(self) -> Self {
        if self == Self::Lower { Self::Upper } else { Self::Lower }
    }

    /// The derivative's sign: 1 for the lower tail, whose probability increases with `x`, and -1 for the upper.
    pub(crate) fn sign(self) -> f64 {
        if self == Self::Lower { 1.0 } else { -1.0 }
    }

    /// The value at which this tail of the standard normal distribution has the given `probability`.
    pub(crate) fn invert_normal(self, probability: f64) -> f64 {
        self.sign() * xsf::ndtri(probability)
    }

    /// `log P(X > x)`, at the `x` where this tail has the given `probability`.
    pub(crate) fn to_log_survival(self, probability: f64) -> f64 {
        if self == Self::Lower { (-probability).ln_1p() } else { probability.ln() }
    }
}

/// A family on one column with a cumulative distribution function.
///
/// [`cumulative`](Self::cumulative) alone gives a distribution its `cdf`, `survival`, `quantile` and
/// `inverse_survival`. The other methods make them faster.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no cumulative distribution function",
    note = "on several columns, `marginal(column)` gives the distribution of one"
)]
pub trait Cumulative: Parametrized {
    /// `P(X ≤ x)`, for an `x` in the range of the support and whole if that is discrete. It should keep its
    /// relative precision when it is small.
    fn cumulative(&self, p: &[f64], x: f64) -> f64;

    /// `P(X > x)`, likewise. Where `1 - cumulative` would cancel, the default sums or integrates the density.
    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        integration::compute_upper_tail(&Member { family: self, p }, x)
    }

    /// The value at which `tail` has the given `probability`, if a formula gives it to full precision.
    /// It is called for a continuous family, with `0 < probability ≤ 1/2`.
    fn closed_form_quantile(&self, _p: &[f64], _probability: f64, _tail: Tail) -> Option<f64> {
        None
    }

    /// An approximation of that value, for `0 < probability < 1`, where the root finder starts.
    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        match probability > 0.5 {
            true => self.closed_form_quantile(p, 1.0 - probability, tail.opposite()),
            false => self.closed_form_quantile(p, probability, tail),
        }
    }
}

/// The distribution with the standard coordinates `p`.
struct Member<'a, F> {
    family: &'a F,
    p: &'a [f64],
}

impl<F: Cumulative> Univariate for Member<'_, F> {
    fn support(&self) -> Support {
        self.family.support(self.family.observed_column(0))
    }

    fn log_density(&self, x: f64) -> f64 {
        self.family.log_density(self.p, &[x])
    }

    fn compute_tail(&self, x: f64, tail: Tail) -> f64 {
        match tail {
            Tail::Lower => self.family.cumulative(self.p, x),
            Tail::Upper => self.family.upper_cumulative(self.p, x),
        }
    }

    fn closed_form_quantile(&self, probability: f64, tail: Tail) -> Option<f64> {
        self.family.closed_form_quantile(self.p, probability, tail)
    }

    fn approximate_quantile(&self, probability: f64, tail: Tail) -> Option<f64> {
        self.family.approximate_quantile(self.p, probability, tail)
    }
}

/// Tail probabilities and quantiles. Angles count from -π to π, and `x` is wrapped to match.
///
/// ```
/// use goal::prelude::*;
///
/// let p = Mixture::with([0.9, 0.1], &[Gamma::with(2.0, 1.0)?, Gamma::with(30.0, 2.0)?])?;
/// assert_relative_eq!(p.cdf(p.quantile(0.95)?)?, 0.95, max_relative = 1e-12);
/// assert_relative_eq!(p.survival(p.inverse_survival(1e-100)?)? / 1e-100, 1.0, epsilon = 1e-12);
/// assert_eq!(Poisson::with(4.0)?.quantiles(&[0.025, 0.5, 0.975])?, [1.0, 4.0, 8.0]);
/// # Ok::<(), goal::Error>(())
/// ```
impl<C, F: Cumulative + Transition<C, Standard>, T: Real> Point<C, F, T> {
    pub(crate) fn read_univariate<R>(
        &self,
        read: impl FnOnce(&dyn Univariate) -> Result<R>,
    ) -> Result<R> {
        require_one_column(observed_width(self.manifold()))?;
        self.read_standard(|p| read(&Member { family: self.manifold(), p }))
    }

    tail_methods!(T);
}

/// A family on several columns, each of which alone has a distribution in one known family.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no family for the marginal distribution of a column",
    note = "a `Pair` has `split`, and a mixture has `components`"
)]
pub trait Marginal: Parametrized {
    /// The family of one column.
    type Column: Parametrized;

    /// Appends the standard coordinates of the observed `column`'s distribution, and returns its family.
    fn marginalize(&self, p: &[f64], column: usize, out: &mut Vec<f64>) -> Result<Self::Column>;
}

/// Rejects a `column` index that is not below `column_count`.
pub(crate) fn require_column(column: usize, column_count: usize) -> Result<()> {
    let expected = format_args!("below {column_count}");
    Error::require(column < column_count, "the column", column, expected)
}

impl<F: Marginal, T: Real> Point<Standard, F, T> {
    /// The distribution of one column alone, which has a `cdf` and a `quantile`.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let p = MultivariateNormal::with(&vector![1.0, -2.0], &matrix![2.0, 0.5; 0.5, 1.0])?;
    /// assert_relative_eq!(p.marginal(1)?.quantile(0.975)?, -2.0 + 1.959964, epsilon = 1e-6);
    /// # Ok::<(), goal::Error>(())
    /// ```
    pub fn marginal(&self, column: usize) -> Result<Point<Standard, F::Column, T>> {
        require_column(column, observed_width(self.manifold()))?;
        let mut coordinates = Vec::new();
        let family = self.read(|p| self.manifold().marginalize(p, column, &mut coordinates))?;
        Point::new(family, coordinates.into_iter().map(T::of).collect::<Buffer<T>>())
    }
}
