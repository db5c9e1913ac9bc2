//! Bad input to a controller gets a typed error.

use goal::ErrorKind::*;
use goal::control::{KlPolicy, PlanOptions, QuadraticCost, Regulator, simulate_closed_loop};
use goal::prelude::*;

use crate::support::*;

fn build_regulator(matrix: f64, control: f64, state_weight: f64) -> Regulator<Linear> {
    let dynamics = Linear::new(&dmatrix![matrix], &dmatrix![0.0]).unwrap();
    let cost = QuadraticCost::new(&matrix![state_weight], &matrix![1.0]).unwrap();
    Regulator::new(dynamics.with_control(&dmatrix![control]).unwrap(), cost).unwrap()
}

#[test]
fn kl_control_rejects_bad_costs_and_indices() {
    let chain = MarkovChain::new(&matrix![0.0, 1.0; 1.0, 0.0]).unwrap();
    assert_error(KlPolicy::solve(&chain, [0.0], 3), ShapeMismatch, &["costs"]);
    for cost in [f64::NAN, f64::NEG_INFINITY, 1e308] {
        assert_error(KlPolicy::solve(&chain, [0.0, cost], 3), InvalidParameter, &["column 1"]);
    }
    for horizon in [0, usize::MAX] {
        assert_error(KlPolicy::solve(&chain, [0.0; 2], horizon), InvalidParameter, &["horizon"]);
    }
    let infeasible = KlPolicy::solve(&chain, [0.0, f64::INFINITY], 3);
    assert_error(infeasible, InvalidParameter, &["row 2", "infinite cost"]);
    let policy = KlPolicy::solve(&chain, [0.0; 2], 3).unwrap();
    assert_error(policy.compute_transition(3), InvalidParameter, &["step", "below 3"]);
    assert_error(policy.compute_next_distribution(0, 2), InvalidParameter, &["state", "below 2"]);
}

#[test]
fn costs_are_validated() {
    let one = matrix![1.0];
    let create = |weight| QuadraticCost::new(&weight, &one);
    assert_error(
        create(matrix![1.0, 2.0; 2.0, 1.0]),
        InvalidParameter,
        &["state weight", "semidefinite"],
    );
    assert_error(create(matrix![1.0, 0.5; 0.0, 1.0]), InvalidParameter, &["(1, 0)", "equal"]);
    assert_error(create(matrix![1.0, 0.0; 0.0, f64::NAN]), InvalidParameter, &["(1, 1)"]);
    assert_error(QuadraticCost::new(&one, &matrix![0.0]), InvalidParameter, &["singular"]);
    assert_error(QuadraticCost::new(&DMatrix::zeros(0, 0), &one), InvalidParameter, &["size"]);
    let cost = || QuadraticCost::new(&one, &one).unwrap();
    assert_error(cost().with_target([1.0, 2.0]), ShapeMismatch, &["target"]);
    assert_error(cost().with_targets(&matrix![0.0; f64::NAN]), InvalidParameter, &["row 1"]);
    assert_error(cost().with_angles(0..), InvalidParameter, &["angle"]);
    let uncontrolled = Linear::new(&one, &one).unwrap();
    assert_error(Regulator::new(uncontrolled, cost()), ShapeMismatch, &["control inputs"]);
}

#[test]
fn regulators_reject_bad_limits_states_and_horizons() {
    let regulator = build_regulator(1.0, 1.0, 1.0);
    for [lower, upper] in [[1.0, 0.0], [f64::NAN, 0.0], [f64::INFINITY; 2]] {
        assert_error(
            regulator.clone().with_limits([lower], [upper]),
            InvalidParameter,
            &["control 0"],
        );
    }
    let limited = regulator.clone().with_limits([-1.0], [f64::INFINITY]).unwrap();
    assert_error(limited.solve(5), Unsupported, &["plan"]);
    assert_error(limited.solve_stationary(), Unsupported, &["plan"]);
    for horizon in [0, usize::MAX] {
        assert_error(regulator.solve(horizon), InvalidParameter, &["horizon"]);
        assert_error(regulator.plan([0.0], horizon), InvalidParameter, &["horizon"]);
        assert_error(regulator.online(horizon), InvalidParameter, &["horizon"]);
    }
    assert_error(regulator.plan([f64::NAN], 5), NonFiniteInput, &["state"]);
    assert_error(regulator.plan([1e200], 5), Overflow, &["cost"]);
    assert_error(
        regulator.plan_with([0.0], 5, PlanOptions::new().restarts(0)),
        InvalidParameter,
        &["restarts"],
    );
    let controls = matrix![0.0; f64::NAN];
    assert_error(
        regulator.plan_from([0.0], &controls, PlanOptions::new()),
        InvalidParameter,
        &["step 1"],
    );
    let policy = regulator.solve(5).unwrap();
    assert_error(policy.compute_control(5, [0.0]), InvalidParameter, &["below 5"]);
    assert_error(policy.compute_control(0, [0.0; 2]), ShapeMismatch, &["state"]);
    assert_error(regulator.simulate(&policy, [0.0], 6), InvalidParameter, &["step 5"]);
}

#[test]
fn a_system_with_no_stabilizing_solution_is_an_error() {
    for [matrix, control, state_weight] in [[1.5, 0.0, 1.0], [1.0, 0.0, 1.0], [1.0, 1.0, 0.0]] {
        let result = build_regulator(matrix, control, state_weight).solve_stationary();
        assert_error(result, InvalidParameter, &["stabilizing"]);
    }
    assert_error(build_regulator(10.0, 0.0, 1.0).solve(1000), Overflow, &["cost-to-go"]);
    let dynamics = Linear::varying(&[matrix![1.0]; 3], &[matrix![0.0]]).unwrap();
    let cost = QuadraticCost::new(&matrix![1.0], &matrix![1.0]).unwrap();
    let varying = Regulator::new(dynamics.with_control(&matrix![1.0]).unwrap(), cost).unwrap();
    assert_error(varying.solve_stationary(), Unsupported, &["constant in time"]);
    assert_error(varying.solve(3), ShapeMismatch, &["end after 3 steps"]);
}

#[test]
fn the_closed_loop_locates_a_bad_control() {
    let one = matrix![1.0];
    let (start, sensor) =
        (NormalBelief::with(&one, &one).unwrap(), Linear::new(&one, &one).unwrap());
    let model = StateSpace::new(start, sensor.clone().with_control(&one).unwrap(), sensor).unwrap();
    let result =
        simulate_closed_loop(&model, 9, &mut seeded(0), |step, _| Ok(1.0 / (step as f64 - 4.0)));
    assert_error(result, NonFiniteInput, &["step 4", "the control"]);
}
