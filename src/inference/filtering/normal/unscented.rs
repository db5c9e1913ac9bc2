//! The unscented transform, as a linear map with extra noise.
//!
//! The sigma points are the mean `m`, and `m ± √c Lⱼ` for each column of the covariance's Cholesky factor. Their
//! values' central differences are `A L` for a matrix `A`, and their second differences give the change of the mean and
//! the covariance that `A` leaves unexplained. The square-root filter and its smoother then apply unchanged.

use nalgebra::{DMatrix, Dim};

use super::NormalBelief;
use super::noise::{NoiseFactor, Triangulator};
use crate::error::{in_range, require_finite, require_positive};
use crate::filtering::StateBelief;
use crate::simd::panel::Panel;
use crate::{Error, Result};

/// The constants of the scaled unscented transform.
#[derive(Clone, Copy, Debug)]
pub(super) struct SigmaPoints {
    /// `c = α² (n + κ)`.
    squared_radius: f64,
    /// The multiple of the mean's change that is added to each second difference, so that their squares sum to the
    /// unexplained covariance even if the centre has a negative weight.
    centre_factor: f64,
}

impl SigmaPoints {
    pub fn new(size: usize, [alpha, beta, kappa]: [f64; 3]) -> Result<Self> {
        require_positive("alpha", alpha)?;
        require_finite("beta", beta)?;
        let (n, squared_radius) = (size as f64, alpha * alpha * (size as f64 + kappa));
        require_positive("alpha² (n + kappa)", squared_radius)?;
        let margin = beta * n + alpha * alpha * kappa;
        let expected = "non-negative, or a covariance could be indefinite";
        Error::require(margin >= 0.0, "beta n + alpha² kappa", margin, expected)?;
        let centre_factor = squared_radius / n * ((margin / squared_radius).sqrt() - 1.0);
        Ok(Self {
            squared_radius,
            centre_factor: in_range("a sigma point's weight", centre_factor)?,
        })
    }

    /// Writes `A` and then the transformed mean to `out`, and returns `noise` plus the unexplained covariance.
    /// `evaluate(state, reference, out)` writes the function's value, with its angles near those of `reference`.
    pub fn linearize<N: Dim>(
        self,
        (belief, noise): (&NormalBelief<N>, &NoiseFactor),
        evaluate: impl Fn(&[f64], &[f64], &mut [f64]) -> Result<()>,
        out: &mut Panel,
    ) -> Result<NoiseFactor> {
        let (n, m, radius) = (belief.width(), noise.width(), self.squared_radius.sqrt());
        let (mean, factor, mut work) =
            (belief.mean_values(), belief.state_rows(), Triangulator::default());
        let lower = work.triangularize((n, factor.shape.columns), |i, j| factor[(i, j)]);
        let [mut centre, mut below, mut above] = [(); 3].map(|()| vec![0.0; m]);
        evaluate(mean, &[], &mut centre)?;
        let (mut state, mut second_differences) = (mean.to_vec(), DMatrix::zeros(m, n));
        out.reshape(m, n + 1, 1);
        for j in (0..n).rev() {
            for (offset, values) in [(-radius, &mut below), (radius, &mut above)] {
                (j..n).for_each(|i| state[i] = mean[i] + offset * lower[(i, j)]);
                evaluate(&state, &centre, values)?;
            }
            for i in 0..m {
                second_differences[(i, j)] =
                    0.5 * ((above[i] - centre[i]) + (below[i] - centre[i]));
                let explained: f64 = (j + 1..n).map(|k| out[(i, k)] * lower[(k, j)]).sum();
                let remainder = 0.5 * (above[i] - below[i]) / radius - explained;
                out[(i, j)] = if lower[(j, j)] == 0.0 { 0.0 } else { remainder / lower[(j, j)] };
            }
        }
        let change = second_differences.column_sum() / self.squared_radius;
        (0..m).for_each(|i| out[(i, n)] = centre[i] + change[i]);
        in_range(
            "the variance of the sigma points",
            second_differences.norm_squared() / self.squared_radius,
        )?;
        let lower = work.triangularize((m, m + n), |i, j| match j.checked_sub(m) {
            Some(j) => (second_differences[(i, j)] + self.centre_factor * change[i]) / radius,
            None => noise.lower[(i, j)],
        });
        Ok(NoiseFactor::of_factor(&super::linear::to_matrix(lower)))
    }
}
