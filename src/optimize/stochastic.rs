//! The options and errors shared by all mini-batch training with Adam.

use std::fmt::Display;

use super::Options;
use crate::error::{require_non_negative, require_positive};
use crate::numeric::require_size;
use crate::{Error, ErrorKind, Result};

/// The part of the [`Options`] that every training by Adam has, beside the model's `ModelOptions`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stochastic<ModelOptions> {
    pub(crate) batch_size: Option<usize>,
    pub(crate) rate: Option<f64>,
    pub(crate) weight_decay: Option<f64>,
    pub(crate) model_options: ModelOptions,
}

impl<ModelOptions> Options<'_, Stochastic<ModelOptions>> {
    /// Sets the rows in each step, which is also the number of chains if the model has any.
    #[must_use]
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.method.batch_size = Some(rows);
        self
    }

    /// Sets Adam's initial learning rate.
    #[must_use]
    pub fn rate(mut self, rate: f64) -> Self {
        self.method.rate = Some(rate);
        self
    }

    /// Sets `λ` in a penalty of `λ w² / 2` on each weight or coupling, added to the mean loss per row. For a
    /// learned filter, `w` is the difference from the initial weight.
    #[must_use]
    pub fn weight_decay(mut self, weight_decay: f64) -> Self {
        self.method.weight_decay = Some(weight_decay);
        self
    }

    pub(crate) fn check_stochastic(&self) -> Result<()> {
        require_size("the batch size", self.method.batch_size.unwrap_or(1))?;
        require_positive("the rate", self.method.rate.unwrap_or(1.0))?;
        require_non_negative("the weight decay", self.method.weight_decay.unwrap_or(0.0))?;
        self.check()
    }
}

/// The error for training that diverged. `unit` is "step" or "epoch", and `number` says which one.
pub(crate) fn create_divergence_error(unit: &str, number: usize, cause: impl Display) -> Error {
    let reason = format!("training diverged in {unit} {number}, so try a lower rate: {cause}");
    Error::new(ErrorKind::Overflow, reason)
}
