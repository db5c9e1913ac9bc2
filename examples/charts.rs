//! One manifold in several charts: figures 2.1 and 7.1 of Sokoloski's dissertation.

pub mod common;

use common::figure::{Figure, Panel, Points, contour, grid};
use common::{Findings, Result, Shared};
use goal::geometry::{Charted, Transition};
use goal::prelude::*;
use serde_json::json;

/// Relative entropy in mean and natural coordinates, and a grid in Cartesian and polar ones
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, |_| run())
}

fn run() -> Result<Findings> {
    let normal = Normal::known_variance(1.0)?;
    let mut panels = vec![
        isolines::<Mean, _>("Normal", "mean", &normal, -4.0, 4.0)?,
        isolines::<Mean, _>("Bernoulli", "mean", &Bernoulli, 0.01, 0.99)?,
        isolines::<Mean, _>("Poisson", "mean", &Poisson, 0.1, 7.0)?,
        isolines::<Natural, _>("Normal", "natural", &normal, -4.0, 4.0)?,
        isolines::<Natural, _>("Bernoulli", "natural", &Bernoulli, -4.0, 4.0)?,
        isolines::<Natural, _>("Poisson", "natural", &Poisson, -2.0, 2.0)?,
    ];

    let plane = Euclidean::new(Const::<2>);
    let cartesian: Points =
        grid(-2.0, 2.0, 16).flat_map(|x| grid(-2.0, 2.0, 16).map(move |y| (x, y))).collect();
    let mut polar = Points::new();
    for &(x, y) in &cartesian {
        let point = plane.cartesian([x, y])?.to::<Polar>()?;
        polar.push((point.coords()[1], point.coords()[0]));
    }
    panels.push(Panel::new("Cartesian coordinates", "x", "y").dots("a regular grid", cartesian));
    panels.push(
        Panel::new("Polar coordinates", "angle (radians)", "radius").dots("the same points", polar),
    );

    let (p, q) = (Poisson::with(2.0)?, Poisson::with(5.0)?);
    let (theta, eta) = (q.to::<Natural>()?, p.to::<Mean>()?);
    let by_duality = eta.dual_potential()? + theta.log_partition()? - theta.dot(&eta)?;
    let (direct, exact) = (p.relative_entropy(&q)?, 2.0 * 0.4_f64.ln() + 3.0);
    let text = format!(
        "D(Poisson(2) || Poisson(5)), in nats\n  relative_entropy      {direct:.12}\n  \
         φ(η) + ψ(θ) - θ·η     {by_duality:.12}\n  2 log(2/5) + 5 - 2    {exact:.12}"
    );
    let json = json!({"relative_entropy": direct, "by_duality": by_duality, "exact": exact});
    Ok(Findings { text, json, figure: Figure { name: "charts", panels } })
}

/// Curves of equal `D(p ‖ q)`, with each point's one coordinate in the chart `C` on an axis.
fn isolines<C, F>(name: &str, chart: &str, family: &F, low: f64, high: f64) -> Result<Panel>
where
    F: Parametrized + Charted<C> + Transition<C, Standard>,
{
    let axis: Vec<f64> = grid(low, high, 90).collect();
    let points = axis
        .iter()
        .map(|&x| Point::<C, F>::new(family.clone(), [x]))
        .collect::<goal::Result<Vec<_>>>()?;
    let mut heights = DMatrix::zeros(axis.len(), axis.len());
    for (i, j) in (0..axis.len()).flat_map(|i| (0..axis.len()).map(move |j| (i, j))) {
        heights[(i, j)] = points[i].relative_entropy(&points[j])?;
    }
    let panel = Panel::new(&format!("{name}, {chart} coordinates"), "p", "q");
    Ok([0.1, 0.5, 2.0].iter().fold(panel, |panel, &level| {
        panel.lines(&format!("D(p || q) = {level}"), contour(&axis, &heights, level))
    }))
}
