//! The Dirichlet family.
//!
//! Independent gamma draws are Dirichlet given their sum. So the formulas are the gamma's for each
//! proportion, at a rate of the total concentration, minus one term for that total.

use nalgebra::{Dim, Dyn};
use rand::Rng;

use super::Gamma;
use super::gamma::shape_divergence;
use super::gamma_draws::draw_log_gamma;
use crate::data::Support;
use crate::distributions::vector_valued;
use crate::error::{require_each, require_positive};
use crate::family::batch::{Block, Scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{
    arg_max, compute_polygamma_differences, digamma_deficit, ln_gamma_excess, ln_ratio,
    log_sum_exp, scale_divergence, trigamma_excess,
};
use crate::numeric::{Buffer, IntoDim, Real, Scalar, require_size, zeros};
use crate::simd::column::{write_exp, write_ln};
use crate::{Error, Result};

/// `D` positive proportions that sum to 1, one column each, with concentrations `α`: `s(x) = log x`,
/// `θ = α - 1`, `h = 1` and `ψ = Σ log Γ(αᵢ) - log Γ(Σ αᵢ)`. The density is over all the proportions but
/// the last.
///
/// The standard coordinates are the concentrations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dirichlet<D = Dyn> {
    columns: D,
}

impl<D: Dim> Dirichlet<D> {
    /// The family on `column_count` proportions, at least 2.
    pub fn new(column_count: impl IntoDim<Dim = D>) -> Self {
        Self { columns: column_count.into_dim() }
    }
}

impl Dirichlet {
    /// The distribution with these concentrations.
    pub fn with(concentrations: impl AsRef<[f64]>) -> Result<Point<Standard, Self>> {
        Point::new(Self::new(concentrations.as_ref().len()), concentrations)
    }
}

impl<D: Dim, T: Real> Point<Standard, Dirichlet<D>, T> {
    /// The concentrations.
    pub fn concentrations(&self) -> &[T] {
        self.coords()
    }
}

/// Pairs each value with the sum of the others. For the largest, that sum avoids a subtraction that cancels.
fn pair_with_other_sums(values: &[f64]) -> impl Iterator<Item = (f64, f64)> {
    let largest_index = arg_max(values.iter().map(|x| x.abs()));
    let other_sum: f64 =
        values.iter().enumerate().filter(|&(i, _)| i != largest_index).map(|(_, x)| x).sum();
    (values.iter().enumerate()).map(move |(i, &x)| {
        (x, if i == largest_index { other_sum } else { values[largest_index] + (other_sum - x) })
    })
}

/// `log(α / Σα)`, given `α` and the sum of the other concentrations.
fn log_fraction((alpha, other_sum): (f64, f64)) -> f64 {
    if alpha > other_sum {
        -(other_sum / alpha).ln_1p()
    } else {
        ln_ratio(alpha, alpha + other_sum)
    }
}

/// The log of the multivariate beta function, `Σ log Γ(αᵢ) - log Γ(Σ αᵢ)`, without cancellation.
fn log_beta(alphas: &[f64]) -> f64 {
    let term =
        |(alpha, other_sum)| ln_gamma_excess(alpha) + alpha * log_fraction((alpha, other_sum));
    pair_with_other_sums(alphas).map(term).sum::<f64>() - ln_gamma_excess(alphas.iter().sum())
}

fn concentrations(theta: &[f64]) -> Buffer {
    theta.iter().map(|theta| theta + 1.0).collect()
}

/// Writes the covariance of `log x`, which is the Fisher information, times `v` to `out`.
fn covariance_mul(alphas: &[f64], v: &[f64], out: &mut [f64]) {
    let total_trigamma = xsf::trigamma(alphas.iter().sum::<f64>());
    for (out, ((alpha, other_sum), (v, others))) in
        out.iter_mut().zip(pair_with_other_sums(alphas).zip(pair_with_other_sums(v)))
    {
        *out = compute_polygamma_differences(alpha, other_sum)[1] * v - total_trigamma * others;
    }
}

