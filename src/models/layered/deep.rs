//! Harmoniums with any number of hidden layers.

use std::sync::Arc;

use nalgebra::DMatrixView;

use super::convolution::{Convolution, Patches};
use super::layer::{LayerLayout, Layered, build_layer_layouts};
use crate::data::Support;
use crate::distributions::Bernoulli;
use crate::family::{ExponentialFamily, Natural};
use crate::geometry::{Manifold, Point, Replicated};
use crate::harmonium::{ErasedFamily, LayerFamily};
use crate::numeric::{Real, require_size};
use crate::{Error, ErrorKind, Result};

/// A chain of layers in which each interacts with the next: with Bernoulli units, a deep Boltzmann machine.
///
/// A row is the visible columns and then each hidden layer's, from the lowest up. The coordinates are
/// `[bias | interaction | bias | interaction | ...]` in that order, as in a
/// [`Harmonium`](crate::harmonium::Harmonium).
///
/// With [`AnyFamily`](crate::harmonium::AnyFamily), each hidden layer has its own family:
///
/// ```
/// use goal::prelude::*;
///
/// let hidden = vec![
///     AnyFamily::new(Replicated::new(Bernoulli, 3)),
///     AnyFamily::new(Categorical::new(2)),
/// ];
/// let counts = [[9, 1], [0, 7], [11, 0], [1, 8]].repeat(10);
/// let family = DeepHarmonium::new(Replicated::new(Poisson, 2), hidden);
/// let model = family.fit_with(&counts, TrainOptions::new().steps(1000))?.model;
/// assert!(model.estimate_log_likelihood(&counts)?.value / 40.0 > -4.5);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[doc(alias = "DBM")]
pub struct DeepHarmonium<Obs = Replicated<Bernoulli>, Lat = Replicated<Bernoulli>> {
    pub(super) observable: Obs,
    pub(super) hidden: Vec<Lat>,
    /// Those of the lowest interactions, which are convolutional.
    pub(super) patches: Arc<[Patches]>,
}

impl DeepHarmonium {
    /// Layers of Bernoulli units: `visible` units, and then `hidden[k]` units in hidden layer `k`.
    pub fn of(visible: usize, hidden: &[usize]) -> Self {
        let layer = |&units: &usize| Replicated::new(Bernoulli, units);
        Self::new(layer(&visible), hidden.iter().map(layer).collect())
    }

    /// Layers of Bernoulli units on images of `image_shape` rows and columns, with a hidden layer for each of
    /// `convolutions`. With one, it is the convolutional RBM.
    pub fn convolutional(image_shape: [usize; 2], convolutions: &[Convolution]) -> Result<Self> {
        let count_units = |[rows, columns]: [usize; 2], channel_count: usize| {
            rows.saturating_mul(columns).saturating_mul(channel_count)
        };
        let (mut shape, mut unit_counts) = (image_shape, Vec::new());
        for convolution in convolutions {
            shape = convolution.compute_output_shape(shape)?;
            unit_counts.push(count_units(shape, convolution.filter_count));
        }
        Self::of(count_units(image_shape, 1), &unit_counts)
            .with_convolutions(image_shape, convolutions)
    }
}

impl<Obs: LayerFamily, Lat: LayerFamily> DeepHarmonium<Obs, Lat> {
    /// The family with these layers, of which the hidden ones are listed from the lowest up.
    pub fn new(observable: Obs, hidden: Vec<Lat>) -> Self {
        Self { observable, hidden, patches: Arc::default() }
    }

    /// Makes the lowest interactions `convolutions`, and leaves any others dense.
    ///
    /// The visible layer is an image of `image_shape` rows and columns, stored row by row with each pixel's
    /// statistics together. Of a multivariate normal layer only the values interact, and not their squares. A
    /// convolution's hidden layer is such an image too, with one statistic per pixel for each filter.
    pub fn with_convolutions(
        self,
        image_shape: [usize; 2],
        convolutions: &[Convolution],
    ) -> Result<Self> {
        self.validate()?;
        let limit = format_args!("at most {}, the number of hidden layers", self.hidden.len());
        let is_in_range = convolutions.len() <= self.hidden.len();
        Error::require(is_in_range, "the number of convolutions", convolutions.len(), limit)?;
        let (mut shape, mut patches) = (image_shape, Vec::new());
        let pairs = self.layers().zip(self.layers().skip(1));
        for ((below, above), &convolution) in pairs.zip(convolutions) {
            let input_count = below.normal_width().unwrap_or(below.statistic_count());
            patches.push(
                Patches::new(convolution, shape, [input_count, above.statistic_count()])
                    .map_err(|error| error.within(format_args!("convolution {}", patches.len())))?,
            );
            shape = convolution.compute_output_shape(shape)?;
        }
        Ok(Self { patches: patches.into(), ..self })
    }

    /// Fails if an interaction is convolutional, which `operation` does not support.
    pub(super) fn require_dense(&self, operation: &str) -> Result<()> {
        let reason = || format!("{operation} needs dense interactions, not convolutions");
        self.patches.is_empty().ok_or_else(|| Error::new(ErrorKind::Unsupported, reason()))
    }

