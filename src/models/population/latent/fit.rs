//! The search for a latent code: several starts on a sample of the rows, and then the best on all of them.

use super::space::{MAX_NODE_COUNT, Quadrature};
use super::spikes::Spikes;
use super::starts::StartFactory;
use super::step::LatentProblem;
use super::{LatentCode, LatentSpace, multiply};
use crate::distributions::Poisson;
use crate::fitting::{Fit, FitOptions, run_em};
use crate::geometry::Manifold;
use crate::numeric::{require_size, seeded, substream};
use crate::optimize::DEFAULT_TOLERANCE;
use crate::population::{PopulationCode, Responses};
use crate::{Error, Result};

const DEFAULT_START_COUNT: usize = 8;

/// The gains per row, in nats, at which a start and the final fit have converged.
const SCREENING_TOLERANCE: f64 = 3e-4;
const FINAL_TOLERANCE: f64 = 1e-6;
const MAX_SCREENING_ITERATION_COUNT: usize = 25;

/// The starts are compared on at least this many rows and spikes, in windows of this many steps of a series.
const SAMPLE_ROW_COUNT: f64 = 3072.0;
const SAMPLE_SPIKE_COUNT: f64 = 20_000.0;
const WINDOW_LENGTH: usize = 128;

/// Learns the tuning curves of Poisson neurons, and the latent variable that they are tuned to, from counts alone.
///
/// The latent variable is determined only up to a reflection, a rotation of each angle and the order of the axes.
///
/// ```
/// use goal::population::{LatentSpace, LatentTuning, align_angles};
/// use goal::prelude::*;
///
/// let mut rng = seeded(0);
/// let peaks: Vec<f64> = (0..12).map(f64::from).collect();
/// let angles = VonMises::with(0.0, 0.0)?.sample(500, &mut rng)?;
/// let counts = PopulationCode::von_mises(&peaks, 2.0, 1.0)?.respond(&angles, &mut rng)?;
///
/// let model = LatentTuning::of(LatentSpace::circle()).fit(&counts)?.model;
/// let latents = model.infer_latents(&counts)?.means;
/// assert!(align_angles(latents.as_slice(), angles.as_slice())?.mean_cosine > 0.95);
/// # Ok::<(), goal::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct LatentTuning {
    space: LatentSpace,
    node_count: Option<usize>,
}

/// The number of nodes that puts them about one standard deviation of the posterior apart, at the coordinates `p`.
fn select_node_count(problem: &LatentProblem<'_>, p: &[f64]) -> Result<usize> {
    let (quadrature, curves) = (problem.quadrature, problem.create_bound(p)?.curves);
    let (node_count, concentrations) = (quadrature.nodes.len(), problem.unpack(p).1);
    // The Fisher information of a row, in units of the present spacing.
    let compute_information = |axis: usize| {
        let log_rates = multiply(&quadrature.statistics, &curves.weights[axis]);
        let differences = log_rates.rows(1, node_count - 1) - log_rates.rows(0, node_count - 1);
        let terms = differences
            .map(|difference| difference * difference)
            .component_mul(&curves.shapes[axis].rows(1, node_count - 1));
        (terms * &curves.mean_rates).dot(&quadrature.prior.rows(1, node_count - 1))
            * problem.spikes.mean_duration
            + 2.0 * concentrations.get(axis).unwrap_or(&0.0) * quadrature.get_spacing().powi(2)
    };
    let information = (0..curves.shapes.len()).map(compute_information).fold(0.0, f64::max);
    // A step of the smoother costs the square of the number of nodes.
    let limit = if concentrations.is_empty() { MAX_NODE_COUNT } else { MAX_NODE_COUNT / 4 };
    let needed_count = node_count as f64 * information.sqrt() / 1.25;
    Ok((needed_count as usize).clamp(node_count, limit).next_multiple_of(8))
}

impl LatentTuning {
    /// The codes of a latent variable in `space`.
    pub fn of(space: LatentSpace) -> Self {
        Self { space, node_count: None }
    }

