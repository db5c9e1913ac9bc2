//! The type-erased distribution on one column, and the validation around its formulas.

use std::f64::consts::PI;

use super::Tail;
use super::interpolation::QuantileTable;
use super::inversion::{DiscreteSearch, find_continuous_quantile};
use crate::data::Support;
use crate::error::{in_range, require_each, require_probability};
use crate::numeric::parallel;
use crate::{Error, ErrorKind, Result};

/// A distribution on one column. The methods are those of [`Cumulative`](super::Cumulative).
pub(crate) trait Univariate: Sync {
    fn support(&self) -> Support;

    fn log_density(&self, x: f64) -> f64;

    fn compute_tail(&self, x: f64, tail: Tail) -> f64;

    fn closed_form_quantile(&self, probability: f64, tail: Tail) -> Option<f64>;

    fn approximate_quantile(&self, _probability: f64, _tail: Tail) -> Option<f64> {
        None
    }
}

impl dyn Univariate + '_ {
    /// The range of the quantiles.
    pub(super) fn get_range(&self) -> (f64, f64) {
        if self.support().is_angle() { (-PI, PI) } else { self.support().bounds() }
    }

    /// The probability of `tail` at any `x`.
    pub fn evaluate_tail(&self, x: f64, tail: Tail) -> Result<f64> {
        Error::require(!x.is_nan(), "x", x, "a number")?;
        let support = self.support();
        let ((low, high), x) =
            (support.bounds(), if support.is_discrete() { x.floor() } else { x });
        if x >= high || x < low || x.is_infinite() {
            return Ok(f64::from((x >= high) == (tail == Tail::Lower)));
        }
        Ok(in_range("the cumulative distribution", self.compute_tail(x, tail))?.clamp(0.0, 1.0))
    }

    /// The smallest `x` whose lower tail has at least `probability`, or whose upper tail has at most that.
    pub fn find_quantile(&self, probability: f64, tail: Tail) -> Result<f64> {
        require_probability("the probability", probability)?;
        if self.support().is_discrete() {
            return DiscreteSearch::new(self, tail, false).find_quantile(probability);
        }
        self.solve_continuous(probability, tail, None)
    }

    /// `find_quantile` for a continuous distribution, from an `interpolated` value if there is one.
    fn solve_continuous(
        &self,
        probability: f64,
        tail: Tail,
        interpolated: Option<f64>,
    ) -> Result<f64> {
        // The subtraction is exact, and the smaller tail has the greater relative precision.
        let (probability, tail) = match probability > 0.5 {
            true => (1.0 - probability, tail.opposite()),
            false => (probability, tail),
        };
        if probability == 0.0 {
            return Ok(if tail == Tail::Lower { self.get_range().0 } else { self.get_range().1 });
        }
        let quantile = match self.closed_form_quantile(probability, tail) {
            Some(quantile) => quantile,
            None => find_continuous_quantile(self, probability, tail, interpolated)?,
        };
        in_range("the quantile", quantile)
    }

    /// The lower-tail quantile of each of `probabilities`.
    pub fn find_quantiles(&self, probabilities: &[f64]) -> Result<Vec<f64>> {
        const CHUNK_LENGTH: usize = 4096;
        require_each("probabilities", probabilities, |name, x| require_probability(name, x))?;
        let table = QuantileTable::new(self, probabilities.len());
        let mut quantiles = probabilities.to_vec();
        let results = parallel::map(quantiles.chunks_mut(CHUNK_LENGTH), |chunk| {
            let is_discrete = self.support().is_discrete();
            let mut search = DiscreteSearch::new(self, Tail::Lower, true);
            chunk.iter_mut().try_for_each(|x| {
                *x = match is_discrete {
                    true => search.find_quantile(*x)?,
                    false => self.solve_continuous(
                        *x,
                        Tail::Lower,
                        table.as_ref().and_then(|table| table.interpolate(*x)),
                    )?,
                };
                Ok(())
            })
        });
        results.into_iter().collect::<Result<()>>().map(|()| quantiles)
    }
}

/// Rejects a distribution whose `column_count` is not 1.
pub(crate) fn require_one_column(column_count: usize) -> Result<()> {
    if column_count == 1 {
        return Ok(());
    }
    let reason = format!(
        "tail probabilities and quantiles need one column, but the distribution has {column_count}: \
         select one with `marginal(column)`"
    );
    Err(Error::new(ErrorKind::ShapeMismatch, reason))
}

/// Defines the public methods of a type whose `read_univariate` passes a `&dyn Univariate` to a closure.
/// They return the floating-point type `$real`.
macro_rules! tail_methods {
    ($real:ty) => {
        /// The cumulative distribution `P(X ≤ x)`.
        pub fn cdf(&self, x: f64) -> $crate::Result<$real> {
            self.read_univariate(|p| p.evaluate_tail(x, $crate::family::Tail::Lower))
                .map(<$real as $crate::numeric::Real>::of)
        }

        /// `P(X > x)`, which keeps its relative precision where `1 - cdf(x)` rounds to 0.
        #[doc(alias = "sf", alias = "ccdf")]
        pub fn survival(&self, x: f64) -> $crate::Result<$real> {
            self.read_univariate(|p| p.evaluate_tail(x, $crate::family::Tail::Upper))
                .map(<$real as $crate::numeric::Real>::of)
        }

        /// The smallest `x` with `cdf(x) ≥ probability`. At 0 and 1 it is an end of the range, which may be
        /// infinite. Any other quantile that the floating-point type cannot hold is an `Overflow` error.
        #[doc(alias = "ppf", alias = "inverse_cdf", alias = "percentile")]
        pub fn quantile(&self, probability: f64) -> $crate::Result<$real> {
            self.read_univariate(|p| p.find_quantile(probability, $crate::family::Tail::Lower))
                .and_then($crate::family::round_quantile)
        }

        /// The [`quantile`](Self::quantile) of each of `probabilities`. A large batch shares work, which may change
        /// the last digits of a continuous quantile.
        pub fn quantiles(&self, probabilities: &[f64]) -> $crate::Result<Vec<$real>> {
            let quantiles = self.read_univariate(|p| p.find_quantiles(probabilities))?;
            quantiles.into_iter().map($crate::family::round_quantile).collect()
        }

        /// The smallest `x` with `survival(x) ≤ probability`. It is `quantile(1 - probability)`, without
        /// the rounding of that difference.
        #[doc(alias = "isf", alias = "upper_quantile")]
        pub fn inverse_survival(&self, probability: f64) -> $crate::Result<$real> {
            self.read_univariate(|p| p.find_quantile(probability, $crate::family::Tail::Upper))
                .and_then($crate::family::round_quantile)
        }
    };
}

pub(crate) use tail_methods;

/// Rounds `quantile` to `T`. It is an error if a finite value becomes infinite.
pub(crate) fn round_quantile<T: crate::numeric::Real>(quantile: f64) -> Result<T> {
    let rounded = T::of(quantile);
    match rounded.f64().is_finite() || quantile.is_infinite() {
        true => Ok(rounded),
        false => Err(Error::overflow("the quantile")),
    }
}
