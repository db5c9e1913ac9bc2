//! Every solver on every manifold, against closed forms.

use goal::geometry::{Evaluation, Geodesic, Riemannian};
use goal::prelude::*;

use crate::support::*;

type Matrix = DMatrix<f64>;
type Loss<'a, M> = &'a dyn Fn(&Point<Cartesian, M>) -> goal::Result<Evaluation<Cartesian, M>>;

/// Seeds, each with a scale of the data.
const CASES: [(u64, f64); 3] = [(0, 1.0), (1, 1e-6), (2, 1e6)];

pub fn sample_matrix(rows: usize, columns: usize, rng: &mut impl Rng) -> Matrix {
    Matrix::from_fn(rows, columns, |_, _| sample_standard_normal(rng))
}

/// A symmetric matrix with these eigenvalues, and its eigenvectors.
pub fn sample_symmetric(eigenvalues: &[f64], rng: &mut impl Rng) -> (Matrix, Matrix) {
    let vectors = sample_matrix(eigenvalues.len(), eigenvalues.len(), rng).qr().q();
    let matrix =
        &vectors * Matrix::from_diagonal(&eigenvalues.to_vec().into()) * vectors.transpose();
    (matrix.symmetric_part(), vectors)
}

fn map_eigenvalues(matrix: &Matrix, function: impl Fn(f64) -> f64) -> Matrix {
    let mut eigen = matrix.symmetric_part().symmetric_eigen();
    eigen.eigenvalues.apply(|x| *x = function(*x));
    eigen.recompose()
}

/// Asserts that every solver takes `start` to a point whose `measure_error` is small. The Hessian's eigenvalues
/// are at most about `curvature`, and `start` is about `distance` from the minimum.
fn assert_solvers_agree<M: Riemannian<Cartesian>>(
    start: &Point<Cartesian, M>,
    loss: Loss<'_, M>,
    (curvature, distance): (f64, f64),
    measure_error: &dyn Fn(&Point<Cartesian, M>) -> f64,
) {
    let context =
        format!("{:?} at curvature {curvature:e} and distance {distance:e}", start.manifold());
    assert!(check_differential(start, loss).unwrap() <= 1e-6, "{context}");
    let (tolerance, rate) = (1e-10 * curvature * distance, 0.5 / curvature);
    let strict = || MinimizeOptions::new().gradient_tolerance(tolerance);
    let adam = Adam::new(0.1 * distance).epsilon(1e-8 * curvature * distance);
    let decay = MinimizeOptions::new().max_iterations(300).schedule(Schedule::Cosine);
    let results = [
        ("L-BFGS", 1e-7, minimize_with(start.clone(), Lbfgs::new(), loss, strict())),
        (
            "conjugate gradients",
            1e-7,
            minimize_with(start.clone(), ConjugateGradient::new(), loss, strict()),
        ),
        ("trust regions", 1e-7, minimize_with(start.clone(), TrustRegion::new(), loss, strict())),
        (
            "gradient descent",
            1e-7,
            minimize_with(start.clone(), GradientDescent::new(rate), loss, strict()),
        ),
        (
            "natural gradient",
            1e-7,
            minimize_with(start.clone(), NaturalGradient::new(rate), loss, strict()),
        ),
        ("momentum", 1e-7, minimize_with(start.clone(), Momentum::new(rate, 0.5), loss, strict())),
        ("default L-BFGS", 1e-4, minimize(start.clone(), Lbfgs::new(), loss)),
        (
            "default conjugate gradients",
            1e-4,
            minimize(start.clone(), ConjugateGradient::new(), loss),
        ),
        ("default trust regions", 1e-4, minimize(start.clone(), TrustRegion::new(), loss)),
        ("plain closure", 1e-4, minimize(start.clone(), Lbfgs::new(), |p| Ok(loss(p)?.0))),
        ("Adam", 1e-3, minimize_with(start.clone(), adam, loss, decay)),
    ];
    for (name, max_error, result) in results {
        let actual = result.unwrap_or_else(|error| panic!("{name} on {context}: {error}"));
        let error = measure_error(&actual.point);
        assert!(error < max_error, "{name} on {context}: error {error:e}, {actual}");
        assert!(actual.report.converged() || name == "Adam", "{name} on {context}: {actual}");
        assert!(actual.standard_error.is_none(), "{name} on {context}: {actual}");
        if max_error == 1e-7 {
            let gradient = actual.point.sharp(&loss(&actual.point).unwrap().1).unwrap();
            let norm = actual.point.norm(&gradient).unwrap();
            assert!(actual.gradient_norm <= tolerance, "{name} on {context}");
            assert_abs_diff_eq!(actual.gradient_norm, norm, epsilon = 1e-3 * tolerance);
        }
    }
}

