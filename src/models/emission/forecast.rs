//! The predictive distribution of a response whose linear predictor is normal.

use std::fmt;

use super::distribution::{ResponseDistribution, iter_nodes};
use super::{ExpectedTerms, pad_terms};
use crate::Result;
use crate::data::Support;
use crate::distributions::Normal;
use crate::error::in_range;
use crate::family::{Cumulative, Tail, Univariate, tail_methods};
use crate::numeric::quadrature::integrate;
use crate::numeric::special::HALF_LN_TAU;
use crate::regression::{Density, LinkFunction, TermsRequest};

/// The integrals over the predictor span this many standard deviations on each side of its mean.
const RADIUS: f64 = 9.0;

/// The distribution of a future response: its family, mixed over a normal linear predictor.
///
/// It takes the model's parameters as known. Quantiles of counts are counts, so an interval has at least its level.
#[derive(Clone)]
pub struct ResponseForecast {
    response: ResponseDistribution,
    predictor_mean: f64,
    predictor_variance: f64,
}

impl fmt::Debug for ResponseForecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ResponseForecast");
        fields.field("mean", &self.mean()).field("predictor_mean", &self.predictor_mean);
        fields.field("predictor_variance", &self.predictor_variance).finish()
    }
}

impl ResponseForecast {
    pub(crate) fn new(response: ResponseDistribution, mean: f64, variance: f64) -> Result<Self> {
        let forecast =
            Self { response, predictor_mean: mean, predictor_variance: variance.max(0.0) };
        in_range("the forecast", forecast.mean() + variance).map(|_| forecast)
    }

    /// The mean of the response.
    pub fn mean(&self) -> f64 {
        self.response.compute_mean(self.predictor_mean, self.predictor_variance)
    }

    /// The variance of the response. It fails for a custom family.
    pub fn variance(&self) -> Result<f64> {
        let (mean, variance) = (self.predictor_mean, self.predictor_variance);
        if let Some([_, total]) = self.to_normal() {
            return Ok(total);
        }
        // Under the log link, each term is `exp(kη)` times a constant, for `k` up to 3.
        let (response_mean, mut total) = (self.mean(), 0.0);
        let shift = if self.response.kind.link == LinkFunction::Log { 2.0 * variance } else { 0.0 };
        for (predictor, weight) in iter_nodes(mean + shift, variance) {
            let conditional_variance = self.response.create_built_in(predictor)?.compute_variance();
            let deviation = self.response.compute_mean(predictor, 0.0) - response_mean;
            let ratio = if shift > 0.0 { (shift - 2.0 * (predictor - mean)).exp() } else { 1.0 };
            let square = if shift > 0.0 { 0.0 } else { deviation * deviation };
            total += weight * ratio * (conditional_variance + square);
        }
        let mean_variance =
            if shift > 0.0 { response_mean.powi(2) * variance.exp_m1() } else { 0.0 };
        Ok(total + mean_variance)
    }

    /// The mean of the linear predictor, which for a normal response is the signal without its noise.
    pub fn predictor_mean(&self) -> f64 {
        self.predictor_mean
    }

    /// The variance of the linear predictor.
    pub fn predictor_variance(&self) -> f64 {
        self.predictor_variance
    }

    /// The central interval that holds the response with probability `level`, such as 0.95.
    #[doc(alias = "conf_int", alias = "prediction_interval")]
    pub fn interval(&self, level: f64) -> Result<[f64; 2]> {
        crate::Error::require(0.0 < level && level < 1.0, "the level", level, "between 0 and 1")?;
        Ok([self.quantile(0.5 - 0.5 * level)?, self.inverse_survival(0.5 - 0.5 * level)?])
    }

    /// The log-density of the response `y`, which is minus infinity outside the family's support.
    pub fn log_density(&self, y: f64) -> Result<f64> {
        crate::error::require_finite("the response", y)?;
        let is_possible = Univariate::support(self).contains(y);
        Ok(if is_possible { Univariate::log_density(self, y) } else { f64::NEG_INFINITY })
    }

