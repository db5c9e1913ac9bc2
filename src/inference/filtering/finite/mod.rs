//! A state that takes finitely many values.

mod belief;
mod chain;
mod coded;
mod continuous;
mod continuous_smoothing;
mod logit;
mod paths;
mod potentials;
mod scorer;
mod smoothing;
mod stationary;
#[cfg(feature = "serde")]
mod stored;
mod table;
mod transition_statistic;
mod uniformization;

pub use belief::{DiscreteBelief, StateTrack};
pub use chain::MarkovChain;
pub(crate) use chain::require_states;
pub(crate) use coded::CodedEmission;
pub use continuous::ContinuousChain;
pub(crate) use continuous_smoothing::ContinuousSmoother;
pub use paths::BestPath;
pub use potentials::LogPotentials;
pub(crate) use smoothing::DiscreteSmootherState;
pub use table::Table;
pub(crate) use {logit::LogitChain, scorer::KernelEmission};
