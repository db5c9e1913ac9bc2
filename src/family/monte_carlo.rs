//! The forward and backward maps of a family that can only be sampled.

use nalgebra::{DMatrix, DVector};
use rand::Rng;

use super::{ExponentialFamily, Generative, Mean, Natural};
use crate::geometry::{Cotangent, Point, Tangent, require_same};
use crate::numeric::linalg::{cholesky, solve_factored};
use crate::numeric::{Real, require_size, zeros};
use crate::{Error, ErrorKind, Result};

/// A family that can be sampled at natural parameters, even if it cannot be normalized.
///
/// Every [`Generative`] family is one.
#[diagnostic::on_unimplemented(message = "`{Self}` has no sampler for Monte Carlo estimates")]
pub trait Simulable: ExponentialFamily {
    /// Fills `out` with independent draws, one whole column after another.
    fn simulate<R: Rng + ?Sized>(&self, theta: &[f64], rng: &mut R, out: &mut [f64]);
}

#[diagnostic::do_not_recommend]
impl<F: Generative> Simulable for F {
    fn simulate<R: Rng + ?Sized>(&self, theta: &[f64], rng: &mut R, out: &mut [f64]) {
        let mut p = zeros(self.standard_count());
        self.standard_from_natural(theta, &mut p);
        match self.check_standard(&p) {
            Ok(()) => self.draw_many(&p, rng, out),
            Err(_) => out.fill(f64::NAN),
        }
    }
}

/// A Monte Carlo estimate.
#[derive(Clone, Debug, PartialEq)]
pub struct Estimated<V> {
    /// The estimate.
    pub value: V,
    /// The standard error of each coordinate, if the draws were independent.
    pub standard_errors: Vec<f64>,
}

/// Estimates by averaging the statistic over draws.
///
/// ```
/// use goal::prelude::*;
///
/// let (sampler, mut rng) = (MonteCarlo::new(10_000), seeded(0));
/// let eta = sampler.forward(&Poisson.natural([1.0])?, &mut rng)?;
/// assert!((eta.value.coords()[0] - 1_f64.exp()).abs() < 4.0 * eta.standard_errors[0]);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MonteCarlo {
    draws: usize,
}

/// The sample mean of the statistic, and its covariance matrix or a column with just the diagonal.
struct SampleMoments {
    mean: DVector<f64>,
    covariance: DMatrix<f64>,
}

impl MonteCarlo {
    /// Estimates from this many draws each.
    pub fn new(draws: usize) -> Self {
        Self { draws }
    }

    /// The mean parameters of `theta`.
    pub fn forward<F: Simulable, T: Real>(
        &self,
        theta: &Point<Natural, F, T>,
        rng: &mut impl Rng,
    ) -> Result<Estimated<Point<Mean, F, T>>> {
        let SampleMoments { mean, covariance } = theta
            .read(|coordinates| self.estimate_moments(theta.manifold(), coordinates, false, rng))?;
        let standard_errors = covariance
            .iter()
            .map(|variance| (variance.max(0.0) / self.draws as f64).sqrt())
            .collect();
        Ok(Estimated {
            value: Point::rounded(theta.manifold().clone(), mean.as_slice())?,
            standard_errors,
        })
    }

    /// The differential at `theta` of the cross-entropy from `target`, for any optimizer.
    pub fn cross_entropy_differential<F: Simulable, T: Real>(
        &self,
        theta: &Point<Natural, F, T>,
        target: &Point<Mean, F, T>,
        rng: &mut impl Rng,
    ) -> Result<Estimated<Cotangent<Natural, F, T>>> {
        require_same(theta.manifold(), target.manifold())?;
        let Estimated { value, standard_errors } = self.forward(theta, rng)?;
        let differences = value
            .coords()
            .iter()
            .zip(target.coords())
            .map(|(&estimate, &target)| estimate - target);
        Ok(Estimated {
            value: Cotangent::finite(theta.manifold(), differences.collect())?,
            standard_errors,
        })
    }

