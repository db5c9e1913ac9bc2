//! The multinomial family.

use nalgebra::{Dim, Dyn};
use rand::Rng;

use super::poisson::create_factorial_scorer;
use super::{Binomial, Categorical};
use crate::Result;
use crate::data::Support;
use crate::distributions::geodesics::Orthant;
use crate::distributions::vector_valued;
use crate::family::batch::Scorer;
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{arg_max, ln_factorial, log_multinomial, log_poisson, log_sum_exp};
use crate::numeric::{Buffer, IntoDim, Real, Scalar};
use crate::simd::elementwise::add_constant;

/// The counts of `D` categories in `n` trials, one column each, which sum to `n`. The statistic is
/// every count but the last, `θ` is as for a [`Categorical`], `h = n! / Π xᵢ!`, and `ψ` is `n` times
/// the categorical's.
///
/// The standard coordinates are all `D` log-probabilities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Multinomial<D = Dyn> {
    trials: u64,
    columns: D,
}

impl<D: Dim> Multinomial<D> {
    /// The family with this many trials and categories.
    pub fn new(trials: u64, categories: impl IntoDim<Dim = D>) -> Self {
        Self { trials, columns: categories.into_dim() }
    }

    /// The number of trials.
    pub fn trials(&self) -> u64 {
        self.trials
    }

    fn n(&self) -> f64 {
        self.trials as f64
    }

    fn to_categorical(self) -> Categorical {
        Categorical::new(self.columns.value())
    }

    fn divide_by_trials(&self, totals: &[f64]) -> Buffer {
        totals.iter().map(|total| total / self.n()).collect()
    }

    fn multiply_by_trials(&self, values: &mut [f64]) {
        values.iter_mut().for_each(|value| *value *= self.n());
    }
}

impl Multinomial {
    /// The distribution with these probabilities, which must sum to 1.
    pub fn with(trials: u64, probabilities: impl AsRef<[f64]>) -> Result<Point<Standard, Self>> {
        let categorical = Categorical::with(probabilities)?;
        Point::new(Self::new(trials, categorical.coords().len()), categorical.coords())
    }
}

impl<D: Dim, T: Real> Point<Standard, Multinomial<D>, T> {
    /// The probability of each category.
    pub fn probabilities(&self) -> Vec<T> {
        self.coords().iter().map(|log| log.exp()).collect()
    }
}

/// The logit of the category with this log-probability, against all the others.
fn compute_logit(log_probability: f64) -> f64 {
    log_probability - (-log_probability.exp_m1()).ln()
}

impl<D: Dim> Manifold for Multinomial<D> {
    delegate!(|family| family.to_categorical(); dim);

    fn validate(&self) -> Result<()> {
        Binomial::new(self.trials).validate().and_then(|()| self.to_categorical().validate())
    }
}

impl<D: Dim> ExponentialFamily for Multinomial<D> {
    fn with_dynamic_sizes(&self) -> Box<dyn std::any::Any> {
        Box::new(Multinomial::new(self.trials, self.width()))
    }

    fn width(&self) -> usize {
        self.columns.value()
    }

    fn support(&self, column: usize) -> Support {
        let count = Support::up_to(self.trials);
        if column == 0 { count.summing_to(self.n(), self.width()) } else { count }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&x[..self.dim()]);
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        ln_factorial(self.n()) - x.iter().map(|&x| ln_factorial(x)).sum::<f64>()
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        self.to_categorical().is_mean(&self.divide_by_trials(eta))
    }
}

impl<D: Dim> Legendre for Multinomial<D> {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        self.to_categorical().log_partition(theta) * self.n()
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        self.to_categorical().fisher_mul(theta, v, out);
        self.multiply_by_trials(out);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        self.to_categorical().fisher_solve(theta, &self.divide_by_trials(w), out)
    }
}

impl<D: Dim> DuallyFlat for Multinomial<D> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        Ok(self.n() * self.to_categorical().dual_potential(&self.divide_by_trials(eta))?)
    }
}

impl<D: Dim> Parametrized for Multinomial<D> {
    delegate!(|family| family.to_categorical(); standard_count, check_standard, renormalize);
    delegate!(|family| family.to_categorical(); standard_from_natural, standard_to_natural);
    delegate!(|family| family.to_categorical(); interpolate_mean);

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        self.to_categorical().standard_from_mean(&self.divide_by_trials(eta), p)
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        self.to_categorical().standard_to_mean(p, eta);
        self.multiply_by_trials(eta);
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        self.to_categorical().standard_fisher_mul(p, v, out).map(|()| self.multiply_by_trials(out))
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        log_multinomial(self.n(), x.iter().copied().zip(p.iter().copied()))
    }

    /// The log-density is a sum over the counts, and each of them alone is binomial.
    fn entropy(&self, p: &[f64]) -> Result<f64> {
        let n = self.n();
        let compute_expected_term = |&log: &f64| {
            let logit = compute_logit(log);
            let term = |x: f64, _| {
                log_poisson(if logit > 0.0 { n - x } else { x }, n * log.exp(), n.ln() + log)
            };
            Binomial::new(self.trials).mass_function(-logit.abs()).expect(term)
        };
        Ok((log_poisson(n, n, n.ln()) - p.iter().map(compute_expected_term).sum::<f64>()).max(0.0))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        self.n() * self.to_categorical().relative_entropy(p, q)
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(Orthant { trial_count: self.n(), is_logit: false })
    }
}

