//! A family that the crate does not have, defined in a few lines, then fitted and mixed.

pub mod common;

use common::figure::{Figure, Panel, grid, histogram};
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

/// The inverse Gaussian: the time that a drifting random walk takes to reach a threshold, and so a
/// model of the intervals between a neuron's spikes.
#[derive(Clone, Debug, PartialEq)]
struct InverseGaussian;

impl Manifold for InverseGaussian {
    fn dim(&self) -> usize {
        2
    }
}

impl ExponentialFamily for InverseGaussian {
    fn support(&self, _column: usize) -> Support {
        Support::POSITIVE
    }
    fn statistic(&self, x: &[f64], out: &mut [f64]) {
        out.copy_from_slice(&[x[0], 1.0 / x[0]]);
    }
    fn log_base_measure(&self, x: &[f64]) -> f64 {
        -0.5 * (std::f64::consts::TAU * x[0].powi(3)).ln()
    }
    fn is_natural(&self, theta: &[f64]) -> bool {
        theta[0] < 0.0 && theta[1] < 0.0
    }
}

impl Legendre for InverseGaussian {
    fn log_partition<S: Scalar>(&self, theta: &[S]) -> S {
        (theta[0] * theta[1]).sqrt() * -2.0 - (theta[1] * -2.0).ln() * 0.5
    }
}

// Both maps, the metric, densities, fitting and mixing follow from the above.
impl DuallyFlat for InverseGaussian {}
impl Parametrized for InverseGaussian {}
impl Estimable for InverseGaussian {}

/// Defines the inverse Gaussian family, and fits a mixture of it to simulated spike intervals
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

/// The weight, mean and shape of the intervals within bursts, and between them.
const TRUTH: [(f64, f64, f64); 2] = [(0.4, 8.0, 60.0), (0.6, 45.0, 250.0)];

fn run(flags: &Flags) -> Result<Findings> {
    let (mut rng, mut intervals) = (seeded(flags.shared.seed), Vec::new());
    for (weight, mean, shape) in TRUTH {
        let law =
            rand_distr::InverseGaussian::new(mean, shape).map_err(common::CliError::bad_flag)?;
        intervals.extend((0..(weight * 5000.0) as usize).map(|_| rng.sample(law)));
    }

    let one = InverseGaussian.fit(&intervals)?;
    let two =
        Mixture::of(InverseGaussian, 2).fit_with(&intervals, common::options(&flags.shared))?;

    let mut text = format!("One inverse Gaussian: BIC {:.1}\nA mixture of two: {two}\n", one.bic());
    let mut parts = Vec::new();
    for ((weight, component), truth) in
        two.model.weights().iter().zip(two.model.components()).zip(TRUTH)
    {
        let (mean, shape) = (component.to::<Mean>()?.coords()[0], -2.0 * component.coords()[1]);
        text += &format!(
            "\nweight {weight:.3}, mean {mean:.2} ms, shape {shape:.1} ms (simulated: {truth:?})"
        );
        parts.push(json!({"weight": weight, "mean": mean, "shape": shape}));
    }

    let times: Vec<f64> = grid(0.5, 150.0, 600).collect();
    let curve =
        |logs: Vec<f64>| times.iter().zip(logs).map(|(&time, log)| (time, log.exp())).collect();
    let bars = histogram(&intervals, 0.0, 2.0).into_iter().filter(|corner| corner.0 <= 150.0);
    let panel = Panel::new("Intervals between spikes", "interval (ms)", "density")
        .backdrop("data", vec![bars.collect()])
        .line("one inverse Gaussian", curve(one.model.log_densities(&times)?))
        .line("a mixture of two", curve(two.model.log_densities(&times)?));
    let json = json!({"log_likelihood": two.log_likelihood, "converged": two.report.converged(), "parameters": parts});
    Ok(Findings { text, json, figure: Figure { name: "custom_family", panels: vec![panel] } })
}
