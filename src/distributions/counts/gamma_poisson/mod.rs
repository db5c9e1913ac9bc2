//! The negative binomial with a fitted size: a Poisson count whose rate is multiplied by a latent gamma variable.

mod estimation;
mod kernel;

use rand::Rng;

use super::{NegativeBinomial, Poisson};
use crate::data::Support;
use crate::distributions::Gamma;
use crate::distributions::latent_scale::{CountTerms, ExposureTerms, LatentScale};
use crate::error::require_non_negative;
use crate::family::*;
use crate::geometry::{Manifold, Point};
use crate::numeric::special::{deviance, ln_factorial, ln_ratio, log_poisson, times};
use crate::numeric::{Real, Scalar};
use crate::{Error, Result};

/// The negative binomial whose mean `m` and size `r` are both fitted. The variance is `m + m²/r`.
///
/// Counts that are not overdispersed get an infinite size, which is the Poisson distribution.
/// [`NegativeBinomial`] has a fixed size.
///
/// ```
/// use goal::prelude::*;
///
/// let data = GammaPoisson::with(20.0, 1.5)?.sample(20_000, &mut seeded(0))?;
/// assert_relative_eq!(GammaPoisson.fit(&data)?.model.size(), 1.5, epsilon = 0.1);
/// assert_eq!(GammaPoisson.fit(&[3, 4, 4, 5])?.model.size(), f64::INFINITY);
/// # Ok::<(), goal::Error>(())
/// ```
///
/// The exponential family is that of `(x, w)`. The latent `w` is gamma with shape `r` and mean `c`, and `x` is
/// then Poisson with rate `mw/c`: `s = (x, w, log w)`, `θ = (log(m/c), -(r + m)/c, r - 1)` and `h = wˣ/x!`.
/// The standard coordinates are `m`, `c` and `1/r`. The distribution of `x` does not depend on `c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "NegativeBinomial2", alias = "nbinom")]
pub struct GammaPoisson;

impl GammaPoisson {
    /// The distribution with this mean and size, which may be infinite.
    pub fn with(mean: f64, size: f64) -> Result<Point<Standard, Self>> {
        Error::require(size > 0.0, "the size", size, "positive")?;
        Point::new(Self, [mean, 1.0, size.recip()])
    }
}

impl<T: Real> Point<Standard, GammaPoisson, T> {
    /// The size `r`. It is infinite for a Poisson distribution.
    #[doc(alias = "theta")]
    pub fn size(&self) -> T {
        T::of(self.coords()[2].f64().recip())
    }

    /// The dispersion `1/r`. It is zero for a Poisson distribution.
    pub fn dispersion(&self) -> T {
        self.coords()[2]
    }
}

fn get_scale(p: &[f64]) -> LatentScale {
    LatentScale { mean: p[1], dispersion: p[2] }
}

fn write_coordinates(mean: f64, scale: LatentScale, p: &mut [f64]) {
    p.copy_from_slice(&[mean, scale.mean, scale.dispersion]);
}

/// The log-probability of `count`, in a saddle-point form that does not cancel at any mean or size.
fn compute_log_probability(terms: &CountTerms, mean: f64, count: f64) -> f64 {
    let ExposureTerms { weight, divergence, .. } = ExposureTerms::new(terms, count, mean);
    let rate = mean * weight;
    terms.compute_log_term(count) - divergence + log_poisson(count, rate, rate.ln())
}

/// The same distribution with a fixed size, and its logit. `None` if it is Poisson to working precision.
fn to_fixed_size(p: &[f64]) -> Option<(NegativeBinomial, [f64; 1])> {
    let size = p[2].recip();
    (p[0] > 0.0 && size < 1e20 * (1.0 + p[0]))
        .then(|| (NegativeBinomial::new(size), [ln_ratio(size, p[0])]))
}

/// The shape and the rate of `w`.
fn unpack_natural<S: Scalar>(theta: &[S]) -> [S; 2] {
    [theta[2] + 1.0, -theta[1] - theta[0].exp()]
}

impl Manifold for GammaPoisson {
    fn dim(&self) -> usize {
        3
    }
}

impl ExponentialFamily for GammaPoisson {
    fn width(&self) -> usize {
        2
    }

    fn support(&self, column: usize) -> Support {
        if column == 0 { Support::COUNTS } else { Support::POSITIVE }
    }

    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0], x[1], x[1].ln()]);
    }

    fn log_base_measure(&self, x: &[f64]) -> f64 {
        times(x[0], x[1].ln()) - ln_factorial(x[0])
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        unpack_natural(theta).iter().all(|&x| x > 0.0)
    }

    fn is_mean(&self, eta: &[f64]) -> bool {
        eta[0] >= 0.0 && Gamma.is_mean(&[eta[2], eta[1]])
    }

    fn reference(&self, theta: &mut [f64]) {
        theta.copy_from_slice(&[0.0, -4.0, 2.0]);
    }
}

