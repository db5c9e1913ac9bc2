//! The criteria of simple structure, each optimized over the rotations of standardized loadings.

use nalgebra::{Complex, DMatrix};
use rand_distr::{Distribution, StandardNormal};

use crate::geometry::{Cartesian, Cotangent, Point, Replicated};
use crate::manifolds::Sphere;
use crate::numeric::{parallel, substream};
use crate::optimize::{Lbfgs, MinimizeOptions, minimize_with};
use crate::{Error, Result};

/// The number of starts of a search over rotations.
const START_COUNT: usize = 32;

/// Oblique factors are linearly dependent if one has a larger variance inflation factor than this.
const MAX_VARIANCE_INFLATION: f64 = 1e6;

/// `loadings` with each row scaled to length 1, which is Kaiser's normalization. A row of zeros is dropped.
pub(super) fn normalize_rows(loadings: &DMatrix<f64>) -> DMatrix<f64> {
    let mut rows = loadings.clone();
    let nonzero: Vec<usize> =
        (0..rows.nrows()).filter(|&j| rows.row_mut(j).try_normalize_mut(0.0).is_some()).collect();
    rows.select_rows(&nonzero)
}

/// The orthogonal matrix of start `index`: the identity, and then uniformly random ones.
fn create_start(size: usize, index: usize) -> DMatrix<f64> {
    let rng = &mut substream(0, index);
    match index {
        0 => DMatrix::identity(size, size),
        _ => DMatrix::from_fn(size, size, |_, _| StandardNormal.sample(rng)).qr().q(),
    }
}

/// The rotation at a local maximum of the variance of the squares of `rows` (Kaiser, 1958), from `rotation`. Each
/// pair of factors in turn is given its best angle, until no sine exceeds `tolerance`.
pub(super) fn maximize_varimax(
    rows: &DMatrix<f64>,
    mut rotation: DMatrix<f64>,
    tolerance: f64,
) -> DMatrix<f64> {
    const MAX_SWEEP_COUNT: usize = 1000;
    let (mut rows, row_count) = (rows * &rotation, rows.nrows());
    for _ in (0..MAX_SWEEP_COUNT).filter(|_| row_count > 0) {
        let mut max_sine = 0_f64;
        for (k, l) in (0..rotation.ncols()).flat_map(|k| (0..k).map(move |l| (k, l))) {
            let (mut square_sum, mut fourth_power_sum) =
                (Complex::<f64>::ZERO, Complex::<f64>::ZERO);
            let [first, second] = [k, l].map(|k| &rows.as_slice()[k * row_count..][..row_count]);
            for (&x, &y) in first.iter().zip(second) {
                let square = Complex::new(x * x - y * y, 2.0 * x * y);
                square_sum += square;
                fourth_power_sum += square * square;
            }
            let criterion = fourth_power_sum - square_sum * square_sum / row_count as f64;
            let (sin, cos) = (0.25 * criterion.im.atan2(criterion.re)).sin_cos();
            max_sine = max_sine.max(sin.abs());
            for matrix in [&mut rows, &mut rotation] {
                let length = matrix.nrows();
                let (head, tail) = matrix.as_mut_slice().split_at_mut(k * length);
                for (x, y) in tail[..length].iter_mut().zip(&mut head[l * length..]) {
                    (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x);
                }
            }
        }
        if max_sine < tolerance {
            break;
        }
    }
    rotation
}

/// The best varimax rotation of `loadings` from many starts, with Kaiser's normalization.
pub(super) fn search_varimax(loadings: &DMatrix<f64>) -> DMatrix<f64> {
    let (rows, q) = (normalize_rows(loadings), loadings.ncols());
    // The rotation of two factors has a closed form.
    let maxima = parallel::map(0..if q > 2 { START_COUNT } else { 1 }, |index| {
        let rotation = maximize_varimax(&rows, create_start(q, index), 1e-4);
        let squares = (&rows * &rotation).map(|x| x * x);
        (-squares.column_iter().map(|column| column.variance()).sum::<f64>(), rotation)
    });
    maximize_varimax(&rows, select_minimum(maxima), 1e-12)
}

/// The matrix of the first of the lowest `(criterion, matrix)` pairs, up to the accuracy of a search.
fn select_minimum(minima: Vec<(f64, DMatrix<f64>)>) -> DMatrix<f64> {
    let select = |best: (f64, _), next: (f64, _)| {
        if next.0 < best.0 - 1e-7 * best.0.abs() { next } else { best }
    };
    minima.into_iter().reduce(select).unwrap_or_default().1
}

