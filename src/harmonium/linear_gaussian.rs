//! A normal latent variable rectifies a normal observable whose mean is linear in it.

use nalgebra::{Const, Dim};
use smallvec::SmallVec;

use super::Rectifies;
use crate::distributions::{MultivariateNormal, Normal, NormalFamily};
use crate::numeric::Scalar;

impl<X: NormalFamily, Q: Dim> Rectifies<X> for MultivariateNormal<Q> {
    fn coupled(&self, observable: &X) -> (usize, usize) {
        (observable.width(), self.d())
    }

    /// With `b` the linear part of the bias, `ρ·s(z) = bᵀΣΘz + zᵀΘᵀΣΘz / 2` and `ρ₀ = ψ(θ_x)`.
    fn rectify<S: Scalar>(
        &self,
        observable: &X,
        bias: &[S],
        interaction: &[S],
        rho: &mut [S],
    ) -> Option<S> {
        let (d, q) = (observable.width(), self.d());
        let mut vectors: SmallVec<S, 24> = interaction.iter().chain(&bias[..d]).copied().collect();
        observable.apply_covariance_factor(bias, &mut vectors)?;
        let product = |k: usize, l: usize| {
            (0..d).fold(S::from(0.0), |sum, j| sum + vectors[k * d + j] * vectors[l * d + j])
        };
        let linear = (0..q).map(|k| product(k, q));
        let pairs = (0..q).flat_map(|k| (k..q).map(move |l| (k, l)));
        let quadratic = pairs.map(|(k, l)| product(k, l) * if k == l { 0.5 } else { 1.0 });
        (rho.iter_mut().zip(linear.chain(quadratic))).for_each(|(rho, value)| *rho = value);
        Some(observable.log_partition(bias))
    }
}

impl<X: NormalFamily> Rectifies<X> for Normal {
    fn coupled(&self, observable: &X) -> (usize, usize) {
        (observable.width(), 1)
    }

    fn rectify<S: Scalar>(
        &self,
        observable: &X,
        bias: &[S],
        interaction: &[S],
        rho: &mut [S],
    ) -> Option<S> {
        MultivariateNormal::new(Const::<1>).rectify(observable, bias, interaction, rho)
    }
}
