//! Families of positive numbers, and of proportions that sum to 1.

mod beta;
mod dirichlet;
mod exponential;
mod gamma;
mod gamma_draws;
mod gamma_kernels;
mod inverse_gaussian;
mod log_normal;
mod weibull;

pub use beta::Beta;
pub use dirichlet::Dirichlet;
pub use exponential::Exponential;
pub use gamma::Gamma;
pub(super) use gamma::{shape_divergence, solve_shape};
pub(super) use gamma_draws::draw_gamma;
pub use inverse_gaussian::InverseGaussian;
pub use log_normal::LogNormal;
pub use weibull::Weibull;
