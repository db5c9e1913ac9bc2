//! Whole passes over a data set: scoring it, and one step of estimation.

use std::sync::Mutex;

use super::{Kernel, Layout, component};
use crate::data::{Batch, Dataset, Observations, OutsideRows, Visitor};
use crate::family::{
    Estimable, EstimateStatus, Estimator, Standard, SufficientStatistics, observed_width,
};
use crate::geometry::Point;
use crate::numeric::{Real, parallel::lock};
use crate::simd::Block;
use crate::simd::elementwise::{floor_to_infinity, weighted_sum};
use crate::{Error, ErrorKind, Result};

/// Binds `data` to the observed columns of `family`.
pub(crate) fn bind<'a, F: Estimable, T: Real, D: Observations + ?Sized>(
    family: &F,
    data: &'a D,
    outside: OutsideRows,
) -> Result<Dataset<'a, T>> {
    Point::<Standard, F>::count_validated_coordinates(family)?;
    let support = |j| family.support(family.observed_column(j));
    let sparse = data.to_sparse();
    let groups = (data.declares_missing() && sparse.is_none()).then(|| {
        let mut sizes = Vec::new();
        family.list_missing_groups(&mut sizes);
        sizes
    });
    let data = Dataset::with_schema(
        data,
        family.column_schema(),
        observed_width(family),
        support,
        outside,
        groups,
    )?;
    Ok(match sparse {
        Some(table) if family.supports_sparse_input() => data.with_compressed_form(table),
        _ => data,
    })
}

/// [`bind`] for a likelihood. If that `accepts_covariance`, `data` may be a `CovarianceMatrix`.
pub(crate) fn bind_for_likelihood<'a, F: Estimable, T: Real, D: Observations + ?Sized>(
    family: &F,
    accepts_covariance: bool,
    data: &'a D,
    outside: OutsideRows,
) -> Result<Dataset<'a, T>> {
    match data.as_covariance() {
        Some(matrix) if accepts_covariance => bind(family, &matrix.rows, outside),
        _ => bind(family, data, outside),
    }
}

/// Puts `data` in the form that is fastest for one pass, or for many if the fit `is_iterative`.
pub(crate) fn prepare_for_passes<T: Real>(
    family: &impl Estimable,
    data: &mut Dataset<'_, T>,
    is_iterative: bool,
) -> Result<()> {
    if data.has_missing() && !data.has_partial_rows() {
        *data = data.filled();
    }
    if is_iterative && family.supports_covariance_input() {
        data.summarize()?;
    }
    if is_iterative && data.covariance.is_none() {
        data.cache_if_small()?;
        data.collapse_repeated_rows()?;
    }
    Ok(())
}

/// Runs `estimate` on the sums that `sum_about` computes about a centre, and repeats about a new centre while
/// it returns `Recentre`, at most three times. `context` supplies the other fields of the statistics.
pub(crate) fn estimate_precisely(
    centre: &[f64],
    context: SufficientStatistics<'_>,
    compute_sums: &mut dyn FnMut(&[f64]) -> Result<Vec<f64>>,
    estimate: &dyn Estimator,
) -> Result<Estimation> {
    const MAX_RECENTRING_COUNT: usize = 3;
    let mut p = vec![0.0; centre.len()];
    let mut centre = centre.to_vec();
    let mut attempt_count = 0;
    loop {
        // The kernels hold the centre at their own precision, and the estimate must undo exactly that shift.
        if context.precision > f64::EPSILON {
            centre.iter_mut().for_each(|x| *x = f64::from(*x as f32));
        }
        let sums = compute_sums(&centre)?;
        let can_recentre = context.can_recentre && attempt_count < MAX_RECENTRING_COUNT;
        let statistics = SufficientStatistics { can_recentre, values: &sums, ..context };
        if estimate(&centre, statistics, &mut p)? == EstimateStatus::Done || !can_recentre {
            return Ok(Estimation { p, centre, sums });
        }
        centre.copy_from_slice(&p);
        attempt_count += 1;
    }
}

