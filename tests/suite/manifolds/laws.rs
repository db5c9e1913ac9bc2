//! The laws that every manifold with geodesics obeys.

use goal::geometry::{Geodesic, Smooth};
use goal::numeric::SeededRng;
use goal::prelude::*;
use proptest::prelude::any;
use proptest::test_runner::{Config, TestRunner};

use crate::support::{sample_standard_normal, seeded_cases};

/// Checks every law at points from `sample_point`. Geodesics of length `radius` must exist and be the shortest.
pub fn check_laws<C, M: Geodesic<C>>(
    sample_point: impl Fn(&mut SeededRng) -> Point<C, M>,
    radius: f64,
) {
    let mut runner = TestRunner::new(Config { max_shrink_iters: 0, ..seeded_cases(4) });
    let result = runner.run(&any::<u64>(), |seed| {
        let rng = &mut seeded(seed);
        let point = sample_point(rng);
        let [tangent, other] = [(); 2].map(|()| point.random_tangent(rng).unwrap());
        check_geodesic(&point, &(tangent.clone() * radius), radius)?;
        check_retraction(&point, &(tangent.clone() * radius), radius)?;
        check_transport(&point, &(tangent.clone() * radius), &other)?;
        check_gradient(&point, &tangent, radius, rng)?;
        Ok(())
    });
    result.unwrap();
}

#[track_caller]
fn assert_small(name: &str, error: f64, tolerance: f64) {
    assert!(error.abs() <= tolerance, "{name}: the error {error:e} exceeds {tolerance:e}");
}

fn measure_difference<C, M: Geodesic<C>>(
    point: &Point<C, M>,
    actual: &Tangent<C, M>,
    expected: &Tangent<C, M>,
) -> goal::Result<f64> {
    Ok(point.norm(&actual.plus(&-expected.clone())?)? / point.norm(expected)?)
}

#[track_caller]
fn assert_tangent<C, M: Smooth<C>>(point: &Point<C, M>, tangent: &Tangent<C, M>) {
    let [actual, projected] = [tangent, &point.project_tangent(tangent).unwrap()]
        .map(|vector| DVector::from_column_slice(vector.coords()));
    assert_small("the normal component", (&actual - projected).norm(), 1e-10 * actual.norm());
}

/// `log` inverts `exp`, the distance is the tangent's norm, and the speed is constant.
fn check_geodesic<C, M: Geodesic<C>>(
    point: &Point<C, M>,
    tangent: &Tangent<C, M>,
    length: f64,
) -> goal::Result<()> {
    let end = point.exp(tangent)?;
    let log = point.log(&end)?;
    assert_tangent(point, &log);
    assert_small("log of exp", measure_difference(point, &log, tangent)?, 1e-8);
    assert_small("distance", point.distance(&end)? / length - 1.0, 1e-8);
    assert_small("reverse distance", end.distance(point)? / length - 1.0, 1e-8);
    assert_small("distance to itself", point.distance(point)?, 1e-12 * length);
    let [early, late] = [0.2, 0.7].map(|time| point.geodesic(&end, time).unwrap());
    assert_small("speed", early.distance(&late)? / length - 0.5, 1e-8);
    assert_small("remainder", late.distance(&end)? / length - 0.3, 1e-8);
    let nearby = point.exp(&(tangent.clone() * 1e-9))?;
    assert_small("short distance", point.distance(&nearby)? / (1e-9 * length) - 1.0, 1e-3);
    Ok(())
}

/// `retract` agrees with `exp`, and `displacement` with `log`, to first order.
fn check_retraction<C, M: Geodesic<C>>(
    point: &Point<C, M>,
    tangent: &Tangent<C, M>,
    length: f64,
) -> goal::Result<()> {
    for step in [1e-2, 1e-4] {
        let (mut retracted, scaled) = (point.clone(), tangent.clone() * step);
        assert_eq!(retracted.retract(tangent, step)?, 1.0);
        let end = point.exp(&scaled)?;
        assert_small("retraction", retracted.distance(&end)? / length, 4.0 * step * step);
        let displacement = point.displacement(&end)?;
        assert_small(
            "displacement",
            measure_difference(point, &displacement, &scaled)?,
            4.0 * step,
        );
    }
    Ok(())
}

