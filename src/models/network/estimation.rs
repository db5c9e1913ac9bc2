//! The likelihood of a network whose output has no tractable normalizer.

use super::{Backpropagation, Examples, Layers, Output, Weights};
use crate::Result;
use crate::data::Observations;
use crate::family::ExponentialFamily;
use crate::gibbs::{Ais, Estimate};
use crate::numeric::{Real, parallel};

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> Weights<In, Out, H, T> {
    /// [`conditional_log_likelihood`](Self::conditional_log_likelihood) for any output. For a conditional RBM with
    /// over 16 hidden units, each row has its own normalizer, which is summed if that is quick, and otherwise
    /// estimated with a sixteenth of the chains and of the temperatures of `ais`.
    pub fn estimate_conditional_log_likelihood(
        &self,
        x: &(impl Observations + ?Sized),
        y: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        ais.check()?;
        if self.manifold().output.require_exact_loss().is_ok() {
            return self.conditional_log_likelihood(x, y).map(Estimate::exact);
        }
        let examples = self.manifold().examples(x, y)?;
        let terms = self.estimate_rows(&examples, 1, ais)?.into_iter().map(|(row, _)| row);
        Estimate::exact(0.0).add_weighted(terms, &examples.weights).finite("the log-likelihood")
    }

    /// The log-likelihood of `examples` plus their total loss, estimated from a sample of the rows.
    pub(super) fn estimate_loss_correction(&self, examples: &Examples<In, Out, T>) -> Result<f64> {
        const SAMPLE_SIZE: usize = 256;
        let stride = examples.len().div_ceil(SAMPLE_SIZE);
        let rows =
            self.estimate_rows(examples, stride, &Ais::new().chains(64).temperatures(3200))?;
        let weights = examples.weights.iter().step_by(stride);
        let terms = rows
            .iter()
            .zip(weights.clone())
            .map(|((row, loss), weight)| weight * (row.value + loss));
        Ok(terms.sum::<f64>() / weights.sum::<f64>() * examples.weights.iter().sum::<f64>())
    }

    /// The log-density and the loss of every `stride`th of `examples`.
    fn estimate_rows(
        &self,
        examples: &Examples<In, Out, T>,
        stride: usize,
        ais: &Ais,
    ) -> Result<Vec<(Estimate, f64)>> {
        let (network, target_width) = (self.manifold(), examples.targets.len() / examples.len());
        let estimate_row = |pass: &mut Backpropagation<In, Out, H, T>, index: usize| {
            let input = &examples.inputs[index * network.input.dim()..][..network.input.dim()];
            pass.passes.forward(&network.hidden, self.coords(), input, 0);
            let (free, y) = (
                pass.load_output_row(self.coords(), 0),
                &examples.targets[index * target_width..][..target_width],
            );
            let loss = network.output.target_loss(free, y, &mut vec![0.0; free.len()]);
            Ok((network.output.estimate_log_density(free, y, &ais.for_row(index))?, loss))
        };
        let indices = (0..examples.len()).step_by(stride);
        parallel::map_with(indices, || Backpropagation::new(self), estimate_row)
            .into_iter()
            .collect()
    }
}
