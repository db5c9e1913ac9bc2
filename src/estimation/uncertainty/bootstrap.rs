//! The parametric bootstrap.

use rand::{Rng, RngExt};

use super::table::ReplicateCounts;
use super::{LikelihoodFunction, Uncertainty, compute_standard_errors, with_problem};
use crate::data::{
    Observations, Recoded, SequenceLayout, Series, append_values, compute_effective_size,
};
use crate::family::{
    Estimable, Generative, Quantity, Range, Standard, extract_totals, sample_size,
};
use crate::filtering::{ConditionalSampler, StateBelief, StateSpace};
use crate::fitting::{Fit, FitOptions, LatentModel, SharedPrior, search_from};
use crate::geometry::Point;
use crate::numeric::{Real, SeededRng, parallel, require_size, substream};
use crate::{Error, ErrorKind, Result};

/// A model with standard errors that can also be sampled.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be bootstrapped",
    note = "that takes an exact likelihood and a `Generative` family"
)]
pub trait Bootstrap: LatentModel {
    /// Draws `row_count` complete rows from this model, with the sequences, inputs and totals of `data`.
    fn simulate_replicate(
        &self,
        data: &(impl Observations + ?Sized),
        row_count: usize,
        rng: &mut SeededRng,
    ) -> Result<Series>;

