//! The negative binomial family, and the geometric family as its case of one success.

use rand::Rng;

use super::binomial::{compute_validated_logit, incomplete_beta};
use super::summation::UnimodalFunction;
use super::{MAX_COUNT, Poisson};
use crate::data::Support;
use crate::distributions::geodesics::Line;
use crate::distributions::positive::draw_gamma;
use crate::error::require_positive;
use crate::family::batch::{ColumnFormula, Scorer, create_formula_scorer, create_table_scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{
    ln_ratio, log_multinomial, log_probabilities, logistic, outcome_divergence, times,
};
use crate::numeric::{Real, Scalar};
use crate::simd::{column::write_ln, noise::fill_uniform};
use crate::{Error, Result};

/// The failures before success number `r`, which is fixed and need not be whole: `s(x) = x`,
/// `θ = log(1 - p)`, `h = Γ(x + r) / (Γ(r) x!)` and `ψ = -r log p`.
///
/// The standard coordinate is the logit of the success probability `p`, which may be 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NegativeBinomial {
    successes: f64,
}

/// The failures before the first success: a [`NegativeBinomial`] with `r = 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometric;

delegate_family!(Geometric, |_| NegativeBinomial::new(1.0));

impl NegativeBinomial {
    /// The family with this number of successes `r`. A smaller `r` means more overdispersion.
    pub fn new(successes: f64) -> Self {
        Self { successes }
    }

    /// The distribution in which each trial succeeds with this probability.
    pub fn with(successes: f64, probability: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self { successes }, [compute_validated_logit(probability)?])
    }

    /// The number of successes, `r`.
    pub fn successes(&self) -> f64 {
        self.successes
    }

    fn mass_function(&self, logit: f64) -> UnimodalFunction<impl Fn(f64) -> f64 + Copy + use<>> {
        let (r, [failure, success]) = (self.successes, log_probabilities(logit));
        let log = move |x: f64| match x {
            _ if x == 0.0 || r == 1.0 => r * success + times(x, failure),
            _ => ln_ratio(r, r + x) + log_multinomial(r + x, [(r, success), (x, failure)]),
        };
        UnimodalFunction {
            log,
            mode: ((r - 1.0) * (-logit).exp()).floor().max(0.0),
            last: f64::INFINITY,
        }
    }
}

impl Geometric {
    /// The distribution in which each trial succeeds with this probability.
    pub fn with(probability: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [compute_validated_logit(probability)?])
    }
}

impl<T: Real> Point<Standard, NegativeBinomial, T> {
    /// The probability that a trial succeeds.
    pub fn probability(&self) -> T {
        T::of(logistic(self.coords()[0].f64()))
    }
}

impl<T: Real> Point<Standard, Geometric, T> {
    /// The probability that a trial succeeds.
    pub fn probability(&self) -> T {
        T::of(logistic(self.coords()[0].f64()))
    }
}

impl Manifold for NegativeBinomial {
    fn dim(&self) -> usize {
        1
    }

    fn validate(&self) -> Result<()> {
        let (name, r) = ("the number of successes", self.successes);
        require_positive(name, r)
            .and_then(|()| Error::require(r <= MAX_COUNT, name, r, "at most 2^53"))
    }
}

impl ExponentialFamily for NegativeBinomial {
    fn support(&self, _: usize) -> Support {
        Support::COUNTS
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = x[0];
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        if x[0] == 0.0 || self.successes == 1.0 {
            0.0
        } else {
            -x[0].ln() - xsf::betaln(self.successes, x[0])
        }
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[0] < 0.0
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta[0] >= 0.0
    }
}

impl Legendre for NegativeBinomial {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let log_p = if theta[0].value() > -1.0 {
            (-theta[0].exp_m1()).ln()
        } else {
            (-theta[0].exp()).ln_1p()
        };
        log_p * -self.successes
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        eta[0] = self.successes / (-theta[0]).exp_m1();
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        out[0] = self.successes / (-theta[0]).exp_m1() / -theta[0].exp_m1() * v[0];
    }
}

