//! Standardization of a network's inputs and outputs, and the optimizer state in those units.

use super::links::Targets;
use super::{Backpropagation, Examples, Layers, Network, Output, Weights};
use crate::Result;
use crate::family::ExponentialFamily;
use crate::geometry::Point;
use crate::numeric::{Real, SeededRng};
use crate::optimize::{Adam, Optimizer};
use crate::simd::adam::sum_squares;
use crate::simd::products::blend;

/// The units in which the inputs and the outputs are of the order of 1. Training runs in them.
#[derive(Clone)]
pub(super) struct Standardization {
    /// Each input's `[centre, scale]`.
    inputs: Vec<[f64; 2]>,
    /// Each unconstrained output coordinate's `[initial value, scale]`.
    outputs: Vec<[f64; 2]>,
    /// The scale of the weights that make each free coordinate depend on the input.
    weight_scales: Vec<f64>,
    /// The scale of one row's loss. It is far from 1 only if the output's variance is fixed.
    pub loss: f64,
}

/// A robust `[centre, scale]` for each of the `width` columns of the row-major table `values`, from the
/// quantiles of a strided sample of its rows.
fn estimate_column_scales<T: Real>(values: &[T], width: usize) -> Result<Vec<[f64; 2]>> {
    let (mut lows, mut highs) = (values[..width].to_vec(), values[..width].to_vec());
    for row in values.chunks_exact(width) {
        for (&x, (low, high)) in row.iter().zip(lows.iter_mut().zip(&mut highs)) {
            (*low, *high) = (if x < *low { x } else { *low }, if x > *high { x } else { *high });
        }
    }
    let stride = width * ((values.len() / width / 2000) | 1);
    let estimate_column = |j: usize| {
        let mut sample: Vec<f64> = values[j..].iter().step_by(stride).map(|x| x.f64()).collect();
        sample.sort_unstable_by(f64::total_cmp);
        let [low, median, high] = [1, 5, 9].map(|tenths| sample[sample.len() * tenths / 10]);
        let range = crate::error::in_range("the range of an input", highs[j].f64() - lows[j].f64());
        let range = range.map_err(|error| error.at_column(j))?;
        // Quantiles ignore outliers. But a mostly constant column, such as a pixel or an indicator, is scaled by
        // its other values instead, so that they do not become huge.
        if sample[sample.len() / 3] != low && high > low {
            return Ok([median, (high - low) / 2.5]);
        }
        let mut nonzero_differences: Vec<f64> =
            sample.iter().map(|x| (x - low).abs()).filter(|&difference| difference > 0.0).collect();
        nonzero_differences.sort_unstable_by(f64::total_cmp);
        let bound = nonzero_differences
            .get(nonzero_differences.len() / 2)
            .map_or(range, |median| range.min(20.0 * median));
        Ok([sample.iter().map(|x| x / sample.len() as f64).sum(), bound / 2.5])
    };
    (0..width).map(estimate_column).collect()
}

impl Standardization {
    /// Estimates the standardization from `examples`, and standardizes their inputs in place.
    pub fn of<In: ExponentialFamily, Out: Output, T: Real>(
        examples: &mut Examples<In, Out, T>,
        rng: &mut SeededRng,
    ) -> Result<Self> {
        let (dim, output) = (examples.families.0.dim(), &examples.families.1);
        let inputs = estimate_column_scales(&examples.inputs, dim)?;
        let inverses: Vec<f64> = inputs
            .iter()
            .map(|[_, deviation]| if deviation.is_normal() { deviation.recip() } else { 0.0 })
            .collect();
        for x in examples.inputs.chunks_exact_mut(dim) {
            x.iter_mut()
                .zip(inputs.iter().zip(&inverses))
                .for_each(|(x, (moments, inverse))| *x = T::of((x.f64() - moments[0]) * inverse));
        }
        let [mut start, mut scales] =
            [(); 2].map(|()| vec![0.0; output.sizes().driven + output.sizes().shared]);
        let targets = Targets {
            values: &examples.targets,
            stride: examples.targets.len() / examples.len(),
            first: 0,
        };
        output
            .start(targets, rng, &mut start, &mut scales)
            .map_err(|error| error.within("the targets"))?;
        let mut loss = 1.0;
        if !output.supports().iter().any(|support| support.is_discrete()) {
            let mut information_product = vec![0.0; scales.len()];
            output.information_mul(&start, &scales, &mut information_product)?;
            let curvature = scales
                .iter()
                .zip(&information_product)
                .map(|(scale, product)| scale * product)
                .fold(0.0, f64::max);
            loss = Some(curvature)
                .filter(|unit| unit.is_normal() && !(0.1..10.0).contains(unit))
                .unwrap_or(1.0);
        }
        let outputs = start.into_iter().zip(scales.iter().copied()).map(Into::into).collect();
        Ok(Self { inputs, loss, outputs, weight_scales: scales })
    }

