//! Three ways to put a second hidden layer on the 8 × 8 digits, beside a model with one.

pub mod common;

use common::figure::{Figure, Panel};
use common::images::Images;
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

/// Trains a deep harmonium in three stages (section 4.2 of the dissertation), and by plain Gibbs sampling
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let (images, rng) = (Images::digits()?, &mut seeded(flags.shared.seed));
    let (train, test) = (images.train(), images.test());
    let options = |name| common::training(&flags.shared, name).checkpoints(20);

    let family = DeepHarmonium::of(64, &[12, 6]);
    let plain = family.fit_with(&train, options("plain Gibbs"))?;
    let staged = family.fit_with(&train, options("three stages").method(Method::Rectified))?;
    let network = family.fit_greedily(&train, options("belief network").checkpoints(0))?.model;

    let mut text = "layers of 64, 12 and 6 units: the log-likelihood of a test image\n".to_owned();
    let mut json = json!({});
    for (key, name, total) in [
        (
            "one_hidden_layer",
            "the first RBM alone",
            network.rbms()[0].estimate_log_likelihood(&test)?,
        ),
        ("belief_network", "a deep belief network", network.estimate_log_likelihood(&test)?),
        ("plain_gibbs", "plain Gibbs training", plain.model.estimate_log_likelihood(&test)?),
        ("three_stages", "three rectified stages", staged.model.estimate_log_likelihood(&test)?),
    ] {
        let score = total * images.per_test_image();
        text += &format!("\n{name:<24}{score:.2}");
        json[key] = json!(score.value);
    }
    text += "\n\nthe divergence of one-pass samples from the model\n";
    let mut curves =
        Panel::new("Training all the layers", "step", "negative log-likelihood of a test image");
    let mut panels = Vec::new();
    for (key, name, fit) in [
        ("plain_gibbs", "plain Gibbs training", plain),
        ("three_stages", "three rectified stages", staged),
    ] {
        let rectifier = fit.rectifier.map_or_else(|| fit.model.rectifier(rng), Ok)?;
        let divergence = rectifier.divergence(&Ais::new())?;
        text += &format!("\n{name:<24}{divergence:.2}");
        json["divergence"][key] = json!(divergence.value);
        let loss = |(step, model): &(usize, Point<Natural, DeepHarmonium, _>)| {
            Ok((
                *step as f64,
                -model.estimate_log_likelihood(&test)?.value * images.per_test_image(),
            ))
        };
        curves = curves.line(name, fit.checkpoints.iter().map(loss).collect::<Result<_>>()?);
        panels.push(Panel::picture(
            &format!("One pass, after {name}"),
            images.tile(&rectifier.sample(25, rng)?),
            ["off", "on"],
        ));
    }
    panels.push(curves);
    Ok(Findings { text, json, figure: Figure { name: "deep_harmonium", panels } })
}
