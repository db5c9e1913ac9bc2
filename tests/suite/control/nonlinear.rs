//! The iterative regulator, against dynamic programming on a grid and against finite differences.

use std::f64::consts::{PI, TAU};
use std::ops::ControlFlow;

use goal::control::{PlanOptions, QuadraticCost, Regulator, simulate_closed_loop};
use goal::prelude::*;

type PendulumDynamics = Nonlinear<Const<2>, Const<2>>;

fn build_pendulum() -> (PendulumDynamics, Regulator<PendulumDynamics>) {
    let drive = |z: &[Dual], rate: &mut [Dual]| {
        rate[0] = z[1];
        rate[1] = z[0].sin() * -9.81 - z[1] * 0.1 + z[2];
    };
    let dynamics = Nonlinear::ode(drive, &matrix![0.001, 0.0; 0.0, 0.05], 0.05, Integrator::Rk4);
    let dynamics = dynamics.unwrap().with_inputs(1);
    let cost = QuadraticCost::new(&matrix![1.0, 0.0; 0.0, 0.1], &matrix![0.01]).unwrap();
    let cost = cost.with_target([PI, 0.0]).unwrap().with_angles([0]).unwrap();
    (dynamics.clone(), Regulator::new(dynamics, cost).unwrap())
}

#[test]
fn a_limited_plan_matches_dynamic_programming_on_a_grid() {
    const HORIZON: usize = 10;
    const CELL_COUNT: usize = 3000;
    // A particle in a periodic potential, whose force can exceed the control's limit of 0.5.
    let step = |z: &[Dual], next: &mut [Dual]| next[0] = z[0] + (z[0] * 2.0).sin() * 0.4 + z[1];
    let dynamics = Nonlinear::new(Const::<1>, step, &matrix![0.0]).unwrap().with_inputs(1);
    let cost = QuadraticCost::new(&matrix![1.0], &matrix![2.0]).unwrap();
    let regulator = Regulator::new(dynamics, cost).unwrap().with_limits([-0.5], [0.5]).unwrap();

    let get_state = |index: usize| 10.0 * index as f64 / CELL_COUNT as f64 - 5.0;
    let mut values = Vec::from_iter((0..=CELL_COUNT).map(|index| get_state(index).powi(2)));
    for _ in 0..HORIZON {
        let compute_value = |x: f64| {
            let drift = x + 0.4 * (2.0 * x).sin();
            let totals = (-200..=200).map(|k| f64::from(k) / 400.0).map(|u| {
                let position = ((drift + u + 5.0) / 10.0 * CELL_COUNT as f64)
                    .clamp(0.0, CELL_COUNT as f64 - 1.0);
                let (index, fraction) = (position as usize, position.fract());
                x * x
                    + 2.0 * u * u
                    + (1.0 - fraction) * values[index]
                    + fraction * values[index + 1]
            });
            totals.fold(f64::INFINITY, f64::min)
        };
        values = (0..=CELL_COUNT).map(get_state).map(compute_value).collect();
    }
    for index in (300..=2700).step_by(150) {
        let plan = regulator.plan([get_state(index)], HORIZON).unwrap();
        assert!(plan.report.converged(), "{}", plan.report);
        assert_relative_eq!(
            plan.trajectory.cost,
            values[index],
            max_relative = 1e-4,
            epsilon = 1e-4
        );
    }
}