    /// Sets the number of nodes on each axis: a multiple of 8 from 16 to 512. By default it follows the width of the
    /// posterior, up to 512 for independent rows and 128 for a series.
    #[must_use]
    pub fn with_node_count(self, node_count: usize) -> Self {
        Self { node_count: Some(node_count), ..self }
    }

    /// Maximizes the lower bound from several starts. If `counts` are a [`Series`](crate::data::Series), it also learns
    /// a prior over time. The result's `log_likelihood` is the bound, which with one axis is exact on the nodes.
    pub fn fit(&self, counts: &(impl Responses + ?Sized)) -> Result<Fit<LatentCode>> {
        self.fit_with(counts, FitOptions::new())
    }

    /// [`fit`](Self::fit) with other settings. The defaults are 8 starts and a tolerance of 1e-6 nats per row.
    pub fn fit_with(
        &self,
        counts: &(impl Responses + ?Sized),
        options: FitOptions<'_>,
    ) -> Result<Fit<LatentCode>> {
        let space = self.space;
        space.validate()?;
        self.node_count.map(|count| Quadrature::new(space, count)).transpose()?;
        let spikes = Spikes::read(counts, None)?;
        let coefficient_count = spikes.totals.len() * (1 + space.dim());
        options.check_for(coefficient_count)?;
        self.require_enough_data(&spikes)?;
        let concentration_count = if spikes.is_series { space.axis_count } else { 0 };

        let coarse = Quadrature::new(space, if space.is_line() { 48 } else { 32 })?;
        let problem = LatentProblem { quadrature: &coarse, spikes: &spikes, concentration_count };
        let mut starts = screen_starts(&problem, &options)?;
        starts.sort_by(|a, b| b.0.total_cmp(&a.0));
        let node_count =
            self.node_count.map_or_else(|| select_node_count(&problem, &starts[0].1), Ok)?;
        let quadrature = Quadrature::new(space, node_count)?;
        let problem = LatentProblem { quadrature: &quadrature, ..problem };
        let tolerance = if options.tolerance == DEFAULT_TOLERANCE {
            FINAL_TOLERANCE
        } else {
            options.tolerance
        };
        let start = problem.reset_correction(starts[0].1.clone());
        let (p, report) =
            run_em(&problem, start, spikes.observed_count, &mut options.tolerance(tolerance))?;

        let (bound, (coefficients, concentrations, _)) =
            (problem.create_bound(&p)?, problem.unpack(&p));
        let log_prior = problem.compute_log_prior(&bound.curves);
        let lower_bound = report.trace[report.trace.len() - 1] - log_prior;
        let code = PopulationCode::new(space, Poisson, &coefficients.transpose())?;
        let model = LatentCode { code, rectification: bound.rectification, concentrations };
        let mut fit = Fit::from_single_start(model, lower_bound, spikes.observed_count, report);
        let rotation_count = if space.is_line() { 0 } else { space.axis_count };
        fit.parameter_count = coefficient_count + concentration_count - rotation_count;
        fit.log_prior = Some(log_prior);
        fit.restarts.started = starts.len();
        fit.restarts.agreed = starts
            .iter()
            .filter(|start| start.0 > starts[0].0 - 30.0 * SCREENING_TOLERANCE)
            .count();
        Ok(fit)
    }

    fn require_enough_data(&self, spikes: &Spikes) -> Result<()> {
        let size = spikes.totals.len().saturating_mul(MAX_NODE_COUNT * self.space.axis_count);
        require_size("the neurons times 512 nodes for each axis", size)?;
        let (active_count, minimum) =
            (spikes.totals.iter().filter(|&&total| total > 0.0).count(), 2 * self.space.axis_count);
        if active_count < minimum {
            let reason = format!(
                "the latent variable needs at least {minimum} neurons that fire, but there are {active_count}"
            );
            return Err(Error::degenerate(reason));
        }
        let (row_count, minimum) = (spikes.observed_count, self.space.dim() + 2);
        if row_count < minimum as f64 {
            let reason = format!(
                "the tuning curves need at least {minimum} rows, but there are {row_count}"
            );
            return Err(Error::degenerate(reason));
        }
        Ok(())
    }
}

