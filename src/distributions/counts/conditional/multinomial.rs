//! The multinomial family with a total for each row.

use rand::Rng;

use super::kernel::CountKernel;
use crate::data::Support;
use crate::distributions::counts::multinomial::distribute_totals;
use crate::distributions::counts::poisson::create_factorial_scorer;
use crate::distributions::{Categorical, Multinomial};
use crate::error::require_finite;
use crate::family::batch::{Block, Kernel, Layout, Scorer, SparseKernel};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::Real;
use crate::numeric::special::{ln_factorial, log_multinomial};
use crate::simd::elementwise::{add_times, write_power_sums};
use crate::{Error, Result};

/// The counts of `k` categories given their total, which may differ between rows and may be 0: the family of
/// [`Multinomial::any_total`].
///
/// The density of a row is that of a [`Multinomial`] with the row's total, and there are `k - 1` parameters.
/// Draws come from [`sample_given_totals`](Point::sample_given_totals), and moments from
/// [`given_total`](Point::given_total). The natural and mean charts are those of one trial.
///
/// The standard coordinates are the `k` log-probabilities, and then the logarithm of the mean total of the
/// fitted rows, or 0. That scales the relative entropy from one trial to one row.
///
/// ```
/// use goal::prelude::*;
///
/// let documents = [[9, 1, 0], [0, 0, 0], [40, 2, 3], [1, 6, 20], [0, 2, 5]];
/// let topics = Mixture::of(Multinomial::any_total(3), 2).fit(&documents)?.model;
/// assert_eq!(topics.classify(&[[5, 0, 0], [0, 1, 4]])?, [1, 0]);
/// assert_eq!(topics.sample_given_totals(&[10, 200], &mut seeded(0))?.row(1).sum(), 200.0);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConditionalMultinomial {
    pub(super) categories: usize,
}

impl Multinomial {
    /// The family with this many categories, in which each row has its own total.
    pub fn any_total(categories: usize) -> ConditionalMultinomial {
        ConditionalMultinomial { categories }
    }
}

impl ConditionalMultinomial {
    /// The distribution with these probabilities, which must sum to 1.
    pub fn with(probabilities: impl AsRef<[f64]>) -> Result<Point<Standard, Self>> {
        let categorical = Categorical::with(probabilities)?;
        let family = Self { categories: categorical.coords().len() };
        Point::new(family, [categorical.coords(), &[0.0]].concat())
    }

    /// The family of one trial.
    fn to_trial(self) -> Multinomial {
        Multinomial::new(1, self.categories)
    }

    /// Sets the mean total in `p` to 1, and returns the log-probabilities.
    fn reset_total(self, p: &mut [f64]) -> &mut [f64] {
        p[self.categories] = 0.0;
        &mut p[..self.categories]
    }
}

impl<T: Real> Point<Standard, ConditionalMultinomial, T> {
    /// The probability of each category.
    pub fn probabilities(&self) -> Vec<T> {
        self.coords()[..self.manifold().categories].iter().map(|log| log.exp()).collect()
    }

    /// The distribution of a row with this positive `total`.
    pub fn given_total(&self, total: u64) -> Result<Point<Standard, Multinomial, T>> {
        let categories = self.manifold().categories;
        Point::new(Multinomial::new(total, categories), &self.coords()[..categories])
    }
}

impl Manifold for ConditionalMultinomial {
    delegate!(|family| family.to_trial(); dim, validate);
}

impl ExponentialFamily for ConditionalMultinomial {
    delegate!(|family| family.to_trial(); width, statistic, is_mean);

    fn support(&self, _: usize) -> Support {
        Support::COUNTS
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        ln_factorial(x.iter().sum()) - x.iter().map(|&x| ln_factorial(x)).sum::<f64>()
    }

    fn average_statistic(
        &self,
        data: &(impl crate::data::Observations + ?Sized),
    ) -> Result<Point<Mean, Self>> {
        super::estimate_mean_parameters(self, data)
    }
}

impl Legendre for ConditionalMultinomial {
    delegate!(|family| family.to_trial(); log_partition, forward, fisher_mul, fisher_solve);
}

impl DuallyFlat for ConditionalMultinomial {
    delegate!(|family| family.to_trial(); backward, dual_potential);
}

impl Parametrized for ConditionalMultinomial {
    fn standard_count(&self) -> usize {
        self.categories.saturating_add(1)
    }

