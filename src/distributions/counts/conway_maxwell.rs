//! The Conway-Maxwell-Poisson family.

use rand::Rng;

use super::MAX_COUNT;
use super::summation::{UnimodalFunction, WeightedTerm};
use crate::data::Support;
use crate::error::require_non_negative;
use crate::family::batch::{Block, ColumnFormula, Scorer, create_table_scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::quadrature::sum_terms;
use crate::numeric::special::{arg_max, ln_factorial, log_poisson, times};
use crate::numeric::{Real, Scalar};
use crate::{Error, ErrorKind, Result};

/// A count with `p(x) ∝ λˣ / (x!)^ν`: `s(x) = (x, log x!)`, `θ = (log λ, -ν)` and `h = 1`.
///
/// A dispersion `ν` of 1 is Poisson, more is narrower, and 0 is geometric, the widest that the
/// family can be. The standard coordinates are `log λ` and `ν`. The mode, `λ^(1/ν)`, must be below
/// 2⁵³.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "CMP", alias = "COM-Poisson")]
pub struct ConwayMaxwellPoisson;

impl ConwayMaxwellPoisson {
    /// The distribution with the rate `λ` and the dispersion `ν`.
    pub fn with(rate: f64, dispersion: f64) -> Result<Point<Standard, Self>> {
        require_non_negative("the rate", rate)?;
        Point::new(Self, [rate.ln(), dispersion])
    }

    /// The distribution with `log λ` and the dispersion `ν`, for a rate beyond the range of `f64`.
    pub fn with_log_rate(log_rate: f64, dispersion: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [log_rate, dispersion])
    }

    /// `ψ`, the mean of the statistic and its covariance `[xx, xy, yy]`, from one sum of the series.
    pub(crate) fn compute_cumulants(theta: [f64; 2]) -> (f64, [f64; 2], [f64; 3]) {
        if !Self.is_natural(&theta) {
            return (f64::INFINITY, [0.0; 2], [0.0; 3]);
        }
        let series = NormalizerSeries::new(theta[0], -theta[1]);
        let (mean, covariance) = series.moments();
        (series.log_partition, mean, covariance)
    }
}

impl<T: Real> Point<Standard, ConwayMaxwellPoisson, T> {
    /// The rate `λ`, which is the mean only at a dispersion of 1. It is about the mode to the power `ν`,
    /// so that of a narrow distribution rounds to infinity, where [`log_rate`](Self::log_rate) does not.
    pub fn rate(&self) -> T {
        self.log_rate().exp()
    }

    /// `log λ`, which reports and standard errors list.
    pub fn log_rate(&self) -> T {
        self.coords()[0]
    }

    /// The dispersion `ν`.
    pub fn dispersion(&self) -> T {
        self.coords()[1]
    }
}

/// Returns the terms of the normalizing series, and the offset subtracted from their logarithms. The terms
/// are Poisson probabilities to the power `ν`, which avoids cancellation at large counts.
fn create_series_terms(
    log_rate: f64,
    dispersion: f64,
) -> (UnimodalFunction<impl Fn(f64) -> f64 + Copy>, f64) {
    let log_centre = log_rate / dispersion;
    let mode = if log_rate > 0.0 { log_centre.exp() } else { 0.0 };
    // At a huge dispersion only 0 and 1 occur, and the power would round their ratio away.
    let centre = if mode < 1.5 && dispersion > 1.0 { 0.0 } else { mode };
    let log = move |x: f64| match centre {
        0.0 => times(x, log_rate) - dispersion * ln_factorial(x),
        _ => dispersion * log_poisson(x, centre, log_centre),
    };
    (UnimodalFunction { log, mode: mode.floor(), last: f64::INFINITY }, dispersion * centre)
}

/// The normalizing series `Σ λˣ / (x!)^ν`, evaluated at summation nodes.
struct NormalizerSeries {
    /// The nodes, with `log` normalized to a log-probability.
    nodes: Vec<WeightedTerm>,
    /// The logarithm of the sum of the offset terms, as `(max_log, log_scaled_sum)`, which add up to it.
    log_sum: (f64, f64),
    /// The logarithm of the whole series, including the offset.
    log_partition: f64,
}

impl NormalizerSeries {
    fn new(log_rate: f64, dispersion: f64) -> Self {
        let (terms, log_offset) = create_series_terms(log_rate, dispersion);
        let mut nodes = terms.nodes();
        let max_index = arg_max(nodes.iter().map(|node| node.log));
        let max_log = nodes[max_index].log;
        let scaled_term = |(i, node): (usize, &WeightedTerm)| {
            node.weight * (node.log - max_log).exp() - f64::from(i == max_index)
        };
        let log_scaled_sum = nodes.iter().enumerate().map(scaled_term).sum::<f64>().ln_1p();
        nodes.iter_mut().for_each(|node| node.log = (node.log - max_log) - log_scaled_sum);
        Self {
            nodes,
            log_sum: (max_log, log_scaled_sum),
            log_partition: (log_offset + max_log) + log_scaled_sum,
        }
    }

