//! `minimize` and what it adds to the optimizers.

use std::ops::ControlFlow;

use goal::geometry::Evaluation;
use goal::prelude::*;

use crate::family::laws::random_point;
use crate::support::*;

type Plain = Point<Cartesian, Euclidean>;

fn at(coords: &[f64]) -> Plain {
    Euclidean::new(coords.len()).cartesian(coords).unwrap()
}

fn rosenbrock(p: &Plain) -> goal::Result<Evaluation<Cartesian, Euclidean>> {
    p.loss(|x| {
        x.windows(2).map(|x| (x[1] - x[0] * x[0]).powi(2) * 100.0 + (x[0] - 1.0).powi(2)).sum()
    })
}

fn evaluate_quadratic(p: &Plain) -> goal::Result<Evaluation<Cartesian, Euclidean>> {
    p.loss(|x| x[0] * x[0] * 0.5)
}

#[test]
fn lbfgs_ignores_the_scale_and_offset_of_the_loss() {
    for (scale, offset) in [(1.0, 0.0), (1e-30, 0.0), (1e30, 0.0), (1.0, 1e3)] {
        let scaled =
            |p: &Plain| rosenbrock(p).map(|(value, df)| (scale * value + offset, df * scale));
        let actual = minimize(at(&[0.0; 20]), Lbfgs::new(), scaled).unwrap();
        assert!(actual.report.converged() && actual.report.iterations() < 250, "{actual}");
        assert!(actual.report.trace.windows(2).all(|pair| pair[1] <= pair[0] + 1e-14 * offset));
        assert_close(actual.point.coords(), &[1.0; 20], 1e-4);
    }
}

#[test]
fn the_line_search_repairs_any_rate() {
    for rate in [1e-9, 1.0, 1e9] {
        let actual = minimize(at(&[3.0, -2.0]), GradientDescent::new(rate), |p| {
            p.loss(|x| (x[0] - 1.0).cosh() + x[1] * x[1] * 2.0)
        })
        .unwrap();
        assert!(actual.report.converged(), "{rate}: {actual}");
        assert_close(actual.point.coords(), &[1.0, 0.0], 1e-4);
    }
}

fn assert_descent_reaches_target<F: Parametrized>(family: F) {
    for seed in 0..5 {
        let (start, target) = (random_point(&family, seed), random_point(&family, seed + 99));
        let eta = target.to::<Mean>().unwrap();
        let loss = |q: &Point<Natural, F>| q.cross_entropy_loss(&eta);
        for actual in [
            minimize(start.clone(), NaturalGradient::new(1.0), loss),
            minimize(start.clone(), NaturalGradient::new(1.0).damping(1e-4), loss),
            minimize(start.clone(), Lbfgs::new(), loss),
        ] {
            let actual = actual.unwrap();
            assert!(
                actual.report.converged()
                    && target.joint_relative_entropy(&actual.point).unwrap() < 1e-8,
                "{family:?}: {actual}"
            );
        }
    }
}

#[test]
fn descent_reaches_a_target_in_any_family() {
    assert_descent_reaches_target(Pair(Gamma, VonMises));
    assert_descent_reaches_target(Pair(
        Dirichlet::new(3),
        Pair(ConwayMaxwellPoisson, NegativeBinomial::new(2.0)),
    ));
    assert_descent_reaches_target(MultivariateNormal::new(3));
    assert_descent_reaches_target(Mixture::of(Poisson, 3));
}

#[test]
fn damped_natural_gradient_takes_thousands_of_coordinates() {
    let family = Replicated::new(Gamma, 3000);
    let (start, target) = (random_point(&family, 0), random_point(&family, 1));
    let eta = target.to::<Mean>().unwrap();
    let actual =
        minimize(start, NaturalGradient::new(1.0).damping(1e-6), |q| q.cross_entropy_loss(&eta))
            .unwrap();
    assert!(actual.report.converged() && actual.report.iterations() < 40, "{actual}");
    assert_close(actual.point.coords(), target.coords(), 1e-4);
}

#[test]
fn damping_is_added_to_the_metric() {
    let p = random_point(&MultivariateNormal::new(3), 0);
    let df = p.differential(|x| x[0] + x[5] * 2.0).unwrap();
    let expected = (p.metric().unwrap() + DMatrix::identity(9, 9) * 0.3)
        .cholesky()
        .unwrap()
        .solve(&DVector::from_column_slice(df.coords()))
        * -0.5;
    assert_close(
        NaturalGradient::new(0.5).damping(0.3).direction(&p, &df).unwrap().coords(),
        expected.as_slice(),
        1e-7,
    );
}

#[test]
fn schedules_and_clipping_scale_the_steps() {
    let end = |options: MinimizeOptions<'_>| {
        minimize_with(
            at(&[8.0]),
            GradientDescent::new(0.5),
            evaluate_quadratic,
            options.max_iterations(2),
        )
        .unwrap()
        .point
        .coords()[0]
    };
    let schedules = [
        Schedule::Linear,
        Schedule::Cosine,
        Schedule::Exponential { half_life: 0.5 },
        Schedule::Inverse { half_life: 0.25 },
    ];
    assert_close(
        &schedules.map(|schedule| end(MinimizeOptions::new().schedule(schedule))),
        &[3.0, 3.0, 3.5, 3.6],
        1e-14,
    );
    assert_eq!(end(MinimizeOptions::new().line_search(false).clip(1.0)), 7.0);
}

