//! The binomial family with a number of trials for each row.

use rand::Rng;

use super::ConditionalMultinomial;
use super::kernel::CountKernel;
use crate::Result;
use crate::data::{Observations, Support};
use crate::distributions::Binomial;
use crate::distributions::counts::binomial::compute_validated_logit;
use crate::family::batch::{Kernel, Layout};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::Real;
use crate::numeric::linalg::add_scaled;
use crate::numeric::special::log_probabilities;

/// The successes given the number of trials, which may differ between rows and may be 0: the family of
/// [`Binomial::successes_and_trials`] and [`Binomial::successes_and_failures`].
///
/// It is a [`ConditionalMultinomial`] of the successes and the failures, with the same coordinates.
///
/// ```
/// use goal::prelude::*;
///
/// let fit = Binomial::successes_and_trials().fit(&[[3_u32, 10], [0, 0], [27, 90]])?;
/// assert_relative_eq!(fit.model.probability(), 0.3, epsilon = 1e-12);
/// assert_eq!(fit.model.given_total(20)?.quantile(0.5)?, 6.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConditionalBinomial {
    /// Whether the second column holds the trials, and not the failures.
    pub(crate) has_trials_column: bool,
}

const OUTCOMES: ConditionalMultinomial = ConditionalMultinomial { categories: 2 };

impl Binomial {
    /// The family on two columns: the successes, and then the trials of that row.
    pub fn successes_and_trials() -> ConditionalBinomial {
        ConditionalBinomial { has_trials_column: true }
    }

    /// The family on two columns: the successes, and then the failures. Their sum may differ between rows.
    pub fn successes_and_failures() -> ConditionalBinomial {
        ConditionalBinomial { has_trials_column: false }
    }
}

impl ConditionalBinomial {
    /// The distribution in which each trial succeeds with this probability.
    pub fn with_probability(&self, probability: f64) -> Result<Point<Standard, Self>> {
        let [failure, success] = log_probabilities(compute_validated_logit(probability)?);
        Point::new(*self, [success, failure, 0.0])
    }

    /// The successes and the failures in the row `x`.
    fn to_outcomes(self, x: &[f64]) -> [f64; 2] {
        [x[0], if self.has_trials_column { x[1] - x[0] } else { x[1] }]
    }

    /// Converts a column of successes and a column of failures to this family's columns.
    fn convert_draws(self, draws: &mut [f64]) {
        let (successes, failures) = draws.split_at_mut(draws.len() / 2);
        add_scaled(failures, f64::from(self.has_trials_column), successes);
    }
}

impl<T: Real> Point<Standard, ConditionalBinomial, T> {
    /// The probability that a trial succeeds.
    pub fn probability(&self) -> T {
        self.coords()[0].exp()
    }

    /// The distribution of the successes in a row with this positive number of `trials`.
    pub fn given_total(&self, trials: u64) -> Result<Point<Standard, Binomial, T>> {
        Point::new(Binomial::new(trials), [self.coords()[0] - self.coords()[1]])
    }
}

impl Manifold for ConditionalBinomial {
    delegate!(|_| OUTCOMES; dim);
}

impl ExponentialFamily for ConditionalBinomial {
    delegate!(|_| OUTCOMES; width, statistic, is_mean);

    fn support(&self, column: usize) -> Support {
        match self.has_trials_column && column == 0 {
            true => Support::COUNTS.at_most_next_column(),
            false => Support::COUNTS,
        }
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        OUTCOMES.log_base_measure(&self.to_outcomes(x))
    }

    fn average_statistic(&self, data: &(impl Observations + ?Sized)) -> Result<Point<Mean, Self>> {
        super::estimate_mean_parameters(self, data)
    }
}

impl Legendre for ConditionalBinomial {
    delegate!(|_| OUTCOMES; log_partition, forward, fisher_mul, fisher_solve);
}

impl DuallyFlat for ConditionalBinomial {
    delegate!(|_| OUTCOMES; backward, dual_potential);
}

impl Parametrized for ConditionalBinomial {
    delegate!(|_| OUTCOMES; standard_count, check_standard, renormalize, relative_entropy);
    delegate!(|_| OUTCOMES; standard_from_natural, standard_to_natural);
    delegate!(|_| OUTCOMES; standard_from_mean, standard_to_mean, standard_fisher_mul);

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        OUTCOMES.log_density(p, &self.to_outcomes(x))
    }
}

/// The sums are of the successes and of the failures.
impl Estimable for ConditionalBinomial {
    crate::family::verified_normalization!();
    delegate!(|_| OUTCOMES; sum_count, estimate, write_gradient, expected_sums);

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.push(Quantity::of_logit("probability", p[0] - p[1]));
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        OUTCOMES.write_features(&self.to_outcomes(x), out);
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        Box::new(CountKernel::new(OUTCOMES, layout, self.has_trials_column))
    }
}

impl Generative for ConditionalBinomial {
    crate::family::one_of_many!();
    delegate!(|_| OUTCOMES; count_totals);

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        OUTCOMES.draw_many(p, rng, out);
        self.convert_draws(out);
    }

    fn append_totals(&self, x: &[f64], out: &mut Vec<f64>) {
        OUTCOMES.append_totals(&self.to_outcomes(x), out);
    }

    fn draw_given_totals<R: Rng + ?Sized>(
        &self,
        p: &[f64],
        totals: &[f64],
        rng: &mut R,
        out: &mut [f64],
    ) {
        OUTCOMES.draw_given_totals(p, totals, rng, out);
        self.convert_draws(out);
    }
}