/// The inverse of the oblique `axes`, unless they are nearly dependent.
fn invert_axes(axes: DMatrix<f64>) -> Option<DMatrix<f64>> {
    let is_independent = |inverse: &DMatrix<f64>| {
        inverse.row_iter().all(|row| row.norm_squared() < MAX_VARIANCE_INFLATION)
    };
    axes.try_inverse().filter(is_independent)
}

fn create_collapse_error(remedy: &str) -> Error {
    Error::degenerate(format!("the rotated factors are linearly dependent: {remedy}"))
}

/// The promax transformation `U` (Hendrickson and White, 1964): the pattern is `loadings` times `U`, which is the
/// least-squares fit to the varimax loadings raised to `power`, scaled so that the factors have variance 1.
pub(super) fn compute_promax(loadings: &DMatrix<f64>, power: f64) -> Result<DMatrix<f64>> {
    let rotation = search_varimax(loadings);
    let rotated = loadings * &rotation;
    let mut target = rotated.clone();
    for mut column in target.column_iter_mut() {
        let max_loading = column.amax();
        column.apply(|x| *x = x.signum() * (x.abs() / max_loading).powf(power));
    }
    // The inverse of the regression coefficients has the factors' axes as its rows.
    let inverse = rotated.tr_mul(&target).lu().solve(&rotated.tr_mul(&rotated));
    let transformation = inverse.and_then(|inverse| {
        let mut axes = inverse.transpose();
        axes.column_iter_mut().for_each(|mut axis| axis /= axis.norm());
        invert_axes(axes)
    });
    let transformation = transformation
        .ok_or_else(|| create_collapse_error("use fewer factors or a lower `power`"))?;
    Ok(rotation * transformation.transpose())
}

/// The direct oblimin criterion (Jennrich and Sampson, 1966) of the pattern `loadings axes⁻ᵀ`, and its gradient in
/// `axes`. `None` if the axes are dependent.
fn evaluate_oblimin(
    loadings: &DMatrix<f64>,
    gamma: f64,
    axes: DMatrix<f64>,
) -> Option<(f64, DMatrix<f64>)> {
    let inverse = invert_axes(axes)?;
    let pattern = loadings * inverse.transpose();
    let squares = pattern.map(|x| x * x);
    let (row_sums, column_means) = (squares.column_sum(), squares.row_mean());
    let total_mean = column_means.sum();
    let pattern_gradient = pattern.map_with_location(|j, k, x| {
        x * (row_sums[j] - x * x - gamma * (total_mean - column_means[k]))
    });
    let products = pattern.transpose() * pattern_gradient;
    Some((0.25 * products.trace(), -(products * inverse).transpose()))
}

/// The transformation `U` for which `loadings` times `U` has the lowest oblimin criterion, from many starts. The
/// factors' axes are unit vectors, so the search is on a product of spheres.
pub(super) fn search_oblimin(loadings: &DMatrix<f64>, gamma: f64) -> Result<DMatrix<f64>> {
    let q = loadings.ncols();
    if q == 1 {
        return Ok(DMatrix::identity(1, 1));
    }
    let (manifold, varimax) = (Replicated::new(Sphere::new(q), q), search_varimax(loadings));
    let loadings = loadings / loadings.norm().max(f64::MIN_POSITIVE) * (q as f64).sqrt();
    let descend = |start: DMatrix<f64>, tolerance: f64| {
        let loss = |axes: &Point<Cartesian, Replicated<Sphere>>| {
            let axes = DMatrix::from_column_slice(q, q, axes.coords());
            let (value, gradient) = evaluate_oblimin(&loadings, gamma, axes)
                .ok_or_else(|| Error::boundary("the axes are linearly dependent"))?;
            Ok((value, Cotangent::new(manifold, gradient.as_slice())?))
        };
        let start = Point::new(manifold, start.as_slice()).ok()?;
        let options = MinimizeOptions::new().tolerance(tolerance).max_iterations(2000);
        let minimum = minimize_with(start, Lbfgs::new(), loss, options).ok()?;
        let axes = DMatrix::from_column_slice(q, q, minimum.point.coords());
        // A criterion that is unbounded below ends near the limit of dependence.
        invert_axes(0.1 * &axes).map(|_| (minimum.loss, axes))
    };
    let minima =
        parallel::map(0..START_COUNT, |index| descend(&varimax * create_start(q, index), 1e-9));
    let minima: Vec<_> = minima.into_iter().flatten().collect();
    let best = (!minima.is_empty()).then(|| descend(select_minimum(minima), 1e-15)).flatten();
    best.and_then(|(_, axes)| Some(invert_axes(axes)?.transpose()))
        .ok_or_else(|| create_collapse_error("use fewer factors or a lower `gamma`"))
}
