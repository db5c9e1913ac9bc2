//! The weighted Fréchet mean.

use super::dense::scale;
use crate::error::{require_count, require_each, require_non_negative, require_positive};
use crate::geometry::{
    Charted, Cotangent, Geodesic, Manifold, Point, Smooth, fill_standard_normal, require_same,
};
use crate::linalg::vector::{add_scaled, dot};
use crate::numeric::{Buffer, Real, seeded, zeros};
use crate::optimize::{Lbfgs, MinimizeOptions, minimize_with};
use crate::{Error, Result};

/// The gradient norm at which iteration stops, relative to the root mean square distance.
const GRADIENT_TOLERANCE: f64 = 1e-11;

/// The largest relative gradient norm that is accepted if rounding errors stall the iteration.
const STALLED_TOLERANCE: f64 = 1e-5;

/// The length of the random step that breaks symmetries of the start, relative to the root mean square distance.
const PERTURBATION_LENGTH: f64 = 1e-3;

/// It differs from the small seeds that may have generated the points.
const PERTURBATION_SEED: u64 = 0x9e37_79b9_7f4a_7c15;

/// The point that minimizes the sum of squared distances to `points`, also called the Karcher mean.
///
/// It is unique if the curvature is not positive, or if the points are close together. Otherwise the result
/// is a local solution. Fails with `Boundary` if `log` fails between the estimate and one of `points`.
///
/// ```
/// use goal::prelude::*;
///
/// let variances = PositiveDefinite::new(1);
/// let points = [variances.point(&dmatrix![1.0])?, variances.point(&dmatrix![100.0])?];
/// assert_relative_eq!(frechet_mean(&points)?.coords()[0], 10.0, epsilon = 1e-9);
/// # Ok::<(), goal::Error>(())
/// ```
pub fn frechet_mean<C, M: Geodesic<C>, T: Real>(
    points: &[Point<C, M, T>],
) -> Result<Point<C, M, T>> {
    weighted_frechet_mean(points, &vec![1.0; points.len()])
}

/// [`frechet_mean`] with one weight for each point. The weights must not be negative, and need not sum to 1.
pub fn weighted_frechet_mean<C, M: Geodesic<C>, T: Real>(
    points: &[Point<C, M, T>],
    weights: &[f64],
) -> Result<Point<C, M, T>> {
    Error::require(!points.is_empty(), "the number of points", 0, "at least 1")?;
    require_count("weights, one for each point", points.len(), weights.len())?;
    require_each("weights", weights, |name, weight| require_non_negative(name, weight))?;
    let total_weight: f64 = weights.iter().sum();
    require_positive("the sum of the weights", total_weight)?;
    let (manifold, mut samples) = (points[0].manifold(), Vec::new());
    for (index, (point, weight)) in points.iter().zip(weights).enumerate() {
        require_same(manifold, point.manifold()).map_err(name_point(index))?;
        let (coords, weight) = (point.read(|x| Buffer::from(x)), weight / total_weight);
        samples.extend((weight > 0.0).then_some(Sample { index, coords, weight }));
    }
    Point::rounded(manifold.clone(), find_mean(manifold, &samples)?.coords())
}

/// A point with a positive weight, and its index in the caller's list.
struct Sample {
    index: usize,
    coords: Buffer,
    weight: f64,
}

fn name_point(index: usize) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("point {index}"))
}

fn find_mean<C, M: Geodesic<C>>(m: &M, samples: &[Sample]) -> Result<Point<C, Preconditioned<M>>> {
    let mut start = Point::new_unchecked(Preconditioned(m.clone()), estimate_mean(m, samples));
    let length = start.coords().len();
    let (mut log, mut lowered) = (zeros(length), zeros(length));
    let mut evaluate = |point: &Point<C, Preconditioned<M>>| {
        let mut loss = 0.0;
        let differential = Cotangent::computed(point.manifold(), |out| {
            samples.iter().try_for_each(|sample| {
                m.log(point.coords(), &sample.coords, &mut log)
                    .map_err(name_point(sample.index))?;
                m.lower(point.coords(), &log, &mut lowered)?;
                loss += 0.5 * sample.weight * dot(&log, &lowered);
                add_scaled(out, -sample.weight, &lowered);
                Ok(())
            })
        })?;
        Ok((loss, differential))
    };
    let (mean_square, is_midpoint) = match evaluate(&start) {
        Ok((loss, _)) => (2.0 * loss.abs(), samples.len() <= 2),
        Err(error) => {
            let squares = samples.iter().map(|sample| {
                Ok(sample.weight * m.distance(start.coords(), &sample.coords)?.powi(2))
            });
            (squares.sum::<Result<f64>>().map_err(|_| error)?, false)
        }
    };
    let spread = mean_square.sqrt();
    // Symmetric points can put the start on a cut locus, or on a geodesic that leads only to a saddle.
    if !is_midpoint
        && let Ok(moved) = perturb_point(m, start.coords(), PERTURBATION_LENGTH * spread)
    {
        start.coords_mut().copy_from_slice(moved.coords());
    }
    let resolution = estimate_resolution(m, start.coords())?;
    let options =
        MinimizeOptions::new().gradient_tolerance(GRADIENT_TOLERANCE * spread + resolution);
    let minimum = minimize_with(start, Lbfgs::new(), evaluate, options)?;
    if minimum.gradient_norm > STALLED_TOLERANCE * spread + 1e3 * resolution {
        let reason = format!(
            "the Fréchet mean did not converge: the gradient norm is {:.3e} after {} iterations",
            minimum.gradient_norm,
            minimum.report.iterations()
        );
        return Err(Error::boundary(reason));
    }
    Ok(minimum.point)
}

