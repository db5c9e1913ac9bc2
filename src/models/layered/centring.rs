//! The coordinates in which training steps are taken.

use super::batch::LayerBatch;
use super::convolution::PatchWorkspace;
use super::layer::LayerLayout;
use super::products::Direction;
use crate::numeric::{Real, parallel};
use crate::simd::products::{blend, inner};

/// Measures each statistic from its average given the data, which decouples the interactions from the biases.
pub(super) struct Centring<'a, T> {
    layouts: Vec<LayerLayout<'a>>,
    /// The divisor of the step in each visible statistic. Empty for a Bernoulli visible layer.
    scales: Vec<f64>,
    /// The divisor for each row of the lowest interaction.
    row_scales: Vec<f64>,
    /// The moving average of each layer's statistics.
    pub centres: Vec<Vec<T>>,
}

impl<'a, T: Real> Centring<'a, T> {
    pub fn new(layouts: Vec<LayerLayout<'a>>, scales: Vec<f64>) -> Self {
        let row_scales = match layouts[1].patches {
            Some(patches) if !scales.is_empty() => patches.average_over_positions(&scales),
            _ => scales.clone(),
        };
        let centres = layouts.iter().map(|layout| vec![T::of(0.0); layout.bias.len()]).collect();
        Self { layouts, scales, row_scales, centres }
    }

    /// Moves the centres towards the averages of `layers`, or onto them at the first step.
    pub fn update(&mut self, layers: &[LayerBatch<T>], is_first_step: bool) {
        let decay = if is_first_step { 0.0 } else { 0.99 };
        for (centre, layer) in self.centres.iter_mut().zip(layers) {
            centre.iter_mut().for_each(|x| *x *= T::of(decay));
            layer.add_total((1.0 - decay) / layer.chains() as f64, centre);
        }
    }

    /// Converts the differential `df` at `theta` to centred coordinates, and adds the weight decay.
    pub fn centre(&self, df: &mut [T], theta: &[T], weight_decay: f64) {
        let (one, decay) = (T::of(1.0), T::of(weight_decay));
        self.tie_biases(df);
        for (pair, centres) in self.layouts.windows(2).zip(self.centres.windows(2)) {
            let [below, interaction, above] = split_layer_pair(pair, df);
            let (weights, rows) = (&theta[pair[1].interaction.clone()], pair[1].shape.0.max(1));
            if let Some(patches) = pair[1].patches {
                let workspace = &mut PatchWorkspace::default();
                patches.add_outer_product([&centres[0], above], -1.0, interaction, workspace);
                patches.add_outer_product([below, &centres[1]], -1.0, interaction, workspace);
                blend(interaction, one, decay, weights);
                continue;
            }
            let centre_column = |(j, column): (usize, &mut [T])| {
                blend(column, one, -above[j], &centres[0]);
                blend(column, one, -centres[1][j], below);
                blend(column, one, decay, &weights[j * rows..]);
            };
            let chunk_width = 1 + (1 << 16) / rows;
            let chunks = interaction.chunks_mut(chunk_width * rows).enumerate();
            parallel::for_each(chunks, |(chunk_index, columns)| {
                let indices = chunk_index * chunk_width..;
                indices.zip(columns.chunks_exact_mut(rows)).for_each(&centre_column)
            });
        }
    }

    /// Converts `step` from centred coordinates to natural ones.
    pub fn undo(&self, step: &mut [T]) {
        let [bias, interaction, _] = split_layer_pair(&self.layouts, step);
        let columns = interaction.chunks_exact_mut(self.layouts[1].shape.0.max(1));
        for (column, scales) in columns.map(|x| (x, &self.row_scales)).chain([(bias, &self.scales)])
        {
            column.iter_mut().zip(scales).for_each(|(x, scale)| *x /= T::of(*scale));
        }
        for (pair, centres) in self.layouts.windows(2).zip(self.centres.windows(2)) {
            let [below, interaction, above] = split_layer_pair(pair, step);
            if let Some(patches) = pair[1].patches {
                let negated = Vec::from_iter(interaction.iter().map(|&x| -x));
                let workspace = &mut PatchWorkspace::default();
                patches.convolve(&negated, Direction::Upward, &centres[0], above, workspace);
                patches.convolve(&negated, Direction::Downward, &centres[1], below, workspace);
                continue;
            }
            for (j, column) in interaction.chunks_exact(pair[1].shape.0.max(1)).enumerate() {
                above[j] -= T::of(inner(column, &centres[0]));
                blend(below, T::of(1.0), -centres[1][j], column);
            }
        }
        self.tie_biases(step);
    }

    /// Replaces the biases of each filter of a convolutional layer by their average over the positions.
    fn tie_biases(&self, coordinates: &mut [T]) {
        for layout in self.layouts.iter().filter(|layout| layout.patches.is_some()) {
            let (biases, filter_count) = (&mut coordinates[layout.bias.clone()], layout.shape.1);
            let (mut means, weight) =
                (vec![0.0; filter_count], filter_count as f64 / biases.len() as f64);
            for position in biases.chunks(filter_count) {
                means.iter_mut().zip(position).for_each(|(mean, x)| *mean += weight * x.f64());
            }
            biases.iter_mut().zip(means.iter().cycle()).for_each(|(x, &mean)| *x = T::of(mean));
        }
    }
}

/// The lower bias, the interaction and the upper bias of two adjacent layers.
fn split_layer_pair<'a, T>(pair: &[LayerLayout<'_>], coordinates: &'a mut [T]) -> [&'a mut [T]; 3] {
    let (below, rest) =
        coordinates[pair[0].bias.start..pair[1].bias.end].split_at_mut(pair[0].bias.len());
    let (interaction, above) = rest.split_at_mut(pair[1].interaction.len());
    [below, interaction, above]
}
