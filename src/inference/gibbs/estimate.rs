//! Normalizers and likelihoods: exact where that is cheap, and otherwise by annealed importance sampling.

use std::fmt;
use std::ops::{Add, Mul, Sub};

use super::Sampled;
use crate::data::Observations;
use crate::error::in_range;
use crate::family::Natural;
use crate::geometry::Point;
use crate::numeric::special::normalize_logs;
use crate::numeric::{Real, SeededRng, parallel, require_size, substream};
use crate::{Error, Result};

/// A number that is either exact or sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The number.
    pub value: f64,
    /// Its standard error, or `None` if it is exact. It does not account for modes that no chain visited.
    pub standard_error: Option<f64>,
}

impl Estimate {
    pub(crate) fn exact(value: f64) -> Self {
        Self { value, standard_error: None }
    }

    /// Whether nothing was sampled.
    pub fn is_exact(&self) -> bool {
        self.standard_error.is_none()
    }

    /// The average of independent draws.
    pub(crate) fn average(draws: &[f64]) -> Self {
        let count = draws.len() as f64;
        let value = draws.iter().sum::<f64>() / count;
        let squares: f64 = draws.iter().map(|x| (x - value).powi(2)).sum();
        Self { value, standard_error: Some((squares / (count * (count - 1.0))).sqrt()) }
    }

    /// The log of the mean importance weight, from the log-weights `log_values`, which are overwritten.
    pub(crate) fn from_log_weights(log_values: &mut [f64]) -> Self {
        let count = log_values.len() as f64;
        let value = normalize_logs(log_values) - count.ln();
        log_values.iter_mut().for_each(|log| *log = count * log.exp());
        Self { value, ..Self::average(log_values) }
    }

    /// `self` plus each of the independent `terms` times its weight.
    pub(crate) fn add_weighted(
        self,
        terms: impl IntoIterator<Item = Self>,
        weights: &[f64],
    ) -> Self {
        terms.into_iter().zip(weights).fold(self, |total, (term, &weight)| total + term * weight)
    }

    /// Returns `self`, or an error that names `what` if the value or its standard error is not finite.
    pub(crate) fn finite(self, what: &str) -> Result<Self> {
        in_range(what, self.value + self.standard_error.unwrap_or(0.0)).map(|_| self)
    }
}

/// The sum of independent estimates.
impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let errors = [self, other].into_iter().filter_map(|term| term.standard_error);
        Self { value: self.value + other.value, standard_error: errors.reduce(f64::hypot) }
    }
}

/// The difference of independent estimates.
impl Sub for Estimate {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(other * -1.0)
    }
}

impl Mul<f64> for Estimate {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        let standard_error = self.standard_error.map(|error| error * factor.abs());
        Self { value: self.value * factor, standard_error }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, digits) = (self.value, f.precision().unwrap_or(3));
        match self.standard_error {
            None => write!(f, "{value:.digits$} (exact)"),
            Some(error) => write!(f, "{value:.digits$} ± {error:.digits$} (sampled)"),
        }
    }
}

/// How to find a normalizer: by an exact sum if that is about as quick as sampling, and otherwise by
/// annealed importance sampling (Neal, 2001).
///
/// Chains start from independent units, and are annealed to the model. Too few temperatures underestimate
/// the normalizer, and so overestimate the likelihood. A result that is unchanged with five times as many
/// temperatures is reliable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ais {
    pub(crate) chains: usize,
    temperatures: usize,
    pub(crate) seed: u64,
    method: EstimationMethod,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum EstimationMethod {
    Automatic,
    Sampling,
    Summing,
}

impl Default for Ais {
    fn default() -> Self {
        Self { chains: 256, temperatures: 10_000, seed: 0, method: EstimationMethod::Automatic }
    }
}

impl Ais {
    /// 256 chains through 10,000 temperatures, from seed 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cheap settings that suffice to detect divergence in training.
    pub(crate) fn with_low_precision() -> Self {
        Self { chains: 32, temperatures: 200, ..Self::default() }
    }

    /// Sets the number of chains.
    #[must_use]
    pub fn chains(self, chains: usize) -> Self {
        Self { chains, ..self }
    }

    /// Sets the number of temperatures.
    #[must_use]
    pub fn temperatures(self, temperatures: usize) -> Self {
        Self { temperatures, ..self }
    }

    /// Sets the seed.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Always samples, even where an exact sum is feasible.
    #[must_use]
    pub fn always(self) -> Self {
        Self { method: EstimationMethod::Sampling, ..self }
    }

