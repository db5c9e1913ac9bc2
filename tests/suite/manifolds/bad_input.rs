//! Each bad input gets an error that names its cause.

use ErrorKind::{Boundary, InvalidParameter, Overflow, ShapeMismatch};
use goal::Result;
use goal::prelude::*;

use crate::support::assert_error;

#[test]
fn a_point_off_its_manifold_is_rejected() {
    let (shear, indefinite) = (dmatrix![1.0, 0.6; 0.0, 0.8], dmatrix![1.0, 2.0; 2.0, 1.0]);
    assert_error(Sphere::new(2).point(&vector![3.0, 4.0]), InvalidParameter, &["norm", "5.0"]);
    assert_error(Stiefel::new(2, 2).point(&shear), InvalidParameter, &["columns 0 and 1", "0.6"]);
    assert_error(Grassmann::new(2, 1).point(&vector![0.0, 2.0]), InvalidParameter, &["norm 2.0"]);
    assert_error(Rotations::new(2).point(&shear), InvalidParameter, &["orthonormal"]);
    for size in 1..=4 {
        let mut reflection = DMatrix::identity(size, size);
        reflection[0] = -1.0;
        assert_error(Rotations::new(size).point(&reflection), InvalidParameter, &["determinant"]);
    }
    assert_error(PositiveDefinite::new(2).point(&shear), InvalidParameter, &["symmetric", "0.6"]);
    assert_error(PositiveDefinite::new(2).point(&indefinite), InvalidParameter, &["eigenvalues"]);
    assert_error(Hyperbolic::new(1).point(&vector![-1.0, 0.0]), InvalidParameter, &["-1.0"]);
    assert_error(FixedRank::new(2, 2, 1).point(&shear), InvalidParameter, &["distance", "rank 1"]);
    assert_error(Sphere::new(2).point(&vector![0.0, f64::NAN]), InvalidParameter, &["(1, 0)"]);
    assert_error(Stiefel::new(3, 2).point(&shear), ShapeMismatch, &["3 x 2", "2 x 2"]);
}

#[test]
fn a_product_names_the_invalid_factor() {
    let product = Pair(Euclidean::new(1), Replicated::new(Sphere::new(1), 3));
    let point = Point::<Cartesian, _>::new(product, [5.0, 1.0, 1.0, 2.0]);
    assert_error(point, InvalidParameter, &["in factor 1, in factor 2", "2.0"]);
}

#[test]
fn a_rank_deficient_start_is_rejected() {
    let words = &["rank-deficient"];
    for matrix in [dmatrix![0.1, 0.3; 0.7, 2.1], dmatrix![1.0, 0.0; 0.0, 0.0], DMatrix::zeros(2, 2)]
    {
        assert_error(Stiefel::new(2, 2).project(&matrix), InvalidParameter, words);
        assert_error(Grassmann::new(2, 2).project(&matrix), InvalidParameter, words);
        assert_error(Rotations::new(2).project(&matrix), InvalidParameter, words);
        assert_error(PositiveDefinite::new(2).project(&matrix), InvalidParameter, words);
        let manifold = FixedRank::new(2, 2, 2);
        assert_error(manifold.project(&matrix), InvalidParameter, words);
        let point = manifold.point_from_factors(&DMatrix::identity(2, 2), &matrix);
        assert_error(point, InvalidParameter, &["right factor is rank-deficient"]);
    }
    assert_error(Sphere::new(2).project(&vector![0.0, 0.0]), InvalidParameter, words);
    let constant = DMatrix::repeat(40, 30, 0.1);
    assert_error(FixedRank::new(40, 30, 2).project(&constant), InvalidParameter, words);
}

#[test]
fn invalid_sizes_are_rejected() {
    let rng = &mut seeded(0);
    assert_error(Sphere::new(0).random_point(rng), InvalidParameter, &["length"]);
    assert_error(Stiefel::new(2, 3).random_point(rng), InvalidParameter, &["columns", "3"]);
    assert_error(FixedRank::new(4, 2, 3).random_point(rng), InvalidParameter, &["rank", "3"]);
    assert_error(Rotations::new(1 << 20).random_point(rng), InvalidParameter, &["coordinates"]);
    assert_error(
        Hyperbolic::new(usize::MAX).point(&vector![1.0]),
        InvalidParameter,
        &["dimension"],
    );
}

