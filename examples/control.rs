//! Swings a pendulum up with a weak motor, from the spikes of a population code.

pub mod common;

use std::f64::consts::{PI, TAU};

use common::figure::{Figure, Panel, grid};
use common::pendulum::swing;
use common::{Findings, Result, Shared};
use goal::control::{ClosedLoop, QuadraticCost, Regulator, simulate_closed_loop};
use goal::prelude::*;
use serde_json::json;

/// The seconds from one step to the next.
const TIME_STEP: f64 = 0.05;
const STEP_COUNT: usize = 200;
const HORIZON: usize = 60;
const PARTICLE_COUNT: usize = 500;

/// A trial succeeds if the pendulum is within this angle of upright throughout these last steps.
const ANGLE_TOLERANCE: f64 = 0.35;
const FINAL_STEP_COUNT: usize = 60;

/// Swings up and balances a noisy pendulum, whose state is seen only through spikes
#[derive(clap::Parser)]
struct Flags {
    /// The largest torque, as an angular acceleration. Gravity's is 9.81
    #[arg(long, default_value_t = 4.0, allow_negative_numbers = true)]
    torque: f64,
    /// The number of trials
    #[arg(long, default_value_t = 10, value_parser = common::size())]
    trials: usize,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let rng = &mut seeded(flags.shared.seed);

    // The state is the angle from hanging and its velocity. The torque follows them.
    let drive = |z: &[Dual], rate: &mut [Dual]| {
        swing(z, rate);
        rate[1] += z[2];
    };
    let dynamics =
        Nonlinear::ode(drive, &matrix![0.001, 0.0; 0.0, 0.05], TIME_STEP, Integrator::Rk4)?
            .with_inputs(1);
    let angles: Vec<f64> = (0..32).map(|i| f64::from(i) * TAU / 32.0).collect();
    let velocities: Vec<f64> = grid(-12.0, 12.0, 32).collect();
    let neurons = PopulationCode::von_mises(&angles, 12.0, 3.0 * (-12.0_f64).exp())?
        .beside(&PopulationCode::gaussian(&velocities, 0.6, 3.0)?)?;
    let states: Vec<[f64; 2]> = grid(-8.0, 8.0, 64).map(|x| [x, x]).collect();
    let emission = neurons.rectify(&states)?.likelihood;
    let start = NormalBelief::with(&vector![0.0, 0.0], &matrix![0.25, 0.0; 0.0, 0.25])?;

    let cost = QuadraticCost::new(&matrix![1.0, 0.0; 0.0, 0.1], &matrix![0.01])?
        .with_target([PI, 0.0])?
        .with_angles([0])?;
    let regulator =
        Regulator::new(dynamics.clone(), cost)?.with_limits([-flags.torque], [flags.torque])?;

    let _spinner = common::spinner("simulating");
    let (mut first_trial, mut swing_times, mut spike_count) = (None, Vec::new(), 0.0);
    for _ in 0..flags.trials {
        let particles = Particles::new(&start, PARTICLE_COUNT, rng)?;
        let model = StateSpace::new(particles, dynamics.clone(), emission.clone())?;
        let (mut controller, mut estimates) = (regulator.online(HORIZON)?, Vec::new());
        let trial = simulate_closed_loop(&model, STEP_COUNT, rng, |_, belief| {
            estimates.push(belief.mean()[0]);
            controller.compute_control(belief.mean())
        })?;
        let is_down = |&t: &usize| -trial.states[(t, 0)].cos() < ANGLE_TOLERANCE.cos();
        let upright_step = (0..STEP_COUNT).rfind(is_down).map_or(0, |t| t + 1);
        if upright_step + FINAL_STEP_COUNT <= STEP_COUNT {
            swing_times.push(upright_step as f64 * TIME_STEP);
        }
        spike_count += trial.observations.sum();
        first_trial.get_or_insert((trial, estimates));
    }

    swing_times.sort_by(f64::total_cmp);
    let median_time = swing_times.get(swing_times.len() / 2);
    let spikes_per_step = spike_count / (flags.trials * STEP_COUNT) as f64;
    let mut text = format!(
        "{} neurons fire {spikes_per_step:.1} spikes in a step of {TIME_STEP} s; the motor has {:.0}% of gravity's torque\n\
         {} of {} trials stayed within {ANGLE_TOLERANCE} radians of upright for the last {} of {} s",
        neurons.neurons(),
        flags.torque / 9.81 * 100.0,
        swing_times.len(),
        flags.trials,
        FINAL_STEP_COUNT as f64 * TIME_STEP,
        STEP_COUNT as f64 * TIME_STEP,
    );
    if let Some(time) = median_time {
        text += &format!("\nthe median time to reach that angle for good was {time:.2} s");
    }
    let json = json!({
        "trials": flags.trials,
        "successes": swing_times.len(),
        "median_seconds": median_time,
        "spikes_per_step": spikes_per_step,
    });
    let (trial, estimates) = first_trial.expect("there is at least one trial");
    Ok(Findings { text, json, figure: draw(&trial, &estimates, flags.torque) })
}

fn draw(trial: &ClosedLoop, estimates: &[f64], torque: f64) -> Figure {
    let times = || (0..STEP_COUNT).map(|t| t as f64 * TIME_STEP);
    let trace = |values: &[f64]| times().zip(values.iter().copied()).collect();
    let draw_levels = |level: f64| [-level, level].map(|y| trace(&[y; STEP_COUNT])).to_vec();
    let list_spikes = |neurons: std::ops::Range<usize>| {
        let cells = neurons.flat_map(|i| times().enumerate().map(move |(t, time)| (t, i, time)));
        let active = cells.filter(|&(t, i, _)| trial.observations[(t, i)] > 0.0);
        active.map(|(_, i, time)| (time, i as f64)).collect()
    };
    let panels = vec![
        Panel::new("Spikes of the first trial", "seconds", "neuron")
            .dots("tuned to the angle", list_spikes(0..32))
            .dots("tuned to the velocity", list_spikes(32..64)),
        Panel::new("Angle", "seconds", "radians from hanging")
            .backdrop("upright", draw_levels(PI))
            .dots("the filter's mean", trace(estimates))
            .line("true", trace(trial.states.column(0).as_slice())),
        Panel::new("Torque", "seconds", "radians per second squared")
            .backdrop("limits", draw_levels(torque))
            .line("control", trace(trial.controls.as_slice())),
    ];
    Figure { name: "control", panels }
}