/// Transport lands in the tangent space, and preserves the pairing and the norm after a short step.
fn check_transport<C, M: Geodesic<C>>(
    point: &Point<C, M>,
    direction: &Tangent<C, M>,
    unit: &Tangent<C, M>,
) -> goal::Result<()> {
    let end = point.exp(direction)?;
    assert_tangent(&end, &point.transport(&end, unit)?);
    let nearby = point.exp(&(direction.clone() * 1e-4))?;
    let transported = point.transport(&nearby, unit)?;
    assert_small("transported norm", nearby.norm(&transported)? - 1.0, 1e-3);
    let mut cotangent = point.flat(unit)?.coords().to_vec();
    point.manifold().transport_cotangent(point.coords(), nearby.coords(), &mut cotangent)?;
    let pairing = Cotangent::new(point.manifold().clone(), cotangent)?.pair(&transported)?;
    assert_small("transported pairing", pairing - 1.0, 1e-6);
    Ok(())
}

/// `raise` inverts `lower`, and a gradient matches central differences along a geodesic.
fn check_gradient<C, M: Geodesic<C>>(
    point: &Point<C, M>,
    unit: &Tangent<C, M>,
    radius: f64,
    rng: &mut SeededRng,
) -> goal::Result<()> {
    assert_tangent(point, unit);
    assert_small("unit norm", point.norm(unit)? - 1.0, 1e-10);
    assert_small(
        "raise",
        measure_difference(point, &point.sharp(&point.flat(unit)?)?, unit)?,
        1e-8,
    );
    let weights = Vec::from_iter(point.coords().iter().map(|_| sample_standard_normal(rng)));
    let scale = DVector::from_column_slice(point.coords()).amax().max(f64::MIN_POSITIVE);
    let evaluate = |point: &Point<C, M>| {
        point.loss(|x| x.iter().zip(&weights).map(|(&x, &w)| (x * (w / scale)).sin()).sum())
    };
    let gradient = point.sharp(&evaluate(point)?.1)?;
    assert_tangent(point, &gradient);
    let compute_difference = |step: f64| -> goal::Result<f64> {
        let [above, below] = [step, -step].map(|step| point.exp(&(unit.clone() * step)));
        Ok((evaluate(&above?)?.0 - evaluate(&below?)?.0) / (2.0 * step))
    };
    // Richardson extrapolation removes the error of second order.
    let difference =
        (4.0 * compute_difference(1e-4 * radius)? - compute_difference(2e-4 * radius)?) / 3.0;
    let error = point.inner_product(&gradient, unit)? - difference;
    assert_small("gradient", error, 1e-6 * point.norm(&gradient)?);
    Ok(())
}

/// After 10,000 steps, `measure_violation` of the point is still at the level of rounding.
fn check_drift<M: RandomPoint + Geodesic<Cartesian>>(
    manifold: M,
    measure_violation: impl Fn(&Point<Cartesian, M>) -> f64,
) {
    let rng = &mut seeded(0);
    let mut point = manifold.random_point(rng).unwrap();
    let mut single = point.cast::<f32>().unwrap();
    for _ in 0..10_000 {
        point.retract(&point.random_tangent(rng).unwrap(), 0.01).unwrap();
        single.retract(&single.random_tangent(rng).unwrap(), 0.01).unwrap();
    }
    assert_small("drift", measure_violation(&point), 1e-14);
    assert_small("drift in f32", measure_violation(&single.cast().unwrap()), 1e-6);
    let tangent = single.random_tangent(rng).unwrap() * 0.01;
    let end = single.exp(&tangent).unwrap();
    let distance = single.distance(&single.geodesic(&end, 0.5).unwrap()).unwrap();
    assert_small("distance in f32", distance - 0.005, 1e-5);
}

fn check_random_points<M: RandomPoint + Geodesic<Cartesian>>(manifold: M, radius: f64) {
    check_laws(|rng| manifold.random_point(rng).unwrap(), radius);
}

/// A random positive definite matrix whose columns have the standard deviations `scales`.
fn sample_scaled_matrix(scales: &[f64], rng: &mut SeededRng) -> DMatrix<f64> {
    let matrix = PositiveDefinite::new(scales.len()).random_point(rng).unwrap().to_matrix();
    matrix.map_with_location(|i, j, x| x * (scales[i] * scales[j]))
}

