//! Losses that return only a value, losses with noise, and the check of differentials.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;

use goal::geometry::Evaluation;
use goal::prelude::*;

use super::curved::{evaluate_trace, sample_matrix, sample_symmetric};
use crate::support::*;

type Plain = Point<Cartesian, Euclidean>;
type PlainResult = goal::Result<Evaluation<Cartesian, Euclidean>>;

fn create_point(coords: &[f64]) -> Plain {
    Euclidean::new(coords.len()).cartesian(coords).unwrap()
}

fn evaluate_rosenbrock(p: &Plain) -> PlainResult {
    let [x, y] = [p.coords()[0], p.coords()[1]];
    let gradient = [2.0 * (x - 1.0) - 400.0 * x * (y - x * x), 200.0 * (y - x * x)];
    Ok((100.0 * (y - x * x).powi(2) + (x - 1.0).powi(2), Cotangent::new(*p.manifold(), gradient)?))
}

#[test]
fn a_plain_closure_is_minimized_at_any_scale_and_offset() {
    for (scale, centre) in [(1.0, 0.0), (1e-6, 0.0), (1e6, 0.0), (1.0, 1e6)] {
        for (start, offset) in [([-1.2, 1.0], 0.0), ([0.0, 0.0], 1.0), ([1e-17, 3.0], -1.0)] {
            let loss = |p: &Plain| {
                let [x, y] = [0, 1].map(|index| (p.coords()[index] - centre) / scale);
                (10.0 * (y - x * x).powi(2) + 1.0).ln() + (x - 1.0).cosh() + offset
            };
            let actual =
                minimize(create_point(&start.map(|x| centre + scale * x)), Lbfgs::new(), loss)
                    .unwrap();
            assert!(actual.report.converged(), "{scale} {centre} {start:?}: {actual}");
            assert_close(
                &[0, 1].map(|index| (actual.point.coords()[index] - centre) / scale),
                &[1.0; 2],
                1e-5,
            );
        }
    }
}

#[test]
fn differences_stay_inside_the_domain() {
    for rate in [1e-6, 1.0, 1e6] {
        let actual = minimize(Exponential.natural([-1.0]).unwrap(), Lbfgs::new(), |p| {
            assert!(p.coords()[0] < 0.0);
            -p.coords()[0] / rate - (-p.coords()[0]).ln()
        });
        assert_relative_eq!(actual.unwrap().point.coords()[0], -rate, max_relative = 1e-5);
    }
}

#[test]
fn unusable_losses_and_options_get_errors_that_name_the_cause() {
    let run =
        |loss: &mut dyn FnMut(&Plain) -> f64| minimize(create_point(&[1.0]), Lbfgs::new(), loss);
    assert_error(
        run(&mut |_| f64::NAN),
        ErrorKind::Overflow,
        &["starting point", "not finite", "NaN"],
    );
    let mut rng = seeded(0);
    assert_error(run(&mut |_| rng.random()), ErrorKind::Unsupported, &["deterministic"]);
    let mut point = create_point(&[0.0; 2]);
    let df = evaluate_rosenbrock(&point).unwrap().1;
    assert_error(TrustRegion::new().step(&mut point, &df), ErrorKind::Unsupported, &["minimize"]);
    for (options, name) in [
        (MinimizeOptions::new().gradient_tolerance(f64::NAN), "gradient tolerance"),
        (MinimizeOptions::new().max_sample_count(1), "max_sample_count"),
        (MinimizeOptions::new().clip(1.0), "clip"),
    ] {
        let result = minimize_with(point.clone(), TrustRegion::new(), evaluate_rosenbrock, options);
        assert_error(result, ErrorKind::InvalidParameter, &[name]);
    }
}

#[test]
fn conjugate_gradients_and_trust_regions_converge_only_at_a_minimum() {
    let run = |loss: &dyn Fn(&Plain) -> PlainResult, scale: f64| {
        let start = create_point(&[-1.2 * scale, scale]);
        [
            minimize(start.clone(), ConjugateGradient::new(), loss),
            minimize(start, TrustRegion::new(), loss),
        ]
    };
    for (scale, loss_scale) in [(1.0, 1.0), (1e-6, 1e30), (1e6, 1e-30)] {
        let loss = |p: &Plain| {
            let (value, df) =
                evaluate_rosenbrock(&create_point(&[0, 1].map(|index| p.coords()[index] / scale)))?;
            Ok((value * loss_scale, df * (loss_scale / scale)))
        };
        for actual in run(&loss, scale).map(Result::unwrap) {
            assert!(actual.report.converged() && actual.report.iterations() < 100, "{actual}");
            assert_relative_eq!(actual.point.coords(), &[scale; 2][..], max_relative = 1e-6);
        }
    }
    for result in run(&|p| evaluate_rosenbrock(p).map(|(value, df)| (value, -df)), 1.0) {
        assert!(!result.unwrap().report.converged());
    }
    for result in run(&|p| p.loss(|x| x[0]), 1.0) {
        assert!(result.map_or(true, |actual| !actual.report.converged()));
    }
}

