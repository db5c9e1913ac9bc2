//! The comparison of a differential with finite differences.

use rand::RngExt;

use super::Monitor;
use super::output::call_loss;
use super::problem::{LossFunction, Problem};
use super::space::{Space, TypedSpace};
use super::stencil::Neighbourhood;
use crate::geometry::{Evaluation, Point, Smooth};
use crate::numeric::{Real, seeded};
use crate::{Error, ErrorKind, Result};

/// With more coordinates than this, each direction combines several.
const MAX_GROUP_COUNT: usize = 64;

/// Compares the differential that `loss` returns at `point` with finite differences of its value along tangents.
///
/// Returns the largest relative error, in which a derivative too small to measure counts as the smallest that
/// can be. Above 1e-6 (1e-3 in `f32`), it fails with an error that names the worst coordinate. Coordinates
/// are tested in groups, so the number of evaluations hardly grows with their number.
///
/// ```
/// use goal::prelude::*;
///
/// let point = Euclidean::new(2).cartesian([1.0, 2.0])?;
/// let check = |factor: f64| {
///     check_differential(&point, |p| {
///         let (x, y) = (p.coords()[0], p.coords()[1]);
///         Ok((x * y * y, Cotangent::new(*p.manifold(), [y * y, factor * x * y])?))
///     })
/// };
/// assert!(check(2.0)? < 1e-9);
/// assert!(check(1.0).unwrap_err().to_string().contains("coordinate 1"));
/// # Ok::<(), goal::Error>(())
/// ```
pub fn check_differential<C, M: Smooth<C>, T: Real>(
    point: &Point<C, M, T>,
    mut loss: impl FnMut(&Point<C, M, T>) -> Result<Evaluation<C, M, T>>,
) -> Result<f64> {
    let mut buffer = point.clone();
    let loss = &mut |coords: &[f64], gradient: &mut [f64]| {
        Ok(call_loss(&mut loss, &mut buffer, coords, gradient)?.0)
    };
    point.read(|at| check_gradient(&TypedSpace::<C, M, T>::new(point.manifold()), loss, at))
}

fn check_gradient(space: &dyn Space, loss: &mut LossFunction<'_>, at: &[f64]) -> Result<f64> {
    let start = Problem::new(space, loss, &Monitor::default()).evaluate_start(at.to_vec())?;
    let function = &mut |coords: &[f64]| loss(coords, &mut []);
    let mut checker = Checker {
        neighbourhood: Neighbourhood::new(space, function, at, start.loss),
        gradient: &start.gradient,
        weights: Vec::new(),
        tolerance: (1e4 * space.precision()).clamp(1e-6, 1e-3),
    };
    checker.neighbourhood.require_deterministic()?;
    let (mut rng, mut max_error) = (seeded(0), 0.0);
    let group_size = at.len().div_ceil(MAX_GROUP_COUNT).max(1);
    // Either weighting alone can hide a coordinate: one near 0, or one much larger than the others.
    for is_relative in [false, true].into_iter().take(group_size) {
        checker.weights = Vec::from_iter(at.iter().map(|&x| {
            let sign = if rng.random() { 1.0 } else { -1.0 };
            sign * rng.random_range(0.5..1.0)
                * if is_relative && x.is_normal() { x.abs() } else { 1.0 }
        }));
        // Terms of similar size share a group, so that none hides another's error.
        let get_term = |index: usize| (checker.weights[index] * start.gradient[index]).abs();
        let mut indices = Vec::from_iter(0..at.len());
        indices.sort_by(|&a, &b| get_term(a).total_cmp(&get_term(b)));
        max_error = checker.check_groups(&indices, group_size)?.max(max_error);
    }
    Ok(max_error)
}

struct Checker<'a, 'f> {
    neighbourhood: Neighbourhood<'a, 'f>,
    gradient: &'a [f64],
    /// Each coordinate's component in the direction of its group.
    weights: Vec<f64>,
    tolerance: f64,
}

/// Two derivatives along one direction.
struct Comparison {
    analytic: f64,
    numerical: f64,
    relative_error: f64,
}

impl Checker<'_, '_> {
    /// The largest relative error among the groups of `indices`. Groups that fail are bisected, worst first.
    fn check_groups(&mut self, indices: &[usize], group_size: usize) -> Result<f64> {
        let comparisons = indices.chunks(group_size).map(|group| Ok((group, self.compare(group)?)));
        let mut comparisons = comparisons.collect::<Result<Vec<_>>>()?;
        let get_difference =
            |comparison: &Comparison| (comparison.analytic - comparison.numerical).abs();
        comparisons.sort_by(|a, b| get_difference(&b.1).total_cmp(&get_difference(&a.1)));
        comparisons.into_iter().try_fold(0.0, |max_error, (group, comparison)| {
            let Comparison { analytic, numerical, relative_error } = comparison;
            let error = match group {
                _ if relative_error <= self.tolerance => relative_error,
                [index] => {
                    let reason = format!(
                        "the differential is wrong along coordinate {index}: it gives {analytic:e}, but finite \
                         differences give {numerical:e} (relative error {relative_error:.1e})"
                    );
                    return Err(Error::new(ErrorKind::InvalidParameter, reason));
                }
                _ => self.check_groups(group, group.len().div_ceil(2))?,
            };
            Ok(error.max(max_error))
        })
    }

    /// Compares the derivatives along the projection of a weighted sum of the axes in `group`.
    fn compare(&mut self, group: &[usize]) -> Result<Comparison> {
        let (space, at) = (self.neighbourhood.space, self.neighbourhood.at);
        let leading_index = group.iter().fold(group[0], |best, &index| {
            if self.weights[index].abs() > self.weights[best].abs() { index } else { best }
        });
        let mut tangent = vec![0.0; at.len()];
        group
            .iter()
            .for_each(|&index| tangent[index] = self.weights[index] / self.weights[leading_index]);
        let terms = || group.iter().map(|&index| tangent[index] * self.gradient[index]);
        let (analytic, mean_term) =
            (terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>() / group.len() as f64);
        space.project(at, &mut tangent);
        let stencil = self
            .neighbourhood
            .find_stencil(&tangent, self.neighbourhood.guess_step(leading_index))?;
        let moved_terms =
            (0..at.len()).filter(|&i| tangent[i] != 0.0).map(|i| (self.gradient[i] * at[i]).abs());
        let rounding_error = stencil.rounding_error + space.precision() * moved_terms.sum::<f64>();
        let mut uncertainty =
            (16.0 * rounding_error + 1e-2 * self.tolerance * stencil.signal) / stencil.step;
        let (numerical, tolerance) = (stencil.derivative, self.tolerance);
        let compute_error = |uncertainty: f64| {
            let scale =
                mean_term.max(numerical.abs() / group.len() as f64) + uncertainty / tolerance;
            (analytic - numerical).abs() / scale.max(f64::MIN_POSITIVE)
        };
        // A true discrepancy is the same at every step, unlike truncation and rounding errors.
        for factor in [0.71, 0.53, 0.37, 0.23] {
            if compute_error(uncertainty) > tolerance
                && let Some(other) =
                    self.neighbourhood.evaluate_stencil(&tangent, factor * stencil.step)?
            {
                uncertainty = uncertainty.max(16.0 * (other.derivative - numerical).abs());
            }
        }
        Ok(Comparison { analytic, numerical, relative_error: compute_error(uncertainty) })
    }
}
