//! The settings of training.

use super::Plan;
use crate::error::require_non_negative;
use crate::numeric::require_size;
use crate::optimize::{Options, Stochastic};
use crate::{Error, ErrorKind, Result};

/// How each training step estimates the statistics of the model (the negative phase), and those given the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// From their previous states. This gives the best likelihoods, and is the default unless two
    /// adjacent layers are both unbounded.
    #[doc(alias = "PCD")]
    Persistent,
    /// At the data: contrastive divergence. This is the default where two adjacent layers are unbounded.
    #[doc(alias = "CD")]
    Contrastive,
    /// At draws from a [`Rectifier`](super::Rectifier), towards which the model is also regularized. That
    /// lowers the likelihood, but allows sampling in one pass. It is for harmoniums.
    Rectified,
    /// As `Persistent`, but the hidden units given the data take their mean-field distribution and are not sampled.
    Variational,
    /// No chains: the negative phase takes `sweeps` mean-field updates from the mean-field distribution given the
    /// data. It is deterministic given the batches, but biased where the units are strongly correlated.
    #[doc(alias = "contrastive mean field")]
    MeanField,
}

/// The settings of training by Gibbs sampling. Any that is not set is chosen from the sizes of the
/// model and the data, as `docs/boltzmann.md` says. An iteration is one step.
pub type TrainOptions<'a> = Options<'a, Stochastic<Sampling>>;

/// The part of [`TrainOptions`] that only sampled models have.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sampling {
    pub(crate) method: Option<Method>,
    pub(crate) has_intensities: bool,
    pub(crate) checkpoints: usize,
    pub(crate) rectification: Option<f64>,
    pub(crate) steps: Option<usize>,
    sweeps: Option<usize>,
    pub(crate) importance_samples: Option<usize>,
}

impl TrainOptions<'_> {
    /// Sets where the model's chains begin.
    #[must_use]
    pub fn method(mut self, method: Method) -> Self {
        self.method.model_options.method = Some(method);
        self
    }

    /// Sets the number of steps in each stage, over which the learning rate decays to zero.
    #[must_use]
    pub fn steps(mut self, steps: usize) -> Self {
        self.method.model_options.steps = Some(steps);
        self
    }

    /// Sets the Gibbs sweeps in each step: the `n` of CD-`n`.
    #[must_use]
    pub fn sweeps(mut self, sweeps: usize) -> Self {
        self.method.model_options.sweeps = Some(sweeps);
        self
    }

    /// Sets the weight of the rectification error under [`Method::Rectified`].
    #[must_use]
    pub fn rectification(mut self, rectification: f64) -> Self {
        self.method.model_options.rectification = Some(rectification);
        self
    }

    /// Sets how many draws of a row's hidden units wake-sleep compares. With 1 it is the classic algorithm, and
    /// with more it is reweighted. Other training ignores this.
    #[must_use]
    pub fn importance_samples(mut self, count: usize) -> Self {
        self.method.model_options.importance_samples = Some(count);
        self
    }

    /// Keeps this many evenly spaced copies of the model as it trains.
    #[must_use]
    pub fn checkpoints(mut self, checkpoints: usize) -> Self {
        self.method.model_options.checkpoints = checkpoints;
        self
    }

    /// Takes each value as the probability of a 1, and resamples it for each batch.
    #[must_use]
    pub fn intensities(mut self) -> Self {
        self.method.model_options.has_intensities = true;
        self
    }

    /// Returns `train(plan)`. If that diverges at a default rate, tries again at lower ones, since no one rate suits
    /// every model whose parameters have a boundary.
    pub(crate) fn retry_at_lower_rates<X>(
        &self,
        plan: Plan,
        mut train: impl FnMut(Plan) -> Result<X>,
    ) -> Result<X> {
        let mut result = train(plan);
        for divisor in [4.0, 16.0].into_iter().filter(|_| self.method.rate.is_none()) {
            if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Overflow) {
                result = train(Plan { rate: plan.rate / divisor, ..plan });
            }
        }
        result
    }

    /// `default_plan`, overridden by the options that are set, and validated.
    pub(crate) fn plan(&self, default_plan: Plan) -> Result<Plan> {
        self.check_stochastic()?;
        let Stochastic { batch_size, rate, weight_decay, model_options } = self.method;
        let plan = Plan {
            steps: model_options.steps.unwrap_or(default_plan.steps),
            batch_size: batch_size.unwrap_or(default_plan.batch_size),
            sweeps: model_options.sweeps.unwrap_or(default_plan.sweeps),
            rate: rate.unwrap_or(default_plan.rate),
            weight_decay: weight_decay.unwrap_or(default_plan.weight_decay),
        };
        require_size("the number of steps", plan.steps)?;
        require_size("the number of sweeps", plan.sweeps)?;
        require_non_negative(
            "the weight of rectification",
            model_options.rectification.unwrap_or(0.0),
        )?;
        if model_options.rectification.is_some() && model_options.method != Some(Method::Rectified)
        {
            return Err(Error::new(
                ErrorKind::InvalidParameter,
                "a weight of rectification needs `Method::Rectified`",
            ));
        }
        Ok(plan)
    }
}
