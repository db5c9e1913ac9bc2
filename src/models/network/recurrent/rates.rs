//! The recurrent cell of the neural Bayes filter, whose beliefs are firing rates.

use nalgebra::{DMatrix, DVector};

use super::{StepGradients, StepInputs};
use crate::distributions::normal::triangle;
use crate::numeric::linalg::{add_scaled, dot};
use crate::population::Encoding;

/// The state is the posterior's rates `w`. An encoded observation is the likelihood's message, followed by
/// the increment that it adds to the rates.
#[derive(Clone, Debug)]
pub(super) struct Rates {
    pub decoder: DMatrix<f64>,
    pub recoder: DMatrix<f64>,
    pub bias: DVector<f64>,
    /// If true, the state also holds the pairwise products of the rates, and the network outputs the
    /// predicted rates. If false, the network outputs their logarithms.
    pub is_quadratic: bool,
}

impl Rates {
    pub fn new<S: crate::family::ExponentialFamily>(
        encoding: &Encoding<S>,
        is_quadratic: bool,
    ) -> Self {
        let (decoder, recoder) = (encoding.decoder().clone(), encoding.recoder().clone());
        Self { decoder, recoder, bias: encoding.bias().clone(), is_quadratic }
    }

    pub fn neurons(&self) -> usize {
        self.bias.len()
    }

    /// The length of the state: the rates, and their pairwise products if `is_quadratic`.
    pub fn features(&self) -> usize {
        self.neurons() + usize::from(self.is_quadratic) * self.neurons() * (self.neurons() + 1) / 2
    }

    /// Writes the rate increment `bias + recoder × response` to `out`.
    pub fn recode(&self, response: &[f64], out: &mut [f64]) {
        out.copy_from_slice(self.bias.as_slice());
        let columns = self.recoder.as_slice().chunks_exact(out.len()).zip(response);
        columns
            .filter(|(_, count)| **count != 0.0)
            .for_each(|(column, &count)| add_scaled(out, count, column));
    }

    /// Converts one output of the network to a predicted rate.
    fn output_to_rate(&self, output: f64) -> f64 {
        if self.is_quadratic { output } else { output.exp() }
    }

    /// Writes the natural parameters of the prediction: `theta = decoder × predicted rates`.
    pub fn predict(&self, step_inputs: StepInputs<'_>, theta: &mut [f64]) {
        theta.fill(0.0);
        let columns = self.decoder.as_slice().chunks_exact(theta.len()).zip(step_inputs.output);
        columns
            .for_each(|(column, &output)| add_scaled(theta, self.output_to_rate(output), column));
    }

    /// Writes the posterior `rates` to `state`, followed by their pairwise products if `is_quadratic`.
    pub fn hold(&self, rates: impl Iterator<Item = f64>, state: &mut [f64]) {
        let (linear, products) = state.split_at_mut(self.neurons());
        linear.iter_mut().zip(rates).for_each(|(out, rate)| *out = rate);
        products
            .iter_mut()
            .zip(triangle(linear.len()))
            .for_each(|(out, (i, j))| *out = linear[i] * linear[j]);
    }

    /// The posterior rates: the predicted rates plus the observation's increment.
    pub fn posterior(&self, step_inputs: StepInputs<'_>) -> impl Iterator<Item = f64> {
        step_inputs
            .output
            .iter()
            .zip(&step_inputs.encoding[self.decoder.nrows()..])
            .map(|(&output, increment)| self.output_to_rate(output) + increment)
    }

    /// Backpropagates one step into `gradients.output`. `theta_gradient` is the gradient of the loss with
    /// respect to the predicted natural parameters, and `next_state_gradient` that for the next state.
    pub fn descend(
        &self,
        step_inputs: StepInputs<'_>,
        theta_gradient: &[f64],
        next_state_gradient: &[f64],
        gradients: StepGradients<'_>,
    ) {
        let columns = self.decoder.as_slice().chunks_exact(theta_gradient.len());
        for (i, column) in columns.enumerate() {
            let derivative = if self.is_quadratic { 1.0 } else { step_inputs.output[i].exp() };
            gradients.output[i] +=
                derivative * (dot(column, theta_gradient) + next_state_gradient[i]);
        }
        let rates: crate::numeric::Buffer = self
            .posterior(step_inputs)
            .take(if self.is_quadratic { usize::MAX } else { 0 })
            .collect();
        for (product_gradient, (i, j)) in
            next_state_gradient[self.neurons()..].iter().zip(triangle(self.neurons()))
        {
            gradients.output[i] += product_gradient * rates[j];
            gradients.output[j] += product_gradient * rates[i];
        }
    }
}
