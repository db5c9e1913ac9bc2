//! Filters whose prediction step is a network, learned from observations alone.
//!
//! At each step the network reads the recurrent cell's state, and its output sets the prediction. The recurrent cell
//! then incorporates the observation, which gives the posterior and the next state.

mod bayes;
mod beck;
mod columns;
mod continuous;
mod direct;
mod discount_filter;
mod emission;
mod epochs;
mod kinds;
mod learned;
mod loadings;
mod means;
mod online;
mod parameterization;
mod rates;
mod spike_training;
#[cfg(feature = "serde")]
mod stored;
mod temporal;
mod training;
mod unrolled;

pub use bayes::BayesCell;
pub use beck::FullNormal;
pub use columns::EmissionColumn;
pub use continuous::{ContinuousFilter, OnlineSpikeFilter};
pub use emission::EmissionCell;
pub use kinds::NeuralFilter;
pub use learned::LearnedFilter;
pub use online::{CellBelief, LearnedTrack};
pub use parameterization::BeliefParameterization;
pub use spike_training::{ContinuousFit, ContinuousTime};
pub use temporal::TemporalRbm;
pub use training::FilterFit;

use crate::Result;
use crate::data::Support;
use crate::family::Generative;
use crate::layered::Contrast;
use crate::numeric::SeededRng;

/// How a filter's training computes the model's expectations in the gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gradient {
    /// In closed form: by rectification, or for an RBM by a sum over its hidden states.
    #[doc(alias = "rectified")]
    Exact,
    /// By contrastive divergence: Gibbs sweeps from the observation.
    #[doc(alias = "CD")]
    Contrastive,
}

/// The lengths of a recurrent cell's vectors.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    observed: usize,
    /// The length of an encoded observation. A missing one is encoded as zeros.
    encoding: usize,
    state: usize,
    /// The number of leading elements of the state that are the network's input.
    features: usize,
    outputs: usize,
    /// The parameters that are not the network's.
    shared: usize,
    /// The length of `StepGradients::shared`: the number of values that `set_shared` derives, or else `shared`.
    derived: usize,
}

/// All that one step depends on.
#[derive(Clone, Copy, Debug)]
pub struct StepInputs<'a> {
    shared: &'a [f64],
    state: &'a [f64],
    output: &'a [f64],
    encoding: &'a [f64],
}

/// The gradient of the loss with respect to the fields of `StepInputs`. Each step adds to it.
#[derive(Debug)]
pub struct StepGradients<'a> {
    shared: &'a mut [f64],
    state: &'a mut [f64],
    output: &'a mut [f64],
}

/// The Gibbs chains of contrastive divergence.
pub struct Chains {
    sweeps: usize,
    rng: SeededRng,
    contrast: Contrast,
}

/// The part of a learned filter that is not its network.
pub trait RecurrentCell: Clone + std::fmt::Debug + Send + Sync + 'static {
    /// The family of the beliefs.
    type Belief: Generative;

    /// Whether each step is an RBM, which trains in shorter epochs and with no weight decay.
    #[doc(hidden)]
    const IS_RBM: bool = false;

    /// Whether `descend` uses its Gibbs chains.
    #[doc(hidden)]
    const SUPPORTS_CONTRASTIVE: bool = true;

    /// The family of the beliefs, with its sizes.
    fn belief(&self) -> &Self::Belief;

    #[doc(hidden)]
    fn sizes(&self) -> Sizes;

    #[doc(hidden)]
    fn support(&self, column: usize) -> Support;

    /// Returns an error if the log-density of an observation is intractable.
    #[doc(hidden)]
    fn require_evidence(&self) -> Result<()> {
        Ok(())
    }

    /// Writes the encoding of `x`, and returns the part of its log-density that no prediction changes.
    #[doc(hidden)]
    fn encode_observation(&self, x: &[f64], scratch: &mut Vec<f64>, out: &mut [f64]) -> f64;

    /// The shared parameters at the start of training on `encodings`. Any that it omits are random.
    #[doc(hidden)]
    fn estimate_shared(&mut self, _encodings: &[f64], _rng: &mut SeededRng) -> Result<Vec<f64>> {
        Ok(Vec::new())
    }

    /// Adapts the cell to `encodings`. Returns the initial state, and writes the initial output `bias`.
    #[doc(hidden)]
    fn prepare(&mut self, encodings: &[f64], bias: &mut [f64]) -> Result<Vec<f64>>;

    /// Recomputes the values that the cell derives from its `shared` parameters.
    #[doc(hidden)]
    fn set_shared(&mut self, _shared: &[f64]) {}

    /// Converts `derived_gradient`, the sum of `StepGradients::shared`, to the gradient `out` in `shared`.
    #[doc(hidden)]
    fn pull_back_shared(&self, _shared: &[f64], derived_gradient: &[f64], out: &mut [f64]) {
        out.copy_from_slice(derived_gradient);
    }

    /// Writes the state from which training restarts after the encoded observation `last`.
    #[doc(hidden)]
    fn restart(&self, _last: &[f64], _state: &mut [f64]) {}

    /// Writes the natural parameters of the posterior.
    #[doc(hidden)]
    fn posterior(&self, inputs: StepInputs<'_>, theta: &mut [f64]);

    /// The observation's log-density, less the constant from `encode_observation`, if the prediction is proper.
    #[doc(hidden)]
    fn evidence(&self, inputs: StepInputs<'_>) -> Option<f64>;

    /// The term to add to `evidence` because the emission is only approximately rectified.
    #[doc(hidden)]
    fn compute_evidence_correction(&self, _inputs: StepInputs<'_>, _scratch: &mut Vec<f64>) -> f64 {
        0.0
    }

    /// The validation loss: the negative of `evidence`, or a cheaper surrogate.
    #[doc(hidden)]
    fn loss(&self, inputs: StepInputs<'_>) -> f64;

    /// Writes the state after this step to `next`.
    #[doc(hidden)]
    fn advance(&self, inputs: StepInputs<'_>, next: &mut [f64]);

    /// Backpropagates through one step: adds to `gradients` the gradient of this step's loss and of the later
    /// losses, whose gradient with respect to the next state is `next_state_gradient`.
    #[doc(hidden)]
    fn descend(
        &self,
        inputs: StepInputs<'_>,
        next_state_gradient: &[f64],
        chains: Option<&mut Chains>,
        gradients: StepGradients<'_>,
    ) -> Result<()>;
}
