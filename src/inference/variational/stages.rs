//! The schedule: samples of growing size, until a new one changes little.

use super::diagnostics::{Diagnostics, compute_standard_error};
use super::factor::Factorization;
use super::noise::MAX_DECORRELATED_COUNT;
use super::search::{INITIAL_PAIR_COUNT, Search, Tolerance, create_unbounded_error};
use crate::autodiff::Program;
use crate::error::require_positive;
use crate::optimize::{Options, Report, Stop};
use crate::{Error, Result};

pub(super) const MAX_LATENT_COUNT: usize = 1 << 16;

/// The limits on a sample: its pairs of draws, and its noise values, which take 256 MiB.
const MAX_PAIR_COUNT: usize = 1 << 17;
const MAX_NOISE_COUNT: usize = 1 << 25;

/// Arithmetic operations that take about a millisecond. Cheaper evaluations exceed the requested accuracy.
const NEGLIGIBLE_COST: usize = 1 << 24;

/// The settings of [`approximate_with`](super::Variational::approximate_with).
pub type VariationalOptions<'a> = Options<'a, VariationalSettings>;

/// The part of [`VariationalOptions`] that other methods do not have.
#[derive(Clone, Copy, Debug, Default)]
pub struct VariationalSettings {
    elbo_tolerance: Option<f64>,
}

impl VariationalOptions<'_> {
    /// Sets the expected deficit of the ELBO from the family's best, in nats. The default is 2e-4 for each
    /// latent variable, plus 1e-5 for each parameter.
    #[must_use]
    pub fn elbo_tolerance(mut self, nats: f64) -> Self {
        self.method.elbo_tolerance = Some(nats);
        self
    }
}

/// Returns the standard coordinates of the best approximation, searching from `start` if there is one.
pub(super) fn run_stages(
    log_joint: &Program,
    factors: &Factorization,
    start: Option<&[f64]>,
    options: &VariationalOptions<'_>,
) -> Result<(Vec<f64>, Diagnostics, Report)> {
    let sizes = factors.sizes;
    let default_tolerance = 2e-4 * sizes.inputs as f64 + 1e-5 * sizes.dimension as f64;
    let tolerance = options.method.elbo_tolerance.unwrap_or(default_tolerance);
    require_positive("`elbo_tolerance`", tolerance)?;
    let is_dense = factors.blocks.iter().any(|block| block.factor.get_relaxation().is_some());
    let max_pair_count =
        (MAX_NOISE_COUNT / (sizes.inputs + 2 * sizes.exponentials)).clamp(16, MAX_PAIR_COUNT);
    Error::require(
        !is_dense || sizes.inputs <= MAX_DECORRELATED_COUNT.min(max_pair_count),
        "the number of latent variables",
        sizes.inputs,
        format_args!(
            "at most {} with a full covariance",
            MAX_DECORRELATED_COUNT.min(max_pair_count)
        ),
    )?;
    let mut search = Search::new(log_joint, factors, start, options.seed, options.monitor.clone())?;
    let pair_cost = search.estimate_pair_cost();
    let get_stage_tolerance = |pair_count: usize| {
        let relative_cost = pair_count as f64 * pair_cost as f64 / NEGLIGIBLE_COST as f64;
        Tolerance {
            gradient: tolerance * relative_cost.powi(2).clamp(1e-6, 1.0),
            stagnation: 0.1 * tolerance,
        }
    };
    if start.is_none() {
        // These draws are cheap enough to follow the flat directions that a diagonal covariance hides.
        let tolerance = get_stage_tolerance(INITIAL_PAIR_COUNT);
        search.compare_starts(
            Tolerance { gradient: tolerance.gradient.min(1e-3), ..tolerance },
            NEGLIGIBLE_COST,
        )?;
        search.extend_factors(factors);
    }
    // With a pair for each variable, the sample has the exact covariance, which removes most of the noise.
    let mut pair_count =
        if sizes.inputs <= MAX_DECORRELATED_COUNT { sizes.inputs.max(16) } else { 16 };
    pair_count = pair_count.min(max_pair_count);
    let mut stage = search.run_stage(pair_count, get_stage_tolerance(pair_count), false)?;
    let (negligible_count, mut growth) = ((NEGLIGIBLE_COST / pair_cost).min(max_pair_count), 1);
    let stop = loop {
        if stage.is_cancelled {
            break Stop::Cancelled;
        }
        let previous_count = pair_count;
        pair_count =
            (growth * pair_count).max(negligible_count.min(8 * pair_count)).min(max_pair_count);
        stage = search.run_stage(pair_count, get_stage_tolerance(pair_count), true)?;
        // The gain is the sum of the deficits of both samples' optima, each inversely proportional to its size.
        let deficit = stage.gain * previous_count as f64 / (previous_count + pair_count) as f64;
        growth = (1.5 * deficit / tolerance).clamp(2.0, 8.0) as usize;
        if stage.is_cancelled {
            break Stop::Cancelled;
        } else if stage.is_complete && deficit <= tolerance && 2 * pair_count >= negligible_count {
            break Stop::Converged;
        } else if previous_count >= 256 && deficit > sizes.inputs as f64 {
            // A bounded ELBO changes far less between samples of this size.
            return Err(create_unbounded_error());
        } else if pair_count == max_pair_count || previous_count >= 256 && !stage.is_complete {
            break Stop::IterationLimit;
        }
    };
    // Independent pairs give the ELBO, to within the tolerance if that costs less than the last stage did.
    let mut log_weights = search.draw_log_weights(256.min(max_pair_count))?;
    let required_count =
        (compute_standard_error(&log_weights) / (0.25 * tolerance)).powi(2) * 256.0;
    let affordable_count =
        (pair_count / 2).max(4 * NEGLIGIBLE_COST / pair_cost).min(max_pair_count);
    let total_count = (required_count as usize).max(2048).min(affordable_count);
    if total_count > 256 && stop != Stop::Cancelled {
        log_weights.extend(search.draw_log_weights(total_count - 256)?);
    }
    let (standard, trace) = search.finish();
    Ok((standard, Diagnostics::new(&log_weights), Report { trace, stop }))
}
