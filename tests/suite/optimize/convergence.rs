//! `Converged` is reported only at a minimum.

use goal::Result;
use goal::optimize::Stop;
use goal::prelude::*;

use super::curved::sample_matrix;

#[test]
fn solvers_leave_a_symmetric_maximum_or_saddle() -> Result<()> {
    for scale in [1e-6, 1.0, 1e6_f64] {
        for start in [[0.0, 0.0], [scale, 0.0]] {
            let start = Euclidean::new(2).cartesian(start)?;
            let ring = Loss::new(&start, |x| ((x / scale).norm_squared() - 1.0).square())?;
            let wells = Loss::new(&start, |x| {
                (x.element(0) / scale).square() + ((x.element(1) / scale).square() - 1.0).square()
            })?;
            for loss in [ring, wells] {
                for minimum in [
                    minimize(start.clone(), Lbfgs::new(), |x| loss.evaluate(x))?,
                    minimize(start.clone(), Lbfgs::new(), |x| loss.value(x))?,
                    minimize(start.clone(), ConjugateGradient::new(), |x| loss.evaluate(x))?,
                    minimize(start.clone(), TrustRegion::new(), |x| loss.evaluate(x))?,
                    minimize(start.clone(), GradientDescent::new(0.05 * scale * scale), |x| {
                        loss.evaluate(x)
                    })?,
                ] {
                    assert!(minimum.loss < 1e-12, "{minimum} from {start:?} at scale {scale}");
                }
            }
        }
    }
    let start = Sphere::new(2).point(&vector![1.0, 0.0])?;
    let minimum = start.minimize(|x| x.dot(matrix![3.0, 0.0; 0.0, 1.0] * x))?;
    assert!(minimum.report.converged());
    assert_relative_eq!(minimum.loss, 1.0, epsilon = 1e-10);
    Ok(())
}

#[test]
fn a_factorization_leaves_zero_factors() -> Result<()> {
    for seed in 0..8 {
        let target = sample_matrix(4, 3, &mut seeded(seed));
        let minimum = (Euclidean::new(7).cartesian([0.0; 7])?)
            .minimize(|x| (x.rows(0, 4) * x.rows(4, 3).transpose() - &target).norm_squared())?;
        let expected = target.norm_squared() - target.singular_values().max().powi(2);
        assert_relative_eq!(minimum.loss, expected, max_relative = 1e-8);
    }
    Ok(())
}

#[test]
fn an_omitted_partial_derivative_stalls_and_an_unused_coordinate_does_not() -> Result<()> {
    for (weight, expected) in [(1.0, Stop::Stalled), (0.0, Stop::Converged)] {
        let plane = Euclidean::new(2);
        let minimum = minimize(plane.cartesian([1.0, 3.0])?, Lbfgs::new(), |point| {
            let x: &[f64] = point.coords();
            Ok((x[0] * x[0] + weight * x[1] * x[1], Cotangent::new(plane, [2.0 * x[0], 0.0])?))
        })?;
        assert_eq!((minimum.report.stop, minimum.point.coords()[1]), (expected, 3.0));
    }
    Ok(())
}

#[test]
fn a_completion_from_a_distant_start_does_not_converge_in_a_narrow_valley() -> Result<()> {
    let sample = |rows, columns, seed| sample_matrix(rows, columns, &mut seeded(seed));
    let mask = sample(15, 11, 5).map(|x| f64::from(x < 1.0));
    for seed in 0..3 {
        let target = sample(15, 3, seed + 1) * sample(3, 11, seed + 2) * 1e-6;
        let start = FixedRank::new(15, 11, 3).random_point(&mut seeded(seed))?;
        let loss = Loss::new(&start, |x| (x - &target).component_mul(&mask).norm_squared())?;
        let solve = |start| {
            let options = MinimizeOptions::new().max_iterations(300);
            minimize_with(start, Lbfgs::new(), |x| loss.evaluate(x), options)
        };
        let (max_loss, distant) = (1e-8 * target.norm_squared(), solve(start.clone())?);
        assert!(!distant.report.converged() || distant.loss < max_loss, "{distant}");
        let near = solve(start.manifold().project(&target.component_mul(&mask))?)?;
        assert!(near.report.converged() && near.loss < max_loss, "{near}");
    }
    Ok(())
}

#[test]
fn trust_regions_stall_if_rounding_error_hides_the_curvature() -> Result<()> {
    for radius in [15.0, 17.0, 18.0, 19.0, 20.0, 22.0_f64] {
        for seed in 0..4 {
            let start = Hyperbolic::new(2).random_point(&mut seeded(seed))?;
            let dual = vector![radius.cosh(), -0.6 * radius.sinh(), -0.8 * radius.sinh()];
            let loss = Loss::new(&start, |x| (x.dot(dual) + 1.0).ln())?;
            let minimum = minimize(start, TrustRegion::new(), |x| loss.evaluate(x))?;
            // The gradient norm is `tanh(distance / 2)`.
            let is_near = minimum.gradient_norm < 0.2;
            assert!(is_near || minimum.report.stop == Stop::Stalled, "{minimum} at {radius}");
        }
    }
    Ok(())
}
