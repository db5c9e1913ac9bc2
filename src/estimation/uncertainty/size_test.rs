//! The bootstrap likelihood-ratio test of one model size against a larger one (McLachlan, 1987).

use std::collections::HashMap;

use rand::Rng;

use super::Bootstrap;
use super::bootstrap::{collect_draws, draw_replicate, require_replicate_count};
use super::size_test_result::{SizeTest, SizeTestSequence};
use crate::data::{
    DataView, Observations, Recoded, SequenceLayout, Series, compute_effective_size,
};
use crate::fitting::{Fit, FitOptions, Initializer, LatentModel, Origin, Starts, fit_in_memory};
use crate::numeric::{parallel, substream};
use crate::optimize::{Converges, DEFAULT_TOLERANCE, Options, Progress};
use crate::selection::collect_sorted_sizes;
use crate::{Error, Result};

/// By default a fit stops when an iteration gains less than this many nats.
const TOTAL_TOLERANCE: f64 = 2e-3;

/// Statistics that differ by less than this are tied, since the fits are no more accurate.
const TIE_TOLERANCE: f64 = 2.0 * TOTAL_TOLERANCE;

/// The callback is called after each batch of this many replicates.
const BATCH_SIZE: usize = 256;

/// The settings of [`test_size`] and [`test_sizes`]. The seed determines the replicates and every start, and the
/// callback receives the number of replicates so far.
pub type SizeTestOptions<'a> = Options<'a, SizeTestSettings>;

/// The part of [`SizeTestOptions`] that only these tests have.
#[derive(Clone, Copy, Debug)]
pub struct SizeTestSettings {
    replicate_count: usize,
    level: f64,
    restart_count: usize,
}

impl Default for SizeTestSettings {
    fn default() -> Self {
        Self { replicate_count: 999, level: 0.05, restart_count: 2 }
    }
}

impl Converges for SizeTestSettings {}

impl SizeTestOptions<'_> {
    /// Sets the number of simulated data sets in each test. The default is 999, and the minimum 20.
    #[must_use]
    pub fn replicates(mut self, replicates: usize) -> Self {
        self.method.replicate_count = replicates;
        self
    }

    /// Sets the significance level: [`test_sizes`] rejects a size whose p-value is at most this. The default
    /// is 0.05.
    #[must_use]
    pub fn level(mut self, level: f64) -> Self {
        self.method.level = level;
        self
    }

    /// Sets the effort of every fit, to the observed and to the simulated data: the number of starts, and of
    /// speculative split-merge moves from each optimum. The default is 2.
    #[must_use]
    pub fn restarts(mut self, restarts: usize) -> Self {
        self.method.restart_count = restarts;
        self
    }
}

/// The fits of the smaller and of the larger class.
type FitPair<I> = [Fit<<I as Initializer>::Model<f64>>; 2];

/// The two classes of a test, and the effort of every fit.
struct Comparison<'a, I> {
    classes: [&'a I; 2],
    restart_count: usize,
    tolerance: f64,
    max_iterations: usize,
}

impl<I: Initializer<Model<f64>: Bootstrap>> Comparison<'_, I> {
    /// Fits the smaller class and then the larger, which also starts from the smaller fit if it contains it.
    /// Returns the fits and their statistic.
    fn fit_both(
        &self,
        data: &(impl Observations + ?Sized),
        seed: u64,
    ) -> Result<(FitPair<I>, f64)> {
        let fit = |class: &I, smaller: Option<&I::Model<f64>>| {
            let template = class.create_template_for::<f64>(data)?;
            let extra_start = smaller.and_then(|smaller| class.embed(&template, smaller));
            let options = FitOptions::new()
                .seed(seed)
                .with_max_speculative_count(self.restart_count)
                .restarts(self.restart_count)
                .tolerance(self.tolerance)
                .max_iterations(self.max_iterations);
            let is_nested = extra_start.is_some();
            let origin = Origin::Scratch(&Starts::<I, f64>::new(class), extra_start);
            fit_in_memory(&template, origin, data, options.into()).map(|fit| (fit, is_nested))
        };
        let (smaller, _) = fit(self.classes[0], None)?;
        let (larger, is_nested) = fit(self.classes[1], Some(&smaller.model))?;
        let fits = [smaller, larger];
        let statistic = compute_statistic(&fits, is_nested);
        Ok((fits, statistic))
    }

    /// The statistic of replicate `index`, which is drawn from `null_model` in the shape of `data`.
    fn simulate_statistic(
        &self,
        null_model: &I::Model<f64>,
        data: &(impl Observations + ?Sized),
        seed: u64,
        index: usize,
    ) -> Result<f64> {
        let rng = &mut substream(seed, index);
        let mut replicate = draw_replicate(null_model, data, rng)?;
        let has_counts = data.row_weights().is_some() && !<I::Model<f64>>::IS_SERIES;
        let counts = has_counts.then(|| merge_equal_rows(&mut replicate));
        let mut view = DataView::new(&replicate);
        view.weights = counts.map(Into::into);
        Ok(self.fit_both(&view, rng.next_u64())?.1)
    }
}

