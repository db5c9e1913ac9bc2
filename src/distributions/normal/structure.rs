//! The trait common to the normal families, which a normal latent variable rectifies.

use nalgebra::{Const, Dim};

use super::dense::compute_precision_factor;
use super::{Axial, Dense, Known, KnownVarianceNormal, MultivariateNormal, Normal};
use crate::family::Parametrized;
use crate::numeric::Scalar;
use crate::numeric::linalg::solve_lower;

/// A normal family: its statistic and its standard coordinates begin with `x` and with the mean.
pub trait NormalFamily: Parametrized {
    /// Replaces each of the concatenated `vectors` by `Aᵀ` times it, where `A Aᵀ` is the
    /// covariance at `theta`. Returns `None` if `theta` is outside the domain.
    fn apply_covariance_factor<X: Scalar>(&self, theta: &[X], vectors: &mut [X]) -> Option<()>;
}

impl<D: Dim, S: Axial> NormalFamily for MultivariateNormal<D, S> {
    fn apply_covariance_factor<X: Scalar>(&self, theta: &[X], vectors: &mut [X]) -> Option<()> {
        for j in 0..self.d() {
            let precision =
                Some(theta[self.get_variance_index(j)] * -2.0).filter(|x| x.value() > 0.0)?;
            vectors[j..].iter_mut().step_by(self.d()).for_each(|x| *x /= precision.sqrt());
        }
        Some(())
    }
}

impl<D: Dim> NormalFamily for MultivariateNormal<D, Dense> {
    fn apply_covariance_factor<X: Scalar>(&self, theta: &[X], vectors: &mut [X]) -> Option<()> {
        let lower = compute_precision_factor(theta, self.d())?;
        vectors.chunks_exact_mut(self.d()).for_each(|vector| solve_lower(&lower, vector));
        Some(())
    }
}

impl<D: Dim> NormalFamily for MultivariateNormal<D, Known> {
    fn apply_covariance_factor<X: Scalar>(&self, _: &[X], vectors: &mut [X]) -> Option<()> {
        for vector in vectors.chunks_exact_mut(self.d()) {
            for (j, column) in self.factor().chunks_exact(self.d()).enumerate() {
                vector[j] = (j..self.d()).fold(X::from(0.0), |sum, i| sum + vector[i] * column[i]);
            }
        }
        Some(())
    }
}

impl NormalFamily for Normal {
    fn apply_covariance_factor<X: Scalar>(&self, theta: &[X], vectors: &mut [X]) -> Option<()> {
        MultivariateNormal::diagonal(Const::<1>).apply_covariance_factor(theta, vectors)
    }
}

impl NormalFamily for KnownVarianceNormal {
    fn apply_covariance_factor<X: Scalar>(&self, theta: &[X], vectors: &mut [X]) -> Option<()> {
        self.0.apply_covariance_factor(theta, vectors)
    }
}
