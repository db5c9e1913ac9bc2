//! The Boltzmann machine's learning rule on parity, which no couplings between the visible units can learn.

pub mod common;

use common::figure::{Figure, Panel};
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

const VISIBLE: usize = 4;

/// Learns the rows of four bits that have an even number of ones, with and without hidden units
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let bits = |code: u32| std::array::from_fn::<bool, VISIBLE, _>(|j| code >> j & 1 == 1);
    let even: Vec<_> = (0..1 << VISIBLE)
        .filter(|code: &u32| code.count_ones().is_multiple_of(2))
        .map(bits)
        .collect();
    let (data, entropy) = (even.repeat(100), (even.len() as f64).ln());
    let divergence = |machine: &Point<Natural, Boltzmann>| -> Result<f64> {
        Ok(-machine.estimate_log_likelihood(&even)?.value / even.len() as f64 - entropy)
    };

    let mut text = format!(
        "the relative entropy of the data from the model, which is {:.4} by chance\n",
        2_f64.ln()
    );
    let mut curves = Panel::new("Learning", "step", "relative entropy, in nats");
    let mut probability_panel =
        Panel::new("What the machine dreams", "row, as a binary number", "probability");
    let (mut json, codes) = (json!({}), 0..1 << VISIBLE);
    for hidden in [0, 6] {
        let family = Boltzmann::binary(Graph::complete(VISIBLE + hidden)?);
        let fit =
            family.fit_with(&data, common::training(&flags.shared, "learning").checkpoints(50))?;

        let (name, reached) = (format!("{hidden} hidden units"), divergence(&fit.model)?);
        text += &format!("\n{name:<16}{reached:.4}");
        json[if hidden == 0 { "without_hidden" } else { "with_hidden" }] = json!(reached);
        let curve =
            fit.checkpoints.iter().map(|(step, machine)| Ok((*step as f64, divergence(machine)?)));
        curves = curves.line(&name, curve.collect::<Result<_>>()?);
        let compute_probability = |code: u32| {
            Ok((f64::from(code), fit.model.estimate_log_likelihood(&[bits(code)])?.value.exp()))
        };
        probability_panel = probability_panel
            .dots(&name, codes.clone().map(compute_probability).collect::<Result<_>>()?);
    }

    let family = Boltzmann::binary(Graph::complete(VISIBLE + 6)?);
    let machine = family
        .fit_supervised(&data, VISIBLE - 1, common::training(&flags.shared, "learning"))?
        .model;
    let inputs: Vec<_> = even.iter().map(|row| &row[..VISIBLE - 1]).collect();
    let given =
        machine.estimate_log_likelihood(&even)? - machine.estimate_log_likelihood(&inputs)?;
    let right = (given.value / even.len() as f64).exp();
    text += &format!(
        "\n\nsupervised, it gives the last bit from the others with probability {right:.4}"
    );
    json["supervised"] = json!(right);
    Ok(Findings {
        text,
        json,
        figure: Figure { name: "boltzmann_learning", panels: vec![curves, probability_panel] },
    })
}
