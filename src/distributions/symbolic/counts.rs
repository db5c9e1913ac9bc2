//! Discrete distributions of one column.
//!
//! A probability that is a `logistic`, and a rate that is an `exp`, are handled in log space.

use super::{Domain, distribution, sum_terms};
use crate::autodiff::Var;
use crate::{Error, ErrorKind};

/// `log x!` of each element.
#[track_caller]
fn compute_log_factorial(x: Var) -> Var {
    (x + 1.0).ln_gamma()
}

/// The total of `x log p + (trials - x) log(1 - p)`.
#[track_caller]
fn sum_outcomes(x: Var, trials: Var, probability: Var) -> Var {
    let probability = Domain::Unit.check_parameter("the probability", probability);
    let logit =
        probability.match_logit().unwrap_or_else(|| probability.ln() - (-probability).ln_1p());
    sum_terms(
        &[x, trials, probability],
        [logit.component_mul(x), -logit.softplus().component_mul(trials)],
    )
}

distribution! {
    /// A [`Bernoulli`](crate::distributions::Bernoulli). For logits, pass `logits.logistic()`.
    Bernoulli {
        /// The probability of 1.
        probability,
    }
}

impl Bernoulli {
    /// The total log-probability of `x`, which holds 0s and 1s.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        sum_outcomes(Domain::Counts(1.0).check_observation(x), 1.0.into(), self.probability)
    }
}

distribution! {
    /// A [`Binomial`](crate::distributions::Binomial).
    Binomial {
        /// The number of trials.
        trials,
        /// The probability of a success.
        probability,
    }
}

impl Binomial {
    /// The total log-probability of the numbers of successes `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let x = Domain::COUNTS.check_observation(x);
        let trials = Domain::COUNTS.check_parameter("the number of trials", self.trials);
        let failures = Domain::COUNTS.check(
            "the trials minus the successes",
            trials - x,
            ErrorKind::OutsideSupport,
        );
        let coefficient = compute_log_factorial(trials)
            - compute_log_factorial(x)
            - compute_log_factorial(failures);
        sum_terms(&[coefficient, self.probability], [coefficient])
            + sum_outcomes(x, trials, self.probability)
    }
}

distribution! {
    /// A [`NegativeBinomial`](crate::distributions::NegativeBinomial).
    NegativeBinomial {
        /// The number of successes, which need not be whole.
        successes,
        /// The probability of a success.
        probability,
    }
}

impl NegativeBinomial {
    /// The total log-probability of the numbers of failures `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let x = Domain::COUNTS.check_observation(x);
        let successes = Domain::Positive.check_parameter("the number of successes", self.successes);
        let terms = [(x + successes).ln_gamma(), -successes.ln_gamma(), -compute_log_factorial(x)];
        sum_terms(&[x, successes, self.probability], terms)
            + sum_outcomes(successes, successes + x, self.probability)
    }
}

distribution! {
    /// A [`Poisson`](crate::distributions::Poisson). For a log link, pass `log_rates.exp()`.
    Poisson {
        /// The mean.
        rate,
    }
}

impl Poisson {
    /// The total log-probability of the counts `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let (x, rate) = (
            Domain::COUNTS.check_observation(x),
            Domain::Positive.check_parameter("the rate", self.rate),
        );
        sum_terms(&[x, rate], [rate.ln().component_mul(x), -rate, -compute_log_factorial(x)])
    }
}

distribution! {
    /// A [`Categorical`](crate::distributions::Categorical).
    Categorical {
        /// The log-probabilities plus any constant: one column, or one column for each observation.
        logits,
    }
}

impl Categorical {
    /// The log-probability of each category, in the layout of `logits`.
    #[track_caller]
    pub fn log_probabilities(self) -> Var {
        self.logits - self.logits.row_log_sum_exp().repeat_rows(self.logits.nrows())
    }

    /// The total log-probability of the categories `x`, which are constant and numbered from 0.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let (logits, x) = (self.logits.unstack(), x.into());
        let x = Domain::Counts(logits.nrows() as f64 - 1.0).check_observation(x);
        let get_position =
            |(index, &category): (usize, &f64)| (category as usize, index % logits.ncols());
        match x.read_constant(|x| Vec::from_iter(x.iter().enumerate().map(get_position))) {
            _ if ![1, x.length()].contains(&logits.ncols()) => {
                logits.fail_mismatch("a categorical log-density", x)
            }
            Some(positions) => {
                logits.select_elements(&positions).sum()
                    - logits.row_log_sum_exp().mean() * x.length() as f64
            }
            None => Var::from_error(Error::new(
                ErrorKind::Unsupported,
                "the categories must be constants",
            )),
        }
    }
}