/// `-trace(Xᵀ A X)`.
pub fn evaluate_trace<M: MatrixManifold>(
    a: &Matrix,
    p: &Point<Cartesian, M>,
) -> goal::Result<Evaluation<Cartesian, M>> {
    let x = p.to_matrix();
    let product = a * &x;
    Ok((-x.dot(&product), p.manifold().cotangent(&(product * -2.0))?))
}

fn assert_finds_leading_subspace<M: MatrixManifold + RandomPoint + Riemannian<Cartesian>>(
    manifold: M,
) {
    for (seed, scale) in CASES {
        let mut rng = seeded(seed);
        let (a, vectors) =
            sample_symmetric(&[4.0, 3.0, 2.0, 1.5, 1.0].map(|x| x * scale), &mut rng);
        let expected = vectors.columns(0, manifold.matrix_shape().1);
        let start = manifold.random_point(&mut rng).unwrap();
        assert_solvers_agree(&start, &|p| evaluate_trace(&a, p), (6.0 * scale, 1.0), &|p| {
            (p.to_matrix() * p.to_matrix().transpose() - expected * expected.transpose()).norm()
        });
    }
}

#[test]
fn solvers_find_the_leading_eigenvector() {
    assert_finds_leading_subspace(Sphere::new(5));
}

#[test]
fn solvers_find_the_principal_subspace() {
    assert_finds_leading_subspace(Grassmann::new(5, 2));
}

/// The nearest point to `Q S` is `Q`, for a positive definite `S`.
fn assert_solves_procrustes<M: MatrixManifold + RandomPoint + Riemannian<Cartesian>>(manifold: M) {
    for (seed, scale) in CASES {
        let mut rng = seeded(seed);
        let expected = manifold.random_point(&mut rng).unwrap().to_matrix();
        let target = &expected * sample_symmetric(&[scale, 2.0 * scale, 3.0 * scale], &mut rng).0;
        let loss = |p: &Point<Cartesian, M>| {
            Ok((-p.to_matrix().dot(&target), manifold.cotangent(&-&target)?))
        };
        let start = manifold.random_point(&mut rng).unwrap();
        assert_solvers_agree(&start, &loss, (3.0 * scale, 1.0), &|p| {
            (p.to_matrix() - &expected).norm()
        });
    }
}

#[test]
fn solvers_solve_procrustes_problems() {
    assert_solves_procrustes(Stiefel::new(4, 3));
    assert_solves_procrustes(Rotations::new(3));
}

/// Half the sum of squared distances to `ends`.
fn evaluate_frechet<M: Geodesic<Cartesian>>(
    ends: &[Point<Cartesian, M>; 2],
    p: &Point<Cartesian, M>,
) -> goal::Result<Evaluation<Cartesian, M>> {
    let value = p.distance(&ends[0])?.powi(2) + p.distance(&ends[1])?.powi(2);
    Ok((0.5 * value, -p.flat(&p.log(&ends[0])?.plus(&p.log(&ends[1])?)?)?))
}

#[test]
fn solvers_find_the_means_of_two_positive_definite_matrices() {
    for (seed, scale) in CASES {
        let mut rng = seeded(seed);
        let [a, b, start] =
            [(); 3].map(|()| sample_symmetric(&[scale, 2.0 * scale, 5.0 * scale], &mut rng).0);
        let (root, inverse_root) =
            (map_eigenvalues(&a, f64::sqrt), map_eigenvalues(&a, |x| x.powf(-0.5)));

        let manifold = PositiveDefinite::new(3);
        let expected =
            &root * map_eigenvalues(&(&inverse_root * &b * &inverse_root), f64::sqrt) * &root;
        let ends = [&a, &b].map(|matrix| manifold.point(matrix).unwrap());
        let distant_start = manifold.point(&(&start * 3.0)).unwrap();
        assert_solvers_agree(&distant_start, &|p| evaluate_frechet(&ends, p), (3.0, 1.0), &|p| {
            (p.to_matrix() - &expected).norm() / expected.norm()
        });

        let manifold = manifold.bures_wasserstein();
        let cross_term = &root * map_eigenvalues(&(&root * &b * &root), f64::sqrt) * &inverse_root;
        let expected = (&a + &b + &cross_term + cross_term.transpose()) / 4.0;
        let ends = [&a, &b].map(|matrix| manifold.point(matrix).unwrap());
        assert_solvers_agree(
            &manifold.point(&start).unwrap(),
            &|p| evaluate_frechet(&ends, p),
            (3.0, scale.sqrt()),
            &|p| (p.to_matrix() - &expected).norm() / expected.norm(),
        );
    }
}