/// Writes the inverse covariance of `log x` times `w` to `out`. The covariance is a diagonal matrix minus a
/// constant one, so this uses the Sherman-Morrison formula.
fn covariance_solve(alphas: &[f64], w: &[f64], out: &mut [f64]) {
    // a - 1/ψ'(a): the reciprocals cancel at large concentrations, and these do not.
    let deficit = |a: f64| a / (1.0 + trigamma_excess(a).recip());
    let denominator =
        alphas.iter().map(|&a| deficit(a)).sum::<f64>() - deficit(alphas.iter().sum());
    (out.iter_mut().zip(alphas)).for_each(|(out, &a)| *out = xsf::trigamma(a).recip());
    let correction = crate::numeric::linalg::dot(w, out) / denominator;
    (out.iter_mut().zip(w)).for_each(|(out, w)| *out *= w + correction);
}

/// Writes the concentrations with `E[log x] = eta` to `alphas`. `precision` is the relative error of `eta`.
/// Returns `None` if `eta` is on the boundary to that precision, or the iteration fails.
fn solve_concentrations(eta: &[f64], precision: f64, alphas: &mut [f64]) -> Option<()> {
    let (largest, log_remainder) = log_sum_exp(eta.iter().copied());
    let difference = -(largest + log_remainder);
    if difference <= 16.0 * precision * eta.iter().map(|log| -log * log.exp()).sum::<f64>() {
        return None;
    }
    // Minka's fixed-point iteration finds each order of magnitude, and Newton's method refines it.
    let mut total = 0.5 * (eta.len() - 1) as f64 / difference;
    for _ in 0..3 {
        (alphas.iter_mut().zip(eta))
            .for_each(|(alpha, log)| *alpha = xsf::digammainv(xsf::digamma(total) + log));
        total = alphas.iter().sum();
    }
    let (mut residual, mut step, mut previous_change) =
        (zeros(eta.len()), zeros(eta.len()), f64::INFINITY);
    for _ in 0..300 {
        for ((residual, log), (alpha, other_sum)) in
            residual.iter_mut().zip(eta).zip(pair_with_other_sums(alphas))
        {
            *residual = log + compute_polygamma_differences(alpha, other_sum)[0];
        }
        covariance_solve(alphas, &residual, &mut step);
        let relative_steps = || step.iter().zip(&*alphas).map(|(step, alpha)| step / alpha);
        let (max_change, max_decrease) = (
            relative_steps().fold(0.0, |max_change: f64, r| max_change.max(r.abs())),
            -relative_steps().fold(0.0, f64::min),
        );
        if max_change < 1e-15 || max_change < 0.05 && max_change >= previous_change {
            return alphas.iter().all(|alpha| alpha.is_normal()).then_some(());
        }
        previous_change = max_change;
        crate::numeric::linalg::add_scaled(alphas, (0.75 / max_decrease.abs()).min(1.0), &step);
    }
    None
}

impl<D: Dim> Manifold for Dirichlet<D> {
    fn dim(&self) -> usize {
        self.columns.value()
    }

    fn validate(&self) -> Result<()> {
        Error::require(self.dim() >= 2, "the number of shares", self.dim(), "at least 2")?;
        require_size("the number of shares", self.dim())
    }
}

impl<D: Dim> ExponentialFamily for Dirichlet<D> {
    fn with_dynamic_sizes(&self) -> Box<dyn std::any::Any> {
        Box::new(Dirichlet::new(self.width()))
    }

    fn width(&self) -> usize {
        self.dim()
    }

    /// A proportion may round to 1 while the others are still positive.
    fn support(&self, column: usize) -> Support {
        if column == 0 { Support::POSITIVE.summing_to(1.0, self.dim()) } else { Support::POSITIVE }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        (out.iter_mut().zip(x)).for_each(|(out, x)| *out = x.ln());
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        theta.iter().all(|&theta| theta > -1.0)
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta.iter().map(|log| log.exp()).sum::<f64>()
            <= 1.0 + 1.01 * crate::data::ROUNDING_TOLERANCE * eta.len() as f64
    }

    fn reference(&self, theta: &mut [f64]) {
        theta.fill(1.0);
    }
}

