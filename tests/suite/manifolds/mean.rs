//! The Fréchet mean.

use std::f64::consts::{FRAC_PI_2, TAU};

use goal::Result;
use goal::geometry::Geodesic;
use goal::prelude::*;

/// The weighted logarithms at the mean of points around `center` sum to 0.
fn check_stationarity<M: Geodesic<Cartesian>>(
    center: &Point<Cartesian, M>,
    radius: f64,
) -> Result<()> {
    let (rng, weights) = (&mut seeded(1), [1.0, 2.0, 0.0, 0.5, 3.0, 1.0]);
    let points =
        weights.map(|_| center.exp(&(center.random_tangent(rng).unwrap() * radius)).unwrap());
    let mean = weighted_frechet_mean(&points, &weights)?;
    let mut sum = mean.log(&mean)?;
    for (point, weight) in points.iter().zip(weights) {
        sum = sum.plus(&(mean.log(point)? * weight))?;
    }
    let norm = mean.norm(&sum)?;
    assert!(norm <= 1e-7 * radius + 1e-13, "{norm:e} on {:?}", center.manifold());
    Ok(())
}

#[test]
fn the_mean_is_stationary_on_every_manifold() -> Result<()> {
    let rng = &mut seeded(0);
    for radius in [0.5, 1e-12] {
        check_stationarity(&Sphere::new(4).random_point(rng)?, radius)?;
        check_stationarity(&Stiefel::new(5, 2).random_point(rng)?, radius)?;
        check_stationarity(&Grassmann::new(5, 2).random_point(rng)?, radius)?;
        check_stationarity(&Replicated::new(Rotations::new(3), 2).random_point(rng)?, radius)?;
        check_stationarity(&FixedRank::new(3, 2, 1).project(&DMatrix::repeat(3, 2, 1.0))?, radius)?;
        let manifold = PositiveDefinite::new(3).bures_wasserstein();
        check_stationarity(&manifold.point(&DMatrix::identity(3, 3))?, radius)?;
    }
    Ok(())
}

#[test]
fn the_mean_converges_for_widely_spread_points() -> Result<()> {
    check_stationarity(&PositiveDefinite::new(4).random_point(&mut seeded(0))?, 12.0)?;
    check_stationarity(&Hyperbolic::new(3).random_point(&mut seeded(0))?, 20.0)
}

#[test]
fn the_mean_of_diagonal_matrices_is_their_geometric_mean() -> Result<()> {
    let build_point = |a: f32, b: f32| PositiveDefinite::new(2).point(&matrix![a, 0.0; 0.0, b]);
    let points = [build_point(1e-6, 2.0)?, build_point(1e6, 4.0)?, build_point(27.0, 8.0)?];
    assert_relative_eq!(frechet_mean(&points)?, build_point(3.0, 4.0)?, max_relative = 1e-6);
    assert_eq!(frechet_mean(&points[..1])?, points[0]);
    Ok(())
}

#[test]
fn the_euclidean_mean_is_the_weighted_average() -> Result<()> {
    let points =
        [Euclidean::new(2).cartesian([1e6, 0.0])?, Euclidean::new(2).cartesian([0.0, 4e6])?];
    let mean = weighted_frechet_mean(&points, &[3.0, 1.0])?;
    assert_relative_eq!(mean.coords(), &[0.75e6, 1e6][..], max_relative = 1e-12);
    Ok(())
}

/// The square root of the rate is an isometry to the half-line, up to a factor.
#[test]
fn the_mean_of_poisson_distributions_averages_the_square_roots_of_the_rates() -> Result<()> {
    for scale in [1e-6, 1.0, 1e6] {
        let rates = [0.3, 2.0, 7.0, 150.0].map(|rate: f64| rate * scale);
        let points = rates.map(|rate| Poisson::with(rate).unwrap().to_fisher_rao().unwrap());
        let expected = (rates.iter().map(|rate| rate.sqrt()).sum::<f64>() / 4.0).powi(2);
        let actual = frechet_mean(&points)?.to_distribution()?.rate();
        assert_relative_eq!(actual, expected, max_relative = 1e-9);
    }
    Ok(())
}

#[test]
fn the_mean_of_points_around_the_equator_is_a_pole() -> Result<()> {
    let space_equally =
        |count| Vec::from_iter((0..count).map(|i| f64::from(i) * TAU / f64::from(count)));
    for angles in [vec![0.0, 2.0, 4.1], space_equally(3), space_equally(4), space_equally(5)] {
        let points = (angles.iter())
            .map(|angle| Sphere::new(3).point(&vector![angle.cos(), angle.sin(), 0.0]))
            .collect::<Result<Vec<_>>>()?;
        let mean = frechet_mean(&points)?;
        let sum: f64 = points.iter().map(|point| mean.distance(point).unwrap().powi(2)).sum();
        assert!(sum <= angles.len() as f64 * FRAC_PI_2.powi(2) + 1e-12, "{sum} for {angles:?}");
        assert!(mean.coords()[2].abs() > 0.99, "{mean:?} for {angles:?}");
    }
    Ok(())
}

#[test]
fn the_mean_of_antipodal_points_is_a_midpoint() -> Result<()> {
    let points =
        [Sphere::new(2).point(&vector![1.0, 0.0])?, Sphere::new(2).point(&vector![-1.0, 0.0])?];
    assert_relative_eq!(frechet_mean(&points)?.distance(&points[0])?, FRAC_PI_2, epsilon = 1e-9);
    Ok(())
}