/// Asserts that the descent optimizers minimize `E[Σ cosh((x - ξ) / scale)]`, for `ξ` around `2 scale`.
fn assert_noisy_loss_is_minimized(seed: u64, scales: [f64; 2], noise: f64, sample_count: usize) {
    let (rng, evaluation_count) = (RefCell::new(seeded(seed)), Cell::new(0));
    let loss = |p: &Plain| {
        evaluation_count.update(|count| count + 1);
        let residuals = [0, 1].map(|index| {
            p.coords()[index] / scales[index]
                - 2.0
                - noise * sample_standard_normal(&mut *rng.borrow_mut())
        });
        let gradient = [0, 1].map(|index| residuals[index].sinh() / scales[index]);
        Ok((residuals[0].cosh() + residuals[1].cosh(), Cotangent::new(*p.manifold(), gradient)?))
    };
    let (start, options) =
        (create_point(&[0.0; 2]), || MinimizeOptions::new().max_sample_count(sample_count));
    for (index, result) in [
        minimize_with(start.clone(), Lbfgs::new(), loss, options()),
        minimize_with(start.clone(), ConjugateGradient::new(), loss, options()),
        minimize_with(start.clone(), TrustRegion::new(), loss, options()),
        minimize_with(start.clone(), GradientDescent::new(1.0), loss, options()),
        minimize_with(start.clone(), NaturalGradient::new(1.0), loss, options()),
    ]
    .into_iter()
    .enumerate()
    {
        let actual = result.unwrap();
        let context = format!(
            "optimizer {index}, seed {seed}, {scales:?}, noise {noise}: {actual}, {:?}",
            actual.point
        );
        assert!(actual.report.converged(), "{context}");
        // With little noise, the standard error is small before the sample count reaches its limit.
        let max_error = 8.0 * noise / if noise < 0.1 { 4.0 } else { (sample_count as f64).sqrt() };
        assert!(
            (0..2).all(|i| (actual.point.coords()[i] / scales[i] - 2.0).abs() < max_error),
            "{context}"
        );
        let expected: f64 =
            (0..2).map(|i| (actual.point.coords()[i] / scales[i] - 2.0).cosh()).sum::<f64>()
                * (0.5 * noise * noise).exp();
        assert!((actual.loss - expected).abs() < 8.0 * actual.standard_error.unwrap(), "{context}");
    }
    assert!(evaluation_count.get() < 5 * 64 * sample_count, "{}", evaluation_count.get());
}

#[test]
fn a_monte_carlo_loss_is_minimized_to_its_standard_error() {
    for (seed, scale, noise) in [(0, 1.0, 1.0), (1, 1e-6, 0.3), (2, 1e6, 0.3), (3, 1.0, 1e-4)] {
        assert_noisy_loss_is_minimized(seed, [scale; 2], noise, 1024);
    }
}

#[test]
#[ignore = "a simulation over many seeds"]
fn slow_monte_carlo_losses_are_minimized_for_every_seed() {
    for seed in 0..60 {
        let scales = [[1.0; 2], [1.0, 10.0], [1e-6; 2], [1e6; 2]][seed as usize % 4];
        assert_noisy_loss_is_minimized(seed, scales, [1.0, 0.3, 1e-4][seed as usize % 3], 4096);
    }
}

