//! The parts of a structural model, and their parameters.

use std::f64::consts::TAU;

use super::ArimaOrder;
use crate::family::{Quantity, Standing};
use crate::numeric::special::logistic;
use crate::{Error, ErrorKind, Result};

/// The most numbers in the state. A step's cost grows with its square.
const MAX_STATE_SIZE: usize = 1024;

/// The largest magnitude of a coordinate that is not a variance. A root is then 2e-7 from the unit circle.
pub(super) const MAX_SHAPE_COORDINATE: f64 = 8.0;

/// A coordinate is on the boundary beyond this fraction of its largest magnitude.
pub(super) const BOUNDARY_FRACTION: f64 = 0.7;

/// One additive part of the linear predictor. Its coordinates are its variances, and then any others.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Term {
    /// The white noise of a normal response. It has no state.
    Noise,
    Trend {
        has_slope: bool,
    },
    Dummies {
        period: usize,
    },
    Harmonics {
        period: f64,
        count: usize,
    },
    /// Its coordinates are its stationary variance, and the logits of its damping and of its frequency in its range.
    Cycle {
        periods: [f64; 2],
    },
    Arima(ArimaOrder),
}

impl Term {
    /// The number of its states.
    pub fn count_states(&self) -> usize {
        match *self {
            Self::Noise => 0,
            Self::Trend { has_slope } => 1 + usize::from(has_slope),
            Self::Dummies { period } => period.saturating_sub(1),
            // The sine of the highest frequency vanishes at every step.
            Self::Harmonics { period, count } => {
                count.saturating_mul(2) - usize::from(count > 0 && 2.0 * count as f64 == period)
            }
            Self::Cycle { .. } => 2,
            Self::Arima(order) => {
                order.count_stationary_states().saturating_add(order.count_integration_states())
            }
        }
    }

    pub fn count_variances(&self) -> usize {
        if *self == (Self::Trend { has_slope: true }) { 2 } else { 1 }
    }

    pub fn count_coordinates(&self) -> usize {
        match self {
            Self::Cycle { .. } => 3,
            Self::Arima(order) => 1 + order.list_counts().iter().sum::<usize>(),
            _ => self.count_variances(),
        }
    }

    /// The number of steps in its season, or in its shortest cycle.
    pub fn get_period(&self) -> f64 {
        match *self {
            Self::Dummies { period } | Self::Arima(ArimaOrder { period, .. }) => period as f64,
            Self::Harmonics { period, .. } | Self::Cycle { periods: [period, _] } => period,
            _ => 0.0,
        }
    }

    fn is_seasonal(&self) -> bool {
        matches!(self, Self::Dummies { .. } | Self::Harmonics { .. })
    }

    /// The subscript that tells it from the others of its kind in `terms`, if there are any.
    pub fn get_subscript(&self, terms: &[Self]) -> Option<String> {
        let is_same_kind = |other: &&Self| match self {
            Self::Cycle { .. } => matches!(other, Self::Cycle { .. }),
            _ => self.is_seasonal() && other.is_seasonal(),
        };
        (terms.iter().filter(is_same_kind).count() > 1).then(|| self.get_period().to_string())
    }

    /// The damping and the frequency of a cycle with these `coordinates`, whose period is within `periods`.
    pub fn get_rotation(periods: [f64; 2], coordinates: &[f64]) -> [f64; 2] {
        let [high, low] = periods.map(|period| TAU / period);
        [logistic(coordinates[1]), low + (high - low) * logistic(coordinates[2])]
    }

