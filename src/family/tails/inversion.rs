//! Root finding on a tail probability.

use foldhash::HashMap;

use super::{Tail, Univariate};
use crate::data::Support;
use crate::numeric::special::ln_ratio;
use crate::{Error, Result};

/// An interval that contains the root. Each end is an evaluated point, or still an end of the `range`.
struct Bracket {
    range: (f64, f64),
    low: f64,
    high: f64,
    expansion_factor: f64,
    bisection_count: u32,
}

impl Bracket {
    fn contains(&self, x: f64) -> bool {
        self.low < x && x < self.high
    }

    /// A point inside, or `None` if the ends are adjacent numbers.
    ///
    /// Until both ends have been evaluated, it moves outward by a factor that is squared each time, so a
    /// formula meets extreme arguments only if the root is extreme. Then it bisects the values and their bit
    /// patterns in turn, which ends within 128 steps.
    fn split(&mut self) -> Option<f64> {
        let expand = |start: f64, end: f64| match end.is_finite() {
            true => end + (start - end) / self.expansion_factor,
            false => start + (start.abs().max(1.0) * (self.expansion_factor - 1.0)).copysign(end),
        };
        let candidate = if self.low == self.range.0 {
            expand(self.high, self.low)
        } else if self.high == self.range.1 {
            expand(self.low, self.high)
        } else if self.bisection_count.is_multiple_of(2) {
            self.low.midpoint(self.high)
        } else {
            f64::NAN
        };
        self.expansion_factor *= self.expansion_factor;
        self.bisection_count += 1;
        // This involution maps bit patterns to integers in the order of the numbers.
        let reorder = |bits: i64| if bits < 0 { i64::MIN - bits } else { bits };
        let [low, high] = [self.low, self.high].map(|x| reorder(x.to_bits() as i64));
        let midpoint = f64::from_bits(reorder(low.midpoint(high)) as u64);
        [candidate, midpoint].into_iter().find(|&x| self.contains(x))
    }
}

/// The `residual`, `log(tail probability / target)`, and its `derivative` at `x`.
#[derive(Clone, Copy)]
struct Iterate {
    x: f64,
    residual: f64,
    derivative: f64,
}

impl Iterate {
    /// Newton's step in the variable `|x - origin|^exponent`, where `origin` is the nearest finite end of
    /// `range`, or 0. The exponent is fitted to the derivative here and at the `previous` iterate. The
    /// residual is then nearly linear in a tail that is a power, exponential or normal.
    fn compute_newton_point(self, previous: Option<Self>, range: (f64, f64), tail: Tail) -> f64 {
        let (end, side) = match self.x - range.0 <= range.1 - self.x {
            true => (range.0, Tail::Lower),
            false => (range.1, Tail::Upper),
        };
        let origin = if end.is_finite() { end } else { 0.0 };
        let (step, offset) = (-self.residual / self.derivative, self.x - origin);
        let fit_exponent = |previous: Self| {
            let log_ratio = (offset / (previous.x - origin)).ln();
            1.0 + (self.derivative / previous.derivative).ln() / log_ratio
        };
        let default_exponent = f64::from(side != tail || end.is_infinite());
        let exponent = previous.map(fit_exponent).filter(|exponent| exponent.is_finite());
        let log_factor = match exponent.unwrap_or(default_exponent) {
            0.0 => step / offset,
            1.0 => f64::NAN,
            exponent => (exponent * (step / offset)).ln_1p() / exponent,
        };
        match log_factor.abs() {
            ..0.5 => self.x + offset * log_factor.exp_m1(),
            0.5..=f64::MAX => origin + offset * log_factor.exp(),
            _ => self.x + step,
        }
    }
}

