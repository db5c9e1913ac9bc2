//! Geodesics, projections and random points, against independent formulas.

use std::f64::consts::{FRAC_PI_2, PI, SQRT_2};

use goal::prelude::*;
use goal::{Result, nalgebra::Rotation3};

use crate::support::sample_standard_normal;

fn sample_matrix(rows: usize, columns: usize, seed: u64) -> DMatrix<f64> {
    let rng = &mut seeded(seed);
    DMatrix::from_fn(rows, columns, |_, _| sample_standard_normal(rng))
}

fn compute_power(matrix: &DMatrix<f64>, exponent: f64) -> DMatrix<f64> {
    let mut eigen = matrix.clone().symmetric_eigen();
    eigen.eigenvalues.apply(|x| *x = x.powf(exponent));
    eigen.recompose()
}

/// The block-diagonal rotation by `angles`.
fn build_rotation(size: usize, angles: &[f64]) -> DMatrix<f64> {
    let mut matrix = DMatrix::identity(size, size);
    for (index, angle) in angles.iter().enumerate() {
        let block = dmatrix![angle.cos(), -angle.sin(); angle.sin(), angle.cos()];
        matrix.view_mut((2 * index, 2 * index), (2, 2)).copy_from(&block);
    }
    matrix
}

#[test]
fn angles_are_accurate_from_zero_to_the_cut_locus() -> Result<()> {
    let frame = Rotations::new(5).random_point(&mut seeded(0))?;
    let (rotations, basis) = (*frame.manifold(), frame.to_matrix());
    for angle in [0.0, 1e-11, 1e-6, 1.0, PI - 1e-6, PI - 1e-11, PI] {
        let rotate = |angles: &[f64]| &basis * build_rotation(5, angles);
        let other = rotations.point(&rotate(&[angle, 0.999_999 * angle]))?;
        let expected = SQRT_2 * angle.hypot(0.999_999 * angle);
        assert_abs_diff_eq!(frame.distance(&other)?, expected, epsilon = 1e-14);
        if angle < PI {
            assert_abs_diff_eq!(frame.exp(&frame.log(&other)?)?, other, epsilon = 1e-8);
        }

        let [a, b] = [&basis, &rotate(&[angle])].map(|x| Sphere::new(5).point(&x.column(0)));
        assert_abs_diff_eq!(a?.distance(&b?)?, angle, epsilon = 1e-14);

        let [a, b] = [&basis, &rotate(&[0.5 * angle, 0.25 * angle])]
            .map(|x| Grassmann::new(5, 2).point(&x.select_columns(&[0, 2])));
        assert_abs_diff_eq!(a?.distance(&b?)?, angle * 0.5_f64.hypot(0.25), epsilon = 1e-14);
    }
    Ok(())
}

#[test]
fn spatial_rotations_match_rodrigues_formula() -> Result<()> {
    let (manifold, axis) = (Rotations::new(Const::<3>), vector![0.3, -1.2, 2.0]);
    let identity = manifold.point(&DMatrix::identity(3, 3))?;
    let end = identity.exp(&manifold.tangent(&axis.cross_matrix())?)?;
    assert_abs_diff_eq!(end, manifold.point(Rotation3::new(axis).matrix())?, epsilon = 1e-14);
    Ok(())
}

#[test]
fn stiefel_geodesics_have_normal_acceleration() -> Result<()> {
    let rng = &mut seeded(0);
    let start = Stiefel::new(7, 3).random_point(rng)?;
    let tangent = start.random_tangent(rng)?;
    let [before, middle, after] =
        [4.999, 5.0, 5.001].map(|time| start.exp(&(tangent.clone() * time)).unwrap().to_matrix());
    let (velocity, acceleration) =
        ((&after - &before) / 2e-3, (after + before - 2.0 * &middle) / 1e-6);
    assert_abs_diff_eq!(acceleration, -middle * velocity.tr_mul(&velocity), epsilon = 1e-6);
    Ok(())
}