impl<D: Dim> Legendre for Dirichlet<D> {
    /// The plain formula gives the derivatives, and one that does not cancel gives the value.
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let sum =
            |f: fn(S) -> S| theta.iter().fold(S::from(0.0), |sum, &theta| sum + f(theta + 1.0));
        let alphas: Buffer = theta.iter().map(|theta| theta.value() + 1.0).collect();
        (sum(S::ln_gamma) - sum(|alpha| alpha).ln_gamma()).chain(log_beta(&alphas), || [1.0, 0.0])
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        covariance_mul(&concentrations(theta), v, out);
    }

    fn fisher_solve(&self, theta: &[f64], w: &[f64], out: &mut [f64]) -> Result<()> {
        covariance_solve(&concentrations(theta), w, out);
        Ok(())
    }
}

impl<D: Dim> DuallyFlat for Dirichlet<D> {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        dual_potential_via_entropy(self, eta, 0.0)
    }
}

impl<D: Dim> Parametrized for Dirichlet<D> {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_each("concentration", p, |name, alpha| require_positive(name, alpha))?;
        require_positive("the sum of the concentrations", p.iter().sum())
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p.copy_from_slice(&concentrations(theta));
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        (theta.iter_mut().zip(p)).for_each(|(theta, alpha)| *theta = alpha - 1.0);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        solve_concentrations(eta, f64::EPSILON, p).ok_or_else(|| {
            Error::boundary("the mean parameters leave no variance, to working precision")
        })
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        (eta.iter_mut().zip(pair_with_other_sums(p))).for_each(|(eta, (alpha, other_sum))| {
            *eta = -compute_polygamma_differences(alpha, other_sum)[0]
        });
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        covariance_mul(p, v, out);
        Ok(())
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        let total = p.iter().sum();
        let gamma_terms =
            p.iter().zip(x).map(|(&alpha, &x)| Gamma.log_density(&[alpha, total], &[x]));
        gamma_terms.sum::<f64>() + ln_gamma_excess(total)
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        let total = p.iter().sum();
        let gamma_entropy =
            p.iter().map(|&alpha| Gamma.entropy(&[alpha, total])).sum::<Result<f64>>()?;
        Ok(gamma_entropy
            - ln_gamma_excess(total)
            - (total - p.len() as f64) * digamma_deficit(total))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let totals: [f64; 2] = [p.iter().sum(), q.iter().sum()];
        let gamma_term = |(&p, &q): (&f64, &f64)| {
            q * scale_divergence(p / totals[0], q / totals[1]) + shape_divergence(p, q)
        };
        (p.iter().zip(q).map(gamma_term).sum::<f64>() - shape_divergence(totals[0], totals[1]))
            .max(0.0)
    }
}

