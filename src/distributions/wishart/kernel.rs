//! The kernel of the Wishart family.

use super::Wishart;
use crate::family::batch::{Block, Kernel, Layout, LinearKernel};
use crate::numeric::Real;

/// Matrix products with the statistic, always in `f64`: the degrees of freedom come from a difference of
/// log-determinants that `f32` would round away.
pub(super) struct WishartKernel {
    linear: LinearKernel<Wishart, f64>,
    rows: Block<f64>,
    /// The scores or the weights.
    scratch: Block<f64>,
}

impl WishartKernel {
    pub fn new(family: Wishart, layout: &Layout<'_>) -> Self {
        let linear = LinearKernel::new(&family, layout);
        Self { linear, rows: Block::default(), scratch: Block::default() }
    }
}

/// Copies `source` to `target` in another precision. The padding of an `f32` block covers that of an `f64` one.
fn convert_block<A: Real, B: Real>(source: &Block<A>, target: &mut Block<B>) {
    target.reshape(source.rows(), source.width());
    for j in 0..source.width() {
        (target.column_mut(j).iter_mut().zip(source.column(j)))
            .for_each(|(out, x)| *out = B::of(x.f64()));
    }
}

impl<T: Real> Kernel<T> for WishartKernel {
    fn load(&mut self, x: &Block<T>) {
        convert_block(x, &mut self.rows);
        self.linear.load(&self.rows);
    }

    fn score(&mut self, _: &Block<T>, out: &mut Block<T>) {
        convert_block(out, &mut self.scratch);
        self.linear.score(&self.rows, &mut self.scratch);
        convert_block(&self.scratch, out);
    }

    fn accumulate(&mut self, _: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        convert_block(weights, &mut self.scratch);
        self.linear.accumulate(&self.rows, &self.scratch, sums);
    }
}
