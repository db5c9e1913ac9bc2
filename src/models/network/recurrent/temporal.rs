//! Sequences of RBMs, whose biases a recurrent network sets.

use std::cell::RefCell;

use super::unrolled::{EncodedObservations, Unrolled};
use super::{Chains, LearnedFilter, RecurrentCell, Sizes, StepGradients, StepInputs};
use crate::Result;
use crate::data::{Observations, RowMajor, Support};
use crate::distributions::Bernoulli;
use crate::geometry::Replicated;
use crate::gibbs::{Ais, Estimate};
use crate::layered::Rbm;
use crate::network::{Conditional, Output, OutputSizes};
use crate::numeric::linalg::{add_scaled, dot};
use crate::numeric::special::{logistic, logit};
use crate::numeric::{Buffer, parallel, zeros};

/// A [`Conditional`] RBM at each step, with binary observations. The belief is about its hidden units.
///
/// In the recurrent temporal RBM (Sutskever, Hinton and Taylor, 2009) the state is the means of those
/// units. In the RNN-RBM (Boulanger-Lewandowski, Bengio and Vincent, 2012) it is a logistic layer of its own.
#[derive(Clone, Debug)]
#[doc(alias = "RTRBM", alias = "RNN-RBM")]
pub struct TemporalRbm {
    pub(super) rbm: Conditional<Rbm>,
    /// The size of the RNN-RBM's recurrent layer, or `None` if the state is the RBM's hidden layer.
    pub(super) memory: Option<usize>,
}

/// The network outputs the visible bias, the hidden bias, and the bias of any recurrent layer. The shared
/// parameters are the interaction and the weights of any recurrent layer. An encoded observation is the
/// observation followed by a 1, or all zeros if it is missing.
impl TemporalRbm {
    /// The offset of the state's bias in the network's outputs, and of its weights in the shared parameters.
    fn get_state_offsets(&self) -> [usize; 2] {
        let [visible, hidden] = self.rbm.units();
        if self.memory.is_some() { [visible + hidden, visible * hidden] } else { [visible, 0] }
    }

    /// The RBM's unconstrained coordinates at this step and the observation, or `None` if that is missing.
    fn get_parameters_and_observation<'a>(
        &self,
        step_inputs: StepInputs<'a>,
    ) -> Option<(smallvec::SmallVec<f64, 512>, &'a [f64])> {
        let OutputSizes { driven: bias_count, shared: interaction_count } = self.rbm.sizes();
        let (x, observed_flag) = step_inputs.encoding.split_at(step_inputs.encoding.len() - 1);
        (observed_flag[0] > 0.0).then(|| {
            (
                step_inputs.output[..bias_count]
                    .iter()
                    .chain(&step_inputs.shared[..interaction_count])
                    .copied()
                    .collect(),
                x,
            )
        })
    }
}

impl RecurrentCell for TemporalRbm {
    type Belief = Replicated<Bernoulli>;

    const IS_RBM: bool = true;

    fn belief(&self) -> &Self::Belief {
        self.rbm.0.latent()
    }

    fn sizes(&self) -> Sizes {
        let ([visible, hidden], memory) = (self.rbm.units(), self.memory.unwrap_or(0));
        let (state, units) = (self.memory.unwrap_or(hidden), hidden.saturating_add(memory));
        let (outputs, shared) = (visible.saturating_add(units), visible.saturating_mul(units));
        Sizes {
            observed: visible,
            encoding: visible.saturating_add(1),
            state,
            features: state,
            outputs,
            shared,
            derived: shared,
        }
    }

    fn support(&self, _: usize) -> Support {
        Support::up_to(1)
    }

    fn require_evidence(&self) -> Result<()> {
        self.rbm
            .require_enumerable()
            .map_err(|error| error.append_reason("; call `estimate_log_likelihood`"))
    }

    fn encode_observation(&self, x: &[f64], _: &mut Vec<f64>, out: &mut [f64]) -> f64 {
        out[..x.len()].copy_from_slice(x);
        out[x.len()] = 1.0;
        0.0
    }

    /// Initializes each visible bias to the logit of that unit's smoothed mean. The initial state is zero.
    fn prepare(&mut self, encodings: &[f64], bias: &mut [f64]) -> Result<Vec<f64>> {
        let (sizes, mut sums) = (self.sizes(), vec![0.0; self.sizes().encoding]);
        encodings
            .chunks_exact(sizes.encoding)
            .for_each(|encoding| add_scaled(&mut sums, 1.0, encoding));
        (0..sizes.observed)
            .for_each(|i| bias[i] = logit((sums[i] + 0.5) / (sums[sizes.observed] + 1.0)));
        Ok(vec![0.0; sizes.state])
    }

