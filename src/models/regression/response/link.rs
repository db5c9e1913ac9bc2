//! Link functions.

use std::f64::consts::PI;
use std::fmt;
use std::str::FromStr;

use crate::numeric::special::{HALF_LN_TAU, log_probabilities, logistic, logit, softplus};
use crate::{Error, ErrorKind, Result};

/// The function of a response's mean `μ` that is linear in the inputs. It is parsed from its name, such as `cloglog`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkFunction {
    /// `identity`: `μ`.
    Identity,
    /// `log`: `log μ`.
    Log,
    /// `logit`: `log(μ / (1 - μ))`.
    Logit,
    /// `probit`: the standard normal quantile of `μ`.
    Probit,
    /// `cloglog`: `log(-log(1 - μ))`.
    ComplementaryLogLog,
    /// `cauchit`: the standard Cauchy quantile of `μ`.
    Cauchit,
    /// `inverse`: `1 / μ`.
    Inverse,
    /// `inverse-square`: `1 / μ²`.
    InverseSquare,
    /// `sqrt`: `√μ`.
    SquareRoot,
    /// `softplus`: `log(exp(μ) - 1)`.
    Softplus,
}

const NAMES: [(LinkFunction, &str); 10] = [
    (LinkFunction::Identity, "identity"),
    (LinkFunction::Log, "log"),
    (LinkFunction::Logit, "logit"),
    (LinkFunction::Probit, "probit"),
    (LinkFunction::ComplementaryLogLog, "cloglog"),
    (LinkFunction::Cauchit, "cauchit"),
    (LinkFunction::Inverse, "inverse"),
    (LinkFunction::InverseSquare, "inverse-square"),
    (LinkFunction::SquareRoot, "sqrt"),
    (LinkFunction::Softplus, "softplus"),
];

/// The entry of `names` whose name is `text`, in any letter case. `kind` names the entries in the error.
pub(super) fn parse_name<X: Copy>(names: &[(X, &str)], kind: &str, text: &str) -> Result<X> {
    let found = names.iter().find(|entry| entry.1.eq_ignore_ascii_case(text.trim()));
    found.map(|entry| entry.0).ok_or_else(|| {
        let names: Vec<&str> = names.iter().map(|entry| entry.1).collect();
        Error::new(
            ErrorKind::InvalidParameter,
            format!("{text:?} is not a {kind}; expected one of {}", names.join(", ")),
        )
    })
}

impl FromStr for LinkFunction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name(&NAMES, "link", name)
    }
}

impl fmt::Display for LinkFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}

impl LinkFunction {
    /// The linear predictor of this `mean`, which is NaN or infinite outside the link's range.
    pub(crate) fn apply(self, mean: f64) -> f64 {
        match self {
            Self::Identity => mean,
            Self::Log => mean.ln(),
            Self::Logit => logit(mean),
            Self::Probit => xsf::ndtri(mean),
            Self::ComplementaryLogLog => (-(-mean).ln_1p()).ln(),
            Self::Cauchit => (PI * (mean - 0.5)).tan(),
            Self::Inverse => mean.recip(),
            Self::InverseSquare => mean.sqrt().powi(-4),
            Self::SquareRoot => mean.sqrt(),
            Self::Softplus => mean + (-(-mean).exp_m1()).ln(),
        }
    }

    /// The mean at the linear predictor `eta`, and its derivative.
    pub(crate) fn invert(self, eta: f64) -> [f64; 2] {
        match self {
            Self::Identity => [eta, 1.0],
            Self::Log => [eta.exp(); 2],
            Self::Inverse => [eta.recip(), -eta.powi(-2)],
            Self::InverseSquare => [eta.sqrt().recip(), -0.5 / (eta * eta.sqrt())],
            Self::SquareRoot => [if eta < 0.0 { f64::NAN } else { eta * eta }, 2.0 * eta],
            Self::Softplus => [softplus(eta), logistic(eta)],
            _ => self.invert_to_logs(eta).map_or([f64::NAN; 2], |[log, _, log_derivative]| {
                [log.exp(), log_derivative.exp()]
            }),
        }
    }

    /// For a link of probabilities, the logarithms of `μ`, of `1 - μ` and of the derivative of `μ`.
    fn invert_to_logs(self, eta: f64) -> Option<[f64; 3]> {
        Some(match self {
            Self::Logit => {
                let [failure, success] = log_probabilities(eta);
                [success, failure, success + failure]
            }
            Self::Probit => {
                [xsf::log_ndtr(eta), xsf::log_ndtr(-eta), -0.5 * eta * eta - HALF_LN_TAU]
            }
            Self::ComplementaryLogLog => {
                let eta = eta.min(300.0);
                let hazard = eta.exp();
                [if eta < -40.0 { eta } else { (-(-hazard).exp_m1()).ln() }, -hazard, eta - hazard]
            }
            Self::Cauchit => {
                [1_f64.atan2(-eta) / PI, 1_f64.atan2(eta) / PI, (PI * (1.0 + eta * eta)).recip()]
                    .map(f64::ln)
            }
            _ => return None,
        })
    }

    /// The predictor of the link `base` at this link's predictor `eta`, and its derivative. `base` is the identity,
    /// the logarithm or the logit.
    pub(crate) fn convert(self, base: Self, eta: f64) -> [f64; 2] {
        if let Some([success, failure, log_derivative]) = self.invert_to_logs(eta) {
            let derivative = match self {
                Self::ComplementaryLogLog => (eta.min(300.0) - success).exp(),
                _ => (log_derivative - success - failure).exp(),
            };
            return [success - failure, derivative];
        }
        let [mean, derivative] = self.invert(eta);
        match base {
            Self::Log => [mean.ln(), derivative / mean],
            Self::Logit => [logit(mean), derivative / (mean * (1.0 - mean))],
            _ => [mean, derivative],
        }
    }

    /// Whether it is defined only for probabilities.
    pub(crate) fn needs_probability(self) -> bool {
        self.invert_to_logs(0.0).is_some()
    }

    /// Whether the linear predictor has no units, so that a change of 1 is large.
    pub(crate) fn is_dimensionless(self) -> bool {
        self == Self::Log || self.needs_probability()
    }
}
