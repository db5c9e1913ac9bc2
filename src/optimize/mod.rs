//! Optimizers, and the stopping rules and progress reports that every iterative fit shares.
//!
//! A loss gives a [`Cotangent`](crate::geometry::Cotangent). An [`Optimizer`] turns it into a
//! [`Tangent`](crate::geometry::Tangent), and the point moves along that without leaving its domain.
//!
//! ```
//! use goal::prelude::*;
//!
//! let target = Normal::with(2.0, 3.0)?.to::<Mean>()?;
//! let start = Normal::with(0.5, 1.5)?.to::<Natural>()?;
//!
//! // Step by step...
//! let (mut q, mut optimizer) = (start.clone(), NaturalGradient::new(0.1));
//! for _ in 0..300 {
//!     let df = q.cross_entropy_differential(&target)?;
//!     optimizer.step(&mut q, &df)?;
//! }
//! assert_relative_eq!(q.to::<Mean>()?, target, epsilon = 1e-9);
//!
//! // ...or as an iterator, which begins with the start.
//! let mut path = NaturalGradient::new(0.1).descend(start, |q| q.cross_entropy_differential(&target));
//! assert_eq!(path.nth(300).unwrap()?, q);
//! # Ok::<(), goal::Error>(())
//! ```

mod adam;
mod batches;
mod check;
mod conjugate;
mod cost;
mod descent;
mod differences;
mod gradient;
mod iteration;
mod lbfgs;
mod line_search;
mod minimize;
mod monitor;
mod natural;
mod noise;
mod optimizer;
mod output;
mod probe;
mod problem;
mod region;
mod rule;
mod schedule;
mod settings;
mod space;
mod stencil;
mod stochastic;
mod stopping;
#[cfg(feature = "serde")]
mod stored;
mod subproblem;
mod symmetry;
mod training;
mod trust_region;
mod two_loop;

pub use adam::Adam;
pub use check::check_differential;
pub use conjugate::ConjugateGradient;
pub(crate) use cost::{UNKNOWN_COST, estimate_shuffle_cost, estimate_step_cost};
pub use differences::BatchObjective;
pub(crate) use differences::{SearchAxis, maximize_by_differences};
pub use gradient::{GradientDescent, Momentum};
pub use lbfgs::Lbfgs;
pub use minimize::{Minimum, minimize, minimize_in_batches, minimize_with};
pub(crate) use monitor::Monitor;
pub use natural::NaturalGradient;
pub use optimizer::{Descent, Optimizer, OptimizerStep};
pub use output::LossOutput;
pub use schedule::Schedule;
pub use settings::{MinimizeOptions, MinimizeSettings};
pub use stochastic::Stochastic;
pub(crate) use stochastic::create_divergence_error;
pub(crate) use stopping::Converges;
pub(crate) use stopping::{Convergence, DEFAULT_TOLERANCE};
pub use stopping::{Options, Progress, Report, Stop};
pub(crate) use training::{EpochLimit, EpochResult, Training, train};
pub use trust_region::{HessianProduct, TrustRegion};