    /// Standard errors and percentile intervals from `replicates` bootstrap replicates, fitted in parallel.
    ///
    /// Each is a data set drawn from this model, with the size and the missing values of `data`, and a refit to
    /// it. Its components, states and factors are then matched to this model's. `replicates` must be at least 20.
    ///
    /// A parameter that is infinite in some replicate has an infinite standard error, and its interval may have an
    /// infinite end.
    ///
    /// ```
    /// use goal::prelude::*;
    ///
    /// let truth = Mixture::with([0.3, 0.7], &[Poisson::with(2.0)?, Poisson::with(15.0)?])?;
    /// let counts = truth.sample(400, &mut seeded(0))?;
    /// let model = Mixture::of(Poisson, 2).fit(&counts)?.model;
    ///
    /// let errors = model.bootstrap(&counts, 200, &mut seeded(1))?;
    /// let weight = errors.get("component[0].weight")?;
    /// assert_relative_eq!(weight.standard_error.unwrap(), 0.023, epsilon = 0.005);
    /// # Ok::<(), goal::Error>(())
    /// ```
    fn bootstrap(
        &self,
        data: &(impl Observations + ?Sized),
        replicates: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Uncertainty> {
        run_bootstrap(self, None, data, replicates, rng.next_u64())
    }
}

impl<F: Estimable + Generative, T: Real> Bootstrap for Point<Standard, F, T> {
    fn simulate_replicate(
        &self,
        data: &(impl Observations + ?Sized),
        row_count: usize,
        rng: &mut SeededRng,
    ) -> Result<Series> {
        let totals = extract_totals(self.manifold(), data, row_count)?;
        Series::new(&self.cast::<f64>()?.sample_observed(&totals, rng)?)
    }
}

impl<M: Bootstrap> Fit<M> {
    /// The [`bootstrap`](Bootstrap::bootstrap) of its model, in which each refit has this fit's prior.
    pub fn bootstrap(
        &self,
        data: &(impl Observations + ?Sized),
        replicates: usize,
        rng: &mut (impl Rng + ?Sized),
    ) -> Result<Uncertainty> {
        run_bootstrap(&self.model, self.prior.as_ref(), data, replicates, rng.next_u64())
    }
}

pub(super) fn require_replicate_count(replicate_count: usize) -> Result<()> {
    const MAX_REPLICATE_COUNT: usize = 1 << 20;
    Error::require(
        (20..=MAX_REPLICATE_COUNT).contains(&replicate_count),
        "the number of replicates",
        replicate_count,
        format_args!("from 20 to {MAX_REPLICATE_COUNT}"),
    )
}

fn run_bootstrap<M: Bootstrap>(
    model: &M,
    prior: Option<&SharedPrior<M>>,
    data: &(impl Observations + ?Sized),
    replicate_count: usize,
    seed: u64,
) -> Result<Uncertainty> {
    require_replicate_count(replicate_count)?;
    let data = &Recoded::new(data, model.column_schema())?;
    // Only the observed information shows which parameters are on the boundary or not identified.
    let quantities = compute_standard_errors(model, prior, data)?.quantities;
    require_size(
        "the number of replicates times that of parameters",
        replicate_count * quantities.len().max(1),
    )?;
    // An angle is unwrapped about the estimate.
    let unwrap_angle = |(estimate, refitted): (&Quantity, Quantity)| match estimate.range {
        Range::Angle => estimate.value + estimate.range.change(estimate.free, refitted.free),
        _ => refitted.value,
    };
    let fit_replicate = |index| {
        let replicate = draw_replicate(model, data, &mut substream(seed, index))?;
        with_problem(model, prior, &replicate, &|problem, start| {
            let fit = search_from(problem, &start, &mut FitOptions::new().tolerance(1e-9))?;
            Ok(quantities
                .iter()
                .zip(problem.describe(&start, &fit.model))
                .map(unwrap_angle)
                .collect())
        })
    };
    let outcomes = parallel::map(0..replicate_count, fit_replicate);
    let (draws, failed_count) = collect_draws(outcomes, quantities.len())?;
    Ok(Uncertainty::new(
        quantities,
        draws,
        Some(ReplicateCounts { fitted: replicate_count - failed_count, failed: failed_count }),
    ))
}

/// Transposes the replicates' `outcomes` into one list of values per parameter, and counts the degenerate
/// refits. Fails on any other error, or if over half of the refits are degenerate.
pub(super) fn collect_draws(
    outcomes: Vec<Result<Vec<f64>>>,
    parameter_count: usize,
) -> Result<(Vec<Vec<f64>>, usize)> {
    let (replicate_count, mut draws, mut failed_count) =
        (outcomes.len(), vec![Vec::new(); parameter_count], 0);
    for outcome in outcomes {
        match outcome {
            Ok(values) => draws.iter_mut().zip(values).for_each(|(draws, value)| draws.push(value)),
            Err(error) if error.kind() != ErrorKind::DegenerateData => {
                return Err(error.within("a replicate"));
            }
            Err(_) if 2 * failed_count < replicate_count => failed_count += 1,
            Err(error) => {
                let reason =
                    format!("over half of the replicates cannot be fitted: {}", error.reason());
                return Err(Error::degenerate(reason));
            }
        }
    }
    Ok((draws, failed_count))
}

/// A draw from `model` of the number of observations in `data`, with the same values missing. Relative
/// weights are scaled to their effective sample size, and rounded at random.
pub(super) fn draw_replicate(
    model: &impl Bootstrap,
    data: &(impl Observations + ?Sized),
    rng: &mut SeededRng,
) -> Result<Series> {
    if let Some(matrix) = data.as_covariance() {
        sample_size(matrix.observation_count(), matrix.column_count())?;
        return model.simulate_replicate(&matrix.rows, matrix.observation_count(), rng);
    }
    let (row_count, column_count) = data.table_shape()?;
    let scale = data
        .row_weights()
        .map_or(1.0, |weights| compute_effective_size(weights) / weights.iter().sum::<f64>());
    let mut round_randomly = |weight: f64| (scale * weight + rng.random::<f64>()) as usize;
    let copy_counts: Vec<usize> = (0..row_count)
        .map(|row| data.row_weights().map_or(1, |weights| round_randomly(weights[row])))
        .collect();
    let replicate_row_count =
        copy_counts.iter().fold(0, |total: usize, &count| total.saturating_add(count));
    let expected = "at least 2";
    Error::require(
        data.row_weights().is_none_or(|weights| compute_effective_size(weights) >= 2.0),
        "the effective sample size",
        replicate_row_count,
        expected,
    )?;
    sample_size(replicate_row_count, column_count)?;
    let mut replicate = model.simulate_replicate(data, replicate_row_count, rng)?;
    if data.declares_missing() {
        let (mut values, mut outputs) =
            (Vec::new(), replicate.values.chunks_exact_mut(column_count));
        append_values(data, (0..row_count, column_count), &mut values);
        for (row, &copy_count) in values.chunks_exact(column_count).zip(&copy_counts) {
            let pairs = outputs.by_ref().take(copy_count).flat_map(|out| out.iter_mut().zip(row));
            pairs.filter(|(_, x)| x.is_nan()).for_each(|(out, x)| *out = *x);
        }
        replicate.declares_missing = true;
    }
    Ok(replicate)
}

/// Samples a series with this `layout`. `get_initial` maps a sequence's first row to its initial belief.
pub(crate) fn simulate_series<B: StateBelief, D: ConditionalSampler, E: ConditionalSampler>(
    model: &StateSpace<B, D, E>,
    layout: SequenceLayout,
    get_initial: impl Fn(usize) -> B,
    rng: &mut SeededRng,
) -> Result<Series> {
    let width = model.emission.widths().draw;
    let mut values = Vec::new();
    for rows in layout.sequences().filter(|rows| !rows.is_empty()) {
        let start = (&get_initial(rows.start), rows);
        let drawn = model.sample_rows(start, |row| layout.input(row), rng.next_u64())?;
        values.extend(drawn.columns(0, width).transpose().iter());
    }
    Ok(Series { values, width, declares_missing: false, sequence_layout: layout, schema: None })
}