impl DuallyFlat for NegativeBinomial {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        let [failure, success] = log_probabilities(ln_ratio(self.successes, eta[0]));
        Ok(times(eta[0], failure) + self.successes * success)
    }
}

impl Parametrized for NegativeBinomial {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        // The variance is r / p², and has to be finite for any sum over the counts to end.
        let (is_valid, expected) = (p[0] > -300.0, "positive, and above 1e-130");
        Error::require(is_valid, "the probability", logistic(p[0]), expected)
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p[0] = (-theta[0].exp_m1()).ln() - theta[0];
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        theta[0] = log_probabilities(p[0])[0];
        let boundary_error = || Error::boundary("a probability of 1 has no natural parameter");
        p[0].is_finite().then_some(()).ok_or_else(boundary_error)
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        p[0] = ln_ratio(self.successes, eta[0]);
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        eta[0] = self.successes * (-p[0]).exp();
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        self.write_variance(p, out);
        out[0] *= v[0];
        Ok(())
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        (self.mass_function(p[0]).log)(x[0])
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(self.mass_function(p[0]).entropy())
    }

    /// The expected number of trials, `r / p`, times the relative entropy of one Bernoulli trial.
    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let (p, q) = (log_probabilities(p[0]), log_probabilities(q[0]));
        self.successes * (outcome_divergence(p[0], q[0]) + outcome_divergence(p[1], q[1]))
            / p[1].exp()
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(Line::NegativeBinomial { scale: 2.0 * self.successes.sqrt() })
    }
}

impl Estimable for NegativeBinomial {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.push(Quantity::of_logit("probability", p[0]));
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push((x[0] / self.successes).sqrt().asinh());
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        let [failure, success] = log_probabilities(p[0]);
        theta[0] = failure;
        let term_magnitude = -self.successes * (success + times((-p[0]).exp(), failure));
        (term_magnitude < largest_term).then_some(self.successes * success)
    }

    fn statistic_is_identity(&self) -> bool {
        true
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        let family = *self;
        let log_base_measure = move |x| family.log_base_measure(&[x]);
        create_formula_scorer(
            usize::from(self.successes != 1.0),
            create_table_scorer(MAX_COUNT, log_base_measure),
            log_base_measure,
        )
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        Some(create_table_scorer(MAX_COUNT, self.mass_function(p[0]).log))
    }
}

impl Generative for NegativeBinomial {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        if self.successes == 1.0 {
            let (mut uniforms, failure) =
                (crate::numeric::zeros(out.len()), log_probabilities(p[0])[0]);
            fill_uniform(rng, &mut uniforms);
            write_ln(&uniforms, out);
            out.iter_mut().for_each(|x| *x = (*x / failure).floor());
        } else if self.successes < 1e-6 || !self.mass_function(p[0]).draw_from_table(rng, out) {
            // A Poisson count whose rate is a gamma draw.
            draw_gamma(self.successes, p[0].exp(), rng, out);
            out.iter_mut().for_each(|x| Poisson.draw_many(&[*x], rng, std::slice::from_mut(x)));
        }
    }
}

scalar_valued!(NegativeBinomial);

impl Moments for NegativeBinomial {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        self.standard_to_mean(p, out);
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = self.successes * (-p[0]).exp() / logistic(p[0]);
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = self.mass_function(p[0]).mode;
        Ok(())
    }
}

impl Cumulative for NegativeBinomial {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        incomplete_beta(self.successes, x + 1.0, p[0])
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        incomplete_beta(x + 1.0, self.successes, -p[0])
    }

    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(super::approximate_by_normal(self, p, probability, tail))
    }
}

impl Cumulative for Geometric {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        -((x + 1.0) * log_probabilities(p[0])[0]).exp_m1()
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        ((x + 1.0) * log_probabilities(p[0])[0]).exp()
    }

    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(tail.to_log_survival(probability) / log_probabilities(p[0])[0] - 0.5)
    }
}
