//! Three descents of the relative entropy to a normal: figure 2.2 of Sokoloski's dissertation.

pub mod common;

use common::figure::{Figure, Panel, Points, grid};
use common::{Findings, Result, Shared};
use goal::geometry::Transition;
use goal::prelude::*;
use serde_json::json;

const RATE: f64 = 0.05;
const STEPS: usize = 3000;

/// Three descents of the relative entropy to a normal distribution
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, |_| run())
}

fn run() -> Result<Findings> {
    let (target, start) = (Normal::with(2.0, 3.0)?, Normal::with(0.5, 1.5)?);
    let eta = target.to::<Mean>()?;

    // A small rate keeps plain descent stable in natural coordinates, where the loss is stiff.
    let in_natural = GradientDescent::new(RATE / 5.0)
        .descend(start.to::<Natural>()?, |q| q.cross_entropy_differential(&eta));
    let in_mean = GradientDescent::new(RATE * 5.0)
        .descend(start.to::<Mean>()?, |q| q.cross_entropy_differential(&eta));
    let natural = NaturalGradient::new(RATE)
        .descend(start.to::<Natural>()?, |q| q.cross_entropy_differential(&eta));
    let descents = [
        ("natural parameters", filter_sequences(in_natural)?),
        ("mean parameters", filter_sequences(in_mean)?),
        ("natural gradient", filter_sequences(natural)?),
    ];

    let mut paths = Panel::new("Descent to N(2, 3)", "mean", "variance")
        .backdrop("equal relative entropy", isolines(&target)?);
    let mut losses = Panel::new("The first 300 steps", "step", "log10 of the relative entropy");
    let mut text = format!("After {STEPS} steps towards mean 2 and variance 3:");
    let mut json = json!({});
    for (name, path) in descents {
        let loss =
            path.iter().map(|q| target.relative_entropy(q)).collect::<goal::Result<Vec<_>>>()?;
        let (end, steps) = (&path[STEPS], loss.iter().take_while(|&&loss| loss > 1e-6).count());
        text += &format!(
            "\n  {name:<19} mean {:.6}, variance {:.6}; within 1e-6 nats after {steps} steps",
            end.mean(),
            end.variance()
        );
        json[name.replace(' ', "_")] =
            json!({"mean": end.mean(), "variance": end.variance(), "steps": steps});
        paths = paths.line(name, path.iter().map(|q| (q.mean(), q.variance())).collect());
        losses =
            losses.line(name, (0..=300).map(|step| (step as f64, loss[step].log10())).collect());
    }
    Ok(Findings {
        text,
        json,
        figure: Figure { name: "natural_gradient", panels: vec![paths, losses] },
    })
}

fn filter_sequences<C>(
    descent: impl Iterator<Item = goal::Result<Point<C, Normal>>>,
) -> goal::Result<Vec<Point<Standard, Normal>>>
where
    Normal: Transition<C, Standard>,
{
    descent.take(STEPS + 1).map(|q| q?.to::<Standard>()).collect()
}

/// At each variance, the relative entropy is quadratic in the mean, with curvature 1 / variance.
fn isolines(target: &Point<Standard, Normal>) -> Result<Vec<Points>> {
    let mut curves = Vec::new();
    for level in [0.002, 0.01, 0.03, 0.08, 0.2, 0.45, 0.9] {
        let mut half_widths = Vec::new();
        for variance in grid(1.2, 4.2, 3000) {
            let slack = level - target.relative_entropy(&Normal::with(target.mean(), variance)?)?;
            half_widths.push(((2.0 * variance * slack).sqrt(), variance));
        }
        let side = |sign: f64| {
            half_widths
                .iter()
                .map(|&(reach, variance)| (target.mean() + sign * reach, variance))
                .collect()
        };
        curves.extend([side(-1.0), side(1.0)]);
    }
    Ok(curves)
}
