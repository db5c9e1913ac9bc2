//! The interface between a class of models and a fit from scratch.

use std::borrow::Borrow;
use std::marker::PhantomData;

use rand::Rng;

use super::LatentModel;
use crate::Result;
use crate::data::{Dataset, Observations};
use crate::error::require_count;
use crate::family::{SearchStrategy, StartGenerator, StartPolicy};
use crate::numeric::{Real, SeededRng, substream};

/// The checked data of a model.
pub type ModelData<'a, M> = <M as LatentModel>::Data<'a>;

/// A class of models, such as the mixtures of three normals, that can be fitted from scratch.
///
/// Every such class has the methods of [`Fittable`](crate::Fittable), and can be passed to
/// [`select_size`](crate::selection::select_size). `docs/extending.md` implements one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a class of models that can be fitted from scratch",
    note = "a family of your own needs `impl Parametrized for Yours {{}}` and `impl Estimable for Yours {{}}`",
    note = "any other model of your own implements `goal::fitting::Initializer`",
    note = "`select_size` takes a closure that returns the class, such as `|k| Mixture::of(Poisson, k)`"
)]
pub trait Initializer: Sync {
    /// The model that a fit to data of type `T` returns.
    type Model<T: Real>: LatentModel;

    /// Whether the template depends on the number of inputs. If not, a fit to chunks does not count them.
    const MAY_HAVE_INPUTS: bool = true;

    /// Whether the template depends on the values, and so comes only from
    /// [`create_template_for`](Self::create_template_for). A fit to chunks then takes a sample for it, in one more pass.
    const TEMPLATE_NEEDS_DATA: bool = false;

    /// The column, if any, whose equal values mark rows that must be in one chunk. That pass checks it.
    fn get_group_column(&self) -> Option<&str> {
        None
    }

    /// A model of this class, for data with `input_count` inputs. Only its structure is read.
    fn create_template<T: Real>(&self, input_count: usize) -> Result<Self::Model<T>>;

    /// The template of a fit to `data` in memory. A class whose structure depends on the values overrides it.
    fn create_template_for<T: Real>(
        &self,
        data: &(impl Observations + ?Sized),
    ) -> Result<Self::Model<T>> {
        self.create_template(data.sequence_layout().map_or(0, |layout| layout.input_width))
    }

    /// The coordinates of one random start for `template`.
    fn create_start<T: Real>(
        &self,
        template: &Self::Model<T>,
        data: &ModelData<'_, Self::Model<T>>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>>;

    /// Puts the components of `p` in an order that does not depend on the start.
    fn sort_components(&self, _p: &mut [f64]) {}

    /// A start with the same likelihood as `smaller`, the fit of a class nested in this one.
    fn embed<T: Real>(
        &self,
        _template: &Self::Model<T>,
        _smaller: &Self::Model<T>,
    ) -> Option<Vec<f64>> {
        None
    }

    /// Valid coordinates near `data`, for a model with no latent variables on which `create_start` fails.
    fn create_fallback_start<T: Real>(
        &self,
        _data: &ModelData<'_, Self::Model<T>>,
    ) -> Option<Vec<f64>> {
        None
    }
}

/// [`Initializer::create_start`] for a model that has a search strategy.
pub(crate) fn create_strategy_start<M: LatentModel>(
    model: &M,
    data: &M::Data<'_>,
    rng: &mut SeededRng,
) -> Result<Vec<f64>> {
    let strategy = model.search_strategy(data).ok_or_else(crate::Error::no_maximum)?;
    strategy.prepare_starts(data.borrow(), rng.next_u64())?(0)
}

/// A type-erased [`Initializer`] of the models `M`.
pub(crate) trait StartSource<M: LatentModel>: Sync {
    fn create_start(
        &self,
        template: &M,
        data: &M::Data<'_>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>>;

    fn create_fallback_start(&self, data: &M::Data<'_>) -> Option<Vec<f64>>;

    fn sort_components(&self, p: &mut [f64]);
}

/// Adapts an [`Initializer`] to `StartSource`, for data of type `T`.
pub(crate) struct Starts<'a, I, T>(&'a I, PhantomData<T>);

impl<'a, I, T> Starts<'a, I, T> {
    pub fn new(initializer: &'a I) -> Self {
        Self(initializer, PhantomData)
    }
}

impl<I: Initializer, T: Real> StartSource<I::Model<T>> for Starts<'_, I, T> {
    fn create_start(
        &self,
        template: &I::Model<T>,
        data: &ModelData<'_, I::Model<T>>,
        rng: &mut SeededRng,
    ) -> Result<Vec<f64>> {
        let start = self.0.create_start(template, data, rng)?;
        require_count(
            "coordinates from `create_start`",
            template.coordinates().len(),
            start.len(),
        )?;
        Ok(start)
    }

    fn create_fallback_start(&self, data: &ModelData<'_, I::Model<T>>) -> Option<Vec<f64>> {
        self.0.create_fallback_start::<T>(data)
    }

    fn sort_components(&self, p: &mut [f64]) {
        self.0.sort_components(p);
    }
}

/// The search strategy of a model that has none of its own.
pub(super) struct RandomStarts<'a, 'd, M: LatentModel> {
    pub starts: &'a dyn StartSource<M>,
    pub template: &'a M,
    pub data: &'a M::Data<'d>,
}

impl<M: LatentModel, R: Real> SearchStrategy<R> for RandomStarts<'_, '_, M> {
    fn state_count(&self) -> usize {
        1
    }

    fn start_policy(&self, _: &Dataset<'_, R>) -> StartPolicy {
        if self.template.has_newton_step() { StartPolicy::Single } else { StartPolicy::Independent }
    }

    /// The variance floor would give a single distribution a finite likelihood on a constant column.
    fn validate_data(&self, data: &Dataset<'_, R>) -> Result<()> {
        match data.find_constant_column().filter(|_| self.template.has_newton_step()) {
            Some(column) => Err(crate::Error::no_maximum().at_column(column)),
            None => Ok(()),
        }
    }

    fn get_subsample_size(&self, data: &Dataset<'_, R>) -> Option<usize> {
        data.get_subsample_size(self.template.sum_count(), 1).filter(|_| data.input_count() == 0)
    }

    fn prepare_starts<'a>(
        &'a self,
        _: &'a Dataset<'_, R>,
        seed: u64,
    ) -> Result<StartGenerator<'a>> {
        Ok(Box::new(move |index| {
            self.starts.create_start(self.template, self.data, &mut substream(seed, index))
        }))
    }

    fn sort_components(&self, p: &mut [f64]) {
        self.starts.sort_components(p);
    }
}
