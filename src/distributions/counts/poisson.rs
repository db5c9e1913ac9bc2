//! The Poisson family.

use rand::Rng;
use rand_distr::Distribution;

use super::summation::UnimodalFunction;
use super::{MAX_COUNT, large};
use crate::data::Support;
use crate::distributions::geodesics::Line;
use crate::error::require_non_negative;
use crate::family::batch::{ColumnFormula, Scorer, create_formula_scorer, create_table_scorer};
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{HALF_LN_TAU, deviance, ln_factorial, log_poisson, times};
use crate::numeric::{Real, Scalar};
use crate::simd::noise::fill_normal;
use crate::{Error, Result};

/// A count: `s(x) = x`, `h = 1 / x!`, `θ = log λ` and `ψ = e^θ`.
///
/// The standard coordinate is the rate `λ`, which may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Poisson;

impl Poisson {
    /// The distribution with this mean count.
    pub fn with(rate: f64) -> Result<Point<Standard, Self>> {
        Point::new(Self, [rate])
    }
}

impl<T: Real> Point<Standard, Poisson, T> {
    /// The mean count.
    pub fn rate(&self) -> T {
        self.coords()[0]
    }
}

fn create_mass_function(rate: f64) -> UnimodalFunction<impl Fn(f64) -> f64 + Copy> {
    let log_rate = rate.ln();
    UnimodalFunction {
        log: move |x| log_poisson(x, rate, log_rate),
        mode: rate.floor(),
        last: f64::INFINITY,
    }
}

/// Adds `-log x!` for each of `width` columns.
pub(super) fn create_factorial_scorer<T: Real>(width: usize) -> Scorer<T> {
    create_formula_scorer(width, create_table_scorer(MAX_COUNT, |x| -ln_factorial(x)), |x| {
        -ln_factorial(x)
    })
}

impl Manifold for Poisson {
    fn dim(&self) -> usize {
        1
    }
}

impl ExponentialFamily for Poisson {
    fn support(&self, _: usize) -> Support {
        Support::COUNTS
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out[0] = x[0];
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        -ln_factorial(x[0])
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta[0] >= 0.0
    }
}

impl Legendre for Poisson {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        theta[0].exp()
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        eta[0] = theta[0].exp();
    }

    fn fisher_mul(&self, theta: &[f64], v: &[f64], out: &mut [f64]) {
        out[0] = theta[0].exp() * v[0];
    }
}

impl DuallyFlat for Poisson {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        self.standard_to_natural(eta, theta)
    }

    fn dual_potential(&self, eta: &[f64]) -> Result<f64> {
        Ok(times(eta[0], eta[0].ln() - 1.0))
    }
}

impl Parametrized for Poisson {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_non_negative("the rate", p[0])
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        self.forward(theta, p);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        theta[0] = p[0].ln();
        let boundary_error = || Error::boundary("a rate of 0 has no natural parameter");
        (p[0] > 0.0).then_some(()).ok_or_else(boundary_error)
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        p[0] = eta[0];
        Ok(())
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        eta[0] = p[0];
    }

    fn standard_fisher_mul(&self, p: &[f64], v: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = p[0] * v[0];
        Ok(())
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        log_poisson(x[0], p[0], p[0].ln())
    }

    fn entropy(&self, p: &[f64]) -> Result<f64> {
        // The next term, 1 / (24 rate²), is then below rounding.
        Ok(match p[0] {
            rate if rate > 1e8 => HALF_LN_TAU + 0.5 * (1.0 + rate.ln()) - (12.0 * rate).recip(),
            rate => create_mass_function(rate).entropy(),
        })
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        deviance(p[0], q[0])
    }

    fn create_fisher_rao_geometry(&self) -> Box<dyn FisherRaoGeometry> {
        Box::new(Line::Poisson)
    }
}

impl Estimable for Poisson {
    crate::family::verified_normalization!();

    fn describe(&self, p: &[f64], out: &mut Vec<Quantity>) {
        out.push(Quantity::positive("rate", p[0]));
    }

    fn estimate(
        &self,
        _: &[f64],
        sums: SufficientStatistics<'_>,
        p: &mut [f64],
    ) -> Result<EstimateStatus> {
        p[0] = sums.values[0] / sums.weight;
        Ok(EstimateStatus::Done)
    }

    /// The square root is the variance-stabilizing transform.
    fn write_features(&self, x: &[f64], out: &mut Vec<f64>) {
        out.push(x[0].sqrt());
    }

    fn linear_form(&self, p: &[f64], largest_term: f64, theta: &mut [f64]) -> Option<f64> {
        theta[0] = p[0].ln();
        (p[0] * theta[0].max(1.0) < largest_term).then_some(-p[0])
    }

    fn supports_sparse_input(&self) -> bool {
        true
    }

    fn statistic_is_identity(&self) -> bool {
        true
    }

    fn base_measure_scorer<T: Real>(&self) -> Scorer<T> {
        create_factorial_scorer(1)
    }

    fn column_formula<T: Real>(&self, p: &[f64]) -> Option<ColumnFormula<T>> {
        Some(match p[0] {
            rate if (large::MAX_TABULATED_VARIANCE..MAX_COUNT).contains(&rate) => {
                large::formula(rate, None)
            }
            rate => create_table_scorer(MAX_COUNT, create_mass_function(rate).log),
        })
    }
}

impl Generative for Poisson {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let rate = p[0];
        if rate == 0.0 || rate.is_infinite() {
            out.fill(rate);
        } else if rate > MAX_COUNT / 2.0 {
            // Normal approximation: the skewness correction is below the spacing of `f64` values this large.
            fill_normal(rng, out);
            out.iter_mut().for_each(|x| *x = (rate + rate.sqrt() * *x).round());
        } else if out.len() < 128 || !create_mass_function(rate).draw_from_table(rng, out) {
            // rand_distr's acceptance test suffers from cancellation at large rates.
            match rand_distr::Poisson::new(rate).ok().filter(|_| rate < 1e7) {
                Some(sampler) => out.fill_with(|| sampler.sample(rng)),
                None => create_mass_function(rate).draw_log_concave(rng, out),
            }
        }
    }
}

scalar_valued!(Poisson);

impl Moments for Poisson {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0];
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0];
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = p[0].floor();
        Ok(())
    }
}

impl Cumulative for Poisson {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        xsf::gammaincc(x + 1.0, p[0])
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        xsf::gammainc(x + 1.0, p[0])
    }

    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(super::approximate_by_normal(self, p, probability, tail))
    }
}