#[test]
fn stiefel_distances_exist_on_and_near_the_cut_locus() -> Result<()> {
    for (rows, columns) in [(3, 2), (5, 2), (7, 3)] {
        let (manifold, rng) = (Stiefel::new(rows, columns), &mut seeded(0));
        let point = manifold.random_point(rng)?;
        let mut matrix = point.to_matrix();
        matrix.column_mut(0).neg_mut();
        let opposite = manifold.point(&matrix)?;
        assert_abs_diff_eq!(point.distance(&opposite)?, PI, epsilon = 1e-10);
        assert_eq!(point.log(&opposite).unwrap_err().kind(), ErrorKind::Boundary);
        for length in [PI - 1e-2, PI - 1e-6] {
            let end = point.exp(&(point.random_tangent(rng)? * length))?;
            assert_abs_diff_eq!(point.distance(&end)?, length, epsilon = 1e-9);
            let nearby = opposite.exp(&(opposite.random_tangent(rng)? * (PI - length)))?;
            assert_abs_diff_eq!(point.distance(&nearby)?, PI, epsilon = PI - length);
        }
    }
    Ok(())
}

#[test]
fn equivalent_representations_have_distance_zero() -> Result<()> {
    let (rng, gauge) = (&mut seeded(0), dmatrix![2.0, 1.0; -3.0, 0.5]);
    let subspace = Grassmann::new(6, 2).random_point(rng)?;
    let equivalent = subspace.manifold().project(&(subspace.to_matrix() * &gauge))?;
    assert!(subspace.distance(&equivalent)? < 1e-14);
    assert!(subspace.norm(&subspace.displacement(&equivalent)?)? < 1e-14);

    let point = FixedRank::new(6, 5, 2).random_point(rng)?;
    let (left, right) = point.to_factors();
    let right = right * gauge.clone().try_inverse().unwrap().transpose();
    let equivalent = point.manifold().point_from_factors(&(left * gauge), &right)?;
    assert!(point.distance(&equivalent)? < 1e-13);
    assert!(point.norm(&point.displacement(&equivalent)?)? < 1e-13);
    Ok(())
}

#[test]
fn positive_definite_geodesics_match_matrix_powers() -> Result<()> {
    let (manifold, rng) = (PositiveDefinite::new(4), &mut seeded(0));
    let (first, second) = (manifold.random_point(rng)?, manifold.random_point(rng)?);
    let (a, b) = (first.to_matrix(), second.to_matrix());
    let (root, inverse_root) = (compute_power(&a, 0.5), compute_power(&a, -0.5));
    let expected = &root * compute_power(&(&inverse_root * &b * &inverse_root), 0.3) * &root;
    assert_abs_diff_eq!(first.geodesic(&second, 0.3)?.to_matrix(), expected, epsilon = 1e-12);

    let (scales, expected) = (dvector![1e-12, 1.0, 1e3, 1e12], 1e12_f64.ln() * 2.0625_f64.sqrt());
    let identity = manifold.point(&DMatrix::identity(4, 4))?;
    let distant = manifold.point(&DMatrix::from_diagonal(&scales))?;
    assert_relative_eq!(identity.distance(&distant)?, expected, max_relative = 1e-14);

    let manifold = manifold.bures_wasserstein();
    let (first, second) = (manifold.point(&a)?, manifold.point(&b)?);
    let fidelity = compute_power(&(&root * &b * &root), 0.5);
    let expected = (a.trace() + b.trace() - 2.0 * fidelity.trace()).sqrt();
    assert_relative_eq!(first.distance(&second)?, expected, max_relative = 1e-11);
    let map = 0.7 * DMatrix::identity(4, 4) + 0.3 * &inverse_root * fidelity * &inverse_root;
    assert_abs_diff_eq!(
        first.geodesic(&second, 0.3)?.to_matrix(),
        &map * a * &map,
        epsilon = 1e-12
    );
    Ok(())
}

#[test]
fn hyperbolic_distances_match_the_minkowski_product_and_transport_is_parallel() -> Result<()> {
    let (manifold, rng) = (Hyperbolic::new(3), &mut seeded(0));
    let (first, second) = (manifold.random_point(rng)?, manifold.random_point(rng)?);
    let product = 2.0 * first.coords()[0] * second.coords()[0] - first.dot(&second)?;
    assert_relative_eq!(first.distance(&second)?, product.acosh(), max_relative = 1e-12);
    let velocity = first.transport(&second, &first.log(&second)?)?;
    assert_abs_diff_eq!(velocity, -second.log(&first)?, epsilon = 1e-12);
    Ok(())
}