#[test]
fn solvers_find_a_hyperbolic_midpoint() {
    for (seed, scale) in CASES {
        let (manifold, mut rng) = (Hyperbolic::new(3), seeded(seed));
        let [a, b, start] = [(); 3].map(|()| manifold.random_point(&mut rng).unwrap());
        let sum = a.to_matrix() + b.to_matrix();
        let expected = &sum / (2.0 * sum[0] * sum[0] - sum.norm_squared()).sqrt();
        let ends = [a, b];
        let loss = |p: &Point<_, _>| {
            evaluate_frechet(&ends, p).map(|(value, df)| (value * scale, df * scale))
        };
        assert_solvers_agree(&start, &loss, (4.0 * scale, 1.0), &|p| {
            (p.to_matrix() - &expected).norm()
        });
    }
}

#[test]
fn solvers_find_the_truncated_svd() {
    for (seed, scale) in CASES {
        let (manifold, mut rng) = (FixedRank::new(4, 3, 2), seeded(seed));
        let [left, right] = [4, 3].map(|rows| sample_matrix(rows, 3, &mut rng).qr().q());
        let compose = |values: DVector<f64>| {
            &left * Matrix::from_diagonal(&values) * right.transpose() * scale
        };
        let (target, expected) =
            (compose(dvector![3.0, 2.0, 0.5]), compose(dvector![3.0, 2.0, 0.0]));
        let loss = |p: &Point<Cartesian, FixedRank>| {
            let residual = p.to_matrix() - &target;
            Ok((0.5 * residual.norm_squared(), p.cotangent_from_matrix(&residual)?))
        };
        let start =
            manifold.project(&(&target + sample_matrix(4, 3, &mut rng) * (0.5 * scale))).unwrap();
        assert_solvers_agree(&start, &loss, (2.0, scale), &|p| {
            (p.to_matrix() - &expected).norm() / scale
        });
    }
}

#[test]
fn solvers_work_on_a_product_of_curved_and_flat_factors() {
    let manifold = Pair(Replicated::new(Sphere::new(2), 2), Euclidean::new(1));
    let start = Point::<Cartesian, _>::new(manifold, [1.0, 0.0, 0.0, 1.0, 0.0]).unwrap();
    let (target, expected) =
        (dvector![0.3, 0.4, -1.6, 1.2, 2.0], dvector![0.6, 0.8, -0.8, 0.6, 2.0]);
    let loss = |p: &Point<Cartesian, _>| {
        let residual = DVector::from_column_slice(p.coords()) - &target;
        Ok((0.5 * residual.norm_squared(), Cotangent::new(manifold, residual.as_slice())?))
    };
    assert_solvers_agree(&start, &loss, (2.0, 1.0), &|p| {
        (DVector::from_column_slice(p.coords()) - &expected).norm()
    });
}

#[test]
fn steps_and_batches_stay_on_a_sphere() {
    let (sphere, mut rng) = (Sphere::new(3), seeded(0));
    let (start, rows) =
        (sphere.random_point(&mut rng).unwrap(), sample_matrix(3, 40, &mut rng).add_scalar(1.0));
    let expected = rows.column_mean().normalize();
    let loss = |p: &Point<Cartesian, Sphere>, batch: &[usize]| {
        let mean = -rows.select_columns(batch).column_mean();
        Ok((p.to_matrix().dot(&mean), sphere.cotangent(&mean)?))
    };
    let options =
        MinimizeOptions::new().batch_size(10).max_iterations(100).schedule(Schedule::Cosine);
    let actual =
        minimize_in_batches(start.clone(), Momentum::new(0.05, 0.8), 40, loss, options).unwrap();
    assert_close(actual.point.coords(), expected.as_slice(), 1e-2);

    let (mut point, mut optimizer) = (start.clone(), Momentum::new(0.1, 0.9));
    let df = sphere.cotangent(&-&expected).unwrap();
    for _ in 0..10_000 {
        let direction = optimizer.clone().direction(&point, &df).unwrap();
        let normal_part: f64 =
            direction.coords().iter().zip(point.coords()).map(|(v, x)| v * x).sum();
        assert!(normal_part.abs() < 1e-14, "{normal_part}");
        optimizer.step(&mut point, &df).unwrap();
    }
    assert_close(point.coords(), expected.as_slice(), 1e-14);
}

