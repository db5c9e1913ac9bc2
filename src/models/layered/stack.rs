//! A harmonium's parameters, layer by layer.

use super::batch::LayerBatch;
use super::layer::{LayerLayout, Layered};
use super::products::{Direction, apply_interaction};
use crate::harmonium::ErasedFamily;
use crate::numeric::{Real, SeededRng};

use crate::Result;

#[derive(Clone)]
pub(super) struct StackLayer<'a, T> {
    pub layout: LayerLayout<'a>,
    pub bias: &'a [T],
    /// The coordinates from the start of the interaction with the layer below to the end of `theta`.
    interaction: &'a [T],
}

/// Some adjacent layers, from the lowest up.
#[derive(Clone)]
pub(super) struct Stack<'a, T> {
    pub layer_list: Vec<StackLayer<'a, T>>,
}

/// The layers of some chains, from the lowest up.
pub(super) type LayerBatches<T> = Vec<LayerBatch<T>>;

impl<'a, T: Real> Stack<'a, T> {
    pub fn new(family: &'a impl Layered, theta: &'a [T]) -> Result<Self> {
        crate::gibbs::require_summable(theta)?;
        Ok(Self::of(family.layouts(), theta))
    }

    pub fn of(layouts: Vec<LayerLayout<'a>>, theta: &'a [T]) -> Self {
        let layer_parameters = |layout: LayerLayout<'a>| StackLayer {
            bias: &theta[layout.bias.clone()],
            interaction: &theta[layout.interaction.start..],
            layout,
        };
        Self { layer_list: layouts.into_iter().map(layer_parameters).collect() }
    }

    /// Calls `read` with the same stack in `f64`.
    pub fn widened<R>(&self, read: impl FnOnce(&Stack<'_, f64>) -> R) -> R {
        let to_f64 = |values: &[T]| values.iter().map(|x| x.f64()).collect::<Vec<_>>();
        let convert_layer = |layer_parameters: &StackLayer<'_, T>| {
            [
                layer_parameters.bias,
                &layer_parameters.interaction[..layer_parameters.layout.interaction.len()],
            ]
            .map(to_f64)
        };
        let values: Vec<_> = self.layer_list.iter().map(convert_layer).collect();
        let layer_list = self.layer_list.iter().zip(&values);
        let layer_list = layer_list.map(|(layer_parameters, [bias, interaction])| StackLayer {
            layout: layer_parameters.layout.clone(),
            bias,
            interaction,
        });
        read(&Stack { layer_list: layer_list.collect() })
    }

    pub fn slice_layers(&self, layers: std::ops::Range<usize>) -> Self {
        Self { layer_list: self.layer_list[layers].to_vec() }
    }

    pub fn depth(&self) -> usize {
        self.layer_list.len()
    }

    pub fn layer(&self, k: usize) -> &'a dyn ErasedFamily {
        self.layer_list[k].layout.layer
    }

    /// The indices `first`, `first + 2`, ... These layers are independent given the others.
    pub fn alternate_layers(&self, first: usize) -> impl Iterator<Item = usize> + use<T> {
        (first..self.depth()).step_by(2)
    }

    /// Whether one of every two adjacent layers is bounded.
    pub fn is_bounded(&self) -> bool {
        (1..self.depth()).all(|k| self.layer(k - 1).is_bounded() || self.layer(k).is_bounded())
    }

    /// An empty batch for each layer.
    pub fn create_batches(&self) -> LayerBatches<T> {
        self.layer_list.iter().map(|_| LayerBatch::empty()).collect()
    }

    /// Writes to `out` the natural parameters of layer `k`: its bias plus the input from `below` and `above`.
    pub fn write_input(
        &self,
        k: usize,
        [below, above]: [Option<&LayerBatch<T>>; 2],
        chains: usize,
        out: &mut LayerBatch<T>,
    ) {
        let mut pending_bias = Some(self.layer_list[k].bias);
        out.reshape(self.layer_list[k].bias.len(), chains);
        for (direction, input, upper) in
            [(Direction::Upward, below, k), (Direction::Downward, above, k + 1)]
        {
            if let Some(input) = input {
                let StackLayer { layout, interaction, .. } = &self.layer_list[upper];
                apply_interaction(
                    (layout, interaction),
                    direction,
                    input,
                    pending_bias.take(),
                    out,
                );
            }
        }
        pending_bias.into_iter().for_each(|bias| {
            (0..chains).for_each(|chain| out.chain_mut(chain).copy_from_slice(bias))
        });
    }

    /// Replaces layer `k` by its natural parameters given both its neighbours.
    pub fn compute_input<'l>(
        &self,
        k: usize,
        layers: &'l mut [LayerBatch<T>],
    ) -> &'l mut LayerBatch<T> {
        let (below, rest) = layers.split_at_mut(k);
        let (current, above) = rest.split_at_mut(1);
        let neighbours = [below.last(), above.first()];
        let chains = neighbours.into_iter().flatten().next().unwrap_or(&current[0]).chains();
        self.write_input(k, neighbours, chains, &mut current[0]);
        &mut current[0]
    }

    /// Resamples layers `first`, `first + 2`, ... given their neighbours.
    pub fn draw(
        &self,
        first: usize,
        layers: &mut [LayerBatch<T>],
        rng: &mut SeededRng,
    ) -> Result<()> {
        self.alternate_layers(first)
            .try_for_each(|k| self.compute_input(k, layers).draw(self.layer(k), rng))
    }

    /// Replaces every other layer from `first` by its expectation.
    pub fn expect(&self, first: usize, layers: &mut [LayerBatch<T>]) -> Result<()> {
        self.alternate_layers(first)
            .try_for_each(|k| self.compute_input(k, layers).expect(self.layer(k)))
    }

    /// Sets the hidden layers to their mean-field expectations given the visible one: by an upward pass, and then
    /// by `sweep_count` sweeps if there are several.
    pub fn run_mean_field(&self, sweep_count: usize, layers: &mut [LayerBatch<T>]) -> Result<()> {
        (1..self.depth())
            .try_for_each(|k| self.compute_input(k, &mut layers[..=k]).expect(self.layer(k)))?;
        (0..sweep_count)
            .filter(|_| self.depth() > 2)
            .flat_map(|_| [1, 2])
            .try_for_each(|first| self.expect(first, layers))
    }

    /// Calls `draw` for each of `first_layers` in turn, `sweep_count` times.
    pub fn sweep(
        &self,
        first_layers: [usize; 2],
        sweep_count: usize,
        layers: &mut [LayerBatch<T>],
        rng: &mut SeededRng,
    ) -> Result<()> {
        (0..sweep_count)
            .flat_map(|_| first_layers)
            .try_for_each(|first| self.draw(first, layers, rng))
    }

    /// Draws each layer from 1 to `last` given the one below alone.
    pub fn sample_upward(
        &self,
        last: usize,
        layers: &mut [LayerBatch<T>],
        rng: &mut SeededRng,
    ) -> Result<()> {
        (1..=last).try_for_each(|k| {
            let (below, current) = layers.split_at_mut(k);
            self.write_input(k, [below.last(), None], below[0].chains(), &mut current[0]);
            current[0].draw(self.layer(k), rng)
        })
    }

    /// Draws each layer, from the top down, given the one above alone.
    pub fn sample_downward(
        &self,
        chains: usize,
        layers: &mut [LayerBatch<T>],
        rng: &mut SeededRng,
    ) -> Result<()> {
        self.sample_below(self.depth(), chains, layers, rng)
    }

    /// [`sample_downward`](Self::sample_downward) for only the layers below layer `end`.
    pub fn sample_below(
        &self,
        end: usize,
        chains: usize,
        layers: &mut [LayerBatch<T>],
        rng: &mut SeededRng,
    ) -> Result<()> {
        (0..end).rev().try_for_each(|k| {
            let (current, above) = layers[k..].split_at_mut(1);
            self.write_input(k, [None, above.first()], chains, &mut current[0]);
            current[0].draw(self.layer(k), rng)
        })
    }

    /// Adds `sign` times each chain's unnormalized log-density, without base measures, to `out`. Layers
    /// `first_summed`, `first_summed + 2`, ... are summed out, and overwritten with their natural parameters.
    pub fn add_log_weights(
        &self,
        first_summed: usize,
        layers: &mut [LayerBatch<T>],
        sign: f64,
        out: &mut [f64],
    ) -> Result<()> {
        self.alternate_layers(1 - first_summed)
            .for_each(|k| layers[k].add_products(self.layer_list[k].bias, sign, out));
        self.alternate_layers(first_summed).try_for_each(|k| {
            self.compute_input(k, layers).add_log_normalizers(self.layer(k), sign, out)
        })
    }
}
