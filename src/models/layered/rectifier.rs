//! Approximate rectification.
//!
//! Each hidden layer has a *rectifier* `q*`: a distribution in its own family that approximates its
//! marginal `q`, with the layers below summed out. Where the two are close, the harmonium can be sampled
//! in one pass from the top down.

use nalgebra::DMatrix;
use rand::Rng;

use super::batch::LayerBatch;
use super::contrast::{Contrast, add_statistics};
use super::layer::Layered;
use super::normalizer::{BATCH_SIZE, log_partition};
use super::stack::{LayerBatches, Stack};
use crate::Result;
use crate::family::{Natural, sample_size};
use crate::geometry::{Cotangent, Point};
use crate::gibbs::{Ais, Estimate, Rectifier};
use crate::numeric::{Real, SeededRng, seeded, zeros};
use crate::optimize::{Adam, Optimizer, Schedule};
use crate::simd::products::blend;

/// The directed model for ancestral sampling: `stack` with its hidden biases replaced by those in `biases`.
fn create_directed_stack<'a, T: Real>(stack: &Stack<'a, T>, biases: &'a [T]) -> Stack<'a, T> {
    let mut directed = stack.clone();
    directed.layer_list[1..].iter_mut().for_each(|layer_parameters| {
        layer_parameters.bias = &biases[layer_parameters.layout.bias.clone()]
    });
    directed
}

