//! A recurrent cell with its network.

use nalgebra::DMatrix;

use super::RecurrentCell;
use super::unrolled::{EncodedObservations, Unrolled};
use crate::data::Observations;
use crate::distributions::Bernoulli;
use crate::error::in_range;
use crate::geometry::{
    Cartesian, Cotangent, Euclidean, Evaluation, Point, Replicated, require_same,
};
use crate::network::Spin;
use crate::network::architecture::shapes;
use crate::network::passes::NetworkWorkspace;
use crate::{Error, Result};

/// `tanh` layers or logistic ones.
pub(super) type Hidden = (Vec<Replicated<Spin>>, Vec<Replicated<Bernoulli>>);

/// A filter whose predictions come from a network. [`NeuralFilter`](super::NeuralFilter) fits one.
#[derive(Clone, Debug)]
pub struct LearnedFilter<C> {
    pub(super) cell: C,
    pub(super) hidden: Hidden,
    /// The network's weights, and then the recurrent cell's own parameters.
    pub(super) parameters: Point<Cartesian, Euclidean>,
    /// The state before the first step.
    pub(super) initial: Vec<f64>,
    /// The centre and the scale of each control input.
    pub(super) input_scales: Vec<[f64; 2]>,
}

impl<C: RecurrentCell> LearnedFilter<C> {
    /// The number of the network's inputs: the features of the state, and then the control inputs.
    pub(super) fn network_width(&self) -> usize {
        self.cell.sizes().features + self.input_scales.len()
    }

    /// Writes the standardized `controls` to `out`. A sequence's first step passes none, and gets their means.
    pub(super) fn write_controls(&self, controls: &[f64], out: &mut [f64]) {
        for (j, (out, [centre, scale])) in out.iter_mut().zip(&self.input_scales).enumerate() {
            *out = controls.get(j).map_or(0.0, |control| (control - centre) / scale);
        }
    }

    /// Updates the recurrent cell after a change of `parameters`.
    pub(super) fn update_cell(&mut self) {
        let coords = self.parameters.coords();
        self.cell.set_shared(&coords[coords.len() - self.cell.sizes().shared..]);
    }

    /// The numbers of inputs and of outputs of each affine map of the network.
    pub(super) fn shapes(&self) -> impl Iterator<Item = [usize; 2]> {
        shapes(self.network_width(), &self.hidden, self.cell.sizes().outputs)
    }

    /// Creates a workspace for the network's forward and backward passes.
    pub(super) fn passes(&self) -> NetworkWorkspace<f64> {
        NetworkWorkspace::new(self.network_width(), &self.hidden, self.cell.sizes().outputs)
    }

    /// All the trainable parameters.
    pub fn parameters(&self) -> &Point<Cartesian, Euclidean> {
        &self.parameters
    }

    /// The same filter with other parameters.
    pub fn with_parameters(&self, parameters: &Point<Cartesian, Euclidean>) -> Result<Self> {
        require_same(self.parameters.manifold(), parameters.manifold())?;
        let mut filter = Self { parameters: parameters.clone(), ..self.clone() };
        filter.update_cell();
        Ok(filter)
    }

    /// The negative log-likelihood of an average step, with its differential in the
    /// [`parameters`](Self::parameters) back through all of time, for any optimizer. It takes a given emission
    /// to be rectified exactly, which [`log_likelihood`](Self::log_likelihood) does not.
    pub fn backpropagate(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Evaluation<Cartesian, Euclidean>> {
        self.cell.require_evidence()?;
        self.backpropagate_encoded(&EncodedObservations::read(
            &self.cell,
            self.input_scales.len(),
            data,
        )?)
    }

    pub(super) fn backpropagate_encoded(
        &self,
        encodings: &EncodedObservations,
    ) -> Result<Evaluation<Cartesian, Euclidean>> {
        let (step_count, mut differential) =
            (encodings.starts.len(), vec![0.0; self.parameters.coords().len()]);
        let mut unrolled = Unrolled::new(self, 0..step_count, 1, step_count)?;
        unrolled.forward(self, encodings, || false);
        let evidence = unrolled
            .total(self, encodings, |inputs| self.cell.evidence(inputs).unwrap_or(f64::NAN));
        if evidence.is_nan() {
            return Err(create_improper_error());
        }
        unrolled.backward(self, encodings, None, &mut differential)?;
        let loss = in_range(
            "the loss",
            -(evidence + encodings.constants.iter().sum::<f64>()) / step_count as f64,
        )?;
        Ok((
            loss,
            Cotangent::finite(self.parameters.manifold(), differential.into())?
                * (step_count as f64).recip(),
        ))
    }

    /// The activations of the network's last hidden layer as it predicts each step, with a row for each.
    pub fn activations(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<f64>> {
        let encodings = EncodedObservations::read(&self.cell, self.input_scales.len(), data)?;
        let (step_count, mut values) = (encodings.starts.len(), Vec::new());
        crate::family::sample_size(step_count, self.shapes().last().map_or(0, |shape| shape[0]))?;
        let mut unrolled = Unrolled::new(self, 0..step_count, 1, 1)?;
        for step in 0..step_count {
            unrolled.forward(self, &encodings, || false);
            let activations = unrolled.passes.last_hidden(1).unwrap_or_default();
            in_range("an activation", activations.iter().sum())
                .map_err(|error| error.at_row(step))?;
            values.extend_from_slice(activations);
        }
        Ok(DMatrix::from_row_slice(step_count, values.len() / step_count, &values))
    }
}

pub(super) fn create_improper_error() -> Error {
    Error::boundary("the filter's belief is improper: it cannot be normalized")
}