    fn posterior(&self, step_inputs: StepInputs<'_>, theta: &mut [f64]) {
        let visible = self.rbm.units()[0];
        self.rbm.infer(
            (&step_inputs.output[visible..], step_inputs.shared),
            &step_inputs.encoding[..visible],
            theta,
        );
    }

    fn evidence(&self, step_inputs: StepInputs<'_>) -> Option<f64> {
        self.require_evidence().ok()?;
        Some(
            self.get_parameters_and_observation(step_inputs)
                .map_or(0.0, |(free, x)| -self.rbm.compute_exact_loss(&free, x, None)),
        )
    }

    /// The negative log pseudo-likelihood: the sum over visible units of `-log p(xᵢ | the other units)`.
    fn loss(&self, step_inputs: StepInputs<'_>) -> f64 {
        self.get_parameters_and_observation(step_inputs)
            .map_or(0.0, |(free, x)| self.rbm.compute_pseudo_loss(&free, x, None))
    }

    /// Writes the `next` state. Activations are rescaled to `[-1, 1]`, which speeds up training.
    fn advance(&self, step_inputs: StepInputs<'_>, next: &mut [f64]) {
        let [bias_offset, weight_offset] = self.get_state_offsets();
        self.rbm.infer(
            (&step_inputs.output[bias_offset..], &step_inputs.shared[weight_offset..]),
            &step_inputs.encoding[..step_inputs.encoding.len() - 1],
            next,
        );
        next.iter_mut().for_each(|unit| *unit = 2.0 * logistic(*unit) - 1.0);
    }

    fn descend(
        &self,
        step_inputs: StepInputs<'_>,
        next_state_gradient: &[f64],
        chains: Option<&mut Chains>,
        gradients: StepGradients<'_>,
    ) -> Result<()> {
        let ([visible, hidden], [bias_offset, weight_offset]) =
            (self.rbm.units(), self.get_state_offsets());
        if let Some((free, x)) = self.get_parameters_and_observation(step_inputs) {
            let rbm_gradient: Buffer = match chains {
                None => {
                    let mut rbm_gradient = zeros(free.len());
                    self.rbm.compute_exact_loss(&free, x, Some(&mut rbm_gradient));
                    rbm_gradient
                }
                Some(chains) => {
                    let df = chains.contrast.differential(
                        &self.rbm.distribution::<f64>(&free)?,
                        &RowMajor::new(x, visible),
                    )?;
                    let parts = self.rbm.0.parts(df.coords());
                    [parts.observable, parts.latent, parts.interaction].concat().into()
                }
            };
            add_scaled(gradients.output, 1.0, &rbm_gradient[..visible + hidden]);
            add_scaled(gradients.shared, 1.0, &rbm_gradient[visible + hidden..]);
        }
        let x = &step_inputs.encoding[..visible];
        for (j, partial) in
            next_state_gradient.iter().enumerate().filter(|(_, partial)| **partial != 0.0)
        {
            let row_offset = weight_offset + j * visible;
            let activation = logistic(
                step_inputs.output[bias_offset + j] + dot(&step_inputs.shared[row_offset..], x),
            );
            let derivative = partial * 2.0 * activation * (1.0 - activation);
            gradients.output[bias_offset + j] += derivative;
            add_scaled(&mut gradients.shared[row_offset..], derivative, x);
        }
        Ok(())
    }
}

impl LearnedFilter<TemporalRbm> {
    /// The log-density of all the observations, for any number of hidden units. Each step has its own normalizer,
    /// which is summed if that is quick, and otherwise estimated with a sixteenth of the chains and of the
    /// temperatures of `ais`.
    pub fn estimate_log_likelihood(
        &self,
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        ais.check()?;
        let encodings = EncodedObservations::read(&self.cell, self.input_scales.len(), data)?;
        let (step_count, rbm) = (encodings.starts.len(), &self.cell.rbm);
        let mut unrolled = Unrolled::new(self, 0..step_count, 1, step_count)?;
        unrolled.forward(self, &encodings, || false);
        // The biases and the observation of each observed step.
        let (steps, OutputSizes { driven, shared }) = (RefCell::new(Vec::new()), rbm.sizes());
        unrolled.total(self, &encodings, |inputs| {
            let step = self.cell.get_parameters_and_observation(inputs);
            steps.borrow_mut().extend(step.map(|(free, x)| [free[..driven].to_vec(), x.to_vec()]));
            0.0
        });
        let coordinates = self.parameters.coords();
        let interaction = &coordinates[coordinates.len() - self.cell.sizes().shared..][..shared];
        let estimates = parallel::map(steps.take().into_iter().zip(0..), |([biases, x], index)| {
            rbm.estimate_log_density(&[&biases, interaction].concat(), &x, &ais.for_row(index))
        });
        let total = estimates
            .into_iter()
            .try_fold(Estimate::exact(0.0), |total, step| step.map(|step| total + step));
        total?.finite("the log-likelihood")
    }
}