/// The point at `distance` from `at` in a random direction.
fn perturb_point<C, M: Geodesic<C>>(m: &M, at: &[f64], distance: f64) -> Result<Point<C, M>> {
    let point = Point::new_unchecked(m.clone(), Buffer::from(at));
    point.exp(&(point.random_tangent(&mut seeded(PERTURBATION_SEED))? * distance))
}

/// The inductive mean (Sturm, 2003), which moves toward each sample in turn. It skips those with no logarithm.
fn estimate_mean<C, M: Geodesic<C>>(m: &M, samples: &[Sample]) -> Buffer {
    let (mut mean, mut total_weight) = (samples[0].coords.clone(), samples[0].weight);
    let (mut step, mut next) = (mean.clone(), mean.clone());
    for sample in &samples[1..] {
        total_weight += sample.weight;
        if m.log(&mean, &sample.coords, &mut step).is_ok() {
            scale(&mut step, sample.weight / total_weight);
            if m.exp(&mean, &step, &mut next).is_ok()
                && m.is_interior(&next)
                && m.check(&next).is_ok()
            {
                std::mem::swap(&mut mean, &mut next);
            }
        }
    }
    mean
}

/// The distance by which a few rounding errors in the coordinates move the point `at`.
fn estimate_resolution<C, M: Geodesic<C>>(m: &M, at: &[f64]) -> Result<f64> {
    let (mut error, mut lowered) = (zeros(at.len()), zeros(at.len()));
    fill_standard_normal(&mut error, &mut seeded(0));
    error.iter_mut().zip(at).for_each(|(error, x)| *error *= 8.0 * f64::EPSILON * x);
    m.project_tangent(at, &mut error);
    m.lower(at, &error, &mut lowered)?;
    Ok(dot(&error, &lowered).abs().sqrt())
}

/// A manifold whose optimizers follow its metric, even in a chart where they follow the partial derivatives.
#[derive(Clone, Debug, PartialEq)]
struct Preconditioned<M>(M);

impl<M: Manifold> Manifold for Preconditioned<M> {
    fn dim(&self) -> usize {
        self.0.dim()
    }
}

impl<C, M: Charted<C>> Charted<C> for Preconditioned<M> {
    fn coordinate_count(&self) -> usize {
        self.0.coordinate_count()
    }

    fn check(&self, x: &[f64]) -> Result<()> {
        self.0.check(x)
    }
}

impl<C, M: Geodesic<C>> Smooth<C> for Preconditioned<M> {
    fn is_interior<T: Real>(&self, x: &[T]) -> bool {
        self.0.is_interior(x)
    }

    fn project_tangent(&self, at: &[f64], vector: &mut [f64]) {
        self.0.project_tangent(at, vector);
    }

    fn retract(&self, at: &[f64], tangent: &[f64], out: &mut [f64]) -> Result<()> {
        self.0.retract(at, tangent, out)
    }

    fn displacement(&self, from: &[f64], to: &[f64], out: &mut [f64]) -> Result<()> {
        self.0.displacement(from, to, out)
    }

    fn transport(&self, from: &[f64], to: &[f64], tangent: &mut [f64]) -> Result<()> {
        self.0.transport(from, to, tangent)
    }

    fn transport_cotangent(&self, from: &[f64], to: &[f64], cotangent: &mut [f64]) -> Result<()> {
        self.0.transport_cotangent(from, to, cotangent)
    }

    fn precondition(&self, at: &[f64], cotangent: &mut [f64]) -> Result<()> {
        self.0.raise(at, &Buffer::from(&*cotangent), cotangent)
    }

    fn transports_by_projection(&self) -> bool {
        self.0.transports_by_projection()
    }
}