    /// The expectation of `f` under the distribution.
    fn expect(&self, f: impl Fn(&WeightedTerm) -> f64) -> f64 {
        self.nodes.iter().map(|node| times(node.weight * node.log.exp(), f(node))).sum()
    }

    /// The mean of the statistic, and its covariance `[xx, xy, yy]`.
    fn moments(&self) -> ([f64; 2], [f64; 3]) {
        let mass =
            |node: &WeightedTerm| (node.weight * node.log.exp(), node.x, ln_factorial(node.x));
        let points: Vec<_> = self.nodes.iter().map(mass).collect();
        let sum = |f: &dyn Fn(f64, f64) -> f64| {
            points.iter().map(|&(mass, x, y)| mass * f(x, y)).sum::<f64>()
        };
        let [mean_x, mean_y] = [sum(&|x, _| x), sum(&|_, y| y)];
        (
            [mean_x, mean_y],
            [
                sum(&|x, _| (x - mean_x) * (x - mean_x)),
                sum(&|x, y| (x - mean_x) * (y - mean_y)),
                sum(&|_, y| (y - mean_y) * (y - mean_y)),
            ],
        )
    }
}

/// The normalized probability mass function at the standard coordinates `p`.
fn create_mass_function(p: &[f64]) -> UnimodalFunction<impl Fn(f64) -> f64 + Copy + use<>> {
    let (UnimodalFunction { log, mode, last }, (max_log, log_scaled_sum)) =
        (create_series_terms(p[0], p[1]).0, NormalizerSeries::new(p[0], p[1]).log_sum);
    UnimodalFunction { log: move |x| (log(x) - max_log) - log_scaled_sum, mode, last }
}

impl Manifold for ConwayMaxwellPoisson {
    fn dim(&self) -> usize {
        2
    }
}

impl ExponentialFamily for ConwayMaxwellPoisson {
    fn support(&self, _: usize) -> Support {
        Support::COUNTS
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0], ln_factorial(x[0])]);
    }

    fn log_base_measure(&self, _: &[f64]) -> f64 {
        0.0
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        self.check_standard(&[theta[0], -theta[1]]).is_ok()
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta[0] >= 0.0 && eta[1] >= (1.0 - 1e-6) * compute_min_log_factorial(eta[0])
    }

    fn reference(&self, theta: &mut [f64]) {
        theta.copy_from_slice(&[0.0, -1.0]);
    }
}

/// The minimum of `E[log x!]` at this `mean`, attained with all the mass on the two adjacent counts.
fn compute_min_log_factorial(mean: f64) -> f64 {
    ln_factorial(mean.floor()) + mean.fract() * mean.floor().ln_1p()
}

impl Legendre for ConwayMaxwellPoisson {
    /// The series does not support dual numbers, so this is its second-order Taylor expansion at `theta`.
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let origin = [theta[0].value(), theta[1].value()];
        let ((psi, [x, y], [xx, xy, yy]), a, b) =
            (Self::compute_cumulants(origin), theta[0] - origin[0], theta[1] - origin[1]);
        a * (a * (0.5 * xx) + b * xy + x) + b * (b * (0.5 * yy) + y) + psi
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        let [xx, xy, yy] = NormalizerSeries::new(theta[0], -theta[1]).moments().1;
        out.copy_from_slice(&[xx * v[0] + xy * v[1], xy * v[0] + yy * v[1]]);
    }
}

/// The geometric distribution with this mean, in standard coordinates.
fn compute_geometric_coordinates(mean: f64) -> [f64; 2] {
    [-mean.recip().ln_1p(), 0.0]
}

/// Whether `E[log x!]` in the mean parameters `eta` is at least that of the geometric with the same mean.
fn exceeds_geometric_dispersion(eta: &[f64]) -> bool {
    eta[1] >= NormalizerSeries::new(compute_geometric_coordinates(eta[0])[0], 0.0).moments().0[1]
}

impl DuallyFlat for ConwayMaxwellPoisson {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        if eta[0] == 0.0
            || eta[0] >= MAX_COUNT
            || eta[1] <= compute_min_log_factorial(eta[0]) * (1.0 + 1e-14)
        {
            return Err(Error::boundary(
                "only an infinite dispersion puts all the mass on one or two counts",
            ));
        }
        if exceeds_geometric_dispersion(eta) {
            return Err(Error::boundary(
                "the mean parameters are at least as wide as a geometric distribution's",
            ));
        }
        theta.copy_from_slice(&[eta[0].ln(), -1.0]);
        newton::solve(self, eta, theta)
    }
}

