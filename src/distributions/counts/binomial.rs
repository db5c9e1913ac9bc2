//! The binomial family, and the Bernoulli family as its case of one trial.

use rand::Rng;
use rand_distr::Distribution;

use super::summation::UnimodalFunction;
use super::{MAX_COUNT, large};
use crate::data::Support;
use crate::distributions::geodesics::{Orthant, mix_logits};
use crate::error::require_probability;
use crate::family::batch::{ColumnFormula, Scorer, create_formula_scorer, create_table_scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{
    log_multinomial, log_poisson, log_probabilities, logistic, logit, outcome_divergence, softplus,
    times,
};
use crate::numeric::{Real, Scalar};
use crate::simd::noise::fill_uniform;
use crate::{Error, Result};

/// The successes in `n` trials: `s(x) = x`, `h = C(n, x)` and `ψ = n log(1 + e^θ)`.
///
/// The standard coordinate is the logit, which is infinite for a probability of 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binomial {
    trials: u64,
}

/// One binary outcome, 0 or 1: a [`Binomial`] of one trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bernoulli;

delegate_family!(Bernoulli, |_| Binomial::new(1));

/// Validates `probability`, and returns its logit.
pub(super) fn compute_validated_logit(probability: f64) -> Result<f64> {
    require_probability("the probability", probability).map(|()| logit(probability))
}

impl Binomial {
    /// The family with this many trials.
    pub fn new(trials: u64) -> Self {
        Self { trials }
    }

    /// The distribution in which each trial succeeds with this probability.
    pub fn with(trials: u64, probability: f64) -> Result<Point<Standard, Self>> {
        Self::with_logit(trials, compute_validated_logit(probability)?)
    }

    /// The distribution with these log-odds of success.
    pub fn with_logit(trials: u64, logit: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self { trials }, [logit])
    }

    /// The number of trials.
    pub fn trials(&self) -> u64 {
        self.trials
    }

    fn n(&self) -> f64 {
        self.trials as f64
    }

    /// The probability mass function of the successes. For sums and draws, `logit` should not be positive.
    pub(super) fn mass_function(
        &self,
        logit: f64,
    ) -> UnimodalFunction<impl Fn(f64) -> f64 + Copy + use<>> {
        let (n, [failure, success]) = (self.n(), log_probabilities(logit));
        let log = move |x: f64| match x {
            0.0 => n * failure,
            _ if x == n => n * success,
            _ => log_multinomial(n, [(x, success), (n - x, failure)]),
        };
        UnimodalFunction { log, mode: ((n + 1.0) * success.exp()).floor().min(n), last: n }
    }
}

impl Bernoulli {
    /// The distribution that gives 1 with this probability.
    pub fn with(probability: f64) -> Result<Point<Standard, Self>> {
        Self::with_logit(compute_validated_logit(probability)?)
    }

    /// The distribution with these log-odds of a 1.
    pub fn with_logit(logit: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [logit])
    }
}

impl<T: Real> Point<Standard, Binomial, T> {
    /// The probability that a trial succeeds.
    pub fn probability(&self) -> T {
        T::of(logistic(self.coords()[0].f64()))
    }
}

impl<T: Real> Point<Standard, Bernoulli, T> {
    /// The probability of a 1.
    pub fn probability(&self) -> T {
        self.mean()
    }
}

impl Manifold for Binomial {
    fn dim(&self) -> usize {
        1
    }

    fn validate(&self) -> Result<()> {
        let is_valid = self.trials > 0 && self.trials <= MAX_COUNT as u64;
        Error::require(is_valid, "the number of trials", self.trials, "from 1 to 2^53")
    }
}

impl ExponentialFamily for Binomial {
    fn support(&self, _: usize) -> Support {
        Support::up_to(self.trials)
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = x[0];
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        let (n, x) = (self.n(), x[0]);
        if x == 0.0 || x == n { 0.0 } else { -n.ln_1p() - xsf::betaln(x + 1.0, n - x + 1.0) }
    }

    fn is_logistic(&self) -> bool {
        self.trials == 1
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        (0.0..=self.n()).contains(&eta[0])
    }
}

impl Legendre for Binomial {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        theta[0].softplus() * self.n()
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        eta[0] = self.n() * logistic(theta[0]);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        self.write_variance(theta, out);
        out[0] *= v[0];
    }
}

impl DuallyFlat for Binomial {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        Ok(log_probabilities(logit(eta[0] / self.n()))
            .iter()
            .map(|&log| self.n() * times(log.exp(), log))
            .sum())
    }
}

impl Parametrized for Binomial {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        Error::require(!p[0].is_nan(), "the logit", p[0], "a number")
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        theta[0] = p[0];
        let boundary_error = || Error::boundary("a probability of 0 or 1 has no natural parameter");
        p[0].is_finite().then_some(()).ok_or_else(boundary_error)
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        // The mean can round to just above the number of trials.
        p[0] = logit((eta[0] / self.n()).min(1.0));
        Ok(())
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        self.fisher_mul(p, v, out);
        Ok(())
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        (self.mass_function(p[0]).log)(x[0])
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(self.mass_function(-p[0].abs()).entropy())
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let (p, q) = (log_probabilities(p[0]), log_probabilities(q[0]));
        self.n() * (outcome_divergence(p[0], q[0]) + outcome_divergence(p[1], q[1]))
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(Orthant { trial_count: self.n(), is_logit: true })
    }

    fn interpolate_mean(&self, p: &[f64], q: &[f64], time: f64, out: &mut [f64]) -> Result<()> {
        mix_logits(p[0], q[0], time).map(|logit| out[0] = logit)
    }
}