/// An estimate `p`, and the `sums` about `centre` that it is from.
pub(crate) struct Estimation {
    pub p: Vec<f64>,
    pub centre: Vec<f64>,
    pub sums: Vec<f64>,
}

/// What a pass computes.
#[derive(Clone, Copy)]
struct PassOutputs {
    sums: bool,
    likelihood: bool,
}

/// A component and a data set, for any number of passes.
pub(crate) struct Passes<'a, F: ?Sized, T: Real> {
    family: &'a F,
    data: &'a Dataset<'a, T>,
}

impl<'a, F: component::Component<T> + ?Sized, T: Real> Passes<'a, F, T> {
    pub fn new(family: &'a F, data: &'a Dataset<'a, T>) -> Self {
        Self { family, data }
    }

    /// The kernel for the blocks of `data`.
    fn kernel(&self, data: &Dataset<'_, T>, p: &[f64], centre: &[f64]) -> Box<dyn Kernel<T>> {
        let layout = Layout::for_components(self.family, 1, p, centre);
        self.family.create_kernel(&layout.with_blocks_of(data))
    }

    /// Writes the log-density under `p` of each row to `out`.
    pub fn log_densities(&self, p: &[f64], out: &mut [T]) -> Result<()> {
        let data = self.data.compressed();
        data.sweep(self.family.dim(), 0, vec![out], &|| {
            let (mut kernel, mut log_terms) = (self.kernel(data, p, p), Block::default());
            Ok(Box::new(move |batch, _, out| {
                kernel.load(&batch.x);
                score_batch(&mut *kernel, batch, &mut log_terms);
                kernel.add_deferred(&batch.x, log_terms.column_mut(0));
                floor_to_infinity(log_terms.column_mut(0), T::of(f64::NEG_INFINITY));
                score_outside(self.family, p, batch, log_terms.column_mut(0));
                let rows = batch.x.rows();
                out[0][..rows].copy_from_slice(&log_terms.column(0)[..rows]);
                Ok(())
            }))
        })?;
        Ok(())
    }

    /// A function that writes each row's sampling priority: `max(mean_objective - log p(x), 0)²`.
    pub fn priority_by_log_density(
        &self,
        p: &[f64],
        mean_objective: f64,
    ) -> impl FnMut(&Batch<T>, &mut Block<T>) + use<F, T> {
        let mut kernel = self.kernel(self.data, p, p);
        move |batch, out| {
            kernel.load(&batch.x);
            score_batch(&mut *kernel, batch, out);
            kernel.add_deferred(&batch.x, out.column_mut(0));
            (out.column_mut(0).iter_mut())
                .for_each(|log| *log = T::of((mean_objective - log.f64()).max(0.0).powi(2)));
        }
    }

    /// The log-likelihood per unit of weight.
    pub fn average_log_density(&self, p: &[f64]) -> Result<f64> {
        let (_, average) = self.run_pass(p, p, PassOutputs { sums: false, likelihood: true })?;
        Ok(average.max(f64::NEG_INFINITY))
    }

    /// The maximum-likelihood estimate if it has a closed form, and otherwise a few EM steps from a start.
    pub fn estimate_initial(&self) -> Result<Vec<f64>> {
        const STEP_COUNT: usize = 4;
        let start = if let Some(strategy) = self.family.search_strategy() {
            strategy.prepare_starts(self.data, 0)?(0)?
        } else if self.family.needs_start() {
            let reason = "a product of models with latent variables needs a start: fit each factor, or use `refit`";
            return Err(Error::new(ErrorKind::Unsupported, reason));
        } else if self.data.has_missing() {
            self.data.require_every_column()?;
            Passes::new(self.family, &self.data.filled()).estimate_initial()?
        } else {
            let estimate = self.step(&self.compute_initial_centre()?, false)?.0;
            if !self.family.has_newton_step() {
                return Ok(estimate);
            }
            estimate
        };
        self.steps(start, STEP_COUNT)
    }

