//! The typed entry points of minimization.

use std::fmt;

use super::batches::run_batches;
use super::descent::{StepControl, run_descent};
use super::iteration::Outcome;
use super::output::{NumericalGradient, call_loss};
use super::problem::Problem;
use super::rule::with_rule;
use super::space::{Space, TypedSpace, convert_into};
use super::{LossOutput, MinimizeOptions, Optimizer, Report};
use crate::Result;
use crate::geometry::{Evaluation, Point, Smooth};
use crate::numeric::Real;

/// The result of a minimization.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Minimum<C, M, T: Real = f64> {
    /// The last point.
    pub point: Point<C, M, T>,
    /// The loss there.
    pub loss: f64,
    /// The standard error of `loss`, if the loss was found to have noise. `loss` and `gradient_norm` then come
    /// from an average of evaluations.
    pub standard_error: Option<f64>,
    /// The norm of the Riemannian gradient there. On a flat chart, it is that of the partial derivatives.
    pub gradient_norm: f64,
    /// The loss at each iteration, and the termination reason.
    pub report: Report,
}

impl<C, M, T: Real> fmt::Display for Minimum<C, M, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "loss {}", self.loss)?;
        self.standard_error.map_or(Ok(()), |error| write!(f, " ± {error:.1e}"))?;
        write!(f, "; {}", self.report)
    }
}

impl<C, M: Smooth<C>, T: Real> Minimum<C, M, T> {
    /// The result of a run that ended at `last`. `point` is any point of the manifold.
    fn new(
        space: &dyn Space,
        mut point: Point<C, M, T>,
        Outcome { last, report, standard_error }: Outcome,
    ) -> Result<Self> {
        convert_into(&last.point, point.coords_mut());
        let gradient_norm = space.compute_norm(&last.point, &last.gradient)?;
        Ok(Self { point, loss: last.loss, standard_error, gradient_norm, report })
    }
}

/// Minimizes `loss`, which gives its value and its differential at a point.
///
/// On a curved manifold, the differential is the partial derivatives in the surrounding space. A loss that
/// returns only `f64` or `Result<f64>` is differentiated numerically, at four evaluations per coordinate. A loss
/// with fresh noise at each call is detected, and its evaluations are averaged.
///
/// ```
/// use goal::prelude::*;
///
/// let start = Euclidean::new(2).cartesian([-1.2, 1.0])?;
/// let found = minimize(start, Lbfgs::new(), |p| {
///     p.loss(|x| (x[1] - x[0] * x[0]).powi(2) * 100.0 + (x[0] - 1.0).powi(2))
/// })?;
/// assert!(found.report.converged());
/// assert_relative_eq!(found.point.coords(), &[1.0, 1.0][..], epsilon = 1e-8);
/// # Ok::<(), goal::Error>(())
/// ```
pub fn minimize<C, M: Smooth<C>, T: Real, R: LossOutput<C, M, T>>(
    start: Point<C, M, T>,
    optimizer: impl Optimizer<C, M, T>,
    loss: impl FnMut(&Point<C, M, T>) -> R,
) -> Result<Minimum<C, M, T>> {
    minimize_with(start, optimizer, loss, MinimizeOptions::new())
}

/// [`minimize`] with other settings. The progress callback runs between evaluations of `loss`.
pub fn minimize_with<C, M: Smooth<C>, T: Real, O: Optimizer<C, M, T>, R: LossOutput<C, M, T>>(
    start: Point<C, M, T>,
    mut optimizer: O,
    mut loss: impl FnMut(&Point<C, M, T>) -> R,
    options: MinimizeOptions<'_>,
) -> Result<Minimum<C, M, T>> {
    let (space, mut point) = (&TypedSpace::<C, M, T>::new(start.manifold()), start.clone());
    let mut numerical_gradient = NumericalGradient::default();
    let loss = &mut |coords: &[f64], gradient: &mut [f64]| {
        let (value, has_differential) = call_loss(&mut loss, &mut point, coords, gradient)?;
        if !has_differential {
            let function = &mut |coords: &[f64]| {
                options.monitor.poll();
                Ok(call_loss(&mut loss, &mut point, coords, &mut [])?.0)
            };
            numerical_gradient.write(space, function, coords, value, gradient)?;
        }
        Ok(value)
    };
    let problem = &mut Problem::new(space, loss, &options.monitor);
    let control = match (O::IS_TRUST_REGION, O::IS_DESCENT_METHOD) {
        (true, _) => StepControl::TrustRegion,
        (_, true) => StepControl::LineSearch,
        _ => StepControl::Fixed,
    };
    let outcome = with_rule(&mut optimizer, &start, |rule| {
        run_descent(problem, rule, control, start.read(<[f64]>::to_vec), &options)
    })?;
    Minimum::new(space, point, outcome)
}

/// Minimizes an average over `rows` rows, with one step for each batch of them.
///
/// `loss` is given the indices of a batch and returns their average. An iteration is an epoch, in
/// a fresh random order. The trace has each epoch's running average; its first and last entries
/// are exact. Such a descent is noisy, so set `max_iterations` and a schedule that ends at 0.
///
/// ```
/// use goal::prelude::*;
///
/// let data = Poisson::with(3.0)?.sample(1000, &mut seeded(0))?;
/// let options = MinimizeOptions::new().max_iterations(20).schedule(Schedule::Cosine);
/// let loss = |q: &Point<Natural, Poisson>, rows: &[usize]| {
///     q.cross_entropy_loss(&Poisson.average_statistic(&data.select_rows(rows))?)
/// };
/// let found = minimize_in_batches(Poisson.natural([0.0])?, Adam::new(0.05), 1000, loss, options)?;
/// assert_relative_eq!(found.point.to::<Standard>()?.rate(), data.mean(), epsilon = 0.02);
/// # Ok::<(), goal::Error>(())
/// ```
pub fn minimize_in_batches<C, M: Smooth<C>, T: Real>(
    start: Point<C, M, T>,
    mut optimizer: impl Optimizer<C, M, T>,
    rows: usize,
    mut loss: impl FnMut(&Point<C, M, T>, &[usize]) -> Result<Evaluation<C, M, T>>,
    options: MinimizeOptions<'_>,
) -> Result<Minimum<C, M, T>> {
    let (space, mut point) = (&TypedSpace::<C, M, T>::new(start.manifold()), start.clone());
    let loss = &mut |coords: &[f64], batch: &[usize], gradient: &mut [f64]| {
        Ok(call_loss(|point| loss(point, batch), &mut point, coords, gradient)?.0)
    };
    let outcome = with_rule(&mut optimizer, &start, |rule| {
        run_batches(space, loss, rows, rule, start.read(<[f64]>::to_vec), &options)
    })?;
    Minimum::new(space, point, outcome)
}