impl Binomial {
    /// The kernel from `create_default`, except that a mixture's Bernoulli sites at which a 1 is almost certain
    /// use a lookup table. Their linear form would cancel, and latent class models have many.
    fn create_kernel<T: Real>(
        &self,
        layout: &batch::Layout<'_>,
        create_default: impl Fn(&batch::Layout<'_>) -> Box<dyn batch::Kernel<T>>,
    ) -> Box<dyn batch::Kernel<T>> {
        const MAX_LINEAR_LOGIT: f64 = 50.0;
        let is_almost_certain = |&site: &batch::Site| {
            (0..layout.components()).any(|c| layout.coordinates(c, site)[0] >= MAX_LINEAR_LOGIT)
        };
        if self.trials != 1
            || layout.components() == 1
            || !layout.sites().iter().any(is_almost_certain)
        {
            return create_default(layout);
        }
        let (certain, others) = layout.partition_sites(is_almost_certain);
        let table: Box<dyn batch::Kernel<T>> =
            Box::new(super::CategoryKernel::for_bernoulli(&certain));
        match others.sites() {
            [] => table,
            _ => batch::combine_kernels(vec![table, create_default(&others)]),
        }
    }
}

impl Estimable for Binomial {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.push(Quantity::of_logit("probability", p[0]));
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        gradient[0] = self.n() * (logistic(target[0]) - logistic(p[0]));
        true
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x[0]);
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        theta[0] = p[0];
        let log_partition = self.n() * softplus(p[0]);
        (log_partition + times(self.n() * logistic(p[0]), p[0].abs()) < largest_term)
            .then_some(-log_partition)
    }

    fn supports_sparse_input(&self) -> bool {
        true
    }

    fn kernel<T: Real>(&self, layout: &batch::Layout<'_>) -> Box<dyn batch::Kernel<T>> {
        if layout.is_sparse() {
            return Box::new(batch::SparseKernel::new(self, layout));
        }
        self.create_kernel(layout, |layout| Box::new(batch::LinearKernel::new(self, layout)))
    }

    fn missing_data_kernel<T: Real>(
        &self,
        layout: &batch::Layout<'_>,
    ) -> Box<dyn batch::Kernel<T>> {
        self.create_kernel(layout, |layout| batch::create_missing_data_kernel(self, layout))
    }

    fn statistic_is_identity(&self) -> bool {
        true
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        let family = *self;
        let log_base_measure = move |x| family.log_base_measure(&[x]);
        create_formula_scorer(
            usize::from(self.trials > 1),
            create_table_scorer(self.n(), log_base_measure),
            log_base_measure,
        )
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        let (n, [success, failure]) = (self.n(), [p[0], -p[0]].map(logistic));
        Some(match n * success * failure < large::MAX_TABULATED_VARIANCE {
            true => create_table_scorer(n, self.mass_function(p[0]).log),
            false => {
                large::formula(n * success, Some([n, n * failure, -log_poisson(n, n, n.ln())]))
            }
        })
    }
}

impl Generative for Binomial {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        // Sampling the rarer outcome preserves the relative precision of its probability.
        let (logit, rarer_probability) = (-p[0].abs(), logistic(-p[0].abs()));
        if self.trials <= 1 {
            fill_uniform(rng, out);
            out.iter_mut().for_each(|x| *x = self.n() * f64::from(*x < rarer_probability));
        } else if out.len() < 128 || !self.mass_function(logit).draw_from_table(rng, out) {
            // rand_distr raises 1 - p to the nth power, which loses precision from 1e6 trials on.
            match rand_distr::Binomial::new(self.trials, rarer_probability)
                .ok()
                .filter(|_| self.n() < 1e6)
            {
                Some(sampler) => out.fill_with(|| sampler.sample(rng) as f64),
                None => self.mass_function(logit).draw_log_concave(rng, out),
            }
        }
        if p[0] > 0.0 {
            out.iter_mut().for_each(|x| *x = self.n() - *x);
        }
    }
}

scalar_valued!(Binomial);

impl Moments for Binomial {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        self.forward(p, out);
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = self.n() * logistic(p[0]) * logistic(-p[0]);
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = self.mass_function(p[0]).mode;
        Ok(())
    }
}

/// The regularized incomplete beta function at the probability with this logit.
pub(super) fn incomplete_beta(a: f64, b: f64, logit: f64) -> f64 {
    if logit < 0.0 {
        xsf::betainc(a, b, logistic(logit))
    } else {
        xsf::betaincc(b, a, logistic(-logit))
    }
}

impl Cumulative for Binomial {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        incomplete_beta(self.n() - x, x + 1.0, -p[0])
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        incomplete_beta(x + 1.0, self.n() - x, p[0])
    }

    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(super::approximate_by_normal(self, p, probability, tail))
    }
}

impl Cumulative for Bernoulli {
    fn cumulative(&self, p: &[f64], _: f64) -> f64 {
        logistic(-p[0])
    }

    fn upper_cumulative(&self, p: &[f64], _: f64) -> f64 {
        logistic(p[0])
    }
}