impl Parametrized for ConwayMaxwellPoisson {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_non_negative("the dispersion", p[1])?;
        let limit = p[1] * MAX_COUNT.ln() - MAX_COUNT.recip();
        Error::require(
            p[0] < limit,
            "the rate",
            p[0].exp(),
            format_args!("below {:e} at this dispersion", limit.exp()),
        )
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        p.copy_from_slice(&[theta[0], -theta[1]]);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        self.standard_from_natural(p, theta);
        let boundary_error = || Error::boundary("a rate of 0 has no natural parameter");
        p[0].is_finite().then_some(()).ok_or_else(boundary_error)
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        self.backward(eta, p).map(|()| p[1] = -p[1])
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        eta.copy_from_slice(&NormalizerSeries::new(p[0], p[1]).moments().0);
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        (create_mass_function(p).log)(x[0])
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        Ok(NormalizerSeries::new(p[0], p[1]).expect(|node| -node.log))
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let other = create_mass_function(q);
        NormalizerSeries::new(p[0], p[1]).expect(|node| node.log - (other.log)(node.x)).max(0.0)
    }
}

impl Estimable for ConwayMaxwellPoisson {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.extend([Quantity::real("log_rate", p[0]), Quantity::positive("dispersion", p[1])]);
    }

    /// The data determine the mode far better than the dispersion, so a dispersion step preserves the mode.
    fn displace(&self, p: &mut [f64], index: usize, change: f64) {
        if index == 1 && p[0] > 0.0 {
            p[0] += change * p[0] / p[1];
        }
        p[index] += change;
    }

    /// Data more dispersed than a geometric have their maximum on the boundary, at a dispersion of 0.
    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        let eta = [sums.values[0] / sums.weight, sums.values[1] / sums.weight];
        if eta[0] == 0.0 {
            p.copy_from_slice(&[f64::NEG_INFINITY, 1.0]);
        } else if eta[1] <= compute_min_log_factorial(eta[0]) * (1.0 + 16.0 * sums.precision) {
            return Err(Error::no_maximum());
        } else if exceeds_geometric_dispersion(&eta) {
            p.copy_from_slice(&compute_geometric_coordinates(eta[0]));
        } else {
            self.standard_from_mean(&eta, p).map_err(|error| match error.kind() {
                ErrorKind::Boundary => Error::no_maximum(),
                _ => error,
            })?;
        }
        Ok(EstimateStatus::Done)
    }

    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x[0].sqrt());
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        self.standard_from_natural(p, theta);
        (times(create_series_terms(p[0], p[1]).0.mode, p[0]) < largest_term)
            .then(|| -NormalizerSeries::new(p[0], p[1]).log_partition)
    }

    fn block_statistics<T: Real>(
        &self,
        x: &Block<T>,
        column: usize,
        out: &mut Block<T>,
        first: usize,
    ) {
        out.column_mut(first).copy_from_slice(x.column(column));
        (out.column_mut(first + 1).iter_mut().zip(x.column(column)))
            .for_each(|(out, x)| *out = T::of(ln_factorial(x.f64())));
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        Box::new(|_, _, _| {})
    }

    /// Counts beyond the table are scored here too, since `log_density` sums the series each time.
    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        let log = create_mass_function(p).log;
        let mut table = create_table_scorer::<T>(MAX_COUNT, log);
        Some(Box::new(move |x, out| {
            table(x, out) || {
                let untabulated = out
                    .iter_mut()
                    .zip(x)
                    .filter(|(out, x)| !out.is_finite() && Support::COUNTS.contains(x.f64()));
                untabulated.for_each(|(out, x)| *out = T::of(log(x.f64())));
                out.iter().all(|out| out.is_finite())
            }
        }))
    }
}

impl Generative for ConwayMaxwellPoisson {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let terms = create_series_terms(p[0], p[1]).0;
        if !terms.draw_from_table(rng, out) {
            terms.draw_log_concave(rng, out);
        }
    }
}

scalar_valued!(ConwayMaxwellPoisson);

impl Moments for ConwayMaxwellPoisson {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = NormalizerSeries::new(p[0], p[1]).moments().0[0];
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = NormalizerSeries::new(p[0], p[1]).moments().1[0];
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = create_series_terms(p[0], p[1]).0.mode;
        Ok(())
    }
}

/// `P(X ≤ x)` and `P(X > x)`. The tail without the mode is summed, and the other too if it is small.
fn compute_tails(p: &[f64], x: f64) -> [f64; 2] {
    let UnimodalFunction { log, mode, .. } = create_mass_function(p);
    let sum_masses = |first: f64, last: f64| sum_terms(&|x| log(x).exp(), first, last);
    if x < mode {
        let lower = sum_masses(x, 0.0);
        return [lower, 1.0 - lower];
    }
    // The widest distribution has a mean of 2⁵³, and is negligible beyond 2⁶⁴.
    let upper = sum_masses(x + 1.0, 2048.0 * MAX_COUNT);
    [if upper < 0.9 { 1.0 - upper } else { sum_masses(x, 0.0) }, upper]
}

impl Cumulative for ConwayMaxwellPoisson {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_tails(p, x)[0]
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        compute_tails(p, x)[1]
    }

    /// The variance is about the mode divided by the dispersion.
    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        let mode = create_series_terms(p[0], p[1]).0.mode;
        Some(mode + (mode / p[1]).sqrt() * tail.invert_normal(probability))
    }
}