    /// The coordinates after `step_count` unaccelerated EM steps from `start`.
    pub fn steps(&self, start: Vec<f64>, step_count: usize) -> Result<Vec<f64>> {
        (0..step_count).try_fold(start, |p, _| Ok(self.step(&p, false)?.0))
    }

    fn compute_initial_centre(&self) -> Result<Vec<f64>> {
        let mut centre = vec![0.0; self.family.standard_count()];
        self.family.centre_at(&self.data.first_row()?, &mut centre);
        Ok(centre)
    }

    /// A centre, and the sums about it, for a family with nothing latent or missing.
    pub fn sum_complete_statistics(&self) -> Result<(Vec<f64>, Vec<f64>)> {
        let centre: Vec<f64> =
            self.compute_initial_centre()?.into_iter().map(|x| T::of(x).f64()).collect();
        self.sums(&centre).map(|sums| (centre, sums))
    }

    /// The sums of the E step at `p`, with `p` as the centre.
    pub fn sums(&self, p: &[f64]) -> Result<Vec<f64>> {
        self.sums_about(p, p)
    }

    /// The sums of the E step at `p`, about `centre`.
    pub fn sums_about(&self, p: &[f64], centre: &[f64]) -> Result<Vec<f64>> {
        Ok(self.run_pass(p, centre, PassOutputs { sums: true, likelihood: false })?.0)
    }

    /// The E step at `p` about `centre`, and the average log-density if it `needs_likelihood`.
    pub fn run_e_step(
        &self,
        p: &[f64],
        centre: &[f64],
        needs_likelihood: bool,
    ) -> Result<(Vec<f64>, f64)> {
        self.run_pass(p, centre, PassOutputs { sums: true, likelihood: needs_likelihood })
    }

    /// One step of EM: the next point, and the average log-density at `p` if it `needs_likelihood`.
    pub fn step(&self, p: &[f64], needs_likelihood: bool) -> Result<(Vec<f64>, f64)> {
        self.step_by(p, needs_likelihood, &|centre, sums, p| self.family.estimate(centre, sums, p))
    }

    /// `step`, with `estimate` as the M step.
    pub fn step_by(
        &self,
        p: &[f64],
        needs_likelihood: bool,
        estimate: &dyn Estimator,
    ) -> Result<(Vec<f64>, f64)> {
        let mut first_average = None;
        let mut compute_sums = |centre: &[f64]| {
            let needs_likelihood = needs_likelihood && first_average.is_none();
            let (sums, average) = self.run_e_step(p, centre, needs_likelihood)?;
            first_average.get_or_insert(average);
            Ok(sums)
        };
        let context = SufficientStatistics::to_come(self.data);
        let next = estimate_precisely(p, context, &mut compute_sums, estimate)?.p;
        Ok((next, first_average.unwrap_or_default()))
    }

