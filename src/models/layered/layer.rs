//! The interface between a sampler and the layers of a harmonium.

use std::ops::Range;

use super::chains::LayeredChains;
use super::convolution::Patches;
use super::normalizer::{log_likelihood, log_partition};
use super::stack::Stack;
use crate::Result;
use crate::data::Observations;
use crate::family::{ExponentialFamily, Generative};
use crate::gibbs::{Ais, Estimate, Rows, Sampled, Sweeper};
use crate::harmonium::ErasedFamily;
use crate::harmonium::{Coupling, Harmonium};
use crate::numeric::{Real, SeededRng};

/// A layer, and where its parameters lie among the coordinates.
#[derive(Clone)]
pub struct LayerLayout<'a> {
    pub(super) layer: &'a dyn ErasedFamily,
    pub(super) bias: Range<usize>,
    /// The interaction with the layer below, and its numbers of rows and columns.
    pub(super) interaction: Range<usize>,
    pub(super) shape: (usize, usize),
    /// For a convolutional interaction, the patches of the layer below that the matrix is applied to.
    pub(super) patches: Option<&'a Patches>,
}

impl LayerLayout<'_> {
    /// The number of this layer's statistics that interact with a typical one of the layer below.
    pub(super) fn count_reached_units(&self) -> usize {
        self.patches.map_or(self.bias.len(), Patches::count_reached_units)
    }
}

/// Computes the coordinate ranges of `layers`, from the visible one up. Each comes with the shape of its
/// interaction with the layer below.
pub(super) fn build_layer_layouts<'a>(
    layers: impl IntoIterator<Item = (&'a dyn ErasedFamily, (usize, usize))>,
) -> Vec<LayerLayout<'a>> {
    let mut end = 0;
    let layout = |(layer, shape): (&'a dyn ErasedFamily, (usize, usize))| {
        let interaction = end..end + shape.0 * shape.1;
        end = interaction.end + layer.statistic_count();
        LayerLayout { layer, bias: interaction.end..end, interaction, shape, patches: None }
    };
    layers.into_iter().map(layout).collect()
}

/// A harmonium, deep or not, whose layers can each be sampled given their neighbours.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a harmonium of families that can be sampled"
)]
pub trait Layered: ExponentialFamily {
    /// The number of layers, including the observable one.
    fn layer_count(&self) -> usize {
        self.layouts().len()
    }

    #[doc(hidden)]
    fn layouts(&self) -> Vec<LayerLayout<'_>>;
}

impl<Obs: Generative, Lat: Generative, I: Coupling<Obs, Lat>> Layered for Harmonium<Obs, Lat, I> {
    fn layouts(&self) -> Vec<LayerLayout<'_>> {
        build_layer_layouts([
            (self.observable() as &dyn ErasedFamily, (0, 0)),
            (self.latent(), self.shape()),
        ])
    }
}

/// The statistics of the rows of `data`.
pub(super) fn read_visible<T: Real>(
    layer: &dyn ErasedFamily,
    data: &(impl Observations + ?Sized),
) -> Result<Rows<T>> {
    let (width, dim, support) =
        (layer.column_count(), layer.statistic_count(), |column| layer.range(column));
    if layer.is_bits() {
        return Rows::read(data, width, support, None);
    }
    let values = Rows::<f64>::read(data, width, support, None)?;
    let base = values
        .weights
        .iter()
        .enumerate()
        .map(|(i, weight)| weight * layer.log_base(values.row(i)))
        .sum();
    Ok(Rows {
        base,
        ..Rows::read(data, width, support, Some((dim, &|x, out| layer.describe(x, out))))?
    })
}

impl<H: Layered> Sampled for H {
    fn sweeper<'a, T: Real>(
        &'a self,
        theta: &'a [T],
        chains: usize,
        rng: &mut SeededRng,
    ) -> Result<Box<dyn Sweeper + 'a>> {
        Ok(Box::new(LayeredChains::start(Stack::new(self, theta)?, chains, rng)?))
    }

    fn normalizer<T: Real>(&self, theta: &[T], ais: &Ais) -> Result<Estimate> {
        log_partition(&Stack::new(self, theta)?, None, ais)
    }

    fn score<T: Real>(
        &self,
        theta: &[T],
        data: &(impl Observations + ?Sized),
        ais: &Ais,
    ) -> Result<Estimate> {
        let stack = Stack::new(self, theta)?;
        let rows = read_visible(stack.layer(0), data)?;
        Ok(log_likelihood(&stack, &rows, ais)? + Estimate::exact(rows.base))
    }
}