    /// Never samples. An exact sum that would take over about a minute is an immediate error.
    #[must_use]
    pub fn never(self) -> Self {
        Self { method: EstimationMethod::Summing, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        const MAX_COUNT: usize = 1 << 20;
        let is_in_range = (2..=MAX_COUNT).contains(&self.chains);
        Error::require(
            is_in_range,
            "the number of chains",
            self.chains,
            format_args!("from 2 to {MAX_COUNT}"),
        )?;
        require_size("the number of temperatures", self.temperatures)
    }

    /// Whether to compute an exact sum of `term_count` exponentials instead of sampling.
    pub(crate) fn sums(&self, term_count: f64) -> Result<bool> {
        const MAX_TERM_COUNT: f64 = 6e10;
        match self.method {
            EstimationMethod::Automatic => {
                Ok(term_count <= 1e3 * self.chains as f64 * self.temperatures as f64)
            }
            EstimationMethod::Sampling => Ok(false),
            EstimationMethod::Summing if term_count <= MAX_TERM_COUNT => Ok(true),
            EstimationMethod::Summing => Err(Error::new(
                crate::ErrorKind::InvalidParameter,
                "the model is too large to sum exactly",
            )),
        }
    }

    /// Cheaper settings for the hidden units given the data row `row`, which are far easier to anneal.
    pub(crate) fn for_row(&self, row: usize) -> Self {
        let (chains, temperatures) = ((self.chains / 16).max(4), self.temperatures.div_ceil(16));
        Self { chains, temperatures, seed: self.seed.wrapping_add(1 + row as u64), ..*self }
    }

    /// Estimates the log-partition function of a family whose columns each have `value_count` values, from
    /// infinite temperature. `log_weight(x)` is `θ·s(x)`.
    pub(crate) fn anneal_from_uniform(
        &self,
        family: &impl Sampled,
        theta: &[f64],
        value_count: usize,
        log_weight: &(dyn Fn(&[f64]) -> f64 + Sync),
    ) -> Result<Estimate> {
        const GROUP_SIZE: usize = 16;
        self.sums(f64::INFINITY)?;
        let uniform_log_partition = family.width() as f64 * (value_count as f64).ln();
        let run_group = |group: usize| {
            let chain_count = GROUP_SIZE.min(self.chains - group * GROUP_SIZE);
            let mut log_weights = vec![uniform_log_partition; chain_count];
            let (mut x, mut rng) = (vec![0.0; family.width()], self.stream(group));
            let mut chains = family.sweeper(theta, chain_count, &mut rng)?;
            for [from, to] in self.path() {
                for (chain, log) in log_weights.iter_mut().enumerate() {
                    chains.write_state(chain, &mut x);
                    *log += (to - from) * log_weight(&x);
                }
                chains.sweep(to.recip(), &mut rng)?;
            }
            Ok(log_weights)
        };
        let groups = parallel::map(0..self.chains.div_ceil(GROUP_SIZE), run_group).into_iter();
        Ok(Estimate::from_log_weights(&mut groups.collect::<Result<Vec<_>>>()?.concat()))
    }

    /// The random stream of one of several independent tasks.
    pub(crate) fn stream(&self, task: usize) -> SeededRng {
        substream(self.seed, task)
    }

    /// The pairs `[βₜ, βₜ₊₁]` of inverse temperatures from 0 to 1. They are closer near 1, where mixing is slowest.
    pub(crate) fn path(&self) -> impl Iterator<Item = [f64; 2]> + use<> {
        let count = self.temperatures;
        let beta = move |t: usize| 1.0 - (1.0 - t as f64 / count as f64).powf(1.5);
        (0..count).map(move |t| [beta(t), beta(t + 1)])
    }
}

impl<F: Sampled, T: Real> Point<Natural, F, T> {
    /// The log-partition function `ψ`: summed if that is quick, and otherwise estimated by [`Ais`].
    pub fn estimate_log_partition(&self) -> Result<Estimate> {
        self.estimate_log_partition_with(&Ais::new())
    }

    /// [`estimate_log_partition`](Self::estimate_log_partition) with other settings.
    pub fn estimate_log_partition_with(&self, ais: &Ais) -> Result<Estimate> {
        ais.check()?;
        self.manifold().normalizer(self.coords(), ais)?.finite("the log-partition function")
    }

    /// The log-density of the rows of `data`, in total, with the hidden units summed out.
    #[doc(alias = "log_likelihood")]
    pub fn estimate_log_likelihood(&self, data: &(impl Observations + ?Sized)) -> Result<Estimate> {
        self.estimate_log_likelihood_with(data, &Ais::new())
    }

    /// [`estimate_log_likelihood`](Self::estimate_log_likelihood) with other settings.
    pub fn estimate_log_likelihood_with(
        &self,
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        ais.check()?;
        self.manifold().score(self.coords(), data, ais)?.finite("the log-likelihood")
    }
}