#[test]
fn euclidean_space_and_spheres_obey_the_laws() {
    check_random_points(Euclidean::new(3), 2.0);
    [2, 3, 40].into_iter().for_each(|length| check_random_points(Sphere::new(length), 3.0));
}

#[test]
fn stiefel_manifolds_obey_the_laws() {
    for (rows, columns) in [(2, 1), (3, 2), (3, 3), (5, 2), (6, 5), (20, 4)] {
        check_random_points(Stiefel::new(rows, columns), 2.5);
    }
}

#[test]
fn grassmann_manifolds_obey_the_laws() {
    for (rows, columns) in [(2, 1), (3, 2), (5, 2), (7, 5), (30, 3)] {
        check_random_points(Grassmann::new(rows, columns), 1.5);
    }
}

#[test]
fn rotations_obey_the_laws() {
    [2, 3, 4, 7].into_iter().for_each(|size| check_random_points(Rotations::new(size), 4.0));
}

#[test]
fn hyperbolic_spaces_obey_the_laws() {
    [1, 2, 15].into_iter().for_each(|dim| check_random_points(Hyperbolic::new(dim), 4.0));
    let space = Hyperbolic::new(3);
    let origin = space.point(&vector![1.0, 0.0, 0.0, 0.0]).unwrap();
    check_laws(|rng| origin.exp(&(origin.random_tangent(rng).unwrap() * 6.0)).unwrap(), 1.0);
    check_laws(|_| origin.clone(), 1.0);
}

#[test]
fn affine_invariant_matrices_obey_the_laws() {
    [1, 2, 9].into_iter().for_each(|size| check_random_points(PositiveDefinite::new(size), 3.0));
    for scales in [[1e-6; 3], [1e6; 3], [1e-6, 1e6, 1.0]] {
        check_laws(
            |rng| PositiveDefinite::new(3).point(&sample_scaled_matrix(&scales, rng)).unwrap(),
            3.0,
        );
    }
}

#[test]
fn bures_wasserstein_matrices_obey_the_laws() {
    for size in [1, 2, 9] {
        check_random_points(PositiveDefinite::new(size).bures_wasserstein(), 0.2);
    }
    let manifold = PositiveDefinite::new(3).bures_wasserstein();
    for scale in [1e-6_f64, 1e6] {
        check_laws(
            |rng| manifold.point(&sample_scaled_matrix(&[scale; 3], rng)).unwrap(),
            0.2 * scale,
        );
    }
}

#[test]
fn fixed_rank_matrices_obey_the_laws() {
    for (rows, columns, rank) in [(1, 1, 1), (3, 2, 1), (2, 4, 2), (3, 3, 3), (19, 7, 4)] {
        for scale in [1e-6_f64, 1e6] {
            // The singular values are from 1 to 3 times `scale`, and the factors are not balanced.
            let sample_point = |rng: &mut SeededRng| {
                let [left, right] = [rows, columns].map(|length| {
                    Stiefel::new(length, rank).random_point(rng).unwrap().to_matrix()
                });
                let left = left.map_with_location(|_, j, x| x * (j + 1) as f64 * scale.sqrt());
                let manifold = FixedRank::new(rows, columns, rank);
                manifold.point_from_factors(&left, &(right * scale.sqrt())).unwrap()
            };
            check_laws(sample_point, 0.6 * scale);
        }
    }
}

#[test]
fn products_obey_the_laws() {
    let rotations = Replicated::new(Rotations::new(Const::<3>), 4);
    check_random_points(Pair(rotations, Pair(PositiveDefinite::new(2), Hyperbolic::new(2))), 2.0);
}

/// A point at distance 0.5 from `center`, in a random direction.
fn sample_near<M: Geodesic<Cartesian>>(
    center: &Point<Cartesian, M>,
    rng: &mut SeededRng,
) -> Point<Cartesian, M> {
    center.exp(&(center.random_tangent(rng).unwrap() * 0.5)).unwrap()
}

