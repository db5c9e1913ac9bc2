//! Three senses sharpen one belief: figure 2.7 of Sokoloski's dissertation.

pub mod common;

use common::figure::{Figure, Panel, grid};
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

/// Three senses sharpen one belief about a stimulus
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

const STIMULUS: f64 = 0.5;
const OBSERVATIONS: [f64; 3] = [1.10, 1.84, -1.25];

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, |_| run())
}

fn run() -> Result<Findings> {
    // Each sense reports the stimulus, plus noise of variance 1.
    let sense = Likelihood::linear(&Normal::with(0.0, 1.0)?, Normal, &dmatrix![1.0])?;
    let prior = Normal::with(0.0, 1.0)?;

    let mut text = format!(
        "a stimulus of {STIMULUS}, seen as {OBSERVATIONS:?}, under a standard normal prior\n\n\
         senses     mean    (exact)   variance  (exact)   log-evidence"
    );
    let (xs, mut beliefs): (Vec<f64>, _) = (grid(-3.0, 3.0, 241).collect(), Vec::new());
    let mut panel = Panel::new("Beliefs about the stimulus", "stimulus", "density")
        .backdrop("the stimulus", vec![vec![(STIMULUS, 0.0), (STIMULUS, 0.85)]]);
    for count in 0..=OBSERVATIONS.len() {
        let belief = prior.observe(&sense, &OBSERVATIONS[..count])?;
        let (mean, variance) = (belief.posterior.mean(), belief.posterior.variance());
        let exact_variance = 1.0 / (count + 1) as f64;
        let exact_mean = OBSERVATIONS[..count].iter().fold(0.0, |sum, x| sum + x) * exact_variance;
        text += &format!(
            "\n{count:>6} {mean:>9.4} {exact_mean:>9.4} {variance:>10.4} {exact_variance:>8.4} {:>14.4}",
            belief.log_evidence
        );
        beliefs
            .push(json!({"mean": mean, "variance": variance, "log_evidence": belief.log_evidence}));
        let densities = belief.posterior.log_densities(&xs)?.into_iter().map(f64::exp);
        let label =
            if count == 0 { "prior".into() } else { format!("given {count} of the senses") };
        panel = panel.line(&label, xs.iter().copied().zip(densities).collect());
    }
    let panel = panel.dots("observations", OBSERVATIONS.map(|x| (x, 0.0)).to_vec());
    Ok(Findings {
        text,
        json: json!({"beliefs": beliefs}),
        figure: Figure { name: "multisensory", panels: vec![panel] },
    })
}
