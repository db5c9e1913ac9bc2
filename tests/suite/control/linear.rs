//! Linear regulators, against the Riccati equation and against quadratic programs in all the controls at once.

use goal::control::{QuadraticCost, Regulator, simulate_closed_loop};
use goal::prelude::*;

use super::{LinearProblem, draw_matrix};
use crate::support::*;

const SIZES: [(usize, usize); 5] = [(1, 1), (2, 1), (2, 3), (5, 2), (12, 4)];

#[test]
fn finite_horizon_gains_match_the_riccati_recursion() {
    let mut rng = seeded(0);
    for (n, m) in SIZES {
        let (problem, root) = (LinearProblem::draw(n, m, &mut rng), draw_matrix(n, n, &mut rng));
        let mut cost_matrix = &root * root.transpose();
        let cost = problem.build_cost().with_terminal_weight(&cost_matrix).unwrap();
        let policy = Regulator::new(problem.build_dynamics(), cost).unwrap().solve(25).unwrap();
        for step in (0..25).rev() {
            let gain;
            (gain, cost_matrix) = problem.step_riccati(&cost_matrix);
            assert_close(policy.get_gain(step).unwrap().as_slice(), gain.as_slice(), 1e-9);
        }
        assert_close(policy.cost_matrix().as_slice(), cost_matrix.as_slice(), 1e-9);
    }
}

#[test]
fn the_stationary_policy_solves_the_algebraic_equation_and_is_the_long_horizon_limit() {
    let mut rng = seeded(1);
    for (n, m) in SIZES.repeat(4) {
        let problem = LinearProblem::draw(n, m, &mut rng);
        let [target, state] = [(); 2].map(|()| draw_matrix(n, 1, &mut rng));
        let cost = problem.build_cost().with_target(&target).unwrap();
        let regulator = Regulator::new(problem.build_dynamics(), cost).unwrap();
        let (policy, limit) =
            (regulator.solve_stationary().unwrap(), regulator.solve(600).unwrap());
        let (gain, cost_matrix) = problem.step_riccati(policy.cost_matrix());
        assert_close(policy.cost_matrix().as_slice(), cost_matrix.as_slice(), 1e-9);
        assert_close(policy.get_gain(1000).unwrap().as_slice(), gain.as_slice(), 1e-9);
        let [actual, expected] =
            [policy, limit].map(|policy| policy.compute_control(0, &state).unwrap());
        assert_close(actual.as_slice(), expected.as_slice(), 1e-8);
    }
}

#[test]
fn stationary_policies_match_the_scalar_formula_at_extreme_scales() {
    // Among them are an unstable mode that costs nothing, and an integrator with a time constant of 1e8 steps.
    let cases = [
        [2.0, 1.0, 0.0, 1.0],
        [1.0, 1e-6, 1e-4, 1.0],
        [0.5, 1.0, 0.0, 1.0],
        [1.5, 1e8, 1e-9, 1e12],
    ];
    for [a, b, q, r] in cases {
        let dynamics = Linear::new(&matrix![a], &matrix![0.0]).unwrap().with_control(&matrix![b]);
        let cost = QuadraticCost::new(&matrix![q], &matrix![r]).unwrap();
        let policy = Regulator::new(dynamics.unwrap(), cost).unwrap().solve_stationary().unwrap();
        let half: f64 = 0.5 * (q + (a * a - 1.0) * r / (b * b));
        let expected = half + (half * half + q * r / (b * b)).sqrt();
        assert_relative_eq!(
            policy.cost_matrix()[0],
            expected,
            max_relative = 1e-7,
            epsilon = 1e-40
        );
    }
}

/// The controls, one step after another, that minimize the cost with each within `±limit`. It is cyclic coordinate
/// descent on the quadratic in all of them.
fn solve_quadratic_program(
    problem: &LinearProblem,
    (matrices, targets): (&[DMatrix<f64>], &DMatrix<f64>),
    start: &DVector<f64>,
    limit: f64,
) -> DVector<f64> {
    let ((n, m), horizon) = (problem.control.shape(), matrices.len() - 1);
    let (mut state, mut sensitivity) = (start.clone(), DMatrix::zeros(n, m * horizon));
    let mut hessian = DMatrix::<f64>::identity(horizon, horizon).kronecker(&problem.control_weight);
    let mut gradient = DVector::zeros(m * horizon);
    for (step, matrix) in matrices.iter().enumerate().skip(1) {
        state = matrix * state + &problem.offset;
        sensitivity = matrix * sensitivity;
        sensitivity.columns_mut((step - 1) * m, m).copy_from(&problem.control);
        let weighted = sensitivity.transpose() * &problem.state_weight;
        hessian += &weighted * &sensitivity;
        gradient += weighted * (&state - targets.row(step).transpose());
    }
    let mut controls = -hessian.clone().lu().solve(&gradient).unwrap();
    for i in (0..m * horizon).cycle().take(400_000) {
        let slope = hessian.column(i).dot(&controls) + gradient[i];
        controls[i] = (controls[i] - slope / hessian[(i, i)]).clamp(-limit, limit);
    }
    controls
}