/// The `x` at which `tail` has the positive `probability`: Newton's method, safeguarded by a bracket.
pub(super) fn find_continuous_quantile(
    distribution: &dyn Univariate,
    probability: f64,
    tail: Tail,
    interpolated: Option<f64>,
) -> Result<f64> {
    let range = distribution.get_range();
    let mut bracket =
        Bracket { range, low: range.0, high: range.1, expansion_factor: 2.0, bisection_count: 0 };
    let interpolated = interpolated.filter(|&x| bracket.contains(x));
    let start = interpolated.or_else(|| distribution.approximate_quantile(probability, tail));
    let mut x = (start.filter(|&x| bracket.contains(x)))
        .unwrap_or_else(|| Support::interval(range.0, range.1).get_placeholder());
    // The iterate whose Newton step gave `x`.
    let mut previous: Option<Iterate> = None;
    loop {
        let mass = distribution.evaluate_tail(x, tail)?;
        let is_below_root =
            if tail == Tail::Lower { mass < probability } else { mass > probability };
        *(if is_below_root { &mut bracket.low } else { &mut bracket.high }) = x;
        let derivative = tail.sign() * (distribution.log_density(x) - mass.ln()).exp();
        let iterate = Iterate { x, residual: ln_ratio(mass, probability), derivative };
        let next = iterate.compute_newton_point(previous, range, tail);

        let size = iterate.residual.abs();
        let contraction = previous.map(|previous| size / previous.residual.abs());
        // Convergence is quadratic, so the residual at `next` is about `size * contraction²`.
        let is_contracted =
            size < 1e-7 && contraction.is_some_and(|ratio| size * ratio * ratio < 1e-16);
        // An accurate interpolation shows that the distribution is smooth there, so one step is enough.
        let is_interpolated = size < 1e-9 && interpolated == Some(x);
        let is_at_resolution = size < 1e-3 && next == x;
        let is_converged = size < 1e-13
            || derivative.is_finite() && (is_contracted || is_interpolated || is_at_resolution);
        if is_converged {
            return Ok(if bracket.contains(next) { next } else { x });
        }
        // A step that rounds to zero moves to the adjacent number instead, which closes the bracket.
        let adjacent = if is_below_root { x.next_up() } else { x.next_down() };
        let next = if next == x { adjacent } else { next };
        if bracket.contains(next) && contraction.is_none_or(|ratio| ratio < 0.5) {
            (x, previous) = (next, Some(iterate));
        } else if let Some(split) = bracket.split() {
            (x, previous) = (split, None);
        } else {
            return Ok(if bracket.low == range.0 { bracket.low } else { bracket.high });
        }
    }
}

/// The search for quantiles among the integers: steps that double from an approximation, then bisection.
pub(super) struct DiscreteSearch<'a> {
    distribution: &'a dyn Univariate,
    tail: Tail,
    /// The tail probabilities computed so far, for a batch of searches.
    cache: Option<HashMap<i64, f64>>,
}

impl<'a> DiscreteSearch<'a> {
    pub fn new(distribution: &'a dyn Univariate, tail: Tail, has_cache: bool) -> Self {
        Self { distribution, tail, cache: has_cache.then(HashMap::default) }
    }

    /// Whether the quantile of `probability` is at most `x`. The comparison is with the value that `cdf` or
    /// `survival` returns, so that the quantile of that value is `x` exactly.
    fn is_upper_bound(&mut self, x: i64, probability: f64) -> Result<bool> {
        let mass = match self.cache.as_ref().and_then(|cache| cache.get(&x)) {
            Some(&mass) => mass,
            None => self.distribution.evaluate_tail(x as f64, self.tail)?,
        };
        if let Some(cache) = &mut self.cache {
            cache.insert(x, mass);
        }
        Ok(match self.tail {
            Tail::Upper => mass <= probability,
            Tail::Lower if mass >= probability || mass < 1.0 - 1e-9 => mass >= probability,
            // A `cdf` that is a rounded sum may never reach 1.
            Tail::Lower => {
                self.distribution.evaluate_tail(x as f64, Tail::Upper)?
                    <= 0.25 * (1.0 - probability)
            }
        })
    }

    pub fn find_quantile(&mut self, probability: f64) -> Result<f64> {
        let (distribution, support) = (self.distribution, self.distribution.support());
        let ((low, high), is_unbounded) = (support.bounds(), support == Support::COUNTS);
        if probability == f64::from(self.tail == Tail::Upper) {
            return Ok(low);
        }
        if probability == f64::from(self.tail == Tail::Lower) {
            // The largest value with a positive probability, which the tail's underflow must not hide.
            if distribution.log_density(high) > f64::NEG_INFINITY {
                return Ok(if is_unbounded { f64::INFINITY } else { high });
            } else if self.tail == Tail::Lower {
                return Self::new(distribution, Tail::Upper, false).find_quantile(0.0);
            }
        }
        let start = (probability > 0.0)
            .then(|| distribution.approximate_quantile(probability, self.tail))
            .flatten();
        // The quantile is above `below`, and at most `above`.
        let (mut below, mut above) = (low as i64 - 1, high as i64);
        let (mut x, mut step) = (start.map_or(below, |x| x.round() as i64), 1_i64);
        while above.saturating_sub(below) > 1 {
            x = x.clamp(below + 1, above - 1);
            match self.is_upper_bound(x, probability)? {
                true => (above, x) = (x, x.saturating_sub(step).max(below.midpoint(x))),
                false => (below, x) = (x, x.saturating_add(step).min(above.midpoint(x))),
            }
            step = step.saturating_mul(2);
        }
        if is_unbounded && above as f64 == high {
            return Err(Error::overflow("the quantile, a count above 2⁵³,"));
        }
        Ok(above as f64)
    }
}