/// Keeps the first copy of each row of `table`, and returns the number of copies of each.
fn merge_equal_rows(table: &mut Series) -> Vec<f64> {
    let (mut indices, mut values, mut counts) = (HashMap::new(), Vec::new(), Vec::new());
    let bits: Vec<u64> = table.values.iter().map(|x| x.to_bits()).collect();
    for (key, row) in bits.chunks_exact(table.width).zip(table.values.chunks_exact(table.width)) {
        let index = *indices.entry(key).or_insert_with(|| {
            values.extend(row);
            counts.push(0.0);
            counts.len() - 1
        });
        counts[index] += 1.0;
    }
    (table.values, table.sequence_layout) = (values, SequenceLayout::of(vec![counts.len()]));
    counts
}

/// Twice the gain in log-likelihood, without that of narrow components. If `is_nested`, the larger class contains
/// the smaller fit, so its maximum is never lower.
fn compute_statistic<M>(fits: &[Fit<M>; 2], is_nested: bool) -> f64 {
    let [smaller, larger] =
        fits.each_ref().map(|fit| fit.comparable_log_likelihood() - fit.compute_spurious_gain());
    let statistic = 2.0 * (larger - smaller);
    if is_nested { statistic.max(0.0) } else { statistic }
}

/// Tests the `family` of `sizes[0]` against that of the larger `sizes[1]`, by a parametric bootstrap of the
/// likelihood ratio. It serves mixtures, latent class models and hidden Markov models, for which that ratio has no
/// chi-squared distribution.
///
/// Each replicate is drawn from the smaller fit, with the size and the missing values of `data`. Both sizes are
/// fitted to it from scratch, exactly as they are to `data`. The replicates run in parallel, and there must be at
/// least 20.
///
/// The sizes need not be nested. With equal weights they are nested only if the larger is a multiple of the smaller;
/// otherwise the observed and the simulated statistics can be negative.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.3, 0.7], &[Poisson::with(2.0)?, Poisson::with(8.0)?])?;
/// let counts = truth.sample(200, &mut seeded(0))?;
///
/// let options = SizeTestOptions::new().replicates(99);
/// let test = test_size([1, 2], &counts, |k| Mixture::of(Poisson, k), options)?;
/// assert_eq!(test.p_value, 0.01);
/// # Ok::<(), goal::Error>(())
/// ```
#[doc(alias = "mclustBootstrapLRT", alias = "likelihood_ratio_test", alias = "BLRT")]
pub fn test_size<I: Initializer<Model<f64>: Bootstrap>>(
    sizes: [usize; 2],
    data: &(impl Observations + ?Sized),
    family: impl Fn(usize) -> I,
    options: SizeTestOptions<'_>,
) -> Result<SizeTest<I::Model<f64>>> {
    let SizeTestSettings { replicate_count, restart_count, .. } = options.method;
    Error::require(sizes[0] < sizes[1], "`sizes`", sizes, "in increasing order")?;
    require_replicate_count(replicate_count)?;
    options.check()?;
    let (classes, max_iterations, seed) = (sizes.map(family), options.max_iterations, options.seed);
    let template = classes[0].create_template_for::<f64>(data)?;
    let data = &Recoded::new(data, template.column_schema())?;
    let tolerance = match options.tolerance == DEFAULT_TOLERANCE {
        true => TOTAL_TOLERANCE / count_observations(data)?,
        false => options.tolerance,
    };
    let comparison =
        Comparison { classes: classes.each_ref(), restart_count, tolerance, max_iterations };
    let (fits, statistic) =
        options.monitor.run_task(usize::MAX, || comparison.fit_both(data, seed))?;
    // Each pair of sizes has its own replicates.
    let seed = substream(seed, sizes[0]).next_u64();
    let simulate =
        |index| Ok(vec![comparison.simulate_statistic(&fits[0].model, data, seed, index)?]);
    let mut outcomes = Vec::with_capacity(replicate_count);
    while outcomes.len() < replicate_count {
        let indices = outcomes.len()..replicate_count.min(outcomes.len() + BATCH_SIZE);
        outcomes.extend(options.monitor.run_task(usize::MAX, || parallel::map(indices, simulate)));
        let (iteration, planned) = (outcomes.len(), Some(replicate_count));
        if options.monitor.report(Progress { iteration, planned, objective: None, running: 1 }) {
            return Err(Error::cancelled());
        }
    }
    let (draws, failed_replicates) = collect_draws(outcomes, 1)?;
    let simulated_statistics = draws.concat();
    let exceedance_count =
        simulated_statistics.iter().filter(|&&x| x >= statistic - TIE_TOLERANCE).count();
    let p_value = (1 + exceedance_count) as f64 / (1 + simulated_statistics.len()) as f64;
    Ok(SizeTest { sizes, fits, statistic, p_value, simulated_statistics, failed_replicates })
}