#[test]
fn a_monte_carlo_loss_on_a_sphere_reports_what_it_reached() {
    let (sphere, mut rng) = (Sphere::new(4), seeded(0));
    let (a, vectors) = sample_symmetric(&[3.0, 1.0, 0.5, 0.2], &mut rng);
    let (start, factor) = (sphere.random_point(&mut rng).unwrap(), a.cholesky().unwrap().l());
    let mut run = |options: MinimizeOptions<'_>| {
        let loss = |p: &Point<Cartesian, Sphere>| {
            let row = &factor * sample_matrix(4, 1, &mut rng);
            evaluate_trace(&(&row * row.transpose()), p)
        };
        minimize_with(start.clone(), Lbfgs::new(), loss, options.max_sample_count(512)).unwrap()
    };
    let actual = run(MinimizeOptions::new());
    assert!(
        actual.report.converged() && actual.point.to_matrix().dot(&vectors.column(0)).abs() > 0.98,
        "{actual}"
    );
    assert_eq!(run(MinimizeOptions::new().gradient_tolerance(1e-6)).report.stop, Stop::Stalled);
    let cancel = |progress: &goal::optimize::Progress| match progress.iteration {
        ..3 => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    assert_eq!(run(MinimizeOptions::new().on_progress(cancel)).report.stop, Stop::Cancelled);
}

/// `Σ cosh(xᵢ / scaleᵢ - 1) + offset`, with one partial derivative multiplied by `factor`.
fn check_separable(
    scales: &[f64],
    coords: &[f64],
    offset: f64,
    (wrong_index, factor): (usize, f64),
) -> goal::Result<f64> {
    let point =
        create_point(&Vec::from_iter(coords.iter().zip(scales).map(|(x, scale)| x * scale)));
    check_differential(&point, |p| {
        let (mut value, mut gradient) = (offset, scales.to_vec());
        for (partial, x) in gradient.iter_mut().zip(p.coords()) {
            let residual = x / *partial - 1.0;
            (value, *partial) = (value + residual.cosh(), residual.sinh() / *partial);
        }
        gradient[wrong_index] *= factor;
        Ok((value, Cotangent::new(*p.manifold(), gradient)?))
    })
}

#[test]
fn check_differential_accepts_right_gradients_and_names_a_wrong_coordinate() {
    for scales in [[1.0; 3], [1e-6; 3], [1e6; 3], [1e-6, 1.0, 1e6]] {
        for offset in [0.0, -3.0, 1e6] {
            for coords in [[1.0; 3], [0.0; 3], [1e-17, 2.0, -3.0]] {
                assert!(check_separable(&scales, &coords, offset, (0, 1.0)).unwrap() <= 1e-6);
            }
            for index in 0..3 {
                let result = check_separable(&scales, &[0.0, 2.0, -3.0], offset, (index, 1.01));
                assert_error(
                    result,
                    ErrorKind::InvalidParameter,
                    &[&format!("coordinate {index}:")],
                );
            }
        }
    }
    for rate in [1e-300, 1e-12, 1e12] {
        let point = Exponential.natural([-rate]).unwrap();
        check_differential(&point, |p| {
            Ok(((-p.coords()[0]).ln(), Cotangent::new(Exponential, [p.coords()[0].recip()])?))
        })
        .unwrap();
    }
}

#[test]
fn check_differential_finds_one_wrong_coordinate_among_thousands() {
    let mut rng = seeded(0);
    let coords = Vec::from_iter((0..2000).map(|_| sample_standard_normal(&mut rng)));
    let scales = Vec::from_iter((0..2000).map(|index| [1e-6, 1.0, 1e6][index % 3]));
    check_separable(&scales, &coords, 0.0, (0, 1.0)).unwrap();
    for factor in [0.0, 1.01] {
        let index = rng.random_range(0..2000);
        let result = check_separable(&scales, &coords, 0.0, (index, factor));
        assert_error(result, ErrorKind::InvalidParameter, &[&format!("coordinate {index}:")]);
    }
}

#[test]
fn check_differential_ignores_only_the_normal_component() {
    let (sphere, mut rng) = (Sphere::new(6), seeded(0));
    let (a, vectors) = sample_symmetric(&[6.0, 5.0, 4.0, 3.0, 2.0, 1.0], &mut rng);
    for point in [sphere.random_point(&mut rng).unwrap(), sphere.point(&vectors.column(0)).unwrap()]
    {
        let check = |change: DMatrix<f64>| {
            check_differential(&point, |p| {
                let (value, df) = evaluate_trace(&a, p)?;
                Ok((value, df.plus(&sphere.cotangent(&change)?)?))
            })
        };
        check(point.to_matrix() * 7.0).unwrap();
        assert_error(
            check(dmatrix![0.0; 0.0; 1e-3; 0.0; 0.0; 0.0]),
            ErrorKind::InvalidParameter,
            &["coordinate 2:"],
        );
    }
}
