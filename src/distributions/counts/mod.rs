//! Families of counts and categories.

mod binomial;
mod categorical;
mod category_kernel;
mod conditional;
mod conway_maxwell;
mod draws;
mod gamma_poisson;
mod large;
mod multinomial;
mod negative_binomial;
mod poisson;
mod summation;

use crate::family::{Moments, Tail};

pub use binomial::{Bernoulli, Binomial};
pub use categorical::Categorical;
pub(crate) use category_kernel::{CategoryKernel, MAX_KERNEL_LEVEL_COUNT};
pub use conditional::{ConditionalBinomial, ConditionalMultinomial};
pub use conway_maxwell::ConwayMaxwellPoisson;
pub use gamma_poisson::GammaPoisson;
pub use multinomial::Multinomial;
pub use negative_binomial::{Geometric, NegativeBinomial};
pub use poisson::Poisson;

/// An `f64` represents every count up to this one exactly.
const MAX_COUNT: f64 = (1_u64 << 53) as f64;

/// The quantile of the normal distribution with the same mean and variance as the count at `p`.
fn approximate_by_normal(family: &impl Moments, p: &[f64], probability: f64, tail: Tail) -> f64 {
    let (mut mean, mut variance) = ([0.0], [0.0]);
    family.write_mean(p, &mut mean);
    family.write_variance(p, &mut variance);
    mean[0] + variance[0].sqrt() * tail.invert_normal(probability)
}