    /// Appends the parameters at `coordinates`, as a part of `terms`.
    pub fn append_quantities(&self, terms: &[Self], coordinates: &[f64], out: &mut Vec<Quantity>) {
        let mut append = |quantity: Quantity| {
            out.push(quantity.with_text(self.get_subscript(terms).map(Into::into)))
        };
        let variance = |name| Quantity::positive(name, coordinates[0]);
        match *self {
            Self::Noise => append(variance("noise_variance")),
            Self::Trend { .. } => {
                append(variance("level_variance"));
                coordinates[1..]
                    .iter()
                    .for_each(|&slope| append(Quantity::positive("slope_variance", slope)));
            }
            Self::Dummies { .. } | Self::Harmonics { .. } => append(variance("seasonal_variance")),
            Self::Cycle { periods } => {
                append(variance("cycle_variance"));
                let get_standing = |index: usize| match coordinates[index].abs()
                    > BOUNDARY_FRACTION * MAX_SHAPE_COORDINATE
                {
                    true => Standing::Boundary,
                    false => Standing::Identified,
                };
                append(
                    Quantity::of_logit("cycle_damping", coordinates[1])
                        .with_standing(get_standing(1)),
                );
                let period = TAU / Self::get_rotation(periods, coordinates)[1];
                append(Quantity::positive("cycle_period", period).with_standing(get_standing(2)));
            }
            Self::Arima(order) => {
                append(variance("innovation_variance"));
                order.append_quantities(&coordinates[1..], out);
            }
        }
    }

    fn validate(&self) -> Result<()> {
        let require_period = |period: f64| {
            Error::require(
                (2.0..1e9).contains(&period),
                "the period",
                period,
                "from 2 to 1e9 steps",
            )
        };
        match *self {
            Self::Dummies { period } => require_period(period as f64),
            Self::Harmonics { period, count } => {
                require_period(period)?;
                let expected =
                    format_args!("from 1 to half the period, {}", (0.5 * period).floor());
                Error::require(
                    count >= 1 && 2.0 * count as f64 <= period,
                    "the number of harmonics",
                    count,
                    expected,
                )
            }
            Self::Cycle { periods } => {
                periods.into_iter().try_for_each(require_period)?;
                Error::require(
                    periods[0] < periods[1],
                    "the range of a cycle's period",
                    periods,
                    "increasing",
                )
            }
            Self::Arima(order)
                if (order.seasonal_autoregressive
                    | order.seasonal_differences
                    | order.seasonal_moving_average
                    | order.period)
                    > 0 =>
            {
                require_period(order.period as f64)
            }
            _ => Ok(()),
        }
    }
}

/// Rejects invalid `terms`, and a state that is too large.
pub(super) fn validate_terms(terms: &[Term]) -> Result<()> {
    let create_error = |reason: &str| Err(Error::new(ErrorKind::InvalidParameter, reason));
    for (index, term) in terms.iter().enumerate() {
        term.validate()?;
        let is_repeated = |earlier: &Term| match term {
            Term::Noise | Term::Trend { .. } | Term::Arima(_) => {
                std::mem::discriminant(earlier) == std::mem::discriminant(term)
            }
            _ => {
                earlier.get_subscript(terms) == term.get_subscript(terms)
                    && earlier.get_period() == term.get_period()
                    && earlier.is_seasonal() == term.is_seasonal()
                    && !matches!(earlier, Term::Arima(_))
            }
        };
        if terms[..index].iter().any(is_repeated) {
            return create_error(
                "a model has at most one autoregression, and one season or cycle of each period",
            );
        }
    }
    let size = terms.iter().fold(0, |size: usize, term| size.saturating_add(term.count_states()));
    if size == 0 {
        return create_error(
            "a structural model needs a part, such as `level()`; `Glm` fits a regression alone",
        );
    }
    let expected =
        format_args!("at most {MAX_STATE_SIZE} (a long season needs few states as `harmonics`)");
    Error::require(size <= MAX_STATE_SIZE, "the size of the state", size, expected)
}

/// Each of `terms` with the index of its first coordinate and of its first state.
pub(super) fn iter_offsets(terms: &[Term]) -> impl Iterator<Item = (&Term, usize, usize)> {
    terms.iter().scan((0, 0), |(coordinate, state), term| {
        let item = (term, *coordinate, *state);
        *coordinate += term.count_coordinates();
        *state += term.count_states();
        Some(item)
    })
}

/// For each coordinate of `terms`, whether it is a variance.
pub(super) fn iter_variance_flags(terms: &[Term]) -> impl Iterator<Item = bool> {
    terms
        .iter()
        .flat_map(|term| (0..term.count_coordinates()).map(|index| index < term.count_variances()))
}