    /// A copy with smaller `weight_scales` for the dispersion coordinates if `row_count` is below 100. Such a
    /// coordinate changes the Fisher information of another coordinate, but not the reverse.
    pub fn damp_scales(&self, output: &impl Output, row_count: usize) -> Result<Self> {
        const UNDAMPED_ROW_COUNT: usize = 100;
        const MAX_COORDINATE_COUNT: usize = 2048;
        let (mut damped, coordinate_count) = (self.clone(), self.outputs.len());
        if row_count >= UNDAMPED_ROW_COUNT || coordinate_count > MAX_COORDINATE_COUNT {
            return Ok(damped);
        }
        let compute_information = |displaced: usize| {
            let outputs = self.outputs.iter().enumerate();
            let free: Vec<f64> = outputs
                .map(|(j, [start, scale])| start + scale * f64::from(j == displaced))
                .collect();
            let mut product = vec![0.0; coordinate_count];
            output.information_mul(&free, &self.weight_scales, &mut product).map(|()| product)
        };
        let products =
            (0..=coordinate_count).map(compute_information).collect::<Result<Vec<_>>>()?;
        let affects_information = |j: usize, k: usize| {
            (products[j][k] - products[coordinate_count][k]).abs()
                > 1e-9 * products[coordinate_count][k].abs()
        };
        for j in (0..coordinate_count).filter(|&j| {
            (0..coordinate_count).any(|k| affects_information(j, k) && !affects_information(k, j))
        }) {
            damped.weight_scales[j] *= (row_count as f64 / UNDAMPED_ROW_COUNT as f64).powi(2);
        }
        Ok(damped)
    }

    /// Converts the first layer of `weights`, which has `output_count` units, from standardized inputs to raw
    /// ones if `to_raw`, and otherwise the reverse. A constant input gets a raw weight of zero.
    pub fn convert(&self, weights: &mut [f64], output_count: usize, to_raw: bool) {
        let (bias, matrix) = weights.split_at_mut(output_count);
        for (column, &[centre, deviation]) in
            matrix.chunks_exact_mut(output_count).zip(&self.inputs)
        {
            for (bias, weight) in bias.iter_mut().zip(column) {
                if to_raw {
                    *weight = if deviation.is_normal() { *weight / deviation } else { 0.0 };
                    *bias -= *weight * centre;
                } else {
                    (*bias, *weight) = (*bias + *weight * centre, *weight * deviation);
                }
            }
        }
    }
}

/// A network's weights during training. The last layer is stored in units of the outputs' scales.
pub(super) struct NetworkTrainer<In, Out, H, T: Real> {
    pub pass: Backpropagation<In, Out, H, T>,
    /// The unscaled weights, with which the network is evaluated.
    weights: Weights<In, Out, H, T>,
    /// The optimizer's coordinates. From index `last` on, a weight is its origin plus its scale times this.
    pub scaled: Weights<In, Out, H, T>,
    pub last: usize,
    origins: Vec<f64>,
    scales: Vec<f64>,
    loss_unit: f64,
    /// An exponential moving average of the gradient's squared norm, for gradient clipping.
    mean_squared_norm: f64,
}

