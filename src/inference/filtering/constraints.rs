//! Parameters that stay fixed during a fit.

use std::any::Any;
use std::sync::Arc;

use super::StateSpace;
use crate::data::DataSize;
use crate::{Error, ErrorKind};

/// A parameter group that [`StateSpace::holding`] can fix during a fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// The belief about the first state.
    Initial,
    /// The transition matrix.
    Transition,
    /// The distributions of all the states of a hidden Markov model, or a linear emission's matrix.
    Emission,
    /// The distribution of one state of a hidden Markov model.
    State(usize),
    /// The covariance of the noise in linear dynamics.
    TransitionNoise,
    /// The covariance of the noise in a linear emission.
    EmissionNoise,
    /// Zero correlations in the noise of linear dynamics: only its variances are fitted.
    TransitionCorrelations,
    /// Zero correlations in the noise of a linear emission: only its variances are fitted.
    EmissionCorrelations,
    /// The constants of both linear maps.
    Offsets,
    /// The control matrices of both linear maps.
    Controls,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Constraints {
    pub fixed_parts: Vec<Part>,
    /// Whether the belief about the first state follows from the dynamics.
    pub ties_start: bool,
    pub fit: FitState,
}

/// The state of the fit in progress. Outside a fit it has the default value.
#[derive(Clone, Debug, Default)]
pub(crate) struct FitState {
    /// Whether only the model's structure is used and its parameters are ignored, as in a fit from scratch.
    pub is_template: bool,
    /// Whether a finite first state has a pseudo-count for each value.
    pub has_initial_prior: bool,
    pub data_size: DataSize,
    /// Data derived from the model's structure, cached between EM steps.
    pub structure: Option<Arc<dyn Any + Send + Sync>>,
}

impl Part {
    /// The error for a `model` that lacks this part.
    pub(crate) fn create_unknown_error(self, model: &str) -> Error {
        Error::new(ErrorKind::InvalidParameter, format!("{model} has no part `{self:?}` to hold"))
    }
}

impl Constraints {
    /// The same constraints, outside a fit.
    pub fn without_fit(&self) -> Self {
        Self { fit: FitState::default(), ..self.clone() }
    }

    /// Whether `part` is fixed.
    pub fn holds(&self, part: Part) -> bool {
        self.fixed_parts.contains(&part)
    }
}

impl<B, D, E> StateSpace<B, D, E> {
    /// The same model, in which `refit` and `em_step` keep `parts` fixed, in addition to any already fixed.
    #[must_use]
    #[doc(alias = "fixed")]
    pub fn holding(mut self, parts: &[Part]) -> Self {
        self.constraints.fixed_parts.extend(parts);
        self
    }
}
