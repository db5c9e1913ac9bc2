//! A population that is in one of several hidden states on each trial.

use nalgebra::DMatrix;
use rand::{Rng, RngExt};

use super::independent::{sample_responses, sum_log_likelihood};
use super::{Code, Neuron, PopulationCode, Readout};
use crate::Result;
use crate::data::{Observations, Row};
use crate::distributions::{Categorical, Poisson};
use crate::error::require_count;
use crate::family::{ExponentialFamily, Standard};
use crate::geometry::{Point, Replicated, require_same};
use crate::mixture::Mixture;
use crate::numeric::special::{normalize_logs, sample_index};
use crate::population::{Grid, Responses};

/// A mixture of population codes, whose components all depend on the stimulus.
///
/// The hidden state changes the gains of many neurons at once, which makes the counts correlated
/// and overdispersed. [`MixtureTuning`](crate::population::MixtureTuning) fits one.
#[derive(Clone, Debug)]
#[doc(alias = "conditional_mixture")]
pub struct MixtureCode<S, N = Poisson> {
    pub(super) weights: Vec<f64>,
    pub(super) components: Vec<PopulationCode<S, N>>,
}

impl<S: ExponentialFamily, N: Neuron> MixtureCode<S, N> {
    /// The mixture of these codes, which must have the same dispersions if they have any.
    pub fn new(weights: &[f64], components: &[PopulationCode<S, N>]) -> Result<Self> {
        let weights = Categorical::with(weights)?.probabilities();
        require_count("components, one for each weight", weights.len(), components.len())?;
        let term_count = components[0].stimulus().dim() + 1;
        let get_dispersions =
            |code: &PopulationCode<S, N>| code.coefficients().remove_columns(0, term_count);
        for (k, code) in components.iter().enumerate() {
            require_same(
                components[0].likelihood_map().manifold(),
                code.likelihood_map().manifold(),
            )?;
            let is_same = get_dispersions(code) == get_dispersions(&components[0]);
            crate::Error::require(
                is_same,
                "each dispersion",
                "another",
                "that of the first component",
            )
            .map_err(|error| error.at_component(k))?;
        }
        Ok(Self { weights, components: components.to_vec() })
    }

    /// The probability of each state.
    pub fn weights(&self) -> &[f64] {
        &self.weights
    }

    /// The code of each state.
    pub fn components(&self) -> &[PopulationCode<S, N>] {
        &self.components
    }

    /// The distribution of the response to one stimulus.
    pub fn at(&self, stimulus: impl Row) -> Result<Point<Standard, Mixture<Replicated<N>>>> {
        let components = self.components.iter().map(|code| code.at(&stimulus));
        Mixture::with(&self.weights, &components.collect::<Result<Vec<_>>>()?)
    }

    /// Draws a response to each row of `stimuli`.
    pub fn respond(
        &self,
        stimuli: &(impl Observations + ?Sized),
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<DMatrix<f64>> {
        let first = &self.components[0];
        sample_responses(first.stimulus(), first.neurons(), stimuli, |x, out| {
            self.components[sample_index(&self.weights, rng.random())].draw(x, rng, out)
        })
    }

    /// The total log-probability of the counts given their stimuli, with every constant.
    pub fn log_likelihood(
        &self,
        stimuli: &(impl Observations + ?Sized),
        counts: &(impl Responses + ?Sized),
    ) -> Result<f64> {
        let trials = self.components[0].read_trials(stimuli, counts)?;
        let scores = self.components.iter().map(|code| code.compute_scores(&trials));
        let scores = scores.collect::<Result<Vec<_>>>()?;
        let mixture_scores = (0..trials.len()).map(|row| {
            let joint = scores
                .iter()
                .zip(&self.weights)
                .map(|(state_scores, weight)| state_scores[row] + weight.ln());
            normalize_logs(&mut joint.collect::<crate::numeric::Buffer>())
        });
        Ok(sum_log_likelihood(&trials, self.components[0].neuron(), mixture_scores.collect()))
    }
}

impl<S: ExponentialFamily, N: Neuron> Code for MixtureCode<S, N> {
    fn neuron_count(&self) -> usize {
        self.components[0].neurons()
    }

    fn readout(&self, grid: &Grid) -> Result<Readout> {
        let active_components =
            self.weights.iter().zip(&self.components).filter(|(weight, _)| **weight > 0.0);
        let readouts = active_components.map(|(&weight, code)| Ok((weight, code.readout(grid)?)));
        Readout::mixture(&readouts.collect::<Result<Vec<_>>>()?)
    }
}
