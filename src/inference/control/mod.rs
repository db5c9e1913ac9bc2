//! Optimal control as inference.
//!
//! The cost-to-go of a control problem is a backward message, and that message is the Bayes filter of the transposed
//! system, run from the last step to the first.
//!
//! | Dynamics | Call | The filter that it runs |
//! |---|---|---|
//! | [`MarkovChain`](crate::filtering::MarkovChain) | [`KlPolicy::solve`] | Forward algorithm |
//! | [`Linear`](crate::filtering::Linear) | [`Regulator::solve`], [`Regulator::solve_stationary`] | Kalman |
//! | [`Nonlinear`](crate::filtering::Nonlinear), or limited controls | [`Regulator::plan`], [`Regulator::online`] | Kalman, once in each iteration |
//!
//! [`simulate_closed_loop`] runs a controller on a filter's beliefs. `docs/control.md` is the guide.

mod closed_loop;
mod cost;
mod dynamics;
mod iterative;
mod kl;
mod limits;
mod online;
mod policy;
mod regulator;
mod riccati;
mod stationary;
#[cfg(feature = "serde")]
mod stored;

pub use closed_loop::{ClosedLoop, simulate_closed_loop};
pub use cost::QuadraticCost;
pub use dynamics::Controllable;
pub use iterative::{Plan, PlanOptions, PlanSettings};
pub use kl::KlPolicy;
pub use online::OnlineRegulator;
pub use policy::FeedbackPolicy;
pub use regulator::{Regulator, Trajectory};

/// Rejects a `horizon` that is zero or too long to store `values_per_step` numbers at each step.
fn require_horizon(horizon: usize, values_per_step: usize) -> crate::Result<()> {
    let limit = (crate::numeric::MAX_SIZE / 4 / values_per_step).min(1 << 20);
    let expected = format_args!("from 1 to {limit}");
    crate::Error::require((1..=limit).contains(&horizon), "the horizon", horizon, expected)
}

/// Rejects a `step` that is not below `step_count`.
fn require_step(step: usize, step_count: usize) -> crate::Result<()> {
    crate::Error::require(step < step_count, "the step", step, format_args!("below {step_count}"))
}