impl Legendre for GammaPoisson {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        let [shape, rate] = unpack_natural(theta);
        LatentScale::compute_log_partition(shape, rate)
    }

    fn forward(&self, theta: &[f64], eta: &mut [f64]) {
        forward_via_standard(self, theta, eta);
    }
}

impl DuallyFlat for GammaPoisson {
    fn backward(&self, eta: &[f64], theta: &mut [f64]) -> Result<()> {
        backward_via_standard(self, eta, theta)
    }
}

impl Parametrized for GammaPoisson {
    fn check_standard(&self, p: &[f64]) -> Result<()> {
        require_non_negative("the mean", p[0])?;
        get_scale(p).check()?;
        let ratio = p[0] * p[2];
        Error::require(ratio < 1e130, "the mean over the size", ratio, "below 1e130")
    }

    /// A step beyond an infinite size ends there.
    fn renormalize(&self, p: &mut [f64]) {
        if p[2] < 0.0 {
            p[2] = 0.0;
        }
    }

    fn standard_from_natural(&self, theta: &[f64], p: &mut [f64]) {
        let [shape, rate] = unpack_natural(theta);
        let scale = LatentScale::from_shape_and_rate(shape, rate);
        write_coordinates(theta[0].exp() * scale.mean, scale, p);
    }

    fn standard_to_natural(&self, p: &[f64], theta: &mut [f64]) -> Result<()> {
        let [shape, rate] = get_scale(p).to_shape_and_rate("an infinite size")?;
        Poisson.standard_to_natural(&[p[0] / p[1]], theta)?;
        theta[1..].copy_from_slice(&[-rate - p[0] / p[1], shape - 1.0]);
        Ok(())
    }

    fn standard_from_mean(&self, eta: &[f64], p: &mut [f64]) -> Result<()> {
        LatentScale::from_moments(eta[1], eta[2]).map(|scale| write_coordinates(eta[0], scale, p))
    }

    fn standard_to_mean(&self, p: &[f64], eta: &mut [f64]) {
        eta.copy_from_slice(&[p[0], p[1], get_scale(p).compute_mean_log()]);
    }

    fn latent_width(&self) -> usize {
        1
    }

    fn log_density(&self, p: &[f64], x: &[f64]) -> f64 {
        compute_log_probability(&CountTerms::new(p[2]), p[0], x[0])
    }

    fn relative_entropy(&self, p: &[f64], q: &[f64]) -> f64 {
        let (scale, other) = (get_scale(p), get_scale(q));
        deviance(p[0], q[0] * scale.compute_mean_ratio(other)) + scale.relative_entropy(other)
    }
}

impl Generative for GammaPoisson {
    crate::family::one_of_many!();

    fn draw_many<R: Rng + ?Sized>(&self, p: &[f64], rng: &mut R, out: &mut [f64]) {
        let (counts, weights) = out.split_at_mut(out.len() / 2);
        get_scale(p).draw(rng, weights);
        for (count, weight) in counts.as_chunks_mut::<1>().0.iter_mut().zip(weights) {
            Poisson.draw_many(&[p[0] * (*weight / p[1])], rng, count);
        }
    }
}

scalar_valued!(GammaPoisson);

impl Moments for GammaPoisson {
    fn write_mean(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0];
    }

    fn write_variance(&self, p: &[f64], out: &mut [f64]) {
        out[0] = p[0] * (1.0 + p[0] * p[2]);
    }

    fn write_mode(&self, p: &[f64], out: &mut [f64]) -> Result<()> {
        out[0] = (p[0] * (1.0 - p[2])).floor().max(0.0);
        Ok(())
    }
}

impl Cumulative for GammaPoisson {
    fn cumulative(&self, p: &[f64], x: f64) -> f64 {
        match to_fixed_size(p) {
            Some((family, logit)) => family.cumulative(&logit, x),
            None => Poisson.cumulative(&p[..1], x),
        }
    }

    fn upper_cumulative(&self, p: &[f64], x: f64) -> f64 {
        match to_fixed_size(p) {
            Some((family, logit)) => family.upper_cumulative(&logit, x),
            None => Poisson.upper_cumulative(&p[..1], x),
        }
    }

    fn approximate_quantile(&self, p: &[f64], probability: f64, tail: Tail) -> Option<f64> {
        Some(super::approximate_by_normal(self, p, probability, tail))
    }
}
