//! Helmholtz machines (Dayan, Hinton, Neal and Zemel, 1995): a generative network, and a recognition network
//! that approximates its posterior.

mod likelihood;
mod wake_sleep;

use nalgebra::DMatrix;
use rand::Rng;

use super::DeepHarmonium;
use super::batch::LayerBatch;
use super::features::{compute_feature_matrix, compute_top_means};
use super::rectifier::sample_visible;
use super::stack::Stack;
use crate::data::Observations;
use crate::family::Natural;
use crate::geometry::Point;
use crate::numeric::{Real, SeededRng, seeded};
use crate::{Error, ErrorKind, Result};

/// Layers of Bernoulli units with two sets of weights. The generative ones draw each layer given the one above,
/// and define the model. The recognition ones draw each layer given the one below.
///
/// The top layer is independent units, or forms an RBM with the one below, as in a
/// [`BeliefNetwork`](super::BeliefNetwork) that has been fine-tuned.
///
/// ```
/// use goal::prelude::*;
///
/// let data = [[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]].repeat(50);
/// let options = TrainOptions::new().steps(1000);
/// let machine = DeepHarmonium::of(6, &[3, 1]).fit_wake_sleep_with(&data, options)?.model;
///
/// let score = machine.estimate_log_likelihood(&data)?;
/// assert!(score.is_exact() && score.value / 100.0 > -1.2);
/// assert_eq!(machine.sample(10, 0, &mut seeded(0))?.shape(), (10, 6));
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "sigmoid belief network", alias = "wake-sleep")]
pub struct HelmholtzMachine<T: Real = f64> {
    generative: Point<Natural, DeepHarmonium, T>,
    recognition: Point<Natural, DeepHarmonium, T>,
    has_undirected_top: bool,
}

impl<T: Real> HelmholtzMachine<T> {
    /// The machine with these parameters, which have the layout of a deep harmonium. Each layer's bias is its
    /// own in that direction. With `has_undirected_top`, the top two generative layers are an RBM.
    ///
    /// The visible bias of `recognition` is not used.
    pub fn new(
        generative: Point<Natural, DeepHarmonium, T>,
        recognition: Point<Natural, DeepHarmonium, T>,
        has_undirected_top: bool,
    ) -> Result<Self> {
        if generative.manifold() != recognition.manifold() {
            let reason = "the generative and the recognition network must have the same layers";
            return Err(Error::new(ErrorKind::ShapeMismatch, reason));
        }
        Ok(Self { generative, recognition, has_undirected_top })
    }

    /// The generative biases and weights. They are not those of a harmonium with the same distribution.
    pub fn generative(&self) -> &Point<Natural, DeepHarmonium, T> {
        &self.generative
    }

    /// The recognition biases and weights.
    pub fn recognition(&self) -> &Point<Natural, DeepHarmonium, T> {
        &self.recognition
    }

    /// Whether the top two layers are an RBM.
    pub fn has_undirected_top(&self) -> bool {
        self.has_undirected_top
    }

    fn get_networks(&self) -> Result<Networks<'_, T>> {
        let coordinates = [self.generative.coords(), self.recognition.coords()];
        Networks::new(self.generative.manifold(), coordinates, self.has_undirected_top)
    }

    /// The probabilities of the top units for each row of `data`, passed up from layer to layer.
    pub fn features(&self, data: &(impl Observations + ?Sized)) -> Result<DMatrix<T>> {
        let Networks { generative, recognition, top_index } = self.get_networks()?;
        compute_feature_matrix(&generative, data, |rows| {
            (1..generative.depth()).try_fold(rows, |rows, k| {
                let network = if k <= top_index { &recognition } else { &generative };
                compute_top_means(&network.slice_layers(k - 1..k + 1), &rows)
            })
        })
    }

    /// `count` draws of the visible layer, one in each row. If the top is an RBM, each follows `sweeps` sweeps of
    /// that. Otherwise they are exact, and `sweeps` is not used.
    pub fn sample(
        &self,
        count: usize,
        sweeps: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<DMatrix<f64>> {
        let (networks, mut rng) = (self.get_networks()?, seeded(rng.next_u64()));
        let (top, top_index) = (networks.get_top(), networks.top_index);
        sample_visible(&networks.generative, count, |chains, layers| {
            top.sample_downward(chains, &mut layers[top_index..], &mut rng)?;
            if self.has_undirected_top {
                top.sweep([1, 0], sweeps, &mut layers[top_index..], &mut rng)?;
            }
            networks.generative.sample_below(top_index, chains, layers, &mut rng)
        })
    }
}

/// A machine's parameters, layer by layer.
struct Networks<'a, T> {
    generative: Stack<'a, T>,
    recognition: Stack<'a, T>,
    /// The highest layer that the recognition network draws. Those below it have directed generative weights.
    top_index: usize,
}

impl<'a, T: Real> Networks<'a, T> {
    fn new(
        family: &'a DeepHarmonium,
        [generative, recognition]: [&'a [T]; 2],
        has_undirected_top: bool,
    ) -> Result<Self> {
        let (generative, recognition) =
            (Stack::new(family, generative)?, Stack::new(family, recognition)?);
        let top_index = generative.depth() - 1 - usize::from(has_undirected_top);
        Ok(Self { generative, recognition, top_index })
    }

    /// The prior of layer `top_index`: an RBM, or that layer alone.
    fn get_top(&self) -> Stack<'a, T> {
        self.generative.slice_layers(self.top_index..self.generative.depth())
    }

    /// Draws the hidden layers given `layers[0]`, and returns `log p(x, h) - log q(h | x)` for each chain, less the
    /// normalizer of the top.
    fn propose(
        &self,
        layers: &mut [LayerBatch<T>],
        parameters: &mut LayerBatch<T>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        let (stack, chains) = (&self.generative, layers[0].chains());
        let mut log_weights = vec![0.0; chains];
        for k in 1..=self.top_index {
            self.recognition.write_input(k, [Some(&layers[k - 1]), None], chains, parameters);
            layers[k].assign(parameters);
            layers[k].draw(stack.layer(k), rng)?;
            parameters.add_log_densities(stack.layer(k), &layers[k], -1.0, &mut log_weights)?;
            stack.write_input(k - 1, [None, Some(&layers[k])], chains, parameters);
            parameters.add_log_densities(
                stack.layer(k - 1),
                &layers[k - 1],
                1.0,
                &mut log_weights,
            )?;
        }
        self.get_top().add_log_weights(1, &mut layers[self.top_index..], 1.0, &mut log_weights)?;
        Ok(log_weights)
    }
}
