//! Variational inference: the member of a family that is nearest to an unnormalized density.
//!
//! ```
//! use goal::prelude::*;
//!
//! // A Poisson rate with a gamma prior, whose exact posterior is Gamma(2 + 12, 1 + 4).
//! let counts = [3.0, 1.0, 4.0, 4.0];
//! let found = Gamma.approximate(|rate| {
//!     symbolic::Gamma::new(2.0, 1.0).log_density(rate) + symbolic::Poisson::new(rate).log_density(&counts)
//! })?;
//! assert_relative_eq!(found.distribution, Gamma::with(14.0, 5.0)?, max_relative = 0.01);
//! assert!(found.is_reliable());
//! # Ok::<(), goal::Error>(())
//! ```
//!
//! A draw is a smooth function of the parameters and of fixed noise, so the sample ELBO is a deterministic
//! objective. L-BFGS maximizes it in coordinates that are orthonormal under the Fisher metric, where the
//! gradient is the natural gradient. The sample then grows until a larger one changes little.

mod diagnostics;
mod factor;
mod families;
mod gamma;
mod noise;
mod normal;
mod objective;
mod result;
mod search;
mod stages;
mod start;

pub use families::Variational;
pub use result::Approximation;
pub use stages::{VariationalOptions, VariationalSettings};
