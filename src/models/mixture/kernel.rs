//! The E step of a mixture, on one block.

use nalgebra::Dim;

use super::{DynMixture, Mixture};
use crate::data::Dataset;
use crate::family::Estimable;
use crate::family::batch::{Block, Kernel, Layout};
use crate::numeric::Real;
use crate::simd::elementwise::{fill, multiply};
use crate::simd::math::select_by_precision;
use crate::simd::softmax::{exponentiate, rescale};

/// The posterior of one mixture over its components, for each row of a block.
pub(super) struct Posterior<T: Real> {
    pub components: Box<dyn Kernel<T>>,
    log_weights: Vec<T>,
    /// Each row's unnormalized posterior. Multiplying by its entry in `scales` normalizes it.
    pub responsibilities: Block<T>,
    pub scales: Block<T>,
}

impl<T: Real> Posterior<T> {
    pub fn new(components: Box<dyn Kernel<T>>, log_weights: &[f64]) -> Self {
        Self {
            components,
            log_weights: log_weights.iter().map(|&log| T::of(log)).collect(),
            responsibilities: Block::default(),
            scales: Block::default(),
        }
    }

    /// Computes the posterior, with responsibilities below `e^minimum` as zero, and adds `log p(x)` to `out`.
    pub fn infer(&mut self, x: &Block<T>, minimum: f64, out: &mut [T]) {
        self.responsibilities.reshape(x.rows(), self.log_weights.len());
        self.scales.reshape(x.rows(), 1);
        (self.log_weights.iter().enumerate())
            .for_each(|(k, &log)| fill(self.responsibilities.column_mut(k), log));
        self.components.load(x);
        self.components.score(x, &mut self.responsibilities);
        exponentiate(&mut self.responsibilities, minimum, out, self.scales.column_mut(0));
    }
}

impl<T: Real> DynMixture<T> {
    /// The kernel of the components of `p`, with sums centred at `centre`, for the blocks of `data`.
    pub fn create_component_kernel(
        &self,
        p: &[f64],
        centre: &[f64],
        data: &Dataset<'_, T>,
    ) -> Box<dyn Kernel<T>> {
        let layout = Layout::for_components(self.component(), self.component_count(), p, centre);
        self.component().create_kernel(&layout.with_blocks_of(data))
    }

    pub(super) fn create_posterior(&self, p: &[f64], data: &Dataset<'_, T>) -> Posterior<T> {
        Posterior::new(self.create_component_kernel(p, p, data), self.split(p).1)
    }
}

/// One [`Posterior`] for each mixture in a layout, which usually has just one.
pub(super) struct MixtureKernel<T: Real> {
    /// (the component's index in the layout, the offset of its sums, its posterior).
    mixtures: Vec<(usize, usize, Posterior<T>)>,
    component_sum_count: usize,
}

impl<T: Real> MixtureKernel<T> {
    pub fn new<F: Estimable, K: Dim>(mixture: &Mixture<F, K>, layout: &Layout<'_>) -> Self {
        let mixtures = layout.members().map(|(c, site)| {
            let p = layout.coordinates(c, site);
            let components = Layout::new(
                mixture.observable(),
                mixture.k(),
                site.column,
                p,
                layout.centre(c, site),
            );
            let components = components
                .with_missing_values(layout.has_missing())
                .with_sparse_blocks(layout.is_sparse())
                .with_tied_covariance(layout.is_tied());
            let posterior =
                Posterior::new(components.kernel(mixture.observable()), mixture.split(p).1);
            (c, c * layout.sum_stride() + site.sum, posterior)
        });
        Self {
            mixtures: mixtures.collect(),
            component_sum_count: mixture.k() * mixture.observable().sum_count(),
        }
    }

    /// Only one mixture to a column may defer its base measure.
    fn can_defer(&self) -> bool {
        self.mixtures.iter().all(|&(component, ..)| component == 0)
    }
}

impl<T: Real> Kernel<T> for MixtureKernel<T> {
    fn score(&mut self, x: &Block<T>, out: &mut Block<T>) {
        // Smaller responsibilities would cause subnormal products in the sums, which are slow.
        let minimum = select_by_precision::<T, _>(-350.0, -45.0);
        let can_defer = self.can_defer();
        for (component, _, posterior) in &mut self.mixtures {
            posterior.infer(x, minimum, out.column_mut(*component));
            if !can_defer {
                posterior.components.add_deferred(x, out.column_mut(*component));
            }
        }
    }

    fn accumulate(&mut self, x: &Block<T>, weights: &Block<T>, sums: &mut [f64]) {
        for (component, sum_offset, posterior) in &mut self.mixtures {
            let (sums, totals) = sums[*sum_offset..].split_at_mut(self.component_sum_count);
            multiply(weights.column(*component), posterior.scales.column_mut(0));
            rescale(
                &mut posterior.responsibilities,
                posterior.scales.column(0),
                &mut totals[..posterior.log_weights.len()],
            );
            posterior.components.accumulate(x, &posterior.responsibilities, sums);
        }
    }

    fn collect_deferred_columns(&self, columns: &mut Vec<usize>) {
        if self.can_defer() {
            (self.mixtures.iter())
                .for_each(|(.., posterior)| posterior.components.collect_deferred_columns(columns));
        }
    }

    fn add_deferred(&mut self, x: &Block<T>, out: &mut [T]) {
        if self.can_defer() {
            (self.mixtures.iter_mut())
                .for_each(|(.., posterior)| posterior.components.add_deferred(x, out));
        }
    }
}