    /// One pass at `p`. Returns the sums about `centre` and the mean log-density, each valid only if `requested`.
    /// The total of the deferred base measure is computed once, and cached in the data set.
    fn run_pass(
        &self,
        p: &[f64],
        centre: &[f64],
        requested: PassOutputs,
    ) -> Result<(Vec<f64>, f64)> {
        // After an error, the pass over all the rows finds the index of the row that caused it.
        if let Some(distinct) = self.data.distinct_rows.as_deref()
            && let Ok((mut sums, average)) =
                Passes::new(self.family, distinct).run_pass(p, centre, requested)
        {
            let scale = self.data.rows() as f64 / distinct.rows() as f64;
            sums.iter_mut().for_each(|sum| *sum *= scale);
            return Ok((sums, average));
        }
        if let Some((averages, mean_log_density)) =
            self.family.e_step_from_covariance(self.data, p, centre, requested.likelihood)
        {
            return Ok((
                averages.into_iter().map(|x| x * self.data.rows() as f64).collect(),
                mean_log_density,
            ));
        }
        let data = self.data.compressed();
        let first_kernel = self.kernel(data, p, centre);
        let mut deferred_columns = Vec::new();
        if requested.likelihood {
            first_kernel.collect_deferred_columns(&mut deferred_columns);
        }
        let lock_cache = || lock(&data.base_measures);
        let cached_total = match deferred_columns.is_empty() {
            true => Some(0.0),
            false => lock_cache()
                .iter()
                .find(|(key, _)| *key == deferred_columns)
                .map(|&(_, total)| total),
        };
        let sum_count = if requested.sums { self.family.sum_count() } else { 0 };
        let unused_kernel = Mutex::new(Some(first_kernel));
        let mut sums = data.sweep(self.family.dim(), sum_count + 2, Vec::new(), &|| {
            let unused_kernel = lock(&unused_kernel).take();
            let kernel = unused_kernel.unwrap_or_else(|| self.kernel(data, p, centre));
            Ok(self.create_visitor(p, kernel, requested, cached_total.is_none()))
        })?;
        if cached_total.is_none() {
            lock_cache().push((deferred_columns, sums[sum_count + 1]));
        }
        let total = sums[sum_count] + cached_total.unwrap_or(sums[sum_count + 1]);
        sums.truncate(sum_count);
        Ok((sums, total / self.data.rows() as f64))
    }

    /// One thread's block visitor. It accumulates the family's sums, followed by the log-likelihood without
    /// the deferred terms and, if `adds_deferred`, the total of those terms.
    fn create_visitor<'v>(
        &'v self,
        p: &'v [f64],
        mut kernel: Box<dyn Kernel<T>>,
        requested: PassOutputs,
        adds_deferred: bool,
    ) -> Visitor<'v, T> {
        let needs_scores = requested.likelihood || self.family.latent_width() > 0;
        // A first pass is at a mere centre, where another factor of a product may have no density.
        let rejects_impossible =
            requested.sums && (requested.likelihood || self.family.needs_start());
        let mut log_densities = Block::default();
        Box::new(move |batch, sums, _| {
            let (sums, totals) = sums.split_at_mut(sums.len() - 2);
            let weights = batch.weights.column(0);
            kernel.load(&batch.x);
            if needs_scores {
                score_batch(&mut *kernel, batch, &mut log_densities);
                score_outside(self.family, p, batch, log_densities.column_mut(0));
                totals[0] += weighted_sum(log_densities.column(0), weights);
                if rejects_impossible && !totals[0].is_finite() {
                    let mut rows = log_densities.column(0).iter().zip(weights);
                    let row = rows.position(|(log, weight)| weight.f64() > 0.0 && !log.is_finite());
                    return Err(Error::impossible().at_row(batch.first + row.unwrap_or(0)));
                }
            }
            if adds_deferred {
                log_densities.fill(0.0);
                kernel.add_deferred(&batch.x, log_densities.column_mut(0));
                batch
                    .outside
                    .iter()
                    .for_each(|&(row, _)| log_densities.column_mut(0)[row] = T::of(0.0));
                totals[1] += weighted_sum(log_densities.column(0), weights);
            }
            if requested.sums {
                kernel.accumulate(&batch.x, &batch.weights, sums);
            }
            Ok(())
        })
    }
}

/// Overwrites `log_densities` with one column: the log-density of each row, without the deferred terms.
fn score_batch<T: Real>(
    kernel: &mut dyn Kernel<T>,
    batch: &Batch<T>,
    log_densities: &mut Block<T>,
) {
    log_densities.reshape(batch.x.rows(), 1);
    log_densities.fill(0.0);
    kernel.score(&batch.x, log_densities);
}

/// Overwrites the log-densities of the rows outside the support, for which the kernel scored placeholders.
fn score_outside<T: Real>(
    family: &(impl component::Component<T> + ?Sized),
    p: &[f64],
    batch: &Batch<T>,
    log_densities: &mut [T],
) {
    (batch.outside.iter())
        .for_each(|(row, x)| log_densities[*row] = T::of(family.log_density(p, x)));
}