#[test]
fn a_logarithm_on_the_cut_locus_is_rejected() -> Result<()> {
    let (rng, words) = (&mut seeded(0), &["cut locus"]);
    let point = Sphere::new(3).random_point(rng)?;
    assert_error(point.log(&point.manifold().point(&-point.to_matrix())?), Boundary, words);

    let rotation = Rotations::new(3).random_point(rng)?;
    let half_turn = rotation.to_matrix() * DMatrix::from_diagonal(&dvector![-1.0, -1.0, 1.0]);
    assert_error(rotation.log(&rotation.manifold().point(&half_turn)?), Boundary, words);

    let [a, b] = [0, 1].map(|j| Grassmann::new(3, 2).point(&half_turn.columns(j, 2)));
    assert_error(a?.log(&b?), Boundary, words);

    let [a, b] = [half_turn.clone(), -half_turn].map(|matrix| Stiefel::new(3, 3).point(&matrix));
    assert_error(a?.distance(&b?), Boundary, &["determinants"]);
    Ok(())
}

#[test]
fn a_geodesic_that_leaves_the_manifold_is_rejected() -> Result<()> {
    let manifold = PositiveDefinite::new(1).bures_wasserstein();
    let end = manifold.point(&vector![1.0])?.exp(&manifold.tangent(&vector![-3.0])?);
    assert_error(end, Boundary, &["singular"]);

    let manifold = FixedRank::new(1, 1, 1);
    let (point, opposite) = (manifold.point(&vector![1.0])?, manifold.point(&vector![-1.0])?);
    assert_error(point.log(&opposite), Boundary, &["did not converge"]);
    assert_error(point.exp(&point.displacement(&opposite)?), Boundary, &["lower rank"]);

    let point = Hyperbolic::new(2).random_point(&mut seeded(0))?;
    assert_error(point.exp(&(point.random_tangent(&mut seeded(1))? * 1e3)), Overflow, &[]);
    Ok(())
}

#[test]
fn a_vector_outside_the_tangent_space_is_rejected() -> Result<()> {
    let point = Sphere::new(2).point(&vector![1.0, 0.0])?;
    let end = point.exp(&point.manifold().tangent(&vector![1.0, 1.0])?);
    assert_error(end, InvalidParameter, &["tangent space"]);
    Ok(())
}

#[test]
fn a_mean_of_invalid_points_or_weights_is_rejected() -> Result<()> {
    let points =
        [Sphere::new(2).point(&vector![1.0, 0.0])?, Sphere::new(2).point(&vector![-1.0, 0.0])?];
    let disconnected =
        [Sphere::new(1).point(&vector![1.0])?, Sphere::new(1).point(&vector![-1.0])?];
    assert_error(frechet_mean(&disconnected), Boundary, &["point 1", "cut locus"]);
    assert_error(frechet_mean(&points[..0]), InvalidParameter, &["number of points"]);
    assert_error(weighted_frechet_mean(&points, &[1.0]), ShapeMismatch, &["weights"]);
    assert_error(weighted_frechet_mean(&points, &[1.0, -1.0]), InvalidParameter, &["weights[1]"]);
    assert_error(weighted_frechet_mean(&points, &[0.0, 0.0]), InvalidParameter, &["sum"]);
    let mixed = [points[0].clone(), Sphere::new(1).point(&vector![1.0])?];
    assert_error(frechet_mean(&mixed), ShapeMismatch, &["point 1"]);
    Ok(())
}

#[test]
fn a_hyperbolic_point_must_be_timelike_up_to_rounding() -> Result<()> {
    for coords in [vector![1000.0, 1000.001], vector![1000.0, 999.998], vector![1e6, 1e6 + 0.01]] {
        assert_error(Hyperbolic::new(1).point(&coords), InvalidParameter, &["coordinate 0"]);
    }
    for radius in (0..80).map(|index| 0.5 * f64::from(index)) {
        let coords = vector![radius.cosh(), 0.6 * radius.sinh(), 0.8 * radius.sinh()];
        Hyperbolic::new(2).point(&coords)?;
        Hyperbolic::new(2).point(&coords.cast::<f32>())?;
    }
    Ok(())
}