/// The 2 × 2 matrices of rank 1 form a cone over a flat torus.
#[test]
fn rank_one_distances_match_the_law_of_cosines_on_a_cone() -> Result<()> {
    let manifold = FixedRank::new(2, 2, 1);
    let build_point = |norm: f64, a: f64, b: f64| {
        manifold.point_from_factors(&(norm * vector![a.cos(), a.sin()]), &vector![b.cos(), b.sin()])
    };
    for (a, b) in [(0.3, 0.4), (1.0, 0.7), (0.0, FRAC_PI_2)] {
        let expected = (1.0 + 4.0 - 4.0 * f64::hypot(a, b).cos()).sqrt();
        let distance = build_point(1.0, 0.0, 0.0)?.distance(&build_point(2.0, a, b)?)?;
        assert_relative_eq!(distance, expected, max_relative = 1e-9);
    }
    Ok(())
}

#[test]
fn a_fixed_rank_gradient_is_the_projection_of_the_dense_gradient() -> Result<()> {
    let (point, dense) =
        (FixedRank::new(6, 5, 2).random_point(&mut seeded(0))?, sample_matrix(6, 5, 1));
    let gradient = point.sharp(&point.cotangent_from_matrix(&dense)?)?;
    let (left, right) = point.to_factors();
    let [left, right] = [left, right].map(|factor| factor.qr().q()).map(|q| &q * q.transpose());
    let expected = &left * &dense + &dense * &right - left * &dense * right;
    assert_abs_diff_eq!(point.tangent_to_matrix(&gradient)?, expected, epsilon = 1e-12);
    assert_relative_eq!(point.norm(&gradient)?, expected.norm(), max_relative = 1e-12);
    Ok(())
}

#[test]
fn fixed_rank_projection_truncates_the_singular_values() -> Result<()> {
    for (rows, columns, rank) in [(1, 1, 1), (4, 7, 4), (40, 25, 3), (25, 40, 1)] {
        let (manifold, matrix) =
            (FixedRank::new(rows, columns, rank), 1e6 * sample_matrix(rows, columns, 0));
        let mut svd = matrix.clone().svd(true, true);
        svd.singular_values.as_mut_slice()[rank..].fill(0.0);
        let expected = svd.recompose().unwrap();
        assert_abs_diff_eq!(manifold.project(&matrix)?.to_matrix(), expected, epsilon = 1e-5);
        assert_abs_diff_eq!(manifold.point(&expected)?.to_matrix(), expected, epsilon = 1e-7);
        manifold.point(&expected.cast::<f32>())?;
    }
    Ok(())
}

#[test]
fn a_projection_is_nearer_than_other_points() -> Result<()> {
    fn check<M: MatrixManifold + RandomPoint + goal::geometry::Riemannian<Cartesian>>(
        manifold: M,
    ) -> Result<()> {
        let ((rows, columns), rng) = (manifold.matrix_shape(), &mut seeded(10));
        for matrix in (0..10).map(|seed| 3.0 * sample_matrix(rows, columns, seed)) {
            let nearest = manifold.project(&matrix)?;
            let residual = nearest.to_matrix() - &matrix;
            assert!(
                nearest.project_tangent(&manifold.tangent(&residual)?)?.to_matrix().norm() < 1e-12
            );
            for _ in 0..20 {
                assert!(
                    residual.norm() <= (manifold.random_point(rng)?.to_matrix() - &matrix).norm()
                );
            }
        }
        Ok(())
    }
    check(Sphere::new(3))?;
    check(Stiefel::new(3, 2))?;
    check(Rotations::new(2))?;
    check(Rotations::new(3))?;
    check(Hyperbolic::new(2))
}

/// Under the Haar measure, the trace of a 3 × 3 rotation has mean 0 and variance 1.
#[test]
fn random_rotations_are_uniform() {
    let (rng, count) = (&mut seeded(0), 4000);
    let traces = DVector::from_fn(count, |_, _| {
        Rotations::new(3).random_point(rng).unwrap().to_matrix().trace()
    });
    let standard_error = (count as f64).sqrt().recip();
    assert!(traces.mean().abs() < 4.0 * standard_error);
    assert!((traces.variance() - 1.0).abs() < 4.0 * SQRT_2 * standard_error);
}
