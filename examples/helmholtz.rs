//! Wake-sleep on the 8 × 8 digits: a Helmholtz machine from scratch, and a fine-tuned belief network.

pub mod common;

use common::figure::{Figure, Panel};
use common::images::Images;
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

/// Trains a Helmholtz machine by wake-sleep, and fine-tunes a greedy belief network by the same
#[derive(clap::Parser)]
struct Flags {
    /// The number of units in each hidden layer, from the lowest up
    #[arg(long, value_delimiter = ',', default_value = "12,6", value_parser = common::size())]
    hidden: Vec<usize>,
    /// The draws of an image's hidden units that each step compares; 1 is the classic algorithm [default: 8]
    #[arg(long, value_parser = common::size())]
    importance_samples: Option<usize>,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let (images, rng) = (Images::digits()?, &mut seeded(flags.shared.seed));
    let (train, test) = (images.train(), images.test());
    let create_options = |name| {
        let options = common::training(&flags.shared, name).checkpoints(20);
        flags.importance_samples.into_iter().fold(options, TrainOptions::importance_samples)
    };
    let score = |machine: &HelmholtzMachine<f32>| -> Result<_> {
        Ok(machine.estimate_log_likelihood(&test)? * images.per_test_image())
    };

    let family = DeepHarmonium::of(64, &flags.hidden);
    let network = family.fit_greedily(&train, common::training(&flags.shared, "greedy"))?.model;
    let tuned = network.fine_tune_with(&train, create_options("fine-tuning"))?;
    let directed = family.fit_wake_sleep_with(&train, create_options("wake-sleep"))?;

    let greedy = score(&network.untie()?)?;
    let mut text = format!(
        "hidden layers of {:?} units: the log-likelihood of a test image\n\n{:<32}{greedy:.2}",
        flags.hidden, "a greedy belief network"
    );
    let mut json = json!({"greedy": greedy.value, "is_exact": greedy.is_exact()});
    let mut curves = Panel::new("Wake-sleep", "step", "log-likelihood of a test image")
        .line("greedy", vec![(0.0, greedy.value), (tuned.steps as f64, greedy.value)]);
    let mut panels = Vec::new();
    for (key, name, fit) in [
        ("fine_tuned", "the same, fine-tuned", tuned),
        ("helmholtz", "a Helmholtz machine", directed),
    ] {
        let total = score(&fit.model)?;
        text += &format!("\n{name:<32}{total:.2}");
        json[key] = json!(total.value);
        let checkpoints = fit.checkpoints.iter();
        let points = checkpoints.map(|(step, model)| Ok((*step as f64, score(model)?.value)));
        curves = curves.line(&key.replace('_', "-"), points.collect::<Result<_>>()?);
        let samples = images.tile(&fit.model.sample(25, 1000, rng)?);
        let title =
            if key == "helmholtz" { "the Helmholtz machine" } else { "the fine-tuned network" };
        panels.push(Panel::picture(&format!("Samples of {title}"), samples, ["off", "on"]));
    }
    panels.push(curves);
    Ok(Findings { text, json, figure: Figure { name: "helmholtz", panels } })
}