/// Runs each start to a loose tolerance on a sample of the rows. Returns their mean objectives and coordinates.
fn screen_starts(
    problem: &LatentProblem<'_>,
    options: &FitOptions<'_>,
) -> Result<Vec<(f64, Vec<f64>)>> {
    let (spikes, mut rng) = (problem.spikes, seeded(options.seed));
    let row_count =
        SAMPLE_ROW_COUNT.max(SAMPLE_SPIKE_COUNT * spikes.observed_count / spikes.totals.sum());
    let sample = spikes.sample_windows(row_count as usize, WINDOW_LENGTH, &mut rng);
    let problem = LatentProblem { spikes: &sample, ..*problem };
    let cost = sample.count_rows().saturating_mul(sample.totals.len()).saturating_mul(512);
    let factory =
        options.monitor.run_task(cost, || StartFactory::new(problem.quadrature, &sample, &mut rng));
    let mut screening = (options.duplicate().tolerance(SCREENING_TOLERANCE))
        .max_iterations(options.max_iterations.min(MAX_SCREENING_ITERATION_COUNT));
    let run_start = |index: usize| {
        let start = factory.create_start(
            index,
            problem.concentration_count,
            &mut substream(options.seed, index),
        )?;
        let mut optimize = |start: Vec<f64>| {
            let (p, report) = run_em(
                &problem,
                problem.reset_correction(start),
                spikes.observed_count,
                &mut screening,
            )?;
            Ok::<_, Error>((report.trace[report.trace.len() - 1] / spikes.observed_count, p))
        };
        let mut best = optimize(start)?;
        // Two turns of the latent variable explain the counts as well as one, and fit more of their noise.
        let space = problem.quadrature.space;
        let margin = (sample.totals.len() * space.get_axis_dim()) as f64 / sample.observed_count;
        for axis in 0..space.axis_count {
            if let Some(start) = unwind_axis(&problem, &best.1, axis) {
                best = Some(optimize(start)?).filter(|new| new.0 > best.0 - margin).unwrap_or(best);
            }
        }
        Ok(best)
    };
    (0..options.method.restarts.unwrap_or(DEFAULT_START_COUNT))
        .take_while(|&index| index == 0 || !options.monitor.is_cancelled())
        .map(run_start)
        .collect()
}

/// If the tuning at the coordinates `p` nearly repeats several times around `axis`, the coordinates with one of
/// those periods as the whole circle.
fn unwind_axis(problem: &LatentProblem<'_>, p: &[f64], axis: usize) -> Option<Vec<f64>> {
    let harmonic_count = problem.quadrature.space.harmonic_count?;
    let (coefficients, mut concentrations, _) = problem.unpack(p);
    let get_row = |order: usize| 2 * (axis * harmonic_count + order) - 1;
    let compute_power = |order: usize| {
        (coefficients.rows(get_row(order), 2).map(|x| x * x) * &problem.spikes.totals).sum()
    };
    let total_power: f64 = (1..=harmonic_count).map(compute_power).sum();
    let turn_count = (2..=harmonic_count).rfind(|&count| {
        (count..=harmonic_count).step_by(count).map(compute_power).sum::<f64>() > 0.7 * total_power
    })?;
    let mut unwound = coefficients.clone();
    unwound.rows_mut(get_row(1), 2 * harmonic_count).fill(0.0);
    for order in 1..=harmonic_count / turn_count {
        unwound
            .rows_mut(get_row(order), 2)
            .copy_from(&coefficients.rows(get_row(order * turn_count), 2));
    }
    if let Some(concentration) = concentrations.get_mut(axis) {
        *concentration /= turn_count.pow(2) as f64;
    }
    Some(unwound.iter().copied().chain(concentrations.into_iter().map(f64::ln)).collect())
}
