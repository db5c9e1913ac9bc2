//! Distributions of vectors. Each column of an argument is one observation.

use super::{Domain, distribution, sum_terms};
use crate::ErrorKind;
use crate::autodiff::Var;
use crate::data::ROUNDING_TOLERANCE;
use crate::numeric::special::HALF_LN_TAU;

/// `parameter` with a column for each column of `x`.
#[track_caller]
fn repeat_for_columns(parameter: Var, x: Var) -> Var {
    if parameter.ncols() == 1 && x.ncols() > 1 && parameter.nrows() > 1 {
        parameter.repeat_columns(x.ncols())
    } else {
        parameter
    }
}

/// A [`MultivariateNormal`](crate::distributions::MultivariateNormal) with a full covariance.
#[derive(Clone, Copy, Debug)]
pub struct MultivariateNormal {
    /// The mean, as a column vector.
    pub mean: Var,
    /// The lower Cholesky factor of the covariance.
    pub cholesky: Var,
}

impl MultivariateNormal {
    /// The distribution with this mean and this positive definite covariance.
    #[track_caller]
    pub fn new(mean: impl Into<Var>, covariance: impl Into<Var>) -> Self {
        Self { mean: mean.into(), cholesky: covariance.into().cholesky() }
    }

    /// The covariance matrix.
    #[track_caller]
    pub fn covariance(self) -> Var {
        self.cholesky * self.cholesky.transpose()
    }

    /// The total log-density of the columns of `x`.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let x = x.into();
        let whitened = self.cholesky.solve_lower_triangular(x - repeat_for_columns(self.mean, x));
        let log_scale = Domain::Positive
            .check_parameter("the Cholesky factor's diagonal", self.cholesky.diagonal())
            .ln();
        -0.5 * whitened.norm_squared() - (log_scale.mean() + HALF_LN_TAU) * whitened.length() as f64
    }
}

distribution! {
    /// A [`Dirichlet`](crate::distributions::Dirichlet).
    Dirichlet {
        /// The concentrations, as a column vector.
        concentrations,
    }
}

impl Dirichlet {
    /// The total log-density of the columns of `x`, each of which sums to 1.
    #[track_caller]
    pub fn log_density(self, x: impl Into<Var>) -> Var {
        let x = Domain::Positive.check_observation(x);
        let alpha = Domain::Positive.check_parameter("a concentration", self.concentrations);
        if alpha.nrows() != x.nrows() {
            return alpha.fail_mismatch("a Dirichlet log-density", x);
        }
        let tolerance = ROUNDING_TOLERANCE * x.nrows() as f64;
        let is_one = move |sum: f64| (sum - 1.0).abs() <= tolerance;
        let sums = x.row_sum().require(
            ("the sum of a column", "1".into()),
            ErrorKind::OutsideSupport,
            is_one,
        );
        let normalizers = alpha.row_sum().ln_gamma() - alpha.ln_gamma().row_sum();
        // The term of zeros keeps the check of the sums in the graph.
        sum_terms(&[sums, normalizers], [normalizers, 0.0 * sums])
            + x.ln().component_mul(repeat_for_columns(alpha - 1.0, x)).sum()
    }
}
