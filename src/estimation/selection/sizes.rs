//! Selection of a model size, with each fit warm-started from the next smaller size.

use super::grid_search::{Criterion, Selection, collect_sorted_sizes, select_by};
use crate::Result;
use crate::data::Observations;
use crate::fitting::{Fit, FitOptions, Initializer, fit_from_scratch};

/// Fits the `family` of each of `sizes` to `data`, and prefers the one with the lowest BIC.
///
/// Each size also starts from the fit of the next smaller one, so the likelihood never falls as the size
/// grows. The table is in order of size.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.3, 0.7], &[Poisson::with(2.0)?, Poisson::with(15.0)?])?;
/// let counts = truth.sample(500, &mut seeded(0))?;
///
/// let choice = select_size(1..=4, &counts, |k| Mixture::of(Poisson, k))?;
/// assert_eq!(choice.size, 2);
/// # Ok::<(), goal::Error>(())
/// ```
pub fn select_size<D: Observations + ?Sized, F: Initializer>(
    sizes: impl IntoIterator<Item = usize>,
    data: &D,
    family: impl Fn(usize) -> F,
) -> Result<Selection<F::Model<D::Real>>> {
    select_size_with(Criterion::Bic, sizes, data, family, FitOptions::new())
}

/// [`select_size`] by any criterion, with these `options` for every fit.
pub fn select_size_with<D: Observations + ?Sized, F: Initializer>(
    criterion: Criterion,
    sizes: impl IntoIterator<Item = usize>,
    data: &D,
    family: impl Fn(usize) -> F,
    options: FitOptions<'_>,
) -> Result<Selection<F::Model<D::Real>>> {
    let sizes = collect_sorted_sizes(sizes)?;
    let mut fits: Vec<Result<Fit<_>>> = Vec::new();
    for &size in &sizes {
        let smaller_model = fits.iter().flatten().next_back().map(|fit| &fit.model);
        fits.push(fit_from_scratch(&family(size), data, smaller_model, options.duplicate().into()));
    }
    select_by(criterion, sizes.clone(), |size| {
        fits[sizes.partition_point(|&other| other < size)].clone()
    })
}