#[test]
fn the_swing_up_meets_the_first_order_conditions() {
    let (dynamics, regulator) = build_pendulum();
    let plan = regulator.with_limits([-3.0], [3.0]).unwrap().plan([0.0, 0.0], 100).unwrap();
    assert!(plan.report.converged() && plan.report.trace.is_sorted_by(|a, b| a >= b));
    assert!(plan.trajectory.states[(100, 0)].cos() < -0.99);

    // An open-loop run of the filter, with nothing observed, evaluates the cost independently.
    let start = NormalBelief::with(&vector![0.0, 0.0], &matrix![0.0, 0.0; 0.0, 0.0]).unwrap();
    let sensor = Linear::new(&matrix![1.0, 0.0], &matrix![1.0]).unwrap();
    let model = StateSpace::new(start, dynamics, sensor).unwrap();
    let compute_cost = |controls: &[f64]| {
        let (mut filter, mut total) = (model.online(), 0.0);
        for &control in [0.0].iter().chain(controls) {
            filter.set_input(control).and_then(|()| filter.skip()).unwrap();
            let state = filter.belief().mean();
            total += (state[0].rem_euclid(TAU) - PI).powi(2)
                + 0.1 * state[1].powi(2)
                + 0.01 * control.powi(2);
        }
        total
    };
    let controls = plan.trajectory.controls.as_slice();
    assert_relative_eq!(compute_cost(controls), plan.trajectory.cost, max_relative = 1e-10);
    for step in 0..100 {
        let [below, above] = [-1e-6, 1e-6].map(|change| {
            let mut changed = controls.to_vec();
            changed[step] += change;
            compute_cost(&changed)
        });
        let projected = (controls[step] - (above - below) / 2e-6).clamp(-3.0, 3.0);
        assert_abs_diff_eq!(projected, controls[step], epsilon = 1e-3);
    }
    assert!(controls.iter().filter(|control| control.abs() == 3.0).count() > 20);
}

#[test]
fn a_plan_can_be_resumed_and_cancelled() {
    let regulator = build_pendulum().1.with_limits([-4.0], [4.0]).unwrap();
    let options = PlanOptions::new().max_iterations(1);
    let early = regulator.plan_from([0.3, 0.0], &DMatrix::zeros(40, 1), options).unwrap();
    assert_eq!(early.report.stop, Stop::IterationLimit);
    let resumed =
        regulator.plan_from([0.3, 0.0], &early.trajectory.controls, PlanOptions::new()).unwrap();
    assert_eq!(resumed.report.trace[0], early.trajectory.cost);
    assert!(resumed.report.converged() && resumed.trajectory.cost < early.trajectory.cost);
    let options = PlanOptions::new().on_progress(|_| ControlFlow::Break(()));
    assert_eq!(regulator.plan_with([0.3, 0.0], 40, options).unwrap().report.stop, Stop::Cancelled);
}

#[test]
fn the_stationary_policy_balances_the_pendulum_at_any_turn() {
    let regulator = build_pendulum().1;
    let policy = regulator.solve_stationary().unwrap().with_limits([-4.0], [4.0]).unwrap();
    for upright in [PI, -PI, 5.0 * PI] {
        let run = regulator.simulate(&policy, [upright + 0.35, 0.0], 200).unwrap();
        assert_eq!(run.controls.amax(), 4.0);
        assert_abs_diff_eq!(run.states[(200, 0)], upright, epsilon = 1e-8);
    }
}

#[test]
#[ignore = "statistical simulation"]
fn slow_the_pendulum_is_swung_up_from_spikes() {
    let (dynamics, regulator) = build_pendulum();
    let regulator = regulator.with_limits([-4.0], [4.0]).unwrap();
    let [angles, velocities] = [(0.0, TAU / 32.0), (-12.0, 24.0 / 31.0)]
        .map(|(first, spacing)| Vec::from_iter((0..32).map(|i| first + spacing * f64::from(i))));
    let angle_code = PopulationCode::von_mises(&angles, 12.0, 3.0 * (-12.0_f64).exp()).unwrap();
    let code =
        angle_code.beside(&PopulationCode::gaussian(&velocities, 0.6, 3.0).unwrap()).unwrap();
    let states = Vec::from_iter((-32..32).map(|i| [f64::from(i) / 4.0; 2]));
    let emission = code.rectify(&states).unwrap().likelihood;
    let start = NormalBelief::with(&vector![0.0, 0.0], &matrix![0.25, 0.0; 0.0, 0.25]).unwrap();
    let is_success = |&seed: &u64| {
        let (mut rng, mut controller) = (seeded(seed), regulator.online(60).unwrap());
        let particles = Particles::new(&start, 500, &mut rng).unwrap();
        let model = StateSpace::new(particles, dynamics.clone(), emission.clone()).unwrap();
        let run = simulate_closed_loop(&model, 200, &mut rng, |_, belief| {
            controller.compute_control(belief.mean())
        });
        run.unwrap().states.column(0).iter().skip(140).all(|angle| -angle.cos() > 0.35_f64.cos())
    };
    let success_count = (500..520).filter(is_success).count();
    assert!(success_count >= 19, "{success_count} of 20");
}
