//! The geodesic between two points, by Richardson extrapolation over discrete paths of doubling length.

use super::initial_value::integrate;
use super::numerical::HessianMetric;
use super::path::{Outcome, Path, Spacing, subtract};
use crate::numeric::linalg::add_scaled;
use crate::numeric::ode::extend_extrapolation;
use crate::numeric::{Buffer, zeros};
use crate::{Error, ErrorKind, Result};

/// Each Newton step factorizes one matrix of this size per node.
const MAX_DIMENSION: usize = 64;
const MAX_SEGMENT_COUNT: usize = 4096;
/// A path that does not converge ends the refinement at this many segments, or at the second count if the
/// boundary constrains it.
const MAX_STALLED_SEGMENT_COUNT: usize = 512;
const MAX_CONSTRAINED_SEGMENT_COUNT: usize = 64;
/// The limit on Newton steps for one path, times its number of segments and the squared dimension,
/// which counts up to 6.
const ITERATION_BUDGET: usize = 1 << 16;
/// The relative change between two refinements at which the result is returned.
const TOLERANCE: f64 = 2e-8;
/// The largest such change that is accepted where rounding prevents `TOLERANCE`.
const FALLBACK_TOLERANCE: f64 = 1e-6;
/// The relative change in the metric below which a second-order expansion meets `TOLERANCE`.
const MAX_LOCAL_VARIATION: f64 = 2e-4;

/// The ends of a geodesic, in natural parameters.
pub(super) struct BoundaryValueProblem<'a> {
    pub metric: &'a dyn HessianMetric,
    pub from: Buffer,
    pub to: Buffer,
}

/// A quantity to extrapolate.
struct Measurement<'a> {
    evaluate: &'a dyn Fn(&Path<'_>) -> Result<Buffer>,
    /// Maps the quantity and a change in it to the size of that change, in units of distance.
    compute_error: &'a dyn Fn(&[f64], &[f64]) -> f64,
}

impl BoundaryValueProblem<'_> {
    pub fn solve_distance(&self) -> Result<f64> {
        if let Some((distance, _)) = self.expand_locally() {
            return Ok(distance);
        }
        let distance = self.extrapolate(&Measurement {
            evaluate: &|path| Ok(Buffer::from(&[path.compute_energy().sqrt()][..])),
            compute_error: &|_, change| change[0].abs(),
        })?;
        Ok(distance[0])
    }

    pub fn solve_velocity(&self) -> Result<Buffer> {
        if let Some((_, velocity)) = self.expand_locally() {
            return Ok(velocity);
        }
        self.extrapolate(&Measurement {
            evaluate: &|path| path.compute_initial_velocity(),
            compute_error: &|_, change| self.metric.compute_norm(&self.from, change),
        })
    }

    pub fn solve_position(&self, time: f64) -> Result<Buffer> {
        if !(0.0..=1.0).contains(&time) || self.expand_locally().is_some() {
            let velocity: Buffer = self.solve_velocity()?.iter().map(|v| time * v).collect();
            return integrate(self.metric, &self.from, &velocity);
        }
        self.extrapolate(&Measurement {
            evaluate: &|path| Ok(path.interpolate(time)),
            compute_error: &|theta, change| match self.metric.contains(theta) {
                true => self.metric.compute_norm(theta, change),
                false => f64::INFINITY,
            },
        })
    }

    /// The distance and the initial velocity, if the metric is nearly constant between the ends. Differences
    /// of mean parameters would cancel there.
    fn expand_locally(&self) -> Option<(f64, Buffer)> {
        let change = subtract(&self.to, &self.from);
        if change.iter().all(|&x| x == 0.0) {
            return Some((0.0, change));
        }
        let mut midpoint = self.from.clone();
        add_scaled(&mut midpoint, 0.5, &change);
        let [initial, middle, last] = [&self.from, &midpoint, &self.to].map(|theta| {
            let mut lowered = zeros(change.len());
            self.metric.multiply(theta, &change, &mut lowered);
            lowered
        });
        let limit = MAX_LOCAL_VARIATION * self.metric.compute_norm(&self.from, &change);
        let mut variation = zeros(change.len());
        for lowered in [last, middle] {
            self.metric.solve(&self.from, &subtract(&lowered, &initial), &mut variation).ok()?;
            (self.metric.compute_norm(&self.from, &variation) < limit).then_some(())?;
        }
        let mut velocity = change.clone();
        add_scaled(&mut velocity, 0.5, &variation);
        Some((self.metric.compute_norm(&midpoint, &change), velocity))
    }

    fn extrapolate(&self, measurement: &Measurement<'_>) -> Result<Buffer> {
        let dim = self.from.len();
        if dim > MAX_DIMENSION {
            let reason = format!(
                "a numerical geodesic between two points is limited to {MAX_DIMENSION} \
                 dimensions, but the family has {dim}"
            );
            return Err(Error::new(ErrorKind::Unsupported, reason));
        }
        self.extrapolate_with(Spacing::Uniform, measurement)
            .or_else(|_| self.extrapolate_with(Spacing::Graded, measurement))
    }

    fn extrapolate_with(&self, spacing: Spacing, measurement: &Measurement<'_>) -> Result<Buffer> {
        let mut coarse = Path::new(self.metric, spacing, vec![self.from.clone(), self.to.clone()]);
        let (mut row, mut outcome) = (Vec::<Buffer>::new(), Outcome::Stalled);
        let (mut best, mut best_error) = (zeros(0), f64::INFINITY);
        while let Some(mut path) = coarse.and_then(|path| path.refine()) {
            let segment_count = path.segment_count();
            let iteration_count =
                ITERATION_BUDGET / (segment_count * self.from.len().min(6).pow(2));
            outcome = path.minimize(iteration_count.clamp(16, 256));
            if outcome == Outcome::Converged {
                let estimate = (measurement.evaluate)(&path)?;
                let next_row = extend_extrapolation(&row, estimate, [2.0, 4.0, 8.0, 16.0]);
                if let (Some(previous), Some(current)) = (row.last(), next_row.last()) {
                    let error = (measurement.compute_error)(current, &subtract(current, previous))
                        / path.compute_energy().sqrt();
                    if error > best_error && best_error <= FALLBACK_TOLERANCE {
                        break;
                    }
                    // Two coarse paths can agree by symmetry.
                    if error < best_error && segment_count >= 8 {
                        (best, best_error) = (current.clone(), error);
                    }
                }
                row = next_row;
            } else if segment_count >= MAX_STALLED_SEGMENT_COUNT
                || outcome == Outcome::Constrained && segment_count >= MAX_CONSTRAINED_SEGMENT_COUNT
            {
                break;
            } else {
                row.clear();
            }
            coarse = (best_error > TOLERANCE && segment_count < MAX_SEGMENT_COUNT).then_some(path);
        }
        if best_error <= FALLBACK_TOLERANCE {
            return Ok(best);
        }
        if outcome == Outcome::Constrained {
            return Err(Error::boundary(
                "the numerical geodesic is constrained by the boundary of the domain: either the \
                 shortest path reaches it, or the ends are too distant for the working precision",
            ));
        }
        let reason = format!(
            "the numerical geodesic did not converge to a relative error of \
             {FALLBACK_TOLERANCE:e}: the ends are too distant or too near the boundary, \
             or the metric is singular to working precision"
        );
        Err(Error::new(ErrorKind::Unsupported, reason))
    }
}