    /// The numbers of rows and columns in each layer's interaction with the one below. The visible layer has none.
    fn list_interaction_shapes(&self) -> impl Iterator<Item = (usize, usize)> {
        let pairs = self.layers().zip(self.layers().skip(1)).enumerate();
        std::iter::once((0, 0)).chain(pairs.map(|(k, (below, above))| {
            let dense_shape = (below.statistic_count(), above.statistic_count());
            self.patches.get(k).map_or(dense_shape, Patches::get_shape)
        }))
    }

    fn layers(&self) -> impl Iterator<Item = &dyn ErasedFamily> + Clone {
        std::iter::once(self.observable.as_erased()).chain(self.hidden.iter().map(Lat::as_erased))
    }

    /// Each layer with its columns of a row.
    fn split<'a>(
        &self,
        mut row: &'a [f64],
    ) -> impl Iterator<Item = (&dyn ErasedFamily, &'a [f64])> {
        self.layers()
            .map(move |layer| (layer, row.split_off(..layer.column_count()).unwrap_or_default()))
    }
}

impl<Obs: LayerFamily, Lat: LayerFamily> Layered for DeepHarmonium<Obs, Lat> {
    fn layouts(&self) -> Vec<LayerLayout<'_>> {
        let mut layouts = build_layer_layouts(self.layers().zip(self.list_interaction_shapes()));
        layouts[1..]
            .iter_mut()
            .zip(&*self.patches)
            .for_each(|(layout, p)| layout.patches = Some(p));
        layouts
    }
}

impl<Obs: LayerFamily, Lat: LayerFamily> Manifold for DeepHarmonium<Obs, Lat> {
    fn dim(&self) -> usize {
        let count_coordinates = |(layer, shape): (&dyn ErasedFamily, (usize, usize))| {
            layer.statistic_count().saturating_add(shape.0.saturating_mul(shape.1))
        };
        let layers = self.layers().zip(self.list_interaction_shapes());
        layers.map(count_coordinates).fold(0, usize::saturating_add)
    }

    fn validate(&self) -> Result<()> {
        require_size("the number of hidden layers", self.hidden.len())?;
        self.observable.as_erased().validate_sizes()?;
        let mut hidden = self.layers().zip(0..).skip(1);
        hidden.try_for_each(|(layer, k)| {
            layer.validate_sizes().map_err(|error| error.within(format_args!("layer {k}")))
        })
    }
}

impl<Obs: LayerFamily, Lat: LayerFamily> ExponentialFamily for DeepHarmonium<Obs, Lat> {
    fn width(&self) -> usize {
        self.layers().map(|layer| layer.column_count()).fold(0, usize::saturating_add)
    }

    fn support(&self, mut column: usize) -> Support {
        for layer in self.layers() {
            match column.checked_sub(layer.column_count()) {
                Some(remaining) => column = remaining,
                None => return layer.range(column),
            }
        }
        Support::REALS
    }

    fn statistic(&self, row: &[f64], out: &mut [f64]) {
        let mut below = 0..0;
        for ((layer, x), LayerLayout { bias, interaction, patches, .. }) in
            self.split(row).zip(self.layouts())
        {
            layer.describe(x, &mut out[bias.clone()]);
            if let Some(patches) = patches {
                let (lower, remainder) = out.split_at_mut(interaction.start);
                let (products, upper) = remainder.split_at_mut(interaction.len());
                products.fill(0.0);
                let layers = [&lower[below], &upper[..bias.len()]];
                patches.add_outer_product(layers, 1.0, products, &mut Default::default());
            } else {
                let pairs = bias.clone().flat_map(|j| below.clone().map(move |i| (i, j)));
                interaction.zip(pairs).for_each(|(index, (i, j))| out[index] = out[i] * out[j]);
            }
            below = bias;
        }
    }

    fn log_base_measure(&self, row: &[f64]) -> f64 {
        self.split(row).map(|(layer, x)| layer.log_base(x)).sum()
    }

    fn is_natural(&self, theta: &[f64]) -> bool {
        self.layouts().into_iter().all(|layout| layout.layer.admits(&theta[layout.bias]))
    }

    fn is_unconstrained(&self) -> bool {
        self.layers().all(|layer| layer.admits_all())
    }

    fn reference(&self, theta: &mut [f64]) {
        theta.fill(0.0);
        for layout in self.layouts() {
            layout.layer.write_reference(&mut theta[layout.bias]);
        }
    }
}

impl<Obs: LayerFamily, Lat: LayerFamily, T: Real> Point<Natural, DeepHarmonium<Obs, Lat>, T> {
    /// Each layer's bias, from the visible one up.
    pub fn biases(&self) -> Vec<&[T]> {
        self.manifold().layouts().into_iter().map(|layout| &self.coords()[layout.bias]).collect()
    }

    /// Each layer's interaction with the next, with a row for each statistic of the lower one. A convolution has a
    /// column for each filter, which is stored like an image of the kernel's shape.
    pub fn interactions(&self) -> Vec<DMatrixView<'_, T>> {
        let view = |LayerLayout { interaction, shape, .. }| {
            DMatrixView::from_slice(&self.coords()[interaction], shape.0, shape.1)
        };
        self.manifold().layouts().into_iter().skip(1).map(view).collect()
    }
}