    /// The mean and the variance of a normal response.
    fn to_normal(&self) -> Option<[f64; 2]> {
        let is_normal = matches!(self.response.kind.density, Density::Normal);
        is_normal
            .then(|| [self.predictor_mean, self.predictor_variance + self.response.shapes[0].exp()])
    }

    /// The expectation of `function` of the predictor, which changes fastest where the mean is `y`.
    fn compute_expectation(&self, y: f64, function: &dyn Fn(f64) -> f64) -> f64 {
        let (mean, deviation) = (self.predictor_mean, self.predictor_variance.sqrt());
        let centre = (self.response.kind.link.apply(y / self.response.trials) - mean) / deviation;
        let centre = if centre.abs() < RADIUS { centre } else { 0.0 };
        let integrand =
            |x: f64| (-0.5 * x * x - HALF_LN_TAU).exp() * function(mean + deviation * x);
        integrate(integrand, -RADIUS, centre).value + integrate(integrand, centre, RADIUS).value
    }

    fn read_univariate<R>(&self, read: impl FnOnce(&dyn Univariate) -> Result<R>) -> Result<R> {
        if self.to_normal().is_none() {
            self.response.create_built_in(self.predictor_mean)?;
        }
        read(self)
    }

    tail_methods!(f64);
}

impl Univariate for ResponseForecast {
    fn support(&self) -> Support {
        match self.response.kind.density {
            Density::Binomial { .. } => Support::up_to(self.response.trials as u64),
            _ => self.response.kind.get_support(),
        }
    }

    fn log_density(&self, y: f64) -> f64 {
        if let Some([mean, variance]) = self.to_normal() {
            return -0.5 * ((y - mean).powi(2) / variance + variance.ln()) - HALF_LN_TAU;
        }
        let ResponseDistribution { kind, trials, shapes } = &self.response;
        let (responses, trials) = (vec![y; pad_terms(1)], vec![*trials; pad_terms(1)]);
        let mut base_measure = [0.0];
        kind.density.add_base_measure(&responses, &trials, &mut base_measure);
        let workspace = std::cell::RefCell::new(ExpectedTerms::default());
        let compute_density = |predictor: f64| {
            let eta = &vec![predictor; responses.len()];
            let request =
                TermsRequest { y: &responses, trials: &trials, eta, zero_logits: &[], shapes };
            (workspace.borrow_mut().compute_at_points(kind, request).log_density()[0]
                + base_measure[0])
                .exp()
        };
        self.compute_expectation(y, &compute_density).max(f64::MIN_POSITIVE).ln()
    }

    fn compute_tail(&self, y: f64, tail: Tail) -> f64 {
        match (self.to_normal(), tail) {
            (Some(p), Tail::Lower) => Normal.cumulative(&p, y),
            (Some(p), Tail::Upper) => Normal.upper_cumulative(&p, y),
            // A predictor beyond the family's range puts all the mass at that end.
            (None, _) => self.compute_expectation(y, &|predictor| {
                let distribution = self.response.create_built_in(predictor);
                let probability =
                    distribution.and_then(|distribution| distribution.compute_tail(y, tail));
                probability.unwrap_or(f64::from((predictor > 0.0) == (tail == Tail::Upper)))
            }),
        }
    }

    fn closed_form_quantile(&self, probability: f64, tail: Tail) -> Option<f64> {
        Normal.closed_form_quantile(&self.to_normal()?, probability, tail)
    }

    fn approximate_quantile(&self, probability: f64, tail: Tail) -> Option<f64> {
        let predictor =
            self.predictor_mean + self.predictor_variance.sqrt() * tail.invert_normal(probability);
        Some(self.response.compute_mean(predictor, 0.0)).filter(|y| y.is_finite())
    }
}
