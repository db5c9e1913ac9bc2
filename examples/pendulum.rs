//! Tracks a noisy pendulum with the extended Kalman filter, and judges that by a particle filter.

pub mod common;

use common::figure::{Figure, Panel};
use common::pendulum::{TIME_STEP, pendulum};
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

const STEPS: usize = 2000;
const DRAWN_STEPS: usize = 200;
const PARTICLES: usize = 4000;

/// Tracks a noisy pendulum with the extended Kalman filter (figure 2.8 of the dissertation)
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let rng = &mut seeded(flags.shared.seed);

    let model = pendulum()?;
    let run = model.sample_joint(STEPS, rng)?;
    let (seen, truth) = (run.columns(0, 2), run.columns(2, 2));
    let filtered = model.filter(&seen)?.means();
    let smoothed = model.smooth(&seen)?.means();
    let by_particles = model.with_particles(PARTICLES, rng)?.filter(&seen)?.means();

    let mut text = format!(
        "mean squared errors over {STEPS} steps\n\n{:<28}{:>9}{:>10}",
        "", "angle", "velocity"
    );
    let mut json = json!({});
    for (key, name, estimate) in [
        ("observation_error", "the observations alone", &seen.into_owned()),
        ("extended_error", "the extended filter", &filtered),
        ("particle_error", &format!("{PARTICLES} particles"), &by_particles),
        ("smoother_error", "the extended smoother", &smoothed),
    ] {
        let errors = (estimate - truth).map(|miss| miss * miss).row_mean();
        text += &format!("\n{name:<28}{:>9.4}{:>10.4}", errors[0], errors[1]);
        json[key] = json!(errors.sum());
    }
    let panel = |j: usize, title: &str, unit: &str| {
        let curve = |values: &DMatrix<f64>, j: usize| {
            (0..DRAWN_STEPS).map(|t| (t as f64 * TIME_STEP, values[(t, j)])).collect()
        };
        Panel::new(title, "seconds", unit)
            .dots("observed", curve(&run, j))
            .line("extended filter", curve(&filtered, j))
            .line("true", curve(&run, 2 + j))
    };
    let panels = vec![panel(0, "Angle", "radians"), panel(1, "Velocity", "radians per second")];
    Ok(Findings { text, json, figure: Figure { name: "pendulum", panels } })
}