#[test]
fn tracking_with_and_without_limits_matches_a_quadratic_program() {
    let (mut rng, mut saturated_count) = (seeded(2), 0);
    for (n, m) in [(1, 1), (2, 1), (2, 3), (4, 2)].repeat(3) {
        let problem = LinearProblem::draw(n, m, &mut rng);
        let matrices = Vec::from_iter((0..=8).map(|_| draw_matrix(n, n, &mut rng) * 0.5));
        let (targets, start) = (draw_matrix(9, n, &mut rng), problem.offset.map(|x| 3.0 * x.cos()));
        let dynamics = Linear::varying(&matrices, &[DMatrix::zeros(n, n)]).unwrap();
        let dynamics =
            dynamics.with_control(&problem.control).unwrap().with_offset(&problem.offset);
        let cost = problem.build_cost().with_targets(&targets).unwrap();
        let regulator = Regulator::new(dynamics.unwrap(), cost).unwrap();

        let actual = regulator.simulate(&regulator.solve(8).unwrap(), &start, 8).unwrap();
        let expected = solve_quadratic_program(&problem, (&matrices, &targets), &start, f64::MAX);
        assert_close(actual.controls.transpose().as_slice(), expected.as_slice(), 1e-9);

        let limited = regulator.with_limits(vec![-0.5; m], vec![0.5; m]).unwrap();
        let plan = limited.plan(&start, 8).unwrap();
        let expected = solve_quadratic_program(&problem, (&matrices, &targets), &start, 0.5);
        assert!(plan.report.converged(), "{}", plan.report);
        assert_close(plan.trajectory.controls.transpose().as_slice(), expected.as_slice(), 1e-5);
        assert_eq!(limited.simulate(&plan.policy, &start, 8).unwrap(), plan.trajectory);
        saturated_count += expected.iter().filter(|control| control.abs() == 0.5).count();
    }
    assert!(saturated_count > 30);
}

#[test]
fn the_closed_loop_with_a_kalman_filter_has_the_lqg_cost() {
    let (a, q, r, process_variance, sensor_variance) = (1.1_f64, 2.0, 0.5, 0.3, 0.8);
    let dynamics = Linear::new(&matrix![a], &matrix![process_variance]).unwrap();
    let dynamics = dynamics.with_control(&matrix![1.0]).unwrap();
    let cost = QuadraticCost::new(&matrix![q], &matrix![r]).unwrap();
    let policy = Regulator::new(dynamics.clone(), cost).unwrap().solve_stationary().unwrap();
    let start = NormalBelief::with(&vector![0.0], &matrix![1.0]).unwrap();
    let sensor = Linear::new(&matrix![1.0], &matrix![sensor_variance]).unwrap();
    let model = StateSpace::new(start, dynamics, sensor).unwrap();
    let run = simulate_closed_loop(&model, 200_000, &mut seeded(3), |step, belief| {
        policy.compute_control(step, belief.mean())
    })
    .unwrap();

    let (mut cost_to_go, mut variance) = (0.0, 1.0);
    for _ in 0..200 {
        cost_to_go = q + a * a * cost_to_go * r / (r + cost_to_go);
        variance = 1.0 / (1.0 / (a * a * variance + process_variance) + 1.0 / sensor_variance);
    }
    let expected =
        cost_to_go * process_variance + (a * cost_to_go).powi(2) / (r + cost_to_go) * variance;
    let actual = (q * run.states.norm_squared() + r * run.controls.norm_squared()) / 200_000.0;
    // The standard error is about 0.4%.
    assert_relative_eq!(actual, expected, max_relative = 0.02);
}

#[test]
fn a_receding_horizon_applies_the_first_control_of_the_finite_horizon_policy() {
    let mut rng = seeded(4);
    let regulator = LinearProblem::draw(3, 2, &mut rng).build_regulator();
    let (policy, mut controller) = (regulator.solve(4).unwrap(), regulator.online(4).unwrap());
    for _ in 0..5 {
        let state = draw_matrix(3, 1, &mut rng);
        assert!(controller.compute_control([f64::NAN; 3]).is_err());
        controller.compute_control(&state).unwrap();
        let optimum = regulator.simulate(&policy, &state, 4).unwrap().cost;
        assert_relative_eq!(
            controller.plan().unwrap().trajectory.cost,
            optimum,
            max_relative = 1e-4
        );
    }
}

#[test]
fn gains_of_an_unstabilizable_system_are_accurate_or_rejected() {
    let dynamics = Linear::new(&matrix![2.0, 0.0; 0.0, 2.0], &matrix![0.0, 0.0; 0.0, 0.0]).unwrap();
    let cost = QuadraticCost::new(&matrix![1.0, 0.0; 0.0, 1.0], &matrix![1.0]).unwrap();
    let regulator =
        Regulator::new(dynamics.with_control(&matrix![1.0; 0.7]).unwrap(), cost).unwrap();
    // Along the control's direction the problem is scalar, with `b² = 1.49`.
    let cost_to_go = (1..15).fold(1.0, |p: f64, _| 1.0 + 4.0 * p / (1.0 + 1.49 * p));
    let expected = 2.0 * cost_to_go / (1.0 + 1.49 * cost_to_go);
    assert_relative_eq!(
        regulator.solve(15).unwrap().get_gain(0).unwrap()[0],
        expected,
        epsilon = 1e-6
    );
    for horizon in [25, 30, 40, 100] {
        assert_error(regulator.solve(horizon), ErrorKind::Boundary, &["horizon", "rounding"]);
    }
}
