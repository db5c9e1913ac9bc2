//! Selection of a structure and a size together, with a full search only for the contenders.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};

use super::grid_search::{Criterion, Selection, collect_sizes, collect_sorted_sizes, select_by};
use crate::Result;
use crate::data::Observations;
use crate::fitting::{
    Fit, FitOptions, Initializer, LatentModel, Origin, fit_from_scratch, fit_in_memory,
};
use crate::numeric::parallel;
use crate::optimize::Progress;

/// The number of candidates that are searched together. It does not depend on the number of threads.
const BATCH_SIZE: usize = 2;

/// A candidate is a contender if its criterion is above the best by less than this, plus the largest improvement
/// that a search has made for any candidate.
const MIN_MARGIN: f64 = 10.0;

/// The log-likelihood that a second start is assumed to gain at most, in nats per row.
const MAX_REFIT_GAIN: f64 = 1.0;

/// Two values of a criterion that differ by less than this are of the same optimum.
const LOSS_TOLERANCE: f64 = 0.01;

/// Fits the `family` of each of `structures` and each of `sizes` to `data`, and prefers the lowest BIC.
///
/// Every candidate is first screened: it is fitted from one start of its own, and from the best fit of its size. The
/// default search then runs on the contenders, best first. Those are the candidates that would come within 10 of
/// the best BIC, after the largest improvement that a search has made so far. The table is in order of size.
///
/// ```
/// use goal::prelude::*;
///
/// let near = |centre, variance| MultivariateNormal::with_variance(&dvector![centre, centre], variance);
/// let rows = Mixture::with([0.5, 0.5], &[near(0.0, 1.0)?, near(9.0, 4.0)?])?.sample(500, &mut seeded(0))?;
///
/// let choice = select_structure(CovarianceStructure::ALL, 1..=4, &rows, |structure, k| {
///     Mixture::of(ConstrainedNormal::new(2, structure), k)
/// })?;
/// assert_eq!(choice.size, (CovarianceStructure::VII, 2));
/// # Ok::<(), goal::Error>(())
/// ```
#[doc(alias = "Mclust", alias = "mclustBIC")]
pub fn select_structure<D: Observations + ?Sized, S: Clone + Send + Sync, F: Initializer>(
    structures: impl IntoIterator<Item = S>,
    sizes: impl IntoIterator<Item = usize>,
    data: &D,
    family: impl Fn(S, usize) -> F,
) -> Result<StructureSelection<F, D, S>> {
    select_structure_with(Criterion::Bic, structures, sizes, data, family, FitOptions::new())
}

/// A selection among the fits of the class `F` to tables of type `D`, by structure and size.
pub type StructureSelection<F, D, S> =
    Selection<<F as Initializer>::Model<<D as Observations>::Real>, (S, usize)>;

/// [`select_structure`] by any criterion, with these `options` for the search of the contenders.
pub fn select_structure_with<D: Observations + ?Sized, S: Clone + Send + Sync, F: Initializer>(
    criterion: Criterion,
    structures: impl IntoIterator<Item = S>,
    sizes: impl IntoIterator<Item = usize>,
    data: &D,
    family: impl Fn(S, usize) -> F,
    options: FitOptions<'_>,
) -> Result<StructureSelection<F, D, S>> {
    let (structures, sizes) = (collect_sizes(structures)?, collect_sorted_sizes(sizes)?);
    let pairs = sizes.iter().flat_map(|&size| structures.iter().map(move |s| (s.clone(), size)));
    let pairs = collect_sizes(pairs)?;
    let classes: Vec<F> =
        pairs.iter().map(|(structure, size)| family(structure.clone(), *size)).collect();
    let indices = Vec::from_iter(0..pairs.len());
    let fit = |index: usize, start: Option<&_>, options: FitOptions<'_>| {
        fit_from_scratch(&classes[index], data, start, options.into())
    };
    let screened = run_fits(&indices, &options, &|index, options| {
        fit(index, None, options.for_screening(index))
    });
    let mut grid = Grid {
        criterion,
        fits: screened,
        is_screened: vec![true; pairs.len()],
        max_improvement: 0.0,
    };
    let mut sources = indices.clone();
    loop {
        let best_loss = grid.find_best_loss(&indices);
        // The structures of one size mostly share their clusters, so its best new fit is a start for the others.
        let find_source = |index: usize| {
            let sources =
                sources.iter().copied().filter(|&source| pairs[source].1 == pairs[index].1);
            let best = sources.min_by(|&a, &b| grid.get_loss(a).total_cmp(&grid.get_loss(b)))?;
            grid.get_model(best).filter(|_| best != index && grid.needs_refit(index, best_loss))
        };
        let refits = run_fits(&indices, &options, &|index, options| {
            let (source, class) = (find_source(index)?, &classes[index]);
            let template = class.create_template_for::<D::Real>(data).ok()?;
            let start = template.with_coordinates(&class.embed(&template, source)?).ok()?;
            fit_in_memory(&start, Origin::Given, data, options.for_screening(0).into()).ok()
        });
        for (index, refit) in refits.into_iter().enumerate() {
            refit.into_iter().for_each(|refit| grid.record_if_better(index, refit));
        }

        let contenders = grid.list_contenders();
        if contenders.is_empty() || options.monitor.is_cancelled() {
            break;
        }
        let searched = run_fits(&contenders, &options, &|index, options| {
            fit(index, grid.get_model(index), options)
        });
        sources.clear();
        for (index, fit) in contenders.into_iter().zip(searched) {
            sources.extend((grid.record_search(index, fit) > LOSS_TOLERANCE).then_some(index));
        }
    }
    let selection = select_by(criterion, indices, |index| grid.fits[index].clone())?;
    Ok(selection.relabel(&pairs, &grid.is_screened))
}