    fn check_standard(&self, p: &[f64]) -> Result<()> {
        self.to_trial().check_standard(&p[..self.categories])?;
        require_finite("the mean total", p[self.categories].exp())
    }

    fn renormalize(&self, p: &mut [f64]) {
        self.to_trial().renormalize(&mut p[..self.categories]);
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        self.to_trial().standard_from_natural(theta, self.reset_total(p));
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        self.to_trial().standard_to_natural(&p[..self.categories], theta)
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        self.to_trial().standard_from_mean(eta, self.reset_total(p))
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        self.to_trial().standard_to_mean(&p[..self.categories], eta);
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        self.to_trial().standard_fisher_mul(&p[..self.categories], v, out)
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        log_multinomial(x.iter().sum(), x.iter().copied().zip(p.iter().copied()))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let k = self.categories;
        p[k].exp() * self.to_trial().relative_entropy(&p[..k], &q[..k])
    }
}

/// The sums and the linear form cover every column, the last included.
impl Estimable for ConditionalMultinomial {
    crate::family::verified_normalization!();
    delegate!(|family| family.to_trial(); sum_count);

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        self.to_trial().describe(&p[..self.categories], out);
    }

    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let total: f64 = sums.values.iter().sum();
        if total == 0.0 {
            let reason = "the total of every row is 0, so the data determine no probability";
            return Err(Error::degenerate(reason).at_column(0));
        }
        p[self.categories] = (total / sums.weight).ln();
        self.to_trial().estimate(&[], sums, &mut p[..self.categories])
    }

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        let (k, mean_total) = (self.categories, target[self.categories].exp());
        self.to_trial().write_gradient(&target[..k], &p[..k], self.reset_total(gradient));
        gradient.iter_mut().for_each(|x| *x *= mean_total);
        true
    }

    /// The square roots of the proportions, which are uniform for a total of 0.
    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        let (total, uniform) = (x.iter().sum::<f64>(), (x.len() as f64).recip());
        out.extend(x.iter().map(|&x| crate::numeric::divide_or(x, total, uniform).sqrt()));
    }

    fn kernel<T: Real>(&self, layout: &Layout<'_>) -> Box<dyn Kernel<T>> {
        if layout.is_sparse() {
            return Box::new(SparseKernel::new(self, layout));
        }
        Box::new(CountKernel::new(*self, layout, false))
    }

    /// A missing row is a row whose total is 0.
    fn expected_sums(&self, _: &[f64], _: &[f64], out: &mut [f64]) {
        out.fill(0.0);
    }

    /// The size of the terms depends on the row, so the kernel rescores the rows in which they cancel.
    fn linear_form(&self, p: &[f64], _: f64, theta: &mut [f64]) -> Option<f64> {
        theta.copy_from_slice(&p[..self.categories]);
        Some(0.0)
    }

    fn supports_sparse_input(&self) -> bool {
        true
    }

    fn statistic_is_identity(&self) -> bool {
        true
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        let (width, mut totals, mut total_terms) =
            (self.categories, Block::default(), Block::default());
        let (mut score_counts, mut score_totals) =
            (create_factorial_scorer(width), create_factorial_scorer(1));
        Box::new(move |x, column, out| {
            totals.reshape(x.rows(), 1);
            total_terms.reshape(x.rows(), 1);
            total_terms.fill(0.0);
            write_power_sums(x, column..column + width, false, totals.column_mut(0));
            score_totals(&totals, 0, total_terms.column_mut(0));
            add_times(T::of(-1.0), total_terms.column(0), out);
            score_counts(x, column, out);
        })
    }
}

impl Generative for ConditionalMultinomial {
    crate::family::one_of_many!();

    /// Without totals, each row is one trial, as in the natural and mean charts.
    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        self.to_trial().draw_many(&p[..self.categories], rng, out);
    }

    fn count_totals(&self) -> usize {
        1
    }

    fn append_totals(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x.iter().sum());
    }

    fn draw_given_totals<R: Rng + ?Sized>(
        &self,
        p: &[f64],
        totals: &[f64],
        rng: &mut R,
        out: &mut [f64],
    ) {
        out[self.dim() * totals.len()..].copy_from_slice(totals);
        distribute_totals(&p[..self.categories], rng, out);
    }
}
