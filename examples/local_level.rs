//! Fits a local level model to one column of a CSV file, or to the flow of the Nile.

pub mod common;

use common::figure::{Figure, Panel, Points};
use common::shipped::NILE;
use common::source::Source;
use common::{CliError, Findings, Result, Shared, number};
use goal::prelude::*;
use serde_json::json;

/// A normal variable is within this many standard deviations of its mean 95% of the time.
const REACH: f64 = 1.959964;

/// Fits a level that wanders, seen through noise, to one column of a CSV file or to the Nile's flow
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The number of steps to forecast
    #[arg(long, value_name = "STEPS", default_value_t = 10)]
    forecast: usize,
    #[command(flatten)]
    shared: Shared,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let table = flags.source.load_series(Some(&NILE), None)?;
    let [name] = &table.names[..] else {
        let names = table.names.join(", ");
        return Err(CliError::bad_flag(format!(
            "the model is of one column: choose among {names} with --columns"
        )));
    };

    let series = table.series()?;
    let fit = LocalLevel.fit_with(&series, common::options(&flags.shared));
    let fit = fit.map_err(|error| table.explain(error))?;
    let variances = [fit.model.emission().noise()[0], fit.model.dynamics().noise()[0]];
    let errors = fit.model.standard_errors(&series)?;
    let track = fit.model.smooth(&series)?;
    let ahead = fit.model.forecast(&series, flags.forecast)?;

    let levels: Vec<_> = track.steps().map(|(mean, variance)| (mean[0], variance[0])).collect();
    let ahead: Vec<_> = ahead.iter().map(|x| (x.mean()[0], x.covariance()[0])).collect();
    let mut text = format!(
        "{}: a local level model of {name} ({})\n{fit}\n\n{errors}\n\n\
         The transition variance is that of the level's steps, and the emission variance that of the noise.",
        table.title,
        table.extent()
    );
    if flags.source.file.is_none() && flags.source.columns.is_empty() {
        text += "\nDurbin and Koopman (2012) give 1469.1 and 15099";
    }
    for (step, (mean, variance)) in ahead.iter().enumerate() {
        let [low, mean, high] = [-REACH, 0.0, REACH].map(|z| number(mean + z * variance.sqrt()));
        text += if step == 0 { "\n\nsteps ahead    forecast   95% interval" } else { "" };
        text += &format!("\n{:>11} {mean:>11}   {low} to {high}", step + 1);
    }
    let forecast: Vec<_> =
        ahead.iter().map(|(mean, variance)| json!({"mean": mean, "variance": variance})).collect();
    let error = |name| errors.get(name).map(|parameter| parameter.standard_error);
    let json = json!({
        "standard_errors": [error("emission_variance")?, error("transition_variance")?],
        "log_likelihood": fit.log_likelihood, "variances": variances,
        "converged": fit.report.converged(), "forecast": forecast,
        "level": levels.iter().map(|level| level.0).collect::<Vec<_>>(),
    });

    let stretches = [(0, &levels), (levels.len(), &ahead)];
    let curve = |(first, moments): (usize, &Vec<(f64, f64)>), z: f64| -> Points {
        (first..).zip(moments).map(|(t, (mean, v))| (t as f64, mean + z * v.sqrt())).collect()
    };
    let bands = stretches.iter().flat_map(|&part| [-REACH, REACH].map(|z| curve(part, z)));
    let panel = Panel::new(&table.title, "step", name)
        .backdrop("95% for the level, then for a value", bands.collect())
        .dots("data", (0..).map(f64::from).zip(table.column(0)).collect())
        .line("smoothed level", curve(stretches[0], 0.0))
        .line("forecast", curve(stretches[1], 0.0));
    Ok(Findings { text, json, figure: Figure { name: "local_level", panels: vec![panel] } })
}