#[test]
fn families_obey_the_laws() -> goal::Result<()> {
    fn check<M: Geodesic<Cartesian>>(center: Point<Cartesian, M>, radius: f64) {
        check_laws(|rng| sample_near(&center, rng), radius);
    }
    check(Normal::with(1.0, 2.0)?.to_fisher_rao()?, 2.0);
    check(Gamma::with(3.0, 0.5)?.to_fisher_rao()?, 1.0);
    // The nearest face of the simplex is at distance 2 asin(sqrt(0.2)) = 0.93.
    check(Categorical::with([0.2, 0.3, 0.25, 0.25])?.to_fisher_rao()?, 0.3);
    let normal = MultivariateNormal::with(&dvector![1.0, -2.0], &dmatrix![2.0, 0.6; 0.6, 1.0])?;
    check(normal.to_fisher_rao()?, 1.0);
    let direction = Sphere::new(3).random_point(&mut seeded(0))?;
    check(Pair::join(&direction, &Normal::with(1.0, 2.0)?.to_fisher_rao()?), 2.0);
    Ok(())
}

#[test]
fn manifolds_of_dimension_zero_have_points_but_no_unit_tangents() {
    fn check<M: RandomPoint + Geodesic<Cartesian>>(manifold: M) {
        let point = manifold.random_point(&mut seeded(0)).unwrap();
        assert!(point.random_tangent(&mut seeded(0)).is_err());
        assert_small(
            "distance",
            point.distance(&point.geodesic(&point, 0.5).unwrap()).unwrap(),
            1e-14,
        );
    }
    check(Sphere::new(1));
    check(Rotations::new(1));
    check(Stiefel::new(1, 1));
    check(Grassmann::new(3, 3));
}

#[test]
fn ten_thousand_steps_do_not_drift() {
    fn measure_orthonormality<M: MatrixManifold>(point: &Point<Cartesian, M>) -> f64 {
        let gram = point.to_matrix().tr_mul(&point.to_matrix());
        (&gram - DMatrix::identity(gram.nrows(), gram.nrows())).amax()
    }
    fn measure_asymmetry<M: MatrixManifold>(point: &Point<Cartesian, M>) -> f64 {
        (point.to_matrix() - point.to_matrix().transpose()).amax()
    }
    check_drift(Sphere::new(4), measure_orthonormality);
    check_drift(Stiefel::new(4, 2), measure_orthonormality);
    check_drift(Grassmann::new(4, 2), measure_orthonormality);
    (2..=4).for_each(|size| check_drift(Rotations::new(size), measure_orthonormality));
    check_drift(PositiveDefinite::new(3), measure_asymmetry);
    check_drift(PositiveDefinite::new(2).bures_wasserstein(), measure_asymmetry);
    check_drift(Hyperbolic::new(2), |point| {
        let x = point.coords();
        (1.0 + x[1] * x[1] + x[2] * x[2]) / (x[0] * x[0]) - 1.0
    });
    check_drift(FixedRank::new(4, 3, 1), |point| {
        let values = point.to_matrix().singular_values();
        values[1] / values[0]
    });
}

#[test]
fn warm_steps_do_not_allocate() {
    fn check<M: RandomPoint + Geodesic<Cartesian>>(manifold: M) {
        let point = manifold.random_point(&mut seeded(0)).unwrap();
        let mut tangent = point.random_tangent(&mut seeded(1)).unwrap().coords().to_vec();
        let (at, mut end) = (point.coords(), tangent.clone());
        let mut step = || {
            manifold.project_tangent(at, &mut tangent);
            manifold.retract(at, &tangent, &mut end).unwrap();
            manifold.check(&end).unwrap();
            manifold.precondition(at, &mut tangent).unwrap();
            manifold.transport(at, &end, &mut tangent).unwrap();
            manifold.displacement(at, &end, &mut tangent).unwrap();
        };
        (0..3).for_each(|_| step());
        assert_eq!(allocation_counter::measure(step).count_total, 0, "{manifold:?}");
    }
    check(Sphere::new(50));
    check(Stiefel::new(30, 3));
    check(Grassmann::new(30, 3));
    check(Rotations::new(5));
    check(PositiveDefinite::new(6));
    check(Hyperbolic::new(30));
    check(FixedRank::new(30, 20, 3));
}
