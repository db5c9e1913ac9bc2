//! The settings of training a network or a filter.

use crate::numeric::require_size;
use crate::optimize::{Converges, Options, Stochastic};
use crate::{Error, Result};

/// The settings of [`Network::fit_with`](super::Network::fit_with) and
/// [`NeuralFilter::fit_with`](super::NeuralFilter::fit_with). Any that is not set is chosen from the
/// sizes of the model and the data, as `docs/networks.md` says. An iteration is an epoch.
pub type NetworkOptions<'a> = Options<'a, Stochastic<Epochs>>;

/// The part of [`NetworkOptions`] that only networks have.
#[derive(Clone, Copy, Debug, Default)]
pub struct Epochs {
    pub(super) steps: Option<usize>,
    pub(super) validation: Option<f64>,
}

impl Converges for Stochastic<Epochs> {}

impl NetworkOptions<'_> {
    /// Sets the steps of Adam in each epoch.
    #[must_use]
    pub fn steps_per_epoch(mut self, steps: usize) -> Self {
        self.method.model_options.steps = Some(steps);
        self
    }

    /// Sets the fraction of the rows that is held out to decide when to stop. With 0, none is.
    #[must_use]
    pub fn validation(mut self, fraction: f64) -> Self {
        self.method.model_options.validation = Some(fraction);
        self
    }

    /// Whether any option that is set requires Adam or a validation set.
    pub(super) fn has_stochastic_setting(&self) -> bool {
        let Stochastic {
            batch_size,
            rate,
            weight_decay,
            model_options: Epochs { steps, validation },
        } = self.method;
        batch_size.or(steps).is_some()
            || rate.is_some()
            || [weight_decay, validation].into_iter().flatten().any(|x| x > 0.0)
    }

    /// Validates the optimizer's settings and returns them.
    pub(super) fn settings(&self) -> Result<Stochastic<Epochs>> {
        self.check_stochastic()?;
        require_size("the number of steps", self.method.model_options.steps.unwrap_or(1))?;
        let fraction = self.method.model_options.validation.unwrap_or(0.0);
        Error::require(
            (0.0..=0.5).contains(&fraction),
            "the validation fraction",
            fraction,
            "from 0 to 0.5",
        )?;
        Ok(self.method)
    }
}