impl<In: ExponentialFamily, Out: Output, H: Layers, T: Real> NetworkTrainer<In, Out, H, T> {
    /// Initializes the weights at random, or from `initial`: weights on the raw inputs, and whether to
    /// copy their last layer too.
    pub fn new(
        network: &Network<In, Out, H>,
        standardization: &Standardization,
        initial: Option<(&[f64], bool)>,
        rng: &mut SeededRng,
    ) -> Result<Self> {
        let shapes: Vec<_> = network.shapes().collect();
        let ([inputs, driven], mut coords) =
            (shapes[shapes.len() - 1], network.random(rng)?.coords().to_vec());
        let (driven_scales, shared) = standardization.outputs.split_at(driven);
        let matrix = standardization.weight_scales[..driven]
            .iter()
            .map(|&scale| [0.0, scale])
            .cycle()
            .take(inputs * driven);
        let (origins, scales): (Vec<_>, Vec<_>) = driven_scales
            .iter()
            .copied()
            .chain(matrix)
            .chain(shared.iter().copied())
            .map(<(_, _)>::from)
            .unzip();
        let (last, [input_count, first_layer_size]) = (coords.len() - scales.len(), shapes[0]);
        // A wide first layer on few inputs starts with larger weights, to spread its inflection points.
        let first_layer_gain = (first_layer_size as f64).powf(0.35 / input_count as f64);
        coords[..((input_count + 1) * first_layer_size).min(last)]
            .iter_mut()
            .for_each(|weight| *weight *= first_layer_gain);
        coords[last..].iter_mut().for_each(|weight| *weight *= 0.1);
        if let Some((initial, keeps_last)) = initial {
            let mut initial = initial.to_vec();
            standardization.convert(&mut initial, shapes[0][1], false);
            initial[last..]
                .iter_mut()
                .enumerate()
                .for_each(|(j, weight)| *weight = (*weight - origins[j]) / scales[j]);
            let copied_count = if keeps_last { initial.len() } else { last };
            coords[..copied_count].copy_from_slice(&initial[..copied_count]);
        }
        let scaled = Point::rounded(network.clone(), &coords)?;
        Ok(Self {
            pass: Backpropagation::new(&scaled),
            weights: scaled.clone(),
            scaled,
            last,
            origins,
            scales,
            loss_unit: standardization.loss,
            mean_squared_norm: f64::INFINITY,
        })
    }

    /// The unscaled weights from index `last` on, given all the `scaled` ones.
    pub fn unscale(&self, scaled: &[T]) -> impl Iterator<Item = f64> {
        unscale(&scaled[self.last..], &self.origins, &self.scales)
    }

    /// The loss on `examples` under `scaled_weights`, or under `self.scaled` if that is `None`. With
    /// `with_gradient`, it also leaves the gradient in `self.pass`.
    pub fn loss(
        &mut self,
        scaled_weights: Option<&[T]>,
        examples: &Examples<In, Out, T>,
        with_gradient: bool,
    ) -> Result<f64> {
        let (scaled, (head, tail)) = (
            scaled_weights.unwrap_or(self.scaled.coords()),
            self.weights.coords_mut().split_at_mut(self.last),
        );
        head.copy_from_slice(&scaled[..self.last]);
        let unscaled = unscale(&scaled[self.last..], &self.origins, &self.scales);
        tail.iter_mut().zip(unscaled).for_each(|(out, weight)| *out = T::of(weight));
        self.pass.over(&self.weights, examples, with_gradient)
    }

    /// Converts the differential of the last loss to the scaled weights, and returns it.
    pub fn scale_differential(&mut self) -> &[T] {
        let df = self.pass.differential_mut();
        df[self.last..]
            .iter_mut()
            .zip(&self.scales)
            .for_each(|(partial, &scale)| *partial *= T::of(scale));
        df
    }

    /// Takes one Adam step on `batch`, with weight `decay`, and returns the loss before the step.
    pub fn step(
        &mut self,
        adam: &mut Adam<T>,
        batch: &Examples<In, Out, T>,
        decay: f64,
    ) -> Result<f64> {
        let loss = self.loss(None, batch, true)?;
        self.scale_differential();
        let df = self.pass.differential_mut();
        // Clip the gradient's norm to 4 times its root mean square, which limits the effect of an outlier.
        let squared_norm = sum_squares(df);
        let clipped = squared_norm.min(16.0 * self.mean_squared_norm);
        self.mean_squared_norm = if self.mean_squared_norm.is_finite() {
            0.95 * self.mean_squared_norm + 0.05 * clipped
        } else {
            clipped
        };
        self.mean_squared_norm = self.mean_squared_norm.max(1e-12 * self.loss_unit.powi(2));
        let clip_factor =
            if squared_norm > clipped { (clipped / squared_norm).sqrt() } else { 1.0 };
        blend(df, T::of(clip_factor / self.loss_unit), T::of(decay), self.scaled.coords());
        adam.step(&mut self.scaled, self.pass.differential()).map(|_| loss)
    }
}

fn unscale<T: Real>(scaled: &[T], origins: &[f64], scales: &[f64]) -> impl Iterator<Item = f64> {
    let parts = scaled.iter().zip(origins.iter().zip(scales));
    parts.map(|(weight, (origin, scale))| origin + scale * weight.f64())
}
