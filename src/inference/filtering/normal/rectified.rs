//! Updating a normal belief by any rectified likelihood.

use nalgebra::{DMatrix, Dim};

use super::NormalBelief;
use super::noise::{NoiseFactor, semidefinite_factor};
use super::root::LinearGaussianView;
use crate::data::Support;
use crate::distributions::MultivariateNormal;
use crate::error::require_count;
use crate::family::Parametrized;
use crate::filtering::{Emission, StateBelief, Step};
use crate::harmonium::{Coupling, Likelihood};
use crate::numeric::linalg::{dot, solve_semidefinite};
use crate::numeric::special::HALF_LN_TAU;
use crate::simd::dense::{Product, multiply};
use crate::simd::panel::Panel;
use crate::{Error, ErrorKind, Result};

/// An observation multiplies the belief by `exp(b·z - zᵀΛz / 2)`. With `Λ = G Gᵀ` and `G y = b`, that
/// is equivalent to observing `y = Gᵀz + noise` of variance 1.
impl<Obs: Parametrized, N: Dim, I> Emission<NormalBelief<N>>
    for Likelihood<Obs, MultivariateNormal<N>, I>
where
    I: Coupling<Obs, MultivariateNormal<N>>,
{
    fn width(&self) -> usize {
        self.observable().width()
    }

    fn support(&self, column: usize) -> Support {
        self.observable().support(column)
    }

    fn check(&self, belief: &NormalBelief<N>) -> Result<()> {
        belief.require_proper("updated by a `Likelihood`, though it can by a `Linear`")?;
        require_count("columns in a state", belief.width(), self.latent().d())
    }

    fn update(&self, _: Step<'_>, belief: &mut NormalBelief<N>, x: &[f64]) -> Result<f64> {
        let (n, message) = (
            belief.width(),
            self.compute_message(self.observable().sufficient_statistic(x)?.coords()),
        );
        let precision: DMatrix<f64> = crate::distributions::normal::compute_precision(&message, n);
        let lower = semidefinite_factor(&precision, 1e-10).map_err(|_| {
            Error::new(ErrorKind::Unsupported, "the precision matrix of this observation's likelihood term is not positive semidefinite")
        })?;
        let mut y = message[..n].to_vec();
        solve_semidefinite(lower.as_slice(), &mut y);
        let (matrix, noise) = (
            Panel::from_fn((n, n), 1, |i, j| lower[(j, i)]),
            NoiseFactor::of_factor(&DMatrix::identity(n, n)),
        );
        let map = LinearGaussianView {
            matrix: matrix.view(),
            lower: noise.lower.view(),
            noise: &noise,
            key: None,
        };
        let evidence = belief
            .root
            .update(map, &y, |mean, out| multiply(out, map.matrix, mean, Product::PLAIN))?;
        // The two log-likelihoods differ by a constant, which can be evaluated at any `z`.
        let z = belief.mean_values();
        let squared_residuals =
            y.iter().enumerate().map(|(j, y)| (y - dot(&lower.as_slice()[j * n..], z)).powi(2));
        Ok(evidence
            + self.at(z)?.log_density(x)?
            + 0.5 * squared_residuals.sum::<f64>()
            + HALF_LN_TAU * n as f64)
    }
}