/// The number of rows of `data`, or the effective sample size of its weights.
fn count_observations(data: &(impl Observations + ?Sized)) -> Result<f64> {
    let row_count = data.coded_shape()?.0 as f64;
    Ok(data.row_weights().map_or(row_count, compute_effective_size).max(1.0))
}

/// The sequential test: runs [`test_size`] on each of `sizes` against the next, in increasing order, and stops
/// at the first size that is not rejected. Each test needs at least 20 replicates.
///
/// ```
/// use goal::prelude::*;
///
/// let truth = Mixture::with([0.3, 0.7], &[Poisson::with(2.0)?, Poisson::with(15.0)?])?;
/// let counts = truth.sample(200, &mut seeded(0))?;
///
/// let options = SizeTestOptions::new().replicates(99).level(0.01);
/// let tests = test_sizes(1..=5, &counts, |k| Mixture::of(Poisson, k), options)?;
/// println!("{tests}");
/// assert_eq!(tests.size, 2);
/// # Ok::<(), goal::Error>(())
/// ```
pub fn test_sizes<I: Initializer<Model<f64>: Bootstrap>>(
    sizes: impl IntoIterator<Item = usize>,
    data: &(impl Observations + ?Sized),
    family: impl Fn(usize) -> I,
    options: SizeTestOptions<'_>,
) -> Result<SizeTestSequence<I::Model<f64>>> {
    let SizeTestSettings { replicate_count, level, .. } = options.method;
    let sizes = collect_sorted_sizes(sizes)?;
    Error::require(sizes.len() > 1, "the number of sizes", sizes.len(), "at least 2")?;
    require_replicate_count(replicate_count)?;
    let min_p_value = 1.0 / (replicate_count + 1) as f64;
    let expected = format_args!(
        "below 1 and at least {min_p_value}, the least p-value of {replicate_count} replicates"
    );
    Error::require((min_p_value..1.0).contains(&level), "`level`", level, expected)?;
    let mut tests = Vec::new();
    for &pair in sizes.array_windows() {
        let test = test_size(pair, data, &family, options.duplicate()).map_err(|error| {
            error.within(format_args!("the test of {} against {}", pair[0], pair[1]))
        })?;
        let is_rejected = test.p_value <= level;
        tests.push(test);
        if !is_rejected {
            break;
        }
    }
    let last = &tests[tests.len() - 1];
    let index = usize::from(last.p_value <= level);
    Ok(SizeTestSequence { size: last.sizes[index], fit: last.fits[index].clone(), tests, level })
}
