//! Kernels made of others: one for each distribution, or one for each factor of a product.

use super::{Block, Kernel, Layout};
use crate::numeric::Real;
use crate::simd::elementwise::add_times;

/// Combines one kernel per (component, site). `create_kernel` builds each from its first column, its coordinates
/// and its centre.
pub(crate) fn combine_member_kernels<T: Real>(
    layout: &Layout<'_>,
    create_kernel: impl Fn(usize, &[f64], &[f64]) -> Box<dyn Kernel<T>>,
) -> Box<dyn Kernel<T>> {
    let members = layout.members().map(|(c, site)| {
        let kernel =
            create_kernel(site.column, layout.coordinates(c, site), layout.centre(c, site));
        (c, c * layout.sum_stride() + site.sum, kernel)
    });
    Box::new(MemberKernels { members: members.collect(), column: Block::default() })
}

struct MemberKernels<T: Real> {
    /// (component, first sum, kernel).
    members: Vec<(usize, usize, Box<dyn Kernel<T>>)>,
    /// Scratch: the log-densities or the weights of one component.
    column: Block<T>,
}

impl<T: Real> Kernel<T> for MemberKernels<T> {
    fn load(&mut self, x: &Block<T>) {
        self.column.reshape(x.rows(), 1);
        self.members.iter_mut().for_each(|(.., kernel)| kernel.load(x));
    }

    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        for (c, _, kernel) in &mut self.members {
            self.column.fill(0.0);
            kernel.score(x, &mut self.column);
            kernel.add_deferred(x, self.column.column_mut(0));
            add_times(T::of(1.0), self.column.column(0), out.column_mut(*c));
        }
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        for (c, first_sum, kernel) in &mut self.members {
            self.column.column_mut(0).copy_from_slice(weights.column(*c));
            kernel.accumulate(x, &self.column, &mut sums[*first_sum..]);
        }
    }
}

/// The kernel of a product, from the `kernels` of its factors.
pub(crate) fn combine_kernels<T: Real>(kernels: Vec<Box<dyn Kernel<T>>>) -> Box<dyn Kernel<T>> {
    Box::new(FactorKernels(kernels))
}

struct FactorKernels<T>(Vec<Box<dyn Kernel<T>>>);

impl<T: Real> Kernel<T> for FactorKernels<T> {
    fn load(&mut self, x: &Block<T>) {
        self.0.iter_mut().for_each(|kernel| kernel.load(x));
    }

    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        self.0.iter_mut().for_each(|kernel| kernel.score(x, out));
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        self.0.iter_mut().for_each(|kernel| kernel.accumulate(x, weights, sums));
    }

    fn collect_deferred_columns(&self, columns: &mut Vec<usize>) {
        self.0.iter().for_each(|kernel| kernel.collect_deferred_columns(columns));
    }

    fn add_deferred(&mut self, x: &Block<T>, out: &mut [T]) {
        self.0.iter_mut().for_each(|kernel| kernel.add_deferred(x, out));
    }
}
