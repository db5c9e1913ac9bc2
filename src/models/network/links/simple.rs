//! The links of counts, categories, angles and positive numbers.

use nalgebra::Dim;

use super::Link;
use crate::distributions::*;
use crate::family::ExponentialFamily;
use crate::network::transfer::Transfer;
use crate::numeric::Scalar;
use crate::numeric::special::log_sum_exp;

impl Link for Bernoulli {}
impl Link for Binomial {}
impl Link for VonMises {}
impl<D: Dim> Link for VonMisesFisher<D> {}
impl<D: Dim> Link for Multinomial<D> {}

impl Link for Poisson {
    fn transfer(&self) -> Option<Transfer> {
        Some(Transfer::Exp)
    }

    #[inline]
    fn loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        let rate = free[0].exp();
        differential[0] = rate - y[0];
        rate - y[0] * free[0] - self.log_base_measure(y)
    }
}

/// Every category has a logit, so that gradient descent treats all the categories symmetrically.
impl<K: Dim> Link for Categorical<K> {
    fn free_count(&self) -> usize {
        self.categories()
    }

    fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
        theta
            .iter_mut()
            .zip(free)
            .for_each(|(theta, &logit)| *theta = logit - free[free.len() - 1]);
    }

    /// The log-probabilities.
    fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
        let logits = theta.iter().copied().chain([S::from(0.0)]);
        let (largest, log_shifted_sum) = log_sum_exp(logits.clone());
        free.iter_mut()
            .zip(logits)
            .for_each(|(free, logit)| *free = logit - largest - log_shifted_sum);
    }

    fn pull_back(&self, _: &[f64], differential: &[f64], out: &mut [f64]) {
        out[..differential.len()].copy_from_slice(differential);
        out[differential.len()] = -differential.iter().sum::<f64>();
    }

    fn loss(&self, free: &[f64], y: &[f64], differential: &mut [f64]) -> f64 {
        let largest = free.iter().copied().fold(f64::MIN, f64::max);
        // Flush negligible probabilities to zero, since they would cause subnormal numbers in the backward pass.
        let unnormalized_probability =
            |logit: f64| if logit < largest - 40.0 { 0.0 } else { (logit - largest).exp() };
        differential
            .iter_mut()
            .zip(free)
            .for_each(|(out, &logit)| *out = unnormalized_probability(logit));
        let total: f64 = differential.iter().sum();
        differential
            .iter_mut()
            .for_each(|unnormalized_probability| *unnormalized_probability *= total.recip());
        differential[y[0] as usize] -= 1.0;
        largest - free[y[0] as usize] + total.ln()
    }
}

/// Implements [`Link`] from an elementwise function `$constrain` and its inverse `$unconstrain`.
macro_rules! each_coordinate {
    ($([$($generics:tt)*] $type:ty),*: |$free:ident| $constrain:expr, |$theta:ident| $unconstrain:expr) => {$(
        impl<$($generics)*> Link for $type {
            fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
                theta.iter_mut().zip(free).for_each(|(out, &$free)| *out = $constrain);
            }

            fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
                free.iter_mut().zip(theta).for_each(|(out, &$theta)| *out = $unconstrain);
            }
        }
    )*};
}

each_coordinate!([] Exponential: |free| -(-free).exp(), |theta| -(-theta).ln());
each_coordinate!([] Beta, [D: Dim] Dirichlet<D>: |free| free.exp_m1(), |theta| theta.ln_1p());
each_coordinate!([] Geometric, [] NegativeBinomial: |free| -(-free).softplus(), |theta| -(-theta).exp_m1().ln());

impl Link for Gamma {
    fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
        theta.copy_from_slice(&[free[0].exp_m1(), -(free[0] - free[1]).exp()]);
    }

    fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
        free.copy_from_slice(&[theta[0].ln_1p(), theta[0].ln_1p() - (-theta[1]).ln()]);
    }
}

impl Link for ConwayMaxwellPoisson {
    fn constrain<S: Scalar>(&self, free: &[S], theta: &mut [S]) {
        theta.copy_from_slice(&[free[0] * free[1].exp(), -free[1].exp()]);
    }

    fn unconstrain<S: Scalar>(&self, theta: &[S], free: &mut [S]) {
        free.copy_from_slice(&[-theta[0] / theta[1], (-theta[1]).ln()]);
    }

    /// Uses the Poisson fit (`ν = 1`), since the maximum-likelihood `ν` may be 0, which has no logarithm.
    fn centre(&self, targets: super::Targets<'_>, free: &mut [f64]) -> crate::Result<()> {
        free[1] = 0.0;
        Poisson.centre(targets, &mut free[..1])
    }
}