#[test]
fn only_an_optimum_is_called_converged() {
    let plain = || MinimizeOptions::new().line_search(false);
    assert_eq!(
        minimize_with(at(&[1.0]), GradientDescent::new(1e-9), evaluate_quadratic, plain())
            .unwrap()
            .report
            .stop,
        Stop::IterationLimit
    );
    assert_eq!(
        minimize_with(at(&[1.0]), GradientDescent::new(2.0), evaluate_quadratic, plain())
            .unwrap()
            .report
            .stop,
        Stop::IterationLimit
    );
    assert!(
        minimize_with(at(&[1.0]), GradientDescent::new(9.0), evaluate_quadratic, plain())
            .unwrap_err()
            .to_string()
            .contains("diverged")
    );
    assert!(minimize(at(&[0.0]), Lbfgs::new(), evaluate_quadratic).unwrap().report.converged());
    assert!(
        minimize(at(&[1.0]), Momentum::new(0.1, 0.5), evaluate_quadratic)
            .unwrap()
            .report
            .converged()
    );

    let wrong = |p: &Plain| evaluate_quadratic(p).map(|(value, df)| (value, -df));
    assert_ne!(minimize(at(&[1.0]), Lbfgs::new(), wrong).unwrap().report.stop, Stop::Converged);
    let edge = minimize(Exponential.natural([-1.0]).unwrap(), Lbfgs::new(), |p| p.loss(|x| -x[0]))
        .unwrap();
    assert!(!edge.report.converged() && edge.point.coords()[0] < 0.0);
    assert!(
        minimize(at(&[1.0]), Lbfgs::new(), |p| p.loss(|x| x[0]))
            .map_or(true, |actual| !actual.report.converged())
    );

    let cancel = MinimizeOptions::new().on_progress(|_| ControlFlow::Break(()));
    let cancelled = minimize_with(at(&[-1.2, 1.0]), Lbfgs::new(), rosenbrock, cancel).unwrap();
    assert_eq!((cancelled.report.stop, cancelled.report.iterations()), (Stop::Cancelled, 1));
}

#[test]
fn batches_visit_every_row_and_approach_the_optimum() {
    let truth =
        Mixture::with([0.3, 0.7], &[Poisson::with(2.0).unwrap(), Poisson::with(9.0).unwrap()])
            .unwrap();
    let (data, mut visits) = (truth.sample(1001, &mut seeded(0)).unwrap(), vec![0; 1001]);
    let start =
        Mixture::with([0.5, 0.5], &[Poisson::with(4.0).unwrap(), Poisson::with(5.0).unwrap()])
            .unwrap()
            .to::<Natural>()
            .unwrap();
    let loss = |p: &Point<Natural, Mixture<Poisson>>, rows: &[usize]| {
        rows.iter().for_each(|&row| visits[row] += 1);
        p.likelihood_loss(&data.select_rows(rows))
    };
    let options =
        MinimizeOptions::new().max_iterations(60).schedule(Schedule::Linear).batch_size(50);
    let actual =
        minimize_in_batches(start.clone(), NaturalGradient::new(0.1), 1001, loss, options).unwrap();
    assert_eq!(visits, vec![62; 1001]);
    let optimum = -truth.manifold().fit(&data).unwrap().log_likelihood / 1001.0;
    assert_close(&[actual.loss], &[-actual.point.log_likelihood(&data).unwrap() / 1001.0], 1e-12);
    assert_close(&[actual.loss], &[optimum], 1e-3);
    assert_close(
        &[minimize(start, Lbfgs::new(), |p| p.likelihood_loss(&data)).unwrap().loss],
        &[optimum],
        1e-9,
    );
}

#[test]
fn a_loss_in_another_chart_has_the_differential_of_the_composition() {
    for (mean, variance) in [(0.0, 1.0), (3e-6, 1e-12), (-2e5, 1e9)] {
        let q = Normal::with(mean, variance).unwrap().to::<Natural>().unwrap();
        let f = |mean: Dual, variance: Dual| mean * mean / variance + variance.ln();
        let (value, df) = q.loss_in::<Standard>(|p| f(p[0], p[1])).unwrap();
        let exact = q.loss(|t| f(t[0] / t[1] * -0.5, t[1].recip() * -0.5)).unwrap();
        assert_relative_eq!(value, exact.0, max_relative = 1e-12);
        assert_relative_eq!(df.coords(), exact.1.coords(), max_relative = 1e-7, epsilon = 1e-9);
    }
}

#[test]
fn a_badly_scaled_loss_converges_only_where_its_gradient_vanishes() {
    // The mean and the log-variance of a target in thousands are affine in an input in hundreds.
    let mut rng = seeded(0);
    let rows = Vec::from_iter((0..100).map(|_| {
        [rng.random_range(80.0..250.0), 3000.0 + 700.0 * sample_standard_normal(&mut rng)]
    }));
    let loss = |p: &Plain| {
        p.loss(|w| {
            let terms = rows.iter().map(|&[x, y]| {
                let (residual, log_variance) = (w[0] + w[1] * x - y, w[2] + w[3] * x);
                residual * residual * (-log_variance).exp() + log_variance
            });
            terms.sum::<Dual>() / 200.0
        })
    };
    let mut converged_count = 0;
    for _ in 0..24 {
        let start = at(&[(); 4].map(|()| rng.random_range(-0.5..0.5)));
        let best = minimize(start, Lbfgs::new(), loss).unwrap();
        if best.report.converged() {
            converged_count += 1;
            let gradient = loss(&best.point).unwrap().1;
            assert!(gradient.coords().iter().all(|x| x.abs() < 0.01), "{gradient:?}");
        }
    }
    assert!(converged_count >= 12, "{converged_count}");
}