impl<D: Dim> Estimable for Dirichlet<D> {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend(
            p.iter().enumerate().map(|(j, &x)| Quantity::positive("concentration", x).column(j)),
        );
    }

    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let eta: Buffer = sums.values.iter().map(|sum| sum / sums.weight).collect();
        if solve_concentrations(&eta, sums.precision, p).is_none() {
            // The rows are all equal, so set a huge total concentration, which the floor then limits.
            (p.iter_mut().zip(&eta)).for_each(|(alpha, log)| *alpha = 1e200 * log.exp());
            if !sums.floor.is_active() || !p.iter().all(|alpha| alpha.is_normal()) {
                return Err(Error::no_maximum());
            }
        }
        self.apply_floor(sums.floor, p, &mut Vec::new());
        Ok(EstimateStatus::Done)
    }

    /// The total concentration is limited by the variance of the first column.
    fn apply_floor(
        &self,
        floor: VarianceFloor<'_>,
        p: &mut [f64],
        floored: &mut Vec<FlooredVariance>,
    ) {
        let total: f64 = p.iter().sum();
        let mean = p[0] / total;
        let max_total = (mean * (1.0 - mean) / floor.min_variance(0, mean)).max(p.len() as f64);
        let mut inverse_total = total.recip();
        if floor.is_active() && FlooredVariance::raise(&mut inverse_total, max_total.recip()) {
            p.iter_mut().for_each(|alpha| *alpha /= total * inverse_total);
            floored.push(FlooredVariance::in_column(0));
        }
    }

    fn compute_narrowing_gain(&self, p: &[f64], reference: &[f64]) -> f64 {
        let baseline = reference.iter().sum::<f64>().max(p.len() as f64);
        0.5 * (p.len() - 1) as f64 * ln_ratio(p.iter().sum(), baseline).max(0.0)
    }

    fn sort_key(&self, p: &[f64], out: &mut Vec<f64>) {
        out.extend(
            pair_with_other_sums(p)
                .map(|(alpha, other_sum)| alpha / (alpha + other_sum))
                .chain([p[0]]),
        );
    }

    /// There is no SIMD `column_formula`, so terms up to 2000 are accepted whatever `largest_term` is.
    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        self.standard_to_natural(p, theta).ok()?;
        let term_size =
            pair_with_other_sums(p).map(|pair| pair.0 * (1.0 - log_fraction(pair))).sum::<f64>();
        (term_size < largest_term.max(2e3)).then(|| -log_beta(p))
    }

    fn block_statistics<T: Real>(
        &self,
        x: &Block<T>,
        column: usize,
        out: &mut Block<T>,
        first_out_column: usize,
    ) {
        (0..self.dim())
            .for_each(|j| write_ln(x.column(column + j), out.column_mut(first_out_column + j)));
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        Box::new(|_, _, _| {})
    }
}

impl<D: Dim> Generative for Dirichlet<D> {
    crate::family::one_of_many!();

    /// The gamma draws are compared as logarithms, since at small concentrations all underflow.
    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let rows = out.len() / p.len();
        let (mut log_values, mut largest, mut totals) =
            (zeros(out.len()), vec![f64::MIN; rows], zeros::<f64>(rows));
        for (log_values, &alpha) in log_values.chunks_exact_mut(rows).zip(p) {
            draw_log_gamma(alpha, rng, log_values);
            (largest.iter_mut().zip(log_values)).for_each(|(largest, log)| {
                *largest = if *log > *largest { *log } else { *largest }
            });
        }
        for (log_values, out) in log_values.chunks_exact_mut(rows).zip(out.chunks_exact_mut(rows)) {
            (log_values.iter_mut().zip(&largest)).for_each(|(log, largest)| *log -= largest);
            write_exp(log_values, out);
            crate::numeric::linalg::add_scaled(&mut totals, 1.0, out);
        }
        out.chunks_exact_mut(rows)
            .for_each(|out| (out.iter_mut().zip(&totals)).for_each(|(x, total)| *x /= total));
    }
}

vector_valued!([D: Dim] Dirichlet<D>);

impl<D: Dim> Moments for Dirichlet<D>
where
    Self: Valued,
{
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        (out.iter_mut().zip(pair_with_other_sums(p)))
            .for_each(|(out, (alpha, other_sum))| *out = alpha / (alpha + other_sum));
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        for (out, (alpha, other_sum)) in out.iter_mut().zip(pair_with_other_sums(p)) {
            *out = alpha / (alpha + other_sum) * (other_sum / (alpha + other_sum))
                / (alpha + other_sum + 1.0);
        }
    }

    /// A proportion whose concentration is at most 1 is 0 at the mode.
    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        let unit_count = p.iter().filter(|&&alpha| alpha == 1.0).count();
        let mode_weight = |alpha: f64| {
            if p.iter().any(|&alpha| alpha > 1.0) {
                (alpha - 1.0).max(0.0)
            } else {
                f64::from(alpha == 1.0 && unit_count == 1)
            }
        };
        let total: f64 = p.iter().map(|&alpha| mode_weight(alpha)).sum();
        (out.iter_mut().zip(p)).for_each(|(out, &alpha)| *out = mode_weight(alpha) / total);
        let create_no_mode_error = || {
            Error::boundary(
                "with no concentration above 1, the density is flat or has a peak in each corner",
            )
        };
        (total > 0.0).then_some(()).ok_or_else(create_no_mode_error)
    }
}
