//! A mixture of any `Component`, which is what its starts and moves are written for.

use std::any::Any;
use std::slice::{ChunksExact, ChunksExactMut};

use nalgebra::Dim;

use super::Mixture;
use crate::Result;
use crate::data::Dataset;
use crate::family::batch::Passes;
use crate::family::batch::component::{self, DynComponent};
use crate::family::{Estimable, SearchStrategy};
use crate::fitting::{FitOptions, Initializer, MemoryProblem, Objective, Starts};
use crate::numeric::Real;

/// A mixture whose family is known only at run time. As a component, it is the whole mixture.
pub(crate) trait ComponentMixture<T: Real>: component::Component<T> + Send {
    fn component(&self) -> &DynComponent<T>;

    fn component_count(&self) -> usize;

    /// The mixture of `count` components of the same family.
    fn resize(&self, count: usize) -> Box<DynMixture<T>>;

    /// The sums of the E step of the whole mixture at `p`, centred at `centre` and computed in `f32`.
    fn sum_in_single_precision(
        &self,
        data: &Dataset<'_, f32>,
        p: &[f64],
        centre: &[f64],
    ) -> Result<Vec<f64>>;

    /// One component for all of `data`. With latent variables, it is from a short search.
    fn fit_component(&self, data: &Dataset<'_, T>, seed: u64) -> Result<Vec<f64>>;
}

pub(crate) type DynMixture<T> = dyn ComponentMixture<T>;

impl<F: Estimable, K: Dim, T: Real> ComponentMixture<T> for Mixture<F, K> {
    fn component(&self) -> &DynComponent<T> {
        self.observable()
    }

    fn component_count(&self) -> usize {
        self.k()
    }

    fn resize(&self, count: usize) -> Box<DynMixture<T>> {
        Box::new(Mixture::of(self.observable().clone(), count))
    }

    fn sum_in_single_precision(
        &self,
        data: &Dataset<'_, f32>,
        p: &[f64],
        centre: &[f64],
    ) -> Result<Vec<f64>> {
        Passes::new(self, data).sums_about(p, centre)
    }

    fn fit_component(&self, data: &Dataset<'_, T>, seed: u64) -> Result<Vec<f64>> {
        let family = self.observable();
        if family.search_strategy::<T>().is_none() {
            return Passes::new(ComponentMixture::<T>::component(self), data).estimate_initial();
        }
        let objective =
            Objective::new(&family.create_template::<T>(0)?, None, data.get_size(), false)?;
        let starts = Starts::<F, T>::new(family);
        let problem = MemoryProblem::new(&objective, data, Some(&starts));
        Ok(problem.solve(None, &mut FitOptions::for_subproblem().seed(seed))?.model)
    }
}

impl<T: Real> DynMixture<T> {
    /// Splits `p` into the coordinates of each component, and the log-weights.
    pub fn split<'a>(&self, p: &'a [f64]) -> (ChunksExact<'a, f64>, &'a [f64]) {
        let coordinate_count = self.component().standard_count();
        let (components, log_weights) = p.split_at(coordinate_count * self.component_count());
        (components.chunks_exact(coordinate_count), &log_weights[..self.component_count()])
    }

    pub fn split_mut<'a>(&self, p: &'a mut [f64]) -> (ChunksExactMut<'a, f64>, &'a mut [f64]) {
        let coordinate_count = self.component().standard_count();
        let (components, log_weights) = p.split_at_mut(coordinate_count * self.component_count());
        (components.chunks_exact_mut(coordinate_count), log_weights)
    }

    /// Its search strategy, which is compiled in this crate and not again in each program.
    pub fn into_strategy(self: Box<Self>) -> Box<dyn SearchStrategy<T>> {
        type Converter<T> = fn(Box<DynMixture<T>>) -> Box<dyn SearchStrategy<T>>;
        #[inline(never)]
        fn convert_f64(mixture: Box<DynMixture<f64>>) -> Box<dyn SearchStrategy<f64>> {
            Box::new(mixture)
        }
        #[inline(never)]
        fn convert_f32(mixture: Box<DynMixture<f32>>) -> Box<dyn SearchStrategy<f32>> {
            Box::new(mixture)
        }
        let converters: [&dyn Any; 2] =
            [&(convert_f64 as Converter<f64>), &(convert_f32 as Converter<f32>)];
        let convert = converters.iter().find_map(|convert| convert.downcast_ref::<Converter<T>>());
        convert.expect("T is f32 or f64")(self)
    }
}