    /// The natural parameters of `eta`. With [`average_statistic`] as `eta`, this is maximum
    /// likelihood. The errors are those of the sampling here, not of the data behind `eta`.
    ///
    /// It takes Newton steps with the statistic's sample covariance as the metric until they are
    /// as small as their noise, and then averages eight more.
    ///
    /// [`average_statistic`]: ExponentialFamily::average_statistic
    pub fn backward<F: Simulable, T: Real>(
        &self,
        eta: &Point<Mean, F, T>,
        rng: &mut impl Rng,
    ) -> Result<Estimated<Point<Natural, F, T>>> {
        const MAX_STEP_COUNT: usize = 500;
        const AVERAGED_STEP_COUNT: usize = 8;
        let (family, d) = (eta.manifold(), eta.manifold().dim());
        require_size("the number of entries in the metric", d.saturating_mul(d))?;
        Error::require(
            self.draws >= 50 * d,
            "the number of draws",
            self.draws,
            format_args!("at least {}", 50 * d),
        )?;
        let create_boundary_error = || {
            Error::boundary(
                "no natural parameters with these mean parameters can be told from so many draws",
            )
        };
        let (target, mut start) = (eta.read(DVector::from_column_slice), zeros(d));
        family.reference(&mut start);
        let mut theta = family.natural(start)?;
        let (mut converged_step_count, mut sum, mut variances) =
            (0, DVector::zeros(d), DVector::zeros(d));
        for _ in 0..MAX_STEP_COUNT {
            let SampleMoments { mean, covariance: mut cholesky_factor } =
                self.estimate_moments(family, theta.coords(), true, rng)?;
            cholesky(cholesky_factor.as_mut_slice(), d, 1e-12)
                .map_err(|_| create_boundary_error())?;
            let solve = |mut vector: DVector<f64>| {
                solve_factored(cholesky_factor.as_slice(), vector.as_mut_slice());
                vector
            };
            let step = solve(&target - &mean);
            let decrement = step.dot(&(&target - mean));
            // Limit the step to one standard deviation, beyond which the sample's estimates are not valid.
            let tangent = Tangent::computed(family, |out| {
                out.copy_from_slice(step.as_slice());
                Ok(())
            })?;
            theta.retract(&tangent, decrement.sqrt().max(1.0).recip())?;
            if converged_step_count > 0 {
                sum += DVector::from_column_slice(theta.coords());
                variances += DVector::from_fn(d, |j, _| {
                    solve(DVector::from_fn(d, |i, _| f64::from(i == j)))[j]
                });
            }
            converged_step_count += usize::from(
                converged_step_count > 0 || decrement * (self.draws as f64) < 4.0 * d as f64,
            );
            if converged_step_count > AVERAGED_STEP_COUNT {
                let error =
                    |sum: &f64| (sum / self.draws as f64).sqrt() / AVERAGED_STEP_COUNT as f64;
                let value =
                    Point::rounded(family.clone(), (sum / AVERAGED_STEP_COUNT as f64).as_slice())?;
                return Ok(Estimated {
                    value,
                    standard_errors: variances.iter().map(error).collect(),
                });
            }
        }
        Err(create_boundary_error())
    }

    /// The sample moments of the statistic over `self.draws` draws at `theta`. Sums are centred on the first
    /// draw to avoid cancellation.
    fn estimate_moments<F: Simulable>(
        &self,
        family: &F,
        theta: &[f64],
        needs_full_covariance: bool,
        rng: &mut impl Rng,
    ) -> Result<SampleMoments> {
        const CHUNK_LENGTH: usize = 1024;
        Error::require(self.draws >= 2, "the number of draws", self.draws, "at least 2")?;
        let (d, width) = (family.dim(), family.width());
        let (mut sum, mut squares) =
            (DVector::zeros(d), DMatrix::zeros(d, if needs_full_covariance { d } else { 1 }));
        let (mut origin, mut statistic) = (DVector::zeros(d), DVector::zeros(d));
        for first_draw in (0..self.draws).step_by(CHUNK_LENGTH) {
            let mut draws = DMatrix::zeros(CHUNK_LENGTH.min(self.draws - first_draw), width);
            family.simulate(theta, rng, draws.as_mut_slice());
            for (i, row) in draws.transpose().column_iter().enumerate() {
                family.statistic(row.as_slice(), statistic.as_mut_slice());
                if first_draw + i == 0 {
                    origin.copy_from(&statistic);
                }
                statistic -= &origin;
                sum += &statistic;
                match needs_full_covariance {
                    true => squares.ger(1.0, &statistic, &statistic, 1.0),
                    false => squares.zip_apply(&statistic, |square, s| *square += s * s),
                }
            }
        }
        let (n, shift) = (self.draws as f64, sum / self.draws as f64);
        match needs_full_covariance {
            true => squares.ger(-n, &shift, &shift, 1.0),
            false => squares.zip_apply(&shift, |square, s| *square -= n * s * s),
        }
        if !squares.iter().all(|x| x.is_finite()) {
            return Err(Error::new(
                ErrorKind::NonFiniteInput,
                "the sampler gave a row whose statistic is not finite",
            ));
        }
        Ok(SampleMoments { mean: origin + shift, covariance: squares / (n - 1.0) })
    }
}