/// The sums and the linear form cover every column, the last included.
impl<D: Dim> Estimable for Multinomial<D> {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend(
            p.iter()
                .enumerate()
                .map(|(j, &log)| Quantity::of_log_probability("probability", log).column(j)),
        );
    }

    delegate!(|family| family.to_categorical(); sum_count, estimate);

    fn write_gradient(&self, target: &[f64], p: &[f64], gradient: &mut [f64]) -> bool {
        self.to_categorical().write_gradient(target, p, gradient);
        gradient.iter_mut().for_each(|x| *x *= self.n());
        true
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.extend(x.iter().map(|x| x.sqrt()));
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        theta.copy_from_slice(p);
        // There is no SIMD formula, so a single distribution uses the matrix product too.
        (ln_factorial(self.n()) < largest_term.max(2e3)).then_some(0.0)
    }

    fn supports_sparse_input(&self) -> bool {
        true
    }

    fn statistic_is_identity(&self) -> bool {
        true
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        let (mut score_factorials, log_trials_factorial) =
            (create_factorial_scorer(self.width()), T::of(ln_factorial(self.n())));
        Box::new(move |x, column, out| {
            add_constant(out, log_trials_factorial);
            score_factorials(x, column, out);
        })
    }
}

impl<D: Dim> Generative for Multinomial<D> {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let row_count = out.len() / self.width();
        out[row_count * self.dim()..].fill(self.n());
        distribute_totals(p, rng, out);
    }
}

/// Draws counts with the log-probabilities `p` into the columns of `out`, the last of which holds each row's
/// total. Each count is conditionally binomial in the trials that remain after the earlier categories.
pub(super) fn distribute_totals<R: Rng + ?Sized>(p: &[f64], rng: &mut R, out: &mut [f64]) {
    let (row_count, last) = (out.len() / p.len(), p.len() - 1);
    let (columns, remaining_trials) = out.split_at_mut(row_count * last);
    let mut logits = Buffer::from(p);
    let mut log_tail_mass = p[last];
    for logit in logits[..last].iter_mut().rev() {
        let (max_term, log_scaled_sum) = log_sum_exp([*logit, log_tail_mass].into_iter());
        (*logit, log_tail_mass) =
            ((*logit - log_tail_mass).max(f64::NEG_INFINITY), max_term + log_scaled_sum);
    }
    // Rows with equally many remaining trials are drawn together, so that they share a table.
    let mut order: Vec<(u64, usize)> = (0..row_count).map(|row| (0, row)).collect();
    for (column, &logit) in columns.chunks_exact_mut(row_count).zip(&logits) {
        order.iter_mut().for_each(|(trials, row)| *trials = remaining_trials[*row] as u64);
        order.sort_unstable_by_key(|&(trials, _)| trials);
        for group in order.chunk_by(|a, b| a.0 == b.0) {
            let mut counts = crate::numeric::zeros(group.len());
            Binomial::new(group[0].0).draw_many(&[logit], rng, &mut counts);
            for (&(_, row), count) in group.iter().zip(counts) {
                (column[row], remaining_trials[row]) = (count, remaining_trials[row] - count);
            }
        }
    }
}

vector_valued!([D: Dim] Multinomial<D>);

impl<D: Dim> Moments for Multinomial<D>
where
    Self: Valued,
{
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        (out.iter_mut().zip(p)).for_each(|(out, log)| *out = self.n() * log.exp());
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        (out.iter_mut().zip(p)).for_each(|(out, log)| *out = self.n() * log.exp() * -log.exp_m1());
    }

    /// The floors of the means are a lower bound on the mode. Each remaining trial is assigned greedily.
    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        (out.iter_mut().zip(p))
            .for_each(|(out, log)| *out = (self.n() * log.exp() * (1.0 - 1e-15)).floor());
        for _ in 0..(self.n() - out.iter().sum::<f64>()) as usize {
            out[arg_max(p.iter().zip(&*out).map(|(log, count)| log - count.ln_1p()))] += 1.0;
        }
        Ok(())
    }
}