/// Adds `log q* - log q` at each chain to `out`, less the harmonium's normalizer.
fn add_log_ratios<T: Real>(
    [directed, stack]: [&Stack<'_, T>; 2],
    layers: &[LayerBatch<T>],
    scratch_batch: &mut LayerBatch<T>,
    out: &mut [f64],
) -> Result<()> {
    (0..stack.depth()).try_for_each(|k| {
        layers[k].add_products(directed.layer_list[k].bias, 1.0, out);
        layers[k].add_products(stack.layer_list[k].bias, -1.0, out);
        directed.write_input(k, [None, layers.get(k + 1)], out.len(), scratch_batch);
        scratch_batch.add_log_normalizers(stack.layer(k), -1.0, out)
    })
}

impl<H: Layered, T: Real> Rectifier<Point<Natural, H, T>> {
    /// The directed stack and the harmonium's stack.
    fn stacks(&self) -> Result<[Stack<'_, T>; 2]> {
        let stack = Stack::new(self.model.manifold(), self.model.coords())?;
        Ok([create_directed_stack(&stack, self.biases.coords()), stack])
    }

    /// The natural parameters `θ*` of each hidden layer's rectifier, from the lowest up.
    pub fn biases(&self) -> Vec<&[T]> {
        let layouts = self.model.manifold().layouts().into_iter().skip(1);
        layouts.map(|layout| &self.biases.coords()[layout.bias]).collect()
    }

    /// `count` independent draws of the visible layer, one in each row.
    pub fn sample(&self, count: usize, rng: &mut (impl Rng + ?Sized)) -> Result<DMatrix<f64>> {
        let ([directed, _], mut rng) = (self.stacks()?, seeded(rng.next_u64()));
        sample_visible(&directed, count, |chains, layers| {
            directed.sample_downward(chains, layers, &mut rng)
        })
    }

    /// The relative entropy of the one-pass draws from the harmonium, in nats, over all the layers. The
    /// normalizer is found by `ais`, and the rest from 65,536 draws.
    pub fn divergence(&self, ais: &Ais) -> Result<Estimate> {
        ais.check()?;
        let ([directed, stack], mut rng) = (self.stacks()?, ais.stream(usize::MAX));
        let (mut layers, mut scratch_batch, mut log_ratios) =
            (stack.create_batches(), LayerBatch::empty(), vec![0.0; 1 << 16]);
        for log_ratios in log_ratios.chunks_mut(BATCH_SIZE) {
            directed.sample_downward(BATCH_SIZE, &mut layers, &mut rng)?;
            add_log_ratios([&directed, &stack], &layers, &mut scratch_batch, log_ratios)?;
        }
        (Estimate::average(&log_ratios) + log_partition(&stack, None, ais)?)
            .finite("the divergence")
    }
}

/// Returns `count` visible samples, one per row. `draw(chain_count, layers)` samples each batch.
pub(super) fn sample_visible<T: Real>(
    stack: &Stack<'_, T>,
    count: usize,
    mut draw: impl FnMut(usize, &mut LayerBatches<T>) -> Result<()>,
) -> Result<DMatrix<f64>> {
    let width = stack.layer(0).column_count();
    let (mut values, mut layers) = (vec![0.0; sample_size(count, width)?], stack.create_batches());
    for rows in values.chunks_mut(BATCH_SIZE * width) {
        draw(rows.len() / width, &mut layers)?;
        rows.chunks_mut(width)
            .enumerate()
            .for_each(|(chain, row)| layers[0].write_values(stack.layer(0), chain, row));
    }
    Ok(DMatrix::from_row_slice(count, width, &values))
}

/// The rectifiers' parameters and optimizer state during training.
pub(super) struct RectifierTrainer<H, T: Real> {
    pub biases: Point<Natural, H, T>,
    adam: Adam<T>,
    /// The last one-pass draws.
    draws: LayerBatches<T>,
    scratch_batch: LayerBatch<T>,
}

impl<H: Layered, T: Real> RectifierTrainer<H, T> {
    pub fn new(biases: Point<Natural, H, T>, rate: f64) -> Self {
        let draws = biases.manifold().layouts().iter().map(|_| LayerBatch::empty()).collect();
        Self { biases, adam: Adam::new(rate), draws, scratch_batch: LayerBatch::empty() }
    }

    pub fn finish(self, model: &Point<Natural, H, T>) -> Rectifier<Point<Natural, H, T>> {
        Rectifier { model: model.clone(), biases: self.biases }
    }

    /// Makes one-pass draws, and moves each rectifier by the covariance of its statistic with `log q* - log q`.
    fn step(
        &mut self,
        stack: &Stack<'_, T>,
        (chains, learning_rate_factor): (usize, f64),
        rng: &mut SeededRng,
    ) -> Result<()> {
        let Self { biases, adam, draws, scratch_batch } = self;
        let (directed, mut log_ratios) =
            (create_directed_stack(stack, biases.coords()), vec![0.0; chains]);
        directed.sample_downward(chains, draws, rng)?;
        add_log_ratios([&directed, stack], draws, scratch_batch, &mut log_ratios)?;
        let (mean, mut df) =
            (log_ratios.iter().sum::<f64>() / chains as f64, zeros(biases.coords().len()));
        for (k, layer_parameters) in stack.layer_list.iter().enumerate().skip(1) {
            directed.write_input(k, [None, draws.get(k + 1)], chains, scratch_batch);
            scratch_batch.expect(stack.layer(k))?;
            for (chain, log) in log_ratios.iter().enumerate() {
                let (out, weight) = (
                    &mut df[layer_parameters.layout.bias.clone()],
                    (log - mean) / (chains - 1).max(1) as f64,
                );
                blend(out, T::of(1.0), T::of(weight), draws[k].chain(chain));
                blend(out, T::of(1.0), T::of(-weight), scratch_batch.chain(chain));
            }
        }
        let direction = adam.direction(biases, &Cotangent::finite(biases.manifold(), df)?)?;
        biases.retract(&direction, learning_rate_factor).map(drop)
    }

    /// Adds the differential of the likelihood's loss and of `weight` times the rectification error.
    ///
    /// The free chains begin at one-pass draws, but are swept before use, because otherwise the two
    /// differentials would cancel. With several hidden layers, the clamped chains begin at the free ones,
    /// which is dual contrastive divergence.
    pub fn add_differential(
        &mut self,
        stack: &Stack<'_, T>,
        contrast: &mut Contrast<T>,
        (weight, learning_rate_factor): (f64, f64),
        df: &mut [T],
    ) -> Result<()> {
        let Contrast { clamped, free, outer, rng, sweeps, .. } = contrast;
        self.step(stack, (clamped[0].chains(), learning_rate_factor), rng)?;
        free.iter_mut().zip(&self.draws).for_each(|(free, draw)| free.assign(draw));
        stack.sweep([1, 0], *sweeps, free, rng)?;
        if stack.depth() > 2 {
            (1..stack.depth()).for_each(|k| clamped[k].assign(&free[k]));
            stack.sweep([1, 2], *sweeps, clamped, rng)?;
        }
        stack.expect(1, clamped)?;
        [&mut *free, &mut self.draws]
            .into_iter()
            .try_for_each(|layers| stack.compute_input(0, layers).expect(stack.layer(0)))?;
        add_statistics(stack, &[(clamped, -1.0)], outer, df);
        add_statistics(stack, &[(free, 1.0 + weight), (&self.draws, -weight)], outer, df);
        Ok(())
    }
}

impl<H: Layered, T: Real> Point<Natural, H, T> {
    /// The best rectifier that can be found for this harmonium as it is. One that was trained by
    /// [`Method::Rectified`](crate::gibbs::Method::Rectified) comes with a far closer one.
    pub fn rectifier(&self, rng: &mut (impl Rng + ?Sized)) -> Result<Rectifier<Self>> {
        const STEP_COUNT: usize = 3000;
        let (stack, mut rng) =
            (Stack::new(self.manifold(), self.coords())?, seeded(rng.next_u64()));
        let mut biases = self.coords().to_vec();
        for (k, layer_parameters) in stack.layer_list.iter().enumerate() {
            biases[layer_parameters.layout.interaction.clone()].fill(T::of(0.0));
            if stack.layer(k).is_bits() {
                biases[layer_parameters.layout.bias.clone()].fill(T::of(0.0));
            }
        }
        let mut trainer = RectifierTrainer::new(Point::new(self.manifold().clone(), biases)?, 0.03);
        for step in 0..STEP_COUNT {
            let learning_rate_factor = Schedule::Linear.factor(step as f64, STEP_COUNT as f64);
            trainer.step(&stack, (64, learning_rate_factor), &mut rng)?;
        }
        Ok(trainer.finish(self))
    }
}
