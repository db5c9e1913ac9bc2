//! Linear population codes: figures 6.1 to 6.4 of Sokoloski's dissertation.

pub mod common;

use std::f64::consts::{PI, TAU};

use common::figure::{Figure, Panel, Points, grid};
use common::{Findings, Result, Shared};
use goal::prelude::*;
use serde_json::json;

/// Spiking neurons, the sum of their tuning curves, and Bayes' rule on their responses
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    shared: Shared,
}

const STIMULUS: f64 = 0.7;

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let mut panels = poisson_limit()?;
    let (mut text, mut residuals) =
        ("the sum of von Mises curves, less its best fit:".to_owned(), Vec::new());
    let angles: Vec<f64> = grid(-PI, PI, 181).collect();
    for neurons in [3, 6] {
        let code = PopulationCode::von_mises(&preferred(neurons), 1.5, 1.0)?;
        let residual = code.rectify(&angles[1..])?.residual.largest;
        text += &format!("\n  {neurons} neurons: at most {residual:.4}");
        residuals.push(residual);
        panels.push(tuning(&format!("6.2: {neurons} von Mises neurons"), &code, &angles)?);
    }
    panels.extend(integrate_cues(&angles, &mut text, flags.shared.seed)?);

    text += "\n\nthe prior of a standard normal bias, when gains set the sum of Gaussian curves:";
    let (xs, mut priors): (Vec<f64>, _) = (grid(-4.0, 4.0, 161).collect(), Vec::new());
    for rho in [[0.0, 0.0], [1.6, 0.0], [0.0, -0.635]] {
        let sum = Rectification { rho: rho.to_vec(), constant: 30.0 };
        let code = PopulationCode::gaussian_summing_to(&sum, [-6.5, 6.5], 21, 0.5)?;
        let residual = code.rectify_as(&sum, &xs)?.residual.largest;
        let fitted = xs.iter().map(|&x| (x, sum.constant + rho[0] * x + rho[1] * x * x));
        panels.push(
            tuning(&format!("6.4: ρ = {rho:?}"), &code, &xs)?
                .dots("ρ·s(x) + ρ₀", fitted.step_by(8).collect()),
        );

        let prior = Normal.natural([rho[0], rho[1] - 0.5])?.to::<Standard>()?;
        let harmonium = code.harmonium(&Normal::with(0.0, 1.0)?)?;
        let height = |x: f64| Ok((harmonium.likelihood(x)?.log_partition()? - 0.5 * x * x).exp());
        let area = 0.05 * xs.iter().map(|&x| height(x)).sum::<goal::Result<f64>>()?;
        priors.push(
            Panel::new(&format!("6.4: the prior for ρ = {rho:?}"), "stimulus", "density")
                .line("by quadrature", curve(&xs, |x| Ok(height(x)? / area))?)
                .dots("θ + ρ", curve(&xs, |x| prior.density(x))?.into_iter().step_by(5).collect()),
        );
        let (mean, variance) = (prior.mean(), prior.variance());
        text += &format!(
            "\n  ρ = {rho:?}: mean {mean:.3}, variance {variance:.3}, residual at most {residual:.4}"
        );
        residuals.push(residual);
    }
    panels.extend(priors);
    Ok(Findings {
        text,
        json: json!({"residuals": residuals}),
        figure: Figure { name: "population_code", panels },
    })
}

fn preferred(neurons: usize) -> Vec<f64> {
    (0..neurons).map(|i| TAU * (i as f64 + 0.5) / neurons as f64 - PI).collect()
}

fn curve(xs: &[f64], height: impl Fn(f64) -> goal::Result<f64>) -> Result<Points> {
    Ok(xs.iter().map(|&x| Ok((x, height(x)?))).collect::<goal::Result<_>>()?)
}

/// Spikes in many short bins add up to a Poisson count.
fn poisson_limit() -> Result<Vec<Panel>> {
    let (counts, poisson): (Vec<f64>, _) = (grid(0.0, 14.0, 15).collect(), Poisson::with(5.0)?);
    let mut many = Panel::new("6.1: five spikes on average", "spikes", "probability")
        .line("Poisson", curve(&counts, |n| poisson.density(n))?);
    for bins in [10, 100] {
        let binomial = Binomial::with(bins, 5.0 / bins as f64)?;
        many =
            many.dots(&format!("binomial, {bins} bins"), curve(&counts, |n| binomial.density(n))?);
    }
    let mut panels = vec![many];
    for rate in [0.4, 0.2, 0.1] {
        let (poisson, bernoulli) = (Poisson::with(rate)?, Bernoulli::with(rate)?);
        panels.push(
            Panel::new(&format!("6.1: one bin, at a rate of {rate}"), "spikes", "probability")
                .line("Poisson", curve(&counts[..4], |n| poisson.density(n))?)
                .dots("Bernoulli", curve(&counts[..4], |n| bernoulli.density(n))?),
        );
    }
    Ok(panels)
}

fn tuning<S: ExponentialFamily>(
    title: &str,
    code: &PopulationCode<S>,
    xs: &[f64],
) -> Result<Panel> {
    let curves = (0..code.neurons()).map(|i| curve(xs, |x| Ok(code.rates(x)?[i])));
    Ok(Panel::new(title, "stimulus", "rate")
        .lines("tuning curves", curves.collect::<Result<_>>()?)
        .line("their sum", curve(xs, |x| Ok(code.rates(x)?.sum()))?))
}

/// Adding two responses multiplies their posteriors.
fn integrate_cues(angles: &[f64], text: &mut String, seed: u64) -> Result<Vec<Panel>> {
    let (peaks, mut rng) = (preferred(6), seeded(seed));
    let code = PopulationCode::von_mises(&peaks, 1.5, 1.0)?;
    let weak = code.with_gains(&[0.5; 6])?.respond(&[STIMULUS], &mut rng)?;
    let strong = code.respond(&[STIMULUS], &mut rng)?;
    let (likelihood, flat) = (code.rectify(&angles[1..])?.likelihood, VonMises::with(0.0, 0.0)?);
    *text += &format!("\n\nbeliefs about a stimulus of {STIMULUS}:");
    let responses = [
        ("no spikes", &weak * 0.0),
        ("gain 0.5", weak.clone()),
        ("gain 1", strong.clone()),
        ("both", weak + strong),
    ];
    let panel = |(name, response): (&str, DMatrix<f64>)| {
        let belief = flat.observe(&likelihood, &response)?.posterior;
        let sureness = belief.concentration();
        *text += &match sureness < 1e-9 {
            true => format!("\n  {name}: flat"),
            false => format!("\n  {name}: mean {:.3}, concentration {sureness:.2}", belief.mean()),
        };
        Ok(Panel::new(&format!("6.3: {name}"), "stimulus", "density, or tens of spikes")
            .backdrop("the stimulus", vec![vec![(STIMULUS, 0.0), (STIMULUS, 1.5)]])
            .line("belief", curve(angles, |x| belief.density(x))?)
            .dots("response", peaks.iter().zip(&response).map(|(&x, n)| (x, 0.1 * n)).collect()))
    };
    responses.into_iter().map(panel).collect()
}