/// The best fit so far of each candidate.
struct Grid<M> {
    criterion: Criterion,
    fits: Vec<Result<Fit<M>>>,
    is_screened: Vec<bool>,
    /// The largest decrease in the criterion that a search has made.
    max_improvement: f64,
}

impl<M> Grid<M> {
    fn get_model(&self, index: usize) -> Option<&M> {
        self.fits[index].as_ref().ok().map(|fit| &fit.model)
    }

    /// The criterion of a candidate, which is infinite if it has no fit.
    fn get_loss(&self, index: usize) -> f64 {
        let fit = self.fits[index].as_ref().ok();
        fit.and_then(|fit| self.criterion.compute_loss(fit).ok()).unwrap_or(f64::INFINITY)
    }

    fn find_best_loss(&self, indices: &[usize]) -> f64 {
        indices.iter().map(|&index| self.get_loss(index)).fold(f64::INFINITY, f64::min)
    }

    /// Whether another start could bring a screened candidate near `best_loss`.
    fn needs_refit(&self, index: usize, best_loss: f64) -> bool {
        let is_near = |fit: &Fit<M>| {
            self.get_loss(index) - best_loss < 2.0 * MAX_REFIT_GAIN * fit.effective_observations
        };
        self.is_screened[index] && self.fits[index].as_ref().map_or(true, is_near)
    }

    /// Whether two candidates appear to be one model, as many structures are with one column or one component.
    fn is_duplicate(&self, a: usize, b: usize) -> bool {
        let get_count = |index: usize| self.fits[index].as_ref().ok().map(Fit::parameters);
        get_count(a) == get_count(b) && (self.get_loss(a) - self.get_loss(b)).abs() < LOSS_TOLERANCE
    }

    /// The next batch of candidates to search.
    fn list_contenders(&self) -> Vec<usize> {
        let (mut screened, searched): (Vec<_>, Vec<_>) =
            (0..self.fits.len()).partition(|&index| self.is_screened[index]);
        let best_loss = self.find_best_loss(&searched);
        screened
            .retain(|&index| self.get_loss(index) <= best_loss + self.max_improvement + MIN_MARGIN);
        screened.sort_by(|&a, &b| self.get_loss(a).total_cmp(&self.get_loss(b)));
        let mut contenders = Vec::new();
        for &index in &screened {
            let duplicates =
                screened.iter().copied().filter(|&other| self.is_duplicate(index, other));
            let index = duplicates.min().unwrap_or(index);
            if contenders.len() < BATCH_SIZE
                && !searched.iter().chain(&contenders).any(|&other| self.is_duplicate(index, other))
            {
                contenders.push(index);
            }
        }
        contenders
    }

    /// Replaces a candidate's fit by that of its search, and returns the decrease in its criterion.
    fn record_search(&mut self, index: usize, fit: Result<Fit<M>>) -> f64 {
        let previous_loss = self.get_loss(index);
        self.fits[index] = fit;
        self.is_screened[index] = false;
        let improvement = previous_loss - self.get_loss(index);
        if improvement.is_finite() {
            self.max_improvement = self.max_improvement.max(improvement);
        }
        improvement
    }

    fn record_if_better(&mut self, index: usize, fit: Fit<M>) {
        if self.criterion.compute_loss(&fit).is_ok_and(|loss| loss < self.get_loss(index)) {
            self.fits[index] = Ok(fit);
        }
    }
}

/// Calls `fit` with each of `indices` in parallel, and with a copy of `options` that has no callback of the
/// caller's. That callback is polled on this thread, and cancels every fit.
fn run_fits<R: Send>(
    indices: &[usize],
    options: &FitOptions<'_>,
    fit: &(dyn Fn(usize, FitOptions<'_>) -> R + Sync),
) -> Vec<R> {
    let (monitor, create_options) = (&options.monitor, options.create_factory());
    if !monitor.has_callback() {
        return parallel::map(indices, |&index| fit(index, create_options()));
    }
    let progress =
        Progress { iteration: 0, planned: None, objective: None, running: indices.len() };
    let is_cancelled = AtomicBool::new(monitor.report(progress));
    let check_cancellation = |_: &Progress| match is_cancelled.load(Ordering::Relaxed) {
        true => ControlFlow::Break(()),
        false => ControlFlow::Continue(()),
    };
    let fit = |&index: &usize| fit(index, create_options().on_progress(check_cancellation));
    let mut results = Vec::new();
    monitor.poll_during(&mut || results = parallel::map(indices, fit), &mut || {
        is_cancelled.store(monitor.is_cancelled(), Ordering::Relaxed);
    });
    results
}
