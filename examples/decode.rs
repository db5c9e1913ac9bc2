//! Decodes a stimulus from spike counts, and checks the posterior on rows that it has not seen.

pub mod common;

use common::figure::{Figure, Panel};
use common::shipped::LINEAR_TRACK;
use common::source::Source;
use common::table::Table;
use common::{CliError, Findings, Result, Shared, number};
use goal::population::{Assessment, LatentPosterior, LatentSpace, LatentTuning, align_angles};
use goal::prelude::*;
use serde_json::json;

/// Decodes a stimulus from the spike counts in the columns n0, n1, ..., or in --columns
#[derive(clap::Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
    /// The column of the stimulus [default for the shipped data: position_px]
    #[arg(long)]
    stimulus: Option<String>,
    /// The stimulus is an angle in degrees
    #[arg(long, conflicts_with = "radians")]
    degrees: bool,
    /// The stimulus is an angle in radians
    #[arg(long)]
    radians: bool,
    /// The model of the noise [default: chosen on the training rows]
    #[arg(long)]
    noise: Option<NoiseFlag>,
    /// The cells of the stimulus's range, if it has over 32 distinct values
    #[arg(long, default_value_t = 32, value_parser = common::size())]
    cells: usize,
    /// Learn a latent variable from the counts alone. Any --stimulus is only compared with it
    #[arg(long, conflicts_with_all = ["noise", "cells"])]
    latent: Option<LatentFlag>,
    /// Fit the first half of the rows, and filter the second half in time. With --latent, use a prior over time
    #[arg(long)]
    track: bool,
    /// The column that tells unbroken stretches of time apart
    #[arg(long, requires = "track")]
    sequence: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum NoiseFlag {
    Poisson,
    Correlated,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum LatentFlag {
    Line,
    Circle,
    /// Two angles
    Torus,
}

fn main() -> std::process::ExitCode {
    common::main::<Flags>(|flags| &flags.shared, run)
}

fn run(flags: &Flags) -> Result<Findings> {
    let name = flags.stimulus.as_deref().or(flags.source.file.is_none().then_some("position_px"));
    if let Some(latent) = flags.latent {
        return learn_latent(flags, latent, name);
    }
    let name =
        name.ok_or_else(|| CliError::bad_flag("name the stimulus's column with --stimulus"))?;
    let [mut stimuli, counts] =
        flags.source.load_spikes(&LINEAR_TRACK, name, flags.sequence.as_deref())?;
    if flags.degrees || flags.radians {
        stimuli.read_as_angles(flags.degrees)?;
    }
    let options = DecodeOptions::new().on_progress(common::create_progress_callback());
    let options = match flags.noise {
        None => options,
        Some(NoiseFlag::Poisson) => options.noise(Noise::Poisson),
        Some(NoiseFlag::Correlated) => options.noise(Noise::Correlated),
    };

    let (x, n) = (stimuli.rows(), counts.rows());
    let (x, n) = (x.with_missing(), n.with_missing());
    let grid = match flags.degrees || flags.radians {
        true => Grid::spanning_angles(&x, flags.cells),
        false => Grid::spanning(&x, flags.cells),
    };
    let grid = grid.map_err(|error| stimuli.explain(error))?;

    let (model, posteriors, truth) = if flags.track {
        let halves = [0..counts.len() / 2, counts.len() / 2..counts.len()];
        let [past, truth] = halves.clone().map(|rows| stimuli.part(rows, 0..1));
        let [early, late] = halves.map(|rows| counts.part(rows, 0..counts.names.len()));
        let tracker = Tracker::fit_with(&grid, &past.series()?, &early.series()?, options);
        let tracker = tracker.map_err(|error| early.explain(error))?;
        let posteriors = tracker.filter(&late.series()?).map_err(|error| late.explain(error))?;
        (format!("{tracker}\n\nThe second half, filtered in time:"), posteriors, truth)
    } else {
        let decoder = Decoder::fit_with(&grid, &x, &n, options.clone())
            .map_err(|error| counts.explain(error))?;
        let posteriors = Decoder::cross_validate(&grid, &x, &n, 5, options)?;
        (
            format!("{decoder}\n\nFive folds, each decoded by a fit to the others:"),
            posteriors,
            stimuli,
        )
    };
    let report = posteriors.assess(&truth.rows().with_missing())?;

    let error = if flags.degrees { report.median_error.to_degrees() } else { report.median_error };
    let flat = -(grid.cells() as f64).ln();
    Ok(Findings {
        text: format!(
            "{}: {model}\n{report}\nin the units of the file, the median error is {}; a flat guess has a log posterior of {flat:.4}",
            counts.title,
            number(error)
        ),
        json: json!({
            "accuracy": report.accuracy,
            "mean_log_posterior": report.mean_log_posterior,
            "mean_top_posterior": report.mean_top_posterior,
            "median_error": error,
            "rows": report.rows,
            "cells": grid.cells(),
        }),
        figure: draw(&posteriors, &report, &truth, flags.track),
    })
}

fn draw(posteriors: &Posteriors, report: &Assessment, truth: &Table, in_time: bool) -> Figure {
    let (name, actual) = (&truth.names[0], truth.column(0));
    let estimates: Vec<f64> = posteriors.medians().iter().map(|&x| truth.in_own_units(x)).collect();
    let first = |values: &[f64]| (0..400).map(f64::from).zip(values.iter().copied()).collect();
    let decoded = match in_time {
        true => Panel::new("The first held-out steps", "step", name)
            .line("stimulus", first(&actual))
            .dots("posterior median", first(&estimates)),
        false => Panel::new("Held-out rows", name, "posterior median")
            .dots("a row", actual.into_iter().zip(estimates).collect()),
    };
    let calibration =
        Panel::new("Credible sets", "probability claimed", "share that holds the truth")
            .backdrop("perfect calibration", vec![vec![(0.0, 0.0), (1.0, 1.0)]])
            .dots(
                "this decoder",
                report.coverage.iter().map(|set| (set.claimed, set.observed)).collect(),
            );
    Figure { name: "decode", panels: vec![decoded, calibration] }
}

/// Fits a latent code to the counts, and compares it with the column `name`, if there is one.
fn learn_latent(flags: &Flags, latent: LatentFlag, name: Option<&str>) -> Result<Findings> {
    let (source, sequence) = (&flags.source, flags.sequence.as_deref());
    let (mut stimuli, counts) = match name {
        Some(name) => {
            source.load_spikes(&LINEAR_TRACK, name, sequence).map(|[x, n]| (Some(x), n))?
        }
        None => (None, source.load_counts(&LINEAR_TRACK, sequence)?),
    };
    let is_angle = flags.degrees || flags.radians;
    if let Some(stimuli) = stimuli.as_mut().filter(|_| is_angle) {
        stimuli.read_as_angles(flags.degrees)?;
    }
    let class = LatentTuning::of(match latent {
        LatentFlag::Line => LatentSpace::line(),
        LatentFlag::Circle => LatentSpace::circle(),
        LatentFlag::Torus => LatentSpace::torus(2),
    });
    let (rows, series) = (counts.rows(), counts.series()?);
    let (rows, options) = (rows.with_missing(), common::options(&flags.shared));
    let fit =
        if flags.track { class.fit_with(&series, options) } else { class.fit_with(&rows, options) };
    let fit = fit.map_err(|error| counts.explain(error))?;
    let posterior = fit.model.infer_latents(&series)?;

    let mut text =
        format!("{}: the log-likelihood is a variational lower bound\n{fit}", counts.title);
    let axes = posterior.means.column_iter().map(|means| counts.in_file_order(means.as_slice()));
    let mut json = json!({
        "lower_bound": fit.log_likelihood,
        "converged": fit.report.converged(),
        "latents": axes.collect::<Vec<_>>(),
    });
    let (nodes, first_axis) = (fit.model.nodes(), posterior.means.column(0));
    // Each curve is drawn through the first row's latent variable, over the range that the rows visit.
    let (mut point, mut curves) =
        (posterior.means.row(0).into_owned(), vec![Vec::new(); counts.names.len()]);
    for &node in nodes.iter().filter(|node| (first_axis.min()..=first_axis.max()).contains(node)) {
        point[0] = node;
        (curves.iter_mut().zip(&fit.model.code().rates(&point)?))
            .for_each(|(curve, &rate)| curve.push((node, rate)));
    }
    let first_rows = (0..400).map(f64::from).zip(first_axis.iter().copied()).collect();
    let mut panels = vec![
        Panel::new("Learned tuning curves", "latent variable", "spikes in a row")
            .lines("a neuron", curves),
        Panel::new("The first rows", "row", "latent variable").dots("posterior mean", first_rows),
    ];
    if let Some(stimuli) = stimuli {
        let (name, values) = (&stimuli.names[0], &stimuli.cells);
        let known: Vec<usize> = (0..values.len()).filter(|&row| values[row].is_finite()).collect();
        let truth = DVector::from_column_slice(values).select_rows(&known);
        let is_circular = is_angle && latent != LatentFlag::Line;
        let (key, words) = match is_circular {
            true => (
                "mean_cosine",
                "the mean cosine of the error after the best rotation and reflection",
            ),
            false => (
                "explained_variance",
                "the share of its variance that the latent variable explains",
            ),
        };
        let mut best = (f64::NEG_INFINITY, 0);
        for (axis, means) in posterior.means.select_rows(&known).column_iter().enumerate() {
            let score = match is_circular {
                true => {
                    align_angles(means.as_slice(), truth.as_slice())
                        .map_err(|error| stimuli.explain(error))?
                        .mean_cosine
                }
                false => compute_explained_variance(&posterior, axis, &known, &truth),
            };
            best = if score > best.0 { (score, axis) } else { best };
        }
        if best.0.is_finite() {
            text += &format!("\n\nagainst {name}, {words} is {:.3}", best.0);
            json[key] = json!(best.0);
        }
        let points = known
            .iter()
            .map(|&row| (stimuli.in_own_units(values[row]), posterior.means[(row, best.1)]));
        panels.push(
            Panel::new("Against the stimulus", name, "latent variable")
                .dots("a row", points.collect()),
        );
    }
    Ok(Findings { text, json, figure: Figure { name: "decode_latent", panels } })
}

/// The share of the variance of `truth`, the stimulus at `rows`, that its mean at each node of `axis` predicts.
fn compute_explained_variance(
    posterior: &LatentPosterior,
    axis: usize,
    rows: &[usize],
    truth: &DVector<f64>,
) -> f64 {
    let (probabilities, centred) =
        (posterior.probabilities[axis].select_rows(rows), truth.add_scalar(-truth.mean()));
    let node_means =
        probabilities.tr_mul(&centred).component_div(&probabilities.row_sum_tr().add_scalar(1e-9));
    1.0 - (&centred - probabilities * node_means).norm_squared() / centred.norm_squared()
}