#[test]
fn trust_regions_leave_a_saddle_point() {
    for (seed, scale) in CASES {
        let eigenvalues = Vec::from_iter((0..12).map(|index| scale * f64::from(12 - index)));
        let (a, vectors) = sample_symmetric(&eigenvalues, &mut seeded(seed));
        let saddle = Sphere::new(12).point(&vectors.column(1)).unwrap();
        for options in
            [MinimizeOptions::new(), MinimizeOptions::new().gradient_tolerance(1e-8 * scale)]
        {
            let actual = minimize_with(
                saddle.clone(),
                TrustRegion::new(),
                |p| evaluate_trace(&a, p),
                options,
            )
            .unwrap();
            assert!(actual.report.converged(), "{actual}");
            assert_relative_eq!(actual.loss, -eigenvalues[0], max_relative = 1e-10, epsilon = 0.0);
        }
    }
}

#[test]
fn a_hessian_closure_replaces_evaluations_and_converges_superlinearly() {
    let (sphere, mut rng) = (Sphere::new(20), seeded(0));
    let a = sample_symmetric(&Vec::from_iter((1..=20).map(f64::from)), &mut rng).0;
    let optimizer = TrustRegion::new().hessian(|_, v: &Tangent<Cartesian, Sphere>| {
        sphere.cotangent(&(&a * v.to_matrix() * -2.0))
    });
    let (start, mut evaluation_count) = (sphere.random_point(&mut rng).unwrap(), 0);
    let loss = |p: &Point<Cartesian, Sphere>| {
        evaluation_count += 1;
        evaluate_trace(&a, p)
    };
    let actual =
        minimize_with(start, optimizer, loss, MinimizeOptions::new().gradient_tolerance(1e-11))
            .unwrap();
    assert!(actual.report.converged() && actual.report.iterations() < 15, "{actual}");
    assert!(evaluation_count < 3 * actual.report.iterations() + 4, "{evaluation_count}");
    assert_relative_eq!(actual.loss, -20.0, max_relative = 1e-13);
}

#[test]
fn a_gradient_tolerance_is_met_below_the_rounding_error_of_the_loss_or_else_stalls() {
    let (sphere, mut rng) = (Sphere::new(8), seeded(0));
    let a = sample_symmetric(&Vec::from_iter((1..=8).map(f64::from)), &mut rng).0;
    let start = sphere.random_point(&mut rng).unwrap();
    // An offset of 8 makes the minimum 0, by cancellation.
    for offset in [0.0, 8.0, 1e12] {
        let loss = |p: &Point<Cartesian, Sphere>| {
            evaluate_trace(&a, p).map(|(value, df)| (value + offset, df))
        };
        for tolerance in [1e-12, 1e-30] {
            let options = || MinimizeOptions::new().gradient_tolerance(tolerance);
            for result in [
                minimize_with(start.clone(), Lbfgs::new(), loss, options()),
                minimize_with(start.clone(), ConjugateGradient::new(), loss, options()),
                minimize_with(start.clone(), TrustRegion::new(), loss, options()),
            ] {
                let actual = result.unwrap();
                let expected =
                    if actual.gradient_norm <= tolerance { Stop::Converged } else { Stop::Stalled };
                assert_eq!(actual.report.stop, expected, "{offset}: {actual}");
                assert!(actual.gradient_norm <= 1e-12, "{offset}: {}", actual.gradient_norm);
            }
        }
    }
}

#[cfg(feature = "serde")]
#[test]
fn saved_optimizers_resume_exactly_on_a_sphere() {
    fn assert_resumes<O: Optimizer<Cartesian, Sphere> + Save>(mut optimizer: O) {
        let mut rng = seeded(0);
        let a = sample_symmetric(&Vec::from_iter((1..=40).map(f64::from)), &mut rng).0;
        let take_steps = |optimizer: &mut O, mut point: Point<Cartesian, Sphere>| {
            for _ in 0..4 {
                let df = evaluate_trace(&a, &point).unwrap().1;
                optimizer.step(&mut point, &df).unwrap();
            }
            point
        };
        let point = take_steps(&mut optimizer, Sphere::new(40).random_point(&mut rng).unwrap());
        let mut loaded = O::from_json(&optimizer.to_json().unwrap()).unwrap();
        assert_eq!(take_steps(&mut loaded, point.clone()), take_steps(&mut optimizer, point));
    }
    assert_resumes(Lbfgs::new());
    assert_resumes(ConjugateGradient::new());
    assert_resumes(Momentum::new(0.01, 0.9));
    assert_resumes(Adam::new(0.01));
}
